"""A problem with further rows, to absorb or to predict; and with its rows compressed, to be stored."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gaussdsl.data import Table, read
from gaussdsl.errors import DataError
from gaussdsl.language import Define, Ref
from gaussdsl.language.expressions import references
from gaussdsl.numeric.dataset import Dataset, columns, length, only
from gaussdsl.numeric.evaluation import affine
from gaussdsl.numeric.layout.columns import roles
from gaussdsl.numeric.loading import described, load, wanted
from gaussdsl.numeric.problem import Problem


def updated(problem: Problem, sources: Sequence[Any]) -> Problem:
    problem = _counted(_lifted(problem))
    dataset = problem.dataset.without_forecast()
    return Problem(problem.graph, load(problem.graph, sources, dataset, _row_names(problem)))


def forecast(problem: Problem, rows: Any) -> Problem:
    """With further rows to predict: a source that holds their inputs, or just how many."""
    problem = _counted(_lifted(problem))
    graph, dataset = problem.graph, problem.dataset.without_forecast()
    if isinstance(rows, int | np.integer):
        if rows < 1:
            raise DataError(f"the number of rows to predict must be 1 or more, not {rows}")
        table = Table("the rows to predict", (), {}, {}, {}, int(rows))
    else:
        data = described(rows)
        table = read(data.source, wanted(graph, dataset.index), data.dialect)
    observed = set(problem.layout.observed)
    given = {
        name
        for name in observed & columns(table)
        if not observed.isdisjoint(set(graph.names.successors(name)) - {name})
    }
    outcomes = (roles(graph).outcomes & {*observed, *graph.inputs}) - given
    return Problem(graph, dataset.with_forecast(table, outcomes, _row_names(problem)), problem.prior)


def compressed(problem: Problem) -> Dataset:
    """The data that the model reads, and no other, with the rows that compress replaced by their summary."""
    from gaussdsl.numeric.streaming.compress import Compressor

    dataset, names = problem.dataset.without_forecast(), _row_names(problem)
    keys = Problem(problem.graph, dataset).layout.keys if any(table.spare for table in dataset.tables) else []
    used = [
        {name: cells for name, cells in t.spare.items() if any(cells is key for key in keys)}
        for t in dataset.tables
    ]
    dataset = replace(
        dataset, tables=tuple(replace(t, spare=spare) for t, spare in zip(dataset.tables, used, strict=True))
    )
    for table in dataset.tables:
        rows = table if table.rows else only(table, names)
        if not columns(rows) & roles(problem.graph).outcomes or (
            dataset.summary and dataset.summary.columns != columns(rows)
        ):
            continue
        rows = replace(rows, rows=length(rows))
        others = [
            only(each, columns(each) - columns(rows)) if each is table else each for each in dataset.tables
        ]
        context = Dataset(tuple(filter(columns, others)), dataset.index)
        compressor = Compressor.of(problem.graph, context, rows)
        if compressor and (dataset.summary or (length(rows) > 1000 and compressor.gains(rows))):
            short, summary = compressor.merge(compressor.resumed(rows, dataset.summary))
            return replace(dataset, tables=(*context.tables, short), summary=summary)
    return dataset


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
        if (
            ref.name in rows
            and not ref.subscripts
            and not any(layout.shapes.of[r.name] for r in references(value))
        ):
            if ref.name in layout.columns and (labels := layout.columns[ref.name].labels):
                values[ref.name] = np.append(labels.names.astype(object), [""])[labels.codes].tolist()
            elif ref.name in layout.observed or ref.name not in graph.derived:
                whole = problem.evaluator.data if ref.name in layout.observed else problem.evaluator.array
                values[ref.name] = affine.offset_of(whole(ref.name))[0]
    if not values:
        return problem
    graph = replace(graph.recipe, lifted=graph.recipe.lifted.union(values)).graph()
    table = replace(read(values, wanted(graph, None)), source="the model's text")
    dataset = problem.dataset
    return Problem(graph, replace(dataset, tables=(*dataset.tables, table)), problem.prior)


def _counted(problem: Problem) -> Problem:
    """The same problem with `N = len(y)` for a constant N that only counts the rows, so that it grows
    with them.
    """
    graph, layout, counts = problem.graph, problem.layout, {}
    for name in layout.observed:
        for statement in graph.variables[name].statements:
            for loop in (each for each in statement.loops if each.index == statement.indices[0]):
                end, constants = loop.high, roles(graph).only_counts - roles(graph).lengths
                if (
                    isinstance(end, Ref)
                    and end.name in constants
                    and problem.evaluator.integer(end) == layout.shape(name)[0]
                ):
                    counts[end.name] = f"`{end.name}`=len(`{name}`)"
    if not counts:
        return problem
    recipe = replace(
        graph.recipe,
        settings=(*graph.recipe.settings, *counts.values()),
        supplied=graph.recipe.supplied.difference(counts),
    )
    tables = (
        only(table, columns(table).difference(counts)) for table in problem.dataset.without_forecast().tables
    )
    dataset = replace(problem.dataset.without_forecast(), tables=tuple(filter(columns, tables)))
    return Problem(recipe.graph(), dataset, problem.prior)
