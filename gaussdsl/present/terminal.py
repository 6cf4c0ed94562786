"""A page as plain text."""

import re
import textwrap
from collections.abc import Iterable, Iterator
from unicodedata import combining, east_asian_width

from gaussdsl.present.output import Heading, PageItem, PageTable
from gaussdsl.present.spelling import legible
from gaussdsl.present.words import one_line

PROSE = 100  # columns
FRACTION = re.compile(r"-?\d+(.*)")


def text(page: Iterable[PageItem]) -> str:
    """A blank line parts the blocks, except between sentences and under a heading."""
    lines: list[str] = []
    previous: PageItem | None = None
    for block in page:
        joined = isinstance(previous, Heading) or (isinstance(previous, str) and isinstance(block, str))
        lines += [""] * (bool(lines) and not joined)
        if isinstance(block, PageTable):
            lines += _table(block)
        elif isinstance(block, Heading):
            lines.append(_line(block.text))
        else:
            lines += textwrap.wrap(
                _line(block), PROSE, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
            )
        previous = block
    return "\n".join(lines)


def _line(words: str) -> str:
    return legible(one_line(words))


def _table(table: PageTable) -> Iterator[str]:
    head = [_line(cell) for cell in table.headings]
    columns = zip(table.numeric, *table.rows, strict=True)
    written = [_aligned(cells) if numeric else list(map(_line, cells)) for numeric, *cells in columns]
    body = list(zip(*written, strict=True))
    widths = [max(map(_width, column)) for column in zip(head, *body, strict=True)]
    for row in (head, ["-" * min(width, PROSE // 2) for width in widths], *body):
        cells = [
            " " * (width - _width(cell)) + cell if numeric else cell + " " * (width - _width(cell))
            for cell, width, numeric in zip(row, widths, table.numeric, strict=True)
        ]
        yield "  ".join(cells).rstrip()


def _aligned(numbers: list[str]) -> list[str]:
    """With their decimal points one above another."""
    tails = [len(found[1]) if (found := FRACTION.fullmatch(number)) else 0 for number in numbers]
    longest = max(tails)
    return [
        number + " " * (longest - tail) * number[-1:].isdigit()
        for number, tail in zip(numbers, tails, strict=True)
    ]


def _width(cell: str) -> int:
    if cell.isascii():
        return len(cell)
    return sum(0 if combining(letter) else 1 + (east_asian_width(letter) in "WF") for letter in cell)
