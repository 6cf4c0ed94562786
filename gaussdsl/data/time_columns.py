"""Which columns may hold dates or times, going by their names and their first cells."""

import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import islice

from gaussdsl.data.cells import MISSING, label

SAMPLE = 20  # the cells at the top of a column that are looked at
_VOTES = 3  # of those, the filled cells whose majority decides
_LONGEST_DATE = 50  # characters, which also bounds the time that the pattern takes
YEARS = range(1800, 2101)  # integers that may be years, whatever their column is called
COMPACT_DATE = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])?")  # 202401 or 20240131
COMPACT_TIME = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d[0-2]\d([0-5]\d){0,2}")  # 202401310630
MONTH_NAME = (
    r"\b(Jan(uary)?|Feb(ruary)?|Mar(ch)?|Apr(il)?|May|June?|July?|Aug(ust)?|(Sept?|Oct|Nov|Dec)(.m?ber)?)\b"
)

_UNITS = {
    "year": "year yr yyyy jahr année annee año ano anno jaar",
    "quarter": "quarter qtr quartal trimestre",
    "month": "month mm mon mo mnth monat mois mes mese maand",
    "week": "week wk woche semaine semana",
    "day": "day dd doy tag jour día dia",
    "hour": "hour hr stunde heure hora",
    "minute": "minute",
    "period": "period periode half semester",
    "step": "t time step date datetime timestamp ts epoch ds datum zeit fecha",
}
_UNIT_OF = {word: unit for unit, words in _UNITS.items() for word in words.split()}
_FILLER_WORDS = ("num", "number", "no", "nr", "name")  # week_number is a week
_DATE_SHAPE = re.compile(
    r"\d{4}([-/M_年]\d\d?|\.\d\d?\.\d\d?|\d{4}T\d{6})(\D.*)?"  # 2024-01, 2024/01/31 06:30
    r"|\d\d?([-/.]\d\d?[-/.]\d\d|[-/]\d{4}$|:\d\d|[A-Z]{3}\d{4}$).*"  # 31.01.2024, 01/2024, 06:30
    r"|[01]\d\.(19|20)\d\d"  # 01.2024
    r"|\d{4}[- ]?[WQ]\d\d?|Q\d[- ]\d{4}"  # 2024-W05, 2024Q1, Q1 2024
    r"|\d+ days?,? \d\d?:.*"  # a time since the start
    rf"|(?=.*\d\d).*{MONTH_NAME}.*",
    re.IGNORECASE,
)


@lru_cache(maxsize=1024)
def time_unit(name: str) -> str | None:
    """The unit of time that a column is named for: the year for `fiscal_year`, the day for `DayOfYear`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()
    words = [word for word in re.findall(r"[^\W\d_]+", spaced) if word not in _FILLER_WORDS] or [""]
    noun = words[0] if "of" in words else words[-1]
    unit = _UNIT_OF.get(noun)
    is_other_use = "per" in words or len(noun) < 3 or unit == "step"  # cost_per_year, rain_mm, time_step
    return None if len(words) > 1 and is_other_use else unit


def may_hold_times(name: str, cells: Iterable[object]) -> bool:
    """Whether a column is named for a unit of time, or most of its first filled cells look like dates."""
    if time_unit(name):
        return True
    texts = (text.strip() for text in map(label, islice(cells, SAMPLE)) if text)
    filled = list(islice((text for text in texts if text not in MISSING), _VOTES))
    return 2 * sum(map(_looks_like_date, filled)) > len(filled)


def _looks_like_date(text: str) -> bool:
    if text.isdecimal():
        is_year = len(text) == 4 and int(text) in YEARS
        return is_year or bool(COMPACT_DATE.fullmatch(text) or COMPACT_TIME.fullmatch(text))
    return len(text) < _LONGEST_DATE and bool(_DATE_SHAPE.fullmatch(text))
