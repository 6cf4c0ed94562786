"""A posterior, and what can be asked of it."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from gaussdsl.arrays import Floats, Ints
from gaussdsl.binding import continuing
from gaussdsl.binding.bound import bind
from gaussdsl.data.dataset import Dataset
from gaussdsl.language import build
from gaussdsl.language.settings import ModelSource
from gaussdsl.numeric.marginals.marginal import Marginal
from gaussdsl.numeric.queries.result import Result
from gaussdsl.numeric.streaming.datasets import summarise
from gaussdsl.present.output import PageItem
from gaussdsl.present.results import Results, labelled_frame
from gaussdsl.present.shown import Shown
from gaussdsl.present.variables import Narrowed, VariablePosterior

if TYPE_CHECKING:
    from gaussdsl.api.model import Model
    from gaussdsl.api.prediction import Prediction
    from gaussdsl.present.steps import History


class Posterior(Shown):
    """`post["z"]` is a variable's marginal, and iteration gives the names that are reported."""

    def __init__(self, model: Model, result: Result) -> None:
        self.model, self.result = model, result
        self._variables: dict[str, VariablePosterior] = {}

    def __getitem__(self, name: str) -> VariablePosterior:
        """A variable, or an element as the table names it: `post["rate[Alder]"]`."""
        whole, bracket, subscripts = str(name).partition("[")
        if bracket and subscripts.endswith("]") and name not in self.result.bound.program.variables:
            return self[whole][subscripts[:-1]]
        if name not in self._variables:
            self._variables[name] = VariablePosterior.of(self._marginal(name), result=self.result)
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
    def fitted(self) -> dict[str, Any]:
        return {name: value if value.ndim else float(value) for name, value in self.result.fitted.items()}

    @property
    def fitted_ties(self) -> list[dict[str, Any]]:
        """Other fitted values at which the evidence is as high."""
        return [{k: v if v.ndim else float(v) for k, v in tie.items()} for tie in self.result.ties]

    def cov(self, *names: str) -> Floats:
        """Between the unobserved elements of these variables; by default, of all that are reported."""
        parts = [self[name] for name in names or self]
        result, wholes = self._narrowed(parts), list(dict.fromkeys(part.name for part in parts))
        kept = ((name, k) for name in wholes for k in result.marginal(name).elements.tolist())
        cov, rows = result.cov(wholes).spread.cov, {element: row for row, element in enumerate(kept)}
        order = [rows[part.name, k] for part in parts for k in self._offsets(part).tolist()]
        return cov[np.ix_(order, order)]

    def _offsets(self, part: VariablePosterior) -> Ints:
        """Of its elements in the whole variable, which in a prediction also has the earlier rows."""
        return part.elements + math.prod(self.result.marginal(part.name).shape) - math.prod(part.shape)

    def _narrowed(self, parts: Sequence[VariablePosterior]) -> Result:
        offsets: dict[str, Ints] = {}
        for part in parts:
            offsets[part.name] = np.append(self._offsets(part), offsets.get(part.name, np.zeros(0, int)))
        return Narrowed(self.result, offsets)

    def draws(self, count: int = 1000, seed: int | None = None) -> dict[str, Floats]:
        """Independent joint draws of the reported variables, along a new first axis."""
        drawn = self.result.draws(count, seed, self.result.names)
        return {name: self.result.labelled(name, values) for name, values in drawn.items()}

    def update(self, /, *data: Any, **values: Any) -> Posterior:
        """The posterior with further rows: the same as one run on all the data."""
        sources = [*data, values] if values else data
        return Posterior(self.model, Result(continuing.updated(self.result.bound, sources, summarise)))

    def predict(self, rows: Any = None, **values: Any) -> Prediction:
        """Further rows of the observed variables, given their inputs or just their number."""
        from gaussdsl.api.prediction import Prediction

        bound = continuing.forecast(self.result.bound, values if rows is None else rows)
        return Prediction(self.model, Result(bound, self.result))

    @cached_property
    def steps(self) -> History:
        """The prior, and then the posterior after each row."""
        from gaussdsl.numeric.queries.sequential import steps
        from gaussdsl.present.steps import History

        return History.of(steps(self.result))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write all that `gaussdsl.resume` needs to carry on with further data."""
        from gaussdsl.api.archive import save

        save(path, self.result.bound)

    def plot(self, *names: str, sequential: bool = False, level: float = 0.95) -> Any:
        """A matplotlib figure of these variables or elements, or of all that are reported."""
        from gaussdsl.present.plots import posterior_figure

        parts = [self[name] for name in names]
        whole = {part.name for part in parts if not part.at}
        result = self._narrowed([part for part in parts if part.name not in whole])
        return posterior_figure(
            result, [part.name for part in parts], self.steps if sequential else None, level
        )

    def to_pandas(self, level: float = 0.95) -> Any:
        """A row for each element, with the columns of the CSV output."""
        return labelled_frame(self._results(level).sheet())

    def to_arviz(self, draws: int = 1000, chains: int = 4, seed: int | None = None) -> Any:
        """Independent draws for ArviZ, with the labels as coordinates."""
        from gaussdsl.present.inference_data import inference_data

        observed = [each for each in map(self.result.marginal, self.observed) if each.data is not None]
        return inference_data(self.draws(chains * draws, seed), chains, [self[n] for n in self], observed)

    def __reduce__(self) -> tuple[Any, ...]:
        """It is pickled as its model and its data, and solved again when it is loaded."""
        bound = self.result.bound
        return _solved, (
            type(self),
            self.model,
            bound.program.source,
            bound.dataset.detached(),
            bound.prior,
        )

    def page(self) -> Iterator[PageItem]:
        return self._results().page()

    def _results(self, level: float = 0.95) -> Results:
        return Results(self.result, level, marginals=[self[name] for name in self])


def _solved(
    kind: type[Posterior], model: Model, source: ModelSource, dataset: Dataset, prior: bool
) -> Posterior:
    program = build(source)
    is_fitted_prior = prior and bool(program.fits)  # which is at the values that the data gives
    result = Result(bind(program, dataset, prior and not is_fitted_prior))
    return kind(model, result.prior if is_fitted_prior else result)
