"""One variable's summaries and parameters, as columns with an entry for each unobserved element."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from gaussdsl.arrays import Floats, Ints
from gaussdsl.errors import GaussError
from gaussdsl.families import Law
from gaussdsl.numeric.marginal import Marginal, standard_error
from gaussdsl.present.output import Column, Long, batched

SUMMARIES = ("mean", "sd", "median", "mode", "lower", "upper")
Summary = Callable[[Any], Floats]


class Listing:
    def __init__(self, marginal: Marginal, level: float = 0.95) -> None:
        if not 0 < level < 1:
            raise GaussError(f"the level of an interval must be between 0 and 1, not {level:g}")
        self.marginal, self.name, self.count = marginal, marginal.name, len(marginal.elements)
        self.family, self.method = marginal.family, marginal.method
        self._summaries: dict[str, Summary] = {
            "mean": lambda law: law.mean,
            "sd": lambda law: np.sqrt(law.var),
            "median": lambda law: law.quantile(0.5),
            "mode": lambda law: law.mode,
            "lower": lambda law: law.quantile((1 - level) / 2),
            "upper": lambda law: law.quantile((1 + level) / 2),
        } | ({"se": standard_error} if self.method == "draws" else {})

    @cached_property
    def summaries(self) -> dict[str, Floats]:
        return {key: self.marginal.flat(summary) for key, summary in self._summaries.items()}

    def summaries_at(self, rows: Ints) -> dict[str, Floats]:
        """Of a few elements, without the cost of all the quantiles."""
        law = self.marginal.law
        if law is None or len(rows) == self.count or law.params.keys() != set(law.family.names):
            return {key: values[rows] for key, values in self.summaries.items()}
        cases, within = np.divmod(rows, self._own)
        few = Law(law.family, {key: value[cases] for key, value in self._cases.items()})
        return {
            key: np.reshape(summary(few), (len(rows), -1))[np.arange(len(rows)), within]
            for key, summary in self._summaries.items()
        }

    @cached_property
    def _own(self) -> int:
        """How many elements share one joint distribution."""
        law = self.marginal.law
        return math.prod(law.shape[len(law.shape) - law.family.rank :]) if law else 1

    @cached_property
    def _cases(self) -> dict[str, Floats]:
        """Each parameter, with a first axis of the scalars, vectors or matrices."""
        law, found = self.marginal.law, {}
        for parameter in law.family.parameters if law else ():
            assert law
            value = np.asarray(law.params[parameter.name], float)
            own = value.shape[value.ndim - parameter.rank :]
            leading = law.shape[: len(law.shape) - law.family.rank]
            found[parameter.name] = np.broadcast_to(value, leading + own).reshape(-1, *own)
        return found

    @cached_property
    def params(self) -> dict[str, Floats]:
        """By element. Each element of a Categorical has a row of `p`, and of a MultiStudentT a row of `scale`."""
        rank = self.marginal.law.family.rank if self.marginal.law else 0
        return {
            key: value.repeat(self._own, 0) if value.ndim <= rank else value.reshape(-1, *value.shape[1 + rank :])
            for key, value in self._cases.items()
        }

    @property
    def categories(self) -> list[str] | None:
        axis = self.marginal.categories
        return axis.names(np.arange(len(axis))) if axis else None

    def record(self, rows: slice = slice(None), scalar: bool | None = None) -> dict[str, Any]:
        scalar = not self.marginal.axes if scalar is None else scalar
        start, stop, _ = rows.indices(self.count)
        at = start if scalar else rows
        shared = {key for key, value in self._cases.items() if value.ndim == 1 and 1 < stop - start == self._own}
        params = {key: values[start if key in shared else at] for key, values in self.params.items()}
        parts = (slice(start + part.start, start + part.stop) for part in batched(stop - start))
        return {
            "family": self.family,
            "method": self.method,
            **({} if scalar else {"index": Long(map(self.marginal.index, parts))}),
            **({"categories": self.categories} if self.categories else {}),
            "params": params or None,
            **{key: values[at] for key, values in self.summaries.items()},
        }

    @cached_property
    def numbers(self) -> dict[str, Floats]:
        """The summaries and the parameters, each under its heading in a spreadsheet."""
        found = dict(self.summaries)
        for key, values in self.params.items():
            if values.ndim == 1:
                found[f"param_{key}"] = values
            else:
                labels = self.categories or map(str, range(1, values.shape[1] + 1))
                found |= {f"param_{key}[{label}]": column for label, column in zip(labels, values.T, strict=True)}
        return found

    def columns(self, rows: slice) -> dict[str, Column]:
        return {
            "variable": self.name,
            "index": self.marginal.index(rows),
            "family": self.family or "",
            "method": self.method,
            **{key: values[rows] for key, values in self.numbers.items()},
        }
