"""Finding the Gaussian processes among the rows, and sorting the other rows by how they meet them.

Here a row's right side is one more entry, on the column `size`, whose value is 1.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gaussdsl import limits
from gaussdsl.arrays import Entries, Floats, Ints, Mask
from gaussdsl.numeric.engine import decorrelate as blocks
from gaussdsl.numeric.engine.rows import ONE, ZERO, Rows, dense, joined, subset

SIDE = 8  # of the smallest covariance that is treated as a process


@dataclass(frozen=True)
class ProcessSplit:
    size: int
    worlds: int
    sound: Mask
    process: Ints  # the columns of f
    blocks: list[Floats]  # the covariance of each process
    cov: Floats  # K, of them all
    linked: Ints  # the other columns that f depends on or is observed with, and last the constant
    mean: Floats  # M, on those
    observed: Rows
    private: Ints  # columns that only one row has, which also has f
    definitions: Entries  # each of those, in terms of the others and of its row's noise
    log_det: Floats
    inner: Ints  # each column's number in the system without f, or -1
    rest: list[Rows]  # the rows of that system that do not depend on K

    def on_process(self, term: Entries) -> Entries:
        """The entries on f, numbered within it. Others become zeros on its first column."""
        place = _places(self.process, self.size)[term.cols]
        slots = (place >= 0).any(0)
        return Entries((term.coef * (place >= 0))[..., slots], np.maximum(place, 0)[:, slots])

    def on_linked(self, term: Entries, count: int) -> Floats:
        return dense(Entries(term.coef, _places(self.linked, self.size)[term.cols]), count, len(self.linked))

    def expanded(self, term: Entries, count: int) -> Entries:
        """The term with a row for each quantity, and each private column replaced by its definition."""
        term = subset(Rows(count, [term], ZERO, ZERO), np.arange(count)).terms[0]
        place = _places(self.private, self.size)[term.cols]
        terms = [Entries(term.coef, np.where(place < 0, term.cols, -1))]
        for k in np.flatnonzero((place >= 0).any(0)):
            coef, cols = self.definitions.coef[:, place[:, k]], self.definitions.cols[place[:, k]]
            terms.append(Entries(term.coef[..., k, None] * coef, np.where(place[:, k, None] < 0, -1, cols)))
        return joined(terms)


def lay_out(rows: Sequence[Rows], size: int, step: Ints | None) -> ProcessSplit | None:
    """None if there is no process, or it is observed so often that its precision is the smaller matrix."""
    priors = [part for part in rows if _is_process(part) and not _starts_chain(part, step)]
    if not priors:
        return None
    process = np.concatenate([part.terms[0].cols[:, 0] for part in priors])
    within = _places(process, size) >= 0
    means = _stacked([Rows(part.count, part.terms[1:], part.rhs, ZERO) for part in priors], size)
    if within.sum() < len(process) or within[means.terms[0].cols].any() or len(process) > limits.DENSE:
        return None
    most, others = min(4 * len(process), limits.DENSE), [part for part in rows if part not in priors]
    if sum(_meets(part, within).sum() for part in others) > most + size - len(process):
        return None  # even if each other unknown is one row's own
    inner = np.where(within, -1, (~within).cumsum() - 1)
    inner[size:] = -1
    degree = 2 * np.bincount(means.terms[0].cols.ravel() % (size + 2), minlength=size + 2)
    meeting, rest, sound = [], [], np.ones(1, bool)
    for block, other in enumerate(rows):
        if not other.count or other in priors:
            continue
        parts, valid, pivots = blocks.independent(other, block)
        sound = sound & valid & (pivots.min((1, 2)) > blocks.CLEAR)
        for part in parts:
            meets = _meets(part, within)
            for _, cols in part.terms:
                degree += np.bincount(cols.ravel() % (size + 2), minlength=size + 2) * (
                    part.count // len(cols)
                )
            meeting.append(subset(part, np.flatnonzero(meets)))
            apart = subset(part, np.flatnonzero(~meets)) if meets.any() else part
            rest.append(
                Rows(apart.count, [Entries(c, inner[k]) for c, k in apart.terms], apart.rhs, apart.var)
            )
    met = _stacked(meeting, size)
    coef, cols = met.terms[0]
    own = (degree[cols] == 1) & (inner[cols] >= 0) & coef.all(0)
    defining = np.flatnonzero(own.any(1))
    observed, slot = subset(met, np.flatnonzero(~own.any(1))), own.argmax(1)[defining]
    if observed.count > most:
        return None
    private, lead = cols[defining, slot], coef[:, defining, slot]
    definitions = Entries(-coef[:, defining] / lead[..., None], cols[defining])
    definitions.coef[:, np.arange(len(slot)), slot] = 1 / lead
    rest.append(Rows(len(private), [Entries(ONE, inner[private, None])], ZERO, met.var[:, defining]))
    linked = np.union1d(means.terms[0].cols, np.append(observed.terms[0].cols, size))
    linked = linked[(linked >= 0) & ~within[linked]]
    mean = -dense(
        Entries(means.terms[0].coef, _places(linked, size)[means.terms[0].cols]), len(process), len(linked)
    )
    worlds, covariances = max(part.worlds for part in rows), [part.var for part in priors]
    log_det = np.log(lead**2).sum(1, keepdims=True)
    return ProcessSplit(
        *(size, worlds, sound, process, covariances, _diagonal(covariances), linked, mean, observed),
        *(private, definitions, log_det, inner, rest),
    )


def _is_process(rows: Rows) -> bool:
    if rows.var.ndim != 4 or rows.var.shape[-1] != rows.count or rows.count < SIDE or not rows.terms:
        return False
    coef, cols = rows.terms[0]
    return cols.shape == (rows.count, 1) and bool((coef == 1).all() and (cols >= 0).all())


def _starts_chain(rows: Rows, step: Ints | None) -> bool:
    """Whether the unknowns are one of many steps of a vector, which are better eliminated in turn."""
    if step is None or np.ptp(own := step[rows.terms[0].cols]):
        return False
    return bool(own[0, 0] >= 0 and step.max() > SIDE)


def _meets(rows: Rows, within: Mask) -> Mask:
    meets = np.zeros(rows.count, bool)
    for _, cols in rows.terms:
        meets |= within[cols].any(1)
    return meets


def _places(columns: Ints, size: int) -> Ints:
    """For each column, the constant and -1: its place among these, or -1."""
    place = np.full(size + 2, -1)
    place[columns] = np.arange(len(columns))
    return place


def _stacked(parts: Sequence[Rows], size: int) -> Rows:
    """All the rows as one term, with their right sides brought over."""
    parts = [part for part in parts if part.count]
    terms = [joined([*part.terms, Entries(-part.rhs[..., None], np.full((1, 1), size))]) for part in parts]
    count, width = sum(part.count for part in parts), max([cols.shape[1] for _, cols in terms], default=1)
    worlds = max([len(coef) for coef, _ in terms], default=1)
    limits.require(worlds * count * width, limits.FILL, "coefficients")
    whole, at = Entries(np.zeros((worlds, count, width)), np.full((count, width), -1)), 0
    var = np.zeros((max([len(part.var) for part in parts], default=1), count))
    for part, (coef, cols) in zip(parts, terms, strict=True):
        span, slots = slice(at, at := at + part.count), slice(cols.shape[1])
        whole.coef[:, span, slots], whole.cols[span, slots], var[:, span] = coef, cols, part.var
    return Rows(count, [whole], ZERO, var)


def _diagonal(covariances: Sequence[Floats]) -> Floats:
    if len(covariances) == 1:
        return covariances[0][:, 0]
    side = sum(cov.shape[-1] for cov in covariances)
    whole, at = np.zeros((max(map(len, covariances)), side, side)), 0
    for cov in covariances:
        span = slice(at, at := at + cov.shape[-1])
        whole[:, span, span] = cov[:, 0]
    return whole
