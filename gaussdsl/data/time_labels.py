"""Text labels as dates: parsing them in any common format, and numbering them as the steps of a lag.

This imports polars, so other modules import it only when they meet such labels.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

import numpy as np
import polars as pl

from gaussdsl.arrays import Array
from gaussdsl.data.time_steps import RegularSteps, covering_steps, instants_or_days
from gaussdsl.errors import DataError

# The patterns of strftime, in order of preference. %q is a quarter.
_DAYS = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d.%m.%y"),
    *("%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y", "%d/%m/%y", "%m/%d/%y", "%d-%m-%y", "%m-%d-%y"),
    *("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%B %d, %Y", "%b %d %Y", "%B %d %Y"),
    *("%d%b%Y", "%Y年%m月%d日", "%a %d %b %Y", "%a, %d %b %Y", "%A %d %B %Y", "%A, %B %d, %Y"),
)
_YEARLESS = ("%d-%b", "%d %b", "%b %d")
_MONTHS = (
    *("%Y-%m", "%Y/%m", "%Y_%m", "%YM%m", "%m/%Y", "%m-%Y", "%m.%Y", "%Y年%m月"),
    *("%b %Y", "%B %Y", "%b-%Y", "%b-%y", "%b %y", "%y-%b", "%Y %b", "%Y-%b"),
)
_WEEKS = ("%G-W%V", "%GW%V")
_QUARTERS = ("%YQ%q", "%Y-Q%q", "%Y Q%q", "%Yq%q", "Q%q %Y", "Q%q-%Y")
_QUARTER_STARTS = ("01", "04", "07", "10")
_TIMES_OF_DAY = ("%H:%M", "%H:%M:%S%.f", "%I:%M %p", "%I:%M:%S %p")
_OFFSET = r"(?:Z| UTC| GMT| ?([+-])(\d\d):?(\d\d)?)$"


@dataclass(frozen=True)
class ParsedDates:
    """Labels as parsed by one pattern."""

    times: Array  # datetime64[us], with NaT where a label does not fit
    pattern: str

    def format(self, times: Array) -> list[str]:
        """Other times, written like the labels."""
        return pl.Series(times).dt.strftime(self.pattern).to_list()


def parse_dates(labels: Array) -> Iterator[ParsedDates]:
    """The labels by each pattern that fits the first, middle or last of them: 01/02/2024 fits two.

    Times with a UTC offset are converted to the offset of the last.
    """
    text = pl.Series(labels.tolist(), dtype=pl.String)
    zone = re.search(_OFFSET, text[-1]) if ":" in text[-1] else None
    local = text.str.replace(_OFFSET, "") if zone else text
    has_time = local.str.contains(":", literal=True)
    longest = local.filter(has_time) if has_time.any() else local
    sample = longest[[0, len(longest) // 2, len(longest) - 1]]
    for day, time_of_day in _patterns(sample[1]):
        pattern = day + time_of_day
        if _parse(sample, pattern).null_count() == len(sample):
            continue
        parsed = _parse(local, pattern)
        if time_of_day and not has_time.all():  # a bare date among times is midnight
            parsed = parsed.fill_null(_parse(local.set(has_time, None), day))
        times = parsed.to_numpy()
        if zone:
            times, pattern = instants_or_days(times, times + _offset_changes(text)), pattern + zone[0]
        yield ParsedDates(times, pattern)


def utc_offset(label: str) -> np.timedelta64 | None:
    zone = re.search(_OFFSET, label) if ":" in label else None
    if not zone:
        return None
    sign, hours, minutes = zone.groups("0")
    return np.timedelta64(int(sign + hours) * 60 + int(sign + minutes), "m")


def _offset_changes(text: pl.Series) -> Array:
    """From each label's UTC offset to that of the last, and NaT for a label that has none."""
    zones = text.str.extract(_OFFSET, 0).fill_null("")
    distinct = zones.unique(maintain_order=True)
    codes = zones.cast(pl.Enum(distinct)).to_physical().to_numpy()
    offsets = np.array([utc_offset(f":{zone}") for zone in distinct], "m8[m]")[codes]
    return np.asarray(offsets[-1] - offsets)


def _patterns(sample: str) -> list[tuple[str, str]]:
    """The patterns of a day and of a time of day that are worth trying for labels like this one."""
    if sample.isdigit():
        return [("%Y%m%d", "")] if len(sample) == 8 else [("%Y%m", "")]
    if re.fullmatch(r"\d{8}T\d{6}", sample):
        return [("%Y%m%dT%H%M%S", "")]
    if ":" not in sample:
        return [(day, "") for day in (*_DAYS, *_WEEKS, *_MONTHS, *_QUARTERS, *_YEARLESS)]
    separator = "T" if re.search(r"\dT\d", sample) else " "
    with_dates = [(day, separator + time) for day in _DAYS for time in _TIMES_OF_DAY]
    return with_dates + [("", time) for time in _TIMES_OF_DAY]


def _parse(text: pl.Series, pattern: str) -> pl.Series:
    """The times, with null where a label does not fit. What a whole date lacks is filled in."""
    if "%q" in pattern:  # a quarter becomes its first month
        letter = pattern[pattern.index("%q") - 1]
        text = text.str.replace_many([letter + q for q in "1234"], [letter + m for m in _QUARTER_STARTS])
        pattern = pattern.replace("%q", "%m")
    if "%V" in pattern:
        text, pattern = text + "-1", pattern + "-%u"
    elif pattern in _YEARLESS:
        text, pattern = "2000 " + text, "%Y " + pattern
    elif "%d" not in pattern:
        filler, fields = ("01 ", "%d ") if "%y" in pattern.lower() else ("2000-01-01 ", "%Y-%m-%d ")
        text, pattern = filler + text, fields + pattern
    times = text.str.to_datetime(pattern, time_unit="us", strict=False, cache=False)
    return times.set(times < datetime(1000, 1, 1), None)  # polars would take 24 for a year of four digits


@dataclass(frozen=True)
class Timeline:
    """Dates that pick the steps of a lag, as in `x[date[i]]`. They may come in any order, skip and repeat.

    Position 1 is the earliest date, and the step is the longest that reaches them all.
    """

    name: str
    grid: RegularSteps
    dates: ParsedDates
    positions: dict[str, int]  # of each label

    def position(self, date: str) -> int | None:
        """Of a date in a subscript, written like the labels or unambiguously. None if it is no date."""
        if date.isdecimal() and len(date) < len("20240131") and self.dates.pattern != "%Y%m":
            return None
        fits = [parsed for parsed in parse_dates(np.array([date], object)) if not np.isnat(parsed.times[0])]
        fits = [parsed for parsed in fits if parsed.pattern == self.dates.pattern] or fits
        if len({parsed.times[0] for parsed in fits}) != 1:
            return None
        times, ours, theirs = fits[0].times, utc_offset(self.dates.pattern), utc_offset(date)
        if ours is not None and theirs is not None:  # the same instant, or else the same local time
            times = np.append(times + ours - theirs, times)
        k = self.grid.locate(times)
        on_step = self.grid.at(k) == times
        if not on_step.any():
            raise DataError(f"{date} is not on the step of {self.grid} that the dates in {self.name} keep to")
        return int(k[on_step][0]) + 1

    def values(self, positions: range) -> Array:
        return self.grid.at(np.arange(positions.start, positions.stop) - 1)

    def names(self, positions: range) -> list[str]:
        return self.dates.format(self.values(positions))


def timeline(name: str, labels: Sequence[str], later: Sequence[str] = ()) -> Timeline | None:
    """None if the labels are not all dates. The `later` ones must lie on the steps that the others set."""
    every, candidates = [*labels, *later], []
    for dates in parse_dates(np.array(every, object)):
        if not np.isnat(dates.times).any():
            steps = covering_steps(np.unique(dates.times[: len(labels)]))
            positions = dict(zip(every, (steps.locate(dates.times) + 1).tolist(), strict=True))
            candidates.append(Timeline(name, steps, dates, positions))
    if not candidates:
        return None
    best, *others = candidates
    if any(other.positions != best.positions for other in others):
        cause = f"the dates in {name}, such as {labels[0]}, can be read day first or month first"
        raise DataError(cause, fix="write each date as year-month-day, such as 2024-01-31")
    steps, times = best.grid, best.dates.times
    off_step = np.flatnonzero(steps.at(steps.locate(times)) != times)
    if len(off_step):
        raise DataError(f"{name} holds {every[off_step[0]]}, which is not on the data's step of {steps}")
    return best
