"""A finite variable for each group, above exact blocks in which the groups are independent.

The blocks are solved once for each value k, with z[j] = k in every group j. That gives p(y_j | z[j] = k),
which is one more table of the network of z. An unknown theta of group j is then the mixture

    p(theta | y) = sum over k of P(z[j] = k | y) p(theta | y_j, z[j] = k).
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence, Set
from dataclasses import replace
from functools import cached_property

import numpy as np

from gaussdsl import limits
from gaussdsl.arrays import Floats, Ints
from gaussdsl.binding.bound import Bound
from gaussdsl.binding.evaluation.evaluator import Evaluator
from gaussdsl.binding.layout.axes import Axis
from gaussdsl.compiler import Block, ConjugateBlock, GaussianBlock, GroupedBlock, KnownBlock
from gaussdsl.errors import DataError, ImpossibleError, UnsolvableError
from gaussdsl.families.law import rounded
from gaussdsl.numeric.blocks.cases import Cases, pieces_of
from gaussdsl.numeric.blocks.conjugate import ConjugatePosterior, ConjugateSolver
from gaussdsl.numeric.blocks.finite import FinitePosterior, FiniteSolver
from gaussdsl.numeric.blocks.finite_tables import scalar_laws
from gaussdsl.numeric.blocks.known import KnownPosterior, KnownSolver
from gaussdsl.numeric.blocks.linear import GaussianSolver, LinearPosterior
from gaussdsl.numeric.blocks.solved import BlockPosterior, BlockSolver, Drawn, Schedule
from gaussdsl.numeric.blocks.sufficient import binned
from gaussdsl.numeric.marginals.mixture import Mixture
from gaussdsl.numeric.marginals.segments import Segment, joined, picked

MOST_VALUES = 1_000  # of the finite variable, at each of which the blocks are solved


class GroupedSolver(FiniteSolver):
    """`below` has the solvers of the blocks for each of the finite variable's `values`."""

    block: GroupedBlock

    def __init__(self, bound: Bound, block: GroupedBlock, hypers: Set[str]) -> None:
        super().__init__(bound, block, hypers)
        self.name, self.values = block.finite, bound.supports[block.finite]
        self.span = bound.program.variables[self.name].statements[0].span
        what = f"values of {self.name} to solve each group at"
        limits.require(len(self.values), MOST_VALUES, what, self.span)
        (self.count,) = bound.layout.shape(self.name)
        self.group_of = self._groups()
        self.below = [[self._solver(each) for each in block.below] for _ in self.values]
        self.cost += len(self.values) * sum(map(len, self.group_of.values()))

    def _groups(self) -> dict[str, Ints]:
        """The group of each element of each variable below, flat."""
        layout, found = self.bound.layout, dict[str, Ints]()
        (ours,) = layout.axes(self.name)
        for draw, ref in self.block.groups.items():
            name, first = draw.targets[0].name, draw.targets[0].subscripts[:1]
            is_read_by_group = first == ref.subscripts and self.bound.program.readers(name)
            if is_read_by_group and not _are_alike(layout.axes(name)[0], ours):
                cause = f"{name} and {self.name} must have the same groups"
                raise DataError(cause, draw.span, "give each of them an element for every group")
            groups = found.setdefault(name, np.zeros(math.prod(layout.shape(name)), int))
            for cases in (Cases(piece, self.bound.evaluator) for piece in pieces_of(self.bound, draw)):
                groups[cases.elements.reshape(cases.count, -1)] = cases.picks(ref)[0, :, None]
        return found

    def _solver(self, block: Block) -> BlockSolver:
        if isinstance(block, GaussianBlock):  # the engine totals the evidence for each element of a scale
            by_group = replace(block, scales=self.block.groups)
            return GaussianSolver(self.bound, by_group, self.hypers, self.count)
        if isinstance(block, ConjugateBlock):
            return ConjugateSolver(self.bound, block, self.hypers)
        assert isinstance(block, KnownBlock)
        return KnownSolver(self.bound, block, self.hypers)

    def batch_limit(self) -> int:
        return max(1, min(solver.batch_limit() for solver in self.below[0]) // len(self.values))

    def solve(self, evaluator: Evaluator) -> GroupedPosterior:
        with np.errstate(all="ignore"):
            below = [self._solved_at(k, evaluator, varied=True) for k in range(len(self.values))]
            log = _stacked([sum(map(self._log_evidence, each), np.zeros(())) for each in below])
        is_faulty = ~(log < np.inf)
        if is_faulty.any() and not evaluator.varied:
            k = int(is_faulty.any(axis=(1, 2)).argmax())
            self._solved_at(k, evaluator, varied=False)  # which raises the fault in its own words
            raise UnsolvableError(f"a group has no evidence where {self.name} is {self.values[k]}", self.span)
        return GroupedPosterior(self, evaluator, below, np.where(is_faulty.any(axis=0), -np.inf, log))

    def _solved_at(self, k: int, evaluator: Evaluator, varied: bool) -> list[BlockPosterior]:
        given = evaluator.given({self.name: np.full((1, self.count), float(self.values[k]))}, varied)
        try:
            return [solver.solve(given) for solver in self.below[k]]
        except ImpossibleError:
            if varied and not evaluator.varied:
                self._solved_at(k, evaluator, varied=False)
            raise

    def _log_evidence(self, solved: BlockPosterior) -> Floats:
        """(batch, groups), with NaN where a parameter is out of its range."""
        if isinstance(solved, LinearPosterior):
            return solved.log_bases - solved.squares / 2
        if isinstance(solved, ConjugatePosterior):
            groups = self.group_of[solved.solver.name][:: math.prod(solved.solver.own)]
            return binned(solved.log_evidence_by_element(), groups[None], self.count)
        assert isinstance(solved, KnownPosterior)
        total = np.zeros((1, self.count))
        for cases in solved.observed:
            groups = self.group_of[cases.name][cases.elements.reshape(cases.count, -1)[:, 0]]
            total = total + binned(cases.log_terms(), groups[None], self.count)
        return total


class GroupedPosterior(FinitePosterior):
    """`below` has the solved blocks at each value, and `log` their evidence as (values, batch, groups)."""

    solver: GroupedSolver

    def __init__(
        self, solver: GroupedSolver, evaluator: Evaluator, below: list[list[BlockPosterior]], log: Floats
    ) -> None:
        self.below = below
        super().__init__(solver, evaluator, [log])

    @cached_property
    def _weights(self) -> Floats:
        """(values, batch, groups): P(z[j] = k | y)."""
        return self._by_variable(self._posterior[0])[self.solver.name]

    def segments(self) -> Iterator[Segment]:
        yield from super().segments()
        at_each = ([segment for block in solved for segment in block.segments()] for solved in self.below)
        for alike in zip(*at_each, strict=True):
            name, elements = alike[0].name, alike[0].elements
            groups, laws = self._groups_of(name, elements), [segment.law for segment in alike]
            weights = self._weights[..., groups]
            if branches := [law for law in laws if isinstance(law, Mixture)]:  # each with one component
                weights = weights * np.concatenate([branch.weights for branch in branches])
                law = joined([picked(branch.law, 0) for branch in branches], _stacked)
            else:
                law = joined([segment.closed_form for segment in alike], _stacked)
            components = scalar_laws(law, np.ones(len(groups), bool), len(alike))
            yield Segment(name, None if elements is None else elements.ravel(), Mixture(components, weights))

    def _groups_of(self, name: str, elements: Ints | None) -> Ints:
        groups = self.solver.group_of[name]
        return groups if elements is None else groups[elements.ravel()]

    def draw(self, rng: np.random.Generator, members: Ints) -> Iterator[Drawn]:
        """The network, and then each group's unknowns from the blocks at its own value."""
        drawn = list(super().draw(rng, members))
        yield from drawn
        states = next(values for name, _, values in drawn if name == self.solver.name)
        states = states.astype(int) - self.solver.values.start
        at_each = ([each for block in solved for each in block.draw(rng, members)] for solved in self.below)
        for alike in zip(*at_each, strict=True):
            name, elements, first = alike[0]
            values = np.stack([rounded(own).reshape(len(members), -1) for _, _, own in alike])
            chosen = np.take_along_axis(values, states[None, :, self._groups_of(name, elements)], axis=0)
            yield name, elements, chosen.reshape(first.shape)

    def running(self, schedule: Schedule) -> Iterator[Segment]:
        """A group's table holds all its rows, so the forward pass is no filter."""
        return iter(())


def _stacked(arrays: Sequence[Floats]) -> Floats:
    return np.stack(np.broadcast_arrays(*arrays))


def _are_alike(one: Axis, other: Axis) -> bool:
    """Whether a subscript picks the same group from both."""
    return one is other or one.texts == other.texts
