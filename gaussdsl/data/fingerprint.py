"""A short record of a source's rows, by which they are known again in any order or format.

Each row has a 64-bit hash of its values, so the sum of the hashes stands for the rows in any order, and the
sum for each date shows an overlap. Saved posteriors hold these hashes, so they must never change.
"""

import hashlib
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Literal

import numpy as np

from gaussdsl.arrays import Array
from gaussdsl.data.chronology import dates
from gaussdsl.data.labels import Labels
from gaussdsl.data.sparse import SparseMatrix
from gaussdsl.data.table import Table, Wanted

TELLING_ROWS = 20  # so many rows are not the same by chance,
TELLING_VALUES = 10  # or in the same order, if so many of them differ
KEPT = 2**15  # dates, or dated rows, that a fingerprint holds
LOST_BITS = 12  # of a number's 52, since formats differ in their last digits
BASE = 0x9E3779B97F4A7C15  # any large odd number
AGREEMENT = 0.9  # the share of an overlap's values that are taken to be unrevised
CONVINCING = 1000  # the likelihood ratio that shows an overlap

Repetition = Literal["same", "begins", "overlaps"]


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
    rows: int
    total: int  # of the rows' hashes, modulo 2^64
    ordered: int  # see `ordered_hash`
    varied: bool = False  # the rows differ enough that no other data would have the same
    head: int | None = None  # the ordered hash of the first rows, if they are telling
    dated: Dated | None = None
    others: dict[str, int] = field(default_factory=dict)  # a hash of the labels in each unread column

    @classmethod
    def of(cls, table: Table, wanted: Wanted) -> "Fingerprint":
        hashes = row_hashes(table, wanted.outcomes)
        top = hashes[:TELLING_ROWS]
        is_telling = len(top) == TELLING_ROWS and len(set(top.tolist())) >= TELLING_VALUES
        return cls(
            rows=len(hashes),
            total=int(hashes.sum()),
            ordered=ordered_hash(hashes),
            varied=len(set(hashes[:1000].tolist())) >= TELLING_VALUES,
            head=ordered_hash(top) if is_telling else None,
            dated=_dated(table, hashes, wanted.is_as_is),
            others={name: int(_name_hashes(labels).sum()) for name, labels in table.spare.items()},
        )

    def followed_by(self, later: "Fingerprint") -> "Fingerprint":
        a, b, dated = self.dated, later.dated, self.dated or later.dated
        if a and b:
            dated = Dated.of(
                np.append(a.times, b.times), np.append(a.hashes, b.hashes), a.by_row and b.by_row
            )
        total = (self.total + later.total) % 2**64
        ordered = (self.ordered + pow(BASE, self.rows, 2**64) * later.ordered) % 2**64
        return replace(self, rows=self.rows + later.rows, total=total, ordered=ordered, dated=dated)

    def is_of_others(self, other: "Fingerprint") -> bool:
        """Whether the same values are other rows: on other dates or, if few, of other people or places."""
        a, b = self.dated, other.dated
        if a and b and not a.is_same(b):
            return a.times[0] < a.times[-1] or not self.varied  # one date for all may be that of the export
        return not self.varied and any(
            other.others.get(name, own) != own for name, own in self.others.items()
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
                bits = np.nan_to_num(column + 0.0, nan=np.inf).view(np.uint64)
                hashes += (bits + np.uint64(1 << LOST_BITS - 1)) >> np.uint64(LOST_BITS)
            else:
                hashes += np.append(_name_hashes(table.labels[name]), np.uint64(0))[column]
            hashes = _mixed(hashes)
    return hashes


def _hashable(array: Array | SparseMatrix) -> Array:
    """A sparse row is known by one irregular sum of its values."""
    if isinstance(array, SparseMatrix):
        return array.csr @ np.sqrt(2 + np.arange(array.shape[1]))
    return np.atleast_1d(array)


def ordered_hash(hashes: Array) -> int:
    """Σ BASE^i hash_i modulo 2^64, for i from 1."""
    return int(hashes @ np.full(len(hashes), BASE, np.uint64).cumprod())


def _name_hashes(labels: Labels) -> Array:
    return np.array([_text_hash(str(name)) for name in labels.names.tolist()], np.uint64)


def _text_hash(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(errors="replace"), digest_size=8).digest())


def _mixed(x: Array) -> Array:
    """The output function of SplitMix64 (Steele, Lea and Flood 2014)."""
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(x ^ (x >> np.uint64(31)))


def _dated(table: Table, hashes: Array, is_as_is: Callable[[str], bool]) -> Dated | None:
    """By the finest of the table's dates."""
    clocks = [clock for times in table.times if times.rows == len(hashes) for clock in dates(table, times)]
    clocks = [each for each in clocks if each.times is not None and not any(map(is_as_is, each.columns))]
    if not clocks:
        return None
    times = (max(clocks, key=lambda clock: clock.distinct) if clocks[1:] else clocks[0]).times
    assert times is not None
    known = ~np.isnat(times)
    return Dated.of(times[known].astype("M8[us]").view(np.int64), hashes[known])


def repetition(new: Fingerprint, old: Fingerprint) -> Repetition | None:
    """How the new rows repeat the old, if they do."""
    a, b = new.dated, old.dated
    is_equal = (new.rows, new.total) == (old.rows, old.total)
    if is_equal and new.rows >= TELLING_ROWS and not new.is_of_others(old):
        return "same"
    if a and b:
        is_elsewhere = is_equal and a.is_same(b) and new.is_of_others(old)
        return "overlaps" if not is_elsewhere and _overlap(a, b) else None
    return "begins" if new.head is not None and new.head == old.head else None


def _overlap(a: Dated, b: Dated) -> bool:
    """Where the two meet in time they are the same throughout, or they agree far more than by chance."""
    first, last = max(a.times[0], b.times[0]), min(a.times[-1], b.times[-1])
    if first > last:
        return False
    p, q = a.by_time(), b.by_time()
    shared, ours, theirs = np.intersect1d(p.times, q.times, assume_unique=True, return_indices=True)
    meeting = min(np.count_nonzero((first <= each.times) & (each.times <= last)) for each in (p, q))
    if 2 * len(shared) > meeting and (p.hashes[ours] == q.hashes[theirs]).all():
        return True
    pairs = [(p, q), *[(a, b), (b, a)] * (a.by_row and b.by_row)]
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
    elsewhere = _occurrences(a.hashes[rows][agrees], np.sort(b.hashes)) - 1
    u = np.minimum(1, (elsewhere + 0.01) / len(b.hashes) * beside[agrees])
    differing = np.count_nonzero(~agrees & (beside > 0))
    return float(np.log(AGREEMENT / u + 1 - AGREEMENT).sum() + differing * np.log(1 - AGREEMENT))


def _occurrences(values: Array, among: Array) -> Array:
    """How often each value stands in a sorted array."""
    return np.asarray(np.searchsorted(among, values, "right") - np.searchsorted(among, values, "left"))
