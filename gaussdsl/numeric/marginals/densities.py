"""The density and mode of a continuous law that is known by its distribution function."""

from functools import cached_property

import numpy as np

from gaussdsl.arrays import Floats

FLAT = 1e-5  # densities that differ by this share count as equal
PEAKS = 20  # the most that are refined


class Differenced:
    method = "quadrature"
    bounds: Floats

    def cdf(self, x: Floats) -> Floats:
        raise NotImplementedError

    def rough_quantiles(self, levels: Floats) -> Floats:
        raise NotImplementedError

    def density(self, x: Floats) -> Floats:
        step = 1e-3 * np.ptp(self.rough_quantiles(np.array([0.25, 0.75])))
        return (self.cdf(x + step) - self.cdf(x - step)).clip(0) / (2 * step)

    @cached_property
    def mode(self) -> float:
        """By repeated grid refinement. It is NaN if the top is flat, or if several peaks are as high."""
        edges = np.unique(self.rough_quantiles(np.linspace(1e-9, 1 - 1e-9, 401)))
        heights = self._mean_density(edges)
        if self._is_flat(edges[max(heights.argmax() - 8, 0) : heights.argmax() + 10]):
            return np.nan
        around = np.pad(heights, 1)
        tops = np.flatnonzero(
            (heights >= np.maximum(around[:-2], around[2:])) & (heights > heights.max() / 2)
        )
        tops = tops[np.argsort(-heights[tops])[:PEAKS]]
        *others, (height, place) = sorted(self._peak(edges[max(k - 1, 0) : k + 3]) for k in tops)
        others = [other for other in others if abs(other[1] - place) > np.diff(edges)[tops].min()]
        return np.nan if others and others[-1][0] > height * (1 - FLAT) else place

    def _is_flat(self, edges: Floats) -> bool:
        """Thirty times the drop takes in at least five times as much of a parabola, but not of a plateau."""
        heights = self._mean_density(np.linspace(edges[0], edges[-1], 257))
        top = np.median(heights[heights >= 0.999 * heights.max()])  # a plateau's corners may be a little off
        level, near = (np.count_nonzero(np.abs(heights - top) < drop * top) for drop in (FLAT, 30 * FLAT))
        return bool(level >= max(8, near / 2))

    def _mean_density(self, edges: Floats) -> Floats:
        """Between each two neighbours."""
        with np.errstate(all="ignore"):
            return np.nan_to_num(np.diff(self.cdf(edges)) / np.diff(edges))

    def _peak(self, edges: Floats) -> tuple[float, float]:
        """The greatest density between these points, and where it is. A bound or 0 that is near is taken."""
        near, tops = np.ptp(edges) / 100, []
        for _ in range(3):
            edges = np.linspace(edges[0], edges[-1], 65)
            heights = self._mean_density(edges)
            k = int(heights.argmax())
            place, edges = (edges[k] + edges[k + 1]) / 2, edges[max(k - 1, 0) : k + 3]
            tops.append(heights[k])
        place = next((point for point in (*self.bounds, 0.0) if abs(point - place) < near), place)
        return tops[1], place  # the last is from differences so small that they are noisy
