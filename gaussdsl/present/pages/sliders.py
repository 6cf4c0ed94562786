"""A slider for each of a model's constants, with a range that suits how the model uses it."""

import math
from collections.abc import Iterator, Mapping
from numbers import Real
from typing import Any

import networkx as nx
import numpy as np

from gaussdsl.binding.bound import Bound
from gaussdsl.families.domains import CHANCE, COUNT, PROBABILITY
from gaussdsl.families.records import Parameter
from gaussdsl.language.settings import SIZE
from gaussdsl.program import Define, Draw, Program, Ref
from gaussdsl.program import expressions as ex

DECADES = 2  # on each side of a positive constant's value


def constants(program: Program, values: Mapping[str, Any]) -> dict[str, float]:
    """The single numbers that the model defines outright, or that are given to it."""
    written = {
        s.target.name: ex.literal(s.value)
        for s in program.statements
        if isinstance(s, Define) and not s.target.subscripts
    }
    found = written | dict(values)
    return {
        name: float(value)
        for name, value in found.items()
        if isinstance(value, Real) and math.isfinite(value)
    }


def slider(widgets: Any, bound: Bound, name: str, value: float) -> Any:
    """Whole numbers for a count, a log scale for what must be positive, and else a range about the value."""
    program, look = bound.program, {"description": name, "continuous_update": False}
    uses = list(_uses(program, name))
    direct = [parameter for parameter, node in uses if isinstance(node, Ref) and node.name == name]
    positive = bool(uses) and all(parameter.domain.positive for parameter, _ in uses)
    if value.is_integer() and (_is_count(program, name) or any(each.domain == COUNT for each in direct)):
        return widgets.IntSlider(int(value), min=min(0, int(value)), max=max(10, 3 * int(value)), **look)
    if any(each.domain in (PROBABILITY, CHANCE) for each in direct):
        low, high, step = 0.0, 1.0, 0.01
    elif abs(value) < 1 and _is_off_diagonal(program, name):
        low, high, step = -1.0, 1.0, 0.01
    elif positive and value > 0:
        middle = math.log10(value)
        return widgets.FloatLogSlider(value, min=middle - DECADES, max=middle + DECADES, step=0.05, **look)
    else:  # a mean must be able to reach past the data, on either side
        observed = bound.observed if any(each.name == "mean" for each in direct) else ()
        gaps = (np.nanmax(np.abs(bound.evaluator.data(each) - value), initial=0) for each in observed)
        reach = 2 * (max([abs(value), *gaps]) or 1)
        step = 10.0 ** math.floor(math.log10(reach / 20))
        high = value + step * math.ceil(reach / step)
        low = 0.0 if positive and value == 0 else 2 * value - high
    return widgets.FloatSlider(value, min=low, max=high, step=step, readout_format=".4g", **look)


def _uses(program: Program, name: str) -> Iterator[tuple[Parameter, ex.Expr]]:
    """The parameters of distributions that a constant enters, directly or through definitions."""
    definitions = program.names.subgraph(set(program.names) - program.random)
    reached = {name, *nx.descendants(definitions, name)} if name in definitions else set()
    for draw in (statement for statement in program.statements if isinstance(statement, Draw)):
        for parameter in draw.distribution.parameters:
            if any(ref.name in reached for ref in ex.references(draw.params[parameter.name])):
                yield parameter, draw.params[parameter.name]


def _is_count(program: Program, name: str) -> bool:
    """Whether it is a size, a subscript, or an observed count."""
    if name in program.random:
        return program.variables[name].draws[0].distribution.discrete
    nodes = list(ex.walk(*(part for s in program.statements for part in (*s.loops, *s.targets, *s.operands))))
    whole = [part for node in nodes if isinstance(node, ex.Loop | Ref) for part in node.children()]
    return any(ref.name == name for ref in ex.references(*whole)) or (
        name not in program.inputs and bool(SIZE.fullmatch(name))
    )


def _is_off_diagonal(program: Program, name: str) -> bool:
    """Whether it stands in a written matrix, and never on the diagonal: most likely a correlation."""
    places = {
        i == j
        for node in ex.walk(*(operand for s in program.statements for operand in s.operands))
        for i, row in enumerate(node.items if isinstance(node, ex.Vector) else ())
        for j, entry in enumerate(row.items if isinstance(row, ex.Vector) else ())
        if any(ref.name == name for ref in ex.references(entry))
    }
    return places == {False}
