"""Quantiles and modes of many distributions at once, from their cdfs and densities alone."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gaussdsl.arrays import Floats, Ints, Mask
from gaussdsl.families.counting import least_count
from gaussdsl.families.law import LEVEL_ROUNDING

Function = Callable[[Floats, Ints], Floats]  # of values, and the element to which each belongs

MOST_STEPS, MOST_GRIDS = 150, 60  # in the search for a quantile, and for a mode
FREE_STEPS = 6  # after these, every second step is a bisection, so that slow Newton steps cannot stall
LAST_STEP = 5e-3  # in logits and in widths: a Newton step this short leaves an error of about its square
PARABOLIC = 0.03  # a log density whose second difference is less than this is as good as a parabola
RESOLUTION = 1e-3  # in widths: of a mode that is on a bound or at a corner
TIED = 5e-4  # a relative difference between densities within which two modes are equally high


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
    cdf: Function,
    density: Function,
    q: Floats,
    elements: Ints,
    start: Floats,
    bracket: Bracket,
    last_step: float = LAST_STEP,
) -> Floats:
    """Solve logit cdf(x) = logit q by Newton's method, safeguarded by bisection."""
    bracket = bracket[elements]
    found = np.where((bracket.low < start) & (start < bracket.high), start, bracket.centre)
    below, above = bracket.low.copy(), bracket.high.copy()
    rows = np.flatnonzero(bracket.width > 0)
    for turn in range(MOST_STEPS):
        if not len(rows):
            break
        x, own = found[rows], bracket[rows]
        p = cdf(x, elements[rows])
        miss = np.log(q[rows] / (1 - q[rows]) * (1 - p) / p)
        low, high = np.where(miss > 0, x, below[rows]), np.where(miss > 0, above[rows], x)
        below[rows], above[rows] = low, high
        step = miss * p * (1 - p) / density(x, elements[rows])
        newton = _stepped(x, step, own)
        near = (np.abs(miss) < last_step) & (np.abs(step) < last_step * own.width) | (np.abs(miss) < 1e-7)
        inside = (low <= newton) & (newton <= high) & np.isfinite(newton)
        must_bisect = turn >= FREE_STEPS and turn % 2 == 1
        trusted = inside & near if must_bisect else inside
        found[rows] = np.where(trusted, newton, np.where(near, x, _middle(low, high, own)))
        rows = rows[~near & (high - low > 1e-12 * np.maximum(np.abs(x), own.width))]
    return found


def _stepped(x: Floats, step: Floats, bracket: Bracket) -> Floats:
    """x + step. A tail at a bound is a power law, so a step towards one is in the log of the distance."""
    room = np.where(x - bracket.low < bracket.high - x, x - bracket.low, x - bracket.high)
    return x + np.where(np.isfinite(room) & (step / room < 0), room * np.expm1(step / room), step)


def _middle(low: Floats, high: Floats, bracket: Bracket) -> Floats:
    """Half way on an asinh scale, or further out on the side that has no end yet."""
    low, high = np.arcsinh(([low, high] - bracket.centre) / bracket.width)
    outward = np.where(np.isfinite(low), low + 1 + np.abs(low), high - 1 - np.abs(high))
    middle = np.where(np.isfinite(high - low), (low + high) / 2, outward)
    return bracket.centre + bracket.width * np.sinh(middle)


@np.errstate(all="ignore")
def integer_quantiles(cdf: Function, q: Floats, elements: Ints, start: Floats, bracket: Bracket) -> Floats:
    """The least integer whose cdf reaches q."""

    def reaches(x: Floats, rows: Ints) -> Mask:
        return ~(cdf(x, elements[rows]) < q[rows] * (1 - LEVEL_ROUNDING))

    own = bracket[elements]
    return least_count(reaches, start, own.low, own.high, stride=np.floor(own.width / 4) + 1)


@np.errstate(all="ignore")
def find_modes(density: Function, bracket: Bracket, discrete: bool) -> Floats:
    """Find each mode by repeated grid refinement, ending with a parabola through three log densities.

    A grid shrinks if it encloses its highest point, and otherwise moves to that point and grows.
    """
    best, step = bracket.centre.copy(), bracket.width / 2
    rows, offsets = np.flatnonzero(step > 0), np.arange(-3.0, 4)
    for _ in range(MOST_GRIDS):
        if not len(rows):
            break
        own, x, h = bracket[rows], best[rows], step[rows]
        if discrete:
            x, h = np.rint(x), np.ceil(h)
        grid = np.clip(x + offsets[:, None] * h, own.low, own.high)
        values = densities(density, grid, rows)
        top, each, last = values.argmax(axis=0), np.arange(len(rows)), len(offsets) - 1
        x = np.where(values.any(axis=0), grid[top, each], np.nan)
        enclosed = (top > 0) & (top < last) | (x == own.low) | (x == own.high)
        if discrete:
            done = enclosed & (h <= 1)
        else:
            logs = np.log(values[np.clip([top - 1, top, top + 1], 0, last), each])
            x, done = _parabolic_step(x, h, logs, enclosed, own)
        best[rows], step[rows] = x, h * np.where(enclosed, 1 / 3, 1.5)
        rows, offsets = rows[~done & values.any(axis=0)], np.arange(-2.0, 3)
    if discrete:
        return np.rint(best)
    for bound in (bracket.low, bracket.high):
        best = np.where(np.abs(best - bound) < RESOLUTION * bracket.width, bound, best)
    return best


def _parabolic_step(x: Floats, h: Floats, logs: Floats, enclosed: Mask, own: Bracket) -> tuple[Floats, Mask]:
    """From log densities at x - h, x and x + h: their parabola's vertex if it serves, and where to stop."""
    left, middle, right = logs
    bend = 2 * middle - left - right
    fine = enclosed & ((bend < PARABOLIC) | (h < RESOLUTION / 10 * own.width))
    parabolic = fine & (bend > 0) & (own.low < x - h) & (x + h < own.high)
    vertex = x + np.where(parabolic & np.isfinite(bend), h * (right - left) / (2 * bend), 0)
    return vertex, parabolic | fine & (h < RESOLUTION * own.width)


def densities(density: Function, x: Floats, elements: Ints) -> Floats:
    """At values (n, elements), with 0 for NaN."""
    return np.nan_to_num(density(x.ravel(), np.tile(elements, len(x)))).reshape(x.shape)


def highest(density: Function, modes: Floats, elements: Ints, near: Floats, tie: float = TIED) -> Floats:
    """The highest in each column of local modes; NaN if another that is not `near` it is as high."""
    values = densities(density, modes, elements)
    best = modes[values.argmax(axis=0), np.arange(len(elements))]
    tied = (values >= values.max(axis=0) * (1 - tie)) & (np.abs(modes - best) > near)
    return np.where(tied.any(axis=0), np.nan, best)


def untied(density: Function, modes: Floats) -> Floats:
    """Whole-number modes, with NaN for each that a neighbour equals."""
    here, *beside = (density(modes + step, np.arange(len(modes))) for step in (0, -1, 1))
    drops = here - np.array(beside)
    return np.where(np.abs(drops).min(axis=0) <= 1e-5 * drops.max(axis=0), np.nan, modes)
