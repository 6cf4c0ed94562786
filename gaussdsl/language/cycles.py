"""Cycles that the text proves, found by following references from element to element.

`nu[2] = y[1]; y[t] ~ N(nu[t], 1)` is a cycle of statements, but y[1] reads nu[1], so it is none of elements.
Where only the data can say which element is read, the search stops, and the layout's check takes over.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import networkx as nx

from gaussdsl.errors import ModelError
from gaussdsl.language import expressions as ex
from gaussdsl.language.expressions import Expr, Index, Ref
from gaussdsl.language.statements import Statement

EARLY = range(100)  # the positions from which a lag is followed

Sources = Callable[[Ref], Sequence[Statement]]  # the statements that may define what a reference reads


class StatementElement(NamedTuple):
    """One element of a statement. An index among its subscripts stands for a typical value."""

    statement: Statement
    subscripts: tuple[Expr, ...]


def check_cycles(statements: Sequence[Statement], sources: Sources) -> None:
    """Refuse a cycle among these statements, which are those of recursive names."""
    recursive, reads = set(statements), nx.DiGraph()
    pending = list(map(_typical, statements))
    reads.add_nodes_from(pending)
    while pending:
        reader = pending.pop()
        for read in _surely_read(reader, sources):
            if read.statement in recursive:
                pending += [] if read in reads else [read]
                reads.add_edge(read, reader)
    if nx.is_directed_acyclic_graph(reads):
        return
    cycle = [reader.statement for _, reader in nx.find_cycle(reads)]
    first = min(range(len(cycle)), key=lambda k: cycle[k].span.start)
    path = " -> ".join(s.targets[0].span.text for s in cycle[first:] + cycle[: first + 1])
    fix = "nothing may depend on itself; a recursion reads an earlier element, as in x[t-1]"
    raise ModelError(f"there is a cycle: {path}", cycle[first].span, fix)


def _typical(statement: Statement) -> StatementElement:
    return StatementElement(statement, statement.targets[0].subscripts)


def _surely_read(reader: StatementElement, sources: Sources) -> Iterator[StatementElement]:
    statement, own = reader.statement, reader.statement.targets[0].subscripts
    values = {s.name: value for s, value in zip(own, reader.subscripts, strict=True) if isinstance(s, Index)}
    for ref in statement.references:
        if not ref.subscripts:
            yield from map(_typical, sources(ref))
            continue
        alike = [source for source in sources(ref) if _places(source) == _places(statement)]
        if alike and reader.subscripts == own == ref.subscripts[: len(own)]:
            yield _typical(alike[0])
            continue
        positions = [_position(subscript, values) for subscript in ref.subscripts]
        subscripts = tuple(position for position in positions if position is not None)
        found = sources(Ref(ref.span, ref.name, subscripts)) if len(subscripts) == len(positions) else ()
        if len(found) == 1 and _covers(found[0], subscripts):
            yield StatementElement(found[0], subscripts[: len(_places(found[0]))])


def _position(subscript: Expr, values: dict[str, Expr]) -> Expr | None:
    """A subscript at these values of the indices, if the text shows it."""
    if not ex.indices_in(subscript):
        return subscript
    index, offset = ex.shift(subscript) or ("", 0)
    if index not in values or not offset:
        return values.get(index)
    position = ex.literal(values[index])
    return ex.Number(subscript.span, position + offset) if position and position in EARLY else None


def _covers(statement: Statement, subscripts: tuple[Expr, ...]) -> bool:
    """Whether a statement's elements surely reach back to these subscripts."""
    for place, subscript in zip(_places(statement), subscripts, strict=False):
        if isinstance(place, ex.Loop):
            low, position = ex.literal(place.low), ex.literal(subscript)
            if low is None or position is None or position < low:
                return False
        elif place not in (None, subscript):
            return False
    return len(subscripts) >= len(_places(statement))


def _places(statement: Statement) -> list[Expr | None]:
    """Along each axis: the one position that a statement defines, its loop, or None for all positions."""
    subscripts = statement.targets[0].subscripts
    return [statement.loop(s.name) if isinstance(s, Index) else s for s in subscripts]
