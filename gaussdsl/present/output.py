"""What every output format is written from: a page to read, a record for programs, and a sheet.

It imports no numpy, so that `gaussdsl --help` need not.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias

from gaussdsl.errors import worded

if TYPE_CHECKING:
    from pandas import DataFrame

    from gaussdsl.arrays import Array, Floats

BATCH = 1 << 15  # values that are turned into text at a time
SERIES_ROWS = 20  # a page shows a series in full up to this length
ARRAY_ROWS = 60  # and any other array, such as of groups or predictions, up to this
ELLIPSIS = "..."  # stands for rows or columns that are left out

Record = dict[str, Any]  # of dicts, lists, arrays and `LazyList`s
Column: TypeAlias = "str | list[str] | Array | None"  # one text for all rows, a value for each, or nothing


class Heading(NamedTuple):
    text: str


class PageTable(NamedTuple):
    """Cells of text. The columns that `numeric` marks are set to the right."""

    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    numeric: Sequence[bool]


PageItem = Heading | PageTable | str  # a string is a sentence or two


class Sheet(NamedTuple):
    """One table, whose rows come a batch of columns at a time."""

    headings: Sequence[str]
    batches: Iterable[Sequence[Column]]

    def to_pandas(self) -> DataFrame:
        pandas, frames = import_optional("pandas"), []
        for batch in self.batches:
            columns = {k: math.nan if column is None else column for k, column in enumerate(batch)}
            frames.append(pandas.DataFrame(columns, range(row_count(batch))))
        if not frames:
            return pandas.DataFrame(columns=self.headings)
        return pandas.concat(frames, ignore_index=True).set_axis(self.headings, axis=1)


class LazyList(NamedTuple):
    """A list in a record that is made a batch at a time.

    A batch is a list, an array, or one record that stands for several, in which what differs is `PerItem`.
    """

    batches: Iterable[list[Any] | Floats | Record]


class PerItem(NamedTuple):
    """A value for each of the items in a batch."""

    values: list[Any] | Floats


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


def left_out_hint() -> str:
    return f"For what is left out, use {worded('--format csv or --format json', 'to_pandas()')}."


def every_row_hint() -> str:
    return f"To see every row, use {worded('--all or --format csv', 'to_pandas()')}."


def head_and_tail(count: int, most: int = SERIES_ROWS, uncut: float = 0) -> list[int | None]:
    """The positions 0..count-1; or past both `most` and `uncut`, the first and last few around a None."""
    if count <= max(most, uncut):
        return list(range(count))
    few = max(1, most // 4)
    return [*range(few), None, *range(count - few, count)]


def row_count(batch: Sequence[Column]) -> int:
    return max(len(column) for column in batch if column is not None and not isinstance(column, str))


def batched(count: int, size: int = BATCH) -> Iterator[slice]:
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def import_optional(package: str) -> ModuleType:
    try:
        return import_module(package)
    except ModuleNotFoundError as error:
        error.add_note(f"fix: pip install {package}")
        raise
