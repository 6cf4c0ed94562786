"""A model at some values of its finite scalars: its terms there, and its statements as probabilities."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from itertools import combinations

import sympy as sp

from gaussdsl.compiler import Branch
from gaussdsl.families.discrete import BERNOULLI
from gaussdsl.program import Draw, Expr, Statement
from gaussdsl.symbolic import densities
from gaussdsl.symbolic import matrices as mx
from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.document import say
from gaussdsl.symbolic.finite.factors import equals, values_of
from gaussdsl.symbolic.names import Definition, Names
from gaussdsl.symbolic.ops import log_factor
from gaussdsl.symbolic.terms import ONE, ZERO, NoFormula, Plate, Term
from gaussdsl.symbolic.translation import Translator, greatest, observed_indicator

Case = Mapping[Term, Term]  # a value for each of some variables. One that stands for itself has any value


class CaseTranslator(Translator):
    """The model with the variables of a `case` taken as data. It shares the symbol table."""

    def __init__(self, model: Translator, case: Case) -> None:
        vars(self).update(vars(model))
        self.model, self.case, self._inlined = model, case, {}
        self.observed = model.observed | {z.name for z in case}
        parts, finite = [], model.program.finite
        for part in model.plan.parts:  # what is solved here depends on no other finite variable
            parts.append(replace(part, integrated=tuple(x for x in part.integrated if x not in finite)))
        self.plan = replace(model.plan, parts=tuple(parts))

    def term(self, node: Expr) -> Term:
        return in_case(super().term(node), self.case, self.names)

    def seen(self, known: frozenset[str]) -> tuple[Term, ...]:
        case = {z: value for z, value in self.case.items() if z.name in known}
        return *events(case, self.model), *self.model.seen(known - {z.name for z in case})


def ranges(names: Iterable[str], model: Translator) -> Plate:
    """Each scalar, parents first, as the index over its values."""
    found: dict[Term, tm.Range] = {}
    for z in map(sp.Symbol, names):
        try:
            found[z] = values_of(z.name, z, model)
        except NoFormula:
            found[z] = _widest_range(z, found, model)
    return tuple(found.values())


def _widest_range(z: Term, parents: Mapping[Term, tm.Range], model: Translator) -> tm.Range:
    """Where an end moves with other finite scalars, as in Binomial(N, p), it is taken at its furthest."""
    program, bound = model.program, model.bound
    if bound and z.name in bound.supports and not program.inputs.keys() & program.ancestors(z.name):
        return tm.Range(z, sp.Integer(bound.supports[z.name][0]), sp.Integer(bound.supports[z.name][-1]))
    low, high = _ends(program.variables[z.name].draws[0], model)
    slopes = [{x: end.diff(x) for x in end.free_symbols & parents.keys()} for end in (low, high)]
    if high == sp.oo or not all(slope.is_Number for each in slopes for slope in each.values()):
        raise NoFormula(f"the values of {z.name} have no simple range")
    least = low.subs({x: parents[x].low if c > 0 else parents[x].high for x, c in slopes[0].items()})
    most = high.subs({x: parents[x].high if c > 0 else parents[x].low for x, c in slopes[1].items()})
    return tm.Range(z, least, most)


def _ends(draw: Draw, model: Translator) -> list[Term]:
    """Those of a support. Where one is the least of several parameters, the density is 0 past it anyway."""
    try:
        ends = draw.distribution.bounds(**{key: model.term(x) for key, x in draw.params.items()})
    except TypeError:
        ends = -sp.oo, sp.oo
    return list(map(sp.sympify, ends))


def shown(z: Term, value: Term, model: Translator) -> Term:
    """A value by its label, if it has one."""
    labels = model.categories(z.name)
    return tm.Label(labels[value - 1], int(value)) if labels and value.is_Integer else value


def events(case: Case, model: Translator) -> tuple[Term, ...]:
    """z = k for each variable, or just z where it has any value."""
    return tuple(z if z == value else equals(z, shown(z, value, model)) for z, value in case.items())


def tag(case: Case, model: Translator) -> str:
    """The subscript of a name that belongs to one case: 1, 01 or mild."""
    values = [str(shown(z, value, model)) for z, value in case.items() if z != value]
    return ("" if all(len(value) == 1 for value in values) else ",").join(values)


def naming(case: Case, model: Translator) -> AbstractContextManager[None]:
    """Within this, new names belong to the case."""
    return model.names.tagged(tag(case, model), events(case, model))


def in_case(term: Term, case: Case, names: Names) -> Term:
    """The term at those values, with each entry that they pick from a written table looked up."""
    if term.free_symbols.isdisjoint(z for z, value in case.items() if z != value):
        return term
    if term in case:
        return case[term]
    parts = [in_case(part, case, names) for part in term.args]
    if isinstance(term, sp.Rel | tm.At | tm.Entry):
        parts = [sp.Integer(x.position) if isinstance(x, tm.Label) and x.position else x for x in parts]
    first = parts[0]
    if isinstance(term, tm.Labelled) and first.is_Integer:
        return parts[first]
    if isinstance(term, tm.At) and first.is_commutative and (table := names.definition(first)):
        is_written = isinstance(table.value, tm.WrittenMatrix) and not table.plate
        if is_written and all(place.is_Integer for place in parts[1:]):
            return mx.entry(table.value, *parts[1:])
    if type(term) is tm.Total:
        return tm.total(first, (tm.Range(*parts[1:]),))
    return tm.power(*parts) if term.is_Pow else term.func(*parts)


def multiplied(term: Term) -> Term:
    """A product of probabilities, with brackets only round the bases of powers that stay powers."""
    if term.is_Mul or isinstance(term, tm.Masked):
        return term.func(*map(multiplied, term.args))
    base, exponent = term.args if term.is_Pow else (term, ONE)
    if not isinstance(base, tm.Bracketed):
        return term
    (inner,) = base.args
    is_worked_out = exponent.is_Integer or inner == 1 or (inner.is_Rational and exponent.is_Rational)
    return tm.power(multiplied(inner), exponent) if is_worked_out else term


def subscripted(term: Term, variables: Plate, names: Names) -> Term:
    """With each intermediate that depends on the variables written a′[z], so that it can be summed."""
    symbol, definition = tm.base(term), names.definition(term)
    if not symbol.is_Symbol:
        return term.func(*(subscripted(part, variables, names) for part in term.args)) if term.args else term
    if definition is None or (symbol.name in names.own and definition.constant):
        return term
    read = _hidden_in(symbol, names, set())
    over = tuple(each for each in variables if each.symbol in read)
    if not over:
        return term
    if definition.riccati:
        raise NoFormula("a steady state depends on it")
    name = "_".join([symbol.name, *map(str, tm.indices(over)), ""])

    def renamed(old: Term) -> Term:
        array = tm.base(old)
        new = sp.Symbol(name) if array.is_commutative else tm.Array(name, array.shape, array.symmetric)
        return tm.At(new, *tm.indices(over), *tm.subscripts(old))

    if name not in names.definitions:
        twin = replace(definition, symbol=renamed(definition.symbol), plate=over + definition.plate, forms={})
        names.adopt(twin, like=symbol.name)  # before its value, which may read it
        twin.value = subscripted(definition.value, variables, names)
        twin.start = None if twin.start is None else subscripted(twin.start, variables, names)
    return renamed(term)


def opened(term: Term, case: Case, names: Names) -> Term:
    """With each intermediate that reads a value of the case written out, so that `in_case` can reach it."""
    if not tm.base(term).is_Symbol:
        return term.func(*(opened(part, case, names) for part in term.args)) if term.args else term
    is_read = any(case.get(z, z) != z for z in _hidden_in(tm.base(term), names, set()))
    return opened(value, case, names) if is_read and (value := names.opened(term)) != term else term


def _hidden_in(term: Term, names: Names, done: set[Definition]) -> set[Term]:
    """The symbols that a term's intermediates read, and that their subscripts do not show."""
    found: set[Term] = set()
    for definition in (each for each in names.used([term]) if each not in done):
        done.add(definition)
        value = sp.Tuple(*definition.terms)
        found |= (value.free_symbols | _hidden_in(value, names, done)) - set(tm.indices(definition.plate))
    return found


# Probabilities as products, which stay exact in fractions and are simply 0 where a logarithm has no value


def probability(statement: Statement, model: Translator) -> Term:
    """That of a statement's target given its parents, within its support. A definition's is 1 or 0."""
    x, *others = map(model.term, (*statement.targets, *statement.operands))
    plate = model.plate(statement)
    if not isinstance(statement, Draw):
        return tm.product_over(tm.Holds(sp.Eq(x, *others)) if others else x, plate)
    if statement.distribution is BERNOULLI and not plate and not isinstance(statement, Branch):
        p = model.parameter(statement, "p")
        return tm.Bracketed(p) ** x * tm.Bracketed(1 - p) ** (1 - x)
    return as_product(log_factor(statement, model), model.names)


def within_support(draw: Draw, unknowns: Iterable[Term], model: Translator) -> Term:
    """[y ≤ N], for each end of the support that the unknowns set, unless a block's own unknown does too."""
    family, plate, found = draw.distribution, model.plate(draw), ONE
    if family.gaussian or family.rank or family.categorical or family.support.check:
        return found
    x = model.term(draw.targets[0])
    for test, end in zip((sp.Ge, sp.Le), _ends(draw, model), strict=True):
        read = {x for x in end.free_symbols if x.name in model.program.random - model.observed}
        if read.isdisjoint(unknowns) or any(x.name not in model.plan.integrated for x in read - {*unknowns}):
            continue
        present = observed_indicator(model, draw.targets[0].name, plate)
        if test is sp.Le and plate and present == 1 and not tm.varies(end, plate):
            words = say("the largest {}", x)
            largest = model.names.define(str(tm.base(x)), greatest(x, plate), words, tags=["max"])
            found *= tm.Holds(largest <= end)
        else:
            found *= tm.product_over(tm.Holds(test(x, end)) ** present, plate)
    return found


def as_product(log: Term, names: Names) -> Term:
    """exp(log), with Π p^y[i] written p^y₊."""
    exponents: densities.Exponents = defaultdict(lambda: ZERO)
    for function, c in densities.log_terms(log).items():
        if type(function) is not tm.Total:
            exponents[function] += c
            continue
        body, plate, rest = function.args[0], (function.range,), ZERO
        body, present = body.args if isinstance(body, tm.Masked) else (body, ONE)
        for inner, exponent in densities.log_terms(body).items():
            if tm.varies(inner, plate):
                rest += exponent * inner
            else:
                exponents[inner] += c * _named_total(exponent, present, plate, names)
        if rest != 0:  # a missing value may have no logarithm
            rest = tm.Masked(rest, present) if present.has(*names.masks) else present * rest
            exponents[tm.Total(rest, *function.range)] += c
    _join_two_pi(exponents)
    return multiplied(densities.quotient(sp.Add(*(c * function for function, c in exponents.items()))))


def _join_two_pi(exponents: densities.Exponents) -> None:
    """(2π)^c v^c is (2π v)^c."""
    c = exponents.get(two_pi := sp.log(2 * sp.pi))
    for function in [x for x in exponents if isinstance(x, sp.log) and x != two_pi and exponents[x] == c][:1]:
        del exponents[two_pi], exponents[function]
        exponents[sp.log(2 * sp.pi * tm.bracketed(function.args[0]))] += c


def joined_products(term: Term) -> Term:
    """Π f^[t ≤ τ] times Π f^[t > τ] is Π f. Each branch of a statement brings one such product."""
    for first, second in combinations([x for x in sp.Mul.make_args(term) if type(x) is tm.Product], 2):
        for test in first.atoms(tm.Holds):
            is_rest = first.xreplace({test: tm.Holds(~test.args[0])}) == second
            if is_rest and tm.unbracketed(first.args[0].xreplace({test: ZERO})) == 1:
                return term / (first * second) * first.xreplace({test: ONE})
    return term


def _named_total(body: Term, present: Term, plate: Plate, names: Names) -> Term:
    """The sum over the elements that are `present`, term by term, in which that of a bare y[i] is y₊."""
    found = ZERO
    for term in sp.Add.make_args(body):
        constant, x, _ = tm.separate(term, plate)
        total = tm.total(present * x, plate)
        if isinstance(x, tm.At):
            total = names.define(tm.base(x).name, total, say("the total of {}", x), mark="total")
        found += constant * total
    return found
