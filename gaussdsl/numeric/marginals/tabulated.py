"""Scalar distributions known by a table, with the attributes of a `ClosedForm`."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from gaussdsl.arrays import Floats
from gaussdsl.numeric.marginals.transforms import IntervalTransform

TIED = 0.004  # a difference between log densities that is within their error
LEVELS = 1 / (1 + np.exp(-np.linspace(-12, 12, 385)))  # between whose quantiles a density is measured


class Integrated:
    """What all results of quadrature share."""

    family = None
    shown = None
    method = "quadrature"

    def cdf(self, x: ArrayLike) -> Floats:
        raise NotImplementedError

    def sf(self, x: ArrayLike) -> Floats:
        return 1 - self.cdf(x)


@dataclass(frozen=True)
class Finite(Integrated):
    """A distribution on finitely many values, in rising order."""

    values: Floats
    masses: Floats
    accuracy: float = 1e-9  # of the masses, relative to their size
    discrete = True
    shape = ()

    @classmethod
    def of(cls, values: Floats, weights: Floats, accuracy: float = 1e-9) -> "Finite":
        values, inverse = np.unique(values, return_inverse=True)
        return cls(values, np.bincount(inverse, weights).astype(float), accuracy)

    @property
    def mean(self) -> Floats:
        return np.asarray(self.masses @ self.values)

    @property
    def var(self) -> Floats:
        return np.asarray(self.masses @ (self.values - self.mean) ** 2)

    @property
    def mode(self) -> Floats:
        highest = self.values[self.masses >= self.masses.max() * (1 - self.accuracy)]
        return np.asarray(highest[0] if len(highest) == 1 else np.nan)

    @property
    def bounds(self) -> tuple[float, float]:
        return self.values[0], self.values[-1]

    def quantile(self, q: ArrayLike) -> Floats:
        return self.values[np.searchsorted(self.masses.cumsum()[:-1], np.multiply(q, 1 - 1e-12))]

    def cdf(self, x: ArrayLike) -> Floats:
        return np.append(0, self.masses.cumsum())[np.searchsorted(self.values, np.asarray(x), side="right")]

    def density(self, x: ArrayLike) -> Floats:
        at = np.minimum(np.searchsorted(self.values, np.asarray(x)), len(self.values) - 1)
        return np.where(self.values[at] == x, self.masses[at], 0.0)


@dataclass(frozen=True)
class InterpolatedCdf(Integrated):
    """A continuous distribution whose cdf passes through (knots, levels), on the coordinates of a support."""

    knots: Floats
    levels: Floats
    mean: Floats
    var: Floats
    support: IntervalTransform = field(default_factory=IntervalTransform)
    discrete = False
    shape = ()

    @property
    def bounds(self) -> tuple[float, float]:
        return self.support.low, self.support.high

    def quantile(self, q: ArrayLike) -> Floats:
        with np.errstate(all="ignore"):
            inside = self.support.value(np.interp(np.asarray(q), self.levels, self.knots))
        return np.where(np.equal(q, 0), self.support.low, np.where(np.equal(q, 1), self.support.high, inside))

    def cdf(self, x: ArrayLike) -> Floats:
        with np.errstate(all="ignore"):
            return np.interp(self.support.coordinate(np.asarray(x, float)), self.knots, self.levels)

    def density(self, x: ArrayLike) -> Floats:
        u, log = self._log_density
        with np.errstate(all="ignore"):
            x = np.asarray(x, float)
            left, right = (None if closed else -np.inf for closed in self.support.closed)
            log = np.interp(self.support.coordinate(x), u, log, left, right)
        return np.where((self.support.low <= x) & (x <= self.support.high), np.exp(log), 0.0)

    @cached_property
    def mode(self) -> Floats:
        """The top of a polynomial through the highest densities, or the end at which they are highest."""
        u, log = self._log_density
        core = slice(len(u) // 6, -len(u) // 6)
        u, log = u[core], log[core]
        if _is_tied(np.diff(LEVELS)[core], log):
            return np.asarray(np.nan)
        top = log.argmax()
        for end, bound, distance in ((0, -np.inf, top), (-1, np.inf, len(u) - top)):
            slack = 0.02 if distance < len(u) / 4 else 1e-3  # the densities are noisier near an end
            if log[end] >= log[top] - slack:
                return np.asarray(self.support.value(np.array(bound if self.support.closed[end] else u[end])))
        return np.asarray(self.support.value(u[top] if log[top] == np.inf else _smoothed_maximum(u, log)))

    @cached_property
    def _log_density(self) -> tuple[Floats, Floats]:
        """Coordinates, and the log density of the value at each, from the gaps between quantiles."""
        edges = np.interp(LEVELS, self.levels, self.knots)
        u = (edges[1:] + edges[:-1]) / 2
        with np.errstate(all="ignore"):
            return u, np.log(np.diff(LEVELS) / np.diff(edges)) - self.support.log_slope(u)


def _smoothed_maximum(u: Floats, log: Floats) -> Floats:
    """Of a polynomial fitted to the log densities within 0.1 of the highest, and at least 3 each side."""
    top = log.argmax()
    lower = np.flatnonzero(np.r_[True, log < log[top] - 0.1, True]) - 1
    first, last = min(lower[lower < top][-1], top - 3), max(lower[lower > top][0], top + 3)
    u, log = u[max(first, 0) : last + 1], log[max(first, 0) : last + 1]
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
