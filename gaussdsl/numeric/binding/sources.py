"""A source that a user names, opened: whole if it is short or in memory, and else at its first batch."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

from gaussdsl.data import Dialect, Table, Wanted, batches, read, stack
from gaussdsl.data.columns import is_sparse
from gaussdsl.data.labels import text_labels
from gaussdsl.data.table import SPARE_ROWS
from gaussdsl.numeric.binding.dataset import Loan
from gaussdsl.numeric.layout.columns import own_key
from gaussdsl.numeric.progress import progress

COPIED = 2**21  # numbers, up to which an array is copied, since its owner may fill it again


@dataclass(frozen=True)
class Data:
    """A data source, with how to read it and the column that names its rows."""

    source: Any
    index: str | None = None
    encoding: str = "utf-8"
    decimal_comma: bool = False
    sheet: str | None = None

    @property
    def dialect(self) -> Dialect:
        return Dialect(self.encoding, self.decimal_comma, self.sheet)

    @property
    def is_file(self) -> bool:
        return isinstance(self.source, str | os.PathLike)

    @property
    def is_dask(self) -> bool:
        return hasattr(type(self.source), "to_delayed")

    @property
    def is_lazy(self) -> bool:
        return self.is_file or self.is_dask or hasattr(type(self.source), "collect_batches")


def described(source: Any) -> Data:
    return source if isinstance(source, Data) else Data(source)


@dataclass(frozen=True)
class Opened:
    data: Data
    first: Table
    rest: Iterator[Table] | None = None  # None if the first batch is all
    loans: tuple[Loan, ...] = ()

    def batches(self) -> Iterator[Table]:
        with progress(f"reading {self.first.source}", 1.0) as advance:
            done = 0.0
            for table in chain([self.first], self.rest or ()):
                yield table
                advance(table.done - done)
                done = table.done

    def whole(self) -> Table:
        return stack(self.batches()) if self.rest else self.first


def opened(data: Data, wanted: Wanted, stream: bool) -> Opened:
    if stream and data.is_lazy:
        rest = batches(data.source, wanted, data.dialect)
        first = next(rest)
        is_long = first.done < 1 or data.is_dask
        return Opened(data, first, rest) if is_long else Opened(data, stack([first, *rest]))
    reader = _with_labels if isinstance(data.source, Mapping) else read
    table = reader(data.source, wanted, data.dialect)
    copies = {name: cells.copy() for name, cells in table.numbers.items() if cells.size <= COPIED}
    loans = tuple(Loan.of(name, cells) for name, cells in table.numbers.items() if name not in copies)
    return Opened(data, replace(table, numbers=table.numbers | copies), loans=loans)


def _with_labels(source: Any, wanted: Wanted, dialect: Dialect) -> Table:
    """A value that is itself a dict, or a pandas Series with an index of its own, brings its labels along."""
    values, keys = dict(source), {}
    for name in wanted.numbers.intersection(source):
        if is_sparse(value := source[name]):
            continue
        if isinstance(value, Mapping):
            values[name] = list(value.values())
        if (wanted.labels or wanted.spare) and _has_labels(value):
            keys[own_key(name)] = text_labels(map(str, value.keys()))
    table = read(values, wanted, dialect)
    return replace(table, spare=table.spare | keys) if keys else table


def _has_labels(value: Any) -> bool:
    if not hasattr(value, "keys") or len(value) > SPARE_ROWS:
        return False
    return (getattr(value.keys(), "start", None), getattr(value.keys(), "step", None)) != (0, 1)
