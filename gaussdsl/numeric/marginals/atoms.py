"""The law of a sum of independent discrete terms, as a list of its values and their probabilities."""

from collections.abc import Sequence
from functools import cached_property, reduce

import numpy as np

from gaussdsl.arrays import Floats
from gaussdsl.families import ClosedForm
from gaussdsl.numeric.marginals import panels
from gaussdsl.numeric.marginals.convolution import Continuous
from gaussdsl.numeric.marginals.densities import Differenced
from gaussdsl.numeric.marginals.segments import Addend, NoClosedForm

TERMS = 4_000_000  # values that are listed at once
SHIFTS = 20_000  # values that are added to a continuous term
PRODUCTS = 200_000_000  # in a direct convolution, past which Fourier transforms are used
ROUNDING = 1e-12  # values that differ by this share of the terms' size are equal


def listed(law: ClosedForm, floor: float) -> Floats:
    """A count's values along a new first axis, less tails of probability `floor` (1e-13 if heavy)."""
    low, high = law.quantile(1e-13), law.quantile(1 - 1e-13)
    most = TERMS / low.size
    if not np.max(high - low) < most:
        raise NoClosedForm
    most = min(most, 1000 + 4 * np.max(high - low))  # a heavy tail is not followed to the floor
    while (law.cdf(low - 1) + law.sf(high) > floor).any():
        margin = np.ceil((high - low + 1) / 4)
        wider = np.maximum(low - margin, law.bounds[0]), np.minimum(high + margin, law.bounds[1])
        if np.max(wider[1] - wider[0]) > most:
            break
        low, high = wider
    return low + np.arange(np.max(high - low) + 1)[:, None]


class PointMasses:
    """`values` rise. `size` is that of the terms that they were added from, which sets their rounding."""

    def __init__(self, values: Floats, masses: Floats, size: float, method: str = "exact") -> None:
        self.values, self.masses, self.size, self.method = values, masses, size, method

    @classmethod
    def of(cls, addends: Sequence[Addend], floor: float) -> "PointMasses":
        """Each addend has one case, and is a count or has no variance."""
        terms = []
        for addend in addends:
            law, coef = addend.law, addend.coef.item()
            values = listed(law, floor)[:, 0] if law.discrete else law.mean
            masses = law.density(values) if law.discrete else np.ones(1)
            order = slice(None, None, 1 if coef > 0 else -1)
            terms.append(cls(coef * values[order], masses[order], float(masses @ np.abs(coef * values))))
        return reduce(lambda x, y: x.plus(y, floor), terms) if terms else cls(np.zeros(1), np.ones(1), 0)

    def plus(self, other: "PointMasses", floor: float) -> "PointMasses":
        size, method = self.size + other.size, max(self.method, other.method)
        if step := _common_step(self.values, other.values):
            a, b = (
                np.bincount(np.rint((x.values - x.values[0]) / step).astype(int), x.masses)
                for x in (self, other)
            )
            if len(a) * len(b) <= PRODUCTS:
                masses: Floats = np.convolve(a.astype(float), b)
            else:
                length, method = len(a) + len(b) - 1, "quadrature"
                padded = 1 << length.bit_length()
                masses = np.fft.irfft(np.fft.rfft(a, padded) * np.fft.rfft(b, padded))[:length]
                masses[masses < 1e-14 * masses.max()] = 0  # the transform's noise
            values = self.values[0] + other.values[0] + step * np.arange(len(masses))
        elif len(self.values) * len(other.values) <= TERMS:
            sums = np.add.outer(self.values, other.values).ravel()
            order = np.argsort(sums)
            starts = np.flatnonzero(np.diff(sums[order], prepend=-np.inf) > ROUNDING * size)
            values = sums[order[starts]]
            masses = np.add.reduceat(np.outer(self.masses, other.masses).ravel()[order], starts)
        else:
            raise NoClosedForm
        kept = masses > floor / len(masses)
        return PointMasses(
            np.where(np.abs(values) > ROUNDING * size, values, 0)[kept], masses[kept], size, method
        )

    def cdf(self, x: Floats, strict: bool = False) -> Floats:
        """P(X <= x), or with `strict` P(X < x)."""
        slack = ROUNDING * self.size * (-1 if strict else 1)
        count = np.searchsorted(self.values, x + slack, side="left" if strict else "right")
        return np.append(0, self.masses.cumsum())[count]

    def quantile(self, q: float) -> float:
        return self.values[np.searchsorted(self.masses.cumsum()[:-1], q * (1 - ROUNDING))]

    def density(self, x: Floats) -> Floats:
        return self.cdf(x) - self.cdf(x, strict=True)

    @property
    def mode(self) -> float:
        """NaN if several values are as probable."""
        best = self.values[self.masses >= self.masses.max() * (1 - 1e-11)]
        return best[0] if len(best) == 1 else np.nan


class Shifted(Differenced):
    """A continuous term plus a discrete one: a mixture of the first, moved to each value of the second."""

    def __init__(self, atoms: PointMasses, continuous: Continuous) -> None:
        if len(atoms.values) > SHIFTS:
            raise NoClosedForm
        self._atoms, self._continuous = atoms, continuous
        self.bounds = atoms.values[[0, -1]] + continuous.landmarks[[0, -1], 0]

    def _tail(self, x: Floats, upper: bool) -> Floats:
        values, found = self._atoms.values[:, None], []
        for z in np.array_split(np.ravel(x), 1 + np.size(x) * len(values) // 200_000):
            tails = self._continuous.tail(z - values, np.zeros(len(z), int), np.full(len(z), upper))
            found.append(self._atoms.masses @ tails)
        return np.concatenate(found).reshape(np.shape(x))

    def cdf(self, x: Floats) -> Floats:
        return self._tail(x, upper=False)

    def quantile(self, q: float) -> float:
        return panels.inverted(
            self._tail, q, panels.edges(self.rough_quantiles(np.array([q / 2, (1 + q) / 2])))
        )

    def rough_quantiles(self, levels: Floats) -> Floats:
        return np.interp(levels, *self._outline)

    @cached_property
    def _outline(self) -> tuple[Floats, Floats]:
        """The cdf at some points, and those: across the likeliest components, and across the whole."""
        atoms, levels = self._atoms, np.linspace(1e-9, 1 - 1e-9, 101)
        own = self._continuous.rough_quantiles(levels)
        likeliest = atoms.values[np.argsort(-atoms.masses)[:20], None]
        spread = own[::4] if len(likeliest) > 1 else own
        x = np.unique(np.append(likeliest + spread, own + list(map(atoms.quantile, levels))))
        x = x.clip(-panels.HUGE, panels.HUGE)
        return np.maximum.accumulate(self.cdf(x)), x


def _common_step(*grids: Floats) -> float | None:
    """The spacing of one lattice of a fair size that holds each of these rising values, less the first."""
    gaps = np.concatenate([np.diff(values) for values in grids])
    if not len(gaps):
        return None
    whole = (gaps == np.rint(gaps)).all() and gaps.max() < 2**53
    step = float(np.gcd.reduce(gaps.astype(int)) if whole else gaps.min())
    counts = gaps / step
    steps = np.rint(counts).sum()
    fits = steps < min(TERMS, 100 * len(gaps)) and np.abs(counts - np.rint(counts)).max() < 1e-9
    return gaps.sum() / steps if fits else None
