"""The law of offset + a X + b Y + ..., for independent terms of any families."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, cached_property, reduce
from typing import Any

import numpy as np

from gaussdsl.arrays import Floats, Ints, Mask
from gaussdsl.families import ClosedForm, Law
from gaussdsl.families.continuous import BETA
from gaussdsl.families.predictives import COMPOUND_GAMMA
from gaussdsl.families.tails import UNDERFLOWS
from gaussdsl.numeric.marginals.atoms import ROUNDING, PointMasses, Shifted, listed
from gaussdsl.numeric.marginals.convolution import (
    MEDIAN,
    ChebyshevTails,
    Continuous,
    Logged,
    Scaled,
    integrated,
    power_laws,
)
from gaussdsl.numeric.marginals.fourier import Gridded
from gaussdsl.numeric.marginals.segments import Addend, NoClosedForm, picked

WORK = 2_000  # addends times rows, where each row is worked out on its own
BATCH = 2_000  # integrals that are worked out at once
FLOOR = 1e-14  # the probability that is neglected in each term
RARE, RARE_FLOOR = 1e-7, 1e-35  # a probability under the first is worked out again with the second


def below(addends: Sequence[Addend], limit: Floats, strict: bool = False) -> tuple[Floats, str]:
    """P(sum <= limit), or with `strict` P(sum < limit); and the method. The axes are (worlds, rows)."""
    if not addends:
        return (limit > 0 if strict else limit >= 0).astype(float), "exact"
    if len(addends) == 1:
        return _one(addends[0], limit, strict), "exact"
    shape = np.broadcast_shapes(
        limit.shape, *(a.law.shape for a in addends), *(a.coef.shape for a in addends)
    )
    addends, limit = [_flat(addend, shape) for addend in addends], np.broadcast_to(limit, shape).ravel()
    if len(addends) == 2 and not any(addend.law.discrete for addend in addends):
        return _continuous_pair(addends, limit).reshape(shape), "quadrature"
    if len(addends) > 2 and (shape[0] > 1 or len(limit) * len(addends) > WORK):
        raise NoClosedForm
    route = _summed if len(addends) == 2 else _row_by_row
    chance, method = route(addends, limit, strict, FLOOR)
    if len(rare := np.flatnonzero(chance < RARE)):
        chance[rare] = route(_cases(addends, rare), limit[rare], strict, RARE_FLOOR)[0]
    if method != "exact":
        chance[chance < 1e5 * RARE_FLOOR] = 0  # it has no right digits
    return chance.reshape(shape), method


def negated(addends: Sequence[Addend]) -> list[Addend]:
    return [Addend(addend.law, -addend.coef) for addend in addends]


def has_atoms(addend: Addend) -> Mask:
    """In which cases the term is a count or a constant."""
    return addend.law.discrete | (addend.law.var == 0) | (addend.coef == 0)


def _flat(addend: Addend, shape: tuple[int, ...]) -> Addend:
    """With one axis of cases for the worlds and the rows."""
    params = {
        key: np.broadcast_to(value, shape + value.shape[2:]).reshape(-1, *value.shape[2:])
        for key, value in addend.law.params.items()
    }
    return Addend(ClosedForm(addend.law.family, params), np.broadcast_to(addend.coef, shape).ravel())


def _cases(addends: Sequence[Addend], which: Ints | slice) -> list[Addend]:
    return [Addend(picked(addend.law, which), addend.coef[which]) for addend in addends]


def _one(x: Addend, limit: Floats, strict: bool) -> Floats:
    with np.errstate(all="ignore"):
        point = limit / x.coef
        if x.law.discrete:
            point = np.where(
                np.abs(point - np.round(point)) <= ROUNDING * np.abs(point), np.round(point), point
            )
    before = np.where(has_atoms(x), np.nextafter(point, -np.inf), point)
    rising = x.law.cdf(before if strict else point) if (x.coef > 0).any() else 0
    falling = x.law.sf(point if strict else before) if (x.coef < 0).any() else 0
    return np.where(x.coef > 0, rising, np.where(x.coef < 0, falling, below([], limit, strict)[0]))


def _continuous_pair(addends: Sequence[Addend], limit: Floats) -> Floats:
    found = []
    for start in range(0, len(limit), BATCH):
        (x, y), z = _cases(addends, slice(start, start + BATCH)), limit[start : start + BATCH]
        x_term, y_term, z = _on_log_scale(x, y, z) or (Scaled(x.law, x.coef), Scaled(y.law, y.coef), z)
        found.append(integrated(x_term, y_term, z, np.arange(len(z)), np.zeros(len(z), bool), floor=1e-300))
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


def _summed(addends: Sequence[Addend], limit: Floats, strict: bool, floor: float) -> tuple[Floats, str]:
    """Over the values of a count: of two, the one that has fewer."""
    y, x = sorted(
        addends, key=lambda each: (not each.law.discrete, np.nan_to_num(each.law.var, nan=np.inf).max())
    )
    values = listed(y.law, floor)
    rest = limit - y.coef * values
    rest[np.abs(rest) <= ROUNDING * np.abs(limit)] = 0
    return (y.law.density(values) * _one(x, rest, strict)).sum(axis=0), "exact"


def _row_by_row(addends: Sequence[Addend], limit: Floats, strict: bool, floor: float) -> tuple[Floats, str]:
    chance, methods = np.zeros(len(limit)), []
    for k, z in enumerate(limit[:, None]):
        atoms, continuous = _parted(_cases(addends, slice(k, k + 1)), floor)
        if (grid := _gridded(atoms, continuous)) and grid.is_accurate(z).all():
            chance[k] = grid.cdf(z)[0]
        elif continuous:
            chance[k] = Shifted(atoms, _total(continuous, floor)).cdf(z)[0]
        else:
            chance[k] = atoms.cdf(z, strict)[0]
        methods.append("quadrature" if continuous[1:] else atoms.method)
    return chance, max(methods)


def _parted(addends: Sequence[Addend], floor: float) -> tuple[PointMasses, list[Scaled]]:
    """One row's counts and constants added up, and its continuous terms."""
    addends = [addend for addend in addends if addend.coef.item()]
    atoms = PointMasses.of([addend for addend in addends if has_atoms(addend).item()], floor)
    return atoms, [Scaled(addend.law, addend.coef) for addend in addends if not has_atoms(addend).item()]


def _gridded(atoms: PointMasses, continuous: Sequence[Scaled]) -> Gridded | None:
    """The quickest route for a long sum, if it serves."""
    return Gridded.attempt(continuous, atoms.values[0]) if continuous[2:] and len(atoms.values) == 1 else None


def _row(addends: Sequence[Addend]) -> PointMasses | Gridded | Shifted:
    atoms, continuous = _parted(addends, FLOOR)
    if not continuous:
        return atoms
    return _gridded(atoms, continuous) or Shifted(atoms, _total(continuous, FLOOR))


def _total(terms: Sequence[Scaled], floor: float) -> Continuous:
    """Their sum. That of n terms alike is built from two halves, and so takes about log n integrals."""

    def plus(x: Continuous, y: Continuous) -> Continuous:
        def tail(z: Floats, upper: Mask) -> Floats:
            return integrated(y, x, z, np.zeros(len(z), int), upper, floor)

        a, b = x.landmarks[:, 0], y.landmarks[:, 0]
        with np.errstate(invalid="ignore"):
            return ChebyshevTails(tail, _combined(a, b), a[[0, -1]] + b[[-1, 0]], floor)

    @cache
    def copies(term: Scaled, count: int) -> Continuous:
        return term if count == 1 else plus(copies(term, count // 2), copies(term, count - count // 2))

    alike = defaultdict(list)
    for term in terms:
        alike[
            term.law.family.name, term.coef.item(), *map(np.ndarray.tobytes, term.law.params.values())
        ].append(term)
    return reduce(plus, (copies(each[0], len(each)) for each in alike.values()))


def _combined(x: Floats, y: Floats) -> Floats:
    """Landmarks for a sum: the bounds add, and the distances from the median add as a normal's do."""
    sides = np.sign(np.arange(len(x)) - MEDIAN)
    with np.errstate(all="ignore"):
        guesses = x[MEDIAN] + y[MEDIAN] + sides * np.hypot(x - x[MEDIAN], y - y[MEDIAN])
    guesses[[0, -1]] = x[[0, -1]] + y[[0, -1]]
    return guesses


class Stretched(Law):
    """offset + coef * X, in closed form. It has one world."""

    def __init__(self, offset: Floats, addend: Addend) -> None:
        self._offset, self._addend, self.shape = offset, addend, offset.shape[1:]
        self.discrete = addend.law.discrete
        self.mean, self.var = _moments(offset, [addend])

    @cached_property
    def mode(self) -> Floats:
        return self._moved(self._addend.law.mode)

    def _moved(self, x: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return (self._offset + np.where(self._addend.coef, self._addend.coef * x, 0))[0]

    def quantile(self, q: float) -> Floats:
        """Under a negative coefficient, a count whose tail meets q exactly gives way to the next."""
        law, falling = self._addend.law, self._addend.coef < 0
        x = law.quantile(np.where(falling, 1 - q, q))
        if law.discrete and falling.any() and 0 < q < 1:
            x = x + (falling & (law.sf(x) >= q * (1 - ROUNDING)))
        return self._moved(x)

    def cdf(self, x: Floats | float, strict: bool = False) -> Floats:
        limit = np.expand_dims(x + np.zeros(self.shape), -2) - self._offset
        return _one(self._addend, limit, strict)[..., 0, :]

    def density(self, x: Floats | float) -> Floats:
        if self.discrete:
            return self.cdf(x) - self.cdf(x, strict=True)
        coef = self._addend.coef[0]
        with np.errstate(all="ignore"):
            return self._addend.law.density((x - self._offset[0]) / coef) / np.abs(coef)


def _moments(offset: Floats, addends: Sequence[Addend]) -> tuple[Floats, Floats]:
    with np.errstate(invalid="ignore"):
        mean = sum((np.where(a.coef, a.coef * a.law.mean, 0) for a in addends), offset)
        var = sum((np.where(a.coef, a.coef**2 * a.law.var, 0) for a in addends), 0 * offset)
    return mean[0], var[0]


class Sum(Law):
    """A law with one world and several terms. Its mean and variance are closed forms.

    The rest is worked out when first asked for. If that fails its check, it comes from the law that
    `drawn` gives.
    """

    def __init__(self, offset: Floats, addends: Sequence[Addend], drawn: Callable[[], Any]) -> None:
        self.shape = offset.shape[1:]
        if self.shape[0] * len(addends) > WORK:
            raise NoClosedForm
        self._offset, self._drawn = offset[0], drawn
        self._addends = [_flat(addend, offset.shape) for addend in addends]
        self.discrete = all(addend.law.discrete for addend in addends)
        self.mean, self.var = _moments(offset, addends)
        self.se = np.zeros(self.shape)

    @cached_property
    def _rows(self) -> list[PointMasses | Gridded | Shifted]:
        """Each row's law less its offset; or none, if any fails."""
        with suppress(NoClosedForm):
            return [_row(_cases(self._addends, slice(k, k + 1))) for k in range(self.shape[0])]
        return []

    @cached_property
    def _sampled(self) -> Any:
        return self._drawn()

    @cached_property
    def method(self) -> str:  # type: ignore[override]
        return max((row.method for row in self._rows), default="draws")

    @cached_property
    def mode(self) -> Floats:
        return self._offset + [row.mode for row in self._rows] if self._rows else self._sampled.mode

    def quantile(self, q: float) -> Floats:
        if q in (0, 1):
            return (
                sum(Stretched(np.zeros((1, *self.shape)), a).quantile(q) for a in self._addends)
                + self._offset
            )
        return (
            self._offset + [row.quantile(q) for row in self._rows]
            if self._rows
            else self._sampled.quantile(q)
        )

    def cdf(self, x: Floats | float) -> Floats:
        return self._each("cdf", x)

    def density(self, x: Floats | float) -> Floats:
        return self._each("density", x)

    def _each(self, function: str, x: Floats | float) -> Floats:
        if not self._rows:
            return getattr(self._sampled, function)(x)
        moved = x - self._offset
        return np.stack([getattr(row, function)(moved[..., k]) for k, row in enumerate(self._rows)], axis=-1)
