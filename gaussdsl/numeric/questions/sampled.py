"""The law that draws stand for."""

import math

import numpy as np

from gaussdsl.arrays import Floats
from gaussdsl.numeric.questions.tails import NO_MEAN, NO_VARIANCE, tail_shapes


class Sampled:
    """`values` has the axes (draws, elements). `exact` is the mean and variance, where they are known."""

    family = shown = None
    method = "draws"

    def __init__(self, values: Floats, exact: tuple[Floats, Floats] | None = None) -> None:
        self.shape, self._sorted = values.shape[1:], np.sort(values, axis=0)
        if exact:
            (self.mean, self.var), self.se = exact, np.zeros(self.shape)
        else:
            heavy = tail_shapes(self._sorted)
            with np.errstate(all="ignore"):
                self.mean = np.where(heavy < NO_MEAN, values.mean(axis=0), np.nan)
                self.var = np.where(heavy < NO_VARIANCE, values.var(axis=0, ddof=1), np.nan)
            self.se = np.sqrt(self.var / len(values))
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
