"""A model's names, axes and plates as terms, with a name for each size that the text leaves open."""

import sympy as sp

from gaussdsl.binding.bound import Bound
from gaussdsl.compiler import Plan
from gaussdsl.errors import ModelError
from gaussdsl.program import Dim, Draw, Expr, Index, Loop, Program, Ref, Shape, Statement, named_sizes, roles
from gaussdsl.program import expressions as ex
from gaussdsl.program.lengths import CommonLength, Lengths
from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.names import Kind, Names
from gaussdsl.symbolic.terms import ONE, NoFormula, Plate, Range, Term


class Extents:
    """`bound` is the model with its data, if it has any, and `settings` are the names set from outside.

    A range may be any expression, so a subclass supplies `term`.
    """

    def __init__(self, plan: Plan, bound: Bound | None, settings: frozenset[str]) -> None:
        self.plan, self.program, self.bound, self.settings = plan, plan.program, bound, settings
        self.with_data = frozenset({*bound.layout.columns, *bound.observed} if bound else ())
        self.lengths = Lengths(self.program)
        self.names = _names_of(self.program)
        self.named_lengths: dict[Term, CommonLength] = {}  # the sizes that we have had to name
        self.matrices: set[str] = set()  # the names that the formulas hold as vectors or matrices
        self._ends: dict[CommonLength, tuple[Term, Term]] = {}
        self._actual = bound.layout.index_ranges if bound else {}

    def term(self, node: Expr) -> Term:
        raise NotImplementedError

    def ends(self, dim: Dim) -> tuple[Term, Term]:
        """The first and last position along a dimension."""
        length = self.lengths[dim]
        if length not in self._ends:
            self._ends[length] = self._written_ends(length) or (sp.Integer(length.first), self._size(length))
            self.names.kind |= {s.name: Kind.COUNT for s in self._ends[length][1].free_symbols}
        return self._ends[length]

    def _written_ends(self, length: CommonLength) -> tuple[Term, Term] | None:
        loops = length.defining or length.reading
        is_circular = not length.defining and ex.calls("len", *loops)
        if len({(loop.low, loop.high) for loop in loops}) == 1 and not is_circular:
            return self.term(loops[0].low), self.term(loops[0].high)
        if open_ended := [loop for loop in length.pieces if self._is_last(loop)]:
            return ONE, self.term(open_ended[-1].high)
        for written in length.written:
            return ONE, sp.Integer(written) if isinstance(written, int) else self.term(written)
        return None

    def _is_last(self, loop: Loop) -> bool:
        """Whether no other piece of its variable can reach further."""
        statement = next(s for s in self.program.statements if any(each is loop for each in s.loops))
        pieces = self.program.variables[statement.targets[0].name].statements
        ends = [
            s.loop(s.indices[-1])
            for s in pieces
            if s is not statement and len(s.indices) == len(statement.indices)
        ]
        highs = [ex.literal(each.high) if each else None for each in (*ends, loop)]
        return None not in highs[:-1] and (highs[-1] is None or highs[-1] == max(filter(None, highs)))

    def _size(self, length: CommonLength) -> Term:
        """`n`, or `n_i` and `n_j` when there are several. The length of a vector is `d`."""
        unsized = [
            e
            for e in self.lengths.all
            if e.indices and not (e.defining or e.reading or e.written or any(map(self._is_last, e.pieces)))
        ]
        read = {ref.name for s in self.program.statements for ref in ex.references(*s.loops, *s.operands)}
        given = {name: size for name, size in named_sizes(self.program).items() if name not in read}
        owners = [dim.name for dim in length.dims if dim.name]
        if length.index:
            # Until data says otherwise, an index has one size wherever it is written.
            alike = [size for size, other in self.named_lengths.items() if other.index == length.index]
            if alike and not self.with_data:
                return alike[0]
            distinct = {e if self.with_data else e.index for e in unsized}
            alone = len(distinct) <= 1 and ("n" not in self.names.rank or "n" in given)
            wanted = "n" if alone and f"n_{length.index}" not in given else f"n_{length.index}"
            letter = {"i": "n", "v": "G"}.get(length.index, length.index.upper())
            if letter == "n" and "n" in given:  # as the page shows n_i
                wanted = wanted if wanted in given else "n"
            if wanted in given:
                if not given[wanted]:
                    raise ModelError(f"{wanted} must be at least 1", fix="with no data, ask for the prior")
                return sp.Integer(given[wanted])
            name = self.names.fresh("n", tags=[wanted[2:], *owners], kind=Kind.COUNT)
            if not alone:  # n with the subscript j is the size of group j
                self.names.restyle(name, letter)
        else:
            owners = [name for name in owners if name in self.program.random]
            is_simplex = any(self.program.variables[name].family.simplex for name in owners)
            name = self.names.fresh("K" if is_simplex else "d", tags=["", *owners], kind=Kind.COUNT)
        self.named_lengths[sp.Symbol(name)] = length
        self.names.sizes.append(name)
        return sp.Symbol(name)

    def size(self, dim: Dim) -> Term:
        low, high = self.ends(dim)
        return high - low + 1

    def range(self, loop: Loop) -> Range:
        found = Range(sp.Symbol(loop.index), self.term(loop.low), self.term(loop.high))
        self.names.kind |= {s.name: Kind.COUNT for s in found.high.free_symbols}
        return found

    def plate(self, statement: Statement) -> Plate:
        return tuple(
            self.range(dim.loop) if dim.loop else self._free_range(statement, index, dim)
            for index, dim in zip(statement.indices, statement.plate, strict=True)
        )

    def _free_range(self, statement: Statement, index: str, dim: Dim) -> Range:
        """That of an index with no `for`."""
        low, high = self.ends(dim)
        name = statement.targets[0].name if statement.targets else ""
        actual = self._actual.get(dim)
        if name in self.program.recursive:
            low = self._first_step(statement, index, low)
        elif actual:
            low = sp.Integer(actual.start)
        elif low.is_Integer and low < 1 and name in self.plan.signature.observed:
            low = ONE
        if actual and self._is_uneven(self.lengths[dim]):
            high = sp.Integer(actual.stop - 1)
        return Range(sp.Symbol(index), low, high)

    def _first_step(self, statement: Statement, index: str, low: Term) -> Term:
        """A recursion starts after its explicit elements, or else where its lags first reach the data."""
        target = statement.targets[0]
        pieces = self.program.variables[target.name].statements
        k = target.subscripts.index(Index(statement.span, index))
        starts = (ex.literal(s.targets[0].subscripts[k]) for s in pieces)
        if written := [int(start) for start in starts if start is not None]:
            low = sp.Integer(max(written) + 1)
        else:
            shifts = (ex.shift(s) for ref in statement.references for s in ref.subscripts)
            low += max((-shift[1] for shift in shifts if shift and shift[0] == index), default=0)
        for loop in filter(None, (s.loop(index) for s in pieces)):
            first, last = ex.literal(loop.low), ex.literal(loop.high)
            if first is not None and last is not None and low.is_Integer and first <= int(low) <= last:
                low = sp.Integer(int(last) + 1)
        return low

    def _is_uneven(self, length: CommonLength) -> bool:
        """Whether the data gives different lengths to what the text suggests has one."""
        indices = list(length.indices)
        for dim in length.dims:
            if (
                dim.name in self.program.variables
                and (last := self.program.variables[dim.name].statements[-1]).loops
            ):
                indices += last.plate[dim.axis : dim.axis + 1]
        stops = {actual.stop for actual in map(self._actual.get, indices) if actual}
        return len(stops) > 1 and not length.has_forecast

    def labels(self, dim: Dim) -> list[str]:
        """In the order of their positions, if data has labelled the dimension."""
        if self.bound is None:
            return []
        return next(filter(None, map(self.bound.layout.labels, [dim, *self.lengths[dim].dims])), [])

    def shape(self, dims: Shape) -> tm.Shape:
        if len(dims) > 2:
            raise NoFormula("an array has more than two axes")
        return self.size(dims[0]), self.size(dims[1]) if dims[1:] else ONE

    def symbol(self, name: str, depth: int = 0) -> Term:
        """The name, as what it is under `depth` subscripts."""
        dims = self.program.shapes.get(name, ())[depth:]
        if not dims:
            return sp.Symbol(name)
        if depth + len(dims) <= 2:
            self.matrices.add(name)
        return tm.Array(name, self.shape(dims), len(dims) == 2 and name in roles(self.program).symmetric)


def _names_of(program: Program) -> Names:
    """In the order in which a sum lists its terms: as the `~` statements meet them, parents first."""
    draws = [s for s in program.definitions if isinstance(s, Draw)]
    nodes = ex.walk(*(e for s in (*draws, *program.statements) for e in (*s.operands, *s.targets, *s.loops)))
    ranks = {name: len(shape) for name, shape in program.shapes.items()}
    names = Names((node.name for node in nodes if isinstance(node, Ref | Index)), ranks)
    variances = (draw.params["var"] for draw in draws if "var" in draw.params)
    names.kind |= {ref.name: Kind.WEIGHT for ref in ex.references(*variances)}
    return names
