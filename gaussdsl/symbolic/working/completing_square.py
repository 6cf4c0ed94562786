"""Completing the square for one unknown, and the steps from there to the other forms of its moments."""

from collections.abc import Collection, Mapping
from functools import cached_property

import sympy as sp

from gaussdsl.symbolic import matrices as mx
from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.cancelling import divided, inverse
from gaussdsl.symbolic.document import Equation, Line, Of, proportional, say
from gaussdsl.symbolic.gaussian.answers import MOST_WITH_FORMS, normal_law
from gaussdsl.symbolic.gaussian.elimination import EliminationStep
from gaussdsl.symbolic.gaussian.pooling import GroupedRow, normal_equation
from gaussdsl.symbolic.gaussian.rows import SymbolicRows
from gaussdsl.symbolic.gaussian.updates import Weights
from gaussdsl.symbolic.linear import SymbolicRow
from gaussdsl.symbolic.terms import ONE, Term, Transposed, bare, bracketed
from gaussdsl.symbolic.working.kernels import Exponent, defined_as, equalities, introduced, logged, words_for


class SquareWorking:
    """From the exponent u' L u - 2 u' h to N(L^-1 h, L^-1), in the `unit` that the update cancelled.

    `mean` and `var` are the moments as the results have them, and `given` is all that they are given.
    """

    def __init__(
        self, step: EliminationStep, system: SymbolicRows, given: tuple[Term, ...], mean: Term, var: Term
    ) -> None:
        self.step, self.conditional, self.system, self.names = step, step.conditional, system, system.names
        self.unknown, self.u = self.conditional.unknown, self.conditional.unknown.symbol
        self.given, self.mean, self.var, self.unit = given, mean, var, self.conditional.unit
        self.is_conditional = bool(self.conditional.linear.coefficients)
        self.exponent = Exponent(self.unit * self.names.unit(self.conditional.scale))
        self.prior = step.prior and step.prior.in_units(self.unit)

    @cached_property
    def rows(self) -> list[GroupedRow]:
        """Those that the posterior's kernel is made of: the prior's, and the data's once it is pooled."""
        step, plate = self.step, self.unknown.plate
        rows = [GroupedRow.of(step.prior, self.u, plate)] if step.prior else []
        for k, grouped in enumerate(step.likelihood):
            rows.append(GroupedRow.of(step.pooled[k][0], self.u, plate) if k in step.pooled else grouped)
        return rows

    @cached_property
    def _coefficients(self) -> tuple[Term, Term]:
        """L and h."""
        sides = [(*row.about(u), row.in_units(self.unit).precision, group) for row, u, group in self.rows]
        equations = [normal_equation(a, w, target.term, grouping) for a, target, w, grouping in sides]
        total, h = (sp.Add(*side) for side in zip(*equations, strict=True))
        precision = self.conditional.precision
        if precision is None and self.is_conditional:
            return total, h
        return divided(precision or inverse(self.conditional.var), inverse(self.unit)), h

    @property
    def precision(self) -> Term:
        """With the unit put back."""
        return self._coefficients[0] * inverse(self.unit)

    @property
    def _ratio(self) -> Term:
        L, h = self._coefficients
        return inverse(L) * bracketed(h)

    @property
    def _measures_directly(self) -> bool:
        return all(row.about(element)[0] == 1 for row, element, _ in self.rows)

    @property
    def _is_complete(self) -> bool:
        """Whether the exponent is one square in u to begin with, as under a flat prior."""
        return len(self.rows) == 1 and self.rows[0].grouping.trivial and self._measures_directly

    @cached_property
    def centre(self) -> Term:
        """The conditional mean, by name unless it needs none."""
        if self._is_complete or not self.is_conditional:
            return self.mean
        unknown, value = self.unknown, logged(self._ratio, self.system.log_normal)
        words = say("the conditional mean of {}", unknown.subject)
        tags = ["", unknown.name] if unknown.plate else [unknown.name]
        return self.names.declare("m", words, unknown.plate, mx.shape(self.u), value, tags=tags).symbol

    def _posterior(self, squares: Term) -> Equation:
        return proportional(Of("p", [self.u], self.given), self.exponent.kernel(squares))

    def lines(self) -> list[Line]:
        u, exponent, (L, h) = self.u, self.exponent, self._coefficients
        start = self._posterior(exponent.group_total(self.rows, self.unit))
        end: list[Line] = [
            say("This is the kernel of a normal distribution."),
            normal_law(u, self.given, self.centre, inverse(L) * exponent.unit),
        ]
        if self._is_complete:
            return [start, *end]
        collect = "Collect the terms in {}."
        if exponent.unit == 1:
            collect += " The coefficient of the quadratic term is the precision."
        centre = "the linear coefficient over the quadratic one"
        if not L.is_commutative:
            centre = "the inverse of the quadratic coefficient times the linear one"
        means = self._other_means()
        has_only_data = not (self.is_conditional or self.system.block.constraints)
        if self.prior and has_only_data and self._measures_directly:
            moral = "So precisions add, and the mean weighs the prior and the data each by its precision."
            end.append(say(moral))
        return [
            start,
            say(collect, u),
            self._posterior(exponent.square(u, L) - 2 * exponent.product(u, h)),
            say("Complete the square. Its centre is {}.", centre),
            *introduced(self.centre, [self._ratio], self.names, defined=not means),
            self._posterior(exponent.square(u - bracketed(self.centre), L)),
            *end,
            *means,
            *self._other_variances(),
        ]

    # The other forms

    def _shown(self, forms: Mapping[str, Term]) -> list[tuple[Term, str]]:
        """Those that the results show, but for the one that completing the square gave."""
        if len(self.system.unknowns) > MOST_WITH_FORMS:
            return []
        left_out = {"precision", *self.conditional.repeats}
        return [(value, f"{form} form") for form, value in forms.items() if form not in left_out]

    def _other_means(self) -> list[Line]:
        conditional, weights = self.conditional, self.conditional.weights
        rights = [*self._shown(conditional.forms), (defined_as(self.mean, self.names), "")]
        has_slopes = set(self.names.used([conditional.linear.term])) - set(self.names.used([self._ratio]))
        if self.is_conditional and has_slopes and not weights:
            rights.append((conditional.linear.term, ""))
        rights = [(value, note) for value, note in rights if bare(value) != bare(self._ratio)]
        if not rights:
            return []
        if not (weights and self.prior) or "gain" in conditional.repeats:
            words = say("The mean is linear in the other unknowns.")
            return [words, *equalities(self.centre, *rights)] if self.is_conditional else []
        weights = weights._replace(data=weights.data.in_units(self.unit))
        m, e = self.prior.about(self.u)[1].term, weights.data.about(self.u)[1].term
        if weights.shrinkage is None:
            lines, of_prior = self._gain(weights, self.prior)
            blend = tm.Bracketed(of_prior) * bracketed(m) + weights.gain * bracketed(e)
            rights.insert(0 if m != 0 else len(rights), (blend, ""))
        else:
            lines = self._scalar_weights(weights, self.prior, [value for value, _ in rights])
            blend = weights.shrinkage * bracketed(m) + weights.gain * bracketed(e)
            others = ((value, "" if note == "weighted form" else note) for value, note in rights)
            rights = [(blend, "weighted form"), *others]
        return lines + equalities(self.centre, *rights)

    def _scalar_weights(self, weights: Weights, prior: SymbolicRow, forms: Collection[Term]) -> list[Line]:
        """The gain K = a w / L, and the shrinkage factor B = (1/v) / L if one of the `forms` needs it."""
        (a, _), K, B, L = weights.data.about(self.u), weights.gain, weights.shrinkage, self._coefficients[0]
        gain = introduced(K, [_over(a * weights.data.precision, L)], self.names)
        if prior.about(self.u)[1].term == 0 and not any(form.has(B) for form in forms):
            return [say("Name the weight that the mean gives to the data."), *gain]
        one = Equation(tm.Ordered(B, K * a), ONE)
        return [
            say("Name the weights that the mean gives to the data and to the prior."),
            *gain,
            *introduced(B, [_over(prior.precision, L)], self.names),
            say("Rewrite the mean with them. They are tied by {} = 1.", one.left).claiming(one),
        ]

    def _gain(self, weights: Weights, prior: SymbolicRow) -> tuple[list[Line], Term]:
        """The gain K = L^-1 a' w, and the prior's weight L^-1 v^-1 = I - K a."""
        a, _ = weights.data.about(self.u)
        w, K, L = weights.data.precision, weights.gain, self._coefficients[0]
        of_data, written, size = inverse(L) * Transposed(a) * w, defined_as(K, self.names), self.unknown.size
        lines: list[Line] = []
        if written != K:
            lines += [say("Name the weight that the mean gives to the data.")]
            lines += introduced(K, [of_data], self.names, defined=False)
        if bare(written) != bare(of_data):
            spread = tm.Bracketed(tm.Ordered(inverse(w), mx.scalarised(a * prior.var * Transposed(a))))
            lines += [
                say("For the matrix inversion lemma, multiply out each side of this line."),
                Equation(L * prior.var * Transposed(a), Transposed(a) * w * spread),
                say("So the data's weight needs only the inverse of that bracket."),
                Equation(of_data if written == K else K, written),
            ]
        of_prior = tm.Ordered(mx.broadcast(ONE, (size, size)), -K * a)
        words = "As precisions add, the prior's weight is the rest. That gives the mean and the variance."
        return [*lines, say(words), Equation(inverse(L) * prior.precision, of_prior)], of_prior

    def _other_variances(self) -> list[Line]:
        weights, var, found = self.conditional.weights, self.var, inverse(self.precision)
        rights = [*self._shown(self.conditional.var_forms), (defined_as(var, self.names), "")]
        is_weight = weights and var in (weights.gain, weights.shrinkage)
        if is_weight or all(bare(value) == bare(found) for value, _ in rights):
            return []
        if defined_as(var, self.names) == var:
            return equalities(found, *((value, note or "the variance") for value, note in rights))
        return equalities(var, (found, words_for(var, self.names)), *rights)


def _over(part: Term, whole: Term) -> Term:
    """part/whole, where a part that is a ratio itself stays in one piece."""
    return (part if sp.denom(part) == 1 else tm.Bracketed(part)) / whole
