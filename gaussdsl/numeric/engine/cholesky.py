"""The route for wide factors: sparse Cholesky of the normal equations, then an update for a few constraints.

Q = A' V^-1 A = U' D^-1 U, with the dense tail left to LAPACK. Forming Q amplifies rounding by up to
Q_jj var_j, which a few random draws estimate.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise, starmap

import numpy as np

from gaussdsl.arrays import Array, Entries, Floats, Ints, Mask
from gaussdsl.numeric.engine.arithmetic import Arithmetic
from gaussdsl.numeric.engine.factor import Factorisation, Triangular
from gaussdsl.numeric.engine.kernel import kernel, some
from gaussdsl.numeric.engine.linalg import cholesky, diagonal, invert_lower
from gaussdsl.numeric.engine.pattern import Pattern
from gaussdsl.numeric.engine.rows import (
    INDEX,
    ONE,
    ZERO,
    EvidenceTerms,
    Rows,
    SparseRows,
    dense,
    joined,
    pick,
    product,
)

DRAWS = 3  # that estimate the variances for the condition number
VAGUE = 30  # the variance of a temporary prior, as a multiple of what the other rows leave


class Cholesky(Triangular):
    """The factor of Q + ridge diag(Q). The only exact rows that it takes are x_j = 0."""

    def __init__(self, system: SparseRows, pattern: Pattern, ridge: float = 0.0) -> None:
        system, pinned = _without_pins(system, pattern)
        self.system, self.pattern, self.arithmetic = system, pattern, Arithmetic()
        self.undetermined, self.contradictions = np.zeros((system.batch_size, 1), bool), {}
        self._tail_rows = list(starmap(slice, pairwise(pattern.ptr[pattern.tail :].tolist())))
        self._factorise(ridge)
        self.mean, residual = np.zeros_like(self.d), system.rhs
        for _ in range(2):  # one step of iterative refinement
            self.mean += self.least_squares(residual)
            residual = system.rhs - pattern.fitted(system.coef, self.mean)
        self.totals = self._evidence(residual)
        self.d *= ~pinned
        draws = np.random.default_rng(0).standard_normal((DRAWS, pattern.size))
        var = sum(self.backward(z * np.sqrt(self.d)) ** 2 for z in draws) / DRAWS
        self.condition = (self.precision * var).max(1)

    def least_squares(self, rhs: Floats) -> Floats:
        """Q^-1 A' V^-1 rhs."""
        terms = self.system.coef * (rhs / self.system.var).repeat(np.diff(self.pattern.start), 1)
        x = np.empty_like(self.d)
        x[:] = [np.bincount(self.pattern.cols, row, self.pattern.size + 1)[:-1] for row in terms]
        return self.backward(self.d * self.forward(x))

    def _factorise(self, ridge: float) -> None:
        system, pattern, tail = self.system, self.pattern, self.pattern.tail
        block, sparse_rows = self._assemble_dense_rows()
        self.u = np.zeros((system.batch_size, len(pattern.idx)))
        pivots, self.precision = np.zeros((2, system.batch_size, pattern.size))
        rows = sparse_rows, pattern.start, pattern.cols, system.coef, 1 / system.var
        work = 4 * (np.diff(pattern.start)[sparse_rows] ** 2.0).sum()
        _assemble(*rows, *self._triangle, pivots, self.precision, work=work)
        self.precision[:, tail:] += diagonal(block)
        if ridge:
            self.precision[self.precision == 0] = 1
            pivots += ridge * self.precision
        _eliminate(tail, *self._triangle, pivots, work=2 * pattern.sparse_work)

        # What is left in the tail is its Schur complement, which LAPACK factors.
        for k, span in enumerate(self._tail_rows):
            block[:, k, k + 1 :] += self.u[:, span]
        diagonal(block)[:] += pivots[:, tail:]
        self._tail_factor = cholesky(block.mT)
        root = diagonal(self._tail_factor)
        for k, span in enumerate(self._tail_rows):
            np.divide(self._tail_factor[:, k + 1 :, k], root[:, k, None], out=self.u[:, span])
        pivots[:, tail:] = root**2
        self.d = 1 / pivots

    def _assemble_dense_rows(self) -> tuple[Floats, Ints]:
        """A' V^-1 A of the wide rows that lie within the dense tail, and the numbers of all other rows."""
        system, pattern, side = self.system, self.pattern, self.pattern.size - self.pattern.tail
        block, is_sparse = np.zeros((system.batch_size, side, side)), np.ones(system.count, bool)
        for part, span in system.spans():
            if not 0 < side <= 8 * part.width:
                continue
            entries = slice(pattern.start[span.start], pattern.start[span.stop])
            cols = pattern.cols[entries].reshape(part.count, part.width).astype(int) - pattern.tail
            if (inside := cols.min(1) >= 0).any():
                coef = system.coef[:, entries].reshape(-1, *cols.shape)[:, inside]
                sd = np.sqrt(system.var[:, span][:, inside, None])
                rows = dense(Entries(coef, cols[inside]), inside.sum(), side) / sd
                block += rows.mT @ rows
                is_sparse[span] = ~inside
        return block, np.flatnonzero(is_sparse).astype(INDEX)

    def _evidence(self, residual: Floats) -> EvidenceTerms:
        """log|Q| + log|V|, the weighted residual sum of squares, and the rows less the unknowns."""
        system, pattern = self.system, self.pattern
        group = np.zeros(pattern.size + 1, int)
        if system.groups > 1:
            group[pattern.cols] = system.group.repeat(np.diff(pattern.start))
        log_det: Array = np.array([np.bincount(group[:-1], -np.log(d), system.groups) for d in self.d])
        log_det = log_det + system.by_group(np.log(system.var))
        dof = system.by_group(np.ones((1, system.count))) - np.bincount(group[:-1], minlength=system.groups)
        return EvidenceTerms(log_det, system.by_group(residual**2 / system.var), dof.repeat(len(self.d), 0))

    def _invert_tail(self, var: Array, cov: Array) -> tuple[int, float]:
        tail, inverse = self.pattern.tail, invert_lower(self._tail_factor)
        block = inverse.mT @ inverse
        var[:, tail:] = diagonal(block) * (self.d[:, tail:] > 0)
        for k, span in enumerate(self._tail_rows):
            cov[:, span] = block[:, k, k + 1 :]
        return tail, self.pattern.sparse_work


class Constrained(Factorisation):
    """A Cholesky posterior, conditioned on a few more rows A x = b + noise(V) by a Kalman update.

    With A cov A' + V = L L' and G = L^-1 A cov, the covariance falls by G'G, a subtraction that may cancel.
    `base` includes temporary priors, since its rows alone may be improper. They are taken away last, by the
    same update with their variances negated, which raises the covariance by H'H.
    """

    def __init__(self, base: Triangular, parts: Sequence[Rows], priors: Rows, members: Ints) -> None:
        self.base, self.undetermined, self.contradictions = base, base.undetermined, base.contradictions
        size, mean = base.pattern.size, base.unpermuted(base.mean)[..., None]

        def stack(arrays: Sequence[Floats]) -> Floats:
            shapes = [(len(members), p.count, *a.shape[2:]) for p, a in zip(parts, arrays, strict=True)]
            return np.concatenate(list(map(np.broadcast_to, (pick(a, members) for a in arrays), shapes)), 1)

        # Condition on the rows.
        self.a = stack([dense(joined(part.terms), part.count, size) for part in parts])
        self.var = stack([part.var for part in parts])
        cross = base.times_cov(self.a)
        lower = cholesky(cross @ self.a.mT + self.var[..., None] * np.eye(self.a.shape[1]))
        log_det = 2 * np.log(diagonal(lower)).sum(1, keepdims=True)
        self.inverse = invert_lower(lower)
        self.g = self.inverse @ cross
        innovation = self.inverse @ (stack([part.rhs for part in parts])[..., None] - self.a @ mean)
        self.shift = self.g.mT @ innovation
        magnitude = (abs(cross) * abs(self.a)).sum(2) + self.var
        self._cancellation = (magnitude * (self.inverse**2).sum(1)).max(1)

        # Take the temporary priors away.
        at, var = dense(priors.terms[0], priors.count, size), pick(priors.var, members)
        cross = base.times_cov(at.repeat(len(members), 0)) - at @ self.g.mT @ self.g
        lower = cholesky(var[..., None] * np.eye(priors.count) - cross @ at.mT)
        log_det += 2 * np.log(diagonal(lower) / var).sum(1, keepdims=True)
        inverse = invert_lower(lower)
        self.h = inverse @ cross
        removed = inverse @ at @ (mean + self.shift)
        self.shift += self.h.mT @ removed
        self.totals = base.totals.plus(EvidenceTerms(log_det, (innovation**2 - removed**2).sum(1), ZERO))
        self._cancellation *= (var * (inverse**2).sum(1)).max(1)
        self._cancellation *= 1 + (removed**2).sum((1, 2)) / abs(self.totals.squares[:, 0])
        self.condition = base.condition * self._cancellation

    def marginals(self) -> tuple[Floats, Floats]:
        mean, var = self.base.marginals()
        before = var + (self.h**2).sum(1)
        after = before - (self.g**2).sum(1)
        for k, row in enumerate(self.a.transpose(1, 0, 2)):  # an exact row on one unknown leaves it nothing
            pinned = (row != 0) & ((np.count_nonzero(row, 1) == 1) & (self.var[:, k] == 0))[:, None]
            before[pinned] = after[pinned] = 0
        self._count_cancellation(before, after)
        return mean + self.shift[..., 0], after

    def moments(self, term: Entries, count: int) -> tuple[Floats, Floats]:
        mean, var = self.base.moments(term, count)
        before = var + (product(term, count, self.h.mT) ** 2).sum(2)
        after = before - (product(term, count, self.g.mT) ** 2).sum(2)
        self._count_cancellation(before, after)
        return mean + product(term, count, self.shift)[..., 0], after

    def cov(self, term: Entries, count: int) -> Floats:
        h, g = product(term, count, self.h.mT), product(term, count, self.g.mT)
        before = self.base.cov(term, count) + h @ h.mT
        after = before - g @ g.mT
        self._count_cancellation(diagonal(before), diagonal(after))
        return after

    def noise(self, rng: np.random.Generator, members: Ints) -> Floats:
        """Matheron's rule: draw from `base`, and correct the draw by the simulated residual of the rows."""
        x = self.base.noise(rng, members)
        for b in np.unique(members):
            mine = members == b
            residual = x[mine] @ self.a[b].T
            residual += np.sqrt(self.var[b]) * rng.standard_normal(residual.shape)
            x[mine] -= residual @ self.inverse[b].T @ self.g[b]
            x[mine] += rng.standard_normal(residual.shape) @ self.h[b]
        return x

    def _count_cancellation(self, before: Floats, after: Floats) -> None:
        ratio = np.where(before > 0, before / np.maximum(after, 0), 1)
        shrinkage = ratio.reshape(len(self.condition), -1).max(1, initial=1)
        roots = np.sqrt([self.base.condition, shrinkage])  # a solve with the factor loses only the root
        self.condition = self._cancellation * roots.prod(0) * roots.sum(0)


def temporary_priors(constraints: Sequence[Rows], others: Sequence[Rows]) -> Rows:
    """A vague prior on one unknown of each constraint, which makes the other rows proper without them."""
    rows = [row for p in constraints for row in np.broadcast_to(joined(p.terms).cols, (p.count, p.width))]
    cols = np.array([row[k % len(row)] if len(row) else -1 for k, row in enumerate(rows)])
    precision = np.zeros((max(part.batch_size for part in [*constraints, *others]), len(cols)))
    for part in others:
        for coef, columns in part.terms:
            weights = coef**2 / part.var[..., None]
            for k, column in enumerate(cols):
                here = np.broadcast_to(columns == column, (part.count, columns.shape[1]))
                if here.any():
                    precision[:, k] += np.broadcast_to(weights, (len(weights), *here.shape))[:, here].sum(1)
    var = np.where((precision > 0) & (precision < np.inf), VAGUE / precision, 1)
    return Rows(len(cols), [Entries(ONE, cols[:, None])], ZERO, var, block=-1)


def _without_pins(system: SparseRows, pattern: Pattern) -> tuple[SparseRows, Mask]:
    """Where a variance of 0 pins an unknown at 0, strike it from the other rows. Also says which unknowns."""
    pinned = np.zeros((len(system.var), pattern.size + 1), bool)
    if system.var.all():
        return system, pinned[:, :-1]
    lengths = np.diff(pattern.start)
    lead = np.append(pattern.cols, pattern.size)[pattern.start[:-1]]
    pins = (system.var == 0) & (lengths == 1) & (lead < pattern.size) & ~system.rhs.any(0)
    for mine, columns in zip(pins, pinned, strict=True):
        mine &= np.bincount(lead[mine], minlength=pattern.size + 1)[lead] == 1
        columns[lead[mine]] = True
    coef = np.where(pinned[:, pattern.cols] & ~pins.repeat(lengths, 1), 0, system.coef)
    return replace(system, coef=np.ascontiguousarray(coef), var=np.where(pins, 1, system.var)), pinned[:, :-1]


@kernel("u pivots magnitude")
def _assemble(
    rows: Ints, start: Ints, cols: Ints, coef: Array, weights: Array,
    ptr: Ints, idx: Ints, u: Array, pivots: Array, magnitude: Array,
) -> None:  # fmt: skip
    """Add a a' / v for each row a. `magnitude` is the diagonal as if a repeated column could not cancel."""
    size = len(pivots)
    for r in rows:
        for p in range(start[r], start[r + 1]):
            j, weight = cols[p], coef[p] * weights[r]
            if j == size:
                continue
            low, high = ptr[j] + 0, ptr[j + 1] - 1
            shift = high - idx[high] if high >= low else 0  # to a column's place, if the row is contiguous
            for q in range(start[r], start[r + 1]):
                k = cols[q]
                if j == k:
                    pivots[j] = pivots[j] + weight * coef[q]
                    magnitude[j] = magnitude[j] + abs(weight * coef[q])
                elif j < k < size:
                    at, last = max(low, shift + k), high
                    while idx[at] != k:  # bisection
                        middle = (at + last + 1) >> 1
                        at, last = (middle, last) if idx[middle] <= k else (at, middle - 1)
                    u[at] = u[at] + weight * coef[q]


@kernel("u pivots")
def _eliminate(stop: int, ptr: Ints, idx: Ints, u: Array, pivots: Array) -> None:
    """Right-looking elimination of the columns before `stop`, which leaves their Schur complement."""
    size = len(pivots)
    for j in range(stop):
        if not some(pivots[j] > 0):
            pivots[j] = np.nan
        for p in range(ptr[j], ptr[j + 1]):
            k, gain = idx[p], u[p] / pivots[j]
            pivots[k], u[p] = pivots[k] - gain * u[p], gain
            at, end = ptr[k] + 0, ptr[k + 1] - size
            if k >= stop:  # row k is dense, so no search is needed
                for q in range(p + 1, ptr[j + 1]):
                    u[end + idx[q]] = u[end + idx[q]] - gain * u[q]
                continue
            for q in range(p + 1, ptr[j + 1]):
                if idx[at] != idx[q]:
                    at = max(at, end + idx[q])
                    while idx[at] != idx[q]:
                        at += 1
                u[at], at = u[at] - gain * u[q], at + 1
