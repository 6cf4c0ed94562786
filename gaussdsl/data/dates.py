"""Labels as dates and times."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

import polars as pl

from gaussdsl.arrays import Array

_DAYS = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d.%m.%y"),
    *(
        mark.join([*order, year])
        for year in ("%Y", "%y")
        for mark in "/-"
        for order in (["%d", "%m"], ["%m", "%d"])
    ),
    *("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%B %d, %Y", "%b %d %Y", "%B %d %Y"),
)
_MONTHS = ("%Y-%m", "%Y/%m", "%YM%m", "%m/%Y", "%m-%Y", "%b %Y", "%B %Y", "%b-%Y", "%b-%y", "%Y %b", "%Y-%b")
_WEEKS = ("%G-W%V", "%GW%V")
_QUARTERS = ("%YQ%q", "%Y-Q%q", "%Y Q%q", "%Yq%q", "Q%q %Y", "Q%q-%Y")
_CLOCKS = ("%H:%M", "%H:%M:%S%.f", "%I:%M %p", "%I:%M:%S %p")
_OFFSET = r"(?:Z| UTC| ?([+-])(\d\d):?(\d\d)?)$"


@dataclass(frozen=True)
class Dates:
    """One way to read some labels: their times, and how to write another like them."""

    times: Array  # datetime64[us]
    pattern: str  # for strftime

    def written(self, times: Array) -> list[str]:
        return pl.Series(times).dt.strftime(self.pattern).to_list()


def readings(names: Array) -> Iterator[Dates]:
    """Each way to read the labels that suits the first, middle or last. Those it does not suit are NaT.

    01/02/2024 has two readings. So have times with a UTC offset: by the clock on the wall, and as instants.
    """
    text = pl.Series(names.tolist(), dtype=pl.String)
    zone = re.search(_OFFSET, text[-1]) if ":" in text[-1] else None
    local = text.str.replace(_OFFSET, "") if zone else text
    timed = local.str.contains(":", literal=True)
    some = local.filter(timed) if timed.any() else local
    sample = some[[0, len(some) // 2, len(some) - 1]]
    for day, clock in _patterns(sample[1]):
        if _parsed(sample, day + clock).null_count() == len(sample):
            continue
        times = _parsed(local, day + clock)
        if not timed.all() and clock:  # midnight goes without saying
            times = times.fill_null(_parsed(local.zip_with(~timed, local.clear(len(local))), day))
        dates = Dates(times.to_numpy(), day + clock + (zone[0] if zone else ""))
        yield dates
        if zone:
            sign, hours, minutes = text.str.extract_groups(_OFFSET).struct.unnest()
            east = ((sign + hours).cast(int) * 60).fill_null(0) + (sign + minutes).cast(int).fill_null(0)
            yield Dates(dates.times + (east[-1] - east).to_numpy().astype("m8[m]"), dates.pattern)


def _patterns(sample: str) -> list[tuple[str, str]]:
    if sample.isdigit():
        return [("%Y%m%d", "")] if len(sample) == 8 else [("%Y%m", "")]
    if ":" not in sample:
        return [(day, "") for day in (*_DAYS, *_WEEKS, *_MONTHS, *_QUARTERS)]
    joint = "T" if re.search(r"\dT\d", sample) else " "
    return [(day, joint + clock) for day in _DAYS for clock in _CLOCKS] + [("", clock) for clock in _CLOCKS]


def _parsed(text: pl.Series, pattern: str) -> pl.Series:
    """The times, with null for a label that is not written so."""
    if "%q" in pattern:
        before, after = pattern.split("%q")
        text = text.str.replace_many(
            [before[-1] + q for q in "1234"], [before[-1] + m for m in ("01", "04", "07", "10")]
        )
        pattern = f"{before}%m{after}"
    if "%V" in pattern:
        text, pattern = text + "-1", pattern + "-%u"
    elif "%d" not in pattern:
        filler, fields = ("01 ", "%d ") if "%y" in pattern.lower() else ("2000-01-01 ", "%Y-%m-%d ")
        text, pattern = filler + text, fields + pattern
    times = text.str.to_datetime(pattern, time_unit="us", strict=False, cache=False)
    return times.set(times < datetime(1000, 1, 1), None)  # polars would take 24 for a year of four digits
