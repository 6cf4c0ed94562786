"""The data files that a posterior has absorbed, so that none is counted twice."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gaussdsl.data import Table
from gaussdsl.errors import DataError

PROMPT = 4_000_000  # bytes up to which a file is digested as it is read; a longer one waits until needed
TELLING = 200  # bytes that two files do not begin with by chance
TELLING_ROWS = 20


@dataclass(frozen=True)
class Receipt:
    path: str
    size: int
    changed: int = 0  # when, in nanoseconds
    known: str | None = None
    cells: str | None = None  # a digest of the values, which saving the file again does not change

    @cached_property
    def digest(self) -> str | None:
        """The SHA-256 of the bytes that were read, unless the file has changed since."""
        if self.known is not None:
            return self.known
        unchanged = os.path.isfile(self.path) and os.stat(self.path).st_mtime_ns == self.changed
        return _digest(self.path, self.size) if unchanged else None


def receipt(source: Any, table: Table | None) -> Receipt | None:
    if not isinstance(source, str | os.PathLike) or not os.path.isfile(source):
        return None
    path, status = os.path.abspath(source), os.stat(source)
    if status.st_size > PROMPT:
        return Receipt(path, status.st_size, status.st_mtime_ns)
    cells = _cells(table) if table and (table.rows or 0) >= TELLING_ROWS else None
    return Receipt(path, status.st_size, status.st_mtime_ns, _digest(path, status.st_size), cells)


def _cells(table: Table) -> str:
    digest = hashlib.sha256()
    for name in sorted(table.numbers):
        digest.update(np.nan_to_num(table.numbers[name], nan=np.inf).astype("<f8").tobytes())
    for name in sorted(table.labels):
        names, codes = np.append(table.labels[name].names.astype(str), ""), table.labels[name].codes
        digest.update("\0".join(np.sort(names).tolist()).encode())
        digest.update(names.argsort().argsort()[codes].astype("<i8").tobytes())
    return digest.hexdigest()


def refuse_repeat(new: Receipt, absorbed: Sequence[Receipt]) -> None:
    name = os.path.basename(new.path)
    for old in absorbed:
        earlier = os.path.basename(old.path)
        if (old.size == new.size and old.digest == new.digest) or (old.cells and old.cells == new.cells):
            cause = f"{name} has already been absorbed{f', as {earlier}' * (earlier != name)}"
            raise DataError(f"{cause}, and its rows would count twice", fix="give only the new data")
    for old in sorted(absorbed, key=lambda old: old.size):
        if TELLING <= old.size < new.size and old.digest == _digest(new.path, old.size):
            earlier = os.path.basename(old.path)
            cause = f"{name} begins with the rows of {earlier}, which have already been absorbed"
            raise DataError(cause, fix="give only the new rows, or run on the whole file without resuming")


def _digest(path: str, size: int) -> str:
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        while size and (block := file.read(min(size, 2**20))):
            digest.update(block)
            size -= len(block)
    return digest.hexdigest()
