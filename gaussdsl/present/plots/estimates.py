"""A variable's elements as arrays to draw: intervals, what the data alone says, and where each one lies."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from gaussdsl.arrays import Floats
from gaussdsl.binding.bound import Bound
from gaussdsl.binding.layout.axes import Piece
from gaussdsl.errors import GaussError
from gaussdsl.families import ClosedForm
from gaussdsl.numeric.blocks.cases import Cases
from gaussdsl.numeric.marginals.marginal import Marginal
from gaussdsl.numeric.queries.estimates import raw_estimates
from gaussdsl.numeric.queries.result import Result
from gaussdsl.program import Draw, Program, Statement
from gaussdsl.program import expressions as ex

FEW = 4  # series of one variable that are drawn


@dataclass(frozen=True)
class Intervals:
    """Arrays of one shape, with NaN for an element that is observed or undefined."""

    centre: Floats  # the mean, or where there is none the median
    lower: Floats
    upper: Floats

    def __getitem__(self, where: object) -> Intervals:
        return Intervals(*(array[where] for array in (self.centre, self.lower, self.upper)))  # type: ignore[call-overload]


def intervals(marginal: Marginal, level: float) -> Intervals:
    def spread(values: Floats) -> Floats:
        full = np.full(math.prod(marginal.shape), np.nan)
        full[marginal.elements] = np.where(np.isfinite(values), values, np.nan)
        return full.reshape(marginal.shape)

    def quantile(q: float) -> Floats:
        return marginal.flat(lambda law: law.quantile(q))

    mean = marginal.flat(lambda law: law.mean)
    centre = mean if np.isfinite(mean).all() else np.where(np.isfinite(mean), mean, quantile(0.5))
    return Intervals(*map(spread, (centre, quantile((1 - level) / 2), quantile((1 + level) / 2))))


def location(statement: Statement) -> ex.Expr | None:
    """What a normal statement is centred on."""
    if isinstance(statement, Draw) and statement.distribution.name == "N":
        return statement.params["mean"]
    return None


def sole_draw(bound: Bound, name: str) -> Piece | None:
    """All of a variable's elements, if one statement draws them and nothing else."""
    match list(bound.pieces(name)):
        case [piece] if isinstance(piece.statement, Draw) and len(piece.statement.targets) == 1:
            return piece
    return None


def observed_draws(result: Result) -> Iterator[Draw]:
    variables = result.bound.program.variables
    return (draw for name in result.bound.observed for draw in variables[name].draws)


def measurements(result: Result, name: str) -> Floats:
    """What the data alone says of each element: an observation of it, or else its raw estimate, or NaN."""
    bound, layout = result.bound, result.bound.layout
    if name in bound.observed and not bound.summary:
        return bound.evaluator.data(name)[0]
    for draw in () if bound.summary else observed_draws(result):
        target, mean = draw.targets[0], location(draw)
        direct = mean == replace(target, name=name) and not draw.targets[1:]
        if direct and len(layout.shape(name)) == len(layout.shape(target.name)):
            return _placed(result, target.name, name)
    if not bound.observed or name in bound.observed or is_coefficient(bound.program, name):
        return np.full(layout.shape(name), np.nan)
    raw = raw_estimates(result, name).reshape(layout.shape(name))
    return np.exp(raw) if name in bound.program.log_normal else raw


def called(result: Result, values: Floats) -> str:
    """The legend's name for some measurements."""
    for name in result.bound.observed:
        data = result.bound.evaluator.data(name)[0]
        lines = [data] if data.ndim < 2 else [*data.reshape(len(data), -1).T[:FEW], *data[:FEW]]
        if any(alike(values, line) for line in lines):
            return "data"
    return "raw estimate"


def alike(a: Floats, b: Floats) -> bool:
    """Whether two arrays hold the same numbers, up to rounding and apart from those that are missing."""
    a, b = a[np.isfinite(a)], b[np.isfinite(b)]
    return len(a) == len(b) > 0 and np.allclose(a, b, rtol=0, atol=1e-9 * np.abs(a).max())


def _placed(result: Result, observed: str, name: str) -> Floats:
    """An observed variable's data on the axes of another, which may start sooner and end later."""
    layout = result.bound.layout
    values, source, target = np.full(layout.shape(name), np.nan), [], []
    for a, b in zip(layout.axes(observed), layout.axes(name), strict=True):
        start, stop = max(a.positions.start, b.positions.start), min(a.positions.stop, b.positions.stop)
        source.append(slice(start - a.positions.start, stop - a.positions.start))
        target.append(slice(start - b.positions.start, stop - b.positions.start))
    values[*target] = result.bound.evaluator.data(observed)[0][*source]
    return values


def is_coefficient(program: Program, name: str) -> bool:
    """Whether every row reads all its elements at once, so that no element has data of its own."""
    if name in program.recursive:
        return False
    for statement in program.statements:
        if not statement.targets or not (
            isinstance(statement, Draw) or program.readers(statement.targets[0].name)
        ):
            continue
        fixed = {ref for ref in statement.references if ref.name == name and not ex.indices_in(ref)}
        sums = (
            n
            for n in ex.walk(*statement.operands)
            if isinstance(n, ex.Reduction) or getattr(n, "op", "") == "@"
        )
        if len(fixed) > 1 or any(ref.name == name for ref in ex.references(*sums)):
            return True
    return False


def pooled(result: Result, name: str) -> tuple[float, str] | None:
    """The mean that all the elements share and shrink toward, if they share one, and what to call it."""
    bound, program = result.bound, result.bound.program
    piece = sole_draw(bound, name)
    if piece is None or name in bound.observed:
        return None
    mean = location(piece.statement)
    operands = [mean] if mean else piece.statement.operands
    if ex.indices_in(*operands):
        return None
    parents = program.depends(*operands)
    with suppress(GaussError):
        values = {key: value[None] for key, value in result.fitted.items()}
        if unknown := sorted(parents & program.random):
            values |= result.draws(4000, 0, unknown)
        cases = Cases(piece, bound.evaluator.given(values))
        means = (
            cases.parameter(cases.family.parameters[0])
            if mean
            else ClosedForm(cases.family, cases.params).mean
        )
        centre = np.median(np.atleast_1d(means), axis=0)
        if np.isfinite(centre).all() and np.ptp(centre) == 0:
            return float(centre.flat[0]), "pooled estimate" if parents else "prior mean"
    return None
