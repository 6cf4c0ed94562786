"""Finite scalars with a few joint values, each written out as a row of one table."""

from collections.abc import Callable, Sequence
from itertools import product
from typing import NamedTuple

import sympy as sp

from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.document import Answer, Equation, Line, Section, definitions_of, say
from gaussdsl.symbolic.finite.cases import Case, events, tag
from gaussdsl.symbolic.finite.odds import ratio
from gaussdsl.symbolic.finite.scalars import BAYES, CONSTRAINT, TOTAL, FiniteFactor, FiniteScalars, Scope
from gaussdsl.symbolic.terms import ONE, ZERO, NoFormula, Plate, Term
from gaussdsl.symbolic.translation import Translator

LONGEST_CELL = 6  # `length` of a likelihood that has no name
LONGEST_FRACTION = 15  # characters, beyond which a table of decimals stays in decimals


class _Row(NamedTuple):
    case: Case
    prior: Term
    likelihood: Term

    @property
    def product(self) -> Term:
        """The prior comes first, unless there are only numbers."""
        if self.likelihood.is_Rational:
            return self.prior * self.likelihood
        return _times(self.prior, self.likelihood)


class JointTable(FiniteScalars):
    def __init__(
        self, variables: Plate, factors: Sequence[FiniteFactor], stated: Case, model: Translator
    ) -> None:
        super().__init__(variables, factors, stated, model)
        values = product(*(sp.Range(low, high + 1) for _, low, high in variables))
        cases = [dict(zip(self.symbols, each, strict=True)) for each in values]
        priors = [self.product(self.priors, case) for case in cases]
        scale = self.named("c", sp.Add(*priors), CONSTRAINT) if self.is_constrained else ONE
        possible = ((case, prior) for case, prior in zip(cases, priors, strict=True) if prior != 0)
        self.rows = [
            _Row(case, prior / scale, self.product(self.likelihoods, case)) for case, prior in possible
        ]
        if not all(_is_short(row.likelihood) for row in self.rows):
            self.rows = [row._replace(likelihood=self._named_likelihood(row)) for row in self.rows]
        products = [row.product for row in self.rows]
        total = tm.Ordered(*products) if self.data else ONE
        if total == 0:
            raise NoFormula("the data has the probability 0 at every value")
        numbers = [x for row in self.rows for x in (row.prior, row.likelihood, row.product)]
        are_decimals = all(x.is_Rational and tm.as_decimal(x) for x in numbers)
        if self.data and are_decimals and max(len(str(x)) for x in (total, *numbers)) > LONGEST_FRACTION:
            self.names.in_decimals, total = True, tm.Ordered(*products, evaluate=False)
        self.total = self.named("Z", total, TOTAL)

    def _named_likelihood(self, row: _Row) -> Term:
        case, _, value = row
        words = say("{}", self.of_data(events(case, self.model))) if self.has_prior else "the data's factors"
        return self.named("L", value, words, tags=self._tags(case))

    def _tags(self, case: Case) -> list[str]:
        """The values, and with the variables' names where those alone are taken."""
        return [tag(case, self.model), ",".join([*map(str, case), tag(case, self.model)])]

    def cases(self, scope: Scope) -> list[Case]:
        values = {tuple(row.case[z] for z in self.ordered(scope)) for row in self.rows if row.product != 0}
        return [dict(zip(self.ordered(scope), each, strict=True)) for each in sorted(values)]

    def probability(self, case: Case) -> Term:
        products = [row.product for row in self.rows if case.items() <= row.case.items()]
        if self.total.is_Number:
            return tm.Ordered(*(each / self.total for each in products), evaluate=False)
        return tm.Ordered(*products, evaluate=False) / self.total

    def weight(self, case: Case) -> Term:
        """Its probability, by name."""
        words = say("{}", self.of("p", events(case, self.model), self.seen))
        if self.total.is_Number:
            return tm.bare(self.probability(case))
        return self.named("w′", self.probability(case), words, tags=self._tags(case))

    def mean(self, scope: Scope, function: Callable[[Case], Term]) -> Term:
        values = ((case, function(case)) for case in self.cases(scope))
        pairs = ((self.weight(case), x) for case, x in values if x != 0)
        terms = (
            tm.Masked(x, w) if self.has_bounds and x.has(tm.ScalarNode) else _times(w, x) for w, x in pairs
        )
        return tm.Ordered(*terms, evaluate=False)

    def sections(self, answers: Sequence[Answer]) -> list[Section]:
        rows = [self.row(row.case, row.product, row.prior, row.likelihood) for row in self.rows]
        lines: list[Line] = [say(BAYES)] if self.has_prior else []
        lines += [definitions_of(x) for x in (*(row.likelihood for row in self.rows), self.total)]
        lines.append(self.table(self.symbols, rows))
        if len(self.variables) == 1 and len(self.rows) == 2 and self.has_prior:
            lines += self._with_odds(*self.rows)
        elif self.data or self.variables[1:]:
            lines += [line for answer in answers for line in answer.lines or self._marginal(answer.symbol)]
        return [Section(say(self.title, self.symbols), lines)]

    def _marginal(self, z: Term) -> list[Line]:
        """The rows added up for each value of one of several variables."""
        cases = self.cases([z]) if self.variables[1:] else []
        return [Equation(self.of("p", events(c, self.model), self.seen), self.probability(c)) for c in cases]

    def _with_odds(self, against: _Row, towards: _Row) -> list[Line]:
        """Bayes' rule for the second value, and its odds form. An exponential also gives log odds."""
        first, second = (events(row.case, self.model) for row in (against, towards))
        chance, other = self.of("p", second, self.seen), self.of("p", first, self.seen)
        lines: list[Line] = []
        if not all(row.product.is_Number for row in self.rows):
            shared = towards.prior if towards.prior == against.prior else ONE
            top, rest = (row._replace(prior=row.prior / shared).product for row in (towards, against))
            lines.append(Equation(chance, top / tm.Ordered(top, rest), "Bayes' rule"))
        if ZERO in (against.likelihood, towards.likelihood):
            return lines
        above, below = (self.names.opened(row.likelihood) for row in (towards, against))
        factor, exponent = ratio(above, below, self.names)
        prior_odds, likelihoods = towards.prior / against.prior, self.of_data(second) / self.of_data(first)
        words = say("for {} against {}", *second, *first)
        value = factor * sp.exp(exponent, evaluate=False) if exponent != 0 else factor
        tags = ["", str(*self.symbols)]
        bayes_factor = self.names.declare("BF", words, (), (ONE, ONE), value, tags=tags).symbol
        claim = Equation(likelihoods, bayes_factor)
        lines += [
            say("The ratio of the likelihoods is the Bayes factor {}.", bayes_factor).claiming(claim),
            say("The posterior odds are the prior odds times that."),
            Equation(chance / other, _times(prior_odds, bayes_factor)),
        ]
        if exponent == 0 or factor != 1:
            return lines
        data = [x for x in exponent.free_symbols if self.names.dependencies(x) & self.model.observed]
        is_linear = len(data) == 1 and _is_linear(exponent, *data)
        value = tm.Ordered(tm.log(prior_odds), exponent)
        log_odds = self.names.define(self.names.free("a", "eta"), value, "the log odds")
        linear = say(", which is linear in {}", *data) if is_linear else ""
        words = say("So the probability is the logistic function of their logarithm{}.", linear)
        return [*lines, words, Equation(chance, 1 / (1 + sp.exp(-log_odds)))]

    def working(self) -> list[Section]:
        if not self.has_joint and (self.data or not self.variables[1:]):
            return []
        lines = self.by_total_probability()
        if self.data:
            terms = (_times(row.prior, row.likelihood) for row in self.rows)
            lines.append(Equation(None, tm.Ordered(*terms, evaluate=False)))
            lines += [Equation(None, self.total)] if self.total.is_Number else []
        return [Section(say("Working for {}", self.symbols), lines)]


def _times(weight: Term, x: Term) -> Term:
    """In this order, and not worked out."""
    if 1 in (weight, x) or 0 in (weight, x) or _is_multiple(weight, x) or _is_multiple(x, weight):
        return weight * x
    return tm.Factors(tm.Bracketed(weight), tm.Bracketed(x))


def _is_multiple(number: Term, name: Term) -> bool:
    return bool(number.is_Number and name.is_Symbol)


def _is_linear(term: Term, x: Term) -> bool:
    if not term.has(x) or term == x:
        return True
    is_product = term.is_Mul and sum(factor.has(x) for factor in term.args) == 1
    is_sum = isinstance(term, sp.Add | tm.Bracketed | tm.Trace | tm.Transposed)
    return (is_product or is_sum) and all(_is_linear(part, x) for part in term.args)


def _is_short(likelihood: Term) -> bool:
    return tm.length(likelihood) <= LONGEST_CELL and not likelihood.has(sp.exp, tm.TermNode)
