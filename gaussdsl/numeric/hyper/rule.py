"""Posterior means as weighted sums over a lattice, checked against what lies beyond its rim.

A mean whose terms have died away at the rim is that sum. One that outgrows a tail does not exist. Any other
is taken on a second lattice, of the density times the size of the integrand.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gaussdsl.arrays import Floats, Ints, Mask
from gaussdsl.errors import GaussError, LimitError
from gaussdsl.numeric.hyper.axes import Density
from gaussdsl.numeric.hyper.cells import SparseHistogram
from gaussdsl.numeric.hyper.grid import LatticeGeometry
from gaussdsl.numeric.hyper.tails import Tail

LOST = 2e-4  # the share of a mean that may lie beyond the lattice's rim, for each axis
HEAVY = 4.5  # a tail's exponent, below which it is examined however little of a mean is in it

Function = Callable[[Floats], Floats]  # from points (P, d) to values (P, ...)
Moments = Callable[[Floats], tuple[Floats, Floats]]  # and to the means and variances given each point


@dataclass(frozen=True)
class Beyond:
    """How to learn what lies beyond a lattice's rim."""

    tails: Callable[[], list[Tail]]
    deeper: Callable[[LatticeGeometry, Floats], "Rule"]  # on the same grid, spread further from these points
    tilted: Callable[[list[Tail], Function], "Rule"]  # that of the density times a positive function


class Rule:
    """A quadrature rule: points (P, d) in the axes' own units, with weights (P,) that sum to 1."""

    def __init__(
        self,
        density: Density,
        grid: LatticeGeometry,
        cells: SparseHistogram,
        kept: Mask,
        beyond: Beyond | None,
    ) -> None:
        self._beyond = beyond
        self._density, self._grid, self._evaluated, self._kept = density, grid, cells, kept
        self._u = grid.u(cells.index[kept])
        self.points = density.values(density.held(self._u))
        self.weights = cells.weights[kept] / cells.weights[kept].sum()
        self.log_evidence = float(cells.log.max() - np.log(cells.weights.max()))
        self.continuous = tuple(grid.warps)

    @np.errstate(all="ignore")
    def expect(self, function: Function, values: Floats | None = None) -> Floats:
        """The posterior mean of a function, or NaN if its integral diverges. `values` are at the points."""
        values = np.asarray(function(self.points) if values is None else values, float)
        flat = values.reshape(len(values), -1)
        mean = self.weights @ flat
        if self._beyond is None:
            return mean.reshape(values.shape[1:])

        def columns(points: Floats) -> Floats:
            return np.reshape(function(points), (len(points), -1))

        short = self._cut_short(flat) & np.isfinite(mean)
        if short.any() or self._is_heavy:
            mean[self._diverging(columns) & np.isfinite(mean)] = np.nan
            short &= np.isfinite(mean)
        if short.any() and len(self.continuous) > 2:  # where a new lattice takes long to settle
            further = columns(self._deeper.points)
            summed = short & ~self._deeper._cut_short(further) & np.isfinite(further).all(axis=0)
            mean[summed], short = (self._deeper.weights @ further)[summed], short & ~summed
        if short.any():
            sizes = self.weights @ np.abs(flat[:, short])
            mean[short] = sizes * self._by_tilting(lambda points: columns(points)[:, short] / sizes)
        return mean.reshape(values.shape[1:])

    @np.errstate(all="ignore")
    def moments(self, given: Moments, known: tuple[Floats, Floats] | None = None) -> tuple[Floats, Floats]:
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
        return self._diverging(lambda points: (points - centre) ** 2)

    def _cut_short(self, values: Floats) -> Mask:
        """Which columns of values (P, n) may have more than a trifle of their mean beyond the rim."""
        sizes = np.abs(values)
        mean = self.weights @ sizes
        outer, inner, weights = self._rim
        growth = np.maximum((sizes[outer] + mean) / (sizes[inner] + mean), 1)
        lost = weights @ (sizes[outer] * growth)
        if (held := self._held).any():  # these stand for values further out, which matters if values grow
            usual = np.exp(np.average(np.log(sizes[~held] + 1e-300), 0, self.weights[~held]))
            lost += self.weights[held] @ np.where(sizes[held] > 30 * usual, sizes[held], 0)
        return lost > LOST * len(self.continuous) * mean

    def _diverging(self, function: Function) -> Mask:
        """Which of a function's columns grow as fast as some tail falls."""
        if not self._tails:
            return np.zeros(1, bool)
        points = self._density.values(self._density.held(np.concatenate([tail.u for tail in self._tails])))
        try:
            sizes = np.split(np.abs(function(points)), len(self._tails))
        except GaussError:
            return np.zeros(1, bool)
        return np.any(list(map(Tail.outgrown_by, self._tails, sizes)), axis=0)

    def _by_tilting(self, function: Function) -> Floats | float:
        """E[f] = E[g] E'[f/g], where E' is under the density times g = sqrt(1 + the columns' sum of f^2).

        That density has a lattice of its own, which reaches as far as f needs, and f/g is bounded on it.
        """

        def tilt(values: Floats) -> Floats:
            return np.hypot.reduce(values, axis=1, initial=1.0)

        assert self._beyond
        try:
            tilted = self._beyond.tilted(self._tails, lambda points: tilt(function(points)))
            values = function(tilted.points)
        except LimitError:
            raise
        except GaussError:  # the tilted density is improper
            return np.nan
        carried = tilted.weights @ (tilted._density.held(tilted._u) != tilted._u)
        for (
            tail
        ) in self._tails:  # the density is carried on along one axis at a time, which leaves such a tail
            if carried[tail.axis] > 2e-3 and tail.is_power_law and not tail.straight:
                cause = (
                    "a mean or an sd only just exists, and lies too far out in the tail of {} to be computed"
                )
                fix = "use less vague priors, such as Exponential(1) or HalfNormal(sd=1)"
                raise self._density.refuse(cause, np.arange(len(carried)) == tail.axis, fix)
        return np.exp(tilted.log_evidence - self.log_evidence) * (tilted.weights / tilt(values) @ values)

    @cached_property
    def _rim(self) -> tuple[Ints, Ints, Floats]:
        """For each step off the lattice: the point it is from, the one before, and the weight beyond."""
        cells, kept = self._evaluated, self._kept
        own, rows = np.arange(len(self.weights)), np.append(np.where(kept, kept.cumsum() - 1, -1), -1)
        outside = np.append(np.where(kept, 0, cells.weights), 0)
        steps = [(own[:0], own[:0], outside[:0])]
        for k in self._grid.warps:
            neighbours = [cells.beside(k, side)[kept] for side in (-1, 1)]
            for ahead, behind in (neighbours, neighbours[::-1]):
                leaves, before = outside[ahead] > 0, np.where(rows[behind] < 0, own, rows[behind])
                steps.append((own[leaves], before[leaves], outside[ahead][leaves]))
        outer, inner, weights = map(np.concatenate, zip(*steps, strict=True))
        return outer, inner, weights

    @cached_property
    def _held(self) -> Mask:
        """The points that are past a limit, and have the limit's values."""
        return (self._density.held(self._u) != self._u).any(axis=1)

    @cached_property
    def _is_heavy(self) -> bool:
        """Whether a tail may be heavy. On a real axis any power law is, as its exponential has no mean.

        Where several scalars grow together the data may say nothing, and only their priors fall.
        """
        density = self._density
        endless = ~np.transpose([support.closed for support in density.supports]) & ~density.discrete
        heavy = np.where(density.logs, HEAVY, np.inf)
        vague = endless.any(axis=0) & (np.array([axis.tail_index for axis in density.axes]) < heavy)
        return bool((endless & (density.decay < heavy)).any() or (vague.any() and len(self.continuous) > 1))

    @cached_property
    def _deeper(self) -> "Rule":
        assert self._beyond
        return self._beyond.deeper(self._grid, self._u)

    @cached_property
    def _tails(self) -> list[Tail]:
        assert self._beyond
        return self._beyond.tails()


def denoised(values: Floats, units: Floats) -> Floats:
    """With 0 for what is only rounding beside the `units`, since its growth along a tail means nothing."""
    return np.where(np.abs(values) < 1e-6 * units, 0, values)
