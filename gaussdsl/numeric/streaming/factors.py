"""Triangular factors of many groups of rows at once, without ever squaring them."""

from collections.abc import Sequence

import numpy as np

from gaussdsl.arrays import Floats, Ints

FEW = 64  # groups for which LAPACK is called one by one
ROUNDING = 2e-15


def factors(columns: Sequence[Floats], keys: Ints, count: int) -> Floats:
    """R[key], upper triangular, with R'R = A'A over that key's rows of A."""
    side = len(columns)
    found = np.zeros((count, side, side))
    if count <= FEW and side > 2:
        order = np.argsort(keys, kind="stable") if count > 1 else slice(None)
        rows = np.stack([column[order] for column in columns]).T
        for key, group in enumerate(np.split(rows, np.bincount(keys, minlength=count).cumsum()[:-1])):
            found[key, : len(group)] = _householder(group)
    else:
        _gram_schmidt(list(columns), keys, found)
    # A column that the earlier ones span leaves rounding where 0 belongs, and that would hide an improper posterior.
    found[
        np.abs(found)
        <= ROUNDING * np.sqrt((found**2).sum(axis=1, keepdims=True)) * (np.arange(side) < side - 1)
    ] = 0
    return found


def _householder(rows: Floats, block: int = 2048) -> Floats:
    """Blocks that fit the cache are factored first, and then their factors."""
    side, whole = rows.shape[1], len(rows) // block * block
    if len(rows) < 2 * block or 2 * side > block:
        return np.linalg.qr(rows, mode="r")
    first = np.linalg.qr(rows[:whole].reshape(-1, block, side), mode="r").reshape(-1, side)
    return _householder(np.concatenate([first, rows[whole:]]))


def _gram_schmidt(columns: list[Floats], keys: Ints, found: Floats) -> None:
    """Modified Gram-Schmidt, twice over, with each key's sum as the inner product. The first step centres."""
    count, norms = len(found), []
    for j, column in enumerate(columns):
        norm = np.bincount(keys, column * column, count)
        for _ in range(2 if j else 0):
            before = norm
            for k in range(j):
                dot = np.bincount(keys, columns[k] * column, count)
                share = np.divide(dot, norms[k], out=np.zeros(count), where=norms[k] > 0)
                column = column - share[keys] * columns[k]
                found[:, k, j] += share * np.sqrt(norms[k])
            norm = np.bincount(keys, column * column, count)
            if (norm >= 1e-4 * before).all():
                break
        spanned = norm <= ROUNDING**2 * (found[:, :, j] ** 2).sum(axis=1)
        columns[j], found[:, j, j] = column, np.sqrt(np.where(spanned, 0, norm))
        norms.append(np.where(spanned, 0, norm))
