"""Correlated rows, made independent.

A covariance C = L D L' turns the rows  A x = b + noise(C)  into  L^-1 A x = L^-1 b + noise(D).
Pivots and rank are decided on the correlations, so that the units do not matter.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from gaussdsl import limits
from gaussdsl.arrays import Array, Entries, Floats, Ints, Mask
from gaussdsl.numeric.engine.arithmetic import EPS
from gaussdsl.numeric.engine.linalg import LARGE, cholesky, invert_lower
from gaussdsl.numeric.engine.rows import ONE, ZERO, Rows, dense, joined

ASYMMETRY = 1e-9  # of a correlation, that rounding may explain
DEFICIT = 1e-11  # likewise, of an eigenvalue
SAFE_PIVOT = 1e-4  # a pivot of the correlations from which decorrelating in floats is safe
TINY_PIVOT = 1e-9  # and one so small that their own rounding may reach the results
CANCELLED = 1e-13  # a coefficient of an exact row is zero if it is this share of its terms
SMALL_BLOCK = 16  # the side up to which each place in a block gets a part of its own


class PivotedLDL(NamedTuple):
    """corr[order][:, order] = L D L' for each of the (B, n) blocks. `scale` holds the sds in that order."""

    order: Ints
    lower: Floats
    pivots: Floats
    scale: Floats
    valid: Mask  # (B,): whether all blocks are symmetric and semidefinite


def correlations(cov: Floats) -> tuple[Floats, Floats, Mask]:
    """The correlations and scales of (B, n, d, d) covariances, and the batch members that are symmetric."""
    limits.require(cov.shape[-1], limits.DENSE, "rows in one covariance")
    variance = cov.diagonal(0, -2, -1)
    scale = np.sqrt(np.where(variance == 0, 1e-300, abs(variance)))
    corr = cov / scale[..., None]
    corr /= scale[..., None, :]
    valid = np.ones(len(cov), bool)
    for k in range(0, cov.shape[-1], LARGE):
        asymmetry = corr[..., k : k + LARGE, k:] - corr[..., k:, k : k + LARGE].mT
        valid &= abs(asymmetry).max((1, 2, 3), initial=0) <= ASYMMETRY
    return corr, scale, valid


def least_eigenvalue(var: Floats) -> float:
    """Of one batch member's variances or covariances. NaN if those are not symmetric."""
    if var.ndim == 1:
        return float(var.min())
    symmetric = correlations(var[None])[2][0]
    return float(np.linalg.eigvalsh(var).min()) if symmetric else np.nan


def pivoted_ldl(cov: Floats) -> PivotedLDL:
    """Cholesky with diagonal pivoting. A pivot that rounding could explain is taken for 0."""
    corr, scale, valid = correlations(cov)
    side = cov.shape[-1]
    corr[~valid] = np.eye(side)
    pivot = _pivot_each if side > LARGE // 4 else _pivot_together
    order, lower, diagonal, left = pivot(corr.reshape(-1, side, side), 4 * side * EPS)
    valid &= (left <= DEFICIT).reshape(len(cov), -1).all(1)
    order = order.reshape(scale.shape)
    scale = np.take_along_axis(scale, order, -1)
    return PivotedLDL(order, lower.reshape(cov.shape), diagonal.reshape(scale.shape), scale, valid)


def nearly_singular(pivots: Floats) -> Mask:
    """The batch members in which a covariance is neither clearly definite nor clearly of a lower rank."""
    return np.count_nonzero((pivots > 0) & (pivots < TINY_PIVOT), axis=(1, 2)) > 0


def with_jitter(rows: Rows) -> Rows:
    """The same rows, with their variances raised by what `pivoted_ldl` may take for rounding."""
    side = rows.var.shape[-1]
    return replace(rows, var=rows.var * (1 + 8 * side * EPS * np.eye(side)))


def _pivot_together(corr: Floats, floor: float) -> tuple[Ints, Floats, Floats, Floats]:
    """The order, L, D and largest remainder of many small matrices, a column of them all at a time."""
    count, side = corr.shape[:2]
    each, free = np.arange(count), np.ones((count, side), bool)
    order, lower, diagonal = np.empty((count, side), int), np.empty_like(corr), np.empty((count, side))
    for k in range(side):
        order[:, k] = j = np.where(free, corr.diagonal(0, 1, 2), -np.inf).argmax(1)
        column, pivot = corr[each, j], corr[each, j, j]
        diagonal[:, k] = np.where(pivot > floor, pivot, 0)
        gain = column * free / np.where(pivot > floor, pivot, np.inf)[:, None]
        corr -= gain[:, :, None] * column[:, None, :]
        gain[each, j], free[each, j] = 1, False
        lower[:, :, k] = gain
    return order, lower[each[:, None], order], diagonal, abs(corr).max((1, 2))


def _pivot_each(corr: Floats, floor: float) -> tuple[Ints, Floats, Floats, Floats]:
    """The same for large matrices, by LAPACK."""
    from scipy.linalg.lapack import dpstrf

    order, diagonal, left = np.empty(corr.shape[:2], int), np.zeros(corr.shape[:2]), np.zeros(len(corr))
    for k, matrix in enumerate(corr):
        factor, pivots, rank, _ = dpstrf(matrix.T, floor, lower=1)
        order[k], root = pivots - 1, np.tril(factor[:, :rank])
        rest = order[k, rank:]
        left[k] = abs(matrix[np.ix_(rest, rest)] - root[rank:] @ root[rank:].T).max(initial=0)
        matrix[:] = np.eye(len(matrix))
        matrix[:, :rank], diagonal[k, :rank] = root / root.diagonal(), root.diagonal() ** 2
    return order, corr, diagonal, left


def independent(rows: Rows, block: int) -> tuple[list[Rows], Mask, Floats]:
    """Rows with the same density and independent noise, the batch members that are valid, and the pivots."""
    if rows.var.ndim == 2:
        error = rows.coef_error if isinstance(rows, Rows) else None
        fields = rows.count, rows.terms, rows.rhs, rows.var, rows.group, rows.defines
        return [Rows(*fields, block, coef_error=error)], rows.var.min(1) >= 0, ONE
    if rows.count == rows.var.shape[-1] >= LARGE and (whole := _without_pivoting(rows, block)):
        return [whole], np.ones(1, bool), ONE
    ldl = pivoted_ldl(rows.var)
    return _with_pivoting(rows, block, ldl), ldl.valid, ldl.pivots


def _with_pivoting(rows: Rows, block: int, ldl: PivotedLDL) -> list[Rows]:
    """Multiply each block by L^-1. Small blocks give a part for each place, which can then be pooled."""
    side = rows.var.shape[-1]
    count = rows.count // side
    mix = invert_lower(ldl.lower)
    mix[abs(mix) < 4 * side * EPS] = 0
    mix *= ldl.scale[..., None] / ldl.scale[..., None, :]
    mix = np.take_along_axis(mix, ldl.order.argsort(-1)[..., None, :], -1)
    var = ldl.pivots * ldl.scale**2
    given, cols = _by_block(rows.terms, count, side)
    rhs = rows.rhs.repeat(side, 1) if rows.rhs.shape[1] == 1 else rows.rhs
    coef, rhs = _mixed(mix, given, var), _mixed(mix, rhs.reshape(len(rhs), -1, side, 1), var)[..., 0]
    order = np.broadcast_to(ldl.order[0], (count, side))
    part = partial(Rows, defines=rows.defines, block=block)

    def origin(r: Ints) -> Ints:
        return r - r % side + order[r // side, r % side]

    def at_place(k: int) -> Rows:
        group = None if rows.group is None else rows.group[::side]
        terms = [Entries(coef[:, :, k], cols)]
        return part(count, terms, rhs[..., k], var[..., k], group, origin=lambda r: origin(r * side + k))

    if side <= min(SMALL_BLOCK, count):
        return [at_place(k) for k in range(side)]
    terms = [Entries(_flat(coef, rows), cols.repeat(side, 0) if len(cols) > 1 else cols)]
    error = None if len(mix) > 1 else _flat(EPS * abs(mix) @ abs(given[:1]) * (coef[:1] != 0), rows)[0]
    flat = _flat(rhs, rows), _flat(var, rows)
    return [part(rows.count, terms, *flat, rows.group, origin=origin, coef_error=error)]


def _without_pivoting(rows: Rows, block: int) -> Rows | None:
    """One large block by plain Cholesky, if it is far from singular."""
    from scipy.linalg import solve_triangular

    corr, scale, valid = correlations(rows.var)
    lower = cholesky(corr[:, 0])
    if not (valid.all() and lower.diagonal(0, 1, 2).min() > SAFE_PIVOT):
        return None
    rhs_column = -2  # the right side is solved for as one more column
    terms = [*rows.terms, Entries(rows.rhs[..., None], np.full((1, 1), rhs_column))]
    coef, cols = _by_block(terms, 1, rows.count)
    coef, sd = coef[:, 0] / scale.mT, lower.diagonal(0, 1, 2) * scale[:, 0]
    for b, matrix in enumerate(coef):
        matrix[:] = solve_triangular(lower[b % len(lower)].T, matrix, "T", check_finite=False)
    is_unknown = cols[0] >= 0
    rhs, coef = coef[..., cols[0] == rhs_column][..., 0] * sd, coef[..., is_unknown]
    error = 16 * EPS * abs(coef[0]).max(0) * sd.T * (coef[0] != 0) if len(coef) == 1 else None
    terms = [Entries(coef * sd[..., None], cols[:, is_unknown])]
    return Rows(rows.count, terms, rhs, sd**2, rows.group, block=block, coef_error=error)


def augmented(
    rows: Sequence[Rows], size: int, chosen: Sequence[int], in_range: Sequence[int]
) -> tuple[list[Rows], int]:
    """State augmentation: the chosen blocks become exact, with their noise as new unknowns.

    Returns the rows, followed by the priors of those unknowns, and the new size.
    """
    rows = list(rows)
    for k in chosen:
        part = rows[k]
        noise, prior = _noise_in_range(part, size) if k in in_range else _plain_noise(part, size)
        rows[k] = Rows(part.count, [*part.terms, noise], part.rhs, ZERO, part.group)
        rows.append(prior)
        size += part.count
    return rows, size


def _plain_noise(rows: Rows, first: int) -> tuple[Entries, Rows]:
    """The term -e, for new unknowns e from column `first` on, and their prior N(0, C)."""
    cols = np.arange(first, first + rows.count)[:, None]
    prior = Rows(rows.count, [Entries(ONE, cols)], ZERO, rows.var, rows.group, defines=True)
    return Entries(-ONE, cols), prior


def _noise_in_range(rows: Rows, first: int) -> tuple[Entries, Rows]:
    """The term -C a, which no rounding moves out of the range of C, and the prior of the new unknowns a.

    With C = L D L', that is L' a ~ N(0, 1/D), or exactly 0 where D is.
    """
    side = rows.var.shape[-1]
    cols = np.arange(first, first + rows.count).reshape(-1, side).repeat(side, 0)
    order, lower, pivots, scale, _ = pivoted_ldl(rows.var)
    upper = lower.mT * scale[..., None, :] / scale[..., None]
    upper = np.take_along_axis(upper, order.argsort(-1)[..., None, :], -1)
    var = _flat(1 / np.where(pivots > 0, pivots * scale**2, np.inf), rows)
    prior = Rows(rows.count, [Entries(_flat(upper, rows), cols)], ZERO, var, rows.group, defines=True)
    return Entries(_flat(-rows.var, rows), cols), prior


def _flat(array: Floats, rows: Rows) -> Floats:
    """From (B, blocks|1, side, ...) to (B, rows, ...)."""
    batch_size, _, side, *rest = array.shape
    full = np.broadcast_to(array, (batch_size, rows.count // side, side, *rest))
    return full.reshape(batch_size, rows.count, *rest)


def _by_block(terms: Sequence[Entries], count: int, side: int) -> tuple[Floats, Ints]:
    """Each block as a dense matrix (B|1, count|1, side, m) on its own m columns (count|1, m)."""
    if all(_repeats(coef, side) for coef, _ in terms):
        terms = [Entries(coef[:, :side], cols) for coef, cols in terms]
    coef, cols = joined(terms)
    width = cols.shape[1]
    slots = cols.reshape(count, side * width) if len(cols) > 1 else np.tile(cols, side)
    slots = slots[:1] if _repeats(slots[None], 1) else slots
    first, place = _distinct_slots(slots)
    coef = coef.reshape(len(coef), -1, side, width) if coef.shape[1] > 1 and width else coef[:, None, :1]
    batch_size, blocks, *rest = coef.shape
    term = Entries(coef.reshape(batch_size * blocks, *rest), place.reshape(side, width))
    return dense(term, side, len(first)).reshape(batch_size, blocks, side, len(first)), slots.take(first, 1)


def _distinct_slots(slots: Ints) -> tuple[Ints, Ints]:
    """Merge the slots that hold the same column in every block: one of each kind, and each slot's kind.

    A multiplicative hash of a sample of the blocks proposes the kinds, which are then checked on them all.
    """
    sample = slots[:: 1 + len(slots) // 64]
    hashes = np.arange(1, len(sample) + 1) ** 2 * 2654435761 % (1 << 31) @ sample
    _, first, place = np.unique(hashes, return_index=True, return_inverse=True)
    leader = first[place]
    differs = (slots.take(leader, 1) != slots).any(0)
    if differs.any():
        first, place = np.unique(np.where(differs, np.arange(len(leader)), leader), return_inverse=True)
    return first, place


def _repeats(array: Array, period: int) -> bool:
    """Whether the second axis repeats itself, which its end will quickly deny."""
    ends = np.array_equal(array[:, :period], array[:, -period:])
    return ends and np.array_equal(array[:, period:], array[:, :-period])


def _mixed(mix: Floats, matrix: Floats, var: Floats) -> Floats:
    """mix @ matrix. In an exact row, what is zero up to rounding must be zero."""
    entries = np.prod(np.maximum(mix.shape[:3], matrix.shape[:3])) * matrix.shape[3]
    limits.require(entries, limits.FILL, "coefficients")
    if matrix.shape[-1] == 1 and mix.shape[1] == 1:
        product = (matrix[..., 0] @ mix[:, 0].mT)[..., None]
    else:
        product = mix @ matrix
    if not var.all():
        product[(abs(product) <= CANCELLED * (abs(mix) @ abs(matrix))) & (var == 0)[..., None]] = 0
    return product
