"""Shape inference: the dimensions of every name and expression, and which of them go together.

It is the only one. Sizes come later, when data is bound.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import zip_longest

from networkx.utils import UnionFind

from gaussdsl.errors import ModelError
from gaussdsl.language import (
    FUNCTIONS,
    Define,
    Dim,
    Draw,
    Expr,
    Fit,
    Graph,
    Index,
    Loop,
    Observe,
    Ref,
    Shape,
    Statement,
)
from gaussdsl.language import expressions as ex
from gaussdsl.program.dims import RANKS, IndexSet, Use, rank_words
from gaussdsl.program.identity_matrix import multiplier


class ShapeInference:
    """Copies a graph's statements with their shapes filled in, given the `ranks` of its data.

    A recursion, or a `len`, reads a name whose rank is not known yet. So the statements are first passed
    over until the ranks settle, and only a last pass counts. If `strict`, that one refuses what does not fit.
    """

    def __init__(self, graph: Graph, ranks: Mapping[str, int], strict: bool) -> None:
        self.data = {name: _dims(name, rank, column=True) for name, rank in ranks.items()}
        self.shapes = {name: self.data.get(name, ()) for name in [*graph.inputs, *graph.fits]}
        self.shapes |= {name: _dims(name, variable.axes) for name, variable in graph.variables.items()}
        vectors = (ref for s in graph.statements for ref in [*_factors(s), *_flat_mean(s, graph)])
        self._used_as_vectors = {(ref.name, len(ref.subscripts)) for ref in vectors}

        self._start_pass(strict=False)
        for group in graph.groups:
            self._settle_ranks(group, graph)

        self._start_pass(strict)
        typed = {s: self._statement(s) for s in dict.fromkeys([*graph.definitions, *graph.statements])}
        self.statements = [typed[statement] for statement in graph.statements]
        for name in graph.variables:
            self._tie_all(self.shapes[name], self.data.get(name, ()))

    def _settle_ranks(self, group: Sequence[str], graph: Graph) -> None:
        """One pass does for a name that is not recursive. A rank changes at most once, so the passes end."""
        statements = dict.fromkeys(s for name in group for s in graph.variables[name].statements)
        while True:
            before = [self.shapes[name] for name in group]
            for statement in statements:
                self._statement(statement)
            if group[0] not in graph.recursive or before == [self.shapes[name] for name in group]:
                return

    def _start_pass(self, strict: bool) -> None:
        self._strict = strict
        self.uses: list[Use] = []
        self.eyes: list[Dim] = []  # the sides of each eye(n), whose lengths are expressions
        self.open_sides: dict[Dim, Expr] = {}  # of each I or block of zeros, sized by what they are tied to
        self.block_sides: list[Dim] = []  # of the matrices that are written in blocks
        self.same_length, self._same_labels = UnionFind(), UnionFind()
        self._categories: dict[str, Dim] = {}  # of each Categorical, which all its statements share
        self._notes: list[tuple[Dim, IndexSet]] = []  # what the text says of each dimension's index set

    def index_sets(self) -> dict[Dim, IndexSet]:
        """The set of each dimension that is tied to another, or of which the text says something."""
        by_root: dict[Dim, IndexSet] = defaultdict(IndexSet)
        for dim, note in self._notes:
            by_root[self._same_labels[dim]].absorb(note)
        found = {dim: by_root[self._same_labels[dim]] for dim in list(self._same_labels)}
        for dim, index_set in found.items():
            index_set.dims.append(dim)
        return found

    def _tie(self, a: Dim, b: Dim, same_length: bool = True) -> None:
        self._same_labels.union(a, b)
        if same_length:
            self.same_length.union(a, b)

    def _tie_all(self, own: Shape, given: Shape) -> None:
        """A variable goes with its data, though it may be longer."""
        for a, b in zip(own, given, strict=False):
            self._tie(a, b, same_length=False)

    def _fail(self, cause: str, node: Expr | Statement, fix: str | None = None) -> None:
        if self._strict:
            raise ModelError(cause, node.span, fix)

    # Statements

    def _statement(self, statement: Statement) -> Statement:
        self._reads: list[tuple[tuple[Loop, ...], Dim, Expr | None]] = []
        self._reductions: tuple[Loop, ...] = ()
        self._indices: dict[str, Dim] = {}
        loops = {loop.index: self._loop(loop) for loop in statement.loops}
        self._indices = {index: Dim(index=index, loop=loops.get(index)) for index in statement.indices}
        typed = replace(statement, loops=tuple(loops.values()), plate=tuple(self._indices.values()))
        match typed:
            case Draw():
                typed = self._draw(typed)
            case Define():
                typed = replace(typed, target=self._left_side(typed.target), value=self._typed(typed.value))
                self._define(typed, typed.target, typed.value.shape)
            case Observe():
                typed = self._observation(typed)
            case Fit():
                typed = replace(typed, bounds=tuple(map(self._number, typed.bounds)))
        self.uses += [Use(typed, *read) for read in self._reads]
        return typed

    def _left_side(self, ref: Ref) -> Ref:
        shape = self.shapes[ref.name][len(ref.subscripts) :]
        return replace(ref, subscripts=tuple(map(self._number, ref.subscripts)), shape=shape)

    def _define(self, statement: Statement, target: Ref, value: Shape) -> None:
        """A name's dimensions are those of its subscripts, and then those of each element's value."""
        name, count = target.name, len(target.subscripts)
        for dim, subscript in zip(self.shapes[name], target.subscripts, strict=False):
            if isinstance(subscript, Index):
                index = self._indices[subscript.name]
                self._tie(dim, index, same_length=False)
                self._notes.append((dim, IndexSet(ranged=index.loop is not None)))
            else:
                self._notes.append((dim, IndexSet(written=[subscript])))
        if len(self.shapes[name]) == count:
            self.shapes[name] += tuple(Dim(name, count + k) for k in range(len(value)))
        own = self.shapes[name][count:]
        if value and len(value) != len(own):
            self._fail(f"the statements for {name} give it different shapes", statement)
        for mine, theirs in zip(own, value, strict=False):
            self._tie(mine, theirs)

    def _draw(self, draw: Draw) -> Draw:
        is_joint, family = len(draw.targets) > 1, draw.distribution
        written = {
            keyword: self._end_to_end(value) if is_joint and keyword == "mean" else self._typed(value)
            for keyword, value in draw.written.items()
        }
        draw = replace(draw, variables=tuple(map(self._left_side, draw.targets)), written=written)
        if family.normal and "prec" in written:
            self._result_shape(draw.params["var"], "inv", written["prec"])
        if family.normal or family.flat:
            values = self._normal_values(draw)
            draw = _with_scalar_variance(_with_filled_mean(draw, values))
        else:
            if is_joint:
                self._fail("only a normal's parts can be named", draw)
            values = [self._value(draw)] * len(draw.targets)
        for target, value in zip(draw.targets, values, strict=True):
            self._define(draw, target, value)
        return draw

    def _value(self, draw: Draw) -> Shape:
        """The shape of one value of a family that is not normal, whose parameters have fixed ranks."""
        family, value = draw.distribution, Shape()
        for parameter in family.parameters:
            argument = draw.params[parameter.name]
            shape = argument.shape or ((Dim(),) if family.simplex else ())  # Dirichlet(1) has any length
            if len(shape) != parameter.rank:
                wanted, given = RANKS[parameter.rank], rank_words(len(shape))
                fix = "add an index, as in k[i] ~ Poisson(rate[i])" if len(shape) > parameter.rank else None
                self._fail(f"the {parameter.name} of {family.name} is {wanted}, not {given}", argument, fix)
            elif shape:
                self._tie(shape[0], shape[-1])
                if family.categorical:  # its values pick from its probabilities
                    self._notes.append((shape[0], IndexSet(reads=[draw.targets[0]])))
                    self._tie(self._categories.setdefault(draw.targets[0].name, shape[0]), shape[0])
                else:
                    value = shape
        return value

    def _normal_values(self, draw: Draw) -> list[Shape]:
        """The shape of each target of a normal, or of a flat prior, which has no parameters."""
        mean, var = (draw.params[key].shape if draw.params else () for key in ("mean", "var"))
        if len(mean) > 1:
            cause = f"the mean of a normal is a number or a vector, not {rank_words(len(mean))}"
            self._fail(cause, draw.params["mean"])
        if len(var) > (1 if "sd" in draw.written else 2):
            self._fail(f"the spread of a normal cannot be {rank_words(len(var))} here", draw.params["var"])
        first, *others = draw.targets
        is_listed = bool(others) and isinstance(draw.params.get("mean"), ex.Vector)
        dims = var if is_listed and var else mean[:1] + var  # a listed mean goes with the parts
        for dim in dims[1:]:
            self._tie(dims[0], dim)
        if others:
            return self._parts(draw, dims[0]) if dims else [()] * len(draw.targets)
        if not dims and (draw.multivariate or (first.name, len(first.subscripts)) in self._used_as_vectors):
            return [(Dim(),)]  # as in `w ~ Flat(); X @ w`
        return [dims[:1]]

    def _parts(self, draw: Draw, whole: Dim) -> list[Shape]:
        """Each part of `[a, b] ~ N(m, S)` has the length of its blocks of S, or else of its item of m."""
        mean, count = draw.params["mean"], len(draw.targets)
        is_listed = isinstance(mean, ex.Vector) and len(list(mean.children())) == count
        parts = [item.shape for item in mean.children()] if is_listed else [Shape()] * count
        root = self.same_length[whole]
        sides = (side.length for side in self.block_sides if self.same_length[side] is root)
        partitions = [blocks for blocks in sides if isinstance(blocks, tuple) and len(blocks) == count]
        for blocks in partitions:
            parts = [part or (block,) for part, block in zip(parts, blocks, strict=True)]
            for part, block in zip(parts, blocks, strict=True):
                self._tie(part[0], block)
        if not partitions:
            self._tie(whole, mean.shape[0] if isinstance(mean, ex.Vector) else _joined(parts))
        return parts

    def _observation(self, observation: Observe) -> Observe:
        value = observation.value and self._typed(observation.value)
        if observation.is_whole:
            assert isinstance(observation.quantity, Ref)
            quantity: Expr = self._left_side(observation.quantity)
            self._tie_all(quantity.shape, value.shape if value else ())
        else:
            quantity = self._typed(observation.quantity)
            self._common_shape([quantity, value] if value else [], observation)
        return replace(observation, quantity=quantity, value=value)

    # Expressions

    def _typed(self, node: Expr) -> Expr:
        """A copy of an expression with its shape, and those of all its parts."""
        match node:
            case ex.Number() if node.shape:  # from a program that is typed again, as is an I that has a side
                return replace(node, shape=())
            case ex.Number() | ex.Text() | ex.Missing() | ex.IdentityMatrix(shape=(), side=Dim()):
                return node
            case ex.IdentityMatrix():
                side = self._open_side(node)
                return replace(node, side=side, shape=(side, side))
            case Index():
                return replace(node, dim=self._indices[node.name])
            case Ref():
                return self._reference(node)
            case ex.Element():
                array = self._typed(node.array)
                subscripts, shape = self._subscripted(node, array.span.text, array.shape)
                return replace(node, array=array, subscripts=subscripts, shape=shape)
            case ex.Vector():
                return self._vector(node)
            case ex.Call():
                return self._call(node)
            case ex.Reduction():
                return self._reduction(node)
        node = node.map(self._typed)
        return _without_identity_factor(replace(node, shape=self._operation_shape(node)))

    def _number(self, node: Expr) -> Expr:
        typed = self._typed(node)
        if typed.shape:
            fix = f"give it a subscript, as in {node.span.text}[i]"
            self._fail(f"a single number is needed here, not {rank_words(typed.rank)}", node, fix)
        return typed

    def _loop(self, loop: Loop) -> Loop:
        return loop.map(self._number)

    def _reference(self, ref: Ref) -> Ref:
        subscripts, shape = self._subscripted(ref, ref.name, self.shapes[ref.name])
        self._reads += [(self._reductions, dim, None) for dim in shape]
        return replace(ref, subscripts=subscripts, shape=shape)

    def _subscripted(self, node: Ref | ex.Element, name: str, whole: Shape) -> tuple[tuple[Expr, ...], Shape]:
        """A node's typed subscripts, and the dimensions that they leave."""
        count = len(node.subscripts)
        if count > len(whole):
            wanted = "1 subscript" if count == 1 else f"{count} subscripts"
            self._fail(f"{name} is {rank_words(len(whole))}, so it cannot take {wanted}", node)
        subscripts = tuple(map(self._number, node.subscripts))
        for dim, subscript in zip(whole, subscripts, strict=False):
            self._reads.append((self._reductions, dim, subscript))
            terms = list(ex.summands(subscript))
            moving = [
                self._indices[term.name] for sign, term in terms if sign > 0 and isinstance(term, Index)
            ]
            if not moving:
                self._notes.append((dim, IndexSet(reads=[subscript])))
                continue
            if len(terms) > 1:
                self._notes.append((dim, IndexSet(lagged=True)))
            if moving[0].loop is None or ex.shift(subscript):
                self._tie(dim, moving[0], same_length=False)
        return subscripts, whole[count:]

    def _operation_shape(self, node: Expr) -> Shape:
        match node:
            case ex.Transpose(operand=operand):
                return operand.shape[::-1]
            case ex.Binary(op="@", left=left, right=right):
                if 1 <= left.rank <= 2 and 1 <= right.rank <= 2:
                    self._tie(left.shape[-1], right.shape[0])
                else:
                    given = f"{rank_words(left.rank)} and {rank_words(right.rank)}"
                    fix = "write * to multiply by a number"
                    self._fail(f"@ multiplies vectors and matrices, not {given}", node, fix)
                return left.shape[:-1] + right.shape[1:]
            case ex.Binary(op="*", left=left, right=right) if left.shape and right.shape:
                fix = "write @ for a matrix product, or use an index for an elementwise one, as in a[i]*b[i]"
                self._fail("* cannot multiply two arrays", node, fix)
            case ex.Binary() if _inverts_matrix(node):
                self._fail("a matrix cannot be inverted this way", node, "write inv(A)")
        return self._common_shape(list(node.children()), node)

    def _common_shape(self, parts: Sequence[Expr], node: Expr | Statement) -> Shape:
        """That of an elementwise operation, in which a single number is repeated to fit an array."""
        shapes = [part.shape for part in parts if part.shape]
        for shape in shapes:
            if len(shape) != len(shapes[0]):
                cause = f"this combines {rank_words(len(shapes[0]))} with {rank_words(len(shape))}"
                self._fail(cause, node, "only a single number is repeated to fit an array")
            for a, b in zip(shapes[0], shape, strict=False):
                self._tie(a, b)
        return shapes[0] if shapes else ()

    def _vector(self, node: ex.Vector) -> ex.Vector:
        """A vector of vectors is a matrix. If its entries are matrices, or 0, they are its blocks."""
        if not all(isinstance(row, ex.Vector) for row in node.items):
            return self._stacked(node.map(self._typed))
        rows = [row.map(self._typed) for row in node.items if isinstance(row, ex.Vector)]
        if {1, 2} <= {entry.rank for row in rows for entry in row.items}:
            rows = list(map(self._bordered, rows))
        entries = [entry for row in rows for entry in row.items]
        if any(entry.rank == 2 for entry in entries):
            odd = next((entry for entry in entries if entry.rank != 2 and not _is_zero(entry)), None)
            if odd is None:
                return self._in_blocks(node, rows)
            cause = f"the blocks of a matrix are matrices, but this is {rank_words(odd.rank)}"
            self._fail(cause, odd, "give it as a matrix, even if that has one row or one column")
        return self._stacked(replace(node, items=tuple(map(self._stacked, rows))))

    def _bordered(self, row: ex.Vector) -> ex.Vector:
        """A row of `[[K, k], [k.T, c]]` in matrices: a vector beside a matrix is a column."""
        has_matrix = any(entry.rank == 2 for entry in row.items)

        def as_matrix(entry: Expr) -> Expr:
            if entry.rank == 2 or _is_zero(entry):
                return entry
            vector = entry if entry.rank else self._stacked(ex.Vector(entry.span, (entry,)))
            matrix = self._stacked(ex.Vector(entry.span, (vector,)))
            return ex.Transpose(entry.span, matrix, shape=matrix.shape[::-1]) if has_matrix else matrix

        return replace(row, items=tuple(map(as_matrix, row.items)))

    def _in_blocks(self, node: ex.Vector, rows: Sequence[ex.Vector]) -> ex.Vector:
        """The blocks of a row have one height, and those of a column one width. A 0 fills its place."""
        heights = [self._block_side(row.items, 0) for row in rows]
        columns = zip_longest(*(row.items for row in rows), fillvalue=ex.Missing(node.span))
        widths = [self._block_side(column, 1) for column in columns]
        filled = []
        for height, row in zip(heights, rows, strict=True):
            places = zip(row.items, widths, strict=False)
            blocks = (_filling(block, (height, width)) for block, width in places)
            filled.append(replace(row, items=tuple(blocks)))
        shape = Dim(length=tuple(heights)), Dim(length=tuple(widths))
        self.block_sides += shape
        return replace(node, items=tuple(filled), shape=shape)

    def _block_side(self, blocks: Sequence[Expr], axis: int) -> Dim:
        sides = [block.shape[axis] for block in blocks if block.shape] or [self._open_side(blocks[0])]
        for side in sides[1:]:
            self._tie(sides[0], side)
        return sides[0]

    def _open_side(self, matrix: Expr) -> Dim:
        side = Dim()
        self.open_sides[side] = matrix
        return side

    def _stacked(self, node: ex.Vector) -> ex.Vector:
        """Typed items along a new first dimension."""
        dim = Dim(length=len(node.items))
        if node.labels:
            self._notes.append((dim, IndexSet(literals=[node])))
        return replace(node, shape=(dim, *self._common_shape(node.items, node)))

    def _end_to_end(self, mean: Expr) -> Expr:
        """The mean of `[a, b] ~ N([m_a, m_b], S)`, whose items may be vectors of different lengths."""
        if not isinstance(mean, ex.Vector):
            return self._typed(mean)
        mean = mean.map(self._typed)
        return replace(mean, shape=(_joined([item.shape for item in mean.items]),))

    def _call(self, node: ex.Call) -> ex.Call:
        count = len(self._reads)
        argument = self._typed(node.argument)
        if node.function == "len":  # which reads no element
            del self._reads[count:]
        return replace(node, argument=argument, shape=self._result_shape(node, node.function, argument))

    def _result_shape(self, node: Expr, function: str, argument: Expr) -> Shape:
        rank, shape = FUNCTIONS[function].rank(argument.rank), argument.shape
        if rank is None:
            self._fail(f"{function} cannot take {rank_words(argument.rank)}", node)
            return shape
        if FUNCTIONS[function].kind != "matrix" or rank == 0:
            return shape[:rank]
        if not shape:  # eye(n) has sides of length n
            self.eyes.append(Dim(length=argument))
            return (self.eyes[-1],) * rank
        self._tie(shape[0], shape[-1])  # the others take and give square matrices
        return (shape * 2)[:rank]

    def _reduction(self, node: ex.Reduction) -> ex.Reduction:
        indices, around = self._indices, self._reductions
        for loop in node.loops:
            loop = self._loop(loop)
            self._indices = self._indices | {loop.index: Dim(index=loop.index, loop=loop)}
            self._reductions += (loop,)
        body, loops = self._typed(node.body), self._reductions[len(around) :]
        self._indices, self._reductions = indices, around
        return replace(node, body=body, loops=loops, shape=body.shape)


def _dims(name: str, rank: int, column: bool = False) -> Shape:
    return tuple(Dim(name, axis, column) for axis in range(rank))


def _joined(parts: Sequence[Shape]) -> Dim:
    """The length of numbers and vectors end to end."""
    return Dim(length=tuple(part[0] if part else Dim(length=1) for part in parts))


def _is_zero(node: Expr) -> bool:
    return isinstance(node, ex.Number) and node.value == 0


def _filling(node: Expr, shape: Shape) -> Expr:
    """A number repeated to fill a shape, by adding an array of zeros to it. An array stays as it is."""
    if node.shape or not shape:
        return node
    zeros = ex.Number(node.span, Fraction(0), shape=shape)
    return zeros if _is_zero(node) else ex.Add(node.span, (node, zeros), shape=shape)


def _with_filled_mean(draw: Draw, parts: Sequence[Shape]) -> Draw:
    """In `[a, b] ~ N([m, 0], S)`, a number is the mean of each component of its part."""
    mean = draw.written.get("mean")
    if not (isinstance(mean, ex.Vector) and len(mean.items) == len(parts) > 1):
        return draw
    items = tuple(map(_filling, mean.items, parts))
    if all(new is old for new, old in zip(items, mean.items, strict=True)):
        return draw
    mean = replace(mean, items=items, shape=(_joined(parts),))
    return replace(draw, written={**draw.written, "mean": mean})


def _with_scalar_variance(draw: Draw) -> Draw:
    """N(m, c I) is MVN(m, c), for which no matrix is formed."""
    for key, value in draw.written.items():
        if key != "mean" and (number := multiplier(value)):
            return replace(draw, written={**draw.written, key: number}, multivariate=True)
    return draw


def _without_identity_factor(node: Expr) -> Expr:
    """(c I) @ x is c * x, for which no matrix is formed."""
    match node:
        case ex.Binary(op="@", left=left) if number := multiplier(left):
            return replace(node, op="*", left=number)
        case ex.Binary(op="@", right=right) if number := multiplier(right):
            return replace(node, op="*", right=number)
    return node


def _inverts_matrix(node: ex.Binary) -> bool:
    if node.op == "/":
        return node.right.rank > 1
    return node.op == "^" and node.left.rank > 1 and (ex.literal(node.right) or 0) < 0


def _flat_mean(statement: Statement, graph: Graph) -> list[Ref]:
    """The `mu` of `mu ~ Flat(); y[i] ~ N(mu, Sigma)`, where Sigma is a random matrix."""
    if not (isinstance(statement, Draw) and statement.distribution.normal):
        return []
    mean, spread = statement.params["mean"], ex.references(statement.params["var"])
    is_flat = isinstance(mean, Ref) and mean.name in graph.random and graph.variables[mean.name].family.flat
    ranks = (graph.variables[ref.name].family.rank for ref in spread if ref.name in graph.random)
    return [mean] if isinstance(mean, Ref) and is_flat and 2 in ranks else []


def _factors(statement: Statement) -> list[Ref]:
    """The references on either side of an `@`."""
    products = [n for n in ex.walk(*statement.operands) if isinstance(n, ex.Binary) and n.op == "@"]
    return [side for product in products for side in product.children() if isinstance(side, Ref)]
