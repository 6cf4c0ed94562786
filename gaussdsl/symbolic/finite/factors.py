"""The values of a finite variable, the probability of one of them, and a statement as a factor."""

from collections.abc import Iterable

import sympy as sp

from gaussdsl.families.discrete import BERNOULLI, BINOMIAL, POISSON
from gaussdsl.program import Draw
from gaussdsl.symbolic import matrices as mx
from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.densities import Pdf, product, quotient
from gaussdsl.symbolic.document import Of
from gaussdsl.symbolic.ops import log_element
from gaussdsl.symbolic.terms import ONE, ZERO, NoFormula, Range, Term
from gaussdsl.symbolic.translation import Translator


def values_of(name: str, index: Term, translator: Translator) -> Range:
    """The index over a finite variable's values. Those of a Categorical are the positions of its labels."""
    program, ends = translator.program, set()
    for draw in program.variables[name].draws:
        family = draw.distribution
        if family.categorical:
            ends.add(translator.ends(draw.operands[0].shape[0]))
            continue
        try:
            low, high = family.bounds(**{key: translator.term(x) for key, x in draw.params.items()})
        except TypeError:  # a bound that is the least of several parameters
            raise NoFormula(f"the values of {name} have no simple range") from None
        ends.add((sp.nsimplify(low), sp.nsimplify(high)))
    over, *others = (Range(index, *each) for each in ends)
    moving = program.random.union(*(draw.indices for draw in program.variables[name].draws))
    if others or translator.names.dependencies(sp.Tuple(over.low, over.high)) & moving:
        raise NoFormula(f"the range of values of {name} is not fixed")
    return over


def equals(element: Term, value: Term) -> Term:
    """The event z = k, which may stand on either side of a bar."""
    return sp.Eq(element, value, evaluate=False)


def chance(element: Term, value: Term, given: Iterable[Term] = ()) -> Of:
    """P(z = k | given)."""
    return Of("P", [equals(element, value)], given)


def factor(draw: Draw, translator: Translator) -> Term:
    """p(target | parents) for a statement's generic element: an entry of a table, or a family's density."""
    family, target = draw.distribution, translator.term(draw.targets[0])
    if family.rank:
        return quotient(log_element(draw, translator))
    params = {key: translator.parameter(draw, key) for key in family.names}
    return mx.entry(params["p"], target) if family.categorical else Pdf.of(family, target, params)


def simplified(term: Term) -> Term:
    """With Bernoulli probabilities written out, a certain count as an indicator, and no factors of 1."""
    if not term.args or isinstance(term, tm.At | Of):
        return term
    parts = list(map(simplified, term.args))
    if term.is_Pow and tm.unbracketed(parts[0]) == 1:
        return ONE
    if isinstance(term, tm.Factors):
        return ZERO if ZERO in map(tm.unbracketed, parts) else product(*map(tm.unbracketed, parts))
    if isinstance(term, tm.Product) and parts[0] == 1:
        return ONE
    if not (isinstance(term, Pdf) and term.family.discrete):
        return term.func(*parts)
    x, family, params = parts[0], term.family, term.params
    if family is POISSON and params["rate"] == 0:
        return tm.Holds(sp.Eq(x, 0))
    if family in (BERNOULLI, BINOMIAL) and (params["p"] in (0, 1) or params.get("n") == 0):
        return tm.Holds(sp.Eq(x, params["p"] * params.get("n", 1)))
    if family is BERNOULLI:
        return product(params["p"] ** x, (1 - params["p"]) ** (1 - x))
    return term
