"""A column used as labels: each cell's code, and the distinct names."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from gaussdsl.arrays import Array, Ints
from gaussdsl.data.cells import MISSING

PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")


@dataclass(frozen=True)
class Labels:
    """`names[codes]` are the cells, and the code -1 is a missing one.

    The names are those that occur, in no set order: int64 when each is a plainly written integer, else text.
    """

    codes: Ints
    names: Array

    def take(self, rows: slice | Ints) -> "Labels":
        return occurring(self.codes[rows], self.names)

    def gather(self, positions: Ints) -> "Labels":
        """The cells at `positions`, where the position -1 is a missing cell."""
        if np.array_equal(self.codes, np.arange(len(self.names))):
            return occurring(positions, self.names)
        return occurring(np.append(self.codes, -1)[positions], self.names)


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


def text_labels(cells: Iterable[str]) -> Labels:
    """The labels of a flat run of text cells."""
    codes, distinct = _coded(list(cells))
    names = list(map(str.strip, distinct))
    if names == distinct and not any(word in names for word in MISSING):
        return Labels(codes, typed(names))
    recodes, known = _coded([*MISSING, *names])
    recodes = np.maximum(recodes[len(MISSING) :] - len(MISSING), -1)
    return Labels(recodes[codes], typed(known[len(MISSING) :]))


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
    return Labels(np.concatenate(pieces), merged.names)


def _as_text(names: Array) -> Array:
    return names if names.dtype == object else names.astype(str).astype(object)
