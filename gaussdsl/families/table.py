"""The conjugate table in words, found by running each record's own formulas on text."""

from dataclasses import dataclass
from typing import NamedTuple

from gaussdsl.families.ops import Formula
from gaussdsl.families.pairs import PAIRS
from gaussdsl.families.records import Pair, Statistic

SUM, PRODUCT, POWER, ATOM = range(4)  # levels of precedence


class PairDescription(NamedTuple):
    prior: str
    child: str
    posterior: str
    predictive: str


def _operator(sign: str, level: int) -> tuple[Formula, Formula]:
    """An operator's method and its reflection, such as `__add__` and `__radd__`."""

    def apply(left: object, right: object) -> "_Text":
        first, second = _text(left).within(level + (level == POWER)), _text(right).within(level + 1)
        return _Text(f"{first}{sign}{second}", level)

    return apply, lambda right, left: apply(left, right)


@dataclass
class _Text:
    """An expression of the language, and how tightly it binds."""

    words: str
    level: int = ATOM

    __add__, __radd__ = _operator(" + ", SUM)
    __sub__, __rsub__ = _operator(" - ", SUM)
    __mul__, __rmul__ = _operator("*", PRODUCT)
    __truediv__, __rtruediv__ = _operator("/", PRODUCT)
    __pow__, __rpow__ = _operator("^", POWER)

    def within(self, level: int) -> str:
        return self.words if self.level >= level else f"({self.words})"


def _text(value: object) -> _Text:
    return value if isinstance(value, _Text) else _Text(str(value))


class _Words:
    """The operations on text: each is written as a call."""

    value = staticmethod(_text)

    def __getattr__(self, name: str) -> Formula:
        shown = {"maximum": "max"}.get(name, name)
        return lambda *args: _Text(f"{shown}({', '.join(_text(arg).words for arg in args)})")

    def each(self, x: _Text, rank: int = 1) -> _Text:
        return x

    def one_hot(self, y: _Text, size: object) -> _Text:
        return _Text(f"{y.words} == category", SUM)


def _totalled(term: _Text, total: Statistic) -> _Text:
    counts = {"1": _Text("len(y)"), "1/2": _Text("len(y)/2", PRODUCT)}
    return counts.get(term.words) or _Text(f"{total.combine}({term.words})")


def _row(pair: Pair) -> PairDescription:
    ops, y, c = _Words(), _Text("y"), _Text("c")
    prior = {name: _Text(name) for name in pair.prior.names}
    other = {name: _Text("k" if name in prior else name) for name in pair.others}
    totals = tuple(map(_totalled, pair.statistics(ops, y, c, **other), pair.conjugacy.totals))
    family, posterior = pair.conjugacy.update(ops, prior, totals)
    predictive, _ = pair.predictive(ops, posterior, c, **other)
    update = ", ".join(posterior[name].words for name in family.names)
    return PairDescription(repr(pair.prior), pair.written, f"{family.name}({update})", predictive.name)


def table() -> list[PairDescription]:
    """One row for each pair, with theta the unknown, y the observations and c a known multiplier."""
    return [_row(pair) for pair in PAIRS]
