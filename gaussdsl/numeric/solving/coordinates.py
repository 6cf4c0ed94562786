"""Coordinates that map a box onto the region which some linear inequalities allow.

The scalars are taken in turn, and each has bounds that follow those before it. Its coordinate is its distance
from its bound, or if it has two its share of the way between them. So `0 < a < b < 1` has the coordinates a
and (b - a)/(1 - a), and a vector of probabilities has those of stick-breaking. The density stays smooth in
them, however much mass lies against a boundary.

An inequality is a row r, which says that r[0] + r[1:] @ x > 0.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import permutations

import numpy as np

from gaussdsl import limits
from gaussdsl.arrays import Floats
from gaussdsl.errors import NoFeasiblePoint
from gaussdsl.numeric.hyper.quadrature_density import IntegratedScalar
from gaussdsl.numeric.hyper.starts import kronecker
from gaussdsl.numeric.marginals.transforms import IntervalTransform

MOST_ROWS = 5_000  # that the elimination of one scalar may make
TRIALS = 256  # points at which an order of the scalars is judged


@dataclass(frozen=True)
class Bounds:
    """Scalar k lies above each of the `lower` rows' values, and below each of the `upper` rows'."""

    k: int
    lower: Floats
    upper: Floats

    @property
    def moves(self) -> tuple[bool, bool]:
        """Whether the lower bound follows other scalars, and whether the upper does."""
        return bool(self.lower[:, 1:].any()), bool(self.upper[:, 1:].any())

    @property
    def fixed(self) -> IntervalTransform:
        """The range that the constant rows allow."""
        lower, upper = (rows[~rows[:, 1:].any(axis=1), 0] for rows in (self.lower, self.upper))
        return IntervalTransform(float(lower.max(initial=-np.inf)), float(upper.min(initial=np.inf)))

    @property
    def range(self) -> IntervalTransform:
        """That of the coordinate."""
        if not any(self.moves):
            return self.fixed
        if len(self.lower) and len(self.upper):
            return IntervalTransform(0.0, 1.0)
        return IntervalTransform(low=0.0) if len(self.lower) else IntervalTransform(high=0.0)

    def at(self, x: Floats) -> tuple[Floats, Floats]:
        low = _evaluated(self.lower, x).max(axis=1, initial=-np.inf)
        return low, _evaluated(self.upper, x).min(axis=1, initial=np.inf)

    def value(self, x: Floats, coordinate: Floats) -> tuple[Floats, Floats | float]:
        """Given the earlier scalars in `x`; and the log of its derivative."""
        if not any(self.moves):
            return coordinate, 0.0
        low, high = self.at(x)
        if len(self.lower) and len(self.upper):
            return low + coordinate * (high - low), np.log(np.maximum(high - low, 0))
        return (low if len(self.lower) else high) + coordinate, 0.0


@dataclass(frozen=True)
class SoftBounds(Bounds):
    """Where one bound moves: the scalar is its coordinate, except within about a `width` of that bound.

    With u the coordinate and a a lower bound, both on the `fixed` range's unconstrained scale, the scalar is
    the smooth maximum  width * log(exp(u / width) + exp(a / width)).
    """

    width: float

    @property
    def range(self) -> IntervalTransform:
        return self.fixed

    def value(self, x: Floats, coordinate: Floats) -> tuple[Floats, Floats | float]:
        scale, side = self.fixed, self.moves.index(True)
        width = -self.width if side else self.width
        u, bound = scale.coordinate(coordinate), scale.coordinate(self.at(x)[side])
        v = width * np.logaddexp(u / width, bound / width)
        log_slope = -np.logaddexp(0, (bound - u) / width)
        return scale.value(v), log_slope + scale.log_slope(v) - scale.log_slope(u)


class Coordinates:
    """For the scalars on these `axes`, within the `rows`. One with fixed bounds is its own coordinate."""

    def __init__(self, axes: Sequence[IntegratedScalar], rows: Floats) -> None:
        self.rows = rows
        involved = np.flatnonzero(rows[:, 1:].any(axis=0)).tolist()
        rows = np.vstack([rows, *(_support_rows(axes[k], k, len(axes)) for k in involved)])
        orders = [_eliminated(rows, order, axes) for order in permutations(involved)]
        kinks = [_kinks(order, len(axes)) for order in orders]
        self._orders = [order for order, count in zip(orders, kinks, strict=True) if count == min(kinks)]
        self._bounds = self._orders[0]

    @property
    def moved(self) -> list[int]:
        """The scalars that are not their own coordinates."""
        return [each.k for each in self._bounds if any(each.moves)]

    def narrowed(self, axes: Sequence[IntegratedScalar]) -> list[IntegratedScalar]:
        """The scalars' axes as those of their coordinates."""
        found = list(axes)
        for bounds in self._bounds:
            found[bounds.k] = replace(axes[bounds.k], low=bounds.range.low, high=bounds.range.high)
        return found

    @np.errstate(all="ignore")
    def values(self, points: Floats) -> tuple[Floats, Floats]:
        """The scalars at some points, and the log Jacobian."""
        x, log_jacobian = points.copy(), np.zeros(len(points))
        for bounds in self._bounds:
            x[:, bounds.k], log_slope = bounds.value(x, points[:, bounds.k])
            log_jacobian += log_slope
        return x, log_jacobian

    @np.errstate(all="ignore")
    def adapt(self, scalars: Collection[int], around: Floats, is_mixture: bool) -> None:
        """Suit the coordinates of these scalars to the pairs of points `around` a mode.

        A narrow scalar, measured from a loose bound, lies on a thin and curved ridge. So the narrow ones go
        first, and a bound that moves is made soft. In a mixture any class may be the narrow one, as another
        empties, so there the order stays and the softness is as short as either side needs.
        """
        x = self.values(around)[0]
        sds = [_sd(x[:, k]) if k in scalars and not is_mixture else 0 for k in range(x.shape[1])]
        self._bounds = list(min(self._orders, key=lambda order: [sds[each.k] for each in order]))
        for place, bounds in enumerate(self._bounds):
            may_soften = is_mixture or not bounds.fixed.logarithmic  # a power law at an end needs no help
            if bounds.k in scalars and sum(bounds.moves) == 1 and may_soften:
                both = x[:, bounds.k], bounds.at(x)[bounds.moves.index(True)]
                own, of_bound = (_sd(bounds.fixed.coordinate(each)) for each in both)
                if 0 < (width := min(own, of_bound) if is_mixture else own) < np.inf:
                    self._bounds[place] = SoftBounds(bounds.k, bounds.lower, bounds.upper, width)


def _sd(values: Floats) -> float:
    """From pairs of values, a standard deviation to either side of a mode along each principal axis."""
    return float(np.linalg.norm(values[1::2] - values[::2]) / 2)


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


def _kinks(order: Sequence[Bounds], d: int) -> int:
    """How often, at some trial points, one bound takes over from another. The density has a kink there."""
    x, count = 16 * kronecker(TRIALS, d) - 8, 0
    for bounds in order:
        for rows, tightest in ((bounds.lower, np.argmax), (bounds.upper, np.argmin)):
            count += len(np.unique(tightest(_evaluated(rows, x), axis=1))) - 1 if len(rows) else 0
        x[:, bounds.k] = bounds.value(x, bounds.range.value(x[:, bounds.k]))[0]
    return count
