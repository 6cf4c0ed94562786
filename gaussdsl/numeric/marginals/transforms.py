"""A change of variable from the whole line to an interval: identity, sinh, exponential or logistic."""

from dataclasses import dataclass
from math import inf, isfinite, log, nan

import numpy as np

from gaussdsl.arrays import Floats


@dataclass(frozen=True)
class IntervalTransform:
    """Maps an unconstrained coordinate u to a value x from `low` to `high`, the ends being u = -inf, inf."""

    low: float = -inf
    high: float = inf
    sinh: tuple[float, float] | None = None  # the whole line as centre + scale sinh(u), for very long tails

    @property
    def logarithmic(self) -> bool:
        """Whether, towards each end, the coordinate is the log of a distance."""
        return any(self.closed) or self.sinh is not None

    @property
    def closed(self) -> tuple[bool, bool]:
        """Whether it is bounded below, and above."""
        return isfinite(self.low), isfinite(self.high)

    def value(self, u: Floats) -> Floats:
        low, high = self.low, self.high
        if self.sinh:
            return self.sinh[0] + self.sinh[1] * np.sinh(u)
        if all(self.closed):  # measured from the nearest of the ends and the middle, to keep its digits
            inset = (high - low) / (1 + np.exp(np.abs(u)))
            middle = (low + high) / 2 + (high - low) / 2 * np.tanh(u / 2)
            return np.where(u < -1, low + inset, np.where(u > 1, high - inset, middle))
        if isfinite(low):
            return low + np.exp(u)
        return high - np.exp(-u) if isfinite(high) else u

    def coordinate(self, x: Floats) -> Floats:
        if not any(self.closed):
            return np.arcsinh((x - self.sinh[0]) / self.sinh[1]) if self.sinh else x
        x = np.clip(x, self.low, self.high)
        below, above = self.closed
        return (np.log(x - self.low) if below else 0) - (np.log(self.high - x) if above else np.zeros(()))

    def logs(self, u: Floats) -> tuple[Floats | float, Floats | float]:
        """log x and log(1 - x), where the coordinate holds them better than the value does; else NaN."""
        if self.low != 0:
            return nan, nan
        if self.high == inf:
            return u, nan
        log_complement = -np.logaddexp(0, u) if self.high == 1 else nan
        return log(self.high) - np.logaddexp(0, -u), log_complement

    def log_slope(self, u: Floats) -> Floats:
        """log dx/du."""
        if self.sinh:
            return log(self.sinh[1] / 2) + np.logaddexp(u, -u)
        below, above = self.closed
        if below and above:
            return log(self.high - self.low) - np.abs(u) - 2 * np.log1p(np.exp(-np.abs(u)))
        if below:
            return u
        return -u if above else np.zeros_like(u)

    def start(self, guess: float | None) -> float:
        """The coordinate of a guess that lies inside the interval, and otherwise 0."""
        inside = guess is not None and self.low < guess < self.high
        return float(self.coordinate(np.array(guess, float))) if inside else 0.0
