"""A solved model: its evidence, and each variable's posterior when it is asked for."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from gaussdsl import limits
from gaussdsl.arrays import Floats, Ints
from gaussdsl.data.spread import Spread
from gaussdsl.errors import GaussError, did_you_mean
from gaussdsl.numeric.blocks.solved import Segment
from gaussdsl.numeric.layout.axes import Axis
from gaussdsl.numeric.layout.columns import is_categorical
from gaussdsl.numeric.marginal import Marginal
from gaussdsl.numeric.parts import SolvedPart
from gaussdsl.numeric.problem import Problem

if TYPE_CHECKING:
    from gaussdsl.numeric.hyper import Maximum


@dataclass(frozen=True)
class Covariance:
    index: list[str]  # such as "a" and "b[1]"
    mean: Floats
    spread: Spread
    method: str


class Result:
    """With an `earlier` result on the same data, its fitted values are kept."""

    def __init__(self, problem: Problem, earlier: Result | None = None) -> None:
        self.problem, self.plan = problem, problem.plan
        self.parts = [
            SolvedPart(problem, part, earlier.fitted if earlier else None) for part in self.plan.parts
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
        names = {name for name in (*self.plan.reported, *gaps) if name in graph.variables}
        if not graph.inferred:
            names -= {name for name in names & graph.derived if self._is_scaffolding(name)}
        first = gaps if problem.dataset.forecast else []
        names -= set(problem.observed) - problem.gaps.keys()
        return tuple(
            name for name in dict.fromkeys([*first, *graph.inferred, *graph.variables]) if name in names
        )

    def _is_scaffolding(self, name: str) -> bool:
        """A large array, such as a kernel matrix, that is worked out from hyperparameters for another
        statement.
        """
        graph, hypers = self.problem.graph, {name for part in self.plan.parts for name in part.integrated}
        shape = self.problem.layout.shape(name)
        large = len(shape) > 1 and math.prod(shape) > 16
        return (
            large
            and graph.names.out_degree(name) > 0
            and graph.parents(name) & self.problem.unknown <= hypers
        )

    def marginal(self, name: str) -> Marginal:
        problem, layout = self.problem, self.problem.layout
        if name not in self._marginals:
            if name not in problem.graph.random | problem.graph.derived:
                fix = f"see fitted[{name!r}]" if name in self.fitted else did_you_mean(name, self.names)
                raise UnknownName(f"the model has no random or derived variable {name}", fix=fix)
            data = problem.evaluator.data(name)[0] if name in problem.observed else None
            categories = layout.categories(name) if is_categorical(problem.graph, name) else None
            axes, segments = layout.axes(name), self._segments(name)
            if (summary := problem.summary) and name in summary.totals and data is not None:
                places, data = summary.places(len(data)), None
                axes = (Axis(range(1, max(summary.rows, places[-1] + 1) + 1)),)
                segments = [replace(segment, elements=places[segment.elements]) for segment in segments]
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

    def _unobserved(self, name: str) -> Ints:
        """Flat offsets into a variable's array."""
        if name in self.problem.observed:
            return np.flatnonzero(self.problem.gaps.get(name, ()))
        return self.marginal(name).elements

    def cov(self, names: Sequence[str]) -> Covariance:
        """Between all the unobserved elements of these variables."""
        from gaussdsl.numeric.questions.derived import Question
        from gaussdsl.numeric.questions.sampling import DRAWS, draws
        from gaussdsl.numeric.questions.space import NoClosedForm

        marginals = [self.marginal(name) for name in names]
        starts = np.cumsum([0, *(math.prod(self.problem.layout.shape(name)) for name in names)])
        rows = np.concatenate([np.zeros(0, int), *map(np.add, map(self._unobserved, names), starts)])
        limits.require(
            len(rows), limits.COVARIANCE, "elements in one covariance matrix", fix="infer fewer of them"
        )
        index = [f"{m.name}[{at}]" if m.axes else m.name for m in marginals for at in m.index()]
        if not index:
            return Covariance(index, np.zeros(0), Spread(np.zeros((0, 0))), "exact")
        with suppress(NoClosedForm):
            question = Question(self.problem, self.parts, names)
            mean, cov = question.moments(joint=True, rows=rows)
            return Covariance(index, mean, Spread(cov), "quadrature" if question.mixing else "exact")
        found = draws(self.problem, self.parts, names, DRAWS, 0, whole=False)
        kept = {
            name: slice(None) if name in self.problem.observed else self._unobserved(name) for name in names
        }
        values = np.concatenate([found[name].reshape(DRAWS, -1)[:, kept[name]] for name in names], axis=1)
        mean, var = (
            np.concatenate([m.flat(summary) for m in marginals])
            for summary in (lambda law: law.mean, lambda law: law.var)
        )
        corr = np.nan_to_num(Spread(np.atleast_2d(np.cov(values.T))).corr)
        return Covariance(index, mean, Spread(corr * np.sqrt(np.outer(var, var))), "draws")

    @cached_property
    def prior(self) -> Result:
        """The same model before anything is observed, at the same fitted values."""
        return Result(Problem(self.problem.graph, self.problem.dataset, prior=True), self)


class UnknownName(GaussError, KeyError):
    """A name that a posterior does not have."""

    __str__ = GaussError.__str__
