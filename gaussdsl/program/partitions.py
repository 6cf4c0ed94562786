"""How a statement is written in parts: a joint normal in blocks, and a chain in steps."""

from typing import NamedTuple

from gaussdsl.language import Draw, Expr, Index, Statement
from gaussdsl.language import expressions as ex


class BlockMatrix(NamedTuple):
    """`k * [[A, B], [B.T, C]]`: the rows of blocks, and the scalar factors from the innermost out."""

    rows: list[tuple[Expr, ...]]
    factors: tuple[Expr, ...] = ()


def mean_blocks(draw: Draw) -> tuple[Expr, ...] | None:
    """The `m1` and `m2` of `[a, b] ~ N([m1, m2], S)`, if the mean is written so."""
    mean = draw.params["mean"]
    return mean.items if isinstance(mean, ex.Vector) else None


def written_precision(draw: Draw) -> Expr | None:
    """The `L` of `N(m, prec=L)` or `N(m, inv(L))`."""
    var = draw.params["var"]
    return var.argument if isinstance(var, ex.Call) and var.function == "inv" else None


def matrix_blocks(node: Expr) -> BlockMatrix | None:
    """The blocks of a matrix, if it is written in blocks."""
    match node:
        case ex.Vector(items=rows) if all(isinstance(row, ex.Vector) for row in rows):
            return BlockMatrix([tuple(row.children()) for row in rows])
        case ex.Binary(op="*", left=factor, right=right) if not factor.rank:
            inner = matrix_blocks(right)
            return inner and BlockMatrix(inner.rows, (*inner.factors, factor))
    return None


def has_blocks(statement: Statement) -> bool:
    """Whether it has several targets, or an argument that is a list of arrays."""
    lists = (node for node in statement.operands if isinstance(node, ex.Vector))
    return len(statement.targets) > 1 or any(node.items[0].rank for node in lists)


def single_step(statement: Statement) -> Expr | None:
    """The `1` of `x[j, 1] ~ ...`: the target's last subscript, unless that is an index."""
    subscripts = statement.targets[0].subscripts
    return subscripts[-1] if subscripts and not isinstance(subscripts[-1], Index) else None
