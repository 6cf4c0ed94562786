"""Numbers, counts and labels as a person reads them, in the characters that their terminal has."""

import math
import re
import sys
import unicodedata
from collections.abc import Mapping
from typing import TextIO

from gaussdsl.errors import listed, worded

ABSENT = "none"  # stands for NaN
FLOAT_DIGITS = 15  # significant digits that a float always holds
LOG_SLACK = 1e-3  # in log10, so that 0.999 is given the digits of 1
LEAST_EXPONENT = -300  # a power of 10 below this is near the end of floating point
UNPRINTABLE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
LONE_GREEK = re.compile("(?<![Ά-ώ])[Α-ΡΣ-Ωα-ω](?![Ά-ώ])")  # a symbol, and not a letter of a Greek word
EXCERPT = re.compile(r"^(.*)\n( +)(\^+)$", re.MULTILINE)  # a line of a model, and the carets under it
ROOT = re.compile(r"(\d?)√(\d*)")  # with the end of its multiplier, and its number unless brackets follow
SIGNS = str.maketrans(
    {"−": "-", "…": "..", "′": "'", "≠": "!=", "≤": "<=", "≥": ">=", "≈": "~=", "∝": "propto", "∞": "inf"}
    | {"∼": "~", "∫": "int", "∂": "d", "∗": "star", "×": "*", "·": "*", "²": "^2", "“": '"', "”": '"'}
    | dict(zip("₀₁₂₃₄₅₆₇₈₉", "0123456789", strict=True))
)


def number(value: float, digits: int = 4) -> str:
    """To so many significant digits, and a whole number in full."""
    if math.isnan(value):
        return ABSENT
    if math.isinf(value):
        return "infinite" if value > 0 else "-infinite"
    if 10 ** (digits - 1) <= abs(value) < 1e12:
        return f"{value:.0f}"
    return f"{value:z.{digits}g}"


def rounded(value: float, scale: float) -> str:
    """Rounded at the third significant digit of `scale`, which is usually its standard deviation."""
    if not (math.isfinite(value) and 0 < scale < math.inf):
        return number(value, 6)
    last_place = math.floor(math.log10(scale) + LOG_SLACK) - 2
    first_place = math.floor(math.log10(max(abs(value), scale)) + LOG_SLACK)
    if first_place - last_place >= FLOAT_DIGITS:
        return number(value, FLOAT_DIGITS)
    if -5 < first_place < 12:  # short enough to need no exponent
        return f"{value:z.{max(0, -last_place)}f}"
    if abs(value) < scale / 1000:
        return "0"
    decimals = max(0, math.floor(math.log10(abs(value))) - last_place)
    return f"{value:.{decimals}e}"


def exponential(log: float) -> str:
    """exp(log), even where a float would be 0."""
    exponent = math.floor(log / math.log(10))
    if exponent > LEAST_EXPONENT:
        return number(math.exp(log))
    return f"{math.exp(log - exponent * math.log(10)):.3g}e{exponent}"


def three_decimals(value: float) -> str:
    return rounded(value, 0.1)


def probability(p: float) -> str:
    """With the digits that tell it from 0 and from 1."""
    if 0.999 < p < 1:
        return f"{p:.{min(16, 1 - math.floor(math.log10(1 - p)))}f}"
    return number(p)


def percent(share: float) -> str:
    return f"{100 * share:.12g}%"


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def observed_sentence(
    counts: Mapping[str, int], missing: Mapping[str, int] | None = None, dropped: int = 0
) -> str:
    """`Observed: 340 values of mass (2 missing, 3 rows dropped).`"""
    notes = {name: [f"{count:,} missing"] for name, count in (missing or {}).items()}
    if dropped:
        notes.setdefault(list(counts)[-1], []).append(f"{counted(dropped, 'row')} dropped")
    phrases = (
        f"{counted(count, 'value')} of {name}" + (f" ({', '.join(notes[name])})" if name in notes else "")
        for name, count in counts.items()
    )
    return f"Observed: {listed(phrases)}."


def left_out_hint() -> str:
    return f"For what is left out, use {worded('--format csv or --format json', 'to_pandas()')}."


def every_row_hint() -> str:
    return f"To see every row, use {worded('--all or --format csv', 'to_pandas()')}."


def printable(text: str) -> str:
    """With each character that could steer a terminal, except a line feed, written as its escape."""
    return UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n")


def is_encodable(text: str, stream: TextIO | None = None) -> bool:
    """Whether the stream, by default standard output, has all these characters."""
    try:
        text.encode(getattr(stream or sys.stdout, "encoding", None) or "utf-8")
    except UnicodeEncodeError:
        return False
    return True


def spelt(text: str) -> str:
    """With Greek symbols and mathematical signs in ASCII: `σ² ≤ 1` is `sigma^2 <= 1`."""
    return LONE_GREEK.sub(_greek_name, ROOT.sub(_root_call, text)).translate(SIGNS)


def legible(text: str, stream: TextIO | None = None) -> str:
    """As it is if the stream can take it, and else spelt out."""
    return text if is_encodable(text, stream) else spelt(EXCERPT.sub(_carets_moved, text))


def _carets_moved(excerpt: re.Match[str]) -> str:
    """To where their words will be once the line above is spelt out."""
    line, indent, carets = excerpt.groups()
    start, end = (len(spelt(line[:k])) for k in (len(indent), len(indent + carets)))
    return f"{line}\n{' ' * start}{'^' * max(1, end - start)}"


def _root_call(root: re.Match[str]) -> str:
    times, number = root.groups()
    return f"{times and times + '*'}sqrt{number and f'({number})'}"


def _greek_name(letter: re.Match[str]) -> str:
    name = unicodedata.name(letter[0]).split()[-1].replace("LAMDA", "LAMBDA")
    return name.capitalize() if letter[0].isupper() else name.lower()
