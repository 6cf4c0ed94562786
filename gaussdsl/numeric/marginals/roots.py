"""Quantiles and modes of many distributions at once, from their cdfs and densities alone."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gaussdsl.arrays import Floats, Ints

Function = Callable[[Floats, Ints], Floats]  # of values, and the element to which each belongs


@dataclass(frozen=True)
class Bracket:
    """Roughly where each element's distribution lies, and exactly where it ends."""

    centre: Floats
    width: Floats
    low: Floats
    high: Floats

    def __getitem__(self, elements: Ints) -> "Bracket":
        return Bracket(self.centre[elements], self.width[elements], self.low[elements], self.high[elements])


@np.errstate(all="ignore")
def quantiles(
    cdf: Function, density: Function, q: Floats, elements: Ints, start: Floats, outline: Bracket
) -> Floats:
    """Newton's method on the log odds, inside a bracket that is halved whenever a step would leave it."""
    outline = outline[elements]
    found = np.where((outline.low < start) & (start < outline.high), start, outline.centre)
    below, above = outline.low.copy(), outline.high.copy()
    rows = np.flatnonzero(outline.width > 0)
    for turn in range(150):
        if not len(rows):
            break
        x, own = found[rows], outline[rows]
        p = cdf(x, elements[rows])
        miss = np.log(q[rows] / (1 - q[rows]) * (1 - p) / p)
        low, high = below[rows], above[rows] = np.where(miss > 0, [x, above[rows]], [below[rows], x])
        step = miss * p * (1 - p) / density(x, elements[rows])
        room = np.where(x - own.low < own.high - x, x - own.low, x - own.high)  # a tail at a bound is a power
        newton = x + np.where(np.isfinite(room) & (step / room < 0), room * np.expm1(step / room), step)
        near = (np.abs(miss) < 5e-3) & (np.abs(step) < 5e-3 * own.width) | (np.abs(miss) < 1e-7)
        trusted = (
            (low <= newton) & (newton <= high) & np.isfinite(newton) & (near | (turn < 6 or turn % 2 == 0))
        )
        halved = own.centre + own.width * np.sinh(
            _middle(*np.arcsinh(([low, high] - own.centre) / own.width))
        )
        found[rows] = np.where(trusted, newton, np.where(near, x, halved))
        rows = rows[~near & (high - low > 1e-12 * np.maximum(np.abs(x), own.width))]
    return found


def _middle(low: Floats, high: Floats) -> Floats:
    """Half way, or further out on the side that has no end yet."""
    outward = np.where(np.isfinite(low), low + 1 + np.abs(low), high - 1 - np.abs(high))
    return np.where(np.isfinite(high - low), (low + high) / 2, outward)


@np.errstate(all="ignore")
def integer_quantiles(cdf: Function, q: Floats, elements: Ints, start: Floats, outline: Bracket) -> Floats:
    """The least integer whose cdf reaches q: by strides that double, and then by halves."""
    outline = outline[elements]
    low, high, stride = outline.low - 1, outline.high.copy(), np.floor(outline.width / 4) + 1
    rows, x = np.arange(len(q)), np.clip(np.rint(start), outline.low, high)
    while len(rows):
        short = cdf(x, elements[rows]) < q[rows] * (1 - 1e-12)
        low[rows[short]], high[rows[~short]] = x[short], x[~short]
        middle = np.ceil((low[rows] + high[rows]) / 2)
        x = np.where(short, np.fmin(x + stride[rows], middle), np.fmax(x - stride[rows], middle))
        unsettled = (high[rows] - low[rows] > np.maximum(1, 1e-12 * np.abs(x))) & np.isfinite(x)
        rows, x, stride = rows[unsettled], x[unsettled], 2 * stride
    return high


@np.errstate(all="ignore")
def summit(density: Function, outline: Bracket, discrete: bool) -> Floats:
    """The densest tooth of a comb, and then of finer combs around it; the last three give a parabola."""
    best, gap = outline.centre.copy(), outline.width / 2
    rows, teeth = np.flatnonzero(gap > 0), np.arange(-3.0, 4)
    for _ in range(60):
        if not len(rows):
            break
        own = outline[rows]
        if discrete:
            best[rows], gap[rows] = np.rint(best[rows]), np.ceil(gap[rows])
        comb = np.clip(best[rows] + teeth[:, None] * gap[rows], own.low, own.high)
        heights = np.nan_to_num(density(comb.ravel(), np.tile(rows, len(teeth)))).reshape(comb.shape)
        top, each = heights.argmax(axis=0), np.arange(len(rows))
        best[rows] = np.where(heights.any(axis=0), comb[top, each], np.nan)
        left, middle, right = np.log(
            heights[np.clip(top + np.arange(-1, 2)[:, None], 0, len(teeth) - 1), each]
        )
        bend = 2 * middle - left - right
        inner = (top % (len(teeth) - 1) != 0) | (best[rows] == own.low) | (best[rows] == own.high)
        done = inner & (gap[rows] <= 1 if discrete else (bend < 0.03) | (gap[rows] < 1e-4 * own.width))
        if not discrete:
            clear = (
                done & (bend > 0) & (own.low < best[rows] - gap[rows]) & (best[rows] + gap[rows] < own.high)
            )
            best[rows] += np.where(clear & np.isfinite(bend), gap[rows] * (right - left) / (2 * bend), 0)
            done &= clear | (gap[rows] < 1e-3 * own.width)
        gap[rows] *= np.where(inner, 1 / 3, 1.5)
        rows, teeth = rows[~done & heights.any(axis=0)], np.arange(-2.0, 3)
    for bound in () if discrete else (outline.low, outline.high):
        best = np.where(np.abs(best - bound) < 1e-3 * outline.width, bound, best)
    return np.rint(best) if discrete else best


def highest(density: Function, modes: Floats, elements: Ints, near: Floats) -> Floats:
    """The densest in each column of local modes; NaN if another that is not `near` it is as dense."""
    heights = np.nan_to_num(density(modes.ravel(), np.tile(elements, len(modes)))).reshape(modes.shape)
    best = np.take_along_axis(modes, heights.argmax(axis=0)[None], 0)[0]
    tied = (heights >= heights.max(axis=0) * (1 - 5e-4)) & (np.abs(modes - best) > near)
    return np.where(tied.any(axis=0), np.nan, best)


def untied(density: Function, modes: Floats) -> Floats:
    """Whole-number modes, with NaN for each that a neighbour equals."""
    here, *beside = (density(modes + step, np.arange(len(modes))) for step in (0, -1, 1))
    drops = here - np.array(beside)
    return np.where(np.abs(drops).min(axis=0) <= 1e-5 * drops.max(axis=0), np.nan, modes)
