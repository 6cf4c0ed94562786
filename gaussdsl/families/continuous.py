"""The continuous distributions that a model may name."""

from dataclasses import replace

import numpy as np

from gaussdsl.families import domains, tails
from gaussdsl.families.domains import NONNEGATIVE, POSITIVE, REAL, Support
from gaussdsl.families.ops import NUMPY, Ops, Value, special, undefined
from gaussdsl.families.records import Distribution, Numerics, Requirement, SpecialCase, parameters, restricted

SPREADS = {"sd": ("var", 2), "prec": ("var", -1)}
SCALE = {"scale": ("rate", -1)}


def _log_normal(ops: Ops, x: Value, mean: Value, var: Value) -> Value:
    value = (x - mean) ** 2 / (-2 * var) - ops.log(2 * ops.pi * var) / 2
    if ops is NUMPY and not np.all(var):
        return np.where(var > 0, value, np.where(x == mean, np.inf, -np.inf))
    return value


NORMAL = Distribution(
    "N",
    parameters(mean=REAL, var=NONNEGATIVE),
    domains.LINE,
    _log_normal,
    mean=lambda ops, mean, var: mean,
    var=lambda ops, mean, var: var,
    mode=lambda ops, mean, var: mean,
    numerics=Numerics(
        tails.normal_tail,
        lambda q, mean, var: tails.probit(q) * np.sqrt(var) + mean,
        lambda rng, size, mean, var: rng.standard_normal(size) * np.sqrt(var) + mean,
        lambda stats, mean, var: stats.norm(mean, np.sqrt(var)),
    ),
    alternatives=SPREADS,
    gaussian=True,
    elliptical=True,
    subgaussian=True,
)
LOG_NORMAL = Distribution(
    "LogNormal",
    parameters(mu=REAL, var=POSITIVE),
    domains.OPEN_HALF_LINE,
    lambda ops, x, mu, var: _log_normal(ops, ops.log(x), mu, var) - ops.log(x),
    mean=lambda ops, mu, var: ops.exp(mu + var / 2),
    var=lambda ops, mu, var: ops.expm1(var) * ops.exp(2 * mu + var),
    mode=lambda ops, mu, var: ops.exp(mu - var),
    numerics=Numerics(
        lambda x, upper, mu, var: tails.normal_tail(np.log(x), upper, mu, var),
        lambda q, mu, var: np.exp(tails.probit(q) * np.sqrt(var) + mu),
        scipy=lambda stats, mu, var: stats.lognorm(np.sqrt(var), scale=np.exp(mu)),
    ),
    bound_indices=lambda **_: (np.inf, np.inf),
    alternatives=SPREADS,
    transform="log",
    gaussian=True,
    elliptical=True,
)
HALF_NORMAL = Distribution(
    "HalfNormal",
    parameters(var=POSITIVE),
    domains.HALF_LINE,
    lambda ops, x, var: -(x**2) / (2 * var) - ops.log(ops.pi * var / 2) / 2,
    mean=lambda ops, var: ops.sqrt(2 * var / ops.pi),
    var=lambda ops, var: var * (1 - 2 / ops.pi),
    mode=lambda ops, var: ops.value(0),
    numerics=Numerics(
        lambda x, upper, var: (special.erfc if upper else special.erf)(x / np.sqrt(2 * var)),
        lambda q, var: special.erfinv(q) * np.sqrt(2 * var),
        scipy=lambda stats, var: stats.halfnorm(scale=np.sqrt(var)),
    ),
    alternatives=SPREADS,
    subgaussian=True,
)


def _log_student(ops: Ops, x: Value, df: Value, loc: Value, scale: Value) -> Value:
    constant = ops.log_rising(df / 2, ops.value(1) / 2) - ops.log(ops.pi * df) / 2 - ops.log(scale)
    return constant - (df + 1) / 2 * ops.log1p(((x - loc) / scale) ** 2 / df)


def _half_student_mean(ops: Ops, df: Value, scale: Value) -> Value:
    ratio = ops.exp(ops.log_rising(df / 2, ops.value(1) / 2))
    return ops.where(df > 1, 2 * scale * ops.sqrt(df / ops.pi) * ratio / (df - 1), ops.inf)


STUDENT_T = Distribution(
    "StudentT",
    parameters(df=POSITIVE, loc=REAL, scale=POSITIVE),
    domains.LINE,
    _log_student,
    mean=lambda ops, df, loc, scale: ops.where(df > 1, loc, ops.nan),
    var=lambda ops, df, loc, scale: ops.where(
        df > 2, scale**2 * df / (df - 2), ops.where(df > 1, ops.inf, ops.nan)
    ),
    mode=lambda ops, df, loc, scale: loc,
    numerics=Numerics(
        tails.student_tail,
        tails.student_quantile,
        lambda rng, size, df, loc, scale: loc + scale * rng.standard_t(df, size),
        lambda stats, df, loc, scale: stats.t(df, loc, scale),
    ),
    tail_index=lambda df, **_: df,
    elliptical=True,
)
HALF_STUDENT_T = Distribution(
    "HalfStudentT",
    parameters(df=POSITIVE, scale=POSITIVE),
    domains.HALF_LINE,
    lambda ops, x, df, scale: ops.log(2) + _log_student(ops, x, df, 0, scale),
    mean=_half_student_mean,
    var=lambda ops, df, scale: ops.where(
        df > 2, scale**2 * df / (df - 2) - _half_student_mean(ops, df, scale) ** 2, ops.inf
    ),
    mode=lambda ops, df, scale: ops.value(0),
    numerics=Numerics(
        tails.half_student_tail,
        tails.half_student_quantile,
        lambda rng, size, df, scale: scale * np.abs(rng.standard_t(df, size)),
    ),
    tail_index=lambda df, **_: df,
)
CAUCHY = restricted(
    "Cauchy",
    parameters(loc=REAL, scale=POSITIVE),
    STUDENT_T,
    lambda ops, loc, scale: {"df": ops.value(1), "loc": loc, "scale": scale},
    scipy=lambda stats, loc, scale: stats.cauchy(loc, scale),
)
HALF_CAUCHY = restricted(
    "HalfCauchy",
    parameters(scale=POSITIVE),
    HALF_STUDENT_T,
    lambda ops, scale: {"df": ops.value(1), "scale": scale},
    scipy=lambda stats, scale: stats.halfcauchy(scale=scale),
)


FLAT = Distribution(
    "Flat",
    (),
    domains.LINE,
    lambda ops, x: 0 * x,
    mean=undefined,
    var=undefined,
    mode=undefined,
    numerics=Numerics(),
    proper=lambda: np.False_,
    tail_index=lambda: -1.0,
    gaussian=True,
)
HALF_FLAT = replace(FLAT, name="HalfFlat", support=domains.HALF_LINE, gaussian=False)


def _log_beta(ops: Ops, x: Value, a: Value, b: Value) -> Value:
    plain = ops.xlogy(a - 1, x) + ops.xlog1py(b - 1, -x) - ops.where((a > 0) & (b > 0), ops.log_beta(a, b), 0)
    return tails.stabilised(ops, plain, ops.minimum(a, b), tails.log_beta_density, x, 1 - x, a, b)


def _beta_mode(ops: Ops, a: Value, b: Value) -> Value:
    """With both below 1, the density is unbounded at each end."""
    end = ops.where((a < b) & (b >= 1), 0, ops.where((a > b) & (a >= 1), 1, ops.nan))
    return ops.where((a > 1) & (b > 1), (a - 1) / (a + b - 2), end)


BETA = Distribution(
    "Beta",
    parameters(a=NONNEGATIVE, b=NONNEGATIVE),
    domains.UNIT,
    _log_beta,
    mean=lambda ops, a, b: a / (a + b),
    var=lambda ops, a, b: a / (a + b) * (b / (a + b)) / (a + b + 1),
    mode=_beta_mode,
    numerics=Numerics(
        lambda x, upper, a, b: tails.beta_tail(x, 1 - x, a, b, upper),
        tails.beta_quantile,
        lambda rng, size, a, b: rng.beta(a, b, size),
        lambda stats, a, b: stats.beta(a, b),
        logs=tails.beta_logs,
    ),
    proper=lambda a, b: (a > 0) & (b > 0),
    bound_indices=lambda a, b: (a, b),
)
UNIFORM = Distribution(
    "Uniform",
    parameters(low=REAL, high=REAL),
    Support("between low and high", lambda low=-np.inf, high=np.inf: (low, high)),
    lambda ops, x, low, high: -ops.log(high - low),
    mean=lambda ops, low, high: (low + high) / 2,
    var=lambda ops, low, high: (high - low) ** 2 / 12,
    mode=undefined,
    numerics=Numerics(
        lambda x, upper, low, high: (high - x if upper else x - low) / (high - low),
        lambda q, low, high: low + q * (high - low),
        scipy=lambda stats, low, high: stats.uniform(low, high - low),
    ),
    requirement=Requirement("low must be below high", lambda low, high: low < high),
    special_case=SpecialCase(
        BETA, lambda ops, **_: {"a": ops.value(1), "b": ops.value(1)}, {"low": 0, "high": 1}
    ),
)


def _log_gamma(ops: Ops, x: Value, shape: Value, rate: Value) -> Value:
    def stable(x: Value, shape: Value, rate: Value) -> Value:
        return tails.log_gamma_density(rate * x, shape) + np.log(rate)

    constant = ops.where((shape > 0) & (rate > 0), shape * ops.log(rate) - ops.lgamma(shape), 0)
    plain = constant + ops.xlogy(shape - 1, x) - rate * x
    return tails.stabilised(ops, plain, shape * ops.where(rate > 0, 1, 0), stable, x, shape, rate)


GAMMA = Distribution(
    "Gamma",
    parameters(shape=NONNEGATIVE, rate=NONNEGATIVE),
    domains.LIFETIMES,
    _log_gamma,
    mean=lambda ops, shape, rate: shape / rate,
    var=lambda ops, shape, rate: shape / rate / rate,
    mode=lambda ops, shape, rate: ops.where(shape >= 1, (shape - 1) / rate, 0),
    numerics=Numerics(
        lambda x, upper, shape, rate: tails.gamma_tail(rate * x, shape, upper),
        lambda q, shape, rate: tails.gamma_quantile(q, shape) / rate,
        lambda rng, size, shape, rate: rng.standard_gamma(shape, size) / rate,
        lambda stats, shape, rate: stats.gamma(shape, scale=1 / rate),
        logs=lambda rng, size, shape, rate: tails.gamma_logs(rng, size, shape, 1 / rate),
    ),
    proper=lambda shape, rate: (shape > 0) & (rate > 0),
    tail_index=lambda shape, rate: np.where(rate > 0, np.inf, -shape),
    bound_indices=lambda shape, **_: (shape, np.inf),
    alternatives=SCALE,
)
EXPONENTIAL = restricted(
    "Exponential",
    parameters(rate=POSITIVE),
    GAMMA,
    lambda ops, rate: {"shape": ops.value(1), "rate": rate},
    scipy=lambda stats, rate: stats.expon(scale=1 / rate),
    support=domains.HALF_LINE,
    alternatives=SCALE,
    special=True,
)
INV_GAMMA = Distribution(
    "InvGamma",
    parameters(shape=NONNEGATIVE, scale=NONNEGATIVE),
    domains.OPEN_HALF_LINE,
    lambda ops, x, shape, scale: _log_gamma(ops, 1 / x, shape, scale) - 2 * ops.log(x),
    mean=lambda ops, shape, scale: ops.where(shape > 1, scale / (shape - 1), ops.inf),
    var=lambda ops, shape, scale: ops.where(shape > 2, (scale / (shape - 1)) ** 2 / (shape - 2), ops.inf),
    mode=lambda ops, shape, scale: scale / (shape + 1),
    numerics=Numerics(
        lambda x, upper, shape, scale: tails.gamma_tail(scale / x, shape, not upper),
        lambda q, shape, scale: scale / tails.gamma_quantile(q, shape, upper=True),
        lambda rng, size, shape, scale: scale / rng.standard_gamma(shape, size),
        lambda stats, shape, scale: stats.invgamma(shape, scale=scale),
        logs=lambda rng, size, shape, scale: tails.gamma_logs(rng, size, shape, scale, -1),
    ),
    proper=lambda shape, scale: (shape > 0) & (scale > 0),
    bound_indices=lambda **_: (np.inf, np.inf),
    tail_index=lambda shape, **_: shape,
)
SCALED_INV_CHI2 = restricted(
    "ScaledInvChi2",
    parameters(df=NONNEGATIVE, s2=NONNEGATIVE),
    INV_GAMMA,
    lambda ops, df, s2: {"shape": df / 2, "scale": df * s2 / 2},
    scipy=lambda stats, df, s2: stats.invgamma(df / 2, scale=df * s2 / 2),
    special=True,
    back=lambda shape, scale: {"df": 2 * shape, "s2": scale / shape},
)
PARETO = Distribution(
    "Pareto",
    parameters(minimum=POSITIVE, shape=POSITIVE),
    domains.FROM_MINIMUM,
    lambda ops, x, minimum, shape: ops.where(
        minimum > 0, ops.log(shape / x) - shape * ops.log(x / minimum), -(shape + 1) * ops.log(x)
    ),
    mean=lambda ops, minimum, shape: ops.where(shape > 1, shape * minimum / (shape - 1), ops.inf),
    var=lambda ops, minimum, shape: ops.where(
        shape > 2, (minimum / (shape - 1)) ** 2 * shape / (shape - 2), ops.inf
    ),
    mode=lambda ops, minimum, shape: minimum,
    numerics=tails.by_hazard(
        lambda x, minimum, shape: shape * np.log1p((x - minimum) / minimum),
        lambda h, minimum, shape: minimum * np.exp(h / shape),
        lambda stats, minimum, shape: stats.pareto(shape, scale=minimum),
    ),
    proper=lambda minimum, shape: (minimum > 0) & (shape > 0),
    tail_index=lambda shape, **_: shape,
)


def _limit(of: Distribution, fixed: dict[str, int], **params: int) -> SpecialCase:
    return SpecialCase(of, lambda ops, **_: {key: ops.value(params[key]) for key in of.names}, fixed)


# The improper densities 1 and 1/x are limits of several families. Their children say which one serves.
FLAT.limits = HALF_FLAT.limits = (
    _limit(GAMMA, {}, shape=1, rate=0),
    _limit(INV_GAMMA, {}, shape=-1, scale=0),
    _limit(PARETO, {}, minimum=0, shape=-1),
    _limit(BETA, {}, a=1, b=1),
)
GAMMA.limits = (
    _limit(INV_GAMMA, {"shape": 0, "rate": 0}, shape=0, scale=0),
    _limit(PARETO, {"shape": 0, "rate": 0}, minimum=0, shape=0),
)
INV_GAMMA.limits = (
    _limit(GAMMA, {"shape": 0, "scale": 0}, shape=0, rate=0),
    _limit(PARETO, {"shape": 0, "scale": 0}, minimum=0, shape=0),
)


def _weibull_mean(ops: Ops, shape: Value, scale: Value) -> Value:
    return scale * ops.exp(ops.lgamma(1 + 1 / shape))


WEIBULL = Distribution(
    "Weibull",
    parameters(shape=POSITIVE, scale=POSITIVE),
    domains.LIFETIMES,
    lambda ops, x, shape, scale: (
        ops.log(shape / scale) + ops.xlogy(shape - 1, x / scale) - (x / scale) ** shape
    ),
    mean=_weibull_mean,
    var=lambda ops, shape, scale: (
        _weibull_mean(ops, shape, scale) ** 2 * ops.expm1(ops.lgamma_bend(ops.value(1), 1 / shape))
    ),
    mode=lambda ops, shape, scale: ops.where(shape > 1, scale * (1 - 1 / shape) ** (1 / shape), 0),
    numerics=tails.by_hazard(
        lambda x, shape, scale: (x / scale) ** shape,
        lambda h, shape, scale: scale * h ** (1 / shape),
        lambda stats, shape, scale: stats.weibull_min(shape, scale=scale),
    ),
    bound_indices=lambda shape, **_: (shape, np.inf),
)


def _log_von_mises(ops: Ops, x: Value, loc: Value, kappa: Value) -> Value:
    """kappa (cos(x - loc) - 1) is worked in numbers as a squared sine, which keeps its digits."""
    fall = 2 * kappa * ops.sin((x - loc) / 2) ** 2 if ops is NUMPY else kappa - kappa * ops.cos(x - loc)
    return -fall - ops.log(2 * ops.pi) - ops.log_i0e(kappa)


VON_MISES = Distribution(
    "VonMises",
    parameters(loc=REAL, kappa=NONNEGATIVE),
    domains.CIRCLE,
    _log_von_mises,
    mean=lambda ops, loc, kappa: ops.where(kappa > 0, loc, ops.nan),
    var=lambda ops, loc, kappa: -2 * ops.log_bessel_ratio(kappa),  # the circular standard deviation, squared
    mode=lambda ops, loc, kappa: ops.where(kappa > 0, loc, ops.nan),
    numerics=tails.on_circle(
        _log_von_mises,
        lambda kappa: kappa,
        lambda rng, size, loc, kappa: loc + rng.vonmises(0, kappa, size),
        lambda stats, loc, kappa: stats.vonmises(kappa, loc),
    ),
)
