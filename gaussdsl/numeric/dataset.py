"""The data that a posterior rests on: tables, stacked where they have the same columns."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

import numpy as np

from gaussdsl.data import Labels, Table, stack
from gaussdsl.errors import DataError, listed
from gaussdsl.numeric.summaries import Summary


@dataclass(frozen=True)
class Dataset:
    tables: tuple[Table, ...] = ()
    index: str | None = None  # the column that names the rows
    summary: Summary | None = None  # of rows that one of the tables only stands for
    fingerprints: tuple[tuple[str, str], ...] = ()  # the digest and the name of each file absorbed
    forecast: tuple[Table, int] | None = None  # a table whose rows after so many are to be predicted

    def beside(self, table: Table) -> Dataset:
        """With one more table, under an earlier one if that has the same columns."""
        for old in self.tables:
            if arrays(table) and columns(old) == columns(table) == arrays(table):
                return self.swapped(old, stack([old, table]))
        return replace(self, tables=(*self.tables, table))

    def continued(self, table: Table) -> tuple[Table, Table] | None:
        """The earlier table that new rows follow, and those of its columns that they continue."""
        old = max(self.tables, key=lambda old: len(arrays(old) & columns(table)), default=None)
        if old is None or not arrays(old) & columns(table):
            return None
        return old, old if old.rows is not None else only(old, columns(table))

    def appended(self, table: Table) -> Dataset:
        """With further rows. Constants and group tables beside the earlier rows stay as they are."""
        for old in self.tables:
            if fixed := (columns(old) - arrays(old)) & columns(table):
                fix = "further data adds rows; to change a constant, run the model again"
                raise DataError(f"{listed(sorted(fixed))} already has a value, from {old.source}", fix=fix)
        if (found := self.continued(table)) is None:
            return replace(self, tables=(*self.tables, table))
        old, rows = found
        return self.swapped(old, stack([rows, table]), only(old, columns(old) - columns(rows)))

    def with_forecast(self, table: Table, outcomes: Collection[str], count: int) -> Dataset:
        """With `count` further rows, whose `outcomes` are missing and are to be predicted."""
        table = only(table, columns(table) - set(outcomes))
        olds = [old for old in self.tables if arrays(old) & set(outcomes)]
        if not olds:
            raise DataError("there are no observed rows for these to follow", fix="give the data as a table")
        old = olds[0]
        rows = old if old.rows is not None else only(old, columns(table) | set(outcomes))
        absent = columns(rows) - columns(table)
        if needed := sorted(absent - {*outcomes, self.index}):
            raise DataError(f"{table.source} has no column {listed(needed)}, which a prediction needs")
        numbers = {
            n: np.full((count, *rows.numbers[n].shape[1:]), np.nan) for n in absent & rows.numbers.keys()
        }
        labels = {n: Labels(np.full(count, -1), np.zeros(0, int)) for n in absent & rows.labels.keys()}
        table = replace(table, numbers=table.numbers | numbers, labels=table.labels | labels, rows=count)
        both = stack([rows, table])
        dataset = self.swapped(old, both, only(old, columns(old) - columns(rows)))
        return replace(dataset, forecast=(both, length(rows)))

    def swapped(self, old: Table, new: Table, rest: Table | None = None) -> Dataset:
        tables = [new if table is old else table for table in self.tables]
        return replace(self, tables=(*tables, rest) if rest and columns(rest) else tuple(tables))


def columns(table: Table) -> set[str]:
    return table.numbers.keys() | table.labels.keys()


def arrays(table: Table) -> set[str]:
    """The columns that are not single values."""
    cells = {name: labels.codes for name, labels in table.labels.items()} | table.numbers
    return {name for name, array in cells.items() if array.ndim}


def length(table: Table) -> int:
    cells = [*table.numbers.values(), *(labels.codes for labels in table.labels.values())]
    return table.rows or max((len(array) for array in cells if array.ndim), default=1)


def only(table: Table, names: Iterable[str]) -> Table:
    kept = set(names)
    return replace(
        table,
        header=tuple(name for name in table.header if name in kept or name not in columns(table)),
        numbers={name: cells for name, cells in table.numbers.items() if name in kept},
        labels={name: cells for name, cells in table.labels.items() if name in kept},
    )
