"""The working for a conjugate pair. Each kernel is read off its family's own log density."""

from collections import defaultdict
from collections.abc import Mapping

import sympy as sp

from gaussdsl.families import DISTRIBUTIONS, Distribution
from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.document import DistributionTerm, Equation, Line, Of, Section, say
from gaussdsl.symbolic.names import Names
from gaussdsl.symbolic.ops import Symbols, density
from gaussdsl.symbolic.terms import ZERO, Plate, Term

Exponents = dict[Term, Term]  # the coefficient of each function of theta in a log density


def _exponents(family: Distribution, theta: Term, params: Mapping[str, Term], names: Names) -> Exponents:
    generic = {
        key: sp.Dummy(commutative=value.is_commutative)
        for key, value in params.items()
        if value.is_commutative
    }
    x = sp.Dummy(positive=True) if theta.is_commutative else theta
    ops = Symbols(names, side=tm.shape(theta)[0])
    logarithm = tm.usual(density(family, ops, x, {**params, **generic}))
    found: Exponents = defaultdict(lambda: ZERO)
    back = {x: theta} | {dummy: params[key] for key, dummy in generic.items()}
    for term in sp.Add.make_args(
        sp.expand_mul(sp.expand_log(logarithm, force=True) if x.is_commutative else logarithm, deep=False)
    ):
        coefficient, function = term.as_independent(tm.base(x), as_Add=False)
        if function != 1:
            found[tm.put(function, back)] += tm.put(coefficient, back)
    return found


def _kernel(exponents: Exponents, categories: Plate) -> Term:
    exponents = {
        sp.log(sp.Abs(f.args[0], evaluate=False), evaluate=False) if isinstance(f, tm.LogDet) else f: c
        for f, c in exponents.items()
    }
    powers = [
        sp.Pow(f.args[0], c, evaluate=c in (0, 1))
        for f, c in sorted(exponents.items(), key=lambda item: tm.length(item[0]))  # theta before 1 - theta
        if isinstance(f, sp.log) and c != 0
    ]
    rest = sp.Add(*(tm.signed(c) * f for f, c in exponents.items() if not isinstance(f, sp.log)))
    kernel = tm.Factors(*powers, *([sp.exp(rest)] if rest != 0 else [])) if powers else sp.exp(rest)
    return tm.Product(kernel, *categories[0]) if categories else kernel


def conjugate_steps(
    theta: Term,
    family: Distribution,
    prior: Mapping[str, Term],
    law: Equation,
    posterior: Mapping[str, Term],
    categories: Plate,
    names: Names,
) -> list[Section]:
    assert isinstance(law.left, Of) and isinstance(law.right, DistributionTerm)
    subject, seen = law.left.subjects, law.left.given
    before = _exponents(family, theta, prior, names)
    after = _exponents(DISTRIBUTIONS[law.right.family], theta, posterior, names)
    added = {f: after.get(f, ZERO) - before.get(f, ZERO) for f in {**before, **after}}
    if traces := [f for f in added if isinstance(f, tm.Trace)]:
        added[tm.Trace(sp.expand(-2 * sp.Add(*(added.pop(f) * f.args[0] for f in traces))))] = -tm.HALF
    bounds = [
        say("for {} at least {}", theta, p["minimum"]) if "minimum" in p else "" for p in (prior, posterior)
    ]
    lines: list[Line] = [
        say("Start from the prior, leaving out factors that are free of {}.", theta),
        Equation(Of("p", subject), _kernel(before, categories), bounds[0], "∝"),
        say(
            "Multiply the data's densities. As a function of {}, the likelihood has the same form.",
            theta,
        ),
        Equation(Of("likelihood", subject), _kernel(added, categories), bounds[1], "∝"),
        say("Multiply the prior by the likelihood, and collect the exponents."),
        Equation(Of("p", subject, seen), _kernel(after, categories), bounds[1], "∝"),
        say("This is the kernel of the {} family, so no integral is needed.", law.right.family),
        law,
        say("So the prior acts as data seen earlier, and the real data's totals are added to it."),
    ]
    return [Section(say("Working for {}", theta), lines)]
