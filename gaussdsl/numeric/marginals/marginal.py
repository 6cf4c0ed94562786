"""The posterior of one variable, element by element."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from gaussdsl.arrays import Floats, Ints, Mask
from gaussdsl.binding.layout.axes import Axis
from gaussdsl.errors import GaussError
from gaussdsl.families import ClosedForm
from gaussdsl.numeric.marginals.segments import Segment, picked

METHODS = ("exact", "quadrature", "draws", "fitted")


class Marginal:
    """Summaries are floats, or arrays of the variable's shape in which an observed element has its own value.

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
        with np.printoptions(precision=4, threshold=8, edgeitems=3):
            mean, sd = (
                f"{value:.4g}" if isinstance(value, float) else value for value in (self.mean, self.sd)
            )
            family = f" ~ {self.family}" if self.family else ""
            return f"<{self.name}{family}: mean={mean}, sd={sd} ({self.method})>"

    @cached_property
    def elements(self) -> Ints:
        parts = list(map(offsets_of, self.segments))
        return parts[0] if self._whole else np.sort(np.concatenate([np.zeros(0, int), *parts]))

    @property
    def _whole(self) -> bool:
        return len(self.segments) == 1 and self.segments[0].elements is None

    def index(self, rows: slice | Ints = slice(None)) -> list[str]:
        """The subscripts of some of the `elements`, as text: "3", "Alder", "3,1"."""
        if not self.axes:
            return [""] * len(self.elements[rows])
        names = list(map(Axis.names, self.axes, np.unravel_index(self.elements[rows], self.shape)))
        return list(map(",".join, zip(*names, strict=True))) if names[1:] else names[0]

    @property
    def method(self) -> str:
        return max((segment.law.method for segment in self.segments), key=METHODS.index, default="exact")

    @property
    def family(self) -> str | None:
        families = {segment.law.family for segment in self.segments}
        return getattr(families.pop(), "name", None) if len(families) == 1 else None

    @property
    def discrete(self) -> bool:
        return all(segment.law.discrete for segment in self.segments)

    @cached_property
    def law(self) -> ClosedForm | None:
        """The closed form, if any, with a case for each scalar, vector or matrix that is not observed."""
        if self.family is None:
            return None
        laws = [segment.law for segment in self.segments]
        if len(laws) == 1:
            return laws[0]
        side = math.prod(laws[0].shape[1:])
        order = np.argsort(np.concatenate([offsets_of(segment)[::side] for segment in self.segments]))
        params = {key: np.concatenate([law.params[key] for law in laws])[order] for key in laws[0].params}
        return ClosedForm(laws[0].family, params)

    @cached_property
    def _shaped_law(self) -> ClosedForm | None:
        law = self.law
        if law is None or len(self.elements) < math.prod(self.shape):
            return law
        outer = self.shape[: len(self.shape) - law.family.rank]
        params = {key: value.reshape(outer + value.shape[1:]) for key, value in law.params.items()}
        return ClosedForm(law.family, params)

    @property
    def params(self) -> dict[str, Any] | None:
        """The family's parameters, by their names in the language."""
        law = self._shaped_law
        if law is None and self.categories:
            chances, whole = self.chances, len(self.elements) == math.prod(self.shape)
            return {"p": chances.reshape(*self.shape, -1) if whole else chances}
        return None if law is None else {key: _plain(value) for key, value in law.shown.items()}

    @cached_property
    def chances(self) -> Floats:
        """(elements, categories): a Categorical's probabilities, however it was solved."""
        assert self.categories
        chances, codes = np.empty((len(self.elements), len(self.categories))), np.arange(len(self.categories))
        for segment in self.segments:
            found = segment.law.density(1.0 + codes.reshape(-1, *[1] * len(segment.law.shape)))
            chances[np.searchsorted(self.elements, offsets_of(segment))] = np.reshape(
                found, (len(codes), -1)
            ).T
        return chances

    def to_scipy(self) -> Any:
        """The matching frozen scipy.stats distribution."""
        if self._shaped_law is None:
            raise GaussError(
                f"{self.name} has no closed form", fix="use its quantiles, or the posterior's draws"
            )
        return self._shaped_law.to_scipy()

    def flat(self, summary: Callable[[Any], Floats]) -> Floats:
        """A summary of a law, such as `lambda law: law.mean`, for each of the `elements`."""
        if self._whole or (
            len(self.segments) == 1 and np.array_equal(self.elements, offsets_of(self.segments[0]))
        ):
            return np.asarray(summary(self.segments[0].law), float).ravel()
        values = np.empty(len(self.elements))
        for segment in self.segments:
            assert segment.elements is not None
            values[np.searchsorted(self.elements, segment.elements.ravel())] = np.ravel(summary(segment.law))
        return values

    def _shaped(self, summary: Callable[[Any], Floats], observed: float | None = None) -> Any:
        values = self.flat(summary)
        if len(values) < math.prod(self.shape):
            known = np.full(self.shape, np.nan) if self.data is None else self.data
            flat, values = values, np.array(known if observed is None else known * 0 + observed).ravel()
            values[self.elements] = flat
        return _plain(values.reshape(self.shape))

    @cached_property
    def mean(self) -> Any:
        return self._shaped(lambda law: law.mean)

    @cached_property
    def var(self) -> Any:
        return self._shaped(lambda law: law.var, 0)

    @cached_property
    def sd(self) -> Any:
        return _plain(np.sqrt(self.var))

    @cached_property
    def mode(self) -> Any:
        return self._shaped(lambda law: law.mode)

    @property
    def median(self) -> Any:
        return self.quantile(0.5)

    @property
    def has_se(self) -> bool:
        """Whether it comes from draws, from fitted values or from a quadrature that did not settle."""
        errors = (np.any(getattr(segment.law, "se", 0)) for segment in self.segments)
        return self.method in ("draws", "fitted") or any(errors)

    @property
    def se(self) -> Any:
        """The standard error of the mean, or None if it is as accurate as its method promises."""
        return self._shaped(standard_error, 0) if self.has_se else None

    def quantile(self, q: float) -> Any:
        return self._shaped(lambda law: law.quantile(q))

    def interval(self, level: float = 0.95) -> tuple[Any, Any]:
        """Equal-tailed."""
        if not 0 < level < 1:
            raise GaussError(f"the level of an interval must be between 0 and 1, not {level:g}")
        return self.quantile((1 - level) / 2), self.quantile((1 + level) / 2)

    def cdf(self, x: float) -> Any:
        return self._shaped(lambda law: law.cdf(x), np.nan)

    def density(self, x: Floats, row: int = 0) -> Floats:
        """The density (or probability) of one of the `elements` at each of the points x."""
        for segment in self.segments:
            at = (
                [self.elements[row]]
                if segment.elements is None
                else np.flatnonzero(segment.elements == self.elements[row])
            )
            if len(at):
                law = segment.law
                return np.asarray(law.density(x.reshape(-1, *[1] * len(law.shape)))).reshape(len(x), -1)[
                    :, at[0]
                ]
        raise IndexError(row)


class Selection:
    """Some of the elements of a law that has no closed form."""

    family = shown = None

    def __init__(self, law: Any, chosen: Mask) -> None:
        self._law, self._chosen = law, chosen
        self.method, self.discrete, self.shape = law.method, law.discrete, (int(chosen.sum()),)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._law, name)
        if not callable(found):
            return np.ravel(found)[self._chosen]

        def chosen(x: Floats | float) -> Floats:
            """At a number, or at each of a column of them."""
            values = found(np.reshape(x, (-1, *[1] * len(self._law.shape))) if np.ndim(x) else x)
            return np.reshape(values, (*np.shape(x)[:1], -1))[..., self._chosen]

        return chosen


def offsets_of(segment: Segment) -> Ints:
    """A segment's elements, flat."""
    return np.arange(math.prod(segment.law.shape)) if segment.elements is None else segment.elements.ravel()


def among(segment: Segment, wanted: Ints) -> Segment:
    """Those of a segment's elements that are wanted."""
    law, elements = segment.law, offsets_of(segment)
    chosen = np.isin(elements, wanted)
    if chosen.all():
        return Segment(segment.name, elements.reshape(law.shape or 1), law)
    if (type(law) is ClosedForm and not law.family.rank) or law.method == "fitted":
        return Segment(segment.name, elements[chosen], type(law)(law.family, picked(law, chosen).params))
    return Segment(segment.name, elements[chosen], Selection(law, chosen))


def standard_error(law: Any) -> Floats:
    return getattr(law, "se", np.zeros(law.shape))


def _plain(values: Floats) -> Any:
    return values if np.ndim(values) else float(values)
