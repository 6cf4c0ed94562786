"""The output of `run --most-probable`: the joint mode of the finite variables, with its labels and dates."""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from gaussdsl.arrays import Array, Ints
from gaussdsl.data.labels import texts
from gaussdsl.errors import listed
from gaussdsl.numeric.marginals.marginal import Marginal, subscripts
from gaussdsl.numeric.queries.joint_mode import joint_mode
from gaussdsl.numeric.queries.result import Result
from gaussdsl.present.formats import ELLIPSIS, Heading, PageItem, head_and_tail, page_table
from gaussdsl.present.output import LazyList, Record, batched
from gaussdsl.present.summaries import ARRAY_ROWS, element_name
from gaussdsl.present.words import counted, every_row_hint, exponential, number, probability, three_decimals

LEAST_LOG = math.log(1e-4)  # a smaller probability is given by its logarithm too


class JointModeOutput:
    """The page cuts no table of up to `uncut` rows."""

    def __init__(self, result: Result, uncut: float = 0) -> None:
        self.result, self.mode, self.uncut = result, joint_mode(result), uncut

    def values(self, name: str, elements: Ints) -> Array:
        """Of some unknown elements: whole numbers, or a Categorical's labels."""
        found = self.result.labelled(name, self.mode.values[name][elements])
        return found.astype(int) if found.dtype.kind == "f" else found

    def _unknown(self, name: str) -> Ints:
        return np.flatnonzero(~np.isnan(self.mode.values[name]))

    def _index(self, name: str, elements: Ints) -> list[str]:
        return subscripts(self.result.bound.layout.axes(name), elements)

    @cached_property
    def _table(self) -> list[list[str]]:
        return [row for name in self.mode.values for row in self._rows(name)]

    def section(self) -> Iterator[PageItem]:
        given = f", given {listed(self.mode.given)}" if self.mode.given else ""
        yield Heading(f"The most probable joint value{given}")
        yield page_table(["", "to", "steps", "value"], self._table, [0, 1, 3])

    def notes(self) -> Iterator[str]:
        yield self.remark()
        if any(row[0].startswith(ELLIPSIS) for row in self._table):
            yield every_row_hint()

    def remark(self) -> str:
        """Its probability, and all that it is conditional on."""
        log = self.mode.log_probability
        chance = probability(math.exp(log))
        if log < LEAST_LOG:
            chance = f"{exponential(log)} (log {three_decimals(log)})"
        if held := [f"{name} = {_numbers(value)}" for name, value in self.mode.given.items()]:
            return f"Given {listed(held)}, the most probable joint value has probability {chance}."
        return f"The most probable joint value has probability {chance}."

    def _rows(self, name: str) -> Iterator[list[str]]:
        """One for each element, or along a lag for each run of equal values."""
        firsts, lasts, lengths = self._runs(name)
        shown = head_and_tail(len(firsts), ARRAY_ROWS, self.uncut)
        for k in shown:
            if k is None:
                noun = "run" if lengths is not None else "element"
                yield [f"{ELLIPSIS} {counted(len(firsts) - len(shown) + 1, f'more {noun}')}", "", "", ""]
                continue
            first, last = (element_name(name, self._index(name, ends[[k]])[0]) for ends in (firsts, lasts))
            run = ["", ""] if lengths is None else [last, f"{lengths[k]:,}"]
            yield [first, *run, texts(self.values(name, firsts[[k]]))[0]]

    def _runs(self, name: str) -> tuple[Ints, Ints, Ints | None]:
        """The first and last element of each, and its length. With no lag each element stands alone."""
        axes, flat = self.result.bound.layout.axes(name), self.mode.values[name]
        time = next((k for k, axis in enumerate(axes) if axis.lagged), None)
        if time is None:
            return self._unknown(name), self._unknown(name), None
        offsets = np.moveaxis(np.arange(flat.size).reshape(list(map(len, axes))), time, -1)
        values = flat[offsets]
        is_known, changes = np.isnan(values), np.diff(values, prepend=np.nan, append=np.nan) != 0
        starts, ends = (np.flatnonzero(each & ~is_known) for each in (changes[..., :-1], changes[..., 1:]))
        return offsets.ravel()[starts], offsets.ravel()[ends], ends - starts + 1

    def record(self) -> Record:
        variables = {name: self._record(name) for name in self.mode.values}
        return {
            "log_probability": self.mode.log_probability,
            "given": self.mode.given,
            "variables": variables,
        }

    def _record(self, name: str) -> Record:
        elements = self._unknown(name)
        if not self.result.bound.layout.axes(name):
            return {"value": self.values(name, elements).tolist()[0]}
        index = (self._index(name, elements[rows]) for rows in batched(len(elements)))
        values = (self.values(name, elements[rows]).tolist() for rows in batched(len(elements)))
        return {"index": LazyList(index), "value": LazyList(values)}

    def columns(self, marginal: Marginal) -> dict[str, Array | list[str]]:
        """For a spreadsheet, beside the marginal's own."""
        if marginal.name not in self.mode.values:
            return {}
        values = self.values(marginal.name, marginal.elements)
        return {"most_probable": texts(values) if values.dtype == object else values}


def _numbers(value: Array) -> str:
    return f"[{', '.join(map(_numbers, value))}]" if np.ndim(value) else number(float(value))
