"""Where a lattice's points lie, which of them matter, and the masses of the cells around them.

The points are close at each mode, ever wider apart in the tails, and sheared along a ridge.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gaussdsl.arrays import Array, Floats, Ints, Mask
from gaussdsl.numeric.hyper.optimiser import CALL_COST, Mode, SearchSpace, conditional_sds, indices, one_hot
from gaussdsl.numeric.hyper.quadrature_density import Density

REMOTE = 1e14  # widths from every mode, past which no lattice goes
NODES = range(-2, 3)  # the neighbours along an axis through which a cell is interpolated
QUARTIC = np.linalg.inv(np.vander(NODES, increasing=True)).T  # from values at the nodes to coefficients


@dataclass(frozen=True)
class Warp:
    """z = sum of (w/s) asinh((x - m)/w) over the modes m: a unit of z is s wide, out to about w from m.

    Where x is not already a logarithm, a second asinh (at `knee`) crosses a power-law tail in few steps.
    """

    centres: Floats
    scales: Floats
    widths: Floats
    knee: float

    def z(self, x: Floats) -> Floats:
        t = np.arcsinh((x[:, None] - self.centres) / self.widths)
        return self.knee * np.arcsinh(t / self.knee) @ (self.widths / self.scales)

    def slope(self, x: Floats) -> Floats:
        """dz/dx."""
        y = (x[:, None] - self.centres) / self.widths
        return (1 / np.hypot(1, y) / np.hypot(1, np.arcsinh(y) / self.knee)) @ (1 / self.scales)

    def x(self, z: Floats) -> Floats:
        """The inverse: in closed form for one mode, and otherwise by cubic Hermite interpolation."""
        if len(self.centres) == 1:
            t = self.knee * np.sinh(z * self.scales / self.widths / self.knee)
            return self.centres + self.widths * np.sinh(np.clip(t, -60, 60))
        knots, x, slope = self._table
        k = np.clip(np.searchsorted(knots, z) - 1, 0, len(knots) - 2)
        width, rise = knots[k + 1] - knots[k], x[k + 1] - x[k]
        t = np.clip((z - knots[k]) / width, 0, 1)
        bend = (1 - t) * (width / slope[k] - rise) - t * (width / slope[k + 1] - rise)
        return x[k] + t * (rise + (1 - t) * bend)

    @cached_property
    def _table(self) -> tuple[Floats, Floats, Floats]:
        t = np.linspace(-1, 1, 401 + 4000 // len(self.centres)) ** 3 * 60
        x = (self.centres + self.widths * np.sinh(t)[:, None]).ravel()
        knots, first = np.unique(self.z(x), return_index=True)
        return knots, x[first], self.slope(x[first])

    def covering(self, centre: float, scale: float, width: float) -> "Warp":
        """This warp, with another mode if it is too coarse there."""
        if self.slope(np.array([centre]))[0] * scale > 0.6:
            return self
        centres, scales = np.append(self.centres, centre), np.append(self.scales, scale)
        return Warp(centres, scales, np.append(self.widths, width), self.knee)


@dataclass(frozen=True)
class LatticeGeometry:
    """Index i stands for u = shear @ x, where warp(x) = step * i. A discrete axis is its own index."""

    warps: dict[int, Warp]  # of the continuous axes
    shear: Floats
    step: Floats

    @property
    def centres(self) -> int:
        return sum(len(warp.centres) for warp in self.warps.values())

    def refined(self, shrink: Floats, widened: Mask) -> "LatticeGeometry":
        """With shorter steps, which along the `widened` axes also stay short further from the modes."""
        warps, step = dict(self.warps), self.step.copy()
        for k, warp in self.warps.items():
            step[k] *= shrink[k]
            if widened[k]:
                warps[k] = replace(warp, widths=np.clip(3, warp.widths, 2 * warp.widths))
        return LatticeGeometry(warps, self.shear, step)

    def x(self, index: Array) -> Floats:
        x = index.astype(float)
        for k, warp in self.warps.items():
            x[:, k] = warp.x(x[:, k] * self.step[k])
        return x

    def u(self, index: Array) -> Floats:
        return self.x(index) @ self.shear.T

    def index(self, u: Floats) -> Floats:
        x = np.linalg.solve(self.shear, u.T).T
        for k, warp in self.warps.items():
            x[:, k] = warp.z(x[:, k]) / self.step[k]
        return x

    def log_volume(self, x: Floats) -> Floats:
        log_sides = (np.log(self.step[k] / warp.slope(x[:, k])) for k, warp in self.warps.items())
        return sum(log_sides, np.zeros(len(x)))

    def remote(self, x: Floats) -> Mask:
        """(n, d): whether a point is as far out along an axis as any lattice goes."""
        remote = np.zeros(x.shape, bool)
        for k, warp in self.warps.items():
            remote[:, k] = (np.abs(x[:, k, None] - warp.centres) > REMOTE * warp.widths).all(axis=1)
        return remote


def grid_for(
    modes: list[Mode], sheared_at: Mode, space: SearchSpace, step: float, saving: float
) -> LatticeGeometry:
    """A grid that resolves every mode, sheared by the Cholesky factor at one if that makes this `saving`."""
    free, logs = space.free, space.logs
    shear = np.eye(len(free))
    if free.sum() > 1:
        factor = np.linalg.qr(sheared_at.capped_root[free].T)[1].T
        if np.prod(sheared_at.capped_sds[free] / np.abs(np.diag(factor))) > saving:
            shear[np.ix_(free, free)] = factor / np.diag(factor)
    longest = 1 / np.abs(shear * logs[:, None]).max(axis=0)  # no step moves a log scale by more than 1
    warps: dict[int, Warp] = {}
    for mode in modes:
        centre, root = np.linalg.solve(shear, mode.u), np.linalg.solve(shear, mode.capped_root)[free]
        marginal, conditional = np.linalg.norm(root, axis=1), conditional_sds(root)
        for k, sd, given in zip(indices(free), marginal, conditional, strict=True):
            scale = min(given, longest[k])
            width = 3 * scale * max(1, sd / given)
            first = Warp(centre[[k]], np.array([scale]), np.array([width]), 1e9 if logs[k] else 4.0)
            warps[k] = warps[k].covering(centre[k], scale, width) if k in warps else first
    return LatticeGeometry(warps, shear, np.where(free, step, 1.0))


def _keys(index: Ints, low: Ints, high: Ints) -> Ints:
    """A number for each row of indices between `low` and `high`."""
    return np.ravel_multi_index(tuple((index - low).T), tuple(high - low + 1))


def distinct(index: Ints) -> tuple[Ints, Ints]:
    """The distinct rows, and which of them each row is. It is much faster than `np.unique` along an axis."""
    keys = _keys(index, index.min(0), index.max(0))
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return index[first], inverse


@dataclass(frozen=True)
class SparseHistogram:
    """Cell i holds the mass exp(log[i]) and is centred at `origin + size * index[i]` on the lattice."""

    index: Ints
    log: Floats
    origin: Floats | float = 0.0
    size: Floats | float = 1.0

    @cached_property
    def weights(self) -> Floats:
        weights = np.exp(self.log - self.log.max())
        return weights / weights.sum()

    @cached_property
    def _sorted(self) -> tuple[Ints, Ints, Ints, Ints]:
        low, high = self.index.min(0) - 1, self.index.max(0) + 1
        own = _keys(self.index, low, high)
        order = np.argsort(own)
        return low, high, own[order], order

    def find(self, index: Ints) -> Ints:
        """The row of each index, or -1."""
        low, high, own, order = self._sorted
        wanted = _keys(np.clip(index, low, high), low, high)
        at = np.minimum(np.searchsorted(own, wanted), len(own) - 1)
        return np.where(own[at] == wanted, order[at], -1)

    def beside(self, k: int, offset: int) -> Ints:
        """The row of each cell's neighbour along axis k, or -1."""
        return self.find(self.index + offset * one_hot(k, self.index.shape[1]))

    def place(self, index: Array) -> Floats:
        return self.origin + self.size * index

    def with_cells(self, index: Ints, log: Floats) -> "SparseHistogram":
        return replace(self, index=np.concatenate([self.index, index]), log=np.append(self.log, log))

    def collapse(self, kept: Mask) -> "SparseHistogram":
        """Sum over the axes that are not kept."""
        index, inverse = distinct(self.index * kept)
        mass = np.bincount(inverse, self.weights)
        return replace(self, index=index[mass > 0], log=np.log(mass[mass > 0]))

    def imbalance(self, k: int) -> float:
        """How unevenly lines along axis k divide between odd and even points: the error of a doubled step."""
        _, line = distinct(self.index * ~one_hot(k, self.index.shape[1]))
        return float(np.abs(np.bincount(line, self.weights * (1 - 2 * (self.index[:, k] % 2)))).sum())

    def split(self, k: int, parts: int, sheppard: bool = True) -> "SparseHistogram":
        """Cut each cell along axis k, by a curve through the log masses of it and its neighbours.

        To spread a cell's mass w evenly adds a variance of 1/12. Sheppard's correction w - w''/24 removes it.
        """
        around = np.stack([np.append(self.log, np.nan)[self.beside(k, n)] for n in NODES], axis=1)
        with np.errstate(all="ignore"):
            curve = _interpolate(around - self.log[:, None], (np.arange(-1, parts + 1) + 0.5) / parts - 0.5)
            behind, middle, ahead = curve[:, :-2], curve[:, 1:-1], curve[:, 2:]
            log = self.log[:, None] + middle
            if sheppard:
                bend = ahead - 2 * middle + behind + ((ahead - behind) / 2) ** 2  # w''/w
                log += np.log1p(-np.clip(bend / 24, -0.5, 0.5))
        own = one_hot(k, self.index.shape[1])
        index = (self.index * np.where(own, parts, 1))[:, None] + np.arange(parts)[:, None] * own
        size = self.size / np.where(own, parts, 1)
        origin = self.origin + (size - self.size) / 2
        return SparseHistogram(index.reshape(-1, len(own)), log.ravel(), origin, size)


def _interpolate(values: Floats, t: Floats) -> Floats:
    """Interpolate at `t` each row of values at the NODES, of which the middle one is 0.

    A quartic serves, except on a flank that falls exponentially, as a gamma's does on the log scale.
    There it is a parabola plus c r^t, where r is the ratio of the two third differences.
    """
    second, third = np.diff(values, 2), np.diff(values, 3)
    parabola = (values[:, 3:4] - values[:, 1:2]) / 2 * t + second[:, 1:2] / 2 * t**2
    r = third[:, 1:] / third[:, :1]
    residue = r**t - 1 - (r - 1 / r) / 2 * t - (r - 2 + 1 / r) / 2 * t**2
    exponential = parabola + third[:, :1] * r**2 / (r - 1) ** 3 * residue
    steepening = np.where(r > 1, second[:, 2:], second[:, :1]) / second[:, 1:2]
    flank = (np.abs(np.log(r)) > 0.3) & (steepening > 1.5) & (second[:, 1:2] < 0)
    quartic = values @ QUARTIC @ np.vander(t, len(NODES), increasing=True).T
    polynomial = np.where(np.abs(third).max(1, keepdims=True) < 5, quartic, parabola)
    curve = np.where(flank, exponential, polynomial)
    ceiling = np.fmax.reduce(values[:, 1:4], axis=1, keepdims=True) + 0.5
    return np.where(np.isfinite(curve), np.minimum(curve, ceiling), 0)


def expand_grid(
    density: Density, grid: LatticeGeometry, seeds: Floats, mode: Mode, depth: float, moments: tuple[int, int]
) -> tuple[SparseHistogram, Mask]:
    """Evaluate breadth first from the seeds until every point that matters is surrounded; and say which do.

    A point matters while its term in the sum for some moment is within exp(-depth) of the greatest weight.
    """
    d = len(grid.step)
    cells = SparseHistogram(np.empty((0, d), int), np.empty(0))
    log_terms, remote = np.empty(0), np.empty((0, d), bool)
    new = _neighbours(density, distinct(np.rint(grid.index(seeds)).astype(int))[0], cells)
    while len(new):
        x = grid.x(new)
        u = x @ grid.shear.T
        log = density(u) + grid.log_volume(x)
        cells = cells.with_cells(new, log)
        log_terms = np.append(log_terms, log + _log_moment_factor(density, u, mode, moments))
        remote = np.concatenate([remote, grid.remote(x) | density.cut_off(u)])
        kept = (log_terms > cells.log.max() - depth) & ~remote.any(axis=1)
        escaping = remote[cells.log > cells.log.max() - 12].any(axis=0)  # axes with real mass at their ends
        if escaping.any():
            if density.extrapolated[:, escaping].all():
                raise density.improper(escaping | (u != density.clip(u))[log.argmax()])
            density.extrapolated[:, escaping] = True  # the tail is longer beside the mode than through it
            return expand_grid(density, grid, seeds, mode, depth, moments)
        frontier = new[kept[-len(new) :]]
        new = _neighbours(density, frontier, cells) if len(frontier) else frontier
    if not kept.any():
        raise density.impossible()
    return cells, kept


def _log_moment_factor(density: Density, u: Floats, mode: Mode, moments: tuple[int, int]) -> Floats:
    """About log (distance / sd)^m at each point, for the highest moment m that exists, up to `moments`.

    That has one order for tails towards a bound, where the moments are of the reciprocal, and one for tails
    towards infinity. Between two bounds the variance always exists, and may lie far from the mode.
    """
    sds = np.where(density.discrete, np.inf, mode.capped_sds)
    orders = np.clip(np.floor(density.decay - 0.02), 0, np.where(density.closed, *moments))
    offset = density.clip(u) - mode.u
    square, order = np.log1p((offset / (2 * sds)) ** 2), np.where(offset < 0, *orders)
    factor = np.where(density.logs, np.maximum(square, order * (np.abs(offset) - sds)), order / 2 * square)
    bounded = density.closed.all(axis=0)
    if bounded.any():
        units = sds * np.exp([each.log_slope(at) for each, at in zip(density.supports, mode.u, strict=True)])
        squares = np.log1p(((density.values(u) - density.values(mode.u[None])) / (2 * units)) ** 2)
        factor = np.maximum(factor, np.where(bounded, squares, 0))
    return np.fmin(factor.max(axis=1), 40)


def _neighbours(density: Density, index: Ints, known: SparseHistogram) -> Ints:
    """The new points around `index`: one step away, or more while points are cheaper than calls."""
    d = index.shape[1]
    wanted = min(CALL_COST / density.cost, max(32 * d**2, len(known.log) // 16))
    for stride in [1, int(np.clip(wanted, 1, 32))] if d == 1 else [1] * 8:
        moves = (np.arange(-stride, stride + 1)[:, None, None] * np.eye(d, dtype=int)).reshape(-1, d)
        index = distinct((index[:, None] + moves).reshape(-1, d))[0]
        index = index[~density.out_of_range(index)]
        if len(known.log):
            index = index[known.find(index) < 0]
        if not len(index) or len(index) >= wanted / 2:
            break
    return index


def bounded_axis(grid: LatticeGeometry, cells: SparseHistogram) -> int | None:
    """The axis along which most weight lies next to a point of zero density, unless that is negligible."""
    zero, weights = np.append(cells.log == -np.inf, False), np.zeros(len(grid.step))
    if zero.any():
        for k in grid.warps:
            weights[k] = cells.weights @ (zero[cells.beside(k, -1)] | zero[cells.beside(k, 1)])
    return int(weights.argmax()) if weights.max() > 1e-5 else None


def cut_cells(density: Density, grid: LatticeGeometry, cells: SparseHistogram, k: int) -> SparseHistogram:
    """Stretch or trim each cell at the support's edge along axis k, to end where bisection finds it."""
    zero, share = np.append(cells.log == -np.inf, False), np.ones(len(cells.log))
    for side in (-1, 1):
        rows = np.flatnonzero(zero[cells.beside(k, side)] & (cells.weights > 1e-10))
        if not len(rows):
            continue
        along, gap = side * one_hot(k, len(grid.step)), np.full(len(rows), 0.5)
        for half in 0.5 ** np.arange(2, 12):
            gap += np.where(density(grid.u(cells.index[rows] + gap[:, None] * along)) > -np.inf, half, -half)
        share[rows] += gap - 0.5
    return SparseHistogram(cells.index, cells.log + np.log(share))
