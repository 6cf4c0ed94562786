"""The tails of a sum of independent continuous terms, by adaptive quadrature with an estimate of its error.

P(X + Y <= z) is the Stieltjes integral of F_Y(z - x) dF_X(x). It reads only the two distribution functions,
so a heavy tail or an unbounded density needs no care of its own. A longer sum is built up a term at a time,
with each partial sum's distribution function interpolated.

Both work on Chebyshev points in panels of the real line. A panel that spans orders of magnitude is measured
in log |x|, in which a power law is smooth. So that each panel has one sign, the line is cut at -TINY and
TINY in place of 0.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, cached_property, reduce

import numpy as np
from numpy.polynomial import chebyshev, legendre

from gaussdsl.arrays import Floats, Ints, Mask
from gaussdsl.families import ClosedForm
from gaussdsl.numeric.marginals.segments import NoClosedForm, picked

Tail = Callable[[Floats, Mask], Floats]  # (x, upper) -> probability

TOLERANCE = 1e-7  # of each panel's estimated error, as a share of the smaller tail
ACCEPTED = 1e-4  # the same share, for the whole error of an integral that rounding stops short of that
MOST_PANELS = 2_000  # in one integral or one interpolant
TINY, HUGE = 1e-250, 1e250
LARGEST_LOG = 500.0  # whose exponential is safely a float
LEVELS = np.array([1e-11, 1e-5, 0.02, 0.5, 0.98, 1 - 1e-5, 1 - 1e-11])  # of a term's landmarks
MEDIAN = 1 + len(LEVELS) // 2  # its place among them
DEGREE = 16
NODES = (1 - np.cos(np.pi * np.arange(DEGREE + 1) / DEGREE)) / 2  # on [0, 1], both ends included


def _interpolation(points: Floats) -> Floats:
    """The matrix that turns values at points of [0, 1] into the coefficients of a Chebyshev series."""
    return np.linalg.inv(chebyshev.chebvander(2 * points - 1, len(points) - 1))


def _stieltjes_weights(points: Floats) -> Floats:
    """W, for which the integral of v du is v' W u when u and v are polynomials given at these points."""
    basis = _interpolation(points)
    gauss, weights = legendre.leggauss(len(points))
    return chebyshev.chebval(gauss, basis) * weights @ chebyshev.chebval(gauss, chebyshev.chebder(basis)).T


_FINE, _COARSE, _SERIES = _stieltjes_weights(NODES), _stieltjes_weights(NODES[::2]), _interpolation(NODES)


class Scaled:
    """coef * X, for a law with one axis, of cases."""

    def __init__(self, law: ClosedForm, coef: Floats) -> None:
        self.law, self.coef = law, np.where(coef == 0, 1e-300, coef)

    @cached_property
    def landmarks(self) -> Floats:
        """A column for each case: the lower bound, the quantiles at `LEVELS`, and the upper bound."""
        with np.errstate(over="ignore"):
            return np.sort(self.coef * self.law.quantile(np.r_[0, LEVELS, 1][:, None]), axis=0)

    def rough_quantiles(self, levels: Floats) -> Floats:
        return self.coef * self.law.quantile(np.where(self.coef < 0, 1 - levels, levels))

    def tail(self, x: Floats, cases: Ints, upper: Mask) -> Floats:
        """P(X > x) if upper, else P(X <= x). The last axis of x runs along `cases` and `upper`."""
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
            logs = np.log(self.law.quantile(LEVELS[:, None])).clip(-LARGEST_LOG, LARGEST_LOG)
        with_bounds = np.pad(logs, [(1, 1), (0, 0)], constant_values=(-np.inf, np.inf))
        return np.sort(self.coef * with_bounds, axis=0)

    def _tail(self, law: ClosedForm, x: Floats, above: bool) -> Floats:
        within = x.clip(-LARGEST_LOG, LARGEST_LOG)
        index = np.where(x < 0, *power_laws(law))
        own = super()._tail(law, np.exp(within), above)
        with np.errstate(invalid="ignore"):
            shrunk = np.where(x == within, 1, np.exp(-index * np.abs(x - within)))
        return np.where((x > 0) == above, own * shrunk, own + (1 - own) * (1 - shrunk))


def power_laws(law: ClosedForm) -> tuple[Floats, Floats]:
    """The a and b for which P(X < x) falls as x^a towards 0, and P(X > x) as x^-b."""
    return law.family.bound_indices(**law.params)[0], law.family.tail_index(**law.params)


class ChebyshevTails:
    """One continuous law, whose smaller tail is interpolated by a Chebyshev series on each panel.

    `guesses` are landmarks, and panels end at the `kinks`. A panel is cut in four until the last
    coefficients of its series are within `TOLERANCE` of the least value on it, or within `floor`.
    """

    def __init__(self, tail: Tail, guesses: Floats, kinks: Floats, floor: float) -> None:
        cuts = np.unique(_edges(np.append(guesses, kinks)))
        self._middle = cuts[np.searchsorted(cuts, guesses[MEDIAN] - TINY).clip(1, len(cuts) - 2)]
        x, values = self._refined(tail, cuts, floor)
        order = np.lexsort([x[-1], x[0]])
        self._x, self._values, self._series = x[:, order], values[:, order], _SERIES @ values[:, order]
        self.landmarks = np.r_[guesses[0], self.rough_quantiles(LEVELS), guesses[-1]][:, None]

    def _refined(self, tail: Tail, cuts: Floats, floor: float) -> Floats:
        """(2, nodes, panels): x and the smaller tail, on panels that are fine enough, in any order."""

        def smaller_tail(x: Floats, low: Floats) -> Floats:
            """At points (n, panels), in the panels that start at `low`. It is 0 at an infinite x."""
            values, finite = np.zeros(x.shape), np.isfinite(x)
            values[finite] = tail(x[finite], np.broadcast_to(low >= self._middle, x.shape)[finite])
            return values

        x = np.stack([cuts[:-1], cuts[1:]])
        ends = np.stack([x, smaller_tail(x, x[0])])
        finished: list[Floats] = []
        while ends.size:
            if sum(each.shape[-1] for each in (ends, *finished)) > MOST_PANELS:
                raise NoClosedForm
            (low, high), (first, last) = ends
            x, values = _nodes(low, high), first + (last - first) * NODES[:, None]
            allowed = TOLERANCE * np.minimum(first, last) + floor
            rough = (np.abs(last - first) > allowed) & _is_divisible(low, high)
            values[1:-1, rough] = smaller_tail(x[1:-1, rough], low[rough])
            noise = 10 * np.abs(last - first) * _rounding(low, high)
            done = ~rough | (np.abs(_SERIES[-3:] @ values).max(axis=0) <= allowed + noise)
            at_nodes = np.stack([x, values])
            finished.append(at_nodes[..., done])
            ends = _quarters(at_nodes[..., ~done])
        return np.concatenate(finished, axis=-1)

    def tail(self, x: Floats, cases: Ints, upper: Mask) -> Floats:
        panel = (np.searchsorted(self._x[0], x, side="right") - 1).clip(0)
        low, high = self._x[0][panel], self._x[-1][panel]
        own = chebyshev.chebval(_position(x, low, high), self._series[:, panel], tensor=False).clip(0, 1)
        return np.where((low >= self._middle) == upper, own, 1 - own)

    def rough_quantiles(self, levels: Floats) -> Floats:
        """By straight lines between the nodes."""
        cdf = np.where(self._x[0] >= self._middle, 1 - self._values, self._values)
        x = np.nan_to_num(self._x.T.ravel()).clip(-HUGE, HUGE)
        return np.interp(levels, np.maximum.accumulate(cdf.T.ravel()), x)


Continuous = Scaled | ChebyshevTails  # the quadrature reads its `landmarks` and its `tail`


def total(terms: Sequence[Scaled], floor: float) -> Continuous:
    """The sum of terms that each have one case. n terms alike are added by halves, in about log n steps."""

    def plus(x: Continuous, y: Continuous) -> Continuous:
        def tail(z: Floats, upper: Mask) -> Floats:
            return tail_of_sum(y, x, z, np.zeros(len(z), int), upper, floor)

        return ChebyshevTails(tail, *_landmarks_of_sum(x.landmarks[:, 0], y.landmarks[:, 0]), floor)

    @cache
    def copies(term: Scaled, count: int) -> Continuous:
        return term if count == 1 else plus(copies(term, count // 2), copies(term, count - count // 2))

    alike = defaultdict(list)
    for term in terms:
        params = tuple(value.tobytes() for value in term.law.params.values())
        alike[term.law.family, term.coef.item(), params].append(term)
    return reduce(plus, (copies(each[0], len(each)) for each in alike.values()))


@np.errstate(all="ignore")
def _landmarks_of_sum(x: Floats, y: Floats) -> tuple[Floats, Floats]:
    """Guesses at the landmarks, and the kinks, where one term's lower bound meets the other's upper.

    The bounds add, and the distances from the median add as a normal's do.
    """
    sides = np.sign(np.arange(len(x)) - MEDIAN)
    guesses = x[MEDIAN] + y[MEDIAN] + sides * np.hypot(x - x[MEDIAN], y - y[MEDIAN])
    guesses[[0, -1]] = x[[0, -1]] + y[[0, -1]]
    return guesses, x[[0, -1]] + y[[-1, 0]]


def tail_of_sum(x: Continuous, y: Continuous, z: Floats, cases: Ints, upper: Mask, floor: float) -> Floats:
    """A tail of X + Y at each z, to within `TOLERANCE` of itself or else to within `floor`.

    On a panel, u = F_X(x) and v = F_Y(z - x) are monotone, so the trapezium is within |du dv| / 2 of the
    integral of v du. Where that is too much, the rules of degree 16 and 8 are compared, and where those
    disagree the panel is cut in four. Above its median u is F_X - 1, which keeps its digits.
    """

    def curve(at: Floats, owner: Ints) -> Floats:
        """x, u and v along a new first axis."""
        above = at[-1] > x.landmarks[MEDIAN, cases[owner]]
        u = x.tail(at, cases[owner], above) * np.where(above, -1, 1)
        return np.stack([at, u, y.tail(z[owner] - at, cases[owner], upper[owner])])

    count = len(z)
    cuts = _edges(np.concatenate([x.landmarks[:, cases], z - y.landmarks[:, cases]]))
    owner, place = np.nonzero((cuts[1:] > cuts[:-1]).T)  # `owner` is the z that each panel belongs to
    ends = curve(np.stack([cuts[place, owner], cuts[place + 1, owner]]), owner)
    tail, error = np.zeros(count), np.zeros(count)
    while len(owner):
        if len(owner) > MOST_PANELS * count:
            raise NoClosedForm
        (low, high), u, v = ends
        area, bound = (u[1] - u[0]) * (v[0] + v[1]) / 2, np.abs((u[1] - u[0]) * (v[1] - v[0])) / 2
        least = tail + np.bincount(owner, area - bound, count)
        most = tail + np.bincount(owner, area + bound, count)
        allowed = (TOLERANCE * _smaller_tail(least, most) + floor)[owner]
        rough = (bound > allowed / 1000) & _is_divisible(low, high)
        tail += np.bincount(owner[~rough], area[~rough], count)
        error += np.bincount(owner[~rough], bound[~rough], count)

        owner, low, high, bound = owner[rough], low[rough], high[rough], bound[rough]
        at_nodes = curve(_nodes(low, high), owner)
        area, doubt = _polynomial_rule(at_nodes[1], at_nodes[2])
        done = doubt <= allowed[rough] + 10 * bound * _rounding(low, high)
        tail += np.bincount(owner[done], area[done], count)
        error += np.bincount(owner[done], doubt[done], count)

        ends, owner = _quarters(at_nodes[..., ~done]), np.tile(owner[~done], 4)
    if not (error <= ACCEPTED * _smaller_tail(tail, tail) + 1e4 * floor).all():
        raise NoClosedForm
    return tail.clip(0, 1)


def _smaller_tail(least: Floats, most: Floats) -> Floats:
    """min(p, 1 - p) for a p between these bounds, where 1 - p is not asked to have digits below 1e-8."""
    return np.minimum(least, (1 - most).clip(1e-8))


def _polynomial_rule(u: Floats, v: Floats) -> tuple[Floats, Floats]:
    """The integral of v du on each panel, and an estimate of its error.

    If u and v both leap between the same two nodes, the two rules agree and are both wrong. The error is
    then taken from the leap.
    """
    rise, fall = u - u[0], v - v[-1]
    fine = (fall * (_FINE @ rise)).sum(axis=0)
    coarse = (fall[::2] * (_COARSE @ rise[::2])).sum(axis=0)
    steps = np.abs(np.diff(u, axis=0) * np.diff(v, axis=0)).sum(axis=0)
    leaps = steps > np.abs(rise[-1] * fall[0]) / 4
    return fine + rise[-1] * v[-1], np.abs(fine - coarse) + steps * leaps


def inverted(tail: Callable[[Floats, bool], Floats], q: float, guesses: Floats) -> float:
    """A quantile, to the last digits of a float: the panel that holds it is cut at its nodes, repeatedly."""
    upper, x = q > 0.5, _edges(guesses)
    while True:
        reached = tail(x, upper) <= 1 - q if upper else tail(x, upper) >= q
        k = 1 + int(np.append(reached[1:-1], True).argmax())
        if not _is_divisible(x[k - 1], x[k]):
            return 0.0 if x[k - 1] < 0 < x[k] else float(x[k - 1] + x[k]) / 2
        x = _nodes(x[k - 1 : k], x[k : k + 1])[:, 0]


def _edges(cuts: Floats) -> Floats:
    """Of the panels that cover the line and end at each of these points, sorted along the first axis."""
    cuts = np.nan_to_num(cuts).clip(-HUGE, HUGE)
    always = np.multiply.outer([-np.inf, -HUGE, -TINY, TINY, HUGE, np.inf], np.ones(cuts.shape[1:]))
    return np.sort(np.concatenate([np.where(np.abs(cuts) < TINY, TINY, cuts), always]), axis=0)


def _is_divisible(low: Floats, high: Floats) -> Mask:
    """Whether there are enough floats within each panel to put its nodes on."""
    return (_rounding(low, high) < 0.01) & ((low > 0) == (high > 0))


@np.errstate(all="ignore")
def _rounding(low: Floats, high: Floats) -> Floats:
    """The spacing of floats in each panel, as a share of its width."""
    return np.spacing(np.maximum(np.abs(low), np.abs(high))) / (high - low)


def _is_wide(low: Floats, high: Floats) -> Mask:
    """Whether each panel is measured in log |x|."""
    return (high > 4 * low) & (low > 0) | (low < 4 * high) & (high < 0)


@np.errstate(all="ignore")
def _nodes(low: Floats, high: Floats) -> Floats:
    """(DEGREE + 1, panels)."""
    t = NODES[:, None]
    geometric = np.sign(low) * np.abs(low) ** (1 - t) * np.abs(high) ** t
    points = np.where(_is_wide(low, high), geometric, low + (high - low) * t)
    points[0], points[-1] = low, high
    return points


@np.errstate(all="ignore")
def _position(x: Floats, low: Floats, high: Floats) -> Floats:
    """Where x lies in its panel, from -1 to 1."""
    log_x, log_low, log_high = (np.log(np.abs(each)) for each in (x, low, high))
    share = np.where(_is_wide(low, high), (log_x - log_low) / (log_high - log_low), (x - low) / (high - low))
    return 2 * np.nan_to_num(share).clip(0, 1) - 1


def _quarters(at_nodes: Floats) -> Floats:
    """Cut each panel in four: from values (k, nodes, panels), those at the new ends, (k, 2, 4 panels)."""
    cuts = at_nodes[:, :: DEGREE // 4]
    return np.stack([cuts[:, :-1], cuts[:, 1:]], axis=1).reshape(len(at_nodes), 2, -1)
