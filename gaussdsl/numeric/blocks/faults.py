"""What the engine finds wrong with a Gaussian block, as errors in the model's own names."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from gaussdsl.arrays import Ints
from gaussdsl.binding.evaluation.scope import places_of, scope_of
from gaussdsl.binding.layout.axes import Piece, element
from gaussdsl.binding.layout.layout import Layout
from gaussdsl.errors import ImpossibleError, LimitError, UnsolvableError, listed
from gaussdsl.numeric.blocks.system import RowBuilder
from gaussdsl.numeric.engine import Contradiction, Indefinite, Intractable
from gaussdsl.program import written
from gaussdsl.program.residuals import confounded_axes

NAMED = 8  # undetermined elements that a message lists


def improper(system: RowBuilder, columns: Ints, asked: str | None = None) -> UnsolvableError:
    """These columns are undetermined, and the quantity `asked` for depends on them."""
    layout, program = system.layout, system.program
    found = {name: np.argwhere(np.isin(cols, columns))[:NAMED] for name, cols in system.cols.items()}
    names = [element(name, layout.axes(name), tuple(at)) for name in found for at in found[name]]
    shown = listed(names)
    if len(columns) > NAMED:
        shown = f"{', '.join(names[: NAMED - 1])} and {len(columns) - NAMED + 1:,} more"
    suspects = sorted(found, key=lambda name: not len(found[name]))
    priors = (draw for name in suspects for draw in program.variables[name].draws)
    span = next((draw.span for draw in priors if draw.distribution.flat), None)
    if system.bound.prior:
        fix = "use a proper prior, such as N(0, 100)"
        return UnsolvableError(f"the prior is improper: nothing bounds {shown}", span, fix)
    cause = f"the posterior is improper: the data does not determine {shown}"
    if asked and asked not in system.cols:
        cause += f", on which {asked} depends"
    remedies = ["use a proper prior such as N(0, 100)", *_remedies(system, columns)]
    return UnsolvableError(cause, span, f"{', '.join(remedies)}, or drop a redundant term")


def _remedies(system: RowBuilder, columns: Ints) -> Iterator[str]:
    """What would identify the model, if whole variables are undetermined; or else what avoids the need."""
    layout, program = system.layout, system.program
    wholly = [name for name, cols in system.cols.items() if cols.size and np.isin(cols, columns).all()]
    factors = [name for name in wholly if program.variables[name].axes and not layout.axes(name)[0].lagged]
    if baselines := "; ".join(each for name in factors for each in _baselines(layout, name, wholly)):
        yield f"fix a baseline with {baselines}"
    elif factors:
        yield f"add a constraint such as observe sum({written(factors[0])}) = 0"
    elif not wholly:
        yield "infer only what the data determines"


def _baselines(layout: Layout, name: str, undetermined: Sequence[str]) -> Iterator[str]:
    """Treatment contrasts: statements that set the first level to 0, along each confounded axis."""
    target = layout.program.variables[name].statements[0].targets[0]
    for k in confounded_axes(layout.program, name, undetermined):
        axis = layout.axes(name)[k]
        level = axis.name(axis.positions[0])
        subscripts = [subscript.span.text for subscript in target.subscripts]
        subscripts[k] = f'"{level}"' if axis.worded else level
        yield f"{written(name)}[{', '.join(subscripts)}] = 0"


@contextmanager
def in_model_terms(system: RowBuilder) -> Iterator[None]:
    """Turn the engine's faults, which speak of rows and columns, into errors about statements."""
    try:
        yield
    except Contradiction as fault:
        raise _contradiction(system, fault) from None
    except Intractable as fault:
        raise _intractable(system, fault) from None
    except Indefinite as fault:
        span = system.pieces[fault.block].statement.operands[1].span
        if math.isnan(fault.eigenvalue):
            raise ImpossibleError("this covariance is not symmetric", span) from None
        cause = f"this covariance is not positive semi-definite: it has the eigenvalue {fault.eigenvalue:.6g}"
        raise ImpossibleError(cause, span, "check that each correlation lies between -1 and 1") from None


def _contradiction(system: RowBuilder, fault: Contradiction) -> ImpossibleError:
    piece = system.pieces[fault.block]
    what = _describe_row(system, piece, fault.row)
    cause = f"exact observations contradict each other: {what} is off by {abs(fault.residual):.6g}"
    if others := listed(name for name in system.bound.observed if name in system.block.members):
        cause += f", given the values of {others}"
    fix = "correct a value, or give an observation some variance"
    return ImpossibleError(cause, piece.statement.span, fix)


def _intractable(system: RowBuilder, fault: Intractable) -> LimitError:
    """It names the arrays that hold the dense part of the factor, unless one holds ten times as much."""
    counts = {name: np.isin(cols, fault.columns).sum() for name, cols in system.cols.items()}
    names = sorted(name for name, count in counts.items() if count > max(counts.values()) / 10)
    cause = f"{fault.cause}, because the elements of {listed(names)} are so densely linked"
    fix = "use fewer levels, or leave one of the crossed effects out" if names[1:] else "use fewer elements"
    if system.hypers and fault.is_too_slow:
        fix += f"; or set {listed(sorted(system.hypers))} to values found from a part of the data"
    return LimitError(cause, system.program.variables[names[0]].statements[0].span if names else None, fix)


def _describe_row(system: RowBuilder, piece: Piece, row: int) -> str:
    """`y[2] = 7` for an observed value, and else what the statement defines, as in `x[t] where t = 2`."""
    bound, layout, targets = system.bound, system.layout, piece.statement.targets
    scope = scope_of(piece, layout)
    if len(targets) == 1 and (name := targets[0].name) in bound.observed and not bound.totals(piece):
        data = bound.evaluator.data(name)
        offsets = scope.take(np.arange(data.size).reshape(data.shape), places_of(piece, layout.axes(name)))
        at = tuple(map(int, np.unravel_index(offsets.flat[row % offsets.size], data.shape[1:])))
        if not np.isnan(data[0][at]):
            return f"{layout.where(name, at)} = {data[0][at]:.15g}"
    rows_per_case = sum(math.prod(layout.shape(target.name)[len(piece.box) :]) for target in targets) or 1
    case = np.unravel_index(min(row // rows_per_case, math.prod(scope.shape) - 1), scope.shape)
    what = listed(target.span.text for target in targets) or piece.statement.operands[0].span.text
    return what + scope.describe((0, *map(int, case)))
