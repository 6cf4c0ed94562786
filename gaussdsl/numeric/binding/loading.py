"""From sources to a dataset. Long ones are compressed as they are read, if the model allows."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

from gaussdsl.data import Wanted
from gaussdsl.language import Graph
from gaussdsl.numeric.binding.dataset import Dataset, columns
from gaussdsl.numeric.binding.sources import Opened, described, opened
from gaussdsl.numeric.layout.columns import roles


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
    given, dataset = list(map(described, sources)), earlier or Dataset()
    index = next((data.index for data in given if data.index), dataset.index)
    asked = wanted(graph, index, several=len(given) + len(dataset.tables) > 1)
    found = [opened(data, asked, stream) for data in given]
    loans = (*dataset.loans, *(loan for each in found for loan in each.loans))
    dataset = replace(dataset, index=index, loans=loans)

    def with_all(dataset: Dataset, some: Sequence[Opened]) -> Dataset:
        for table in map(Opened.whole, some):
            if index in table.labels and roles(graph).wanted.spare:  # theta["B"] may name a row
                table = replace(table, spare=table.spare | {index: table.labels[index]})
            dataset = dataset.appended(table, rows) if earlier else dataset.beside(table)
        return dataset

    long = next((columns(each.first) for each in found if each.rest), None)
    dataset = with_all(dataset, [each for each in found if columns(each.first) != long])
    if streamed := [each for each in found if columns(each.first) == long]:
        dataset = _compressed(graph, dataset, streamed) or with_all(dataset, streamed)
    return _with_receipts(graph, dataset, found)


def _compressed(graph: Graph, dataset: Dataset, streamed: Sequence[Opened]) -> Dataset | None:
    """With the streamed rows, and any earlier ones in the same columns, as a summary."""
    from gaussdsl.numeric.streaming.cluster import reduced
    from gaussdsl.numeric.streaming.compress import Compressor, Short

    sample = next(each.first for each in streamed if each.rest)
    alike = [table for table in dataset.tables if columns(table) == columns(sample)]
    others = tuple(table for table in dataset.tables if columns(table) != columns(sample))
    numbers = columns(sample) - sample.labels.keys()
    if any(columns(table) & numbers for table in others) or (dataset.summary and not alike):
        return None
    compressor = Compressor.of(graph, Dataset(others, dataset.index), sample)
    if not (compressor and (dataset.summary or streamed[0].data.is_dask or compressor.gains(sample))):
        return None

    def parts(compressor: Compressor) -> Iterator[Short]:
        for table in alike:
            yield from compressor.resumed(table, dataset.summary)
        for each in streamed:
            if each.data.is_dask:
                yield from reduced(each.data.source, compressor, sample, wanted(graph, None))
            else:
                yield from (compressor.compress(table) for table in each.batches() if table.rows)

    table, summary = compressor.reduce(parts(compressor))
    return replace(dataset, tables=(*others, table), summary=replace(summary, fresh=True))


def _with_receipts(graph: Graph, dataset: Dataset, found: Sequence[Opened]) -> Dataset:
    files = [each for each in found if each.data.is_file and columns(each.first) & roles(graph).outcomes]
    if not files:
        return dataset
    from gaussdsl.numeric.streaming.receipts import receipt

    receipts = (receipt(each.data.source, None if each.rest else each.first) for each in files)
    return replace(dataset, receipts=(*dataset.receipts, *filter(None, receipts)))
