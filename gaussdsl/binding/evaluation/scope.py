"""The indices in force while an expression is evaluated, and reading arrays at them.

A value has the axes (batch, one for each index, then its own). The members of a batch are alternative values
of the hyperparameters, or draws. Any of these axes but its own may have length 1.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from gaussdsl.arrays import Array, Ints, Mask, unravelled, with_axes
from gaussdsl.binding.evaluation import affine
from gaussdsl.binding.evaluation.affine import Affine, Value
from gaussdsl.binding.evaluation.operators import size_words
from gaussdsl.binding.layout.axes import Axis, Piece
from gaussdsl.binding.layout.layout import Layout
from gaussdsl.errors import DataError
from gaussdsl.program import Index


@dataclass(frozen=True)
class Run:
    """Consecutive integers along one of a scope's axes. Reading at a run is a slice, not a copy."""

    axis: int
    values: range


Place = int | Run | Ints  # offsets along one axis of an array


@dataclass(frozen=True)
class Scope:
    runs: dict[str, Run] = field(default_factory=dict)
    labelled: dict[str, Axis] = field(default_factory=dict)  # the indices that run over labels
    mask: Mask | None = None  # false where a range such as 1..t leaves a point of the grid out

    @property
    def depth(self) -> int:
        return len(self.runs)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(run.values) for run in self.runs.values())

    def enter(self, index: str, values: range) -> Scope:
        mask = None if self.mask is None else self.mask[..., None]
        return Scope({**self.runs, index: Run(self.depth, values)}, self.labelled, mask)

    def grid(self, place: Place) -> Ints:
        """A place as an array with this scope's axes."""
        if isinstance(place, Run):
            shape = [len(place.values) if axis == place.axis else 1 for axis in range(-1, self.depth)]
            return np.arange(place.values.start, place.values.stop).reshape(shape)
        return place if isinstance(place, np.ndarray) else np.full((1,) * (1 + self.depth), place)

    def take(self, array: Array, places: Sequence[Place]) -> Array:
        """array[batch, *places] for each point of the scope."""
        places = [0 if size == 1 else place for place, size in zip(places, array.shape[1:], strict=False)]
        runs = [place.axis for place in places if isinstance(place, Run)]
        if len(set(runs)) < len(runs) or any(isinstance(place, np.ndarray) for place in places):
            grids = list(map(self.grid, places))
            if len(grids) == 1 and len(grids[0]) == 1:
                return array.take(grids[0][0], axis=1)
            return array[self.grid(Run(-1, range(len(array)))), *grids]
        view = array[:, *(slice(p.values.start, p.values.stop) if isinstance(p, Run) else p for p in places)]
        if runs != sorted(runs):
            view = view.transpose(0, *(1 + np.argsort(runs)), *range(1 + len(runs), view.ndim))
        return view[:, *(slice(None) if axis in runs else None for axis in range(self.depth))]

    def needed(self, found: Mask) -> Mask:
        """A mask on a value, less the points that this scope leaves out."""
        if self.mask is None:
            return found
        return found & with_axes(self.mask, found.ndim)

    def describe(self, offsets: Sequence[int]) -> str:
        """` where i = 3`, from offsets along the axes of a value."""
        words = []
        for (index, run), offset in zip(self.runs.items(), offsets[1:], strict=False):
            position = run.values[offset]
            value = self.labelled[index].name(position) if index in self.labelled else position
            words.append(f"{index} = {value}")
        return f" where {', '.join(words)}" if words else ""


def first(mask: Mask) -> tuple[int, ...]:
    """The offsets of the first true entry."""
    return unravelled(mask.argmax(), mask.shape)


def scope_of(piece: Piece, layout: Layout) -> Scope:
    """The scope in which a statement defines, or observes, a box of elements."""
    statement, sides = piece.statement, list(piece.box)
    if statement.targets:
        pairs = zip(piece.box, statement.targets[0].subscripts, strict=True)
        sides = [side for side, subscript in pairs if isinstance(subscript, Index)]
    runs = {index: Run(axis, sides[axis]) for axis, index in enumerate(statement.indices)}
    free = (dim for dim in statement.plate if dim.loop is None)
    axes = {dim.index: layout.labelled.get(layout.program.index_set(dim)) for dim in free}
    return Scope(runs, {index: axis for index, axis in axes.items() if index and axis is not None})


def places_of(piece: Piece, axes: Sequence[Axis]) -> list[Place]:
    """Where a piece lies in its variable's array, as places in the piece's scope."""
    statement, places = piece.statement, list[Place]()
    for subscript, side, axis in zip(statement.targets[0].subscripts, piece.box, axes, strict=False):
        offsets = range(side.start - axis.positions.start, side.stop - axis.positions.start)
        if isinstance(subscript, Index):
            places.append(Run(statement.indices.index(subscript.name), offsets))
        else:
            places.append(offsets[0])
    return places


def in_place(value: Value, piece: Piece, own: tuple[int, ...]) -> Value:
    """A value from a piece's scope, shaped as that piece of a variable. `own` is an element's shape."""
    target, lead = piece.statement.targets[0], 1 + len(piece.statement.indices)
    if value.shape[lead:] not in ((), own):
        sizes = f"{target.span.text} is {size_words(own)}, but this gives {size_words(value.shape[lead:])}"
        raise DataError(f"the lengths disagree: {sizes}", piece.statement.span)
    value = affine.new_axes(value, lead, lead + len(own) - value.ndim)
    axes = (slice(None), *(slice(None) if isinstance(s, Index) else None for s in target.subscripts))
    value = affine.rearrange(value, lambda array: array[axes])
    offset = affine.expand(affine.offset_of(value), (value.shape[0], *map(len, piece.box), *own))
    return Affine(offset, value.terms) if isinstance(value, Affine) else offset
