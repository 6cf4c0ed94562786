"""Terms that are affine in the unknowns, and the rows `error = noise` that they make."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import sympy as sp

from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.terms import ONE, ZERO, NoFormula, Plate, Range, Term, Transposed

WRITTEN_OUT = 12  # the longest unit vector that is shown entry by entry


@dataclass(frozen=True)
class Unknown:
    name: str
    symbol: Term  # its generic element
    plate: Plate = ()

    @property
    def size(self) -> Term:
        return tm.shape(self.symbol)[0]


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
        changed = {element: tm.narrowed(change(c)) for element, c in self.coefficients.items()}
        return Linear(tm.narrowed(change(self.constant)), {e: c for e, c in changed.items() if c != 0})

    def put(self, values: Mapping[Term, Term]) -> Linear:
        parts = (Linear(ZERO, {tm.put(e, values): tm.put(c, values)}) for e, c in self.coefficients.items())
        return sum(parts, Linear(tm.put(self.constant, values)))

    def without(self, element: Term) -> Linear:
        return Linear(self.constant, {e: c for e, c in self.coefficients.items() if e != element})

    def elements(self, name: str) -> list[Term]:
        return [e for e in self.coefficients if any(symbol.name == name for symbol in _bases(e))]

    @property
    def term(self) -> Term:
        return self.constant + sp.Add(*(tm.narrowed(c * e) for e, c in self.coefficients.items()))


def _bases(element: Term) -> set[Term]:
    return element.free_symbols if isinstance(element, tm.Total) else {tm.base(element)}


def name_of(element: Term) -> str:
    return "" if isinstance(element, tm.Total) else tm.base(element).name


def reads(term: Term, unknowns: Mapping[str, Unknown]) -> bool:
    return any(s.name in unknowns and not isinstance(s, tm.Label) for s in term.free_symbols)


def split(term: Term, unknowns: Mapping[str, Unknown]) -> Linear:
    if not reads(term, unknowns):
        return Linear(term)
    if term.is_Add:
        return sum((split(part, unknowns) for part in term.args), Linear())
    if term.is_Mul:
        scalars, arrays = term.args_cnc()
        (inner, *others) = [factor for factor in scalars + arrays if reads(factor, unknowns)]
        if not others and (inner.is_commutative or inner == arrays[-1]):
            return split(inner, unknowns).times(sp.Mul(*(f for f in scalars + arrays if f is not inner)))
    elif isinstance(term, tm.Trace | tm.Bracketed):
        return split(term.args[0], unknowns)
    elif isinstance(term, tm.Entry) and term.args[2] == 1:
        return split(term.args[0], unknowns).times(picker(term.args[1], tm.shape(term.args[0])[0]))
    elif isinstance(term, tm.WrittenMatrix) and term.args[0] == 1:
        size = tm.shape(term)[0]
        rows = (
            split(e, unknowns).times(Transposed(picker(ONE + k, size))) for k, e in enumerate(term.args[1:])
        )
        return sum(rows, Linear()).map(tm.multiplied)
    elif type(term) is tm.Total:
        return _split_total(term, unknowns)
    elif tm.base(term).is_Symbol and (unknown := unknowns.get(tm.base(term).name)):
        places, depth = tm.subscripts(term), len(unknown.plate)
        if len(places) in (depth, depth + 1) and not any(reads(place, unknowns) for place in places):
            element = tm.at(tm.base(unknown.symbol), *places[:depth])
            return Linear(ZERO, {element: picker(places[depth], unknown.size) if places[depth:] else ONE})
        raise NoFormula(f"{unknown.name} is read whole")
    raise NoFormula("it is not a linear function of jointly normal variables")


def _split_total(term: Term, unknowns: Mapping[str, Unknown]) -> Linear:
    inner, over = split(term.args[0], unknowns), (term.range,)
    found = Linear(tm.total(inner.constant, over))
    for element, coefficient in inner.coefficients.items():
        if tm.varies(element, over):
            found += Linear(ZERO, {tm.Total(coefficient * element, *term.range): ONE})
        elif not element.is_commutative and term.is_commutative and term.range.low == 1:
            weight, row = _parted(coefficient)
            found += Linear(
                ZERO, {element: Transposed(stacked(weight, term.range)) * stacked(row, term.range)}
            )
        else:
            found += Linear(ZERO, {element: tm.total(coefficient, over)})
    return found


def _parted(term: Term) -> tuple[Term, Term]:
    scalars, arrays = term.args_cnc()
    return sp.Mul(*scalars), sp.Mul(*arrays)


def picker(position: Term, size: Term) -> Term:
    """The row that picks one component of a vector."""
    if size.is_Integer and position.is_Integer and size <= WRITTEN_OUT:
        return tm.block([[sp.Integer(k == position) for k in range(1, size + 1)]])
    return Transposed(tm.Unit(position, size))


def stacked(term: Term, over: Range) -> Term:
    """A scalar or a row for each index, as one vector or matrix."""
    index, size = over.symbol, over.size
    left, middle, right = tm.separate(term, (over,))
    if not tm.varies(term, (over,)):
        return tm.Ones(size) * term
    if term.is_Add:
        return sp.Add(*(stacked(part, over) for part in term.args))
    if left.is_commutative and (left, right) != (1, 1):
        return left * stacked(middle, over) * right
    inner = term.args[0] if isinstance(term, Transposed) else term
    if isinstance(inner, tm.At) and tm.subscripts(inner) == (index,):
        return tm.Array(tm.base(inner).name, (size, tm.shape(term)[1]))
    if isinstance(inner, tm.Unit) and inner.args == (index, size):
        return ONE
    column = tm.unused(sp.Symbol("k"), term.free_symbols)
    if isinstance(inner, tm.IndexedMatrix) and tm.subscripts(inner.args[0]) == (index, inner.args[1]):
        return tm.Array(tm.base(inner.args[0]).name, (size, inner.args[3]))
    return tm.IndexedMatrix(
        tm.entry(Transposed(term), column), index, ONE, size, column, ONE, tm.shape(term)[1]
    )


@dataclass(frozen=True)
class SymbolicRow:
    """Over the plate, the density N(error | 0, var), or else the bare exp(-weight error^2 / 2)."""

    error: Linear
    plate: Plate = ()
    var: Term = None
    weight: Term = None
    size: Term = ONE
    owner: str | None = None  # the unknown whose prior it is
    scale: Term = None  # the unknown that the variance is a multiple of, here set to 1
    forms: Mapping[str, tuple[Term, Term]] = field(default_factory=dict)  # of its owner's mean and variance

    @property
    def exact(self) -> bool:
        return self.var == 0

    @property
    def precision(self) -> Term:
        return 1 / self.var if self.weight is None else self.weight

    def about(self, element: Term) -> tuple[Term, Linear]:
        """The row as `a element = target + noise`."""
        a, target = tm.narrowed(-self.error.coefficients[element]), self.error.without(element)
        return (
            (tm.narrowed(-a), target.times(-ONE))
            if tm.leading_sign(a, self.plate) < 0
            else (tm.narrowed(a), target)
        )

    def put(self, values: Mapping[Term, Term]) -> SymbolicRow:
        var, weight, scale = (
            None if t is None else tm.put(t, values) for t in (self.var, self.weight, self.scale)
        )
        plate = tuple(each._replace(symbol=values.get(each.symbol, each.symbol)) for each in self.plate)
        return replace(self, error=self.error.put(values), plate=plate, var=var, weight=weight, scale=scale)


class Grouping:
    """How a statement's plate falls into groups, one for each element of a variable that it reads.

    After `renaming`, an index that is simply the variable's has its name. The others are summed `over`,
    and a lookup such as g[i] multiplies the summand by [g[i] = j].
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
            self.renaming[each.symbol] = tm.unused(each.symbol, taken) if clash else each.symbol
        self.over: Plate = tuple(each._replace(symbol=self.renaming[each.symbol]) for each in others)
        places = (tm.put(place, self.renaming) for place in tm.subscripts(element))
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
        return tm.total(self.selector * tm.put(body, self.within), self.over)
