"""Tails, quantiles and draws of counts, for whole arrays at once."""

from collections.abc import Callable
from functools import partial

import numpy as np

from gaussdsl.arrays import Floats, Ints, Mask
from gaussdsl.families.ops import NUMPY, Formula, Params, Size, Value, special
from gaussdsl.families.records import Distribution
from gaussdsl.families.tails import beta_tail, log_beta_density, patched

TIE = 1e-11  # a tail within this relative distance of the level reaches it: rounding must not settle a tie
WALK = 4096  # the most probabilities that are added up to find one quantile
STEPS = 16  # of the trapezoid rule, in each unit of a sinh scale
FAR = 500  # a logit whose x is still a float
BLOCK = 1 << 18  # values worked on at a time


def _flattened(q: Value, params: Params) -> tuple[tuple[int, ...], Value, Params]:
    q, *values = np.broadcast_arrays(q, *params.values())
    return q.shape, q.ravel(), {name: value.ravel() for name, value in zip(params, values, strict=True)}


def least_count(
    reaches: Callable[[Floats, Ints], Mask], guess: Floats, low: Floats, high: Floats, stride: Value = 1
) -> Floats:
    """For each row, the least whole x from `low` to `high` at which the monotone `reaches(x, rows)` holds.

    This is exponential search: strides double from the guess until they pass it, and then it is bisected.
    """
    below, above = low - 1.0, np.where(np.isnan(guess), np.nan, high)
    trial = np.clip(np.minimum(np.round(guess), 1e300), below + 1, above)
    stride = np.maximum(stride, np.spacing(trial))
    rows = np.flatnonzero(above > below + 1)
    while rows.size:
        reached = reaches(trial[rows], rows)
        above[rows[reached]], below[rows[~reached]] = trial[rows[reached]], trial[rows[~reached]]
        low, high = below[rows], above[rows]
        middle = np.floor(low / 2 + high / 2)
        down, up = np.maximum(high - stride[rows], middle), np.minimum(low + stride[rows], middle)
        trial[rows] = np.where(reached, down, up)
        stride[rows] *= 2
        rows = rows[(trial[rows] > low) & (trial[rows] < high)]
    return above


def _search(family: Distribution, level: Floats, guess: Floats, params: Params) -> Floats:
    """The least count whose cdf reaches each level, judged by the smaller tail. All arrays are flat."""

    def reaches(x: Floats, rows: Ints) -> Mask:
        assert family.numerics.tail
        reached = np.empty(len(rows), bool)
        for upper in (False, True):
            side = (level[rows] > 0.5) == upper
            q = level[rows[side]]
            mass = family.numerics.tail(x[side], upper, **_at(params, rows[side]))
            reached[side] = mass <= (1 - q) * (1 + TIE) if upper else mass >= q * (1 - TIE)
        return reached

    guess, low, high, _ = np.broadcast_arrays(guess, *family.bounds(**params), level)
    return least_count(reaches, guess, low, high)


def _at(params: Params, where: Ints | Mask) -> Params:
    return {name: value[where] for name, value in params.items()}


def _walk(log_first: Value, ratio: Formula, level: Value, params: Params) -> Value:
    """The quantile, by adding probabilities from 0 with P(k + 1) = ratio(k) P(k). NaN past WALK terms."""
    found, live = np.full(level.size, np.nan), np.arange(level.size)
    log_term, mass, start = log_first.copy(), np.zeros(level.size), 0
    while live.size and start < WALK:
        k = np.arange(start, start + np.clip(BLOCK // live.size, 8, 256), dtype=float)[:, None]
        steps = np.log(ratio(k, **_at(params, live)))
        logs = np.cumsum(np.vstack([log_term[live], steps]), axis=0)
        sums = mass[live] + np.cumsum(np.exp(logs[:-1]), axis=0)
        reached = sums >= level[live] * (1 - TIE)
        done = reached.any(axis=0)
        found[live[done]] = start + reached.argmax(axis=0)[done]
        log_term[live], mass[live] = logs[-1], sums[-1]
        live, start = live[~done], start + len(k)
    return found


def beta_order(a: Value, b: Value, c: Value, d: Value, less: bool) -> Value:
    """P(Beta(a, b) > Beta(c, d)), or that it is `less`, to full relative accuracy however small it is."""
    shape = np.broadcast(a, b, c, d).shape
    a, b, c, d = map(np.ravel, np.broadcast_arrays(*((c, d, a, b) if less else (a, b, c, d))))
    likely = special.digamma(a) - special.digamma(b) > special.digamma(c) - special.digamma(d)
    rows = np.where(likely, [c, d, a, b], [a, b, c, d]).T
    parts = np.array_split(rows, 1 + len(rows) * 256 // BLOCK)
    smaller = np.concatenate([_unlikely_excess(*part.T[..., None]) for part in parts])
    return np.where(likely, 1 - smaller, smaller).reshape(shape)


def _unlikely_excess(a: Value, b: Value, c: Value, d: Value) -> Value:
    """P(Beta(a, b) > Beta(c, d)), where that is the less likely order.

    It is the integral of the narrower density times the wider one's cdf, by the trapezoid rule on a sinh
    scale of the logit, centred where the two meet.
    """
    # P(X > Y) = P(1 - Y > 1 - X), so let the first be the narrower.
    a, b, c, d = np.where(1 / a + 1 / b < 1 / c + 1 / d, [a, b, c, d], [d, c, b, a])
    width = np.minimum(np.sqrt(1 / (a + c) + 1 / (b + d)), 1)
    slowest = np.nanmin(np.append(np.minimum(a + c, b), 1))  # the integrand dies as exp(-slowest |logit|)
    steps = np.ceil(STEPS * np.arcsinh(25 / slowest))
    u = np.arange(-steps, steps + 1) / STEPS
    logit = np.log((a + c) / (b + d)) + 2 * width * np.sinh(u)
    near = logit.clip(-FAR, FAR)  # further out, densities and tails are powers of x or of y
    x, y = special.expit(near), special.expit(-near)
    left, right = np.minimum(logit - near, 0), np.maximum(logit - near, 0)
    weights = np.exp(log_beta_density(x, y, a, b) + np.log(x * y) + a * left - b * right) * np.cosh(u)
    below = patched(0 * weights, weights > 0, partial(beta_tail, upper=False), x, y, c, d)
    below = below * np.exp(c * left) - (1 - below) * np.expm1(-d * right)
    return np.sum(weights * below, axis=-1) * 2 * width[:, 0] / STEPS


def draw_poisson(rng: np.random.Generator, size: Size, rate: Value) -> Value:
    """numpy's sampler loses its accuracy at huge rates, where the normal's error is under 1e-6."""
    rate = np.broadcast_to(rate, size)
    huge = ~(rate < 1e11)
    counts = rng.poisson(np.where(huge, 0, rate))
    return patched(
        counts, huge, lambda r: np.round(r * (1 + rng.standard_normal(r.shape) / np.sqrt(r))), rate
    )


def searched(family: Callable[[], Distribution], skew: Formula = lambda **_: 0) -> Formula:
    """The quantile, searched for from the Cornish-Fisher approximation. `skew` is the skewness times the sd.

    The family is given late, since its record is still being built.
    """

    def quantile(level: Value, **params: Value) -> Value:
        z, sd = special.ndtri(level), np.sqrt(family().var(NUMPY, **params))
        guess = family().mean(NUMPY, **params) + sd * z + skew(**params) * (z * z - 1) / 6
        shape, level, params = _flattened(level, params)
        return _search(family(), level, guess.ravel(), params).reshape(shape)

    return quantile


def summed(family: Callable[[], Distribution], ratio: Formula, guess: Formula) -> Formula:
    """The quantile of a count whose tail is dear: by adding probabilities if few will do, else by search."""

    def quantile(q: Value, **params: Value) -> Value:
        shape, q, params = _flattened(q, params)
        start, found = guess(q, **params), np.full(q.size, np.nan)
        near = (start < WALK) & (q < 1 - 1e-6)
        some = _at(params, near)
        found[near] = _walk(family().log_density(NUMPY, 0, **some), ratio, q[near], some)
        far = np.isnan(found)
        found[far] = _search(family(), q[far], start[far], _at(params, far))
        return found.reshape(shape)

    return quantile


def table_mode(p: Value) -> Value:
    """The place, from 0, of the one greatest probability."""
    ties = np.sum(p >= p.max(axis=-1, keepdims=True) * (1 - TIE), axis=-1)
    return np.where(ties == 1, p.argmax(axis=-1), np.nan)


def table_entry(p: Value, place: Value) -> Value:
    """p[..., place], where the places broadcast with the leading axes and are clipped to the table."""
    shape = np.broadcast_shapes(np.shape(place), p.shape[:-1])
    index = np.broadcast_to(np.clip(np.nan_to_num(place), 0, p.shape[-1] - 1).astype(np.intp), shape)
    return np.take_along_axis(np.broadcast_to(p, shape + p.shape[-1:]), index[..., None], axis=-1)[..., 0]


def table_tail(p: Value, place: Value, upper: bool) -> Value:
    if upper:
        return table_entry(np.cumsum(p[..., ::-1], axis=-1)[..., ::-1], place + 1)
    return table_entry(np.cumsum(p, axis=-1), place)


def table_quantile(p: Value, q: Value) -> Value:
    """By halving, so that many levels need no copy of the table each."""
    sums = np.cumsum(p, axis=-1)
    target, place = q * (1 - TIE) * sums[..., -1], 0
    for bit in reversed(range(p.shape[-1].bit_length())):
        place = place + (table_entry(sums, place + 2**bit - 1) < target) * 2**bit
    return place
