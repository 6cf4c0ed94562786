"""What every picture shares: its colours, its grid of panels, and the way out to a file or a notebook."""

import io
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.colors import to_rgb
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.font_manager import get_font_names
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.legend import Legend
from matplotlib.lines import Line2D
from matplotlib.text import Text
from matplotlib.ticker import Locator, MaxNLocator

from gaussdsl.arrays import Array, Floats, Ints

Style = dict[str, Any]  # keywords for one of matplotlib's artists

# Okabe and Ito's colours, which stay distinct under each kind of colour blindness.
PALETTE = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#D55E00", "#56B4E9", "#000000", "#999999")
POSTERIOR, PRIOR, LIKELIHOOD, POOLED, FORECAST = PALETTE[:5]
INK, GREY = "#222222", "#707070"

# Common systems' fonts for the scripts that matplotlib's own font lacks.
SCRIPTS = (
    "Arial Unicode MS",
    "Droid Sans Fallback",
    "Malgun Gothic",
    "Microsoft YaHei",
    "Nirmala UI",
    "Noto Sans CJK JP",
    "Noto Sans Devanagari",
    "Noto Sans Thai",
)

DPI = 180
TALL = 4.0  # inches, past which a panel shares a row only with its like
POINTS = 4_000  # markers in one panel
BINS = 1_000  # along a long axis: about one for each pixel
LABEL = 28  # characters of a name from the data
LEADING = ("prior", "scaled likelihood", "posterior")  # the labels that come first in a legend

KEY = {"fontsize": 9, "handlelength": 1.2, "columnspacing": 1, "borderaxespad": 0}  # never over the curves
ABOVE = KEY | {"loc": "lower center", "bbox_to_anchor": (0.5, 1)}
BESIDE = KEY | {"loc": "upper left", "bbox_to_anchor": (1.01, 1)}


class SpacedLocator(Locator):
    """A horizontal axis's ticks, or every second or third if their labels would run together."""

    axis: Any

    def __init__(self, dense: Locator) -> None:
        self.dense = dense

    def __call__(self) -> Any:
        ticks, axis = np.asarray(self.dense()), self.axis
        if len(ticks) < 2:
            return ticks
        step, letters = ticks[1] - ticks[0], max(map(len, axis.get_major_formatter().format_ticks(ticks)))
        low, high = sorted(axis.get_view_interval())
        room = 72 * axis.axes.bbox.width / axis.figure.dpi * step / (high - low)  # points between two ticks
        needed = (0.62 * letters + 0.5) * axis.get_major_ticks(1)[0].label1.get_fontsize()  # 0.62 em a digit
        stride = math.ceil(needed / room)
        ticks = ticks[(low - step / 1e6 <= ticks) & (ticks <= high + step / 1e6)]
        roundest = ticks[np.round(ticks / step) % stride == 0]
        return roundest if len(roundest) > 1 else ticks[::stride]


class Picture(Figure):
    """A figure that a notebook shows by itself, whether or not pyplot is in use."""

    def __init__(self, width: float, height: float, fitted: bool = True) -> None:
        layout = ConstrainedLayoutEngine(w_pad=0.1, h_pad=0.1) if fitted else "none"
        super().__init__(figsize=(width, height), layout=layout, facecolor="white")  # type: ignore[arg-type]

    def encoded(self, kind: str = "png") -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format=kind, dpi=DPI)
        return buffer.getvalue()

    @property
    def pixels(self) -> int:
        """How wide it stands on a page."""
        return round(90 * self.get_figwidth())

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        return self.encoded(), {"width": self.pixels}

    def finished(self) -> Self:
        """With all its text as it was written, none read as maths, and room between the ticks."""
        for axis in (ax.xaxis for ax in self.axes if ax.name == "rectilinear"):
            if isinstance(locator := axis.get_major_locator(), MaxNLocator):
                axis.set_major_locator(SpacedLocator(locator))
        installed = sorted(set(SCRIPTS).intersection(get_font_names()))
        for text in self.findobj(Text):
            text.set(parse_math=False, usetex=False)
            if not text.get_text().isascii():
                text.set_fontfamily([*text.get_fontfamily(), *installed])
        return self


@dataclass(frozen=True)
class Panel:
    draw: Callable[[Axes], None]
    wide: bool = False  # it takes a row to itself
    height: float = 3.0  # inches


def arrange(panels: Sequence[Panel], note: str, across: int) -> Picture:
    """The panels in centred rows of at most `across`, over one legend."""
    rows, alone = _rows(panels, across), len(panels) == 1
    heights = [max(panel.height for panel in row) for row in rows]
    figure = Picture(7.5 if alone and not panels[0].wide else 10, sum(heights) + (1.3 if alone else 0.5))
    slots = math.lcm(*range(1, across + 1))  # no more, since a legend beside one panel widens every gap
    grid = figure.add_gridspec(len(rows), slots, height_ratios=heights)
    for k, row in enumerate(rows):
        span = 2 * slots // 3 if len(row) == 1 and not (alone or row[0].wide) else slots // len(row)
        for column, panel in enumerate(row):
            start = column * span + (slots - span * len(row)) // 2
            panel.draw(styled(figure.add_subplot(grid[k, start : start + span])))
    _shared_legend(figure, note)
    return figure.finished()


def _rows(panels: Sequence[Panel], across: int) -> list[list[Panel]]:
    """Each wide panel alone, then the tall ones, then the rest, shared evenly among the fewest rows."""
    rows = [[panel] for panel in panels if panel.wide]
    for tall in (True, False):
        alike = [panel for panel in panels if not panel.wide and (panel.height > TALL) == tall]
        count = math.ceil(len(alike) / across)
        starts = [math.ceil(k * len(alike) / count) for k in range(count)]
        rows += [alike[start:stop] for start, stop in pairwise([*starts, len(alike)])]
    return rows


def _shared_legend(figure: Figure, note: str) -> None:
    """One entry for each label in any panel, shown as a line if any panel draws it as one."""
    marks: dict[str, Artist] = {}
    for ax in figure.axes:
        for handle, label in zip(*ax.get_legend_handles_labels(), strict=True):
            if not isinstance(marks.get(label), Line2D):
                marks[label] = handle
    marks = dict(sorted(marks.items(), key=lambda item: item[0] not in LEADING))
    if marks or note:
        fits = sum(len(label) + 8 for label in marks) <= 12 * figure.get_figwidth()  # 12 letters an inch
        columns = len(marks) if fits else math.ceil(len(marks) / 2)
        key = legend(figure, marks, loc="outside lower center", ncols=max(1, columns), title=note or None)
        key.get_title().set(color=GREY)
        for dot in key.findobj(PathCollection):
            dot.set(sizes=[20], alpha=0.8)


def styled(ax: Axes) -> Axes:
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(GREY)
    ax.tick_params(color=GREY, labelcolor=INK, labelsize=9.5)
    ax.locator_params(nbins=6)
    for axis in (ax.xaxis, ax.yaxis):
        axis.label.set(fontsize=11, color=INK)
    return ax


def inset(ax: Axes, right: bool) -> Axes:
    """A small view in a top corner, for a prior that is far wider than the panel."""
    small = styled(ax.inset_axes((0.73 if right else 0.06, 0.74, 0.26, 0.25), facecolor="none"))
    small.tick_params(labelsize=7, labelcolor=GREY, length=2, pad=1)
    small.locator_params(nbins=2)
    for axis in (small.xaxis, small.yaxis):
        axis.get_offset_text().set(fontsize=7, color=GREY)
    return small


def probability_axis(ax: Axes) -> Axes:
    """A second vertical axis on the right, whose marks lie behind the panel's own."""
    twin = styled(ax.twinx())
    twin.spines["right"].set(visible=True, color=GREY)
    twin.set(ylabel="probability", zorder=ax.get_zorder() - 1)
    ax.patch.set_visible(False)
    return twin


def tint(colour: str) -> Floats:
    """Pale but opaque, so that one band on another does not turn muddy."""
    return 0.77 + 0.23 * np.array(to_rgb(colour))


def heading(ax: Axes, text: str) -> None:
    ax.set_title(text, loc="left", fontsize=11, color=INK)


def legend(owner: Axes | Figure, marks: Mapping[str, Artist], **options: Any) -> Legend:
    """The labels are set afterwards, since matplotlib leaves out one that starts with an underscore."""
    key = owner.legend(list(marks.values()), [" "] * len(marks), frameon=False, **options)
    for text, label in zip(key.get_texts(), marks, strict=True):
        text.set(text=label, color=INK)
    return key


def name_ticks(ax: Axes, at: Sequence[int], names: Iterable[str]) -> None:
    """Along the bottom, and upright if they would not fit side by side."""
    labels = [shortened(name, 14) for name in names]
    crowded = len(labels) * (1 + max(map(len, labels))) > LABEL
    ax.set_xticks(at, labels, rotation=90 if crowded else 0)


def index_ticks(ax: Axes, x: Array) -> None:
    """Ticks for dates or whole numbers. A count from 1 has its thousands marked, and a year does not."""
    if x.dtype.kind == "M":
        locator = AutoDateLocator(minticks=3, maxticks=10)
        ax.xaxis.set(major_locator=locator, major_formatter=ConciseDateFormatter(locator))
    elif x.dtype.kind == "i":
        ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
        ax.xaxis.set_major_formatter("{x:,.0f}" if x[0] <= 1 else "{x:.0f}")


def shortened(label: str, most: int = LABEL) -> str:
    """Cut in the middle, where labels are least likely to differ."""
    label = " ".join(label.split())
    return label if len(label) <= most else f"{label[: most // 2]}…{label[-(most - most // 2 - 1) :]}"


def signed(value: float, spec: str) -> str:
    """With a true minus sign, and a dash for what does not exist."""
    return f"{value:z{spec}}".replace("-", "−") if np.isfinite(value) else "–"


def square_if_alike(ax: Axes, sizes: Collection[float], ratio: float = 3) -> None:
    """Only on equal scales do principal axes look perpendicular, but these would flatten unlike units."""
    if max(sizes) < ratio * min(sizes):
        ax.set_aspect("equal", "datalim")


def thinned(count: int, most: int = POINTS) -> Ints:
    """All of so many offsets, or a fixed random sample: an even stride could fall in step with a cycle."""
    if count <= most:
        return np.arange(count)
    return np.sort(np.random.default_rng(0).choice(count, most, replace=False))


def marker_style(count: int) -> Style:
    """Markers that grow smaller and fainter as they grow many."""
    size, alpha = np.interp(np.log10(count + 1), [1.3, 2.3, 3.6], [22, 10, 3]), 0.8 if count < 500 else 0.45
    return {"s": size, "alpha": alpha, "linewidths": 0, "rasterized": count > 1000}
