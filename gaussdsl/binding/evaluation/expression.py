"""The value of an expression at every point of a scope."""

from collections.abc import Sequence
from functools import reduce
from typing import Protocol

import numpy as np

from gaussdsl import limits
from gaussdsl.arrays import EXACT_INTEGERS, Floats, Ints
from gaussdsl.binding.evaluation import affine, operators, subscripts
from gaussdsl.binding.evaluation.affine import Affine, Value
from gaussdsl.binding.evaluation.operators import plain
from gaussdsl.binding.evaluation.scope import Place, Run, Scope, first
from gaussdsl.binding.layout.axes import Axis, dated_position
from gaussdsl.binding.layout.layout import Layout
from gaussdsl.data import Labels
from gaussdsl.errors import DataError, ModelError
from gaussdsl.program import FUNCTIONS, Expr, Index, Ref
from gaussdsl.program import expressions as ex


class Environment(Protocol):
    """Where an expression's names get their values."""

    layout: Layout
    logs: dict[str, Value]
    tolerant: bool

    def read(self, ref: Ref, places: Sequence[Place], scope: Scope, lenient: bool) -> Value: ...
    def labels(self, name: str) -> Labels | None: ...
    def numbers(self, node: Expr, scope: Scope | None = None, lenient: bool = False) -> Floats: ...
    def defined(self, name: str, node: Expr, scope: Scope, lenient: bool = False) -> Value: ...
    def places(self, ref: Ref, scope: Scope) -> list[Place]: ...


class Evaluation:
    """One expression being evaluated. If it is `lenient`, missing values pass through as NaN."""

    def __init__(self, names: Environment, lenient: bool = False) -> None:
        self.names, self.layout, self.lenient = names, names.layout, lenient
        self.faults: set[str] = set()
        self.blamed: tuple[Expr, Scope] | None = None

    def run(self, node: Expr, scope: Scope) -> Value:
        """The value, which is finite. The processor's flags say when that needs checking."""
        with np.errstate(all="call", under="ignore", call=lambda fault, _: self.faults.add(fault)):
            value = self.value(node, scope)
            if self.blamed and not self.names.tolerant:
                parts = [affine.offset_of(value), *(coef for coef, _ in affine.terms_of(value))]
                undefined = "invalid value" in self.faults
                if any(np.isinf(part).any() or (undefined and np.isnan(part).any()) for part in parts):
                    raise self._not_finite(*self.blamed)
        return value

    def _not_finite(self, node: Expr, scope: Scope) -> DataError:
        bad = ~np.isfinite(affine.offset_of(self.value(node, scope)))
        children = () if isinstance(node, ex.Reduction | Ref) else node.children()
        operands = [o for child in children if not isinstance(o := self.value(child, scope), Affine)]
        alike = [o for o in operands if o.ndim == bad.ndim and o.shape <= bad.shape]
        at = first(reduce(np.logical_and, [~np.isnan(operand) for operand in alike], bad))
        where = scope.describe(at) or (f" at element {at[-1] + 1}" if bad.ndim > 1 + scope.depth else "")
        cause = f"this is not finite{where}"
        if quoted := [f"{affine.expand(operand, bad.shape)[at]:g}" for operand in alike]:
            cause += f": it is worked out from {' and '.join(quoted)}"
        return DataError(cause, node.span)

    def value(self, node: Expr, scope: Scope) -> Value:
        value = self._value(node, scope)
        if self.faults and not self.blamed:
            self.blamed = node, scope
        return value

    def _value(self, node: Expr, scope: Scope) -> Value:
        lead = 1 + scope.depth
        match node:
            case ex.Number(value=number):
                return np.full((1,) * lead + self._sides(node), float(number))
            case ex.IdentityMatrix(shape=()):
                return np.ones((1,) * lead)
            case ex.IdentityMatrix():
                return operators.identity(self._sides(node)[0], node)[(None,) * lead]
            case Ref(name=name):
                places = self.places(node, self.layout.axes(name), scope)
                return self.names.read(node, places, scope, self.lenient)
            case ex.Binary(op="@") if (product := self._sparse_product(node, scope)) is not None:
                return product
            case ex.Binary(op=op, left=left, right=right):
                return operators.binary(op, self.value(left, scope), self.value(right, scope), lead, node)
            case ex.Add(terms=terms):
                total = self.value(terms[0], scope)
                for term in terms[1:]:
                    total = self._add(total, term, scope, node)
                return total
            case ex.Negate(operand=operand):
                return affine.negate(self.value(operand, scope))
            case Index() | ex.Text():
                return self._number(node, scope)
            case ex.Compare():
                return self._compare(node, scope)
            case ex.Transpose(operand=operand):
                return operators.transpose(self.value(operand, scope), lead)
            case ex.Vector():
                return self._vector(node, scope)
            case ex.Element(array=array):
                return self.element(node, self.value(array, scope), array.shape, scope)
            case ex.Call():
                return self._whole(node, self._call(node, scope), scope)
            case ex.Reduction():
                return self._whole(node, self._reduction(node, scope), scope)
        if not self.lenient:
            raise ModelError("a value is needed here; only an observed variable may be missing", node.span)
        return np.full((1,) * lead, np.nan)

    def _sides(self, node: Expr) -> tuple[int, ...]:
        return tuple(len(self.layout.axis(dim)) for dim in node.shape)

    def _whole(self, node: ex.Call | ex.Reduction, value: Value, scope: Scope) -> Value:
        """One missing input must not pass through a total such as mean(x), and make every value missing."""
        is_total = FUNCTIONS[node.function].kind == "reduction"
        if not (self.lenient and is_total and scope.runs.keys().isdisjoint(ex.indices_in(node))):
            return value
        return Evaluation(self.names).value(node, scope) if np.isnan(affine.offset_of(value)).any() else value

    def _add(self, total: Value, term: Expr, scope: Scope, node: Expr) -> Value:
        minus = isinstance(term, ex.Negate)
        value = self.value(term.operand if isinstance(term, ex.Negate) else term, scope)
        a, b = operators.aligned([total, value], 1 + scope.depth, node)
        if isinstance(a, Affine) or isinstance(b, Affine):
            return affine.add(a, affine.negate(b) if minus else b)
        return a - b if minus else a + b

    # Subscripts and labels

    def places(self, node: Ref | ex.Element, axes: Sequence[Axis], scope: Scope) -> list[Place]:
        """The offsets that a node's subscripts pick along these axes."""
        places: list[Place] = []
        for subscript, axis in zip(node.subscripts, axes, strict=False):
            index, offset = ex.shift(subscript) or ("", 0)
            picked: subscripts.Picked
            if index and (axis.labels is None or axis.worded or index in scope.labelled):
                run = scope.runs[index]
                picked = Run(run.axis, range(run.values.start + offset, run.values.stop + offset))
            elif (position := dated_position(subscript, axis.rows)) is not None:
                picked = scope.grid(position).astype(float)
            else:
                picked = self.words(subscript, scope) or plain(self.value(subscript, scope), subscript)
            places.append(subscripts.locate(picked, axis, scope, node, subscript, self.layout))
        return places

    def element(self, node: Ref | ex.Element, value: Value, shape: ex.Shape, scope: Scope) -> Value:
        """What a node's subscripts pick from the value of a whole array, which has this shape."""
        places = self.places(node, tuple(map(self.layout.axis, shape)), scope)
        own = [Run(axis, range(size)) for axis, size in enumerate(scope.shape)]
        return subscripts.take(value, [*own, *places], scope)

    def words(self, node: Expr, scope: Scope) -> Labels | None:
        """The value as labels, if it has them."""
        if isinstance(node, ex.Text):
            return Labels(scope.grid(0), np.array([node.value], object))
        if isinstance(node, Index) and (axis := scope.labelled.get(node.name)) and axis.labels is not None:
            return Labels(scope.grid(scope.runs[node.name]) - 1, axis.labels)
        if not isinstance(node, Ref) or (labels := self.names.labels(node.name)) is None:
            return None
        places = self.places(node, self.layout.axes(node.name), scope)
        codes = affine.compact(scope.take(labels.codes, places))
        if not self.lenient and codes.min(initial=0) < 0:
            raise subscripts.missing(node, places, scope, codes < 0, self.layout)
        return Labels(codes, labels.names)

    def _number(self, node: Index | ex.Text, scope: Scope) -> Floats:
        words = self.words(node, scope)
        if isinstance(node, Index) and words is None:
            return scope.grid(scope.runs[node.name]).astype(float)
        assert words
        if words.names.dtype == object:
            raise ModelError(f"a number is needed here, not the label {str(words.names[0])!r}", node.span)
        return words.names[words.codes].astype(float)

    def _compare(self, node: ex.Compare, scope: Scope) -> Floats:
        words = [self.words(operand, scope) for operand in node.operands]
        operands: list[Value]
        if node.is_equality and all(words):
            operands = list(subscripts.common_codes([w for w in words if w], node))
        else:
            operands = [self.value(operand, scope) for operand in node.operands]
        aligned = operators.aligned(operands, 1 + scope.depth, node)
        return operators.compare(node.ops, [plain(value, node) for value in aligned])

    # Arrays and functions

    def _sparse_product(self, node: ex.Binary, scope: Scope) -> Value | None:
        """`X @ w`, `X[i] @ w` or `w @ X[i]`, if X is sparse and w is one vector for the whole scope."""
        indices = tuple(range(1, 1 + scope.depth))
        for ref, other in (node.left, node.right), (node.right, node.left):
            if not isinstance(ref, Ref) or (matrix := self.layout.sparse_input(ref.name)) is None:
                continue
            if len(ref.subscripts) == 1 or (ref is node.left and not ref.subscripts):
                vector = self.value(other, scope)
                if vector.shape[1:] == (*(1,) * scope.depth, matrix.shape[1]):
                    vector = affine.rearrange(vector, lambda array: array.squeeze(indices))
                    places = self.places(ref, self.layout.axes(ref.name), scope)
                    return subscripts.take(affine.sparse_product(matrix, vector), places, scope)
        return None

    def _vector(self, node: ex.Vector, scope: Scope) -> Value:
        lead = 1 + scope.depth
        items = node.items
        if node.labels and (axis := self.layout.axis(node.shape[0])).labels is not None:
            items = tuple(items[k] for k in np.argsort(axis.find(np.array(node.labels, object))))
        unsigned = (item.operand if isinstance(item, ex.Negate) else item for item in items)
        if all(
            isinstance(item, ex.Number) and not item.shape for item in unsigned
        ):  # as a long list of data is
            return np.array([float(ex.literal(item) or 0) for item in items]).reshape(*(1,) * lead, -1)
        if not all(isinstance(item, ex.Vector) and not item.labels for item in items):
            return operators.stack([self.value(item, scope) for item in items], lead, node)
        rows = [[self.value(entry, scope) for entry in row.children()] for row in items]
        if all(entry.ndim == lead + 2 for row in rows for entry in row):
            return operators.blocks(rows, lead, node)
        return operators.stack([operators.stack(row, lead, node) for row in rows], lead, node)

    def _call(self, node: ex.Call, scope: Scope) -> Value:
        lead, function, argument = 1 + scope.depth, node.function, node.argument
        if function == "len":
            return np.full((1,) * lead, float(self._length(argument, node)))
        if function == "log" and isinstance(argument, Ref) and argument.name in self.names.logs:
            places = self.places(argument, self.layout.axes(argument.name), scope)
            return subscripts.take(self.names.logs[argument.name], places, scope)
        value = self.value(argument, scope)
        if FUNCTIONS[function].kind == "elementwise":
            return getattr(np, FUNCTIONS[function].numpy)(plain(value, node))
        if function == "eye":
            side = max(0, self.integer(argument, plain(value, node)))
            return operators.identity(side, node)[(None,) * lead]
        if FUNCTIONS[function].kind == "matrix":
            return operators.matrix_function(function, plain(value, node), lead, node)
        for dim in argument.shape:
            if (fitted := self.layout.fitted_offsets(dim, node)) is not None:
                value = affine.select(value, lead, fitted)
            value = operators.reduction(function, value, lead, value.shape[lead], node)
        return value

    def _length(self, array: Expr, call: Expr) -> int:
        if not array.shape:
            return 1
        fitted = self.layout.fitted_offsets(array.shape[0], call)
        return len(self.layout.axis(array.shape[0]) if fitted is None else fitted)

    def within(self, node: ex.Reduction, scope: Scope) -> Scope:
        """The scope of a body. All the loops make one grid, masked where a range reads an earlier index."""
        inner = scope
        for loop in node.loops:
            low, high = (self.integers(end, plain(self.value(end, inner), end)) for end in loop.children())
            values = range(low.min(), high.max() + 1)
            count = len(values) * np.prod(inner.shape, dtype=float)
            limits.require(count, limits.ELEMENTS, "terms in a sum", node.span)
            inner = inner.enter(loop.index, values)
            if low.size > 1 or high.size > 1:
                grid = inner.grid(inner.runs[loop.index])
                mask = (low[..., None] <= grid) & (grid <= high[..., None])
                inner = Scope(inner.runs, inner.labelled, mask if inner.mask is None else mask & inner.mask)
        return inner

    def _reduction(self, node: ex.Reduction, scope: Scope) -> Value:
        inner = self.within(node, scope)
        lead, lengths = 1 + scope.depth, inner.shape[scope.depth :]
        if not all(lengths):
            return operators.reduction(node.function, affine.zeros((*(1,) * lead, 0)), lead, 0, node)
        value = self.value(node.body, inner)
        if inner.mask is not None:
            return operators.masked_reduction(node.function, value, inner.mask, lead, lengths, node)
        for length in lengths:
            value = operators.reduction(node.function, value, lead, length, node)
        return value

    def integers(self, node: Expr, value: Floats) -> Ints:
        limits.require(np.abs(value).max(), EXACT_INTEGERS, "steps in a range", node.span)
        if (fractional := value != np.floor(value)).any():
            raise ModelError(f"a whole number is needed here, not {value[fractional][0]:g}", node.span)
        return value.astype(int)

    def integer(self, node: Expr, value: Floats) -> int:
        if value.size != 1:
            raise ModelError("a single constant is needed here", node.span)
        return self.integers(node, value).item()
