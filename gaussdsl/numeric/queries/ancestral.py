"""Ancestral sampling: each variable that no rule covers is drawn given the draws of its parents."""

import math
from collections.abc import Iterator

import numpy as np

from gaussdsl.arrays import Array, Floats
from gaussdsl.binding.bound import Bound
from gaussdsl.binding.evaluation.affine import Value
from gaussdsl.binding.evaluation.expression import Evaluation
from gaussdsl.binding.evaluation.scope import Scope
from gaussdsl.binding.layout.axes import Piece
from gaussdsl.families.law import LOGGED
from gaussdsl.numeric.blocks.cases import Cases
from gaussdsl.numeric.blocks.solved import Drawn
from gaussdsl.numeric.solving.ancestral import PriorDraws
from gaussdsl.program import Expr
from gaussdsl.program.identities import is_exponential, is_power

EXTREME_LOG = 30  # exp(-30) keeps only three digits when it is added to 1
EXTREME_POWER = 1e280  # near the end of the floats' range


class Simulator(PriorDraws):
    """An evaluator whose batch is `count` joint draws. It draws the `sampled` variables that `values` lacks.

    For extended arithmetic it keeps the `logged` draws of variables that may underflow or round to 1, and
    marks the draws in which an exponential or a power is `extreme`.
    """

    def __init__(self, bound: Bound, values: dict[str, Floats], rng: np.random.Generator, count: int) -> None:
        defined = {
            name: bound.evaluator.data(name) for name in bound.observed if name not in bound.program.random
        }
        sampled = {*bound.plan.sampled, *bound.forward}
        super().__init__(bound.layout, defined | values, sampled, rng, count)
        self.forward = bound.forward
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

    def pieces(self, name: str) -> Iterator[Piece]:
        """Of an observed recursion, only the rows to forecast."""
        for piece in super().pieces(name):
            if name not in self.forward:
                yield piece
            elif rows := range(max(piece.box[0].start, self.forward[name]), piece.box[0].stop):
                yield Piece(piece.statement, (rows, *piece.box[1:]))

    def draw_logged(self, cases: Cases, side: int) -> Floats:
        drawn = super().draw_logged(cases, side)
        if len(cases.draw.targets) == 1:
            self.keep_logs((cases.name, cases.elements, drawn))
        return drawn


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
