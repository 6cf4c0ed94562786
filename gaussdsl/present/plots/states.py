"""Finite variables with the data that they explain: a chain's states, each row's class, or a change point."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import cycle

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection

from gaussdsl.arrays import Array, Floats
from gaussdsl.binding.bound import Bound
from gaussdsl.families.discrete import BERNOULLI
from gaussdsl.numeric.marginals.marginal import Marginal
from gaussdsl.numeric.queries.result import Result
from gaussdsl.numeric.queries.sequential import Track
from gaussdsl.present.plots import bands, canvas, estimates
from gaussdsl.present.plots.bands import Band
from gaussdsl.present.plots.canvas import ABOVE, BINS, GREY, INK, PALETTE, Panel, Style, shortened, thinned
from gaussdsl.present.plots.estimates import coordinates
from gaussdsl.program import structure

CHANGES = 4  # elements of one variable that are drawn as change points
HISTOGRAM = 40  # bars, behind the probabilities of classes
UNSEEN = 1e-3  # of the highest probability: a bar below this is left out


def classes(marginal: Marginal) -> list[tuple[int, str, str]]:
    """Each one's column in the table, its label and its colour. A Bernoulli's 1 comes first."""
    if marginal.categories is None:
        return [(1, "1", PALETTE[0]), (0, "0", PALETTE[-1])]
    labels = marginal.categories.names(np.arange(len(marginal.categories)))
    return [(k, label, PALETTE[k]) for k, label in enumerate(labels)]


def _key(marginal: Marginal, label: str) -> str:
    return f"{shortened(marginal.name, 12)} = {shortened(label, 16)}"


def response(bound: Bound, name: str, along: str) -> str | None:
    """The first observed variable that depends on a name, and has an element for each of another's."""
    program, below = bound.program, bound.program.descendants(name)
    alike = (each for each in bound.observed if program.index_sets_of(each) == program.index_sets_of(along))
    return None if bound.summary else next((each for each in alike if each in below and each != name), None)


def _name_values(ax: Axes, bound: Bound, name: str, title: str) -> None:
    """A vertical axis of data, with a Categorical's labels."""
    ax.set_ylabel(shortened(title))
    ax.locator_params("y", nbins=4)
    if name in bound.program.categorical and len(axis := bound.layout.categories(name)) <= 2 * len(PALETTE):
        ax.set_yticks(axis.positions, [shortened(axis.name(k), 12) for k in axis.positions])


# A chain


@dataclass(frozen=True)
class _Chain:
    """One series of a variable along a lag."""

    marginal: Marginal
    along: str  # the name of x
    x: Array
    chances: Floats  # (times, classes)
    future: int | None  # the offset at which a forecast starts

    def draw_data(self, ax: Axes, bound: Bound, name: str, title: str, y: Floats, gaps: Band | None) -> None:
        """Each value has the colour of the state that is most probable at its time."""
        if gaps:
            gaps.ribbons(ax)
        seen = np.flatnonzero(np.isfinite(y))
        seen = seen[thinned(len(seen))]
        colours = np.array([colour for _, _, colour in sorted(classes(self.marginal))])
        if len(self.x) <= BINS // 4:
            ax.plot(self.x, y, color=GREY, linewidth=0.5, zorder=0)
        style: Style = canvas.marker_style(len(seen)) | {"alpha": 0.9}
        ax.scatter(self.x[seen], y[seen], c=colours[self.chances[seen].argmax(axis=1)], **style)
        _name_values(ax, bound, name, title)
        self._time_axis(ax)
        ax.tick_params(labelbottom=False)

    def draw_states(self, ax: Axes, title: str) -> None:
        """The probabilities, stacked. Those of a long chain are averaged in bins."""
        starts = np.arange(0, len(self.x), stride := math.ceil(len(self.x) / BINS))
        means = np.add.reduceat(self.chances, starts) / np.diff(starts, append=len(self.x))[:, None]
        edges, floor, marks = self._edges[np.append(starts, len(self.x))], np.zeros(len(starts) + 1), {}
        for k, label, colour in classes(self.marginal):
            top = floor + np.append(means[:, k], means[-1, k])
            area = ax.fill_between(edges, floor, top, step="post", color=colour, linewidth=0, alpha=0.85)
            floor, marks[_key(self.marginal, label)] = top, area
        along = shortened(self.along) + (f" (the mean of each {stride:,} steps)" if stride > 1 else "")
        ax.set(xlabel=along, ylabel=title, ylim=(0, 1), yticks=[0, 0.5, 1])
        self._time_axis(ax)
        canvas.legend(ax, marks, ncols=len(marks) if len(marks) <= 5 else 4, **ABOVE)

    @cached_property
    def _edges(self) -> Array:
        """Half way between the times."""
        x = self.x.astype("M8[ms]" if self.x.dtype.kind == "M" else float)
        halves = np.diff(x) / 2
        return np.concatenate([x[:1] - halves[:1], x[:-1] + halves, x[-1:] + halves[-1:]])

    def _time_axis(self, ax: Axes) -> None:
        edges = self._edges
        if self.future and self.future < len(self.x):
            ax.axvline(edges[self.future], color=INK, linewidth=1, linestyle=":")
        ax.set_xlim(edges[0], edges[-1])
        canvas.index_ticks(ax, self.x)


def is_chain(marginal: Marginal) -> bool:
    lags = sum(axis.lagged and len(axis) > 1 for axis in marginal.axes)
    return lags == 1 and marginal.has_classes and len(marginal.elements) > 1


def predicted_above(result: Result, name: str) -> str | None:
    """The observed numbers whose missing values and forecasts are drawn with the data of a chain."""
    observed = response(result.bound, name, name) if is_chain(result.marginal(name)) else None
    if observed is None or observed not in result.bound.missing or result.marginal(observed).is_nominal:
        return None
    own, theirs = ([axis.positions for axis in result.marginal(each).axes] for each in (name, observed))
    return observed if own == theirs and len(own) == 1 else None


def chain(result: Result, name: str, level: float, track: Track | None = None) -> Iterator[Panel]:
    """The data above the probabilities of the states: the smoother's, or a `track`'s filter's."""
    bound, marginal = result.bound, result.marginal(name)
    time = next(k for k, axis in enumerate(marginal.axes) if axis.lagged and len(axis) > 1)
    index, future = structure.index_name(bound.program, name, time), bands.forecast_start(bound, name, time)
    along, x = coordinates(marginal.axes[time], index)
    chances, words = _all_chances(bound, marginal), "P"
    if track:
        past = (*[slice(None)] * time, slice(future))
        filtered = np.moveaxis(bands.by_element(track, marginal, track.chances.T), 0, -1)
        chances, words = chances.copy(), "filtered P"
        chances[past] = np.nan_to_num(filtered[past])
    observed = response(bound, name, name)
    y = estimates.aligned(bound, observed, name) if observed else None
    predicted = None if track else predicted_above(result, name)
    gaps = next(bands.series(result, predicted, level), None) if predicted else None
    shown, note = bands.first_series(marginal, time, index)
    for at, subscripts in shown:
        one = _Chain(marginal, along, x, chances[at], future)
        if observed and y is not None:
            title = observed + subscripts
            draw = partial(one.draw_data, bound=bound, name=observed, title=title, y=y[at], gaps=gaps)
            yield Panel(_with_heading(draw, note), wide=True, height=1.9 if len(shown) == 1 else 1.2)
            note = ""
        draw = partial(one.draw_states, title=f"{words}({shortened(name + subscripts, 16)})")
        yield Panel(_with_heading(draw, note), wide=True, height=1.9 if len(shown) == 1 else 1.5)
        note = ""


def _with_heading(draw: Callable[[Axes], None], note: str) -> Callable[[Axes], None]:
    def headed(ax: Axes) -> None:
        draw(ax)
        canvas.heading(ax, note)

    return headed


def _all_chances(bound: Bound, marginal: Marginal) -> Floats:
    """With the variable's axes and then the classes. An observed element is certain of its own."""
    chances, size = marginal.chances, math.prod(marginal.shape)
    if len(chances) < size:
        whole = np.zeros((size, chances.shape[1]))
        if marginal.name in bound.observed:
            values = marginal.categories.positions if marginal.categories else range(2)
            whole[:] = bound.evaluator.data(marginal.name).reshape(-1, 1) == values
        whole[marginal.elements] = chances
        chances = whole
    return chances.reshape(*marginal.shape, -1)


# A class for each row


def measured(result: Result, name: str) -> str | None:
    """The observed numbers that tell a variable's elements apart, if there are any."""
    observed = response(result.bound, name, name)
    if observed is None or observed in result.bound.program.categorical:
        return None
    y = estimates.aligned(result.bound, observed, name).ravel()[result.marginal(name).elements]
    return observed if np.isfinite(y).any() else None


def memberships(ax: Axes, result: Result, name: str, observed: str) -> None:
    """Each row's probability of each class against its observed value, over a histogram of those."""
    marginal = result.marginal(name)
    y = estimates.aligned(result.bound, observed, name).ravel()[marginal.elements]
    seen = np.flatnonzero(np.isfinite(y))
    counts, edges = _histogram(y[seen])
    marks: dict[str, Artist] = {}
    rows = seen[thinned(len(seen))]
    for k, label, colour in classes(marginal)[: 1 if marginal.distribution is BERNOULLI else None]:
        style: Style = canvas.marker_style(len(rows)) | {"alpha": 0.9}
        marks[_key(marginal, label)] = ax.scatter(y[rows], marginal.chances[rows, k], color=colour, **style)
    marks["data"] = ax.stairs(0.9 * counts / counts.max(), edges, fill=True, color="#e4e4e4", zorder=0)
    ax.set(xlabel=shortened(observed), ylabel="probability", ylim=(-0.02, 1.03))
    key = canvas.legend(ax, marks, ncols=min(len(marks), 3), **ABOVE)
    for dot in key.findobj(PathCollection):
        dot.set(sizes=[20])


def _histogram(y: Floats) -> tuple[Array, Floats]:
    """Small counts get a bin for each value."""
    if (y % 1 == 0).all() and np.ptp(y) < HISTOGRAM:
        return np.histogram(y, np.arange(y.min() - 0.5, y.max() + 1))
    return np.histogram(y, min(HISTOGRAM, len(y) // 4 + 1))


# A change point


@dataclass(frozen=True)
class Series:
    """An observed vector, and the column that it runs along, or None for its own positions."""

    name: str
    column: str | None


def changed_series(result: Result, name: str) -> Series | None:
    """The series in which a finite variable is a change point, if it is one."""
    bound, marginal = result.bound, result.marginal(name)
    if marginal.categories is None or marginal.is_nominal or len(marginal.elements) > CHANGES:
        return None
    layout = bound.layout
    for vector, is_column in structure.thresholded(bound.program, name):
        observed = response(bound, name, vector)
        if observed and not is_column:
            return Series(observed, None)
        is_text = vector in layout.columns and layout.columns[vector].numbers is None
        if observed and not is_text and layout.shape(vector) == layout.shape(observed):
            return Series(observed, vector)
    return None


def change_points(ax: Axes, result: Result, series: Series, names: Sequence[str]) -> None:
    """The data, in front of a bar for the probability of each value of the change points."""
    bound, (axis,) = result.bound, result.bound.layout.axes(series.name)
    y, behind, colours = bound.evaluator.data(series.name)[0], canvas.probability_axis(ax), cycle(PALETTE)
    if series.column:
        along, x = series.column, np.asarray(bound.evaluator.array(series.column))[0]
        x = x.astype(int) if (x % 1 == 0).all() else x
    else:
        along, x = coordinates(axis, structure.index_name(bound.program, series.name, 0))
    seen = np.flatnonzero(np.isfinite(y))
    seen = seen[thinned(len(seen))]
    ax.scatter(x[seen], y[seen], color=INK, label="data", **canvas.marker_style(len(seen)))
    ax.set_xlabel(shortened(along))
    _name_values(ax, bound, series.name, series.name)
    for marginal in map(result.marginal, names):
        assert marginal.categories
        values = np.arange(marginal.categories.positions.start, marginal.categories.positions.stop)
        for p, index in zip(marginal.chances, marginal.index(), strict=True):
            shown = np.flatnonzero(p > UNSEEN * p.max())
            at = values[shown]
            if not series.column and axis.rows:  # which has no name for a position beyond it
                inside = (axis.positions.start <= at) & (at < axis.positions.stop)
                shown, at = shown[inside], x[at[inside] - axis.positions.start]
            starts = np.arange(0, len(at), math.ceil((len(at) + 1) / BINS))  # each bin keeps its highest
            width = np.clip(420 / (np.ptp(x) + 1 if series.column else len(x)), 1, 14)
            label = f"P({shortened(marginal.name + (index and f'[{index}]'))})"
            style: Style = {"color": next(colours), "linewidth": width, "alpha": 0.6, "label": label}
            behind.vlines(at[starts], 0, np.maximum.reduceat(p[shown], starts), **style)
    behind.set_ylim(bottom=0)
    canvas.index_ticks(ax, x)
