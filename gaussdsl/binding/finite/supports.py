"""The values that each finite unknown may take: from the least to the greatest that its priors allow.

A bound may depend on other finite unknowns, as in `k ~ Binomial(n, p)`. It is then tried at all their values.
"""

import math
from collections.abc import Iterable, Iterator, Set

import numpy as np

from gaussdsl.arrays import EXACT_INTEGERS, Floats
from gaussdsl.binding.evaluation.evaluator import Evaluator
from gaussdsl.binding.finite.parents import FiniteParents, ParentFinder
from gaussdsl.binding.finite.tabulation import AtJointValues
from gaussdsl.binding.layout.axes import Piece
from gaussdsl.errors import TooWide
from gaussdsl.families.domains import is_whole
from gaussdsl.program import Draw, Expr

ROUNDS = 100  # in which the values of a recursion must stop spreading, or have reached its last element
Ends = tuple[float, float]
UNBOUNDED, EMPTY = (-math.inf, math.inf), (math.inf, -math.inf)


def finite_supports(names: Set[str], unknown: Set[str], constants: Evaluator) -> dict[str, range]:
    """The supports of those finite `names` whose values are bounded, whatever the `unknown` names are."""
    finder = _SupportFinder(unknown, constants)
    for group in constants.program.groups:
        if wanted := [name for name in group if name in names]:
            finder.add(wanted)
    return finder.supports


class _SupportFinder:
    def __init__(self, unknown: Set[str], constants: Evaluator) -> None:
        self.constants, self.layout, self.program = constants, constants.layout, constants.program
        self.unknown = {*unknown, *self.program.fits}
        self.supports: dict[str, range] = {}

    def add(self, group: list[str]) -> None:
        """The names of one recursion, or one other name. A recursion's values spread from its start."""
        elements = sum(math.prod(self.layout.shape(name)) for name in group)
        for done in range(1, ROUNDS + 1):
            before = dict(self.supports)
            if not all(self._widen(name, group) for name in group):
                break
            if self.supports == before or done == elements or group[0] not in self.program.recursive:
                return
        for name in group:
            self.supports.pop(name, None)

    def _widen(self, name: str, group: list[str]) -> bool:
        """Bring a name's support up to date, and say whether it is bounded."""
        low, high = _hull(self._ends(name, group))
        is_bounded = max(-low, high) <= EXACT_INTEGERS
        if is_bounded and (low, high) != EMPTY:  # ends that cross are refused with the other parameters
            self.supports[name] = range(math.floor(low), math.floor(max(low, high)) + 1)
        return is_bounded

    def _ends(self, name: str, group: list[str]) -> Iterator[Ends]:
        if name in self.program.categorical:
            yield 1, len(self.layout.categories(name))
            return
        if name in self.layout.conditioned:  # its first values have no prior
            yield _ends_of(self.constants.data(name), self.constants.data(name))
        for piece in self.layout.pieces(name):
            ends = self._ends_given(piece, set())
            if not np.isfinite(ends).all():
                ends = self._ends_given(piece, self.supports.keys())
            pending = self._reads(piece).intersection(group).difference(self.supports)
            is_waiting = pending and not np.isfinite(ends).all()  # for a later round to bound those
            yield EMPTY if is_waiting else ends

    def _reads(self, piece: Piece) -> frozenset[str]:
        return self.program.depends(*piece.statement.operands)

    def _ends_given(self, piece: Piece, finite: Set[str]) -> Ends:
        """From the parameters that read no unknown, apart from these `finite` ones."""
        statement, others = piece.statement, self.unknown - finite
        nodes = statement.params if isinstance(statement, Draw) else {"value": statement.operands[0]}
        usable = {key: node for key, node in nodes.items() if self.program.depends(node).isdisjoint(others)}
        finder = ParentFinder(self.constants, {name: self.supports[name] for name in finite})
        try:
            parts = finder.parents(piece, list(usable.values()))
        except TooWide:
            return UNBOUNDED
        return _hull(self._ends_at(parents, usable) for parents in parts)

    def _ends_at(self, parents: FiniteParents, nodes: dict[str, Expr]) -> Ends:
        joint, statement = AtJointValues(parents, self.constants), parents.piece.statement
        values = {key: joint.numbers(node, parents.scope) for key, node in nodes.items()}
        if isinstance(statement, Draw):
            return _ends_of(*statement.distribution.bounds(**values))
        is_count = values and is_whole(values["value"]).all()
        return _ends_of(values["value"], values["value"]) if is_count else UNBOUNDED


def _hull(ends: Iterable[Ends]) -> Ends:
    lows, highs = zip(EMPTY, *ends, strict=True)
    return min(lows), max(highs)


def _ends_of(lows: Floats | float, highs: Floats | float) -> Ends:
    least = np.fmin.reduce(np.asarray(lows, float), axis=None, initial=np.inf)
    greatest = np.fmax.reduce(np.asarray(highs, float), axis=None, initial=-np.inf)
    return float(least), float(greatest)
