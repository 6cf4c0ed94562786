"""The language's operators and functions on values. `lead` counts the axes of batch and indices."""

from collections.abc import Sequence
from functools import reduce
from itertools import pairwise
from operator import and_, eq, ge, gt, le, lt, ne, or_

import numpy as np

from gaussdsl import limits
from gaussdsl.arrays import Array, Floats, Mask, with_axes
from gaussdsl.binding.evaluation import affine
from gaussdsl.binding.evaluation.affine import Affine, Value
from gaussdsl.errors import DataError, ImpossibleError, ModelError, UnsolvableError
from gaussdsl.program import FUNCTIONS, Expr

ILL_CONDITIONED = 1e13  # an entry of A * inv(A).T, which no scaling of rows or columns changes
COMPARISONS = {"<": lt, "<=": le, ">": gt, ">=": ge, "==": eq, "!=": ne}


def plain(value: Value, node: Expr) -> Floats:
    if isinstance(value, Affine):
        raise UnsolvableError("this is not linear in the unknown values that it reads", node.span)
    return value


def aligned(values: Sequence[Value], lead: int, node: Expr) -> list[Value]:
    """Give scalars the axes of the arrays beside them, which must all have one shape."""
    shapes = list(dict.fromkeys(value.shape[lead:] for value in values if value.ndim > lead))
    if shapes[1:]:
        sizes = f"{size_words(shapes[0])} with {size_words(shapes[1])}"
        raise DataError(f"the lengths disagree: this combines {sizes}", node.span)
    rank = len(shapes[0]) if shapes else 0
    affine.joint_shape(*(value.shape[:lead] + (shapes[0] if shapes else ()) for value in values))
    return [affine.new_axes(value, lead, lead + rank - value.ndim) for value in values]


def size_words(shape: tuple[int, ...]) -> str:
    if len(shape) < 2:
        return f"a vector of {shape[0]}" if shape else "a single number"
    return f"a {' x '.join(map(str, shape))} {'array' if shape[2:] else 'matrix'}"


def binary(op: str, a: Value, b: Value, lead: int, node: Expr) -> Value:
    if op == "@":
        return matmul(a, b, lead, node)
    a, b = aligned([a, b], lead, node)
    if op == "*" and isinstance(b, Affine):
        a, b = b, a
    b = plain(b, node)
    if isinstance(a, Affine) and op != "^":
        return affine.scale(a, b if op == "*" else 1 / b)
    a = plain(a, node)
    if op == "^":
        return a ** (b.item() if b.size == 1 else b)  # numpy has quick ways for a plain exponent
    return a * b if op == "*" else a / b


def matmul(a: Value, b: Value, lead: int, node: Expr) -> Value:
    if a.shape[-1] != b.shape[lead]:
        sizes = f"{size_words(a.shape[lead:])} by {size_words(b.shape[lead:])}"
        raise DataError(f"the lengths disagree: @ cannot multiply {sizes}", node.span)
    if isinstance(a, Affine):
        plain(b, node)
    row, column = a.ndim == lead + 1, b.ndim == lead + 1
    product = affine.matmul(affine.new_axes(a, lead, row), affine.new_axes(b, lead + 1, column))
    keep = (*[slice(None)] * lead, 0 if row else slice(None), 0 if column else slice(None))
    return affine.rearrange(product, lambda array: array[keep])


def transpose(value: Value, lead: int) -> Value:
    order = (*range(lead), *reversed(range(lead, value.ndim)))
    return affine.rearrange(value, lambda array: array.transpose(*order, *range(len(order), array.ndim)))


def compare(ops: Sequence[str], operands: Sequence[Floats]) -> Floats:
    """1 where every link holds, else 0; and missing where an operand is."""
    links = (COMPARISONS[op](a, b) for op, (a, b) in zip(ops, pairwise(operands), strict=True))
    return np.where(reduce(or_, map(np.isnan, operands)), np.nan, reduce(and_, links))


def stack(items: Sequence[Value], lead: int, node: Expr) -> Value:
    """[a, b, c]."""
    if len({item.shape[lead:] for item in items}) > 1:
        cause = "the items of a vector, or the rows of a matrix, must all have one length"
        raise ModelError(cause, node.span)
    return affine.concatenate([affine.new_axes(item, lead) for item in items], lead)


def blocks(rows: Sequence[Sequence[Value]], lead: int, node: Expr) -> Value:
    """[[A, B], [C, D]] with matrices for entries."""
    widths = {tuple(block.shape[-1] for block in row) for row in rows}
    if len(widths) > 1 or any(len({block.shape[-2] for block in row}) > 1 for row in rows):
        raise DataError("the lengths disagree: these blocks do not fit together", node.span)
    return affine.concatenate([affine.concatenate(row, lead + 1) for row in rows], lead)


def reduction(function: str, value: Value, axis: int, length: int, node: Expr) -> Value:
    if not length and function != "sum":
        raise ModelError(f"the {function} of nothing does not exist", node.span)
    if not FUNCTIONS[function].linear:
        return getattr(np, FUNCTIONS[function].numpy)(plain(value, node), axis=axis)
    total = affine.total(value, axis, length)
    if function == "sum":
        return total
    return binary("/", total, np.full((1,) * total.ndim, float(length)), total.ndim, node)


def masked_reduction(
    function: str, value: Value, mask: Mask, lead: int, lengths: Sequence[int], node: Expr
) -> Value:
    """A reduction over the axes after `lead`, of only the points that the mask keeps."""
    mask = with_axes(mask, value.ndim)
    count: Value = mask.astype(float)
    if isinstance(value, Affine):
        value = affine.scale(value, mask.astype(float))
    else:
        value = np.where(mask, value, {"max": -np.inf, "min": np.inf}.get(function, 0.0))
    for length in lengths:
        value = reduction("sum" if function == "mean" else function, value, lead, length, node)
        count = affine.total(count, lead, length)
    if function != "sum" and not plain(count, node).all():
        raise ModelError(f"the {function} of nothing does not exist", node.span)
    return binary("/", value, count, value.ndim, node) if function == "mean" else value


def matrix_function(function: str, value: Floats, lead: int, node: Expr) -> Floats:
    shape = value.shape[lead:]
    if function == "inv" and len(shape) < 2:
        return 1 / value
    if len(shape) == 1:
        return value[..., None] * identity(shape[0], node)
    if shape[0] != shape[1]:
        raise DataError(f"{function} needs a square matrix, not {size_words(shape)}", node.span)
    return value.diagonal(axis1=-2, axis2=-1) if function == "diag" else _inverse(value, node)


def identity(side: int, node: Expr) -> Array:
    fix = "a scalar variance needs no eye()"
    limits.require(side, limits.DENSE, "rows in a dense matrix", node.span, fix)
    return np.eye(side)


def _inverse(matrix: Floats, node: Expr) -> Floats:
    """NaN where the matrix is singular to working precision, whatever its units."""
    side = matrix.shape[-1]
    singular = np.linalg.slogdet(matrix)[0] == 0
    inverse = np.linalg.inv(np.where(singular[..., None, None], np.eye(side), matrix))
    singular |= np.abs(matrix * np.swapaxes(inverse, -1, -2)).max((-1, -2)) > ILL_CONDITIONED
    if singular.all():
        raise ImpossibleError("this matrix is singular, so it has no inverse", node.span)
    return np.where(singular[..., None, None], np.nan, inverse)
