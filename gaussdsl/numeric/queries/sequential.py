"""Sequential updating: the prior, and then the posterior after each row. For a chain this is the filter.

A block gives all the steps at once if it has a running form. The rest is solved afresh after each row.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gaussdsl import limits
from gaussdsl.arrays import Ints
from gaussdsl.binding.bound import Bound
from gaussdsl.binding.layout.axes import Axis
from gaussdsl.errors import DataError, UnsolvableError, worded
from gaussdsl.numeric.blocks.solved import Schedule, Tracked
from gaussdsl.numeric.marginals.marginal import Marginal, among
from gaussdsl.numeric.marginals.segments import Segment
from gaussdsl.numeric.queries.result import Result
from gaussdsl.progress import progress


class Track(Marginal):
    """A variable step by step: a marginal whose first axis is the step. A chain lists x[k] at step k.

    An element is absent, or NaN, while its posterior is improper.
    """

    @cached_property
    def step(self) -> Ints:
        """Of each of the `elements`; it never falls."""
        return self.elements // math.prod(self.shape[1:])

    def index(self, rows: slice | Ints = slice(None)) -> list[str]:
        return [text.partition(",")[2] for text in super().index(rows)]


@dataclass(frozen=True)
class Sequential:
    rows: int  # the steps are 0..rows
    tracks: dict[str, Track]
    axis: Axis | None  # of the rows, which may have names

    def __getitem__(self, name: str) -> Track:
        return self.tracks[name]


def steps(result: Result) -> Sequential:
    bound, summary = result.bound, result.bound.summary
    if summary and summary.fresh:
        cause = "these rows were summarised as they were read, so they cannot be taken one by one"
        raise DataError(cause, fix=f"give up to a million rows at a time{worded('', ', or a data frame')}")
    absorbed = summary.strata + len(summary.kept) if summary else 0
    axes = [bound.layout.axes(name)[0] for name in _with_rows(bound)]
    axis = max(axes, key=lambda axis: axis.positions.stop, default=None)
    rows = int(bool(bound.observed)) if axis is None else axis.positions.stop - 1 - absorbed
    tracked = {name: _tracked(bound, name, rows) for name in result.names if name not in bound.observed}
    schedule = Schedule(rows, absorbed, tracked)
    segments = [result.relabelled(segment) for part in result.parts for segment in part.running(schedule)]
    done = {segment.name for segment in segments}
    if rest := [name for name in tracked if name not in done]:
        segments += _solved_afresh(result, schedule, rest)
    tracks = {}
    for name in tracked:
        own = [segment for segment in segments if segment.name == name]
        track_axes = (Axis(range(rows + 1)), *bound.layout.axes(name))
        tracks[name] = Track(name, track_axes, own, None, result.marginal(name).categories)
    return Sequential(rows, tracks, None if summary else axis)


def _with_rows(bound: Bound) -> list[str]:
    return [name for name in bound.observed if bound.program.variables[name].axes]


def _tracked(bound: Bound, name: str, rows: int) -> Tracked:
    """Every element at every step; but of a chain along the rows, x[k] at step k and its start at step 0."""
    program, layout, shape = bound.program, bound.layout, bound.layout.shape(name)
    size, undefined = math.prod(shape), layout.undefined(name)
    offsets = np.arange(size) if undefined is None else np.flatnonzero(~undefined)
    row_sets = {program.index_sets_of(observed)[0] for observed in _with_rows(bound)}
    for k, (index_set, axis) in enumerate(zip(program.index_sets_of(name), layout.axes(name), strict=True)):
        if axis.lagged and index_set in row_sets:
            time = np.unravel_index(offsets, shape)[k] + axis.positions.start
            initial, later = time <= max(axis.positions.start, 0), (time > 0) & (time <= rows)
            step = np.append(np.zeros(initial.sum(), int), time[later])
            order = np.argsort(step, kind="stable")
            return Tracked(step[order], np.append(offsets[initial], offsets[later])[order], size)
    limits.require((rows + 1) * len(offsets), limits.ELEMENTS // 10, f"values of {name} over all the steps")
    return Tracked(np.arange(rows + 1).repeat(len(offsets)), np.tile(offsets, rows + 1), size)


def _solved_afresh(result: Result, schedule: Schedule, names: list[str]) -> Iterator[Segment]:
    """The model is solved on the rows up to each step, at the fitted values that all the rows give."""
    fix = "infer only variables that have a closed form, or give the rows in batches"
    limits.require(schedule.rows, limits.RERUNS, f"rows to follow {names[0]} through one by one", fix=fix)
    with progress("updating", schedule.rows + 1) as advance:
        for step in range(schedule.rows + 1):
            advance(1)
            try:
                so_far = Result(result.bound.upto(step + schedule.absorbed), result)
                segments = [segment for name in names for segment in so_far.marginal(name).segments]
            except UnsolvableError:  # the posterior is not yet proper
                continue
            for segment in segments:
                tracked = schedule.tracked[segment.name]
                wanted = among(segment, tracked.offsets[tracked.steps == step])
                assert wanted.elements is not None
                yield replace(wanted, elements=step * tracked.size + wanted.elements)
