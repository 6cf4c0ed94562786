"""A conjugate child's sufficient statistics: a term for each case, and their totals for each parent."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce

import numpy as np

from gaussdsl.arrays import Array, Floats, Ints
from gaussdsl.binding.evaluation import affine
from gaussdsl.compiler import Child
from gaussdsl.families import NUMPY, Conjugacy, Pair
from gaussdsl.families.continuous import BETA
from gaussdsl.families.ops import Params
from gaussdsl.numeric.blocks.cases import Cases

ONE = np.ones((1, 1))
COMBINE: dict[str, np.ufunc] = {"sum": np.add, "max": np.maximum}  # by `Statistic.combine`


@dataclass(frozen=True)
class SufficientStatistics:
    """Of one piece of a child, whose likelihood is exp(log_base) times the conjugacy's kernel of the totals.

    Arrays have the axes of `Cases`.
    """

    pair: Pair
    cases: Cases
    known: Params  # the multiplier `c`, and the other parameters
    parent: Ints  # the element of the parent that each case reads
    unknown: Ints  # the cases that are not observed
    terms: Sequence[Floats]  # 0 where not observed; for a Categorical, the position of its category
    log_base: Floats
    repeats: Floats = field(default_factory=lambda: ONE)  # the rows that a case of a Categorical stands for

    def totals(self, bins: Ints, count: int, own: tuple[int, ...]) -> list[Floats]:
        """Each statistic over the cases in each of `count` bins. `own` is the shape of a parent's value."""
        if self.pair.tally and self.terms:  # category 0 takes the missing ones
            side = own[0] + 1
            cells = bins * side + self.terms[0].astype(int)
            counts = binned(affine.expand(self.repeats, cells.shape), cells, count * side)
            return [counts.reshape(-1, count, side)[..., 1:]]
        pairs = zip(self.terms, self.pair.conjugacy.combine, strict=False)
        return [binned(term, bins, count, how) for term, how in pairs]


def unit(conjugacy: Conjugacy, shape: tuple[int, ...]) -> Floats:
    """A parent at which each child's parameter is its multiplier: 1, the identity, or equal probabilities."""
    one: Floats = np.full((), 1 / 2 if conjugacy.prior is BETA else 1.0)
    if conjugacy.prior.rank:
        one = np.eye(shape[-1]) if conjugacy.prior.rank == 2 else one / max(shape[-1], 1)
    return np.broadcast_to(one, (1, *shape))


def sufficient_statistics(child: Child, cases: Cases, observed: bool) -> SufficientStatistics:
    """The `cases` must have been evaluated with the parent at its `unit`."""
    pair, params = child.pair, cases.params
    c = params[pair.parameter] if pair.multiplier else ONE
    others = {key: params[key] for key in pair.others}
    known, parent = {"c": c, **others}, cases.picks(child.parent)
    if not observed:
        return SufficientStatistics(pair, cases, known, parent, np.arange(cases.count), (), np.zeros(1))
    y, missing = cases.values(params if pair.tally else others)
    terms = [y] if pair.tally else pair.statistics(NUMPY, y, c, **others)
    log_base = cases.total(pair.log_base(NUMPY, y, c, **others), missing)
    log_base = np.where(cases.valid, log_base, -np.inf)
    terms = [cases.counted(term, missing) for term in terms]
    unknown = np.zeros(0, int) if missing is None else np.flatnonzero(missing)
    return SufficientStatistics(pair, cases, known, parent, unknown, terms, log_base)


def binned(term: Floats, bins: Ints, count: int, how: str = "sum") -> Floats:
    """The sum or the maximum of term[member, case, ...] over the cases in each bin; 0 in an empty one."""
    if count == 1:
        return np.asarray(COMBINE[how].reduce(term, axis=1, keepdims=True, initial=0))
    batch_size, own = max(len(term), len(bins)), term.shape[2:]
    # Number the cells of the flat result (batch, count, own), so that one pass fills them all.
    cells = bins if batch_size == 1 else bins + count * np.arange(batch_size)[:, None]
    cells = affine.expand(cells, (batch_size, term.shape[1]))
    if own:
        cells = cells[..., None] * math.prod(own) + np.arange(math.prod(own))
    weights = affine.expand(term, (batch_size, *term.shape[1:]))
    size = batch_size * count * math.prod(own)
    if how == "max":
        totals: Array = np.zeros(size)
        np.maximum.at(totals, cells.ravel(), weights.ravel())
    elif (same := affine.compact(weights)).size == 1:
        totals = np.bincount(cells.ravel(), minlength=size) * same.item()
    else:
        totals = np.bincount(cells.ravel(), weights.ravel(), size)
    return totals.reshape(batch_size, count, *own)


def combined(
    conjugacy: Conjugacy, children: Sequence[Sequence[Floats]], own: tuple[int, ...]
) -> tuple[Floats, ...]:
    """Several children's totals as one. A child that is not observed has none."""
    totals = []
    for k, statistic in enumerate(conjugacy.totals):
        zero = np.zeros((1, 1, *own[: statistic.rank]))
        totals.append(reduce(COMBINE[statistic.combine], (child[k] for child in children if child), zero))
    return tuple(totals)
