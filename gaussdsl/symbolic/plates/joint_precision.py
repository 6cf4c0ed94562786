"""What exists where elimination stops: the joint precision, entry by entry, and the full conditionals."""

from dataclasses import replace

import sympy as sp

from gaussdsl.compiler import GaussianBlock
from gaussdsl.symbolic import matrices as mx
from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.document import Answer, Equation, Line, Of, say
from gaussdsl.symbolic.gaussian.answers import normal_law
from gaussdsl.symbolic.gaussian.pooling import GroupedRow, normal_equation
from gaussdsl.symbolic.gaussian.rows import SymbolicRows, reads_sum
from gaussdsl.symbolic.linear import Grouping, SymbolicRow, Unknown
from gaussdsl.symbolic.names import Kind
from gaussdsl.symbolic.plates.posterior import sifted_total
from gaussdsl.symbolic.terms import ONE, ZERO, NoFormula, Plate, Term, Transposed, bracketed
from gaussdsl.symbolic.translation import Translator

REST = sp.Symbol("the rest")


def full_conditionals(
    block: GaussianBlock, known: frozenset[str], model: Translator
) -> tuple[list[Answer], list[Line]]:
    """Each u | the rest ~ N(h / L, 1 / L), and lines for the entries of the joint precision.

    Over the rows `a u = e + noise` with precision w, its diagonal is L = sum a' w a, and h = sum a' w e.
    """
    system, names = SymbolicRows(replace(block, scales={}), known, model), model.names
    rows, unknowns = system.rows(), list(system.unknowns.values())
    if system.log_normal or any(row.exact or reads_sum(row.error) for row in rows):
        raise NoFormula("the precision is not finite")
    answers = []
    scales = tuple(dict.fromkeys(sp.Symbol(ref.name) for ref in block.scales.values()))
    subject = say("Given {}, the posterior", scales) if scales else "The posterior"
    lines: list[Line] = [say("{} is jointly normal. These are the entries of its precision.", subject)]
    for k, unknown in enumerate(unknowns):
        u, plate, tags = unknown.symbol, unknown.plate, [unknown.name]
        own_rows = [row for row in rows if row.error.elements(unknown.name)]
        sides = [_normal_equation(row, unknown) for row in own_rows]
        L, h = sp.Add(*(left for left, _ in sides)), sp.Add(*(right for _, right in sides))
        if L == 0:
            raise NoFormula(f"nothing bears on {unknown.name}")
        words = say("the diagonal entry {}", Of("Λ", (u, u)))
        L = names.define("lambda", L, words, plate, tags=tags, kind=Kind.WEIGHT, symmetric=True)
        mean = names.define("m", L**-1 * bracketed(h), "its conditional mean", plate, tags=tags)
        law, title = normal_law(u, (REST,), mean, 1 / L, plate), "Full conditional of {}"
        answers.append(Answer(unknown.name, u, plate, lines=[law], title=title, given=(REST.name,)))
        lines.append(Equation(L if names.definition(L) else Of("Λ", (u, u)), L))
        lines += filter(None, (_off_diagonal(unknown, other, own_rows) for other in unknowns[k:]))
    return answers, lines


def _normal_equation(row: SymbolicRow, unknown: Unknown) -> tuple[Term, Term]:
    """The row's a' w a and a' w e, where e holds everything but the generic element of the unknown."""
    element, *more = row.error.elements(unknown.name)
    if not more:
        row, element, grouping = GroupedRow.of(row, element, unknown.plate)
        a, target = row.about(element)
        return normal_equation(a, row.precision, target.term, grouping)
    row = _with_other_indices(row, unknown.plate)
    a = _coefficient(row, unknown, tm.indices(unknown.plate))
    one_group = Grouping(row.plate, ONE, ())
    return normal_equation(a, row.precision, row.error.term + a * unknown.symbol, one_group)


def _off_diagonal(unknown: Unknown, other: Unknown, rows: list[SymbolicRow]) -> Equation | None:
    """The entry sum a' w b of the precision, over the rows that read an element of each, unless it is 0."""
    own = tm.indices(unknown.plate)
    other_plate = tuple(each._replace(symbol=tm.fresh_index(each.symbol, own)) for each in other.plate)
    both, places = unknown.plate + other_plate, tm.indices(other_plate)
    fewest_reads, note = (2, "off the diagonal") if other is unknown else (1, "")
    entry = ZERO
    for row in rows:
        if len(row.error.elements(other.name)) >= fewest_reads:
            row = _with_other_indices(row, both)
            a, b = _coefficient(row, unknown, own), _coefficient(row, other, places)
            product = mx.scalarised(Transposed(a) * row.precision * b)
            for each in reversed(row.plate):
                product = sifted_total(product, each, both)
            entry += product
    left = Of("Λ", (unknown.symbol, tm.at(tm.base(other.symbol), *places)))
    return None if entry == 0 else Equation(left, entry, note)


def _coefficient(row: SymbolicRow, unknown: Unknown, places: tuple[Term, ...]) -> Term:
    """That of the element at `places`, however often the row reads the unknown: [h[i] = j] - [g[i] = j]."""
    terms = (
        -row.error.coefficients[element] * sp.Mul(*map(tm.Delta, tm.subscripts(element), places))
        for element in row.error.elements(unknown.name)
    )
    return bracketed(sp.Add(*terms))


def _with_other_indices(row: SymbolicRow, plate: Plate) -> SymbolicRow:
    """The row, with a new name for each index that the plate has too."""
    taken = {*tm.indices(plate), *tm.indices(row.plate)}
    shared = [j for j in tm.indices(row.plate) if j in tm.indices(plate)]
    return row.substitute({j: tm.fresh_index(j, taken) for j in shared})
