"""What the compiler needs to know of the data."""

import math
from collections.abc import Collection
from dataclasses import dataclass

from gaussdsl import limits
from gaussdsl.errors import ModelError, did_you_mean
from gaussdsl.language import Define, Draw, Expr, Graph, Index, Statement
from gaussdsl.language import expressions as ex


@dataclass(frozen=True)
class Signature:
    observed: frozenset[str] = frozenset()
    partial: frozenset[str] = frozenset()  # observed normals that others read where they are missing
    small: frozenset[tuple[str, int]] = frozenset()  # each variable that is few enough scalars to integrate
    vectors: frozenset[str] = frozenset()  # variables whose elements are vectors, beyond what the text shows


def is_gaussian(graph: Graph, name: str) -> bool:
    """Whether a variable is normal or flat throughout, or log-normal throughout."""
    families = {draw.distribution.name for draw in graph.variables[name].draws}
    return families <= {"N", "Flat"} or families == {"LogNormal"}


def is_log_normal(graph: Graph, name: str) -> bool:
    return name in graph.random and graph.variables[name].draws[0].distribution.name == "LogNormal"


def normal_mean(graph: Graph, statement: Statement) -> Expr:
    """A statement's mean or value, on the scale on which its variable is normal."""
    mean = statement.operands[0]
    is_logged = isinstance(statement, Define) and is_log_normal(graph, statement.target.name)
    return ex.Call(mean.span, "log", mean) if is_logged else mean


def default_signature(graph: Graph, given: Collection[str] = (), prior: bool = False) -> Signature:
    """With no data: what `observe` names is observed, or else the childless variables that have a parent."""
    for name in given:
        if name not in graph.random:
            cause = f"{name} is not a random variable, so it cannot be given"
            raise ModelError(cause, None, did_you_mean(name, graph.random))
    named = {name for name in map(graph.subject, graph.observations) if name}
    observed = set() if prior else named or graph.leaves - set(graph.inferred)
    sizes = ((name, _written_size(graph, name)) for name in graph.random)
    small = frozenset((name, size) for name, size in sizes if size and size <= limits.INTEGRATED)
    return Signature(frozenset(observed | set(given)), small=small)


def _written_size(graph: Graph, name: str) -> int | None:
    """The number of scalars in a variable, if the text alone shows it."""
    size = 0
    for statement in graph.variables[name].statements:
        if not isinstance(statement, Draw) or statement.multivariate or statement.distribution.rank:
            return None
        vector = any(isinstance(operand, ex.Vector) for operand in statement.operands)
        if vector and not statement.targets[1:] and is_gaussian(graph, name):
            return None
        loops = [statement.loop(s.name) for s in statement.targets[0].subscripts if isinstance(s, Index)]
        ends = [(ex.literal(loop.low), ex.literal(loop.high)) if loop else (None, None) for loop in loops]
        lengths = [max(0, int(high - low) + 1) for low, high in ends if low is not None and high is not None]
        if len(lengths) < len(loops):
            return None
        size += math.prod(lengths)
    return size
