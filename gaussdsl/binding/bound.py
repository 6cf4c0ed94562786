"""A model with its data in place: every element located, every input checked, and the plan chosen."""

import math
from collections.abc import Collection, Iterator
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import cached_property

import networkx as nx
import numpy as np

from gaussdsl import limits
from gaussdsl.arrays import Mask
from gaussdsl.binding import checks
from gaussdsl.binding.arranging import arranged
from gaussdsl.binding.evaluation.evaluator import Evaluator
from gaussdsl.binding.layout.axes import Piece, slices
from gaussdsl.binding.row_names import name_rows
from gaussdsl.compiler import Plan, Signature, is_gaussian, plan
from gaussdsl.data.dataset import Dataset
from gaussdsl.data.summary import Summary, Totals
from gaussdsl.errors import UnsolvableError
from gaussdsl.language import Define, Graph, Ref


class Bound:
    """With `prior`, the data gives sizes, labels and inputs, and only the names in `given` are observed."""

    def __init__(
        self, graph: Graph, dataset: Dataset, prior: bool = False, given: Collection[str] = ()
    ) -> None:
        self.graph, self.dataset, self.prior = graph, dataset, prior
        self.until: int | None = None  # observations after this row are left out
        self.layout = arranged(graph, dataset, prior)
        name_rows(self.layout, dataset)
        self.evaluator = Evaluator(self.layout)
        self.observed = tuple(name for name in self.layout.observed if not prior or name in given)
        checks.data(self.evaluator, self.observed)

    @cached_property
    def gaps(self) -> dict[str, Mask]:
        """The missing elements of each observed variable that has some."""
        found = {}
        for name in self.observed:
            data, holes = self.evaluator.data(name)[0], self.layout.holes(name)
            if not self.layout.is_complete(name, data) and math.isnan(data.min(initial=0.0)):
                gaps = np.isnan(data) if holes is None else np.isnan(data) & ~holes
                if gaps.any():
                    found[name] = gaps
        return found

    @cached_property
    def unknown(self) -> frozenset[str]:
        """The variables whose readers meet a value that is not known."""
        layout = self.layout
        reads = {name: tuple(layout.read[dim] for dim in layout.shapes.of[name]) for name in self.gaps}
        partial = (
            name for name, box in reads.items() if self.gaps[name][slices(box, layout.axes(name))].any()
        )
        return self.graph.random.difference(self.observed).union(partial)

    @cached_property
    def signature(self) -> Signature:
        return self._signature(self.forward.keys())

    def _signature(self, forward: Collection[str]) -> Signature:
        graph, layout = self.graph, self.layout
        sizes = ((name, self._scalars(name)) for name in graph.random if layout.holes(name) is None)
        partial = self.unknown.intersection(self.observed).difference(forward)
        return Signature(
            observed=frozenset(self.observed),
            partial=frozenset(name for name in partial if is_gaussian(graph, name)),
            small=frozenset((name, size) for name, size in sizes if 0 < size <= limits.INTEGRATED),
            vectors=frozenset(n for n in graph.random if len(layout.shapes.of[n]) > graph.variables[n].axes),
        )

    def _scalars(self, name: str) -> int:
        """How many of a variable's numbers are drawn, and not defined."""
        variable, shape = self.graph.variables[name], self.layout.shape(name)
        boxes = (box for s in variable.statements if isinstance(s, Define) for box in self.layout.boxes[s])
        defined = sum(math.prod(map(len, box)) for box in boxes) * math.prod(shape[variable.axes :])
        return math.prod(shape) - defined

    @cached_property
    def forward(self) -> dict[str, int]:
        """The observed recursions whose forecasts are drawn step by step, each with its first forecast row.

        In `y[t] ~ N(a*y[t-1], 1)` a forecast of a forecast is not linear, but it tells nothing about `a`.
        """
        graph, found = self.graph, dict[str, int]()
        for name in self.unknown.intersection(self.observed, graph.recursive):
            group, start = graph.recursive[name], self._last_run(name)
            readers = nx.descendants(graph.names, name).difference(group)
            together = all(self._last_run(other) == start for other in group)
            if start and together and readers.isdisjoint([*graph.random, *self.observed]):
                found |= dict.fromkeys(group, start)
        if found and all(is_gaussian(graph, name) for name in found):
            with suppress(UnsolvableError):
                exact, drawn = (plan(graph, self._signature(names)) for names in ((), found))
                return {} if exact.integrated == drawn.integrated else found
        return found

    def _last_run(self, name: str) -> int | None:
        """The position from which every value is missing, if none is before it."""
        if name not in self.gaps or name not in self.graph.random:
            return None
        gaps = self.gaps[name].reshape(len(self.gaps[name]), -1)
        start = int(gaps.any(axis=1).argmax())
        return self.layout.axes(name)[0].positions[start] if gaps[start:].all() else None

    @property
    def plan(self) -> Plan:
        return plan(self.graph, self.signature)

    @cached_property
    def counts(self) -> dict[str, int]:
        """How many values of each variable are observed."""
        counts = {}
        for name in self.observed:
            data = self.evaluator.data(name)
            complete = name not in self.gaps and self.layout.holes(name) is None
            counts[name] = data.size if complete else int(data.size - np.isnan(data).sum())
            if self.summary and name in self.summary.totals:
                counts[name] += int(self.summary.counts.sum()) - self.summary.keys
        return counts

    @cached_property
    def missing(self) -> dict[str, int]:
        """How many values the data leaves out, of each variable that it gives whole."""
        layout, forecast = self.layout, self.dataset.forecast
        observed = (observation.quantity for observation in self.graph.observations)
        given = {ref.name for ref in observed if isinstance(ref, Ref) and not ref.subscripts}
        counts = {}
        for name in self.gaps.keys() & {*layout.columns, *given}:
            gaps = self.gaps[name]
            if forecast and self.has_rows_to_predict(name):
                gaps = gaps[: forecast[1] - forecast[0].length]
            counts[name] = int(gaps.sum())
        return {name: counts[name] for name in self.observed if counts.get(name)}

    def has_rows_to_predict(self, name: str) -> bool:
        """Whether an observed variable has a row for each of the table that ends in the rows to predict."""
        forecast, axes = self.dataset.forecast, self.layout.axes(name)
        return bool(forecast and axes and axes[0].positions.stop == forecast[0].length + 1)

    def without_quadrature(self) -> "Bound":
        """The same problem, in which what would be integrated is drawn."""
        bound = copy(self)
        bound.signature = replace(self.signature, small=frozenset())
        return bound

    def upto(self, row: int) -> "Bound":
        """The same problem, with the observations after a row left out."""
        bound = copy(self)
        bound.until = row
        return bound

    def pieces(self, name: str) -> Iterator[Piece]:
        """A variable's pieces, less the observations after row `until`.

        Rows that stand for a summary come apart.
        """
        for piece in self.layout.pieces(name):
            if name not in self.observed:
                yield piece
            elif not piece.box:
                yield from [piece][: self.until]
            else:
                rows, *others = piece.box
                ends = rows.stop, self.forward.get(name), None if self.until is None else self.until + 1
                rows = range(rows.start, min(end for end in ends if end is not None))
                cut = self.summary.keys if self.summary and name in self.summary.totals else 0
                yield from (Piece(piece.statement, (run, *others)) for run in (rows[:cut], rows[cut:]) if run)

    @property
    def summary(self) -> Summary | None:
        return self.dataset.summary

    def totals(self, piece: Piece) -> Totals | None:
        """What a piece's rows stand for, if they are not ordinary rows."""
        name = piece.statement.targets[0].name if piece.statement.targets else ""
        if self.summary and name in self.observed and name in self.summary.totals:
            return self.summary.totals[name] if piece.box[0].start == 1 else None
        return None
