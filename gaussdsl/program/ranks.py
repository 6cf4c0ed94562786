"""With no data, a guess at which inputs are scalars, vectors and matrices, from how the model uses them.

A name is a scalar unless its use shows otherwise. Where that leaves a choice, a capital letter is a matrix.
The guesses then go through the same shape inference as the ranks of real data.
"""

from collections.abc import Mapping
from itertools import combinations

from gaussdsl.language import FUNCTIONS, Define, Draw, Expr, Graph, Observe, Ref, Statement
from gaussdsl.language import expressions as ex
from gaussdsl.language.names import is_square

IDENTITY = "I"  # the input that is the identity matrix, if it has no value and a matrix is needed
SURE_PASSES = 4  # over the statements, in which ranks spread only where the text forces them
DEFAULT_PASSES = 2  # after those, in which what is still open takes its default


def guessed_ranks(graph: Graph, known: Mapping[str, int]) -> dict[str, int]:
    """The rank of each input and fitted name, given those that are `known`."""
    guesser = _Guesser(graph, known)
    for number in range(SURE_PASSES + DEFAULT_PASSES):
        guesser.takes_defaults = number >= SURE_PASSES
        for statement in guesser.statements:
            guesser.visit(statement)
    ranks = guesser.subscripts | guesser.ranks
    return {name: ranks.get(name, 0) for name in [*graph.inputs, *graph.fits]}


class _Guesser:
    """Passes the rank that each place expects down to the names in it, which keep the first they get."""

    def __init__(self, graph: Graph, known: Mapping[str, int]) -> None:
        self.graph, self.statements = graph, [*graph.definitions, *graph.observations]
        self.takes_defaults = False
        self.ranks = dict(known)
        self.subscripts = {name: variable.axes for name, variable in graph.variables.items()}  # the most
        nodes = [node for s in self.statements for node in (*s.operands, *s.loops)]
        for ref in (node for node in ex.walk(*nodes) if isinstance(node, Ref)):
            self._has_subscripts(ref.name, len(ref.subscripts))
            if ref.name in graph.random and len(ref.subscripts) > graph.variables[ref.name].axes:
                self.ranks.setdefault(ref.name, len(ref.subscripts))
        for array in (call.argument for call in ex.calls("len", *nodes)):
            if isinstance(array, Ref) and array.name in graph.inputs:
                self._has_subscripts(array.name, len(array.subscripts) + 1)
        self.like_matrices = {IDENTITY} & graph.inputs.keys()  # and the definitions that are written as such
        for s in graph.definitions:
            if isinstance(s, Define) and not s.indices and self._shows_matrix(s.value):
                self.like_matrices.add(s.target.name)

    def _has_subscripts(self, name: str, count: int) -> None:
        self.subscripts[name] = max(self.subscripts.get(name, 0), count)

    def visit(self, statement: Statement) -> None:
        match statement:
            case Draw() if statement.distribution.normal and len(statement.targets) > 1:
                self._joint_normal(statement)
            case Draw() if statement.distribution.normal:
                self._normal(statement)
            case Draw(distribution=family):
                self._expect(statement.targets[0], family.rank)
                for parameter in family.parameters:
                    self._expect(statement.params[parameter.name], parameter.rank)
            case Define(target=left, value=right) | Observe(quantity=left, value=Expr() as right):
                self._expect(right, self._rank(left))
                if isinstance(statement, Define) or isinstance(right, ex.Vector):
                    self._expect(left, self._rank(right))

    def _normal(self, draw: Draw) -> None:
        (target,), mean, var = draw.targets, draw.params["mean"], draw.params["var"]
        if draw.multivariate or self._rank(target) or self._rank(mean) or self._rank(var):
            self._expect(target, 1)
            self._expect(mean, 1)
            is_scalar = isinstance(var, Ref) and is_square(var.name, self.subscripts)
            is_matrix = (draw.multivariate or _has_capital(var)) and not is_scalar
            self._expect(var, 2 if is_matrix or self._shows_matrix(var) else None)
        else:
            self._expect(mean, None)
            self._expect(var, None)
            if self.takes_defaults and not self._rank(mean):
                self._expect(target, 0)

    def _joint_normal(self, draw: Draw) -> None:
        """The parts of `[a, b] ~ MVN(m, [[A, B], [B.T, C]])` are vectors, if the entries are blocks."""
        in_blocks = self._is_in_blocks(draw)
        if in_blocks is None:
            return
        for target in draw.targets:
            self._expect(target, int(in_blocks))
        rank = max(self._rank(target) or 0 for target in draw.targets)
        self._expect(draw.params["mean"], 1, items=rank)
        self._expect(draw.params["var"], 2, items=2 * rank)

    def _is_in_blocks(self, draw: Draw) -> bool | None:
        """Whether a joint normal's covariance is written in blocks, or None while other uses may yet show it.

        If nothing shows it, blocks are capitals, and either S21 is not S12 or an MVN names its means.
        """
        mean, rows = draw.params["mean"], self._rows(draw.params["var"])
        if len(rows) != len(draw.targets) or any(len(row) != len(rows) for row in rows):
            return False
        entries = _nonzero(rows)
        if self._shows_blocks(entries):
            return True
        has_capitals = all(map(_has_capital, entries))
        is_symmetric = all(rows[j][k] == rows[k][j] for j, k in combinations(range(len(rows)), 2))
        if 0 in map(self._rank, [*entries, *draw.targets]) or (is_symmetric and not has_capitals):
            return False
        means = mean.items if isinstance(mean, ex.Vector) else ()
        if not self.takes_defaults:
            return None
        if any(map(self._rank, [*draw.targets, *means])):
            return True
        has_named_means = draw.multivariate and None in map(ex.literal, means)
        return has_capitals and (has_named_means or not is_symmetric)

    def _rows(self, matrix: Expr) -> list[tuple[Expr, ...]]:
        """The entries of the first matrix that is written out in an expression, or in its definition."""
        if isinstance(matrix, Ref) and matrix.name in self.graph.variables.keys() - self.graph.random:
            matrix = self.graph.variables[matrix.name].statements[0].operands[0]
        written = (node for node in ex.walk(matrix) if isinstance(node, ex.Vector))
        return next((_rows_of(node) for node in written if _rows_of(node)), [])

    def _shows_blocks(self, entries: list[Expr]) -> bool:
        return any(map(self._shows_matrix, entries)) and 0 not in map(self._rank, entries)

    def _shows_matrix(self, node: Expr) -> bool:
        """Whether an expression is known to be a matrix, or is written as one: with I, `.T` or `@`."""
        if (rank := self._rank(node)) is not None:
            return rank == 2
        match node:
            case Ref(name=name, subscripts=()):
                return name in self.like_matrices
            case ex.Transpose():
                return True
            case ex.Binary(op="@"):
                return not any(map(_looks_like_vector, _factors(node)))
            case ex.Binary(op="/", left=left):
                return self._shows_matrix(left)
            case ex.Add() | ex.Negate() | ex.Binary(op="*") | ex.Call(function="inv"):
                return any(map(self._shows_matrix, node.children()))
        return False

    def _expect(self, node: Expr, rank: int | None, items: int = 0) -> None:
        """Give the open names ranks that make this the node's. `items` is the rank of a literal's entries."""
        match node:
            case Ref(name=name, subscripts=subscripts) if rank is not None:
                self.ranks.setdefault(name, max(len(subscripts) + rank, self.subscripts.get(name, 0)))
            case ex.Vector():
                if self._shows_blocks(_nonzero(_rows_of(node))):
                    items = 2
                for item in node.items:
                    self._expect(item, items, items)
            case ex.Add():
                for term in node.terms:
                    self._expect(term, self._rank(node) or rank, items)
            case ex.Negate(operand=operand) | ex.Call(function="inv", argument=operand):
                self._expect(operand, rank, items)
            case ex.Transpose(operand=operand):
                self._expect(operand, 2, items)
            case ex.Binary(op="@"):
                self._matrix_product(node.left, node.right, rank)
            case ex.Binary():
                self._scaling(node, rank, items)
            case ex.Call(function=function, argument=argument) if function != "eye":
                self._expect(argument, self._argument_rank(node, rank))
            case _:
                for child in node.children():
                    self._expect(child, None)

    def _argument_rank(self, call: ex.Call, rank: int | None) -> int | None:
        """A function of arrays takes a vector, except that `diag` must take a matrix to give one."""
        function = FUNCTIONS[call.function]
        if function.kind == "elementwise":
            return rank
        if rank and function.rank(2) == rank:
            return 2
        return 1 if self.takes_defaults or not self.graph.depends(call.argument) else None

    def _scaling(self, node: ex.Binary, rank: int | None, items: int) -> None:
        """In `a*b`, `a/b` and `a^b`, one side has the rank and the other is a scalar."""
        array, scalar = node.left, node.right
        if node.op == "*":
            if rank == 2 and _has_capital(array) and not _has_capital(scalar):
                self._expect(array, rank, items)
            if self._rank(array) == 0 or (self._rank(array) is None and self._rank(scalar) != 0):
                array, scalar = scalar, array
        self._expect(array, rank, items)
        self._expect(scalar, 0 if self._rank(array) else None)

    def _matrix_product(self, left: Expr, right: Expr, rank: int | None) -> None:
        """`A @ x` is a matrix times a vector, and `a @ x` or `X[i] @ w` a product of two vectors."""
        if rank == 2:
            self._expect(left, 2)
            self._expect(right, 2)
            return
        row = left.operand if isinstance(left, ex.Transpose) else None
        if isinstance(row, Ref) and (rank == 0 or (rank is None and _looks_like_vector(row))):
            left = row  # as in x.T @ w
        if self.graph.depends(left) and not self.graph.depends(right):
            left, right = right, left
        self._expect(right, 1)
        if rank is None:
            rank = 0 if _looks_like_vector(left) else 1
        self._expect(left, rank + 1)

    def _rank(self, node: Expr) -> int | None:
        """What the guesses so far make of a node, or None while it rests on a name that is open."""
        match node:
            case Ref(name=name, subscripts=subscripts):
                return max(0, self.ranks[name] - len(subscripts)) if name in self.ranks else None
            case ex.Vector(items=items):
                return 2 if isinstance(items[0], ex.Vector) else 1 + (self._rank(items[0]) or 0)
            case ex.Call(function=name, argument=argument):
                function, given = FUNCTIONS[name], self._rank(argument)
                if given is None and name == "diag":
                    given = 1
                results = {function.rank(each) for each in (range(3) if given is None else [given])} - {None}
                return results.pop() if len(results) == 1 else None
            case ex.Element(array=array, subscripts=subscripts):
                return max(0, (self._rank(array) or 0) - len(subscripts))
            case ex.Reduction(body=body):
                return self._rank(body)
        ranks = [self._rank(child) for child in node.children()]
        known = [rank for rank in ranks if rank is not None]
        if isinstance(node, ex.Binary) and node.op == "@":
            return max(0, sum(known) - 2) if known == ranks else None
        return max(known, default=0) if any(known) or known == ranks else None


def _rows_of(node: ex.Vector) -> list[tuple[Expr, ...]]:
    return [row.items for row in node.items if isinstance(row, ex.Vector)]


def _nonzero(rows: list[tuple[Expr, ...]]) -> list[Expr]:
    """The entries but for each 0, which may be a number or a block."""
    return [entry for row in rows for entry in row if ex.literal(entry) != 0]


def _factors(node: Expr) -> list[Expr]:
    """Those of a matrix product, with no transposes."""
    if isinstance(node, ex.Binary) and node.op == "@":
        return [*_factors(node.left), *_factors(node.right)]
    return [node.operand if isinstance(node, ex.Transpose) else node]


def _has_capital(node: Expr) -> bool:
    return any(ref.name[0].isupper() for ref in ex.references(node))


def _looks_like_vector(node: Expr) -> bool:
    return isinstance(node, Ref) and (bool(node.subscripts) or node.name[0].islower())
