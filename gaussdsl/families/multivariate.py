"""The distributions of vectors and of matrices. Their means, variances and modes are element by element."""

import numpy as np

from gaussdsl.families import domains
from gaussdsl.families.continuous import BETA, GAMMA, INV_GAMMA, STUDENT_T
from gaussdsl.families.discrete import BETA_BINOMIAL, BINOMIAL
from gaussdsl.families.domains import COUNT, DEFINITE, POSITIVE, SIMPLEX, VECTOR, WEIGHTS, Support
from gaussdsl.families.ops import NUMPY, Ops, Params, Size, Value, numbers_only, special
from gaussdsl.families.records import Distribution, Numerics, Parameter, Requirement
from gaussdsl.families.tails import dirichlet_logs, draw_log_gamma

each = NUMPY.each


def log_dirichlet_moment(ops: Ops, alpha: Value, counts: Value) -> Value:
    """log of the mean of the product of p[k]^counts[k] under Dirichlet(alpha)."""
    return ops.total(ops.log_rising(alpha, counts)) - ops.log_rising(ops.total(alpha), ops.total(counts))


def log_arrangements(ops: Ops, n: Value, counts: Value) -> Value:
    return ops.log_factorial(n) - ops.total(ops.log_factorial(counts))


def _rest(ops: Ops, x: Value) -> Value:
    """The sum of the other elements; for numbers, without subtracting."""
    if ops is not NUMPY:
        return ops.total(x) - x
    rest = np.zeros(x.shape)
    rest[..., 1:] += np.cumsum(x[..., :-1], axis=-1)
    rest[..., :-1] += np.cumsum(x[..., :0:-1], axis=-1)[..., ::-1]
    return rest


def _beta_of(alpha: Value) -> Params:
    """Each category against the rest. A lone one is the limit in which the rest weighs nothing."""
    return {"a": alpha, "b": _rest(NUMPY, alpha) if alpha.shape[-1] > 1 else 1e-100}


def _share(ops: Ops, alpha: Value) -> Value:
    return alpha / ops.each(ops.total(alpha))


def _spread(ops: Ops, alpha: Value) -> Value:
    """p (1 - p), for each share p."""
    return alpha * _rest(ops, alpha) / ops.each(ops.total(alpha)) ** 2


def _share_cov(alpha: Value, factor: Value) -> Value:
    """factor (diag(p) - p p')."""
    p = _share(NUMPY, alpha)
    diagonal = np.eye(p.shape[-1], dtype=bool)
    return each(factor, 2) * np.where(diagonal, each(_spread(NUMPY, alpha)), -NUMPY.outer(p, p))


def _dirichlet_mode(ops: Ops, alpha: Value) -> Value:
    """A weight below 1 gets the share 0. With none above 1, a lone weight of 1 takes all."""
    is_lone = ops.each(ops.total(ops.indicator(alpha >= 1))) <= 1
    excess = ops.where(is_lone, ops.indicator(alpha >= 1), ops.maximum(alpha - 1, ops.value(0)))
    on_face = np.ones(alpha.shape) if ops is NUMPY and alpha.shape[-1] == 1 else _share(ops, excess)
    return ops.where(ops.each(ops.least(alpha)) > 1, _share(ops, alpha - 1), on_face)


def _draw_dirichlet(rng: np.random.Generator, size: Size, alpha: Value) -> Value:
    return special.softmax(draw_log_gamma(rng, size + alpha.shape[-1:], alpha), axis=-1)


DIRICHLET = Distribution(
    "Dirichlet",
    (Parameter("alpha", WEIGHTS, rank=1),),
    Support(SIMPLEX.words, domains.UNIT.bounds, check=lambda x, **_: SIMPLEX.check(x)),
    lambda ops, x, alpha: (
        ops.lgamma(ops.total(alpha)) + ops.total(ops.xlogy(alpha - 1, x) - ops.lgamma(alpha))
    ),
    mean=_share,
    var=lambda ops, alpha: _spread(ops, alpha) / ops.each(ops.total(alpha) + 1),
    mode=_dirichlet_mode,
    numerics=Numerics(
        draw=_draw_dirichlet,
        logs=dirichlet_logs,
        scipy=lambda stats, alpha: stats.dirichlet(alpha),
        marginal=lambda alpha: BETA(**_beta_of(alpha)),
        cov=lambda alpha: _share_cov(alpha, 1 / (alpha.sum(axis=-1) + 1)),
    ),
    rank=1,
    simplex=True,
)


def _apportion(n: Value, p: Value) -> Value:
    """The likeliest n counts: a category's jth has the claim p / j, as in D'Hondt's method."""
    shares = _share(NUMPY, p)
    low, high = n + 0.5, n + 1.0 + shares.shape[-1]
    for _ in range(64):
        middle = (low + high) / 2
        fits = NUMPY.total(np.floor(each(middle) * shares)) <= n
        low, high = np.where(fits, middle, low), np.where(fits, high, middle)
    counts = np.floor(each(low * (1 - 1e-15)) * shares)
    return np.where(each(NUMPY.total(counts) == n), counts, np.where(each(n) == 0, 0, np.nan))


def _excess(alpha: Value) -> Value:
    """What a mode is in proportion to: alpha - 1. With none above 1, all goes to the greatest, if one is."""
    top = each(alpha.max(axis=-1))
    return np.where(top > 1, np.maximum(alpha - 1, 0), (alpha == top) & each(NUMPY.total(alpha == top) == 1))


def _draw_multinomial(rng: np.random.Generator, size: Size, n: Value, p: Value) -> Value:
    return rng.multinomial(n.astype(np.int64), _share(NUMPY, p), size)


def _overdispersion(ops: Ops, n: Value, alpha: Value) -> Value:
    return n * (n + ops.total(alpha)) / (1 + ops.total(alpha))


MULTINOMIAL = Distribution(
    "Multinomial",
    (Parameter("n", COUNT), Parameter("p", SIMPLEX, rank=1)),
    domains.COUNT_VECTORS,
    lambda ops, x, n, p: log_arrangements(ops, n, x) + ops.total(ops.xlogy(x, p)),
    mean=lambda ops, n, p: ops.each(n) * p,
    var=lambda ops, n, p: ops.each(n) * p * (1 - p),
    mode=numbers_only(_apportion),
    numerics=Numerics(
        draw=_draw_multinomial,
        scipy=lambda stats, n, p: stats.multinomial(int(n), p),
        marginal=lambda n, p: BINOMIAL(n=each(n), p=p),
        cov=lambda n, p: _share_cov(p, n),
    ),
    rank=1,
)
DIRICHLET_MULTINOMIAL = Distribution(
    "DirichletMultinomial",
    (Parameter("n", COUNT), Parameter("alpha", WEIGHTS, rank=1)),
    domains.COUNT_VECTORS,
    lambda ops, x, n, alpha: log_arrangements(ops, n, x) + log_dirichlet_moment(ops, alpha, x),
    mean=lambda ops, n, alpha: ops.each(n) * _share(ops, alpha),
    var=lambda ops, n, alpha: ops.each(_overdispersion(ops, n, alpha)) * _spread(ops, alpha),
    mode=numbers_only(lambda n, alpha: _apportion(n, _excess(alpha))),
    numerics=Numerics(
        draw=lambda rng, size, n, alpha: _draw_multinomial(rng, size, n, _draw_dirichlet(rng, size, alpha)),
        scipy=lambda stats, n, alpha: stats.dirichlet_multinomial(alpha, int(n)),
        marginal=lambda n, alpha: BETA_BINOMIAL(n=each(n), **_beta_of(alpha)),
        cov=lambda n, alpha: _share_cov(alpha, _overdispersion(NUMPY, n, alpha)),
    ),
    rank=1,
)


def _log_multi_student(ops: Ops, x: Value, df: Value, loc: Value, scale: Value) -> Value:
    p, distance = ops.side(scale), ops.trace(ops.matmul(ops.inv(scale), ops.outer(x - loc, x - loc)))
    constant = ops.log_rising(df / 2, ops.value(p) / 2) - (p * ops.log(ops.pi * df) + ops.log_det(scale)) / 2
    return constant - (df + p) / 2 * ops.log1p(distance / df)


def _draw_multi_student(rng: np.random.Generator, size: Size, df: Value, loc: Value, scale: Value) -> Value:
    normal = (matrix_root(scale) @ rng.standard_normal((*size, scale.shape[-1], 1)))[..., 0]
    return loc + normal * each(np.sqrt(df / rng.chisquare(df, size)))


MULTI_STUDENT_T = Distribution(
    "MultiStudentT",
    (Parameter("df", POSITIVE), Parameter("loc", VECTOR, rank=1), Parameter("scale", DEFINITE, rank=2)),
    Support(VECTOR.words, domains.LINE.bounds, check=lambda x, **_: VECTOR.check(x)),
    _log_multi_student,
    mean=lambda ops, df, loc, scale: ops.where(ops.each(df) > 1, loc, ops.nan),
    var=lambda ops, df, loc, scale: ops.each(STUDENT_T.var(ops, df=df, loc=0, scale=1)) * ops.diagonal(scale),
    mode=lambda ops, df, loc, scale: loc,
    numerics=Numerics(
        draw=_draw_multi_student,
        scipy=lambda stats, df, loc, scale: stats.multivariate_t(loc, scale, float(df), allow_singular=True),
        marginal=lambda df, loc, scale: STUDENT_T(df=each(df), loc=loc, scale=np.sqrt(NUMPY.diagonal(scale))),
        cov=lambda df, loc, scale: each(STUDENT_T.var(NUMPY, df=df, loc=0, scale=1), 2) * scale,
    ),
    rank=1,
)


def matrix_root(matrix: Value) -> Value:
    """R with R R' = matrix, which may be singular; found on the correlation scale."""
    sd = np.sqrt(NUMPY.diagonal(matrix))
    unit = np.where(sd > 0, sd, 1)
    values, vectors = np.linalg.eigh(matrix / NUMPY.outer(unit, unit))
    return each(sd) * vectors * np.sqrt(values.clip(0))[..., None, :]


def _log_wishart(ops: Ops, x: Value, df: Value, inverse_scale: Value) -> Value:
    p = ops.side(inverse_scale)
    constant = df * (ops.log_det(inverse_scale) - p * ops.log(2)) / 2 - ops.multi_lgamma(df / 2, p)
    return constant + ((df - p - 1) * ops.log_det(x) - ops.trace(ops.matmul(inverse_scale, x))) / 2


def _bartlett(rng: np.random.Generator, size: Size, df: Value, p: int) -> Value:
    """Bartlett's decomposition: a triangular A, with A A' ~ Wishart(df, I)."""
    factor = np.tril(rng.standard_normal((*size, p, p)), -1)
    factor[..., range(p), range(p)] = np.sqrt(rng.chisquare(each(df) - np.arange(p), (*size, p)))
    return factor


def _draw_wishart(rng: np.random.Generator, size: Size, df: Value, scale: Value) -> Value:
    root = matrix_root(scale) @ _bartlett(rng, size, df, scale.shape[-1])
    return root @ root.mT


def _draw_inv_wishart(rng: np.random.Generator, size: Size, df: Value, scale: Value) -> Value:
    root = matrix_root(scale) @ np.linalg.inv(_bartlett(rng, size, df, scale.shape[-1])).mT
    return root @ root.mT


def _on_diagonal(scale: Value) -> Value:
    """The elements off the diagonal have no marginal in closed form."""
    return np.where(np.eye(scale.shape[-1]), scale, np.nan)


def _matrix_cov(scale: Value, straight: Value, crossed: Value) -> Value:
    """cov(X[i,j], X[k,l]) = straight S[i,j] S[k,l] + crossed (S[i,k] S[j,l] + S[i,l] S[j,k])."""
    subscripts = "...ij,...kl->...ijkl", "...ik,...jl->...ijkl", "...il,...jk->...ijkl"
    terms = [np.einsum(product, scale, scale) for product in subscripts]
    cov = each(straight, 4) * terms[0] + each(crossed, 4) * (terms[1] + terms[2])
    return cov.reshape(*cov.shape[:-4], scale.shape[-1] ** 2, -1)


def _products(ops: Ops, scale: Value) -> tuple[Value, Value]:
    """S[i,j]^2 and S[i,i] S[j,j]."""
    return ops.hadamard(scale, scale), ops.outer(ops.diagonal(scale), ops.diagonal(scale))


def _unbounded(ops: Ops, scale: Value) -> Value:
    """A mean that diverges is infinite on the diagonal, and off it does not exist."""
    return _on_diagonal(scale) * np.inf if ops is NUMPY else ops.nan


def _inv_wishart_var(ops: Ops, df: Value, scale: Value) -> Value:
    m, (squares, diagonals) = ops.each(df - ops.side(scale), 2), _products(ops, scale)
    var = ((m + 1) * squares + (m - 1) * diagonals) / (m * (m - 1) ** 2 * (m - 3))
    return ops.where(m > 3, var, ops.where(m > 1, ops.inf, _unbounded(ops, scale)))


def _inv_wishart_mean(ops: Ops, df: Value, scale: Value) -> Value:
    m = ops.each(df - ops.side(scale), 2)
    return ops.where(m > 1, scale / (m - 1), _unbounded(ops, scale))


def _inv_wishart_cov(df: Value, scale: Value) -> Value:
    m = df - scale.shape[-1]
    unit = np.where(m > 3, 1 / (m * (m - 1) ** 2 * (m - 3)), np.nan)
    return _matrix_cov(scale, 2 * unit, (m - 1) * unit)


def _wishart_mode(ops: Ops, df: Value, scale: Value) -> Value:
    """With fewer degrees of freedom the density is unbounded at every singular matrix."""
    m = ops.each(df - ops.side(scale) - 1, 2)
    return ops.where(m >= 0, m * scale, 0 if ops is NUMPY and ops.side(scale) == 1 else ops.nan)


MATRIX_PARAMETERS = Parameter("df", POSITIVE), Parameter("scale", DEFINITE, rank=2)
ENOUGH_DF = Requirement(
    "df must be above the matrix's side less 1", lambda df, scale: df > np.shape(scale)[-1] - 1
)
WISHART = Distribution(
    "Wishart",
    MATRIX_PARAMETERS,
    domains.COVARIANCES,
    lambda ops, x, df, scale: _log_wishart(ops, x, df, ops.inv(scale)),
    mean=lambda ops, df, scale: ops.each(df, 2) * scale,
    var=lambda ops, df, scale: ops.each(df, 2) * (_products(ops, scale)[0] + _products(ops, scale)[1]),
    mode=_wishart_mode,
    numerics=Numerics(
        draw=_draw_wishart,
        scipy=lambda stats, df, scale: stats.wishart(float(df), scale),
        marginal=lambda df, scale: GAMMA(shape=each(df, 2) / 2, rate=1 / (2 * _on_diagonal(scale))),
        cov=lambda df, scale: _matrix_cov(scale, 0, df),
    ),
    rank=2,
    proper=ENOUGH_DF.check,
    requirement=ENOUGH_DF,
)
INV_WISHART = Distribution(
    "InvWishart",
    MATRIX_PARAMETERS,
    domains.COVARIANCES,
    lambda ops, x, df, scale: (
        _log_wishart(ops, ops.inv(x), df, scale) - (ops.side(scale) + 1) * ops.log_det(x)
    ),
    mean=_inv_wishart_mean,
    var=_inv_wishart_var,
    mode=lambda ops, df, scale: scale / ops.each(df + ops.side(scale) + 1, 2),
    numerics=Numerics(
        draw=_draw_inv_wishart,
        scipy=lambda stats, df, scale: stats.invwishart(float(df), scale),
        marginal=lambda df, scale: INV_GAMMA(
            shape=each(df - scale.shape[-1] + 1, 2) / 2, scale=_on_diagonal(scale) / 2
        ),
        cov=_inv_wishart_cov,
    ),
    rank=2,
    proper=ENOUGH_DF.check,
    requirement=ENOUGH_DF,
)
