"""The route for wide factors: Q = A' V^-1 A = U' D^-1 U, with the dense tail left to LAPACK.

Squaring magnifies rounding by up to Q_jj var_j, which a few random draws estimate.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from gaussdsl.arrays import Array, Entries, Floats, Mask
from gaussdsl.numeric.engine.arithmetic import Arithmetic
from gaussdsl.numeric.engine.factor import Triangular
from gaussdsl.numeric.engine.kernel import kernel, some
from gaussdsl.numeric.engine.lapack import cholesky, invert_lower
from gaussdsl.numeric.engine.pattern import Pattern
from gaussdsl.numeric.engine.rows import EvidenceTerms, dense
from gaussdsl.numeric.engine.system import INDEX, SparseRows

PROBES = 3


class Cholesky(Triangular):
    def __init__(self, system: SparseRows, pattern: Pattern, ridge: float = 0.0) -> None:
        system, pinned = _unpinned(system, pattern)
        self.system, self.pattern, self.arithmetic = system, pattern, Arithmetic()
        self.undetermined, self.clashes = np.zeros((system.worlds, 1), bool), {}
        self._factorise(ridge)
        mean, residual = np.zeros_like(self.d), system.rhs
        for _ in range(2):  # the second pass refines the first
            mean += self.least_squares(residual)
            residual = system.rhs - pattern.fitted(system.coef, mean)
        self.mean = mean
        group = np.zeros(pattern.size + 1, int)
        if system.groups > 1:
            group[pattern.cols] = system.group.repeat(np.diff(pattern.start))
        log_det = np.array([np.bincount(group[:-1], -np.log(d), system.groups) for d in self.d])
        dof = system.by_group(np.ones((1, system.count))) - np.bincount(group[:-1], minlength=system.groups)
        squares = system.by_group(residual**2 / system.var)
        self.totals = EvidenceTerms(
            log_det + system.by_group(np.log(system.var)), squares, dof.repeat(len(mean), 0)
        )
        self.d *= ~pinned
        draws = np.random.default_rng(0).standard_normal((PROBES, pattern.size))
        var = sum(self.backward(z * np.sqrt(self.d)) ** 2 for z in draws) / PROBES
        self.loss = (self.precision * var).max(1)

    def _factorise(self, ridge: float) -> None:
        system, pattern, worlds = self.system, self.pattern, self.system.worlds
        size, tail, side = pattern.size, pattern.tail, pattern.size - pattern.tail
        block, sparse = np.zeros((worlds, side, side)), np.ones(system.count, bool)
        for part, span in system.spans():
            entries = slice(pattern.start[span.start], pattern.start[span.stop])
            cols = pattern.cols[entries].reshape(part.count, part.width).astype(int) - tail
            if side and 8 * part.width >= side and (inside := cols.min(1) >= 0).any():
                coef = system.coef[:, entries].reshape(-1, *cols.shape)[:, inside]
                rows = dense(Entries(coef, cols[inside]), inside.sum(), side) / np.sqrt(
                    system.var[:, span][:, inside, None]
                )
                block += rows.mT @ rows
                sparse[span] = ~inside
        self.u, (diagonal, self.precision) = np.zeros((worlds, len(pattern.idx))), np.zeros((2, worlds, size))
        others = np.flatnonzero(sparse).astype(INDEX)
        work = 4 * (np.diff(pattern.start)[others] ** 2.0).sum()
        layout = pattern.start, pattern.cols, pattern.ptr, pattern.idx
        _assemble(others, *layout, system.coef, 1 / system.var, self.u, diagonal, self.precision, work=work)
        self.precision[:, tail:] += block.diagonal(0, 1, 2)
        if ridge:
            self.precision[self.precision == 0] = 1
            diagonal += ridge * self.precision
        _eliminate(tail, pattern.ptr, pattern.idx, self.u, diagonal, work=2 * pattern.sparse_work)
        for k, span in enumerate(self._tail_rows):
            block[:, k, k + 1 :] += self.u[:, span]
        block[:, np.arange(side), np.arange(side)] += diagonal[:, tail:]
        self.lower = cholesky(block.mT)
        root = self.lower.diagonal(0, 1, 2)
        for k, span in enumerate(self._tail_rows):
            np.divide(self.lower[:, k + 1 :, k], root[:, k, None], out=self.u[:, span])
        diagonal[:, tail:] = root**2
        self.d = 1 / diagonal

    def seed(self, var: Array, cov: Array) -> tuple[int, float]:
        inverse = invert_lower(self.lower)
        block = inverse.mT @ inverse
        var[:, self.pattern.tail :] = block.diagonal(0, 1, 2) * (self.d[:, self.pattern.tail :] > 0)
        for k, span in enumerate(self._tail_rows):
            cov[:, span] = block[:, k, k + 1 :]
        return self.pattern.tail, self.pattern.sparse_work

    @cached_property
    def _tail_rows(self) -> list[slice]:
        ptr = self.pattern.ptr[self.pattern.tail :].tolist()
        return list(map(slice, ptr, ptr[1:]))

    def least_squares(self, rhs: Floats) -> Floats:
        """Q^-1 A' V^-1 rhs."""
        terms = self.system.coef * (rhs / self.system.var).repeat(np.diff(self.pattern.start), 1)
        x = np.empty_like(self.d)
        x[:] = [np.bincount(self.pattern.cols, row, self.pattern.size + 1)[:-1] for row in terms]
        return self.backward(self.d * self.forward(x))


def _unpinned(system: SparseRows, pattern: Pattern) -> tuple[SparseRows, Mask]:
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


@kernel("u diagonal bulk")
def _assemble(
    rows: Any,
    start: Any,
    cols: Any,
    ptr: Any,
    idx: Any,
    coef: Any,
    weights: Any,
    u: Any,
    diagonal: Any,
    bulk: Any,
) -> None:
    """Add a a' / v for each row a. `bulk` is the diagonal as if a repeated column could not cancel."""
    size = len(diagonal)
    for r in rows:
        for p in range(start[r], start[r + 1]):
            j, weight = cols[p], coef[p] * weights[r]
            if j == size:
                continue
            low, high = ptr[j] + 0, ptr[j + 1] - 1
            shift = high - idx[high] if high >= low else 0  # to a column's place, if the row has no gaps
            for q in range(start[r], start[r + 1]):
                k = cols[q]
                if j == k:
                    diagonal[j], bulk[j] = diagonal[j] + weight * coef[q], bulk[j] + abs(weight * coef[q])
                elif j < k < size:
                    at, last = max(low, shift + k), high
                    while idx[at] != k:  # bisection
                        middle = (at + last + 1) >> 1
                        at, last = (middle, last) if idx[middle] <= k else (at, middle - 1)
                    u[at] = u[at] + weight * coef[q]


@kernel("u diagonal")
def _eliminate(stop: int, ptr: Any, idx: Any, u: Any, diagonal: Any) -> None:
    """Take the Schur complement of each column before `stop`."""
    size = len(diagonal)
    for j in range(stop):
        if not some(diagonal[j] > 0):
            diagonal[j] = np.nan
        for p in range(ptr[j], ptr[j + 1]):
            k, gain = idx[p], u[p] / diagonal[j]
            diagonal[k], u[p] = diagonal[k] - gain * u[p], gain
            at, end = ptr[k] + 0, ptr[k + 1] - size
            if k >= stop:
                for q in range(p + 1, ptr[j + 1]):
                    u[end + idx[q]] = u[end + idx[q]] - gain * u[q]
                continue
            for q in range(p + 1, ptr[j + 1]):
                if idx[at] != idx[q]:
                    at = max(at, end + idx[q])
                    while idx[at] != idx[q]:
                        at += 1
                u[at], at = u[at] - gain * u[q], at + 1
