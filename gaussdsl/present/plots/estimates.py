"""A variable's elements as arrays to draw: posterior intervals, raw estimates and the pooled mean."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from gaussdsl.arrays import Array, Floats
from gaussdsl.binding.bound import Bound
from gaussdsl.binding.layout.axes import Axis, Piece, overlap, slices
from gaussdsl.errors import GaussError
from gaussdsl.families import ClosedForm
from gaussdsl.numeric.blocks.cases import Cases
from gaussdsl.numeric.marginals.marginal import Marginal
from gaussdsl.numeric.queries.result import Result, raw_estimates
from gaussdsl.program import Draw, structure

POOLED_DRAWS = 4_000  # from which the median of a shared mean is found


@dataclass(frozen=True)
class Intervals:
    """Equal-tailed credible intervals: arrays of one shape, with NaN where observed or undefined."""

    centre: Floats  # the mean, or where there is none the median
    lower: Floats
    upper: Floats

    def __getitem__(self, where: Any) -> Intervals:
        return Intervals(self.centre[where], self.lower[where], self.upper[where])


def quantiles(marginal: Marginal, q: float) -> Floats:
    """For each unobserved element, flat."""
    return marginal.flat(lambda law: law.quantile(q))


def intervals(marginal: Marginal, level: float) -> Intervals:
    centre = marginal.flat(lambda law: law.mean)
    if not np.isfinite(centre).all():
        centre = np.where(np.isfinite(centre), centre, quantiles(marginal, 0.5))
    rows = centre, quantiles(marginal, (1 - level) / 2), quantiles(marginal, (1 + level) / 2)
    full = np.full((3, *marginal.shape), np.nan)
    full.reshape(3, -1)[:, marginal.elements] = np.where(np.isfinite(rows), rows, np.nan)
    return Intervals(*full)


def interval_label(result: Result, level: float, which: str = "") -> str:
    """The legend's words for a centre with its interval."""
    which = which or ("posterior" if result.bound.observed else "prior")
    return f"{which} mean and {100 * level:.6g}% interval"


def coordinates(axis: Axis, index: str) -> tuple[str, Array]:
    """The name and the values of a horizontal axis: those of the data's index column, if it has numbers."""
    if axis.rows and (values := axis.rows.values(axis.positions)) is not None:
        return axis.rows.name, values
    return index, np.arange(axis.positions.start, axis.positions.stop)


def sole_draw(bound: Bound, name: str) -> Piece | None:
    """All of a variable's elements, if one `~` statement gives them and nothing else."""
    match list(bound.pieces(name)):
        case [piece] if piece.statement in bound.program.variables[name].draws:
            return piece if len(piece.statement.targets) == 1 else None
    return None


def observed_draws(bound: Bound) -> list[Draw]:
    return [draw for name in bound.observed for draw in bound.program.variables[name].draws]


def fitted_values(result: Result) -> dict[str, Floats]:
    """Each as a batch of one, which is how an evaluator takes it."""
    return {name: value[None] for name, value in result.fitted.items()}


def measurements(result: Result, name: str) -> Floats:
    """What the data alone says of each element: an observation of it, or else its raw estimate, or NaN."""
    bound, shape = result.bound, result.bound.layout.shape(name)
    if not bound.summary:
        if name in bound.observed:
            return bound.evaluator.data(name)[0]
        for draw in observed_draws(bound):
            observed = draw.targets[0].name
            if structure.measures(draw, name) and bound.program.rank(observed) == len(shape):
                return aligned(bound, observed, name)
    if not bound.observed or name in bound.observed or structure.is_coefficient(bound.program, name):
        return np.full(shape, np.nan)
    raw = raw_estimates(result, name).reshape(shape)
    return np.exp(raw) if name in bound.program.log_normal else raw


def aligned(bound: Bound, observed: str, name: str) -> Floats:
    """An observed variable's data on the axes of another, which may start sooner and end later."""
    source, target = bound.layout.axes(observed), bound.layout.axes(name)
    values = np.full(bound.layout.shape(name), np.nan)
    common = overlap(tuple(axis.positions for axis in source), tuple(axis.positions for axis in target))
    if common is not None:
        values[slices(common, target)] = bound.evaluator.data(observed)[0][slices(common, source)]
    return values


def pooled_mean(result: Result, name: str) -> tuple[float, bool] | None:
    """The posterior median of the mean that all the elements shrink toward, and whether it is learnt."""
    bound, piece = result.bound, sole_draw(result.bound, name)
    if piece is None or name in bound.observed or not structure.has_common_mean(piece.statement):
        return None
    parents = bound.program.depends(*structure.mean_operands(piece.statement))
    with suppress(GaussError):
        values = fitted_values(result)
        if unknown := sorted(parents & bound.program.random):
            values |= result.draws(POOLED_DRAWS, 0, unknown)
        cases = Cases(piece, bound.evaluator.given(values))
        if cases.family.normal:  # its variance may read unknowns that were not drawn
            means = cases.parameter(cases.family.parameters[0])
        else:
            means = ClosedForm(cases.family, cases.params).mean
        centre = np.median(np.atleast_1d(means), axis=0)
        if np.isfinite(centre).all() and np.ptp(centre) == 0:
            return float(centre.flat[0]), bool(parents)
    return None
