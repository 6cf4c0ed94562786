"""Terms that are affine in the unknowns, and the rows `error = noise` that they make."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field, replace

import sympy as sp

from gaussdsl.symbolic import matrices as mx
from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.cancelling import divided, inverse
from gaussdsl.symbolic.terms import NOT_LINEAR, ONE, ZERO, NoFormula, Plate, Range, Term, Transposed

WRITTEN_OUT = 12  # the longest unit vector that is shown entry by entry


@dataclass(frozen=True)
class Unknown:
    """A jointly normal variable: a scalar or a vector for each index of its plate."""

    name: str
    symbol: Term  # its generic element
    plate: Plate = ()
    is_log: bool = False  # whether the symbol stands for its logarithm, as that of a log-normal does

    @property
    def subject(self) -> Term:
        """What is normal."""
        return sp.log(self.symbol) if self.is_log else self.symbol

    @property
    def size(self) -> Term:
        return mx.shape(self.symbol)[0]


@dataclass(frozen=True)
class Linear:
    """constant + the sum of coefficient * element. An element may also be a `Total` of such products."""

    constant: Term = ZERO
    coefficients: Mapping[Term, Term] = field(default_factory=dict)

    def __add__(self, other: Linear) -> Linear:
        summed = dict(self.coefficients)
        for element, coefficient in other.coefficients.items():
            summed[element] = summed.get(element, ZERO) + coefficient
        return Linear(self.constant + other.constant, {e: c for e, c in summed.items() if c != 0})

    def __sub__(self, other: Linear) -> Linear:
        return self + other.times(-ONE)

    def times(self, factor: Term) -> Linear:
        return self.map(lambda part: factor * part)

    def map(self, change: Callable[[Term], Term]) -> Linear:
        changed = {element: mx.scalarised(change(c)) for element, c in self.coefficients.items()}
        return Linear(mx.scalarised(change(self.constant)), {e: c for e, c in changed.items() if c != 0})

    def substitute(self, values: Mapping[Term, Term]) -> Linear:
        found = Linear(tm.substitute(self.constant, values))
        for element, coefficient in self.coefficients.items():
            found += Linear(ZERO, {tm.substitute(element, values): tm.substitute(coefficient, values)})
        return found

    def without(self, element: Term) -> Linear:
        return Linear(self.constant, {e: c for e, c in self.coefficients.items() if e != element})

    def elements(self, name: str) -> list[Term]:
        """The elements of one unknown, and the sums that read it."""
        return [e for e in self.coefficients if name_of(e) == name or (not name_of(e) and reads(e, [name]))]

    @property
    def term(self) -> Term:
        return self.constant + sp.Add(*(mx.scalarised(c * e) for e, c in self.coefficients.items()))


def name_of(element: Term) -> str:
    return "" if isinstance(element, tm.Total) else tm.base(element).name


def reads(term: Term, unknowns: Container[str]) -> bool:
    return any(s.name in unknowns and not isinstance(s, tm.Label) for s in term.free_symbols)


def split(term: Term, unknowns: Mapping[str, Unknown]) -> Linear:
    """The term as an affine function of the unknowns. If it is not one, this raises `NoFormula`."""
    if not reads(term, unknowns):
        return Linear(term)
    if term.is_Add:
        return sum((split(part, unknowns) for part in term.args), Linear()).map(mx.multiplied_out)
    if term.is_Mul:
        scalars, arrays = term.args_cnc()
        (inner, *others) = [factor for factor in scalars + arrays if reads(factor, unknowns)]
        if not others and (inner.is_commutative or inner == arrays[-1]):
            return split(inner, unknowns).times(sp.Mul(*(f for f in scalars + arrays if f is not inner)))
    elif isinstance(term, tm.Trace | tm.Bracketed):
        return split(term.args[0], unknowns)
    elif isinstance(term, tm.Entry) and term.args[2] == 1:
        return split(term.args[0], unknowns).times(picker(term.args[1], mx.shape(term.args[0])[0]))
    elif isinstance(term, tm.WrittenMatrix) and term.args[0] == 1:
        size = mx.shape(term)[0]
        entries = enumerate(term.args[1:])
        rows = (split(e, unknowns).times(Transposed(picker(ONE + k, size))) for k, e in entries)
        return sum(rows, Linear()).map(mx.multiplied_out)
    elif type(term) is tm.Total:
        return _split_total(term, unknowns)
    elif tm.base(term).is_Symbol and (unknown := unknowns.get(tm.base(term).name)):
        return _split_element(term, unknown, unknowns)
    raise NoFormula(NOT_LINEAR)


def _split_element(term: Term, unknown: Unknown, unknowns: Mapping[str, Unknown]) -> Linear:
    """The subscripts choose an element of the plate, and one more may pick a component of it."""
    places, depth = tm.subscripts(term), len(unknown.plate)
    if len(places) not in (depth, depth + 1) or any(reads(place, unknowns) for place in places):
        raise NoFormula(f"{unknown.name} is read whole")
    element = tm.at(tm.base(unknown.symbol), *places[:depth])
    return Linear(ZERO, {element: picker(places[depth], unknown.size) if places[depth:] else ONE})


def _split_total(term: Term, unknowns: Mapping[str, Unknown]) -> Linear:
    """A sum over a vector's components, sum w[k] (r[k] x), becomes the matrix product (w' R) x."""
    inner, over = split(term.args[0], unknowns), (term.range,)
    found = Linear(tm.total(inner.constant, over))
    for element, coefficient in inner.coefficients.items():
        if tm.varies(element, over):
            found += Linear(ZERO, {tm.Total(coefficient * element, *term.range): ONE})
        elif not element.is_commutative and term.is_commutative and term.range.low == 1:
            weights, rows = (stacked(sp.Mul(*factors), term.range) for factors in coefficient.args_cnc())
            found += Linear(ZERO, {element: Transposed(weights) * rows})
        else:
            found += Linear(ZERO, {element: tm.total(coefficient, over)})
    return found


def picker(position: Term, size: Term) -> Term:
    """The row that picks one component of a vector."""
    if size.is_Integer and position.is_Integer and size <= WRITTEN_OUT:
        return tm.written_matrix([[sp.Integer(k == position) for k in range(1, size + 1)]])
    return Transposed(tm.Unit(position, size))


def stacked(term: Term, over: Range) -> Term:
    """A scalar or a row for each index, as one vector or matrix."""
    index, size = over.symbol, over.size
    if not tm.varies(term, (over,)):
        return tm.Ones(size) * term
    if term.is_Add:
        return sp.Add(*(stacked(part, over) for part in term.args))
    left, middle, right = tm.separate(term, (over,))
    if left.is_commutative and (left, right) != (1, 1):
        return left * stacked(middle, over) * right
    inner = term.args[0] if isinstance(term, Transposed) else term
    if isinstance(inner, tm.At) and tm.subscripts(inner) == (index,):
        return tm.Array(tm.base(inner).name, (size, mx.shape(term)[1]))
    if term.is_commutative and tm.subscripts(term)[1:] == (index,) and not tm.varies(term.args[1], (over,)):
        return tm.At(tm.Array(tm.base(term).name, (size, ONE)), term.args[1])  # a row of a matrix
    if isinstance(inner, tm.Unit) and inner.args == (index, size):
        return ONE
    if isinstance(inner, tm.IndexedMatrix) and tm.subscripts(inner.args[0]) == (index, inner.args[1]):
        return tm.Array(tm.base(inner.args[0]).name, (size, inner.args[3]))
    column = tm.fresh_index(sp.Symbol("k"), term.free_symbols)
    entry = mx.entry(Transposed(term), column)
    return tm.IndexedMatrix(entry, index, ONE, size, column, ONE, mx.shape(term)[1])


@dataclass(frozen=True)
class SymbolicRow:
    """Over the plate, the density N(error | 0, var), or else the bare exp(-weight error^2 / 2)."""

    error: Linear
    plate: Plate = ()
    var: Term = None
    weight: Term = None
    size: Term = ONE
    owner: str | None = None  # the unknown whose prior it is
    source: str | None = None  # or else the observed variable whose density it is
    scale: Term = None  # the unknown that the variance is a multiple of, here set to 1
    forms: Mapping[str, tuple[Term, Term]] = field(default_factory=dict)  # of its owner's mean and variance

    @property
    def exact(self) -> bool:
        return self.var == 0

    @property
    def precision(self) -> Term:
        return inverse(self.var) if self.weight is None else self.weight

    @property
    def noise(self) -> Term:
        """The variance, which for a kernel is the inverse of its weight."""
        return self.var if self.weight is None else inverse(self.weight)

    def in_units(self, unit: Term) -> SymbolicRow:
        """With its variance divided by one of its factors."""
        return self if unit == 1 or self.exact else self._with_noise(divided(self.noise, unit))

    def times_variance(self, unit: Term) -> SymbolicRow:
        return self if unit == 1 else self._with_noise(self.noise * unit)

    def _with_noise(self, noise: Term) -> SymbolicRow:
        return replace(self, var=noise) if self.weight is None else replace(self, weight=inverse(noise))

    def about(self, element: Term) -> tuple[Term, Linear]:
        """The row as `a element = target + noise`."""
        a, target = mx.scalarised(-self.error.coefficients[element]), self.error.without(element)
        if tm.leading_sign(a, self.plate) < 0:
            a, target = -a, target.times(-ONE)
        return mx.scalarised(a), target

    def substitute(self, values: Mapping[Term, Term]) -> SymbolicRow:
        optional = self.var, self.weight, self.scale
        var, weight, scale = (None if term is None else tm.substitute(term, values) for term in optional)
        plate = tuple(each._replace(symbol=values.get(each.symbol, each.symbol)) for each in self.plate)
        error = self.error.substitute(values)
        return replace(self, error=error, plate=plate, var=var, weight=weight, scale=scale)


class Grouping:
    """How a statement's plate falls into groups, one for each element of a variable that it reads.

    After `renaming`, an index that is simply the variable's has its name. The others are summed `over`,
    and a lookup such as g[i] multiplies the summand by [g[i] = j]. `lookups` maps such a j to its g[i],
    `within` maps the g[i] back to j, and `selector` is the product of those indicators.
    """

    def __init__(self, plate: Plate, element: Term, own: Plate) -> None:
        ranges = {each.symbol: each for each in plate}
        self.renaming: dict[Term, Term] = {}
        for place, mine in zip(tm.subscripts(element), own, strict=False):
            if place in ranges and ranges[place][1:] == mine[1:] and place not in self.renaming:
                self.renaming[place] = mine.symbol
        others = [each for each in plate if each.symbol not in self.renaming]
        taken = {*tm.indices(own), *ranges}
        for each in others:
            clash = each.symbol in tm.indices(own)
            self.renaming[each.symbol] = tm.fresh_index(each.symbol, taken) if clash else each.symbol
        self.over: Plate = tuple(each._replace(symbol=self.renaming[each.symbol]) for each in others)
        places = (tm.substitute(place, self.renaming) for place in tm.subscripts(element))
        self.lookups = {j: place for j, place in zip(tm.indices(own), places, strict=False) if place != j}
        self.within = {
            place: j
            for j, place in self.lookups.items()
            if isinstance(place, tm.At) and tm.varies(place, self.over)
        }
        self.selector = sp.Mul(*(tm.Delta(place, j) for j, place in self.lookups.items()))

    @property
    def trivial(self) -> bool:
        return not (self.over or self.lookups)

    def total(self, body: Term) -> Term:
        """The sum of `body` within each group."""
        return tm.total(self.selector * tm.substitute(body, self.within), self.over)
