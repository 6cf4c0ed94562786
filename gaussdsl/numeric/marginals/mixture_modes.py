"""The mode of an exact mixture, to about ten digits.

Each summit is near the peak of some component, or at a corner or an end of one. So it climbs from the peaks,
and takes the highest of the summits, the peaks and the ends.
"""

from dataclasses import replace

import numpy as np

from gaussdsl.arrays import Floats, Ints
from gaussdsl.families import ClosedForm
from gaussdsl.numeric.marginals import roots

FEW = 8  # components, each of whose peaks is climbed from
PEAKS = 48  # that are looked at, of more components than this
TIED = 1e-10  # a relative difference between densities within which they are equal
STENCIL = np.arange(-2.0, 3)
SLOPE, CURVATURE = np.array([1, -8, 0, 8, -1]) / 12, np.array([-1, 16, -30, 16, -1]) / 12
STEP = 2e-3  # of the stencil, in widths of the summit: it balances the errors of rounding and of truncation


@np.errstate(all="ignore")
def mixture_modes(law: ClosedForm, weights: Floats, density: roots.Function, whole: roots.Bracket) -> Floats:
    """For each flat element of the components `law`, or NaN where no one value is the most probable."""
    own = _chosen_components(law, weights)
    count, columns = own.centre.shape[1], np.arange(own.centre.shape[1])
    heights = np.pad(roots.densities(density, own.centre, columns), ((1, 1), (0, 0)))
    is_start = (heights[1:-1] > heights[:-2]) & (heights[1:-1] >= heights[2:]) | (len(own.centre) <= FEW)
    is_start[0] |= ~is_start.any(axis=0)
    rows, elements = np.nonzero(is_start & np.isfinite(own.centre))
    starts = replace(whole[elements], centre=own.centre[rows, elements], width=own.width[rows, elements])

    def of_start(x: Floats, k: Ints) -> Floats:
        return density(x, elements[k])

    climbed, summits = roots.find_modes(of_start, starts, law.discrete), np.full(own.centre.shape, np.nan)
    summits[rows, elements] = climbed if law.discrete else _polished(of_start, climbed, starts)
    summits = summits[is_start.any(axis=1)]
    if law.discrete:
        return roots.untied(density, roots.highest(density, summits, columns, np.zeros(count), TIED))

    def to_the_end(x: Floats, elements: Ints) -> Floats:
        """It is 0 at NaN and at infinity. A support may leave out the 0 at which its density has a pole."""
        found, is_finite, is_zero = np.zeros(len(x)), np.isfinite(x), x == 0
        found[is_finite] = density(x[is_finite], elements[is_finite])
        just_above = density(np.full(is_zero.sum(), np.finfo(float).tiny), elements[is_zero])
        found[is_zero] = np.fmax(found[is_zero], just_above)
        return found

    # Components often share their ends, and each need be tried once.
    ends = [np.where(np.diff(x, axis=0, prepend=np.nan) == 0, np.nan, x) for x in (own.low, own.high)]
    corners = [np.where(is_start, own.centre, np.nan), *ends]
    near = np.fmin.reduce(np.where(own.width > 0, own.width, np.nan)) / 100
    mode = roots.highest(to_the_end, np.vstack([summits, *corners]), columns, near, TIED)
    here, *beside = roots.densities(to_the_end, mode + np.outer([0, -2, 2], near), columns)
    is_flat = np.max(beside, axis=0) >= here * (1 - TIED)
    return np.where(is_flat, np.nan, mode)


def _chosen_components(law: ClosedForm, weights: Floats) -> roots.Bracket:
    """(components, elements), in the order of their peaks.

    Of many it takes a systematic sample, with probabilities in proportion to the heights of those peaks.
    """
    peak, width = law.mode, np.sqrt(law.var)
    if np.isnan(peak).any():
        peak = np.where(np.isnan(peak), law.quantile(0.5), peak)
    if not np.isfinite(width).all():
        width = np.where(np.isfinite(width), width, law.quantile(0.75) - law.quantile(0.25))
    heights = np.where(law.discrete | (width > 0), law.density(peak), 0)
    tables = peak, width, heights, *law.bounds
    peak, width, heights, low, high = (np.reshape(each, (law.shape[0], -1)) for each in tables)
    peak = np.where(weights > 0, peak, np.nan)
    rows = np.argsort(peak, axis=0)
    if len(rows) > PEAKS:
        heights = weights * np.nan_to_num(heights, posinf=0)
        totals = np.take_along_axis(heights, rows, axis=0).cumsum(axis=0)
        places = [(totals < totals[-1] * (k + 0.5) / PEAKS).sum(axis=0) for k in range(PEAKS)]
        rows = np.take_along_axis(rows, np.array(places), axis=0)
    return roots.Bracket(*(np.take_along_axis(each, rows, axis=0) for each in (peak, width, low, high)))


def _polished(density: roots.Function, x: Floats, bracket: roots.Bracket) -> Floats:
    """Newton's method on the log density, with five-point differences. No step may go downhill."""
    each, width = np.arange(len(x)), bracket.width
    for _ in range(4):
        h = STEP * np.minimum(width, np.minimum(x - bracket.low, bracket.high - x))
        values = roots.densities(density, x + STENCIL[:, None] * h, each)
        log = np.log(values / values[len(STENCIL) // 2])
        bend = -CURVATURE @ log
        moved = x + h * (SLOPE @ log) / bend
        is_uphill = (bend > 0) & (density(moved, each) >= values[len(STENCIL) // 2] * (1 - TIED / 1000))
        x, width = np.where(is_uphill, moved, x), np.fmin(width, h / np.sqrt(bend))
    return x
