"""Terms in the order that a textbook writes them, as boxes."""

import re
from dataclasses import replace

import sympy as sp

from gaussdsl.present.formulas import boxes as bx
from gaussdsl.present.formulas.boxes import COMMA, SPACE, Atom, Box, Fenced, Scripts, joined, row
from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.document import DistributionTerm, Maths, Of
from gaussdsl.symbolic.names import LAST, Kind, Names
from gaussdsl.symbolic.terms import Plate, Term

RELATIONS = {"==": "=", "!=": "≠", "<=": "≤", ">=": "≥"}
FUNCTIONS = {
    "LogGamma": "log Γ",
    "LogBeta": "log B",
    "LogChoose": "log C",
    "NormalCdf": "Φ",
    "Diagonal": "diag",
    "Max": "max",
    "Min": "min",
}
SIGNS = {tm.Total: "Σ", tm.Product: "Π", tm.Greatest: "max"}
MINUS, ONE, TRANSPOSE = Atom("−", "sign"), Atom("1", "number"), Atom("T", "word")
LARGEST = 14  # rows of a matrix that is written out


def word(text: str) -> Atom:
    return Atom(
        text, "number" if text.isdecimal() else "letter" if len(text) == 1 and text.isalpha() else "word"
    )


def operator(text: str) -> Atom:
    return Atom(text, "operator")


def _bare(term: Term) -> Term:
    """The term without a wrapper that does not show."""
    while isinstance(term, tm.Bracketed | tm.Where | tm.Labelled | tm.Datum) or (
        isinstance(term, tm.Trace) and tm.shape(term.args[0]) == (1, 1)
    ):
        term = term.args[0]
    return term


def _is_negative(term: Term) -> bool:
    return bool(term.as_coeff_Mul()[0].is_negative)


class Typesetter:
    def __init__(self, names: Names) -> None:
        self.names = names

    def maths(self, item: Maths) -> Box:
        if isinstance(item, DistributionTerm):
            params = [
                row(word(key) if key[1:] else Atom(key, "word"), Atom("=", "sign"), self.term(v))
                for key, v in item.params.items()
            ]
            return row(Atom(item.family, "word"), Fenced(joined(params, COMMA)))
        if isinstance(item, Of):
            inside = self._list(item.subjects)
            inside = row(inside, operator("|"), self._list(item.given)) if item.given else inside
            if not item.operator:
                return Fenced(inside, "[]") if item.subjects[1:] else inside
            return row(joined(list(map(word, item.operator.split())), SPACE), Fenced(inside))
        return self.term(item)

    def plate(self, plate: Plate) -> Box:
        ranges = (
            row(self.term(j), operator("="), self._tight(low), Atom("…", "sign"), self._tight(high))
            for j, low, high in plate
        )
        return joined(list(ranges), COMMA)

    def _list(self, terms: tuple[Term, ...]) -> Box:
        return joined(list(map(self.term, terms)), COMMA)

    def _tight(self, term: Term) -> Box:
        """A subscript: `t−1`, with no spaces."""
        number, rest = term.as_coeff_Add()
        box = self.term(tm.Ordered(rest, number) if number > 0 and not _is_negative(rest) else term)
        if isinstance(box, bx.Row):
            return row(
                *(
                    Atom(i.text, "sign") if isinstance(i, Atom) and i.style == "operator" else i
                    for i in box.items
                )
            )
        return box

    def term(self, term: Term) -> Box:
        term = _bare(term)
        if tm.base(term).is_Symbol:
            return self._name(term)
        if term.is_Add or isinstance(term, tm.Ordered):
            return self._sum(term)
        if (
            term.is_Mul
            or term.is_Rational
            or (term.is_Pow and term.is_commutative and term.exp.is_Number and term.exp < 0)
        ):
            return self._product(term)
        if term.is_Pow:
            return (
                bx.Root(self.term(term.base)) if term.exp == sp.S.Half else self._power(term.base, term.exp)
            )
        if not term.args:
            return word({sp.pi: "π", sp.oo: "∞", -sp.oo: "−∞", sp.E: "e"}.get(term, str(term)))
        return self._special(term)

    def _name(self, term: Term, above: Box | None = None) -> Box:
        symbol = tm.base(term)
        if isinstance(symbol, tm.Label):
            label = Atom(symbol.name, "number" if isinstance(symbol, tm.Numeral) else "word")
            return Scripts(label, None, above) if above else label
        look = self.names.look(symbol.name)
        box: Box = bx.Accent(word(look.letter), look.accent) if look.accent else word(look.letter)
        tag, below = (
            joined(list(parts), Atom(",", "sign")) if of else None
            for parts, of in (
                (map(word, look.below), look.below),
                (map(self._tight, tm.subscripts(term)), tm.subscripts(term)),
            )
        )
        marks = [
            *([Atom(look.above, "number" if look.above == "2" else "sign")] if look.above else []),
            *filter(None, [above]),
        ]
        return Scripts(box, below, row(*marks) if marks else None, tag) if tag or below or marks else box

    def _power(self, base: Term, exponent: Term | Box) -> Box:
        base, above = _bare(base), exponent if isinstance(exponent, Atom) else self._tight(exponent)
        if tm.base(base).is_Symbol and self.names.look(tm.base(base).name).above in (
            "",
            "′" * (exponent == 2),
        ):
            return self._name(base, above)
        if isinstance(base, tm.Ones | tm.Unit) and isinstance(box := self.term(base), Scripts):
            return replace(box, above=above)
        plain = (base.is_Integer and base > 0) or isinstance(
            base, tm.WrittenMatrix | tm.Delta | tm.Holds | tm.Ones | sp.Abs
        )
        return Scripts(self.term(base) if plain else Fenced(self.term(base)), None, above)

    def _sum(self, term: Term) -> Box:
        """Positive terms first, and the prior's before the data's."""
        if isinstance(term, tm.Ordered):
            terms = [part for each in term.args for part in self._ordered(each)]
        else:
            terms = self._ordered(term)
        shared = (
            {part.as_coeff_Mul(rational=True)[0].q for part in terms}
            if term.is_Add and all(tm.length(part) <= 2 for part in terms)
            else {1}
        )
        if len(shared) == 1 and shared != {1}:
            return bx.Fraction(Fenced(self.term(term * min(shared)), soft=True), word(str(min(shared))))
        items: list[Box] = []
        for part in terms:
            if part.is_commutative and not term.is_commutative:
                part = tm.filled(part, tm.shape(term))
            negative = _is_negative(part)
            items += [operator("−" if negative else "+")] if items else [MINUS] * negative
            shown = -part if negative else part
            nested = _bare(shown).is_Add and (negative or _is_negative(self._ordered(_bare(shown))[0]))
            items.append(Fenced(self.term(shown)) if nested else self.term(shown))
        return row(*items)

    def _ordered(self, term: Term) -> list[Term]:
        terms = sp.Add.make_args(term)
        simple = all(t.is_Number or tm.base(t.as_coeff_Mul()[1]).is_Symbol for t in terms)

        lone = all(t.is_Number or _is_negative(t) for t in terms)

        def place(part: Term) -> tuple[Term, ...]:
            if part.is_Number:
                return ((3 if part < 0 or (simple and part == 1 and not lone) else -1),)
            if part.has(sp.log(2 * sp.pi)):
                return (-2,)
            rank, size = self.names.latest(part), tm.length(part)
            return (
                (2, size > 2, rank, self._factors(part))
                if _is_negative(part)
                else (0, rank, size, self._factors(part))
            )

        return sorted(terms, key=place)

    def _factors(self, term: Term) -> list[tuple[int, float, str]]:
        return sorted(self._place(factor) for factor in sp.Mul.make_args(term))

    def _place(self, factor: Term) -> tuple[int, float, str]:
        """Counts, then weights, then values, then brackets, functions and sums."""
        base = _bare(factor.base if factor.is_Pow else factor)
        symbol = tm.base(base)
        if isinstance(symbol, tm.Numeral):
            return -2, 0, symbol.name
        if symbol.is_Symbol:
            kind = self.names.kind.get(symbol.name, Kind.VALUE)
            lag = any(place.is_Add for place in tm.subscripts(base))  # a coefficient stands before a lag
            return kind, self.names.rank.get(symbol.name, 0) + LAST * lag, symbol.name
        if base.is_NumberSymbol or isinstance(base, tm.Delta | tm.Holds):
            return -1, 0, ""
        if base.is_Add and all(
            self.names.kind.get(s.name, Kind.VALUE) < Kind.VALUE for s in base.free_symbols
        ):
            return Kind.WEIGHT, self.names.latest(base), ""
        return (
            (6 if isinstance(base, tm.Total) else 4 if base.is_Add or base.is_Mul else 5),
            self.names.latest(base),
            "",
        )

    def _product(self, term: Term) -> Box:
        coefficient, rest = term.as_coeff_Mul(rational=True)
        if coefficient.q >= 10**30:  # too long to read as a fraction
            shown = tm.Numeral(_digits(abs(coefficient), whole=False))
            return self.term(sp.sign(coefficient) * shown * rest)
        scalars, arrays = rest.args_cnc()
        scalars = sorted((f for f in scalars if f != 1), key=self._place)
        below = [1 / f for f in scalars if f.is_Pow and f.exp.is_Number and f.exp < 0]
        above = [f for f in scalars if not (f.is_Pow and f.exp.is_Number and f.exp < 0)]
        above, below = (
            [sp.Integer(abs(coefficient.p))] * (abs(coefficient.p) != 1) + above,
            [sp.Integer(coefficient.q)] * (coefficient.q != 1) + below,
        )
        after = [
            f
            for f in above
            if isinstance(
                _bare(f), tm.Total | tm.LogDet | tm.LogBeta | tm.LogFactorial | sp.log | tm.LogGamma | sp.exp
            )
        ] + arrays
        if any(f.has(tm.Total) for f in below):
            after = list(arrays)
        if term.is_Integer:
            box: Box = Atom(_digits(abs(term)), "number")
        elif not below:
            box = self._juxtaposed(above + arrays)
        else:
            before = [f for f in above if f not in after]
            top = self.term(before[0]) if len(before) == 1 else self._juxtaposed(before) if before else ONE
            top = (
                Fenced(top, soft=True)
                if len(before) == 1
                and (_bare(before[0]).is_Add or (_bare(before[0]).is_Rational and not before[0].is_Integer))
                else top
            )
            top = Fenced(top, soft=True) if any(isinstance(f, tm.Total) for f in before) else top
            bottom = self.term(below[0]) if len(below) == 1 else self._juxtaposed(below)
            loose = (
                below[1:]
                or _bare(below[0]).is_Add
                or _bare(below[0]).is_Mul
                or sp.denom(_bare(below[0])) != 1
                or isinstance(_bare(below[0]), tm.Total)
            )
            box = bx.Fraction(top, Fenced(bottom, soft=True) if loose else bottom)
            box = row(Fenced(box, soft=True), SPACE, self._juxtaposed(after, fence=True)) if after else box
        return row(MINUS, box) if coefficient < 0 else box

    def _juxtaposed(self, factors: list[Term], fence: bool = False) -> Box:
        items = []
        for k, factor in enumerate(factors):
            inner, box = _bare(factor), self.term(factor)
            bare_log = isinstance(inner, sp.log) and not isinstance(box.items[-1], Fenced)  # type: ignore[union-attr]
            open_ended = (bare_log or isinstance(inner, tm.Total)) and k < len(factors) - 1
            ratio = (
                inner is not factor
                and (inner.is_Mul or inner.is_Rational or inner.is_Pow)
                and (sp.fraction(inner)[1] != 1 or _is_negative(inner))
            )
            hard = (
                inner.is_Add or isinstance(inner, tm.Ordered) or open_ended or (ratio and _is_negative(inner))
            )
            items.append(Fenced(box, soft=not hard) if hard or ratio else box)
        return joined(items, SPACE)

    def _is_letter(self, size: Term) -> bool:
        return size.is_Integer or (size.is_Symbol and not self.names.look(size.name).below)

    def _call(self, name: str, *args: Term) -> Box:
        return row(joined([Atom(part, "word") for part in name.split()], SPACE), Fenced(self._list(args)))

    def _special(self, term: Term) -> Box:
        first = term.args[0]
        match term:
            case tm.Total(range=(index, low, high)):
                body, plain = self.term(first), any(index in at.args for at in first.atoms(tm.At))
                sign = bx.Big(
                    SIGNS[type(term)],
                    self.term(index),
                    self._tight(low),
                    self._tight(high),
                    low == 1 and (high.is_Symbol or (high.is_Atom and plain)),
                )
                return row(sign, SPACE, Fenced(body) if _bare(first).is_Add or _is_negative(first) else body)
            case tm.Transposed():
                return self._power(first, TRANSPOSE)
            case tm.Factors():
                return joined(
                    [self._power(*f.args) if f.is_Pow else self._juxtaposed([f]) for f in term.args], SPACE
                )
            case tm.Masked():
                return self._juxtaposed([term.args[1], first])
            case tm.WrittenMatrix(rows=rows) if rows[2:] and term.is_diagonal:
                return self._call("diag", *(entries[k] for k, entries in enumerate(rows)))
            case tm.LogFactorial():
                return row(
                    word("log"),
                    SPACE,
                    self._juxtaposed([first]) if not first.is_Mul else Fenced(self.term(first)),
                    Atom("!", "sign"),
                )
            case tm.WrittenMatrix() if max(tm.shape(term)) <= LARGEST:
                return bx.Grid(tuple(tuple(map(self.term, entries)) for entries in term.rows))
            case tm.WrittenMatrix():
                shown = [*map(self.term, term.args[1:4]), Atom("…", "sign"), self.term(term.args[-1])]
                return Fenced(joined(shown, COMMA), "[]")
            case tm.Ones():
                return Scripts(
                    Atom("1", "number"), tag=self._tight(first) if self._is_letter(first) else None
                )
            case tm.Zeros() | tm.Identity():
                return word("0" if isinstance(term, tm.Zeros) else "I")
            case tm.Unit():
                return Scripts(Atom("e", "word"), self._tight(first))
            case tm.Entry():
                places = term.args[1:2] if tm.shape(first)[1] == 1 else term.args[1:]
                return Scripts(
                    Fenced(self.term(first), "[]"), joined(list(map(self._tight, places)), Atom(",", "sign"))
                )
            case tm.IndexedMatrix():
                places = term.args[1:2] if term.args[6] == 1 else term.args[1::3]
                return Scripts(
                    Fenced(self.term(first)), joined(list(map(self.term, places)), Atom(",", "sign"))
                )
            case tm.Delta():
                return Fenced(row(self.term(first), operator("="), self.term(term.args[1])), "[]")
            case tm.Holds():
                return Fenced(self.term(first), "[]")
            case tm.LogDet():
                return row(word("log"), SPACE, Fenced(self.term(first), "||"))
            case tm.Trace():
                return self._call("tr", first)
            case sp.Abs():
                return Fenced(self.term(first), "||")
            case sp.floor():
                return Fenced(self.term(first), "⌊⌋")
            case sp.besseli():
                return row(Scripts(word("I"), self.term(first)), Fenced(self.term(term.args[1])))
            case sp.log() if tm.base(_bare(first)).is_Symbol or first.is_Integer or first.is_NumberSymbol:
                return row(word("log"), SPACE, self.term(first))
            case sp.And() | sp.Or():
                parts = sorted(term.args, key=self.names.latest)
                return joined(
                    list(map(self.term, parts)), row(SPACE, word(type(term).__name__.lower()), SPACE)
                )
            case sp.core.relational.Relational():
                return row(
                    self.term(first),
                    operator(RELATIONS.get(term.rel_op, term.rel_op)),
                    self.term(term.args[1]),
                )
        return self._call(FUNCTIONS.get(type(term).__name__, type(term).__name__), *term.args)


def _digits(number: Term, whole: bool = True) -> str:
    return str(number) if whole and number < 10**30 else re.sub(r"\.0+(?=e|$)", "", str(sp.Float(number, 6)))
