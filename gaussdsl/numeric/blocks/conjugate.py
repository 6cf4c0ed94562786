"""The conjugate block: the children's sufficient statistics, totalled for each element, update its prior.

If the parent scales the variances of a Gaussian graph, that graph is solved with the parent at 1. It then
counts as one more child, whose statistics are its degrees of freedom and its sum of squares.
"""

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
from gaussdsl.errors import UnsolvableError
from gaussdsl.families import NUMPY, ClosedForm
from gaussdsl.families.law import rounded
from gaussdsl.families.ops import Params
from gaussdsl.numeric.blocks.cases import Cases, of_cases, pieces_of
from gaussdsl.numeric.blocks.gaussian import GaussianPosterior, residuals
from gaussdsl.numeric.blocks.known import KnownPosterior, require_proper
from gaussdsl.numeric.blocks.linear import GaussianSolver, LinearPosterior
from gaussdsl.numeric.blocks.solved import BlockPosterior, BlockSolver, Drawn, Schedule, Undetermined
from gaussdsl.numeric.blocks.sufficient import (
    COMBINE,
    SufficientStatistics,
    binned,
    combined,
    sufficient_statistics,
    unit,
)
from gaussdsl.numeric.marginals.segments import Segment, at_members, draw_from, law_of, picked

CANCELLATION = 1e5  # the ratio of a term to the log evidence, past which too many digits are lost
REFINE = 1e-20  # the ratio of rounding to a sum of squares, past which the squares are refined
AGREEMENT = 1e-6  # relative, between the evidence of a graph of vectors and the formula for it

Totals = tuple[Floats, ...]  # of each statistic, as (batch, the parent's elements, the statistic's own axes)


class ConjugateSolver(BlockSolver):
    """The parent has `count` elements, each a number, a vector or a matrix of the shape `own`."""

    block: ConjugateBlock

    def __init__(self, bound: Bound, block: ConjugateBlock, hypers: Set[str]) -> None:
        super().__init__(bound, block, hypers)
        self.name, self.conjugacy = block.name, block.conjugacy
        self.variable, self.shape = bound.program.variables[block.name], bound.layout.shape(block.name)
        self.count, self.own = math.prod(self.shape[: self.variable.axes]), self.shape[self.variable.axes :]
        self.pieces = [(child, piece) for child in block.children for piece in pieces_of(bound, child.draw)]
        side = self.own[0] if self.own else 1
        self.scaled = block.scaled and GaussianSolver(bound, block.scaled, hypers, self.count, side)
        self.system = self.scaled.system if self.scaled else None
        self._unchanging: dict[Piece, tuple[SufficientStatistics, Sequence[Floats]]] = {}
        self._distinct: tuple[Floats, Ints] | None = None  # the totals that occur, and how often
        self._empty: Mask | None = None  # the elements that no case reads and whose prior is improper

    def solve(self, evaluator: Evaluator) -> ConjugatePosterior:
        at_unit = evaluator.given({self.name: unit(self.conjugacy, self.shape)})
        prior, log_base = self.prior(evaluator)
        found = [self._statistics(child, piece, at_unit) for child, piece in self.pieces]
        children, each_total = [child for child, _ in found], [totals for _, totals in found]
        log_base = log_base + sum(child.log_base for child in children)
        prior = self._with_stand_ins(prior, children)
        normal = self.scaled.solve(at_unit) if self.scaled else None
        if normal:
            each_total.append(self.from_squares(*self._squares(normal, evaluator, prior)))
            log_base = log_base + normal.log_base
        totals = combined(self.conjugacy, each_total, self.own)
        with np.errstate(all="ignore"):
            family, params = self.conjugacy.update(NUMPY, prior, totals)
            law = law_of(family, params, self.count)
            log_evidence = log_base + self._log_expected_kernel(prior, totals)
            cancelled = np.abs(log_base) > CANCELLATION * np.abs(log_evidence)
            if cancelled.any() and law.proper.all() and not (normal or self.own or self.bound.summary):
                stable = self._candidate_formula(evaluator, prior, law, children)
                log_evidence = np.where(cancelled & np.isfinite(stable), stable, log_evidence)
        if not (law.proper.all() or evaluator.tolerant):
            require_proper(law, self._element(law.proper[0].argmin()), self.variable.draws[0], evaluator)
        return ConjugatePosterior(self, evaluator, law, totals, children, normal, log_evidence)

    def batch_limit(self) -> int:
        return self.scaled.batch_limit() if self.scaled else super().batch_limit()

    def prior(self, evaluator: Evaluator) -> tuple[Params, Floats]:
        """Each element's parameters, and a log weight of -inf in the members where they are not valid."""
        family, log_valid = self.conjugacy.prior, np.zeros(1)
        params: Params = {}
        for cases in (Cases(piece, evaluator) for piece in self.bound.layout.pieces(self.name)):
            special = cases.family.case_of(family)
            given = special.convert(NUMPY, **cases.params) if special else cases.params
            given = law_of(family, given, cases.count).params
            log_valid = np.where(cases.valid, log_valid, -np.inf)
            if cases.count == self.count:
                return given, log_valid
            elements = cases.elements.reshape(cases.count, -1)[:, 0] // math.prod(self.own)
            for key, value in given.items():
                earlier = params.get(key, value[:, :1])
                shape = (max(len(earlier), len(value)), self.count, *value.shape[2:])
                params[key] = np.broadcast_to(earlier, shape).copy()
                params[key][:, elements] = value
        return params, log_valid

    def _statistics(
        self, child: Child, piece: Piece, evaluator: Evaluator
    ) -> tuple[SufficientStatistics, Sequence[Floats]]:
        """A piece's statistics and their totals. They are kept, if no hyperparameter changes them."""
        if piece in self._unchanging:
            return self._unchanging[piece]
        bound, cases = self.bound, Cases(piece, evaluator)
        statistics = sufficient_statistics(child, cases, cases.name in {*self.hypers, *bound.observed})
        if (summarised := bound.totals(piece)) and bound.summary:  # each case stands for many rows
            terms = [sums[None] for sums in summarised.sums] or statistics.terms
            log_base, repeats = np.array([summarised.log_base]), bound.summary.counts[None].astype(float)
            statistics = replace(statistics, terms=terms, log_base=log_base, repeats=repeats)
        found = statistics, statistics.totals(statistics.parent, self.count, self.own)
        if bound.program.depends(*child.draw.targets, *child.draw.operands).isdisjoint(self.hypers):
            self._unchanging[piece] = found
        return found

    # The evidence

    def _log_expected_kernel(self, prior: Params, totals: Totals) -> Floats:
        """The log evidence less its base. In a search for one shared prior, equal totals are done once."""
        prior = {key: value if self.own else compact(value) for key, value in prior.items()}
        is_shared = not (self.own or self.scaled) and all(value.shape[1] == 1 for value in prior.values())
        if not (is_shared and self.hypers and 0 < len(self._unchanging) == len(self.pieces)):
            return self.conjugacy.log_evidence(NUMPY, prior, totals).sum(axis=1)
        if self._distinct is None:
            table = np.stack([np.broadcast_to(total[0], self.count) for total in totals])
            self._distinct = np.unique(table, axis=1, return_counts=True)
        distinct, repeats = self._distinct
        return self.conjugacy.log_evidence(NUMPY, prior, tuple(distinct[:, None])) @ repeats

    def _candidate_formula(
        self, evaluator: Evaluator, prior: Params, law: ClosedForm, children: Sequence[SufficientStatistics]
    ) -> Floats:
        """log p(y) = log p(y | theta) + log p(theta) - log p(theta | y), at the posterior mean of theta.

        These terms stay small when the counts are huge, so they do not cancel.
        """
        theta = law.mean
        evaluator = evaluator.given({self.name: theta.reshape(-1, *self.shape)}, varied=True)
        observed = [Cases(child.cases.piece, evaluator) for child in children if child.terms]
        log_prior = self.conjugacy.prior.log_density(NUMPY, theta, **prior)
        log_ratio = log_prior - law.family.log_density(NUMPY, theta, **law.params)
        return KnownPosterior(observed, self.bound.program.random).log_evidence + log_ratio.sum(axis=1)

    # A Gaussian graph as a child

    def from_squares(self, dof: Floats, squares: Floats) -> Sequence[Floats]:
        assert self.conjugacy.from_squares
        return tuple(self.conjugacy.from_squares(NUMPY, dof, squares))

    def solve_graph(self, evaluator: Evaluator, value: Floats) -> LinearPosterior:
        """The scaled graph, with the parent at a value."""
        assert self.scaled
        return self.scaled.solve(evaluator.given({self.name: value.reshape(len(value), *self.shape)}))

    def _squares(
        self, normal: GaussianPosterior, evaluator: Evaluator, prior: Params
    ) -> tuple[Floats, Floats]:
        """The degrees of freedom and the sum of squares, or for vectors their count and scatter matrix."""
        assert self.scaled
        if self.own:
            scatter = _scatter(normal)
            self._require_separable(normal, evaluator, scatter)
            return normal.dof / normal.side, scatter
        rounding, squares = normal.rounding(), normal.squares
        may_refine = not (normal.system.block.constraints or evaluator.tolerant)
        if may_refine and (rounding > REFINE * squares).any():
            squares = self.scaled.refined_squares(normal)
        # Under an improper prior, a perfect fit must not pass for a very good one.
        return normal.dof, np.where((squares > rounding) | self.conjugacy.prior.proper(**prior), squares, 0)

    def _require_separable(self, normal: GaussianPosterior, evaluator: Evaluator, scatter: Floats) -> None:
        """Check at an arbitrary Sigma that the evidence goes as |Sigma|^(-n/2) exp(-trace(Sigma^-1 S)/2).

        It does if the model treats every component alike, for then the mean does not depend on Sigma.
        """
        side, n = normal.side, normal.dof / normal.side
        root = np.tril(np.random.default_rng(0).uniform(0.2, 1, (side, side))) / np.sqrt(side) + np.eye(side)
        trial = root @ root.T
        found = self.solve_graph(evaluator, np.broadcast_to(trial, (1, *self.shape)))
        precision = trial if self.conjugacy.is_precision else np.linalg.inv(trial)
        squares = (scatter * precision).sum(axis=(2, 3))
        log_det = normal.log_det - n * NUMPY.log_det(precision)
        squares_differ = abs(found.squares - squares) > AGREEMENT * squares
        if (squares_differ | (abs(found.log_det - log_det) > AGREEMENT * (1 + n))).any():
            cause = f"the components of the vectors whose spread is {self.name} are not treated alike"
            fix = "give each component its own unknown mean, of one form, and let no vector be partly missing"
            fix += f"; or replace the prior of {self.name} with fit {self.name}"
            raise UnsolvableError(f"this is not conjugate: {cause}", self.variable.draws[0].span, fix)

    # Elements that the data leaves improper

    def _with_stand_ins(self, prior: Params, children: Sequence[SufficientStatistics]) -> Params:
        """With a proper prior in each empty element, which adds nothing to the evidence.

        That is only under `infer`, and whatever is asked for is then tested not to read such an element.
        """
        program = self.bound.program
        if not program.inferred or self.bound.prior or self.scaled or len(self.own) > 1:
            return prior
        if self._empty is None:
            nodes = [node for draw in self.variable.draws for node in draw.operands]
            nodes += [node for child in self.block.children for node in child.parent.subscripts]
            is_improper = ~law_of(self.conjugacy.prior, prior, self.count).proper[0]
            self._empty = is_improper & program.depends(*nodes).isdisjoint(self.hypers)
            for child in children:
                self._empty[child.parent] = False
        if not self._empty.any():
            return prior
        empty = self._empty[:, None] if self.own else self._empty
        return {key: np.where(empty, 1, value) for key, value in prior.items()}

    def undetermined(self) -> Iterator[Undetermined]:
        if self.scaled:
            yield from self.scaled.undetermined()
        elif self._empty is not None and self._empty.any():
            empty = self._empty.repeat(math.prod(self.own)).reshape(self.shape)
            step = empty * np.random.default_rng(0).uniform(1, 2, self.shape)
            yield Undetermined({self.name: step}, self._refusal)

    def _refusal(self, asked: str) -> UnsolvableError:
        assert self._empty is not None
        empty = self._element(self._empty.argmax())
        cause = f"the posterior is improper: the data does not determine {empty}"
        if asked != self.name:
            cause += f", on which {asked} depends"
        fix = "use a proper prior, or infer only what the data determines"
        return UnsolvableError(cause, self.variable.draws[0].span, fix)

    def _element(self, k: np.intp) -> str:
        at = np.unravel_index(k, self.shape[: self.variable.axes])
        return element(self.name, self.bound.layout.axes(self.name), tuple(map(int, at)))


@dataclass(eq=False)
class ConjugatePosterior(BlockPosterior):
    """The parent's `law`, which with each child's pair gives the predictive of its unobserved cases."""

    solver: ConjugateSolver
    evaluator: Evaluator
    law: ClosedForm
    totals: Totals
    children: list[SufficientStatistics]
    at_unit: LinearPosterior | None  # the scaled graph, with the parent at 1
    log_evidence: Floats

    @cached_property
    def normal(self) -> LinearPosterior | None:
        """The scaled graph with the parent integrated out, which is multivariate t."""
        solver, normal, conjugacy = self.solver, self.at_unit, self.solver.conjugacy
        if normal is None or not conjugacy.student:
            return None
        df, factor = conjugacy.student(NUMPY, self.law.params)
        if solver.own:  # a matrix does not factor out of the variances, so solve again with it in place
            value = np.linalg.inv(factor) if conjugacy.is_precision else factor
            normal, factor = solver.solve_graph(self.evaluator, value), np.ones(df.shape)
        return replace(normal, student=(df, factor))

    def log_evidence_by_element(self) -> Floats:
        """(batch, the parent's elements): that of each one's children, or NaN if a parameter is not valid."""
        solver = self.solver
        prior, log_valid = solver.prior(self.evaluator)
        log_base = np.where(log_valid < 0, np.nan, 0)[:, None]
        if self.at_unit:
            log_base = log_base + self.at_unit.log_bases
        for child in self.children:
            log_base = log_base + binned(child.cases.log_terms(), child.parent, solver.count)
        log_kernel = solver.conjugacy.log_evidence(NUMPY, prior, self.totals)
        log = log_base + np.where(self.law.proper, log_kernel, np.nan)
        return np.where(log_base == -np.inf, -np.inf, log)

    def _predicted(self) -> Iterator[tuple[SufficientStatistics, Params, Ints]]:
        """Each child with unknown cases, and in those its `known` parameters and its parent's element."""
        for child in self.children:
            if len(child.unknown):
                parent = np.broadcast_to(child.parent, (len(child.parent), child.cases.count))
                yield child, of_cases(child.known, child.unknown), parent[:, child.unknown]

    def segments(self) -> Iterator[Segment]:
        solver = self.solver
        undefined = solver.bound.layout.undefined(solver.name)
        if undefined is None:
            yield Segment(solver.name, None, self.law, np.arange(solver.count))
        else:
            defined: Ints = np.flatnonzero(~undefined.reshape(solver.count, -1)[:, 0])
            elements = np.arange(undefined.size).reshape(solver.count, *solver.own)[defined]
            yield Segment(solver.name, elements, picked(self.law, slice(None), defined), defined)
        for child, known, parent in self._predicted():
            posterior = {key: _take(value, parent) for key, value in self.law.params.items()}
            family, params = child.pair.predictive(NUMPY, posterior, known.pop("c"), **known)
            law = law_of(family, params, len(child.unknown))
            clusters = parent[0] if len(parent) == 1 else None
            yield child.cases.predictive(law, child.unknown, clusters)
        if self.normal:
            yield from self.normal.segments()

    def draw(self, rng: np.random.Generator, members: Ints) -> Iterator[Drawn]:
        """The parent, and then each child given the parent."""
        solver, theta = self.solver, draw_from(self.law, rng, members)
        yield solver.name, None, theta
        theta = rounded(theta)
        for child, known, parent in self._predicted():
            params = {key: at_members(value, members) for key, value in known.items()}
            parents = _take(theta, at_members(parent, members))
            params[child.pair.parameter] = child.pair.argument(parents, params.pop("c"), params)
            law = law_of(child.cases.family, params, len(child.unknown))
            if child.cases.applies is None:
                values = law.draw_logged(rng, 1)[0]
            else:
                values = child.cases.draw_branch(law, child.unknown, members, rng)
            yield child.cases.name, child.cases.elements[child.unknown], values
        if self.at_unit:
            if solver.conjugacy.is_precision:
                theta = np.linalg.inv(theta) if solver.own else 1 / theta
            yield from self.at_unit.draw(rng, members, theta)

    def running(self, schedule: Schedule) -> Iterator[Segment]:
        """From running totals, and for a scaled graph one pass of the filter."""
        solver, graph, conjugacy = self.solver, self.at_unit, self.solver.conjugacy
        if graph and (solver.own or not graph.suits_filter(schedule)):
            return
        each_total: list[Sequence[Floats]] = [self._running_totals(each, schedule) for each in self.children]
        if graph:
            mean, var, squares, dof = graph.filter(schedule)
            each_total.append(solver.from_squares(dof, squares))
        prior, totals = solver.prior(self.evaluator)[0], combined(conjugacy, each_total, solver.own)
        family, params = conjugacy.update(NUMPY, prior, totals)
        law = law_of(family, params, solver.count, schedule.rows + 1)  # the steps stand as the batch
        if tracked := schedule.tracked.get(solver.name):
            size = math.prod(solver.own)
            marginals = picked(law, tracked.steps[::size], tracked.offsets[::size] // size)
            yield Segment(solver.name, tracked.elements.reshape(-1, *solver.own), marginals)
        if graph and conjugacy.student:
            yield from graph.filtered_segments(schedule, mean, var, conjugacy.student(NUMPY, law.params))

    def _running_totals(self, child: SufficientStatistics, schedule: Schedule) -> list[Floats]:
        """A child's totals up to each step, as (steps, the parent's elements, their own axes)."""
        solver, steps = self.solver, schedule.rows + 1
        bins = schedule.arrival(child.cases.piece, child.cases.count) * solver.count + child.parent
        totals = child.totals(bins, steps * solver.count, solver.own)
        return [
            COMBINE[how].accumulate(total.reshape(steps, solver.count, *total.shape[2:]))
            for total, how in zip(totals, solver.conjugacy.combine, strict=False)
        ]

    def raw_estimate(self, name: str) -> Floats | None:
        solver, estimate = self.solver, self.solver.conjugacy.raw_estimate
        if name != solver.name:
            return self.normal.raw_estimate(name) if self.normal else None
        return estimate and estimate(NUMPY, self.totals)[0].ravel() + np.zeros(math.prod(solver.shape))


def _scatter(normal: GaussianPosterior) -> Floats:
    """The sum of r r' over each group's vectors of standardised residuals r, at Sigma = I."""
    side, groups = normal.side, normal.system.groups
    total = np.zeros((1, groups, side, side))
    for rows in (rows for rows in normal.equations.rows if rows.var.ndim == 4):
        errors = residuals(rows, normal.solution.mean).reshape(-1, rows.count // side, side)
        errors = errors / np.sqrt(rows.var[..., 0, :1])
        if rows.group is None:
            total = total + (errors.mT @ errors)[:, None]
        else:
            total = total + binned(NUMPY.outer(errors, errors), rows.group[None, ::side], groups)
    return total


def _take(values: Floats, parent: Ints) -> Floats:
    """values[member, parent[member, case]]."""
    return values[:, parent[0]] if len(parent) == 1 else values[np.arange(len(values))[:, None], parent]
