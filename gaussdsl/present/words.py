"""Numbers and labels as a person reads them."""

import math
import re
from collections.abc import Mapping

from gaussdsl.errors import listed

ABSENT = "none"
UNPRINTABLE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def number(value: float, digits: int = 4) -> str:
    """To so many significant digits, and a whole number in full."""
    if not math.isfinite(value):
        return ABSENT if math.isnan(value) else "infinite" if value > 0 else "-infinite"
    if 10 ** (digits - 1) <= abs(value) < 1e12:
        return f"{value:.0f}"
    return f"{value + 0.0:.{digits}g}"


def beside(value: float, spread: float) -> str:
    """To the place of the third significant digit of its `spread`."""
    if not (math.isfinite(value) and 0 < spread < math.inf):
        return number(value, 6)
    place = math.floor(math.log10(spread) + 1e-3) - 2
    size = math.floor(math.log10(max(abs(value), spread)) + 1e-3)
    if place < size - 14:
        return number(value, 15)
    if -5 < size < 12:
        return f"{value:z.{max(0, -place)}f}"
    if abs(value) < spread / 1000:
        return "0"
    return f"{value:.{max(0, math.floor(math.log10(abs(value))) - place)}e}"


def probability(p: float) -> str:
    """With the digits that tell it from 0 and from 1."""
    if 0.999 < p < 1:
        return f"{p:.{min(16, 1 - math.floor(math.log10(1 - p)))}f}"
    return number(p)


def percent(share: float) -> str:
    return f"{100 * share:.12g}%"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def observed(counts: Mapping[str, int], missing: Mapping[str, int] | None = None, dropped: int = 0) -> str:
    """`Observed: 340 values of mass (2 missing, 3 rows dropped).`"""
    notes = {name: [f"{count:,} missing"] for name, count in (missing or {}).items()}
    if dropped:
        notes.setdefault(list(counts)[-1], []).append(f"{counted(dropped, 'row')} dropped")
    each = (
        f"{counted(count, 'value')} of {name}" + (f" ({', '.join(notes[name])})" if name in notes else "")
        for name, count in counts.items()
    )
    return f"Observed: {listed(each)}."


def printable(text: str) -> str:
    """With each character that could steer a terminal, except a line feed, written as its escape."""
    return UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n")


def trimmed(text: str) -> str:
    """A number without the zeros that end its fraction."""
    return re.sub(r"\.0*$|(\.\d*?[1-9])0+$", r"\1", text)
