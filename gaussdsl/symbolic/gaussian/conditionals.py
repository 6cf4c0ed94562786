"""What exists where elimination stops: the joint precision, entry by entry, and the full conditionals."""

from dataclasses import replace

import sympy as sp

from gaussdsl.compiler import GaussianBlock
from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.document import Answer, DistributionTerm, Equation, Line, Of, say
from gaussdsl.symbolic.gaussian.moments import collapsed
from gaussdsl.symbolic.gaussian.rows import SymbolicRows
from gaussdsl.symbolic.linear import Grouping, SymbolicRow, Unknown, name_of
from gaussdsl.symbolic.names import Kind
from gaussdsl.symbolic.reading.translation import Translator
from gaussdsl.symbolic.terms import ZERO, NoFormula, Plate, Term, Transposed, grouped

REST = sp.Symbol("the rest")


def _coefficient(row: SymbolicRow, unknown: Unknown, places: tuple[Term, ...]) -> Term:
    """Of one element of the unknown, however many times the row reads the variable."""
    reads = ((tm.subscripts(e), row.error.coefficients[e]) for e in row.error.elements(unknown.name))
    return sp.Add(*(-c * sp.Mul(*map(tm.Delta, read, places)) for read, c in reads))


def _about(row: SymbolicRow, unknown: Unknown) -> tuple[Term, Term, SymbolicRow, Grouping]:
    """The row as `a u = target + noise`, with everything but this element of u in the target."""
    element, *others = row.error.elements(unknown.name)
    if not others:
        grouping = Grouping(row.plate, element, unknown.plate)
        a, target = (row := row.put(grouping.renaming)).about(tm.put(element, grouping.renaming))
        return a, target.term, row, grouping
    row = _apart(row, unknown.plate)
    a = _coefficient(row, unknown, tm.indices(unknown.plate))
    return grouped(a), row.error.term + grouped(a) * unknown.symbol, row, Grouping(row.plate, tm.ONE, ())


def _apart(row: SymbolicRow, plate: Plate) -> SymbolicRow:
    taken = {*tm.indices(plate), *tm.indices(row.plate)}
    return row.put({j: tm.unused(j, taken) for j in tm.indices(row.plate) if j in tm.indices(plate)})


def full_conditionals(
    block: GaussianBlock, known: frozenset[str], model: Translator
) -> tuple[list[Answer], list[Line]]:
    system, names = SymbolicRows(replace(block, scales={}), known, model, frozenset()), model.names
    rows = system.rows()
    if system.logged or any(row.exact or not all(map(name_of, row.error.coefficients)) for row in rows):
        raise NoFormula("the precision is not finite")
    answers = []
    lines: list[Line] = [say("The posterior is jointly normal. These are the entries of its precision.")]
    for unknown in system.unknowns.values():
        u, plate, precision, pull = unknown.symbol, unknown.plate, ZERO, ZERO
        for a, target, row, grouping in (_about(r, unknown) for r in rows if r.error.elements(unknown.name)):
            precision += grouping.total(tm.narrowed(Transposed(a) * row.precision * a))
            pull += grouping.total(tm.narrowed(Transposed(a) * row.precision * grouped(target)))
        if precision == 0:
            raise NoFormula(f"nothing bears on {unknown.name}")
        words = say("the diagonal entry {}", Of("Λ", (u, u)))
        named = names.define(
            "lambda", precision, words, plate, tags=[unknown.name], kind=Kind.WEIGHT, symmetric=True
        )
        mean = names.define(
            "m", named**-1 * grouped(pull), "its conditional mean", plate, tags=[unknown.name]
        )
        answer = Answer(unknown.name, u, plate, title="Full conditional of {}", given=("the rest",))
        answer.lines = [
            Equation(
                Of("", (u,), (REST,)),
                DistributionTerm("N", {"mean": mean, "var": 1 / named}),
                relation="~",
                plate=plate,
            )
        ]
        answers.append(answer)
        lines += [
            Equation(named, named) if names.definition(named) else Equation(Of("Λ", (u, u)), named),
            *_couplings(unknown, system, rows),
        ]
    return answers, lines


def _couplings(unknown: Unknown, system: SymbolicRows, rows: list[SymbolicRow]) -> list[Line]:
    lines: list[Line] = []
    others = list(system.unknowns.values())
    for other in others[others.index(unknown) :]:
        places = tuple(tm.unused(j, tm.indices(unknown.plate)) for j in tm.indices(other.plate))
        both = unknown.plate + tuple(
            each._replace(symbol=j) for each, j in zip(other.plate, places, strict=True)
        )
        entry = ZERO
        for row in rows:
            if row.error.elements(unknown.name) and row.error.elements(other.name)[other is unknown :]:
                row = _apart(row, both)
                a, b = _coefficient(row, unknown, tm.indices(unknown.plate)), _coefficient(row, other, places)
                body = tm.narrowed(Transposed(grouped(a)) * row.precision * grouped(b))
                for each in reversed(row.plate):
                    body = collapsed(body, (each,), both)
                entry += body
        if entry != 0:
            lines.append(
                Equation(
                    Of("Λ", (unknown.symbol, tm.at(tm.base(other.symbol), *places))),
                    entry,
                    "off the diagonal" * (other is unknown),
                )
            )
    return lines
