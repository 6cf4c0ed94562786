"""Whether two fingerprints are of the same rows, in whole or in part, or agree only by chance."""

from itertools import product
from typing import Literal

import numpy as np

from gaussdsl.arrays import Array
from gaussdsl.data.fingerprint import SAMPLED, Dated, Fingerprint
from gaussdsl.data.hashing import mixed

TELLING_ROWS = 20  # so many rows are not the same by chance,
TELLING_VALUES = 10  # if so many of them differ,
TELLING_BITS = 20  # or if they are in the same order, and that holds so much information
SHARE = 0.1  # of the shorter source, that rows with no dates must make up to be a repeat
SDS = 5  # by which their number must exceed that expected by chance
AGREEMENT = 0.9  # the share of an overlap's values that are taken to be unrevised
CONVINCING = 1000  # the likelihood ratio that shows an overlap

Repetition = Literal["same", "begins", "overlaps", "shares"]


def repetition(new: Fingerprint, old: Fingerprint) -> Repetition | None:
    """How the new rows repeat the old, if they do."""
    if new.rows >= TELLING_ROWS and have_equal_values(new, old) and not are_other_rows(new, old):
        return "same"
    if pairs := list(product(new.dated, old.dated)):
        meeting = [(a, b) for a, b in pairs if max(a.times[0], b.times[0]) <= min(a.times[-1], b.times[-1])]
        coincide = any(_coincide(a, b) for a, b in meeting) and not _are_apart(new, old)
        return "overlaps" if coincide or any(_agree_beyond_chance(a, b) for a, b in meeting) else None
    return "shares" if _share_rows(new, old) else None


def have_equal_values(a: Fingerprint, b: Fingerprint) -> bool:
    return (a.rows, a.total) == (b.rows, b.total)


def may_have_grown(new: Fingerprint, old: Fingerprint) -> bool:
    """Whether it is worth looking for the old rows at the top of the new."""
    return new.rows > old.rows and new.head == old.head and old.bits >= TELLING_BITS


def is_varied(rows: Fingerprint) -> bool:
    return rows.distinct >= TELLING_VALUES


def are_other_rows(a: Fingerprint, b: Fingerprint) -> bool:
    """Whether equal values are of other dates or, if they are few, of other people or places."""
    if a.dated and b.dated and not any(p.is_same(q) for p, q in product(a.dated, b.dated)):
        is_one_date = a.dated[0].times[0] == a.dated[0].times[-1]  # which may be that of the export
        return not (is_one_date and is_varied(a))
    unread = _unread(a, b)
    identifiers = [pair for pair in unread if len(pair[0]) >= TELLING_VALUES]  # these settle it, if any
    return not is_varied(a) and any(ours != theirs for ours, theirs in identifiers or unread)


def _are_apart(a: Fingerprint, b: Fingerprint) -> bool:
    """Whether an unread column, such as a site or a user's number, has no label in both."""
    return any(ours.isdisjoint(theirs) for ours, theirs in _unread(a, b))


def _unread(a: Fingerprint, b: Fingerprint) -> list[tuple[set[int], set[int]]]:
    return [(set(a.others[name]), set(b.others[name])) for name in a.others.keys() & b.others.keys()]


def _share_rows(a: Fingerprint, b: Fingerprint) -> bool:
    """Whether far more pairs of rows are equal between two samples than the rate within them would give."""
    full = [each.sample[-1] for each in (a, b) if len(each.sample) == SAMPLED]
    p, q = (each.sample[each.sample < min(full)] if full else each.sample for each in (a, b))
    if (shorter := min(len(p), len(q))) < TELLING_ROWS:
        return False
    equal_within = sum(int((_occurrences(each, each) - 1).sum()) for each in (p, q))
    pairs_within = sum(len(each) * (len(each) - 1) for each in (p, q))
    expected = equal_within / pairs_within * len(p) * len(q)
    excess = _occurrences(p, q).sum() - expected
    return bool(excess >= max(TELLING_ROWS, SHARE * shorter, SDS * np.sqrt(expected)))


def _coincide(a: Dated, b: Dated) -> bool:
    """Whether, where the two meet, they have mostly the same times, and the same rows at all of those."""
    first, last = max(a.times[0], b.times[0]), min(a.times[-1], b.times[-1])
    p, q = a.by_time(), b.by_time()
    shared, ours, theirs = np.intersect1d(p.times, q.times, assume_unique=True, return_indices=True)
    meeting = min(np.count_nonzero((first <= each.times) & (each.times <= last)) for each in (p, q))
    return bool(2 * len(shared) > meeting and (p.hashes[ours] == q.hashes[theirs]).all())


def _agree_beyond_chance(a: Dated, b: Dated) -> bool:
    """In the sums at each time, or row by row."""
    pairs = [(a.by_time(), b.by_time()), *[(a, b), (b, a)] * (a.by_row and b.by_row)]
    return any(_log_likelihood_ratio(*pair) > np.log(CONVINCING) for pair in pairs)


def _log_likelihood_ratio(a: Dated, b: Dated) -> float:
    """That a's values at the shared times are b's, against their being independent (Fellegi and Sunter 1969).

    A value agrees by chance with probability u, its frequency in b times b's rows at that time. In an overlap
    it agrees with probability m = AGREEMENT + (1 - AGREEMENT) u. So agreeing adds log(m/u), and differing
    adds log((1 - m)/(1 - u)) = log(1 - AGREEMENT).
    """
    pairs, rows = np.unique(mixed(a.times.view(np.uint64)) + a.hashes, return_index=True)
    beside = _occurrences(a.times[rows], b.times)
    agrees = np.isin(pairs, mixed(b.times.view(np.uint64)) + b.hashes)
    ranked = np.sort(b.hashes)
    elsewhere = _occurrences(a.hashes[rows][agrees], ranked) - 1
    repeated = np.mean(_occurrences(ranked, ranked) > 1)
    pseudocount = 0.01 + repeated  # a value seen once is rarer where most values are seen once
    u = np.minimum(1, (elsewhere + pseudocount) / len(b.hashes) * beside[agrees])
    differing = np.count_nonzero(~agrees & (beside > 0))
    return float(np.log(AGREEMENT / u + 1 - AGREEMENT).sum() + differing * np.log(1 - AGREEMENT))


def _occurrences(values: Array, among: Array) -> Array:
    """How often each value stands in a sorted array."""
    return np.asarray(np.searchsorted(among, values, "right") - np.searchsorted(among, values, "left"))
