"""The column that names the rows, for --index."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gaussdsl.arrays import Array, Ints, Mask
from gaussdsl.data.cells import quoted
from gaussdsl.data.labels import Labels
from gaussdsl.data.steps import Grid, grid
from gaussdsl.data.table import Table
from gaussdsl.errors import DataError, option

_INTEGER = re.compile(r"([+-]?[0-9]{1,18})([.,]0*)?")
_COMPACT_DATE = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])([0-3]\d)?")
_LIKE_A_DATE = re.compile(
    r"\b\d{1,4}([-/.])\d\d?\1\d{2,4}(?!\d)"  # 31/01/2024
    r"|\b(Jan|Feb|Ma[ry]|Apr|Ju[nl]|Aug|Sep|Oct|Nov|Dec)\w*\W.*\b\d{4}\b"  # Jan. 31st, 2024
)
_ISO = re.compile(r"\d{4}-\d\d")
_WRITE_ISO = "write each date as year-month-day, such as 2024-01-31"


@dataclass(frozen=True)
class Scale:
    """One reading of the labels as numbers or as times."""

    values: Array  # of each row
    unread: Mask
    written: Callable[[Array], list[str]] | None  # None for fractions, which are not held to a step

    @cached_property
    def grid(self) -> Grid | None:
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

    def __init__(self, name: str, labels: Labels, table: Table, along_lag: bool) -> None:
        if labels.codes.ndim != 1 or not len(labels.codes):
            raise DataError(
                f"{name} in {table.source} is not a column",
                fix="index the rows by a column with one label for each",
            )
        self.name, self.labels, self.rows, self._table = name, labels, len(labels.codes), table
        if along_lag:
            self._require_steps()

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

    def require_forward(self) -> None:
        """For a column that was not asked for: refuse only what is plainly a clock that runs backward."""
        codes, names = self.labels.codes, self.labels.names
        if self.rows < 3 or len(names) < self.rows:
            return
        cells = names[codes]
        if (names.dtype != object or _ISO.match(cells[0])) and (cells[1:] > cells[:-1]).all():
            return
        if (scale := self._scale) and scale.written and not scale.unread.any():
            rises = np.diff(scale.values).astype(float)
            if (
                np.mean(rises < 0) > 1 / 3
                if scale.values.dtype.kind == "M"
                else rises.max() == rises.min() < 0
            ):
                row = int((rises < 0).argmax()) + 1
                raise DataError(
                    f"{self._place(row)} is {self._cell(row)} after {self._cell(row - 1)}, "
                    "but the model takes each row as the step after the one above",
                    fix=f"sort the rows by {self.name}, earliest first",
                )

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
    def _scales(self) -> list[Scale]:
        """The best readings of the labels: those that read the most rows, and then keep longest to a step."""
        scales = [scale for scale in _scales(self.labels) if scale.unread.mean() <= 0.5]
        ranks = [(-scale.unread.sum(), scale.regular) for scale in scales]
        return [scale for scale, rank in zip(scales, ranks, strict=True) if rank == max(ranks)]

    @cached_property
    def _scale(self) -> Scale | None:
        """The best reading, unless it is open which comes first of the day and the month."""
        times = [scale.values for scale in self._scales if scale.values.dtype.kind == "M"]
        agreed = all(np.array_equal(times[0], other) for other in times[1:])
        return self._scales[0] if self._scales and agreed else None

    @cached_property
    def _grid(self) -> Grid | None:
        return self._scale.grid if self._scale and self._scale.regular == self.rows else None

    def _require_steps(self) -> None:
        if (missing := self.labels.codes < 0).any():
            raise DataError(f"{self._place(int(missing.argmax()))} is missing", fix="give every step a label")
        if not self._scales:
            if _LIKE_A_DATE.search(self._cell(0)):
                fault = f"{self._place(0)} is {quoted(self._cell(0))}, which cannot be read as a date"
                raise DataError(fault, fix=_WRITE_ISO)
            return
        scale = self._scales[0]
        if scale.unread.any():
            row, dated = int(scale.unread.argmax()), scale.values.dtype.kind == "M"
            raise DataError(
                f"{self._place(row)} is {quoted(self._cell(row))}, "
                f"which is not a {'date' if dated else 'number'} like those in the other rows",
                fix=_WRITE_ISO if dated else "correct it, or delete the row if it is a note",
            )
        if (backward := scale.values[1:] <= scale.values[:-1]).any():
            raise self._backward(scale, int(backward.argmax()) + 1)
        if scale.written and scale.grid and scale.regular < self.rows:
            raise self._off_step(scale, scale.grid, scale.written)

    def _backward(self, scale: Scale, row: int) -> DataError:
        same = scale.values[row] == scale.values[row - 1]
        return DataError(
            f"{self._place(row)} is {self._cell(row)} {'again' if same else f'after {self._cell(row - 1)}'}, "
            "but along a lag it must rise",
            fix="keep one row for each step" if same else f"sort the rows by {self.name}, earliest first",
        )

    def _off_step(self, scale: Scale, steps: Grid, written: Callable[[Array], list[str]]) -> DataError:
        row = scale.regular
        due = steps.at(np.array([row]))
        fill = "add a row for each skipped step, with NA for what is observed"
        return DataError(
            f"{self._place(row)} is {self._cell(row)} after {self._cell(row - 1)}, "
            f"but its step is {steps}, so {written(due)[0]} is due",
            fix=f"{fill if scale.values[row] > due[0] else 'correct or delete that row'}; "
            f"or leave out {option('index', self.name)} and look the steps up, as in x[{self.name}[i]]",
        )

    def _cell(self, row: int) -> str:
        return str(self.labels.names[self.labels.codes[row]])

    def _place(self, row: int) -> str:
        return f"{self.name} in {self._table.where(row)}"


def _scales(labels: Labels) -> list[Scale]:
    """Each reading of the labels, likeliest first: 20240131 is a date, and 202401 a number if it can be."""
    codes, names = labels.codes, labels.names
    if not len(names):
        return []
    ends = [str(names[code]) for code in (codes[0], codes[len(codes) // 2], codes[-1])]
    if names.dtype == object:
        numeric = sum(bool(re.fullmatch(r"[+-]?\d*[.,]?\d+([eE][+-]?\d+)?", end)) for end in ends) > 1
        return [_numbers(labels)] if numeric else _dates(labels) if re.search(r"\d", "".join(ends)) else []
    integers = [Scale(names[codes], codes < 0, _digits)]
    if not all(map(_COMPACT_DATE.fullmatch, ends)):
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


def _digits(values: Array) -> list[str]:
    return list(map(str, values.tolist()))
