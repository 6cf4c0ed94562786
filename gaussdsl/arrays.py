"""Names for numpy's array types, helpers for their axes, and the sparse rows that the engine is handed."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]
EXACT_INTEGERS = 2**53  # up to which a float holds every integer


def with_axes(array: Array, count: int) -> Array:
    """With axes of length 1 added after its own, so that it has at least this many."""
    return array.reshape(array.shape + (1,) * (count - array.ndim))


def all_within(mask: Mask, leading: int) -> Mask:
    """For each place along so many `leading` axes, whether a mask holds throughout the others."""
    mask = with_axes(mask, leading)
    return np.asarray(mask.reshape(*mask.shape[:leading], -1).all(axis=-1))


def unravelled(offset: int | np.integer, shape: tuple[int, ...]) -> tuple[int, ...]:
    """The offset along each axis, from one in the flattened array."""
    return tuple(map(int, np.unravel_index(offset, shape)))


class Entries(NamedTuple):
    """Row r has the entries coef[b, r, :] at the columns cols[r, :]. Repeated columns add."""

    coef: Floats  # (batch|1, n|1, k|1)
    cols: Ints  # (n|1, k), where -1 is no entry
