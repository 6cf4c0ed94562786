"""A solved model: its evidence, and each variable's posterior when it is asked for."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from gaussdsl.arrays import Array, Floats, Ints
from gaussdsl.errors import DataError, GaussError, did_you_mean, listed
from gaussdsl.language import Ref
from gaussdsl.numeric.blocks.solved import Segment
from gaussdsl.numeric.categories import Relabelled, label_values
from gaussdsl.numeric.evaluation.scope import Scope
from gaussdsl.numeric.layout.axes import Axis
from gaussdsl.numeric.layout.columns import is_categorical
from gaussdsl.numeric.marginal import Marginal, among
from gaussdsl.numeric.parts import SolvedPart
from gaussdsl.numeric.plates import PlatedPart
from gaussdsl.numeric.problem import Problem

if TYPE_CHECKING:
    from gaussdsl.numeric.hyper import Maximum
    from gaussdsl.numeric.questions.covariance import Covariance


class Result:
    """With an `earlier` result on the same data, its fitted values are kept."""

    def __init__(self, problem: Problem, earlier: Result | None = None) -> None:
        self.problem, self.plan = problem, problem.plan
        if problem.observed and problem.until is None and not any(problem.counts.values()):
            cause = f"every value of {listed(problem.observed)} is missing, so there is no posterior"
            raise DataError(cause, fix="check the data; or pass --prior to see the prior")
        self.parts = [
            PlatedPart(problem, part)
            if part.plate
            else SolvedPart(problem, part, earlier.fitted if earlier else None)
            for part in self.plan.parts
        ]
        self.log_evidence = sum(part.log_evidence for part in self.parts) if problem.observed else 0.0
        if not math.isfinite(self.log_evidence):
            raise GaussError(
                "the evidence is too large or too small for floating point",
                fix="change the units of the data",
            )
        self.fitted: dict[str, Floats] = {
            name: value for part in self.parts for name, value in part.fitted.items()
        }
        self.maxima: list[Maximum] = (
            earlier.maxima if earlier else [part.maximum for part in self.parts if part.maximum]
        )
        self.errors = {
            name: error for maximum in self.maxima for name, error in maximum.errors.items()
        }  # of the fits
        self.boundary = [name for maximum in self.maxima for name in maximum.boundary]
        self._marginals: dict[str, Marginal] = {}

    @property
    def observed(self) -> dict[str, int]:
        return self.problem.counts

    @cached_property
    def names(self) -> tuple[str, ...]:
        """What is reported: what `infer` lists, or else every unknown that is not just a step on the way."""
        problem, graph = self.problem, self.problem.graph
        gaps = [name for name in problem.gaps if problem.dataset.forecast or not graph.inferred]
        names = [self._picks.get(name, (name,))[0] for name in graph.inferred] or [
            name for name in graph.variables if self._is_reported(name) or name in gaps
        ]
        names = [*gaps, *names] if problem.dataset.forecast else names
        hidden = {*problem.observed, *graph.fits} - problem.gaps.keys()
        return tuple(name for name in dict.fromkeys(names) if name not in hidden)

    @cached_property
    def _picks(self) -> dict[str, tuple[str, Ints]]:
        """For each `infer x[5]`, the variable and the flat offsets that it picks."""
        problem, found = self.problem, {}
        for name in problem.graph.variables.keys() & set(problem.graph.inferred):
            ref = problem.graph.variables[name].statements[0].operands[:1]
            if (
                ref
                and isinstance(ref[0], Ref)
                and ref[0].span.text == name
                and not problem.graph.depends(*ref[0].subscripts)
            ):
                if ref[0].name in problem.graph.variables and ref[0].name not in problem.observed:
                    shape = problem.layout.shape(ref[0].name)
                    cells = np.arange(math.prod(shape)).reshape(1, *shape)
                    found[name] = (
                        ref[0].name,
                        Scope().take(cells, problem.evaluator.places(ref[0], Scope())).ravel(),
                    )
        return found

    def _is_reported(self, name: str) -> bool:
        """A large array that hyperparameters give to another statement, such as a kernel matrix, is
        left out.
        """
        graph, shape = self.problem.graph, self.problem.layout.shape(name)
        if name not in graph.derived:
            return name in graph.random
        unknown, is_read = graph.parents(name) & self.problem.unknown, graph.names.out_degree(name) > 0
        if not unknown:
            return not is_read and not graph.parents(name).isdisjoint(graph.fits)
        large = math.prod(shape) > (16 if shape[1:] else 1000)
        return not (
            large and is_read and unknown <= {name for part in self.plan.parts for name in part.integrated}
        )

    def marginal(self, name: str) -> Marginal:
        problem, layout = self.problem, self.problem.layout
        if name not in self._marginals:
            if name not in problem.graph.variables:
                fix = f"see fitted[{name!r}]" if name in self.fitted else did_you_mean(name, self.names)
                raise UnknownName(f"the model has no variable {name}", fix=fix)
            data = problem.evaluator.data(name)[0] if name in problem.observed else None
            categories = layout.categories(name) if is_categorical(problem.graph, name) else None
            axes, segments = layout.axes(name), self._segments(name)
            if (summary := problem.summary) and name in summary.totals and data is not None:
                places, data = summary.places(len(data)), None
                axes = (Axis(range(1, max(summary.rows, places[-1] + 1) + 1)),)
                segments = [replace(segment, elements=places[segment.elements]) for segment in segments]
            if name not in problem.graph.inferred and (
                picks := [at for n, at in self._picks.values() if n == name]
            ):
                segments = [among(segment, np.concatenate(picks)) for segment in segments]
            if categories is not None and categories.labels is not None:
                segments = [
                    replace(segment, law=Relabelled(segment.law, categories.labels)) for segment in segments
                ]
                data = (
                    None
                    if data is None
                    else np.append(label_values(categories.labels), np.nan)[
                        np.nan_to_num(data).astype(int) - 1
                    ]
                )
            self._marginals[name] = Marginal(name, axes, segments, data, categories)
        return self._marginals[name]

    def _segments(self, name: str) -> list[Segment]:
        for part in self.parts:
            if name in part.part.names and name not in self.problem.forward:
                return [segment for segment in part.segments if segment.name == name]
        from gaussdsl.numeric.questions.derived import answer

        return answer(self.problem, self.parts, name)

    def draws(self, count: int, seed: int | None, names: Sequence[str]) -> dict[str, Floats]:
        """Independent joint draws, along a new first axis."""
        from gaussdsl.numeric.questions.sampling import draws

        for name in set(names) - self.problem.graph.variables.keys():
            self.marginal(name)
        if count < 1:
            raise GaussError(f"the number of draws must be 1 or more, not {count}")
        return draws(self.problem, self.parts, names, count, seed, whole=not self.problem.summary)

    def labelled(self, name: str, positions: Floats) -> Array:
        """Drawn values, with a Categorical's as its labels."""
        labels = (
            self.problem.layout.categories(name).labels if is_categorical(self.problem.graph, name) else None
        )
        return positions if labels is None else labels[positions.astype(int) - 1]

    def cov(self, names: Sequence[str]) -> Covariance:
        """Between all the unobserved elements of these variables."""
        from gaussdsl.numeric.questions.covariance import covariance

        return covariance(self.problem, self.parts, [self.marginal(name) for name in names])

    @cached_property
    def prior(self) -> Result:
        """The same model before anything is observed, at the same fitted values."""
        return Result(Problem(self.problem.graph, self.problem.dataset, prior=True), self)


class UnknownName(GaussError, KeyError):
    """A name that a posterior does not have."""

    __str__ = GaussError.__str__
