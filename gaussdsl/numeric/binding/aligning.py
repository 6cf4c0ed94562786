"""Values that go along one axis, put in one order by the labels that they bring.

An axis that the model picks from by label gets its order in `labelling`. Any other takes that of its data.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from gaussdsl.arrays import Array, Ints
from gaussdsl.data import Table, Wanted
from gaussdsl.data.keys import matched, texts
from gaussdsl.data.table import INDEX
from gaussdsl.errors import DataError, GaussError, listed
from gaussdsl.language import Graph, Ref
from gaussdsl.language import expressions as ex
from gaussdsl.numeric.binding.dataset import arrays, columns
from gaussdsl.numeric.layout.columns import roles
from gaussdsl.numeric.layout.dims import Kin
from gaussdsl.numeric.layout.shapes import Shapes


@dataclass
class Labelled:
    """An axis of one value; or, with no `value`, the rows of a table."""

    table: int
    value: str | None
    axis: int
    words: str  # what a message calls it
    length: int
    own: Array | None  # its keys or its index
    is_numbered: bool  # by pandas, from 0, which may mean nothing
    is_observed: bool = False
    columns: dict[str, Array] = field(default_factory=dict)  # of a table, with a different label in each row


def row_keys(tables: Sequence[Table]) -> frozenset[str]:
    """The columns that could match the rows of tables to each other, or to labelled values."""
    if len(tables) < 2:
        return frozenset()
    headers = {frozenset(columns(table)): table.header for table in tables if table.rows and table.rows > 1}
    values = [
        key for table in tables if table.rows is None for (_, axis), key in table.keys.items() if not axis
    ]
    is_numbered = any(table.numbered for table in tables if table.rows is None)
    if len(headers) + bool(values or is_numbered) < 2:
        return frozenset()
    counts = Counter(name for header in headers.values() for name in filter(None, header))
    return frozenset([INDEX, *(name for name, count in counts.items() if count > 1 or values)])


def aligned(
    graph: Graph, tables: Sequence[Table], wanted: Wanted, earlier: Sequence[Table] = ()
) -> tuple[Table, ...]:
    """The tables, which may be further rows of `earlier` ones."""
    found = list(tables)
    if not any(table.keys for table in tables) and sum(table.rows is not None for table in tables) < 2:
        return tuple(found)
    try:
        given = roles(graph).columns(earlier or tables)
        shapes = Shapes(graph, {name: len(each[0].shape) for name, each in given.items()})
    except GaussError:  # which is reported, with a better guess at its cause, when the model is laid out
        return tuple(found)
    for kin, members in _members(shapes, tables, wanted).items():
        if members[1:] and not _is_picked_by_label(kin):
            for member, order in _orders(members, kin):
                table = found[member.table]
                moved = (
                    table.reordered(member.value, member.axis, order) if member.value else table.take(order)
                )
                found[member.table] = moved
    return tuple(found)


def _is_picked_by_label(kin: Kin) -> bool:
    looked_up = any(isinstance(node, Ref) and ex.indices_in(node) for node in kin.reads)
    worded = any(isinstance(node, ex.Text) for node in (*kin.reads, *kin.written))
    return looked_up or bool(kin.literals) or (worded and not kin.lagged)


def _members(shapes: Shapes, tables: Sequence[Table], wanted: Wanted) -> dict[Kin, list[Labelled]]:
    """What lies along each axis. Of tables with the same columns, which are to be stacked, only the first."""
    found: dict[Kin, dict[tuple[int, str | None, int], Labelled]] = defaultdict(dict)
    seen: set[str] = set()
    for k, table in enumerate(tables):
        for name in (name for name in table.header if name in arrays(table) - seen):
            seen.add(name)
            dims, shape = shapes.columns.get(name, ()), table.cells[name].shape
            for axis, dim in enumerate(dims if len(dims) == len(shape) else ()):
                value = name if axis or table.rows is None else None
                along, at = found[shapes.kin(dim)], (value or INDEX, axis)
                if (k, value, axis) not in along:
                    words = f"the columns of {name}" if axis else value or f"the rows of {table.source}"
                    member = Labelled(
                        k, value, axis, words, shape[axis], table.keys.get(at), at in table.numbered
                    )
                    member.columns = {} if value else _distinct_columns(table, wanted)
                    along[k, value, axis] = member
                along[k, value, axis].is_observed |= name in wanted.outcomes
    return {kin: list(along.values()) for kin, along in found.items()}


def _distinct_columns(table: Table, wanted: Wanted) -> dict[str, Array]:
    return {
        name: labels.names[labels.codes]
        for name, labels in (table.spare | table.labels).items()
        if labels.codes.shape == labels.names.shape == (table.rows,) and not wanted.is_as_is(name)
    }


def _orders(members: list[Labelled], kin: Kin) -> Iterator[tuple[Labelled, Ints]]:
    """Each member that is not in the order of the observed one, or else of the first that has labels."""
    first = max(members, key=lambda m: (m.own is not None or m.is_numbered or bool(m.columns), m.is_observed))
    if not any(_pairs(first, other) for other in members if other is not first):
        first = max(members, key=lambda m: (m.own is not None, m.is_observed))
    unlabelled = ["a vector in the model" for dim in kin.dims if isinstance(dim.length, int)]
    moved = []
    for member in (member for member in members if member is not first):
        if not (pairs := _pairs(first, member)):
            unlabelled.append(member.words)
        elif (order := matched(*pairs[0])) is not None:
            moved.append(member.words)
            yield member, order
    if moved and unlabelled:
        cause = f"{listed([first.words, *moved])} are in different orders, and {unlabelled[0]} has no labels"
        raise DataError(f"{cause} to say which it follows", fix="give it labels too, or put all in one order")


def _pairs(a: Labelled, b: Labelled) -> list[tuple[Array, Array, tuple[str, str]]]:
    """The labels by which two members are meant to match, likeliest first. They may yet fail to."""
    pairs = []
    for name in (name for name in a.columns if name in b.columns):
        if not (_is_row_number(a.columns[name]) and _is_row_number(b.columns[name])):
            pairs.append((a.columns[name], b.columns[name], (f"{name} in {a.words}", f"{name} in {b.words}")))
    ours, theirs = (np.arange(m.length) if m.is_numbered else m.own for m in (a, b))
    if ours is not None and theirs is not None:
        common = min(len(ours), len(theirs))  # an input may go on beyond the observations
        if np.array_equal(ours[:common], theirs[:common]):
            ours, theirs = ours[:common], theirs[:common]
        if not (a.is_numbered or b.is_numbered) or _shared(ours, theirs) == 1:
            pairs.append((ours, theirs, (a.words, b.words)))
    others: list[tuple[Array | None, Array | None, tuple[str, str]]]
    others = [(cells, b.own, (f"{name} in {a.words}", b.words)) for name, cells in a.columns.items()]
    others += [(a.own, cells, (a.words, f"{name} in {b.words}")) for name, cells in b.columns.items()]
    for x, y, names in others:
        if x is not None and y is not None and (a.value or b.value):
            is_numbers = x.dtype.kind in "iu" and y.dtype.kind in "iu"  # these may meet by chance
            pairs += [(x, y, names)] * (_shared(x, y) > (0.99 if is_numbers else 0))
    return sorted(pairs, key=lambda pair: -_shared(*pair[:2])) if pairs[1:] else pairs


def _is_row_number(cells: Array) -> bool:
    return cells.dtype != object and cells[0] in (0, 1) and bool((np.diff(cells) == 1).all())


def _shared(ours: Array, theirs: Array) -> float:
    """The share of all the labels that are in both."""
    if ours.dtype == theirs.dtype and np.array_equal(ours, theirs):
        return 1.0
    a, b = (set(keys.tolist() if ours.dtype == theirs.dtype else texts(keys)) for keys in (ours, theirs))
    return len(a & b) / len(a | b)
