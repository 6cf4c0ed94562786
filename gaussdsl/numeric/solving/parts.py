"""The posterior of one independent part: its hyperparameters fitted or integrated out, and the rest exact."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from gaussdsl.arrays import Floats
from gaussdsl.binding.bound import Bound
from gaussdsl.compiler import KnownBlock, Part
from gaussdsl.families import DISTRIBUTIONS, ClosedForm
from gaussdsl.families.law import rounded
from gaussdsl.numeric.blocks.known import KnownSolver
from gaussdsl.numeric.blocks.solved import Drawn
from gaussdsl.numeric.marginals.segments import Segment, picked
from gaussdsl.numeric.solving.conditional import ConditionalPosterior, PartSolver

if TYPE_CHECKING:
    from gaussdsl.numeric.hyper import Lattice, Maximum

AFFORDABLE = 100_000_000  # draws times the cost of a world, up to which each draw has a world of its own


class SolvedPart:
    """`fitted` holds values that were found before, as when the prior is set beside a posterior."""

    def __init__(self, bound: Bound, part: Part, fitted: Mapping[str, Floats] | None = None) -> None:
        self.bound, self.part = bound, part
        self.blocks = PartSolver(bound, part)
        self.evaluator = bound.evaluator
        self.maximum: Maximum | None = None
        self.lattice: Lattice | None = None
        self.fitted: dict[str, Floats] = {}
        if part.fitted:
            if fitted is None:
                from gaussdsl.numeric.solving.fits import fit

                self.maximum = fit(self.blocks)
                fitted = self.maximum.values
            self.fitted = {fit.name: np.asarray(fitted[fit.name]) for fit in part.fitted}
            self.evaluator = self.evaluator.given({name: value[None] for name, value in self.fitted.items()})
        if part.integrated:
            from gaussdsl.numeric.solving.integrals import integral

            self.lattice = integral(self.blocks, self.evaluator)
            self.log_evidence = self.lattice.log_evidence
        else:
            self._only = self.blocks.solve(self.evaluator)
            self.log_evidence = float(self._only.log_evidence[0])

    @property
    def cost(self) -> int:
        return self.blocks.cost

    def at(self, points: Floats) -> "SolvedPart":
        """This part with its `conditionals` at other values of the integrated scalars."""
        moved = copy(self)
        moved._batches = [points[rows] for rows in self.blocks.batches(len(points))]
        vars(moved).pop("_only", None)
        return moved

    @cached_property
    def _batches(self) -> list[Floats]:
        """The lattice's points, in as many runs as memory asks for."""
        points = self.lattice.points if self.lattice else np.zeros((1, 0))
        return [points[rows] for rows in self.blocks.batches(len(points))]

    def conditionals(self) -> Iterator[ConditionalPosterior]:
        """The exact solutions at the lattice's points, a batch at a time."""
        return map(self._at, self._batches) if self._batches[1:] else iter([self._only])

    @cached_property
    def _only(self) -> ConditionalPosterior:
        return self._at(self._batches[0])

    def _at(self, points: Floats) -> ConditionalPosterior:
        return self.blocks.solve(self.evaluator.given(self.blocks.named(points), varied=True))

    def over_lattice(self, batches: Sequence[Floats]) -> Floats:
        """One array for each of `conditionals`, as one with a world for each point."""
        pairs = zip(batches, self._batches, strict=True)
        return np.concatenate([np.broadcast_to(a, (len(points), *a.shape[1:])) for a, points in pairs])

    def mixed(
        self, laws: Sequence[ClosedForm], laws_of: Callable[["SolvedPart"], Sequence[ClosedForm]]
    ) -> Any:
        """One law for each of `conditionals`, as one that is no longer conditional.

        `laws_of` gives the same for this part `at` other points.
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

    @cached_property
    def segments(self) -> list[Segment]:
        def laws_of(k: int, part: SolvedPart) -> list[ClosedForm]:
            return [conditional.segments()[k].law for conditional in part.conditionals()]

        batches = zip(*(conditional.segments() for conditional in self.conditionals()), strict=True)
        segments = [
            replace(same[0], law=self.mixed([each.law for each in same], partial(laws_of, k)), ties=None)
            for k, same in enumerate(batches)
        ]
        axis = 0
        for name, defined in self.blocks.defined.items():
            assert self.lattice
            free, fixed = np.flatnonzero(np.isnan(defined)), np.flatnonzero(~np.isnan(defined))
            laws = map(self.lattice.marginal, range(axis, axis := axis + len(free)))
            segments += self._untouched(name) or map(partial(Segment, name), free[:, None], laws)
            if len(fixed):
                point = ClosedForm(
                    DISTRIBUTIONS["N"], {"mean": defined.flat[fixed], "var": np.zeros(len(fixed))}
                )
                segments.append(Segment(name, fixed, point))
        return segments

    def _untouched(self, name: str) -> list[Segment]:
        """With nothing observed, a hyperparameter keeps its prior, which has a closed form."""
        program, draws = self.bound.program, self.bound.program.variables[name].draws
        known = {draw for block in self.part.blocks_of(KnownBlock) for draw in block.draws}
        is_root = program.parents(name).isdisjoint(program.random) and set(draws) <= known
        if not (is_root and set(self.part.names).isdisjoint(self.bound.observed)):
            return []
        segments = KnownSolver(self.bound, KnownBlock(tuple(draws)), set()).solve(self.evaluator).segments()
        return [Segment(name, segment.elements, picked(segment.law, 0)) for segment in segments]

    def sampler(self, rng: np.random.Generator, total: int) -> Callable[[int], Iterator[Drawn]]:
        """A function that gives so many joint draws of the part's unknowns."""

        def draw(count: int) -> Iterator[Drawn]:
            if self.lattice is None:
                yield from self._only.draw(rng, np.zeros(count, int))
                return
            if total * self.blocks.cost <= AFFORDABLE:
                points, worlds = self.lattice.draw(rng, count), np.arange(count)
            else:
                chosen, worlds = np.unique(self.lattice.pick(rng, count), return_inverse=True)
                points = self.lattice.logged_points[chosen]
            yield from ((name, None, values) for name, values in self.blocks.named(points[worlds]).items())
            yield from self._at(rounded(points)).draw(rng, worlds)

        return draw


def _is_same(law: ClosedForm, first: ClosedForm) -> bool:
    """Whether a law has one world, which is that of the first: no hyperparameter bears on it."""
    return law.shape[0] == 1 and all(np.array_equal(law.params[key], first.params[key]) for key in law.params)
