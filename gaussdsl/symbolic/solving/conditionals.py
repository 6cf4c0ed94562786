"""Full conditionals: each is the posterior of one unknown, with its Markov blanket taken as data."""

from dataclasses import replace

import sympy as sp

from gaussdsl.compiler import ConjugateBlock, FiniteBlock, GaussianBlock, KnownBlock
from gaussdsl.compiler.conditionals import children_and_self, conditional_block, markov_blanket
from gaussdsl.errors import UnsolvableError
from gaussdsl.symbolic.chains.posterior import ChainPosterior
from gaussdsl.symbolic.document import Answer, Of, Section, say
from gaussdsl.symbolic.gaussian.answers import GaussianAnswers
from gaussdsl.symbolic.solving import sections
from gaussdsl.symbolic.solving.blocks import (
    SOLVERS,
    Solver,
    finite_posterior,
    normal_posterior,
    solve_or_decline,
)
from gaussdsl.symbolic.solving.conjugate import ConjugateUpdate
from gaussdsl.symbolic.solving.conjugate_working import ConjugateWorking
from gaussdsl.symbolic.solving.covariances import Covariances
from gaussdsl.symbolic.solving.enumeration import EnumeratedBlocks
from gaussdsl.symbolic.solving.formulas import BlockFormulas, ModelFormulas
from gaussdsl.symbolic.solving.mixtures import FiniteMixture
from gaussdsl.symbolic.terms import NoFormula
from gaussdsl.symbolic.translation import Translator


def full_conditional(name: str, translator: Translator) -> BlockFormulas:
    """Its posterior with all else observed."""
    program = translator.program
    if name in program.finite and (program.readers(name) or not program.rank(name)):
        return _finite_conditional(name, translator)
    try:
        block = conditional_block(translator.program, name)
    except UnsolvableError as error:
        raise NoFormula(error.cause) from None
    solver = CONDITIONAL_SOLVERS[type(block)]
    blanket = markov_blanket(translator.program, name)
    found = solve_or_decline(block, solver, blanket, translator)
    found.answers = [answer for answer in found.answers if answer.name == name]
    if isinstance(block, KnownBlock):  # nothing depends on it, so this is its prior
        for answer in found.answers:
            answer.lines[0] = replace(answer.lines[0], left=Of("", [answer.symbol], translator.seen(blanket)))
    return found


def _finite_conditional(name: str, translator: Translator) -> BlockFormulas:
    """Bayes' rule for each element, or for a chain forward filtering and backward sampling."""
    program = translator.program
    statements = [s for each in children_and_self(program, name) for s in program.variables[each].statements]
    statements += [s for s in program.constraints if name in program.depends(*s.operands)]
    block, blanket = FiniteBlock((name,), tuple(statements)), markov_blanket(program, name)
    if not program.rank(name):
        return FiniteMixture(EnumeratedBlocks([name], [block], blanket, translator)).formulas
    found = finite_posterior(block, blanket, translator)

    def working() -> list[Section]:
        """Its factors, and the sum over them that the conditional needs."""
        return [replace(section, opening=False) for section in found.working()[:2]]

    lines = Section(say(""), found.conditional())
    return BlockFormulas([replace(found.answers[0], lines=[])], before=[lines], steps=[working])


def _conjugate_conditional(
    block: ConjugateBlock, known: frozenset[str], translator: Translator
) -> BlockFormulas:
    """The working stops at the posterior."""
    scaled = normal_posterior(block.scaled, known, translator) if block.scaled else None
    update = ConjugateUpdate(block, known, translator, scaled)
    steps = [ConjugateWorking(update).posterior] if any(update.totals) else []
    return BlockFormulas(update.formulas().answers, steps=steps)


def _normal_conditional(block: GaussianBlock, known: frozenset[str], translator: Translator) -> BlockFormulas:
    """It has no use for the evidence or for predictions."""
    posterior = normal_posterior(block, known, translator)
    answers = GaussianAnswers(posterior, translator.seen(known)).answers()
    if not (isinstance(posterior, ChainPosterior) and posterior.space.observations):
        return BlockFormulas(answers, before=posterior.sections, steps=[posterior.working])
    for answer in answers:  # the marginals of the steps would not draw the chain
        answer.lines = []
    return BlockFormulas(answers, before=posterior.sampler(), steps=[posterior.working])


CONDITIONAL_SOLVERS: dict[type, Solver] = {
    **SOLVERS,
    GaussianBlock: _normal_conditional,
    ConjugateBlock: _conjugate_conditional,
}


def solve_conditionals(translator: Translator) -> ModelFormulas:
    """Each unknown given all the others, in the model's order."""
    program, answers, steps, results = translator.program, {}, [], []
    statements = sections.model_section(translator)
    for name in (name for name in program.variables if name in program.random - translator.observed):
        blanket = markov_blanket(program, name)
        try:
            found = full_conditional(name, translator)
            lines = [line for section in found.before for line in section.lines]
            lines += [line for answer in found.answers for line in answer.lines[:1]]
        except NoFormula as reason:
            found, lines = BlockFormulas(), [sections.no_closed_form(str(reason), translator)]
            is_finite = name in program.finite and not program.rank(name)
            if not is_finite and (density := sections.conditional_density(name, blanket, translator)):
                lines += [say("A Metropolis step needs only its density, up to a constant."), *density]
        answers[name] = next(iter(found.answers), Answer(name, sp.Symbol(name)))
        given = blanket - translator.observed
        answers[name].given = tuple(each for each in program.variables if each in given)
        answers[name].lines = lines
        steps += found.steps
        results.append(Section(say("Full conditional of {}", sp.Symbol(name)), lines))
    return ModelFormulas(answers, None, statements, steps, results, Covariances(answers, [], translator))
