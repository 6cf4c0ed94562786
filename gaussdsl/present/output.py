"""What the formats for programs are written from: a record and a sheet, each made in batches.

It imports no numpy, so that `gaussdsl --help` need not.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

if TYPE_CHECKING:
    from pandas import DataFrame

    from gaussdsl.arrays import Array, Floats

BATCH = 1 << 15  # values that are turned into text at a time

Record = dict[str, Any]  # of dicts, lists, arrays and `LazyList`s
Column: TypeAlias = "str | list[str] | Array | None"  # one text for all rows, a value for each, or nothing


class Sheet(NamedTuple):
    """One table, whose rows come a batch of columns at a time."""

    headings: Sequence[str]
    batches: Iterable[Sequence[Column]]

    def to_pandas(self) -> DataFrame:
        pandas, frames = import_optional("pandas"), []
        for batch in self.batches:
            columns = {k: math.nan if column is None else column for k, column in enumerate(batch)}
            frames.append(pandas.DataFrame(columns, range(row_count(batch))))
        if not frames:
            return pandas.DataFrame(columns=self.headings)
        return pandas.concat(frames, ignore_index=True).set_axis(self.headings, axis=1)


class LazyList(NamedTuple):
    """A list in a record that is made a batch at a time.

    A batch is a list, an array, or one record that stands for several, in which what differs is `PerItem`.
    """

    batches: Iterable[list[Any] | Floats | Record]


class PerItem(NamedTuple):
    """A value for each of the items in a batch."""

    values: list[Any] | Floats


def row_count(batch: Sequence[Column]) -> int:
    return max(len(column) for column in batch if column is not None and not isinstance(column, str))


def batched(count: int, size: int = BATCH) -> Iterator[slice]:
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def import_optional(package: str) -> ModuleType:
    try:
        return import_module(package)
    except ModuleNotFoundError as error:
        error.add_note(f"fix: pip install {package}")
        raise
