"""A page as plain text."""

import textwrap
from collections.abc import Iterable, Iterator
from unicodedata import combining, east_asian_width

from gaussdsl.present.output import Block, Heading, Table
from gaussdsl.present.words import one_line

PROSE = 100  # columns


def text(page: Iterable[Block]) -> str:
    """A blank line parts the blocks, except between sentences and under a heading."""
    lines: list[str] = []
    previous: Block | None = None
    for block in page:
        joined = isinstance(previous, Heading) or (isinstance(previous, str) and isinstance(block, str))
        lines += [""] * (bool(lines) and not joined)
        if isinstance(block, Table):
            lines += _table(block)
        elif isinstance(block, Heading):
            lines.append(one_line(block.text))
        else:
            lines += textwrap.wrap(
                one_line(block), PROSE, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
            )
        previous = block
    return "\n".join(lines)


def _table(table: Table) -> Iterator[str]:
    head, *body = ([one_line(cell) for cell in row] for row in (table.headings, *table.rows))
    widths = [max(map(_width, column)) for column in zip(head, *body, strict=True)]
    for row in (head, ["-" * width for width in widths], *body):
        cells = [
            " " * (width - _width(cell)) + cell if numeric else cell + " " * (width - _width(cell))
            for cell, width, numeric in zip(row, widths, table.numeric, strict=True)
        ]
        yield "  ".join(cells).rstrip()


def _width(cell: str) -> int:
    if cell.isascii():
        return len(cell)
    return sum(0 if combining(letter) else 1 + (east_asian_width(letter) in "WF") for letter in cell)
