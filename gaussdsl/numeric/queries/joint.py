"""The scipy.stats distribution of several elements together, which keeps their dependence."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import stats

from gaussdsl import limits
from gaussdsl.arrays import Entries, Floats, Ints
from gaussdsl.binding.bound import Bound
from gaussdsl.data.spread import Spread
from gaussdsl.errors import GaussError
from gaussdsl.families import ClosedForm
from gaussdsl.numeric.marginals.segments import NoClosedForm
from gaussdsl.numeric.queries.derived import DerivedQuery
from gaussdsl.numeric.queries.space import LinearCombination
from gaussdsl.numeric.solving.parts import SolvedPart


def joint_twin(
    bound: Bound, parts: Sequence[SolvedPart], name: str, rows: Ints, law: ClosedForm, one: str
) -> Any:
    """Of a variable's elements at these flat offsets, whose marginals are `law`. `one` is a subscript.

    Independent elements make one univariate distribution with arrays for parameters.
    """
    question, family = DerivedQuery(bound, parts, [name]), law.family.name
    alone = f'take one element, as in ["{name}[{one}]"].to_scipy(), or use draws()'
    try:
        forms = {"N": question.linear, "StudentT": question.linear}
        forms |= {"LogNormal": question.logged, "LogStudentT": question.logged}
        linear = next(forms.get(family, question.inner)()).take(rows)
        if _is_independent(linear):
            return law.to_scipy()
        if family in ("N", "StudentT"):
            limits.require(len(rows), limits.COVARIANCE, "correlated elements in one distribution", fix=alone)
            if family == "StudentT":
                return _student(linear, law)
            (cov, *others) = linear.moments(joint=True)[1]
            if not others:
                return normal_twin(law, cov)
    except NoClosedForm:
        pass
    raise GaussError(
        f"the elements of {name} may depend on one another, and scipy has no joint law for them", fix=alone
    )


def fitted_twin(law: ClosedForm, root: Floats) -> Any:
    """Of functions of fitted values, whose estimates have the covariance root' root."""
    limits.require(
        root.shape[1], limits.COVARIANCE, "correlated elements in one distribution", fix="take one element"
    )
    cov = root.T @ root
    correlated = np.abs(np.triu(Spread(cov).corr, 1)) > 1e-6  # never where there is no standard error
    return normal_twin(law, cov) if correlated.any() and np.isfinite(cov).all() else law.to_scipy()


def _is_independent(linear: LinearCombination) -> bool:
    """Normals are if a random sum of them has the sum of their variances; others, if they share no tie."""
    if all(source.normal and not source.normal.student for source in linear.sources):
        var = linear.moments()[1]
        sd = np.sqrt(var.max(axis=0))
        weights = np.random.default_rng(0).uniform(1, 2, linear.count) / np.where(sd > 0, sd, np.inf)
        return np.allclose(_summed(linear, weights).moments()[1][:, 0], var @ weights**2, rtol=1e-10, atol=0)
    ties = np.sort(linear.ties(), axis=1)
    own = ties[(np.diff(ties, axis=1, prepend=-1) > 0)]  # each row's ties, once
    return len(np.unique(own)) == len(own)


def _summed(linear: LinearCombination, weights: Floats) -> LinearCombination:
    """The weighted sum of the rows, less their offsets."""
    coef, cols = linear.entries()
    total = linear.take(np.zeros(1, int))
    total.terms = (Entries((coef * weights[:, None]).reshape(len(coef), 1, -1), cols.reshape(1, -1)),)
    return total


def normal_twin(law: ClosedForm, cov: Floats) -> Any:
    """A Cholesky factor keeps scipy from taking elements of very unlike scales for a singular matrix."""
    regular = cov.diagonal().all() and np.linalg.eigvalsh(Spread(cov).corr)[0] > 1e-13 * len(cov)
    root = stats.Covariance.from_cholesky(np.linalg.cholesky(cov)) if regular else cov
    return stats.multivariate_normal(law.mean.ravel(), root, allow_singular=not regular)


def _student(linear: LinearCombination, law: ClosedForm) -> Any:
    """Under one unknown scale, the scale matrix has the correlations of the normal at any given scale."""
    ties, normal = linear.ties(), linear.sources[0].normal
    if linear.sources[1:] or not normal or len(np.unique(ties[ties >= 0])) > 1:
        raise NoClosedForm
    (cov, *others) = normal.solution.cov(linear.terms, linear.count)
    if others or not normal.is_student(_summed(linear, np.ones(linear.count)).terms[0]):
        raise NoClosedForm
    df, loc, scale = (np.broadcast_to(law.params[key], law.shape).ravel() for key in ("df", "loc", "scale"))
    shape = np.nan_to_num(Spread(cov).corr) * np.outer(scale, scale)
    return stats.multivariate_t(loc, shape, df[scale.argmax()], allow_singular=True)
