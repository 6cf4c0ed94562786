"""A source's rows once more. Its fingerprint is worked out only to compare it with another, or to save it."""

import hashlib
import os
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from gaussdsl.data import Table, Wanted, batches, frames
from gaussdsl.data.fingerprint import Fingerprint, combined
from gaussdsl.data.reading import FileCopy
from gaussdsl.data.repetition import TELLING_ROWS, is_varied
from gaussdsl.data.sources import Data, Opened
from gaussdsl.data.table import SPARE_ROWS

BY_NAME = Data(None)  # stands for values whose table is all that is kept
HELD = 2**24  # bytes up to which a file is held as it was read, since it may be replaced meanwhile
OTHERS = 12  # unread columns that may tell two tables of like values apart
SHORT = 10_000  # rows up to which those are always read


class AbsorbedRows:
    """They come from a copy of a short file, a long one that has not changed, or a frame."""

    def __init__(self, opened: Opened) -> None:
        data, first = opened.data, opened.first
        self.data, self.wanted, self.header = data, opened.wanted, first.header
        self.length = None if opened.rest else first.length
        self.stamp: list[tuple[int, int]] = []
        self.table = None
        if frames.is_frame(data.source):
            self.data = data if data.is_lazy else replace(data, source=frames.snapshot(data.source))
        elif not data.is_file:
            self.data, self.table = BY_NAME, first
        elif data.is_pipe:
            self.table = None if opened.rest else first
        elif os.path.isfile(data.source) and os.path.getsize(data.source) <= HELD:
            with open(data.source, "rb") as file:
                self.data = replace(data, source=FileCopy(first.source, file.read()))
        else:
            self.data, self.stamp = replace(data, source=os.path.abspath(data.source)), _stamp(data)
        if data.is_lazy and not (data.is_file or opened.rest or data.is_dask):
            _ = self.fingerprint  # now, since nothing shows when what a query reads has changed

    @property
    def is_gone(self) -> bool:
        return self.table is None and (self.data.is_pipe or self.stamp != _stamp(self.data))

    def tables(self, wanted: Wanted | None = None) -> Iterator[Table]:
        if self.table is not None:
            yield self.table
        elif not self.is_gone:
            for table in batches(self.data.source, wanted or self.wanted, self.data.dialect):
                yield self.data.kept(table, self.wanted)

    @cached_property
    def fingerprint(self) -> Fingerprint | None:
        if self.is_gone:
            return None
        wanted = replace(self.wanted, spare=False, keys=frozenset(), times=True)
        others = frozenset([name for name in self.header if name and name not in wanted.names][:OTHERS])
        length = self.length or np.inf
        try:
            found = self._fingerprint(replace(wanted, keys=others) if length <= SHORT else wanted)
            if others and SHORT < length <= SPARE_ROWS and not is_varied(found):
                return self._fingerprint(replace(wanted, keys=others))
        except OSError:  # what a query read is gone
            return None
        return found

    def _fingerprint(self, wanted: Wanted) -> Fingerprint:
        if self.data.is_dask:
            from gaussdsl.data.partitions import fingerprint

            return fingerprint(self.data, wanted)
        return combined(Fingerprint.of(table, wanted) for table in self.tables(wanted))

    @cached_property
    def sha256(self) -> str | None:
        source = self.data.source
        if frames.is_frame(source) and not self.data.is_lazy and len(source) < TELLING_ROWS:
            return hashlib.sha256(frames.text(source).encode(errors="replace")).hexdigest()
        return self.digest(self.size) if self.size else None

    @cached_property
    def cells(self) -> set[str]:
        """The digest of the values by which format version 1 knew a short file."""
        return set(map(_cells, self.tables())) if self.length else set()

    @property
    def size(self) -> int:
        if isinstance(self.data.source, FileCopy):
            return len(self.data.source.content)
        return self.stamp[0][0] if len(self.stamp) == 1 and not self.is_gone else 0

    def digest(self, size: int) -> str | None:
        """The SHA-256 of a file's first bytes."""
        if isinstance(self.data.source, FileCopy):
            return hashlib.sha256(self.data.source.content[:size]).hexdigest()
        if not os.path.isfile(self.data.source):
            return None
        digest = hashlib.sha256()
        with open(self.data.source, "rb") as file:
            while size and (block := file.read(min(size, 2**20))):
                digest.update(block)
                size -= len(block)
        return digest.hexdigest()


def _cells(table: Table) -> str:
    digest = hashlib.sha256()
    for name in sorted(table.numbers):
        digest.update(np.nan_to_num(table.numbers[name], nan=np.inf).astype("<f8").tobytes())
    for name in sorted(table.labels):
        names, codes = np.append(table.labels[name].names.astype(str), ""), table.labels[name].codes
        digest.update("\0".join(np.sort(names).tolist()).encode())
        digest.update(names.argsort().argsort()[codes].astype("<i8").tobytes())
    return digest.hexdigest()


def _stamp(data: Data) -> list[tuple[int, int]]:
    """The size of each of a source's files, and when it was changed."""
    if not data.is_file or data.is_pipe:
        return []
    files = frames.parquet_files(data.source) if os.path.isdir(data.source) else [data.source]
    return [(status.st_size, status.st_mtime_ns) for status in map(os.stat, files)]
