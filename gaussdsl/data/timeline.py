"""Dates as the steps of a lag, for rows that come in any order, with gaps and repeats."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gaussdsl.arrays import Array, Ints
from gaussdsl.data.dates import Dates, readings, utc_offset
from gaussdsl.data.steps import RegularSteps, grid
from gaussdsl.errors import DataError


@dataclass(frozen=True)
class Timeline:
    """Position 1 is the earliest date, and the step is the longest that reaches them all."""

    name: str
    grid: RegularSteps
    dates: Dates
    positions: dict[str, int]  # of each label

    def position(self, date: str) -> int | None:
        """Of a date in a subscript, written like the others or else in any one way; None if it is no date."""
        if date.isdecimal() and len(date) < 8 and self.dates.pattern != "%Y%m":
            return None
        every = [dates for dates in readings(np.array([date], object)) if not np.isnat(dates.times[0])]
        alike = [dates for dates in every if dates.pattern == self.dates.pattern] or every
        if len({dates.times[0] for dates in alike}) != 1:
            return None
        times, zones = alike[0].times, [utc_offset(label) for label in (self.dates.pattern, date)]
        if (
            zones[0] is not None and zones[1] is not None
        ):  # the instant, or else the day by the clock on the wall
            times = np.append(times + zones[0] - zones[1], times)
        offsets = _offsets(self.grid, times)
        if not (on_step := self.grid.at(offsets) == times).any():
            raise DataError(f"{date} is not on the step of {self.grid} that the dates in {self.name} keep to")
        return int(offsets[on_step][0]) + 1

    def values(self, positions: range) -> Array:
        return self.grid.at(np.arange(positions.start, positions.stop) - 1)

    def names(self, positions: range) -> list[str]:
        return self.dates.written(self.values(positions))


def timeline(name: str, labels: Sequence[str], later: Sequence[str] = ()) -> Timeline | None:
    """None if the labels are not all dates. The `later` ones must lie on the steps that the others set."""
    every, found = np.array([*labels, *later], object), []
    for dates in readings(every):
        if not np.isnat(dates.times).any():
            steps = _grid(np.unique(dates.times[: len(labels)]))
            offsets = _offsets(steps, dates.times)
            found.append((steps, dates, offsets, steps.at(offsets) != dates.times))
    if not found:
        return None
    steps, dates, offsets, off = found[0]
    if any(other.pattern != dates.pattern and (theirs != offsets).any() for _, other, theirs, _ in found):
        cause = f"the dates in {name}, such as {labels[0]}, can be read day first or month first"
        raise DataError(cause, fix="write each date as year-month-day, such as 2024-01-31")
    if off.any():
        raise DataError(f"{name} holds {every[off.argmax()]}, which is not on the data's step of {steps}")
    return Timeline(name, steps, dates, dict(zip(every.tolist(), (offsets + 1).tolist(), strict=True)))


def _grid(times: Array) -> RegularSteps:
    """In calendar months if the dates keep to one day of the month."""
    usual = grid(times)
    if usual is None:
        return RegularSteps(times[0], np.array(1, "m8[D]").astype("m8[us]"))
    if usual.day is not None:
        monthly = RegularSteps(times[0], _common(np.diff(times.astype("M8[M]"))), usual.day)
        if (monthly.at(_offsets(monthly, times)) == times).all():
            return monthly
    return RegularSteps(times[0], _common(np.diff(times)))


def _common(rises: Array) -> Array:
    return np.asarray(np.gcd.reduce(rises.astype(np.int64))).astype(rises.dtype)


def _offsets(steps: RegularSteps, times: Array) -> Ints:
    unit = times.dtype if steps.day is None else np.dtype("M8[M]")
    return np.asarray((times.astype(unit) - steps.start.astype(unit)) // steps.step)
