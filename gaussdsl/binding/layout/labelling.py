"""Which axes have labels, what they are, and which element each row of a group table belongs to."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from gaussdsl import limits
from gaussdsl.arrays import Array, Ints
from gaussdsl.binding.layout.axes import Axis, integers, label_set, sort_labels
from gaussdsl.binding.layout.columns import NamedData, two_sources
from gaussdsl.data import Labels, Table
from gaussdsl.data.labels import canonical, integers_if_plain, key_labels, key_texts, matching_order
from gaussdsl.data.table import INDEX
from gaussdsl.data.time_columns import COMPACT_DATE
from gaussdsl.errors import DataError, ModelError, did_you_mean, listed
from gaussdsl.program import Dim, Draw, IndexSet, Program, Ref, written
from gaussdsl.program import expressions as ex

if TYPE_CHECKING:
    from gaussdsl.data.time_labels import Timeline

UNNAMED = "the vector that goes with it"
ADD_LABELS = "give the group table a column of the same labels"
Lookups = Mapping[str, Labels]  # the columns that pick from an index set, as g does in theta[g[i]]


class Labelling:
    """Gives labels to each index set that is picked from by label, and puts its data in their order."""

    def __init__(
        self, program: Program, found: Mapping[str, list[NamedData]], forecast: tuple[Table, int] | None
    ) -> None:
        self.forecast = forecast
        self.timelines: dict[IndexSet, Timeline] = {}
        self.program, self.found = program, found
        self.columns = {name: self._source(name) for name in found}
        self.axes: dict[IndexSet, Axis] = {}  # the labelled ones
        self.placements: dict[str, Ints] = {}  # the position of each row of a group table's column
        self.keys: list[Labels] = []  # the columns that say which element each row of a group table is for
        self.hidden = program.finite.difference(self.columns)
        self.categories = {
            program.categories(name): name for name in sorted(self.hidden & program.categorical)
        }
        for index_set in dict.fromkeys([*self.categories, *program.index_sets]):
            if index_set.reads or index_set.written or index_set.literals or index_set in self.categories:
                self._label(index_set)
        for name in sorted(program.categorical.difference(self.columns)):
            self._pass_on_categories(name)

    def _states(self, index_set: IndexSet) -> list[str]:
        """The labels of data whose elements a hidden variable stands for or picks, so that it goes by them.

        They are the data's own keys, or else that variable's labels, or else a column that joins two tables.
        """
        program, data = self.program, [dim for dim in index_set.dims if dim.column and dim.name]
        is_picked = not self.hidden.isdisjoint(program.depends(*index_set.reads))
        if index_set.lagged or index_set.ranged or not (data and (is_picked or index_set in self.categories)):
            return []
        if any(map(self._is_plain, program.picked_by(self.categories.get(index_set, "")))):
            return []
        tables = [(dim, table) for dim in data if (table := self.columns[dim.name or ""].table)]
        for dim, table in tables:
            if (keys := table.keys.get((dim.name or "", dim.axis))) is not None:
                return key_texts(keys)
        for name in sorted(self.hidden & program.categorical & {ref.name for ref in index_set.lookups}):
            if axis := self.axes.get(program.categories(name)):
                return axis.texts
        every = [column.table for column in self.columns.values() if column.table]
        return next((words for dim, table in tables if not dim.axis for words in _joining(table, every)), [])

    def _is_plain(self, index_set: IndexSet) -> bool:
        """Whether a range or a list gives it positions, and nothing gives it labels."""
        data = [(dim, self.columns[dim.name].table) for dim in index_set.dims if dim.column and dim.name]
        are_lists = [
            not (table and (table.rows or (dim.name, dim.axis) in table.keys)) for dim, table in data
        ]
        are_lists += [True for dim in index_set.dims if dim.length]
        return index_set.ranged or (not index_set.literals and bool(are_lists) and all(are_lists))

    def _pass_on_categories(self, name: str) -> None:
        """An axis that nothing else sizes takes the labels of a hidden variable that picks from it."""
        if (categories := self.axes.get(self.program.categories(name))) is not None:
            for each in self.program.picked_by(name):
                if not (each.lagged or each.ranged or any(dim.column or dim.length for dim in each.dims)):
                    self.axes.setdefault(each, categories)

    def _rows_of(self, name: str) -> IndexSet | None:
        """The index set of a column's rows."""
        return next(map(self.program.index_set, self.program.data_shapes[name]), None)

    def _source(self, name: str) -> NamedData:
        """Of the tables with a column of these labels, the one that looks them up; the others list groups."""
        columns = self.found[name]
        if not columns[1:]:
            return columns[0]
        targets = set(self.program.picked_by(name))
        tables = {other: each[0].table for other, each in self.found.items() if other != name}

        def beside(column: NamedData) -> list[IndexSet | None]:
            return [self._rows_of(other) for other, table in tables.items() if table is column.table]

        sources = [column for column in columns if self._rows_of(name) in beside(column)]
        sources = sources or [column for column in columns if targets.isdisjoint(beside(column))]
        if len(sources) != 1:
            raise two_sources(name, columns)
        return sources[0]

    def _label(self, index_set: IndexSet) -> None:
        refs = {ref.name: ref for ref in index_set.lookups if ref.name in self.columns}
        held = {name: labels for name in refs if (labels := self.columns[name].labels)}
        lookups = {n: labels for n, labels in held.items() if labels.codes.ndim and ex.indices_in(refs[n])}
        texts = _written_labels(index_set, [labels for name, labels in held.items() if name not in lookups])
        states = [] if lookups or texts else self._states(index_set)
        texts += states
        if index_set.lagged and any(map(_may_be_dates, lookups.values())):
            lookups = self._as_steps(index_set, lookups)
        if index_set.lagged and lookups:
            self._require_few_skipped(index_set, lookups, refs[min(lookups)])
        if not (lookups or (texts and not index_set.lagged) or index_set.literals):
            return

        needed = [labels.names for labels in lookups.values()]
        needed = needed or [integers_if_plain(list(dict.fromkeys(map(canonical, texts))))]
        data = [dim for dim in index_set.dims if dim.column and dim.name]
        keys = {dim: key for dim in data if (key := self._key(index_set, dim, lookups, needed))}
        unlabelled = [dim for dim in index_set.dims if dim.length or (dim.column and dim not in keys)]
        is_positional = index_set.lagged or index_set.ranged
        if index_set.literals and not is_positional:
            self.axes[index_set] = self._written_axis(index_set, unlabelled, lookups)
        elif is_positional or unlabelled:
            for name, labels in lookups.items():
                self._require_integers(index_set, refs[name], labels, unlabelled)
        elif states:
            self.axes[index_set] = Axis(range(1, len(needed[0]) + 1), needed[0])
        else:
            listing = self._listed_labels(index_set, lookups) + [key.names for key in keys.values()]
            self.axes[index_set] = _sorted_axis(index_set, listing or needed)

        axis = self.axes.get(index_set)
        for dim, key in keys.items():
            assert dim.name
            if dim.axis:
                self._reorder(dim.name, dim.axis, key, axis)
            else:
                self.keys.append(key)
                self.placements[dim.name] = self._positions(key, axis, self.columns[dim.name])

    def _listed_labels(self, index_set: IndexSet, lookups: Lookups) -> list[Array]:
        """Those of the lookups, in whichever table they stand."""
        listing = [column.labels.names for name in lookups for column in self.found[name] if column.labels]
        if any(labels.categories for labels in lookups.values()) and self._takes_unused(index_set, lookups):
            listing += [integers_if_plain(labels.categories) for labels in lookups.values()]
        return listing

    def _takes_unused(self, index_set: IndexSet, lookups: Lookups) -> bool:
        """Whether a category that no row has is an element.

        It is if a Categorical could have drawn it, or if it would have a prior and change nothing else.
        """
        program = self.program
        if any(dim.column for dim in index_set.dims):
            return False
        if any(name in program.categorical for name in lookups):
            return True
        random = program.random.intersection(dim.name for dim in index_set.dims)
        priors = (draw for name in random for draw in program.variables[name].draws)
        is_read_whole = any(use.subscript is None and use.dim in index_set.dims for use in self.program.uses)
        return not (is_read_whole or any(map(_may_be_improper, priors)))

    def _reorder(self, name: str, along: int, key: Labels, axis: Axis | None) -> None:
        """A matrix's labelled columns in the order of their axis."""
        column = self.columns[name]
        elements = np.arange(1, len(key.codes) + 1) if axis is None or axis.labels is None else axis.labels
        names = "the model's elements", f"the columns of {name}"
        if (order := matching_order(elements, key.names[key.codes], names)) is not None:
            numbers = None if column.numbers is None else column.numbers.take(order, along)
            labels = column.labels and replace(column.labels, codes=column.labels.codes.take(order, along))
            self.columns[name] = replace(column, numbers=numbers, labels=labels)

    def _require_few_skipped(self, index_set: IndexSet, lookups: Lookups, ref: Ref) -> None:
        """Every step from the start to the last that is looked up is an unknown, with data or without."""
        whole = map(integers, lookups.values())
        steps = [found for found in whole if found is not None and len(found)]
        line = self.timelines.get(index_set)
        starts = [int(k) for node in index_set.written if (k := ex.literal(node)) is not None and not line]
        if steps:
            span = max(map(np.max, steps)) - min([*map(np.min, steps), *starts]) + 1
            what = f"steps{f' of {line.grid}' if line else ''} with no data around the values of {ref.name}"
            fix = f"round {ref.name} to a longer step, such as days" if line else f"number {ref.name} from 1"
            uneven = "give each row one step, of variance q*(t[i] - t[i-1]), where t is its time as a number"
            fix += f"; or {uneven}"
            limits.require(int(span) - sum(map(len, steps)), limits.UNOBSERVED, what, ref.span, fix)

    def _as_steps(self, index_set: IndexSet, lookups: dict[str, Labels]) -> dict[str, Labels]:
        """Dates that pick steps along a lag become the numbers of those steps."""
        from gaussdsl.data.time_labels import timeline

        every, seen = set[str](), set[str]()
        for name, labels in lookups.items():
            table, rows = self.forecast or (None, None)
            fitted = labels.take(slice(rows if table is self.columns[name].table else None))
            every |= label_set(labels.names)
            seen |= label_set(fitted.names)
        if (line := timeline(min(lookups), sorted(seen), sorted(every - seen))) is None:
            return lookups
        self.timelines[index_set] = line
        for name, labels in lookups.items():
            positions = [line.positions[str(label)] for label in labels.names.tolist()]
            steps = Labels(labels.codes, np.array(positions))
            self.columns[name], lookups[name] = replace(self.columns[name], labels=steps), steps
        return lookups

    def _written_axis(self, index_set: IndexSet, unlabelled: list[Dim], lookups: Lookups) -> Axis:
        """That of a labelled vector: in the order written, unless data looks it up."""
        first, *others = index_set.literals
        assert first.labels
        for other in others:
            if set(other.labels or ()) != set(first.labels):
                raise ModelError(f"these labels differ from those on line {first.span.line}", other.span)
        if lookups and (data := [dim for dim in unlabelled if dim.column]):
            raise self._no_labels(data[0], first.labels[0], first)
        labels = integers_if_plain(list(map(canonical, first.labels)))
        if not lookups.keys() <= self.program.random:
            labels = sort_labels([labels])  # as the lookup alone would give them
        return Axis(range(1, len(first.labels) + 1), labels)

    def _require_integers(self, index_set: IndexSet, ref: Ref, labels: Labels, unlabelled: list[Dim]) -> None:
        if (codes := integers(labels)) is not None:
            for dim in () if index_set.lagged or index_set.ranged else unlabelled:
                self._require_codes(dim, ref, codes)
            return
        word = next(n for n in labels.names if integers(Labels(labels.codes, np.array([n], object))) is None)
        if index_set.lagged:
            cause = f"{ref.name} picks steps along a lag, so it must hold integers or dates"
            fix = "number the steps, or write dates such as 2024-01-31"
            raise DataError(f"{cause}, not the label {word!r}", ref.span, fix)
        if index_set.ranged:
            cause = f"{ref.name} holds the label {word!r}, but picks from a range of positions"
            raise DataError(cause, ref.span, "delete the for: the labels then give the elements")
        raise self._no_labels(unlabelled[0], word, ref)

    def _require_codes(self, dim: Dim, ref: Ref, codes: Ints) -> None:
        """An axis with no labels is picked from by 1..n."""
        size = self.columns[dim.name].shape[dim.axis] if dim.column and dim.name else dim.length
        if isinstance(size, int) and len(outside := codes[(codes < 1) | (codes > size)]):
            cause = f"{ref.name} holds {outside[0]}, but {dim.name or UNNAMED} has no labels"
            in_table = dim.column and dim.name and self.columns[dim.name].table
            fix = ADD_LABELS if in_table else f"label the vector, as in {{{outside[0]}: 1, ...}}"
            raise DataError(f"{cause}, so it matches only the codes 1..{size}", ref.span, fix)

    def _no_labels(self, dim: Dim, word: str, node: ex.Expr) -> DataError:
        table = self.columns[dim.name].table if dim.column and dim.name else None
        what = f"{dim.name} in {table.source}" if table else UNNAMED
        cause = f"the label {word!r} cannot be matched to {what}, which has no labels"
        fix = ADD_LABELS if table else f"label the vector, as in {{{written(word)}: 1, ...}}"
        return DataError(f"{cause}; row order is not enough", node.span, fix)

    def _key(self, index_set: IndexSet, dim: Dim, lookups: Lookups, needed: list[Array]) -> Labels | None:
        """The column that says which element each row of this group-level column is for."""
        assert dim.name
        column = self.columns[dim.name]
        if (table := column.table) is None:
            return None
        if (own := table.keys.get((dim.name, dim.axis))) is not None:
            key = key_labels(own, label_set(*needed))
            return key if dim.axis else _distinct(key, f"the labels of {dim.name}", table, column)
        if dim.axis:
            return None
        for name in lookups.keys() & table.labels.keys():
            if self.columns[name].table is not table:
                return _distinct(table.labels[name], name, table, column)
            if table.rows and self._rows_of(name) is not index_set and dim.name not in self.program.variables:
                return table.labels[name]  # a group's value may be repeated on each of its rows
        return _spare_key(table, label_set(*needed), column, lookups)

    def _positions(self, key: Labels, axis: Axis | None, column: NamedData) -> Ints:
        assert column.table
        if (key.codes < 0).any():
            raise DataError(f"the label in {column.table.where(int(key.codes.argmin()))} is missing")
        found = integers(key) if axis is None else axis.find(key.names)
        if found is None:
            cause = f"the labels in {column.table.source} must be integers, since they stand for positions"
            raise DataError(cause)
        if axis is not None and not found.all():
            word = str(key.names[found.argmin()])
            cause = f"the label {word!r} in {column.table.source} is not one of {listed(axis.texts)}"
            raise DataError(cause, fix=did_you_mean(word, axis.texts))
        return found[key.codes]


def _written_labels(index_set: IndexSet, scalars: Iterable[Labels]) -> list[str]:
    """The text in an index set's subscripts, in its first labelled vector, and in single inputs."""
    texts = [node.value for node in (*index_set.written, *index_set.reads) if isinstance(node, ex.Text)]
    if index_set.literals and not index_set.lagged:
        texts += index_set.literals[0].labels or ()
    return texts + [str(name) for labels in scalars if integers(labels) is None for name in labels.names]


def _joining(table: Table, tables: Iterable[Table]) -> Iterator[list[str]]:
    """The unread columns of a table that name its rows with words that another table has too."""
    others = [other for other in tables if other is not table]
    theirs = [label_set(key.names) for other in others for key in other.spare.values()]
    theirs += [set(key_texts(keys)) for other in others for keys in other.keys.values()]
    for key in _spare(table).values():
        is_distinct = key.names.dtype == object and len(key.names) == len(key.codes)
        if is_distinct and any(label_set(key.names) <= words for words in theirs):
            yield key.names[key.codes].tolist()


def _spare(table: Table) -> dict[str, Labels]:
    """Its unread columns, and a frame's index if that holds words."""
    columns = {name: key for name, key in table.spare.items() if name in table.header}
    index = table.keys.get((INDEX, 0))
    return columns if index is None or index.dtype != object else columns | {INDEX: key_labels(index)}


def _may_be_dates(labels: Labels) -> bool:
    if labels.names.dtype == object:
        return integers(labels) is None
    return len(labels.names) > 0 and all(COMPACT_DATE.fullmatch(str(name)) for name in labels.names)


def _may_be_improper(prior: Draw) -> bool:
    """Flat, or with a 0 for a parameter that must otherwise be positive, as in InvGamma(0, 0)."""
    positive = (parameter.name for parameter in prior.distribution.parameters if parameter.domain.positive)
    return not prior.params or any(ex.literal(prior.params[name]) == 0 for name in positive)


def _sorted_axis(index_set: IndexSet, listing: list[Array]) -> Axis:
    """The labels that the data lists, and those written on the left of statements."""
    worded = any(names.dtype == object for names in listing)
    written = [s.value if isinstance(s, ex.Text) else ex.literal(s) for s in index_set.written]
    words = [str(w) for w in written if isinstance(w, str) or (w is not None and not worded)]
    listed_words = label_set(*listing) if words else set()
    names = sort_labels(
        [*listing, integers_if_plain([w if w in listed_words else canonical(w) for w in words])]
    )
    return Axis(range(1, len(names) + 1), names)


def _distinct(key: Labels, name: str, table: Table, column: NamedData) -> Labels:
    if key.codes.shape != column.shape[:1]:
        cause = f"{table.source} has {key.codes.size} labels in {name}"
        raise DataError(f"{cause}, but {column.shape[0]} values beside them")
    counts = np.bincount(key.codes[key.codes >= 0], minlength=1)
    if counts.max() > 1:
        word, row = str(key.names[counts.argmax()]), int(np.flatnonzero(key.codes == counts.argmax())[1])
        cause = f"the label {word!r} is repeated in column {name}, in {table.where(row)}"
        raise DataError(cause, fix="a group table has one row for each group")
    return key


def _spare_key(table: Table, needed: set[str], column: NamedData, lookups: Iterable[str]) -> Labels | None:
    """A label column under another name, known by holding the labels that are needed."""
    spare, codes = _spare(table), needed <= {str(k + 1) for k in range(column.shape[0])}
    shared = {
        name: len(needed & label_set(key.names))
        for name, key in spare.items()
        if key.codes.shape == column.shape[:1]
    }
    for name in sorted(shared, key=shared.__getitem__, reverse=True):
        key = spare[name]
        if not shared[name] or (shared[name] < len(needed) and key.names.dtype != object):
            continue
        if not codes:
            return _distinct(key, name, table, column)
        if len(key.names) == len(key.codes) and (key.names[key.codes] != np.arange(len(key.codes)) + 1).any():
            cause = f"the groups in {table.source} could be matched by row order or by the labels in column"
            raise DataError(f"{cause} {name}", fix=f"name the column of labels {min(lookups, default=name)}")
    return None
