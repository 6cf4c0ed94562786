"""A short record of a source's rows, by which they are known again in any order or format.

The sum of the rows' hashes stands for the rows in any order, and the sum for each date shows an overlap.
A sample is of the least hashes (a bottom-k sketch), so two sources pick alike among shared rows.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from gaussdsl.arrays import Array, Mask
from gaussdsl.data.cells import is_numeral
from gaussdsl.data.chronology import Clock, dates
from gaussdsl.data.hashing import BASE, mixed, ordered_hash, row_hashes, text_hashes
from gaussdsl.data.table import Table, Wanted

HEAD = 20  # rows
TOP = 1000  # rows by which the variety of a source is judged
MOSTLY = 0.8  # the share of those whose outcomes differ, in a source whose rows are worth sampling
SAMPLED = 2048  # rows
KEPT = 2**15  # dates, or dated rows
CLOCKS = 2  # since the finest may only say when each row was fetched
LABELS = 64  # sampled from an unread column


@dataclass(frozen=True)
class Dated:
    """The hash of each row beside its time; or, for many rows, the sum of the hashes at some of the times."""

    times: Array  # int64, rising
    hashes: Array
    by_row: bool

    @classmethod
    def of(cls, times: Array, hashes: Array, by_row: bool = True) -> "Dated":
        order = np.argsort(times, kind="stable")
        found = cls(times[order], hashes[order], by_row)
        return found if by_row and len(times) <= KEPT else found.by_time()._sampled()

    def joined(self, other: "Dated") -> "Dated":
        times, hashes = np.append(self.times, other.times), np.append(self.hashes, other.hashes)
        return Dated.of(times, hashes, self.by_row and other.by_row)

    def by_time(self) -> "Dated":
        times, starts = np.unique(self.times, return_index=True)
        return Dated(times, np.add.reduceat(self.hashes, starts), by_row=False)

    def is_same(self, other: "Dated") -> bool:
        p, q = self.by_time(), other.by_time()
        return np.array_equal(p.times, q.times) and np.array_equal(p.hashes, q.hashes)

    def _sampled(self) -> "Dated":
        """The earliest and latest times, and those of least hash, which any other source would keep too."""
        if len(self.times) <= KEPT:
            return self
        ranks = mixed(self.times.view(np.uint64))
        chosen = ranks <= np.partition(ranks, KEPT // 2)[KEPT // 2]
        chosen[: KEPT // 4] = chosen[-KEPT // 4 :] = True
        return Dated(self.times[chosen], self.hashes[chosen], by_row=False)


@dataclass(frozen=True)
class Fingerprint:
    outcomes: list[str]  # the columns that are observed
    rows: int
    total: int  # of the rows' hashes, modulo 2^64
    ordered: int  # see `ordered_hash`
    head: int  # the ordered hash of the HEAD rows
    distinct: int  # among the TOP rows
    bits: float  # the information in the order of those: their number times their entropy
    sample: Array  # of the rows' hashes, if most outcomes differ
    dated: list[Dated]
    others: dict[str, list[int]]  # a sample of the hashes of the labels in each unread column

    @classmethod
    def of(cls, table: Table, wanted: Wanted) -> "Fingerprint":
        hashes, outcomes = row_hashes(table, wanted.outcomes), _outcomes(table, wanted)
        counts = np.unique(hashes[:TOP], return_counts=True)[1]
        values = row_hashes(outcomes.take(slice(TOP)), wanted.outcomes)
        is_sampled = len(np.unique(values)) >= MOSTLY * len(values)
        beside = (times for times in table.times if times.rows == len(hashes))
        clocks = [clock for times in beside for clock in dates(table, times)]
        return cls(
            outcomes=sorted(outcomes.cells),
            rows=len(hashes),
            total=int(hashes.sum()),
            ordered=ordered_hash(hashes),
            head=ordered_hash(hashes[:HEAD]),
            distinct=len(counts),
            bits=float(counts @ np.log2(counts.sum() / counts)),
            sample=_least(hashes, SAMPLED if is_sampled else 0),
            dated=_dated(hashes, outcomes, _finest(clocks, wanted)),
            others=_unread_labels(table, clocks),
        )

    def followed_by(self, later: "Fingerprint") -> "Fingerprint":
        return replace(
            self,
            rows=self.rows + later.rows,
            total=(self.total + later.total) % 2**64,
            ordered=(self.ordered + pow(BASE, self.rows, 2**64) * later.ordered) % 2**64,
            sample=_least(np.append(self.sample, later.sample), SAMPLED if len(self.sample) else 0),
            dated=[*map(Dated.joined, self.dated, later.dated), *self.dated[len(later.dated) :]],
        )


def combined(parts: Iterable[Fingerprint]) -> Fingerprint:
    return reduce(Fingerprint.followed_by, parts)


def _least(hashes: Array, count: int) -> Array:
    if 0 < count < len(hashes):
        hashes = np.partition(hashes, count)
    return np.sort(hashes[:count])


def _outcomes(table: Table, wanted: Wanted) -> Table:
    numbers = {name: cells for name, cells in table.numbers.items() if name in wanted.outcomes}
    labels = {name: cells for name, cells in table.labels.items() if name in wanted.outcomes}
    return replace(table, numbers=numbers, labels=labels)


def _unread_labels(table: Table, clocks: list[Clock]) -> dict[str, list[int]]:
    """Dates and fractions are left out, and letter case is ignored, since formats differ in all three."""
    found = {}
    for name in set(table.spare).difference(*(clock.columns for clock in clocks)):
        labels = [str(label).casefold() for label in table.spare[name].names.tolist()]
        if not any(is_numeral(label) and not label.isdecimal() for label in labels[:3]):
            found[name] = _least(text_hashes(labels), LABELS).tolist()
    return found


def _finest(clocks: list[Clock], wanted: Wanted) -> list[Array]:
    """The times by the finest clocks. One that is part of another, or stands still, adds nothing."""
    clocks = [clock for clock in clocks if not any(map(wanted.is_as_is, clock.columns))]
    clocks = [each for each in clocks if not any(set(each.columns) < set(other.columns) for other in clocks)]
    if clocks[1:]:
        clocks.sort(key=lambda clock: -clock.distinct)
        clocks = [clocks[0], *(clock for clock in clocks[1:CLOCKS] if clock.distinct > 1)]
    return [clock.times for clock in clocks if clock.times is not None]


def _dated(hashes: Array, outcomes: Table, clocks: list[Array]) -> list[Dated]:
    found = []
    for times in clocks:
        rows = _observes(outcomes, len(hashes)) & ~np.isnat(times)
        if rows.any():
            found.append(Dated.of(times[rows].astype("M8[us]").view(np.int64), hashes[rows]))
    return found


def _observes(outcomes: Table, rows: int) -> Mask:
    """Which rows have any value. One that has none is not counted, so it cannot be counted twice."""
    found = np.zeros(rows, bool)
    for name, cells in outcomes.cells.items():
        if cells.shape[:1] == (rows,):
            found |= ~outcomes.missing(name).reshape(rows, -1).all(axis=1)
    return found
