"""Small terms as rational functions of positive symbols, on which sympy can cancel and tell signs."""

from collections.abc import Callable, Collection

import sympy as sp

from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.names import Names
from gaussdsl.symbolic.terms import NoFormula, Term

LONGEST_WRITTEN_OUT = 300  # `length`
PLAIN: dict[type, Callable[..., Term]] = {
    tm.Bracketed: lambda inner: inner,
    tm.Ordered: sp.Add,
    tm.Factors: sp.Mul,
    tm.Masked: sp.Mul,
}


def written_out(term: Term, names: Names, reading: Collection[str] | None = None) -> Term:
    """In plain sums and products, with the value in the place of each intermediate that reads those names."""
    if tm.base(term).is_Symbol:
        is_wanted = reading is None or not names.dependencies(term).isdisjoint(reading)
        value = names.opened(term) if is_wanted else term
        if value == term and reading and is_wanted and tm.base(term).name not in reading:
            raise NoFormula("it is a recursion")
        return term if value == term else written_out(value, names, reading)
    parts = [written_out(part, names, reading) for part in term.args]
    if sum(map(tm.length, parts)) > LONGEST_WRITTEN_OUT:
        raise NoFormula("it is too long to write out")
    return PLAIN.get(type(term), term.func)(*parts) if parts else term


class Dummies:
    """Calling it puts a positive dummy for each name, sum and function in a scalar term."""

    def __init__(self) -> None:
        self._of: dict[Term, Term] = {}

    def __call__(self, term: Term, opening: Term = None) -> Term:
        """A logarithm of `opening` is kept, so that the result can be differentiated in it."""
        if term.is_Rational:
            return term
        is_inside = opening is not None and term != opening and term.has(opening)
        is_arithmetic = term.is_Add or term.is_Mul or (term.is_Pow and term.exp.is_Integer)
        if is_arithmetic or (is_inside and isinstance(term, sp.log)):
            return term.func(*(self(part, opening) for part in term.args))
        if is_inside or not term.is_commutative:
            raise NoFormula("it is not a rational function")
        return self._of.setdefault(term, sp.Dummy(positive=True))

    def back(self, term: Term) -> Term:
        """With what the dummies stand for."""
        return term.xreplace({dummy: each for each, dummy in self._of.items()})
