"""The distributions that a model cannot name: each arises only as a predictive or a posterior."""

import numpy as np

from gaussdsl import limits
from gaussdsl.families import counting, discrete, domains, tails
from gaussdsl.families.continuous import STUDENT_T
from gaussdsl.families.discrete import BETA_BINOMIAL, HYPERGEOMETRIC, log_beta_moment
from gaussdsl.families.domains import COUNT, NONNEGATIVE, POSITIVE, REAL, Support
from gaussdsl.families.ops import NUMPY, Ops, Size, Value, infinite, numbers_only, undefined
from gaussdsl.families.records import Distribution, Numerics, parameters, restricted, shifted


def _draw_ratio(rng: np.random.Generator, size: Size, a: Value, b: Value) -> Value:
    return np.exp(tails.draw_log_gamma(rng, size, a) - tails.draw_log_gamma(rng, size, b))


def _log_compound_gamma(ops: Ops, x: Value, a: Value, b: Value, scale: Value) -> Value:
    def stable(z: Value, a: Value, b: Value) -> Value:
        return tails.log_beta_density(z / (1 + z), 1 / (1 + z), a, b) - 2 * np.log1p(z)

    z = x / scale
    plain = ops.xlogy(a - 1, z) - (a + b) * ops.log1p(z) - ops.log_beta(a, b)
    return tails.stabilised(ops, plain, a, stable, z, a, b) - ops.log(scale)


COMPOUND_GAMMA = Distribution(
    "CompoundGamma",
    parameters(a=POSITIVE, b=POSITIVE, scale=POSITIVE),
    domains.HALF_LINE,
    _log_compound_gamma,
    mean=lambda ops, a, b, scale: ops.where(b > 1, scale * a / (b - 1), ops.inf),
    var=lambda ops, a, b, scale: ops.where(
        b > 2, (scale / (b - 1)) ** 2 * a * (a + b - 1) / (b - 2), ops.inf
    ),
    mode=lambda ops, a, b, scale: ops.where(a >= 1, scale * (a - 1) / (b + 1), 0),
    numerics=Numerics(
        lambda x, upper, a, b, scale: tails.ratio_tail(x / scale, a, b, upper),
        lambda q, a, b, scale: scale * tails.ratio_quantile(q, a, b),
        lambda rng, size, a, b, scale: scale * _draw_ratio(rng, size, a, b),
        lambda stats, a, b, scale: stats.betaprime(a, b, scale=scale),
    ),
    tail_index=lambda b, **_: b,
    bound_indices=lambda a, **_: (a, np.inf),
)
LOMAX = restricted(
    "Lomax",
    parameters(shape=POSITIVE, scale=POSITIVE),
    COMPOUND_GAMMA,
    lambda ops, shape, scale: {"a": ops.value(1), "b": shape, "scale": scale},
    numerics=tails.by_hazard(
        lambda x, shape, scale: shape * np.log1p(x / scale),
        lambda h, shape, scale: scale * np.expm1(h / shape),
        lambda stats, shape, scale: stats.lomax(shape, scale=scale),
    ),
)
LOG_LOMAX = Distribution(
    "LogLomax",
    parameters(minimum=POSITIVE, shape=POSITIVE, scale=POSITIVE),
    domains.FROM_MINIMUM,
    lambda ops, x, minimum, **p: LOMAX.log_density(ops, ops.log(x / minimum), **p) - ops.log(x),
    mean=infinite,
    var=infinite,
    mode=lambda ops, minimum, **_: minimum,
    numerics=tails.by_hazard(
        lambda x, minimum, shape, scale: shape * np.log1p(np.log(x / minimum) / scale),
        lambda h, minimum, shape, scale: minimum * np.exp(scale * np.expm1(h / shape)),
    ),
    tail_index=lambda **_: 0.0,
)
LOG_STUDENT_T = Distribution(
    "LogStudentT",
    STUDENT_T.parameters,
    domains.OPEN_HALF_LINE,
    lambda ops, x, **p: STUDENT_T.log_density(ops, ops.log(x), **p) - ops.log(x),
    mean=infinite,
    var=infinite,
    mode=undefined,  # the density is unbounded towards 0, whatever local maximum it has further up
    numerics=Numerics(
        lambda x, upper, **p: tails.student_tail(np.log(x), upper, **p),
        lambda q, **p: np.exp(tails.student_quantile(q, **p)),
        lambda rng, size, df, loc, scale: np.exp(loc + scale * rng.standard_t(df, size)),
    ),
    bound_indices=lambda **_: (0.0, np.inf),
    tail_index=lambda **_: 0.0,
    transform="log",
    elliptical=True,
)


def _burr_mean(ops: Ops, c: Value, d: Value, scale: Value) -> Value:
    return ops.where(c * d > 1, scale * ops.exp(ops.lgamma(1 + 1 / c) + ops.log_rising(d, -1 / c)), ops.inf)


def _burr_var(ops: Ops, c: Value, d: Value, scale: Value) -> Value:
    excess = ops.expm1(ops.lgamma_bend(ops.value(1), 1 / c) + ops.lgamma_bend(d, -1 / c))
    return ops.where(c * d > 2, _burr_mean(ops, c, d, scale) ** 2 * excess, ops.inf)


BURR = Distribution(
    "Burr",
    parameters(c=POSITIVE, d=POSITIVE, scale=POSITIVE),
    domains.HALF_LINE,
    lambda ops, x, c, d, scale: (
        ops.log(c * d / scale) + ops.xlogy(c - 1, x / scale) - (d + 1) * ops.log1p((x / scale) ** c)
    ),
    mean=_burr_mean,
    var=_burr_var,
    mode=lambda ops, c, d, scale: ops.where(c > 1, scale * ((c - 1) / (c * d + 1)) ** (1 / c), 0),
    numerics=tails.by_hazard(
        lambda x, c, d, scale: d * np.log1p((x / scale) ** c),
        lambda h, c, d, scale: scale * np.expm1(h / d) ** (1 / c),
        lambda stats, c, d, scale: stats.burr12(c, d, scale=scale),
    ),
    tail_index=lambda c, d, **_: c * d,
    bound_indices=lambda c, **_: (c, np.inf),
)


def _uniform_pareto_tail(x: Value, upper: bool, edge: Value, shape: Value) -> Value:
    below, log_above = x / edge * shape / (shape + 1), -shape * np.log(x / edge) - np.log1p(shape)
    if upper:
        return np.where(x < edge, 1 - below, np.exp(log_above))
    return np.where(x < edge, below, -np.expm1(log_above))


def _uniform_pareto_quantile(q: Value, edge: Value, shape: Value) -> Value:
    inside = q * (shape + 1) / shape
    return edge * np.where(inside < 1, inside, np.exp(-(np.log1p(-q) + np.log1p(shape)) / shape))


UNIFORM_PARETO = Distribution(
    "UniformPareto",
    parameters(edge=POSITIVE, shape=POSITIVE),
    domains.HALF_LINE,
    lambda ops, x, edge, shape: (
        ops.log(shape / ((shape + 1) * edge)) - (shape + 1) * ops.log(ops.maximum(x, edge) / edge)
    ),
    mean=lambda ops, edge, shape: ops.where(shape > 1, shape * edge / (2 * (shape - 1)), ops.inf),
    var=lambda ops, edge, shape: ops.where(
        shape > 2, edge**2 * (shape / (3 * (shape - 2)) - (shape / (2 * (shape - 1))) ** 2), ops.inf
    ),
    mode=undefined,
    numerics=Numerics(_uniform_pareto_tail, _uniform_pareto_quantile),
    tail_index=lambda shape, **_: shape,
)


def _log_von_mises_sum(ops: Ops, x: Value, loc: Value, kappa: Value, noise: Value) -> Value:
    """I0(R) / (2 pi I0(kappa) I0(noise)), where R is the length of the two directions' sum."""
    lost = 4 * kappa * noise * ops.sin((x - loc) / 2) ** 2
    length = ops.sqrt((kappa - noise) ** 2 + 4 * kappa * noise * ops.cos((x - loc) / 2) ** 2)
    bessels = ops.log_i0e(length) - ops.log_i0e(kappa) - ops.log_i0e(noise)
    return bessels - ops.where(kappa > 0, lost / (length + kappa + noise), 0) - ops.log(2 * ops.pi)


def _draw_von_mises_sum(
    rng: np.random.Generator, size: Size, loc: Value, kappa: Value, noise: Value
) -> Value:
    return loc + np.angle(np.exp(1j * (rng.vonmises(0, kappa, size) + rng.vonmises(0, noise, size))))


VON_MISES_SUM = Distribution(
    "VonMisesSum",
    parameters(loc=REAL, kappa=NONNEGATIVE, noise=NONNEGATIVE),
    domains.CIRCLE,
    _log_von_mises_sum,
    mean=lambda ops, loc, kappa, noise: ops.where(kappa * noise > 0, loc, ops.nan),
    var=lambda ops, loc, kappa, noise: -2 * (ops.log_bessel_ratio(kappa) + ops.log_bessel_ratio(noise)),
    mode=lambda ops, loc, kappa, noise: ops.where(kappa * noise > 0, loc, ops.nan),
    numerics=tails.on_circle(
        _log_von_mises_sum, lambda kappa, noise: 1 / (1 / kappa + 1 / noise), _draw_von_mises_sum, None
    ),
)


def _log_beta_neg_binomial(ops: Ops, x: Value, r: Value, a: Value, b: Value) -> Value:
    def stable(x: Value, r: Value, a: Value, b: Value) -> Value:
        return discrete.log_beta_mixture(r, x, a, b, lambda p, q: discrete.stable_neg_binomial(x, r, p, q))

    plain = ops.log_rising(r, x) - ops.log_factorial(x) + log_beta_moment(ops, a, b, r, x)
    return tails.stabilised(ops, plain, r + x, stable, x, r, a, b)


def _beta_neg_binomial_guess(q: Value, r: Value, a: Value, b: Value) -> Value:
    """A ratio of gammas with about the same mean and variance."""
    return (r + b + a) * tails.ratio_quantile(q, r * b / (r + b + a), a)


BETA_NEG_BINOMIAL: Distribution = Distribution(
    "BetaNegBinomial",
    parameters(r=POSITIVE, a=POSITIVE, b=POSITIVE),
    domains.COUNTS,
    _log_beta_neg_binomial,
    mean=lambda ops, r, a, b: ops.where(a > 1, r * b / (a - 1), ops.inf),
    var=lambda ops, r, a, b: ops.where(
        a > 2, r * b * (r + a - 1) * (a + b - 1) / ((a - 2) * (a - 1) ** 2), ops.inf
    ),
    mode=lambda ops, r, a, b: discrete.count_mode(ops, (r - 1) * (b - 1) / (a + 1)),
    numerics=Numerics(
        lambda x, upper, r, a, b: counting.beta_order(a, b, r, x + 1, upper),
        counting.summed(
            lambda: BETA_NEG_BINOMIAL,
            lambda k, r, a, b: (k + r) * (k + b) / ((k + 1) * (k + r + a + b)),
            _beta_neg_binomial_guess,
        ),
        lambda rng, size, r, a, b: counting.draw_poisson(
            rng, size, rng.standard_gamma(r, size) * _draw_ratio(rng, size, b, a)
        ),
    ),
    tail_index=lambda a, **_: a,
)
BETA_GEOMETRIC = shifted(
    "BetaGeometric",
    parameters(a=POSITIVE, b=POSITIVE),
    domains.TRIALS,
    BETA_NEG_BINOMIAL,
    lambda ops, a, b: (1, {"r": ops.value(1), "a": a, "b": b}),
)


SHIFTED_BETA_BINOMIAL = shifted(
    "ShiftedBetaBinomial",
    parameters(shift=COUNT, n=COUNT, a=POSITIVE, b=POSITIVE),
    Support(
        "a whole number from shift to shift + n", lambda shift=0, n=np.inf, **_: (shift, shift + n), True
    ),
    BETA_BINOMIAL,
    lambda ops, shift, **p: (shift, p),
    scipy=lambda stats, shift, n, a, b: stats.betabinom(n, a, b, loc=shift),
)


def _second_sample(total: Value, draws: Value, shift: Value, n: Value, a: Value, b: Value) -> Value:
    """The predictive of a second sample from an urn: P(0), P(1), ... along a last axis.

    Of the draws, m are items seen before, and i of those are good; the rest are a beta-binomial sample.
    """
    total, draws, shift, n, a, b = map(NUMPY.each, np.broadcast_arrays(total, draws, shift, n, a, b))
    values = draws.size * draws.max(initial=0)
    limits.require(values, limits.ELEMENTS // 20, "values in a second sample's predictive")
    k = np.arange(draws.max(initial=0) + 1)
    table = np.zeros(draws.shape[:-1] + k.shape)

    def likely(chances: Value) -> Value:
        return np.flatnonzero(np.any(chances.reshape(-1, k.size) > 1e-25, axis=0))

    repeats = np.exp(HYPERGEOMETRIC.log_density(NUMPY, k, total=total, good=total - n, draws=draws))
    terms = table.size * likely(repeats).size ** 2
    limits.require(terms, 20 * limits.ELEMENTS, "terms in a second sample's predictive")
    for m in likely(repeats):
        good = np.exp(HYPERGEOMETRIC.log_density(NUMPY, k, total=total - n, good=shift, draws=m))
        fresh = np.exp(BETA_BINOMIAL.log_density(NUMPY, k, n=draws - m, a=a, b=b))
        weights = repeats[..., m, None] * good
        for i in likely(weights):
            table[..., i:] += weights[..., i, None] * fresh[..., : k.size - i]
    return table


def _second_sample_var(ops: Ops, total: Value, draws: Value, shift: Value, **p: Value) -> Value:
    """The mean of the hypergeometric's variance, plus the variance of its mean."""
    good, var = shift + BETA_BINOMIAL.mean(ops, **p), BETA_BINOMIAL.var(ops, **p)
    within = ops.where(total > 1, (total - draws) * (good * (total - good) - var) / (total - 1), 0)
    return ops.where(total > 0, draws * (within + draws * var) / total**2, 0)


def _draw_second_sample(
    rng: np.random.Generator, size: Size, total: Value, draws: Value, **p: Value
) -> Value:
    assert SHIFTED_BETA_BINOMIAL.numerics.draw
    good = SHIFTED_BETA_BINOMIAL.numerics.draw(rng, size, **p)
    return discrete.draw_hypergeometric(rng, size, total=total, good=good, draws=draws)


HYPERGEOMETRIC_MIXTURE = Distribution(
    "HypergeometricMixture",
    parameters(total=COUNT, draws=COUNT) + SHIFTED_BETA_BINOMIAL.parameters,
    Support(
        HYPERGEOMETRIC.support.words,
        lambda total=np.inf, draws=np.inf, shift=0, n=np.inf, **_: (
            np.fmax(draws + shift - total, 0),
            np.minimum(draws, shift + n),
        ),
        discrete=True,
    ),
    numbers_only(lambda x, **p: np.log(counting.table_entry(_second_sample(**p), x))),
    mean=lambda ops, total, draws, shift, **p: ops.where(
        total > 0, draws * (shift + BETA_BINOMIAL.mean(ops, **p)) / total, 0
    ),
    var=_second_sample_var,
    mode=numbers_only(lambda **p: counting.table_mode(_second_sample(**p))),
    numerics=Numerics(
        lambda x, upper, **p: counting.table_tail(_second_sample(**p), x, upper),
        lambda q, **p: counting.table_quantile(_second_sample(**p), q),
        _draw_second_sample,
    ),
)
