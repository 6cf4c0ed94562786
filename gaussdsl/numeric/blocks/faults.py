"""What the engine finds wrong, in the model's own names."""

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
from gaussdsl.program import Ref, written


def improper(system: RowBuilder, columns: Ints, asked: str | None = None) -> UnsolvableError:
    """These columns are undetermined, and the quantity `asked` for depends on them."""
    layout, program = system.layout, system.program
    found = {name: np.argwhere(np.isin(cols, columns))[:8] for name, cols in system.cols.items()}
    names = [element(name, layout.axes(name), tuple(at)) for name in found for at in found[name]]
    shown = listed(names) if len(columns) <= 8 else f"{', '.join(names[:7])} and {len(columns) - 7:,} more"
    suspects = sorted(found, key=lambda name: not len(found[name]))
    flat = next((d.span for name in suspects for d in program.variables[name].draws if not d.operands), None)
    if system.bound.prior:
        fix = "use a proper prior, such as N(0, 100)"
        return UnsolvableError(f"the prior is improper: nothing bounds {shown}", flat, fix)
    wholly = [name for name, cols in system.cols.items() if cols.size and np.isin(cols, columns).all()]
    factors = [name for name in wholly if program.variables[name].axes and not layout.axes(name)[0].lagged]
    ways = ["use a proper prior such as N(0, 100)"]
    if baselines := "; ".join(each for name in factors for each in _baselines(layout, name, wholly)):
        ways.append(f"fix a baseline with {baselines}")
    elif factors:
        ways.append(f"add a constraint such as observe sum({written(factors[0])}) = 0")
    if not wholly:
        ways.append("infer only what the data determines")
    cause = f"the posterior is improper: the data does not determine {shown}"
    if asked and asked not in system.cols:
        cause += f", on which {asked} depends"
    return UnsolvableError(cause, flat, f"{', '.join(ways)}, or drop a redundant term")


def _baselines(layout: Layout, name: str, undetermined: Sequence[str]) -> Iterator[str]:
    """Treatment contrasts: the first level along an axis is 0 if another term has just the other axes."""
    program = layout.program
    lookups = [use for use in program.uses if isinstance(use.subscript, Ref)]
    terms = {  # each axis is known by what looks it up, such as g[i]
        each: [{use.subscript for use in lookups if use.dim is dim} for dim in program.shapes[each]]
        for each in undetermined
    }
    target = layout.program.variables[name].statements[0].targets[0]
    indices = [subscript.span.text for subscript in target.subscripts]
    for k, axis in enumerate(layout.axes(name)[: len(indices)]):
        if terms[name][:k] + terms[name][k + 1 :] in terms.values():
            level = axis.name(axis.positions[0])
            subscripts = [*indices[:k], f'"{level}"' if axis.worded else level, *indices[k + 1 :]]
            yield f"{written(name)}[{', '.join(subscripts)}] = 0"


@contextmanager
def worded(system: RowBuilder) -> Iterator[None]:
    try:
        yield
    except Contradiction as fault:
        piece = system.pieces[fault.block]
        what = _row(system, piece, fault.row)
        others = listed(name for name in system.bound.observed if name in system.block.members)
        cause = f"exact observations contradict each other: {what} is off by {abs(fault.residual):.6g}"
        cause += f", given the values of {others}" if others else ""
        fix = "correct a value, or give an observation some variance"
        raise ImpossibleError(cause, piece.statement.span, fix) from None
    except Intractable as fault:
        raise _intractable(system, fault) from None
    except Indefinite as fault:
        node = system.pieces[fault.block].statement.operands[1]
        if math.isnan(fault.eigenvalue):
            raise ImpossibleError("this covariance is not symmetric", node.span) from None
        cause = f"this covariance is not positive semi-definite: it has the eigenvalue {fault.eigenvalue:.6g}"
        raise ImpossibleError(cause, node.span, "check that each correlation lies between -1 and 1") from None


def _intractable(system: RowBuilder, fault: Intractable) -> LimitError:
    """It names the arrays that hold the dense part of the factor."""
    counts = {name: np.isin(cols, fault.columns).sum() for name, cols in system.cols.items()}
    names = sorted(name for name, count in counts.items() if count > max(counts.values()) / 10)
    cause = f"{fault.cause}, because the elements of {listed(names)} are so densely linked"
    fix = "use fewer levels, or leave one of the crossed effects out" if names[1:] else "use fewer elements"
    if system.hypers and fault.is_too_slow:
        fix += f"; or set {listed(sorted(system.hypers))} to values found from a part of the data"
    return LimitError(cause, system.program.variables[names[0]].statements[0].span if names else None, fix)


def _row(system: RowBuilder, piece: Piece, row: int) -> str:
    """`y[2] = 7` for an observed value, and else what the statement defines, as in `x[t] where t = 2`."""
    bound, layout, targets = system.bound, system.layout, piece.statement.targets
    scope = scope_of(piece, layout)
    if len(targets) == 1 and (name := targets[0].name) in bound.observed and not bound.totals(piece):
        data = bound.evaluator.data(name)
        offsets = scope.take(np.arange(data.size).reshape(data.shape), places_of(piece, layout.axes(name)))
        at = tuple(map(int, np.unravel_index(offsets.flat[row % offsets.size], data.shape[1:])))
        if not np.isnan(data[0][at]):
            return f"{layout.where(name, at)} = {data[0][at]:.15g}"
    side = sum(math.prod(layout.shape(target.name)[len(piece.box) :]) for target in targets) or 1
    case = np.unravel_index(min(row // side, math.prod(scope.shape) - 1), scope.shape)
    what = listed(target.span.text for target in targets) or piece.statement.operands[0].span.text
    return what + scope.describe((0, *map(int, case)))
