"""A column used as labels: each cell's code and the distinct names; and which spellings are one label."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gaussdsl.arrays import Array, Ints
from gaussdsl.data.cells import MISSING

PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")
_INVISIBLE = re.compile("[\u00ad\u200b\u200e\u200f\u2060\ufeff]")
_SPACES = re.compile("[ \u00a0\u2000-\u200a\u202f\u205f\u3000]+")
_WHOLE = re.compile(r"^(-?[0-9]+)\.0+$")
_NUMERAL = re.compile(r"\0\+?(-?)0*([0-9]+?)(?:[.,]([0-9]*?)0*)?(?=\0)")  # less the zeros that pad it


@dataclass(frozen=True)
class Labels:
    """`names[codes]` are the cells, and the code -1 is a missing one.

    The names are those that occur, in no set order: int64 when each is a plainly written integer, else text.
    """

    codes: Ints
    names: Array
    categories: tuple[str, ...] = ()  # those that a categorical column declares, used or not

    def take(self, rows: slice | Ints) -> "Labels":
        return self._with(self.codes[rows])

    def gather(self, positions: Ints) -> "Labels":
        """The cells at `positions`, where the position -1 is a missing cell."""
        if np.array_equal(self.codes, np.arange(len(self.names))):
            return self._with(positions)
        return self._with(np.append(self.codes, -1)[positions])

    def without(self, missing: Collection[str]) -> "Labels":
        """With these labels as missing cells."""
        gone = np.append(np.isin(self.names.astype(str), list(missing)), False)
        kept = tuple(name for name in self.categories if name not in missing)
        return replace(self._with(np.where(gone[self.codes], -1, self.codes)), categories=kept)

    def _with(self, codes: Ints) -> "Labels":
        found = occurring(codes, self.names)
        return Labels(found.codes, found.names, self.categories)


def canonical(cell: str) -> str:
    """The one spelling of a label: composed letters (NFC), single plain spaces, and 1 for 1.0."""
    text = unicodedata.normalize("NFC", _INVISIBLE.sub("", cell))
    return _WHOLE.sub(r"\1", _SPACES.sub(" ", text).strip())


def look_alikes(names: Sequence[str]) -> tuple[str, str] | None:
    """Two of these labels that differ only in letter case, spacing, typography or padding with zeros."""
    text = "\0".join(["", *(name.replace("\0", "") for name in names), ""])  # folded all at once, for speed
    text = "".join(unicodedata.normalize("NFKC", text).casefold().split())
    text = text.replace(".\0", "\0").replace("’", "'").replace("–", "-")
    folded = _NUMERAL.sub(r"\0\1\2.\3", text).split("\0")[1:-1]
    if len(set(folded)) == len(names):
        return None
    first: dict[str, str] = {}
    pairs = ((first.setdefault(key, name), name) for key, name in zip(folded, names, strict=True))
    return next(pair for pair in pairs if pair[0] != pair[1])


def occurring(codes: Ints, names: Array) -> Labels:
    """Labels without the names that no code points to."""
    codes = np.asarray(codes, np.intp)
    occurs = np.zeros(len(names) + 1, bool)
    occurs[codes] = True
    kept = np.flatnonzero(occurs[:-1])
    if len(kept) == len(names):
        return Labels(codes, names)
    recode = np.full(len(occurs), -1)
    recode[kept] = np.arange(len(kept))
    return Labels(
        np.asarray(recode[codes]), typed(names[kept].tolist()) if names.dtype == object else names[kept]
    )


def typed(names: Sequence[str]) -> Array:
    """Distinct names as integers, if that loses nothing of how each is written."""
    if all(map(PLAIN_INTEGER.fullmatch, names)):
        numbers = list(map(int, names))
        if max(map(abs, numbers), default=0) < 2**63:
            return np.array(numbers, np.int64)
    return np.array(names, object)


def text_labels(cells: Iterable[str], as_typed: bool = False) -> Labels:
    """The labels of a flat run of text cells. Taken `as_typed`, only an empty cell is missing."""
    codes, distinct = _coded(list(cells))
    names, missing = list(map(str.strip, distinct)), ("",) if as_typed else MISSING
    text = "\n".join(names)
    if not as_typed and (not text.isascii() or "  " in text or ".0" in text):
        names = list(map(canonical, names))
    if names == distinct and not any(word in names for word in missing):
        return Labels(codes, typed(names))
    recodes, known = _coded([*missing, *names])
    recodes = np.maximum(recodes[len(missing) :] - len(missing), -1)
    return Labels(recodes[codes], typed(known[len(missing) :]))


def _coded(cells: list[str]) -> tuple[Ints, list[str]]:
    """The distinct cells in order of first appearance, and the position of each cell among them."""
    distinct = list(dict.fromkeys(cells))
    if len(distinct) == len(cells):
        return np.arange(len(cells)), distinct
    position = dict(zip(distinct, range(len(distinct)), strict=True))
    return np.fromiter(map(position.__getitem__, cells), np.intp, len(cells)), distinct


def integer_labels(cells: Ints) -> Labels:
    """The labels of an array of integers, by counting where they lie close together and else by sorting."""
    cells = cells.astype(np.int64, copy=False)
    low, high = (int(cells.min()), int(cells.max())) if cells.size else (0, 0)
    if high - low > 4 * cells.size:
        names, codes = np.unique(cells, return_inverse=True)
        return Labels(codes.reshape(cells.shape), names)
    return occurring(cells - low, low + np.arange(high - low + 1))


def joined(parts: Sequence[Labels]) -> Labels:
    """Columns end to end, with their names merged."""
    names = [part.names for part in parts]
    if all(some.dtype != object for some in names):
        merged = integer_labels(np.concatenate(names))
    else:
        codes, distinct = _coded(np.concatenate([_as_text(some) for some in names]).tolist())
        merged = Labels(codes, np.array(distinct, object))
    recodes = np.split(merged.codes, np.cumsum([len(some) for some in names])[:-1])
    pieces = [np.append(new, -1)[np.atleast_1d(part.codes)] for new, part in zip(recodes, parts, strict=True)]
    categories = dict.fromkeys(name for part in parts for name in part.categories)
    return Labels(np.concatenate(pieces), merged.names, tuple(categories))


def _as_text(names: Array) -> Array:
    return names if names.dtype == object else names.astype(str).astype(object)
