"""Making an improper system proper without changing anything that it determines.

If A z = 0, the rows say nothing along z. Setting one unknown to 0 for each such direction, as a regression
drops its aliased columns, leaves the posterior of every estimable w.x as it is: those with w.z = 0.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from gaussdsl.arrays import Entries, Floats, Ints
from gaussdsl.numeric.engine import nullspace
from gaussdsl.numeric.engine.routes import Memory, Routes
from gaussdsl.numeric.engine.rows import ONE, ZERO, Rows, column_groups, fitted
from gaussdsl.numeric.engine.solver import Solver

NULL = 1e-10  # a row is blind to z if it sums to this share of its terms


@dataclass(frozen=True)
class Aliasing:
    pins: Rows  # x_j = 0 for each aliased column j
    direction: Floats  # a z in general position, which is 0 at each determined column

    def holds(self, rows: Sequence[Rows]) -> bool:
        """Whether these rows are blind to z in every world. Evidence is comparable only among such worlds."""
        z = self.direction[None]
        for part in rows:
            sizes = [Entries(abs(coef), cols) for coef, cols in part.terms]
            if (abs(fitted(part.terms, z)) > NULL * fitted(sizes, abs(z))).any():
                return False
        return True


def aliasing(size: int, rows: Sequence[Rows], undetermined: Ints, flat: Ints) -> Aliasing | None:
    """None if the worlds differ in what they leave undetermined, or rounding hides which columns to pin.

    If no row bears on the undetermined columns that are `flat`, they are the ones, and the evidence is that
    of the system without them.
    """

    def candidates() -> Iterator[Ints]:
        yield np.intersect1d(undetermined, flat)
        routes = Routes(Memory(len(undetermined), None, 1), _within(undetermined, rows, np.zeros(size)))
        columns = nullspace.aliased_columns(routes.system, routes.pattern(routes.system))
        yield undetermined[columns[columns < len(undetermined)]]

    for aliased in candidates():
        direction, others = np.zeros(size), np.setdiff1d(undetermined, aliased)
        direction[aliased] = np.random.default_rng(0).uniform(1, 2, len(aliased))
        direction[others] = Solver(len(others)).solve(_within(others, rows, direction)).mean[0]
        pins = Rows(
            len(aliased), [Entries(ONE, aliased[:, None])], ZERO, ZERO, column_groups(rows, size)[aliased]
        )
        if np.isfinite(direction).all() and (found := Aliasing(pins, direction)).holds(rows):
            return found
    return None


def _within(columns: Ints, rows: Sequence[Rows], z: Floats) -> list[Rows]:
    """A z = 0 in the first world, as least squares in these columns, with the others held where they are."""
    place = np.full(len(z) + 1, -1)
    place[columns] = np.arange(len(columns))
    found = []
    for part in rows:
        terms = [Entries(coef[:1], cols) for coef, cols in part.terms]
        renumbered = [Entries(coef, place[cols]) for coef, cols in terms]
        found.append(Rows(part.count, renumbered, -fitted(terms, z[None]), np.ones((1, 1))))
    return found
