"""What the pages for classes and for chains share: names for functions of z's values, and z's answer."""

from collections.abc import Collection
from dataclasses import replace
from itertools import product as cartesian

import sympy as sp

from gaussdsl.families.discrete import BERNOULLI, CATEGORICAL
from gaussdsl.program import Draw
from gaussdsl.symbolic import matrices as mx
from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.densities import product
from gaussdsl.symbolic.document import Answer, Equation, Line, Of, Sentence, say
from gaussdsl.symbolic.finite.factors import chance, simplified
from gaussdsl.symbolic.finite.likelihood import PriorAndLikelihood
from gaussdsl.symbolic.terms import ONE, ZERO, Plate, Range, Term


class HiddenVariable(PriorAndLikelihood):
    """A binary variable's formulas are written case by case, and any other's for the generic value k."""

    def p(self, subjects: list[Term], *given: Term) -> Of:
        """A probability if it is of events alone, or else a density, given the `conditions` too."""
        is_chance = all(isinstance(each, sp.Eq) for each in subjects)
        return Of("P" if is_chance else "p", subjects, (*given, *self.conditions))

    def by_cases(self, term: Term, *states: Range) -> Term:
        """A function of binary values as a sum over them, each term of which is simplified on its own."""
        if not self.is_binary:
            return simplified(term)
        tests = ((case, sp.Mul(*map(tm.Delta, case, case.values()))) for case in _cases(states))
        return sp.Add(*(tm.Masked(simplified(tm.substitute(term, case)), test) for case, test in tests))

    def named(
        self, stems: str, term: Term, words: str, plate: Plate, *states: Range, direction: int = 0
    ) -> Term:
        """A name for a function of the `states`, as in b[t](k). An entry of a table needs none."""
        if isinstance(term, tm.At) and not (self.is_binary or direction):
            return term
        stem, value = self.names.free(*stems.split()), self.by_cases(term, *states)
        indices = (*plate, *states)
        definition = self.names.declare(stem, words, indices, (ONE, ONE), value, direction=direction)
        definition.arguments = len(states)
        return definition.symbol

    def named_prior(self, term: Term, words: str, plate: Plate) -> Term:
        """A binary variable's needs no name: it is p or 1 − p. A vector that is written out gets one."""
        stems, varying = "w u q", tuple(each for each in plate if tm.varies(term, (each,)))
        if isinstance(term, tm.Entry) and term.args[1:] == (self.k.symbol, 1):
            vector = self.names.define(self.names.free(*stems.split()), term.args[0], words, varying)
            return mx.entry(vector, self.k.symbol)
        if self.is_binary:
            return self.by_cases(term, self.k)
        return self.named(stems, term, words, varying, self.k)

    def total(self, value: Term, words: str) -> Term:
        """A name for the sum that normalises each element's probabilities."""
        return self.names.declare(self.names.free("Z", "C"), words, self.plate, (ONE, ONE), value).symbol

    def stated(self, symbol: Term) -> list[Line]:
        """The lines that define a name from `named`: any start, and then its rule."""
        found = self.names.definition(symbol)
        if not (found and found.arguments):
            return []
        if found.start is None:
            return self._case_by_case(symbol, found.value, found.words, found.elements)
        step, rest = found.split()
        start = self._case_by_case(tm.substitute(symbol, {rest[-1].symbol: step}), found.start, "", rest[:-1])
        return start + self._case_by_case(symbol, found.value, found.words, rest)

    def _case_by_case(self, left: Term, right: Term, words: str | Sentence, plate: Plate) -> list[Line]:
        """One line, or one for each case of a formula from `by_cases`."""
        tested = {delta.args[0] for delta in right.atoms(tm.Delta)} if self.is_binary else set()
        cases = _cases([each for each in (self.j, self.k) if each.symbol in tested & left.free_symbols])
        sides = ([simplified(tm.substitute(side, case)) for side in (left, right)] for case in cases)
        return [
            replace(self.line(a, b, plate, "" if row else words), ranged=not row, defining=True)
            for row, (a, b) in enumerate(sides)
        ]

    def line(self, left: Term, right: Term, plate: Plate, note: str | Sentence = "") -> Equation:
        """An equation for each element of the plate, and each value that its left side leaves open."""
        states = (each for each in (self.j, self.k) if each.symbol in left.free_symbols)
        return Equation(left, right, note, plate=(*plate, *states))

    def range_of_values(self) -> Sentence:
        """What k stands for."""
        k, low, high = self.k
        labels = self.translator.categories(self.name)
        words = say("Write {} for a value of {}, from {} to {}", k, self.element, low, high)
        return say("{}{}.", words, f", in the order {', '.join(labels)}" if labels else "")

    def answers(self, posterior: Term, lines: list[Line]) -> list[Answer]:
        """Those of z and of what is predicted from it, given its `posterior` probability of being k."""
        others = (Answer(x, sp.Symbol(x), lines=self._mixture(x, posterior)) for x in self.predicted)
        return [self._answer(posterior, lines), *others]

    def _answer(self, posterior: Term, lines: list[Line]) -> Answer:
        (k, low, _), answer = self.k, Answer(self.name, self.element, self.plate, lines=lines)
        if self.is_binary:
            p = simplified(tm.substitute(posterior, {k: ONE}))
            answer.family, answer.params, answer.mean, answer.var = BERNOULLI.name, {"p": p}, p, p * (1 - p)
            return answer
        entry = tm.substitute(posterior, {k: self.l + low - 1})
        answer.family = CATEGORICAL.name
        answer.params = {"p": tm.IndexedMatrix(entry, self.l, ONE, self.k.size, sp.Dummy(), ONE, ONE)}
        if self.name not in self.program.categorical:
            answer.mean = tm.Total(k * posterior, *self.k)
            answer.var = tm.Total(k**2 * posterior, *self.k) - answer.mean**2
        return answer

    def _mixture(self, name: str, posterior: Term) -> list[Line]:
        """An unobserved variable with one element for each of z's is a mixture. Any other has no formula."""
        draw, *others = self.program.variables[name].statements
        target, plate = self.translator.term(draw.targets[0]), self.translator.plate(draw)
        read = self.program.parents(name)
        if isinstance(draw, Draw) and not others and read.isdisjoint(self.predicted) and plate == self.plate:
            value = self.l if name in self.program.finite else target
            density = tm.substitute(self._factor(draw), {self.element: self.k.symbol, target: value})
            if self.name not in self.names.dependencies(density):
                left = chance(target, value, self.seen) if value != target else Of("p", [target], self.seen)
                mixture = self.summed(product(posterior, density))
                return [Equation(left, mixture, say("a mixture over {}", self.element), plate=plate)]
        return [say("There is no formula here; gaussdsl run gives the numbers.")]

    def normalised(self, weight: Term) -> Term:
        """A weight for k, over the total of all the weights."""
        return weight / tm.Total(tm.substitute(weight, {self.k.symbol: self.l}), self.l, *self.k[1:])

    def summed(self, term: Term) -> Term:
        """The sum over k. That over two values is written out, with the 1 first."""
        if not self.is_binary:
            return tm.Total(simplified(term), *self.k)
        return tm.Ordered(*(simplified(tm.substitute(term, {self.k.symbol: value})) for value in (ONE, ZERO)))


def _cases(states: Collection[Range]) -> list[dict[Term, Term]]:
    """Each joint value of some binary indices."""
    symbols = [each.symbol for each in states]
    return [dict(zip(symbols, values, strict=True)) for values in cartesian((ZERO, ONE), repeat=len(symbols))]
