"""The formulas of `gaussdsl.families`, run on terms: a distribution's density and its moments."""

from collections.abc import Callable, Mapping, Sequence

import sympy as sp

from gaussdsl.compiler import Branch
from gaussdsl.families import Distribution, Ops
from gaussdsl.program import Draw
from gaussdsl.symbolic import densities
from gaussdsl.symbolic import matrices as mx
from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.cancelling import clear_fractions, rearranged, unnested
from gaussdsl.symbolic.document import Answer, DistributionTerm, Equation, Line, Of, Sentence, say
from gaussdsl.symbolic.linear import reads, stacked
from gaussdsl.symbolic.names import Kind, Names
from gaussdsl.symbolic.terms import NoFormula, Plate, Term, Transposed, conditions
from gaussdsl.symbolic.translation import Translator, observed_indicator

RESTATED = 24  # `length` below which a moment is also written in the model's own names


class SymbolicOps(Ops):
    """The operations on terms. A vector over `categories` is stood for by its generic element.

    `plate` is that of any total that gets a name, and `side` is that of the matrices, where a scalar may
    stand for one.
    """

    def __init__(self, names: Names, categories: Plate = (), plate: Plate = (), side: Term = None) -> None:
        self.names, self.categories, self.plate = names, categories, plate
        self.sums: dict[str, Term] = {}  # over the categories, of each vector for which the model says it
        self.nonnegative: Sequence[Term] = ()  # the totals of the data, which cannot be below 0
        self.pi, self.inf, self.nan = sp.pi, sp.oo, sp.nan
        self.value = lambda x: x if isinstance(x, sp.Basic) or x is None else sp.Rational(x)
        self.exp, self.sqrt, self.floor, self.cos, self.sin = sp.exp, sp.sqrt, sp.floor, sp.cos, sp.sin
        self.log = lambda x: tm.log(self.value(x))
        self.atan2 = lambda y, x: sp.atan2(y, x, evaluate=False)
        self.maximum, self.minimum = _unevaluated(sp.Max), _unevaluated(sp.Min)
        self.lgamma = lambda x: tm.LogGamma(self.value(x))
        self.log_i0e = lambda x: sp.log(sp.besseli(0, x)) - x
        self.log_bessel_ratio = lambda x: sp.log(sp.besseli(1, x) / sp.besseli(0, x))
        self.where, self.total, self.multi_lgamma = self._where, self._total, densities.LogMultiGamma
        self.least = lambda x: densities.Least(x, *categories[0]) if tm.varies(x, categories) else x
        self.indicator = tm.Holds
        self.one_hot = lambda position, _: tm.Delta(position, categories[0].symbol)
        self.side = lambda x: side or mx.shape(x)[0]
        self.inv, self.trace, self.matmul = lambda x: 1 / x, tm.Trace, sp.Mul
        self.log_det = lambda x: mx.log_det(tm.unbracketed(x), self.side(x))
        self.outer = lambda u, v: tm.bracketed(u) * Transposed(tm.bracketed(v))
        self.diagonal = self.hadamard = lambda *_: sp.nan  # the variances of a matrix's entries are not shown

    def log_beta(self, a: Term, b: Term) -> Term:
        return tm.LogBeta(self.value(a), self.value(b))

    def log_factorial(self, n: Term) -> Term:
        return tm.LogFactorial(self.value(n))

    def log_choose(self, n: Term, k: Term) -> Term:
        return tm.LogChoose(n, k)

    def xlogy(self, x: Term, y: Term) -> Term:
        """0^x is 1 where x is 0, and else 0."""
        return sp.log(tm.Holds(sp.Eq(x, 0))) if y == 0 else x * self.log(y)

    def xlog1py(self, x: Term, y: Term) -> Term:
        return self.xlogy(x, 1 + y)

    def log1p(self, x: Term) -> Term:
        above, below = sp.fraction(x)
        return tm.log(below + above) - tm.log(below)

    def log_density(self, family: Distribution, x: Term, params: Mapping[str, Term]) -> Term:
        """A parameter is taken to be positive unless it is written as 0."""
        if family.normal and not x.is_commutative:
            size, error, var = mx.shape(x)[0], tm.bracketed(x - params["mean"]), params["var"]
            square = mx.scalarised(Transposed(error) * (1 / var) * error)
            return -(size * sp.log(2 * sp.pi) + mx.log_det(var, size) + square) / 2
        return tm.usual_case(self.value(family.log_density(self, x, **params)))

    def log_support(self, family: Distribution, x: Term, params: Mapping[str, Term]) -> Term:
        """The log of the indicator that x is within those of its bounds that are set by parameters."""
        if family.discrete or family.support.check:
            return tm.ZERO
        sides = zip((sp.Ge, sp.Le), family.bounds(**params), strict=True)
        tests = (test(x, end) for test, end in sides if isinstance(end, sp.Basic) and end != 0)
        return sp.Add(*(sp.log(tm.Holds(test)) for test in tests))

    def log_kernel(self, family: Distribution, x: Term, params: Mapping[str, Term]) -> tuple[Term, Term]:
        """(log k(x), log Z), where the density is k(x)/Z and Z is free of x."""
        name = tm.base(x).name
        log = self.log_density(family, x, params).replace(
            lambda term: isinstance(term, sp.log) and reads(term, [name]),
            lambda term: sp.expand_log(term, force=True, deep=False),
        )
        found = densities.exponents(log, name)
        log_normaliser = -found.pop(tm.ONE, tm.ZERO)
        log_kernel = sp.Add(*(c * function for function, c in found.items()))
        return log_kernel + self.log_support(family, x, params), log_normaliser

    def describe(self, answer: Answer, family: Distribution, params: dict[str, Term]) -> Answer:
        """Give the answer a family, and those of its moments that have a formula."""
        answer.family, answer.params = family.name, params
        moments = (self._moment(formula, params) for formula in (family.mean, family.var, family.mode))
        answer.mean, answer.var, answer.mode = moments
        return answer

    def law(self, left: Term, family: Distribution, params: Mapping[str, Term]) -> Equation:
        """The line `left ~ Family(...)`, in which a parameter over the categories is a whole vector."""
        vectors = {each.name for each in family.parameters if each.rank == 1 and self.categories}
        shown = {key: densities.as_fraction(x) for key, x in params.items()}
        shown |= {key: self._vector(params[key]) for key in vectors & params.keys()}
        return Equation(left, DistributionTerm(family.name, shown), relation="~", plate=self.plate)

    def _vector(self, element: Term) -> Term:
        (over,) = self.categories
        constant, varying, _ = tm.separate(element, self.categories)
        *outer, last = tm.subscripts(varying) or [None]
        if last != over.symbol:
            return stacked(element, over)
        return constant * tm.at(tm.Array(tm.base(varying).name, (over.size, tm.ONE)), *outer)

    def _moment(self, formula: Callable[..., Term], params: dict[str, Term]) -> Term | None:
        value = self.value(formula(self, **params))
        if tm.usual_case(value) not in params.values():
            value = densities.as_fraction(clear_fractions(value))
        value = unnested(value)
        return None if tm.usual_case(value).has(sp.nan, sp.zoo) else value

    def _where(self, condition: Term, usual: Term, exception: Term) -> Term:
        tests = sp.And.make_args(sp.sympify(condition))
        condition = sp.And(*(rearranged(test) for test in tests if not self.is_sure(test)))
        usual, exception = self.value(usual), self.value(exception)
        if condition in (sp.true, sp.false):
            return usual if condition else exception
        return tm.Where(usual, condition, exception)

    def is_sure(self, test: Term) -> bool:
        """Whether an inequality holds for any data, as n + 4 > 2 does."""
        if not isinstance(test, sp.Gt | sp.Ge):
            return False
        difference = self.names.opened(test.lhs) - test.rhs
        bounds = [difference - total for total in self.nonnegative]  # each is no more than the difference
        number, rest = difference.as_coeff_Add()
        parts = [part.as_coeff_Mul() for part in sp.Add.make_args(rest)]
        if all(c > 0 and self.names.kind_of(x) == Kind.COUNT for c, x in parts):  # a size is at least 1
            bounds.append(number + sum(c for c, x in parts if tm.base(x).name in self.names.sizes))
        return any(bound.is_Number and test.func(bound, 0) for bound in bounds)

    def _total(self, body: Term) -> Term:
        """The sum over the categories, term by term. That of a bare α[k] gets the name α₊."""
        body, ((k, _, _),) = self.value(body), self.categories
        if body.is_Add:
            return sp.Add(*map(self._total, body.args))
        for delta in sp.Mul.make_args(body):
            if isinstance(delta, tm.Delta) and delta.args[1] == k:  # it picks one category
                return tm.substitute(body / delta, {k: delta.args[0]})
        constant, element, _ = tm.separate(body, self.categories)
        if not isinstance(element, tm.At):
            return tm.total(body, self.categories)
        name = tm.base(element).name
        if name in self.sums:
            return constant * tm.placed(self.sums[name], self.plate, tm.subscripts(element)[:-1])
        opened = self.names.opened(element)
        total = self._total(opened) if opened.is_Add else tm.total(element, self.categories)
        if tm.varies(element, self.categories) and (opened.is_Add or isinstance(total, tm.Total)):
            words = say("the sum of {} over the categories", element)
            total = self.sums[name] = self.names.define(name, total, words, self.plate, mark="total")
        return constant * total


def _unevaluated(extreme: type) -> Callable[[Term, Term], Term]:
    """`Max` or `Min`, worked out for two numbers only."""
    return lambda a, b: extreme(a, b, evaluate=bool(a.is_Number and b.is_Number))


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
            translator.names.rank[tm.base(params[key]).name] = 0  # so that it stands before the data
        params[key] = mx.entry(params[key], k)
    return categories, params


def log_factor(draw: Draw, translator: Translator) -> Term:
    """A statement's term of the joint log density: the sum over its plate, less any missing values."""
    name, plate = draw.targets[0].name, translator.plate(draw)
    if len(draw.targets) > 1 or len(translator.program.variables[name].statements) > 1:
        raise NoFormula(f"{name} is defined in pieces")
    return tm.total(tm.Masked(log_element(draw, translator), counted(draw, translator)), plate)


def counted(draw: Draw, translator: Translator) -> Term:
    """1 for each element that is observed and, if the statement is a branch of one, in that branch."""
    observed = observed_indicator(translator, draw.targets[0].name, translator.plate(draw))
    if not isinstance(draw, Branch):
        return observed
    condition = translator.term(draw.condition)
    strict = (each for each in condition.atoms(tm.Holds) if isinstance(each.args[0], sp.Gt | sp.Lt | sp.Ne))
    is_never = condition.xreplace({each: 1 - tm.Holds(~each.args[0]) for each in strict}) == 0
    return tm.ZERO if is_never else observed * condition


def log_element(draw: Draw, translator: Translator) -> Term:
    """The log density of a statement's generic element."""
    family, x = draw.distribution, translator.term(draw.targets[0])
    categories, params = generic_parameters(draw, translator)
    x = mx.entry(x, *tm.indices(categories)) if family.rank == 1 else x
    ops = SymbolicOps(translator.names, categories, translator.plate(draw), mx.shape(x)[0])
    return ops.log_density(family, x, params) + log_unknown_bounds(draw, translator)


def log_unknown_bounds(draw: Draw, translator: Translator, but: str = "") -> Term:
    """log [y ≤ θ], for each end of the support that an unknown sets. Known ends are taken to be met."""
    program, names, family = translator.program, translator.names, draw.distribution
    unknowns = {*program.random, *program.fits} - translator.observed - {but}
    params = {key: translator.parameter(draw, key) for key in family.names}
    support = SymbolicOps(names).log_support(family, translator.term(draw.targets[0]), params)
    ends = ((each, test.rhs) for each in sp.Add.make_args(support) for test in each.atoms(sp.Rel))
    return sp.Add(*(each for each, end in ends if names.dependencies(end) & unknowns))


def moment_lines(
    answer: Answer, seen: tuple[Term, ...], mean_forms: Sequence[Line] = (), opened: Answer | None = None
) -> list[Line]:
    """The mean, its other forms, the variance and the mode. `opened` has them in the model's own names."""
    lines: list[Line] = []
    for operator, field in (("E", "mean"), ("var", "var"), ("mode", "mode")):
        value, restated = getattr(answer, field), getattr(opened, field, None)
        if value is None or (operator == "E" and value in answer.params.values()):
            continue
        if sum(map(tm.length, conditions(value))) > RESTATED:  # nobody would use it
            continue
        repeats = [*answer.params.values(), None if restated is None else tm.usual_case(restated)]
        is_new = restated is not None and tm.usual_case(value) not in repeats
        note = provided(value, "the MAP estimate" if operator == "mode" and seen else "")
        left = Of(operator, (answer.symbol,), seen)
        lines.append(Equation(left, value, note, plate=answer.plate, ranged=False))
        if operator != "var" and is_new and tm.length(tm.usual_case(restated)) < RESTATED:
            lines.append(Equation(None, clear_fractions(restated, names=True)))
        if operator == "E":
            lines += mean_forms
    return lines


def provided(value: Term, words: str = "") -> Sentence | str:
    """The note for a formula: some words, and the conditions under which it holds."""

    def place(test: Term) -> tuple[bool, str]:
        return not test.args[-1].is_Number, str(test)

    each_case = (sorted(sp.And.make_args(tm.usual_case(test)), key=place) for test in conditions(value))
    tests = (test for case in each_case for test in case)
    if not (distinct := tuple(dict.fromkeys(tests))):
        return words
    return say(f"{words}, if {{}}" if words else "if {}", distinct)
