"""What every output format is written from: a page to read, a record for programs, and a sheet."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from gaussdsl.arrays import Array, Floats
from gaussdsl.errors import worded

BATCH = 1 << 15  # values that are turned into text at a time
MOST = 20  # rows of a series that a page shows in full
ORDINARY = 60  # and of any other array, such as of groups or predictions
GAP = "..."  # stands for rows or columns that are left out


def the_rest() -> str:
    return f"For what is left out, use {worded('--format csv or --format json', 'to_pandas()')}."


def every_row() -> str:
    return f"To see every row, use {worded('--all or --format csv', 'to_pandas()')}."


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class PageTable:
    """Cells of text. The columns that `numeric` marks are set to the right."""

    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    numeric: Sequence[bool]

    @classmethod
    def of(
        cls, headings: Sequence[str], rows: Sequence[Sequence[str]], words: Iterable[int] = (0,)
    ) -> "PageTable":
        """With text in the columns `words`, and without the columns that are blank throughout."""
        left = {k % len(headings) for k in words}
        kept = [k for k in range(len(headings)) if any(row[k] for row in rows)]
        return cls(
            [headings[k] for k in kept],
            [[row[k] for k in kept] for row in rows],
            [k not in left for k in kept],
        )


PageItem = Heading | PageTable | str  # a string is a sentence or two
Column = str | list[str] | Array | None  # one text for all the rows, a text or a number for each, or nothing


@dataclass(frozen=True)
class Sheet:
    headings: Sequence[str]
    batches: Iterable[Sequence[Column]]


@dataclass(frozen=True)
class Long:
    """A list in a record that is made a batch at a time.

    A batch is a list, an array, or one dict that stands for several, in which what differs is `Varying`.
    """

    batches: Iterable[list[Any] | Floats | dict[str, Any]]


@dataclass(frozen=True)
class Varying:
    """A value for each of the items in a batch."""

    values: list[Any] | Floats


class Output(Protocol):
    def page(self) -> Iterable[PageItem]:
        """For a person: rounded, cut short and explained."""

    def record(self) -> dict[str, Any]:
        """For a program: dicts, lists, arrays and `Long`s, with every digit."""

    def sheet(self) -> Sheet:
        """For a spreadsheet: one table, with every digit."""

    def remarks(self) -> Iterable[PageItem]:
        """What the `sheet` leaves unsaid."""


def length(batch: Sequence[Column]) -> int:
    return max(len(column) for column in batch if column is not None and not isinstance(column, str))


def batched(count: int, size: int = BATCH) -> Iterator[slice]:
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def ends(count: int, most: int = MOST, whole: float = 0) -> list[int | None]:
    """The positions 0..count-1; or past both `most` and `whole`, the first and last few around a None."""
    few = max(1, most // 4)
    return [*range(count)] if count <= max(most, whole) else [*range(few), None, *range(count - few, count)]
