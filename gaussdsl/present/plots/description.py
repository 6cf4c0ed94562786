"""Pictures of a data set: a scatter matrix, the leading principal components, and three columns in space."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import SubFigure
from matplotlib.lines import Line2D

from gaussdsl.arrays import Floats, Ints
from gaussdsl.data.description import Description, Moments
from gaussdsl.data.spread import Spread
from gaussdsl.errors import GaussError, listed
from gaussdsl.present.plots import canvas
from gaussdsl.present.plots.canvas import GREY, INK, PALETTE, Picture, heading, shortened, signed, styled
from gaussdsl.present.plots.ellipses import ellipse, half_axes

COLUMNS = 6  # of a scatter matrix
COLOURED = 6  # groups; any others are grey
MARKERS = "os^DvP"
POOLED: dict[str, Any] = {"color": INK, "linestyle": "--", "linewidth": 1.1}


def description_figure(description: Description, kind: str | None = None) -> Picture:
    """A "matrix", the "components" or "3d". By default, those that suit the number of columns."""
    count, views = len(description.all.columns), Views(description)
    drawers: dict[str, tuple[Callable[[SubFigure], None], float, int]] = {
        "matrix": (views.matrix, 5.5 if count < 3 else 2.5 + 1.15 * min(count, COLUMNS), 1),
        "components": (views.components, 6.0, 2),
        "3d": (views.space, 6.0, 3),
    }
    if kind is not None and kind not in drawers:
        raise GaussError(f"there is no plot of kind {kind!r}", fix=f"choose {listed(drawers, last='or')}")
    if kind is not None and count < drawers[kind][2]:
        raise GaussError(
            f"a {kind} plot needs {drawers[kind][2]} columns of numbers, and the data has {count}"
        )
    suited = ["matrix"] * (count <= COLUMNS) + ["3d"] * (count == 3) + ["components"] * (count > 3)
    chosen = [drawers[each] for each in ([kind] if kind else suited)]
    widths = [width for _, width, _ in chosen]
    figure = Picture(sum(widths) + 1, max(widths))
    parts = figure.subfigures(1, len(chosen), width_ratios=widths, squeeze=False, wspace=0.04)[0]
    for (draw, _, _), part in zip(chosen, parts, strict=True):
        draw(part)
    key = {
        g.name: Line2D([], [], color=g.colour, marker=g.marker, linestyle="") for g in views.groups if g.name
    }
    if count > 1 and kind != "3d":
        key["2 sd, pooled" if description.by else "2 sd"] = Line2D([], [], **POOLED)
    if key:
        canvas.legend(
            figure,
            key,
            loc="outside lower center",
            ncols=min(len(key), 4 * len(chosen)),
            title=description.by and shortened(description.by),
        )
    return figure.finished()


@dataclass(frozen=True)
class Group:
    name: str
    colour: str
    marker: str
    rows: Ints
    shown: Ints  # those of its rows that get a marker
    moments: Moments | None


@dataclass(frozen=True)
class Views:
    description: Description

    @cached_property
    def groups(self) -> list[Group]:
        """The largest groups in their own order, and then all the rest as one."""
        found, codes = list(self.description.groups.items()), self.description.codes
        shown = canvas.thinned(len(codes))
        if not found:
            return [Group("", PALETTE[0], "o", np.arange(len(codes)), shown, None)]
        largest = np.sort(np.argsort([-moments.n for _, moments in found], kind="stable")[:COLOURED])
        masks = [codes == k for k in largest]
        looks = [
            (shortened(found[k][0]), PALETTE[at], MARKERS[at], found[k][1]) for at, k in enumerate(largest)
        ]
        groups = [
            Group(name, colour, marker, np.flatnonzero(mask), shown[mask[shown]], moments)
            for mask, (name, colour, marker, moments) in zip(masks, looks, strict=True)
        ]
        if rest := len(found) - len(largest):
            mask = ~np.any(masks, axis=0)
            name = f"{rest:,} more group{'s' * (rest > 1)}"
            groups.append(Group(name, PALETTE[-1], ".", np.flatnonzero(mask), shown[mask[shown]], None))
        return groups

    def _points(self, ax: Axes, basis: Floats, origin: Floats | float = 0.0, **options: Any) -> None:
        """The rows, in the coordinates basis (x - origin)."""
        style = canvas.dots(sum(len(group.shown) for group in self.groups)) | options
        for group in self.groups:
            points = basis @ (self.description.values[group.shown] - origin).T
            ax.scatter(
                *points, color=group.colour, marker=group.marker, zorder=1 + bool(group.moments), **style
            )

    def _plane(self, ax: Axes, basis: Floats, origin: Floats | float = 0.0) -> None:
        """The rows in two coordinates, with an ellipse for each group and one for them all."""
        self._points(ax, basis, origin)
        lines: list[tuple[Moments, dict[str, Any]]] = [(self.description.all, POOLED)]
        lines += [(g.moments, {"color": g.colour, "linewidth": 1.4}) for g in self.groups if g.moments]
        for moments, line in lines:
            spread = Spread(basis @ moments.cov @ basis.T)
            ax.plot(*ellipse(basis @ (moments.mean - origin), spread, 2), zorder=3, **line)

    def _principal_axes(self, ax: Axes, columns: slice) -> None:
        pooled = self.description.all
        for half in half_axes(Spread(pooled.cov[columns, columns])):
            ax.plot(*(pooled.mean[columns] + np.outer([-2, 2], half)).T, color=INK, linewidth=1.1, zorder=4)

    def _histogram(self, ax: Axes, column: int) -> None:
        values = self.description.values[:, column]
        low, high = values.min(), values.max()
        pad = (abs(low) or 1) / 2 if high - low <= 1e-12 * abs(low) else 0
        edges = np.linspace(low - pad, high + pad, int(np.clip(1.5 * len(values) ** 0.5, 6, 40)))
        for group in self.groups:
            counts = np.histogram(values[group.rows], edges)[0]
            ax.stairs(counts, edges, fill=True, color=group.colour, alpha=0.3)
            ax.stairs(counts, edges, color=group.colour, linewidth=1.2)

    def _correlations(self, a: int, b: int) -> Iterator[tuple[str, str]]:
        """Lines of text with their colours: the pooled correlation, and then each group's."""
        names = self.description.all.columns
        yield f"r = {signed(self.description.all.corr[a, b], '.2f')}", INK
        yield from ((signed(g.moments.corr[a, b], ".2f"), g.colour) for g in self.groups if g.moments)
        if (names[a], names[b]) in self.description.reversals:
            yield "sign reversed", INK

    def matrix(self, part: SubFigure) -> None:
        columns = self.description.all.columns
        names, eye = [shortened(name, 18) for name in columns[:COLUMNS]], np.eye(len(columns))
        if len(names) < 3:
            ax = styled(part.add_subplot())
            ax.set(xlabel=names[0], ylabel=(*names, "rows")[1])
            if len(names) == 1:
                self._histogram(ax, 0)
                return
            self._plane(ax, eye)
            self._principal_axes(ax, slice(2))
            canvas.square_if_alike(ax, self.description.all.sd)
            pooled, *others = (text for text, _ in self._correlations(0, 1))
            heading(ax, f"{pooled} pooled; by group {', '.join(others)}" if others else pooled)
            return
        if len(columns) > COLUMNS:
            part.suptitle(f"the first {COLUMNS} of {len(columns):,} columns", color=GREY, size=10)
        grid = part.subplots(len(names), len(names), sharex="col")
        for (row, column), ax in np.ndenumerate(grid):
            styled(ax).locator_params(nbins=3)
            ax.tick_params(labelsize=8.5, labelleft=column == 0 and row > 0, left=row > column)
            ax.set(xlabel=names[column] * (row == len(names) - 1), ylabel=names[row] * (column == 0))
            if row > column:
                ax.sharey(grid[row, 0]) if column else None
                self._plane(ax, eye[[column, row]])
            elif row == column:
                self._histogram(ax, row)
                ax.spines["left"].set_visible(False)
            else:
                ax.set_axis_off()
                lines = list(self._correlations(row, column))
                for k, (text, colour) in enumerate(lines):
                    y = 0.5 + ((len(lines) - 1) / 2 - k) * min(0.15, 0.9 / len(lines))
                    ax.text(
                        0.5, y, text, color=colour, ha="center", va="center", size=10, transform=ax.transAxes
                    )

    def components(self, part: SubFigure) -> None:
        pooled = self.description.all
        ax, scree = map(styled, part.subplots(2, 1, height_ratios=[4, 1]))
        self._plane(ax, pooled.eigenvectors[:2], pooled.mean)
        shares = np.nan_to_num(pooled.explained[:12])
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
        self._principal_axes(ax, slice(3))
        ax.set(**{f"{axis}label": shortened(name) for axis, name in zip("xyz", columns, strict=False)})
        ax.set_box_aspect(None, zoom=0.88)
        ax.view_init(20, -55)
        ax.locator_params(nbins=4)
        ax.tick_params(labelsize=8.5)
        for axis in (ax.xaxis, ax.yaxis, ax.zaxis):
            axis.set_pane_color((0.98, 0.98, 0.98))
