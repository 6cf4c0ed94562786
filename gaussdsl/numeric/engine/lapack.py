"""Dense factors of stacks of matrices: by numpy while they are small, which spares importing scipy."""

from __future__ import annotations

import numpy as np

from gaussdsl.arrays import Floats

LARGE = 256  # the side from which LAPACK is called directly


def cholesky(matrices: Floats) -> Floats:
    """The lower factors of symmetric (W, n, n) matrices, which may be overwritten; or NaN."""
    if matrices.shape[-1] >= LARGE:
        from scipy.linalg.lapack import dpotrf

        for matrix in matrices:
            by_column = matrix.flags.f_contiguous
            factor, failed = dpotrf(matrix if by_column else matrix.T, by_column, overwrite_a=True)
            matrix[:] = np.nan if failed else factor if by_column else factor.T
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
        inverse[..., k, :k] = (
            -(lower[..., k, None, :k] @ inverse[..., :k, :k])[..., 0, :] * inverse[..., k, k, None]
        )
    return inverse
