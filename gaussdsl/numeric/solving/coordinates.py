"""Coordinates that map a box onto the region which some linear inequalities allow.

The scalars are taken in turn, and each has bounds that follow those before it. Its coordinate is its distance
from its bound, or if it has two its share of the way between them. So `0 < a < b < 1` has the coordinates a
and (b - a)/(1 - a), and a vector of probabilities has those of stick-breaking. The density stays smooth in
them, however much mass lies against a boundary.

An inequality is a row r, which says that r[0] + r[1:] @ x > 0.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import permutations
from typing import NamedTuple

import numpy as np

from gaussdsl import limits
from gaussdsl.arrays import Floats
from gaussdsl.errors import NoFeasiblePoint
from gaussdsl.numeric.hyper.quadrature_density import IntegratedScalar
from gaussdsl.numeric.hyper.starts import kronecker

MOST_ROWS = 5_000  # that the elimination of one scalar may make
TRIALS = 256  # points at which an order of the scalars is judged


class Bounds(NamedTuple):
    """Scalar k lies above each of the `lower` rows' values, and below each of the `upper` rows'."""

    k: int
    lower: Floats
    upper: Floats

    @property
    def follows_others(self) -> bool:
        return bool(self.lower[:, 1:].any() or self.upper[:, 1:].any())

    def at(self, x: Floats) -> tuple[Floats, Floats]:
        low = _evaluated(self.lower, x).max(axis=1, initial=-np.inf)
        return low, _evaluated(self.upper, x).min(axis=1, initial=np.inf)

    def value(self, x: Floats, coordinate: Floats) -> Floats:
        """Given the earlier scalars in `x`."""
        low, high = self.at(x)
        if len(self.lower) and len(self.upper):
            return low + coordinate * (high - low)
        return (low if len(self.lower) else high) + coordinate

    def narrowed(self, axis: IntegratedScalar) -> IntegratedScalar:
        """The scalar's axis as that of its coordinate."""
        if not self.follows_others:
            low, high = self.lower[:, 0].max(initial=-np.inf), self.upper[:, 0].min(initial=np.inf)
        elif len(self.lower) and len(self.upper):
            low, high = 0, 1
        else:
            low, high = (0, np.inf) if len(self.lower) else (-np.inf, 0)
        return replace(axis, low=float(low), high=float(high))


class Coordinates:
    """For the scalars on these `axes`, within the `rows`. One with fixed bounds is its own coordinate."""

    def __init__(self, axes: Sequence[IntegratedScalar], rows: Floats) -> None:
        involved = np.flatnonzero(rows[:, 1:].any(axis=0)).tolist()
        rows = np.vstack([rows, *(_support_rows(axes[k], k, len(axes)) for k in involved)])
        orders = (_eliminated(rows, order, axes) for order in permutations(involved))
        bounds = min(orders, key=lambda order: _kinks(order, axes))
        self._bounds = {each.k: each for each in bounds}
        self._moving = [each for each in bounds if each.follows_others]
        self.moved = [each.k for each in self._moving]  # the scalars that are not their own coordinates

    def narrowed(self, axes: Sequence[IntegratedScalar]) -> list[IntegratedScalar]:
        return [self._bounds[k].narrowed(axis) if k in self._bounds else axis for k, axis in enumerate(axes)]

    def values(self, points: Floats) -> Floats:
        x = points.copy()
        for bounds in self._moving:
            x[:, bounds.k] = bounds.value(x, points[:, bounds.k])
        return x

    def log_jacobian(self, points: Floats) -> Floats:
        x, log = self.values(points), np.zeros(len(points))
        for bounds in self._moving:
            if len(bounds.lower) and len(bounds.upper):
                low, high = bounds.at(x)
                log += np.log(np.maximum(high - low, 0))
        return log


def _evaluated(rows: Floats, x: Floats) -> Floats:
    """(points, rows). The terms are added in turn, so that (1 - a) - b keeps its digits."""
    total = np.tile(rows[:, 0], (len(x), 1))
    for k in np.flatnonzero(rows[:, 1:].any(axis=0)):
        total += x[:, k, None] * rows[:, 1 + k]
    return total


def _support_rows(axis: IntegratedScalar, k: int, d: int) -> Floats:
    own = np.eye(d)[k]
    rows = np.array([[-axis.low, *own], [axis.high, *-own]])
    return rows[np.isfinite(rows[:, 0])]


def _eliminated(rows: Floats, order: Sequence[int], axes: Sequence[IntegratedScalar]) -> list[Bounds]:
    """Fourier-Motzkin elimination, from the last scalar: each lower bound must be below each upper one."""
    found = []
    for k in reversed(order):
        slopes = rows[:, 1 + k]
        solved = rows / np.where(slopes, -slopes, 1)[:, None]
        solved[:, 1 + k] = 0
        lower, upper = _tightest(solved[slopes > 0], np.maximum), _tightest(solved[slopes < 0], np.minimum)
        found.append(Bounds(k, lower, upper))
        what = f"pairs of bounds on {axes[k].name}"
        limits.require(len(lower) * len(upper), MOST_ROWS, what, axes[k].span, "keep only the tightest")
        rows = np.vstack([rows[slopes == 0], *(upper - each for each in lower)])
    if (rows[:, 0] <= 0).any():
        raise NoFeasiblePoint("no values satisfy the inequalities")
    return found[::-1]


def _tightest(bounds: Floats, choose: np.ufunc) -> Floats:
    """One of each set of bounds that differ only by a constant."""
    _, first, kinds = np.unique(bounds[:, 1:] + 0.0, axis=0, return_index=True, return_inverse=True)
    kept = bounds[first]
    choose.at(kept[:, 0], kinds.ravel(), bounds[:, 0])
    return kept


def _kinks(order: Sequence[Bounds], axes: Sequence[IntegratedScalar]) -> int:
    """How many bounds are the tightest somewhere. The density has a kink where they change over."""
    x, count = 16 * kronecker(TRIALS, len(axes)) - 8, 0
    for bounds in order:
        for rows, tightest in ((bounds.lower, np.argmax), (bounds.upper, np.argmin)):
            count += len(np.unique(tightest(_evaluated(rows, x), axis=1))) - 1 if len(rows) else 0
        coordinate = bounds.narrowed(axes[bounds.k]).support.value(x[:, bounds.k])
        x[:, bounds.k] = bounds.value(x, coordinate) if bounds.follows_others else coordinate
    return count
