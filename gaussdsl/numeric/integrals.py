"""A part's integrated variables as axes, and its evidence as the density over them."""

import math
from collections.abc import Iterator

import numpy as np

from gaussdsl.errors import DataError, GaussError, UnsolvableError, listed
from gaussdsl.numeric.blocks.cases import Cases
from gaussdsl.numeric.blocks.direct import improper_priors
from gaussdsl.numeric.conditional import Blocks
from gaussdsl.numeric.evaluation.evaluator import Evaluator
from gaussdsl.numeric.hyper import Axis, Lattice, integrate
from gaussdsl.numeric.layout.axes import element


def integral(blocks: Blocks, evaluator: Evaluator) -> Lattice:
    axes = [axis for name in blocks.part.integrated for _, axis in sorted(_axes(name, blocks, evaluator))]
    try:
        with blocks.explained():
            return integrate(
                lambda points: blocks.log_evidence(evaluator, blocks.named(points)), axes, blocks.cost
            )
    except UnsolvableError as error:
        if "improper" in error.cause and not improper_priors(blocks.problem, blocks.part.names):
            cause = f"the posterior of {listed(blocks.part.integrated)} has tails too long to integrate"
            raise UnsolvableError(
                cause, error.span, "use less vague priors, such as Exponential(1) or HalfCauchy(1)"
            ) from None
        raise
    finally:
        _refuse_strays(blocks, evaluator)


def _refuse_strays(blocks: Blocks, evaluator: Evaluator) -> None:
    """A prior that often gives a parameter a value out of its range is a mistake, and is not quietly
    cut short.
    """
    problem, names = blocks.problem, blocks.part.integrated
    strays = list(evaluator.strays)
    evaluator.strays.clear()
    if not strays or blocks.part.fitted:
        return
    from gaussdsl.numeric.questions.sampling import Simulator

    count = int(np.clip(20_000_000 // blocks.cost, 10, 1000))
    simulator = Simulator(problem, {}, np.random.default_rng(0), count)
    simulator.sampled = problem.graph.random.difference(problem.observed)
    try:
        drawn = {name: simulator.array(name) for name in names}
    except GaussError:
        return  # an improper prior is flat on whatever range is allowed
    for piece, parameter in sorted(strays, key=lambda stray: stray[0].statement.span.start):
        cases = Cases(piece, evaluator.given(drawn))
        if (read := problem.graph.depends(cases.draw.params[parameter.name]) & problem.unknown) <= set(names):
            try:
                cases.parameter(parameter)
            except DataError as error:
                cause = f"{error.cause}: the prior of {listed(sorted(read))} allows that"
                raise UnsolvableError(
                    cause, error.span, "use a prior that keeps it in range, such as HalfNormal or Beta"
                ) from None


def _axes(name: str, blocks: Blocks, evaluator: Evaluator) -> Iterator[tuple[int, Axis]]:
    """Each element's support, as far as the parameters that are known fix it."""
    problem, layout = blocks.problem, blocks.problem.layout
    for piece in layout.pieces(name):
        cases = Cases(piece, evaluator)
        family, offsets = cases.family, layout.shape(name)
        known = {
            parameter.name: cases.parameter(parameter)[0]
            for parameter in family.parameters
            if family.name != "N"
            and not problem.graph.depends(cases.draw.params[parameter.name]) & problem.unknown
        }
        if len(known) == len(family.names):
            known = {key: value[0] for key, value in cases.params.items()}  # which are checked together
        ends = (1, len(layout.categories(name))) if family.name == "Categorical" else family.bounds(**known)
        elements = cases.of(np.arange(math.prod(offsets)).reshape(1, *offsets)).ravel()
        if len(cases.draw.targets) > 1:
            elements = np.arange(math.prod(offsets))
        for k, low, high in zip(*np.broadcast_arrays(elements, *ends), strict=True):
            called = element(name, layout.axes(name), np.unravel_index(k, offsets))
            if family.discrete and not np.isfinite(high):
                raise UnsolvableError(
                    f"{called} cannot be summed over: its largest value is unknown", cases.draw.span
                )
            yield int(k), Axis(called, float(low), float(high), family.discrete, span=cases.draw.span)
