"""Variable elimination as a teacher shows it: prior times likelihood, and completing the square."""

from dataclasses import dataclass

import sympy as sp

from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.document import Equation, Line, Of, Section, say
from gaussdsl.symbolic.gaussian.answers import normal_law
from gaussdsl.symbolic.gaussian.plate_elimination import (
    EliminationStep,
)
from gaussdsl.symbolic.gaussian.rows import square
from gaussdsl.symbolic.gaussian.updates import GaussianConditional
from gaussdsl.symbolic.linear import SymbolicRow
from gaussdsl.symbolic.names import Names
from gaussdsl.symbolic.terms import HALF, ONE, ZERO, Term, Transposed, bracketed


@dataclass
class PlateWorking:
    """`means` and `vars` are those of the posterior, and `seen` is what stands after the bar in p(z | y)."""

    steps: list[EliminationStep]
    means: dict[str, Term]
    vars: dict[str, Term]
    names: Names
    seen: tuple[Term, ...]

    def sections(self) -> list[Section]:
        """Each step of elimination as prior times likelihood, and completing the square."""
        steps, sections = self.steps, []
        for step in steps:
            lines = self._with_data(step) if step.likelihood else self._without_data(step.conditional)
            sections.append(Section(say("Working for {}", step.conditional.unknown.symbol), lines))
        if dependent := [s.conditional for s in reversed(steps) if s.conditional.linear.coefficients]:
            sections.append(Section(say("Working back"), self._working_back(dependent)))
        return sections

    def _working_back(self, conditionals: list[GaussianConditional]) -> list[Line]:
        words = (
            "Each conditional mean is linear in the unknowns that were left. So put their means in their "
            "place, and add the variance that they pass on to the conditional variance."
        )
        lines: list[Line] = [say(words)]
        for each in conditionals:
            name, u, given = each.unknown.name, each.unknown.symbol, self._given(each)
            lines += [
                Equation(Of("E", (u,), given), self.means[name]),
                Equation(Of("var", (u,), given), self.vars[name] * self.names.unit(each.scale)),
            ]
        return lines

    def _given(self, conditional: GaussianConditional, *others: Term) -> tuple[Term, ...]:
        return *others, *filter(None, [conditional.scale]), *self.seen

    def _law(self, conditional: GaussianConditional, mean: Term) -> Equation:
        given = self._given(conditional, *conditional.linear.coefficients)
        var = conditional.var * self.names.unit(conditional.scale)
        return normal_law(conditional.unknown.symbol, given, mean, var)

    def _without_data(self, conditional: GaussianConditional) -> list[Line]:
        u, law = conditional.unknown.symbol, self._law(conditional, conditional.mean)
        if "precision" not in conditional.var_forms:
            return [say("No data depends on {}, so the model itself gives its distribution.", u), law]
        # It is one part of a partitioned normal, given the other.
        density = Of("p", (u,), self._given(conditional, *conditional.linear.coefficients))
        mean, precision = conditional.forms["precision"], 1 / conditional.var_forms["precision"]
        h = sp.Add(*(precision * part for part in sp.Add.make_args(mean)))
        return [
            say(
                "Hold the other part fixed, and keep the terms of the joint exponent that have {} in them.", u
            ),
            _kernel(density, _quadratic(u, precision, h)),
            say("Complete the square. The coefficient of the square is a block of the precision."),
            _kernel(density, square(u - bracketed(mean), precision)),
            say(
                "This is the kernel of a normal distribution. Inverting by blocks gives the covariance form."
            ),
            law,
        ]

    def _with_data(self, step: EliminationStep) -> list[Line]:
        conditional, prior = step.conditional, step.prior
        u, others = conditional.unknown.symbol, tuple(conditional.linear.coefficients)
        mean = conditional.mean if others else self.means[conditional.unknown.name]
        if any(each.row.exact for each in step.likelihood) or (prior and prior.exact):
            words = (
                "Something here has no noise, so there is no square to complete. Condition on it directly."
            )
            return [say(words), self._law(conditional, mean)]
        factors, squares, h = self._factors(step)
        precision = 1 / conditional.var if conditional.precision is None else conditional.precision
        posterior = Of("p", (u,), (*others, *self.seen))
        return [
            *factors,
            say("Multiply the prior by the likelihood: the exponents add."),
            _kernel(posterior, squares),
            say("Collect the terms in {}. The coefficient of its square is the precision.", u),
            _kernel(posterior, _quadratic(u, precision, h)),
            say("Complete the square."),
            _kernel(posterior, square(u - bracketed(mean), precision)),
            say("This is the kernel of a normal distribution."),
            self._law(conditional, mean),
            *_conclusion(step),
        ]

    def _factors(self, step: EliminationStep) -> tuple[list[Line], Term, Term]:
        """The lines for the prior and the likelihood, their squares that read u, and h = sum a' w e."""
        prior, u, scale = step.prior, step.conditional.unknown.symbol, step.conditional.scale
        lines: list[Line] = []
        if scale is not None:
            words = "Every variance is a multiple of {}, so work in units in which it is 1."
            lines.append(say(words, self.names.unit(scale)))
        if prior:
            squares, h = _squared_error(prior), prior.precision * bracketed(prior.about(u)[1].term)
            density = _kernel(Of("p", (u,), tuple(prior.error.without(u).coefficients)), squares)
            lines += [say("Start from the prior, leaving out factors that are free of {}.", u), density]
        else:
            squares, h = ZERO, ZERO
            lines += [say("The prior is flat."), Equation(Of("p", (u,)), ONE, relation="∝")]
        sums = [grouping.total(_squared_error(row)) for row, _, grouping in step.likelihood]
        lines += [
            say("The likelihood is the product of the other factors in which {} appears.", u),
            _kernel(Of("likelihood", (u,)), sp.Add(*sums)),
        ]
        for k, (row, element, grouping) in enumerate(step.likelihood):
            if k in step.pooled:
                pooled, residual = step.pooled[k]
                words = "Split the sum of squares about the data's own estimate. Only one part has {} in it."
                split_sum = grouping.total(_squared_error(residual)) + _squared_error(pooled)
                lines += [say(words, u), Equation(sums[k], split_sum)]
                squares += _squared_error(pooled)
                h += _weighted_target(pooled, u)
            else:
                squares += sums[k]
                h += grouping.total(_weighted_target(row, element))
        return lines, squares, h


def _conclusion(step: EliminationStep) -> list[Line]:
    """The factor that is passed on to the other unknowns, or else the moral."""
    if passed := [row for row in step.leftovers if row.error.coefficients]:
        others = tuple(dict.fromkeys(tm.base(e) for row in passed for e in row.error.coefficients))
        squares = sp.Add(*(tm.total(_squared_error(row), row.plate) for row in passed))
        return [
            say("Integrating {} out leaves this factor for {}.", step.conditional.unknown.symbol, others),
            _kernel(Of("likelihood", others), squares),
        ]
    moral = "So precisions add, and the mean weighs the prior and the data each by its precision."
    return [say(moral)] if step.prior else []


def _squared_error(row: SymbolicRow) -> Term:
    """error' w error, with the sign of each coefficient outside its brackets."""
    parts = [row.error.constant]
    for element, c in row.error.coefficients.items():
        sign = tm.leading_sign(c, row.plate)
        parts.append(tm.scalarised(sign * bracketed(tm.scalarised(sign * c)) * element))
    return square(sp.Add(*parts), row.precision)


def _weighted_target(row: SymbolicRow, element: Term) -> Term:
    """a' w e, for the row `a element = e + noise`."""
    a, target = row.about(element)
    return Transposed(a) * row.precision * bracketed(target.term)


def _quadratic(u: Term, precision: Term, h: Term) -> Term:
    """u' L u - 2 u' h."""
    return square(u, precision) - 2 * tm.scalarised(Transposed(u) * bracketed(tm.scalarised(h)))


def _kernel(density: Of, squares: Term) -> Equation:
    """density ∝ exp(-squares / 2)."""
    return Equation(density, sp.exp(-HALF * bracketed(squares), evaluate=False), relation="∝")
