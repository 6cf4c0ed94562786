"""A plan's blocks, each solved or declined, gathered into the formulas of the whole model.

A new method of inference is a function of (block, known, translator), and a line in `SOLVERS`. It takes the
`known` names as data, and raises `NoFormula` where it has to stop.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import sympy as sp
from networkx.utils import UnionFind

from gaussdsl.compiler import Block, ConjugateBlock, GaussianBlock, KnownBlock, Part
from gaussdsl.compiler.conditionals import conditional_block, markov_blanket
from gaussdsl.errors import UnsolvableError
from gaussdsl.program import Program
from gaussdsl.symbolic.document import Answer, Line, Of, Section, Working, say
from gaussdsl.symbolic.gaussian.answers import GaussianAnswers, SymbolicPosterior
from gaussdsl.symbolic.gaussian.chain_posterior import ChainPosterior
from gaussdsl.symbolic.gaussian.full_conditionals import full_conditionals
from gaussdsl.symbolic.gaussian.plate_posterior import PlatePosterior
from gaussdsl.symbolic.gaussian.predictive_working import predictive_working
from gaussdsl.symbolic.gaussian.rows import NoPosterior
from gaussdsl.symbolic.ops import log_factor
from gaussdsl.symbolic.solving import sections
from gaussdsl.symbolic.solving.conjugate import ConjugateUpdate, untouched_prior
from gaussdsl.symbolic.solving.conjugate_working import ConjugateWorking
from gaussdsl.symbolic.solving.covariances import Covariances
from gaussdsl.symbolic.solving.derived import JointNormal, derived_answer
from gaussdsl.symbolic.solving.fitting import closed_fit
from gaussdsl.symbolic.solving.scale_working import student_working
from gaussdsl.symbolic.solving.sections import BlockFormulas
from gaussdsl.symbolic.terms import IN_PIECES, ZERO, NoFormula, Term
from gaussdsl.symbolic.translation import Translator

SAMPLED = say("gaussdsl finds no closed form; gaussdsl run draws it given its parents.")


@dataclass
class ModelFormulas:
    """All that is derived for a model, before it is set on a page."""

    answers: dict[str, Answer]
    evidence: Term | None  # on the log scale, and before any variable that is not conjugate is integrated out
    statements: Section
    steps: list[Working]
    results: list[Section]
    covariances: Covariances


# The solver of each kind of block


def solve_gaussian(block: GaussianBlock, known: frozenset[str], translator: Translator) -> BlockFormulas:
    joint = GaussianAnswers(_eliminated(block, known, translator), translator.seen(known))
    evidence, remarks = joint.evidence()
    return _with_normal_unknowns(BlockFormulas(evidence=evidence, remarks=remarks), joint)


def solve_conjugate(block: ConjugateBlock, known: frozenset[str], translator: Translator) -> BlockFormulas:
    """If the variable is a normal's spread, the normal unknowns go first, and then have t marginals."""
    if block.scaled is None:
        return _with_working(ConjugateUpdate(block, known, translator, None))
    posterior = _eliminated(block.scaled, known, translator)
    update = ConjugateUpdate(block, known, translator, posterior)
    joint = GaussianAnswers(posterior, translator.seen(known), update.student)
    return _with_normal_unknowns(_with_working(update, partial(student_working, block, joint)), joint)


def solve_known(block: KnownBlock, known: frozenset[str], translator: Translator) -> BlockFormulas:
    """One statement whose parameters are all known: a term of the evidence, or a prior."""
    (draw,), (name,) = block.draws, block.names
    if len(translator.program.variables[name].statements) > 1:
        raise NoFormula(IN_PIECES.format(name))
    if name in known:
        return BlockFormulas(evidence=log_factor(draw, translator))
    return BlockFormulas([untouched_prior(draw, translator)], ZERO)


Solver = Callable[..., BlockFormulas]
SOLVERS: dict[type, Solver] = {
    GaussianBlock: solve_gaussian,
    ConjugateBlock: solve_conjugate,
    KnownBlock: solve_known,
}


def _eliminated(block: GaussianBlock, known: frozenset[str], translator: Translator) -> SymbolicPosterior:
    is_chain = any(name in translator.program.recursive and name not in known for name in block.members)
    return (ChainPosterior if is_chain else PlatePosterior)(block, known, translator)


def _with_working(update: ConjugateUpdate, *of_normals: Working) -> BlockFormulas:
    working = ConjugateWorking(update)
    steps = [working.posterior, *of_normals, working.integrals] if any(update.totals) else [*of_normals]
    return replace(update.formulas(), steps=steps)


def _with_normal_unknowns(found: BlockFormulas, joint: GaussianAnswers) -> BlockFormulas:
    """A block's formulas so far, and those of its normal unknowns."""
    return BlockFormulas(
        answers=found.answers + joint.answers(),
        evidence=found.evidence if joint.posterior.normalised else None,
        remarks=found.remarks,
        before=joint.posterior.sections + joint.vectors(),
        after=found.after + joint.predictives(),
        steps=[joint.posterior.working, partial(predictive_working, joint), *found.steps],
        joint=joint,
    )


# The whole plan


def solve(translator: Translator, refusal: str | None = None) -> ModelFormulas:
    """With a `refusal` from the compiler, the plan is empty and all that exists is the joint density."""
    program, observed = translator.program, translator.observed
    statements = sections.model_section(translator)
    parts: list[BlockFormulas] = []
    joints: list[JointNormal] = []
    if refusal:
        density = sections.density_section(program.variables, observed, refusal, translator)
        parts.append(BlockFormulas(before=[density]))
    for part in translator.plan.parts:
        blocks = list(_solved_blocks(part, translator))
        joints += [(each.joint, part.hyperparameters) for each in blocks if each.joint]
        parts.append(_with_hyperparameters(_joined(blocks), part, translator))
    found = _joined(parts)

    answers = {answer.name: answer for answer in found.answers}
    for name in translator.plan.reported:
        if name in answers or name in observed:
            continue
        if name in program.derived:
            answers[name] = derived_answer(name, answers, joints, translator)
        else:
            answers[name] = Answer(
                name, sp.Symbol(name), lines=[SAMPLED] if name in translator.plan.sampled else []
            )

    results = [*found.before, *sections.answer_sections(answers.values(), translator), *found.after]
    if observed and found.evidence is not None and not translator.plan.integrated and not program.fits:
        results.append(sections.evidence_section(found.evidence, found.remarks, translator))
    return ModelFormulas(
        answers, found.evidence, statements, found.steps, results, Covariances(answers, joints, translator)
    )


def _solved_blocks(part: Part, translator: Translator) -> Iterator[BlockFormulas]:
    known = translator.observed.union(part.integrated)
    for whole, solver in part.solvers(SOLVERS):
        for block in _split(whole, known, translator.program):
            yield _solved(block, solver, known, translator)


def _solved(block: Block, solver: Solver, known: frozenset[str], translator: Translator) -> BlockFormulas:
    try:
        return solver(block, known, translator)
    except NoPosterior as reason:
        words = say("The posterior is improper: {}. Give it a proper prior.", str(reason))
        return BlockFormulas(before=[sections.stop_section(words)])
    except NoFormula as reason:
        return _declined(block, known, str(reason), translator)


def _split(block: Block, known: frozenset[str], program: Program) -> Sequence[Block]:
    """A block cut into what can have formulas, or lack them, on its own.

    That is each known statement, or each connected component of a Gaussian graph that holds a chain.
    """
    if isinstance(block, KnownBlock):
        return [KnownBlock((draw,)) for draw in block.draws]
    if not isinstance(block, GaussianBlock) or block.constraints:
        return [block]
    component, latent = UnionFind(), set(block.members) - known
    for name in block.members:
        neighbours = latent & {*program.parents(name), *program.read_by(name)}
        component.union(*program.variables[name].partners, *neighbours)
    chains = {component[name] for name in latent.intersection(program.recursive)}
    members = defaultdict(list)
    for name in block.members:
        members[component[name] if component[name] in chains else None].append(name)
    return [GaussianBlock(tuple(names)) for names in members.values()]


def _declined(block: Block, known: frozenset[str], reason: str, translator: Translator) -> BlockFormulas:
    """What exists where a solver stops: the full conditionals of normal variables, or else the density."""
    gaussian = block.scaled if isinstance(block, ConjugateBlock) else block
    if isinstance(gaussian, GaussianBlock):
        with suppress(NoFormula):
            answers, lines = full_conditionals(gaussian, known, translator)
            why = "The marginals have no closed form, since {}. gaussdsl run gives them as numbers."
            return BlockFormulas(answers, before=[sections.stop_section(say(why, reason), *lines)])
    reason += "; gaussdsl run gives the numbers"
    return BlockFormulas(before=[sections.density_section(block.names, known, reason, translator)])


def _with_hyperparameters(found: BlockFormulas, part: Part, translator: Translator) -> BlockFormulas:
    """A part's formulas, marked as given its hyperparameters, and followed by what is known of those."""
    for answer in found.answers:
        answer.given = answer.given or part.hyperparameters
    if found.evidence is not None:
        found.evidence = translator.names.recognised(found.evidence)
    found.answers += [Answer(name, sp.Symbol(name)) for name in part.integrated]
    if part.integrated:
        found.after.append(sections.integrated_section(part, found.evidence, translator))
        for name in part.integrated:
            found.after[-1].lines += _conjugate_given_the_rest(name, translator)
    if part.fitted:
        fit = closed_fit(part, found.evidence, translator)
        closed = fit.lines(found.answers) if fit else []
        found.after.append(sections.fitted_section(part, found, closed, translator))
        found.steps += [fit.working] if fit else []
    return found


def _conjugate_given_the_rest(name: str, translator: Translator) -> list[Line]:
    """A definition that reads an integrated name is kept as a constant, and would hide it from the solver."""
    program = translator.program
    if program.readers(name) & program.derived & program.ancestors(*program.random):
        return []
    with suppress(NoFormula):
        answers = full_conditional(name, translator).answers
        if laws := [line for answer in answers if answer.family for line in answer.lines[:1]]:
            return [say("Given the other unknowns it is conjugate, as a Gibbs sampler needs."), *laws]
    return []


# Full conditionals


def full_conditional(name: str, translator: Translator) -> BlockFormulas:
    """Its posterior with all else observed."""
    try:
        block = conditional_block(translator.program, name)
    except UnsolvableError as error:
        raise NoFormula(error.cause) from None
    solver = CONDITIONAL_SOLVERS[type(block)]
    blanket = markov_blanket(translator.program, name)
    found = _solved(block, solver, blanket, translator)
    found.answers = [answer for answer in found.answers if answer.name == name]
    if isinstance(block, KnownBlock):  # nothing depends on it, so this is its prior
        (answer,) = found.answers
        answer.lines[0] = replace(answer.lines[0], left=Of("", [answer.symbol], translator.seen(blanket)))
    return found


def _conjugate_conditional(
    block: ConjugateBlock, known: frozenset[str], translator: Translator
) -> BlockFormulas:
    """The working stops at the posterior."""
    scaled = _eliminated(block.scaled, known, translator) if block.scaled else None
    update = ConjugateUpdate(block, known, translator, scaled)
    steps = [ConjugateWorking(update).posterior] if any(update.totals) else []
    return BlockFormulas(update.formulas().answers, steps=steps)


def _normal_conditional(block: GaussianBlock, known: frozenset[str], translator: Translator) -> BlockFormulas:
    """It has no use for the evidence or for predictions."""
    posterior = _eliminated(block, known, translator)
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
            found, lines = BlockFormulas(), [sections.no_closed_form(str(reason), translator.names)]
            if density := sections.conditional_density(name, blanket, translator):
                lines += [say("A Metropolis step needs only its density, up to a constant."), *density]
        answers[name] = next(iter(found.answers), Answer(name, sp.Symbol(name)))
        answers[name].given = tuple(
            each for each in program.variables if each in blanket - translator.observed
        )
        answers[name].lines = lines
        steps += found.steps
        results.append(Section(say("Full conditional of {}", sp.Symbol(name)), lines))
    return ModelFormulas(answers, None, statements, steps, results, Covariances(answers, [], translator))


def _joined(pieces: Sequence[BlockFormulas]) -> BlockFormulas:
    """Independent pieces as one. Their log evidences add, if each has one."""
    terms = [piece.evidence for piece in pieces]
    return BlockFormulas(
        answers=[answer for piece in pieces for answer in piece.answers],
        evidence=None if None in terms else sp.Add(*terms),
        remarks=[line for piece in pieces for line in piece.remarks],
        before=[section for piece in pieces for section in piece.before],
        after=[section for piece in pieces for section in piece.after],
        steps=[working for piece in pieces for working in piece.steps],
    )
