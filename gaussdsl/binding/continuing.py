"""A problem with further rows, to absorb or to predict."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gaussdsl import limits
from gaussdsl.binding.aligning import aligned
from gaussdsl.binding.bound import Bound
from gaussdsl.binding.evaluation import affine
from gaussdsl.binding.layout.columns import roles
from gaussdsl.binding.loading import Summarise, load, wanted, with_as_is
from gaussdsl.binding.matching import checked, series_times
from gaussdsl.data import Table, read
from gaussdsl.data.dataset import Dataset, columns, only
from gaussdsl.data.sources import described
from gaussdsl.errors import DataError
from gaussdsl.language import Define, Ref
from gaussdsl.language.expressions import references


def updated(bound: Bound, sources: Sequence[Any], summarise: Summarise) -> Bound:
    bound = _counted(_lifted(bound))
    dataset = bound.dataset.without_forecast()
    further = load(bound.graph, sources, dataset, row_variables(bound), summarise)
    return checked(Bound(bound.graph, further), dataset)


def forecast(bound: Bound, rows: Any) -> Bound:
    """With further rows to predict: a source that holds their inputs, or just how many."""
    bound = _counted(_lifted(bound))
    graph, dataset = bound.graph, bound.dataset.without_forecast()
    if isinstance(rows, int | np.integer):
        if rows < 1:
            raise DataError(f"the number of rows to predict must be 1 or more, not {rows}")
        limits.require(int(rows), limits.UNOBSERVED, "rows to predict", fix="predict fewer")
        table = Table("the rows to predict", (), {}, {}, {}, int(rows))
    else:
        data = described(rows, dataset.na)
        asked = wanted(graph, replace(dataset, tables=()), [data])
        (table,) = aligned(graph, [read(data.source, asked, data.dialect)], asked, dataset.tables)
        dataset = with_as_is(dataset, [data], [table])
    observed = set(bound.layout.observed)
    inputs = {n for n in observed & columns(table) if observed & set(graph.names.successors(n)) - {n}}
    outcomes = (roles(graph).outcomes & {*observed, *graph.inputs}) - inputs
    further = dataset.with_forecast(table, outcomes, row_variables(bound))
    return checked(Bound(graph, further, bound.prior), dataset)


def without_spares(bound: Bound) -> Dataset:
    """Of the columns that the model does not name, it keeps a group table's labels and a series' times."""
    dataset = bound.dataset.without_forecast()
    if not any(table.spare or table.times or table.keys for table in dataset.tables):
        return dataset
    layout, tables = Bound(bound.graph, dataset).layout, []
    needed = set(map(id, layout.keys))
    for table in dataset.tables:
        spare = {name: labels for name, labels in table.spare.items() if id(labels) in needed}
        keys = {
            at: key
            for at, key in table.keys.items()
            if at[0] in layout.placements or at[1] or key.dtype == object
        }
        times = tuple(series_times(layout, table))
        tables.append(replace(table, spare=spare, keys=keys, times=times))
    return replace(dataset, tables=tuple(tables))


def row_variables(bound: Bound) -> set[str]:
    """The names that have a value for each observed row."""
    shapes = bound.layout.shapes
    index_sets = {shapes.index_set(shapes.of[name][0]) for name in bound.layout.observed if shapes.of[name]}
    names = {name for name, dims in shapes.of.items() if dims and shapes.index_set(dims[0]) in index_sets}
    return names | ({bound.dataset.index} if bound.dataset.index else set())


def _lifted(bound: Bound) -> Bound:
    """The same problem with the rows that its text lists moved into a table, where more can follow them."""
    graph, layout, rows = bound.graph, bound.layout, row_variables(bound)
    written = [(s.target, s.value) for s in graph.statements if isinstance(s, Define)]
    written += [(s.quantity, s.value) for s in graph.observations if isinstance(s.quantity, Ref) and s.value]
    values = {}
    for ref, value in written:
        reads_arrays = any(layout.shapes.of[each.name] for each in references(value))
        if ref.name not in rows or ref.subscripts or reads_arrays:
            continue
        if ref.name in layout.columns and (labels := layout.columns[ref.name].labels):
            values[ref.name] = np.append(labels.names.astype(object), [""])[labels.codes].tolist()
        elif ref.name in layout.observed:
            values[ref.name] = bound.evaluator.data(ref.name)[0]
        elif ref.name not in graph.derived:
            values[ref.name] = affine.offset_of(bound.evaluator.array(ref.name))[0]
    if not values:
        return bound
    graph = replace(graph.recipe, lifted=graph.recipe.lifted.union(values)).graph()
    table = replace(
        read(values, wanted(graph, Dataset(as_is=bound.dataset.as_is))), source="the model's text"
    )
    dataset = bound.dataset
    return Bound(graph, replace(dataset, tables=(*dataset.tables, table)), bound.prior)


def _counted(bound: Bound) -> Bound:
    """With `N = len(y)` for a constant N that only counts the rows, so that it grows with them."""
    graph, layout, counts = bound.graph, bound.layout, {}
    constants = roles(graph).only_counts - roles(graph).lengths
    for name in layout.observed:
        ends = (
            loop.high
            for s in graph.variables[name].statements
            for loop in s.loops
            if loop.index == s.indices[0]
        )
        for end in (end for end in ends if isinstance(end, Ref) and end.name in constants):
            if bound.evaluator.integer(end) == layout.shape(name)[0]:
                counts[end.name] = f"`{end.name}`=len(`{name}`)"
    if not counts:
        return bound
    recipe, dataset = graph.recipe, bound.dataset.without_forecast()
    recipe = replace(
        recipe, settings=(*recipe.settings, *counts.values()), supplied=recipe.supplied - set(counts)
    )
    tables = (only(table, columns(table) - set(counts)) for table in dataset.tables)
    return Bound(recipe.graph(), replace(dataset, tables=tuple(filter(columns, tables))), bound.prior)
