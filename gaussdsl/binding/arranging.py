"""From a graph and its data to the typed program and its checked layout.

A small one is remembered, for the next run on like data.
"""

import math
from collections.abc import Hashable, Mapping
from dataclasses import replace
from functools import lru_cache

import numpy as np

from gaussdsl.binding import checks
from gaussdsl.binding.evaluation.cycles import check_cycles
from gaussdsl.binding.layout.columns import NamedData, data_by_name, ranks_of
from gaussdsl.binding.layout.layout import Layout
from gaussdsl.binding.sizing import sized
from gaussdsl.data.dataset import Dataset
from gaussdsl.language import Graph
from gaussdsl.program import roles, typed

SMALL = 10_000  # values that bear on a layout, up to which it is remembered


def arranged(graph: Graph, dataset: Dataset, prior: bool) -> Layout:
    found = data_by_name(graph, dataset.tables)
    checks.sources(graph, dataset, found, prior)
    key, last = _likeness(graph, dataset, found), _last(graph)
    if (layout := last.get(key)) is not None:
        return replace(layout, columns={name: columns[0] for name, columns in found.items()})
    program = typed(graph, ranks_of(found))
    checks.ranks(program, found)
    layout = sized(Layout.of_data(program, found, dataset.forecast))
    checks.every_index_has_range(layout)
    recursions = (name for name in layout.observed if name in program.recursive)
    layout = layout.changed(conditioned=frozenset(name for name in recursions if _starts_late(layout, name)))
    checks.all_data_is_read(layout)
    check_cycles(layout)
    if key is not None and not layout.row_names:
        last.clear()
        last[key] = replace(layout, columns={})
    return layout


@lru_cache(maxsize=16)
def _last(graph: Graph) -> dict[Hashable, Layout]:
    return {}


def _starts_late(layout: Layout, name: str) -> bool:
    """Whether some elements have no statement, and they are the first steps along the lags."""
    holes = layout.undefined(name)
    if holes is None or holes.all():
        return False
    lags = [k for k, axis in enumerate(layout.axes(name)) if axis.lagged]
    return bool(lags) and all((np.diff(holes.astype(np.int8), axis=k) <= 0).all() for k in lags)


def _likeness(graph: Graph, dataset: Dataset, found: Mapping[str, list[NamedData]]) -> Hashable:
    """All that a layout depends on: where each column is, its shape, and the values that pick or count
    elements.
    """
    if dataset.index or dataset.forecast or any(table.spare or table.keys for table in dataset.tables):
        return None
    key, tables = [], [id(table) for table in dataset.tables]
    for name, (column, *others) in found.items():
        numbers, labels = column.numbers if name in roles(graph).structural else None, column.labels
        if others or ((labels or numbers is not None) and math.prod(column.shape) > SMALL):
            return None
        place = column.table and (tables.index(id(column.table)), column.table.rows)
        cells = labels and (labels.codes.tobytes(), tuple(labels.names.tolist()), labels.categories)
        key.append((name, place, column.shape, cells, None if numbers is None else numbers.tobytes()))
    return frozenset(key)
