"""Independent rows, laid end to end as a sparse matrix."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike

from gaussdsl import limits
from gaussdsl.arrays import Array, Entries, Floats, Ints
from gaussdsl.numeric.engine.rows import IndependentRows, joined, pick

INDEX = np.uint32  # unsigned, which spares compiled loops a test for negative indices
LONG, LINK = 200, 8  # the fewest entries in a row that is split, and those in each of its pieces


@dataclass(frozen=True)
class SparseRows:
    """Row r has the entries start[r]:start[r + 1] of `coef`, in each world."""

    parts: Sequence[IndependentRows]
    size: int
    groups: int
    worlds: int
    coef: Floats
    rhs: Floats
    var: Floats

    @classmethod
    def of(cls, parts: Sequence[IndependentRows], size: int, groups: int, worlds: int) -> SparseRows:
        split, entries = [], sum(part.count * part.width for part in parts)
        for part in parts:
            links = -(-part.width // LINK) if part.count and part.width**2 > max(LONG**2, 64 * entries) else 0
            split += _chain(part, size, links) if links else [part]
            size += links * part.count
        rhs, var = _by_row(split, [p.rhs for p in split]), _by_row(split, [p.var for p in split])
        return cls(
            split,
            size,
            groups,
            worlds,
            _by_entry(split, [[t.coef for t in p.terms] for p in split]),
            rhs,
            var,
        )

    def within(self, worlds: Ints) -> SparseRows:
        if len(worlds) == self.worlds:
            return self
        coef, rhs, var = (pick(numbers, worlds) for numbers in (self.coef, self.rhs, self.var))
        return replace(self, worlds=len(worlds), coef=coef, rhs=rhs, var=var)

    @property
    def count(self) -> int:
        return self.rhs.shape[1]

    def structure(self) -> tuple[Ints, Ints]:
        """`start`, and each entry's column (or -1)."""
        start, row, at = np.zeros(self.count + 1, INDEX), 0, 0
        for part in self.parts:
            end = at + part.count * part.width
            start[row : row + part.count] = np.arange(at, end, part.width, dtype=INDEX) if part.width else at
            row, at = row + part.count, end
        start[-1] = at
        return start, _by_entry(self.parts, [[t.cols[None] for t in p.terms] for p in self.parts], np.int32)[
            0
        ]

    @cached_property
    def slack(self) -> Floats | None:
        if all(part.slack is None for part in self.parts):
            return None
        slack = [np.zeros((1, part.width)) if part.slack is None else part.slack for part in self.parts]
        return np.concatenate(
            [np.broadcast_to(s, (p.count, p.width)).ravel() for s, p in zip(slack, self.parts, strict=True)]
        )

    @cached_property
    def group(self) -> Ints:
        groups = [np.zeros((1, 1), int) if part.group is None else part.group[None] for part in self.parts]
        return _by_row(self.parts, groups, int)[0]

    def by_group(self, values: Array) -> Floats:
        """The sums (W, groups) of a number for each row."""
        if self.groups == 1 and values.dtype == bool and len(values) == 1:
            return np.full((1, 1), float(np.count_nonzero(values)))
        if self.groups == 1:
            return values.sum(1, float, keepdims=True)
        return np.array([np.bincount(self.group, row, self.groups) for row in values])

    def spans(self) -> Iterator[tuple[IndependentRows, slice]]:
        """Each part, and where its rows are."""
        at = 0
        for part in self.parts:
            yield part, slice(at, at := at + part.count)


def _by_row(parts: Sequence[IndependentRows], values: Sequence[Array], dtype: DTypeLike = float) -> Array:
    out, at = np.empty((max(map(len, values), default=1), sum(part.count for part in parts)), dtype), 0
    for part, value in zip(parts, values, strict=True):
        out[:, at : at + part.count], at = value, at + part.count
    return out


def _by_entry(
    parts: Sequence[IndependentRows], values: Sequence[Sequence[Array]], dtype: DTypeLike = float
) -> Array:
    worlds = max([len(value) for terms in values for value in terms], default=1)
    entries = sum(part.count * part.width for part in parts)
    limits.require(worlds * entries, limits.FILL, "coefficients")
    out, at = np.empty((worlds, entries), dtype), 0
    for part, terms in zip(parts, values, strict=True):
        rows = out[:, at : (at := at + part.count * part.width)].reshape(worlds, part.count, part.width)
        k = 0
        for term, value in zip(part.terms, terms, strict=True):
            rows[..., k : k + term.cols.shape[1]], k = value, k + term.cols.shape[1]
    return out


def _chain(part: IndependentRows, first: int, links: int) -> list[IndependentRows]:
    """Long rows, which would join all their unknowns to each other, as running sums in new unknowns."""
    coef, cols = joined(part.terms)
    padding = (0, links * LINK - part.width)
    coef = np.pad(np.broadcast_to(coef, (len(coef), part.count, part.width)), [(0, 0), (0, 0), padding])
    cols = np.pad(np.broadcast_to(cols, (part.count, part.width)), [(0, 0), padding], constant_values=-1)
    sums = first + np.arange(part.count * links).reshape(part.count, links)
    before = np.where(np.arange(links) > 0, sums - 1, -1)
    one, zero = np.ones((1, 1, 1)), np.zeros((1, 1))
    pieces = Entries(-coef.reshape(len(coef), -1, LINK), cols.reshape(-1, LINK))
    terms = [Entries(one, sums.reshape(-1, 1)), Entries(-one, before.reshape(-1, 1)), pieces]
    group = None if part.group is None else np.broadcast_to(part.group, part.count).repeat(links)
    running = IndependentRows(
        sums.size, terms, zero, zero, group, True, part.block, lambda r: part.origin(r // links)
    )
    return [running, replace(part, terms=[Entries(one, sums[:, -1:])], slack=None)]
