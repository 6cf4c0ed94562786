"""The file of a saved posterior: a zip of JSON and plain arrays, as docs/big-data.md describes it."""

import hashlib
import json
import os
import zlib
from collections import Counter
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from typing import Any
from zipfile import BadZipFile, ZipFile

import numpy as np

from gaussdsl.arrays import Array
from gaussdsl.data.datasets.dataset import Dataset, Summary, Totals
from gaussdsl.data.datasets.fingerprint import DatedHashes, Fingerprint
from gaussdsl.data.datasets.repeat_guard import SourceRecord
from gaussdsl.data.labels import Labels, canonical, integers_if_plain, texts
from gaussdsl.data.sparse import SparseMatrix, from_parts
from gaussdsl.data.table import Table, Times
from gaussdsl.errors import DataError
from gaussdsl.files import Path, replacing
from gaussdsl.language.graph import ModelSource

VERSION = 2
CONTENTS = "gaussdsl.json"
SAVED = "the saved data"  # what messages call its tables
LOCK_SECONDS = 600  # to wait for another run that is saving to the same file
OWNER_ONLY = 0o600  # the file may hold rows of the data
# What zipfile, json, numpy and the decoder can raise on a damaged file.
DAMAGE = (OSError, EOFError, LookupError, TypeError, ValueError, RuntimeError, SyntaxError, MemoryError)

Json = dict[str, Any]
Entry = int | list[str] | Json  # an array: its number in the zip, its text, or the parts of a sparse matrix


def locked(path: Path) -> AbstractContextManager[object]:
    """Take the lock on saving to a path, for a `with` block. That of a run that has died is taken over."""
    from filelock import SoftFileLock, Timeout

    folder, name = os.path.split(os.path.realpath(path))
    if not os.path.isdir(folder):
        raise DataError(f"{path} cannot be written: there is no folder {folder}")
    lock = SoftFileLock(os.path.join(folder, f".{name[:50]}.lock"), LOCK_SECONDS)
    try:
        return lock.acquire()
    except Timeout:
        raise DataError(f"another run is saving {path}", fix=f"if none is, delete {lock.lock_file}") from None
    except OSError as error:
        raise DataError(f"{path} cannot be written: {error.strerror or error}") from None


def existing(path: Path) -> tuple[ModelSource, Dataset] | None:
    """The saved posterior that saving to a path would replace. Any other kind of file is refused."""
    if not os.path.exists(path) or (os.path.isfile(path) and not os.path.getsize(path)):
        return None
    with suppress(OSError, BadZipFile), ZipFile(path) as archive:
        if CONTENTS in archive.namelist():
            return read(path)
    cause = f"{path} is not a saved posterior, so it will not be overwritten"
    raise DataError(cause, fix="choose another name")


def write(path: Path, model: ModelSource, dataset: Dataset) -> None:
    """The file is replaced all at once or not at all."""
    encoder = _Encoder()
    contents = encoder.contents(model, dataset)
    with replacing(path, OWNER_ONLY) as file, ZipFile(file, "w") as archive:
        archive.writestr(CONTENTS, json.dumps(contents, indent=1))
        for k, array in enumerate(encoder.arrays):
            with archive.open(f"{k}.npy", "w", force_zip64=True) as entry:
                np.lib.format.write_array(entry, array, allow_pickle=False)


def read(path: Path) -> tuple[ModelSource, Dataset]:
    try:
        with ZipFile(path) as archive:
            decoder, contents = _Decoder(archive), json.loads(archive.read(CONTENTS))
            if (version := contents["version"]) == 1:
                decoder.upgrade_version_1(contents)
            elif version != VERSION:
                cause = f"{path} has format version {version}, and this release reads up to {VERSION}"
                raise DataError(cause, fix="upgrade gaussdsl")
            return decoder.model(contents["model"], os.fspath(path)), decoder.dataset(contents)
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise DataError(f"{path} cannot be read: {error.strerror}") from None
    except (*DAMAGE, BadZipFile, zlib.error):
        fix = "restore it from a copy, or run on all the data again"
        raise DataError(f"{path} is damaged, or is not a saved posterior", fix=fix) from None


class _Encoder:
    """Turns each record into JSON, and collects the `arrays` that the JSON refers to by number."""

    def __init__(self) -> None:
        self.arrays: list[Array] = []

    def contents(self, model: ModelSource, dataset: Dataset) -> Json:
        names = {"supplied": sorted(model.supplied), "lifted": sorted(model.lifted)}
        summary = dataset.summary and self.summary(dataset.summary)
        return {
            "version": VERSION,
            "model": {"text": model.text, "settings": model.settings, **names},
            "index": dataset.index,
            "as_is": sorted(dataset.as_is),
            "na": dataset.na,
            "dropped": dataset.dropped,
            "sources": list(map(self.source, dataset.records)),
            "tables": list(map(self.table, dataset.tables)),
            "summary": summary,
        }

    def summary(self, summary: Summary) -> Json:
        return {
            "columns": sorted(summary.columns),
            "counts": self.array(summary.counts),
            "kept": self.array(summary.kept),
            "totals": {
                name: {"sums": list(map(self.array, totals.sums)), "log_base": totals.log_base}
                for name, totals in summary.totals.items()
            },
        }

    def source(self, record: SourceRecord) -> Json:
        return {
            "name": os.path.basename(record.name) or record.name,
            "by_name": record.is_by_name,
            "size": record.size,
            "sha256": record.sha256,
            "cells": record.version_1_digest,
            "fingerprint": record.fingerprint and self.fingerprint(record.fingerprint),
        }

    def fingerprint(self, fingerprint: Fingerprint) -> Json:
        dated = [[self.array(each.times), self.array(each.hashes), each.by_row] for each in fingerprint.dated]
        return vars(fingerprint) | {"sample": self.array(fingerprint.sample), "dated": dated}

    def table(self, table: Table) -> Json:
        return {
            "rows": table.rows,
            "numbers": self.columns(table.numbers),
            "labels": {name: self.labels(labels) for name, labels in table.labels.items()},
            "spare": {name: self.labels(labels) for name, labels in table.spare.items()},
            "keys": [[name, axis, self.array(key)] for (name, axis), key in table.keys.items()],
            "times": [[start, self.columns(columns)] for start, columns in table.times],
        }

    def labels(self, labels: Labels) -> Json:
        names = texts(labels.names)
        return {"codes": self.array(labels.codes), "names": names, "categories": labels.categories}

    def columns(self, columns: dict[str, Array]) -> Json:
        return {name: self.array(cells) for name, cells in columns.items()}

    def array(self, array: Array | SparseMatrix) -> Entry:
        if isinstance(array, SparseMatrix):
            parts = array.csr.data, array.csr.indices, array.csr.indptr, np.array(array.shape)
            return {"csr": list(map(self.array, parts))}
        if array.dtype == object:
            return list(array)
        self.arrays.append(np.asarray(array))
        return len(self.arrays) - 1


class _Decoder:
    """The inverse of `_Encoder`, which takes the arrays from an open zip."""

    def __init__(self, archive: ZipFile) -> None:
        self.archive = archive

    def model(self, saved: Json, name: str) -> ModelSource:
        supplied, lifted = frozenset(saved["supplied"]), frozenset(saved["lifted"])
        return ModelSource(saved["text"], name, tuple(saved["settings"]), supplied, lifted)

    def dataset(self, saved: Json) -> Dataset:
        tables, records = tuple(map(self.table, saved["tables"])), tuple(map(self.source, saved["sources"]))
        summary = self.summary(saved["summary"]) if saved["summary"] else None
        as_is, na = frozenset(saved["as_is"]), tuple(saved["na"])
        return Dataset(tables, saved["index"], summary, as_is, na, saved["dropped"], records)

    def summary(self, saved: Json) -> Summary:
        totals = {
            name: Totals(tuple(map(self.array, each["sums"])), each["log_base"])
            for name, each in saved["totals"].items()
        }
        counts, kept = self.array(saved["counts"]), self.array(saved["kept"])
        return Summary(frozenset(saved["columns"]), counts, totals, kept)

    def source(self, saved: Json) -> SourceRecord:
        fingerprint = saved["fingerprint"] and self.fingerprint(saved["fingerprint"])
        name, is_by_name = saved["name"], saved["by_name"]
        return SourceRecord(name, is_by_name, saved["size"], saved["sha256"], fingerprint, saved["cells"])

    def fingerprint(self, saved: Json) -> Fingerprint:
        dated = [DatedHashes(self.array(t), self.array(h), by_row) for t, h, by_row in saved["dated"]]
        return replace(Fingerprint(**saved), sample=self.array(saved["sample"]), dated=dated)

    def table(self, saved: Json) -> Table:
        numbers = self.columns(saved["numbers"])
        labels = {name: self.labels(each) for name, each in saved["labels"].items()}
        spare = {name: self.labels(each) for name, each in saved["spare"].items()}
        header = tuple(dict.fromkeys([*numbers, *labels, *spare]))
        keys = {(name, axis): self.array(key) for name, axis, key in saved["keys"]}
        times = tuple(Times(start, self.columns(columns)) for start, columns in saved["times"])
        return Table(SAVED, header, numbers, labels, spare, saved["rows"], keys=keys, times=times)

    def labels(self, saved: Json) -> Labels:
        return Labels(
            self.array(saved["codes"]), integers_if_plain(saved["names"]), tuple(saved["categories"])
        )

    def columns(self, saved: Json) -> dict[str, Array]:
        return {name: self.array(entry) for name, entry in saved.items()}

    def array(self, entry: Entry) -> Array:
        if isinstance(entry, dict):
            return from_parts(*map(self.array, entry["csr"]))
        if isinstance(entry, list):
            return np.array(entry, object)
        with self.archive.open(f"{entry}.npy") as file:
            array = np.lib.format.read_array(file, allow_pickle=False)
            file.read()  # the checksum is compared at the end
        return array

    def upgrade_version_1(self, contents: Json) -> None:
        """Rewrite the JSON of version 1, in place, as that of version 2."""
        tables = contents["tables"]
        columns = [each for table in tables for each in (*table["labels"].values(), *table["spare"].values())]
        spellings = Counter(map(canonical, {name for labels in columns for name in labels["names"]}))
        for labels in columns:  # a label gets its canonical spelling, unless that would merge two
            names = [canonical(name) if spellings[canonical(name)] == 1 else name for name in labels["names"]]
            labels |= {"names": names, "categories": []}
        for table in tables:  # the labels of a labelled value were a spare column
            table |= {"keys": [], "times": []}
            for name in table["numbers"]:
                if own := table["spare"].pop(f"the labels of {name}", None):
                    names = [*own["names"], "NA"]
                    table["keys"].append([name, 0, [names[code] for code in self.array(own["codes"])]])
        # Only files were listed, so one more source, known by the zip's checksums, stands for any other rows.
        checksums = repr([entry.CRC for entry in self.archive.infolist()])
        digest = hashlib.sha256(checksums.encode()).hexdigest()
        rest = {"name": SAVED, "by_name": True, "size": 0, "sha256": digest, "cells": None}
        sources = [{"by_name": False, "fingerprint": None} | each for each in (*contents["files"], rest)]
        contents |= {"as_is": [], "na": [], "dropped": 0, "sources": sources}
