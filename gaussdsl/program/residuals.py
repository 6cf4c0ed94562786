"""What the numeric solvers need to know of the form of a model, so that they need not walk its syntax.

Above all, these are the residuals: the differences at whose zeros the evidence may have a narrow mode.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Set
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from functools import cached_property
from itertools import islice, pairwise, product
from typing import NamedTuple

from gaussdsl.errors import GaussError
from gaussdsl.language import Draw, Expr, Ref, Statement
from gaussdsl.language import expressions as ex
from gaussdsl.program.program import Program

TERMS = 12  # of a sum over a `for`, that are looked into


class Located(NamedTuple):
    """An expression, and the statement in whose indices it is written."""

    statement: Statement
    node: Expr


class ResidualFinder:
    """Finds expressions that change with the `searched` names, in the statements of the `needed` ones.

    A `latent` variable changes with its ancestors. `integer` evaluates the end of a range.
    """

    def __init__(
        self,
        program: Program,
        searched: Set[str],
        latent: Set[str],
        needed: Set[str],
        integer: Callable[[Expr], int],
    ) -> None:
        self.program, self.searched, self.integer = program, searched, integer
        self.downstream = program.descendants(*searched)
        self.varying = searched | (latent & self.downstream)
        self.statements = [s for s in program.statements if s.targets and s.targets[0].name in needed]

    def angles(self) -> list[Located]:
        """The argument of each sine and cosine."""
        return [
            Located(statement, node.argument)
            for statement, node in self._nodes
            if isinstance(node, ex.Call) and node.function in ("sin", "cos") and self._varies(node)
        ]

    def about_locations(self, draws: Iterable[Draw], heavy_tailed: Collection[Draw]) -> Iterator[Located]:
        """Each value less its location, if its tails are heavy or it measures a searched child variable."""
        for draw in draws:
            location = draw.params.get("loc", draw.params.get("mean"))
            if location is not None and len(draw.targets) == 1:
                residual = _minus(draw.targets[0], location, draw)
                measures = self.program.depends(location) & self.downstream & self.searched
                if (draw in heavy_tailed or measures) and self._varies(residual):
                    yield Located(draw, residual)

    def about_centres(self) -> Iterator[Located]:
        """Each difference that is compared with 0, or stands where a function can peak as it passes 0."""
        for statement, node in self._nodes:
            match node:
                case (
                    ex.Binary(op="^", left=inner)
                    | ex.Binary(op="/", right=inner)
                    | ex.Call(function="abs" | "max" | "min", argument=inner)
                ):
                    yield from self._differences(statement, inner)
                case ex.Binary(op="*", left=left, right=right):
                    if self.program.depends(left) & self.program.depends(right) & self.searched:
                        yield from self._differences(statement, node)
                case ex.Compare(operands=operands):
                    for left, right in pairwise(operands):
                        yield from self._differences(statement, _minus(left, right, node))

    def _differences(self, statement: Statement, node: Expr) -> list[Located]:
        """The innermost sums and logarithms that vary, in an expression and the definitions that it reads."""
        program = self.program
        if not self._varies(node):
            return []
        inner = [found for child in node.children() for found in self._differences(statement, child)]
        if isinstance(node, Ref) and node.name in program.derived and node.name not in program.recursive:
            for define in program.variables[node.name].statements:
                inner += self._differences(define, self._unrolled(define.operands[0]))
        is_difference = isinstance(node, ex.Add) or (isinstance(node, ex.Call) and node.function == "log")
        return [Located(statement, node)] if is_difference and not inner else inner

    def _varies(self, node: Expr) -> bool:
        return not self.program.depends(node).isdisjoint(self.varying)

    @cached_property
    def _nodes(self) -> list[Located]:
        return [
            Located(statement, node)
            for statement in self.statements
            for node in ex.walk(*map(self._unrolled, statement.operands))
        ]

    def _unrolled(self, node: Expr) -> Expr:
        """With the first few terms of each `for` written out, so that they can be evaluated alone."""
        if not self._varies(node):
            return node
        if not isinstance(node, ex.Reduction):
            return node.map(self._unrolled)
        terms: list[Expr] = [ex.Number(node.span, Fraction(0))]
        if not has_indices(*node.loops):
            with suppress(GaussError):
                runs = (range(self.integer(loop.low), self.integer(loop.high) + 1) for loop in node.loops)
                for values in islice(product(*(run[:TERMS] for run in runs)), TERMS):
                    pairs = zip(node.loops, values, strict=True)
                    indices = {loop.index: ex.Number(node.span, Fraction(k)) for loop, k in pairs}
                    terms.append(self._unrolled(ex.substitute(node.body, indices)))
        return ex.Add(node.span, tuple(terms))


def _minus(left: Expr, right: Expr, where: Expr | Statement) -> Expr:
    return ex.Add(where.span, (left, ex.Negate(where.span, right)))


def has_indices(*nodes: Expr, besides: Set[str] = frozenset()) -> bool:
    """Whether some expressions change along an index."""
    return not ex.indices_in(*nodes) <= besides


def uncertain_references(program: Program, statement: Statement) -> list[Ref]:
    """A statement's references to what is random or fitted, or is derived from such a name."""
    return [ref for ref in statement.references if program.depends(replace(ref, subscripts=()))]


def confounded_axes(program: Program, name: str, terms: Iterable[str]) -> list[int]:
    """The axes of an effect without which it has the same factors as one of some other `terms`.

    In `a + r[g[i]] + w[g[i], h[i]]`, r less its axis is like a, and w less its second axis is like r.
    """
    lookups = [use for use in program.uses if isinstance(use.subscript, Ref)]

    def factors(term: str) -> list[set[Expr | None]]:
        return [{use.subscript for use in lookups if use.dim is dim} for dim in program.shapes[term]]

    ours, others = factors(name), list(map(factors, terms))
    return [k for k in range(program.variables[name].axes) if ours[:k] + ours[k + 1 :] in others]
