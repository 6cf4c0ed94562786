"""The posterior of a variable that is exact at each point of a lattice: the weighted mixture of those laws."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gaussdsl.arrays import Floats
from gaussdsl.numeric.hyper.lattice import Lattice
from gaussdsl.numeric.hyper.laws import Integrated

BLOCK = 2_000_000  # terms that are summed at a time


class Mixture(Integrated):
    """`law` has the shape (P, ...): one distribution, or array of them, for each of the lattice's points."""

    def __init__(self, law: Any, lattice: Lattice) -> None:
        self.law, self.lattice = law, lattice
        self.discrete: bool = law.discrete
        self.shape: tuple[int, ...] = law.shape[1:]

    @cached_property
    def mean(self) -> Floats:
        mean = self.lattice.moments(self._each(self.law.mean))[0]
        sds = self._each(
            np.sqrt(self.law.var)
        )  # if these have no mean, nor has the variable, however symmetric
        mean = np.where(np.isnan(self.lattice.expect(np.where(sds < np.inf, sds, 0))), np.nan, mean)
        return np.where(np.isposinf(self._each(self.law.mean)).any(axis=0), np.inf, mean)

    @cached_property
    def var(self) -> Floats:
        with np.errstate(all="ignore"):
            return self.lattice.expect(self._each(self.law.var + (self.law.mean - self.mean) ** 2))

    @cached_property
    def bounds(self) -> tuple[Floats, Floats]:
        low, high = self.law.bounds
        return self._each(low).min(axis=0), self._each(high).max(axis=0)

    def cdf(self, x: ArrayLike) -> Floats:
        return self._average(self.law.cdf, x)

    def sf(self, x: ArrayLike) -> Floats:
        return self._average(self.law.sf, x)

    def density(self, x: ArrayLike) -> Floats:
        return self._average(self.law.density, x)

    def quantile(self, q: ArrayLike) -> Floats:
        """Newton's method on the log odds, inside a bracket that is halved whenever that fails."""
        q = np.broadcast_to(q, np.broadcast_shapes(np.shape(q), self.shape)).astype(float)
        low, high = (np.broadcast_to(bound, q.shape) for bound in self.bounds)
        with np.errstate(all="ignore"):
            odds, (centre, width) = np.log(q / (1 - q)), self._core
            x = centre + width * np.sign(odds) * np.sqrt(
                -np.pi / 2 * np.log(4 * q * (1 - q))
            )  # Polya's probit
            x = np.where((low < x) & (x < high), x, centre)
            solve = self._integer_root if self.discrete else self._root
            x = solve(np.where((q > 0) & (q < 1), q, 0.5), x, low, high)
        return np.where(q <= 0, low, np.where(q >= 1, high, x))

    @cached_property
    def mode(self) -> Floats:
        """The densest of a comb of points, then of ever closer pairs around it."""
        (centre, width), (low, high) = self._core, self.bounds
        with np.errstate(all="ignore"):
            comb = np.clip(centre + np.multiply.outer(np.linspace(-2, 2, 7), width), low, high)
            best, top = self._densest(comb)
            gap = width / 3
            for _ in range(200):
                gap = np.ceil(gap) if self.discrete else gap
                pair = np.clip([best - gap, best + gap], low, high)
                other, height = self._densest(pair)
                best, top = np.where(height > top, other, best), np.fmax(height, top)
                if not (gap > (1 if self.discrete else 1e-3 * width)).any():
                    break
                gap = gap * 0.6 // 1 + (gap < 2) if self.discrete else gap * 0.55
        return best

    def _densest(self, x: Floats) -> tuple[Floats, Floats]:
        x = np.rint(x) if self.discrete else x
        heights = np.nan_to_num(self.density(x))
        return np.take_along_axis(x, heights.argmax(axis=0)[None], 0)[0], heights.max(axis=0)

    @cached_property
    def _core(self) -> tuple[Floats, Floats]:
        """A centre and a width that exist even where the mean and the sd do not."""
        centre, width = self.mean, np.sqrt(self.var)
        if not np.isfinite(width).all():
            top = self.lattice.weights.argmax()
            lower, median, upper = (self._each(self.law.quantile(q))[top] for q in (0.16, 0.5, 0.84))
            centre, width = np.where(np.isfinite(width), [centre, width], [median, (upper - lower) / 2])
        return centre, width

    def _root(self, q: Floats, x: Floats, low: Floats, high: Floats) -> Floats:
        (centre, width), pending = self._core, np.ones(q.shape, bool)
        floor, ceiling = low, high
        for turn in range(120):
            p = self.cdf(x)
            low, high = np.where(p < q, x, low), np.where(p < q, high, x)
            miss = np.log(q / p * (1 - p) / (1 - q))
            step = miss * p * (1 - p) / self.density(x)
            room = np.where(
                x - floor < ceiling - x, x - floor, x - ceiling
            )  # a tail at a bound is a power law
            newton = x + np.where(np.isfinite(room) & (step / room < 0), room * np.expm1(step / room), step)
            near = (np.abs(miss) < 1e-3) & np.isfinite(newton)
            halved = centre + width * np.sinh(_middle(*np.arcsinh((np.array([low, high]) - centre) / width)))
            trusted = near | (low < newton) & (newton < high) & (turn < 8 or turn % 2 == 0)
            x = np.where(pending & (width > 0), np.where(trusted, newton, halved), x)
            pending &= ~near & (width > 0) & ~(high - low <= 1e-12 * np.maximum(np.abs(x), width))
            if not pending.any():
                break
        return x

    def _integer_root(self, q: Floats, x: Floats, low: Floats, high: Floats) -> Floats:
        """The least integer whose cdf reaches q: by strides that double, and then by halves."""
        low, x, stride = low - 1, np.rint(x), np.ceil(self._core[1] / 4 + 1e-9)
        for _ in range(1100):
            short = self.cdf(x) < q * (1 - 1e-12)
            low, high = np.where(short, x, low), np.where(short, high, x)
            if not (high - low > np.maximum(1, 1e-12 * np.abs(x))).any():
                break
            middle = np.ceil((low + high) / 2)
            x = np.where(short, np.fmin(low + stride, middle), np.fmax(high - stride, middle))
            stride = 2 * stride
        return high

    def _each(self, values: ArrayLike) -> Floats:
        return np.broadcast_to(np.asarray(values, float), self.law.shape)

    def _average(self, function: Callable[[Floats], Floats], x: ArrayLike) -> Floats:
        full = np.broadcast_shapes(np.shape(x), self.shape)
        rows = np.broadcast_to(x, full).reshape(-1, 1, *full[len(full) - len(self.shape) :])
        size = max(1, BLOCK // max(1, np.prod(self.law.shape, dtype=int)))
        blocks = (function(rows[start : start + size]) for start in range(0, len(rows), size))
        sums = [np.einsum("p,kp...->k...", self.lattice.weights, block) for block in blocks]
        return np.concatenate(sums).reshape(full) if sums else np.empty(full)


def _middle(low: Floats, high: Floats) -> Floats:
    """Half way, or further out on the side that has no end yet."""
    outward = np.where(np.isfinite(low), low + 1 + np.abs(low), high - 1 - np.abs(high))
    return np.where(np.isfinite(high - low), (low + high) / 2, outward)
