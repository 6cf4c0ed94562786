"""The distributions of precision and covariance matrices."""

import numpy as np

from gaussdsl.families import domains
from gaussdsl.families.continuous import GAMMA, INV_GAMMA
from gaussdsl.families.domains import DEFINITE, POSITIVE
from gaussdsl.families.ops import NUMPY, Ops, Size, Value
from gaussdsl.families.records import Distribution, Numerics, Parameter, Requirement

each = NUMPY.each


def matrix_root(matrix: Value) -> Value:
    """R with R R' = matrix, which may be singular; found on the correlation scale."""
    sd = np.sqrt(NUMPY.diagonal(matrix))
    unit = np.where(sd > 0, sd, 1)
    values, vectors = np.linalg.eigh(matrix / NUMPY.outer(unit, unit))
    return each(sd) * vectors * np.sqrt(values.clip(0))[..., None, :]


def _log_wishart(ops: Ops, x: Value, df: Value, inverse_scale: Value) -> Value:
    p = ops.side(inverse_scale)
    constant = df * (ops.log_det(inverse_scale) - p * ops.log(2)) / 2 - ops.multi_lgamma(df / 2, p)
    return constant + ((df - p - 1) * ops.log_det(x) - ops.trace(inverse_scale @ x)) / 2


def _bartlett(rng: np.random.Generator, size: Size, df: Value, p: int) -> Value:
    """A triangular A, with A A' ~ Wishart(df, I)."""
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
    terms = [
        np.einsum(f"...{a},...{b}->...ijkl", scale, scale)
        for a, b in (("ij", "kl"), ("ik", "jl"), ("il", "jk"))
    ]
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
        marginal=lambda df, scale: (GAMMA, {"shape": each(df, 2) / 2, "rate": 1 / (2 * _on_diagonal(scale))}),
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
        marginal=lambda df, scale: (
            INV_GAMMA,
            {"shape": each(df - scale.shape[-1] + 1, 2) / 2, "scale": _on_diagonal(scale) / 2},
        ),
        cov=_inv_wishart_cov,
    ),
    rank=2,
    proper=ENOUGH_DF.check,
    requirement=ENOUGH_DF,
)
