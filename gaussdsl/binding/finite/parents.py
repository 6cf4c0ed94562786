"""Which finite unknowns each case of a statement reads.

In `y[t] ~ N(mu[z[t]] + b*z[t-1], 1)` every case has two parents, z[t] and z[t-1]. Whoever reads an element of
a definition takes on that element's parents.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gaussdsl import limits
from gaussdsl.arrays import Array, Ints
from gaussdsl.binding.evaluation import affine, subscripts
from gaussdsl.binding.evaluation.evaluator import Evaluator
from gaussdsl.binding.evaluation.expression import Evaluation
from gaussdsl.binding.evaluation.scope import Place, Run, Scope, places_of, scope_of
from gaussdsl.binding.layout.axes import Piece
from gaussdsl.errors import TooWide, listed
from gaussdsl.program import Expr, Index, Ref
from gaussdsl.program import expressions as ex

MOST_PARENTS = limits.TABLES.bit_length()  # of one case, as each at least doubles its table
MOST_CUTS = 100  # of one piece, where its cases read different pieces of a definition

Supports = Mapping[str, range]  # the values that each finite unknown may take


def numbered(shape: tuple[int, ...]) -> Ints:
    """The flat offset of each element. Narrow integers make a long chain's order quicker to find."""
    return np.arange(math.prod(shape), dtype=np.int32).reshape(shape)


class Elements(NamedTuple):
    """One element of a variable for each case."""

    name: str
    offsets: Ints  # in the flattened variable


class Reading(NamedTuple):
    """What one reference reads: a finite variable itself, or some `places` in a piece of a `definition`."""

    parents: list[Ints]  # for each of its own, the reader's number for it, along the axes within a case
    definition: FiniteParents | None = None
    places: Ints | None = None


class _Definition(NamedTuple):
    pieces: list[FiniteParents]
    piece_of: Ints  # each element
    place_of: Ints  # each element, among the flattened `elements` of its piece


class _MixedPieces(Exception):
    """The cases of a piece read different pieces of a definition."""

    def __init__(self, ref: Ref, piece_of_case: Ints) -> None:
        self.ref, self.piece_of_case = ref, piece_of_case


class ParentFinder:
    """Finds the parents of a piece's cases, among the finite unknowns that have these `supports`."""

    def __init__(self, constants: Evaluator, supports: Supports) -> None:
        self.constants, self.supports = constants, supports
        self.layout, self.program = constants.layout, constants.program
        self._definitions: dict[str, _Definition | None] = {}
        self._offsets: dict[str, Ints] = {}

    def parents(self, piece: Piece, expressions: Sequence[Expr] | None = None) -> list[FiniteParents]:
        """Of a piece, cut up so that the cases of each part read alike. By default all its operands count."""
        read = piece.statement.operands if expressions is None else expressions
        try:
            return [FiniteParents(piece, self, read)]
        except _MixedPieces as mixed:
            return [each for part in self._cut(piece, mixed) for each in self.parents(part, expressions)]

    def _cut(self, piece: Piece, mixed: _MixedPieces) -> Iterator[Piece]:
        """Along its first index that changes which piece is read."""
        sides = list(range(len(piece.box)))
        for target in piece.statement.targets[:1]:
            sides = [k for k, subscript in enumerate(target.subscripts) if isinstance(subscript, Index)]
        for axis, side in enumerate(sides):
            along = np.moveaxis(mixed.piece_of_case[0], axis, 0)
            changes = (along[1:] != along[:-1]).reshape(len(along) - 1, along[0].size)
            cuts = 1 + np.flatnonzero(changes.any(axis=1))
            if 0 < len(cuts) <= MOST_CUTS:
                for start, stop in pairwise([0, *cuts.tolist(), len(along)]):
                    box = *piece.box[:side], piece.box[side][start:stop], *piece.box[side + 1 :]
                    yield Piece(piece.statement, box)
                return
        raise self._untabulated(mixed.ref, "has pieces that are read together")

    def definition(self, ref: Ref) -> _Definition:
        if ref.name not in self._definitions:
            self._definitions[ref.name] = None  # while it is being worked out
            pieces = [each for piece in self.layout.pieces(ref.name) for each in self.parents(piece)]
            piece_of, place_of = np.zeros((2, math.prod(self.layout.shape(ref.name))), int)
            for number, each in enumerate(pieces):
                piece_of[each.elements] = number
                place_of[each.elements.ravel()] = np.arange(each.elements.size)
            self._definitions[ref.name] = _Definition(pieces, piece_of, place_of)
        if (found := self._definitions[ref.name]) is None:
            raise self._untabulated(ref, "reads its own earlier values")
        return found

    def _untabulated(self, ref: Ref, how: str) -> TooWide:
        finite = listed(sorted(self.program.parents(ref.name).intersection(self.supports)))
        cause = f"{finite} cannot be summed out, as the definition of {ref.name} {how}"
        fix = f"give {ref.name} a finite distribution of its own, or read {finite} itself"
        return TooWide(cause, ref.span, fix)

    # References

    def is_tabulated(self, name: str) -> bool:
        """Whether a name is one of the finite unknowns, or is defined by some."""
        is_defined = name in self.program.derived and not self.program.parents(name).isdisjoint(self.supports)
        return name in self.supports or is_defined

    def as_read(self, ref: Ref) -> Ref:
        """With an unknown subscript any element may be the one that is picked, so the whole array is read."""
        read = self.program.depends(*ref.subscripts)
        if any(name in self.supports or name not in self.layout.observed for name in read):
            return replace(ref, subscripts=(), shape=self.program.shapes[ref.name])
        return ref

    def references(self, nodes: Iterable[Expr], scope: Scope) -> Iterator[tuple[Ref, Scope]]:
        """Those to tabulated names, each with the indices that are in force around it."""
        for node in (node for node in nodes if not self.program.depends(node).isdisjoint(self.supports)):
            if isinstance(node, Ref) and self.is_tabulated(node.name):
                yield self.as_read(node), scope
            if isinstance(node, ex.Reduction):
                yield from self.references([node.body], Evaluation(self.constants).within(node, scope))
            else:
                yield from self.references(node.children(), scope)

    def offsets(self, name: str, places: Sequence[Place], scope: Scope) -> Ints:
        """The flat offset of each element at some places, with the axes of a value in their scope."""
        if name not in self._offsets:
            self._offsets[name] = numbered(self.layout.shape(name))[None]
        return scope.take(self._offsets[name], places)


class FiniteParents:
    """The `parents` that some `expressions` have in each case of a piece, and the `shape` of their table."""

    def __init__(self, piece: Piece, finder: ParentFinder, expressions: Sequence[Expr]) -> None:
        self.piece, self.finder, self.expressions = piece, finder, expressions
        self.layout, self.supports = finder.layout, finder.supports
        self.scope = scope_of(piece, self.layout)
        self.count = math.prod(self.scope.shape)
        self.parents: list[Elements] = []
        self._readings: dict[tuple[Ref, tuple[tuple[str, Run], ...]], Reading] = {}
        for ref, scope in finder.references(expressions, self.scope):
            self.reading(ref, scope)
        self.shape = tuple(len(self.supports[parent.name]) for parent in self.parents)
        if math.prod(self.shape) > limits.TABLES:
            raise self.too_many()

    @property
    def name(self) -> str:
        """That of the statement's variable. A constraint has none."""
        return next((target.name for target in self.piece.statement.targets), "")

    @cached_property
    def elements(self) -> Ints:
        """(cases, a value's own axes): the flat offsets of the elements that the piece defines."""
        return self._by_case(self.finder.offsets(self.name, self._own_places(), self.scope))[0]

    def of_cases(self, array: Array) -> Array:
        """(batch, cases, own): the piece's part of an array that has its variable's axes."""
        return self._by_case(self.scope.take(array, self._own_places()))

    def _own_places(self) -> list[Place]:
        return places_of(self.piece, self.layout.axes(self.name))

    def _by_case(self, value: Array) -> Array:
        flat = affine.flatten(value, self.scope.shape)
        return affine.expand(flat, (len(flat), self.count, *flat.shape[2:]))

    def reading(self, ref: Ref, scope: Scope) -> Reading:
        if (key := (ref, tuple(scope.runs.items()))) not in self._readings:
            places = self.finder.constants.places(ref, scope)
            subscripts.require_defined(ref, places, scope, self.layout)
            self._readings[key] = self._read(ref, self.finder.offsets(ref.name, places, scope))
        return self._readings[key]

    def _read(self, ref: Ref, offsets: Ints) -> Reading:
        if ref.name in self.supports:
            return Reading([self._numbered(ref.name, offsets)])
        pieces, piece_of, place_of = self.finder.definition(ref)
        if np.ptp(numbers := piece_of[offsets]):
            raise _MixedPieces(ref, numbers)
        piece, places = pieces[numbers.flat[0]], place_of[offsets]
        cases = places // math.prod(piece.elements.shape[1:])
        return Reading([self._numbered(name, own[cases]) for name, own in piece.parents], piece, places)

    def _numbered(self, name: str, offsets: Ints) -> Ints:
        """A parent for each point along the axes within a case: those of a sum, or of a whole array."""
        by_case = self._by_case(offsets)[0]
        numbers = np.zeros(by_case.shape[1:], int)
        for at in np.ndindex(numbers.shape):
            numbers[at] = self._number(Elements(name, by_case[:, *at]))
        return numbers

    def _number(self, parent: Elements) -> int:
        for k, known in enumerate(self.parents):
            if known.name == parent.name and np.array_equal(known.offsets, parent.offsets):
                return k
        self.parents.append(parent)
        if len(self.parents) > MOST_PARENTS:
            raise self.too_many()
        return len(self.parents) - 1

    def described(self, case: int, state: int) -> str:
        """`z[3] = 1 and c = wet`: a case's parents at one of their joint values."""
        words = []
        for (name, offsets), k in zip(self.parents, np.unravel_index(state, self.shape), strict=True):
            words.append(self.layout.at_value(name, offsets[case], self.supports[name][k]))
        return " and ".join(words)

    def too_many(self) -> TooWide:
        statement, names = self.piece.statement, listed(dict.fromkeys(parent.name for parent in self.parents))
        cause = f"this network is too wide to sum: one statement ties together many values of {names},"
        cause += f" and its table would have more than {limits.TABLES:,} entries"
        fix = "let each case read a few elements, as in m[i] = a + b*z[i];"
        fix += " a count of like trials is a Binomial"
        return TooWide(cause, statement.span, fix)
