"""What a derivation is given besides the model's text: settings, names to take as known, and perhaps data."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import sympy as sp

from gaussdsl.binding import loading
from gaussdsl.binding.bound import Bound
from gaussdsl.binding.evaluation.affine import offset_of
from gaussdsl.binding.layout.axes import hull
from gaussdsl.binding.layout.shapes import Shapes
from gaussdsl.binding.matching import checked
from gaussdsl.compiler import Plan, Signature, default_signature, plan
from gaussdsl.data.dataset import columns
from gaussdsl.errors import DataError, ModelError, UnsolvableError
from gaussdsl.language import expressions as ex
from gaussdsl.language.settings import ModelSource
from gaussdsl.numeric.queries.result import Result
from gaussdsl.symbolic.document import Equation, Line, Section, say
from gaussdsl.symbolic.reading.extents import Facts
from gaussdsl.symbolic.reading.ranks import Ranks
from gaussdsl.symbolic.reading.sizes import Axis
from gaussdsl.symbolic.reading.translation import Translator
from gaussdsl.symbolic.values.evaluation import EXACT, IndexedValues, TermEvaluator

if TYPE_CHECKING:
    from gaussdsl.api.model import Model


def _setting(name: str, value: Any) -> str:
    if not isinstance(value, str):
        if not np.isfinite(float(value)):
            raise DataError(f"{name} is {value}, which is not a finite number")
        value = (
            value
            if isinstance(value, Fraction | sp.Rational)
            else Fraction(repr(np.asarray(value).item() * 1))
        )
    return f"{name if name.isidentifier() else f'`{name}`'}={value}"


def _literal(name: str, array: Any) -> str:
    """An array as the model's text would have it."""
    values = np.asarray(array)
    if values.dtype.kind not in "iuf" or not np.isfinite(values).all():
        raise DataError(f"with no data, {name} must hold finite numbers only")
    return str(values.tolist())


class Givens:
    def __init__(
        self,
        model: Model,
        data: Sequence[Any],
        given: Collection[str],
        values: Mapping[str, Any],
        prior: bool,
    ) -> None:
        """Single numbers among the `values` are settings. So are arrays, until there is data."""
        self.model, self.data, self.given, self.values, self.prior = model, data, given, values, prior
        single = {
            name: value for name, value in values.items() if isinstance(value, Real | str | sp.Rational)
        }
        for name in model.graph.derived.intersection(map(model.graph.subject, model.graph.observations)):
            single.pop(name, None)
        arrays = {name: value for name, value in values.items() if name not in single}
        awaited = default_signature(model.graph, given, prior).observed
        stated = any(s.value for s in model.graph.observations)
        if awaited and not (data or stated) and values.keys() <= model.graph.inputs.keys():
            single, arrays = single | {name: _literal(name, value) for name, value in arrays.items()}, {}
        settings = (*model.set_texts, *(_setting(name, value) for name, value in single.items()))
        supplied = frozenset(arrays.keys() - model.graph.inputs.keys() - model.graph.random)
        self.graph = graph = ModelSource(model.text, model.name, settings, supplied).graph()
        self.set = frozenset({*single, *(each.target.name for each in model.settings)})
        self.signature: Signature = default_signature(graph, given, prior)
        if self.set & graph.random and not any(model.graph.observations) and not prior:
            self.signature = replace(
                self.signature, observed=self.signature.observed | graph.leaves - set(graph.inferred)
            )
        self.symbolic: set[str] = set()  # inputs that the data leaves as symbols
        self.bound = self._bind([*data, arrays] if arrays else list(data))
        if self.bound:
            own = self.bound.signature
            self.signature = replace(own, observed=own.observed | set(given))
        self.has_values = bool(
            self.bound or not graph.inputs or graph.variables.keys() - graph.random - graph.derived
        )

    def _bind(self, sources: list[Any]) -> Bound | None:
        """The data laid out. A constant that has no value is laid out as 1, and stays a symbol."""
        graph = self.graph
        if not sources and not any(s.value and graph.subject(s) for s in graph.observations):
            return None
        dataset = loading.load(graph, sources)
        present = {name for table in dataset.tables for name in columns(table)}
        sizes = {ref.name for s in graph.statements for ref in ex.references(*s.loops)}
        plain = {name for name, ref in graph.inputs.items() if not ref.subscripts and name != "pi"}
        self.symbolic = plain - present - sizes
        try:
            if self.symbolic:
                dataset = loading.load(graph, [*sources, dict.fromkeys(self.symbolic, 1.0)])
            return checked(Bound(graph, dataset, self.prior, self.given))
        except (DataError, ModelError):
            if sources or not (graph.inputs.keys() - {"pi"} or self.set):
                raise
            return None

    def completed(self, data: Sequence[Any], values: Mapping[str, Any]) -> Givens:
        return Givens(self.model, [*self.data, *data], self.given, {**self.values, **values}, self.prior)

    def plan(self) -> tuple[Plan, str | None]:
        """The plan, or an empty one and the reason that there is none."""
        try:
            found = plan(self.graph, self.signature)
        except UnsolvableError as error:
            reason = error.cause.removeprefix("this is not conjugate: ") + (
                f". To mend it: {error.fix}" if error.fix else ""
            )
            return Plan(self.graph, self.signature, (), ()), reason
        whole = self.bound and not self.symbolic and self.bound.signature == self.signature
        if self.bound and whole and not found.parts[1:]:
            Result(self.bound)  # data that `run` refuses gets no answer key
        return found, None

    def facts(self) -> Facts:
        bound = self.bound
        if bound is None:
            guessed = Ranks(self.graph, {}).of
            shapes = Shapes(
                self.graph, {name: guessed.get(name, 0) for name in [*self.graph.inputs, *self.graph.fits]}
            )
            return Facts({name: len(dims) for name, dims in shapes.of.items()}, settings=self.set)
        graph, layout = self.graph, bound.layout
        ranks = {name: len(dims) for name, dims in layout.shapes.of.items()}
        axes = {
            (name, k): axis
            for name in graph.variables.keys() | (layout.columns.keys() & ranks.keys())
            for k, axis in enumerate(layout.axes(name))
        }
        labels: dict[Axis, list[str]] = {
            ("labels", name): own for name, own in self._columns_of_labels.items()
        }
        labels |= {key: list(map(str, axis.labels)) for key, axis in axes.items() if axis.labels is not None}
        ranges: dict[Axis, range] = {
            (s, index.name): hull(*(box[k] for box in boxes)) or range(0)
            for s, boxes in layout.boxes.items()
            for k, index in enumerate(s.targets[0].subscripts if s.targets else ())
            if isinstance(index, ex.Index)
        }
        gaps = {name: mask for name, mask in bound.gaps.items() if name in self.signature.observed}
        parts = {
            name: (np.flatnonzero(~mask) + 1).tolist()
            for name, mask in gaps.items()
            if mask.ndim == 1 and not graph.variables[name].axes
        }
        torn = set()
        for name, mask in gaps.items():
            inner = tuple(range(graph.variables[name].axes, mask.ndim))
            partners = [target.name for s in graph.variables[name].statements for target in s.targets]
            if (mask.any(inner) != mask.all(inner)).any() or not all(
                p in gaps and np.array_equal(gaps[p], mask) for p in partners
            ):
                torn.update(partners)
        numeric = [
            name
            for name in graph.inputs
            if name in layout.columns and layout.columns[name].numbers is not None
        ]
        zeros = frozenset(name for name in numeric if not np.any(layout.columns[name].numbers))
        return Facts(
            ranks,
            labels,
            ranges,
            frozenset(gaps),
            parts,
            frozenset(torn),
            zeros,
            self.set,
            frozenset({*layout.columns, *bound.observed}),
        )

    def evaluator(self, model: Translator, steps: int) -> TermEvaluator:
        found = self.bound.layout.columns.values() if self.bound else ()
        exact = sum(np.prod(column.shape) for column in found) <= EXACT
        return TermEvaluator(model.names, lambda name: self._cells(name, model), bool(exact), steps)

    def _cells(self, name: str, model: Translator) -> IndexedValues | None:
        bound, graph = self.bound, self.graph
        if bound is None or name in self.symbolic:
            return None
        layout = bound.layout
        if extent := model.lengths.get(sp.Symbol(name)):
            axes = [(n, layout.axes(n)[k]) for n, k in extent.axes if k < len(layout.axes(n))]
            observed = [axis for n, axis in axes if n in bound.observed] or [axis for _, axis in axes]
            return (
                IndexedValues(np.array(float(max(axis.positions.stop - 1 for axis in observed))), ())
                if observed
                else None
            )
        of = model.names.masks.get(sp.Symbol(name), name)
        if of in bound.observed:
            values = bound.evaluator.data(of)[0]
            if of != name:
                values = 1.0 - np.isnan(values).all(tuple(range(graph.variables[of].axes, values.ndim)))
            values = np.nan_to_num(values) if of in bound.gaps else values
        elif (
            name in graph.random
            or name in graph.derived
            or name not in layout.shapes.of
            or name in graph.fits
        ):
            return None
        elif labels := bound.evaluator.labels(name) if name in self._columns_of_labels else None:
            known = {label: k for k, label in enumerate(self._columns_of_labels[name], 1)}
            values = np.array([known.get(str(label), 0) for label in labels.names])[labels.codes[0]]
        elif self.symbolic and name in graph.variables:
            return None
        elif (
            (labels := bound.evaluator.labels(name))
            and name in layout.columns
            and layout.columns[name].numbers is None
        ):
            values = labels.names.astype(float)[labels.codes[0]]  # positions on an axis with a range or a lag
        else:
            values = offset_of(bound.evaluator.array(name))[0]
        return IndexedValues(
            np.asarray(values, float), tuple(axis.positions.start for axis in layout.axes(of))
        )

    @cached_property
    def _columns_of_labels(self) -> dict[str, list[str]]:
        """For each column that holds labels and not positions, the label at each position."""
        assert self.bound
        layout, found = self.bound.layout, {}
        for name, column in layout.columns.items():
            index_sets = [
                k
                for k in layout.shapes.index_sets
                if any(getattr(read, "name", "") == name for read in k.reads)
            ]
            if column.labels and name not in self.graph.random:
                axes = [
                    layout.labelled[index_set].labels
                    for index_set in index_sets
                    if index_set in layout.labelled
                ]
                if axes or (not index_sets and column.numbers is None):
                    found[name] = list(map(str, [*axes, column.labels.names][0]))  # type: ignore[arg-type]
        return found

    def sections(self, model: Translator) -> list[Section]:
        """The sizes and labels that the data gives, and the indicators of what is missing."""
        lines: list[Line] = []
        for size, extent in model.lengths.items():
            if cells := self._cells(size.name, model):
                labels = model.labels(extent.axes[0])
                listed = ", ".join(labels if len(labels) <= 10 else [*labels[:5], "…", labels[-1]])
                lines.append(
                    Equation(size, sp.Integer(int(cells.values)), listed and f"in the order {listed}")
                )
        for mask, name in model.names.masks.items():
            lines.append(
                say("{} is 1 where {} is observed, and 0 where it is missing.", mask, sp.Symbol(name))
            )
        return [Section(say("Data"), lines)] if lines else []
