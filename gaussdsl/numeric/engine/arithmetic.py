"""The numbers that an elimination is carried out in: floats, floats with deliberate error, or decimals."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from functools import cache
from typing import Any

import numpy as np

from gaussdsl.arrays import Array, Floats

EPS = float(np.finfo(float).eps)
TINY = 1e-290  # close to underflow
ZERO_TEST = 32  # a number is zero unless it is this many times its change under rounding
SPOILT = 8  # last digits of a decimal that are perturbed, which swamps any rounding
PERIOD = 256  # of the table of deliberate errors
PRIMES = 2, 3, 7, 11, 13, 17, 19, 23, 29  # whose roots make those tables


@dataclass(frozen=True)
class Arithmetic:
    """Plain floats, and the interface of the other kinds."""

    def inputs(self, values: Floats, extra_error: Floats | None = None) -> Array:
        """The given numbers, which are uncertain by their rounding and by `extra_error`."""
        return values

    def zeros(self, *shape: int) -> Array:
        return np.zeros(shape)

    def perturbations(self) -> Array:
        """Factors (1, PERIOD) for the steps of an elimination, which may put an error into the last place."""
        return np.ones((1, PERIOD))

    def results(self, values: Array) -> Array:
        """What the elimination left, ready to be substituted back."""
        return values

    def numbers(self, values: Floats) -> Array:
        return values

    def log(self, values: Array) -> Floats:
        return np.log(values)


@dataclass(frozen=True)
class PerturbedFloats(Arithmetic):
    """Stochastic arithmetic: floats with a few roundings' worth of error, to see how far the answer moves."""

    seed: int = 0  # picks the errors

    def inputs(self, values: Floats, extra_error: Floats | None = None) -> Array:
        error = 4 * EPS * values if extra_error is None else 4 * EPS * values + extra_error
        return values + error * _irregular(values, 3 * self.seed + 1)

    def perturbations(self) -> Array:
        return 1 + 4 * EPS * _table(3 * self.seed)[None, :PERIOD]

    def results(self, values: Array) -> Array:
        return values + 4 * EPS * values * _irregular(values, 3 * self.seed + 2)


@dataclass(frozen=True)
class Decimals(Arithmetic):
    """Decimals of this many digits. They are eliminated with shadows, to tell what is zero up to rounding."""

    digits: int

    def inputs(self, values: Floats, extra_error: Floats | None = None) -> Array:
        is_whole = (values == np.round(values)) & (abs(values) * EPS < 1)
        is_exact = is_whole | (values == values.astype(np.float32))
        error = np.where(is_exact, 0, EPS * abs(values)) + (0 if extra_error is None else extra_error)
        value, moved = self.numbers(values), [self.numbers(error * _irregular(values, k)) for k in (1, 2)]
        return _shadowed(value, *(value * self._perturbation(values, k) + moved[k] for k in (0, 1)))

    def zeros(self, *shape: int) -> Array:
        return np.full(shape, Decimal(0))

    def perturbations(self) -> Array:
        ones = self.zeros(1, PERIOD) + 1
        return _shadowed(ones, self._perturbation(ones, 1), self._perturbation(ones, 2))

    def results(self, values: Array) -> Array:
        return _value(values) * self._perturbation(values, 2)

    def numbers(self, values: Floats) -> Array:
        return _value(values)

    def log(self, values: Array) -> Floats:
        return np.asarray(np.frompyfunc(_log, 1, 1)(_value(values)), float)

    def _perturbation(self, like: Array, seed: int) -> Array:
        return 1 + self.numbers(_irregular(like, seed)) * Decimal(1).scaleb(SPOILT - self.digits)


def _componentwise(operation: Callable[[Any, Any], Any]) -> Callable[[Shadowed, Any], Shadowed]:
    def method(a: Shadowed, b: Any) -> Shadowed:
        x, y, z = (b.value, b.first, b.second) if type(b) is Shadowed else (b, b, b)
        return Shadowed(operation(a.value, x), operation(a.first, y), operation(a.second, z))

    return method


class Shadowed:
    """A number, and its values in two runs whose inputs are off by a rounding. False if zero up to those."""

    __slots__ = ("first", "second", "value")

    def __init__(self, value: Decimal, first: Decimal, second: Decimal) -> None:
        self.value, self.first, self.second = value, first, second

    __add__ = __radd__ = _componentwise(operator.add)
    __mul__ = __rmul__ = _componentwise(operator.mul)
    __sub__, __rsub__ = _componentwise(operator.sub), _componentwise(lambda a, b: b - a)
    __truediv__, __rtruediv__ = _componentwise(operator.truediv), _componentwise(lambda a, b: b / a)

    def __bool__(self) -> bool:
        return abs(self.value) > ZERO_TEST * (abs(self.first - self.value) + abs(self.second - self.value))

    def __gt__(self, other: int) -> bool:
        return self.value > other

    def __abs__(self) -> Decimal:
        return abs(self.value)

    def __float__(self) -> float:
        return float(self.value)


_shadowed: Callable[..., Array] = np.frompyfunc(Shadowed, 3, 1)
_value: Callable[..., Array] = np.frompyfunc(lambda x: x.value if type(x) is Shadowed else Decimal(x), 1, 1)


def _log(x: Decimal) -> float:
    return math.log(x.scaleb(-x.adjusted())) + x.adjusted() * math.log(10)


@cache
def _table(seed: int) -> Floats:
    """Fixed irregular numbers of size 1/2 to 3/2. Each has its opposite, so that errors do not drift."""
    k = np.arange(1, 1 + 8 * PERIOD)
    half = (k * k * math.sqrt(PRIMES[seed]) % 2 - 1).reshape(-1, PERIOD // 2)
    half += np.sign(half) / 2
    return np.concatenate([half, -half[:, np.argsort(half[0])]], 1).ravel()


def _irregular(like: Array, seed: int) -> Floats:
    """A fixed irregular number for each place on the last axis."""
    table, count = _table(seed), like.shape[-1]
    if count <= len(table):
        return table[:count]
    return table[np.random.default_rng(seed).integers(0, len(table), count, np.uint16)]
