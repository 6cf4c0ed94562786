"""The working of a conjugate update: prior times likelihood, then a new draw and the evidence.

Each density is a kernel over its normalising constant, which is therefore the kernel's integral.
"""

from dataclasses import replace

import sympy as sp

from gaussdsl.compiler import Child
from gaussdsl.families import DISTRIBUTIONS, PAIRS
from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.densities import density, kernel, product, quotient
from gaussdsl.symbolic.document import (
    Answer,
    Equation,
    IntegralTerm,
    Line,
    Of,
    Section,
    proportional,
    say,
)
from gaussdsl.symbolic.linear import Grouping
from gaussdsl.symbolic.solving.conjugate import ChildTerms, ConjugateUpdate
from gaussdsl.symbolic.terms import Term
from gaussdsl.symbolic.translation import observed_indicator


class ConjugateWorking:
    """What `--steps` shows for an update. A variance's normal children have theirs in `scale_working`."""

    def __init__(self, update: ConjugateUpdate) -> None:
        self.update, self.ops, self.name, self.theta = update, update.ops, update.name, update.theta
        self.translator, self.program = update.translator, update.translator.program

    def integrals(self) -> list[Section]:
        """Those that give each child's predictive, and the evidence."""
        children = filter(self.update.has_next, self.update.observed)
        sections = [Section(say("Working for a new {}", _symbol(c)), self._predictive(c)) for c in children]
        return [*sections, Section(say("Working for the evidence of {}", self._data), self._evidence())]

    # What is conditioned on

    @property
    def _data(self) -> tuple[Term, ...]:
        return tuple(sp.Symbol(name) for name in self.update.block.names if name in self.update.known)

    @property
    def _given(self) -> tuple[Term, ...]:
        """The random variables that the block reads and takes as known, such as each row's class."""
        names = self.update.block.names
        read = set().union(*map(self.program.parents, names)) & self.program.random
        return tuple(sp.Symbol(name) for name in self.program.variables if name in read and name not in names)

    def _prior_of(self, theta: Term) -> Term:
        parents = self.program.parents(self.name)
        return Of("p", (theta,), [each for each in self._given if each.name in parents])

    @property
    def _likelihood(self) -> Term:
        return Of("p", self._data, (sp.Symbol(self.name), *self._given))

    # The likelihood

    def _children(self) -> list[Child]:
        """The observed children, with the normal ones, if each observation has a density of its own."""
        update, scaled = self.update, self.update.block.scaled
        children = list(update.observed)
        for name in scaled.members if scaled else ():
            assert scaled
            variable, rank = self.program.variables[name], update.conjugacy.prior.rank
            if name not in update.known and name in self.program.leaves:
                continue
            draw = variable.draws[0] if len(variable.statements) == len(variable.draws) == 1 else None
            if name not in update.known or not draw or draw not in scaled.scales or draw.targets[1:]:
                return []
            pair = next(p for p in PAIRS if p.conjugacy is update.conjugacy and p.child is draw.distribution)
            if draw.targets[0].rank != pair.rank or draw.params["var"].rank != rank:
                return []
            children.append(Child(draw, pair, scaled.scales[draw]))
        return [] if scaled and scaled.constraints else children

    def _log_density(self, child: Child, one: ChildTerms) -> Term:
        """That of one observation. A normal vector's is put together from its pair's base and kernel."""
        update, pair, theta = self.update, child.pair, one.parent
        if theta.is_commutative or update.categories:
            argument = pair.argument(update.component(theta), one.multiplier, one.others)
            params = {**one.others, pair.parameter: argument}
            y = update.component(one.y)
            support = self.ops.log_support(pair.child, y, params) if pair.fixed else 0
            return self.ops.log_density(pair.child, y, params) + support
        statistics = pair.statistics(self.ops, one.y, one.multiplier, **one.others)
        base = pair.log_base(self.ops, one.y, one.multiplier, **one.others)
        return base + update.conjugacy.log_kernel(self.ops, theta, update.prior, statistics)

    def _product_over(self, child: Child) -> Term:
        """The densities of the observations that read the generic element of theta."""
        one = self.update.observation(child)
        grouping = Grouping(one.plate, one.parent, self.update.plate)
        factor = density(self._log_density(child, one), self.name)
        chosen = observed_indicator(self.translator, _symbol(child).name, one.plate)
        factor, chosen = (tm.substitute(each, grouping.renaming) for each in (factor, chosen))
        factor = tm.substitute(factor, grouping.within)
        if chosen * grouping.selector != 1:
            factor = sp.Pow(tm.Bracketed(factor), chosen * grouping.selector)
        return tm.product_over(factor, grouping.over)

    def _log_likelihood(self) -> Term:
        """Its kernel."""
        update = self.update
        return update.conjugacy.log_kernel(self.ops, update.element, update.prior, tuple(update.totals))

    def _likelihood_lines(self) -> list[Line]:
        update, theta, varying, children = self.update, self.theta, (self.theta,), self._children()
        collected = Equation(None, kernel(self._log_likelihood(), self.name), relation="∝", varying=varying)
        if not children:
            lines = update.of_normals.lines() if update.of_normals else []
            if lines and not update.observed:
                return lines
            words = "Multiply the densities of all the data, and collect the factors in {}."
            return [*lines, say(words, theta), replace(collected, left=self._likelihood)]
        whole = product(*map(self._product_over, children))
        relation = "∝" if self.update.plate else "="
        first = Equation(self._likelihood, whole, relation=relation, varying=varying)
        if len(children) > 1 or self.update.observation(children[0]).plate != self.update.plate:
            words = "The likelihood is the product of the observations' densities. Collect its factors in {}."
        else:
            words = "The likelihood is the density of the observation, as a function of {}."
        return [say(words, theta), first, *([] if whole == collected.right else [collected])]

    # The three results

    def posterior(self) -> list[Section]:
        update, theta = self.update, self.theta
        prior, _ = self.ops.log_kernel(update.conjugacy.prior, update.element, update.prior)
        updated, _ = self.ops.log_kernel(update.family, update.element, update.updated)
        both = kernel(prior + self._log_likelihood(), self.name)
        lines: list[Line] = [
            say("Start from the prior, leaving out factors that are free of {}.", theta),
            proportional(self._prior_of(theta), kernel(prior, self.name)),
            *self._likelihood_lines(),
            say("By Bayes' rule, multiply the prior by the likelihood."),
            proportional(Of("p", (theta,), update.seen), both),
        ]
        if both != kernel(updated, self.name):  # it takes more than adding exponents
            lines.append(proportional(None, self._posterior_kernel()))
        lines += [say("This is the kernel of the {} family.", update.law.right.family), update.law]
        totals = zip(update.prior, update.totals, strict=False)
        is_added = all(update.updated[key] == update.prior[key] + total for key, total in totals)
        if is_added and update.is_proper:
            lines.append(say("So the prior acts as data seen earlier, and the real data's totals add to it."))
        return [Section(say("Working for {}", theta), lines)]

    def _posterior_kernel(self) -> Term:
        update = self.update
        return kernel(self.ops.log_kernel(update.family, update.element, update.posterior)[0], self.name)

    def _evidence(self) -> list[Line]:
        update, whole = self.update, sp.Symbol(self.name)
        left, joint = Of("p", self._data, self._given), tm.Factors(self._likelihood, self._prior_of(whole))
        if update.family.discrete:
            words = say("Solve Bayes' rule for the evidence. All that depends on {} cancels.", whole)
            return [words, Equation(left, joint / Of("p", (whole,), update.seen)), self._ratio()]
        words = say("Integrate {} out. The posterior's kernel integrates to its normalising constant.", whole)
        lines: list[Line] = [words, Equation(left, IntegralTerm(joint, whole))]
        if not update.plate:
            constant = quotient(update.log_base - update.log_normalisers()[0])
            lines.append(Equation(None, product(constant, IntegralTerm(self._posterior_kernel(), whole))))
        return [*lines, self._ratio()]

    def _ratio(self) -> Equation:
        """The base, times the ratio of normalising constants for each element of theta."""
        terms, base = self.update.evidence_terms()
        ratio = quotient(sp.Add(*(c * function for function, c in terms.items())))
        return Equation(None, product(quotient(base), tm.product_over(ratio, self.update.plate)))

    def _predictive(self, child: Child) -> list[Line]:
        """One more observation is to the posterior what the data was to the prior."""
        update, pair, new = self.update, child.pair, self.update.new_observation(child)
        y, theta, posterior = update.component(new.y), new.parent, update.posterior_at(new.parent)
        law = update.predictive(child, new).lines[0]
        assert isinstance(law, Equation)
        if pair.child.finite and DISTRIBUTIONS[law.right.family] is pair.child:  # the rule of succession
            element = update.component(theta)
            mean = self.ops.describe(Answer(self.name, element), update.family, posterior).mean
            words = (
                "The chance of each outcome is linear in {}. So average it by putting in the posterior mean."
            )
            plate = new.plate + update.categories
            expected = Equation(Of("E", [element], update.seen), mean, plate=plate, ranged=False)
            return [say(words, theta), expected, law]
        statistics = pair.statistics(self.ops, y, new.multiplier, **new.others)
        family, further = update.conjugacy.update(self.ops, posterior, statistics)
        _, before = self.ops.log_kernel(update.family, update.component(theta), posterior)
        _, after = self.ops.log_kernel(family, update.component(theta), further)
        base = pair.log_base(self.ops, y, new.multiplier, **new.others)
        given = [each for each in self._given if not sp.Tuple(*new.group).has(each)]
        joint = tm.Factors(Of("p", (new.y,), (theta, *new.group, *given)), Of("p", (theta,), update.seen))
        left = Of("p", (new.y,), (*new.group, *update.seen))
        return [
            say("Average its density over the posterior. The integral is a ratio of normalising constants."),
            Equation(left, IntegralTerm(joint, theta), plate=new.plate),
            Equation(None, product(quotient(base), quotient(after - before))),
            say("As a function of {}, this is the {} distribution.", new.y, law.right.family).claiming(law),
        ]


def _symbol(child: Child) -> Term:
    return sp.Symbol(child.draw.targets[0].name)
