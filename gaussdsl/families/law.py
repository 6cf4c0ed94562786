"""A distribution with numbers for its parameters: summaries, tails and draws, over any leading axes."""

from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from gaussdsl.arrays import Array, Mask
from gaussdsl.families.ops import NUMPY, Formula, Params, Value
from gaussdsl.families.records import Distribution

LOGGED = np.dtype([("value", float), ("log", float), ("log_complement", float)])  # x, log x and log(1 - x)


class CannotDraw(ValueError):
    """A law that cannot be drawn from."""


def rounded(draws: Array) -> Array:
    """The plain numbers of what `Law.draw_logged` gives."""
    return draws["value"] if draws.dtype == LOGGED else draws


class ClosedForm:
    """Summaries are element by element, and NaN where there is none. They may be read-only views."""

    method = "exact"

    def __init__(self, family: Distribution, params: Params) -> None:
        self.family, self.params = family, params
        self._params = {name: NUMPY.value(value) for name, value in params.items()}
        self._ranks = dict.fromkeys(params, 0) | {each.name: each.rank for each in family.parameters}
        shapes = {name: value.shape for name, value in self._params.items()}
        self._leading = np.broadcast_shapes(*(s[: len(s) - self._ranks[name]] for name, s in shapes.items()))
        side = max((shape[-1] for name, shape in shapes.items() if self._ranks[name]), default=0)
        self.shape: tuple[int, ...] = self._leading + (side,) * family.rank

    def __repr__(self) -> str:
        shown = (f"{name}={np.array2string(np.asarray(value))}" for name, value in self.shown.items())
        return f"{self.family.name}({', '.join(shown)})"

    @property
    def shown(self) -> Params:
        return {name: self.params[name] for name in self.family.names}

    @property
    def discrete(self) -> bool:
        return self.family.discrete

    @cached_property
    def proper(self) -> Mask:
        """One truth for each scalar, vector or matrix."""
        return np.broadcast_to(self._proper, self._leading)

    @cached_property
    def mean(self) -> Array:
        return self._where_proper(self.family.mean(NUMPY, **self._params))

    @cached_property
    def var(self) -> Array:
        return self._where_proper(self.family.var(NUMPY, **self._params))

    @cached_property
    def mode(self) -> Array:
        return self._where_proper(self.family.mode(NUMPY, **self._params))

    @cached_property
    def bounds(self) -> tuple[Array, Array]:
        low, high = (
            np.broadcast_to(NUMPY.value(end), self.shape) for end in self.family.bounds(**self._params)
        )
        return low, high

    def quantile(self, q: Value) -> Array:
        """The least value whose cdf reaches q."""
        if self.family.rank:
            return self.marginal.quantile(q)
        q = NUMPY.value(q)
        inside = (q > 0) & (q < 1)
        value = self._numerically(self.family.numerics.quantile, np.where(inside, q, 0.5))
        if not inside.all():
            low, high = self.bounds
            value = np.select([inside, q == 0, q == 1], [value, low, high], np.nan)
        return self._where_proper(value)

    def cdf(self, x: Value) -> Array:
        """P(X <= x)."""
        return self._tail(x, upper=False)

    def sf(self, x: Value) -> Array:
        """P(X > x), which keeps its digits where the cdf rounds to 1."""
        return self._tail(x, upper=True)

    def density(self, x: Value) -> Array:
        """A count's density is its probability; an improper law's is its bare kernel."""
        if self.family.rank:
            return self.marginal.density(x)
        with np.errstate(over="ignore"):
            value = np.where(np.isnan(x), np.nan, np.exp(self.family.log_density(NUMPY, x, **self._params)))
        return np.broadcast_to(value, np.broadcast_shapes(np.shape(x), self.shape))

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        """Independent draws along a new first axis; joint within each vector or matrix."""
        if not np.all(self._proper):
            raise CannotDraw(f"an improper {self.family.name} has no draws")
        size = (count, *self._leading)
        if draw := self.family.numerics.draw:
            # numpy refuses counts past 2^63, and those are drawn through their quantiles
            with np.errstate(all="ignore"), suppress(ValueError):
                return NUMPY.value(draw(rng, size, **self._params))
        return np.array(self.quantile(rng.uniform(np.finfo(float).tiny, 1, size)))

    def draw_logged(self, rng: np.random.Generator, count: int) -> Array:
        """As `draw`; but if the draws may underflow or round to 1, each is a `LOGGED` record."""
        formula = self.family.numerics.logs if np.all(self._proper) else None
        with np.errstate(all="ignore"):
            logs = formula and formula(rng, (count, *self._leading), **self._params)
            if not logs:
                return self.draw(rng, count)
            draws = np.empty((count, *self.shape), LOGGED)
            draws["value"], draws["log"], draws["log_complement"] = np.exp(logs[0]), logs[0], logs[1]
        return draws

    def cov(self) -> Array:
        """Between the elements of each vector, or of each matrix taken row by row."""
        if not self.family.numerics.cov:
            raise ValueError(f"{self.family.name} is not a distribution of vectors or matrices")
        with np.errstate(all="ignore"):
            return self.family.numerics.cov(**self._params)

    def to_scipy(self) -> Any:
        """The frozen scipy.stats distribution. Where one cannot hold many vectors, an array of them."""
        from scipy import stats

        from gaussdsl.families.to_scipy import built_twin

        if not np.all(self._proper):
            raise ValueError(f"scipy.stats has no improper {self.family.name}")
        twin = self.family.numerics.twin
        if twin is None:
            return built_twin(self.family, ClosedForm)(*(self._params[name] for name in self.family.names))
        if not (self._leading and any(self._ranks.values())):
            return twin(stats, **{name: value[()] for name, value in self._params.items()})
        whole = {
            name: np.broadcast_to(value, self._leading + value.shape[value.ndim - self._ranks[name] :])
            for name, value in self._params.items()
        }
        twins = np.empty(self._leading, object)
        for at in np.ndindex(self._leading):
            twins[at] = twin(stats, **{name: value[at] for name, value in whole.items()})
        return twins

    @cached_property
    def _proper(self) -> Mask:
        return np.asarray(self.family.proper(**self._params))

    @cached_property
    def marginal(self) -> "ClosedForm":
        assert self.family.numerics.marginal
        return ClosedForm(*self.family.numerics.marginal(**self._params))

    def _where_proper(self, value: Value) -> Array:
        if not self._proper.all():
            value = np.where(NUMPY.each(self._proper, self.family.rank), value, np.nan)
        value, shape = NUMPY.value(value), np.broadcast_shapes(np.shape(value), self.shape)
        return value if value.shape == shape else np.broadcast_to(value, shape)

    def _numerically(self, formula: Formula | None, *args: Value) -> Array:
        with np.errstate(all="ignore"):
            return NUMPY.value(formula(*args, **self._params) if formula else np.nan)

    def _tail(self, x: Value, upper: bool) -> Array:
        if self.family.rank:
            return self.marginal._tail(x, upper)
        x, (low, high) = np.floor(x) if self.discrete else NUMPY.value(x), self.bounds
        under = x < low if self.discrete else x <= low
        within = np.clip(np.nan_to_num(x, posinf=0, neginf=0), low, high)
        mass = self._numerically(self.family.numerics.tail, within, upper).clip(0, 1)
        return self._where_proper(
            np.select([np.isnan(x), under, x >= high], [np.nan, upper, not upper], mass)
        )
