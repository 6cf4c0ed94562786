"""A block with one hidden finite variable z, read as factors for its generic element.

Each statement is written in z's own indices. The statements of z give its prior, which for a chain is a start
and a transition. The observations that read one element give that element's likelihood.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import sympy as sp

from gaussdsl.compiler import FiniteBlock
from gaussdsl.errors import listed
from gaussdsl.program import Draw, Statement
from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.document import Steps
from gaussdsl.symbolic.finite.factors import equals, factor, values_of
from gaussdsl.symbolic.series import density_of
from gaussdsl.symbolic.terms import IN_PIECES, ZERO, NoFormula, Range, Term
from gaussdsl.symbolic.translation import Translator, observed_indicator

LETTERS = "kjlhmrsuv"  # for the values of z


@dataclass(frozen=True)
class Emission:
    """An observed statement's part of one element's likelihood. In a chain, it is from `first` to `last`."""

    likelihood: Term
    first: Term = None
    last: Term = None


class PriorAndLikelihood:
    """`element` is z at the indices of `plate`. For a chain, the last of those is `steps`.

    In `prior`, `start` and `emissions`, z has the value `k`, and at the step before it had the value `j`.
    """

    def __init__(self, block: FiniteBlock, known: frozenset[str], translator: Translator) -> None:
        self.translator, self.names, self.program = translator, translator.names, translator.program
        self.observed = [name for name in block.names if name in known]
        self.name = name = self._only_hidden(block, known)
        self.predicted = [each for each in block.names if each not in known and each != name]
        self.seen = translator.seen(known)
        k, j, self.l = self._letters(block)
        self.k, self.j = values_of(name, k, translator), values_of(name, j, translator)
        self.is_binary = self.k[1:] == (0, 1)

        *self._starts, self._draw = self._pieces(name)
        self.element, self.plate = translator.term(self._draw.targets[0]), translator.plate(self._draw)
        self.steps = self._steps() if name in self.program.recursive else None
        if self.steps:
            self.plate = (*(each for each in self.plate if each.symbol != self.steps.symbol), self.steps)
        elif translator.is_in_pieces(name):
            raise NoFormula(IN_PIECES.format(name))
        self.outer = self.plate[:-1] if self.steps else self.plate
        self.reads_past = False  # whether a factor reads an observation of an earlier step
        self._ties = {each: self._ties_of(self._pieces(each)[-1]) for each in self.observed}
        self.conditions = self._conditions(known)
        self.prior = self._prior(self._draw)  # for a chain, that of a step given the one before
        self.start = self._prior(self._starts[0]) if self.steps else None
        self.emissions = [self._emission(draw) for each in self.observed for draw in self._pieces(each)]

    # Reading the statements

    def _only_hidden(self, block: FiniteBlock, known: frozenset[str]) -> str:
        """The one that the data bears on. With no data, it is the one from which the others come."""
        program = self.program
        if not all(statement.targets for statement in block.statements):
            raise NoFormula("a constraint ties the values of its finite variables together")
        if partly := [name for name in block.hidden if name in known and program.readers(name)]:
            raise NoFormula(f"{partly[0]} has missing values on which other values depend")
        hidden = [name for name in block.hidden if name not in known]
        roots = [name for name in hidden if program.ancestors(name).isdisjoint(hidden)]
        found = [name for name in hidden if name in program.ancestors(*self.observed)] or roots or hidden
        if len(found) > 1:
            raise NoFormula(f"{listed(found)} have to be summed out together, and the formulas sum only one")
        return found[0]

    def _letters(self, block: FiniteBlock) -> list[Term]:
        """Three for the values of z. The k of mu[k] ~ ... may serve, since it is no index of this block."""
        taken = {*self.program.shapes, *(index for each in block.statements for index in each.indices)}
        free = [letter for letter in LETTERS if letter not in taken]
        found = [*map(sp.Symbol, free), *map(self.translator.unused_index, "kjl")][:3]
        self.names.rank.setdefault(found[0].name, 0)
        return found

    def _pieces(self, name: str) -> list[Statement]:
        """A variable's statements, with the one that has the most indices last."""
        pieces = sorted(self.program.variables[name].statements, key=lambda each: len(each.indices))
        if not isinstance(pieces[-1], Draw):
            raise NoFormula(f"{name} is observed exactly")
        return pieces

    def _steps(self) -> Range:
        """Those of a chain: one statement for its first step, and one for all that follow."""
        if len(self._starts) == 1 and tm.subscripts(self.element) == tm.indices(self.plate):
            pairs = zip(self.plate, self._subscripts(self._starts[0]), strict=False)
            for over, place in pairs:
                if place == over.low - 1 and len(self._starts[0].indices) == len(self.plate) - 1:
                    return over._replace(low=place)
        raise NoFormula(f"{self.name} is not a chain of the first order, with one start and one rule")

    def _subscripts(self, statement: Statement) -> tuple[Term, ...]:
        return tm.subscripts(self.translator.term(statement.targets[0]))

    def _factor(self, draw: Statement) -> Term:
        """A statement's factor, in which the hidden variable is to be seen wherever it is read."""
        if not isinstance(draw, Draw):
            return tm.Delta(self.translator.term(draw.targets[0]), self.translator.term(draw.operands[0]))
        found = factor(draw, self.translator)
        if states := self.translator.states & self.names.dependencies(found) - {self.name}:
            raise NoFormula(IN_PIECES.format(min(states)))
        return found

    def _ties_of(self, draw: Statement) -> dict[Term, tuple[int, Term]]:
        """For each index of z, the axis of an observed variable that goes with it, and any column between.

        That is the g of y[i] ~ N(mu[z[g[i]]], 1).
        """
        target = self._subscripts(draw)
        read = next(self._elements(self._factor(draw), [self.name]), sp.Symbol(self.name))
        ties = {}
        for index, place in zip(tm.subscripts(self.element), tm.subscripts(read), strict=False):
            place = place.as_coeff_Add()[1]
            row, *more = tm.subscripts(place) or [place]
            if row in target and row.is_Symbol and not more:
                ties[index] = target.index(row), None if row == place else tm.base(place)
        if len(ties) < len(self.plate):
            raise NoFormula(f"{draw.targets[0].name} does not read {self.name} one element at a time")
        return ties

    def _places(self, element: Term) -> dict[Term, Term]:
        """Where along each index of z an observed element lies."""
        places, ties = tm.subscripts(element), self._ties[tm.base(element).name]
        if any(axis >= len(places) for axis, _ in ties.values()):
            raise NoFormula(f"{tm.base(element).name} is read whole")
        return {
            j: tm.At(column, places[axis]) if column else places[axis] for j, (axis, column) in ties.items()
        }

    def _emission(self, draw: Statement) -> Emission:
        """The product of the statement's factors that read the generic element, less any that are missing."""
        name, found = draw.targets[0].name, self._factor(draw)
        places, own = self._places(self.translator.term(draw.targets[0])), {x.symbol: x for x in self.plate}
        self._check_data(found, places, least_lag=0)
        inner = {each.symbol: each for each in self.translator.plate(draw)}  # those that are not z's own
        present = observed_indicator(self.translator, name, tuple(inner.values()))
        taken, steps, numbered = [*own, *inner, self.k.symbol, self.j.symbol], self.steps, None
        lookups = {place: index for index, place in places.items() if isinstance(place, tm.At)}
        renamed: dict[Term, Term] = {}
        for index, place in (pair for pair in places.items() if pair[1] not in lookups):
            _, low, high = inner.pop(place, (place, place, place))
            if own[index] == self.steps and low.is_Integer and high in (place, own[index].high):
                steps, numbered = Range(index, low, high), place if place.is_Integer else None
            elif (low, high) != own[index][1:]:
                raise NoFormula(f"{name} and {self.name} do not run over the same elements")
            renamed |= {place: index} if place.is_Symbol else {}
        renamed |= {index: tm.fresh_index(index, taken) for index in inner.keys() & own.keys()}
        lookups = {tm.substitute(place, renamed): index for place, index in lookups.items()}
        exponent = sp.Mul(tm.substitute(present, renamed), *map(tm.Delta, lookups, lookups.values()))
        found = self._at_values(tm.substitute(tm.substitute(found, renamed), lookups) ** exponent, numbered)
        if steps and self.j.symbol in found.free_symbols and steps.low <= own[steps.symbol].low:
            raise NoFormula(f"{name} reads {self.name} before its first step")
        over = tuple(each._replace(symbol=renamed.get(each.symbol, each.symbol)) for each in inner.values())
        return Emission(tm.product_over(found, over), *(steps or ())[1:])

    def _prior(self, draw: Statement) -> Term:
        """The factor of one of z's own statements, in the generic element's indices."""
        places = dict(zip(tm.subscripts(self.element), self._subscripts(draw), strict=True))
        self._check_data(self._factor(draw), places, least_lag=1)
        renamed = {place: index for index, place in places.items() if place.is_Symbol}
        found = tm.substitute(self._factor(draw), renamed)
        return self._at_values(found, self.steps.low if self.steps and draw is not self._draw else None)

    def _at_values(self, term: Term, step: Term = None) -> Term:
        """A factor where z is k, and was j at the step before. It may read no other element of z."""
        values = {self.element: self.k.symbol}
        if self.steps:
            step = self.steps.symbol if step is None else step
            values = {self.at(step): self.k.symbol, self.at(step - 1): self.j.symbol}
        found = tm.substitute(term, values)
        if self.name in self.names.dependencies(found):
            others = "a step that is neither its own nor the one before" if self.steps else "several elements"
            raise NoFormula(f"a statement reads {self.name} at {others}")
        return found

    def _check_data(self, term: Term, own: dict[Term, Term], least_lag: int) -> None:
        """A factor at its `own` places may read only the data of its row or series, up to its step."""
        for element in self._elements(term, self.observed):
            lags = {index: own[index] - place for index, place in self._places(element).items()}
            lag = lags.pop(self.steps.symbol) if self.steps else ZERO
            if any(each != 0 for each in lags.values()) or not lag.is_Integer or lag < least_lag:
                raise NoFormula(f"{tm.base(element).name} is read in another row, or before it is drawn")
            self.reads_past |= lag != 0

    def _elements(self, term: Term, names: Collection[str]) -> Iterator[Term]:
        """Those of these names that a term reads, also through definitions."""
        if tm.base(term).is_Symbol and tm.base(term).name in names:
            yield term
        elif (opened := self.names.opened(term)) != term:
            yield from self._elements(opened, names)
        for part in tm.subscripts(term) or term.args:
            yield from self._elements(part, names)

    def _conditions(self, known: frozenset[str]) -> tuple[Term, ...]:
        """What every probability is given: the block's parents, and any values that a series starts from."""
        own = {self.name, *self.observed}
        parents = known.intersection(frozenset().union(*map(self.program.parents, own))) - own
        if feedback := [name for name in sorted(parents) if self.program.ancestors(name) & own]:
            raise NoFormula(f"{feedback[0]} and {self.name} depend on each other")
        symbols = tuple(sp.Symbol(name) for name in self.program.variables if name in parents)
        return density_of("p", tuple(map(sp.Symbol, self.observed)), symbols, self.translator).given

    # Parts of the variables

    def at(self, step: Term) -> Term:
        assert self.steps
        return tm.substitute(self.element, {self.steps.symbol: step})

    def data(self, first: Term = None, last: Term = None) -> list[Term]:
        """The observations of the generic row or series, or those of some of its steps."""
        return [self._observations(name, first, last) for name in self.observed]

    def _observations(self, name: str, first: Term, last: Term) -> Term:
        """y[i, 1:t], or through a column y[g = j]."""
        *starts, draw = self._pieces(name)
        ranges = {each.symbol: each for each in self.translator.plate(draw)}
        generic, *others = map(self._subscripts, (draw, *starts))
        places = []
        for axis, index in enumerate(generic):
            _, low, high = ranges.get(index, (index, index, index))
            low = sp.Min(low, *(each[axis] for each in others if each[axis].is_Integer))
            is_whole = low == self.translator.ends(self.program.shapes[name][axis])[0]
            place = None if is_whole else Steps(low, high)
            tests = []
            for own, column in ((own, tie[1]) for own, tie in self._ties[name].items() if tie[0] == axis):
                ends = (first, last) if self.steps and own == self.steps.symbol else (own, own)
                if column:
                    tests += _between(column, *ends)
                elif ends != (None, None):
                    run = low if ends[0] is None else ends[0], high if ends[1] is None else ends[1]
                    place = run[0] if run[0] == run[1] else Steps(*run)
            places.append((sp.And(*tests) if tests else place, Steps(low, high)))
        while places and places[-1][0] is None:
            places.pop()
        return tm.at(sp.Symbol(name), *(whole if place is None else place for place, whole in places))


def _between(column: Term, first: Term, last: Term) -> list[Term]:
    """The tests that a column's value lies within these ends, either of which may be open."""
    if first is not None and first == last:
        return [equals(column, first)]
    ends = (sp.Ge, first), (sp.Le, last)
    return [test(column, end, evaluate=False) for test, end in ends if end is not None]
