"""Extended-range, double-double arithmetic, for the draws in which floats underflow, overflow or round to 1.

Half the draws of a Gamma(0.001, 1) are below the least float, and most of a Beta(5, 0.001) round to 1.
Here a number is head + tail, and each part is a mantissa times 2 to an exponent that is itself a float.
So 1 - exp(-5000) is less than 1 - exp(-6000), and log(1 - p) is right. It is slow, so a derived quantity is
worked out in floats first, and `recompute_extreme_draws` does again only the draws that may be wrong.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partialmethod
from typing import Any

import numpy as np

from gaussdsl.arrays import Array, Floats, Mask
from gaussdsl.binding.bound import Bound
from gaussdsl.binding.evaluation import affine
from gaussdsl.binding.evaluation.affine import Value
from gaussdsl.binding.evaluation.evaluator import Evaluator
from gaussdsl.errors import UnsolvableError
from gaussdsl.numeric.queries.record_arrays import NoRule, RecordArray, RecordEvaluator
from gaussdsl.program import Program
from gaussdsl.program.identities import is_ill_conditioned

TAIL_BITS = 26  # a term that is this much smaller than another is kept in the tail
CANCELLED_BITS = 48  # a sum that is this much smaller than its terms is only their rounding
HUGE = 1e300  # the exponent of infinity, and minus that of 0
LEAST_EXPONENT = -1074  # of any float
EXTREME_LOG = 30  # exp(-30) keeps only three digits when it is added to 1
LOG_2 = np.log(2)
NUMBERS_AT_ONCE = 50_000  # few enough to stay in the cache
MILDER_PRIORS = "use priors that are less extreme, such as Gamma(1/2, 0.001) or Beta(1/2, 1/2)"


class PrecisionLost(Exception):
    """A result depends on digits that even these numbers have lost."""


@dataclass(frozen=True)
class WideFloat:
    """mantissa * 2^exponent, with the mantissa from 1/2 to 1 in size unless it is 0 or not finite."""

    mantissa: Floats
    exponent: Floats

    @classmethod
    def of(cls, value: Floats, exponent: Floats | float = 0.0) -> WideFloat:
        mantissa, more = np.frexp(value)
        exponent = np.where(np.isfinite(value), exponent + more, HUGE)
        return cls(mantissa, np.where(value == 0, -HUGE, exponent))

    @classmethod
    def exp(cls, log: Floats) -> WideFloat:
        power = log / LOG_2
        whole = np.floor(power).clip(-HUGE, HUGE)
        return cls.of(np.exp2(power - whole), whole)

    def rounded(self, exponent: Floats | float = 0.0) -> Floats:
        """As a float, in units of 2^exponent."""
        return np.ldexp(self.mantissa, (self.exponent - exponent).clip(-2000, 2000).astype(np.int32))

    def only(self, kept: Mask) -> WideFloat:
        """Itself where it is `kept`, and 0 elsewhere."""
        return WideFloat(np.where(kept, self.mantissa, 0.0), np.where(kept, self.exponent, -HUGE))

    def __neg__(self) -> WideFloat:
        return WideFloat(-self.mantissa, self.exponent)

    def __add__(self, other: WideFloat) -> WideFloat:
        top = np.maximum(self.exponent, other.exponent)
        return WideFloat.of(self.rounded(top) + other.rounded(top), top)

    def __mul__(self, other: WideFloat) -> WideFloat:
        return WideFloat.of(self.mantissa * other.mantissa, self.exponent + other.exponent)

    def __truediv__(self, other: WideFloat) -> WideFloat:
        return WideFloat.of(self.mantissa / other.mantissa, self.exponent - other.exponent)


def _two_sum(a: WideFloat, b: WideFloat) -> tuple[WideFloat, WideFloat]:
    """a + b as a head, and as a tail whichever is too small to be added to the other."""
    small_a, small_b = a.exponent < b.exponent - TAIL_BITS, b.exponent < a.exponent - TAIL_BITS
    tail = WideFloat(np.where(small_a, a.mantissa, b.mantissa), np.minimum(a.exponent, b.exponent))
    return a.only(~small_a) + b.only(~small_b), tail.only(small_a | small_b)


class Extended(RecordArray):
    """head + tail, with a running error bound: `lost` is the exponent of the largest amount dropped."""

    @classmethod
    def of(cls, value: Any, lost: Floats | float = -HUGE) -> Extended:
        if isinstance(value, Extended):
            return value
        return cls.joined(WideFloat.of(np.asarray(value, float)), WideFloat.of(np.zeros(())), lost)

    @classmethod
    def joined(cls, head: WideFloat, tail: WideFloat, lost: Floats | float) -> Extended:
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
            near_one = log_complement < -TAIL_BITS * LOG_2
            head = WideFloat.exp(np.where(near_one, 0, log))
            return cls.joined(head, -WideFloat.exp(log_complement).only(near_one), -HUGE)

    @property
    def head(self) -> WideFloat:
        return WideFloat(self.field("head"), self.field("head_power"))

    @property
    def tail(self) -> WideFloat:
        return WideFloat(self.field("tail"), self.field("tail_power"))

    @property
    def lost(self) -> Floats:
        return self.field("lost")

    def rounded(self) -> Floats:
        with np.errstate(all="ignore"):
            return (self.head + self.tail).rounded()

    def _sign_is_lost(self) -> Mask:
        """Whether what has been dropped could change the sign."""
        return (self.lost >= self.head.exponent) & (self.lost > -HUGE / 2)

    def isnan(self) -> Mask:
        return np.isnan(self.head.mantissa)

    def negative(self) -> Extended:
        return self.joined(-self.head, -self.tail, self.lost)

    def absolute(self) -> Extended:
        return self.where(self.head.mantissa < 0, -self, self)

    def add(self, other: Extended) -> Extended:
        """The two largest of the four parts are kept, and the rest is counted as lost."""
        head, tail = _two_sum(self.head, other.head)
        noise = np.maximum(self.head.exponent, other.head.exponent) - CANCELLED_BITS
        cancelled = (head.exponent < noise) & (head.mantissa != 0)
        lost = np.where(cancelled, noise, np.maximum(self.lost, other.lost))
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
        """The most that its exponent can be. The cap keeps the error of infinity times 0 negligible."""
        return np.maximum(self.head.exponent, self.lost).clip(max=HUGE / 4)

    def divide(self, other: Extended) -> Extended:
        """(h + t) / (H + T) = h/H + (t - T h/H) / H."""
        if other._sign_is_lost().any():
            raise PrecisionLost
        head = self.head / other.head
        lost = np.maximum(self.lost, other.lost + head.exponent.clip(max=HUGE / 4)) - other.head.exponent
        return self.joined(head, (self.tail + -head * other.tail) / other.head, lost.clip(-HUGE))

    def log(self) -> Extended:
        """log(h + t) = log h + t / h."""
        if self._sign_is_lost().any():
            raise PrecisionLost
        head = self.head
        log = WideFloat.of(np.log(head.mantissa) + head.exponent * LOG_2)
        ratio = (self.tail / head).only(np.isfinite(log.mantissa))
        lost = np.where(ratio.mantissa == 0, -HUGE, self.lost - head.exponent)
        return self.joined(*_two_sum(log, ratio), lost)

    def exp(self) -> Extended:
        """exp(x + s) = exp(x) (1 + s), where s is the part of the number that is far below 1."""
        small_head, small_tail = (part.exponent < -TAIL_BITS for part in (self.head, self.tail))
        head = WideFloat.exp((self.head.only(~small_head) + self.tail.only(~small_tail)).rounded())
        small = self.head.only(small_head) + self.tail.only(small_tail)
        lost = np.maximum(self.lost, self.tail.only(small_head).exponent)
        return self.joined(head, head * small, lost + head.exponent.clip(max=HUGE / 4))

    def power(self, other: Extended) -> Extended:
        exponent = other.rounded()
        sign = np.where(self.head.mantissa < 0, (-1.0) ** exponent, 1.0)
        return self.where(exponent == 0, 1.0, sign * (other * abs(self).log()).exp())

    def sin(self) -> Extended:
        return self.where(self.head.exponent < -TAIL_BITS, self, np.sin(self.rounded()))

    def cos(self) -> Extended:
        return self.where(self.head.exponent < -TAIL_BITS / 2, 1 - self * self / 2, np.cos(self.rounded()))

    def _exceeds(self, other: Extended) -> Mask:
        return (self.head + -other.head + (self.tail + -other.tail)).mantissa > 0

    def maximum(self, other: Extended) -> Extended:
        return self.where(self._exceeds(other) | self.isnan(), self, other)

    def minimum(self, other: Extended) -> Extended:
        return self.where(other._exceeds(self) | self.isnan(), self, other)

    def _compared(self, other: Extended, holds: Callable[[Floats, float], Mask]) -> Mask:
        """A finite number equals its own copy, whatever has been lost from both."""
        difference = self - other
        copies = self.view(np.ndarray) == other.view(np.ndarray)
        both_infinite = difference.isnan() & ~self.isnan() & ~other.isnan()
        if (both_infinite | difference._sign_is_lost() & ~copies).any():
            raise PrecisionLost
        return holds(difference.head.mantissa, 0)

    less = partialmethod(_compared, holds=operator.lt)
    less_equal = partialmethod(_compared, holds=operator.le)
    greater = partialmethod(_compared, holds=operator.gt)
    greater_equal = partialmethod(_compared, holds=operator.ge)
    equal = partialmethod(_compared, holds=operator.eq)
    not_equal = partialmethod(_compared, holds=operator.ne)


def recompute_extreme_draws(
    bound: Bound,
    name: str,
    plain: Floats,
    evaluator: Evaluator,
    logs: Mapping[str, Array],
    extreme: Mask | bool = False,
) -> Floats:
    """A definition's `plain` draws, with those that may be wrong worked out again in extended arithmetic.

    `evaluator` holds the draws of what it reads, and `logs` the logarithms of some of them. A draw may be
    wrong if it is marked `extreme`, is not finite, or reads a value that is at or very near a bound.
    """
    program = bound.program
    if name not in program.derived or name in bound.observed or not is_ill_conditioned(program, name):
        return plain
    inputs = {each: affine.offset_of(evaluator.array(each)) for each in program.parents(name)}
    underflowed = {each: _underflowed(program, each, inputs[each]) for each in inputs.keys() & program.random}
    doubtful = extreme | _in_any_element(~np.isfinite(plain))
    for each in underflowed:
        doubtful |= _in_any_element(underflowed[each] | np.isinf(inputs[each]))
        if each in logs:
            nearness = np.fmin(-np.abs(logs[each]["log"]), logs[each]["log_complement"])
            doubtful |= _in_any_element(nearness < -EXTREME_LOG)
    if not doubtful.any():
        return plain
    rng = np.random.default_rng(0)

    def extended(each: str, draws: Array) -> Value:
        if len(inputs[each]) < len(plain):  # it is the same in every draw
            return inputs[each]
        value = inputs[each][draws]
        if any(draw.distribution.discrete for draw in program.variables[each].draws):
            return value
        # What has underflowed and left no logarithm is lost. A random mark keeps two such from being equal.
        lost = np.where(underflowed[each][draws], LEAST_EXPONENT + rng.random(value.shape), -HUGE)
        if each not in logs:
            return Extended.of(value, lost)
        log, log_complement = logs[each]["log"][draws], logs[each]["log_complement"][draws]
        return Extended.where(np.isnan(log), Extended.of(value, lost), Extended.of_logs(log, log_complement))

    found, again = plain.copy(), np.flatnonzero(doubtful)
    step = max(1, NUMBERS_AT_ONCE // max(array[0].size for array in (plain, *inputs.values())))
    try:
        for draws in np.split(again, range(step, len(again), step)):
            values = {each: extended(each, draws) for each in inputs}
            value = RecordEvaluator(bound.evaluator, values, Extended).array(name)
            found[draws] = Extended.of(value).rounded()
    except NoRule:
        pass  # the floats stand
    except PrecisionLost:
        span = program.variables[name].statements[0].span
        cause = "hangs on differences between draws that are too small or too large for floating point"
        raise UnsolvableError(f"{name} {cause}", span, MILDER_PRIORS) from None
    return found


def _underflowed(program: Program, name: str, values: Floats) -> Mask:
    """The draws of a positive continuous variable that are 0. What is always 0 is data, or undefined."""
    families = [draw.distribution for draw in program.variables[name].draws]
    if any(family.discrete or family.rank == 2 or np.any(family.bounds()[0] != 0) for family in families):
        return np.zeros((len(values),) + (1,) * (values.ndim - 1), bool)
    zeros = values == 0
    return zeros & ~zeros.all(axis=0) if len(values) > 1 else zeros


def _in_any_element(found: Mask) -> Mask:
    return np.asarray(found.reshape(len(found), -1).any(axis=1))
