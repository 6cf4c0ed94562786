"""The law of a sum of light-tailed continuous terms, by multiplying their Fourier transforms on one grid."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from gaussdsl.arrays import Floats, Mask
from gaussdsl.numeric.marginals.convolution import Scaled
from gaussdsl.numeric.marginals.densities import Differenced

CELLS = 2**16
EDGE = 1e-11  # the mass left off each end of a term
CHECKED = np.array([0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 0.75, 0.9, 0.975, 0.995, 0.999])


class Gridded(Differenced):
    """The terms each have one case, and are rounded to a grid and to one half as fine.

    The error goes as the square of the step, so the two give both its size and Richardson's correction.
    """

    def __init__(self, terms: Sequence[Scaled], shift: float) -> None:
        self._lost = len(terms) * EDGE
        self._tolerance = 3e-7 * (len(terms) + 7) ** 2  # of a tail: 3e-5 for three terms, and 3e-3 for 100
        self.bounds = shift + np.sort([term.coef * np.ravel(term.law.bounds) for term in terms]).sum(axis=0)
        ends = np.sort([term.coef * term.law.quantile(np.array([EDGE, 1 - EDGE])) for term in terms])
        step = np.diff(ends).sum() / (CELLS - 4 * len(terms))
        masses = []
        for term, (low, high) in zip(terms, ends, strict=True):
            faces = low + step * np.arange(2 * np.ceil((high - low) / step / 2) + 1)
            masses.append(np.abs(np.diff(term.law.cdf(faces / term.coef))))
        mean = shift + sum((term.coef * term.law.mean).item() for term in terms)
        self._fine = _convolved(masses, CELLS, step, mean)
        self._coarse = _convolved([each[::2] + each[1::2] for each in masses], CELLS // 2, 2 * step, mean)

    @classmethod
    def attempt(cls, terms: Sequence[Scaled], shift: float) -> "Gridded | None":
        """None if the grid is too coarse for a heavy tail or a spike."""
        if not all(0 < term.law.var.item() < np.inf for term in terms):
            return None
        law = cls(terms, shift)
        return law if law.is_accurate(law.rough_quantiles(CHECKED)).all() else None

    def is_accurate(self, x: Floats) -> Mask:
        fine, coarse = np.interp(x, *self._fine), np.interp(x, *self._coarse)
        tail = np.minimum(fine, (1 - fine).clip(1e-5))
        return np.abs(fine - coarse) + self._lost <= self._tolerance * tail

    def cdf(self, x: Floats) -> Floats:
        return ((4 * np.interp(x, *self._fine) - np.interp(x, *self._coarse)) / 3).clip(0, 1)

    def _mean_density(self, edges: Floats) -> Floats:
        """Read between the cells' centres, so that a peak is not a step."""
        faces, levels = self._fine
        return np.interp(edges[1:] + edges[:-1], faces[1:] + faces[:-1], np.diff(levels) / np.diff(faces))

    def rough_quantiles(self, levels: Floats) -> Floats:
        return np.interp(levels, *self._fine[::-1])

    def quantile(self, q: float) -> float:
        return float(4 * np.interp(q, *self._fine[::-1]) - np.interp(q, *self._coarse[::-1])) / 3


def _convolved(masses: Sequence[Floats], cells: int, step: float, mean: float) -> tuple[Floats, Floats]:
    """The cells' upper faces, placed so that the mean is right, and the cdf at each."""
    spectrum = reduce(np.multiply, (np.fft.rfft(each, cells) for each in masses))
    total = np.fft.irfft(spectrum).clip(0)
    total /= total.sum()
    centres = step * np.arange(cells)
    return centres + (mean - total @ centres + step / 2), total.cumsum()
