"""What each element's own data says, with no prior: the raw estimate that pooling shrinks."""

import math

import numpy as np

from gaussdsl.arrays import Floats
from gaussdsl.numeric.queries.result import Result


def raw_estimates(result: Result, name: str) -> Floats:
    """For each element, flattened; NaN where no observation bears directly on it."""
    for part in result.parts:
        if name in part.part.names and (estimates := part.raw_estimate(name)) is not None:
            return estimates
    return np.full(math.prod(result.bound.layout.shape(name)), np.nan)
