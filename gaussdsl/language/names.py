"""How a name is written, for messages whose advice can be copied as it stands."""

import re
from collections.abc import Collection, Iterable
from keyword import iskeyword

from gaussdsl.errors import did_you_mean, worded

RESERVED = ("observe", "infer", "fit", "for", "in", "NA")

# What a column is often called: yrs.since.phd, sepal length (cm), cost$ or 2019_sales.
_WORD = rf"(?!(?:{'|'.join(RESERVED)})\b(?!\.))[\w.$%&?]+"
_COLUMN = re.compile(rf"(?<![\w.$%&?]){_WORD}(?: {_WORD})*(?: ?\([\w%$/]+\))?")
_NUMBERS = re.compile(r"(?:[\W\d]|(?<=[\d.])[eE])*")
_SQUARE = re.compile(r"(s|sigma|tau|omega|σ|τ|ω)2(?:_[^\W_]+)?")


def written(name: str) -> str:
    """In backticks, if a model needs them."""
    return name if name.isidentifier() and name not in RESERVED else f"`{name}`"


def is_square(name: str, siblings: Collection[str]) -> bool:
    """Whether a name such as `sigma2` is read as a square. Beside a `sigma1` it is not."""
    found = _SQUARE.fullmatch(name)
    return found is not None and f"{found[1]}1" not in siblings


def nearest(name: str, known: Iterable[str]) -> str | None:
    """A fix that offers the known name nearest to a misspelt one, as a model writes it."""
    return did_you_mean(name, known, written)


def as_one_name(text: str) -> str:
    return f"if this is one name, write it in backticks: `{text}`"


def backticks_hint(text: str, at: int) -> str | None:
    """Advice for a fault at this character, if it lies within what may be the name of a column."""
    for found in _COLUMN.finditer(text, text.rfind("\n", 0, at) + 1):
        if found.start() <= at < found.end() and written(found[0]) != found[0]:
            is_name = not _NUMBERS.fullmatch(found[0])
            return as_one_name(found[0]) if is_name else None
    return None


def passing(name: str, value: object = "...") -> str:
    """How the interface in use gives a name its value."""
    setting = f"{written(name)}={value}"
    is_keyword_argument = name.isidentifier() and not iskeyword(name)
    return worded(
        f"--set '{setting}'" if "`" in setting else f"--set {setting}",
        f"{name}={value}" if is_keyword_argument else f"**{{{name!r}: {value}}}",
    )
