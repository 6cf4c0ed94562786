"""Labels, as integer codes into a list of distinct names; and which spellings are one label.

*Keys* are the labels that a value brings along an axis: a dict's keys, or a frame's index and columns. They
stay a plain array of integers, datetime64 or text, so that equal ones are quickly seen to be so.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gaussdsl.arrays import Array, Ints
from gaussdsl.data.cells import MISSING, label, quoted
from gaussdsl.errors import DataError, did_you_mean

CACHED_BITS = 18  # a hash table of 2**18 slots stays in the processor's cache
COUNTING_RANGE = 4  # integers whose range is within so many times their number are counted, not sorted
HINTED_KEYS = 1000  # among more, a search for the nearest spelling takes too long

_PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")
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
        return _occurring(self.codes[rows], self.names, self.categories)

    def gather(self, positions: Ints) -> "Labels":
        """The cells at `positions`, where the position -1 is a missing cell."""
        is_identity = np.array_equal(self.codes, np.arange(len(self.names)))
        codes = positions if is_identity else np.append(self.codes, -1)[positions]
        return _occurring(codes, self.names, self.categories)

    def without(self, missing: Collection[str]) -> "Labels":
        """With these labels as missing cells."""
        gone = np.append(np.isin(self.names.astype(str), list(missing)), False)
        kept = tuple(name for name in self.categories if name not in missing)
        return _occurring(np.where(gone[self.codes], -1, self.codes), self.names, kept)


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


def _occurring(codes: Ints, names: Array, categories: tuple[str, ...] = ()) -> Labels:
    """Labels without the names that no code points to."""
    codes = np.asarray(codes, np.intp)
    occurs = np.zeros(len(names) + 1, bool)
    occurs[codes] = True
    kept = np.flatnonzero(occurs[:-1])
    if len(kept) == len(names):
        return Labels(codes, names, categories)
    recode = np.full(len(occurs), -1)
    recode[kept] = np.arange(len(kept))
    names = integers_if_plain(names[kept].tolist()) if names.dtype == object else names[kept]
    return Labels(np.asarray(recode[codes]), names, categories)


def integers_if_plain(names: Sequence[str]) -> Array:
    """Distinct names as integers, if that loses nothing of how each is written."""
    if all(map(_PLAIN_INTEGER.fullmatch, names)):
        numbers = list(map(int, names))
        if max(map(abs, numbers), default=0) < 2**63:
            return np.array(numbers, np.int64)
    return np.array(names, object)


def text_labels(cells: Iterable[str], as_typed: bool = False) -> Labels:
    """The labels of a flat run of text cells. Taken `as_typed`, only an empty cell is missing."""
    codes, distinct = _factorize_list(list(cells))
    names, missing = list(map(str.strip, distinct)), ("",) if as_typed else MISSING
    text = "\n".join(names)
    if not as_typed and (not text.isascii() or "  " in text or ".0" in text):  # or else all are canonical
        names = list(map(canonical, names))
    if names == distinct and not any(word in names for word in missing):
        return Labels(codes, integers_if_plain(names))
    # The spellings of a missing value take the first codes, which all become -1.
    recodes, known = _factorize_list([*missing, *names])
    recodes = np.maximum(recodes[len(missing) :] - len(missing), -1)
    return Labels(recodes[codes], integers_if_plain(known[len(missing) :]))


def _factorize_list(cells: list[str]) -> tuple[Ints, list[str]]:
    """Each cell's code, and the distinct cells in order of first appearance."""
    distinct = list(dict.fromkeys(cells))
    if len(distinct) == len(cells):
        return np.arange(len(cells)), distinct
    position = dict(zip(distinct, range(len(distinct)), strict=True))
    return np.fromiter(map(position.__getitem__, cells), np.intp, len(cells)), distinct


def factorize(cells: Any, hashes: Callable[[Any, int], Array], seed: int = 0) -> tuple[Ints, Ints]:
    """Factorise a numpy or polars column by a vectorised hash table, so that `cells[rows][codes] == cells`.

    Gives the codes, and one row for each distinct cell. The top bits of a 64-bit hash pick a slot, and each
    slot keeps one row. The cells that differ from their slot's have collided, and go round again with
    another seed and a larger table.
    """
    bits = min(len(cells).bit_length() + 1, CACHED_BITS + 3 * seed)
    slots = (hashes(cells, seed) >> np.uint64(64 - bits)).view(np.int64)
    table = np.full(1 << bits, -1)
    table[slots] = np.arange(len(slots))
    used = np.flatnonzero(table >= 0)
    rows = table[used]
    table[used] = np.arange(len(used))
    codes = table.take(slots)
    if len(rows) == len(cells):
        return codes, rows
    collided = np.flatnonzero(np.asarray(cells[rows][codes] != cells))
    if len(collided):
        their_codes, their_rows = factorize(cells[collided], hashes, seed + 1)
        codes[collided] = their_codes + len(rows)
        rows = np.concatenate([rows, collided[their_rows]])
    return codes, rows


def fixed_width_hashes(cells: Array, seed: int) -> Array:
    """A multilinear hash of numpy's text: Σ character * (a random odd weight), then xorshift and multiply."""
    characters = np.ascontiguousarray(cells).view(np.uint32).reshape(len(cells), -1)
    random = np.random.default_rng(seed).integers(2**64, size=characters.shape[1], dtype=np.uint64)
    weights = random | np.uint64(1)
    sums = np.einsum("ij,j->i", characters, weights)
    return np.asarray((sums ^ (sums >> np.uint64(32))) * weights[0])


def hashed_labels(cells: Array, as_typed: bool) -> Labels:
    """The labels of a flat array of numpy's text."""
    codes, rows = factorize(cells, fixed_width_hashes)
    return text_labels(cells[rows].tolist(), as_typed).gather(codes)


def integer_labels(cells: Ints) -> Labels:
    """The labels of an array of integers, by counting where they lie close together and else by sorting."""
    cells = cells.astype(np.int64, copy=False)
    low, high = (int(cells.min()), int(cells.max())) if cells.size else (0, 0)
    if high - low > COUNTING_RANGE * cells.size:
        names, codes = np.unique(cells, return_inverse=True)
        return Labels(codes.reshape(cells.shape), names)
    return _occurring(cells - low, low + np.arange(high - low + 1))


def joined(parts: Sequence[Labels]) -> Labels:
    """Columns end to end, with their names merged."""
    names = [part.names for part in parts]
    if all(some.dtype != object for some in names):
        merged = integer_labels(np.concatenate(names))
    else:
        codes, distinct = _factorize_list(np.concatenate([as_text(some) for some in names]).tolist())
        merged = Labels(codes, np.array(distinct, object))
    recodes = np.split(merged.codes, np.cumsum([len(some) for some in names])[:-1])
    pieces = [np.append(new, -1)[np.atleast_1d(part.codes)] for new, part in zip(recodes, parts, strict=True)]
    categories = dict.fromkeys(name for part in parts for name in part.categories)
    return Labels(np.concatenate(pieces), merged.names, tuple(categories))


def texts(names: Array) -> list[str]:
    return list(map(str, names.tolist()))


def as_text(names: Array) -> Array:
    return names if names.dtype == object else names.astype(str).astype(object)


def key_texts(keys: Array) -> list[str]:
    if keys.dtype == object:
        return keys.tolist()
    cells = keys.astype("M8[us]") if keys.dtype.kind == "M" else keys
    return [label(cell) or "" for cell in cells.tolist()]


def key_labels(keys: Array, held: Collection[str] = ()) -> Labels:
    """A key is never missing, even if it is NA. It keeps a spelling that the data has `held` as it is."""
    if keys.dtype.kind == "i":
        return integer_labels(keys)
    return text_labels((key if key in held else canonical(key) for key in key_texts(keys)), as_typed=True)


def joined_keys(parts: Sequence[Array]) -> Array:
    """Keys end to end, as text if they are of different kinds."""
    kinds = {part.dtype.kind for part in parts}
    if len(kinds) == 1 or kinds <= set("iuf"):
        return np.concatenate(parts)
    return np.array([text for part in parts for text in key_texts(part)], object)


def matching_order(ours: Array, theirs: Array, names: tuple[str, str]) -> Ints | None:
    """The permutation with `theirs[order] == ours`, or None if they are in that order already.

    `names` say what each belongs to, for the error when there is no such order.
    """
    if ours.dtype == theirs.dtype and np.array_equal(ours, theirs):
        return None
    if ours.dtype == theirs.dtype != object and len(ours) == len(theirs):  # quicker by sorting than as text
        our_order, their_order = ours.argsort(), theirs.argsort()
        ranked = ours[our_order]
        if np.array_equal(ranked, theirs[their_order]) and (ranked[1:] > ranked[:-1]).all():
            order = np.empty_like(our_order)
            order[our_order] = their_order
            return order
    wanted, found = (list(map(canonical, key_texts(keys))) for keys in (ours, theirs))
    if wanted == found:
        return None
    position = {key: k for k, key in enumerate(found)}
    if len(position) == len(found) == len(wanted) and position.keys() == set(wanted):
        return np.array([position[key] for key in wanted])
    raise _mismatch(wanted, found, names)


def _mismatch(ours: list[str], theirs: list[str], names: tuple[str, str]) -> DataError:
    fault = f"{names[0]} and {names[1]} cannot be matched by their labels"
    for name, keys, others in ((names[0], ours, set(theirs)), (names[1], theirs, set(ours))):
        if alone := next((key for key in keys if key not in others), None):
            hint = did_you_mean(alone, others.difference(keys)) if len(others) < HINTED_KEYS else None
            fix = "give both the same labels, or to match them by position, give plain lists"
            return DataError(f"{fault}: {quoted(alone)} is only in {name}", fix=hint or fix)
    repeated = Counter(ours + theirs).most_common(1)[0][0]
    fix = "give each value a label of its own, or put both in the same order"
    return DataError(f"{fault}: {quoted(repeated)} is repeated", fix=fix)
