"""The plate diagram of a model, drawn in inches."""

from collections import defaultdict
from collections.abc import Collection

import numpy as np
from matplotlib.axes import Axes
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.patches import FancyArrowPatch, FancyBboxPatch, Polygon
from matplotlib.path import Path
from matplotlib.textpath import text_to_path

from gaussdsl.arrays import Array
from gaussdsl.present.plots.canvas import GREY, INK, POSTERIOR, Picture, legend, shortened
from gaussdsl.present.plots.diagram import Arrow, Diagram, DiagramNode
from gaussdsl.present.plots.layering import PADDING, RADIUS, Item, Placed, covers, place
from gaussdsl.program import Program

SIZE, SMALL = 12, 9.5  # points
MARGIN, KEY = 0.15, 0.4
BENDS = (0, -0.15, 0.15, -0.3, 0.3, -0.45, 0.45, -0.65, 0.65)  # of an arrow, as a share of its length
LOOP = 0.42  # how far an arrow from a node to itself stands out
HALO = {
    "facecolor": "white",
    "alpha": 0.7,
    "linewidth": 0,
    "pad": 0.5,
}  # fades a line that a label must cross
STYLES: dict[str, tuple[str, str, str]] = {  # the marker in the key, the fill and the outline
    "unknown": ("o", "white", INK),
    "observed": ("o", "#B9C4CE", INK),
    "derived": ("s", "white", INK),
    "fitted": ("s", "#FBE8BF", "#B87F00"),
}


def plate_figure(program: Program, observed: Collection[str]) -> Picture:
    """Observed variables are shaded, what repeats is boxed, and an arrow with a lag or a lookup says so."""
    diagram, figure = Diagram(program, observed), Picture(1, 1, fitted=False)
    ax = figure.add_axes((0, 0, 1, 1))
    ax.set_axis_off()
    ink = _draw(ax, diagram, _placed(diagram))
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


def _placed(diagram: Diagram) -> Placed:
    """Constants pull only gently, so that the random variables stand in line."""
    nodes = diagram.nodes
    widths: dict[Item, float] = {name: 2 * _half_width(node) for name, node in nodes.items()}
    for name in nodes:
        if loop := diagram.arrows.get((name, name)):
            widths[name] += 2 * (LOOP + 0.05 + _width(shortened(loop.label), SMALL))
    for home in {node.home[: k + 1] for node in nodes.values() for k in range(len(node.home))}:
        widths[home] = _width(shortened(diagram.captions[home[-1]]), SMALL) + 2 * PADDING
    pulls = {(a, b): 0.006 if nodes[a].kind in ("given", "fitted") else 1.0 for a, b in diagram.arrows}
    return place(widths, {name: node.home for name, node in nodes.items()}, pulls)


def _draw(ax: Axes, diagram: Diagram, placed: Placed) -> Array:
    """Gives the ink: points, as complex numbers, of all that is drawn. Labels keep clear of it."""
    nodes, arrows = diagram.nodes, diagram.arrows
    centres = {name: complex(*point) for name, point in placed.nodes.items()}
    halves = {name: _half_width(node) for name, node in nodes.items()}
    ink = [_plate(ax, *box) for box in placed.boxes.values()]
    outlines = {name: _node(ax, node, centres[name], halves[name]) for name, node in nodes.items()}
    ink += [np.asarray(outline.interpolated(4).vertices) @ [1, 1j] for outline in outlines.values()]
    lines = {}
    for (a, b), arrow in arrows.items():
        if a == b:
            controls = centres[a] + halves[a] * np.array([0.3, 1, 1, 0.3])
            controls += [0, LOOP * 1.5 + 0.55j, LOOP * 1.5 - 0.55j, 0]
        else:  # two arrows between one pair of nodes both bend
            controls = _route(a, b, centres, halves, BENDS[3:] if (b, a) in arrows else BENDS)
        lines[a, b] = _arrow(ax, _colour(arrow), controls, outlines[a], outlines[b])
    ink += lines.values()
    for a, b in diagram.links:
        ink.append(link := _bezier(_route(a, b, centres, halves, BENDS)))
        ax.plot(link.real, link.imag, color=INK, linewidth=1.3, dashes=(1.5, 1.2), zorder=2)
    for home, (left, bottom, right, _) in placed.boxes.items():
        text = shortened(diagram.captions[home[-1]])
        half = _width(text, SMALL) / 2 + 0.1
        ink.append(_label(ax, text, GREY, np.array([right - half, left + half]) + 1j * (bottom + 0.14), ink))
    alike = defaultdict(list)  # arrows into one node that have the same lookup share its label
    for (a, b), arrow in arrows.items():
        if text := shortened(arrow.label):
            alike[text, _colour(arrow), b, arrow.lagged and a].append(
                _beside(lines[a, b], _width(text, SMALL))
            )
    for (text, colour, _, _), places in alike.items():
        ink.append(_label(ax, text, colour, np.concatenate(places), ink))
    return np.concatenate(ink)


def _plate(ax: Axes, left: float, bottom: float, right: float, top: float) -> Array:
    shape = (left, bottom), right - left, top - bottom, "round,pad=0,rounding_size=0.08"
    ax.add_patch(FancyBboxPatch(*shape, facecolor=(0, 0.2, 0.4, 0.035), edgecolor=GREY, zorder=0))
    corners = np.array([left, right, right, left, left]) + 1j * np.array([bottom, bottom, top, top, bottom])
    return np.interp(np.linspace(0, 4, 161), range(5), corners)


def _width(text: str, size: float) -> float:
    return text_to_path.get_text_width_height_descent(text, FontProperties(size=size), ismath=False)[0] / 72


def _half_width(node: DiagramNode) -> float:
    half = _width(shortened(node.label), SIZE) / 2
    return half + 0.06 if node.kind == "given" else max(RADIUS, half + 0.09)


def _node(ax: Axes, node: DiagramNode, centre: complex, half: float) -> Path:
    """A random variable is round, what is worked out or fitted is square, and what is given is bare."""
    marker, fill, outline = STYLES.get(node.kind, ("", "none", "none"))
    if marker == "o":
        right = half - RADIUS + RADIUS * np.exp(1j * np.linspace(-np.pi / 2, np.pi / 2, 40))
    else:
        right = half + np.array([-1j, 1j]) * RADIUS * (0.85 if marker else 0.5)
    ring = centre + np.append(right, -right)
    patch = ax.add_patch(Polygon(np.c_[ring.real, ring.imag], fc=fill, ec=outline, linewidth=1.3, zorder=3))
    label = shortened(node.label)
    ax.text(centre.real, centre.imag, label, ha="center", va="center", size=SIZE, color=INK, zorder=4)
    return patch.get_path()


def _bezier(controls: Array) -> Array:
    t = np.linspace(0, 1, 301)
    return controls @ np.array([(1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t**2 * (1 - t), t**3])


def _route(
    a: str, b: str, centres: dict[str, complex], halves: dict[str, float], bends: tuple[float, ...]
) -> Array:
    """The control points of the straightest curve that keeps clear of the other nodes."""
    others = [name for name in centres if name not in (a, b)]
    obstacles = (
        np.array([centres[name] for name in others], complex),
        np.array([halves[name] for name in others]),
    )
    step = centres[b] - centres[a]
    routes = (centres[a] + step * np.array([0, 0.3 + 1j * bend, 0.7 + 1j * bend, 1]) for bend in bends)
    return min(routes, key=lambda route: covers(*obstacles, _bezier(route)).sum())


def _colour(arrow: Arrow) -> str:
    return POSTERIOR if arrow.lagged else INK


def _arrow(ax: Axes, colour: str, controls: Array, tail: Path, head: Path) -> Array:
    """Draw the part of a curve that lies between two outlines, and give its points."""
    points = _bezier(controls)
    xy = np.c_[points.real, points.imag]
    between = ~(tail.contains_points(xy) | head.contains_points(xy))
    points, xy = points[between], xy[between]
    shaft = xy[: (abs(points - points[-1]) > 0.08).nonzero()[0].max(initial=0) + 1]
    ax.plot(*shaft.T, color=colour, linewidth=1.1, zorder=2)
    tip = FancyArrowPatch(shaft[-1], xy[-1], arrowstyle="-|>", mutation_scale=13, shrinkA=0, shrinkB=0)
    ax.add_patch(tip).set(color=colour, zorder=2)
    return points


def _beside(line: Array, width: float) -> Array:
    """Places for the middle of a label on either side of a line, the best first."""
    at = (np.array([0.5, 0.35, 0.65, 0.2, 0.8]) * (len(line) - 2)).astype(int)
    normal = 1j * np.exp(1j * np.angle(line[at + 1] - line[at]))
    away = normal * (abs(normal.real) * width / 2 + abs(normal.imag) * 0.07 + 0.06)
    return np.c_[line[at] + away, line[at] - away].ravel()


def _label(ax: Axes, text: str, colour: str, places: Array, ink: list[Array]) -> Array:
    """Write at the first of the places that covers least, and give points that fill the text."""
    half, offsets = _width(text, SMALL) / 2, np.concatenate(ink) - places[:, None]
    covered = ((abs(offsets.real) < half + 0.03) & (abs(offsets.imag) < 0.085)).sum(axis=1)
    best, halo = places[covered.argmin()], HALO if covered.min() else None
    ax.text(best.real, best.imag, text, ha="center", va="center", size=SMALL, color=colour, bbox=halo)
    return best + np.add.outer(np.linspace(-half, half, 30), [-0.07j, 0, 0.07j]).ravel()
