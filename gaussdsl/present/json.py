"""A record as strict JSON: `null` where a number does not exist or is infinite."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import orjson

from gaussdsl.present.output import BATCH, Long, batched


def json(value: Any) -> Iterator[bytes]:
    """In pieces, so that a long array is never in memory as text."""
    if isinstance(value, np.ndarray) and value.size > BATCH:
        array = value
        value = Long(encoded(array[rows])[1:-1] for rows in batched(len(array), 1 + BATCH // array[0].size))
    if isinstance(value, dict):
        yield b"{"
        for k, (key, item) in enumerate(value.items()):
            yield b"," * (k > 0) + encoded(key) + b":"
            yield from json(item)
        yield b"}"
    elif isinstance(value, Long):
        yield b"["
        for k, batch in enumerate(filter(None, value.batches)):
            yield b"," * (k > 0) + (batch if isinstance(batch, bytes) else encoded(batch)[1:-1])
        yield b"]"
    else:
        yield encoded(value)


def encoded(value: Any) -> bytes:
    return orjson.dumps(value, default=_contiguous, option=orjson.OPT_SERIALIZE_NUMPY)


def _contiguous(array: np.ndarray) -> Any:
    return np.ascontiguousarray(array) if array.ndim else array.item()
