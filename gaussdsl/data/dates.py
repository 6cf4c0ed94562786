"""Labels as dates and times."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

import numpy as np
import polars as pl

from gaussdsl.arrays import Array
from gaussdsl.data.steps import on_one_clock

_DAYS = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d.%m.%y"),
    *(
        mark.join([*order, year])
        for year in ("%Y", "%y")
        for mark in "/-"
        for order in (["%d", "%m"], ["%m", "%d"])
    ),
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
_CLOCKS = ("%H:%M", "%H:%M:%S%.f", "%I:%M %p", "%I:%M:%S %p")
_OFFSET = r"(?:Z| UTC| GMT| ?([+-])(\d\d):?(\d\d)?)$"


@dataclass(frozen=True)
class Dates:
    """One way to read some labels: their times, and how to write another like them."""

    times: Array  # datetime64[us]
    pattern: str  # for strftime

    def written(self, times: Array) -> list[str]:
        return pl.Series(times).dt.strftime(self.pattern).to_list()


def readings(names: Array) -> Iterator[Dates]:
    """Each way to read the labels that suits the first, middle or last. Those it does not suit are NaT.

    01/02/2024 has two readings. Times with a UTC offset are given in that of the last.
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
        wall = times.to_numpy()
        if zone:
            yield Dates(on_one_clock(wall, wall + _shifts(text)), day + clock + zone[0])
        else:
            yield Dates(wall, day + clock)


def utc_offset(label: str) -> np.timedelta64 | None:
    if not (zone := re.search(_OFFSET, label) if ":" in label else None):
        return None
    sign, hours, minutes = zone.groups("0")
    return np.timedelta64(int(sign + hours) * 60 + int(sign + minutes), "m")


def _shifts(text: pl.Series) -> Array:
    """From each label's UTC offset to that of the last, and NaT for a label that has none."""
    zones = text.str.extract(_OFFSET, 0).fill_null("")
    distinct = zones.unique(maintain_order=True)
    offsets = np.array([utc_offset(f":{zone}") for zone in distinct], "m8[m]")
    east = offsets[zones.cast(pl.Enum(distinct)).to_physical().to_numpy()]
    return np.asarray(east[-1] - east)


def _patterns(sample: str) -> list[tuple[str, str]]:
    if sample.isdigit():
        return [("%Y%m%d", "")] if len(sample) == 8 else [("%Y%m", "")]
    if re.fullmatch(r"\d{8}T\d{6}", sample):
        return [("%Y%m%dT%H%M%S", "")]
    if ":" not in sample:
        return [(day, "") for day in (*_DAYS, *_WEEKS, *_MONTHS, *_QUARTERS, *_YEARLESS)]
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
    elif pattern in _YEARLESS:
        text, pattern = "2000 " + text, "%Y " + pattern
    elif "%d" not in pattern:
        filler, fields = ("01 ", "%d ") if "%y" in pattern.lower() else ("2000-01-01 ", "%Y-%m-%d ")
        text, pattern = filler + text, fields + pattern
    times = text.str.to_datetime(pattern, time_unit="us", strict=False, cache=False)
    return times.set(times < datetime(1000, 1, 1), None)  # polars would take 24 for a year of four digits
