"""From any data source to tables: pick the reader of its format, and convert the columns that it gives."""

import os
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from io import BytesIO
from typing import IO, Any, NamedTuple

from gaussdsl.arrays import Array
from gaussdsl.data import Dialect, Table, Wanted, stack
from gaussdsl.data.cells import quoted
from gaussdsl.data.formats import frames, objects
from gaussdsl.data.formats.columns import Column, RawBatch
from gaussdsl.data.formats.totals import TotalsCheck
from gaussdsl.data.table import INDEX, PLAIN, SPARE_ROWS, STRIDE, Times, ValueAxis
from gaussdsl.data.time_columns import may_hold_times
from gaussdsl.errors import DataError, did_you_mean, option

IN_MEMORY = "the data"  # what messages call a mapping or a list of rows
EXCERPT_BYTES = 20  # shown on each side of a byte that cannot be decoded


class FileCopy(NamedTuple):
    """A file as it once was, which can be read like the file."""

    path: str
    content: bytes


def read(source: object, wanted: Wanted, dialect: Dialect = PLAIN) -> Table:
    """The wanted columns of a file, a mapping or a frame. Names that it lacks are left out."""
    if isinstance(source, dict):  # a short cut, for a model that is run again and again
        return _table(objects.read_mapping(source, IN_MEMORY, wanted), wanted, dialect)
    return stack(batches(source, wanted, dialect, whole=True))


def batches(source: object, wanted: Wanted, dialect: Dialect = PLAIN, whole: bool = False) -> Iterator[Table]:
    """The same rows as `read`, about a million at a time. `Table.done` tells the progress."""
    totals = TotalsCheck(wanted)

    def checked(batch: RawBatch) -> Table:
        table = _table(batch, wanted, dialect)
        if table.rows:
            totals.add(table.numbers, batch)
        return table

    return map(checked, raw_batches(source, wanted, dialect, whole))


def raw_batches(source: object, wanted: Wanted, dialect: Dialect, whole: bool) -> Iterator[RawBatch]:
    """A source's batches, each with its first row. Only the last may be empty."""
    rows = 0
    for batch in _read_source(source, wanted, dialect, whole):
        if batch.rows == rows == 0 and batch.done == 1:
            raise DataError(f"{batch.source} has no rows of data")
        if batch.rows != 0 or batch.done == 1:
            yield batch._replace(first_row=rows)
            rows += batch.rows or 0


def _read_source(source: object, wanted: Wanted, dialect: Dialect, whole: bool) -> Iterator[RawBatch]:
    if isinstance(source, Mapping):
        yield objects.read_mapping(source, IN_MEMORY, wanted)
    elif isinstance(source, FileCopy):
        yield from _reader(source.path)(BytesIO(source.content), source.path, wanted, dialect)
    elif isinstance(source, str | os.PathLike) and os.path.isdir(source):
        yield from frames.read_parquet_folder(os.fspath(source), wanted)
    elif isinstance(source, str | os.PathLike):
        path = os.fspath(source)
        with _opened(path, dialect) as file:
            yield from _reader(path)(file, path, wanted, dialect)
    elif frames.is_frame(source):
        yield from frames.read_frame(source, wanted, whole)
    elif objects.is_records(source):
        yield objects.read_records(source, IN_MEMORY, wanted)
    else:
        cause = f"data must be a path, a dict or a data frame, and this is of type {type(source).__name__}"
        raise DataError(cause, fix='give the values a name, as in {"y": values}')


def _reader(path: str) -> Callable[[IO[bytes], str, Wanted, Dialect], Iterator[RawBatch]]:
    """The reader for a file's suffix."""
    suffix = os.path.splitext(path)[1].lower()
    if suffix == ".json":
        return objects.read_json
    if suffix in frames.PARQUET:
        return frames.read_parquet
    if suffix in (".xlsb", ".xls", ".ods", ".numbers"):
        raise DataError(f"{path} is a kind of workbook that cannot be read", fix="save it as .xlsx or .csv")
    if suffix in (".xlsx", ".xlsm"):
        from gaussdsl.data.formats.workbook import read_workbook

        return read_workbook
    from gaussdsl.data.formats.delimited import read_delimited

    return read_delimited


@contextmanager
def _opened(path: str, dialect: Dialect) -> Iterator[IO[bytes]]:
    """A file's bytes, with each fault in fetching or decoding them as a DataError."""
    try:
        "".encode(dialect.encoding)
    except LookupError:
        fix = "give a name such as utf-8, cp1252, latin-1 or utf-16"
        raise DataError(f"there is no text encoding named {dialect.encoding}", fix=fix) from None
    try:
        with open(path, "rb") as file:
            yield file
    except FileNotFoundError:
        folder = os.path.dirname(path)
        beside = os.listdir(folder or ".") if os.access(folder or ".", os.R_OK) else []
        nearest = did_you_mean(os.path.basename(path), beside)
        raise DataError(f"there is no file {path}", fix=nearest) from None
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}") from None
    except UnicodeError as error:
        near = ""
        if isinstance(error, UnicodeDecodeError):
            before = error.object[max(0, error.start - EXCERPT_BYTES) : error.start]
            after = error.object[error.start : error.start + EXCERPT_BYTES]
            line = before.rpartition(b"\n")[2] + after.partition(b"\n")[0]
            near = f", at {quoted(line.decode(dialect.encoding, 'replace'))}"
        fix = f"name its encoding, as in {option('encoding', 'cp1252')} or utf-16, or save it as UTF-8"
        raise DataError(f"{path} is not {dialect.encoding} text{near}", fix=fix) from None


def _table(batch: RawBatch, wanted: Wanted, dialect: Dialect) -> Table:
    """Each column converted to numbers, to labels or to both, as it is wanted."""
    numbers, labels, spare, complete = {}, {}, {}, set()
    axes = {(INDEX, 0): batch.row_index} if INDEX in wanted.keys else {}
    for column in batch.columns(wanted, dialect):
        name = column.name
        if batch.rows is None and name in wanted.names:
            column, own_keys = objects.split_keys(column)
            axes |= {(name, k): axis for k, axis in enumerate(own_keys)}
        if name in wanted.numbers:
            numbers[name], is_complete = column.numbers()
            if is_complete:
                complete.add(name)
        if name in wanted.labels:
            labels[name] = column.labels()
        elif name not in wanted.numbers and _is_spare(column, batch.first_row, wanted):
            with suppress(DataError):
                if (others := column.labels()).codes.ndim == 1:
                    spare[name] = others
    keys, numbered = objects.axis_keys(axes, batch.source)
    return Table(
        batch.source,
        batch.header,
        numbers,
        labels,
        spare,
        batch.rows,
        batch.done,
        places=range(batch.first_row, STRIDE),
        complete=frozenset(complete),
        keys=keys,
        numbered=numbered,
        times=_times(batch, wanted, axes) if wanted.times and batch.rows != 0 else (),
    )


def _is_spare(column: Column, first_row: int, wanted: Wanted) -> bool:
    if getattr(column.value, "ndim", 1) != 1 or not hasattr(column.value, "__len__"):
        return False
    return column.name in wanted.keys or (wanted.spare and first_row + len(column.value) <= SPARE_ROWS)


def _times(batch: RawBatch, wanted: Wanted, axes: Mapping[ValueAxis, Any]) -> tuple[Times, ...]:
    """The columns that may hold times, with the index of a frame or of its values: first, an outcome's."""
    named = [(name or INDEX, value) for name, value in batch.values.items() if name not in wanted.outcomes]
    row_axes = sorted((at for at in axes if at[1] == 0), key=lambda at: at[0] not in wanted.outcomes)
    for index in (batch.row_index, *map(axes.get, row_axes)):
        if index is not None:
            named += _levels(index)
    by_length: dict[int, dict[str, Array]] = {}
    for name, value in named:
        column = Column(name, list(value.values()) if type(value) is dict else value, batch.source)
        if (head := column.head()) and may_hold_times(name, head):
            with suppress(DataError):
                if (cells := column.keys()).ndim == 1:
                    by_length.setdefault(len(cells), {}).setdefault(name, cells)
    return tuple(Times(0, columns) for columns in by_length.values())


def _levels(index: Any) -> list[tuple[str, Any]]:
    """The name and the cells of a list of keys, of a pandas index, or of each level of a MultiIndex."""
    if getattr(index, "nlevels", 1) == 1:
        return [(str(getattr(index, "name", None) or INDEX), index)]
    names = [name or f"level {k} of {INDEX}" for k, name in enumerate(index.names, 1)]
    return [(str(name), index.get_level_values(k)) for k, name in enumerate(names)]
