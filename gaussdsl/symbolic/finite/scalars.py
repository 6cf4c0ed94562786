"""Bayes' rule for finite scalars: each value's prior times its likelihood, over the total of those products.

This is what its two forms share. `tables` writes out a few joint values, and `networks` sums over any number.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import chain

import sympy as sp

from gaussdsl.families.discrete import BERNOULLI, CATEGORICAL
from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.document import Answer, Equation, Line, Of, ProbabilityTable, Section, Sentence, say
from gaussdsl.symbolic.finite.cases import Case, events, multiplied, shown
from gaussdsl.symbolic.names import Kind
from gaussdsl.symbolic.series import density_of
from gaussdsl.symbolic.terms import ONE, ZERO, NoFormula, Plate, Range, Term
from gaussdsl.symbolic.translation import Translator

LONGEST_VECTOR = 50  # of probabilities that is written out
CONSTRAINT, TOTAL = "the prior probability of the constraint", "the total of the products"
BAYES = "Multiply each prior probability by its likelihood, and divide by the total of the products."
Scope = Collection[Term]  # some of the variables


@dataclass(frozen=True, eq=False)
class FiniteFactor:
    """p(subjects | parents), in any case of the variables in its `scope`. A constraint has no subjects."""

    subjects: frozenset[str]
    parents: frozenset[str]
    scope: frozenset[Term]
    value: Callable[[Case], Term]


def merged(factors: Iterable[FiniteFactor]) -> list[FiniteFactor]:
    """Factors that share a subject, as a statement's branches do, are a distribution only together."""

    def both(a: FiniteFactor, b: FiniteFactor) -> FiniteFactor:
        def value(case: Case) -> Term:
            return sp.Mul(*(each.value({z: case[z] for z in case if z in each.scope}) for each in (a, b)))

        subjects = a.subjects | b.subjects
        return FiniteFactor(subjects, (a.parents | b.parents) - subjects, a.scope | b.scope, value)

    found: list[FiniteFactor] = []
    for factor in factors:
        sharing = [other for other in found if other.subjects & factor.subjects]
        found = [*(other for other in found if other not in sharing), reduce(both, sharing, factor)]
    return found


class FiniteScalars(ABC):
    """The posterior of the `variables`, whose joint density with the data is the product of the `factors`.

    `stated` has the value of each observed variable that is written in, as in P(D = 1 | T = 1).
    """

    total: Term  # of the products: the evidence

    def __init__(
        self, variables: Plate, factors: Sequence[FiniteFactor], stated: Case, model: Translator
    ) -> None:
        self.variables, self.symbols, self.factors = variables, tm.indices(variables), factors
        self.model, self.names, self.stated = model, model.names, stated
        self.hidden = hidden = frozenset(z.name for z in self.symbols)
        self.priors = [factor for factor in factors if factor.subjects <= hidden]
        self.likelihoods = [factor for factor in factors if not factor.subjects <= hidden]
        self.is_constrained = not all(factor.subjects for factor in factors)
        data = frozenset().union(*(factor.subjects for factor in self.likelihoods)) - hidden
        context = frozenset().union(*(factor.parents for factor in factors)) - data - hidden
        self.known = data | context
        self.data, self.context, self.seen = map(model.seen, (data, context, self.known))
        # In a full conditional, the context may depend on the data. The products then only give proportions.
        self.has_joint = bool(data) and hidden.isdisjoint(model.program.ancestors(*context))
        # Where data lies between two of the variables, their own factors do not make a prior.
        is_apart = all(hidden.isdisjoint(factor.subjects) for factor in self.likelihoods)
        reads_data = any(data & factor.parents for factor in self.priors)
        self.has_prior = self.has_joint and is_apart and not reads_data
        self.has_bounds = False  # whether some values rule out some data, given which they have no formulas
        self.title = "Posterior of {}" if data else "Distribution of {}"

    @abstractmethod
    def cases(self, scope: Scope) -> list[Case]:
        """Those of some of the variables that may have any probability."""

    @abstractmethod
    def probability(self, case: Case) -> Term:
        """Given the data."""

    @abstractmethod
    def mean(self, scope: Scope, function: Callable[[Case], Term]) -> Term:
        """The posterior mean of a function of some of the variables."""

    @abstractmethod
    def sections(self, answers: Sequence[Answer]) -> list[Section]:
        """The results, with the lines of the variables' own `answers`."""

    @abstractmethod
    def working(self) -> list[Section]:
        """What `--steps` shows."""

    def weight(self, case: Case) -> Term:
        """Its probability, in short."""
        return self.of("p", events(case, self.model), self.seen)

    def summable(self, term: Term) -> Term:
        """A formula for a case, as it is written within a sum over the cases."""
        return term

    # Distributions and moments

    def answer(self, variable: Range) -> Answer:
        """A probability of 1, or else a vector of probabilities that starts at the least value."""
        z, low, high = variable
        if (low, high) == (0, 1):
            left = self.of("p", events({z: ONE}, self.model), self.seen)
            return as_bernoulli(Answer(z.name, z), left, self.probability({z: ONE}))
        if variable.size.is_Integer and variable.size <= LONGEST_VECTOR:
            p = tm.written_matrix([self.probability({z: low + k})] for k in range(variable.size))
        else:
            k, l = map(self.model.unused_index, "kl")
            p = tm.IndexedMatrix(self.probability({z: low + k - 1}), k, ONE, variable.size, l, ONE, ONE)
        answer = Answer(z.name, z, (), CATEGORICAL.name, {"p": p})
        is_category = z.name in self.model.program.categorical
        if not self.model.categories(z.name):  # labels have no mean
            lines = self.moments(answer, [z], lambda case: (case[z], ZERO))
            answer.lines = [] if is_category else lines
        return answer

    def moments(self, answer: Answer, scope: Scope, given: Callable[[Case], tuple[Term, Term]]) -> list[Line]:
        """Set the mean Σ w m and the variance Σ w (v + (m − mean)²), from the m and v `given` each case."""
        means, variances = zip(*map(given, self.cases(scope)), strict=True)
        if None in means:
            return []
        value, plate = self.mean(scope, lambda case: given(case)[0]), answer.plate
        words = say("the mean of {}", answer.symbol)
        answer.mean = value
        if not (value.is_Number or None in variances):  # the variance reads it by name
            answer.mean = self.names.define(answer.name, value, words, plate, mark="hat", tags=["", "mix"])

        def spread(case: Case) -> Term:
            m, v = given(case)
            gap = tm.Ordered(m, -answer.mean) if m != 0 else answer.mean
            gap = tm.Bracketed(gap) if isinstance(gap, tm.Ordered) else tm.bracketed(gap)
            return tm.Ordered(v, gap**2 if gap.is_commutative else gap * tm.Transposed(gap))

        answer.var = None if None in variances else self.mean(scope, spread)
        if answer.var is not None and value.has(tm.Total) and value.is_commutative:
            squares = self.mean(scope, lambda case: given(case)[1] + given(case)[0] ** 2)
            answer.unnested_var = squares - answer.mean**2
        mean, *rest = (
            Equation(self.of(operator, [answer.symbol], self.seen), x, plate=plate, ranged=False)
            for operator, x in (("E", answer.mean), ("var", answer.var))
            if x is not None
        )
        if answer.mean == value:
            return [mean, *rest]
        sentence = say("Its mean and variance are sums over the values of {}.", self.ordered(scope))
        return [sentence.claiming(mean), *rest]

    # The parts of a page

    def ordered(self, scope: Scope) -> tuple[Term, ...]:
        return tuple(z for z in self.symbols if z in scope)

    def of(self, operator: str, subjects: Iterable[Term], given: Iterable[Term] = ()) -> Of:
        """With the stated values written in. The density of events is their probability."""
        values = dict(zip(self.stated, events(self.stated, self.model), strict=True))
        subjects, given = ([values.get(x, x) for x in side] for side in (subjects, given))
        is_chance = operator == "p" and all(isinstance(x, sp.Eq) for x in subjects)
        return Of("P" if is_chance else operator, subjects, given)

    def of_data(self, given: Iterable[Term] = (), together: Iterable[Term] = ()) -> Of:
        """p(together, data | given)."""
        density = density_of("p", self.data, (*given, *self.context), self.model)
        return self.of("p", (*together, *density.subjects), density.given)

    def written(self, factor: FiniteFactor) -> Of:
        """p(subjects | parents)."""
        names = self.model.program.variables
        subjects = tuple(sp.Symbol(x) for x in names if x in factor.subjects)
        parents = tuple(sp.Symbol(x) for x in names if x in factor.parents)
        density = density_of("p", subjects, parents, self.model)
        return self.of("p", density.subjects, density.given)

    def product(self, factors: Iterable[FiniteFactor], case: Case) -> Term:
        values = (each.value({z: case[z] for z in self.ordered(each.scope)}) for each in factors)
        found = sp.Mul(*map(multiplied, values))
        if found.has(sp.zoo, sp.nan):
            raise NoFormula("one of its values leaves another variable with no density")
        self.has_bounds |= found.has(tm.Masked)
        return found

    def named(
        self,
        stem: str,
        value: Term,
        words: str | Sentence,
        plate: Plate = (),
        tags: Iterable[str] = ("",),
    ) -> Term:
        """A number needs no name."""
        if value.is_Number:
            return value
        tags = chain(tags, [self.symbols[0].name])
        return self.names.define(stem, value, words, plate, kind=Kind.WEIGHT, tags=tags)

    def row(self, case: Case, joint: Term, *prior_and_likelihood: Term) -> dict[str, Sentence]:
        """The cells for a case, by their headings."""
        which, cells = events(case, self.model), {}
        if self.has_prior and prior_and_likelihood:
            prior, likelihood = prior_and_likelihood
            cells["prior"] = Equation(self.of("p", which, self.context), prior)
            cells["likelihood"] = Equation(self.of_data(which), likelihood)
        if self.has_joint:
            cells["product"] = Equation(self.of_data(together=which), joint)
        last = "posterior" if self.data else "probability"
        cells[last] = Equation(self.of("p", which, self.seen), joint / self.total)
        values = {z.name + " ": say("{}", shown(z, value, self.model)) for z, value in case.items()}
        return values | {heading: say("{}", claim.right).claiming(claim) for heading, claim in cells.items()}

    def table(self, symbols: Sequence[Term], rows: list[dict[str, Sentence]]) -> ProbabilityTable:
        """With the totals in a last row."""
        keys = list(rows[0])
        if self.has_joint:
            total = say("{}", self.total).claiming(Equation(self.of_data(), self.total))
            one = say("{}", ONE)
            rows = [*rows, {keys[0]: say("total"), "prior": one, "product": total, "posterior": one}]
        headings = *(say("{}", z) for z in symbols), *map(say, keys[len(symbols) :])
        return ProbabilityTable(headings, tuple(tuple(row.get(key, say("")) for key in keys) for row in rows))

    def by_total_probability(self) -> list[Line]:
        """The evidence as a sum over the variables, and Bayes' rule."""
        if self.is_constrained:
            joint = self.of_data(together=self.symbols)
            lines: list[Line] = [
                say("The prior is 0 where the constraint fails, and is scaled up elsewhere.")
            ]
        else:
            joint = tm.Factors(*map(self.written, [*self.priors, *self.likelihoods]))
            lines = [say("The joint distribution has a factor for each variable, given its parents.")]
            lines.append(Equation(self.of_data(together=self.symbols), joint))
        if not self.data:
            return lines
        summed = joint
        for variable in reversed(self.variables):
            summed = tm.Total(summed, *variable)
        return [
            *lines,
            say("Bayes' rule divides by the evidence, which is a sum by the law of total probability."),
            Equation(self.of("p", self.symbols, self.seen), joint / self.of_data()),
            Equation(self.of_data(), summed),
        ]


def as_bernoulli(answer: Answer, left: Of, p: Term) -> Answer:
    """The answer for something that is 1 with the probability p, and else 0."""
    answer.family, answer.params, answer.mean, answer.var = BERNOULLI.name, {"p": p}, p, p * (1 - p)
    answer.lines.append(Equation(left, p, plate=answer.plate))
    return answer
