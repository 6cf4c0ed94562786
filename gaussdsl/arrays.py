"""Names for numpy's array types, and the sparse rows that the evaluator hands to the engine."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]
EXACT_INTEGERS = 2**53  # up to which a float holds every integer


class Entries(NamedTuple):
    """Row r has the entries coef[b, r, :] at the columns cols[r, :]. Repeated columns add."""

    coef: Floats  # (batch|1, n|1, k|1)
    cols: Ints  # (n|1, k), where -1 is no entry
