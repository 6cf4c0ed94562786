"""A dataset as JSON and a list of plain arrays, and back. In the JSON an array is its number in that list."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np

from gaussdsl.arrays import Array
from gaussdsl.data import Labels, Table
from gaussdsl.data.labels import typed
from gaussdsl.numeric.binding.dataset import Dataset
from gaussdsl.numeric.layout.columns import own_key
from gaussdsl.numeric.streaming.receipts import Receipt
from gaussdsl.numeric.streaming.summary import Summary, Totals


def stored(dataset: Dataset, arrays: list[Array]) -> dict[str, Any]:
    def put(array: Array) -> int:
        arrays.append(np.asarray(array))
        return len(arrays) - 1

    def labels(found: dict[str, Labels]) -> dict[str, Any]:
        return {
            name: {"codes": put(each.codes), "names": list(map(str, each.names.tolist()))}
            for name, each in found.items()
        }

    def table(each: Table) -> dict[str, Any]:
        numbers = {name: put(cells) for name, cells in each.numbers.items()}
        worded = {"labels": labels(each.labels), "spare": labels(each.spare)}
        return {"rows": each.rows, "numbers": numbers, **worded}

    summary = dataset.summary and {
        "columns": sorted(dataset.summary.columns),
        "counts": put(dataset.summary.counts),
        "kept": put(dataset.summary.kept),
        "totals": {
            name: {"sums": list(map(put, each.sums)), "log_base": each.log_base}
            for name, each in dataset.summary.totals.items()
        },
    }
    files = [
        {"name": os.path.basename(r.path), "size": r.size, "sha256": r.digest, "cells": r.cells}
        for r in dataset.receipts
        if r.digest
    ]
    tables = list(map(table, dataset.tables))
    return {"index": dataset.index, "files": files, "tables": tables, "summary": summary}


def restored(contents: dict[str, Any], array: Callable[[int], Array]) -> Dataset:
    def labels(found: dict[str, Any]) -> dict[str, Labels]:
        return {name: Labels(array(each["codes"]), typed(each["names"])) for name, each in found.items()}

    def table(each: dict[str, Any]) -> Table:
        numbers = {name: array(k) for name, k in each["numbers"].items()}
        worded, spare = labels(each["labels"]), labels(each["spare"])
        named = [name for name in spare if name not in map(own_key, numbers)]
        header = tuple(dict.fromkeys([*numbers, *worded, *named]))
        return Table("the saved data", header, numbers, worded, spare, each["rows"])

    summary = None
    if saved := contents["summary"]:
        totals = {
            name: Totals(tuple(map(array, each["sums"])), each["log_base"])
            for name, each in saved["totals"].items()
        }
        summary = Summary(frozenset(saved["columns"]), array(saved["counts"]), totals, array(saved["kept"]))
    files = contents["files"]
    receipts = tuple(Receipt(f["name"], f["size"], known=f["sha256"], cells=f["cells"]) for f in files)
    return Dataset(tuple(map(table, contents["tables"])), contents["index"], summary, receipts)
