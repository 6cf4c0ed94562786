"""A record of each source that a posterior has absorbed, so that no row is counted twice, or lost by saving.

Most runs have one source and are never saved. So a record starts with only the means to read its source
again, and the fingerprint is computed when it is first compared or saved.
"""

import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from gaussdsl.data.datasets.fingerprint import Fingerprint, concatenate
from gaussdsl.data.datasets.repeat_detection import MIN_ROWS, Repeat, are_same, compare, differ_in_context
from gaussdsl.data.datasets.sources import Data, OpenedSource, map_reduce
from gaussdsl.data.formats import frames
from gaussdsl.data.formats.reading import FileCopy, batches
from gaussdsl.data.table import SPARE_ROWS, Table, Wanted
from gaussdsl.errors import DataError, option

COPIED_BYTES = 2**24  # a file up to this size is held in memory, since it may be replaced after the run
BLOCK_BYTES = 2**20  # a longer one is hashed in such blocks
UNREAD_COLUMNS = 12  # so many that the model does not read may tell two tables of equal values apart
UNREAD_ROWS = 10_000  # up to this length they are always fingerprinted, and beyond it only if they are needed
MIN_PREFIX_BYTES = 200  # two files may begin with fewer by chance
MIN_PREFIX_BITS = 20  # likewise, of the information in the order of their first rows


class Rereader:
    """Reads a source again: from a copy of a frame or a short file, or from a long file that is unchanged."""

    def __init__(self, opened: OpenedSource) -> None:
        data, first = opened.data, opened.first
        self.data, self.wanted, self.header = data, opened.wanted, first.header
        self.length = None if opened.rest else first.length
        self.is_by_name = False
        self.table: Table | None = None  # of a source that cannot be read again
        self.file_stats: list[tuple[int, int]] = []
        if frames.is_frame(data.source):
            self.data = data if data.is_lazy else replace(data, source=frames.snapshot(data.source))
        elif not data.is_file:
            self.data, self.table, self.is_by_name = Data(None), first, True
        elif data.is_pipe:
            self.table = None if opened.rest else first
        elif os.path.isfile(data.source) and os.path.getsize(data.source) <= COPIED_BYTES:
            with open(data.source, "rb") as file:
                self.data = replace(data, source=FileCopy(first.source, file.read()))
        else:
            self.data, self.file_stats = replace(data, source=os.path.abspath(data.source)), _file_stats(data)
        if data.is_lazy and not (data.is_file or opened.rest or data.is_dask):
            _ = self.fingerprint  # now, since nothing shows when the input of a polars query has changed

    @property
    def is_gone(self) -> bool:
        """Whether the rows were streamed from a pipe, or are in a long file that has changed."""
        return self.table is None and (self.data.is_pipe or self.file_stats != _file_stats(self.data))

    def tables(self, wanted: Wanted) -> Iterator[Table]:
        if self.table is not None:
            yield self.table
        elif not self.is_gone:
            for table in batches(self.data.source, wanted, self.data.dialect):
                yield self.data.usable_rows(table, self.wanted)

    def with_unread(self, columns: Iterable[str]) -> Wanted:
        """What a fingerprint needs: the model's columns, the times, and these others."""
        return replace(self.wanted, spare=False, keys=frozenset(columns), times=True)

    @cached_property
    def fingerprint(self) -> Fingerprint | None:
        if self.is_gone:
            return None
        unread = [name for name in self.header if name and name not in self.wanted.names][:UNREAD_COLUMNS]
        length = self.length or np.inf
        try:
            fingerprint = self._fingerprint(unread if length <= UNREAD_ROWS else [])
            if unread and UNREAD_ROWS < length <= SPARE_ROWS and not fingerprint.is_varied:
                return self._fingerprint(unread)
        except OSError:  # the input of a query is gone
            return None
        return fingerprint

    def _fingerprint(self, unread: list[str]) -> Fingerprint:
        wanted = self.with_unread(unread)
        of_batch = partial(Fingerprint.of, wanted=wanted)
        if self.data.is_dask:
            return map_reduce(self.data, wanted, of_batch, concatenate)[0]
        return concatenate(map(of_batch, self.tables(wanted)))

    @property
    def size(self) -> int:
        """In bytes, if the source is one file, and else 0."""
        if isinstance(self.data.source, FileCopy):
            return len(self.data.source.content)
        return self.file_stats[0][0] if len(self.file_stats) == 1 and not self.is_gone else 0

    @cached_property
    def sha256(self) -> str | None:
        """Of a file's bytes, or of all the cells of a frame too short for its fingerprint to decide."""
        source = self.data.source
        if frames.is_frame(source) and not self.data.is_lazy and len(source) < MIN_ROWS:
            return hashlib.sha256(frames.text(source).encode(errors="replace")).hexdigest()
        return self.prefix_sha256(self.size) if self.size else None

    def prefix_sha256(self, size: int) -> str | None:
        if isinstance(self.data.source, FileCopy):
            return hashlib.sha256(self.data.source.content[:size]).hexdigest()
        if not os.path.isfile(self.data.source):
            return None
        digest = hashlib.sha256()
        with open(self.data.source, "rb") as file:
            for start in range(0, size, BLOCK_BYTES):
                digest.update(file.read(min(size - start, BLOCK_BYTES)))
        return digest.hexdigest()

    @cached_property
    def version_1_digests(self) -> set[str]:
        return set(map(_version_1_digest, self.tables(self.wanted))) if self.length else set()


def _file_stats(data: Data) -> list[tuple[int, int]]:
    """The size and the time of the last change, for each of a source's files."""
    if not data.is_file or data.is_pipe:
        return []
    files = frames.parquet_files(data.source) if os.path.isdir(data.source) else [data.source]
    return [(status.st_size, status.st_mtime_ns) for status in map(os.stat, files)]


def _version_1_digest(table: Table) -> str:
    """The digest of the values by which version 1 of the saved format recognises a short file."""
    digest = hashlib.sha256()
    for name in sorted(table.numbers):
        digest.update(np.nan_to_num(table.numbers[name], nan=np.inf).astype("<f8").tobytes())
    for name in sorted(table.labels):
        names, codes = np.append(table.labels[name].names.astype(str), ""), table.labels[name].codes
        digest.update("\0".join(np.sort(names).tolist()).encode())
        digest.update(names.argsort().argsort()[codes].astype("<i8").tobytes())
    return digest.hexdigest()


@dataclass(frozen=True)
class SourceRecord:
    """What identifies one absorbed file, frame or set of named values. `detached` fills in the digests."""

    name: str
    is_by_name: bool = False  # values that are passed by name may be repeated
    size: int = 0
    sha256: str | None = None
    fingerprint: Fingerprint | None = None
    version_1_digest: str | None = None  # in place of a fingerprint
    rereader: Rereader | None = None

    def detached(self) -> "SourceRecord":
        """With no more need of the source. One that cannot be read again gets a random digest."""
        if self.rereader is None:
            return self
        fingerprint, sha256 = self.rereader.fingerprint, self.rereader.sha256
        if not (fingerprint or sha256):
            sha256 = os.urandom(32).hex()
        return replace(self, sha256=sha256, fingerprint=fingerprint, rereader=None)


def admit(sources: Sequence[OpenedSource], absorbed: Sequence[SourceRecord]) -> tuple[SourceRecord, ...]:
    """The records, with one more for each source of observations. One that repeats another is refused."""
    added: list[SourceRecord] = []
    for opened in sources:
        name, wanted = opened.first.source, opened.wanted
        if wanted.outcomes.isdisjoint(opened.first.cells):
            continue
        new = Rereader(opened)
        if not (new.is_by_name or wanted.is_as_is(name)):
            for old in (*absorbed, *(each for each in added if not wanted.is_as_is(each.name))):
                if not old.is_by_name:
                    _refuse_repeat(name, new, old)
            absorbed = [old if old.is_by_name else old.detached() for old in absorbed]  # frees their copies
        added.append(SourceRecord(name, new.is_by_name, new.size, rereader=new))
    return (*absorbed, *added)


def _refuse_repeat(name: str, new: Rereader, old: SourceRecord) -> None:
    has_changed = old.rereader and old.rereader.is_gone and old.name == name and not new.data.is_pipe
    if repeat := Repeat.CHANGED if has_changed else _find_repeat(new, old.detached()):
        earlier = "an earlier one" if old.name == name else old.name
        alias = "" if os.path.basename(name) == os.path.basename(old.name) else f", as {earlier}"
        fix = f"give only the new rows; or if these are new, pass {option('as_is', [name])}"
        raise DataError(repeat.value.format(new=name, old=earlier, alias=alias), fix=fix)


def _find_repeat(new: Rereader, old: SourceRecord) -> Repeat | None:
    """The bytes are compared first, since that needs no parsing."""
    if old.sha256 and old.size == new.size and old.sha256 == new.sha256:
        return Repeat.SAME
    if MIN_PREFIX_BYTES <= old.size < new.size and old.sha256 == new.prefix_sha256(old.size):
        return Repeat.PREFIX
    if old.version_1_digest and old.version_1_digest in new.version_1_digests:
        return Repeat.SAME
    if not (old.fingerprint and new.fingerprint):
        return None
    ours, theirs = new.fingerprint, old.fingerprint
    may_have_grown = ours.rows > theirs.rows and ours.head == theirs.head and theirs.bits >= MIN_PREFIX_BITS
    return Repeat.PREFIX if may_have_grown and _begin_with([new], theirs) else compare(ours, theirs)


def _begin_with(sources: Sequence[Rereader], old: Fingerprint) -> bool:
    """Whether some sources, end to end, begin with the rows of a fingerprint."""
    parts, remaining = [], old.rows
    for source in sources:
        for table in source.tables(source.with_unread(old.others)):
            parts.append(Fingerprint.of(table.take(slice(remaining)), source.wanted))
            remaining -= parts[-1].rows
            if remaining <= 0:
                top = concatenate(parts)
                return (top.rows, top.ordered) == (old.rows, old.ordered) and not differ_in_context(top, old)
    return False


def lost_sources(ours: Sequence[SourceRecord], saved: Sequence[SourceRecord]) -> list[SourceRecord]:
    """The saved sources that are neither among ours nor, end to end, at the top of the rest of ours."""
    unmatched, lost = {k: record.detached() for k, record in enumerate(ours)}, []
    for old in saved:
        match = next((k for k, new in unmatched.items() if _is_same_source(new, old)), None)
        if match is None:
            lost.append(old)
        else:
            del unmatched[match]
    fingerprints = [old.fingerprint for old in lost if old.fingerprint]
    rest = [rereader for k in unmatched if (rereader := ours[k].rereader)]
    if lost and len(fingerprints) == len(lost) and _begin_with(rest, concatenate(fingerprints)):
        return []
    return lost


def _is_same_source(new: SourceRecord, old: SourceRecord) -> bool:
    same_bytes = new.sha256 is not None and new.sha256 == old.sha256
    p, q = new.fingerprint, old.fingerprint
    if not (p and q):
        return same_bytes
    if same_bytes:  # another model may read less of them
        return p.rows >= q.rows and set(p.outcomes) >= set(q.outcomes)
    return (p.is_varied or p.ordered == q.ordered) and are_same(p, q)


def dates_are_within(inner: Sequence[SourceRecord], outer: Sequence[SourceRecord]) -> bool:
    """Whether the dates of some sources lie in the range of others'. It is true if either has no dates."""
    ours, theirs = _end_times(inner), _end_times(outer)
    return not (ours and theirs) or min(theirs) <= min(ours) <= max(ours) <= max(theirs)


def _end_times(records: Sequence[SourceRecord]) -> list[int]:
    fingerprints = [record.detached().fingerprint for record in records]
    return [time for each in fingerprints if each and each.dated for time in each.dated[-1].times[[0, -1]]]
