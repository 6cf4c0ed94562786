"""Arithmetic on arrays of exact fractions, which turn to floats when they must, or of floats throughout."""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

BITS = 400  # a fraction longer than this is of no use to a reader, and slow
SIDE = 12  # of the largest matrix that is inverted exactly
CONDITION = 1e9  # the worst that leaves a float inverse the digits that are printed
Number = Fraction | float


class NoValue(Exception):
    """Why a formula has no value. It is `shown` to the reader unless it is only that data is lacking."""

    def __init__(self, reason: str, shown: bool = False) -> None:
        super().__init__(reason)
        self.shown = shown


def fraction(x: float) -> Number:
    """The shortest decimal that the float stands for."""
    return Fraction(repr(float(x))) if math.isfinite(x) else x


def rounded(x: Number) -> float:
    try:
        return float(x)
    except OverflowError:
        return math.inf if x > 0 else -math.inf


def _capped(x: Number) -> Number:
    long = isinstance(x, Fraction) and max(x.numerator.bit_length(), x.denominator.bit_length()) > BITS
    return rounded(x) if long else x


def _power(x: Number, exponent: Number) -> Number:
    if exponent < 0 and x in (0, math.inf):
        return Fraction(0) if x else math.inf
    if isinstance(x, Fraction | int) and isinstance(exponent, Fraction | int) and abs(exponent) <= 64:
        x, exponent = Fraction(x), Fraction(exponent)
        if exponent.denominator == 1:
            return _capped(x**exponent.numerator)
        root = Fraction(math.isqrt(abs(x.numerator)), math.isqrt(x.denominator))
        if exponent.denominator == 2 and root**2 == x:
            return root**exponent.numerator
    return float(np.float64(rounded(x)) ** rounded(exponent))


def floats(x: np.ndarray) -> np.ndarray:
    return np.asarray(np.frompyfunc(rounded, 1, 1)(x), float) if x.dtype == object else x


def capped(x: np.ndarray) -> np.ndarray:
    return np.frompyfunc(_capped, 1, 1)(x) if x.dtype == object else x


def power(x: np.ndarray, exponent: np.ndarray) -> np.ndarray:
    return np.frompyfunc(_power, 2, 1)(x, exponent) if x.dtype == object else x ** floats(exponent)


def summed(x: np.ndarray, axis: int) -> np.ndarray:
    if x.dtype != object:
        return x.sum(axis)
    return np.frompyfunc(lambda a, b: _capped(a + b), 2, 1).reduce(x, axis, initial=Fraction(0))


def approximately(function: Callable[..., Any], *args: np.ndarray) -> np.ndarray:
    return np.asarray(function(*map(floats, args)), float).astype(args[0].dtype)


def product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if a.shape[-1] != b.shape[-2]:
        raise NoValue("the sizes of two matrices disagree")
    large = a.shape[-2] * a.shape[-1] * b.shape[-1] > 20_000
    return approximately(np.matmul, a, b) if large else capped(a @ b)


def inverse(matrices: np.ndarray, generalised: bool) -> np.ndarray:
    """NaN for a singular matrix, unless it is a covariance whose `generalised` inverse will serve."""
    found = np.empty_like(matrices)
    for place in np.ndindex(matrices.shape[:-2]):
        matrix = matrices[place]
        if len(matrix) <= SIDE and all(isinstance(x, Fraction | int) for x in matrix.flat):
            found[place] = _swept(matrix, generalised)
            continue
        matrix = floats(matrix)
        scale = np.sqrt(np.abs(np.where(np.diag(matrix) == 0, 1, np.diag(matrix))))
        unit = matrix / np.outer(scale, scale)
        if not np.isfinite(unit).all():
            found[place] = np.nan
        elif not generalised and np.linalg.cond(unit) > CONDITION:
            raise NoValue("a matrix is too near to singular for its inverse in floats", shown=True)
        else:
            found[place] = (np.linalg.pinv(unit, 1e-13) if generalised else np.linalg.inv(unit)) / np.outer(
                scale, scale
            )
    return found


def _swept(matrix: np.ndarray, generalised: bool) -> np.ndarray:
    """Gauss-Jordan elimination."""
    size = len(matrix)
    table = np.hstack([matrix, np.eye(size, dtype=int).astype(object)]) * Fraction(1)
    for k in range(size):
        pivots = k + np.flatnonzero(table[k:, k] != 0)
        if not len(pivots):
            if not generalised:
                return np.full(matrix.shape, np.nan)
            table[k] = Fraction(0)
            continue
        table[[k, pivots[0]]] = table[[pivots[0], k]]
        table[k] = table[k] / table[k, k]
        others = np.arange(size) != k
        table[others] -= table[others, k : k + 1] * table[k]
    return capped(table[:, size:])
