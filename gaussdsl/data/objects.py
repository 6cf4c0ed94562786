"""Names with free-standing values: a Python mapping, or a JSON object."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import IO, Any

from gaussdsl.arrays import Array
from gaussdsl.data.cells import quoted
from gaussdsl.data.columns import Column, is_sparse, library
from gaussdsl.data.table import Batch, Dialect, Wanted
from gaussdsl.data.time_columns import SAMPLE
from gaussdsl.data.totals import is_summary
from gaussdsl.errors import DataError, option

EXAMPLE = '{"y": [1.2, 0.7], "s": 2}'
Axis = tuple[str, int]  # a value's name, and which of its axes


def mapping(data: Mapping[Any, Any], source: str, wanted: Wanted) -> Batch:
    header, values = wanted.header(map(str, data), source), list(data.values())
    kept = wanted.kept(header, 0, lambda k: Column(header[k], values[k], source, None).top(SAMPLE))
    return Batch(source, header, {name: values[k] for name, k in kept.items()}, None)


def unlabelled(column: Column) -> tuple[Column, list[Any]]:
    """A value without the labels that it brings, and those along each of its first axes, or None."""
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


def axis_labels(axes: Mapping[Axis, Any], source: str) -> tuple[dict[Axis, Array], frozenset[Axis]]:
    """Each dict's keys or pandas index as an array; and the axes that pandas has only numbered from 0."""
    keys, numbered = {}, set()
    for at, axis in axes.items():
        if (getattr(axis, "start", None), getattr(axis, "step", None)) == (0, 1):
            numbered.add(at)
        elif axis is not None and len(axis):
            cells = [",".join(map(str, key)) for key in axis] if isinstance(axis[0], tuple) else axis
            keys[at] = Column(f"the labels of {at[0]}", cells, source, None, as_typed=True).plain()
    return keys, frozenset(numbered)


def is_records(data: object) -> bool:
    return isinstance(data, list | tuple) and all(isinstance(record, Mapping) for record in data)


def records(data: Sequence[Mapping[Any, Any]], source: str, wanted: Wanted) -> Batch:
    """A list of rows as a table. A key that a row lacks is missing there."""
    keys = list(dict.fromkeys(key for record in data for key in record))
    header = wanted.header(map(str, keys), source)
    kept = wanted.kept(header, len(data), lambda k: (row.get(keys[k]) for row in data))
    columns = {name: [row.get(keys[k]) for row in data] for name, k in kept.items()}

    def foot(up: int) -> bool:
        return is_summary((data[0].get(key), data[-1 - up].get(key)) for key in keys)

    return Batch(source, header, columns, len(data), foot=foot)


def json_file(file: IO[bytes], source: str, wanted: Wanted, dialect: Dialect) -> Iterator[Batch]:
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
        raise DataError(
            f"{source}:{error.lineno}:{error.colno}: this is not JSON: "
            f"{error.msg}, at {quoted(text[error.pos :], 20)}",
            fix=f"name its encoding, as in {option('encoding', 'utf-16')}"
            if "\0" in text
            else f"write it like {EXAMPLE}, with null for NA",
        ) from None
    except (RecursionError, ValueError):
        raise DataError(f"{source} is nested too deeply, or has a number of thousands of digits") from None
    if isinstance(data, dict):
        yield mapping(data, source, wanted)
    elif is_records(data):
        yield records(data, source, wanted)
    else:
        raise DataError(f"{source} gives its values no names", fix=f"write an object, such as {EXAMPLE}")
