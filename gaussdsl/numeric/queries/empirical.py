"""The empirical distribution of Monte Carlo draws, and whether its moments can be trusted.

Far out, a tail is generalised Pareto with some shape k, and only the moments below 1/k exist. The shape is
estimated from the largest draws as Zhang and Stephens (2009) do.
"""

import math

import numpy as np

from gaussdsl.arrays import Floats, Mask
from gaussdsl.families.law import Law, Points
from gaussdsl.numeric.queries.interval_arithmetic import TailedInterval

NO_MEAN, NO_VARIANCE = 0.87, 0.42  # the shapes 1 and 1/2, less two standard errors of an estimate
UNRELIABLE = 0.7  # the shape past which the draws say little of a variance that is known to exist
TAIL_DRAWS = 1000  # the most that a shape is estimated from
FEWEST_DISTINCT = 50  # a tail with no more values than this is a count's, and has no Pareto shape
PROFILE_POINTS = 60  # in the grid that the profile likelihood is averaged over
OUTERMOST = 10  # draws at each end, which are checked for making nearly all the spread
KERNEL_STEPS, STEPS_PER_IQR = 6, 24  # the density's kernel reaches 6/24 of the interquartile range each way


class Empirical(Law):
    """`values` has the axes (draws, elements). `known` is their exact mean and variance, or their range."""

    method = "draws"

    def __init__(self, values: Floats, known: tuple[Floats, Floats] | TailedInterval) -> None:
        self.shape, self._sorted = values.shape[1:], np.sort(values, axis=0)
        self.discrete = bool((values == np.round(values)).all())
        if isinstance(known, tuple):
            self.mean, self.var = known
        else:
            self.mean, self.var, self.se = _estimates(values, self._sorted, known)

    def quantile(self, q: float) -> Floats:
        count = len(self._sorted)
        return self._sorted[min(count - 1, max(0, math.ceil(q * count) - 1))]

    def cdf(self, x: Points) -> Floats:
        points = x + np.zeros(self.shape)
        columns = enumerate(self._sorted.T)
        counts = [np.searchsorted(column, points[..., k], side="right") for k, column in columns]
        return np.stack(counts, axis=-1) / len(self._sorted)

    def density(self, x: Points) -> Floats:
        """A kernel density estimate, whose triangular kernel is a stack of boxes."""
        if self.discrete:
            return self.cdf(x) - self.cdf(x - 0.5)
        step = (self.quantile(0.75) - self.quantile(0.25)) / STEPS_PER_IQR
        with np.errstate(all="ignore"):
            boxes = (self.cdf(x + k * step) - self.cdf(x - k * step) for k in range(1, KERNEL_STEPS + 1))
            return sum(boxes) / (KERNEL_STEPS * (KERNEL_STEPS + 1) * step)


@np.errstate(all="ignore")
def _estimates(values: Floats, ordered: Floats, known: TailedInterval) -> tuple[Floats, Floats, Floats]:
    """The mean, the variance and the mean's standard error; NaN where they do not exist or cannot be told.

    Where a few draws make nearly all the spread, others that were not drawn may matter as much. So, as
    Agresti and Coull (1998) do for a proportion, the error counts two more at each end of the range.
    """
    count, median = len(values), ordered[len(values) // 2]
    mean, var = values.mean(axis=0), values.var(axis=0, ddof=1)
    outer_squares = ((np.concatenate([ordered[:OUTERMOST], ordered[-OUTERMOST:]]) - median) ** 2).sum(axis=0)
    constant = ordered[0] == ordered[-1]
    rests_on_few = constant | (outer_squares >= 0.9 * count * (var + (mean - median) ** 2))
    bounded = np.isfinite(known.high - known.low)
    has_mean, has_var = _moments_exist(ordered, known, trusted=bounded | ~(known.exponential | rests_on_few))

    var = np.where(has_var & np.isfinite(var), var, np.nan)
    end_squares = 2 * ((known.low - median) ** 2 + (known.high - median) ** 2)
    unseen = np.where(rests_on_few & bounded, end_squares / count, 0)
    se = np.where(constant & ~bounded, np.nan, np.sqrt((var + unseen) / count))
    return np.where(has_mean & np.isfinite(mean), mean, np.nan), var, se


def _moments_exist(ordered: Floats, known: TailedInterval, trusted: Mask) -> tuple[Mask, Mask]:
    """Whether the mean and the variance exist, and can be estimated from the draws.

    The draws' tails judge only what `known` leaves open, and what is not `trusted` because it may lie in
    draws rarer than these.
    """
    order = known.order
    shapes, examined = np.zeros(len(order)), ~(trusted & (order > 2))
    shapes[examined] = _tail_shapes(ordered[:, examined])
    has_mean = (shapes < NO_MEAN) | trusted & (order > 1)
    has_var = shapes < np.where(order > 2, UNRELIABLE, NO_VARIANCE)
    return has_mean & ~(known.sharp & (order <= 1)), has_var & ~(known.sharp & (order <= 2))


def _tail_shapes(ordered: Floats) -> Floats:
    """The heavier tail's Pareto shape in each sorted column of draws; 0 where both are plainly light."""
    shapes = np.where(np.isfinite(ordered[[0, -1]]).all(axis=0), 0.0, np.inf)
    count = min(TAIL_DRAWS, len(ordered) // 10)
    for tail in (ordered[-count - 1 :], -ordered[count::-1]):
        excess = tail[1:] - tail[0]
        may_be_heavy = excess[-1] > 10 * excess.mean(axis=0)
        for k in np.flatnonzero(may_be_heavy):
            if len(np.unique(excess[:, k])) > FEWEST_DISTINCT:
                shapes[k] = max(shapes[k], _pareto_shape(excess[excess[:, k] > 0, k]))
    return shapes


def _pareto_shape(excess: Floats) -> float:
    """Zhang and Stephens's estimate: b = -k / scale is averaged over a grid, by its profile likelihood."""
    grid = 1 - np.sqrt(PROFILE_POINTS / (np.arange(PROFILE_POINTS) + 0.5))
    b = 1 / excess[-1] + grid / (3 * excess[len(excess) // 4])
    k = np.log1p(-b[:, None] * excess).mean(axis=1)
    log_likelihood = len(excess) * (np.log(-b / k) - k - 1)
    weights = np.exp(log_likelihood - log_likelihood.max())
    return float(np.log1p(-np.average(b, weights=weights) * excess).mean())
