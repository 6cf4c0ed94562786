"""Where every element of a model is, once the data has given it sizes and labels."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from gaussdsl.arrays import Array, Ints, Mask, unravelled
from gaussdsl.binding.layout.axes import Axis, Box, Piece, RowNames, element, hull, slices
from gaussdsl.binding.layout.columns import NamedData
from gaussdsl.binding.layout.labelling import Labelling
from gaussdsl.data import Labels, Table
from gaussdsl.data.labels import texts
from gaussdsl.data.sparse import SparseMatrix
from gaussdsl.errors import DataError
from gaussdsl.program import Define, Dim, Expr, Index, IndexSet, Program, Statement, roles


class Unsized(Exception):
    """An axis has no size yet."""


@dataclass(frozen=True, eq=False)
class Layout:
    """An axis for each dimension of a program, and boxes of elements for each of its statements."""

    program: Program
    columns: Mapping[str, NamedData]
    placements: Mapping[str, Ints]  # the position of each row of a group table's column
    labelled: Mapping[IndexSet, Axis]
    keys: Sequence[Labels]  # the columns that say which element each row of a group table is for
    row_names: Mapping[IndexSet, RowNames]
    forecast: tuple[Table, int] | None  # a table whose rows after this many are to be predicted
    ranges: Mapping[Dim, range]
    boxes: Mapping[Statement, list[Box]] = field(default_factory=dict)
    read: Mapping[Dim, range] = field(default_factory=dict)  # the positions that statements read
    conditioned: frozenset[str] = frozenset()  # the observed recursions that take their first values as given
    _axes: dict[str, tuple[Axis, ...]] = field(default_factory=dict)  # these two remember their methods
    _undefined: dict[str, Mask | None] = field(default_factory=dict)

    @classmethod
    def of_data(
        cls, program: Program, found: Mapping[str, list[NamedData]], forecast: tuple[Table, int] | None
    ) -> Layout:
        """One in which only the data has sizes. `sizing` gives the variables theirs."""
        labelling = Labelling(program, found, forecast)
        ranges = {
            dim: _data_range(dim, size, labelling)
            for name, column in labelling.columns.items()
            for dim, size in zip(program.data_shapes[name], column.shape, strict=True)
        }
        labels = labelling.columns, labelling.placements, labelling.axes, labelling.keys
        return cls(program, *labels, labelling.timelines, forecast, ranges)

    def changed(self, **fields: Any) -> Layout:
        """A copy with other sizes or names, which remembers nothing that was worked out from the old ones."""
        return replace(self, **fields, _axes={}, _undefined={})

    def positions(self, dim: Dim) -> range | None:
        """The positions along an axis, if they are known."""
        if dim in self.ranges:
            return self.ranges[dim]
        if (axis := self.labelled.get(self.program.index_set(dim))) is not None:
            return axis.positions
        if isinstance(dim.length, tuple):
            blocks = [self.positions(block) for block in dim.length]
            return None if None in blocks else range(1, 1 + sum(len(block or ()) for block in blocks))
        return range(1, dim.length + 1) if isinstance(dim.length, int) else None

    def axis(self, dim: Dim) -> Axis:
        index_set, positions = self.program.index_set(dim), self.positions(dim)
        if positions is None:
            raise Unsized
        if index_set in self.labelled:
            return self.labelled[index_set]
        return Axis(positions, None, index_set.lagged, self.row_names.get(index_set))

    def axes(self, name: str) -> tuple[Axis, ...]:
        if name not in self._axes:
            self._axes[name] = tuple(map(self.axis, self.program.shapes[name]))
        return self._axes[name]

    def shape(self, name: str) -> tuple[int, ...]:
        return tuple(map(len, self.axes(name)))

    def fitted_offsets(self, dim: Dim, call: Expr) -> Ints | None:
        """What a function reads of a dimension that rows to predict have made longer, or None for all of it.

        `mean(x)`, `len(y)` and `sum(u)` read only the fitted data, so that a prediction changes no posterior.
        """
        if self.forecast is None or call.span in roles(self.program).seeing_predictions:
            return None
        index_set, axis, (table, rows) = self.program.index_set(dim), self.axis(dim), self.forecast
        ours = {name: column.labels for name, column in self.columns.items() if column.table is table}
        of_data = [other for other in index_set.dims if other.column]
        if any(other.axis == 0 and other.name in ours for other in of_data):
            return np.arange(min(len(axis), rows + 1 - axis.positions.start))
        lookups = [labels for ref in index_set.lookups if (labels := ours.get(ref.name))]
        if axis.labels is None or not lookups or index_set.literals or of_data:
            return None
        found = [axis.find(labels.take(slice(rows)).names) for labels in lookups]
        return np.unique(np.concatenate(found)) - 1

    def sparse_input(self, name: str) -> SparseMatrix | None:
        """An input's data, if that is a sparse matrix with its rows in their own order."""
        matrix = self.columns[name].numbers if name in self.columns else None
        is_plain = name not in self.placements and name not in self.program.variables
        return matrix if is_plain and isinstance(matrix, SparseMatrix) else None

    def pieces(self, name: str) -> Iterator[Piece]:
        for statement in self.program.variables[name].statements:
            if statement not in self.boxes:
                raise Unsized
            yield from (Piece(statement, box) for box in self.boxes[statement])

    def constraint_pieces(self, *constraints: Statement) -> list[Piece]:
        return [Piece(each, box) for each in constraints for box in self.boxes[each]]

    def undefined(self, name: str) -> Mask | None:
        """The elements inside a variable's axes that no statement defines, if there are any."""
        if name not in self._undefined:
            self._undefined[name] = None
            if name in self.program.variables and name not in self.conditioned:
                boxes, count = [piece.box for piece in self.pieces(name)], self.program.variables[name].axes
                if sum(math.prod(map(len, box)) for box in boxes) < math.prod(self.shape(name)[:count]):
                    self._undefined[name] = ~self.covered(name, self.pieces(name))
        return self._undefined[name]

    def covered(self, name: str, pieces: Iterable[Piece]) -> Mask:
        """The elements of a variable that lie in these pieces."""
        mask = np.zeros(self.shape(name), bool)
        for piece in pieces:
            mask[slices(piece.box, self.axes(name))] = True
        return mask

    def is_complete(self, name: str, array: Array) -> bool:
        """Whether a name's array is just its column, in which the reader found nothing missing."""
        column = self.columns.get(name)
        if not (column and column.table and name in column.table.complete) or name in self.placements:
            return False
        return column.numbers is not None and np.may_share_memory(array, column.numbers)

    def fixed_pieces(self, name: str) -> list[Piece]:
        """Those in which `=` gives a constant to a random variable. A normal's are in its graph."""
        if name not in self.program.random - self.program.gaussian:
            return []
        defined = (piece for piece in self.pieces(name) if isinstance(piece.statement, Define))
        return [piece for piece in defined if not self.program.depends(*piece.statement.operands)]

    def categories(self, name: str) -> Axis:
        """What a Categorical variable picks from: labels, or else 1..K, wherever its probabilities start."""
        dims = self.program.categories(name).dims
        axis = self.axis(max(dims, key=lambda dim: self.positions(dim) is not None))
        return axis if axis.positions.start == 1 else Axis(range(1, len(axis) + 1))

    def labels(self, dim: Dim) -> list[str]:
        """In the order of their positions, if the dimension has any."""
        axis = self.labelled.get(self.program.index_set(dim))
        return [] if axis is None else axis.texts

    @property
    def index_ranges(self) -> dict[Dim, range]:
        """From the least to the greatest value that each index on a left side takes."""
        found = {}
        for statement in self.program.definitions:
            for k, subscript in enumerate(statement.targets[0].subscripts):
                if isinstance(subscript, Index) and subscript.dim:
                    found[subscript.dim] = hull(*(box[k] for box in self.boxes[statement])) or range(0)
        return found

    def column_labels(self, name: str) -> list[str]:
        """The label at each position, for an input that holds labels and not positions."""
        column = self.columns.get(name)
        if not (column and column.labels) or name in self.program.random:
            return []
        picked = self.program.picked_by(name)
        if axes := [self.labelled[each] for each in picked if each in self.labelled]:
            return axes[0].texts
        return [] if picked or column.numbers is not None else texts(column.labels.names)

    def called(self, name: str, offset: int) -> str:
        """`theta[Alder]`, from an offset in the flattened variable."""
        return element(name, self.axes(name), unravelled(offset, self.shape(name)))

    def at_value(self, name: str, offset: int, value: int) -> str:
        """`z[3] = wet`: an element of a finite variable at one of its values."""
        shown = self.categories(name).name(value) if name in self.program.categorical else value
        return f"{self.called(name, offset)} = {shown}"

    def where(self, name: str, offsets: tuple[int, ...]) -> str:
        """`y[3] (row 3 of d.csv)`, for a message."""
        axes = self.axes(name)
        text, column = element(name, axes, offsets), self.columns.get(name)
        if not (column and column.table and column.table.rows and offsets):
            return text
        position = axes[0].positions[offsets[0]]
        rows = (self.placements[name] == position).nonzero()[0] if name in self.placements else [position - 1]
        if not len(rows) or not 0 <= rows[0] < column.table.rows:
            return f"{text} (no row of {column.table.source})"
        return f"{text} ({column.table.where(int(rows[0]))})"

    @cached_property
    def observed(self) -> tuple[str, ...]:
        """The variables that have data, in the order written."""
        program = self.program
        with_data = program.subjects | (program.random & self.columns.keys())
        return tuple(name for name in program.variables if name in with_data)


def _data_range(dim: Dim, size: int, labelling: Labelling) -> range:
    axis = labelling.axes.get(labelling.program.index_set(dim))
    if dim.name in labelling.placements and dim.axis == 0:
        placed = labelling.placements[dim.name]
        return range(placed.min(), placed.max() + 1) if axis is None else axis.positions
    if axis is not None and len(axis) != size:
        raise DataError(f"the lengths disagree: {dim.name} has {size} values for {len(axis)} labels")
    return range(1, size + 1)
