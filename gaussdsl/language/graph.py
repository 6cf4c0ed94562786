"""The model as a graph with one node for each statement. Plates are never unrolled."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import networkx as nx

from gaussdsl.errors import ModelError
from gaussdsl.language import expressions as ex
from gaussdsl.language.cycles import check_cycles
from gaussdsl.language.expressions import Expr, Index, Ref
from gaussdsl.language.names import nearest
from gaussdsl.language.statements import Define, Draw, Fit, Infer, Observe, Statement

if TYPE_CHECKING:
    from gaussdsl.language.settings import ModelSource

# What a reference reads: the reader's own step, elements that do not move with it, an earlier step, or any.
Lag = Literal["same", "fixed", "back", "unknown"]


@dataclass(frozen=True, eq=False)
class Variable:
    """A name and the `~` and `=` statements that define its elements."""

    name: str
    statements: tuple[Statement, ...]

    @property
    def draws(self) -> list[Draw]:
        return [statement for statement in self.statements if isinstance(statement, Draw)]

    @property
    def axes(self) -> int:
        """How many subscripts its left sides have."""
        return len(self.statements[0].targets[0].subscripts)


class Graph:
    """An edge runs from the statement that defines an element to each statement that may read it."""

    recipe: "ModelSource"

    def __init__(self, statements: Sequence[Statement]) -> None:
        self.statements = tuple(statements)
        self.variables = _variables(statements)
        self.observations = [s for s in statements if isinstance(s, Observe)]
        self.fits = {s.name: s for s in statements if isinstance(s, Fit)}
        asked = [s.quantity for s in statements if isinstance(s, Infer) and isinstance(s.quantity, Ref)]
        self.inferred = tuple(dict.fromkeys(ref.name for ref in asked))
        self.random = frozenset(name for name, variable in self.variables.items() if variable.draws)

        self.names = nx.DiGraph()  # the same graph with a node for each name
        self.names.add_nodes_from(self.variables)
        self.edges = nx.MultiDiGraph()
        self.edges.add_nodes_from(statements)
        for statement in statements:
            for ref in statement.references:
                self.names.add_edges_from((ref.name, target.name) for target in statement.targets)
                for source in self._sources(ref):
                    self.edges.add_edge(source, statement, key=_lag(ref, statement), ref=ref)
        if recursive := [s for s in statements if any(t.name in self.recursive for t in s.targets)]:
            check_cycles(recursive, self._sources)
        self._check_defined(asked)
        self._check_observations()
        self._check_fits()
        self._check_randomness()

    @cached_property
    def inputs(self) -> dict[str, Ref]:
        """The names that no statement defines, each with its first use."""
        found: dict[str, Ref] = {}
        for s in self.statements:
            subscripts = [subscript for target in s.targets for subscript in target.subscripts]
            for node in ex.walk(*subscripts, *s.operands, *s.loops):
                if isinstance(node, Ref) and node.name not in self.variables and node.name not in self.fits:
                    found.setdefault(node.name, node)
        return found

    @cached_property
    def groups(self) -> list[tuple[str, ...]]:
        """The defined names, parents first. Names that recur through one another share a group."""
        written = {name: k for k, name in enumerate(self.variables)}
        dag = nx.condensation(self.names.subgraph(self.variables))
        members = {node: sorted(dag.nodes[node]["members"], key=written.__getitem__) for node in dag}
        order = nx.lexicographical_topological_sort(dag, key=lambda node: written[members[node][0]])
        return [tuple(members[node]) for node in order]

    @cached_property
    def order(self) -> dict[str, int]:
        """Each defined name's place, parents first."""
        return {name: k for k, name in enumerate(name for group in self.groups for name in group)}

    def ancestry(self, name: str, wanted: Callable[[str], bool]) -> list[str]:
        """A name and the defined names that it comes from through `wanted` ones, parents first."""
        found, pending = {name}, [name]
        while pending:
            for parent in self.names.predecessors(pending.pop()):
                if parent in self.variables and parent not in found and wanted(parent):
                    found.add(parent)
                    pending.append(parent)
        return sorted(found, key=self.order.__getitem__)

    @cached_property
    def recursive(self) -> dict[str, tuple[str, ...]]:
        """The group of each name that depends on its own other elements."""
        return {n: group for group in self.groups for n in group if group[1:] or self.names.has_edge(n, n)}

    @cached_property
    def tangled(self) -> frozenset[str]:
        """The recursive names that only a look at their elements can prove free of cycles."""
        component = {s: k for k, c in enumerate(nx.strongly_connected_components(self.edges)) for s in c}
        loops = [
            b
            for a, b, lag in self.edges.edges
            if (lag in ("fixed", "unknown") and component[a] == component[b])
            or (lag == "same" and self.step_order[a] == self.step_order[b])
        ]
        return frozenset(name for s in loops for t in s.targets for name in self.recursive.get(t.name, ()))

    @cached_property
    def step_order(self) -> dict[Statement, int]:
        """An order for the statements within one step of a recursion. Those that read each other tie."""
        unlagged = nx.DiGraph()
        unlagged.add_nodes_from(self.statements)
        unlagged.add_edges_from(edge for *edge, lag in self.edges.edges if lag in ("same", "fixed"))
        dag = nx.condensation(unlagged)
        return {s: k for k, node in enumerate(nx.topological_sort(dag)) for s in dag.nodes[node]["members"]}

    @cached_property
    def _through(self) -> dict[str, frozenset[str]]:
        through = {name: frozenset([name]) for name in [*self.random, *self.fits]}
        for group in self.groups:
            defined = [name for name in group if name not in self.random]
            parents = {parent for name in defined for parent in self.names.predecessors(name)}
            found = frozenset().union(*(through.get(parent, ()) for parent in parents))
            through.update(dict.fromkeys(defined, found))
        return through

    def depends(self, *expressions: Expr) -> frozenset[str]:
        """The random and fitted names that expressions read, directly or through definitions."""
        return frozenset().union(*(self._through.get(ref.name, ()) for ref in ex.references(*expressions)))

    def parents(self, name: str) -> frozenset[str]:
        """The random and fitted names that the statements of `name` read."""
        return self.depends(*(ref for s in self.variables[name].statements for ref in s.references))

    @cached_property
    def derived(self) -> frozenset[str]:
        """The definitions that mention a random or fitted name."""
        return frozenset(name for name in self.variables if name not in self.random and self._through[name])

    @cached_property
    def leaves(self) -> frozenset[str]:
        """The random variables that have a random or fitted parent, and no dependant but themselves."""
        constrained = {ref.name for s in self.observations if self.subject(s) is None for ref in s.references}
        childless = (name for name in self.random - constrained if set(self.names.successors(name)) <= {name})
        return frozenset(name for name in childless if self.parents(name) - {name})

    def subject(self, observation: Observe) -> str | None:
        """The variable that an `observe` gives data for, or None if it is a constraint."""
        quantity = observation.quantity
        return quantity.name if isinstance(quantity, Ref) else None

    def _sources(self, ref: Ref) -> list[Statement]:
        """The statements that may define what `ref` reads."""
        if ref.name not in self.variables:
            return []
        variable = self.variables[ref.name]
        if exact := self._elements.get((ref.name, ref.subscripts[: variable.axes])):
            return exact
        statements = variable.statements
        return [s for s in statements if not any(map(_differ, s.targets[0].subscripts, ref.subscripts))]

    @cached_property
    def _elements(self) -> dict[tuple[str, tuple[Expr, ...]], list[Statement]]:
        return {(t.name, t.subscripts): [s] for s in self.statements if not s.indices for t in s.targets}

    def _check_defined(self, asked: list[Ref]) -> None:
        observed = [s.quantity for s in self.observations if isinstance(s.quantity, Ref)]
        for ref in asked + observed:
            if ref.name not in self.variables and (ref in observed or ref.name not in self.fits):
                fix = nearest(ref.name, self.variables)
                raise ModelError(f"no statement defines {ref.name}", ref.span, fix)

    def _check_observations(self) -> None:
        for observation in self.observations:
            seen, value = observation.quantity, observation.value
            if not self.depends(seen) & self.random:
                cause = "only something random can be observed, and this is a constant"
                raise ModelError(cause, observation.span)
            if isinstance(seen, Ref) and seen.name in self.depends(*seen.subscripts):
                raise ModelError("an observation cannot pick its element by its own value", seen.span)
            if value and (names := self.depends(value)):
                fix = f"move it to the left: observe {seen.span.text} - ({value.span.text}) = 0"
                raise ModelError(f"an observed value cannot depend on {min(names)}", value.span, fix)

    def _check_fits(self) -> None:
        for name, fit in self.fits.items():
            if name in self.variables:
                fix = "delete its definition or the fit"
                raise ModelError(f"{name} is both defined and fitted", fit.span, fix)
            if name not in self.names:
                known = nearest(name, self.inputs)
                raise ModelError(f"{name} is fitted, but the model does not use it", fit.span, known)

    def _check_randomness(self) -> None:
        """No range is random, and some variable is."""
        for node in ex.walk(*(part for s in self.statements for part in (*s.loops, *s.operands))):
            if isinstance(node, ex.Loop) and (names := self.depends(node)):
                raise ModelError(f"a range cannot depend on {min(names)}, which is not a constant", node.span)
        if not self.random:
            span = self.statements[0].span if self.statements else None
            raise ModelError("the model has no random variable", span, "add one, as in z ~ N(0, 1)")


def _redefined(statement: Statement, first: Statement) -> str | None:
    """What was likely meant by a second statement for the same elements."""
    if not isinstance(statement, Define):
        return None
    used = {*first.indices, *ex.indices_in(statement.value)}
    if words := [index for index in statement.indices if index not in used]:
        return f'{words[0]} is read as an index; a label is written in quotes, as "{words[0]}"'
    return f"to give it data, write observe {statement.span.text}"


def _variables(statements: Sequence[Statement]) -> dict[str, Variable]:
    found: dict[str, list[Statement]] = defaultdict(list)
    seen: dict[Ref, Statement] = {}
    for statement in statements:
        for target in statement.targets:
            earlier = found[target.name]
            if earlier and len(earlier[0].targets[0].subscripts) != len(target.subscripts):
                cause = f"{target.name} has another number of subscripts on line {earlier[0].span.line}"
                raise ModelError(cause, target.span)
            pattern = target.map(lambda s: Index(s.span, "") if isinstance(s, Index) else s)
            if isinstance(pattern, Ref) and not statement.loops:
                if pattern in seen:
                    cause = f"{target.span.text} is defined twice, first on line {seen[pattern].span.line}"
                    raise ModelError(cause, target.span, _redefined(statement, seen[pattern]))
                seen[pattern] = statement
            earlier.append(statement)
    return {name: Variable(name, tuple(defining)) for name, defining in found.items()}


def _differ(a: Expr, b: Expr) -> bool:
    """Whether two subscripts are literals that name different elements."""
    first, second = (s.value if isinstance(s, ex.Text) else ex.literal(s) for s in (a, b))
    return first is not None and second is not None and first != second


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
