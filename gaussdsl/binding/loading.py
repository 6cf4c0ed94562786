"""From sources to a dataset. Long ones are compressed as they are read, if the model allows."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

from gaussdsl.binding.aligning import aligned, row_keys
from gaussdsl.binding.layout.columns import columns_wanted
from gaussdsl.data import Table, Wanted
from gaussdsl.data.datasets.dataset import Dataset, columns
from gaussdsl.data.datasets.repeat_guard import admit
from gaussdsl.data.datasets.sources import Data, OpenedSource, as_data
from gaussdsl.data.table import INDEX, is_called
from gaussdsl.errors import DataError, did_you_mean
from gaussdsl.language import Graph

# The dataset with the rows of long sources as a summary, or None if the model needs every row.
Summarise = Callable[[Graph, Dataset, Sequence[OpenedSource]], Dataset | None]


def wanted(graph: Graph, dataset: Dataset, given: Sequence[Data] = ()) -> Wanted:
    """What to read from the sources that are `given` beside a dataset.

    Among several tables, one may be a group table whose column of labels has a name of its own.
    """
    found = columns_wanted(graph)
    if len(given) + len(dataset.tables) > 1 and found.labels:
        found = replace(found, spare=True)
    if as_is := dataset.as_is.union(*(data.as_is for data in given)):
        found = replace(found, as_is=as_is)
    return replace(found, labels=found.labels | {dataset.index}) if dataset.index else found


def load(
    graph: Graph,
    sources: Sequence[Any],
    earlier: Dataset | None = None,
    rows: Collection[str] = (),
    summarise: Summarise | None = None,
) -> Dataset:
    """The sources side by side, or as further rows of the columns `rows` of an `earlier` dataset."""
    dataset = earlier or Dataset()
    given = [as_data(source, dataset.na) for source in sources]
    index = next((data.index for data in given if data.index), dataset.index)
    na = tuple(dict.fromkeys([*dataset.na, *(code for data in given for code in data.na)]))
    dataset = replace(dataset, index=index, na=na)
    asked, stream = wanted(graph, dataset, given), summarise is not None
    found = [OpenedSource(data, asked, stream) for data in given]
    # Tables side by side are opened a second time, for the unread columns that may match their rows.
    if (keys := row_keys([each.first for each in found])) and not any(data.is_pipe for data in given):
        found = [OpenedSource(data, replace(asked, keys=keys), stream) for data in given]
    dataset = replace(
        with_as_is(dataset, given, [each.first for each in found]),
        borrowed=(*dataset.borrowed, *(array for each in found for array in each.borrowed)),
        records=admit(found, dataset.records),
    )

    def with_all(dataset: Dataset, some: Sequence[OpenedSource]) -> Dataset:
        tables = [_named(each.whole(), dataset.index, graph) for each in some]
        for table in aligned(graph, tables, asked, dataset.tables) if earlier else tables:
            dataset = dataset.appended(table, rows) if earlier else dataset.beside(table)
        return dataset

    # The short sources come first, since a long one is summarised in their light.
    long = next((columns(each.first) for each in found if each.rest), None)
    dataset = with_all(dataset, [each for each in found if columns(each.first) != long])
    if summarise and (streamed := [each for each in found if columns(each.first) == long]):
        dataset = summarise(graph, dataset, streamed) or with_all(dataset, streamed)
    tables = dataset.tables if earlier or dataset.summary else aligned(graph, dataset.tables, asked)
    return replace(dataset, tables=tables, dropped=dataset.dropped + sum(each.dropped for each in found))


def with_as_is(dataset: Dataset, given: Sequence[Data], tables: Sequence[Table]) -> Dataset:
    """A column that is taken as it is stays so for further rows. A file is so only this once."""
    if not (names := {name for data in given for name in data.as_is} - dataset.as_is):
        return dataset
    every = [*tables, *dataset.tables]
    known = {INDEX, *(name for table in every for name in table.header)}
    known.update(name for table in every for times in table.times for name in times.columns)
    files = [*(table.source for table in tables), *(record.name for record in dataset.records)]
    kept = {name for name in names if any(is_called(column, name) for column in known)}
    for name in names - kept:
        if not any(is_called(file, name) for file in files):
            cause = f"{name} is to be taken as it is, but the data has no such column or file"
            raise DataError(cause, fix=did_you_mean(name, [*known, *files]))
    return replace(dataset, as_is=dataset.as_is | kept)


def _named(table: Table, index: str | None, graph: Graph) -> Table:
    """Where theta["B"] may name a row, the index is among the columns that say which."""
    if index in table.labels and columns_wanted(graph).spare:
        return replace(table, spare=table.spare | {index: table.labels[index]})
    return table
