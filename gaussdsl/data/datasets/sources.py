"""A data source with its options, and how it is read: whole, batch by batch, or by Dask partition."""

import operator
import os
from collections.abc import Callable, Collection, Iterator, Sized
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any, TypeVar

import numpy as np

from gaussdsl.arrays import Floats
from gaussdsl.data.formats.reading import batches, read
from gaussdsl.data.table import Dialect, Table, Wanted, stack
from gaussdsl.errors import DataError
from gaussdsl.progress import progress

COPIED = 2**21  # an array of up to so many numbers is copied, since its owner may fill it again
SAMPLED = 4099  # of a larger one, about so many are kept; a prime, so that they seldom line up with a column
FAN_IN = 8  # the results of partitions that one Dask task merges
T = TypeVar("T")


@dataclass(frozen=True)
class Data:
    """A data source, with how to read it and the column that names its rows.

    `as_is` names columns and files that are not to be checked, and `na` further codes for a missing value.
    """

    source: Any
    index: str | None = None
    encoding: str = "utf-8"
    decimal_comma: bool = False
    sheet: str | None = None
    as_is: Collection[str] = ()
    na: Collection[str] = ()
    drop_missing: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "as_is", _as_texts(self.as_is))
        object.__setattr__(self, "na", _as_texts(self.na))

    @property
    def dialect(self) -> Dialect:
        return Dialect(self.encoding, self.decimal_comma, self.sheet, tuple(map(str.strip, self.na)))

    @property
    def is_file(self) -> bool:
        return isinstance(self.source, str | os.PathLike)

    @property
    def is_pipe(self) -> bool:
        """Whether it can be read only once."""
        return self.is_file and not (os.path.isfile(self.source) or os.path.isdir(self.source))

    @property
    def is_dask(self) -> bool:
        return hasattr(type(self.source), "to_delayed")

    @property
    def is_lazy(self) -> bool:
        """Whether it can be read in batches: a file, a Dask frame or a polars query."""
        return self.is_file or self.is_dask or hasattr(type(self.source), "collect_batches")

    def usable_rows(self, table: Table, wanted: Wanted) -> Table:
        """With `drop_missing`, a table of observations without the rows that lack an input."""
        if not self.drop_missing or wanted.outcomes.isdisjoint(table.cells):
            return table
        lacking = np.zeros(table.length, bool)
        for name, cells in table.cells.items():
            if name in wanted.inputs - table.complete and cells.shape[:1] == lacking.shape:
                lacking |= table.missing(name).any(axis=tuple(range(1, cells.ndim)))
        return table.take(np.flatnonzero(~lacking)) if lacking.any() else table


def _as_texts(given: object) -> tuple[str, ...]:
    """One value need not be in a list."""
    if isinstance(given, Collection) and not isinstance(given, str):
        return tuple(map(str, given))
    return (str(given),)


def as_data(source: Any, na: Collection[str] = ()) -> Data:
    """A source as a `Data`, with any codes for a missing value that earlier rows had."""
    data = source if isinstance(source, Data) else Data(source)
    return replace(data, na=(*data.na, *na)) if na else data


@dataclass(frozen=True)
class BorrowedArray:
    """A caller's array that is too large to copy, with a sample of its values that shows if they change."""

    name: str
    cells: Floats
    sample: Floats

    def require_unchanged(self) -> None:
        if not np.array_equal(_sample(self.cells), self.sample, equal_nan=True):
            cause = f"the array given for {self.name} has been changed since this posterior was computed"
            raise DataError(cause, fix="give each run a copy of it")


def _sample(cells: Floats) -> Floats:
    return cells.flat[:: cells.size // SAMPLED | 1]


class OpenedSource:
    """A source whose `first` batch has been read. That is all of it, unless it is being streamed."""

    def __init__(self, data: Data, wanted: Wanted, stream: bool) -> None:
        self.data, self.wanted = data, wanted
        self.dropped = 0  # of the rows that have been read
        self.rest: Iterator[Table] | None = None  # the later batches
        self.borrowed: list[BorrowedArray] = []
        if stream and data.is_lazy:
            tables = batches(data.source, wanted, data.dialect)
            self.first = self._usable_rows(next(tables))
            if self.first.done < 1 or data.is_dask:
                self.rest = tables
            else:
                self.first = stack([self.first, *map(self._usable_rows, tables)])
        else:
            self.first = self._copy_or_borrow(self._usable_rows(read(data.source, wanted, data.dialect)))

    def _usable_rows(self, table: Table) -> Table:
        usable = self.data.usable_rows(table, self.wanted)
        if usable is not table:
            self.dropped += table.length - usable.length
        return usable

    def _copy_or_borrow(self, table: Table) -> Table:
        numbers = dict(table.numbers)
        for name, cells in table.numbers.items():
            if isinstance(cells, np.ndarray) and cells.size <= COPIED:
                numbers[name] = cells.copy()
            elif isinstance(cells, np.ndarray):
                self.borrowed.append(BorrowedArray(name, cells, _sample(cells)))
        return replace(table, numbers=numbers)

    def batches(self) -> Iterator[Table]:
        """All of them, once, with a progress bar."""
        with progress(f"reading {self.first.source}", 1.0) as advance:
            done = 0.0
            for table in chain([self.first], map(self._usable_rows, self.rest or ())):
                yield table
                advance(table.done - done)
                done = table.done

    def whole(self) -> Table:
        return stack(self.batches()) if self.rest else self.first


def map_reduce(
    data: Data, wanted: Wanted, each: Callable[[Table], T], merge: Callable[[list[T]], T]
) -> list[T]:
    """Apply `each` to the partitions of a Dask frame, and merge the results in order by a tree reduction.

    The result is in a list, which is empty if no partition has rows.
    """
    from dask.delayed import delayed

    # As nodes of the graph, the functions and the data that they hold are sent once, and not with every task.
    mapper = delayed(partial(_map_partition, replace(data, source=None), wanted, each), traverse=False)
    reducer = delayed(partial(_merge_results, merge), traverse=False)
    call = delayed(operator.call)
    tasks = [call(mapper, partition, k) for k, partition in enumerate(data.source.to_delayed())]
    while len(tasks) > 1:
        tasks = [call(reducer, *tasks[start : start + FAN_IN]) for start in range(0, len(tasks), FAN_IN)]
    return list(tasks[0].compute())


def _map_partition(data: Data, wanted: Wanted, each: Callable[[Table], T], frame: Sized, k: int) -> list[T]:
    if not len(frame):
        return []
    table = data.usable_rows(read(frame, wanted, data.dialect), wanted)
    return [each(replace(table, source=f"partition {k} of the data frame"))] if table.rows else []


def _merge_results(merge: Callable[[list[T]], T], *results: list[T]) -> list[T]:
    return [merge(list(chain(*results)))] if any(results) else []
