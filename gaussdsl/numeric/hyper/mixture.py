"""The posterior of a variable that is exact at each point of a lattice: a mixture of those laws."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from itertools import product
from math import prod
from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike

from gaussdsl.arrays import Floats, Ints
from gaussdsl.errors import GaussError
from gaussdsl.families import ClosedForm
from gaussdsl.numeric.hyper.averaging import averaged
from gaussdsl.numeric.hyper.components import Components
from gaussdsl.numeric.hyper.lattice import Lattice
from gaussdsl.numeric.marginals import roots
from gaussdsl.numeric.marginals.tabulated import Integrated

BLOCK = 100_000  # terms that are summed at a time
SLIGHT = 2e-4  # the share of a tail's probability that the search for its quantile may leave out
ACCURACY = 1e-3  # of a tail's probability, as a share of it
RIM = 1e-7  # about the most weight that a lattice leaves out
CHECKED = 100  # the most tails that are integrated afresh at once
STARTS = np.array([0.05, 0.3, 0.7, 0.95])  # the quantiles from which further modes are sought

Method = Callable[[ClosedForm, Floats], Floats]


class Mixture(Integrated):
    """`law` has the shape (P, ...): one distribution, or array of them, for each of the lattice's points.

    `law_at` gives the same at other points.
    """

    def __init__(self, law: ClosedForm, lattice: Lattice, law_at: Callable[[Floats], ClosedForm]) -> None:
        self.law, self.lattice, self._law_at = law, lattice, law_at
        self.discrete, self.shape = law.discrete, law.shape[1:]

    @cached_property
    def mean(self) -> Floats:
        return np.where(np.isposinf(self.law.mean).any(axis=0), np.inf, self._moments[0])

    @property
    def var(self) -> Floats:
        return self._moments[1]

    @cached_property
    def _moments(self) -> tuple[Floats, Floats]:
        def given(points: Floats) -> tuple[Floats, Floats]:
            law = self._law_at(points)
            return law.mean, law.var

        return self.lattice.moments(given, (self.law.mean, self.law.var))

    @cached_property
    def bounds(self) -> tuple[Floats, Floats]:
        low, high = self.law.bounds
        return low.min(axis=0), high.max(axis=0)

    @cached_property
    def mode(self) -> Floats:
        """Where the terms lie further apart than they are wide, it is also sought from several quantiles."""
        density, outline = self._sum(ClosedForm.density, SLIGHT), self._outline
        mode = roots.summit(density, outline, self.discrete)
        weights = self.lattice.weights
        with np.errstate(all="ignore"):
            means = self.law.mean.reshape(len(weights), -1)
            within = weights @ np.sqrt(self.law.var).reshape(len(weights), -1)
            apart = np.flatnonzero(weights @ np.abs(means - weights @ means) > 0.7 * within)
        if len(apart):
            elements = np.tile(apart, len(STARTS))
            starts = self._quantiles(STARTS.repeat(len(apart)), elements)
            near = replace(outline[elements], centre=starts, width=outline.width[elements] / 4)
            others = roots.summit(lambda x, k: density(x, elements[k]), near, self.discrete)
            found = np.vstack([mode[apart], others.reshape(len(STARTS), -1)])
            mode[apart] = roots.highest(density, found, apart, 0.05 * outline.width[apart])
        if self.discrete:
            mode = roots.untied(self._sum(ClosedForm.density), mode)
        return mode.reshape(self.shape)

    def cdf(self, x: ArrayLike) -> Floats:
        return self._each(partial(self._tail, ClosedForm.cdf), x)

    def sf(self, x: ArrayLike) -> Floats:
        return self._each(partial(self._tail, ClosedForm.sf), x)

    def density(self, x: ArrayLike) -> Floats:
        return self._each(self._sum(ClosedForm.density), x)

    def quantile(self, q: ArrayLike) -> Floats:
        return self._each(self._checked_quantiles, q)

    def _tail(self, method: Method, x: Floats, elements: Ints) -> Floats:
        tail = self._sum(method)(x, elements)
        if len(rows := self._doubtful(tail, elements)):
            with suppress(GaussError):
                tail[rows] = self._integrated(method, x[rows], elements[rows])
        return tail

    def _checked_quantiles(self, q: Floats, elements: Ints) -> Floats:
        """Those that are in doubt are sought again, with the tails integrated afresh."""
        x, outline, cdf = (
            self._quantiles(q, elements),
            self._outline,
            partial(self._integrated, ClosedForm.cdf),
        )

        def density(x: Floats, elements: Ints) -> Floats:
            own = outline[elements]
            step = np.min([np.abs(x - own.centre) + own.width, x - own.low, own.high - x], axis=0) / 100
            below, above = cdf(np.append(x - step, x + step), np.tile(elements, 2)).reshape(2, -1)
            return (above - below) / (2 * step)

        rows = self._doubtful(np.where((q > 0) & (q < 1) & np.isfinite(x), q, np.nan), elements)
        with suppress(GaussError):
            if len(rows) and self.discrete:
                near = replace(outline, width=outline.width / 100)  # sets the first stride
                x[rows] = roots.integer_quantiles(cdf, q[rows], elements[rows], x[rows], near)
            elif len(rows):
                x[rows] = roots.quantiles(cdf, density, q[rows], elements[rows], x[rows], outline)
        return x

    def _doubtful(self, tail: Floats, elements: Ints) -> Ints:
        """Which of these probabilities the lattice's own terms may not give to `ACCURACY`."""
        error = self._components.roughness[elements] + RIM
        rows = np.flatnonzero(error > ACCURACY * np.minimum(tail, 1 - tail))
        return rows if len(rows) <= CHECKED and self.lattice.continuous else rows[:0]

    def _integrated(self, method: Method, x: Floats, elements: Ints) -> Floats:
        def chances(law: ClosedForm) -> Floats:
            terms = Components(law.marginal if law.family.rank else law, self.lattice)
            tails = method(terms.part(np.arange(law.shape[0]), elements), x)
            return np.broadcast_to(np.nan_to_num(tails)[..., None, :], (law.shape[0], 2, len(x)))

        cost = 100 + 10 * prod(self.shape) + len(x)
        return averaged(self.lattice, lambda points: chances(self._law_at(points)), chances(self.law), cost)[
            0
        ]

    def _quantiles(self, q: Floats, elements: Ints) -> Floats:
        outline = self._outline
        x = np.select([q == 0, q == 1], [outline.low[elements], outline.high[elements]], np.nan)
        heaviest = self._components.part(self.lattice.weights.argmax()[None], elements)
        inside = (q > 0) & (q < 1) & heaviest.proper.ravel()  # an entry off a Wishart's diagonal has no law
        q, elements = q[inside], elements[inside]
        levels, which = np.unique(q, return_inverse=True)
        probits = np.array([NormalDist().inv_cdf(level) for level in levels])[which]
        start = outline.centre[elements] + outline.width[elements] * probits
        slight = SLIGHT * np.minimum(q, 1 - q).min(initial=0.5)
        if self.discrete:
            x[inside] = roots.integer_quantiles(self._sum(ClosedForm.cdf), q, elements, start, outline)
        else:
            cdf, density = self._sum(ClosedForm.cdf, slight), self._sum(ClosedForm.density, slight)
            x[inside] = roots.quantiles(cdf, density, q, elements, start, outline)
        return x

    def _each(self, function: roots.Function, x: ArrayLike) -> Floats:
        """Broadcast `x` against the elements, and apply a function of flat values and element numbers."""
        x, elements = np.broadcast_arrays(
            np.asarray(x, float), np.arange(prod(self.shape)).reshape(self.shape)
        )
        return function(x.ravel(), elements.ravel()).reshape(x.shape)

    def _sum(self, method: Method, slight: float = 0.0) -> roots.Function:
        """The weighted mean of a method over the points, less the lightest up to a weight of `slight`."""
        order = np.argsort(self.lattice.weights)
        points = np.sort(order[self.lattice.weights[order].cumsum() >= slight])
        components = self._components

        def mean(x: Floats, elements: Ints) -> Floats:
            total, (axes, cuts) = np.empty(len(x)), components.refinement[:, elements]
            for k, parts in product(np.unique(axes), np.unique(cuts)):
                alike = np.flatnonzero((axes == k) & (cuts == parts))
                weights = components.weights(points, k, parts)
                size = max(1, BLOCK // len(weights))
                for block in (alike[start : start + size] for start in range(0, len(alike), size)):
                    terms = method(components.part(points, elements[block], k, parts), x[block])
                    total[block] = weights @ np.broadcast_to(terms, (len(weights), len(block)))
            return total

        return mean

    @cached_property
    def _components(self) -> Components:
        return Components(self.law.marginal if self.law.family.rank else self.law, self.lattice)

    @cached_property
    def _outline(self) -> roots.Bracket:
        """Where the moments do not exist or are swollen by a tail, the heaviest point's law stands in."""
        centre, width = np.array(self.mean).ravel(), np.sqrt(self.var).ravel()
        wild = np.flatnonzero(~np.isfinite(width))
        if len(wild):
            heaviest = self._components.part(self.lattice.weights.argmax()[None], wild)
            lower, centre[wild], upper = heaviest.quantile(np.array([[0.16], [0.5], [0.84]]))
            width[wild] = (upper - lower) / 2
            width[wild] = np.where(width[wild] > 0, width[wild], np.abs(centre[wild]) + 1)
        return roots.Bracket(centre, width, *(np.ravel(bound) for bound in self.bounds))
