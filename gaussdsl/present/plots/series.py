"""Which variables are series or curves, what they run along, and which data belongs on them."""

import math
from collections.abc import Iterator
from dataclasses import replace
from operator import methodcaller
from typing import Any

import numpy as np

from gaussdsl.arrays import Array, Ints
from gaussdsl.binding.layout.axes import Axis
from gaussdsl.families import ClosedForm
from gaussdsl.numeric.blocks.cases import Cases
from gaussdsl.numeric.marginals.marginal import Marginal
from gaussdsl.numeric.marginals.segments import Segment, picked
from gaussdsl.numeric.queries.result import Result
from gaussdsl.numeric.queries.sequential import Track
from gaussdsl.present.plots.bands import Band
from gaussdsl.present.plots.canvas import shortened
from gaussdsl.present.plots.estimates import (
    FEW,
    Intervals,
    called,
    intervals,
    measurements,
    sole_draw,
)
from gaussdsl.program import Index, Program
from gaussdsl.program import expressions as ex

STEPS = 300  # of sequential updating that are drawn evenly spaced, with as many again crowded at the start


def index_name(program: Program, name: str, axis: int) -> str:
    targets = (t for s in program.variables[name].statements for t in s.targets if t.name == name)
    subscripts = (s for target in targets for s in target.subscripts[axis : axis + 1])
    return next((s.name for s in subscripts if isinstance(s, Index)), "")


def scale(axis: Axis, index: str) -> tuple[str, Array]:
    """The name and the values of a horizontal axis: those of the data's index column, if it has numbers."""
    if axis.rows and (values := axis.rows.values(axis.positions)) is not None:
        return axis.rows.name, values
    return index, np.arange(axis.positions.start, axis.positions.stop)


def series(result: Result, name: str, level: float, label: str, track: Track | None = None) -> Iterator[Band]:
    """A band along the lag for each of the first few components. With a `track`, the filter's."""
    bound, marginal = result.bound, result.marginal(name)
    time = next((k for k, axis in enumerate(marginal.axes) if axis.lagged), 0)
    along, x = scale(marginal.axes[time], index_name(bound.program, name, time))
    found = intervals(marginal, level) if track is None else _filtered(track, marginal, level)
    data = measurements(result, name)
    future, predicted = _future(result, name, time), name in bound.observed
    if (
        track is not None and future is not None and future < len(x)
    ):  # past the data, the filter is the posterior
        ahead, later = intervals(marginal, level), (*[slice(None)] * time, slice(future, None))
        for key, values in vars(found).items():
            values[later] = getattr(ahead, key)[later]
    if predicted:
        label = f"{'forecast' if bound.dataset.forecast else 'prediction'} ({shortened(name)})"
    others = [axis for k, axis in enumerate(marginal.axes) if k != time]
    unknown = np.zeros(marginal.shape, bool)
    unknown.flat[marginal.elements] = True
    count = len(components := np.flatnonzero(unknown.any(axis=time)))
    for k, component in enumerate(components[:FEW]):
        offsets = np.unravel_index(component, tuple(map(len, others)))
        at: tuple[Any, ...] = (*offsets[:time], slice(None), *offsets[time:])
        subscripts = [axis.name(axis.positions[offset]) for axis, offset in zip(others, offsets, strict=True)]
        subscripts.insert(time, index_name(bound.program, name, time) or ":")
        title = f"{name}[{', '.join(subscripts)}]" if others else name
        note = f"the first {FEW} of {count:,} series" if count > FEW and not k else ""
        yield Band(
            title,
            along,
            x,
            found[at],
            label,
            (x, data[at], called(result, data[at])),
            future,
            note,
            predicted,
        )


def _future(result: Result, name: str, time: int) -> int | None:
    """The offset just past the last observation along a variable's lag."""
    bound, layout = result.bound, result.bound.layout
    index_set, ends = layout.program.index_sets_of(name)[time], []
    for observed in bound.observed:
        for k, dim in enumerate(layout.program.shapes[observed]):
            if layout.program.index_set(dim) is index_set:
                seen = np.moveaxis(np.isfinite(bound.evaluator.data(observed)[0]), k, 0)
                last = np.flatnonzero(seen.reshape(len(seen), -1).any(axis=1)).max(initial=-1)
                ends.append(layout.axes(observed)[k].positions.start + int(last) + 1)
    return max(max(ends) - layout.axes(name)[time].positions.start, 0) if ends else None


def _filtered(track: Track, marginal: Marginal, level: float) -> Intervals:
    """Each element at its own step, on the axes of a marginal that may have been extended to predict."""
    shape = track.shape[1:]
    arrays, placed = np.full((3, math.prod(shape)), np.nan), np.full((3, *marginal.shape), np.nan)
    for array, q in zip(arrays, (0.5, (1 - level) / 2, (1 + level) / 2), strict=True):
        array[track.elements % len(array)] = track.flat(methodcaller("quantile", q))
    offsets = (
        np.arange(len(own)) if own.labels is None else whole.find(own.labels) - 1
        for own, whole in zip(track.axes[1:], marginal.axes, strict=True)
    )
    placed[np.ix_(np.arange(3), *offsets)] = np.where(np.isfinite(arrays), arrays, np.nan).reshape(3, *shape)
    return Intervals(*placed)


def sampled(track: Track, offsets: Ints) -> tuple[Track, Ints]:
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


def continuation(result: Result, name: str, level: float) -> Band | None:
    """A forecast such as `ahead[h] ~ N(x[len(y) + h], r)`, drawn after the data of its series."""
    bound, program, layout = result.bound, result.bound.program, result.bound.layout
    piece = sole_draw(bound, name)
    if piece is None or len(layout.shape(name)) != 1 or name not in program.leaves:
        return None
    draw = piece.statement
    chains = (r for r in draw.references if r.name in program.recursive and ex.indices_in(*r.subscripts[:1]))
    chain = next(chains, None)
    if chain is None or name in bound.observed:
        return None
    index_set = layout.program.index_sets_of(chain.name)[0]
    observed = (n for n in bound.observed if layout.program.index_sets_of(n) == [index_set])
    sources = [n for n in observed if program.parents(n) | {n} >= program.depends(*draw.operands[:1])]
    if len(sources) != 1:
        return None
    source, index = sources[0], index_name(program, chain.name, 0)
    along, x = scale(layout.axes(chain.name)[0], index)
    x = x[Cases(piece, bound.evaluator).picks(replace(chain, subscripts=chain.subscripts[:1])).ravel()]
    data = scale(layout.axes(source)[0], index)[1], bound.evaluator.data(source)[0], "data"
    found = intervals(result.marginal(name), level)
    return Band(source, along, x, found, f"forecast ({shortened(name)})", data, predicted=True)
