"""A finite mixture of the members of one family: its moments, quantiles, modes and point masses."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from math import prod
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gaussdsl.arrays import Array, Floats, Ints, Mask
from gaussdsl.families import ClosedForm, Law
from gaussdsl.families.law import LEVEL_ROUNDING
from gaussdsl.families.ops import Params
from gaussdsl.numeric.marginals import roots
from gaussdsl.numeric.marginals.mixture_modes import mixture_modes

BLOCK = 100_000  # terms that are summed at a time
MODE_STARTS = np.array([0.05, 0.3, 0.7, 0.95])  # the quantiles from which further modes are sought
SEPARATED = 0.7  # a spread of the components' means, in their own sds, at which there may be several modes
HEAVIEST = 16  # point masses that a quantile is tried at before it is searched for


class Component(NamedTuple):
    weight: float
    law: ClosedForm


class Mixture(Law):
    """The mixture sum_k weights[k] law[k]. The `law` has the shape (components, ...), and so may the weights.

    Its `density` leaves out any point masses. Private methods take flat values, and the element of each.
    """

    last_step = 1e-7  # as in `roots.quantiles`
    dropped = 1e-14  # the share of a tail's probability that the search for its quantile may leave out

    def __init__(self, law: ClosedForm, weights: Floats, method: str = "exact") -> None:
        self.law, self.weights, self.method, self.discrete = law, weights, method, law.discrete
        self.shape = law.shape[1:]

    def _flat(self, array: Array) -> Array:
        """(components, elements)."""
        return np.broadcast_to(array, self.law.shape).reshape(len(self.weights), -1)

    @cached_property
    def _weights(self) -> Floats:
        """(components, elements), or with one column if all the elements share them."""
        return self.weights.reshape(-1, 1) if self.weights[0].size == 1 else self._flat(self.weights)

    def _weights_of(self, elements: Ints | int) -> Floats:
        return self._weights[:, elements % self._weights.shape[1]]

    @cached_property
    def mean(self) -> Floats:
        is_infinite = np.isposinf(self.law.mean) & (self.weights > 0)
        return np.where(is_infinite.any(axis=0), np.inf, self._moments[0])

    @cached_property
    def var(self) -> Floats:
        return self._moments[1]

    @cached_property
    @np.errstate(invalid="ignore")
    def _moments(self) -> tuple[Floats, Floats]:
        """By the laws of total expectation and variance."""
        mean = _average(self.weights, self.law.mean)
        return mean, _average(self.weights, self.law.var + (self.law.mean - mean) ** 2)

    @cached_property
    def bounds(self) -> tuple[Floats, Floats]:
        (low, high), is_possible = self.law.bounds, self.weights > 0
        if not self.discrete:
            low, high = (np.where(self.law.var == 0, self.law.mean, bound) for bound in (low, high))
        low, high = np.where(is_possible, low, np.inf), np.where(is_possible, high, -np.inf)
        return low.min(axis=0), high.max(axis=0)

    def select(self, chosen: Mask) -> Law:
        """It is still a mixture, so that the other elements' quantiles and modes are never sought."""
        rows, columns = np.arange(len(self.weights)), np.flatnonzero(chosen)
        return Mixture(self._table(rows, columns), self._weights_of(columns), self.method)

    def thinned(self, element: int, most: int) -> "Mixture":
        """One flat element's law from at most so many components, which is good enough for a picture.

        They are a systematic sample in the order of their means, with probabilities in proportion to the
        roots of their weights, so that the tails keep some too.
        """
        weights, column = self._weights_of(element), np.array([element])
        order = np.argsort(self._flat(self.law.mean)[:, element])
        totals = np.sqrt(weights[order]).cumsum()
        rows = order[np.searchsorted(totals, totals[-1] * (np.arange(most) + 0.5) / most)]
        shares = np.sqrt(weights[rows, None])
        return Mixture(self._table(rows, column), shares / shares.sum(), self.method)

    def _table(self, rows: Ints, columns: Ints) -> ClosedForm:
        """As `components_at`, with that shape even if all its parameters are shared."""
        law = components_at(self._scalars, rows, columns)
        if law.shape:
            return law
        shape = len(rows), len(columns)
        return ClosedForm(law.family, {key: np.full(shape, value) for key, value in law.params.items()})

    def components(self, element: int, most: int) -> list[Component] | None:
        """One flat element's, with equal ones merged, unless they are more than `most`."""
        weights = self._weights_of(element)
        rows = np.flatnonzero(weights > 0)
        law = self._table(rows, np.array([element]))
        if len(np.unique(law.mean)) > most:
            return None
        columns = [value.reshape(len(rows), -1) for value in law.params.values() if value.ndim > 1]
        _, firsts, which = np.unique(np.hstack(columns), axis=0, return_index=True, return_inverse=True)
        if len(firsts) > most:
            return None
        merged = np.bincount(which.ravel(), weights[rows])
        kept = rows[np.sort(firsts)]
        laws = (ClosedForm(law.family, params_at(self._scalars, row, element)) for row in kept)
        return list(map(Component, merged[np.argsort(firsts)].tolist(), laws))

    # Point masses

    @cached_property
    def _is_point(self) -> Mask:
        return self._flat((self.law.var == 0) & (self.weights > 0) & (not self.discrete))

    @cached_property
    def point_masses(self) -> tuple[Floats, Floats]:
        """The components with no variance, merged where they lie at one value."""
        rows = self._is_point.any(axis=1)
        values = np.where(self._is_point[rows], self._flat(self.law.mean)[rows], np.inf)
        order = np.argsort(values, axis=0)
        masses = np.take_along_axis((self._is_point * self._weights)[rows], order, axis=0)
        values = np.take_along_axis(values, order, axis=0)
        if len(values):
            masses = _run_totals(values, masses)
        count = np.count_nonzero(masses, axis=0).max(initial=0)
        heaviest = np.argsort(-masses, axis=0, kind="stable")[:count]
        values, masses = (np.take_along_axis(each, heaviest, axis=0) for each in (values, masses))
        return np.where(masses > 0, values, np.nan).reshape(-1, *self.shape), masses.reshape(-1, *self.shape)

    def _point_quantiles(self, q: Floats, elements: Ints) -> Floats:
        """The point mass at which the cdf jumps past each level, or NaN if there is none."""
        found, level = np.full(len(q), np.nan), q * (1 - LEVEL_ROUNDING)
        for values, masses in zip(*(each[:HEAVIEST] for each in self.point_masses), strict=True):
            x, mass = values.ravel()[elements], masses.ravel()[elements]
            cdf = self._weighted(ClosedForm.cdf)(x, elements)
            found = np.where((cdf - mass < level) & (level <= cdf), x, found)
        return found

    # Modes

    @cached_property
    def mode(self) -> Floats:
        """The heaviest point mass, if there is one, and else the highest point of the density."""
        values, masses = self.point_masses
        if not len(masses):
            return self._highest_density()
        is_tied = (masses[1:] >= masses[0] * (1 - 1e-10)).any(axis=0)
        of_density = np.nan if masses[0].all() else self._highest_density()
        return np.where(masses[0] > 0, np.where(is_tied, np.nan, values[0]), of_density)

    def _highest_density(self) -> Floats:
        """Under quadrature it is sought from the mean, and among distant components from quantiles too."""
        density, bracket = self._weighted(self._density, self.dropped), self._bracket
        if self.method == "exact":
            return mixture_modes(self._scalars, self._weights, density, bracket).reshape(self.shape)
        mode = roots.find_modes(density, bracket, self.discrete)
        apart = self._separated()
        if len(apart):
            elements = np.tile(apart, len(MODE_STARTS))
            starts = self._summed_quantiles(MODE_STARTS.repeat(len(apart)), elements)
            near = replace(bracket[elements], centre=starts, width=bracket.width[elements] / 4)
            others = roots.find_modes(lambda x, k: density(x, elements[k]), near, self.discrete)
            found = np.vstack([mode[apart], others.reshape(len(MODE_STARTS), -1)])
            mode[apart] = roots.highest(density, found, apart, 0.05 * bracket.width[apart])
        if self.discrete:
            mode = roots.untied(self._weighted(ClosedForm.density), mode)
        return mode.reshape(self.shape)

    @np.errstate(all="ignore")
    def _separated(self) -> Ints:
        """The elements whose components are further apart than they are wide."""
        means, weights = self.law.mean, self.weights
        between = _average(weights, np.abs(means - _average(weights, means)))
        return np.flatnonzero(between > SEPARATED * _average(weights, np.sqrt(self.law.var)))

    # The cdf and its inverse

    def cdf(self, x: ArrayLike) -> Floats:
        return self._elementwise(self._cdf, x)

    def sf(self, x: ArrayLike) -> Floats:
        return self._elementwise(self._weighted(ClosedForm.sf), x)

    def density(self, x: ArrayLike) -> Floats:
        return self._elementwise(self._weighted(self._density), x)

    def quantile(self, q: ArrayLike) -> Floats:
        return self._elementwise(self._quantiles, q)

    def _elementwise(self, function: roots.Function, x: ArrayLike) -> Floats:
        elements = np.arange(prod(self.shape)).reshape(self.shape)
        x, elements = np.broadcast_arrays(np.asarray(x, float), elements)
        return function(x.ravel(), elements.ravel()).reshape(x.shape)

    def _cdf(self, x: Floats, elements: Ints) -> Floats:
        return self._weighted(ClosedForm.cdf)(x, elements)

    def _density(self, law: ClosedForm, x: Floats) -> Floats:
        return np.where(law.var == 0, 0, law.density(x)) if self._is_point.any() else law.density(x)

    def _quantiles(self, q: Floats, elements: Ints) -> Floats:
        return self._summed_quantiles(q, elements)

    def _summed_quantiles(self, q: Floats, elements: Ints) -> Floats:
        """The quantiles of the weighted sum of the components, starting from a normal approximation."""
        bracket = self._bracket
        ends = bracket.low[elements], bracket.high[elements]
        x = np.select([q == 0, q == 1], ends, self._point_quantiles(q, elements))
        has_law = self._heaviest(elements).proper.ravel()  # an entry off a Wishart's diagonal has none
        inside = (q > 0) & (q < 1) & has_law & np.isnan(x)
        q, elements = q[inside], elements[inside]
        levels, which = np.unique(q, return_inverse=True)
        probits = np.array([NormalDist().inv_cdf(level) for level in levels])[which]
        start = bracket.centre[elements] + bracket.width[elements] * probits
        if self.discrete:
            x[inside] = roots.integer_quantiles(self._weighted(ClosedForm.cdf), q, elements, start, bracket)
        else:
            dropped = self.dropped * np.minimum(q, 1 - q).min(initial=0.5)
            cdf = self._weighted(ClosedForm.cdf, dropped)
            density = self._weighted(self._density, dropped)
            x[inside] = roots.quantiles(cdf, density, q, elements, start, bracket, self.last_step)
        return x

    def _weighted(
        self, function: Callable[[ClosedForm, Floats], Floats], dropped: float = 0.0
    ) -> roots.Function:
        """The weighted mean of the components' cdf or density, less the lightest, which weigh `dropped`."""
        greatest = self._weights.max(axis=1)
        order = np.argsort(greatest)
        rows = np.sort(order[greatest[order].cumsum() > dropped])
        weights, size = self._weights[rows], max(1, BLOCK // len(rows))

        def mean(x: Floats, elements: Ints) -> Floats:
            total = np.empty(len(x))
            for block in (slice(start, start + size) for start in range(0, len(x), size)):
                terms = function(components_at(self._scalars, rows, elements[block]), x[block])
                total[block] = _average(weights[:, elements[block] % weights.shape[1]], terms)
            return total

        return mean

    @cached_property
    def _scalars(self) -> ClosedForm:
        return self.law.marginal if self.law.family.rank else self.law

    def _heaviest(self, elements: Ints) -> ClosedForm:
        rows, law = self._weights.argmax(axis=0), self._scalars
        return ClosedForm(law.family, params_at(law, rows[elements % len(rows)], elements))

    @cached_property
    def _bracket(self) -> roots.Bracket:
        """From the moments; where there is no variance, from the quantiles of the heaviest component."""
        centre, width = np.array(self.mean).ravel(), np.sqrt(self.var).ravel()
        heavy = np.flatnonzero(~np.isfinite(width))
        if len(heavy):
            lower, median, upper = self._heaviest(heavy).quantile(np.array([[0.16], [0.5], [0.84]]))
            centre[heavy] = median
            width[heavy] = np.where(upper > lower, (upper - lower) / 2, np.abs(median) + 1)
        return roots.Bracket(centre, width, *(np.ravel(bound) for bound in self.bounds))


def _average(weights: Floats, values: Floats) -> Floats:
    """Over the first axis. A component with no weight need have no value."""
    return (weights * (values if weights.all() else np.where(weights > 0, values, 0))).sum(axis=0)


def _run_totals(values: Floats, masses: Floats) -> Floats:
    """Down each column, the first of a run of equal values takes all their mass, and the others get 0."""
    is_first = np.vstack([np.ones_like(values[:1], bool), values[1:] != values[:-1]])
    starts, totals = np.flatnonzero(is_first.T), np.zeros(masses.size)
    totals[starts] = np.add.reduceat(masses.T.ravel(), starts)
    return totals.reshape(masses.T.shape).T


def params_at(law: ClosedForm, rows: Ints, columns: Ints | int) -> Params:
    """The parameters of some components and flat elements, of scalar laws shaped (components, ...)."""
    ranks, params = {parameter.name: parameter.rank for parameter in law.family.parameters}, {}
    elements = np.unravel_index(columns, law.shape[1:]) if law.shape[1:] else ()
    for name, given in law.params.items():
        value = np.asarray(given, float)
        own = value.shape[value.ndim - ranks.get(name, 0) :]
        is_shared = value.shape == own
        params[name] = value if is_shared else np.broadcast_to(value, law.shape + own)[rows, *elements]
    return params


def components_at(law: ClosedForm, rows: Ints, columns: Ints) -> ClosedForm:
    """Some components (the rows) of some flat elements (the columns), as a table of laws."""
    return ClosedForm(law.family, params_at(law, rows[:, None], columns))
