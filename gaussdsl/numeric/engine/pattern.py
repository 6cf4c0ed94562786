"""Symbolic factorisation: the order of elimination, and the sparsity pattern of the factor."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gaussdsl import limits
from gaussdsl.arrays import Floats, Ints
from gaussdsl.errors import LimitError
from gaussdsl.numeric.engine.kernel import kernel
from gaussdsl.numeric.engine.ordering import minimum_degree
from gaussdsl.numeric.engine.rows import INDEX, SparseRows, padded

SERIES = 16  # that can be read side by side without leaving the cache
BIG, BAND = 3000, 3  # a system with more unknowns, whose rows span no more columns, is taken as it lies
SMALL = 20_000  # entries, up to which the last pattern is kept for a run on like data
WIDE = 24  # entries in a row of the factor, from which dense algebra pays
BLAS = 20  # operations that dense algebra does in the time of one in a loop
JOINED = "unknowns that are all joined to each other in the factor"


class Intractable(LimitError):
    """The elimination is past a limit, because of how these columns are linked."""

    def __init__(self, cause: str, columns: Ints, is_too_slow: bool) -> None:
        super().__init__(cause)
        self.columns, self.is_too_slow = columns, is_too_slow


def _require(amount: float, limit: int, what: str, columns: Ints, is_too_slow: bool = False) -> None:
    try:
        limits.require(amount, limit, what)
    except LimitError as error:
        raise Intractable(error.cause, columns, is_too_slow) from None


@dataclass(frozen=True)
class Pattern:
    """Unknowns are numbered by `position`, and the number `size` stands for no entry.

    Row j of the factor U has its entries at the sorted columns idx[ptr[j]:ptr[j + 1]], all past j.
    From `tail` on, it is a full triangle.
    """

    size: int
    position: Ints  # of each column, and last that of -1
    start: Ints  # row r of the system has its entries at cols[start[r]:start[r + 1]]
    cols: Ints
    queue: Ints  # the rows, in an order that keeps each one's way through the factor short
    ptr: Ints
    idx: Ints
    tail: int
    widest: int  # the length of the longest row of U
    work: float  # the sum of the squared lengths of the rows of U
    follows_steps: bool  # if so, the order can be reversed

    @cached_property
    def sparse_work(self) -> float:
        return float((np.diff(self.ptr[: self.tail + 1]) ** 2.0).sum()) + 4 * self.tail

    @property
    def cholesky_work(self) -> float:
        return self.sparse_work + (self.size - self.tail) ** 3 / 3 / BLAS

    def require_work(self, work: float, solves: int) -> None:
        """Refuse a job that takes so many operations for each of its `solves`."""
        if work * solves > limits.OPERATIONS:
            what = "operations in one solve" if solves == 1 else f"operations in {solves} solves"
            last = self.position[:-1] >= min(self.tail, self.size - self.widest)
            _require(work * solves, limits.OPERATIONS, what, np.flatnonzero(last), is_too_slow=True)

    def fitted(self, coef: Floats, x: Floats) -> Floats:
        """A x, where A has these entries, and x is in the order of elimination."""
        terms = padded(coef * padded(x).take(self.cols, 1))
        start = self.start.astype(int)
        return np.add.reduceat(terms, start[:-1], 1) * (np.diff(start) > 0)


_recent: dict[Hashable, Pattern] = {}


def analyse(system: SparseRows, step: Ints | None, backward: bool = False) -> Pattern:
    """Along the steps if that fills in little, and otherwise by minimum degree."""
    start, cols = system.structure()
    if len(cols) + system.size > SMALL:
        return _analyse(system, start, cols, step, backward)
    key = system.size, start.tobytes(), cols.tobytes(), step if step is None else step.tobytes(), backward
    pattern = _recent.get(key) or _analyse(system, start, cols, step, backward)
    _recent.clear()
    _recent[key] = pattern
    return pattern


def _analyse(system: SparseRows, start: Ints, cols: Ints, step: Ints | None, backward: bool) -> Pattern:
    degree = np.zeros(system.size + 1, INDEX)
    if system.size > BIG and not backward and _is_banded(BAND, start, cols, work=3 * len(cols)):
        order: Ints = np.arange(system.size, dtype=INDEX)
    else:
        _count_entries(cols, degree, work=3 * len(cols))
        order = _along_steps(start, cols, degree[:-1], step, backward)
    forced = min(system.size, max([part.width for part in system.parts], default=0)) ** 2
    # The order of the steps is kept if its factor is at most a few times the size of the system.
    room = min(3 * len(cols) + 4 * system.size + forced + 20_000, limits.FILL)
    pattern = _symbolic(start, cols, order, room, follows_steps=True)
    if pattern:
        return pattern
    order, entries = _minimum_degree(start, cols, degree[:-1])
    room += 2 * entries
    while not (pattern := _symbolic(start, cols, order, min(room, limits.FILL), follows_steps=False)):
        limits.require(room + 1, limits.FILL, "entries in a sparse factor")
        room *= 4
    return pattern


def _along_steps(start: Ints, cols: Ints, degree: Ints, step: Ints | None, backward: bool) -> Ints:
    """Leaves first, then the steps in turn, then the static unknowns, the most connected last."""
    key = np.full(len(degree), -1)
    if step is not None:
        key[: len(step)] = step
    last, static = key.max(initial=0), np.flatnonzero(key < 0)
    if np.count_nonzero(key[1:] < key[:-1]) > SERIES + len(static):
        # Take one series after another, as they lie in memory, and not a step of each in turn.
        series = np.arange(len(key), dtype=INDEX)
        _components(start, cols, np.append(key >= 0, False), series, work=4 * len(cols))
        key += series * (last + 1)
        last = key.max()
    if backward:
        key = last - key
    key[static] = np.where(degree[static] <= 2, -1, last + degree[static])
    key[degree <= 1] = -2
    return (len(key) - 1 - key[::-1].argsort(kind="stable")) if backward else key.argsort(kind="stable")


def _minimum_degree(start: Ints, cols: Ints, degree: Ints) -> tuple[Ints, int]:
    """The order, with the hubs (nearly dense columns) last, and about how many entries the factor gets."""
    from scipy import sparse

    size, hub = len(degree), 4 * degree > len(start)
    kept = np.where(np.append(hub, True)[cols], size, cols)
    matrix = sparse.csr_array((np.ones(len(cols), bool), kept, start), (len(start) - 1, size + 1))
    matrix = matrix[:, :size]
    links = min((np.diff(matrix.indptr) ** 2.0).sum(), size**2)
    limits.require(links, 4 * limits.FILL, "links between unknowns")
    graph = (matrix.T @ matrix).tocsr()
    hub |= np.diff(graph.indptr) > 10 * np.sqrt(size)
    rest, hubs = np.flatnonzero(~hub), np.flatnonzero(hub)
    if not len(rest):
        return hubs, 0
    graph = graph[rest][:, rest]
    graph = graph > sparse.eye_array(len(rest), dtype=bool)  # without its loops
    order, entries, tail = minimum_degree(graph.indptr, graph.indices, WIDE)
    _require(len(tail), limits.DENSE, JOINED, rest[tail])
    fill = entries + len(tail) * (len(tail) - 1) // 2
    _require(fill, limits.FILL, "entries in a sparse factor", rest[tail])
    return np.concatenate([rest[order], hubs]), entries + (len(tail) + len(hubs)) ** 2 // 2


def _symbolic(start: Ints, columns: Ints, order: Ints, room: int, follows_steps: bool) -> Pattern | None:
    """The pattern in this order, unless the factor has more than `room` entries."""
    size, count = len(order), len(start) - 1
    position = np.full(size + 1, size, INDEX)
    position[order] = np.arange(size, dtype=INDEX)
    cols, first, next_row = np.empty(len(columns), INDEX), np.zeros(size + 1, INDEX), np.empty(count, INDEX)
    _list_by_lead(start, columns, position, cols, first, next_row, work=8 * len(cols))
    ptr, idx = np.zeros(size + 1, INDEX), np.empty(min(room, size * size // 2), INDEX)
    child, next_child, mark = np.zeros((3, size + 1), INDEX)
    queue, lists = np.empty(count, INDEX), (first, next_row, child, next_child)
    tail, widest, work, queued = _fill(WIDE, start, cols, ptr, idx, queue, mark, *lists, work=2 * len(idx))
    side = size - tail
    if tail < 0 or int(ptr[tail]) + side * (side - 1) // 2 > room:
        return None
    _require(side, limits.DENSE, JOINED, order[tail:])
    ptr[tail + 1 :] = ptr[tail] + np.arange(side)[::-1].cumsum()
    dense = np.arange(tail, size, dtype=INDEX)
    for j in range(tail, size):
        idx[ptr[j] : ptr[j + 1]] = dense[j + 1 - tail :]
    if queued < count:
        scratch = np.zeros((3, size + 1), INDEX)
        _postorder(ptr, idx, first, next_row, queue, *scratch, work=10 * size + 3 * count)
    widest, work = max(widest, side), work + side**3 / 3
    return Pattern(size, position, start, cols, queue, ptr, idx[: ptr[-1]], tail, widest, work, follows_steps)


@kernel()
def _is_banded(band: int, start: Ints, cols: Ints) -> bool:
    """Whether the columns of every row are within `band` of each other."""
    for r in range(len(start) - 1):
        for p in range(start[r] + 1, start[r + 1]):
            if abs(cols[p] - cols[p - 1]) * (start[r + 1] - start[r] - 1) >= band:
                return False
    return True


@kernel("degree")
def _count_entries(cols: Ints, degree: Ints) -> None:
    for k in cols:
        degree[k] += 1


@kernel("series")
def _components(start: Ints, cols: Ints, stepped: Ints, series: Ints) -> None:
    """Label each stepped column with the first of those that it is joined to, by union-find."""
    for r in range(len(start) - 1):
        root = -1
        for p in range(start[r], start[r + 1]):
            k = cols[p]
            if stepped[k]:
                while series[k] != k:
                    series[k] = series[series[k]]
                    k = series[k]
                if root >= 0:
                    series[max(k, root)] = min(k, root)
                root = k if root < 0 else min(k, root)
    for k in range(len(series)):
        series[k] = series[series[k]]


@kernel("cols first next_row")
def _list_by_lead(
    start: Ints, columns: Ints, position: Ints, cols: Ints, first: Ints, next_row: Ints
) -> None:
    """Renumber the columns, and list the rows that lead with j: first[j], next_row[...], counted from 1."""
    for r in range(len(next_row) - 1, -1, -1):
        lead = position[-1]
        for p in range(start[r], start[r + 1]):
            cols[p] = position[columns[p]]
            lead = min(lead, cols[p])
        next_row[r], first[lead] = first[lead], r + 1


@kernel("ptr idx queue")
def _fill(
    wide: int, start: Ints, cols: Ints, ptr: Ints, idx: Ints, queue: Ints,
    mark: Ints, first: Ints, next_row: Ints, child: Ints, next_child: Ints,
) -> tuple[int, int, float, int]:  # fmt: skip
    """Row j of U joins the rows that lead with j and its children in the elimination tree.

    Stops where the dense tail begins, or at -1 if there is no room. Also queues the rows by their lead,
    which is as good an order as any while the tree has no fork, and says how many it has so queued.
    """
    size, end, widest, work, queued, forks = len(ptr) - 1, 0, 0, 0.0, 0, False
    for j in range(size):
        begin, below, row = end, child[j], first[j]
        mark[j] = mark[size] = j + 1
        while below or row:
            of_child = below > 0
            if of_child:
                low, high, below = ptr[below - 1], ptr[below], next_child[below - 1]
                forks |= below > 0
            else:
                queue[queued], queued = row - 1, queued + 1
                low, high, row = start[row - 1], start[row], next_row[row - 1]
            for p in range(low, high):
                k = idx[p] if of_child else cols[p]
                if mark[k] != j + 1:
                    if end == len(idx):
                        return -1, 0, 0.0, 0
                    mark[k], at, end = j + 1, end, end + 1
                    while at > begin and idx[at - 1] > k:  # insertion sort
                        idx[at], at = idx[at - 1], at - 1
                    idx[at] = k
        length = end - begin
        if length >= wide and 3 * length >= size - j:
            return j, widest, work, 0
        ptr[j + 1], widest, work = end, max(widest, length), work + length * length
        if length:
            next_child[j], child[idx[begin]] = child[idx[begin]], j + 1
    return size, widest, work, 0 if forks else queued


@kernel("queue")
def _postorder(
    ptr: Ints, idx: Ints, first: Ints, next_row: Ints, queue: Ints, weight: Ints, heavy: Ints, end: Ints
) -> None:
    """Queue the rows by their lead, in a postorder of the tree that takes the heaviest child first."""
    size = len(ptr) - 1
    for j in range(size + 1):
        row = first[j]
        while row:
            end[j], row = end[j] + 1, next_row[row - 1]
        weight[j] += end[j]
        if j < size:
            parent = idx[ptr[j]] if ptr[j + 1] > ptr[j] else size
            weight[parent] += weight[j]
            if not heavy[parent] or weight[j] > weight[heavy[parent] - 1]:
                heavy[parent] = j + 1
    # From here on, a subtree's rows begin at weight[j], and those of its light children stop at end[j].
    for j in range(size, -1, -1):
        begin, length = 0, weight[j]
        if j < size:
            parent = idx[ptr[j]] if ptr[j + 1] > ptr[j] else size
            if heavy[parent] != j + 1:
                end[parent] -= length
            begin = weight[parent] if heavy[parent] == j + 1 else end[parent]
        weight[j], end[j] = begin, begin + length - end[j]
        at, row = end[j], first[j]
        while row:
            queue[at], at, row = row - 1, at + 1, next_row[row - 1]
