"""Find a table's time variables, in one column or spread over several, and check that its rows follow one."""

import calendar
import re
import warnings
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import product

import numpy as np

from gaussdsl.arrays import Array
from gaussdsl.data.labels import Labels
from gaussdsl.data.table import Table, Times
from gaussdsl.data.time_columns import COMPACT_TIME, YEARS, time_unit
from gaussdsl.data.time_index import LIKE_A_DATE, RowIndex
from gaussdsl.data.time_steps import are_days
from gaussdsl.errors import DataError, listed

_PLACEHOLDER_DAY = np.datetime64("2000-01-01")  # the date that the parser gives to a bare time of day
_UNIT_RANGES = {  # the least and greatest value of each unit below the year
    "period": (1, 12),
    "quarter": (1, 4),
    "month": (1, 12),
    "week": (1, 53),
    "day": (1, 366),
    "hour": (0, 24),
    "minute": (0, 59),
}
_UNIT_LENGTHS = {"quarter": "3M", "month": "M", "week": "W", "day": "D", "hour": "h", "minute": "m"}
_PARTS_OF_A_YEAR = [("period",), ("quarter",), ("week",), ("day",), ("month", "day")]
_PARTS_OF_A_DAY = [("hour", "minute"), ("time of day",)]
_MONTH_NUMBERS = {name.casefold(): k for k, name in enumerate(calendar.month_abbr)}
_NAME_NUMBERS = _MONTH_NUMBERS | {f"{letter}{k}": k for letter in "qh" for k in range(1, 5)}
_UNIX_SECONDS = (5e8, 4e9)  # from 1985 to 2096
_STEP_TOLERANCE = 0.02  # relative, for a counter such as 1990.08, 1990.17 that was rounded

_FinerUnits = dict[str, tuple[str, Array]]  # for a unit, its column and how many have gone by in each row


class TimeVariable:
    """When each row is, according to one or more columns. The `cells` are datetime64, numbers or text."""

    def __init__(self, columns: tuple[str, ...], cells: Array, table: Table, start: int) -> None:
        self.columns, self.cells = columns, cells
        self.missing = cells == "" if cells.dtype == object else cells != cells  # NaN and NaT
        codes = np.where(self.missing, -1, np.arange(len(cells)))
        self.index = RowIndex(listed(columns), Labels(codes, cells), table, start)

    @cached_property
    def times(self) -> Array | None:
        """As datetime64, in UTC given an offset. Of day first and month first, whichever spans less."""
        candidates = [parsed.values for parsed in self.index.parses if parsed.are_times]
        times = min(candidates, key=lambda times: np.nanmax(times) - np.nanmin(times), default=None)
        if times is not None and self.cells.dtype == object and not are_days(times):
            from gaussdsl.data.time_labels import utc_offset

            return np.asarray(times - (utc_offset(self.cells[-1]) or np.timedelta64(0, "m")))
        return times

    @cached_property
    def distinct(self) -> int:
        return len(np.unique(self.cells[~self.missing]))

    @property
    def is_coarse(self) -> bool:
        """Whether it repeats but never falls, as the year of monthly rows does."""
        rises = np.diff(self.times).astype(float) if self.times is not None else np.ones(0)
        return bool((rises == 0).any() and (rises >= 0).all())


def require_order(
    table: Table, times: Times, is_as_is: Callable[[str], bool], uneven: Collection[str] = ()
) -> None:
    """By some time variable, each row must be one step after the last.

    If any of the columns is `uneven`, the rows need only rise. An error is about the finest variable.
    """
    variables = time_variables(table, times)
    if all(each.is_coarse and (each.distinct == 1 or each.cells.dtype == "M8[Y]") for each in variables):
        variables += _counters(table, times)  # a year, or one date for all, leaves the steps to be counted
    if any(map(is_as_is, times.columns)):
        variables = [each for each in variables if not (each.is_coarse or any(map(is_as_is, each.columns)))]
    errors = {}
    for variable in variables:
        try:
            variable.index.require_steps(variable.columns, even=times.columns.keys().isdisjoint(uneven))
            return
        except DataError as error:
            errors[variable] = error
    if errors:
        raise errors[max(variables, key=lambda each: each.distinct)]


def time_variables(table: Table, times: Times) -> list[TimeVariable]:
    """Each column of dates or years, alone and with the finer units that other columns give it.

    A time of day stands alone only where there is no date.
    """
    dates, times_of_day, units = [], [], _finer_units(times)
    for name, cells in times.columns.items():
        variable = TimeVariable((name,), _to_datetime(name, cells), table, times.start)
        first_filled = variable.cells[variable.missing.argmin()]
        is_like_a_date = isinstance(first_filled, str) and LIKE_A_DATE.search(first_filled)
        if variable.missing.mean() > 0.5 or (variable.times is None and not is_like_a_date):
            continue
        if variable.times is not None and (variable.times.astype("M8[D]") == _PLACEHOLDER_DAY).all():
            units["time of day"] = name, variable.times - _PLACEHOLDER_DAY
            times_of_day.append(variable)
        else:
            dates.append(variable)
    refinements = [each for date in dates for each in _refinements(date, units)]
    dates += [TimeVariable(columns, cells, table, times.start) for columns, cells in refinements]
    return dates or times_of_day


def _to_datetime(name: str, cells: Array) -> Array:
    """ISO dates, years, compact times and Unix times as datetime64, without polars. Other cells stay."""
    if cells.dtype == object and re.match(r"\d{4}-\d\d", cells[0]):
        with suppress(ValueError, UserWarning), warnings.catch_warnings(action="error"):  # of a UTC offset
            times = np.array(cells.tolist(), "M8")
            if not (times.astype("M8[Y]") > np.datetime64("9999")).any():  # numpy takes 20240131 for a year
                return times
    integers = _to_integers(cells)
    if integers is None:
        return cells
    low, high = int(integers.min()), int(integers.max())
    if time_unit(name) == "year" and 1000 <= low <= high < 3000:
        return (integers - 1970).astype("M8[Y]")
    if all(COMPACT_TIME.fullmatch(str(end)) for end in (low, high)):
        padded = (str(number).ljust(len("20240131063000"), "0") for number in integers.tolist())
        iso = [f"{t[:4]}-{t[4:6]}-{t[6:8]}T{t[8:10]}:{t[10:12]}:{t[12:]}" for t in padded]
        with suppress(ValueError):
            return np.array(iso, "M8[s]")
    earliest, latest = _UNIX_SECONDS
    for per_second, dtype in ((1, "M8[s]"), (1000, "M8[ms]")):
        if time_unit(name) == "step" and earliest < low / per_second <= high / per_second < latest:
            return integers.astype(dtype)
    return integers


def _to_integers(cells: Array) -> Array | None:
    numbers = _to_floats(cells)
    if numbers is None or not (np.abs(numbers) < 2**63).all() or (numbers != np.floor(numbers)).any():
        return None
    return (cells if cells.dtype.kind in "iu" else numbers).astype(np.int64)


def _to_floats(cells: Array) -> Array | None:
    with suppress(ValueError):
        return None if cells.dtype.kind == "M" else cells.astype(float)
    return None


def _names_to_numbers(cells: Array) -> Array:
    """Names of months, quarters (Q1) and halves (H1) as their numbers. Other cells stay."""
    if cells.dtype == object and cells[0] and cells[0][:3].casefold() in _NAME_NUMBERS:
        return np.array([_NAME_NUMBERS.get(cell[:3].casefold(), 0) for cell in cells])
    return cells


def _finer_units(times: Times) -> _FinerUnits:
    """The columns that are named for a unit below the year, and keep within its range."""
    units = {}
    for name, cells in times.columns.items():
        if (unit := time_unit(name)) in _UNIT_RANGES:
            low, high = _UNIT_RANGES[unit]
            values = _to_integers(_names_to_numbers(cells))
            if values is not None and low <= values.min() <= values.max() <= high:
                units[unit] = name, values - low
    return units


def _refinements(date: TimeVariable, units: _FinerUnits) -> Iterator[tuple[tuple[str, ...], Array]]:
    """The columns and times of a year with its month, of that with its day, and so on."""
    if date.times is None:
        return
    if date.cells.dtype == "M8[Y]":
        start, down_to_days = date.cells, _PARTS_OF_A_YEAR
    elif date.cells.dtype == "M8[M]":
        start, down_to_days = date.cells, [("day",)]
    else:
        start, down_to_days = date.times, [()]
    for days, hours in product(down_to_days, _PARTS_OF_A_DAY):
        columns, times = date.columns, start
        for unit in (*days, *hours):
            if unit not in units or units[unit][0] in columns:
                break
            name, counts = units[unit]
            columns, times = (*columns, name), _advance(times, unit, counts)
            yield columns, times


def _advance(times: Array, unit: str, counts: Array) -> Array:
    if unit == "time of day":
        return np.asarray(times + counts)
    if unit == "period":  # one of so many equal parts of a year
        unit, counts = "month", counts * (12 // (counts.max() + 1))
    if unit == "week":  # week 1 of ISO 8601 starts on the Monday on or before 4 January
        times = np.busday_offset(times.astype("M8[D]") + np.timedelta64(3, "D"), 0, "backward", "Mon")
    return np.asarray(times + counts.astype(f"m8[{_UNIT_LENGTHS[unit]}]"))


def _counters(table: Table, times: Times) -> Iterator[TimeVariable]:
    """Numbers that mostly move by one step, and are named like a time, as `t` is, or look like years."""
    for name, cells in times.columns.items():
        numbers = _to_floats(_names_to_numbers(cells)) if len(cells) > 2 else None
        if numbers is None or not np.isfinite(numbers).all() or not (step := _majority_step(numbers)):
            continue
        if time_unit(name) in _UNIT_RANGES:  # one that starts again in each cycle does not count the steps
            rises = np.diff(numbers)
            is_counter = bool((rises > 0).all() or (rises < 0).all())
        else:
            are_years = step == 1 and int(numbers.min()) in YEARS and int(numbers.max()) in YEARS
            is_counter = are_years or time_unit(name) is not None
        if is_counter:
            integers = _to_integers(numbers)
            yield TimeVariable((name,), numbers if integers is None else integers, table, times.start)


def _majority_step(numbers: Array) -> float:
    """The step that most rows take as they stand or, if no two are equal, once sorted; or else 0."""
    candidates, sorted_rises = [np.diff(numbers)], np.diff(np.sort(numbers))
    if sorted_rises.all():
        candidates.append(sorted_rises)
    for rises in candidates:
        step = float(np.median(rises))
        if step and np.mean(np.isclose(rises, step, rtol=_STEP_TOLERANCE, atol=0)) > 0.5:
            return abs(step)
    return 0.0
