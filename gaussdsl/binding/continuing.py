"""A bound model with further rows, to absorb or to predict."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gaussdsl import limits
from gaussdsl.binding.aligning import aligned
from gaussdsl.binding.bound import Bound, bind
from gaussdsl.binding.evaluation import affine
from gaussdsl.binding.loading import Summarise, load, wanted, with_as_is
from gaussdsl.binding.matching import checked, series_times
from gaussdsl.data import Table
from gaussdsl.data.datasets.dataset import Dataset, columns, only
from gaussdsl.data.datasets.sources import as_data
from gaussdsl.data.formats.reading import read
from gaussdsl.errors import DataError
from gaussdsl.language import build
from gaussdsl.program import Ref, roles
from gaussdsl.program import expressions as ex


def updated(bound: Bound, sources: Sequence[Any], summarise: Summarise) -> Bound:
    bound = _counted(_lifted(bound))
    dataset = bound.dataset.without_forecast()
    further = load(bound.program.graph, sources, dataset, row_variables(bound), summarise)
    return checked(bound.with_data(further), dataset)


def forecast(bound: Bound, rows: Any) -> Bound:
    """With further rows to predict: a source that holds their inputs, or just how many."""
    bound = _counted(_lifted(bound))
    program, dataset = bound.program, bound.dataset.without_forecast()
    if isinstance(rows, int | np.integer):
        if rows < 1:
            raise DataError(f"the number of rows to predict must be 1 or more, not {rows}")
        limits.require(int(rows), limits.UNOBSERVED, "rows to predict", fix="predict fewer")
        table = Table("the rows to predict", (), {}, {}, {}, int(rows))
    else:
        data = as_data(rows, dataset.na)
        asked = wanted(program.graph, replace(dataset, tables=()), [data])
        (table,) = aligned(program.graph, [read(data.source, asked, data.dialect)], asked, dataset.tables)
        dataset = with_as_is(dataset, [data], [table])
    observed = set(bound.layout.observed)
    inputs = {n for n in observed & columns(table) if observed & program.readers(n) - {n}}
    classes = (observed & program.finite) - columns(table)  # that the rows are to be sorted into
    inputs |= observed & columns(table) & program.descendants(*classes - program.recursive.keys())
    outcomes = (roles(program).outcomes & {*observed, *program.inputs}) - inputs
    further = dataset.with_forecast(table, outcomes, row_variables(bound))
    return checked(bound.with_data(further, bound.prior), dataset)


def without_spares(bound: Bound) -> Dataset:
    """Of the columns that the model does not name, it keeps a group table's labels and a series' times."""
    dataset = bound.dataset.without_forecast()
    if not any(table.spare or table.times or table.keys for table in dataset.tables):
        return dataset
    layout, tables = bound.with_data(dataset).layout, []
    needed, placed = set(map(id, layout.keys)), layout.placements
    for table in dataset.tables:
        spare = {name: labels for name, labels in table.spare.items() if id(labels) in needed}
        keys = {at: key for at, key in table.keys.items() if at[0] in placed or at[1] or key.dtype == object}
        tables.append(replace(table, spare=spare, keys=keys, times=tuple(series_times(layout, table))))
    return replace(dataset, tables=tuple(tables))


def row_variables(bound: Bound) -> set[str]:
    """The names that have a value for each observed row."""
    program = bound.program
    along = {name: program.index_set(dims[0]) for name, dims in program.shapes.items() if dims}
    rows = {along[name] for name in bound.layout.observed if name in along}
    names = {name for name, index_set in along.items() if index_set in rows}
    return names | ({bound.dataset.index} if bound.dataset.index else set())


def _lifted(bound: Bound) -> Bound:
    """The same with the rows that its text lists moved into a table, where more can follow them."""
    program, layout, rows = bound.program, bound.layout, row_variables(bound)
    values = {}
    for name, value in roles(program).values.items():
        reads_arrays = any(layout.program.shapes[each.name] for each in ex.references(value))
        if name not in rows or reads_arrays:
            continue
        if name in layout.columns and (labels := layout.columns[name].labels):
            values[name] = np.append(labels.names.astype(object), [""])[labels.codes].tolist()
        elif name in layout.observed:
            values[name] = bound.evaluator.data(name)[0]
        elif name not in program.derived:
            values[name] = affine.offset_of(bound.evaluator.array(name))[0]
    if not values:
        return bound
    graph = build(replace(program.source, lifted=program.source.lifted.union(values)))
    dataset = bound.dataset
    table = replace(read(values, wanted(graph, Dataset(as_is=dataset.as_is))), source="the model's text")
    return bind(graph, replace(dataset, tables=(*dataset.tables, table)), bound.prior)


def _counted(bound: Bound) -> Bound:
    """With `N = len(y)` for a constant N that only counts the rows, so that it grows with them."""
    program, layout, counts = bound.program, bound.layout, {}
    constants = roles(program).only_sizes - roles(program).lengths
    for name in layout.observed:
        loops = (s.plate[0].loop for s in program.variables[name].statements if s.plate)
        ends = [loop.high for loop in loops if loop and isinstance(loop.high, Ref)]
        for end in (end for end in ends if end.name in constants):
            if bound.evaluator.integer(end) == layout.shape(name)[0]:
                counts[end.name] = f"`{end.name}`=len(`{name}`)"
    if not counts:
        return bound
    source, dataset = program.source, bound.dataset.without_forecast()
    settings = (*source.settings, *counts.values())
    source = replace(source, settings=settings, supplied=source.supplied - set(counts))
    tables = (only(table, columns(table) - set(counts)) for table in dataset.tables)
    return bind(build(source), replace(dataset, tables=tuple(filter(columns, tables))), bound.prior)
