"""What the density of an observed recursion is of: an autoregression does not say how it starts."""

import sympy as sp

from gaussdsl.program import Statement
from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.document import Of, Steps
from gaussdsl.symbolic.terms import Term
from gaussdsl.symbolic.translation import Translator

Span = tuple[Term, Term]  # the first and last position along one axis


def density_of(operator: str, subjects: tuple[Term, ...], given: tuple[Term, ...], model: Translator) -> Of:
    """p(subjects | given), with the first values that no statement draws after the bar: p(y[2:n] | y[1])."""
    parts = [_drawn_and_initial(symbol, model) for symbol in subjects]
    initial = (each for _, values in parts for each in values)
    return Of(operator, (each for drawn, _ in parts for each in drawn), (*given, *initial))


def _drawn_and_initial(symbol: Term, model: Translator) -> tuple[list[Term], list[Term]]:
    name, program = tm.base(symbol).name, model.program
    if name not in program.recursive:
        return [symbol], []
    boxes = [_box(statement, model) for statement in program.variables[name].statements]
    for axis, dim in enumerate(program.shapes[name][: len(boxes[0])]):
        first, _ = model.ends(dim)
        last = max(boxes, key=lambda box: box[axis][0] if box[axis][0].is_Integer else 0)
        if not (first.is_Integer and last[axis][0].is_Integer):
            continue
        steps = map(sp.Integer, range(first, last[axis][0]))
        undrawn = [t for t in steps if not any(_covers(box[axis], t) for box in boxes)]
        if undrawn:
            is_run = undrawn[-1] - undrawn[0] == len(undrawn) - 1
            runs = [(undrawn[0], undrawn[-1])] if is_run else [(t, t) for t in undrawn]
            initial = [[*last[:axis], run, *last[axis + 1 :]] for run in runs]
            return [_slice(symbol, box) for box in boxes], [_slice(symbol, box) for box in initial]
    return [symbol], []


def _box(statement: Statement, model: Translator) -> list[Span]:
    """The elements that it draws."""
    ranges = {each.symbol: (each.low, each.high) for each in model.plate(statement)}
    places = map(model.term, statement.targets[0].subscripts)
    return [ranges.get(place, (place, place)) for place in places]


def _covers(span: Span, step: Term) -> bool:
    low, high = span
    return bool((step - low).is_nonnegative and not (high - step).is_negative)


def _slice(symbol: Term, box: list[Span]) -> Term:
    return tm.At(symbol, *(low if low == high else Steps(low, high) for low, high in box))
