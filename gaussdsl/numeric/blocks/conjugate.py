"""A conjugate parent: its children's statistics, totalled for each of its elements, update its prior."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gaussdsl.arrays import Floats, Ints, Mask
from gaussdsl.binding.bound import Bound
from gaussdsl.binding.evaluation.affine import compact
from gaussdsl.binding.evaluation.evaluator import Evaluator
from gaussdsl.binding.layout.axes import Piece, element
from gaussdsl.compiler import Child, ConjugateBlock
from gaussdsl.families import NUMPY, ClosedForm, Pair
from gaussdsl.families.law import rounded
from gaussdsl.families.ops import Params
from gaussdsl.numeric.blocks.cases import Cases, chosen
from gaussdsl.numeric.blocks.gaussian import GaussianPosterior, GaussianSolver
from gaussdsl.numeric.blocks.known import KnownPosterior, require_proper
from gaussdsl.numeric.blocks.scatter import scatter
from gaussdsl.numeric.blocks.solved import Drawn
from gaussdsl.numeric.blocks.tallies import SufficientStatistics, accumulate, combined, tally, unit
from gaussdsl.numeric.marginals.segments import Segment, at_members, draw_from, law_of, picked


class ConjugateSolver:
    def __init__(self, bound: Bound, block: ConjugateBlock, hypers: Set[str]) -> None:
        self.bound, self.block, self.hypers = bound, block, hypers
        self.name, self.conjugacy = block.name, block.conjugacy
        self.shape, axes = bound.layout.shape(block.name), bound.program.variables[block.name].axes
        self.count, self.own = math.prod(self.shape[:axes]), self.shape[axes:]
        self.pieces = [
            (child, piece)
            for child in block.children
            for piece in bound.pieces(child.draw.targets[0].name)
            if piece.statement is child.draw
        ]
        self.scaled = block.scaled and GaussianSolver(bound, block.scaled, hypers, self.count)
        self._fixed: dict[Piece, tuple[SufficientStatistics, Sequence[Floats]]] = {}
        self._distinct: tuple[Floats, Ints] | None = None  # the totals that occur, and how often
        self.empty: Mask | None = None  # the elements that no case reads and whose prior is improper

    def at_unit(self, evaluator: Evaluator) -> Evaluator:
        """With the parent at 1, a child's parameter is its multiplier."""
        return evaluator.given({self.name: unit(self.conjugacy, self.shape)})

    def prior(self, evaluator: Evaluator) -> tuple[Params, Floats]:
        """The parameters for each element, and a log weight of -inf in worlds where they are not valid."""
        params: Params = {}
        log_valid = np.zeros(1)
        for cases in (Cases(piece, evaluator) for piece in self.bound.layout.pieces(self.name)):
            case = cases.family.special_case if cases.family is not self.conjugacy.prior else None
            found = case.convert(NUMPY, **cases.params) if case else cases.params
            log_valid = np.where(cases.valid, log_valid, -np.inf)
            if cases.count == self.count:
                return law_of(self.conjugacy.prior, found, self.count).params, log_valid
            places = cases.elements.reshape(cases.count, -1)[:, 0] // math.prod(self.own)
            for key, value in law_of(self.conjugacy.prior, found, cases.count).params.items():
                old = params.get(key, value[:, :1])
                shape = (max(len(old), len(value)), self.count, *value.shape[2:])
                params[key] = np.broadcast_to(old, shape).copy()
                params[key][:, places] = value
        return params, log_valid

    def _tally(
        self, child: Child, piece: Piece, evaluator: Evaluator
    ) -> tuple[SufficientStatistics, Sequence[Floats]]:
        """A child's statistics, and their totals."""
        if piece in self._fixed:
            return self._fixed[piece]
        bound, draw = self.bound, child.draw
        counted = tally(
            child, Cases(piece, evaluator), draw.targets[0].name in {*self.hypers, *bound.observed}
        )
        if (totals := bound.totals(piece)) and bound.summary:
            statistics = [sums[None] for sums in totals.sums] or counted.statistics
            log_base, times = np.array([totals.log_base]), bound.summary.counts[None] * 1.0
            counted = replace(counted, statistics=statistics, log_base=log_base, times=times)
        found = counted, accumulate(counted, counted.parent, self.count, self.own)
        if bound.program.depends(*draw.targets, *draw.operands).isdisjoint(self.hypers):
            self._fixed[piece] = found
        return found

    def _squares(
        self, normal: GaussianPosterior, evaluator: Evaluator, prior: Params
    ) -> tuple[Floats, Floats]:
        """The degrees of freedom and the sum of squares, or for vectors their count and scatter matrix."""
        assert self.scaled
        if self.own:
            return scatter(self.scaled, normal, evaluator, self.name)
        rounding, squares = normal.rounding(), normal.squares
        if (rounding > 1e-20 * squares).any() and not (normal.system.block.constraints or evaluator.tolerant):
            squares = self.scaled.centred_squares(normal)
        # Under an improper prior, a perfect fit must not pass for a very good one.
        return normal.dof, np.where((squares > rounding) | self.conjugacy.prior.proper(**prior), squares, 0)

    def _log_evidence(self, prior: Params, totals: tuple[Floats, ...]) -> Floats:
        """Under one prior that is being searched for, elements with equal totals are worked out once."""
        prior = {key: value if self.own else compact(value) for key, value in prior.items()}
        shared = not (self.own or self.scaled) and all(value.shape[1] == 1 for value in prior.values())
        if not (shared and self.hypers and 0 < len(self._fixed) == len(self.pieces)):
            return self.conjugacy.log_evidence(NUMPY, prior, totals).sum(axis=1)
        if self._distinct is None:
            table = np.stack([np.broadcast_to(total[0], self.count) for total in totals])
            self._distinct = np.unique(table, axis=1, return_counts=True)
        distinct, times = self._distinct
        return self.conjugacy.log_evidence(NUMPY, prior, tuple(distinct[:, None])) @ times

    def _at_mean(
        self, evaluator: Evaluator, prior: Params, law: ClosedForm, tallies: Sequence[SufficientStatistics]
    ) -> Floats:
        """log p(y | theta) + log p(theta) - log p(theta | y), in which huge counts do not cancel."""
        theta, log_prior = law.mean, self.conjugacy.prior.log_density
        evaluator = evaluator.given({self.name: theta.reshape(-1, *self.shape)}, varied=True)
        observed = [Cases(counted.cases.piece, evaluator) for counted in tallies if counted.statistics]
        ratio = log_prior(NUMPY, theta, **prior) - law.family.log_density(NUMPY, theta, **law.params)
        return KnownPosterior(observed, self.bound.program.random).log_evidence + ratio.sum(axis=1)

    def _pinned(self, prior: Params, tallies: Sequence[SufficientStatistics]) -> Params:
        """With a proper prior in each `empty` element, which adds nothing to the evidence.

        That is only under `infer`, and whatever is asked for is then tested not to read such an element.
        """
        program = self.bound.program
        if not program.inferred or self.bound.prior or self.scaled or self.own[1:]:
            return prior
        if self.empty is None:
            nodes = [node for draw in program.variables[self.name].draws for node in draw.operands]
            nodes += [node for child in self.block.children for node in child.parent.subscripts]
            proper = law_of(self.conjugacy.prior, prior, self.count).proper[0]
            self.empty = ~proper & program.depends(*nodes).isdisjoint(self.hypers)
            for counted in tallies:
                self.empty[counted.parent] = False
        if not self.empty.any():
            return prior
        return {
            key: np.where(self.empty, 1, value.swapaxes(1, -1)).swapaxes(1, -1)
            for key, value in prior.items()
        }

    def solve(self, evaluator: Evaluator) -> ConjugatePosterior:
        conjugacy, at_unit = self.conjugacy, self.at_unit(evaluator)
        prior, log_base = self.prior(evaluator)
        found = [self._tally(child, piece, at_unit) for child, piece in self.pieces]
        tallies, parts = [counted for counted, _ in found], [totals for _, totals in found]
        log_base = log_base + sum(counted.log_base for counted in tallies)
        prior = self._pinned(prior, tallies)
        if normal := self.scaled.solve(at_unit) if self.scaled else None:
            assert conjugacy.from_squares
            parts.append(conjugacy.from_squares(NUMPY, *self._squares(normal, evaluator, prior)))
            log_base = log_base + normal.log_base
        totals = combined(conjugacy, parts, self.own)
        with np.errstate(all="ignore"):
            family, params = conjugacy.update(NUMPY, prior, totals)
            law = law_of(family, params, self.count)
            log_evidence = log_base + self._log_evidence(prior, totals)
            cancelled = np.abs(log_base) > 1e5 * np.abs(log_evidence)
            if cancelled.any() and law.proper.all() and not (normal or self.own or self.bound.summary):
                steady = self._at_mean(evaluator, prior, law, tallies)
                log_evidence = np.where(cancelled & np.isfinite(steady), steady, log_evidence)
        if not (law.proper.all() or evaluator.tolerant):
            at = np.unravel_index(law.proper[0].argmin(), self.shape[: len(self.shape) - len(self.own)])
            what = element(self.name, self.bound.layout.axes(self.name), tuple(map(int, at)))
            require_proper(law, what, self.bound.program.variables[self.name].draws[0], evaluator)
        return ConjugatePosterior(self, evaluator, law, totals, tallies, normal, log_evidence)


@dataclass
class ConjugatePosterior:
    block: ConjugateSolver
    evaluator: Evaluator
    law: ClosedForm
    totals: tuple[Floats, ...]
    tallies: list[SufficientStatistics]
    at_unit: GaussianPosterior | None
    log_evidence: Floats

    @cached_property
    def normal(self) -> GaussianPosterior | None:
        """The scaled Gaussian graph, whose marginals are Student t."""
        block, normal = self.block, self.at_unit
        if normal is None or not block.scaled or not block.conjugacy.student:
            return None
        df, factor = block.conjugacy.student(NUMPY, self.law.params)
        if block.own:  # a matrix does not factor out of the variances, so solve again with it in place
            normal, factor = self._given(factor), np.ones(df.shape)
            normal.side = block.own[0]
        normal.student = df, factor
        return normal

    def _given(self, cov: Floats) -> GaussianPosterior:
        block = self.block
        assert block.scaled
        value = np.linalg.inv(cov) if block.conjugacy.is_precision else cov
        return block.scaled.solve(self.evaluator.given({block.name: value.reshape(len(value), *block.shape)}))

    def _unknown_children(self) -> Iterator[tuple[SufficientStatistics, Child, Ints, Params, Ints]]:
        """The cases to predict, with their multiplier `c` and other parameters, and their parents."""
        for counted in self.tallies:
            if len(which := counted.unknown):
                parent = np.broadcast_to(counted.parent, (len(counted.parent), counted.cases.count))[:, which]
                yield counted, counted.child, which, chosen(counted.known, which), parent

    def segments(self) -> Iterator[Segment]:
        block, holes = self.block, self.block.bound.layout.undefined(self.block.name)
        if holes is None:
            yield Segment(block.name, None, self.law, np.arange(block.count))
        else:
            which: Ints = np.flatnonzero(~holes.reshape(block.count, -1)[:, 0])
            elements = np.arange(holes.size).reshape(block.count, *block.own)[which]
            yield Segment(block.name, elements, picked(self.law, slice(None), which), which)
        for counted, child, which, known, parent in self._unknown_children():
            posterior = {key: _take(value, parent) for key, value in self.law.params.items()}
            family, params = child.pair.predictive(NUMPY, posterior, known.pop("c"), **known)
            cases, ties = counted.cases, parent[0] if len(parent) == 1 else None
            yield Segment(cases.name, cases.elements[which], law_of(family, params, len(which)), ties)
        if self.normal:
            yield from self.normal.segments()

    def draw(self, rng: np.random.Generator, worlds: Ints) -> Iterator[Drawn]:
        block, theta = self.block, draw_from(self.law, rng, worlds)
        yield block.name, None, theta
        theta = rounded(theta)
        for counted, child, which, known, parent in self._unknown_children():
            params = {key: at_members(value, worlds) for key, value in known.items()}
            parents = _take(theta, at_members(parent, worlds))
            params[child.pair.parameter] = _linked(child.pair, params.pop("c"), parents, params)
            law = law_of(child.draw.distribution, params, len(which))
            yield counted.cases.name, counted.cases.elements[which], law.draw_logged(rng, 1)[0]
        if self.at_unit:
            self.at_unit.side = block.own[0] if block.own else 1
            if block.conjugacy.is_precision:
                theta = np.linalg.inv(theta) if block.own else 1 / theta
            yield from self.at_unit.draw(rng, worlds, theta)


def _take(values: Floats, parent: Ints) -> Floats:
    """values[w, parent[w, case]]."""
    return values[:, parent[0]] if len(parent) == 1 else values[np.arange(len(values))[:, None], parent]


def _linked(pair: Pair, c: Floats, theta: Floats, others: Params) -> Floats:
    """c * theta^power."""
    power = pair.power if isinstance(pair.power, int) else 1 / others[pair.power.removeprefix("1/")]
    return c * theta**power if pair.multiplier else theta
