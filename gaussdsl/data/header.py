"""Which row of a text table is its header. The wanted names decide it, and with it the separator."""

import csv
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from gaussdsl.data.cells import MISSING, is_numeral
from gaussdsl.data.table import Wanted

SEPARATORS = "\t;,"
LINES = 200  # the header is among the first so many lines

Row = list[str]


@dataclass(frozen=True)
class Header:
    names: Row
    separator: str
    lines: int  # up to and including the header
    width: int  # fields in each row below: not len(names) where either has a separator at its end
    matches: int  # how many wanted names it holds
    top: list[Row]  # the first rows below it that are full; those that start with # only if all do

    @property
    def one_column(self) -> bool:
        return not any(self.names[1:])

    def column(self, k: int) -> list[str]:
        """The first cells of a column."""
        return [row[k] for row in self.top if row[k:]]


def find_header(lines: Sequence[str], wanted: Wanted, separators: str = SEPARATORS) -> Header | None:
    """The row that holds the most wanted names, or failing that the first full row. None if all are empty."""
    splits = {separator: _rows(lines, separator) for separator in separators}
    names, loose = wanted.names, {name.casefold() for name in wanted.names - wanted.exact}
    ranks = {}
    for separator, rows in splits.items():
        for at, (row, _) in enumerate(rows):
            if held := {cell for cell in row if cell in names or cell.casefold() in loose}:
                filled = list(filter(None, row))
                wordy = not any(cell in MISSING or is_numeral(cell) for cell in filled)
                likeness = (wordy, len(held), not _is_remark(row), len(filled), len(held & names))
                ranks[separator, at] = (*likeness, len(row), -at)
    if ranks:
        separator, at = max(ranks, key=ranks.__getitem__)
    else:
        guesses = [(_first_full_row(rows), separator) for separator, rows in splits.items() if rows]
        if not guesses:
            return None
        (_, at), separator = max(guesses, key=lambda guess: guess[0][0])
    header, through = splits[separator][at]
    if len(header) == 1:
        separator = "\t"  # so that a comma in the only column stays in its cell
    every = [row for row, _ in splits.get(separator, [])[at + 1 :] if not row[0].startswith("# ")]
    below = [row for row in every if not row[0].startswith("#")] or [row for row in every if row[0] != "#"]
    width = _width(header, below)
    matches = ranks[separator, at][1] if (separator, at) in ranks else 0
    return Header(header, separator, through, width, matches, [row for row in below if len(row) == width])


def _rows(lines: Sequence[str], separator: str) -> list[tuple[Row, int]]:
    """Each row that is not empty, with the number of the line that it ends on."""
    reader, rows = csv.reader(lines, delimiter=separator, skipinitialspace=True), []
    with suppress(csv.Error):  # reported, with its row, when the body is read
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                rows.append((cells, reader.line_num))
    return rows


def _is_remark(row: Row) -> bool:
    """A header may start with a column named #, but seldom with more words after that."""
    return row[0].startswith("#") and (row[0] != "#" or len(row) == 1)


def _first_full_row(rows: Sequence[tuple[Row, int]]) -> tuple[tuple[bool, int, int], int]:
    """How much the rows look like a table, and where it starts: titles fill half its columns at most."""
    every = {at: row for at, (row, _) in enumerate(rows)}
    table = {at: row for at, row in every.items() if not _is_remark(row)}
    table = table if len(table) > 1 else every
    width, count = Counter(map(len, table.values())).most_common(1)[0]
    filled = {at: sum(map(bool, row)) for at, row in table.items() if len(row) >= width - 1}
    most = max(filled.values())
    at = next(at for at, n in filled.items() if 2 * n > most or rows[at][0][0] == "" != rows[at][0][-1])
    return (width > 1 and len(rows[at][0]) > 1, count, width), at


def _width(header: Row, rows: Sequence[Row]) -> int:
    """The rows' own width, if they agree on it and it differs from the header's only by empty fields."""
    widths = {len(row) for row in rows}
    if len(widths) == 1:
        width = widths.pop()
        if not any(header[width:]) and not any(any(row[len(header) :]) for row in rows):
            return width
    return len(header)
