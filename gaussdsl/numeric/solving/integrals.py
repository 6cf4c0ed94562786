"""A part's integrated variables as axes, and its evidence as the density over them."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from gaussdsl.arrays import Floats
from gaussdsl.binding.bound import Bound
from gaussdsl.binding.evaluation.evaluator import Evaluator
from gaussdsl.binding.layout.axes import element
from gaussdsl.errors import DataError, GaussError, Improper, UnsolvableError, listed
from gaussdsl.numeric.blocks.cases import Cases
from gaussdsl.numeric.blocks.known import improper_priors
from gaussdsl.numeric.hyper import IntegratedScalar, Lattice, integrate
from gaussdsl.numeric.solving.conditional import PartSolver
from gaussdsl.numeric.solving.proposals import Proposer
from gaussdsl.program import Draw


def integral(blocks: PartSolver, evaluator: Evaluator) -> Lattice:
    axes = [axis for name in blocks.part.integrated for _, axis in sorted(_axes(name, blocks, evaluator))]

    def log_density(points: Floats) -> Floats:
        return blocks.log_evidence(evaluator, blocks.named(points))

    try:
        with blocks.explained():
            return integrate(log_density, axes, blocks.cost, Proposer(blocks, evaluator, blocks.cost))
    except Improper as error:
        if improper_priors(blocks.bound, blocks.part.names):
            raise
        cause = f"the posterior of {listed(blocks.part.integrated)} has tails too long to integrate"
        fix = "use less vague priors, such as Exponential(1) or HalfCauchy(1)"
        raise UnsolvableError(cause, error.span, fix) from None
    finally:
        _refuse_strays(blocks, evaluator)


def _refuse_strays(blocks: PartSolver, evaluator: Evaluator) -> None:
    """A prior that often puts a parameter out of its range is a mistake, and is not quietly cut short."""
    bound, names = blocks.bound, blocks.part.integrated
    strays = list(evaluator.out_of_range)
    evaluator.out_of_range.clear()
    if not strays or blocks.part.fitted:
        return
    from gaussdsl.numeric.queries.sampling import Simulator

    count = int(np.clip(20_000_000 // blocks.cost, 10, 1000))
    simulator = Simulator(bound, {}, np.random.default_rng(0), count)
    simulator.sampled = bound.program.random.difference(bound.observed)
    try:
        drawn = {name: simulator.array(name) for name in names}
    except GaussError:
        return  # an improper prior is flat on whatever range is allowed
    for piece, parameter in sorted(strays, key=lambda stray: stray[0].statement.span.start):
        cases = Cases(piece, evaluator.given(drawn))
        read = bound.program.depends(cases.draw.params[parameter.name]) & bound.unknown
        try:
            if read <= set(names):
                cases.parameter(parameter)
        except DataError as error:
            cause = f"{error.cause}: the prior of {listed(sorted(read))} allows that"
            fix = "use a prior that keeps it in range, such as Uniform(low, high) or HalfNormal(sd=1)"
            raise UnsolvableError(cause, error.span, fix) from None


def _axes(name: str, blocks: PartSolver, evaluator: Evaluator) -> Iterator[tuple[int, IntegratedScalar]]:
    """An axis for each element, with its offset."""
    layout, shape = blocks.bound.layout, blocks.bound.layout.shape(name)
    drawn = (piece for piece in layout.pieces(name) if isinstance(piece.statement, Draw))
    for cases in (Cases(piece, evaluator) for piece in drawn):
        discrete, span = cases.family.discrete, cases.draw.span
        elements = np.arange(math.prod(shape)) if cases.draw.targets[1:] else cases.elements.ravel()
        extents = np.broadcast_arrays(elements, *_extent(cases, blocks.bound))
        for k, low, high, index in zip(*extents, strict=True):
            called = element(name, layout.axes(name), np.unravel_index(k, shape))
            if discrete and not np.isfinite(high):
                raise UnsolvableError(f"{called} cannot be summed over: its largest value is unknown", span)
            yield (
                int(k),
                IntegratedScalar(
                    called, float(low), float(high), discrete, span=span, tail_index=float(index)
                ),
            )


def _extent(cases: Cases, bound: Bound) -> tuple[Any, Any, Any]:
    """The support and the least that the tail index can be, as far as the known parameters fix them."""
    family, nodes = cases.family, cases.draw.params
    if family.name == "Categorical":
        return 1, len(cases.layout.categories(cases.name)), np.inf
    known = [p for p in family.parameters if bound.program.depends(nodes[p.name]).isdisjoint(bound.unknown)]
    fixed = len(known) == len(nodes)
    if family.name == "N":
        return -np.inf, np.inf, np.inf if fixed else -np.inf
    params = cases.params if fixed else {p.name: cases.parameter(p) for p in known}
    params = {key: value[0] for key, value in params.items()}
    return *family.bounds(**params), family.tail_index(**params) if fixed else -np.inf
