"""A posterior on a lattice: means as weighted sums, and laws and draws from interpolating the weights.

A mean whose terms have died away at the lattice's edge is their sum. One that outgrows a tail does not exist.
Any other is taken on a second lattice, of the density times the size of the integrand.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Protocol

import numpy as np

from gaussdsl.arrays import Array, Floats, Ints, Mask
from gaussdsl.errors import GaussError, LimitError
from gaussdsl.families.law import LOGGED
from gaussdsl.numeric.hyper.optimiser import Function, indices, one_hot
from gaussdsl.numeric.hyper.quadrature_density import Density, Tail
from gaussdsl.numeric.hyper.quadrature_grid import NODES, LatticeGeometry, SparseHistogram
from gaussdsl.numeric.hyper.starts import kronecker, local_maxima
from gaussdsl.numeric.marginals.tabulated import Finite, InterpolatedCdf
from gaussdsl.numeric.marginals.transforms import IntervalTransform

TRUNCATION = 2e-4  # the share of a mean that may lie beyond the lattice's edge, for each axis
HEAVY = 4.5  # a tail's exponent, below which it is examined however little of a mean is in it
CELLS = 300_000  # into which a lattice is cut for quantiles and draws
MOST_PARTS = 48  # into which one cell is cut along an axis
ATOM = 1e-4  # a mass above which a value of a function has a probability of its own
EQUAL = 3e-5  # a mean gap between two quantities, in interquartile ranges, that does not show
POLE_SCAN = np.sinh(np.linspace(-20, 20, 801))  # along an axis, in standard deviations

ConditionalMoments = Callable[[Floats], tuple[Floats, Floats]]  # the means and variances given each point


class Extension(Protocol):
    """How to learn what lies beyond a lattice's edge."""

    def deeper(self, grid: LatticeGeometry, seeds: Floats) -> "Lattice":
        """The same grid, spread further from these points."""

    def tilted(self, tilt: Function) -> "Lattice":
        """The lattice of the density times a positive function."""


class Lattice:
    """A quadrature rule: `points` (P, d) in the axes' own units, with `weights` (P,) that sum to 1.

    They are the `kept` ones among the evaluated `cells`. A "place" is an index that may be fractional.
    """

    def __init__(
        self,
        density: Density,
        grid: LatticeGeometry,
        cells: SparseHistogram,
        kept: Mask,
        extension: Extension | None = None,
    ) -> None:
        self._density, self._grid, self._extension = density, grid, extension
        self._evaluated, self._kept = cells, kept
        self.index = cells.index[kept]
        self._u = grid.u(self.index)
        self.points = density.values(density.clip(self._u))
        self.weights = cells.weights[kept] / cells.weights[kept].sum()
        self.log_evidence = float(cells.log.max() - np.log(cells.weights.max()))
        self.continuous, self.is_continuous = tuple(grid.warps), ~density.discrete
        self.method = "quadrature" if self.continuous else "exact"
        self._subdivided: dict[tuple[int, int], Floats] = {}

    # Expectations

    @np.errstate(all="ignore")
    def expect(self, function: Function, values: Floats | None = None) -> Floats:
        """The posterior mean of a function, or NaN if its integral diverges. `values` are at the points."""
        values = np.asarray(function(self.points) if values is None else values, float)
        flat = values.reshape(len(values), -1)
        mean = self.weights @ flat
        if self._extension is None:
            return mean.reshape(values.shape[1:])

        def columns(points: Floats) -> Floats:
            return np.reshape(function(points), (len(points), -1))

        truncated = self._truncated(flat) & np.isfinite(mean)
        is_far = np.zeros(1, bool)  # with terms that rise again beyond the edge
        if truncated.any() or self._may_be_heavy:
            mean[self._on_some_tail(Tail.outgrown_by, columns) & np.isfinite(mean)] = np.nan
            truncated &= np.isfinite(mean)
            is_far = self._on_some_tail(Tail.rising, columns) & np.isfinite(mean)
        if truncated.any() and len(self.continuous) > 2:  # where a new lattice takes long to settle
            further = columns(self._deeper.points)
            summed = truncated & ~self._deeper._truncated(further) & np.isfinite(further).all(axis=0)
            mean[summed] = (self._deeper.weights @ further)[summed]
            truncated &= ~summed
        truncated |= is_far
        if truncated.any():
            sizes = self.weights @ np.abs(flat[:, truncated])
            mean[truncated] = sizes * self._by_tilting(lambda points: columns(points)[:, truncated] / sizes)
        return mean.reshape(values.shape[1:])

    @np.errstate(all="ignore")
    def moments(
        self, given: ConditionalMoments, known: tuple[Floats, Floats] | None = None
    ) -> tuple[Floats, Floats]:
        """The laws of total mean and variance. `known` is what `given` gives at the points."""
        known = known or given(self.points)
        typical = known[0][self.weights.argmax()]  # centring keeps a shift from hiding a heavy tail

        def first(means: Floats, variances: Floats) -> Floats:
            """If the sds have no mean, nor has the variable, however symmetric it is."""
            sds = np.sqrt(np.where(variances < np.inf, variances, 0))
            return np.stack(np.broadcast_arrays(denoised(means - typical, sds), sds), axis=1)

        def second(means: Floats, variances: Floats) -> Floats:
            return variances + (means - mean) ** 2

        shift, sd = self.expect(lambda points: first(*given(points)), first(*known))
        mean = np.where(np.isnan(sd), np.nan, typical + shift)
        return mean, self.expect(lambda points: second(*given(points)), second(*known))

    @property
    def lacks_variance(self) -> Mask:
        """Which axes have a tail that is too heavy for one."""
        centre = self.points[self.weights.argmax()]
        return self._on_some_tail(Tail.outgrown_by, lambda points: (points - centre) ** 2)

    def require_within_limits(self) -> None:
        """Refuse mass that is past the limits of two axes at once, for a density that is no product there."""
        if self.weights @ (self._clipped.sum(axis=1) > 1) > TRUNCATION:
            raise self._density.improper(self.is_continuous)

    def _truncated(self, values: Floats) -> Mask:
        """Which columns of values (P, n) may have too much of their mean beyond the edge."""
        sizes = np.abs(values)
        mean = self.weights @ sizes
        outer, inner, weights = self._edge
        growth = np.maximum((sizes[outer] + mean) / (sizes[inner] + mean), 1)
        lost = weights @ (sizes[outer] * growth)
        clipped = self._clipped.any(axis=1)
        if clipped.any():  # these stand for values further out, which matters if values grow
            usual = np.exp(np.average(np.log(sizes[~clipped] + 1e-300), 0, self.weights[~clipped]))
            lost += self.weights[clipped] @ np.where(sizes[clipped] > 30 * usual, sizes[clipped], 0)
        return lost > TRUNCATION * len(self.continuous) * mean

    def _on_some_tail(self, test: Callable[[Tail, Floats], Mask], function: Function) -> Mask:
        """Which of a function's columns pass a test of their sizes along some tail."""
        if tails := self._density.tails:
            points = self._density.values(self._density.clip(np.concatenate([tail.u for tail in tails])))
            with suppress(GaussError):
                sizes = np.split(np.abs(function(points)), len(tails))
                return np.any(list(map(test, tails, sizes)), axis=0)
        return np.zeros(1, bool)

    def _by_tilting(self, function: Function) -> Floats | float:
        """E[f] = E[g] E'[f/g], where E' is under the density times g = sqrt(1 + the columns' sum of f^2).

        That density has a lattice of its own, which reaches as far as f needs, and f/g is bounded on it.
        """

        def tilt(values: Floats) -> Floats:
            return np.hypot.reduce(values, axis=1, initial=1.0)

        assert self._extension
        try:
            tilted = self._extension.tilted(lambda points: tilt(function(points)))
            values = function(tilted.points)
        except LimitError:
            raise
        except GaussError:  # the tilted density is improper
            return np.nan
        extrapolated = tilted.weights @ tilted._clipped
        cause = "a mean or an sd only just exists, and lies too far out in the tail of {} to be computed"
        fix = "use less vague priors, such as Exponential(1) or HalfNormal(sd=1)"
        for tail in self._density.tails:  # extrapolation follows an axis, and so leaves a curved tail
            if extrapolated[tail.axis] > 2e-3 and tail.is_power_law and not tail.straight:
                raise self._density.refuse(cause, one_hot(tail.axis, len(extrapolated)), fix)
        return np.exp(tilted.log_evidence - self.log_evidence) * (tilted.weights / tilt(values) @ values)

    @cached_property
    def _edge(self) -> tuple[Ints, Ints, Floats]:
        """For each step off the lattice: the point it is from, the one before, and the weight beyond."""
        cells, kept = self._evaluated, self._kept
        own, rows = np.arange(len(self.weights)), np.append(np.where(kept, kept.cumsum() - 1, -1), -1)
        outside = np.append(np.where(kept, 0, cells.weights), 0)
        steps = [(own[:0], own[:0], outside[:0])]
        for k in self.continuous:
            neighbours = [cells.beside(k, side)[kept] for side in (-1, 1)]
            for ahead, behind in (neighbours, neighbours[::-1]):
                leaves, before = outside[ahead] > 0, np.where(rows[behind] < 0, own, rows[behind])
                steps.append((own[leaves], before[leaves], outside[ahead][leaves]))
        outer, inner, weights = map(np.concatenate, zip(*steps, strict=True))
        return outer, inner, weights

    @cached_property
    def _clipped(self) -> Mask:
        """(P, d): the coordinates that are past a limit of the density, and have the limit's value."""
        return self._density.clip(self._u) != self._u

    @cached_property
    def _may_be_heavy(self) -> bool:
        """Whether a tail may be heavy. On a real axis any power law is, as its exponential has no mean.

        Where several scalars grow together the data may say nothing, and only their priors fall.
        """
        density = self._density
        unbounded = ~density.closed & ~density.discrete
        heavy = np.where(density.logs, HEAVY, np.inf)
        vague = unbounded.any(axis=0) & (np.array([axis.tail_index for axis in density.axes]) < heavy)
        return bool((unbounded & (density.decay < heavy)).any() or (vague.any() and len(self.continuous) > 1))

    @cached_property
    def _deeper(self) -> "Lattice":
        assert self._extension
        return self._extension.deeper(self._grid, self._u)

    # The laws of the axes

    @cached_property
    def summary(self) -> tuple[Floats, Floats]:
        """The values' means and sds. An sd that the edge truncates is NaN, as no finer step can mend it."""
        return self._summary(self.points)

    def robust_summary(self, other: "Lattice") -> tuple[Floats, Floats]:
        """The same for functions that always have moments: of the coordinates in the `other`'s grid."""
        z = other._grid.index(self._u) * other._grid.step
        return self._summary(np.where(self.is_continuous, np.arcsinh(z / 4), z))

    @np.errstate(all="ignore")
    def _summary(self, values: Floats) -> tuple[Floats, Floats]:
        means = self.weights @ values
        squares = (values - means) ** 2
        variances = np.where(self._truncated(squares), np.nan, self.weights @ squares)
        return means, np.sqrt(np.where(variances > np.where(self.is_continuous, 0, 1e-8), variances, np.nan))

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
        """Slice the cells where that moves coordinate k most, and spread each slice's mass evenly."""
        if not self.is_continuous[k]:
            return Finite.of(self.points[:, k], self.weights, self.method)
        grid = self._grid
        cells = self._possible.collapse(grid.shear[k] != 0)
        middle = cells.index[cells.log.argmax()]
        faces = np.eye(len(middle)) / 2
        along = int(np.abs(grid.u(middle + faces) - grid.u(middle - faces))[:, k].argmax())
        affordable = CELLS / 4 / len(cells.log)
        cells = cells.split(along, int(np.clip(affordable, 6 if affordable > 1 else 3, MOST_PARTS)))
        ends = [grid.u(cells.place(cells.index + side * faces[along]))[:, k] for side in (-1, 1)]
        knots, levels = _cdf_of_intervals(np.minimum(*ends), np.maximum(*ends), cells.weights)
        means, sds = self.summary
        return InterpolatedCdf(knots, levels, means[k], sds[k] ** 2, self._density.supports[k])

    # The law of a function of the axes

    def axis_equal_to(self, function: Function) -> int | None:
        """The axis from which a function differs too little to move any quantile, if there is one."""
        gaps = self.weights @ np.abs(function(self.points)[:, None] - self.points)
        for k in self.continuous:
            if gaps[k] < EQUAL * np.ptp(self.tables[k].quantile(np.array([0.25, 0.75]))):
                return k
        return None

    @np.errstate(all="ignore")
    def law_of(self, function: Function, growth: int = 4) -> Finite | InterpolatedCdf:
        """From a sample of points, whose size has a factor of `growth` for each axis that matters."""
        values = np.asarray(function(self.points), float)
        read = self._axes_read_by(function)
        if not (read & self.is_continuous).any():
            return Finite.of(values, self.weights, self.method)
        sample = self._quasi_sample(function, read, growth)
        if len(sample.values) < 1000:  # a step function
            return sample
        mean, var = self._moments_of(function, values, sample)
        order = self._pole_order(function)
        mean, var = np.where(order < 0.99, mean, np.nan), np.where(order < 0.49, var, np.nan)
        middles, jumps = sample.masses.cumsum() - sample.masses / 2, sample.masses * (sample.masses > ATOM)
        levels = np.column_stack([middles - jumps / 2, middles + jumps / 2]).ravel()
        near_zero = 0 < sample.values[0] < 1e-6 * sample.quantile(0.5)
        support = IntervalTransform(0.0) if near_zero else IntervalTransform()
        return InterpolatedCdf(np.repeat(support.coordinate(sample.values), 2), levels, mean, var, support)

    def _axes_read_by(self, function: Function) -> Mask:
        """The axes on which a function depends: it changes when that column of the points is shuffled."""
        rng = np.random.default_rng(0)
        rows = np.append(self.pick(rng, 8192), rng.integers(len(self.weights), size=8192))
        points, others = self.points[rows], self.points[rng.permutation(rows)]
        shuffled = (function(np.where(own, others, points)) for own in np.eye(points.shape[1], dtype=bool))
        values = function(points)
        return np.array([not np.array_equal(values, changed, equal_nan=True) for changed in shuffled])

    def _quasi_sample(self, function: Function, read: Mask, growth: int) -> Finite:
        """A function's values at quasi-random points in every fine cell, in proportion to its weight."""
        involved = np.count_nonzero(self._grid.shear[read], axis=0) > 0
        cells, d = self._fine(involved), int((involved & self.is_continuous).sum())
        counts = np.ceil(cells.weights * min(2**14 * growth**d, 2**20)).astype(int)
        index = np.repeat(cells.index, counts, axis=0).astype(float)
        index[:, involved & self.is_continuous] += kronecker(len(index), d) - 0.5
        points = np.where(read, self._values(cells.place(index)), self.points[self.weights.argmax()])
        weights = np.repeat(cells.weights / counts, counts)
        sample = Finite.of(np.asarray(function(points), float), weights, self.method)
        sample.accuracy = 1e-3
        return sample

    def _moments_of(self, function: Function, values: Floats, sample: Finite) -> tuple[Floats, Floats]:
        """The lattice's own rule misses a kink, a step or a pole, which the finer `sample` shows."""
        mean, var = self.moments(lambda points: (function(points), np.zeros(1)), (values, np.zeros(1)))
        gaps = np.abs(values - sample.quantile(0.5))[:, None]
        if np.isnan(var):
            unsettled = abs(mean - sample.mean) > 0.01 * np.ptp(sample.quantile([0.25, 0.75]))
            return np.where(unsettled and not self._truncated(gaps)[0], np.nan, mean), var
        agree = abs(mean - sample.mean) <= 2e-4 * np.sqrt(var) and abs(sample.var / var - 1) <= 4e-4
        return (mean, var) if agree or self._truncated(gaps**2)[0] else _sample_moments(sample)

    def _pole_order(self, function: Function) -> float:
        """The highest order of a function's poles on the axes through the heaviest point, or 0.

        Beside a pole of order g it grows as distance^-g, and its m-th moment exists only if m g < 1, however
        small the density is there. The largest local maxima of its size are narrowed by grid refinement.
        """
        density, d = self._density, self.points.shape[1]
        heaviest = self._evaluated.index[self._evaluated.log.argmax(), None]
        centre = self._grid.u(heaviest)[0]
        sds = np.abs(self._grid.u(heaviest + np.eye(d)) - centre).max(axis=0)

        def sizes(u: Floats) -> Floats:
            values = function(density.values(density.clip(u.reshape(-1, d))))
            return np.nan_to_num(np.abs(values)).reshape(u.shape[:-1])

        brackets = []
        for k in self.continuous:
            points = centre + np.outer(POLE_SCAN, sds * one_hot(k, d))
            logs = np.log(sizes(points))
            maxima = np.flatnonzero(local_maxima(logs))
            largest = maxima[np.argsort(-logs[maxima])[:4]]
            brackets.append(points[largest[:, None] + [-1, 1]])
        low, high = np.concatenate(brackets).swapaxes(0, 1)
        if not len(low):
            return 0.0
        each, width = np.arange(len(low)), high - low
        for _ in range(9):  # each round narrows a bracket to a sixteenth
            points = np.linspace(low, high, 33)
            top = sizes(points)[1:-1].argmax(axis=0)
            low, high = points[top, each], points[top + 2, each]
        near, far = low + 1e-7 * width, low + 1e-5 * width
        orders = np.log(sizes(near) / sizes(far)) / np.log(100)
        possible = density.log_density(density.values(density.clip(near))) > -np.inf
        is_large = sizes(near) > sizes(centre)  # and not the rounding of a difference
        return float(np.nan_to_num(orders)[possible & is_large].max(initial=0))

    # Draws

    def pick(self, rng: np.random.Generator, count: int) -> Ints:
        """Indices of points, drawn by weight."""
        return rng.choice(len(self.weights), count, p=self.weights)

    def draw(self, rng: np.random.Generator, count: int) -> Floats:
        """Independent draws (count, d), continuous along the continuous axes. They may be `LOGGED`."""
        cells = self._all_fine
        index = cells.index[rng.choice(len(cells.log), count, p=cells.weights)]
        place = cells.place(index + (rng.random(index.shape) - 0.5) * self.is_continuous)
        return self._logged(self._values(place), self._grid.u(place))

    @cached_property
    def logged_points(self) -> Array:
        return self._logged(self.points, self._u)

    def _logged(self, values: Floats, u: Floats) -> Array:
        """`LOGGED` records if much of the weight is past a limit, where the values are all the limit's."""
        if self.weights[self._clipped.any(axis=1)].sum() < 1e-5:
            return values
        records = np.full(values.shape, np.nan, LOGGED)
        records["value"] = values
        for k in self.continuous:
            records["log"][:, k], records["log_complement"][:, k] = self._density.supports[k].logs(u[:, k])
        return records

    # Between the points

    @np.errstate(all="ignore")
    def at(self, place: Floats) -> tuple[Floats, Floats]:
        """The points at any places, and the weights that they would have. Each call has a fresh budget."""
        density, grid = self._density, self._grid
        x = grid.x(place)
        u = x @ grid.shear.T
        inside = ~(grid.remote(x) | density.cut_off(u)).any(axis=1) & ~density.out_of_range(u)
        density.evaluations, density.advance = 0, lambda _: None
        weights = np.zeros(len(u))
        if inside.any():
            weights[inside] = np.exp(density(u[inside]) + grid.log_volume(x[inside]) - self.log_evidence)
        return self._values(place), weights

    @cached_property
    def neighbours(self) -> dict[int, Ints]:
        """For each continuous axis, (P, NODES): the points around each, the last repeated at the edge."""
        own, found = SparseHistogram(self.index, self._evaluated.log[self._kept]), {}
        for k in self.continuous:
            rows = found[k] = np.stack([own.beside(k, offset) for offset in NODES], axis=1)
            for outer, inner in ((1, 2), (3, 2), (0, 1), (4, 3)):
                rows[:, outer] = np.where(rows[:, outer] < 0, rows[:, inner], rows[:, outer])
        return found

    def subdivided(self, k: int, parts: int) -> Floats:
        """(P, parts): the weights when each point's step along axis k is cut into equal parts."""
        if (k, parts) not in self._subdivided:
            weights = self._possible.split(k, parts, sheppard=False).weights.reshape(-1, parts)
            self._subdivided[k, parts] = weights[self._kept[self._evaluated.log > -np.inf]]
        return self._subdivided[k, parts]

    @cached_property
    def _possible(self) -> SparseHistogram:
        possible = self._evaluated.log > -np.inf
        return SparseHistogram(self._evaluated.index[possible], self._evaluated.log[possible])

    @cached_property
    def _all_fine(self) -> SparseHistogram:
        return self._fine(np.ones_like(self.is_continuous))

    def _fine(self, involved: Mask) -> SparseHistogram:
        """The marginal of the `involved` axes, cut into about CELLS cells."""
        cells, cut = self._possible.collapse(involved), indices(involved & self.is_continuous)
        for done, k in enumerate(cut):
            parts = (CELLS / len(cells.log)) ** (1 / (len(cut) - done))
            cells = cells.split(k, int(np.clip(parts, 2 if len(cells.log) < 4 * CELLS else 1, MOST_PARTS)))
        return cells

    @np.errstate(all="ignore")
    def _values(self, place: Floats) -> Floats:
        return self._density.values(self._density.clip(self._grid.u(place)))


def denoised(values: Floats, units: Floats) -> Floats:
    """With 0 for what is only rounding beside the `units`, since its growth along a tail means nothing."""
    return np.where(np.abs(values) < 1e-6 * units, 0, values)


def _sample_moments(sample: Finite) -> tuple[Floats, Floats]:
    """The mean and variance; NaN where one point decides the sum, as it does beside a pole."""

    def largest_share(terms: Floats) -> float:
        return (terms * (sample.masses < ATOM)).max() / terms.sum()

    gaps = np.abs(sample.values - sample.quantile(0.5))
    has_var = largest_share(sample.masses * gaps**2) < 0.02
    has_mean = has_var or largest_share(sample.masses * gaps) < 1e-3
    return np.where(has_mean, sample.mean, np.nan), np.where(has_var, sample.var, np.nan)


def _cdf_of_intervals(low: Floats, high: Floats, masses: Floats) -> tuple[Floats, Floats]:
    """The knots and levels of the piecewise linear cdf of masses that are spread evenly over intervals."""
    knots = np.append(low, high)
    slopes = np.divide(masses, high - low, out=np.zeros(len(low)), where=high > low)
    order = np.argsort(knots)
    knots, changes = knots[order], np.append(slopes, -slopes)[order]
    rising, falling = changes.cumsum()[:-1], -changes[::-1].cumsum()[-2::-1]
    slope = np.where(np.arange(len(rising)) < rising.argmax(), rising, falling)  # each tail keeps its digits
    levels = np.append(0, (np.maximum(slope, 0) * np.diff(knots)).cumsum())
    return knots, levels / levels[-1]
