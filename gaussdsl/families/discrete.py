"""The distributions of counts and categories that a model may name."""

import numpy as np

from gaussdsl.families import counting, domains, tails
from gaussdsl.families.domains import (
    CHANCE,
    COUNT,
    INTEGER,
    NONNEGATIVE,
    POSITIVE,
    PROBABILITY,
    SIMPLEX,
    Support,
)
from gaussdsl.families.ops import NUMPY, Formula, Ops, Size, Value, numbers_only
from gaussdsl.families.records import Distribution, Numerics, Parameter, Requirement, parameters


def count_mode(ops: Ops, t: Value, high: Value = None) -> Value:
    """The mode of a count from 0 with P(k) / P(k - 1) above 1 just while k < t. A whole t is a tie."""
    tie = np.where(t > 2**52, t, np.nan) if ops is NUMPY else ops.nan  # floats that large are all whole
    mode = ops.where(t >= 1, ops.where(ops.floor(t) < t, ops.floor(t), tie), 0)
    return mode if high is None else ops.where(t <= high, mode, high)


def log_beta_moment(ops: Ops, a: Value, b: Value, s: Value, f: Value) -> Value:
    """log of the mean of p^s (1 - p)^f under Beta(a, b)."""
    betas = ops.log_beta(a + s, b + f) - ops.log_beta(a, b)
    if ops is not NUMPY:
        return betas
    rising = ops.log_rising(a, s) + ops.log_rising(b, f) - ops.log_rising(a + b, s + f)
    return np.where(s + f > a + b, betas, rising)


def _stable_binomial(x: Value, n: Value, p: Value, q: Value) -> Value:
    """The log probability as a beta density in p, whose terms do not cancel."""
    return tails.log_beta_density(p, q, x + 1, n - x + 1) - np.log1p(n)


def _log_binomial(ops: Ops, x: Value, n: Value, p: Value) -> Value:
    plain = ops.log_choose(n, x) + ops.xlogy(x, p) + ops.xlog1py(n - x, -p)
    return tails.stabilised(ops, plain, n, _stable_binomial, x, n, p, 1 - p)


BINOMIAL: Distribution = Distribution(
    "Binomial",
    parameters(n=COUNT, p=PROBABILITY),
    domains.UP_TO_N,
    _log_binomial,
    mean=lambda ops, n, p: n * p,
    var=lambda ops, n, p: n * p * (1 - p),
    mode=lambda ops, n, p: count_mode(ops, (n + 1) * p, n),
    numerics=Numerics(
        lambda x, upper, n, p: np.where(x < n, tails.beta_tail(p, 1 - p, x + 1, n - x, not upper), not upper),
        counting.searched(lambda: BINOMIAL, lambda n, p: 1 - 2 * p),
        lambda rng, size, n, p: rng.binomial(n.astype(np.int64), p, size),
        lambda stats, n, p: stats.binom(n, p),
    ),
    finite=True,
)
BERNOULLI = Distribution(
    "Bernoulli",
    parameters(p=PROBABILITY),
    domains.between("0 or 1", 0, 1, discrete=True),
    lambda ops, x, p: ops.xlogy(x, p) + ops.xlog1py(1 - x, -p),
    mean=lambda ops, p: p,
    var=lambda ops, p: p * (1 - p),
    mode=lambda ops, p: count_mode(ops, 2 * p, 1),
    numerics=Numerics(
        lambda x, upper, p: p if upper else 1 - p,
        lambda q, p: 1.0 * (1 - p < q * (1 - counting.TIE)),
        scipy=lambda stats, p: stats.bernoulli(p),
    ),
    finite=True,
)
DISCRETE_UNIFORM = Distribution(
    "DiscreteUniform",
    parameters(low=INTEGER, high=INTEGER),
    Support("a whole number from low to high", lambda low=-np.inf, high=np.inf: (low, high), discrete=True),
    lambda ops, x, low, high: -ops.log(high - low + 1),
    mean=lambda ops, low, high: (low + high) / 2,
    var=lambda ops, low, high: ((high - low + 1) ** 2 - 1) / 12,
    mode=lambda ops, low, high: ops.where(low < high, ops.nan, low),
    numerics=Numerics(
        lambda x, upper, low, high: (high - x if upper else x - low + 1) / (high - low + 1),
        lambda q, low, high: low - 1 + np.ceil(q * (1 - counting.TIE) * (high - low + 1)),
        scipy=lambda stats, low, high: stats.randint(low, high + 1),
    ),
    requirement=Requirement("low must be at most high", lambda low, high: low <= high),
    finite=True,
)


POISSON: Distribution = Distribution(
    "Poisson",
    parameters(rate=NONNEGATIVE),
    domains.COUNTS,
    lambda ops, x, rate: tails.stabilised(
        ops, ops.xlogy(x, rate) - rate - ops.log_factorial(x), x, tails.log_gamma_density, rate, x + 1
    ),
    mean=lambda ops, rate: rate,
    var=lambda ops, rate: rate,
    mode=lambda ops, rate: count_mode(ops, rate),
    numerics=Numerics(
        lambda x, upper, rate: tails.gamma_tail(rate, x + 1, not upper),
        counting.searched(lambda: POISSON, lambda rate: 1),
        counting.draw_poisson,
        lambda stats, rate: stats.poisson(rate),
    ),
)
GEOMETRIC = Distribution(
    "Geometric",
    parameters(p=CHANCE),
    domains.TRIALS,
    lambda ops, x, p: ops.log(p) + ops.xlog1py(x - 1, -p),
    mean=lambda ops, p: 1 / p,
    var=lambda ops, p: (1 - p) / p**2,
    mode=lambda ops, p: ops.value(1),
    numerics=tails.by_hazard(
        lambda x, p: -x * np.log1p(-p),
        lambda h, p: np.maximum(np.ceil(h / -np.log1p(-p) * (1 - 1e-14)), 1),
        lambda stats, p: stats.geom(p),
    ),
)


def _failure(p: Value, q: Value) -> Value:
    """NegBinomial's 1 - p, which may be given as q where p is too near 1 to tell."""
    return 1 - p if q is None else q


def stable_neg_binomial(x: Value, r: Value, p: Value, q: Value) -> Value:
    return tails.log_beta_density(p, q, r, x + 1) + np.log(p / (r + x))


def _log_neg_binomial(ops: Ops, x: Value, r: Value, p: Value, q: Value = None) -> Value:
    q = _failure(p, q)
    plain = ops.log_rising(r, x) - ops.log_factorial(x) + r * ops.log(p) + ops.xlogy(x, q)
    return tails.stabilised(ops, plain, r + x, stable_neg_binomial, x, r, p, q)


NEG_BINOMIAL: Distribution = Distribution(
    "NegBinomial",
    parameters(r=POSITIVE, p=CHANCE),
    domains.COUNTS,
    _log_neg_binomial,
    mean=lambda ops, r, p, q=None: r * _failure(p, q) / p,
    var=lambda ops, r, p, q=None: r * _failure(p, q) / p**2,
    mode=lambda ops, r, p, q=None: count_mode(ops, (r - 1) * _failure(p, q) / p),
    numerics=Numerics(
        lambda x, upper, r, p, q=None: tails.beta_tail(p, _failure(p, q), r, x + 1, upper),
        counting.searched(lambda: NEG_BINOMIAL, lambda p, **_: (2 - p) / p),
        lambda rng, size, r, p, q=None: counting.draw_poisson(
            rng, size, rng.standard_gamma(r, size) * _failure(p, q) / p
        ),
        lambda stats, r, p, q=None: stats.nbinom(r, p),
    ),
)


def log_beta_mixture(x: Value, y: Value, a: Value, b: Value, log_likelihood: Formula) -> Value:
    """The evidence for x successes and y failures is likelihood * prior / posterior, at any p."""
    p, q = (a + x) / (a + b + x + y), (b + y) / (a + b + x + y)
    prior, posterior = tails.log_beta_density(p, q, a, b), tails.log_beta_density(p, q, a + x, b + y)
    return log_likelihood(p, q) + prior - posterior


def _log_beta_binomial(ops: Ops, x: Value, n: Value, a: Value, b: Value) -> Value:
    def stable(x: Value, n: Value, a: Value, b: Value) -> Value:
        return log_beta_mixture(x, n - x, a, b, lambda p, q: _stable_binomial(x, n, p, q))

    plain = ops.log_choose(n, x) + log_beta_moment(ops, a, b, x, n - x)
    return tails.stabilised(ops, plain, n, stable, x, n, a, b)


def _beta_binomial_mode(ops: Ops, n: Value, a: Value, b: Value) -> Value:
    end = ops.where((a < b) | (n < 1), 0, ops.where(a > b, n, ops.nan))
    if ops is not NUMPY and a + b == 2:  # sympy will not compare x/0
        return end
    return ops.where(a + b > 2, count_mode(ops, (n + 1) * (a - 1) / (a + b - 2), n), end)


def _beta_binomial_tail(x: Value, upper: bool, n: Value, a: Value, b: Value) -> Value:
    """More than x of n uniforms are below p if the (x + 1)th is."""
    return np.where(x < n, counting.beta_order(x + 1, np.maximum(n - x, 1), a, b, upper), not upper)


def _beta_binomial_guess(q: Value, n: Value, a: Value, b: Value) -> Value:
    """n times a beta with the same mean and variance."""
    shrink = (n - 1) / (a + b + n)
    return n * tails.patched(a / (a + b), n > counting.WALK, tails.beta_quantile, q, a * shrink, b * shrink)


BETA_BINOMIAL: Distribution = Distribution(
    "BetaBinomial",
    parameters(n=COUNT, a=POSITIVE, b=POSITIVE),
    domains.UP_TO_N,
    _log_beta_binomial,
    mean=lambda ops, n, a, b: n * a / (a + b),
    var=lambda ops, n, a, b: n * a * b * (a + b + n) / ((a + b) ** 2 * (a + b + 1)),
    mode=_beta_binomial_mode,
    numerics=Numerics(
        _beta_binomial_tail,
        counting.summed(
            lambda: BETA_BINOMIAL,
            lambda k, n, a, b: (k + a) * (n - k) / ((k + 1) * (n - k - 1 + b)),
            _beta_binomial_guess,
        ),
        lambda rng, size, n, a, b: rng.binomial(n.astype(np.int64), rng.beta(a, b, size)),
        lambda stats, n, a, b: stats.betabinom(n, a, b),
    ),
    finite=True,
)


def _log_hypergeometric(ops: Ops, x: Value, total: Value, good: Value, draws: Value) -> Value:
    def stable(x: Value, total: Value, good: Value, draws: Value) -> Value:
        p = draws / total, (total - draws) / total
        both = _stable_binomial(x, good, *p) + _stable_binomial(draws - x, total - good, *p)
        return both - _stable_binomial(draws, total, *p)

    plain = ops.log_choose(good, x) + ops.log_choose(total - good, draws - x) - ops.log_choose(total, draws)
    return tails.stabilised(ops, plain, total, stable, x, total, good, draws)


def _sample_bounds(total: Value = np.inf, good: Value = None, draws: Value = None) -> tuple[Value, Value]:
    if good is None or draws is None:
        return 0, next(value for value in (good, draws, total) if value is not None)
    return np.maximum(draws + good - total, 0), np.minimum(good, draws)


def _hypergeometric_tail(x: Value, upper: bool, total: Value, good: Value, draws: Value) -> Value:
    """In a random order, the (x + 1)th good item comes before the (draws - x)th bad one, or after."""
    first = x + 1, np.maximum(good - x, 1)
    second = np.maximum(draws - x, 1), total - good - draws + x + 1
    return np.where(x < np.minimum(good, draws), counting.beta_order(*first, *second, upper), not upper)


def draw_hypergeometric(rng: np.random.Generator, size: Size, **p: Value) -> Value:
    if np.max(p["total"], initial=0) >= 1e9:  # numpy's limit
        return counting.searched(lambda: HYPERGEOMETRIC)(rng.random(size), **p)
    total, good, draws = (np.asarray(p[name], np.int64) for name in HYPERGEOMETRIC.names)
    return rng.hypergeometric(good, total - good, draws, size)


HYPERGEOMETRIC: Distribution = Distribution(
    "Hypergeometric",
    parameters(total=COUNT, good=COUNT, draws=COUNT),
    Support("a whole number that the draws could give", _sample_bounds, discrete=True),
    _log_hypergeometric,
    mean=lambda ops, total, good, draws: ops.where(total > 0, draws * good / total, 0),
    var=lambda ops, total, good, draws: ops.where(
        total > 1, draws * good * (total - good) * (total - draws) / (total**2 * (total - 1)), 0
    ),
    mode=lambda ops, total, good, draws: count_mode(ops, (draws + 1) * (good + 1) / (total + 2)),
    numerics=Numerics(
        _hypergeometric_tail,
        counting.searched(lambda: HYPERGEOMETRIC),
        draw_hypergeometric,
        lambda stats, total, good, draws: stats.hypergeom(total, good, draws),
    ),
    requirement=Requirement(
        "good and draws must be at most total", lambda total, good, draws: (good <= total) & (draws <= total)
    ),
    finite=True,
)


def _positions(p: Value) -> Value:
    return np.arange(1.0, p.shape[-1] + 1)


def _log_categorical(ops: Ops, x: Value, p: Value) -> Value:
    return ops.log(counting.table_entry(p, x - 1) if ops is NUMPY else ops.total(ops.one_hot(x, None) * p))


CATEGORICAL = Distribution(
    "Categorical",
    (Parameter("p", SIMPLEX, rank=1),),
    Support("one of the categories", lambda p=None: (1, np.inf if p is None else np.shape(p)[-1]), True),
    _log_categorical,
    mean=numbers_only(lambda p: p @ _positions(p)),
    var=numbers_only(lambda p: np.sum(p * (_positions(p) - (p @ _positions(p))[..., None]) ** 2, axis=-1)),
    mode=numbers_only(lambda p: counting.table_mode(p) + 1),
    numerics=Numerics(
        lambda x, upper, p: counting.table_tail(p, x - 1, upper),
        lambda q, p: counting.table_quantile(p, q) + 1,
        scipy=lambda stats, p: stats.rv_discrete(values=(_positions(p).astype(int), p))(),
    ),
    finite=True,
    categorical=True,
)
