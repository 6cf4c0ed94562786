"""The progress bar: when it shows, and that it clears up after itself."""

import io
import sys

import pytest

from gaussdsl import progress as module
from gaussdsl.progress import progress

SHOW_CURSOR = "\x1b[?25h"


def screen(monkeypatch, terminal=True, patience=0):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(module, "PATIENCE", patience)
    monkeypatch.setenv("TERM", "xterm")
    return stream


@pytest.mark.parametrize(("terminal", "patience"), [(False, 0), (True, 1e6)])
def test_nothing_shows_in_a_pipe_or_for_quick_work(monkeypatch, terminal, patience):
    stream = screen(monkeypatch, terminal, patience)
    with progress("fitting") as advance:
        advance(1)
    assert stream.getvalue() == ""


def test_only_one_of_two_nested_bars_shows(monkeypatch):
    stream = screen(monkeypatch)
    with progress("reading [b]", total=4) as outer, progress("fitting") as inner:
        outer(2)
        inner(1)
    assert "reading [b]" in stream.getvalue()
    assert "50%" in stream.getvalue()
    assert "fitting" not in stream.getvalue()


def test_an_interrupt_restores_the_terminal(monkeypatch):
    stream = screen(monkeypatch)
    for what in ("fitting", "integrating"):
        with pytest.raises(KeyboardInterrupt), progress(what) as advance:
            advance(1)
            raise KeyboardInterrupt
        assert SHOW_CURSOR in stream.getvalue().split(what)[-1]
        assert what in stream.getvalue()
        assert sys.stderr is stream
