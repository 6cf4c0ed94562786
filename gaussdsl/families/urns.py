"""What a sample without replacement says of its urn, and of a second sample."""

import numpy as np

from gaussdsl import limits
from gaussdsl.families import counting, discrete
from gaussdsl.families.discrete import BETA_BINOMIAL, HYPERGEOMETRIC
from gaussdsl.families.domains import COUNT, POSITIVE, Support
from gaussdsl.families.ops import NUMPY, Ops, Size, Value, numbers_only
from gaussdsl.families.records import Distribution, Numerics, parameters
from gaussdsl.families.variants import shifted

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
    """P(0), P(1), ... along a last axis.

    Of the draws, m are items seen before, and i of those are good; the rest are a beta-binomial sample.
    """
    total, draws, shift, n, a, b = map(NUMPY.each, np.broadcast_arrays(total, draws, shift, n, a, b))
    limits.require(
        draws.size * draws.max(initial=0), limits.ELEMENTS // 20, "values in a second sample's predictive"
    )
    k = np.arange(draws.max(initial=0) + 1)
    table = np.zeros(draws.shape[:-1] + k.shape)

    def likely(chances: Value) -> Value:
        return np.flatnonzero(np.any(chances.reshape(-1, k.size) > 1e-25, axis=0))

    repeats = np.exp(HYPERGEOMETRIC.log_density(NUMPY, k, total=total, good=total - n, draws=draws))
    limits.require(
        table.size * likely(repeats).size ** 2, 20 * limits.ELEMENTS, "terms in a second sample's predictive"
    )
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
