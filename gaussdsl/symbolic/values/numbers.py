"""Arithmetic on arrays of exact fractions, which turn to floats when they must, or of floats throughout.

A likelihood may be far below the least float. It is then `Wide`: a float whose exponent has no limit.
"""

import math
from collections.abc import Callable
from fractions import Fraction

import mpmath
import numpy as np
from numpy.typing import ArrayLike

BITS = 400  # a fraction longer than this is of no use to a reader, and slow
SIDE = 12  # of the largest matrix that is inverted exactly
EXPONENT = 64  # the largest that is applied exactly
MULTIPLICATIONS = 20_000  # the most in a matrix product that is worked exactly
CONDITION = 1e9  # the worst condition number that leaves a float inverse the digits that are printed
RANK_TOLERANCE = 1e-13  # a pseudoinverse takes singular values below this share of the largest as 0
SINGULAR = "a formula divides by a variance that is 0, or inverts a singular matrix"
LARGEST_LOG = 200  # beyond which a number is wide, so that a product of three is still a float
LARGEST_FACTORIAL = 200  # that is worked out exactly
Wide = mpmath.mpf
Number = Fraction | float  # or a `Wide`, which serves as a float does


class NoValue(Exception):
    """Why a formula has no value. It is `shown` to the reader unless it is only that data is lacking.

    If the reason is that one name has no value, `name` is that name.
    """

    def __init__(self, reason: str, shown: bool = False, name: str | None = None) -> None:
        super().__init__(reason)
        self.shown, self.name = shown, name


def fraction(x: float) -> Number:
    """The shortest decimal that the float stands for."""
    return Fraction(repr(float(x))) if math.isfinite(x) else x


def rounded(x: Number) -> float:
    try:
        return float(x)
    except OverflowError:
        return math.inf if x > 0 else -math.inf


def _capped(x: Number) -> Number:
    if not isinstance(x, Fraction) or max(x.numerator.bit_length(), x.denominator.bit_length()) <= BITS:
        return x
    if abs(math.log(abs(x.numerator)) - math.log(x.denominator)) > LARGEST_LOG:
        return Wide(x.numerator) / x.denominator
    return rounded(x)


def _exp(x: float) -> Number:
    return mpmath.exp(x) if LARGEST_LOG < abs(x) < math.inf else float(np.exp(x))


def exp(x: np.ndarray) -> np.ndarray:
    logs = floats(x)
    is_wide = (np.isfinite(logs) & (abs(logs) > LARGEST_LOG)).any()
    return np.frompyfunc(_exp, 1, 1)(logs) if is_wide else np.exp(logs).astype(x.dtype)


def _log(x: Number) -> float:
    return float(mpmath.log(x)) if isinstance(x, Wide) and x > 0 else float(np.log(rounded(x)))


def log(x: np.ndarray) -> np.ndarray:
    return np.frompyfunc(_log, 1, 1)(capped(x)) if x.dtype == object else np.log(x)


def _power(x: Number, exponent: Number) -> Number:
    """Exact for a whole exponent, and for half of one where x is a perfect square."""
    if exponent < 0 and x in (0, math.inf):
        return Fraction(0) if x else math.inf
    if isinstance(x, Fraction | int) and isinstance(exponent, Fraction | int) and abs(exponent) <= EXPONENT:
        x, exponent = Fraction(x), Fraction(exponent)
        if exponent.denominator == 1:
            return _capped(x**exponent.numerator)
        root = Fraction(math.isqrt(abs(x.numerator)), math.isqrt(x.denominator))
        if exponent.denominator == 2 and root**2 == x:
            return root**exponent.numerator
    if x in (0, 1) and exponent >= 0:
        return Fraction(1 if x or not exponent else 0)
    if rounded(x) >= 0 and LARGEST_LOG < abs(size := rounded(exponent) * _log(x)) < math.inf:
        return _exp(size)
    return float(np.float64(rounded(x)) ** rounded(exponent))


def floats(x: np.ndarray) -> np.ndarray:
    return np.asarray(np.frompyfunc(rounded, 1, 1)(x), float) if x.dtype == object else x


def squeezed(values: np.ndarray) -> np.ndarray:
    """Without the row and column axes that a scalar or a vector does not need."""
    if values.shape[-2:] == (1, 1):
        return values[..., 0, 0]
    return values[..., 0] if values.shape[-1] == 1 else values


def capped(x: np.ndarray) -> np.ndarray:
    """With each fraction of more than `BITS` bits rounded to a float."""
    return np.frompyfunc(_capped, 1, 1)(x) if x.dtype == object else x


def widened(x: np.ndarray) -> np.ndarray:
    """All wide if one is, or soon must be. They can then be multiplied again, or compared."""
    sizes = floats(x)
    is_extreme = (abs(np.log(sizes[(sizes > 0) & (sizes < math.inf)])) > LARGEST_LOG).any()
    if is_extreme or (x.dtype == object and any(isinstance(each, Wide) for each in x.flat)):
        return np.frompyfunc(mpmath.mpmathify, 1, 1)(x)
    return x


def power(x: np.ndarray, exponent: np.ndarray) -> np.ndarray:
    if x.dtype != object:
        sizes = abs(floats(exponent) * np.log(x))
        if not (np.isfinite(sizes) & (sizes > LARGEST_LOG)).any():
            return x ** floats(exponent)
    return np.frompyfunc(_power, 2, 1)(x, exponent)


def multiplied(x: np.ndarray) -> np.ndarray:
    """Along the first axis. Many factors are multiplied on the log scale."""
    if len(x) > EXPONENT and (floats(x) >= 0).all():
        return exp(floats(log(x)).sum(0).astype(x.dtype))
    return capped(x.prod(0))


def factorials(above: list[np.ndarray], below: list[np.ndarray], log: np.ndarray) -> np.ndarray:
    """A ratio of factorials, given its `log`. It is exact for small whole numbers, and 1/(-1)! is 0."""

    def ratio(rough: Number, *counts: Number) -> Number:
        if any(count < 0 and count % 1 == 0 for count in counts[len(above) :]):
            return Fraction(0)
        if not all(isinstance(x, Fraction | int) and x % 1 == 0 <= x < LARGEST_FACTORIAL for x in counts):
            return rough
        exact = [math.factorial(int(count)) for count in counts]
        return _capped(Fraction(math.prod(exact[: len(above)]), math.prod(exact[len(above) :])))

    return np.frompyfunc(ratio, 1 + len(above) + len(below), 1)(exp(log), *above, *below)


def summed(x: np.ndarray, axis: int) -> np.ndarray:
    if x.dtype != object:
        return x.sum(axis)
    return np.frompyfunc(lambda a, b: _capped(a + b), 2, 1).reduce(x, axis, initial=Fraction(0))


def approximately(function: Callable[..., ArrayLike], *args: np.ndarray) -> np.ndarray:
    return np.asarray(function(*map(floats, args)), float).astype(args[0].dtype)


def product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if a.shape[-1] != b.shape[-2]:
        raise NoValue("the sizes of two matrices disagree")
    large = a.shape[-2] * a.shape[-1] * b.shape[-1] > MULTIPLICATIONS
    return approximately(np.matmul, a, b) if large else capped(a @ b)


def inverse(matrices: np.ndarray, generalised: bool) -> np.ndarray:
    """NaN for a singular matrix, unless it is a covariance whose `generalised` inverse will serve."""
    found = np.empty_like(matrices)
    for place in np.ndindex(matrices.shape[:-2]):
        matrix = matrices[place]
        exact = len(matrix) <= SIDE and all(isinstance(x, Fraction | int) for x in matrix.flat)
        found[place] = (_exact_inverse if exact else _float_inverse)(matrix, generalised)
    return found


def riccati(A: np.ndarray, H: np.ndarray, Q: np.ndarray, R: np.ndarray) -> np.ndarray:
    """The P = A (P - P H' (H P H' + R)^-1 H P) A' + Q whose filter is stable, for each set of matrices."""
    from scipy.linalg import solve_discrete_are

    found = np.empty(A.shape)
    for place in np.ndindex(A.shape[:-2]):
        a, h, q, r = (floats(each[place]) for each in (A, H, Q, R))
        try:
            found[place] = solve_discrete_are(a.T, h.T, q, r)
        except (np.linalg.LinAlgError, ValueError):
            raise NoValue("the filter has no steady state") from None
    return found.astype(A.dtype)


def _float_inverse(matrix: np.ndarray, generalised: bool) -> np.ndarray:
    """Scaled to a unit diagonal first, so that the condition number does not depend on the units."""
    matrix = floats(matrix)
    roots = np.sqrt(np.abs(np.where(np.diag(matrix) == 0, 1, np.diag(matrix))))
    scale = np.outer(roots, roots)
    scaled = matrix / scale
    if not np.isfinite(scaled).all():
        return np.full(matrix.shape, np.nan)
    if generalised:
        return np.linalg.pinv(scaled, RANK_TOLERANCE) / scale
    if np.linalg.cond(scaled) > CONDITION:
        raise NoValue("a matrix is too near to singular for its inverse in floats", shown=True)
    return np.linalg.inv(scaled) / scale


def _exact_inverse(matrix: np.ndarray, generalised: bool) -> np.ndarray:
    """Gauss-Jordan elimination. A generalised inverse has a row of zeros where there is no pivot."""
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
