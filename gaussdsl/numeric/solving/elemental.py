"""Elemental fits: values of p unknowns that make p residuals exactly 0.

A heavy-tailed likelihood has a summit at every tight cluster of the data, however far from the rest, and a
scan can step over it. An elemental fit to members of the cluster lands on it, as in robust regression. The
same goes for the centre m of a narrow bump such as exp(-abs(x[i] - m)), whose residuals are x[i] - m.
"""

import math
from collections.abc import Callable
from itertools import combinations

import numpy as np

from gaussdsl.arrays import Floats, Ints, Mask

WORK = 500_000  # fits times the cost of one evaluation; ten times this where one row makes a fit
ITERATIONS = 24  # of Newton's method

Residuals = Callable[[Floats], Floats]  # from points (S, d) to a value for each row (S, n)


def elemental_fits(residuals: Residuals, x: Floats, cost: float) -> Floats:
    """For each of some sets of rows, a point at which their residuals are 0, starting from `x`."""
    here = residuals(x[None])[0]
    usable, count = np.flatnonzero(np.isfinite(here)), int(np.clip(WORK / cost, 24, 512))
    slopes = affine_slopes(residuals, x)
    is_affine = slopes is not None
    slopes = _slopes(residuals, x[None], np.arange(len(here))[None], x)[0] if slopes is None else slopes
    scales = np.abs(slopes[usable]).max(axis=0, initial=0)
    if not scales.any():
        return np.empty((0, len(x)))
    rank = np.linalg.matrix_rank(slopes[usable] / np.where(scales, scales, 1), rtol=1e-8)
    if rank > 1:
        rows = usable[_subsets(len(usable), int(rank), count)]
    else:  # evenly spaced order statistics miss no cluster that is larger than the gap between them
        count = max(count, int(10 * WORK / cost)) if is_affine else count
        steps, first = np.unique((here / slopes[:, scales.argmax()])[usable], return_index=True)
        rows = usable[first[np.linspace(0, len(steps) - 1, min(count, len(steps))).astype(int)], None]
    points = x - _step(slopes[rows], here[rows]) if is_affine else _solved(residuals, x, rows, scales > 0)
    return points[np.isfinite(points).all(axis=1)]


def affine_slopes(function: Residuals, x: Floats) -> Floats | None:
    """The slopes (n, d) of a function, with 0 in rows that are missing; or None if it is not affine."""
    steps = 1 + np.abs(x)
    check = steps * np.linspace(-1.7, -2.3, len(x))
    here, there, *ahead = function(np.vstack([x, x + check, x + np.diag(steps)]))
    slopes = np.where(np.isfinite(here), (np.array(ahead) - here) / steps[:, None], 0).T
    rounding = 1e-9 * (np.abs(slopes) @ np.abs(check)) + 1e-13 * np.abs(here)
    return slopes if (np.abs(there - here - slopes @ check) <= rounding)[np.isfinite(here)].all() else None


def _solved(residuals: Residuals, x: Floats, rows: Ints, moving: Mask) -> Floats:
    """Damped Newton's method, from the best of `x` with each unknown scaled, by either sign."""
    scalings = np.exp(np.sinh(np.linspace(-4, 4, 2 * int(np.clip(len(rows), 16, 32)) + 1)))
    lines = np.eye(len(x), dtype=bool)[moving]
    scaled = np.outer([*scalings, *-scalings], x + (x == 0))
    starts = np.vstack([x, *(np.where(line, scaled, x) for line in lines)])
    errors = np.nan_to_num(residuals(starts)[:, rows], nan=np.inf)
    best = np.abs(errors).sum(axis=2).argmin(axis=0)
    points, errors = starts[best], errors[best, np.arange(len(rows))]
    lengths, live = np.ones(len(rows)), np.arange(len(rows))
    for _ in range(ITERATIONS):
        steps = lengths[live, None] * _step(_slopes(residuals, points[live], rows[live], x), errors[live])
        trials = points[live] - steps
        found = np.take_along_axis(residuals(trials), rows[live], axis=1)
        closer = np.abs(found).sum(axis=1) < np.abs(errors[live]).sum(axis=1)
        points[live[closer]], errors[live[closer]] = trials[closer], found[closer]
        lengths[live] = np.minimum(lengths[live] * np.where(closer, 2, 0.25), 1)
        live = live[(np.abs(steps) > 1e-9 * np.abs(trials)).any(axis=1) & (lengths[live] > 1e-4)]
        if not len(live):
            break
    return points


def _slopes(residuals: Residuals, points: Floats, rows: Ints, x: Floats) -> Floats:
    """(S, p, d): of each point's own rows, by forward differences."""
    steps = 1e-6 * (np.abs(points) + 1e-3 * np.abs(x) + (x == 0))
    shifted = [points, *(points + steps * own for own in np.eye(len(x)))]
    here, *there = (np.take_along_axis(residuals(each), rows, axis=1) for each in shifted)
    slopes = (np.stack(there, axis=2) - here[..., None]) / steps[:, None]
    return np.where(np.isfinite(slopes), slopes, 0)


def _step(slopes: Floats, errors: Floats) -> Floats:
    """The shortest solution of slopes @ step = errors, when each column is scaled to a size of 1."""
    scales = np.abs(slopes).max(axis=1, keepdims=True)
    scales = np.where(scales, scales, np.inf)
    return (np.linalg.pinv(slopes / scales, 1e-8) @ errors[..., None])[..., 0] / scales[:, 0]


def _subsets(n: int, p: int, count: int) -> Ints:
    """Every set of p of n rows; or if they are more than `count`, that many, the same each time."""
    if math.comb(n, p) <= count:
        return np.array(list(combinations(range(n), p)))
    return np.random.default_rng(0).integers(n, size=(count, p))
