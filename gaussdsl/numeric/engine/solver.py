"""The engine's entry point."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from gaussdsl.arrays import Floats
from gaussdsl.numeric.engine import accuracy, covariance, decorrelate
from gaussdsl.numeric.engine.routes import Routes, SolveContext
from gaussdsl.numeric.engine.rows import ZERO, Contradiction, Rows
from gaussdsl.numeric.engine.solution import Solution

STABLE = 1e-5  # how far the log evidence may move for each row, under jitter of many times the real rounding
ENTRIES = 20_000_000  # in the factors of one batch


@dataclass
class Solver(SolveContext):
    """Solves systems of rows on `size` unknowns that differ in their numbers alone.

    `step` gives each column's place along a lag, or -1 if it has none; it is a hint for the order.
    A big system that is improper has no evidence, unless it is expected to be `improper`, as a prior may be.
    A job is refused at once if its expected number of `solves` would take too long.
    Arrays must not be changed in place between solves: the same objects are taken to hold the same numbers.
    """

    _used: bool = False

    @property
    def max_batch_size(self) -> int:
        """The largest batch to solve at once. Until the first solve has shown the factor, it may be dense."""
        known = max([len(pattern.idx) for pattern in self.patterns.values()], default=0)
        return ENTRIES // (1 + (known if self._used else self.size**2 // 2))

    def solve(self, rows: Sequence[Rows]) -> Solution:
        routes = Routes(self, rows)
        if self.groups == 1:
            routes.covariance_form = covariance.route(rows, self.size, self.step, _solve_once)
        # A search asks for the evidence again and again, so it has little time for spare digits.
        quick = accuracy.QUICK if routes.batch_size == 1 and not self._used else accuracy.QUICK / 20
        self._used = True
        try:
            solution = Solution(routes, quick)
        except Contradiction:
            _require_stable(routes, ZERO + np.inf, ZERO)
            raise
        _require_stable(routes, solution.log_det, solution.squares)
        return solution


def _solve_once(size: int, rows: Sequence[Rows]) -> Solution:
    return Solver(size).solve(rows)


def _require_stable(routes: Routes, log_det: Floats, squares: Floats) -> None:
    """Refuse the batch members whose evidence hangs on the last digits of a nearly singular covariance."""
    masks = {k: decorrelate.nearly_singular(pivots) for k, pivots in routes.pivots.items()}
    suspects = {k: mask for k, mask in masks.items() if mask.any()}
    if not suspects or not routes.valid.any():
        return
    rows = [decorrelate.with_jitter(part) if k in suspects else part for k, part in enumerate(routes.rows)]
    other = Solution(Routes(replace(routes.context, poolers={}, patterns={}), rows), 0)
    with np.errstate(invalid="ignore"):
        moved = abs(other.log_det - log_det) + abs(other.squares - squares) / (1 + squares)
    unstable = (moved > STABLE * (1 + other.dof)).any(1) & reduce(np.logical_or, suspects.values())
    if unstable.any():
        raise accuracy.Inaccurate(unstable, singular=True)
