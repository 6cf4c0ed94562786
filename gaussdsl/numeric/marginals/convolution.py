"""The tails of a sum of independent continuous terms, by adaptive quadrature with an estimate of its error.

P(X + Y <= z) is the Stieltjes integral of F_Y(z - x) dF_X(x). It reads only the two distribution functions,
so a heavy tail or an unbounded density needs no care of its own. A longer sum is built up a term at a time,
with each partial sum's distribution function interpolated.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Protocol

import numpy as np
from numpy.polynomial import chebyshev

from gaussdsl.arrays import Floats, Ints, Mask
from gaussdsl.families import ClosedForm
from gaussdsl.numeric.marginals import panels
from gaussdsl.numeric.marginals.segments import NoClosedForm, picked

TOLERANCE = 1e-7  # of each panel's estimated error, as a share of the smaller tail
ACCEPTED = 1e-4  # the same share, for the whole error of an integral that rounding stops short of that
PANELS = 2_000  # in one integral or one interpolant
LEVELS = np.array([1e-11, 1e-5, 0.02, 0.5, 0.98, 1 - 1e-5, 1 - 1e-11])
MEDIAN = 1 + len(LEVELS) // 2  # its place among a term's landmarks
REACH = 500.0  # of a logarithm whose exponential is safely a float

_FINE, _COARSE = panels.stieltjes_weights(panels.NODES), panels.stieltjes_weights(panels.NODES[::2])
_SERIES = panels.interpolation(panels.NODES)


class Continuous(Protocol):
    """A continuous law for each of some cases."""

    @property
    def landmarks(self) -> Floats:
        """A column for each case: the lower bound, the quantiles at `LEVELS`, and the upper bound."""

    def rough_quantiles(self, levels: Floats) -> Floats:
        """Of a law with one case."""

    def tail(self, x: Floats, cases: Ints, upper: Mask) -> Floats:
        """P(X > x) if upper, else P(X <= x). The last axis of x runs along `cases` and `upper`."""


class Scaled:
    """coef * X, for a law with one axis, of cases."""

    def __init__(self, law: ClosedForm, coef: Floats) -> None:
        self.law, self.coef = law, np.where(coef == 0, 1e-300, coef)

    @cached_property
    def landmarks(self) -> Floats:
        with np.errstate(over="ignore"):
            return np.sort(self.coef * self.law.quantile(np.r_[0, LEVELS, 1][:, None]), axis=0)

    def rough_quantiles(self, levels: Floats) -> Floats:
        return self.coef * self.law.quantile(np.where(self.coef < 0, 1 - levels, levels))

    def tail(self, x: Floats, cases: Ints, upper: Mask) -> Floats:
        coef, found = self.coef[cases], np.empty(x.shape)
        above = upper != (coef < 0)
        for chosen, is_above in ((above, True), (~above, False)):
            if chosen.any():
                law = self.law if len(self.coef) == 1 else picked(self.law, cases[chosen])
                with np.errstate(over="ignore"):
                    found[..., chosen] = self._tail(law, x[..., chosen] / coef[chosen], is_above)
        return found

    def _tail(self, law: ClosedForm, x: Floats, above: bool) -> Floats:
        return law.sf(x) if above else law.cdf(x)


class Logged(Scaled):
    """coef * log X, for a positive X. Beyond the range of floats, each tail goes on as its power law."""

    @cached_property
    def landmarks(self) -> Floats:
        with np.errstate(all="ignore"):
            logs = np.log(self.law.quantile(LEVELS[:, None])).clip(-REACH, REACH)
        return np.sort(self.coef * np.pad(logs, [(1, 1), (0, 0)], constant_values=(-np.inf, np.inf)), axis=0)

    def _tail(self, law: ClosedForm, x: Floats, above: bool) -> Floats:
        within = x.clip(-REACH, REACH)
        index = np.where(x < 0, *power_laws(law))
        own = super()._tail(law, np.exp(within), above)
        with np.errstate(invalid="ignore"):
            shrunk = np.where(x == within, 1, np.exp(-index * np.abs(x - within)))
        return np.where((x > 0) == above, own * shrunk, own + (1 - own) * (1 - shrunk))


def power_laws(law: ClosedForm) -> tuple[Floats, Floats]:
    """The a and b for which P(X < x) falls as x^a towards 0, and P(X > x) as x^-b."""
    return law.family.bound_indices(**law.params)[0], law.family.tail_index(**law.params)


def integrated(x: Continuous, y: Continuous, z: Floats, cases: Ints, upper: Mask, floor: float) -> Floats:
    """A tail of X + Y at each z, to within `TOLERANCE` of itself or else to within `floor`.

    On a panel, u = F_X(x) and v = F_Y(z - x) are monotone, so the trapezium is within |du dv| / 2 of the
    integral of v du. Where that is too much, the rules of degree 16 and 8 are compared, and where those
    disagree the panel is cut in four. Above its median u is F_X - 1, which keeps its digits.
    """
    count = len(z)
    cuts = panels.edges(np.concatenate([x.landmarks[:, cases], z - y.landmarks[:, cases]]))
    point, place = np.nonzero((cuts[1:] > cuts[:-1]).T)  # `point` is the z that each panel belongs to
    ends = np.stack([cuts[place, point], cuts[place + 1, point]])

    def curve(at: Floats, point: Ints) -> Floats:
        """x, u and v along a new first axis."""
        above = at[-1] > x.landmarks[MEDIAN, cases[point]]
        u = x.tail(at, cases[point], above) * np.where(above, -1, 1)
        return np.stack([at, u, y.tail(z[point] - at, cases[point], upper[point])])

    total, error = np.zeros(count), np.zeros(count)
    known = curve(ends, point)
    while len(point):
        if len(point) > PANELS * count:
            raise NoClosedForm
        (low, high), u, v = known
        area, bound = (u[1] - u[0]) * (v[0] + v[1]) / 2, np.abs((u[1] - u[0]) * (v[1] - v[0])) / 2
        least = total + np.bincount(point, area - bound, count)
        most = total + np.bincount(point, area + bound, count)
        allowed = (TOLERANCE * np.minimum(least, (1 - most).clip(1e-8)) + floor)[point]
        rough = (bound > allowed / 1000) & panels.divisible(low, high)
        total += np.bincount(point[~rough], area[~rough], count)
        error += np.bincount(point[~rough], bound[~rough], count)

        point, low, high, bound = point[rough], low[rough], high[rough], bound[rough]
        whole = curve(panels.nodes(low, high), point)
        area, doubt = _polynomial_rule(whole[1], whole[2])
        done = doubt <= allowed[rough] + 10 * bound * panels.rounding(low, high)
        total += np.bincount(point[done], area[done], count)
        error += np.bincount(point[done], doubt[done], count)

        quarters = whole[:, :: panels.DEGREE // 4, ~done]
        known = np.stack([quarters[:, :-1], quarters[:, 1:]], axis=1).reshape(3, 2, -1)
        point = np.tile(point[~done], 4)
    if not (error <= ACCEPTED * np.minimum(total, (1 - total).clip(1e-8)) + 1e4 * floor).all():
        raise NoClosedForm
    return total.clip(0, 1)


def _polynomial_rule(u: Floats, v: Floats) -> tuple[Floats, Floats]:
    """The integral of v du on each panel, and an estimate of its error."""
    rise, fall = u - u[0], v - v[-1]
    fine = (fall * (_FINE @ rise)).sum(axis=0)
    coarse = (fall[::2] * (_COARSE @ rise[::2])).sum(axis=0)
    steps = np.abs(np.diff(u, axis=0) * np.diff(v, axis=0)).sum(axis=0)
    together = (
        steps > np.abs(rise[-1] * fall[0]) / 4
    )  # if both leap between two nodes, the rules agree blindly
    return fine + rise[-1] * v[-1], np.abs(fine - coarse) + steps * together


class ChebyshevTails:
    """One continuous law, whose smaller tail is a Chebyshev series on each panel.

    `tail` is (x, upper) -> probability, `guesses` are landmarks, and panels end at the `kinks`. A panel is
    cut in four until the last coefficients of its series are within `TOLERANCE` of the least value on it, or
    within `floor`.
    """

    def __init__(
        self, tail: Callable[[Floats, Mask], Floats], guesses: Floats, kinks: Floats, floor: float
    ) -> None:
        cuts = np.unique(panels.edges(np.append(guesses, kinks)))
        self._middle = cuts[np.searchsorted(cuts, guesses[MEDIAN] - panels.TINY).clip(1, len(cuts) - 2)]
        ends = np.stack([cuts[:-1], cuts[1:]])
        known = np.stack([ends, np.zeros(ends.shape)])
        within = np.isfinite(ends)
        known[1][within] = tail(ends[within], np.broadcast_to(ends[0] >= self._middle, ends.shape)[within])
        finished: list[Floats] = []
        while known.size:
            if sum(each.shape[-1] for each in (known, *finished)) > PANELS:
                raise NoClosedForm
            (low, high), (first, last) = known
            x, values = panels.nodes(low, high), first + (last - first) * panels.NODES[:, None]
            allowed = TOLERANCE * np.minimum(first, last) + floor
            rough = (np.abs(last - first) > allowed) & panels.divisible(low, high)
            inner = x[1:-1, rough]
            upper = np.broadcast_to(low[rough] >= self._middle, inner.shape)
            values[1:-1, rough] = tail(inner.ravel(), upper.ravel()).reshape(inner.shape)
            noise = 10 * np.abs(last - first) * panels.rounding(low, high)
            done = ~rough | (np.abs(_SERIES[-3:] @ values).max(axis=0) <= allowed + noise)
            whole = np.stack([x, values])
            finished.append(whole[..., done])
            quarters = whole[:, :: panels.DEGREE // 4, ~done]
            known = np.stack([quarters[:, :-1], quarters[:, 1:]], axis=1).reshape(2, 2, -1)
        x, values = np.concatenate(finished, axis=-1)
        order = np.lexsort([x[-1], x[0]])
        self._x, self._values, self._series = x[:, order], values[:, order], _SERIES @ values[:, order]
        self._bounds = guesses[[0, -1]]

    def tail(self, x: Floats, cases: Ints, upper: Mask) -> Floats:
        panel = (np.searchsorted(self._x[0], x, side="right") - 1).clip(0)
        low, high = self._x[0][panel], self._x[-1][panel]
        own = chebyshev.chebval(panels.position(x, low, high), self._series[:, panel], tensor=False).clip(
            0, 1
        )
        return np.where((low >= self._middle) == upper, own, 1 - own)

    def rough_quantiles(self, levels: Floats) -> Floats:
        """By straight lines between the nodes."""
        cdf = np.where(self._x[0] >= self._middle, 1 - self._values, self._values)
        x = np.nan_to_num(self._x.T.ravel()).clip(-panels.HUGE, panels.HUGE)
        return np.interp(levels, np.maximum.accumulate(cdf.T.ravel()), x)

    @cached_property
    def landmarks(self) -> Floats:
        return np.r_[self._bounds[0], self.rough_quantiles(LEVELS), self._bounds[1]][:, None]
