"""Cycles that only the data shows, as in `x[i] ~ N(x[parent[i]], 1)`."""

import math
from collections.abc import Sequence

import numpy as np

from gaussdsl.arrays import Ints
from gaussdsl.binding.evaluation.affine import Value
from gaussdsl.binding.evaluation.evaluator import Evaluator
from gaussdsl.binding.evaluation.scope import Place, Scope, places_of, scope_of
from gaussdsl.binding.layout.axes import element
from gaussdsl.binding.layout.layout import Layout
from gaussdsl.errors import ModelError
from gaussdsl.program import Ref


class _Tracer(Evaluator):
    """Notes which elements each element reads."""

    def __init__(self, layout: Layout) -> None:
        program = layout.program
        ones = {
            name: np.ones((1, *layout.shape(name)))
            for name in program.random | program.recursions.possibly_cyclic | program.fits.keys()
        }
        super().__init__(
            layout,
            {
                n: a
                for n, a in ones.items()
                if n in program.recursions.possibly_cyclic or n not in layout.observed
            },
            tolerant=True,
        )
        self.numbered: dict[str, Ints] = {}
        self.count = 0
        for name in sorted(program.recursions.possibly_cyclic):
            shape = layout.shape(name)[: program.variables[name].axes]
            self.numbered[name] = self.count + np.arange(math.prod(shape)).reshape(1, *shape)
            self.count += math.prod(shape)
        self.reader = np.zeros(1, int)
        self.edges: list[Ints] = []

    def read(self, ref: Ref, places: Sequence[Place], scope: Scope, lenient: bool) -> Value:
        if ref.name in self.numbered:
            read = scope.take(self.numbered[ref.name], places[: self.numbered[ref.name].ndim - 1])
            reader = self.reader.reshape(self.reader.shape + (1,) * (read.ndim - self.reader.ndim))
            *ends, needed = np.broadcast_arrays(read, reader, scope.needed(np.ones(read.shape, bool)))
            self.edges.append(np.stack([end[needed] for end in ends]))
        return super().read(ref, places, scope, lenient=True)


def check_cycles(layout: Layout) -> None:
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
    read, reader = np.concatenate([np.zeros((2, 0), int), *tracer.edges], axis=1)
    edges = coo_array((np.ones(len(read)), (read, reader)), shape=(tracer.count,) * 2)
    component = csgraph.connected_components(edges, connection="strong")[1]
    for number in reader[component[read] == component[reader]][:1]:
        name = next(name for name, numbers in tracer.numbered.items() if number in numbers)
        at = element(name, layout.axes(name), tuple(np.argwhere(tracer.numbered[name][0] == number)[0]))
        raise ModelError(
            f"there is a cycle: {at} depends on itself", layout.program.variables[name].statements[-1].span
        )
