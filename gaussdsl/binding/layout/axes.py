"""Where elements are: axes of positions or labels, and boxes of elements."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import count, repeat
from typing import Protocol

import numpy as np

from gaussdsl.arrays import EXACT_INTEGERS, Array, Floats, Ints
from gaussdsl.data import Labels
from gaussdsl.data.labels import canonical, integers_if_plain, texts
from gaussdsl.data.time_columns import COMPACT_DATE
from gaussdsl.program import Expr, Statement
from gaussdsl.program import expressions as ex

Box = tuple[range, ...]  # a range of positions for each axis


class RowNames(Protocol):
    @property
    def name(self) -> str: ...
    def names(self, positions: range) -> list[str]: ...
    def values(self, positions: range) -> Array | None: ...
    def position(self, date: str) -> int | None: ...


def dated_position(subscript: Expr, rows: RowNames | None) -> int | None:
    """The step that a subscript such as "2024-03-01" or 20240301 names, where the steps have names."""
    if rows is None:
        return None
    if isinstance(subscript, ex.Text):
        return rows.position(subscript.value)
    digits = str(ex.literal(subscript))
    return rows.position(digits) if COMPACT_DATE.fullmatch(digits) else None


@dataclass(frozen=True, eq=False)
class Axis:
    """The positions along one axis. On a labelled axis they are 1..n, and `labels` names them."""

    positions: range
    labels: Array | None = None
    lagged: bool = False
    rows: RowNames | None = None  # what results call the positions, if not by their numbers

    def __len__(self) -> int:
        return len(self.positions)

    @property
    def worded(self) -> bool:
        """Whether its labels are text, not integers."""
        return self.labels is not None and self.labels.dtype == object

    @property
    def texts(self) -> list[str]:
        """Its labels as text, if it has any."""
        return [] if self.labels is None else texts(self.labels)

    def name(self, position: int) -> str:
        return str(position if self.labels is None else self.labels[position - 1])

    def names(self, offsets: Ints) -> list[str]:
        """The subscripts that results show at these offsets."""
        if self.rows and len(offsets):
            low = int(offsets.min())
            names = self.rows.names(self.positions[low : int(offsets.max()) + 1])
            return list(map(names.__getitem__, (offsets - low).tolist()))
        return texts(offsets + self.positions.start if self.labels is None else self.labels[offsets])

    def find(self, names: Array) -> Ints:
        """The position of each label, or 0 where there is none."""
        found = np.fromiter(map(self._positions.get, texts(names), repeat(0)), int, len(names))
        for k in np.flatnonzero(found == 0):  # text in the model is as it was typed
            found[k] = self._positions.get(canonical(str(names[k])), 0)
        return found

    @cached_property
    def _positions(self) -> dict[str, int]:
        return dict(zip(self.texts, count(1), strict=False))


@dataclass(frozen=True)
class Piece:
    """A box of a variable's elements, and the statement that defines them."""

    statement: Statement
    box: Box


def element(name: str, axes: tuple[Axis, ...], offsets: tuple[int, ...]) -> str:
    """`theta[Alder]`, from offsets into the variable's array."""
    subscripts = [axis.name(axis.positions[k]) for axis, k in zip(axes, offsets, strict=False)]
    return f"{name}[{','.join(subscripts)}]" if subscripts else name


def slices(box: Box, axes: tuple[Axis, ...]) -> tuple[slice, ...]:
    """Where a box lies in the variable's array."""
    starts = [axis.positions.start for axis in axes]
    return tuple(slice(r.start - start, r.stop - start) for r, start in zip(box, starts, strict=False))


def hull(*ranges: range | None) -> range | None:
    """The shortest range that covers them all."""
    found = [r for r in ranges if r is not None]
    if any(found):
        return range(min(r.start for r in found if r), max(r.stop for r in found if r))
    return found[0] if found else None


def overlap(a: Box, b: Box) -> Box | None:
    common = tuple(range(max(r.start, s.start), min(r.stop, s.stop)) for r, s in zip(a, b, strict=True))
    return common if all(common) else None


def subtract(box: Box, removed: Box) -> Iterator[Box]:
    """Disjoint boxes that cover what is in `box` and not in `removed`."""
    common = overlap(box, removed)
    if common is None:
        yield box
        return
    for axis, (whole, cut) in enumerate(zip(box, common, strict=True)):
        for rest in filter(None, (range(whole.start, cut.start), range(cut.stop, whole.stop))):
            yield (*common[:axis], rest, *box[axis + 1 :])


def label_numbers(names: Array) -> Floats | None:
    """The labels as numbers, if they all are."""
    try:
        numbers = names.astype(float)
    except ValueError:
        return None
    return numbers if np.isfinite(numbers).all() else None


def integers(labels: Labels) -> Array | None:
    """The labels as integers (`007` and `7.0` are 7), if they all are."""
    if (numbers := label_numbers(labels.names)) is None:
        return None
    whole = (np.abs(numbers) < EXACT_INTEGERS).all() and (numbers == np.floor(numbers)).all()
    return numbers.astype(int) if whole else None


def sort_labels(names: list[Array]) -> Array:
    """The union of sets of labels, sorted as numbers if all are numbers."""
    if all(part.dtype != object for part in names):
        return np.unique(np.concatenate(names))
    words = sorted(label_set(*names))
    with suppress(ValueError):
        words = sorted(words, key=float)
    return integers_if_plain(words)


def label_set(*arrays: Array) -> set[str]:
    return {label for names in arrays for label in texts(names)}
