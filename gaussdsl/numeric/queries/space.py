"""Quantities that are affine in unknowns of any family, and the independent terms that they add up from."""

import math
from collections.abc import Iterator, Sequence, Set
from copy import copy
from dataclasses import dataclass
from typing import Any

import numpy as np

from gaussdsl.arrays import Entries, Floats, Ints, Mask
from gaussdsl.binding.evaluation import affine
from gaussdsl.binding.evaluation.affine import Value
from gaussdsl.binding.evaluation.evaluator import Evaluator
from gaussdsl.families import DISTRIBUTIONS, ClosedForm
from gaussdsl.numeric.blocks.gaussian import GaussianPosterior
from gaussdsl.numeric.marginals.segments import Addend, NoClosedForm, Segment, law_of, picked
from gaussdsl.numeric.solving.conditional import ConditionalPosterior

DENSE_ENTRIES = 20_000_000
ADDENDS = 100


@dataclass(frozen=True)
class ColumnRun:
    """A run of columns: a Gaussian graph's, or one segment's. Those with different `ties` are independent."""

    start: int
    ties: Ints
    normal: GaussianPosterior | None = None
    law: ClosedForm | None = None

    def own(self, coef: Floats, cols: Ints) -> Entries:
        """The entries that lie on these columns."""
        ours = (cols >= self.start) & (cols < self.start + len(self.ties))
        return Entries(np.where(ours, coef, 0.0), np.where(ours, cols - self.start, -1))


class UnknownColumns:
    """One numbering for the unknown `names` of some solved parts. With `logs`, log-normal ones are logs.

    Normals share a tie, so that they add up to one term, unless independent ones are wanted `apart`.
    """

    def __init__(
        self,
        conditionals: Sequence[ConditionalPosterior],
        evaluator: Evaluator,
        names: Set[str],
        logs: bool,
        apart: bool = False,
    ) -> None:
        self.sources: list[ColumnRun] = []
        self.size = tied = 0
        cols: dict[str, Ints] = {}
        evaluator = evaluator.given({k: v for c in conditionals for k, v in c.evaluator.values.items()})
        layout = evaluator.layout
        for solved in (solved for conditional in conditionals for solved in conditional.solved):
            normal, first = solved.normal, tied
            members = normal.system.cols.keys() & names if normal else set()
            bare = {name for name in members if name in layout.program.log_normal and not logs}
            group = _groups(normal, members if apart else bare) if normal else np.zeros(0, int)
            if normal and members - bare:
                evaluator = normal.system.with_unknowns(evaluator, self.size, names)
                self._add(ColumnRun(self.size, tied + group, normal))
            for segment in solved.segments() if solved is not normal or bare else ():
                if segment.name in names - (members - bare):
                    known = cols.setdefault(segment.name, np.full(layout.shape(segment.name), -1))
                    count = math.prod(segment.law.shape[1:])
                    elements = slice(None) if segment.elements is None else segment.elements.ravel()
                    known.flat[elements] = self.size + np.arange(count)
                    self._add(
                        ColumnRun(self.size, first + _ties(segment, normal, group, count), law=segment.law)
                    )
            tied = max([tied, *(int(source.ties.max(initial=0)) + 1 for source in self.sources)])
        data = {name: np.nan_to_num(evaluator.data(name)) for name in cols if name in layout.observed}
        self.evaluator = evaluator.given({name: affine.unknowns(cols[name], data.get(name)) for name in cols})
        self.evaluator.logs = {name: value for name, value in evaluator.logs.items() if name not in cols}

    def _add(self, source: ColumnRun) -> None:
        self.sources.append(source)
        self.size += len(source.ties)


def _groups(normal: GaussianPosterior, apart: Set[str]) -> Ints:
    """A tie for each column. The names kept `apart` share theirs only with what some chain of rows links."""
    if normal.student or not apart:
        return normal.group
    from scipy.sparse import coo_array, csgraph

    nodes, edges = normal.system.size, []  # a node for each column, and one for each block of correlated rows
    for rows in normal.equations.rows:
        block = nodes + np.arange(rows.count)[:, None] // (rows.var.shape[-1] if rows.var.ndim == 4 else 1)
        nodes += rows.count
        for term in rows.terms:
            own, cols, used = np.broadcast_arrays(block, term.cols, term.coef.any(axis=0) & (term.cols >= 0))
            edges.append([own[used], cols[used]])
    ends = np.concatenate(edges, axis=1)
    links = coo_array((np.ones(ends.shape[1], bool), tuple(ends)), shape=(nodes, nodes))
    component = 1 + csgraph.connected_components(links, directed=False)[1][: normal.system.size]
    cols = np.concatenate([normal.system.cols[name].ravel() for name in apart])
    return np.where(np.isin(component, component[cols[cols >= 0]]), component, 0)


def _ties(segment: Segment, normal: GaussianPosterior | None, group: Ints, count: int) -> Ints:
    if segment.ties is not None:
        return segment.ties.repeat(count // max(1, len(segment.ties)))
    if normal and segment.name in normal.system.cols:
        cols = normal.system.cols[segment.name]
        return group[cols[cols >= 0]]
    raise NoClosedForm


class LinearCombination:
    """offset + sum of coef * x[cols], for each of `count` rows."""

    def __init__(self, space: UnknownColumns, value: Value) -> None:
        self.sources, self.count = space.sources, math.prod(value.shape[1:])
        self.offset, self.terms = affine.as_rows(value, value.shape[1:])

    def take(self, rows: Ints) -> "LinearCombination":
        taken = copy(self)
        taken.count, taken.offset = len(rows), affine.select(self.offset, 1, rows)  # type: ignore[assignment]
        taken.terms = tuple(
            Entries(coef if coef.shape[1] == 1 else coef[:, rows], cols if len(cols) == 1 else cols[rows])
            for coef, cols in self.terms
        )
        return taken

    def entries(self) -> Entries:
        """All the terms as one."""
        terms = [*self.terms, Entries(np.zeros((1, 1, 1)), np.full((1, 1), -1))]
        worlds = max(len(term.coef) for term in terms)
        if worlds * self.count * sum(term.cols.shape[1] for term in terms) > DENSE_ENTRIES:
            raise NoClosedForm
        shaped = [(term, (self.count, term.cols.shape[1])) for term in terms]
        coef = np.concatenate([np.broadcast_to(t.coef, (worlds, *shape)) for t, shape in shaped], axis=2)
        cols = np.concatenate([np.broadcast_to(t.cols, shape) for t, shape in shaped], axis=1)
        return Entries(coef, np.where(coef.any(axis=0), cols, -1))

    def ties(self) -> Ints:
        """Of each row's entries, with -1 for none."""
        return np.concatenate([*(source.ties for source in self.sources), [-1]])[self.entries().cols]

    def split(self) -> Iterator[tuple[Ints, list[Addend]]]:
        """Rows that are sums of the same kinds of independent addend."""
        sources = self.sources
        if len(sources) == 1 and (normal := sources[0].normal) and normal.dof.shape[1] == normal.side == 1:
            law = normal.law_of_sum(np.zeros((1, 1)), self.terms, self.count)
            yield np.arange(self.count), [Addend(law, np.ones((1, 1)))]
            return
        (coef, cols), ties = self.entries(), self.ties()
        masks: list[Mask] = []
        while not masks or ties.max() >= 0:
            masks.append((ties == ties.max(axis=1, keepdims=True)) & (ties >= 0))
            ties = np.where(masks[-1], -1, ties)
            if len(masks) > ADDENDS:
                raise NoClosedForm
        owner = np.searchsorted([source.start for source in sources], cols, side="right") - 1
        owners = np.stack([np.where(mask, owner, -1).max(axis=1) for mask in masks], axis=1)
        if any((mask & (owner != each[:, None])).any() for mask, each in zip(masks, owners.T, strict=True)):
            raise NoClosedForm
        for pattern in np.unique(owners, axis=0):
            rows = np.flatnonzero((owners == pattern).all(axis=1))
            addends = []
            for k, mask in zip(pattern, masks, strict=True):
                if k >= 0:
                    term = sources[k].own(coef[:, rows], np.where(mask, cols, -1)[rows])
                    addends.append(_addend(sources[k], term))
            yield rows, addends

    def moments(self, joint: bool = False) -> tuple[Floats, Floats]:
        """The means, and the variances or the `joint` covariance."""
        sources = self.sources
        only_normal = len(sources) == 1 and sources[0].normal
        entries = None if only_normal else self.entries()
        mean, spread = self.offset + np.zeros(self.count), np.zeros((1,) + (self.count,) * (1 + joint))
        seen = []  # the ties that each source's columns have
        for source in sources:
            terms = [source.own(*entries)] if entries else self.terms
            if source.normal:
                added = source.normal.moments(terms, self.count, joint)
            else:
                added = _moments(source, terms[0], joint)
            if entries and not (
                source.normal and source.normal.student
            ):  # a t is uncorrelated with its scale
                seen.append(np.unique(source.ties[terms[0].cols[terms[0].cols >= 0]]))
            mean, spread = mean + added[0], spread + added[1]
        if seen and len(np.unique(np.concatenate(seen))) < sum(map(len, seen)):
            raise NoClosedForm
        return mean, spread


def _addend(source: ColumnRun, term: Entries) -> Addend:
    cols = term.cols.max(axis=1)
    if normal := source.normal:
        if not normal.is_student(term):
            raise NoClosedForm
        student = normal.law_of_sum(np.zeros((1, 1)), [term], len(cols), normal.group[cols])
        return Addend(student, np.ones((1, 1)))
    assert source.law
    law, coef = source.law, term.coef.sum(axis=2)
    if ((term.cols >= 0) & (term.cols != cols[:, None])).any():
        return _share(law, term)
    if law.family.rank:
        params = law.marginal.params.items()
        flat = {key: np.broadcast_to(value, law.shape).reshape(law.shape[0], -1) for key, value in params}
        law = law_of(law.marginal.family, flat, len(source.ties))
    return Addend(picked(law, slice(None), cols), coef)


def _share(law: ClosedForm, term: Entries) -> Addend:
    """Some of a Dirichlet vector's shares add up to a Beta."""
    if law.family.name != "Dirichlet" or len(term.coef) > 1:
        raise NoClosedForm
    vector, weights = term.cols.max(axis=1) // law.shape[-1], np.zeros((len(term.cols), law.shape[-1]))
    np.add.at(weights, (np.arange(len(weights))[:, None], term.cols % law.shape[-1]), term.coef[0])
    coef = weights[np.arange(len(weights)), np.abs(weights).argmax(axis=1), None]
    if ((weights != 0) & (weights != coef)).any() or weights.all(axis=1).any():
        raise NoClosedForm
    a, b = ((law.params["alpha"][:, vector] * chosen).sum(axis=2) for chosen in (weights != 0, weights == 0))
    return Addend(law_of(DISTRIBUTIONS["Beta"], {"a": a, "b": b}, len(weights)), coef.T)


def _moments(source: ColumnRun, term: Entries, joint: bool) -> tuple[Floats, Floats]:
    """A m and A C A', where C has a block for each case of the source's law."""
    assert source.law
    law, count = source.law, len(term.cols)
    side = math.prod(law.shape[2:])
    cases = np.unique(term.cols[term.cols >= 0] // side)
    width, tied = len(cases) * side, len(np.unique(source.ties[cases * side])) < len(cases)
    if tied or len(term.coef) * count * width > DENSE_ENTRIES:
        raise NoClosedForm
    law = picked(law, slice(None), cases)
    weights = np.zeros((len(term.coef), count, len(cases), side))
    rows, k = np.nonzero(term.cols >= 0)
    cols = term.cols[rows, k]
    at: Any = (slice(None), rows, np.searchsorted(cases, cols // side), cols % side)
    np.add.at(weights, at, term.coef[:, rows, k])
    mean = law.mean.reshape(law.shape[0], 1, len(cases), side)
    cov = law.cov() if law.family.rank else law.var[..., None, None]
    infinite = ~np.isfinite(np.diagonal(cov, axis1=2, axis2=3))
    absent = ((weights != 0) & infinite[:, None]).any(axis=(2, 3))
    moved = np.einsum("wrca,wcab->wrcb", weights, np.nan_to_num(cov, posinf=0)).reshape(-1, count, width)
    flat = weights.reshape(-1, count, width)
    if joint:
        spread = np.where(absent[:, None] | absent[..., None], np.nan, moved @ flat.mT)
    else:
        spread = np.where(absent, np.nan, (moved * flat).sum(axis=2))
    with np.errstate(invalid="ignore"):
        return np.where(weights != 0, weights * mean, 0).sum(axis=(2, 3)), spread
