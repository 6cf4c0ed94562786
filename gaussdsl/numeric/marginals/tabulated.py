"""Scalar laws that are known by a table: of probabilities, or of points on a cdf."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from gaussdsl.arrays import Floats, Mask
from gaussdsl.families import Distribution
from gaussdsl.families.counting import table_entry, table_quantile, table_tail
from gaussdsl.families.discrete import BERNOULLI, CATEGORICAL
from gaussdsl.families.law import Law, Points
from gaussdsl.numeric.marginals.transforms import IntervalTransform

LEVELS = 1 / (1 + np.exp(-np.linspace(-12, 12, 385)))  # between whose quantiles a density is measured
TIED = 0.004  # a difference between log densities that is within their error
FITTED_DROP = 0.1  # a polynomial is fitted to the log densities that are within this of the highest


class Finite(Law):
    """Distributions on the same finitely many values, in rising order. They are the last axis of `masses`.

    If its `prior` is a Bernoulli or a Categorical, it keeps that family.
    """

    discrete = True

    def __init__(
        self, values: Floats, masses: Floats, prior: Distribution | None = None, method: str = "exact"
    ) -> None:
        self.values, self.masses, self.shape, self.method = values, masses, masses.shape[:-1], method
        self.accuracy = 1e-10 if method == "exact" else 1e-4  # the masses' relative error
        if prior is CATEGORICAL or (prior is BERNOULLI and values.tolist() == [0, 1]):
            self.family, self.params = prior, {"p": masses if prior is CATEGORICAL else masses[..., 1]}

    @staticmethod
    def of(values: Floats, weights: Floats, method: str) -> "Finite":
        """One distribution, from values in any order, which may repeat."""
        values, inverse = np.unique(values, return_inverse=True)
        return Finite(values, np.bincount(inverse, weights).astype(float), method=method)

    @cached_property
    def mean(self) -> Floats:
        return np.asarray(self.masses @ self.values)

    @cached_property
    def var(self) -> Floats:
        return np.asarray((self.masses * (self.values - self.mean[..., None]) ** 2).sum(axis=-1))

    @cached_property
    def mode(self) -> Floats:
        least = self.masses.max(axis=-1, keepdims=True) * (1 - self.accuracy)
        is_unique = np.count_nonzero(self.masses >= least, axis=-1) == 1
        return np.where(is_unique, self.values[self.masses.argmax(axis=-1)], np.nan)

    @cached_property
    def bounds(self) -> tuple[Floats, Floats]:
        possible = self.masses > 0
        return self.values[possible.argmax(axis=-1)], self.values[::-1][possible[..., ::-1].argmax(axis=-1)]

    def quantile(self, q: ArrayLike) -> Floats:
        places = table_quantile(self.masses, np.asarray(q)).clip(max=len(self.values) - 1)
        return np.select([np.equal(q, 0), np.equal(q, 1)], self.bounds, self.values[places])

    def cdf(self, x: Points) -> Floats:
        below = np.searchsorted(self.values, x, side="right")
        return np.where(below > 0, table_entry(self.masses.cumsum(axis=-1), below - 1), 0.0)

    def sf(self, x: Points) -> Floats:
        below = np.searchsorted(self.values, x, side="right")
        return np.where(below < len(self.values), table_tail(self.masses, below - 1, upper=True), 0.0)

    def density(self, x: Points) -> Floats:
        at = np.minimum(np.searchsorted(self.values, x), len(self.values) - 1)
        return np.where(self.values[at] == x, table_entry(self.masses, at), 0.0)

    def select(self, chosen: Mask) -> "Finite":
        masses = self.masses.reshape(-1, len(self.values))
        return Finite(self.values, masses[chosen], self.family, self.method)


@dataclass(eq=False)
class InterpolatedCdf(Law):
    """A continuous law whose cdf is linear between the points (knots, levels), in a support's coordinate."""

    knots: Floats
    levels: Floats
    mean: Floats = field()
    var: Floats = field()
    support: IntervalTransform = field(default_factory=IntervalTransform)
    method = "quadrature"

    @np.errstate(all="ignore")
    def quantile(self, q: ArrayLike) -> Floats:
        inside = self.support.value(np.interp(np.asarray(q), self.levels, self.knots))
        return np.where(np.equal(q, 0), self.support.low, np.where(np.equal(q, 1), self.support.high, inside))

    @np.errstate(all="ignore")
    def cdf(self, x: Points) -> Floats:
        return np.interp(self.support.coordinate(np.asarray(x, float)), self.knots, self.levels)

    @np.errstate(all="ignore")
    def density(self, x: Points) -> Floats:
        x = np.asarray(x, float)
        left, right = (None if closed else -np.inf for closed in self.support.closed)
        log = np.interp(self.support.coordinate(x), *self._log_density, left, right)
        return np.where((self.support.low <= x) & (x <= self.support.high), np.exp(log), 0.0)

    @cached_property
    def mode(self) -> Floats:
        return np.asarray(self.support.value(np.array(self._mode_coordinate())))

    def _mode_coordinate(self) -> float:
        """The maximum of the smoothed log density, or the end at which it is highest."""
        u, log = self._log_density
        core = slice(len(u) // 6, -len(u) // 6)  # the far tails are noisy
        u, log = u[core], log[core]
        if _is_tied(np.diff(LEVELS)[core], log):
            return np.nan
        top = int(log.argmax())
        for end, bound, distance in ((0, -np.inf, top), (-1, np.inf, len(u) - top)):
            slack = 0.02 if distance < len(u) / 4 else 1e-3  # the densities are noisier near an end
            if log[end] >= log[top] - slack:
                return bound if self.support.closed[end] else u[end]
        return u[top] if log[top] == np.inf else _smoothed_maximum(u, log)

    @cached_property
    def _log_density(self) -> tuple[Floats, Floats]:
        """Coordinates, and the log density of the value at each, from the spacing of the quantiles."""
        edges = np.interp(LEVELS, self.levels, self.knots)
        u = (edges[1:] + edges[:-1]) / 2
        with np.errstate(all="ignore"):
            return u, np.log(np.diff(LEVELS) / np.diff(edges)) - self.support.log_slope(u)


def _smoothed_maximum(u: Floats, log: Floats) -> float:
    """The maximum of a polynomial fitted to the highest log densities, and to at least 3 on each side."""
    top = log.argmax()
    lower = np.flatnonzero(np.r_[True, log < log[top] - FITTED_DROP, True]) - 1
    first, last = min(lower[lower < top][-1], top - 3), max(lower[lower > top][0], top + 3)
    window = slice(max(first, 0), last + 1)
    u, log = u[window], log[window]
    polynomial = np.polynomial.Polynomial.fit(u, log, min(5, len(u) // 3))
    grid = np.linspace(u[0], u[-1], 2001)
    return grid[polynomial(grid).argmax()]


def _is_tied(masses: Floats, log: Floats) -> bool:
    """Whether log densities, on pieces of these masses, have a flat top or two equally high modes."""
    if log.max() == np.inf:
        return False
    highest = np.flatnonzero(log > log.max() - TIED)
    between = slice(highest[0], highest[-1] + 1)
    if log[between].min() < log.max() - 10 * TIED:
        return True
    # Ten times the drop takes in three times the width of a parabola, and little more of a plateau.
    return bool(masses[between].sum() > max(0.1, 0.75 * masses[log > log.max() - 10 * TIED].sum()))
