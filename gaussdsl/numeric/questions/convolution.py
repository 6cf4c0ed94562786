"""The law of a sum of several independent addends, by multiplying their Fourier transforms on one grid."""

from collections.abc import Sequence
from types import SimpleNamespace

import numpy as np

from gaussdsl.arrays import Floats
from gaussdsl.families import Law
from gaussdsl.numeric.blocks.solved import picked
from gaussdsl.numeric.questions.space import Addend, NoClosedForm

CELLS = 2**16
WORK = 2_000  # addends times rows
EDGE = 1e-11  # the mass left off each end of an addend


class Convolution:
    """It has one world and a case for each row, as an addend's law does.

    A grid too coarse for a heavy tail or a spike shows in its variance, and is refused.
    """

    family, method = SimpleNamespace(name=None), "quadrature"

    def __init__(self, addends: Sequence[Addend]) -> None:
        self.shape = np.broadcast_shapes(*(a.law.shape for a in addends), *(a.coef.shape for a in addends))
        if self.shape[0] > 1 or self.shape[1] * len(addends) > WORK:
            raise NoClosedForm
        coefs = [np.broadcast_to(addend.coef, self.shape) for addend in addends]
        self.discrete = all(addend.law.discrete for addend in addends)
        mixed = self.discrete != any(addend.law.discrete for addend in addends)
        if mixed or (self.discrete and np.any(np.mod(coefs, 1))):
            raise NoClosedForm
        self.mean = np.sum([addend.coef * addend.law.mean for addend in addends], axis=0)
        self.var = np.sum([coef**2 * a.law.var for a, coef in zip(addends, coefs, strict=True)], axis=0)
        if not (np.isfinite(self.var) & (self.var > 0)).all():
            raise NoClosedForm
        self._rows: list[tuple[Floats, Floats]] = []
        for k in range(self.shape[1]):
            terms = [(picked(a.law, 0, k), c[0, k]) for a, c in zip(addends, coefs, strict=True) if c[0, k]]
            self._rows.append(self._row(terms, k))
        self.mode = np.array([[values[np.diff(levels, prepend=0).argmax()] for values, levels in self._rows]])

    def _row(self, terms: Sequence[tuple[Law, float]], row: int) -> tuple[Floats, Floats]:
        """Points, and the cdf at each."""
        ends = np.sort([coef * law.quantile(np.array([EDGE, 1 - EDGE])) for law, coef in terms])
        width = np.diff(ends).sum()
        if not np.isfinite(width) or (self.discrete and width >= CELLS):
            raise NoClosedForm
        step = 1 if self.discrete else width / (CELLS - 2 * len(terms))
        spectrum = np.ones(CELLS // 2 + 1, complex)
        for (law, coef), (low, high) in zip(terms, ends, strict=True):
            faces = low + step * (np.arange(np.ceil((high - low) / step) + 2) - self.discrete / 2)
            spectrum *= np.fft.rfft(np.abs(np.diff(law.cdf(faces / coef))), CELLS)
        masses, values = np.fft.irfft(spectrum).clip(0), ends[:, 0].sum() + step * np.arange(CELLS)
        masses /= masses.sum()
        centre = masses @ values
        if abs(masses @ (values - centre) ** 2 / self.var[0, row] - 1) > 2e-4:
            raise NoClosedForm
        return values if self.discrete else values + (self.mean[0, row] - centre + step / 2), masses.cumsum()

    def cdf(self, x: Floats) -> Floats:
        x = np.floor(x) if self.discrete else x
        x = x + np.zeros(self.shape)
        return np.stack([np.interp(x[..., k], *row, left=0) for k, row in enumerate(self._rows)], axis=-1)

    def sf(self, x: Floats) -> Floats:
        return 1 - self.cdf(x)

    def quantile(self, q: Floats) -> Floats:
        found = []
        for level, (values, levels) in zip((q + np.zeros(self.shape))[0], self._rows, strict=True):
            at = min(int(np.searchsorted(levels, level)), CELLS - 1)
            found.append(values[at] if self.discrete else np.interp(level, levels, values))
        return np.array([found])


def folded(addends: list[Addend]) -> list[Addend]:
    """At most two addends, with the same sum."""
    return addends if len(addends) < 3 else [Addend(Convolution(addends), np.ones((1, 1)))]
