"""The law of one sum of independent terms.

Counts and constants are convolved exactly (`PointMasses`). Many light-tailed continuous terms are convolved
by the fast Fourier transform (`FourierSum`), and any others by adaptive quadrature (`QuadratureSum`).
"""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property, reduce

import numpy as np

from gaussdsl.arrays import Floats, Mask
from gaussdsl.families import ClosedForm
from gaussdsl.families.law import Law, Points, least_exact
from gaussdsl.numeric.marginals import convolution
from gaussdsl.numeric.marginals.convolution import HUGE, Scaled
from gaussdsl.numeric.marginals.segments import Addend, NoClosedForm
from gaussdsl.numeric.marginals.tabulated import Finite

MOST_VALUES = 4_000_000  # that are listed at once
MOST_SHIFTS = 20_000  # values of a count that are added to a continuous term
MOST_PRODUCTS = 200_000_000  # in a direct convolution, past which Fourier transforms are used
BLOCK = 200_000  # tails of a continuous term that are worked out at once
ROUNDING = 1e-12  # values that differ by this share of the terms' size are equal
HEAVY_TAIL = 1e-13  # the probability that is left off a count whose tail is too long to follow further

CELLS = 2**16  # of the grid for the Fourier transform
TRUNCATED = 1e-11  # the mass that the grid leaves off each end of a term
CHECKED = np.array([0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 0.75, 0.9, 0.975, 0.995, 0.999])  # its levels

FLAT = 1e-5  # densities that differ by this share count as equal
MOST_MODES = 20  # local maxima that are refined


def scalar_sum(addends: Sequence[Addend], floor: float, at: Floats | None = None) -> "ScalarSum":
    """The sum of addends that each have one case, neglecting a probability `floor` in each.

    Its cdf is accurate in the body of the distribution, and `at` any points that are given.
    """
    addends = [addend for addend in addends if addend.coef.item()]
    counts = [PointMasses.of_term(addend, floor) for addend in addends if has_atoms(addend).item()]
    atoms = reduce(lambda x, y: x.plus(y, floor), counts or [PointMasses(np.zeros(1), np.ones(1), 0)])
    terms = [Scaled(addend.law, addend.coef) for addend in addends if not has_atoms(addend).item()]
    if not terms:
        return atoms
    if len(terms) > 2 and len(atoms.values) == 1 and all(0 < term.law.var.item() < np.inf for term in terms):
        grid = FourierSum(atoms, terms)
        if grid.is_accurate(grid.rough_quantiles(CHECKED)) and (at is None or grid.is_accurate(at)):
            return grid
    return QuadratureSum(atoms, terms, floor)


def has_atoms(addend: Addend) -> Mask:
    """In which cases the term is a count or a constant."""
    return addend.law.discrete | (addend.law.var == 0) | (addend.coef == 0)


def likely_values(law: ClosedForm, floor: float) -> Floats:
    """A count's values along a new first axis, less tails of probability `floor`, or `HEAVY_TAIL`."""
    low, high = law.quantile(HEAVY_TAIL), law.quantile(1 - HEAVY_TAIL)
    most = MOST_VALUES / low.size
    if not np.max(high - low) < most:
        raise NoClosedForm
    most = min(most, 1000 + 4 * np.max(high - low))
    while (law.cdf(low - 1) + law.sf(high) > floor).any():
        margin = np.ceil((high - low + 1) / 4)
        wider = np.maximum(low - margin, law.bounds[0]), np.minimum(high + margin, law.bounds[1])
        if np.max(wider[1] - wider[0]) > most:
            break
        low, high = wider
    return low + np.arange(np.max(high - low) + 1)[:, None]


class PointMasses(Finite):
    """A sum of counts and constants. `size` is that of its terms, which sets the rounding of its values."""

    def __init__(self, values: Floats, masses: Floats, size: float, method: str = "exact") -> None:
        super().__init__(values, masses, method=method)
        self.size = size

    @staticmethod
    def of_term(addend: Addend, floor: float) -> "PointMasses":
        """Of an addend with one case, which is a count or has no variance."""
        law, coef = addend.law, addend.coef.item()
        values = likely_values(law, floor)[:, 0] if law.discrete else law.mean
        masses = law.density(values) if law.discrete else np.ones(1)
        rising = slice(None, None, 1 if coef > 0 else -1)
        return PointMasses(coef * values[rising], masses[rising], float(masses @ np.abs(coef * values)))

    def plus(self, other: "PointMasses", floor: float) -> "PointMasses":
        """Their convolution: on a lattice if they share one, and else by adding every pair of values."""
        size, method = self.size + other.size, "exact"
        if step := _common_step(self.values, other.values):
            masses, method = _convolved(self._on_lattice(step), other._on_lattice(step))
            values = self.values[0] + other.values[0] + step * np.arange(len(masses))
        elif len(self.values) * len(other.values) <= MOST_VALUES:
            sums = np.add.outer(self.values, other.values).ravel()
            order = np.argsort(sums)
            starts = np.flatnonzero(np.diff(sums[order], prepend=-np.inf) > ROUNDING * size)
            values = sums[order[starts]]
            masses = np.add.reduceat(np.outer(self.masses, other.masses).ravel()[order], starts)
        else:
            raise NoClosedForm
        values, kept = np.where(np.abs(values) > ROUNDING * size, values, 0), masses > floor / len(masses)
        return PointMasses(values[kept], masses[kept], size, least_exact([self.method, other.method, method]))

    def _on_lattice(self, step: float) -> Floats:
        """The mass at each multiple of the step from the least value."""
        places = np.rint((self.values - self.values[0]) / step).astype(int)
        return np.bincount(places, self.masses).astype(float)

    def cdf(self, x: Points, strict: bool = False) -> Floats:
        """P(X <= x), or with `strict` P(X < x)."""
        slack = ROUNDING * self.size
        return super().cdf(np.nextafter(x - slack, -np.inf) if strict else x + slack)

    def density(self, x: Points) -> Floats:
        return self.cdf(x) - self.cdf(x, strict=True)


def _common_step(*grids: Floats) -> float | None:
    """The spacing of one lattice of a fair size that holds each of these rising values, less the first."""
    spacings = np.concatenate([np.diff(values) for values in grids])
    if not len(spacings):
        return None
    whole = (spacings == np.rint(spacings)).all() and spacings.max() < 2**53
    counts = spacings / float(np.gcd.reduce(spacings.astype(int)) if whole else spacings.min())
    steps = np.rint(counts).sum()
    fits = steps < min(MOST_VALUES, 100 * len(spacings)) and np.abs(counts - np.rint(counts)).max() < 1e-9
    return spacings.sum() / steps if fits else None


def _convolved(a: Floats, b: Floats) -> tuple[Floats, str]:
    """The convolution of masses on one lattice, and its method."""
    if len(a) * len(b) <= MOST_PRODUCTS:
        return np.convolve(a, b), "exact"
    length = len(a) + len(b) - 1
    masses = _circular_convolution([a, b], 1 << length.bit_length())[:length]
    masses[masses < 1e-14 * masses.max()] = 0  # the transform's noise
    return masses, "quadrature"


def _circular_convolution(masses: Sequence[Floats], cells: int) -> Floats:
    return np.fft.irfft(reduce(np.multiply, (np.fft.rfft(each, cells) for each in masses)))


class ContinuousSum(Law):
    """Point masses plus continuous terms. Its density and mode come from differences of its cdf."""

    method = "quadrature"

    def __init__(self, atoms: PointMasses, terms: Sequence[Scaled]) -> None:
        self.cdf_method = "quadrature" if len(terms) > 1 else atoms.method  # one term needs no integral
        self.mean = atoms.mean + sum((term.coef * term.law.mean).item() for term in terms)
        self.var = atoms.var + sum((term.coef**2 * term.law.var).item() for term in terms)
        low, high = np.sort([term.coef * np.ravel(term.law.bounds) for term in terms]).sum(axis=0)
        self.bounds = atoms.values[0] + low, atoms.values[-1] + high

    @abstractmethod
    def rough_quantiles(self, levels: Floats) -> Floats:
        """Quantiles that are cheap, and good enough to lay out a grid."""

    def density(self, x: Points) -> Floats:
        step = 1e-3 * float(np.ptp(self.rough_quantiles(np.array([0.25, 0.75]))))
        return (self.cdf(x + step) - self.cdf(x - step)).clip(0) / (2 * step)

    @cached_property
    def mode(self) -> Floats:
        """By repeated grid refinement. It is NaN if the top is flat, or if several maxima are as high."""
        edges = np.unique(self.rough_quantiles(np.linspace(1e-9, 1 - 1e-9, 401)))
        densities = self._mean_density(edges)
        top = int(densities.argmax())
        if self._is_flat(edges[max(top - 8, 0) : top + 10]):
            return np.asarray(np.nan)
        padded = np.pad(densities, 1)
        is_maximum = densities >= np.maximum(padded[:-2], padded[2:])
        maxima = np.flatnonzero(is_maximum & (densities > densities[top] / 2))
        maxima = maxima[np.argsort(-densities[maxima])[:MOST_MODES]]
        *others, (highest, mode) = sorted(self._refined(edges[max(k - 1, 0) : k + 3]) for k in maxima)
        apart = np.diff(edges)[maxima].min()
        is_tied = any(density > highest * (1 - FLAT) and abs(x - mode) > apart for density, x in others)
        return np.asarray(np.nan if is_tied else mode)

    def _is_flat(self, edges: Floats) -> bool:
        """Thirty times the drop takes in at least five times as much of a parabola, but not of a plateau."""
        densities = self._mean_density(np.linspace(edges[0], edges[-1], 257))
        top = np.median(densities[densities >= 0.999 * densities.max()])  # a plateau's corners may be off
        level, near = (np.count_nonzero(np.abs(densities - top) < drop * top) for drop in (FLAT, 30 * FLAT))
        return bool(level >= max(8, near / 2))

    def _mean_density(self, edges: Floats) -> Floats:
        """Between each two neighbours."""
        with np.errstate(all="ignore"):
            return np.nan_to_num(np.diff(self.cdf(edges)) / np.diff(edges))

    def _refined(self, edges: Floats) -> tuple[float, float]:
        """The greatest density between these points, and where it is. A bound or 0 that is near is taken."""
        near, highest = np.ptp(edges) / 100, []
        for _ in range(3):
            edges = np.linspace(edges[0], edges[-1], 65)
            densities = self._mean_density(edges)
            k = int(densities.argmax())
            mode, edges = (edges[k] + edges[k + 1]) / 2, edges[max(k - 1, 0) : k + 3]
            highest.append(densities[k])
        mode = next((point for point in (*self.bounds, 0.0) if abs(point - mode) < near), mode)
        return highest[1], float(mode)  # the last is from differences so small that they are noisy


class QuadratureSum(ContinuousSum):
    """The continuous terms are added by quadrature. Their sum is moved to each point mass, and mixed."""

    def __init__(self, atoms: PointMasses, terms: Sequence[Scaled], floor: float) -> None:
        if len(atoms.values) > MOST_SHIFTS:
            raise NoClosedForm
        super().__init__(atoms, terms)
        self._atoms, self._continuous = atoms, convolution.total(terms, floor)

    def _tail(self, x: Points, upper: bool) -> Floats:
        values, found = self._atoms.values[:, None], []
        for z in np.array_split(np.ravel(x), 1 + np.size(x) * len(values) // BLOCK):
            tails = self._continuous.tail(z - values, np.zeros(len(z), int), np.full(len(z), upper))
            found.append(self._atoms.masses @ tails)
        return np.concatenate(found).reshape(np.shape(x))

    def cdf(self, x: Points) -> Floats:
        return self._tail(x, upper=False)

    def quantile(self, q: float) -> Floats:
        guesses = self.rough_quantiles(np.array([q / 2, (1 + q) / 2]))
        return np.asarray(convolution.inverted(self._tail, q, guesses))

    def rough_quantiles(self, levels: Floats) -> Floats:
        return np.interp(levels, *self._outline)

    @cached_property
    def _outline(self) -> tuple[Floats, Floats]:
        """The cdf at some points, and those points: across the likeliest components, and across the whole."""
        atoms, levels = self._atoms, np.linspace(1e-9, 1 - 1e-9, 101)
        own = self._continuous.rough_quantiles(levels)
        likeliest = atoms.values[np.argsort(-atoms.masses)[:MOST_MODES], None]
        spread = own[::4] if len(likeliest) > 1 else own
        x = np.unique(np.append(likeliest + spread, own + atoms.quantile(levels))).clip(-HUGE, HUGE)
        return np.maximum.accumulate(self.cdf(x)), x


class FourierSum(ContinuousSum):
    """A constant plus continuous terms, which are rounded to a grid and to one half as fine.

    The error goes as the square of the step, so the two give both its size and Richardson's correction.
    A heavy tail or a spike makes it too large, which `is_accurate` shows.
    """

    def __init__(self, constant: PointMasses, terms: Sequence[Scaled]) -> None:
        super().__init__(constant, terms)
        self._lost = len(terms) * TRUNCATED
        self._tolerance = 3e-7 * (len(terms) + 7) ** 2  # of a tail: 3e-5 for three terms, and 3e-3 for 100
        levels = np.array([TRUNCATED, 1 - TRUNCATED])
        ends = np.sort([term.coef * term.law.quantile(levels) for term in terms])
        step = np.diff(ends).sum() / (CELLS - 4 * len(terms))
        masses = []
        for term, (low, high) in zip(terms, ends, strict=True):
            faces = low + step * np.arange(2 * np.ceil((high - low) / step / 2) + 1)
            masses.append(np.abs(np.diff(term.law.cdf(faces / term.coef))))
        self._fine = self._table(masses, CELLS, step)
        self._coarse = self._table([each[::2] + each[1::2] for each in masses], CELLS // 2, 2 * step)

    def _table(self, masses: Sequence[Floats], cells: int, step: float) -> tuple[Floats, Floats]:
        """The upper faces of the sum's cells, placed so that the mean is right, and the cdf at each."""
        total = _circular_convolution(masses, cells).clip(0)
        total /= total.sum()
        centres = step * np.arange(cells)
        return centres + (self.mean - total @ centres + step / 2), total.cumsum()

    def is_accurate(self, x: Floats) -> bool:
        fine, coarse = np.interp(x, *self._fine), np.interp(x, *self._coarse)
        tail = np.minimum(fine, (1 - fine).clip(1e-5))
        return bool(np.all(np.abs(fine - coarse) + self._lost <= self._tolerance * tail))

    def cdf(self, x: Points) -> Floats:
        return np.clip((4 * np.interp(x, *self._fine) - np.interp(x, *self._coarse)) / 3, 0, 1)

    def quantile(self, q: float) -> Floats:
        return np.asarray((4 * np.interp(q, *self._fine[::-1]) - np.interp(q, *self._coarse[::-1])) / 3)

    def rough_quantiles(self, levels: Floats) -> Floats:
        return np.interp(levels, *self._fine[::-1])

    def _mean_density(self, edges: Floats) -> Floats:
        """Read between the cells' centres, so that a maximum is not a step."""
        faces, levels = self._fine
        return np.interp(edges[1:] + edges[:-1], faces[1:] + faces[:-1], np.diff(levels) / np.diff(faces))


ScalarSum = PointMasses | ContinuousSum
