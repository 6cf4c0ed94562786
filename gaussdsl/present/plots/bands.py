"""Credible bands with the data on them: how one is drawn, and those of a series and its forecast."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes

from gaussdsl.arrays import Array, Floats
from gaussdsl.binding.bound import Bound
from gaussdsl.numeric.blocks.cases import Cases
from gaussdsl.numeric.marginals.marginal import Marginal
from gaussdsl.numeric.queries.result import Result
from gaussdsl.numeric.queries.sequential import Track
from gaussdsl.present.plots import canvas, estimates
from gaussdsl.present.plots.canvas import BINS, FORECAST, GREY, INK, POSTERIOR, shortened, thinned
from gaussdsl.present.plots.estimates import Intervals, coordinates, interval_label, intervals
from gaussdsl.program import structure

COMPONENTS = 4  # series of one variable that are drawn
LONE = 3  # unknown elements so few that each gets a bar of its own
BURN_IN = 6  # first intervals among which a vague prior's may be cropped
ABRUPT = 4  # an interval this many times as wide as the next is cropped

Subscripts = tuple[int | slice, ...]


@dataclass(frozen=True)
class Scatter:
    """Observations or raw estimates. `y` is NaN where there is none."""

    x: Array
    y: Floats
    label: str = "data"


NO_DATA = Scatter(np.zeros(0), np.zeros(0))


@dataclass(frozen=True)
class Band:
    """An interval at each x, with the data that it runs through."""

    name: str
    along: str  # the name of x
    x: Array
    found: Intervals
    label: str
    data: Scatter = NO_DATA
    future: int | None = None  # the offset at which a forecast starts
    note: str = ""
    predictive: bool = False  # it is of further data, noise and all
    behind: Band | None = None  # the predictive band that goes with it
    log_x: bool = False  # x is a count, on a log scale
    paths: Floats | None = None  # joint draws of the whole curve, one in each row

    def can_host(self, other: Band) -> bool:
        """Whether a predictive band can go behind this one: it has none yet, and runs through its data."""
        if self.predictive or self.behind or self.along != other.along:
            return False
        a, b = self.data, other.data
        return np.array_equal(a.x[np.isfinite(a.y)], b.x[np.isfinite(b.y)]) and _alike(a.y, b.y)

    def draw(self, ax: Axes) -> None:
        self.ribbons(ax)
        if self.paths is not None:
            lines = ax.plot(self.x, self.paths.T, color=POSTERIOR, linewidth=0.7, alpha=0.6, zorder=1.5)
            lines[0].set_label("sample paths")
        if self.future and self.future < len(self.x):
            ax.axvline(self.x[self.future - 1], color=GREY, linewidth=0.8, linestyle=":")
        seen = np.flatnonzero(np.isfinite(self.data.y))
        seen = seen[thinned(len(seen))]
        if len(seen):
            x, y = self.data.x[seen], self.data.y[seen]
            ax.scatter(x, y, color=INK, label=self.data.label, zorder=1.8, **canvas.marker_style(len(seen)))
        ax.set(xlabel=shortened(self.along), ylabel=shortened(self.name))
        ax.margins(x=0.015)
        if self.paths is None:
            self._crop(ax)
        canvas.heading(ax, self.note)
        canvas.index_ticks(ax, self.x)
        if self.log_x:
            decades = np.arange(0, len(str(self.x[-1])), 2 if self.x[-1] >= 1e5 else 1)
            ax.set_xscale("symlog", linthresh=1, linscale=0.3)
            ax.set(xticks=10**decades, xlim=(0, self.x[-1]))
            ax.xaxis.set_major_formatter("{x:,.0f}")

    def ribbons(self, ax: Axes) -> None:
        """Past the data, a band takes the forecast's colour, unless a predictive band lies behind it."""
        if self.behind:
            self.behind.ribbons(ax)
        if self.predictive:
            _ribbon(ax, self.x, self.found, FORECAST, self.label)
            return
        cut = len(self.x) if self.future is None or self.behind else self.future
        _ribbon(ax, self.x[:cut], self.found[:cut], POSTERIOR, self.label)
        if cut < len(self.x):
            start = max(cut - 1, 0)
            _ribbon(ax, self.x[start:], self.found[start:], FORECAST, "forecast")

    def _crop(self, ax: Axes) -> None:
        """Under a vague prior the first few intervals would dwarf the rest, so they run off the panel."""
        known = self.found[np.isfinite(self.found.upper - self.found.lower)]
        widths = (known.upper - known.lower)[:BURN_IN]
        abrupt = np.flatnonzero((widths[:-1] > ABRUPT * widths[1:]) & (widths[1:] > 0))
        if len(abrupt) and len(known.lower) > abrupt[-1] + 2:
            rest = known[abrupt[-1] + 1 :]
            behind = self.behind.found if self.behind else rest
            values = np.concatenate([self.data.y, rest.lower, rest.upper, behind.lower, behind.upper])
            low, high = np.nanmin(values), np.nanmax(values)
            ax.set_ylim(low - 0.08 * (high - low), high + 0.08 * (high - low))


def _ribbon(ax: Axes, x: Array, found: Intervals, colour: str, label: str) -> None:
    """A line on a shaded area. An element with no unknown neighbour is a point with a bar."""
    known = np.isfinite(found.centre)
    if not known.any():
        return
    isolated = known & ~np.append(known[1:], False) & ~np.append(False, known[:-1])
    lone = np.flatnonzero(known if known.sum() <= LONE else isolated)
    lone = lone[thinned(len(lone), BINS // 5)]
    if len(lone):
        ax.vlines(x[lone], found.lower[lone], found.upper[lone], color=colour, alpha=0.3, linewidth=4)
        ax.plot(x[lone], found.centre[lone], "o", color=colour, markersize=4)
    if len(x) > 2 * BINS:
        x, found = _decimated(x, found)
    area = ax.fill_between(x, found.lower, found.upper, color=canvas.tint(colour), linewidth=0)
    dashes, width = "--" if colour == FORECAST else "-", 1.8 if len(x) < 400 else 0.9
    (line,) = ax.plot(x, found.centre, dashes, color=colour, linewidth=width)
    (area if colour == FORECAST else line).set_label(label)


def _decimated(x: Array, found: Intervals) -> tuple[Array, Intervals]:
    """Min-max decimation: two points for each bin, which hold its extremes, so that no spike is lost."""
    starts = np.linspace(0, len(x), BINS, endpoint=False).astype(int)
    ends = np.append(starts[1:], len(x)) - 1
    least, most = np.fmin.reduceat(found.centre, starts), np.fmax.reduceat(found.centre, starts)
    falling = found.centre[ends] < found.centre[starts]
    centre = np.where(falling, [most, least], [least, most]).T.ravel()
    lower, upper = np.fmin.reduceat(found.lower, starts), np.fmax.reduceat(found.upper, starts)
    return x[np.column_stack([starts, ends]).ravel()], Intervals(centre, lower.repeat(2), upper.repeat(2))


def scatter(bound: Bound, x: Array, y: Floats) -> Scatter:
    """Measurements are called data if they are an observed vector, or a first row or column of an array."""
    for name in bound.observed:
        data = bound.evaluator.data(name)[0]
        lines = [data] if data.ndim < 2 else [*data.reshape(len(data), -1).T[:COMPONENTS], *data[:COMPONENTS]]
        if any(_alike(y, line) for line in lines):
            return Scatter(x, y)
    return Scatter(x, y, "raw estimate")


def _alike(a: Floats, b: Floats) -> bool:
    """Whether two arrays hold the same numbers, up to rounding and apart from those that are missing."""
    a, b = a[np.isfinite(a)], b[np.isfinite(b)]
    return len(a) == len(b) > 0 and np.allclose(a, b, rtol=0, atol=1e-9 * np.abs(a).max())


# Series


def series(result: Result, name: str, level: float, track: Track | None = None) -> Iterator[Band]:
    """A band through time for each of the first few components: the smoother's, or a `track`'s filter's."""
    bound, marginal = result.bound, result.marginal(name)
    time = next((k for k, axis in enumerate(marginal.axes) if axis.lagged), 0)
    index = structure.index_name(bound.program, name, time)
    along, x = coordinates(marginal.axes[time], index)
    future, predictive = forecast_start(bound, name, time), name in bound.observed
    if track is None:
        found, label = intervals(marginal, level), interval_label(result, level)
    else:
        found = _filtered(track, marginal, level, time, future)
        label = interval_label(result, level, "filtered")
    if predictive:
        label = f"{'forecast' if bound.dataset.forecast else 'prediction'} ({shortened(name)})"
    values = estimates.measurements(result, name)
    shown, note = first_series(marginal, time, index)
    for at, subscripts in shown:
        data = scatter(bound, x, values[at])
        yield Band(name + subscripts, along, x, found[at], label, data, future, note, predictive)
        note = ""


def first_series(marginal: Marginal, time: int, index: str) -> tuple[list[tuple[Subscripts, str]], str]:
    """The first few series with an unknown element: where each is, and as text. Then a note of any others."""
    unknown = np.zeros(marginal.shape, bool)
    unknown.flat[marginal.elements] = True
    others = marginal.axes[:time] + marginal.axes[time + 1 :]
    every, shown = np.argwhere(unknown.any(axis=time)), []
    for offsets in every[:COMPONENTS]:
        subscripts = [axis.name(axis.positions[offset]) for axis, offset in zip(others, offsets, strict=True)]
        subscripts.insert(time, index or ":")
        at = (*offsets[:time], slice(None), *offsets[time:])
        shown.append((at, f"[{', '.join(subscripts)}]" if others else ""))
    return shown, f"the first {COMPONENTS} of {len(every):,} series" if len(every) > COMPONENTS else ""


def forecast_start(bound: Bound, name: str, time: int) -> int | None:
    """The offset just past the last observation along a variable's time axis."""
    program, layout, ends = bound.program, bound.layout, []
    for observed in bound.observed:
        for k, index_set in enumerate(program.index_sets_of(observed)):
            if index_set is program.index_sets_of(name)[time]:
                seen = np.moveaxis(np.isfinite(bound.evaluator.data(observed)[0]), k, 0)
                last = np.flatnonzero(seen.reshape(len(seen), -1).any(axis=1)).max(initial=-1)
                ends.append(layout.axes(observed)[k].positions.start + int(last) + 1)
    return max(max(ends) - layout.axes(name)[time].positions.start, 0) if ends else None


def _filtered(track: Track, marginal: Marginal, level: float, time: int, future: int | None) -> Intervals:
    """The filtering distributions p(x[t] | y[1..t]), on the axes of a marginal that may go on to predict."""
    rows = [estimates.quantiles(track, q) for q in (0.5, (1 - level) / 2, (1 + level) / 2)]
    whole = by_element(track, marginal, np.where(np.isfinite(rows), rows, np.nan))
    if future is not None and future < marginal.shape[time]:  # past the data, the filter is the posterior
        later = (*[slice(None)] * time, slice(future, None))
        ahead = intervals(marginal, level)[later]
        whole[:, *later] = ahead.centre, ahead.lower, ahead.upper
    return Intervals(*whole)


def by_element(track: Track, marginal: Marginal, rows: Floats) -> Floats:
    """Rows with a value for each of a filter's elements, on the axes of the marginal, and NaN elsewhere."""
    shape, count = track.shape[1:], len(rows)
    own, whole = np.full((count, math.prod(shape)), np.nan), np.full((count, *marginal.shape), np.nan)
    own[:, track.elements % math.prod(shape)] = rows
    offsets = (
        np.arange(len(axis)) if axis.labels is None else extended.find(axis.labels) - 1
        for axis, extended in zip(track.axes[1:], marginal.axes, strict=True)
    )
    whole[np.ix_(np.arange(count), *offsets)] = own.reshape(count, *shape)
    return whole


def written_forecast(result: Result, name: str, level: float) -> Band | None:
    """A forecast such as `ahead[h] ~ N(x[len(y) + h], r)`, drawn after the data of its series."""
    bound, program, layout = result.bound, result.bound.program, result.bound.layout
    piece = estimates.sole_draw(bound, name)
    if piece is None or len(layout.shape(name)) != 1 or name not in program.leaves or name in bound.observed:
        return None
    state = structure.state_read(program, piece.statement)
    if state is None:
        return None
    time, needed = program.index_sets_of(state.name)[:1], program.depends(*piece.statement.operands[:1])
    observed = (each for each in bound.observed if program.index_sets_of(each) == time)
    sources = [each for each in observed if program.parents(each) | {each} >= needed]
    if len(sources) != 1:
        return None
    source, index = sources[0], structure.index_name(program, state.name, 0)
    along, times = coordinates(layout.axes(state.name)[0], index)
    x = times[Cases(piece, bound.evaluator).picks(state).ravel()]
    data = Scatter(coordinates(layout.axes(source)[0], index)[1], bound.evaluator.data(source)[0])
    found = intervals(result.marginal(name), level)
    return Band(source, along, x, found, f"forecast ({shortened(name)})", data, predictive=True)
