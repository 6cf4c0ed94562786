"""The joint normal or Student t posterior of a linear system, and the laws of sums of its unknowns."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np

from gaussdsl.arrays import Entries, Floats, Ints
from gaussdsl.binding.evaluation.affine import expand
from gaussdsl.families import ClosedForm
from gaussdsl.families.continuous import LOG_NORMAL, NORMAL, STUDENT_T
from gaussdsl.families.predictives import LOG_STUDENT_T
from gaussdsl.numeric.blocks.sufficient import binned
from gaussdsl.numeric.blocks.system import NO_COLUMNS, Equations, RowBuilder
from gaussdsl.numeric.engine import Rows, Solution
from gaussdsl.numeric.engine.rows import column_groups, fitted
from gaussdsl.numeric.marginals.segments import law_of

ROUNDING = 1e-30  # the square of the relative rounding error of data, with a margin

Student = Sequence[Floats]  # the df of a Student t, and the factor that turns a variance into its scale^2


@dataclass(eq=False)
class GaussianPosterior:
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
    def log_bases(self) -> Floats:
        """Each group's part of `log_base`, with an equal share of the Jacobian; NaN if it is not valid."""
        jacobian = np.where(self.equations.log_jacobian > -np.inf, self.equations.log_jacobian, np.nan)
        return jacobian[:, None] / self.dof.shape[1] - (self.dof * math.log(2 * math.pi) + self.log_det) / 2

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

    def _student_of(self, group: Ints | slice) -> Student | None:
        return self.student and [array[:, group] for array in self.student]

    # Linear combinations: `count` sums, each of some `terms` in the columns

    def law_of_sum(self, terms: Sequence[Entries], count: int, group: Ints | slice = slice(1)) -> ClosedForm:
        """Of sums that each stay within one group."""
        mean, var = self.solution.moments(terms, count)
        return marginal_law(mean, var, self._student_of(group), is_log=False)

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


def marginal_law(mean: Floats, var: Floats, student: Student | None, is_log: bool) -> ClosedForm:
    """Normal or Student t, or the exponential of either."""
    count = max(mean.shape[1], var.shape[1]) if mean.size else 0
    if student:
        df, factor = student
        params = {"df": df, "loc": mean, "scale": np.sqrt(var * factor)}
        return law_of(LOG_STUDENT_T if is_log else STUDENT_T, params, count)
    family = LOG_NORMAL if is_log else NORMAL
    return law_of(family, dict(zip(family.names, (mean, var), strict=True)), count)
