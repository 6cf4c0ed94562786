"""The posterior of one variable, element by element."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from gaussdsl import limits
from gaussdsl.arrays import EXACT_INTEGERS, Array, Floats, Ints, Mask
from gaussdsl.binding.layout.axes import Axis, label_numbers
from gaussdsl.errors import GaussError
from gaussdsl.families import ClosedForm, Distribution, Law
from gaussdsl.families.discrete import BERNOULLI
from gaussdsl.families.law import Points, least_exact
from gaussdsl.numeric.marginals.mixture import Component, Mixture
from gaussdsl.numeric.marginals.segments import Segment
from gaussdsl.numeric.marginals.tabulated import Finite

Summariser = Callable[[Law], Floats]  # such as `lambda law: law.mean`
Numbers = Floats | float

CLASSES = 8  # the most values of a variable that `has_classes`
COMPONENTS = 50  # the most that are listed of a mixture


class WholeNumbers(Axis):
    """Categories that are quantities, and so have a mean and quantiles. Their positions are their values."""


class Marginal:
    """The posterior of one variable, put together from the laws of its segments.

    A summary is a float, or an array of the variable's shape in which an observed element has its own value.
    What does not exist is NaN. `elements` are the flat offsets of the elements that are not observed, and
    `flat`, `index` and `params` run over those. A variable with `categories` has a table of probabilities,
    however it was solved.
    """

    def __init__(
        self,
        name: str,
        axes: tuple[Axis, ...],
        segments: Sequence[Segment],
        data: Floats | None = None,
        categories: Axis | None = None,
    ) -> None:
        self.name, self.axes, self.data, self.categories = name, axes, data, categories
        self.segments = [s for s in segments if s.elements is None or s.elements.size]
        self.shape = tuple(map(len, axes))

    def __repr__(self) -> str:
        family = f" ~ {self.family}" if self.family else ""
        return f"<{self.name}{family}: mean={_brief(self.mean)}, sd={_brief(self.sd)} ({self.method})>"

    @cached_property
    def elements(self) -> Ints:
        if len(self.segments) == 1 and self.segments[0].elements is None:
            return offsets_of(self.segments[0])
        return np.sort(np.concatenate([np.zeros(0, int), *map(offsets_of, self.segments)]))

    @property
    def _is_partial(self) -> bool:
        """Whether some elements are observed, or are not reported."""
        return len(self.elements) < math.prod(self.shape)

    def index(self, rows: slice | Ints = slice(None)) -> list[str]:
        """The subscripts of some of the `elements`, as text: "3", "Alder", "3,1"."""
        return subscripts(self.axes, self.elements[rows])

    @property
    def method(self) -> str:
        return least_exact(segment.law.method for segment in self.segments)

    @property
    def family(self) -> str | None:
        return self.distribution.name if self.distribution else None

    @property
    def distribution(self) -> Distribution | None:
        families = {segment.law.family for segment in self.segments}
        return families.pop() if len(families) == 1 else None

    @property
    def discrete(self) -> bool:
        return all(segment.law.discrete for segment in self.segments)

    @cached_property
    def law(self) -> ClosedForm | None:
        """The closed form, if any, with a case for each scalar, vector or matrix that is not observed."""
        family, laws = self.distribution, [segment.law for segment in self.segments]
        if family is None:
            return None
        if len(laws) == 1:
            return laws[0] if isinstance(laws[0], ClosedForm) else ClosedForm(family, laws[0].params)
        case_size = math.prod(laws[0].shape[1:])
        order = np.argsort(np.concatenate([offsets_of(segment)[::case_size] for segment in self.segments]))
        params = {key: np.concatenate([law.params[key] for law in laws])[order] for key in laws[0].params}
        return ClosedForm(family, params)

    @cached_property
    def _shaped_law(self) -> ClosedForm | None:
        """The closed form, in the variable's own shape if it covers every element."""
        law = self.law
        if law is None or self._is_partial:
            return law
        outer = self.shape[: len(self.shape) - law.family.rank]
        params = {key: value.reshape(outer + value.shape[1:]) for key, value in law.params.items()}
        return ClosedForm(law.family, params)

    @property
    def params(self) -> dict[str, Numbers] | None:
        """The family's parameters, by their names in the language, and as `p` any categories' table."""
        law = self._shaped_law
        found = {key: _plain(value) for key, value in law.shown.items()} if law else {}
        if self.categories and "p" not in found:
            found["p"] = self._shaped_table(self.chances)
        return found or None

    # Tables of probabilities

    @property
    def is_nominal(self) -> bool:
        """Whether it is a Categorical, whose mean would be that of arbitrary codes."""
        return self.categories is not None and not isinstance(self.categories, WholeNumbers)

    @property
    def is_tabulated(self) -> bool:
        """Whether it was solved as a table of probabilities."""
        return all(isinstance(segment.law, Finite) for segment in self.segments)

    @property
    def has_classes(self) -> bool:
        """Whether it is a Categorical or a table, with so few values that each gets a column or a colour."""
        if self.categories is None:
            return self.is_tabulated and self.distribution is BERNOULLI
        return len(self.categories) <= CLASSES and (self.is_nominal or self.is_tabulated)

    @cached_property
    def _values(self) -> Floats | None:
        """All that it can take, if they are finitely many. Those of a Categorical are its positions."""
        if self.categories:
            return np.arange(self.categories.positions.start, self.categories.positions.stop, dtype=float)
        tables = [segment.law.values for segment in self.segments if isinstance(segment.law, Finite)]
        if tables and len(tables) == len(self.segments):
            return np.unique(np.concatenate(tables))
        if values := self.discrete and finite_range(self.segments):
            self._require_room(len(values))
            return np.arange(values.start, values.stop, dtype=float)
        return None

    @cached_property
    def chances(self) -> Floats:
        """(elements, values): the probability of each category, or of each value that it can take."""
        if self._values is None:
            fix = "use its cdf or its quantiles"
            raise GaussError(f"{self.name} does not have finitely many values", fix=fix)
        self._require_room(len(self._values))
        if self._is_in_order:
            return _masses(self.segments[0].law, self._values)
        chances = np.empty((len(self.elements), len(self._values)))
        for segment in self.segments:
            chances[self._rows_of(segment)] = _masses(segment.law, self._values)
        return chances

    def _require_room(self, values: int) -> None:
        limits.require(values * len(self.elements), limits.TABLES, f"probabilities of {self.name}")

    def _shaped_table(self, table: Floats) -> Floats:
        """A row for each element, in the variable's own shape if they are all there."""
        return table if self._is_partial else table.reshape(*self.shape, table.shape[-1])

    @property
    def probabilities(self) -> dict[str | float, Numbers]:
        """The probability of each label or value, for the elements that are not observed."""
        columns = np.moveaxis(self._shaped_table(self.chances), -1, 0)
        assert self._values is not None
        if self.categories and self.categories.labels is not None:
            keys = self.categories.labels.tolist()
        else:
            keys = [int(value) if value.is_integer() else value for value in self._values.tolist()]
        return dict(zip(keys, map(_plain, columns), strict=True))

    def to_scipy(self) -> Any:
        """The matching frozen scipy.stats distribution. Of several tables, an array of them."""
        if self._shaped_law:
            return self._shaped_law.to_scipy()
        if self._values is None:
            fix = "use its quantiles, or the posterior's draws"
            raise GaussError(f"{self.name} has no closed form", fix=fix)
        from scipy import stats

        table = self._shaped_table(self.chances)
        frozen = np.empty(table.shape[:-1], object)
        for at in np.ndindex(frozen.shape):
            frozen[at] = stats.rv_discrete(values=(self._values, table[at]))()
        return frozen[()]

    # Summaries

    def flat(self, summary: Summariser) -> Floats:
        """A summary of a law, for each of the `elements`."""
        if self._is_in_order:
            return np.asarray(summary(self.segments[0].law), float).ravel()
        values = np.empty(len(self.elements))
        for segment in self.segments:
            values[self._rows_of(segment)] = np.ravel(summary(segment.law))
        return values

    @cached_property
    def _is_in_order(self) -> bool:
        """Whether one segment holds all the `elements` in their order, so that nothing need be copied."""
        if len(self.segments) != 1:
            return False
        offsets = self.segments[0].elements
        return offsets is None or np.array_equal(self.elements, offsets.ravel())

    def _rows_of(self, segment: Segment) -> Ints:
        """Where a segment's elements stand among the `elements`."""
        return np.searchsorted(self.elements, offsets_of(segment))

    def _shaped(self, summary: Summariser, observed: float | None = None) -> Numbers:
        """A summary in the variable's shape. An observed element gets `observed`, or else its own value."""
        values = self.flat(summary)
        if len(values) == math.prod(self.shape):
            return _plain(values.reshape(self.shape))
        data = np.full(self.shape, np.nan) if self.data is None else self.data
        whole = np.array(data if observed is None else data * 0 + observed).ravel()
        whole[self.elements] = values
        return _plain(whole.reshape(self.shape))

    @cached_property
    def mean(self) -> Numbers:
        return self._shaped(lambda law: law.mean)

    @cached_property
    def var(self) -> Numbers:
        return self._shaped(lambda law: law.var, 0)

    @cached_property
    def sd(self) -> Numbers:
        return _plain(np.sqrt(self.var))

    @cached_property
    def mode(self) -> Numbers:
        return self._shaped(lambda law: law.mode)

    @property
    def median(self) -> Numbers:
        return self.quantile(0.5)

    @property
    def has_se(self) -> bool:
        """Whether it comes from draws, from fitted values or from a quadrature that did not settle."""
        errors = (segment.law.se is not None and segment.law.se.any() for segment in self.segments)
        return self.method in ("draws", "fitted") or any(errors)

    @property
    def se(self) -> Numbers | None:
        """The standard error of the mean, or None if it is as accurate as its method promises."""
        return self._shaped(standard_error, 0) if self.has_se else None

    def quantile(self, q: float) -> Numbers:
        return self._shaped(lambda law: law.quantile(q) if 0 <= q <= 1 else np.full(law.shape, np.nan))

    def interval(self, level: float = 0.95) -> tuple[Numbers, Numbers]:
        """The equal-tailed credible interval."""
        require_level(level)
        return self.quantile((1 - level) / 2), self.quantile((1 + level) / 2)

    def cdf(self, x: float) -> Numbers:
        return self._shaped(lambda law: np.where(np.isnan(x), np.nan, law.cdf(x)), np.nan)

    def density(self, x: Floats, row: int = 0) -> Floats:
        """The density (or probability) of one of the `elements` at each of the points x."""
        law, place = self.locate(row)
        return densities_of(law, x)[:, place]

    def locate(self, row: int) -> tuple[Law, int]:
        """The law that holds one of the `elements`, and its flat place in that law."""
        element = self.elements[row]
        for segment in self.segments:
            places = [element] if segment.elements is None else np.flatnonzero(segment.elements == element)
            if len(places):
                return segment.law, int(places[0])
        raise IndexError(row)

    def select(self, offsets: Ints) -> "Marginal":
        """With only those of its unobserved elements that are at these flat offsets."""
        segments = [among(segment, offsets) for segment in self.segments]
        return Marginal(self.name, self.axes, segments, self.data, self.categories)

    # Mixtures

    def components_of(self, row: int) -> list[Component] | None:
        """Those of one of the `elements`, if it is an exact mixture of a few."""
        law, place = self.locate(row)
        is_exact = law.method == "exact"
        return law.components(place, COMPONENTS) if isinstance(law, Mixture) and is_exact else None

    @cached_property
    def atoms(self) -> tuple[Floats, Floats]:
        """(elements, n): the values and masses of `Law.point_masses`. n is 0 for mere constants."""
        found = [(segment, segment.law.point_masses) for segment in self.segments]
        is_mixed = any(len(masses) and segment.law.var.any() for segment, (_, masses) in found)
        found = found if is_mixed else []
        shape = len(self.elements), max((len(masses) for _, (_, masses) in found), default=0)
        values, masses = np.full(shape, np.nan), np.zeros(shape)
        for segment, own in found:
            rows = self._rows_of(segment)
            for whole, part in zip((values, masses), own, strict=True):
                whole[rows, : len(part)] = part.reshape(len(part), len(rows)).T
        return values, masses


class Relabelled(Law):
    """A Categorical variable in terms of its labels, from the law of their positions 1..K.

    The summaries are those of the labels if they are numbers, and otherwise NaN. The parameters and the
    `density` are still those of the positions, since a label may be text.
    """

    def __init__(self, law: Law, labels: Array) -> None:
        self._law, self._labels, self._values = law, labels, label_values(labels)
        self.shape, self.method, self.discrete, self.se = law.shape, law.method, law.discrete, law.se
        if law.family:
            self.family, self.params = law.family, law.params

    @cached_property
    def _numbers(self) -> Finite:
        order = np.argsort(self._values)
        masses = _masses(self._law, np.arange(1.0, len(order) + 1))[:, order]
        return Finite(self._values[order], masses.reshape(*self.shape, -1), method=self.method)

    def _summary(self, summary: Summariser) -> Floats:
        return np.full(self.shape, np.nan) if np.isnan(self._values).any() else summary(self._numbers)

    @cached_property
    def mean(self) -> Floats:
        return self._summary(lambda law: law.mean)

    @cached_property
    def var(self) -> Floats:
        return self._summary(lambda law: law.var)

    @cached_property
    def mode(self) -> Floats:
        return self._summary(lambda law: np.where(np.isnan(self._law.mode), np.nan, law.mode))  # as for draws

    def quantile(self, q: float) -> Floats:
        return self._summary(lambda law: law.quantile(q))

    def cdf(self, x: Points) -> Floats:
        return self._summary(lambda law: law.cdf(x))

    def density(self, x: Points) -> Floats:
        return self._law.density(x)

    def select(self, chosen: Mask) -> Law:
        return Relabelled(self._law.select(chosen), self._labels)


def subscripts(axes: tuple[Axis, ...], offsets: Ints) -> list[str]:
    """Of the elements at these flat offsets, as results show them."""
    if not axes:
        return [""] * len(offsets)
    names = list(map(Axis.names, axes, np.unravel_index(offsets, tuple(map(len, axes)))))
    return names[0] if len(names) == 1 else list(map(",".join, zip(*names, strict=True)))


def require_level(level: float) -> None:
    if not 0 < level < 1:
        raise GaussError(f"the level of an interval must be between 0 and 1, not {level:g}")


def label_values(labels: Array) -> Floats:
    """Each label as a number, or NaN if the labels are text."""
    numbers = label_numbers(labels)
    return np.full(len(labels), np.nan) if numbers is None else numbers


def offsets_of(segment: Segment) -> Ints:
    """A segment's elements, flat."""
    return np.arange(math.prod(segment.law.shape)) if segment.elements is None else segment.elements.ravel()


def among(segment: Segment, wanted: Ints) -> Segment:
    """Those of a segment's elements that are wanted."""
    law, elements = segment.law, offsets_of(segment)
    chosen = np.isin(elements, wanted)
    if chosen.all():
        return Segment(segment.name, elements.reshape(law.shape or 1), law)
    return Segment(segment.name, elements[chosen], law.select(chosen))


def finite_range(segments: Sequence[Segment]) -> range | None:
    """From the least to the greatest whole number that these laws allow, if both exist."""
    low = min((np.min(segment.law.bounds[0]) for segment in segments), default=np.nan)
    high = max((np.max(segment.law.bounds[1]) for segment in segments), default=np.nan)
    return range(int(low), int(high) + 1) if high - low < EXACT_INTEGERS else None


def standard_error(law: Law) -> Floats:
    return np.zeros(law.shape) if law.se is None else law.se


def _masses(law: Law, values: Floats) -> Floats:
    """(elements, values). It is no copy if the law holds just that table."""
    if isinstance(law, Finite) and np.array_equal(law.values, values):
        table = law.masses
    elif law.family and law.family.categorical and np.shape(law.params["p"])[-1] == len(values):
        table = np.broadcast_to(law.params["p"], (*law.shape, len(values)))
    else:
        table = densities_of(law, values).T
    return table.reshape(-1, len(values))


def densities_of(law: Law, x: Floats) -> Floats:
    """(points, elements): the density of each of a law's elements at each point."""
    column = x.reshape(-1, *[1] * len(law.shape))
    return np.reshape(law.density(column), (len(x), -1))


def _plain(values: Numbers) -> Numbers:
    return values if np.ndim(values) else float(values)


def _brief(values: Numbers) -> str:
    with np.printoptions(precision=4, threshold=8, edgeitems=3):
        return f"{values:.4g}" if isinstance(values, float) else str(values)
