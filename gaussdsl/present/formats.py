"""The output formats, and the page that a person reads: its items, and the page as text and as HTML.

To add a format, write a function of an `Output` and list it in FORMATS.
"""

import re
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from html import escape
from itertools import compress
from typing import NamedTuple, Protocol
from unicodedata import combining, east_asian_width

from gaussdsl.present.output import Record, Sheet
from gaussdsl.present.words import legible, one_line

SERIES_ROWS = 20  # a page shows a series in full up to this length
ELLIPSIS = "..."  # stands for rows or columns that are left out
PROSE_WIDTH = 100
# Widths in an HTML table, in letters
LONG_WORD = 20  # a longer word may be broken
PHONE_WIDTH = 48
CELL_PADDING = 2
AFTER_UNITS = re.compile(r"[-<>]?\d+(.*)")  # what follows a number's whole part
NO_MATHS = "tex2jax_ignore mathjax_ignore"  # a notebook would typeset a label between two dollar signs


class Heading(NamedTuple):
    text: str


class PageTable(NamedTuple):
    """Cells of text. The columns that `numeric` marks are set to the right."""

    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    numeric: Sequence[bool]


PageItem = Heading | PageTable | str  # a string is a sentence or two


class Output(Protocol):
    def page(self) -> Iterable[PageItem]:
        """For a person: rounded, cut short and explained."""

    def record(self) -> Record:
        """For a program, with every digit."""

    def sheet(self) -> Sheet:
        """For a spreadsheet, with every digit."""

    def remarks(self) -> Iterable[PageItem]:
        """What the `sheet` leaves unsaid."""


def page_table(
    headings: Sequence[str], rows: Sequence[Sequence[str]], text_columns: Iterable[int] = (0,)
) -> PageTable:
    """A table without the columns that are blank throughout. All but the `text_columns` hold numbers."""
    left = {k % len(headings) for k in text_columns}
    kept = [k for k in range(len(headings)) if any(row[k] for row in rows)]
    cells = [[row[k] for k in kept] for row in rows]
    return PageTable([headings[k] for k in kept], cells, [k not in left for k in kept])


def head_and_tail(count: int, most: int = SERIES_ROWS, uncut: float = 0) -> list[int | None]:
    """The positions 0..count-1; or past both `most` and `uncut`, the first and last few around a None."""
    if count <= max(most, uncut):
        return list(range(count))
    few = max(1, most // 4)
    return [*range(few), None, *range(count - few, count)]


class Displayable:
    """An object that prints its page, and renders it in a notebook."""

    def page(self) -> Iterable[PageItem]:
        raise NotImplementedError

    def __repr__(self) -> str:
        return page_text(self.page())

    def _repr_html_(self) -> str:
        return page_html(self.page())


def page_text(page: Iterable[PageItem]) -> str:
    """A blank line parts the items, except between sentences and under a heading."""
    wrapper = textwrap.TextWrapper(
        PROSE_WIDTH, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
    )
    lines: list[str] = []
    previous: PageItem | None = None
    for item in page:
        joined = isinstance(previous, Heading) or (isinstance(previous, str) and isinstance(item, str))
        if lines and not joined:
            lines.append("")
        if isinstance(item, PageTable):
            lines += _text_table(item)
        elif isinstance(item, Heading):
            lines.append(_line(item.text))
        else:
            lines += wrapper.wrap(_line(item))
        previous = item
    return "\n".join(lines)


def _line(words: str) -> str:
    return legible(one_line(words))


def _text_table(table: PageTable) -> Iterator[str]:
    columns = []
    for heading, numeric, *cells in zip(table.headings, table.numeric, *table.rows, strict=True):
        head, body = _line(heading), _aligned(cells) if numeric else list(map(_line, cells))
        width = max(map(_width, [head, *body]))
        rule = "-" * min(width, PROSE_WIDTH // 2)
        columns.append([_padded(cell, width, numeric) for cell in (head, rule, *body)])
    return ("  ".join(row).rstrip() for row in zip(*columns, strict=True))


def _padded(cell: str, width: int, to_right: bool) -> str:
    padding = " " * (width - _width(cell))
    return padding + cell if to_right else cell + padding


def _aligned(numbers: list[str]) -> list[str]:
    """With their decimal points one above another."""
    tails = [len(found[1]) if (found := AFTER_UNITS.fullmatch(number)) else 0 for number in numbers]
    longest = max(tails)
    return [
        number + " " * (longest - tail) if number[-1:].isdigit() else number
        for number, tail in zip(numbers, tails, strict=True)
    ]


def _width(cell: str) -> int:
    """In a terminal's columns: an accent takes none, and a wide East Asian character two."""
    if cell.isascii():
        return len(cell)
    return sum(2 if east_asian_width(letter) in "WF" else 1 for letter in cell if not combining(letter))


def page_html(page: Iterable[PageItem]) -> str:
    """A fragment, for a notebook or a report."""
    return "\n".join([f'<div class="gaussdsl {NO_MATHS}">', *map(_html_item, page), "</div>"])


def _html_item(item: PageItem) -> str:
    if isinstance(item, PageTable):
        return _html_table(item)
    return f"<h4>{escaped(item.text)}</h4>" if isinstance(item, Heading) else f"<p>{escaped(item)}</p>"


def _html_table(table: PageTable) -> str:
    """It gives a style sheet its least width and that of its widest number, in letters."""
    columns = zip(table.headings, *table.rows, strict=True)
    widths = [max(map(_longest_word, column)) for column in columns]
    letters = sum(min(width, LONG_WORD) + CELL_PADDING for width in widths)
    digits = max((min(width, LONG_WORD) for width in compress(widths, table.numeric)), default=0)
    kind = "wide" if letters > PHONE_WIDTH else "narrow"
    start = f'<table class="{kind}" style="--n-letters:{letters};--n-digits:{digits}">'
    head = _html_row("th", table.headings, table.numeric)
    body = "\n".join(_html_row("td", row, table.numeric) for row in table.rows)
    return f"{start}\n<thead>{head}</thead>\n<tbody>\n{body}\n</tbody>\n</table>"


def _longest_word(cell: str) -> int:
    return max(map(_width, cell.split(" ")))


def _html_row(tag: str, cells: Sequence[str], numeric: Sequence[bool]) -> str:
    written = []
    for cell, is_number in zip(cells, numeric, strict=True):
        kind, side = ("number", "right") if is_number else ("words", "left")
        if _longest_word(cell) > LONG_WORD:
            kind += " long"
        written.append(f'<{tag} class="{kind}" style="text-align: {side}">{escaped(cell)}</{tag}>')
    return f"<tr>{''.join(written)}</tr>"


def escaped(text: str) -> str:
    return escape(one_line(text)).replace("$", "<span>$</span>")


def _json(output: Output) -> Iterator[bytes]:
    from gaussdsl.present.export import json_pieces

    yield from json_pieces(output.record())
    yield b"\n"


def _csv(output: Output) -> Iterator[bytes]:
    from gaussdsl.present.export import csv_pieces

    return csv_pieces(output.sheet())


# Each gives text for a terminal, or the bytes of a file.
FORMATS: dict[str, Callable[[Output], Iterable[str | bytes]]] = {
    "table": lambda output: [page_text(output.page()) + "\n"],
    "json": _json,
    "csv": _csv,
    "html": lambda output: [page_html(output.page()).encode("ascii", "xmlcharrefreplace") + b"\n"],
}
