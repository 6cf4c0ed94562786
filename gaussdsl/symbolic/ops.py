"""The families' formulas, run on terms."""

from collections.abc import Mapping

import sympy as sp

from gaussdsl.families import Distribution, Ops
from gaussdsl.program import Draw
from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.document import Answer, Equation, Line, Of, say
from gaussdsl.symbolic.names import Names
from gaussdsl.symbolic.reading.translation import Translator
from gaussdsl.symbolic.terms import NoFormula, Plate, Term, Transposed


class Symbols(Ops):
    """A vector over `categories` is stood for by its generic element."""

    def __init__(self, names: Names, categories: Plate = (), plate: Plate = (), side: Term = None) -> None:
        self.pi, self.inf, self.nan = sp.pi, sp.oo, sp.nan
        self.value = lambda x: x if isinstance(x, sp.Basic) or x is None else sp.Rational(x)
        self.log, self.exp, self.sqrt, self.floor = lambda x: tm.log(self.value(x)), sp.exp, sp.sqrt, sp.floor
        self.cos, self.sin, self.atan2 = sp.cos, sp.sin, lambda y, x: sp.atan2(y, x, evaluate=False)
        self.maximum, self.minimum = _extreme(sp.Max), _extreme(sp.Min)
        self.lgamma = lambda x: tm.LogGamma(self.value(x))
        self.where = self._where
        self.log_i0e = lambda x: sp.log(sp.besseli(0, x)) - x
        self.log_bessel_ratio = lambda x: sp.log(sp.besseli(1, x) / sp.besseli(0, x))
        self.total = lambda x: self._total(self.value(x), categories, plate, names)
        self.one_hot = lambda position, _: tm.Delta(position, categories[0].symbol)
        self.side = lambda x: side or tm.shape(x)[0]
        self.inv, self.trace = lambda x: 1 / x, tm.Trace
        self.log_det = lambda x: tm.log_det(tm.ungrouped(x), self.side(x))
        self.outer = lambda u, v: tm.grouped(u) * Transposed(tm.grouped(v))
        self.diagonal = self.hadamard = lambda *_: (
            sp.nan
        )  # a matrix's variances, entry by entry, are not shown
        self.multi_lgamma = _multi_lgamma

    def log_beta(self, a: Term, b: Term) -> Term:
        return tm.LogBeta(self.value(a), self.value(b))

    def log_factorial(self, n: Term) -> Term:
        return tm.LogFactorial(self.value(n))

    def log_choose(self, n: Term, k: Term) -> Term:
        return tm.LogChoose(n, k)

    def log1p(self, x: Term) -> Term:
        above, below = sp.fraction(x)
        return tm.log(below + above) - tm.log(below)

    def _where(self, condition: Term, usual: Term, exception: Term) -> Term:
        """A parameter is taken to be positive unless it is written as 0."""
        tests = sp.And.make_args(
            sp.true if condition is True else sp.false if condition is False else condition
        )
        condition = sp.And(*(test for test in tests if not (isinstance(test, sp.Gt) and test.rhs == 0)))
        usual, exception = self.value(usual), self.value(exception)
        if condition in (sp.true, sp.false):
            return usual if condition else exception
        return tm.Where(usual, condition, exception)

    def _total(self, body: Term, categories: Plate, plate: Plate, names: Names) -> Term:
        found = tm.total(body, categories)
        if isinstance(body, tm.At) and isinstance(found, tm.Total):
            return names.define(
                tm.base(body).name, found, "the total over the categories", plate, mark="total"
            )
        return found


def _extreme(kind: Term) -> Term:
    return lambda a, b: kind(a, b, evaluate=bool(a.is_Number and b.is_Number))


def _multi_lgamma(a: Term, p: Term) -> Term:
    k = tm.unused(sp.Symbol("k"), a.free_symbols | p.free_symbols)
    return p * (p - 1) / 4 * sp.log(sp.pi) + tm.total(tm.LogGamma(a + (1 - k) / 2), (tm.Range(k, tm.ONE, p),))


def density(family: Distribution, ops: Symbols, x: Term, params: Mapping[str, Term]) -> Term:
    """The log density. Matrices go in brackets, which know the `@` of the family's formula."""
    if family.rank < 2:
        return family.log_density(ops, x, **params)
    return tm.ungrouped(
        family.log_density(ops, tm.Bracketed(x), **{**params, "scale": tm.Bracketed(params["scale"])})
    )


def describe(answer: Answer, family: Distribution, params: dict[str, Term], ops: Symbols) -> Answer:
    """Give the answer a family, and those of its moments that have a formula."""
    answer.family, answer.params = family.name, params
    for moment in ("mean", "var", "mode"):
        value = tm.tidy(ops.value(getattr(family, moment)(ops, **params)))
        usual = tm.usual(value)
        setattr(answer, moment, None if usual.has(sp.nan, sp.zoo) else value)
    return answer


def over_categories(draw: Draw, model: Translator) -> tuple[Plate, dict[str, Term]]:
    """A statement's parameters, with a vector over categories as its generic element."""
    params = {key: model.parameter(draw, key) for key in draw.distribution.names}
    vectors = [parameter.name for parameter in draw.distribution.parameters if parameter.rank == 1]
    if not vectors:
        return (), params
    axes = draw.params[vectors[0]].shape or draw.targets[0].shape
    if not axes:
        raise NoFormula(f"the {vectors[0]} of {draw.targets[0].name} is not a vector")
    k = tm.unused(sp.Symbol("c" if "k" in model.names.rank else "k"), map(sp.Symbol, model.names.rank))
    categories = (tm.Range(k, *model.ends(axes[0])),)
    for key in vectors:
        if isinstance(params[key], tm.WrittenMatrix):
            params[key] = model.names.define(key, params[key], "", model.plate(draw))
        params[key] = tm.entry(params[key], k)
    return categories, params


def moments_shown(
    answer: Answer, seen: tuple[Term, ...], names: Names, blend: list[Line] | None = None
) -> list[Line]:
    """The mean, variance and mode. The first and last are also written in the model's own names."""
    lines: list[Line] = []
    for operator, value in (("E", answer.mean), ("var", answer.var), ("mode", answer.mode)):
        if value is not None:
            note = (
                say("if {}", tuple(dict.fromkeys(map(tm.usual, needed))))
                if (needed := tm.conditions(value))
                else ""
            )
            lines.append(
                Equation(Of(operator, (answer.symbol,), seen), value, note, plate=answer.plate, ranged=False)
            )
            opened = tm.put(value, {p: names.opened(p) for p in answer.params.values()})
            opened = tm.cleared(tm.usual(opened))
            if operator != "var" and opened != tm.usual(value) and tm.length(opened) < 24:
                lines.append(
                    Equation(None, opened, "the MAP estimate" if operator == "mode" and seen else "")
                )
            lines += blend or [] if operator == "E" else []
    return lines
