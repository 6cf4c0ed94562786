"""From any data source to tables."""

import os
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from io import BytesIO
from itertools import starmap
from typing import IO, Any, NamedTuple

from gaussdsl.arrays import Array
from gaussdsl.data import frames, objects
from gaussdsl.data.cells import quoted
from gaussdsl.data.columns import Column
from gaussdsl.data.labels import Labels
from gaussdsl.data.table import INDEX, SPARE_ROWS, STRIDE, Batch, Dialect, Table, Times, Wanted, stack
from gaussdsl.data.time_columns import SAMPLE, may_hold_times
from gaussdsl.data.totals import ColumnSums
from gaussdsl.errors import DataError, did_you_mean, option

PLAIN = Dialect()
Reader = Callable[[IO[bytes], str, Wanted, Dialect], Iterator[Batch]]


class FileCopy(NamedTuple):
    """A file as it once was, which can be read like the file."""

    path: str
    content: bytes


def read(source: Any, wanted: Wanted, dialect: Dialect = PLAIN) -> Table:
    """The wanted columns of a file, a mapping or a frame. Names that it lacks are left out."""
    if isinstance(source, dict):
        return _table(objects.mapping(source, "the data", wanted), 0, wanted, dialect)
    return stack(batches(source, wanted, dialect, whole=True))


def batches(source: Any, wanted: Wanted, dialect: Dialect = PLAIN, whole: bool = False) -> Iterator[Table]:
    """The same rows as `read`, about a million at a time. `Table.done` tells the progress."""
    sums = ColumnSums()

    def checked(batch: Batch, first: int) -> Table:
        table = _table(batch, first, wanted, dialect)
        if table.rows and not wanted.is_as_is(table.source):
            numbers = {name: cells for name, cells in table.numbers.items() if not wanted.is_as_is(name)}
            sums.add(numbers, table.source, table.done == 1, batch.foot)
        return table

    return starmap(checked, scan(source, wanted, dialect, whole))


def scan(source: Any, wanted: Wanted, dialect: Dialect, whole: bool) -> Iterator[tuple[Batch, int]]:
    """A source's batches as it gives them, each with the number of rows before it."""
    first = 0
    for batch in _batches(source, wanted, dialect, whole):
        if batch.rows == 0 and not first and batch.done == 1:
            raise DataError(f"{batch.source} has no rows of data")
        if batch.rows != 0 or batch.done == 1:
            yield batch, first
            first += batch.rows or 0


def _batches(source: Any, wanted: Wanted, dialect: Dialect, whole: bool) -> Iterator[Batch]:
    if isinstance(source, Mapping):
        yield objects.mapping(source, "the data", wanted)
    elif isinstance(source, FileCopy):
        yield from _reader(source.path)(BytesIO(source.content), source.path, wanted, dialect)
    elif isinstance(source, str | os.PathLike) and os.path.isdir(source):
        yield from frames.parquet_folder(os.fspath(source), wanted)
    elif isinstance(source, str | os.PathLike):
        path = os.fspath(source)
        with _opened(path, dialect) as file:
            yield from _reader(path)(file, path, wanted, dialect)
    elif frames.is_frame(source):
        yield from frames.frame(source, wanted, whole)
    elif objects.is_records(source):
        yield objects.records(source, "the data", wanted)
    else:
        raise DataError(
            f"data must be a path, a dict or a data frame, and this is of type {type(source).__name__}",
            fix='give the values a name, as in {"y": values}',
        )


def _reader(path: str) -> Reader:
    """The reader for a file's suffix."""
    match os.path.splitext(path)[1].lower():
        case ".json":
            return objects.json_file
        case ".parquet" | ".pq":
            return frames.parquet
        case ".xlsb" | ".xls" | ".ods" | ".numbers":
            raise DataError(
                f"{path} is a kind of workbook that cannot be read", fix="save it as .xlsx or .csv"
            )
        case ".xlsx" | ".xlsm":
            from gaussdsl.data.workbook import workbook

            return workbook
    from gaussdsl.data.delimited import text_file

    return text_file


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
            before, after = error.object[: error.start][-20:], error.object[error.start :][:20]
            line = before.rpartition(b"\n")[2] + after.partition(b"\n")[0]
            near = f", at {quoted(line.decode(dialect.encoding, 'replace'))}"
        raise DataError(
            f"{path} is not {dialect.encoding} text{near}",
            fix=f"name its encoding, as in {option('encoding', 'cp1252')} or utf-16, or save it as UTF-8",
        ) from None


def columns_of(batch: Batch, first: int, wanted: Wanted, dialect: Dialect) -> Iterator[Column]:
    start = None if batch.rows is None else first
    for name, value in batch.columns.items():
        comma = dialect.decimal_comma or name in batch.decimal_commas
        yield Column(name, value, batch.source, start, comma, dialect.na, wanted.is_as_is(name))


def _table(batch: Batch, first: int, wanted: Wanted, dialect: Dialect) -> Table:
    numbers, labels = {}, {}
    axes = {(INDEX, 0): batch.index} if INDEX in wanted.keys else {}
    spare: dict[str, Labels] = {}
    complete: list[str] = []
    for column in columns_of(batch, first, wanted, dialect):
        name = column.name
        if batch.rows is None and name in wanted.names:
            column, own = objects.unlabelled(column)
            axes |= {(name, k): axis for k, axis in enumerate(own)}
        if name in wanted.numbers:
            numbers[name], whole = column.numbers()
            complete += [name] * whole
        if name in wanted.labels:
            labels[name] = column.labels()
        elif name not in wanted.numbers and _is_spare(column, first, wanted):
            with suppress(DataError):
                if (others := column.labels()).codes.ndim == 1:
                    spare[name] = others
    keys, numbered = objects.axis_labels(axes, batch.source)
    return Table(
        batch.source,
        batch.header,
        numbers,
        labels,
        spare,
        batch.rows,
        batch.done,
        places=range(first, STRIDE),
        complete=frozenset(complete),
        keys=keys,
        numbered=numbered,
        times=_times(batch, wanted, axes) if wanted.times and batch.rows != 0 else (),
    )


def _is_spare(column: Column, first: int, wanted: Wanted) -> bool:
    if getattr(column.value, "ndim", 1) != 1 or not hasattr(column.value, "__len__"):
        return False
    return column.name in wanted.keys or (wanted.spare and first + len(column.value) <= SPARE_ROWS)


def _times(batch: Batch, wanted: Wanted, axes: Mapping[objects.Axis, Any]) -> tuple[Times, ...]:
    """The columns that may hold times, with the index of a frame or of its values: first, an outcome's."""
    candidates = [
        (name or INDEX, value) for name, value in batch.columns.items() if name not in wanted.outcomes
    ]
    firsts = sorted((at for at in axes if not at[1]), key=lambda at: at[0] not in wanted.outcomes)
    for index in (each for each in (batch.index, *map(axes.get, firsts)) if each is not None):
        if getattr(index, "nlevels", 1) > 1:
            names = (name or f"level {k} of {INDEX}" for k, name in enumerate(index.names, 1))
            candidates += [(str(name), index.get_level_values(k)) for k, name in enumerate(names)]
        else:
            candidates.append((str(getattr(index, "name", None) or INDEX), index))
    by_length: dict[int, dict[str, Array]] = {}
    for name, value in candidates:
        column = Column(name, list(value.values()) if type(value) is dict else value, batch.source, None)
        if (top := column.top(SAMPLE)) and may_hold_times(name, top):
            with suppress(DataError):
                if (cells := column.plain()).ndim == 1:
                    by_length.setdefault(len(cells), {}).setdefault(name, cells)
    return tuple(Times(0, columns) for columns in by_length.values())
