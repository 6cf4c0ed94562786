"""Triangular factors of many groups of rows at once, without ever squaring them."""

from collections.abc import Sequence

import numpy as np

from gaussdsl.arrays import Floats, Ints
from gaussdsl.binding.evaluation.affine import compact, expand
from gaussdsl.numeric.blocks.tallies import binned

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
    # A feature that earlier ones span leaves rounding in place of 0, which would hide an improper posterior.
    norms, is_feature = np.sqrt((found**2).sum(axis=1, keepdims=True)), np.arange(side) < side - 1
    found[np.abs(found) <= ROUNDING * norms * is_feature] = 0
    return found


def _householder(rows: Floats, block: int = 2048) -> Floats:
    """Blocks that fit the cache are factored first, and then their factors."""
    side, whole = rows.shape[1], len(rows) // block * block
    if len(rows) < 2 * block or 2 * side > block:
        return np.asarray(np.linalg.qr(rows, mode="r"))
    first = np.reshape(np.linalg.qr(rows[:whole].reshape(-1, block, side), mode="r"), (-1, side))
    return _householder(np.concatenate([first, rows[whole:]]))


def _gram_schmidt(columns: list[Floats], keys: Ints, found: Floats) -> None:
    """Modified Gram-Schmidt, with each key's sum as the inner product. A constant column centres the rest."""
    count, norms = len(found), list[Floats]()

    def dot(a: Floats, b: Floats) -> Floats:
        return binned(expand(product(compact(a), compact(b)), keys.shape)[None], keys[None], count)[0]

    for j, column in enumerate(columns):
        for _ in range(2):  # a second pass clears what rounding left of a column that was nearly spanned
            for k in range(j):
                share = np.divide(dot(columns[k], column), norms[k], out=np.zeros(count), where=norms[k] > 0)
                column = column - product(share.take(keys), compact(columns[k]))
                found[:, k, j] += share * np.sqrt(norms[k])
            norm, spanned = dot(column, column), (found[:, :, j] ** 2).sum(axis=1)
            if (norm >= 1e-12 * spanned).all():
                break
        norms.append(np.where(norm <= ROUNDING**2 * spanned, 0, norm))
        columns[j], found[:, j, j] = column, np.sqrt(norms[j])


def product(a: Floats, b: Floats) -> Floats:
    """a * b, with no pass over one if the other is just 1."""
    return a if b.shape == (1,) and b[0] == 1 else b if a.shape == (1,) and a[0] == 1 else a * b
