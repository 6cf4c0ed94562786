"""A progress bar for work that turns out to be long."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from threading import Lock
from time import monotonic

PATIENCE = 0.5  # seconds of work before a bar appears
_screen = Lock()  # held by the one bar that is showing

Advance = Callable[[float], None]


@contextmanager
def progress(what: str, total: float | None = None) -> Iterator[Advance]:
    """Give `advance(amount)`, which draws a transient bar once the work is slow, if stderr is a terminal."""
    due, done = monotonic() + PATIENCE, 0.0
    watched = sys.stderr is not None and sys.stderr.isatty()
    show: Advance | None = None

    def advance(amount: float = 1) -> None:
        nonlocal done, show
        done += amount
        if show is None and watched and monotonic() >= due and _screen.acquire(blocking=False):
            cleanup.callback(_screen.release)
            show = cleanup.enter_context(_bar(what, total))
        if show is not None:
            show(done)

    with ExitStack() as cleanup:
        yield advance


@contextmanager
def _bar(what: str, total: float | None) -> Iterator[Advance]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(text_format_no_percentage="{task.completed:,.0f}"),
        TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    task = bar.add_task(what, total=total)
    with bar:
        yield lambda done: bar.update(task, completed=done)
