"""A table's dates and times, in one column or spread over several, and whether its rows follow them."""

import calendar
import re
import warnings
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import cached_property

import numpy as np

from gaussdsl.arrays import Array
from gaussdsl.data.index import LIKE_A_DATE, RowIndex
from gaussdsl.data.labels import Labels
from gaussdsl.data.steps import are_days
from gaussdsl.data.table import Table, Times
from gaussdsl.data.time_columns import COMPACT_TIME, YEARS, unit
from gaussdsl.errors import DataError, listed

_CLOCK_DAY = np.datetime64("2000-01-01")  # on which a time of day is read
_FINER = {  # the least and greatest value of each unit
    "period": (1, 12),
    "quarter": (1, 4),
    "month": (1, 12),
    "week": (1, 53),
    "day": (1, 366),
    "hour": (0, 24),
    "minute": (0, 59),
}
_MONTHS = {name.casefold(): k for k, name in enumerate(calendar.month_abbr)}
_NAMED = _MONTHS | {f"{letter}{k}": k for letter in "qh" for k in range(1, 5)}
_EPOCH_SECONDS = (5e8, 4e9)  # from 1985 to 2096


class Clock:
    """One account of when each row is, from one or more columns."""

    def __init__(self, columns: tuple[str, ...], cells: Array, table: Table, start: int) -> None:
        self.columns, self.cells = columns, cells
        self.missing = cells == "" if cells.dtype == object else cells != cells
        codes = np.where(self.missing, -1, np.arange(len(cells)))
        self.index = RowIndex(listed(columns), Labels(codes, cells), table, start)

    @cached_property
    def times(self) -> Array | None:
        """As datetime64, and in UTC if they say. Of day first and month first, whichever spans less."""
        found = [scale.values for scale in self.index.scales if scale.values.dtype.kind == "M"]
        times = min(found, key=lambda times: np.nanmax(times) - np.nanmin(times), default=None)
        if times is not None and self.cells.dtype == object and not are_days(times):
            from gaussdsl.data.dates import utc_offset

            return np.asarray(times - (utc_offset(self.cells[-1]) or np.timedelta64(0, "m")))
        return times

    @cached_property
    def distinct(self) -> int:
        return len(np.unique(self.cells[~self.missing]))

    @property
    def is_coarse(self) -> bool:
        """Whether it may only be slower than the steps: it repeats, and never falls."""
        rises = np.diff(self.times).astype(float) if self.times is not None else np.ones(0)
        return bool((rises == 0).any() and (rises >= 0).all())


def require_order(
    table: Table, times: Times, is_as_is: Callable[[str], bool], uneven: Collection[str] = ()
) -> None:
    """By some clock, each row must be one step after the last. If any is `uneven`, it need only rise."""
    clocks = dates(table, times)
    if all(clock.is_coarse and (clock.distinct == 1 or clock.cells.dtype == "M8[Y]") for clock in clocks):
        clocks += _counters(table, times)  # a year, or one date for all, leaves the steps to be counted
    if any(map(is_as_is, times.columns)):
        clocks = [each for each in clocks if not (each.is_coarse or any(map(is_as_is, each.columns)))]
    faults = []
    for clock in clocks:
        try:
            return clock.index.require_steps(clock.columns, even=times.columns.keys().isdisjoint(uneven))
        except DataError as fault:
            faults.append((clock, fault))
    if faults:
        raise max(faults, key=lambda fault: fault[0].distinct)[1]
    return None


def dates(table: Table, times: Times) -> list[Clock]:
    """Each column of dates or years, and each with the finer units that other columns give it.

    A time of day stands alone only where there is no date.
    """
    days, hours, units = [], [], _finer_units(times)
    for name, cells in times.columns.items():
        clock = Clock((name,), _parsed(name, cells), table, times.start)
        if clock.missing.mean() > 0.5 or (clock.times is None and not _is_unread_date(clock)):
            continue
        if clock.times is not None and (clock.times.astype("M8[D]") == _CLOCK_DAY).all():
            units["time of day"] = name, clock.times - _CLOCK_DAY
            hours.append(clock)
        else:
            days.append(clock)
    combined = (each for clock in days for each in _refined(clock, units))
    return [*days, *(Clock(columns, cells, table, times.start) for columns, cells in combined)] or hours


def _is_unread_date(clock: Clock) -> bool:
    return clock.cells.dtype == object and bool(LIKE_A_DATE.search(clock.cells[clock.missing.argmin()]))


def _parsed(name: str, cells: Array) -> Array:
    """Years, times that are written as integers, and plain ISO dates as datetime64. Other cells stay."""
    if cells.dtype == object and re.match(r"\d{4}-\d\d", cells[0]):
        with suppress(ValueError, UserWarning), warnings.catch_warnings(action="error"):  # of a UTC offset
            times = np.array(cells.tolist(), "M8")
            if not (times.astype("M8[Y]") > np.datetime64("9999")).any():  # numpy takes 20240131 for a year
                return times
    if (whole := _integers(cells)) is None:
        return cells
    low, high = int(whole.min()), int(whole.max())
    if unit(name) == "year" and 1000 <= low <= high < 3000:
        return (whole - 1970).astype("M8[Y]")
    if all(COMPACT_TIME.fullmatch(str(end)) for end in (low, high)):
        digits = (str(number).ljust(14, "0") for number in whole.tolist())
        with suppress(ValueError):
            return np.array(
                [f"{t[:4]}-{t[4:6]}-{t[6:8]}T{t[8:10]}:{t[10:12]}:{t[12:]}" for t in digits], "M8[s]"
            )
    for per_second, length in ((1, "s"), (1000, "ms")) if unit(name) == "step" else ():
        if _EPOCH_SECONDS[0] < low / per_second <= high / per_second < _EPOCH_SECONDS[1]:
            return whole.astype(f"M8[{length}]")
    return whole


def _integers(cells: Array) -> Array | None:
    numbers = _numbers(cells)
    if numbers is None or not (np.abs(numbers) < 2**63).all() or (numbers != np.floor(numbers)).any():
        return None
    return (cells if cells.dtype.kind in "iu" else numbers).astype(np.int64)


def _numbers(cells: Array) -> Array | None:
    with suppress(ValueError):
        return None if cells.dtype.kind == "M" else cells.astype(float)
    return None


def _numbered(cells: Array) -> Array:
    """Names of months, and Q1 to Q4, as their numbers. Other cells stay."""
    if cells.dtype == object and cells[0] and cells[0][:3].casefold() in _NAMED:
        return np.array([_NAMED.get(cell[:3].casefold(), 0) for cell in cells])
    return cells


def _finer_units(times: Times) -> dict[str, tuple[str, Array]]:
    """For each unit below the year, a column that is named for it, and how many have gone by in each row."""
    found = {}
    for name, cells in times.columns.items():
        if (kind := unit(name)) in _FINER:
            low, high = _FINER[kind]
            if (
                whole := _integers(_numbered(cells))
            ) is not None and low <= whole.min() <= whole.max() <= high:
                found[kind] = name, whole - low
    return found


def _refined(clock: Clock, units: dict[str, tuple[str, Array]]) -> Iterator[tuple[tuple[str, ...], Array]]:
    """A year with its month, that with its day, and so on."""
    if clock.times is None:
        return
    is_coarse = clock.cells.dtype in ("M8[Y]", "M8[M]")
    routes = (
        [["period"], ["quarter"], ["week"], ["day"], ["month", "day"]]
        if clock.cells.dtype == "M8[Y]"
        else [["day"]]
    )
    for days in routes if is_coarse else [[]]:
        for route in ([*days, "hour", "minute"], [*days, "time of day"]):
            columns, times = clock.columns, clock.cells if is_coarse else clock.times
            for kind in route:
                if kind not in units or units[kind][0] in columns:
                    break
                columns, times = (*columns, units[kind][0]), _later(times, kind, units[kind][1])
                yield columns, times


def _later(times: Array, kind: str, count: Array) -> Array:
    if kind == "time of day":
        return np.asarray(times + count)
    if kind == "period":  # one of so many equal parts of a year
        return np.asarray(times + (count * (12 // (count.max() + 1))).astype("m8[M]"))
    if kind == "week":  # the first of ISO 8601 holds 4 January
        times = np.busday_offset(times.astype("M8[D]") + np.timedelta64(3, "D"), 0, "backward", "Mon")
    length = {"quarter": "3M", "month": "M", "week": "W", "day": "D", "hour": "h", "minute": "m"}[kind]
    return np.asarray(times + count.astype(f"m8[{length}]"))


def _counters(table: Table, times: Times) -> Iterator[Clock]:
    """Numbers that mostly move by one step, and are named like a time, as `t` is, or look like years."""
    for name, cells in times.columns.items():
        numbers = _numbers(_numbered(cells)) if len(cells) > 2 else None
        if numbers is None or not np.isfinite(numbers).all() or not (step := _usual_step(numbers)):
            continue
        rises, whole = np.diff(numbers), _integers(numbers)
        if unit(name) in _FINER:  # it may start again in each cycle
            is_clock = bool((rises > 0).all() or (rises < 0).all())
        else:
            is_clock = bool(unit(name)) or (
                step == 1 and int(numbers.min()) in YEARS and int(numbers.max()) in YEARS
            )
        if is_clock:
            yield Clock((name,), numbers if whole is None else whole, table, times.start)


def _usual_step(numbers: Array) -> float:
    """The step that most rows take as they stand or, if all differ, once sorted; or else 0."""
    sorted_rises = np.diff(np.sort(numbers))
    for rises in (np.diff(numbers), sorted_rises * sorted_rises.all()):
        step = float(np.median(rises)) if len(rises) else 0.0
        if step and np.mean(np.isclose(rises, step, rtol=0.02, atol=0)) > 0.5:
            return abs(step)
    return 0.0
