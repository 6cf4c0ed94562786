"""Which quantities the data determines, when it leaves some flat variables undetermined.

The posterior is then the same at x and at x + z, for a direction z that no row sees. An affine quantity is
estimable if it is the same there too. Any other quantity is if all that it reads is.
"""

from collections.abc import Sequence
from dataclasses import replace

import networkx as nx
import numpy as np

from gaussdsl.arrays import Floats, Ints, Mask
from gaussdsl.compiler import is_log_normal
from gaussdsl.compiler.forms import Affinity
from gaussdsl.language import Define, Ref
from gaussdsl.language.expressions import indices_in
from gaussdsl.numeric.binding.problem import Problem
from gaussdsl.numeric.blocks.faults import improper
from gaussdsl.numeric.blocks.system import System
from gaussdsl.numeric.evaluation import affine
from gaussdsl.numeric.evaluation.affine import Value
from gaussdsl.numeric.evaluation.evaluator import Evaluator
from gaussdsl.numeric.evaluation.scope import Scope
from gaussdsl.numeric.layout.axes import Piece

FAR = 1e100  # a step so long that no constant hides it
CANCELS = 1e-8  # the share of its terms that is left of a sum that cancels


def require_estimable(problem: Problem, systems: Sequence[System], name: str, picked: Ints | None) -> Mask:
    """Refuse a name, or its `picked` elements, unless estimable. Returns the elements that are not."""
    undetermined = np.zeros(problem.layout.shape(name), bool)
    for system in systems:
        if system.aliasing and not system.cols.keys().isdisjoint(
            {name, *nx.ancestors(system.graph.names, name)}
        ):
            undetermined |= _moves(_Probe(problem, system).array(name))
            if (undetermined if picked is None else undetermined.flat[picked]).any():
                raise improper(system, np.flatnonzero(system.aliasing.direction), name)
    return undetermined


def _moves(value: Value) -> Mask:
    """The elements that change along z by more than rounding."""
    start, along, across = affine.expand(affine.offset_of(value), (3, *value.shape[1:]))
    return np.asarray(abs(along - start) > CANCELS * abs(across - start))


class _Probe(Evaluator):
    """Values in three worlds: at some x, at x + z, and after a like step in which nothing cancels."""

    def __init__(self, problem: Problem, system: System) -> None:
        assert system.aliasing
        graph, layout = problem.graph, problem.layout
        self.rng = np.random.default_rng(0)
        self.sampled = {*problem.plan.sampled, *problem.forward}
        self.affinity = Affinity(graph, {*problem.unknown, *graph.fits}, logs=False)
        values: dict[str, Floats] = {
            name: np.ones((1, *layout.shape(name))) for name in graph.random | graph.fits.keys()
        }
        values |= {name: np.nan_to_num(problem.evaluator.data(name), nan=1) for name in problem.observed}
        for name, cols in system.cols.items():
            z = FAR * np.append(system.aliasing.direction, 0)[cols]
            steps = self._unrelated(z)
            if not is_log_normal(graph, name):  # whose logarithm is what moves by z
                steps[1] = z
            values[name] = values.get(name, 1) + steps
        super().__init__(layout, {n: v for n, v in values.items() if n not in self.sampled}, tolerant=True)

    def _unrelated(self, step: Floats) -> Floats:
        """Steps of this size in the second and third worlds, which no sum of them will cancel."""
        steps = step * self.rng.uniform(1, 2, (3, *step.shape))
        steps[0] = 0
        return steps

    def builds(self, name: str) -> bool:
        return name in self.sampled or super().builds(name)

    def produce(self, piece: Piece, scope: Scope) -> Sequence[Value]:
        statement = piece.statement
        if isinstance(statement, Define) and not self.affinity.fault(statement.value):
            return super().produce(piece, scope)
        moves = np.zeros(scope.shape, bool)
        for ref in statement.references:
            if self.graph.depends(replace(ref, subscripts=())):
                moves |= self._reads_moving(ref, scope)
        steps = 1 + self._unrelated(FAR * moves)
        return [steps] * len(statement.targets)

    def _reads_moving(self, ref: Ref, scope: Scope) -> Mask:
        """At each point of the scope. A subscript that is unknown, or runs in a sum, may read any element."""
        if self.affinity.reads(*ref.subscripts) or not indices_in(ref) <= scope.runs.keys():
            return np.array(_moves(self.array(ref.name)).any())
        moves = _moves(self.read(ref, self.places(ref, scope), scope, lenient=True))
        return np.asarray(moves.any(tuple(range(scope.depth, moves.ndim))))
