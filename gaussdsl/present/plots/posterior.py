"""The picture of a posterior: panels chosen by what each variable is."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np

from gaussdsl.arrays import Ints
from gaussdsl.binding.layout.axes import element
from gaussdsl.errors import GaussError, listed
from gaussdsl.families import ClosedForm
from gaussdsl.families.continuous import NORMAL
from gaussdsl.families.discrete import BERNOULLI
from gaussdsl.numeric.marginals.marginal import require_level
from gaussdsl.numeric.marginals.segments import Segment, picked
from gaussdsl.numeric.queries.result import Result
from gaussdsl.numeric.queries.sequential import Sequential, Track
from gaussdsl.present.plots import bands, densities, ellipses, forest, functions, states
from gaussdsl.present.plots.bands import Band
from gaussdsl.present.plots.canvas import Panel, Picture, arrange
from gaussdsl.present.plots.estimates import interval_label, intervals
from gaussdsl.present.plots.functions import covariate
from gaussdsl.program import structure
from gaussdsl.program.display import event_text

ROOM = 12  # for small panels; a band takes the room of two
SHORT = 3  # elements of a vector that get a density each
OVERLAID = 4  # groups whose densities share a panel
FOLLOWED = 6  # elements of an array that are followed row by row
STEPS = 300  # of sequential updating that are drawn evenly spaced, with as many again crowded at the start
LINEAR_ROWS = 1_000  # past which the rows seen are on a log scale


def posterior_figure(
    result: Result, names: Sequence[str] = (), steps: Sequential | None = None, level: float = 0.95
) -> Picture:
    """The named variables, or all that are reported. With `steps`, as they change from row to row."""
    require_level(level)
    chosen = list(dict.fromkeys(names))
    wanted = [name for name in chosen or result.names if len(result.marginal(name).elements)]
    slices = [] if steps else list(_slices(result, chosen, wanted, level))
    if not slices and (observed := [name for name in chosen if name not in wanted]):
        raise GaussError(f"{observed[0]} is observed throughout, so it has no posterior to plot")
    found: list[Panel | Band] = [] if chosen or steps else list(functions.regression_lines(result, level))
    left_out, changes = [], {} if steps else _change_points(result, wanted)
    for series, own in changes.items():
        found.append(Panel(partial(states.change_points, result=result, series=series, names=own), wide=True))
    hosted = set[str | None](chain(*changes.values()))  # the names that are drawn in another's panel
    hosted.update(states.predicted_above(result, name) for name in wanted if not steps)
    for name in (name for name in wanted if name not in hosted):
        if sum(2 if isinstance(each, Band) else 1 for each in found) >= (2 * ROOM if chosen else ROOM):
            left_out.append(name)
        elif steps and name in steps.tracks:
            found += _sequential(result, steps[name], level)
        else:
            found += _panels(result, name, level)
    if not steps and not left_out:
        found += slices or _pair(result, wanted, asked=bool(chosen))
    if not found:
        raise GaussError("there is nothing to plot: every variable is observed or fitted")
    wide = _overlaid([each for each in found if isinstance(each, Band)])
    panels = [Panel(band.draw, wide=True, height=3.0 if len(wide) < 3 else 2.2) for band in wide]
    panels += [each for each in found if isinstance(each, Panel)]
    return arrange(panels, f"not shown: {listed(left_out)}" if left_out else "", across=2 if steps else 3)


def _change_points(result: Result, names: Sequence[str]) -> dict[states.Series, list[str]]:
    """Those of one series share its panel."""
    found: dict[states.Series, list[str]] = {}
    for name in names:
        if series := states.changed_series(result, name):
            found.setdefault(series, []).append(name)
    return found


def _overlaid(found: list[Band]) -> list[Band]:
    """A predictive band goes behind the state or the function that runs through the same data."""
    kept = [band for band in found if not band.predictive]
    for band in (band for band in found if band.predictive):
        k = next((k for k, host in enumerate(kept) if host.can_host(band)), None)
        if k is None:
            kept.append(band)
        else:
            kept[k] = replace(kept[k], behind=band)
    return kept


def _panels(result: Result, name: str, level: float) -> Iterator[Panel | Band]:
    """The first kind of picture that suits a variable."""
    marginal, program = result.marginal(name), result.bound.program
    count, lags = len(marginal.elements), sum(axis.lagged and len(axis) > 1 for axis in marginal.axes)
    is_field = len(marginal.shape) == 2 and min(marginal.shape) > bands.COMPONENTS and lags != 1
    if states.is_chain(marginal):
        yield from states.chain(result, name, level)
    elif marginal.has_classes and count > forest.NAMED and (observed := states.measured(result, name)):
        yield Panel(partial(states.memberships, result=result, name=name, observed=observed))
    elif marginal.is_nominal and count == 1 and len(marginal.categories or ()) > forest.NAMED:
        yield Panel(partial(forest.leading_categories, marginal=marginal))
    elif marginal.is_nominal and count > 1:
        height = forest.height(min(count, forest.NAMED))
        yield Panel(partial(forest.category_map, marginal=marginal), height=height)
    elif count > 1 and _is_event(result, name):
        yield Panel(partial(forest.events, result=result, name=name), height=forest.height(count))
    elif band := bands.written_forecast(result, name, level):
        yield band
    elif _has_triplots(result, name, lags):
        for row in range(count):
            yield Panel(partial(densities.triplot, result=result, name=name, level=level, row=row))
    elif is_field and count > forest.NAMED:
        draw = partial(forest.heat_map, result=result, name=name)
        for summary, values in (("mean", marginal.mean), ("sd", marginal.sd)):
            yield Panel(partial(draw, values=np.asarray(values), summary=summary), height=4)
    elif not lags and (band := functions.function(result, name, level)):
        yield band
    elif lags or _is_ordered(result, name):
        yield from bands.series(result, name, level)
    else:
        draw = partial(forest.forest, result=result, name=name, level=level)
        yield Panel(draw, height=forest.height(count))
        few_groups = count <= OVERLAID and marginal.axes[0].labels is not None
        if few_groups and name in program.random and not marginal.discrete:
            yield Panel(partial(densities.groups, marginal=marginal))


def _is_event(result: Result, name: str) -> bool:
    """Whether it is a comparison, or a Bernoulli that is no function of a covariate."""
    bound, binary = result.bound, result.marginal(name).distribution is BERNOULLI
    return bool(event_text(bound.program, name)) or (binary and not covariate(bound, name))


def _has_triplots(result: Result, name: str, lags: int) -> bool:
    """Whether each unknown element gets its own panel of densities.

    A lone element does, unless it is a missing value in a band or an entry of a random matrix. So do those
    of a short vector, if they are different quantities and not one quantity in different groups.
    """
    bound, marginal, variable = result.bound, result.marginal(name), result.bound.program.variables[name]
    if math.prod(marginal.shape) == 1 or marginal.is_nominal:
        return True
    if len(marginal.elements) == 1 and name in bound.observed:
        return not (lags or covariate(bound, name))
    if len(marginal.elements) == 1:
        return all(draw.distribution.rank < 2 for draw in variable.draws)
    if len(marginal.elements) > SHORT or lags or len(marginal.axes) > 1:
        return False
    drawn_whole = not variable.axes and marginal.axes[0].labels is None and not covariate(bound, name)
    return drawn_whole or structure.is_coefficient(bound.program, name)


def _is_ordered(result: Result, name: str) -> bool:
    """Whether its elements are many, and are dated or follow from their positions, as in `f[k] = a + b*k`."""
    program, axes = result.bound.program, result.marginal(name).axes
    if len(axes) != 1 or axes[0].labels is not None or len(axes[0]) <= 2 * OVERLAID:
        return False
    dated = axes[0].rows and np.asarray(axes[0].rows.values(axes[0].positions[:1])).dtype.kind == "M"
    return bool(dated) or (name in program.derived and bool(program.variables[name].statements[0].loops))


def _pair(result: Result, names: Sequence[str], asked: bool) -> Iterator[Panel]:
    """Ellipses for two numbers that are asked for together, or for the only two Gaussian unknowns."""
    program = result.bound.program
    all_normal = len(names) <= 2 and all(result.marginal(name).distribution is NORMAL for name in names)
    if not (asked or all_normal):
        latent = (program.random & program.gaussian) - program.leaves - program.log_normal
        names = [name for name in names if name in latent]
    marginals = list(map(result.marginal, names))
    two = sum(len(m.elements) for m in marginals) == 2 and not any(m.discrete for m in marginals)
    if two and (found := ellipses.joint(result, names)):
        yield Panel(partial(ellipses.pair, result=result, names=names, posterior=found), height=3.4)


def _slices(result: Result, chosen: list[str], wanted: list[str], level: float) -> Iterator[Panel]:
    """The slice through a normal pair of which one is observed: two that are named, or drawn together."""
    variables = result.bound.program.variables
    for names in [chosen] if len(chosen) == 2 else [variables[name].partners for name in wanted]:
        if found := ellipses.sliced(result, names):
            yield Panel(partial(found.draw, level=level), height=3.6)


def _sequential(result: Result, track: Track, level: float) -> Iterator[Panel | Band]:
    """A variable row by row: the filter of a chain, the probabilities of categories, or intervals."""
    lags, is_finite = [axis for axis in track.axes if axis.lagged], track.is_nominal or track.has_classes
    if len(lags) == 1 and len(lags[0]) > 1 and track.has_classes:
        yield from states.chain(result, track.name, level, track)
    elif lags and not track.is_nominal:
        yield from bands.series(result, track.name, level, track)
    elif not is_finite:
        yield from _running(result, track, level)
    elif math.prod(track.shape[1:]) > 1:
        yield from _panels(result, track.name, level)
    else:
        yield Panel(partial(densities.category_paths, track=track))


def _running(result: Result, track: Track, level: float) -> Iterator[Panel]:
    """A scalar's density as the rows arrive, and each element's interval against the number of rows seen."""
    marginal, shape = result.marginal(track.name), track.shape[1:]
    size = math.prod(shape)
    offsets = np.flatnonzero(np.bincount(track.elements % size))
    if marginal.shape == shape and marginal.data is None:
        offsets = np.intersect1d(offsets, marginal.elements)
    note = f"the first {FOLLOWED} of {len(offsets):,}" if len(offsets) > FOLLOWED else ""
    track, x = _subsampled(track, offsets[:FOLLOWED])
    if size == 1:
        yield Panel(partial(densities.updating, bound=result.bound, track=track), height=3.4)
    if size > 1 or len(x) > densities.STEPS:
        found, label = intervals(track, level), interval_label(result, level)
        for offset in offsets[:FOLLOWED]:
            at = tuple(map(int, np.unravel_index(offset, shape)))
            title = element(track.name, track.axes[1:], at)
            band = Band(title, "rows seen", x, found[x, *at], label, note=note, log_x=x[-1] > LINEAR_ROWS)
            yield Panel(band.draw)
            note = ""


def _subsampled(track: Track, offsets: Ints) -> tuple[Track, Ints]:
    """Some of a variable's elements, at no more steps than a picture can show, and those steps."""
    last, size = track.shape[0] - 1, math.prod(track.shape[1:])
    steps = np.append(np.linspace(0, last, STEPS), np.geomspace(1, max(last, 1), STEPS).clip(0, last))
    steps, segments = np.unique(steps.round().astype(int)), []
    for segment in track.segments:
        assert segment.elements is not None
        first = segment.elements.reshape(len(segment.elements), -1)[:, 0]
        kept = np.isin(first // size, steps) & np.isin(first % size, offsets)
        if type(segment.law) is ClosedForm and segment.law.shape:
            segments.append(Segment(segment.name, segment.elements[kept], picked(segment.law, kept)))
        elif kept.any():
            segments.append(segment)
    return Track(track.name, track.axes, segments), steps
