"""Formulas for a derived quantity, from the posterior of the variables that it reads."""

from collections.abc import Mapping, Sequence
from itertools import combinations

import sympy as sp

from gaussdsl.compiler import ConjugateBlock, KnownBlock
from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.document import Answer, Equation, say
from gaussdsl.symbolic.gaussian.answers import GaussianAnswers
from gaussdsl.symbolic.linear import Unknown, name_of, reads, split
from gaussdsl.symbolic.ops import moment_lines
from gaussdsl.symbolic.terms import NOT_LINEAR, ZERO, NoFormula, Term
from gaussdsl.symbolic.translation import Translator

JointNormal = tuple[GaussianAnswers, tuple[str, ...]]  # a block's posterior, given these hyperparameters


def derived_answer(
    name: str, answers: Mapping[str, Answer], joints: Sequence[JointNormal], translator: Translator
) -> Answer:
    """A function of one joint normal, an affine function of independent variables, or a constant."""
    program, symbol = translator.program, sp.Symbol(name)
    (statement, *_), is_state = program.variables[name].statements, name in translator.states
    unknown = (program.parents(name) & program.random) - translator.observed
    try:
        plate = translator.plate(statement)
        term = None if is_state else translator.inlined(name)
        symbol = translator.element(name, *tm.indices(plate))
        if is_state:
            raise NoFormula(NOT_LINEAR)
        if term is None:
            term = translator.names.opened(translator.term(statement.targets[0]))
        for joint, given in joints:
            if unknown - set(given) <= joint.system.unknowns.keys() and reads(term, joint.system.unknowns):
                answer = joint.derived(name, symbol, plate, term)
                answer.given = given
                return answer
        if not unknown:
            return Answer(name, symbol, plate, mean=term, lines=[Equation(symbol, term, plate=plate)])
        independent = _independent(answers, translator)
        if not (unknown <= independent.keys() and term.is_commutative):
            raise NoFormula(NOT_LINEAR)
        mean, var = _affine_moments(term, independent)
        answer = Answer(name, symbol, plate, mean=mean, var=var)
        answer.lines = [
            say("It is linear in independent variables, which gives its mean and variance."),
            *moment_lines(answer, translator.seen(translator.observed)),
        ]
        return answer
    except NoFormula as reason:
        words = say("There is no formula, since {}; gaussdsl run gives the numbers.", str(reason))
        return Answer(name, symbol, lines=[words])


def _independent(answers: Mapping[str, Answer], translator: Translator) -> dict[str, Answer]:
    """The scalars with a mean and a variance that are independent of all others in the posterior."""
    exact = [part for part in translator.plan.parts if not part.hyperparameters]
    names = [block.name for part in exact for block in part.blocks_of(ConjugateBlock)]
    names += [name for part in exact for block in part.blocks_of(KnownBlock) for name in block.names]
    scalars = (name for name in names if not translator.program.variables[name].family.rank)
    found = (answers[name] for name in scalars if name in answers)
    return {answer.name: answer for answer in found if answer.mean is not None and answer.var is not None}


def _affine_moments(term: Term, variables: Mapping[str, Answer]) -> tuple[Term, Term]:
    """E(b + Σ c x) = b + Σ c E(x) and var(b + Σ c x) = Σ c² var(x), if the elements x are surely distinct."""
    linear = split(term, {name: Unknown(name, each.symbol, each.plate) for name, each in variables.items()})
    elements = linear.coefficients
    if not all(map(name_of, elements)) or any(_may_coincide(a, b) for a, b in combinations(elements, 2)):
        raise NoFormula(NOT_LINEAR)
    mean, var = linear.constant, ZERO
    for element, c in elements.items():
        variable, places = variables[name_of(element)], tm.subscripts(element)
        mean += c * tm.placed(variable.mean, variable.plate, places)
        var += c**2 * tm.placed(variable.var, variable.plate, places)
    return mean, var


def _may_coincide(a: Term, b: Term) -> bool:
    return name_of(a) == name_of(b) and sp.Mul(*map(tm.Delta, tm.subscripts(a), tm.subscripts(b))) != 0
