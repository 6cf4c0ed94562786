"""The order in which finite variables are summed out. It needs to know only which elements each table reads.

A table has an axis for each element that one case reads, and is held for all its cases at once. A step of
variable elimination multiplies the tables that read a variable, sums that variable out, and leaves the result
as a new table, its *message*. There are two kinds of step:

- A `Bucket` sums out every element of a plate side by side, if no case reads two of them.
- A `ChainBucket` sums out variables along their lag, for every series side by side.

Where neither applies, the shortest axis of a variable is taken element by element, and both are tried again.
The variable whose neighbours have the fewest joint values goes first: the min-weight heuristic.
"""

from __future__ import annotations

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from functools import reduce
from itertools import count, pairwise, permutations
from typing import NamedTuple

import numpy as np
from networkx.utils import UnionFind

from gaussdsl import limits
from gaussdsl.arrays import Array, Ints
from gaussdsl.binding.finite.parents import MOST_PARENTS, Elements, Supports, numbered
from gaussdsl.binding.layout.axes import hull
from gaussdsl.binding.layout.layout import Layout
from gaussdsl.errors import TooWide, listed

Picks = slice | Ints  # a slice where they are consecutive, so that nothing is copied
UNREAD = -1
FEW_RUNS = 8  # of cases that are alike, which are kept apart so that each is a slice


@dataclass(frozen=True)
class TableScope:
    """What the axes of a table stand for, in each of its cases."""

    axes: list[Elements]
    count: int


@dataclass(eq=False)
class Node:
    """Some of a variable's elements. If it has a `start`, its last axis is time, from that step on."""

    name: str
    offsets: Ints  # in the flattened variable
    states: int
    start: int | None = None

    @property
    def times(self) -> range:
        return range(self.start or 0, (self.start or 0) + self.offsets.shape[-1])


class Placed(NamedTuple):
    """Some cases of a table, and where they go in the product that a step forms."""

    table: int
    cases: Picks
    axes: tuple[int, ...]  # the product's axis for each of the table's
    places: Picks  # the product's case for each of these


@dataclass(eq=False)
class Step:
    """Its product has an axis for each of the elements that are `given`, and then those that it sums out.

    So its message has the `given` axes, and a case for each of its `units`: elements, or series.
    """

    nodes: list[Node]
    units: int
    given: list[Elements]
    given_shape: tuple[int, ...]
    message: int = field(init=False)  # the number of that table


@dataclass(eq=False)
class Bucket(Step):
    factors: list[Placed]


@dataclass(eq=False)
class ChainBucket(Step):
    """A Markov chain over the `times`, whose state is the nodes' values at the last `order` of them.

    The `start` is a table over the first state. Each later state has an `emission`, and with the time before
    it a `transition`. Their axes run from the oldest time to the newest, and through the nodes at each.
    """

    times: range
    order: int
    start: list[Placed]
    emission: list[Placed]
    transition: list[Placed]

    def own_times(self, node: Node) -> slice:
        """Where a node has elements. At the other times it is left free."""
        return slice(node.times.start - self.times.start, node.times.stop - self.times.start)


@dataclass(eq=False)
class _Factor:
    """Some cases of a table. Each axis has its node, and the place in that node of each case's element."""

    table: int
    cases: Picks
    axes: list[tuple[Node, Ints]]

    def select(self, chosen: Picks) -> _Factor:
        if not isinstance(self.cases, slice):
            cases: Picks = self.cases[chosen]
        elif isinstance(chosen, slice):
            cases = slice(self.cases.start + chosen.start, self.cases.start + chosen.stop)
        else:
            cases = self.cases.start + chosen
        return _Factor(self.table, cases, [(node, places[chosen]) for node, places in self.axes])


class _Separator:
    """The other elements that the factors of a step read. Each must be one element for each unit."""

    def __init__(self, units: int) -> None:
        self.units = units
        self.axes: list[tuple[Node, Ints]] = []  # with UNREAD at the units that read none

    def add(self, factor: _Factor, summed: Set[Node], units: Ints) -> dict[int, int] | None:
        """Our axis for each of a factor's that is not `summed`, if its cases belong to these `units`."""
        given = {}
        for k, (node, places) in enumerate(factor.axes):
            if node not in summed:
                if (axis := self._axis(node, places, units)) is None:
                    return None
                given[k] = axis
        return given

    def _axis(self, node: Node, places: Ints, units: Ints) -> int | None:
        """None if a unit reads two elements."""
        read = np.full(self.units, UNREAD)
        read[units] = places
        if not np.array_equal(read[units], places):
            return None
        for k, (other, known) in enumerate(self.axes):
            if other is node and ((known == read) | (known == UNREAD) | (read == UNREAD)).all():
                np.maximum(known, read, out=known)
                return k
        self.axes.append((node, read))
        return len(self.axes) - 1

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(node.states for node, _ in self.axes)

    @property
    def filled(self) -> list[tuple[Node, Ints]]:
        """Any element will do for a unit that reads none, as its message is level along that axis."""
        return [(node, np.maximum(places, 0)) for node, places in self.axes]

    @property
    def given(self) -> list[Elements]:
        return [Elements(node.name, node.offsets.ravel()[places]) for node, places in self.filled]


class EliminationOrder:
    """The `steps` that sum out all the variables of some tables. Messages are numbered after those tables.

    With `one_chain`, all the variables are summed together along their lag, as a filter needs.
    """

    def __init__(
        self, tables: Sequence[TableScope], supports: Supports, layout: Layout, one_chain: bool = False
    ) -> None:
        self.layout, self.steps = layout, list[Bucket | ChainBucket]()
        self.counts = [table.count for table in tables]  # of each table's cases
        self.sizes = {name: math.prod(layout.shape(name)) for name in supports}
        self.entries = self._transitions = self._splits = 0
        self._narrowest = math.inf, list[Node]()  # the log size and nodes of the least step that was too wide
        self._factors: dict[Node, dict[_Factor, None]] = {}
        self._neighbours: dict[Node, Counter[Node]] = defaultdict(Counter)
        self._weights: dict[Node, float] = defaultdict(float)  # the log of its neighbours' joint values
        nodes = {name: _whole(name, len(values), layout) for name, values in supports.items()}
        self._factors |= {node: {} for node in nodes.values() if node.offsets.size}
        for number, table in enumerate(tables):
            if table.count:
                read = [(nodes[name], _places(nodes[name], offsets)) for name, offsets in table.axes]
                self._add(_Factor(number, slice(0, table.count), read))
        if one_chain:
            self._sum_chain(list(self._factors))
            return
        self._sum_plates()
        while self._factors:
            if not self._sum_chains():
                self._unroll()
            self._sum_plates()

    # The graph

    def _add(self, factor: _Factor) -> None:
        for node, _ in factor.axes:
            self._factors[node][factor] = None
        self._count_neighbours(factor, 1)

    def _remove(self, factor: _Factor) -> None:
        for node, _ in factor.axes:
            self._factors[node].pop(factor, None)
        self._count_neighbours(factor, -1)

    def _count_neighbours(self, factor: _Factor, change: int) -> None:
        for node, other in permutations({node for node, _ in factor.axes}, 2):
            counts = self._neighbours[node]
            were_neighbours = counts[other] > 0
            counts[other] += change
            self._weights[node] += ((counts[other] > 0) - were_neighbours) * math.log(max(other.states, 2))

    def _take(
        self, step: Bucket | ChainBucket, separator: _Separator, entries: int, transitions: int = 0
    ) -> bool:
        """Put a step's message in place of its factors, unless its tables are too large."""
        if self.entries + entries > limits.TABLES or self._transitions + transitions > limits.TRANSITIONS:
            nodes = [*step.nodes, *(node for node, _ in separator.axes)]
            self._note_refusal(math.log(max(entries, transitions)), nodes)
            return False
        self.entries, self._transitions = self.entries + entries, self._transitions + transitions
        for node in step.nodes:
            for factor in list(self._factors[node]):
                self._remove(factor)
            del self._factors[node]
        step.message = len(self.counts)
        self.counts.append(step.units)
        self.steps.append(step)
        self._add(_Factor(step.message, slice(0, step.units), separator.filled))
        return True

    # Plates

    def _sum_plates(self) -> None:
        """Each node that can be, the lightest first. One that cannot is tried again if its factors change."""
        ticks = count()
        queue = [(self._weights[node], next(ticks), node) for node in self._factors]
        heapq.heapify(queue)
        while queue:
            weight, _, node = heapq.heappop(queue)
            if node in self._factors and weight == self._weights[node]:
                for changed in self._sum_plate(node):
                    heapq.heappush(queue, (self._weights[changed], next(ticks), changed))

    def _sum_plate(self, node: Node) -> list[Node]:
        """Try to sum a node out, and give the nodes that this changes."""
        if self._weights[node] > math.log(limits.TABLES):
            self._note_refusal(self._weights[node], [node, *+self._neighbours[node]])
            return []
        units, located = node.offsets.size, []
        separator = _Separator(units)
        for factor in self._factors[node]:
            own, *again = [places for other, places in factor.axes if other is node]
            if not all(own[0] == places[0] and np.array_equal(own, places) for places in again):
                return []
            if (given := separator.add(factor, {node}, own)) is None:
                return []
            located.append((factor, given, own))
        unread = [places == UNREAD for _, places in separator.axes]
        if np.any(unread):  # the elements that have the same neighbours are summed together
            return self._split(node, [np.arange(units)[alike] for alike in _groups(unread)])
        last = len(separator.axes)
        factors = [_placed(factor, defaultdict(lambda: last, given), own) for factor, given, own in located]
        step = Bucket([node], units, separator.given, separator.shape, factors)
        is_taken = self._take(step, separator, units * node.states * math.prod(separator.shape))
        return [other for other, _ in separator.axes] if is_taken else []

    # Chains

    def _sum_chains(self) -> bool:
        """Try each connected set of nodes that run along a lag, and say whether any was summed out."""
        timed = [node for node in self._factors if node.start is not None]
        chains, members = UnionFind(), defaultdict(list)
        for node in timed:
            chains.union(node, *(other for other in +self._neighbours[node] if other.start is not None))
        for node in timed:
            members[chains[node]].append(node)
        return any(list(map(self._sum_chain, members.values())))

    def _sum_chain(self, nodes: list[Node]) -> bool:
        spans = [node.times for node in nodes if node.start is not None]
        times, (units, *others) = hull(*spans), {math.prod(node.offsets.shape[:-1]) for node in nodes}
        if others or not times or len(spans) < len(nodes):
            return False
        separator, located, members = _Separator(units), list[_InTime](), set(nodes)
        for factor in dict.fromkeys(factor for node in nodes for factor in self._factors[node]):
            inside = {k: axis for k, axis in enumerate(factor.axes) if axis[0] in members}
            own = {k: _series_and_time(node, places, times) for k, (node, places) in inside.items()}
            series, *again = [series for series, _ in own.values()]
            given = separator.add(factor, members, series)
            if given is None or (units > 1 and not all(np.array_equal(series, each) for each in again)):
                return False
            located += _InTime.by_lags(factor, given, series, {k: time for k, (_, time) in own.items()})
        order = max([1, *(lag for each in located for lag in each.lags.values())])
        step = ChainBucket(nodes, units, separator.given, separator.shape, times, order, [], [], [])
        slice_states = math.prod(node.states for node in nodes)
        states = units * math.prod(separator.shape) * slice_states ** min(order, MOST_PARENTS)
        entries, transitions = states * max(len(times), slice_states), states * len(times) * slice_states
        if not self._take(step, separator, entries, transitions):
            return False
        for each in located:
            each.place_in(step)
        return True

    # Unrolling

    def _unroll(self) -> None:
        """Take the shortest axis that is left element by element, in every node that has one like it."""
        every = ((size, k, node) for node in self._factors for k, size in enumerate(node.offsets.shape))
        if not (axes := [each for each in every if each[0] > 1]):
            raise self._failure()
        shortest, along, first = min(axes, key=lambda each: each[:2])
        for length, axis, node in axes:
            if (length, axis, node.name) == (shortest, along, first.name):
                self._count_split(length, node)
                places = np.arange(node.offsets.size).reshape(node.offsets.shape)
                keeps_time = axis < places.ndim - 1
                self._split(node, np.split(places, length, axis), node.start if keeps_time else None)

    def _split(self, node: Node, parts: Sequence[Ints], start: int | None = None) -> list[Node]:
        """Put a node for each part of its places in its stead. Gives those, and their neighbours."""
        nodes = [Node(node.name, node.offsets.ravel()[places], node.states, start) for places in parts]
        part_of, place_in_part = np.empty((2, node.offsets.size), int)
        for number, places in enumerate(parts):
            part_of[places.ravel()], place_in_part[places.ravel()] = number, np.arange(places.size)
        neighbours = list(+self._neighbours[node])
        self._factors |= {part: {} for part in nodes}
        for factor in list(self._factors[node]):
            self._remove(factor)
            groups = _groups([part_of[places] for other, places in factor.axes if other is node])
            self._count_split(len(groups), node)
            for piece in map(factor.select, groups):
                for k, (other, places) in enumerate(piece.axes):
                    if other is node:
                        piece.axes[k] = nodes[part_of[places[0]]], place_in_part[places]
                self._add(piece)
        del self._factors[node]
        return nodes + neighbours

    def _count_split(self, count: int, node: Node) -> None:
        self._splits += count
        if self._splits > limits.FACTORS:
            raise self._failure(node)

    # Refusals

    def _note_refusal(self, log_entries: float, nodes: list[Node]) -> None:
        if log_entries < self._narrowest[0]:
            self._narrowest = log_entries, nodes

    def _failure(self, unrolled: Node | None = None) -> TooWide:
        """It names the variables of the narrowest step that was too wide."""
        variables, nodes = self.layout.program.variables, self._narrowest[1]
        if unrolled and not nodes:
            cause = f"the elements of {unrolled.name} are tied together neither row by row nor along a lag,"
            cause += f" and to sum them out one by one would take more than {limits.FACTORS:,} tables"
            fix = "give it fewer elements, or number them so that each reads the one before, as in z[t-1]"
            return TooWide(cause, variables[unrolled.name].statements[-1].span, fix)
        names = listed(dict.fromkeys(map(self._called, nodes)))
        cause = f"this network is too wide to sum: {names} must be summed together,"
        cause += f" and the tables would have more than {limits.TABLES:,} entries"
        fix = "observe some of them, give them fewer values, or drop some of the links between them"
        return TooWide(cause, variables[nodes[0].name].statements[-1].span, fix)

    def _called(self, node: Node) -> str:
        if node.offsets.size > 1:
            return f"many elements of {node.name}"
        return self.layout.called(node.name, node.offsets.item())


@dataclass
class _InTime:
    """Some cases of a chain's factor, which all read their elements at the same `lags` behind the latest."""

    factor: _Factor
    given: dict[int, int]  # the separator's axis for each of its axes that is not the chain's
    lags: dict[int, int]  # for each of the others
    series: Ints
    latest: Ints

    @staticmethod
    def by_lags(
        factor: _Factor, given: dict[int, int], series: Ints, times: dict[int, Ints]
    ) -> Iterator[_InTime]:
        first, *others = times.values()
        for alike in _groups([time - first for time in others]) if others else [slice(0, len(first))]:
            example = {k: int(time[alike][0]) for k, time in times.items()}
            newest = max(example, key=example.__getitem__)
            lags = {k: example[newest] - time for k, time in example.items()}
            yield _InTime(factor.select(alike), given, lags, series[alike], times[newest][alike])

    def place_in(self, chain: ChainBucket) -> None:
        """Each case joins the first state that holds its latest time, or the transition into that state."""
        order, later_steps = chain.order, len(chain.times) - chain.order
        for alike in _groups([self.latest == time for time in range(order)]):
            factor, series, latest = self.factor.select(alike), self.series[alike], self.latest[alike]
            if latest[0] < order:
                table, newest, places = chain.start, int(latest[0]), series
            else:
                is_transition = order in self.lags.values()
                table, newest = (chain.transition, order) if is_transition else (chain.emission, order - 1)
                places = (latest if chain.units == 1 else series * later_steps + latest) - order
            axes = dict(self.given)
            for k, lag in self.lags.items():
                node = chain.nodes.index(factor.axes[k][0])
                axes[k] = len(chain.given) + (newest - lag) * len(chain.nodes) + node
            table.append(_placed(factor, axes, places))


def _whole(name: str, states: int, layout: Layout) -> Node:
    """A variable as one node, whose time is its longest axis with a lag."""
    axes, shape = layout.axes(name), layout.shape(name)
    offsets = numbered(shape)
    if not (lagged := [k for k, axis in enumerate(axes) if axis.lagged]):
        return Node(name, offsets, states)
    time = max(lagged, key=shape.__getitem__)
    time_last = np.ascontiguousarray(np.moveaxis(offsets, time, -1))
    return Node(name, time_last, states, axes[time].positions.start)


def _places(whole: Node, offsets: Ints) -> Ints:
    return np.argsort(whole.offsets, axis=None)[offsets] if whole.offsets.ndim > 1 else offsets


def _series_and_time(node: Node, places: Ints, times: range) -> tuple[Ints, Ints]:
    """Of some places in a node, with the first of the `times` as 0."""
    length, delay = len(node.times), node.times.start - times.start
    if node.offsets.size > length:
        return places // length, places % length + delay
    return np.broadcast_to(0, places.shape), places + delay if delay else places


def _placed(factor: _Factor, axes: Mapping[int, int], places: Ints) -> Placed:
    own = tuple(axes[k] for k in range(len(factor.axes)))
    return Placed(factor.table, factor.cases, own, _picks(places))


def _picks(indices: Ints) -> Picks:
    first = int(indices[0])
    is_run = indices[-1] - first == len(indices) - 1 and (indices[1:] > indices[:-1]).all()
    return slice(first, first + len(indices)) if is_run else indices


def _groups(keys: Sequence[Array]) -> Sequence[Picks]:
    """The cases in sets that agree in every key."""
    starts = 1 + np.flatnonzero(reduce(np.logical_or, (key[1:] != key[:-1] for key in keys)))
    if len(starts) < FEW_RUNS:
        return [slice(*ends) for ends in pairwise([0, *starts.tolist(), len(keys[0])])]
    order = np.lexsort(keys)
    changes = reduce(np.logical_or, (key[order][1:] != key[order][:-1] for key in keys))
    return np.split(order, 1 + np.flatnonzero(changes))
