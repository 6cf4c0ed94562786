"""A hidden Markov chain: the forward and backward recursions, each written once for a generic step t.

With the transition A(j, k) and the likelihood b[t](k) of the state k,

    α[t](k) = p(y[1:t], z[t] = k)    = b[t](k) Σ α[t-1](j) A(j, k)
    β[t](k) = p(y[t+1:n] | z[t] = k) = Σ A(k, j) b[t+1](j) β[t+1](j).
"""

import sympy as sp

from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.densities import product
from gaussdsl.symbolic.document import Equation, Line, Of, Section, definitions_of, say
from gaussdsl.symbolic.finite.factors import chance, equals
from gaussdsl.symbolic.finite.hidden import HiddenVariable
from gaussdsl.symbolic.names import Definition
from gaussdsl.symbolic.terms import ONE, ZERO, NoFormula, Term

FORWARDS, BACKWARDS = 1, -1
VITERBI = (
    "In the Viterbi recursion a maximum takes the place of the sum. So {} is the greatest joint density of "
    "the data so far and one path that ends in {}."
)
TRACING = "The best path ends in the {} with the greatest {}. Trace it back by the {} that gave each maximum."


class ForwardBackward:
    """`Z` is the density of the data up to a step, and `posterior` is the smoother α β / Z."""

    def __init__(self, z: HiddenVariable) -> None:
        assert z.steps
        self.z, (self.t, self.first, self.last), self.k, self.j = z, z.steps, z.k.symbol, z.j.symbol
        self.later = (*z.outer, z.steps._replace(low=self.first + 1))
        self.earlier = (*z.outer, z.steps._replace(high=self.last - 1))
        self.now, self.before = equals(z.element, self.k), equals(z.at(self.t - 1), self.j)
        self.prior = z.named_prior(z.start, "the prior of the first state", z.outer)
        varying = tuple(each for each in self.later if tm.varies(z.prior, (each,)))
        self.A = z.named("A T G", z.prior, "the transition probability", varying, z.j, z.k)
        self.b, self.first_likelihood = self._likelihoods() if z.observed else (ONE, ONE)
        self.is_of_pairs = self.j in self.b.free_symbols  # whether the likelihood reads the state before
        self.alpha = self._forwards("alpha f phi", tm.Total)
        self.posterior, self.evidence = self.alpha.symbol, ZERO
        forward = [self._forward_meaning(), *z.stated(self.alpha.symbol)]
        self.sections = [self._factors(), Section(say("The forward recursion"), forward)]
        lines: list[Line] = [z.line(chance(z.element, self.k, z.seen), self.posterior, z.plate)]
        if z.observed:
            self.Z = z.total(tm.Total(self.alpha.symbol, *z.k), "the evidence so far")
            self.beta = self._declare("beta g psi", BACKWARDS)
            self.beta.start = ONE
            self.beta.value = tm.Total(self._ahead(product(self.A, self.b, self.beta.symbol)), *z.j)
            self.posterior = product(self.alpha.symbol, self.beta.symbol) / self._at(self.Z, self.last)
            self.evidence = tm.total(sp.log(self._at(self.Z, self.last)), z.outer)
            backward = [self._backward_meaning(), *z.stated(self.beta.symbol)]
            self.sections += [
                self._filter(),
                Section(say("The backward recursion"), backward),
                self._viterbi(),
            ]
            lines = self._smoother()
        self.answers = z.answers(self.posterior, lines)

    # The recursions

    def _at(self, term: Term, step: Term, state: Term = None) -> Term:
        return tm.substitute(term, {self.t: step, self.k: self.k if state is None else state})

    def _ahead(self, term: Term) -> Term:
        """A term for the move from j to k at step t, as that from k to j at step t + 1."""
        return tm.substitute(term, {self.t: self.t + 1, self.j: self.k, self.k: self.j})

    def _likelihoods(self) -> tuple[Term, Term]:
        """That of the generic step, and that of the first. The first two steps may differ from the rest."""
        z, first = self.z, self.first
        ruled = [each for each in z.emissions if each.last == self.last]
        regular = max(first, *(each.first if each in ruled else each.last + 1 for each in z.emissions))
        if regular > first + 2:
            raise NoFormula(f"the observations follow one rule only from step {regular}")

        def at(step: Term) -> Term:
            """The first step also takes any observation from before it."""
            begun = [each for each in z.emissions if each.first <= step]
            own = (each for each in begun if each in ruled or step in (first, each.last))
            return self._at(product(*(each.likelihood for each in own)), step)

        generic = product(*(each.likelihood for each in ruled))
        states = (z.j, z.k) if self.j in generic.free_symbols | at(first + 1).free_symbols else (z.k,)
        plate, direction = z.plate if regular == first else self.later, FORWARDS * (regular == first + 2)
        b = z.named("b e L", generic, "the likelihood", plate, *states, direction=direction)
        if direction:
            z.names.definitions[tm.base(b).name].start = z.by_cases(at(first + 1), *states)
        return b, self._at(b, first) if regular == first else at(first)

    def _declare(self, stems: str, direction: int) -> Definition:
        symbol = self.z.named(stems, ONE, "", self.z.plate, self.z.k, direction=direction)
        return self.z.names.definitions[tm.base(symbol).name]

    def _forwards(self, stems: str, reduction: type[tm.Total]) -> Definition:
        """b(k) times a sum or a maximum over the state before. A likelihood that reads that goes inside."""
        found = self._declare(stems, FORWARDS)
        found.start = self.z.by_cases(product(self.prior, self.first_likelihood), self.z.k)
        inside, outside = (self.b, ONE) if self.is_of_pairs else (ONE, self.b)
        paths = product(self._at(found.symbol, self.t - 1, self.j), self.A, inside)
        found.value = product(outside, reduction(paths, *self.z.j))
        return found

    @property
    def _prediction(self) -> Equation:
        z, t = self.z, self.t
        moves = tm.Total(product(self._at(self.alpha.symbol, t, self.j), self._at(self.A, t + 1)), *z.j)
        left = z.p([self._at(self.now, t + 1)], *z.data(last=t))
        return z.line(left, moves / self.Z, self.earlier, "the prediction")

    @property
    def _past(self) -> list[Term]:
        """What the later data depends on besides the state."""
        return self.z.data(last=self.t) if self.z.reads_past else []

    def _forward_meaning(self) -> Equation:
        return Equation(self.alpha.symbol, self.z.p([*self.z.data(last=self.t), self.now]), defining=True)

    def _backward_meaning(self) -> Equation:
        future = self.z.p(self.z.data(self.t + 1), self.now, *self._past)
        return Equation(self.beta.symbol, future, defining=True)

    # Their sections of the page

    def _factors(self) -> Section:
        z = self.z
        words = say("{} Write {} for a value at the step before or after.", z.range_of_values(), self.j)
        if z.observed:
            words = say("{} The data up to step {} is {}.", words, self.t, tuple(z.data(last=self.t)))
        if z.outer:
            series = tm.indices(z.outer)
            words = say("{} The series are independent, so each {} is worked alone.", words, series)
        lines = [words, definitions_of(self.prior), *z.stated(self.A), *z.stated(self.b)]
        return Section(say("The chain {}", z.element), lines, opening=True)

    def _filter(self) -> Section:
        z, so_far = self.z, self.z.data(last=self.t)
        filtered = z.p([self.now], *so_far), self.alpha.symbol / self.Z
        lines: list[Line] = [
            Equation(self.Z, z.names.opened(self.Z), plate=z.plate, defining=True),
            Equation(None, z.p(so_far), "the evidence so far"),
            z.line(*filtered, z.plate, "the filter"),
            self._prediction,
        ]
        if self.t not in self.A.free_symbols:
            at_the_end = equals(self.t, self.last)
            lines.append(say("At {}, that last formula forecasts the state after the data.", at_the_end))
        return Section(say("Filtering and prediction"), lines)

    def _viterbi(self) -> Section:
        delta = self._forwards("delta v m", tm.Greatest).symbol
        tracing = say(TRACING, self.k, self._at(delta, self.last), self.j)
        lines = [say(VITERBI, delta, self.k), *self.z.stated(delta), tracing]
        return Section(say("The most probable path"), lines)

    def _smoother(self) -> list[Line]:
        z = self.z
        pair = product(self._at(self.alpha.symbol, self.t - 1, self.j), self.A, self.b, self.beta.symbol)
        return [
            z.line(chance(z.element, self.k, z.seen), self.posterior, z.plate, "the smoother"),
            z.line(Of("P", [self.before, self.now], z.seen), pair / self._at(self.Z, self.last), self.later),
        ]

    def conditional(self) -> list[Line]:
        """Forward filtering and backward sampling."""
        z, alpha = self.z, self.alpha.symbol
        last = self._at(alpha, self.last)
        weight = product(alpha, self._ahead(product(self.A, self.b if self.is_of_pairs else ONE)))
        given_next = chance(z.element, self.k, (self._ahead(self.now), *z.seen))
        return [
            *(line for section in self.sections[:2] for line in section.lines),
            say("Draw the last state. Then go back, and draw each given the one after it."),
            z.line(chance(z.at(self.last), self.k, z.seen), z.normalised(last), z.outer),
            z.line(given_next, z.normalised(weight), self.earlier),
        ]

    # The working

    def working(self) -> list[Section]:
        sections = [self.sections[0], self._forward_working()]
        if self.z.observed:
            sections += [self._backward_working(), self._posterior_working()]
        return sections

    def _forward_working(self) -> Section:
        z, t = self.z, self.t
        past, so_far = z.data(last=t - 1), z.data(last=t)
        move = z.p([self.now], self.before, *past)
        seen = z.p(z.data(t, t), self.before, self.now, *past) if z.observed else ONE
        factors = product(z.p([*past, self.before]), move, seen)
        lines: list[Line] = [
            say("Given what its statement reads, a variable is independent of all else that came before it."),
            Equation(move, self.A, "the Markov property"),
            Equation(seen, self.b),
            say("Sum over the state at the step before."),
            self._forward_meaning(),
            Equation(None, tm.Total(z.p([*so_far, self.before, self.now]), *z.j), "the sum rule"),
            Equation(None, tm.Total(factors, *z.j), "the product rule"),
            Equation(None, self.alpha.value, "by that independence"),
            say("The first state has none before it, so its prior takes the place of the sum."),
        ]
        return Section(say("Working for the forward recursion"), lines)

    def _backward_working(self) -> Section:
        z, t, given, after = self.z, self.t, (self.now, *self._past), self._ahead(self.now)
        following = z.data(t + 1, t + 1)
        rest = z.p(z.data(t + 2), self.now, after, *(z.data(last=t + 1) if z.reads_past else following))
        past = "the earlier states" if z.reads_past else "the earlier states and data"
        factors = product(z.p([after], *given), z.p(following, self.now, after, *self._past), rest)
        last_beta = self._at(self.beta.symbol, self.last)
        lines: list[Line] = [
            say("Given a state, the later data is independent of {}.", past),
            Equation(rest, self._ahead(self.beta.symbol)),
            say("Sum over the state at the next step."),
            self._backward_meaning(),
            Equation(None, tm.Total(z.p([*z.data(t + 1), after], *given), *z.j), "the sum rule"),
            Equation(None, tm.Total(factors, *z.j), "the product rule"),
            Equation(None, self.beta.value, "by that independence"),
            say("After the last step there is nothing to observe, so {} is 1.", last_beta),
        ]
        return Section(say("Working for the backward recursion"), lines)

    def _posterior_working(self) -> Section:
        z, t, data, so_far = self.z, self.t, self.z.data(), self.z.data(last=self.t)
        joint, later = z.p([*so_far, self.now]), z.p(z.data(t + 1), self.now, *so_far)
        state, following = equals(z.element, self.j), self._at(self.now, t + 1)
        moves = product(z.p([state], *so_far), z.p([following], state, *so_far))
        reason = "" if z.reads_past else "given the state, past and future are independent"
        lines: list[Line] = [
            say("Sum the state out for the evidence so far. At the last step, that is all of it."),
            Equation(self.Z, z.p(so_far), defining=True),
            Equation(None, tm.Total(joint, *z.k), "the sum rule"),
            Equation(None, z.names.opened(self.Z)),
            say("A conditional is a joint over a marginal. So the filter is {}.", self.alpha.symbol / self.Z),
            say("Predict from the filter, by the law of total probability."),
            Equation(self._prediction.left, tm.Total(moves, *z.j)),
            Equation(None, self._prediction.right, "the Markov property"),
            say("For the smoother, split the data at step {}.", t),
            Equation(z.p([self.now], *data), z.p([*data, self.now]) / z.p(data)),
            Equation(None, product(joint, later) / z.p(data), "the product rule"),
            Equation(None, self.posterior, reason),
        ]
        return Section(say("Working for the filter and the smoother"), lines)
