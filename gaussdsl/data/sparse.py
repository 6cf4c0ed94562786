"""A large scipy.sparse matrix, kept sparse among a table's arrays."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, cast

import numpy as np

from gaussdsl import limits
from gaussdsl.arrays import Floats, Ints

SMALL = 2**21  # elements, up to which a sparse matrix is simply made dense
FULLEST_ROW = 0.25  # of the columns: every row is padded to the fullest, so beyond this sparsity saves little


class SparseMatrix:
    """Its rows can be taken, and it can multiply a vector. For any other use, numpy makes it dense."""

    ndim = 2

    def __init__(self, csr: Any) -> None:
        self.csr, self.shape = csr, csr.shape

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice | Ints) -> SparseMatrix:
        return SparseMatrix(self.csr[rows])

    def __array__(self, dtype: object = None, copy: object = None) -> Floats:
        return _dense(self.csr)

    @cached_property
    def padded(self) -> tuple[Floats, Ints]:
        """The ELLPACK form: values and columns, each (rows, entries in the fullest row), padded with 0."""
        lengths = np.diff(self.csr.indptr)
        width = max(1, lengths.max(initial=0))
        what = "entries in a sparse matrix whose every row is as long as its longest"
        limits.require(len(self) * int(width), limits.ELEMENTS, what, fix="leave out the longest rows")
        stored = np.arange(width) < lengths[:, None]
        values, columns = np.zeros(stored.shape), np.zeros(stored.shape, int)
        values[stored], columns[stored] = self.csr.data, self.csr.indices
        return values, columns


def from_scipy(matrix: Any) -> Floats:
    """A copy, which is dense if it is small or mostly full, or has values that are not finite."""
    from scipy import sparse

    if matrix.ndim != 2 or math.prod(matrix.shape) <= SMALL or matrix.dtype.kind not in "biuf":
        return _dense(matrix)
    csr = sparse.csr_array(matrix, dtype=float, copy=True)
    csr.sum_duplicates()
    csr.eliminate_zeros()
    if np.diff(csr.indptr).max() > FULLEST_ROW * csr.shape[1] or not np.isfinite(csr.data).all():
        return _dense(csr)
    return cast(Floats, SparseMatrix(csr))


def stacked(arrays: Sequence[Floats | SparseMatrix]) -> Floats:
    """The arrays one under another, sparse if any is."""
    if not any(isinstance(array, SparseMatrix) for array in arrays):
        return np.concatenate([np.atleast_1d(array) for array in arrays])
    from scipy import sparse

    parts = [array.csr if isinstance(array, SparseMatrix) else sparse.csr_array(array) for array in arrays]
    return from_scipy(sparse.vstack(parts))


def from_parts(data: Floats, indices: Ints, indptr: Ints, shape: Ints) -> Floats:
    """From the arrays of the compressed sparse row format."""
    from scipy import sparse

    csr = sparse.csr_array((data, indices, indptr), tuple(shape))
    csr.check_format()
    return from_scipy(csr)


def _dense(matrix: Any) -> Floats:
    what = "elements in a sparse matrix that has to be made dense"
    fix = "use it only as X[i] @ w or X @ w, with no missing value, and no row more than a quarter full"
    limits.require(math.prod(matrix.shape), limits.ELEMENTS, what, fix=fix)
    return matrix.toarray()
