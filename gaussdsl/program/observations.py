"""What the `observe` statements of a model leave missing, going by the text alone."""

from gaussdsl.language import Graph, Ref
from gaussdsl.language import expressions as ex


def observed_positions(graph: Graph, name: str) -> list[int | None]:
    """The k of each `observe x[k] = ...`, or None where k is not a literal.

    There are none if any statement observes more of the variable than a single element.
    """
    positions = []
    for statement in (each for each in graph.observations if each.subject == name):
        element = statement.quantity
        if statement.indices or not (isinstance(element, Ref) and element.subscripts):
            return []
        position = ex.literal(element.subscripts[0])
        positions.append(None if position is None else int(position))
    return positions


def has_written_na(graph: Graph, name: str) -> bool:
    """Whether the values that the text gives a variable hold an `NA`."""
    values = (each.value for each in graph.observations if each.value and each.subject == name)
    return any(isinstance(node, ex.Missing) for node in ex.walk(*values))
