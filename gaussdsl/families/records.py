"""The records of the two tables: distributions, and conjugate pairs with their priors' updates."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from gaussdsl.arrays import Mask
from gaussdsl.families.domains import LINE, Domain, Support, is_whole
from gaussdsl.families.ops import NUMPY, Formula, Ops, Params, Value, lifted


@dataclass(frozen=True)
class Parameter:
    name: str
    domain: Domain
    rank: int = 0


def parameters(**domains: Domain) -> tuple[Parameter, ...]:
    return tuple(Parameter(name, domain) for name, domain in domains.items())


@dataclass(frozen=True)
class Requirement:
    """What several parameters must satisfy together."""

    words: str  # a clause: "low must be below high"
    check: Formula  # (**params)


@dataclass(frozen=True)
class Numerics:
    """What only numbers can do. Reach it through `ClosedForm`, which sees to broadcasting and bounds."""

    tail: Formula | None = None  # (x, upper, **params): P(X > x) if upper, else P(X <= x)
    quantile: Formula | None = None  # (level, **params), for levels strictly between 0 and 1
    draw: Formula | None = None  # (rng, leading shape, **params); by default the quantile of a uniform
    scipy: Formula | None = None  # (scipy.stats, **params) -> frozen; by default built on those above
    marginal: Formula | None = None  # (**params) -> the Member of a vector's or matrix's elements
    cov: Formula | None = None  # (**params), between those elements
    logs: Formula | None = None  # as `draw`, giving log x and log(1 - x); or None if floats can hold x


@dataclass(frozen=True)
class SpecialCase:
    """A prior that is another family's member, when its `fixed` arguments have these values."""

    of: "Distribution"
    convert: Formula  # (ops, **params) -> the other family's params
    fixed: dict[str, int] = field(default_factory=dict)
    back: Formula | None = None  # (**the other family's params) -> params, if this one has all its members


@dataclass(eq=False, repr=False)
class Distribution:
    """One family. In each formula's `where`, the first branch is the one that a textbook prints."""

    name: str
    parameters: tuple[Parameter, ...]
    support: Support
    log_density: Formula  # (ops, x, **params); an improper member counts its bare kernel
    mean: Formula  # (ops, **params)
    var: Formula
    mode: Formula
    numerics: Numerics
    rank: int = 0  # of a value
    proper: Formula = lambda **_: np.True_  # (**params)
    tail_index: Formula = lambda **_: np.inf  # (**params): for scalars, E|X|^k is finite if k is less
    bound_indices: Formula = lambda **_: (1.0, 1.0)  # P(within e of each finite bound) falls as e to these
    alternatives: dict[str, tuple[str, int]] = field(default_factory=dict)  # parameter = keyword ** power
    requirement: Requirement | None = None
    special_case: SpecialCase | None = None
    limits: tuple[SpecialCase, ...] = ()  # as an improper prior, the other families whose kernel it has
    transform: Literal["identity", "log"] = "identity"  # the scale on which the next two hold
    gaussian: bool = False  # normal or flat, so that its statements are rows of a linear Gaussian graph
    elliptical: bool = False  # normal or Student t: an affine function of it is in the same family
    subgaussian: bool = False  # its tails fall as fast as a normal's, so exp(X) has every moment
    finite: bool = False  # it has finitely many values
    categorical: bool = False  # its values are the labels of its vector of probabilities
    simplex: bool = False  # its value is a vector of probabilities

    def __post_init__(self) -> None:
        inside = self.log_density

        def everywhere(ops: Ops, x: Value, **params: Value) -> Value:
            value = inside(ops, x, **params)
            if ops is not NUMPY:
                return value
            is_inside = self.contains(x, **params)
            is_whole_array = np.shape(value) == np.broadcast_shapes(np.shape(value), is_inside.shape) != ()
            return value if is_whole_array and is_inside.all() else np.where(is_inside, value, -np.inf)

        self.log_density = everywhere
        _lift(self, "log_density", "mean", "var", "mode")

    def __repr__(self) -> str:
        return f"{self.name}({', '.join(self.names)})"

    def __call__(self, **params: Value) -> "Member":
        return self, params

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(parameter.name for parameter in self.parameters)

    @property
    def discrete(self) -> bool:
        return self.support.discrete

    @property
    def normal(self) -> bool:
        """Whether it is the normal itself, whose mean may be a vector and its variance a matrix."""
        return self.gaussian and self.elliptical and self.transform == "identity"

    @property
    def flat(self) -> bool:
        """Whether it is the improper uniform on the whole line: a normal of infinite variance."""
        return self.gaussian and not self.parameters

    def case_of(self, family: "Distribution") -> SpecialCase | None:
        """How it is a member or a limit of another family."""
        return next((case for case in (self.special_case, *self.limits) if case and case.of is family), None)

    def bounds(self, **params: Value) -> tuple[Value, Value]:
        """The least and greatest value. A parameter that is left out may be anything."""
        return self.support.bounds(**params)

    def contains(self, x: Value, **params: Value) -> Mask:
        """Whether each value is in the support. A parameter that is left out may be anything."""
        x = np.asarray(x)
        if self.support.check:
            return self.support.check(x, **params)
        low, high = self.bounds(**params)
        is_number = is_whole(x) if self.discrete else np.isfinite(x)
        return is_number if self.support is LINE else is_number & (x >= low) & (x <= high)


Member = tuple[Distribution, Params]  # a family with its parameters, written as in BETA(a=1, b=2)


def shifted(
    name: str,
    parameters: tuple[Parameter, ...],
    support: Support,
    of: Distribution,
    convert: Formula,
    scipy: Formula | None = None,
) -> Distribution:
    """A member of another family, plus a shift. `convert` is (ops, **params) -> (shift, its params)."""

    def tail(x: Value, upper: bool, **params: Value) -> Value:
        assert of.numerics.tail
        shift, inner = convert(NUMPY, **params)
        return of.numerics.tail(x - shift, upper, **inner)

    def moved(formula: Formula | None, back_end: Ops, *args: Value, **params: Value) -> Value:
        assert formula
        shift, inner = convert(back_end, **params)
        return formula(*args, **inner) + shift

    def log_density(ops: Ops, x: Value, **params: Value) -> Value:
        shift, inner = convert(ops, **params)
        return of.log_density(ops, x - shift, **inner)

    return Distribution(
        name,
        parameters,
        support,
        log_density,
        mean=lambda ops, **p: moved(of.mean, ops, ops, **p),
        var=lambda ops, **p: of.var(ops, **convert(ops, **p)[1]),
        mode=lambda ops, **p: moved(of.mode, ops, ops, **p),
        numerics=Numerics(
            tail,
            lambda q, **p: moved(of.numerics.quantile, NUMPY, q, **p),
            lambda rng, size, **p: moved(of.numerics.draw, NUMPY, rng, size, **p),
            scipy,
        ),
        proper=lambda **p: of.proper(**convert(NUMPY, **p)[1]),
        bound_indices=lambda **p: of.bound_indices(**convert(NUMPY, **p)[1]),
        tail_index=lambda **p: of.tail_index(**convert(NUMPY, **p)[1]),
    )


def restricted(
    name: str,
    parameters: tuple[Parameter, ...],
    of: Distribution,
    convert: Formula,
    scipy: Formula | None = None,
    special: bool = False,
    back: Formula | None = None,
    **changes: Any,
) -> Distribution:
    """Some of another family's members, renamed. A `special` one is solved as that family when a prior."""
    family = shifted(name, parameters, of.support, of, lambda ops, **p: (0, convert(ops, **p)), scipy)
    if logs := of.numerics.logs:
        family.numerics = replace(
            family.numerics, logs=lambda rng, size, **p: logs(rng, size, **convert(NUMPY, **p))
        )
    return replace(family, special_case=SpecialCase(of, convert, back=back) if special else None, **changes)


@dataclass(frozen=True)
class Statistic:
    """A sufficient statistic of a prior, and how the observations' terms combine into it, from 0."""

    combine: Literal["sum", "max"] = "sum"
    rank: int = 0


@dataclass(eq=False, repr=False)
class Conjugacy:
    """How a prior absorbs the totals of its children's statistics, of whatever kinds they are.

    The likelihood is the observations' base times a kernel. `log_evidence` is the log of the kernel's prior
    mean, in a form that keeps its digits.
    The priors of a normal's spread also serve the Gaussian engine. There `from_squares` stands for the
    kernel var^(-dof/2) exp(-squares / (2 var)), with no 2 pi, and a Gaussian variable whose variance is v
    at unit scale has the marginal StudentT(df, loc, sqrt(v factor)).
    """

    prior: Distribution
    log_kernel: Formula  # (ops, theta, prior params, totals)
    update: Formula  # (ops, prior params, totals) -> Member
    log_evidence: Formula  # (ops, prior params, totals)
    totals: tuple[Statistic, ...] = Statistic(), Statistic()
    from_squares: Formula | None = None  # (ops, dof, squares) -> totals
    student: Formula | None = None  # (ops, posterior params) -> (df, factor)
    is_precision: bool = False  # as a normal's spread, theta is the inverse of the variance
    raw_estimate: Formula | None = None  # (ops, totals): the estimate of theta that the prior shrinks

    def __post_init__(self) -> None:
        _lift(self, "log_kernel", "update", "log_evidence", "from_squares", "student", "raw_estimate")

    def __repr__(self) -> str:
        return f"Conjugacy({self.prior.name})"

    @property
    def combine(self) -> tuple[str, ...]:
        return tuple(total.combine for total in self.totals)


@dataclass(eq=False, repr=False)
class Pair:
    """A child whose `parameter` is c * theta ** power, or 1 - theta, for a theta with the conjugacy's prior.

    `other` is the child's remaining parameters, and c is 1 where no multiplier is allowed. With arrays,
    `statistics` and `log_base` give one term for each observation, even where it is a constant.
    """

    conjugacy: Conjugacy
    child: Distribution
    parameter: str
    written: str  # the child as a model would have it
    statistics: Formula  # (ops, y, c, **other) -> a term for each of the conjugacy's totals
    log_base: Formula  # (ops, y, c, **other): the part of the log likelihood that is free of theta
    predictive: Formula  # (ops, posterior params, c, **other) -> Member
    power: int = 1  # or -1
    root: str | None = None  # the child's parameter that the power is divided by, if any
    multiplier: bool = False
    complement: bool = False  # the parameter is 1 - theta
    # The child's parameters that must equal a number, or the prior's parameter of the name given.
    fixed: dict[str, int | str] = field(default_factory=dict)
    single: bool = False  # at most one observation for each parent
    tally: bool = False  # `statistics` also takes `categories` and is one-hot, so counting values is quicker

    def __post_init__(self) -> None:
        statistics, log_base = self.statistics, self.log_base
        self.statistics = lambda ops, y, c, **other: tuple(
            self._for_each(ops, y, term, total.rank)
            for term, total in zip(statistics(ops, y, c, **other), self.conjugacy.totals, strict=True)
        )
        self.log_base = lambda ops, y, c, **other: self._for_each(ops, y, log_base(ops, y, c, **other), 0)
        _lift(self, "statistics", "log_base", "predictive")

    def __repr__(self) -> str:
        return f"Pair({self.prior.name}, {self.written})"

    @property
    def prior(self) -> Distribution:
        return self.conjugacy.prior

    @property
    def rank(self) -> int:
        """Of one observation: N is multivariate under a prior on matrices."""
        return 1 if self.prior.rank == 2 else self.child.rank

    @property
    def others(self) -> tuple[str, ...]:
        return tuple(name for name in self.child.names if name != self.parameter)

    def argument(self, theta: Value, c: Value, others: Params) -> Value:
        """The child's parameter, for a theta that is not a matrix."""
        if not self.multiplier:
            return 1 - theta if self.complement else theta
        return c * theta ** (self.power / others[self.root] if self.root else self.power)

    def _for_each(self, ops: Ops, y: Value, term: Value, rank: int) -> Value:
        """The term, broadcast to one for each observation."""
        term = ops.value(term)
        if ops is not NUMPY:
            return term
        shape = np.broadcast_shapes(y.shape[: y.ndim - self.rank] + (1,) * rank, term.shape)
        return term if term.shape == shape else np.broadcast_to(term, shape)


def _lift(record: object, *names: str) -> None:
    """Replace each of these formulas of a record by its `lifted` form."""
    for name in names:
        if formula := getattr(record, name):
            setattr(record, name, lifted(formula))
