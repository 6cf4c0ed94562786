"""Formulas for a derived quantity, from the posterior of the variables that it reads."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

import sympy as sp

from gaussdsl.compiler import ConjugateBlock, KnownBlock
from gaussdsl.families import DISTRIBUTIONS, Distribution
from gaussdsl.families.continuous import BETA, GAMMA, INV_GAMMA, STUDENT_T
from gaussdsl.families.discrete import BERNOULLI
from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.densities import Antilog, Cdf, Pdf
from gaussdsl.symbolic.document import Answer, DistributionTerm, Equation, IntegralTerm, Line, Of, say
from gaussdsl.symbolic.gaussian.answers import GaussianAnswers
from gaussdsl.symbolic.linear import Unknown, name_of, reads, split
from gaussdsl.symbolic.ops import SymbolicOps, moment_lines
from gaussdsl.symbolic.terms import NOT_LINEAR, ONE, ZERO, NoFormula, Term
from gaussdsl.symbolic.translation import Translator

JointNormal = tuple[GaussianAnswers, tuple[str, ...]]  # a block's posterior, given these hyperparameters
NOT_INDEPENDENT = "it is not a linear function of jointly normal variables, or of independent ones"


def derived_answer(
    name: str, answers: Mapping[str, Answer], joints: Sequence[JointNormal], translator: Translator
) -> Answer:
    """A function of one joint normal, an affine function of independent variables, or a constant."""
    program, symbol = translator.program, sp.Symbol(name)
    (statement, *_), is_state = program.variables[name].statements, name in translator.states
    unknown = (program.parents(name) & program.random) - translator.observed
    try:
        plate = translator.plate(statement)
        term = None if is_state else translator.inlined(name)
        symbol = translator.element(name, *tm.indices(plate))
        if is_state:
            raise NoFormula(NOT_LINEAR)
        if term is None:
            term = translator.names.opened(translator.term(statement.targets[0]))
        reason = NoFormula(NOT_INDEPENDENT)
        for joint, given in joints:
            if unknown - set(given) <= joint.system.unknowns.keys() and reads(term, joint.system.unknowns):
                try:
                    answer = joint.derived(name, symbol, plate, term)
                except NoFormula as found:  # groups with variances of their own may still be independent
                    reason = found
                    break
                answer.given = given
                return answer
        if not unknown:
            return Answer(name, symbol, plate, mean=term, lines=[Equation(symbol, term, plate=plate)])
        margin = tm.margin(term)
        affine = term if margin is None else margin
        if not (found_sum := _independent_sum(affine, unknown, answers, joints, translator)):
            raise reason
        answer = Answer(name, symbol, plate)
        return found_sum.described(answer, term) if margin is None else found_sum.exceeding_zero(answer)
    except NoFormula as why:
        words = say("There is no formula, since {}; gaussdsl run gives the numbers.", str(why))
        return Answer(name, symbol, lines=[words])


class _Summand(NamedTuple):
    """coefficient * element, and the element's posterior."""

    coefficient: Term
    element: Term
    family: Distribution
    params: dict[str, Term]
    mean: Term | None
    var: Term | None

    def cdf(self, x: Term) -> Term:
        return Cdf.of(self.family, x, self.params)


class _IndependentSum:
    """constant + Σ c x, for independent scalars x."""

    def __init__(self, constant: Term, summands: list[_Summand], translator: Translator) -> None:
        self.constant, self.summands, self.translator = constant, summands, translator
        self.names, self.seen = translator.names, translator.seen(translator.observed)

    def described(self, answer: Answer, term: Term) -> Answer:
        """The mean is constant + Σ c E(x), and the variance Σ c² var(x)."""
        if all(x.mean is not None for x in self.summands):
            answer.mean = self.constant + sp.Add(*(x.coefficient * x.mean for x in self.summands))
        if all(x.var is not None for x in self.summands):
            answer.var = sp.Add(*(x.coefficient**2 * x.var for x in self.summands))
        moments = moment_lines(answer, self.seen)
        if self.summands[1:] and all(x.family is STUDENT_T for x in self.summands):
            answer.lines = [*self._as_student_variables(term, answer.plate), *moments]
        elif moments:
            answer.lines = [
                say("It is linear in independent variables, which gives its mean and variance."),
                *moments,
            ]
        else:
            raise NoFormula("it is a sum of variables that have no mean")
        return answer

    def _as_student_variables(self, term: Term, plate: tm.Plate) -> list[Line]:
        """Each variable is its location plus its scale times a standard t."""
        centre, spreads, laws = self.constant, [], []
        for k, x in enumerate(self.summands, 1):
            df, loc, scale = (x.params[key] for key in STUDENT_T.names)
            words = say("a standard t with {} degrees of freedom", df)
            t = self.names.define("t", (x.element - loc) / tm.Bracketed(scale), words, plate, tags=[str(k)])
            centre += x.coefficient * loc
            spreads.append(x.coefficient * tm.Factors(tm.Bracketed(scale), t))
            law = DistributionTerm(STUDENT_T.name, x.params)
            laws.append(Equation(Of("", (x.element,), self.seen), law, relation="~", plate=plate))
        words = say("It is linear in independent t variables.")
        if [x.coefficient for x in self.summands] == [1, -1]:
            words = say("It is a difference of two independent t variables: a Behrens–Fisher distribution.")
        return [words.claiming(*laws), Equation(term, tm.Ordered(centre, *spreads), plate=plate)]

    def exceeding_zero(self, answer: Answer) -> Answer:
        """P(sum > 0): one variable's distribution function, averaged over any other's posterior."""
        if self.summands[2:] or any(x.family.discrete or not x.coefficient.is_nonzero for x in self.summands):
            raise NoFormula("it does not compare one or two continuous variables, each times a number")
        *others, last = self.summands
        threshold = -(self.constant + sp.Add(*(x.coefficient * x.element for x in others))) / last.coefficient
        p = last.cdf(threshold) if last.coefficient.is_negative else 1 - last.cdf(threshold)
        left = Of("P", (answer.symbol,), self.seen)
        if not others:
            answer.lines = [Equation(left, p, "F is the distribution function", plate=answer.plate)]
        else:
            (x,) = others
            p = IntegralTerm(tm.Factors(Pdf.of(x.family, x.element, x.params), p), x.element)
            words = (
                "The two are independent. So take the chance given {}, from the distribution function F "
                "of {}, and average it over the density f of {}."
            )
            answer.lines = [
                say(words, x.element, last.element, x.element),
                Equation(left, p, plate=answer.plate),
            ]
            is_plain = self.constant == 0 and x.coefficient == -last.coefficient and x.coefficient.is_positive
            if is_plain and x.family is last.family and x.family in EXCEEDING:
                answer.lines += EXCEEDING[x.family](x.params, last.params, self.translator.unused_index("k"))
        return SymbolicOps(self.names).describe(answer, BERNOULLI, {"p": p})


# The chance that the first of two independent variables of one family is the greater


def _beta_exceeds(first: dict[str, Term], second: dict[str, Term], k: Term) -> list[Line]:
    """For a whole a, P(X > x) is the sum over k < a of x^k (1 - x)^b / ((b + k) B(k + 1, b))."""
    (a, b), (c, d) = first.values(), second.values()
    if a.is_Number and not a.is_Integer:
        return []

    def beta(p: Term, q: Term) -> Term:
        return Antilog(tm.LogBeta(p, q)) if (p, q) != (1, 1) else ONE

    total = tm.Total(beta(c + k, d + b) / ((b + k) * beta(k + 1, b) * beta(c, d)), k, ZERO, a - 1)
    if a.is_Integer:
        return [Equation(None, total)]
    return [Equation(None, tm.Where(total, sp.Eq(sp.floor(a), a), sp.nan), say("if {} is a whole number", a))]


def _gamma_exceeds(first: dict[str, Term], second: dict[str, Term], _: Term) -> list[Line]:
    """At the rate 1, the second's share of their sum has a beta distribution."""
    (a, b), (c, d) = first.values(), second.values()
    return [Equation(None, Cdf.of(BETA, d / (b + d), {"a": c, "b": a}))]


EXCEEDING: dict[Distribution, Callable[[dict[str, Term], dict[str, Term], Term], list[Line]]] = {
    BETA: _beta_exceeds,
    GAMMA: _gamma_exceeds,
    INV_GAMMA: lambda first, second, k: _gamma_exceeds(second, first, k),
}


# Which variables are independent in the posterior


def _independent_sum(
    term: Term,
    unknown: frozenset[str],
    answers: Mapping[str, Answer],
    joints: Sequence[JointNormal],
    translator: Translator,
) -> _IndependentSum | None:
    """The term as such a sum, with what is added before what is subtracted, if it is one."""
    blocks = _blocks(joints, translator)
    variables = {name: answers[name] for name in unknown & blocks.keys() & answers.keys()}
    scalars = {name for name, x in variables.items() if x.family and not DISTRIBUTIONS[x.family].rank}
    if scalars != unknown or not term.is_commutative:
        return None
    try:
        linear = split(term, {name: Unknown(name, x.symbol, x.plate) for name, x in variables.items()})
    except NoFormula:
        return None
    elements = linear.coefficients
    if not elements or not all(map(name_of, elements)):
        return None
    if any(_may_depend(a, b, blocks) for a, b in combinations(elements, 2)):
        return None
    order = sorted(elements, key=lambda each: (elements[each].could_extract_minus_sign(), str(each)))
    summands = [_summand(elements[each], each, variables[name_of(each)]) for each in order]
    return _IndependentSum(linear.constant, summands, translator)


def _summand(coefficient: Term, element: Term, variable: Answer) -> _Summand:
    def placed(term: Term | None) -> Term:
        return None if term is None else tm.placed(term, variable.plate, tm.subscripts(element))

    assert variable.family
    params = {key: placed(value) for key, value in variable.params.items()}
    family = DISTRIBUTIONS[variable.family]
    return _Summand(coefficient, element, family, params, placed(variable.mean), placed(variable.var))


class _Block(NamedTuple):
    """The variables of different blocks are independent. So are those of one block in different groups."""

    key: Hashable
    by_group: bool  # whether the variable's subscripts are those of its group


def _blocks(joints: Sequence[JointNormal], translator: Translator) -> dict[str, _Block]:
    """That of each variable whose posterior needs no hyperparameter."""
    exact = [part for part in translator.plan.parts if not part.hyperparameters]
    names = [block.name for part in exact for block in part.blocks_of(ConjugateBlock)]
    names += [name for part in exact for block in part.blocks_of(KnownBlock) for name in block.names]
    found = {name: _Block(name, by_group=True) for name in names}
    for joint in (joint for joint, given in joints if not given):
        scales = joint.system.block.scales
        scale = next(iter(scales.values()), None)
        for name in joint.system.unknowns:
            variable = translator.program.variables[name]
            own = (scales[d].subscripts == d.targets[0].subscripts for d in variable.draws if d in scales)
            by_group = bool(scale and len(scale.subscripts) == variable.axes == 1 and all(own))
            found[name] = _Block(scale.name if scale else joint, by_group)
    return found


def _may_depend(a: Term, b: Term, blocks: Mapping[str, _Block]) -> bool:
    first, second = blocks[name_of(a)], blocks[name_of(b)]
    may_share_group = sp.Mul(*map(tm.Delta, tm.subscripts(a), tm.subscripts(b))) != 0
    return first.key == second.key and (may_share_group or not (first.by_group and second.by_group))
