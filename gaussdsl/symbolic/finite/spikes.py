"""A variance that is 0 at the first or last value of a finite variable, as in spike and slab."""

from collections.abc import Iterable

import sympy as sp

from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.finite.cases import in_case
from gaussdsl.symbolic.terms import Plate, Term
from gaussdsl.symbolic.translation import Translator


class ZeroVariance(Exception):
    """A formula for a general value would divide by that variance."""


def is_spiked(unknowns: Iterable[str], finite: Plate, model: Translator) -> bool:
    """Whether one of these unknowns has such a variance."""
    draws = (draw for name in unknowns for draw in model.program.variables[name].draws)
    variances = (model.term(draw.params["var"]) for draw in draws if draw.distribution.normal)
    return any(_may_vanish(var, finite, model) for var in variances)


def divides_by_zero(term: Term, finite: Plate, model: Translator) -> bool:
    """Whether a term, or a definition that it reads, has a divisor that may be 0, or singular."""
    used = filter(None, map(model.names.definitions.get, model.names.dependencies(term)))
    powers = sp.Tuple(term, *(each.value for each in used)).atoms(sp.Pow)
    divisors = (entry for x in powers if x.exp.is_negative for entry in _pivots(x.base))
    return any(_may_vanish(x, finite, model) for x in divisors)


def _pivots(divisor: Term) -> Iterable[Term]:
    """A scalar itself, or the entries of a diagonal matrix."""
    if isinstance(divisor, tm.WrittenMatrix) and divisor.is_diagonal:
        return [row[k] for k, row in enumerate(divisor.rows)]
    if isinstance(divisor, tm.Diagonal):
        return divisor.args
    return [divisor] if divisor.is_commutative else []


def _may_vanish(term: Term, finite: Plate, model: Translator) -> bool:
    for z, *ends in finite:
        of_scalar = term.xreplace({x: z for x in term.atoms(tm.At, tm.Array) if str(tm.base(x)) == z.name})
        if any(tm.bare(in_case(of_scalar, {z: end}, model.names)) == 0 for end in ends):
            return True
    return False
