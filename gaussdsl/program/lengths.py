"""Which dimensions a formula may give one symbol for their length, and what the text says of that length.

Beyond what shape inference ties together, an index is taken to run over all of what it subscripts.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from networkx.utils import UnionFind

from gaussdsl.errors import ModelError, listed
from gaussdsl.language import Dim, Expr, Index, Loop, Observe, Ref, Shape, Statement
from gaussdsl.language import expressions as ex
from gaussdsl.language.settings import named_sizes
from gaussdsl.program.program import Program


@dataclass(eq=False)
class CommonLength:
    """The dimensions and indices that share one length, and all that the text says of it."""

    dims: list[Dim] = field(default_factory=list)  # of names
    indices: list[Dim] = field(default_factory=list)  # that have no written range
    written: list[Expr | int] = field(default_factory=list)  # the lengths of literals, and the n of eye(n)
    first: int = 1  # the lowest position that a shifted index reads
    has_forecast: bool = False  # a subscript such as len(y) + h reads beyond the data
    defining: list[Loop] = field(default_factory=list)  # the ranges on the left of a variable's one statement
    last_pieces: list[Loop] = field(default_factory=list)  # those that end a variable in pieces
    reading: list[Loop] = field(default_factory=list)  # those of indices on the right

    @property
    def index(self) -> str | None:
        """The first index that runs along it."""
        return self.indices[0].index if self.indices else None

    @property
    def is_open(self) -> bool:
        """Whether it is the size of an index, and the text says nothing of it."""
        return bool(self.indices) and not (self.defining or self.reading or self.written or self.last_pieces)

    @property
    def written_ends(self) -> tuple[Expr | int, Expr | int] | None:
        """Its first and last position, if the text settles them."""
        loops = self.defining or self.reading
        is_circular = not self.defining and ex.calls("len", *loops)  # as in `x[k] for k in 1..len(x)`
        if len({(loop.low, loop.high) for loop in loops}) == 1 and not is_circular:
            return loops[0].low, loops[0].high
        if self.last_pieces:
            return 1, self.last_pieces[-1].high
        return (1, self.written[0]) if self.written else None


class Lengths:
    """`lengths[dim]` is the `CommonLength` of a dimension, and `all` lists them."""

    def __init__(self, program: Program) -> None:
        self.program, self._joined = program, UnionFind()
        for equal in program.same_length.to_sets():
            self._joined.union(*equal)
        for statement in program.statements:
            self._join(statement)
        self._lengths: dict[Dim, CommonLength] = defaultdict(CommonLength)
        for shape in program.shapes.values():
            for dim in shape:
                self[dim].dims.append(dim)
        for statement in program.statements:
            self._note_subscripts(statement)
            self._note_literals(statement)
        self.all = list(self._lengths.values())

    def __getitem__(self, dim: Dim) -> CommonLength:
        return self._lengths[self._joined[dim]]

    @cached_property
    def defined_sizes(self) -> dict[str, int]:
        """The definitions such as `n = 20` that nothing reads, and that so can only be meant as sizes."""
        statements = self.program.statements
        read = {ref.name for s in statements for ref in ex.references(*s.loops, *s.operands)}
        return {name: size for name, size in named_sizes(self.program).items() if name not in read}

    def first_positions(self) -> dict[str, int]:
        """For each name that is written with subscripts, the lowest position that the text gives it."""
        found: dict[str, int] = {}
        for dim, subscript, _ in (each for s in self.program.statements for each in self._subscripts(s)):
            index, _ = _shift(subscript)
            written = ex.literal(index.loop.low if index and index.loop else subscript)
            if dim.name:
                first = self[dim].first if written is None else min(1, int(written))
                found[dim.name] = min(first, found.get(dim.name, first))
        return found

    def is_uneven(self, dim: Dim, ranges: Mapping[Dim, range]) -> bool:
        """Whether the `ranges` that data gives the indices differ, where the text suggests one length."""
        length, variables = self[dim], self.program.variables
        indices = list(length.indices)
        for each in length.dims:
            if each.name in variables and (last := variables[each.name].statements[-1]).loops:
                indices += last.plate[each.axis : each.axis + 1]
        stops = {ranges[index].stop for index in indices if ranges.get(index)}
        return len(stops) > 1 and not length.has_forecast

    def _subscripts(self, statement: Statement) -> list[tuple[Dim, Expr, bool]]:
        """Each subscript, after the dimension that it runs along, and whether it is on the left."""
        found = []
        for target in statement.targets:
            pairs = zip(self.program.shapes[target.name], target.subscripts, strict=False)
            found += [(dim, subscript, True) for dim, subscript in pairs]
        uses = self.program.uses_in(statement)
        return found + [(use.dim, use.subscript, False) for use in uses if use.subscript]

    def _runs_on(self, dim: Dim, statement: Statement) -> bool:
        """Whether a variable grows to meet a shifted index, as `t[i+1]` runs on past the range of i."""
        names = {dim.name, *(target.name for target in statement.targets)}
        return dim.name in self.program.random and names.isdisjoint(self.program.recursive)

    def _join(self, statement: Statement) -> None:
        for dim, subscript, _ in self._subscripts(statement):
            index, offset = _shift(subscript)
            if index and not index.loop and not (offset and self._runs_on(dim, statement)):
                self._joined.union(dim, index)
            elif isinstance(subscript, Ref) and subscript.subscripts:  # all that one column picks from
                self._joined.union(dim, subscript.name)
        for node in ex.walk(*statement.operands):
            match node:
                case ex.Call(function="eye", argument=ex.Call(function="len", argument=array)) if array.shape:
                    self._joined.union(node.shape[0], array.shape[0])
        if isinstance(statement, Observe) and statement.value:
            self._join_shapes(statement.quantity.shape, statement.value.shape)

    def _join_shapes(self, a: Shape, b: Shape) -> None:
        if len(a) == len(b):
            for pair in zip(a, b, strict=True):
                self._joined.union(*pair)

    def _note_subscripts(self, statement: Statement) -> None:
        for dim, subscript, is_left in self._subscripts(statement):
            length, (index, offset) = self[dim], _shift(subscript)
            length.has_forecast |= bool(ex.calls("len", subscript))
            if index is None or (index.loop and not isinstance(subscript, Index)):
                continue
            if index.loop is None and offset and self._runs_on(dim, statement):
                length.first = min(length.first, 1 + offset)
            elif index.loop is None or (is_left and self._measures(index.loop, length)):
                length.indices.append(index)
            elif not is_left:
                length.reading.append(index.loop)
            elif len(_pieces(self.program, statement)) == 1:
                length.defining.append(index.loop)
            elif _is_last_piece(self.program, statement, index.loop):
                length.last_pieces.append(index.loop)

    def _measures(self, loop: Loop, length: CommonLength) -> bool:
        """Whether a range ends at the length that it would set, as in `y[i] ~ ... for i in 1..len(y)`."""
        program, read = self.program, [ref.name for ref in ex.references(loop.high)]
        constants = program.with_ancestors(*read).intersection(program.variables)
        values = (s.operands[0] for name in constants for s in program.variables[name].statements)
        arrays = (call.argument for call in ex.calls("len", loop.high, *values))
        return any(array.shape and self[array.shape[0]] is length for array in arrays)

    def _note_literals(self, statement: Statement) -> None:
        found: list[tuple[Dim, Expr | int]] = []
        if len(statement.targets) > 1 and not any(target.shape for target in statement.targets):
            found += [(dim, len(statement.targets)) for each in statement.operands for dim in each.shape]
        for node in ex.walk(*statement.operands):
            match node:
                case ex.Vector(shape=(Dim(length=int(count)) as dim, *_)):
                    found.append((dim, count))
                case ex.Call(function="eye", argument=size) if not _is_length(size):
                    found.append((node.shape[0], size))
        for dim, length in found:
            self[dim].written.append(length)
            numbers = sorted({each for each in self[dim].written if isinstance(each, int)})
            if len(numbers) > 1:
                raise ModelError(f"the lengths disagree: {listed(numbers)}", statement.span)


def first_step(program: Program, statement: Statement, index: str, low: int | None) -> int | None:
    """Where a recursion with no `for` starts, along a dimension that starts at `low`, if that is a number.

    It is after the variable's single elements, or else where the lags first reach `low`; and then after any
    piece whose range covers that step.
    """
    pieces = _pieces(program, statement)
    axis = statement.targets[0].subscripts.index(Index(statement.span, index))
    if elements := _single_positions(pieces, axis):
        step = max(elements) + 1
    elif low is not None:
        step = max([low, *_first_readable(program, statement, index, low)])
    else:
        return None
    for loop in filter(None, (piece.loop(index) for piece in pieces)):
        first, last = ex.literal(loop.low), ex.literal(loop.high)
        if first is not None and last is not None and first <= step <= last:
            step = int(last) + 1
    return step


def _single_positions(pieces: Iterable[Statement], axis: int) -> list[int]:
    """The 1 and 2 of `x[1] ~ ...` and `x[2] ~ ...`."""
    subscripts = (place for piece in pieces for place in piece.targets[0].subscripts[axis : axis + 1])
    return [int(position) for position in map(ex.literal, subscripts) if position is not None]


def _first_readable(program: Program, statement: Statement, index: str, low: int) -> Iterator[int]:
    """For each lag, the first step at which it has an element to read. An `x[0]` lies before `low`."""
    for ref in statement.references:
        pieces = program.variables[ref.name].statements if ref.name in program.variables else ()
        for axis, shift in enumerate(map(ex.shift, ref.subscripts)):
            if shift and shift[0] == index:
                yield min([low, *_single_positions(pieces, axis)]) - shift[1]


def longest_lag(statement: Statement, index: str) -> int:
    """How far back a statement reads along an index: 2 for `x[t-2]`."""
    shifts = (ex.shift(subscript) for ref in statement.references for subscript in ref.subscripts)
    return max((-shift[1] for shift in shifts if shift and shift[0] == index), default=0)


def _pieces(program: Program, statement: Statement) -> tuple[Statement, ...]:
    """All the statements that define this one's variable."""
    return program.variables[statement.targets[0].name].statements


def _is_last_piece(program: Program, statement: Statement, loop: Loop) -> bool:
    """Whether every other piece over as many indices ends at a number, which this range is not short of."""
    own_end = ex.literal(loop.high)
    for piece in _pieces(program, statement):
        if piece is not statement and len(piece.indices) == len(statement.indices):
            other = piece.loop(piece.indices[-1])
            end = ex.literal(other.high) if other else None
            if end is None or (own_end is not None and own_end < end):
                return False
    return True


def _is_length(node: Expr) -> bool:
    return isinstance(node, ex.Call) and node.function == "len"


def _shift(subscript: Expr) -> tuple[Dim | None, int]:
    """The index and the offset of a subscript such as `t - 2`."""
    if (found := ex.shift(subscript)) is None:
        return None, 0
    return next(node.dim for node in ex.walk(subscript) if isinstance(node, Index)), found[1]
