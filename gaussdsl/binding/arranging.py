"""From a graph and its columns to a checked layout.

A small one is remembered, for the next run on like data.
"""

import math
from collections.abc import Hashable, Mapping
from copy import copy
from functools import lru_cache

from gaussdsl.binding import checks
from gaussdsl.binding.evaluation.cycles import check_cycles
from gaussdsl.binding.layout.columns import NamedData, roles
from gaussdsl.binding.layout.layout import Layout
from gaussdsl.binding.layout.shapes import Shapes
from gaussdsl.binding.sizing import Sizing
from gaussdsl.data.dataset import Dataset
from gaussdsl.language import Graph
from gaussdsl.language.settings import named_sizes

SMALL = 10_000  # values that bear on a layout, up to which it is remembered


def arranged(graph: Graph, dataset: Dataset, prior: bool) -> Layout:
    found = roles(graph).columns(dataset.tables)
    checks.sources(graph, dataset, found, prior)
    key, last = _likeness(graph, dataset, found), _last(graph)
    if (layout := last.get(key)) is not None:
        return _with_columns(layout, {name: columns[0] for name, columns in found.items()})
    shapes = Shapes(graph, {name: len(columns[0].shape) for name, columns in found.items()})
    checks.ranks(graph, shapes, found)
    layout = Layout(graph, shapes, found, dataset.forecast)
    Sizing(layout, named_sizes(graph)).settle()
    checks.sizes(layout)
    check_cycles(layout)
    if key is not None and not layout.row_names:
        last.clear()
        last[key] = _with_columns(layout, {})
    return layout


@lru_cache(maxsize=16)
def _last(graph: Graph) -> dict[Hashable, Layout]:
    return {}


def _with_columns(layout: Layout, columns: dict[str, NamedData]) -> Layout:
    layout = copy(layout)
    layout.columns = columns
    return layout


def _likeness(graph: Graph, dataset: Dataset, found: Mapping[str, list[NamedData]]) -> Hashable:
    """All that a layout depends on: where each column is, its shape, and the values that pick or count
    elements.
    """
    if dataset.index or dataset.forecast or any(table.spare or table.keys for table in dataset.tables):
        return None
    key, tables = [], [id(table) for table in dataset.tables]
    for name, (column, *others) in found.items():
        numbers, labels = column.numbers if name in roles(graph).placing else None, column.labels
        if others or ((labels or numbers is not None) and math.prod(column.shape) > SMALL):
            return None
        place = column.table and (tables.index(id(column.table)), column.table.rows)
        cells = labels and (labels.codes.tobytes(), tuple(labels.names.tolist()), labels.categories)
        key.append((name, place, column.shape, cells, None if numbers is None else numbers.tobytes()))
    return frozenset(key)
