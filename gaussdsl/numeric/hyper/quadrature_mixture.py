"""The posterior of a variable that is exact at each point of a lattice: a mixture of those laws."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import product
from math import prod

import numpy as np
from numpy.typing import ArrayLike

from gaussdsl.arrays import Floats, Ints, Mask, with_axes
from gaussdsl.errors import GaussError
from gaussdsl.families import ClosedForm
from gaussdsl.families.law import Law, Selection
from gaussdsl.numeric.hyper.quadrature_grid import NODES, QUARTIC
from gaussdsl.numeric.hyper.quadrature_lattice import Lattice
from gaussdsl.numeric.hyper.quadrature_probability import mean_probabilities
from gaussdsl.numeric.marginals import roots
from gaussdsl.numeric.marginals.mixture import BLOCK, Mixture, components_at, params_at

ACCURACY = 1e-3  # of a tail's probability, as a share of it
BEYOND_EDGE = 1e-7  # about the most weight that a lattice leaves out
MOST_REINTEGRATED = 100  # tail probabilities at once
MOST_COMPONENTS, MOST_PARTS = 1_000_000, 512  # to which one element's mixture, and one step, is refined


class LatticeMixture(Mixture):
    """The mixture sum_p w_p law_p, over a lattice's points p and their weights.

    `law` has the shape (points, ...), and `law_at` gives the same at other points. `bounds` are only those of
    the lattice's own components.
    """

    last_step, dropped = roots.LAST_STEP, 2e-4

    def __init__(self, law: ClosedForm, lattice: Lattice, law_at: Callable[[Floats], ClosedForm]) -> None:
        super().__init__(law, with_axes(lattice.weights, len(law.shape)), "quadrature")
        self.lattice, self._law_at = lattice, law_at

    @cached_property
    def _moments(self) -> tuple[Floats, Floats]:
        def given(points: Floats) -> tuple[Floats, Floats]:
            law = self._law_at(points)
            return law.mean, law.var

        return self.lattice.moments(given, (self.law.mean, self.law.var))

    @cached_property
    def _is_point(self) -> Mask:
        """A component with no variance is no point mass if it moves with a continuous scalar."""
        is_point, means = super()._is_point, self._flat(self.law.mean)
        for neighbours in self.lattice.neighbours.values() if is_point.any() else ():
            is_point = is_point & (means[neighbours] == means[:, None]).all(axis=1)
        return is_point

    def select(self, chosen: Mask) -> Law:
        """A plain mixture of the chosen components could not be refined."""
        return Selection(self, chosen)

    def sf(self, x: ArrayLike) -> Floats:
        return 1 - self.cdf(x)

    def _cdf(self, x: Floats, elements: Ints) -> Floats:
        """The weighted sum of the components' cdfs, or where that may be inaccurate, a fresh integral."""
        cdf = self._weighted(ClosedForm.cdf)(x, elements)
        if len(rows := self._inaccurate(cdf, elements)):
            with suppress(GaussError):
                cdf[rows] = self._reintegrated(x[rows], elements[rows])
        return cdf

    def _quantiles(self, q: Floats, elements: Ints) -> Floats:
        """Those that may be inaccurate are sought again, with the cdf integrated afresh."""
        x, bracket, cdf = self._summed_quantiles(q, elements), self._bracket, self._reintegrated

        def density(x: Floats, elements: Ints) -> Floats:
            """By a central difference."""
            own = bracket[elements]
            step = np.min([np.abs(x - own.centre) + own.width, x - own.low, own.high - x], axis=0) / 100
            below, above = cdf(np.append(x - step, x + step), np.tile(elements, 2)).reshape(2, -1)
            return (above - below) / (2 * step)

        is_settled = np.isin(q, (0, 1)) | ~np.isfinite(x) | ~np.isnan(self._point_quantiles(q, elements))
        rows = self._inaccurate(np.where(is_settled, np.nan, q), elements)
        with suppress(GaussError):
            if len(rows) and self.discrete:
                near = replace(bracket, width=bracket.width / 100)  # sets the first stride
                x[rows] = roots.integer_quantiles(cdf, q[rows], elements[rows], x[rows], near)
            elif len(rows):
                x[rows] = roots.quantiles(cdf, density, q[rows], elements[rows], x[rows], bracket)
        return x

    def _inaccurate(self, tail: Floats, elements: Ints) -> Ints:
        """Which of these probabilities the lattice's own components may not give to `ACCURACY`."""
        error = self._components.cdf_error[elements] + BEYOND_EDGE
        rows = np.flatnonzero(error > ACCURACY * np.minimum(tail, 1 - tail))
        return rows if len(rows) <= MOST_REINTEGRATED else rows[:0]

    def _reintegrated(self, x: Floats, elements: Ints) -> Floats:
        """The cdf as an integral of its own over the hyperparameters, with `law_at` at further points."""

        def tails(law: ClosedForm) -> Floats:
            found = _Components(law, self.lattice).select(np.arange(law.shape[0]), elements).cdf(x)
            return np.broadcast_to(np.nan_to_num(found)[..., None, :], (law.shape[0], 2, len(x)))

        cost = 100 + 10 * prod(self.shape) + len(x)
        return mean_probabilities(self.lattice, lambda at: tails(self._law_at(at)), tails(self.law), cost)[0]

    def _weighted(
        self, function: Callable[[ClosedForm, Floats], Floats], dropped: float = 0.0
    ) -> roots.Function:
        """The weighted mean of the components' cdf or density, less the lightest, which weigh `dropped`."""
        order = np.argsort(self.lattice.weights)
        points = np.sort(order[self.lattice.weights[order].cumsum() >= dropped])
        components = self._components

        def mean(x: Floats, elements: Ints) -> Floats:
            total, (axes, cuts) = np.empty(len(x)), components.refinement[:, elements]
            for k, parts in product(np.unique(axes), np.unique(cuts)):
                alike = np.flatnonzero((axes == k) & (cuts == parts))
                weights = (self.lattice.subdivided(k, parts) if parts > 1 else self.lattice.weights)[points]
                weights = weights.ravel() / weights.sum()
                size = max(1, BLOCK // len(weights))
                for start in range(0, len(alike), size):
                    block = alike[start : start + size]
                    terms = function(components.select(points, elements[block], k, parts), x[block])
                    total[block] = weights @ np.broadcast_to(terms, (len(weights), len(block)))
            return total

        return mean

    @cached_property
    def _components(self) -> "_Components":
        return _Components(self.law, self.lattice)


class _Components:
    """A mixture's scalar laws, as a table with a row for each point and a column for each element.

    Where they are too narrow to overlap, more are interpolated between them, or the cdf would be a staircase.
    """

    def __init__(self, law: ClosedForm, lattice: Lattice) -> None:
        self.law, self.lattice = law.marginal if law.family.rank else law, lattice
        self._is_scaled = {"loc", "scale"} <= self.law.params.keys()  # these serve where moments do not exist

    @cached_property
    def refinement(self) -> Ints:
        """(2, columns): the axis of the mean's fastest move, and the parts that cut it to an sd or less."""
        weights = self.lattice.weights
        moves = np.zeros((self.lattice.points.shape[1], prod(self.law.shape[1:])))
        for k, squares in self._squared_moves():
            moves[k] = np.sqrt(weights @ np.minimum(squares, MOST_PARTS**2))
        most = np.clip(MOST_COMPONENTS / len(weights), 1, MOST_PARTS)
        parts = 2 ** np.ceil(np.log2(np.clip(moves.max(axis=0), 1, most)))
        return np.stack([moves.argmax(axis=0) * (parts > 1), parts]).astype(int)

    @cached_property
    def cdf_error(self) -> Floats:
        """For each column, about how far from the truth the refined mixture's cdf may be.

        Components that are h of their widths apart leave a ripple of exp(-2 pi^2 / h^2) of one's weight if
        they are normal, and of exp(-2 pi / h) if they are Cauchy. A bound that moves leaves a kink at each.
        """
        (axes, parts), weights = self.refinement, self.lattice.weights
        ripple = np.zeros(len(axes))
        for k, squares in self._squared_moves():
            own = np.flatnonzero((axes == k) | (parts == 1))
            h = np.sqrt(squares[:, own]).clip(1e-9) / parts[own]
            if h.max(initial=0) > 0.5:
                decay = 2 * np.pi / h * (1 if self._is_scaled else np.pi / h)
                ripple[own] += weights @ np.exp(-decay) / parts[own]
        low, high = (np.reshape(bound, (len(weights), -1)) for bound in self.law.bounds)
        return np.where((low[0] != low[-1]) | (high[0] != high[-1]), 1, ripple)

    def _squared_moves(self) -> Iterator[tuple[int, Floats]]:
        """For each axis, how far each component's centre moves in one step along it, in its own widths."""
        if any(parameter.rank for parameter in self.law.family.parameters):
            return  # only scalar parameters are interpolated
        law = self.law
        pair = (law.params["loc"], law.params["scale"] ** 2) if self._is_scaled else (law.mean, law.var)
        mean, var = (np.broadcast_to(each, law.shape).reshape(law.shape[0], -1) for each in pair)
        for k, neighbours in self.lattice.neighbours.items():
            with np.errstate(all="ignore"):
                squares = np.fmax((mean[neighbours[:, NODES.index(1)]] - mean) ** 2 / var, 0)
            yield k, squares

    def select(self, rows: Ints, columns: Ints, k: int = 0, parts: int = 1) -> ClosedForm:
        """The laws in these rows and columns, each row cut into `parts` along axis k."""
        if parts == 1:
            return components_at(self.law, rows, columns)
        params = params_at(self.law, self.lattice.neighbours[k][rows, :, None], columns)
        between = {name: _interpolate(value, parts) for name, value in params.items() if value.ndim}
        return ClosedForm(self.law.family, params | between)


@np.errstate(all="ignore")
def _interpolate(values: Floats, parts: int) -> Floats:
    """From values (rows, NODES, columns), a quartic through them or their logs, at the middle of each part.

    Where they change fast it is kept between the neighbours, so that a rate or a probability stays one.
    """
    basis = QUARTIC @ np.vander((np.arange(parts) + 0.5) / parts - 0.5, len(NODES), increasing=True).T
    middle = values[:, 2:3]
    linear = middle + basis.T @ (values - middle)
    geometric = middle * np.exp(basis.T @ np.log(values / middle))
    roughness = np.abs(np.diff([values / middle, np.log(values / middle)], 4, axis=2))
    curve = np.where(roughness[1] < roughness[0], geometric, linear)
    low, high = values[:, 1:4].min(axis=1, keepdims=True), values[:, 1:4].max(axis=1, keepdims=True)
    return np.clip(curve, low, high).reshape(-1, values.shape[-1])
