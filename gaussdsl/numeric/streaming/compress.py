"""From rows to sufficient statistics, and from several such summaries to one.

Rows with the same labels, which make a *key*, share their unknowns. For each key a conjugate child keeps the
totals of its statistics, and a normal the triangular QR factor of its weighted [features, y]. Totals merge by
their sum or maximum, and factors by a QR of the stacked factors. Streaming, saving and Dask all do so.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np

from gaussdsl.arrays import Floats, Ints, Mask
from gaussdsl.binding.bound import Bound, bind
from gaussdsl.binding.evaluation import affine
from gaussdsl.compiler import Child, ConjugateBlock, GaussianBlock
from gaussdsl.compiler.separation import Separated, Separation, separation
from gaussdsl.data import Labels, Table, stack
from gaussdsl.data.datasets.dataset import Dataset, Summary, Totals, columns
from gaussdsl.data.datasets.sources import OpenedSource, map_reduce
from gaussdsl.data.labels import integer_labels
from gaussdsl.numeric.blocks.cases import Cases
from gaussdsl.numeric.blocks.sufficient import binned, sufficient_statistics, unit
from gaussdsl.numeric.engine.linalg import grouped_qr, multiply
from gaussdsl.program import Graph, ModelSource, Program, build, roles

GAIN = 4  # rows for each key, below which compressing is not worth it
SAMPLE = 1000  # rows from which the plan is made
BACKLOG = 200_000  # keys that may wait to be merged
EARLY = 16  # rows for each key, among which every key usually occurs

# A table with one row to stand for each key and then the rows that are kept whole, and its summary.
CompressedRows = tuple[Table, Summary]


@dataclass(frozen=True)
class Compressor:
    """For tables with one set of columns. `context` is the other data, such as constants and group tables."""

    program: Program
    context: Dataset
    separation: Separation
    children: dict[str, Child]

    @classmethod
    def of(cls, graph: Graph, context: Dataset, sample: Table) -> "Compressor | None":
        """None if the model needs the rows one by one."""
        names = frozenset(columns(sample))
        found = separation(graph, names)
        if found is None or context.index or not set(found.keys) <= sample.labels.keys():
            return None
        bound = bind(graph, replace(context, tables=(*context.tables, sample.take(slice(SAMPLE)))))
        program, plan = bound.program, bound.plan
        found = separation(program, names)  # the same, with shapes
        assert found
        if found.keys and any(program.variables[name].axes for name in plan.integrated):
            return None  # with more groups, each may come to be integrated from its own rows
        blocks = plan.blocks_of(ConjugateBlock)
        children = {child.draw.targets[0].name: child for block in blocks for child in block.children}
        graphs = plan.blocks_of(GaussianBlock) + [block.scaled for block in blocks if block.scaled]
        normals = {each.draw.targets[0].name for each in found.statements if each.spread}
        if normals.difference(*(graph.members for graph in graphs), plan.sampled):
            return None  # a table or a branch takes its rows one by one
        for draw in (statement.draw for statement in found.statements if not statement.spread):
            child = children.get(draw.targets[0].name)
            if not (child and program.depends(*draw.operands) <= names | {child.parent.name}):
                return None  # it is not conjugate, or its statistics change with a hyperparameter
        return cls(program, context, found, children)

    def gains(self, table: Table) -> bool:
        """Whether a table has enough rows for each key to be worth compressing."""
        _, count = self._keys(_where(table, _complete(table)))
        return count * GAIN <= table.length

    def _keys(self, table: Table) -> tuple[Ints, int]:
        """The number of each row's key, and how many keys there are."""
        keys, count = np.broadcast_to(0, table.length), 1
        for labels in (table.labels[name] for name in self.separation.keys):
            if count > 1:
                labels = integer_labels(keys * len(labels.names) + labels.codes)
            keys, count = labels.codes, len(labels.names)
        return keys, count

    def _bind(self, table: Table) -> Bound:
        """Labels that only pick unknowns are not needed yet, so one stands for them all."""
        one = {
            name: Labels(np.broadcast_to(0, labels.codes.shape), labels.names[labels.codes[:1]])
            for name, labels in table.labels.items()
            if name in self.separation.idle
        }
        tables = (*self.context.tables, replace(table, labels=table.labels | one))
        return bind(self.program.graph, replace(self.context, tables=tables))

    def compress(self, table: Table) -> CompressedRows:
        """Rows with a missing value, and exact observations, are kept as they are."""
        names, chosen = frozenset(columns(table)), _complete(table)
        while chosen.any():
            rows = _where(table, chosen)
            bound = self._bind(rows)
            statements = [(each, _cases(bound, each)) for each in self.separation.statements]
            usable = reduce(np.logical_and, (_usable(*each) for each in statements))
            if np.all(usable):
                keys, count = self._keys(rows)
                totals = {cases.name: self._totals(each, cases, keys, count) for each, cases in statements}
                stand_ins, kept = _one_of_each(keys, count), np.zeros(0, int)
                if rows is not table:
                    stand_ins, kept = np.flatnonzero(chosen)[stand_ins], np.flatnonzero(~chosen)
                summary = Summary(names, np.bincount(keys, minlength=count), totals, kept)
                return self._with_categories(table).take(np.append(stand_ins, kept)), summary
            chosen[chosen] = usable  # and try again without the others
        return table, Summary(names, np.zeros(0, int), {}, np.arange(table.length))

    def _with_categories(self, table: Table) -> Table:
        """A column that is only compared with text keeps its labels as categories, since its rows go."""
        names = roles(self.program).compared_with_text
        labels = {
            name: replace(each, categories=(*each.categories, *map(str, each.names.tolist())))
            for name, each in table.labels.items()
            if name in names and name not in self.separation.keys
        }
        return replace(table, labels=table.labels | labels) if labels else table

    def _totals(self, statement: Separated, cases: Cases, keys: Ints, count: int) -> Totals:
        if statement.spread:
            return _normal_totals(statement, cases, keys, count)
        child = self.children[cases.name]
        one = unit(child.pair.conjugacy, cases.layout.shape(child.parent.name))
        at_unit = cases.evaluator.given({child.parent.name: one})
        found = sufficient_statistics(child, Cases(cases.piece, at_unit), observed=True)
        terms = () if child.pair.tally else found.terms  # a category is among the keys, so counts suffice
        return Totals(self._by_key(cases.name, terms, keys, count), float(found.log_base[0]))

    def _by_key(self, name: str, terms: Iterable[Floats], keys: Ints, count: int) -> tuple[Floats, ...]:
        pairs = zip(terms, self.children[name].pair.conjugacy.combine, strict=False)
        return tuple(binned(term, keys[None], count, how)[0] for term, how in pairs)

    def merge(self, parts: Sequence[CompressedRows]) -> CompressedRows:
        """The summary of several runs of rows, one after another."""
        if len(parts) == 1:
            return parts[0]
        summaries = [summary for _, summary in parts]
        starts = np.cumsum([0, *(summary.rows for summary in summaries)])
        kept = np.concatenate([each.kept + start for each, start in zip(summaries, starts, strict=False)])
        table = stack([table for table, _ in parts])
        is_stand_in = np.concatenate([np.arange(table.length) < summary.strata for table, summary in parts])
        if not is_stand_in.any():
            return table, replace(summaries[0], kept=kept)
        keys, count = self._keys(table.take(np.flatnonzero(is_stand_in)))
        stand_ins = np.flatnonzero(is_stand_in)[_one_of_each(keys, count)]
        counts = np.bincount(keys, np.concatenate([each.counts for each in summaries]), count).astype(int)
        statements = self.separation.statements
        totals = {s.draw.targets[0].name: self._merged(s, summaries, keys, count) for s in statements}
        summary = Summary(summaries[0].columns, counts, totals, kept)
        return table.take(np.append(stand_ins, np.flatnonzero(~is_stand_in))), summary

    def _merged(self, statement: Separated, summaries: list[Summary], keys: Ints, count: int) -> Totals:
        name = statement.draw.targets[0].name
        totals = [summary.totals[name] for summary in summaries if summary.strata]
        sums = [np.concatenate(arrays) for arrays in zip(*(each.sums for each in totals), strict=True)]
        log_base = sum(each.log_base for each in totals)
        if not statement.spread:
            return Totals(self._by_key(name, (array[None] for array in sums), keys, count), log_base)
        side = sums[0].shape[-1]
        return Totals((grouped_qr(list(sums[0].reshape(-1, side).T), keys.repeat(side), count),), log_base)

    def reduce(self, parts: Iterable[CompressedRows]) -> CompressedRows:
        """Merge as the parts come, seldom enough that the work stays linear in the number of keys."""
        waiting: list[CompressedRows] = []
        for part in parts:
            waiting.append(part)
            if sum(table.length for table, _ in waiting[1:]) > max(BACKLOG, waiting[0][0].length):
                waiting = [self.merge(waiting)]
        return self.merge(waiting)

    def resumed(self, table: Table, summary: Summary | None) -> list[CompressedRows]:
        """An earlier table as parts: what its summary covers, and the rows that have come since."""
        covered = summary.strata + len(summary.kept) if summary else 0
        parts = [(table.take(slice(covered)), summary)] if summary else []
        if covered < table.length:
            parts.append(self.compress(table.take(slice(covered, None))))
        return parts

    def on_cluster(self, opened: OpenedSource, sample: Table) -> list[CompressedRows]:
        """The summary of a Dask frame's rows, if there are any. Only summaries travel between machines."""
        remote = partial(_on_worker, self.program.source, self.context, sample.take(slice(SAMPLE)))
        compress, merge = partial(remote, Compressor.compress), partial(remote, Compressor.merge)
        parts = map_reduce(opened.data, opened.wanted, compress, merge)
        if opened.data.drop_missing:
            opened.dropped = len(opened.data.source) - sum(summary.rows for _, summary in parts)
        return parts


def _on_worker(
    source: ModelSource, context: Dataset, sample: Table, method: Callable[..., CompressedRows], rows: object
) -> CompressedRows:
    """A compressor cannot be pickled, so each task builds one from the model's text to call its method."""
    return method(Compressor.of(build(source), context, sample), rows)


def _one_of_each(keys: Ints, count: int) -> Ints:
    """A row for each key."""
    rows = np.full(count, -1)
    for some in (keys[: EARLY * count], keys):
        if rows.min() < 0:
            rows[some] = np.arange(len(some))
    return rows


def _where(table: Table, chosen: Mask) -> Table:
    return table if chosen.all() else table.take(np.flatnonzero(chosen))


def _cases(bound: Bound, statement: Separated) -> Cases:
    return Cases(next(bound.pieces(statement.draw.targets[0].name)), bound.evaluator)


def _complete(table: Table) -> Mask:
    """The rows with no missing value."""
    complete = np.ones(table.length, bool)
    for name, cells in table.numbers.items():
        if name not in table.complete:
            complete &= ~np.isnan(cells)
    for labels in table.labels.values():
        complete &= labels.codes >= 0
    return complete


def _usable(statement: Separated, cases: Cases) -> Mask | bool:
    """The rows that can be weighted: a normal's need a positive spread, and a log-normal's a logarithm."""
    if not statement.spread:
        return True
    positive = cases.numbers(statement.spread[0])[0] > 0
    if cases.family.transform == "log":
        return positive & (cases.of(cases.evaluator.data(cases.name))[0] > 0)
    return positive


def _normal_totals(statement: Separated, cases: Cases, keys: Ints, count: int) -> Totals:
    """The QR factor of each key's rows [features, y] / sd, and the log Jacobian of that change of scale."""
    assert statement.spread
    weight = cases.numbers(statement.spread[0])[0] ** (-statement.power / 2)
    features = [cases.numbers(feature)[0] for feature, _ in statement.mean]
    y = cases.of(cases.evaluator.data(cases.name))[0]
    log_base = np.log(weight).sum() * cases.count / len(weight)
    if cases.family.transform == "log":
        y = np.log(y)
        log_base -= y.sum()
    weighted: list[Floats] = [affine.expand(multiply(column, weight), y.shape) for column in (*features, y)]
    return Totals((grouped_qr(weighted, keys, count),), float(log_base))
