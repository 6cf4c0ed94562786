"""Formulas worked out on data. A value has an axis for each open index, then rows and columns."""

import math
import operator
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from functools import reduce
from itertools import product

import numpy as np
import sympy as sp

from gaussdsl.families.ops import NUMPY, special
from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.names import Definition, Names
from gaussdsl.symbolic.terms import Plate, Range, Term
from gaussdsl.symbolic.values import numbers
from gaussdsl.symbolic.values.numbers import NoValue

EXACT = 20_000  # data values that are worked in fractions
CELLS = 30_000_000  # of one array of floats; a fraction counts as 100
FUNCTIONS: dict[type, Callable[..., Term]] = {
    sp.log: np.log,
    sp.exp: np.exp,
    sp.sin: np.sin,
    sp.cos: np.cos,
    sp.atan2: np.arctan2,
    tm.LogGamma: NUMPY.lgamma,
    sp.besseli: lambda order, x: special.iv(order, x),
    tm.LogBeta: NUMPY.log_beta,
    tm.LogFactorial: lambda n: NUMPY.lgamma(n + 1),
    tm.LogChoose: NUMPY.log_choose,
    tm.NormalCdf: lambda z: special.ndtr(z),
    tm.LogDet: lambda matrix: NUMPY.log_det(matrix)[..., None, None],
}
EXACTLY: dict[type, Callable[..., Term]] = {
    **{sp.Lt: operator.lt, sp.Le: operator.le, sp.Gt: operator.gt, sp.Ge: operator.ge},
    **{sp.Eq: operator.eq, sp.Ne: operator.ne, tm.Delta: operator.eq},
    **{sp.And: np.minimum, sp.Or: np.maximum, sp.Min: np.minimum, sp.Max: np.maximum},
    tm.Factors: operator.mul,
}
Indices = Mapping[Term, np.ndarray]


@dataclass(frozen=True)
class IndexedValues:
    """A name's values, and the position at which each of its axes starts."""

    values: np.ndarray
    starts: tuple[int, ...]


class TermEvaluator:
    def __init__(
        self, names: Names, data: Callable[[str], IndexedValues | None], exact: bool, steps: int
    ) -> None:
        """`steps` is the longest recursion to run."""
        self.names, self.data, self.exact, self.steps = names, data, exact, steps
        self._cells: dict[str, IndexedValues | NoValue] = {}
        self._elements: dict[tuple[str, tuple[int, ...]], np.ndarray] = {}
        self._running, self._lenient = 0, False

    def __call__(self, term: Term, plate: Plate = ()) -> np.ndarray:
        """An axis for each index of the plate, and then the value's own two."""
        reached = self.names.reach(term)
        for name in filter(
            reached.__contains__, self.names.definitions
        ):  # oldest first, so that none goes deep
            with suppress(NoValue):
                self._table(name)
        if (definition := self.names.definition(term)) and definition.symbol == term and definition.average:
            return self._table(tm.base(term).name).values.reshape(
                *(len(self.positions(r)) for r in plate), *self._shape(term)
            )
        return self._over(term, plate, {})

    def _over(self, term: Term, plate: Plate, outer: Indices) -> np.ndarray:
        indices, spans = dict(outer), [self.positions(each) for each in plate]
        for each, span in zip(reversed(plate), reversed(spans), strict=True):
            indices = self._opened(indices, each.symbol, span)
        with np.errstate(all="ignore"):
            value = self._value(term, indices)
        return np.broadcast_to(value, (*map(len, spans), *value.shape[-2:]))

    def positions(self, over: Range) -> range:
        return range(self._integer(over.low), self._integer(over.high) + 1)

    def _integer(self, term: Term) -> int:
        return int(term) if term.is_Integer else int(self._value(term, {}).item())

    def _shape(self, term: Term) -> tuple[int, ...]:
        return tuple(map(self._integer, tm.shape(term)))

    def _opened(self, indices: Indices, index: Term, span: range) -> dict[Term, np.ndarray]:
        """The indices and one more, along a new first axis."""
        depth = max((value.ndim for value in indices.values()), default=2)
        self._require(len(span))
        return {**indices, index: np.arange(span.start, span.stop).reshape(-1, *[1] * depth)}

    def _require(self, cells: int) -> None:
        if cells * (100 if self.exact else 1) > CELLS:
            raise NoValue("the data is too large to work through the formulas", shown=True)

    def _lifted(self, values: Term) -> np.ndarray:
        """Whole numbers or truths, as our kind of number."""
        return np.asarray(values).astype(int).astype(object if self.exact else float)

    def _value(self, term: Term, indices: Indices) -> np.ndarray:
        if term in indices:
            return self._lifted(indices[term])
        if isinstance(term, tm.Label):
            if not term.position:
                raise NoValue(f"the data has no label {term.name}")
            return self._lifted([[term.position]])
        if tm.base(term).is_Symbol:
            return self._read(term, indices)
        if not term.args:
            number = Fraction(term.p, term.q) if term.is_Rational else float(term)
            return np.array(
                [[number if self.exact and tm.digits(term) < 100 else numbers.rounded(number)]],
                object if self.exact else float,
            )
        if isinstance(term, tm.Total):
            return self._total(term, indices)
        if isinstance(term, tm.IndexedMatrix):
            inner = self._opened(indices, term.args[4], range(1, self._integer(term.args[6]) + 1))
            inner = self._opened(inner, term.args[1], range(1, self._integer(term.args[3]) + 1))
            value = self._value(term.args[0], inner)
            full = np.broadcast_shapes(value.shape, inner[term.args[1]].shape, inner[term.args[4]].shape)
            self._require(math.prod(full))
            return np.moveaxis(np.broadcast_to(value, full)[..., 0, 0], (0, 1), (-2, -1))
        if isinstance(term, tm.Masked) and not self._value(term.args[1], indices).any():
            return self._lifted(np.zeros(self._shape(term)))
        parts = [self._value(part, indices) for part in term.args]
        self._require(math.prod(np.broadcast_shapes(*(part.shape[:-2] for part in parts))))
        return self._combined(term, parts)

    def _combined(self, term: Term, parts: list[np.ndarray]) -> np.ndarray:
        kind, first = type(term), parts[0]
        if term.is_Add or isinstance(term, tm.Ordered):
            side = max(part.shape[-1] for part in parts)
            return reduce(
                operator.add,
                (
                    self._matrix(p, side) if t.is_commutative else p
                    for t, p in zip(term.args, parts, strict=True)
                ),
            )
        if term.is_Mul:
            arrays = [part for t, part in zip(term.args, parts, strict=True) if not t.is_commutative]
            scalars = [part for t, part in zip(term.args, parts, strict=True) if t.is_commutative]
            if arrays and arrays[-1].shape[-1] == 1:
                arrays = [reduce(lambda right, left: numbers.product(left, right), reversed(arrays))]
            return reduce(operator.mul, scalars + ([reduce(numbers.product, arrays)] if arrays else []))
        if term.is_Pow and not term.is_commutative:
            factor = numbers.inverse(first, self._lenient) if term.exp < 0 else first
            return reduce(numbers.product, [factor] * abs(int(term.exp)))
        if kind in FUNCTIONS:
            return numbers.approximately(FUNCTIONS[kind], *parts)
        if kind in EXACTLY:
            value = reduce(EXACTLY[kind], parts)
            return self._lifted(value) if value.dtype == bool else value
        match term:
            case sp.Pow():
                return numbers.power(*parts)
            case sp.Abs():
                return abs(first)
            case sp.floor():
                return first // 1
            case tm.Where():
                return np.where(parts[1] != 0, first, parts[2])
            case tm.Labelled():
                return np.concatenate(parts[1:]).ravel()[first.astype(int) - 1]
            case tm.Masked():
                return np.where(parts[1] != 0, first, self._lifted(0))
            case tm.Transposed():
                return first.swapaxes(-1, -2)
            case tm.Trace():
                return np.asarray(first.trace(axis1=-2, axis2=-1), first.dtype)[..., None, None]
            case tm.WrittenMatrix():
                entries = np.concatenate(np.broadcast_arrays(*parts[1:]), axis=-1)
                return entries.reshape(*entries.shape[:-2], -1, int(term.args[0]))
            case tm.Ones():
                return self._lifted(np.ones((int(first.item()), 1)))
            case tm.Zeros():
                return self._lifted(np.zeros((int(first.item()), 1)))
            case tm.Identity():
                return self._matrix(self._lifted([[1]]), int(first.item()))
            case tm.Unit():
                return self._lifted(first == np.arange(1, int(parts[1].item()) + 1)[:, None])
            case tm.Diagonal():
                return self._matrix(first, first.shape[-2])
            case tm.Entry():
                lead = np.broadcast_shapes(*(part.shape[:-2] for part in parts))
                flat = np.broadcast_to(
                    first.reshape(*first.shape[:-2], 1, -1), (*lead, 1, math.prod(first.shape[-2:]))
                )
                if not all(
                    0 < k.min() <= k.max() <= size
                    for k, size in zip(parts[1:], first.shape[-2:], strict=True)
                ):
                    raise NoValue("an array is read beyond its values")
                place = ((parts[1] - 1) * first.shape[-1] + parts[2] - 1).astype(int)
                return np.take_along_axis(flat, np.broadcast_to(place, (*lead, 1, 1)), -1)
        assert isinstance(term, tm.Bracketed | tm.Holds | tm.Datum), term
        return first

    def _matrix(self, diagonal: np.ndarray, side: int) -> np.ndarray:
        self._require(side * side)
        return diagonal if side == 1 else np.where(np.eye(side, dtype=bool), diagonal, self._lifted(0))

    def _total(self, term: Term, indices: Indices) -> np.ndarray:
        body, over = term.args[0], term.range
        span = range(*(int(self._value(end, indices).max()) + k for k, end in enumerate(over[1:])))
        inner = self._opened(indices, over.symbol, span)
        if (
            type(term) is tm.Total
            and (grouped := self._by_group(body, over.symbol, span, indices)) is not None
        ):
            return grouped
        value = self._value(body, inner)
        if tm.varies(over.low + sp.pi * over.high, tuple(Range(j, j, j) for j in indices)):
            raise NoValue("a sum's range moves with an index")
        value = np.broadcast_to(value, np.broadcast_shapes(value.shape, inner[over.symbol].shape))
        return value.max(0, initial=-math.inf) if isinstance(term, tm.Greatest) else numbers.summed(value, 0)

    def _by_group(self, body: Term, index: Term, span: range, indices: Indices) -> np.ndarray | None:
        """A sum over [g[i] = j], in one pass over the rows and not one for each group."""
        factors = sp.Mul.make_args(body)
        for delta in (factor for factor in factors if isinstance(factor, tm.Delta)):
            lookup, j = delta.args
            if j in indices and body.free_symbols & indices.keys() == {j} and j not in lookup.free_symbols:
                rows = self._opened({}, index, span)
                groups = np.broadcast_to(self._value(lookup, rows).astype(int), rows[index].shape)
                rest = self._value(sp.Mul(*(f for f in factors if f != delta)), {**rows, j: groups})
                rest = np.broadcast_to(rest, (len(span), *rest.shape[-2:]))
                low = min(groups.min(initial=1), indices[j].min(initial=1))
                high = max(groups.max(initial=1), indices[j].max(initial=1))
                sums = self._lifted(np.zeros((high - low + 1, *rest.shape[1:])))
                np.add.at(sums, groups.ravel() - low, rest)
                return sums[indices[j][..., 0, 0] - low]
        return None

    def _read(self, term: Term, indices: Indices) -> np.ndarray:
        name, definition = tm.base(term).name, self.names.definition(term)
        places = [self._value(place, indices).astype(int)[..., 0, 0] for place in tm.subscripts(term)]
        if (
            definition
            and definition.direction
            and definition.direction == self._running
            and name not in self._cells
        ):
            value = self._element(
                definition, tuple(int(place.item()) for place in places[: len(definition.plate)])
            )
            for place in places[len(definition.plate) :]:
                value = value[place.item() - 1]
            value = np.asarray(value, object if self.exact else float)
            value = value.reshape(1, 1) if term.is_commutative else value
        else:
            cells = self._table(name)
            offsets = [place - start for place, start in zip(places, cells.starts, strict=False)]
            if any(
                k.size and not 0 <= k.min() <= k.max() < size
                for k, size in zip(offsets, cells.values.shape, strict=False)
            ):
                if (opened := self.names.opened(term)) != term:  # as a forecast reads a transition
                    return self._value(tm.filled(opened, tm.shape(term)), indices)
                raise NoValue(f"{name} is read beyond its values")
            value = np.asarray(cells.values[tuple(offsets)], cells.values.dtype)
            value = value.reshape(*value.shape, *[1] * (2 - cells.values.ndim + len(places)))
        return (
            np.where(value == value, value, self._lifted(0)) if definition and definition.average else value
        )

    def _table(self, name: str) -> IndexedValues:
        if name not in self._cells:
            try:
                self._cells[name] = self._tabled(name)
            except NoValue as reason:
                self._cells[name] = reason
        if isinstance(found := self._cells[name], NoValue):
            raise found
        return found

    def _tabled(self, name: str) -> IndexedValues:
        definition = self.names.definitions.get(name)
        if definition is None:
            if (cells := self.data(name)) is None:
                raise NoValue(f"{name} has no value")
            exact = (
                np.asarray(np.frompyfunc(numbers.fraction, 1, 1)(cells.values), object)
                if self.exact
                else cells.values
            )
            return IndexedValues(exact, cells.starts)
        spans, shape = [self.positions(each) for each in definition.plate], self._shape(definition.symbol)
        if definition.direction:
            values = self._recursion(definition, spans).reshape(*map(len, spans), *shape)
        else:
            values = self._defined(definition, definition.value, definition.plate, {})
        own = (
            ()
            if definition.symbol.is_commutative
            else shape[:1]
            if tm.shape(definition.symbol)[1] == 1
            else shape
        )
        return IndexedValues(
            values.reshape(*map(len, spans), *own) if spans or own else values.reshape(()),
            (*(s.start for s in spans), 1, 1),
        )

    def _defined(self, definition: Definition, term: Term, plate: Plate, indices: Indices) -> np.ndarray:
        outer, self._lenient = self._lenient, definition.average
        try:
            value = numbers.capped(self._over(term, plate, indices))
        finally:
            self._lenient = outer
        rows, columns = self._shape(definition.symbol)
        if term.is_commutative and rows == columns:
            return self._matrix(value, rows)
        return np.broadcast_to(value, (*value.shape[:-2], rows, columns))

    def _recursion(self, definition: Definition, spans: list[range]) -> np.ndarray:
        if math.prod(map(len, spans)) > self.steps:
            raise NoValue(f"the recursion has more than {self.steps:,} steps", shown=True)
        outer, self._running = self._running, definition.direction
        try:
            found = [
                self._element(definition, place) for place in list(product(*spans))[:: definition.direction]
            ]
        finally:
            self._running = outer
        return np.array(found[:: definition.direction], object if self.exact else float)

    def _element(self, definition: Definition, place: tuple[int, ...]) -> np.ndarray:
        key = tm.base(definition.symbol).name, place
        if key not in self._elements:
            span = self.positions(definition.plate[-1])
            if place[-1] not in span:
                raise NoValue("a recursion reads beyond its steps")
            starts = definition.start is not None and place[-1] == span[:: definition.direction][0]
            indices = {each.symbol: np.array([[k]]) for each, k in zip(definition.plate, place, strict=True)}
            self._elements[key] = self._defined(
                definition, definition.start if starts else definition.value, (), indices
            )
        return self._elements[key]
