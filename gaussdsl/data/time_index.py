"""A column that names the rows, as `--index` does, and the check that along a lag they are one step apart."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gaussdsl.arrays import Array, Ints, Mask
from gaussdsl.data.cells import label, quoted
from gaussdsl.data.labels import Labels, texts
from gaussdsl.data.table import STRIDE, Table
from gaussdsl.data.time_columns import COMPACT_DATE, MONTH_NAME
from gaussdsl.data.time_steps import RegularSteps, median_steps
from gaussdsl.errors import DataError, option

_INTEGER = re.compile(r"([+-]?[0-9]{1,18})([.,]0*)?")
_NUMBER = re.compile(r"(?![01]\d\.(19|20)\d\d$)[+-]?\d*[.,]?\d+([eE][+-]?\d+)?")  # but 01.2024 is a month
LIKE_A_DATE = re.compile(
    r"\b\d{1,4}([-/.])\d\d?\1\d{2,4}(?!\d)"  # 31/01/2024
    rf"|{MONTH_NAME}.*\b\d{{4}}\b"  # Jan. 31st, 2024
)
_WRITE_ISO = "write each date as year-month-day, such as 2024-01-31"

_Fault = tuple[int, str, str]  # the row, what is wrong with its label, and the fix


@dataclass(frozen=True)
class ParsedLabels:
    """One way to parse the labels: as integers, fractions or times."""

    values: Array  # (rows,)
    unparsed: Mask  # (rows,)
    format: Callable[[Array], list[str]] = texts  # writes other values like the labels

    @property
    def are_times(self) -> bool:
        return self.values.dtype.kind == "M"

    @cached_property
    def steps(self) -> RegularSteps | None:
        """Fractions are not held to a step."""
        return None if self.values.dtype.kind == "f" or self.unparsed.any() else median_steps(self.values)

    @cached_property
    def regular_rows(self) -> int:
        """How many rows at the top lie on consecutive steps."""
        if self.steps is None:
            return 0 if self.unparsed.any() else 1
        off_step = self.values != self.steps.at(np.arange(len(self.values)))
        return int(off_step.argmax()) if off_step.any() else len(off_step)


class RowIndex:
    """Names for the positions 1..n, from the labels of a table's rows, and for those before and after."""

    def __init__(self, name: str, labels: Labels, table: Table, first: int = 0) -> None:
        """The labels are those of the table's rows from `first` on."""
        if labels.codes.ndim != 1 or not len(labels.codes):
            fix = "index the rows by a column with one label for each"
            raise DataError(f"{name} in {table.source} is not a column", fix=fix)
        self.name, self.labels, self.rows = name, labels, len(labels.codes)
        self._table, self._first = table, first

    def position(self, date: str) -> int | None:
        """The row that a quoted integer such as "1900" names. Other text is looked up among the `names`."""
        if self.labels.names.dtype == object or not date.isdecimal():
            return None
        rows = np.flatnonzero((self.labels.names[self.labels.codes] == int(date)) & (self.labels.codes >= 0))
        return int(rows[0]) + 1 if len(rows) == 1 else None

    def names(self, positions: range) -> list[str]:
        """A distinct name for each position. Past the ends of labels with no step, it is like `Birch+2`."""
        k = np.arange(positions.start, positions.stop, positions.step) - 1
        nearest = k.clip(0, self.rows - 1)
        names, outside = self._distinct_names(nearest), np.flatnonzero(k != nearest)
        if len(outside) and self._steps:
            names[outside] = self.parses[0].format(self._steps.at(k[outside]))
        else:
            names[outside] = [f"{names[at]}{k[at] - nearest[at]:+}" for at in outside]
        return list(names)

    def values(self, positions: range) -> Array | None:
        """Numbers or datetime64 for the axis of a plot, if every position has one."""
        k = np.arange(positions.start, positions.stop, positions.step) - 1
        if self._steps:
            return self._steps.at(k)
        if self._parsed and not self._parsed.unparsed.any() and ((k >= 0) & (k < self.rows)).all():
            return self._parsed.values[k]
        return None

    def _distinct_names(self, rows: Ints) -> Array:
        """The labels as text, with its row beside one that is missing or repeated."""
        codes, names = self.labels.codes[rows], self.labels.names
        shown = names[codes] if len(names) else codes
        if shown.dtype != object:
            shown = np.array(texts(shown), object)
        if len(names) < self.rows:
            repeated = np.bincount(self.labels.codes + 1)[codes + 1] > 1
            for at in np.flatnonzero(repeated | (codes < 0)):
                shown[at] = f"{'NA' if codes[at] < 0 else shown[at]} (row {rows[at] + 1})"
        return shown

    @cached_property
    def parses(self) -> list[ParsedLabels]:
        """The best ways to parse the labels: those that fit most rows, and then keep longest to a step."""
        parses = [parsed for parsed in _parse_labels(self.labels) if parsed.unparsed.mean() <= 0.5]
        scores = [(-parsed.unparsed.sum(), parsed.regular_rows) for parsed in parses]
        return [parsed for parsed, score in zip(parses, scores, strict=True) if score == max(scores)]

    @cached_property
    def _parsed(self) -> ParsedLabels | None:
        """The best of them, unless day first and month first fit equally well and give different times."""
        times = [parsed.values for parsed in self.parses if parsed.are_times]
        agree = all(np.array_equal(times[0], other) for other in times[1:])
        return self.parses[0] if self.parses and agree else None

    @property
    def _steps(self) -> RegularSteps | None:
        return self._parsed.steps if self._parsed and self._parsed.regular_rows == self.rows else None

    def require_steps(self, columns: Sequence[str] = (), even: bool = True) -> None:
        """The rows must rise, and if they are to be `even`, on one step. The labels come from `columns`."""
        if fault := self._first_fault(even):
            row, cause, fix = fault
            overrule = option("as_is", [columns[0] if columns else self.name])
            fix += f". To take the rows as they stand, pass {overrule}"
            raise DataError(f"{self.name} in {self._table.where(self._first + row)} is {cause}", fix=fix)

    def _first_fault(self, even: bool) -> _Fault | None:
        if (missing := self.labels.codes < 0).any():
            return int(missing.argmax()), "missing", "give every step a label"
        if not self.parses:
            fault = 0, f"{quoted(self._text(0))}, which cannot be read as a date", _WRITE_ISO
            return fault if LIKE_A_DATE.search(self._text(0)) else None
        parsed = self.parses[0]
        if parsed.unparsed.any():
            row, kind = int(parsed.unparsed.argmax()), "date" if parsed.are_times else "number"
            cause = f"{quoted(self._text(row))}, which is not a {kind} like those in the other rows"
            fix = _WRITE_ISO if parsed.are_times else "correct it, or delete the row if it is a note"
            return row, cause, fix
        if (not_rising := parsed.values[1:] <= parsed.values[:-1]).any():
            return self._not_rising(parsed.values, int(not_rising.argmax()) + 1)
        if even and parsed.steps and parsed.regular_rows < self.rows:
            return self._off_step(parsed, parsed.steps, parsed.regular_rows)
        return None

    def _not_rising(self, values: Array, row: int) -> _Fault:
        how = "again" if values[row] == values[row - 1] else f"after {self._text(row - 1)}"
        sources = {self._table.places[self._first + k] // STRIDE for k in (row - 1, row)}
        if len(np.unique(values)) < self.rows:
            fix = "keep one row for each step" + self._lookup_advice("for several series, ", "id[i], ")
        elif len(sources) > 1:
            fix = "give the earlier rows first"
        else:
            fix = f"sort the rows by {self.name}, earliest first"
        return row, f"{self._text(row)} {how}, but along a lag it must rise", fix

    def _off_step(self, parsed: ParsedLabels, steps: RegularSteps, row: int) -> _Fault:
        due = steps.at(np.array([row]))
        cause = f"{self._text(row)} after {self._text(row - 1)}, but its step is {steps}"
        fill = "add a row for each skipped step, with NA for what is observed"
        fix = fill if parsed.values[row] > due[0] else "correct or delete that row"
        return row, f"{cause}, so {parsed.format(due)[0]} is due", fix + self._lookup_advice()

    def _lookup_advice(self, when: str = "", series: str = "") -> str:
        """The advice to index the model by these labels, if they are a column."""
        if self.name not in self._table.header:
            return ""
        name = self.name if self.name.isidentifier() else f"`{self.name}`"
        return f"; or {when}look the steps up, as in x[{series}{name}[i]]"

    def _text(self, row: int) -> str:
        cell = self.labels.names[self.labels.codes[row]]
        return _iso(cell) if isinstance(cell, np.datetime64) else str(label(cell))


def _parse_labels(labels: Labels) -> list[ParsedLabels]:
    """Each way to parse the labels, likeliest first: 20240131 is a date, and 202401 a number if it can be."""
    codes, names = labels.codes, labels.names
    if not len(names):
        return []
    if names.dtype.kind == "M":
        times = names.astype("M8[us]")[codes]
        unparsed = np.isnat(times) | (codes < 0)
        return [ParsedLabels(times, unparsed, lambda new: list(map(_iso, new.astype(names.dtype))))]
    sample = [str(names[code]) for code in (codes[0], codes[len(codes) // 2], codes[-1])]
    if names.dtype == object:
        if sum(bool(_NUMBER.fullmatch(text)) for text in sample) > 1:
            return [_as_numbers(labels)]
        return _as_dates(labels) if re.search(r"\d", "".join(sample)) else []
    numbers = [ParsedLabels(names[codes], codes < 0)]
    if not all(map(COMPACT_DATE.fullmatch, sample)):
        return numbers
    dates = _as_dates(Labels(codes, names.astype(str)))
    return dates + numbers if len(sample[0]) == len("20240131") else numbers + dates


def _as_numbers(labels: Labels) -> ParsedLabels:
    """Integers written another way, such as 007 or 7.0, or else fractions."""
    names, codes = labels.names.tolist(), labels.codes
    integers = [int(match[1]) for match in map(_INTEGER.fullmatch, names) if match]
    if len(integers) == len(names):
        return ParsedLabels(np.array(integers)[codes], codes < 0)
    values = np.full(len(names) + 1, np.nan)  # the last is for the code -1
    for k, name in enumerate(names):
        with suppress(ValueError):
            values[k] = float(name.replace(",", "."))
    return ParsedLabels(values[codes], ~np.isfinite(values[codes]))


def _as_dates(labels: Labels) -> list[ParsedLabels]:
    from gaussdsl.data.time_labels import parse_dates

    cells = np.where(labels.codes < 0, "", labels.names[labels.codes])
    return [ParsedLabels(dates.times, np.isnat(dates.times), dates.format) for dates in parse_dates(cells)]


def _iso(time: np.datetime64) -> str:
    unit, _ = np.datetime_data(time.dtype)
    return str(time) if unit in ("Y", "M") else str(label(time))
