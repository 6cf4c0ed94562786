"""Pictures of a data set: a scatter matrix, the leading principal components, and three columns in space."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import SubFigure
from matplotlib.lines import Line2D

from gaussdsl.arrays import Floats, Mask
from gaussdsl.data.moments import Description, Moments, Spread
from gaussdsl.errors import GaussError, listed
from gaussdsl.present.plots import canvas
from gaussdsl.present.plots.canvas import GREY, INK, PALETTE, Picture, Style, shortened, signed
from gaussdsl.present.plots.ellipses import draw_principal_axes, ellipse

COLUMNS = 6  # of a scatter matrix
SCREE = 12  # components in a scree plot
MARKERS = "os^DvP"  # one for each group that is coloured; any others are grey
POOLED: Style = {"color": INK, "linestyle": "--", "linewidth": 1.1}
NEEDED = {"matrix": 1, "components": 2, "3d": 3}  # the columns that each kind of plot needs


def description_figure(description: Description, kind: str | None = None) -> Picture:
    """A "matrix", the "components" or "3d". By default, those that suit the number of columns."""
    count, views = len(description.all.columns), DataViews(description)
    kinds = _kinds(kind, count)
    matrix_width = 5.5 if count < 3 else 2.5 + 1.15 * min(count, COLUMNS)
    widths = [matrix_width if each == "matrix" else 6.0 for each in kinds]
    figure = Picture(sum(widths) + 1, max(widths))
    parts = figure.subfigures(1, len(kinds), width_ratios=widths, squeeze=False, wspace=0.04)[0]
    draw = {"matrix": views.matrix, "components": views.components, "3d": views.space}
    for each, part in zip(kinds, parts, strict=True):
        draw[each](part)
    named = (group for group in views.groups if group.name)
    key = {g.name: Line2D([], [], color=g.colour, marker=g.marker, linestyle="") for g in named}
    if count > 1 and kind != "3d":
        key["2 sd, pooled" if description.by else "2 sd"] = Line2D([], [], **POOLED)
    if key:
        title, columns = description.by and shortened(description.by), min(len(key), 4 * len(kinds))
        canvas.legend(figure, key, loc="outside lower center", ncols=columns, title=title)
    return figure.finished()


def _kinds(kind: str | None, count: int) -> list[str]:
    """The kind that was asked for, or those that suit so many columns."""
    if kind is None:
        suits = {"matrix": count <= COLUMNS, "3d": count == 3, "components": count > 3}
        return [each for each in suits if suits[each]]
    if kind not in NEEDED:
        raise GaussError(f"there is no plot of kind {kind!r}", fix=f"choose {listed(NEEDED, last='or')}")
    if count < NEEDED[kind]:
        raise GaussError(f"a {kind} plot needs {NEEDED[kind]} columns of numbers, and the data has {count}")
    return [kind]


@dataclass(frozen=True)
class _Group:
    name: str
    colour: str
    marker: str
    rows: Mask
    moments: Moments | None = None


def _groups(description: Description) -> list[_Group]:
    """The largest groups in their own order, and then all the rest as one."""
    found, codes = list(description.groups.items()), description.codes
    if not found:
        return [_Group("", PALETTE[0], "o", np.ones(len(codes), bool))]
    largest = np.sort(np.argsort([-moments.n for _, moments in found], kind="stable")[: len(MARKERS)])
    groups = [
        _Group(shortened(found[code][0]), colour, marker, codes == code, found[code][1])
        for code, colour, marker in zip(largest, PALETTE, MARKERS, strict=False)
    ]
    if rest := len(found) - len(largest):
        name = f"{rest:,} more {'group' if rest == 1 else 'groups'}"
        groups.append(_Group(name, PALETTE[-1], ".", ~np.isin(codes, largest)))
    return groups


class DataViews:
    """Each public method draws one kind of plot in its part of a figure."""

    def __init__(self, description: Description) -> None:
        self.description, self.groups = description, _groups(description)
        self.shown = canvas.thinned(len(description.codes))  # the rows that get a marker

    def _points(self, ax: Axes, basis: Floats, origin: Floats | float = 0.0, **options: Any) -> None:
        """The rows, in the coordinates basis (x - origin). The grey ones lie under the others."""
        style = canvas.marker_style(len(self.shown)) | options
        for group in self.groups:
            rows = self.shown[group.rows[self.shown]]
            points, layer = basis @ (self.description.values[rows] - origin).T, 2 if group.moments else 1
            ax.scatter(*points, color=group.colour, marker=group.marker, zorder=layer, **style)

    def _plane(self, ax: Axes, basis: Floats, origin: Floats | float = 0.0) -> None:
        """The rows in two coordinates, with an ellipse for each group and one for them all."""
        self._points(ax, basis, origin)
        lines: list[tuple[Moments, Style]] = [(self.description.all, POOLED)]
        lines += [(g.moments, {"color": g.colour, "linewidth": 1.4}) for g in self.groups if g.moments]
        for moments, line in lines:
            spread = Spread(basis @ moments.cov @ basis.T)
            ax.plot(*ellipse(basis @ (moments.mean - origin), spread, 2), zorder=3, **line)

    def _principal_axes(self, ax: Axes, count: int) -> None:
        """Of the first so many columns."""
        mean, cov = self.description.all.mean[:count], self.description.all.cov[:count, :count]
        draw_principal_axes(ax, mean, Spread(cov), color=INK, linewidth=1.1, zorder=4)

    def _histogram(self, ax: Axes, column: int) -> None:
        values = self.description.values[:, column]
        low, high = values.min(), values.max()
        pad = (abs(low) or 1) / 2 if high - low <= 1e-12 * abs(low) else 0  # for a constant column
        edges = np.linspace(low - pad, high + pad, int(np.clip(1.5 * len(values) ** 0.5, 6, 40)))
        for group in self.groups:
            counts = np.histogram(values[group.rows], edges)[0]
            ax.stairs(counts, edges, fill=True, color=group.colour, alpha=0.3)
            ax.stairs(counts, edges, color=group.colour, linewidth=1.2)

    def _correlations(self, a: int, b: int) -> list[tuple[str, str]]:
        """Lines of text with their colours: the pooled correlation, and then each group's."""
        pooled = self.description.all
        lines = [(f"r = {signed(pooled.corr[a, b], '.2f')}", INK)]
        lines += [(signed(g.moments.corr[a, b], ".2f"), g.colour) for g in self.groups if g.moments]
        if (pooled.columns[a], pooled.columns[b]) in self.description.reversals:
            lines.append(("sign reversed", INK))
        return lines

    def matrix(self, part: SubFigure) -> None:
        """A scatter matrix, or for one column a histogram, and for two a scatter plot."""
        names = [shortened(name, 18) for name in self.description.all.columns[:COLUMNS]]
        if len(names) > 2:
            self._grid(part, names)
            return
        ax = canvas.styled(part.add_subplot())
        if len(names) == 1:
            ax.set(xlabel=names[0], ylabel="rows")
            self._histogram(ax, 0)
            return
        ax.set(xlabel=names[0], ylabel=names[1])
        self._plane(ax, np.eye(2))
        self._principal_axes(ax, 2)
        canvas.square_if_alike(ax, self.description.all.sd)
        pooled, *others = (text for text, _ in self._correlations(0, 1))
        canvas.heading(ax, f"{pooled} pooled; by group {', '.join(others)}" if others else pooled)

    def _grid(self, part: SubFigure, names: list[str]) -> None:
        """Scatter plots below the diagonal, histograms on it, and correlations above it."""
        count = len(self.description.all.columns)
        if count > COLUMNS:
            part.suptitle(f"the first {COLUMNS} of {count:,} columns", color=GREY, size=10)
        grid = part.subplots(len(names), len(names), sharex="col")
        for k, name in enumerate(names):
            grid[-1, k].set_xlabel(name)
            grid[k, 0].set_ylabel(name)
        for (row, column), ax in np.ndenumerate(grid):
            canvas.styled(ax).locator_params(nbins=3)
            ax.tick_params(labelsize=8.5, labelleft=column == 0 and row > 0, left=row > column)
            if row > column > 0:
                ax.sharey(grid[row, 0])
            if row > column:
                self._plane(ax, np.eye(count)[[column, row]])
            elif row == column:
                self._histogram(ax, row)
                ax.spines["left"].set_visible(False)
            else:
                _write_lines(ax, self._correlations(row, column))

    def components(self, part: SubFigure) -> None:
        """The rows on the two leading principal components, over a scree plot."""
        pooled = self.description.all
        ax, scree = map(canvas.styled, part.subplots(2, 1, height_ratios=[4, 1]))
        self._plane(ax, pooled.eigenvectors[:2], pooled.mean)
        shares = np.nan_to_num(pooled.explained[:SCREE])
        x, y = (f"component {k + 1} ({shares[k]:.1%} of the variance)" for k in (0, 1))
        ax.set(xlabel=x, ylabel=y)
        canvas.square_if_alike(ax, np.sqrt(pooled.eigenvalues[:2]), 8)
        bars = scree.bar(range(1, len(shares) + 1), shares, 0.6, color=GREY)
        scree.bar_label(bars, [f"{share:.1%}" for share in shares], size=8.5, padding=2)
        scree.set(xticks=range(1, len(shares) + 1), yticks=[], xlabel="variance along each component")
        scree.spines["left"].set_visible(False)
        scree.margins(y=0.25)

    def space(self, part: SubFigure) -> None:
        """The first three columns, with their principal axes."""
        columns = self.description.all.columns
        ax: Any = part.add_subplot(projection="3d")
        self._points(ax, np.eye(len(columns))[:3], depthshade=False)
        self._principal_axes(ax, 3)
        ax.set(xlabel=shortened(columns[0]), ylabel=shortened(columns[1]), zlabel=shortened(columns[2]))
        ax.set_box_aspect(None, zoom=0.88)
        ax.view_init(20, -55)
        ax.locator_params(nbins=4)
        ax.tick_params(labelsize=8.5)
        for axis in (ax.xaxis, ax.yaxis, ax.zaxis):
            axis.set_pane_color((0.98, 0.98, 0.98))


def _write_lines(ax: Axes, lines: list[tuple[str, str]]) -> None:
    """Fill a panel with centred lines of text, each in its colour."""
    ax.set_axis_off()
    for k, (text, colour) in enumerate(lines):
        y = 0.5 + ((len(lines) - 1) / 2 - k) * min(0.15, 0.9 / len(lines))
        ax.text(0.5, y, text, color=colour, ha="center", va="center", size=10, transform=ax.transAxes)
