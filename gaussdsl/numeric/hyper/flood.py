"""Which points of a grid matter, found by spreading outwards from the modes; and cells that a wall cuts."""

import numpy as np

from gaussdsl.arrays import Floats, Ints, Mask
from gaussdsl.numeric.hyper.axes import Density
from gaussdsl.numeric.hyper.cells import SparseHistogram, distinct
from gaussdsl.numeric.hyper.grid import LatticeGeometry, spread
from gaussdsl.numeric.hyper.modes import CLIMBED, climbed, curved, impossible, log_mass
from gaussdsl.numeric.hyper.newton import Mode
from gaussdsl.numeric.hyper.search import CALL, SearchSpace


def flood(
    density: Density, grid: LatticeGeometry, seeds: Floats, peak: Mode, depth: float, moments: tuple[int, int]
) -> tuple[SparseHistogram, Mask]:
    """Evaluate outwards from the seeds until every point that matters is surrounded; and say which matter.

    A point matters by its share of the highest moment that exists, up to `moments`: one for tails towards a
    bound, where the moments are of the reciprocal, and one for tails towards infinity. Between
    two bounds the variance always exists, and may lie far from the mode.
    """
    d = len(grid.step)
    sds = np.where(density.discrete, np.inf, np.linalg.norm(spread(peak), axis=1))
    closed = np.transpose([support.closed for support in density.supports])
    powers = np.clip(np.floor(density.decay - 0.02), 0, np.where(closed, *moments))
    bounded, centre = closed.all(axis=0), density.values(peak.u[None])
    units = sds * np.exp(
        [support.log_slope(at) for support, at in zip(density.supports, peak.u, strict=True)]
    )
    cells = SparseHistogram(np.empty((0, d), int), np.empty(0))
    priority, remote = np.empty(0), np.empty((0, d), bool)
    new = distinct(np.rint(grid.index(seeds)).astype(int))[0]
    new = _dilated(density, new, cells, 0)
    while len(new):
        x = grid.x(new)
        u = x @ grid.shear.T
        log = density(u) + grid.log_volume(x)
        offset = density.held(u) - peak.u
        square, power = np.log1p((offset / (2 * sds)) ** 2), np.where(offset < 0, *powers)
        growth = np.where(
            density.logs, np.maximum(square, power * (np.abs(offset) - sds)), power / 2 * square
        )
        if bounded.any():
            squares = np.log1p(((density.values(u) - centre) / (2 * units)) ** 2)
            growth = np.maximum(growth, np.where(bounded, squares, 0))
        cells = SparseHistogram(np.concatenate([cells.index, new]), np.append(cells.log, log))
        priority = np.append(priority, log + np.fmin(growth.max(axis=1), 40))
        remote = np.concatenate([remote, grid.remote(x) | density.lost(u)])
        kept = (priority > cells.log.max() - depth) & ~remote.any(axis=1)
        if (escaping := remote[cells.log > cells.log.max() - 12].any(axis=0)).any():
            if density.carried[:, escaping].all():
                raise density.improper(escaping | (u != density.held(u))[log.argmax()])
            density.carried[:, escaping] = True  # the tail is longer beside the mode than through it
            return flood(density, grid, seeds, peak, depth, moments)
        frontier = new[kept[-len(new) :]]
        new = _dilated(density, frontier, cells, len(cells.log) // 16) if len(frontier) else frontier
    if not kept.any():
        raise impossible(density)
    return cells, kept


def _dilated(density: Density, index: Ints, known: SparseHistogram, least: int) -> Ints:
    """The new points within reach of `index`: one step, or more while points are cheaper than calls."""
    d = index.shape[1]
    low, high = np.array([(a.low, a.high) if a.discrete else (-np.inf, np.inf) for a in density.axes]).T
    wanted = min(CALL / density.cost, max(32 * d**2, least))
    for stride in [1, int(np.clip(wanted, 1, 32))] if d == 1 else [1] * 8:  # a line is crossed in one leap
        moves = (np.arange(-stride, stride + 1)[:, None, None] * np.eye(d, dtype=int)).reshape(-1, d)
        index = distinct((index[:, None] + moves).reshape(-1, d))[0]
        index = index[((low <= index) & (index <= high)).all(axis=1)]
        if len(known.log):
            index = index[known.find(index) < 0]
        if not len(index) or len(index) >= wanted / 2:
            break
    return index


def overlooked(
    density: Density, grid: LatticeGeometry, cells: SparseHistogram, peaks: list[Mode], space: SearchSpace
) -> list[Mode]:
    """The modes that the search missed: climbs from points that top their neighbours, far from any peak."""
    heights = np.append(cells.log - grid.log_volume(grid.x(cells.index)), np.inf)
    around = np.max([heights[cells.beside(k, side)] for k in grid.warps for side in (-1, 1)], axis=0)
    tops = np.flatnonzero(heights[:-1] > around + 1e-6)
    known = grid.index(np.array([peak.u for peak in peaks]))
    tops = tops[np.abs(cells.index[tops, None] - known)[..., space.free].max(axis=2).min(axis=1) > 2]
    starts = grid.u(cells.index[tops[np.argsort(-heights[tops])[:CLIMBED]]])
    found = climbed(density, starts, space)
    return [peak for peak in found if curved(peak, space) and log_mass(peak) > log_mass(peaks[0]) - 20]


def crossings(cells: SparseHistogram, grid: LatticeGeometry) -> Floats:
    """For each axis, the weight of the points whose neighbour along it has no density at all."""
    zero, crossings = np.append(cells.log == -np.inf, False), np.zeros(len(grid.step))
    for k in grid.warps if zero.any() else ():
        crossings[k] = cells.weights @ (zero[cells.beside(k, -1)] | zero[cells.beside(k, 1)])
    return np.where(crossings > 1e-5, crossings, 0)


def cut(density: Density, grid: LatticeGeometry, cells: SparseHistogram, k: int) -> SparseHistogram:
    """Stretch or trim each cell beside a wall along axis k to end at the wall, found by bisection."""
    zero, share = np.append(cells.log == -np.inf, False), np.ones(len(cells.log))
    for side in (-1, 1):
        rows = np.flatnonzero(zero[cells.beside(k, side)] & (cells.weights > 1e-10))
        along, gap = side * (np.arange(len(grid.step)) == k), np.full(len(rows), 0.5)
        for half in 0.5 ** np.arange(2, 12) if len(rows) else ():
            gap += np.where(density(grid.u(cells.index[rows] + gap[:, None] * along)) > -np.inf, half, -half)
        share[rows] += gap - 0.5
    return SparseHistogram(cells.index, cells.log + np.log(share))
