"""The rank of every name, and which axes go together. Sizes come later, in `sizing`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

from networkx.utils import UnionFind

from gaussdsl.binding.layout.dims import RANKS, Dim, IndexSet, Shape, Use, rank_words
from gaussdsl.errors import ModelError, Span
from gaussdsl.language import FUNCTIONS, Define, Draw, Expr, Graph, Index, Loop, Observe, Ref, Statement
from gaussdsl.language import expressions as ex


class Shapes:
    """Infers shapes from the statements and the ranks of the data's columns."""

    def __init__(self, graph: Graph, ranks: Mapping[str, int]) -> None:
        self.graph = graph
        self.columns = {n: tuple(Dim(n, k, column=True) for k in range(rank)) for n, rank in ranks.items()}
        self.of: dict[str, Shape] = {n: self.columns.get(n, ()) for n in [*graph.inputs, *graph.fits]}
        self.of |= {name: tuple(Dim(name, k) for k in range(v.axes)) for name, v in graph.variables.items()}
        self.given: dict[Observe, Shape] = {}  # of each observed value
        self.at: dict[Span, Shape] = {}  # what a reduction or subscript applies to; a labelled vector's own
        self.index: dict[tuple[Statement, str], Dim] = defaultdict(Dim)
        self.uses: list[Use] = []
        self.eyes: list[Dim] = []  # the sides of identity matrices, whose lengths are expressions
        self._equal, self._kin = UnionFind(), UnionFind()
        self._notes: list[tuple[Dim, str, object]] = []
        self._operands = {(r.name, len(r.subscripts)) for s in graph.statements for r in _multiplied(s)}
        self._strict = False
        self._loops: tuple[Loop, ...] = ()
        for group in graph.groups:
            statements = list(dict.fromkeys(s for name in group for s in graph.variables[name].statements))
            self._strict = False  # a recursion reads shapes that are not known yet: settle the ranks first
            for statement in statements * (1 + len(group)) * (group[0] in graph.recursive):
                self._statement(statement)
            self._strict = True
            for statement in statements:
                self._statement(statement)
        for observation in graph.observations:
            self._observation(observation)
        for statement in graph.statements:
            self._constants(statement)
        for name in graph.variables.keys() & self.columns.keys():
            self._tie_data(name, self.columns[name])
        self._gather()

    def index_set(self, dim: Dim) -> IndexSet:
        return self._index_sets.get(dim) or self._index_sets.setdefault(dim, IndexSet([dim]))

    def equals(self, dim: Dim) -> list[Dim]:
        """The axes that must have the same length as this one."""
        return [other for other in self.index_set(dim).dims if self._equal[other] is self._equal[dim]]

    def _gather(self) -> None:
        self._index_sets: dict[Dim, IndexSet] = {}
        for dim in list(self._kin):
            self._index_sets[dim] = self._index_sets.setdefault(self._kin[dim], IndexSet())
            self._index_sets[dim].dims.append(dim)
        for dim, what, item in self._notes:
            if item is None:
                setattr(self.index_set(dim), what, True)
            else:
                getattr(self.index_set(dim), what).append(item)
        self.index_sets = list(dict.fromkeys(self._index_sets.values()))

    def _note(self, dim: Dim, what: str, item: object = None) -> None:
        if self._strict:
            self._notes.append((dim, what, item))

    def _tie(self, a: Dim, b: Dim, equal: bool = False) -> None:
        if self._strict:
            self._kin.union(a, b)
            if equal:
                self._equal.union(a, b)

    def _tie_data(self, name: str, shape: Shape) -> None:
        for own, given in zip(self.of[name], shape, strict=False):
            self._tie(own, given)

    def _fail(self, cause: str, node: Expr | Statement, fix: str | None = None) -> None:
        if self._strict:
            raise ModelError(cause, node.span, fix)

    # Statements

    def _statement(self, statement: Statement) -> None:
        self._current = statement
        if isinstance(statement, Define):
            shapes = [self._shape(statement.value)]
        else:
            assert isinstance(statement, Draw)
            shapes = self._draw(statement)
        for target, shape in zip(statement.targets, shapes, strict=True):
            count, own = len(target.subscripts), self.of[target.name]
            for dim, subscript in zip(own, target.subscripts, strict=False):
                if not isinstance(subscript, Index):
                    self._note(dim, "written", subscript)
                    continue
                self._tie(dim, self.index[statement, subscript.name])
                if statement.loop(subscript.name):
                    self._note(dim, "ranged")
            if len(own) == count:
                own += tuple(Dim(target.name, count + k) for k in range(len(shape)))
                self.of[target.name] = own
            if shape and len(shape) != len(own) - count:
                self._fail(f"the statements for {target.name} give it different shapes", statement)
            for mine, theirs in zip(own[count:], shape, strict=False):
                self._tie(mine, theirs, equal=True)

    def _constants(self, statement: Statement) -> None:
        """Ranges, subscripts on the left and lengths may mention any name, so they wait for all shapes."""
        self._current = statement
        self._number(*(end for loop in statement.loops for end in (loop.low, loop.high)))
        self._number(*(subscript for target in statement.targets[:1] for subscript in target.subscripts))
        self._number(*getattr(statement, "bounds", ()))
        for node in ex.walk(*statement.operands):
            if isinstance(node, ex.Call) and node.function == "len" and isinstance(ref := node.argument, Ref):
                self.at[node.span] = self.of[ref.name][len(ref.subscripts) :]

    def _draw(self, draw: Draw) -> list[Shape]:
        law = draw.distribution
        shapes = {name: self._shape(value) for name, value in draw.params.items()}
        if law.name == "N" or (law.name == "Flat" and draw.targets[1:]):
            return self._normal(draw, shapes.get("mean", ()), shapes.get("var", ()))
        if draw.targets[1:]:
            self._fail("only a normal's parts can be named", draw)
        value: Shape = (Dim(),) if law.name == "Flat" and self._is_multiplied(draw) else ()
        for parameter in law.parameters:
            shape, argument = shapes[parameter.name], draw.params[parameter.name]
            if not shape and law.name == "Dirichlet":
                shape = (Dim(),)
            if len(shape) != parameter.rank:
                wanted, given = RANKS[parameter.rank], rank_words(len(shape))
                cause = f"the {parameter.name} of {law.name} is {wanted}, not {given}"
                fix = "add an index, as in k[i] ~ Poisson(rate[i])" if len(shape) > parameter.rank else None
                self._fail(cause, argument, fix)
            elif shape:
                self._tie(shape[0], shape[-1], equal=True)
                if law.rank:
                    value = shape
                else:  # the values of a Categorical pick from its probabilities
                    self._note(shape[0], "reads", draw.targets[0])
        return [value]

    def _normal(self, draw: Draw, mean: Shape, var: Shape) -> list[Shape]:
        if len(mean) > 1:
            cause = f"the mean of a normal is a number or a vector, not {rank_words(len(mean))}"
            self._fail(cause, draw.params["mean"])
        if len(var) > 2 - ("sd" in draw.written):
            self._fail(f"the spread of a normal cannot be {rank_words(len(var))} here", draw.params["var"])
        dims = mean[:1] + var
        for dim in dims[1:]:
            self._tie(dims[0], dim, equal=True)
        if draw.targets[1:]:
            parts = draw.params.get("mean")
            if isinstance(parts, ex.Vector) and len(parts.items) == len(draw.targets):
                return [self._shape(item) for item in parts.items]
            return [() for _ in draw.targets]
        return [dims[:1] or ((Dim(),) if draw.multivariate or self._is_multiplied(draw) else ())]

    def _is_multiplied(self, draw: Draw) -> bool:
        """Whether `@` treats the variable as a vector, as in `w ~ Flat(); X @ w`."""
        (target,) = draw.targets
        return (target.name, len(target.subscripts)) in self._operands

    def _observation(self, observation: Observe) -> None:
        if observation.value is None:
            return
        self._current = observation
        shape = self.given[observation] = self._shape(observation.value)
        quantity = observation.quantity
        if isinstance(quantity, Ref) and not quantity.subscripts:
            self._tie_data(quantity.name, shape)
        elif shape:
            self._alike([self._shape(quantity), shape], observation)
        else:
            self._shape(quantity)

    # Expressions

    def _shape(self, node: Expr) -> Shape:
        match node:
            case Ref(name=name, subscripts=subscripts):
                rest = self._subscripted(self.of[name], subscripts, node, name)
                if self._strict:
                    self.uses += [Use(self._current, self._loops, dim, None) for dim in rest]
                return rest
            case ex.Element(array=array, subscripts=subscripts):
                shape = self.at[node.span] = self._shape(array)
                return self._subscripted(shape, subscripts, node, array.span.text)
            case ex.Binary(op="@", left=left, right=right):
                return self._matmul(node, self._shape(left), self._shape(right))
            case ex.Binary(op=op, left=left, right=right):
                a, b = self._shape(left), self._shape(right)
                if op == "*" and a and b:
                    fix = "write @ for a matrix product, or use an index for an elementwise one"
                    self._fail("* cannot multiply two arrays", node, f"{fix}, as in a[i]*b[i]")
                if (op == "/" and len(b) > 1) or (op == "^" and len(a) > 1 and (ex.literal(right) or 0) < 0):
                    self._fail("a matrix cannot be inverted this way", node, "write inv(A)")
                return self._alike([a, b], node)
            case ex.Transpose(operand=operand):
                return self._shape(operand)[::-1]
            case ex.Vector():
                return self._vector(node)
            case ex.Call(function=function, argument=argument):
                return self._call(node, function, argument)
            case ex.Reduction(body=body, loops=loops):
                around, self._loops = self._loops, self._loops + loops
                for loop in loops:
                    self.index[self._current, loop.index] = Dim()
                    self._number(loop.low, loop.high)
                shape, self._loops = self._shape(body), around
                return shape
        return self._alike([self._shape(child) for child in node.children()], node)

    def _number(self, *nodes: Expr) -> None:
        for node in nodes:
            if shape := self._shape(node):
                fix = f"give it a subscript, as in {node.span.text}[i]"
                self._fail(f"a single number is needed here, not {rank_words(len(shape))}", node, fix)

    def _alike(self, shapes: list[Shape], node: Expr | Statement) -> Shape:
        first = next(filter(None, shapes), ())
        for shape in filter(None, shapes):
            if len(shape) != len(first):
                cause = f"this combines {rank_words(len(first))} with {rank_words(len(shape))}"
                self._fail(cause, node, "only a single number is repeated to fit an array")
            for a, b in zip(first, shape, strict=False):
                self._tie(a, b, equal=True)
        return first

    def _subscripted(self, shape: Shape, subscripts: tuple[Expr, ...], node: Expr, name: str) -> Shape:
        if len(subscripts) > len(shape):
            count = f"{len(subscripts)} subscript{'s' * (len(subscripts) > 1)}"
            self._fail(f"{name} is {rank_words(len(shape))}, so it cannot take {count}", node)
        self._number(*subscripts)
        for dim, subscript in zip(shape, subscripts, strict=False):
            if self._strict:
                self.uses.append(Use(self._current, self._loops, dim, subscript))
            terms = list(ex.summands(subscript))
            moving = [term.name for sign, term in terms if sign > 0 and isinstance(term, Index)]
            if not moving:
                self._note(dim, "reads", subscript)
                continue
            if terms[1:]:
                self._note(dim, "lagged")
            free = moving[0] in self._current.indices and not self._current.loop(moving[0])
            if free or ex.shift(subscript):
                self._tie(dim, self.index[self._current, moving[0]])
        return shape[len(subscripts) :]

    def _matmul(self, node: Expr, a: Shape, b: Shape) -> Shape:
        if not (a and b) or max(len(a), len(b)) > 2:
            cause = f"@ multiplies vectors and matrices, not {rank_words(len(a))} and {rank_words(len(b))}"
            self._fail(cause, node, "write * to multiply by a number")
        else:
            self._tie(a[-1], b[0], equal=True)
        return a[:-1] + b[1:]

    def _vector(self, node: ex.Vector) -> Shape:
        rows = [row.items for row in node.items if isinstance(row, ex.Vector)]
        if len(rows) == len(node.items):
            blocks = [[self._shape(item) for item in row] for row in rows]
            if all(len(block) == 2 for row in blocks for block in row):
                heights, widths = tuple(row[0][0] for row in blocks), tuple(block[1] for block in blocks[0])
                return Dim(length=heights), Dim(length=widths)
            items = [self._literal(row, shapes) for row, shapes in zip(node.items, blocks, strict=True)]
        else:
            items = [self._shape(item) for item in node.items]
        current = self._current
        if isinstance(current, Draw) and current.targets[1:] and node is current.params.get("mean"):
            return (Dim(length=tuple(shape[0] if shape else Dim(length=1) for shape in items)),)
        return self._literal(node, items)

    def _literal(self, node: Expr, items: list[Shape]) -> Shape:
        assert isinstance(node, ex.Vector)
        dim = Dim(length=len(items))
        if node.labels:
            self._note(dim, "literals", node)
            self.at[node.span] = (dim,)
        return (dim, *self._alike(items, node))

    def _call(self, node: Expr, function: str, argument: Expr) -> Shape:
        uses = len(self.uses)
        shape = self.at[node.span] = self._shape(argument)
        match function, len(shape):
            case "len", _:
                del self.uses[uses:]
                return ()
            case "eye", 0:
                self.eyes.append(Dim(length=argument))
                return (self.eyes[-1],) * 2
            case "diag", 1:
                return shape * 2
            case "diag" | "inv", 2:
                self._tie(shape[0], shape[1], equal=True)
                return shape[: 1 if function == "diag" else 2]
            case ("eye", _) | ("diag", _) | ("inv", 3):
                self._fail(f"{function} cannot take {rank_words(len(shape))}", node)
        return () if FUNCTIONS[function].kind == "reduction" else shape


def _multiplied(statement: Statement) -> list[Ref]:
    products = [n for n in ex.walk(*statement.operands) if isinstance(n, ex.Binary) and n.op == "@"]
    return [side for product in products for side in product.children() if isinstance(side, Ref)]
