"""The trapezoid rule on a lattice that is flooded outwards from the modes, and refined until it settles."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from gaussdsl.arrays import Floats, Ints, Mask
from gaussdsl.limits import INTEGRATED, require
from gaussdsl.numeric.hyper.axes import Axis, Density
from gaussdsl.numeric.hyper.cells import Cells, distinct
from gaussdsl.numeric.hyper.grid import Grid, grid_for, spread
from gaussdsl.numeric.hyper.lattice import Lattice
from gaussdsl.numeric.hyper.modes import find_modes, impossible, measured, narrowed, require_tails, settings
from gaussdsl.numeric.hyper.newton import Peak
from gaussdsl.numeric.hyper.search import FRUGAL, Space
from gaussdsl.numeric.progress import progress

AGREEMENT = 3e-4  # between two lattices: of the log evidence, and of each mean and sd in posterior sds


@dataclass(frozen=True)
class Effort:
    """How finely to start with so many continuous axes."""

    step: float  # in standard deviations at the mode
    depth: float  # a point matters while its weight, times its share of a variance, is above exp(-depth)
    imbalance: float  # the most that is allowed between odd and even points
    points: int  # the fewest that it takes


EFFORTS = [
    Effort(1.0, 40, 1.0, 1),
    Effort(0.5, 25, 0.001, 40),
    Effort(0.8, 18, 0.01, 400),
    Effort(1.0, 14, 0.03, 3_000),
    Effort(1.1, 12, 0.04, 20_000),
]


def integrate(log_density: Callable[[Floats], Floats], axes: Sequence[Axis], cost: float) -> Lattice:
    """The posterior whose unnormalised log density is given. `cost` is the work of one evaluation."""
    require(len(axes), INTEGRATED, "scalars to integrate", axes[0].span, "`fit` some of them instead")
    with progress("integrating") as advance, np.errstate(all="ignore"):
        density = Density(log_density, axes, max(cost, 1), advance)
        effort = EFFORTS[sum(not axis.discrete for axis in axes)]
        if cost > FRUGAL:
            effort = replace(EFFORTS[3], depth=min(effort.depth, 16), points=effort.points)
        choices = prod(axis.high - axis.low + 1 for axis in axes if axis.discrete)
        density.afford(max(choices, effort.points))
        if density.discrete.all():
            return _summed(density)
        for _ in range(2 * len(axes)):
            lattice = _refined(density, effort, watchful=True)
            if lattice is not None:
                return lattice
        lattice = _refined(density, effort, watchful=False)
        assert lattice is not None
        return lattice


def _summed(density: Density) -> Lattice:
    d = len(density.axes)
    points = settings(density, np.zeros(d))
    log = density(points)
    if log.max() == -np.inf:
        raise impossible(density)
    kept = log > log.max() - 700
    cells = Cells(points[kept].astype(int), log[kept])
    return Lattice(density, Grid({}, np.eye(d), np.ones(d)), cells, np.ones(kept.sum(), bool))


def _refined(density: Density, effort: Effort, watchful: bool) -> Lattice | None:
    """The first lattice that agrees with the one before; or None, having moved a bound in to a wall."""
    peaks, space = find_modes(density)
    if watchful and not peaks[0].converged and _narrow(density, peaks[0], space):
        return None
    peaks = [peak for peak in peaks if peak.height > peaks[0].height - 60]
    peaks = [peak if peak.converged else measured(density, peak, space) for peak in peaks]
    require_tails(density, peaks[0], space)
    masses = np.array([peak.height + np.linalg.slogdet(spread(peak)[space.free])[1] for peak in peaks])
    peaks = [peaks[k] for k in np.argsort(-masses) if masses[k] > masses.max() - effort.depth]
    grid = grid_for(peaks, space.free, space.logs, effort.step)
    seeds = np.concatenate([[peak.u for peak in peaks], settings(density, peaks[0].u)])
    before = None
    while True:
        cells, kept = _flood(density, grid, seeds, peaks[0], effort.depth)
        if watchful and before is None and _walled(cells, space.free) and _narrow(density, peaks[0], space):
            return None
        lattice = Lattice(density, grid, cells, kept)
        imbalance = np.array([cells.imbalance(k) if k in grid.warps else 0 for k in range(len(grid.step))])
        if before is not None and imbalance.max() < effort.imbalance and _agree(before, lattice):
            return lattice
        shrink = np.where(imbalance >= 0.2 * imbalance.max(), 0.7, 0.9)
        if len(grid.warps) > 2 and imbalance.max() < 3 * effort.imbalance:
            shrink = np.maximum(shrink, 0.8)
        density.afford(kept.sum() / shrink[space.free].prod())
        seeds, before = grid.u(cells.index[kept]), lattice
        grid = replace(grid, step=np.where(space.free, grid.step * shrink, 1))


def _narrow(density: Density, peak: Peak, space: Space) -> bool:
    axes = narrowed(density, peak.u, space)
    if axes is not None:
        density.adopt(axes)
    return axes is not None


def _walled(cells: Cells, free: Mask) -> bool:
    """Whether a point of some weight lies next to one at which the density is zero."""
    zero = np.append(cells.log == -np.inf, False)
    heavy = cells.weights > 1e-6
    return zero.any() and any(
        zero[cells.beside(k, n)[heavy]].any() for k in np.flatnonzero(free) for n in (-1, 1)
    )


def _flood(density: Density, grid: Grid, seeds: Floats, peak: Peak, depth: float) -> tuple[Cells, Mask]:
    """Evaluate outwards from the seeds until every point that matters is surrounded; and say which matter."""
    d = len(grid.step)
    centre = density.values(peak.u[None])
    sds = np.minimum(np.linalg.norm(spread(peak), axis=1), np.where(density.logs, 1, np.inf))
    units = np.where(density.discrete, np.inf, 2 * np.abs(density.values(peak.u[None] + sds) - centre))
    cells = Cells(np.empty((0, d), int), np.empty(0))
    priority, remote = np.empty(0), np.empty((0, d), bool)
    new = distinct(np.rint(grid.index(seeds)).astype(int))[0]
    new = _dilated(density, new, cells, 0)
    while len(new):
        x = grid.x(new)
        u = x @ grid.shear.T
        log = density(u) + grid.log_volume(x)
        growth = np.log1p((((density.values(density.held(u)) - centre) / units) ** 2).max(axis=1))
        cells = Cells(np.concatenate([cells.index, new]), np.append(cells.log, log))
        priority = np.append(priority, log + np.fmin(growth, 25))
        remote = np.concatenate([remote, grid.remote(x)])
        kept = (priority > cells.log.max() - depth) & ~remote.any(axis=1)
        if (remote.any(axis=1) & (cells.log > cells.log.max() - 10)).any():
            raise density.improper(remote[cells.log > cells.log.max() - 10].any(axis=0))
        frontier = new[kept[-len(new) :]]
        new = _dilated(density, frontier, cells, len(cells.log) // 16) if len(frontier) else frontier
    if not kept.any():
        raise impossible(density)
    return cells, kept


def _dilated(density: Density, index: Ints, known: Cells, least: int) -> Ints:
    """The new points within reach of `index`: one step, or more while points are cheaper than calls."""
    d = index.shape[1]
    low, high = np.array([(a.low, a.high) if a.discrete else (-np.inf, np.inf) for a in density.axes]).T
    wanted = min(FRUGAL / density.cost, max(32 * d**2, least))
    for stride in [1, int(np.clip(wanted, 1, 32))] if d == 1 else [1] * 8:
        moves = (np.arange(-stride, stride + 1)[:, None, None] * np.eye(d, dtype=int)).reshape(-1, d)
        index = distinct((index[:, None] + moves).reshape(-1, d))[0]
        index = index[((low <= index) & (index <= high)).all(axis=1)]
        if len(known.log):
            index = index[known.find(index) < 0]
        if not 0 < len(index) < wanted / 2 and (len(known.log) or d > 1 or wanted < 4):
            break
    return index


def _agree(coarse: Lattice, fine: Lattice) -> bool:
    """Whether two lattices give the same evidence, and the same means and sds where those exist."""
    (means, sds), (finer_means, finer_sds) = coarse.summary, fine.summary
    gaps = np.abs([means - finer_means, sds - finer_sds]) / finer_sds
    return abs(coarse.log_evidence - fine.log_evidence) < AGREEMENT and not (gaps > AGREEMENT).any()
