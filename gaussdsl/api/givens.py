"""What a derivation is given besides the model's text: settings, names to take as known, and perhaps data."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import sympy as sp

from gaussdsl.binding import loading
from gaussdsl.binding.bound import Bound, bind
from gaussdsl.binding.matching import checked
from gaussdsl.compiler import Plan, default_signature, plan
from gaussdsl.data.dataset import columns
from gaussdsl.errors import DataError, ModelError, NotConjugate, UnsolvableError
from gaussdsl.language import build
from gaussdsl.language import expressions as ex
from gaussdsl.language.settings import ModelSource
from gaussdsl.numeric.queries.result import Result
from gaussdsl.program import typed_without_data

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
        for name in model.graph.derived.intersection(model.graph.subjects):
            single.pop(name, None)
        arrays = {name: value for name, value in values.items() if name not in single}
        awaited = default_signature(typed_without_data(model.graph), given, prior).observed
        stated = any(s.value for s in model.graph.observations)
        if awaited and not (data or stated) and values.keys() <= model.graph.inputs.keys():
            single, arrays = single | {name: _literal(name, value) for name, value in arrays.items()}, {}
        settings = (*model.set_texts, *(_setting(name, value) for name, value in single.items()))
        supplied = frozenset(arrays.keys() - model.graph.inputs.keys() - model.graph.random)
        self.graph = graph = build(ModelSource(model.text, model.name, settings, supplied))
        self.set = frozenset({*single, *(each.target.name for each in model.settings)})
        self.symbolic = frozenset[str]()  # inputs that the data leaves as symbols
        self.bound = self._bind([*data, arrays] if arrays else list(data))
        self.program = self.bound.program if self.bound else typed_without_data(graph, strict=True)
        self.signature = self.bound.signature if self.bound else default_signature(self.program, given, prior)
        observed = self.signature.observed.union(given)
        if not (self.bound or prior or model.graph.observations) and self.set & graph.random:
            observed |= graph.leaves.difference(graph.inferred)  # a setting does not take the place of data
        self.signature = replace(self.signature, observed=observed)
        self.has_values = bool(
            self.bound or not graph.inputs or graph.variables.keys() - graph.random - graph.derived
        )

    def _bind(self, sources: list[Any]) -> Bound | None:
        """The data laid out. A constant that has no value is laid out as 1, and stays a symbol."""
        graph = self.graph
        if not sources and not any(s.value and s.subject for s in graph.observations):
            return None
        dataset = loading.load(graph, sources)
        present = {name for table in dataset.tables for name in columns(table)}
        sizes = {ref.name for s in graph.statements for ref in ex.references(*s.loops)}
        plain = {name for name, ref in graph.inputs.items() if not ref.subscripts and name != "pi"}
        self.symbolic = frozenset(plain - present - sizes)
        try:
            if self.symbolic:
                dataset = loading.load(graph, [*sources, dict.fromkeys(self.symbolic, 1.0)])
            return checked(bind(graph, dataset, self.prior, self.given))
        except (DataError, ModelError):
            if sources or not (graph.inputs.keys() - {"pi"} or self.set):
                raise
            return None

    def completed(self, data: Sequence[Any], values: Mapping[str, Any]) -> Givens:
        return Givens(self.model, [*self.data, *data], self.given, {**self.values, **values}, self.prior)

    def plan(self) -> tuple[Plan, str | None]:
        """The plan, or an empty one and the reason that there is none."""
        try:
            found = plan(self.program, self.signature)
        except UnsolvableError as error:
            reason = error.reason if isinstance(error, NotConjugate) else error.cause
            if error.fix:
                reason += f". To mend it: {error.fix}"
            return Plan(self.program, self.signature, (), ()), reason
        whole = self.bound and not self.symbolic and self.bound.signature == self.signature
        if self.bound and whole and not found.parts[1:]:
            Result(self.bound)  # data that `run` refuses gets no answer key
        return found, None
