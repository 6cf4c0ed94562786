"""The posterior of one independent part: its hyperparameters fitted or integrated out, and the rest exact."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from gaussdsl.arrays import Floats
from gaussdsl.binding.bound import Bound
from gaussdsl.compiler import KnownBlock, Part
from gaussdsl.families import ClosedForm, Law
from gaussdsl.families.continuous import NORMAL
from gaussdsl.families.law import rounded
from gaussdsl.numeric.blocks.known import KnownSolver
from gaussdsl.numeric.blocks.solved import Drawn, Schedule, Undetermined
from gaussdsl.numeric.marginals.segments import Segment, picked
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

    @property
    @abstractmethod
    def segments(self) -> list[Segment]:
        """The marginals of all its unknown elements, with no batch axis."""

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
        return self._split(self.lattice.points if self.lattice else np.zeros((1, 0)))

    def _split(self, points: Floats) -> list[Floats]:
        return [points[members] for members in self.solver.batches(len(points))]

    @cached_property
    def _only(self) -> ConditionalPosterior:
        """If one batch holds every point, its solution is kept."""
        return self._solve_at(self._batches[0])

    def _solve_at(self, points: Floats) -> ConditionalPosterior:
        return self.solver.solve(self.evaluator.given(self.solver.named(points), varied=True))

    def over_lattice(self, batches: Sequence[Floats]) -> Floats:
        """One array for each of `conditionals`, as one with a batch member for each point."""
        pairs = zip(batches, self._batches, strict=True)
        return np.concatenate([np.broadcast_to(a, (len(points), *a.shape[1:])) for a, points in pairs])

    def mixed(self, laws: Sequence[ClosedForm], laws_of: Callable[[SolvedPart], Sequence[ClosedForm]]) -> Law:
        """The mixture over the lattice of one law for each of `conditionals`.

        `laws_of` gives the same laws for this part `at` other points, where the mixture needs more.
        """
        if self.lattice is None or all(_is_same(law, laws[0]) for law in laws):
            return picked(laws[0], 0)
        from gaussdsl.numeric.hyper import Mixture

        def law_at(points: Floats) -> ClosedForm:
            moved = self.at(points)
            return moved._joined(laws_of(moved))

        return Mixture(self._joined(laws), self.lattice, law_at)

    def _joined(self, laws: Sequence[ClosedForm]) -> ClosedForm:
        params = {key: self.over_lattice([law.params[key] for law in laws]) for key in laws[0].params}
        return ClosedForm(laws[0].family, params)

    # What is asked of the part

    @cached_property
    def segments(self) -> list[Segment]:
        def laws_of(k: int, part: SolvedPart) -> list[ClosedForm]:
            return [conditional.segments()[k].closed_form for conditional in part.conditionals()]

        segments = []
        for k, batches in enumerate(zip(*(each.segments() for each in self.conditionals()), strict=True)):
            law = self.mixed([segment.closed_form for segment in batches], partial(laws_of, k))
            segments.append(replace(batches[0], law=law, clusters=None))
        return segments + [each for name in self.part.integrated for each in self._hyperparameter(name)]

    def _hyperparameter(self, name: str) -> Iterator[Segment]:
        """An integrated variable's marginals, with a point mass at each of its baselines."""
        assert self.lattice
        if self._keeps_prior(name):
            block = KnownBlock(tuple(self.bound.program.variables[name].draws))
            for segment in KnownSolver(self.bound, block, set()).solve(self.evaluator).segments():
                yield Segment(name, segment.elements, picked(segment.closed_form, 0))
        else:
            for axis, (owner, offset) in enumerate(self.solver.scalars):
                if owner == name:
                    yield Segment(name, np.array([offset]), self.lattice.marginal(axis))
        baseline = self.solver.baselines[name].ravel()
        if len(fixed := np.flatnonzero(~np.isnan(baseline))):
            point_mass = ClosedForm(NORMAL, {"mean": baseline[fixed], "var": np.zeros(len(fixed))})
            yield Segment(name, fixed, point_mass)

    def _keeps_prior(self, name: str) -> bool:
        """With nothing observed, a variable with no parents has its prior, which is a closed form."""
        program = self.bound.program
        known = {draw for block in self.part.blocks_of(KnownBlock) for draw in block.draws}
        is_root = program.parents(name).isdisjoint(program.random)
        is_unobserved = set(self.part.names).isdisjoint(self.bound.observed)
        return is_root and is_unobserved and known.issuperset(program.variables[name].draws)

    def draw(self, rng: np.random.Generator, total: int, count: int) -> Iterator[Drawn]:
        if self.lattice is None:
            yield from self._only.draw(rng, np.zeros(count, int))
            return
        if total * self.cost <= AFFORDABLE:
            points, members = self.lattice.draw(rng, count), np.arange(count)
        else:  # draws share the lattice's own points, so that each is solved once
            chosen, members = np.unique(self.lattice.pick(rng, count), return_inverse=True)
            points = self.lattice.logged_points[chosen]
        yield from ((name, None, values) for name, values in self.solver.named(points[members]).items())
        yield from self._solve_at(rounded(points)).draw(rng, members)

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


def _is_same(law: ClosedForm, first: ClosedForm) -> bool:
    """Whether a law has one batch member, which is that of the first: no hyperparameter bears on it."""
    return law.shape[0] == 1 and all(np.array_equal(law.params[key], first.params[key]) for key in law.params)
