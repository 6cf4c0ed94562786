"""Posterior covariances and correlations between variables, for their generic elements."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement, product

import sympy as sp

from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.cancelling import rearranged
from gaussdsl.symbolic.document import Answer, Equation, Line, Of, Section, say
from gaussdsl.symbolic.linear import Linear, Unknown, name_of, reads, split
from gaussdsl.symbolic.solving.derived import JointNormal
from gaussdsl.symbolic.solving.restating import Restater
from gaussdsl.symbolic.terms import NOT_LINEAR, ONE, ZERO, NoFormula, Plate, Term, conditions
from gaussdsl.symbolic.translation import Translator

MOST_PAIRED = 12  # variables whose pairs all go on a page
LONGEST_CORRELATION = 26  # `length` beyond which it is left as cov/√(var var′)


@dataclass(frozen=True)
class ElementPair:
    """The generic elements of two variables, as they are shown and as affine `terms`. They share no index."""

    names: tuple[str, str]
    symbols: tuple[Term, Term]
    terms: tuple[Term, Term]
    plates: tuple[Plate, Plate]

    @property
    def plate(self) -> Plate:
        return self.plates[0] + self.plates[1]


class Covariances:
    """`joints` are the Gaussian blocks. Variables of different blocks are independent."""

    def __init__(
        self,
        answers: Mapping[str, Answer],
        joints: Sequence[JointNormal],
        translator: Translator,
        mixtures: Sequence[Callable[[Term, Term], Term | None]] = (),
    ) -> None:
        self.mixtures = mixtures  # each gives the covariance of two terms that depend on its finite scalars
        self.answers, self.joints = answers, [joint for joint, _ in joints]
        self.translator, self.program = translator, translator.program
        self._restater = Restater(answers, translator)

    def pair(self, first: str, second: str) -> ElementPair:
        """Where the two would share an index, the second's is primed."""
        one, other = self.answers[first], self.answers[second]
        if one.var is None or other.var is None:
            raise NoFormula("a variance has none")
        own, taken = tm.indices(one.plate), tm.indices(one.plate + other.plate)
        primed = {j: tm.fresh_index(j, taken) for j in tm.indices(other.plate) if j in own}
        plate = tuple(each._replace(symbol=primed.get(each.symbol, each.symbol)) for each in other.plate)
        symbols = one.symbol, tm.substitute(other.symbol, primed)
        terms = self._term(one), tm.substitute(self._term(other), primed)
        return ElementPair((first, second), symbols, terms, (one.plate, plate))

    def _term(self, answer: Answer) -> Term:
        """The generic element, or a derived quantity's definition."""
        is_kept = answer.name in self.program.random or answer.name in self.translator.states
        value = None if is_kept else self.translator.inlined(answer.name)
        return answer.symbol if value is None else value

    def cov(self, pair: ElementPair) -> Term:
        """It is 0 only where the variances are finite, as for a Student t and its scale."""
        contributions = self._contributions(*pair.terms, pair.plate)
        if not contributions and (tests := self._finite_variances(pair)):
            return tm.Where(ZERO, sp.And(*tests), sp.nan)
        return sp.Add(*(self._restater.tidied(factor * cov) for factor, cov in contributions))

    def _finite_variances(self, pair: ElementPair) -> list[Term]:
        sides = zip((self.answers[name] for name in pair.names), pair.plates, strict=True)
        variances = (tm.placed(answer.var, answer.plate, tm.indices(plate)) for answer, plate in sides)
        return [test for var in variances for test in conditions(var)]

    def _contributions(self, first: Term, second: Term, plate: Plate) -> list[tuple[Term, Term]]:
        """What each independent block adds to the covariance, as a factor and what it multiplies."""
        for covariance in self.mixtures:
            if (found := covariance(first, second)) is not None:
                return [(ONE, found)]
        random = (each for each in self.answers.values() if each.name in self.program.random)
        others = {each.name: Unknown(each.name, each.symbol, each.plate) for each in random if each.family}
        normal = {name: each for joint in self.joints for name, each in joint.system.unknowns.items()}
        one, other = split(first, others | normal), split(second, others | normal)
        contributions = []
        for joint in self.joints:
            left, right = _part(one, joint.system.unknowns), _part(other, joint.system.unknowns)
            if left != 0 and right != 0:
                contributions.append(joint.covariance(left, right, plate))
        for (x, a), (y, b) in product(one.coefficients.items(), other.coefficients.items()):
            if not reads(sp.Tuple(x, y), normal):
                contributions.append((ONE, a * b * self._between_others(x, y)))
        return [(factor, cov) for factor, cov in contributions if cov != 0]

    def _between_others(self, x: Term, y: Term) -> Term:
        """Of two elements that are not normal. With no unknown in common they are independent."""
        if not (name_of(x) and name_of(y) and x.is_commutative and y.is_commutative):
            raise NoFormula(NOT_LINEAR)
        answer = self.answers[name_of(x)]
        known = self.translator.observed.union(answer.given)
        of_x, of_y = ({name, *self.program.parents(name)} - known for name in (name_of(x), name_of(y)))
        if of_x.isdisjoint(of_y):
            return ZERO
        mean, var = (tm.placed(each, answer.plate, tm.subscripts(x)) for each in (answer.mean, answer.var))
        if x == y:
            return var
        if len(of_x | of_y) > 1:
            raise NoFormula("they share an unknown that is not normal")
        same = list(map(tm.Delta, tm.subscripts(x), tm.subscripts(y)))
        if not self._is_simplex(answer.name):
            return sp.Mul(*same) * var
        # With the means m and m′, cov = m ([k = k′] − m′)/(α₊ + 1) and var = m (1 − m)/(α₊ + 1).
        other_mean = tm.placed(answer.mean, answer.plate, tm.subscripts(y))
        return sp.Mul(*same[:-1]) * (same[-1] - other_mean) * self._restater.tidied(var / (1 - mean))

    def _is_simplex(self, name: str) -> bool:
        return name in self.program.random and self.program.variables[name].family.simplex

    def corr(self, pair: ElementPair, distinct: Mapping[Term, Term] | None = None) -> Term:
        """cov/√(var var′). `distinct` sets to 0 the Kronecker deltas of elements that are known to differ."""
        if not all(symbol.is_commutative for symbol in pair.symbols):
            raise NoFormula("a correlation is between scalars")
        x, y = pair.terms
        contributions = [self._contributions(*terms, pair.plate) for terms in ((x, y), (x, x), (y, y))]
        factors = {factor for each in contributions for factor, _ in each}
        if len(factors) == 1:  # one unknown scale, which cancels
            contributions = [[(ONE, part) for _, part in each] for each in contributions]
        cov, var_x, var_y = (sp.Add(*(factor * part for factor, part in each)) for each in contributions)
        cov = tm.usual_case(tm.substitute(cov, distinct or {}))
        if cov == 0:
            return cov
        return self._restater.over_root(cov, tm.usual_case(var_x * var_y), self._is_simplex(pair.names[0]))

    # The page

    def section(self) -> Section:
        """Each pair of reported variables that is correlated."""
        answers = (self.answers[name] for name in self.translator.plan.reported if name in self.answers)
        reported = [answer.name for answer in answers if answer.var is not None]
        title = say("Posterior covariances" if self.translator.observed else "Covariances")
        if len(reported) > MOST_PAIRED:
            words = f"There are over {MOST_PAIRED} variables. Name those that you want with infer."
            return Section(title, [say(words)])
        lines: list[Line] = []
        zeros: list[Line] = []
        for first, second in combinations_with_replacement(reported, 2):
            try:
                pair = self.pair(first, second)
                found = [] if pair.symbols[0] == pair.symbols[1] else self._equations(pair)
            except NoFormula as reason:
                named = Of("cov", map(sp.Symbol, (first, second)))
                lines.append(say("{} has no formula, since {}.", named, str(reason)))
                continue
            if found and tm.usual_case(found[0].right) == 0:
                zeros.append(found[0])
            else:
                lines += found
        return Section(title, lines + zeros or [say("There is one variable, and its variance is above.")])

    def _equations(self, pair: ElementPair) -> list[Equation]:
        """The covariance and any correlation. Within one variable, only what is off the diagonal is new.

        The diagonal stays where the answer key would give a table, whose every entry must be right.
        """
        distinct, where, whole = {}, sp.true, self.cov(pair)
        if pair.names[0] == pair.names[1] and len(pair.plate) == 2:
            j, k = tm.indices(pair.plate)
            deltas = {tm.Delta(j, k): ZERO, tm.Delta(k, j): ZERO}
            has_values = self.translator.bound or not self.program.inputs
            if not (has_values and tm.varies(tm.usual_case(tm.substitute(whole, deltas)), pair.plate)):
                distinct, where = deltas, sp.Ne(j, k)
        cov = self._restater.tidied(tm.substitute(whole, distinct))
        tests = tuple(test for test in [where, *_strongest(conditions(cov))] if test is not sp.true)
        note = say("if {}", tests) if tests else ""
        given = {name for each in pair.names for name in self.answers[each].given} - self.program.fits.keys()
        seen = self.translator.seen(self.translator.observed | given)
        line = Equation(Of("cov", pair.symbols, seen), cov, note, plate=pair.plate, ranged=False, where=where)
        try:
            corr = self.corr(pair, distinct)
        except NoFormula:
            return [line]
        if tm.length(corr) > LONGEST_CORRELATION:
            corr = line.left / sp.sqrt(tm.Factors(*(Of("var", [symbol], seen) for symbol in pair.symbols)))
        return [line, replace(line, left=Of("corr", pair.symbols, seen), right=corr)]


def _strongest(cases: Sequence[Term]) -> list[Term]:
    """Their inequalities, less any that another implies: 2 a > 2 and a > 2 as a > 2."""
    tests = sorted({rearranged(test) for case in cases for test in sp.And.make_args(case)}, key=str)
    bounds = [test for test in tests if isinstance(test, sp.Gt) and test.rhs.is_Number]
    implied = {
        weak for weak, strong in product(bounds, bounds) if weak.lhs == strong.lhs and weak.rhs < strong.rhs
    }
    return [test for test in tests if test not in implied]


def _part(linear: Linear, unknowns: Mapping[str, Unknown]) -> Term:
    """The terms that read these unknowns."""
    return Linear(ZERO, {x: c for x, c in linear.coefficients.items() if reads(x, unknowns)}).term
