"""Independent joint draws from a posterior: from each solved part, and then by ancestral sampling."""

import math
from collections.abc import Callable, Iterator, Sequence, Set
from functools import partial

import numpy as np

from gaussdsl import limits
from gaussdsl.arrays import Array, Floats
from gaussdsl.binding.bound import Bound
from gaussdsl.binding.evaluation import affine
from gaussdsl.binding.evaluation.affine import Value
from gaussdsl.binding.evaluation.expression import Evaluation
from gaussdsl.binding.evaluation.scope import Scope
from gaussdsl.binding.layout.axes import Piece
from gaussdsl.errors import UnsolvableError
from gaussdsl.families.law import LOGGED, CannotDraw, rounded
from gaussdsl.numeric.blocks.cases import Cases
from gaussdsl.numeric.blocks.solved import Drawn
from gaussdsl.numeric.queries.extended_arithmetic import EXTREME_LOG, MILDER_PRIORS, recompute_extreme_draws
from gaussdsl.numeric.solving.ancestral import PriorDraws
from gaussdsl.numeric.solving.parts import PartPosterior
from gaussdsl.program import Expr
from gaussdsl.program.identities import is_exponential, is_power
from gaussdsl.progress import progress

DRAWS = 40_000  # behind a summary: a probability's standard error is at most 0.0025
NUMBERS_AT_ONCE = 10_000_000  # in one batch of draws, to bound the memory
EXTREME_POWER = 1e280  # near the end of the floats' range


class Simulator(PriorDraws):
    """An evaluator whose batch is `count` joint draws. It draws the `sampled` variables that `values` lacks.

    For extended arithmetic it keeps the `logged` draws of variables that may underflow or round to 1, and
    marks the draws in which an exponential or a power is `extreme`.
    """

    def __init__(self, bound: Bound, values: dict[str, Floats], rng: np.random.Generator, count: int) -> None:
        observed = (name for name in bound.observed if name not in bound.program.random)
        defined = {name: bound.evaluator.data(name) for name in observed}
        sampled = {*bound.plan.sampled, *bound.forward}
        super().__init__(bound.layout, defined | values, sampled, rng, count)
        self.forward = bound.forward
        self.logged: dict[str, Array] = {}
        self.extreme = np.zeros(count, bool)

    def keep_logs(self, drawn: Drawn) -> None:
        """If these draws have their logarithms. The variable's other elements get NaN."""
        name, elements, numbers = drawn
        if numbers.dtype == LOGGED:
            if name not in self.logged:
                self.logged[name] = np.full((self.count, *self.layout.shape(name)), np.nan, LOGGED)
            places = slice(None) if elements is None else elements.ravel()
            self.logged[name].reshape(self.count, -1)[:, places] = numbers.reshape(self.count, -1)

    def evaluate(self, node: Expr, scope: Scope | None = None, lenient: bool = False) -> Value:
        return _MarkingExtremes(self, lenient).run(node, scope or Scope())

    def pieces(self, name: str) -> Iterator[Piece]:
        """Of an observed recursion, only the rows to forecast."""
        for piece in super().pieces(name):
            if name not in self.forward:
                yield piece
            elif rows := range(max(piece.box[0].start, self.forward[name]), piece.box[0].stop):
                yield Piece(piece.statement, (rows, *piece.box[1:]))

    def draw_logged(self, cases: Cases, side: int) -> Floats:
        drawn = super().draw_logged(cases, side)
        if len(cases.draw.targets) == 1:
            self.keep_logs((cases.name, cases.elements, drawn))
        return drawn


class _MarkingExtremes(Evaluation):
    names: Simulator

    def value(self, node: Expr, scope: Scope) -> Value:
        value = super().value(node, scope)
        if isinstance(value, np.ndarray) and len(value) == self.names.count:
            if is_exponential(node):
                self._mark(value, math.exp(EXTREME_LOG))
            elif is_power(node):
                self._mark(np.abs(value), EXTREME_POWER)
        return value

    def _mark(self, sizes: Floats, limit: float) -> None:
        if not 1 / limit < sizes.min(initial=1) <= sizes.max(initial=1) < limit:  # the quick test first
            outside = (sizes < 1 / limit) | (sizes > limit)
            self.names.extreme |= outside.reshape(len(outside), -1).any(axis=1)


def joint_draws(
    bound: Bound,
    parts: Sequence[PartPosterior],
    names: Sequence[str],
    count: int,
    seed: int | None,
    with_data: bool = False,
) -> dict[str, Floats]:
    """Along a new first axis. An observed variable gives its missing values, flat, unless `with_data`."""
    program, rng = bound.program, np.random.default_rng(seed)
    sizes = {name: math.prod(bound.layout.shape(name)) for name in program.variables}
    without_data = [name for name in names if name in bound.observed and not with_data]
    missing = {name: np.flatnonzero(bound.missing.get(name, ())) for name in without_data}
    total = count * sum(len(missing[name]) if name in missing else sizes[name] for name in names)
    fix = "infer fewer elements, or ask for fewer draws"
    limits.require(total, limits.ELEMENTS, "numbers to draw", fix=fix)

    needed = program.with_ancestors(*names)
    parts = [part for part in parts if not needed.isdisjoint([*part.part.names, *part.fitted])]
    fitted = {name: value[None] for part in parts for name, value in part.fitted.items()}
    samplers = [partial(part.draw, rng, count) for part in parts]
    varying = needed & sizes.keys() & {*program.derived, *bound.unknown, *names}
    cost = 1 + sum(part.cost for part in parts) + sum(sizes[name] for name in varying)
    step = max(1, NUMBERS_AT_ONCE // cost)
    found: dict[str, list[Floats]] = {name: [] for name in names}
    with progress("drawing", count) as advance, np.errstate(over="ignore", divide="ignore"):
        for start in range(0, count, step):
            size = min(step, count - start)
            simulator = Simulator(bound, fitted, rng, size)
            simulator.values |= _draw_parts(bound, samplers, needed, simulator)
            for name in names:
                array = affine.offset_of(simulator.array(name))
                array = np.broadcast_to(array, (size, *array.shape[1:]))
                logs, extreme = simulator.logged, simulator.extreme
                array = recompute_extreme_draws(bound, name, array, simulator, logs, extreme)
                found[name].append(array.reshape(size, -1)[:, missing[name]] if name in missing else array)
            advance(size)
    return {name: np.concatenate(batches) for name, batches in found.items()}


def _draw_parts(
    bound: Bound, samplers: Sequence[Callable[[int], Iterator[Drawn]]], needed: Set[str], simulator: Simulator
) -> dict[str, Floats]:
    """A batch of the `needed` variables that parts solve for. Their logarithms go to the simulator."""
    values: dict[str, Floats] = {}
    try:
        for sampler in samplers:
            for drawn in sampler(simulator.count):
                if drawn[0] in needed:
                    _place(bound, values, drawn, simulator.count)
                    simulator.keep_logs(drawn)
    except CannotDraw:
        cause = "a prediction cannot be drawn, since draws of its parameter are too small for floating point"
        raise UnsolvableError(cause, fix=MILDER_PRIORS) from None
    return values


def _place(bound: Bound, values: dict[str, Floats], drawn: Drawn, count: int) -> None:
    """Put draws of some elements in their variable's array, among its data if it has any."""
    name, elements, numbers = drawn
    shape = bound.layout.shape(name)
    if elements is None:
        values[name] = rounded(numbers).reshape(count, *shape)
        return
    if name not in values:
        known = bound.evaluator.data(name) if name in bound.layout.observed else np.zeros((1, *shape))
        values[name] = known.repeat(count, axis=0)
    flat, numbers = values[name].reshape(count, -1), rounded(numbers)
    is_left = np.isnan(numbers)  # to another branch of the statement
    flat[:, elements] = np.where(is_left, flat[:, elements], numbers) if is_left.any() else numbers
