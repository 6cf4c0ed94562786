"""The picture of a posterior: panels chosen by what each variable is."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from gaussdsl.binding.layout.axes import element
from gaussdsl.errors import GaussError, listed
from gaussdsl.numeric.queries.result import Result
from gaussdsl.numeric.queries.sequential import Steps, Track
from gaussdsl.present.plots import densities, ellipses, forest, functions, series
from gaussdsl.present.plots.bands import Band, field
from gaussdsl.present.plots.canvas import Panel, Picture, arranged
from gaussdsl.present.plots.estimates import FEW, intervals, is_coefficient
from gaussdsl.present.plots.functions import abscissa
from gaussdsl.present.results import comparison

ROOM = 12  # for small panels; a wide one takes the room of two
OVERLAID = 4  # groups whose densities share a panel


def posterior_figure(
    result: Result, names: Sequence[str] = (), steps: Steps | None = None, level: float = 0.95
) -> Picture:
    """The named variables, or all that are reported. With `steps`, as they change from row to row."""
    if not 0 < level < 1:
        raise GaussError(f"the level of an interval must be between 0 and 1, not {level:g}")
    chosen = list(dict.fromkeys([names] if isinstance(names, str) else names))
    for name in chosen:
        if not len(result.marginal(name).elements):
            raise GaussError(f"{name} is observed throughout, so it has no posterior to plot")
    chooser = Chooser(result, level)
    wanted = chosen or [name for name in result.names if len(result.marginal(name).elements)]
    found: list[Panel | Band] = (
        [] if chosen or steps else list(functions.regression(result, level, chooser.label))
    )
    left_out = []
    for name in wanted:
        if sum(1 + isinstance(each, Band) for each in found) >= ROOM * (2 if chosen else 1):
            left_out.append(name)
        else:
            found += chooser.stepwise(steps[name]) if steps and name in steps.tracks else chooser.panels(name)
    if not steps and not left_out:
        found += chooser.pair(wanted, asked=bool(chosen))
    if not found:
        raise GaussError("there is nothing to plot: every variable is observed or fitted")
    bands = _merged([each for each in found if isinstance(each, Band)])
    panels = [Panel(band.draw, wide=True, height=3.0 if len(bands) < 3 else 2.2) for band in bands]
    panels += [each for each in found if isinstance(each, Panel)]
    return arranged(panels, f"not shown: {listed(left_out)}" if left_out else "", across=2 if steps else 3)


def _merged(bands: list[Band]) -> list[Band]:
    """A prediction goes behind the state or the curve that runs through the same data."""
    kept = [band for band in bands if not band.predicted]
    for band in (band for band in bands if band.predicted):
        hosts = (
            k for k, host in enumerate(kept) if not (host.behind or host.predicted) and host.shares_data(band)
        )
        if (k := next(hosts, None)) is None:
            kept.append(band)
        else:
            kept[k] = replace(kept[k], behind=band)
    return kept


@dataclass(frozen=True)
class Chooser:
    result: Result
    level: float

    @property
    def label(self) -> str:
        when = "posterior" if self.result.bound.observed else "prior"
        return f"{when} mean and {densities.percent(self.level)} interval"

    def panels(self, name: str) -> Iterator[Panel | Band]:
        result, level, marginal = self.result, self.level, self.result.marginal(name)
        count, lags = len(marginal.elements), sum(axis.lagged and len(axis) > 1 for axis in marginal.axes)
        long = [len(axis) > FEW for axis in marginal.axes]
        if marginal.categories is not None and count > 1:
            yield Panel(
                partial(forest.chances, marginal=marginal), height=forest.height(min(count, forest.NAMED))
            )
        elif count > 1 and self._is_event(name):
            yield Panel(partial(forest.events, result=result, name=name), height=forest.height(count))
        elif band := series.continuation(result, name, level):
            yield band
        elif math.prod(marginal.shape) == 1 or (count == 1 and self._has_density(name, lags)):
            yield Panel(partial(densities.bayes, result=result, name=name, level=level))
        elif 1 < count <= 3 and not lags and not marginal.axes[1:] and self._is_vector(name):
            draw = partial(densities.bayes, result=result, name=name, level=level)
            yield from (Panel(partial(draw, row=row)) for row in range(count))
        elif long == [True, True] and lags != 1 and count > forest.NAMED:
            yield from self._images(name)
        elif lags:
            yield from series.series(result, name, level, self.label)
        elif band := functions.curve(result, name, level, self.label):
            yield band
        elif self._is_ordered(name):
            yield from series.series(result, name, level, self.label)
        else:
            draw = partial(forest.forest, result=result, name=name, level=level, label=self.label)
            yield Panel(draw, height=forest.height(count))
            if count <= OVERLAID and marginal.axes[0].labels is not None and self._is_parameter(name):
                yield Panel(partial(densities.groups, marginal=marginal))

    def _images(self, name: str) -> Iterator[Panel]:
        marginal = self.result.marginal(name)
        i, j = (series.index_name(self.result.bound.program, name, k) for k in (0, 1))
        draw = partial(field, extent=(marginal.axes[0].positions, marginal.axes[1].positions), indices=(i, j))
        for word, values in (("mean", marginal.mean), ("sd", marginal.sd)):
            yield Panel(partial(draw, name=f"{word} of {name}", values=values), height=4)

    def _has_density(self, name: str, lags: int) -> bool:
        """A lone element is drawn so, unless it is a gap in a band or an entry of a random matrix."""
        bound = self.result.bound
        if name in bound.observed:
            return not (lags or abscissa(bound, name))
        return not any("Wishart" in draw.distribution.name for draw in bound.program.variables[name].draws)

    def _is_event(self, name: str) -> bool:
        """Whether it is a comparison, or a Bernoulli that is no curve along an input."""
        bound, binary = self.result.bound, self.result.marginal(name).family == "Bernoulli"
        return bool(comparison(bound.program, name)) or (binary and not abscissa(bound, name))

    def _is_vector(self, name: str) -> bool:
        """Whether its elements are different quantities, and not one quantity in different groups."""
        program, axes = self.result.bound.program, self.result.marginal(name).axes
        whole = (
            not program.variables[name].axes
            and axes[0].labels is None
            and not abscissa(self.result.bound, name)
        )
        return whole or is_coefficient(program, name)

    def _is_parameter(self, name: str) -> bool:
        return name in self.result.bound.program.random and not self.result.marginal(name).discrete

    def _is_ordered(self, name: str) -> bool:
        """Whether its elements are many and follow from their positions, as in `curve[k] = a + b*k`."""
        program, axes = self.result.bound.program, self.result.marginal(name).axes
        if len(axes) != 1 or axes[0].labels is not None or len(axes[0]) <= 2 * OVERLAID:
            return False
        dated = axes[0].rows and np.asarray(axes[0].rows.values(axes[0].positions[:1])).dtype.kind == "M"
        return bool(dated) or (name in program.derived and bool(program.variables[name].statements[0].loops))

    def stepwise(self, track: Track) -> Iterator[Panel | Band]:
        name, size = track.name, math.prod(track.shape[1:])
        if any(axis.lagged for axis in track.axes):
            label = f"filtered mean and {densities.percent(self.level)} interval"
            yield from series.series(self.result, name, self.level, label, track)
            return
        if (categories := self.result.marginal(name).categories) is not None:
            draw = partial(densities.contest, track=track, categories=categories)
            yield from self.panels(name) if size > 1 else [Panel(draw)]
            return
        elements, marginal = np.flatnonzero(np.bincount(track.elements % size)), self.result.marginal(name)
        if marginal.shape == track.shape[1:] and marginal.data is None:
            elements = np.intersect1d(elements, marginal.elements)
        many, elements = len(elements), elements[: ROOM // 2]
        track, x = series.sampled(track, elements)
        if size == 1:
            yield Panel(partial(densities.updating, track=track), height=3.4)
        if size > 1 or len(x) > densities.STEPS:
            found = intervals(track, self.level)
            for row, offset in enumerate(elements):
                at = np.unravel_index(offset, track.shape[1:])
                note = f"the first {len(elements)} of {many:,}" if many > ROOM // 2 and not row else ""
                title = element(name, track.axes[1:], tuple(map(int, at)))
                band = Band(
                    title, "rows seen", x, found[x, *at], self.label, (x[:0], np.zeros(0), ""), note=note
                )
                yield Panel(partial(band.draw, logarithmic=x[-1] > 1000))

    def pair(self, names: Sequence[str], asked: bool) -> Iterator[Panel]:
        """Ellipses for two numbers that are asked for together, or for the only two Gaussian unknowns."""
        result, program = self.result, self.result.bound.program
        if not (asked or (len(names) <= 2 and all(result.marginal(name).family == "N" for name in names))):
            latent = (name for name in names if name in program.random - program.leaves)
            names = [name for name in latent if name in program.gaussian and name not in program.log_normal]
        marginals = list(map(result.marginal, names))
        two = sum(len(m.elements) for m in marginals) == 2 and not any(m.discrete for m in marginals)
        if two and (found := ellipses.joint(result, names)):
            yield Panel(partial(ellipses.pair, result=result, names=names, posterior=found), height=3.4)
