"""What is printed means what the term does. The marker sees only terms, and so misses a lost bracket."""

import cmath
import math
import random

import pytest
import sympy as sp

import gaussdsl
from gaussdsl.present.formulas.boxes import Atom, Scripts
from gaussdsl.present.formulas.latex import latex
from gaussdsl.present.formulas.layout import Typesetter
from gaussdsl.present.formulas.text import plain, text
from gaussdsl.symbolic import matrices as mx
from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.densities import Antilog, Least
from gaussdsl.symbolic.document import DerivativeTerm, IntegralTerm, Of, terms_of
from gaussdsl.symbolic.names import Names
from tests.symbolic.catalogue import CONJUGATE, PLATES, SCALES, WORKED_ONLY
from tests.symbolic.reading import FROM_ASCII, FROM_LATEX, FROM_TEXT, function, read

LETTERS = "abcghijklmnopqrstuvwxyzADEGHJKLMNOPQRSUVWXYZ"  # that have no meaning of their own
UNSEEN = (tm.Bracketed, tm.Where, tm.Labelled, tm.Datum)
CALLS = {sp.log: "log", sp.exp: "exp", sp.Abs: "|", sp.floor: "floor", sp.Max: "max", sp.Min: "min"}
CALLS |= {tm.Det: "|", tm.NormalCdf: "Φ", tm.Transposed: "T", tm.Trace: "tr"}
LOGS = {tm.LogGamma: "Γ", tm.LogBeta: "B", tm.LogChoose: "C", tm.LogFactorial: "!", tm.LogDet: "|"}
SIGNS = {tm.Total: "Σ", tm.Product: "Π", tm.Greatest: "max", Least: "min"}
SIGNS |= {IntegralTerm: "∫", DerivativeTerm: "∂"}
ARITHMETIC = (
    sp.Add,
    sp.Mul,
    sp.Pow,
    tm.Ordered,
    tm.Factors,
    tm.Masked,
    Antilog,
    sp.Rational,
    sp.NumberSymbol,
)
READ = (*CALLS, *LOGS, *SIGNS, *ARITHMETIC)


def is_read(term):
    return is_read(term.args[0]) if isinstance(term, Antilog) else isinstance(term, READ)


def shown(term):
    is_unseen = isinstance(term, UNSEEN) or (isinstance(term, tm.Trace) and mx.shape(term.args[0]) == (1, 1))
    return shown(term.args[0]) if is_unseen else term


class Lettered(Typesetter):
    """Sets a name, and any other node that is not `READ`, as one letter, and gives that a complex value."""

    def __init__(self, names):
        super().__init__(names)
        self.letters, self.values = {}, {}

    def letter(self, term):
        letter = self.letters.setdefault(term, LETTERS[len(self.letters)])
        value = cmath.rect(0.7 + len(self.values) / 20, 0.1 + len(self.values) / 30)
        self.values.setdefault(letter, 1 if isinstance(term, tm.Identity | tm.Ones) else value)
        return letter

    def _name(self, term, exponent=None):
        box = Atom(self.letter(term), "letter")
        return Scripts(box, above=exponent) if exponent else box

    def term(self, term):
        return super().term(term) if is_read(shown(term)) else self._name(shown(term))

    def value(self, term):
        term = shown(term)
        kind = type(term)
        if not is_read(term):
            return self.values[self.letter(term)]
        if not term.args:
            return complex(term)
        if kind in SIGNS:
            return function(SIGNS[kind], self.value(term.args[0]))
        args = list(map(self.value, term.args))
        if kind in CALLS:
            return function(CALLS[kind], *args)
        if kind in LOGS:
            return cmath.log(function(LOGS[kind], *args))
        if kind is Antilog:
            return cmath.exp(*args)
        if kind is sp.Pow:
            return args[0] ** args[1]
        return sum(args) if kind in (sp.Add, tm.Ordered) else math.prod(args)


def assert_reads_back(term, names):
    typesetter = Lettered(names)
    box, wanted = typesetter.term(term), typesetter.value(term)
    for printed, respellings in (text(box), FROM_TEXT), (plain(box), FROM_ASCII), (latex(box), FROM_LATEX):
        try:
            assert read(printed, respellings, typesetter.values) == pytest.approx(wanted), "the values differ"
        except AssertionError as reason:
            raise AssertionError(f"{printed} is printed for {term}: {reason}") from None


@pytest.mark.parametrize("model", [text for text, _ in PLATES + SCALES + CONJUGATE + WORKED_ONLY])
def test_each_formula_of_a_page_reads_back(model):
    sections, typesetter = gaussdsl.model(model).derive()._document(steps=True)
    for term in set(terms_of(*(line for section in sections for line in section.lines))):
        assert_reads_back(term, typesetter.names)


x, y, z, i, n = sp.symbols("x y z i n")
LEAVES = [x, y, z, n, tm.At(y, i), Of("p", [x]), tm.Delta(i, n), sp.pi]
NUMBERS = [sp.Rational(each) for each in ("2", "3", "-1", "-2", "1/2", "-1/2", "3/2", "-2/3")]
BUILDERS = [
    *[lambda a, b: a + b, lambda a, b: a - b, lambda a, b: a * b, lambda a, b: a / b] * 3,
    *[sp.Pow, tm.Ordered, tm.Factors, lambda a, _: tm.Bracketed(a)] * 2,
    tm.LogBeta,
    tm.LogChoose,
    lambda a, _: sp.sqrt(a),
    lambda a, _: tm.Masked(a, tm.Delta(i, n)),
    lambda a, _: tm.Where(a, n > 2, sp.nan),
    lambda a, b: sp.Max(a, b, evaluate=False),
    *(lambda a, _, f=f: f(a, evaluate=False) for f in (sp.log, sp.exp, sp.Abs, sp.floor)),
    *(lambda a, _, f=f: f(a) for f in (tm.LogGamma, tm.LogFactorial, tm.NormalCdf, tm.Det, tm.LogDet)),
    *(lambda a, _, f=f: Antilog(f(a)) for f in (tm.LogGamma, tm.LogFactorial)),
    *(lambda a, _, f=f: f(a, i, tm.ONE, n) for f in (tm.Total, tm.Total, tm.Product, tm.Greatest)),
    *(lambda a, _, f=f: f(a, x) for f in (IntegralTerm, DerivativeTerm)),
]


def random_term(rng, depth):
    """Its first operand always has a name in it, so that sympy works out no function of a number."""
    if not depth or rng.random() < 0.15:
        return rng.choice(LEAVES[:-1])
    first = random_term(rng, depth - 1)
    second = rng.choice(NUMBERS + LEAVES[-1:]) if rng.random() < 0.35 else random_term(rng, depth - 1)
    term = rng.choice(BUILDERS)(first, second)
    return term if term.free_symbols else first


def test_random_terms_read_back():
    rng, names = random.Random(0), Names("xyzin", {}, {})
    for _ in range(1500):
        assert_reads_back(random_term(rng, 3), names)


def test_decimals_stay_apart_from_other_numbers():
    formulas = gaussdsl.model("z ~ N(2*0.5*x + 1e-7^a + 0.3^a, 1)").derive()
    assert all(each in formulas.text() for each in ("2 (0.5) x", "(1e-07)^a", " 0.3^a"))
    assert r"(1\times 10^{-7})^{a}" in formulas.latex()


def test_the_reader_sees_a_lost_bracket():
    assert read("−(a + 1)/2", FROM_TEXT, {"a": 5}) == -3
    assert read("−a + 1/2", FROM_TEXT, {"a": 5}) == -4.5
    with pytest.raises(AssertionError):
        read("1/a a", FROM_TEXT, {"a": 5})
