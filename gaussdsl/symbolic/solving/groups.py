"""A finite variable for each group of some exact blocks, as in spike and slab for each coordinate.

Given z, the log evidence is a constant plus Σ log u[j](z[j]). So the groups are independent afterwards too,
P(z[j] = k | y) = u[j](k) / Z[j], and each group's other unknowns are mixtures with those weights.
"""

from dataclasses import replace

import sympy as sp

from gaussdsl.compiler import FiniteBlock, Part
from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.densities import log_terms, product
from gaussdsl.symbolic.document import Answer, Equation, Line, Of, Section, say
from gaussdsl.symbolic.finite import cases
from gaussdsl.symbolic.finite.factors import chance
from gaussdsl.symbolic.finite.hidden import HiddenVariable
from gaussdsl.symbolic.ops import log_factor
from gaussdsl.symbolic.solving.formulas import BlockFormulas
from gaussdsl.symbolic.terms import ONE, ZERO, NoFormula, Term
from gaussdsl.symbolic.translation import Translator

NOT_APART = "its elements are not independent given the data"


class GroupMixtures:
    """`formulas` are those `given` the part's one finite array, with it summed out. Or `NoFormula`."""

    def __init__(self, given: BlockFormulas, part: Part, model: Translator) -> None:
        program, self.names = model.program, model.names
        name, *others = part.integrated or [""]
        if others or name not in program.finite - model.observed or program.rank(name) != 1:
            raise NoFormula("it is not given one finite array")
        (draw, *_), pieces = program.variables[name].draws, model.is_in_pieces(name)
        if pieces or given.evidence is None or program.parents(name) & program.random or not model.observed:
            raise NoFormula(NOT_APART)
        self.z = z = HiddenVariable(FiniteBlock((name,), (draw,)), model.observed, model)
        constant, log_likelihood = self._parted(given.evidence - log_factor(draw, model))
        words = "the group's likelihood, up to a factor"
        b = z.named("L b e", cases.as_product(log_likelihood, self.names), words, z.plate, z.k)
        weight = product(z.named_prior(z.prior, "the prior probability", z.plate), b)
        total = z.total(z.summed(weight), "the sum of prior times likelihood")
        self.posterior = posterior = z.named("w′", weight / total, "the updated weight", z.plate, z.k)

        k = ONE if z.is_binary else z.k.symbol
        result = z.line(chance(z.element, k, z.seen), tm.substitute(posterior, {z.k.symbol: k}), z.plate)
        opening = say("The evidence has a factor for each group, so Bayes' rule applies to each alone.")
        lines = [say("{} {}", opening, z.range_of_values()), *z.stated(b), *z.stated(posterior), result]
        self.formulas = BlockFormulas(
            answers=[*z.answers(posterior, []), *map(self._mixed, given.answers)],
            evidence=constant + tm.total(sp.log(total), z.plate),
            before=[*given.before, Section(say("Posterior of {}", sp.Symbol(name)), lines)],
            after=given.after,
            steps=given.steps,
        )

    def _at_k(self, term: Term) -> Term:
        """With z[j] at the value k. It may read no other element of z."""
        z = self.z
        opened = cases.opened(term, {sp.Symbol(z.name): z.k.symbol}, self.names)
        found = tm.substitute(opened, {z.element: z.k.symbol})
        if z.name in self.names.dependencies(found):
            raise NoFormula(NOT_APART)
        return found

    def _parted(self, log: Term) -> tuple[Term, Term]:
        """(c, f), where log = c + Σ f(z[j])."""
        z, constant, each = self.z, ZERO, ZERO
        opened = tm.bare(cases.opened(log, {sp.Symbol(z.name): z.k.symbol}, self.names))
        terms = (sp.expand_mul(c * function, deep=False) for function, c in log_terms(opened).items())
        for term in sp.Add.make_args(sp.Add(*terms)):
            factor, total = term.as_independent(sp.Symbol(z.name), as_Add=False)
            if total == 1:
                constant += term
            elif type(total) is tm.Total and total.range[1:] == z.plate[0][1:]:
                each += factor * self._at_k(tm.placed(total.args[0], (total.range,), tm.indices(z.plate)))
            else:
                raise NoFormula(NOT_APART)
        return constant, each

    def _mixed(self, answer: Answer) -> Answer:
        """The mean Σ w m and the variance Σ w (v + (m − mean)²). Any other answer stays given z."""
        z, moments = self.z, (answer.mean, answer.var)
        if answer.plate != z.plate or None in moments or not answer.symbol.is_commutative:
            return replace(answer, given=(z.name,))
        m, v = map(self._at_k, moments)
        words = say("the mean of {}", answer.symbol)
        value = z.summed(product(self.posterior, m))
        mean = self.names.define(answer.name, value, words, z.plate, mark="hat", tags=["", "mix"])
        var = z.summed(product(self.posterior, tm.Ordered(v, tm.Bracketed(tm.Ordered(m, -mean)) ** 2)))
        claim, line = (
            Equation(Of(operator, [answer.symbol], z.seen), x, plate=z.plate, ranged=False)
            for operator, x in (("E", mean), ("var", var))
        )
        summary = say("It is a mixture of those over {}, with the updated weights.", z.element)
        lines: list[Line] = [answer.lines[0], summary.claiming(claim), line]
        return Answer(answer.name, answer.symbol, z.plate, mean=mean, var=var, lines=lines)
