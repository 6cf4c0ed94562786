"""Which variables are series or curves, what they run along, and which data belongs on them."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from gaussdsl.arrays import Array
from gaussdsl.errors import GaussError
from gaussdsl.language import Define, Graph, Index, Ref
from gaussdsl.language import expressions as ex
from gaussdsl.numeric.blocks.cases import Cases
from gaussdsl.numeric.layout.axes import Axis
from gaussdsl.numeric.problem import Problem
from gaussdsl.numeric.result import Result
from gaussdsl.numeric.sequential import Track
from gaussdsl.present.plots.bands import Band
from gaussdsl.present.plots.estimates import (
    Intervals,
    abscissa,
    intervals,
    location,
    measurements,
    observed_draws,
)

COMPONENTS = 4  # series of one variable that get a panel each
FITTED = 20_000  # rows of a regression whose line is worked out unasked


def index_name(graph: Graph, name: str, axis: int) -> str:
    targets = (t for s in graph.variables[name].statements for t in s.targets if t.name == name)
    subscripts = (s for target in targets for s in target.subscripts[axis : axis + 1])
    return next((s.name for s in subscripts if isinstance(s, Index)), "")


def scale(axis: Axis, index: str) -> tuple[str, Array]:
    """The name and the values of a horizontal axis: those of the data's index column, if it has numbers."""
    if axis.rows and (values := axis.rows.values(axis.positions)) is not None:
        return axis.rows.name, values
    return index, np.arange(axis.positions.start, axis.positions.stop)


def series(result: Result, name: str, level: float, label: str, track: Track | None = None) -> Iterator[Band]:
    """A band along the lag for each of the first few components. With a `track`, the filter's."""
    problem, marginal = result.problem, result.marginal(name)
    time = next((k for k, axis in enumerate(marginal.axes) if axis.lagged), 0)
    along, x = scale(marginal.axes[time], index_name(problem.graph, name, time))
    found = intervals(marginal, level) if track is None else _filtered(track, level)
    data, source = measurements(result, name)
    future = _future(result, name, time)
    others = [axis for k, axis in enumerate(marginal.axes) if k != time]
    count = math.prod(map(len, others))
    for k in range(min(count, COMPONENTS)):
        offsets = np.unravel_index(k, tuple(map(len, others)))
        at = (*offsets[:time], slice(None), *offsets[time:])
        subscripts = [axis.name(axis.positions[offset]) for axis, offset in zip(others, offsets, strict=True)]
        subscripts.insert(time, index_name(problem.graph, name, time) or ":")
        title = f"{name}[{', '.join(subscripts)}]" if others else name
        note = f"the first {COMPONENTS} of {count:,} series" if count > COMPONENTS and not k else ""
        yield Band(
            title, along, x, found[at], label, (x, data[at], source), future, note, name in problem.observed
        )


def _future(result: Result, name: str, time: int) -> int | None:
    """The offset just past the last observation along a variable's lag."""
    problem, layout = result.problem, result.problem.layout
    kin, ends = layout.shapes.kin(layout.shapes.of[name][time]), []
    for observed in problem.observed:
        for k, dim in enumerate(layout.shapes.of[observed]):
            if layout.shapes.kin(dim) is kin:
                seen = np.moveaxis(np.isfinite(problem.evaluator.data(observed)[0]), k, 0)
                last = np.flatnonzero(seen.reshape(len(seen), -1).any(axis=1)).max(initial=-1)
                ends.append(layout.axes(observed)[k].positions.start + int(last) + 1)
    return max(max(ends) - layout.axes(name)[time].positions.start, 0) if ends else None


def _filtered(track: Track, level: float) -> Intervals:
    """Each element at the last step that lists it, which is its own."""
    shape = track.shape[1:]
    arrays = np.full((3, math.prod(shape)), np.nan)
    for array, q in zip(arrays, (0.5, (1 - level) / 2, (1 + level) / 2), strict=True):
        array[track.elements % len(array)] = track.flat(lambda law, q=q: law.quantile(q))  # type: ignore[misc]
    return Intervals(*np.where(np.isfinite(arrays), arrays, np.nan).reshape(3, *shape))


def continuation(result: Result, name: str, level: float) -> Band | None:
    """A forecast such as `ahead[h] ~ N(x[len(y) + h], r)`, drawn after the data of the series that it reads."""
    problem, graph, layout = result.problem, result.problem.graph, result.problem.layout
    pieces, draws = list(problem.pieces(name)), graph.variables[name].draws
    if len(layout.shape(name)) != 1 or len(pieces) != 1 or not draws or name not in graph.leaves:
        return None
    chains = (r for r in draws[0].references if r.name in graph.recursive and len(r.subscripts) == 1)
    chain = next((ref for ref in chains if ex.indices_in(ref)), None)
    if chain is None or name in problem.observed:
        return None
    kin = layout.shapes.kin(layout.shapes.of[chain.name][0])
    observed = (n for n in problem.observed if list(map(layout.shapes.kin, layout.shapes.of[n])) == [kin])
    if (source := next(observed, None)) is None:
        return None
    index = index_name(graph, chain.name, 0)
    along, x = scale(layout.axes(chain.name)[0], index)
    x = x[Cases(pieces[0], problem.evaluator).picks(chain).ravel()]
    data = scale(layout.axes(source)[0], index)[1], problem.evaluator.data(source)[0], "data"
    return Band(name, along, x, intervals(result.marginal(name), level), "", data, 0, predicted=True)


def curve(result: Result, name: str, level: float, label: str) -> Band | None:
    """A variable along the one input that it depends on."""
    if (input := abscissa(result, name)) is None:
        return None
    (along, x), found = input, intervals(result.marginal(name), level)
    data = _regression_data(result, name, along) or (x, *measurements(result, name))
    order = np.flatnonzero(np.isfinite(found.centre))
    order = order[np.argsort(x[order], kind="stable")]
    return Band(name, along, x[order], found[order], label, data, predicted=_is_predicted(result, name))


def _is_predicted(result: Result, name: str) -> bool:
    problem = result.problem
    return bool(problem.observed) and (name in problem.observed or name in problem.graph.leaves)


def _regression_data(result: Result, name: str, along: str) -> tuple[Array, Array, str] | None:
    """The data whose mean is this same function, of another input."""

    def form(node: ex.Expr, input: str) -> ex.Expr:
        if isinstance(node, Index) or (isinstance(node, Ref) and node.name == input):
            return Index(node.span, type(node).__name__)
        return node.map(lambda child: form(child, input))

    own = result.problem.graph.variables[name].statements[0].operands[:1]
    for draw in observed_draws(result):
        observed, mean = draw.targets[0].name, location(draw)
        if (
            own
            and mean
            and (input := abscissa(result, observed))
            and form(mean, input[0]) == form(own[0], along)
        ):
            return input[1], result.problem.evaluator.data(observed)[0], "data"
    return None


def regression(result: Result, level: float, label: str) -> Iterator[Band]:
    """The fitted mean of each observed variable that depends on one input and a few coefficients."""
    problem, graph = result.problem, result.problem.graph
    for draw in observed_draws(result):
        target, mean = draw.targets[0], location(draw)
        if mean is None or len(graph.variables[target.name].statements) > 1 or not draw.indices:
            continue
        parents = graph.depends(mean) - graph.fits.keys()
        indexed = (ref for ref in ex.references(mean) if ref.name in parents and ex.indices_in(ref))
        if not parents or any(indexed) or not parents.isdisjoint(problem.observed):
            continue
        if isinstance(mean, Ref) and mean.name in result.names:
            continue
        if (
            problem.dataset.summary
            or problem.counts[target.name] > FITTED
            or not abscissa(result, target.name)
        ):
            continue
        fitted = Define(draw.span, draw.loops, replace(target, name=f"mean of {target.name}"), mean)
        with suppress(GaussError):
            extended = Result(Problem(Graph([*graph.statements, fitted]), problem.dataset), result)
            if band := curve(extended, fitted.target.name, level, label):
                yield replace(band, name=target.name)
