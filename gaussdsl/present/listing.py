"""One variable's summaries and parameters with every digit, as columns over its unobserved elements."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from gaussdsl.arrays import Floats, Ints
from gaussdsl.errors import GaussError
from gaussdsl.families import ClosedForm
from gaussdsl.numeric.marginals.marginal import Marginal, standard_error
from gaussdsl.present.output import BATCH, Column, LazyList, PerItem, Record, Sheet, batched

SUMMARIES = ("mean", "sd", "median", "mode", "lower", "upper")


class Listing:
    """A marginal's summaries and parameters by element. `level` is that of the equal-tailed interval."""

    def __init__(self, marginal: Marginal, level: float = 0.95) -> None:
        if not 0 < level < 1:
            raise GaussError(f"the level of an interval must be between 0 and 1, not {level:g}")
        self.marginal, self.name, self.count = marginal, marginal.name, len(marginal.elements)
        self.family, self.method = marginal.family, marginal.method
        self._statistics: dict[str, Callable[[Any], Floats]] = {
            "mean": lambda law: law.mean,
            "sd": lambda law: np.sqrt(law.var),
            "median": lambda law: law.quantile(0.5),
            "mode": lambda law: law.mode,
            "lower": lambda law: law.quantile((1 - level) / 2),
            "upper": lambda law: law.quantile((1 + level) / 2),
        } | ({"se": standard_error} if marginal.has_se else {})

    @cached_property
    def summaries(self) -> dict[str, Floats]:
        return {key: self.marginal.flat(statistic) for key, statistic in self._statistics.items()}

    def summaries_at(self, rows: Ints) -> dict[str, Floats]:
        """Of a few elements. A plain closed form is cut down first, which spares the other quantiles."""
        law = self.marginal.law
        is_plain = law and "se" not in self._statistics and law.params.keys() == set(law.family.names)
        if not law or not is_plain or len(rows) == self.count:
            return {key: values[rows] for key, values in self.summaries.items()}
        cases, within = np.divmod(rows, self.case_size)
        few = ClosedForm(law.family, {key: value[cases] for key, value in self._case_params.items()})
        return {
            key: np.reshape(statistic(few), (len(rows), -1))[np.arange(len(rows)), within]
            for key, statistic in self._statistics.items()
        }

    @cached_property
    def case_size(self) -> int:
        """The elements in one case: a scalar, or a vector or matrix with a joint distribution."""
        law = self.marginal.law
        return math.prod(law.shape[len(law.shape) - law.family.rank :]) if law else 1

    @cached_property
    def _case_params(self) -> dict[str, Floats]:
        """Each parameter, with the cases as its first axis."""
        law, found = self.marginal.law, {}
        if law is None:
            return {"p": self.marginal.chances} if self.marginal.categories else {}
        cases = law.shape[: len(law.shape) - law.family.rank]
        for parameter in law.family.parameters:
            value = np.asarray(law.params[parameter.name], float)
            own = value.shape[value.ndim - parameter.rank :]
            found[parameter.name] = np.broadcast_to(value, cases + own).reshape(-1, *own)
        return found

    @cached_property
    def params(self) -> dict[str, Floats]:
        """By element. That of a Categorical has a row of `p`, and of a MultiStudentT a row of `scale`."""
        rank, found = self.marginal.law.family.rank if self.marginal.law else 0, {}
        for key, value in self._case_params.items():
            if value.ndim <= rank:  # the elements of a case share it
                found[key] = value.repeat(self.case_size, 0)
            else:
                found[key] = value.reshape(-1, *value.shape[1 + rank :])
        return found

    @property
    def categories(self) -> list[str]:
        axis = self.marginal.categories
        return axis.names(np.arange(len(axis))) if axis else []

    def record(self) -> Record:
        index = LazyList(map(self.marginal.index, batched(self.count))) if self.marginal.axes else None
        return self._record(index, self.count, lambda values, single: values[0] if single else values)

    def step_records(self, start: int, size: int, steps: int) -> Record:
        """Of a track: one record that stands for some steps of `size` elements, from the element `start`."""
        rows = slice(start, start + size * steps)

        def by_step(values: Floats, single: bool) -> PerItem:
            values = values[rows].reshape(steps, size, *values.shape[1:])
            return PerItem(values[:, 0] if single else values)

        if not self.marginal.axes[1:]:
            return self._record(None, size, by_step)
        index = self.marginal.index(rows)
        return self._record(PerItem([index[k : k + size] for k in range(0, len(index), size)]), size, by_step)

    def _record(
        self, index: LazyList | PerItem | None, size: int, take: Callable[[Floats, bool], object]
    ) -> Record:
        """`take(column, single)` gives a column's entry, which is one number and not a list if `single`.

        That is so for a scalar variable, and for a scalar parameter, such as `df`, of one vector or matrix.
        """
        is_scalar, is_one_case = index is None, 1 < size == self.case_size
        params = {
            key: take(values, is_scalar or (is_one_case and self._case_params[key].ndim == 1))
            for key, values in self.params.items()
        }
        return {
            "family": self.family,
            "method": self.method,
            **({} if is_scalar else {"index": index}),
            **({"categories": self.categories} if self.categories else {}),
            "params": params or None,
            **{key: take(values, is_scalar) for key, values in self.summaries.items()},
        }

    def columns(self) -> dict[str, Floats]:
        """The summaries and the parameters, each under its heading in a spreadsheet."""
        found = dict(self.summaries)
        for key, values in self.params.items():
            if values.ndim == 1:
                found[f"param_{key}"] = values
            else:
                labels = self.categories or range(1, values.shape[1] + 1)
                found |= {f"param_{key}[{label}]": values[:, k] for k, label in enumerate(labels)}
        return found


def listing_sheet(
    listings: Sequence[Listing], steps: Sequence[Ints] = (), further: Sequence[Mapping[str, Floats]] = ()
) -> Sheet:
    """A row for each element. Each listing may have its `steps` as a first column, and `further` columns."""
    tables = [each.columns() for each in listings]
    keys = dict.fromkeys([*SUMMARIES, *(key for table in (*tables, *further) for key in table)])
    for table, more in zip(tables, further, strict=False):
        table |= more

    def batches() -> Iterator[list[Column]]:
        for k, (each, table) in enumerate(zip(listings, tables, strict=True)):
            for rows in batched(each.count, 1 + 8 * BATCH // len(keys)):
                step = [steps[k][rows]] if steps else []
                numbers = (table[key][rows] if key in table else None for key in keys)
                yield [*step, each.name, each.marginal.index(rows), each.family, each.method, *numbers]

    return Sheet([*(["step"] if steps else []), "variable", "index", "family", "method", *keys], batches())
