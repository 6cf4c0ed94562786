"""A variable as Python shows it, and its elements by their printed subscripts."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from gaussdsl.arrays import Floats, Ints
from gaussdsl.binding.layout.axes import Axis
from gaussdsl.data.labels import canonical
from gaussdsl.errors import did_you_mean
from gaussdsl.families import ClosedForm
from gaussdsl.numeric.marginals.marginal import Marginal, among
from gaussdsl.numeric.marginals.segments import picked
from gaussdsl.numeric.queries.result import Result, UnknownName
from gaussdsl.present.listing import Listing, sheet
from gaussdsl.present.output import PageItem
from gaussdsl.present.results import labelled_frame, lines
from gaussdsl.present.shown import Shown
from gaussdsl.present.summaries import footnotes, tabulated

if TYPE_CHECKING:
    from gaussdsl.numeric.queries.covariance import Covariance


class VariablePosterior(Shown, Marginal):
    """One variable's marginal, which shows itself as its rows of the posterior table."""

    result: Result
    at: tuple[int, ...] = ()  # the offsets that subscripts have picked along its first axes
    __iter__ = None  # or Python would try the subscripts 0, 1, ...

    def __getitem__(self, key: Any) -> VariablePosterior:
        """An element, by its subscripts as the table prints them. With fewer, all that start so."""
        text = ",".join(map(str, key)) if isinstance(key, tuple) else str(key)
        axes = self.axes[len(self.at) :]
        if (offsets := _offsets(axes, text)) is None:
            names = axes[0].names(np.arange(len(axes[0]))) if axes else []
            span = (
                f"its subscripts run from {names[0]} to {names[-1]}" if names else "leave out the subscript"
            )
            close = did_you_mean(text, names) if axes and axes[0].worded else None
            raise UnknownName(f"{self.name} has no element {text}", fix=close or span)
        at = self.at + offsets
        size = math.prod(self.shape[len(at) :])
        part = _only(self, np.ravel_multi_index(at, self.shape[: len(at)]) * size + np.arange(size))
        if not part.segments and self.data is None:
            raise UnknownName(f"{self.name}[{text}] is not reported", fix=f"add {self.name} to infer")
        return VariablePosterior.of(part, result=self.result, at=at)

    def _shaped(self, summary: Callable[[Any], Floats], observed: float | None = None) -> Any:
        values = np.asarray(super()._shaped(summary, observed))[self.at]
        return values if values.ndim else float(values)

    @cached_property
    def _shaped_law(self) -> ClosedForm | None:
        if self.law and self.at and len(self.at) == len(self.axes):
            return picked(self.law, 0)
        return super()._shaped_law

    def to_scipy(self) -> Any:
        """The frozen scipy.stats distribution, which is multivariate if the elements are correlated."""
        law = self._shaped_law
        if law is None or len(self.elements) < 2 or law.family.rank or law.family.name == "Categorical":
            return super().to_scipy()
        from gaussdsl.numeric.queries.joint import fitted_twin, joint_twin
        from gaussdsl.numeric.solving.delta import covariance_root

        bound, whole = self.result.bound, self.result.marginal(self.name)
        if self.method == "fitted":
            return fitted_twin(law, covariance_root(bound, self.result.maxima, self.name)[:, self.elements])
        rows = self.elements + math.prod(whole.shape) - math.prod(self.shape)  # a prediction starts later
        if bound.summary and self.name in bound.summary.totals:  # its array holds only the missing rows
            rows = np.flatnonzero(bound.missing[self.name])[np.searchsorted(whole.elements, rows)]
        return joint_twin(bound, self.result.parts, self.name, rows, law, self.index(slice(1))[0])

    def page(self) -> Iterator[PageItem]:
        rows, chances = lines([Listing(self)], self.result.bound)
        yield from tabulated(rows + chances, 0.95)
        nothing = f"This part of {self.name} is observed." if self.at else f"All of {self.name} is observed."
        yield from footnotes(rows + chances) if rows + chances else [nothing]

    def to_pandas(self, level: float = 0.95) -> Any:
        """A row for each element that is not observed."""
        return labelled_frame(sheet([Listing(self, level)]))


class Narrowed(Result):
    """A result in which some variables have only the elements at these flat offsets."""

    def __init__(self, whole: Result, offsets: Mapping[str, Ints]) -> None:
        vars(self).update({key: value for key, value in vars(whole).items() if key != "prior"})
        self._whole, self._offsets, self._marginals = whole, offsets, {}

    def _marginal(self, name: str) -> Marginal:
        whole = self._whole.marginal(name)
        return _only(whole, self._offsets[name]) if name in self._offsets else whole

    @cached_property
    def prior(self) -> Result:
        return Narrowed(self._whole.prior, self._offsets)

    def cov(self, names: Sequence[str]) -> Covariance:
        """That of an observed variable is worked out for all its gaps, and then cut down."""
        wide = [(self._whole if name in self.bound.observed else self).marginal(name) for name in names]
        found = self._covariance(wide)
        kept = np.flatnonzero([k for m in wide for k in np.isin(m.elements, self.marginal(m.name).elements)])
        spread = type(found.spread)(found.spread.cov[np.ix_(kept, kept)])
        return replace(found, index=[found.index[k] for k in kept], mean=found.mean[kept], spread=spread)


def _only(whole: Marginal, offsets: Ints) -> Marginal:
    segments = [among(segment, offsets) for segment in whole.segments]
    return Marginal(whole.name, whole.axes, segments, whole.data, whole.categories)


def _offsets(axes: Sequence[Axis], text: str) -> tuple[int, ...] | None:
    """Of subscripts joined by commas, which a label may also hold. Each may be in quotes."""
    if not axes:
        return None
    names, parts = axes[0].names(np.arange(len(axes[0]))), text.split(",")
    for k in range(len(parts), 0, -1):
        first = ",".join(parts[:k])
        bare = canonical(first.strip().strip("\"'"))
        is_position = (
            axes[0].rows and bare.isdecimal() and not names[0].isdecimal() and int(bare) in axes[0].positions
        )
        for name in (first, bare, *([names[axes[0].positions.index(int(bare))]] if is_position else [])):
            if (
                name in names
                and (rest := _offsets(axes[1:], ",".join(parts[k:])) if parts[k:] else ()) is not None
            ):
                return (names.index(name), *rest)
    return None
