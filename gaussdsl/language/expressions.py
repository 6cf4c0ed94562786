"""Expressions as a tree. Two are equal when they say the same, wherever they were written.

The parser leaves every `shape` empty. `gaussdsl.program` makes a copy of the tree with them filled in.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any, ClassVar, Self

from gaussdsl.errors import Span


@dataclass(eq=False)
class Dim:
    """One dimension of an array, or an index, before it has a size."""

    name: str | None = None  # of the variable or input that has it
    axis: int = 0  # its place among that name's dimensions
    column: bool = False  # it is a dimension of the name's data
    length: int | Expr | tuple[Dim, ...] | None = None  # if the text fixes it; a tuple adds up blocks
    index: str | None = None  # the index that it stands for
    loop: Loop | None = None  # that index's range, if one is written


Shape = tuple[Dim, ...]


@dataclass(frozen=True)
class Expr:
    span: Span = field(compare=False, repr=False)
    shape: Shape = field(default=(), compare=False, repr=False, kw_only=True)
    parts: ClassVar[tuple[str, ...]] = ()  # the fields that hold an expression, or a tuple of them

    @property
    def rank(self) -> int:
        """0 for a number, 1 for a vector and 2 for a matrix."""
        return len(self.shape)

    def children(self) -> Iterator[Expr]:
        for name in self.parts:
            part = getattr(self, name)
            yield from part if isinstance(part, tuple) else (part,)

    def map(self, change: Callable[[Expr], Expr]) -> Self:
        """A copy with `change` applied to each child."""
        changed: dict[str, Any] = {}
        for name in self.parts:
            part = getattr(self, name)
            changed[name] = tuple(map(change, part)) if isinstance(part, tuple) else change(part)
        return replace(self, **changed) if changed else self


@dataclass(frozen=True)
class Number(Expr):
    value: Fraction


@dataclass(frozen=True)
class Text(Expr):
    value: str


@dataclass(frozen=True)
class Missing(Expr):
    """`NA`."""


@dataclass(frozen=True)
class IdentityMatrix(Expr):
    """`I`, if it has no other value. Where a number serves as well, it has no shape and is 1."""

    side: Dim | None = field(default=None, compare=False, repr=False)  # filled in with the shapes


@dataclass(frozen=True)
class Index(Expr):
    """A name bound by its statement's left side or by a `for`."""

    name: str
    dim: Dim | None = field(default=None, compare=False, repr=False)  # filled in with the shapes


@dataclass(frozen=True)
class Ref(Expr):
    """A variable, constant or input: `x` whole, or `x[t-1, 2]`."""

    name: str
    subscripts: tuple[Expr, ...] = ()
    parts = ("subscripts",)


@dataclass(frozen=True)
class Element(Expr):
    """A subscript on something that has no name: `(A @ x)[1]`."""

    array: Expr
    subscripts: tuple[Expr, ...]
    parts = ("array", "subscripts")


@dataclass(frozen=True)
class Add(Expr):
    """A sum of terms; `a - b` is `a + Negate(b)`."""

    terms: tuple[Expr, ...]
    parts = ("terms",)


@dataclass(frozen=True)
class Negate(Expr):
    operand: Expr
    parts = ("operand",)


@dataclass(frozen=True)
class Binary(Expr):
    op: str  # one of * / ^ @
    left: Expr
    right: Expr
    parts = ("left", "right")


@dataclass(frozen=True)
class Compare(Expr):
    """`a < b <= c`: 1 if every link holds, else 0."""

    ops: tuple[str, ...]
    operands: tuple[Expr, ...]
    parts = ("operands",)

    @property
    def is_equality(self) -> bool:
        """Whether it has only == and !=, so that it may compare labels."""
        return set(self.ops) <= {"==", "!="}


@dataclass(frozen=True)
class Transpose(Expr):
    operand: Expr
    parts = ("operand",)


@dataclass(frozen=True)
class Vector(Expr):
    """`[a, b]`, or with labels `{small: a, large: b}`. A matrix is a vector of rows."""

    items: tuple[Expr, ...]
    labels: tuple[str, ...] | None = None
    parts = ("items",)


@dataclass(frozen=True)
class Call(Expr):
    function: str
    argument: Expr
    parts = ("argument",)


@dataclass(frozen=True)
class Loop(Expr):
    """`index in low..high`, both ends included."""

    index: str
    low: Expr
    high: Expr
    parts = ("low", "high")


@dataclass(frozen=True)
class Reduction(Expr):
    """`sum(body for k in 1..n)`."""

    function: str
    body: Expr
    loops: tuple[Loop, ...]
    parts = ("body", "loops")


def walk(*expressions: Expr) -> Iterator[Expr]:
    """Every node, parents first, in the order written."""
    pending = list(reversed(expressions))
    while pending:
        node = pending.pop()
        yield node
        if node.parts:
            pending.extend(reversed(list(node.children())))


def references(*expressions: Expr) -> Iterator[Ref]:
    """The references whose values are read. `len(y)` reads none."""
    for node in expressions:
        if isinstance(node, Ref):
            yield node
        if node.parts and not (isinstance(node, Call) and node.function == "len"):
            yield from references(*node.children())


def calls(function: str, *expressions: Expr) -> list[Call]:
    return [node for node in walk(*expressions) if isinstance(node, Call) and node.function == function]


def indices_in(*expressions: Expr) -> set[str]:
    return {node.name for node in walk(*expressions) if isinstance(node, Index)}


def substitute(node: Expr, values: Mapping[str, Expr]) -> Expr:
    """Put expressions in place of indices."""
    if isinstance(node, Index):
        return values.get(node.name, node)
    return node.map(lambda child: substitute(child, values))


def literal(node: Expr) -> Fraction | None:
    """The value of plain arithmetic on number literals, such as `-1/2`."""
    match node:
        case Number(value=value):
            return value
        case Negate(operand=operand):
            inner = literal(operand)
            return None if inner is None else -inner
        case Add(terms=terms):
            values = [literal(term) for term in terms]
            return None if None in values else sum(filter(None, values), Fraction(0))
        case Binary(op="*" | "/" as op, left=left, right=right):
            a, b = literal(left), literal(right)
            if a is not None and b is not None and (b or op == "*"):
                return a * b if op == "*" else a / b
    return None


def summands(node: Expr, sign: int = 1) -> Iterator[tuple[int, Expr]]:
    """The terms of a sum with their signs, brackets removed."""
    if isinstance(node, Add):
        for term in node.terms:
            yield from summands(term, sign)
    elif isinstance(node, Negate):
        yield from summands(node.operand, -sign)
    else:
        yield sign, node


def shift(subscript: Expr) -> tuple[str, int] | None:
    """`t - 2` as ("t", -2), and a bare `t` as ("t", 0)."""
    terms = [(sign, term, literal(term)) for sign, term in summands(subscript)]
    offset = sum(sign * value for sign, _, value in terms if value is not None)
    match [(sign, term) for sign, term, value in terms if value is None]:
        case [(1, Index(name=name))] if offset == int(offset):
            return name, int(offset)
    return None
