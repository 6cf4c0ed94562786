"""The model as a graph of the names that its statements define and read. Plates are never unrolled."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import networkx as nx

from gaussdsl.errors import ModelError
from gaussdsl.families import Distribution
from gaussdsl.language import expressions as ex
from gaussdsl.language.expressions import Expr, Index, Ref
from gaussdsl.language.statements import Define, Draw, Fit, Infer, Observe, Statement


@dataclass(frozen=True)
class ModelSource:
    """All that a graph is built from, as plain text that can be stored or sent.

    `supplied` names get their values as data. `lifted` names have values in the text that have since been
    moved into a table.
    """

    text: str
    name: str = "model"
    settings: tuple[str, ...] = ()
    supplied: frozenset[str] = frozenset()
    lifted: frozenset[str] = frozenset()


@dataclass(frozen=True, eq=False)
class Variable:
    """A name and the `~` and `=` statements that define its elements."""

    name: str
    statements: tuple[Statement, ...]

    @property
    def draws(self) -> list[Draw]:
        return [statement for statement in self.statements if isinstance(statement, Draw)]

    @property
    def family(self) -> Distribution:
        """That of its first `~` statement. Beside another family, a Categorical is just a count from 1."""
        return min((draw.distribution for draw in self.draws), key=lambda family: family.categorical)

    @property
    def partners(self) -> list[str]:
        """Its own name, and those that share a left side with it, as in `[a, b] ~ ...`."""
        return list(dict.fromkeys(target.name for s in self.statements for target in s.targets))

    @property
    def axes(self) -> int:
        """How many subscripts its left sides have."""
        return len(self.statements[0].targets[0].subscripts)


class Graph:
    """An edge runs from each name to the names whose statements read it."""

    def __init__(self, statements: Sequence[Statement], source: ModelSource) -> None:
        self.statements, self.source = tuple(statements), source
        self.variables = _variables(statements)
        self.observations = [s for s in statements if isinstance(s, Observe)]
        self._observations: dict[str | None, list[Observe]] = {}
        for observation in self.observations:
            self._observations.setdefault(observation.subject, []).append(observation)
        self.constraints = self._observations.get(None, [])
        self.fits = {s.name: s for s in statements if isinstance(s, Fit)}
        asked = (s.quantity for s in statements if isinstance(s, Infer))
        self.inferred = tuple(dict.fromkeys(ref.name for ref in asked if isinstance(ref, Ref)))
        self.random = frozenset(name for name, variable in self.variables.items() if variable.draws)

    @cached_property
    def names(self) -> nx.DiGraph:
        names = nx.DiGraph()
        names.add_nodes_from(self.variables)
        for statement in self.statements:
            names.add_edges_from((r.name, t.name) for r in statement.references for t in statement.targets)
        return names

    def observations_of(self, name: str) -> list[Observe]:
        return self._observations.get(name, [])

    def readers(self, name: str) -> set[str]:
        """The names whose statements read this one."""
        return set(self.names.succ.get(name, ()))

    def read_by(self, name: str) -> set[str]:
        """The names that this one's statements read."""
        return set(self.names.pred.get(name, ()))

    def ancestors(self, *names: str) -> set[str]:
        """The other names that these come from, found in one search."""
        layers = nx.bfs_layers(self.names.reverse(copy=False), [name for name in names if name in self.names])
        return set().union(*layers).difference(names)

    def descendants(self, *names: str) -> set[str]:
        """The names that come from any of these. One of them may come from another."""
        return {below for name in names if name in self.names for below in nx.descendants(self.names, name)}

    @cached_property
    def subjects(self) -> frozenset[str]:
        """The variables that `observe` names."""
        return frozenset(s.subject for s in self.observations if s.subject)

    @cached_property
    def categorical(self) -> frozenset[str]:
        """The random variables whose values are labels."""
        return frozenset(name for name in self.random if self.variables[name].family.categorical)

    @cached_property
    def finite(self) -> frozenset[str]:
        """The random variables whose elements are scalars with finitely many values."""
        draws = ((name, self.variables[name].draws) for name in self.random)
        return frozenset(name for name, own in draws if all(draw.distribution.finite for draw in own))

    @cached_property
    def events(self) -> list[Observe]:
        """The constraints that have a probability: inequalities, and equalities of finite variables.

        The prior is conditioned on them as a whole. An inequality of fitted names alone is not among them.
        """
        random = ((s, self.depends(s.quantity) & self.random) for s in self.constraints)
        return [s for s, read in random if read and (s.is_comparison or read <= self.finite)]

    @cached_property
    def constrained(self) -> frozenset[str]:
        """The random and fitted names whose priors the `events` bear on."""
        read = self.depends(*(event.quantity for event in self.events))
        return self.with_ancestors(*read) & self.random.union(self.fits)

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

    @cached_property
    def definitions(self) -> list[Statement]:
        """The `~` and `=` statements, parents first."""
        return list(dict.fromkeys(s for name in self.order for s in self.variables[name].statements))

    def with_ancestors(self, *names: str) -> frozenset[str]:
        return frozenset(names).union(self.ancestors(*names))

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
        constrained = {ref.name for s in self.constraints for ref in s.references}
        childless = (name for name in self.random - constrained if self.readers(name) <= {name})
        return frozenset(name for name in childless if self.parents(name) - {name})

    @cached_property
    def expected_data(self) -> frozenset[str]:
        """Going by the text alone: what `observe` names, or else the leaves that `infer` does not."""
        return self.subjects or self.leaves.difference(self.inferred)

    def sources(self, ref: Ref) -> list[Statement]:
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
