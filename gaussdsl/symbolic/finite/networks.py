"""Finite scalars summed out one at a time, in formulas for a general value: variable elimination.

Summing x out of the factors that read it leaves a new factor m of its neighbours. So the work grows with the
number of variables, and not with that of their joint values.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import chain, count

import sympy as sp

from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.document import Answer, Equation, Line, ProbabilityTable, Section, definitions_of, say
from gaussdsl.symbolic.finite.cases import Case, in_case, joined_products, subscripted
from gaussdsl.symbolic.finite.scalars import BAYES, CONSTRAINT, TOTAL, FiniteFactor, FiniteScalars, Scope
from gaussdsl.symbolic.names import SHORT
from gaussdsl.symbolic.terms import ONE, Plate, Term
from gaussdsl.symbolic.translation import Translator

MOST_IN_ONE_SUM = 6  # variables whose joint distribution the working writes out


class VariableElimination(FiniteScalars):
    def __init__(
        self, variables: Plate, factors: Sequence[FiniteFactor], stated: Case, model: Translator
    ) -> None:
        super().__init__(variables, factors, stated, model)
        self.ranges, self.general = {each.symbol: each for each in variables}, {z: z for z in self.symbols}
        self._terms = {factor: self.summable(self.product([factor], self.general)) for factor in factors}
        if variables[1:]:
            self._terms = {factor: self._named_factor(factor) for factor in factors}
        self._sums: dict[tuple[Term, Term], Term] = {}
        self._joints: dict[frozenset[Term], Term] = {}
        self._scale = ONE
        if self.is_constrained:
            self._scale = self.named("c", self._summed(self.priors, ()), CONSTRAINT)
        if self.has_prior and len(variables) == 1:  # the likelihood is one factor, with a name
            first, *others = self.likelihoods
            value = joined_products(sp.Mul(*(self._terms[factor] for factor in self.likelihoods)))
            self._terms |= dict.fromkeys(others, ONE)
            self._terms[first] = self.named("L", value, say("{}", self.of_data(self.symbols)), variables)
        self.total = self.named("Z", self._summed(factors, ()) / self._scale, TOTAL) if self.data else ONE

    def _named_factor(self, factor: FiniteFactor) -> Term:
        """A long one is a function f of its variables, since several sums read it."""
        term = self._terms[factor]
        if tm.length(term) <= SHORT or not factor.subjects:
            return term
        words, tags = say("{}", self.written(factor)), sorted(factor.subjects)
        return self.named("f", term, words, self._plate(factor.scope), tags=tags)

    def summable(self, term: Term) -> Term:
        return subscripted(term, self.variables, self.names)

    def _summed(self, factors: Iterable[FiniteFactor], kept: Scope) -> Term:
        """The product of the factors, summed over all but the `kept` variables, the least linked first.

        A variable with nothing observed or kept below it is left out, since its factor sums to 1.
        """
        factors = list(factors)
        wanted = (each.scope for each in factors if len(each.subjects) != 1 or each.subjects - self.hidden)
        roots = {z.name for z in set(kept).union(*wanted)}
        barren = self.hidden - self.model.program.with_ancestors(*roots)
        left = [(self._terms[each], each.scope) for each in factors if barren.isdisjoint(each.subjects)]
        neighbours: dict[Term, set[Term]] = defaultdict(set)
        for _, scope in left:
            for z in scope:
                neighbours[z] |= scope
        pending = [z for z in self.symbols if z in neighbours and z not in kept]
        while pending:
            pending.remove(x := min(pending, key=lambda z: len(neighbours[z])))
            scope = frozenset(neighbours[x] - {x})
            for z in scope:
                neighbours[z] = (neighbours[z] | scope) - {x}
            inside = sp.Mul(*(term for term, own in left if x in own))
            left = [(term, own) for term, own in left if x not in own]
            if not pending and not kept:  # the last sum takes in the constants too
                return sp.Mul(*(term for term, _ in left)) * tm.total(inside, (self.ranges[x],))
            left.append((self._sum(inside, x, scope), scope))
        return sp.Mul(*(term for term, _ in left))

    def _sum(self, inside: Term, x: Term, scope: Scope) -> Term:
        if (x, inside) not in self._sums:
            total, words = tm.total(inside, (self.ranges[x],)), say("{} is summed out", x)
            tags = chain([x.name], (f"{x.name},{k}" for k in count(2)))
            self._sums[x, inside] = self.named("m", total, words, self._plate(scope), tags=tags)
        return self._sums[x, inside]

    def _plate(self, scope: Scope) -> Plate:
        return tuple(self.ranges[z] for z in self.ordered(scope))

    def _joint(self, scope: Scope) -> Term:
        """Of some variables and the data."""
        if (key := frozenset(scope)) not in self._joints:
            self._joints[key] = self._summed(self.factors, scope) / self._scale
        return self._joints[key]

    def cases(self, scope: Scope) -> list[Case]:
        return [{z: z for z in self.ordered(scope)}]

    def probability(self, case: Case) -> Term:
        return in_case(self._joint(case), case, self.names) / self.total

    def mean(self, scope: Scope, function: Callable[[Case], Term]) -> Term:
        value = self.summable(function(*self.cases(scope)))
        constant, weight, _ = tm.separate(self._joint(scope), plate := self._plate(scope))
        body = tm.Masked(value, weight) if self.has_bounds and value.has(tm.At) else weight * value
        return constant * tm.total(body, plate) / self.total

    def sections(self, answers: Sequence[Answer]) -> list[Section]:
        """Several variables that are each 0 or 1 share a section."""
        are_binary = self.variables[1:] and all(each[1:] == (0, 1) for each in self.variables)
        opening: list[Line] = [say(BAYES)] if self.has_prior else []
        if self.variables[1:]:
            opening = [say("Sum the variables out one at a time, each from the factors that read it.")]
        opening += [definitions_of(self.total)]
        wanted = [answer for answer in answers if answer.name in self.model.plan.reported] or answers[:1]
        if are_binary:
            lines = [line for answer in wanted for line in answer.lines]
            return [Section(say(self.title, tuple(answer.symbol for answer in wanted)), opening + lines)]
        sections = [Section(say(self.title, answer.symbol), self._marginal(answer)) for answer in wanted]
        sections[0].lines[:0] = opening
        return sections

    def _marginal(self, answer: Answer) -> list[Line]:
        z = answer.symbol
        if self.ranges[z][1:] == (0, 1):
            return answer.lines
        law = Equation(self.of("p", [z], self.seen), self.probability({z: z}))
        return [law, self._general_table(z), *answer.lines]

    def _general_table(self, z: Term) -> ProbabilityTable:
        case = {z: sp.Dummy()}
        parts = [self._joint([z])]
        if len(self.variables) == 1:
            prior = sp.Mul(*map(self._terms.get, self.priors))
            likelihood = sp.Mul(*map(self._terms.get, self.likelihoods))
            parts += [prior / self._scale, likelihood]
        table = self.table([z], [self.row(case, *(tm.substitute(part, case) for part in parts))])
        labels = self.model.categories(z.name)
        return replace(table, over=self.ranges[z]._replace(symbol=case[z]), labels=tuple(labels))

    def working(self) -> list[Section]:
        if not self.has_joint and (self.data or not self._sums):
            return []
        lines = self.by_total_probability() if len(self.variables) <= MOST_IN_ONE_SUM else []
        if self.data and len(self.variables) == 1:
            lines.append(Equation(None, self.names.opened(self.total)))
        elif self._sums:
            words = (
                "A sum over one variable passes by every factor that does not read it. So take the sums "
                "one at a time, and let each result stand in for the factors that went into it."
            )
            lines += [say(words), definitions_of(self.total)]
            lines += [Equation(self.of_data(), self.total)] if self.data else []
            lines += [say("For one variable's own distribution, sum out all the others.")]
            for z in (z for z in self.symbols if z.name in self.model.plan.reported):
                lines.append(Equation(self.of_data(together=[z]), self._joint([z])))
        title = say("Working for {}", self.symbols if len(self.symbols) <= MOST_IN_ONE_SUM else "the network")
        return [Section(title, lines)]
