"""Drawing a model's plate diagram. Lengths are in inches, and points are complex numbers."""

from collections import defaultdict
from collections.abc import Collection, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.patches import FancyArrowPatch, FancyBboxPatch, Polygon
from matplotlib.path import Path
from matplotlib.textpath import TextToPath

from gaussdsl.arrays import Array
from gaussdsl.present.plots.canvas import GREY, INK, POSTERIOR, Picture, Style, legend, shortened
from gaussdsl.present.plots.layering import PADDING, RADIUS, Item, covers, place
from gaussdsl.program import Program
from gaussdsl.program.structure import Diagram, DiagramNode

LARGE, SMALL = 12, 9.5  # points: the text of a node, and all other text
MARGIN = 0.15
KEY = 0.4  # the height of the legend
BENDS = (0, -0.15, 0.15, -0.3, 0.3, -0.45, 0.45, -0.65, 0.65)  # of an arrow, as a share of its length
LOOP = 0.42  # how far an arrow from a node to itself stands out
HEAD = 0.08  # the length of an arrow's head
SLACK = 0.006  # the stiffness of an arrow from a constant, so low that the random variables stand in line
CENTRED: Style = {"ha": "center", "va": "center"}
HALO = {"facecolor": "white", "alpha": 0.7, "linewidth": 0, "pad": 0.5}  # fades a line under a label
STYLES: dict[str, tuple[str, str, str]] = {  # the marker in the legend, the fill and the outline
    "unknown": ("o", "white", INK),
    "observed": ("o", "#B9C4CE", INK),
    "derived": ("s", "white", INK),
    "fitted": ("s", "#FBE8BF", "#B87F00"),
}
METRICS = TextToPath()  # unlike TextPath, it can measure text with dollar signs and not read it as maths


def plate_figure(program: Program, observed: Collection[str]) -> Picture:
    """Observed variables are shaded, what repeats is boxed, and an arrow with a lag or a lookup says so."""
    diagram, figure = Diagram(program, observed), Picture(1, 1, fitted=False)
    ax = figure.add_axes((0, 0, 1, 1))
    ax.set_axis_off()
    ink = _Drawing(ax, diagram).draw()
    key = {
        kind: Line2D([], [], marker=marker, mfc=fill, mec=outline, linestyle="", markersize=9)
        for kind, (marker, fill, outline) in STYLES.items()
        if any(node.kind == kind for node in diagram.nodes.values())
    }
    width = max(np.ptp(ink.real) + 2 * MARGIN, 1.05 * len(key) + MARGIN)
    left, bottom = (ink.real.min() + ink.real.max() - width) / 2, ink.imag.min() - MARGIN - KEY
    ax.set(xlim=(left, left + width), ylim=(bottom, ink.imag.max() + MARGIN))
    figure.set_size_inches(width, ink.imag.max() + MARGIN - bottom)
    legend(
        figure, key, loc="lower center", ncols=len(key), fontsize=SMALL, handletextpad=0, columnspacing=0.8
    )
    return figure.finished()


class _Drawing:
    """A diagram with its nodes in place. `ink` gathers points of what is drawn, for labels to avoid."""

    def __init__(self, ax: Axes, diagram: Diagram) -> None:
        self.ax, self.diagram, nodes = ax, diagram, diagram.nodes
        self.halves = {name: _half_width(node) for name, node in nodes.items()}
        self.ink: list[Array] = []
        widths: dict[Item, float] = {}
        for name, node in nodes.items():
            loop = diagram.arrows.get((name, name))
            widths[name] = 2 * self.halves[name] + (2 * (LOOP + 0.05 + _width(loop.label)) if loop else 0)
            for depth, plate in enumerate(node.plates, 1):
                widths[node.plates[:depth]] = _width(diagram.captions[plate]) + 2 * PADDING
        edges = {(a, b): SLACK if nodes[a].kind in ("given", "fitted") else 1.0 for a, b in diagram.arrows}
        self.centres, self.borders = place(widths, {name: node.plates for name, node in nodes.items()}, edges)

    def draw(self) -> Array:
        """Draw the shapes, and then the labels among them. Gives all the ink."""
        for border in self.borders.values():
            self._plate(*border)
        outlines = {name: self._node(name) for name in self.diagram.nodes}
        places = defaultdict(list)  # arrows into one node that have the same lookup share its label
        for (a, b), arrow in self.diagram.arrows.items():
            colour = POSTERIOR if arrow.lagged else INK
            line = self._arrow(self._path(a, b), outlines[a], outlines[b], colour)
            if text := shortened(arrow.label):
                places[text, colour, b, a if arrow.lagged else None].append(_beside(line, _width(text)))
        for a, b in self.diagram.links:
            link = self._route(a, b, BENDS)
            self.ax.plot(link.real, link.imag, color=INK, linewidth=1.3, dashes=(1.5, 1.2), zorder=2)
            self.ink.append(link)
        for plates, (left, bottom, right, _) in self.borders.items():
            text = shortened(self.diagram.captions[plates[-1]])
            half = _width(text) / 2 + 0.1
            self._label(text, GREY, np.array([right - half, left + half]) + 1j * (bottom + 0.14))
        for (text, colour, _, _), beside in places.items():
            self._label(text, colour, np.concatenate(beside))
        return np.concatenate(self.ink)

    def _plate(self, left: float, bottom: float, right: float, top: float) -> None:
        shape = (left, bottom), right - left, top - bottom, "round,pad=0,rounding_size=0.08"
        self.ax.add_patch(FancyBboxPatch(*shape, facecolor=(0, 0.2, 0.4, 0.035), edgecolor=GREY, zorder=0))
        ring = np.array([left, right, right, left, left]) + 1j * np.array([bottom, bottom, top, top, bottom])
        self.ink.append(np.interp(np.linspace(0, 4, 161), range(5), ring))

    def _node(self, name: str) -> Path:
        """A random variable is round, what is worked out or fitted is square, and what is given is bare."""
        node, centre, half = self.diagram.nodes[name], self.centres[name], self.halves[name]
        marker, fill, outline = STYLES.get(node.kind, ("", "none", "none"))
        if marker == "o":
            right = half - RADIUS + RADIUS * np.exp(1j * np.linspace(-np.pi / 2, np.pi / 2, 40))
        else:
            right = half + np.array([-1j, 1j]) * RADIUS * (0.85 if marker else 0.5)
        shape = Polygon(_xy(centre + np.append(right, -right)), fc=fill, ec=outline, linewidth=1.3, zorder=3)
        self.ax.add_patch(shape)
        label = shortened(node.label)
        self.ax.text(centre.real, centre.imag, label, size=LARGE, color=INK, zorder=4, **CENTRED)
        self.ink.append(np.asarray(shape.get_path().interpolated(4).vertices) @ [1, 1j])
        return shape.get_path()

    def _path(self, a: str, b: str) -> Array:
        """An arrow's curve. One from a node to itself is a loop, and two between one pair both bend."""
        if a != b:
            return self._route(a, b, BENDS[3:] if (b, a) in self.diagram.arrows else BENDS)
        controls = self.centres[a] + self.halves[a] * np.array([0.3, 1, 1, 0.3])
        return _bezier(controls + np.array([0, LOOP * 1.5 + 0.55j, LOOP * 1.5 - 0.55j, 0]))

    def _route(self, a: str, b: str, bends: Sequence[float]) -> Array:
        """The straightest curve between two nodes that keeps clear of the others."""
        others = [name for name in self.centres if name not in (a, b)]
        centres = np.array([self.centres[name] for name in others], complex)
        halves = np.array([self.halves[name] for name in others])
        start, step = self.centres[a], self.centres[b] - self.centres[a]
        controls = (start + step * np.array([0, 0.3 + 1j * bend, 0.7 + 1j * bend, 1]) for bend in bends)
        return min(map(_bezier, controls), key=lambda route: covers(centres, halves, route).sum())

    def _arrow(self, curve: Array, tail: Path, head: Path, colour: str) -> Array:
        """Draw the part of a curve that lies between two outlines, and give its points."""
        line = curve[~(tail.contains_points(_xy(curve)) | head.contains_points(_xy(curve)))]
        xy, neck = _xy(line), np.flatnonzero(abs(line - line[-1]) > HEAD).max(initial=0)
        self.ax.plot(*xy[: neck + 1].T, color=colour, linewidth=1.1, zorder=2)
        tip = FancyArrowPatch(xy[neck], xy[-1], arrowstyle="-|>", mutation_scale=13, shrinkA=0, shrinkB=0)
        self.ax.add_patch(tip).set(color=colour, zorder=2)
        self.ink.append(line)
        return line

    def _label(self, text: str, colour: str, places: Array) -> None:
        """Write at the first of the places that covers the least ink."""
        half, offsets = _width(text) / 2, np.concatenate(self.ink) - places[:, None]
        covered = ((abs(offsets.real) < half + 0.03) & (abs(offsets.imag) < 0.085)).sum(axis=1)
        best, halo = places[covered.argmin()], HALO if covered.min() else None
        self.ax.text(best.real, best.imag, text, size=SMALL, color=colour, bbox=halo, **CENTRED)
        self.ink.append(best + np.add.outer(np.linspace(-half, half, 30), [-0.07j, 0, 0.07j]).ravel())


def _width(text: str, size: float = SMALL) -> float:
    """Of a label, once it is shortened."""
    font = FontProperties(size=size)
    return METRICS.get_text_width_height_descent(shortened(text), font, ismath=False)[0] / 72


def _half_width(node: DiagramNode) -> float:
    half = _width(node.label, LARGE) / 2
    return half + 0.06 if node.kind == "given" else max(RADIUS, half + 0.09)


def _xy(points: Array) -> Array:
    return np.column_stack([points.real, points.imag])


def _bezier(controls: Array) -> Array:
    """Points along the cubic Bézier curve of four control points."""
    t = np.linspace(0, 1, 301)
    return controls @ np.array([(1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t**2 * (1 - t), t**3])


def _beside(line: Array, width: float) -> Array:
    """Places for the middle of a label on either side of a line, the best first."""
    at = (np.array([0.5, 0.35, 0.65, 0.2, 0.8]) * (len(line) - 2)).astype(int)
    normal = 1j * np.exp(1j * np.angle(line[at + 1] - line[at]))
    away = normal * (abs(normal.real) * width / 2 + abs(normal.imag) * 0.07 + 0.06)
    return np.column_stack([line[at] + away, line[at] - away]).ravel()
