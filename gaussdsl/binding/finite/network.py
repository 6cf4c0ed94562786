"""A block of finite variables as a factor graph: a table for each piece of a statement, and for data."""

import math
from collections.abc import Iterable, Set
from functools import cached_property, reduce

import numpy as np

from gaussdsl import limits
from gaussdsl.arrays import Ints
from gaussdsl.binding.evaluation.evaluator import Evaluator
from gaussdsl.binding.finite.ordering import ChainBucket, EliminationOrder, TableScope
from gaussdsl.binding.finite.parents import Elements, FiniteParents, ParentFinder, Supports
from gaussdsl.binding.layout.axes import Piece


class Network:
    """The `tables` are those of the `pieces`, and then one for the data of each partly observed variable.

    A variable that is `grouped` has a last one, for the evidence of the group below each of its elements.
    A piece's table has an axis for each of its parents, and a last for its own variable if that is hidden.
    A network that is too wide to sum is refused here, before any table is filled in.
    """

    def __init__(
        self,
        pieces: Iterable[Piece],
        supports: Supports,
        observed: Set[str],
        constants: Evaluator,
        grouped: Iterable[str] = (),
    ) -> None:
        self.supports, self.layout, self._with_data = supports, constants.layout, observed
        finder = ParentFinder(constants, supports)
        self.pieces = [each for piece in pieces for each in finder.parents(piece)]
        self.tables = [TableScope([*each.parents, *self._own(each)], each.count) for each in self.pieces]
        self.observed = [name for name in supports if name in observed or name in self.layout.conditioned]
        for name in [*self.observed, *grouped]:
            size = math.prod(self.layout.shape(name))
            self.tables.append(TableScope([Elements(name, np.arange(size))], size))
        self.order = EliminationOrder(self.tables, supports, self.layout)
        self.entries = self.order.entries
        for each in self.pieces:
            if not self._own(each):
                self.entries += math.prod(each.shape) * each.count
                if self.entries > limits.TABLES:
                    raise each.too_many()

    @cached_property
    def clusters(self) -> dict[str, Ints]:
        """A number for each hidden element. Those with different numbers are independent, given the data."""
        found: dict[str, Ints] = {name: np.empty(size, np.int32) for name, size in self.order.sizes.items()}
        count = 0
        for step in reversed(self.order.steps):
            own: Ints = count + np.arange(step.units)
            if step.given:  # a unit is tied to the elements that its message is over
                name, offsets = step.given[0]
                own = found[name][offsets]
            count += step.units
            for node in step.nodes:
                is_all = step.units == 1 and node.offsets.size == len(found[node.name])
                found[node.name][slice(None) if is_all else node.offsets.reshape(step.units, -1).T] = own
        return found

    def filter_order(self, absorbed: int) -> EliminationOrder | None:
        """All the variables as one chain of order 1, if its forward pass takes the data row by row.

        That is so if each case is the latest time that its table reads: its row, or its own hidden element.
        """
        axes = (each for name in self.supports for each in enumerate(self.layout.axes(name)))
        if absorbed or any(axis.lagged != (k == 0) for k, axis in axes):
            return None
        order = EliminationOrder(self.tables, self.supports, self.layout, one_chain=True)
        if [step.order for step in order.steps if isinstance(step, ChainBucket)] != [1]:
            return None
        for piece, table in zip(self.pieces, self.tables, strict=False):
            if not piece.name:  # a constraint bears on every step
                return None
            if piece.name in self.supports or piece.name in self._with_data:
                if not piece.piece.box:
                    return None
                own = self._rows(Elements(piece.name, piece.elements.reshape(piece.count, -1)[:, 0]))
                if table.axes and not np.array_equal(reduce(np.maximum, map(self._rows, table.axes)), own):
                    return None
        return order

    def _rows(self, elements: Elements) -> Ints:
        """Their positions along the variable's first axis."""
        first, *others = self.layout.axes(elements.name)
        return first.positions.start + elements.offsets // math.prod(map(len, others))

    def _own(self, piece: FiniteParents) -> list[Elements]:
        return [Elements(piece.name, piece.elements)] if piece.name in self.supports else []
