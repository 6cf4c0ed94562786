"""What is asked of a data source, and the named columns that come back."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gaussdsl.arrays import Array, Floats, Ints, Mask
from gaussdsl.data.labels import Labels, joined, joined_keys, matching_order
from gaussdsl.data.sparse import stacked
from gaussdsl.errors import DataError, listed

BATCH_ROWS = 2**20  # the most that are read at a time
BATCH_CELLS = 2**22  # likewise, which bounds the memory that a wide table takes
SPARE_ROWS = 100_000  # a longer table keeps no spare columns, unless they are asked for by name
INDEX = "the index"  # what a pandas frame's is called, among its columns and in messages
STRIDE = 2**40  # a row's place is STRIDE * (the number of its source) + (its row there)

ValueAxis = tuple[str, int]  # a value's name, and which of its axes


@dataclass(frozen=True)
class Wanted:
    """The names to read as numbers and as labels. A name may be both.

    A *spare* column is one that the model does not read, but that may name the rows or join two tables.
    """

    numbers: frozenset[str] = frozenset()
    labels: frozenset[str] = frozenset()
    exact: frozenset[str] = frozenset()  # those that may not match a column in another letter case
    spare: bool = False  # keep a short table's other columns too, as labels
    series: bool = False  # the rows run along a lag, so to skip one would shift those after it
    everything: bool = False  # the source is to hand over every column, whatever its name
    times: bool = False  # keep the columns that may hold dates or times
    keys: frozenset[str] = frozenset()  # spare columns to keep at any length, and perhaps INDEX
    outcomes: frozenset[str] = frozenset()  # the names that may be observed
    inputs: frozenset[str] = frozenset()  # those that a row cannot do without
    as_is: frozenset[str] = frozenset()  # the columns and files that are not to be checked

    @cached_property
    def names(self) -> frozenset[str]:
        return self.numbers | self.labels

    def header(self, found: Iterable[str], source: str) -> tuple[str, ...]:
        """A source's column names, trimmed, and with each wanted one spelt as it was asked for."""
        header, names = [name.strip() for name in found], self.names
        if absent := names.difference(header, self.exact):
            spellings = {name.casefold(): name for name in absent}
            asked = Counter(name.casefold() for name in absent)
            offered = Counter(name.casefold() for name in header if name not in names)
            for k, name in enumerate(header):
                if name not in names and asked[name.casefold()] == offered[name.casefold()] == 1:
                    header[k] = spellings[name.casefold()]
        if len(set(header)) < len(header):
            for name, count in Counter(header).items():
                if name and count > 1 and (self.everything or name in names):
                    raise DataError(f"{source} has {count} columns named {name}", fix="rename all but one")
        return tuple(header)

    def is_as_is(self, name: str) -> bool:
        return any(is_called(name, given) for given in self.as_is)


def is_called(name: str, given: str) -> bool:
    """Whether a user means this column, in any letter case, or this file, with or without its folder."""
    names = (name, os.path.basename(name))
    return given.casefold() in map(str.casefold, names) or os.path.abspath(given) == os.path.abspath(name)


@dataclass(frozen=True)
class Dialect:
    """How a file was saved."""

    encoding: str = "utf-8"
    decimal_comma: bool = False
    sheet: str | None = None  # of a workbook
    na: tuple[str, ...] = ()  # further codes for a missing value


PLAIN = Dialect()


class Times(NamedTuple):
    """The columns that may hold dates or times, for some rows of a table from `start` on."""

    start: int
    columns: dict[str, Array]  # datetime64, numbers or text

    @property
    def rows(self) -> int:
        return len(next(iter(self.columns.values())))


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
    keys: dict[ValueAxis, Array] = field(default_factory=dict)  # the labels along an axis of a value
    numbered: frozenset[ValueAxis] = frozenset()  # axes with the labels that pandas gives by default
    times: tuple[Times, ...] = ()

    def where(self, row: int) -> str:
        """Where the row at a position (from 0) came from, for a message."""
        source, there = divmod(int(self.places[row]), STRIDE)
        return f"row {there + 1} of {(self.sources or (self.source,))[source]}"

    def take(self, rows: slice | Ints) -> "Table":
        """Some of the rows. Of free-standing arrays, those as long as the longest are cut."""
        length = self.length

        def is_cut(cells: Array) -> bool:
            return cells.shape[:1] == (length,)

        places = self.places[:length]
        places = places[rows] if isinstance(rows, slice) else _picked(places, rows)
        whole = [times.columns for times in self.times if times.rows == length]
        return replace(
            self,
            numbers={name: cells[rows] if is_cut(cells) else cells for name, cells in self.numbers.items()},
            labels={name: one.take(rows) if is_cut(one.codes) else one for name, one in self.labels.items()},
            spare={name: one.take(rows) if is_cut(one.codes) else one for name, one in self.spare.items()},
            keys={at: key[rows] if is_cut(key) and at[1] == 0 else key for at, key in self.keys.items()},
            times=tuple(Times(0, {name: cells[rows] for name, cells in each.items()}) for each in whole),
            rows=None if self.rows is None else len(places),
            places=places,
        )

    def reordered(self, name: str, axis: int, order: Ints) -> "Table":
        """With one value, and its own labels, in another order along an axis."""
        numbers, labels = dict(self.numbers), dict(self.labels)
        if name in numbers:
            numbers[name] = numbers[name].take(order, axis)
        if name in labels:
            labels[name] = replace(labels[name], codes=labels[name].codes.take(order, axis))
        keys = {at: key[order] if at == (name, axis) else key for at, key in self.keys.items()}
        return replace(self, numbers=numbers, labels=labels, keys=keys)

    @property
    def cells(self) -> dict[str, Array]:
        """Each column's numbers, or else the codes of its labels."""
        return {name: column.codes for name, column in self.labels.items()} | self.numbers

    def missing(self, name: str) -> Mask:
        """Which of a column's cells are missing."""
        return np.isnan(self.numbers[name]) if name in self.numbers else self.labels[name].codes < 0

    @property
    def length(self) -> int:
        if self.rows is not None:
            return self.rows
        return max((len(array) for array in self.cells.values() if array.ndim), default=1)


def stack(tables: Iterable[Table]) -> Table:
    """Tables with the same columns, one under another. Free-standing arrays grow along their first axis."""
    first, *others = tables
    if not others:
        return first
    parts = [first, *(_conformed(other, first) for other in others)]
    sources, places = _stacked_places(parts)
    spare = [name for name in first.spare if all(name in other.spare for other in others)]
    keys = {at: key for at, key in first.keys.items() if at[1] > 0}
    for at in first.keys:
        if at[1] == 0 and all(at in other.keys for other in others):
            keys[at] = joined_keys([part.keys[at] for part in parts])
    return Table(
        source=listed(sources),
        header=tuple(dict.fromkeys(name for part in parts for name in part.header)),
        numbers={name: stacked([part.numbers[name] for part in parts]) for name in first.numbers},
        labels={name: joined([part.labels[name] for part in parts]) for name in first.labels},
        spare={name: joined([part.spare[name] for part in parts]) for name in spare},
        rows=None if any(part.rows is None for part in parts) else len(places),
        done=parts[-1].done,
        places=places,
        sources=sources,
        complete=first.complete.intersection(*(other.complete for other in others)),
        keys=keys,
        times=_stacked_times(parts),
    )


def _conformed(table: Table, first: Table) -> Table:
    """Rows that may follow the first table's, with the columns of each labelled matrix in its order."""
    fault = f"the rows of {table.source} cannot follow those of {first.source}"
    if unshared := sorted(first.cells.keys() ^ table.cells.keys()):
        raise DataError(f"{fault}: only one of them has {listed(unshared)}", fix="give both the same columns")
    for name, axis in (at for at in first.keys.keys() | table.keys.keys() if at[1] > 0):
        given = [each.keys[name, axis] for each in (first, table) if (name, axis) in each.keys]
        positions = np.arange(len(given[0]))
        if len(given) == 2 or np.array_equal(np.sort(given[0]), positions):  # or else one follows by position
            ours, theirs = (each.keys.get((name, axis), positions) for each in (first, table))
            names = (f"the columns of {name}", f"those of the further rows of {name}")
            if (order := matching_order(ours, theirs, names)) is not None:
                table = table.reordered(name, axis, order)
    for name, cells in first.cells.items():
        before, after = cells.shape[1:], table.cells[name].shape[1:]
        if before != after:
            raise DataError(f"{fault}: a row of {name} has the shape {before}, and then {after}")
    return table


def _stacked_places(parts: Sequence[Table]) -> tuple[tuple[str, ...], Ints]:
    """The distinct sources, and each row's place with its source renumbered among them."""
    sources: dict[str, int] = {}
    places = []
    for part in parts:
        numbers = np.array([sources.setdefault(one, len(sources)) for one in part.sources or [part.source]])
        local = _array(part.places[: part.length])
        source = local // STRIDE if part.sources else 0
        places.append(local + (numbers[source] - source) * STRIDE)
    return tuple(sources), np.concatenate(places)


def _stacked_times(parts: Sequence[Table]) -> tuple[Times, ...]:
    """Times run on from one table to the next where both have them, by name or in their only such column."""
    runs: list[tuple[int, dict[str, list[Array]]]] = []  # each has its first row, and its columns in pieces
    rows_above, end_of_run = 0, -1
    for part in parts:
        for times in part.times:
            start = rows_above + times.start
            above = runs[-1][1] if start == end_of_run else {}
            below = {name.casefold(): cells for name, cells in times.columns.items()}
            if len(above) == len(below) == 1:
                below = dict(zip(map(str.casefold, above), below.values(), strict=True))
            if shared := [name for name in above if name.casefold() in below]:
                runs[-1] = runs[-1][0], {name: [*above[name], below[name.casefold()]] for name in shared}
            else:
                runs.append((start, {name: [cells] for name, cells in times.columns.items()}))
            end_of_run = start + times.rows
        rows_above += part.length
    return tuple(Times(at, {name: joined_keys(some) for name, some in run.items()}) for at, run in runs)


def _array(places: range | Ints) -> Ints:
    return np.arange(places.start, places.stop, places.step) if isinstance(places, range) else places


def _picked(places: range | Ints, rows: Ints) -> Ints:
    return places.start + rows * places.step if isinstance(places, range) else places[rows]
