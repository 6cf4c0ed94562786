"""How far to trust a result, and what to try next.

An attempt is trusted if its route has a cheap bound on the rounding, or else as far as it agrees with a
twin that was run with other rounding errors. A better attempt is made while the error is above AIM if that
is quick, and while it is above ENOUGH in any case.
"""

from __future__ import annotations

import decimal
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from gaussdsl.arrays import Floats, Ints, Mask
from gaussdsl.errors import NotComputable
from gaussdsl.numeric.engine.arithmetic import EPS, Arithmetic, Decimals, PerturbedFloats

AIM, DOUBT, ENOUGH = 1e-10, 1e-8, 1e-6  # errors, as a share of a variance or of a standard deviation
QUICK, BUDGET = 0.25, 60.0  # seconds
DIGITS = 50, 100, 350, 700, 2000, 6000
TWINS = 3  # in floats

Result = TypeVar("Result")


class Inaccurate(NotComputable):
    """No attempt can be trusted in these worlds."""

    def __init__(self, refused: Mask, singular: bool = False) -> None:
        why, fix = (
            "rounding errors grow too large, and the model is too big to solve with more digits",
            "look for unknowns that the data cannot tell apart, and give them priors of a realistic size",
        )
        if singular:
            why = "a covariance is so nearly singular that its last digits decide the result"
            fix = "give the observations noise of at least 1e-9 of that variance, or use a rougher kernel"
        super().__init__(f"the posterior cannot be computed accurately: {why}", fix=fix)
        self.refused = refused


class Attempt(NamedTuple, Generic[Result]):
    """A way to get a result for some worlds, and its twins."""

    seconds: float  # for each world, roughly
    first: Callable[[Ints], Result]
    twins: Sequence[Callable[[Ints], Result]] = ()
    digits: int = 0
    beyond: float = 0.0  # seconds that it would take just to prepare the next attempt


def floats(work: float, run: Callable[[Arithmetic, Ints], Result]) -> Attempt[Result]:
    twins = [partial(run, PerturbedFloats(seed)) for seed in range(TWINS)]
    return Attempt(work * 1e-9, partial(run, Arithmetic()), twins)


def decimals(
    work: float, run: Callable[[Arithmetic, Ints], Result], check: Callable[[Arithmetic, Ints], Result]
) -> Iterator[Attempt[Result]]:
    """Ever more digits, each compared with `check` at fewer."""

    def having(way: Callable[[Arithmetic, Ints], Result], digits: int) -> Callable[[Ints], Result]:
        def solve(worlds: Ints) -> Result:
            with precision(digits):
                return way(Decimals(digits), worlds)

        return solve

    for fewer, more in pairwise(DIGITS):
        seconds = 1e-3 + work * 1e-6 * (1 + (more / 400) ** 2)
        yield Attempt(seconds, having(run, more), [having(check, fewer)], more)


@contextmanager
def precision(digits: int) -> Iterator[None]:
    """Arithmetic that gives NaN or infinity in silence, for the checks to find."""
    context = decimal.Context(digits or 1, Emin=decimal.MIN_EMIN, Emax=decimal.MAX_EMAX, traps=[])
    with np.errstate(all="ignore"), decimal.localcontext(context):
        yield


def pending(error: Floats, seconds: float, quick: float = QUICK) -> Ints:
    """The worlds for which an attempt that takes this long for each is worth making."""
    worlds = (error > AIM).nonzero()[0]
    return worlds if seconds * len(worlds) <= quick else (error > ENOUGH).nonzero()[0]


def may_be_luck(gaps: Floats, squares: Floats) -> Mask:
    """Where a twin's agreement needs another's.

    An error that comes from one cancellation has only a few possible values, so a twin may share it by
    chance. The signs are a gap that shows some rounding, or residuals so large that they would magnify it.
    """
    return (gaps <= ENOUGH) & ((gaps > DOUBT) | (EPS * squares > ENOUGH))


def gap(a: Floats, b: Floats, scale: Floats | float, floor: Floats | float = 0.0) -> Floats:
    """Each world's greatest difference, as a share of `scale`. One below `floor` is a mere doubt."""
    difference = abs(a - b)
    share = difference / (scale + 1e-290)
    share = np.where(difference < floor, np.minimum(share, DOUBT), share).reshape(len(share), -1)
    worst = share.max(1, initial=0)
    return np.where(np.isnan(worst), np.inf, worst)


def moments_gap(
    a: tuple[Floats, ...], b: tuple[Floats, ...], floors: tuple[Floats, Floats] | None = None
) -> Floats:
    """The gap between two pairs of means and variances.

    Means that are huge beside their standard deviations leave their own rounding in the small ones.
    """
    (mean, var), (low_mean, low_var), sd = a, floors or (0.0, 0.0), np.sqrt(a[1])
    low_mean = low_mean + np.minimum(1e-3 * sd, 1e-11 * abs(mean).max(1, keepdims=True, initial=0))
    return np.maximum(gap(mean, b[0], sd + abs(mean) / 100, low_mean), gap(var, b[1], var, low_var))


def squares_gap(a: Floats, b: Floats) -> Floats:
    return gap(a, b, a + 1e-16, DOUBT)
