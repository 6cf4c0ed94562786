"""Faults that show only in a model as a whole: cycles, undefined names, and what cannot be observed."""

from collections.abc import Iterator
from typing import NamedTuple

import networkx as nx

from gaussdsl.errors import ModelError
from gaussdsl.language import expressions as ex
from gaussdsl.language.expressions import Expr, Index, Ref
from gaussdsl.language.graph import Graph
from gaussdsl.language.names import nearest
from gaussdsl.language.statements import Infer, Statement

EARLY = range(100)  # the positions from which a lag is followed


def check(graph: Graph) -> None:
    _check_cycles(graph)
    _check_defined(graph)
    _check_observations(graph)
    _check_events(graph)
    _check_fits(graph)
    _check_randomness(graph)


def _check_defined(graph: Graph) -> None:
    asked = [s.quantity for s in graph.statements if isinstance(s, Infer) and isinstance(s.quantity, Ref)]
    observed = [s.quantity for s in graph.observations if isinstance(s.quantity, Ref)]
    for ref in asked + observed:
        if ref.name not in graph.variables and (ref in observed or ref.name not in graph.fits):
            fix = nearest(ref.name, graph.variables)
            raise ModelError(f"no statement defines {ref.name}", ref.span, fix)


def _check_observations(graph: Graph) -> None:
    for observation in graph.observations:
        seen, value = observation.quantity, observation.value
        if not (graph.depends(seen) if observation.is_comparison else graph.depends(seen) & graph.random):
            cause = "only something random can be observed, and this is a constant"
            raise ModelError(cause, observation.span)
        if isinstance(seen, Ref) and seen.name in graph.depends(*seen.subscripts):
            raise ModelError("an observation cannot pick its element by its own value", seen.span)
        if value and (names := graph.depends(value)):
            fix = f"move it to the left: observe {seen.span.text} - ({value.span.text}) = 0"
            raise ModelError(f"an observed value cannot depend on {min(names)}", value.span, fix)


def _check_events(graph: Graph) -> None:
    """An inequality on a variable with a random parent would be data, unless all of those are finite."""
    for event in graph.events:
        read = graph.depends(event.quantity)
        above = graph.with_ancestors(*read)
        children = sorted(name for name in read & graph.random if graph.parents(name) & graph.random)
        if children and event.is_comparison and not above & graph.random <= graph.finite:
            cause = f"{children[0]} has a random parent, so this is censored data, which has no exact rule"
            fix = f"observe a value with =; or for its probability, write infer {event.quantity.span.text}"
            if any(children[0] in graph.parents(name) for name in graph.random - read):
                parent = min(graph.parents(children[0]) & graph.random)
                cause = f"{children[0]} has a random parent, {parent}, so its prior cannot be constrained"
                fix = f"give {parent} a value; or build it in, as in b = a + gap with gap ~ HalfNormal(sd=1)"
            raise ModelError(cause, event.span, fix)
        if fitted := sorted(above & graph.fits.keys()):
            cause = f"the probability of this constraint depends on {fitted[0]}, which is fitted"
            raise ModelError(cause, event.span, f"in place of its fit, give {fitted[0]} a value")


def _check_fits(graph: Graph) -> None:
    for name, fit in graph.fits.items():
        if name in graph.variables:
            fix = "delete its definition or the fit"
            raise ModelError(f"{name} is both defined and fitted", fit.span, fix)
        if name not in graph.names:
            known = nearest(name, graph.inputs)
            raise ModelError(f"{name} is fitted, but the model does not use it", fit.span, known)


def _check_randomness(graph: Graph) -> None:
    """No range is random, and some variable is."""
    for node in ex.walk(*(part for s in graph.statements for part in (*s.loops, *s.operands))):
        if isinstance(node, ex.Loop) and (names := graph.depends(node)):
            raise ModelError(f"a range cannot depend on {min(names)}, which is not a constant", node.span)
    if not graph.random:
        span = graph.statements[0].span if graph.statements else None
        raise ModelError("the model has no random variable", span, "add one, as in z ~ N(0, 1)")


# Cycles


class _Element(NamedTuple):
    """One element of a statement. An index among its subscripts stands for a typical value."""

    statement: Statement
    subscripts: tuple[Expr, ...]


def _check_cycles(graph: Graph) -> None:
    """Refuse a cycle that the text proves, by following references from element to element.

    `nu[2] = y[1]; y[t] ~ N(nu[t], 1)` is a cycle of statements, but y[1] reads nu[1], so it is none of
    elements. Where only the data can say which element is read, the search stops, and binding takes over.
    """
    statements = [s for s in graph.statements if any(target.name in graph.recursive for target in s.targets)]
    recursive, reads = set(statements), nx.DiGraph()
    pending = list(map(_typical, statements))
    reads.add_nodes_from(pending)
    while pending:
        reader = pending.pop()
        for read in _surely_read(reader, graph):
            if read.statement in recursive:
                if read not in reads:
                    pending.append(read)
                reads.add_edge(read, reader)
    if nx.is_directed_acyclic_graph(reads):
        return
    cycle = [reader.statement for _, reader in nx.find_cycle(reads)]
    first = min(range(len(cycle)), key=lambda k: cycle[k].span.start)
    path = " -> ".join(s.targets[0].span.text for s in cycle[first:] + cycle[: first + 1])
    fix = "nothing may depend on itself; a recursion reads an earlier element, as in x[t-1]"
    raise ModelError(f"there is a cycle: {path}", cycle[first].span, fix)


def _typical(statement: Statement) -> _Element:
    return _Element(statement, statement.targets[0].subscripts)


def _surely_read(reader: _Element, graph: Graph) -> Iterator[_Element]:
    statement, own = reader.statement, reader.statement.targets[0].subscripts
    values = {s.name: value for s, value in zip(own, reader.subscripts, strict=True) if isinstance(s, Index)}
    for ref in statement.references:
        if not ref.subscripts:
            yield from map(_typical, graph.sources(ref))
            continue
        alike = [source for source in graph.sources(ref) if _places(source) == _places(statement)]
        if alike and reader.subscripts == own == ref.subscripts[: len(own)]:
            yield _typical(alike[0])
            continue
        positions = [_position(subscript, values) for subscript in ref.subscripts]
        subscripts = tuple(position for position in positions if position is not None)
        found = (
            graph.sources(Ref(ref.span, ref.name, subscripts)) if len(subscripts) == len(positions) else ()
        )
        if len(found) == 1 and _covers(found[0], subscripts):
            yield _Element(found[0], subscripts[: len(_places(found[0]))])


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
