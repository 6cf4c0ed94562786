"""What the engine finds wrong, in the model's own names."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from gaussdsl.arrays import Ints
from gaussdsl.errors import ImpossibleError, UnsolvableError, listed
from gaussdsl.language import Observe
from gaussdsl.numeric.blocks.system import System
from gaussdsl.numeric.engine import Contradiction, Indefinite
from gaussdsl.numeric.evaluation.scope import places_of, scope_of
from gaussdsl.numeric.layout.axes import element


def improper(system: System, columns: Ints) -> UnsolvableError:
    layout, names = system.layout, []
    for name, cols in system.cols.items():
        for at in np.argwhere(np.isin(cols, columns))[:9]:
            names.append((name, element(name, layout.axes(name), tuple(at))))
    flat = [draw for name in system.cols for draw in system.graph.variables[name].draws if not draw.operands]
    blamed = next(
        (draw.span for draw in sorted(flat, key=lambda draw: draw.targets[0].name not in dict(names))), None
    )
    shown = (
        listed(text for _, text in names)
        if len(columns) <= 8
        else f"{', '.join(text for _, text in names[:7])} and {len(columns) - 7:,} more"
    )
    if system.problem.prior:
        return UnsolvableError(
            f"the prior is improper: nothing bounds {shown}",
            blamed,
            "use a proper prior, such as N(0, 100)",
        )
    fix = (
        "use a proper prior such as N(0, 100), add a constraint such as observe sum(u) = 0, "
        "or drop a redundant term"
    )
    return UnsolvableError(f"the posterior is improper: the data does not determine {shown}", blamed, fix)


@contextmanager
def worded(system: System) -> Iterator[None]:
    """The engine's faults, in the model's own names."""
    try:
        yield
    except Contradiction as fault:
        piece = system.pieces[fault.block]
        statement, scope = piece.statement, scope_of(piece, system.layout)
        own = (
            1
            if isinstance(statement, Observe)
            else sum(math.prod(system.layout.shape(t.name)[len(piece.box) :]) for t in statement.targets)
        )
        case = min(fault.row // own, math.prod(scope.shape) - 1)
        what = listed(t.span.text for t in statement.targets) or statement.operands[0].span.text
        where = scope.describe((0, *map(int, np.unravel_index(case, scope.shape))))
        if (
            statement.targets[:1] == statement.targets != ()
            and (name := statement.targets[0].name) in system.problem.observed
        ):
            layout, data = system.layout, system.problem.evaluator.data(name)
            offsets = scope.take(
                np.arange(data.size).reshape(data.shape), places_of(piece, layout.axes(name))
            )
            at = tuple(map(int, np.unravel_index(offsets.flat[fault.row % offsets.size], data.shape[1:])))
            if not (system.problem.totals(piece) or np.isnan(data[0][at])):
                what, where = layout.where(name, at), f" = {data[0][at]:.15g}"
        others = listed(name for name in system.problem.observed if name in system.block.members)
        cause = f"exact observations contradict each other: {what}{where} is off by {abs(fault.residual):.6g}"
        cause += f", given the values of {others}" if others else ""
        raise ImpossibleError(
            cause, statement.span, "correct a value, or give an observation some variance"
        ) from None
    except Indefinite as fault:
        node = system.pieces[fault.block].statement.operands[1]
        if math.isnan(fault.eigenvalue):
            raise ImpossibleError("this covariance is not symmetric", node.span) from None
        cause = f"this covariance is not positive semi-definite: it has the eigenvalue {fault.eigenvalue:.6g}"
        raise ImpossibleError(cause, node.span, "check that each correlation lies between -1 and 1") from None
