"""The sources whose rows a posterior has absorbed, so that none is counted twice or lost."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gaussdsl.data import Table, Wanted, batches, frames
from gaussdsl.data.fingerprint import (
    TELLING_BITS,
    TELLING_ROWS,
    Fingerprint,
    Repetition,
    combined,
    repetition,
)
from gaussdsl.data.reading import FileCopy
from gaussdsl.data.table import SPARE_ROWS
from gaussdsl.errors import DataError, option
from gaussdsl.numeric.binding.sources import Data, Opened

BY_NAME = Data(None)  # stands for values whose table is all that is kept
COPIED = (
    2**24
)  # bytes up to which a file is held as it was read, since it may be replaced before it is needed
TELLING_BYTES = 200  # that two files do not begin with by chance
OTHERS = 12  # unread columns that may tell two tables of like values apart
SHORT = 10_000  # rows up to which those are always read


@dataclass(frozen=True)
class Receipt:
    """What is known of one source. That costs nothing until it is needed, when the `rows` are read again."""

    name: str
    is_by_name: bool = False  # values that are passed by name may be repeated
    size: int = 0  # of a file
    sha256: str | None = None  # of a file's bytes, or of all the cells of a frame of a few rows
    fingerprint: Fingerprint | None = None
    cells: str | None = None  # a digest of the values, which format version 1 has in place of a fingerprint
    rows: Rows | None = None

    def settled(self) -> Receipt:
        """With no need of the source. One that cannot be read again is taken as unlike any other."""
        if self.rows is None:
            return self
        fingerprint = self.rows.fingerprint
        sha256 = self.rows.sha256 or (None if fingerprint else os.urandom(32).hex())
        return replace(self, sha256=sha256, fingerprint=fingerprint, rows=None)


class Rows:
    """A source's rows once more: from a copy of a short file, a long one that has not changed, or memory."""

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
        elif os.path.isfile(data.source) and os.path.getsize(data.source) <= COPIED:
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
            if others and SHORT < length <= SPARE_ROWS and not found.is_varied:
                return self._fingerprint(replace(wanted, keys=others))
        except OSError:  # what a query read is gone
            return None
        return found

    def _fingerprint(self, wanted: Wanted) -> Fingerprint:
        if self.data.is_dask:
            from gaussdsl.numeric.streaming.cluster import fingerprint

            return fingerprint(self.data, wanted)
        return combined(Fingerprint.of(table, wanted) for table in self.tables(wanted))

    @cached_property
    def sha256(self) -> str | None:
        source = self.data.source
        if frames.is_frame(source) and not self.data.is_lazy and len(source) < TELLING_ROWS:
            return hashlib.sha256(frames.text(source).encode(errors="replace")).hexdigest()
        return self.digest(self.size) if self.size else None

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


def _stamp(data: Data) -> list[tuple[int, int]]:
    """The size of each of a source's files, and when it was changed."""
    if not data.is_file or data.is_pipe:
        return []
    files = frames.parquet_files(data.source) if os.path.isdir(data.source) else [data.source]
    return [(status.st_size, status.st_mtime_ns) for status in map(os.stat, files)]


def admitted(sources: Sequence[Opened], absorbed: Sequence[Receipt]) -> tuple[Receipt, ...]:
    """The receipts with one for each source of observations, none of which may repeat an earlier one."""
    receipts = list(absorbed)
    for opened in (each for each in sources if not each.wanted.outcomes.isdisjoint(each.first.cells)):
        rows = Rows(opened)
        is_by_name = rows.data is BY_NAME
        new = Receipt(opened.first.source, is_by_name, rows.size, rows=rows)
        for k, old in enumerate(() if is_by_name or opened.wanted.is_as_is(new.name) else receipts):
            if not old.is_by_name and (k < len(absorbed) or not opened.wanted.is_as_is(old.name)):
                _refuse_repeat(new, rows, old)
                receipts[k] = old.settled() if k < len(absorbed) else old
        receipts.append(new)
    return tuple(receipts)


def _refuse_repeat(new: Receipt, rows: Rows, old: Receipt) -> None:
    name, earlier = new.name, "an earlier one" if old.name == new.name else old.name
    if old.rows and old.rows.is_gone and old.name == name and not rows.data.is_pipe:
        cause = f"{name} has changed since it was absorbed, so it may hold some of the same rows"
    elif (how := _repetition(rows, old.settled())) == "same":
        alias = "" if os.path.basename(name) == os.path.basename(old.name) else f", as {earlier}"
        cause = f"{name} has already been absorbed{alias}, and its rows would count twice"
    elif how == "begins":
        cause = f"{name} begins with the rows of {earlier}, which have already been absorbed"
    elif how == "overlaps":
        cause = f"{name} overlaps {earlier}, which has already been absorbed: they have the same dated rows"
    elif how == "shares":
        cause = f"{name} has many of the rows of {earlier}, which has already been absorbed"
    else:
        return
    raise DataError(cause, fix=f"give only the new rows; or if these are new, pass {option('as_is', [name])}")


def _repetition(new: Rows, old: Receipt) -> Repetition | None:
    if old.sha256 and old.size == new.size and old.sha256 == new.sha256:
        return "same"
    if TELLING_BYTES <= old.size < new.size and old.sha256 == new.digest(old.size):
        return "begins"
    if old.cells and new.length and any(old.cells == _cells(table) for table in new.tables()):
        return "same"
    if not ((theirs := old.fingerprint) and (ours := new.fingerprint)):
        return None
    may_have_grown = ours.rows > theirs.rows and ours.head == theirs.head and theirs.bits >= TELLING_BITS
    return "begins" if may_have_grown and _begin_with([new], theirs) else repetition(ours, theirs)


def _cells(table: Table) -> str:
    digest = hashlib.sha256()
    for name in sorted(table.numbers):
        digest.update(np.nan_to_num(table.numbers[name], nan=np.inf).astype("<f8").tobytes())
    for name in sorted(table.labels):
        names, codes = np.append(table.labels[name].names.astype(str), ""), table.labels[name].codes
        digest.update("\0".join(np.sort(names).tolist()).encode())
        digest.update(names.argsort().argsort()[codes].astype("<i8").tobytes())
    return digest.hexdigest()


def lacking(ours: Sequence[Receipt], theirs: Sequence[Receipt]) -> list[Receipt]:
    """Those of their sources whose rows are not among ours: as a source each, or at the top of the rest."""
    rest, lost = [(receipt, receipt.settled()) for receipt in ours], []
    for old in theirs:
        k = next((k for k, (_, new) in enumerate(rest) if _is_same(new, old)), None)
        if k is None:
            lost.append(old)
        else:
            del rest[k]
    known = [receipt.fingerprint for receipt in lost if receipt.fingerprint]
    sources = [receipt.rows for receipt, _ in rest if receipt.rows]
    return [] if not lost or (len(known) == len(lost) and _begin_with(sources, combined(known))) else lost


def are_within(inner: Sequence[Receipt], outer: Sequence[Receipt]) -> bool:
    """False if the dates of some sources show that they cannot all be among others."""
    prints = ([receipt.settled().fingerprint for receipt in some] for some in (inner, outer))
    ours, theirs = (
        [time for p in some if p and p.dated for time in p.dated[-1].times[[0, -1]]] for some in prints
    )
    return not (ours and theirs) or min(theirs) <= min(ours) <= max(ours) <= max(theirs)


def _is_same(a: Receipt, b: Receipt) -> bool:
    p, q = a.fingerprint, b.fingerprint
    if not (p and q):
        return a.sha256 is not None and a.sha256 == b.sha256
    if a.sha256 and a.sha256 == b.sha256:
        return p.rows >= q.rows and set(p.outcomes) >= set(q.outcomes)  # the model may read it otherwise
    is_equal = (p.rows, p.total) == (q.rows, q.total) and (p.is_varied or p.ordered == q.ordered)
    return is_equal and not p.is_of_others(q)


def _begin_with(sources: Sequence[Rows], old: Fingerprint) -> bool:
    parts, left = [], old.rows
    for rows in sources:
        for table in rows.tables(replace(rows.wanted, spare=False, keys=frozenset(old.others), times=True)):
            parts.append(Fingerprint.of(table.take(slice(left)), rows.wanted))
            if (left := left - parts[-1].rows) <= 0:
                top = combined(parts)
                return (top.rows, top.ordered) == (old.rows, old.ordered) and not top.is_of_others(old)
    return False
