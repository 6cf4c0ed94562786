"""The engine's input: rows  a.x = b + noise, as they are given and as one sparse matrix.

Every array of numbers has a leading batch axis of length B, which holds alternative values on one pattern of
columns. An axis of length 1 broadcasts, which a shape shows as B|1.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise, starmap
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from gaussdsl import limits
from gaussdsl.arrays import Array, Entries, Floats, Ints, Mask

ONE, ZERO = np.ones((1, 1, 1)), np.zeros((1, 1))  # as a coefficient, and as a right side or variance
INDEX = np.uint32  # unsigned, which spares compiled loops a test for negative indices
LONG = 200  # entries in a row, up to which it is never split into running sums
LINK = 8  # entries that each running sum adds


@dataclass(frozen=True, eq=False)
class Rows:
    """`count` rows  sum(terms . x) = rhs + noise."""

    count: int
    terms: Sequence[Entries]
    rhs: Floats  # (B|1, n|1)
    var: Floats  # (B|1, n|1), or (B|1, (n/d)|1, d, d) for consecutive blocks of d correlated rows
    group: Ints | None = None  # (n|1,); rows of different groups share no unknowns
    defines: bool = False  # exact rows that define the unknown in their first term
    # The engine sets the rest, in the independent rows that it makes from the given rows[block].
    block: int = 0
    origin: Callable[[Ints], Ints] = np.asarray  # the rows of that block which these stand for
    coef_error: Floats | None = None  # (n, width): a bound on the rounding that making them left

    @property
    def batch_size(self) -> int:
        return max(len(self.rhs), len(self.var), *(len(term.coef) for term in self.terms))

    @property
    def width(self) -> int:
        return sum(term.cols.shape[1] for term in self.terms)


class EvidenceTerms(NamedTuple):
    """The log evidence is -(dof log 2 pi + log_det + squares) / 2. Each term is (B, groups)."""

    log_det: Floats
    squares: Floats
    dof: Floats

    def plus(self, other: EvidenceTerms) -> EvidenceTerms:
        return EvidenceTerms(*(a + b for a, b in zip(self, other, strict=True)))

    def select(self, members: Ints) -> EvidenceTerms:
        return EvidenceTerms(*(pick(total, members) for total in self))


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


def pick(array: Array, chosen: Ints | Mask | slice, axis: int = 0) -> Array:
    """The chosen batch members (or rows, on another axis) of an array that may broadcast."""
    return array if array.shape[axis] == 1 else array[(slice(None),) * axis + (chosen,)]


def consecutive(lengths: Iterable[int]) -> Iterator[slice]:
    """Slices of these lengths, laid end to end."""
    return starmap(slice, pairwise(accumulate(lengths, initial=0)))


def places(columns: Ints, size: int) -> Ints:
    """For each number below `size`, and last for -1: its place among these columns, or -1."""
    place = np.full(size + 1, -1)
    place[columns] = np.arange(len(columns))
    return place


def joined(terms: Sequence[Entries]) -> Entries:
    """One term with the entries of them all, whose coefficients are as many as its columns."""
    widths = [cols.shape[1] for _, cols in terms]
    width = sum(widths)
    batch_size = max([len(coef) for coef, _ in terms], default=1)
    count = max([coef.shape[1] for coef, _ in terms], default=1)
    lookups = max([len(cols) for _, cols in terms], default=1)
    limits.require(max(batch_size * count, lookups) * width, limits.FILL, "coefficients")
    whole = Entries(np.empty((batch_size, count, width)), np.empty((lookups, width), int))
    for term, span in zip(terms, consecutive(widths), strict=True):
        whole.coef[..., span], whole.cols[:, span] = term
    return whole


def dense(term: Entries, count: int, size: int) -> Floats:
    """The rows of a joined term as a (B|1, count, size) matrix."""
    limits.require(len(term.coef) * count * size, limits.FILL, "entries in a dense matrix")
    matrix = np.zeros((len(term.coef), count, size + 1), np.result_type(term.coef, float))
    where: Any = slice(None), np.arange(count)[:, None], term.cols
    np.add.at(matrix, where, term.coef)
    return matrix[..., :size]


def product(term: Entries, count: int, matrix: Floats) -> Floats:
    """term @ matrix, for a joined term and a (B|1, size, m) matrix. Short rows are looked up instead."""
    coef, cols = term
    if not cols.shape[1] or (count * matrix.shape[1] <= limits.ELEMENTS and cols.shape[1] > 4):
        return dense(term, count, matrix.shape[1]) @ matrix
    coef, cols = coef * (cols >= 0), np.broadcast_to(cols, (count, cols.shape[1]))

    def scaled(k: int) -> Floats:
        by_column = matrix.mT.flags.c_contiguous
        rows = matrix.mT.take(cols[:, k], 2).mT if by_column else matrix.take(cols[:, k], 1)
        return np.multiply(rows, coef[..., k, None], out=rows if len(rows) >= len(coef) else None)

    return sum(map(scaled, range(1, cols.shape[1])), scaled(0))


def padded(x: Array) -> Array:
    """A (B, n) array with a last column of zeros, which an absent entry reads."""
    return np.concatenate([x, np.zeros((len(x), 1), x.dtype)], axis=1)


def fitted(terms: Sequence[Entries], x: Floats) -> Floats:
    """terms . x for each row, as (B|1, n|1)."""
    x = padded(x)
    return sum((np.einsum("bnk,bnk->bn", *np.broadcast_arrays(t.coef, x[:, t.cols])) for t in terms), ZERO)


def column_groups(rows: Sequence[Rows], size: int) -> Ints:
    """The group of the rows that have each column."""
    group = np.zeros(size + 1, int)
    for part in rows:
        if part.group is not None:
            for term in part.terms:
                cols, owners = np.broadcast_arrays(term.cols, part.group[:, None])
                group[cols] = owners
    return group[:-1]


def subset(rows: Rows, chosen: Ints) -> Rows:
    """Some of these independent rows, with no axis of rows left to broadcast."""

    def cut(array: Array, *rest: int) -> Array:
        return np.broadcast_to(array, (len(array), rows.count, *rest))[:, chosen]

    terms = [Entries(cut(coef, k.shape[1]), cut(k[None], k.shape[1])[0]) for coef, k in rows.terms]
    return Rows(len(chosen), terms, cut(rows.rhs), cut(rows.var), block=rows.block)


@dataclass(frozen=True)
class SparseRows:
    """Independent rows in compressed sparse row form: row r is coef[:, start[r]:start[r + 1]]."""

    parts: Sequence[Rows]
    size: int
    groups: int
    batch_size: int
    coef: Floats
    rhs: Floats
    var: Floats

    @classmethod
    def of(cls, given: Sequence[Rows], size: int, groups: int, batch_size: int) -> SparseRows:
        """A row whose clique would far outweigh the whole matrix is split, which adds unknowns."""
        parts, entries = [], sum(part.count * part.width for part in given)
        for part in given:
            if part.count and part.width**2 > max(LONG**2, 64 * entries):
                sums, last = _running_sums(part, size)
                parts += [sums, last]
                size += sums.count
            else:
                parts.append(part)
        coef = _by_entry(parts, [[term.coef for term in part.terms] for part in parts])
        rhs = _by_row(parts, [part.rhs for part in parts])
        var = _by_row(parts, [part.var for part in parts])
        return cls(parts, size, groups, batch_size, coef, rhs, var)

    def select(self, members: Ints) -> SparseRows:
        if len(members) == self.batch_size:
            return self
        coef, rhs, var = (pick(numbers, members) for numbers in (self.coef, self.rhs, self.var))
        return replace(self, batch_size=len(members), coef=coef, rhs=rhs, var=var)

    @property
    def count(self) -> int:
        return self.rhs.shape[1]

    def spans(self) -> Iterator[tuple[Rows, slice]]:
        """Each part, and where its rows are."""
        return zip(self.parts, consecutive(part.count for part in self.parts), strict=True)

    def structure(self) -> tuple[Ints, Ints]:
        """`start`, and each entry's column (or -1)."""
        start, at = np.zeros(self.count + 1, INDEX), 0
        for part, span in self.spans():
            end = at + part.count * part.width
            start[span] = np.arange(at, end, part.width, dtype=INDEX) if part.width else at
            at = end
        start[-1] = at
        cols = [[term.cols[None] for term in part.terms] for part in self.parts]
        return start, _by_entry(self.parts, cols, np.int32)[0]

    @cached_property
    def coef_error(self) -> Floats | None:
        if all(part.coef_error is None for part in self.parts):
            return None
        errors = [(0 if p.coef_error is None else p.coef_error, (p.count, p.width)) for p in self.parts]
        return np.concatenate([np.broadcast_to(error, shape).ravel() for error, shape in errors])

    @cached_property
    def group(self) -> Ints:
        groups = [ZERO if part.group is None else part.group[None] for part in self.parts]
        return _by_row(self.parts, groups, int)[0]

    def by_group(self, values: Array) -> Floats:
        """The sums (B, groups) of a number for each row."""
        if self.groups > 1:
            return np.array([np.bincount(self.group, row, self.groups) for row in values], float)
        if values.dtype == bool and len(values) == 1:
            return np.full((1, 1), float(np.count_nonzero(values)))
        return values.sum(1, float, keepdims=True)


def _by_row(parts: Sequence[Rows], values: Sequence[Array], dtype: DTypeLike = float) -> Array:
    """Each part's (B|1, n|1) values, end to end."""
    counts = [part.count for part in parts]
    out = np.empty((max(map(len, values), default=1), sum(counts)), dtype)
    for span, value in zip(consecutive(counts), values, strict=True):
        out[:, span] = value
    return out


def _by_entry(parts: Sequence[Rows], values: Sequence[Sequence[Array]], dtype: DTypeLike = float) -> Array:
    """Each term's (B|1, n|1, k|1) values, row after row."""
    batch_size = max([len(value) for terms in values for value in terms], default=1)
    entries = [part.count * part.width for part in parts]
    limits.require(batch_size * sum(entries), limits.FILL, "coefficients")
    out = np.empty((batch_size, sum(entries)), dtype)
    for part, span, terms in zip(parts, consecutive(entries), values, strict=True):
        rows, at = out[:, span].reshape(batch_size, part.count, part.width), 0
        for (_, cols), value in zip(part.terms, terms, strict=True):
            rows[..., at : at + cols.shape[1]] = value
            at += cols.shape[1]
    return out


def _running_sums(part: Rows, first: int) -> tuple[Rows, Rows]:
    """Split long rows, which would fill the factor, with new unknowns s from column `first` on.

    Returns the exact rows  s_k = s_(k-1) + (the next LINK entries),  and the rows  s_last = rhs + noise.
    """
    coef, cols = joined(part.terms)
    links = -(-part.width // LINK)
    padding = (0, links * LINK - part.width)
    coef = np.pad(np.broadcast_to(coef, (len(coef), part.count, part.width)), [(0, 0), (0, 0), padding])
    cols = np.pad(np.broadcast_to(cols, (part.count, part.width)), [(0, 0), padding], constant_values=-1)
    sums = first + np.arange(part.count * links).reshape(part.count, links)
    before = np.where(np.arange(links) > 0, sums - 1, -1)
    pieces = Entries(-coef.reshape(len(coef), -1, LINK), cols.reshape(-1, LINK))
    terms = [Entries(ONE, sums.reshape(-1, 1)), Entries(-ONE, before.reshape(-1, 1)), pieces]
    group = None if part.group is None else np.broadcast_to(part.group, part.count).repeat(links)
    running = Rows(sums.size, terms, ZERO, ZERO, group, True, part.block, lambda r: part.origin(r // links))
    return running, replace(part, terms=[Entries(ONE, sums[:, -1:])], coef_error=None)
