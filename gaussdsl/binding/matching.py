"""Data that would run, but not as it is meant: a series out of order, or one label in two spellings.

These faults show only in all the rows together, so they are looked for once new data has been laid out.
"""

from collections.abc import Iterator, Sequence

from gaussdsl.binding.bound import Bound
from gaussdsl.binding.layout.layout import Layout
from gaussdsl.binding.row_names import row_axes
from gaussdsl.data import Table
from gaussdsl.data.datasets.dataset import Dataset
from gaussdsl.data.labels import canonical, look_alikes, texts
from gaussdsl.data.table import Times
from gaussdsl.data.time_index import RowIndex
from gaussdsl.data.time_order import require_order
from gaussdsl.errors import DataError, did_you_mean, listed, option
from gaussdsl.program import Define, Index, IndexSet, Ref, roles
from gaussdsl.program import expressions as ex


def checked(bound: Bound, earlier: Dataset | None = None) -> Bound:
    """The bound model, whose data may carry on from an `earlier` dataset."""
    layout, dataset = bound.layout, bound.dataset
    dropped = dataset.dropped - (earlier.dropped if earlier else 0)
    for index_set, index in layout.row_names.items():
        if index_set.lagged and isinstance(index, RowIndex) and not dataset.is_as_is(index.name):
            index.require_steps()
    for table in dataset.tables:
        if dropped:
            _require_every_step(layout, table, dropped)
        if table.times or table.keys:
            _require_order(layout, table, dataset)
    for index_set, axis in layout.labelled.items():
        if axis.worded and not index_set.literals:
            columns = _lookups(layout, index_set)
            unused = _unused(columns, layout)
            _require_one_spelling([label for label in axis.texts if label not in unused], columns, bound)
    for comparison in roles(bound.program).equalities:
        labels, names = _compared(comparison, layout)
        _require_one_spelling(labels, [name for name in names if _is_column(name, layout)], bound)
    if earlier is None:
        require_held_text(bound)
    return bound


# Series


def series_times(layout: Layout, table: Table) -> list[Times]:
    """Those of a table's dates and times that run along a lag."""
    lengths = {shape[0] for index_set, shape in row_axes(layout, table) if index_set.lagged}
    return [times for times in table.times if (table.length if table.sources else times.rows) in lengths]


def _require_order(layout: Layout, table: Table, dataset: Dataset) -> None:
    """A model that reads a time at a lag, as in `t[i] - t[i-1]`, allows for uneven steps."""
    lags = ((use.dim.name, ex.shift(use.subscript)) for use in layout.program.uses if use.subscript)
    uneven = {name for name, shift in lags if name and shift and shift[1]}
    for times in series_times(layout, table):
        require_order(table, times, dataset.is_as_is, uneven)
    for (name, axis), key in table.keys.items():  # the steps of a panel may be its columns
        dims = layout.program.data_shapes.get(name, ())[axis:]
        if axis and any(layout.program.index_set(dim).lagged for dim in dims):
            require_order(table, Times(0, {f"the columns of {name}": key}), dataset.is_as_is)


def _require_every_step(layout: Layout, table: Table, dropped: int) -> None:
    """A series may lose only its first rows."""
    if any(index_set.lagged for index_set, _ in row_axes(layout, table)) and table.places[0] != dropped:
        cause = f"rows of {table.source} lack an input, but each is a step, so only the first may be dropped"
        raise DataError(cause, fix="give those rows any value for the input, and NA for what is observed")


# Labels


def _lookups(layout: Layout, index_set: IndexSet) -> list[str]:
    """The columns whose labels pick from an axis."""
    names = dict.fromkeys(ref.name for ref in index_set.lookups)
    return [name for name in names if _is_column(name, layout)]


def _unused(columns: Sequence[str], layout: Layout) -> set[str]:
    """The categories that are declared, and that no row has."""
    found = [labels for name in columns if (labels := layout.columns[name].labels)]
    declared = {name for labels in found for name in labels.categories}
    return declared and declared.difference(*(texts(labels.names) for labels in found))


def _is_column(name: str, layout: Layout) -> bool:
    return name in layout.columns and layout.columns[name].table is not None


def _require_one_spelling(labels: Sequence[str], columns: Sequence[str], bound: Bound) -> None:
    if columns and not any(map(bound.dataset.is_as_is, columns)) and (pair := look_alikes(labels)):
        one, other = (f"{label!r}{_first_row(label, columns, bound)}" for label in pair)
        fix = f"spell them alike; or if they differ, pass {option('as_is', [columns[0]])}"
        raise DataError(f"the labels {one} and {other} of {listed(columns)} look like one", fix=fix)


def _first_row(label: str, columns: Sequence[str], bound: Bound) -> str:
    """Where a label first stands, for a message."""
    for column in map(bound.layout.columns.__getitem__, columns):
        if column.labels and column.table and column.table.rows and column.labels.codes.ndim == 1:
            held = column.labels.names.astype(str) == label
            if held.any():
                return f" ({column.table.where(int((column.labels.codes == held.argmax()).argmax()))})"
    return ""


def require_held_text(bound: Bound) -> None:
    """Text that the data is compared with, or that sets a baseline, must be one of its labels."""
    layout = bound.layout
    for comparison in roles(bound.program).equalities:
        for node in comparison.operands:
            if isinstance(node, ex.Text):
                _require_held(node, *_compared(comparison, layout), bound)
    for node, index_set, is_baseline in _exceptions(layout):
        if not any(dim.column for dim in index_set.dims):  # or else a group table may list it
            columns = _lookups(layout, index_set)
            labels = [label for name in columns for label in _held(name, layout)]
            if is_baseline or _nearest(node.value, labels):  # a prior of its own may be for a new group
                _require_held(node, labels, columns, bound)


def _exceptions(layout: Layout) -> Iterator[tuple[ex.Text, IndexSet, bool]]:
    """The "F" of `c["F"] = 0` or `c["F"] ~ ...` beside `c[k] ~ ...`, and whether it is of the first kind."""
    for name in layout.program.random:
        statements = layout.program.variables[name].statements
        for statement in statements if any(each.indices for each in statements) else ():
            subscripts = statement.targets[0].subscripts
            for node, index_set in zip(subscripts, layout.program.index_sets_of(name), strict=False):
                if isinstance(node, ex.Text | ex.Number) and index_set in layout.labelled:
                    label = ex.Text(node.span, str(node.value))  # an integer is a label too, not a position
                    yield label, index_set, isinstance(statement, Define)


def _nearest(text: str, labels: Sequence[str]) -> str | None:
    """A label that is the text in another letter case, or written out. But 12 is not 1."""
    longer = (label for label in labels if label.casefold().startswith(text.casefold()))
    return next((label for label in longer if not label[len(text) :][:1].isdigit()), None)


def _compared(comparison: ex.Compare, layout: Layout) -> tuple[list[str], list[str]]:
    """The labels on the sides of `sex[i] == "F"` or `home[i] == away[i]`, and the names that have them."""
    sides = {n.name: _labels(n, layout) for n in comparison.operands if isinstance(n, Ref | Index)}
    labels = dict.fromkeys(label for some in sides.values() for label in some)
    return list(labels), [name for name, some in sides.items() if some]


def _labels(node: Ref | Index, layout: Layout) -> list[str]:
    """All that one side of a comparison can be, if it is a column, a Categorical or an index with labels."""
    if isinstance(node, Index):
        return layout.labels(node.dim) if node.dim else []
    if node.name in layout.program.categorical:
        return layout.categories(node.name).texts
    return _held(node.name, layout) if node.name in layout.columns else []


def _held(name: str, layout: Layout) -> list[str]:
    """A column's labels. A single one is a switch, which is free to differ from what it is compared with."""
    labels = layout.columns[name].labels
    return [*texts(labels.names), *labels.categories] if labels and labels.codes.ndim else []


def _require_held(text: ex.Text, labels: Sequence[str], names: Sequence[str], bound: Bound) -> None:
    is_held = text.value in labels or canonical(text.value) in labels
    if is_held or not labels or any(map(bound.dataset.is_as_is, names)):
        return
    nearest = _nearest(text.value, labels)
    fix = did_you_mean(text.value, labels) or (nearest and f"did you mean {nearest}?")
    if _is_column(names[0], bound.layout):
        fix = f"{fix or 'write one of those.'} If it is rightly absent, pass {option('as_is', [names[0]])}"
    cause = f"{listed(names)} never holds {text.value!r}: its labels are {listed(sorted(set(labels)))}"
    raise DataError(cause, text.span, fix)
