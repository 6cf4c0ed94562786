"""The sample moments of a data set, with their correlations and principal axes."""

from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property

import numpy as np

from gaussdsl.arrays import Array, Floats, Ints
from gaussdsl.errors import DataError

ROUNDING = 1e-12  # a correlation this small has no sign
TIE_DECIMALS = 9  # entries of an eigenvector that agree so far are equal
WRITTEN_DIGITS = 8  # a float that needs more significant digits is taken to be rounded


def written_fractions(values: Floats) -> Array | None:
    """The fractions that short decimals spell, as 1/10 for 0.1. None if any value is not one."""
    texts = [f"{value:.{WRITTEN_DIGITS}g}" for value in values.flat]
    if not np.isfinite(values).all() or list(map(float, texts)) != values.ravel().tolist():
        return None
    return np.array(list(map(Fraction, texts)), object).reshape(values.shape)


@dataclass(frozen=True, eq=False)
class Spread:
    """A covariance and its principal axes: `cov = V' diag(eigenvalues) V`. What does not exist is NaN."""

    cov: Floats

    @cached_property
    def sd(self) -> Floats:
        return np.sqrt(np.maximum(self.cov.diagonal(), 0))

    @cached_property
    def corr(self) -> Floats:
        """NaN in the row and column of a variable that is constant."""
        varies = (self.sd > 0) & np.isfinite(self.sd)
        sd = np.where(varies, self.sd, np.nan)
        corr = np.clip(self.cov / np.outer(sd, sd), -1, 1)
        np.fill_diagonal(corr, np.where(varies, 1, np.nan))
        return corr

    @property
    def eigenvalues(self) -> Floats:
        """The variance along each principal axis, largest first."""
        return self._axes[0]

    @property
    def eigenvectors(self) -> Floats:
        """The rows of V: unit vectors whose largest entry (the first, among equals) is positive."""
        return self._axes[1]

    @property
    def explained(self) -> Floats:
        """Each axis's share of the total variance."""
        return self.eigenvalues / (self.eigenvalues.sum() or np.nan)

    @cached_property
    def _axes(self) -> tuple[Floats, Floats]:
        if not (self.cov.size and np.isfinite(self.cov).all()):
            return np.full(len(self.cov), np.nan), np.full(self.cov.shape, np.nan)
        # With the largest variances first, LAPACK keeps the digits of the small eigenvalues too.
        order = np.argsort(-self.sd, kind="stable")
        values, columns = np.linalg.eigh(self.cov[np.ix_(order, order)])
        vectors = columns[np.argsort(order)].T[::-1]
        largest = np.abs(vectors).round(TIE_DECIMALS).argmax(axis=1)
        signs = np.sign(vectors[np.arange(len(vectors)), largest])
        return np.maximum(values[::-1], 0) + 0.0, vectors * signs[:, None] + 0.0  # adding 0 turns -0 into 0


@dataclass(frozen=True, eq=False)
class Moments(Spread):
    """The sample mean and covariance of `n` rows."""

    n: int
    columns: tuple[str, ...]
    mean: Floats

    @staticmethod
    def of(values: Floats, columns: tuple[str, ...], ddof: int) -> "Moments":
        """cov = Σ (x - mean)(x - mean)' / (n - ddof), for `values` of shape (n, p).

        The values are first shifted by their first row, so that the variance of a constant is exactly 0.
        """
        n = len(values)
        with np.errstate(all="ignore"):
            centred = values - values[0]
            shift = centred.mean(axis=0)
            centred -= shift
            scatter = centred.T @ centred
        underflows = (scatter.diagonal() < np.finfo(float).tiny) & centred.any(axis=0)
        lost = underflows | ~np.isfinite(scatter.diagonal())
        if lost.any():
            fault = f"the variance of {columns[lost.argmax()]} is beyond the range of floating point"
            raise DataError(fault, fix="give that column in other units")
        return Moments(scatter / (n - ddof if n > ddof else np.nan), n, columns, values[0] + shift)


@dataclass(frozen=True, eq=False)
class Description:
    """A data set's complete rows: those with a value in every numeric column, and a group."""

    all: Moments
    groups: dict[str, Moments]  # integers in rising order, and text in order of first appearance
    by: str | None
    ddof: int  # covariances are divided by n - ddof
    dropped: int  # rows left out because they miss a value
    ignored: tuple[str, ...]  # columns left out because they hold text, or nothing
    values: Floats = field(repr=False)  # (n, p)
    codes: Ints = field(repr=False)  # (n,): each row's position in `groups`, or 0 without `by`

    @property
    def reversals(self) -> list[tuple[str, str]]:
        """Simpson's paradox: the pairs whose pooled correlation has one sign, and every group's the other.

        A group that has no correlation for a pair, such as one of a single row, has no say.
        """
        pooled = np.sign(self.all.corr) * (np.abs(self.all.corr) > ROUNDING)
        defined, opposed = np.zeros((2, *pooled.shape), int)
        for group in self.groups.values():
            defined += ~np.isnan(group.corr)
            opposed += pooled * group.corr < -ROUNDING
        pairs = np.argwhere(np.triu((opposed == defined) & (defined > 1), 1))
        return [(self.all.columns[a], self.all.columns[b]) for a, b in pairs]
