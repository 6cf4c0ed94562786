"""A record as strict JSON: `null` where a number does not exist or is infinite."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import orjson

from gaussdsl.present.output import BATCH, Long, Varying, batched


def json(value: Any) -> Iterator[Any]:
    """In pieces of bytes, so that a long array is never in memory as text."""
    if isinstance(value, np.ndarray) and value.size > BATCH:
        value = Long(map(value.__getitem__, batched(len(value), 1 + BATCH // value[0].size)))
    if isinstance(value, dict):
        yield b"{"
        for k, (key, item) in enumerate(value.items()):
            yield b"," * (k > 0) + encoded(key) + b":"
            yield from json(item)
        yield b"}"
    elif isinstance(value, Long):
        yield b"["
        for k, batch in enumerate(value.batches):
            yield b"," * (k > 0) + (_several(batch) if isinstance(batch, dict) else encoded(batch)[1:-1])
        yield b"]"
    else:
        yield value if isinstance(value, Varying) else encoded(value)


def _several(record: dict[str, Any]) -> bytes:
    """The record is written once with blanks, which are then filled in for each item."""
    pieces = list(json(record))
    form = b"".join(b"%b" if isinstance(piece, Varying) else piece.replace(b"%", b"%%") for piece in pieces)
    blanks = (_items(piece.values) for piece in pieces if isinstance(piece, Varying))
    return b",".join(map(form.__mod__, zip(*blanks, strict=True)))


def _items(values: list[Any] | np.ndarray) -> list[bytes]:
    if isinstance(values, list):
        return list(map(orjson.dumps, values))
    closing, opening = b"]" * (values.ndim - 1), b"[" * (values.ndim - 1)
    return encoded(values)[1:-1].replace(closing + b"," + opening, closing + b" " + opening).split()


def encoded(value: Any) -> bytes:
    return orjson.dumps(value, default=_contiguous, option=orjson.OPT_SERIALIZE_NUMPY)


def _contiguous(array: np.ndarray) -> Any:
    return np.ascontiguousarray(array) if array.ndim else array.item()
