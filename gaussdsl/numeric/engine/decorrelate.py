"""Correlated rows, made independent.

A covariance C = L D L' turns the rows  A x = b + noise(C)  into  L^-1 A x = L^-1 b + noise(D).
Pivots and rank are decided on the correlations, so that the units do not matter.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gaussdsl import limits
from gaussdsl.arrays import Array, Entries, Floats, Ints, Mask
from gaussdsl.numeric.engine.arithmetic import EPS
from gaussdsl.numeric.engine.lapack import LARGE, cholesky, invert_lower
from gaussdsl.numeric.engine.rows import ONE, ZERO, Indefinite, IndependentRows, Rows, dense, joined, pick

ASYMMETRY = 1e-9  # of a correlation, that rounding may explain
DEFICIT = 1e-11  # likewise, of an eigenvalue
CLEAR = 1e-4  # a pivot of the correlations from which mixing the rows in floats is safe
BLURRED = 1e-9  # and one so small that their own rounding may reach the results
APART = 16  # the side up to which each place in a block gets a part of its own


def correlations(cov: Floats) -> tuple[Floats, Floats, Mask]:
    """The correlations and scales of (W, n, d, d) covariances, and the worlds where they are symmetric."""
    limits.require(cov.shape[-1], limits.DENSE, "rows in one covariance")
    variance = cov.diagonal(0, -2, -1)
    scale = np.sqrt(np.where(variance == 0, 1e-300, abs(variance)))
    corr = cov / scale[..., None]
    corr /= scale[..., None, :]
    sound = np.ones(len(cov), bool)
    for k in range(0, cov.shape[-1], LARGE):
        gap = corr[..., k : k + LARGE, k:] - corr[..., k:, k : k + LARGE].mT
        sound &= abs(gap).max((1, 2, 3), initial=0) <= ASYMMETRY
    return corr, scale, sound


def fault(block: int, cov: Floats) -> Indefinite:
    """What is wrong with one world's covariances."""
    symmetric = correlations(cov[None])[2][0]
    return Indefinite(block, float(np.linalg.eigvalsh(cov).min()) if symmetric else np.nan)


def decompose(cov: Floats) -> tuple[Ints, Floats, Floats, Floats, Mask]:
    """order, L, D and scale, with corr[order][:, order] = L D L'; and the worlds in which that is so."""
    corr, scale, sound = correlations(cov)
    side = cov.shape[-1]
    corr[~sound] = np.eye(side)
    pivot = _pivot_each if side > LARGE // 4 else _pivot_together
    order, lower, diagonal, left = pivot(corr.reshape(-1, side, side), 4 * side * EPS)
    sound &= (left <= DEFICIT).reshape(len(cov), -1).all(1)
    order = order.reshape(scale.shape)
    scale = np.take_along_axis(scale, order, -1)
    return order, lower.reshape(cov.shape), diagonal.reshape(scale.shape), scale, sound


def blurred(pivots: Floats) -> Mask:
    """The worlds in which a covariance is neither clearly definite nor clearly of a lower rank."""
    return np.count_nonzero((pivots > 0) & (pivots < BLURRED), axis=(1, 2)) > 0


def nudged(rows: Rows) -> Rows:
    """The same rows, with their variances raised by what `decompose` may take for rounding."""
    side = rows.var.shape[-1]
    return replace(rows, var=rows.var * (1 + 8 * side * EPS * np.eye(side)))


def _pivot_together(corr: Floats, floor: float) -> tuple[Ints, Floats, Floats, Floats]:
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


def independent(rows: Rows, block: int) -> tuple[list[IndependentRows], Mask, Floats]:
    """Rows with the same density and independent noise, the worlds that are valid, and the pivots."""
    if rows.var.ndim == 2:
        slack = rows.slack if isinstance(rows, IndependentRows) else None
        part = IndependentRows(
            rows.count, rows.terms, rows.rhs, rows.var, rows.group, rows.defines, block, slack=slack
        )
        return [part], rows.var.min(1) >= 0, ONE
    side = rows.var.shape[-1]
    count = rows.count // side
    if side >= LARGE and count == 1 and (whole := _definite(rows, block)):
        return [whole], np.ones(1, bool), ONE
    order, lower, diagonal, scale, sound = decompose(rows.var)
    mix = invert_lower(lower)
    mix[abs(mix) < 4 * side * EPS] = 0
    mix *= scale[..., None] / scale[..., None, :]
    mix = np.take_along_axis(mix, order.argsort(-1)[..., None, :], -1)
    var = diagonal * scale**2
    coef, cols = _by_block(rows.terms, count, side)
    rhs = rows.rhs.reshape(len(rows.rhs), -1, side, 1) if rows.rhs.shape[1] > 1 else None
    rhs = rows.rhs[..., None, None].repeat(side, 2) if rhs is None else rhs
    apart = side <= min(APART, count)
    slack = None if apart or len(mix) > 1 else EPS * abs(mix) @ abs(coef[:1])
    coef, rhs = _mixed(mix, coef, var), _mixed(mix, rhs, var)[..., 0]
    group = None if rows.group is None else pick(rows.group, slice(None, None, side))
    first = np.broadcast_to(order[0], (count, side))

    def place(k: int) -> IndependentRows:
        terms = [Entries(coef[:, :, k], cols)]
        return IndependentRows(
            count,
            terms,
            rhs[..., k],
            var[..., k],
            group,
            rows.defines,
            block,
            lambda r: r * side + first[r, k],
        )

    def origin(r: Ints) -> Ints:
        return r - r % side + first[r // side, r % side]

    if apart:
        return [place(k) for k in range(side)], sound, diagonal
    terms = [Entries(_flat(coef, rows), cols.repeat(side, 0) if len(cols) > 1 else cols)]
    slack = None if slack is None else _flat(slack * (coef[:1] != 0), rows)[0]
    flat = _flat(rhs, rows), _flat(var, rows)
    part = IndependentRows(rows.count, terms, *flat, rows.group, rows.defines, block, origin, slack)
    return [part], sound, diagonal


def unmixed(
    rows: Sequence[Rows], size: int, chosen: Sequence[int], spans: Sequence[int]
) -> tuple[list[Rows], int]:
    """With the noise of the chosen blocks as new unknowns, whose priors come last; and the new size."""
    rows = list(rows)
    for k in chosen:
        rows[k], prior = (_spanned if k in spans else _explicit)(rows[k], size)
        rows, size = [*rows, prior], size + prior.count
    return rows, size


def _explicit(rows: Rows, size: int) -> tuple[Rows, Rows]:
    """The same rows made exact, with their noise as new unknowns from column `size` on; and its prior."""
    noise = np.arange(size, size + rows.count)[:, None]
    prior = Rows(rows.count, [Entries(ONE, noise)], ZERO, rows.var, rows.group, defines=True)
    return Rows(rows.count, [*rows.terms, Entries(-ONE, noise)], rows.rhs, ZERO, rows.group), prior


def _spanned(rows: Rows, size: int) -> tuple[Rows, Rows]:
    """As `_explicit`, but the noise is C a for new unknowns a, so that no rounding moves C's null space.

    With C = L D L', their prior is L' a ~ N(0, 1/D), or exactly 0 where D is.
    """
    side = rows.var.shape[-1]
    cols = np.arange(size, size + rows.count).reshape(-1, side).repeat(side, 0)
    order, lower, diagonal, scale, _ = decompose(rows.var)
    upper = lower.mT * scale[..., None, :] / scale[..., None]
    upper = np.take_along_axis(upper, order.argsort(-1)[..., None, :], -1)
    var = 1 / np.where(diagonal > 0, diagonal * scale**2, np.inf)
    prior = Rows(
        rows.count, [Entries(_flat(upper, rows), cols)], ZERO, _flat(var, rows), rows.group, defines=True
    )
    noise = Entries(_flat(-rows.var, rows), cols)
    return Rows(rows.count, [*rows.terms, noise], rows.rhs, ZERO, rows.group), prior


def _flat(array: Floats, rows: Rows) -> Floats:
    """From (W, blocks|1, side, ...) to (W, rows, ...)."""
    worlds, _, side, *rest = array.shape
    return np.broadcast_to(array, (worlds, rows.count // side, side, *rest)).reshape(
        worlds, rows.count, *rest
    )


def _definite(rows: Rows, block: int) -> IndependentRows | None:
    """One large block, if it is far from singular and so needs no pivoting."""
    from scipy.linalg import solve_triangular

    corr, scale, sound = correlations(rows.var)
    lower = cholesky(corr[:, 0])
    if not (sound.all() and lower.diagonal(0, 1, 2).min() > CLEAR):
        return None
    coef, cols = _by_block([*rows.terms, Entries(rows.rhs[..., None], np.full((1, 1), -2))], 1, rows.count)
    coef, root = coef[:, 0] / scale.mT, lower.diagonal(0, 1, 2) * scale[:, 0]
    for w, matrix in enumerate(coef):
        matrix[:] = solve_triangular(lower[w % len(lower)].T, matrix, "T", check_finite=False)
    real = cols[0] >= 0
    rhs, coef = coef[..., cols[0] == -2][..., 0] * root, coef[..., real]
    slack = 16 * EPS * abs(coef[0]).max(0) * root.T * (coef[0] != 0) if len(coef) == 1 else None
    terms = [Entries(coef * root[..., None], cols[:, real])]
    return IndependentRows(rows.count, terms, rhs, root**2, rows.group, block=block, slack=slack)


def _by_block(terms: Sequence[Entries], count: int, side: int) -> tuple[Floats, Ints]:
    """Each block as a dense matrix (W|1, count|1, side, m) on its own m columns (count|1, m)."""
    if all(_repeats(coef, side) for coef, _ in terms):
        terms = [Entries(coef[:, :side], cols) for coef, cols in terms]
    coef, cols = joined(terms)
    width = cols.shape[1]
    slots = cols.reshape(count, side * width) if len(cols) > 1 else np.tile(cols, side)
    slots = slots[:1] if _repeats(slots[None], 1) else slots
    # Slots that hold the same column in every block are one. A sample of blocks proposes which.
    sample = slots[:: 1 + len(slots) // 64]
    keys = np.arange(1, len(sample) + 1) ** 2 * 2654435761 % (1 << 31) @ sample
    _, first, place = np.unique(keys, return_index=True, return_inverse=True)
    leader = first[place]
    differs = (slots.take(leader, 1) != slots).any(0)
    if differs.any():
        first, place = np.unique(np.where(differs, np.arange(side * width), leader), return_inverse=True)
    coef = coef.reshape(len(coef), -1, side, width) if coef.shape[1] > 1 and width else coef[:, None, :1]
    worlds, blocks = coef.shape[:2]
    matrix = dense(
        Entries(coef.reshape(worlds * blocks, *coef.shape[2:]), place.reshape(side, width)), side, len(first)
    )
    return matrix.reshape(worlds, blocks, side, len(first)), slots.take(first, 1)


def _repeats(array: Array, period: int) -> bool:
    """Whether the second axis repeats itself, which its end will quickly deny."""
    ends = np.array_equal(array[:, :period], array[:, -period:])
    return ends and np.array_equal(array[:, period:], array[:, :-period])


def _mixed(mix: Floats, matrix: Floats, var: Floats) -> Floats:
    """mix @ matrix. In an exact row, what is zero up to rounding must be zero."""
    limits.require(
        np.prod(np.maximum(mix.shape[:3], matrix.shape[:3])) * matrix.shape[3], limits.FILL, "coefficients"
    )
    if matrix.shape[-1] == 1 and mix.shape[1] == 1:
        product = (matrix[..., 0] @ mix[:, 0].mT)[..., None]
    else:
        product = mix @ matrix
    if not var.all():
        product[(abs(product) <= 1e-13 * (abs(mix) @ abs(matrix))) & (var == 0)[..., None]] = 0
    return product
