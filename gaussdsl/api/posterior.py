"""A posterior and a prediction, and what can be asked of them."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from gaussdsl.api.variable import SelectedResult, VariablePosterior, element_frame, select_from_row
from gaussdsl.arrays import Array, Floats, Ints
from gaussdsl.binding import continuing
from gaussdsl.binding.bound import bind
from gaussdsl.data.datasets.dataset import Dataset
from gaussdsl.errors import DataError, listed
from gaussdsl.language import build
from gaussdsl.language.graph import ModelSource
from gaussdsl.numeric.marginals.marginal import Marginal, Numbers
from gaussdsl.numeric.queries.result import Result
from gaussdsl.numeric.streaming.datasets import summarise
from gaussdsl.present.formats import Displayable, PageItem
from gaussdsl.present.results import RunOutput

if TYPE_CHECKING:
    from arviz import InferenceData
    from pandas import DataFrame

    from gaussdsl.api.history import History
    from gaussdsl.api.joint_mode import MostProbable
    from gaussdsl.present.plots import Picture


class Posterior(Displayable):
    """`post["z"]` is a variable's marginal, and iteration gives the names that are reported."""

    __module__ = "gaussdsl"  # the home that a pickle names

    def __init__(self, result: Result) -> None:
        self.result = result
        self._variables: dict[str, VariablePosterior] = {}

    def __getitem__(self, name: str) -> VariablePosterior:
        """A variable, or an element as the table names it: `post["rate[Alder]"]`."""
        whole, bracket, subscripts = str(name).partition("[")
        if bracket and subscripts.endswith("]") and name not in self.result.bound.program.variables:
            return self[whole][subscripts[:-1]]
        if name not in self._variables:
            self._variables[name] = VariablePosterior(self._marginal(name), self.result)
        return self._variables[name]

    def _marginal(self, name: str) -> Marginal:
        return self.result.marginal(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self.result.names)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    @property
    def log_evidence(self) -> float:
        return self.result.log_evidence

    @property
    def observed(self) -> dict[str, int]:
        """How many values of each variable were observed."""
        return self.result.observed

    @property
    def fitted(self) -> dict[str, Numbers]:
        return _numbers(self.result.fitted)

    @property
    def fitted_ties(self) -> list[dict[str, Numbers]]:
        """Other fitted values at which the evidence is as high."""
        return [_numbers(tie) for tie in self.result.ties]

    def cov(self, *names: str) -> Floats:
        """Between the unobserved elements of these variables; by default, of all that are reported."""
        parts = [self[name] for name in names or self]
        result, variables = self._select(parts), list(dict.fromkeys(part.name for part in parts))
        elements = ((name, k) for name in variables for k in result.marginal(name).elements.tolist())
        rows = {element: row for row, element in enumerate(elements)}
        order = [rows[part.name, k] for part in parts for k in part.offsets.tolist()]
        return result.cov(variables).spread.cov[np.ix_(order, order)]

    def _select(self, parts: Sequence[VariablePosterior]) -> Result:
        """The result in which the variables of these parts have just the parts' elements."""
        offsets: dict[str, Ints] = {}
        for part in parts:
            offsets[part.name] = np.append(part.offsets, offsets.get(part.name, np.zeros(0, int)))
        return SelectedResult(self.result, offsets)

    def draws(self, count: int = 1000, seed: int | None = None) -> dict[str, Array]:
        """Independent joint draws of the reported variables, along a new first axis."""
        drawn = self.result.draws(count, seed, list(self))
        return {name: self.result.labelled(name, values) for name, values in drawn.items()}

    def most_probable(self) -> MostProbable:
        """The joint mode of the finite unknowns. For a chain it is the Viterbi path."""
        from gaussdsl.api.joint_mode import MostProbable

        return MostProbable(self.result)

    def update(self, /, *data: object, **values: object) -> Posterior:
        """The posterior with further rows: the same as one run on all the data."""
        sources = [*data, values] if values else data
        return Posterior(Result(continuing.updated(self.result.bound, sources, summarise)))

    def predict(self, rows: object = None, **values: object) -> Prediction:
        """Further rows of the observed variables, given their inputs or just their number."""
        if values and rows is not None:
            cause = f"predict takes rows or inputs by name, and not both, so it cannot use {listed(values)}"
            raise DataError(cause, fix="put every input in the rows, or give them all by name")
        bound = continuing.forecast(self.result.bound, values if rows is None else rows)
        return Prediction(Result(bound, self.result))

    @cached_property
    def steps(self) -> History:
        """The prior, and then the posterior after each row."""
        from gaussdsl.api.history import History
        from gaussdsl.numeric.queries.sequential import steps

        return History(**vars(steps(self.result)))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write all that `gaussdsl.resume` needs to carry on with further data."""
        from gaussdsl.api.archive import save

        save(path, self.result.bound)

    def plot(self, *names: str, sequential: bool = False, level: float = 0.95) -> Picture:
        """A matplotlib figure of these variables or elements, or of all that are reported."""
        from gaussdsl.present.plots import posterior_figure

        parts = [self[name] for name in names]
        whole = {part.name for part in parts if not part.at}
        result = self._select([part for part in parts if part.name not in whole])
        steps = self.steps if sequential else None
        return posterior_figure(result, [part.name for part in parts], steps, level)

    def to_pandas(self, level: float = 0.95) -> DataFrame:
        """A row for each element, with the columns of the CSV output."""
        return element_frame([self[name] for name in self], level)

    def to_arviz(self, draws: int = 1000, chains: int = 4, seed: int | None = None) -> InferenceData:
        """Independent draws for ArviZ, with the labels as coordinates."""
        from gaussdsl.present.export import inference_data

        unknown, observed = [self[name] for name in self], list(map(self.result.marginal, self.observed))
        data = {each: self._data(each) for each in observed if each.data is not None}
        return inference_data(self.draws(chains * draws, seed), chains, unknown, data)

    def _data(self, observed: Marginal) -> Array:
        """With labels that are text, which a marginal's own data has as NaN."""
        if observed.categories and observed.categories.worded:
            return self.result.labelled(observed.name, self.result.bound.evaluator.data(observed.name)[0])
        return np.asarray(observed.data)

    def page(self) -> Iterator[PageItem]:
        return RunOutput(self.result, marginals=[self[name] for name in self]).page()

    def __getstate__(self) -> tuple[ModelSource, Dataset, bool]:
        """It is pickled as its model and its data, and solved again when it is loaded."""
        bound = self.result.bound
        return bound.program.source, bound.dataset.detached(), bound.prior

    def __setstate__(self, state: tuple[ModelSource, Dataset, bool]) -> None:
        source, dataset, is_prior = state
        graph = build(source)
        at_fitted_values = is_prior and bool(graph.fits)  # which only the posterior can give
        result = Result(bind(graph, dataset, is_prior and not at_fitted_values))
        Posterior.__init__(self, result.prior if at_fitted_values else result)


class Prediction(Posterior):
    """It lists the predicted variables. Whatever has an element for each row gives just the new rows."""

    __module__ = "gaussdsl"

    def __iter__(self) -> Iterator[str]:
        along_rows = (name for name in self.result.bound.missing if self._first_new_row(name) is not None)
        return (name for name in along_rows if self[name].elements.size)

    def _first_new_row(self, name: str) -> int | None:
        """Its offset along a variable's first axis, if that runs along the rows."""
        bound, axes = self.result.bound, self.result.marginal(name).axes
        assert bound.dataset.forecast
        program, (table, old) = bound.program, bound.dataset.forecast
        rows = {program.index_sets_of(each)[0] for each in bound.missing if bound.has_rows_to_predict(each)}
        if not axes or axes[0].labels is not None or program.index_sets_of(name)[0] not in rows:
            return None
        if name in bound.observed:  # from the end, as old rows may be summarised
            return len(axes[0]) - (table.length - old)
        return max(0, old + 1 - axes[0].positions.start)

    def _marginal(self, name: str) -> Marginal:
        whole, start = self.result.marginal(name), self._first_new_row(name)
        return select_from_row(whole, start) if start else whole

    def draws(self, count: int = 1000, seed: int | None = None) -> dict[str, Array]:
        drawn = super().draws(count, seed)
        return {name: values[:, -self[name].shape[0] :] for name, values in drawn.items()}


def _numbers(arrays: Mapping[str, Floats]) -> dict[str, Numbers]:
    return {name: value if value.ndim else float(value) for name, value in arrays.items()}
