"""Which statements see their rows only through sufficient statistics for each stratum.

A stratum is a combination of labels. A normal's rows compress if its mean is a sum of products
feature * coefficient, where the feature is a known number for each row, and the coefficient is the same for
all the rows of a stratum. Its spread must be one such product.
"""

from collections.abc import Iterator, Set
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import lru_cache

from gaussdsl.language import Graph
from gaussdsl.program import FUNCTIONS, Define, Draw, Expr, Index, Observe, Ref, Statement
from gaussdsl.program import expressions as ex

FEATURES = 500  # of one mean
Product = tuple[Expr, Expr]  # a known number for each row, times a quantity that the row's labels determine


@dataclass(frozen=True)
class Separated:
    """For a normal, mean = sum of feature * coefficient, and the written spread = weight * scale."""

    draw: Draw
    mean: tuple[Product, ...] = ()
    spread: Product | None = None
    power: int = 1  # the variance is the spread to this power


@dataclass(frozen=True)
class Separation:
    keys: tuple[str, ...]  # the columns of labels
    statements: tuple[Separated, ...]
    idle: frozenset[str]  # the keys that no known number depends on


class _Inseparable(Exception):
    """The model needs every row."""


@lru_cache(maxsize=16)
def separation(graph: Graph, columns: frozenset[str]) -> Separation | None:
    """How the rows of a table with these columns compress, if they do."""
    try:
        return _Separator(graph, columns).separation()
    except _Inseparable:
        return None


class _Separator:
    def __init__(self, graph: Graph, columns: Set[str]) -> None:
        self.graph, self.keys = graph, dict[str, None]()
        self.rows = set(columns)  # the names with a value for each row
        for observation in graph.observations:
            if observation.value and any(ref.name in columns for ref in ex.references(observation.value)):
                self.rows.add(observation.subject or "")
        for name in (name for name in graph.order if name not in graph.random):
            if not self.rows.isdisjoint(graph.read_by(name)):
                self.rows.add(name)

    def separation(self) -> Separation:
        graph = self.graph
        if not self.rows.isdisjoint({"", *graph.derived, *graph.recursive}):
            raise _Inseparable
        for statement in graph.statements:
            self._require_row_by_row(statement)
        draws = [draw for name, each in graph.variables.items() if name in self.rows for draw in each.draws]
        statements = tuple(map(self._separated, draws))
        if not statements:
            raise _Inseparable
        known = [node for s in graph.statements if not isinstance(s, Draw) for node in s.operands]
        for each in statements:
            features = [feature for feature, _ in (*each.mean, each.spread)] if each.spread else None
            known += features or self._known_parts(*each.draw.targets, *each.draw.operands)
        idle = self.keys.keys() - {ref.name for ref in ex.references(*known)}
        return Separation(tuple(self.keys), statements, frozenset(idle))

    def _known_parts(self, *nodes: Expr) -> Iterator[Expr]:
        for node in nodes:
            if not self._is_unknown(node):
                yield node
            elif not isinstance(node, Ref):
                yield from self._known_parts(*node.children())

    def _require_row_by_row(self, statement: Statement) -> None:
        """A row's statements read that row alone, and no other statement reads a row."""
        nodes = list(ex.walk(*statement.expressions))
        refs = [node for node in nodes if isinstance(node, Ref) and node.name in self.rows]
        if not refs:
            return
        if isinstance(statement, Observe) and not statement.indices:
            mixing = any(map(_mixes_rows, nodes)) or any(ref.subscripts for ref in refs)
            if mixing or statement.subject not in self.rows:
                raise _Inseparable
            return
        own = [node for node in nodes if isinstance(node, Index) and node.name in statement.indices]
        plain = isinstance(statement, Draw | Define) and len(statement.targets) == 1 and not statement.loops
        if not (plain and len(statement.indices) == 1 and statement.targets[0].name in self.rows):
            raise _Inseparable
        alone = len(self.graph.variables[statement.targets[0].name].statements) == 1
        if not alone or len(own) != len(refs) or any(ref.subscripts != (own[0],) for ref in refs):
            raise _Inseparable

    def _separated(self, draw: Draw) -> Separated:
        if draw.distribution.categorical:
            self.keys[draw.targets[0].name] = None
        if draw.distribution.flat or not draw.distribution.gaussian:
            for ref in ex.references(*draw.operands):
                if self._is_unknown(replace(ref, subscripts=())):
                    self._coefficient(ref)
            return Separated(draw)
        (_, mean), (keyword, written) = draw.written.items()
        coefficients: dict[Expr, list[Expr]] = {}
        for count, (feature, coefficient) in enumerate(self._products(mean)):
            coefficients.setdefault(feature, []).append(coefficient)
            if count > FEATURES:
                raise _Inseparable
        products = tuple((feature, ex.Add(mean.span, tuple(each))) for feature, each in coefficients.items())
        power = draw.distribution.alternatives.get(keyword, ("", 1))[1]
        return Separated(draw, products, self._product(written), power)

    def _is_unknown(self, node: Expr) -> bool:
        return not self.graph.depends(node) <= self.rows

    def _reads_numbers(self, node: Expr) -> bool:
        """Whether an expression reads a row other than to look up its labels."""
        if not isinstance(node, Ref):
            return any(map(self._reads_numbers, node.children()))
        computed = (subscript for subscript in node.subscripts if not self._is_label(subscript))
        return node.name in self.rows or any(map(self._reads_numbers, computed))

    def _is_label(self, node: Expr) -> bool:
        defined = self.graph.variables.keys() - self.graph.random
        return isinstance(node, Ref) and node.name in self.rows and node.name not in defined

    def _coefficient(self, node: Expr) -> Expr:
        """It may read a row only through its labels, which then divide the rows into strata."""
        if self._reads_numbers(node):
            raise _Inseparable
        self.keys |= dict.fromkeys(ref.name for ref in ex.references(node) if ref.name in self.rows)
        return node

    def _product(self, node: Expr) -> Product:
        found = self._products(node)
        first = next(found)
        if next(found, None):
            raise _Inseparable
        return first

    def _products(self, node: Expr) -> Iterator[Product]:
        """An expression as a sum of products."""

        def number(value: int) -> Expr:
            return ex.Number(node.span, Fraction(value))

        one = number(1)

        def times(a: Expr, b: Expr) -> Expr:
            if one in (a, b):
                return b if a == one else a
            return ex.Binary(node.span, "*", a, b)

        match node:
            case _ if not self._is_unknown(node):
                yield node, one
            case _ if not self._reads_numbers(node):
                yield one, self._coefficient(node)
            case ex.Add(terms=terms):
                for term in terms:
                    yield from self._products(term)
            case ex.Negate(operand=operand):
                for feature, coefficient in self._products(operand):
                    yield feature, ex.Negate(node.span, coefficient)
            case ex.Binary(op="*", left=left, right=right):
                for a, b in self._products(left):
                    for c, d in self._products(right):
                        yield times(a, c), times(b, d)
            case ex.Binary(op="/", left=left, right=right):
                c, d = self._product(right)
                for a, b in self._products(left):
                    yield replace(node, left=a, right=c), replace(node, left=b, right=d)
            case ex.Binary(op="^", left=base, right=ex.Number()):
                feature, coefficient = self._product(base)
                yield replace(node, left=feature), replace(node, left=coefficient)
            case ex.Call(function="sqrt" | "inv", argument=argument):
                feature, coefficient = self._product(argument)
                yield replace(node, argument=feature), replace(node, argument=coefficient)
            case (
                ex.Binary(op="@", left=ex.Vector(items=items, labels=None), right=Ref() as ref)
                | ex.Binary(op="@", left=Ref() as ref, right=ex.Vector(items=items, labels=None))
            ):
                for k, item in enumerate(items):
                    unit = ex.Vector(node.span, tuple(number(j == k) for j in range(len(items))))
                    picked = ex.Binary(node.span, "@", unit, ref)
                    for feature, coefficient in self._products(item):
                        yield feature, times(coefficient, self._coefficient(picked))
            case ex.Reduction(function="sum", body=body, loops=(ex.Loop(index=index, low=low, high=high),)):
                first, last = ex.literal(low), ex.literal(high)
                if first is None or last is None or not 0 <= last - first <= FEATURES:
                    raise _Inseparable
                for value in range(int(first), int(last) + 1):
                    yield from self._products(ex.substitute(body, {index: number(value)}))
            case _:
                raise _Inseparable


def _mixes_rows(node: Expr) -> bool:
    if isinstance(node, ex.Call):
        return FUNCTIONS[node.function].kind != "elementwise"
    if isinstance(node, ex.Binary):
        return node.op == "@"
    return isinstance(node, ex.Reduction | ex.Vector | ex.Element)
