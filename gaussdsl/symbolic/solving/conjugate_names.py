"""A conjugate posterior in its prior's own parameters, and their names: a₀ gives aₙ, and α gives α′."""

import re
from collections.abc import Mapping

import sympy as sp

from gaussdsl.compiler import ConjugateBlock
from gaussdsl.families import Distribution
from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.cancelling import clear_fractions
from gaussdsl.symbolic.densities import as_fraction
from gaussdsl.symbolic.document import say
from gaussdsl.symbolic.looks import look_of
from gaussdsl.symbolic.names import SHORT
from gaussdsl.symbolic.terms import ONE, Plate, Term
from gaussdsl.symbolic.translation import Translator

# The textbooks' letters for a parameter that the model has not named, best first.
FIRST, SECOND = ("a", "alpha"), ("b", "beta")
LETTERS = {"a": FIRST, "shape": FIRST, "b": SECOND, "rate": SECOND, "scale": SECOND}
LETTERS |= {"df": ("nu", "m"), "minimum": ("m", "c"), "loc": ("mu", "m"), "shift": ("s", "c")}
MATRIX_LETTERS = ("Psi", "V")


class PosteriorNames:
    """Names the parameters of one block's posterior, over the `plate` of its variable and any categories.

    Where a model has several such blocks, the `tag` tells their names apart: A and B, for pA and pB.
    """

    def __init__(
        self, block: ConjugateBlock, known: frozenset[str], plate: Plate, translator: Translator
    ) -> None:
        self.names, self.program = translator.names, translator.program
        self.name, self.plate = block.name, plate
        blocks = translator.plan.blocks_of(ConjugateBlock)
        self._others = [each.name for each in blocks if each.name != block.name]
        self.tag = _ending(block.name, self._others) if self._others else ""
        self.tags = [self.tag, block.name]
        self.data_tags = [self.tag, *sorted(known.intersection(block.names))]  # for a statistic of the data
        self.size = _sample_size(block, known, translator)
        self._renamed: dict[Term, Term] = {}  # each of the prior's names, and the posterior's for it
        self._sums: dict[Term, Term] = {}  # each parameter so far that is a sum, and its name

    def parameters(self, prior: Mapping[str, Term], updated: Mapping[str, Term]) -> dict[str, Term]:
        """The `updated` values by name. Short ones are written out, if the prior's are numbers."""
        values = updated.values()
        is_short = all(tm.length(x) <= SHORT and x.is_commutative and not x.has(tm.Total) for x in values)
        is_vector = len(self.plate) > self.program.variables[self.name].axes
        if is_short and not is_vector and all(value.is_number for value in prior.values()):
            return dict(updated)
        letters = [LETTERS.get(key, (key, key)) for key in updated]
        pairs = zip(updated, letters, strict=True)
        unrelated = [own for key, (own, _) in pairs if not prior.get(key, ONE).has(sp.Symbol(own))]
        choice = int(any(map(self.names.is_shown, unrelated)))  # so that a goes with b, and α with β
        found = {}
        for (key, value), stems in zip(updated.items(), letters, strict=True):
            stem = self.names.free(*(stems[choice:] if value.is_commutative else MATRIX_LETTERS), key)
            named = value if value.is_Number else self._like_prior(prior.get(key, ONE), value)
            found[key] = self._define(stem, value, self.tags) if named is None else named
        return found

    def _like_prior(self, prior: Term, value: Term) -> Term | None:
        """The value in the prior's form, if that has one name to solve for: ν₀ s₀²/2 gives νₙ sₙ²/2."""
        prior = tm.substitute(prior, self._renamed)
        taken = {symbol for name in self._renamed.values() for symbol in name.free_symbols}
        factors = [f for f in sp.Mul.make_args(prior) if f.free_symbols - taken]
        if len(factors) != 1 or prior.is_commutative != value.is_commutative:
            return None
        (factor,), rest = factors, sp.Mul(*(f for f in sp.Mul.make_args(prior) if f not in factors))
        symbol, exponent = factor.as_base_exp()
        if not tm.base(symbol).is_Symbol or exponent not in (1, 2, -1):
            return None
        sign, solved = sp.sign(exponent), value
        if prior != symbol:
            solved = clear_fractions(_one_term(value / rest) ** sign, names=True)
        if spelling := self._spelling(tm.base(symbol).name, is_squared=exponent == 2):
            stem, how = spelling
            self._renamed[factor**sign] = self._define(stem, solved, **how)
            return rest * self._renamed[factor**sign] ** sign
        return None

    def _spelling(self, name: str, is_squared: bool = False) -> tuple[str, dict[str, Term]] | None:
        """The stem and the marks of the posterior's name for one of the prior's."""
        ends_in_zero = self.names.look(name).below == ("0",) or re.search(r"\D0$", name)
        if self.names.case:  # the 0 may be that of the case
            ends_in_zero = None
        stem = re.sub("_?0$", "", name) if ends_in_zero else name
        if is_squared and look_of(stem := f"{stem}2").above != "2":
            return None
        is_shared = any(name in self.program.read_by(other) for other in self._others)
        if ends_in_zero and self.size is not None and not is_shared:
            return stem, {"tags": [self.size.name], "mark": ""}
        is_taken = stem in self.names.own and stem != self.name and not is_squared
        return name if is_taken else stem, {"tags": self.tags if is_shared else ["", self.name]}

    def _define(self, stem: str, value: Term, tags: list[str], mark: str = "prime") -> Term:
        """A sum that is an earlier parameter is written as that: sₙ² = (ν₀ s₀² + Q)/νₙ."""
        value = tm.substitute(value, self._sums)
        shown = _halves_together(value)
        words = say("updated, given {}", self.names.case) if self.names.case else ""
        named = self.names.define(stem, shown, words, self.plate, mark=mark, tags=tags, symmetric=True)
        self._sums |= {value: named} if value.is_Add else {}
        return named

    def restyle_precisions(self) -> None:
        """A normal mean's precision κ₀ + n, in units of the unknown one, is shown as κₙ."""
        for name, definition in self.names.definitions.items() if self.size is not None else ():
            prior = definition.value - self.size if definition.value.is_Add else ONE
            if prior.is_Symbol and prior.name in self.names.own and name not in self.names.own:
                spelling = self._spelling(prior.name)
                assert spelling
                stem, how = spelling
                look = self.names.looks.pop(self.names.fresh(stem, **{"mark": "prime", **how}))
                self.names.looks[name] = look


def as_written(
    family: Distribution, keywords: Mapping[str, object], params: Mapping[str, Term]
) -> dict[str, Term]:
    """The parameters under the `keywords` of a statement, such as a scale in place of a rate."""
    used = {key: meaning for key, meaning in family.alternatives.items() if key in keywords}
    inverses = {name: key for key, (name, power) in used.items() if power == -1}
    return {
        inverses.get(name, name): clear_fractions(1 / value, names=True) if name in inverses else value
        for name, value in params.items()
    }


def as_standard(family: Distribution, written: Mapping[str, Term]) -> dict[str, Term]:
    """The inverse of `as_written`."""
    places = {key: family.alternatives.get(key, (key, 1)) for key in written}
    return {name: written[key] ** power for key, (name, power) in places.items()}


def _halves_together(value: Term) -> Term:
    """c + n/2 − 1/2 as c + (n − 1)/2."""
    halves = sp.Add(*(term for term in sp.Add.make_args(value) if sp.denom(term) == 2))
    return value - halves + as_fraction(halves) if halves != value and halves.as_coeff_Add()[0] else value


def _one_term(value: Term) -> Term:
    """A sum of fractions over their common denominator."""
    return sp.together(value) if value.is_commutative and value.is_Add and not value.has(tm.Total) else value


def _ending(name: str, others: list[str]) -> str:
    """What is left of a name without the start that it shares with the others."""
    shared = next(k for k in range(len(name) + 1) if len({each[: k + 1] for each in (name, *others)}) > 1)
    endings = [each[shared:].lstrip("_") for each in (name, *others)]
    is_clean = all(len(each) == 1 or each.isdecimal() for each in endings) or name[:shared].endswith("_")
    return endings[0] if is_clean and all(endings) else name


def _sample_size(block: ConjugateBlock, known: frozenset[str], translator: Translator) -> Term | None:
    """The symbol n, if the block's variable is alone and has one sample of n observations."""
    program, sizes = translator.program, set()
    if program.variables[block.name].axes:
        return None
    for name in known.intersection(block.names):
        variable, dims = program.variables[name], program.shapes[name]
        is_one_vector = not variable.axes and len(dims) == 1
        is_sample = variable.axes == 1 or (is_one_vector and not block.conjugacy.prior.rank)
        sizes.add(translator.size(dims[0]) if is_sample else ONE)
    return size if len(sizes) == 1 and (size := sizes.pop()).is_Symbol else None
