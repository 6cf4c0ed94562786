"""Bayes' rule for two values: the posterior odds are the prior odds times the Bayes factor."""

from contextlib import suppress

import sympy as sp

from gaussdsl.symbolic import matrices as mx
from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.cancelling import expanded
from gaussdsl.symbolic.document import say
from gaussdsl.symbolic.names import Names
from gaussdsl.symbolic.rational import factorised
from gaussdsl.symbolic.terms import NoFormula, Term

LONGEST_EXPONENT = 70  # `length` of one that is factorised


def ratio(above: Term, below: Term, names: Names) -> tuple[Term, Term]:
    """(r, e), where the ratio of two likelihoods is r exp(e), and what they share is cancelled."""
    first, second = above.as_powers_dict(), below.as_powers_dict()
    exponent, factors = sp.S(first.pop(sp.E, 0) - second.pop(sp.E, 0)), []
    for power in {*first.values(), *second.values()}:  # a^k/b^k is (a/b)^k
        top, bottom = (sp.Mul(*(x for x in side if side[x] == power)) for side in (first, second))
        if sp.S(power).as_coeff_Mul()[0].is_negative:
            top, bottom, power = bottom, top, -power
        if sp.S(power).is_Integer or bottom == 1:
            factors.append(top**power / bottom**power)
        elif top == 1:
            factors.append(1 / tm.Bracketed(bottom**power))
        elif (quotient := tm.unbracketed(top / bottom)) != 1:
            factors.append(tm.Bracketed(quotient) ** power)
    with suppress(NoFormula):
        exponent = _cancelled(exponent, names)
    return sp.Mul(*factors), exponent


def _cancelled(exponent: Term, names: Names) -> Term:
    """A difference of sums of squares, with those about the mean cancelled, and then in factors."""
    named = {x: names.opened(x) for x in exponent.free_symbols if _is_sum_of_squares(x, names)}
    opened = tm.substitute(exponent, named)
    if opened.has(tm.Array):
        return _difference_of_squares(opened) or exponent
    opened = tm.bare(opened).replace(
        lambda term: type(term) is tm.Total, lambda total: _about_mean(total, names)
    )
    if tm.length(opened) > LONGEST_EXPONENT:
        return exponent
    number, rest = factorised(opened).as_coeff_Mul()
    factors = list(sp.Mul.make_args(rest))
    if number < 0 and (sums := [k for k, factor in enumerate(factors) if factor.is_Add]):
        k = min(sums, key=lambda k: tm.length(factors[k]))
        if any(part.could_extract_minus_sign() for part in factors[k].args):  # b − a, and not −(a − b)
            number, factors[k] = -number, -factors[k]
    found = sp.Mul(number, *map(tm.bracketed, factors))
    best = min(found, opened, key=tm.length)
    return exponent if named and best.has(tm.Total) else best


def _is_sum_of_squares(symbol: Term, names: Names) -> bool:
    definition = names.definition(symbol)
    return bool(definition and not definition.plate and names.look(symbol.name).letter == "Q")


def _about_mean(total: Term, names: Names) -> Term:
    """Σ f(y[i]) = n f(ȳ) + (f″/2) Σ (y[i] − ȳ)², for a quadratic f."""
    body, over, y = total.args[0], total.range, sp.Dummy()
    elements = [each for each in body.atoms(tm.At) if tm.varies(each, (over,))]
    f = body.xreplace(dict.fromkeys(elements, y))
    if len(elements) != 1 or tm.varies(f, (over,)) or not f.is_polynomial(y) or f.diff(y, 3) != 0:
        return total
    (x,) = elements
    value, words = tm.Total(x, *over) / over.size, say("the mean of {}", x)
    mean = names.average(tm.base(x).name, value, words, (), mark="bar")
    return over.size * f.subs(y, mean) + f.diff(y, 2) / 2 * tm.Total((x - mean) ** 2, *over)


def _difference_of_squares(term: Term) -> Term | None:
    """c uᵀ M u − c vᵀ M v = c (u − v)ᵀ M (u + v), for vectors and a symmetric M."""
    parts = [part.as_independent(tm.Trace, as_Add=False) for part in sp.Add.make_args(term)]
    if len(parts) != 2 or not all(isinstance(form, tm.Trace) and form.args[0].is_Mul for _, form in parts):
        return None
    (c, first), (d, second) = sorted(parts, key=lambda part: part[0].could_extract_minus_sign())
    (left, *middle, u), (other_left, *other_middle, v) = first.args[0].args, second.args[0].args
    if c + d != 0 or middle != other_middle or (left, other_left) != (tm.Transposed(u), tm.Transposed(v)):
        return None
    gap, both = (tm.bracketed(expanded(tm.unbracketed(each))) for each in (u - v, u + v))
    return c * mx.scalarised(tm.Transposed(gap) * sp.Mul(*middle) * both)
