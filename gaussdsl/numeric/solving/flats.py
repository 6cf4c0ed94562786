"""Fitted names in the coefficients of flat variables, which can make the evidence unbounded.

Under a flat prior the evidence is proportional to the variable's posterior sd. So it has no maximum if the
fitted names can take away all that the data say of that variable, as k can in b*exp(-k*t). Whether they can
depends on the coefficients alone, and is found by maximising that sd with every row's variance set to 1.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from gaussdsl.arrays import Floats, Ints
from gaussdsl.errors import GaussError, UnsolvableError, listed
from gaussdsl.numeric.blocks.system import RowBuilder
from gaussdsl.numeric.engine import Contradiction, Rows, Solver
from gaussdsl.numeric.hyper import FittedParameter
from gaussdsl.numeric.hyper.newton import climb
from gaussdsl.numeric.hyper.search import SearchSpace, run, scatter, together
from gaussdsl.numeric.solving.probing import arbitrary, rows_at

UNDETERMINED = 1e18  # the variance of a flat variable of which the rows say nothing


def refuse_unbounded(system: RowBuilder, unknowns: Sequence[FittedParameter], cost: float) -> None:
    flat = np.concatenate([np.zeros(0, int), *system.flat.values()])
    moving = [unknown for unknown in unknowns if _moves(system, unknowns, unknown, flat)]
    if not moving:
        return
    fixed, solver = arbitrary(unknowns, np.ones((1, len(unknowns)))), Solver(system.size, system.step)

    def variances(points: Floats) -> Floats:
        """(points, flat), with NaN where the model is not valid."""
        values = {each.name: each.value(points[:, k, None]) for k, each in enumerate(moving)}
        with suppress(GaussError, Contradiction):
            found = _unit_variances(solver, rows_at(system, fixed | values))[:, flat]
            if len(points) == 1 or not np.isinf(found).any():  # the engine does not say in which world
                return np.broadcast_to(found, (len(points), len(flat)))
        if len(points) == 1:
            return np.full((1, len(flat)), np.nan)
        return np.concatenate([variances(half) for half in np.array_split(points, 2)])

    def height(points: Floats) -> Floats:
        found = variances(points)
        if (lost := (found > UNDETERMINED).any(axis=0)).any():
            raise _unbounded(system, moving, flat[lost])
        return np.nan_to_num(np.log(found).sum(axis=1), nan=-np.inf, neginf=-np.inf)

    closed = np.array([each.support.closed for each in moving])
    space = SearchSpace(
        closed[:, 0] | closed[:, 1], np.ones(len(moving)), np.ones(len(moving), bool), closed, cost
    )
    start = np.array([each.support.coordinate(fixed[each.name])[0] for each in moving])
    with np.errstate(all="ignore"):
        flat = flat[~np.isin(variances(start[None])[0], (0, np.inf))]  # these are so at any value
        starts = [start, *run(scatter(start, space), height)]
        run(together(climb(each, space, 0.02, iterations=60) for each in starts), height)


def _moves(
    system: RowBuilder, unknowns: Sequence[FittedParameter], unknown: FittedParameter, flat: Ints
) -> bool:
    """Whether an unknown changes the coefficient of a flat column."""
    in_means = system.program.depends(*(piece.statement.operands[0] for piece in system.pieces))
    if unknown.side or unknown.name not in in_means or not len(flat):
        return False
    doubled = arbitrary(unknowns, 1 + np.outer([0, 1], [each is unknown for each in unknowns]))
    terms = (term for rows in rows_at(system, doubled) for term in rows.terms)
    return any(((np.ptp(term.coef, axis=0) > 0) & np.isin(term.cols, flat)).any() for term in terms)


def _unit_variances(solver: Solver, rows: Sequence[Rows]) -> Floats:
    """The posterior variances if every row that is not exact had the variance 1."""
    valid, unit = np.ones(1, bool), []
    for each in rows:
        valid = valid & np.isfinite(each.var).reshape(len(each.var), -1).all(axis=1)
        var = (each.var != 0).any(axis=0, keepdims=True) if each.var.ndim == 2 else np.ones((1, 1))
        unit.append(replace(each, rhs=np.zeros((1, 1)), var=var.astype(float), group=None))
    solution = solver.solve(unit)
    return np.where(valid[:, None], solution.var, np.nan)


def _unbounded(system: RowBuilder, moving: Sequence[FittedParameter], lost: Ints) -> UnsolvableError:
    names = [name for name, cols in system.flat.items() if np.isin(cols, lost).any()]
    cause = (
        f"{listed(each.name for each in moving)} cannot be fitted: towards some value the data say nothing "
        f"of {listed(names)}, so under a flat prior the evidence grows without bound"
    )
    return UnsolvableError(cause, moving[0].span, "replace Flat() with a proper prior, such as N(0, 100)")
