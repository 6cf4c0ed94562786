"""Densities of one number: prior, likelihood and posterior; a few groups together; or row after row."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from gaussdsl.arrays import Floats
from gaussdsl.binding.bound import Bound
from gaussdsl.binding.layout.axes import Axis
from gaussdsl.errors import GaussError
from gaussdsl.families import NUMPY, ClosedForm
from gaussdsl.families.discrete import BERNOULLI, BINOMIAL
from gaussdsl.numeric.blocks.cases import Cases
from gaussdsl.numeric.marginals.marginal import Marginal, WholeNumbers, densities_of
from gaussdsl.numeric.marginals.mixture import Mixture
from gaussdsl.numeric.marginals.segments import Segment, law_of, picked
from gaussdsl.numeric.queries.result import Result
from gaussdsl.numeric.queries.sequential import Track
from gaussdsl.present.plots import canvas
from gaussdsl.present.plots.canvas import (
    ABOVE,
    BESIDE,
    INK,
    PALETTE,
    POSTERIOR,
    PRIOR,
    Style,
    heading,
    shortened,
    signed,
)
from gaussdsl.present.plots.estimates import fitted_values, intervals, quantiles, sole_draw
from gaussdsl.program.display import event_text

LEVELS = np.array([0, 2e-5, 0.001, 0.25, 0.5, 0.75, 0.999, 1 - 2e-5, 1])  # the quantiles that place a curve
TAIL = 3  # interquartile ranges past a quartile, at which a heavy tail is cut
NEAR = 0.15  # a span goes on to a bound that is within this share of its width
DROP = 8.0  # a likelihood has ended where its logarithm is this far below its maximum
FAR = 1e4  # widths of the posterior, within which it must end
GRID = 150  # points in each pass of the search for it
VAGUE = 10  # a curve this many times as wide as the posterior would squeeze it to a spike
TOWER = 4  # and one this many times as high would flatten it
BARS = 40  # values of a count that get a bar each
VALUES = 2_000  # of a count with more, at which its line is drawn
COMPONENTS = 5_000  # of an exact mixture, from which its density is drawn
STEPS = 7  # curves in a picture of sequential updating

GROUP_COLOURS = [PALETTE[k] for k in (0, 3, 6, 5)]  # none of them the prior's or the likelihood's
PRIOR_LINE: Style = {"color": PRIOR, "linestyle": "--"}
LIKELIHOOD_LINE: Style = {"color": canvas.LIKELIHOOD, "linestyle": (0, (1, 1.3)), "linewidth": 2.6}


@dataclass(frozen=True)
class Curve:
    """A density or a mass function to draw, with its quantiles at the `LEVELS`."""

    log_density: Callable[[Floats], Floats]
    quantiles: Floats
    discrete: bool
    style: Style
    bumps: Floats = field(default_factory=lambda: np.zeros(0))  # points that an even grid may step over

    def __call__(self, x: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return np.exp(self.log_density(x))

    @cached_property
    def span(self) -> tuple[float, float]:
        """The range that holds the bulk of it. NaN if it has no bulk, as an improper prior has none."""
        least, _, low, lower_quartile, _, upper_quartile, high, _, most = self.quantiles
        with np.errstate(all="ignore"):
            reach = TAIL * (upper_quartile - lower_quartile) or np.inf
            low, high = max(low, lower_quartile - reach), min(high, upper_quartile + reach)
            near = NEAR * (high - low)
            span = (least if low - least < near else low, most if most - high < near else high)
        return span if np.isfinite(span).all() else (np.nan, np.nan)

    @property
    def width(self) -> float:
        return self.span[1] - self.span[0]

    @property
    def interior(self) -> Floats:
        """A grid over the span, short of the ends, at which a density may rise without bound."""
        (low, high), margin, median = self.span, 0.02 * self.width, self.quantiles[len(LEVELS) // 2]
        if self.discrete:
            return np.unique(np.linspace(low, high, VALUES).round())
        return self.grid(min(low + margin, median), max(high - margin, median), 101)

    def grid(self, low: float, high: float, count: int) -> Floats:
        return np.union1d(np.linspace(low, high, count), self.bumps[(low < self.bumps) & (self.bumps < high)])

    @property
    def maximum(self) -> float:
        y = self(self.interior)
        return float(y[np.isfinite(y)].max(initial=np.finfo(float).tiny))


def _curve(marginal: Marginal, row: int, style: Style) -> Curve:
    """The density of one of a marginal's elements."""

    law, at = marginal.locate(row)
    if isinstance(law, Mixture) and law.method == "exact" and len(law.weights) > COMPONENTS:
        law, at = law.thinned(at, COMPONENTS), 0

    def log_density(x: Floats) -> Floats:
        return np.log(densities_of(law, x)[:, at])

    if marginal.categories and marginal.is_nominal:  # every category is shown, and they are numbered from 1
        return Curve(log_density, np.where(LEVELS < 0.5, 1.0, len(marginal.categories)), True, style)
    if isinstance(law, ClosedForm) and not law.family.rank:  # its logarithm is known into the far tails
        own = picked(law, *np.unravel_index(at, law.shape)) if law.params else law  # Flat has no cases
        q = own.quantile(LEVELS) + np.zeros(len(LEVELS))
        q[:2], q[-2:] = own.bounds
        return Curve(lambda x: own.family.log_density(NUMPY, x, **own.params) + 0 * x, q, own.discrete, style)
    with np.errstate(all="ignore"):
        q = np.array([np.ravel(law.quantile(level))[at] for level in LEVELS])
    components = marginal.components_of(row)
    bumps = [each.law.quantile(np.linspace(0.002, 0.998, 61)) for each in components or () if each.law.var]
    return Curve(log_density, q, law.discrete, style, np.ravel(bumps))


def _prior(result: Result, name: str) -> Marginal | None:
    """A variable's marginal before the data. With no random parent it is as written, even if improper."""
    bound, program = result.bound, result.bound.program
    if not bound.observed or (bound.summary and name in bound.observed):
        return None
    piece, tied = sole_draw(bound, name), program.depends(*(s.quantity for s in program.constraints))
    constrained = name in program.with_ancestors(*tied)
    with suppress(GaussError):
        if piece and not constrained and not program.parents(name) & program.random:
            cases = Cases(piece, bound.evaluator.given(fitted_values(result)))
            if not cases.own:
                law = picked(law_of(cases.family, cases.params, cases.count), 0)
                return Marginal(name, bound.layout.axes(name), [Segment(name, cases.elements, law)])
        return result.prior.marginal(name)
    return None


def _has_likelihood(bound: Bound, name: str) -> bool:
    """Whether it is a random variable that something observed depends on, or is drawn together with."""
    program = bound.program
    informants = program.descendants(name) | (set(program.variables[name].partners) - {name})
    return name in program.random and not informants.isdisjoint(bound.observed)


def _likelihood(prior: Curve, posterior: Curve) -> Curve | None:
    """p(y | x), which is proportional to p(x | y) / p(x), scaled to an area of 1.

    Its bulk is found by grid refinement, since under a strong prior it may be far from the posterior's.
    One that never dies away is scaled to be as high as the posterior.
    """
    if not posterior.width > 0:
        return None
    discrete = posterior.discrete
    low = max(prior.quantiles[1], posterior.quantiles[1])  # both densities are accurate from here
    high = min(prior.quantiles[-2], posterior.quantiles[-2])  # to here

    def log_ratio(x: Floats) -> Floats:
        with np.errstate(all="ignore"):
            log = posterior.log_density(x) - prior.log_density(x)
        return np.where((low <= x) & (x <= high) & (log < np.inf), log, np.nan)

    reach = posterior.width * np.geomspace(1e-3, FAR, GRID)
    x = np.concatenate([np.mean(posterior.span) + np.append(-reach, reach), [low, high]]).clip(low, high)
    for _ in range(3):
        x = np.unique((x.round() if discrete else x)[np.isfinite(x)])
        log = np.nan_to_num(log_ratio(x), nan=-np.inf, neginf=-np.inf)
        kept = np.flatnonzero(log > log.max() - DROP)
        if not len(kept):
            return None
        bulk = slice(max(kept[0] - 1, 0), kept[-1] + 2)
        points, log = x[bulk], log[bulk]
        x = np.append(points, np.linspace(points[0], points[-1], GRID))
    if np.ptp(points) > FAR / 2 * posterior.width:
        q = np.full(len(LEVELS), np.nan)
        log_scale = np.nanmax(log_ratio(posterior.interior)) - np.log(posterior.maximum)
    else:
        q, log_scale = _normalised(points, log, discrete)
        q[[0, -1]] = low, high
        q = q.round().clip(low, high) if discrete else q
    style = LIKELIHOOD_LINE | {"label": "scaled likelihood", "zorder": 3}
    return Curve(lambda x: log_ratio(x) - log_scale, q, discrete, style)


def _normalised(points: Floats, log: Floats, discrete: bool) -> tuple[Floats, float]:
    """The quantiles at the `LEVELS` and the log of the area of exp(log), with a cell about each point."""
    edges = np.concatenate([points[:1], (points[1:] + points[:-1]) / 2, points[-1:]])
    if discrete:
        edges[[0, -1]] += [-0.5, 0.5]
    area = np.append(0, (np.exp(log - log.max()) * np.diff(edges)).cumsum())
    return np.interp(LEVELS * area[-1], area, edges), log.max() + np.log(area[-1])


# Panels


def triplot(ax: Axes, result: Result, name: str, level: float, row: int = 0) -> None:
    """Prior, scaled likelihood and posterior of one of a variable's unknown elements."""
    marginal, bound = result.marginal(name), result.bound
    label = "posterior" if bound.observed else "prior"
    posterior = _curve(marginal, row, {"color": POSTERIOR, "label": label})
    before, curves, spikes = _prior(result, name), [posterior], []
    if before is not None:
        at = int(np.searchsorted(before.elements, marginal.elements[row]))
        prior = _curve(before, at, PRIOR_LINE | {"label": "prior"})
        spikes.append((before, at, prior))
        smooth = "draws" not in (marginal.method, before.method)
        likelihood = _likelihood(prior, posterior) if smooth and _has_likelihood(bound, name) else None
        curves = [prior, likelihood, posterior] if likelihood else [prior, posterior]
    title = shortened(f"{name}[{marginal.index(slice(row, row + 1))[0]}]" if marginal.axes else name, 40)
    _draw_with_inset(ax, curves)
    _name_axes(ax, title, marginal)
    if marginal.atoms[1][row].any():
        _spikes(ax, [*spikes, (marginal, row, posterior)])
    found = intervals(marginal, level)[np.unravel_index(marginal.elements[row], marginal.shape)]
    low, high = float(found.lower), float(found.upper)
    if posterior.discrete:
        if marginal.distribution is BERNOULLI or event_text(bound.program, name):
            heading(ax, f"P({title}) = {found.centre:.3g}")
        elif isinstance(marginal.categories, WholeNumbers):
            heading(ax, f"{100 * level:.6g}%: {signed(low, '.0f')} to {signed(high, '.0f')}")
            if ax.lines:
                _shade(ax, posterior, (low, high), alpha=0.18)
    elif high == low:
        heading(ax, f"exactly {signed(low, '.6g')}")
    elif high > low:
        _shade(ax, posterior, (low, high), alpha=0.18)
        heading(ax, f"{100 * level:.6g}%: {_rounded(low, high - low)} to {_rounded(high, high - low)}")


def _spikes(ax: Axes, curves: list[tuple[Marginal, int, Curve]]) -> None:
    """The point masses of each curve's element, on an axis of probability. The last one's are labelled."""
    twin = canvas.probability_axis(ax)
    twin.set(ylim=(0, 1.12), yticks=[0, 0.5, 1], zorder=ax.get_zorder() + 1)
    for marginal, row, curve in curves:
        points, masses = (each[row][marginal.atoms[1][row] > 0][:BARS] for each in marginal.atoms)
        twin.vlines(points, 0, masses, color=curve.style["color"], linewidth=2.5, clip_on=False)
        twin.plot(points, masses, "o", color=curve.style["color"], clip_on=False)
    for point, mass in zip(points[:3], masses, strict=False):
        side = -1 if point < np.mean(curve.span) else 1  # away from the bulk of the density
        words: Style = {"textcoords": "offset points", "ha": "left" if side > 0 else "right", "va": "center"}
        twin.annotate(f"{mass:.3g}", (point, mass), (6 * side, 0), fontsize=9.5, color=INK, **words)


def groups(ax: Axes, marginal: Marginal) -> None:
    """The posteriors of a few elements on one axis."""
    labels = [shortened(label, 16) for label in marginal.index()]
    curves = [_curve(marginal, row, {"color": GROUP_COLOURS[row]}) for row in range(len(labels))]
    handles = _draw(ax, curves, _coverable(curves))
    _name_axes(ax, marginal.name, marginal)
    for curve in curves:
        _shade(ax, curve, curve.span, alpha=0.12)
    across = max(1, 32 // (3 + max(map(len, labels))))
    canvas.legend(ax, dict(zip(labels, handles, strict=True)), ncols=across, **ABOVE)


def updating(ax: Axes, bound: Bound, track: Track) -> None:
    """The prior and the posterior after each row, or after rows that lie ever further apart."""
    rows = np.flatnonzero(np.isfinite(quantiles(track, 0.5)))
    if len(rows) > STEPS:
        steps = track.step[rows]
        wanted = np.geomspace(max(steps[1], steps[-1] / 200), steps[-1], STEPS - 1).round()
        rows = rows[np.unique(np.append(0, np.searchsorted(steps, wanted)))]
    colours, labelled = colormaps["viridis"](np.linspace(0, 0.8, len(rows))[::-1]), {}
    for row, step, colour in zip(rows, track.step[rows], colours, strict=True):
        label = f"after {_seen(bound, step)}" if step else "prior"
        labelled[label] = _curve(track, int(row), {"color": colour} if step else PRIOR_LINE)
    curves = list(labelled.values())
    handles = _draw(ax, curves, _coverable(curves, 2 * VAGUE), curves[-1].maximum * TOWER)
    _name_axes(ax, track.name, track)
    points, masses = (each[rows[-1]] for each in track.atoms)
    if masses.any():
        heading(ax, f"and at the end P({signed(points[0], '.4g')}) = {masses[0]:.3g}")
    canvas.legend(ax, dict(zip(labelled, handles, strict=True)), **BESIDE)


def _seen(bound: Bound, rows: int) -> str:
    """What the first rows hold: trials and successes, or values of the one observed variable."""
    name, *others = bound.observed
    axes = bound.layout.axes(name)
    if others or bound.summary or not axes or axes[0].positions.start != 1:
        return _counted(rows, "row", "rows")
    data = bound.evaluator.data(name)[0]
    seen, trials = np.isfinite(data[:rows]), _trials(bound, name)
    if trials is None:
        return f"{_counted(seen.sum(), 'value', 'values')} of {shortened(name, 14)}"
    total, successes = (each[:rows][seen].sum() for each in (trials, data))
    return f"{_counted(total, 'trial', 'trials')}, {_counted(successes, 'success', 'successes')}"


def _trials(bound: Bound, name: str) -> Floats | None:
    """For each element of a count of successes, the number of its trials, if that is known."""
    piece, shape = sole_draw(bound, name), bound.layout.shape(name)
    if piece is None:
        return None
    cases, n = Cases(piece, bound.evaluator), BINOMIAL.parameters[0]
    if cases.family is BERNOULLI:
        return np.ones(shape)
    if cases.family is not BINOMIAL or bound.program.depends(cases.draw.params[n.name]):
        return None
    trials = np.zeros(shape)
    trials.flat[cases.elements] = cases.parameter(n)[0]
    return trials


def _counted(count: float, one: str, many: str) -> str:
    return f"{count:,.0f} {one if count == 1 else many}"


def category_paths(ax: Axes, track: Track) -> None:
    """The probability of each category after each row, for those that end likeliest."""
    categories = track.categories or Axis(range(2))
    leading = np.sort(np.argsort(-track.chances[-1], kind="stable")[: len(PALETTE)])
    ax.set_prop_cycle(color=PALETTE)
    lines = ax.plot(track.step, track.chances[:, leading], linewidth=2)
    labels = map(shortened, categories.names(leading))
    ax.set(xlabel="rows seen", ylabel=f"probability of {track.name}", ylim=(0, 1.02))
    ax.locator_params("x", integer=True)
    canvas.legend(ax, dict(zip(labels, lines, strict=True)), **BESIDE)


def _coverable(curves: list[Curve], ratio: float = np.inf) -> list[Curve]:
    """The curves that have a bulk, and are at most `ratio` times as wide as the last, if that has a width."""
    room = curves[-1].width + (4 if curves[-1].discrete else 0)  # a few more bars never squeeze a count
    return [curve for curve in curves if curve.width >= 0 and not curve.width / ratio > room > 0]


def _draw_with_inset(ax: Axes, curves: list[Curve]) -> None:
    """On a range that covers every curve. If that would hide the last one, that range goes in an inset."""
    last, near, every = curves[-1], _coverable(curves, VAGUE), _coverable(curves)
    _draw(ax, curves, near, last.maximum * TOWER if last.width > 0 else np.inf)
    if len(near) < len(every):
        ax.set_ylim(0, 1.12 * ax.get_ylim()[1])
        inset = canvas.inset(ax, right=np.interp(np.mean(last.span), ax.get_xlim(), (0, 1)) < 0.55)
        thin = [replace(curve, style=curve.style | {"linewidth": 1.2}) for curve in curves]
        _draw(inset, thin, every, 1.6 * min(curve.maximum for curve in every))
        inset.spines["left"].set_visible(False)
        inset.set_yticks([])


def _name_axes(ax: Axes, name: str, marginal: Marginal) -> None:
    ax.set(xlabel=name, ylabel="probability" if marginal.discrete else "density")
    if marginal.discrete:
        ax.xaxis.set_major_locator(MaxNLocator(8, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
        categories = marginal.categories
        if categories and marginal.is_nominal and len(categories) <= BARS:
            canvas.name_ticks(ax, range(1, len(categories) + 1), map(categories.name, categories.positions))


def _draw(ax: Axes, curves: list[Curve], covered: list[Curve], ceiling: float = np.inf) -> list[Artist]:
    """Draw each as bars or as a line, over the range of the `covered` curves. Gives the legend's handles."""
    low = min((curve.span[0] for curve in covered), default=0.0)
    high = max((curve.span[1] for curve in covered), default=1.0)
    if curves[-1].discrete and high - low < BARS:
        x, width = np.arange(low, high + 1), 0.8 / len(curves)
        return [_bars(ax, curve, x, x + (k + 0.5) * width - 0.4, width) for k, curve in enumerate(curves)]
    if high <= low:
        low, high = low - (abs(low) or 1) / 10, high + (abs(high) or 1) / 10
    top = min(ceiling, 1.06 * max((curve.maximum for curve in covered if curve.width > 0), default=1))
    ax.set(xlim=(low, high), ylim=(0, top))
    return [_line(ax, curve, low, high, top) for curve in curves]


def _line(ax: Axes, curve: Curve, low: float, high: float, top: float) -> Artist:
    style: Style = {"linewidth": 2, **curve.style}
    if curve.width == 0:  # a point mass
        return ax.axvline(curve.span[0], **style)
    own = (max(curve.span[0], low), min(curve.span[1], high)) if curve.width > 0 else (low, high)
    x = np.append(np.linspace(low, high, 201), curve.grid(*own, VALUES if curve.discrete else 201))
    x = np.unique(x.round() if curve.discrete else x)
    y = curve(x)
    if np.isnan(curve.width) and style.get("label") == "prior" and not np.isnan(y).all():
        return ax.plot(x, 0.12 * top * y / np.nanmedian(y), **style)[0]  # improper: only its shape counts
    return ax.plot(x, _capped(y, ax), **style)[0]


def _bars(ax: Axes, curve: Curve, values: Floats, x: Floats, width: float) -> Artist:
    """The probabilities of the `values`, drawn at x, and hatched where a line would be dashed or dotted."""
    hatch = {"-": None, "--": "///"}.get(curve.style.get("linestyle", "-"), "...")
    look = {"color": curve.style["color"], "label": curve.style.get("label"), "hatch": hatch}
    return ax.bar(x, curve(values), width, edgecolor="white", linewidth=0, **look)[0]


def _shade(ax: Axes, curve: Curve, between: tuple[float, float], alpha: float) -> None:
    x = curve.grid(*between, 200)
    x = x.round() if curve.discrete else x
    ax.fill_between(x, _capped(curve(x), ax), color=curve.style["color"], alpha=alpha, linewidth=0)


def _capped(density: Floats, ax: Axes) -> Floats:
    """A pole runs off the top of the panel."""
    return np.minimum(density, 1e3 * ax.get_ylim()[1])


def _rounded(value: float, length: float) -> str:
    """With the digits that matter in an interval of this length."""
    digits = 3 + int(np.log10(max(2 * abs(value) / length, 1))) if np.isfinite(length) else 3
    return signed(float(f"{value:.{digits}g}"), f".{max(digits, 6)}g")
