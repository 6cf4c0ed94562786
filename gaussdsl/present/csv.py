"""A sheet as CSV, with an empty cell where a number does not exist or is infinite."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, repeat
from typing import Any

import numpy as np

from gaussdsl.present.json import encoded
from gaussdsl.present.output import Column, Sheet, length
from gaussdsl.present.words import printable

FORMULA = re.compile(r"\s*[-+=@]")
NUMBERS = re.compile(r"-?[\d.]+(,-?[\d.]+)*")
PLAIN = re.compile(r"[-\w .,:/()\n]*")
SIGNED = re.compile(r"\n *-")


def csv(sheet: Sheet) -> Iterator[bytes]:
    yield ",".join(map(_cell, sheet.headings)).encode() + b"\n"
    for batch in sheet.batches:
        count = length(batch)
        runs = [part for _, run in groupby(batch, _kind) for part in _run(list(run), count)]
        yield b"\n".join([*map(b",".join, zip(*runs, strict=True)), b""])


def _kind(column: Column) -> str:
    return column.dtype.kind if isinstance(column, np.ndarray) else "list" * isinstance(column, list)


def _run(columns: Sequence[Any], count: int) -> Iterator[Iterable[bytes]]:
    """Each row's cells, for neighbouring columns of one kind."""
    if isinstance(columns[0], np.ndarray):
        numbers = np.column_stack(columns)
        text = encoded(numbers)[2:-2]
        yield (text if np.isfinite(numbers).all() else text.replace(b"null", b"")).split(b"],[")
    elif isinstance(columns[0], list):
        yield from map(_cells, columns)
    else:
        yield repeat(",".join(_cell(column or "") for column in columns).encode(), count)


def _cells(texts: list[str]) -> list[bytes]:
    """Most labels need at most their quotes, which is quicker to see to all at once."""
    joined = "\n" + "\n".join(texts)
    if not (PLAIN.fullmatch(joined) and joined.count("\n") == len(texts)) or SIGNED.search(joined):
        return [_cell(text).encode() for text in texts]
    quote = '"' * ("," in joined)
    return (quote + joined[1:].replace("\n", f"{quote}\n{quote}") + quote).encode().split(b"\n")


def _cell(text: str) -> str:
    """An apostrophe keeps a spreadsheet from running a label such as =1+1."""
    text = printable(text)
    if FORMULA.match(text) and not NUMBERS.fullmatch(text):
        text = "'" + text
    return '"' + text.replace('"', '""') + '"' if re.search('[",;\n]', text) else text
