"""The terms that derivations are made of: sympy's arithmetic, our own nodes, and operations on them.

An array is a symbol that does not commute, and a vector is a column. A scalar in the place of a square
matrix is that multiple of the identity, so one line of algebra serves scalars and matrices alike.

A node's docstring starts with its `args`. sympy sorts terms by the names of their classes, so renaming a
node can reorder a printed formula.
"""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import sympy as sp

from gaussdsl import limits
from gaussdsl.errors import Span

sp.log(sp.Symbol("x") + 1)  # sympy finishes importing itself in its first sum and logarithm

Term = Any  # a sympy expression
Shape = tuple[Term, Term]
ZERO, ONE, HALF = sp.S.Zero, sp.S.One, sp.S.Half
PLACES = 14  # of the longest decimal that is written in full


class NoFormula(Exception):
    """Why a derivation stops, as a clause."""


IN_PIECES = "{} is defined in pieces, so that no one formula fits all its elements"
NOT_LINEAR = "it is not a linear function of jointly normal variables"


class Range(NamedTuple):
    """An index and its first and last values."""

    symbol: Term
    low: Term
    high: Term

    @property
    def size(self) -> Term:
        return self.high - self.low + 1


Plate = tuple[Range, ...]


class _Named(sp.Dummy):
    """A symbol with attributes of its own. sympy shares a `Symbol` by name, but makes each `Dummy` anew."""

    def _sympystr(self, printer: object) -> str:
        return self.name


class Array(_Named):
    """A vector or matrix by name."""

    def __new__(cls, name: str, shape: Shape, symmetric: bool = False) -> "Array":
        array = super().__new__(cls, name, dummy_index=0, commutative=False)
        array.shape, array.symmetric = shape, symmetric
        return array

    def _hashable_content(self) -> tuple[object, ...]:
        return self.name, sp.Tuple(*self.shape), self.symmetric


class Label(_Named):
    """A subscript given by its label. `position` is 0 until data places it."""

    def __new__(cls, name: str, position: int = 0) -> "Label":
        label = super().__new__(cls, name, dummy_index=0)
        label.position = position
        return label

    def _hashable_content(self) -> tuple[object, ...]:
        return self.name, self.position


NEW = Label("new")  # the subscript of one more draw


class Numeral(Label):
    """A decimal as the model has it, which takes no part in arithmetic."""


class TermNode(sp.Expr):
    """An operation that sympy leaves as it is. It is a scalar if its first argument is."""

    is_number = False

    def _eval_is_commutative(self) -> bool:
        return bool(self.args[0].is_commutative)


class ScalarNode(TermNode):
    is_commutative = True


class _ArrayNode(TermNode):
    is_commutative = False


class At(TermNode):
    """(symbol, *subscripts)."""


class Bracketed(TermNode):
    """(term): brackets that sympy may not multiply out."""


class Datum(TermNode):
    """(element): the observed value of one component of an unknown vector."""


class Labelled(TermNode):
    """(position, *labels): an index or a lookup used as a number, which is its label."""


class Where(TermNode):
    """(usual value, condition, exception)."""


class Masked(TermNode):
    """(term, indicator): their product, which is 0 even where the term has no value."""

    def __new__(cls, term: Term, indicator: Term) -> Term:
        return term * indicator if indicator in (0, 1) or term == 0 else super().__new__(cls, term, indicator)


class Ordered(TermNode):
    """(*terms): a sum whose terms stay in this order. Numbers alone are added up, if it may `evaluate`."""

    def __new__(cls, *terms: Term, evaluate: bool = True) -> Term:
        kept = [term for term in terms if term != 0]
        if len(kept) < 2 or (evaluate and all(term.is_Number for term in kept)):
            return sp.Add(*kept)
        return super().__new__(cls, *kept)

    def _eval_is_commutative(self) -> bool:
        return all(term.is_commutative for term in self.args)


class Factors(TermNode):
    """(*factors): a product whose factors stay in this order."""

    def __new__(cls, *factors: Term) -> Term:
        has_later_array = not all(factor.is_commutative for factor in factors[1:])
        return sp.Mul(*factors) if has_later_array else super().__new__(cls, *factors)


class Transposed(TermNode):
    """(array). The transpose is taken inside sums, products and powers."""

    def __new__(cls, term: Term) -> Term:
        if term.is_commutative or getattr(base(term), "symmetric", False) or isinstance(term, Diagonal):
            return term
        if isinstance(term, Transposed):
            return term.args[0]
        if isinstance(term, WrittenMatrix):
            return written_matrix(map(Transposed, column) for column in zip(*term.rows, strict=True))
        if term.is_Add or term.is_Mul:
            return term.func(*map(Transposed, reversed(term.args)))
        if term.is_Pow or isinstance(term, Total):
            return term.func(Transposed(term.args[0]), *term.args[1:])
        return super().__new__(cls, term)


class WrittenMatrix(_ArrayNode):
    """(columns, *entries): a matrix of scalars, written out."""

    @property
    def rows(self) -> list[tuple[Term, ...]]:
        width, entries = int(self.args[0]), self.args[1:]
        return [entries[start : start + width] for start in range(0, len(entries), width)]

    @property
    def is_diagonal(self) -> bool:
        rows = self.rows
        off_diagonal = (entry for k, row in enumerate(rows) for entry in row[:k] + row[k + 1 :])
        return len(rows) == len(rows[0]) and all(entry == 0 for entry in off_diagonal)


class Ones(_ArrayNode):
    """(length)."""


class Zeros(_ArrayNode):
    """(length)."""


class Identity(_ArrayNode):
    """(side). It is written only where a scalar would mislead."""


class Unit(_ArrayNode):
    """(position, length): the vector that is 1 there and 0 elsewhere."""


class Diagonal(TermNode):
    """(vector)."""


class IndexedMatrix(_ArrayNode):
    """(entry, index, 1, rows, index, 1, columns): a matrix given by its generic entry."""

    @property
    def free_symbols(self) -> set[Term]:
        return super().free_symbols - {self.args[1], self.args[4]}


class Trace(ScalarNode):
    """(matrix). It also makes a scalar of a 1 by 1 matrix."""

    def __new__(cls, term: Term) -> Term:
        return term if term.is_commutative else super().__new__(cls, term)


class Entry(ScalarNode):
    """(array, row, column)."""

    def __new__(cls, array: Term, row: Term, column: Term = ONE) -> Term:
        if isinstance(array, WrittenMatrix) and row.is_Integer and column.is_Integer:
            return array.rows[row - 1][column - 1]
        return super().__new__(cls, array, row, column)


class Det(ScalarNode):
    """(matrix)."""


class LogDet(ScalarNode):
    """(matrix)."""


class LogGamma(ScalarNode):
    """(x). sympy's own would work out the factorial of any whole number."""

    def __new__(cls, x: Term) -> Term:
        return ZERO if x in (1, 2) else super().__new__(cls, x)


class LogBeta(ScalarNode):
    """(a, b)."""

    def __new__(cls, a: Term, b: Term) -> Term:
        return ZERO if a == b == 1 else super().__new__(cls, a, b)


class LogFactorial(ScalarNode):
    """(n)."""


class LogChoose(ScalarNode):
    """(n, k)."""


class NormalCdf(ScalarNode):
    """(z)."""


class Holds(ScalarNode):
    """(condition): 1 where it holds, else 0."""

    def __new__(cls, condition: Term) -> Term:
        if condition in (sp.true, sp.false):
            return sp.Integer(bool(condition))
        return super().__new__(cls, condition)


class Delta(ScalarNode):
    """(a, b): the Kronecker delta, 1 where the two subscripts are equal, else 0."""

    def __new__(cls, a: Term, b: Term) -> Term:
        if a == b:
            return ONE
        if (a - b).is_Number or (isinstance(a, Label) and isinstance(b, Label)):
            return ZERO
        return super().__new__(cls, a, b)


class Total(TermNode):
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


def written_matrix(rows: Iterable[Iterable[Term]]) -> Term:
    """A `WrittenMatrix`, or a scalar if there is one entry or they are all 0."""
    listed = [list(row) for row in rows]
    entries = [entry for row in listed for entry in row]
    if all(entry == 0 for entry in entries):
        return ZERO
    return WrittenMatrix(sp.Integer(len(listed[0])), *entries) if entries[1:] else entries[0]


def log(term: Term) -> Term:
    """log(1/x) is written -log x."""
    return -sp.log(term.base) if term.is_Pow and term.exp == -1 else sp.log(term)


def at(symbol: Term, *subscripts: Term) -> Term:
    return At(symbol, *subscripts) if subscripts else symbol


def base(term: Term) -> Term:
    """The `x` of `x[i]`. Any other term is its own base."""
    return term.args[0] if isinstance(term, At) else term


def subscripts(term: Term) -> tuple[Term, ...]:
    return term.args[1:] if isinstance(term, At) else ()


def indices(plate: Plate) -> tuple[Term, ...]:
    return tuple(each.symbol for each in plate)


def margin(term: Term) -> Term | None:
    """The a − b of the indicator [a > b]. Any other term has none."""
    is_inequality = isinstance(term, Holds) and isinstance(term.args[0], sp.Gt | sp.Ge | sp.Lt | sp.Le)
    return term.args[0].gts - term.args[0].lts if is_inequality else None


# Substituting for indices, and summing over them


def digits(term: Term) -> int:
    """The decimal digits in the term's longest numerator or denominator, roughly."""
    bits = (max(abs(number.p), number.q).bit_length() for number in term.atoms(sp.Rational))
    return max(bits, default=0) * 3 // 10


def as_decimal(number: Term) -> str | None:
    """A fraction's exact decimal, if it has one of at most `PLACES` places."""
    units, rest = divmod(abs(number.p) * 10**PLACES, number.q)
    whole, part = divmod(units, 10**PLACES)
    return None if rest else f"{whole}.{part:0{PLACES}}".rstrip("0").rstrip(".")


def power(base: Term, exponent: Term, span: Span | None = None) -> Term:
    """base ** exponent, within the limits: sympy works out a power of a number however long that takes."""
    number = base if base.is_number else base.as_coeff_Mul()[0]
    if exponent.is_number and number not in (0, 1, -1):
        needed = int(abs(exponent).evalf()) * max(1, digits(number))
        limits.require(needed, 10 * limits.DIGITS, "digits in a power", span)
    return base**exponent


def substitute(term: Term, values: Mapping[Term, Term]) -> Term:
    """Capture-avoiding substitution: a sum's own index is left alone, or renamed if a value uses it."""
    if term in values:
        return values[term]
    if not term.args or not values:
        return term
    if isinstance(term, Total):
        body, index, low, high = term.args
        inner = {old: new for old, new in values.items() if index not in old.free_symbols}
        taken = {symbol for new in inner.values() for symbol in new.free_symbols}
        bound = fresh_index(index, taken | body.free_symbols) if index in taken else index
        body = substitute(body, inner | {index: bound})
        return term.func(body, bound, substitute(low, values), substitute(high, values))
    parts = tuple(substitute(part, values) for part in term.args)
    if parts == term.args:
        return term
    return power(*parts) if term.is_Pow else term.func(*parts)


def placed(generic: Term, plate: Plate, places: Iterable[Term]) -> Term:
    """A formula for the plate's generic element, at these subscripts."""
    pairs = zip(indices(plate), places, strict=False)
    return substitute(generic, {index: place for index, place in pairs if index != place})


def fresh_index(index: Term, taken: Iterable[Term]) -> Term:
    """The index, primed until it is none of the `taken` ones."""
    names, name = {symbol.name for symbol in taken}, index.name
    while name in names:
        name += "′"
    return sp.Symbol(name)


def varies(term: Term, plate: Plate) -> bool:
    return bool(plate) and not term.free_symbols.isdisjoint(indices(plate))


def separate(term: Term, plate: Plate) -> tuple[Term, Term, Term]:
    """A product as (left, middle, right), of which only the middle varies over the plate."""
    scalars, arrays = term.args_cnc()
    moving = [k for k, array in enumerate(arrays) if varies(array, plate)]
    first, last = (moving[0], moving[-1] + 1) if moving else (0, 0)
    inside = [factor for factor in scalars if varies(factor, plate)]
    outside = [factor for factor in scalars if factor not in inside]
    return sp.Mul(*outside, *arrays[:first]), sp.Mul(*inside, *arrays[first:last]), sp.Mul(*arrays[last:])


def leading_sign(term: Term, plate: Plate) -> int:
    """The sign of a sum's simplest varying term, by which x[i] - xbar is put the right way round."""

    def complexity(part: Term) -> tuple[bool, int, int, bool]:
        number, rest = part.as_coeff_Mul()
        return not varies(part, plate), length(rest), len(part.free_symbols), bool(number.is_negative)

    simplest = min(sp.Add.make_args(term), key=complexity)
    return -1 if simplest.as_coeff_Mul()[0].is_negative else 1


def total(body: Term, plate: Plate) -> Term:
    """The sum over a plate, with constant terms and factors taken outside."""
    for each in reversed(plate):
        over = (each,)
        if each.size == 1:
            body = substitute(body, {each.symbol: each.low})
            continue
        terms = sp.Add.make_args(body)
        moving = sp.Add(*(term for term in terms if varies(term, over)))
        left, middle, right = separate(moving, over)
        body = each.size * sp.Add(*(term for term in terms if not varies(term, over)))
        if moving != 0:
            body += left * Total(middle, *each) * right
    return body


def product_over(body: Term, plate: Plate) -> Term:
    for each in reversed(plate):
        body = Product(body, *each)
    return body


# Rearrangements for the reader. Each takes time in proportion to the term.


def length(term: Term) -> int:
    """How many names and numbers it takes to write."""
    return 1 if isinstance(term, At | Labelled) or not term.args else sum(map(length, term.args))


def bracketed(term: Term) -> Term:
    return Bracketed(term) if term.is_Add else term


def unbracketed(term: Term) -> Term:
    return term.replace(Bracketed, lambda inner: inner)


def bare(term: Term) -> Term:
    """The term without the wrappers that only arrange it."""
    return unbracketed(term).replace(Ordered, sp.Add).replace(Factors, sp.Mul)


def usual_case(term: Term) -> Term:
    """The term with each `Where` replaced by its usual value."""
    return term.replace(Where, lambda value, *_: value)


def conditions(term: Term) -> list[Term]:
    """The conditions under which each `Where` has its usual value."""
    if isinstance(term, Where):
        return [term.args[1], *conditions(term.args[0])]
    return [condition for part in term.args for condition in conditions(part)]
