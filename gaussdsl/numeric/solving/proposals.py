"""Where the form of a model suggests further summits: at elemental fits, and at the aliases of an angle."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from fractions import Fraction
from functools import cached_property, partial
from itertools import islice, pairwise, product

import numpy as np

from gaussdsl.arrays import Floats, Mask
from gaussdsl.binding.evaluation.affine import Value, offset_of
from gaussdsl.binding.evaluation.evaluator import Evaluator
from gaussdsl.binding.evaluation.scope import Scope, scope_of
from gaussdsl.binding.layout.axes import Piece
from gaussdsl.compiler import ConjugateBlock, KnownBlock
from gaussdsl.errors import GaussError
from gaussdsl.numeric.blocks.cases import Cases
from gaussdsl.numeric.marginals.segments import law_of
from gaussdsl.numeric.solving.conditional import PartSolver
from gaussdsl.numeric.solving.elemental import elemental_fits
from gaussdsl.numeric.solving.frequencies import frequencies, other_frequencies
from gaussdsl.program import Define, Draw, Expr, Ref, Statement
from gaussdsl.program import expressions as ex

TERMS = 12  # of a sum over a `for`, that are looked into

Place = tuple[Statement, Expr]  # an expression, in the indices of a statement


class Proposer:
    """From a summit (d,) to other points (S, d). `cost` is the work of trying one.

    The coordinates are the `fitted` names, or if there are none the integrated scalars. A fit's integrated
    scalars take part in its elemental fits as further coordinates.
    """

    def __init__(
        self, blocks: PartSolver, evaluator: Evaluator, cost: float, fitted: Sequence[str] = ()
    ) -> None:
        self.blocks, self.evaluator, self.cost, self.fitted = blocks, evaluator, cost, fitted
        self.bound, self.program = blocks.bound, blocks.bound.program
        self.names = {*fitted, *blocks.part.integrated}
        self.latent = set(self.bound.unknown).difference(self.bound.observed, self.program.fits)
        self.moved = {below for name in self.names for below in self.program.descendants(name)}
        self.size = len(fitted) + sum(np.isnan(defined).sum() for defined in blocks.defined.values())
        calls = ((statement, node) for statement, node in self._nodes if isinstance(node, ex.Call))
        self.angles = [(s, n.argument) for s, n in calls if n.function in ("sin", "cos") and self._varies(n)]

    def blurred(self, points: Floats) -> Mask:
        """The points at which some angle is so large that rounding decides its sine."""
        return np.asarray((np.abs(self._angles(self._padded(points))) > 1e10).any(axis=1))

    def _padded(self, points: Floats) -> Floats:
        return np.hstack([points, np.ones((len(points), self.size - points.shape[1]))])

    def periods(self) -> list[int]:
        """The fitted coordinates that divide an angle."""
        with np.errstate(all="ignore"):
            found = list(frequencies(self._angles, np.ones(self.size)))
        return [each.k for each in found if each.power < 0 and each.k < len(self.fitted)]

    def __call__(self, x: Floats) -> Floats:
        if not (self.angles or self._residuals):
            return np.empty((0, len(x)))
        start = self._padded(x[None])[0]
        found = [other_frequencies(self._angles, start, self.cost) if self.angles else start[None]]
        integrated = frozenset(self.blocks.part.integrated)
        ties = [frozenset[str](), integrated & self.moved, *[integrated] * bool(self.fitted)]
        for place in self._residuals:
            for tied in dict.fromkeys(ties):
                with suppress(GaussError):  # as when an index belongs to a sum
                    points = elemental_fits(partial(self._values, [place], tied), start, self.cost)
                    found.append(self._completed(points, tied))
        points = np.unique(np.concatenate(found)[:, : len(x)], axis=0)
        return points[(points != x).any(axis=1)]

    @cached_property
    def _residuals(self) -> list[Place]:
        return list(dict.fromkeys([*self._about_locations(), *self._centres()]))

    def _at(self, points: Floats, tied: frozenset[str], latent: bool = True) -> Evaluator:
        """The `tied` variables follow their parents, as do the latent ones that are not searched for."""
        values = dict(zip(self.fitted, points.T, strict=False))
        values |= self.blocks.named(points[:, len(self.fitted) :])
        given = self.evaluator.given({n: value for n, value in values.items() if n not in tied}, varied=True)
        return _AtPriorMeans(given, self.latent) if latent else given

    def _values(self, places: Sequence[Place], tied: frozenset[str], points: Floats) -> Floats:
        """(S, n): of some expressions, in every row."""
        reads = self.program.depends(*(node for _, node in places))
        given = self._at(points, tied, latent=bool(reads & self.latent - (self.names - tied)))
        columns = [np.empty((len(points), 0))]
        for statement, node in places:
            for piece in self.bound.pieces(statement.targets[0].name):
                if piece.statement is statement and not self.bound.totals(piece):
                    values = given.numbers(node, scope_of(piece, self.bound.layout), lenient=True)
                    flat = values.reshape(len(values), -1)
                    columns.append(np.broadcast_to(flat, (len(points), flat.shape[1])))
        return np.hstack(columns)

    def _completed(self, points: Floats, tied: frozenset[str]) -> Floats:
        """The points with the `tied` scalars where their parents put them."""
        if self.fitted or not (tied and len(points)):
            return points
        given, columns = self._at(points, tied), []
        for name, defined in self.blocks.defined.items():
            array = np.broadcast_to(offset_of(given.array(name)), (len(points), *defined.shape[1:]))
            columns.append(array[:, np.isnan(defined[0])])
        return np.hstack(columns)

    def _varies(self, node: Expr) -> bool:
        reads = self.program.depends(node)
        return bool(reads & self.names or reads & self.latent & self.moved)

    def _about_locations(self) -> Iterator[Place]:
        """Each value less its location, if its tails are heavy or it measures a variable that is integrated.

        A normal's are heavy if a conjugate variance makes it a Student t.
        """
        part = self.blocks.part
        heavy = [draw for block in part.blocks_of(KnownBlock) for draw in block.draws]
        heavy += [
            draw for block in part.blocks_of(ConjugateBlock) if block.scaled for draw in block.scaled.scales
        ]
        for draw in (draw for name in part.names for draw in self.program.variables[name].draws):
            location = draw.params.get("loc", draw.params.get("mean"))
            if location is None or draw.targets[1:]:
                continue
            residual = ex.Add(draw.span, (draw.targets[0], ex.Negate(draw.span, location)))
            measures = self.program.depends(location) & self.moved & self.names
            if (draw in heavy or measures) and self._varies(residual):
                yield draw, residual

    def _centres(self) -> Iterator[Place]:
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
                    if self.program.depends(left) & self.program.depends(right) & self.names:
                        yield from self._differences(statement, node)
                case ex.Compare(operands=operands):
                    for left, right in pairwise(operands):
                        gap = ex.Add(node.span, (left, ex.Negate(node.span, right)))
                        yield from self._differences(statement, gap)

    def _differences(self, statement: Statement, node: Expr) -> Iterator[Place]:
        """The innermost sums and logarithms that vary, in an expression and the definitions that it reads."""
        if not self._varies(node):
            return
        inner = [place for child in node.children() for place in self._differences(statement, child)]
        if (
            isinstance(node, Ref)
            and node.name in self.program.derived
            and node.name not in self.program.recursive
        ):
            for define in self.program.variables[node.name].statements:
                inner += self._differences(define, self._unrolled(define.operands[0]))
        is_log_ratio = isinstance(node, ex.Call) and node.function == "log"
        yield from inner or [(statement, node)] * (isinstance(node, ex.Add) or is_log_ratio)

    @cached_property
    def _nodes(self) -> list[Place]:
        """Every expression that bears on the evidence."""
        statements = (
            s for s in self.program.statements if s.targets and self.blocks.is_needed(s.targets[0].name)
        )
        return [
            (statement, node)
            for statement in statements
            for node in ex.walk(*map(self._unrolled, statement.operands))
        ]

    def _unrolled(self, node: Expr) -> Expr:
        """With the first few terms of each `for` written out, so that they can be evaluated alone."""
        if not self._varies(node):
            return node
        if not isinstance(node, ex.Reduction):
            return node.map(self._unrolled)
        terms: list[Expr] = [ex.Number(node.span, Fraction(0))]
        with suppress(GaussError):
            ends = [end for loop in node.loops for end in (loop.low, loop.high)]
            if not ex.indices_in(*ends):
                integer = self.evaluator.integer
                runs = (range(integer(loop.low), integer(loop.high) + 1)[:TERMS] for loop in node.loops)
                for values in islice(product(*runs), TERMS):
                    pairs = zip(node.loops, values, strict=True)
                    indices = {loop.index: ex.Number(node.span, Fraction(k)) for loop, k in pairs}
                    terms.append(self._unrolled(ex.substitute(node.body, indices)))
        return ex.Add(node.span, tuple(terms))

    def _angles(self, points: Floats) -> Floats:
        """(S, n): the arguments of every sine and cosine that varies."""
        with suppress(GaussError):
            if self.angles:
                return self._values(self.angles, frozenset(), points)
        return np.empty((len(points), 0))


class _AtPriorMeans(Evaluator):
    """With each `latent` variable that has no value at its mean given its parents, or at 1 if it has none."""

    def __init__(self, given: Evaluator, latent: set[str]) -> None:
        chains = latent.intersection(given.program.recursive)  # too slow to follow step by step
        ones = {name: np.ones((1, *given.layout.shape(name))) for name in chains}
        super().__init__(given.layout, ones | given.values, tolerant=True)
        self.latent = latent.difference(self.values)
        self.varied = given.varied | self.latent

    def builds(self, name: str) -> bool:
        return name in self.latent or super().builds(name)

    def produce(self, piece: Piece, scope: Scope) -> Sequence[Value]:
        draw = piece.statement
        if isinstance(draw, Define):
            return super().produce(piece, scope)
        assert isinstance(draw, Draw)
        if draw.targets[1:] or not draw.params:
            shapes = (self.layout.shape(target.name)[len(piece.box) :] for target in draw.targets)
            return [np.ones((1, *scope.shape, *own)) for own in shapes]
        cases = Cases(piece, self)
        params = cases.params
        mean = params.get("loc", params.get("mean"))
        mean = law_of(cases.family, params, cases.count).mean if mean is None else mean
        mean = np.broadcast_to(np.where(np.isfinite(mean), mean, 1), (len(mean), cases.count, *cases.own))
        return [mean.reshape(len(mean), *scope.shape, *cases.own)]
