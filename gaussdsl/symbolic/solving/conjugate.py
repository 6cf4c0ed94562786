"""The conjugate update in symbols: sum the children's sufficient statistics, and add them to the prior.

The formulas are those of the pair's record in `gaussdsl.families`, which the numeric back end runs too.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

import sympy as sp

from gaussdsl.compiler import Child, ConjugateBlock
from gaussdsl.families import Distribution
from gaussdsl.program import Draw
from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.document import Answer, Equation, Line, Of, Section, say
from gaussdsl.symbolic.gaussian.answers import SymbolicPosterior, at_new_draw
from gaussdsl.symbolic.gaussian.pooling import count, named_total
from gaussdsl.symbolic.gaussian.rows import square
from gaussdsl.symbolic.linear import Grouping
from gaussdsl.symbolic.names import Kind, Names
from gaussdsl.symbolic.ops import SymbolicOps, clear_fractions, collect_logs, generic_parameters, moment_lines
from gaussdsl.symbolic.solving.scale_working import ScaleLikelihood
from gaussdsl.symbolic.solving.sections import BlockFormulas
from gaussdsl.symbolic.terms import IN_PIECES, NEW, ONE, ZERO, NoFormula, Plate, Term
from gaussdsl.symbolic.translation import Translator, greatest, observed_indicator

# The textbook's letter for a parameter that the model has not named. A matrix's scale is Psi.
LETTERS = {"shape": "a", "rate": "b", "scale": "b", "df": "nu", "minimum": "m", "loc": "mu", "shift": "s"}


class ConjugateUpdate:
    """The posterior of theta, whose likelihood is exp(`log_base`) times a kernel in theta and the `totals`.

    Each term is for the generic element of theta's `plate`, and for a Dirichlet of its `categories` too.
    `scaled` is the Gaussian graph whose variances are multiples of theta, solved at theta = 1.
    """

    def __init__(
        self,
        block: ConjugateBlock,
        known: frozenset[str],
        translator: Translator,
        scaled: SymbolicPosterior | None,
    ) -> None:
        if translator.is_in_pieces(block.name):
            raise NoFormula(IN_PIECES.format(block.name))
        self.block, self.name, self.conjugacy = block, block.name, block.conjugacy
        self.translator, self.names = translator, translator.names
        self.known, self.seen = known, translator.seen(known)
        (draw,) = translator.program.variables[block.name].draws
        self.plate, self.theta = translator.plate(draw), translator.term(draw.targets[0])
        self.categories, self.prior = generic_parameters(draw, translator)
        self.ops = SymbolicOps(self.names, self.categories, self.plate, tm.shape(self.theta)[0])
        if case := draw.distribution.special_case:
            self.prior = case.convert(self.ops, **self.prior)
        self.totals, self.log_base = [ZERO for _ in self.conjugacy.totals], ZERO
        for child in block.children:
            if child.draw.targets[0].name in known:
                self._add_child(child)
        self.of_normals: ScaleLikelihood | None = None
        if scaled:
            self._add_squares(scaled)
        self.family, self.updated = self.conjugacy.update(self.ops, self.prior, tuple(self.totals))
        self.posterior = {key: self._primed(key, value) for key, value in self.updated.items()}

    # The sufficient statistics

    def _link(self, child: Child) -> tuple[Term, Term, dict[str, Term]]:
        """The element of theta that a child reads, its known multiplier, and the child's other parameters."""
        translator, draw, pair = self.translator, child.draw, child.pair
        if len(translator.program.variables[draw.targets[0].name].statements) > 1:
            raise NoFormula(f"{draw.targets[0].name} is defined in pieces")
        parent, multiplier = translator.term(child.parent), ONE
        if pair.multiplier:
            multiplier = tm.substitute(translator.term(draw.params[pair.parameter]), {parent: ONE})
        if not multiplier.is_commutative or self.name in {each.name for each in multiplier.free_symbols}:
            raise NoFormula(f"{self.name} is read whole")
        return parent, multiplier, {key: translator.parameter(draw, key) for key in pair.others}

    def _add_child(self, child: Child) -> None:
        """Add an observed child's statistics to the totals, for each element of theta."""
        parent, multiplier, others = self._link(child)
        target, plate = child.draw.targets[0], self.translator.plate(child.draw)
        y, indicator = self.translator.term(target), observed_indicator(self.translator, target.name, plate)
        y = y if y.is_commutative else tm.entry(y, *tm.indices(self.categories))
        free_of_theta = child.pair.log_base(self.ops, y, multiplier, **others)
        self.log_base += tm.total(tm.Masked(free_of_theta, indicator), plate)
        grouping = Grouping(plate, parent, self.plate)
        indicator = tm.substitute(indicator, grouping.renaming)
        for k, statistic in enumerate(child.pair.statistics(self.ops, y, multiplier, **others)):
            statistic = tm.substitute(statistic, grouping.renaming)
            if self.conjugacy.combine[k] == "max":
                largest = greatest(grouping.selector * indicator * statistic, grouping.over)
                self.totals[k] = self.ops.maximum(self.totals[k], largest) if self.totals[k] else largest
            else:
                parts = sp.Add.make_args(statistic)
                self.totals[k] += sp.Add(*(self._group_total(part, indicator, grouping) for part in parts))

    def _group_total(self, product: Term, indicator: Term, grouping: Grouping) -> Term:
        """The sum of a product over each group's observations, with a name where it has subscripts."""
        constant, varying, _ = tm.separate(tm.substitute(product, grouping.within), grouping.over)
        if varying == 1:
            return constant * count(grouping, indicator, self.plate, self.names, self.name)
        is_bare = isinstance(varying, tm.At | tm.Delta)
        total = grouping.total(indicator * varying if is_bare else tm.Masked(varying, indicator))
        if self.categories:
            plate = self.plate + self.categories
            total = named_total(total, "n", "the count in the category", plate, self.names)
        elif self.plate and isinstance(total, tm.Total):
            stem, mark = (tm.base(varying).name, "total") if is_bare else ("T", "")
            words = say("the total of {} in the group", varying)
            total = self.names.define(stem, total, words, self.plate, mark=mark)
        return constant * total

    def _add_squares(self, scaled: SymbolicPosterior) -> None:
        """Add the degrees of freedom and the sum of squares that eliminating the Gaussian unknowns leaves."""
        evidence, is_matrix = scaled.evidence, not self.theta.is_commutative
        dof = squares = ZERO
        for each in evidence.constants:
            if each.count:
                dof += self._by_scale(each.count * (1 if is_matrix else each.size), each.plate, each.scale)
        for row in evidence.squares:
            error, weight = row.error.constant, row.weight
            if is_matrix and (not weight.is_commutative or row.size == 1 or evidence.log_det.has(tm.LogDet)):
                raise NoFormula("a mean mixes the components of a vector whose covariance is unknown")
            term = weight * self.ops.outer(error, error) if is_matrix else square(error, weight)
            squares += self._by_scale(term, row.plate, row.scale)
        stem, words = ("S", "the scatter matrix") if is_matrix else ("Q", "the sum of squares")
        squares = self.names.define(stem, squares, words, self.plate, symmetric=True)
        assert self.conjugacy.from_squares
        self.of_normals = ScaleLikelihood(scaled, self.theta, dof, squares, self._by_scale)
        added = self.conjugacy.from_squares(self.ops, dof, squares)
        self.totals = [total + more for total, more in zip(self.totals, added, strict=True)]
        self.log_base += evidence.log_base

    def _by_scale(self, term: Term, plate: Plate, scale: Term | None) -> Term:
        """The sum over a plate of rows, grouped by the element of theta that is their `scale`."""
        if scale is None and self.plate:
            raise NoFormula("a constraint spans groups whose variances differ")
        grouping = Grouping(plate, scale or self.theta, self.plate)
        term = tm.substitute(term, grouping.renaming)
        left, middle, right = tm.separate(term, grouping.over)
        if middle == 1 or tm.base(middle) in self.names.masks:
            return count(grouping, middle, self.plate, self.names, self.name) * left * right
        return grouping.total(term)

    # The posterior

    def _primed(self, key: str, value: Term) -> Term:
        """A posterior parameter is named after the prior's, with a prime: a0 gives a′."""
        if value.is_Number:
            return value
        prior = tm.base(self.prior.get(key, ONE))
        if prior.is_Symbol:
            stem = prior.name.removesuffix("0").removesuffix("_") or prior.name
        else:
            stem = "Psi" if key == "scale" and not value.is_commutative else LETTERS.get(key, key)
        plate, tags = self.plate + self.categories, ["", self.name]
        return self.names.define(stem, value, "", plate, mark="prime", tags=tags, symmetric=True)

    def _posterior_at(self, element: Term) -> dict[str, Term]:
        return {key: tm.placed(v, self.plate, tm.subscripts(element)) for key, v in self.posterior.items()}

    def student(self, element: Term) -> tuple[Term, Term]:
        """(df, factor): a normal of variance v at unit scale has the marginal t with scale² = v factor."""
        assert self.conjugacy.student
        return self.conjugacy.student(self.ops, self._posterior_at(element))

    def formulas(self) -> BlockFormulas:
        """The posterior, the evidence, and each child's predictive."""
        element = tm.entry(self.theta, *tm.indices(self.categories)) if self.categories else self.theta
        answer = Answer(self.name, element, self.plate + self.categories)
        self.ops.describe(answer, self.family, self.posterior)
        law = answer.law(Of("", (self.theta,), self.seen))
        answer.lines = [law, *moment_lines(answer, self.seen, self.names, self._weighted_mean(answer))]
        found, evidence = BlockFormulas([answer], self.log_base), self._log_evidence()
        if any(self.totals):
            found.evidence += tm.total(evidence, self.plate)
            found.steps = [lambda: [self._working(element, law)]]
        for child in self.block.children:
            name = child.draw.targets[0].name
            if name not in self.known:
                found.answers.append(self._predictive(child, {}))
            elif name in self.translator.program.leaves and not child.pair.single:
                found.after.append(self._next_observation(child))
        return found

    def _log_evidence(self) -> Term:
        """It is worked on dummy symbols, so that it can be collected and put in the posterior's names."""
        values = [*self.prior.values(), *self.totals]
        dummies = [sp.Dummy() if v.is_commutative and v != 0 and not self.categories else v for v in values]
        prior, totals = dict(zip(self.prior, dummies, strict=False)), tuple(dummies[len(self.prior) :])
        evidence = collect_logs(self.conjugacy.log_evidence(self.ops, prior, totals))
        _, updated = self.conjugacy.update(self.ops, prior, totals)
        changed = (key for key, value in updated.items() if not (value.is_Number or value in prior.values()))
        evidence = tm.substitute(evidence, {updated[key]: self.posterior[key] for key in changed})
        return tm.substitute(evidence, dict(zip(dummies, values, strict=True)))

    def _weighted_mean(self, answer: Answer) -> list[Line]:
        """(a + s)/(b + t) = w a/b + (1 - w) s/t, with the weight w = b/(b + t) on the prior mean."""
        if answer.mean is None or self.family is not self.conjugacy.prior or not any(self.totals):
            return []
        before, after = self._mean_as_ratio(self.prior), self._mean_as_ratio(self.updated)
        if before is None or after is None:
            return []
        (a, b), (new_a, new_b) = before, after
        if b.is_nonpositive or new_b == b:
            return []
        names, words = self.names, "the weight of the prior"
        weight = names.define("w", b / new_b, words, self.plate, tags=["", "0"], kind=Kind.WEIGHT)
        ratio, words = clear_fractions((new_a - a) / (new_b - b)), "the data's own estimate"
        estimate = names.average(self.name, ratio, words, answer.plate, mark="tilde", symmetric=True)
        mean = tm.Ordered(weight * tm.Bracketed(a / b), tm.Factors(tm.Bracketed(1 - weight), estimate))
        answer.forms["weighted"] = mean
        return [Equation(None, mean, "a blend of the prior mean and the data")]

    def _mean_as_ratio(self, params: Mapping[str, Term]) -> tuple[Term, ...] | None:
        """The mean's numerator and denominator, if both are affine in the parameters."""
        if self.categories:
            (alpha,) = params.values()
            return alpha, sp.Add(*map(self.ops.total, sp.Add.make_args(alpha)))
        dummies = {key: sp.Dummy() for key in params}
        ratio = sp.fraction(tm.usual_case(self.family.mean(self.ops, **dummies)))
        factors = {term.as_coeff_Mul()[1] for side in ratio for term in sp.Add.make_args(side)}
        if ratio[1] == 1 or not factors <= {ONE, *dummies.values()}:
            return None
        return tuple(tm.substitute(side, {dummies[key]: params[key] for key in params}) for side in ratio)

    # Predictions

    def _predictive(self, child: Child, fresh: dict[Term, Term]) -> Answer:
        """A child's posterior predictive. For one more observation, `fresh` maps its indices to "new"."""
        draw = child.draw
        parent, multiplier, others = self._link(child)
        plate = tuple(each for each in self.translator.plate(draw) if each.symbol not in fresh)
        if fresh and any(isinstance(place, tm.At) for place in tm.subscripts(parent)):
            parent, plate = self.theta, self.plate  # one in each group
        others = {key: at_new_draw(value, fresh) for key, value in others.items()}
        ops, multiplier = SymbolicOps(self.names, self.categories, plate), at_new_draw(multiplier, fresh)
        family, params = child.pair.predictive(ops, self._posterior_at(parent), multiplier, **others)
        if family.rank or family.categorical:
            plate += self.categories
        symbol = tm.substitute(self.translator.term(draw.targets[0]), fresh)
        answer = ops.describe(Answer(draw.targets[0].name, symbol, plate), family, params)
        shown = replace(answer, mode=None, var=None if fresh else answer.var, params={})
        answer.lines = [answer.law(Of("", (symbol,), self.seen)), *moment_lines(shown, self.seen, self.names)]
        return answer

    def _next_observation(self, child: Child) -> Section:
        """The predictive of one more draw, which keeps theta's indices and has covariates of its own."""
        kept = tm.subscripts(self.translator.term(child.parent))
        target = self.translator.term(child.draw.targets[0])
        fresh = {index: NEW for index in map(sp.Symbol, child.draw.indices) if index not in kept}
        fresh = fresh or {target: tm.At(tm.base(target), *tm.subscripts(target), NEW)}
        return Section(say("Predictive for a new {}", tm.base(target)), self._predictive(child, fresh).lines)

    # The working

    def _working(self, theta: Term, law: Equation) -> Section:
        """Prior times likelihood, as kernels. The likelihood's is the posterior's over the prior's."""
        prior = _exponents(self.conjugacy.prior, theta, self.prior, self.names)
        posterior = _exponents(self.family, theta, self.updated, self.names)
        likelihood = {f: posterior.get(f, ZERO) - prior.get(f, ZERO) for f in prior | posterior}
        if traces := [f for f in likelihood if isinstance(f, tm.Trace)]:  # gathered as -tr(S theta)/2
            inside = sp.Add(*(likelihood.pop(f) * f.args[0] for f in traces))
            likelihood[tm.Trace(sp.expand(-2 * inside))] = -tm.HALF

        def proportional(left: Of, exponents: Exponents, params: Mapping[str, Term]) -> Equation:
            support = say("for {} at least {}", theta, params["minimum"]) if "minimum" in params else ""
            return Equation(left, _kernel(exponents, self.categories), support, "∝")

        of_data = self.of_normals.lines() if self.of_normals else []
        if not of_data or self.block.children:
            words = "Multiply the data's densities. As a function of {}, the likelihood has the same form."
            of_data += [
                say(words, theta),
                proportional(Of("likelihood", (self.theta,)), likelihood, self.updated),
            ]
        lines: list[Line] = [
            say("Start from the prior, leaving out factors that are free of {}.", theta),
            proportional(Of("p", (self.theta,)), prior, self.prior),
            *of_data,
            say("Multiply the prior by the likelihood, and collect the exponents."),
            proportional(Of("p", (self.theta,), self.seen), posterior, self.updated),
            say("This is the kernel of the {} family, so no integral is needed.", self.family.name),
            law,
            say("So the prior acts as data seen earlier, and the real data's totals are added to it."),
        ]
        return Section(say("Working for {}", theta), lines)


def untouched_prior(draw: Draw, translator: Translator) -> Answer:
    """The distribution of a variable on which no data bears, and whose parameters are all known."""
    plate, names = translator.plate(draw), translator.names
    categories, params = generic_parameters(draw, translator)
    answer = Answer(draw.targets[0].name, translator.term(draw.targets[0]), plate + categories)
    SymbolicOps(names, categories, plate).describe(answer, draw.distribution, params)
    law = replace(answer.law(answer.symbol), plate=plate)
    answer.lines = [law, *moment_lines(answer, (), names)]
    return answer


Exponents = dict[Term, Term]  # of an exponential family: the coefficient of each function of theta


def _exponents(family: Distribution, theta: Term, params: Mapping[str, Term], names: Names) -> Exponents:
    """They are read off the family's log density, expanded with dummies for its scalars."""
    dummies = {key: sp.Dummy() for key, value in params.items() if value.is_commutative}
    x = sp.Dummy(positive=True) if theta.is_commutative else theta
    ops = SymbolicOps(names, side=tm.shape(theta)[0])
    density = tm.usual_case(ops.log_density(family, x, {**params, **dummies}))
    if x.is_commutative:
        density = sp.expand_log(density, force=True)
    restored = {x: theta} | {dummy: params[key] for key, dummy in dummies.items()}
    exponents: Exponents = defaultdict(lambda: ZERO)
    for term in sp.Add.make_args(sp.expand_mul(density, deep=False)):
        coefficient, function = term.as_independent(tm.base(x), as_Add=False)
        if function != 1:
            exponents[tm.substitute(function, restored)] += tm.substitute(coefficient, restored)
    return exponents


def _kernel(exponents: Exponents, categories: Plate) -> Term:
    """exp(the sum of c f), with each exp(c log x) written as x^c, and the shortest x first."""
    powers, rest = [], ZERO
    for function, c in sorted(exponents.items(), key=lambda item: tm.length(item[0])):
        if not isinstance(function, sp.log | tm.LogDet):
            rest += tm.sign_outside(c) * function
        elif c != 0:
            x = function.args[0]
            base = sp.Abs(x, evaluate=False) if isinstance(function, tm.LogDet) else x
            powers.append(sp.Pow(base, c, evaluate=c == 1))
    factors = [*powers, sp.exp(rest)] if rest != 0 else powers
    kernel = tm.Factors(*factors) if powers else sp.exp(rest)
    return tm.Product(kernel, *categories[0]) if categories else kernel
