"""The engine's entrance."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from gaussdsl.arrays import Floats, Ints
from gaussdsl.numeric.engine import accuracy, covariance
from gaussdsl.numeric.engine import decorrelate as blocks
from gaussdsl.numeric.engine.routes import Memory, Routes
from gaussdsl.numeric.engine.rows import Contradiction, Rows
from gaussdsl.numeric.engine.solution import Solution

STEADY = 1e-5  # of the log evidence for each row, under a nudge that is many times the real rounding
ENTRIES = 20_000_000  # of the factors of all the worlds that are solved at once


class Solver:
    """Solves systems of rows on `size` unknowns that differ in their numbers alone.

    `step` gives each column's place along a lag, or -1 if it has none; it is a hint for the order.
    A big system that is improper has no evidence, unless it is expected to be `improper`, as a prior may be.
    A job is refused at once if its expected number of `solves` would take too long.
    Arrays must not be changed in place between solves: the same objects are taken to hold the same numbers.
    """

    def __init__(
        self, size: int, step: Ints | None = None, groups: int = 1, improper: bool = False, solves: int = 1
    ) -> None:
        self._memory = Memory(size, step, groups, improper, solves)
        self._used = False

    @property
    def batch(self) -> int:
        """How many worlds to solve at once. Until the first solve has shown the factor, it may be dense."""
        known = max([len(pattern.idx) for pattern in self._memory.patterns.values()], default=0)
        return ENTRIES // (1 + (known if self._used else self._memory.size**2 // 2))

    def solve(self, rows: Sequence[Rows]) -> Solution:
        routes = Routes(self._memory, rows)
        if self._memory.groups == 1:
            routes.shortcut = covariance.route(
                rows, self._memory.size, self._memory.step, lambda size, rest: Solver(size).solve(rest)
            )
        # A search asks for the evidence again and again, so it has little time for spare digits.
        quick = accuracy.QUICK if routes.worlds == 1 and not self._used else accuracy.QUICK / 20
        self._used = True
        try:
            solution = Solution(routes, quick)
        except Contradiction:
            self._require_steady(routes, np.full((1, 1), np.inf), np.zeros((1, 1)))
            raise
        self._require_steady(routes, solution.log_det, solution.squares)
        return solution

    def _require_steady(self, routes: Routes, log_det: Floats, squares: Floats) -> None:
        """Refuse the worlds whose evidence hangs on the last digits of a covariance that was factored."""
        blurred = {k: mask for k, pivots in routes.pivots.items() if (mask := blocks.blurred(pivots)).any()}
        if not blurred or not routes.sound.any():
            return
        rows = [blocks.nudged(each) if k in blurred else each for k, each in enumerate(routes.rows)]
        other = Solution(Routes(replace(self._memory, poolers={}, patterns={}), rows), 0)
        with np.errstate(invalid="ignore"):
            moved = abs(other.log_det - log_det) + abs(other.squares - squares) / (1 + squares)
        unsteady = (moved > STEADY * (1 + other.dof)).any(1) & reduce(np.logical_or, blurred.values())
        if unsteady.any():
            raise accuracy.Inaccurate(unsteady, singular=True)
