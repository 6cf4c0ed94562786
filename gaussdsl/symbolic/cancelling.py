"""Cancelling as a person would. Each rule gives up on a term that is too large, so none takes long."""

import math

import sympy as sp

from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.terms import ONE, Term

MOST_EXPANDED = 64  # terms of a product of sums that is multiplied out
HIGHEST_POWER = 8  # that is read as a product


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
    return _multiplied_out(term)


def cancelled(term: Term) -> Term:
    """The term, or a shorter one that equals it: a ratio in its lowest terms, or matrices multiplied out."""
    if not term.has(sp.Add) or _count_expanded(term) > MOST_EXPANDED:
        return term
    if not term.is_commutative:
        return min(term, _multiplied_out(term), key=tm.length)
    if tm.length(term) > tm.LONGEST_FACTORED:
        return term
    parts = sorted(_indivisible_parts(term), key=sp.default_sort_key)
    symbols = {part: sp.Symbol(f"x{k}") for k, part in enumerate(parts)}
    number, rest = sp.factor(term.xreplace(symbols)).as_coeff_Mul()
    factors = list(sp.Mul.make_args(rest.xreplace({symbol: part for part, symbol in symbols.items()})))
    for k, factor in enumerate(factors):  # 1 - r, and not -(r - 1)
        if number < 0 and factor.is_Add and factor.as_coeff_Add()[0] < 0:
            number, factors[k] = -number, -factor
    return min(term, sp.Mul(number, *factors), key=tm.length)


def _is_product(term: Term) -> bool:
    """Whether it is a small whole power, and so a product or the reciprocal of one."""
    return bool(term.is_Pow and term.exp.is_Integer and abs(term.exp) <= HIGHEST_POWER)


def _indivisible_parts(term: Term) -> set[Term]:
    """The names, functions and sums over plates of which the term is a rational function."""
    if term.is_Add or term.is_Mul or _is_product(term):
        return set().union(*map(_indivisible_parts, term.args))
    return set() if term.is_Rational else {term}


def _count_expanded(term: Term) -> int:
    """A bound on the number of terms, with the products of sums multiplied out."""
    if _is_product(term):
        return min(_count_expanded(term.base), MOST_EXPANDED + 1) ** abs(int(term.exp))
    if term.is_Add or term.is_Mul:
        return (sum if term.is_Add else math.prod)(map(_count_expanded, term.args))
    return 1


def _multiplied_out(term: Term) -> Term:
    """Denominators, brackets and the arguments of functions stay as they are."""
    if term.is_Add:
        return sp.Add(*map(_multiplied_out, term.args))
    if _is_product(term) and term.exp > 0:
        factors = [term.base] * int(term.exp)
    elif term.is_Mul:
        factors = term.args
    else:
        return term
    found = ONE
    for factor in map(_multiplied_out, factors):
        found = sp.Add(*(a * b for a in sp.Add.make_args(found) for b in sp.Add.make_args(factor)))
    return found
