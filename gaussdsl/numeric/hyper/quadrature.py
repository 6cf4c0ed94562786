"""The trapezoid rule on a lattice that is flooded outwards from the modes, and refined until it settles."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from math import prod

import numpy as np

from gaussdsl.arrays import Floats
from gaussdsl.limits import INTEGRATED, POINTS, require
from gaussdsl.numeric.hyper.axes import Density, IntegratedScalar
from gaussdsl.numeric.hyper.cells import SparseHistogram
from gaussdsl.numeric.hyper.flood import crossings, cut, flood, overlooked
from gaussdsl.numeric.hyper.funnels import opened
from gaussdsl.numeric.hyper.grid import LatticeGeometry, grid_for, spread
from gaussdsl.numeric.hyper.lattice import Lattice
from gaussdsl.numeric.hyper.modes import (
    curved,
    find_modes,
    impossible,
    measured,
    narrowed,
    settings,
)
from gaussdsl.numeric.hyper.newton import Mode
from gaussdsl.numeric.hyper.rule import Beyond, Function
from gaussdsl.numeric.hyper.search import FRUGAL, Proposals, SearchSpace, no_proposals
from gaussdsl.numeric.hyper.tails import Tail, follow_tails, require_proper, set_limits
from gaussdsl.progress import progress

AGREEMENT = 3e-4  # between two lattices: of the log evidence, and of each mean and sd in posterior sds
LEVELS = np.array([0.025, 0.1, 0.25, 0.5, 0.75, 0.9, 0.975])  # whose quantiles must agree too


@dataclass(frozen=True)
class Effort:
    """How finely to start, with one to four continuous axes."""

    step: float  # in standard deviations at the mode
    depth: float  # a point matters while its weight, times its share of a moment, is above exp(-depth)
    moments: tuple[int, int]  # the highest of them: towards a bound, and towards infinity
    imbalance: float  # the most that is allowed between odd and even points
    points: int  # the fewest that it takes


EFFORTS = [
    Effort(0.5, 22, (4, 4), 0.001, 40),
    Effort(0.8, 16, (2, 4), 0.01, 400),
    Effort(1.0, 14, (1, 2), 0.03, 3_000),
    Effort(1.1, 12, (0, 2), 0.04, 20_000),
]


def integrate(
    log_density: Function,
    axes: Sequence[IntegratedScalar],
    cost: float,
    propose: Proposals = no_proposals,
    moments: bool = True,
) -> Lattice:
    """The posterior whose unnormalised log density is given. `cost` is the work of one evaluation.

    Without `moments` the lattice is made for the evidence alone.
    """
    require(len(axes), INTEGRATED, "scalars to integrate", axes[0].span, "`fit` some of them instead")
    with progress("integrating") as advance, np.errstate(all="ignore"):
        density = Density(log_density, axes, max(cost, 1), advance, propose)
        density.afford(prod(axis.high - axis.low + 1 for axis in axes if axis.discrete))
        if density.discrete.all():
            return _summed(density)
        effort = EFFORTS[sum(not axis.discrete for axis in axes) - 1]
        density.afford(effort.points)
        if cost > FRUGAL:
            effort = replace(effort, step=max(effort.step, 1), depth=min(effort.depth, 14), imbalance=0.04)
        if not moments:
            effort = replace(effort, moments=(0, 0))
        lattice, walls = None, 2 * len(axes)
        while lattice is None:
            lattice, walls = _refined(density, effort, watchful=walls > 0), walls - 1
        return lattice


def _summed(density: Density) -> Lattice:
    d = len(density.axes)
    points = settings(density, np.zeros(d))
    log = density(points)
    if log.max() == -np.inf:
        raise impossible(density)
    kept = log > log.max() - 700
    cells = SparseHistogram(points[kept].astype(int), log[kept])
    return Lattice(density, LatticeGeometry({}, np.eye(d), np.ones(d)), cells, np.ones(kept.sum(), bool))


def _refined(density: Density, effort: Effort, watchful: bool) -> Lattice | None:
    """The first lattice that agrees with the one before; or None, having changed an axis."""
    peaks, space = find_modes(density)
    modes, peaks = peaks, opened(density, peaks, space, effort.depth - 6)
    if watchful and not curved(peaks[0], space) and _narrow(density, peaks[0], space):
        return None
    highest = peaks[0]
    peaks = [measured(density, peak, space) for peak in peaks if peak.height > highest.height - 60]
    set_limits(density, peaks, space)
    require_proper(density, highest, space)
    if _stretch(density, peaks[0]):
        return None
    tails = cache(partial(_tails, density, peaks[0], space))
    beyond = Beyond(tails, partial(_deeper, density, peaks[0], effort), partial(_tilted, density))
    masses = np.array([peak.height + np.linalg.slogdet(spread(peak)[space.free])[1] for peak in peaks])
    peaks = [peaks[k] for k in np.argsort(-masses) if masses[k] > masses.max() - effort.depth]
    neck = None if highest is modes[0] else peaks[-1]
    grid_of = partial(grid_for, free=space.free, logs=space.logs, step=effort.step, neck=neck)
    grid = grid_of(peaks)
    if neck:  # a funnel fills the whole product of the warps, on each of several lattices
        density.afford(12 * effort.points * prod(len(warp.centres) for warp in grid.warps.values()))
    seeds = np.concatenate([[peak.u for peak in peaks], settings(density, peaks[0].u)])
    before = None
    while True:
        cells, kept = flood(density, grid, seeds, peaks[0], effort.depth, effort.moments)
        walls = crossings(cells, grid)
        if not walls.any() and (len(grid.warps) == 1 or grid.step.min() < 0.4 * effort.step):
            found = overlooked(density, grid, cells, peaks, space)
            if found and (wider := grid_of(peaks + found)).modes > grid.modes:
                seeds = np.concatenate([grid.u(cells.index[kept]), [peak.u for peak in found]])
                peaks, grid, before = peaks + found, wider, None
                continue
        if walls.any():
            density.require_known()
            if watchful and before is None and _narrow(density, peaks[0], space):
                return None
            cells = cut(density, grid, cells, int(walls.argmax()))
        lattice = Lattice(density, grid, cells, kept, beyond)
        imbalance = np.array([cells.imbalance(k) if k in grid.warps else 0 for k in range(len(grid.step))])
        excess = imbalance.max() / (0.05 if walls.any() else effort.imbalance)
        if before is not None and excess < 1:
            slack = 2 if len(grid.warps) > 2 and grid.step.min() < 0.5 * effort.step else 1
            excess = _disagreement(before, lattice, any(effort.moments), slack * AGREEMENT)
            if excess <= 1:
                return lattice
        if grid.step.min() < 0.35 * effort.step or len(kept) > POINTS / 10:
            # By now the error falls only as a power of the step, the fourth at best.
            density.afford(2 * len(kept) * min(excess, 30) ** (len(grid.warps) / 4))
        shrink = np.where(imbalance >= 0.2 * imbalance.max(), 0.7, 0.9)
        if len(grid.warps) > 2 and imbalance.max() < 3 * effort.imbalance:
            shrink = np.maximum(shrink, 0.8)
        density.afford(kept.sum() / shrink[space.free].prod())
        seeds, before = grid.u(cells.index[kept]), lattice
        grid = grid.refined(
            shrink, space.logs & (imbalance > effort.imbalance) & (len(grid.warps) > 1 and not walls.any())
        )


def _narrow(density: Density, peak: Mode, space: SearchSpace) -> bool:
    axes = narrowed(density, peak.u, space)
    if axes is not None:
        density.require_known()
        density.adopt(axes)
    return axes is not None


def _stretch(density: Density, peak: Mode) -> bool:
    """Put on a sinh scale each real axis whose tail is so long that its mass would leave any lattice."""
    long = ~density.logs & (density.decay.min(axis=0) < 0.5)
    if long.any():
        scales = zip(peak.u, np.linalg.norm(spread(peak), axis=1), strict=True)
        pairs = zip(density.axes, scales, long, strict=True)
        density.adopt([replace(axis, sinh=sinh) if chosen else axis for axis, sinh, chosen in pairs])
    return bool(long.any())


def _tails(density: Density, peak: Mode, space: SearchSpace) -> list[Tail]:
    with density.own_budget("following the tails"):
        return follow_tails(density, peak, space)


@np.errstate(all="ignore")
def _deeper(density: Density, peak: Mode, effort: Effort, grid: LatticeGeometry, seeds: Floats) -> Lattice:
    with density.own_budget("integrating the tails"):
        cells, kept = flood(density, grid, seeds, peak, effort.depth + 5, effort.moments)
        walls = crossings(cells, grid)
        return Lattice(
            density, grid, cut(density, grid, cells, int(walls.argmax())) if walls.any() else cells, kept
        )


def _tilted(density: Density, tails: list[Tail], tilt: Function) -> Lattice:
    def log_density(points: Floats) -> Floats:
        log = np.array(density.log_density(points), float)
        if (possible := np.isfinite(log)).any():
            log[possible] += np.log(tilt(points[possible]))
        return np.where(log == np.inf, np.nan, log)  # where the tilt overflows there is no wall

    horizons = np.tile([-np.inf, np.inf], (len(density.axes), 1))
    for tail in tails:
        if density.logs[tail.axis] and tail.horizon is not None:
            horizons[tail.axis, tail.side] = tail.horizon
    pairs = zip(density.axes, horizons, strict=True)
    axes = [replace(axis, tail_index=-np.inf, horizon=(low, high)) for axis, (low, high) in pairs]
    return integrate(log_density, axes, 3 * density.cost, density.propose, moments=False)


def _disagreement(coarse: Lattice, fine: Lattice, moments: bool, allowed: float) -> float:
    """The first gap between two lattices that is too wide, as a multiple of what is allowed; or at most 1.

    They are compared on the evidence and, with `moments`, on means, sds and quantiles.
    """
    excess = abs(coarse.log_evidence - fine.log_evidence) / allowed
    if excess > 1 or not moments:
        return excess
    tame = _gaps(coarse.tame_summary(fine), fine.tame_summary(fine)) / allowed
    own = _gaps(coarse.summary, fine.summary) / allowed
    if tame.max() > 1:
        return float(tame.max())
    if own.max() > 1 and (excess := np.where(fine.lacks_variance, 0, own).max()) > 1:
        return excess
    for rough, law in zip(coarse.tables, fine.tables, strict=True):
        quantiles = law.quantile(LEVELS)
        width = np.maximum(np.abs(quantiles - np.median(quantiles)), np.ptp(quantiles[1:-1])) / 3
        shifts = np.abs(rough.quantile(LEVELS) - quantiles) / np.fmax(np.sqrt(law.var), width) / 10
        # In an empty valley between modes a quantile is anywhere, so the cdf has the last word.
        excess = np.fmin(shifts, 10 * np.abs(rough.cdf(quantiles) - LEVELS)).max() / allowed
        if excess > 1 and not law.discrete:
            return excess
    return 0.0


def _gaps(coarse: tuple[Floats, Floats], fine: tuple[Floats, Floats]) -> Floats:
    """For each axis, the wider of the gaps between two means and two sds, in sds."""
    return np.nan_to_num(np.abs(np.subtract(coarse, fine)) / fine[1]).max(axis=0)
