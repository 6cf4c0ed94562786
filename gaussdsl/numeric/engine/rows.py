"""What the engine is given, and the faults that it can find there.

Every array of numbers has a leading axis of W worlds: alternative values on one pattern of columns.
An axis of length 1 broadcasts.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gaussdsl import limits
from gaussdsl.arrays import Array, Entries, Floats, Ints, Mask

ONE, ZERO = np.ones((1, 1, 1)), np.zeros((1, 1))  # as a coefficient, and as a right side or variance


@dataclass(frozen=True, eq=False)
class Rows:
    """`count` rows  sum(terms . x) = rhs + noise."""

    count: int
    terms: Sequence[Entries]
    rhs: Floats  # (W|1, n|1)
    var: Floats  # (W|1, n|1), or (W|1, (n/d)|1, d, d) for consecutive blocks of d correlated rows
    group: Ints | None = None  # (n|1,); rows of different groups share no unknowns
    defines: bool = False  # exact rows that define the unknown in their first term

    @property
    def worlds(self) -> int:
        return max(len(self.rhs), len(self.var), *(len(term.coef) for term in self.terms))

    @property
    def width(self) -> int:
        return sum(term.cols.shape[1] for term in self.terms)


@dataclass(frozen=True, eq=False)
class IndependentRows(Rows):
    """Independent rows, made from rows[block]."""

    block: int = 0
    origin: Callable[[Ints], Ints] = np.asarray  # the rows of that block which these stand for
    slack: Floats | None = None  # (n, width): how far the making may have moved each coefficient


class EvidenceTerms(NamedTuple):
    """The log evidence of each world and group is -(dof log 2 pi + log_det + squares) / 2."""

    log_det: Floats
    squares: Floats
    dof: Floats

    def plus(self, other: EvidenceTerms) -> EvidenceTerms:
        return EvidenceTerms(*(a + b for a, b in zip(self, other, strict=True)))

    def within(self, worlds: Ints) -> EvidenceTerms:
        return EvidenceTerms(*(pick(total, worlds) for total in self))


class Contradiction(Exception):
    """Exact rows disagree: this row of rows[block] is off by `residual`."""

    def __init__(self, block: int, row: int, residual: float) -> None:
        super().__init__(block, row, residual)
        self.block, self.row, self.residual = block, row, residual


class Indefinite(Exception):
    """A covariance of rows[block] has this negative eigenvalue, which is NaN if it is not symmetric."""

    def __init__(self, block: int, eigenvalue: float) -> None:
        super().__init__(block, eigenvalue)
        self.block, self.eigenvalue = block, eigenvalue


def joined(terms: Sequence[Entries]) -> Entries:
    """One term with the entries of them all, whose coefficients are as many as its columns."""
    width = sum(cols.shape[1] for _, cols in terms)
    worlds = max([len(coef) for coef, _ in terms], default=1)
    count = max([coef.shape[1] for coef, _ in terms], default=1)
    lookups = max([len(cols) for _, cols in terms], default=1)
    limits.require(max(worlds * count, lookups) * width, limits.FILL, "coefficients")
    whole, at = Entries(np.empty((worlds, count, width)), np.empty((lookups, width), int)), 0
    for coef, cols in terms:
        span = slice(at, at := at + cols.shape[1])
        whole.coef[..., span], whole.cols[:, span] = coef, cols
    return whole


def dense(term: Entries, count: int, size: int) -> Floats:
    """The rows of a joined term as a (W|1, count, size) matrix."""
    limits.require(len(term.coef) * count * size, limits.FILL, "entries in a dense matrix")
    matrix = np.zeros((len(term.coef), count, size + 1), np.result_type(term.coef, float))
    where: Any = slice(None), np.arange(count)[:, None], term.cols
    np.add.at(matrix, where, term.coef)
    return matrix[..., :size]


def product(term: Entries, count: int, matrix: Floats) -> Floats:
    """term @ matrix, for a joined term and a (W|1, size, m) matrix. Short rows are looked up instead."""
    coef, cols = term
    if not cols.shape[1] or (count * matrix.shape[1] <= limits.ELEMENTS and cols.shape[1] > 4):
        return dense(term, count, matrix.shape[1]) @ matrix
    coef, cols = coef * (cols >= 0), np.broadcast_to(cols, (count, cols.shape[1]))

    def scaled(k: int) -> Floats:
        by_column = matrix.mT.flags.c_contiguous
        rows = matrix.mT.take(cols[:, k], 2).mT if by_column else matrix.take(cols[:, k], 1)
        return np.multiply(rows, coef[..., k, None], out=rows if len(rows) >= len(coef) else None)

    return sum(map(scaled, range(1, cols.shape[1])), scaled(0))


def fitted(terms: Sequence[Entries], x: Floats) -> Floats:
    """terms . x for each row, as (W|1, n|1)."""
    padded = np.concatenate([x, np.zeros((len(x), 1))], axis=1)
    return sum(
        (np.einsum("wnk,wnk->wn", *np.broadcast_arrays(t.coef, padded[:, t.cols])) for t in terms), ZERO
    )


def column_groups(rows: Sequence[Rows], size: int) -> Ints:
    """The group of the rows that have each column."""
    group = np.zeros(size + 1, int)
    for part in rows:
        for term in part.terms if part.group is not None else ():
            cols, owners = np.broadcast_arrays(term.cols, np.asarray(part.group)[:, None])
            group[cols] = owners
    return group[:-1]


def subset(rows: Rows, chosen: Ints) -> Rows:
    """Some of these independent rows, with no axis of rows left to broadcast."""

    def cut(array: Array, *rest: int) -> Array:
        return np.broadcast_to(array, (len(array), rows.count, *rest))[:, chosen]

    terms = [
        Entries(cut(coef, cols.shape[1]), cut(cols[None], cols.shape[1])[0]) for coef, cols in rows.terms
    ]
    return Rows(len(chosen), terms, cut(rows.rhs), cut(rows.var))


def pick(array: Array, chosen: Ints | Mask | slice, axis: int = 0) -> Array:
    """The chosen worlds (or rows, on another axis) of an array that may broadcast."""
    return array if array.shape[axis] == 1 else array[(slice(None),) * axis + (chosen,)]
