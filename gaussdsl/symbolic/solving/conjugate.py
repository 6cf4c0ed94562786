"""The conjugate update in symbols: sum the children's sufficient statistics, and add them to the prior.

The formulas are those of the pair's record in `gaussdsl.families`, which the numeric back end runs too.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import sympy as sp

from gaussdsl.compiler import Branch, Child, ConjugateBlock
from gaussdsl.program import Draw
from gaussdsl.symbolic import densities
from gaussdsl.symbolic import matrices as mx
from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.cancelling import clear_fractions, rearranged
from gaussdsl.symbolic.document import Answer, Equation, Line, Of, Section, Sentence, say
from gaussdsl.symbolic.gaussian.answers import SymbolicPosterior, at_new_draw
from gaussdsl.symbolic.gaussian.pooling import count
from gaussdsl.symbolic.gaussian.rows import NoPosterior, square
from gaussdsl.symbolic.linear import Grouping
from gaussdsl.symbolic.names import Kind
from gaussdsl.symbolic.ops import (
    SymbolicOps,
    counted,
    generic_parameters,
    log_unknown_bounds,
    moment_lines,
    provided,
)
from gaussdsl.symbolic.solving.conjugate_names import PosteriorNames, as_standard, as_written
from gaussdsl.symbolic.solving.formulas import BlockFormulas
from gaussdsl.symbolic.solving.scale_working import ScaleLikelihood
from gaussdsl.symbolic.terms import IN_PIECES, NEW, ONE, ZERO, NoFormula, Plate, Term, conditions
from gaussdsl.symbolic.translation import Translator, greatest
from gaussdsl.symbolic.values.data import evaluator_for
from gaussdsl.symbolic.values.numbers import NoValue

LOG_TWO, LOG_TWO_PI = sp.log(2), sp.log(2 * sp.pi)
Params = Mapping[str, Term]


class ChildTerms(NamedTuple):
    """A child's generic element `y`, which reads the element `parent` of theta with a known `multiplier`."""

    y: Term
    plate: Plate
    parent: Term
    multiplier: Term
    others: dict[str, Term]  # the child's other parameters
    group: tuple[Term, ...] = ()  # of one more draw, as g[new] = j


class ConjugateUpdate:
    """The posterior of theta, whose likelihood is exp(`log_base`) times a kernel in theta and the `totals`.

    Each term is for the generic element of theta's `plate`, and for a Dirichlet of its `categories` too.
    `scaled` is the Gaussian graph whose variances are multiples of theta, solved at theta = 1.
    The parameters of the conjugate `family` are `prior` before the data, and after it `updated` in the
    model's names or `posterior` in names of their own. The `law` has them as the prior's statement does.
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
        (self.draw,) = translator.program.variables[block.name].draws
        self.plate, self.theta = translator.plate(self.draw), translator.term(self.draw.targets[0])
        self.categories, stated = generic_parameters(self.draw, translator)
        self.element = self.component(self.theta)
        self.ops = SymbolicOps(self.names, self.categories, self.plate, mx.shape(self.theta)[0])
        self.naming = PosteriorNames(block, known, self.plate + self.categories, translator)
        self._case = self.draw.distribution.case_of(self.conjugacy.prior)
        self.prior = self._case.convert(self.ops, **stated) if self._case else stated
        family = self.conjugacy.prior
        self.is_proper = family.rank > 0 or family.proper(**self.prior) != sp.false
        self.observed = [child for child in block.children if child.draw.targets[0].name in known]
        self.totals, self.log_base = [ZERO for _ in self.conjugacy.totals], ZERO
        self._variances: dict[Term, Term] = {}  # Q/(n - 1) and its name, if the prior adds nothing to it
        for child in self.observed:
            self._add_child(child)
        self.of_normals: ScaleLikelihood | None = None
        if scaled:
            self._add_squares(scaled)
        self.family, self.updated = self.conjugacy.update(self.ops, self.prior, tuple(self.totals))
        self.ops.nonnegative = self.totals
        self.posterior, self.law = self._named(stated)
        self.propriety = self._propriety()

    def component(self, x: Term) -> Term:
        """A vector over the categories as its generic element."""
        return mx.entry(x, *tm.indices(self.categories)) if self.categories and not x.is_commutative else x

    # The sufficient statistics

    def observation(self, child: Child) -> ChildTerms:
        translator, draw, pair = self.translator, child.draw, child.pair
        if len(translator.program.variables[draw.targets[0].name].statements) > 1:
            raise NoFormula(f"{draw.targets[0].name} is defined in pieces")
        parent, multiplier = translator.term(child.parent), ONE
        if pair.multiplier:
            multiplier = tm.substitute(translator.term(draw.params[pair.parameter]), {parent: ONE})
        if not multiplier.is_commutative or self.name in {each.name for each in multiplier.free_symbols}:
            raise NoFormula(f"{self.name} is read whole")
        others = {key: translator.parameter(draw, key) for key in pair.others}
        y, plate = translator.term(draw.targets[0]), translator.plate(draw)
        return ChildTerms(y, plate, parent, multiplier, others)

    def _add_child(self, child: Child) -> None:
        """Add an observed child's statistics to the totals, for each element of theta."""
        y, plate, parent, multiplier, others, _ = self.observation(child)
        y, indicator = self.component(y), counted(child.draw, self.translator)
        if indicator == 0:
            return
        free_of_theta = child.pair.log_base(self.ops, y, multiplier, **others)
        free_of_theta += log_unknown_bounds(child.draw, self.translator, but=self.name)
        self.log_base += densities.collect_logs(tm.total(tm.Masked(free_of_theta, indicator), plate))
        grouping = Grouping(plate, parent, self.plate)
        indicator = tm.substitute(indicator, grouping.renaming)
        for k, statistic in enumerate(child.pair.statistics(self.ops, y, multiplier, **others)):
            statistic = tm.substitute(statistic, grouping.renaming)
            if self.conjugacy.combine[k] == "max":
                largest = greatest(grouping.selector * indicator * statistic, grouping.over)
                largest = self._named_maximum(largest, statistic)
                self.totals[k] = self.ops.maximum(self.totals[k], largest) if self.totals[k] else largest
                continue
            total = self._group_total(statistic, indicator, grouping)
            self.totals[k] += total
            if self.categories and isinstance(total, tm.At):  # the counts add up to the number of trials
                trials = tm.substitute(others.get("n", ONE), grouping.renaming)
                self.ops.sums[tm.base(total).name] = self._group_total(trials, indicator, grouping)

    def _named_maximum(self, largest: Term, statistic: Term) -> Term:
        if not isinstance(largest, tm.Greatest):
            return largest
        words = self._in_group("the largest {}", statistic)
        if isinstance(statistic, tm.At):
            return self.names.define(tm.base(statistic).name, largest, words, self.plate, tags=["max"])
        return self.names.define("M", largest, words, self.plate, tags=self.naming.tags)

    def _in_group(self, words: str, term: Term) -> Sentence:
        return say(f"{words} in the group" if self.plate else words, term)

    def _group_total(self, statistic: Term, indicator: Term, grouping: Grouping) -> Term:
        """The sum of a statistic over each group's observations, with a name for each term's."""
        if statistic.is_Add:
            return sp.Add(*(self._group_total(part, indicator, grouping) for part in statistic.args))
        constant, varying, _ = tm.separate(tm.substitute(statistic, grouping.within), grouping.over)
        is_bare = isinstance(varying, tm.At | tm.Delta) or varying == 1
        total = grouping.total(indicator * varying if is_bare else tm.Masked(varying, indicator))
        plate = self.plate + self.categories
        if (named := self._named_already(total, plate)) is not None:
            return constant * named
        if indicator.has(tm.Holds) and isinstance(total, tm.Total):  # over one branch of a statement
            stem, what = ("n", say("the count")) if varying == 1 else ("T", say("the total of {}", varying))
            words = say("{} in the cases of {}", what, self.element)
            return constant * self.names.define(stem, total, words, plate, tags=self.naming.tags)
        if varying == 1:
            return constant * count(grouping, indicator, self.plate, self.names, self.name)
        if not isinstance(total, tm.Total):
            return constant * total
        if self.categories:
            meaning, tags = "the count in the category", ["", self.name]
            return constant * self.names.define("n", total, meaning, plate, tags=tags, kind=Kind.COUNT)
        words = self._in_group("the total of {}", varying)
        if is_bare:
            return constant * self.names.define(tm.base(varying).name, total, words, plate, mark="total")
        tags = [varying.func.__name__] if isinstance(varying, sp.Function) else []
        return constant * self.names.define("T", total, words, plate, tags=tags + self.naming.tags)

    def _named_already(self, total: Term, plate: Plate) -> Term | None:
        """The name that a sum over groups has under other indices, as a class's count has in naive Bayes."""
        places = [index for index in tm.indices(plate) if index in total.free_symbols]
        for each in self.names.definitions.values() if places and isinstance(total, tm.Total) else ():
            is_alike = isinstance(each.value, tm.Total) and len(each.plate) == len(places)
            if is_alike and tm.placed(each.value, each.plate, places) == total:
                return tm.placed(each.symbol, each.plate, places)
        return None

    def _add_squares(self, scaled: SymbolicPosterior) -> None:
        """Add the degrees of freedom and the sum of squares that eliminating the Gaussian unknowns leaves."""
        evidence, is_matrix = scaled.evidence, not self.theta.is_commutative
        has_scalar_mean = any(each.count and each.size == 1 for each in evidence.constants)
        mixes_components = has_scalar_mean or evidence.log_det.has(tm.LogDet)
        dof = squares = ZERO
        for each in evidence.constants:
            if each.count:
                dof += self._by_scale(each.count * (1 if is_matrix else each.size), each.plate, each.scale)
        for row in evidence.squares:
            error, weight = row.error.constant, row.weight
            if is_matrix and (not weight.is_commutative or mixes_components):
                raise NoFormula("a mean mixes the components of a vector whose covariance is unknown")
            term = weight * self.ops.outer(error, error) if is_matrix else square(error, weight)
            squares += self._by_scale(term, row.plate, row.scale)
        self.naming.restyle_precisions()
        stem, words = ("S", "the scatter matrix") if is_matrix else ("Q", "the sum of squares")
        tags = self.naming.data_tags
        named = self.names.define(stem, squares, words, self.plate, tags=tags, symmetric=True)
        assert self.conjugacy.from_squares
        self.of_normals = ScaleLikelihood(scaled, self.theta, dof, named, self._by_scale)
        if dof != 0 and not any([*self.prior.values(), *self.totals]):
            self._name_variance(named, squares, dof)
        added = self.conjugacy.from_squares(self.ops, dof, named)
        self.totals = [total + more for total, more in zip(self.totals, added, strict=True)]
        self.log_base += evidence.log_base

    def _name_variance(self, named: Term, squares: Term, dof: Term) -> None:
        """s² = Q/dof, which is a sample variance if each sum of squares is about a sample's own mean."""

        def is_about_mean(term: Term) -> bool:
            body = term.args[0] if isinstance(term, tm.Total) else ONE
            factors = [f for f in sp.Mul.make_args(body) if not isinstance(f, tm.Delta)]
            parts = sp.Add.make_args(factors[0].base) if len(factors) == 1 and factors[0].is_Pow else ()
            symbols = [tm.base(-part if part.is_Mul else part) for part in parts]
            accents = [self.names.look(each.name).accent if each.is_Symbol else None for each in symbols]
            return accents in (["", "bar"], ["bar", ""])

        words = "the sum of squares for each degree of freedom"
        if all(map(is_about_mean, sp.Add.make_args(squares))):
            words = "the pooled sample variance" if (dof + 1).is_Add else "the sample variance"
        tags = self.naming.data_tags
        self._variances[named / dof] = self.names.define("s2", named / dof, words, self.plate, tags=tags)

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

    def _named(self, stated: Params) -> tuple[dict[str, Term], Equation]:
        """The posterior's parameters by name, and its law in the family and keywords of the prior."""
        case, family = self._case, self.family
        before, after = self.prior, self.updated
        back = case and case.back
        if back:
            family, before = self.draw.distribution, stated
            after = {key: self._plain(value) for key, value in back(**after).items()}
        keywords = {} if case in self.draw.distribution.limits else self.draw.written
        before, after = (as_written(family, keywords, params) for params in (before, after))
        written = self.naming.parameters(before, after)
        posterior = as_standard(family, written)
        if case and back:
            posterior = case.convert(self.ops, **posterior)
        return posterior, self.ops.law(Of("", (self.theta,), self.seen), family, written)

    def _plain(self, value: Term) -> Term:
        return tm.substitute(clear_fractions(value), self._variances)

    def _propriety(self) -> list[Line]:
        """When the data makes up for an improper prior."""
        if self.is_proper:
            return []
        lacking = (key for key, value in self.prior.items() if value.is_nonpositive)
        tests = [rearranged(test) for key in lacking if not self.ops.is_sure(test := self.updated[key] > 0)]
        if sp.false in tests:
            raise NoPosterior(f"{self.name} has an improper prior, and the data does not determine it")
        tests = [test for test in tests if test != sp.true]
        words = "The prior is improper, and the posterior is proper if {}."
        return [say(words, tuple(tests))] if tests else []

    def at(self, term: Term, element: Term) -> Term:
        """A term for the generic element of theta, at another."""
        return tm.placed(term, self.plate, tm.subscripts(element))

    def posterior_at(self, element: Term) -> dict[str, Term]:
        return {key: self.at(value, element) for key, value in self.posterior.items()}

    def student(self, element: Term) -> tuple[Term, Term]:
        """(df, factor): a normal of variance v at unit scale has the marginal t with scale² = v factor."""
        assert self.conjugacy.student
        df, factor = self.conjugacy.student(self.ops, self.posterior)
        return self.at(df, element), self.at(self._plain(factor), element)

    def formulas(self) -> BlockFormulas:
        """The posterior, the evidence, and each child's predictive."""
        blank = Answer(self.name, self.element, self.plate + self.categories)
        answer = self.ops.describe(replace(blank), self.family, self.posterior)
        opened = self.ops.describe(blank, self.family, self.updated)
        moments = moment_lines(answer, self.seen, self._weighted_mean(answer), opened)
        answer.lines = [self.law, *moments, *self.propriety]
        found = BlockFormulas([answer], self.log_evidence() if any(self.totals) else self.log_base)
        if found.evidence.has(densities.LogMultiGamma):
            words = "Γ with a subscript is the multivariate gamma function of that dimension."
            found.remarks.append(say(words))
        if found.evidence.has(tm.Where):
            words = "A group whose prior is improper has no normalising constant to take off."
            found.remarks.append(say(words))
        for child in self.block.children:
            if child not in self.observed:
                found.answers.append(self.predictive(child, self.observation(child)))
            elif self.has_next(child):
                new = self.new_observation(child)
                title = say("Predictive for a new {}", tm.base(new.y))
                found.after.append(Section(title, self.predictive(child, new).lines))
        return found

    def _weighted_mean(self, answer: Answer) -> list[Line]:
        """(a + s)/(b + t) = w a/b + (1 - w) s/t, with the weight w = b/(b + t) on the prior mean."""
        if answer.mean is None or self.family is not self.conjugacy.prior or not self.is_proper:
            return []
        before, after = self._mean_as_ratio(self.prior), self._mean_as_ratio(self.updated)
        if before is None or after is None:
            return []
        (a, b), (new_a, new_b) = before, after
        if b.is_nonpositive or new_b == b:
            return []
        names, words, tags = self.names, "the weight of the prior", [self.naming.tag, "0"]
        weight = clear_fractions(b / new_b, names=True)
        elsewhere = (
            names.look(n).letter for n, each in names.definitions.items() if each.plate != self.plate
        )
        stem = "omega" if self.block.scaled and "w" in elsewhere else names.free("w", "omega")
        weight = names.define(stem, weight, words, self.plate, tags=tags, kind=Kind.WEIGHT)
        ratio, words = clear_fractions((new_a - a) / (new_b - b)), "the data's own estimate"
        estimate = names.average(self.name, ratio, words, answer.plate, mark="tilde", symmetric=True)
        prior_mean = clear_fractions(a / b, names=True)
        prior_mean = prior_mean if prior_mean.is_Integer else tm.Bracketed(prior_mean)
        mean = tm.Ordered(weight * prior_mean, tm.Factors(tm.Bracketed(1 - weight), estimate))
        answer.forms["weighted"] = mean
        if tests := conditions(self.family.mean(self.ops, **self.prior)):  # the prior may have no mean
            mean = tm.Where(mean, sp.And(*tests), sp.nan)
        return [Equation(None, mean, provided(mean, "a blend of the prior mean and the data"))]

    def _mean_as_ratio(self, params: Params) -> tuple[Term, ...] | None:
        """The mean's numerator and denominator, if both are affine in the parameters."""
        if self.categories:
            (alpha,) = params.values()
            return alpha, self.ops.total(alpha)
        dummies = {key: sp.Dummy() for key in params}
        ratio = sp.fraction(tm.usual_case(self.family.mean(self.ops, **dummies)))
        factors = {term.as_coeff_Mul()[1] for side in ratio for term in sp.Add.make_args(side)}
        if ratio[1] == 1 or not factors <= {ONE, *dummies.values()}:
            return None
        return tuple(tm.substitute(side, {dummies[key]: params[key] for key in params}) for side in ratio)

    # The evidence

    def log_normalisers(self) -> tuple[Term, Term]:
        """The log integrals of the prior's kernel and the posterior's. An improper prior's is 0."""
        _, before = self.ops.log_kernel(self.conjugacy.prior, self.element, self.prior)
        _, after = self.ops.log_kernel(self.family, self.element, self.posterior)
        if self._is_partly_improper():
            before = tm.Where(before, self.conjugacy.prior.proper(**self.prior), ZERO)
        return before, after

    def _is_partly_improper(self) -> bool:
        """Whether the data gives only some of the groups a proper prior."""
        family = self.conjugacy.prior
        if family.rank or not (self.is_proper and tm.varies(sp.Tuple(*self.prior.values()), self.plate)):
            return False
        with suppress(NoValue):
            evaluator = evaluator_for(self.translator, frozenset(), steps=0)
            return not evaluator(tm.Holds(sp.sympify(family.proper(**self.prior))), self.plate).all()
        return False

    def log_evidence(self) -> Term:
        """The likelihood's base, times the posterior's normaliser over the prior's, in a textbook's order."""
        terms, base = self.evidence_terms()

        def place(item: tuple[Term, Term]) -> tuple[bool, ...]:
            function, c = item
            is_log, is_negative = isinstance(function, sp.log | tm.LogDet), c.could_extract_minus_sign()
            return is_log, not c.is_Number, not isinstance(function, tm.Total), is_negative

        parts = [tm.total(densities.times(c, f), self.plate) for f, c in sorted(terms.items(), key=place)]
        # As a function of hyperparameters it is taken apart again, and so it stays a plain sum.
        has_hyperparameters = self.translator.plan.integrated or self.translator.program.fits
        return (sp.Add if has_hyperparameters else tm.Ordered)(*parts, base)

    def evidence_terms(self) -> tuple[densities.Exponents, Term]:
        """The logs of the normalisers' ratio and of the base. A 2^m in one cancels a (2π)^-m in the other."""
        before, after = self.log_normalisers()
        ratio = (after - before).replace(tm.LogGamma, lambda x: tm.LogGamma(densities.as_fraction(x)))
        terms = densities.log_terms(ratio)
        twos, whole = terms.get(LOG_TWO, ZERO), densities.log_terms(self.log_base)
        halves = {f: c for f, c in terms.items() if isinstance(f, sp.log) and sp.denom(f.args[0]) == 2}
        twos = self._opened(twos - sp.Add(*halves.values()))
        if self.plate or twos == 0 or twos + self._opened(whole.get(LOG_TWO_PI, ZERO)) != 0:
            if LOG_TWO in terms:
                terms[LOG_TWO] = self._opened(terms[LOG_TWO])
            return terms, self.log_base
        doubled = {sp.log(2 * f.args[0]) if f in halves else f: c for f, c in terms.items() if f != LOG_TWO}
        return doubled, self.log_base.xreplace({LOG_TWO_PI: sp.log(sp.pi)})

    def _opened(self, term: Term) -> Term:
        """A short polynomial in the posterior's parameters, multiplied out in the model's names."""
        own = set().union(*(value.atoms(tm.At, sp.Symbol) for value in self.posterior.values()))
        opened = {each: self.names.opened(each) for each in own if self.names.opened(each).is_Add}
        return sp.expand_mul(tm.unbracketed(tm.substitute(term, opened)))

    # Predictions

    def has_next(self, child: Child) -> bool:
        """Whether the page predicts one more observation of an observed child."""
        name, program = child.draw.targets[0].name, self.translator.program
        is_repeated = name not in program.recursive and not child.pair.single
        return name in program.leaves and is_repeated and not isinstance(child.draw, Branch)

    def new_observation(self, child: Child) -> ChildTerms:
        """One more draw, which keeps theta's indices, is in some group j, and has covariates of its own."""
        y, plate, parent, multiplier, others, _ = self.observation(child)
        direct = [place for place in tm.subscripts(parent) if not isinstance(place, tm.At)]
        kept = tuple(each for each in plate if sp.Tuple(*direct).has(each.symbol))
        fresh = {each.symbol: NEW for each in plate if each not in kept}
        groups: dict[Term, tm.Range] = {}  # the index that stands for each lookup, such as g[new]
        for place, own in zip(tm.subscripts(parent), self.plate, strict=False):
            if (lookup := tm.substitute(place, fresh)) != place:
                groups[lookup] = own._replace(symbol=tm.fresh_index(own.symbol, tm.indices(kept)))
        within = {lookup: each.symbol for lookup, each in groups.items()}

        def anew(term: Term) -> Term:
            return tm.substitute(at_new_draw(term, fresh), within)

        y = tm.substitute(y, fresh) if fresh else tm.At(tm.base(y), *tm.subscripts(y), NEW)
        group = tuple(sp.Eq(lookup, index, evaluate=False) for lookup, index in within.items())
        others = {key: anew(value) for key, value in others.items()}
        return ChildTerms(y, (*groups.values(), *kept), anew(parent), anew(multiplier), others, group)

    def predictive(self, child: Child, new: ChildTerms) -> Answer:
        """A child's posterior predictive. That of one more observation is shown without its variance."""
        posterior, given = self.posterior_at(new.parent), (*new.group, *self.seen)
        family, params = child.pair.predictive(self.ops, posterior, new.multiplier, **new.others)
        params = {key: clear_fractions(value, names=True) for key, value in params.items()}
        plate = new.plate + (self.categories if family.rank or family.categorical else ())
        answer = self.ops.describe(Answer(child.draw.targets[0].name, new.y, plate), family, params)
        shown = replace(answer, symbol=self.component(new.y), mode=None)
        shown.var = None if child in self.observed else answer.var
        law = replace(self.ops.law(Of("", (new.y,), given), family, params), plate=new.plate)
        answer.lines = [law, *moment_lines(shown, given)]
        return answer


def untouched_prior(draw: Draw, translator: Translator) -> Answer:
    """The distribution of a variable on which no data bears, and whose parameters are all known."""
    plate, family, x = translator.plate(draw), draw.distribution, translator.term(draw.targets[0])
    categories, params = generic_parameters(draw, translator)
    ops = SymbolicOps(translator.names, categories, plate, mx.shape(x)[0])
    answer = ops.describe(Answer(draw.targets[0].name, x, plate + categories), family, params)
    is_numeric = not family.rank and all(value.is_number for value in params.values())
    if is_numeric and not family.proper(**{key: float(value) for key, value in params.items()}):
        answer.mean = answer.var = answer.mode = None
    element = mx.entry(x, *tm.indices(categories)) if family.rank == 1 else x
    answer.lines = [ops.law(x, family, params), *moment_lines(replace(answer, symbol=element), ())]
    return answer
