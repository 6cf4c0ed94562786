"""What is asked of any marginal distribution (`Law`), and the answers for a named family (`ClosedForm`)."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache, cached_property
from typing import Any

import numpy as np

from gaussdsl.arrays import Array, Floats, Mask
from gaussdsl.families.ops import NUMPY, Formula, Params, Value
from gaussdsl.families.records import Distribution

METHODS = ("exact", "quadrature", "draws", "fitted")  # from the most exact to the least
LEVEL_ROUNDING = 1e-12  # a discrete cdf that is short of a level by this share of it counts as reaching it
LOGGED = np.dtype([("value", float), ("log", float), ("log_complement", float)])  # x, log x and log(1 - x)

Points = Floats | float  # one number, or a column of n with the shape (n, 1, ..., 1)


def least_exact(methods: Iterable[str]) -> str:
    """The method of a result that is put together from results of these methods."""
    return max(methods, key=METHODS.index, default="exact")


class Law(ABC):
    """The marginal distributions of an array of scalars, however they were found.

    Every summary is element by element, has the law's `shape`, and is NaN where it does not exist. At a
    column of n points, `cdf` and `density` have the shape (n, *shape).

    A new kind of law gives `mean` and `var`, writes the three abstract methods, and overrides whichever
    defaults do not suit it. It may set a summary in `__init__`, or work it out in a `cached_property`.
    """

    shape: tuple[int, ...] = ()
    method: str = "exact"  # one of METHODS
    discrete: bool = False
    family: Distribution | None = None  # if it has a closed form
    params: Params  # the family's, if there is one

    @abstractmethod
    def cdf(self, x: Points) -> Floats:
        """P(X <= x)."""

    @abstractmethod
    def density(self, x: Points) -> Floats:
        """The density, or for a discrete law P(X = x)."""

    @abstractmethod
    def quantile(self, q: float) -> Floats:
        """The least value whose cdf reaches q."""

    def sf(self, x: Points) -> Floats:
        """The survival function, P(X > x)."""
        return 1 - self.cdf(x)

    @cached_property
    def mean(self) -> Floats:
        raise NotImplementedError

    @cached_property
    def var(self) -> Floats:
        raise NotImplementedError

    @cached_property
    def se(self) -> Floats | None:
        """The standard error of the mean, or None if it is as accurate as its `method` promises."""
        return None

    @cached_property
    def mode(self) -> Floats:
        """NaN if there are several, or if it is not known."""
        return np.full(self.shape, np.nan)

    @cached_property
    def bounds(self) -> tuple[Floats, Floats]:
        """The least and the greatest value."""
        return self.quantile(0), self.quantile(1)

    @cached_property
    def point_masses(self) -> tuple[Floats, Floats]:
        """Of a law that is not discrete: the values that have a probability of their own, and those.

        Both have the shape (n, *shape), with the most probable first, and may be padded with masses of 0.
        """
        return np.zeros((0, *self.shape)), np.zeros((0, *self.shape))

    def select(self, chosen: Mask) -> "Law":
        """The law of some of the elements, along one axis. `chosen` is flat."""
        return Selection(self, chosen)


class Selection(Law):
    """Some of the elements of another law. Each summary is worked out for all of them, and then cut down."""

    def __init__(self, law: Law, chosen: Mask) -> None:
        self._law, self._chosen = law, chosen
        self.method, self.discrete, self.shape = law.method, law.discrete, (int(chosen.sum()),)
        self.se = None if law.se is None else self._of_chosen(law.se)

    @cached_property
    def mean(self) -> Floats:
        return self._of_chosen(self._law.mean)

    @cached_property
    def var(self) -> Floats:
        return self._of_chosen(self._law.var)

    @cached_property
    def mode(self) -> Floats:
        return self._of_chosen(self._law.mode)

    @cached_property
    def point_masses(self) -> tuple[Floats, Floats]:
        values, masses = (each.reshape(-1, self._chosen.size) for each in self._law.point_masses)
        return values[:, self._chosen], masses[:, self._chosen]

    def quantile(self, q: float) -> Floats:
        return self._of_chosen(self._law.quantile(q))

    def cdf(self, x: Points) -> Floats:
        return self._at(self._law.cdf, x)

    def density(self, x: Points) -> Floats:
        return self._at(self._law.density, x)

    def _of_chosen(self, summary: Floats) -> Floats:
        return np.ravel(summary)[self._chosen]

    def _at(self, function: Callable[[Points], Floats], x: Points) -> Floats:
        if not np.ndim(x):
            return self._of_chosen(function(x))
        column = np.reshape(x, (-1, *[1] * len(self._law.shape)))
        return function(column).reshape(len(column), -1)[:, self._chosen]


class CannotDraw(ValueError):
    """A law that cannot be drawn from."""


def rounded(draws: Array) -> Array:
    """The plain numbers of what `ClosedForm.draw_logged` gives."""
    return draws["value"] if draws.dtype == LOGGED else draws


class ClosedForm(Law):
    """A named family, with arrays for its parameters.

    Its shape is the parameters' leading axes, broadcast together, and then those of one vector or matrix.
    Points and levels may be any array that broadcasts with it. Summaries may be read-only views.
    """

    family: Distribution

    def __init__(self, family: Distribution, params: Params) -> None:
        self.family, self.params, self.discrete = family, params, family.discrete
        self._params = {name: NUMPY.value(value) for name, value in params.items()}
        self._ranks = dict.fromkeys(params, 0) | {each.name: each.rank for each in family.parameters}
        shapes = {name: value.shape for name, value in self._params.items()}
        self._leading = np.broadcast_shapes(*(s[: len(s) - self._ranks[name]] for name, s in shapes.items()))
        side = max((shape[-1] for name, shape in shapes.items() if self._ranks[name]), default=0)
        self.shape = self._leading + (side,) * family.rank

    def __repr__(self) -> str:
        shown = (f"{name}={np.array2string(np.asarray(value))}" for name, value in self.shown.items())
        return f"{self.family.name}({', '.join(shown)})"

    @property
    def shown(self) -> Params:
        """The parameters that the language names, without any that are carried only for accuracy."""
        return {name: self.params[name] for name in self.family.names}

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
        low, high = map(NUMPY.value, self.family.bounds(**self._params))
        return np.broadcast_to(low, self.shape), np.broadcast_to(high, self.shape)

    def quantile(self, q: Value) -> Array:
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

    def select(self, chosen: Mask) -> Law:
        """It keeps its family if its elements are scalars, and its parameters are all that it holds."""
        is_plain = type(self) is ClosedForm or self.method == "fitted"
        if self.family.rank or not is_plain:
            return super().select(chosen)
        params = {name: value[chosen.reshape(self._leading)] for name, value in self._broadcast().items()}
        return type(self)(self.family, params)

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
        assert self.family.numerics.cov
        return self._numerically(self.family.numerics.cov)

    def to_scipy(self) -> Any:
        """The frozen scipy.stats distribution. Where one cannot hold many vectors, an array of them."""
        from scipy import stats

        if not np.all(self._proper):
            raise ValueError(f"scipy.stats has no improper {self.family.name}")
        freeze = self.family.numerics.scipy
        if freeze is None:
            return _scipy_family(self.family)(*(self._params[name] for name in self.family.names))
        if not (self._leading and any(self._ranks.values())):
            return freeze(stats, **{name: value[()] for name, value in self._params.items()})
        params, frozen = self._broadcast(), np.empty(self._leading, object)
        for at in np.ndindex(self._leading):
            frozen[at] = freeze(stats, **{name: value[at] for name, value in params.items()})
        return frozen

    def _broadcast(self) -> Params:
        """The parameters, each with all the leading axes."""
        return {
            name: np.broadcast_to(value, self._leading + value.shape[value.ndim - self._ranks[name] :])
            for name, value in self._params.items()
        }

    @cached_property
    def _proper(self) -> Mask:
        return np.asarray(self.family.proper(**self._params))

    @cached_property
    def marginal(self) -> "ClosedForm":
        """The scalar law of each element of a vector or matrix."""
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
        x = np.floor(x) if self.discrete else NUMPY.value(x)
        low, high = self.bounds
        under = x < low if self.discrete else x <= low
        within = np.clip(np.nan_to_num(x, posinf=0, neginf=0), low, high)
        mass = self._numerically(self.family.numerics.tail, within, upper).clip(0, 1)
        mass = np.select([np.isnan(x), under, x >= high], [np.nan, upper, not upper], mass)
        return self._where_proper(mass)


@cache
def _scipy_family(family: Distribution) -> Any:
    """A scipy.stats distribution for a family that scipy lacks, made by subclassing as scipy documents.

    Its shape parameters are the family's, in order, with an underscore after each name.
    """
    from scipy import stats

    def law(values: tuple[Value, ...]) -> ClosedForm:
        return ClosedForm(family, dict(zip(family.names, values, strict=True)))

    methods = {
        "_pmf" if family.discrete else "_pdf": lambda self, x, *values: law(values).density(x).copy(),
        "_cdf": lambda self, x, *values: law(values).cdf(x).copy(),
        "_sf": lambda self, x, *values: law(values).sf(x).copy(),
        "_ppf": lambda self, q, *values: law(values).quantile(q).copy(),
        "_argcheck": lambda self, *values: law(values).proper,
        "_get_support": lambda self, *values: law(values).bounds,
        "_stats": lambda self, *values: (law(values).mean, law(values).var, None, None),
    }
    kind = type(family.name, (stats.rv_discrete if family.discrete else stats.rv_continuous,), methods)
    return kind(name=family.name, shapes=", ".join(f"{name}_" for name in family.names))
