"""Arrays whose entries are affine in the unknowns x, and the arithmetic that keeps them so.

Each operation takes plain arrays too, so the evaluator does not care which it holds. Operands have
the same number of axes, and an axis of length 1 broadcasts.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from gaussdsl import limits
from gaussdsl.arrays import Array, Entries, Floats, Ints
from gaussdsl.data.sparse import SparseMatrix

COMPARED = 64  # columns, up to which two terms are compared by value, and not by their memory


@dataclass(frozen=True)
class Affine:
    """offset + sum over terms and k of coef[..., k] * x[cols[..., k]], where a column of -1 is no entry."""

    offset: Floats
    terms: tuple[tuple[Floats, Ints], ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.offset.shape

    @property
    def ndim(self) -> int:
        return self.offset.ndim


Value = Floats | Affine


def unknowns(cols: Ints, known: Floats | None = None) -> Affine:
    """x[cols], with `known` values standing where the column is -1."""
    offset = zeros((1, *cols.shape)) if known is None else np.where(cols < 0, known, 0.0)
    return Affine(offset, ((np.ones((1,) * (cols.ndim + 2)), cols[None, ..., None]),))


def zeros(shape: Sequence[int]) -> Floats:
    """Zeros that take no memory."""
    return np.ndarray(tuple(shape), float, bytes(8), strides=(0,) * len(shape))


def expand(array: Array, shape: Sequence[int]) -> Array:
    return array if array.shape == tuple(shape) else np.broadcast_to(array, shape)


def compact(array: Array) -> Array:
    """Undo broadcasting: each axis that only repeats gets length 1."""
    if 0 not in array.strides:
        return array
    return array[tuple(slice(None) if step else slice(1) for step in array.strides)]


def joint_shape(*shapes: tuple[int, ...]) -> tuple[int, ...]:
    shape = tuple(0 if 0 in sizes else max(sizes) for sizes in zip(*shapes, strict=True))
    return _limited(shape, shapes)


def grow(array: Array, shape: tuple[int, ...]) -> Array:
    """Expand an array that is about to be copied."""
    return expand(array, _limited(shape, [array.shape]))


def _limited(shape: tuple[int, ...], existing: Sequence[tuple[int, ...]]) -> tuple[int, ...]:
    """Only growth is limited: data that is already in memory may be of any size."""
    if shape not in existing:
        limits.require(math.prod(shape), limits.ELEMENTS, "elements in one array")
    return shape


def rearrange(value: Value, move: Callable[[Array], Array]) -> Value:
    """Apply an indexing or a transposition, which must leave any further axes alone."""
    if isinstance(value, Affine):
        return Affine(move(value.offset), tuple((move(coef), move(cols)) for coef, cols in value.terms))
    return move(value)


def new_axes(value: Value, at: int, count: int = 1) -> Value:
    if not count:
        return value
    return rearrange(value, lambda array: array[(slice(None),) * at + (None,) * count])


def select(value: Value, axis: int, chosen: Ints) -> Value:
    return rearrange(value, lambda array: array if array.shape[axis] == 1 else array.take(chosen, axis))


def offset_of(value: Value) -> Floats:
    return value.offset if isinstance(value, Affine) else value


def terms_of(value: Value) -> tuple[tuple[Floats, Ints], ...]:
    return value.terms if isinstance(value, Affine) else ()


def _affine(offset: Floats, terms: Sequence[tuple[Floats, Ints]]) -> Value:
    return Affine(offset, tuple(terms)) if terms else offset


def _is(array: Floats, number: float) -> bool:
    array = compact(array)
    return array.size == 1 and array.item() == number


def add(a: Value, b: Value) -> Value:
    x, y = offset_of(a), offset_of(b)
    shape = joint_shape(x.shape, y.shape)
    if _is(x, 0):
        offset = y
    elif _is(y, 0):
        offset = x
    else:
        offset = compact(x) + compact(y)
    merged = {_identity(cols): (coef, cols) for coef, cols in terms_of(a)}
    if len(merged) < len(terms_of(a)):
        return _affine(expand(offset, shape), terms_of(a) + terms_of(b))
    for coef, cols in terms_of(b):
        key = _identity(cols)
        merged[key] = (merged[key][0] + coef if key in merged else coef, cols)
    return _affine(expand(offset, shape), list(merged.values()))


def _identity(cols: Ints) -> object:
    """Equal for terms that are plainly on the same columns, so that `a + a` does not double its terms."""
    return cols.shape, (cols.tobytes() if cols.size <= COMPARED else (cols.ctypes.data, cols.strides))


def scale(value: Value, factor: Floats) -> Value:
    """value * factor. A coefficient of 1 becomes a view of the factor, so a design matrix is never copied."""
    offset, shape = offset_of(value), joint_shape(value.shape, factor.shape)
    factor = compact(factor)
    if isinstance(value, Affine) and _is(offset, 0):
        offset = zeros(shape)
    else:
        offset = expand(compact(offset) * factor, shape)
    weight = factor[..., None]
    terms = [(weight if _is(coef, 1) else coef * weight, cols) for coef, cols in terms_of(value)]
    return _affine(offset, terms)


def negate(value: Value) -> Value:
    return scale(value, np.full((1,) * value.ndim, -1.0))


def total(value: Value, axis: int, length: int) -> Value:
    """The sum along an axis of this length. For the terms, that axis joins k."""
    offset = offset_of(value)
    summed = compact(offset)
    summed = summed.sum(axis) * (length if summed.shape[axis] == 1 else 1)
    terms = []
    for coef, cols in terms_of(value) if length else ():
        if cols.shape[axis] == 1:
            terms.append((coef.sum(axis) * (length if coef.shape[axis] == 1 else 1), cols.squeeze(axis)))
        else:
            k = cols.shape[-1]
            terms.append((_fold(coef, axis, length, k), _fold(cols, axis, length, k)))
    return _affine(expand(summed, offset.shape[:axis] + offset.shape[axis + 1 :]), terms)


def _fold(array: Array, axis: int, length: int, k: int) -> Array:
    array = np.moveaxis(array, axis, -2)
    if array.shape[-2:] != (1, 1):
        array = grow(array, (*array.shape[:-2], length, k))
    return array.reshape(*array.shape[:-2], array.shape[-2] * array.shape[-1])


def matmul(a: Value, b: Value) -> Value:
    """The product over the last two axes of each; at most one of them has unknowns."""
    x, y = offset_of(a), offset_of(b)
    shape = joint_shape((*x.shape[:-1], 1), (*y.shape[:-2], 1, y.shape[-1]))
    if not terms_of(a) and not terms_of(b):
        return x @ y
    rank = a.ndim
    offset = zeros(shape) if _is(x, 0) or _is(y, 0) else x @ y
    left, right = new_axes(a, rank), new_axes(b, rank - 2)  # axes: row, inner, column
    moving, fixed = (left, right) if terms_of(a) else (right, left)
    product = scale(_affine(zeros(moving.shape), terms_of(moving)), offset_of(fixed))
    return _affine(offset, terms_of(total(product, rank - 1, x.shape[-1])))


def sparse_product(matrix: SparseMatrix, vector: Value) -> Value:
    """matrix @ vector, from (batch, p) to (batch, n). A row has terms only for the entries that it stores."""
    rows, length = matrix.shape
    terms = []
    for coef, cols in terms_of(vector):
        values, columns = matrix.padded
        coef, cols = (expand(a, (len(a), length, cols.shape[-1]))[:, columns] for a in (coef, cols))
        coef, cols = coef * values[..., None], np.where(values[..., None] != 0, cols, -1)
        terms.append((coef.reshape(len(coef), rows, -1), cols.reshape(1, rows, -1)))
    return _affine((matrix.csr @ offset_of(vector).T).T, terms)


def concatenate(values: Sequence[Value], axis: int) -> Value:
    """Join along an axis. Terms are padded with empty entries to the longest k."""
    offset = _join([offset_of(value) for value in values], axis)
    if not any(map(terms_of, values)):
        return offset
    width = max(sum(cols.shape[-1] for _, cols in terms_of(value)) for value in values)
    coefs, columns = [], []
    for value in values:
        unit = tuple(value.shape[axis] if k == axis else 1 for k in range(value.ndim))
        used = sum(cols.shape[-1] for _, cols in terms_of(value))
        terms = [*terms_of(value), (np.zeros((*unit, 1)), np.full((*unit, width - used), -1))]
        coefs.append(_join([expand(c, (*c.shape[:-1], k.shape[-1])) for c, k in terms], value.ndim))
        columns.append(_join([cols for _, cols in terms], value.ndim))
    return Affine(offset, ((_join(coefs, axis), _join(columns, axis)),))


def _join(arrays: Sequence[Array], axis: int) -> Array:
    shape = joint_shape(*[(*a.shape[:axis], 1, *a.shape[axis + 1 :]) for a in arrays])
    expanded = [expand(a, (*shape[:axis], a.shape[axis], *shape[axis + 1 :])) for a in arrays]
    return np.concatenate(expanded, axis)


def flatten(array: Array, shape: tuple[int, ...]) -> Array:
    """Merge the axes after the first, which have this shape, into one; of length 1 if nothing varies."""
    rank = len(shape)
    first, rest = array.shape[:1], array.shape[rank + 1 :]
    if 0 in shape:
        return np.zeros((*first, 0, *rest), array.dtype)
    axes = zip(array.shape[1:], array.strides[1 : rank + 1], strict=False)
    if all(size == 1 or not step for size, step in axes):
        return array[(slice(None), *[slice(1)] * rank)].reshape(*first, 1, *rest)
    return grow(array, (*first, *shape, *rest)).reshape(*first, math.prod(shape), *rest)


def as_rows(value: Value, shape: tuple[int, ...]) -> tuple[Floats, tuple[Entries, ...]]:
    """One row for each element of an array of this shape: their offsets and their terms."""
    terms = tuple(Entries(flatten(coef, shape), flatten(cols, shape)[0]) for coef, cols in terms_of(value))
    return flatten(offset_of(value), shape), terms
