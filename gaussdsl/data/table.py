"""What is asked of a data source, and the named columns that come back."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gaussdsl.arrays import Floats, Ints
from gaussdsl.data.labels import Labels, joined
from gaussdsl.errors import DataError, listed

BATCH_ROWS = 2**20
BATCH_CELLS = 2**22
SPARE_ROWS = 100_000  # a longer table keeps no spare columns
CLOCK = re.compile(r"date|time|year|quarter|month|week|day|period|^ds$", re.IGNORECASE)  # in a name
STRIDE = 2**40  # a row's place is STRIDE * (the number of its source) + (its row there)


@dataclass(frozen=True)
class Wanted:
    """The names to read as numbers and as labels. A name may be both."""

    numbers: frozenset[str] = frozenset()
    labels: frozenset[str] = frozenset()
    exact: frozenset[str] = frozenset()  # those that may not match a column in another letter case
    spare: bool = False  # keep a short table's other columns too, as labels
    series: bool = False  # the rows run along a lag, so to skip one would shift those after it
    everything: bool = False  # the source is to hand over every column, whatever its name

    @cached_property
    def names(self) -> frozenset[str]:
        return self.numbers | self.labels

    def respell(self, header: Iterable[str]) -> tuple[str, ...]:
        """A header without spaces round its names, and with each wanted one spelt as it was asked for."""
        found, names = [name.strip() for name in header], self.names
        if absent := names.difference(found, self.exact):
            spellings = {name.casefold(): name for name in absent}
            asked = Counter(name.casefold() for name in absent)
            offered = Counter(name.casefold() for name in found if name not in names)
            for k, name in enumerate(found):
                if name not in names and asked[name.casefold()] == offered[name.casefold()] == 1:
                    found[k] = spellings[name.casefold()]
        return tuple(found)

    def header(self, found: Iterable[str], source: str) -> tuple[str, ...]:
        """The respelt header, which may hold each wanted name only once."""
        header = self.respell(found)
        if len(set(header)) < len(header):
            for name, count in Counter(header).items():
                if name and count > 1 and (self.everything or name in self.names):
                    raise DataError(f"{source} has {count} columns named {name}", fix="rename all but one")
        return header

    def kept(self, header: Sequence[str], rows: float) -> dict[str, int]:
        """The position of each column to read from a table of about so many rows."""
        names, others = self.names, self.everything or (self.spare and rows <= SPARE_ROWS)
        clocks = self.series and rows <= SPARE_ROWS  # to see that a series does not run backward
        return {
            name: k
            for k, name in enumerate(header)
            if name in names or (others and name) or (clocks and CLOCK.search(name))
        }


@dataclass(frozen=True)
class Dialect:
    """How a file was saved."""

    encoding: str = "utf-8"
    decimal_comma: bool = False
    sheet: str | None = None  # of a workbook


class Batch(NamedTuple):
    """Some rows of a source, with the columns still in its own types."""

    source: str
    header: tuple[str, ...]
    columns: dict[str, Any]
    rows: int | None
    done: float = 1.0


def batch_rows(columns: int) -> int:
    """How many rows of so many columns make a batch."""
    return max(1, min(BATCH_ROWS, BATCH_CELLS // max(columns, 1)))


@dataclass(frozen=True)
class Table:
    """Named columns of `rows` rows, or with `rows` None, free-standing scalars and arrays of any rank."""

    source: str
    header: tuple[str, ...]
    numbers: dict[str, Floats]  # NaN is missing
    labels: dict[str, Labels]
    spare: dict[str, Labels]
    rows: int | None
    done: float = 1.0  # the fraction of its source that has been read, up to the end of this batch
    places: range | Ints = field(default=range(STRIDE), repr=False)  # where each row came from
    sources: tuple[str, ...] = field(default=(), repr=False)  # of a stack
    complete: frozenset[str] = frozenset()  # the numbers that are known to have no missing value

    def where(self, row: int) -> str:
        """Where the row at a position (from 0) came from, for a message."""
        source, there = divmod(int(self.places[row]), STRIDE)
        return f"row {there + 1} of {(self.sources or (self.source,))[source]}"

    def take(self, rows: slice | Ints) -> "Table":
        """Some of the rows. Free-standing arrays are cut along their first axis, and scalars stay."""
        places = self.places[: self._length()]
        places = places[rows] if isinstance(rows, slice) else _picked(places, rows)
        return replace(
            self,
            numbers={name: cells[rows] if cells.ndim else cells for name, cells in self.numbers.items()},
            labels={name: one.take(rows) if one.codes.ndim else one for name, one in self.labels.items()},
            spare={name: one.take(rows) for name, one in self.spare.items()},
            rows=None if self.rows is None else len(places),
            places=places,
        )

    def _length(self) -> int:
        if self.rows is not None:
            return self.rows
        arrays = [*self.numbers.values(), *(column.codes for column in self.labels.values())]
        return max((len(array) for array in arrays if array.ndim), default=1)


def stack(tables: Iterable[Table]) -> Table:
    """Tables with the same columns, one under another. Free-standing arrays grow along their first axis."""
    first, *others = parts = list(tables)
    if not others:
        return first
    for other in others:
        _require_alike(first, other)
    sources: dict[str, int] = {}
    places = []
    for part in parts:
        numbers = np.array([sources.setdefault(one, len(sources)) for one in part.sources or [part.source]])
        local = _array(part.places[: part._length()])
        source = local // STRIDE if part.sources else 0
        places.append(local + (numbers[source] - source) * STRIDE)
    rows = None if any(part.rows is None for part in parts) else sum(map(len, places))
    short = rows is not None and rows <= SPARE_ROWS
    spare = [name for name in first.spare if short and all(name in other.spare for other in others)]
    return Table(
        source=listed(sources),
        header=tuple(dict.fromkeys(name for part in parts for name in part.header)),
        numbers={name: _appended([part.numbers[name] for part in parts]) for name in first.numbers},
        labels={name: joined([part.labels[name] for part in parts]) for name in first.labels},
        spare={name: joined([part.spare[name] for part in parts]) for name in spare},
        rows=rows,
        done=parts[-1].done,
        places=np.concatenate(places),
        sources=tuple(sources),
        complete=first.complete.intersection(*(other.complete for other in others)),
    )


def _require_alike(first: Table, other: Table) -> None:
    def row_shapes(table: Table) -> dict[str, tuple[int, ...]]:
        arrays = {name: column.codes for name, column in table.labels.items()} | table.numbers
        return {name: array.shape[1:] for name, array in arrays.items()}

    ours, theirs = row_shapes(first), row_shapes(other)
    fault = f"the rows of {other.source} cannot follow those of {first.source}"
    if unshared := sorted(ours.keys() ^ theirs.keys()):
        raise DataError(f"{fault}: only one of them has {listed(unshared)}", fix="give both the same columns")
    for name, shape in ours.items():
        if shape != theirs[name]:
            raise DataError(f"{fault}: a row of {name} has the shape {shape}, and then {theirs[name]}")


def _appended(arrays: Sequence[Floats]) -> Floats:
    return np.concatenate([np.atleast_1d(array) for array in arrays])


def _array(places: range | Ints) -> Ints:
    return np.arange(places.start, places.stop, places.step) if isinstance(places, range) else places


def _picked(places: range | Ints, rows: Ints) -> Ints:
    return places.start + rows * places.step if isinstance(places, range) else places[rows]
