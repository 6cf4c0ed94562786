"""Which quantities the data determines, when it leaves some variables with improper priors undetermined.

The posterior is then the same at x and at x + z, for a direction z that no row sees. An affine quantity is
estimable if it is the same there too. Any other quantity is if all that it reads is.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from gaussdsl.arrays import Floats, Ints, Mask
from gaussdsl.binding.bound import Bound
from gaussdsl.binding.evaluation import affine
from gaussdsl.binding.evaluation.affine import Value
from gaussdsl.binding.evaluation.evaluator import Evaluator
from gaussdsl.binding.evaluation.scope import Scope
from gaussdsl.binding.layout.axes import Piece, element
from gaussdsl.errors import UnsolvableError
from gaussdsl.numeric.blocks.conjugate import ConjugateSolver
from gaussdsl.numeric.blocks.faults import improper
from gaussdsl.numeric.blocks.system import RowBuilder
from gaussdsl.program import Define, Ref
from gaussdsl.program import expressions as ex
from gaussdsl.program.forms import Affinity

FAR = 1e100  # a step so long that no constant hides it
CANCELS = 1e-8  # the share of its terms that is left of a sum that cancels


@dataclass(frozen=True)
class Undetermined:
    """A direction z, as a step of each variable, and the refusal of a name that moves along it."""

    steps: Mapping[str, Floats]
    refusal: Callable[[str], UnsolvableError]

    @classmethod
    def of(cls, source: RowBuilder | ConjugateSolver) -> "Undetermined":
        if isinstance(source, ConjugateSolver):
            assert source.empty is not None
            empty = source.empty.repeat(math.prod(source.own)).reshape(source.shape)
            step = empty * np.random.default_rng(0).uniform(1, 2, empty.shape)
            return cls({source.name: step}, partial(_empty_cells, source))
        assert source.aliasing
        z = source.aliasing.direction
        steps = {name: np.append(z, 0)[cols] for name, cols in source.cols.items()}
        return cls(steps, partial(improper, source, np.flatnonzero(z)))


def _empty_cells(block: ConjugateSolver, asked: str) -> UnsolvableError:
    assert block.empty is not None
    at = np.unravel_index(block.empty.argmax(), block.shape[: len(block.shape) - len(block.own)])
    cell = element(block.name, block.bound.layout.axes(block.name), tuple(map(int, at)))
    cause = f"the posterior is improper: the data does not determine {cell}"
    cause += f", on which {asked} depends" * (asked != block.name)
    fix = "use a proper prior, or infer only what the data determines"
    return UnsolvableError(cause, block.bound.program.variables[block.name].draws[0].span, fix)


def require_estimable(
    bound: Bound, sources: Sequence[RowBuilder | ConjugateSolver], name: str, picked: Ints | None
) -> Mask:
    """Refuse a name, or its `picked` elements, unless estimable. Returns the elements that are not."""
    moved = np.zeros(bound.layout.shape(name), bool)
    for undetermined in map(Undetermined.of, sources):
        if not undetermined.steps.keys().isdisjoint({name, *bound.program.ancestors(name)}):
            moved |= _moves(_Probe(bound, undetermined.steps).array(name))
            if (moved if picked is None else moved.flat[picked]).any():
                raise undetermined.refusal(name)
    return moved


def _moves(value: Value) -> Mask:
    """The elements that change along z by more than rounding."""
    start, along, across = affine.expand(affine.offset_of(value), (3, *value.shape[1:]))
    return np.asarray(abs(along - start) > CANCELS * abs(across - start))


class _Probe(Evaluator):
    """Values in three worlds: at some x, at x + z, and after a like step in which nothing cancels."""

    def __init__(self, bound: Bound, direction: Mapping[str, Floats]) -> None:
        program, layout = bound.program, bound.layout
        self.rng = np.random.default_rng(0)
        self.sampled = {*bound.plan.sampled, *bound.forward}
        self.affinity = Affinity(program, {*bound.unknown, *program.fits}, logs=False)
        values: dict[str, Floats] = {
            name: np.ones((1, *layout.shape(name))) for name in program.random | program.fits.keys()
        }
        values |= {name: np.nan_to_num(bound.evaluator.data(name), nan=1) for name in bound.observed}
        for name, step in direction.items():
            z = FAR * step
            steps = self._unrelated(z)
            if name not in program.log_normal:  # whose logarithm is what moves by z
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
            if self.program.depends(replace(ref, subscripts=())):
                moves |= self._reads_moving(ref, scope)
        steps = 1 + self._unrelated(FAR * moves)
        return [steps] * len(statement.targets)

    def _reads_moving(self, ref: Ref, scope: Scope) -> Mask:
        """At each point of the scope. A subscript that is unknown, or runs in a sum, may read any element."""
        if self.affinity.reads(*ref.subscripts) or not ex.indices_in(ref) <= scope.runs.keys():
            return np.array(_moves(self.array(ref.name)).any())
        moves = _moves(self.read(ref, self.places(ref, scope), scope, lenient=True))
        return np.asarray(moves.any(tuple(range(scope.depth, moves.ndim))))
