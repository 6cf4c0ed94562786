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
PERIOD = 256  # of the table of deliberate errors
PRIMES = 2, 3, 7, 11, 13, 17, 19, 23, 29  # whose roots make those tables


@dataclass(frozen=True)
class Arithmetic:
    """Plain floats."""

    def inputs(self, values: Floats, slack: Floats | None = None) -> Array:
        """The given numbers, which are uncertain by their rounding and by `slack`."""
        return values

    def zeros(self, *shape: int) -> Array:
        return np.zeros(shape)

    def fuzz(self) -> Array:
        """Factors that put an error of a few units into the last place."""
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
    """Floats with a few roundings' worth of error put in, to see how far the answer moves."""

    seed: int = 0  # picks the errors

    def inputs(self, values: Floats, slack: Floats | None = None) -> Array:
        error = 4 * EPS * values if slack is None else 4 * EPS * values + slack
        return values + error * _scatter(values, 3 * self.seed + 1)

    def fuzz(self) -> Array:
        return 1 + 4 * EPS * _table(3 * self.seed)[None, :PERIOD]

    def results(self, values: Array) -> Array:
        return values + 4 * EPS * values * _scatter(values, 3 * self.seed + 2)


@dataclass(frozen=True)
class Decimals(Arithmetic):
    """Decimals of this many digits. They are eliminated with shadows, to tell what is zero up to rounding."""

    digits: int

    def inputs(self, values: Floats, slack: Floats | None = None) -> Array:
        unrounded = (values == np.round(values)) & (abs(values) * EPS < 1) | (
            values == values.astype(np.float32)
        )
        error = np.where(unrounded, 0, EPS * abs(values)) + (0 if slack is None else slack)
        value, moved = self.numbers(values), [self.numbers(error * _scatter(values, seed)) for seed in (1, 2)]
        return _shadowed(value, *(value * self._wobble(values, k) + step for k, step in enumerate(moved)))

    def zeros(self, *shape: int) -> Array:
        return np.full(shape, Decimal(0))

    def fuzz(self) -> Array:
        ones = self.zeros(1, PERIOD) + 1
        return _shadowed(ones, self._wobble(ones, 1), self._wobble(ones, 2))

    def results(self, values: Array) -> Array:
        return _value(values) * self._wobble(values, 2)

    def numbers(self, values: Floats) -> Array:
        return _value(values)

    def log(self, values: Array) -> Floats:
        return np.asarray(np.frompyfunc(_log, 1, 1)(_value(values)), float)

    def _wobble(self, like: Array, seed: int) -> Array:
        """Factors that spoil the last eight digits, and so swamp any rounding."""
        return 1 + self.numbers(_scatter(like, seed)) * Decimal(1).scaleb(8 - self.digits)


def _lifted(operation: Callable[[Any, Any], Any]) -> Callable[[Shadowed, Any], Shadowed]:
    def method(a: Shadowed, b: Any) -> Shadowed:
        x, y, z = (b.value, b.first, b.second) if type(b) is Shadowed else (b, b, b)
        return Shadowed(operation(a.value, x), operation(a.first, y), operation(a.second, z))

    return method


class Shadowed:
    """A number, and its values in two runs whose inputs are off by a rounding. False if it is only that."""

    __slots__ = ("first", "second", "value")

    def __init__(self, value: Decimal, first: Decimal, second: Decimal) -> None:
        self.value, self.first, self.second = value, first, second

    __add__ = __radd__ = _lifted(operator.add)
    __mul__ = __rmul__ = _lifted(operator.mul)
    __sub__, __rsub__ = _lifted(operator.sub), _lifted(lambda a, b: b - a)
    __truediv__, __rtruediv__ = _lifted(operator.truediv), _lifted(lambda a, b: b / a)

    def __bool__(self) -> bool:
        return abs(self.value) > 32 * (abs(self.first - self.value) + abs(self.second - self.value))

    def __gt__(self, other: int) -> bool:
        return self.value > other

    def __abs__(self) -> Decimal:
        return abs(self.value)

    def __float__(self) -> float:
        return float(self.value)


_shadowed: Callable[..., Array] = np.frompyfunc(Shadowed, 3, 1)
_value: Callable[[Array], Array] = np.frompyfunc(
    lambda x: x.value if type(x) is Shadowed else Decimal(x), 1, 1
)


def _log(x: Decimal) -> float:
    return math.log(x.scaleb(-x.adjusted())) + x.adjusted() * math.log(10)


@cache
def _table(seed: int) -> Floats:
    """Fixed irregular numbers of size 1/2 to 3/2. Each has its opposite, so that errors do not drift."""
    k = np.arange(1, 1 + 8 * PERIOD)
    half = (k * k * math.sqrt(PRIMES[seed]) % 2 - 1).reshape(-1, PERIOD // 2)
    half += np.sign(half) / 2
    return np.concatenate([half, -half[:, np.argsort(half[0])]], 1).ravel()


def _scatter(like: Array, seed: int) -> Floats:
    table, count = _table(seed), like.shape[-1]
    return (
        table[:count]
        if count <= len(table)
        else table[np.random.default_rng(seed).integers(0, len(table), count, np.uint16)]
    )
