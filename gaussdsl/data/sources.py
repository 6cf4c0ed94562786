"""A source that a user names, opened: whole if it is short or in memory, and else at its first batch."""

import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np

from gaussdsl.data import Dialect, Table, Wanted, batches, read, stack
from gaussdsl.data.dataset import BorrowedArray
from gaussdsl.progress import progress

COPIED = 2**21  # numbers, up to which an array is copied, since its owner may fill it again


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
        for option in ("as_is", "na"):  # one need not be in a list
            given = getattr(self, option)
            several = isinstance(given, Collection) and not isinstance(given, str)
            object.__setattr__(self, option, tuple(map(str, given if several else [given])))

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
        return self.is_file or self.is_dask or hasattr(type(self.source), "collect_batches")

    def kept(self, table: Table, wanted: Wanted) -> Table:
        """With `drop_missing`, a table of observations without the rows that lack an input."""
        if not self.drop_missing or wanted.outcomes.isdisjoint(table.cells):
            return table
        lacking = np.zeros(table.length, bool)
        for name, cells in table.cells.items():
            if name in wanted.inputs - table.complete and cells.shape[:1] == lacking.shape:
                lacking |= table.missing(name).any(axis=tuple(range(1, cells.ndim)))
        return table.take(np.flatnonzero(~lacking)) if lacking.any() else table


def described(source: Any, na: Collection[str] = ()) -> Data:
    """With any codes for a missing value that earlier rows had."""
    data = source if isinstance(source, Data) else Data(source)
    return replace(data, na=(*data.na, *na)) if na else data


class Opened:
    def __init__(self, data: Data, wanted: Wanted, stream: bool) -> None:
        self.data, self.wanted = data, wanted
        self.dropped = 0  # of the rows that have been read
        self.rest: Iterator[Table] | None = None  # None if the first batch is all
        self.loans: tuple[BorrowedArray, ...] = ()
        if stream and data.is_lazy:
            tables = batches(data.source, wanted, data.dialect)
            self.first = self._kept(next(tables))
            if self.first.done < 1 or data.is_dask:
                self.rest = tables
            else:
                self.first = stack([self.first, *map(self._kept, tables)])
        else:
            table = self._kept(read(data.source, wanted, data.dialect))
            arrays = {name: cells for name, cells in table.numbers.items() if isinstance(cells, np.ndarray)}
            copies = {name: cells.copy() for name, cells in arrays.items() if cells.size <= COPIED}
            self.loans = tuple(
                BorrowedArray.of(name, cells) for name, cells in arrays.items() if name not in copies
            )
            self.first = replace(table, numbers=table.numbers | copies)

    def _kept(self, table: Table) -> Table:
        kept = self.data.kept(table, self.wanted)
        self.dropped += 0 if kept is table else table.length - kept.length
        return kept

    def batches(self) -> Iterator[Table]:
        with progress(f"reading {self.first.source}", 1.0) as advance:
            done = 0.0
            for table in chain([self.first], map(self._kept, self.rest or ())):
                yield table
                advance(table.done - done)
                done = table.done

    def whole(self) -> Table:
        return stack(self.batches()) if self.rest else self.first
