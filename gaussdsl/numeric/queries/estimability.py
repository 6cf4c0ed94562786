"""Which quantities the data determines, when it leaves some variables with improper priors undetermined.

The posterior is then the same at x and at x + z, for a direction z that no row sees. An affine quantity is
estimable if it is the same there too. Any other quantity is if all that it reads is.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from gaussdsl.arrays import Floats, Ints, Mask
from gaussdsl.binding.bound import Bound
from gaussdsl.binding.evaluation import affine
from gaussdsl.binding.evaluation.affine import Value
from gaussdsl.binding.evaluation.evaluator import Evaluator
from gaussdsl.binding.evaluation.scope import Scope
from gaussdsl.binding.layout.axes import Piece
from gaussdsl.numeric.blocks.solved import Undetermined
from gaussdsl.program import Define, Ref
from gaussdsl.program.forms import Affinity
from gaussdsl.program.residuals import has_indices, uncertain_references

FAR = 1e100  # a step so long that no constant hides it
CANCELS = 1e-8  # the share of its terms that is left of a sum that cancels


def require_estimable(
    bound: Bound, directions: Sequence[Undetermined], name: str, picked: Ints | None
) -> Mask:
    """Refuse a name, or its `picked` elements, unless estimable. Returns the elements that are not."""
    moved = np.zeros(bound.layout.shape(name), bool)
    for undetermined in directions:
        if not undetermined.steps.keys().isdisjoint(bound.program.with_ancestors(name)):
            moved |= _moves(_Probe(bound, undetermined.steps).array(name))
            if (moved if picked is None else moved.flat[picked]).any():
                raise undetermined.refusal(name)
    return moved


def _moves(value: Value) -> Mask:
    """The elements that change along z by more than rounding."""
    start, along, across = affine.expand(affine.offset_of(value), (3, *value.shape[1:]))
    return np.asarray(abs(along - start) > CANCELS * abs(across - start))


class _Probe(Evaluator):
    """A batch of three points: some x, then x + z, then x plus a step of that size in which nothing cancels.

    An affine definition is evaluated. Any other variable takes an arbitrary step if what it reads moves.
    """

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
        super().__init__(layout, {name: values[name] for name in values.keys() - self.sampled}, tolerant=True)

    def _unrelated(self, step: Floats) -> Floats:
        """Steps of this size at the second and third points, which no sum of them will cancel."""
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
        for ref in uncertain_references(self.program, statement):
            moves |= self._reads_moving(ref, scope)
        return [1 + self._unrelated(FAR * moves)] * len(statement.targets)

    def _reads_moving(self, ref: Ref, scope: Scope) -> Mask:
        """At each point of the scope. A subscript that is unknown, or runs in a sum, may read any element."""
        if self.affinity.reads(*ref.subscripts) or has_indices(ref, besides=scope.runs.keys()):
            return np.array(_moves(self.array(ref.name)).any())
        moves = _moves(self.read(ref, self.places(ref, scope), scope, lenient=True))
        return np.asarray(moves.any(tuple(range(scope.depth, moves.ndim))))
