"""What a page says of a mean that blends a prior with data. Each sentence carries its claims."""

import sympy as sp

from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.cancelling import common_factor, divided
from gaussdsl.symbolic.document import Equation, LimitTerm, Sentence, say
from gaussdsl.symbolic.gaussian.updates import Weights
from gaussdsl.symbolic.linear import Unknown
from gaussdsl.symbolic.names import Names
from gaussdsl.symbolic.terms import ONE, ZERO, Term


def blend_in_words(
    unknown: Unknown, mean: Term, m: Term, v: Term, weights: Weights, names: Names
) -> list[Sentence]:
    """For the prior N(m, v): the mean's limits, if one name can move v alone, or else where the mean lies.

    Nothing is said of the data's estimate e / a if the coefficient a may be 0, or e may be missing.
    """
    row, _, shrinkage = weights
    if row.noise.has(tm.Delta, *names.masks):
        return []
    a, target = row.about(unknown.symbol)
    estimate, plate = target.term / a, unknown.plate
    relative = divided(v, common_factor(v, row.noise))
    name, exponent = _free_factor(relative, sp.Tuple(m, a, target.term, row.noise), names)
    if name is None:
        words = "The mean of {} lies between the prior's {} and the data's {}."
        blend = Equation(mean, shrinkage * m + (1 - shrinkage) * estimate, plate=plate)
        is_share = Equation(tm.Holds(sp.And(shrinkage >= 0, shrinkage <= 1)), ONE, plate=plate)
        return [say(words, unknown.subject, m, estimate).claiming(blend, is_share)] if a.is_number else []
    if row.scale is None and v == name**exponent:
        subject, moves = say("the prior variance {}", v), ["goes to 0", "grows"]
    else:
        subject, moves = say("{}", name), ["goes to 0", "grows"][:: 1 if exponent > 0 else -1]
    ends = (ZERO, sp.oo) if exponent > 0 else (sp.oo, ZERO)
    tight = say("As {} {}, the prior wins: {} goes to {}.", subject, moves[0], mean, m)
    vague = say("As it {}, the data wins: {} goes to {}.", moves[1], mean, estimate)
    found = [
        sentence.claiming(Equation(LimitTerm(mean, name, end), limit, plate=plate))
        for sentence, end, limit in zip((tight, vague), ends, (m, estimate), strict=True)
    ]
    return found if a.is_number else found[:1]


def _free_factor(v: Term, fixed: Term, names: Names) -> tuple[Term | None, Term]:
    """A name of the model's, and its power in v, that can change while the rest of v and `fixed` do not."""
    for factor in sp.Mul.make_args(v):
        name, exponent = factor.as_base_exp()
        symbol, definition = tm.base(name), names.definition(name)
        is_own = symbol.is_Symbol and symbol.name in names.own and (not definition or definition.constant)
        others = names.dependencies(sp.Tuple(v / factor, fixed))
        if is_own and exponent.is_Number and symbol.name not in others:
            return name, exponent
    return None, ONE
