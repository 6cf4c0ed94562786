"""From the sources that a user names to a dataset.

Long sources are read in batches, and compressed if they can be.
"""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

from gaussdsl.data import Dialect, Table, Wanted, batches, read, stack
from gaussdsl.data.labels import text_labels
from gaussdsl.data.table import SPARE_ROWS
from gaussdsl.language import Graph
from gaussdsl.numeric.dataset import Dataset, Loan, columns
from gaussdsl.numeric.layout.columns import own_key, roles
from gaussdsl.numeric.progress import progress

COPIED = 2**21  # numbers in an array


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


@dataclass(frozen=True)
class _Opened:
    source: Any
    first: Table
    rest: Iterator[Table] | None  # None if the first batch is all

    def batches(self) -> Iterator[Table]:
        with progress(f"reading {self.first.source}", 1.0) as advance:
            done = 0.0
            for table in chain([self.first], self.rest or ()):
                yield table
                advance(table.done - done)
                done = table.done


def described(source: Any) -> Data:
    return source if isinstance(source, Data) else Data(source)


def wanted(graph: Graph, index: str | None, several: bool = False) -> Wanted:
    """Among `several` tables, one may be a group table whose column of labels has a name of its own."""
    found = roles(graph).wanted
    found = replace(found, spare=True) if several and found.labels else found
    return replace(found, labels=found.labels | {index}) if index else found


def load(
    graph: Graph,
    sources: Sequence[Any],
    earlier: Dataset | None = None,
    rows: Collection[str] = (),
    stream: bool = True,
) -> Dataset:
    """The sources side by side, or as further rows of the columns `rows` of an `earlier` dataset."""
    given = list(map(described, sources))
    dataset = earlier or Dataset()
    if index := next((data.index for data in given if data.index), None):
        dataset = replace(dataset, index=index)
    opened = [
        _open(data, wanted(graph, dataset.index, len(given) + len(dataset.tables) > 1), stream)
        for data in given
    ]
    long = next((columns(each.first) for each in opened if each.rest), None)
    streamed = [each for each in opened if columns(each.first) == long]

    def add(dataset: Dataset, each: _Opened) -> Dataset:
        table = stack(each.batches()) if each.rest else each.first
        if dataset.index in table.labels and wanted(graph, None).spare:  # theta["B"] may name a row
            table = replace(table, spare=table.spare | {dataset.index: table.labels[dataset.index]})
        return dataset.appended(table, rows) if earlier else dataset.beside(table)

    for each in opened:
        if columns(each.first) != long:
            dataset = add(dataset, each)
    if streamed and (compressed := _compressed(graph, dataset, streamed)):
        dataset = compressed
    else:
        for each in streamed:
            dataset = add(dataset, each)
    lent = [
        Loan.of(n, a)
        for each in opened
        if not each.rest
        for n, a in each.first.numbers.items()
        if a.size > COPIED
    ]
    return _with_receipts(graph, replace(dataset, loans=(*dataset.loans, *lent)) if lent else dataset, opened)


def _open(data: Data, wanted: Wanted, stream: bool) -> _Opened:
    source = data.source
    if isinstance(source, Mapping):
        return _Opened(source, _owned(_mapping(source, wanted, data.dialect)), None)
    if not (stream and (isinstance(source, str | os.PathLike) or _is_lazy(source))):
        return _Opened(source, _owned(read(source, wanted, data.dialect)), None)
    rest = batches(source, wanted, data.dialect)
    first = next(rest)
    if first.done == 1 and not _is_dask(source):
        return _Opened(source, stack([first, *rest]), None)
    return _Opened(source, first, rest)


def _owned(table: Table) -> Table:
    """With copies of all but the largest arrays, since the caller may fill the same ones again."""
    numbers = {name: cells.copy() if cells.size <= COPIED else cells for name, cells in table.numbers.items()}
    return replace(table, numbers=numbers)


def _mapping(source: Mapping[str, Any], wanted: Wanted, dialect: Dialect) -> Table:
    """A value that is itself a dict, or a pandas Series with an index of its own, brings its labels along."""
    labelled = {
        name: value for name, value in source.items() if hasattr(value, "keys") and name in wanted.numbers
    }
    if not labelled:
        return read(source, wanted, dialect)
    table = read(
        {**source, **{n: list(v.values()) for n, v in labelled.items() if isinstance(v, Mapping)}},
        wanted,
        dialect,
    )
    keys = {
        name: value.keys()
        for name, value in labelled.items()
        if (wanted.labels or wanted.spare) and len(value) <= SPARE_ROWS
    }
    own = {
        own_key(name): text_labels(map(str, each))
        for name, each in keys.items()
        if (getattr(each, "start", None), getattr(each, "step", None)) != (0, 1)
    }
    return replace(table, spare=table.spare | own)


def _is_dask(source: Any) -> bool:
    return hasattr(type(source), "to_delayed")


def _is_lazy(source: Any) -> bool:
    return _is_dask(source) or hasattr(type(source), "collect_batches")


def _compressed(graph: Graph, dataset: Dataset, streamed: Sequence[_Opened]) -> Dataset | None:
    from gaussdsl.numeric.streaming.cluster import reduced
    from gaussdsl.numeric.streaming.compress import Compressor

    sample = next(each.first for each in streamed if each.rest)
    olds = [
        table
        for table in dataset.tables
        if columns(table) & columns(sample) - sample.labels.keys() or columns(table) == columns(sample)
    ]
    if any(columns(old) != columns(sample) for old in olds) or (dataset.summary and not olds):
        return None
    context = Dataset(
        tuple(table for table in dataset.tables if all(table is not old for old in olds)), dataset.index
    )
    compressor = Compressor.of(graph, context, sample)
    if compressor is None or not (
        dataset.summary or _is_dask(streamed[0].source) or compressor.gains(sample)
    ):
        return None

    def parts() -> Iterator[Any]:
        for old in olds:
            yield from compressor.resumed(old, dataset.summary)
        for each in streamed:
            if _is_dask(each.source):
                yield from reduced(each.source, compressor, sample, wanted(graph, None))
            else:
                yield from map(compressor.compress, (table for table in each.batches() if table.rows))

    table, summary = compressor.reduce(parts())
    return replace(dataset, tables=(*context.tables, table), summary=replace(summary, fresh=True))


def _with_receipts(graph: Graph, dataset: Dataset, opened: Sequence[_Opened]) -> Dataset:
    files = [each for each in opened if isinstance(each.source, str | os.PathLike)]
    if not files:
        return dataset
    from gaussdsl.numeric.streaming.receipts import receipt

    found = (
        receipt(each.source, None if each.rest else each.first)
        for each in files
        if columns(each.first) & roles(graph).outcomes
    )
    return replace(dataset, receipts=(*dataset.receipts, *filter(None, found)))
