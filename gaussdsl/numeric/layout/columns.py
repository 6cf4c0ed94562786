"""Which columns a model reads, and as what."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import networkx as nx
import numpy as np

from gaussdsl.arrays import Floats
from gaussdsl.data import Labels, Table, Wanted
from gaussdsl.data.labels import text_labels
from gaussdsl.errors import DataError, listed
from gaussdsl.language import Define, Expr, Graph, Index, Ref
from gaussdsl.language import expressions as ex


@dataclass(frozen=True)
class Column:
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
    """The references that stand where a label does: as a subscript, or compared with text, an index or
    another column.
    """
    for node in ex.walk(*(operand for statement in graph.statements for operand in statement.operands)):
        if isinstance(node, Ref | ex.Element):
            yield from (subscript for subscript in node.subscripts if isinstance(subscript, Ref))
        elif isinstance(node, ex.Compare) and set(node.ops) <= {"==", "!="}:
            worded = any(isinstance(operand, ex.Text | Index) for operand in node.operands)
            worded |= all(
                isinstance(operand, Ref) and operand.subscripts and operand.name in graph.inputs
                for operand in node.operands
            )
            yield from (operand for operand in node.operands if worded and isinstance(operand, Ref))


def _written_values(graph: Graph) -> dict[str, Expr]:
    """What `g = ...` and `observe g = ...` give whole names."""
    sides = [(s.target, s.value) for s in graph.statements if isinstance(s, Define)]
    sides += [(s.quantity, s.value) for s in graph.observations if isinstance(s.quantity, Ref) and s.value]
    return {ref.name: value for ref, value in sides if not ref.subscripts}


class Roles:
    """How a model uses the names that data may supply."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        uses = list(_label_uses(graph))
        self.labels = {ref.name for ref in uses} | {
            name for name in graph.random if is_categorical(graph, name)
        }
        self.written = {name: value for name, value in _written_values(graph).items() if name in self.labels}
        uses += [value for value in self.written.values() if isinstance(value, Ref)]
        self.labels |= {ref.name for ref in uses}

        everywhere = [part for s in graph.statements for part in (*s.targets, *s.operands, *s.loops)]
        refs = [node for node in ex.walk(*everywhere) if isinstance(node, Ref)]
        counted = {
            id(node.argument)
            for node in ex.walk(*everywhere)
            if isinstance(node, ex.Call) and node.function == "len"
        }
        as_labels = {id(ref) for ref in uses}
        numbers = {
            r.name
            for r in refs
            if id(r) not in as_labels and (id(r) not in counted or r.name not in self.labels)
        }
        numbers -= {name for name in graph.random if is_categorical(graph, name)}
        products = [n for n in ex.walk(*everywhere) if isinstance(n, ex.Binary) and n.op == "@"]
        self.arrays = {ref.name for ref in refs if ref.subscripts} | {
            r.name for r in ex.references(*products)
        }

        self.asked = {
            s.quantity.name: s for s in graph.observations if isinstance(s.quantity, Ref) and not s.value
        }
        readable = graph.inputs.keys() | graph.random | self.asked.keys()
        texts = any(isinstance(s, ex.Text) for ref in refs for s in ref.subscripts)
        needed = graph.inputs.keys() | self.asked.keys() | (graph.leaves - set(graph.inferred))
        sizing = [
            node
            for node in ex.walk(*everywhere)
            if isinstance(node, ex.Loop) or (isinstance(node, ex.Call) and node.function == "eye")
        ]
        picking = (
            s for node in ex.walk(*everywhere) if isinstance(node, Ref | ex.Element) for s in node.subscripts
        )
        self.placing = {
            ref.name for ref in ex.references(*sizing, *picking)
        }  # the names whose values place elements
        self.placing |= {
            ref.name for s in graph.observations if graph.subject(s) in self.placing for ref in s.references
        }
        self.placing |= {
            n for name in self.placing if name in graph.names for n in nx.ancestors(graph.names, name)
        }
        values = [s.value for s in graph.observations if s.value]
        read = {ref.name for s in graph.statements if s.targets for ref in s.references}
        named = {graph.subject(s) for s in graph.observations} & graph.variables.keys()
        self.outcomes = {*graph.random, *filter(None, named)} | {
            r.name for r in ex.references(*values)
        } & graph.inputs.keys() - read
        shifts = (
            ex.summands(subscript) for ref in refs for subscript in ref.subscripts if ex.indices_in(subscript)
        )
        self.wanted = Wanted(
            frozenset(numbers & readable),
            frozenset(self.labels & readable),
            exact=frozenset(readable - needed),
            spare=texts,
            series=any(len(list(terms)) > 1 for terms in shifts),
        )

    def columns(self, tables: Sequence[Table]) -> dict[str, list[Column]]:
        """Each name's columns. Only a column of labels may stand in several tables."""
        found: dict[str, list[Column]] = {}
        for table in tables:
            self._check_header(table)
            for name in table.numbers.keys() | table.labels.keys():
                found.setdefault(name, []).append(self._column(name, table))
        for name, columns in found.items():
            if columns[1:] and name not in self.labels:
                raise two_sources(name, columns)
        for name, value in self.written.items():
            if isinstance(value, Ref) and not value.subscripts and value.name in found:
                found.setdefault(
                    name, [Column(None, c.labels, c.table, written=True) for c in found[value.name]]
                )
            elif labels := _literal_labels(value):
                found.setdefault(name, [Column(None, labels, written=True)])
        return found

    def _column(self, name: str, table: Table) -> Column:
        numbers, labels = table.numbers.get(name), table.labels.get(name)
        if table.rows == 1 and name not in self.arrays:  # a table of one row may hold scalars
            numbers = None if numbers is None else numbers.reshape(numbers.shape[1:])
            labels = labels and Labels(labels.codes.reshape(()), labels.names)
        return Column(numbers, labels, table)

    def _check_header(self, table: Table) -> None:
        graph = self.graph
        for name in table.header:
            if name in graph.fits or (
                name in graph.variables and name not in graph.random | self.asked.keys()
            ):
                statement = graph.fits.get(name) or graph.variables[name].statements[0]
                fix = (
                    f"rename one of them; or add observe {name}"
                    if name in graph.derived
                    else "rename or delete one of them"
                )
                definer = "--set" if statement.span.source.name == "--set" else "the model"
                raise DataError(
                    f"{table.source} has a column {name}, which {definer} also defines",
                    statement.span,
                    fix,
                )


roles = lru_cache(maxsize=64)(Roles)


def own_key(name: str) -> str:
    """What a table calls the labels that came with one of its arrays."""
    return f"the labels of {name}"


def two_sources(name: str, columns: Sequence[Column]) -> DataError:
    sources = listed(column.table.source for column in columns if column.table)
    return DataError(
        f"{name} has two sources: {sources}", fix="tables are stacked only if they have the same columns"
    )


def _literal_labels(value: Expr) -> Labels | None:
    cells = []
    for item in value.items if isinstance(value, ex.Vector) and not value.labels else [value]:
        number = ex.literal(item)
        if number is None and not isinstance(item, ex.Text | ex.Missing):
            return None
        cells.append(item.value if isinstance(item, ex.Text) else "" if number is None else str(number))
    labels = text_labels(cells)
    return labels if isinstance(value, ex.Vector) else Labels(labels.codes.reshape(()), labels.names)
