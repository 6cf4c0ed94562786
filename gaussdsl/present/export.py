"""Results for other programs: a record as strict JSON, a sheet as CSV, and draws for ArviZ.

JSON and CSV come in pieces of bytes, so that a long array is never in memory as text. orjson writes all their
numbers. One that is not finite is `null`, or an empty cell.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby, repeat
from typing import TYPE_CHECKING, Any

import numpy as np
import orjson

from gaussdsl.arrays import Array
from gaussdsl.present.output import (
    BATCH,
    Column,
    LazyList,
    PerItem,
    Record,
    Sheet,
    batched,
    import_optional,
    row_count,
)
from gaussdsl.present.words import printable

if TYPE_CHECKING:
    from arviz import InferenceData

    from gaussdsl.numeric.marginals.marginal import Marginal

FORMULA = re.compile(r"\s*[-+=@]")  # how a cell starts that a spreadsheet would run
NUMBERS = re.compile(r"-?[\d.]+(,-?[\d.]+)*")  # subscripts, which may start with a minus
HARMLESS_LINES = re.compile(r"[-\w .,:/()\n]*")
SIGNED_LINE = re.compile(r"\n *-")


def json_pieces(value: object) -> Iterator[Any]:
    """Bytes, and each `PerItem` as it is, for `_several_records` to fill in."""
    if isinstance(value, np.ndarray) and value.size > BATCH:
        value = LazyList(map(value.__getitem__, batched(len(value), 1 + BATCH // value[0].size)))
    if isinstance(value, dict):
        yield b"{"
        for k, (key, item) in enumerate(value.items()):
            yield (b"," if k else b"") + _encoded(key) + b":"
            yield from json_pieces(item)
        yield b"}"
    elif isinstance(value, LazyList):
        yield b"["
        for k, batch in enumerate(value.batches):
            items = _several_records(batch) if isinstance(batch, dict) else _encoded(batch)[1:-1]
            yield (b"," if k else b"") + items
        yield b"]"
    else:
        yield value if isinstance(value, PerItem) else _encoded(value)


def _several_records(record: Record) -> bytes:
    """The record is written once as a template, which is then filled in for each item."""
    pieces = list(json_pieces(record))
    template = b"".join(b"%b" if isinstance(each, PerItem) else each.replace(b"%", b"%%") for each in pieces)
    blanks = (_encoded_items(each.values) for each in pieces if isinstance(each, PerItem))
    return b",".join(map(template.__mod__, zip(*blanks, strict=True)))


def _encoded_items(values: list[Any] | Array) -> list[bytes]:
    """An array is encoded in one call, and then split between the entries of its first axis."""
    if isinstance(values, list):
        return list(map(orjson.dumps, values))
    closing, opening = b"]" * (values.ndim - 1), b"[" * (values.ndim - 1)
    return _encoded(values)[1:-1].replace(closing + b"," + opening, closing + b" " + opening).split()


def _encoded(value: object) -> bytes:
    return orjson.dumps(value, default=_contiguous, option=orjson.OPT_SERIALIZE_NUMPY)


def _contiguous(array: Array) -> object:
    return np.ascontiguousarray(array) if array.ndim else array.item()


def csv_pieces(sheet: Sheet) -> Iterator[bytes]:
    yield ",".join(map(_cell, sheet.headings)).encode() + b"\n"
    for batch in sheet.batches:
        count = row_count(batch)
        parts = [part for _, run in groupby(batch, _kind) for part in _run_of_columns(list(run), count)]
        yield b"\n".join([*map(b",".join, zip(*parts, strict=True)), b""])


def _kind(column: Column) -> object:
    return column.dtype.kind if isinstance(column, np.ndarray) else isinstance(column, list)


def _run_of_columns(columns: Sequence[Any], count: int) -> Iterator[Iterable[bytes]]:
    """Each row's cells, for neighbouring columns of one kind: numbers, texts, or constants."""
    if isinstance(columns[0], np.ndarray):
        numbers = np.column_stack(columns)
        text = _encoded(numbers)[2:-2]
        yield (text if np.isfinite(numbers).all() else text.replace(b"null", b"")).split(b"],[")
    elif isinstance(columns[0], list):
        yield from map(_cells, columns)
    else:
        yield repeat(",".join(_cell(column or "") for column in columns).encode(), count)


def _cells(texts: list[str]) -> list[bytes]:
    """Most labels need at most their quotes, which is quicker to see to all at once."""
    lines = "\n" + "\n".join(texts)
    if not HARMLESS_LINES.fullmatch(lines) or lines.count("\n") != len(texts) or SIGNED_LINE.search(lines):
        return [_cell(text).encode() for text in texts]
    quote = '"' if "," in lines else ""
    return (quote + lines[1:].replace("\n", f"{quote}\n{quote}") + quote).encode().split(b"\n")


def _cell(text: str) -> str:
    """An apostrophe keeps a spreadsheet from running a label such as =1+1."""
    text = printable(text)
    if FORMULA.match(text) and not NUMBERS.fullmatch(text):
        text = "'" + text
    return '"' + text.replace('"', '""') + '"' if re.search('[",;\n]', text) else text


def inference_data(
    draws: Mapping[str, Array], chains: int, unknown: Sequence[Marginal], observed: Mapping[Marginal, Array]
) -> InferenceData:
    """The draws are independent, so they are simply dealt into `chains`. From ArviZ 1 it is a DataTree."""
    arviz, xarray = import_optional("arviz"), import_optional("xarray")

    def labelled(marginal: Marginal, values: Array, leading: tuple[str, ...] = ()) -> object:
        coords = {dim: np.arange(size) for dim, size in zip(leading, values.shape, strict=False)}
        for k, size in enumerate(values.shape[len(leading) :]):
            coords[f"{marginal.name}_dim_{k}"] = _coordinates(marginal, k, size)
        return xarray.DataArray(values, coords, list(coords))

    dealt = {name: values.reshape(chains, -1, *values.shape[1:]) for name, values in draws.items()}
    groups = {
        "posterior": {m.name: labelled(m, dealt[m.name], ("chain", "draw")) for m in unknown},
        "observed_data": {m.name: labelled(m, data) for m, data in observed.items()},
    }
    datasets = {name: xarray.Dataset(each) for name, each in groups.items() if each or name == "posterior"}
    if arviz.__version__.startswith("0."):
        return arviz.InferenceData(**datasets)
    return xarray.DataTree.from_dict(datasets)


def _coordinates(marginal: Marginal, k: int, size: int) -> Array:
    """The subscripts along axis k. Of rows that were summarised, only the missing ones are drawn."""
    axis = marginal.axes[k]
    offsets = np.arange(size) if size == len(axis) else marginal.elements
    if axis.rows or axis.worded:
        return np.array(axis.names(offsets))
    return offsets + axis.positions.start if axis.labels is None else axis.labels[offsets]
