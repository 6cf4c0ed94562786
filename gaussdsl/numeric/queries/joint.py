"""The joint law of several elements: their covariance matrix, and their scipy.stats distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import TYPE_CHECKING, Any

import numpy as np

from gaussdsl import limits
from gaussdsl.arrays import Entries, Floats, Ints
from gaussdsl.binding.bound import Bound
from gaussdsl.data.moments import Spread
from gaussdsl.errors import GaussError
from gaussdsl.families import ClosedForm
from gaussdsl.numeric.marginals.marginal import Marginal, label_values
from gaussdsl.numeric.marginals.segments import NoClosedForm
from gaussdsl.numeric.queries.linear_combinations import LinearCombination
from gaussdsl.numeric.queries.query import DerivedQuery, depends_on_rounding
from gaussdsl.numeric.queries.sampling import DRAWS, joint_draws
from gaussdsl.numeric.solving.parts import PartPosterior
from gaussdsl.program.identities import compared_difference, is_comparison

if TYPE_CHECKING:
    from gaussdsl.numeric.hyper import Maximum

MAX_PAIRWISE = 20  # variables, up to which each two are tried for an exact covariance
UNCORRELATED = 1e-6  # a correlation of estimates that is only the error of finite differences
SINGULAR = 1e-13  # the least eigenvalue of a correlation matrix that is not rounding, for each of its rows
TOO_MANY = "correlated elements in one distribution"


@dataclass(frozen=True)
class Covariance:
    index: list[str]  # such as "a" and "b[1]"
    mean: Floats
    spread: Spread
    method: str


def covariance(
    bound: Bound, parts: Sequence[PartPosterior], maxima: Sequence[Maximum], marginals: Sequence[Marginal]
) -> Covariance:
    """Exact wherever it can be, and from draws in the other blocks.

    Functions of fitted values have, among themselves, the covariance of their estimates.
    """
    sizes = [len(marginal.elements) for marginal in marginals]
    fix = "infer fewer of them"
    limits.require(sum(sizes), limits.COVARIANCE, "elements in one covariance matrix", fix=fix)
    index = [f"{m.name}[{at}]" if m.axes else m.name for m in marginals for at in m.index()]
    if not index:
        return Covariance(index, np.zeros(0), Spread(np.zeros((0, 0))), "exact")
    mean = np.concatenate([marginal.flat(lambda law: law.mean) for marginal in marginals])
    try:
        cov, method = _closed_covariance(bound, parts, marginals)
    except NoClosedForm:
        cov, method = _drawn_covariance(bound, parts, marginals), "draws"
    fitted = np.repeat([marginal.method == "fitted" for marginal in marginals], sizes)
    if fitted.any():
        from gaussdsl.numeric.solving.delta import covariance_root

        estimates = (marginal for marginal in marginals if marginal.method == "fitted")
        root = np.hstack([covariance_root(bound, maxima, each.name)[:, each.elements] for each in estimates])
        cov = np.where(fitted | fitted[:, None], 0, cov)
        cov[np.ix_(fitted, fitted)] = root.T @ root
        method = "fitted" if method == "exact" else method
    return Covariance(index, mean, Spread(cov), method)


def _closed_covariance(
    bound: Bound, parts: Sequence[PartPosterior], marginals: Sequence[Marginal]
) -> tuple[Floats, str]:
    """Of affine quantities; and the method."""
    rows, start = [], 0
    for marginal in marginals:
        name = marginal.name
        if marginal.categories and marginal.categories.labels is not None:  # a lattice holds their positions
            raise NoClosedForm
        if name in bound.program.derived and depends_on_rounding(DerivedQuery(bound, parts, [name])):
            raise NoClosedForm
        # An observed variable's array is shorter than its marginal if its rows were summarised.
        own = np.flatnonzero(bound.missing.get(name, ())) if name in bound.observed else marginal.elements
        rows.append(start + own)
        start += math.prod(bound.layout.shape(name))
    query = DerivedQuery(bound, parts, [marginal.name for marginal in marginals])
    return query.covariance(np.concatenate(rows)), query.method


def _drawn_covariance(bound: Bound, parts: Sequence[PartPosterior], marginals: Sequence[Marginal]) -> Floats:
    """The correlations of joint draws times the marginals' own sds, with exact blocks where possible."""
    found, columns = joint_draws(bound, parts, [marginal.name for marginal in marginals], DRAWS, seed=0), []
    for marginal in marginals:
        values = found[marginal.name].reshape(DRAWS, -1)
        if marginal.categories is not None and marginal.categories.labels is not None:
            values = label_values(marginal.categories.labels)[values.astype(int) - 1]
        columns.append(values if marginal.name in bound.observed else values[:, marginal.elements])
    var = np.concatenate([marginal.flat(lambda law: law.var) for marginal in marginals])
    with np.errstate(all="ignore"):
        sample = np.atleast_2d(np.cov(np.concatenate(columns, axis=1).T))
        cov = np.nan_to_num(Spread(sample).corr) * np.sqrt(np.outer(var, var))
    if len(marginals) <= MAX_PAIRWISE:
        places = np.split(np.arange(len(var)), np.cumsum([len(marginal.elements) for marginal in marginals]))
        for a, b in combinations_with_replacement(range(len(marginals)), 2):
            with suppress(NoClosedForm):
                both = np.append(places[a], places[b])
                cov[np.ix_(both, both)] = _closed_covariance(bound, parts, [marginals[a], marginals[b]])[0]
    return cov


def joint_to_scipy(
    bound: Bound, parts: Sequence[PartPosterior], name: str, rows: Ints, law: ClosedForm, example: str
) -> Any:
    """Of a variable's elements at the flat offsets `rows`, whose marginals are `law`.

    Independent elements make one univariate distribution with arrays for parameters. `example` is a
    subscript, for the message if there is no such law.
    """
    fix = f'take one element, as in ["{name}[{example}]"].to_scipy(), or use draws()'
    with suppress(NoClosedForm):
        linear = _underlying(DerivedQuery(bound, parts, [name]), law).take(rows)
        if _are_independent(linear):
            return law.to_scipy()
        if law.family.elliptical and law.family.transform == "identity":
            limits.require(len(rows), limits.COVARIANCE, TOO_MANY, fix=fix)
            if not law.family.normal:
                return _multivariate_t(linear, law)
            covs = linear.moments(joint=True)[1]
            if len(covs) == 1:
                return _multivariate_normal(law, covs[0])
    cause = f"the elements of {name} may depend on one another, and scipy has no joint law for them"
    raise GaussError(cause, fix=fix)


def estimates_to_scipy(law: ClosedForm, root: Floats) -> Any:
    """Of functions of fitted values, whose estimates have the covariance root' root."""
    count = root.shape[1]
    limits.require(count, limits.COVARIANCE, TOO_MANY, fix="take one element")
    cov = root.T @ root
    correlated = np.abs(np.triu(Spread(cov).corr, 1)) > UNCORRELATED  # never where there is no standard error
    return _multivariate_normal(law, cov) if correlated.any() and np.isfinite(cov).all() else law.to_scipy()


def _underlying(query: DerivedQuery, law: ClosedForm) -> LinearCombination:
    """What each element is a function of: its logarithm, a comparison's difference, or else itself."""
    if law.family.elliptical:
        return next(query.logged() if law.family.transform == "log" else query.linear())
    if query.name not in query.program.random and is_comparison(node := query.definition()):
        return next(query.evaluated([compared_difference(node)]))[0]
    return next(query.linear())


def _are_independent(linear: LinearCombination) -> bool:
    """Normals are if their variances add up in a random sum; others, if they share no cluster."""
    if linear.is_normal:
        var = linear.moments()[1]
        sd = np.sqrt(var.max(axis=0))
        weights = np.random.default_rng(0).uniform(1, 2, linear.count) / np.where(sd > 0, sd, np.inf)
        var_of_sum = _weighted_sum(linear, weights).moments()[1][:, 0]
        return np.allclose(var_of_sum, var @ weights**2, rtol=1e-10, atol=0)
    clusters = np.sort(linear.clusters(), axis=1)
    once_a_row = clusters[np.diff(clusters, axis=1, prepend=-1) > 0]
    return len(np.unique(once_a_row)) == len(once_a_row)


def _weighted_sum(linear: LinearCombination, weights: Floats) -> LinearCombination:
    """Of the rows. Its offset means nothing."""
    coef, cols = linear.entries()
    total = linear.take(np.zeros(1, int))
    total.terms = (Entries((coef * weights[:, None]).reshape(len(coef), 1, -1), cols.reshape(1, -1)),)
    return total


def _multivariate_normal(law: ClosedForm, cov: Floats) -> Any:
    """A Cholesky factor keeps scipy from taking elements of very unlike scales for a singular matrix."""
    from scipy import stats

    regular = cov.diagonal().all() and np.linalg.eigvalsh(Spread(cov).corr)[0] > SINGULAR * len(cov)
    root = stats.Covariance.from_cholesky(np.linalg.cholesky(cov)) if regular else cov
    return stats.multivariate_normal(law.mean.ravel(), root, allow_singular=not regular)


def _multivariate_t(linear: LinearCombination, law: ClosedForm) -> Any:
    """Under one unknown scale, the scale matrix has the correlations of the normal at any given scale."""
    from scipy import stats

    clusters, normal = linear.clusters(), linear.only_gaussian
    if not normal or len(np.unique(clusters[clusters >= 0])) > 1:
        raise NoClosedForm
    covs = normal.solution.cov(linear.terms, linear.count)
    if len(covs) > 1 or not normal.is_student(_weighted_sum(linear, np.ones(linear.count)).terms[0]):
        raise NoClosedForm
    df, loc, scale = (np.broadcast_to(law.params[key], law.shape).ravel() for key in ("df", "loc", "scale"))
    shape = np.nan_to_num(Spread(covs[0]).corr) * np.outer(scale, scale)
    return stats.multivariate_t(loc, shape, df[scale.argmax()], allow_singular=True)
