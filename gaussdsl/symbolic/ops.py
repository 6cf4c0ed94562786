"""The formulas of `gaussdsl.families`, run on terms: a distribution's density and its moments."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

import sympy as sp

from gaussdsl.families import Distribution, Ops
from gaussdsl.program import Draw
from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.document import Answer, Equation, Line, Of, say
from gaussdsl.symbolic.names import Names
from gaussdsl.symbolic.terms import NoFormula, Plate, Term, Transposed
from gaussdsl.symbolic.translation import Translator, observed_indicator

RESTATED = 24  # `length` below which a moment is also written in the model's own names


class SymbolicOps(Ops):
    """The operations on terms. A vector over `categories` is stood for by its generic element.

    `plate` is that of any total that gets a name, and `side` is that of the matrices, where a scalar may
    stand for one.
    """

    def __init__(self, names: Names, categories: Plate = (), plate: Plate = (), side: Term = None) -> None:
        self.names, self.categories, self.plate = names, categories, plate
        self.pi, self.inf, self.nan = sp.pi, sp.oo, sp.nan
        self.value = lambda x: x if isinstance(x, sp.Basic) or x is None else sp.Rational(x)
        self.exp, self.sqrt, self.floor, self.cos, self.sin = sp.exp, sp.sqrt, sp.floor, sp.cos, sp.sin
        self.log = lambda x: tm.log(self.value(x))
        self.atan2 = lambda y, x: sp.atan2(y, x, evaluate=False)
        self.maximum, self.minimum = _unevaluated(sp.Max), _unevaluated(sp.Min)
        self.lgamma = lambda x: tm.LogGamma(self.value(x))
        self.log_i0e = lambda x: sp.log(sp.besseli(0, x)) - x
        self.log_bessel_ratio = lambda x: sp.log(sp.besseli(1, x) / sp.besseli(0, x))
        self.where, self.total, self.multi_lgamma = self._where, self._total, _multi_lgamma
        self.one_hot = lambda position, _: tm.Delta(position, categories[0].symbol)
        self.side = lambda x: side or tm.shape(x)[0]
        self.inv, self.trace = lambda x: 1 / x, tm.Trace
        self.log_det = lambda x: tm.log_det(tm.unbracketed(x), self.side(x))
        self.outer = lambda u, v: tm.bracketed(u) * Transposed(tm.bracketed(v))
        self.diagonal = self.hadamard = lambda *_: sp.nan  # the variances of a matrix's entries are not shown

    def log_beta(self, a: Term, b: Term) -> Term:
        return tm.LogBeta(self.value(a), self.value(b))

    def log_factorial(self, n: Term) -> Term:
        return tm.LogFactorial(self.value(n))

    def log_choose(self, n: Term, k: Term) -> Term:
        return tm.LogChoose(n, k)

    def log1p(self, x: Term) -> Term:
        above, below = sp.fraction(x)
        return tm.log(below + above) - tm.log(below)

    def log_density(self, family: Distribution, x: Term, params: Mapping[str, Term]) -> Term:
        """Matrices go through the family's formula in brackets, which know its `@`."""
        if family.rank < 2:
            return family.log_density(self, x, **params)
        params = {**params, "scale": tm.Bracketed(params["scale"])}
        return tm.unbracketed(family.log_density(self, tm.Bracketed(x), **params))

    def describe(self, answer: Answer, family: Distribution, params: dict[str, Term]) -> Answer:
        """Give the answer a family, and those of its moments that have a formula."""
        answer.family, answer.params = family.name, params
        moments = (self._moment(formula, params) for formula in (family.mean, family.var, family.mode))
        answer.mean, answer.var, answer.mode = moments
        return answer

    def _moment(self, formula: Callable[..., Term], params: dict[str, Term]) -> Term | None:
        try:
            value = formula(self, **params)
        except TypeError:  # sympy will not compare x/0, as in the mode of BetaBinomial(n, 1, 1)
            return None
        value = _cancelled(self.value(value))
        return None if tm.usual_case(value).has(sp.nan, sp.zoo) else value

    def _where(self, condition: Term, usual: Term, exception: Term) -> Term:
        """A test `x > 0` is dropped: a parameter is taken to be positive unless it is written as 0."""
        tests = sp.And.make_args(sp.sympify(condition))
        condition = sp.And(*(test for test in tests if not (isinstance(test, sp.Gt) and test.rhs == 0)))
        usual, exception = self.value(usual), self.value(exception)
        if condition in (sp.true, sp.false):
            return usual if condition else exception
        return tm.Where(usual, condition, exception)

    def _total(self, body: Term) -> Term:
        """The sum over the categories. That of a bare α[k] gets the name α₊."""
        total = tm.total(self.value(body), self.categories)
        if not (isinstance(body, tm.At) and isinstance(total, tm.Total)):
            return total
        words = "the total over the categories"
        return self.names.define(tm.base(body).name, total, words, self.plate, mark="total")


def _unevaluated(extreme: type) -> Callable[[Term, Term], Term]:
    """`Max` or `Min`, worked out for two numbers only."""
    return lambda a, b: extreme(a, b, evaluate=bool(a.is_Number and b.is_Number))


def _multi_lgamma(a: Term, p: Term) -> Term:
    """log Γ_p(a) = p (p - 1)/4 log π + the sum over k = 1..p of log Γ(a + (1 - k)/2)."""
    k = tm.fresh_index(sp.Symbol("k"), a.free_symbols | p.free_symbols)
    return p * (p - 1) / 4 * sp.log(sp.pi) + tm.total(tm.LogGamma(a + (1 - k) / 2), (tm.Range(k, tm.ONE, p),))


def generic_parameters(draw: Draw, translator: Translator) -> tuple[Plate, dict[str, Term]]:
    """A statement's categories, if it has any, and its parameters, with a vector as its generic element."""
    params = {key: translator.parameter(draw, key) for key in draw.distribution.names}
    vectors = [parameter.name for parameter in draw.distribution.parameters if parameter.rank == 1]
    if not vectors:
        return (), params
    dims = draw.params[vectors[0]].shape or draw.targets[0].shape
    if not dims:
        raise NoFormula(f"the {vectors[0]} of {draw.targets[0].name} is not a vector")
    k = translator.unused_index("c" if "k" in translator.names.rank else "k")
    categories = (tm.Range(k, *translator.ends(dims[0])),)
    for key in vectors:
        if isinstance(params[key], tm.WrittenMatrix):
            params[key] = translator.names.define(key, params[key], "", translator.plate(draw))
        params[key] = tm.entry(params[key], k)
    return categories, params


def log_factor(draw: Draw, translator: Translator) -> Term:
    """A statement's term of the joint log density: the sum over its plate, less any missing values."""
    name, family = draw.targets[0].name, draw.distribution
    plate, x = translator.plate(draw), translator.term(draw.targets[0])
    if len(draw.targets) > 1 or len(translator.program.variables[name].statements) > 1:
        raise NoFormula(f"{name} is defined in pieces")
    categories, params = generic_parameters(draw, translator)
    if family.normal and not x.is_commutative:
        size, error, var = tm.shape(x)[0], tm.bracketed(x - params["mean"]), params["var"]
        square = tm.scalarised(Transposed(error) * (1 / var) * error)
        value = -(size * sp.log(2 * sp.pi) + tm.log_det(var, size) + square) / 2
    else:
        x = tm.entry(x, *tm.indices(categories)) if family.rank == 1 else x
        ops = SymbolicOps(translator.names, categories, plate, tm.shape(x)[0])
        value = ops.log_density(family, x, params)
    return tm.total(tm.Masked(value, observed_indicator(translator, name, plate)), plate)


def moment_lines(
    answer: Answer, seen: tuple[Term, ...], names: Names, mean_forms: Sequence[Line] = ()
) -> list[Line]:
    """The mean, its other forms, the variance and the mode."""
    lines: list[Line] = []
    for operator, value in (("E", answer.mean), ("var", answer.var), ("mode", answer.mode)):
        if value is None:
            continue
        tests = tuple(dict.fromkeys(map(tm.usual_case, conditions(value))))
        left, note = Of(operator, (answer.symbol,), seen), say("if {}", tests) if tests else ""
        lines.append(Equation(left, value, note, plate=answer.plate, ranged=False))
        restated = tm.substitute(value, {each: names.opened(each) for each in answer.params.values()})
        restated = clear_fractions(tm.usual_case(restated))
        if operator != "var" and restated != tm.usual_case(value) and tm.length(restated) < RESTATED:
            lines.append(Equation(None, restated, "the MAP estimate" if operator == "mode" and seen else ""))
        if operator == "E":
            lines += mean_forms
    return lines


# Rearranging a moment or a log density for the reader


def conditions(term: Term) -> list[Term]:
    """The conditions under which each `Where` has its usual value."""
    if isinstance(term, tm.Where):
        return [term.args[1], *conditions(term.args[0])]
    return [condition for part in term.args for condition in conditions(part)]


def _cancelled(term: Term) -> Term:
    """A small ratio with its common factors cancelled, if that is shorter."""
    if isinstance(term, tm.Where):
        return tm.Where(_cancelled(term.args[0]), *term.args[1:])
    if not term.is_commutative or tm.length(term) > tm.LONGEST_FACTORED:
        return term
    rational = all(
        isinstance(node, sp.Add | sp.Mul | sp.Atom | tm.At) or (node.is_Pow and node.exp in (-2, -1, 2))
        for node in sp.preorder_traversal(term)
    )
    powers_in_sums = (each for part in term.atoms(sp.Add) for each in part.atoms(sp.Pow))
    if rational and any(each.base.is_Add and each.exp < 0 for each in powers_in_sums):
        return min(term, sp.factor(term), key=tm.length)
    return term


def clear_fractions(ratio: Term) -> Term:
    """(b + Q/2)/(a + n/2) as (2 b + Q)/(2 a + n)."""
    if not ratio.is_commutative:
        return ratio
    above, below = sp.fraction(ratio)
    multiple = math.lcm(*(term.as_coeff_Mul(rational=True)[0].q for term in sp.Add.make_args(below)))
    number, rest = below.as_coeff_Mul()
    return above * multiple / (number * multiple * rest)


def collect_logs(term: Term) -> Term:
    """A sum with the coefficients of each logarithm brought together."""
    logs: dict[Term, Term] = defaultdict(lambda: tm.ZERO)
    for part in sp.Add.make_args(term):
        nested = any(factor.is_Add and factor.has(sp.log, tm.LogDet) for factor in sp.Mul.make_args(part))
        for each in sp.Add.make_args(sp.expand_mul(part, deep=False) if nested else part):
            coefficient, logarithm = each.as_independent(sp.log, tm.LogDet, as_Add=False)
            logs[logarithm] += coefficient
    return sp.Add(*(c if f == 1 else tm.sign_outside(c) * f for f, c in logs.items()))
