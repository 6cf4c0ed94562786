"""Python objects and JSON: a mapping of names to values, a list of rows, and the keys of labelled values."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import IO, Any, TypeGuard

from gaussdsl.arrays import Array
from gaussdsl.data.cells import quoted
from gaussdsl.data.formats.columns import Column, RawBatch, is_sparse, kept_columns, library
from gaussdsl.data.formats.totals import is_summary_row
from gaussdsl.data.table import Dialect, ValueAxis, Wanted
from gaussdsl.errors import DataError, option

EXAMPLE = '{"y": [1.2, 0.7], "s": 2}'


def read_mapping(data: Mapping[Any, object], source: str, wanted: Wanted) -> RawBatch:
    header, values = wanted.header(map(str, data), source), list(data.values())
    kept = kept_columns(header, wanted, 0, lambda k: Column(header[k], values[k], source).head())
    return RawBatch(source, header, {name: values[k] for name, k in kept.items()}, None)


def is_records(data: object) -> TypeGuard[Sequence[Mapping[Any, object]]]:
    return isinstance(data, list | tuple) and all(isinstance(record, Mapping) for record in data)


def read_records(data: Sequence[Mapping[Any, object]], source: str, wanted: Wanted) -> RawBatch:
    """A list of rows as a table. A key that a row lacks is missing there."""
    keys = list(dict.fromkeys(key for record in data for key in record))
    header = wanted.header(map(str, keys), source)
    kept = kept_columns(header, wanted, len(data), lambda k: (row.get(keys[k]) for row in data))
    columns = {name: [row.get(keys[k]) for row in data] for name, k in kept.items()}

    def is_summary(up: int) -> bool:
        return is_summary_row((data[0].get(key), data[-1 - up].get(key)) for key in keys)

    return RawBatch(source, header, columns, len(data), is_summary=is_summary)


def read_json(file: IO[bytes], source: str, wanted: Wanted, dialect: Dialect) -> Iterator[RawBatch]:
    def distinct(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(pairs)) < len(pairs):
            key, count = Counter(key for key, _ in pairs).most_common(1)[0]
            raise DataError(f"{source} gives {key} {count} times", fix="keep one of them")
        return found

    text = file.read().decode(dialect.encoding).removeprefix("\ufeff")
    if not text.strip():
        raise DataError(f"{source} is empty", fix=f"write an object of names and values, such as {EXAMPLE}")
    try:
        data = json.loads(text, object_pairs_hook=distinct)
    except json.JSONDecodeError as error:
        fix = f"write it like {EXAMPLE}, with null for NA"
        if "\0" in text:
            fix = f"name its encoding, as in {option('encoding', 'utf-16')}"
        cause = f"this is not JSON: {error.msg}, at {quoted(text[error.pos :], 20)}"
        raise DataError(f"{source}:{error.lineno}:{error.colno}: {cause}", fix=fix) from None
    except (RecursionError, ValueError):
        raise DataError(f"{source} is nested too deeply, or has a number of thousands of digits") from None
    if isinstance(data, dict):
        yield read_mapping(data, source, wanted)
    elif is_records(data):
        yield read_records(data, source, wanted)
    else:
        raise DataError(f"{source} gives its values no names", fix=f"write an object, such as {EXAMPLE}")


def split_keys(column: Column) -> tuple[Column, list[Any]]:
    """A labelled value as its bare cells, and the keys along each of its first axes, or None."""
    value = column.value
    if library(value) == "pandas":
        return column, getattr(value, "axes", []) if hasattr(value, "iloc") else []
    if library(value) == "xarray":
        return column, [value.indexes.get(dim) for dim in value.dims]
    if library(value) == "polars" and hasattr(value, "columns"):
        return column, [None, None if value.columns[0] == "column_0" else value.columns]
    if isinstance(value, Mapping) and not is_sparse(value):
        rows, keys = list(value.values()), list(value)
    elif isinstance(value, list | tuple) and value and hasattr(value[0], "keys") and not is_sparse(value[0]):
        rows, keys = list(value), None
    else:
        return column, []
    if not (rows and all(hasattr(row, "keys") for row in rows)):
        return column._replace(value=rows), [keys]
    inner = list(dict.fromkeys(key for row in rows for key in row.keys()))  # noqa: SIM118 (a Series iterates over values)
    return column._replace(value=[[row.get(key) for key in inner] for row in rows]), [keys, inner]


def axis_keys(
    axes: Mapping[ValueAxis, Any], source: str
) -> tuple[dict[ValueAxis, Array], frozenset[ValueAxis]]:
    """Each dict's keys or pandas index as an array; and the axes that pandas has only numbered from 0."""
    keys, numbered = {}, set()
    for at, axis in axes.items():
        if (getattr(axis, "start", None), getattr(axis, "step", None)) == (0, 1):
            numbered.add(at)
        elif axis is not None and len(axis):
            cells = [",".join(map(str, key)) for key in axis] if isinstance(axis[0], tuple) else axis
            keys[at] = Column(f"the labels of {at[0]}", cells, source, as_typed=True).keys()
    return keys, frozenset(numbered)
