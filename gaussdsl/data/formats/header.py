"""Which row of a text table is its header. The wanted names decide it, and with it the separator."""

import csv
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from gaussdsl.data.cells import MISSING, is_numeral
from gaussdsl.data.table import Wanted

HEADER_LINES = 200  # the header is among the first so many lines

Row = list[str]
Rows = dict[int, Row]  # those that are not empty, by the number of the line that each ends on


@dataclass(frozen=True)
class Header:
    """The row of names, how the table's cells are separated, and a sample of the rows below."""

    names: Row
    separator: str
    lines: int  # up to and including the header
    width: int  # fields in each row below: not len(names) where either has a separator at its end
    matches: int  # how many wanted names it holds
    sample: list[Row]  # the first rows below it that are full; those that start with # only if all do

    @property
    def one_column(self) -> bool:
        return not any(self.names[1:])

    def column(self, k: int) -> list[str]:
        """The first cells of a column."""
        return [row[k] for row in self.sample if k < len(row)]


def find_header(lines: Sequence[str], wanted: Wanted, separators: str) -> Header | None:
    """The row that holds the most wanted names, or failing that the first full row. None if all are empty."""
    splits = {separator: _split(lines, separator) for separator in separators}
    if not any(splits.values()):
        return None
    separator, line, matches = _by_names(splits, wanted) or _by_shape(splits)
    names = splits[separator][line]
    position = list(splits[separator]).index(line)
    if len(names) == 1:
        separator = "\t"  # so that a comma in the only column stays in its cell
    below = list(splits.get(separator, {}).values())[position + 1 :]
    rows = [row for row in below if not row[0].startswith("#")]
    rows = rows or [row for row in below if row[0] != "#" and not row[0].startswith("# ")]
    width = _width(names, rows)
    return Header(names, separator, line, width, matches, [row for row in rows if len(row) == width])


def _split(lines: Sequence[str], separator: str) -> Rows:
    reader, rows = csv.reader(lines, delimiter=separator, skipinitialspace=True), {}
    with suppress(csv.Error):  # reported, with its row, when the body is read
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                rows[reader.line_num] = cells
    return rows


def _by_names(splits: dict[str, Rows], wanted: Wanted) -> tuple[str, int, int] | None:
    """Of the rows with wanted names, the most like a header: its separator, its line and their number."""
    names, in_any_case = wanted.names, {name.casefold() for name in wanted.names - wanted.exact}
    scores = {}
    for separator, rows in splits.items():
        for position, (line, row) in enumerate(rows.items()):
            if held := {cell for cell in row if cell in names or cell.casefold() in in_any_case}:
                filled = list(filter(None, row))
                is_all_words = not any(cell in MISSING or is_numeral(cell) for cell in filled)
                tie_breaks = (not _is_comment(row), len(filled), len(held & names), len(row), -position)
                scores[separator, line, len(held)] = (is_all_words, len(held), *tie_breaks)
    return max(scores, key=scores.__getitem__, default=None)


def _by_shape(splits: dict[str, Rows]) -> tuple[str, int, int]:
    """The separator that gives the most rows of one width, and the first row that is over half full."""
    scores = {}
    for separator, rows in splits.items():
        if not rows:
            continue
        table = {line: row for line, row in rows.items() if not _is_comment(row)}
        table = table if len(table) > 1 else rows
        width, count = Counter(map(len, table.values())).most_common(1)[0]
        filled = {line: sum(map(bool, row)) for line, row in table.items() if len(row) >= width - 1}
        most = max(filled.values())
        line = next(line for line, n in filled.items() if 2 * n > most or _is_over_an_index(rows[line]))
        scores[separator, line, 0] = (width > 1 and len(rows[line]) > 1, count, width)
    return max(scores, key=scores.__getitem__)


def _is_over_an_index(row: Row) -> bool:
    """pandas and R leave the first name empty, above the labels of the rows."""
    return not row[0] and bool(row[-1])


def _is_comment(row: Row) -> bool:
    """A header may start with a column named #, but seldom with more words after that."""
    return row[0].startswith("#") and (row[0] != "#" or len(row) == 1)


def _width(header: Row, rows: Sequence[Row]) -> int:
    """The rows' own width, if they agree on it and it differs from the header's only by empty fields."""
    widths = {len(row) for row in rows}
    if len(widths) == 1:
        width = widths.pop()
        if not any(header[width:]) and not any(any(row[len(header) :]) for row in rows):
            return width
    return len(header)
