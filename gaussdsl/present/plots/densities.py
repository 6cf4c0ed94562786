"""Curves over one number: Bayes' rule, a few groups side by side, or the posterior step by step."""

from collections.abc import Mapping, Sequence
from operator import methodcaller
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from gaussdsl.arrays import Floats
from gaussdsl.binding.bound import Bound
from gaussdsl.binding.layout.axes import Axis
from gaussdsl.numeric.marginals.marginal import Marginal
from gaussdsl.numeric.queries.result import Result
from gaussdsl.numeric.queries.sequential import Track
from gaussdsl.present.plots import canvas
from gaussdsl.present.plots.canvas import LIKELIHOOD, PALETTE, POSTERIOR, PRIOR, heading, shortened, signed
from gaussdsl.present.plots.curves import Curve, curve_of, likelihood, prior_of
from gaussdsl.present.plots.estimates import intervals
from gaussdsl.present.results import comparison

Marks = Sequence[tuple[Curve, Mapping[str, Any]]]  # each curve with its line's properties; the last leads

VAGUE = 10  # a curve this many times as wide as the leading one would squeeze it to a spike
TOWER = 4  # and one this many times as high would flatten it
BARS = 40  # values of a count that get a bar each
STEPS = 7  # curves in a picture of sequential updating

GROUP_COLOURS = [PALETTE[k] for k in (0, 3, 6, 5)]  # none of them the prior's or the likelihood's
KEY = {"fontsize": 9, "handlelength": 1.2, "columnspacing": 1, "borderaxespad": 0}  # never over the curves
ABOVE = KEY | {"loc": "lower center", "bbox_to_anchor": (0.5, 1)}
BESIDE = KEY | {"loc": "upper left", "bbox_to_anchor": (1.01, 1)}
PRIOR_LINE = {"color": PRIOR, "linestyle": "--", "label": "prior"}
LIKELIHOOD_LINE = {
    "color": LIKELIHOOD,
    "linestyle": (0, (1, 1.3)),
    "linewidth": 2.6,
    "label": "scaled likelihood",
    "zorder": 3,
}


def bayes(ax: Axes, result: Result, name: str, level: float, row: int = 0) -> None:
    """Prior, scaled likelihood and posterior of one of a variable's unknown elements."""
    marginal, bound = result.marginal(name), result.bound
    posterior, before = curve_of(marginal, row), prior_of(result, name)
    marks: list[tuple[Curve, Mapping[str, Any]]] = []
    if before is not None:
        prior = curve_of(before, int(np.searchsorted(before.elements, marginal.elements[row])))
        marks.append((prior, PRIOR_LINE))
        sampled = "draws" in (marginal.method, before.method)
        if _has_likelihood(bound, name) and not sampled and (scaled := likelihood(prior, posterior)):
            marks.append((scaled, LIKELIHOOD_LINE))
    marks.append((posterior, {"color": POSTERIOR, "label": "posterior" if bound.observed else "prior"}))
    title = shortened(f"{name}[{marginal.index(slice(row, row + 1))[0]}]" if marginal.axes else name, 40)
    _with_inset(ax, marks)
    _name_axes(ax, title, marginal)
    found = intervals(marginal, level)[np.unravel_index(marginal.elements[row], marginal.shape)]
    low, high, mean = float(found.lower), float(found.upper), float(found.centre)
    if posterior.discrete:
        if marginal.family == "Bernoulli" or comparison(bound.program, name):
            heading(ax, f"P({title}) = {mean:.3g}")
        return
    if high == low:
        heading(ax, f"exactly {signed(low, '.6g')}")
    elif high > low:
        x = np.linspace(low, high, 200)
        ax.fill_between(x, _finite(posterior(x), ax), color=POSTERIOR, alpha=0.18, linewidth=0)
        heading(ax, f"{percent(level)}: {' to '.join(_rounded(end, high - low) for end in (low, high))}")


def _has_likelihood(bound: Bound, name: str) -> bool:
    """Whether it is a random variable that something observed depends on, or is drawn together with."""
    program = bound.program
    partners = {target.name for draw in program.variables[name].draws for target in draw.targets} - {name}
    return name in program.random and not (partners | program.descendants(name)).isdisjoint(bound.observed)


def groups(ax: Axes, marginal: Marginal) -> None:
    """The posteriors of a few elements on one axis."""
    labels = [shortened(label, 16) for label in marginal.index()]
    marks = [(curve_of(marginal, row), {"color": GROUP_COLOURS[row]}) for row in range(len(labels))]
    handles = _draw(ax, marks, _near(marks))
    _name_axes(ax, marginal.name, marginal)
    for curve, line in marks:
        x = np.linspace(*curve.span, 200)
        ax.fill_between(x, _finite(curve(x), ax), alpha=0.12, linewidth=0, color=line["color"])
    across = max(1, 32 // (3 + max(map(len, labels))))
    canvas.legend(ax, dict(zip(labels, handles, strict=True)), ncols=across, **ABOVE)


def updating(ax: Axes, track: Track) -> None:
    """The prior and the posterior after each row, or after rows that lie ever further apart."""
    rows = np.flatnonzero(np.isfinite(track.flat(lambda law: law.quantile(0.5))))
    if len(rows) > STEPS:
        steps = track.step[rows]
        wanted = np.geomspace(max(steps[1], steps[-1] / 200), steps[-1], STEPS - 1).round()
        rows = rows[np.unique(np.append(0, np.searchsorted(steps, wanted)))]
    marks: list[tuple[Curve, Mapping[str, Any]]] = []
    labels = []
    for row, colour in zip(rows, colormaps["viridis"](np.linspace(0, 0.8, len(rows))[::-1]), strict=True):
        step = int(track.step[row])
        marks.append(
            (curve_of(track, int(row)), {"color": colour} if step else {"color": PRIOR, "linestyle": "--"})
        )
        labels.append(f"after {step:,} row{'s' * (step > 1)}" if step else "prior")
    handles = _draw(ax, marks, _near(marks, 2 * VAGUE), marks[-1][0].peak * TOWER)
    _name_axes(ax, track.name, track)
    canvas.legend(ax, dict(zip(labels, handles, strict=True)), **BESIDE)


def contest(ax: Axes, track: Track, categories: Axis) -> None:
    """The probability of each category after each row, for those that end likeliest."""
    chances = {k: track.flat(methodcaller("density", float(k))) for k in categories.positions}
    leading = sorted(sorted(chances, key=lambda k: -chances[k][-1])[: len(PALETTE)])
    lines = {
        shortened(categories.name(k)): ax.plot(track.step, chances[k], color=colour, linewidth=2)[0]
        for k, colour in zip(leading, PALETTE, strict=False)
    }
    ax.set(xlabel="rows seen", ylabel=f"probability of {track.name}", ylim=(0, 1.02))
    ax.locator_params("x", integer=True)
    canvas.legend(ax, lines, **BESIDE)


def _near(marks: Marks, ratio: float = np.inf) -> list[Curve]:
    """The curves that the range can cover without squeezing the last one to a spike."""
    last = marks[-1][0]
    return [c for c, _ in marks if c.width >= 0 and not (c.width / ratio > last.width + 4 * c.discrete > 0)]


def _with_inset(ax: Axes, marks: Marks) -> None:
    """On a range that covers every curve. If that would hide the last one, it goes in an inset."""
    last, near, every = marks[-1][0], _near(marks, VAGUE), _near(marks)
    _draw(ax, marks, near, last.peak * TOWER if last.width > 0 else np.inf)
    if len(near) < len(every):
        ax.set_ylim(0, 1.12 * ax.get_ylim()[1])
        inset = canvas.inset(ax, right=np.interp(np.mean(last.span), ax.get_xlim(), (0, 1)) < 0.55)
        thin = [(curve, {**line, "linewidth": 1.2}) for curve, line in marks]
        _draw(inset, thin, every, 1.6 * min(curve.peak for curve in every))
        inset.spines["left"].set_visible(False)
        inset.set_yticks([])


def _name_axes(ax: Axes, name: str, marginal: Marginal) -> None:
    ax.set(xlabel=name, ylabel="probability" if marginal.discrete else "density")
    if marginal.discrete:
        ax.xaxis.set_major_locator(MaxNLocator(8, integer=True, min_n_ticks=1))
        if (categories := marginal.categories) is not None and len(categories) <= BARS:
            ticks = list(categories.positions)
            canvas.name_ticks(ax, ticks, map(categories.name, ticks))


def _draw(ax: Axes, marks: Marks, covered: Sequence[Curve], ceiling: float = np.inf) -> list[Artist]:
    """The range is that of the `covered` curves."""
    low = min((curve.span[0] for curve in covered), default=0.0)
    high = max((curve.span[1] for curve in covered), default=1.0)
    if marks[-1][0].discrete and high - low < BARS:
        x, width = np.arange(low, high + 1), 0.8 / len(marks)
        return [
            _bars(ax, x + (k + 0.5) * width - 0.4, curve(x), width, line)
            for k, (curve, line) in enumerate(marks)
        ]
    if high <= low:
        low, high = low - (abs(low) or 1) / 10, high + (abs(high) or 1) / 10
    top = min(ceiling, 1.06 * max((curve.peak for curve in covered if curve.width > 0), default=1))
    ax.set(xlim=(low, high), ylim=(0, top))
    handles: list[Artist] = []
    for curve, line in marks:
        if curve.width == 0:  # all its mass is at one point
            handles.append(ax.axvline(curve.span[0], **{"linewidth": 2, **line}))
            continue
        own = (max(curve.span[0], low), min(curve.span[1], high)) if curve.width > 0 else (low, high)
        x = np.unique(np.append(np.linspace(low, high, 201), np.linspace(*own, 201)))
        x = np.unique(x.round()) if curve.discrete else x
        y = _finite(curve(x), ax)
        improper = np.isnan(curve.width) and line.get("label") == "prior" and not np.isnan(curve(x)).all()
        if improper:  # so only its shape has meaning
            y = 0.12 * top * curve(x) / np.nanmedian(curve(x))
        handles += ax.plot(x, y, **{"linewidth": 2, **line})
    return handles


def _bars(ax: Axes, x: Floats, heights: Floats, width: float, line: Mapping[str, Any]) -> Artist:
    """Hatched where a line would be dashed or dotted."""
    hatch = {"-": None, "--": "///"}.get(line.get("linestyle", "-"), "...")
    look = {"color": line["color"], "label": line.get("label"), "hatch": hatch}
    return ax.bar(x, heights, width, edgecolor="white", linewidth=0, **look)[0]


def _finite(density: Floats, ax: Axes) -> Floats:
    """A pole runs off the top of the panel."""
    return np.minimum(density, 1e3 * ax.get_ylim()[1])


def _rounded(value: float, scale: float) -> str:
    """With the digits that matter in an interval this long."""
    digits = 3 + int(np.log10(max(2 * abs(value) / scale, 1))) if np.isfinite(scale) else 3
    return signed(float(f"{value:.{digits}g}"), f".{max(digits, 6)}g")


def percent(level: float) -> str:
    return f"{100 * level:.6g}%"
