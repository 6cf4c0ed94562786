"""An interval for each group, with its raw estimate shrinking toward the pooled one."""

from operator import methodcaller

import numpy as np
from matplotlib.axes import Axes

from gaussdsl.arrays import Floats
from gaussdsl.numeric.marginals.marginal import Marginal
from gaussdsl.numeric.queries.result import Result
from gaussdsl.present.plots.bands import BINS, ticks
from gaussdsl.present.plots.canvas import GREY, INK, POSTERIOR, PRIOR, dots, name_ticks, shortened, thinned
from gaussdsl.present.plots.estimates import Intervals, intervals, measurements, pooled
from gaussdsl.present.plots.series import index_name, scale

NAMED = 40  # groups that get a row and a label each
RANKED = 300  # intervals drawn when there are more


def height(count: int) -> float:
    return max(3.0, 1.0 + 0.2 * count) if count <= NAMED else 3.6


def forest(ax: Axes, result: Result, name: str, level: float, label: str) -> None:
    marginal = result.marginal(name)
    at = np.unravel_index(marginal.elements, marginal.shape)
    found, raw = intervals(marginal, level)[at], measurements(result, name)[at]
    if len(raw) <= NAMED:
        _rows(ax, found, raw, label)
        ax.set_yticks(range(len(raw)), list(map(shortened, marginal.index())))
        ax.set(xlabel=name, ylim=(len(raw) - 0.4, -0.7))
    else:
        _ranks(ax, found, raw, label)
        ax.set(xlabel=name, ylabel=f"rank among {len(raw):,}")
    low, high = ax.get_xlim()
    if (common := pooled(result, name)) and abs(common[0] - (low + high) / 2) < 1.2 * (high - low):
        ax.axvline(common[0], color=PRIOR, linestyle="--", linewidth=1.6, zorder=1, label=common[1])


def events(ax: Axes, result: Result, name: str) -> None:
    """The probability of each element of a comparison. Too many to name are in their order, or ranked."""
    marginal = result.marginal(name)
    chance, label = marginal.flat(lambda law: law.mean), f"probability of {shortened(name)}"
    if len(chance) <= NAMED:
        bars = ax.barh(range(len(chance)), chance, 0.7, color=POSTERIOR)
        ax.bar_label(bars, [_rounded(p) for p in chance], padding=3, fontsize=8.5, color=INK)
        ax.set_yticks(range(len(chance)), list(map(shortened, marginal.index())))
        ax.set(xlabel=label, xlim=(0, 1.25), xticks=[0, 0.5, 1], ylim=(len(chance) - 0.4, -0.7))
        ax.spines["bottom"].set_bounds(0, 1)
        return
    if len(marginal.axes) == 1 and marginal.axes[0].labels is None:
        along, x = scale(marginal.axes[0], index_name(result.bound.program, name, 0))
        x = x[marginal.elements]
    else:
        along, x, chance = f"rank among {len(chance):,}", np.arange(1, len(chance) + 1), np.sort(chance)[::-1]
    starts = np.arange(0, len(x), -(-len(x) // BINS))  # each bin keeps its highest
    ax.vlines(
        x[starts], 0, np.fmax.reduceat(chance, starts), color=POSTERIOR, linewidth=max(0.5, 130 / len(x))
    )
    ax.set(xlabel=shortened(along), ylabel=label, ylim=(0, 1.02))
    ticks(ax, x)


def _rounded(chance: float) -> str:
    return "<0.01" if 0 < chance < 0.005 else ">0.99" if 0.995 <= chance < 1 else f"{chance:.2f}"


def chances(ax: Axes, marginal: Marginal) -> None:
    """The probability of each category, for each element of a Categorical variable."""
    assert marginal.categories is not None
    positions, rows = marginal.categories.positions, np.arange(len(marginal.elements))
    table = [marginal.flat(methodcaller("density", float(k))) for k in positions]
    image = ax.imshow(np.transpose(table), cmap="Blues", vmin=0, vmax=1, aspect="auto")
    ax.figure.colorbar(image, ax=ax, label="probability")
    if len(positions) <= NAMED:
        name_ticks(ax, range(len(positions)), map(marginal.categories.name, positions))
    rows = rows[:: -(-len(rows) // NAMED)]
    ax.set_yticks(rows, list(map(shortened, marginal.index(rows))))
    ax.set(xlabel=marginal.name)


def _rows(ax: Axes, found: Intervals, raw: Floats, label: str) -> None:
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


def _ranks(ax: Axes, found: Intervals, raw: Floats, label: str) -> None:
    order = np.argsort(found.centre)
    found, raw = found[order], raw[order]
    ranks = np.unique(np.linspace(0, len(raw) - 1, RANKED).round().astype(int))
    shown = found[ranks]
    width = np.clip(160 / len(ranks), 0.7, 3)
    ax.hlines(ranks + 1, shown.lower, shown.upper, color=POSTERIOR, linewidth=width, alpha=0.3)
    ax.plot(shown.centre, ranks + 1, "o", color=POSTERIOR, markersize=2.5, label=label, zorder=3)
    if np.isfinite(raw).any():
        some = thinned(len(raw), 1500)
        ax.scatter(raw[some], some + 1, color=INK, label="raw estimate", **dots(len(some)))
