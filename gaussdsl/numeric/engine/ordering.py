"""The approximate minimum degree order (Amestoy, Davis and Duff 1996), which stops at a hopeless graph.

Eliminating an unknown joins all its neighbours to each other. That clique is not formed: the pivot becomes an
*element*, which lists them. So each *variable* that is left lists some elements, and then some variables.
Variables with the same list are merged, and `weight` counts those that one stands for.
"""

from typing import NamedTuple

import numpy as np

from gaussdsl import limits
from gaussdsl.arrays import Ints
from gaussdsl.numeric.engine.kernel import kernel

NONE = -1


class Ordering(NamedTuple):
    order: Ints
    entries: int  # of the factor, up to its dense tail
    tail: Ints  # the unknowns from the point at which the rest is dense, or past a limit


def minimum_degree(ptr: Ints, neighbours: Ints, wide: int) -> Ordering:
    """For a symmetric graph with no loops. It stops at a clique of `wide` that is a third of what is left."""
    size, room, entries = len(ptr) - 1, len(neighbours), NONE
    while entries == NONE:
        room = 3 * room + size
        store = np.empty(room, np.int32)
        store[: len(neighbours)] = neighbours
        begin, length = ptr[:-1].astype(int), np.diff(ptr).astype(int)
        lists = store, begin, length, np.zeros(size, int)
        weight, degree, mark = np.ones(size, int), length.copy(), np.ones(size, int)
        leader, rank, chains = np.arange(size), np.full(size, size), np.full((5, size + 1), NONE)
        bounds = wide, limits.DENSE, limits.FILL
        entries = _eliminate(*bounds, *lists, weight, degree, mark, leader, rank, *chains, work=60 * ptr[-1])
    while (leader[leader] != leader).any():
        leader = leader[leader]
    return Ordering(rank[leader].argsort(kind="stable"), entries, np.flatnonzero(rank[leader] == size))


@kernel("leader rank")
def _eliminate(
    wide: int, widest: int, fullest: int,
    store: Ints, begin: Ints, length: Ints, elements: Ints,
    weight: Ints, degree: Ints, mark: Ints, leader: Ints, rank: Ints,
    head: Ints, after: Ints, before: Ints, bucket: Ints, fellow: Ints,
) -> int:  # fmt: skip
    """Rank the pivots, and count the factor's entries; NONE if the `store` of lists runs out of room.

    The list of i is store[begin[i]:][:length[i]], of which the first elements[i] are elements. The variables
    of degree d are head[d], after[head[d]] and so on. An element that another has absorbed has the mark 0.
    `bucket` and `fellow` are a hash table of lists, and leader[i] is the variable that i was merged into.
    """
    size, entries, lowest, stamp = len(rank), 0, 0, 2
    left, free = size, begin[size - 1] + length[size - 1]
    for i in range(size):
        _link(i, degree, head, after, before)
    while left:
        while head[lowest] == NONE:
            lowest += 1
        pivot = head[lowest]
        if free + min(left, degree[pivot]) > len(store):
            return NONE

        # The new element: the variables of the pivot's elements, and its own. Their weights are negated.
        _unlink(pivot, degree, head, after, before)
        own, clique, first = weight[pivot], 0, free
        weight[pivot], variables = 0, begin[pivot] + elements[pivot]
        for p in range(begin[pivot], variables + 1):
            e = store[p] if p < variables else pivot
            for q in range(begin[e] if p < variables else variables, begin[e] + length[e]):
                i = store[q]
                if weight[i] > 0:
                    _unlink(i, degree, head, after, before)
                    store[free], free = i, free + 1
                    clique, weight[i] = clique + weight[i], -weight[i]
            mark[e] = 0
        if clique > widest or entries > fullest or (clique >= wide and 3 * clique >= left):
            break
        begin[pivot], length[pivot], rank[pivot], mark[pivot] = first, free - first, size - left, 1

        # For each other element e, mark[e] - stamp becomes the weight of its variables outside the new one.
        for p in range(first, free):
            i = store[p]
            for q in range(begin[i], begin[i] + elements[i]):
                e = store[q]
                if mark[e]:
                    mark[e] = (mark[e] if mark[e] >= stamp else stamp + degree[e]) + weight[i]

        # A variable with no neighbour outside goes with the pivot. The others are put in buckets by list.
        for p in range(first, free):
            i = store[p]
            outside, key = _prune(i, pivot, stamp, store, begin, length, elements, weight, mark)
            if outside:
                degree[i], before[i] = min(degree[i], outside), key % size
                fellow[i], bucket[before[i]] = bucket[before[i]], i
            else:
                own, clique = own - weight[i], clique + weight[i]
                weight[i], leader[i] = 0, pivot
        stamp += size + 1
        for p in range(first, free):
            if weight[store[p]]:
                key = before[store[p]]
                stamp = _merge(bucket[key], stamp, fellow, store, begin, length, weight, mark, leader)
                bucket[key] = NONE

        left, entries, degree[pivot] = left - own, entries + own * clique + own * (own - 1) // 2, clique
        for p in range(first, free):
            i = store[p]
            if weight[i]:
                weight[i] = -weight[i]
                degree[i] = min(degree[i] + clique, left) - weight[i]
                lowest = min(lowest, degree[i])
                _link(i, degree, head, after, before)
    return entries


@kernel()
def _prune(
    i: int, pivot: int, stamp: int,
    store: Ints, begin: Ints, length: Ints, elements: Ints, weight: Ints, mark: Ints,
) -> tuple[int, int]:  # fmt: skip
    """Put the new element in the list of i, in place of all that it covers.

    Returns a bound on the weight of the neighbours outside that element, and a hash of the list.
    """
    start, end, outside, key = begin[i], begin[i], 0, 0
    for p in range(start, start + elements[i]):
        e = store[p]
        if mark[e] > stamp:
            store[end], end, outside, key = e, end + 1, outside + mark[e] - stamp, key + e
        else:
            mark[e] = 0
    variables = end
    for p in range(start + elements[i], start + length[i]):
        j = store[p]
        if weight[j] > 0:
            store[end], end, outside, key = j, end + 1, outside + weight[j], key + j
    store[end] = store[variables]  # there is room, since i has lost the pivot or one of its elements
    store[variables] = store[start]
    store[start] = pivot
    elements[i], length[i] = variables - start + 1, end - start + 1
    return outside, key


@kernel()
def _merge(
    i: int, stamp: int, fellow: Ints,
    store: Ints, begin: Ints, length: Ints, weight: Ints, mark: Ints, leader: Ints,
) -> int:  # fmt: skip
    """Merge the variables with equal lists in the bucket that starts at i. Returns a fresh stamp."""
    while i != NONE and fellow[i] != NONE:
        for p in range(begin[i] + 1, begin[i] + length[i]):
            mark[store[p]] = stamp
        last, j = i, fellow[i]
        while j != NONE:
            p, end = begin[j] + 1, begin[j] + length[j]
            while p < end and mark[store[p]] == stamp:
                p += 1
            if p == end and length[j] == length[i]:
                weight[i], weight[j], leader[j], fellow[last] = weight[i] + weight[j], 0, i, fellow[j]
            else:
                last = j
            j = fellow[j]
        i, stamp = fellow[i], stamp + 1
    return stamp


@kernel()
def _link(i: int, degree: Ints, head: Ints, after: Ints, before: Ints) -> None:
    """Put i in the doubly linked list of its degree. The links have a spare last place for NONE."""
    after[i], before[i] = head[degree[i]], NONE
    before[after[i]] = head[degree[i]] = i


@kernel()
def _unlink(i: int, degree: Ints, head: Ints, after: Ints, before: Ints) -> None:
    before[after[i]] = before[i]
    if before[i] == NONE:
        head[degree[i]] = after[i]
    else:
        after[before[i]] = after[i]
