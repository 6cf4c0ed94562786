"""The labels that come with a value: a dict's keys, a Series' index, a frame's index and columns.

They are kept as a plain array of integers, datetime64 or text, so that equal ones are quickly seen to be so.
"""

from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np

from gaussdsl.arrays import Array, Ints
from gaussdsl.data.cells import label, quoted
from gaussdsl.data.labels import Labels, canonical, integer_labels, text_labels
from gaussdsl.errors import DataError, did_you_mean


def texts(keys: Array) -> list[str]:
    if keys.dtype.kind == "M":
        return [label(cell) or "" for cell in keys.astype("M8[us]").tolist()]
    return keys.tolist() if keys.dtype == object else [label(cell) or "" for cell in keys.tolist()]


def as_labels(keys: Array, held: Collection[str] = ()) -> Labels:
    """A key is never missing, even if it is NA. It keeps a spelling that the data has `held` as it is."""
    if keys.dtype.kind == "i":
        return integer_labels(keys)
    return text_labels((key if key in held else canonical(key) for key in texts(keys)), as_typed=True)


def concatenated(parts: Sequence[Array]) -> Array:
    """Keys end to end, as text if they are of different kinds."""
    kinds = {part.dtype.kind for part in parts}
    if len(kinds) == 1 or kinds <= set("iuf"):
        return np.concatenate(parts)
    return np.array([text for part in parts for text in texts(part)], object)


def matched(ours: Array, theirs: Array, names: tuple[str, str]) -> Ints | None:
    """The order that gives `theirs` the labels `ours`, or None if it has them already.

    `names` say what each belongs to, for the error when there is no such order.
    """
    if ours.dtype == theirs.dtype and np.array_equal(ours, theirs):
        return None
    if ours.dtype == theirs.dtype != object and len(ours) == len(theirs):
        rising, their_rising = ours.argsort(), theirs.argsort()
        ranked = ours[rising]
        if np.array_equal(ranked, theirs[their_rising]) and (ranked[1:] > ranked[:-1]).all():
            order = np.empty_like(rising)
            order[rising] = their_rising
            return order
    wanted, found = (list(map(canonical, texts(keys))) for keys in (ours, theirs))
    if wanted == found:
        return None
    position = {key: k for k, key in enumerate(found)}
    if len(position) == len(found) == len(wanted) and position.keys() == set(wanted):
        return np.array([position[key] for key in wanted])
    fault = f"{names[0]} and {names[1]} cannot be matched by their labels"
    for name, keys, others in ((names[0], wanted, set(found)), (names[1], found, set(wanted))):
        if alone := next((key for key in keys if key not in others), None):
            hint = did_you_mean(alone, others.difference(keys)) if len(others) < 1000 else None
            fix = "give both the same labels, or to match them by position, give plain lists"
            raise DataError(f"{fault}: {quoted(alone)} is only in {name}", fix=hint or fix)
    repeated = (Counter(wanted) + Counter(found)).most_common(1)[0][0]
    fix = "give each value a label of its own, or put both in the same order"
    raise DataError(f"{fault}: {quoted(repeated)} is repeated", fix=fix)
