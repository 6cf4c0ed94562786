"""Solving a Gaussian block, and reading normal or Student t marginals from it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence, Set
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np

from gaussdsl.arrays import Entries, Floats, Ints
from gaussdsl.binding.bound import Bound
from gaussdsl.binding.evaluation.affine import expand
from gaussdsl.binding.evaluation.evaluator import Evaluator
from gaussdsl.compiler import GaussianBlock
from gaussdsl.errors import UnsolvableError
from gaussdsl.families import DISTRIBUTIONS, ClosedForm
from gaussdsl.numeric.blocks.faults import improper, worded
from gaussdsl.numeric.blocks.solved import Drawn
from gaussdsl.numeric.blocks.system import Equations, RowBuilder
from gaussdsl.numeric.blocks.tallies import binned
from gaussdsl.numeric.engine import Contradiction, Inaccurate, Rows, Solution, Solver, aliasing
from gaussdsl.numeric.engine.rows import column_groups, fitted
from gaussdsl.numeric.marginals.segments import Segment, at_members, law_of

SEARCH = 40  # solves that a fit or an integral takes at the least


class GaussianSolver:
    """`groups` counts the elements of the unknown scale, if there is one."""

    def __init__(self, bound: Bound, block: GaussianBlock, hypers: Set[str], groups: int = 1) -> None:
        self.system, self.groups = RowBuilder(bound, block, hypers), groups
        self.solver = Solver(self.system.size, self.system.step, groups, solves=SEARCH if hypers else 1)
        self.prior_solver = Solver(self.system.size, self.system.step, groups, improper=True)
        self.may_alias = bool(bound.program.inferred) and not bound.prior  # else all is asked for

    def solve(self, evaluator: Evaluator) -> GaussianPosterior:
        system = self.system
        equations = system.equations(evaluator)
        with worded(system):
            solution = self._proper(equations.rows)
            parts = np.broadcast_arrays(solution.log_det, solution.squares, solution.dof)
            if system.block.constraints:  # p(data | constraints) = p(data, constraints) / p(constraints)
                known = {*system.bound.observed, *system.hypers}
                pairs = zip(system.pieces, equations.rows, strict=True)
                prior = self.prior_solver.solve(
                    [r for p, r in pairs if known.isdisjoint(t.name for t in p.statement.targets)]
                )
                with np.errstate(invalid="ignore"):
                    parts = (
                        parts[0] - prior.log_det,
                        np.maximum(parts[1] - prior.squares, 0),
                        parts[2] - prior.dof,
                    )
        log_det, dof = unlisted(equations, self.groups)
        parts = parts[0] + log_det, parts[1], parts[2] + dof
        return GaussianPosterior(system, equations, solution, *parts)

    def _proper(self, rows: list[Rows]) -> Solution:
        """The solution, with aliased columns at 0. Those of the first solve must be those of every other."""
        system = self.system
        if system.aliasing and not system.aliasing.holds(rows):
            raise improper(system, np.flatnonzero(system.aliasing.direction))
        solution = self.solver.solve([*rows, system.aliasing.pins] if system.aliasing else rows)
        may_alias, self.may_alias = self.may_alias, False
        if not len(solution.improper):
            return solution
        if may_alias:
            flat = np.concatenate([np.zeros(0, int), *system.flat.values()])
            with suppress(Inaccurate):
                system.aliasing = aliasing(system.size, rows, solution.improper, flat)
            if system.aliasing:
                return self._proper(rows)
        raise improper(system, solution.improper)

    def centred_squares(self, normal: GaussianPosterior) -> Floats:
        """The squares again, from the residuals about the posterior mean, for data that is far from 0."""
        rows = [replace(each, rhs=residuals(each, normal.solution.mean)) for each in normal.equations.rows]
        rows = [each if each.var.any() else replace(each, rhs=0 * each.rhs) for each in rows]
        try:
            return self._proper(rows).squares
        except Contradiction:  # among exact rows, the residuals are only rounding
            return normal.squares


class GaussianPosterior:
    """At the scale s, the log evidence of a group is -(dof log(2 pi s) + log_det + squares / s) / 2."""

    def __init__(
        self,
        system: RowBuilder,
        equations: Equations,
        solution: Solution,
        log_det: Floats,
        squares: Floats,
        dof: Floats,
    ) -> None:
        self.system, self.equations, self.solution = system, equations, solution
        self.squares, self.dof, self.log_det = squares, dof, log_det
        self.log_base = equations.log_jacobian - (dof * math.log(2 * math.pi) + log_det).sum(axis=1) / 2
        self.log_evidence = self.log_base - squares.sum(axis=1) / 2
        self.student: tuple[Floats, Floats] | None = None  # each group's df, and the factor on its variances
        self.side = 1  # of the unknown scale, if it is a matrix

    @property
    def normal(self) -> GaussianPosterior:
        return self

    def rounding(self) -> Floats:
        """The squares that rounding the data would leave in each group, if the fit were perfect."""
        total, groups = np.zeros(self.squares.shape), self.squares.shape[1]
        for rows in self.equations.rows:
            if rows.var.ndim == 2 and rows.var[0].size == 1 and rows.group is None and rows.var.all():
                rhs = expand(rows.rhs, (len(rows.rhs), rows.count))
                total[:, :1] += np.einsum("wn,wn->w", rhs, rhs)[:, None] / rows.var
            elif rows.var.ndim == 2:
                terms = np.divide(
                    rows.rhs**2,
                    rows.var,
                    out=np.zeros(np.broadcast_shapes(rows.rhs.shape, rows.var.shape)),
                    where=rows.var > 0,
                )
                group = np.zeros(1, int) if rows.group is None else rows.group
                total = total + binned(expand(terms, (len(terms), rows.count)), group[None], groups)
        return 1e-30 * total

    @cached_property
    def group(self) -> Ints:
        """Of each column."""
        return column_groups(self.equations.rows, self.system.size)

    def law(self, mean: Floats, var: Floats, group: Ints | slice = slice(1), log: bool = False) -> ClosedForm:
        return marginal_law(mean, var, self.student and [array[:, group] for array in self.student], log)

    def law_of_sum(
        self, offset: Floats, terms: Sequence[Entries], count: int, group: Ints | slice = slice(1)
    ) -> ClosedForm:
        mean, var = self.solution.moments(terms, count)
        return self.law(mean + offset, var, group)

    def moments(self, terms: Sequence[Entries], count: int, joint: bool) -> tuple[Floats, Floats]:
        """The means of sums, and their variances or their `joint` covariance, over any number of groups."""
        mean, var = self.solution.moments(terms, count)
        if self.student:  # a Student t has the variance scale^2 df / (df - 2)
            df, factor = self.student
            root = np.sqrt(factor * df / np.where(df > 2, df - 2, df))[:, np.append(self.group, 0)]
            least = np.full((len(df), count), np.inf)
            for term in terms:
                least = np.minimum(
                    least,
                    np.where(term.cols >= 0, df[:, np.append(self.group, 0)[term.cols]], np.inf).min(axis=2),
                )
            terms = [Entries(term.coef * root[:, term.cols], term.cols) for term in terms]
            mean = np.where(least > 1, mean, np.nan)
            exists = np.where(least > 2, 1, np.nan)
            if joint:
                return mean, self.solution.cov(terms, count) * exists[:, None] * exists[..., None]
            return mean, self.solution.moments(terms, count)[1] * exists
        return mean, self.solution.cov(terms, count) if joint else var

    @cached_property
    def vectors(self) -> Ints | None:
        """Under an unknown matrix, the columns as vectors: those that some rows read alike, one for
        each component.
        """
        aliased = self.system.aliasing.pins.terms[0].cols if self.system.aliasing else np.zeros(0, int)
        found = [np.resize(aliased, (aliased.size // self.side, self.side))]
        for rows in self.equations.rows:
            for term in rows.terms if rows.var.ndim == 4 else ():
                shape = (rows.count // self.side, self.side, term.cols.shape[1])
                coef, cols = (
                    np.broadcast_to(a, (rows.count, shape[2])).reshape(shape)
                    for a in (term.coef[0], term.cols)
                )
                alike = (np.ptp(coef, axis=1) == 0) & (cols.min(axis=1) >= 0)
                found.append(np.unique(cols.mT[alike], axis=0))
        vectors = np.unique(np.concatenate(found), axis=0)
        return vectors if np.array_equal(np.sort(vectors, axis=None), np.arange(self.system.size)) else None

    def is_student(self, term: Entries) -> bool:
        """Under an unknown matrix, a sum is Student t if it stays within one vector or within one
        component.
        """
        if self.side == 1 or self.vectors is None:
            return self.side == 1
        cols = np.where(term.cols < 0, term.cols.max(axis=1, keepdims=True), term.cols)
        vector, component = np.divmod(np.argsort(self.vectors, axis=None)[cols], self.side)
        return bool(((np.ptp(vector, axis=1) == 0) | (np.ptp(component, axis=1) == 0)).all())

    def _places(self) -> Iterator[tuple[str, Ints | None, slice]]:
        """Each member's unknown elements, and their columns."""
        start = 0
        for name, cols in self.system.cols.items():
            elements = None if name in self.system.whole else np.flatnonzero(cols >= 0)
            stop = start + (cols.size if elements is None else len(elements))
            yield name, elements, slice(start, stop)
            start = stop

    def segments(self) -> Iterator[Segment]:
        for name, elements, cols in self._places():
            group = self.group[cols] if self.dof.shape[1] > 1 else slice(1)
            mean, var = self.solution.mean[:, cols], self.solution.var[:, cols]
            yield Segment(name, elements, self.law(mean, var, group, name in self.system.program.log_normal))

    def draw(self, rng: np.random.Generator, worlds: Ints, scales: Floats | None = None) -> Iterator[Drawn]:
        """Joint draws, given each draw's scale for each group."""
        if not self.system.size:
            return
        x = self.solution.noise(rng, worlds if len(self.solution.mean) > 1 else np.zeros_like(worlds))
        if scales is not None and self.side > 1:
            if self.vectors is None:
                cause = "these unknowns cannot be drawn, since their components are not written alike"
                raise UnsolvableError(
                    cause, self.system.pieces[-1].statement.span, "write the mean with whole vectors"
                )
            roots = np.linalg.cholesky(scales)[:, self.group[self.vectors[:, 0]]]
            x[:, self.vectors] = (roots @ x[:, self.vectors, None])[..., 0]
        elif scales is not None:
            x = x * np.sqrt(scales if scales.shape[1] == 1 else scales[:, self.group])
        x = x + at_members(self.solution.mean, worlds)
        for name, elements, cols in self._places():
            yield name, elements, np.exp(x[:, cols]) if name in self.system.program.log_normal else x[:, cols]


def unlisted(equations: Equations, groups: int) -> tuple[Floats | float, Floats | float]:
    """Each group's log_det and dof from the rows that a summary stands for."""
    return (
        sum(binned(log_det, group[None], groups) for log_det, _, group in equations.unlisted),
        sum(binned(dof, group[None], groups) for _, dof, group in equations.unlisted),
    )


def marginal_law(mean: Floats, var: Floats, student: Sequence[Floats] | None, log: bool) -> ClosedForm:
    """Normal, or with the `student` df and factor on the variances a Student t; or the exponential of
    either.
    """
    count = max(mean.shape[1], var.shape[1]) if mean.size else 0
    if student is None:
        return law_of(
            DISTRIBUTIONS["LogNormal" if log else "N"], {"mu" if log else "mean": mean, "var": var}, count
        )
    params = {"df": student[0], "loc": mean, "scale": np.sqrt(var * student[1])}
    return law_of(DISTRIBUTIONS["LogStudentT" if log else "StudentT"], params, count)


def residuals(rows: Rows, mean: Floats) -> Floats:
    """rhs - terms . mean."""
    return rows.rhs - fitted(rows.terms, mean) + np.zeros(rows.count)
