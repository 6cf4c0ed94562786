"""Making an improper system proper without changing anything that it determines.

If A z = 0, the rows say nothing along z. Setting one unknown to 0 for each such direction, as a regression
drops its aliased columns, leaves the posterior of every estimable w.x as it is: those with w.z = 0.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from gaussdsl.arrays import Entries, Floats, Ints
from gaussdsl.numeric.engine import nullspace
from gaussdsl.numeric.engine.routes import Routes, SolveContext
from gaussdsl.numeric.engine.rows import ONE, ZERO, Rows, column_groups, fitted, places
from gaussdsl.numeric.engine.solver import Solver

NULL = 1e-10  # z is a null vector of a row if it sums to this share of its terms


@dataclass(frozen=True)
class Aliasing:
    """The constraints that make a system proper, and the null vector that they remove."""

    pins: Rows  # x_j = 0 for each aliased column j
    direction: Floats  # a z in general position, which is 0 at each determined column

    def holds(self, rows: Sequence[Rows]) -> bool:
        """Whether z is a null vector for every batch member. Only then can their evidence be compared."""
        z = self.direction[None]
        for part in rows:
            sizes = [Entries(abs(coef), cols) for coef, cols in part.terms]
            if (abs(fitted(part.terms, z)) > NULL * fitted(sizes, abs(z))).any():
                return False
        return True


def aliasing(size: int, rows: Sequence[Rows], undetermined: Ints, flat: Ints) -> Aliasing | None:
    """None if the batch members differ in their null space, or rounding hides which columns to pin.

    If no row bears on the undetermined columns that are `flat`, they are the ones, and the evidence is that
    of the system without them.
    """

    def candidates() -> Iterator[Ints]:
        yield np.intersect1d(undetermined, flat)
        routes = Routes(SolveContext(len(undetermined)), _null_equations(undetermined, rows, np.zeros(size)))
        columns = nullspace.aliased_columns(routes.system, routes.pattern(routes.system))
        yield undetermined[columns[columns < len(undetermined)]]

    for aliased in candidates():
        direction, others = np.zeros(size), np.setdiff1d(undetermined, aliased)
        direction[aliased] = np.random.default_rng(0).uniform(1, 2, len(aliased))
        direction[others] = Solver(len(others)).solve(_null_equations(others, rows, direction)).mean[0]
        group = column_groups(rows, size)[aliased]
        pins = Rows(len(aliased), [Entries(ONE, aliased[:, None])], ZERO, ZERO, group)
        if np.isfinite(direction).all() and (found := Aliasing(pins, direction)).holds(rows):
            return found
    return None


def _null_equations(columns: Ints, rows: Sequence[Rows], z: Floats) -> list[Rows]:
    """A z = 0 for the first batch member, as least squares in these columns, with the others held fixed."""
    place, found = places(columns, len(z)), []
    for part in rows:
        terms = [Entries(coef[:1], cols) for coef, cols in part.terms]
        renumbered = [Entries(coef, place[cols]) for coef, cols in terms]
        found.append(Rows(part.count, renumbered, -fitted(terms, z[None]), np.ones((1, 1))))
    return found
