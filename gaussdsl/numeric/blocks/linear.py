"""The linear Gaussian block: its rows go to the engine, and normal or Student t marginals come back."""

from __future__ import annotations

from collections.abc import Iterator, Set
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import partial

import numpy as np

from gaussdsl import limits
from gaussdsl.arrays import Floats, Ints
from gaussdsl.binding.bound import Bound
from gaussdsl.binding.evaluation.evaluator import Evaluator
from gaussdsl.compiler import GaussianBlock
from gaussdsl.errors import UnsolvableError
from gaussdsl.numeric.blocks.faults import improper, in_model_terms
from gaussdsl.numeric.blocks.gaussian import GaussianPosterior, Student, marginal_law, residuals
from gaussdsl.numeric.blocks.solved import BlockPosterior, BlockSolver, Drawn, Schedule, Undetermined
from gaussdsl.numeric.blocks.system import NO_COLUMNS, Equations, RowBuilder
from gaussdsl.numeric.engine import Contradiction, Inaccurate, Rows, Solution, Solver, aliasing, filtered
from gaussdsl.numeric.marginals.segments import Segment, at_members, picked

SEARCH = 40  # solves that a fit or an integral takes at the least
LONG_CHAIN = 500  # columns, past which to track them all by the filter is slower than to solve again


class GaussianSolver(BlockSolver):
    """An unknown scale of the variances has `groups` elements, each a number or a matrix of this `side`."""

    system: RowBuilder
    is_gaussian = True

    def __init__(
        self, bound: Bound, block: GaussianBlock, hypers: Set[str], groups: int = 1, side: int = 1
    ) -> None:
        super().__init__(bound, block, hypers)
        self.system, self.side = RowBuilder(bound, block, hypers, groups), side
        size, step = self.system.size, self.system.step
        self._solver = Solver(size, step, groups, solves=SEARCH if hypers else 1)
        self._prior_solver = Solver(size, step, groups, improper=True)
        # A finite variable as a subscript moves rows between columns, or between the elements of the scale.
        finite = bound.program.finite.intersection(hypers)
        self._may_move = bool(finite and (self.system.moves_groups or finite & self.system.read_by_means))
        # Without `infer` every unknown is asked for, so none may be left undetermined.
        self._may_alias = bool(bound.program.inferred) and not (bound.prior or self._may_move)

    def solve(self, evaluator: Evaluator) -> LinearPosterior:
        equations = self.system.equations(evaluator)
        if self._may_move and all(rows.batch_size == 1 for rows in equations.rows):
            return self._alone()._solve(equations)
        return self._solve(equations)

    def _alone(self) -> GaussianSolver:
        """For one member, whose rows read only the columns that it picks, and so share no analysis."""
        alone = copy(self)
        alone._solver = replace(self._solver, poolers={}, patterns={})
        alone._prior_solver = replace(self._prior_solver, poolers={}, patterns={})
        return alone

    def _solve(self, equations: Equations) -> LinearPosterior:
        system = self.system
        with in_model_terms(system):
            solution = self._solve_proper(equations.rows)
            log_det, squares, dof = np.broadcast_arrays(solution.log_det, solution.squares, solution.dof)
            if system.block.constraints:  # p(data | constraints) = p(data, constraints) / p(constraints)
                prior = self._prior_solver.solve(self._prior_rows(equations))
                with np.errstate(invalid="ignore"):
                    log_det, dof = log_det - prior.log_det, dof - prior.dof
                    squares = np.maximum(squares - prior.squares, 0)
        log_det, dof = log_det + equations.log_det, dof + equations.dof
        return LinearPosterior(system, equations, solution, log_det, squares, dof, self.side)

    def _prior_rows(self, equations: Equations) -> list[Rows]:
        known = {*self.bound.observed, *self.hypers}
        pairs = zip(self.system.pieces, equations.rows, strict=True)
        return [rows for piece, rows in pairs if known.isdisjoint(t.name for t in piece.statement.targets)]

    def _solve_proper(self, rows: list[Rows]) -> Solution:
        """The solution, with aliased columns at 0. Those of the first solve must be those of every other."""
        system = self.system
        if system.aliasing and not system.aliasing.holds(rows):
            raise improper(system, np.flatnonzero(system.aliasing.direction))
        solution = self._solver.solve([*rows, system.aliasing.pins] if system.aliasing else rows)
        may_alias, self._may_alias = self._may_alias, False
        if not len(solution.improper):
            return solution
        if may_alias:
            with suppress(Inaccurate):
                system.aliasing = aliasing(system.size, rows, solution.improper, system.flat_columns)
            if system.aliasing:
                return self._solve_proper(rows)
        raise improper(system, solution.improper)

    def refined_squares(self, normal: GaussianPosterior) -> Floats:
        """The squares after one step of iterative refinement, for data that is far from 0."""
        rows = [replace(each, rhs=residuals(each, normal.solution.mean)) for each in normal.equations.rows]
        rows = [each if each.var.any() else replace(each, rhs=0 * each.rhs) for each in rows]
        try:
            return (self._alone() if self._may_move else self)._solve_proper(rows).squares
        except Contradiction:  # among exact rows, the residuals are only rounding
            return normal.squares

    def batch_limit(self) -> int:
        return 1 if self.system.moves_groups else self._solver.max_batch_size

    def undetermined(self) -> Iterator[Undetermined]:
        if self.system.aliasing:
            direction = self.system.aliasing.direction
            refusal = partial(improper, self.system, np.flatnonzero(direction))
            yield Undetermined(self.system.by_variable(direction), refusal)


class LinearPosterior(GaussianPosterior, BlockPosterior):
    """The joint posterior as a solved block, variable by variable."""

    @property
    def normal(self) -> GaussianPosterior:
        return self

    def _variables(self) -> Iterator[tuple[str, Ints | None, slice, bool]]:
        """Each variable's unknown elements, their columns, and whether those are logarithms."""
        start = 0
        for name, cols in self.system.cols.items():
            elements = None if name in self.system.whole else np.flatnonzero(cols >= 0)
            stop = start + (cols.size if elements is None else len(elements))
            yield name, elements, slice(start, stop), name in self.system.program.log_normal
            start = stop

    def segments(self) -> Iterator[Segment]:
        for name, elements, cols, is_log in self._variables():
            student = self._student_of(self.group[cols] if self.system.groups > 1 else slice(1))
            mean, var = self.solution.mean[:, cols], self.solution.var[:, cols]
            yield Segment(name, elements, marginal_law(mean, var, student, is_log))

    def draw(self, rng: np.random.Generator, members: Ints, scales: Floats | None = None) -> Iterator[Drawn]:
        """If there is an unknown scale, `scales` has its value in each draw and group."""
        if not self.system.size:
            return
        noise = self.solution.noise(rng, members if len(self.solution.mean) > 1 else np.zeros_like(members))
        x = noise if scales is None else self._rescaled(noise, scales)
        x = x + at_members(self.solution.mean, members)
        for name, elements, cols, is_log in self._variables():
            yield name, elements, np.exp(x[:, cols]) if is_log else x[:, cols]

    def _rescaled(self, noise: Floats, scales: Floats) -> Floats:
        """Deviations that were drawn at the unit scale, times the square root of their group's scale."""
        if self.side == 1:
            return noise * np.sqrt(scales if scales.shape[1] == 1 else scales[:, self.group])
        if self._vectors is None:
            cause = "these unknowns cannot be drawn, since their components are not written alike"
            fix = "write the mean with whole vectors"
            raise UnsolvableError(cause, self.system.pieces[-1].statement.span, fix)
        roots = np.linalg.cholesky(scales)[:, self.group[self._vectors[:, 0]]]
        noise[:, self._vectors] = (roots @ noise[:, self._vectors, None])[..., 0]
        return noise

    # The posterior after each row

    def running(self, schedule: Schedule) -> Iterator[Segment]:
        if self.suits_filter(schedule):
            mean, var, _, _ = self.filter(schedule)
            yield from self.filtered_segments(schedule, mean, var, student=None)

    def _tracked_columns(self, schedule: Schedule) -> Iterator[tuple[str, Ints, Ints]]:
        """Each tracked variable, with the step and the column of each marginal that is wanted."""
        for name, cols in self.system.cols.items():
            if tracked := schedule.tracked.get(name):
                yield name, tracked.steps, cols.ravel()[tracked.offsets]

    def suits_filter(self, schedule: Schedule) -> bool:
        system = self.system
        if system.block.constraints or any(map(system.bound.totals, system.pieces)):
            return False
        if system.step is None or system.size <= LONG_CHAIN or schedule.rows > limits.RERUNS:
            return True
        per_step = sum(len(steps) for _, steps, _ in self._tracked_columns(schedule)) / (schedule.rows + 1)
        return per_step <= system.size / 2  # else the filter would walk the chain for every element

    def filter(self, schedule: Schedule) -> tuple[Floats, Floats, Floats, Floats]:
        """The tracked means and variances, end to end; and the squares and dof, as (steps, groups)."""
        system, rows = self.system, self.equations.rows
        arrival = [
            schedule.arrival(piece, each.count) if system.is_observed(piece) else None
            for piece, each in zip(system.pieces, rows, strict=True)
        ]
        tracked = list(self._tracked_columns(schedule))
        steps = np.concatenate([NO_COLUMNS, *(steps for _, steps, _ in tracked)])
        cols = np.concatenate([NO_COLUMNS, *(cols for _, _, cols in tracked)])
        return filtered(system.size, system.step, system.groups, rows, arrival, schedule.rows, steps, cols)

    def filtered_segments(
        self, schedule: Schedule, mean: Floats, var: Floats, student: Student | None
    ) -> Iterator[Segment]:
        """The filter's moments as marginals. The `student` is (steps, groups)."""
        start, var = 0, np.where(np.isnan(mean), np.nan, var)
        for name, steps, cols in self._tracked_columns(schedule):
            ours = slice(start, start + len(steps))
            spread = student and [array[None, steps, self.group[cols]] for array in student]
            is_log = name in self.system.program.log_normal
            law = marginal_law(mean[None, ours], var[None, ours], spread, is_log)
            yield Segment(name, schedule.tracked[name].elements, picked(law, 0))
            start = ours.stop
