"""Axes before they have sizes, the subscripts that run along them, and the kin that they fall into."""

from __future__ import annotations

from dataclasses import dataclass, field

from gaussdsl.language import Expr, Loop, Statement
from gaussdsl.language import expressions as ex

RANKS = ("a single number", "a vector", "a matrix")


@dataclass(eq=False)
class Dim:
    """One axis of one thing: a name's, a column's (`column` is set), a literal's, or an index."""

    name: str | None = None
    axis: int = 0
    column: bool = False
    length: int | Expr | tuple[Dim, ...] | None = None  # if the text fixes it; a tuple adds up blocks


Shape = tuple[Dim, ...]


@dataclass(frozen=True)
class Use:
    """A subscript, with the reductions around it. `dim` is the axis that it runs along."""

    statement: Statement
    loops: tuple[Loop, ...]
    dim: Dim
    subscript: Expr | None  # None when the whole axis is read


@dataclass(eq=False)
class IndexSet:
    """Axes that an index or an operation ties together, and so have the same labels."""

    dims: list[Dim] = field(default_factory=list)
    reads: list[Expr] = field(default_factory=list)  # subscripts that pick elements: lookups and literals
    written: list[Expr] = field(default_factory=list)  # literal subscripts on the left
    literals: list[ex.Vector] = field(default_factory=list)  # labelled vectors
    lagged: bool = False
    ranged: bool = False  # a statement defines it with a `for`


def rank_words(rank: int) -> str:
    return RANKS[rank] if rank < len(RANKS) else f"an array of {rank} axes"
