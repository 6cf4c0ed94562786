"""Results go to standard output, and all else to standard error."""

import io
import os
import sys
from collections.abc import Iterable

from gaussdsl.errors import GaussError
from gaussdsl.present.formats import FORMATS, Output, page_text
from gaussdsl.present.words import legible, printable


def prepare() -> None:
    """A character that the terminal lacks, and that has no other spelling, is written as its escape."""
    if sys.stdout is None:
        raise BrokenPipeError
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def say(text: str) -> None:
    if sys.stderr is not None:
        print(legible(printable(text), sys.stderr), file=sys.stderr)


def write(pieces: Iterable[str | bytes]) -> None:
    for piece in pieces:
        if isinstance(piece, str):
            sys.stdout.write(piece)
        else:
            sys.stdout.buffer.write(piece)


def show(output: Output, name: str) -> None:
    if name == "csv" and (remarks := page_text(output.remarks())):  # one table has no room for them
        say(remarks)
    write(FORMATS[name](output))


def require_writable(outputs: Iterable[str | None], inputs: Iterable[str | None]) -> None:
    """Before any work, refuse a file that has no folder, or would replace an input or another output."""
    taken = dict.fromkeys(filter(None, inputs), "an input")
    for path in (path for path in outputs if path is not None):
        folder = os.path.dirname(path) or "."
        if os.path.isdir(path) or not path:
            raise GaussError(f"{path or '.'} cannot be written: it is a folder", fix="name a file")
        if not os.path.isdir(folder):
            raise GaussError(f"{path} cannot be written: there is no folder {folder}")
        for other, role in taken.items():
            if _same(path, other):
                raise GaussError(f"{path} is {role}, and would be overwritten", fix="write to another file")
        taken[path] = "named for another output"


def _same(a: str, b: str) -> bool:
    both = os.path.exists(a) and os.path.exists(b)
    return os.path.samefile(a, b) if both else os.path.realpath(a) == os.path.realpath(b)
