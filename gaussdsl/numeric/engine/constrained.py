"""The route for a wide factor with a few exact rows, such as effects that sum to zero.

The other rows are solved by Cholesky, and these are then conditioned on as in a Kalman update. With
A cov A' + V = L L' and G = L^-1 A cov, the covariance falls by G'G. That subtraction is the loss.

The other rows alone may be improper, so for each of these rows one unknown is propped up with a prior. The
props are taken away last, by the same update with their variances negated.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gaussdsl.arrays import Entries, Floats, Ints
from gaussdsl.numeric.engine.factor import Triangular
from gaussdsl.numeric.engine.lapack import cholesky, invert_lower
from gaussdsl.numeric.engine.rows import (
    ONE,
    ZERO,
    EvidenceTerms,
    IndependentRows,
    Rows,
    dense,
    joined,
    pick,
    product,
)

FEW = 32  # rows


def props(tight: Sequence[Rows], loose: Sequence[Rows]) -> IndependentRows:
    """Priors on an unknown of each tight row, a few times wider than what the loose rows would say of it."""
    rows = [
        row for part in tight for row in np.broadcast_to(joined(part.terms).cols, (part.count, part.width))
    ]
    cols = np.array([row[k % len(row)] if len(row) else -1 for k, row in enumerate(rows)])
    precision = np.zeros((max(part.worlds for part in [*tight, *loose]), len(cols)))
    for part in loose:
        for coef, columns in part.terms:
            weights = coef**2 / part.var[..., None]
            for k, column in enumerate(cols):
                if (here := np.broadcast_to(columns == column, (part.count, columns.shape[1]))).any():
                    precision[:, k] += np.broadcast_to(weights, (len(weights), *here.shape))[:, here].sum(1)
    var = np.where((precision > 0) & (precision < np.inf), 30 / precision, 1)
    return IndependentRows(len(cols), [Entries(ONE, cols[:, None])], ZERO, var, block=-1)


class Constrained:
    doubtful = False

    def __init__(self, base: Triangular, parts: Sequence[Rows], props: Rows, worlds: Ints) -> None:
        self.base, self.undetermined, self.clashes = base, base.undetermined, base.clashes

        def stack(arrays: Sequence[Floats]) -> Floats:
            shapes = [
                (len(worlds), part.count, *array.shape[2:]) for part, array in zip(parts, arrays, strict=True)
            ]
            return np.concatenate(
                [*map(np.broadcast_to, (pick(array, worlds) for array in arrays), shapes)], 1
            )

        self.a = stack([dense(joined(part.terms), part.count, base.pattern.size) for part in parts])
        self.var = stack([part.var for part in parts])
        cross = base.times(self.a)
        s = cross @ self.a.mT + self.var[..., None] * np.eye(self.a.shape[1])
        bulk = (abs(cross) * abs(self.a)).sum(2) + self.var
        lower = cholesky(s)
        log_det = 2 * np.log(lower.diagonal(0, 1, 2)).sum(1, keepdims=True)
        self.inverse = invert_lower(lower)
        self.gain = self.inverse @ cross
        residual = (
            stack([part.rhs for part in parts])[..., None] - self.a @ base.unsorted(base.mean)[..., None]
        )
        white = self.inverse @ residual
        self.shift = self.gain.mT @ white
        self._cancelled = (bulk * (self.inverse**2).sum(1)).max(1)
        at, var = dense(props.terms[0], props.count, base.pattern.size), pick(props.var, worlds)
        cross = base.times(at.repeat(len(worlds), 0)) - at @ self.gain.mT @ self.gain
        lower = cholesky(var[..., None] * np.eye(props.count) - cross @ at.mT)
        log_det += 2 * np.log(lower.diagonal(0, 1, 2) / var).sum(1, keepdims=True)
        inverse = invert_lower(lower)
        self.lift, freed = inverse @ cross, inverse @ at @ (base.unsorted(base.mean)[..., None] + self.shift)
        self.shift += self.lift.mT @ freed
        self.totals = base.totals.plus(EvidenceTerms(log_det, (white**2 - freed**2).sum(1), ZERO))
        self._cancelled *= (var * (inverse**2).sum(1)).max(1)
        self._cancelled *= 1 + (freed**2).sum((1, 2)) / abs(self.totals.squares[:, 0])
        self.loss = base.loss * self._cancelled

    def marginals(self) -> tuple[Floats, Floats]:
        mean, var = self.base.marginals()
        var = var + (self.lift**2).sum(1)
        left = var - (self.gain**2).sum(1)
        for k, row in enumerate(self.a.transpose(1, 0, 2)):  # a row that pins one unknown leaves it nothing
            pinned = (row != 0) & ((np.count_nonzero(row, 1) == 1) & (self.var[:, k] == 0))[:, None]
            var[pinned] = left[pinned] = 0
        return mean + self.shift[..., 0], self._checked(var, left)

    def moments(self, term: Entries, count: int) -> tuple[Floats, Floats]:
        mean, var = self.base.moments(term, count)
        var = var + (product(term, count, self.lift.mT) ** 2).sum(2)
        left = var - (product(term, count, self.gain.mT) ** 2).sum(2)
        return mean + product(term, count, self.shift)[..., 0], self._checked(var, left)

    def cov(self, term: Entries, count: int) -> Floats:
        lift, root = product(term, count, self.lift.mT), product(term, count, self.gain.mT)
        cov = self.base.cov(term, count) + lift @ lift.mT
        left = cov - root @ root.mT
        self._checked(cov.diagonal(0, 1, 2), left.diagonal(0, 1, 2))
        return left

    def noise(self, rng: np.random.Generator, worlds: Ints) -> Floats:
        x = self.base.noise(rng, worlds)
        for w in np.unique(worlds):
            fit = x[worlds == w] @ self.a[w].T
            fit += np.sqrt(self.var[w]) * rng.standard_normal(fit.shape)
            x[worlds == w] -= fit @ self.inverse[w].T @ self.gain[w]
            x[worlds == w] += rng.standard_normal(fit.shape) @ self.lift[w]
        return x

    def _checked(self, var: Floats, left: Floats) -> Floats:
        shrunk = np.where(var > 0, var / np.maximum(left, 0), 1).reshape(len(self.loss), -1).max(1, initial=1)
        both = np.sqrt([self.base.loss, shrunk])  # a solve with the factor loses only the root of its loss
        self.loss = self._cancelled * both.prod(0) * both.sum(0)
        return left
