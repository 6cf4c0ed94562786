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
from numpy.typing import ArrayLike

from gaussdsl.families import ClosedForm
from gaussdsl.families.ops import NUMPY, special
from gaussdsl.symbolic import densities
from gaussdsl.symbolic import matrices as mx
from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.document import IntegralTerm
from gaussdsl.symbolic.names import Definition, Names
from gaussdsl.symbolic.ops import SymbolicOps
from gaussdsl.symbolic.terms import Plate, Range, Term
from gaussdsl.symbolic.values import numbers
from gaussdsl.symbolic.values.numbers import NoValue

EXACT = 20_000  # data values that are worked in fractions
CELLS = 30_000_000  # of one array of floats
FRACTION_COST = 100  # the floats that one fraction counts as
LONGEST_EXACT = 100  # digits from which a number in a formula is rounded to a float
QUADRATURE = 1e-9  # the error allowed in a probability that is an integral
IN_FLOATS: dict[type, Callable[..., np.ndarray]] = {
    sp.sin: np.sin,
    sp.cos: np.cos,
    sp.atan2: np.arctan2,
    tm.LogGamma: NUMPY.lgamma,
    sp.besseli: lambda order, x: special.iv(order, x),
    densities.LogMultiGamma: lambda x, side: NUMPY.multi_lgamma(x, int(side.item())),
    tm.LogBeta: NUMPY.log_beta,
    tm.LogFactorial: lambda n: NUMPY.lgamma(n + 1),
    tm.LogChoose: NUMPY.log_choose,
    tm.NormalCdf: lambda z: special.ndtr(z),
    tm.Det: lambda matrix: np.linalg.det(matrix)[..., None, None],
    tm.LogDet: lambda matrix: NUMPY.log_det(matrix)[..., None, None],
}
# Each special function as the factorials above and below a line
FACTORIALS: dict[type, Callable[..., tuple[list[np.ndarray], list[np.ndarray]]]] = {
    tm.LogFactorial: lambda n: ([n], []),
    tm.LogGamma: lambda x: ([x - 1], []),
    tm.LogChoose: lambda n, k: ([n], [k, n - k]),
    tm.LogBeta: lambda a, b: ([a - 1, b - 1], [a + b - 1]),
}
EXACTLY: dict[type, Callable[..., np.ndarray]] = {
    **{sp.Lt: operator.lt, sp.Le: operator.le, sp.Gt: operator.gt, sp.Ge: operator.ge},
    **{sp.Eq: operator.eq, sp.Ne: operator.ne, tm.Delta: operator.eq},
    **{sp.And: np.minimum, sp.Or: np.maximum, sp.Min: np.minimum, sp.Max: np.maximum},
    tm.Factors: operator.mul,
}
Indices = Mapping[Term, np.ndarray]  # the values of each open index, along an axis of its own


@dataclass(frozen=True)
class IndexedValues:
    """A name's values, and the position at which each of its axes starts."""

    values: np.ndarray
    starts: tuple[int, ...]

    def at(self, places: list[np.ndarray]) -> np.ndarray | None:
        """The values at these subscripts, with axes for rows and columns. None if one is out of range."""
        offsets = [place - start for place, start in zip(places, self.starts, strict=False)]
        for offset, size in zip(offsets, self.values.shape, strict=False):
            if offset.size and not 0 <= offset.min() <= offset.max() < size:
                return None
        value = np.asarray(self.values[tuple(offsets)], self.values.dtype)
        own_axes = self.values.ndim - len(places)
        return value.reshape(*value.shape, *[1] * (2 - own_axes))


class TermEvaluator:
    """Works out terms on data, in fractions if `exact`, and keeps a table of each name's values.

    `data` looks up a name that has no definition. `steps` is the longest recursion to run.
    """

    def __init__(
        self, names: Names, data: Callable[[str], IndexedValues | None], exact: bool, steps: int
    ) -> None:
        self.names, self.data, self.exact, self.steps = names, data, exact, steps
        self._dtype = object if exact else float
        self._tables: dict[str, IndexedValues | NoValue] = {}
        self._elements: dict[tuple[str, tuple[int, ...]], np.ndarray] = {}  # of recursions, step by step
        self._averages: dict[tuple[Term, ...], np.ndarray] = {}  # each integral, over its open indices
        self._running = 0  # the direction of the recursion that is being run
        self._generalised = False  # whether a singular matrix has a generalised inverse

    def __call__(self, term: Term, plate: Plate = ()) -> np.ndarray:
        """An axis for each index of the plate, and then the value's own two."""
        needed = self.names.dependencies(term)
        for name in self.names.definitions:  # oldest first, so that none recurses deeply
            if name in needed:
                with suppress(NoValue):
                    self._table(name)
        definition = self.names.definition(term)
        if definition and definition.symbol == term and definition.average:  # its 0/0 stays undefined
            values = self._table(tm.base(term).name).values
            return values.reshape(*(len(self.positions(each)) for each in plate), *self._shape(term))
        return self._over(term, plate, {})

    def _over(self, term: Term, plate: Plate, indices: Indices) -> np.ndarray:
        spans = [self.positions(each) for each in plate]
        for each, span in zip(reversed(plate), reversed(spans), strict=True):
            indices = self._with_index(indices, each.symbol, span)
        with np.errstate(all="ignore"):
            value = self._value(term, indices)
        return np.broadcast_to(value, (*map(len, spans), *value.shape[-2:]))

    def positions(self, over: Range) -> range:
        return range(self._integer(over.low), self._integer(over.high) + 1)

    def _integer(self, term: Term) -> int:
        return int(term) if term.is_Integer else int(self._value(term, {}).item())

    def _shape(self, term: Term) -> tuple[int, ...]:
        return tuple(map(self._integer, mx.shape(term)))

    def _with_index(self, indices: Indices, index: Term, span: range) -> Indices:
        """The indices and one more, along a new first axis."""
        depth = max((value.ndim for value in indices.values()), default=2)
        self._require(len(span))
        return {**indices, index: np.arange(span.start, span.stop).reshape(-1, *[1] * depth)}

    def _require(self, cells: int) -> None:
        if cells * (FRACTION_COST if self.exact else 1) > CELLS:
            raise NoValue("the data is too large to work through the formulas", shown=True)

    def _whole(self, values: ArrayLike) -> np.ndarray:
        """Integers or booleans, as our kind of number."""
        return np.asarray(values).astype(int).astype(self._dtype)

    def _diagonal(self, entries: np.ndarray, side: int) -> np.ndarray:
        self._require(side * side)
        return entries if side == 1 else np.where(np.eye(side, dtype=bool), entries, self._whole(0))

    def _value(self, term: Term, indices: Indices) -> np.ndarray:
        if term in indices:
            return indices[term].astype(self._dtype)
        if isinstance(term, densities.FamilyFunction):
            return self._of_family(term, indices)
        if isinstance(term, IntegralTerm):
            if (term, *indices) not in self._averages:
                self._averages[term, *indices] = self._average(term, indices)
            return self._averages[term, *indices]
        if isinstance(term, tm.Label):
            if not term.position:
                raise NoValue(f"the data has no label {term.name}")
            return self._whole([[term.position]])
        if tm.base(term).is_Symbol:
            return self._read(term, indices)
        if not term.args:
            number = Fraction(term.p, term.q) if term.is_Rational else float(term)
            exact = self.exact and tm.digits(term) < LONGEST_EXACT
            return np.array([[number if exact else numbers.rounded(number)]], self._dtype)
        if isinstance(term, tm.Total):
            return self._total(term, indices)
        if isinstance(term, tm.IndexedMatrix):
            return self._indexed_matrix(term, indices)
        if isinstance(term, tm.Masked) and not self._value(term.args[1], indices).any():
            return self._whole(np.zeros(self._shape(term)))
        parts = [self._value(part, indices) for part in term.args]
        self._require(math.prod(np.broadcast_shapes(*(part.shape[:-2] for part in parts))))
        if isinstance(term, densities.Antilog) and (as_factorials := FACTORIALS.get(type(term.args[0]))):
            arguments = (self._value(each, indices) for each in term.args[0].args)
            return numbers.factorials(*as_factorials(*arguments), log=parts[0])
        return self._combined(term, parts)

    def _law(self, term: Term, indices: Indices) -> ClosedForm:
        values = {key: numbers.floats(self._value(x, indices)) for key, x in term.params.items()}
        return ClosedForm(term.family, values)

    def _of_family(self, term: Term, indices: Indices) -> np.ndarray:
        if not term.args[0].is_commutative:
            log = SymbolicOps(self.names).log_density(term.family, term.args[0], term.params)
            return self._value(sp.exp(log, evaluate=False), indices)
        law, x = self._law(term, indices), self._value(term.args[0], indices)
        if isinstance(term, densities.Cdf):
            return numbers.approximately(law.cdf, x)
        family, at = term.family, numbers.floats(x)
        log = np.where(
            family.contains(at, **law.params), family.log_density(NUMPY, at, **law.params), -np.inf
        )
        return numbers.exp(log.astype(x.dtype))

    def _average(self, term: Term, indices: Indices) -> np.ndarray:
        """The integral of f(x) g(x) for a density f, as that of g over the levels of f's quantiles."""
        from scipy.integrate import quad_vec

        (density, function), x = term.args[0].args, term.args[1]
        law = self._law(density, indices)

        def at(level: float) -> np.ndarray:
            return numbers.floats(self._value(function, {**indices, x: np.asarray(law.quantile(level))}))

        return np.asarray(quad_vec(at, 0, 1, epsabs=QUADRATURE, epsrel=QUADRATURE)[0]).astype(self._dtype)

    def _indexed_matrix(self, term: Term, indices: Indices) -> np.ndarray:
        entry, rows, columns = term.args[0], Range(*term.args[1:4]), Range(*term.args[4:])
        for each in (columns, rows):
            indices = self._with_index(indices, each.symbol, self.positions(each))
        value = self._value(entry, indices)
        full = np.broadcast_shapes(value.shape, indices[rows.symbol].shape, indices[columns.symbol].shape)
        self._require(math.prod(full))
        return np.moveaxis(np.broadcast_to(value, full)[..., 0, 0], (0, 1), (-2, -1))

    def _combined(self, term: Term, parts: list[np.ndarray]) -> np.ndarray:
        """The value of a node, from the values of its arguments."""
        kind, first = type(term), parts[0]
        if kind in IN_FLOATS:
            return numbers.approximately(IN_FLOATS[kind], *parts)
        if kind in EXACTLY:
            value = reduce(EXACTLY[kind], parts)
            return self._whole(value) if value.dtype == bool else value
        match term:
            case sp.Add() | tm.Ordered():
                side = max(part.shape[-1] for part in parts)
                pairs = zip(term.args, parts, strict=True)
                terms = [self._diagonal(part, side) if arg.is_commutative else part for arg, part in pairs]
                return reduce(operator.add, terms)
            case sp.Mul():
                return _product(term, parts)
            case sp.Pow() if term.is_commutative:
                return numbers.power(*parts)
            case sp.Pow():
                factor = numbers.inverse(first, self._generalised) if term.exp < 0 else first
                return reduce(numbers.product, [factor] * abs(int(term.exp)))
            case sp.exp() | densities.Antilog():
                return numbers.exp(first)
            case sp.log():
                return numbers.log(first)
            case sp.Abs():
                return abs(first)
            case sp.floor():
                return first // 1
            case tm.Where():
                return np.where(parts[1] != 0, first, parts[2])
            case tm.Labelled():
                return np.concatenate(parts[1:]).ravel()[first.astype(int) - 1]
            case tm.Masked():
                return np.where(parts[1] != 0, first * parts[1], self._whole(0))
            case tm.Transposed():
                return first.swapaxes(-1, -2)
            case tm.Trace():
                return np.asarray(first.trace(axis1=-2, axis2=-1), first.dtype)[..., None, None]
            case tm.WrittenMatrix():
                entries = np.concatenate(np.broadcast_arrays(*parts[1:]), axis=-1)
                return entries.reshape(*entries.shape[:-2], *self._shape(term))
            case tm.Ones():
                return self._whole(np.ones((int(first.item()), 1)))
            case tm.Zeros():
                return self._whole(np.zeros((int(first.item()), 1)))
            case tm.Identity():
                return self._diagonal(self._whole([[1]]), int(first.item()))
            case tm.Unit():
                return self._whole(first == np.arange(1, int(parts[1].item()) + 1)[:, None])
            case tm.Diagonal():
                return self._diagonal(first, first.shape[-2])
            case tm.Entry():
                return _entry(*parts)
        assert isinstance(term, tm.Bracketed | tm.Holds | tm.Datum), term
        return first

    def _total(self, term: Term, indices: Indices) -> np.ndarray:
        """A sum, product or maximum: the body is worked out along one more axis, which is then reduced."""
        body, index, low, high = term.args
        first, last = (int(self._value(end, indices).max()) for end in (low, high))
        span = range(first, last + 1)
        if type(term) is tm.Total and (sums := self._by_group(body, index, span, indices)) is not None:
            return sums
        inner = self._with_index(indices, index, span)
        value = self._value(body, inner)
        if (low.free_symbols | high.free_symbols) & indices.keys():
            raise NoValue("a sum's range moves with an index")
        value = np.broadcast_to(value, np.broadcast_shapes(value.shape, inner[index].shape))
        if isinstance(term, tm.Product):
            return numbers.multiplied(value)
        if isinstance(term, densities.Least):
            return value.min(0, initial=math.inf)
        if isinstance(term, tm.Greatest):
            return numbers.widened(value).max(0, initial=-math.inf)
        return numbers.summed(value, 0)

    def _by_group(self, body: Term, index: Term, span: range, indices: Indices) -> np.ndarray | None:
        """A sum over [g[i] = j] as a scatter-add: one pass over the rows, and not one for each group."""
        factors = sp.Mul.make_args(body)
        for delta in (factor for factor in factors if isinstance(factor, tm.Delta)):
            lookup, j = delta.args
            if body.free_symbols & indices.keys() == {j} and j not in lookup.free_symbols:
                rows = self._with_index({}, index, span)
                groups = np.broadcast_to(self._value(lookup, rows).astype(int), rows[index].shape)
                rest = self._value(sp.Mul(*(f for f in factors if f != delta)), {**rows, j: groups})
                rest = np.broadcast_to(rest, (len(span), *rest.shape[-2:]))
                low = min(groups.min(initial=1), indices[j].min(initial=1))
                high = max(groups.max(initial=1), indices[j].max(initial=1))
                sums = self._whole(np.zeros((high - low + 1, *rest.shape[1:])))
                np.add.at(sums, groups.ravel() - low, rest)
                return sums[indices[j][..., 0, 0] - low]
        return None

    def _read(self, term: Term, indices: Indices) -> np.ndarray:
        """A name at its subscripts. An average of nothing is read as 0, since it has no weight."""
        name, definition = tm.base(term).name, self.names.definition(term)
        places = [self._value(place, indices).astype(int)[..., 0, 0] for place in tm.subscripts(term)]
        running = self._running and name not in self._tables
        if definition and running and definition.direction == self._running:
            value = self._read_step(definition, places)
        elif (found := self._table(name).at(places)) is not None:
            value = found
        elif (opened := self.names.opened(term)) != term:  # as a forecast reads a transition
            return self._value(mx.broadcast(opened, mx.shape(term)), indices)
        else:
            raise NoValue(f"{name} is read beyond its values")
        if definition and definition.average:
            return np.where(value == value, value, self._whole(0))
        return value

    def _read_step(self, definition: Definition, places: list[np.ndarray]) -> np.ndarray:
        """One step of a recursion that has no table yet. Subscripts past its plate pick a component."""
        depth = len(definition.elements)
        value = self._element(definition, tuple(int(place.item()) for place in places[:depth]))
        if definition.arguments:
            starts = (self._integer(each.low) for each in definition.plate[depth:])
            return value[tuple(map(operator.sub, places[depth:], starts))]
        value = np.asarray(value[tuple(int(k.item()) - 1 for k in places[depth:])], value.dtype)
        return value.reshape(1, 1) if value.ndim < 2 else value

    def _table(self, name: str) -> IndexedValues:
        """All of a name's values. They are worked out once, and so is the reason that there are none."""
        if name not in self._tables:
            definition = self.names.definitions.get(name)
            try:
                self._tables[name] = self._tabulated(definition) if definition else self._from_data(name)
            except NoValue as reason:
                self._tables[name] = reason
        if isinstance(found := self._tables[name], NoValue):
            raise found
        return found

    def _from_data(self, name: str) -> IndexedValues:
        table = self.data(name)
        if table is None:
            raise NoValue(f"{name} has no value", name=name)
        if not self.exact:
            return table
        fractions = np.frompyfunc(numbers.fraction, 1, 1)(table.values)
        return IndexedValues(np.asarray(fractions, object), table.starts)

    def _tabulated(self, definition: Definition) -> IndexedValues:
        """An axis for each index of the plate, then one more for a vector or two for a matrix."""
        symbol = definition.symbol
        spans, shape = [self.positions(each) for each in definition.plate], self._shape(symbol)
        if definition.direction:
            values = self._recursion(definition, spans[: len(definition.elements)])
        elif definition.riccati:
            values = numbers.riccati(*(self._over(each, definition.plate, {}) for each in definition.riccati))
        else:
            values = self._defined(definition, definition.value, definition.plate, {})
        if symbol.is_commutative:
            shape = ()
        elif mx.shape(symbol)[1] == 1:
            shape = shape[:1]
        starts = (*(span.start for span in spans), 1, 1)
        return IndexedValues(values.reshape((*map(len, spans), *shape)), starts)

    def _defined(self, definition: Definition, term: Term, plate: Plate, indices: Indices) -> np.ndarray:
        """The value or the start of a definition, in the shape of its symbol."""
        outer, self._generalised = self._generalised, definition.average
        try:
            value = numbers.capped(self._over(term, plate, indices))
        finally:
            self._generalised = outer
        rows, columns = self._shape(definition.symbol)
        if term.is_commutative and rows == columns:
            return self._diagonal(value, rows)
        return np.broadcast_to(value, (*value.shape[:-2], rows, columns))

    def _recursion(self, definition: Definition, spans: list[range]) -> np.ndarray:
        """Every step, taken in the recursion's own direction so that each finds the one before it kept."""
        if math.prod(map(len, spans)) > self.steps:
            raise NoValue(f"the recursion has more than {self.steps:,} steps", shown=True)
        places = list(product(*spans))[:: definition.direction]
        outer, self._running = self._running, definition.direction
        try:
            found = [self._element(definition, place) for place in places]
        finally:
            self._running = outer
        return np.array(found[:: definition.direction])

    def _element(self, definition: Definition, place: tuple[int, ...]) -> np.ndarray:
        key = tm.base(definition.symbol).name, place
        if key not in self._elements:
            span = self.positions(definition.elements[-1])[:: definition.direction]
            if place[-1] not in span:
                raise NoValue("a recursion reads beyond its steps")
            at_start = definition.start is not None and place[-1] == span[0]
            term = definition.start if at_start else definition.value
            indices = {each.symbol: np.array([[k]]) for each, k in zip(definition.plate, place, strict=False)}
            value = self._defined(definition, term, definition.plate[len(place) :], indices)
            self._elements[key] = numbers.widened(value) if definition.arguments else value
        return self._elements[key]


def _product(term: Term, parts: list[np.ndarray]) -> np.ndarray:
    """A chain of matrices that ends in a vector is multiplied from the right, which is cheaper."""
    factors = [part for t, part in zip(term.args, parts, strict=True) if t.is_commutative]
    arrays = [part for t, part in zip(term.args, parts, strict=True) if not t.is_commutative]
    if arrays and arrays[-1].shape[-1] == 1:
        factors.append(reduce(lambda right, left: numbers.product(left, right), reversed(arrays)))
    elif arrays:
        factors.append(reduce(numbers.product, arrays))
    return reduce(operator.mul, factors)


def _entry(array: np.ndarray, row: np.ndarray, column: np.ndarray) -> np.ndarray:
    """array[row, column], counting from 1, where each of the three may vary with the open indices."""
    *outer, rows, columns = array.shape
    if not (0 < row.min() <= row.max() <= rows and 0 < column.min() <= column.max() <= columns):
        raise NoValue("an array is read beyond its values")
    lead = np.broadcast_shapes(tuple(outer), row.shape[:-2], column.shape[:-2])
    flat = np.broadcast_to(array.reshape(*outer, 1, -1), (*lead, 1, rows * columns))
    place = ((row - 1) * columns + column - 1).astype(int)
    return np.take_along_axis(flat, np.broadcast_to(place, (*lead, 1, 1)), -1)
