"""Rows as CSV, with an empty cell where a number does not exist or is infinite."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, repeat
from typing import Any

import numpy as np

from gaussdsl.present.json import encoded
from gaussdsl.present.output import Column, Rows
from gaussdsl.present.words import printable

FORMULA = re.compile(r"\s*[-+=@]")
NUMBERS = re.compile(r"-?[\d.]+(,-?[\d.]+)*")
PLAIN = re.compile(r"[\w .:/()\n]*")


def csv(rows: Rows) -> Iterator[bytes]:
    yield ",".join(map(_cell, rows.headings)).encode() + b"\n"
    for batch in rows.batches:
        count = max(len(column) for column in batch if not isinstance(column, str))
        runs = [part for kind, run in groupby(batch, type) for part in _run(kind, list(run), count)]
        yield b"\n".join([*map(b",".join, zip(*runs, strict=True)), b""])


def _run(kind: type, columns: Sequence[Column], count: int) -> Iterator[Iterable[bytes]]:
    """Each row's cells, for neighbouring columns of one kind."""
    if kind is str:
        yield repeat(",".join(_cell(str(column)) for column in columns).encode(), count)
    elif kind is list:
        yield from map(_cells, columns)
    else:
        numbers = np.column_stack(columns)
        text = encoded(numbers)[2:-2]
        yield (text if np.isfinite(numbers).all() else text.replace(b"null", b"")).split(b"],[")


def _cells(texts: Any) -> list[bytes]:
    joined = "\n".join(texts)
    if PLAIN.fullmatch(joined) and joined.count("\n") < len(texts):
        return joined.encode().split(b"\n")
    return [_cell(text).encode() for text in texts]


def _cell(text: str) -> str:
    """An apostrophe keeps a spreadsheet from running a label such as =1+1."""
    text = printable(text)
    if FORMULA.match(text) and not NUMBERS.fullmatch(text):
        text = "'" + text
    return '"' + text.replace('"', '""') + '"' if re.search('[",;\n]', text) else text
