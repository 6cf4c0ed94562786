"""A model with its data in place: every element located, every input checked, and the plan chosen."""

from __future__ import annotations

import math
from collections.abc import Collection, Hashable, Iterator, Mapping, Set
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

import numpy as np

from gaussdsl import limits
from gaussdsl.arrays import Mask
from gaussdsl.binding import checks
from gaussdsl.binding.evaluation.evaluator import Evaluator
from gaussdsl.binding.layout.axes import Piece, slices
from gaussdsl.binding.layout.columns import NamedData, data_by_name, ranks_of
from gaussdsl.binding.layout.layout import Layout
from gaussdsl.binding.row_names import with_row_names
from gaussdsl.binding.sizing import sized
from gaussdsl.compiler import FiniteBlock, GroupedBlock, Plan, Signature, plan
from gaussdsl.compiler.signature import FEW, MANY, joint_values
from gaussdsl.data.datasets.dataset import Dataset, Summary, Totals
from gaussdsl.errors import TooWide, UnsolvableError
from gaussdsl.language import Graph
from gaussdsl.program import Define, Index, Program, roles, typed

if TYPE_CHECKING:
    from gaussdsl.binding.finite.network import Network

REMEMBERED = 10_000  # values that bear on a layout, up to which it is kept for the next run


def bind(graph: Graph, dataset: Dataset, prior: bool = False, given: Collection[str] = ()) -> Bound:
    """With `prior`, the data gives sizes, labels and inputs, and only the names in `given` are observed."""
    layout = with_row_names(_laid_out(graph, dataset, prior), dataset)
    evaluator = Evaluator(layout)
    observed = tuple(name for name in layout.observed if not prior or name in given)
    checks.all_data_is_defined(evaluator, observed)
    checks.recursions_have_starts(evaluator)
    missing = dict(_missing(evaluator, observed))
    return Bound(layout.program, layout, dataset, evaluator, observed, missing, prior)


def _laid_out(graph: Graph, dataset: Dataset, prior: bool) -> Layout:
    """A small layout is remembered, for the next run on like data."""
    found = data_by_name(graph, dataset.tables)
    checks.sources(graph, dataset, found, prior)
    key, last = _layout_key(graph, dataset, found), _remembered(graph)
    if (layout := last.get(key)) is not None:
        return replace(layout, columns={name: columns[0] for name, columns in found.items()})
    program = typed(graph, ranks_of(found))
    checks.ranks(program, found)
    layout = sized(Layout.of_data(program, found, dataset.forecast))
    checks.every_index_has_range(layout)
    recursions = (name for name in layout.observed if name in program.recursive)
    layout = layout.changed(conditioned=frozenset(name for name in recursions if _starts_late(layout, name)))
    checks.all_data_is_read(layout)
    checks.no_cycles(layout)
    if key is not None and not layout.row_names:
        last.clear()
        last[key] = replace(layout, columns={})
    return layout


@lru_cache(maxsize=16)
def _remembered(graph: Graph) -> dict[Hashable, Layout]:
    return {}


def _starts_late(layout: Layout, name: str) -> bool:
    """Whether some elements have no statement, and they are the first steps along the lags."""
    undefined = layout.undefined(name)
    if undefined is None or undefined.all():
        return False
    lags = [k for k, axis in enumerate(layout.axes(name)) if axis.lagged]
    return bool(lags) and all((np.diff(undefined.astype(np.int8), axis=k) <= 0).all() for k in lags)


def _layout_key(graph: Graph, dataset: Dataset, found: Mapping[str, list[NamedData]]) -> Hashable:
    """All that a layout depends on: each column's place and shape, and the values that pick or count."""
    if dataset.index or dataset.forecast or any(table.spare or table.keys for table in dataset.tables):
        return None
    key, tables = [], [id(table) for table in dataset.tables]
    for name, (column, *others) in found.items():
        numbers, labels = column.numbers if name in roles(graph).structural else None, column.labels
        if others or ((labels or numbers is not None) and math.prod(column.shape) > REMEMBERED):
            return None
        place = column.table and (tables.index(id(column.table)), column.table.rows)
        cells = labels and (labels.codes.tobytes(), tuple(labels.names.tolist()), labels.categories)
        key.append((name, place, column.shape, cells, None if numbers is None else numbers.tobytes()))
    return frozenset(key)


def _missing(evaluator: Evaluator, observed: Collection[str]) -> Iterator[tuple[str, Mask]]:
    for name in observed:
        data, undefined = evaluator.data(name)[0], evaluator.layout.undefined(name)
        if not evaluator.layout.is_complete(name, data) and math.isnan(data.min(initial=0.0)):
            mask = np.isnan(data) if undefined is None else np.isnan(data) & ~undefined
            if mask.any():
                yield name, mask


@dataclass(frozen=True, eq=False)
class Bound:
    """A program with its data in place. Both back ends read it."""

    program: Program
    layout: Layout
    dataset: Dataset
    evaluator: Evaluator  # of the data and the constants
    observed: tuple[str, ...]
    missing: Mapping[str, Mask]  # the missing elements of each observed variable that has some
    prior: bool
    until: int | None = None  # observations after this row are left out
    integrates: bool = True  # if not, what would be integrated is drawn, unless a constraint bears on it

    def with_data(self, dataset: Dataset, prior: bool = False) -> Bound:
        """The same model bound to other data."""
        return bind(self.program.graph, dataset, prior)

    @cached_property
    def unknown(self) -> frozenset[str]:
        """The variables whose readers meet a value that is not known."""
        unknown = set(self.program.random.difference(self.observed))
        for name, mask in self.missing.items():
            read = tuple(self.layout.read[dim] for dim in self.program.shapes[name])
            if mask[slices(read, self.layout.axes(name))].any():
                unknown.add(name)
        return frozenset(unknown)

    @cached_property
    def signature(self) -> Signature:
        signature = self._signature(self.forward.keys())
        if self.integrates:
            return signature
        small = frozenset(pair for pair in signature.small if pair[0] in self.program.constrained)
        finite = frozenset(pair for pair in signature.finite if pair[0] in self.program.constrained)
        return replace(signature, small=small, finite=finite)

    def _signature(self, forward: Collection[str]) -> Signature:
        program, layout = self.program, self.layout
        sizes = ((name, self._scalars(name)) for name in program.random if layout.undefined(name) is None)
        partial = self.unknown.intersection(self.observed).difference(forward)
        return Signature(
            observed=frozenset(self.observed),
            partial=partial & (program.gaussian | self.supports.keys()),
            small=frozenset((name, size) for name, size in sizes if 0 < size <= limits.INTEGRATED),
            finite=frozenset((name, self._joint_values(name)) for name in self.supports),
            summarised=frozenset(self.summary.totals if self.summary else ()),
        )

    @cached_property
    def supports(self) -> dict[str, range]:
        """The values of each finite unknown that something reads."""
        program = self.program
        if not (finite := self.unknown & program.finite):
            return {}
        constrained = program.depends(*(constraint.quantity for constraint in program.constraints))
        return self.supports_of({name for name in finite if program.readers(name) or name in constrained})

    def supports_of(self, names: Set[str]) -> dict[str, range]:
        """The values of those of these finite variables that are bounded."""
        if not names:
            return {}
        from gaussdsl.binding.finite.supports import finite_supports

        return finite_supports(names, self.unknown, self.evaluator)

    def _joint_values(self, name: str) -> int:
        lacks_start = name in self.layout.conditioned and name not in self.observed
        if lacks_start or self.layout.undefined(name) is not None:
            return MANY
        count = int(self.missing[name].sum()) if name in self.observed else self._scalars(name)
        return joint_values(len(self.supports[name]), count)

    def _scalars(self, name: str) -> int:
        """How many of a variable's numbers are drawn, and not defined or fixed by a sum of 1."""
        variable, shape = self.program.variables[name], self.layout.shape(name)
        boxes = (box for s in variable.statements if isinstance(s, Define) for box in self.layout.boxes[s])
        defined = sum(math.prod(map(len, box)) for box in boxes) * math.prod(shape[variable.axes :])
        drawn = math.prod(shape) - defined
        return drawn - drawn // shape[-1] if variable.family.simplex and drawn else drawn

    @cached_property
    def forward(self) -> dict[str, int]:
        """The observed variables whose forecasts are drawn, each with its first forecast row.

        In `y[t] ~ N(a*y[t-1], 1)` a forecast of a forecast is not linear, but it tells nothing about `a`.
        """
        program, found = self.program, dict[str, int]()
        for name in self.unknown.intersection(self.observed, program.recursive):
            group, start = program.recursive[name], self._forecast_start(name)
            readers = program.descendants(name).difference(group)
            together = all(self._forecast_start(other) == start for other in group)
            if start and together and readers.isdisjoint([*program.random, *self.observed]):
                found |= dict.fromkeys(group, start)
        found |= self._unlabelled_rows()
        if found and self.unknown.intersection(found) <= program.gaussian | self.supports.keys():
            with suppress(UnsolvableError):
                exact, drawn = (plan(program, self._signature(names)) for names in ((), found))
                return {} if exact.integrated == drawn.integrated else found
        return found

    def _unlabelled_rows(self) -> dict[str, int]:
        """The first row to predict, of classes that are too many to enumerate and have no data below them."""
        program, found = self.program, dict[str, int]()
        for name in self.supports.keys() & set(self.observed) - program.recursive.keys():
            group = {name, *program.descendants(name) & {*program.random, *self.observed}}
            dims = [program.shapes[each][0] for each in group if program.shapes[each]]
            uses = (use for dim in dims for use in program.uses_of(dim))
            by_row = all(isinstance(use.subscript, Index) and not use.loops for use in uses)
            start, *others = set(map(self._forecast_start, group))
            if start and not others and by_row and self._joint_values(name) > FEW:
                found |= dict.fromkeys(group, start)
        return found

    def _forecast_start(self, name: str) -> int | None:
        """The position from which every value is missing, if none is before it."""
        if name not in self.missing or name not in self.program.random:
            return None
        mask = self.missing[name].reshape(len(self.missing[name]), -1)
        start = int(mask.any(axis=1).argmax())
        return self.layout.axes(name)[0].positions[start] if mask[start:].all() else None

    @cached_property
    def plan(self) -> Plan:
        """A network that is too wide to sum loses its predictions, and then is left to the other rules."""
        signature, refusal = self.signature, None
        while True:
            try:
                found = plan(self.program, signature)
            except UnsolvableError as error:
                raise refusal or error from None
            try:
                for block in found.blocks_of(FiniteBlock):
                    self.network(block)
                return found
            except TooWide as error:
                predictions = set(block.names) - self.program.with_ancestors(*self.observed)
                signature = replace(signature, wide=signature.wide.union(predictions or block.names))
                refusal = error

    def network(self, block: FiniteBlock) -> Network:
        from gaussdsl.binding.finite.network import Network

        if block not in self._networks:
            supports, pieces = {name: self.supports[name] for name in block.hidden}, list[Piece]()
            for name in block.names:
                pieces += self.layout.pieces(name) if name in supports else self.pieces(name)
            pieces += self.layout.constraint_pieces(*(s for s in block.statements if not s.targets))
            distinct = dict.fromkeys(pieces)  # the names in [u, v] share theirs
            grouped = [block.finite] if isinstance(block, GroupedBlock) else []
            self._networks[block] = Network(distinct, supports, set(self.observed), self.evaluator, grouped)
        return self._networks[block]

    @cached_property
    def _networks(self) -> dict[FiniteBlock, Network]:
        return {}

    @cached_property
    def counts(self) -> dict[str, int]:
        """How many values of each variable are observed."""
        counts = {}
        for name in self.observed:
            data = self.evaluator.data(name)
            complete = name not in self.missing and self.layout.undefined(name) is None
            counts[name] = data.size if complete else int(data.size - np.isnan(data).sum())
            counts[name] -= sum(math.prod(map(len, piece.box)) for piece in self.layout.fixed_pieces(name))
            if self.summary and name in self.summary.totals:
                counts[name] += int(self.summary.counts.sum()) - self.summary.strata
        return counts

    @cached_property
    def missing_counts(self) -> dict[str, int]:
        """How many values the data leaves out, of each variable that it gives whole."""
        layout, forecast = self.layout, self.dataset.forecast
        given = {s.subject for s in self.program.observations if s.is_whole}
        counts = {}
        for name in self.missing.keys() & {*layout.columns, *given}:
            mask = self.missing[name]
            if forecast and self.has_rows_to_predict(name):
                mask = mask[: forecast[1] - forecast[0].length]
            counts[name] = int(mask.sum())
        return {name: counts[name] for name in self.observed if counts.get(name)}

    def has_rows_to_predict(self, name: str) -> bool:
        """Whether an observed variable has a row for each of the table that ends in the rows to predict."""
        forecast, axes = self.dataset.forecast, self.layout.axes(name)
        return bool(forecast and axes and axes[0].positions.stop == forecast[0].length + 1)

    def without_quadrature(self) -> Bound:
        return replace(self, integrates=False)

    def upto(self, row: int) -> Bound:
        return replace(self, until=row)

    def is_partly_missing(self, name: str) -> bool:
        """Whether one of a variable's vectors, or a left side `[a, b]`, is missing only in part."""
        variable = self.program.variables[name]
        masks = [self.missing.get(partner) for partner in variable.partners]
        if all(mask is None for mask in masks):
            return False
        if masks[0] is None or not all(mask is not None and np.array_equal(mask, masks[0]) for mask in masks):
            return True
        within = tuple(range(variable.axes, masks[0].ndim))
        return bool((masks[0].any(within) != masks[0].all(within)).any())

    def pieces(self, name: str) -> Iterator[Piece]:
        """A variable's pieces, less the observations after row `until`.

        The rows that stand for a summary make a piece of their own.
        """
        for piece in self.layout.pieces(name):
            if name not in self.observed or (not piece.box and self.until != 0):
                yield piece
            elif piece.box:
                rows, *others = piece.box
                ends = rows.stop, self.forward.get(name), None if self.until is None else self.until + 1
                rows = range(rows.start, min(end for end in ends if end is not None))
                cut = self.summary.strata if self.summary and name in self.summary.totals else 0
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
