"""What every output format is written from: a page to read, a record for programs, and plain rows."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from gaussdsl.arrays import Floats

BATCH = 1 << 15  # values that are turned into text at a time
GAP = "..."  # stands for rows or columns that are left out


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Table:
    """Cells of text. The columns that `numeric` marks are set to the right."""

    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    numeric: Sequence[bool]

    @classmethod
    def of(cls, headings: Sequence[str], rows: Sequence[Sequence[str]], words: Iterable[int] = (0,)) -> "Table":
        """With text in the columns `words`, and without the columns that are blank throughout."""
        left = {k % len(headings) for k in words}
        kept = [k for k in range(len(headings)) if any(row[k] for row in rows)]
        return cls(
            [headings[k] for k in kept], [[row[k] for k in kept] for row in rows], [k not in left for k in kept]
        )


Block = Heading | Table | str  # a string is a sentence or two
Column = str | list[str] | Floats  # one text for all the rows, a text for each, or numbers (NaN for none)


@dataclass(frozen=True)
class Rows:
    headings: Sequence[str]
    batches: Iterable[Sequence[Column]]


@dataclass(frozen=True)
class Long:
    """A list in a record that is made a batch at a time. A batch is a list, or its items as JSON."""

    batches: Iterable[list[Any] | bytes]


class Output(Protocol):
    def page(self) -> Iterable[Block]:
        """For a person: rounded, cut short and explained."""

    def record(self) -> dict[str, Any]:
        """For a program: dicts, lists, arrays and `Long`s, with every digit."""

    def rows(self) -> Rows:
        """For a spreadsheet: one table, with every digit."""

    def remarks(self) -> Iterable[Block]:
        """What the `rows` leave unsaid."""


def batched(count: int, size: int = BATCH) -> Iterator[slice]:
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def ends(count: int, most: int) -> list[int | None]:
    """The positions 0..count-1, or if they are more than `most`, the first and last few around a None."""
    few = max(1, most // 5)
    return [*range(count)] if count <= most else [*range(few), None, *range(count - few, count)]
