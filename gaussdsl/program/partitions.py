"""How a model is written in parts: a joint normal in blocks, a chain in steps, and partial observations."""

from typing import NamedTuple

from gaussdsl.language import Draw, Expr, Graph, Index, Ref, Statement
from gaussdsl.language import expressions as ex
from gaussdsl.program.forms import substituted
from gaussdsl.program.program import Program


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


def matrix_blocks(node: Expr, program: Program) -> BlockMatrix | None:
    """The blocks of a matrix, if it or its definition is written in blocks."""
    match node:
        case Ref() if value := substituted(node, program):
            return matrix_blocks(value, program)
        case ex.Vector(items=rows) if all(isinstance(row, ex.Vector) for row in rows):
            return BlockMatrix([tuple(row.children()) for row in rows])
        case ex.Binary(op="*", left=factor, right=right) if not factor.rank:
            inner = matrix_blocks(right, program)
            return inner and BlockMatrix(inner.rows, (*inner.factors, factor))
    return None


def names_in_blocks(program: Program) -> set[str]:
    """The matrices that stand in the blocks of a larger one."""
    nodes = ex.walk(*(operand for statement in program.statements for operand in statement.operands))
    in_blocks = (node for node in nodes if node.shape and node.shape[0] in program.block_sides)
    written = (node for node in in_blocks if isinstance(node, ex.Vector))
    return {ref.name for ref in ex.references(*written) if ref.rank == 2}


def has_blocks(statement: Statement) -> bool:
    """Whether it has several targets, or an argument that is a list of arrays."""
    lists = (node for node in statement.operands if isinstance(node, ex.Vector))
    return len(statement.targets) > 1 or any(node.items[0].rank for node in lists)


def single_step(statement: Statement) -> Expr | None:
    """The `1` of `x[j, 1] ~ ...`: the target's last subscript, unless that is an index."""
    subscripts = statement.targets[0].subscripts
    return subscripts[-1] if subscripts and not isinstance(subscripts[-1], Index) else None


def observed_positions(graph: Graph, name: str) -> list[int | None]:
    """The k of each `observe x[k] = ...`, or None where k is not a literal.

    There are none if any statement observes more of the variable than a single element.
    """
    positions = []
    for statement in graph.observations_of(name):
        element = statement.quantity
        if statement.indices or not (isinstance(element, Ref) and element.subscripts):
            return []
        position = ex.literal(element.subscripts[0])
        positions.append(None if position is None else int(position))
    return positions


def has_written_na(graph: Graph, name: str) -> bool:
    """Whether the values that the text gives a variable hold an `NA`."""
    values = (each.value for each in graph.observations_of(name) if each.value)
    return any(isinstance(node, ex.Missing) for node in ex.walk(*values))
