"""Variable elimination as a teacher shows it: prior times likelihood, and completing the square."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import NamedTuple, Protocol

import networkx as nx
import sympy as sp

from gaussdsl.program import Draw
from gaussdsl.symbolic import matrices as mx
from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.document import Equation, IntegralTerm, Line, Of, Section, Sentence, proportional, say
from gaussdsl.symbolic.gaussian.answers import normal_law
from gaussdsl.symbolic.gaussian.elimination import EliminationStep, unknowns_in
from gaussdsl.symbolic.gaussian.pooling import GroupedRow
from gaussdsl.symbolic.gaussian.rows import SymbolicRows
from gaussdsl.symbolic.gaussian.updates import Weights
from gaussdsl.symbolic.linear import Linear, SymbolicRow, Unknown
from gaussdsl.symbolic.terms import ONE, Plate, Term, Transposed, bracketed
from gaussdsl.symbolic.working.completing_square import SquareWorking
from gaussdsl.symbolic.working.kernels import (
    Exponent,
    averaging_words,
    defined_as,
    equalities,
    introduced,
    on_log_scale,
)
from gaussdsl.symbolic.working.likelihoods import Likelihoods, members, symbols
from gaussdsl.symbolic.working.partition import conditioning

LONGEST_AVERAGED = 7  # `length` of a conditional mean that is written out within E(... | y)


class MarginalMoments(Protocol):
    """What back-substitution gives."""

    @property
    def means(self) -> Mapping[str, Term]: ...
    @property
    def vars(self) -> Mapping[str, Term]: ...
    def expected(self, term: Term) -> Term: ...
    def variance(self, linear: Linear, plate: Plate) -> Term: ...


class CompletedSquare(NamedTuple):
    """precision (u - mean)^2 for the unknown's generic element, in units of its `scale`."""

    unknown: Unknown
    square: Term
    precision: Term
    scale: Term


@dataclass
class PlateWorking:
    """The `steps` that eliminate the unknowns from the `rows`, and what back-substitution made of them.

    `seen` is what stands after the bar in p(z | y).
    """

    system: SymbolicRows
    rows: list[SymbolicRow]
    steps: list[EliminationStep]
    seen: tuple[Term, ...]
    moments: MarginalMoments

    def __post_init__(self) -> None:
        self.barren = list(takewhile(lambda step: not step.likelihood, self.steps))  # no data depends on them
        informed = self.steps[len(self.barren) :]
        self.likelihoods = Likelihoods(self.system, self.rows, self.barren, informed)
        self.passed_on: set[Term] = set()  # the kernels that earlier sections ended with
        self.informed = [_StepWorking(step, self) for step in self._in_reading_order(informed)]

    def sections(self) -> list[Section]:
        """The unknowns that the data bears on, the way back through them, and then the predictions."""
        sections = [Section(each.title, each.with_data()) for each in self.informed]
        if dependent := [each for each in reversed(self.informed) if each.others]:
            words = (
                "Each conditional mean is linear in the unknowns that it is given, so averaging over those "
                "leaves a normal distribution. The laws of total expectation and variance give its moments."
            )
            lines = [say(words), *(line for each in dependent for line in each.averaged())]
            sections.append(Section(say("Working back"), lines))
        barren = [_StepWorking(step, self) for step in reversed(self.barren)]
        barren.sort(key=lambda each: bool(each.others))
        sections += [Section(each.title, each.without_data()) for each in barren]
        return [Section(each.title, on_log_scale(each.lines, self.system.log_normal)) for each in sections]

    def _in_reading_order(self, informed: list[EliminationStep]) -> list[EliminationStep]:
        """The steps in the model's order, as far as each follows those whose results it uses."""
        steps = {step.conditional.unknown.name: step for step in informed}
        uses = nx.DiGraph({name: [] for name in steps})
        for name, step in steps.items():
            for linear in [step.conditional.linear, *(row.error for row in step.leftovers)]:
                uses.add_edges_from((name, later) for later in unknowns_in(linear, steps))
        rank = self.system.names.rank
        return [steps[name] for name in nx.lexicographical_topological_sort(uses, key=rank.__getitem__)]

    def joint_rows(self) -> list[SymbolicRow]:
        """The model's own rows, but for those of predictions, which integrate to 1."""
        barren = {step.conditional.unknown.name for step in self.barren}
        return [row for row in self.rows if row.owner not in barren]

    @property
    def has_exact_rows(self) -> bool:
        """Whether the unknowns lack a joint density."""
        return any(row.exact for row in self.joint_rows())


class _StepWorking:
    """The working for one unknown u, given the `others` that are eliminated after it."""

    def __init__(self, step: EliminationStep, whole: PlateWorking) -> None:
        self.step, self.whole, self.conditional = step, whole, step.conditional
        self.system, self.names = whole.system, whole.system.names
        self.unknown, self.u = self.conditional.unknown, self.conditional.unknown.symbol
        self.others = tuple(self.conditional.linear.coefficients)
        self.exponent = Exponent(self.names.unit(self.conditional.scale))
        self.seen = (*filter(None, [self.conditional.scale]), *whole.seen)
        self.given = (*self.others, *self.seen)
        self.mean = self.conditional.mean if self.others else whole.moments.means[self.unknown.name]
        var = self.conditional.var if self.others else whole.moments.vars[self.unknown.name]
        self.square = SquareWorking(step, self.system, self.given, self.mean, var)
        rows = [step.prior, *(each.row for each in step.likelihood)]
        self._is_exact = any(row.exact for row in rows if row)
        self.rule = whole.likelihoods.rules.get(self.unknown.name)

    @property
    def title(self) -> Sentence:
        if self.conditional.scale is None:
            return say("Working for {}", self.u)
        return say("Working for {}, given {}", self.u, self.conditional.scale)

    def _law(self, mean: Term, var: Term) -> Equation:
        return normal_law(self.u, self.given, mean, var * self.exponent.unit)

    def _opening(self) -> list[Line]:
        if self.unknown.name not in self.system.log_normal:
            return []
        return [say("This unknown is log-normal, so work with {}, which is normal.", self.u)]

    # An unknown that no data depends on

    def without_data(self) -> list[Line]:
        law, name = self._law(self.conditional.mean, self.conditional.var), self.unknown.name
        draw = self.system.statements_of(name)[0] if name in self.system.unknowns else None
        if isinstance(draw, Draw) and len(draw.targets) > 1:
            lines = conditioning(draw, self.conditional, self.given, law, self.system)
        elif self.others and self.whole.seen:
            words = "No data depends on {}. So given {}, it keeps the distribution that the model gives it."
            lines = [say(words, self.u, self.others), law]
        elif self.whole.seen:
            lines = [say("No data depends on {}, so it keeps its prior.", self.u), law]
        else:
            lines = [say("Start from the distribution that the model gives {}.", self.u), law]
        if self.others:
            lines += [averaging_words(self.others), *self.averaged()]
        return [*self._opening(), *lines]

    def averaged(self) -> list[Line]:
        """E(u) = E(E(u | others)), and var(u) = var(u | others) + var(E(u | others))."""
        moments, conditional, unit = self.whole.moments, self.conditional, self.exponent.unit
        mean, var, size = moments.means[self.unknown.name], moments.vars[self.unknown.name], self.unknown.size
        own = conditional.var if conditional.var == 0 else mx.broadcast(conditional.var * unit, (size, size))
        passed = moments.variance(conditional.linear, self.unknown.plate)
        is_long = self.step.likelihood and tm.length(conditional.mean) > LONGEST_AVERAGED
        inner = self.square.centre if is_long and not self._is_exact else conditional.mean
        by_expectation = [Of("E", [inner], self.seen), moments.expected(conditional.mean)]
        by_variance = [tm.Ordered(own, Of("var", [inner], self.seen))]
        if unit.is_commutative or var.is_commutative:  # or else it is no multiple of the unknown covariance
            by_variance.append(tm.Ordered(own, passed) if unit == 1 else var * unit)
        return [
            *self._moment("E", mean, by_expectation),
            *self._moment("var", var if unit == 1 else by_variance[-1], by_variance),
        ]

    def _moment(self, operator: str, value: Term, rights: list[Term]) -> list[Line]:
        """The moment's name is on the left, if it has one of its own."""
        if defined_as(value, self.names) != value and value not in rights:
            return introduced(value, rights, self.names)
        return equalities(Of(operator, [self.u], self.seen), *rights, value)

    # An unknown with data

    def with_data(self) -> list[Line]:
        step = self.step
        if not step.likelihood:
            words = "What is left of the likelihood is free of {}, so it keeps its prior."
            return [*self._opening(), say(words, self.u), self._law(self.mean, self.conditional.var)]
        if self._is_exact:
            return [*self._opening(), *self._without_noise()]
        return [*self._opening(), *self._factors(), *self.square.lines(), *self._conclusion()]

    @property
    def completed(self) -> CompletedSquare:
        precision = self.square.precision
        square = self.exponent.square(self.u - bracketed(self.square.centre), precision)
        return CompletedSquare(self.unknown, square, precision, self.conditional.scale)

    def _without_noise(self) -> list[Line]:
        u, weights, prior = self.u, self.conditional.weights, self.step.prior
        lines: list[Line]
        if self.conditional.var == 0:
            lines = [say("A relation with no noise fixes {} exactly, so there is no square to complete.", u)]
        elif weights and prior and len(self.step.likelihood) == 1:
            lines = self._regression(weights, prior)
        else:
            words = (
                "Combine the factors that have noise first: their precisions add. Then condition that normal "
                "on the exact relation. Its mean moves by the gain times the amount by which it misses."
            )
            lines = [say(words)]
        lines.append(self._law(self.mean, self.conditional.var))
        passed = [row for row in self.step.leftovers if row.error.coefficients]
        if passed and self.rule and not any(row.exact for row in self.rule.rows):
            words = "With that in the place of {}, what is left is a factor for {}."
            if self.conditional.var != 0:
                words = "Averaging over {} leaves a factor for {}."
            lines += [say(words, u, _read_by(passed)), self._passed_on()]
        return lines

    def _regression(self, weights: Weights, prior: SymbolicRow) -> list[Line]:
        """Conditioning N(m, v) on a u = e. The gain K makes cov(u - K a u, a u) = v a' - K a v a' zero."""
        (a, target), K, v = weights.data.about(self.u), weights.gain, prior.var
        fixed, cov = mx.scalarised(a * self.u), v * Transposed(a)
        remainder = tm.Ordered(self.u, -K * bracketed(fixed))
        words = "The value of {} is known exactly. Choose the gain so that {} is uncorrelated with it."
        independent = (
            "Jointly normal variables that are uncorrelated are independent. So that remainder keeps its "
            "prior mean and variance, and adding back {} gives the distribution of {}."
        )
        return [
            say(words, fixed, remainder),
            *equalities(K * bracketed(mx.scalarised(a * cov)), cov),
            say(independent, K * bracketed(target.term), self.u),
        ]

    def _factors(self) -> list[Line]:
        """The lines that lead up to the posterior's kernel."""
        step, u, exponent, rule = self.step, self.u, self.exponent, self.rule
        squares = exponent.group_total(step.likelihood)
        prior = exponent.squared_error(step.prior) if step.prior else tm.ZERO
        lines: list[Line] = [*self._prior(prior), *self._likelihood(squares)] if rule else []
        pooled = ((step.likelihood[k], *pair) for k, pair in step.pooled.items())
        splits = [self._split(grouped, row, rest) for grouped, row, rest in pooled if rest.error.term != 0]
        if not rule:
            lines.append(say("Keep the factors of the joint density that have {} in them.", u))
            if splits:
                lines.append(proportional(Of("p", [u], self.given), exponent.kernel(prior + squares)))
        if splits:
            words = "Split the sum of squares about the data's own estimate. Only one part has {} in it."
            lines += [say(words, u), *splits]
        if rule and step.prior:
            lines.append(say("Multiply the prior by the likelihood: the exponents add."))
        elif splits:
            lines.append(say("The other part goes into the constant."))
        elif rule:
            lines.append(say("With a flat prior, the posterior is proportional to the likelihood."))
        return lines

    def _prior(self, squares: Term) -> list[Line]:
        assert self.rule
        if self.rule.prior is None:
            return [say("The prior is flat."), proportional(Of("p", [self.u]), ONE)]
        words = say("Start from the prior, leaving out factors that are free of {}.", self.u)
        variable = self.system.program.variables.get(self.unknown.name)
        partners = variable.partners if variable else ()
        if given := tuple(each for each in self.rule.prior.given if tm.base(each).name in partners):
            words = say("Start from the joint prior, conditioned on {} as any normal vector is.", given)
        return [words, proportional(self.rule.prior, self.exponent.kernel(squares))]

    def _likelihood(self, squares: Term) -> list[Line]:
        assert self.rule
        line = proportional(self.rule.element, self.exponent.kernel(squares), self.u)
        if line.right in self.whole.passed_on:
            return [say("The likelihood is {}, as found above.", line.left).claiming(line)]
        words = say("Write the likelihood as a function of {}.", self.u)
        log_normal = self.system.program.log_normal
        if positive := [y for y in self.rule.element.subjects if str(tm.base(y)) in log_normal]:
            logs = tuple(y if str(tm.base(y)) in self.system.log_normal else sp.log(y) for y in positive)
            words = say("{} It is that of {}, since the Jacobian is free of {}.", words, logs, self.u)
        return [words, line]

    def _split(self, grouped: GroupedRow, pooled: SymbolicRow, residual: SymbolicRow) -> Equation:
        """The sum of squares as the pooled row's and the residuals', without a weight that all share."""
        row, _, grouping = grouped
        shared, _, _ = tm.separate(tm.substitute(row.precision, grouping.within), grouping.over)
        shared = sp.Mul(*shared.args_cnc()[0])
        whole, rest = (grouping.total(self.exponent.squared_error(each)) for each in (row, residual))
        return Equation(whole / shared, self.exponent.squared_error(pooled) / shared + rest / shared)

    # What is passed on to the other unknowns

    def _conclusion(self) -> list[Line]:
        passed = [row for row in self.step.leftovers if row.error.coefficients]
        if not passed:
            return []
        u, plate, exponent = self.u, self.unknown.plate, self.exponent
        rest = self.step.leftovers[len(self.step.pooled) :]
        lines: list[Line] = []
        if any(row.error.coefficients for row in rest):
            squares = exponent.group_total(self.square.rows)
            completed = self.completed.square
            if all(row.plate == plate for row in rest):
                split = Equation(squares, tm.Ordered(completed, *map(exponent.squared_error, rest)))
            else:
                parts = tm.Ordered(tm.total(completed, plate), exponent.total(rest))
                split = Equation(tm.total(squares, plate), parts)
            words = "Completing the square left a remainder that is free of {}, but not of {}."
            lines += [say(words, u, _read_by(rest)), split]
        if not self.rule:
            words = "The square in {} integrates to a constant, so the rest of the exponent is left for {}."
            return [*lines, say(words, u, _read_by(passed))]
        rule, variables = self.rule, symbols(self.system, members(self.system, self.step))
        integrand = tm.Factors(rule.whole, rule.whole_prior) if rule.whole_prior else rule.whole
        words = "Integrate {} out. The square gives only a constant, and the rest is a factor for {}."
        return [
            *lines,
            say(words, tuple(variables), _read_by(rule.rows)),
            Equation(rule.marginal, IntegralTerm(integrand, *variables)),
            replace(self._passed_on(), left=None),
        ]

    def _passed_on(self) -> Equation:
        """The marginal likelihood, as a function of the other unknowns."""
        assert self.rule
        rows = self.rule.rows
        if any(tm.subscripts(row.scale or ONE) for row in rows):  # each group has a variance of its own
            scaled = (replace(row, weight=row.precision / self.names.unit(row.scale)) for row in rows)
            kernel = Exponent().kernel(Exponent().total(scaled))
        else:
            kernel = self.exponent.kernel(self.exponent.total(rows))
        self.whole.passed_on.add(kernel)
        marginal = self.rule.marginal
        unknowns = {*self.system.unknowns, *self.whole.moments.means}
        varying = (each for each in (*marginal.subjects, *marginal.given) if str(each) in unknowns)
        return proportional(marginal, kernel, *varying)


def _read_by(rows: Iterable[SymbolicRow]) -> tuple[Term, ...]:
    """The unknowns that the rows read, by name."""
    return tuple(dict.fromkeys(tm.base(element) for row in rows for element in row.error.coefficients))
