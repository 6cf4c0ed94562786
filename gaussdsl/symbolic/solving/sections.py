"""The sections of a page that no one solver writes."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress

import sympy as sp

from gaussdsl.compiler import Part
from gaussdsl.compiler.conditionals import children_and_self
from gaussdsl.errors import UnsolvableError
from gaussdsl.families import ClosedForm
from gaussdsl.program import Define, Draw, Observe, Statement
from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.densities import collect_logs
from gaussdsl.symbolic.document import (
    Answer,
    DistributionTerm,
    Equation,
    Line,
    Of,
    Section,
    Sentence,
    say,
)
from gaussdsl.symbolic.finite.cases import Case, events
from gaussdsl.symbolic.looks import Look
from gaussdsl.symbolic.names import Names
from gaussdsl.symbolic.ops import log_factor
from gaussdsl.symbolic.series import density_of
from gaussdsl.symbolic.solving.formulas import BlockFormulas
from gaussdsl.symbolic.terms import NoFormula, Term
from gaussdsl.symbolic.translation import Translator

EXACT_GIVEN = "Given {}, the rest is exact. gaussdsl run {}."


def model_section(translator: Translator) -> Section:
    """The statements as they were written, and what is observed."""
    lines: list[Line] = []
    for statement in translator.program.statements:
        try:
            lines += _as_written(statement, translator)
        except NoFormula:
            lines.append(say("{}", statement.span.text))
    observed = tuple(sp.Symbol(name) for name in translator.program.variables if name in translator.observed)
    lines.append(say("Observed: {}.", observed) if observed else say("Nothing is observed."))
    if fitted := tuple(map(sp.Symbol, translator.program.fits)):
        lines[-1] = say("{} Fitted: {}.", lines[-1], fitted)
    if any(not statement.subject for statement in translator.program.observations):
        lines.append(say("A constraint is part of the prior, so all that follows is conditional on it."))
    with suppress(NoFormula):
        lines += _lengths(translator)
    return Section(say("Model"), lines)


def _lengths(translator: Translator) -> list[Line]:
    """Which vectors each symbol for a length belongs to, unless it is the end of an index."""
    program, vectors = translator.program, defaultdict(list)
    for name, variable in program.variables.items():
        dims = program.shapes[name][variable.axes :]
        if name in program.random and len(dims) == 1 and not translator.lengths[dims[0]].index:
            vectors[translator.size(dims[0])].append(sp.Symbol(name))
    sizes = [size for size in vectors if size in translator.sizes]
    sentences = [say("The length of {} is {}.", tuple(vectors[size]), size) for size in sizes]
    return [say(" ".join(["{}"] * len(sizes)), *sentences)] if sizes else []


def _as_written(statement: Statement, translator: Translator) -> list[Line]:
    """The line for a `~`, an `=` or a constraint. Other statements have none."""
    plate, written = translator.plate(statement), translator.as_written
    left = tuple(translator.element(t.name, *map(translator.term, t.subscripts)) for t in statement.targets)
    if isinstance(statement, Draw):
        params = {key: written(value) for key, value in statement.written.items()}
        return [Equation(Of("", left), DistributionTerm(statement.distribution.name, params), "", "~", plate)]
    if isinstance(statement, Define):
        return [Equation(left[0], written(statement.value), plate=plate)]
    if isinstance(statement, Observe) and statement.value and not statement.subject:
        return [Equation(written(statement.quantity), written(statement.value), "a constraint", plate=plate)]
    if isinstance(statement, Observe) and statement.is_comparison:
        return [say("Constraint: {}.", statement.text)]
    return []


def answer_sections(answers: Iterable[Answer], translator: Translator) -> list[Section]:
    """One for each variable that is asked for. Those that lack a formula for the same reason share one."""
    wanted = {*translator.plan.reported, *translator.observed}
    groups: dict[str | Line, list[Answer]] = defaultdict(list)
    for answer in answers:
        if answer.name in wanted and answer.lines:
            stands_alone = answer.given or answer.lines[1:] or not isinstance(answer.lines[0], Sentence)
            groups[answer.name if stands_alone else answer.lines[0]].append(answer)
    title = "Posterior of {}" if translator.observed else "Distribution of {}"
    return [
        Section(say(group[0].title or title, tuple(tm.base(each.symbol) for each in group)), group[0].lines)
        for group in groups.values()
    ]


def conditional_density(name: str, blanket: frozenset[str], translator: Translator) -> list[Line]:
    """log p(name | the others) up to a constant: the terms of the joint log density that read it."""
    program = translator.program
    names = children_and_self(program, name)
    draws = dict.fromkeys(draw for each in names for draw in program.variables[each].draws)
    return _density_lines((sp.Symbol(name),), blanket, draws, translator)


def stop_section(*lines: Line) -> Section:
    return Section(say("Where the formulas stop"), list(lines))


def density_section(
    names: Collection[str], known: frozenset[str], reason: str, translator: Translator
) -> Section:
    """Why some variables have no closed form, and their log posterior up to a constant if that has one."""
    program = translator.program
    section = stop_section(no_closed_form(reason, translator))
    unknowns = tuple(sp.Symbol(name) for name in names if name in program.random and name not in known)
    draws = dict.fromkeys(draw for name in names for draw in program.variables[name].draws)
    if unknowns and (lines := _density_lines(unknowns, known, draws, translator)):
        section.lines += [say("What does exist is the posterior density, up to a constant."), *lines]
    return section


def _density_lines(
    unknowns: tuple[Term, ...], known: frozenset[str], draws: Iterable[Draw], translator: Translator
) -> list[Line]:
    """None if an exact value leaves the unknowns with no density."""
    program = translator.program
    if translator.states or not all(s.subject in program.random for s in program.observations):
        return []
    try:
        density = sp.Add(*(log_factor(draw, translator) for draw in draws))
    except NoFormula:
        return []
    line = _log_posterior(unknowns, translator.seen(known), density, translator.names)
    return [] if density.has(sp.nan, sp.zoo) else [line]


def evidence_section(evidence: Term, remarks: list[Line], stated: Case, translator: Translator) -> Section:
    """The `stated` values of some of the data have been written into the formula."""
    program, observed = translator.program, translator.observed
    density = density_of("log p", translator.seen(observed), (), translator)
    outcomes = dict(zip(stated, events(stated, translator), strict=True))
    operator = "log P" if outcomes.keys() >= set(density.subjects) else "log p"
    left = Of(operator, (outcomes.get(x, x) for x in density.subjects), density.given)
    lines = [*remarks, Equation(left, evidence)]
    unknowns = (program.ancestors(*observed) & program.random) - observed
    draws = (draw for name in program.variables if name in unknowns for draw in program.variables[name].draws)
    improper = {sp.Symbol(draw.targets[0].name): None for draw in draws if _is_improper(draw, translator)}
    if improper:
        words = "The prior on {} is improper, so this is not a density. It has an arbitrary added constant."
        lines.append(say(words, tuple(improper)))
    return Section(say("Evidence"), lines)


def _is_improper(prior: Draw, translator: Translator) -> bool:
    """Flat, or with a 0 that leaves it no finite integral, as in InvGamma(0, 0)."""
    family = prior.distribution
    if family.gaussian or not prior.params:
        return not prior.params
    zeros = {key: float(translator.parameter(prior, key) != 0) for key in family.names}
    return not all(zeros.values()) and not ClosedForm(family, zeros).proper


def integrated_section(part: Part, evidence: Term | None, translator: Translator) -> Section:
    """What `run` integrates numerically. The part's log `evidence` is a function of it."""
    integrated, seen = tuple(map(sp.Symbol, part.integrated)), translator.seen(translator.observed)
    lines: list[Line] = [
        no_closed_form("; ".join(part.reasons), translator),
        say(EXACT_GIVEN, integrated, "averages it numerically over this posterior"),
    ]
    if translator.program.finite.issuperset(part.integrated):
        lines = [say(EXACT_GIVEN, integrated, say("sums {} out", integrated))]
    elif _is_summed_by_run(translator):
        lines = [say("On this data gaussdsl run is exact: it sums over the finite unknowns' joint values.")]
    if evidence is not None:
        lines.append(_log_posterior(integrated, seen, evidence, translator.names))
    return Section(say("Posterior of {}", integrated), lines)


def _is_summed_by_run(translator: Translator) -> bool:
    """A short finite array can be enumerated, which a formula for any length cannot do."""
    bound = translator.bound
    with suppress(UnsolvableError):
        return bool(bound and bound.signature.finite and bound.plan.integrated <= bound.program.finite)
    return False


def fitted_section(part: Part, found: BlockFormulas, closed: list[Line], translator: Translator) -> Section:
    """The objective, and then the lines of its `closed` form, if it has one."""
    fitted, seen = tuple(sp.Symbol(each.name) for each in part.fitted), translator.seen(translator.observed)
    how = "maximises the evidence" if closed else "maximises the evidence numerically"
    lines: list[Line] = [say(EXACT_GIVEN, fitted, how)]
    if found.evidence is not None and not part.integrated:
        objective = Equation(density_of("log p", seen, fitted, translator), found.evidence, "the objective")
        lines += [*found.remarks, objective]
    return Section(say("Fitting {}", fitted), lines + closed)


def no_closed_form(reason: str, translator: Translator) -> Sentence:
    """The compiler's reason, with each name that is not an English word shown as in the formulas.

    A sum over finite unknowns is a closed form, even where no formula for it is written.
    """
    names, signature = translator.names, translator.plan.signature
    lack = "has no formula for this" if signature.finite else "finds no closed form"
    parts = re.split(r"(\w+)", reason)
    shown = (sp.Symbol(x) if x in names.own and names.look(x) != Look(x) else x for x in parts)
    return say("gaussdsl {}: {}.", lack, Sentence(tuple(shown)))


def _log_posterior(unknowns: tuple[Term, ...], seen: tuple[Term, ...], joint: Term, names: Names) -> Equation:
    """log p(unknowns | seen) = the terms of the joint log density that read them + const."""
    wanted = {symbol.name for symbol in unknowns}
    kernel = sp.Add(*(term for term in sp.Add.make_args(joint) if names.dependencies(term) & wanted))
    return Equation(Of("log p", unknowns, seen), tm.Ordered(collect_logs(kernel), sp.Symbol("const")))
