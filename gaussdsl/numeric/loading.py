"""From the sources that a user names to a dataset."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from gaussdsl.data import Dialect, Table, Wanted, read
from gaussdsl.language import Graph
from gaussdsl.numeric.dataset import Dataset, length
from gaussdsl.numeric.layout.columns import roles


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


def described(source: Any) -> Data:
    return source if isinstance(source, Data) else Data(source)


def wanted(graph: Graph, index: str | None) -> Wanted:
    columns = roles(graph).wanted
    return replace(columns, labels=columns.labels | {index}) if index else columns


def load(graph: Graph, sources: Sequence[Any], earlier: Dataset | None = None) -> Dataset:
    """The sources side by side, or as further rows of an `earlier` dataset."""
    given = list(map(described, sources))
    dataset = earlier or Dataset()
    dataset = replace(dataset, index=next((data.index for data in given if data.index), dataset.index))
    for data in given:
        table: Table = read(data.source, wanted(graph, dataset.index), data.dialect)
        dataset = dataset.appended(table) if earlier else dataset.beside(table)
    return dataset


def forecast(graph: Graph, dataset: Dataset, rows: Any, outcomes: set[str]) -> Dataset:
    """The dataset with further rows to predict: a source that holds their inputs, or just how many."""
    if isinstance(rows, int):
        return dataset.with_forecast(Table("the rows to predict", (), {}, {}, {}, rows), outcomes, rows)
    data = described(rows)
    table = read(data.source, wanted(graph, dataset.index), data.dialect)
    return dataset.with_forecast(table, outcomes, length(table))
