"""Functions of one covariate, such as a regression line or a Gaussian process, on a fine grid."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from gaussdsl.arrays import Floats, Mask
from gaussdsl.binding import continuing
from gaussdsl.binding.bound import Bound, bind
from gaussdsl.errors import GaussError
from gaussdsl.numeric.marginals.marginal import Marginal, among
from gaussdsl.numeric.queries.result import Result
from gaussdsl.present.plots import estimates
from gaussdsl.present.plots.bands import Band, Scatter, scatter
from gaussdsl.present.plots.canvas import shortened
from gaussdsl.present.plots.estimates import Intervals, interval_label, intervals
from gaussdsl.program import structure

# A grid means solving the model again, which is done up to so many rows.
LINE_ROWS = 20_000
PROCESS_ROWS = 1_000  # whose cost grows as the cube
INTEGRATED_ROWS = 300  # with quadrature

GRID = 160  # points over the range of the data
OWN = 200  # of the data's own x that are drawn with them
PATHS = 4  # draws of a process

# Distances past the data, as multiples of its range.
REACH = 3.0  # a process is worked out this far
NEAREST, FARTHEST = 0.15, 2.0  # and shown until its band is steady, if that is between these
UNSTEADY = 0.4  # or else this far; and with quadrature, which is slow there, it is worked out no farther
STEADY = 0.03  # a band is steady once its edges have only this share of its width left to move


def covariate(bound: Bound, name: str) -> tuple[str, Floats] | None:
    """The one numeric input that a vector is a function of, and its value at each element. It must vary."""
    layout, axes = bound.layout, bound.layout.axes(name)
    if len(axes) != 1 or axes[0].labels is not None or bound.summary:
        return None
    along = structure.sole_covariate(bound.program, name, _is_outcome(bound, name))
    if along is None or (along in layout.columns and layout.columns[along].labels):
        return None
    x = np.asarray(bound.evaluator.array(along))[0]
    return (along, x) if layout.axes(along)[0].positions == axes[0].positions and (x != x[:1]).any() else None


def _is_outcome(bound: Bound, name: str) -> bool:
    return name in bound.observed or name in bound.program.leaves


def _is_process(bound: Bound, name: str) -> bool:
    """Whether a function is or reads a vector that is drawn whole, with an element for each of its x."""
    program, axis = bound.program, bound.program.index_sets_of(name)
    random = program.with_ancestors(name) & program.random
    return any(program.index_sets_of(each) == axis and not program.variables[each].axes for each in random)


def function(result: Result, name: str, level: float) -> Band | None:
    """A variable along its covariate: on a grid if it can be predicted there, and else at its own rows."""
    if _is_outcome(result.bound, name):
        return _band(result, name, level)
    return _on_grid(result.bound, name, partial(_own_band, result, name, level)) or _band(result, name, level)


def regression_lines(result: Result, level: float) -> Iterator[Band]:
    """The curve through each observed variable with one covariate, if no reported variable stands for it."""
    bound, program = result.bound, result.bound.program
    for draw in estimates.observed_draws(bound):
        name = draw.targets[0].name
        if len(draw.targets) > 1 or bound.counts[name] > LINE_ROWS or not covariate(bound, name):
            continue
        is_shown = not {name, *program.depends(*draw.operands[:1])}.isdisjoint(result.names)
        with suppress(GaussError):
            if structure.has_unnamed_mean(program, draw, result.names):
                mean = partial(_mean_band, result, name, level)
                band = _on_grid(bound, name, mean) or mean(bound, 0)
            elif not draw.indices and not is_shown:  # a process that is itself observed
                band = _on_grid(bound, name, partial(_own_band, result, name, level))
            else:
                band = None
            if band:
                yield band


def _own_band(fitted: Result, name: str, level: float, bound: Bound, grid_size: int) -> Band | None:
    return _band(Result(bound, fitted), name, level, grid_size)


def _mean_band(fitted: Result, name: str, level: float, bound: Bound, grid_size: int) -> Band | None:
    """Of an observed variable's mean, which the model does not name."""
    program, mean = bound.program, f"mean of {name}"
    extended = bind(structure.with_mean(program, program.variables[name].draws[0], mean), bound.dataset)
    band = _own_band(fitted, mean, level, extended, grid_size)
    return band and replace(band, name=name)


def _on_grid(bound: Bound, name: str, band_of: Callable[[Bound, int], Band | None]) -> Band | None:
    """The band of the model with a grid as further rows to predict. None if it cannot have them."""
    against, is_process = covariate(bound, name), _is_process(bound, name)
    most = INTEGRATED_ROWS if bound.plan.integrated else PROCESS_ROWS if is_process else LINE_ROWS
    if against is None or len(against[1]) > most:
        return None
    along, x = against
    reach = 0 if not is_process else UNSTEADY if bound.plan.integrated else REACH
    for points in _grids(x.min(), x.max(), reach):
        grid = np.setdiff1d(points, x) if is_process else points  # twin rows make a kernel singular
        with suppress(GaussError):
            band = band_of(continuing.forecast(bound, _rows_at(bound, along, grid)), len(grid))
            if band and np.isin(grid, band.x).all() and (is_process or _is_single_valued(band)):
                return _until_steady(band, x.min(), x.max())
    return None


def _is_single_valued(band: Band) -> bool:
    """Whether rows at one x agree, as they do not if the function also reads a lag or the row's number."""
    steps = np.diff(band.found.centre)[np.diff(band.x) == 0]
    return bool((abs(steps) <= 1e-6 * abs(band.found.centre).max()).all())


def _grids(low: float, high: float, reach: float) -> Iterator[Floats]:
    """The widest first. A process goes on past its data, on each side where its kernel allows that."""
    inside = np.linspace(low, high, GRID)
    if reach:
        beyond = (high - low) * np.linspace(0, np.sqrt(REACH), GRID // 2) ** 2  # finest near the data
        beyond = beyond[beyond <= reach * (high - low)]
        yield np.concatenate([low - beyond, inside, high + beyond])
        yield np.concatenate([inside, high + beyond])
    yield inside


def _rows_at(bound: Bound, along: str, grid: Floats) -> dict[str, Floats]:
    """Rows to predict. The function reads no other input, such as a weight, so each keeps its first value."""
    program, rows = bound.program, {}
    for name in continuing.row_variables(bound) - {*program.random, *program.derived, *bound.observed}:
        is_input = name in program.shapes and program.rank(name) == 1 and not program.ancestors(name)
        if is_input and not bound.evaluator.labels(name):
            rows[name] = np.full(len(grid), np.asarray(bound.evaluator.array(name))[0, 0])
    return rows | {along: grid}


def _band(result: Result, name: str, level: float, grid_size: int = 0) -> Band | None:
    """At every row; or, if the last rows are a grid, at those and a few of the others."""
    bound = result.bound
    if not (against := covariate(bound, name)):
        return None
    along, x = against
    is_process, is_outcome = _is_process(bound, name), _is_outcome(bound, name)
    marginal = result.marginal(name)
    found = intervals(_thinned(marginal, x, grid_size) if grid_size else marginal, level)
    data = _regression_data(bound, name, along) or scatter(bound, x, estimates.measurements(result, name))
    order = np.flatnonzero(np.isfinite(found.centre))
    order = order[np.argsort(x[order], kind="stable")]
    predictive = is_outcome and bool(bound.observed)
    label = f"prediction ({shortened(name)})" if predictive else interval_label(result, level)
    band = Band(name, along, x[order], found[order], label, data, predictive=predictive)
    if is_process and not is_outcome and len(x) <= PROCESS_ROWS + grid_size:
        with suppress(GaussError):
            return replace(band, paths=result.draws(PATHS, 0, [name])[name][:, order])
    return band


def _thinned(marginal: Marginal, x: Floats, grid_size: int) -> Marginal:
    """The grid, and at most `OWN` of the data's rows at evenly spaced ranks, which follow any bunches."""
    rows = len(x) - grid_size
    own = np.argsort(x[:rows])[np.unique(np.linspace(0, rows - 1, OWN).astype(int))]
    kept = np.append(own, np.arange(rows, len(x)))
    return Marginal(marginal.name, marginal.axes, [among(segment, kept) for segment in marginal.segments])


def _until_steady(band: Band, low: float, high: float) -> Band:
    """Without the far ends, where a process has long since gone back to its prior."""
    past = np.maximum(low - band.x, band.x - high) / (high - low)
    kept = past <= 0
    for side, end in ((band.x < low, 0), (band.x > high, -1)):
        moving = past[side & _differs(band.found, band.found[end])].max(initial=NEAREST)
        kept |= side & (past <= (moving if moving <= FARTHEST else UNSTEADY))
    paths = None if band.paths is None else band.paths[:, kept]
    return replace(band, x=band.x[kept], found=band.found[kept], paths=paths)


def _differs(found: Intervals, end: Intervals) -> Mask:
    moved = np.maximum(abs(found.lower - end.lower), abs(found.upper - end.upper))
    return moved > STEADY * (end.upper - end.lower)


def _regression_data(bound: Bound, name: str, along: str) -> Scatter | None:
    """The data whose mean is this same function, perhaps of another covariate."""
    for draw in estimates.observed_draws(bound):
        observed = draw.targets[0].name
        against = covariate(bound, observed)
        if against and structure.is_mean_function(bound.program, name, along, draw, against[0]):
            return Scatter(against[1], bound.evaluator.data(observed)[0])
    return None
