"""Variables that are functions of one input, such as a fitted line or a Gaussian process."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from gaussdsl.arrays import Floats
from gaussdsl.binding import continuing
from gaussdsl.binding.bound import Bound, bind
from gaussdsl.errors import GaussError
from gaussdsl.language import Graph
from gaussdsl.numeric.queries.result import Result
from gaussdsl.present.plots.bands import Band
from gaussdsl.present.plots.canvas import shortened
from gaussdsl.present.plots.estimates import called, intervals, location, measurements, observed_draws
from gaussdsl.program import Define, Expr, Index, Ref
from gaussdsl.program import expressions as ex

FITTED = 20_000  # rows of a regression whose line is worked out unasked
SPARSE = 300  # rows so few that a curve is also worked out between them
GRID = 100  # points at which it is


def abscissa(bound: Bound, name: str) -> tuple[str, Floats] | None:
    """The one input that a variable is a function of, and its value at each element. It must vary."""
    program, layout = bound.program, bound.layout
    if len(layout.shape(name)) != 1 or layout.axes(name)[0].labels is not None or bound.summary:
        return None
    read: set[str] = set()
    for statement in program.variables[name].statements:
        mean = location(statement) if statement.indices else None
        read.update(ref.name for ref in ex.references(*[mean] if mean else statement.operands))
    index_set = layout.program.index_sets_of(name)[0]
    upstream = read.union(*(program.ancestors(each) for each in read))
    along = {each for each in upstream if layout.program.index_sets_of(each) == [index_set]}
    latent = along if _is_outcome(bound, name) else along | {name}
    if any(program.variables[each].axes for each in latent & program.random):
        return None  # each element has noise of its own
    along -= program.random | program.derived | program.fits.keys()
    match [each for each in along if along.isdisjoint(program.ancestors(each))]:
        case [root] if not (root in layout.columns and layout.columns[root].labels):
            x = np.asarray(bound.evaluator.array(root))[0]
            if layout.axes(root)[0].positions == layout.axes(name)[0].positions and (x != x[:1]).any():
                return root, x
    return None


def _is_outcome(bound: Bound, name: str) -> bool:
    return name in bound.observed or name in bound.program.leaves


def curve(result: Result, name: str, level: float, label: str) -> Band | None:
    """A variable along its input, with the data that it runs through."""
    if (input := abscissa(result.bound, name)) is None:
        return None
    (along, x), outcome = input, _is_outcome(result.bound, name)
    if not outcome and len(x) <= SPARSE and along in result.bound.layout.columns:
        with suppress(GaussError):  # straight lines between the rows would hide how a band swells in a gap
            finer = continuing.forecast(result.bound, {along: np.linspace(x.min(), x.max(), GRID)})
            if input := abscissa(finer, name):
                result, x = Result(finer, result), input[1]
    found = intervals(result.marginal(name), level)
    if (data := _regression_data(result, name, along)) is None:
        values = measurements(result, name)
        data = x, values, called(result, values)
    order = np.flatnonzero(np.isfinite(found.centre))
    order = order[np.argsort(x[order], kind="stable")]
    predicted = outcome and bool(result.bound.observed)
    label = f"prediction ({shortened(name)})" if predicted else label
    return Band(name, along, x[order], found[order], label, data, predicted=predicted)


def _regression_data(result: Result, name: str, along: str) -> tuple[Floats, Floats, str] | None:
    """The data whose mean is this same function, perhaps of another input."""

    def form(node: Expr, input: str) -> Expr:
        if isinstance(node, Index) or (isinstance(node, Ref) and node.name == input):
            return Index(node.span, type(node).__name__)
        return node.map(lambda child: form(child, input))

    bound = result.bound
    own = [form(node, along) for node in bound.program.variables[name].statements[0].operands[:1]]
    for draw in observed_draws(result):
        observed, mean = draw.targets[0].name, location(draw)
        if mean and (input := abscissa(bound, observed)) and [form(mean, input[0])] == own:
            return input[1], bound.evaluator.data(observed)[0], "data"
    return None


def regression(result: Result, level: float, label: str) -> Iterator[Band]:
    """The fitted mean of each observed variable that depends on one input, if no variable stands for it."""
    bound, program = result.bound, result.bound.program
    for draw in observed_draws(result):
        target, mean = draw.targets[0], location(draw)
        if mean is None or program.variables[target.name].statements[1:] or not draw.indices:
            continue
        if isinstance(mean, Ref) and mean.name in result.names:
            continue
        if bound.counts[target.name] <= FITTED and program.depends(mean) and abscissa(bound, target.name):
            fitted = Define(draw.span, draw.loops, replace(target, name=f"mean of {target.name}"), mean)
            with suppress(GaussError):
                extended = Result(
                    bind(Graph([*program.statements, fitted], program.source), bound.dataset), result
                )
                if band := curve(extended, fitted.target.name, level, label):
                    yield replace(band, name=target.name)
