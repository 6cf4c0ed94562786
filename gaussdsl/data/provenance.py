"""The sources whose rows a posterior has absorbed, so that none is counted twice or lost."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace

from gaussdsl.data.fingerprint import Fingerprint, combined
from gaussdsl.data.repetition import (
    Repetition,
    are_other_rows,
    have_equal_values,
    is_varied,
    may_have_grown,
    repetition,
)
from gaussdsl.data.rereading import BY_NAME, AbsorbedRows
from gaussdsl.data.sources import Opened
from gaussdsl.errors import DataError, option

TELLING_BYTES = 200  # that two files do not begin with by chance


@dataclass(frozen=True)
class FileDigest:
    """What is known of one source. That costs nothing until it is needed, when the `rows` are read again."""

    name: str
    is_by_name: bool = False  # values that are passed by name may be repeated
    size: int = 0  # of a file
    sha256: str | None = None  # of a file's bytes, or of all the cells of a frame of a few rows
    fingerprint: Fingerprint | None = None
    cells: str | None = None  # a digest of the values, which format version 1 has in place of a fingerprint
    rows: AbsorbedRows | None = None

    def settled(self) -> "FileDigest":
        """With no need of the source. One that cannot be read again is taken as unlike any other."""
        if self.rows is None:
            return self
        fingerprint = self.rows.fingerprint
        sha256 = self.rows.sha256 or (None if fingerprint else os.urandom(32).hex())
        return replace(self, sha256=sha256, fingerprint=fingerprint, rows=None)


def admitted(sources: Sequence[Opened], absorbed: Sequence[FileDigest]) -> tuple[FileDigest, ...]:
    """The receipts with one for each source of observations, none of which may repeat an earlier one."""
    receipts = list(absorbed)
    for opened in (each for each in sources if not each.wanted.outcomes.isdisjoint(each.first.cells)):
        rows = AbsorbedRows(opened)
        is_by_name = rows.data is BY_NAME
        new = FileDigest(opened.first.source, is_by_name, rows.size, rows=rows)
        for k, old in enumerate(() if is_by_name or opened.wanted.is_as_is(new.name) else receipts):
            if not old.is_by_name and (k < len(absorbed) or not opened.wanted.is_as_is(old.name)):
                _refuse_repeat(new, rows, old)
                receipts[k] = old.settled() if k < len(absorbed) else old
        receipts.append(new)
    return tuple(receipts)


def _refuse_repeat(new: FileDigest, rows: AbsorbedRows, old: FileDigest) -> None:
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


def _repetition(new: AbsorbedRows, old: FileDigest) -> Repetition | None:
    if old.sha256 and old.size == new.size and old.sha256 == new.sha256:
        return "same"
    if TELLING_BYTES <= old.size < new.size and old.sha256 == new.digest(old.size):
        return "begins"
    if old.cells and old.cells in new.cells:
        return "same"
    if not ((theirs := old.fingerprint) and (ours := new.fingerprint)):
        return None
    if may_have_grown(ours, theirs) and _begin_with([new], theirs):
        return "begins"
    return repetition(ours, theirs)


def lacking(ours: Sequence[FileDigest], theirs: Sequence[FileDigest]) -> list[FileDigest]:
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


def are_within(inner: Sequence[FileDigest], outer: Sequence[FileDigest]) -> bool:
    """False if the dates of some sources show that they cannot all be among others."""
    prints = ([receipt.settled().fingerprint for receipt in some] for some in (inner, outer))
    ours, theirs = (
        [time for p in some if p and p.dated for time in p.dated[-1].times[[0, -1]]] for some in prints
    )
    return not (ours and theirs) or min(theirs) <= min(ours) <= max(ours) <= max(theirs)


def _is_same(a: FileDigest, b: FileDigest) -> bool:
    p, q = a.fingerprint, b.fingerprint
    if not (p and q):
        return a.sha256 is not None and a.sha256 == b.sha256
    if a.sha256 and a.sha256 == b.sha256:
        return p.rows >= q.rows and set(p.outcomes) >= set(q.outcomes)  # the model may read it otherwise
    is_equal = have_equal_values(p, q) and (is_varied(p) or p.ordered == q.ordered)
    return is_equal and not are_other_rows(p, q)


def _begin_with(sources: Sequence[AbsorbedRows], old: Fingerprint) -> bool:
    parts, left = [], old.rows
    for rows in sources:
        for table in rows.tables(replace(rows.wanted, spare=False, keys=frozenset(old.others), times=True)):
            parts.append(Fingerprint.of(table.take(slice(left)), rows.wanted))
            if (left := left - parts[-1].rows) <= 0:
                top = combined(parts)
                return (top.rows, top.ordered) == (old.rows, old.ordered) and not are_other_rows(top, old)
    return False
