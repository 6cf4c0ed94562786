"""Dense factorisations: Cholesky of a stack of matrices, and QR of a tall matrix, whole or group by group.

Small matrices are left to numpy, which spares importing scipy.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from gaussdsl.arrays import Array, Floats, Ints
from gaussdsl.numeric.engine.rows import consecutive

LARGE = 256  # the side from which LAPACK is called directly
CHUNK = 1 << 18  # numbers handled at a time, which stay in the cache
PANEL = 2048  # rows that are factored at a time, likewise
GRAM_LOSS = 1e5  # the most by which forming the Gram matrix may amplify rounding
FEW_GROUPS = 64  # up to which LAPACK is called for each
ROUNDING = 2e-15  # what is left of a column that the earlier ones span, as a share of its norm
REORTHOGONALISE = 1e-12  # a column that keeps less than this share of its squares is projected again


def cholesky(matrices: Floats) -> Floats:
    """The lower factors of symmetric (B, n, n) matrices, which may be overwritten. NaN where indefinite."""
    if matrices.shape[-1] >= LARGE:
        from scipy.linalg.lapack import dpotrf

        for matrix in matrices:
            by_column = matrix.flags.f_contiguous
            view = matrix if by_column else matrix.T
            factor, failed = dpotrf(view, lower=by_column, overwrite_a=True)
            view[:] = np.nan if failed else factor
        return matrices
    try:
        return np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:
        if len(matrices) == 1:
            return np.full_like(matrices, np.nan)
        return np.concatenate([cholesky(half) for half in np.array_split(matrices, 2)])


def invert_lower(lower: Floats) -> Floats:
    """The inverses of lower triangular (..., n, n) matrices, which may be overwritten."""
    side = lower.shape[-1]
    if side >= LARGE:
        from scipy.linalg.lapack import dtrtri

        for index in np.ndindex(lower.shape[:-2]):
            lower[index] = dtrtri(lower[index].T, overwrite_c=True)[0].T
        return lower
    inverse = np.zeros_like(lower)
    for k in range(side):
        inverse[..., k, k] = 1 / lower[..., k, k]
        row = (lower[..., k, None, :k] @ inverse[..., :k, :k])[..., 0, :]
        inverse[..., k, :k] = -row * inverse[..., k, k, None]
    return inverse


def diagonal(matrices: Floats) -> Floats:
    """A writable view of the diagonals of (..., n, n) matrices."""
    return np.einsum("...ii->...i", matrices)


def tall_qr(blocks: Sequence[Floats], shift: Floats | None = None, weight: Floats | None = None) -> Floats:
    """The triangle R with R'R = Z' diag(weight) Z: by Cholesky QR if that is safe, and else by Householder.

    Z is the (n, k) blocks side by side or, given a shift, [1, blocks - shift].
    """
    gram = np.asarray(sum(chunk.T @ chunk for chunk in _chunks(blocks, shift, weight)))
    if not np.isfinite(gram).all():
        return gram
    norm = np.sqrt(gram.diagonal())
    scale = np.where(norm > 0, norm, 1)
    lower = cholesky((gram / scale / scale[:, None] + np.diag(norm == 0))[None])[0]
    root = lower.T * norm
    if (invert_lower(lower) ** 2).sum(0).max() <= GRAM_LOSS:
        return root
    return _householder(np.concatenate([_householder(chunk) for chunk in _chunks(blocks, shift, weight)]))


def _chunks(blocks: Sequence[Floats], shift: Floats | None, weight: Floats | None) -> Iterator[Floats]:
    """Successive rows of the weighted Z of `tall_qr`, in one buffer."""
    widths, ones = [block.shape[1] for block in blocks], int(shift is not None)
    count, width = len(blocks[0]), ones + sum(widths)
    by_row = blocks[widths.index(max(widths))].flags.c_contiguous and width > 4 * len(blocks)
    buffer = np.empty((min(count, max(CHUNK // width, 8 * width)), width), order="C" if by_row else "F")
    for start in range(0, count, len(buffer)):
        chunk, rows = buffer[: count - start], slice(start, start + len(buffer))
        chunk[:, :ones] = 1
        for block, span in zip(blocks, consecutive(widths), strict=True):
            np.subtract(block[rows], 0 if shift is None else shift[span], out=chunk[:, ones:][:, span])
        if weight is not None:
            chunk *= np.sqrt(weight[rows, None])
        yield chunk


def _householder(rows: Floats) -> Floats:
    """The R of a tall and skinny QR: panels of rows are factored first, and then their stacked factors."""
    side, whole = rows.shape[1], len(rows) // PANEL * PANEL
    if len(rows) < 2 * PANEL or 2 * side > PANEL:
        return np.asarray(np.linalg.qr(rows, "r"))
    factors = np.reshape(np.linalg.qr(rows[:whole].reshape(-1, PANEL, side), "r"), (-1, side))
    return _householder(np.concatenate([factors, rows[whole:]]))


def grouped_qr(columns: Sequence[Floats], keys: Ints, count: int) -> Floats:
    """The triangles (count, m, m) with R[k]'R[k] = A'A over the rows of A whose key is k.

    The m columns of A are features and then a response. A is never squared.
    """
    side = len(columns)
    if count <= FEW_GROUPS and side > 2:
        roots: Floats = np.zeros((count, side, side))
        order = np.argsort(keys, kind="stable") if count > 1 else slice(None)
        rows = np.stack([column[order] for column in columns]).T
        for root, span in zip(roots, consecutive(np.bincount(keys, minlength=count)), strict=True):
            root[: span.stop - span.start] = _householder(rows[span])
    else:
        roots = _gram_schmidt(columns, keys, count)
    # A feature that earlier ones span leaves rounding in place of 0, which would hide an improper posterior.
    features = roots[..., :-1]
    features[abs(features) <= ROUNDING * np.sqrt((features**2).sum(1, keepdims=True))] = 0
    return roots


def _gram_schmidt(given: Sequence[Floats], keys: Ints, count: int) -> Floats:
    """Modified Gram-Schmidt within all groups at once. A constant column is kept as one number."""
    columns = [column[:1] if column.strides == (0,) else column for column in given]
    roots, squares = np.zeros((count, len(columns), len(columns))), np.zeros((len(columns), count))

    def dot(a: Floats, b: Floats) -> Array:
        terms = multiply(a, b)
        if count == 1:
            return np.broadcast_to(terms, keys.shape).sum(keepdims=True)
        return np.bincount(keys, None, count) * terms if len(terms) == 1 else np.bincount(keys, terms, count)

    for j, column in enumerate(columns):
        for _ in range(2):
            for k, basis in enumerate(columns[:j]):
                slope = np.divide(dot(basis, column), squares[k], out=np.zeros(count), where=squares[k] > 0)
                column = column - multiply(slope.take(keys), basis)
                roots[:, k, j] += slope * np.sqrt(squares[k])
            left, spanned = dot(column, column), (roots[:, :, j] ** 2).sum(1)
            if (left >= REORTHOGONALISE * spanned).all():
                break
        squares[j] = np.where(left <= ROUNDING**2 * spanned, 0, left)
        columns[j], roots[:, j, j] = column, np.sqrt(squares[j])
    return roots


def multiply(a: Floats, b: Floats) -> Floats:
    """a * b, with no pass over one if the other is just 1."""
    if b.shape == (1,) and b[0] == 1:
        return a
    return b if a.shape == (1,) and a[0] == 1 else a * b
