"""Posterior covariances and correlations between variables, for their generic elements."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import combinations_with_replacement, product

import sympy as sp

from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.document import Answer, Equation, Line, Of, Section, say
from gaussdsl.symbolic.linear import Linear, Unknown, name_of, reads, split
from gaussdsl.symbolic.names import Kind
from gaussdsl.symbolic.ops import conditions
from gaussdsl.symbolic.rational import Dummies, written_out
from gaussdsl.symbolic.solving.derived import JointNormal
from gaussdsl.symbolic.terms import NOT_LINEAR, ONE, ZERO, NoFormula, Plate, Term
from gaussdsl.symbolic.translation import Translator

MOST_PAIRED = 12  # variables whose pairs all go on a page
LONGEST_CANCELLED = 60  # `length` of a formula that is worth cancelling
LONGEST_RESTATED = 13  # `length` up to which a formula is given with its weights written out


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
        self, answers: Mapping[str, Answer], joints: Sequence[JointNormal], translator: Translator
    ) -> None:
        self.answers, self.joints = answers, [joint for joint, _ in joints]
        self.translator, self.program, self.names = translator, translator.program, translator.names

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
        return sp.Add(*(self._tidied(factor * cov) for factor, cov in self._shares(*pair.terms, pair.plate)))

    def _shares(self, first: Term, second: Term, plate: Plate) -> list[tuple[Term, Term]]:
        """What each independent block adds to the covariance, as a factor and what it multiplies."""
        random = (each for each in self.answers.values() if each.name in self.program.random)
        others = {each.name: Unknown(each.name, each.symbol, each.plate) for each in random if each.family}
        normal = {name: each for joint in self.joints for name, each in joint.system.unknowns.items()}
        one, other = split(first, others | normal), split(second, others | normal)
        shares = []
        for joint in self.joints:
            parts = [_part(side, joint.system.unknowns) for side in (one, other)]
            shares += (
                [joint.covariance(parts[0], parts[1], plate)] if all(part != 0 for part in parts) else []
            )
        for (x, a), (y, b) in product(one.coefficients.items(), other.coefficients.items()):
            if not reads(sp.Tuple(x, y), normal):
                shares.append((ONE, a * b * self._between_others(x, y)))
        return [share for share in shares if share[1] != 0]

    def _between_others(self, x: Term, y: Term) -> Term:
        """Of two elements that are not normal. Of those with no common source, only shares are dependent."""
        if not (name_of(x) and name_of(y) and x.is_commutative and y.is_commutative):
            raise NoFormula(NOT_LINEAR)
        answer, known = self.answers[name_of(x)], self.translator.observed
        sources = [
            {name, *self.program.parents(name)} - known - set(answer.given) for name in map(name_of, (x, y))
        ]
        if sources[0].isdisjoint(sources[1]):
            return ZERO
        mean, var = (tm.placed(each, answer.plate, tm.subscripts(x)) for each in (answer.mean, answer.var))
        if x == y:
            return var
        if len(sources[0] | sources[1]) > 1:
            raise NoFormula("they share an unknown that is not normal")
        same = list(map(tm.Delta, tm.subscripts(x), tm.subscripts(y)))
        if not self._is_simplex(answer.name):
            return sp.Mul(*same) * var
        # With the means m and m′, cov = m ([k = k′] − m′)/(α₊ + 1) and var = m (1 − m)/(α₊ + 1).
        other_mean = tm.placed(answer.mean, answer.plate, tm.subscripts(y))
        return sp.Mul(*same[:-1]) * (same[-1] - other_mean) * self._tidied(var / (1 - mean))

    def _is_simplex(self, name: str) -> bool:
        return name in self.program.random and self.program.variables[name].family.simplex

    def corr(self, pair: ElementPair, distinct: Mapping[Term, Term] | None = None) -> Term:
        """cov/√(var var′). `distinct` sets to 0 the Kronecker deltas of elements that are known to differ."""
        if not all(symbol.is_commutative for symbol in pair.symbols):
            raise NoFormula("a correlation is between scalars")
        first, second = pair.terms
        shares = [
            self._shares(*terms, pair.plate) for terms in ((first, second), (first, first), (second, second))
        ]
        is_one_scale = len({factor for each in shares for factor, _ in each}) == 1  # which then cancels
        cov, *variances = (sp.Add(*(c if is_one_scale else f * c for f, c in each)) for each in shares)
        cov, both = tm.usual_case(tm.substitute(cov, distinct or {})), tm.usual_case(sp.Mul(*variances))
        if cov == 0:
            return cov
        all_positive, cancelled = self._is_simplex(pair.names[0]), []
        for write in self._with_weights_written, lambda term: written_out(term, self.names, ()):
            with suppress(NoFormula):
                cancelled.append(self._over_root(write(cov), write(both), all_positive))
        short = (each for each in cancelled if tm.length(each) <= LONGEST_RESTATED + 4 * all_positive)
        return next(short, cov / sp.sqrt(tm.Bracketed(both)))

    # Cancelling

    def _tidied(self, term: Term) -> Term:
        """Factored if that is shorter, and in the model's own names if that is short."""
        if isinstance(term, tm.Where):
            return tm.Where(self._tidied(term.args[0]), *term.args[1:])
        if cases := sorted(term.atoms(tm.Where), key=sp.default_sort_key):
            return tm.Where(
                self._tidied(tm.usual_case(term)), sp.And(*(each.args[1] for each in cases)), sp.nan
            )
        with suppress(NoFormula):
            term = min(term, _factored(written_out(term, self.names, ())), key=tm.length)
            restated = _factored(self._with_weights_written(term))
            term = restated if tm.length(restated) <= LONGEST_RESTATED else term
        return term

    def _with_weights_written(self, term: Term) -> Term:
        """With each weight and variance replaced by its value. Sums over the data keep their names."""
        values = {
            each: self.names.opened(each) for each in term.atoms(sp.Symbol, tm.At) if self._is_weight(each)
        }
        values = {each: value for each, value in values.items() if value != each and not value.has(tm.Total)}
        term = written_out(tm.substitute(term, values), self.names, ())
        return self._with_weights_written(term) if values else term

    def _is_weight(self, term: Term) -> bool:
        """Whether it is a count, a weight or a variance."""
        return tm.base(term).is_Symbol and self.names.kind.get(tm.base(term).name, Kind.VALUE) != Kind.VALUE

    def _over_root(self, above: Term, below: Term, all_positive: bool) -> Term:
        """above/√below. A factor p that is surely positive cancels, as √(p²/below)."""
        dummies = Dummies()
        if tm.length(above * below) > LONGEST_CANCELLED:
            raise NoFormula("it is too long to cancel")
        factors, under = sp.Mul.make_args(sp.factor(dummies(above))), sp.factor(dummies(below))
        signed = (
            each for each in sp.Mul(under, *factors).free_symbols if not self._is_positive(dummies.back(each))
        )
        any_sign = {} if all_positive else {each: sp.Dummy(real=True, zero=False) for each in signed}
        positive = sp.Mul(*(each for each in factors if each.xreplace(any_sign).is_positive))
        square = sp.factor(positive**2 / under)
        root = sp.sqrt(square)
        is_rational = all(each.exp.is_Integer for each in root.atoms(sp.Pow)) and not root.has(sp.Abs)
        if not (root.is_number or (is_rational and root.xreplace(any_sign).is_positive)):
            root = sp.sqrt(tm.Bracketed(square))
        return dummies.back(sp.Mul(*factors) / positive * root)

    def _is_positive(self, term: Term) -> bool:
        """Whether it is a count, a sum of weights, or by itself a prior or posterior variance."""
        kind, definition = self.names.kind.get(str(tm.base(term))), self.names.definition(term)
        if kind == Kind.COUNT or (
            kind == Kind.WEIGHT and definition and isinstance(definition.value, tm.Total)
        ):
            return True
        draws = (draw for name in self.program.random for draw in self.program.variables[name].draws)
        scalars = (draw for draw in draws if "var" in draw.params and not draw.params["var"].rank)
        variances = [self.translator.term(draw.params["var"]) for draw in scalars]
        variances += [answer.var for answer in self.answers.values() if answer.var is not None]
        bare = (var.base if var.is_Pow and var.exp == -1 else var for var in variances)
        shapes = {
            (tm.base(var), len(tm.subscripts(var)))
            for var in bare
            if len(set(tm.subscripts(var))) == len(tm.subscripts(var))
        }
        return (tm.base(term), len(tm.subscripts(term))) in shapes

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
        zeros = []
        for first, second in combinations_with_replacement(reported, 2):
            try:
                pair = self.pair(first, second)
                if pair.symbols[0] == pair.symbols[1]:
                    continue
                cov, *corr = self._equations(pair)
            except NoFormula as reason:
                named = Of("cov", map(sp.Symbol, (first, second)))
                lines.append(say("{} has no formula, since {}.", named, str(reason)))
            else:
                zeros += [cov] if cov.right == 0 else []
                lines += [] if cov.right == 0 else [cov, *corr]
        return Section(title, lines + zeros or [say("There is one variable, and its variance is above.")])

    def _equations(self, pair: ElementPair) -> list[Equation]:
        """Within one variable, only what lies off the diagonal is new."""
        distinct, tests = {}, []
        if pair.names[0] == pair.names[1] and len(pair.plate) == 2:
            j, k = tm.indices(pair.plate)
            distinct, tests = {tm.Delta(j, k): ZERO, tm.Delta(k, j): ZERO}, [sp.Ne(j, k)]
        cov = self._tidied(tm.substitute(self.cov(pair), distinct))
        tests += dict.fromkeys(conditions(cov))
        given = {name for each in pair.names for name in self.answers[each].given} - self.program.fits.keys()
        seen, note = (
            self.translator.seen(self.translator.observed | given),
            say("if {}", tuple(tests)) if tests else "",
        )
        values = {"cov": cov}
        with suppress(NoFormula):
            values["corr"] = self.corr(pair, distinct)
            if tm.length(values["corr"]) > 2 * LONGEST_RESTATED:
                variances = tm.Factors(*(Of("var", [symbol], seen) for symbol in pair.symbols))
                values["corr"] = Of("cov", pair.symbols, seen) / sp.sqrt(variances)
        where = sp.And(*tests[:1]) if distinct else sp.true
        return [
            Equation(
                Of(operator, pair.symbols, seen), value, note, plate=pair.plate, ranged=False, where=where
            )
            for operator, value in values.items()
        ]


def _part(linear: Linear, unknowns: Mapping[str, Unknown]) -> Term:
    """The terms that read these unknowns."""
    return Linear(ZERO, {x: c for x, c in linear.coefficients.items() if reads(x, unknowns)}).term


def _factored(term: Term) -> Term:
    if tm.length(term) > LONGEST_CANCELLED:
        raise NoFormula("it is too long to cancel")
    dummies = Dummies()
    return dummies.back(sp.factor(dummies(term)))
