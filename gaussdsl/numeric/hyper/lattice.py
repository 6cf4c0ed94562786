"""A posterior on a lattice: continuous laws and draws, from interpolating its weights."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from gaussdsl.arrays import Array, Floats, Ints, Mask
from gaussdsl.families.law import LOGGED
from gaussdsl.numeric.hyper.axes import Density
from gaussdsl.numeric.hyper.cells import NODES, SparseHistogram
from gaussdsl.numeric.hyper.grid import LatticeGeometry
from gaussdsl.numeric.hyper.poles import pole_order
from gaussdsl.numeric.hyper.rule import Beyond, Function, Rule
from gaussdsl.numeric.hyper.search import kronecker, marked
from gaussdsl.numeric.marginals.tabulated import Finite, InterpolatedCdf
from gaussdsl.numeric.marginals.transforms import IntervalTransform

CELLS = 300_000  # into which a lattice is cut for quantiles and draws


class Lattice(Rule):
    """A quadrature rule whose points are also the centres of cells that can be cut finer."""

    def __init__(
        self,
        density: Density,
        grid: LatticeGeometry,
        cells: SparseHistogram,
        kept: Mask,
        beyond: Beyond | None = None,
    ) -> None:
        super().__init__(density, grid, cells, kept, beyond)
        self._continuous = ~density.discrete
        self._accuracy = 1e-4 if self.continuous else 1e-9
        self._around: dict[int, Ints] = {}
        self._subdivided: dict[tuple[int, int], Floats] = {}

    @cached_property
    @np.errstate(all="ignore")
    def summary(self) -> tuple[Floats, Floats]:
        """The values' means and sds. A finer step cannot mend what the rim cuts off, so that is NaN."""
        return self._summary(self.points)

    @np.errstate(all="ignore")
    def tame_summary(self, other: "Lattice") -> tuple[Floats, Floats]:
        """The same for functions that always have moments: of the coordinates in the `other`'s grid."""
        z = other._grid.index(self._u) * other._grid.step
        return self._summary(np.where(self._continuous, np.arcsinh(z / 4), z))

    def _summary(self, values: Floats) -> tuple[Floats, Floats]:
        means = self.weights @ values
        squares = (values - means) ** 2
        variances = np.where(self._cut_short(squares), np.nan, self.weights @ squares)
        return means, np.sqrt(np.where(variances > 1e-8 * ~self._continuous, variances, np.nan))

    def marginal(self, k: int) -> Finite | InterpolatedCdf:
        law = self.tables[k]
        if isinstance(law, Finite):
            return law
        means, variances = self._own_moments
        return replace(law, mean=means[k], var=variances[k])

    @cached_property
    def _own_moments(self) -> tuple[Floats, Floats]:
        return self.moments(lambda points: (points, np.zeros(1)))

    @cached_property
    def tables(self) -> list[Finite | InterpolatedCdf]:
        """The law of each axis, with the moments of the `summary`."""
        return [self._table(k) for k in range(self.points.shape[1])]

    def _table(self, k: int) -> Finite | InterpolatedCdf:
        """Each thin cell spreads its mass evenly between its two faces."""
        if not self._continuous[k]:
            return Finite.of(self.points[:, k], self.weights, self._accuracy)
        grid, involved = self._grid, self._grid.shear[k] != 0
        cells = self._cells.collapse(involved)
        middle = cells.index[cells.log.argmax()]
        faces = np.eye(len(middle)) / 2
        along = int(np.abs(grid.u(middle + faces) - grid.u(middle - faces))[:, k].argmax())
        cells = cells.split(
            along, int(np.clip(CELLS / 4 / len(cells.log), 6 if len(cells.log) < CELLS / 4 else 3, 48))
        )
        ends = [grid.u(cells.place(cells.index + side * faces[along]))[:, k] for side in (-1, 1)]
        knots, levels = _ramps(np.minimum(*ends), np.maximum(*ends), cells.weights)
        means, sds = self.summary
        return InterpolatedCdf(knots, levels, means[k], sds[k] ** 2, self._density.supports[k])

    def law_of(self, function: Function) -> Finite | InterpolatedCdf:
        """The law of a function of the axes, from evenly spread points in every cell."""
        with np.errstate(all="ignore"):
            coarse = np.asarray(function(self.points), float)
            read = self._read_by(function)
            if not (read & self._continuous).any():
                return Finite.of(coarse, self.weights, self._accuracy)
            involved = np.count_nonzero(self._grid.shear[read], axis=0) > 0
            cells, d = self._fine(involved), int((involved & self._continuous).sum())
            counts = np.ceil(cells.weights * min(2 ** (14 + 2 * d), 2**20)).astype(int)
            place = np.repeat(cells.index, counts, axis=0).astype(float)
            place[:, involved & self._continuous] += kronecker(len(place), d) - 0.5
            points = np.where(read, self._values(cells.place(place)), self.points[self.weights.argmax()])
            atoms = Finite.of(
                np.asarray(function(points), float), np.repeat(cells.weights / counts, counts), 1e-3
            )
            if len(atoms.values) < 1000:
                return atoms
            mean, var = self._moments_of(function, coarse, atoms)
            heaviest = self._evaluated.index[self._evaluated.log.argmax(), None]
            centre = self._grid.u(heaviest)[0]
            sds = np.abs(self._grid.u(heaviest + np.eye(len(centre))) - centre).max(axis=0)
            order = pole_order(self._density, function, centre, sds)
            mean, var = np.where(order < 0.99, mean, np.nan), np.where(order < 0.49, var, np.nan)
        above = atoms.masses.cumsum()
        lumps = atoms.masses * (atoms.masses > 1e-4)  # a value that has a probability of its own
        levels = (above - atoms.masses / 2)[:, None] + lumps[:, None] * np.array([-0.5, 0.5])
        support = (
            IntervalTransform(0.0)
            if 0 < atoms.values[0] < 1e-6 * atoms.quantile(0.5)
            else IntervalTransform()
        )
        return InterpolatedCdf(
            np.repeat(support.coordinate(atoms.values), 2), levels.ravel(), mean, var, support
        )

    def _moments_of(self, function: Function, values: Floats, atoms: Finite) -> tuple[Floats, Floats]:
        """The lattice's own rule misses a kink, a step or a pole, which the many `atoms` show."""
        mean, var = self.moments(lambda points: (function(points), np.zeros(1)), (values, np.zeros(1)))
        gaps = np.abs(values - atoms.quantile(0.5))[:, None]
        if np.isnan(var):
            unsettled = abs(mean - atoms.mean) > 0.01 * np.ptp(atoms.quantile([0.25, 0.75]))
            return np.where(unsettled and not self._cut_short(gaps)[0], np.nan, mean), var
        agree = abs(mean - atoms.mean) <= 2e-4 * np.sqrt(var) and abs(atoms.var / var - 1) <= 4e-4
        return (mean, var) if agree or self._cut_short(gaps**2)[0] else _checked_moments(atoms)

    def draw(self, rng: np.random.Generator, count: int) -> Floats:
        """Independent draws (count, d), continuous along the continuous axes. They may be logged."""
        cells = self._all_fine
        index = cells.index[rng.choice(len(cells.log), count, p=cells.weights)]
        place = cells.place(index + (rng.random(index.shape) - 0.5) * self._continuous)
        return self._logged(self._values(place), self._grid.u(place))

    @cached_property
    def logged_points(self) -> Array:
        return self._logged(self.points, self._u)

    def _logged(self, values: Floats, u: Floats) -> Array:
        """`LOGGED` records if much of the weight is past a limit, where the values are all the limit's."""
        if self.weights[self._held].sum() < 1e-5:
            return values
        records = np.full(values.shape, np.nan, LOGGED)
        records["value"] = values
        for k in self.continuous:
            records["log"][:, k], records["log_complement"][:, k] = self._density.supports[k].logs(u[:, k])
        return records

    @property
    def index(self) -> Ints:
        return self._evaluated.index[self._kept]

    @np.errstate(all="ignore")
    def weighed(self, place: Floats) -> tuple[Floats, Floats]:
        """The points at any places, whole indices or not, and the weights that they would have."""
        density, grid = self._density, self._grid
        x = grid.x(place)
        u = x @ grid.shear.T
        low, high = np.transpose([(axis.low, axis.high) for axis in density.axes])
        inside = ~(grid.remote(x) | density.lost(u) | density.discrete & ((u < low) | (u > high))).any(axis=1)
        weights, density.evaluations, density.advance = np.zeros(len(u)), 0, lambda _: None
        if inside.any():
            weights[inside] = np.exp(density(u[inside]) + grid.log_volume(x[inside]) - self.log_evidence)
        return self._values(place), weights

    def pick(self, rng: np.random.Generator, count: int) -> Ints:
        """Indices of points, drawn by weight."""
        return rng.choice(len(self.weights), count, p=self.weights)

    def around(self, k: int) -> Ints:
        """(P, 5): each point with two neighbours each way along axis k, the last repeated at the rim."""
        if k not in self._around:
            own = SparseHistogram(self.index, self._evaluated.log[self._kept])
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
    def _cells(self) -> SparseHistogram:
        possible = self._evaluated.log > -np.inf
        return SparseHistogram(self._evaluated.index[possible], self._evaluated.log[possible])

    @cached_property
    def _all_fine(self) -> SparseHistogram:
        return self._fine(np.ones_like(self._continuous))

    def _fine(self, involved: Mask) -> SparseHistogram:
        cells, cut = self._cells.collapse(involved), marked(involved & self._continuous)
        for done, k in enumerate(cut):
            parts = (CELLS / len(cells.log)) ** (1 / (len(cut) - done))
            cells = cells.split(k, int(np.clip(parts, 1 + (len(cells.log) < 4 * CELLS), 48)))
        return cells

    def _values(self, place: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return self._density.values(self._density.held(self._grid.u(place)))

    def _read_by(self, function: Function) -> Mask:
        """The axes on which a function depends."""
        rng = np.random.default_rng(0)
        rows = np.append(self.pick(rng, 8192), rng.integers(len(self.weights), size=8192))
        points, others = self.points[rows], self.points[rng.permutation(rows)]
        swapped = (function(np.where(own, others, points)) for own in np.eye(points.shape[1], dtype=bool))
        values = function(points)
        return np.array([not np.array_equal(values, changed, equal_nan=True) for changed in swapped])


def _checked_moments(atoms: Finite) -> tuple[Floats, Floats]:
    """Of a function at many points; NaN where one point decides the sum, as it does beside a pole."""
    gaps = np.abs(atoms.values - atoms.quantile(0.5))
    own = atoms.masses < 1e-4  # not a value that has a probability of its own
    first, second = (
        (terms * own).max() / terms.sum() for terms in (atoms.masses * gaps, atoms.masses * gaps**2)
    )
    has_var = second < 0.02
    return np.where(has_var or first < 1e-3, atoms.mean, np.nan), np.where(has_var, atoms.var, np.nan)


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
