"""The posterior of one variable, element by element."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from gaussdsl.arrays import Array, Floats, Ints
from gaussdsl.binding.layout.axes import Axis
from gaussdsl.errors import GaussError
from gaussdsl.families import ClosedForm, Distribution, Law
from gaussdsl.families.law import LEVEL_ROUNDING, Points, least_exact
from gaussdsl.numeric.marginals.segments import Segment

Summariser = Callable[[Law], Floats]  # such as `lambda law: law.mean`
Numbers = Floats | float


class Marginal:
    """The posterior of one variable, put together from the laws of its segments.

    A summary is a float, or an array of the variable's shape in which an observed element has its own value.
    What does not exist is NaN. `elements` are the flat offsets of the elements that are not observed, and
    `flat`, `index` and `params` run over those.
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
        if not self.axes:
            return [""] * len(self.elements[rows])
        names = list(map(Axis.names, self.axes, np.unravel_index(self.elements[rows], self.shape)))
        return names[0] if len(names) == 1 else list(map(",".join, zip(*names, strict=True)))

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
        """The family's parameters, by their names in the language."""
        if law := self._shaped_law:
            return {key: _plain(value) for key, value in law.shown.items()}
        if self.categories:
            return {"p": self.chances if self._is_partial else self.chances.reshape(*self.shape, -1)}
        return None

    @cached_property
    def chances(self) -> Floats:
        """(elements, categories): a Categorical's probabilities, however it was solved."""
        assert self.categories
        positions = np.arange(1.0, len(self.categories) + 1)
        chances = np.empty((len(self.elements), len(positions)))
        for segment in self.segments:
            chances[self._rows_of(segment)] = _densities(segment.law, positions).T
        return chances

    def to_scipy(self) -> Any:
        """The matching frozen scipy.stats distribution."""
        if self._shaped_law is None:
            fix = "use its quantiles, or the posterior's draws"
            raise GaussError(f"{self.name} has no closed form", fix=fix)
        return self._shaped_law.to_scipy()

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
        element = self.elements[row]
        for segment in self.segments:
            places = [element] if segment.elements is None else np.flatnonzero(segment.elements == element)
            if len(places):
                return _densities(segment.law, x)[:, places[0]]
        raise IndexError(row)


class Relabelled(Law):
    """A Categorical variable in terms of its labels, from the law of their positions 1..K.

    The summaries are those of the labels if they are numbers, and otherwise NaN. The parameters and the
    `density` are still those of the positions, since a label may be text.
    """

    def __init__(self, law: Law, labels: Array) -> None:
        self._law, values = law, label_values(labels)
        self.shape, self.method, self.discrete, self.se = law.shape, law.method, law.discrete, law.se
        if law.family:
            self.family, self.params = law.family, law.params
        order = np.argsort(values)
        self._values = values[order]
        self._chances = _densities(law, order + 1.0).T.reshape(*law.shape, len(order))
        self.mean = (self._chances * self._values).sum(axis=-1)
        self.var = (self._chances * (self._values - self.mean[..., None]) ** 2).sum(axis=-1)
        self.mode = np.append(values, np.nan)[np.nan_to_num(law.mode).astype(int) - 1]

    def quantile(self, q: float) -> Floats:
        falls_short = self._chances.cumsum(axis=-1)[..., :-1] < q * (1 - LEVEL_ROUNDING)
        return self._values[falls_short.sum(axis=-1)]

    def cdf(self, x: Points) -> Floats:
        mass = (self._chances * (self._values <= np.expand_dims(x, -1))).sum(axis=-1)
        return np.where(np.isnan(self.mean), np.nan, mass)

    def density(self, x: Points) -> Floats:
        return self._law.density(x)


def require_level(level: float) -> None:
    if not 0 < level < 1:
        raise GaussError(f"the level of an interval must be between 0 and 1, not {level:g}")


def label_values(labels: Array) -> Floats:
    """Each label as a number, or NaN if the labels are text."""
    return np.full(len(labels), np.nan) if labels.dtype == object else labels.astype(float)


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


def standard_error(law: Law) -> Floats:
    return np.zeros(law.shape) if law.se is None else law.se


def _densities(law: Law, x: Floats) -> Floats:
    """(points, elements): the density of each of a law's elements at each point."""
    column = x.reshape(-1, *[1] * len(law.shape))
    return np.reshape(law.density(column), (len(x), -1))


def _plain(values: Numbers) -> Numbers:
    return values if np.ndim(values) else float(values)


def _brief(values: Numbers) -> str:
    with np.printoptions(precision=4, threshold=8, edgeitems=3):
        return f"{values:.4g}" if isinstance(values, float) else str(values)
