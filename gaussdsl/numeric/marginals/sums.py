"""The law of offset + a X + b Y + ..., and its probabilities, for independent terms of any families."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np

from gaussdsl.arrays import Floats, Ints
from gaussdsl.families import ClosedForm
from gaussdsl.families.continuous import BETA
from gaussdsl.families.law import LEVEL_ROUNDING, Law, Points, least_exact
from gaussdsl.families.predictives import COMPOUND_GAMMA
from gaussdsl.families.tails import UNDERFLOWS
from gaussdsl.numeric.marginals.convolution import Logged, Scaled, power_laws, tail_of_sum
from gaussdsl.numeric.marginals.scalar_sums import (
    ROUNDING,
    PointMasses,
    ScalarSum,
    has_atoms,
    likely_values,
    scalar_sum,
)
from gaussdsl.numeric.marginals.segments import Addend, NoClosedForm, picked

MOST_TERMS = 2_000  # addends times rows, where each row is worked out on its own
BLOCK = 2_000  # integrals that are worked out at once
FLOOR = 1e-14  # the probability that is neglected in each term
RARE, RARE_FLOOR = 1e-7, 1e-35  # a probability under the first is worked out again with the second


class Stretched(Law):
    """offset + coef * X, in closed form. Its arguments have the axes (batch, rows), with one member."""

    def __init__(self, offset: Floats, addend: Addend) -> None:
        self.shape, self.discrete = offset.shape[1:], addend.law.discrete
        self._offset, self._addend = offset[0], _flat(addend, offset.shape)
        self.mean, self.var = _moments(self._offset, [self._addend])

    @cached_property
    def mode(self) -> Floats:
        return self._offset + _times(self._addend.coef, self._addend.law.mode)

    def quantile(self, q: float) -> Floats:
        return self._offset + _quantile(self._addend, q)

    def cdf(self, x: Points) -> Floats:
        return _one_below(self._addend, x - self._offset, strict=False)

    def density(self, x: Points) -> Floats:
        if self.discrete:
            return self.cdf(x) - _one_below(self._addend, x - self._offset, strict=True)
        coef = self._addend.coef
        with np.errstate(all="ignore"):
            return self._addend.law.density((x - self._offset) / coef) / np.abs(coef)


class Sum(Law):
    """An offset plus several terms, which have the axes (batch, rows), with one member.

    Its mean and variance are closed forms. The rest is worked out row by row when first asked for. If that
    fails its check of accuracy, it comes from the law that `drawn` gives.
    """

    def __init__(self, offset: Floats, addends: Sequence[Addend], drawn: Callable[[], Law]) -> None:
        self.shape, self.discrete = offset.shape[1:], all(addend.law.discrete for addend in addends)
        if self.shape[0] * len(addends) > MOST_TERMS:
            raise NoClosedForm
        self._offset, self._drawn = offset[0], drawn
        self._addends = [_flat(addend, offset.shape) for addend in addends]
        self.mean, self.var = _moments(self._offset, self._addends)

    @cached_property
    def _rows(self) -> list[ScalarSum]:
        """Each row's law less its offset; or none, if any fails."""
        with suppress(NoClosedForm):
            return [scalar_sum(_cases(self._addends, slice(k, k + 1)), FLOOR) for k in range(self.shape[0])]
        return []

    @cached_property
    def _sampled(self) -> Law:
        return self._drawn()

    @cached_property
    def method(self) -> str:  # type: ignore[override]
        return least_exact(row.method for row in self._rows) if self._rows else "draws"

    @cached_property
    def mode(self) -> Floats:
        return self._offset + [row.mode for row in self._rows] if self._rows else self._sampled.mode

    def quantile(self, q: float) -> Floats:
        if q in (0, 1):
            return self._offset + sum(_quantile(addend, q) for addend in self._addends)
        if not self._rows:
            return self._sampled.quantile(q)
        return self._offset + [row.quantile(q) for row in self._rows]

    def cdf(self, x: Points) -> Floats:
        return self._by_row([row.cdf for row in self._rows], x) if self._rows else self._sampled.cdf(x)

    def density(self, x: Points) -> Floats:
        if not self._rows:
            return self._sampled.density(x)
        return self._by_row([row.density for row in self._rows], x)

    def _by_row(self, functions: Sequence[Callable[[Points], Floats]], x: Points) -> Floats:
        moved = x - self._offset
        return np.stack([function(moved[..., k]) for k, function in enumerate(functions)], axis=-1)


@np.errstate(invalid="ignore")
def _moments(offset: Floats, addends: Sequence[Addend]) -> tuple[Floats, Floats]:
    mean = sum((_times(addend.coef, addend.law.mean) for addend in addends), offset)
    var = sum((_times(addend.coef**2, addend.law.var) for addend in addends), 0 * offset)
    return mean, var


@np.errstate(all="ignore")
def _times(coef: Floats, x: Floats) -> Floats:
    """coef * x, which is 0 where coef is, even if x is infinite or undefined."""
    return np.where(coef, coef * x, 0)


def _quantile(addend: Addend, q: float) -> Floats:
    """Of one term. Under a negative coefficient, a count whose tail meets q exactly gives way to the next."""
    law, falling = addend.law, addend.coef < 0
    x = law.quantile(np.where(falling, 1 - q, q))
    if law.discrete and falling.any() and 0 < q < 1:
        x = x + (falling & (law.sf(x) >= q * (1 - LEVEL_ROUNDING)))
    return _times(addend.coef, x)


def below(addends: Sequence[Addend], limit: Floats, strict: bool = False) -> tuple[Floats, str]:
    """P(sum <= limit), or with `strict` P(sum < limit); and the method. The axes are (batch, rows)."""
    if not addends:
        return (limit > 0 if strict else limit >= 0).astype(float), "exact"
    if len(addends) == 1:
        return _one_below(addends[0], limit, strict), "exact"
    shapes = [shape for addend in addends for shape in (addend.law.shape, addend.coef.shape)]
    shape = np.broadcast_shapes(limit.shape, *shapes)
    addends, limit = [_flat(addend, shape) for addend in addends], np.broadcast_to(limit, shape).ravel()
    if len(addends) == 2 and not any(addend.law.discrete for addend in addends):
        return _continuous_pair(addends, limit).reshape(shape), "quadrature"
    if len(addends) > 2 and (shape[0] > 1 or len(limit) * len(addends) > MOST_TERMS):
        raise NoClosedForm
    route = _summed_over_count if len(addends) == 2 else _row_by_row
    chance, method = route(addends, limit, strict, FLOOR)
    rare = np.flatnonzero(chance < RARE)
    if len(rare):
        chance[rare] = route(_cases(addends, rare), limit[rare], strict, RARE_FLOOR)[0]
    if method != "exact":
        chance[chance < 1e5 * RARE_FLOOR] = 0  # it has no right digits
    return chance.reshape(shape), method


def _flat(addend: Addend, shape: tuple[int, ...]) -> Addend:
    """The addend broadcast to this shape of (batch, rows), with those made one axis of cases."""
    params = {
        key: np.broadcast_to(value, shape + value.shape[2:]).reshape(-1, *value.shape[2:])
        for key, value in addend.law.params.items()
    }
    return Addend(ClosedForm(addend.law.family, params), np.broadcast_to(addend.coef, shape).ravel())


def _cases(addends: Sequence[Addend], which: Ints | slice) -> list[Addend]:
    return [Addend(picked(addend.law, which), addend.coef[which]) for addend in addends]


def _one_below(x: Addend, limit: Floats, strict: bool) -> Floats:
    """`below` for one term, from whichever of its tails keeps the digits."""
    with np.errstate(all="ignore"):
        point = limit / x.coef
        if x.law.discrete:
            whole = np.round(point)
            point = np.where(np.abs(point - whole) <= ROUNDING * np.abs(point), whole, point)
    before = np.where(has_atoms(x), np.nextafter(point, -np.inf), point)
    rising = x.law.cdf(before if strict else point) if (x.coef > 0).any() else 0
    falling = x.law.sf(point if strict else before) if (x.coef < 0).any() else 0
    return np.where(x.coef > 0, rising, np.where(x.coef < 0, falling, below([], limit, strict)[0]))


def _continuous_pair(addends: Sequence[Addend], limit: Floats) -> Floats:
    """`below` for two continuous terms, by one integral for each case."""
    found = []
    for start in range(0, len(limit), BLOCK):
        (x, y), z = _cases(addends, slice(start, start + BLOCK)), limit[start : start + BLOCK]
        x_term, y_term, z = _on_log_scale(x, y, z) or (Scaled(x.law, x.coef), Scaled(y.law, y.coef), z)
        found.append(tail_of_sum(x_term, y_term, z, np.arange(len(z)), np.zeros(len(z), bool), floor=1e-300))
    return np.concatenate(found)


def _on_log_scale(x: Addend, y: Addend, z: Floats) -> tuple[Logged, Logged, Floats] | None:
    """a X - b Y <= 0 as log X - log Y <= log(b/a), if both are positive and either outruns the floats.

    Two betas are in the order of their odds, which also tell apart the values that round to 1.
    """
    laws = [x.law, y.law]
    if z.any() or (x.coef * y.coef >= 0).any() or any(law.bounds[0].any() for law in laws):
        return None
    if all(law.family is BETA for law in laws) and (x.coef == -y.coef).all():
        laws = [ClosedForm(COMPOUND_GAMMA, law.params | {"scale": np.ones(len(z))}) for law in laws]
    if not any(np.any(index < UNDERFLOWS) for law in laws for index in power_laws(law)):
        return None
    sign = np.sign(x.coef)
    return Logged(laws[0], sign), Logged(laws[1], -sign), sign * np.log(-y.coef / x.coef)


def _summed_over_count(
    addends: Sequence[Addend], limit: Floats, strict: bool, floor: float
) -> tuple[Floats, str]:
    """`below` for two terms, by summing over the values of a count: of two, the one that varies less."""

    def cost(addend: Addend) -> tuple[bool, float]:
        return not addend.law.discrete, np.nan_to_num(addend.law.var, nan=np.inf).max()

    count, other = sorted(addends, key=cost)
    values = likely_values(count.law, floor)
    rest = limit - count.coef * values
    rest[np.abs(rest) <= ROUNDING * np.abs(limit)] = 0
    return (count.law.density(values) * _one_below(other, rest, strict)).sum(axis=0), "exact"


def _row_by_row(addends: Sequence[Addend], limit: Floats, strict: bool, floor: float) -> tuple[Floats, str]:
    """`below` for any number of terms, from the law of each case's sum."""
    chance, methods = np.zeros(len(limit)), []
    for k, z in enumerate(limit):
        law = scalar_sum(_cases(addends, slice(k, k + 1)), floor, at=z)
        chance[k] = law.cdf(z, strict) if isinstance(law, PointMasses) else law.cdf(z)
        methods.append(law.method if isinstance(law, PointMasses) else law.cdf_method)
    return chance, least_exact(methods)
