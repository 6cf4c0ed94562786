"""Cancelling as a person would. Each rule gives up on a term that is too large, so none takes long."""

import math

import sympy as sp

from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.rational import factorised, is_small_power
from gaussdsl.symbolic.terms import ONE, Term

MOST_EXPANDED = 64  # terms of a product of sums that is multiplied out
LONGEST_FACTORED = 24  # `length` of a ratio that sympy still factors quickly


def inverse(term: Term) -> Term:
    """1 / term, in which (A^-1)^-1 is A."""
    scalars, arrays = term.args_cnc()
    array, power = sp.Mul(*arrays).as_base_exp()
    return array**-power / sp.Mul(*scalars)


def common_factor(*terms: Term) -> Term:
    """The powers of names that divide every term, times their matrix if all are multiples of one."""
    return _shared_by([factored(term) for term in terms])


def factored(term: Term) -> Term:
    """With the common scalar factor of each sum outside it: s/k + s is s (1/k + 1)."""
    if not (term.is_Add or term.is_Mul):
        return term
    parts = [factored(part) for part in term.args]
    if term.is_Mul:
        return sp.Mul(*parts)
    factor = scalar_part(_shared_by(parts))
    return term if factor == 1 else factor * sp.Add(*(part / factor for part in parts))


def _shared_by(products: list[Term]) -> Term:
    if not products or 0 in products:
        return ONE
    scalars, arrays = zip(*(product.args_cnc() for product in products), strict=True)
    first, *others = (sp.Mul(*factors).as_powers_dict() for factors in scalars)
    found = sp.Mul(*arrays[0]) if all(each == arrays[0] for each in arrays) else ONE
    for base, exponent in first.items():
        exponents = [sp.S(exponent), *(sp.S(powers.get(base, 0)) for powers in others)]
        if not base.is_number and all(each.is_Number and each * exponent > 0 for each in exponents):
            found *= base ** min(exponents, key=abs)
    return found


def scalar_part(term: Term) -> Term:
    return sp.Mul(*term.args_cnc()[0])


def divided(term: Term, factor: Term) -> Term:
    """A term over one of its common factors."""
    if factor == 1:
        return term
    term = factored(term)
    return term / factor if factor.is_commutative else scalar_part(term) / scalar_part(factor)


def expanded(term: Term) -> Term:
    """With its products of sums multiplied out, unless that would make many terms."""
    if _count_expanded(term) > MOST_EXPANDED:
        return term
    return _distributed(term)


def cancelled(term: Term) -> Term:
    """The term, or a shorter one that equals it: a ratio in its lowest terms, or matrices multiplied out."""
    if not term.has(sp.Add) or _count_expanded(term) > MOST_EXPANDED:
        return term
    if not term.is_commutative:
        return min(term, _distributed(term), key=tm.length)
    if tm.length(term) > LONGEST_FACTORED:
        return term
    number, rest = factorised(term).as_coeff_Mul()
    factors = list(sp.Mul.make_args(rest))
    for k, factor in enumerate(factors):  # 1 - r, and not -(r - 1)
        if number < 0 and factor.is_Add and factor.as_coeff_Add()[0] < 0:
            number, factors[k] = -number, -factor
    return min(term, sp.Mul(number, *factors), key=tm.length)


def _count_expanded(term: Term) -> int:
    """A bound on the number of terms, with the products of sums multiplied out."""
    if is_small_power(term):
        return min(_count_expanded(term.base), MOST_EXPANDED + 1) ** abs(int(term.exp))
    if term.is_Add or term.is_Mul:
        return (sum if term.is_Add else math.prod)(map(_count_expanded, term.args))
    return 1


def _distributed(term: Term) -> Term:
    """Denominators, brackets and the arguments of functions stay as they are."""
    if term.is_Add:
        return sp.Add(*map(_distributed, term.args))
    if is_small_power(term) and term.exp > 0:
        factors = [term.base] * int(term.exp)
    elif term.is_Mul:
        factors = term.args
    else:
        return term
    found = ONE
    for factor in map(_distributed, factors):
        found = sp.Add(*(a * b for a in sp.Add.make_args(found) for b in sp.Add.make_args(factor)))
    return found


# The moments of a family, and the conditions on them


def unnested(term: Term) -> Term:
    """A small ratio that has fractions within its sums, `cancelled`."""
    if isinstance(term, tm.Where):
        return tm.Where(unnested(term.args[0]), *term.args[1:])
    powers_in_sums = (each for part in term.atoms(sp.Add) for each in part.atoms(sp.Pow))
    is_nested = any(each.base.is_Add and each.exp.is_negative for each in powers_in_sums)
    return cancelled(term) if is_nested and term.is_commutative else term


def rearranged(test: Term) -> Term:
    """An inequality with no fractions and no minus signs: n/2 - 1/2 > 1 as n > 3."""
    if not isinstance(test, sp.Gt | sp.Ge):
        return test
    number, difference = (test.lhs - test.rhs).as_coeff_Add()
    content, difference = difference.primitive()
    parts = sp.Add.make_args(difference)
    left = sp.Add(*(part for part in parts if not part.could_extract_minus_sign()))
    if left == 0:
        return test.func(number / content, -difference).reversed
    return test.func(left, left - difference - number / content)


def clear_fractions(ratio: Term, names: bool = False) -> Term:
    """(b + Q/2)/(a + n/2) as (2 b + Q)/(2 a + n), and with `names` also 1/(1/b + n) as b/(1 + n b)."""
    if isinstance(ratio, tm.Where):
        return tm.Where(clear_fractions(ratio.args[0], names), *ratio.args[1:])
    if not (ratio.is_Mul or ratio.is_Pow):
        return ratio
    factors = []
    for factor in sp.Mul.make_args(ratio):
        base, exponent = factor.as_base_exp()
        if base.is_Add and base.is_commutative and exponent.is_Integer:
            if names and tm.length(base) < LONGEST_FACTORED:  # k m + k (1 - m) is k
                base = min(base, sp.expand_mul(base), key=tm.length)
            above, below = base.as_numer_denom() if names else (base, tm.ONE)
            content, above = above.primitive()
            factors += [(content / below) ** exponent, above**exponent]
        else:
            factors.append(factor)
    return sp.Mul(*factors)
