"""One variable's posterior as Python shows it, and its elements by their printed subscripts."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from gaussdsl.arrays import Array, Floats, Ints
from gaussdsl.binding.layout.axes import Axis
from gaussdsl.data import Spread
from gaussdsl.data.labels import canonical
from gaussdsl.errors import did_you_mean
from gaussdsl.families import ClosedForm
from gaussdsl.numeric.marginals.marginal import Marginal, Numbers, Summariser, offsets_of
from gaussdsl.numeric.marginals.mixture import Component
from gaussdsl.numeric.marginals.segments import Segment, picked
from gaussdsl.numeric.queries.result import Result, UnknownName
from gaussdsl.present.formats import Displayable, PageItem
from gaussdsl.present.results import tables_of
from gaussdsl.present.summaries import Listing, element_name, footnotes, listing_sheet, summary_table

if TYPE_CHECKING:
    from pandas import DataFrame

    from gaussdsl.numeric.queries.joint import Covariance


class FrozenDistribution(Protocol):
    """From scipy.stats, which has no common class for them. What else one offers depends on its family."""

    def rvs(self, size: int | tuple[int, ...] = ..., random_state: object = ...) -> Array: ...
    def __getattr__(self, name: str) -> Any: ...


class VariablePosterior(Displayable, Marginal):
    """One variable's marginal, which shows itself as its rows of the posterior table.

    `at` holds the offsets that subscripts have picked along its first axes.
    """

    __iter__ = None  # or Python would try the subscripts 0, 1, ...

    def __init__(self, marginal: Marginal, result: Result, at: tuple[int, ...] = ()) -> None:
        super().__init__(marginal.name, marginal.axes, marginal.segments, marginal.data, marginal.categories)
        self.result, self.at = result, at

    def __getitem__(self, key: object) -> VariablePosterior:
        """An element, by its subscripts as the table prints them. With fewer, all that start so."""
        text = ",".join(map(str, key)) if isinstance(key, tuple) else str(key)
        axes = self.axes[len(self.at) :]
        offsets = _parse_subscripts(text, axes)
        if offsets is None:
            raise UnknownName(f"{self.name} has no element {text}", fix=_subscript_fix(text, axes))
        at = self.at + offsets
        size = math.prod(self.shape[len(at) :])
        part = self.select(np.ravel_multi_index(at, self.shape[: len(at)]) * size + np.arange(size))
        if not part.segments and self.data is None:
            raise UnknownName(f"{self.name}[{text}] is not reported", fix=f"add {self.name} to infer")
        return VariablePosterior(part, self.result, at)

    @property
    def offsets(self) -> Ints:
        """Of its unobserved elements in the whole variable, which in a prediction has earlier rows too."""
        return self.elements + math.prod(self.result.marginal(self.name).shape) - math.prod(self.shape)

    def _shaped(self, summary: Summariser, observed: float | None = None) -> Numbers:
        values = np.asarray(super()._shaped(summary, observed))[self.at]
        return values if values.ndim else float(values)

    @cached_property
    def _shaped_law(self) -> ClosedForm | None:
        if self.law and self.at and len(self.at) == len(self.axes):
            return picked(self.law, 0)
        return super()._shaped_law

    def _shaped_table(self, table: Floats) -> Floats:
        own = self.shape[len(self.at) :]
        return table.reshape(own + table.shape[1:]) if len(table) == math.prod(own) else table

    @property
    def point_masses(self) -> dict[float, Numbers]:
        """The probability of each value that has one of its own, beside a density."""
        values, masses = self.atoms
        points = dict.fromkeys(values[masses > 0].tolist())
        shaped = (self._shaped_table((masses * (values == point)).sum(axis=1)) for point in points)
        return {point: mass if mass.ndim else float(mass) for point, mass in zip(points, shaped, strict=True)}

    @property
    def components(self) -> list[Component] | None:
        """The weights and closed forms of one element that is an exact mixture of a few."""
        return self.components_of(0) if len(self.elements) == 1 else None

    def to_scipy(self) -> FrozenDistribution:
        """The frozen scipy.stats distribution, which is multivariate if the elements are correlated."""
        law = self._shaped_law
        if law is None or len(self.elements) < 2 or law.family.rank or law.family.categorical:
            return super().to_scipy()
        from gaussdsl.numeric.queries.joint import estimates_to_scipy, joint_to_scipy
        from gaussdsl.numeric.solving.delta import covariance_root

        result, name, rows = self.result, self.name, self.offsets
        bound = result.bound
        if self.method == "fitted":
            return estimates_to_scipy(law, covariance_root(bound, result.maxima, name)[:, self.elements])
        if bound.summary and name in bound.summary.totals:  # its array holds only the missing rows
            rows = np.flatnonzero(bound.missing[name])[np.searchsorted(result.marginal(name).elements, rows)]
        return joint_to_scipy(bound, result.parts, name, rows, law, self.index(slice(1))[0])

    def page(self) -> Iterator[PageItem]:
        tables = tables_of([Listing(self)], self.result.bound)
        if not tables:
            yield f"{'This part' if self.at else 'All'} of {self.name} is observed."
        for rows in tables:
            yield from summary_table(rows, 0.95)
        yield from footnotes(list(chain(*tables)))

    def to_pandas(self, level: float = 0.95) -> DataFrame:
        """A row for each element that is not observed."""
        return element_frame([self], level)


def element_frame(marginals: Sequence[Marginal], level: float) -> DataFrame:
    """The columns of the CSV output, with each row under its element's name, such as theta[A]."""
    frame = listing_sheet([Listing(marginal, level) for marginal in marginals]).to_pandas()
    return frame.set_axis(list(map(element_name, frame["variable"], frame["index"])))


def select_from_row(marginal: Marginal, start: int) -> Marginal:
    """The marginal without the first `start` entries of its first axis.

    Unlike `Marginal.select`, it shortens the axis, and whole vectors and matrices keep their joint family.
    """
    skipped, segments = start * math.prod(marginal.shape[1:]), []
    for segment in marginal.segments:
        law = segment.law
        elements = offsets_of(segment).reshape(law.shape) if segment.elements is None else segment.elements
        if type(law) is ClosedForm:
            kept = elements.reshape(len(elements), -1)[:, 0] >= skipped
            law = picked(law, kept)
        else:
            kept = elements >= skipped
            law = law if kept.all() else law.select(kept.ravel())
        segments.append(Segment(marginal.name, elements[kept] - skipped, law))
    first, *others = marginal.axes
    axes = (replace(first, positions=first.positions[start:]), *others)
    data = None if marginal.data is None else marginal.data[start:]
    return Marginal(marginal.name, axes, segments, data, marginal.categories)


class SelectedResult(Result):
    """A view of a result, for plots and covariances, in which some variables are cut down.

    It shares the solved parts, and solves nothing itself.
    """

    whole: Result
    offsets: Mapping[str, Ints]

    def __init__(self, whole: Result, offsets: Mapping[str, Ints]) -> None:
        vars(self).update(vars(whole), whole=whole, offsets=offsets)
        vars(self).pop("prior", None)

    def marginal(self, name: str) -> Marginal:
        whole = self.whole.marginal(name)
        return whole.select(self.offsets[name]) if name in self.offsets else whole

    @cached_property
    def prior(self) -> Result:
        return SelectedResult(self.whole.prior, self.offsets)

    def draws(self, count: int, seed: int | None, names: Sequence[str]) -> dict[str, Floats]:
        return self.whole.draws(count, seed, names)

    def cov(self, names: Sequence[str]) -> Covariance:
        """That of an observed variable is worked out for all its missing elements, and then cut down."""
        wide = [(self.whole if name in self.bound.observed else self).marginal(name) for name in names]
        found = self.whole.covariance_of(wide)
        kept = np.flatnonzero([k for m in wide for k in np.isin(m.elements, self.marginal(m.name).elements)])
        spread = Spread(found.spread.cov[np.ix_(kept, kept)])
        return replace(found, index=[found.index[k] for k in kept], mean=found.mean[kept], spread=spread)


def _parse_subscripts(text: str, axes: Sequence[Axis]) -> tuple[int, ...] | None:
    """The offsets of subscripts joined by commas. A label may hold commas too, so longer ones come first."""
    if not axes:
        return None
    names, pieces = axes[0].names(np.arange(len(axes[0]))), text.split(",")
    for k in range(len(pieces), 0, -1):
        offset = _find_subscript(",".join(pieces[:k]), names, axes[0])
        if offset is not None:
            rest = _parse_subscripts(",".join(pieces[k:]), axes[1:]) if pieces[k:] else ()
            if rest is not None:
                return offset, *rest
    return None


def _find_subscript(text: str, names: list[str], axis: Axis) -> int | None:
    """The offset of a printed name, which may be in quotes. A row named by a date also has its number."""
    bare = canonical(text.strip().strip("\"'"))
    for name in (text, bare):
        if name in names:
            return names.index(name)
    if axis.rows and bare.isdecimal() and not names[0].isdecimal() and int(bare) in axis.positions:
        return axis.positions.index(int(bare))
    return None


def _subscript_fix(text: str, axes: Sequence[Axis]) -> str:
    names = axes[0].names(np.arange(len(axes[0]))) if axes else []
    if not names:
        return "leave out the subscript"
    nearest = did_you_mean(text, names) if axes[0].worded else None
    return nearest or f"its subscripts run from {names[0]} to {names[-1]}"
