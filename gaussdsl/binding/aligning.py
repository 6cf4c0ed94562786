"""Values that go along one axis, put in one order by the labels that they bring.

An axis that the model picks from by label gets its order in `labelling`. Any other takes that of its data.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from gaussdsl.arrays import Array, Ints
from gaussdsl.binding.layout.columns import data_by_name, ranks_of
from gaussdsl.data import Table, Wanted
from gaussdsl.data.cells import is_numeral
from gaussdsl.data.datasets.dataset import arrays, columns
from gaussdsl.data.labels import key_texts, matching_order
from gaussdsl.data.table import INDEX
from gaussdsl.errors import DataError, GaussError, listed
from gaussdsl.language import Graph
from gaussdsl.program import IndexSet, Program, Ref, typed
from gaussdsl.program import expressions as ex

Pair = tuple[Array, Array, tuple[str, str]]  # two sets of labels, and what a message calls them


@dataclass
class LabelledAxis:
    """An axis of one value; or, with no `value`, the rows of a table."""

    table: int
    value: str | None
    axis: int
    words: str  # what a message calls it
    length: int
    own: Array | None  # its keys or its index
    is_numbered: bool  # by pandas, from 0, which may mean nothing
    columns: dict[str, Array]  # a table's labels
    is_observed: bool = False


def row_keys(tables: Sequence[Table]) -> frozenset[str]:
    """The unread columns that could match a table's rows to another's, or to as many labelled values."""
    if len(tables) < 2:
        return frozenset()
    framed = {frozenset(columns(table)): table for table in tables if (table.rows or 0) > 1}.values()
    values = [(table, at) for table in tables if table.rows is None for at in (*table.keys, *table.numbered)]
    lengths = [table.rows if table.done == 1 else None for table in framed]  # None while it is not yet known
    lengths += {table.cells[name].shape[axis] for table, (name, axis) in values if name in table.cells}
    peers = [table for table, length in zip(framed, lengths, strict=False) if lengths.count(length) > 1]
    is_keyed = len(peers) > 1 or any(at in table.keys for table, at in values)
    names = (name for table in peers for name in table.header if name and is_keyed)
    return frozenset([INDEX, *names] if peers else [])


def aligned(
    graph: Graph, tables: Sequence[Table], wanted: Wanted, earlier: Sequence[Table] = ()
) -> tuple[Table, ...]:
    """The tables, which may be further rows of `earlier` ones."""
    found = list(tables)
    if not any(table.keys for table in tables) and sum(table.rows is not None for table in tables) < 2:
        return tuple(found)
    try:
        program = typed(graph, ranks_of(data_by_name(graph, earlier or tables)))
    except GaussError:  # which is reported, with a better guess at its cause, when the model is laid out
        return tuple(found)
    for index_set, members in _members(program, tables, wanted).items():
        if members[1:] and not _is_picked_by_label(index_set):
            for member, order in _orders(members, index_set):
                table, name = found[member.table], member.value
                found[member.table] = table.reordered(name, member.axis, order) if name else table.take(order)
    return tuple(found)


def _is_picked_by_label(index_set: IndexSet) -> bool:
    looked_up = any(isinstance(node, Ref) and ex.indices_in(node) for node in index_set.reads)
    worded = any(isinstance(node, ex.Text) for node in (*index_set.reads, *index_set.written))
    return looked_up or bool(index_set.literals) or (worded and not index_set.lagged)


def _members(program: Program, tables: Sequence[Table], wanted: Wanted) -> dict[IndexSet, list[LabelledAxis]]:
    """What lies along each axis. Of tables with the same columns, which are to be stacked, only the first."""
    found: dict[IndexSet, dict[tuple[int, str | None, int], LabelledAxis]] = defaultdict(dict)
    seen: set[str] = set()
    for k, table in enumerate(tables):
        for name in (name for name in table.header if name in arrays(table) - seen):
            seen.add(name)
            dims, shape = program.data_shapes.get(name, ()), table.cells[name].shape
            for axis, dim in enumerate(dims if len(dims) == len(shape) else ()):
                value = name if axis or table.rows is None else None
                along, at = found[program.index_set(dim)], (value or INDEX, axis)
                if (k, value, axis) not in along:
                    words = f"the columns of {name}" if axis else value or f"the rows of {table.source}"
                    own = table.keys.get(at), at in table.numbered
                    labels = {} if value else _label_columns(table, wanted)
                    along[k, value, axis] = LabelledAxis(k, value, axis, words, shape[axis], *own, labels)
                along[k, value, axis].is_observed |= name in wanted.outcomes
    return {index_set: list(along.values()) for index_set, along in found.items()}


def _label_columns(table: Table, wanted: Wanted) -> dict[str, Array]:
    return {
        name: labels.names[labels.codes]
        for name, labels in (table.spare | table.labels).items()
        if labels.codes.shape == (table.rows,) and labels.codes.min() >= 0 and not wanted.is_as_is(name)
    }


def _orders(members: list[LabelledAxis], index_set: IndexSet) -> Iterator[tuple[LabelledAxis, Ints]]:
    """Each member that is not in the order of the observed one, or else of the first that has labels."""
    first = max(members, key=lambda m: (m.own is not None or m.is_numbered or bool(m.columns), m.is_observed))
    if not any(_pairs(first, other) for other in members if other is not first):
        first = max(members, key=lambda m: (m.own is not None, m.is_observed))
    unlabelled = ["a vector in the model" for dim in index_set.dims if isinstance(dim.length, int)]
    moved = []
    for member in (member for member in members if member is not first):
        if not (pairs := _pairs(first, member)):
            unlabelled.append(member.words)
        elif (order := matching_order(*pairs[0])) is not None:
            moved.append(member.words)
            yield member, order
    if moved and unlabelled:
        cause = f"{listed([first.words, *moved])} are in different orders, and {unlabelled[0]} has no labels"
        raise DataError(f"{cause} to say which it follows", fix="give it labels too, or put all in one order")


def _pairs(a: LabelledAxis, b: LabelledAxis) -> list[Pair]:
    """The labels by which two members are meant to match, likeliest first. They may yet fail to."""
    pairs = [*_shared_columns(a, b), *_own_labels(a, b), *_like_labels(a, b)]
    return sorted(pairs, key=lambda pair: -_shared(*pair[:2])) if pairs[1:] else pairs


def _shared_columns(a: LabelledAxis, b: LabelledAxis) -> Iterator[Pair]:
    """A column of both tables that tells their rows apart, or else several that do so together."""
    names = [name for name in a.columns if name in b.columns]
    names = [name for name in names if not all(_is_row_number(each.columns[name]) for each in (a, b))]
    keys = [name for name in names if all(_is_distinct(each.columns[name]) for each in (a, b))]
    for name in keys:
        yield a.columns[name], b.columns[name], (f"{name} in {a.words}", f"{name} in {b.words}")
    names = [name for name in names if _shared(a.columns[name], b.columns[name]) == 1] if not keys else []
    if names[1:]:
        rows = (zip(*(key_texts(each.columns[name]) for name in names), strict=True) for each in (a, b))
        ours, theirs = (np.array(list(map(", ".join, cells)), object) for cells in rows)
        if _is_distinct(ours):
            yield ours, theirs, (f"{listed(names)} in {a.words}", f"those in {b.words}")


def _own_labels(a: LabelledAxis, b: LabelledAxis) -> Iterator[Pair]:
    """Keys and indexes. The numbers that pandas gives by default say nothing beside words or dates."""
    ours, theirs = (np.arange(each.length) if each.is_numbered else each.own for each in (a, b))
    if ours is None or theirs is None or ((a.is_numbered or b.is_numbered) and ours.dtype != theirs.dtype):
        return
    common = min(len(ours), len(theirs))  # an input may go on beyond the observations
    is_prefix = np.array_equal(ours[:common], theirs[:common])
    yield ours[: common if is_prefix else None], theirs[: common if is_prefix else None], (a.words, b.words)


def _like_labels(a: LabelledAxis, b: LabelledAxis) -> Iterator[Pair]:
    """A column of any name that holds the other's labels. Integers meet by chance, so all of those must."""
    ours, theirs = (
        {f"{name} in {each.words}": cells for name, cells in each.columns.items() if _is_distinct(cells)}
        | ({} if each.own is None else {each.words: each.own})
        for each in (a, b)
    )
    for (one, x), (other, y) in product(ours.items(), theirs.items()):
        if x is a.own and y is b.own:
            continue
        if _is_worded(x) and _is_worded(y):
            is_match = _shared(x, y) > 0
        else:
            is_match = (x is a.own or y is b.own) and _shared(x, y) == 1
        if is_match:
            yield x, y, (one, other)


def _is_distinct(cells: Array) -> bool:
    return len(set(cells.tolist())) == len(cells)


def _is_worded(cells: Array) -> bool:
    return cells.dtype.kind == "M" or (cells.dtype == object and not is_numeral(cells[0]))


def _is_row_number(cells: Array) -> bool:
    return cells.dtype != object and cells[0] in (0, 1) and bool((np.diff(cells) == 1).all())


def _shared(ours: Array, theirs: Array) -> float:
    """The share of all the labels that are in both, in any letter case."""
    if ours.dtype == theirs.dtype and np.array_equal(ours, theirs):
        return 1.0
    is_alike = ours.dtype == theirs.dtype != object
    a, b = (set(keys.tolist() if is_alike else map(str.casefold, key_texts(keys))) for keys in (ours, theirs))
    return len(a & b) / len(a | b)
