"""Fitted constants in closed form, by setting the derivative of the log evidence to 0.

There is one where that derivative is (α − β φ)/D with β/D > 0, for φ the constant or a power of it. It then
falls through 0 at α/β and nowhere else, so the maximum is there or at the nearer end of the range. Several
constants are profiled out in turn.
"""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

import sympy as sp

from gaussdsl.compiler import Part
from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.document import (
    Answer,
    DerivativeTerm,
    Equation,
    Line,
    Of,
    Section,
    definitions_of,
    say,
)
from gaussdsl.symbolic.names import Definition, Kind
from gaussdsl.symbolic.rational import Dummies, written_out
from gaussdsl.symbolic.series import density_of
from gaussdsl.symbolic.solving.sufficient_statistics import outside_sums
from gaussdsl.symbolic.terms import ONE, ZERO, NoFormula, Term
from gaussdsl.symbolic.translation import Translator

POWERS = (1, 2, -1)  # of a positive constant: it may be a variance, a standard deviation or a precision
LONGEST_OBJECTIVE = 150  # `length` of its terms that read the constant
LARGE = 100  # a sample size at which n − 1 and its like are surely positive
NO_ROOT = "the derivative of the evidence has no simple root"


@dataclass(frozen=True)
class _Maximum:
    """The objective has the `derivative` in `symbol`, which is 0 where symbol^power is the `root`."""

    symbol: Term
    profiled: dict[Term, Term]  # what stands for each constant that was maximised over before it
    derivative: Term
    power: int
    root: Term
    low: Term | None  # an end of the range that the root may pass
    high: Term | None

    @property
    def is_clipped(self) -> bool:
        return self.low is not None or self.high is not None

    def value(self, root: Term, clipped: bool) -> Term:
        """The constant, given its power."""
        if clipped and self.low is not None:
            root = sp.Max(self.low, root, evaluate=False)
        if clipped and self.high is not None:
            root = sp.Min(self.high, root, evaluate=False)
        return root ** sp.Rational(1, self.power)

    def is_inside(self, root: Term) -> Term:
        above = sp.true if self.low is None else sp.Gt(root, self.low, evaluate=False)
        return sp.And(above, sp.true if self.high is None else sp.Lt(root, self.high, evaluate=False))


class ClosedFit:
    """The `estimates` of a part's fitted constants, which maximise its log `evidence`. Or `NoFormula`."""

    def __init__(self, part: Part, evidence: Term, translator: Translator) -> None:
        self.translator, self.names = translator, translator.names
        self.seen = translator.seen(translator.observed)
        self.fitted = {sp.Symbol(each.name): each for each in part.fitted}
        if any(each.kind == "covariance" or translator.program.rank(each.name) for each in part.fitted):
            raise NoFormula("an array is fitted")
        self.evidence = evidence
        self.maxima: list[_Maximum] = []
        self.estimates: dict[Term, Term] = {}
        self.roots: dict[Term, Term] = {}  # what each estimate is while all are inside their ranges
        self.interior = sp.true  # the condition that they are
        objective = written_out(evidence, self.names, part.hyperparameters)
        while len(self.maxima) < len(self.fitted):
            self._profile(objective)
        # Where a clipped root reads another constant, that one would have to be fitted again on the boundary.
        self.holds_always = not any(each.is_clipped and self._reads_others(each) for each in self.maxima)
        if self.holds_always:  # the answer key then takes the estimates as the constants' values
            for symbol, hat in self.estimates.items():
                self.names.definitions[symbol.name] = Definition(symbol, (), hat, constant=True)

    def _reads_others(self, maximum: _Maximum) -> bool:
        return maximum.root.has(*self.fitted)

    def _profile(self, objective: Term) -> None:
        """Maximise over the simplest constant that is left, with the roots of those before it put in."""
        profiled: dict[Term, Term] = {}
        for each in reversed(self.maxima):
            root = each.value(tm.substitute(each.root, profiled), clipped=False)
            profiled[each.symbol] = self.estimates.get(each.symbol, root)
        profile, options = tm.substitute(objective, profiled), []
        for symbol in (each for each in self.fitted if each not in profiled):
            with suppress(NoFormula):
                options.append(self._maximum(profile, symbol, profiled))
        if not options:
            raise NoFormula(NO_ROOT)
        self.maxima.append(min(options, key=lambda each: (self._reads_others(each), each.is_clipped)))
        for each in reversed(self.maxima):
            if each.symbol not in self.estimates and not each.root.has(*self.fitted.keys() - self.estimates):
                self._name(each, clipped=not self._reads_others(each))

    def _maximum(self, objective: Term, symbol: Term, profiled: dict[Term, Term]) -> _Maximum:
        """Try each power φ of the constant, until the derivative in φ is (α − β φ)/D with β/D > 0."""
        moving = sp.Add(*(term for term in sp.Add.make_args(objective) if term.has(symbol)))
        if tm.length(moving) > LONGEST_OBJECTIVE:
            raise NoFormula(NO_ROOT)
        dummies, is_positive = Dummies(), self.fitted[symbol].kind == "positive"
        function = dummies(outside_sums(moving, symbol, self.names), opening=symbol)
        theta, phi = dummies(symbol), sp.Dummy(positive=True)
        bounds = [dummies(self.translator.term(end)) for end in self.fitted[symbol].bounds]
        for power in POWERS if is_positive else (1,):
            in_phi = function.subs(theta, phi ** sp.Rational(1, power))
            above, D = sp.fraction(sp.cancel(in_phi.diff(phi)))
            alpha, beta = above.subs(phi, 0), -above.diff(phi)
            inside = D.subs(phi, sum(bounds) / 2) if bounds else D
            if beta != 0 and not beta.has(phi) and self._is_maximum(alpha / inside, beta / inside, dummies):
                break
        else:
            raise NoFormula(NO_ROOT)
        # The root cannot pass an end at which the derivative has a pole.
        ends = bounds or (ZERO if is_positive else None, None)
        low, high = (None if end is None or D.subs(phi, end) == 0 else dummies.back(end) for end in ends)
        derivative = sp.Add(*map(sp.factor_terms, sp.Add.make_args(function.diff(theta))))
        root = self._term_by_term(alpha / beta, dummies)
        return _Maximum(symbol, profiled, dummies.back(derivative), power, root, low, high)

    def _is_maximum(self, alpha: Term, beta: Term, dummies: Dummies) -> bool:
        """Whether β > 0. Degrees of freedom such as n − p must be, if there is to be a maximum at all."""
        counts = self._counts(beta, dummies)
        factors = sp.Mul.make_args(sp.factor(beta.subs({count: count + LARGE for count in counts})))
        doubtful = sp.Mul(*(factor for factor in factors if not factor.is_positive))
        if doubtful.is_Number:
            return doubtful == 1
        return doubtful.free_symbols <= counts and bool(sp.factor(alpha).is_positive)

    def _counts(self, term: Term, dummies: Dummies) -> set[Term]:
        return {x for x in term.free_symbols if self.names.kind_of(dummies.back(x)) == Kind.COUNT}

    def _term_by_term(self, ratio: Term, dummies: Dummies) -> Term:
        """As S/(n − 1) − 1: the terms that differ only in their counts go together."""
        above, below = sp.fraction(sp.cancel(ratio))
        groups = sp.collect(above, list(above.free_symbols - self._counts(above, dummies)), evaluate=False)
        return dummies.back(sp.Add(*(sp.factor(each * c / below) for each, c in groups.items())))

    def _name(self, maximum: _Maximum, clipped: bool) -> None:
        """Give the estimate a hat. The other estimates that it reads have theirs already."""
        symbol, root = maximum.symbol, tm.substitute(maximum.root, self.estimates)
        words = say("the value of {} that maximises the evidence", symbol)
        value = maximum.value(root, clipped)
        hat = self.names.declare(symbol.name, words, (), (ONE, ONE), value, mark="hat").symbol
        self.estimates[symbol] = hat
        self.roots[symbol] = maximum.value(root, clipped=False) if maximum.is_clipped else hat
        self.interior &= maximum.is_inside(hat if maximum.power == 1 else root)

    def lines(self, answers: Iterable[Answer]) -> list[Line]:
        """The estimates, and then each normal mean with those put in."""
        claims = [Equation(Of("argmax", [symbol], self.seen), hat) for symbol, hat in self.estimates.items()]
        words = say("The maximum has a closed form.")
        if not self.holds_always:
            words = say("The maximum has a closed form if {}.", self.interior)
            words = say("{} gaussdsl run finds it in any case.", words)
        lines: list[Line] = [words.claiming(*claims), *map(definitions_of, self.estimates.values())]
        if means := [line for answer in answers for line in self._plugged_in(answer)]:
            lines += [say("Putting that in gives the empirical Bayes estimate."), *means]
        return lines

    def _plugged_in(self, answer: Answer) -> list[Equation]:
        """m + K (y − m), with the gain worked out at the estimates."""
        if (form := answer.forms.get("correction")) is None:
            return []
        fitted, values = [each.name for each in self.fitted], dict(self.estimates)
        for each in form.atoms(sp.Symbol, tm.At) - self.fitted.keys():
            if self.names.definition(each) and not self.names.dependencies(each).isdisjoint(fitted):
                dummies, value = Dummies(), written_out(each, self.names, fitted)
                if value.has(tm.Total) or not value.is_commutative or tm.length(value) > LONGEST_OBJECTIVE:
                    return []
                value = self._term_by_term(dummies(tm.substitute(value, self.roots)), dummies)
                values[each] = tm.bracketed(value)
        mean = tm.substitute(form, values)
        if self.interior is not sp.true:
            on_boundary = tm.substitute(form, self.estimates) if self.holds_always else sp.nan
            mean = tm.Where(mean, self.interior, on_boundary)
        given = [sp.Eq(*pair, evaluate=False) for pair in self.estimates.items()]
        note = "" if self.interior is sp.true else say("if {}", self.interior)
        left = Of("E", [answer.symbol], [*self.seen, *given])
        return [Equation(left, mean, note, plate=answer.plate, ranged=False)]

    def working(self) -> list[Section]:
        """Each derivative, with the constants before it profiled out."""
        sections = []
        for each in self.maxima:
            symbol, profiled, root = each.symbol, each.profiled, each.value(each.root, clipped=False)
            given = [sp.Eq(s, profiled[s], evaluate=False) if s in profiled else s for s in self.fitted]
            objective = density_of("log p", self.seen, tuple(given), self.translator)
            lines: list[Line] = [say("With that value put in, differentiate again.")]
            if not profiled:
                lines = [say("Differentiate the log evidence."), Equation(objective, self.evidence)]
            lines += [
                Equation(DerivativeTerm(objective, symbol), each.derivative),
                say("It changes sign once, from positive to negative, where {} is {}.", symbol, root),
            ]
            if each.is_clipped:
                lines.append(say("If that is out of range, the maximum is at the nearer end."))
            sections.append(Section(say("Working for {}", symbol), lines))
        return sections


def closed_fit(part: Part, evidence: Term | None, translator: Translator) -> ClosedFit | None:
    if evidence is None or part.integrated or not part.fitted:
        return None
    try:
        return ClosedFit(part, evidence, translator)
    except NoFormula:
        return None
