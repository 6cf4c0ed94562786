"""The order in which a recursion's statements can be worked out, going by their subscripts."""

from collections.abc import Iterator
from functools import cached_property
from typing import Literal

import networkx as nx

from gaussdsl.language import Expr, Graph, Index, Ref, Statement
from gaussdsl.language import expressions as ex

# What a reference reads: the reader's own step, elements that do not move with it, an earlier step, or any.
Lag = Literal["same", "fixed", "back", "unknown"]


class Recursions:
    """An edge runs from the statement that defines an element to each that may read it, keyed by its lag."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.edges = nx.MultiDiGraph()
        self.edges.add_nodes_from(graph.statements)
        for reader in graph.statements:
            for ref in reader.references:
                self.edges.add_edges_from(
                    (source, reader, _lag(ref, reader), {}) for source in graph.sources(ref)
                )

    @cached_property
    def step_order(self) -> dict[Statement, int]:
        """An order for the statements within one step. Those that read each other have the same place."""
        unlagged = nx.DiGraph()
        unlagged.add_nodes_from(self.graph.statements)
        unlagged.add_edges_from((a, b) for a, b, lag in self.edges.edges if lag in ("same", "fixed"))
        dag = nx.condensation(unlagged)
        return {s: k for k, node in enumerate(nx.topological_sort(dag)) for s in dag.nodes[node]["members"]}

    @cached_property
    def possibly_cyclic(self) -> frozenset[str]:
        """The recursive names that only a look at their elements can prove free of cycles."""
        component = {s: k for k, c in enumerate(nx.strongly_connected_components(self.edges)) for s in c}
        readers = [
            b
            for a, b, lag in self.edges.edges
            if (lag in ("fixed", "unknown") and component[a] == component[b])
            or (lag == "same" and self.step_order[a] == self.step_order[b])
        ]
        targets = (target.name for s in readers for target in s.targets)
        return frozenset(name for target in targets for name in self.graph.recursive.get(target, ()))


def _lag(ref: Ref, reader: Statement) -> Lag:
    own = reader.targets[0].subscripts if reader.targets else ()
    lags = {_subscript_lag(a, b, reader) for a, b in zip(ref.subscripts, own, strict=False)}
    if "unknown" in lags or lags >= {"back", "fixed"}:
        return "unknown"
    return "back" if "back" in lags else "same" if lags == {"same"} else "fixed"


def _subscript_lag(read: Expr, own: Expr, reader: Statement) -> Lag:
    if read == own:
        return "same"
    if not (isinstance(own, Index) or ex.indices_in(read)):
        return "fixed"
    terms = list(ex.summands(read))
    if not isinstance(own, Index) or (1, own) not in terms:
        return "unknown"
    terms.remove((1, own))
    largest = list(_largest_values(terms, reader))
    return "back" if len(largest) == len(terms) and sum(largest) < 0 else "unknown"


def _largest_values(terms: list[tuple[int, Expr]], reader: Statement) -> Iterator[float]:
    """An upper bound for each term that has one: a number, or minus an index that starts at a number."""
    for sign, term in terms:
        if isinstance(term, Index) and sign < 0:
            loops = [n for n in ex.walk(*reader.operands) if isinstance(n, ex.Loop) and n.index == term.name]
            starts = [ex.literal(loop.low) for loop in loops]
            if starts and None not in starts:
                yield -float(min(start or 0 for start in starts))
        elif (value := ex.literal(term)) is not None:
            yield sign * float(value)
