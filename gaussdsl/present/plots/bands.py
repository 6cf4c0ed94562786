"""A band with the data on it: a series with its forecast, or a curve along its input."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from gaussdsl.arrays import Array, Floats
from gaussdsl.present.plots.canvas import (
    FORECAST,
    GREY,
    INK,
    POSTERIOR,
    dots,
    heading,
    shortened,
    thinned,
    tint,
)
from gaussdsl.present.plots.estimates import Intervals, alike

BINS = 1_000  # about one for each pixel
SPARSE = 3  # unknown elements so few that each gets a bar of its own


@dataclass(frozen=True)
class Band:
    name: str
    along: str
    x: Array
    found: Intervals
    label: str
    data: tuple[Array, Floats, str]  # where, what, and its name in the legend
    future: int | None = None  # the offset at which a forecast starts
    note: str = ""
    predicted: bool = False  # it is of further data, noise and all
    behind: Band | None = None  # the prediction that goes with it

    def shares_data(self, other: Band) -> bool:
        (x, y, _), (other_x, other_y, _) = self.data, other.data
        seen = x[np.isfinite(y)], other_x[np.isfinite(other_y)]
        return self.along == other.along and np.array_equal(*seen) and alike(y, other_y)

    def draw(self, ax: Axes, logarithmic: bool = False) -> None:
        for band in filter(None, (self.behind, self)):
            if band.predicted:
                ribbon(ax, band.x, band.found, FORECAST, band.label)
        cut = len(self.x) if self.future is None or self.behind else self.future
        if not self.predicted:
            ribbon(ax, self.x[:cut], self.found[:cut], POSTERIOR, self.label)
        if not self.predicted and cut < len(self.x):
            start = max(cut - 1, 0)
            ribbon(ax, self.x[start:], self.found[start:], FORECAST, "forecast")
        if self.future and self.future < len(self.x):
            ax.axvline(self.x[self.future - 1], color=GREY, linewidth=0.8, linestyle=":")
        x, y, label = self.data
        seen = np.flatnonzero(np.isfinite(y))
        if len(seen := seen[thinned(len(seen))]):
            ax.scatter(x[seen], y[seen], color=INK, label=label, zorder=1.8, **dots(len(seen)))
        ax.set(xlabel=shortened(self.along), ylabel=shortened(self.name))
        ax.margins(x=0.015)
        self._crop(ax)
        heading(ax, self.note)
        ticks(ax, self.x)
        if logarithmic:
            ax.set_xscale("symlog", linthresh=1, linscale=0.3)
            ax.set_xticks(10 ** np.arange(0, len(str(self.x[-1])), 1 + (self.x[-1] >= 1e5)))
            ax.xaxis.set_major_formatter("{x:,.0f}")
            ax.set_xlim(0, self.x[-1])

    def _crop(self, ax: Axes) -> None:
        """Under a vague prior the first few intervals would dwarf the rest, so they run off the panel."""
        known = self.found[np.isfinite(self.found.upper - self.found.lower)]
        widths = (known.upper - known.lower)[:6]
        abrupt = np.flatnonzero((widths[:-1] > 4 * widths[1:]) & (widths[1:] > 0))
        if len(abrupt) and len(known.lower) > abrupt[-1] + 2:
            shown = [known[abrupt[-1] + 1 :], *([self.behind.found] if self.behind else [])]
            values = np.concatenate(
                [self.data[1], *(end for each in shown for end in (each.lower, each.upper))]
            )
            low, high = np.nanmin(values), np.nanmax(values)
            ax.set_ylim(low - 0.08 * (high - low), high + 0.08 * (high - low))


def ticks(ax: Axes, x: Array) -> None:
    if x.dtype.kind == "M":
        ax.xaxis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=10))
        ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    elif x.dtype.kind == "i":
        ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
        ax.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}" if x[0] <= 1 else "{x:.0f}"))


def ribbon(ax: Axes, x: Array, found: Intervals, colour: str, label: str) -> None:
    """An element with no unknown neighbour is a point with a bar."""
    known = np.isfinite(found.centre)
    if not known.any():
        return
    alone = known & ~np.append(known[1:], False) & ~np.append(False, known[:-1])
    alone = np.flatnonzero(known if known.sum() <= SPARSE else alone)
    if len(alone := alone[thinned(len(alone), BINS // 5)]):
        bars = found[alone]
        ax.vlines(x[alone], bars.lower, bars.upper, color=colour, alpha=0.3, linewidth=4)
        ax.plot(x[alone], bars.centre, "o", color=colour, markersize=4)
    line = x, found.centre
    if len(x) > 2 * BINS:  # keep each bin's extremes, so that no spike is lost
        starts = np.linspace(0, len(x), BINS, endpoint=False).astype(int)
        ends = np.stack([starts, np.append(starts[1:], len(x)) - 1], axis=1).ravel()
        least, most = (f.reduceat(found.centre, starts) for f in (np.fmin, np.fmax))
        falling = found.centre[ends[1::2]] < found.centre[starts]
        line = x[ends], np.where(falling, [most, least], [least, most]).T.ravel()
        lower, upper = np.fmin.reduceat(found.lower, starts), np.fmax.reduceat(found.upper, starts)
        x, found = x[ends], Intervals(line[1], lower.repeat(2), upper.repeat(2))
    area = ax.fill_between(x, found.lower, found.upper, color=tint(colour), linewidth=0)
    width = 1.8 if len(x) < 400 else 0.9
    (middle,) = ax.plot(*line, "--" if colour == FORECAST else "-", color=colour, linewidth=width)
    (area if colour == FORECAST else middle).set_label(label)


def field(ax: Axes, name: str, values: Floats, extent: tuple[range, range], indices: tuple[str, str]) -> None:
    """A variable with two long axes, as an image."""
    rows, columns = extent
    strides = [slice(None, None, -(-len(side) // BINS)) for side in extent]
    box = (columns.start - 0.5, columns.stop - 0.5, rows.stop - 0.5, rows.start - 0.5)
    image = ax.imshow(values[*strides], cmap="cividis", extent=box, aspect="auto", interpolation="nearest")
    ax.figure.colorbar(image, ax=ax).outline.set_visible(False)
    ax.set(ylabel=indices[0], xlabel=indices[1])
    ax.locator_params(integer=True)
    heading(ax, name)
