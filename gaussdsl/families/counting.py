"""Tails, quantiles and draws of counts, for whole arrays at once."""

from functools import partial

import numpy as np

from gaussdsl.families.ops import NUMPY, Formula, Params, Size, Value, special
from gaussdsl.families.tails import beta_tail, log_beta_density, patched

TIE = 1e-11  # a tail within this relative distance of the level reaches it: rounding must not settle a tie
WALK = 4096  # the most probabilities that are added up to find one quantile
STEPS = 16  # of the trapezoid rule, in each unit of a sinh scale
FAR = 500  # a logit whose x is still a float
BLOCK = 1 << 18  # values worked on at a time


def _flattened(q: Value, params: Params) -> tuple[tuple[int, ...], Value, Params]:
    q, *values = np.broadcast_arrays(q, *params.values())
    return q.shape, q.ravel(), {name: value.ravel() for name, value in zip(params, values, strict=True)}


def _search(tail: Formula, level: Value, guess: Value, bounds: tuple[Value, Value], params: Params) -> Value:
    """The least count whose cdf reaches the level, by steps that double from the guess, then halving."""
    shape, level, given = _flattened(level, {**params, "guess": guess, "low": bounds[0], "high": bounds[1]})
    guess = np.round(given.pop("guess"))
    below, above = given.pop("low") - 1.0, np.where(np.isnan(guess), np.nan, given.pop("high"))
    trial: Value = np.clip(np.minimum(guess, 1e300), below + 1, above)
    step: Value = np.maximum(1, np.spacing(trial))
    live = np.flatnonzero(above > below + 1)
    while live.size:
        reached = np.empty(live.size, bool)
        for upper in (False, True):
            side = (level[live] > 0.5) == upper
            at = live[side]
            mass = tail(trial[at], upper, **{name: value[at] for name, value in given.items()})
            reached[side] = mass <= (1 - level[at]) * (1 + TIE) if upper else mass >= level[at] * (1 - TIE)
        above[live[reached]], below[live[~reached]] = trial[live[reached]], trial[live[~reached]]
        lo, hi = below[live], above[live]
        middle = np.floor(lo / 2 + hi / 2)
        trial[live] = np.where(
            reached, np.maximum(hi - step[live], middle), np.minimum(lo + step[live], middle)
        )
        step[live] *= 2
        live = live[(trial[live] > lo) & (trial[live] < hi)]
    return above.reshape(shape)


def _walk(log_first: Value, ratio: Formula, level: Value, params: Params) -> Value:
    """The quantile, by adding probabilities from 0 with P(k + 1) = ratio(k) P(k). NaN past WALK terms."""
    found, live = np.full(level.size, np.nan), np.arange(level.size)
    log_term, mass, start = log_first.copy(), np.zeros(level.size), 0
    while live.size and start < WALK:
        k = np.arange(start, start + np.clip(BLOCK // live.size, 8, 256), dtype=float)[:, None]
        steps = np.log(ratio(k, **{name: value[live] for name, value in params.items()}))
        logs = np.cumsum(np.vstack([log_term[live], steps]), axis=0)
        sums = mass[live] + np.cumsum(np.exp(logs[:-1]), axis=0)
        reached = sums >= level[live] * (1 - TIE)
        done = reached.any(axis=0)
        found[live[done]] = start + reached.argmax(axis=0)[done]
        log_term[live], mass[live] = logs[-1], sums[-1]
        live, start = live[~done], start + len(k)
    return found


def beta_exceeds(a: Value, b: Value, c: Value, d: Value) -> Value:
    """P(Beta(a, b) > Beta(c, d)), to full relative accuracy however small it is."""
    shape = np.broadcast(a, b, c, d).shape
    a, b, c, d = (np.broadcast_to(value, shape).ravel() for value in (a, b, c, d))
    likely = special.digamma(a) - special.digamma(b) > special.digamma(c) - special.digamma(d)
    rows = np.where(likely, [c, d, a, b], [a, b, c, d]).T
    parts = np.array_split(rows, 1 + len(rows) * 256 // BLOCK)
    smaller = np.concatenate([_unlikely_excess(*part.T[..., None]) for part in parts])
    return np.where(likely, 1 - smaller, smaller).reshape(shape)


def _unlikely_excess(a: Value, b: Value, c: Value, d: Value) -> Value:
    """The narrower density times the wider one's tail, on the logit scale, about where the two meet."""
    # P(X > Y) = P(1 - Y > 1 - X), so let the first be the narrower.
    a, b, c, d = np.where(1 / a + 1 / b < 1 / c + 1 / d, [a, b, c, d], [d, c, b, a])
    width = np.minimum(np.sqrt(1 / (a + c) + 1 / (b + d)), 1)
    slowest = np.nanmin(np.append(np.minimum(a + c, b), 1))  # the integrand dies as exp(-slowest |logit|)
    steps = np.ceil(STEPS * np.arcsinh(25 / slowest))
    u = np.arange(-steps, steps + 1) / STEPS
    logit = np.log((a + c) / (b + d)) + 2 * width * np.sinh(u)
    near = logit.clip(-FAR, FAR)  # further out, densities and tails are powers of x or of y
    x, y, left, right = (
        special.expit(near),
        special.expit(-near),
        np.minimum(logit - near, 0),
        np.maximum(logit - near, 0),
    )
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


def searched(family: Formula, tail: Formula, skew: Formula = lambda **_: 0) -> Formula:
    """The quantile, searched for from where the first three moments put it."""

    def quantile(level: Value, **p: Value) -> Value:
        z, sd = special.ndtri(level), np.sqrt(family().var(NUMPY, **p))
        guess = family().mean(NUMPY, **p) + sd * z + skew(**p) * (z * z - 1) / 6
        return _search(tail, level, guess, family().bounds(**p), p)

    return quantile


def summed(family: Formula, ratio: Formula, guess: Formula) -> Formula:
    """The quantile of a count whose tail is dear: by adding probabilities if few will do, else by search."""

    def quantile(q: Value, **params: Value) -> Value:
        shape, q, p = _flattened(q, params)
        start, found = guess(q, **p), np.full(q.size, np.nan)
        near = (start < WALK) & (q < 1 - 1e-6)
        some = {name: value[near] for name, value in p.items()}
        found[near] = _walk(family().log_density(NUMPY, 0, **some), ratio, q[near], some)
        far = np.isnan(found)
        some = {name: value[far] for name, value in p.items()}
        found[far] = _search(family().numerics.tail, q[far], start[far], family().bounds(**some), some)
        return found.reshape(shape)

    return quantile


def table_mode(p: Value) -> Value:
    """The place, from 0, of the one greatest probability."""
    ties = np.sum(p >= p.max(axis=-1, keepdims=True) * (1 - TIE), axis=-1)
    return np.where(ties == 1, p.argmax(axis=-1), np.nan)


def table_entry(p: Value, place: Value) -> Value:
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
