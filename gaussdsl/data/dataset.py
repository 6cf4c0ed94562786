"""The data that a posterior rests on: tables, stacked where they have the same columns."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from gaussdsl.arrays import Floats
from gaussdsl.data import Labels, Table, stack
from gaussdsl.data.table import is_called
from gaussdsl.errors import DataError, listed

if TYPE_CHECKING:
    from gaussdsl.data.provenance import FileDigest
    from gaussdsl.data.summary import Summary


@dataclass(frozen=True)
class BorrowedArray:
    """An array too large to copy, with a sample of its values that shows if they are replaced."""

    name: str
    cells: Floats
    sample: Floats

    @classmethod
    def of(cls, name: str, cells: Floats) -> BorrowedArray:
        return cls(name, cells, cells.flat[:: cells.size // 4099 | 1])

    def check(self) -> None:
        if not np.array_equal(BorrowedArray.of(self.name, self.cells).sample, self.sample, equal_nan=True):
            cause = f"the array given for {self.name} has been changed since this posterior was computed"
            raise DataError(cause, fix="give each run a copy of it")


@dataclass(frozen=True)
class Dataset:
    tables: tuple[Table, ...] = ()
    index: str | None = None  # the column that names the rows
    summary: Summary | None = None  # of rows that one of the tables only stands for
    as_is: frozenset[str] = frozenset()  # the columns that are not checked
    na: tuple[str, ...] = ()  # further codes for a missing value, which hold for all later rows
    dropped: int = 0  # rows that lacked an input
    receipts: tuple[FileDigest, ...] = ()
    loans: tuple[BorrowedArray, ...] = ()
    forecast: tuple[Table, int] | None = None  # a table whose rows after so many are to be predicted
    before: Dataset | None = None  # the same without those rows

    def is_as_is(self, column: str) -> bool:
        return any(is_called(column, name) for name in self.as_is)

    def beside(self, table: Table) -> Dataset:
        """With one more table, under an earlier one if that has the same columns."""
        for old in self.tables:
            if arrays(table) and columns(old) == columns(table) == arrays(table):
                return self._swapped(old, stack([old, table]))
        return replace(self, tables=(*self.tables, table))

    def appended(self, table: Table, rows: Collection[str]) -> Dataset:
        """With further `rows`, or further groups.

        What only repeats a constant or a group table changes nothing.
        """
        if not columns(table):
            return self.beside(table)
        if table.rows and _is_of_groups(table, rows):
            for old in self.tables:
                if columns(old) == columns(table):
                    return self._swapped(old, _with_groups(old, table))
        for old in self.tables:
            shared = columns(old) & columns(table)
            constants = shared - arrays(old) if table.rows else shared.difference(rows)
            repeated = {name for name in constants if _same(old, table, name)}
            if changed := sorted(constants - repeated - arrays(old)):
                fix = "to add rows, give it an index, as in y[i]; to change a constant, run the model again"
                raise DataError(f"{old.source} already gave {listed(changed)} another value", fix=fix)
            table = only(table, columns(table) - repeated)
        if not columns(table):
            return self
        joined, above = self._joined(columns(table), rows)
        if above is None:
            return replace(self, tables=(*self.tables, table))
        return joined._swapped(above, stack([above, table]))

    def with_forecast(self, table: Table, outcomes: Collection[str], rows: Collection[str]) -> Dataset:
        """With further rows, whose `outcomes` are missing and are to be predicted."""
        grown = self
        labelled = {name for name, axis in table.keys if not axis}
        if groups := (labelled & columns(table)).difference(rows):
            grown, table = grown.appended(only(table, groups), rows), only(table, columns(table) - groups)
        count = table.length
        for old in grown.tables:  # the new rows may bring a new group's own inputs
            if old.labels and _is_of_groups(old, rows) and columns(old) <= columns(table):
                grown = grown._swapped(old, _with_groups(old, only(table, columns(old))))
        joined, above = grown._joined({*outcomes, *columns(table), self.index or ""}.intersection(rows), rows)
        if above is None:
            cause = "there are no observed rows for these to follow"
            raise DataError(cause, fix="give an observed variable an index")
        table = only(table, columns(table).intersection([*rows, *columns(above)]).difference(outcomes))
        if needed := sorted(columns(above).intersection(rows) - columns(table) - {*outcomes, self.index}):
            fix = f"give a file of the new rows, with the column{'s' * (len(needed) > 1)} {listed(needed)}"
            raise DataError(f"a prediction needs {listed(needed)} for each new row", fix=fix)
        both = stack([above, _padded(table, above, count)])
        return replace(joined._swapped(above, both), forecast=(both, above.length), before=self)

    def without_forecast(self) -> Dataset:
        """The data as it was run, to carry on from."""
        for loan in self.loans:
            loan.check()
        return self.before or self

    def detached(self) -> Dataset:
        """With no further need of the sources that it was read from."""
        for loan in self.loans:
            loan.check()
        receipts = tuple(receipt.settled() for receipt in self.receipts)
        return replace(self, receipts=receipts, loans=(), before=self.before and self.before.detached())

    def _joined(self, names: Collection[str], rows: Collection[str]) -> tuple[Dataset, Table | None]:
        """The table that further values of `names` go under, made of any arrays that were given apart."""
        holders = [table for table in self.tables if not arrays(table).isdisjoint(names)]
        whole = [table for table in holders if columns(table) == set(names)]
        if whole or not holders or not set(names) & set(rows):
            return self, next(iter(whole or holders), None)
        holders = [table for table in holders if not table.numbers.keys().isdisjoint(rows)] or holders
        parts = [table if table.rows else only(table, arrays(table).intersection(names)) for table in holders]
        first = max(parts, key=lambda part: part.rows or 0)
        numbers = {name: cells for part in parts for name, cells in part.numbers.items()}
        labels = {name: cells for part in parts for name, cells in part.labels.items()}
        keys = {at: key for part in parts for at, key in part.keys.items()}
        joined = replace(first, numbers=numbers, labels=labels, keys=keys)
        taken = set(map(id, holders))
        rest = [only(t, columns(t) - columns(joined)) if id(t) in taken else t for t in self.tables]
        return replace(self, tables=(joined, *filter(columns, rest))), joined

    def _swapped(self, old: Table, new: Table) -> Dataset:
        return replace(self, tables=tuple(new if table is old else table for table in self.tables))


def columns(table: Table) -> set[str]:
    return table.numbers.keys() | table.labels.keys()


def arrays(table: Table) -> set[str]:
    """The columns that are not single values."""
    return {name for name, array in table.cells.items() if array.ndim}


def only(table: Table, names: Iterable[str]) -> Table:
    kept, dropped = set(names), columns(table).difference(names)
    return replace(
        table,
        complete=table.complete & kept,
        header=tuple(name for name in table.header if name not in dropped),
        numbers={name: cells for name, cells in table.numbers.items() if name in kept},
        labels={name: cells for name, cells in table.labels.items() if name in kept},
        keys={at: key for at, key in table.keys.items() if at[0] not in dropped},
    )


def _is_of_groups(table: Table, rows: Collection[str]) -> bool:
    return bool(table.numbers) and table.numbers.keys().isdisjoint(rows)


def _padded(table: Table, like: Table, count: int) -> Table:
    """With `count` missing values in each column that only the other table has."""
    numbers = {name: np.full((count, *cells.shape[1:]), np.nan) for name, cells in like.numbers.items()}
    labels = dict.fromkeys(like.labels, Labels(np.full(count, -1), np.zeros(0, int)))
    return replace(table, numbers=numbers | table.numbers, labels=labels | table.labels, rows=count)


def _with_groups(old: Table, new: Table) -> Table:
    """A group table with further groups. With labels, a row that repeats another is left out."""
    if not (old.labels or old.spare):
        top = new.take(slice(old.length))
        return new if all(_same(old, top, name) for name in columns(old)) else stack([old, new])
    both = stack([old, new])
    cells = [*both.numbers.values(), *(labels.codes for labels in (both.labels or both.spare).values())]
    return both.take(np.sort(np.unique(np.column_stack(cells), axis=0, return_index=True)[1]))


def _same(a: Table, b: Table, name: str) -> bool:
    if name in a.numbers:
        return np.array_equal(np.squeeze(a.numbers[name]), np.squeeze(b.numbers[name]), equal_nan=True)
    ours, theirs = (np.append(t.labels[name].names, "").astype(str)[t.labels[name].codes] for t in (a, b))
    return np.array_equal(ours, theirs)
