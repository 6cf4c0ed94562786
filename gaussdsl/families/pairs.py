"""The table of conjugate pairs.

One observation y has the likelihood base(y) * kernel(theta; statistics(y)). The kernel has the same form in
theta as the prior's density, so the posterior is the prior with the statistics added to its parameters
(see conjugacies.py). A row gives the prior, the child, which of the child's parameters is theta, and then
the statistics, the log of the base, and the predictive of a new y. `c` is a known multiplier of theta.
"""

from dataclasses import replace
from functools import partial

from gaussdsl.families import conjugacies as priors
from gaussdsl.families import continuous, discrete, multivariate, predictives
from gaussdsl.families.ops import NUMPY, Ops, Params, Value
from gaussdsl.families.predictives import BURR, COMPOUND_GAMMA, LOG_LOMAX, LOMAX, UNIFORM_PARETO
from gaussdsl.families.records import Conjugacy, Member, Pair


def _poisson_predictive(ops: Ops, post: Params, c: Value) -> Member:
    """Numbers carry q = 1 - p as well, since p rounds to 1 once the rate is well known."""
    params = {"r": post["shape"], "p": post["rate"] / (post["rate"] + c)}
    return discrete.NEG_BINOMIAL, params | ({"q": c / (post["rate"] + c)} if ops is NUMPY else {})


def _waiting_times(on: Conjugacy, power: int, rate: str) -> list[Pair]:
    """A gamma rate is an inverse gamma scale, so both priors take these children alike."""
    second = on.prior.names[1]
    pair = partial(Pair, on, parameter="rate", power=power, multiplier=True)
    return [
        pair(
            child=continuous.EXPONENTIAL,
            written=f"Exponential({rate})",
            statistics=lambda ops, y, c: (1, c * y),
            log_base=lambda ops, y, c: ops.log(c),
            predictive=lambda ops, post, c: LOMAX(shape=post["shape"], scale=post[second] / c),
        ),
        pair(
            child=continuous.GAMMA,
            written=f"Gamma(k, {rate})",
            statistics=lambda ops, y, c, shape: (shape, c * y),
            log_base=lambda ops, y, c, shape: (
                shape * ops.log(c) + ops.xlogy(shape - 1, y) - ops.lgamma(shape)
            ),
            predictive=lambda ops, post, c, shape: COMPOUND_GAMMA(
                a=shape, b=post["shape"], scale=post[second] / c
            ),
        ),
    ]


def _weibull(on: Conjugacy, power: int) -> Pair:
    """(y/c)^k is a waiting time, with the scale theta or the rate theta."""
    second = on.prior.names[1]
    return Pair(
        on,
        child=continuous.WEIBULL,
        parameter="scale",
        written=f"Weibull(k, c*theta^({power}/k))",
        statistics=lambda ops, y, c, shape: (1, (y / c) ** shape),
        log_base=lambda ops, y, c, shape: ops.log(shape / c) + ops.xlogy(shape - 1, y / c),
        predictive=lambda ops, post, c, shape: BURR(
            c=shape, d=post["shape"], scale=c * post[second] ** (1 / shape)
        ),
        power=power,
        root="shape",
        multiplier=True,
    )


def _normal_spreads(on: Conjugacy, power: int, var: str) -> list[Pair]:
    """A gamma precision is an inverse gamma variance, so both priors take these children alike."""

    def squared(ops: Ops, error: Value, c: Value) -> tuple[Value, Value]:
        return ops.value(1) / 2, error**2 / (2 * c)

    def student(ops: Ops, post: Params, c: Value, **centre: Value) -> Params:
        assert on.student
        df, factor = on.student(ops, post)
        return {"df": df, **centre, "scale": ops.sqrt(c * factor)}

    pair = partial(Pair, on, parameter="var", power=power, multiplier=True)
    return [
        pair(
            child=continuous.NORMAL,
            written=f"N(mean, {var})",
            statistics=lambda ops, y, c, mean: squared(ops, y - mean, c),
            log_base=lambda ops, y, c, mean: -ops.log(2 * ops.pi * c) / 2,
            predictive=lambda ops, post, c, mean: continuous.STUDENT_T(**student(ops, post, c, loc=mean)),
        ),
        pair(
            child=continuous.LOG_NORMAL,
            written=f"LogNormal(mu, var={var})",
            statistics=lambda ops, y, c, mu: squared(ops, ops.log(y) - mu, c),
            log_base=lambda ops, y, c, mu: -ops.log(2 * ops.pi * c) / 2 - ops.log(y),
            predictive=lambda ops, post, c, mu: predictives.LOG_STUDENT_T(**student(ops, post, c, loc=mu)),
        ),
        pair(
            child=continuous.HALF_NORMAL,
            written=f"HalfNormal(var={var})",
            statistics=squared,
            log_base=lambda ops, y, c: -ops.log(ops.pi * c / 2) / 2,
            predictive=lambda ops, post, c: continuous.HALF_STUDENT_T(**student(ops, post, c)),
        ),
    ]


def _normal_matrix(on: Conjugacy, power: int, written: str) -> Pair:
    """A covariance or a precision matrix. The statistics are the count and the scatter matrix."""

    def predictive(ops: Ops, post: Params, c: Value, mean: Value) -> Member:
        assert on.student
        df, factor = on.student(ops, post)
        return multivariate.MULTI_STUDENT_T(df=df, loc=mean, scale=ops.each(c, 2) * factor)

    return Pair(
        on,
        child=continuous.NORMAL,
        parameter="var",
        written=written,
        statistics=lambda ops, y, c, mean: (1, ops.outer(y - mean, y - mean) / ops.each(c, 2)),
        log_base=lambda ops, y, c, mean: -ops.side(y) * ops.log(2 * ops.pi * c) / 2,
        predictive=predictive,
        power=power,
        multiplier=True,
    )


def _in_complement(pair: Pair) -> Pair:
    """The same child in 1 - theta, which has the prior Beta(b, a): its successes are theta's failures."""
    return replace(
        pair,
        written=pair.written.replace("theta", "1 - theta"),
        statistics=lambda ops, y, c, **other: pair.statistics(ops, y, c, **other)[::-1],
        predictive=lambda ops, post, c, **other: pair.predictive(
            ops, {"a": post["b"], "b": post["a"]}, c, **other
        ),
        complement=True,
    )


_TRIALS = (
    Pair(
        priors.ON_BETA,
        child=discrete.BERNOULLI,
        parameter="p",
        written="Bernoulli(theta)",
        statistics=lambda ops, y, c: (y, 1 - y),
        log_base=lambda ops, y, c: 0,
        predictive=lambda ops, post, c: discrete.BERNOULLI(p=post["a"] / (post["a"] + post["b"])),
    ),
    Pair(
        priors.ON_BETA,
        child=discrete.BINOMIAL,
        parameter="p",
        written="Binomial(n, theta)",
        statistics=lambda ops, y, c, n: (y, n - y),
        log_base=lambda ops, y, c, n: ops.log_choose(n, y),
        predictive=lambda ops, post, c, n: discrete.BETA_BINOMIAL(n=n, **post),
    ),
    Pair(
        priors.ON_BETA,
        child=discrete.GEOMETRIC,
        parameter="p",
        written="Geometric(theta)",
        statistics=lambda ops, y, c: (1, y - 1),
        log_base=lambda ops, y, c: 0,
        predictive=lambda ops, post, c: predictives.BETA_GEOMETRIC(**post),
    ),
    Pair(
        priors.ON_BETA,
        child=discrete.NEG_BINOMIAL,
        parameter="p",
        written="NegBinomial(r, theta)",
        statistics=lambda ops, y, c, r: (r, y),
        log_base=lambda ops, y, c, r: ops.log_rising(r, y) - ops.log_factorial(y),
        predictive=lambda ops, post, c, r: predictives.BETA_NEG_BINOMIAL(r=r, **post),
    ),
)
PAIRS: tuple[Pair, ...] = (
    # Beta(a, b) becomes Beta(a + successes, b + failures).
    *_TRIALS,
    *map(_in_complement, _TRIALS),
    # Dirichlet(alpha) becomes Dirichlet(alpha + each category's count).
    Pair(
        priors.ON_DIRICHLET,
        child=discrete.CATEGORICAL,
        parameter="p",
        written="Categorical(theta)",
        statistics=lambda ops, y, c, categories=None: (ops.one_hot(y, categories),),
        log_base=lambda ops, y, c, **_: 0,
        predictive=lambda ops, post, c, **_: discrete.CATEGORICAL(p=multivariate.DIRICHLET.mean(ops, **post)),
        tally=True,
    ),
    Pair(
        priors.ON_DIRICHLET,
        child=multivariate.MULTINOMIAL,
        parameter="p",
        written="Multinomial(n, theta)",
        statistics=lambda ops, y, c, n: (y,),
        log_base=lambda ops, y, c, n: multivariate.log_arrangements(ops, n, y),
        predictive=lambda ops, post, c, n: multivariate.DIRICHLET_MULTINOMIAL(n=n, **post),
    ),
    # Gamma(shape, rate) becomes Gamma(shape + s, rate + t), such as s events in an exposure t.
    Pair(
        priors.ON_GAMMA,
        child=discrete.POISSON,
        parameter="rate",
        written="Poisson(c*theta)",
        statistics=lambda ops, y, c: (y, c),
        log_base=lambda ops, y, c: ops.xlogy(y, c) - ops.log_factorial(y),
        predictive=_poisson_predictive,
        multiplier=True,
    ),
    *_waiting_times(priors.ON_GAMMA, 1, "c*theta"),
    Pair(
        priors.ON_GAMMA,
        child=continuous.INV_GAMMA,
        parameter="scale",
        written="InvGamma(k, c*theta)",
        statistics=lambda ops, y, c, shape: (shape, c / y),
        log_base=lambda ops, y, c, shape: shape * ops.log(c / y) - ops.log(y) - ops.lgamma(shape),
        predictive=lambda ops, post, c, shape: COMPOUND_GAMMA(
            a=post["shape"], b=shape, scale=c / post["rate"]
        ),
        multiplier=True,
    ),
    Pair(
        priors.ON_GAMMA,
        child=continuous.PARETO,
        parameter="shape",
        written="Pareto(minimum, c*theta)",
        statistics=lambda ops, y, c, minimum: (1, c * ops.log(y / minimum)),
        log_base=lambda ops, y, c, minimum: ops.log(c / y),
        predictive=lambda ops, post, c, minimum: LOG_LOMAX(
            minimum=minimum, shape=post["shape"], scale=post["rate"] / c
        ),
        multiplier=True,
    ),
    _weibull(priors.ON_GAMMA, -1),
    *_normal_spreads(priors.ON_GAMMA, -1, "c/theta"),
    # InvGamma(shape, scale) becomes InvGamma(shape + s, scale + t), such as n/2 and half the squares.
    *_normal_spreads(priors.ON_INV_GAMMA, 1, "c*theta"),
    *_waiting_times(priors.ON_INV_GAMMA, -1, "c/theta"),
    _weibull(priors.ON_INV_GAMMA, 1),
    # Pareto(minimum, shape) becomes Pareto(the greater of minimum and the largest y, shape + n).
    Pair(
        priors.ON_PARETO,
        child=continuous.UNIFORM,
        parameter="high",
        written="Uniform(0, c*theta)",
        statistics=lambda ops, y, c, **_: (1, y / c),
        log_base=lambda ops, y, c, **_: -ops.log(c),
        predictive=lambda ops, post, c, **_: UNIFORM_PARETO(edge=c * post["minimum"], shape=post["shape"]),
        multiplier=True,
        fixed={"low": 0},
    ),
    # The prior's direction and the observed ones add as vectors.
    Pair(
        priors.ON_VON_MISES,
        child=continuous.VON_MISES,
        parameter="loc",
        written="VonMises(theta, k)",
        statistics=lambda ops, y, c, kappa: (kappa * ops.cos(y), kappa * ops.sin(y)),
        log_base=lambda ops, y, c, kappa: -ops.log(2 * ops.pi) - ops.log_i0e(kappa) - kappa,
        predictive=lambda ops, post, c, kappa: predictives.VON_MISES_SUM(**post, noise=kappa),
    ),
    # Two samples from the whole urn may share items, so only the first keeps the posterior in the family.
    Pair(
        priors.ON_BETA_BINOMIAL,
        child=discrete.HYPERGEOMETRIC,
        parameter="good",
        written="Hypergeometric(n, theta, draws)",
        statistics=lambda ops, y, c, draws, **_: (y, draws - y),
        log_base=lambda ops, y, c, draws, **_: ops.log_choose(draws, y),
        predictive=lambda ops, post, c, total, draws: (
            predictives.HYPERGEOMETRIC_MIXTURE,
            {"total": total, "draws": draws, "shift": ops.value(0), **post},
        ),
        fixed={"total": "n"},
        single=True,
    ),
    _normal_matrix(priors.ON_WISHART, -1, "MVN(mean, prec=theta/c)"),
    _normal_matrix(priors.ON_INV_WISHART, 1, "MVN(mean, c*theta)"),
)
CONJUGACIES: dict[str, Conjugacy] = {pair.prior.name: pair.conjugacy for pair in PAIRS}
