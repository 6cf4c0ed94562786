"""Linear combinations of unknowns of any family: their moments, and their independent terms.

Each unknown element is a column, and each column lies in a *cluster*. Columns in different clusters are
independent in the posterior. The entries of a combination that lie in one cluster make one term.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence, Set
from copy import copy
from dataclasses import dataclass

import numpy as np

from gaussdsl.arrays import Entries, Floats, Ints, Mask
from gaussdsl.binding.evaluation import affine
from gaussdsl.binding.evaluation.affine import Value
from gaussdsl.binding.evaluation.evaluator import Evaluator
from gaussdsl.families import ClosedForm
from gaussdsl.families.continuous import BETA
from gaussdsl.numeric.blocks.gaussian import GaussianPosterior
from gaussdsl.numeric.blocks.solved import BlockPosterior
from gaussdsl.numeric.marginals.segments import Addend, NoClosedForm, Segment, law_of, picked
from gaussdsl.numeric.solving.conditional import ConditionalPosterior

MAX_DENSE = 20_000_000  # coefficients in one array
MAX_ADDENDS = 100  # independent terms in one sum


@dataclass(frozen=True)
class GaussianRun:
    """The columns of a Gaussian block, from `start` on. They are jointly normal or Student t."""

    start: int
    clusters: Ints
    normal: GaussianPosterior

    def addend(self, term: Entries) -> Addend:
        """The law of each row's entries, which lie in one cluster."""
        if not self.normal.is_student(term):
            raise NoClosedForm
        scale_groups = self.normal.group[term.cols.max(axis=1)]
        law = self.normal.law_of_sum([term], len(term.cols), scale_groups)
        return Addend(law, np.ones((1, 1)))

    def moments(self, term: Entries, joint: bool) -> tuple[Floats, Floats]:
        return self.normal.moments([term], len(term.cols), joint)


@dataclass(frozen=True)
class ClosedFormRun:
    """The columns of one segment, from `start` on. Its `law` has the axes (batch, cases, a case's own)."""

    start: int
    clusters: Ints
    law: ClosedForm

    def addend(self, term: Entries) -> Addend:
        """The law of each row's entries, which lie in one cluster."""
        law, cols = self.law, term.cols.max(axis=1)
        if ((term.cols >= 0) & (term.cols != cols[:, None])).any():
            return self._sum_of_shares(term)
        if law.family.rank:
            params = law.marginal.params.items()
            flat = {key: np.broadcast_to(value, law.shape).reshape(law.shape[0], -1) for key, value in params}
            law = law_of(law.marginal.family, flat, len(self.clusters))
        return Addend(picked(law, slice(None), cols), term.coef.sum(axis=2))

    def _sum_of_shares(self, term: Entries) -> Addend:
        """Some of a Dirichlet vector's shares, all with one coefficient, add up to a multiple of a Beta."""
        if not self.law.family.simplex or len(term.coef) > 1:
            raise NoClosedForm
        rows, length = np.arange(len(term.cols)), self.law.shape[-1]
        weights = np.zeros((len(rows), length))
        np.add.at(weights, (rows[:, None], term.cols % length), term.coef[0])
        coef, summed = weights[rows, np.abs(weights).argmax(axis=1), None], weights != 0
        if (summed & (weights != coef)).any() or summed.all(axis=1).any():
            raise NoClosedForm
        alpha = self.law.params["alpha"][:, term.cols.max(axis=1) // length]
        params = {"a": (alpha * summed).sum(axis=2), "b": (alpha * ~summed).sum(axis=2)}
        return Addend(law_of(BETA, params, len(rows)), coef.T)

    def moments(self, term: Entries, joint: bool) -> tuple[Floats, Floats]:
        """A m, and A C A' or its diagonal, where C has a block for each case that is read."""
        count, side = len(term.cols), math.prod(self.law.shape[2:])
        rows, slots = np.nonzero(term.cols >= 0)
        cols = term.cols[rows, slots]
        cases, case_of_entry = np.unique(cols // side, return_inverse=True)
        width = len(cases) * side
        are_dependent = len(np.unique(self.clusters[cases * side])) < len(cases)
        if are_dependent or len(term.coef) * count * width > MAX_DENSE:
            raise NoClosedForm
        weights = np.zeros((len(term.coef), count, len(cases), side))
        places = rows, case_of_entry, cols % side
        np.add.at(np.moveaxis(weights, 0, -1), places, term.coef[:, rows, slots].T)

        law = picked(self.law, slice(None), cases)
        with np.errstate(invalid="ignore"):
            products = weights * law.mean.reshape(law.shape[0], 1, len(cases), side)
            mean = np.where(weights != 0, products, 0).sum(axis=(2, 3))
        cov = law.cov() if law.family.rank else law.var[..., None, None]
        infinite = ~np.isfinite(np.diagonal(cov, axis1=2, axis2=3))
        no_variance = ((weights != 0) & infinite[:, None]).any(axis=(2, 3))
        a = weights.reshape(-1, count, width)
        a_c = np.einsum("wrca,wcab->wrcb", weights, np.nan_to_num(cov, posinf=0)).reshape(-1, count, width)
        if joint:
            return mean, np.where(no_variance[:, None] | no_variance[..., None], np.nan, a_c @ a.mT)
        return mean, np.where(no_variance, np.nan, (a_c * a).sum(axis=2))


ColumnRun = GaussianRun | ClosedFormRun


class UnknownColumns:
    """One numbering of the unknown `names` of some solved parts, and an `evaluator` that is affine in it.

    With `logs`, the column of a log-normal is its logarithm. The normals of a block share a cluster, so that
    they add up to one term, unless those that are independent are wanted `separate`.
    """

    def __init__(
        self,
        conditionals: Sequence[ConditionalPosterior],
        evaluator: Evaluator,
        names: Set[str],
        logs: bool,
        separate: bool,
    ) -> None:
        self.runs: list[ColumnRun] = []
        self._size = 0
        self._segment_cols: dict[str, Ints] = {}
        self.evaluator = evaluator.given({k: v for c in conditionals for k, v in c.evaluator.values.items()})
        for conditional in conditionals:
            for block in conditional.solved:
                self._add_block(block, names, logs, separate)
        values = {}
        for name, cols in self._segment_cols.items():
            data = np.nan_to_num(evaluator.data(name)) if name in evaluator.layout.observed else None
            values[name] = affine.unknowns(cols, data)
        logarithms = {name: log for name, log in self.evaluator.logs.items() if name not in values}
        self.evaluator = self.evaluator.given(values)
        self.evaluator.logs = logarithms

    def _add_block(self, block: BlockPosterior, names: Set[str], logs: bool, separate: bool) -> None:
        """A run for the block's normals, and one for each segment of its other names."""
        first_cluster = max((int(run.clusters.max(initial=0)) + 1 for run in self.runs), default=0)
        normal, normal_clusters = block.normal, {}
        if normal:
            members = normal.system.cols.keys() & names
            unlogged = set() if logs else members & self.evaluator.program.log_normal
            clusters = _normal_clusters(normal, members if separate else unlogged)
            if members - unlogged:
                self.evaluator = normal.system.with_unknowns(self.evaluator, self._size, names)
                self._add(GaussianRun(self._size, first_cluster + clusters, normal))
            if block is normal and not unlogged:
                return
            names = names - (members - unlogged)
            normal_clusters = {name: clusters[cols[cols >= 0]] for name, cols in normal.system.cols.items()}
        for segment in block.segments():
            if segment.name in names:
                self._add_segment(segment, first_cluster, normal_clusters.get(segment.name))

    def _add_segment(self, segment: Segment, first_cluster: int, clusters: Ints | None) -> None:
        """`clusters` are those of its columns, if it lies in a Gaussian block."""
        count = math.prod(segment.law.shape[1:])
        if segment.clusters is not None:
            clusters = segment.clusters.repeat(count // max(1, len(segment.clusters)))
        if clusters is None:
            raise NoClosedForm
        shape = self.evaluator.layout.shape(segment.name)
        cols = self._segment_cols.setdefault(segment.name, np.full(shape, -1))
        elements = slice(None) if segment.elements is None else segment.elements.ravel()
        cols.flat[elements] = self._size + np.arange(count)
        self._add(ClosedFormRun(self._size, first_cluster + clusters, segment.closed_form))

    def _add(self, run: ColumnRun) -> None:
        self.runs.append(run)
        self._size += len(run.clusters)


def _normal_clusters(normal: GaussianPosterior, separate: Set[str]) -> Ints:
    """A cluster for each column of a Gaussian block.

    The `separate` names get the connected components of the graph in which rows link their columns. The
    rest are in cluster 0. Under an unknown scale, all that shares the scale is one cluster.
    """
    if normal.student or not separate:
        return normal.group
    from scipy.sparse import coo_array, csgraph

    nodes, edges = normal.system.size, []  # a node for each column, and one for each block of correlated rows
    for rows in normal.equations.rows:
        block_length = rows.var.shape[-1] if rows.var.ndim == 4 else 1
        block = nodes + np.arange(rows.count)[:, None] // block_length
        nodes += rows.count
        for term in rows.terms:
            own, cols, used = np.broadcast_arrays(block, term.cols, term.coef.any(axis=0) & (term.cols >= 0))
            edges.append([own[used], cols[used]])
    ends = np.concatenate(edges, axis=1)
    links = coo_array((np.ones(ends.shape[1], bool), tuple(ends)), shape=(nodes, nodes))
    component = 1 + csgraph.connected_components(links, directed=False)[1][: normal.system.size]
    cols = np.concatenate([normal.system.cols[name].ravel() for name in separate])
    return np.where(np.isin(component, component[cols[cols >= 0]]), component, 0)


class LinearCombination:
    """offset + sum of coef * x[cols], for each of `count` rows. The offset has the axes (batch, rows)."""

    def __init__(self, columns: UnknownColumns, value: Value) -> None:
        self.runs, self.count = columns.runs, math.prod(value.shape[1:])
        offset, self.terms = affine.as_rows(value, value.shape[1:])
        self.offset = affine.expand(offset, (len(offset), self.count))

    @property
    def only_gaussian(self) -> GaussianPosterior | None:
        """The Gaussian block, if all the columns lie in one."""
        return self.runs[0].normal if len(self.runs) == 1 and isinstance(self.runs[0], GaussianRun) else None

    @property
    def is_normal(self) -> bool:
        return all(isinstance(run, GaussianRun) and not run.normal.student for run in self.runs)

    def take(self, rows: Ints) -> LinearCombination:
        taken = copy(self)
        taken.count, taken.offset = len(rows), self.offset.take(rows, axis=1)
        taken.terms = tuple(
            Entries(coef if coef.shape[1] == 1 else coef[:, rows], cols if len(cols) == 1 else cols[rows])
            for coef, cols in self.terms
        )
        return taken

    def entries(self) -> Entries:
        """All the terms as one, whose arrays have their full size."""
        terms = [*self.terms, Entries(np.zeros((1, 1, 1)), np.full((1, 1), -1))]  # so that it is never empty
        batch_size = max(len(term.coef) for term in terms)
        if batch_size * self.count * sum(term.cols.shape[1] for term in terms) > MAX_DENSE:
            raise NoClosedForm
        cols = [np.broadcast_to(term.cols, (self.count, term.cols.shape[1])) for term in terms]
        coefs = [np.broadcast_to(t.coef, (batch_size, *c.shape)) for t, c in zip(terms, cols, strict=True)]
        coef = np.concatenate(coefs, axis=2)
        return Entries(coef, np.where(coef.any(axis=0), np.concatenate(cols, axis=1), -1))

    def clusters(self) -> Ints:
        """Of each of the `entries`, with -1 where there is none."""
        return np.concatenate([*(run.clusters for run in self.runs), [-1]])[self.entries().cols]

    def split(self) -> Iterator[tuple[Ints, list[Addend]]]:
        """The rows in groups whose independent terms come from the same runs, each group with its terms."""
        normal = self.only_gaussian
        if normal and normal.dof.shape[1] == normal.side == 1:  # at most one unknown scale, so one term
            law = normal.law_of_sum(self.terms, self.count)
            yield np.arange(self.count), [Addend(law, np.ones((1, 1)))]
            return
        coef, cols = self.entries()
        masks = _cluster_masks(self.clusters())
        run_of_entry = np.searchsorted([run.start for run in self.runs], cols, side="right") - 1
        run_of_term = np.stack([np.where(mask, run_of_entry, -1).max(axis=1) for mask in masks], axis=1)
        if any((mask & (run_of_entry != run_of_term[:, [k]])).any() for k, mask in enumerate(masks)):
            raise NoClosedForm  # a cluster spans two runs, as do a Student t and its scale
        for pattern in np.unique(run_of_term, axis=0):
            rows = np.flatnonzero((run_of_term == pattern).all(axis=1))
            terms = [(self.runs[k], mask[rows]) for k, mask in zip(pattern, masks, strict=True) if k >= 0]
            yield rows, [run.addend(_within(run, coef[:, rows], cols[rows], mask)) for run, mask in terms]

    def moments(self, joint: bool = False) -> tuple[Floats, Floats]:
        """The means, and the variances or the `joint` covariance, each with a batch axis."""
        spread = np.zeros((1, self.count, self.count) if joint else (1, self.count))
        if normal := self.only_gaussian:  # its terms may be too many for `entries`
            added_mean, added_spread = normal.moments(self.terms, self.count, joint)
            return self.offset + added_mean, spread + added_spread
        mean, entries, clusters_read = self.offset, self.entries(), set[int]()
        for run in self.runs:
            term = _within(run, *entries)
            is_student = isinstance(run, GaussianRun) and run.normal.student
            if not is_student:  # a t is uncorrelated with its scale
                clusters = np.unique(run.clusters[term.cols[term.cols >= 0]]).tolist()
                if not clusters_read.isdisjoint(clusters):
                    raise NoClosedForm
                clusters_read.update(clusters)
            added_mean, added_spread = run.moments(term, joint)
            mean, spread = mean + added_mean, spread + added_spread
        return mean, spread


def _within(run: ColumnRun, coef: Floats, cols: Ints, wanted: Mask | bool = True) -> Entries:
    """The `wanted` entries that lie on a run's columns, numbered from its start."""
    kept = wanted & (cols >= run.start) & (cols < run.start + len(run.clusters))
    return Entries(np.where(kept, coef, 0.0), np.where(kept, cols - run.start, -1))


def _cluster_masks(clusters: Ints) -> list[Mask]:
    """The k-th mask picks, in each row, the entries of that row's k-th cluster. There is at least one."""
    masks: list[Mask] = []
    while len(masks) < MAX_ADDENDS:
        masks.append((clusters == clusters.max(axis=1, keepdims=True)) & (clusters >= 0))
        clusters = np.where(masks[-1], -1, clusters)
        if clusters.max() < 0:
            return masks
    raise NoClosedForm
