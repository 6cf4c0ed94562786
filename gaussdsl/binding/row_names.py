"""What results call the rows: the column given as the index, or the words that values bring with them."""

from collections.abc import Iterator

from gaussdsl.binding.layout.layout import Layout
from gaussdsl.data import Labels, Table
from gaussdsl.data.datasets.dataset import Dataset, arrays
from gaussdsl.data.labels import key_labels
from gaussdsl.data.time_index import RowIndex
from gaussdsl.errors import DataError, did_you_mean, option
from gaussdsl.program import IndexSet
from gaussdsl.program import expressions as ex


def with_row_names(layout: Layout, dataset: Dataset) -> Layout:
    names = dict(_own_names(layout, dataset))
    if dataset.index is not None:
        names |= _index_names(layout, dataset, dataset.index)
    return layout.changed(row_names={**layout.row_names, **names}) if names else layout


def _own_names(layout: Layout, dataset: Dataset) -> Iterator[tuple[IndexSet, RowIndex]]:
    for table in dataset.tables:
        for (name, axis), key in table.keys.items():
            dims = layout.program.data_shapes.get(name, ())[axis:]
            index_set = layout.program.index_set(dims[0]) if dims and name not in layout.placements else None
            if index_set is None or index_set.lagged or index_set in layout.labelled:
                continue
            if key.dtype == object:
                yield index_set, RowIndex(f"the labels of {name}", key_labels(key), table)
            elif key.dtype.kind == "i" and (index_set.reads or index_set.written):
                fix = f"give {name} as a list"
                _require_plain_numbers(layout, index_set, key_labels(key), f"label in {name}", fix)


def _index_names(layout: Layout, dataset: Dataset, name: str) -> dict[IndexSet, RowIndex]:
    table = next((table for table in dataset.tables if name in table.labels), None)
    if table is None:
        header = [column for table in dataset.tables for column in table.header]
        raise DataError(f"the data has no column {name} to index the rows by", fix=did_you_mean(name, header))
    labels, forecast = table.labels[name], dataset.forecast
    if forecast and forecast[0] is table and (labels.codes[forecast[1] :] < 0).all():
        labels = labels.take(slice(forecast[1]))
    index = RowIndex(name, labels, table)
    index_sets = [each for each, shape in row_axes(layout, table) if shape == table.labels[name].codes.shape]
    for index_set in index_sets:
        _require_plain_numbers(layout, index_set, labels, name, f"leave out {option('index', name)}")
    return dict.fromkeys(index_sets, index)


def row_axes(layout: Layout, table: Table) -> set[tuple[IndexSet, tuple[int, ...]]]:
    """The axes that run down a table's rows, each with the number of rows as a shape."""
    names = arrays(table) & layout.columns.keys() - layout.placements.keys()
    return {
        (layout.program.index_set(layout.program.data_shapes[name][0]), layout.columns[name].shape[:1])
        for name in names
        if layout.columns[name].table is table and layout.columns[name].shape
    }


def _require_plain_numbers(layout: Layout, index_set: IndexSet, labels: Labels, index: str, fix: str) -> None:
    """A number in a subscript is a position, so it may not also be another row's name.

    Along a lag that is in doubt only beyond the last row, as in level[1900].
    """
    if labels.names.dtype == object or index_set in layout.labelled:
        return
    for subscript in (*index_set.reads, *index_set.written):
        position = ex.literal(subscript)
        if position is None or (index_set.lagged and position <= len(labels.codes) + 1):
            continue
        names = labels.names[labels.codes].tolist()
        if position in names and (row := names.index(position) + 1) != position:
            cause = f"this could mean row {position}, or the row whose {index} is {position}"
            meant = f'"{position}" for the label' if subscript in index_set.reads else f"{row} for that row"
            raise DataError(cause, subscript.span, f"write {meant}, or {fix}")
