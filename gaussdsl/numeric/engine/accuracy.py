"""Estimating the rounding error of a result, and escalating to a better method while it is too large.

An attempt is trusted if its route has a cheap bound on the rounding, or else as far as it agrees with a
perturbed copy: the same computation with other rounding errors. Errors are relative, as a share of a variance
or of a standard deviation.
"""

import decimal
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from gaussdsl.arrays import Floats, Ints, Mask
from gaussdsl.errors import NotComputable
from gaussdsl.numeric.engine.arithmetic import EPS, TINY, Arithmetic, Decimals, PerturbedFloats

TARGET = 1e-10  # above this error, a better attempt is made if it is quick
DOUBT = 1e-8  # the error given to a result that is likely right, but worth a quick confirmation
TOLERANCE = 1e-6  # above this error, a result is refused
QUICK, BUDGET = 0.25, 60.0  # seconds for an attempt that is optional, and for one that is needed
DIGITS = 50, 100, 350, 700, 2000, 6000
PERTURBED_COPIES = 3  # the most that an attempt in floats is compared with
TOO_BIG = (
    "rounding errors grow too large, and the model is too big to solve with more digits",
    "look for unknowns that the data cannot tell apart, and give them priors of a realistic size",
)
SINGULAR = (
    "a covariance is so nearly singular that its last digits decide the result",
    "give the observations noise of at least 1e-9 of that variance, or use a rougher kernel",
)

Result = TypeVar("Result")
Run = Callable[[Arithmetic, Ints], Result]  # a computation for some batch members, in any arithmetic
Compare = Callable[[Result, Ints], Floats]
Scale = Floats | float


class Inaccurate(NotComputable):
    """No attempt can be trusted for the batch members that are `refused`."""

    def __init__(self, refused: Mask, singular: bool = False) -> None:
        why, fix = SINGULAR if singular else TOO_BIG
        super().__init__(f"the posterior cannot be computed accurately: {why}", fix=fix)
        self.refused = refused


class Attempt(NamedTuple, Generic[Result]):
    """A way to get a result for some batch members, and the perturbed copies that can check it."""

    seconds: float  # for each member, roughly
    run: Callable[[Ints], Result]
    perturbed: Sequence[Callable[[Ints], Result]] = ()
    digits: int = 0  # of its decimals, or 0 for floats
    setup_of_next: float = 0.0  # seconds that it would take just to prepare the next attempt


def in_floats(work: float, run: Run[Result]) -> Attempt[Result]:
    perturbed = [partial(run, PerturbedFloats(seed)) for seed in range(PERTURBED_COPIES)]
    return Attempt(work * 1e-9, partial(run, Arithmetic()), perturbed)


def in_decimals(work: float, run: Run[Result], check: Run[Result]) -> Iterator[Attempt[Result]]:
    """Ever more digits, each compared with `check` at fewer."""

    def checked(digits: int, members: Ints) -> Result:
        with precision(digits):
            return check(Decimals(digits), members)

    for fewer, more in pairwise(DIGITS):
        seconds = 1e-3 + work * 1e-6 * (1 + (more / 400) ** 2)
        yield Attempt(seconds, partial(run, Decimals(more)), [partial(checked, fewer)], more)


@contextmanager
def precision(digits: int) -> Iterator[None]:
    """The context to run an attempt in. It gives NaN or infinity in silence, for the checks to find."""
    context = decimal.Context(digits or 1, Emin=decimal.MIN_EMIN, Emax=decimal.MAX_EMAX, traps=[])
    with np.errstate(all="ignore"), decimal.localcontext(context):
        yield


def escalate(
    attempts: Iterable[Attempt[Result]], error: Floats, quick: float = QUICK
) -> Iterator[tuple[Attempt[Result], Ints]]:
    """Each attempt that is worth making, and the members that need it. The caller lowers `error` in place."""

    def pending(seconds: float) -> Ints:
        members = (error > TARGET).nonzero()[0]
        return members if seconds * len(members) <= quick else (error > TOLERANCE).nonzero()[0]

    for attempt in attempts:
        members = pending(attempt.seconds)
        if not len(members) or attempt.seconds * len(members) > BUDGET:
            return
        yield attempt, members
        if not len(pending(attempt.setup_of_next)):
            return


def estimate_error(
    attempt: Attempt[Result], members: Ints, bound: Floats, squares: Floats, compare: Compare[Result]
) -> Floats:
    """Each member's `bound` or, where that is too high, its greatest discrepancy from a perturbed copy.

    `compare` is given a copy's result, and the places in `members` that it was run for.
    """
    if not attempt.perturbed or bound.max() <= TARGET:
        return bound
    unsure, worst = np.flatnonzero(bound > TARGET), np.zeros(len(members))
    for run in attempt.perturbed:
        worst[unsure] = np.maximum(worst[unsure], compare(run(members[unsure]), unsure))
        # An error from one cancellation has few possible values, so a copy may share it by chance. The signs
        # are a discrepancy that shows some rounding, or residual `squares` so large as to amplify it.
        may_be_chance = (worst <= TOLERANCE) & ((worst > DOUBT) | (EPS * squares > TOLERANCE))
        unsure = np.flatnonzero(may_be_chance & (bound > TOLERANCE))
        if not len(unsure):
            break
    return np.where(bound <= TARGET, bound, np.minimum(bound, worst))


def discrepancy(a: Floats, b: Floats, scale: Scale, floor: Scale = 0.0) -> Floats:
    """Each member's greatest |a - b| / scale. A difference below `floor` counts as DOUBT at most."""
    difference = abs(a - b)
    share = difference / (scale + TINY)
    share = np.where(difference < floor, np.minimum(share, DOUBT), share).reshape(len(share), -1)
    worst = share.max(1, initial=0)
    return np.where(np.isnan(worst), np.inf, worst)


def moments_discrepancy(a: Sequence[Floats], b: Sequence[Floats], floors: Sequence[Scale] = (0, 0)) -> Floats:
    """The discrepancy between two pairs of means and variances, with a floor for each of the two.

    Means that are huge beside their standard deviations leave their own rounding in the small ones.
    """
    (mean, var), sd = a, np.sqrt(a[1])
    mean_floor = floors[0] + np.minimum(1e-3 * sd, 1e-11 * abs(mean).max(1, keepdims=True, initial=0))
    of_means = discrepancy(mean, b[0], sd + abs(mean) / 100, mean_floor)
    return np.maximum(of_means, discrepancy(var, b[1], var, floors[1]))


def squares_discrepancy(a: Floats, b: Floats) -> Floats:
    return discrepancy(a, b, a + 1e-16, DOUBT)
