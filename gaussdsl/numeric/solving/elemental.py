"""Elemental fits: values of p unknowns that make p residuals exactly 0.

A heavy-tailed likelihood has a summit at every tight cluster of the data, however far from the rest, and a
scan can step over it. An elemental fit to members of the cluster lands on it, as in robust regression. The
same goes for the centre m of a narrow bump such as exp(-(x[i] - m)^2), whose residuals are x[i] - m.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import combinations

import numpy as np

from gaussdsl.arrays import Floats, Ints
from gaussdsl.errors import GaussError
from gaussdsl.language import Expr, Statement
from gaussdsl.language import expressions as ex
from gaussdsl.numeric.evaluation.evaluator import Evaluator
from gaussdsl.numeric.evaluation.scope import scope_of
from gaussdsl.numeric.layout.axes import Piece
from gaussdsl.numeric.solving.conditional import Blocks

WORK = 500_000  # fits times the cost of one evaluation
ITERATIONS = 8  # of Newton's method; one is enough for residuals that are linear

Named = Callable[[Floats], Mapping[str, Floats]]  # from points (S, d) to the unknowns' values


def elemental_fits(
    blocks: Blocks, evaluator: Evaluator, names: Sequence[str], named: Named, x: Floats
) -> Floats:
    """Points (S, d) that differ from `x` only in the unknowns that some residuals read."""
    problem, graph = blocks.problem, blocks.problem.graph

    def residuals(piece: Piece, node: Expr, points: Floats) -> Floats:
        given = evaluator.given(named(points), varied=True)
        values = given.numbers(node, scope_of(piece, problem.layout), lenient=True)
        return np.broadcast_to(values.reshape(len(values), -1), (len(points), values[0].size))

    found: list[Floats] = [np.empty((0, len(x)))]
    count = int(np.clip(WORK / blocks.cost, 24, 512))
    for statement, node in [*_about_locations(blocks), *_squared_differences(blocks)]:
        reads = graph.depends(node)
        unknown = reads.intersection(problem.unknown.difference(problem.observed))
        if reads.intersection(names) and unknown <= set(names):
            for piece in problem.pieces(statement.targets[0].name):
                if piece.statement is statement and not problem.totals(piece):
                    with suppress(GaussError):  # as when an index belongs to a sum
                        found.append(_solved(partial(residuals, piece, node), x, count))
    return np.concatenate(found)


def _about_locations(blocks: Blocks) -> Iterator[tuple[Statement, Expr]]:
    """Each value less its location. A normal counts if a conjugate variance makes it a Student t."""
    part = blocks.part
    located = [(draw, "loc") for draw in part.direct]
    located += [(draw, "mean") for block in part.conjugate if block.scaled for draw in block.scaled.scales]
    for draw, parameter in located:
        if parameter in draw.params and len(draw.targets) == 1:
            yield draw, ex.Add(draw.span, (draw.targets[0], ex.Negate(draw.span, draw.params[parameter])))


def _squared_differences(blocks: Blocks) -> Iterator[tuple[Statement, Expr]]:
    """Each difference that stands inside a power."""
    for statement in blocks.problem.graph.statements:
        nodes = ex.walk(*statement.operands) if statement.targets else ()
        bases = (node.left for node in nodes if isinstance(node, ex.Binary) and node.op == "^")
        yield from ((statement, n) for n in ex.walk(*bases) if isinstance(n, ex.Add))


def _solved(residuals: Callable[[Floats], Floats], x: Floats, count: int) -> Floats:
    """For each of some sets of rows, the point at which their residuals are 0, by Newton's method."""

    def linearised(points: Floats, moving: Ints, rows: Ints) -> tuple[Floats, Floats]:
        """The residuals (S, p) of each point's own rows, and their slopes (S, p, moving)."""
        steps = 1e-6 * (np.abs(points) + np.abs(x) + (x == 0))
        shifted = [points, *(points + steps * (np.arange(len(x)) == k) for k in moving)]
        here, *there = (np.take_along_axis(residuals(each), rows, axis=1) for each in shifted)
        return here, (np.stack(there, axis=2) - here[..., None]) / steps[:, None, moving]

    usable = np.flatnonzero(np.isfinite(residuals(x[None])[0]))
    here, slopes = linearised(x[None], np.arange(len(x)), usable[None])
    scales = np.abs(np.nan_to_num(slopes[0])).max(axis=0, initial=0)
    moving = np.flatnonzero(scales)
    if not len(moving):
        return np.empty((0, len(x)))
    rows = usable[_subsets(len(usable), min(len(moving), len(usable)), count)]
    points, size = np.tile(x, (len(rows), 1)), np.abs(here).max()
    for _ in range(ITERATIONS):
        errors, slopes = map(np.nan_to_num, linearised(points, moving, rows))
        inverse = np.linalg.pinv(np.clip(slopes / scales[moving], -1e100, 1e100), 1e-8)
        points[:, moving] -= (inverse @ errors[..., None])[..., 0] / scales[moving]
        if np.median(np.abs(errors)) <= 1e-8 * size:
            break
    return points[np.isfinite(points).all(axis=1)]


def _subsets(n: int, p: int, count: int) -> Ints:
    """Every set of p of n rows; or if they are more than `count`, that many, the same each time."""
    if math.comb(n, p) <= count:
        return np.array(list(combinations(range(n), p)))
    return np.random.default_rng(0).integers(n, size=(count, p))
