"""Where every element of a model is, once the data has given it sizes and labels."""

import math
from collections.abc import Iterator, Mapping
from functools import cached_property

import numpy as np

from gaussdsl.arrays import Array, Ints, Mask
from gaussdsl.binding.layout.axes import Axis, Box, Piece, RowNames, element, slices
from gaussdsl.binding.layout.columns import NamedData, roles
from gaussdsl.binding.layout.dims import Dim, IndexSet
from gaussdsl.binding.layout.labelling import Labelling
from gaussdsl.binding.layout.shapes import Shapes
from gaussdsl.data import Table
from gaussdsl.errors import DataError
from gaussdsl.language import Expr, Graph, Ref, Statement


class Unsized(Exception):
    """An axis has no size yet."""


class Layout:
    """Axes for each name and boxes for each statement. `sizing` fills in `ranges` and `boxes`."""

    def __init__(
        self,
        graph: Graph,
        shapes: Shapes,
        found: Mapping[str, list[NamedData]],
        forecast: tuple[Table, int] | None = None,
    ) -> None:
        labelling = Labelling(shapes, found, forecast)
        self.graph, self.shapes = graph, shapes
        self.columns, self.placements, self.labelled = labelling.columns, labelling.placements, labelling.axes
        self.keys = labelling.keys
        self.forecast = forecast  # a table whose rows after this many are to be predicted
        self.ranges: dict[Dim, range] = {}
        self.boxes: dict[Statement, list[Box]] = {}
        self.read: dict[Dim, range] = {}  # the positions along each axis that statements read
        self.conditioned: set[str] = set()  # the observed recursions that take their first values as given
        self.row_names: dict[IndexSet, RowNames] = dict(labelling.timelines)
        self.forget()
        for name, column in self.columns.items():
            for dim, size in zip(shapes.columns[name], column.shape, strict=True):
                self.ranges[dim] = self._column_range(name, dim, size)

    def _column_range(self, name: str, dim: Dim, size: int) -> range:
        axis = self.labelled.get(self.shapes.index_set(dim))
        if name in self.placements and not dim.axis:
            placed = self.placements[name]
            return range(placed.min(), placed.max() + 1) if axis is None else axis.positions
        if axis is not None and len(axis) != size:
            raise DataError(f"the lengths disagree: {name} has {size} values for {len(axis)} labels")
        return range(1, size + 1)

    def positions(self, dim: Dim) -> range | None:
        """The positions along an axis, if they are known."""
        if dim in self.ranges:
            return self.ranges[dim]
        if (axis := self.labelled.get(self.shapes.index_set(dim))) is not None:
            return axis.positions
        if isinstance(dim.length, tuple):
            blocks = [self.positions(block) for block in dim.length]
            return None if None in blocks else range(1, 1 + sum(len(block or ()) for block in blocks))
        return range(1, dim.length + 1) if isinstance(dim.length, int) else None

    def axis(self, dim: Dim) -> Axis:
        index_set, positions = self.shapes.index_set(dim), self.positions(dim)
        if positions is None:
            raise Unsized
        if index_set in self.labelled:
            return self.labelled[index_set]
        return Axis(positions, None, index_set.lagged, self.row_names.get(index_set))

    def axes(self, name: str) -> tuple[Axis, ...]:
        if name not in self._axes:
            self._axes[name] = tuple(map(self.axis, self.shapes.of[name]))
        return self._axes[name]

    def shape(self, name: str) -> tuple[int, ...]:
        return tuple(map(len, self.axes(name)))

    def seen(self, dim: Dim) -> Ints | None:
        """The offsets that the fitted data has, on an axis that rows to predict have made longer.

        `mean(x)`, `len(y)` and `sum(u)` read only these, so that a prediction changes no posterior.
        """
        index_set = self.shapes.index_set(dim)
        if self.forecast is None:
            return None
        table, rows = self.forecast
        ours = {name: column for name, column in self.columns.items() if column.table is table}
        axis = self.axis(dim)
        if any(other.column and not other.axis and other.name in ours for other in index_set.dims):
            return np.arange(min(len(axis), rows + 1 - axis.positions.start))
        lookups = [
            c.labels for r in index_set.reads if isinstance(r, Ref) and (c := ours.get(r.name)) and c.labels
        ]
        if (
            axis.labels is None
            or not lookups
            or index_set.literals
            or any(other.column for other in index_set.dims)
        ):
            return None
        found = [axis.find(labels.take(slice(rows)).names) for labels in lookups]
        return np.unique(np.concatenate(found)) - 1

    def count(self, dim: Dim, node: Expr) -> int:
        """What `len` gives. As a range or as the size of eye(), it counts the rows to predict too."""
        seen = self.seen(dim)
        if seen is None or node.span in roles(self.graph).counting:
            return len(self.axis(dim))
        return len(seen)

    def pieces(self, name: str) -> Iterator[Piece]:
        for statement in self.graph.variables[name].statements:
            if statement not in self.boxes:
                raise Unsized
            yield from (Piece(statement, box) for box in self.boxes[statement])

    def holes(self, name: str) -> Mask | None:
        """The elements inside a variable's axes that no statement defines, if there are any."""
        if name not in self._holes:
            self._holes[name] = None
            if name in self.graph.variables and name not in self.conditioned:
                boxes, axes = [piece.box for piece in self.pieces(name)], self.axes(name)
                count = self.graph.variables[name].axes
                if sum(math.prod(map(len, box)) for box in boxes) < math.prod(map(len, axes[:count])):
                    holes = self._holes[name] = np.ones(self.shape(name), bool)
                    for box in boxes:
                        holes[slices(box, axes)] = False
        return self._holes[name]

    def is_complete(self, name: str, array: Array) -> bool:
        """Whether a name's array is just its column, in which the reader found nothing missing."""
        column = self.columns.get(name)
        if not (column and column.table and name in column.table.complete) or name in self.placements:
            return False
        return column.numbers is not None and np.may_share_memory(array, column.numbers)

    def forget(self) -> None:
        """Drop what was worked out from sizes that have since changed."""
        self._axes: dict[str, tuple[Axis, ...]] = {}
        self._holes: dict[str, Mask | None] = {}

    def categories(self, name: str) -> Axis:
        """The axis that a Categorical variable picks from."""
        target = self.graph.variables[name].draws[0].targets[0]
        index_set = next(
            index_set
            for index_set in self.shapes.index_sets
            if any(read is target for read in index_set.reads)
        )
        return self.axis(max(index_set.dims, key=lambda dim: self.positions(dim) is not None))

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
        graph = self.graph
        named = {s.quantity.name for s in graph.observations if isinstance(s.quantity, Ref)}
        return tuple(n for n in graph.variables if n in named or (n in graph.random and n in self.columns))
