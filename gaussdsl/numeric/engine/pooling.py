"""Many rows on the same few unknowns, reduced to a few rows by an orthogonal map.

Rows with the same columns form a class. Each class keeps its mean row, and one row for each coefficient
that varies on a looked-up column. What is left touches only the columns that all rows share, and
becomes one triangle. The result holds for any multiple of the rows' variances.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gaussdsl.arrays import Array, Entries, Floats, Ints
from gaussdsl.numeric.engine.arithmetic import EPS
from gaussdsl.numeric.engine.rows import EvidenceTerms, IndependentRows, pick, subset
from gaussdsl.numeric.engine.triangle import CHUNK, triangle

FEW = 24  # rows that are not worth pooling


@dataclass(frozen=True)
class Pool:
    """`parts` stand for rows of variance 1 / weight, with `surplus` rows in each group that say 0 = 0."""

    parts: list[IndependentRows]
    log_det: Array
    surplus: Array

    def scaled(self, var: Floats) -> tuple[list[IndependentRows], EvidenceTerms]:
        parts = [replace(part, var=part.var * var) for part in self.parts]
        log_det = self.log_det + self.surplus * np.log(np.where(var > 0, var, 1))
        return parts, EvidenceTerms(log_det, np.zeros((1, 1)), self.surplus * (var > 0))


class Pooler:
    """Pools the rows at one place in a system, and remembers what it can for the next solve."""

    def __init__(self, part: IndependentRows, groups: int) -> None:
        self.groups = groups
        self.classes = _classes(part) if part.count > max(FEW, 2 * part.width) else None
        self.last: tuple[IndependentRows, Floats | None, Pool | None] | None = None

    def __call__(self, part: IndependentRows) -> tuple[list[IndependentRows], EvidenceTerms] | None:
        if self.classes is None or len(part.rhs) > 1 or any(len(coef) > 1 for coef, _ in part.terms):
            return None
        var, weight = part.var[:, :1], None
        noisy = (var[:, 0] > 0) & np.isfinite(var[:, 0])
        if not noisy.any():
            return None
        if part.var.shape[1] > 1 and (part.var != var)[noisy].any():
            weights = var[noisy] / part.var[noisy]
            if not _close(weights, weight := weights[0]):
                return None
        if part.var.shape[1] > 1 and (part.var[~noisy] > 0).any():
            return None
        if self.last is None or not _same(part, self.last[0]) or not _close(weight, self.last[1]):
            self.last = part, weight, self._pool(part, weight)
        return self.last[2].scaled(var) if self.last[2] else None

    def _pool(self, part: IndependentRows, weight: Floats | None) -> Pool | None:
        """Where only one class can shrink, as with missing responses, leave the other rows alone."""
        assert self.classes
        key, member = self.classes
        if (
            key is None
            or self.groups > 1
            or part.width < 8
            or np.count_nonzero((sizes := np.bincount(key)) > 1) > 1
        ):
            return _pool(part, key, member, weight, self.groups)
        many = key == sizes.argmax()
        part = replace(part, var=np.ones((1, 1)) if weight is None else 1 / weight[None])
        terms = [
            Entries(pick(coef, many, 1), pick(cols, member[sizes.argmax(), None]))
            for coef, cols in part.terms
        ]
        common = IndependentRows(sizes.max(), terms, pick(part.rhs, many, 1), part.var, block=part.block)
        pool, rest = (
            _pool(common, None, member[:1] * 0, None if weight is None else weight[many], 1),
            subset(part, np.flatnonzero(~many)),
        )
        return pool and replace(
            pool,
            parts=[
                *pool.parts,
                IndependentRows(rest.count, rest.terms, rest.rhs, rest.var, block=part.block),
            ],
        )


def _same(a: IndependentRows, b: IndependentRows) -> bool:
    arrays = [[rows.rhs, *(term.coef for term in rows.terms)] for rows in (a, b)]
    return all(x is y for x, y in zip(*arrays, strict=True))


def _close(a: Floats | None, b: Floats | None) -> bool:
    return a is b if a is None or b is None else bool((abs(a - b) < 8 * EPS * b).all())


def _classes(part: IndependentRows) -> tuple[Ints | None, Ints] | None:
    """Each row's class (None if there is but one), and a row of each class; None if they are too many."""
    lookups = [slot for _, cols in part.terms if len(cols) > 1 for slot in cols.T]
    lookups += [] if part.group is None or len(part.group) == 1 else [part.group]
    ranges = []
    for slot in lookups:
        high, low = int(slot.max()), int(slot.min())
        low = low if low >= 0 else int(slot.min(where=slot >= 0, initial=high + 1)) - 1
        if high - low > part.count // 2:
            return None
        ranges += [(high - low + 1, low, slot)] if high > low else []
    if not ranges:
        return None, np.zeros(1, int)
    (count, low, slot), *others = sorted(ranges, key=lambda item: -item[0])
    key = slot - low
    key, member = _numbered(np.maximum(key, 0, out=key), count)
    for count, low, slot in others:
        odd = np.flatnonzero(slot != slot[member][key])
        if len(odd) and len(member) <= part.count // 2:
            pairs, split = np.unique(key[odd] * count + np.maximum(slot[odd] - low, 0), return_inverse=True)
            key[odd] = len(member) + split
            key, member = _numbered(key, len(member) + len(pairs))
    return (key, member) if len(member) <= part.count // 2 else None


def _numbered(key: Ints, count: int) -> tuple[Ints, Ints]:
    member = np.full(count, -1)
    for start in range(0, len(key), CHUNK):
        chunk = key[start : start + CHUNK]
        member[chunk] = np.arange(start, start + len(chunk))
    used = member >= 0
    return (key, member) if used.all() else ((used.cumsum() - 1)[key], member[used])


def _pool(
    part: IndependentRows, key: Ints | None, member: Ints, weight: Floats | None, groups: int
) -> Pool | None:
    classes, width = len(member), part.width
    cols, mean = np.empty((classes, width), int), np.empty((classes, width + 1))
    own: dict[int, Floats] = {}
    shared: dict[int, Floats] = {}
    at = 0
    for coef, columns in part.terms:
        span = slice(at, at := at + columns.shape[1])
        cols[:, span], mean[:, span] = columns[member % len(columns)], coef[0, member % coef.shape[1]]
        if coef.shape[1] > 1:
            varying = shared if len(columns) == 1 or key is None else own
            varying[span.start] = np.broadcast_to(coef[0], (part.count, columns.shape[1]))
    shared[width] = np.broadcast_to(part.rhs[0, :, None], (part.count, 1))
    slots = [start + k for start, block in (own | shared).items() for k in range(block.shape[1])]
    blocks, owned = [*own.values(), *shared.values()], sum(block.shape[1] for block in own.values())
    if classes * (1 + owned) > part.count // 2:
        return None
    group = np.zeros(classes, int) if part.group is None else part.group[member % len(part.group)]
    norms = np.zeros((classes, width + 1))
    mass: Array
    slopes: Floats
    if key is None:
        shift = np.concatenate(
            [np.sort(block[:: max(1, part.count // 15)], 0)[min(7, part.count // 2)] for block in blocks]
        )
        root = triangle(blocks, shift, weight)
        count, mass = np.array([part.count]), np.array([part.count if weight is None else weight.sum()])
        mean[0, slots], norms[0, slots] = shift + root[0, 1:] / root[0, 0], (root[1:, 1:] ** 2).sum(0)
        slopes, root = np.zeros((0, 1, len(slots))), root[1:, 1:]
    else:
        count = np.bincount(key, minlength=classes).astype(float)
        mass = count if weight is None else np.bincount(key, weight, classes)
        mean[:, slots], norms[:, slots], slopes, left = _by_class(blocks, owned, key, member, weight, mass)
        root = triangle([left.T], None, None) if len(left) > 1 else np.zeros((0, 1))
    norms += mass[:, None] * mean**2
    parts: list[IndependentRows] = []

    def add(rows: Floats, where: Sequence[int], cols: Ints, var: Floats, group: Ints, norms: Floats) -> None:
        coef, where = rows[None, :, :-1], where[:-1]
        slack = 2 * EPS * np.sqrt(norms[:, where] * var[:, None]) * np.isin(where, slots) * (coef[0] != 0)
        terms = [Entries(coef, cols[:, where])]
        parts.append(
            IndependentRows(
                len(rows), terms, rows[None, :, -1], var[None], group, block=part.block, slack=slack
            )
        )

    add(mean, range(width + 1), cols, 1 / mass, group, norms)
    for k, rows in enumerate(slopes):
        add(rows[:, k:], slots[k:], cols, np.ones(1), group, norms)
    if len(root):
        add(root, slots[owned:], cols[:1], np.ones(1), group[:1], norms.sum(0, keepdims=True))
    else:
        assert key is not None
        squares = (
            np.bincount(group, _sums(key, left[0], left[0], classes), groups)
            if groups > 1
            else left @ left[0]
        )
        present = np.unique(group)
        add(np.sqrt(squares[present, None]), [width], cols[:1], np.ones(1), present, norms[:1])
    surplus = np.bincount(group, count, groups)
    for made in parts:
        assert made.group is not None
        surplus -= np.bincount(np.broadcast_to(made.group, made.count), minlength=groups)
    log_det = np.log(mass)
    if weight is not None:
        log_det -= np.log(weight).sum() if key is None else np.bincount(key, np.log(weight), classes)
    return Pool(parts, np.bincount(group, log_det, groups), surplus)


def _sums(key: Ints, a: Floats, b: Floats | None, classes: int) -> Array:
    return np.bincount(key, a if b is None else a * b, classes)


def _by_class(
    blocks: Sequence[Floats], owned: int, key: Ints, member: Ints, weight: Floats | None, mass: Array
) -> tuple[Floats, Floats, Floats, Floats]:
    """Gram-Schmidt within each class: the means, the centred squares, the `owned` rows, and what is left."""
    classes, columns = len(member), [column for block in blocks for column in block.T]
    left, scratch = np.empty((len(columns), len(key))), np.empty(len(key))
    mean, norms = np.empty((2, classes, len(columns)))
    for k, (column, z) in enumerate(zip(columns, left, strict=True)):
        np.subtract(column, column[member].take(key, out=z, mode="clip"), out=z)
        offset = _sums(key, z, weight, classes) / mass
        z -= offset.take(key, out=scratch, mode="clip")
        if weight is not None:
            z *= np.sqrt(weight)
        mean[:, k] = column[member] + offset
        norms[:, k] = _sums(key, z, z, classes) if k < len(columns) - 1 else 0
    slopes = np.zeros((owned, classes, len(columns)))
    for k, q in enumerate(left[:owned]):
        slopes[k, :, k] = length = np.sqrt(_sums(key, q, q, classes))
        q /= np.where(length > 0, length, 1)[key]
        for later in range(k + 1, len(columns)):
            slopes[k, :, later] = _sums(key, q, left[later], classes)
            left[later] -= slopes[k, :, later][key] * q
    return mean, norms, slopes, left[owned:]
