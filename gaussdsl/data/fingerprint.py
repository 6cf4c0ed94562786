"""A short record of a source's rows, by which they are known again in any order or format.

Each row has a 64-bit hash of its values, so the sum of the hashes stands for the rows in any order, and the
sum for each date shows an overlap. Saved posteriors hold these hashes, so they must never change.
"""

import hashlib
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import reduce
from itertools import product
from typing import Literal

import numpy as np

from gaussdsl.arrays import Array
from gaussdsl.data.cells import is_numeral
from gaussdsl.data.chronology import Clock, dates
from gaussdsl.data.labels import Labels
from gaussdsl.data.sparse import SparseMatrix
from gaussdsl.data.table import Table, Wanted

TELLING_ROWS = 20  # so many rows are not the same by chance,
TELLING_VALUES = 10  # if so many of them differ,
TELLING_BITS = 20  # or if they are in the same order, and that holds so much information
TOP = 1000  # rows by which those are judged
KEPT = 2**15  # dates, or dated rows, that a fingerprint holds
CLOCKS = 2  # the finest may only say when each row was fetched
SAMPLED = 2048  # rows
LABELS = 64  # of an unread column
BASE = 0x9E3779B97F4A7C15  # any large odd number
AGREEMENT = 0.9  # the share of an overlap's values that are taken to be unrevised
CONVINCING = 1000  # the likelihood ratio that shows an overlap

Repetition = Literal["same", "begins", "overlaps", "shares"]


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
        ranks = _mixed(self.times.view(np.uint64))
        chosen = ranks <= np.partition(ranks, KEPT // 2)[KEPT // 2]
        chosen[: KEPT // 4] = chosen[-KEPT // 4 :] = True
        return Dated(self.times[chosen], self.hashes[chosen], by_row=False)


@dataclass(frozen=True)
class Fingerprint:
    outcomes: list[str]  # the columns that are observed
    rows: int
    total: int  # of the rows' hashes, modulo 2^64
    ordered: int  # see `ordered_hash`
    head: int  # the ordered hash of the first TELLING_ROWS
    distinct: int  # among the first rows
    bits: float  # the information in the order of the first rows: their number times their entropy
    sample: Array  # the least hashes, if nearly all the outcomes differ
    dated: list[Dated]
    others: dict[str, list[int]]  # the least hashes of the labels in each unread column

    @classmethod
    def of(cls, table: Table, wanted: Wanted) -> "Fingerprint":
        hashes = row_hashes(table, wanted.outcomes)
        counts = np.unique(hashes[:TOP], return_counts=True)[1]
        values = row_hashes(_outcomes(table.take(slice(TOP)), wanted), wanted.outcomes)
        clocks = [
            clock for times in table.times if times.rows == len(hashes) for clock in dates(table, times)
        ]
        unread = {name for name, labels in table.spare.items() if not _is_measured(labels)}
        unread = unread.difference(*(clock.columns for clock in clocks))  # formats differ in both kinds
        return cls(
            outcomes=sorted(wanted.outcomes.intersection(table.cells)),
            rows=len(hashes),
            total=int(hashes.sum()),
            ordered=ordered_hash(hashes),
            head=ordered_hash(hashes[:TELLING_ROWS]),
            distinct=len(counts),
            bits=float(counts @ np.log2(counts.sum() / counts)),
            sample=_least(hashes, SAMPLED) if len(np.unique(values)) >= 0.8 * len(values) else hashes[:0],
            dated=_dated(table, hashes, clocks, wanted),
            others={name: _least(_name_hashes(table.spare[name], True), LABELS).tolist() for name in unread},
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

    @property
    def is_varied(self) -> bool:
        return self.distinct >= TELLING_VALUES

    def is_of_others(self, other: "Fingerprint") -> bool:
        """Whether the same values are other rows: on other dates or, if few, of other people or places."""
        pairs = list(product(self.dated, other.dated))
        if pairs and not any(a.is_same(b) for a, b in pairs):
            is_one_date = self.dated[0].times[0] == self.dated[0].times[-1]  # which may be that of the export
            return not (is_one_date and self.is_varied)
        unread = [
            (labels, other.others[name]) for name, labels in self.others.items() if name in other.others
        ]
        identifiers = [pair for pair in unread if len(pair[0]) >= TELLING_VALUES]  # these settle it, if any
        return not self.is_varied and any(ours != theirs for ours, theirs in identifiers or unread)

    def is_elsewhere(self, other: "Fingerprint") -> bool:
        """Whether an unread column, such as a site or a row's number, has no label in both."""
        return any(
            name in other.others and set(labels).isdisjoint(other.others[name])
            for name, labels in self.others.items()
        )


def _is_measured(labels: Labels) -> bool:
    return any(
        is_numeral(name) and not name.isdecimal() for name in labels.names[:3] if isinstance(name, str)
    )


def _least(hashes: Array, count: int) -> Array:
    """A sample that any other source would draw too."""
    return np.sort(np.partition(hashes, count)[:count] if count < len(hashes) else hashes)


def _outcomes(table: Table, wanted: Wanted) -> Table:
    numbers = {name: cells for name, cells in table.numbers.items() if name in wanted.outcomes}
    return replace(
        table, numbers=numbers, labels={n: c for n, c in table.labels.items() if n in wanted.outcomes}
    )


def combined(parts: Iterable[Fingerprint]) -> Fingerprint:
    return reduce(Fingerprint.followed_by, parts)


def row_hashes(table: Table, outcomes: Collection[str]) -> Array:
    """Of the outcomes, and of the other columns that have as many rows."""
    cells = {name: _hashable(array) for name, array in table.cells.items()}
    rows = max((len(array) for name, array in cells.items() if name in outcomes), default=0)
    hashes = np.zeros(rows, np.uint64)
    for name in sorted(name for name, array in cells.items() if len(array) == rows > 0):
        hashes += np.uint64(_text_hash(name))
        for column in cells[name].reshape(rows, -1).T:
            if name in table.numbers:
                hashes += _rounded(column)
            else:
                hashes += np.append(_name_hashes(table.labels[name]), np.uint64(0))[column]
            hashes = _mixed(hashes)
    return hashes


def _rounded(values: Array) -> Array:
    """The bits that formats agree on: those of single precision, or 40 for a number that needs more."""
    values = np.where(np.isnan(values), np.inf, values + 0.0)
    is_modest = (np.abs(values) < 2.0**20) & (np.abs(values) > 2.0**-100)
    with np.errstate(all="ignore"):
        bits = np.where(is_modest, values.astype(np.float32), values).view(np.uint64)
    return np.asarray((bits + np.uint64(2**11)) >> np.uint64(12))


def _hashable(array: Array | SparseMatrix) -> Array:
    """A sparse row is known by one irregular sum of its values."""
    if isinstance(array, SparseMatrix):
        return array.csr @ np.sqrt(2 + np.arange(array.shape[1]))
    return np.atleast_1d(array)


def ordered_hash(hashes: Array) -> int:
    """Σ BASE^i hash_i modulo 2^64, for i from 1."""
    return int(hashes @ np.full(len(hashes), BASE, np.uint64).cumprod())


def _name_hashes(labels: Labels, in_any_case: bool = False) -> Array:
    names = map(str, labels.names.tolist())
    return np.array(list(map(_text_hash, map(str.casefold, names) if in_any_case else names)), np.uint64)


def _text_hash(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(errors="replace"), digest_size=8).digest())


def _mixed(x: Array) -> Array:
    """The output function of SplitMix64 (Steele, Lea and Flood 2014)."""
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(x ^ (x >> np.uint64(31)))


def _dated(table: Table, hashes: Array, clocks: list[Clock], wanted: Wanted) -> list[Dated]:
    """The rows that observe anything, by the finest of the table's dates."""
    clocks = [
        each for each in clocks if each.times is not None and not any(map(wanted.is_as_is, each.columns))
    ]
    clocks = [each for each in clocks if not any(set(each.columns) < set(other.columns) for other in clocks)]
    if clocks[1:]:
        clocks.sort(key=lambda clock: -clock.distinct)
        clocks = [clocks[0], *(each for each in clocks[1:CLOCKS] if each.distinct > 1)]
    observes = np.zeros(len(hashes), bool)
    for name, cells in _outcomes(table, wanted).cells.items() if clocks else ():
        given = ~np.isnan(cells) if name in table.numbers else cells >= 0
        observes |= given.reshape(len(hashes), -1).any(axis=1) if cells.shape[:1] == hashes.shape else False
    known = ((clock.times, observes & ~np.isnat(clock.times)) for clock in clocks if clock.times is not None)
    return [
        Dated.of(at[rows].astype("M8[us]").view(np.int64), hashes[rows]) for at, rows in known if rows.any()
    ]


def repetition(new: Fingerprint, old: Fingerprint) -> Repetition | None:
    """How the new rows repeat the old, if they do."""
    if (
        (new.rows, new.total) == (old.rows, old.total)
        and new.rows >= TELLING_ROWS
        and not new.is_of_others(old)
    ):
        return "same"
    if pairs := list(product(new.dated, old.dated)):
        coincide = any(_coincide(a, b) for a, b in pairs) and not new.is_elsewhere(old)
        return "overlaps" if coincide or any(_agree_beyond_chance(a, b) for a, b in pairs) else None
    return "shares" if _share_rows(new, old) else None


def _share_rows(a: Fingerprint, b: Fingerprint) -> bool:
    """Whether many more pairs of rows are equal between two samples than their equal pairs within suggest."""
    edge = min(
        (each.sample[-1] for each in (a, b) if len(each.sample) == SAMPLED), default=np.uint64(2**64 - 1)
    )
    p, q = (each.sample[each.sample < edge] for each in (a, b))
    if (smaller := min(len(p), len(q))) < TELLING_ROWS:
        return False
    within = sum(int((_occurrences(each, each) - 1).sum()) for each in (p, q))
    expected = within / (len(p) * (len(p) - 1) + len(q) * (len(q) - 1)) * len(p) * len(q)
    excess = _occurrences(p, q).sum() - expected
    return bool(excess >= max(TELLING_ROWS, smaller / 10, 5 * np.sqrt(expected)))


def _coincide(a: Dated, b: Dated) -> bool:
    """Whether, where the two meet, they have mostly the same times, and the same rows at all of those."""
    first, last = max(a.times[0], b.times[0]), min(a.times[-1], b.times[-1])
    if first > last:
        return False
    p, q = a.by_time(), b.by_time()
    shared, ours, theirs = np.intersect1d(p.times, q.times, assume_unique=True, return_indices=True)
    meeting = min(np.count_nonzero((first <= each.times) & (each.times <= last)) for each in (p, q))
    return bool(2 * len(shared) > meeting and (p.hashes[ours] == q.hashes[theirs]).all())


def _agree_beyond_chance(a: Dated, b: Dated) -> bool:
    """In the sums at each time, or row by row."""
    if max(a.times[0], b.times[0]) > min(a.times[-1], b.times[-1]):
        return False
    pairs = [(a.by_time(), b.by_time()), *[(a, b), (b, a)] * (a.by_row and b.by_row)]
    return any(_log_likelihood_ratio(*pair) > np.log(CONVINCING) for pair in pairs)


def _log_likelihood_ratio(a: Dated, b: Dated) -> float:
    """That a's values at the shared times are b's, against their being independent (Fellegi and Sunter 1969).

    A value agrees by chance with probability u, its frequency in b times b's rows at that time. In an overlap
    it agrees with probability m = AGREEMENT + (1 - AGREEMENT) u. So agreeing adds log(m/u), and differing
    adds log((1 - m)/(1 - u)) = log(1 - AGREEMENT).
    """
    pairs, rows = np.unique(_mixed(a.times.view(np.uint64)) + a.hashes, return_index=True)
    beside = _occurrences(a.times[rows], b.times)
    agrees = np.isin(pairs, _mixed(b.times.view(np.uint64)) + b.hashes)
    ranked = np.sort(b.hashes)
    elsewhere = _occurrences(a.hashes[rows][agrees], ranked) - 1
    pseudocount = 0.01 + np.mean(
        _occurrences(ranked, ranked) > 1
    )  # a lone value is rarer where most are lone
    u = np.minimum(1, (elsewhere + pseudocount) / len(b.hashes) * beside[agrees])
    differing = np.count_nonzero(~agrees & (beside > 0))
    return float(np.log(AGREEMENT / u + 1 - AGREEMENT).sum() + differing * np.log(1 - AGREEMENT))


def _occurrences(values: Array, among: Array) -> Array:
    """How often each value stands in a sorted array."""
    return np.asarray(np.searchsorted(among, values, "right") - np.searchsorted(among, values, "left"))
