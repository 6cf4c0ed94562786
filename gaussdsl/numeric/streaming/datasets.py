"""A dataset with its long tables as summaries: while they are read, or before they are saved."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gaussdsl.binding.bound import Bound
from gaussdsl.binding.continuing import row_variables, without_spares
from gaussdsl.data import Table
from gaussdsl.data.datasets.dataset import Dataset, columns, only
from gaussdsl.data.datasets.sources import OpenedSource
from gaussdsl.program import Graph, roles

STORED_WHOLE = 1000  # rows, up to which nothing is gained by compressing them


def summarise(graph: Graph, dataset: Dataset, streamed: Sequence[OpenedSource]) -> Dataset | None:
    """With the streamed rows, and any earlier ones in the same columns, as a summary; or None."""
    from gaussdsl.numeric.streaming.compress import CompressedRows, Compressor

    sample = next(each.first for each in streamed if each.rest)
    alike = [table for table in dataset.tables if columns(table) == columns(sample)]
    others = tuple(table for table in dataset.tables if columns(table) != columns(sample))
    numbers = columns(sample) - sample.labels.keys()
    if any(columns(table) & numbers for table in others) or (dataset.summary and not alike):
        return None
    if not all(map(_is_rectangular, [sample, *alike])):
        return None
    compressor = Compressor.of(graph, Dataset(others, dataset.index), sample)
    if not (compressor and (dataset.summary or streamed[0].data.is_dask or compressor.gains(sample))):
        return None

    def parts(compressor: Compressor) -> Iterator[CompressedRows]:
        for table in alike:
            yield from compressor.resumed(table, dataset.summary)
        for each in streamed:
            if each.data.is_dask:
                yield from compressor.on_cluster(each, sample)
            else:
                yield from (compressor.compress(table) for table in each.batches() if table.rows)

    table, summary = compressor.reduce(parts(compressor))
    return replace(dataset, tables=(*others, table), summary=replace(summary, fresh=True))


def compressed(bound: Bound) -> Dataset:
    """The data that the model reads, and no other, with the rows that compress replaced by their summary."""
    from gaussdsl.numeric.streaming.compress import Compressor

    dataset, names = without_spares(bound), row_variables(bound)
    summary = dataset.summary
    for table in dataset.tables:
        rows = table if table.rows else only(table, names)
        has_outcomes = columns(rows) & roles(bound.program).outcomes
        if not (has_outcomes and _is_rectangular(rows)) or (summary and summary.columns != columns(rows)):
            continue
        rows, rest = replace(rows, rows=rows.length), only(table, columns(table) - columns(rows))
        others = tuple(filter(columns, (rest if each is table else each for each in dataset.tables)))
        compressor = Compressor.of(bound.program.graph, Dataset(others, dataset.index), rows)
        if compressor and (summary or (rows.length > STORED_WHOLE and compressor.gains(rows))):
            stand_ins, merged = compressor.merge(compressor.resumed(rows, summary))
            return replace(dataset, tables=(*others, stand_ins), summary=merged)
    return dataset


def _is_rectangular(table: Table) -> bool:
    """Whether the columns are vectors of one length, which arrays on different indices need not be."""
    return all(cells.shape == (table.length,) for cells in table.cells.values())
