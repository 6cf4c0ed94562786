"""Index sets, which are the dimensions that go together, and the subscripts that run along dimensions."""

from dataclasses import dataclass, field

from gaussdsl.language import Dim, Expr, Loop, Ref, Statement
from gaussdsl.language import expressions as ex

RANKS = ("a single number", "a vector", "a matrix")


@dataclass(frozen=True)
class Use:
    """A subscript, with the reductions around it. `dim` is the dimension that it runs along."""

    statement: Statement
    loops: tuple[Loop, ...]
    dim: Dim
    subscript: Expr | None  # None when the whole dimension is read


@dataclass(eq=False)
class IndexSet:
    """Dimensions that an index or an operation ties together, and that so have the same labels."""

    dims: list[Dim] = field(default_factory=list)
    reads: list[Expr] = field(default_factory=list)  # subscripts that pick elements: lookups and literals
    written: list[Expr] = field(default_factory=list)  # literal subscripts on the left
    literals: list[ex.Vector] = field(default_factory=list)  # labelled vectors
    lagged: bool = False
    ranged: bool = False  # a statement defines it with a `for`

    @property
    def lookups(self) -> list[Ref]:
        """The references whose values pick its elements, as `g[i]` does in `u[g[i]]`."""
        return [node for node in self.reads if isinstance(node, Ref)]

    def absorb(self, other: "IndexSet") -> None:
        self.reads += other.reads
        self.written += other.written
        self.literals += other.literals
        self.lagged |= other.lagged
        self.ranged |= other.ranged


def rank_words(rank: int) -> str:
    return RANKS[rank] if rank < len(RANKS) else f"an array of {rank} axes"
