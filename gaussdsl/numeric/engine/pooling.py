"""Sufficient statistics: many rows on the same few unknowns, reduced to a few rows by an orthogonal map.

Rows with the same columns form a class. Each class keeps its mean row, and one row for each coefficient
that varies on a column of its own. What is left touches only the columns that all rows share, and
becomes one triangle. The result holds for any multiple of the rows' variances.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from gaussdsl.arrays import Array, Entries, Floats, Ints
from gaussdsl.numeric.engine.arithmetic import EPS
from gaussdsl.numeric.engine.linalg import tall_qr
from gaussdsl.numeric.engine.rows import ZERO, EvidenceTerms, Rows, consecutive, pick, subset

FEW = 24  # rows that are not worth pooling
NARROW = 8  # entries in a row, below which all classes are pooled even if only one can shrink
SAMPLE = 15  # rows whose median is taken off before squaring


class _Classes(NamedTuple):
    key: Ints | None  # each row's class, or None if there is but one
    example: Ints  # a row of each class


class _Pool(NamedTuple):
    """`parts` stand for rows of variance 1 / weight, with `surplus` rows in each group that say 0 = 0."""

    parts: list[Rows]
    log_det: Array
    surplus: Array


class _Statistics(NamedTuple):
    """Of the m varying coefficients, the last of which is the right side."""

    size: Array  # (classes,)
    mass: Array  # (classes,): the sum of the weights
    mean: Floats  # (classes, m)
    squares: Floats  # (classes, m), about the mean
    slopes: Floats  # (classes, own, m): the rows of R that lead with a class's own columns
    root: Floats  # the rows of R on the shared columns
    root_group: Ints


ONE_CLASS = _Classes(None, np.zeros(1, int))


class Pooler:
    """Pools the rows at one place in a system, and keeps the result for the next solve."""

    def __init__(self, part: Rows, groups: int) -> None:
        self._groups = groups
        self._classes = _classify(part) if part.count > max(FEW, 2 * part.width) else None
        self._last: tuple[Rows, Floats | None, _Pool | None] | None = None

    def __call__(self, part: Rows) -> tuple[list[Rows], EvidenceTerms] | None:
        """The pooled rows and what they leave out of the evidence.

        None if pooling does not pay, or the batch members differ by more than a factor on the variances.
        """
        if self._classes is None or len(part.rhs) > 1 or any(len(coef) > 1 for coef, _ in part.terms):
            return None
        var, weight = part.var[:, :1], None
        noisy = (var[:, 0] > 0) & np.isfinite(var[:, 0])
        if not noisy.any() or (part.var.shape[1] > 1 and (part.var[~noisy] > 0).any()):
            return None
        if part.var.shape[1] > 1 and (part.var != var)[noisy].any():
            weights = var[noisy] / part.var[noisy]
            weight = weights[0]
            if not _close(weights, weight):
                return None
        if self._last is None or not _same_arrays(part, self._last[0]) or not _close(weight, self._last[1]):
            self._last = part, weight, _pool_where_it_pays(part, self._classes, weight, self._groups)
        pool = self._last[2]
        if pool is None:
            return None
        log_det = pool.log_det + pool.surplus * np.log(np.where(var > 0, var, 1))
        parts = [replace(rows, var=rows.var * var) for rows in pool.parts]
        return parts, EvidenceTerms(log_det, ZERO, pool.surplus * (var > 0))


def _same_arrays(a: Rows, b: Rows) -> bool:
    return a.rhs is b.rhs and all(x.coef is y.coef for x, y in zip(a.terms, b.terms, strict=True))


def _close(a: Floats | None, b: Floats | None) -> bool:
    return a is b if a is None or b is None else bool((abs(a - b) < 8 * EPS * b).all())


def _classify(part: Rows) -> _Classes | None:
    """Sort the rows by their columns and group. None if the classes have under two rows on average."""
    lookups = [slot for _, cols in part.terms if len(cols) > 1 for slot in cols.T]
    if part.group is not None and len(part.group) > 1:
        lookups.append(part.group)
    most, ranges = part.count // 2, []
    for slot in lookups:
        high, low = int(slot.max()), int(slot.min())
        if low < 0:  # an absent entry is numbered just below the lowest column
            low = int(slot.min(where=slot >= 0, initial=high + 1)) - 1
        if high - low > most:
            return None
        if high > low:
            ranges.append((high - low + 1, low, slot))
    if not ranges:
        return ONE_CLASS
    # The lookup with the most levels makes the classes. Each other one splits those that it cuts across.
    (levels, low, slot), *others = sorted(ranges, key=lambda item: -item[0])
    key = slot - low
    key, example = _renumbered(np.maximum(key, 0, out=key), levels)
    for levels, low, slot in others:
        odd = np.flatnonzero(slot != slot[example][key])
        if len(odd) and len(example) <= most:
            pairs, split = np.unique(key[odd] * levels + np.maximum(slot[odd] - low, 0), return_inverse=True)
            key[odd] = len(example) + split
            key, example = _renumbered(key, len(example) + len(pairs))
    return _Classes(key, example) if len(example) <= most else None


def _renumbered(key: Ints, count: int) -> tuple[Ints, Ints]:
    """The keys with unused numbers closed up, and a row for each."""
    example = np.full(count, -1)
    example[key] = np.arange(len(key))
    used = example >= 0
    return (key, example) if used.all() else ((used.cumsum() - 1)[key], example[used])


def _pool_where_it_pays(part: Rows, classes: _Classes, weight: Floats | None, groups: int) -> _Pool | None:
    """Where only one class can shrink, as with missing responses, leave the other rows alone."""
    if classes.key is None or groups > 1 or part.width < NARROW:
        return _pool(part, classes, weight, groups)
    sizes = np.bincount(classes.key)
    if np.count_nonzero(sizes > 1) > 1:
        return _pool(part, classes, weight, groups)
    inside, example = classes.key == sizes.argmax(), classes.example[sizes.argmax(), None]
    var = np.ones((1, 1)) if weight is None else 1 / weight[None]
    terms = [Entries(pick(coef, inside, 1), pick(cols, example)) for coef, cols in part.terms]
    largest = Rows(sizes.max(), terms, pick(part.rhs, inside, 1), var, block=part.block)
    pool = _pool(largest, ONE_CLASS, None if weight is None else weight[inside], 1)
    if pool:
        pool.parts.append(subset(replace(part, var=var), np.flatnonzero(~inside)))
    return pool


def _pool(part: Rows, classes: _Classes, weight: Floats | None, groups: int) -> _Pool | None:
    """None if the rows would not be halved. A slot is a place in a row, and the last is the right side."""
    key, example = classes
    count, width = len(example), part.width
    slots, blocks, own = _varying(part, key is not None)
    if count * (1 + own) > part.count // 2:
        return None
    group = np.zeros(count, int) if part.group is None else part.group[example % len(part.group)]
    found = _of_all(blocks, weight, group) if key is None else _by_class(blocks, own, classes, weight, group)

    cols, mean = np.empty((count, width), int), np.empty((count, width + 1))
    for (coef, columns), span in zip(part.terms, _slots(part), strict=True):
        cols[:, span], mean[:, span] = columns[example % len(columns)], coef[0, example % coef.shape[1]]
    mean[:, slots] = found.mean
    squares = found.mass[:, None] * mean**2
    squares[:, slots] += found.squares
    parts, surplus = [], np.bincount(group, found.size, groups)

    def add(rows: Floats, at: Sequence[int], cols: Ints, var: Floats, group: Ints, squares: Floats) -> None:
        """Add rows on the slots `at`. `squares` is what went into each slot, which bounds its rounding."""
        coef, rhs, at = rows[None, :, :-1], rows[None, :, -1], at[:-1]
        error = 2 * EPS * np.sqrt(squares[:, at] * var[:, None]) * np.isin(at, slots) * (coef[0] != 0)
        terms = [Entries(coef, cols[:, at])]
        parts.append(Rows(len(rows), terms, rhs, var[None], group, block=part.block, coef_error=error))
        surplus[:] -= np.bincount(np.broadcast_to(group, len(rows)), minlength=groups)

    add(mean, range(width + 1), cols, 1 / found.mass, group, squares)
    for k in range(own):
        add(found.slopes[:, k, k:], slots[k:], cols, np.ones(1), group, squares)
    add(found.root, slots[own:], cols[:1], np.ones(1), found.root_group, squares.sum(0, keepdims=True))
    log_det = np.log(found.mass)
    if weight is not None:
        log_det -= np.log(weight).sum() if key is None else np.bincount(key, np.log(weight), count)
    return _Pool(parts, np.bincount(group, log_det, groups), surplus)


def _slots(part: Rows) -> list[slice]:
    return list(consecutive(cols.shape[1] for _, cols in part.terms))


def _varying(part: Rows, has_classes: bool) -> tuple[list[int], list[Floats], int]:
    """The slots that vary from row to row, their values as (n, k) blocks, and how many are a class's own.

    Those come first, then the slots on shared columns, and last the right side.
    """
    own: dict[int, Floats] = {}
    shared: dict[int, Floats] = {}
    for (coef, cols), span in zip(part.terms, _slots(part), strict=True):
        if coef.shape[1] > 1:
            kind = own if has_classes and len(cols) > 1 else shared
            kind[span.start] = np.broadcast_to(coef[0], (part.count, cols.shape[1]))
    blocks = own | shared | {part.width: np.broadcast_to(part.rhs[0, :, None], (part.count, 1))}
    slots = [start + k for start, block in blocks.items() for k in range(block.shape[1])]
    return slots, list(blocks.values()), sum(block.shape[1] for block in own.values())


def _of_all(blocks: Sequence[Floats], weight: Floats | None, group: Ints) -> _Statistics:
    """For one class, the QR of [1, blocks - shift]: the first row of R gives the means."""
    count = len(blocks[0])
    samples = [np.sort(block[:: max(1, count // SAMPLE)], 0) for block in blocks]
    shift = np.concatenate([sample[min(SAMPLE, count) // 2] for sample in samples])
    full = tall_qr(blocks, shift, weight)
    mean, root = shift + full[:1, 1:] / full[0, 0], full[1:, 1:]
    size, mass = np.array([count]), np.array([count if weight is None else weight.sum()])
    return _Statistics(size, mass, mean, (root**2).sum(0, keepdims=True), root[None, :0], root, group)


def _by_class(
    blocks: Sequence[Floats], own: int, classes: _Classes, weight: Floats | None, group: Ints
) -> _Statistics:
    """Centre each class, orthogonalise it on its `own` columns, and take one QR of all the residuals."""
    key, example = classes
    assert key is not None
    columns = [column for block in blocks for column in block.T]
    sums = partial(np.bincount, key, minlength=len(example))
    size = sums().astype(float)
    mass = size if weight is None else sums(weight)
    mean, squares = np.zeros((2, len(example), len(columns)))
    scratch = np.empty(len(key))
    for k, column in enumerate(columns):
        z = columns[k] = column - column[example].take(key, out=scratch, mode="clip")  # exact if constant
        offset = sums(z if weight is None else z * weight) / mass
        z -= offset.take(key, out=scratch, mode="clip")
        if weight is not None:
            z *= np.sqrt(weight)
        mean[:, k] = column[example] + offset
        if k < len(columns) - 1:  # they bound the rounding of coefficients, so the right side needs none
            squares[:, k] = sums(z * z)
    slopes = np.zeros((len(example), own, len(columns)))
    for k, q in enumerate(columns[:own]):  # the first steps of modified Gram-Schmidt
        slopes[:, k, k] = length = np.sqrt(sums(q * q))
        q /= np.where(length > 0, length, 1)[key]
        for j in range(k + 1, len(columns)):
            slopes[:, k, j] = slope = sums(q * columns[j])
            columns[j] -= slope[key] * q
    if len(columns) > own + 1:
        root = tall_qr([column[:, None] for column in columns[own:]])
        return _Statistics(size, mass, mean, squares, slopes, root, group[:1])
    # With no shared column, only the residual sum of squares of each group is left.
    residual, present = columns[-1], np.unique(group)
    if len(present) > 1:
        left = np.bincount(group, sums(residual * residual))[present]
    else:
        left = residual[None] @ residual
    return _Statistics(size, mass, mean, squares, slopes, np.sqrt(left)[:, None], present)
