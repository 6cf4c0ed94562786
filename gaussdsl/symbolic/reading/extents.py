"""A model's names, axes and plates as terms, with a name for each size that the text leaves open."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import sympy as sp

from gaussdsl.compiler import Plan
from gaussdsl.errors import ModelError
from gaussdsl.language import Draw, Expr, Index, Loop, Ref, Statement
from gaussdsl.language import expressions as ex
from gaussdsl.language.settings import named_sizes
from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.names import Kind, Names
from gaussdsl.symbolic.reading.ranks import Ranks
from gaussdsl.symbolic.reading.sizes import Axis, Extent, Sizes
from gaussdsl.symbolic.terms import ONE, NoFormula, Plate, Range, Term


@dataclass(frozen=True)
class Facts:
    """What data and settings add to the text."""

    ranks: Mapping[str, int] = field(default_factory=dict)
    labels: Mapping[Axis, list[str]] = field(default_factory=dict)  # of each labelled axis
    ranges: Mapping[Axis, range] = field(default_factory=dict)  # of each statement's indices
    gaps: frozenset[str] = frozenset()  # the observed variables that have missing values
    parts: Mapping[str, list[int]] = field(default_factory=dict)  # what is observed of a single vector
    torn: frozenset[str] = frozenset()  # the plates of vectors in which some vector is partly observed
    zeros: frozenset[str] = frozenset()  # the inputs that are 0 throughout
    settings: frozenset[str] = frozenset()
    columns: frozenset[str] = frozenset()  # the names that have data


class Extents:
    """A range may be any expression, so a subclass supplies `term`."""

    def __init__(self, plan: Plan, facts: Facts) -> None:
        self.plan, self.graph, self.facts = plan, plan.graph, facts
        graph = self.graph
        self.ranks = Ranks(graph, facts.ranks)
        self.sizes = Sizes(graph, self.ranks)
        order = [s for group in graph.groups for name in group for s in graph.variables[name].statements]
        nodes = ex.walk(
            *(e for s in order if isinstance(s, Draw) for e in (*s.operands, *s.targets, *s.loops))
        )
        rest = ex.walk(*(e for s in graph.statements for e in (*s.operands, *s.targets, *s.loops)))
        self.names = Names(
            (node.name for node in (*nodes, *rest) if isinstance(node, Ref | Index)), self.ranks.of
        )
        for draw in (s for s in order if isinstance(s, Draw) and "var" in s.params):
            self.names.kind |= {ref.name: Kind.WEIGHT for ref in ex.references(draw.params["var"])}
        self.lengths: dict[Term, Extent] = {}  # the sizes that we have had to name
        self.matrices: set[str] = set()  # the names that the formulas hold as vectors or matrices
        self._ends: dict[Extent, tuple[Term, Term]] = {}

    def term(self, node: Expr) -> Term:
        raise NotImplementedError

    def ends(self, axis: Axis) -> tuple[Term, Term]:
        """The first and last position along an axis."""
        extent = self.sizes.extent(axis)
        if extent not in self._ends:
            loops = extent.defining or extent.reading
            own = any(isinstance(n, ex.Call) and n.function == "len" for n in ex.walk(*loops))
            if len({(loop.low, loop.high) for loop in loops}) == 1 and (extent.defining or not own):
                self._ends[extent] = self.term(loops[0].low), self.term(loops[0].high)
            elif open_ended := [loop for loop in extent.pieces if self._is_last(loop)]:
                self._ends[extent] = ONE, self.term(open_ended[-1].high)
            elif extent.lengths:
                first = extent.lengths[0]
                self._ends[extent] = ONE, sp.Integer(first) if isinstance(first, int) else self.term(first)
            else:
                self._ends[extent] = ONE + min([0, *extent.shifts]), self._size(extent)
            self.names.kind |= {s.name: Kind.COUNT for s in self._ends[extent][1].free_symbols}
        return self._ends[extent]

    def _is_last(self, loop: Loop) -> bool:
        """Whether no other piece of its variable can reach further."""
        statement = next(s for s in self.graph.statements if any(each is loop for each in s.loops))
        pieces = self.graph.variables[statement.targets[0].name].statements
        ends = [
            s.loop(s.indices[-1])
            for s in pieces
            if s is not statement and len(s.indices) == len(statement.indices)
        ]
        highs = [ex.literal(each.high) if each else None for each in (*ends, loop)]
        return None not in highs[:-1] and (highs[-1] is None or highs[-1] == max(filter(None, highs)))

    def _size(self, extent: Extent) -> Term:
        """`n`, or `n_i` and `n_j` when there are several. The length of a vector is `d`."""
        unsized = [
            e
            for e in self.sizes.extents
            if e.indices and not (e.defining or e.reading or e.lengths or any(map(self._is_last, e.pieces)))
        ]
        read = {ref.name for s in self.graph.statements for ref in ex.references(*s.loops, *s.operands)}
        given = {name: size for name, size in named_sizes(self.graph).items() if name not in read}
        if extent.indices:
            # Until data says otherwise, an index has one size wherever it is written.
            twins = [size for size, other in self.lengths.items() if other.indices[:1] == extent.indices[:1]]
            if twins and not self.facts.columns:
                return twins[0]
            distinct = {e if self.facts.columns else e.indices[0] for e in unsized}
            alone = len(distinct) <= 1 and ("n" not in self.names.rank or "n" in given)
            wanted = "n" if alone and f"n_{extent.indices[0]}" not in given else f"n_{extent.indices[0]}"
            letter = {"i": "n", "v": "G"}.get(extent.indices[0], extent.indices[0].upper())
            if letter == "n" and "n" in given:  # as the page shows n_i
                wanted = wanted if wanted in given else "n"
            if wanted in given:
                if not given[wanted]:
                    raise ModelError(f"{wanted} must be at least 1", fix="with no data, ask for the prior")
                return sp.Integer(given[wanted])
            name = self.names.fresh("n", tags=[wanted[2:], *(n for n, _ in extent.axes)], kind=Kind.COUNT)
            if not alone:  # n with the subscript j is the size of group j
                self.names.restyle(name, letter)
        else:
            owners = [name for name, _ in extent.axes if name in self.graph.random]
            kinds = {draw.distribution.name for name in owners for draw in self.graph.variables[name].draws}
            name = self.names.fresh("K" if "Dirichlet" in kinds else "d", tags=["", *owners], kind=Kind.COUNT)
        self.lengths[sp.Symbol(name)] = extent
        self.names.sizes.append(name)
        return sp.Symbol(name)

    def size(self, axis: Axis) -> Term:
        low, high = self.ends(axis)
        return high - low + 1

    def range(self, loop: Loop) -> Range:
        found = Range(sp.Symbol(loop.index), self.term(loop.low), self.term(loop.high))
        self.names.kind |= {s.name: Kind.COUNT for s in found.high.free_symbols}
        return found

    def plate(self, statement: Statement) -> Plate:
        """A recursion starts after its explicit elements, or else where its lags first reach the data."""
        ranges = []
        for index in statement.indices:
            if loop := statement.loop(index):
                ranges.append(self.range(loop))
                continue
            low, high = self.ends((statement, index))
            name = statement.targets[0].name if statement.targets else ""
            if name in self.graph.recursive:
                k = statement.targets[0].subscripts.index(Index(statement.span, index))
                starts = [
                    ex.literal(s.targets[0].subscripts[k]) for s in self.graph.variables[name].statements
                ]
                shifts = [ex.shift(s) for ref in statement.references for s in ref.subscripts]
                lag = max((-shift[1] for shift in shifts if shift and shift[0] == index), default=0)
                written = [int(start) for start in starts if start is not None]
                low = sp.Integer(max(written) + 1) if written else low + lag
                for piece in filter(None, (s.loop(index) for s in self.graph.variables[name].statements)):
                    first, last = ex.literal(piece.low), ex.literal(piece.high)
                    if (
                        first is not None
                        and last is not None
                        and low.is_Integer
                        and first <= int(low) <= last
                    ):
                        low = sp.Integer(int(last) + 1)
            elif low.is_Integer and low < 1 and name in self.plan.signature.observed:
                low = ONE
            if (actual := self.facts.ranges.get((statement, index))) and name not in self.graph.recursive:
                low = sp.Integer(actual.start)
            if actual and self._is_uneven(self.sizes.extent((statement, index))):
                high = sp.Integer(actual.stop - 1)
            ranges.append(Range(sp.Symbol(index), low, high))
        return tuple(ranges)

    def _is_uneven(self, extent: Extent) -> bool:
        """Whether the data gives different lengths to what the text suggests has one."""
        variables = self.graph.variables
        defining = [
            (s, j)
            for name, k in extent.axes
            if name in variables
            for s in variables[name].statements
            for j in s.indices[k:][:1]
            if s.loops and s is variables[name].statements[-1]
        ]
        ranges = filter(None, map(self.facts.ranges.get, [*extent.readers, *defining]))
        return len({each.stop for each in ranges}) > 1 and not extent.forecasts

    def labels(self, axis: Axis) -> list[str]:
        """In the order of their positions, if data has labelled the axis."""
        axes = [axis, *self.sizes.extent(axis).axes]
        return next(filter(None, map(self.facts.labels.get, axes)), [])

    def shape(self, axes: tuple[Axis, ...]) -> tm.Shape:
        if len(axes) > 2:
            raise NoFormula("an array has more than two axes")
        return self.size(axes[0]), self.size(axes[1]) if axes[1:] else ONE

    def symbol(self, name: str, depth: int = 0) -> Term:
        """The name, as what it is under `depth` subscripts."""
        axes = tuple((name, k) for k in range(depth, self.ranks.of.get(name, 0)))
        if not axes:
            return sp.Symbol(name)
        if depth + len(axes) <= 2:
            self.matrices.add(name)
        return tm.Array(name, self.shape(axes), len(axes) == 2 and name in self.ranks.symmetric)
