"""A fingerprint of a source's rows, by which they are recognised in any order or file format.

Each row has a 64-bit hash. Their sum identifies the rows in any order, a polynomial hash identifies them in
order, and the sum for each date shows an overlap. A sample holds the least hashes (a bottom-k sketch), so
two sources pick the same ones among the rows that they share. All of these merge from batch to batch.

Saved posteriors hold the hashes, and the fields of `Fingerprint` by name, so neither may ever change.
"""

import hashlib
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from gaussdsl.arrays import Array
from gaussdsl.data.cells import is_numeral
from gaussdsl.data.sparse import SparseMatrix
from gaussdsl.data.table import Table, Wanted
from gaussdsl.data.time_order import TimeVariable, time_variables

BASE = 0x9E3779B97F4A7C15  # of the polynomial hash: any large odd number
HEAD_ROWS = 20  # enough to suggest that one source begins with another
VARIETY_ROWS = 1000  # the rows at the top by which the variety of a source is judged
VARIED_ROWS = 10  # so many different rows are not repeated by chance
DISTINCT_SHARE = 0.8  # rows are sampled only if this share of their outcomes differ
SAMPLED_ROWS = 2048
SAMPLED_LABELS = 64  # from each column that the model does not read
MAX_TIMES = 2**15  # the dated rows, or else the times, that are kept
MAX_TIME_VARIABLES = 2  # since the finest may only say when each row was fetched


def row_hashes(table: Table, outcomes: Collection[str]) -> Array:
    """A uint64 for each row, from the outcomes and the other columns that have as many rows."""
    cells = {name: _hashable(array) for name, array in table.cells.items()}
    rows = max((len(array) for name, array in cells.items() if name in outcomes), default=0)
    hashes = np.zeros(rows, np.uint64)
    for name in sorted(name for name, array in cells.items() if len(array) == rows > 0):
        hashes += _text_hashes([name])
        for column in cells[name].reshape(rows, -1).T:
            if name in table.numbers:
                hashes += _rounded_bits(column)
            else:  # a missing label, whose code is -1, adds 0
                hashes += np.append(_text_hashes(table.labels[name].names.tolist()), np.uint64(0))[column]
            hashes = splitmix(hashes)
    return hashes


def ordered_hash(hashes: Array) -> int:
    """The polynomial hash Σ BASE^i hash_i modulo 2^64, for i from 1."""
    return int(hashes @ np.full(len(hashes), BASE, np.uint64).cumprod())


def splitmix(x: Array) -> Array:
    """The output function of SplitMix64 (Steele, Lea and Flood 2014)."""
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(x ^ (x >> np.uint64(31)))


def _text_hashes(texts: Iterable[object]) -> Array:
    digests = (hashlib.blake2b(str(text).encode(errors="replace"), digest_size=8).digest() for text in texts)
    return np.array([int.from_bytes(digest) for digest in digests], np.uint64)


def _rounded_bits(values: Array) -> Array:
    """The bits that formats agree on: those of single precision, or 40 for a number that needs more."""
    values = np.where(np.isnan(values), np.inf, values + 0.0)  # one NaN and one zero
    fits_single = (np.abs(values) < 2.0**20) & (np.abs(values) > 2.0**-100)
    with np.errstate(all="ignore"):
        bits = np.where(fits_single, values.astype(np.float32), values).view(np.uint64)
    return np.asarray((bits + np.uint64(2**11)) >> np.uint64(12))  # round away the last 12 of 52


def _hashable(array: Array | SparseMatrix) -> Array:
    """A sparse row is reduced to one sum of its values, with irregular weights."""
    if isinstance(array, SparseMatrix):
        return array.csr @ np.sqrt(2 + np.arange(array.shape[1]))
    return np.atleast_1d(array)


@dataclass(frozen=True)
class DatedHashes:
    """The time and hash of each row; or, if not `by_row`, the sum of the hashes at each of some times."""

    times: Array  # int64 microseconds, rising
    hashes: Array
    by_row: bool

    @classmethod
    def of(cls, times: Array, hashes: Array, by_row: bool = True) -> "DatedHashes":
        order = np.argsort(times, kind="stable")
        dated = cls(times[order], hashes[order], by_row)
        return dated if by_row and len(times) <= MAX_TIMES else dated.by_time()._thinned()

    def merged(self, other: "DatedHashes") -> "DatedHashes":
        times, hashes = np.append(self.times, other.times), np.append(self.hashes, other.hashes)
        return DatedHashes.of(times, hashes, self.by_row and other.by_row)

    def by_time(self) -> "DatedHashes":
        times, starts = np.unique(self.times, return_index=True)
        return DatedHashes(times, np.add.reduceat(self.hashes, starts), by_row=False)

    def equals(self, other: "DatedHashes") -> bool:
        p, q = self.by_time(), other.by_time()
        return np.array_equal(p.times, q.times) and np.array_equal(p.hashes, q.hashes)

    def _thinned(self) -> "DatedHashes":
        """The earliest and latest times, and those of least hash, which any other source would keep too."""
        if len(self.times) <= MAX_TIMES:
            return self
        ranks = splitmix(self.times.view(np.uint64))
        chosen = ranks <= np.partition(ranks, MAX_TIMES // 2)[MAX_TIMES // 2]
        chosen[: MAX_TIMES // 4] = chosen[-MAX_TIMES // 4 :] = True
        return DatedHashes(self.times[chosen], self.hashes[chosen], by_row=False)


@dataclass(frozen=True)
class Fingerprint:
    """What is kept of a source's rows, to compare them with another's. Its size is bounded."""

    outcomes: list[str]  # the columns that are observed
    rows: int
    total: int  # the sum of the rows' hashes, modulo 2^64
    ordered: int  # their polynomial hash
    head: int  # that of the first HEAD_ROWS
    distinct: int  # different rows among the first VARIETY_ROWS
    bits: float  # the information in the order of those: their number times their entropy
    sample: Array  # the least hashes, rising; empty unless most outcomes differ
    dated: list[DatedHashes]  # for each of the finest time variables
    others: dict[str, list[int]]  # the least hashes of the labels of each column that the model does not read

    @classmethod
    def of(cls, table: Table, wanted: Wanted) -> "Fingerprint":
        numbers = {name: cells for name, cells in table.numbers.items() if name in wanted.outcomes}
        labels = {name: cells for name, cells in table.labels.items() if name in wanted.outcomes}
        hashes, outcomes = row_hashes(table, wanted.outcomes), replace(table, numbers=numbers, labels=labels)
        _, counts = np.unique(hashes[:VARIETY_ROWS], return_counts=True)
        outcome_hashes = row_hashes(outcomes.take(slice(VARIETY_ROWS)), wanted.outcomes)
        mostly_differ = len(np.unique(outcome_hashes)) >= DISTINCT_SHARE * len(outcome_hashes)
        runs = [times for times in table.times if times.rows == len(hashes)]
        variables = [variable for times in runs for variable in time_variables(table, times)]
        return cls(
            outcomes=sorted(outcomes.cells),
            rows=len(hashes),
            total=int(hashes.sum()),
            ordered=ordered_hash(hashes),
            head=ordered_hash(hashes[:HEAD_ROWS]),
            distinct=len(counts),
            bits=float(counts @ np.log2(counts.sum() / counts)),
            sample=_least(hashes, SAMPLED_ROWS if mostly_differ else 0),
            dated=_dated_hashes(hashes, outcomes, _finest_times(variables, wanted)),
            others=_unread_labels(table, variables),
        )

    @property
    def is_varied(self) -> bool:
        return self.distinct >= VARIED_ROWS

    def followed_by(self, later: "Fingerprint") -> "Fingerprint":
        return replace(
            self,
            rows=self.rows + later.rows,
            total=(self.total + later.total) % 2**64,
            ordered=(self.ordered + pow(BASE, self.rows, 2**64) * later.ordered) % 2**64,
            sample=_least(np.append(self.sample, later.sample), SAMPLED_ROWS if len(self.sample) else 0),
            dated=[*map(DatedHashes.merged, self.dated, later.dated), *self.dated[len(later.dated) :]],
        )


def concatenate(parts: Iterable[Fingerprint]) -> Fingerprint:
    """The fingerprint of some batches of rows, end to end."""
    return reduce(Fingerprint.followed_by, parts)


def _least(hashes: Array, count: int) -> Array:
    if 0 < count < len(hashes):
        hashes = np.partition(hashes, count)
    return np.sort(hashes[:count])


def _unread_labels(table: Table, variables: list[TimeVariable]) -> dict[str, list[int]]:
    """Dates and fractions are left out, and letter case is ignored, since formats differ in all three."""
    samples = {}
    for name in set(table.spare).difference(*(each.columns for each in variables)):
        labels = [str(label).casefold() for label in table.spare[name].names.tolist()]
        if not any(is_numeral(label) and not label.isdecimal() for label in labels[:3]):
            samples[name] = _least(_text_hashes(labels), SAMPLED_LABELS).tolist()
    return samples


def _finest_times(variables: list[TimeVariable], wanted: Wanted) -> list[Array]:
    """The times of the variables with most values. One that is part of another, or constant, adds nothing."""
    checked = [each for each in variables if not any(map(wanted.is_as_is, each.columns))]
    column_sets = [set(each.columns) for each in checked]
    finest = [each for each in checked if not any(set(each.columns) < other for other in column_sets)]
    if len(finest) > 1:
        first, *rest = sorted(finest, key=lambda each: -each.distinct)[:MAX_TIME_VARIABLES]
        finest = [first, *(each for each in rest if each.distinct > 1)]
    return [each.times for each in finest if each.times is not None]


def _dated_hashes(hashes: Array, outcomes: Table, finest: list[Array]) -> list[DatedHashes]:
    """A row with no outcome is left out: it is not counted, so it cannot be counted twice."""
    observed, dated = np.zeros(len(hashes), bool), []
    for name, cells in outcomes.cells.items():
        if cells.shape[:1] == hashes.shape:
            observed |= ~outcomes.missing(name).reshape(len(hashes), -1).all(axis=1)
    for times in finest:
        rows = observed & ~np.isnat(times)
        if rows.any():
            dated.append(DatedHashes.of(times[rows].astype("M8[us]").view(np.int64), hashes[rows]))
    return dated
