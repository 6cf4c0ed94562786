"""A conjugate child's statistics case by case, and their totals for each parent."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce

import numpy as np

from gaussdsl.arrays import Array, Floats, Ints
from gaussdsl.binding.evaluation import affine
from gaussdsl.compiler import Child
from gaussdsl.families import NUMPY, Conjugacy
from gaussdsl.families.ops import Params
from gaussdsl.numeric.blocks.cases import Cases

ONE = np.ones((1, 1))


@dataclass(frozen=True)
class SufficientStatistics:
    child: Child
    cases: Cases
    known: Params  # the multiplier `c`, and the other parameters
    parent: Ints  # the element that each case reads
    unknown: Ints  # the cases that are not observed
    statistics: Sequence[Floats]  # 0 where not observed; for a Categorical, the position of its category
    log_base: Floats
    times: Floats = field(default_factory=lambda: ONE)  # how many rows each case of a Categorical stands for


def unit(conjugacy: Conjugacy, shape: tuple[int, ...]) -> Floats:
    """1, the identity matrix, or equal probabilities."""
    rank = conjugacy.prior.rank
    one = np.eye(shape[-1]) if rank == 2 else np.array(1 / max(shape[-1], 1) if rank else 1.0)
    return np.broadcast_to(one, (1, *shape))


def tally(child: Child, cases: Cases, observed: bool) -> SufficientStatistics:
    pair, params = child.pair, cases.params
    c, others = params[pair.parameter] if pair.multiplier else ONE, {key: params[key] for key in pair.others}
    known, parent = {"c": c, **others}, cases.picks(child.parent)
    if not observed:
        return SufficientStatistics(child, cases, known, parent, np.arange(cases.count), (), np.zeros(1))
    y, missing = cases.values(others | (params if pair.tally else {}))
    statistics = (y,) if pair.tally else pair.statistics(NUMPY, y, c, **others)
    log_base = cases.total(pair.log_base(NUMPY, y, c, **others), missing)
    if missing is not None:
        statistics = tuple(
            np.where(missing.reshape(-1, *[1] * (term.ndim - 2)), 0.0, term) for term in statistics
        )
    unknown = np.zeros(0, int) if missing is None else np.flatnonzero(missing)
    return SufficientStatistics(
        child, cases, known, parent, unknown, statistics, np.where(cases.valid, log_base, -np.inf)
    )


def accumulate(
    counted: SufficientStatistics, bins: Ints, count: int, own: tuple[int, ...]
) -> Sequence[Floats]:
    """The totals of the statistics in each of `count` bins."""
    pair = counted.child.pair
    if pair.tally and counted.statistics:  # category 0 takes the missing ones
        side = own[0] + 1
        cells = bins * side + counted.statistics[0].astype(int)
        counts = binned(affine.expand(counted.times, cells.shape), cells, count * side)
        return [counts.reshape(-1, count, side)[..., 1:]]
    pairs = zip(counted.statistics, pair.conjugacy.combine, strict=False)
    return [binned(term, bins, count, how) for term, how in pairs]


def binned(term: Floats, bins: Ints, count: int, how: str = "sum") -> Floats:
    """The sum or the greatest of term[w, case, ...] over the cases in each bin; 0 in an empty one."""
    if count == 1:
        return term.sum(axis=1, keepdims=True) if how == "sum" else term.max(axis=1, keepdims=True, initial=0)
    worlds, own = max(len(term), len(bins)), term.shape[2:]
    cells = bins if worlds == 1 else bins + count * np.arange(worlds)[:, None]
    cells = affine.expand(cells, (worlds, term.shape[1]))
    if own:
        cells = cells[..., None] * math.prod(own) + np.arange(math.prod(own))
    weights, size = affine.expand(term, (worlds, *term.shape[1:])), worlds * count * math.prod(own)
    if how == "max":
        totals: Array = np.zeros(size)
        np.maximum.at(totals, cells.ravel(), weights.ravel())
    elif (same := affine.compact(weights)).size == 1:
        totals = np.bincount(cells.ravel(), minlength=size) * same.item()
    else:
        totals = np.bincount(cells.ravel(), weights.ravel(), size)
    return totals.reshape(worlds, count, *own)


def combined(
    conjugacy: Conjugacy, parts: Sequence[Sequence[Floats]], own: tuple[int, ...]
) -> tuple[Floats, ...]:
    """Several children's totals as one."""
    totals = []
    for k, total in enumerate(conjugacy.totals):
        combine, start = (
            np.add if total.combine == "sum" else np.maximum,
            np.zeros((1, 1, *own[: total.rank])),
        )
        totals.append(reduce(combine, (part[k] for part in parts if part), start))
    return tuple(totals)
