"""Tests of whether two fingerprints are of the same rows, in whole or in part, or agree only by chance."""

from enum import Enum
from itertools import product

import numpy as np

from gaussdsl.arrays import Array
from gaussdsl.data.datasets.fingerprint import SAMPLED_ROWS, VARIED_ROWS, DatedHashes, Fingerprint, splitmix

MIN_ROWS = 20  # fewer rows may be equal by chance
MIN_SHARE = 0.1  # of the shorter source, that rows with no dates must make up to be a repeat
MIN_Z = 5  # the standard deviations by which their number must exceed its expectation
MIN_LIKELIHOOD_RATIO = 1000  # that shows an overlap
UNREVISED = 0.9  # the share of an overlap's values that are assumed to be the same in both exports
PSEUDOCOUNT = 0.01  # the least by which the count of a value is smoothed


class Repeat(Enum):
    """How a new source repeats an old one. Each value is the message that says so."""

    SAME = "{new} has already been absorbed{alias}, and its rows would count twice"
    PREFIX = "{new} begins with the rows of {old}, which have already been absorbed"
    OVERLAP = "{new} overlaps {old}, which has already been absorbed: they have the same dated rows"
    SHARED = "{new} has many of the rows of {old}, which has already been absorbed"
    CHANGED = "{new} has changed since it was absorbed, so it may hold some of the same rows"


def compare(new: Fingerprint, old: Fingerprint) -> Repeat | None:
    """How the new rows repeat the old, as far as their fingerprints alone can show."""
    if new.rows >= MIN_ROWS and are_same(new, old):
        return Repeat.SAME
    if not (new.dated and old.dated):
        return Repeat.SHARED if _samples_share_rows(new, old) else None
    are_other_sites = any(ours.isdisjoint(theirs) for ours, theirs in _unread_labels(new, old))
    for a, b in product(new.dated, old.dated):
        first, last = max(a.times[0], b.times[0]), min(a.times[-1], b.times[-1])
        if first > last:
            continue
        if (not are_other_sites and _coincide(a, b, first, last)) or _agree_beyond_chance(a, b):
            return Repeat.OVERLAP
    return None


def are_same(a: Fingerprint, b: Fingerprint) -> bool:
    """Whether they have the same values in any order, and nothing else tells them apart."""
    return (a.rows, a.total) == (b.rows, b.total) and not differ_in_context(a, b)


def differ_in_context(a: Fingerprint, b: Fingerprint) -> bool:
    """Whether equal values are of other dates or, if they hardly vary, of other people or places."""
    if a.dated and b.dated and not any(p.equals(q) for p, q in product(a.dated, b.dated)):
        is_one_date = a.dated[0].times[0] == a.dated[0].times[-1]  # which may be that of the export
        return not (is_one_date and a.is_varied)
    unread = _unread_labels(a, b)
    identifiers = [(ours, theirs) for ours, theirs in unread if len(ours) >= VARIED_ROWS]
    return not a.is_varied and any(ours != theirs for ours, theirs in identifiers or unread)


def _unread_labels(a: Fingerprint, b: Fingerprint) -> list[tuple[set[int], set[int]]]:
    """The two samples of labels, for each column that both have and the model does not read."""
    return [(set(a.others[name]), set(b.others[name])) for name in a.others.keys() & b.others.keys()]


def _samples_share_rows(a: Fingerprint, b: Fingerprint) -> bool:
    """A Poisson test of the pairs of equal rows between two samples, against their rate within each."""
    p, q = a.sample, b.sample
    if cutoffs := [sample[-1] for sample in (p, q) if len(sample) == SAMPLED_ROWS]:
        p, q = p[p < min(cutoffs)], q[q < min(cutoffs)]  # below that, both hold all their rows
    shorter = min(len(p), len(q))
    if shorter < MIN_ROWS:
        return False
    equal_within = sum(int((_occurrences(sample, sample) - 1).sum()) for sample in (p, q))
    pairs_within = sum(len(sample) * (len(sample) - 1) for sample in (p, q))
    expected = equal_within / pairs_within * len(p) * len(q)
    excess = _occurrences(p, q).sum() - expected
    return bool(excess >= max(MIN_ROWS, MIN_SHARE * shorter, MIN_Z * np.sqrt(expected)))


def _coincide(a: DatedHashes, b: DatedHashes, first: int, last: int) -> bool:
    """Whether from `first` to `last` they have mostly the same times, and the same rows at all of those."""
    p, q = a.by_time(), b.by_time()
    shared, ours, theirs = np.intersect1d(p.times, q.times, assume_unique=True, return_indices=True)
    fewer = min(np.count_nonzero((first <= each.times) & (each.times <= last)) for each in (p, q))
    return bool(2 * len(shared) > fewer and (p.hashes[ours] == q.hashes[theirs]).all())


def _agree_beyond_chance(a: DatedHashes, b: DatedHashes) -> bool:
    """In the sums at each time, or row by row."""
    pairs = [(a.by_time(), b.by_time())]
    if a.by_row and b.by_row:
        pairs += [(a, b), (b, a)]
    return any(_log_likelihood_ratio(p, q) > np.log(MIN_LIKELIHOOD_RATIO) for p, q in pairs)


def _log_likelihood_ratio(a: DatedHashes, b: DatedHashes) -> float:
    """Record linkage (Fellegi and Sunter 1969): that a's values at the shared times are b's, not independent.

    A value agrees by chance with probability u, its frequency in b times b's rows at that time. In an overlap
    it agrees with probability m = UNREVISED + (1 - UNREVISED) u. So agreeing adds log(m/u), and differing
    adds log((1 - m)/(1 - u)) = log(1 - UNREVISED).
    """
    records, rows = np.unique(splitmix(a.times.view(np.uint64)) + a.hashes, return_index=True)
    agrees = np.isin(records, splitmix(b.times.view(np.uint64)) + b.hashes)
    at_that_time = _occurrences(a.times[rows], b.times)
    values = np.sort(b.hashes)
    elsewhere = _occurrences(a.hashes[rows][agrees], values) - 1
    repeated = np.mean(_occurrences(values, values) > 1)
    smoothing = PSEUDOCOUNT + repeated  # a value seen once is rarer where most values are seen once
    u = np.minimum(1, (elsewhere + smoothing) / len(values) * at_that_time[agrees])
    differing = np.count_nonzero(~agrees & (at_that_time > 0))
    return float(np.log(UNREVISED / u + 1 - UNREVISED).sum() + differing * np.log(1 - UNREVISED))


def _occurrences(values: Array, among: Array) -> Array:
    """How often each value occurs in a sorted array."""
    return np.asarray(np.searchsorted(among, values, "right") - np.searchsorted(among, values, "left"))
