"""An array element by element: a forest plot of its groups, bars of probabilities, or a heat map."""

import math

import numpy as np
from matplotlib.axes import Axes

from gaussdsl.arrays import Floats
from gaussdsl.numeric.marginals.marginal import Marginal
from gaussdsl.numeric.queries.result import Result
from gaussdsl.present.plots import canvas, estimates
from gaussdsl.present.plots.canvas import BINS, GREY, INK, POOLED, POSTERIOR, PRIOR, Style, shortened
from gaussdsl.present.plots.estimates import Intervals, coordinates, interval_label, intervals
from gaussdsl.program.structure import index_name

NAMED = 40  # groups that get a row and a label each
LEADING = 12  # categories that get a bar each, of more than NAMED
RANKED = 300  # intervals drawn when there are more
RAW_POINTS = 1_500  # and raw estimates drawn with those
NEARBY = 1.2  # widths of the panel from its middle, within which the pooled mean is drawn

POOLED_LINE: Style = {"color": POOLED, "linestyle": "-", "label": "pooled estimate"}
PRIOR_MEAN_LINE: Style = {"color": PRIOR, "linestyle": "--", "label": "prior mean"}


def height(count: int) -> float:
    """Of a panel with so many elements, in inches."""
    return max(3.0, 1.0 + 0.2 * count) if count <= NAMED else 3.6


def forest(ax: Axes, result: Result, name: str, level: float) -> None:
    """An interval for each group, with its raw estimate shrinking toward the pooled one."""
    marginal, label = result.marginal(name), interval_label(result, level)
    at = np.unravel_index(marginal.elements, marginal.shape)
    found, raw = intervals(marginal, level)[at], estimates.measurements(result, name)[at]
    if len(raw) <= NAMED:
        _shrinkage(ax, found, raw, label)
        _name_rows(ax, marginal)
    else:
        _caterpillar(ax, found, raw, label)
    ax.set_xlabel(name)
    low, high = ax.get_xlim()
    if pooled := estimates.pooled_mean(result, name):
        value, is_learnt = pooled
        if abs(value - (low + high) / 2) < NEARBY * (high - low):
            ax.axvline(value, linewidth=1.6, zorder=1, **(POOLED_LINE if is_learnt else PRIOR_MEAN_LINE))


def _name_rows(ax: Axes, marginal: Marginal) -> None:
    """From the top down."""
    labels = [shortened(label) for label in marginal.index()]
    ax.set_yticks(range(len(labels)), labels)
    ax.set_ylim(len(labels) - 0.4, -0.7)


def _shrinkage(ax: Axes, found: Intervals, raw: Floats, label: str) -> None:
    """A row for each interval, with an arrow from the raw estimate to its centre."""
    rows = np.arange(len(raw))
    ax.hlines(rows, found.lower, found.upper, color=POSTERIOR, linewidth=5, alpha=0.25)
    ax.plot(found.centre, rows, "o", color=POSTERIOR, markersize=5.5, label=label, zorder=3)
    if np.isfinite(raw).any():
        ax.plot(raw, rows, "o", color=INK, markerfacecolor="white", markersize=7.5, label="raw estimate")
        least = 0.04 * np.ptp(ax.get_xlim())  # a shorter arrow would be all head
        arrow = {"arrowstyle": "-|>", "color": GREY, "linewidth": 0.9, "shrinkA": 4, "shrinkB": 3}
        for row in np.flatnonzero(abs(raw - found.centre) > least):
            ax.annotate("", (found.centre[row], row), (raw[row], row), arrowprops=arrow, zorder=2)
    ax.spines["left"].set_visible(False)
    ax.tick_params(left=False)


def _caterpillar(ax: Axes, found: Intervals, raw: Floats, label: str) -> None:
    """A caterpillar plot: intervals in the order of their centres, at evenly spaced ranks."""
    order = np.argsort(found.centre)
    ranks = np.unique(np.linspace(0, len(raw) - 1, RANKED).round().astype(int))
    shown, width = found[order[ranks]], np.clip(160 / len(ranks), 0.7, 3)
    ax.hlines(ranks + 1, shown.lower, shown.upper, color=POSTERIOR, linewidth=width, alpha=0.3)
    ax.plot(shown.centre, ranks + 1, "o", color=POSTERIOR, markersize=2.5, label=label, zorder=3)
    if np.isfinite(raw).any():
        some = canvas.thinned(len(raw), RAW_POINTS)
        style = canvas.marker_style(len(some))
        ax.scatter(raw[order[some]], some + 1, color=INK, label="raw estimate", **style)
    ax.set_ylabel(f"rank among {len(raw):,}")


def events(ax: Axes, result: Result, name: str) -> None:
    """The probability of each element of a comparison. Too many to name are in their order, or ranked."""
    marginal = result.marginal(name)
    p, label = marginal.flat(lambda law: law.mean), f"probability of {shortened(name)}"
    if len(p) <= NAMED:
        bars = ax.barh(range(len(p)), p, 0.7, color=POSTERIOR)
        ax.bar_label(bars, list(map(_rounded, p)), padding=3, fontsize=8.5, color=INK)
        _name_rows(ax, marginal)
        ax.set(xlabel=label, xlim=(0, 1.25), xticks=[0, 0.5, 1])
        ax.spines["bottom"].set_bounds(0, 1)
        return
    if len(marginal.axes) == 1 and marginal.axes[0].labels is None:
        along, x = coordinates(marginal.axes[0], index_name(result.bound.program, name, 0))
        x = x[marginal.elements]
    else:
        along, x, p = f"rank among {len(p):,}", np.arange(1, len(p) + 1), np.sort(p)[::-1]
    starts = np.arange(0, len(x), math.ceil(len(x) / BINS))  # each bin keeps its highest
    ax.vlines(x[starts], 0, np.fmax.reduceat(p, starts), color=POSTERIOR, linewidth=max(0.5, 130 / len(x)))
    ax.set(xlabel=shortened(along), ylabel=label, ylim=(0, 1.02))
    canvas.index_ticks(ax, x)


def _rounded(p: float) -> str:
    """To two places, but never to a certainty that it is not."""
    if 0 < p < 0.005:
        return "<0.01"
    return ">0.99" if 0.995 <= p < 1 else f"{p:.2f}"


def category_map(ax: Axes, marginal: Marginal) -> None:
    """A heat map of the probability of each category, with a row for each element of a Categorical."""
    categories, count = marginal.categories, len(marginal.elements)
    assert categories is not None
    shown = marginal.chances[:: math.ceil(count / BINS)]
    box = -0.5, len(categories) - 0.5, count - 0.5, -0.5
    image = ax.imshow(shown, cmap="Blues", vmin=0, vmax=1, aspect="auto", extent=box)
    ax.figure.colorbar(image, ax=ax, label="probability")
    if len(categories) <= NAMED:
        canvas.name_ticks(ax, range(len(categories)), map(categories.name, categories.positions))
    rows = np.arange(0, count, math.ceil(count / NAMED))
    ax.set_yticks(rows, list(map(shortened, marginal.index(rows))))
    ax.set_xlabel(marginal.name)


def leading_categories(ax: Axes, marginal: Marginal) -> None:
    """The most probable of the many categories of one element."""
    assert marginal.categories is not None
    (p,), count = marginal.chances, len(marginal.categories)
    leading = np.argsort(-p, kind="stable")[:LEADING]
    ax.barh(range(LEADING), p[leading], 0.7, color=POSTERIOR)
    ax.set_yticks(range(LEADING), list(map(shortened, marginal.categories.names(leading))))
    ax.set(xlabel=f"probability of {shortened(marginal.name)}", ylim=(LEADING - 0.4, -0.7))
    canvas.heading(ax, f"{LEADING} of {count:,}; the others have {np.delete(p, leading).sum():.2g}")


def heat_map(ax: Axes, result: Result, name: str, values: Floats, summary: str) -> None:
    """A summary, such as the mean, of a variable with two long axes."""
    rows, columns = (axis.positions for axis in result.marginal(name).axes)
    shown = values[:: math.ceil(len(rows) / BINS), :: math.ceil(len(columns) / BINS)]
    box = (columns.start - 0.5, columns.stop - 0.5, rows.stop - 0.5, rows.start - 0.5)
    image = ax.imshow(shown, cmap="cividis", extent=box, aspect="auto", interpolation="nearest")
    ax.figure.colorbar(image, ax=ax).outline.set_visible(False)
    ax.set(ylabel=index_name(result.bound.program, name, 0), xlabel=index_name(result.bound.program, name, 1))
    ax.locator_params(integer=True)
    canvas.heading(ax, f"{summary} of {name}")
