"""A covariance matrix, its correlations and its principal axes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gaussdsl.arrays import Floats


@dataclass(frozen=True, eq=False)
class Spread:
    """`cov = V' diag(eigenvalues) V`, with the `eigenvectors` as rows of V. What does not exist is NaN."""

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
        """One unit vector per row, whose largest entry (the first, among equals) is positive."""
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
        largest = np.abs(vectors).round(9).argmax(axis=1)
        signs = np.sign(vectors[np.arange(len(vectors)), largest])
        return np.maximum(values[::-1], 0) + 0.0, vectors * signs[:, None] + 0.0
