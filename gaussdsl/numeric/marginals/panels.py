"""Chebyshev points on panels of the real line, for adaptive integration and interpolation.

A panel that spans orders of magnitude is measured in log |x|, in which a power law is smooth. So that each
panel has one sign, the line is cut at -TINY and TINY in place of 0.
"""

from collections.abc import Callable

import numpy as np
from numpy.polynomial import chebyshev

from gaussdsl.arrays import Floats, Mask

DEGREE = 16
NODES = (1 - np.cos(np.pi * np.arange(DEGREE + 1) / DEGREE)) / 2  # on [0, 1], both ends included
TINY, HUGE = 1e-250, 1e250


def edges(cuts: Floats) -> Floats:
    """Of the panels that cover the line and end at each of these points, sorted along the first axis."""
    cuts = np.nan_to_num(cuts).clip(-HUGE, HUGE)
    always = np.array([-np.inf, -HUGE, -TINY, TINY, HUGE, np.inf]).reshape(-1, *[1] * (cuts.ndim - 1))
    always = np.broadcast_to(always, (len(always), *cuts.shape[1:]))
    return np.sort(np.concatenate([np.where(np.abs(cuts) < TINY, TINY, cuts), always]), axis=0)


def divisible(low: Floats, high: Floats) -> Mask:
    """Whether there are enough floats within each panel to put its nodes on."""
    return (rounding(low, high) < 0.01) & ((low > 0) == (high > 0))


def rounding(low: Floats, high: Floats) -> Floats:
    """The gap between floats in each panel, as a share of its width."""
    with np.errstate(all="ignore"):
        return np.spacing(np.maximum(np.abs(low), np.abs(high))) / (high - low)


def _is_wide(low: Floats, high: Floats) -> Mask:
    return (high > 4 * low) & (low > 0) | (low < 4 * high) & (high < 0)


def nodes(low: Floats, high: Floats) -> Floats:
    """(DEGREE + 1, panels)."""
    t = NODES[:, None]
    with np.errstate(all="ignore"):
        geometric = np.sign(low) * np.abs(low) ** (1 - t) * np.abs(high) ** t
        points = np.where(_is_wide(low, high), geometric, low + (high - low) * t)
    points[0], points[-1] = low, high
    return points


def position(x: Floats, low: Floats, high: Floats) -> Floats:
    """Where x lies in its panel, from -1 to 1."""
    with np.errstate(all="ignore"):
        logs = [np.log(np.abs(each)) for each in (x, low, high)]
        share = np.where(
            _is_wide(low, high), (logs[0] - logs[1]) / (logs[2] - logs[1]), (x - low) / (high - low)
        )
    return 2 * np.nan_to_num(share).clip(0, 1) - 1


def interpolation(points: Floats) -> Floats:
    """The matrix that turns values at points of [0, 1] into the coefficients of a Chebyshev series."""
    return np.linalg.inv(chebyshev.chebvander(2 * points - 1, len(points) - 1))


def stieltjes_weights(points: Floats) -> Floats:
    """W, for which the integral of v du is v' W u when u and v are polynomials given at these points."""
    basis = interpolation(points)
    gauss, weights = np.polynomial.legendre.leggauss(len(points))
    return chebyshev.chebval(gauss, basis) * weights @ chebyshev.chebval(gauss, chebyshev.chebder(basis)).T


def inverted(tail: Callable[[Floats, bool], Floats], q: float, x: Floats) -> float:
    """A quantile, from the panel between the edges `x` that holds it, by ever shorter panels."""
    upper = q > 0.5
    while True:
        reached = tail(x, upper) <= 1 - q if upper else tail(x, upper) >= q
        k = 1 + int(np.append(reached[1:-1], True).argmax())
        if not divisible(x[k - 1], x[k]):
            return 0.0 if x[k - 1] < 0 < x[k] else float(x[k - 1] + x[k]) / 2
        x = nodes(x[k - 1 : k], x[k : k + 1])[:, 0]
