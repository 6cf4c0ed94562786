"""Covariances and correlations in their lowest terms, and in the model's own names where that is short."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property

import sympy as sp

from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.document import Answer
from gaussdsl.symbolic.names import Kind
from gaussdsl.symbolic.rational import Dummies, factorised, plain
from gaussdsl.symbolic.terms import NoFormula, Term
from gaussdsl.symbolic.translation import Translator

LONGEST_CANCELLED = 60  # `length` of a formula that is worth cancelling
LONGEST_RESTATED = 13  # `length` up to which a formula is given with its weights written out
LONGEST_OF_SHARES = 17  # the same for the correlation of two shares of a whole


class Restater:
    """It knows that the variances of the model and of the `answers` are positive."""

    def __init__(self, answers: Mapping[str, Answer], translator: Translator) -> None:
        self.answers, self.translator, self.names = answers, translator, translator.names

    def tidied(self, term: Term) -> Term:
        """Factorised if that is shorter, and in the model's own names if that is short."""
        if isinstance(term, tm.Where):
            return tm.Where(self.tidied(term.args[0]), *term.args[1:])
        if cases := term.atoms(tm.Where):
            condition = sp.And(*(each.args[1] for each in cases))
            return tm.Where(self.tidied(tm.usual_case(term)), condition, sp.nan)
        with suppress(NoFormula):
            term = min(term, factorised(_short(plain(term))), key=tm.length)
            restated = factorised(_short(self._with_weights_written(term)))
            if tm.length(restated) <= LONGEST_RESTATED:
                return restated
        return term

    def over_root(self, above: Term, below: Term, are_shares: bool) -> Term:
        """above/√below, cancelled if it is then short. Every name in the moments of shares is positive."""
        longest = LONGEST_OF_SHARES if are_shares else LONGEST_RESTATED
        for written in self._with_weights_written, plain:
            with suppress(NoFormula):
                found = self._cancelled_root(written(above), written(below), all_positive=are_shares)
                if tm.length(found) <= longest:
                    return found
        return above / sp.sqrt(tm.Bracketed(below))

    def _with_weights_written(self, term: Term) -> Term:
        """With each count, weight and variance replaced by its value. Sums over the data keep their names."""
        weights = (each for each in term.atoms(sp.Symbol, tm.At) if self.names.kind_of(each) != Kind.VALUE)
        values = {each: value for each in weights if not (value := self.names.opened(each)).has(tm.Total)}
        written = plain(tm.substitute(term, values))
        return term if written == term else self._with_weights_written(written)

    def _cancelled_root(self, above: Term, below: Term, all_positive: bool) -> Term:
        """above/√below. The factor p of `above` that is surely positive cancels, as √(p²/below)."""
        _short(above * below)
        dummies = Dummies()
        above, below = sp.factor(dummies(above)), sp.factor(dummies(below))
        symbols = () if all_positive else above.free_symbols | below.free_symbols
        doubtful = (x for x in symbols if not self._is_positive(dummies.back(x)))
        signed = {x: sp.Dummy(real=True, zero=False) for x in doubtful}
        p = sp.Mul(*(factor for factor in sp.Mul.make_args(above) if factor.xreplace(signed).is_positive))
        square = sp.factor(p**2 / below)
        root = sp.sqrt(square)
        is_rational = all(each.exp.is_Integer for each in root.atoms(sp.Pow)) and not root.has(sp.Abs)
        if not (root.is_number or (is_rational and root.xreplace(signed).is_positive)):
            power = -1 if sp.numer(square) in (1, -1) else 1  # 1/√v, and not √(1/v)
            root = sp.sqrt(tm.Bracketed(_without_minus(square**power))) ** power
        return dummies.back(above / p * root)

    def _is_positive(self, term: Term) -> bool:
        """Whether it is a count, a sum of weights, or by itself a variance or a precision."""
        kind, definition = self.names.kind_of(term), self.names.definition(term)
        is_total_weight = kind == Kind.WEIGHT and definition and isinstance(definition.value, tm.Total)
        is_variance = (tm.base(term), len(tm.subscripts(term))) in self._variances
        return bool(kind == Kind.COUNT or is_total_weight or is_variance)

    @cached_property
    def _variances(self) -> set[tuple[Term, int]]:
        """The name and number of subscripts of each. S[k, k] is left out, since S[k, l] may be negative."""
        program = self.translator.program
        draws = (draw for name in program.random for draw in program.variables[name].draws)
        stated = (draw.params["var"] for draw in draws if "var" in draw.params)
        variances = [self.translator.term(var) for var in stated if not var.rank]
        variances += [answer.var for answer in self.answers.values() if answer.var is not None]
        found = set()
        for var in variances:
            name = var.base if var.is_Pow and var.exp == -1 else var
            places = tm.subscripts(name)
            if len(set(places)) == len(places):
                found.add((tm.base(name), len(places)))
        return found


def _without_minus(product: Term) -> Term:
    """−a/(b − c) as a/(c − b)."""
    powers = (factor.as_base_exp() for factor in sp.Mul.make_args(product))
    for base, exponent in powers if product.could_extract_minus_sign() else ():
        if base.is_Add and exponent.is_odd and any(term.could_extract_minus_sign() for term in base.args):
            return -product / base**exponent * (-base) ** exponent
    return product


def _short(term: Term) -> Term:
    if tm.length(term) > LONGEST_CANCELLED:
        raise NoFormula("it is too long to cancel")
    return term
