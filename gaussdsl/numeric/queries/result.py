"""A solved model: its evidence, and each variable's posterior when it is asked for.

Every run imports this file, so it imports the other queries only where they are needed.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from gaussdsl.arrays import Array, Floats, Ints, Mask
from gaussdsl.binding.bound import Bound
from gaussdsl.binding.evaluation.scope import Scope
from gaussdsl.binding.layout.axes import Axis
from gaussdsl.errors import DataError, GaussError, did_you_mean, listed, worded
from gaussdsl.families.discrete import DISCRETE_UNIFORM
from gaussdsl.numeric.marginals.marginal import (
    Marginal,
    Relabelled,
    WholeNumbers,
    among,
    finite_range,
    label_values,
)
from gaussdsl.numeric.marginals.mixture import Mixture
from gaussdsl.numeric.marginals.segments import Segment
from gaussdsl.numeric.marginals.tabulated import Finite
from gaussdsl.numeric.solving.parts import SolvedPart, log_probability_of_constraints
from gaussdsl.numeric.solving.plates import PlatedPart
from gaussdsl.program import Ref
from gaussdsl.program.identities import inferred_element

if TYPE_CHECKING:
    from gaussdsl.numeric.hyper import Maximum
    from gaussdsl.numeric.queries.joint import Covariance

LARGE_MATRIX, LARGE_VECTOR = 16, 1000  # elements, past which an intermediate array is not reported
TABLE_ENTRIES = 1_000_000  # probabilities in a DiscreteUniform's table, if it must be worked out
TABLE_TERMS = 100_000_000  # and terms in all of them, where each is a sum over a mixture


class Result:
    """A bound model with each of its independent parts solved.

    With an `earlier` result on the same data, its fitted values are kept.
    """

    def __init__(self, bound: Bound, earlier: Result | None = None) -> None:
        self.bound, self.plan = bound, bound.plan
        if bound.observed and bound.until is None and not any(bound.counts.values()):
            cause = f"every value of {listed(bound.observed)} is missing, so there is no posterior"
            fix = f"check the data; or {worded('pass --prior', 'call prior()')} to see the prior"
            raise DataError(cause, fix=fix)
        fitted = earlier.fitted if earlier else None
        # p(data | constraints) = p(data, constraints) / p(constraints)
        self._log_constraints: float
        self._log_constraints = earlier._log_constraints if earlier else log_probability_of_constraints(bound)
        self.parts = [
            PlatedPart(bound, part) if part.plate else SolvedPart(bound, part, fitted)
            for part in self.plan.parts
        ]
        log_joint = sum(part.log_evidence for part in self.parts)
        self.log_evidence = log_joint - self._log_constraints if bound.observed else 0.0
        if not math.isfinite(self.log_evidence):
            cause = "the evidence is too large or too small for floating point"
            raise GaussError(cause, fix="change the units of the data")
        self.fitted: dict[str, Floats] = {n: value for part in self.parts for n, value in part.fitted.items()}
        found = [part.maximum for part in self.parts if part.maximum]
        self.maxima: list[Maximum] = earlier.maxima if earlier else found
        self.errors = {name: error for maximum in self.maxima for name, error in maximum.errors.items()}
        self.boundary = [name for maximum in self.maxima for name in maximum.boundary]
        self.ties = [tie for maximum in self.maxima for tie in maximum.ties]  # other, equally high maxima
        self._marginals: dict[str, Marginal] = {}
        self._aliased = [direction for part in self.parts for direction in part.undetermined()]
        if self._aliased:
            for name in self.names:
                self._require_estimable(name)

    def _require_estimable(self, name: str) -> Mask:
        """Refuse what is reported but that the data does not determine. Gives the undetermined elements."""
        from gaussdsl.numeric.queries.estimability import require_estimable

        return require_estimable(self.bound, self._aliased, name, self._picked.get(name))

    @property
    def observed(self) -> dict[str, int]:
        return self.bound.counts

    @cached_property
    def names(self) -> tuple[str, ...]:
        """What is reported: any predictions, and then what `infer` lists, or else all that is unknown."""
        bound, program = self.bound, self.bound.program
        predicted = bound.missing if bound.dataset.forecast else ()
        elements = self._elements
        inferred = [elements[name].name if name in elements else name for name in program.inferred]
        names = inferred or [name for name in program.variables if _is_reported(bound, name)]
        known = {*bound.observed, *program.fits} - bound.missing.keys()
        return tuple(name for name in dict.fromkeys([*predicted, *names]) if name not in known)

    @cached_property
    def _elements(self) -> dict[str, Ref]:
        """What `infer` lists as elements of an unobserved variable, such as `x[5]`."""
        refs = {name: inferred_element(self.bound.program, name) for name in self.bound.program.inferred}
        return {name: ref for name, ref in refs.items() if ref and ref.name not in self.bound.observed}

    @cached_property
    def _picked(self) -> dict[str, Ints]:
        """The flat offsets of the `_elements`, for each variable that is not also inferred whole."""
        found: dict[str, Ints] = {}
        for ref in self._elements.values():
            if ref.name not in self.bound.program.inferred:
                shape = self.bound.layout.shape(ref.name)
                offsets = np.arange(math.prod(shape)).reshape(1, *shape)
                picked = Scope().take(offsets, self.bound.evaluator.places(ref, Scope()))
                found[ref.name] = np.append(found.get(ref.name, np.zeros(0, int)), picked)
        return found

    def marginal(self, name: str) -> Marginal:
        if name not in self.bound.program.variables:
            fix = f"see fitted[{name!r}]" if name in self.fitted else did_you_mean(name, self.names)
            raise UnknownName(f"the model has no variable {name}", fix=fix)
        if name not in self._marginals:
            self._marginals[name] = self._marginal(name)
        return self._marginals[name]

    def _marginal(self, name: str) -> Marginal:
        bound, summary = self.bound, self.bound.summary
        if self._aliased:
            self._require_estimable(name)
        axes, segments = bound.layout.axes(name), self._segments(name)
        data = bound.evaluator.data(name)[0] if name in bound.observed else None
        if _is_function_of_fitted(bound, name):
            from gaussdsl.numeric.solving.delta import estimated

            segments = [estimated(bound, self.maxima, segment) for segment in segments]
        if name in self._picked:
            segments = [among(segment, self._picked[name]) for segment in segments]
        if summary and name in summary.totals and data is not None:  # number the rows as they came
            places, data = summary.places(len(data)), None
            axes = (Axis(range(1, max(summary.rows, places[-1] + 1) + 1)),)
            segments = [replace(segment, elements=places[segment.elements]) for segment in segments]
        if data is not None and (labels := self._labels(name)) is not None:
            data = np.append(label_values(labels), np.nan)[np.nan_to_num(data).astype(int) - 1]
        categories = _categories(bound, name, segments)
        return Marginal(name, axes, list(map(self.relabelled, segments)), data, categories)

    def _labels(self, name: str) -> Array | None:
        """Of a Categorical's categories."""
        return self.bound.layout.categories(name).labels if name in self.bound.program.categorical else None

    def relabelled(self, segment: Segment) -> Segment:
        """A block's segment, with a Categorical's summaries in terms of its labels."""
        labels = self._labels(segment.name)
        return segment if labels is None else replace(segment, law=Relabelled(segment.law, labels))

    def _segments(self, name: str) -> list[Segment]:
        for part in self.parts:
            if name in part.part.names and name not in self.bound.forward:
                is_known = name in self.bound.observed and name not in self.bound.missing
                if (segments := part.segments(name)) or is_known or self.bound.until is not None:
                    return segments
        from gaussdsl.numeric.queries.derived import derived_posterior

        return derived_posterior(self.bound, self.parts, name)

    def draws(self, count: int, seed: int | None, names: Sequence[str]) -> dict[str, Floats]:
        """Independent joint draws, along a new first axis."""
        from gaussdsl.numeric.queries.sampling import joint_draws

        for name in set(names) - self.bound.program.variables.keys():
            self.marginal(name)  # refuses the name
        if count < 1:
            raise GaussError(f"the number of draws must be 1 or more, not {count}")
        undetermined = {name: self._require_estimable(name) for name in names if self._aliased}
        found = joint_draws(self.bound, self.parts, names, count, seed, with_data=not self.bound.summary)
        for name, mask in undetermined.items():
            if mask.any():
                found[name] = np.where(mask, np.nan, found[name])
        return found

    def labelled(self, name: str, positions: Floats) -> Array:
        """Values, with a Categorical's as its labels. One that is NaN becomes None among them."""
        labels = self._labels(name)
        if labels is None:
            return positions
        found = labels[np.nan_to_num(positions, nan=1).astype(int) - 1]
        return np.where(np.isnan(positions), np.array(None), found) if np.isnan(positions).any() else found

    def cov(self, names: Sequence[str]) -> Covariance:
        """Between all the unobserved elements of these variables."""
        return self.covariance_of([self.marginal(name) for name in names])

    def covariance_of(self, marginals: Sequence[Marginal]) -> Covariance:
        from gaussdsl.numeric.queries.joint import covariance

        return covariance(self.bound, self.parts, self.maxima, marginals)

    @cached_property
    def prior(self) -> Result:
        """The same model before anything is observed, at the same fitted values."""
        return Result(self.bound.with_data(self.bound.dataset, prior=True), self)


class UnknownName(GaussError, KeyError):
    """A name that a posterior does not have."""

    __str__ = GaussError.__str__


def raw_estimates(result: Result, name: str) -> Floats:
    """What each element's own data says with no prior, flat; NaN where no observation bears on it."""
    for part in result.parts:
        if name in part.part.names and (estimates := part.raw_estimate(name)) is not None:
            return estimates
    return np.full(math.prod(result.bound.layout.shape(name)), np.nan)


def _categories(bound: Bound, name: str, segments: Sequence[Segment]) -> Axis | None:
    """Those of a Categorical, the range of a DiscreteUniform, and that of a count that is solved as a table.

    A range is that of the prior, if that is known. It is left out if its table would be too large.
    """
    program, laws = bound.program, [segment.law for segment in segments]
    if name in program.categorical:
        return bound.layout.categories(name)
    if name not in program.random or name not in program.finite or not laws:
        return None
    if all(isinstance(law, Finite) and not law.family for law in laws) and name in bound.supports:
        return WholeNumbers(bound.supports[name])
    if program.variables[name].family is not DISCRETE_UNIFORM:
        return None
    supports = bound.supports_of({name, *bound.supports})
    values = supports.get(name) or finite_range(segments)
    entries = sum(math.prod(law.shape) for law in laws)
    terms = sum(math.prod(law.law.shape) for law in laws if isinstance(law, Mixture))
    is_small = values and len(values) * entries <= TABLE_ENTRIES and len(values) * terms <= TABLE_TERMS
    return WholeNumbers(values) if values and is_small else None


def _is_reported(bound: Bound, name: str) -> bool:
    """With no `infer`: all that is unknown, and each function of fitted values that nothing reads.

    A large array that integrated scalars give to another statement, such as a kernel matrix, is left out.
    """
    program, shape = bound.program, bound.layout.shape(name)
    if name not in program.derived or name in bound.missing:
        return name in program.random or name in bound.missing
    unknown, is_read = program.parents(name) & bound.unknown, bool(program.readers(name))
    if not unknown:
        return not is_read and not program.parents(name).isdisjoint(program.fits)
    is_large = math.prod(shape) > (LARGE_MATRIX if len(shape) > 1 else LARGE_VECTOR)
    return not (is_large and is_read and unknown <= bound.plan.integrated)


def _is_function_of_fitted(bound: Bound, name: str) -> bool:
    """Whether a name is defined by fitted values and data alone."""
    program = bound.program
    if name not in program.derived or name in bound.observed:
        return False
    parents = program.parents(name)
    return not parents.isdisjoint(program.fits) and parents.isdisjoint(bound.unknown)
