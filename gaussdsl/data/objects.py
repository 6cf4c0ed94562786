"""Names with free-standing values: a Python mapping, or a JSON object."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import IO, Any

from gaussdsl.data.cells import quoted
from gaussdsl.data.table import Batch, Dialect, Wanted
from gaussdsl.errors import DataError, option

EXAMPLE = '{"y": [1.2, 0.7], "s": 2}'


def mapping(data: Mapping[Any, Any], source: str, wanted: Wanted) -> Batch:
    header, values = wanted.header(map(str, data), source), list(data.values())
    return Batch(source, header, {name: values[k] for name, k in wanted.kept(header, 0).items()}, None)


def is_records(data: object) -> bool:
    return isinstance(data, list | tuple) and all(isinstance(record, Mapping) for record in data)


def records(data: Sequence[Mapping[Any, Any]], source: str, wanted: Wanted) -> Batch:
    """A list of rows as a table. A key that a row lacks is missing there."""
    keys = list(dict.fromkeys(key for record in data for key in record))
    header = wanted.header(map(str, keys), source)
    kept = wanted.kept(header, len(data))
    return Batch(
        source, header, {name: [row.get(keys[k]) for row in data] for name, k in kept.items()}, len(data)
    )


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
