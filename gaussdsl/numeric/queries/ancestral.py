"""Ancestral sampling: each variable that no rule covers is drawn given the draws of its parents."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from gaussdsl.arrays import Array, Floats
from gaussdsl.binding.bound import Bound
from gaussdsl.binding.evaluation.affine import Value
from gaussdsl.binding.evaluation.evaluator import Evaluator
from gaussdsl.binding.evaluation.expression import Evaluation
from gaussdsl.binding.evaluation.scope import Scope
from gaussdsl.binding.layout.axes import Piece
from gaussdsl.errors import UnsolvableError
from gaussdsl.families.law import LOGGED, rounded
from gaussdsl.numeric.blocks.cases import Cases
from gaussdsl.numeric.blocks.solved import Drawn
from gaussdsl.numeric.marginals.segments import law_of
from gaussdsl.program import Draw, Expr
from gaussdsl.program.identities import is_exponential, is_power

EXTREME_LOG = 30  # exp(-30) keeps only three digits when it is added to 1
EXTREME_POWER = 1e280  # near the end of the floats' range
NEGATIVE_EIGENVALUE = -1e-9  # what rounding can leave in a correlation matrix, for each of its rows


class Simulator(Evaluator):
    """An evaluator whose batch is `count` joint draws. It draws the `sampled` variables that `values` lacks.

    For extended arithmetic it keeps the `logged` draws of variables that may underflow or round to 1, and
    marks the draws in which an exponential or a power is `extreme`.
    """

    def __init__(self, bound: Bound, values: dict[str, Floats], rng: np.random.Generator, count: int) -> None:
        defined = {
            name: bound.evaluator.data(name) for name in bound.observed if name not in bound.program.random
        }
        super().__init__(bound.layout, defined | values, tolerant=True)
        self.sampled = frozenset([*bound.plan.sampled, *bound.forward])
        self.rng, self.count, self.forward = rng, count, bound.forward
        self.logged: dict[str, Array] = {}
        self.extreme = np.zeros(count, bool)

    def keep_logs(self, drawn: Drawn) -> None:
        """If these draws have their logarithms. The variable's other elements get NaN."""
        name, elements, numbers = drawn
        if numbers.dtype == LOGGED:
            if name not in self.logged:
                self.logged[name] = np.full((self.count, *self.layout.shape(name)), np.nan, LOGGED)
            places = slice(None) if elements is None else elements.ravel()
            self.logged[name].reshape(self.count, -1)[:, places] = numbers.reshape(self.count, -1)

    def evaluate(self, node: Expr, scope: Scope | None = None, lenient: bool = False) -> Value:
        return _MarkingExtremes(self, lenient).run(node, scope or Scope())

    def builds(self, name: str) -> bool:
        return name in self.sampled or super().builds(name)

    def pieces(self, name: str) -> Iterator[Piece]:
        """Of an observed recursion, only the rows to forecast."""
        for piece in super().pieces(name):
            if name not in self.forward:
                yield piece
            elif rows := range(max(piece.box[0].start, self.forward[name]), piece.box[0].stop):
                yield Piece(piece.statement, (rows, *piece.box[1:]))

    def produce(self, piece: Piece, scope: Scope) -> Sequence[Value]:
        if not isinstance(piece.statement, Draw):
            return super().produce(piece, scope)
        cases = Cases(piece, self)
        shapes = [self.layout.shape(target.name)[len(piece.box) :] for target in cases.draw.targets]
        ends = np.cumsum([math.prod(shape) for shape in shapes])
        drawn = self._draw_normal(cases, int(ends[-1])) if cases.family.normal else self._draw(cases)
        by_target = zip(np.split(drawn, ends[:-1], axis=2), shapes, strict=True)
        return [values.reshape(self.count, *scope.shape, *shape) for values, shape in by_target]

    def _draw(self, cases: Cases) -> Floats:
        """With the axes (draws, cases, the numbers in a case)."""
        law = law_of(cases.family, cases.params, cases.count, self.count)
        if not law.proper.all():
            raise UnsolvableError(
                f"{cases.name} has an improper prior, so it cannot be drawn", cases.draw.span
            )
        drawn = law.draw_logged(self.rng, 1).reshape(self.count, cases.count, -1)
        if len(cases.draw.targets) == 1:
            self.keep_logs((cases.name, cases.elements, drawn))
        return rounded(drawn)

    def _draw_normal(self, cases: Cases, length: int) -> Floats:
        """mean + S Q sqrt(L) z, for the covariance S (Q L Q') S with S diagonal. It may be singular."""
        mean, var = cases.params["mean"], cases.params["var"]
        mean = mean.reshape(*mean.shape[:2], -1)
        noise = self.rng.standard_normal((self.count, cases.count, length))
        if var.ndim < 4:
            return mean + np.sqrt(var.reshape(*var.shape[:2], -1)) * noise
        sd = np.sqrt(np.abs(np.linalg.diagonal(var)))
        scale = np.where(sd > 0, sd, 1)
        eigenvalues, vectors = np.linalg.eigh(var / scale[..., None] / scale[..., None, :])
        if eigenvalues.min() < NEGATIVE_EIGENVALUE * length:
            raise UnsolvableError(
                "this covariance is not positive semi-definite", cases.draw.operands[1].span
            )
        return mean + sd * (vectors @ (np.sqrt(eigenvalues.clip(0)) * noise)[..., None])[..., 0]


class _MarkingExtremes(Evaluation):
    names: Simulator

    def value(self, node: Expr, scope: Scope) -> Value:
        value = super().value(node, scope)
        if isinstance(value, np.ndarray) and len(value) == self.names.count:
            if is_exponential(node):
                self._mark(value, math.exp(EXTREME_LOG))
            elif is_power(node):
                self._mark(np.abs(value), EXTREME_POWER)
        return value

    def _mark(self, sizes: Floats, limit: float) -> None:
        if not 1 / limit < sizes.min(initial=1) <= sizes.max(initial=1) < limit:  # the quick test first
            outside = (sizes < 1 / limit) | (sizes > limit)
            self.names.extreme |= outside.reshape(len(outside), -1).any(axis=1)
