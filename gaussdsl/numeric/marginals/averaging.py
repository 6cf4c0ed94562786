"""The laws that a block of finite variables gives for a batch of hyperparameters, averaged over those.

A table of probabilities averages to a table, and a mixture to a mixture. A lattice is made for moments, and a
probability may change faster than its step. So each is also summed with alternating signs along each axis,
which gives the error of a doubled step.
"""

import numpy as np

from gaussdsl.arrays import Floats
from gaussdsl.families import ClosedForm, Law
from gaussdsl.families.discrete import BERNOULLI, CATEGORICAL
from gaussdsl.numeric.marginals.mixture import Mixture
from gaussdsl.numeric.marginals.segments import NoClosedForm, joined
from gaussdsl.numeric.marginals.tabulated import Finite

MOST_VALUES = 64  # that elements may take between them, for a table to be shared by all
DOUBLED_ERROR = 0.02  # in a probability. The trapezoid rule's own error is about its square, or less


class Average:
    """The weighted average of one segment's laws, which are added a batch at a time.

    The weights have a column for each member of a batch. Their first row is the lattice's own, and each other
    has the alternating signs of one continuous axis.
    """

    def __init__(self) -> None:
        self._table: Finite | None = None  # with the weights' rows for its batch axis
        self._components: list[ClosedForm] = []  # each with the axes (components, members, elements)
        self._weights: list[Floats] = []  # of those, for each row

    def add(self, law: Finite | Mixture, weights: Floats) -> None:
        if isinstance(law, Finite):
            masses = _summed(weights, law.masses)
            if self._table:
                masses = masses + self._table.masses
            self._table = Finite(law.values, masses, law.family)
        elif not law.weights.any():  # as for a branch that is never taken
            return
        elif law.law.shape[1] > 1:
            self._components.append(law.law)
            self._weights.append(law.weights * weights[:, None, :, None])
        else:  # the members differ only in their weights
            summed = _summed(weights, np.moveaxis(law.weights, 1, 0))[:, :, None]
            if self._components and is_same(law.law, self._components[-1], axis=1):
                self._weights[-1] = self._weights[-1] + summed
            else:
                self._components.append(law.law)
                self._weights.append(summed)

    def law(self, method: str) -> Law:
        """With no batch axis. It raises NoClosedForm if the lattice is too coarse for it."""
        if self._table:
            return _settled(self._table, method)
        if len({each.family for each in self._components}) != 1:
            raise NoClosedForm
        family, weights = self._components[0].family, np.concatenate(self._weights, axis=2)
        weights = weights.reshape(len(weights), -1, weights.shape[-1])
        law = joined(self._components, _as_components)
        if family in (BERNOULLI, CATEGORICAL):
            values = np.arange(1.0, law.params["p"].shape[-1] + 1) if family.categorical else np.arange(2.0)
            masses = _means(weights, law.density(values[:, None, None]))
            return _settled(Finite(values, masses, family), method)
        if family.normal and not law.var.any() and (table := _as_table(law.mean, weights)):
            return _settled(table, method)
        mixture = Mixture(law, weights[0], method)
        if len(weights) > 1:
            quartiles = mixture.quantile(np.array([[0.25], [0.5], [0.75]]))
            below = _means(weights, law.cdf(quartiles[:, None]))
            _require_settled(below, weights.sum(axis=1)[..., None])
        return mixture


def is_same(law: ClosedForm, first: ClosedForm, axis: int = 0) -> bool:
    """Whether a law has one member along its batch axis, the first's: no hyperparameter bears on it."""
    if law.shape[axis] > 1 or law.family is not first.family:
        return False
    return all(np.array_equal(law.params[key], first.params[key]) for key in law.params)


def _as_components(batches: list[Floats]) -> Floats:
    """(components * members, elements), from (components, members, elements) for each batch."""
    whole = np.concatenate(batches, axis=1)
    return whole.reshape(-1, *whole.shape[2:])


def _summed(weights: Floats, array: Floats) -> Floats:
    """Over an array's first axis, for each row of weights."""
    if weights.size == 1 and weights.item() == 1:
        return array
    return np.tensordot(weights if len(array) > 1 else weights.sum(axis=1, keepdims=True), array, 1)


def _means(weights: Floats, values: Floats) -> Floats:
    """(rows, elements, points), from (rows, components, elements) and (points, components, elements)."""
    return np.einsum("rce,pce->rep", weights, np.nan_to_num(values))


def _settled(table: Finite, method: str) -> Finite:
    """The average, from a table for each row of weights, if the alternating sums are small."""
    if len(table.masses) > 1:
        _require_settled(table.masses, table.masses.sum(axis=-1, keepdims=True))
    return Finite(table.values, table.masses[0], table.family, method)


def _require_settled(sums: Floats, totals: Floats) -> None:
    """From each row's weighted sums of some probabilities, and the totals of its weights."""
    if np.abs(sums[1:] - totals[1:] * sums[0]).max(initial=0) > DOUBLED_ERROR:
        raise NoClosedForm


def _as_table(points: Floats, weights: Floats) -> Finite | None:
    """Point masses (components, elements) as a table for each row of weights, if they share their values."""
    count = points.shape[1]
    values, places = np.unique(np.where(weights[0] > 0, points, np.nan), return_inverse=True)
    if len(values) > MOST_VALUES and count > MOST_VALUES:
        return None
    cells = (places.reshape(points.shape) + len(values) * np.arange(count)).ravel()
    masses = np.array([np.bincount(cells, row.ravel(), count * len(values)) for row in weights], float)
    masses, has_value = masses.reshape(len(weights), count, -1), ~np.isnan(values)
    if masses[..., ~has_value].any():
        raise NoClosedForm
    return Finite(values[has_value], masses[..., has_value])
