"""Regular steps of integers or times, calendar months among them, and how to infer them from values."""

from dataclasses import dataclass

import numpy as np

from gaussdsl.arrays import Array, Ints

_MICROSECONDS = {"week": 604_800e6, "day": 86_400e6, "hour": 3_600e6, "minute": 60e6, "second": 1e6}
_MONTH_END = 31  # as a day of the month, it means the last of any month
_SHORTEST_MONTH = np.timedelta64(28, "D")
_ONE_DAY = np.timedelta64(1, "D")


@dataclass(frozen=True)
class RegularSteps:
    """The values `start + k * step`. With a `day` of the month, the step is in calendar months."""

    start: Array
    step: Array
    day: int | None = None

    def at(self, k: Ints) -> Array:
        if self.day is None:
            return np.asarray(self.start + k * self.step)
        return _on_day(self.start.astype("M8[M]") + k * self.step, self.day, self.start)

    def locate(self, times: Array) -> Ints:
        """The inverse of `at`. A time that is off the steps gets a neighbour's k."""
        unit = times.dtype if self.day is None else np.dtype("M8[M]")
        return np.asarray((times.astype(unit) - self.start.astype(unit)) // self.step)

    def __str__(self) -> str:
        step = int(self.step.astype(np.int64))
        count: float
        if self.day is not None:
            count, unit = (step // 12, "year") if step % 12 == 0 else (step, "month")
        elif self.step.dtype.kind == "m":
            unit = next((unit for unit, length in _MICROSECONDS.items() if step % length == 0), "second")
            count = step / _MICROSECONDS[unit]
        else:
            return str(step)
        return f"1 {unit}" if count == 1 else f"{count:.10g} {unit}s"


def median_steps(values: Array) -> RegularSteps | None:
    """Steps of the median rise, from the first value, or None if the values never rise.

    They are calendar months if most dates fall on one day of the month, and a fixed step fits no better.
    """
    step = _median_rise(values)
    if step is None:
        return None
    if values.dtype.kind == "M" and step >= _SHORTEST_MONTH:
        months = values.astype("M8[M]")
        first_days = (values.astype("M8[D]") - months)[:12].astype(int) + 1
        candidates = (_MONTH_END, *first_days.tolist())
        share = {day: np.mean(values == _on_day(months, day, values[0])) for day in candidates}
        day, monthly_step = max(candidates, key=lambda day: share[day]), _median_rise(months)
        if monthly_step is not None and share[day] > 0.5 and share[day] >= np.mean(np.diff(values) == step):
            return RegularSteps(values[0], monthly_step, day)
    return RegularSteps(values[0], step)


def covering_steps(times: Array) -> RegularSteps:
    """The longest steps that reach all of some rising times: the greatest common divisor of the rises."""
    usual = median_steps(times)
    if usual is None:
        return RegularSteps(times[0], np.array(_ONE_DAY, "m8[us]"))
    if usual.day is not None:
        monthly = RegularSteps(times[0], _gcd_of_rises(times.astype("M8[M]")), usual.day)
        if (monthly.at(monthly.locate(times)) == times).all():
            return monthly
    return RegularSteps(times[0], _gcd_of_rises(times))


def are_days(times: Array) -> bool:
    """Whether they are all at one time of day."""
    known = times[~np.isnat(times)]
    return len(known) > 0 and not np.ptp(known - known.astype("M8[D]"))


def instants_or_days(local: Array, instants: Array) -> Array:
    """Times with a UTC offset are instants, unless in local time they are whole days apart.

    A day then stays a day across a change to summer time, which moves the offset by at most an hour.
    """
    if not are_days(local) or np.ptp((local - instants)[~np.isnat(local)]) > np.timedelta64(1, "h"):
        return instants
    return local if len(np.unique(local)) == len(np.unique(instants)) else instants


def _median_rise(values: Array) -> Array | None:
    """The lower median of the positive differences."""
    rises = np.diff(values)[values[1:] > values[:-1]]
    return np.sort(rises)[(len(rises) - 1) // 2] if len(rises) else None


def _gcd_of_rises(times: Array) -> Array:
    rises = np.diff(times)
    return np.asarray(np.gcd.reduce(rises.astype(np.int64))).astype(rises.dtype)


def _on_day(months: Array, day: int, like: Array) -> Array:
    """That day of each month, or its last if it has fewer, at the time of day of `like`."""
    last = (months + np.timedelta64(1, "M")).astype("M8[D]") - _ONE_DAY
    days = np.minimum(months.astype("M8[D]") + (day - 1) * _ONE_DAY, last)
    return np.asarray(days + (like - like.astype("M8[D]")))
