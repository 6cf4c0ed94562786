"""From rows to a summary, and from two summaries to one. Streaming, saving and Dask are this one merge."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from gaussdsl.arrays import Floats, Ints, Mask
from gaussdsl.binding.bound import Bound, bind
from gaussdsl.binding.evaluation import affine
from gaussdsl.compiler import Child, ConjugateBlock
from gaussdsl.compiler.separation import Separated, Separation, separation
from gaussdsl.data import Labels, Table, stack
from gaussdsl.data.dataset import Dataset, columns
from gaussdsl.data.labels import integer_labels
from gaussdsl.data.summary import Summary, Totals
from gaussdsl.language import Graph
from gaussdsl.numeric.blocks.cases import Cases
from gaussdsl.numeric.blocks.tallies import binned, tally, unit
from gaussdsl.numeric.streaming.factors import factors, product
from gaussdsl.program import Program, roles

GAIN = 4  # rows for each key, below which compressing is not worth it
SAMPLE = 1000  # rows from which the plan is made
BACKLOG = 200_000  # keys that may wait to be merged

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
        found = separation(graph, frozenset(columns(sample)))
        if found is None or context.index or not set(found.keys) <= sample.labels.keys():
            return None
        arrays = [*sample.numbers.values(), *(labels.codes for labels in sample.labels.values())]
        if any(array.ndim != 1 for array in arrays):
            return None
        bound = bind(graph, replace(context, tables=(*context.tables, sample.take(slice(SAMPLE)))))
        program = bound.program
        found = separation(program, frozenset(columns(sample)))  # the same, with shapes
        assert found
        looked_up = any(program.variables[name].axes for part in bound.plan.parts for name in part.integrated)
        if looked_up and found.keys:  # with more groups, each may come to be integrated from its own rows
            return None
        blocks = [block for part in bound.plan.parts for block in part.blocks_of(ConjugateBlock)]
        children = {child.draw.targets[0].name: child for block in blocks for child in block.children}
        for statement in found.statements:
            name = statement.draw.targets[0].name
            known = {children[name].parent.name, *columns(sample)} if name in children else set()
            if not (statement.spread or (known and program.depends(*statement.draw.operands) <= known)):
                return None
        return cls(program, context, found, children)

    def gains(self, table: Table) -> bool:
        _, count = self._keys(_where(table, _complete(table)))
        return count * GAIN <= table.length

    def _keys(self, table: Table) -> tuple[Ints, int]:
        keys, count = np.broadcast_to(0, table.length), 1
        for labels in map(table.labels.__getitem__, self.separation.keys):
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
            statements = [(s, _cases(bound, s)) for s in self.separation.statements]
            usable = reduce(np.logical_and, (_usable(*each) for each in statements))
            if np.all(usable):
                keys, count = self._keys(rows)
                totals = {cases.name: self._totals(s, cases, keys, count) for s, cases in statements}
                stand_ins, kept = _one_of_each(keys, count), np.zeros(0, int)
                if rows is not table:
                    stand_ins, kept = np.flatnonzero(chosen)[stand_ins], np.flatnonzero(~chosen)
                summary = Summary(names, np.bincount(keys, minlength=count), totals, kept)
                return self._remembering(table).take(np.append(stand_ins, kept)), summary
            chosen[chosen] = usable
        return table, Summary(names, np.zeros(0, int), {}, np.arange(table.length))

    def _remembering(self, table: Table) -> Table:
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
        counted = tally(child, Cases(cases.piece, at_unit), observed=True)
        pairs = () if child.pair.tally else zip(counted.statistics, child.pair.conjugacy.combine, strict=True)
        sums = tuple(binned(term, keys[None], count, how)[0] for term, how in pairs)
        return Totals(sums, float(counted.log_base[0]))

    def merge(self, parts: Sequence[CompressedRows]) -> CompressedRows:
        """The summary of several runs of rows, one after another."""
        if len(parts) == 1:
            return parts[0]
        summaries = [summary for _, summary in parts]
        starts = np.cumsum([0, *(summary.rows for summary in summaries)])
        kept = np.concatenate([each.kept + start for each, start in zip(summaries, starts, strict=False)])
        table = stack([table for table, _ in parts])
        standing = np.concatenate([np.arange(table.length) < summary.keys for table, summary in parts])
        if not standing.any():
            return table, replace(summaries[0], kept=kept)
        keys, count = self._keys(table.take(np.flatnonzero(standing)))
        stand_ins = np.flatnonzero(standing)[_one_of_each(keys, count)]
        counts = np.bincount(keys, np.concatenate([each.counts for each in summaries]), count).astype(int)
        statements = self.separation.statements
        totals = {s.draw.targets[0].name: self._merged(s, summaries, keys, count) for s in statements}
        summary = Summary(summaries[0].columns, counts, totals, kept)
        return table.take(np.append(stand_ins, np.flatnonzero(~standing))), summary

    def _merged(self, statement: Separated, summaries: list[Summary], keys: Ints, count: int) -> Totals:
        name = statement.draw.targets[0].name
        totals = [summary.totals[name] for summary in summaries if summary.keys]
        sums = [np.concatenate(arrays) for arrays in zip(*(each.sums for each in totals), strict=True)]
        if statement.spread:
            side = sums[0].shape[-1]
            sums = [factors(list(sums[0].reshape(-1, side).T), keys.repeat(side), count)]
        else:
            pairs = zip(sums, self.children[name].pair.conjugacy.combine, strict=False)
            sums = [binned(array[None], keys[None], count, how)[0] for array, how in pairs]
        return Totals(tuple(sums), sum(each.log_base for each in totals))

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
        covered = summary.keys + len(summary.kept) if summary else 0
        parts = [(table.take(slice(covered)), summary)] if summary else []
        return parts + ([self.compress(table.take(slice(covered, None)))] if covered < table.length else [])


def _one_of_each(keys: Ints, count: int) -> Ints:
    """A row for each key. The first rows usually hold them all."""
    rows = np.full(count, -1)
    for some in (keys[: 16 * count], keys):
        if rows.min() < 0:
            rows[some] = np.arange(len(some))
    return rows


def _where(table: Table, chosen: Mask) -> Table:
    return table if chosen.all() else table.take(np.flatnonzero(chosen))


def _cases(bound: Bound, statement: Separated) -> Cases:
    return Cases(next(bound.pieces(statement.draw.targets[0].name)), bound.evaluator)


def _complete(table: Table) -> Mask:
    complete = np.ones(table.length, bool)
    for name, cells in table.numbers.items():
        if name not in table.complete and np.isnan(cells.min(initial=0)):
            complete &= ~np.isnan(cells)
    for labels in table.labels.values():
        if labels.codes.min(initial=0) < 0:
            complete &= labels.codes >= 0
    return complete


def _usable(statement: Separated, cases: Cases) -> Mask | bool:
    if not statement.spread:
        return True
    positive = cases.flat(cases.evaluator.numbers(statement.spread[0], cases.scope))[0] > 0
    if cases.family.transform == "log":
        return positive & (cases.of(cases.evaluator.data(cases.name))[0] > 0)
    return positive


def _normal_totals(statement: Separated, cases: Cases, keys: Ints, count: int) -> Totals:
    assert statement.spread
    nodes = [statement.spread[0], *(feature for feature, _ in statement.mean)]
    weight, *features = (cases.flat(cases.evaluator.numbers(node, cases.scope))[0] for node in nodes)
    y, root = cases.of(cases.evaluator.data(cases.name))[0], weight ** (-statement.power / 2)
    log_base = np.log(root).sum() * cases.count / len(root)
    if cases.family.transform == "log":
        y = np.log(y)
        log_base -= y.sum()
    weighted: list[Floats] = [affine.expand(product(column, root), y.shape) for column in (*features, y)]
    return Totals((factors(weighted, keys, count),), float(log_base))
