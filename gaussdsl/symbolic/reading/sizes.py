"""Which axes and indices have the same length, and what that length is called."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field

from networkx.utils import UnionFind

from gaussdsl.errors import ModelError, Span, listed
from gaussdsl.language import FUNCTIONS, Draw, Expr, Graph, Index, Loop, Observe, Ref, Statement
from gaussdsl.language import expressions as ex
from gaussdsl.symbolic.reading.ranks import Ranks

Axis = Hashable  # (name, k) for a name's axis, (statement, index) for an index, or a literal's own


@dataclass(eq=False)
class Extent:
    """A set of axes of one length, and what the text says of it."""

    axes: list[tuple[str, int]] = field(default_factory=list)
    indices: list[str] = field(default_factory=list)
    lengths: list[Expr | int] = field(default_factory=list)  # of literals, and of `eye(n)`
    spans: list[Span] = field(default_factory=list)
    readers: list[tuple[Statement, str]] = field(default_factory=list)  # the indices, with their statements
    shifts: list[int] = field(default_factory=list)
    forecasts: list[Expr] = field(default_factory=list)  # subscripts such as len(y) + h
    defining: list[Loop] = field(default_factory=list)
    reading: list[Loop] = field(default_factory=list)
    pieces: list[Loop] = field(default_factory=list)  # of a variable that has other statements too


class Sizes:
    def __init__(self, graph: Graph, ranks: Ranks) -> None:
        self.ranks = ranks
        self.shapes: dict[int, tuple[Axis, ...]] = {}  # by the identity of each node
        self.index_axes: dict[int, Axis] = {}
        self._joined = UnionFind()
        self._notes: list[tuple[Axis, str, object]] = []
        for name, rank in ranks.of.items():
            self._notes += [((name, k), "axes", (name, k)) for k in range(rank)]
        for self._statement in graph.statements:
            self._loops = {loop.index: loop for loop in self._statement.loops}
            self._visit(self._statement, graph)
        self._extents: dict[Axis, Extent] = defaultdict(Extent)
        for axis, what, item in self._notes:
            getattr(self.extent(axis), what).append(item)
        for extent in self._extents.values():
            if len(written := sorted({length for length in extent.lengths if isinstance(length, int)})) > 1:
                raise ModelError(f"the lengths disagree: {listed(written)}", extent.spans[-1])
        self.extents = list(self._extents.values())

    def extent(self, axis: Axis) -> Extent:
        return self._extents[self._joined[axis]]

    def _visit(self, statement: Statement, graph: Graph) -> None:
        for loop in statement.loops:
            self._tie(*map(self._shape, loop.children()))
        pieces = statement.targets and graph.variables[statement.targets[0].name].statements[1:]
        targets = [self._shape(target, "pieces" if pieces else "defining") for target in statement.targets]
        operands = [self._shape(operand) for operand in statement.operands]
        if isinstance(statement, Observe) or not isinstance(statement, Draw):
            self._tie(*targets, *operands)
        elif not targets[1:]:
            self._tie(*((axis,) for shape in (*targets, *operands) for axis in shape))
        else:
            self._parts(statement, targets, operands)

    def _parts(self, draw: Draw, targets: list[tuple[Axis, ...]], operands: list[tuple[Axis, ...]]) -> None:
        """`[a, b] ~ N(m, S)`: each block has its part's length."""
        if not any(targets):
            self._tie((self._literal(len(targets)),), *((axis,) for shape in operands for axis in shape))
        for node in ex.walk(*draw.operands):
            if isinstance(node, ex.Vector) and len(node.items) == len(targets):
                for own, item in zip(targets, node.items, strict=True):
                    if isinstance(item, ex.Vector):
                        for other, entry in zip(targets, item.items, strict=False):
                            self._tie(own + other, self.shapes[id(entry)])
                    elif len(self.shapes[id(item)]) == 1:
                        self._tie(own, self.shapes[id(item)])

    def _tie(self, *shapes: tuple[Axis, ...]) -> tuple[Axis, ...]:
        longest = max(shapes, key=len, default=())
        for shape in shapes:
            if len(shape) == len(longest):
                for a, b in zip(shape, longest, strict=True):
                    self._joined.union(a, b)
        return longest

    def _literal(self, length: Expr | int) -> Axis:
        axis = object()
        self._notes += [(axis, "lengths", length), (axis, "spans", self._statement.span)]
        return axis

    def _subscript(self, axis: Axis, subscript: Expr, role: str, apart: bool) -> None:
        """With `apart`, a shifted index does not give the axis its range: t[i+1] runs on past i."""
        self._shape(subscript)
        index, offset = ex.shift(subscript) or ("", 0)
        if index in self._loops:
            if isinstance(subscript, Index):
                self._notes.append((axis, role, self._loops[index]))
        elif offset and apart:
            self._notes.append((axis, "shifts", offset))
        elif index:
            self._joined.union(axis, (self._statement, index))
            self._notes += [(axis, "indices", index), (axis, "readers", (self._statement, index))]
        elif isinstance(subscript, Ref) and subscript.subscripts:
            self._joined.union(axis, ("labels", subscript.name))
        if any(isinstance(node, ex.Call) and node.function == "len" for node in ex.walk(subscript)):
            self._notes.append((axis, "forecasts", subscript))

    def _is_apart(self, name: str) -> bool:
        graph = self.ranks.graph
        in_step = {name, *(target.name for target in self._statement.targets)} & graph.recursive.keys()
        return name in graph.random and not in_step

    def _shape(self, node: Expr, role: str = "reading") -> tuple[Axis, ...]:
        self.shapes[id(node)] = shape = self._found(node, role)
        return shape

    def _found(self, node: Expr, role: str) -> tuple[Axis, ...]:
        if isinstance(node, Index) and node.name not in self._loops:
            self.index_axes[id(node)] = self._statement, node.name
        if isinstance(node, Ref | ex.Element):
            whole: tuple[Axis, ...]
            if isinstance(node, Ref):
                whole = tuple((node.name, k) for k in range(self.ranks.of.get(node.name, 0)))
            else:
                whole = self._shape(node.array)
            for axis, subscript in zip(whole, node.subscripts, strict=False):
                self._subscript(axis, subscript, role, isinstance(node, Ref) and self._is_apart(node.name))
            return whole[len(node.subscripts) :]
        if isinstance(node, ex.Reduction):
            outer = self._loops
            self._loops = outer | {loop.index: loop for loop in node.loops}
            shape = [self._shape(child) for child in node.children()][0]  # noqa: RUF015
            self._loops = outer
            return shape
        shapes = [self._shape(child) for child in node.children()]
        match node:
            case ex.Vector(items=items):
                blocks = any(self.ranks.rank(item) and not isinstance(item, ex.Vector) for item in items)
                return (object(),) if blocks else (self._literal(len(items)), *self._tie(*shapes))
            case ex.Transpose():
                return shapes[0][::-1]
            case ex.Binary(op="@"):
                self._tie(shapes[0][-1:], shapes[1][:1])
                return shapes[0][:-1] + shapes[1][1:]
            case ex.Call(function="eye", argument=argument):
                if isinstance(argument, ex.Call) and argument.function == "len":
                    return self.shapes[id(argument.argument)][:1] * 2
                return (self._literal(argument),) * 2
            case ex.Call(function="diag"):
                return shapes[0][:1] * 2
            case ex.Call(function=function) if function == "len" or FUNCTIONS[function].kind == "reduction":
                return ()
        return self._tie(*shapes)
