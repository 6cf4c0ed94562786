"""Numbers that neither underflow nor overflow, and that keep a small term beside a large one.

Half the draws of a Gamma(0.001, 1) are below the least float, and most of a Beta(5, 0.001) round to 1.
Here a number is head + tail, as in double-double arithmetic, and each part is a mantissa times 2 to an
exponent that is itself a float. So 1 - exp(-5000) is less than 1 - exp(-6000), and log(1 - p) is right.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partialmethod
from typing import Any

import numpy as np

from gaussdsl.arrays import Floats, Mask
from gaussdsl.numeric.queries.structured import Structured

APART = 26  # bits: a term that much smaller than another is kept in the tail
CANCELLED = 48  # bits: a sum that much smaller than its terms is only their rounding
BEYOND = 1e300  # the exponent of infinity, and minus that of 0
LOG_2 = np.log(2)


class Unresolved(Exception):
    """A result hangs on digits that even these numbers have lost."""


@dataclass(frozen=True)
class Unbounded:
    """mantissa * 2^exponent, with the mantissa from 1/2 to 1 in size unless it is 0 or not finite."""

    mantissa: Floats
    exponent: Floats

    @classmethod
    def of(cls, value: Floats, exponent: Floats | float = 0.0) -> Unbounded:
        mantissa, more = np.frexp(value)
        exponent = np.where(np.isfinite(value), exponent + more, BEYOND)
        return cls(mantissa, np.where(value == 0, -BEYOND, exponent))

    @classmethod
    def exp(cls, log: Floats) -> Unbounded:
        power = log / LOG_2
        whole = np.floor(power).clip(-BEYOND, BEYOND)
        return cls.of(np.exp2(power - whole), whole)

    def rounded(self, exponent: Floats | float = 0.0) -> Floats:
        """As a float, in units of 2^exponent."""
        return np.ldexp(self.mantissa, (self.exponent - exponent).clip(-2000, 2000).astype(np.int32))

    def only(self, kept: Mask) -> Unbounded:
        return Unbounded(np.where(kept, self.mantissa, 0.0), np.where(kept, self.exponent, -BEYOND))

    def __neg__(self) -> Unbounded:
        return Unbounded(-self.mantissa, self.exponent)

    def __add__(self, other: Unbounded) -> Unbounded:
        top = np.maximum(self.exponent, other.exponent)
        return Unbounded.of(self.rounded(top) + other.rounded(top), top)

    def __mul__(self, other: Unbounded) -> Unbounded:
        return Unbounded.of(self.mantissa * other.mantissa, self.exponent + other.exponent)

    def __truediv__(self, other: Unbounded) -> Unbounded:
        return Unbounded.of(self.mantissa / other.mantissa, self.exponent - other.exponent)


def _two_sum(a: Unbounded, b: Unbounded) -> tuple[Unbounded, Unbounded]:
    """a + b as a head, and as a tail whichever is too small to be added to the other."""
    small_a, small_b = a.exponent < b.exponent - APART, b.exponent < a.exponent - APART
    tail = Unbounded(np.where(small_a, a.mantissa, b.mantissa), np.minimum(a.exponent, b.exponent))
    return a.only(~small_a) + b.only(~small_b), tail.only(small_a | small_b)


class Extended(Structured):
    """`lost` is the exponent of the largest amount that has been dropped from a number."""

    @classmethod
    def of(cls, value: Any) -> Extended:
        if isinstance(value, Extended):
            return value
        head = Unbounded.of(np.asarray(value, float))
        return cls.joined(head, Unbounded.of(np.zeros(())), -BEYOND)

    @classmethod
    def joined(cls, head: Unbounded, tail: Unbounded, lost: Floats | float) -> Extended:
        tail = tail.only(np.isfinite(head.mantissa) & np.isfinite(tail.mantissa))
        return cls.packed(
            head=head.mantissa,
            head_power=head.exponent,
            tail=tail.mantissa,
            tail_power=tail.exponent,
            lost=lost,
        )

    @classmethod
    def of_logs(cls, log: Floats, log_complement: Floats) -> Extended:
        """From log x; or where x is a fraction near 1, from log(1 - x)."""
        with np.errstate(all="ignore"):
            near_one = log_complement < -APART * LOG_2
            head = Unbounded.exp(np.where(near_one, 0, log))
            return cls.joined(head, -Unbounded.exp(log_complement).only(near_one), -BEYOND)

    @property
    def head(self) -> Unbounded:
        return Unbounded(self.field("head"), self.field("head_power"))

    @property
    def tail(self) -> Unbounded:
        return Unbounded(self.field("tail"), self.field("tail_power"))

    @property
    def lost(self) -> Floats:
        return self.field("lost")

    def rounded(self) -> Floats:
        with np.errstate(all="ignore"):
            return (self.head + self.tail).rounded()

    def _is_doubtful(self) -> Mask:
        """Whether what is lost could change the sign."""
        return (self.lost >= self.head.exponent) & (self.lost > -BEYOND / 2)

    def isnan(self) -> Mask:
        return np.isnan(self.head.mantissa)

    def negative(self) -> Extended:
        return self.joined(-self.head, -self.tail, self.lost)

    def absolute(self) -> Extended:
        return self.chosen(self.head.mantissa < 0, -self, self)

    def add(self, other: Extended) -> Extended:
        head, tail = _two_sum(self.head, other.head)
        noise = np.maximum(self.head.exponent, other.head.exponent) - CANCELLED
        lost = np.where(
            (head.exponent < noise) & (head.mantissa != 0), noise, np.maximum(self.lost, other.lost)
        )
        tails, third = _two_sum(self.tail, other.tail)
        tail, fourth = _two_sum(tail, tails)
        head, tail = _two_sum(head, tail)
        room = tail.mantissa == 0  # as when the heads have cancelled
        dropped = third + fourth
        head, tail = _two_sum(head, tail + dropped.only(room))
        return self.joined(head, tail, np.maximum(lost, dropped.only(~room).exponent))

    def multiply(self, other: Extended) -> Extended:
        lost = np.maximum(self.lost + other._size(), other.lost + self._size())
        return self.joined(self.head * other.head, self.head * other.tail + self.tail * other.head, lost)

    def _size(self) -> Floats:
        return np.maximum(self.head.exponent, self.lost).clip(max=BEYOND / 4)

    def divide(self, other: Extended) -> Extended:
        if other._is_doubtful().any():
            raise Unresolved
        head = self.head / other.head
        lost = np.maximum(self.lost, other.lost + head.exponent.clip(max=BEYOND / 4)) - other.head.exponent
        return self.joined(head, (self.tail + -head * other.tail) / other.head, lost.clip(-BEYOND))

    def log(self) -> Extended:
        """log(h + t) = log h + t / h."""
        if self._is_doubtful().any():
            raise Unresolved
        head = self.head
        log = Unbounded.of(np.log(head.mantissa) + head.exponent * LOG_2)
        ratio = (self.tail / head).only(np.isfinite(log.mantissa))
        return self.joined(
            *_two_sum(log, ratio), np.where(ratio.mantissa == 0, -BEYOND, self.lost - head.exponent)
        )

    def exp(self) -> Extended:
        """exp(x + s) = exp(x) (1 + s), where s is the part of the number that is far below 1."""
        small_head, small_tail = (part.exponent < -APART for part in (self.head, self.tail))
        head = Unbounded.exp((self.head.only(~small_head) + self.tail.only(~small_tail)).rounded())
        small = self.head.only(small_head) + self.tail.only(small_tail)
        lost = np.maximum(self.lost, self.tail.only(small_head).exponent)
        return self.joined(head, head * small, lost + head.exponent.clip(max=BEYOND / 4))

    def power(self, other: Extended) -> Extended:
        exponent = other.rounded()
        sign = np.where(self.head.mantissa < 0, (-1.0) ** exponent, 1.0)
        return self.chosen(exponent == 0, 1.0, sign * (other * abs(self).log()).exp())

    def sin(self) -> Extended:
        return self.chosen(self.head.exponent < -APART, self, np.sin(self.rounded()))

    def cos(self) -> Extended:
        return self.chosen(self.head.exponent < -APART / 2, 1 - self * self / 2, np.cos(self.rounded()))

    def _exceeds(self, other: Extended) -> Mask:
        return (self.head + -other.head + (self.tail + -other.tail)).mantissa > 0

    def maximum(self, other: Extended) -> Extended:
        return self.chosen(self._exceeds(other) | self.isnan(), self, other)

    def minimum(self, other: Extended) -> Extended:
        return self.chosen(other._exceeds(self) | self.isnan(), self, other)

    def _compared(self, other: Extended, holds: Callable[[Floats, float], Mask]) -> Mask:
        """A finite number equals its own copy, whatever has been lost from both."""
        difference = self - other
        copies = self.view(np.ndarray) == other.view(np.ndarray)
        both_infinite = difference.isnan() & ~self.isnan() & ~other.isnan()
        if (both_infinite | difference._is_doubtful() & ~copies).any():
            raise Unresolved
        return holds(difference.head.mantissa, 0)

    less = partialmethod(_compared, holds=operator.lt)
    less_equal = partialmethod(_compared, holds=operator.le)
    greater = partialmethod(_compared, holds=operator.gt)
    greater_equal = partialmethod(_compared, holds=operator.ge)
    equal = partialmethod(_compared, holds=operator.eq)
    not_equal = partialmethod(_compared, holds=operator.ne)
