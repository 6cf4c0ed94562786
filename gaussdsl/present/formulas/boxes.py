"""What a formula is made of once its terms are in order. Each printer turns these into its own marks."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, TypeGuard


@dataclass(frozen=True)
class Atom:
    """A `word` is upright text. An `operator` has space on each side, and a `sign` none."""

    text: str
    style: Literal["letter", "word", "number", "operator", "sign", "space", "comma"]


@dataclass(frozen=True)
class Row:
    """An `open_ended` one, such as `Σ x` or `log x`, would take in a factor that came after it."""

    items: tuple["Box", ...]
    open_ended: bool = False


@dataclass(frozen=True)
class Fenced:
    """A `soft` fence is needed only on one line of text, as round a numerator."""

    body: "Box"
    marks: str = "()"
    soft: bool = False


@dataclass(frozen=True)
class Fraction:
    above: "Box"
    below: "Box"


@dataclass(frozen=True)
class Scripts:
    """A body with a subscript, a superscript or both."""

    body: "Box"
    below: "Box | None" = None
    above: "Box | None" = None
    tag: "Box | None" = None  # a subscript that is part of the name

    @property
    def under(self) -> "Box | None":
        parts = list(filter(None, [self.tag, self.below]))
        return joined(parts, TIGHT_COMMA) if parts else None


@dataclass(frozen=True)
class Accent:
    body: "Box"
    mark: str  # "bar", "hat" or "tilde"


@dataclass(frozen=True)
class Root:
    body: "Box"


@dataclass(frozen=True)
class Big:
    """A sum, product or maximum sign. A `whole` range goes without saying on one line of text."""

    sign: str
    index: "Box"
    low: "Box"
    high: "Box"
    whole: bool


@dataclass(frozen=True)
class Grid:
    rows: tuple[tuple["Box", ...], ...]


Box = Atom | Row | Fenced | Fraction | Scripts | Accent | Root | Big | Grid
SPACE, COMMA, TIGHT_COMMA = Atom(" ", "space"), Atom(",", "comma"), Atom(",", "sign")
MINUS = Atom("−", "sign")


def row(*items: Box) -> Box:
    return items[0] if len(items) == 1 else Row(items)


def joined(items: Iterable[Box], between: Box) -> Box:
    parts = [part for item in items for part in (between, item)]
    return row(*parts[1:])


def is_operator(box: Box) -> TypeGuard[Atom]:
    return isinstance(box, Atom) and box.style == "operator"


# What decides whether a box needs brackets beside others


def side_by_side(box: Box) -> list[Box]:
    """All that stands on its line, outside any bracket and any open-ended row."""
    if not isinstance(box, Row) or box.open_ended:
        return [box]
    return [part for item in box.items for part in side_by_side(item)]


def has_sign(box: Box) -> bool:
    return any(is_operator(part) or part == MINUS for part in side_by_side(box))


def has_fraction(box: Box) -> bool:
    return any(isinstance(part, Fraction) for part in side_by_side(box))


def is_open_ended(box: Box) -> bool:
    if isinstance(box, Fenced) and box.soft:
        return is_open_ended(box.body)
    return isinstance(box, Row) and (box.open_ended or is_open_ended(box.items[-1]))


def is_number(box: Box) -> bool:
    return isinstance(box, Atom) and box.style == "number"
