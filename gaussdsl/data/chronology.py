"""A table's dates and times, in one column or spread over several, and whether its rows follow them."""

import calendar
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property

import numpy as np

from gaussdsl.arrays import Array
from gaussdsl.data.index import LIKE_A_DATE, RowIndex
from gaussdsl.data.labels import Labels
from gaussdsl.data.steps import are_days
from gaussdsl.data.table import Table, Times
from gaussdsl.data.time_columns import YEARS, unit
from gaussdsl.errors import DataError, listed

_CLOCK_DAY = np.datetime64("2000-01-01")  # on which a time of day is read
_CYCLIC = ("quarter", "month", "week", "day", "hour", "minute", "period")  # these may start again each cycle
_FINER = {
    "quarter": (1, 4),
    "month": (1, 12),
    "week": (1, 53),
    "day": (1, 366),
    "hour": (0, 24),
    "minute": (0, 59),
}
_NAMED = {name.casefold(): k for k, name in enumerate(calendar.month_abbr)} | {
    f"q{k}": k for k in range(1, 5)
}


class Clock:
    """One account of when each row is, from one or more columns."""

    def __init__(self, columns: tuple[str, ...], cells: Array, table: Table, start: int) -> None:
        self.columns, self.cells = columns, cells
        self.is_step_checked = True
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


def require_order(table: Table, times: Times, is_as_is: Callable[[str], bool]) -> Clock | None:
    """The clock by which each row is one step after the last. To have only other clocks is an error."""
    found = dates(table, times) or list(_counters(table, times))
    faults = []
    for clock in (clock for clock in found if not any(map(is_as_is, clock.columns))):
        try:
            clock.index.require_steps(clock.columns, clock.is_step_checked)
        except DataError as fault:
            faults.append((clock, fault))
        else:
            return clock
    if faults:
        raise max(faults, key=lambda fault: fault[0].distinct)[1]
    return None


def dates(table: Table, times: Times) -> list[Clock]:
    """Each column of dates, times or years, and each with the finer units that other columns give it."""
    single = []
    for name, cells in times.columns.items():
        clock = Clock((name,), _parsed(name, cells), table, times.start)
        if clock.missing.mean() <= 0.5 and (clock.times is not None or _is_unread_date(clock)):
            single.append(clock)
    units = _finer_units(times)
    for clock in single:
        if clock.times is not None and (clock.times.astype("M8[D]") == _CLOCK_DAY).all():
            units["time of day"] = clock.columns[0], clock.times - _CLOCK_DAY
    combined = (each for clock in single for each in _refined(clock, units))
    return [*single, *(Clock(columns, cells, table, times.start) for columns, cells in combined)]


def _is_unread_date(clock: Clock) -> bool:
    return clock.cells.dtype == object and bool(LIKE_A_DATE.search(clock.cells[clock.missing.argmin()]))


def _parsed(name: str, cells: Array) -> Array:
    """Years and plain ISO dates as datetime64, which spares importing polars. Other cells stay."""
    if cells.dtype == object and re.match(r"\d{4}-\d\d", cells[0]):
        with suppress(ValueError, UserWarning), warnings.catch_warnings(action="error"):  # of a UTC offset
            times = np.array(cells.tolist(), "M8")
            if not (times.astype("M8[Y]") > np.datetime64("9999")).any():  # numpy takes 20240131 for a year
                return times
    if (whole := _integers(cells)) is None:
        return cells
    if unit(name) == "year":
        is_years = whole.min() >= 1000 and whole.max() < 3000
    else:
        is_years = int(whole.min()) in YEARS and int(whole.max()) in YEARS and _usual_step(whole) == 1
    return (whole - 1970).astype("M8[Y]") if is_years else whole


def _integers(cells: Array) -> Array | None:
    numbers = _numbers(cells)
    if numbers is None or not (np.abs(numbers) < 2**63).all() or (numbers != np.floor(numbers)).any():
        return None
    return (cells if cells.dtype.kind in "iu" else numbers).astype(np.int64)


def _numbers(cells: Array) -> Array | None:
    with suppress(ValueError):
        return None if cells.dtype.kind == "M" else cells.astype(float)
    return None


def _finer_units(times: Times) -> dict[str, tuple[str, Array]]:
    """For each unit below the year, a column that is named for it, and how many have gone by in each row."""
    found = {}
    for name, cells in times.columns.items():
        if (kind := unit(name)) in _FINER:
            if cells.dtype == object and cells[0][:3].casefold() in _NAMED:
                cells = np.array([_NAMED.get(cell[:3].casefold(), 0) for cell in cells])
            low, high = _FINER[kind]
            if (whole := _integers(cells)) is not None and low <= whole.min() <= whole.max() <= high:
                found[kind] = name, whole - low
    return found


def _refined(clock: Clock, units: dict[str, tuple[str, Array]]) -> Iterator[tuple[tuple[str, ...], Array]]:
    """A year with its month, that with its day, and so on."""
    if clock.times is None:
        return
    is_coarse = clock.cells.dtype in ("M8[Y]", "M8[M]")
    routes = [["quarter"], ["week"], ["day"], ["month", "day"]] if clock.cells.dtype == "M8[Y]" else [["day"]]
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
    if kind == "week":  # the first of ISO 8601 holds 4 January
        times = np.busday_offset(times.astype("M8[D]") + np.timedelta64(3, "D"), 0, "backward", "Mon")
    length = {"quarter": "3M", "month": "M", "week": "W", "day": "D", "hour": "h", "minute": "m"}[kind]
    return np.asarray(times + count.astype(f"m8[{length}]"))


def _counters(table: Table, times: Times) -> Iterator[Clock]:
    """Numbers that are named like a time, such as `t` or `week`, and mostly move by one step."""
    for name, cells in times.columns.items():
        numbers = _numbers(cells) if unit(name) and len(cells) > 2 else None
        if numbers is None or not np.isfinite(numbers).all() or not _usual_step(numbers):
            continue
        rises = np.diff(numbers)
        if unit(name) not in _CYCLIC or (rises > 0).all() or (rises < 0).all():
            whole = _integers(cells)
            clock = Clock((name,), numbers if whole is None else whole, table, times.start)
            clock.is_step_checked = name not in table.numbers  # a model that reads it may allow for gaps
            yield clock


def _usual_step(numbers: Array) -> float:
    """The step that most rows take as they stand or, if all differ, once sorted; or else 0."""
    sorted_rises = np.diff(np.sort(numbers))
    for rises in (np.diff(numbers), sorted_rises * sorted_rises.all()):
        step = float(np.median(rises)) if len(rises) else 0.0
        if step and np.mean(np.isclose(rises, step, rtol=0.02, atol=0)) > 0.5:
            return abs(step)
    return 0.0
