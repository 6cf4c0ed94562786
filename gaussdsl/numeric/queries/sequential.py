"""The prior, and then the posterior after each row. For a chain this is the filter."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gaussdsl import limits
from gaussdsl.arrays import Floats, Ints
from gaussdsl.binding.bound import Bound
from gaussdsl.binding.layout.axes import Axis, Piece
from gaussdsl.errors import DataError, UnsolvableError, worded
from gaussdsl.families import NUMPY, ClosedForm
from gaussdsl.numeric.blocks.conjugate import ConjugatePosterior
from gaussdsl.numeric.blocks.gaussian import GaussianPosterior, marginal_law
from gaussdsl.numeric.blocks.solved import BlockPosterior
from gaussdsl.numeric.blocks.tallies import accumulate, combined
from gaussdsl.numeric.engine import filtered
from gaussdsl.numeric.marginals.marginal import Marginal, among
from gaussdsl.numeric.marginals.segments import Segment, law_of, picked
from gaussdsl.numeric.queries.result import Result
from gaussdsl.progress import progress

Watched = dict[str, tuple[Ints, Ints]]  # the step and the flat offset of each element that is listed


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
class Steps:
    rows: int  # the steps are 0..rows
    tracks: dict[str, Track]
    axis: Axis | None  # of the rows, which may have names

    def __getitem__(self, name: str) -> Track:
        return self.tracks[name]


def steps(result: Result) -> Steps:
    bound, program = result.bound, result.bound.program
    if bound.summary and bound.summary.fresh:
        cause = "these rows were summarised as they were read, so they cannot be taken one by one"
        raise DataError(cause, fix=f"give up to a million rows at a time{worded('', ', or a data frame')}")
    axes = [bound.layout.axes(name)[0] for name in bound.observed if program.variables[name].axes]
    axis = max(axes, key=lambda axis: axis.positions.stop, default=None)
    rows = axis.positions.stop - 1 - _absorbed(bound) if axis is not None else int(bool(bound.observed))
    names = [name for name in result.names if name not in bound.observed]
    watched = {name: _watched(bound, name, rows) for name in names}
    segments = [segment for segment in _at_once(result, watched, rows) if segment.name in watched]
    done = {segment.name for segment in segments}
    if rest := {name: at for name, at in watched.items() if name not in done}:
        segments += _one_by_one(result, rest, rows)
    first, tracks = Axis(range(rows + 1)), {}
    for name in names:
        own, categories = [s for s in segments if s.name == name], result.marginal(name).categories
        tracks[name] = Track(name, (first, *bound.layout.axes(name)), own, None, categories)
    return Steps(rows, tracks, None if bound.summary else axis)


def _watched(bound: Bound, name: str, rows: int) -> tuple[Ints, Ints]:
    layout, shape = bound.layout, bound.layout.shape(name)
    indexed = [each for each in bound.observed if bound.program.variables[each].axes]
    index_sets = {layout.program.index_sets_of(each)[0] for each in indexed}
    offsets, holes = np.arange(math.prod(shape)), layout.undefined(name)
    offsets = offsets if holes is None else offsets[~holes.ravel()]
    for k, (dim, axis) in enumerate(zip(layout.program.shapes[name], layout.axes(name), strict=True)):
        if axis.lagged and layout.program.index_set(dim) in index_sets:
            step = np.unravel_index(offsets, shape)[k] + axis.positions.start
            first = step <= max(axis.positions.start, 0)
            later = (step > 0) & (step <= rows)
            offsets = np.append(offsets[first], offsets[later])
            step = np.append(np.zeros(first.sum(), int), step[later])
            order = np.argsort(step, kind="stable")
            return step[order], offsets[order]
    limits.require((rows + 1) * len(offsets), limits.ELEMENTS // 10, f"values of {name} over all the steps")
    return np.arange(rows + 1).repeat(len(offsets)), np.tile(offsets, rows + 1)


def _absorbed(bound: Bound) -> int:
    """The rows that stand for a saved summary, which is where the steps start from."""
    return bound.summary.keys + len(bound.summary.kept) if bound.summary else 0


def _arrival(bound: Bound, piece: Piece, count: int) -> Ints:
    """The step at which each of a piece's rows is observed."""
    positions = np.arange(piece.box[0].start, piece.box[0].stop).clip(1) if piece.box else np.ones(1, int)
    return (positions - _absorbed(bound)).clip(0).repeat(count // len(positions))


def _at_once(result: Result, watched: Watched, rows: int) -> Iterator[Segment]:
    """Running totals for conjugate parents, and one pass of the filter for Gaussian graphs."""
    for part in result.parts:
        for solved in [] if part.part.integrated else next(part.conditionals()).solved:
            normal = solved.at_unit if isinstance(solved, ConjugatePosterior) else solved.normal
            if normal is None or _suits_filter(solved, normal, watched, rows):
                yield from _followed(result.bound, solved, normal, watched, rows)


def _suits_filter(solved: BlockPosterior, normal: GaussianPosterior, watched: Watched, rows: int) -> bool:
    system = normal.system
    if normal.equations.unlisted or system.block.constraints:
        return False
    if isinstance(solved, ConjugatePosterior) and solved.block.own:
        return False
    if system.step is None or rows > limits.RERUNS:
        return True
    each = sum(len(watched[name][0]) for name in system.cols if name in watched) / (rows + 1)
    return not 2 * each > system.size > 500  # else the filter would walk the chain for every element


def _followed(
    bound: Bound, solved: BlockPosterior, normal: GaussianPosterior | None, watched: Watched, rows: int
) -> Iterator[Segment]:
    """One block's watched elements at every step."""
    wanted = [name for name in normal.system.cols if name in watched] if normal else []
    found = _filter(normal, wanted, watched, rows) if normal else ()
    student = None
    if isinstance(solved, ConjugatePosterior):
        block, law = solved.block, _running(solved, found[2:], rows)
        if normal and block.conjugacy.student:
            student = block.conjugacy.student(NUMPY, law.params)
        if block.name in watched:
            side, (step, offsets) = math.prod(block.own), watched[block.name]
            elements = _flat(bound, block.name, step, offsets).reshape(-1, *block.own)
            yield Segment(block.name, elements, picked(law, step[::side], offsets[::side] // side))
    start = 0
    for name in wanted:
        assert normal
        step, offsets = watched[name]
        cols = normal.system.cols[name].ravel()[offsets]
        mean, var = (array[None, start : start + len(step)] for array in found[:2])
        spread = student and tuple(array[step, normal.group[cols]][None] for array in student)
        var = np.where(np.isnan(mean), np.nan, var)
        law = marginal_law(mean, var, spread, name in bound.program.log_normal)
        yield Segment(name, _flat(bound, name, step, offsets), picked(law, 0))
        start += len(step)


def _flat(bound: Bound, name: str, step: Ints, offsets: Ints) -> Ints:
    return step * math.prod(bound.layout.shape(name)) + offsets


def _filter(
    normal: GaussianPosterior, names: Sequence[str], watched: Watched, rows: int
) -> tuple[Floats, ...]:
    system, equations = normal.system, normal.equations.rows
    arrival = []
    for piece, each in zip(system.pieces, equations, strict=True):
        observed = any(target.name in system.bound.observed for target in piece.statement.targets)
        arrival.append(_arrival(system.bound, piece, each.count) if observed else None)
    none = np.zeros(0, int)
    step = np.concatenate([none, *(watched[name][0] for name in names)])
    cols = np.concatenate([none, *(system.cols[name].ravel()[watched[name][1]] for name in names)])
    return filtered(system.size, system.step, normal.dof.shape[1], equations, arrival, rows, step, cols)


def _running(solved: ConjugatePosterior, squares: Sequence[Floats], rows: int) -> ClosedForm:
    """The parent's posterior, with a world for each step."""
    block, conjugacy, parts = solved.block, solved.block.conjugacy, []
    for counted in solved.tallies:
        arrival = _arrival(block.bound, counted.cases.piece, counted.cases.count)
        bins = arrival * block.count + counted.parent
        totals = accumulate(counted, bins, (rows + 1) * block.count, block.own)
        running = [np.add if how == "sum" else np.maximum for how in conjugacy.combine]
        stepped = (total.reshape(rows + 1, block.count, *total.shape[2:]) for total in totals)
        parts.append([op.accumulate(total) for op, total in zip(running, stepped, strict=False)])
    if squares and conjugacy.from_squares:
        parts.append(conjugacy.from_squares(NUMPY, squares[1], squares[0]))
    prior, totals = block.prior(solved.evaluator)[0], combined(conjugacy, parts, block.own)
    family, params = conjugacy.update(NUMPY, prior, totals)
    return law_of(family, params, block.count, rows + 1)


def _one_by_one(result: Result, watched: Watched, rows: int) -> Iterator[Segment]:
    """What has no running form is solved afresh after each row."""
    fix = "infer only variables that have a closed form, or give the rows in batches"
    limits.require(rows, limits.RERUNS, f"rows to follow {next(iter(watched))} through one by one", fix=fix)
    with progress("updating", rows + 1) as advance:
        for k in range(rows + 1):
            advance(1)
            try:
                then = Result(result.bound.upto(k + _absorbed(result.bound)), result)
                marginals = {name: then.marginal(name) for name in watched}
            except UnsolvableError:
                continue
            for name, (step, offsets) in watched.items():
                for segment in marginals[name].segments:
                    listed = among(segment, offsets[step == k])
                    assert listed.elements is not None
                    yield replace(listed, elements=_flat(result.bound, name, np.array(k), listed.elements))
