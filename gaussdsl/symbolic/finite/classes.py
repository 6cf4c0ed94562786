"""A finite variable for each row or group. The rows are independent, so Bayes' rule applies to each alone.

With the prior w and the likelihood b,  P(z[i] = k | y) = w[k] b[i](k) / Z[i]  and  p(y) = Π Z[i].
"""

import sympy as sp

from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.densities import product
from gaussdsl.symbolic.document import Equation, Line, Section, definitions_of, say
from gaussdsl.symbolic.finite.factors import chance, equals, simplified
from gaussdsl.symbolic.finite.hidden import HiddenVariable
from gaussdsl.symbolic.terms import ONE, ZERO, Term

INDEPENDENT = "No statement reads two elements of {}. So each, with its own data, is independent of the rest."


class ClassProbabilities:
    """The `posterior` of each element is its prior times its likelihood `b`, over their total `Z`."""

    def __init__(self, z: HiddenVariable) -> None:
        self.z, self.b, self.Z = z, ONE, ONE
        prior = z.named_prior(z.prior, "the prior probability", z.plate)
        if z.observed:
            likelihood = product(*(each.likelihood for each in z.emissions))
            self.b = z.named("b L e", likelihood, "the likelihood", z.plate, z.k)
            self.Z = z.total(z.summed(product(prior, self.b)), "the sum of prior times likelihood")
        self.posterior = product(prior, self.b) / self.Z
        self.evidence = tm.total(sp.log(self.Z), z.plate) if z.observed else ZERO
        lines = [z.range_of_values(), definitions_of(prior), *z.stated(self.b)]
        self.sections = [Section(say("The values of {}", z.element), lines, opening=True)]
        self.chance = self._shown(chance(z.element, z.k.symbol, z.seen))
        self.result = z.line(self.chance, self._shown(self.posterior), z.plate)
        self.answers = z.answers(self.posterior, [self.result])

    def _shown(self, term: Term) -> Term:
        """Of a binary variable, only the probability of 1 is shown."""
        return simplified(tm.substitute(term, {self.z.k.symbol: ONE} if self.z.is_binary else {}))

    def conditional(self) -> list[Line]:
        return [*self.sections[0].lines, self.result]

    def working(self) -> list[Section]:
        z, data, event = self.z, self.z.data(), equals(self.z.element, self.z.k.symbol)
        if not z.observed:
            return []
        joint, everything = product(z.p([event]), z.p(data, event)), list(map(sp.Symbol, z.observed))
        lines: list[Line] = [
            say("The data that reads {} is {}. Sum over its values.", z.element, tuple(data)),
            Equation(z.p(data, event), self.b),
            Equation(self.Z, z.p(data), defining=True),
            Equation(None, z.summed(joint), "the law of total probability"),
            Equation(None, z.names.opened(self.Z)),
            say(INDEPENDENT, tm.base(z.element)),
            Equation(self.chance, self._shown(z.p([event], *data))),
            Equation(None, self._shown(joint) / z.p(data), "Bayes' rule"),
            Equation(None, self.result.right),
            Equation(z.p(everything), tm.product_over(z.p(data), z.plate)),
            Equation(None, tm.product_over(self.Z, z.plate)),
        ]
        return [*self.sections, Section(say("Working for {}", tm.base(z.element)), lines)]
