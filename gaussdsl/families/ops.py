"""The operations that formulas are written over, so that arrays and symbols both pass through them."""

from collections.abc import Callable
from functools import wraps
from importlib import import_module
from typing import Any, Protocol

import numpy as np

Value = Any  # a numpy array or a sympy expression
Params = dict[str, Value]
Size = tuple[int, ...]  # the leading axes of an array of draws
Formula = Callable[..., Any]


class Ops(Protocol):
    """What formulas need beyond arithmetic. A back end that subclasses it inherits the derived operations.

    In arrays, a vector's or matrix's own axes come last. In symbols, a vector of categories may be
    stood for by its generic element.
    """

    pi: Value
    inf: Value
    nan: Value
    value: Formula  # a Python number, or a value already, as this back end's own kind
    log: Formula
    exp: Formula
    sqrt: Formula
    cos: Formula
    sin: Formula
    atan2: Formula
    floor: Formula
    maximum: Formula
    minimum: Formula
    lgamma: Formula
    where: Formula  # (condition, the textbook's usual case, the exception)
    indicator: Formula  # (condition): 1 where it holds, else 0
    log_i0e: Formula  # log I0(x) - x, for the modified Bessel function
    log_bessel_ratio: Formula  # log(I1(x) / I0(x))

    total: Formula  # the sum over categories
    least: Formula  # the minimum over categories
    one_hot: Formula  # (position, number of categories): 1 at that category, else 0

    side: Formula  # the length of a vector, or the side of a matrix
    inv: Formula
    log_det: Formula
    trace: Formula
    diagonal: Formula
    outer: Formula
    matmul: Formula
    hadamard: Formula  # the product of two matrices, element by element
    multi_lgamma: Formula  # (a, p): the log of the multivariate gamma function

    def each(self, x: Value, rank: int = 1) -> Value:
        """A scalar, made ready to combine with each element of a vector or matrix."""
        return x

    def log1p(self, x: Value) -> Value:
        return self.log(1 + x)

    def expm1(self, x: Value) -> Value:
        return self.exp(x) - 1

    def xlogy(self, x: Value, y: Value) -> Value:
        """x log y, which is 0 where x is."""
        return x * self.log(y)

    def xlog1py(self, x: Value, y: Value) -> Value:
        return x * self.log(1 + y)

    def log_factorial(self, n: Value) -> Value:
        return self.lgamma(n + 1)

    def log_choose(self, n: Value, k: Value) -> Value:
        return self.log_factorial(n) - self.log_factorial(k) - self.log_factorial(n - k)

    def log_beta(self, a: Value, b: Value) -> Value:
        return self.lgamma(a) + self.lgamma(b) - self.lgamma(a + b)

    def log_rising(self, a: Value, n: Value) -> Value:
        """log of a (a + 1) ... (a + n - 1)."""
        return self.lgamma(a + n) - self.lgamma(a)

    def lgamma_bend(self, a: Value, h: Value) -> Value:
        """The second difference of lgamma, from a in steps of h."""
        return self.log_rising(a, 2 * h) - 2 * self.log_rising(a, h)

    def multi_log_rising(self, a: Value, n: Value, p: Value) -> Value:
        return self.multi_lgamma(a + n, p) - self.multi_lgamma(a, p)

    def log_det_ratio(self, base: Value, added: Value) -> Value:
        """log |base + added| - log |base|."""
        return self.log_det(base + added) - self.log_det(base)


class _LateSpecial:
    """scipy.special, imported when first used."""

    def __getattr__(self, name: str) -> Formula:
        return getattr(import_module("scipy.special"), name)


special = _LateSpecial()
STIRLING = 30  # from here on, four terms of Stirling's series are right to rounding


def stirling_error(x: Value) -> Value:
    """lgamma(x) - ((x - 1/2) log x - x + log(2 pi)/2), for large x."""
    square = x * x
    return (1 / 12 - (1 / 360 - (1 / 1260 - 1 / (1680 * square)) / square) / square) / x


class _Numpy(Ops):
    """The operations on arrays, each in a form that keeps its digits."""

    def __init__(self) -> None:
        self.pi, self.inf, self.nan = np.pi, np.inf, np.nan
        self.value = lambda x: np.asarray(x, dtype=float)
        self.log, self.exp, self.sqrt, self.floor = np.log, np.exp, np.sqrt, np.floor
        self.cos, self.sin, self.atan2 = np.cos, np.sin, np.arctan2
        self.maximum, self.minimum, self.where = np.maximum, np.minimum, np.where
        self.lgamma = lambda x: special.gammaln(x)
        self.log_i0e = lambda x: np.log(special.i0e(x))
        self.log_bessel_ratio = lambda x: np.where(
            x < 1e4, np.log(special.i1e(x) / special.i0e(x)), -(1 / 2 + (1 / 4 + 11 / (48 * x)) / x) / x
        )
        self.indicator = self.value
        self.total, self.least = lambda x: np.sum(x, axis=-1), lambda x: np.min(x, axis=-1)
        self.one_hot = lambda k, size: (self.each(k) == np.arange(1, size + 1)).astype(float)
        self.side = lambda x: np.shape(x)[-1]
        self.inv, self.trace, self.diagonal = np.linalg.inv, np.linalg.trace, np.linalg.diagonal
        self.log_det = lambda x: np.linalg.slogdet(x).logabsdet
        self.outer = lambda u, v: u[..., :, None] * v[..., None, :]
        self.matmul, self.hadamard = np.matmul, np.multiply
        self.multi_lgamma = lambda a, p: (
            p * (p - 1) / 4 * np.log(np.pi) + self.total(self.lgamma(self.each(a) - np.arange(p) / 2))
        )

    def each(self, x: Value, rank: int = 1) -> Value:
        return np.asarray(x)[(..., *[None] * rank)]

    def log1p(self, x: Value) -> Value:
        return np.log1p(x)

    def expm1(self, x: Value) -> Value:
        return np.expm1(x)

    def xlogy(self, x: Value, y: Value) -> Value:
        return x * np.log(y) if np.all(y > 0) else special.xlogy(x, y)

    def xlog1py(self, x: Value, y: Value) -> Value:
        return special.xlog1py(x, y)

    def log_factorial(self, n: Value) -> Value:
        """Many small counts are looked up in a table."""
        if np.size(n) > 1000 and n.min() >= 0 and (top := n.max()) < n.size / 4:
            counts = n.astype(np.intp)
            if np.array_equal(counts, n):
                return self.lgamma(np.arange(1, top + 2)).take(counts)
        return self.lgamma(n + 1)

    def log_choose(self, n: Value, k: Value) -> Value:
        if np.max(n, initial=0) < 1e5:
            return super().log_choose(n, k)
        fewer = np.minimum(k, n - k)
        return self.log_rising(n - fewer + 1, fewer) - self.log_factorial(fewer)

    def log_beta(self, a: Value, b: Value) -> Value:
        smaller = np.minimum(a, b)
        return self.lgamma(smaller) - self.log_rising(np.maximum(a, b), smaller)

    def log_rising(self, a: Value, n: Value) -> Value:
        """For large a, the two Stirling series are subtracted term by term."""
        a = self.value(a)
        with np.errstate(all="ignore"):
            plain = np.where(n == 0, 0, super().log_rising(a, n))
            large = np.minimum(a, a + n) >= STIRLING
            if not large.any():
                return plain
            leading = (a - 1 / 2) * np.log1p(n / a) - n + n * np.log(a + n)
            return np.where(large, leading + (stirling_error(a + n) - stirling_error(a)), plain)

    def lgamma_bend(self, a: Value, h: Value) -> Value:
        """For short steps, Taylor's series about the middle point."""
        series = sum(special.zeta(k, a + h) * h**k * 2 / k for k in (2, 4, 6, 8))
        return np.where(np.abs(h) < (a + h) / 50, series, super().lgamma_bend(a, h))

    def multi_log_rising(self, a: Value, n: Value, p: Value) -> Value:
        return self.total(self.log_rising(self.each(a) - np.arange(p) / 2, self.each(n)))

    def log_det_ratio(self, base: Value, added: Value) -> Value:
        whiten = np.linalg.inv(np.linalg.cholesky(base))
        return self.total(np.log1p(np.linalg.eigvalsh(whiten @ added @ whiten.mT).clip(0)))


NUMPY: Ops = _Numpy()


def lifted(formula: Formula) -> Formula:
    """The formula, taking plain numbers too, and quiet about the branch of a `where` that is not taken."""

    def lift(ops: Ops, given: Any) -> Any:
        if isinstance(given, dict):
            return {name: ops.value(value) for name, value in given.items()}
        return tuple(map(ops.value, given)) if isinstance(given, tuple) else ops.value(given)

    @wraps(formula)
    def call(ops: Ops, /, *args: Any, **params: Any) -> Any:
        with np.errstate(all="ignore"):
            return formula(ops, *(lift(ops, arg) for arg in args), **lift(ops, params))

    return call


def numbers_only(function: Formula) -> Formula:
    """A formula with no closed form, which in symbols is NaN."""
    return lambda ops, *args, **params: function(*args, **params) if ops is NUMPY else ops.nan


def undefined(ops: Ops, **_: Value) -> Value:
    return ops.nan


def infinite(ops: Ops, **_: Value) -> Value:
    return ops.inf
