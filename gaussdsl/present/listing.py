"""One variable's summaries and parameters, as columns with an entry for each unobserved element."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from gaussdsl.arrays import Array, Floats, Ints
from gaussdsl.errors import GaussError
from gaussdsl.families import ClosedForm
from gaussdsl.numeric.marginals.marginal import Marginal, standard_error
from gaussdsl.present.output import BATCH, Column, Long, Sheet, Varying, batched

SUMMARIES = ("mean", "sd", "median", "mode", "lower", "upper")
Summary = Callable[[Any], Floats]


class Listing:
    def __init__(self, marginal: Marginal, level: float = 0.95) -> None:
        if not 0 < level < 1:
            raise GaussError(f"the level of an interval must be between 0 and 1, not {level:g}")
        self.marginal, self.name, self.count = marginal, marginal.name, len(marginal.elements)
        self.level = level
        self.family, self.method = marginal.family, marginal.method
        self._summaries: dict[str, Summary] = {
            "mean": lambda law: law.mean,
            "sd": lambda law: np.sqrt(law.var),
            "median": lambda law: law.quantile(0.5),
            "mode": lambda law: law.mode,
            "lower": lambda law: law.quantile((1 - level) / 2),
            "upper": lambda law: law.quantile((1 + level) / 2),
        } | ({"se": standard_error} if marginal.has_se else {})

    @cached_property
    def summaries(self) -> dict[str, Floats]:
        return {key: self.marginal.flat(summary) for key, summary in self._summaries.items()}

    def summaries_at(self, rows: Ints) -> dict[str, Floats]:
        """Of a few elements, without the cost of all the quantiles."""
        law = self.marginal.law
        if (
            law is None
            or len(rows) == self.count
            or "se" in self._summaries
            or law.params.keys() != set(law.family.names)
        ):
            return {key: values[rows] for key, values in self.summaries.items()}
        cases, within = np.divmod(rows, self.joint)
        few = ClosedForm(law.family, {key: value[cases] for key, value in self._cases.items()})
        return {
            key: np.reshape(summary(few), (len(rows), -1))[np.arange(len(rows)), within]
            for key, summary in self._summaries.items()
        }

    @cached_property
    def joint(self) -> int:
        """How many elements share one joint distribution."""
        law = self.marginal.law
        return math.prod(law.shape[len(law.shape) - law.family.rank :]) if law else 1

    @cached_property
    def _cases(self) -> dict[str, Floats]:
        """Each parameter, with a first axis of the scalars, vectors or matrices."""
        law, found = self.marginal.law, {}
        if law is None:
            return {"p": self.marginal.chances} if self.marginal.categories else {}
        for parameter in law.family.parameters:
            value = np.asarray(law.params[parameter.name], float)
            own = value.shape[value.ndim - parameter.rank :]
            leading = law.shape[: len(law.shape) - law.family.rank]
            found[parameter.name] = np.broadcast_to(value, leading + own).reshape(-1, *own)
        return found

    @cached_property
    def params(self) -> dict[str, Floats]:
        """By element. That of a Categorical has a row of `p`, and of a MultiStudentT a row of `scale`."""
        rank = self.marginal.law.family.rank if self.marginal.law else 0
        return {
            key: value.repeat(self.joint, 0)
            if value.ndim <= rank
            else value.reshape(-1, *value.shape[1 + rank :])
            for key, value in self._cases.items()
        }

    @property
    def categories(self) -> list[str] | None:
        axis = self.marginal.categories
        return axis.names(np.arange(len(axis))) if axis else None

    def record(self) -> dict[str, Any]:
        index = Long(map(self.marginal.index, batched(self.count))) if self.marginal.axes else None
        return self._record(index, self.count, lambda values, single: values[0] if single else values)

    def records(self, start: int, size: int, count: int) -> dict[str, Any]:
        """Of a track: `count` steps of `size` elements each, from the element `start`."""
        rows = slice(start, start + size * count)

        def by_step(values: Floats, single: bool) -> Varying:
            values = values[rows].reshape(count, size, *values.shape[1:])
            return Varying(values[:, 0] if single else values)

        index = self.marginal.index(rows) if self.marginal.axes[1:] else None
        lists = index and Varying(list(zip(*[iter(index)] * size, strict=True)))
        return self._record(lists, size, by_step)

    def _record(self, index: Any, size: int, take: Callable[[Floats, bool], Any]) -> dict[str, Any]:
        """A lone vector's or matrix's scalar parameter, such as `df`, is given once."""
        lone = 1 < size == self.joint
        params = {
            key: take(values, index is None or (lone and self._cases[key].ndim == 1))
            for key, values in self.params.items()
        }
        return {
            "family": self.family,
            "method": self.method,
            **({} if index is None else {"index": index}),
            **({"categories": self.categories} if self.categories else {}),
            "params": params or None,
            **{key: take(values, index is None) for key, values in self.summaries.items()},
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
                found |= {
                    f"param_{key}[{label}]": column for label, column in zip(labels, values.T, strict=True)
                }
        return found


Extra = Callable[[Listing], Mapping[str, Array]]


def sheet(listings: Sequence[Listing], before: Extra = lambda _: {}, after: Extra = lambda _: {}) -> Sheet:
    """A row for each element, with any further columns of numbers `before` and `after` its own."""
    numbers = [{**each.numbers, **after(each)} for each in listings]
    first = list(before(listings[0])) if listings else []
    own = dict.fromkeys([*SUMMARIES, *(key for each in listings for key in each.numbers)])
    keys = [*own, *(after(listings[0]) if listings else [])]

    def batches() -> Iterator[list[Column]]:
        for each, found in zip(listings, numbers, strict=True):
            for rows in batched(each.count, 1 + 8 * BATCH // len(keys)):
                yield [
                    *(values[rows] for values in before(each).values()),
                    *(each.name, each.marginal.index(rows), each.family, each.method),
                    *(found[key][rows] if key in found else None for key in keys),
                ]

    return Sheet([*first, "variable", "index", "family", "method", *keys], batches())
