"""The engine's entrance."""

from __future__ import annotations

from collections.abc import Sequence

from gaussdsl.arrays import Ints
from gaussdsl.numeric.engine import accuracy, covariance
from gaussdsl.numeric.engine.routes import Memory, Routes
from gaussdsl.numeric.engine.rows import Rows
from gaussdsl.numeric.engine.solution import Solution


class Solver:
    """Solves systems of rows on `size` unknowns that differ in their numbers alone.

    `step` gives each column's place along a lag, or -1 if it has none; it is a hint for the order.
    Arrays must not be changed in place between solves: the same objects are taken to hold the same numbers.
    """

    def __init__(self, size: int, step: Ints | None = None, groups: int = 1) -> None:
        self._memory = Memory(size, step, groups)
        self._used = False

    def solve(self, rows: Sequence[Rows]) -> Solution:
        routes = Routes(self._memory, rows)
        if self._memory.groups == 1:
            routes.shortcut = covariance.route(
                rows, self._memory.size, lambda size, rest: Solver(size).solve(rest)
            )
        # A search asks for the evidence again and again, so it has little time for spare digits.
        quick = accuracy.QUICK if routes.worlds == 1 and not self._used else accuracy.QUICK / 20
        self._used = True
        return Solution(routes, quick)
