"""From any data source to tables."""

import os
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from io import BufferedReader
from typing import IO, Any

from gaussdsl.data import frames, objects
from gaussdsl.data.cells import quoted
from gaussdsl.data.columns import Column
from gaussdsl.data.labels import Labels
from gaussdsl.data.table import SPARE_ROWS, STRIDE, Batch, Dialect, Table, Wanted, stack
from gaussdsl.errors import DataError, did_you_mean, option

PLAIN = Dialect()
Reader = Callable[[IO[bytes], str, Wanted, Dialect], Iterator[Batch]]


def read(source: Any, wanted: Wanted, dialect: Dialect = PLAIN) -> Table:
    """The wanted columns of a file, a mapping or a frame. Names that it lacks are left out."""
    if isinstance(source, dict):
        return _table(objects.mapping(source, "the data", wanted), 0, wanted, dialect)
    return stack(
        _table(batch, first, wanted, dialect) for batch, first in scan(source, wanted, dialect, True)
    )


def batches(source: Any, wanted: Wanted, dialect: Dialect = PLAIN) -> Iterator[Table]:
    """The same rows as `read`, about a million at a time. `Table.done` tells the progress."""
    return (_table(batch, first, wanted, dialect) for batch, first in scan(source, wanted, dialect, False))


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
def _opened(path: str, dialect: Dialect) -> Iterator[BufferedReader]:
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
    except IsADirectoryError:
        raise DataError(f"{path} is a directory", fix="name the data files in it") from None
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


def _table(batch: Batch, first: int, wanted: Wanted, dialect: Dialect) -> Table:
    numbers, labels = {}, {}
    spare: dict[str, Labels] = {}
    complete: list[str] = []
    for name, value in batch.columns.items():
        column = Column(name, value, batch.source, None if batch.rows is None else first)
        if name in wanted.numbers:
            numbers[name], whole = column.numbers(dialect.decimal_comma)
            complete += [name] * whole
        if name in wanted.labels:
            labels[name] = column.labels()
        elif name not in wanted.numbers and _is_short_column(value, first):
            with suppress(DataError):
                if (found := column.labels()).codes.ndim == 1:
                    spare[name] = found
    places = range(first, STRIDE)
    return Table(
        batch.source,
        batch.header,
        numbers,
        labels,
        spare,
        batch.rows,
        batch.done,
        places,
        (),
        frozenset(complete),
    )


def _is_short_column(value: Any, first: int) -> bool:
    return getattr(value, "ndim", 1) == 1 and hasattr(value, "__len__") and first + len(value) <= SPARE_ROWS
