"""What lies below finite scalars: the mixture of its posteriors given each case, weighted by their own."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import sympy as sp

from gaussdsl.compiler import Block
from gaussdsl.families.discrete import BERNOULLI, CATEGORICAL
from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.document import (
    Answer,
    DistributionTerm,
    Equation,
    Line,
    Of,
    Section,
    Sentence,
    mapped,
    say,
)
from gaussdsl.symbolic.finite.cases import Case, CaseTranslator, events, naming, tag
from gaussdsl.symbolic.finite.factors import equals
from gaussdsl.symbolic.finite.scalars import Scope, as_bernoulli
from gaussdsl.symbolic.solving.derived import derived_answer
from gaussdsl.symbolic.solving.enumeration import EnumeratedBlocks
from gaussdsl.symbolic.solving.formulas import BlockFormulas
from gaussdsl.symbolic.terms import ONE, ZERO, NoFormula, Term


class FiniteMixture:
    """`formulas` are those of the scalars and of every variable below them."""

    def __init__(self, blocks: EnumeratedBlocks) -> None:
        self.blocks, self.scalars = blocks, blocks.scalars
        self.model, self.program, self.names = blocks.model, blocks.program, blocks.names
        own = list(map(self.scalars.answer, self.scalars.variables))
        self.formulas = found = BlockFormulas(evidence=tm.log(self.scalars.total))
        found.before = self.scalars.sections(own)
        found.answers = [replace(answer, lines=[]) for answer in own]
        for block, scope in blocks.below.items():
            cases = self.scalars.cases(scope)
            for answer in blocks.given(block, cases[0]).answers:
                found.answers.append(self._mixed(scope, partial(self._answer_given, answer.name, block)))
            solved = [(case, blocks.given(block, case)) for case in filter(blocks.may_hold, cases)]
            if not blocks.has_general_spike:  # to complete the square is to divide by the prior variance
                found.steps += [partial(self._working, *each) for each in solved]
            found.after += self._predictives(scope, [formulas for _, formulas in solved])
        found.steps.append(self.scalars.working)
        self.answers = {answer.name: answer for answer in found.answers}
        self.names.untag()

    def _answer_given(self, name: str, block: Block, case: Case) -> Answer:
        return next(answer for answer in self.blocks.given(block, case).answers if answer.name == name)

    def _working(self, case: Case, solved: BlockFormulas) -> list[Section]:
        """A block's own, in which a variable after a bar has its value."""
        which = events(case, self.model)
        event_of = dict(zip(case, which, strict=True))

        def given_case(term: Term) -> Term:
            changes = {
                x: Of(x.operator, x.subjects, map(event_of.get, x.given, x.given)) for x in term.atoms(Of)
            }
            return term.xreplace(changes)

        return [
            Section(say("{}, given {}", section.title, which), [mapped(x, given_case) for x in section.lines])
            for working in solved.steps
            for section in working()
        ]

    def _law(self, lines: Sequence[Line]) -> list[Line]:
        """The first equation of a conditional posterior, in the names that its mixture uses."""
        for line in (line for line in lines if isinstance(line, Equation) and isinstance(line.left, Of)):
            is_point = isinstance(line.right, DistributionTerm) and line.right.params.get("var") == 0
            right = mapped(line.right, self.scalars.summable)
            return [replace(line, right=right, note="a point mass" if is_point else line.note)]
        return []

    def _mixture_of(self, scope: Scope) -> Sentence:
        weights = tuple(map(self.scalars.weight, self.scalars.cases(scope)))
        words = "It is a mixture of its distributions given {}, with the {}weights {}."
        return say(words, self.scalars.ordered(scope), "updated " * bool(self.scalars.data), weights)

    def _named_moments(self, answer: Answer, case: Case) -> tuple[Term, Term]:
        """Its mean and variance in one case, by name unless they are short."""
        mean, var, names = answer.mean, answer.var, self.names
        if mean is None or var is None:
            return mean, var
        with naming(case, self.model):
            if tag(case, self.model) and tm.length(mean) > 1:
                mean = names.posterior_mean(answer.name, mean, answer.plate)
            words = names.given_case(say("the variance of {}", answer.symbol))
            return mean, names.shorten("V", var, words, answer.plate, tags=["", answer.name], symmetric=True)

    def _predictives(self, scope: Scope, solved: list[BlockFormulas]) -> Iterator[Section]:
        for title in (section.title for first in solved[:1] for section in first.after):
            own = [section for each in solved for section in each.after if section.title == title]
            if len(own) == len(solved):
                laws = [line for section in own for line in self._law(section.lines)]
                yield Section(title, [self._mixture_of(scope), *laws])

    def _mixed(self, scope: Scope, given: Callable[[Case], Answer]) -> Answer:
        """A mixture of Bernoullis or Categoricals is one itself. Any other has a mean and a variance."""
        scalars, cases = self.scalars, self.scalars.cases(scope)
        first, *_ = answers = list(map(given, cases))
        if lacking := [each for each in answers if not scope or (each.mean is None and not each.family)]:
            return lacking[0]
        answer, families = Answer(first.name, first.symbol, first.plate), {each.family for each in answers}
        laws = [line for case in filter(self.blocks.may_hold, cases) for line in self._law(given(case).lines)]
        answer.lines = [self._mixture_of(scope), *laws]
        if families == {BERNOULLI.name}:
            event = first.symbol if first.name in self.program.derived else equals(first.symbol, ONE)
            p = scalars.mean(scope, lambda case: given(case).mean)
            return as_bernoulli(answer, scalars.of("P", [event], scalars.seen), p)
        if families == {CATEGORICAL.name}:
            left = scalars.of("P", [equals(first.symbol, first.plate[-1].symbol)], scalars.seen)
            p = scalars.mean(scope, lambda case: given(case).params["p"])
            answer.lines.append(Equation(left, p, plate=first.plate))
            return replace(answer, family=first.family, params={"p": p})
        if len(points := {each.mean for each in answers if each.var == 0}) == 1:
            chance = scalars.mean(scope, lambda case: sp.Integer(given(case).var == 0))
            words = "So it has a point mass at {}, with the probability {}."
            answer.lines.append(say(words, *points, chance))
        moments = [self._named_moments(*each) for each in zip(answers, cases, strict=True)]
        answer.lines += scalars.moments(answer, scope, lambda case: moments[cases.index(case)])
        return answer

    # Derived quantities and covariances

    def covers(self, name: str) -> bool:
        """Whether a derived quantity has one formula, which reads unknowns of this mixture and no others."""
        unknown = (self.program.parents(name) & self.program.random) - self.blocks.known
        if unknown and unknown <= self.answers.keys() and name not in self.model.states:
            with suppress(NoFormula):
                return self.model.inlined(name) is not None
        return False

    def derived(self, name: str) -> Answer:
        """A function of the scalars is averaged over them. Any other is derived in each case, and mixed."""
        scalars, below, read = self.scalars, self.blocks.below, self.program.parents(name)
        plate = self.model.plate(self.program.variables[name].statements[0])
        term = self.model.inlined(name)
        answer = Answer(name, self.model.element(name, *tm.indices(plate)), plate)
        unknown = read - self.blocks.known - scalars.hidden
        blocks = [block for block in below if unknown.intersection(block.names)]
        scope = self.blocks.scope(read).union(*(below[block] for block in blocks))
        if blocks:
            cases = scalars.cases(scope)
            each = [self._derived_given(answer, term, blocks, case) for case in cases]
            answer = self._mixed(scope, lambda case: each[cases.index(case)])
            self.names.untag()
            return answer
        value = partial(self.blocks.in_case, term)
        if isinstance(term, tm.Holds):
            left = scalars.of("P", [answer.symbol], scalars.seen)
            return as_bernoulli(answer, left, scalars.mean(scope, value))
        answer.lines = scalars.moments(answer, scope, lambda case: (value(case), ZERO))
        return answer

    def _derived_given(self, blank: Answer, term: Term, blocks: list[Block], case: Case) -> Answer:
        solved, model = [self.blocks.given(block, case) for block in blocks], CaseTranslator(self.model, case)
        answers = {answer.name: answer for each in solved for answer in each.answers}
        points = {x.symbol: x.mean for x in answers.values() if x.var == 0 and not x.plate}
        value = tm.substitute(self.blocks.in_case(term, case), points)
        if not self.names.dependencies(value).isdisjoint(answers):
            joints = [(each.joint, ()) for each in solved if each.joint]
            with naming(case, self.model):
                return derived_answer(blank.name, answers, joints, model)
        seen = model.seen(self.blocks.known | model.observed)  # it is certain in this case
        if isinstance(term, tm.Holds):
            return as_bernoulli(replace(blank, lines=[]), Of("P", [blank.symbol], seen), value)
        line = Equation(Of("E", [blank.symbol], seen), value, "a point mass", plate=blank.plate)
        return replace(blank, mean=value, var=ZERO, lines=[line])

    def covariance(self, first: Term, second: Term) -> Term | None:
        """E(f g) − E(f) E(g), for their means f and g given the scalars, if both read this mixture."""
        reads = [self.names.dependencies(term) & self.answers.keys() for term in (first, second)]
        if not all(reads):
            return None
        if first == second and (answer := self.answers.get(str(first))):
            return answer.var
        if all(read - self.scalars.hidden for read in reads):
            raise NoFormula("both are mixtures")
        (one, f), (other, g) = map(self._conditional_mean, (first, second))
        together = self.scalars.mean(one | other, lambda case: f(case) * g(case))
        return tm.Ordered(together, -self.scalars.mean(one, f) * self.scalars.mean(other, g))

    def _conditional_mean(self, term: Term) -> tuple[frozenset[Term], Callable[[Case], Term]]:
        """The scalars that a term depends on, and its mean given them."""
        read = self.names.dependencies(term) & self.program.random - self.blocks.known
        if read <= self.scalars.hidden:
            return self.blocks.scope(read), partial(self.blocks.in_case, term)
        block = next((block for block in self.blocks.below if str(term) in block.names), None)
        if block is None or not term.is_commutative:
            raise NoFormula("it is a function of a mixture")
        return self.blocks.below[block], lambda case: self._answer_given(term.name, block, case).mean
