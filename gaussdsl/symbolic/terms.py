"""The terms that derivations are made of: sympy's arithmetic, with a few nodes of our own.

An array is a symbol that does not commute, and a vector is a column. A scalar in the place of a square
matrix is that multiple of the identity, so one line of algebra serves scalars and matrices alike.
"""

import math
import operator
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import reduce
from itertools import product
from typing import Any, NamedTuple

import sympy as sp

from gaussdsl import limits
from gaussdsl.errors import Span

Term = Any  # a sympy expression
Shape = tuple[Term, Term]
ZERO, ONE, HALF = sp.S.Zero, sp.S.One, sp.S.Half


class NoFormula(Exception):
    """Why a derivation stops, as a clause."""


class Range(NamedTuple):
    symbol: Term
    low: Term
    high: Term

    @property
    def size(self) -> Term:
        return self.high - self.low + 1


Plate = tuple[Range, ...]


class Array(sp.Symbol):
    """A vector or matrix by name."""

    def __new__(cls, name: str, shape: Shape, symmetric: bool = False) -> "Array":
        array = sp.Symbol.__xnew__(cls, name, commutative=False)
        array.shape, array.symmetric = shape, symmetric
        return array

    def _hashable_content(self) -> tuple[Any, ...]:
        return self.name, sp.Tuple(*self.shape), self.symmetric


class Label(sp.Symbol):
    """A subscript given by its label. `position` is 0 until data places it."""

    def __new__(cls, name: str, position: int = 0) -> "Label":
        label = sp.Symbol.__xnew__(cls, name)
        label.position = position
        return label

    def _hashable_content(self) -> tuple[Any, ...]:
        return self.name, self.position


class Node(sp.Expr):
    is_number = False

    def _eval_is_commutative(self) -> bool:
        return bool(self.args[0].is_commutative)

    def __matmul__(self, other: Term) -> Term:
        return self * other

    def __rmatmul__(self, other: Term) -> Term:
        return other * self


class At(Node):
    """(symbol, *subscripts)."""


class Group(Node):
    """Brackets that sympy may not multiply out."""


class Where(Node):
    """(usual value, condition, exception)."""


class Masked(Node):
    """(term, indicator): their product, which is 0 even where the term has no value."""


class Ordered(Node):
    """A sum whose terms stay in this order."""

    def __new__(cls, *terms: Term) -> Term:
        kept = [narrowed(term) for term in terms if term != 0]
        return (
            super().__new__(cls, *kept) if kept[1:] and not all(t.is_Number for t in kept) else sp.Add(*kept)
        )

    def _eval_is_commutative(self) -> bool:
        return all(term.is_commutative for term in self.args)


class Factors(Node):
    """A product whose factors stay in this order."""

    def __new__(cls, *factors: Term) -> Term:
        return super().__new__(cls, *factors) if all(f.is_commutative for f in factors) else sp.Mul(*factors)


class Transposed(Node):
    def __new__(cls, term: Term) -> Term:
        if term.is_commutative or getattr(base(term), "symmetric", False) or isinstance(term, Diagonal):
            return term
        if isinstance(term, Transposed):
            return term.args[0]
        if isinstance(term, Block):
            return block([[Transposed(item) for item in column] for column in zip(*term.rows, strict=True)])
        if term.is_Add or term.is_Mul:
            return term.func(*map(Transposed, reversed(term.args)))
        if term.is_Pow or isinstance(term, Total):
            return term.func(Transposed(term.args[0]), *term.args[1:])
        return super().__new__(cls, term)


class Block(Node):
    """(columns, *entries): a matrix of scalars, written out."""

    is_commutative = False

    @property
    def rows(self) -> list[tuple[Term, ...]]:
        width, entries = int(self.args[0]), self.args[1:]
        return [entries[start : start + width] for start in range(0, len(entries), width)]

    @property
    def is_diagonal(self) -> bool:
        rows = self.rows
        return len(rows) == len(rows[0]) and all(
            e == 0 for k, row in enumerate(rows) for e in row[:k] + row[k + 1 :]
        )


class Ones(Node):
    """(length)."""

    is_commutative = False


class Zeros(Node):
    """(length)."""

    is_commutative = False


class Identity(Node):
    """(side). It is written only where a scalar would mislead."""

    is_commutative = False


class Unit(Node):
    """(position, length): the vector that is 1 there and 0 elsewhere."""

    is_commutative = False


class Diagonal(Node):
    """(vector)."""


class Table(Node):
    """(entry, index, 1, rows, index, 1, columns): a matrix given by its generic entry."""

    is_commutative = False

    @property
    def free_symbols(self) -> set[Term]:
        return super().free_symbols - {self.args[1], self.args[4]}


class Scalar(Node):
    is_commutative = True


class Trace(Scalar):
    """(matrix). It also makes a scalar of a 1 by 1 matrix."""

    def __new__(cls, term: Term) -> Term:
        return term if term.is_commutative else super().__new__(cls, term)


class Entry(Scalar):
    """(array, row, column)."""

    def __new__(cls, array: Term, row: Term, column: Term = ONE) -> Term:
        if isinstance(array, Block) and row.is_Integer and column.is_Integer:
            return array.rows[row - 1][column - 1]
        return super().__new__(cls, array, row, column)


class LogDet(Scalar):
    """(matrix)."""


class LogGamma(Scalar):
    """(x). sympy's own would work out the factorial of any whole number."""

    def __new__(cls, x: Term) -> Term:
        return ZERO if x in (1, 2) else super().__new__(cls, x)


class LogBeta(Scalar):
    """(a, b)."""

    def __new__(cls, a: Term, b: Term) -> Term:
        return ZERO if a == b == 1 else super().__new__(cls, a, b)


class LogFactorial(Scalar):
    """(n)."""


class LogChoose(Scalar):
    """(n, k)."""


class NormalCdf(Scalar):
    """(z)."""


class Holds(Scalar):
    """(condition): 1 where it holds, else 0."""

    def __new__(cls, condition: Term) -> Term:
        return (
            sp.Integer(bool(condition))
            if condition in (sp.true, sp.false)
            else super().__new__(cls, condition)
        )


class Delta(Scalar):
    """1 where two subscripts are equal, else 0."""

    def __new__(cls, a: Term, b: Term) -> Term:
        if a == b:
            return ONE
        if (a - b).is_Number or (isinstance(a, Label) and isinstance(b, Label)):
            return ZERO
        return super().__new__(cls, a, b)


class Total(Node):
    """(body, index, low, high): a sum."""

    @property
    def range(self) -> Range:
        return Range(*self.args[1:])

    @property
    def free_symbols(self) -> set[Term]:
        body, index, low, high = self.args
        return body.free_symbols - {index} | low.free_symbols | high.free_symbols


class Greatest(Total):
    """The same for a maximum."""


class Product(Total):
    """The same for a product."""


def block(rows: Iterable[Iterable[Term]]) -> Term:
    listed = [list(row) for row in rows]
    entries = [entry for row in listed for entry in row]
    if all(entry == 0 for entry in entries):
        return ZERO
    return Block(sp.Integer(len(listed[0])), *entries) if entries[1:] else entries[0]


def diagonal(entries: list[Term]) -> Term:
    if len(set(entries)) == 1:
        return entries[0]
    return block([entry if k == l else ZERO for l in range(len(entries))] for k, entry in enumerate(entries))


def at(symbol: Term, *subscripts: Term) -> Term:
    return At(symbol, *subscripts) if subscripts else symbol


def base(term: Term) -> Term:
    return term.args[0] if isinstance(term, At) else term


def subscripts(term: Term) -> tuple[Term, ...]:
    return term.args[1:] if isinstance(term, At) else ()


def indices(plate: Plate) -> tuple[Term, ...]:
    return tuple(each.symbol for each in plate)


def varies(term: Term, plate: Plate) -> bool:
    return bool(plate) and not term.free_symbols.isdisjoint(indices(plate))


def shape(term: Term) -> Shape:
    if term.is_commutative:
        return ONE, ONE
    match term:
        case Array():
            return term.shape
        case Block():
            return sp.Integer(len(term.rows)), term.args[0]
        case Ones() | Zeros() | Unit():
            return term.args[-1], ONE
        case Identity():
            return term.args[0], term.args[0]
        case Table():
            return term.args[3], term.args[6]
        case Transposed():
            return shape(term.args[0])[::-1]
        case Diagonal():
            return shape(term.args[0])[0], shape(term.args[0])[0]
    arrays = [part for part in term.args if isinstance(part, sp.Expr) and not part.is_commutative]
    return (shape(arrays[0])[0], shape(arrays[-1])[1]) if term.is_Mul else shape(arrays[0])


def entry(array: Term, *places: Term) -> Term:
    """An element of a vector or matrix."""
    if isinstance(array, Group):
        return entry(array.args[0], *places)
    if array.is_Add:
        return sp.Add(*(entry(term, *places) for term in array.args))
    scalars, arrays = array.args_cnc()
    rest, places = sp.Mul(*arrays), places[:1] if shape(array)[1] == 1 and arrays else places
    if isinstance(base(rest), Array):
        found = At(sp.Symbol(base(rest).name), *subscripts(rest), *places)
    elif isinstance(rest, Table):
        found = put(rest.args[0], dict(zip(rest.args[1::3], (*places, ONE), strict=False)))
    elif isinstance(rest, Unit):
        found = Delta(rest.args[0], places[0])
    elif not arrays:
        found = Delta(*places) if places[1:] else ONE
    else:
        found = ONE if isinstance(rest, Ones) else Entry(rest, *places)
    return sp.Mul(*scalars) * found


def filled(term: Term, wanted: Shape) -> Term:
    """A scalar as the vector or the square matrix that it stands for."""
    if not term.is_commutative or wanted == (ONE, ONE):
        return term
    if wanted[1] == 1:
        return term * Ones(wanted[0]) if term != 0 else Zeros(wanted[0])
    return term * Identity(wanted[0]) if term != 0 else Zeros(wanted[0]) * Transposed(Zeros(wanted[1]))


def ungrouped(term: Term) -> Term:
    return term.replace(Group, lambda inner: inner)


def conditions(term: Term) -> list[Term]:
    """What the textbook's cases take for granted."""
    if isinstance(term, Where):
        return [term.args[1], *conditions(term.args[0])]
    return [condition for part in term.args for condition in conditions(part)]


def usual(term: Term) -> Term:
    """The term with the textbook's case in the place of each choice."""
    return term.replace(Where, lambda value, *_: value)


def tidy(term: Term) -> Term:
    """A small ratio with its common factors cancelled, if that is shorter."""
    if isinstance(term, Where):
        return Where(tidy(term.args[0]), *term.args[1:])
    plain = all(
        isinstance(node, sp.Add | sp.Mul | sp.Atom | At) or (node.is_Pow and node.exp in (-2, -1, 2))
        for node in sp.preorder_traversal(term)
    )
    nested = (
        any(
            power.base.is_Add and power.exp < 0 for part in term.atoms(sp.Add) for power in part.atoms(sp.Pow)
        )
        if plain
        else False
    )
    if not (nested and term.is_commutative and length(term) <= 24):
        return term
    return min(term, sp.factor(term), key=length)


def cleared(ratio: Term) -> Term:
    """(b + Q/2)/(a + n/2) as (2 b + Q)/(2 a + n)."""
    above, below = sp.fraction(ratio)
    if not ratio.is_commutative:
        return ratio
    multiple = math.lcm(*(term.as_coeff_Mul(rational=True)[0].q for term in sp.Add.make_args(below)))
    number, rest = below.as_coeff_Mul()
    return above * multiple / (number * multiple * rest)


def collected(term: Term) -> Term:
    """A sum with the coefficients of each logarithm brought together."""
    logs: dict[Term, Term] = defaultdict(lambda: ZERO)
    for part in sp.Add.make_args(term):
        nested = any(factor.is_Add and factor.has(sp.log, LogDet) for factor in sp.Mul.make_args(part))
        for each in sp.Add.make_args(sp.expand_mul(part, deep=False) if nested else part):
            coefficient, logarithm = each.as_independent(sp.log, LogDet, as_Add=False)
            logs[logarithm] += coefficient
    return sp.Add(*(c if f == 1 else signed(c) * f for f, c in logs.items()))


def signed(term: Term) -> Term:
    """In brackets, with the sign outside if every term is negative."""
    negative = all(part.could_extract_minus_sign() for part in sp.Add.make_args(term))
    return -grouped(-term) if negative else grouped(term)


def grouped(term: Term) -> Term:
    return Group(term) if term.is_Add else term


def multiplied(term: Term) -> Term:
    """The term with its sums and products of small matrices of numbers worked out."""
    if not term.has(Block) or any(not symbol.is_commutative for symbol in term.free_symbols):
        return term
    found = _written_out(term)
    return block(found.tolist()) if isinstance(found, sp.MatrixBase) and length(term) < 200 else term


def _written_out(term: Term) -> Term:
    if isinstance(term, Block):
        return sp.ImmutableMatrix(term.rows)
    parts = (
        [] if term.is_commutative or not (term.is_Add or term.is_Mul) else list(map(_written_out, term.args))
    )
    if not parts or None in parts:
        return term if term.is_commutative else None
    if term.is_Add and not all(isinstance(part, sp.MatrixBase) for part in parts):
        return None
    return reduce(operator.add if term.is_Add else operator.mul, parts)


def narrowed(term: Term) -> Term:
    """A 1 by 1 matrix as the scalar that it is. A sign is taken into a sum of arrays, as sympy does for scalars."""
    if term.is_commutative:
        return term
    number, rest = term.as_coeff_Mul()
    if rest.is_Add:
        return sp.Add(*(narrowed(number * part) for part in rest.args))
    if shape(term) != (ONE, ONE):
        return term
    scalars, arrays = term.args_cnc()
    if len(arrays) == 2 and isinstance(arrays[1], Ones) and arrays[0] == Transposed(arrays[1]):
        return sp.Mul(*scalars) * arrays[1].args[0]
    if (
        arrays[1:]
        and isinstance(arrays[0], Block)
        and isinstance(base(arrays[1]), Array)
        and all(isinstance(a, Block) for a in arrays[2:])
    ):
        sides = [[(sp.Integer(k), c) for k, c in enumerate(a.args[1:], 1) if c != 0] for a in arrays[::2]]
        if len(arrays) <= 3 and max(map(len, sides)) <= 2:
            picks = (zip(*pick, strict=True) for pick in product(*sides))
            ordered = sorted if base(arrays[1]).symmetric else tuple
            return sp.Mul(*scalars) * sp.Add(*(sp.Mul(*c) * entry(arrays[1], *ordered(k)) for k, c in picks))
    return sp.Mul(*scalars) * Trace(multiplied(sp.Mul(*arrays)))


def log_det(matrix: Term, side: Term) -> Term:
    """log |matrix|, with the scalar factor and an inverse taken outside."""
    scalars, arrays = narrowed(matrix).args_cnc()
    array, power = sp.Mul(*arrays).as_base_exp()
    return side * log(sp.Mul(*scalars)) + (power * LogDet(array) if arrays else 0)


def log(term: Term) -> Term:
    """log(1/x) is written -log x."""
    return -sp.log(term.base) if term.is_Pow and term.exp == -1 else sp.log(term)


def digits(term: Term) -> int:
    """Of the longest number in a term."""
    return (
        max((max(abs(number.p), number.q).bit_length() for number in term.atoms(sp.Rational)), default=0)
        * 3
        // 10
    )


def power(base: Term, exponent: Term, span: Span | None = None) -> Term:
    """sympy works out a power of a number at once, however long that takes."""
    number = base if base.is_number else base.as_coeff_Mul()[0]
    if exponent.is_number and number not in (0, 1, -1):
        limits.require(
            int(abs(exponent).evalf()) * max(1, digits(number)), 10 * limits.DIGITS, "digits in a power", span
        )
    return base**exponent


def put(term: Term, values: Mapping[Term, Term]) -> Term:
    """Substitute, leaving alone what a sum binds, and renaming it if it would capture a new index."""
    if term in values:
        return values[term]
    if not term.args or not values:
        return term
    if isinstance(term, Total):
        body, index, low, high = term.args
        inner = {old: new for old, new in values.items() if index not in old.free_symbols}
        taken = {symbol for new in inner.values() for symbol in new.free_symbols}
        bound = unused(index, taken | body.free_symbols) if index in taken else index
        return term.func(put(body, inner | {index: bound}), bound, put(low, values), put(high, values))
    parts = tuple(put(part, values) for part in term.args)
    return term if parts == term.args else power(*parts) if term.is_Pow else term.func(*parts)


def unused(index: Term, taken: Iterable[Term]) -> Term:
    """The index, primed until it is none of the `taken` ones."""
    names, name = {symbol.name for symbol in taken}, index.name
    while name in names:
        name += "′"
    return sp.Symbol(name)


def separate(term: Term, plate: Plate) -> tuple[Term, Term, Term]:
    """A product as (left, middle, right), of which only the middle varies over the plate."""
    scalars, arrays = term.args_cnc()
    moving = [k for k, array in enumerate(arrays) if varies(array, plate)]
    first, last = (moving[0], moving[-1] + 1) if moving else (0, 0)
    inside = [factor for factor in scalars if varies(factor, plate)]
    outside = [factor for factor in scalars if factor not in inside]
    return sp.Mul(*outside, *arrays[:first]), sp.Mul(*inside, *arrays[first:last]), sp.Mul(*arrays[last:])


def leading_sign(term: Term, plate: Plate) -> int:
    """The sign of a sum's plainest term that varies, so that x[i] - xbar need not be written the other way round."""
    parts = sorted(
        sp.Add.make_args(term),
        key=lambda part: (not varies(part, plate), length(part.as_coeff_Mul()[1]), len(part.free_symbols)),
    )
    return -1 if parts[0].as_coeff_Mul()[0].is_negative else 1


def total(body: Term, plate: Plate) -> Term:
    """The sum over a plate, with constant terms and factors taken outside."""
    for each in reversed(plate):
        over = (each,)
        if each.size == 1:
            body = put(body, {each.symbol: each.low})
            continue
        terms = sp.Add.make_args(body)
        moving = sp.Add(*(term for term in terms if varies(term, over)))
        left, middle, right = separate(moving, over)
        body = each.size * sp.Add(*(term for term in terms if not varies(term, over)))
        body += left * Total(middle, *each) * right if moving != 0 else 0
    return body


def length(term: Term) -> int:
    """How many names and numbers it takes to write."""
    return 1 if isinstance(term, At) or not term.args else sum(map(length, term.args))
