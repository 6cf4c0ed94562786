"""The values that a parameter may take, and those that a variable may."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gaussdsl.arrays import Array, Mask
from gaussdsl.families.ops import Formula, Value

ROUNDING = 1e-9  # relative slack in a sum to 1, and in a matrix's symmetry
SINGLE_ROUNDING = 1e-6  # the same, for numbers in single precision


@dataclass(frozen=True)
class Domain:
    """`check` gives one truth per scalar, vector or matrix; `words` completes "it must be ..."."""

    words: str
    check: Callable[[Array], Mask]
    positive: bool = False  # a quantity on the half line, which `fit` searches on the log scale


def is_whole(x: Value) -> Mask:
    return np.isfinite(x) & (np.floor(x) == x)


def is_simplex(p: Array) -> Mask:
    return np.all(p >= 0, axis=-1) & (np.abs(np.sum(p, axis=-1) - 1) <= _slack(p))


def _slack(values: Array) -> float:
    """Numbers that have been held in single precision carry its rounding."""
    with np.errstate(over="ignore"):
        return SINGLE_ROUNDING if np.array_equal(values, np.asarray(values, np.float32)) else ROUNDING


def is_positive_definite(matrix: Array) -> Mask:
    """Judged on the correlation scale, so that units do not matter."""
    if matrix.shape[-1] != matrix.shape[-2] or not matrix.shape[-1]:
        return np.zeros(matrix.shape[:-2], bool)
    with np.errstate(all="ignore"):
        sd = np.sqrt(np.linalg.diagonal(matrix))
        scaled = matrix / sd[..., :, None] / sd[..., None, :]
        symmetric = np.all(np.abs(scaled - scaled.mT) <= _slack(matrix), axis=(-2, -1))
    return symmetric & (np.linalg.eigvalsh(np.where(symmetric[..., None, None], scaled, 0))[..., 0] > 0)


REAL = Domain("a finite number", np.isfinite)
POSITIVE = Domain("positive", lambda x: np.isfinite(x) & (x > 0), positive=True)
NONNEGATIVE = Domain("positive or zero", lambda x: np.isfinite(x) & (x >= 0), positive=True)
PROBABILITY = Domain("between 0 and 1", lambda p: (p >= 0) & (p <= 1))
CHANCE = Domain("above 0 and at most 1", lambda p: (p > 0) & (p <= 1))
INTEGER = Domain("a whole number", is_whole)
COUNT = Domain("a whole number, 0 or more", lambda n: is_whole(n) & (n >= 0))
SIMPLEX = Domain("probabilities that sum to 1", is_simplex)
WEIGHTS = Domain("positive numbers", lambda x: np.all(POSITIVE.check(x), axis=-1), positive=True)
VECTOR = Domain("finite numbers", lambda x: np.all(np.isfinite(x), axis=-1))
DEFINITE = Domain("a symmetric positive definite matrix", is_positive_definite)


@dataclass(frozen=True)
class Support:
    """Where a distribution's values lie. Its functions take whichever parameters are known."""

    words: str  # completes "it must be ..."
    bounds: Formula  # (**params) -> low, high, for each element
    discrete: bool = False
    check: Formula | None = None  # (x, **params), where lying within the bounds is not the test


def between(words: str, low: float, high: float, discrete: bool = False) -> Support:
    return Support(words, lambda **_: (low, high), discrete)


LINE = between("a finite number", -np.inf, np.inf)
HALF_LINE = between("positive or zero", 0, np.inf)
UNIT = between(PROBABILITY.words, 0, 1)
OPEN_HALF_LINE = Support("positive", HALF_LINE.bounds, check=lambda x, **_: POSITIVE.check(x))
LIFETIMES = Support(  # at 0 the density is 0 or infinite, unless the shape is 1
    "positive", HALF_LINE.bounds, check=lambda x, shape=1, **_: POSITIVE.check(x) | ((x == 0) & (shape == 1))
)
FROM_MINIMUM = Support("at least the minimum", lambda minimum=0, **_: (minimum, np.inf))
CIRCLE = Support(
    "an angle in radians", lambda loc=0, **_: (loc - np.pi, loc + np.pi), check=lambda x, **_: np.isfinite(x)
)
COUNTS = between(COUNT.words, 0, np.inf, discrete=True)
TRIALS = between("a whole number, 1 or more", 1, np.inf, discrete=True)
UP_TO_N = Support("a whole number from 0 to n", lambda n=np.inf, **_: (0, n), discrete=True)
COUNT_VECTORS = Support(
    "whole numbers, 0 or more, that sum to n",
    lambda n=np.inf, **_: (0, np.expand_dims(n, -1)),
    discrete=True,
    check=lambda x, n=None, **_: np.all(COUNT.check(x), axis=-1) & (n is None or np.sum(x, axis=-1) == n),
)
COVARIANCES = Support(
    DEFINITE.words,
    lambda scale, **_: (np.where(np.eye(scale.shape[-1]), 0, -np.inf), np.inf),
    check=lambda x, **_: is_positive_definite(x),
)
