"""Which positions a subscript reaches, and at which values of an index all that a statement reads exists."""

import math
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from gaussdsl import limits
from gaussdsl.binding.evaluation.evaluator import Evaluator
from gaussdsl.binding.evaluation.scope import Run, Scope
from gaussdsl.binding.layout.axes import dated_position, hull, integers
from gaussdsl.binding.layout.layout import Layout, Unsized
from gaussdsl.program import Dim, Expr, Index, Observe, Ref, Statement, Use
from gaussdsl.program import expressions as ex

Plate = dict[str, range]  # the range of each index


class IndexRanges:
    """By the sizes that are known so far."""

    def __init__(self, layout: Layout) -> None:
        self.layout, self.program, self.evaluator = layout, layout.program, Evaluator(layout)

    def is_fixed(self, dim: Dim) -> bool:
        """Whether an axis cannot grow to meet a demand."""
        return (
            bool(dim.column or dim.length)
            or self.program.is_value_dim(dim)
            or dim.name in self.layout.observed
        )

    def available(self, statement: Statement, index: Expr, group: tuple[str, ...] = ()) -> range | None:
        """The values of an index at which everything that the statement reads exists."""
        assert isinstance(index, Index)
        subject = statement.subject if isinstance(statement, Observe) else None
        fixed, growing = list[range](), list[range]()
        for use, offsets in self.offsets(statement, index):
            positions = self.layout.positions(use.dim)
            if positions is not None and (use.dim.column or use.dim.name not in (*group, subject or "")):
                found = range(positions.start - offsets.start, positions.stop - max(0, offsets[-1]))
                (fixed if self.is_fixed(use.dim) else growing).append(found)
        if not fixed and not growing:
            return None
        start = max(1, *(found.start for found in fixed + growing))
        return range(start, min(found.stop for found in fixed or growing)) or None

    def offsets(self, statement: Statement, index: Index) -> Iterator[tuple[Use, range]]:
        """Each subscript `index + offset` in a statement, with the range of its offsets."""
        for use in self.program.uses_in(statement):
            if use.subscript and (1, index) in ex.summands(use.subscript):
                with suppress(Unsized, KeyError):
                    if offsets := self._interval(use.subscript, self._plate(use, {index.name: range(1)})):
                        yield use, offsets

    def _plate(self, use: Use, plate: Plate) -> Plate:
        for loop in use.loops:
            low, high = self._interval(loop.low, plate), self._interval(loop.high, plate)
            plate = {**plate, loop.index: range(low.start, high.stop) if low and high else range(0)}
        return plate

    def of(self, use: Use) -> range | None:
        if use.subscript is None:
            return None
        dated = dated_position(use.subscript, self.layout.row_names.get(self.program.index_set(use.dim)))
        if dated is not None or isinstance(use.subscript, ex.Text):
            return None if dated is None else range(dated, dated + 1)
        statement, reaches = use.statement, []
        indices = [Index(statement.span, index) for index in statement.indices]
        written = statement.targets[0].subscripts if statement.targets else indices
        unsized = [] if statement.indices else [(range(1),) * len(written)]
        for box in self.layout.boxes.get(statement, unsized):
            sides = {s.name: side for s, side in zip(written, box, strict=True) if isinstance(s, Index)}
            with suppress(Unsized):
                plate = self._plate(use, sides)
                reaches.append(self._interval(use.subscript, plate) if all(plate.values()) else None)
        return hull(*reaches)

    def _interval(self, node: Expr, plate: Plate) -> range | None:
        """From the least to the greatest value of an integer expression; None if it reads an unknown."""
        low = high = 0
        for sign, term in ex.summands(node):
            if not (values := plate[term.name] if isinstance(term, Index) else self._values(term, plate)):
                return None
            ends = sorted((sign * values[0], sign * values[-1]))
            low, high = low + ends[0], high + ends[1]
        return range(low, high + 1)

    def _values(self, term: Expr, plate: Plate) -> range | None:
        if not self.program.depends(term) <= set(self.layout.observed):
            return None
        column = self.layout.columns.get(term.name) if isinstance(term, Ref) else None
        if column and column.labels:
            values = integers(column.labels)
        else:
            indices = sorted(ex.indices_in(term) & plate.keys())
            runs = {index: Run(k, plate[index]) for k, index in enumerate(indices)}
            values = self.evaluator.numbers(term, Scope(runs))
            limits.require(np.abs(values).max(initial=0), 2**53, "steps in a range", term.span)
        if values is None or not values.size:
            return None
        return range(math.floor(values.min()), math.ceil(values.max()) + 1)
