"""Which names are scalars, vectors and matrices, judged from how the model uses them."""

from collections.abc import Mapping

from gaussdsl.language import FUNCTIONS, Define, Draw, Expr, Graph, Observe, Ref, Statement
from gaussdsl.language import expressions as ex
from gaussdsl.symbolic.names import look_of

PASSES = 4


def _is_capital(node: Expr) -> bool:
    return any(ref.name[0].isupper() for ref in ex.references(node))


class Ranks:
    """`of[name]` counts all of a name's axes, its plate's included. `known` ones come from data."""

    def __init__(self, graph: Graph, known: Mapping[str, int]) -> None:
        self.graph, self.of = graph, dict(known)
        self.symmetric: set[str] = set()
        order = [s for group in graph.groups for name in group for s in graph.variables[name].statements]
        statements = [*dict.fromkeys(order), *graph.observations]
        deepest: dict[str, int] = {name: variable.axes for name, variable in graph.variables.items()}
        for ref in (node for s in statements for node in ex.walk(*s.operands) if isinstance(node, Ref)):
            deepest[ref.name] = max(deepest.get(ref.name, 0), len(ref.subscripts))
            if ref.name in graph.random and len(ref.subscripts) > graph.variables[ref.name].axes:
                self.of.setdefault(ref.name, len(ref.subscripts))
        self._deepest = deepest
        for self._guessing in [False] * PASSES + [True] * 2:
            for statement in statements:
                self._statement(statement)
        for name, depth in deepest.items():
            self.of.setdefault(name, depth)

    def _statement(self, statement: Statement) -> None:
        match statement:
            case Draw() if statement.distribution.name == "N":
                self._normal(statement)
            case Draw(distribution=family):
                self._expect(statement.targets[0], family.rank)
                for parameter in family.parameters:
                    self._expect(statement.params[parameter.name], parameter.rank)
                    self._mark(statement.params[parameter.name])
                if family.rank == 2:
                    self._mark(statement.targets[0])
            case Define(target=left, value=right) | Observe(quantity=left, value=Expr() as right):
                rank = self.rank(left)
                self._expect(right, rank)
                if isinstance(statement, Define) or isinstance(right, ex.Vector):
                    self._expect(left, self.rank(right))

    def _normal(self, draw: Draw) -> None:
        mean, var = draw.params["mean"], draw.params["var"]
        if draw.targets[1:]:
            parts = mean.items if isinstance(mean, ex.Vector) and isinstance(var, ex.Vector | ex.Call) else ()
            written = any(isinstance(node, ex.Vector) for node in ex.walk(var))
            blocks = draw.multivariate and written and any(ex.literal(part) is None for part in parts)
            for target in draw.targets:
                self._expect(target, int(blocks))
            rank = max(self.rank(target) or 0 for target in draw.targets)
            self._expect(mean, 1, rank)
            self._expect(var, 2, 2 * rank)
        elif draw.multivariate or self.rank(draw.targets[0]) or self.rank(mean) or self.rank(var):
            self._expect(draw.targets[0], 1)
            self._expect(mean, 1)
            squared = isinstance(var, Ref) and look_of(var.name, self._deepest).above == "2"
            self._expect(var, 2 if (draw.multivariate or _is_capital(var)) and not squared else None)
        else:
            self._expect(mean, None)
            self._expect(var, None)
            if self._guessing and not self.rank(mean):
                self._expect(draw.targets[0], 0)
        self._mark(var)

    def _mark(self, node: Expr) -> None:
        """Note the names that stand for a covariance matrix or its inverse."""
        match node:
            case Ref(name=name):
                self.symmetric.add(name)
            case ex.Call(function="inv") | ex.Binary(op="*" | "/"):
                for child in node.children():
                    self._mark(child)
            case ex.Vector(items=rows):
                for k, row in enumerate(rows):
                    if isinstance(row, ex.Vector) and k < len(row.items):
                        self._mark(row.items[k])

    def _expect(self, node: Expr, rank: int | None, parts: int = 0) -> None:
        """Give the unranked names ranks that make this the node's. `parts` is the rank of its blocks."""
        match node:
            case Ref(name=name, subscripts=subscripts) if rank is not None:
                self.of.setdefault(name, max(len(subscripts) + rank, self._deepest.get(name, 0)))
            case ex.Vector(items=items):
                for item in items:
                    self._expect(item, parts, parts)
            case ex.Add(terms=terms):
                for term in terms:
                    self._expect(term, self.rank(node) or rank, parts)
            case ex.Negate(operand=operand):
                self._expect(operand, rank, parts)
            case ex.Transpose(operand=operand) | ex.Call(function="inv", argument=operand):
                self._expect(operand, 2 if isinstance(node, ex.Transpose) else rank, parts)
            case ex.Binary(op="@", left=left, right=right):
                self._product(left, right, rank)
            case ex.Binary(op=op, left=left, right=right):
                if op == "*" and rank == 2 and _is_capital(left) and not _is_capital(right):
                    self._expect(left, rank, parts)
                if op == "*" and not self.rank(left) and (self.rank(right) != 0 or self.rank(left) == 0):
                    left, right = right, left
                self._expect(left, rank, parts)
                self._expect(right, 0 if self.rank(left) else None)
            case ex.Call(function=function, argument=argument) if function != "eye":
                elementwise = FUNCTIONS[function].kind == "elementwise"
                late = self._guessing or not self.graph.depends(argument)
                self._expect(argument, rank if elementwise else 1 if late else None)
            case _:
                for child in node.children():
                    self._expect(child, None)

    def _product(self, left: Expr, right: Expr, rank: int | None) -> None:
        """`A @ x` is a matrix times a vector, and `a @ x` or `X[i] @ w` a product of two vectors."""
        if rank == 2:
            self._expect(left, 2)
            self._expect(right, 2)
            return
        if isinstance(left, ex.Transpose) and isinstance(row := left.operand, Ref) and not rank:
            left = row if rank == 0 or row.subscripts or row.name[0].islower() else left  # as in x.T @ w
        if self.graph.depends(left) and not self.graph.depends(right):
            left, right = right, left
        self._expect(right, 1)
        if rank is not None:
            self._expect(left, rank + 1)
        elif isinstance(left, Ref):
            self._expect(left, 1 if left.subscripts or left.name[0].islower() else 2)
        else:
            self._expect(left, 2)

    def rank(self, node: Expr) -> int | None:
        """None while it rests on a name that has no rank yet."""
        match node:
            case Ref(name=name, subscripts=subscripts):
                return max(0, self.of[name] - len(subscripts)) if name in self.of else None
            case ex.Vector(items=items):
                return 2 if isinstance(items[0], ex.Vector) else 1 + (self.rank(items[0]) or 0)
            case ex.Call(function="diag" | "eye"):
                return 2
            case ex.Call(function=function) if function == "len" or FUNCTIONS[function].kind == "reduction":
                return 0
            case ex.Element(array=array, subscripts=subscripts):
                return max(0, (self.rank(array) or 0) - len(subscripts))
            case ex.Reduction(body=body):
                return self.rank(body)
        ranks = [self.rank(child) for child in node.children()]
        if isinstance(node, ex.Binary) and node.op == "@":
            return None if None in ranks else max(0, sum(filter(None, ranks)) - 2)
        return max(filter(None, ranks), default=None if None in ranks else 0)
