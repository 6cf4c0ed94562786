"""The value of each name, worked out when first needed: data, constants and derived quantities."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import product

import numpy as np

from gaussdsl import limits
from gaussdsl.arrays import Floats, Mask
from gaussdsl.binding.evaluation import affine, observed, operators, subscripts
from gaussdsl.binding.evaluation.affine import Affine, Value
from gaussdsl.binding.evaluation.expression import Evaluation
from gaussdsl.binding.evaluation.scope import Place, Scope, in_place, scope_of
from gaussdsl.binding.layout.axes import Piece, label_numbers, slices
from gaussdsl.binding.layout.layout import Layout
from gaussdsl.data import Labels
from gaussdsl.errors import ModelError
from gaussdsl.families import Parameter
from gaussdsl.program import Define, Expr, Ref


class _Pending(Exception):
    """A recursion read an element that is not worked out yet."""


class Evaluator:
    """Each name's array has the axes (batch, the name's own).

    `values` stand in for random and fitted names, and `logs` for the logarithms of log-normal ones. What
    depends on none of them is shared with `base`. If `tolerant`, a batch member may hold values that are not
    finite. A subclass gives random variables values by overriding `builds` and `produce`.
    """

    def __init__(
        self,
        layout: Layout,
        values: Mapping[str, Value] | None = None,
        base: Evaluator | None = None,
        tolerant: bool = False,
    ) -> None:
        self.layout, self.program, self.base, self.tolerant = layout, layout.program, base, tolerant
        self.values = dict(values or {})
        self.logs: dict[str, Value] = {}
        self.varied: frozenset[str] = frozenset()  # the values that a search or an integral is trying
        # The parameters that such values have taken out of their range.
        self.out_of_range: set[tuple[Piece, Parameter]] = base.out_of_range if base else set()
        self._arrays: dict[str, Value] = {}
        self._data: dict[str, Floats] = {}
        self._has_missing: dict[str, bool] = {}
        self._pending: dict[str, Mask] = {}  # the elements of a recursion that are not worked out yet

    def given(self, values: Mapping[str, Value], varied: bool = False) -> Evaluator:
        """This evaluator with further values, which if they are `varied` may be impossible ones."""
        given = Evaluator(self.layout, {**self.values, **values}, self.base or self, self.tolerant or varied)
        given.varied = self.varied.union(values) if varied else self.varied
        return given

    def evaluate(self, node: Expr, scope: Scope | None = None, lenient: bool = False) -> Value:
        return self.evaluation(lenient).run(node, scope or Scope())

    def evaluation(self, lenient: bool = False) -> Evaluation:
        return Evaluation(self, lenient)

    def defined(self, name: str, node: Expr, scope: Scope, lenient: bool = False) -> Value:
        """The value that an expression gives to elements of a name. A Categorical holds its position."""
        if name not in self.program.categorical:
            return self.evaluate(node, scope, lenient)
        labels = self.evaluation(lenient).words(node, scope)
        if labels is None and self.layout.categories(name).labels is not None:
            labels = observed.as_labels(self.numbers(node, scope, lenient))
        if labels is None:
            return self.evaluate(node, scope, lenient)
        return observed.category_positions(name, labels, node.span, self.layout)

    def numbers(self, node: Expr, scope: Scope | None = None, lenient: bool = False) -> Floats:
        return operators.plain(self.evaluate(node, scope, lenient), node)

    def integer(self, node: Expr) -> int:
        return Evaluation(self).integer(node, self.numbers(node))

    def places(self, ref: Ref, scope: Scope) -> list[Place]:
        return Evaluation(self).places(ref, self.layout.axes(ref.name), scope)

    def data(self, name: str) -> Floats:
        """What is observed of a variable, with NaN for the rest."""
        if self.base:
            return self.base.data(name)
        if name not in self._data:
            self._data[name] = observed.assemble(name, self)
        return self._data[name]

    def array(self, name: str) -> Value:
        owner = self._owner(name)
        if name in owner.values:
            return owner.values[name]
        if name not in owner._arrays:
            owner._load(name)
        return owner._arrays[name]

    def has_missing(self, name: str) -> bool:
        """Whether any of a name's values is missing."""
        owner = self._owner(name)
        if owner.base and name not in self.program.random:
            return False  # it was worked out from values, strictly
        if name not in owner._has_missing:
            array = affine.compact(affine.offset_of(owner.array(name)))
            is_complete = name in owner.values or self.layout.is_complete(name, array)
            owner._has_missing[name] = not is_complete and math.isnan(array.min(initial=0.0))
        return owner._has_missing[name]

    def _owner(self, name: str) -> Evaluator:
        """The evaluator that holds a name: this one if its values bear on the name, and else the base."""
        if self.base is None or name in self.values:
            return self
        parents = self.program.parents(name) if name in self.program.derived else frozenset()
        return self.base if parents.isdisjoint(self.values) and parents.isdisjoint(self.logs) else self

    def _load(self, name: str) -> None:
        if name in self.program.variables and self.builds(name):
            for earlier in self.program.ancestry(name, self._is_unbuilt):  # so that no stack grows deep
                if earlier not in self.program.recursive.get(name, [name]):
                    self.array(earlier)
            self.build(name)
        elif name in self.program.variables:
            self._arrays[name] = self.data(name)
        else:
            self._arrays[name] = observed.column(name, self.layout)

    def _is_unbuilt(self, name: str) -> bool:
        return self.builds(name) and name not in self._owner(name)._arrays

    def labels(self, name: str) -> Labels | None:
        if name in self.program.categorical and (names := self.layout.categories(name).labels) is not None:
            return Labels(np.nan_to_num(affine.offset_of(self.array(name))).astype(int) - 1, names)
        if name in self.values or self._is_beyond_column(name):
            return None
        return observed.column_labels(name, self.layout)

    def _is_beyond_column(self, name: str) -> bool:
        """Whether a random variable has a start, such as z[0], that its column of data does not give."""
        if name not in self.program.random or name not in self.program.recursive:
            return False
        starts = (axis.positions.start for axis in self.layout.axes(name))
        return any(start != 1 for start in starts) or bool(self.layout.fixed_pieces(name))

    def read(self, ref: Ref, places: Sequence[Place], scope: Scope, lenient: bool) -> Value:
        """A name's elements at each point of a scope. None may be missing, unless `lenient`."""
        name, array = ref.name, self.array(ref.name)
        if name in self._pending and scope.take(self._pending[name], places).any():
            raise _Pending
        subscripts.require_defined(ref, places, scope, self.layout)
        value = subscripts.take(array, places, scope)
        if isinstance(value, Affine):
            return value
        if not lenient and name not in self._pending and self.has_missing(name):
            missing = scope.needed(np.isnan(value))
            if missing.any():
                self._blame_input(name)
                raise subscripts.missing(ref, places, scope, missing, self.layout)
        labels = self.labels(name) if name in self.program.categorical else None
        if labels and (numbers := label_numbers(labels.names)) is not None:  # a category is then its label
            padded = np.pad(numbers, 1, constant_values=np.nan)  # a search may try a code that is no category
            return padded.take(scope.take(labels.codes, places) + 1, mode="clip")
        return value

    def _blame_input(self, name: str) -> None:
        """A definition has a missing value: raise the error of the input that it comes from."""
        if name in self.program.variables and name not in self.program.random | self.program.recursive.keys():
            for piece in self.layout.pieces(name):
                self.evaluate(piece.statement.operands[0], scope_of(piece, self.layout))

    # Definitions

    def produce(self, piece: Piece, scope: Scope) -> Sequence[Value]:
        """A piece's value for each of its statement's targets."""
        statement = piece.statement
        assert isinstance(statement, Define)
        return [self.defined(statement.target.name, statement.value, scope, lenient=self.base is None)]

    def build(self, name: str) -> None:
        """Work out a name, with all that recurs through it, from its statements."""
        layout, variables = self.layout, self.program.variables
        recursive = [n for n in self.program.recursive.get(name, [name]) if n == name or self.builds(n)]
        group = list(dict.fromkeys(partner for n in recursive for partner in variables[n].partners))
        pieces = list(dict.fromkeys(piece for member in group for piece in self.pieces(member)))
        is_single = len(pieces) == len(group) == 1 and name not in self.program.recursive
        has_data = name in self.program.random and name in layout.observed
        if is_single and not has_data and layout.undefined(name) is None:
            # The value is the array, with no copy.
            (value,) = self.produce(pieces[0], scope_of(pieces[0], layout))
            self._arrays[name] = self._in_place(name, pieces[0], value)
            return
        for member in group:
            known = member in self.program.random and member in layout.observed
            self._arrays[member] = self.data(member).copy() if known else np.zeros((1, *layout.shape(member)))
            self._pending[member] = np.zeros((1, *layout.shape(member)), bool)
        try:
            self._fill(pieces)
        except BaseException:
            for member in group:
                del self._arrays[member]
            raise
        finally:
            for member in group:
                del self._pending[member]

    def pieces(self, name: str) -> Iterator[Piece]:
        return self.layout.pieces(name)

    def builds(self, name: str) -> bool:
        """Whether a name is worked out from its statements, and not taken from data or `values`."""
        return name not in self.program.random and name not in self.values

    def _in_place(self, name: str, piece: Piece, value: Value) -> Value:
        """A piece's value with the axes of its variable's array."""
        return in_place(value, piece, self.layout.shape(name)[len(piece.box) :])

    def _steps(self, pieces: list[Piece]) -> Iterator[Piece]:
        """A recursion cut into steps, earliest first. Axes without a lag stay whole."""
        recursions, steps = self.program.recursions, list[tuple[list[int], int, Piece]]()
        for piece in pieces:
            statement, name = piece.statement, piece.statement.targets[0].name
            axes = self.layout.axes(name)[: len(piece.box)]
            cut = [k for k, axis in enumerate(axes) if axis.lagged or name in recursions.possibly_cyclic]
            count = len(steps) + math.prod(len(piece.box[k]) for k in cut)
            limits.require(count, limits.STEPS, "steps of a recursion to work out one by one", statement.span)
            sides = [[range(t, t + 1) for t in r] if k in cut else [r] for k, r in enumerate(piece.box)]
            order = recursions.step_order[statement]
            steps += [([box[k].start for k in cut], order, Piece(statement, box)) for box in product(*sides)]
        return (piece for _, _, piece in sorted(steps, key=lambda step: step[:2]))

    def _fill(self, pieces: list[Piece]) -> None:
        """Whole pieces where they can be, as when a recursion passes through data; the rest step by step."""
        for piece in pieces:
            for target in piece.statement.targets:
                self._pending[target.name][:, *slices(piece.box, self.layout.axes(target.name))] = True
        pieces = [piece for piece in pieces if not self._try(piece)]
        pieces = list(self._steps(pieces)) if pieces else []
        while pieces:
            waiting = [piece for piece in pieces if not self._try(piece)]
            if len(waiting) == len(pieces):
                target = waiting[0].statement.targets[0]
                cause = f"there is a cycle: elements of {target.name} depend on one another"
                raise ModelError(cause, target.span)
            pieces = waiting[::-1]

    def _try(self, piece: Piece) -> bool:
        """Work a piece out, unless it reads an element that is still pending."""
        try:
            values = self.produce(piece, scope_of(piece, self.layout))
        except _Pending:
            return False
        for target, value in zip(piece.statement.targets, values, strict=True):
            name, where = target.name, slices(piece.box, self.layout.axes(target.name))
            array = affine.offset_of(self._arrays[name])
            value = operators.plain(self._in_place(name, piece, value), target)
            if len(value) > len(array):
                array = self._arrays[name] = affine.grow(array, (len(value), *array.shape[1:])).copy()
            array[:, *where] = value
            self._pending[name][:, *where] = False
        return True
