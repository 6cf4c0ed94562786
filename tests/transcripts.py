"""Runs the sessions that a Markdown page shows, in the current folder.

A `console` block holds `$ gaussdsl ...` lines, perhaps piped into a filter, and `cat`, `head` or `tail` of a
file. A `cat` of a file that does not exist creates it from the text shown. Other commands are left alone.
A `pycon` block holds `>>>` lines, which share one namespace a page.
A command may fail only if the text below it shows a failure, and a filter must pick something.
"""

import io
import re
import shlex
import subprocess
from collections.abc import Iterator
from contextlib import redirect_stderr, redirect_stdout
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

from gaussdsl import GaussError
from gaussdsl.cli import main

ROOT = Path(__file__).parent.parent
EXAMPLES = ROOT / "examples"

BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
ENTRIES = {
    "console": re.compile(
        r"^\$ ((?:gaussdsl|cat|head|tail) (?:.*\\\n)*.*\n)((?:(?!\$ ).*\n)*)", re.MULTILINE
    ),
    "pycon": re.compile(
        r"^>>> (.*\n(?:\.\.\.(?: {2,}.*| (?!\d+ more).*)?\n)*)((?:(?!>>> ).*\n)*)", re.MULTILINE
    ),
}
PIPE = re.compile(r"""((?:'[^']*'|"[^"]*"|[^|'"])*)(?:\|(.*))?""", re.DOTALL)
NUMBER = re.compile(r"(-?\d+(?:\.\d*)?(?:e[-+]?\d+)?)")


class Entry(NamedTuple):
    """A command, the output that the page shows at `start`, and the output that it gives now."""

    command: str
    start: int
    shown: str
    actual: str


def replay(page: str) -> Iterator[Entry]:
    namespace: dict[str, Any] = {}
    for block in BLOCK.finditer(page):
        if block[1] not in ENTRIES:
            continue
        for entry in ENTRIES[block[1]].finditer(page, *block.span(2)):
            command, shown = entry[1].strip(), entry[2].rstrip("\n")
            actual = shell(command, shown) if block[1] == "console" else python(command, shown, namespace)
            yield Entry(command, entry.start(2), shown, actual.rstrip("\n"))


def shell(command: str, shown: str = "") -> str:
    """What a terminal would show."""
    first, rest = PIPE.fullmatch(command.replace("\\\n", "")).groups()
    program, *arguments = shlex.split(first, comments=True)
    screen = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True)
    out = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) if rest else screen
    if program != "gaussdsl":
        if program == "cat" and shown and not Path(arguments[0]).exists():
            Path(arguments[0]).write_text(shown + "\n", "utf-8")
        out.buffer.write(subprocess.check_output([program, *arguments]))
    else:
        with redirect_stdout(out), redirect_stderr(screen):
            try:
                status = main(arguments)
            except SystemExit as stop:
                status = stop.code
        said = screen.buffer.getvalue().decode()
        assert "itself failed" not in said, f"{command}\n{said}"
        assert bool(status) == bool(re.search(r"\berror:", shown)), f"{command}\n{said}"
    if rest:
        piped = subprocess.run(rest, shell=True, input=out.buffer.getvalue(), capture_output=True, check=True)
        assert piped.stdout, f"{command}\nThe filter picks nothing."
        screen.buffer.write(piped.stdout)
    return "\n".join(screen.buffer.getvalue().decode().splitlines())


def python(command: str, shown: str, namespace: dict[str, Any]) -> str:
    """What the interactive interpreter would show."""
    source = re.sub(r"^\.\.\. ?", "", command, flags=re.MULTILINE) + "\n"
    with redirect_stdout(io.StringIO()) as out:
        try:
            exec(compile(source, "<page>", "single"), namespace)
        except GaussError as error:
            if not shown.startswith("Traceback"):
                raise
            print(f"Traceback (most recent call last):\n{type(error).__name__}: {error}")
    return out.getvalue()


def agree(shown: str, actual: str) -> bool:
    """The same, but for column widths and the last digit of a decimal, in which machines differ."""
    ours, theirs = (NUMBER.split(re.sub(r"-{2,}", "--", text)) for text in (shown, actual))
    words = [[each.split() for each in pieces[::2]] for pieces in (ours, theirs)]
    return words[0] == words[1] and all(map(_close, ours[1::2], theirs[1::2]))


def _close(shown: str, actual: str) -> bool:
    a, b = Decimal(shown), Decimal(actual)
    if re.fullmatch(r"[-\d]+", shown + actual):
        return a == b
    last_place = Decimal(1).scaleb(min(a.as_tuple().exponent, b.as_tuple().exponent))
    return abs(a - b) <= max(last_place, abs(a) * Decimal("1e-7"), Decimal("1e-13"))
