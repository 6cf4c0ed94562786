"""The nodes that we add to sympy's arithmetic.

An array is a symbol that does not commute, and a vector is a column. A scalar in the place of a square
matrix is that multiple of the identity, so one line of algebra serves scalars and matrices alike.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import sympy as sp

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


NEW = Label("new")  # the subscript of one more draw


class Numeral(Label):
    """A decimal as the model has it, which takes no part in arithmetic."""


class TermNode(sp.Expr):
    is_number = False

    def _eval_is_commutative(self) -> bool:
        return bool(self.args[0].is_commutative)

    def __matmul__(self, other: Term) -> Term:
        return self * other

    def __rmatmul__(self, other: Term) -> Term:
        return other * self


class At(TermNode):
    """(symbol, *subscripts)."""


class Bracketed(TermNode):
    """Brackets that sympy may not multiply out."""


class Datum(TermNode):
    """(element): the observed value of one component of an unknown vector."""


class Labelled(TermNode):
    """(position, *labels): an index or a lookup used as a number, which is its label."""


class Where(TermNode):
    """(usual value, condition, exception)."""


class Masked(TermNode):
    """(term, indicator): their product, which is 0 even where the term has no value."""


class Ordered(TermNode):
    """A sum whose terms stay in this order."""

    def __new__(cls, *terms: Term) -> Term:
        kept = [term for term in terms if term != 0]
        return (
            super().__new__(cls, *kept) if kept[1:] and not all(t.is_Number for t in kept) else sp.Add(*kept)
        )

    def _eval_is_commutative(self) -> bool:
        return all(term.is_commutative for term in self.args)


class Factors(TermNode):
    """A product whose factors stay in this order."""

    def __new__(cls, *factors: Term) -> Term:
        return super().__new__(cls, *factors) if all(f.is_commutative for f in factors) else sp.Mul(*factors)


class Transposed(TermNode):
    def __new__(cls, term: Term) -> Term:
        if term.is_commutative or getattr(base(term), "symmetric", False) or isinstance(term, Diagonal):
            return term
        if isinstance(term, Transposed):
            return term.args[0]
        if isinstance(term, WrittenMatrix):
            return block([[Transposed(item) for item in column] for column in zip(*term.rows, strict=True)])
        if term.is_Add or term.is_Mul:
            return term.func(*map(Transposed, reversed(term.args)))
        if term.is_Pow or isinstance(term, Total):
            return term.func(Transposed(term.args[0]), *term.args[1:])
        return super().__new__(cls, term)


class WrittenMatrix(TermNode):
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


class Ones(TermNode):
    """(length)."""

    is_commutative = False


class Zeros(TermNode):
    """(length)."""

    is_commutative = False


class Identity(TermNode):
    """(side). It is written only where a scalar would mislead."""

    is_commutative = False


class Unit(TermNode):
    """(position, length): the vector that is 1 there and 0 elsewhere."""

    is_commutative = False


class Diagonal(TermNode):
    """(vector)."""


class IndexedMatrix(TermNode):
    """(entry, index, 1, rows, index, 1, columns): a matrix given by its generic entry."""

    is_commutative = False

    @property
    def free_symbols(self) -> set[Term]:
        return super().free_symbols - {self.args[1], self.args[4]}


class Scalar(TermNode):
    is_commutative = True


class Trace(Scalar):
    """(matrix). It also makes a scalar of a 1 by 1 matrix."""

    def __new__(cls, term: Term) -> Term:
        return term if term.is_commutative else super().__new__(cls, term)


class Entry(Scalar):
    """(array, row, column)."""

    def __new__(cls, array: Term, row: Term, column: Term = ONE) -> Term:
        if isinstance(array, WrittenMatrix) and row.is_Integer and column.is_Integer:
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


def block(rows: Iterable[Iterable[Term]]) -> Term:
    listed = [list(row) for row in rows]
    entries = [entry for row in listed for entry in row]
    if all(entry == 0 for entry in entries):
        return ZERO
    return WrittenMatrix(sp.Integer(len(listed[0])), *entries) if entries[1:] else entries[0]


def at(symbol: Term, *subscripts: Term) -> Term:
    return At(symbol, *subscripts) if subscripts else symbol


def base(term: Term) -> Term:
    return term.args[0] if isinstance(term, At) else term


def subscripts(term: Term) -> tuple[Term, ...]:
    return term.args[1:] if isinstance(term, At) else ()


def indices(plate: Plate) -> tuple[Term, ...]:
    return tuple(each.symbol for each in plate)
