"""Which columns a model reads, and as what."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import networkx as nx
import numpy as np

from gaussdsl.arrays import Floats
from gaussdsl.data import Labels, Table, Wanted
from gaussdsl.data.labels import text_labels
from gaussdsl.errors import DataError, Span, listed
from gaussdsl.language import Define, Expr, Graph, Index, Ref, Statement
from gaussdsl.language import expressions as ex
from gaussdsl.language.names import written
from gaussdsl.language.settings import SETTING


@dataclass(frozen=True)
class NamedData:
    """A name's data: as numbers, as labels, or both. Labels written in the model have no table."""

    numbers: Floats | None
    labels: Labels | None
    table: Table | None = None
    written: bool = False  # a statement gave the name these labels

    @property
    def shape(self) -> tuple[int, ...]:
        return np.shape(self.labels.codes if self.labels else self.numbers)  # type: ignore[arg-type]


def is_categorical(graph: Graph, name: str) -> bool:
    return name in graph.random and graph.variables[name].draws[0].distribution.name == "Categorical"


def _label_uses(graph: Graph) -> Iterator[Ref]:
    """References that stand as labels: in a subscript, or compared with text, an index or another column."""
    for node in ex.walk(*(operand for statement in graph.statements for operand in statement.operands)):
        if isinstance(node, Ref | ex.Element):
            yield from (subscript for subscript in node.subscripts if isinstance(subscript, Ref))
        elif isinstance(node, ex.Compare) and set(node.ops) <= {"==", "!="}:
            refs = [operand for operand in node.operands if isinstance(operand, Ref)]
            columns = [ref for ref in refs if ref.subscripts and ref.name in graph.inputs]
            worded = any(isinstance(operand, ex.Text | Index) for operand in node.operands)
            if worded or len(columns) == len(node.operands):
                yield from refs


def _written_values(graph: Graph) -> dict[str, Expr]:
    """What `g = ...` and `observe g = ...` give whole names."""
    sides = [(s.target, s.value) for s in graph.statements if isinstance(s, Define)]
    sides += [(s.quantity, s.value) for s in graph.observations if isinstance(s.quantity, Ref) and s.value]
    return {ref.name: value for ref, value in sides if not ref.subscripts}


def _calls(function: str, nodes: Iterable[Expr]) -> list[ex.Call]:
    return [node for node in nodes if isinstance(node, ex.Call) and node.function == function]


class Roles:
    """How a model uses the names that data may supply."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._nodes = [node for statement in graph.statements for node in ex.walk(*statement.expressions)]
        self._refs = [node for node in self._nodes if isinstance(node, Ref)]
        self._categorical = {name for name in graph.random if is_categorical(graph, name)}
        self._label_uses = list(_label_uses(graph))
        self.labels = {ref.name for ref in self._label_uses} | self._categorical
        self.written = {name: value for name, value in _written_values(graph).items() if name in self.labels}
        self._label_uses += [value for value in self.written.values() if isinstance(value, Ref)]
        self.labels |= {ref.name for ref in self._label_uses}
        products = [node for node in self._nodes if isinstance(node, ex.Binary) and node.op == "@"]
        self.arrays = {ref.name for ref in self._refs if ref.subscripts}
        self.arrays |= {ref.name for ref in ex.references(*products)}
        unvalued = [s for s in graph.observations if not s.value]
        self.asked = {s.quantity.name for s in unvalued if isinstance(s.quantity, Ref)}

    @cached_property
    def wanted(self) -> Wanted:
        graph, refs = self.graph, self._refs
        measured = (call.argument for call in _calls("len", self._nodes))
        counted = [node for node in measured if isinstance(node, Ref) and node.name in self.labels]
        as_labels = set(map(id, [*self._label_uses, *counted]))
        numbers = {ref.name for ref in refs if id(ref) not in as_labels} - self._categorical
        readable = graph.inputs.keys() | graph.random | self.asked
        needed = graph.inputs.keys() | self.asked | (graph.leaves - set(graph.inferred))
        subscripts = [subscript for ref in refs for subscript in ref.subscripts]
        vectors = (node for node in self._nodes if isinstance(node, ex.Vector))
        series = any(ex.indices_in(s) and len(list(ex.summands(s))) > 1 for s in subscripts)
        return Wanted(
            frozenset(numbers & readable),
            frozenset(self.labels & readable),
            exact=frozenset(readable - needed),
            spare=any(isinstance(each, ex.Text) for each in subscripts)
            or any(node.labels for node in vectors),
            series=series,
            times=series,
            outcomes=frozenset(self.outcomes),
            inputs=frozenset(graph.inputs.keys() - self.outcomes),
        )

    @cached_property
    def equalities(self) -> list[tuple[Statement, ex.Compare]]:
        """The comparisons that labels may take part in."""
        nodes = ((s, node) for s in self.graph.statements for node in ex.walk(*s.operands))
        return [
            (s, node) for s, node in nodes if isinstance(node, ex.Compare) and set(node.ops) <= {"==", "!="}
        ]

    @cached_property
    def outcomes(self) -> set[str]:
        """What may be observed, and the inputs that only give it values, as in `observe y = log(sales)`."""
        graph = self.graph
        given = {ref.name for ref in ex.references(*(s.value for s in graph.observations if s.value))}
        read = {ref.name for s in graph.statements if s.targets for ref in s.references}
        subjects = filter(None, map(graph.subject, graph.observations))
        return {*graph.random, *subjects, *((given & graph.inputs.keys()) - read)}

    @cached_property
    def placing(self) -> set[str]:
        """The names whose values pick or count elements."""
        graph, loops = self.graph, (node for node in self._nodes if isinstance(node, ex.Loop))
        picking = (s for node in self._nodes if isinstance(node, Ref | ex.Element) for s in node.subscripts)
        names = {ref.name for ref in ex.references(*loops, *_calls("eye", self._nodes), *picking)}
        names |= {ref.name for s in graph.observations if graph.subject(s) in names for ref in s.references}
        return names.union(*(nx.ancestors(graph.names, name) for name in names if name in graph.names))

    @cached_property
    def _sizes(self) -> list[Expr]:
        """All that stands in a statement's range, or as the size of eye()."""
        loops = [loop for statement in self.graph.statements for loop in statement.loops]
        return list(ex.walk(*loops, *_calls("eye", self._nodes)))

    @cached_property
    def only_counts(self) -> set[str]:
        """The scalars that stand nowhere else."""
        targets = [target for statement in self.graph.statements for target in statement.targets]
        sizes = set(map(id, [*self._sizes, *targets]))
        others = {ref.name for ref in self._refs if id(ref) not in sizes or ref.subscripts}
        return {node.name for node in self._sizes if isinstance(node, Ref)} - others

    @cached_property
    def lengths(self) -> set[str]:
        """The names that are defined as `len(y)`."""
        definitions = (s for s in self.graph.statements if isinstance(s, Define))
        return {s.target.name for s in definitions if _calls("len", [s.value])}

    @cached_property
    def counting(self) -> set[Span]:
        """Where `len` sets a size, so that it must count the rows to predict too."""
        variables = self.graph.variables
        named = (variables[name].statements[0].operands[0] for name in self.only_counts & self.lengths)
        return {call.span for call in _calls("len", [*self._sizes, *named])}

    def columns(self, tables: Sequence[Table]) -> dict[str, list[NamedData]]:
        """Each name's columns. Only a column of labels may stand in several tables."""
        found: dict[str, list[NamedData]] = {}
        for table in tables:
            self._check_header(table)
            for name in table.numbers.keys() | table.labels.keys():
                found.setdefault(name, []).append(self._column(name, table))
        for name, columns in found.items():
            if columns[1:] and name not in self.labels:
                raise two_sources(name, columns)
        for name, value in self.written.items():
            if isinstance(value, Ref) and not value.subscripts and value.name in found:
                copies = [
                    NamedData(None, each.labels, each.table, written=True) for each in found[value.name]
                ]
                found.setdefault(name, copies)
            elif labels := _literal_labels(value):
                found.setdefault(name, [NamedData(None, labels, written=True)])
        return found

    def _column(self, name: str, table: Table) -> NamedData:
        numbers, labels = table.numbers.get(name), table.labels.get(name)
        if table.rows == 1 and name not in self.arrays:  # a table of one row may hold scalars
            numbers = None if numbers is None else numbers.reshape(numbers.shape[1:])
            labels = labels and Labels(labels.codes.reshape(()), labels.names)
        return NamedData(numbers, labels, table)

    def _check_header(self, table: Table) -> None:
        graph = self.graph
        for name in set(table.header) - (self.only_counts & self.lengths):  # Stan data repeats its lengths
            if name in graph.fits or (name in graph.variables and name not in graph.random | self.asked):
                span = (graph.fits.get(name) or graph.variables[name].statements[0]).span
                definer = "a setting" if span.source.name == SETTING else "the model"
                cause = f"{table.source} has a column {name}, which {definer} also defines"
                if name in graph.derived:
                    raise DataError(cause, span, f"rename one of them; or add observe {written(name)}")
                raise DataError(cause, span, "rename or delete one of them")


roles = lru_cache(maxsize=64)(Roles)


def two_sources(name: str, columns: Sequence[NamedData]) -> DataError:
    sources = listed(column.table.source for column in columns if column.table)
    fix = "tables are stacked only if they have the same columns"
    return DataError(f"{name} has two sources: {sources}", fix=fix)


def _literal_labels(value: Expr) -> Labels | None:
    cells = []
    for item in value.items if isinstance(value, ex.Vector) and not value.labels else [value]:
        number = ex.literal(item)
        if number is None and not isinstance(item, ex.Text | ex.Missing):
            return None
        cells.append(item.value if isinstance(item, ex.Text) else "" if number is None else str(number))
    labels = text_labels(cells)
    return labels if isinstance(value, ex.Vector) else Labels(labels.codes.reshape(()), labels.names)
