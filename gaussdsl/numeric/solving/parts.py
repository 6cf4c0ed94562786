"""The posterior of one independent part: its hyperparameters fitted or integrated out, and the rest exact."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from gaussdsl.arrays import Floats, Ints, with_axes
from gaussdsl.binding.bound import Bound
from gaussdsl.binding.evaluation.evaluator import Evaluator
from gaussdsl.compiler import KnownBlock, Part, plan
from gaussdsl.errors import ImpossibleError, NoFeasiblePoint, UnsolvableError
from gaussdsl.families import ClosedForm, Law
from gaussdsl.families.continuous import NORMAL
from gaussdsl.families.law import rounded
from gaussdsl.numeric.blocks.known import KnownSolver, improper_priors
from gaussdsl.numeric.blocks.solved import Drawn, Schedule, Undetermined
from gaussdsl.numeric.marginals.averaging import Average, is_same
from gaussdsl.numeric.marginals.mixture import Mixture
from gaussdsl.numeric.marginals.segments import NoClosedForm, Segment, joined, picked
from gaussdsl.numeric.marginals.tabulated import Finite
from gaussdsl.numeric.solving.conditional import ConditionalPosterior, PartSolver

if TYPE_CHECKING:
    from gaussdsl.numeric.hyper import Maximum
    from gaussdsl.numeric.hyper.quadrature_lattice import Lattice

AFFORDABLE = 100_000_000  # draws times the cost of a solve, up to which each draw has its own hyperparameters


class PartPosterior(ABC):
    """What a result asks of each of its parts. The defaults are those of a part that has no such thing."""

    log_evidence: float

    def __init__(self, bound: Bound, part: Part) -> None:
        self.bound, self.part = bound, part
        self.fitted: dict[str, Floats] = {}
        self.maximum: Maximum | None = None  # of the evidence, if the fitted values were found here
        self.lattice: Lattice | None = None  # of hyperparameters that the whole part shares

    @property
    @abstractmethod
    def cost(self) -> int:
        """Roughly how many numbers one draw takes."""

    @abstractmethod
    def segments(self, name: str) -> list[Segment]:
        """The marginals of a variable's unknown elements, with no batch axis."""

    @abstractmethod
    def draw(self, rng: np.random.Generator, total: int, count: int) -> Iterator[Drawn]:
        """The next `count` out of `total` joint draws of its unknowns."""

    def conditionals(self) -> Iterator[ConditionalPosterior]:
        """The exact solutions at the lattice's points, a batch at a time; with no lattice, the only one."""
        return iter(())

    def undetermined(self) -> list[Undetermined]:
        return []

    def running(self, schedule: Schedule) -> Iterable[Segment]:
        """As `BlockPosterior.running`."""
        return ()

    def raw_estimate(self, name: str) -> Floats | None:
        """As `BlockPosterior.raw_estimate`."""
        return None


class SolvedPart(PartPosterior):
    """A part that is solved as a whole: p(x | y) = sum of weight(h) p(x | h, y) over the lattice's points h.

    `fitted` holds values that were found before, as when the prior is set beside a posterior.
    """

    def __init__(self, bound: Bound, part: Part, fitted: Mapping[str, Floats] | None = None) -> None:
        super().__init__(bound, part)
        self.solver, self.evaluator = PartSolver(bound, part), bound.evaluator
        if part.fitted:
            if fitted is None:
                from gaussdsl.numeric.solving.fits import fit

                self.maximum = fit(self.solver)
                fitted = self.maximum.values
            self.fitted = {each.name: np.asarray(fitted[each.name]) for each in part.fitted}
            self.evaluator = self.evaluator.given({name: value[None] for name, value in self.fitted.items()})
        if part.integrated:
            from gaussdsl.numeric.solving.integrals import integral

            self.lattice = integral(self.solver, self.evaluator)
            self.log_evidence = self.lattice.log_evidence
        else:
            self._only = self.solver.solve(self.evaluator)
            self.log_evidence = float(self._only.log_evidence[0])

    @property
    def cost(self) -> int:
        return self.solver.cost

    def undetermined(self) -> list[Undetermined]:
        return [direction for block in self.solver.blocks for direction in block.undetermined()]

    # The conditional posteriors

    def conditionals(self) -> Iterator[ConditionalPosterior]:
        return map(self._solve_at, self._batches) if len(self._batches) > 1 else iter([self._only])

    def at(self, points: Floats) -> SolvedPart:
        """This part with its `conditionals` at other values of the integrated scalars."""
        moved = copy(self)
        moved._batches = self._split(points)
        vars(moved).pop("_only", None)
        return moved

    @cached_property
    def _batches(self) -> list[Floats]:
        return self._split(self.lattice.points) if self.lattice else [np.zeros((1, 0))]

    @property
    def batch_weights(self) -> list[Floats]:
        """For each of `conditionals`, (1 + continuous axes, members): the weights that an `Average` takes."""
        if self.lattice is None:
            return [np.ones((1, 1))]
        signs = 1 - 2 * (self.lattice.index[:, self.lattice.continuous].T % 2)
        weights = self.lattice.weights * np.vstack([np.ones(len(self.lattice.weights)), signs])
        ends = np.cumsum([len(points) for points in self._batches])
        return np.split(weights, ends[:-1], axis=1)

    @property
    def method(self) -> str:
        return self.lattice.method if self.lattice else "exact"

    def _split(self, points: Floats) -> list[Floats]:
        return [points[members] for members in self.solver.batches(len(points))]

    @cached_property
    def _only(self) -> ConditionalPosterior:
        """If one batch holds every point, its solution is kept."""
        return self._solve_at(self._batches[0])

    def _solve_at(self, points: Floats) -> ConditionalPosterior:
        return self.solver.solve(self._given(points))

    def _given(self, points: Floats) -> Evaluator:
        return self.evaluator.given(self.solver.named(points), varied=True)

    def evaluators(self) -> Iterator[Evaluator]:
        """Those of `conditionals`, with nothing solved."""
        return map(self._given, self._batches)

    def over_lattice(self, batches: Sequence[Floats]) -> Floats:
        """One array for each of `conditionals`, as one with a batch member for each point."""
        pairs = zip(batches, self._batches, strict=True)
        return np.concatenate([np.broadcast_to(a, (len(points), *a.shape[1:])) for a, points in pairs])

    def mixed(self, laws: Sequence[ClosedForm], laws_of: Callable[[SolvedPart], Sequence[ClosedForm]]) -> Law:
        """The mixture over the lattice of one law for each of `conditionals`.

        `laws_of` gives the same laws for this part `at` other points, where the mixture needs more.
        """
        if self.lattice is None or all(is_same(law, laws[0]) for law in laws):
            return picked(laws[0], 0)
        if not self.lattice.continuous:
            law = joined(laws, self.over_lattice)
            return Mixture(law, with_axes(self.lattice.weights, len(law.shape)))
        from gaussdsl.numeric.hyper import LatticeMixture

        def law_at(points: Floats) -> ClosedForm:
            moved = self.at(points)
            return joined(laws_of(moved), moved.over_lattice)

        return LatticeMixture(joined(laws, self.over_lattice), self.lattice, law_at)

    # What is asked of the part

    def segments(self, name: str) -> list[Segment]:
        if name in self.part.integrated:
            return list(self._hyperparameter(name))
        return [segment for segment in self._segments if segment.name == name]

    @cached_property
    def _segments(self) -> list[Segment]:
        """Those of the blocks, over the lattice: a closed form is `mixed`, and any other law is averaged.

        A variable that the lattice is too coarse for is left out.
        """

        def laws_of(k: int, part: SolvedPart) -> list[ClosedForm]:
            return [conditional.segments()[k].closed_form for conditional in part.conditionals()]

        first: list[Segment] = []
        averages, closed_forms = defaultdict[int, Average](Average), defaultdict[int, list[ClosedForm]](list)
        for conditional, weights in zip(self.conditionals(), self.batch_weights, strict=True):
            batch = conditional.segments()
            first = first or batch
            for k, segment in enumerate(batch):
                if isinstance(segment.law, Finite | Mixture):
                    alike = next(j for j, other in enumerate(batch) if other.has_elements_of(segment))
                    averages[alike].add(segment.law, weights)  # the branches of a statement are mixed as one
                else:
                    closed_forms[k].append(segment.closed_form)
        laws = {k: self.mixed(batches, partial(laws_of, k)) for k, batches in closed_forms.items()}
        for k, average in averages.items():
            with suppress(NoClosedForm):
                laws[k] = average.law(self.method)
        lost = {first[k].name for k in averages.keys() - laws.keys()}
        kept = (k for k in sorted(laws) if first[k].name not in lost)
        return [replace(first[k], law=laws[k], clusters=None) for k in kept]

    def _hyperparameter(self, name: str) -> Iterator[Segment]:
        """An integrated variable's marginals, with a point mass at each of its baselines."""
        baseline = self.solver.scalars.baselines[name].ravel()
        if self._keeps_prior(name):
            block = KnownBlock(tuple(self.bound.program.variables[name].draws))
            for segment in KnownSolver(self.bound, block, set()).solve(self.evaluator).segments():
                yield Segment(name, segment.elements, picked(segment.closed_form, 0))
        elif name in self.bound.supports:
            places = enumerate(self.solver.scalars.places)
            axes, offsets = np.transpose([(k, at) for k, (owner, at) in places if owner == name])
            yield Segment(name, offsets, self._enumerated(name, axes))
        else:
            for offset in np.flatnonzero(np.isnan(baseline)).tolist():
                yield Segment(name, np.array([offset]), self._element(name, offset))
        if name not in self.bound.observed and len(fixed := np.flatnonzero(~np.isnan(baseline))):
            point_mass: Law = ClosedForm(NORMAL, {"mean": baseline[fixed], "var": np.zeros(len(fixed))})
            if name in self.bound.supports:
                values = np.array(self.bound.supports[name], float)
                family = self.bound.program.variables[name].family
                point_mass = Finite(values, (baseline[fixed, None] == values).astype(float), family)
            yield Segment(name, fixed, point_mass)

    def _element(self, name: str, offset: int) -> Law:
        """An element of a continuous variable is an axis of the lattice, or else a function of them."""
        assert self.lattice
        if (axis := self.solver.scalars.axis_of(name, offset)) is not None:
            return self.lattice.marginal(axis)

        def element(points: Floats) -> Floats:
            return self.solver.named(points)[name].reshape(len(points), -1)[:, offset]

        if (axis := self.lattice.axis_equal_to(element)) is not None:  # as it is far from a soft bound
            return self.lattice.marginal(axis)
        return self.lattice.law_of(element, growth=8)

    def _enumerated(self, name: str, axes: Ints) -> Finite:
        """The table of a finite variable whose elements lie along these axes of the lattice."""
        assert self.lattice
        values = self.bound.supports[name]
        states = self.lattice.points[:, axes].T.astype(int) - values.start
        masses = np.array([np.bincount(own, self.lattice.weights, len(values)) for own in states], float)
        return Finite(np.array(values, float), masses, self.bound.program.variables[name].family, self.method)

    def _keeps_prior(self, name: str) -> bool:
        """With nothing observed, a variable with no parents has its prior, which is a closed form."""
        program = self.bound.program
        known = {draw for block in self.part.blocks_of(KnownBlock) for draw in block.draws}
        is_root = program.parents(name).isdisjoint(program.random) and name not in program.constrained
        is_unobserved = set(self.part.names).isdisjoint(self.bound.observed)
        return is_root and is_unobserved and known.issuperset(program.variables[name].draws)

    def draw(self, rng: np.random.Generator, total: int, count: int) -> Iterator[Drawn]:
        if self.lattice is None:
            yield from self._only.draw(rng, np.zeros(count, int))
            return
        is_batched = all(block.batch_limit() != 1 for block in self.solver.blocks)
        if is_batched and self.lattice.continuous and total * self.cost <= AFFORDABLE:
            points, members = self.lattice.draw(rng, count), np.arange(count)
        else:  # draws share the lattice's own points, so that each is solved once
            chosen, members = np.unique(self.lattice.pick(rng, count), return_inverse=True)
            points = self.lattice.logged_points[chosen]
        yield from ((name, None, values) for name, values in self.solver.named(points[members]).items())
        if is_batched:
            yield from self._solve_at(rounded(points)).draw(rng, members)
        else:
            yield from self._draw_point_by_point(rounded(points), members, rng)

    def _draw_point_by_point(
        self, points: Floats, members: Ints, rng: np.random.Generator
    ) -> Iterator[Drawn]:
        drawn, places = [], np.argsort(np.argsort(members))
        for point, count in zip(points, np.bincount(members), strict=True):
            drawn.append(list(self._solve_at(point[None]).draw(rng, np.zeros(count, int))))
        for alike in zip(*drawn, strict=True):
            name, elements, _ = alike[0]
            yield name, elements, np.concatenate([rounded(values) for _, _, values in alike])[places]

    def running(self, schedule: Schedule) -> Iterator[Segment]:
        if self.lattice is None:  # else each row changes the lattice's weights
            for block in self._only.solved:
                yield from block.running(schedule)

    def raw_estimate(self, name: str) -> Floats | None:
        """At the hyperparameters that have the most weight."""
        if self.lattice:
            mode = self.solver.named(self.lattice.points[self.lattice.weights.argmax(), None])
            conditional = self.solver.solve(self.evaluator.given(mode))
        else:
            conditional = self._only
        estimates = (block.raw_estimate(name) for block in conditional.solved)
        return next((estimate for estimate in estimates if estimate is not None), None)


def log_probability_of_constraints(bound: Bound) -> float:
    """Of the inequalities and the finite equalities, before any data. An improper prior gives 0."""
    program = bound.program
    if not program.events:
        return 0.0
    prior, total = replace(bound, observed=(), missing={}, prior=True), 0.0
    for part in plan(program, prior.signature, predicts=False).parts:
        if program.constrained.isdisjoint(part.names) or improper_priors(prior, part.names):
            continue
        try:
            known = PartSolver(prior, part).scalars.probability_by_symmetry() if part.integrated else None
            total += math.log(known) if known else SolvedPart(prior, part).log_evidence
        except (NoFeasiblePoint, ImpossibleError):
            *others, last = (s for s in program.events if program.depends(s.quantity) & set(part.names))
            cause = f"the prior gives no probability to this constraint{' with the others' if others else ''}"
            fix = "check its direction, and the values that the priors allow"
            raise UnsolvableError(cause, last.span, fix) from None
    return total
