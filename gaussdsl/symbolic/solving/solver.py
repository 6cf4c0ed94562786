"""A plan's blocks, each solved or declined, gathered into the formulas of the whole model."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress

import sympy as sp
from networkx.utils import UnionFind

from gaussdsl.compiler import Block, GaussianBlock, KnownBlock, Part
from gaussdsl.program import Program
from gaussdsl.symbolic.document import Answer, Line, say
from gaussdsl.symbolic.solving import sections
from gaussdsl.symbolic.solving.blocks import SOLVERS, solve_or_decline
from gaussdsl.symbolic.solving.conditionals import full_conditional
from gaussdsl.symbolic.solving.covariances import Covariances
from gaussdsl.symbolic.solving.derived import JointNormal, derived_answer
from gaussdsl.symbolic.solving.fitting import closed_fit
from gaussdsl.symbolic.solving.formulas import BlockFormulas, ModelFormulas, joined
from gaussdsl.symbolic.terms import NoFormula
from gaussdsl.symbolic.translation import Translator

SAMPLED = say("gaussdsl finds no closed form; gaussdsl run draws it given its parents.")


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
        parts.append(_with_hyperparameters(joined(blocks), part, translator))
    found = joined(parts)

    answers = {answer.name: answer for answer in found.answers}
    for name in translator.plan.reported:
        if name in answers or name in observed:
            continue
        if name in program.derived:
            answers[name] = derived_answer(name, answers, joints, translator)
        else:
            lines: list[Line] = [SAMPLED] if name in translator.plan.sampled else []
            answers[name] = Answer(name, sp.Symbol(name), lines=lines)

    results = [*found.before, *sections.answer_sections(answers.values(), translator), *found.after]
    if observed and found.evidence is not None and not translator.plan.integrated and not program.fits:
        results.append(sections.evidence_section(found.evidence, found.remarks, translator))
    covariances = Covariances(answers, joints, translator)
    return ModelFormulas(answers, found.evidence, statements, found.steps, results, covariances)


def _solved_blocks(part: Part, translator: Translator) -> Iterator[BlockFormulas]:
    known = translator.observed.union(part.integrated)
    for whole, solver in part.solvers(SOLVERS):
        for block in _split(whole, known, translator.program):
            yield solve_or_decline(block, solver, known, translator)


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
