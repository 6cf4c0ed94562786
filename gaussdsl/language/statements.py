"""The five statements. Each is a node of the model's graph, and equals only itself."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property

from gaussdsl.errors import Span
from gaussdsl.families import Distribution
from gaussdsl.language.expressions import (
    Binary,
    Call,
    Compare,
    Expr,
    Index,
    Loop,
    Number,
    Ref,
    Shape,
    references,
)


@dataclass(frozen=True, eq=False)
class Statement:
    span: Span
    loops: tuple[Loop, ...]
    plate: Shape = field(default=(), kw_only=True)  # a dimension for each index, filled in with the shapes

    @property
    def targets(self) -> tuple[Ref, ...]:
        """What the statement defines. A subscript here is an `Index`, or a constant for one element."""
        return ()

    @property
    def operands(self) -> tuple[Expr, ...]:
        """The expressions that it reads."""
        return ()

    @cached_property
    def indices(self) -> tuple[str, ...]:
        """The indices that it runs over."""
        return tuple(s.name for target in self.targets[:1] for s in target.subscripts if isinstance(s, Index))

    @cached_property
    def references(self) -> tuple[Ref, ...]:
        return tuple(references(*self.operands))

    @property
    def expressions(self) -> tuple[Expr, ...]:
        """Its left side, what it reads, and its ranges."""
        return (*self.targets, *self.operands, *self.loops)

    def loop(self, index: str) -> Loop | None:
        return next((loop for loop in self.loops if loop.index == index), None)


@dataclass(frozen=True, eq=False)
class Draw(Statement):
    """`y[i] ~ N(z, sd=s)`, or `[a, b] ~ N(m, S)` with several targets.

    `written` holds the arguments under the keywords that the user chose (`sd`), and `params`
    the same under the distribution's own parameters (`var`, as `s^2`; `prec=l` is `inv(l)`).
    """

    variables: tuple[Ref, ...]
    distribution: Distribution
    written: Mapping[str, Expr]
    multivariate: bool = False  # spelt MVN, or with a variance c*I
    given: tuple[Ref, ...] = ()  # the names after a bar, as they were parsed. They are only checked

    @cached_property
    def params(self) -> Mapping[str, Expr]:
        params = {}
        for keyword, value in self.written.items():
            name, power = self.distribution.alternatives.get(keyword, (keyword, 1))
            if power == -1:
                value = Call(value.span, "inv", value, shape=value.shape)
            elif power != 1:
                exponent = Number(value.span, Fraction(power))
                value = Binary(value.span, "^", value, exponent, shape=value.shape)
            params[name] = value
        return params

    @property
    def targets(self) -> tuple[Ref, ...]:
        return self.variables

    @property
    def operands(self) -> tuple[Expr, ...]:
        return tuple(self.params.values())


@dataclass(frozen=True, eq=False)
class Define(Statement):
    """`d = a - b`."""

    target: Ref
    value: Expr

    @property
    def targets(self) -> tuple[Ref, ...]:
        return (self.target,)

    @property
    def operands(self) -> tuple[Expr, ...]:
        return (self.value,)


@dataclass(frozen=True, eq=False)
class Observe(Statement):
    """`observe y`, `observe y[2] = 1`, or a constraint: `observe sum(u) = 0`, `observe a < b`.

    An inequality is all in the `quantity`, and has no `value`.
    """

    quantity: Expr
    value: Expr | None
    over: tuple[str, ...] = ()

    @cached_property
    def subject(self) -> str | None:
        """The variable that it gives data for, or None if it is a constraint."""
        return self.quantity.name if isinstance(self.quantity, Ref) else None

    @property
    def is_comparison(self) -> bool:
        return isinstance(self.quantity, Compare) and self.value is None

    @property
    def text(self) -> str:
        """As it is written, on one line and without the word `observe`."""
        return " ".join(self.span.text.removeprefix("observe").split())

    @property
    def links(self) -> list[tuple[Expr, Expr, bool]]:
        """Of a chain of inequalities: each one's smaller side, its greater, and whether they may be equal."""
        chain = self.quantity
        if not isinstance(chain, Compare) or not {"==", "!="}.isdisjoint(chain.ops):
            return []
        links = zip(chain.ops, chain.operands, chain.operands[1:], strict=False)
        return [(a, b, "=" in op) if "<" in op else (b, a, "=" in op) for op, a, b in links]

    @property
    def is_whole(self) -> bool:
        """Whether it gives data for all of a variable."""
        return isinstance(self.quantity, Ref) and not self.quantity.subscripts

    @property
    def operands(self) -> tuple[Expr, ...]:
        return (self.quantity,) if self.value is None else (self.quantity, self.value)

    @cached_property
    def indices(self) -> tuple[str, ...]:
        return self.over


@dataclass(frozen=True, eq=False)
class Infer(Statement):
    """`infer z`: one for each quantity listed."""

    quantity: Expr


@dataclass(frozen=True, eq=False)
class Fit(Statement):
    """`fit rho in -1..1`: one for each name listed."""

    name: str
    bounds: tuple[Expr, ...] = ()

    @property
    def operands(self) -> tuple[Expr, ...]:
        return self.bounds
