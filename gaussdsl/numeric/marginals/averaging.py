"""The laws that a block of finite variables gives for a batch of hyperparameters, averaged over those.

A table of probabilities averages to a table, and a mixture to a mixture. Each batch is reduced as it comes.
"""

from collections.abc import Sequence

import numpy as np

from gaussdsl.arrays import Floats
from gaussdsl.families import ClosedForm, Law
from gaussdsl.families.discrete import BERNOULLI, CATEGORICAL
from gaussdsl.numeric.marginals.mixture import Mixture
from gaussdsl.numeric.marginals.segments import NoClosedForm
from gaussdsl.numeric.marginals.tabulated import Finite

MOST_VALUES = 64  # that elements may take between them, for a table to be shared by all
OVERLAP = 1.5  # the variance of a component's mean over a lattice, in its own, up to which the cdf is smooth


def weighted(law: Finite | Mixture, weights: Floats) -> Finite | Mixture:
    """Times the weight of each member of its batch. Members that have the same components are added."""
    if isinstance(law, Finite):
        return Finite(law.values, _summed(law.masses, weights), law.family)
    by_member = np.moveaxis(law.weights, 1, 0)
    if law.law.shape[1] == 1:
        return Mixture(law.law, np.moveaxis(_summed(by_member, weights), 0, 1))
    return Mixture(law.law, law.weights * weights[:, None])


def _summed(array: Floats, weights: Floats) -> Floats:
    if len(array) > 1:
        return np.tensordot(weights, array, 1)[None]
    return array if weights.sum() == 1 else array * weights.sum()


def averaged(laws: Sequence[Finite | Mixture], method: str) -> Law:
    """The sum of the `weighted` laws of all the batches, with no batch axis."""
    tables = [law for law in laws if isinstance(law, Finite)]
    if tables:
        first, *others = tables
        return Finite(
            first.values, sum((law.masses for law in others), first.masses)[0], first.family, method
        )
    law, weights = _joined([law for law in laws if isinstance(law, Mixture)])
    if law.family in (BERNOULLI, CATEGORICAL):
        values = np.arange(1.0, law.params["p"].shape[-1] + 1) if law.family.categorical else np.arange(2.0)
        masses = (weights * law.density(values[:, None, None, None])).sum(axis=(1, 2))
        return Finite(values, masses.T, law.family, method)
    if method != "exact" and not law.discrete and not _overlap(law, weights):
        raise NoClosedForm
    folded = {key: value.reshape(-1, *value.shape[2:]) for key, value in law.params.items()}
    mixture = Mixture(ClosedForm(law.family, folded), weights.reshape(-1, weights.shape[2]), method)
    return _as_table(mixture) if law.family.normal and not law.var.any() else mixture


def _joined(mixtures: Sequence[Mixture]) -> tuple[ClosedForm, Floats]:
    """Their components and weights, with the axes (components, members, elements)."""
    first, laws = mixtures[0].law, [each.law for each in mixtures]
    if all(is_same(law, first, axis=1) for law in laws):
        return first, sum((each.weights for each in mixtures[1:]), mixtures[0].weights)
    params = {key: np.concatenate([law.params[key] for law in laws], axis=1) for key in first.params}
    return ClosedForm(first.family, params), np.concatenate([each.weights for each in mixtures], axis=1)


def is_same(law: ClosedForm, first: ClosedForm, axis: int = 0) -> bool:
    """Whether a law has one member along its batch axis, the first's: no hyperparameter bears on it."""
    return law.shape[axis] == 1 and all(
        np.array_equal(law.params[key], first.params[key]) for key in law.params
    )


@np.errstate(all="ignore")
def _overlap(law: ClosedForm, weights: Floats) -> bool:
    """Whether each component is wide beside its moves over a lattice. If not, the cdf is a staircase."""
    low, middle, high = law.quantile(np.reshape([0.16, 0.5, 0.84], (3, 1, 1, 1)))
    shares = weights / weights.sum(axis=1, keepdims=True)
    moves = middle - np.nansum(shares * middle, axis=1, keepdims=True)
    is_narrow = (
        np.nansum(shares * moves**2, axis=1) > OVERLAP * np.nansum(shares * (high - low) / 2, axis=1) ** 2
    )
    return law.shape[1] == 1 or not (is_narrow & (weights.sum(axis=1) > 1e-4)).any()


def _as_table(mixture: Mixture) -> Law:
    """A mixture of point masses alone, unless each element has values of its own."""
    count, is_possible = mixture.shape[0], mixture.weights > 0
    values, places = np.unique(np.where(is_possible, mixture.law.mean, np.nan), return_inverse=True)
    if len(values) > MOST_VALUES and count > MOST_VALUES:
        return mixture
    cells = places.reshape(is_possible.shape) + len(values) * np.arange(count)
    masses = (
        np.bincount(cells.ravel(), mixture.weights.ravel(), count * len(values))
        .reshape(count, -1)
        .astype(float)
    )
    if masses[:, np.isnan(values)].any():
        raise NoClosedForm
    return Finite(values[~np.isnan(values)], masses[:, ~np.isnan(values)], method=mixture.method)
