"""The pieces that Gaussian working is written with: squares, normal kernels and runs of equalities."""

from collections.abc import Container, Iterable
from dataclasses import dataclass

import sympy as sp

from gaussdsl.symbolic import matrices as mx
from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.cancelling import inverse, scalar_part
from gaussdsl.symbolic.document import (
    Equation,
    Line,
    Sentence,
    definitions_of,
    mapped,
    say,
)
from gaussdsl.symbolic.gaussian.pooling import GroupedRow
from gaussdsl.symbolic.gaussian.rows import square
from gaussdsl.symbolic.linear import SymbolicRow
from gaussdsl.symbolic.names import Names
from gaussdsl.symbolic.terms import HALF, ONE, Term, Transposed, bare, bracketed


@dataclass(frozen=True)
class Exponent:
    """Writes the exponents of normal densities whose variances are multiples of `unit`.

    Its scalar part divides the whole sum of squares, and the inverse of a matrix stands within each square.
    """

    unit: Term = ONE

    @property
    def metric(self) -> Term:
        return inverse(sp.Mul(*self.unit.args_cnc()[1]))

    def square(self, error: Term, weight: Term) -> Term:
        return square(error, weight * self.metric)

    def product(self, first: Term, second: Term) -> Term:
        """first' second."""
        return mx.scalarised(Transposed(bracketed(first)) * self.metric * bracketed(mx.scalarised(second)))

    def squared_error(self, row: SymbolicRow) -> Term:
        """error' w error, with the sign of each coefficient outside its brackets."""
        parts = [row.error.constant]
        for element, c in row.error.coefficients.items():
            sign = tm.leading_sign(c, row.plate)
            parts.append(mx.scalarised(sign * bracketed(mx.scalarised(sign * c)) * element))
        return self.square(sp.Add(*parts), row.precision)

    def total(self, rows: Iterable[SymbolicRow]) -> Term:
        """The rows' sum of squares, each over its whole plate."""
        return sp.Add(*(tm.total(self.squared_error(row), row.plate) for row in rows))

    def group_total(self, rows: Iterable[GroupedRow], unit: Term = ONE) -> Term:
        """The rows' sum of squares over one group, with a `unit` taken out of their variances."""
        return sp.Add(*(group.total(self.squared_error(row.in_units(unit))) for row, _, group in rows))

    def kernel(self, squares: Term) -> Term:
        """exp(-squares / (2 unit))."""
        return sp.exp(-HALF * bracketed(squares) / scalar_part(self.unit), evaluate=False)


def defined_as(value: Term, names: Names) -> Term:
    """What the value stands for if it is the name of an intermediate, or else the value itself."""
    definition = names.definition(value)
    return names.opened(value) if definition and definition.symbol == value else value


def equalities(left: Term, *rights: Term | tuple[Term, str | Sentence]) -> list[Line]:
    """left = each right side in turn, which may have a note. One that only repeats another is left out."""
    distinct: dict[Term, tuple[Term, str | Sentence]] = {}
    for each in rights:
        right, note = each if isinstance(each, tuple) else (each, "")
        distinct.setdefault(bare(right), (right, note))
    distinct.pop(bare(left), None)
    lines: list[Line] = [definitions_of(right) for right, _ in distinct.values()]
    for k, (right, note) in enumerate(distinct.values()):
        lines.append(Equation(None if k else left, right, note, defining=not k))
    return lines


def words_for(name: Term, names: Names) -> str | Sentence:
    definition = names.definition(name)
    return definition.words if definition else ""


def introduced(name: Term, rights: list[Term], names: Names, defined: bool = True) -> list[Line]:
    """name = each right side, and then its own definition if it is to be `defined` here."""
    first, *others = [*rights, defined_as(name, names)] if defined else rights
    return equalities(name, (first, words_for(name, names)), *others)


def averaging_words(unknowns: tuple[Term, ...]) -> Sentence:
    words = (
        "Its mean is linear in {}, so it is still normal after averaging over {}. "
        "The laws of total expectation and variance give its moments."
    )
    return say(words, unknowns, "those" if unknowns[1:] else "that")


def logged(term: Term, log_normal: Container[str]) -> Term:
    """The term with log x for each log-normal unknown x, which the elimination lets stand for that."""
    elements = (each for each in term.atoms(tm.At, sp.Symbol) if str(tm.base(each)) in log_normal)
    return term.xreplace({each: sp.log(each) for each in elements})


def on_log_scale(lines: list[Line], log_normal: Container[str]) -> list[Line]:
    """The lines, with each of their terms `logged`."""
    return [mapped(line, lambda term: logged(term, log_normal)) for line in lines]
