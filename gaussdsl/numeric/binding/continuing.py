"""A problem with further rows, to absorb or to predict; and with its rows compressed, to be stored."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gaussdsl import limits
from gaussdsl.data import Table, read
from gaussdsl.errors import DataError
from gaussdsl.language import Define, Ref
from gaussdsl.language.expressions import references
from gaussdsl.numeric.binding.aligning import aligned
from gaussdsl.numeric.binding.dataset import Dataset, columns, only
from gaussdsl.numeric.binding.loading import load, wanted, with_as_is
from gaussdsl.numeric.binding.matching import checked, series_times
from gaussdsl.numeric.binding.problem import Problem
from gaussdsl.numeric.binding.sources import described
from gaussdsl.numeric.evaluation import affine
from gaussdsl.numeric.layout.columns import roles

STORED_WHOLE = 1000  # rows, up to which nothing is gained by compressing them


def updated(problem: Problem, sources: Sequence[Any]) -> Problem:
    problem = _counted(_lifted(problem))
    dataset = problem.dataset.without_forecast()
    further = load(problem.graph, sources, dataset, _row_names(problem))
    return checked(Problem(problem.graph, further), dataset)


def forecast(problem: Problem, rows: Any) -> Problem:
    """With further rows to predict: a source that holds their inputs, or just how many."""
    problem = _counted(_lifted(problem))
    graph, dataset = problem.graph, problem.dataset.without_forecast()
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
    observed = set(problem.layout.observed)
    inputs = {n for n in observed & columns(table) if observed & set(graph.names.successors(n)) - {n}}
    outcomes = (roles(graph).outcomes & {*observed, *graph.inputs}) - inputs
    further = dataset.with_forecast(table, outcomes, _row_names(problem))
    return checked(Problem(graph, further, problem.prior), dataset)


def compressed(problem: Problem) -> Dataset:
    """The data that the model reads, and no other, with the rows that compress replaced by their summary."""
    from gaussdsl.numeric.streaming.compress import Compressor

    dataset, names = _without_spares(problem), _row_names(problem)
    summary = dataset.summary
    for table in dataset.tables:
        rows = table if table.rows else only(table, names)
        if not columns(rows) & roles(problem.graph).outcomes or (
            summary and summary.columns != columns(rows)
        ):
            continue
        rows, rest = replace(rows, rows=rows.length), only(table, columns(table) - columns(rows))
        others = tuple(filter(columns, (rest if each is table else each for each in dataset.tables)))
        compressor = Compressor.of(problem.graph, Dataset(others, dataset.index), rows)
        if compressor and (summary or (rows.length > STORED_WHOLE and compressor.gains(rows))):
            short, merged = compressor.merge(compressor.resumed(rows, summary))
            return replace(dataset, tables=(*others, short), summary=merged)
    return dataset


def _without_spares(problem: Problem) -> Dataset:
    """Of the columns that the model does not name, it keeps a group table's labels and a series' times."""
    dataset = problem.dataset.without_forecast()
    if not any(table.spare or table.times or table.keys for table in dataset.tables):
        return dataset
    layout, tables = Problem(problem.graph, dataset).layout, []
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


def _row_names(problem: Problem) -> set[str]:
    """The names that have a value for each observed row."""
    shapes = problem.layout.shapes
    kins = {shapes.kin(shapes.of[name][0]) for name in problem.layout.observed if shapes.of[name]}
    names = {name for name, dims in shapes.of.items() if dims and shapes.kin(dims[0]) in kins}
    return names | ({problem.dataset.index} if problem.dataset.index else set())


def _lifted(problem: Problem) -> Problem:
    """The same problem with the rows that its text lists moved into a table, where more can follow them."""
    graph, layout, rows = problem.graph, problem.layout, _row_names(problem)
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
            values[ref.name] = problem.evaluator.data(ref.name)[0]
        elif ref.name not in graph.derived:
            values[ref.name] = affine.offset_of(problem.evaluator.array(ref.name))[0]
    if not values:
        return problem
    graph = replace(graph.recipe, lifted=graph.recipe.lifted.union(values)).graph()
    table = replace(
        read(values, wanted(graph, Dataset(as_is=problem.dataset.as_is))), source="the model's text"
    )
    dataset = problem.dataset
    return Problem(graph, replace(dataset, tables=(*dataset.tables, table)), problem.prior)


def _counted(problem: Problem) -> Problem:
    """With `N = len(y)` for a constant N that only counts the rows, so that it grows with them."""
    graph, layout, counts = problem.graph, problem.layout, {}
    constants = roles(graph).only_counts - roles(graph).lengths
    for name in layout.observed:
        ends = (
            loop.high
            for s in graph.variables[name].statements
            for loop in s.loops
            if loop.index == s.indices[0]
        )
        for end in (end for end in ends if isinstance(end, Ref) and end.name in constants):
            if problem.evaluator.integer(end) == layout.shape(name)[0]:
                counts[end.name] = f"`{end.name}`=len(`{name}`)"
    if not counts:
        return problem
    recipe, dataset = graph.recipe, problem.dataset.without_forecast()
    recipe = replace(
        recipe, settings=(*recipe.settings, *counts.values()), supplied=recipe.supplied - set(counts)
    )
    tables = (only(table, columns(table) - set(counts)) for table in dataset.tables)
    return Problem(recipe.graph(), replace(dataset, tables=tuple(filter(columns, tables))), problem.prior)
