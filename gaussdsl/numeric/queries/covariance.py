"""The joint covariance of any variables: exact wherever it can be, and from draws in the other blocks."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np

from gaussdsl import limits
from gaussdsl.arrays import Floats, Ints
from gaussdsl.binding.bound import Bound
from gaussdsl.data.spread import Spread
from gaussdsl.numeric.marginals.categories import label_values
from gaussdsl.numeric.marginals.marginal import Marginal
from gaussdsl.numeric.marginals.segments import NoClosedForm
from gaussdsl.numeric.queries.derived import DerivedQuery
from gaussdsl.numeric.queries.sampling import DRAWS, draws
from gaussdsl.numeric.solving.parts import SolvedPart

PAIRWISE = 20  # variables, up to which each two are tried on their own


@dataclass(frozen=True)
class Covariance:
    index: list[str]  # such as "a" and "b[1]"
    mean: Floats
    spread: Spread
    method: str


def covariance(bound: Bound, parts: Sequence[SolvedPart], marginals: Sequence[Marginal]) -> Covariance:
    size = sum(len(marginal.elements) for marginal in marginals)
    limits.require(size, limits.COVARIANCE, "elements in one covariance matrix", fix="infer fewer of them")
    index = [f"{m.name}[{at}]" if m.axes else m.name for m in marginals for at in m.index()]
    if not index:
        return Covariance(index, np.zeros(0), Spread(np.zeros((0, 0))), "exact")
    mean = np.concatenate([m.flat(lambda law: law.mean) for m in marginals])
    var = np.concatenate([m.flat(lambda law: law.var) for m in marginals])
    with suppress(NoClosedForm):
        cov, method = _closed(bound, parts, marginals)
        return Covariance(index, mean, Spread(cov), method)

    values = _drawn(bound, parts, marginals)
    with np.errstate(all="ignore"):
        corr = np.nan_to_num(Spread(np.atleast_2d(np.cov(values.T))).corr)
        cov = corr * np.sqrt(np.outer(var, var))
    places = np.split(np.arange(len(index)), np.cumsum([len(m.elements) for m in marginals]))
    for a, b in combinations_with_replacement(range(len(marginals)) if len(marginals) <= PAIRWISE else (), 2):
        with suppress(NoClosedForm):
            both = np.append(places[a], places[b])
            cov[np.ix_(both, both)] = _closed(bound, parts, [marginals[a], marginals[b]])[0]
    return Covariance(index, mean, Spread(cov), "draws")


def _closed(bound: Bound, parts: Sequence[SolvedPart], marginals: Sequence[Marginal]) -> tuple[Floats, str]:
    starts = np.cumsum([0, *(math.prod(bound.layout.shape(m.name)) for m in marginals)])
    rows = np.concatenate([_unobserved(bound, m) + starts[k] for k, m in enumerate(marginals)])
    question = DerivedQuery(bound, parts, [m.name for m in marginals])
    return question.moments(joint=True, rows=rows)[1], "quadrature" if question.mixing else "exact"


def _unobserved(bound: Bound, marginal: Marginal) -> Ints:
    """Flat offsets into the variable's array, which for summarised rows is shorter than its marginal."""
    name = marginal.name
    return np.flatnonzero(bound.missing.get(name, ())) if name in bound.observed else marginal.elements


def _drawn(bound: Bound, parts: Sequence[SolvedPart], marginals: Sequence[Marginal]) -> Floats:
    """Joint draws, with a column for each element, and each category as the number that labels it."""
    found, columns = draws(bound, parts, [m.name for m in marginals], DRAWS, 0, whole=False), []
    for marginal in marginals:
        values = found[marginal.name].reshape(DRAWS, -1)
        if marginal.categories is not None and marginal.categories.labels is not None:
            values = label_values(marginal.categories.labels)[values.astype(int) - 1]
        columns.append(values if marginal.name in bound.observed else values[:, marginal.elements])
    return np.concatenate(columns, axis=1)
