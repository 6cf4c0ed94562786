"""A sparse table of masses on whole-number indices, and its subdivision into a smooth distribution."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gaussdsl.arrays import Array, Floats, Ints, Mask

NODES = range(-2, 3)
QUARTIC = np.linalg.inv(np.vander(NODES, increasing=True)).T  # from values at the nodes to coefficients


def keys(index: Ints, low: Ints, high: Ints) -> Ints:
    """A number for each row of indices between `low` and `high`."""
    return np.ravel_multi_index(tuple((index - low).T), tuple(high - low + 1))


def distinct(index: Ints) -> tuple[Ints, Ints]:
    """The distinct rows, and which of them each row is."""
    _, first, inverse = np.unique(
        keys(index, index.min(0), index.max(0)), return_index=True, return_inverse=True
    )
    return index[first], inverse


@dataclass(frozen=True)
class SparseHistogram:
    """Cell i holds the mass exp(log[i]) and is centred at `origin + size * index[i]` on the lattice."""

    index: Ints
    log: Floats
    origin: Floats | float = 0.0
    size: Floats | float = 1.0

    @cached_property
    def weights(self) -> Floats:
        weights = np.exp(self.log - self.log.max())
        return weights / weights.sum()

    @cached_property
    def _sorted(self) -> tuple[Ints, Ints, Ints, Ints]:
        low, high = self.index.min(0) - 1, self.index.max(0) + 1
        own = keys(self.index, low, high)
        order = np.argsort(own)
        return low, high, own[order], order

    def find(self, index: Ints) -> Ints:
        """The row of each index, or -1."""
        low, high, own, order = self._sorted
        wanted = keys(np.clip(index, low, high), low, high)
        at = np.minimum(np.searchsorted(own, wanted), len(own) - 1)
        return np.where(own[at] == wanted, order[at], -1)

    def beside(self, k: int, offset: int) -> Ints:
        """The row of each cell's neighbour along axis k, or -1."""
        return self.find(self.index + offset * (np.arange(self.index.shape[1]) == k))

    def place(self, index: Array) -> Floats:
        return self.origin + self.size * index

    def collapse(self, kept: Mask) -> "SparseHistogram":
        """Sum over the axes that are not kept."""
        index, inverse = distinct(self.index * kept)
        mass = np.bincount(inverse, self.weights)
        return SparseHistogram(index[mass > 0], np.log(mass[mass > 0]), self.origin, self.size)

    def imbalance(self, k: int) -> float:
        """How unevenly lines along axis k divide between odd and even points: the error of a doubled step."""
        _, line = distinct(self.index * (np.arange(self.index.shape[1]) != k))
        return float(np.abs(np.bincount(line, self.weights * (1 - 2 * (self.index[:, k] % 2)))).sum())

    def split(self, k: int, parts: int, spread: bool = True) -> "SparseHistogram":
        """Cut each cell along axis k, by a curve through the log masses of it and its neighbours.

        To `spread` a cell's mass evenly adds a variance of 1/12, which w - w''/24 takes away (Sheppard).
        """
        around = np.stack([np.append(self.log, np.nan)[self.beside(k, n)] for n in NODES], axis=1)
        with np.errstate(all="ignore"):
            curve = _curve(around - self.log[:, None], (np.arange(-1, parts + 1) + 0.5) / parts - 0.5)
            behind, log, ahead = curve[:, :-2], curve[:, 1:-1], curve[:, 2:]
            bend = ahead - 2 * log + behind + ((ahead - behind) / 2) ** 2
            log = self.log[:, None] + log + spread * np.log1p(-np.clip(bend / 24, -0.5, 0.5))
        own = np.arange(self.index.shape[1]) == k
        index = (self.index * np.where(own, parts, 1))[:, None] + np.arange(parts)[:, None] * own
        size = self.size / np.where(own, parts, 1)
        return SparseHistogram(
            index.reshape(-1, len(own)), log.ravel(), self.origin + (size - self.size) / 2, size
        )


def _curve(values: Floats, t: Floats) -> Floats:
    """Interpolate at `t` each row of values at the NODES, of which the middle one is 0.

    A quartic serves, except on a flank that falls exponentially, as a gamma's does on the log scale.
    There it is a parabola plus c r^t, where r is the ratio of the two third differences.
    """
    second, third = np.diff(values, 2), np.diff(values, 3)
    parabola = (values[:, 3:4] - values[:, 1:2]) / 2 * t + second[:, 1:2] / 2 * t**2
    r = third[:, 1:] / third[:, :1]
    residue = r**t - 1 - (r - 1 / r) / 2 * t - (r - 2 + 1 / r) / 2 * t**2
    exponential = parabola + third[:, :1] * r**2 / (r - 1) ** 3 * residue
    steepening = np.where(r > 1, second[:, 2:], second[:, :1]) / second[:, 1:2]
    flank = (np.abs(np.log(r)) > 0.3) & (steepening > 1.5) & (second[:, 1:2] < 0)
    quartic = values @ QUARTIC @ np.vander(t, 5, increasing=True).T
    curve = np.where(flank, exponential, np.where(np.abs(third).max(1, keepdims=True) < 5, quartic, parabola))
    ceiling = np.fmax.reduce(values[:, 1:4], axis=1, keepdims=True) + 0.5
    return np.where(np.isfinite(curve), np.minimum(curve, ceiling), 0)
