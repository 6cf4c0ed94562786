"""What results call the rows, and the check that a series is in order."""

from gaussdsl.data import Labels, RowIndex, Table
from gaussdsl.data.table import CLOCK
from gaussdsl.errors import DataError, did_you_mean, option
from gaussdsl.language.expressions import literal
from gaussdsl.numeric.binding.dataset import Dataset, arrays
from gaussdsl.numeric.layout.dims import Kin
from gaussdsl.numeric.layout.layout import Layout


def name_rows(layout: Layout, dataset: Dataset) -> None:
    name, forecast = dataset.index, dataset.forecast
    if name is None:
        for each in dataset.tables:
            for clock in filter(CLOCK.search, each.spare):
                if any(kin.lagged for kin in _kins(layout, each, each.spare[clock])):
                    RowIndex(clock, each.spare[clock], each, along_lag=False).require_forward()
        return
    table = next((table for table in dataset.tables if name in table.labels), None)
    if table is None:
        header = [column for table in dataset.tables for column in table.header]
        raise DataError(f"the data has no column {name} to index the rows by", fix=did_you_mean(name, header))
    labels = table.labels[name]
    if forecast and forecast[0] is table and (labels.codes[forecast[1] :] < 0).all():
        labels = labels.take(slice(forecast[1]))
    for kin in _kins(layout, table, table.labels[name]):
        layout.row_names[kin] = RowIndex(name, labels, table, along_lag=kin.lagged)
        _require_plain_numbers(layout, kin, labels, name)
    layout.forget()


def _kins(layout: Layout, table: Table, labels: Labels) -> set[Kin]:
    """The axes that run down a table's rows, beside these labels."""
    columns = {
        name: layout.columns[name]
        for name in arrays(table) & layout.columns.keys() - layout.placements.keys()
    }
    beside = (
        name
        for name, column in columns.items()
        if column.table is table and column.shape[:1] == labels.codes.shape
    )
    return {layout.shapes.kin(layout.shapes.columns[name][0]) for name in beside}


def _require_plain_numbers(layout: Layout, kin: Kin, labels: Labels, index: str) -> None:
    """A number in a subscript is a position, so it may not also be another row's name."""
    names = (
        labels.names[labels.codes].tolist()
        if labels.names.dtype != object and kin not in layout.labelled
        else []
    )
    for subscript in () if kin.lagged else kin.reads:
        position = literal(subscript)
        if position is not None and position in names and names.index(position) + 1 != position:
            cause = f"this could mean row {position}, or the row whose {index} is {position}"
            raise DataError(
                cause,
                subscript.span,
                f'write "{position}" for the label, or leave out {option("index", index)}',
            )
