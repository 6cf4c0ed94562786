"""Terms in the order that a textbook writes them, as boxes."""

import re
from collections.abc import Callable, Iterable
from dataclasses import replace

import sympy as sp

from gaussdsl.present.formulas import boxes as bx
from gaussdsl.present.formulas.boxes import COMMA, SPACE, TIGHT_COMMA, Atom, Box, Fenced, Scripts, joined, row
from gaussdsl.symbolic import matrices as mx
from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.densities import (
    SPECIAL_LOGS,
    Antilog,
    Cdf,
    FamilyFunction,
    Least,
    LogMultiGamma,
    log_terms,
    quotient,
)
from gaussdsl.symbolic.document import (
    DerivativeTerm,
    DistributionTerm,
    IntegralTerm,
    Maths,
    Of,
    Sentence,
    Steps,
)
from gaussdsl.symbolic.names import LAST, Kind, Names
from gaussdsl.symbolic.terms import Plate, Term

RELATIONS = {"==": "=", "!=": "≠", "<=": "≤", ">=": "≥"}
CONSTANTS = {sp.pi: "π", sp.oo: "∞", -sp.oo: "−∞", sp.E: "e"}
FUNCTIONS = {
    tm.LogGamma: "Γ",
    tm.LogBeta: "B",
    tm.LogChoose: "C",
    tm.NormalCdf: "Φ",
    tm.Diagonal: "diag",
    tm.Trace: "tr",
    sp.Max: "max",
    sp.Min: "min",
}
FENCES = {tm.Holds: "[]", sp.Abs: "||", tm.Det: "||", sp.floor: "⌊⌋"}
SIGNS = {tm.Total: "Σ", tm.Product: "Π", tm.Greatest: "max", Least: "min"}
# The factors that stand after a fraction, as in (n/2) log x, and not in its numerator
TRAILING = (tm.Total, tm.LogDet, tm.LogBeta, tm.LogFactorial, tm.LogGamma, sp.log, sp.exp)
SELF_CONTAINED = (tm.WrittenMatrix, tm.Delta, tm.Holds, tm.Ones, tm.Det, sp.Abs)  # unbracketed in a power
EQUALS, ELLIPSIS, FACTORIAL = Atom("=", "sign"), Atom("…", "sign"), Atom("!", "sign")
ONE, TRANSPOSE = Atom("1", "number"), Atom("T", "word")
LARGEST = 14  # rows of a matrix that is written out
UNREADABLE = 10**30  # a whole number or a denominator this large is shown to six digits

# The order of a sum's terms
LOG_TWO_PI, LEADING_NUMBER, POSITIVE, NEGATIVE, TRAILING_NUMBER = range(5)
# The order of a product's factors, before and after the names, which go by their `Kind`
NUMERAL, CONSTANT = -2, -1
BRACKET, FUNCTION, BIG_SIGN = range(len(Kind), len(Kind) + 3)


def word(text: str) -> Atom:
    """A number, an italic letter, or upright text."""
    if text.isdecimal():
        return Atom(text, "number")
    return Atom(text, "letter" if len(text) == 1 and text.isalpha() else "word")


def operator(text: str) -> Atom:
    return Atom(text, "operator")


def _bare(term: Term) -> Term:
    """The term without a wrapper that does not show."""
    while isinstance(term, tm.Bracketed | tm.Where | tm.Labelled | tm.Datum) or (
        isinstance(term, tm.Trace) and mx.shape(term.args[0]) == (1, 1)
    ):
        term = term.args[0]
    return term


def _is_sum(term: Term) -> bool:
    return isinstance(term, sp.Add | tm.Ordered)


def _is_negative(term: Term) -> bool:
    return bool(term.as_coeff_Mul()[0].is_negative)


def _is_reciprocal(term: Term) -> bool:
    return bool(term.is_Pow and term.exp.is_Number and term.exp < 0)


def _is_short_log(term: Term) -> bool:
    """Whether it is the logarithm of one name, number or indicator, which is written with no brackets."""
    if not isinstance(term, sp.log):
        return False
    inner = term.args[0]
    is_number = inner.is_Integer or inner.is_NumberSymbol
    return bool(tm.base(_bare(inner)).is_Symbol or is_number or isinstance(inner, tm.Holds))


def _six_digits(number: Term) -> str:
    return re.sub(r"\.0+(?=e|$)", "", str(sp.Float(number, 6)))


def _soft(box: Box, needed: bool = True) -> Box:
    return Fenced(box, soft=True) if needed else box


def _is_loose(box: Box) -> bool:
    """Whether a slash beside it would take only a part of it."""
    return bx.has_sign(box) or bx.has_fraction(box) or bx.is_open_ended(box)


def _prefixed(sign: Box, body: Box) -> Box:
    """`Σ x`, `log x` and their like."""
    return bx.Row((sign, SPACE, body), open_ended=True)


def _needs_parting(before: Box, box: Box) -> bool:
    """A number that is not the first factor does. One such as 2ⁿ or 8! does only after another number."""
    first, *rest = bx.side_by_side(box)
    is_marked = isinstance(first, Scripts) or rest[:1] == [FACTORIAL]
    is_digit = bx.is_number(first.body if isinstance(first, Scripts) else first)
    return is_digit and (bx.is_number(before) or not is_marked)


def _juxtaposed(factors: list[Box]) -> Box:
    """Factors side by side, with brackets round any that would run into its neighbours."""
    items: list[Box] = []
    for k, box in enumerate(factors, 1):
        runs_back = k > 1 and _needs_parting(items[-1], box)
        runs_on = k < len(factors) and bx.is_open_ended(box)
        if bx.has_sign(box) or runs_back or runs_on:
            items.append(Fenced(box))
        else:
            items.append(_soft(box, bx.has_fraction(box)))
    return joined(items, SPACE)


class Typesetter:
    """Lays out terms as boxes, with the looks and the order that `names` gives them."""

    def __init__(self, names: Names) -> None:
        self.names = names

    def sentence(
        self, words: Sentence | str, prose: Callable[[str], str], maths: Callable[[Box], str]
    ) -> str:
        """A sentence in some format, given how that format writes words and formulas."""
        parts = words.parts if isinstance(words, Sentence) else filter(None, [words])
        return "".join(prose(part) if isinstance(part, str) else maths(self.maths(part)) for part in parts)

    def maths(self, item: Maths) -> Box:
        if isinstance(item, DistributionTerm):
            params = (row(Atom(key, "word"), EQUALS, self.term(value)) for key, value in item.params.items())
            return row(Atom(item.family, "word"), Fenced(joined(params, COMMA)))
        return self.term(item)

    def plate(self, plate: Plate) -> Box:
        """`i = 1…n, j = 1…J`."""
        ranges = (
            row(self.term(j), operator("="), self._script(low), ELLIPSIS, self._script(high))
            for j, low, high in plate
        )
        return joined(ranges, COMMA)

    def term(self, term: Term) -> Box:
        term = _bare(term)
        if tm.base(term).is_Symbol:
            return self._name(term)
        if _is_sum(term):
            return self._sum(term)
        if term.is_Mul or term.is_Rational or (term.is_commutative and _is_reciprocal(term)):
            return self._product(term)
        if term.is_Pow:
            return bx.Root(self.term(term.base)) if term.exp == tm.HALF else self._power(*term.args)
        if not term.args:
            return word(CONSTANTS.get(term, str(term)))
        return self._node(term)

    def _list(self, terms: Iterable[Term]) -> Box:
        return joined(map(self.term, terms), COMMA)

    def _script(self, term: Term) -> Box:
        """A subscript or an exponent: `t+1`, with the number last and no spaces."""
        if isinstance(term, sp.Rel | sp.And):  # as in y[g = j]
            return self.term(term)
        number, rest = term.as_coeff_Add()
        box = self.term(tm.Ordered(rest, number) if number > 0 and not _is_negative(rest) else term)
        if not isinstance(box, bx.Row):
            return box
        return row(*(replace(item, style="sign") if bx.is_operator(item) else item for item in box.items))

    def _name(self, term: Term, exponent: Box | None = None) -> Box:
        symbol = tm.base(term)
        if isinstance(symbol, tm.Label):
            return Atom(symbol.name, "number" if isinstance(symbol, tm.Numeral) else "word")
        look, places = self.names.look(symbol.name), tm.subscripts(term)
        definition = self.names.definition(term)
        if definition and definition.arguments and places[(depth := len(definition.elements)) :]:
            name = self._name(tm.at(symbol, *places[:depth]), exponent)
            return row(name, Fenced(self._list(places[depth:])))
        box: Box = bx.Accent(word(look.letter), look.accent) if look.accent else word(look.letter)
        tag = joined(map(word, look.below), TIGHT_COMMA) if look.below else None
        below = joined(map(self._script, places), TIGHT_COMMA) if places else None
        above = exponent
        if look.above:
            mark = Atom(look.above, "number" if look.above == "2" else "sign")
            above = row(mark, exponent) if exponent else mark
            if look.above == "2" and exponent:  # the square of σ², as no other power comes here
                above = Atom("4", "number")
        return Scripts(box, below, above, tag) if tag or below or above else box

    def _power(self, base: Term, exponent: Term | Atom) -> Box:
        base, above = _bare(base), exponent if isinstance(exponent, Atom) else self._script(exponent)
        if tm.base(base).is_Symbol and not isinstance(base, tm.Label):
            mark = self.names.look(tm.base(base).name).above
            if not mark or (mark in ("′", "2") and exponent == 2):
                return self._name(base, above)
        box = self.term(base)
        if isinstance(base, tm.Ones | tm.Unit) and isinstance(box, Scripts):
            return replace(box, above=above)
        is_single = base.is_Atom and isinstance(box, Atom) and not re.search(r"\de", box.text)  # unlike 1e-07
        plain = is_single or isinstance(base, (*SELF_CONTAINED, Antilog, FamilyFunction))
        return Scripts(box if plain else Fenced(box), above=above)

    def _sum(self, term: Term) -> Box:
        """Short terms with the same denominator go over one line: (a + b)/2."""
        parts = self._summands(term)
        if term.is_Add and all(tm.length(part) <= 2 for part in parts):
            denominator, *others = {part.as_coeff_Mul(rational=True)[0].q for part in parts}
            if denominator != 1 and not others:
                return bx.Fraction(_soft(self.term(term * denominator)), word(str(denominator)))
        items: list[Box] = []
        for part in parts:
            if part.is_commutative and not term.is_commutative and not isinstance(part, Of):
                part = mx.broadcast(part, mx.shape(term))
            negative = _is_negative(part)
            if items:
                items.append(operator("−" if negative else "+"))
            elif negative:
                items.append(bx.MINUS)
            box = self.term(-part if negative else part)
            needs_brackets = bx.has_sign(box) if negative else bx.side_by_side(box)[0] == bx.MINUS
            items.append(Fenced(box) if needs_brackets else box)
        return row(*items)

    def _summands(self, term: Term) -> list[Term]:
        if not isinstance(term, sp.Add | tm.Ordered):
            return [term]
        groups = term.args if isinstance(term, tm.Ordered) else self._ordered(term)
        return [part for group in groups for part in self._summands(group)]

    def _ordered(self, term: Term) -> list[Term]:
        """A sum's terms: positive ones first, and the prior's before the data's.

        A positive number leads, as in `1 − p` and `1 + 1/n`, unless it is added to bare names, as in `n + 2`.
        """
        parts = sp.Add.make_args(term)
        symbolic = [part for part in parts if not part.is_Number]
        only_names = all(tm.base(part.as_coeff_Mul()[1]).is_Symbol for part in symbolic)
        number_trails = only_names and not all(map(_is_negative, symbolic))

        def place(part: Term) -> tuple[object, ...]:
            if part.is_Number:
                return (TRAILING_NUMBER if part < 0 or number_trails else LEADING_NUMBER,)
            if part.has(sp.log(2 * sp.pi)):
                return (LOG_TWO_PI,)
            rank, size = self.names.latest(part), tm.length(part)
            factors = sorted(map(self._factor_place, sp.Mul.make_args(part)))
            if _is_negative(part):
                return NEGATIVE, size > 2, rank, factors
            return POSITIVE, rank, size, factors

        return sorted(parts, key=place)

    def _factor_place(self, factor: Term) -> tuple[int, float, str]:
        """The sort key of a factor: counts, then weights, then values, then brackets, functions and sums."""
        base = _bare(factor.base if factor.is_Pow else factor)
        symbol, kinds = tm.base(base), self.names.kind
        if isinstance(symbol, tm.Numeral):
            return NUMERAL, 0, symbol.name
        if symbol.is_Symbol:
            rank = self.names.rank.get(symbol.name, 0)
            if any(place.is_Add for place in tm.subscripts(base)):  # a coefficient stands before a lag
                rank += LAST
            return kinds.get(symbol.name, Kind.VALUE), rank, symbol.name
        if base.is_NumberSymbol or isinstance(base, tm.Delta | tm.Holds):
            return CONSTANT, 0, ""
        rank = self.names.latest(base)
        if base.is_Add and all(kinds.get(each.name, Kind.VALUE) < Kind.VALUE for each in base.free_symbols):
            return Kind.WEIGHT, rank, ""
        if base.is_Add or base.is_Mul:
            return BRACKET, rank, ""
        return BIG_SIGN if isinstance(base, tm.Total) else FUNCTION, rank, ""

    def _product(self, term: Term) -> Box:
        """A product, a ratio or a rational number, with its sign in front."""
        coefficient, rest = term.as_coeff_Mul(rational=True)
        size = abs(coefficient)
        if size.q >= UNREADABLE:
            return self.term(sp.sign(coefficient) * tm.Numeral(_six_digits(size)) * rest)
        if self.names.in_decimals and size.q > (1 if rest == 1 else 2) and (decimal := tm.as_decimal(size)):
            return self.term(sp.sign(coefficient) * tm.Numeral(decimal) * rest)
        scalars, arrays = rest.args_cnc()
        scalars.sort(key=self._factor_place)
        above = [f for f in (sp.Integer(size.p), *scalars) if f != 1 and not _is_reciprocal(f)]
        below = [1 / f for f in scalars if _is_reciprocal(f)]
        if size.q != 1:
            below.insert(0, sp.Integer(size.q))
        if term.is_Integer:
            box: Box = Atom(str(size) if size < UNREADABLE else _six_digits(size), "number")
        elif below:
            box = self._fraction(above, below, arrays)
        else:
            box = self._factors(above + arrays)
        return row(bx.MINUS, box) if coefficient < 0 else box

    def _fraction(self, above: list[Term], below: list[Term], arrays: list[Term]) -> Box:
        """Arrays stand after the fraction. So do logarithms and sums, unless there is a sum below."""
        after = []
        if not any(factor.has(tm.Total) for factor in below):
            after = [factor for factor in above if isinstance(_bare(factor), TRAILING)]
        top, bottom = self._whole([factor for factor in above if factor not in after]), self._whole(below)
        is_product = SPACE in bx.side_by_side(bottom)
        box = bx.Fraction(_soft(top, _is_loose(top)), _soft(bottom, _is_loose(bottom) or is_product))
        return _juxtaposed([box, *map(self.term, after + arrays)]) if after or arrays else box

    def _whole(self, factors: list[Term]) -> Box:
        """One side of a fraction."""
        return self._factors(factors) if factors[1:] else self.term(sp.Mul(*factors))

    def _factors(self, factors: Iterable[Term]) -> Box:
        return _juxtaposed(list(map(self.term, factors)))

    def _call(self, name: str, *args: Term) -> Box:
        return row(joined((Atom(part, "word") for part in name.split()), SPACE), Fenced(self._list(args)))

    def _special(self, log: Term) -> Box:
        """The function whose logarithm a node is: Γ(a), B(a, b) or n!."""
        first = log.args[0]
        if isinstance(log, tm.LogFactorial):
            is_plain = tm.base(_bare(first)).is_Symbol or (first.is_Integer and first >= 0)
            return row(self.term(first) if is_plain else Fenced(self.term(first)), FACTORIAL)
        if isinstance(log, LogMultiGamma):
            return row(Scripts(Atom("Γ", "word"), tag=self._script(log.args[1])), Fenced(self.term(first)))
        return self._call(FUNCTIONS[type(log)], *log.args)

    def _of_family(self, term: Term) -> Box:
        """F_Beta(x; a, b). A standard t shows only its degrees of freedom."""
        x, name, *params = term.args
        params = params[:-2] if term.family.elliptical and params[1:] == [0, 1] else params
        letter = Scripts(word("F" if isinstance(term, Cdf) else "f"), tag=Atom(name.name, "word"))
        return row(letter, Fenced(row(self.term(x), Atom(";", "sign"), SPACE, self._list(params))))

    def _total(self, term: Term) -> Box:
        body, index, low, high = term.args
        is_subscript = any(index in at.args for at in body.atoms(tm.At))
        whole = low == 1 and (high.is_Symbol or (high.is_Atom and is_subscript))
        sign = bx.Big(SIGNS[type(term)], self.term(index), self._script(low), self._script(high), whole)
        box = self.term(body)
        return _prefixed(sign, Fenced(box) if bx.has_sign(box) else box)

    def _of(self, term: Of) -> Box:
        inside = self._list(term.subjects)
        if term.given:
            inside = row(inside, operator("|"), self._list(term.given))
        if not term.operator:
            return Fenced(inside, "[]") if len(term.subjects) > 1 else inside
        return row(joined(map(word, term.operator.split()), SPACE), Fenced(inside))

    def _integral(self, term: IntegralTerm) -> Box:
        integrand, *variables = term.args
        boxes = (
            self.term(each) if tm.base(each).is_Symbol else Fenced(self.term(each)) for each in variables
        )
        differentials = (row(Atom("d", "word"), box) for box in boxes)
        return joined([Atom("∫", "sign"), self._factors([integrand]), *differentials], SPACE)

    def _matrix(self, term: Term) -> Box:
        rows = term.rows
        if len(rows) > 2 and term.is_diagonal:
            return self._call("diag", *(entries[k] for k, entries in enumerate(rows)))
        if max(mx.shape(term)) <= LARGEST:
            return bx.Grid(tuple(tuple(map(self.term, entries)) for entries in rows))
        shown = [*map(self.term, term.args[1:4]), ELLIPSIS, self.term(term.args[-1])]
        return Fenced(joined(shown, COMMA), "[]")

    def _node(self, term: Term) -> Box:
        """Anything but a name, a number, a sum, a product or a power."""
        kind, first = type(term), term.args[0]
        if kind in FENCES:
            return Fenced(self.term(first), FENCES[kind])
        match term:
            case Of():
                return self._of(term)
            case IntegralTerm():
                return self._integral(term)
            case DerivativeTerm():
                partial = Atom("∂", "sign")
                sign = bx.Fraction(partial, row(partial, self.term(term.args[1])))
                return _prefixed(sign, self._factors([first]))
            case Steps():
                return joined(map(self._script, term.args), Atom(":", "sign"))
            case tm.Total():
                return self._total(term)
            case tm.WrittenMatrix():
                return self._matrix(term)
            case tm.Transposed():
                return self._power(first, TRANSPOSE)
            case tm.Factors():
                return _juxtaposed([self._power(*f.args) if f.is_Pow else self.term(f) for f in term.args])
            case tm.Masked():
                return self._factors([term.args[1], first])
            case FamilyFunction():
                return self._of_family(term)
            case sp.exp() if set(map(type, log_terms(first))) == {tm.LogGamma}:
                return self.term(quotient(first))
            case Antilog():
                return self._special(first)
            case tm.LogFactorial():
                return _prefixed(word("log"), self._special(term))
            case _ if kind in SPECIAL_LOGS:
                return row(word("log"), SPACE, self._special(term))
            case tm.Ones():
                short = first.is_Integer or (first.is_Symbol and not self.names.look(first.name).below)
                return Scripts(ONE, tag=self._script(first) if short else None)
            case tm.Zeros():
                return word("0")
            case tm.Identity():
                return word("I")
            case tm.Unit():
                return Scripts(Atom("e", "word"), self._script(first))
            case tm.Entry():
                places = term.args[1:2] if mx.shape(first)[1] == 1 else term.args[1:]
                array = self.term(first)
                array = array if type(first) is tm.WrittenMatrix else Fenced(array, "[]")
                return Scripts(array, joined(map(self._script, places), TIGHT_COMMA))
            case tm.IndexedMatrix():
                places = term.args[1:2] if mx.shape(term)[1] == 1 else term.args[1::3]
                return Scripts(Fenced(self.term(first)), joined(map(self.term, places), TIGHT_COMMA))
            case tm.Delta():
                return Fenced(joined(map(self.term, term.args), operator("=")), "[]")
            case tm.LogDet():
                return row(word("log"), SPACE, Fenced(self.term(first), "||"))
            case sp.besseli():
                return row(Scripts(word("I"), self.term(first)), Fenced(self.term(term.args[1])))
            case sp.log() if _is_short_log(term):
                return _prefixed(word("log"), self.term(first))
            case sp.And() | sp.Or():
                parts = sorted(term.args, key=self.names.latest)
                return joined(map(self.term, parts), row(SPACE, word(kind.__name__.lower()), SPACE))
            case sp.Rel():
                return joined(map(self.term, term.args), operator(RELATIONS.get(term.rel_op, term.rel_op)))
        return self._call(FUNCTIONS.get(kind, kind.__name__), *term.args)
