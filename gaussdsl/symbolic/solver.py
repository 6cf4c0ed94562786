"""A plan's blocks, each solved or declined, gathered into one derivation."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import combinations

import sympy as sp
from networkx.utils import UnionFind

from gaussdsl.compiler import Block, ConjugateBlock, GaussianBlock, KnownBlock, Part
from gaussdsl.program import Define, Draw, Observe, Statement
from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.conjugate.update import Update, direct, log_density
from gaussdsl.symbolic.document import (
    Answer,
    BlockFormulas,
    DistributionTerm,
    Equation,
    Line,
    Of,
    Section,
    Working,
    say,
)
from gaussdsl.symbolic.gaussian.chains import Chain
from gaussdsl.symbolic.gaussian.conditionals import full_conditionals
from gaussdsl.symbolic.gaussian.elimination import NoPosterior
from gaussdsl.symbolic.gaussian.normals import Normals
from gaussdsl.symbolic.gaussian.solved import Plates, Solved
from gaussdsl.symbolic.linear import Unknown, name_of, reads, split
from gaussdsl.symbolic.ops import moments_shown
from gaussdsl.symbolic.reading.translation import Translator
from gaussdsl.symbolic.terms import ZERO, NoFormula, Plate, Term

CONSTANT = sp.Symbol("const")


@dataclass
class Derived:
    answers: dict[str, Answer] = field(default_factory=dict)
    evidence: Term = ZERO  # None if there is no formula
    hypers: list[Draw] = field(default_factory=list)  # still to be integrated out of the evidence
    opening: list[Section] = field(default_factory=list)
    steps: list[Working] = field(default_factory=list)
    results: list[Section] = field(default_factory=list)


def solve(model: Translator, refusal: str | None = None) -> Derived:
    """With a `refusal` from the compiler, all that exists is the joint density."""
    return _Solver(model).derived(refusal)


class _Solver:
    def __init__(self, model: Translator) -> None:
        self.model, self.program, self.plan = model, model.program, model.plan
        self.observed = self.plan.signature.observed
        self.normals: list[tuple[Normals, tuple[str, ...]]] = []
        self.found = Derived()

    def derived(self, refusal: str | None) -> Derived:
        found, before, after, remarks = self.found, [], [], []
        found.opening = [
            Section(
                say("Model"), [*filter(None, map(self._statement, self.program.statements)), self._observed()]
            )
        ]
        if refusal:
            before.append(self._joint(tuple(self.program.variables), self.observed, refusal))
            found.evidence = None
        for part in self.plan.parts:
            solutions = list(self._part(part))
            terms = [solution.evidence for solution in solutions]
            evidence = (
                None if any(term is None for term in terms) else self.model.names.recognised(sp.Add(*terms))
            )
            found.evidence = None if evidence is None or found.evidence is None else found.evidence + evidence
            for solution in solutions:
                found.answers |= {answer.name: answer for answer in solution.answers}
                found.steps += solution.steps
                before += solution.before
                after += solution.after
                remarks += solution.remarks
            after += self._hyperparameters(part, evidence)
        for name in self.plan.reported:
            if name not in found.answers and name not in self.observed:
                found.answers[name] = self._quantity(name)
        wanted = {*self.plan.reported, *self.observed}
        title = "Posterior of {}" if self.observed else "Distribution of {}"
        shown = [answer for name, answer in found.answers.items() if name in wanted and answer.lines]
        alike = defaultdict(list)  # those with no formula share their one sentence
        for answer in shown:
            alike[
                answer.name if answer.family or answer.given or answer.lines[1:] else answer.lines[0]
            ].append(answer)
        sections = (
            Section(say(same[0].title or title, tuple(tm.base(a.symbol) for a in same)), same[0].lines)
            for same in alike.values()
        )
        found.results = [*before, *sections, *after]
        if self.observed and found.evidence is not None and not found.hypers and not self.program.fits:
            evidence = Equation(Of("log p", self.model.seen(self.observed)), found.evidence)
            found.results.append(Section(say("Evidence"), [*remarks, evidence]))
        return found

    def _statement(self, statement: Statement) -> Line | None:
        model = self.model
        try:
            plate = model.plate(statement)
            left = [
                tm.at(model.symbol(t.name, len(t.subscripts)), *map(model.term, t.subscripts))
                for t in statement.targets
            ]
            match statement:
                case Draw():
                    law = DistributionTerm(
                        statement.distribution.name,
                        {key: model.shown(v) for key, v in statement.written.items()},
                    )
                    return Equation(Of("", tuple(left)), law, relation="~", plate=plate)
                case Define():
                    return Equation(left[0], model.shown(statement.value), plate=plate)
                case Observe() if statement.value and not statement.subject:
                    return Equation(
                        model.shown(statement.quantity),
                        model.shown(statement.value),
                        "a constraint",
                        plate=plate,
                    )
        except NoFormula:
            return say("{}", statement.span.text)
        return None

    def _observed(self) -> Line:
        names = tuple(sp.Symbol(name) for name in self.program.variables if name in self.observed)
        return say("Observed: {}.", names) if names else say("Nothing is observed.")

    def _part(self, part: Part) -> Iterator[BlockFormulas]:
        known = self.observed.union(part.integrated)
        table: dict[type, Callable[..., BlockFormulas]]
        table = {GaussianBlock: self._gaussian, ConjugateBlock: self._conjugate, KnownBlock: self._known}
        for whole, solve_block in part.solvers(table):
            for block in self._pieces(whole, known):
                try:
                    solution = solve_block(block, known, part.hyperparameters)
                except NoPosterior as reason:
                    words = say("The posterior is improper: {}. Give it a proper prior.", str(reason))
                    solution = BlockFormulas(before=[Section(say("Where the formulas stop"), [words])])
                except NoFormula as reason:
                    solution = self._declined(block, known, str(reason))
                for answer in solution.answers:
                    answer.given = answer.given or part.hyperparameters
                yield solution

    def _pieces(self, block: Block, known: frozenset[str]) -> Sequence[Block]:
        """A block cut into what can have formulas, or lack them, on its own."""
        if isinstance(block, GaussianBlock):
            return self._apart(block, known)
        return [KnownBlock((draw,)) for draw in block.draws] if isinstance(block, KnownBlock) else [block]

    def _known(self, block: KnownBlock, known: frozenset[str], given: tuple[str, ...]) -> BlockFormulas:
        (draw,) = block.draws
        return direct(draw, known, self.model)

    def _apart(self, block: GaussianBlock, known: frozenset[str]) -> list[GaussianBlock]:
        """Each independent chain as a block of its own, and then the rest."""
        program, joined, latent = self.program, UnionFind(), set(block.members) - known
        for name in block.members:
            partners = (target.name for s in program.variables[name].statements for target in s.targets)
            joined.union(name, *partners, *latent & {*program.parents(name), *program.read_by(name)})
        chains = {joined[name] for name in latent & program.recursive.keys()}
        found = defaultdict(list)
        for name in block.members:
            found[joined[name] if joined[name] in chains else None].append(name)
        return [block] if block.constraints else [GaussianBlock(tuple(names)) for names in found.values()]

    def _solved(self, block: GaussianBlock, known: frozenset[str]) -> Solved:
        chained = any(name in self.program.recursive and name not in known for name in block.members)
        return (Chain if chained else Plates)(block, known, self.model)

    def _gaussian(self, block: GaussianBlock, known: frozenset[str], given: tuple[str, ...]) -> BlockFormulas:
        solved = self._solved(block, known)
        normals = Normals(solved, self.model.seen(known))
        evidence, remarks = normals.evidence()
        solution = BlockFormulas(
            normals.answers(),
            evidence if solved.normalised else None,
            remarks,
            solved.sections + normals.vectors(),
            normals.predictives(),
            [solved.working],
        )
        self.normals.append((normals, given))
        return solution

    def _conjugate(
        self, block: ConjugateBlock, known: frozenset[str], given: tuple[str, ...]
    ) -> BlockFormulas:
        solved = self._solved(block.scaled, known) if block.scaled else None
        update = Update(block, known, self.model, solved)
        solution = update.solution()
        if solved:
            normals = Normals(solved, self.model.seen(known), update.student)
            solution.answers += normals.answers()
            solution.before, solution.steps = (
                solved.sections + normals.vectors(),
                [solved.working, *solution.steps],
            )
            solution.after += normals.predictives()
            solution.evidence = solution.evidence if solved.normalised else None
            self.normals.append((normals, given))
        return solution

    def _declined(self, block: Block, known: frozenset[str], reason: str) -> BlockFormulas:
        normals = block.scaled if isinstance(block, ConjugateBlock) else block
        if isinstance(normals, GaussianBlock):
            try:
                answers, lines = full_conditionals(normals, known, self.model)
            except NoFormula:
                pass
            else:
                why = say(
                    "The marginals have no closed form, since {}. gaussdsl run gives them as numbers.", reason
                )
                return BlockFormulas(answers, before=[Section(say("Where the formulas stop"), [why, *lines])])
        return BlockFormulas(
            before=[self._joint(block.names, known, f"{reason}; gaussdsl run gives the numbers")]
        )

    def _joint(self, names: tuple[str, ...], known: frozenset[str], reason: str) -> Section:
        program = self.program
        unknown = tuple(sp.Symbol(name) for name in names if name in program.random - known)
        lines: list[Line] = [say("There is no closed form: {}.", reason)]
        draws = dict.fromkeys(draw for name in names for draw in program.variables[name].draws)
        plain = not self.model.states and all(s.subject in program.random for s in program.observations)
        try:
            density = sp.Add(*(log_density(draw, self.model) for draw in draws))
        except NoFormula:
            plain = False
        if plain and unknown and not density.has(sp.nan, sp.zoo):
            lines += [say("What does exist is the posterior density, up to a constant.")]
            lines += [Equation(Of("log p", unknown, self.model.seen(known)), self._kernel(density, unknown))]
        return Section(say("Where the formulas stop"), lines)

    def _kernel(self, density: Term, unknown: tuple[Term, ...]) -> Term:
        """The terms in which the unknowns appear, plus a constant."""
        names = self.model.names
        wanted = {symbol.name for symbol in unknown}
        return tm.Ordered(
            tm.collected(sp.Add(*(t for t in sp.Add.make_args(density) if names.reach(t) & wanted))), CONSTANT
        )

    def _hyperparameters(self, part: Part, evidence: Term) -> list[Section]:
        sections, seen = [], self.model.seen(self.observed)
        hypers = tuple(map(sp.Symbol, part.integrated))
        for name in part.integrated:
            self.found.hypers += self.program.variables[name].draws
            self.found.answers[name] = Answer(name, sp.Symbol(name))
        if hypers:
            lines: list[Line] = [say("There is no closed form: {}.", "; ".join(part.reasons))]
            lines += [
                say(
                    "Given {}, the rest is exact. gaussdsl run averages it numerically over this posterior.",
                    hypers,
                )
            ]
            if evidence is not None:
                lines.append(Equation(Of("log p", hypers, seen), self._kernel(evidence, hypers)))
            sections.append(Section(say("Posterior of {}", hypers), lines))
        if fitted := tuple(sp.Symbol(each.name) for each in part.fitted):
            lines = [
                say(
                    "Given {}, the rest is exact. gaussdsl run maximises the evidence numerically.",
                    fitted,
                )
            ]
            if evidence is not None and not hypers:
                lines.append(Equation(Of("log p", seen, fitted), evidence, "the objective"))
            sections.append(Section(say("Fitting {}", fitted), lines))
        return sections

    def _independent(self, name: str, symbol: Term, plate: Plate, term: Term) -> Answer | None:
        """The mean and variance of an affine function of scalars that are independent in the posterior."""
        exact = [part for part in self.plan.parts if not part.hyperparameters]
        apart = {block.name for part in exact for block in part.blocks_of(ConjugateBlock)}
        apart |= {name for part in exact for block in part.blocks_of(KnownBlock) for name in block.names}
        answers = {
            n: a
            for n, a in self.found.answers.items()
            if n in apart
            and a.family != "Dirichlet"
            and None not in (a.mean, a.var)
            and a.mean.is_commutative
        }
        others = self.program.parents(name) & self.program.random - self.observed - answers.keys()
        if others or not term.is_commutative:
            return None
        linear = split(term, {n: Unknown(n, a.symbol, a.plate) for n, a in answers.items()})
        elements = list(linear.coefficients)
        if "" in map(name_of, elements) or any(
            name_of(a) == name_of(b) and sp.Mul(*map(tm.Delta, tm.subscripts(a), tm.subscripts(b))) != 0
            for a, b in combinations(elements, 2)
        ):
            return None
        answer = Answer(name, symbol, plate, mean=linear.constant, var=ZERO)
        for element, c in linear.coefficients.items():
            own = answers[name_of(element)]
            places = dict(zip(tm.indices(own.plate), tm.subscripts(element), strict=True))
            answer.mean += c * tm.put(own.mean, places)
            answer.var += c**2 * tm.put(own.var, places)
        answer.lines = [
            say("It is linear in independent variables, which gives its mean and variance."),
            *moments_shown(answer, self.model.seen(self.observed), self.model.names),
        ]
        return answer

    def _quantity(self, name: str) -> Answer:
        """A derived quantity, or a prediction that no rule covers."""
        model, program = self.model, self.program
        symbol = sp.Symbol(name)
        if name not in program.derived:
            words = (
                [say("There is no closed form; gaussdsl run draws it given its parents.")]
                if name in self.plan.sampled
                else []
            )
            return Answer(name, symbol, lines=list(words))
        reason = "it is not a linear function of jointly normal variables"
        try:
            statement = program.variables[name].statements[0]
            plate, term = model.plate(statement), None if name in model.states else model.defined(name)
            symbol = tm.at(model.symbol(name, len(plate)), *tm.indices(plate))
            term = (
                model.names.opened(model.term(statement.targets[0]))
                if term is None and name not in model.states
                else term
            )
            unknown = program.parents(name) & program.random - self.observed
            for normals, given in self.normals if term is not None else ():
                if unknown - set(given) <= normals.system.unknowns.keys() and reads(
                    term, normals.system.unknowns
                ):
                    answer = normals.derived(name, symbol, plate, term)
                    answer.given = given
                    return answer
            if unknown and term is not None and (linear := self._independent(name, symbol, plate, term)):
                return linear
            if not unknown and term is not None:
                return Answer(name, symbol, plate, mean=term, lines=[Equation(symbol, term, plate=plate)])
        except NoFormula as stop:
            reason = str(stop)
        return Answer(
            name,
            symbol,
            lines=[say("There is no formula, since {}; gaussdsl run gives the numbers.", reason)],
        )
