"""A Gaussian system's rows at trial values of the fitted names."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from gaussdsl.arrays import Floats
from gaussdsl.numeric.blocks.system import RowBuilder
from gaussdsl.numeric.engine import Rows
from gaussdsl.numeric.hyper import FittedParameter


def arbitrary(unknowns: Sequence[FittedParameter], factors: Floats) -> dict[str, Floats]:
    """Values with nothing special about them, with unknown k multiplied by factors[world, k]."""
    values = {}
    for k, unknown in enumerate(unknowns):
        value = factors[:, k] * (0.31 + 0.3 * math.sin(k + 1) ** 2)
        if unknown.kind == "range":
            value = unknown.support.value(np.log(value))
        values[unknown.name] = value[:, None, None] * np.eye(unknown.side) if unknown.side else value
    return values


def rows_at(system: RowBuilder, values: Mapping[str, Floats]) -> list[Rows]:
    """With 1 for every other hyperparameter."""
    others = system.hypers - values.keys() | {ref.name for ref in system.block.scales.values()}
    ones = {name: np.ones((1, *system.layout.shape(name))) for name in others}
    with np.errstate(all="ignore"):
        return system.equations(system.bound.evaluator.given({**values, **ones}, varied=True)).rows
