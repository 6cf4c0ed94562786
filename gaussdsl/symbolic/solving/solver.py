"""A plan's blocks, each solved or declined, gathered into the formulas of the whole model."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import sympy as sp
from networkx.utils import UnionFind

from gaussdsl.compiler import Block, FiniteBlock, GaussianBlock, KnownBlock, Part
from gaussdsl.compiler.planner import ENUMERATED
from gaussdsl.program import Program
from gaussdsl.symbolic.document import Answer, Line, Sentence, say
from gaussdsl.symbolic.finite.cases import ranges
from gaussdsl.symbolic.finite.spikes import ZeroVariance, divides_by_zero, is_spiked
from gaussdsl.symbolic.solving import sections
from gaussdsl.symbolic.solving.blocks import SOLVERS, solve_or_decline
from gaussdsl.symbolic.solving.conditionals import full_conditional
from gaussdsl.symbolic.solving.covariances import Covariances
from gaussdsl.symbolic.solving.derived import JointNormal, derived_answer
from gaussdsl.symbolic.solving.enumeration import EnumeratedBlocks
from gaussdsl.symbolic.solving.fitting import closed_fit
from gaussdsl.symbolic.solving.formulas import BlockFormulas, ModelFormulas, joined
from gaussdsl.symbolic.solving.groups import GroupMixtures
from gaussdsl.symbolic.solving.mixtures import FiniteMixture
from gaussdsl.symbolic.terms import NoFormula, Plate
from gaussdsl.symbolic.translation import Translator

SAMPLED = say("gaussdsl finds no closed form; gaussdsl run draws it given its parents.")
SPIKES = "a variance may be 0, and there are too many cases to write out; gaussdsl run gives the numbers"


def solve(translator: Translator, refusal: str | None = None) -> ModelFormulas:
    """With a `refusal` from the compiler, the plan is empty and all that exists is the joint density."""
    program, observed = translator.program, translator.observed
    statements = sections.model_section(translator)
    parts: list[BlockFormulas] = []
    joints: list[JointNormal] = []
    if refusal:
        density = sections.density_section(program.variables, observed, refusal, translator)
        parts.append(BlockFormulas(before=[density]))
    mixtures: list[FiniteMixture] = []
    integrated: list[str] = []
    for part in translator.plan.parts:
        try:
            formulas, rest = _solved_part(part, mixtures, joints, translator)
        except ZeroVariance:
            stop = sections.stop_section(sections.no_closed_form(SPIKES, translator))
            parts.append(BlockFormulas(before=[stop]))
            continue
        parts.append(_with_hyperparameters(formulas, rest, translator))
        integrated += rest.integrated
    found = joined(parts)

    answers = {answer.name: answer for answer in found.answers}
    for name in translator.plan.reported:
        if name in answers or name in observed:
            continue
        if name in program.derived:
            found_in = (each.derived(name) for each in mixtures if each.covers(name))
            answers[name] = next(found_in, None) or derived_answer(name, answers, joints, translator)
            if answers[name].mean is None:
                with suppress(NoFormula, ZeroVariance):
                    answers[name] = _of_finite_scalars(name, mixtures, translator)
        else:
            lines: list[Line] = [SAMPLED] if name in translator.plan.sampled else []
            answers[name] = Answer(name, sp.Symbol(name), lines=lines)

    results = [*found.before, *sections.answer_sections(answers.values(), translator), *found.after]
    if observed and found.evidence is not None and not integrated and not program.fits:
        stated = {x: value for each in mixtures for x, value in each.scalars.stated.items()}
        results.append(sections.evidence_section(found.evidence, found.remarks, stated, translator))
    covariances = Covariances(answers, joints, translator, [each.covariance for each in mixtures])
    return ModelFormulas(answers, found.evidence, statements, found.steps, results, covariances, integrated)


def _solved_part(
    part: Part, mixtures: list[FiniteMixture], joints: list[JointNormal], translator: Translator
) -> tuple[BlockFormulas, Part]:
    """Its formulas, and the part as it is left once finite variables are summed out. It adds to the lists."""
    blocks: list[BlockFormulas] = []
    with suppress(NoFormula):
        mixture, part = _finite_scalars(part, translator)
        blocks.append(mixture.formulas)
        mixtures.append(mixture)
    blocks += _solved_blocks(part, translator)
    own_joints = [(each.joint, part.hyperparameters) for each in blocks if each.joint]
    found, finite = joined(blocks), Plate()
    with suppress(NoFormula):
        finite = ranges(sorted(translator.program.finite.intersection(part.integrated)), translator)
    if finite and is_spiked(set(part.names) - translator.observed, finite, translator):
        found.steps = []  # to complete the square is to divide by the prior variance
        for answer in found.answers:  # nor do the remarks on its limits hold
            answer.lines[1:] = [line for line in answer.lines[1:] if not isinstance(line, Sentence)]
    try:
        found, part = GroupMixtures(found, part, translator).formulas, replace(part, integrated=())
    except NoFormula:
        if finite and found.evidence is not None and divides_by_zero(found.evidence, finite, translator):
            raise ZeroVariance from None
    joints += own_joints
    return found, part


def _finite_scalars(part: Part, translator: Translator) -> tuple[FiniteMixture, Part]:
    """The part's finite scalars with the blocks that depend on them, and what is left of the part."""
    program, known = translator.program, translator.observed.union(part.integrated)
    blocks = [block for whole in part.blocks for block in _split(whole, known, program)]
    blocks = [piece for block in blocks for piece in _scalars_apart(block, program)]
    networks = (block.hidden for block in blocks if isinstance(block, FiniteBlock))
    of_scalars = (hidden for hidden in networks if not any(map(program.rank, hidden)))
    finite = program.finite.intersection(part.integrated).union(*of_scalars)
    if not finite or part.plate or any(map(program.rank, finite)) or finite & translator.observed:
        raise NoFormula("it has no finite scalars")
    reached = set(finite)
    for _ in blocks:  # data may pass the dependence on from one block to another
        others = [b for b in blocks if b.names and reached.isdisjoint(program.with_ancestors(*b.names))]
        names = {name for block in blocks if block not in others for name in block.names}
        if names <= reached:
            break
        reached |= names
    hidden = [name for name in program.order if name in finite]
    own = (block for block in blocks if block not in others)
    mixture = FiniteMixture(EnumeratedBlocks(hidden, own, known, translator))
    continuous = tuple(name for name in part.integrated if name not in finite)
    reasons = tuple(why for why in part.reasons if why != ENUMERATED)
    return mixture, replace(part, blocks=tuple(others), integrated=continuous, reasons=reasons)


def _of_finite_scalars(name: str, mixtures: Sequence[FiniteMixture], translator: Translator) -> Answer:
    """A function of finite scalars that no one table holds: predictions, or those of independent parts."""
    program, plan = translator.program, translator.plan
    unknown = (program.parents(name) & program.random) - translator.observed
    linked = [each.blocks for each in mixtures if unknown & each.answers.keys()]
    draws = (draw for block in plan.blocks_of(KnownBlock) for draw in block.draws)
    drawn = {draw.targets[0].name: draw for draw in draws if draw.targets[0].name in unknown}
    hidden = frozenset(drawn).union(*(each.hidden for each in linked))
    are_finite = unknown <= hidden <= program.finite and plan.integrated <= program.finite
    if not are_finite or any(map(program.rank, hidden)):
        raise NoFormula("it is not a function of finite scalars")
    blocks = [block for each in linked for block in each.blocks]
    blocks += [KnownBlock((draw,)) for x, draw in drawn.items() if not any(x in b.names for b in blocks)]
    ordered = [x for x in program.order if x in hidden]
    mixture = FiniteMixture(EnumeratedBlocks(ordered, blocks, translator.observed, translator))
    if not mixture.covers(name):
        raise NoFormula("it is defined in pieces")
    return mixture.derived(name)


def _scalars_apart(block: Block, program: Program) -> Sequence[Block]:
    """A finite network as one of its scalars and one of its arrays, if the arrays all lie below."""
    if not isinstance(block, FiniteBlock):
        return [block]
    arrays = tuple(filter(program.rank, block.hidden))
    scalars = tuple(name for name in block.hidden if name not in arrays)
    if not (arrays and scalars) or program.ancestors(*scalars).intersection(arrays):
        return [block]
    below = [s for s in block.statements if program.depends(*s.targets, *s.operands).intersection(arrays)]
    above = (s for s in block.statements if s not in below)
    return [FiniteBlock(scalars, tuple(above)), FiniteBlock(arrays, tuple(below))]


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
    if translator.plan.signature.partial:  # the answer key would have to fill in the missing values
        return []
    with suppress(NoFormula):
        answers = full_conditional(name, translator).answers
        if laws := [line for answer in answers if answer.family for line in answer.lines[:1]]:
            return [say("Given the other unknowns it is conjugate, as a Gibbs sampler needs."), *laws]
    return []
