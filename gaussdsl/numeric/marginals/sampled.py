"""The law that draws stand for."""

import math

import numpy as np

from gaussdsl.arrays import Floats
from gaussdsl.numeric.marginals.tails import NO_MEAN, NO_VARIANCE, UNRELIABLE, tail_shapes
from gaussdsl.numeric.queries.ranges import TailedInterval

FEW = 10  # draws at each end


class Empirical:
    """`values` has the axes (draws, elements). `known` is their exact mean and variance, or their range."""

    family = shown = None
    method = "draws"

    def __init__(self, values: Floats, known: tuple[Floats, Floats] | TailedInterval) -> None:
        self.shape, self._sorted = values.shape[1:], np.sort(values, axis=0)
        if isinstance(known, TailedInterval):
            with np.errstate(all="ignore"):
                self.mean, self.var, self.se = _estimates(values, self._sorted, known)
        else:
            (self.mean, self.var), self.se = known, np.zeros(self.shape)
        self.discrete = bool((values == np.round(values)).all())
        self.mode = np.full(self.shape, np.nan)

    def quantile(self, q: float) -> Floats:
        count = len(self._sorted)
        return self._sorted[min(count - 1, max(0, math.ceil(q * count) - 1))]

    def cdf(self, x: Floats | float) -> Floats:
        points = x + np.zeros(self.shape)
        columns = enumerate(self._sorted.T)
        counts = [np.searchsorted(column, points[..., k], side="right") for k, column in columns]
        return np.stack(counts, axis=-1) / len(self._sorted)

    def density(self, x: Floats) -> Floats:
        """A triangular kernel estimate."""
        if self.discrete:
            return self.cdf(x) - self.cdf(x - 0.5)
        step = (self.quantile(0.75) - self.quantile(0.25)) / 24
        with np.errstate(all="ignore"):
            return sum(self.cdf(x + k * step) - self.cdf(x - k * step) for k in range(1, 7)) / (42 * step)


def _estimates(values: Floats, ordered: Floats, known: TailedInterval) -> tuple[Floats, Floats, Floats]:
    """The mean, the variance and the mean's standard error; NaN where they do not exist or cannot be told.

    Where a few draws make nearly all the spread, others that were not drawn may matter as much. So, as
    Agresti and Coull (1998) do for a proportion, the error counts two more at each end of the range.
    """
    count, median = len(values), ordered[len(values) // 2]
    mean, var = values.mean(axis=0), values.var(axis=0, ddof=1)
    outermost = ((np.concatenate([ordered[:FEW], ordered[-FEW:]]) - median) ** 2).sum(axis=0)
    alike = ordered[0] == ordered[-1]
    by_few = alike | (outermost >= 0.9 * count * (var + (mean - median) ** 2))
    bounded = np.isfinite(known.high - known.low)
    unseen = np.where(
        by_few & bounded, 2 * ((known.low - median) ** 2 + (known.high - median) ** 2) / count, 0
    )

    # The draws' tails judge only what the range leaves open, and what lies in draws rarer than these.
    order, trusted = known.order, bounded | ~(known.exponential | by_few)
    shapes, examined = np.zeros(len(order)), ~(trusted & (order > 2))
    shapes[examined] = tail_shapes(ordered[:, examined])
    has_mean = ((shapes < NO_MEAN) | trusted & (order > 1)) & ~(known.sharp & (order <= 1))
    has_var = (shapes < np.where(order > 2, UNRELIABLE, NO_VARIANCE)) & ~(known.sharp & (order <= 2))
    var = np.where(has_var & np.isfinite(var), var, np.nan)
    se = np.where(alike & ~bounded, np.nan, np.sqrt((var + unseen) / count))
    return np.where(has_mean & np.isfinite(mean), mean, np.nan), var, se
