"""Which columns to read for a model, and each name's data among the tables that were read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from gaussdsl.arrays import Floats
from gaussdsl.data import Labels, Table, Wanted
from gaussdsl.data.labels import text_labels
from gaussdsl.errors import DataError, listed
from gaussdsl.language import Graph
from gaussdsl.language.settings import SETTING
from gaussdsl.program import Expr, Ref, has_identity, roles, written
from gaussdsl.program import expressions as ex
from gaussdsl.program.ranks import IDENTITY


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


@lru_cache(maxsize=64)
def columns_wanted(graph: Graph) -> Wanted:
    used = roles(graph)
    readable = graph.inputs.keys() | graph.random | used.awaited
    needed = graph.inputs.keys() | used.awaited | (graph.leaves - set(graph.inferred))
    if has_identity(graph, {}) or IDENTITY in used.symmetric - used.subscripted:
        needed.discard(IDENTITY)  # so that a column i, which counts the rows, does not pass for it
    return Wanted(
        used.numbers.intersection(readable),
        used.labels.intersection(readable),
        exact=frozenset(readable - needed),
        spare=used.has_written_labels,
        series=used.has_lag,
        times=used.has_lag,
        outcomes=frozenset(used.outcomes),
        inputs=frozenset(graph.inputs.keys() - used.outcomes),
    )


def data_by_name(graph: Graph, tables: Sequence[Table]) -> dict[str, list[NamedData]]:
    """Each name's columns. Only a column of labels may stand in several tables."""
    used = roles(graph)
    found: dict[str, list[NamedData]] = {}
    for table in tables:
        _check_header(graph, table)
        for name in table.numbers.keys() | table.labels.keys():
            found.setdefault(name, []).append(_column(name, table, is_array=name in used.arrays))
    for name, columns in found.items():
        if len(columns) > 1 and name not in used.labels:
            raise two_sources(name, columns)
    for name, value in used.written_labels.items():
        if isinstance(value, Ref) and not value.subscripts and value.name in found:
            copies = [NamedData(None, each.labels, each.table, written=True) for each in found[value.name]]
            found.setdefault(name, copies)
        elif labels := _literal_labels(value):
            found.setdefault(name, [NamedData(None, labels, written=True)])
    return found


def ranks_of(found: Mapping[str, list[NamedData]]) -> dict[str, int]:
    return {name: len(columns[0].shape) for name, columns in found.items()}


def absent_inputs(graph: Graph, found: Mapping[str, list[NamedData]]) -> list[str]:
    """The inputs that have no data, and no meaning of their own as `pi` and the identity `I` have."""
    built_in = {"pi", IDENTITY} if has_identity(graph, ranks_of(found)) else {"pi"}
    return [name for name in graph.inputs if name not in found and name not in built_in]


def _column(name: str, table: Table, is_array: bool) -> NamedData:
    numbers, labels = table.numbers.get(name), table.labels.get(name)
    if table.rows == 1 and not is_array:  # a table of one row may hold scalars
        numbers = None if numbers is None else numbers.reshape(numbers.shape[1:])
        labels = labels and Labels(labels.codes.reshape(()), labels.names)
    return NamedData(numbers, labels, table)


def _check_header(graph: Graph, table: Table) -> None:
    """No column has a name that the model defines."""
    used = roles(graph)
    for name in set(table.header) - used.lengths:  # Stan data repeats its lengths
        if name in graph.fits or (name in graph.variables and name not in graph.random | used.awaited):
            span = (graph.fits.get(name) or graph.variables[name].statements[0]).span
            definer = "a setting" if span.source.name == SETTING else "the model"
            cause = f"{table.source} has a column {name}, which {definer} also defines"
            if name in graph.derived:
                raise DataError(cause, span, f"rename one of them; or add observe {written(name)}")
            raise DataError(cause, span, "rename or delete one of them")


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
        if number is None:
            cells.append(item.value if isinstance(item, ex.Text) else "")
        else:
            cells.append(str(number if number.denominator == 1 else float(number)))
    labels = text_labels(cells)
    return labels if isinstance(value, ex.Vector) else Labels(labels.codes.reshape(()), labels.names)
