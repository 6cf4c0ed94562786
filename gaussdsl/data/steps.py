"""The regular step on which a run of integers or times lies."""

from dataclasses import dataclass

import numpy as np

from gaussdsl.arrays import Array, Ints

_UNITS = {
    "week": 604_800e6,
    "day": 86_400e6,
    "hour": 3_600e6,
    "minute": 60e6,
    "second": 1e6,
}  # in microseconds


@dataclass(frozen=True)
class RegularSteps:
    """`start + k * step`. With a `day` of the month (31 for its end), the step is in calendar months."""

    start: Array
    step: Array
    day: int | None = None

    def at(self, k: Ints) -> Array:
        if self.day is None:
            return np.asarray(self.start + k * self.step)
        return _on_day(self.start.astype("M8[M]") + k * self.step, self.day, self.start)

    def __str__(self) -> str:
        step = int(self.step.astype(np.int64))
        count: float
        if self.day is not None:
            count, unit = (step // 12, "year") if step % 12 == 0 else (step, "month")
        elif self.step.dtype.kind == "m":
            unit = next((unit for unit, length in _UNITS.items() if step % length == 0), "second")
            count = step / _UNITS[unit]
        else:
            return str(step)
        return f"{count:.10g} {unit}{'s' * (count != 1)}"


def grid(values: Array) -> RegularSteps | None:
    """The grid that most of the values keep to, from the first. None if they never rise."""
    step = _usual_rise(values)
    if step is None:
        return None
    if values.dtype.kind == "M" and step >= np.timedelta64(28, "D"):
        months = values.astype("M8[M]")
        days = (values.astype("M8[D]") - months).astype(int) + 1
        kept = {day: np.mean(values == _on_day(months, day, values[0])) for day in (31, *days[:12].tolist())}
        day, in_months = max(kept, key=kept.__getitem__), _usual_rise(months)
        if in_months is not None and kept[day] > 0.5 and kept[day] >= np.mean(np.diff(values) == step):
            return RegularSteps(values[0], in_months, day)
    return RegularSteps(values[0], step)


def are_days(times: Array) -> bool:
    """Whether they are all at one time of day."""
    known = times[~np.isnat(times)]
    return len(known) > 0 and not np.ptp(known - known.astype("M8[D]"))


def on_one_clock(wall: Array, instants: Array) -> Array:
    """Times with a UTC offset are instants, unless by the clock on the wall they are days.

    A day then stays a day across a change to summer time.
    """
    if not are_days(wall) or np.ptp((wall - instants)[~np.isnat(wall)]) > np.timedelta64(1, "h"):
        return instants
    return wall if len(np.unique(wall)) == len(np.unique(instants)) else instants


def _usual_rise(values: Array) -> Array | None:
    rises = np.diff(values)[values[1:] > values[:-1]]
    middle = (len(rises) - 1) // 2
    return np.sort(rises)[middle] if len(rises) else None


def _on_day(months: Array, day: int, clock: Array) -> Array:
    """That day of each month, or its last if it has fewer, at the time of day of `clock`."""
    last = (months + np.timedelta64(1, "M")).astype("M8[D]") - np.timedelta64(1, "D")
    days = np.minimum(months.astype("M8[D]") + np.timedelta64(day - 1, "D"), last)
    return np.asarray(days + (clock - clock.astype("M8[D]")))
