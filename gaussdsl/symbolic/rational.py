"""Small terms as rational functions of positive symbols, on which sympy can cancel and tell signs."""

from collections.abc import Collection

import sympy as sp

from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.names import Names
from gaussdsl.symbolic.terms import NoFormula, Term

LONGEST_WRITTEN_OUT = 300  # `length`
HIGHEST_POWER = 8  # that is read as a product


def plain(term: Term) -> Term:
    """In sympy's own sums and products."""
    if tm.length(term) > LONGEST_WRITTEN_OUT:
        raise NoFormula("it is too long to write out")
    return tm.bare(term).replace(tm.Masked, sp.Mul)


def written_out(term: Term, names: Names, reading: Collection[str]) -> Term:
    """The `plain` term, with its value in the place of each intermediate that depends on those names."""
    if not tm.base(term).is_Symbol:
        parts = [written_out(part, names, reading) for part in term.args]
        return plain(term.func(*parts)) if parts else term
    if tm.base(term).name in reading or names.dependencies(term).isdisjoint(reading):
        return term
    if (value := names.opened(term)) == term:
        raise NoFormula("it is a recursion")
    return written_out(value, names, reading)


def is_small_power(term: Term) -> bool:
    """Whether it is a small whole power, and so a product or the reciprocal of one."""
    return bool(term.is_Pow and term.exp.is_Integer and abs(term.exp) <= HIGHEST_POWER)


class Dummies:
    """Calling it puts a positive dummy for each name, sum and function in a scalar term."""

    def __init__(self) -> None:
        self._of: dict[Term, Term] = {}

    def __call__(self, term: Term, opening: Term = None) -> Term:
        """A logarithm of `opening` is kept, so that the result can be differentiated in it."""
        if term.is_Rational:
            return term
        is_inside = opening is not None and term != opening and term.has(opening)
        is_arithmetic = term.is_Add or term.is_Mul or is_small_power(term)
        if is_arithmetic or (is_inside and isinstance(term, sp.log)):
            return term.func(*(self(part, opening) for part in term.args))
        if is_inside or not term.is_commutative:
            raise NoFormula("it is not a rational function")
        return self._of.setdefault(term, sp.Dummy(positive=True))

    def back(self, term: Term) -> Term:
        """With what the dummies stand for."""
        return term.xreplace({dummy: each for each, dummy in self._of.items()})


def factorised(term: Term) -> Term:
    """A scalar as a ratio of irreducible polynomials in its names, sums and functions. It must be short."""
    dummies = Dummies()
    return dummies.back(sp.factor(dummies(term)))
