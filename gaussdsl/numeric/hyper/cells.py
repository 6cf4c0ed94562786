"""A sparse table of masses on whole-number indices, and its subdivision into a smooth distribution."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gaussdsl.arrays import Array, Floats, Ints, Mask

NODES = np.arange(-2, 3)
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
class Cells:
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

    def collapse(self, kept: Mask) -> "Cells":
        """Sum over the axes that are not kept."""
        index, inverse = distinct(self.index * kept)
        mass = np.bincount(inverse, self.weights)
        return Cells(index[mass > 0], np.log(mass[mass > 0]), self.origin, self.size)

    def imbalance(self, k: int) -> float:
        """How unevenly lines along axis k divide between odd and even points: the error of a doubled step."""
        _, line = distinct(self.index * (np.arange(self.index.shape[1]) != k))
        return float(np.abs(np.bincount(line, self.weights * (1 - 2 * (self.index[:, k] % 2)))).sum())

    def split(self, k: int, parts: int) -> "Cells":
        """Cut each cell along axis k, by a quartic through the log masses of it and its neighbours.

        Spreading a cell's mass evenly adds a variance of 1/12, which w - w''/24 takes away again (Sheppard).
        """
        around = (
            np.stack([np.append(self.log, np.nan)[self.beside(k, n)] for n in NODES], axis=1)
            - self.log[:, None]
        )
        quartic, parabola = around @ QUARTIC, np.zeros_like(around)
        parabola[:, 1], parabola[:, 2] = (around[:, 3] - around[:, 1]) / 2, (around[:, 3] + around[:, 1]) / 2
        parabola = np.where((np.abs(parabola[:, 2:3]) < 3), parabola, 0)
        terms = np.where((np.abs(quartic[:, 3:]) < 0.2).all(axis=1, keepdims=True), quartic, parabola)
        powers = np.vander((np.arange(parts) + 0.5) / parts - 0.5, 5, increasing=True).T
        first = terms[:, 1:] * np.arange(1, 5) @ powers[:4]
        second = terms[:, 2:] * np.array([2, 6, 12]) @ powers[:3]
        sheppard = np.log1p(-np.clip((second + first**2) / (24 * parts**2), -0.5, 0.5))
        own = np.arange(self.index.shape[1]) == k
        index = (self.index * np.where(own, parts, 1))[:, None] + np.arange(parts)[:, None] * own
        size = self.size / np.where(own, parts, 1)
        log = self.log[:, None] + terms @ powers + sheppard
        return Cells(index.reshape(-1, len(own)), log.ravel(), self.origin + (size - self.size) / 2, size)
