"""Independent joint draws from a posterior."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from gaussdsl import limits
from gaussdsl.arrays import Array, Floats
from gaussdsl.binding.bound import Bound
from gaussdsl.binding.evaluation import affine
from gaussdsl.binding.evaluation.affine import Value
from gaussdsl.binding.evaluation.evaluator import Evaluator
from gaussdsl.binding.evaluation.scope import Scope
from gaussdsl.binding.layout.axes import Piece
from gaussdsl.errors import UnsolvableError
from gaussdsl.families.law import LOGGED, CannotDraw, rounded
from gaussdsl.numeric.blocks.cases import Cases
from gaussdsl.numeric.blocks.solved import Drawn
from gaussdsl.numeric.marginals.segments import law_of
from gaussdsl.numeric.queries.underflow import LESS_EXTREME, Watched, mended
from gaussdsl.numeric.solving.parts import SolvedPart
from gaussdsl.program import Draw, Expr
from gaussdsl.progress import progress

DRAWS = 40_000
BATCH = 10_000_000  # numbers drawn at once


def draws(
    bound: Bound,
    parts: Sequence[SolvedPart],
    names: Sequence[str],
    count: int,
    seed: int | None,
    whole: bool = True,
) -> dict[str, Floats]:
    """Along a new first axis. Unless wanted `whole`, an observed variable gives its missing values, flat."""
    program, layout, rng = bound.program, bound.layout, np.random.default_rng(seed)
    sizes = {name: math.prod(layout.shape(name)) for name in program.variables}
    fix = "infer fewer elements, or ask for fewer draws"
    partial = [name for name in names if name in bound.observed and not whole]
    kept = {name: np.flatnonzero(bound.missing.get(name, ())) for name in partial}
    total = sum(len(kept[name]) if name in kept else sizes[name] for name in names)
    limits.require(count * total, limits.ELEMENTS, "numbers to draw", fix=fix)
    needed = set(names).union(*(program.ancestors(name) for name in names))
    parts = [part for part in parts if not needed.isdisjoint([*part.part.names, *part.fitted])]
    samplers = [part.sampler(rng, count) for part in parts]
    built = [n for n in needed & sizes.keys() if n in program.derived or n in bound.unknown or n in names]
    cost = 1 + sum(part.cost for part in parts) + sum(sizes[name] for name in built)
    step = max(1, BATCH // cost)
    found: dict[str, list[Floats]] = {name: [] for name in names}
    with progress("drawing", count) as advance, np.errstate(over="ignore", divide="ignore"):
        for start in range(0, count, step):
            size = min(step, count - start)
            values = {name: value[None] for part in parts for name, value in part.fitted.items()}
            logs: dict[str, Array] = {}
            for drawn in _drawn(samplers, size):
                if drawn[0] in needed:
                    _place(bound, values, drawn, size)
                    _place_logs(bound, logs, drawn, size)
            simulator = Simulator(bound, values, rng, size)
            simulator.logged = logs
            for name in names:
                array = affine.offset_of(simulator.array(name))
                array = np.broadcast_to(array, (size, *array.shape[1:]))
                array = mended(bound, name, array, simulator, logs, simulator.extreme)
                found[name].append(array.reshape(size, -1)[:, kept[name]] if name in kept else array)
            advance(size)
    return {name: np.concatenate(batches) for name, batches in found.items()}


def _drawn(samplers: Sequence[Callable[[int], Iterator[Drawn]]], count: int) -> Iterator[Drawn]:
    try:
        for sampler in samplers:
            yield from sampler(count)
    except CannotDraw:
        cause = "a prediction cannot be drawn, since draws of its parameter are too small for floating point"
        raise UnsolvableError(cause, fix=LESS_EXTREME) from None


def _place(bound: Bound, values: dict[str, Floats], drawn: Drawn, count: int) -> None:
    """Put draws of some elements in their variable's array, among its data if it has any."""
    name, elements, numbers = *drawn[:2], rounded(drawn[2])
    shape = bound.layout.shape(name)
    if elements is None:
        values[name] = numbers.reshape(count, *shape)
        return
    if name not in values:
        known = bound.evaluator.data(name) if name in bound.layout.observed else np.zeros((1, *shape))
        values[name] = known.repeat(count, axis=0)
    values[name].reshape(count, -1)[:, elements] = numbers


def _place_logs(bound: Bound, logs: dict[str, Array], drawn: Drawn, count: int) -> None:
    """Keep the draws that are logged, with NaN for the variable's other elements."""
    name, elements, numbers = drawn
    if numbers.dtype == LOGGED:
        if name not in logs:
            logs[name] = np.full((count, *bound.layout.shape(name)), np.nan, LOGGED)
        places = slice(None) if elements is None else elements.ravel()
        logs[name].reshape(count, -1)[:, places] = numbers.reshape(count, -1)


class Simulator(Evaluator):
    """Draws each variable that no rule covers, given its parents."""

    def __init__(self, bound: Bound, values: dict[str, Floats], rng: np.random.Generator, count: int) -> None:
        defined = [name for name in bound.observed if name not in bound.program.random]
        known = {name: bound.evaluator.data(name) for name in defined}
        super().__init__(bound.layout, known | values, tolerant=True)
        self.sampled = frozenset([*bound.plan.sampled, *bound.forward])
        self.rng, self.count = rng, count
        self.bound, self.forward = bound, bound.forward
        self.logged: dict[str, Array] = {}
        self.extreme = np.zeros(count, bool)

    def evaluate(self, node: Expr, scope: Scope | None = None, lenient: bool = False) -> Value:
        evaluation = Watched(self, lenient)
        evaluation.extreme = self.extreme
        return evaluation.run(node, scope or Scope())

    def builds(self, name: str) -> bool:
        return name in self.sampled or super().builds(name)

    def pieces(self, name: str) -> Iterator[Piece]:
        for piece in super().pieces(name):
            if name not in self.forward:
                yield piece
            elif rows := range(max(piece.box[0].start, self.forward[name]), piece.box[0].stop):
                yield Piece(piece.statement, (rows, *piece.box[1:]))

    def produce(self, piece: Piece, scope: Scope) -> Sequence[Value]:
        if not isinstance(piece.statement, Draw):
            return super().produce(piece, scope)
        cases = Cases(piece, self)
        owns = [self.layout.shape(target.name)[len(piece.box) :] for target in cases.draw.targets]
        sides = [math.prod(own) for own in owns]
        if cases.family.name == "N":
            drawn = self._normal(cases, sum(sides))
        else:
            law = law_of(cases.family, cases.params, cases.count, self.count)
            if not law.proper.all():
                cause = f"{cases.name} has an improper prior, so it cannot be drawn"
                raise UnsolvableError(cause, cases.draw.span)
            drawn = law.draw_logged(self.rng, 1).reshape(self.count, cases.count, -1)
            if not cases.draw.targets[1:]:
                _place_logs(self.bound, self.logged, (cases.name, cases.elements, drawn), self.count)
            drawn = rounded(drawn)
        parts: Iterator[Floats] = iter(np.split(drawn, np.cumsum(sides)[:-1], axis=2))
        return [next(parts).reshape(self.count, *scope.shape, *own) for own in owns]

    def _normal(self, cases: Cases, side: int) -> Floats:
        mean, var = cases.params["mean"], cases.params["var"]
        var = var if var.ndim == 4 else var.reshape(*var.shape[:2], -1)
        noise = self.rng.standard_normal((self.count, cases.count, side))
        mean = mean.reshape(*mean.shape[:2], -1)
        if var.ndim == 3:
            return mean + np.sqrt(var) * noise
        sd = np.sqrt(np.abs(np.linalg.diagonal(var)))
        scale = np.where(sd > 0, sd, 1)
        values, vectors = np.linalg.eigh(var / scale[..., None] / scale[..., None, :])
        if values.min() < -1e-9 * side:
            span = cases.draw.operands[1].span
            raise UnsolvableError("this covariance is not positive semi-definite", span)
        return mean + sd * (vectors @ (np.sqrt(values.clip(0)) * noise)[..., None])[..., 0]
