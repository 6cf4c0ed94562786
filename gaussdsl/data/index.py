"""A column that names the rows, and the check that along a lag they are one step apart."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gaussdsl.arrays import Array, Ints, Mask
from gaussdsl.data.cells import label, quoted
from gaussdsl.data.labels import Labels
from gaussdsl.data.steps import RegularSteps, grid
from gaussdsl.data.table import STRIDE, Table
from gaussdsl.data.time_columns import COMPACT_DATE, MONTH_NAME
from gaussdsl.errors import DataError, option

_INTEGER = re.compile(r"([+-]?[0-9]{1,18})([.,]0*)?")
_NUMBER = re.compile(r"(?![01]\d\.(19|20)\d\d$)[+-]?\d*[.,]?\d+([eE][+-]?\d+)?")  # but 01.2024 is a month
LIKE_A_DATE = re.compile(
    r"\b\d{1,4}([-/.])\d\d?\1\d{2,4}(?!\d)"  # 31/01/2024
    rf"|{MONTH_NAME}.*\b\d{{4}}\b"  # Jan. 31st, 2024
)
_WRITE_ISO = "write each date as year-month-day, such as 2024-01-31"

Fault = tuple[int, str, str]  # the row, what is wrong with its label, and the mend


@dataclass(frozen=True)
class Scale:
    """One reading of the labels as numbers or as times."""

    values: Array  # of each row
    unread: Mask
    written: Callable[[Array], list[str]] | None  # None for fractions, which are not held to a step

    @cached_property
    def grid(self) -> RegularSteps | None:
        return grid(self.values) if self.written and not self.unread.any() else None

    @cached_property
    def regular(self) -> int:
        """How many rows at the top rise on one step."""
        if self.grid is None:
            return 0 if self.unread.any() else 1
        off = self.values != self.grid.at(np.arange(len(self.values)))
        return int(off.argmax()) if off.any() else len(off)


class RowIndex:
    """Names for the rows 1..n, and for those before and after them."""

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
        names, outside = self._cells(nearest), np.flatnonzero(k != nearest)
        if len(outside) and (scale := self._scale) and scale.written and (steps := self._grid):
            names[outside] = scale.written(steps.at(k[outside]))
        else:
            names[outside] = [f"{names[at]}{k[at] - nearest[at]:+}" for at in outside]
        return list(names)

    def values(self, positions: range) -> Array | None:
        """Numbers or datetime64 for an axis, if every position has one."""
        k = np.arange(positions.start, positions.stop, positions.step) - 1
        if self._grid:
            return self._grid.at(k)
        if self._scale and not self._scale.unread.any() and ((k >= 0) & (k < self.rows)).all():
            return self._scale.values[k]
        return None

    def _cells(self, rows: Ints) -> Array:
        """The labels as text, with its row beside one that is missing or repeated."""
        codes, names = self.labels.codes[rows], self.labels.names
        texts = names[codes] if len(names) else codes
        if texts.dtype != object:
            texts = np.array(list(map(str, texts.tolist())), object)
        if len(names) < self.rows:
            repeated = np.bincount(self.labels.codes + 1)[codes + 1] > 1
            for at in np.flatnonzero(repeated | (codes < 0)):
                texts[at] = f"{'NA' if codes[at] < 0 else texts[at]} (row {rows[at] + 1})"
        return texts

    @cached_property
    def scales(self) -> list[Scale]:
        """The best readings of the labels: those that read the most rows, and then keep longest to a step."""
        scales = [scale for scale in _scales(self.labels) if scale.unread.mean() <= 0.5]
        ranks = [(-scale.unread.sum(), scale.regular) for scale in scales]
        return [scale for scale, rank in zip(scales, ranks, strict=True) if rank == max(ranks)]

    @cached_property
    def _scale(self) -> Scale | None:
        """The best reading, unless it is open which comes first of the day and the month."""
        times = [scale.values for scale in self.scales if scale.values.dtype.kind == "M"]
        agreed = all(np.array_equal(times[0], other) for other in times[1:])
        return self.scales[0] if self.scales and agreed else None

    @cached_property
    def _grid(self) -> RegularSteps | None:
        return self._scale.grid if self._scale and self._scale.regular == self.rows else None

    def require_steps(self, columns: Sequence[str] = (), even: bool = True) -> None:
        """The rows must rise, and if they are to be `even`, on one step. The labels come from `columns`."""
        if fault := self._fault(even):
            row, cause, mend = fault
            overrule = option("as_is", list(columns[:1] or [self.name]))
            raise DataError(
                f"{self.name} in {self._table.where(self._first + row)} is {cause}",
                fix=f"{mend}. To take the rows as they stand, pass {overrule}",
            )

    def _fault(self, even: bool) -> Fault | None:
        if (missing := self.labels.codes < 0).any():
            return int(missing.argmax()), "missing", "give every step a label"
        if not self.scales:
            unread = 0, f"{quoted(self._cell(0))}, which cannot be read as a date", _WRITE_ISO
            return unread if LIKE_A_DATE.search(self._cell(0)) else None
        scale = self.scales[0]
        if scale.unread.any():
            row, dated = int(scale.unread.argmax()), scale.values.dtype.kind == "M"
            kind = "date" if dated else "number"
            cause = f"{quoted(self._cell(row))}, which is not a {kind} like those in the other rows"
            return row, cause, _WRITE_ISO if dated else "correct it, or delete the row if it is a note"
        if (backward := scale.values[1:] <= scale.values[:-1]).any():
            return self._backward(scale, int(backward.argmax()) + 1)
        if even and scale.written and scale.grid and scale.regular < self.rows:
            return self._off_step(scale, scale.grid, scale.written)
        return None

    def _backward(self, scale: Scale, row: int) -> Fault:
        same = scale.values[row] == scale.values[row - 1]
        cause = f"{self._cell(row)} {'again' if same else f'after {self._cell(row - 1)}'}"
        sources = {self._table.places[self._first + k] // STRIDE for k in (row - 1, row)}
        if len(np.unique(scale.values)) < self.rows:
            mend = f"keep one row for each step{self._lookup('for several series, ', 'id[i], ')}"
        elif len(sources) > 1:
            mend = "give the earlier rows first"
        else:
            mend = f"sort the rows by {self.name}, earliest first"
        return row, f"{cause}, but along a lag it must rise", mend

    def _off_step(self, scale: Scale, steps: RegularSteps, written: Callable[[Array], list[str]]) -> Fault:
        row = scale.regular
        due = steps.at(np.array([row]))
        cause = f"{self._cell(row)} after {self._cell(row - 1)}, but its step is {steps}"
        fill = "add a row for each skipped step, with NA for what is observed"
        mend = fill if scale.values[row] > due[0] else "correct or delete that row"
        return row, f"{cause}, so {written(due)[0]} is due", mend + self._lookup()

    def _lookup(self, when: str = "", series: str = "") -> str:
        """The advice to index the model by this column, if it is one."""
        name = self.name if self.name.isidentifier() else f"`{self.name}`"
        return f"; or {when}look the steps up, as in x[{series}{name}[i]]" * (self.name in self._table.header)

    def _cell(self, row: int) -> str:
        cell = self.labels.names[self.labels.codes[row]]
        return _iso(np.array([cell]))[0] if isinstance(cell, np.datetime64) else str(label(cell))


def _scales(labels: Labels) -> list[Scale]:
    """Each reading of the labels, likeliest first: 20240131 is a date, and 202401 a number if it can be."""
    codes, names = labels.codes, labels.names
    if not len(names):
        return []
    if names.dtype.kind == "M":
        times = names.astype("M8[us]")[codes]
        return [Scale(times, np.isnat(times) | (codes < 0), lambda new: _iso(new.astype(names.dtype)))]
    if names.dtype.kind == "f":
        return [Scale(names[codes], codes < 0, None)]
    ends = [str(names[code]) for code in (codes[0], codes[len(codes) // 2], codes[-1])]
    if names.dtype == object:
        numeric = sum(bool(_NUMBER.fullmatch(end)) for end in ends) > 1
        return [_numbers(labels)] if numeric else _dates(labels) if re.search(r"\d", "".join(ends)) else []
    integers = [Scale(names[codes], codes < 0, _digits)]
    if not all(map(COMPACT_DATE.fullmatch, ends)):
        return integers
    dates = _dates(Labels(codes, names.astype(str)))
    return dates + integers if len(ends[0]) == 8 else integers + dates


def _numbers(labels: Labels) -> Scale:
    """Integers written another way, such as 007 or 7.0, or else fractions."""
    names, codes = labels.names.tolist(), labels.codes
    if all(matches := list(map(_INTEGER.fullmatch, names))):
        return Scale(np.array([int(match[1]) for match in matches if match])[codes], codes < 0, _digits)
    values = np.full(len(names) + 1, np.nan)
    for k, name in enumerate(names):
        with suppress(ValueError):
            values[k] = float(name.replace(",", "."))
    return Scale(values[codes], ~np.isfinite(values[codes]), None)


def _dates(labels: Labels) -> list[Scale]:
    from gaussdsl.data.dates import readings

    cells = np.where(labels.codes < 0, "", labels.names[labels.codes])
    return [Scale(dates.times, np.isnat(dates.times), dates.written) for dates in readings(cells)]


def _iso(times: Array) -> list[str]:
    is_coarse = np.datetime_data(times.dtype)[0] in ("Y", "M")
    return [str(time) if is_coarse else str(label(time)) for time in times]


def _digits(values: Array) -> list[str]:
    return list(map(str, values.tolist()))
