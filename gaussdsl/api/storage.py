"""A dataset as JSON and a list of plain arrays, and back. In the JSON an array is its number in that list."""

import os
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from gaussdsl.arrays import Array
from gaussdsl.data import Labels, Table
from gaussdsl.data.dataset import Dataset
from gaussdsl.data.fingerprint import Dated, Fingerprint
from gaussdsl.data.labels import canonical, typed
from gaussdsl.data.provenance import FileDigest
from gaussdsl.data.sparse import SparseMatrix, from_parts
from gaussdsl.data.summary import Summary, Totals
from gaussdsl.data.table import Times

Json = dict[str, Any]
SAVED = "the saved data"


def stored(dataset: Dataset, arrays: list[Array]) -> Json:
    def put(array: Array | SparseMatrix) -> int | list[str] | Json:
        """Text stays in the JSON."""
        if isinstance(array, SparseMatrix):
            parts = array.csr.data, array.csr.indices, array.csr.indptr, np.array(array.shape)
            return {"csr": list(map(put, parts))}
        if array.dtype == object:
            return list(array)
        arrays.append(np.asarray(array))
        return len(arrays) - 1

    def labels(each: Labels) -> Json:
        names = list(map(str, each.names.tolist()))
        return {"codes": put(each.codes), "names": names, "categories": each.categories}

    def table(each: Table) -> Json:
        return {
            "rows": each.rows,
            "numbers": {name: put(cells) for name, cells in each.numbers.items()},
            "labels": {name: labels(column) for name, column in each.labels.items()},
            "spare": {name: labels(column) for name, column in each.spare.items()},
            "keys": [[name, axis, put(key)] for (name, axis), key in each.keys.items()],
            "times": [
                [start, {name: put(cells) for name, cells in some.items()}] for start, some in each.times
            ],
        }

    def fingerprint(each: Fingerprint) -> Json:
        dated = [[put(one.times), put(one.hashes), one.by_row] for one in each.dated]
        return vars(each) | {"sample": put(each.sample), "dated": dated}

    def source(each: FileDigest) -> Json:
        return {
            "name": os.path.basename(each.name) or each.name,
            "by_name": each.is_by_name,
            "size": each.size,
            "sha256": each.sha256,
            "cells": each.cells,
            "fingerprint": each.fingerprint and fingerprint(each.fingerprint),
        }

    summary = dataset.summary and {
        "columns": sorted(dataset.summary.columns),
        "counts": put(dataset.summary.counts),
        "kept": put(dataset.summary.kept),
        "totals": {
            name: {"sums": list(map(put, each.sums)), "log_base": each.log_base}
            for name, each in dataset.summary.totals.items()
        },
    }
    return {
        "index": dataset.index,
        "as_is": sorted(dataset.as_is),
        "na": dataset.na,
        "dropped": dataset.dropped,
        "sources": [source(receipt) for receipt in dataset.receipts],
        "tables": list(map(table, dataset.tables)),
        "summary": summary,
    }


def restored(contents: Json, numbered: Callable[[int], Array]) -> Dataset:
    def array(entry: int | list[str] | Json) -> Array:
        if isinstance(entry, dict):
            return from_parts(*map(numbered, entry["csr"]))
        return np.array(entry, object) if isinstance(entry, list) else numbered(entry)

    def labels(each: Json) -> Labels:
        return Labels(array(each["codes"]), typed(each["names"]), tuple(each["categories"]))

    def table(each: Json) -> Table:
        numbers = {name: array(k) for name, k in each["numbers"].items()}
        worded, spare = (
            {name: labels(one) for name, one in each[kind].items()} for kind in ("labels", "spare")
        )
        header = tuple(dict.fromkeys([*numbers, *worded, *spare]))
        keys = {(name, axis): array(key) for name, axis, key in each["keys"]}
        times = tuple(Times(start, {n: array(k) for n, k in some.items()}) for start, some in each["times"])
        return Table(SAVED, header, numbers, worded, spare, each["rows"], keys=keys, times=times)

    def fingerprint(each: Json) -> Fingerprint:
        dated = [Dated(array(times), array(hashes), by_row) for times, hashes, by_row in each["dated"]]
        return replace(Fingerprint(**each), sample=array(each["sample"]), dated=dated)

    def source(each: Json) -> FileDigest:
        known = each["fingerprint"] and fingerprint(each["fingerprint"])
        return FileDigest(each["name"], each["by_name"], each["size"], each["sha256"], known, each["cells"])

    summary = None
    if saved := contents["summary"]:
        totals = {
            name: Totals(tuple(map(array, each["sums"])), each["log_base"])
            for name, each in saved["totals"].items()
        }
        summary = Summary(frozenset(saved["columns"]), array(saved["counts"]), totals, array(saved["kept"]))
    tables, receipts = tuple(map(table, contents["tables"])), tuple(map(source, contents["sources"]))
    as_is, na = frozenset(contents["as_is"]), tuple(contents["na"])
    return Dataset(tables, contents["index"], summary, as_is, na, contents["dropped"], receipts)


def from_version_1(contents: Json, array: Callable[[int], Array], digest: str) -> Json:
    """Labels get their one spelling, unless that would merge two.

    Version 1 lists only files, so one more source, known by the `digest`, stands for all its rows.
    """
    columns = [
        each for table in contents["tables"] for kind in ("labels", "spare") for each in table[kind].values()
    ]
    spellings = Counter(map(canonical, {name for labels in columns for name in labels["names"]}))
    for labels in columns:
        names = [canonical(name) if spellings[canonical(name)] == 1 else name for name in labels["names"]]
        labels |= {"names": names, "categories": []}
    for table in contents["tables"]:
        table |= {"keys": [], "times": []}
        for name in table["numbers"]:
            if own := table["spare"].pop(f"the labels of {name}", None):
                names = [*own["names"], "NA"]
                table["keys"].append([name, 0, [names[code] for code in array(own["codes"])]])
    rest = {"name": SAVED, "by_name": True, "size": 0, "sha256": digest, "cells": None}
    sources = [{"by_name": False, "fingerprint": None} | each for each in (*contents["files"], rest)]
    return contents | {"as_is": [], "na": [], "dropped": 0, "sources": sources}
