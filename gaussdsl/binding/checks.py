"""Faults in how the data meets the model, found before anything is solved."""

import math
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from gaussdsl.arrays import Ints, with_axes
from gaussdsl.binding.evaluation.affine import Value
from gaussdsl.binding.evaluation.evaluator import Evaluator
from gaussdsl.binding.evaluation.scope import Place, Scope, first, places_of, scope_of
from gaussdsl.binding.evaluation.subscripts import start_prior
from gaussdsl.binding.layout.axes import element
from gaussdsl.binding.layout.columns import NamedData, absent_inputs
from gaussdsl.binding.layout.layout import Layout
from gaussdsl.data.datasets.dataset import Dataset, columns
from gaussdsl.errors import DataError, ModelError, listed, worded
from gaussdsl.language import Graph
from gaussdsl.program import Index, Program, Ref, nearest, passing, rank_words, written
from gaussdsl.program import expressions as ex

COLUMNS = 20  # that a message lists


def sources(graph: Graph, dataset: Dataset, found: Mapping[str, list[NamedData]], prior: bool) -> None:
    """Every name that needs data has some, and every table is read."""
    unused = [n for table in dataset.tables for n in table.header if n and n not in columns(table)]
    if absent := absent_inputs(graph, found):
        fix = _to_supply(graph, absent, unused)
        if absent[0] == "n" and (arrays := [name for name, each in found.items() if each[0].shape]):
            fix += f"; for the number of rows, write n = len({written(min(arrays))})"
        cause = f"{listed(absent)} {'have' if absent[1:] else 'has'} no value"
        raise DataError(cause + _mention(unused), graph.inputs[absent[0]].span, fix)
    if not prior:
        _outcomes_have_data(graph, {*found, *(s.subject for s in graph.observations if s.value)}, unused)
    for table in dataset.tables:
        if not columns(table) - {dataset.index}:
            header = listed(table.header, COLUMNS) or "no columns"
            cause = f"the model reads nothing from {table.source}, which has {header}"
            raise DataError(cause, fix="name a variable or an input after one of its columns")


def _outcomes_have_data(graph: Graph, with_data: Collection[str | None], unused: Sequence[str]) -> None:
    for observation in graph.observations:
        if (name := observation.subject) and name not in with_data:
            cause = f"{name} is observed, but there is no data for it{_mention(unused)}"
            fix = f"give data with a column {name}, or write observe {written(name)} = ..."
            raise DataError(cause, observation.span, nearest(name, unused) or fix)
    for name, variable in graph.variables.items():
        if name in graph.leaves and name not in with_data and name not in graph.inferred:
            cause = f"there is no data for {name}{_mention(unused)}"
            ask = worded("pass --prior", "call prior()")
            fix = f"give data for {name}; or add infer {written(name)} to predict it, or {ask}"
            raise DataError(cause, variable.statements[0].targets[0].span, nearest(name, unused) or fix)


def _mention(unused: Sequence[str]) -> str:
    return f"; the data's unused columns are {listed(unused, COLUMNS)}" if unused else ""


def _to_supply(graph: Graph, absent: Sequence[str], unused: Sequence[str]) -> str:
    """The fix for inputs that have no value."""
    name, span = absent[0], graph.inputs[absent[0]].span
    for column in unused:  # body-mass is read as a subtraction
        if name in column and span.source.text.startswith(column, span.start - column.index(name)):
            return f"write the column's name in backticks: {written(column)}"
    bare = Ref(span, name)
    for s in graph.observations:
        if s.value and isinstance(s.quantity, Ref | ex.Element) and bare in s.quantity.subscripts[1:]:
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
    shapes, whole = program.data_shapes, (s for s in program.observations if s.is_whole)
    given = [(name, len(dims), None) for name, dims in shapes.items() if name in program.variables]
    values = [(s.subject, s.value.rank, s) for s in whole if s.subject and s.value]
    for name, rank, source in [*given, *values]:
        own, statement = len(program.shapes[name]), program.variables[name].statements[-1]
        if rank == own:
            continue
        cause, fix = f"{name} is {rank_words(own)}, but its data is {rank_words(rank)}", None
        bare = [r.name for r in statement.references if not r.subscripts and shapes.get(r.name)]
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
                index, span = indices[0].name if isinstance(indices[0], Index) else "i", indices[0].span
                loop = f"{index} in 1..10 to its for" if statement.loops else f"for {index} in 1..10"
                fix = f"give data, add {loop}, or pass {passing('n', 10)}"
                raise ModelError(f"nothing fixes the range of the index {index}", span, fix)
            _every_side_has_length(layout)
            fix = "give it data, or write one of its arguments as a vector or a matrix"
            raise ModelError(f"nothing fixes the length of {name}", statement.span, fix)
    _every_side_has_length(layout)


def _every_side_has_length(layout: Layout) -> None:
    for side, node in layout.program.open_sides.items():
        if layout.positions(side) is None:
            fix = "write the size, as in eye(3), or give data that has it"
            raise ModelError(f"nothing fixes the size of the matrix {node.span.text} here", node.span, fix)


def all_data_is_read(layout: Layout) -> None:
    for dim, read in layout.read.items():
        uses, positions = layout.program.uses_of(dim), layout.positions(dim)
        plain = uses and all(isinstance(use.subscript, Index) and not use.loops for use in uses)
        if plain and read and positions and read.stop < positions.stop and dim.name not in layout.observed:
            statement = uses[0].statement
            cause = f"{dim.name} has {len(positions)} values, but only {read.stop - 1} are used"
            fault = "this for leaves data rows unused" if statement.loops else "the lengths disagree"
            raise DataError(f"{fault}: {cause}", statement.span)


def all_data_is_defined(evaluator: Evaluator, observed: Collection[str]) -> None:
    layout = evaluator.layout
    for name in observed:
        undefined, statement = layout.undefined(name), layout.program.variables[name].statements[-1]
        if undefined is not None and (unused := undefined & ~np.isnan(evaluator.data(name)[0])).any():
            cause = f"data rows are left unused: no statement covers {layout.where(name, first(unused))}"
            raise DataError(cause, statement.span, "widen the for or delete it; or make the unused values NA")


def recursions_have_starts(evaluator: Evaluator) -> None:
    """An observed recursion with no prior for its first values is conditional on them."""
    layout, program = evaluator.layout, evaluator.program
    for name in filter(layout.conditioned.__contains__, program.variables):
        if (absent := ~layout.covered(name, layout.pieces(name)) & np.isnan(evaluator.data(name)[0])).any():
            cause = f"{layout.where(name, first(absent))} is missing, and the recursion starts from it"
            start = f"{written(name)}[1] {start_prior(name, program)}"
            fix = f"delete the row, or give the start a prior, as in {start}"
            raise DataError(cause, program.variables[name].statements[0].span, fix)


class _Tracer(Evaluator):
    """Notes which elements each element reads, of the recursions that the text cannot clear of cycles."""

    def __init__(self, layout: Layout) -> None:
        program, suspects = layout.program, layout.program.recursions.possibly_cyclic
        unknown = suspects | (program.random | program.fits.keys()).difference(layout.observed)
        super().__init__(layout, {name: np.ones((1, *layout.shape(name))) for name in unknown}, tolerant=True)
        self.numbered: dict[str, Ints] = {}  # one numbering of all their elements
        self.count = 0
        for name in sorted(suspects):
            shape = layout.shape(name)[: program.variables[name].axes]
            self.numbered[name] = self.count + np.arange(math.prod(shape)).reshape(1, *shape)
            self.count += math.prod(shape)
        self.reader = np.zeros(1, int)
        self.edges = [np.zeros((2, 0), int)]

    def read(self, ref: Ref, places: Sequence[Place], scope: Scope, lenient: bool) -> Value:
        if ref.name in self.numbered:
            read = scope.take(self.numbered[ref.name], places[: self.numbered[ref.name].ndim - 1])
            reader = with_axes(self.reader, read.ndim)
            *ends, needed = np.broadcast_arrays(read, reader, scope.needed(np.ones(read.shape, bool)))
            self.edges.append(np.stack([end[needed] for end in ends]))
        return super().read(ref, places, scope, lenient=True)


def no_cycles(layout: Layout) -> None:
    """Those that only the data shows, as in `x[i] ~ N(x[parent[i]], 1)`: strongly connected elements."""
    program = layout.program
    if not (program.recursive and program.recursions.possibly_cyclic & program.random):
        return  # definitions find their own cycles as they are worked out
    from scipy.sparse import coo_array, csgraph

    tracer = _Tracer(layout)
    for name, numbers in tracer.numbered.items():
        for piece in layout.pieces(name):
            scope = scope_of(piece, layout)
            tracer.reader = scope.take(numbers, places_of(piece, layout.axes(name)))
            for operand in piece.statement.operands:
                tracer.evaluate(operand, scope, lenient=True)
    read, reader = np.concatenate(tracer.edges, axis=1)
    edges = coo_array((np.ones(len(read)), (read, reader)), shape=(tracer.count,) * 2)
    component = csgraph.connected_components(edges, connection="strong")[1]
    if len(in_cycles := reader[component[read] == component[reader]]):
        name = next(name for name, numbers in tracer.numbered.items() if in_cycles[0] in numbers)
        at = element(name, layout.axes(name), first(tracer.numbered[name][0] == in_cycles[0]))
        statement = program.variables[name].statements[-1]
        raise ModelError(f"there is a cycle: {at} depends on itself", statement.span)
