"""From any data source to tables."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from gaussdsl.data.labels import Labels, text_labels
from gaussdsl.data.table import Dialect, Table, Wanted, stack


def batches(source: Any, wanted: Wanted, dialect: Dialect = Dialect()) -> Iterator[Table]:
    name, rows = "the data", None
    if isinstance(source, str | os.PathLike):
        name = os.fspath(source)
        if name.endswith(".json"):
            with open(name) as file:
                source = json.load(file)
        else:
            import polars as pl

            frame = pl.read_csv(name, infer_schema=False)
            source, rows = frame.to_dict(as_series=False), len(frame)
    elif not isinstance(source, Mapping):
        source, rows = {key: list(source[key]) for key in source.columns}, len(source)
    header = wanted.header(source, name)
    numbers, labels = {}, {}
    for key, value in zip(header, source.values(), strict=True):
        cells = np.array(value, object)
        if key in wanted.numbers:
            numbers[key] = np.where(cells == "NA", None, cells).astype(float)
        if key in wanted.labels:
            flat = text_labels("" if cell is None else str(cell) for cell in cells.flat)
            labels[key] = Labels(flat.codes.reshape(cells.shape), flat.names)
    yield Table(name, header, numbers, labels, {}, rows)


def read(source: Any, wanted: Wanted, dialect: Dialect = Dialect()) -> Table:
    return stack(batches(source, wanted, dialect))


def fingerprint(source: Any) -> str | None:
    if not isinstance(source, str | os.PathLike):
        return None
    with open(source, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
