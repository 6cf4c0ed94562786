"""Faults in how the data meets the model, found before anything is solved."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from gaussdsl.binding.evaluation.evaluator import Evaluator
from gaussdsl.binding.evaluation.scope import first
from gaussdsl.binding.layout.columns import NamedData
from gaussdsl.binding.layout.layout import Layout
from gaussdsl.data.dataset import Dataset, columns
from gaussdsl.errors import DataError, ModelError, listed, worded
from gaussdsl.language import Graph
from gaussdsl.program import Index, Program, Ref, Statement, nearest, passing, rank_words, written


def sources(graph: Graph, dataset: Dataset, found: Mapping[str, list[NamedData]], prior: bool) -> None:
    """Every name that needs data has some, and every table is read."""
    unused = [n for table in dataset.tables for n in table.header if n and n not in columns(table)]
    spare = f"; the data's unused columns are {listed(unused, 20)}" if unused else ""

    if absent := [name for name in graph.inputs if name not in found and name != "pi"]:
        missing = absent[0]
        fix = _to_supply(graph, absent, unused)
        if missing == "n" and (arrays := [name for name, each in found.items() if each[0].shape]):
            fix += f"; for the number of rows, write n = len({written(min(arrays))})"
        cause = f"{listed(absent)} {'have' if absent[1:] else 'has'} no value{spare}"
        raise DataError(cause, graph.inputs[missing].span, fix)
    valued = {s.subject for s in graph.observations if s.value}
    for observation in graph.observations:
        if (name := observation.subject) and name not in found and name not in valued and not prior:
            give = f"give data with a column {name}, or write observe {written(name)} = ..."
            fix = nearest(name, unused) or give
            raise DataError(f"{name} is observed, but there is no data for it{spare}", observation.span, fix)
    for name in () if prior else graph.variables:
        if name in graph.leaves and name not in {*found, *valued, *graph.inferred}:
            ask = worded("pass --prior", "call prior()")
            give = f"give data for {name}; or add infer {written(name)} to predict it, or {ask}"
            fix = nearest(name, unused) or give
            span = graph.variables[name].statements[0].targets[0].span
            raise DataError(f"there is no data for {name}{spare}", span, fix)
    for table in dataset.tables:
        if not columns(table) - {dataset.index}:
            header = listed(table.header, 20) or "no columns"
            cause = f"the model reads nothing from {table.source}, which has {header}"
            raise DataError(cause, fix="name a variable or an input after one of its columns")


def _to_supply(graph: Graph, absent: Sequence[str], unused: Sequence[str]) -> str:
    """The fix for inputs that have no value."""
    name, span = absent[0], graph.inputs[absent[0]].span
    for column in unused:  # body-mass is read as a subtraction
        if name in column and span.source.text.startswith(column, span.start - column.index(name)):
            return f"write the column's name in backticks: {written(column)}"
    bare = Ref(span, name)
    for s in graph.observations:
        if s.value and bare in getattr(s.quantity, "subscripts", ())[1:]:
            return f"to fix a row of a table, leave out observe: {s.quantity.span.text} = {s.value.span.text}"
    values = worded(" ", ", ").join(map(passing, absent[:4]))
    fix = f"define {'them' if absent[1:] else 'it'} in the model, add to the data, or pass {values}"
    readers = graph.descendants(name)  # these would make a cycle
    near = nearest(name, [*unused, *sorted(graph.variables.keys() - readers)])
    if not near and any(bare in ref.subscripts for s in graph.statements for ref in s.references):
        near = f'is it the label "{name}"?'
    return f"{near} If not, {fix}" if near else fix


def ranks(program: Program, found: Mapping[str, list[NamedData]]) -> None:
    """Each variable has the rank of its data."""
    given: list[tuple[str, int, Statement | None]]
    given = [
        (name, len(shape), None) for name, shape in program.data_shapes.items() if name in program.variables
    ]
    given += [
        (s.subject, s.value.rank, s) for s in program.observations if s.subject and s.is_whole and s.value
    ]
    for name, rank, source in given:
        own, statement = len(program.shapes[name]), program.variables[name].statements[-1]
        if rank == own:
            continue
        cause, fix = f"{name} is {rank_words(own)}, but its data is {rank_words(rank)}", None
        bare = [r.name for r in statement.references if not r.subscripts and program.data_shapes.get(r.name)]
        if rank > own:
            if axes := program.variables[name].axes:
                fix = f"give it another index, or a mean that is {rank_words(rank - axes)}"
            else:
                fix = f"give it an index, as in {written(name)}[i] ~ ..."
            if not own and not source:
                cause = f"{name} is a single number, but its column has {found[name][0].shape[0]} rows"
        elif bare:
            index = (*statement.indices, "i")[0]
            fix = f"{bare[0]} is a whole column here; for one row of it write {written(bare[0])}[{index}]"
        raise DataError(cause, (source or statement).span, fix)


def every_index_has_range(layout: Layout) -> None:
    for name in reversed(layout.program.order):
        for dim in layout.program.shapes[name]:
            if layout.positions(dim) is not None:
                continue
            statement = layout.program.variables[name].statements[-1]
            if indices := statement.targets[0].subscripts[dim.axis :]:
                index, span = getattr(indices[0], "name", "i"), indices[0].span
                loop = f"{index} in 1..10 to its for" if statement.loops else f"for {index} in 1..10"
                fix = f"give data, add {loop}, or pass {passing('n', 10)}"
                raise ModelError(f"nothing fixes the range of the index {index}", span, fix)
            fix = "give it data, or write one of its arguments as a vector or a matrix"
            raise ModelError(f"nothing fixes the length of {name}", statement.span, fix)


def all_data_is_read(layout: Layout) -> None:
    for dim, read in layout.read.items():
        uses, positions = [use for use in layout.program.uses if use.dim is dim], layout.positions(dim)
        plain = uses and all(isinstance(use.subscript, Index) and not use.loops for use in uses)
        if plain and read and positions and read.stop < positions.stop and dim.name not in layout.observed:
            statement = uses[0].statement
            cause = f"{dim.name} has {len(positions)} values, but only {read.stop - 1} are used"
            fault = "this for leaves data rows unused" if statement.loops else "the lengths disagree"
            raise DataError(f"{fault}: {cause}", statement.span)


def data(evaluator: Evaluator, observed: Collection[str]) -> None:
    layout = evaluator.layout
    for name in observed:
        holes, statement = layout.undefined(name), layout.program.variables[name].statements[-1]
        if holes is not None and (unused := holes & ~np.isnan(evaluator.data(name)[0])).any():
            cause = f"data rows are left unused: no statement covers {layout.where(name, first(unused))}"
            raise DataError(cause, statement.span, "widen the for or delete it; or make the unused values NA")
