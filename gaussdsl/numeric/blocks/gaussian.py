"""The linear Gaussian block: its rows go to the engine, and normal or Student t marginals come back."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import product

import numpy as np

from gaussdsl import limits
from gaussdsl.arrays import Entries, Floats, Ints
from gaussdsl.binding.bound import Bound
from gaussdsl.binding.evaluation.affine import expand
from gaussdsl.binding.evaluation.evaluator import Evaluator
from gaussdsl.compiler import GaussianBlock
from gaussdsl.errors import UnsolvableError
from gaussdsl.families import ClosedForm
from gaussdsl.families.continuous import LOG_NORMAL, NORMAL, STUDENT_T
from gaussdsl.families.predictives import LOG_STUDENT_T
from gaussdsl.numeric.blocks.faults import improper, in_model_terms
from gaussdsl.numeric.blocks.solved import BlockPosterior, BlockSolver, Drawn, Schedule, Undetermined
from gaussdsl.numeric.blocks.sufficient import binned
from gaussdsl.numeric.blocks.system import NO_COLUMNS, Equations, RowBuilder
from gaussdsl.numeric.engine import Contradiction, Inaccurate, Rows, Solution, Solver, aliasing, filtered
from gaussdsl.numeric.engine.rows import column_groups, fitted
from gaussdsl.numeric.marginals.segments import Segment, at_members, law_of, picked

SEARCH = 40  # solves that a fit or an integral takes at the least
ROUNDING = 1e-30  # the square of the relative rounding error of data, with a margin
LONG_CHAIN = 500  # columns, past which to track them all by the filter is slower than to solve again

Student = Sequence[Floats]  # the df of a Student t, and the factor that turns a variance into its scale^2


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
        # Without `infer` every unknown is asked for, so none may be left undetermined.
        self._may_alias = bool(bound.program.inferred) and not bound.prior

    def solve(self, evaluator: Evaluator) -> GaussianPosterior:
        system, equations = self.system, self.system.equations(evaluator)
        with in_model_terms(system):
            solution = self._solve_proper(equations.rows)
            log_det, squares, dof = np.broadcast_arrays(solution.log_det, solution.squares, solution.dof)
            if system.block.constraints:  # p(data | constraints) = p(data, constraints) / p(constraints)
                prior = self._prior_solver.solve(self._prior_rows(equations))
                with np.errstate(invalid="ignore"):
                    log_det, dof = log_det - prior.log_det, dof - prior.dof
                    squares = np.maximum(squares - prior.squares, 0)
        log_det, dof = log_det + equations.log_det, dof + equations.dof
        return GaussianPosterior(system, equations, solution, log_det, squares, dof, self.side)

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
            return self._solve_proper(rows).squares
        except Contradiction:  # among exact rows, the residuals are only rounding
            return normal.squares

    def batch_limit(self) -> int:
        return self._solver.max_batch_size

    def undetermined(self) -> Iterator[Undetermined]:
        if self.system.aliasing:
            direction = self.system.aliasing.direction
            refusal = partial(improper, self.system, np.flatnonzero(direction))
            yield Undetermined(self.system.by_variable(direction), refusal)


@dataclass(eq=False)
class GaussianPosterior(BlockPosterior):
    """The joint normal posterior of a system's columns, or with a `student` their multivariate t.

    With its variances multiplied by s, a group of rows has the log evidence
    -(dof log(2 pi s) + log_det + squares / s) / 2. Those three, and the `student`, are (batch, groups).
    """

    system: RowBuilder
    equations: Equations
    solution: Solution
    log_det: Floats
    squares: Floats
    dof: Floats
    side: int  # of the unknown scale, if it is a matrix
    student: Student | None = None

    def __post_init__(self) -> None:
        log_normaliser = (self.dof * math.log(2 * math.pi) + self.log_det).sum(axis=1) / 2
        self.log_base = self.equations.log_jacobian - log_normaliser
        self.log_evidence = self.log_base - self.squares.sum(axis=1) / 2

    @property
    def normal(self) -> GaussianPosterior:
        return self

    @cached_property
    def group(self) -> Ints:
        """Of each column."""
        return column_groups(self.equations.rows, self.system.size)

    def rounding(self) -> Floats:
        """The squares that rounding the data would leave in each group, if the fit were perfect."""
        total = np.zeros(self.squares.shape)
        for rows in (rows for rows in self.equations.rows if rows.var.ndim == 2):
            rhs = expand(rows.rhs, (len(rows.rhs), rows.count))
            if rows.var[0].size == 1 and rows.group is None and rows.var.all():  # with no copy of the data
                total[:, :1] += np.einsum("bn,bn->b", rhs, rhs)[:, None] / rows.var
            else:
                group = np.zeros(1, int) if rows.group is None else rows.group
                total = total + binned(_over_variance(rhs**2, rows.var), group[None], self.system.groups)
        return ROUNDING * total

    # Marginals and draws

    def _variables(self) -> Iterator[tuple[str, Ints | None, slice, bool]]:
        """Each variable's unknown elements, their columns, and whether those are logarithms."""
        start = 0
        for name, cols in self.system.cols.items():
            elements = None if name in self.system.whole else np.flatnonzero(cols >= 0)
            stop = start + (cols.size if elements is None else len(elements))
            yield name, elements, slice(start, stop), name in self.system.program.log_normal
            start = stop

    def _student_of(self, group: Ints | slice) -> Student | None:
        return self.student and [array[:, group] for array in self.student]

    def segments(self) -> Iterator[Segment]:
        for name, elements, cols, is_log in self._variables():
            student = self._student_of(self.group[cols] if self.system.groups > 1 else slice(1))
            mean, var = self.solution.mean[:, cols], self.solution.var[:, cols]
            yield Segment(name, elements, _marginal_law(mean, var, student, is_log))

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

    # Linear combinations: `count` sums, each of some `terms` in the columns

    def law_of_sum(self, terms: Sequence[Entries], count: int, group: Ints | slice = slice(1)) -> ClosedForm:
        """Of sums that each stay within one group."""
        mean, var = self.solution.moments(terms, count)
        return _marginal_law(mean, var, self._student_of(group), is_log=False)

    def moments(self, terms: Sequence[Entries], count: int, joint: bool) -> tuple[Floats, Floats]:
        """The means of sums, and their variances or their `joint` covariance, over any number of groups."""
        mean, var = self.solution.moments(terms, count)
        if not self.student:
            return mean, self.solution.cov(terms, count) if joint else var
        df, factor = (array[:, np.append(self.group, 0)] for array in self.student)  # the 0 is for column -1
        least_df = np.full((len(df), count), np.inf)
        for term in terms:
            least_df = np.minimum(least_df, np.where(term.cols >= 0, df[:, term.cols], np.inf).min(axis=2))
        # A Student t has a mean if df > 1, and the variance scale^2 df / (df - 2) if df > 2.
        mean, exists = np.where(least_df > 1, mean, np.nan), np.where(least_df > 2, 1, np.nan)
        inflation = np.sqrt(factor * df / np.where(df > 2, df - 2, df))
        terms = [Entries(term.coef * inflation[:, term.cols], term.cols) for term in terms]
        if joint:
            return mean, self.solution.cov(terms, count) * exists[:, None] * exists[..., None]
        return mean, self.solution.moments(terms, count)[1] * exists

    def is_student(self, term: Entries) -> bool:
        """Under an unknown matrix, a sum is Student t only within one vector or within one component."""
        if self.side == 1 or self._vectors is None:
            return self.side == 1
        cols = np.where(term.cols < 0, term.cols.max(axis=1, keepdims=True), term.cols)
        vector, component = np.divmod(np.argsort(self._vectors, axis=None)[cols], self.side)
        return bool(((np.ptp(vector, axis=1) == 0) | (np.ptp(component, axis=1) == 0)).all())

    @cached_property
    def _vectors(self) -> Ints | None:
        """(vectors, side): under an unknown matrix, the columns sorted into vectors, if they all can be.

        Columns make a vector if the `side` rows of some case read one each, with the same coefficient.
        """
        aliased = self.system.aliasing.pins.terms[0].cols if self.system.aliasing else NO_COLUMNS
        found = [np.resize(aliased, (aliased.size // self.side, self.side))]
        for rows in (rows for rows in self.equations.rows if rows.var.ndim == 4):
            for term in rows.terms:
                width = term.cols.shape[1]
                by_case = (rows.count // self.side, self.side, width)
                coef = np.broadcast_to(term.coef[0], (rows.count, width)).reshape(by_case)
                cols = np.broadcast_to(term.cols, (rows.count, width)).reshape(by_case)
                alike = (np.ptp(coef, axis=1) == 0) & (cols.min(axis=1) >= 0)
                found.append(np.unique(cols.mT[alike], axis=0))
        vectors = np.unique(np.concatenate(found), axis=0)
        return vectors if np.array_equal(np.sort(vectors, axis=None), np.arange(self.system.size)) else None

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
            law = _marginal_law(mean[None, ours], var[None, ours], spread, is_log)
            yield Segment(name, schedule.tracked[name].elements, picked(law, 0))
            start = ours.stop

    # Estimates without the prior

    def raw_estimate(self, name: str) -> Floats | None:
        """Weighted least squares for one element at a time, with every other unknown at its posterior mean.

        That is mean + sum(w a r) / sum(w a^2), over the observed rows with weights w, coefficients a and
        residuals r. It is NaN for an element that no such row reads.
        """
        system, mean = self.system, self.solution.mean
        if name not in system.cols:
            return None
        size = system.size + 1  # the last is for the column -1
        score, precision = np.zeros((2, size))
        for piece, rows in zip(system.pieces, self.equations.rows, strict=True):
            if system.is_observed(piece):
                weight, residual = self._weights(rows)[:, None], residuals(rows, mean)[0, :, None]
                for term in rows.terms:
                    coef, cols, _ = np.broadcast_arrays(term.coef[0], term.cols % size, weight)
                    score += np.bincount(cols.ravel(), (coef * (weight * residual)).ravel(), size)
                    precision += np.bincount(cols.ravel(), (coef**2 * weight).ravel(), size)
        with np.errstate(all="ignore"):
            estimates = np.append(mean[0] + score[:-1] / precision[:-1], np.nan)
        return estimates[system.cols[name].ravel()]

    def _weights(self, rows: Rows) -> Floats:
        """1 / variance for each row, or 0 if it is exact or reads a missing observation."""
        var = rows.var[0] if rows.var.ndim == 2 else np.resize(np.linalg.diagonal(rows.var[0]), rows.count)
        weight = _over_variance(np.ones(rows.count), var)
        observed = self.system.bound.observed
        missing = [cols[cols >= 0] for name, cols in self.system.cols.items() if name in observed]
        for term, cols in product(rows.terms, missing):
            weight = weight * ~np.isin(term.cols, cols).any(axis=1)
        return weight


def residuals(rows: Rows, mean: Floats) -> Floats:
    """rhs - terms . mean, as (batch, rows)."""
    return rows.rhs - fitted(rows.terms, mean) + np.zeros(rows.count)


def _over_variance(values: Floats, var: Floats) -> Floats:
    """values / var, with 0 in exact rows."""
    return np.divide(values, var, out=np.zeros(np.broadcast_shapes(values.shape, var.shape)), where=var > 0)


def _marginal_law(mean: Floats, var: Floats, student: Student | None, is_log: bool) -> ClosedForm:
    """Normal or Student t, or the exponential of either."""
    count = max(mean.shape[1], var.shape[1]) if mean.size else 0
    if student:
        df, factor = student
        params = {"df": df, "loc": mean, "scale": np.sqrt(var * factor)}
        return law_of(LOG_STUDENT_T if is_log else STUDENT_T, params, count)
    family = LOG_NORMAL if is_log else NORMAL
    return law_of(family, dict(zip(family.names, (mean, var), strict=True)), count)
