"""Finishing a page: each intermediate is defined where it is first needed, and each formula gets a value."""

import math
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction

import numpy as np
import sympy as sp

from gaussdsl.symbolic import matrices as mx
from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.document import (
    DistributionTerm,
    Equation,
    Line,
    Maths,
    Of,
    ProbabilityTable,
    Section,
    Sentence,
    say,
    terms_of,
)
from gaussdsl.symbolic.names import Definition, Names
from gaussdsl.symbolic.terms import Plate, Term, conditions
from gaussdsl.symbolic.values.evaluation import TermEvaluator
from gaussdsl.symbolic.values.numbers import SINGULAR, NoValue, Number, Wide, floats, rounded, squeezed

DIGITS = 14  # characters of a readable fraction; a whole number may have twice as many
LONGEST_CELL = 16  # the same in a table
WIDTH = 92  # characters of one value
MANY, FEW = 10, 4  # elements that are shown along an axis of an array


class AnswerKey:
    """The values of formulas as text: exact fractions where those are short enough to read."""

    def __init__(self, evaluator: TermEvaluator) -> None:
        self.evaluator = evaluator
        self.reason = ""  # why some formulas were left without a value

    def is_usual(self, item: Maths, plate: Plate) -> bool:
        """Whether the data meets the conditions of the case that is printed."""
        tests = [] if isinstance(item, DistributionTerm | Of) else conditions(item)
        with suppress(NoValue):
            return all(self.evaluator(test, plate).all() for test in tests)
        return True

    def value(self, item: Maths, plate: Plate) -> str:
        """With its sign, as in `= 7/2 = 3.5` or `≈ 1.41421`. It is empty if there is nothing to add."""
        try:
            if isinstance(item, DistributionTerm):
                return "" if plate else self._distribution(item)
            return "" if item.has(Of) else self._term(item, plate)
        except NoValue as reason:
            if reason.shown:
                self.reason = str(reason)
            return ""

    def table(self, table: ProbabilityTable) -> list[Line]:
        """With values in each column that has them. A general row becomes the most probable ones."""
        notes: list[Line] = []
        if table.over:
            try:
                table, notes = self._most_probable(table, table.over)
            except NoValue as reason:
                self.reason = str(reason) if reason.shown else self.reason
                return []
        *columns, last = zip(*table.rows, strict=True)
        filled = [*map(self._column, columns), self._column(last, with_decimals=True)]
        return [ProbabilityTable(table.headings, tuple(zip(*filled, strict=True))), *notes]

    def _most_probable(self, table: ProbabilityTable, over: tm.Range) -> tuple[ProbabilityTable, list[Line]]:
        general, *totals = table.rows
        values = self.evaluator.positions(over)
        chances = floats(self.evaluator(general[-1].claims[0].right, (over,))).ravel()
        kept = np.sort(np.argsort(-chances, kind="stable")[: min(MANY, np.count_nonzero(chances))])
        rows = []
        for value in (values[k] for k in kept):
            shown = tm.Label(table.labels[value - 1], value) if table.labels else sp.Integer(value)
            claims = (cell.claims[0] for cell in general[1:])
            sides = ([tm.substitute(x, {over.symbol: shown}) for x in (c.left, c.right)] for c in claims)
            rows.append((say("{}", shown), *(say("{}", b).claiming(Equation(a, b)) for a, b in sides)))
        words = f"Those are the {MANY} most probable of {len(values):,} values. The rest have {{}} in all."
        rest = np.delete(chances, kept)
        note = (
            say(words, tm.Numeral(f"{rest.sum():.3g}")) if rest.any() else say("No other value is possible.")
        )
        return ProbabilityTable(table.headings, (*rows, *totals)), [note] if rest.size else []

    def _column(self, cells: tuple[Sentence, ...], with_decimals: bool = False) -> tuple[Sentence, ...]:
        try:
            values = [self.evaluator(cell.claims[0].right).item() if cell.claims else None for cell in cells]
        except NoValue:
            return cells
        are_decimals = self.evaluator.names.in_decimals and not with_decimals
        is_exact = _is_readable(values, math.inf if are_decimals else LONGEST_CELL)
        with_decimals = with_decimals and not _is_readable(values, len("1/10"))
        return tuple(
            cell if x is None else _cell(cell.claims[0], x, is_exact, with_decimals)
            for cell, x in zip(cells, values, strict=True)
        )

    def _distribution(self, item: DistributionTerm) -> str:
        if not any(term.free_symbols for term in item.params.values()):
            return ""
        values = {name: _as_text(squeezed(self.evaluator(term))) for name, term in item.params.items()}
        params = ", ".join(f"{name}={text}" for name, (text, _) in values.items())
        text = f"{item.family}({params})"
        return _signed(text, all(exact for _, exact in values.values())) if len(text) <= WIDTH else ""

    def _term(self, term: Term, plate: Plate) -> str:
        is_worked_out = not (term.free_symbols or term.atoms(sp.Function, tm.Ordered, tm.Factors))
        if is_worked_out and (term.is_Integer or tm.digits(term) < DIGITS):
            return ""
        values = squeezed(self.evaluator(term, plate))
        if not values.size:
            return ""
        text, exact = _as_text(values)
        definition = self.evaluator.names.definition(term)
        if "undefined" in text and definition and not definition.average:
            self.reason = SINGULAR
        if exact and not values.ndim and (x := values.item()).denominator > 1:
            text += " " + _signed(_written(x, exact=False), Fraction(_decimal(x)) == x)
        return _signed(text, exact or text == "∞")


def _cell(claim: Equation, x: Number, as_fraction: bool, with_decimal: bool) -> Sentence:
    decimal = tm.Numeral(_decimal(x))
    is_exact = isinstance(x, Fraction | int) and Fraction(_decimal(x)) == x
    if not as_fraction:
        return say("{}" if is_exact else "≈ {}", decimal).claiming(claim)
    fraction = sp.Rational(x)
    cell = say("{}", fraction)
    if with_decimal and not fraction.is_Integer:
        cell = say("{} = {}" if is_exact else "{} ≈ {}", fraction, decimal)
    return cell.claiming(replace(claim, right=fraction))


def _signed(text: str, exact: bool) -> str:
    return f"= {text}" if exact else f"≈ {text}"


def _as_text(values: np.ndarray) -> tuple[str, bool]:
    """As many of the values as fit, and whether they are written exactly."""
    for most in (MANY, FEW, 2, 1):
        nested = _abridged(values, most)
        exact = _is_readable(nested)
        if len(text := _written(nested, exact)) <= WIDTH:
            break
    return text, exact


Abridged = Number | list["Abridged"] | None  # None stands for the elements that are left out


def _abridged(values: np.ndarray, most: int) -> Abridged:
    if not values.ndim:
        return values.item()
    places = range(len(values)) if len(values) <= most else [*range(most // 2), None, len(values) - 1]
    return [None if k is None else _abridged(values[k, ...], max(most, FEW)) for k in places]


def _is_readable(x: Abridged, most: float = DIGITS) -> bool:
    """Whether every number is a short exact fraction."""
    if isinstance(x, list):
        return all(_is_readable(part, most) for part in x if part is not None)
    return isinstance(x, Fraction | int) and len(str(x)) <= (most if x.denominator > 1 else 2 * DIGITS)


def _written(x: Abridged, exact: bool) -> str:
    if x is None:
        return "…"
    if isinstance(x, list):
        return f"[{', '.join(_written(part, exact) for part in x)}]"
    return re.sub("^-", "−", str(x) if exact else _decimal(x))


def _decimal(x: Number) -> str:
    if isinstance(x, Wide) and not 0 < abs(float(x)) < math.inf:
        return str(sp.Float(x, 6)).lower() if x else "0"
    x = rounded(x)
    return "undefined" if math.isnan(x) else f"{x:.6g}".replace("inf", "∞")


class Page:
    """Adds to sections the definitions that they need, each once, and with a `key` the values.

    With `forms`, a definition is given in each of its named forms.
    """

    def __init__(self, names: Names, key: AnswerKey | None = None, forms: bool = True) -> None:
        self.names, self.key, self.forms = names, key, forms
        self._shown: set[Definition] = set()

    def sections(self, sections: Iterable[Section]) -> list[Section]:
        return [replace(section, lines=list(self._section(section))) for section in sections]

    def _section(self, section: Section) -> Iterator[Line]:
        """Where the data is an exception to a formula, its other forms give way to the value.

        The names that a run of forms brings in are defined after its last line, so as not to break it.
        """
        defined = (line.left for line in section.lines if isinstance(line, Equation) and line.defining)
        recursions = (each for each in map(self.names.definition, defined) if each and each.direction)
        self._shown.update(recursions)  # from the outset, since their rules read one another
        usual, plate = True, Plate()
        waiting: list[Line] = []
        for line in section.lines:
            if isinstance(line, Equation) and line.left is None:
                if usual and (self.key is None or self.key.is_usual(line.right, plate)):
                    form, *needed = self._equation(line, usual)
                    waiting += needed
                    yield form
                continue
            yield from waiting
            waiting = []
            if isinstance(line, Equation):
                plate = line.plate
                usual = self.key is None or self.key.is_usual(line.right, plate)
                yield from self._equation(line, usual)
            elif isinstance(line, ProbabilityTable):
                for each in self.key.table(line) if self.key else [] if line.over else [line]:
                    yield from [*self._needed(each), each]
            else:
                yield from [line, *self._needed(line)]
        yield from waiting

    def _equation(self, line: Equation, usual: bool) -> list[Line]:
        """A distribution comes before the names in it. Any other formula comes after them."""
        if line.defining and (definition := self.names.definition(line.left)):
            self._shown.add(definition)
        needed = [] if line.supposed else self._needed(line)
        if line.left == line.right:
            return needed
        if line.defining and not isinstance(line.right, Of):
            worked = self._worked(line.left, line.right, line.plate)
            line = replace(line, right=_shaped(line.right, line.left))
        else:
            worked = self.key.value(line.right, line.plate) if self.key and line.left is not None else ""
        plate = line.plate if line.ranged else ()
        lines: list[Line] = [replace(line, worked=worked if usual else "", plate=plate)]
        if not usual:
            has_value = re.search(r"[\d∞]", worked)
            words = say("instead {} {}", line.left, worked) if has_value else "it has no value"
            lines.append(say("That condition fails here, so {}.", words))
        first = isinstance(line.right, DistributionTerm) or line.left is None
        return lines + needed if first else needed + lines

    def _needed(self, line: Line) -> list[Line]:
        """The definitions that a line depends on and that are not yet on the page."""
        found, pending = [], self.names.used(terms_of(line))
        while pending:
            definition = pending.pop()
            if definition not in self._shown and tm.base(definition.symbol).name not in self.names.own:
                self._shown.add(definition)
                found.append(definition)
                forms = definition.forms.values() if self.forms else ()
                pending += self.names.used([*definition.terms, *forms])
        found.sort(key=lambda definition: definition.age)
        return [line for definition in found for line in self._definition(definition)]

    def _definition(self, definition: Definition) -> Iterator[Line]:
        """A recursion's start, and then a line for each distinct form. The last one has the value."""
        symbol, plate = definition.symbol, definition.plate
        if definition.start is not None:
            (end, rest), arguments = definition.split(), plate[len(definition.elements) :]
            first, outer = tm.substitute(symbol, {rest[-1].symbol: end}), (*rest[:-1], *arguments)
            worked = self._worked(first, definition.start, outer)
            if not self.names.look_alike(first, definition.start):
                start = _shaped(definition.start, symbol)
                yield Equation(first, start, "the start", plate=outer, worked=worked)
            plate = (*rest, *arguments)
        forms = {definition.value: ""}
        for form, value in definition.forms.items() if self.forms else ():
            value = next((each for each in forms if _reordered(each) == _reordered(value)), value)
            forms[value] = forms.get(value) or f"{form} form"
        notes = [form if form and len(forms) > 1 else definition.words for form in forms.values()]
        values = (_shaped(value, symbol) for value in forms)
        lines = [Equation(None, value, note) for value, note in zip(values, notes, strict=True)]
        lines[0] = replace(lines[0], left=symbol, plate=plate if definition.direction else ())
        lines[-1] = replace(lines[-1], worked=self._worked(symbol, definition.value, plate))
        yield from lines

    def _worked(self, symbol: Term, formula: Term, plate: Plate) -> str:
        """The symbol's value, unless its formula is only numbers already."""
        entries = formula.args if isinstance(formula, tm.WrittenMatrix) else [formula]
        if self.key is None or all(entry.is_Number for entry in entries):
            return ""
        return self.key.value(symbol, plate)


def _reordered(value: Term) -> Term:
    """The same for two formulas that differ only in the order of a sum, or in a factor's being 1 by 1."""
    return mx.scalarised(value).replace(tm.Ordered, sp.Add)


def _shaped(value: Term, symbol: Term) -> Term:
    return value if value == 0 or value.has(Of) else mx.broadcast(value, mx.shape(symbol))
