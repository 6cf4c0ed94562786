"""A posterior on a lattice: expectations from its weights, and continuous laws from interpolating them."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from gaussdsl.arrays import Floats, Ints, Mask
from gaussdsl.numeric.hyper.axes import Density
from gaussdsl.numeric.hyper.cells import NODES, Cells
from gaussdsl.numeric.hyper.grid import Grid
from gaussdsl.numeric.hyper.laws import Atoms, Tabulated
from gaussdsl.numeric.hyper.search import kronecker, marked
from gaussdsl.numeric.hyper.support import Support

CELLS = 300_000  # into which a lattice is cut for quantiles and draws
SPILL = 0.005  # the share of a moment on the lattice's rim at which it is taken not to exist


class Lattice:
    """Points (P, d) in the axes' own units, with weights (P,) that sum to 1."""

    def __init__(self, density: Density, grid: Grid, cells: Cells, kept: Mask) -> None:
        self._density, self._grid, self._evaluated, self._kept = density, grid, cells, kept
        self._continuous = ~density.discrete
        self._u = grid.u(cells.index[kept])
        self.points = density.values(density.held(self._u))
        self.weights = cells.weights[kept] / cells.weights[kept].sum()
        self.log_evidence = float(cells.log.max() - np.log(cells.weights.max()))
        self.continuous = tuple(grid.warps)
        self._around: dict[int, Ints] = {}
        self._subdivided: dict[tuple[int, int], Floats] = {}

    def expect(self, values: Floats, spill: float = SPILL) -> Floats:
        """The posterior mean of `values` (P, ...); NaN where its terms do not die away towards the rim."""
        values, rim = np.asarray(values, float), self._rim
        with np.errstate(all="ignore"):
            mean = np.tensordot(self.weights, values, 1)
            on, off = self.weights * rim, self.weights * (rim == 0)
            sizes = np.abs(values)
            outer, inner = np.tensordot(on, sizes, 1), np.tensordot(off, sizes, 1)
            growing = outer * off.sum() > 30 * inner * on.sum()
            return np.where((outer > spill * inner) & growing, np.nan, mean)

    def moments(self, values: Floats, spill: float = SPILL) -> tuple[Floats, Floats]:
        """The mean and variance of `values` (P, ...). Centring keeps a shift from hiding a heavy tail."""
        typical = values[self.weights.argmax()]
        with np.errstate(all="ignore"):
            mean = typical + self.expect(values - typical, spill)
            return mean, self.expect((values - mean) ** 2, spill)

    @cached_property
    def summary(self) -> tuple[Floats, Floats]:
        """Means and sds to judge convergence by: of the values, and of tame functions that have them."""
        z = self._grid.index(self._u) * self._grid.step
        both = np.concatenate([self.points, np.where(self._continuous, np.arcsinh(z / 4), z)], axis=1)
        means, variances = self.moments(both, spill=3e-5)  # a finer step cannot mend what the rim cuts off
        return means, np.sqrt(np.where(variances > 1e-8 * np.tile(~self._continuous, 2), variances, np.nan))

    def marginal(self, k: int) -> Atoms | Tabulated:
        return self.marginals[k]

    @cached_property
    def marginals(self) -> list[Atoms | Tabulated]:
        return [self._marginal(k) for k in range(self.points.shape[1])]

    def _marginal(self, k: int) -> Atoms | Tabulated:
        """The law of axis k. Each thin cell spreads its mass evenly between its two faces."""
        if not self._continuous[k]:
            return Atoms.of(self.points[:, k], self.weights)
        grid, involved = self._grid, self._grid.shear[k] != 0
        cells = self._cells.collapse(involved)
        middle = cells.index[cells.log.argmax()]
        faces = np.eye(len(middle)) / 2
        along = int(np.abs(grid.u(middle + faces) - grid.u(middle - faces))[:, k].argmax())
        cells = cells.split(along, int(np.clip(CELLS / 4 / len(cells.log), 6, 48)))
        ends = [grid.u(cells.place(cells.index + side * faces[along]))[:, k] for side in (-1, 1)]
        knots, levels = _ramps(np.minimum(*ends), np.maximum(*ends), cells.weights)
        return Tabulated(knots, levels, *self.moments(self.points[:, k]), self._density.supports[k])

    def law_of(self, function: Callable[[Floats], Floats]) -> Atoms | Tabulated:
        """The law of a function of the axes, from evenly spread points in every cell."""
        with np.errstate(all="ignore"):
            coarse = np.asarray(function(self.points), float)
            read = self._read_by(function)
            if not (read & self._continuous).any():
                return Atoms.of(coarse, self.weights)
            involved = np.count_nonzero(self._grid.shear[read], axis=0) > 0
            cells, d = self._fine(involved), int((involved & self._continuous).sum())
            counts = np.ceil(cells.weights * min(2 ** (14 + 2 * d), 2**20)).astype(int)
            place = np.repeat(cells.index, counts, axis=0).astype(float)
            place[:, involved & self._continuous] += kronecker(len(place), d) - 0.5
            points = np.where(read, self._values(cells.place(place)), self.points[self.weights.argmax()])
            atoms = Atoms.of(np.asarray(function(points), float), np.repeat(cells.weights / counts, counts))
            if len(atoms.values) < 1000:
                return atoms
            mean, var = self.moments(coarse)
            if abs(mean - atoms.mean) > 2e-4 * np.sqrt(var) or abs(atoms.var / var - 1) > 4e-4:
                mean, var = atoms.mean, atoms.var  # a kink or a step, which the lattice's own rule misses
        above = atoms.masses.cumsum()
        lumps = atoms.masses * (atoms.masses > 1e-4)  # a value that has a probability of its own
        levels = (above - atoms.masses / 2)[:, None] + lumps[:, None] * np.array([-0.5, 0.5])
        support = Support(0.0) if 0 < atoms.values[0] < 1e-6 * atoms.quantile(0.5) else Support()
        return Tabulated(np.repeat(support.coordinate(atoms.values), 2), levels.ravel(), mean, var, support)

    def draw(self, rng: np.random.Generator, count: int) -> Floats:
        """Independent draws (count, d), continuous along the continuous axes."""
        cells = self._all_fine
        index = cells.index[rng.choice(len(cells.log), count, p=cells.weights)]
        return self._values(cells.place(index + (rng.random(index.shape) - 0.5) * self._continuous))

    def pick(self, rng: np.random.Generator, count: int) -> Ints:
        """Indices of points, drawn by weight."""
        return rng.choice(len(self.weights), count, p=self.weights)

    def around(self, k: int) -> Ints:
        """(P, 5): each point with two neighbours each way along axis k, the last repeated at the rim."""
        if k not in self._around:
            own = Cells(self._evaluated.index[self._kept], self._evaluated.log[self._kept])
            rows = np.stack([own.beside(k, offset) for offset in NODES], axis=1)
            for outer, inner in ((1, 2), (3, 2), (0, 1), (4, 3)):
                rows[:, outer] = np.where(rows[:, outer] < 0, rows[:, inner], rows[:, outer])
            self._around[k] = rows
        return self._around[k]

    def subdivided(self, k: int, parts: int) -> Floats:
        """(P, parts): the weights when each point's step along axis k is cut into equal parts."""
        if (k, parts) not in self._subdivided:
            weights = self._cells.split(k, parts, spread=False).weights.reshape(-1, parts)
            self._subdivided[k, parts] = weights[self._kept[self._evaluated.log > -np.inf]]
        return self._subdivided[k, parts]

    @cached_property
    def _rim(self) -> Floats:
        """For a point beyond which the lattice stops though the density does not, the number of such steps
        in which the density falls by e; otherwise 0."""
        cells = self._evaluated
        beyond = ~self._kept
        beyond[self._kept] = held = (self._density.held(self._u) != self._u).any(axis=1)
        outside, fall = np.where(beyond, cells.log, -np.inf), np.zeros(len(held))
        for k in self._grid.warps:
            for side in (-1, 1):
                drop = cells.log[self._kept] - outside[cells.beside(k, side)[self._kept]]
                fall = np.maximum(fall, np.where(drop < np.inf, np.clip(drop, 0.05, 1), 0))
        return np.divide(1, fall, out=held.astype(float), where=fall > 0)

    @cached_property
    def _cells(self) -> Cells:
        possible = self._evaluated.log > -np.inf
        return Cells(self._evaluated.index[possible], self._evaluated.log[possible])

    @cached_property
    def _all_fine(self) -> Cells:
        return self._fine(np.ones_like(self._continuous))

    def _fine(self, involved: Mask) -> Cells:
        cells, cut = self._cells.collapse(involved), marked(involved & self._continuous)
        for done, k in enumerate(cut):
            parts = (CELLS / len(cells.log)) ** (1 / (len(cut) - done))
            cells = cells.split(k, int(np.clip(parts, 1 + (len(cells.log) < 4 * CELLS), 48)))
        return cells

    def _values(self, place: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return self._density.values(self._density.held(self._grid.u(place)))

    def _read_by(self, function: Callable[[Floats], Floats]) -> Mask:
        """The axes on which a function depends."""
        rng = np.random.default_rng(0)
        rows = np.append(self.pick(rng, 8192), rng.integers(len(self.weights), size=8192))
        points, others = self.points[rows], self.points[rng.permutation(rows)]
        swapped = (function(np.where(own, others, points)) for own in np.eye(points.shape[1], dtype=bool))
        values = function(points)
        return np.array([not np.array_equal(values, changed, equal_nan=True) for changed in swapped])


def _ramps(low: Floats, high: Floats, masses: Floats) -> tuple[Floats, Floats]:
    """The knots and levels of the cdf of masses spread evenly over intervals."""
    knots, slopes = (
        np.append(low, high),
        np.divide(masses, high - low, out=np.zeros(len(low)), where=high > low),
    )
    order = np.argsort(knots)
    knots, changes = knots[order], np.append(slopes, -slopes)[order]
    rising, falling = changes.cumsum()[:-1], -changes[::-1].cumsum()[-2::-1]
    slope = np.where(np.arange(len(rising)) < rising.argmax(), rising, falling)  # each tail keeps its digits
    levels = np.append(0, (np.maximum(slope, 0) * np.diff(knots)).cumsum())
    return knots, levels / levels[-1]
