"""A part's integrated variables as axes, and its evidence as the density over them."""

import math
from collections.abc import Iterator

import numpy as np

from gaussdsl.errors import UnsolvableError
from gaussdsl.numeric.blocks.cases import Cases
from gaussdsl.numeric.conditional import Blocks
from gaussdsl.numeric.evaluation.evaluator import Evaluator
from gaussdsl.numeric.hyper import Axis, Lattice, integrate
from gaussdsl.numeric.layout.axes import element


def integral(blocks: Blocks, evaluator: Evaluator) -> Lattice:
    axes = [axis for name in blocks.part.integrated for _, axis in sorted(_axes(name, blocks, evaluator))]
    with blocks.explained():
        return integrate(
            lambda points: blocks.log_evidence(evaluator, blocks.named(points)), axes, blocks.cost
        )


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
