"""The command line. Exit status: 0, 1 for a fault in the model or the data, 2 for usage."""

import atexit
import gc
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from contextvars import copy_context

INTERRUPTED, BROKEN_PIPE = 130, 141  # 128 and the signal's number, as a shell reports them
GC_THRESHOLD = 50_000  # new objects between garbage collections, since imports leave little garbage


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. With no `argv` it is the whole process, so it may put off garbage collection."""
    if argv is None:
        gc.set_threshold(GC_THRESHOLD)
        atexit.register(gc.freeze)
    try:
        return copy_context().run(_guarded, sys.argv[1:] if argv is None else argv)
    except KeyboardInterrupt:
        _abandon_output()
        return INTERRUPTED


def _guarded(argv: Sequence[str]) -> int:
    """Turn each fault into a message and a status. The imports are here so that Ctrl-C is caught in them."""
    from gaussdsl.cli import streams
    from gaussdsl.cli.arguments import parse
    from gaussdsl.errors import ON_COMMAND_LINE, GaussError

    ON_COMMAND_LINE.set(True)
    try:
        streams.prepare()
        try:
            options = parse(argv)
            options.action(options)
        finally:
            sys.stdout.flush()
        return 0
    except BrokenPipeError:
        _abandon_output()
        return BROKEN_PIPE
    except GaussError as error:
        message = str(error)
    except MemoryError:
        message = "there is not enough memory for this job\nfix: use fewer rows, or infer fewer variables"
    except OSError as error:
        _abandon_output()
        message = f"{error.filename or 'input or output failed'}: {error.strerror or error}"
    except Exception as error:
        if sys.flags.dev_mode:
            raise
        message = (
            f"gaussdsl itself failed, with {type(error).__name__}: {error}\n"
            "fix: please report it, with the output of the same command under PYTHONDEVMODE=1"
        )
    with suppress(OSError):
        streams.say(f"error: {message}")
    return 1


def _abandon_output() -> None:
    """Or Python would try again at exit to write what is left, and complain."""
    with suppress(OSError, AttributeError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
