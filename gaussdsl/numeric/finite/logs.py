"""Probabilities that are held as logarithms, in which 0 is -inf."""

import numpy as np

from gaussdsl.arrays import Floats


def scaled(logs: Floats, axis: int, out: Floats | None = None) -> tuple[Floats, Floats]:
    """exp(logs - top), and top: the greatest along an axis, or 0 where all are -inf."""
    top = logs.max(axis, keepdims=True)
    if top.min(initial=0) == -np.inf:
        top = np.where(top == -np.inf, 0, top)
    shifted = np.subtract(logs, top, out=out)
    return np.exp(shifted, out=shifted), top


def log_sum(logs: Floats, axis: int) -> Floats:
    weights, top = scaled(logs, axis)
    with np.errstate(divide="ignore"):
        return np.log(weights.sum(axis)) + top.squeeze(axis)


def normalised(logs: Floats, axis: int) -> Floats:
    """Probabilities that sum to 1 along an axis, or are all 0."""
    weights, _ = scaled(logs, axis)
    weights /= np.maximum(weights.sum(axis, keepdims=True), 1)
    return weights


def cumulative(logs: Floats, axis: int, maximise: bool) -> Floats:
    """The cdf along an axis. To `maximise`, it is that of the first of the most probable values."""
    if maximise:
        return np.maximum.accumulate(logs == logs.max(axis, keepdims=True), axis).astype(float)
    sums = scaled(logs, axis)[0].cumsum(axis)
    return sums / np.maximum(sums.take([-1], axis), 1)
