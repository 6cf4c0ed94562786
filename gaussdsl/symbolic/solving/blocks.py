"""The solver of each kind of block.

A new method of inference is a function of (block, known, translator), and a line in `SOLVERS`. It takes the
`known` names as data, and raises `NoFormula` where it has to stop.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from gaussdsl.compiler import (
    Block,
    Branch,
    ConjugateBlock,
    ConstraintBlock,
    FiniteBlock,
    GaussianBlock,
    KnownBlock,
)
from gaussdsl.symbolic.chains.posterior import ChainPosterior
from gaussdsl.symbolic.document import Working, say
from gaussdsl.symbolic.finite.classes import ClassProbabilities
from gaussdsl.symbolic.finite.forward_backward import ForwardBackward
from gaussdsl.symbolic.finite.hidden import HiddenVariable
from gaussdsl.symbolic.gaussian.answers import GaussianAnswers, SymbolicPosterior
from gaussdsl.symbolic.gaussian.rows import NoPosterior
from gaussdsl.symbolic.ops import log_factor
from gaussdsl.symbolic.plates.joint_precision import full_conditionals
from gaussdsl.symbolic.plates.posterior import PlatePosterior
from gaussdsl.symbolic.solving import sections
from gaussdsl.symbolic.solving.conjugate import ConjugateUpdate, untouched_prior
from gaussdsl.symbolic.solving.conjugate_working import ConjugateWorking
from gaussdsl.symbolic.solving.formulas import BlockFormulas
from gaussdsl.symbolic.solving.scale_working import student_working
from gaussdsl.symbolic.terms import IN_PIECES, ZERO, NoFormula
from gaussdsl.symbolic.translation import Translator
from gaussdsl.symbolic.working.predictive import predictive_working


def solve_gaussian(block: GaussianBlock, known: frozenset[str], translator: Translator) -> BlockFormulas:
    joint = GaussianAnswers(normal_posterior(block, known, translator), translator.seen(known))
    evidence, remarks = joint.evidence()
    return _with_normal_unknowns(BlockFormulas(evidence=evidence, remarks=remarks), joint)


def solve_conjugate(block: ConjugateBlock, known: frozenset[str], translator: Translator) -> BlockFormulas:
    """If the variable is a normal's spread, the normal unknowns go first, and then have t marginals."""
    if block.scaled is None:
        return _with_working(ConjugateUpdate(block, known, translator, None))
    posterior = normal_posterior(block.scaled, known, translator)
    update = ConjugateUpdate(block, known, translator, posterior)
    joint = GaussianAnswers(posterior, translator.seen(known), update.student)
    return _with_normal_unknowns(_with_working(update, partial(student_working, block, joint)), joint)


def solve_known(block: KnownBlock, known: frozenset[str], translator: Translator) -> BlockFormulas:
    """One statement whose parameters are all known: a term of the evidence, or a prior."""
    draw, name = block.draws[0], block.names[0]
    if len(translator.program.variables[name].statements) > 1:
        raise NoFormula(IN_PIECES.format(name))
    if name in known:
        return BlockFormulas(evidence=log_factor(draw, translator))
    return BlockFormulas([untouched_prior(draw, translator)], ZERO)


def solve_finite(block: FiniteBlock, known: frozenset[str], translator: Translator) -> BlockFormulas:
    found = finite_posterior(block, known, translator)
    return BlockFormulas(found.answers, found.evidence, before=found.sections, steps=[found.working])


Solver = Callable[..., BlockFormulas]
SOLVERS: dict[type, Solver] = {
    GaussianBlock: solve_gaussian,
    ConjugateBlock: solve_conjugate,
    KnownBlock: solve_known,
    ConstraintBlock: lambda *_: BlockFormulas(),  # only a table of finite scalars takes one into the evidence
    FiniteBlock: solve_finite,
}


def normal_posterior(
    block: GaussianBlock, known: frozenset[str], translator: Translator
) -> SymbolicPosterior:
    is_chain = any(name in translator.program.recursive and name not in known for name in block.members)
    return (ChainPosterior if is_chain else PlatePosterior)(block, known, translator)


def finite_posterior(
    block: FiniteBlock, known: frozenset[str], translator: Translator
) -> ForwardBackward | ClassProbabilities:
    hidden = HiddenVariable(block, known, translator)
    return ForwardBackward(hidden) if hidden.steps else ClassProbabilities(hidden)


def _with_working(update: ConjugateUpdate, *of_normals: Working) -> BlockFormulas:
    if any(isinstance(child.draw, Branch) for child in update.observed):  # it has only part of a likelihood
        return update.formulas()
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


def solve_or_decline(
    block: Block, solver: Solver, known: frozenset[str], translator: Translator
) -> BlockFormulas:
    try:
        return solver(block, known, translator)
    except NoPosterior as reason:
        words = say("The posterior is improper: {}. Give it a proper prior.", str(reason))
        return BlockFormulas(before=[sections.stop_section(words)])
    except NoFormula as reason:
        return _declined(block, known, str(reason), translator)


def _declined(block: Block, known: frozenset[str], reason: str, translator: Translator) -> BlockFormulas:
    """What exists where a solver stops: the full conditionals of normal variables, or else the density."""
    gaussian = block.scaled if isinstance(block, ConjugateBlock) else block
    if isinstance(gaussian, GaussianBlock):
        with suppress(NoFormula):
            answers, lines = full_conditionals(gaussian, known, translator)
            why = "The marginals have no closed form, since {}. gaussdsl run gives them as numbers."
            return BlockFormulas(answers, before=[sections.stop_section(say(why, reason), *lines)])
    reason += f"; gaussdsl run gives {'exact' if isinstance(block, FiniteBlock) else 'the'} numbers"
    return BlockFormulas(before=[sections.density_section(block.names, known, reason, translator)])
