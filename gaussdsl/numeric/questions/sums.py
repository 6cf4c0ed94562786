"""The law of offset + a X + b Y, for independent X and Y: the tail of one, integrated over the other."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from gaussdsl.arrays import Floats
from gaussdsl.errors import UnsolvableError
from gaussdsl.numeric.questions.space import Addend, NoClosedForm

_T = np.arange(-52, 53) / 16  # the tanh-sinh rule on (0, 1), which does not mind what happens at the ends
NODES = 1 / (1 + np.exp(-np.pi * np.sinh(_T)))
WEIGHTS = np.pi / 16 * np.cosh(_T) / (2 + 2 * np.cosh(np.pi * np.sinh(_T)))
TERMS = 2_000_000  # in the sums over a discrete addend's values


def below(addends: Sequence[Addend], limit: Floats, strict: bool = False) -> Floats:
    """P(sum <= limit), or with `strict` P(sum < limit)."""
    if not addends:
        return (limit > 0 if strict else limit >= 0).astype(float)
    if len(addends) == 1:
        return _one(addends[0], limit, strict)
    x, y = addends
    if x.law.discrete or y.law.discrete:
        return _summed(*((x, y) if y.law.discrete else (y, x)), limit, strict)
    if (_crowded(x) * _crowded(y) > 1e-8).any():
        cause = "both sides have much of their probability within rounding of a bound"
        fix = "use priors that are less extreme, such as Beta(1/2, 1/2)"
        raise UnsolvableError(f"{cause}, so they cannot be told apart", fix=fix)
    widths = [np.abs(a.coef) * (a.law.quantile(0.75) - a.law.quantile(0.25)) for a in addends]
    wider = widths[0] >= widths[1]  # the wider addend's tail is the smoother integrand
    if wider.all() or not wider.any():
        return _integrated(*((x, y) if wider.all() else (y, x)), limit)
    return np.where(wider, _integrated(x, y, limit), _integrated(y, x, limit))


def negated(addends: Sequence[Addend]) -> list[Addend]:
    return [Addend(addend.law, -addend.coef) for addend in addends]


def _crowded(x: Addend) -> Floats:
    """The probability of being nearer to a bound than floats can tell."""
    low, high = x.law.bounds
    with np.errstate(all="ignore"):
        near = x.law.cdf(low + 1e-300) + x.law.sf(high * (1 - 1e-15 * np.sign(high)))
        return np.nan_to_num(near) * (x.law.var != 0)


def _one(x: Addend, limit: Floats, strict: bool) -> Floats:
    with np.errstate(all="ignore"):
        point = limit / x.coef
        if x.law.discrete:
            point = np.where(np.abs(point - np.round(point)) <= 1e-12 * np.abs(point), np.round(point), point)
    before = np.nextafter(point, -np.inf)
    rising = x.law.cdf(before if strict else point) if (x.coef > 0).any() else 0
    falling = x.law.sf(point if strict else before) if (x.coef < 0).any() else 0
    return np.where(x.coef > 0, rising, np.where(x.coef < 0, falling, below([], limit, strict)))


def _summed(x: Addend, y: Addend, limit: Floats, strict: bool) -> Floats:
    low, high = y.law.quantile(1e-13), y.law.quantile(1 - 1e-13)
    if not (np.max(high - low) + 1) * max(low.size, limit.size) <= TERMS:
        raise NoClosedForm
    values = low + np.arange(np.max(high - low) + 1).reshape(-1, *[1] * max(limit.ndim, low.ndim))
    return (y.law.density(values) * _one(x, limit - y.coef * values, strict)).sum(axis=0)


def _integrated(x: Addend, y: Addend, limit: Floats) -> Floats:
    """Over the quantiles of Y at which the tail of X is neither 0 nor 1, so the integrand has no kink."""
    with np.errstate(all="ignore"):
        ends = [y.law.cdf((limit - x.coef * bound) / y.coef) for bound in x.law.bounds]
        low, high = np.nan_to_num(np.minimum(*ends)), np.nan_to_num(np.maximum(*ends), nan=1)
        u = np.clip(low + (high - low) * NODES.reshape(-1, *[1] * low.ndim), 1e-300, 1 - 2**-53)
        inside = np.tensordot(WEIGHTS, _one(x, limit - y.coef * y.law.quantile(u), False), 1)
    return np.where(y.coef > 0, low, 1 - high) + (high - low) * inside


class Sum:
    """A law with one world. Its mean and variance are closed forms, and its quantiles solve its cdf."""

    family = shown = None
    method = "exact"

    def __init__(self, offset: Floats, addends: Sequence[Addend]) -> None:
        self.offset, self.addends, self.shape = offset, addends, offset.shape[1:]
        self.discrete = all(addend.law.discrete for addend in addends)
        with np.errstate(invalid="ignore"):
            self.mean = sum((np.where(a.coef, a.coef * a.law.mean, 0) for a in addends), offset)[0]
            self.var = sum((np.where(a.coef, a.coef**2 * a.law.var, 0) for a in addends), 0 * offset)[0]
        self.cdf(self.offset[0])  # finds out now whether a sum has too many terms

    @cached_property
    def mode(self) -> Floats:
        if self.addends[1:]:  # the best of a grid, and then of finer ones around it
            low, high = self._apart(1e-3), self._apart(1 - 1e-3)
            for _ in range(1 if self.discrete else 6):
                grid = np.linspace(low, high, 21)
                grid = np.stack([self.quantile(q) for q in np.arange(1, 20) / 20]) if self.discrete else grid
                best = np.take_along_axis(grid, self.density(grid).argmax(axis=0)[None], 0)[0]
                low, high = best - (high - low) / 20, best + (high - low) / 20
            return best
        return sum((addend.coef * addend.law.mode for addend in self.addends), self.offset)[0]

    def cdf(self, x: Floats | float) -> Floats:
        return below(self.addends, np.expand_dims(x + np.zeros(self.shape), -2) - self.offset)[..., 0, :]

    def density(self, x: Floats) -> Floats:
        if self.discrete:
            return self.cdf(x + 1e-9) - self.cdf(x - 1e-9)
        step = 1e-4 * (self._apart(0.75) - self._apart(0.25))
        return (self.cdf(x + step) - self.cdf(x - step)) / (2 * step)

    def _apart(self, q: float) -> Floats:
        """The offset plus each addend's own quantile."""
        quantiles = (a.coef * a.law.quantile(np.where(a.coef < 0, 1 - q, q)) for a in self.addends)
        return sum(quantiles, self.offset)[0]

    def quantile(self, q: float) -> Floats:
        if not self.addends[1:] or q in (0, 1):
            return self._apart(q)
        low, high = self._apart(q / 2), self._apart((1 + q) / 2)
        for _ in range(60 if self.discrete else 12):
            middle = (low + high) / 2
            reached = self.cdf(middle) >= q
            low, high = np.where(reached, low, middle), np.where(reached, middle, high)
        if self.discrete:
            return np.round(high, 9) + 0.0
        for _ in range(3):  # false position
            short, over = q - self.cdf(low), self.cdf(high) - q
            share = np.divide(short, short + over, out=np.zeros(self.shape), where=short + over > 0)
            middle = low + (high - low) * share
            reached = self.cdf(middle) >= q
            low, high = np.where(reached, low, middle), np.where(reached, middle, high)
        return middle
