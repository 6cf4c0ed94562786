"""The data that a posterior rests on: its tables, a summary of any compressed rows, and their sources."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

import numpy as np

from gaussdsl.arrays import Floats, Ints
from gaussdsl.data.datasets.repeat_guard import SourceRecord
from gaussdsl.data.datasets.sources import BorrowedArray
from gaussdsl.data.labels import Labels
from gaussdsl.data.table import Table, is_called, stack
from gaussdsl.errors import DataError, listed


@dataclass(frozen=True)
class Totals:
    """The sufficient statistics of one observed variable, with a leading axis for the strata.

    For a normal, `sums` holds one triangular factor R of the weighted [features, y], so that R'R is their
    Gram matrix. For a conjugate child it holds the totals of the pair's statistics.
    """

    sums: tuple[Floats, ...]
    log_base: float  # the part of the log likelihood that no unknown bears on


@dataclass(frozen=True)
class Summary:
    """Compressed rows, by stratum: a combination of labels that occurs.

    It goes with a compressed table, which has one representative row for each stratum, and then the rows
    that did not compress.
    """

    columns: frozenset[str]  # of that table
    counts: Ints  # (strata,): the rows in each
    totals: dict[str, Totals]
    kept: Ints  # where the rows that did not compress were among all the rows, from 0
    fresh: bool = False  # it holds rows that came with this run, and not only from a saved posterior

    @property
    def strata(self) -> int:
        return len(self.counts)

    @property
    def rows(self) -> int:
        return int(self.counts.sum()) + len(self.kept)

    def places(self, length: int) -> Ints:
        """Where each row of the compressed table, at this length, is among all; -1 for a representative."""
        later = self.rows + np.arange(length - self.strata - len(self.kept))
        return np.concatenate([np.full(self.strata, -1), self.kept, later])


@dataclass(frozen=True)
class Dataset:
    """Tables, stacked where they have the same columns, and the options that hold for any later rows.

    In its methods, `rows` names the columns that have a value for each observed row. A table whose numbers
    are in none of those is a group table.
    """

    tables: tuple[Table, ...] = ()
    index: str | None = None  # the column that names the rows
    summary: Summary | None = None
    as_is: frozenset[str] = frozenset()  # the columns that are not checked
    na: tuple[str, ...] = ()  # further codes for a missing value
    dropped: int = 0  # rows that lacked an input
    records: tuple[SourceRecord, ...] = ()  # for each source of observations
    borrowed: tuple[BorrowedArray, ...] = ()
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
        """With further rows or further groups. What only repeats a constant or a group changes nothing."""
        if not columns(table):
            return self.beside(table)
        if table.rows and _is_group_table(table, rows):
            for old in self.tables:
                if columns(old) == columns(table):
                    return self._swapped(old, _with_groups(old, table))
        for old in self.tables:
            table = _without_repeated_constants(table, old, rows)
        if not columns(table):
            return self
        gathered, above = self._gathered(columns(table), rows)
        if above is None:
            return replace(self, tables=(*self.tables, table))
        return gathered._swapped(above, stack([above, table]))

    def with_forecast(self, table: Table, outcomes: Collection[str], rows: Collection[str]) -> Dataset:
        """With further rows, whose `outcomes` are missing and are to be predicted."""
        grown, table = self._with_new_groups(table, rows)
        names = {*outcomes, *columns(table), self.index or ""}.intersection(rows)
        gathered, above = grown._gathered(names, rows)
        if above is None:
            cause = "there are no observed rows for these to follow"
            raise DataError(cause, fix="give an observed variable an index")
        inputs = only(table, columns(table).intersection([*rows, *columns(above)]).difference(outcomes))
        if needed := sorted(columns(above).intersection(rows) - columns(inputs) - {*outcomes, self.index}):
            noun = "columns" if len(needed) > 1 else "column"
            fix = f"give a file of the new rows, with the {noun} {listed(needed)}"
            raise DataError(f"a prediction needs {listed(needed)} for each new row", fix=fix)
        both = stack([above, _padded(inputs, above, table.length)])
        return replace(gathered._swapped(above, both), forecast=(both, above.length), before=self)

    def without_forecast(self) -> Dataset:
        """The data as it was run, to carry on from."""
        self._require_unchanged()
        return self.before or self

    def detached(self) -> Dataset:
        """With no more need of the files, frames and arrays that it was read from."""
        self._require_unchanged()
        records = tuple(record.detached() for record in self.records)
        return replace(self, records=records, borrowed=(), before=self.before and self.before.detached())

    def _require_unchanged(self) -> None:
        for array in self.borrowed:
            array.require_unchanged()

    def _with_new_groups(self, table: Table, rows: Collection[str]) -> tuple[Dataset, Table]:
        """With the inputs of new groups that rows to predict bring, as labelled values or as columns.

        The table comes back without those labelled values.
        """
        grown, labelled = self, {name for name, axis in table.keys if axis == 0}
        if groups := (labelled & columns(table)).difference(rows):
            grown, table = grown.appended(only(table, groups), rows), only(table, columns(table) - groups)
        for old in grown.tables:
            if old.labels and _is_group_table(old, rows) and columns(old) <= columns(table):
                grown = grown._swapped(old, _with_groups(old, only(table, columns(old))))
        return grown, table

    def _gathered(self, names: set[str], rows: Collection[str]) -> tuple[Dataset, Table | None]:
        """The table that further values of `names` go under, and a dataset that has it.

        Arrays that were given apart are gathered into one table for that.
        """
        holders = [table for table in self.tables if arrays(table) & names]
        exact = [table for table in holders if columns(table) == names]
        if exact or not holders or names.isdisjoint(rows):
            return self, next(iter(exact or holders), None)
        holders = [table for table in holders if not table.numbers.keys().isdisjoint(rows)] or holders
        parts = [table if table.rows else only(table, arrays(table) & names) for table in holders]
        gathered = replace(
            max(parts, key=lambda part: part.rows or 0),
            numbers={name: cells for part in parts for name, cells in part.numbers.items()},
            labels={name: cells for part in parts for name, cells in part.labels.items()},
            keys={at: key for part in parts for at, key in part.keys.items()},
        )
        taken, moved = set(map(id, holders)), columns(gathered)
        rest = [only(old, columns(old) - moved) if id(old) in taken else old for old in self.tables]
        return replace(self, tables=(gathered, *filter(columns, rest))), gathered

    def _swapped(self, old: Table, new: Table) -> Dataset:
        return replace(self, tables=tuple(new if table is old else table for table in self.tables))


def columns(table: Table) -> set[str]:
    return table.numbers.keys() | table.labels.keys()


def arrays(table: Table) -> set[str]:
    """The columns that are not single values."""
    return {name for name, array in table.cells.items() if array.ndim}


def only(table: Table, names: Iterable[str]) -> Table:
    """With only these of its columns."""
    kept, dropped = set(names), columns(table).difference(names)
    return replace(
        table,
        complete=table.complete & kept,
        header=tuple(name for name in table.header if name not in dropped),
        numbers={name: cells for name, cells in table.numbers.items() if name in kept},
        labels={name: cells for name, cells in table.labels.items() if name in kept},
        keys={at: key for at, key in table.keys.items() if at[0] not in dropped},
    )


def _is_group_table(table: Table, rows: Collection[str]) -> bool:
    return bool(table.numbers) and table.numbers.keys().isdisjoint(rows)


def _without_repeated_constants(table: Table, old: Table, rows: Collection[str]) -> Table:
    """A constant may be given again, but only with the same value."""
    shared = columns(old) & columns(table)
    constants = shared - arrays(old) if table.rows else shared.difference(rows)
    repeated = {name for name in constants if _same_column(old, table, name)}
    if changed := sorted(constants - repeated - arrays(old)):
        fix = "to add rows, give it an index, as in y[i]; to change a constant, run the model again"
        raise DataError(f"{old.source} already gave {listed(changed)} another value", fix=fix)
    return only(table, columns(table) - repeated)


def _padded(table: Table, like: Table, count: int) -> Table:
    """With `count` missing values in each column that only the other table has."""
    numbers = {name: np.full((count, *cells.shape[1:]), np.nan) for name, cells in like.numbers.items()}
    labels = dict.fromkeys(like.labels, Labels(np.full(count, -1), np.zeros(0, int)))
    return replace(table, numbers=numbers | table.numbers, labels=labels | table.labels, rows=count)


def _with_groups(old: Table, new: Table) -> Table:
    """A group table with further groups. With labels, a row that repeats another is left out."""
    if not (old.labels or old.spare):
        top = new.take(slice(old.length))
        return new if all(_same_column(old, top, name) for name in columns(old)) else stack([old, new])
    both = stack([old, new])
    cells = [*both.numbers.values(), *(labels.codes for labels in (both.labels or both.spare).values())]
    _, first_rows = np.unique(np.column_stack(cells), axis=0, return_index=True)
    return both.take(np.sort(first_rows))


def _same_column(a: Table, b: Table, name: str) -> bool:
    if name in a.numbers:
        return np.array_equal(np.squeeze(a.numbers[name]), np.squeeze(b.numbers[name]), equal_nan=True)
    ours, theirs = (np.append(t.labels[name].names, "").astype(str)[t.labels[name].codes] for t in (a, b))
    return np.array_equal(ours, theirs)
