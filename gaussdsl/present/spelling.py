"""Text for a standard output that is not Unicode, such as a pipe on Windows."""

import re
import sys
import unicodedata
from typing import TextIO

LONE_GREEK = re.compile("(?<![Ά-ώ])[Α-ΡΣ-Ωα-ω](?![Ά-ώ])")  # a symbol, and not a letter of a Greek word
EXCERPT = re.compile(r"^(.*)\n( +)(\^+)$", re.MULTILINE)  # a line of a model, and the carets under it
SIGNS = str.maketrans(
    {"−": "-", "…": "..", "′": "'", "≠": "!=", "≤": "<=", "≥": ">=", "≈": "~=", "∝": "propto", "∞": "inf"}
    | {"∼": "~", "×": "*", "·": "*", "²": "^2", "“": '"', "”": '"'}
    | dict(zip("₀₁₂₃₄₅₆₇₈₉", "0123456789", strict=True))
)


def is_encodable(text: str, stream: TextIO | None = None) -> bool:
    """Whether the stream, by default standard output, has all these characters."""
    try:
        text.encode(getattr(stream or sys.stdout, "encoding", None) or "utf-8")
    except UnicodeEncodeError:
        return False
    return True


def spelt(text: str) -> str:
    """With Greek symbols and mathematical signs in ASCII: `σ² ≤ 1` is `sigma^2 <= 1`."""
    return LONE_GREEK.sub(_greek_name, text).translate(SIGNS)


def legible(text: str, stream: TextIO | None = None) -> str:
    """As it is if the stream can take it, and else spelt out."""
    return text if is_encodable(text, stream) else spelt(EXCERPT.sub(_carets_moved, text))


def _carets_moved(excerpt: re.Match[str]) -> str:
    """To where their words will be once the line above is spelt out."""
    line, indent, carets = excerpt.groups()
    start, end = (len(spelt(line[:k])) for k in (len(indent), len(indent + carets)))
    return f"{line}\n{' ' * start}{'^' * max(1, end - start)}"


def _greek_name(letter: re.Match[str]) -> str:
    name = unicodedata.name(letter[0]).split()[-1].replace("LAMDA", "LAMBDA")
    return name.capitalize() if letter[0].isupper() else name.lower()
