"""The posterior as the observations arrive."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gaussdsl.arrays import Floats, Ints
from gaussdsl.numeric.engine.rows import Rows, Term
from gaussdsl.numeric.engine.solver import Solver


def filtered(
    size: int,
    step: Ints | None,
    groups: int,
    rows: Sequence[Rows],
    arrival: Sequence[Ints | None],
    steps: int,
    watch_step: Ints,
    watch_col: Ints,
) -> tuple[Floats, Floats, Floats, Floats]:
    """The watched means and variances, and the cumulative squares and dof after each step."""
    mean, var = np.full(len(watch_col), np.nan), np.full(len(watch_col), np.inf)
    squares, dof = np.zeros((2, steps + 1, groups))
    for k in range(steps + 1):
        seen = [part if at is None else _some(part, at <= k) for part, at in zip(rows, arrival, strict=True)]
        solution = Solver(size, step, groups).solve(seen)
        squares[k], dof[k], now = solution.squares[0], solution.dof[0], watch_step == k
        if not len(solution.improper):
            mean[now], var[now] = solution.mean[0, watch_col[now]], solution.var[0, watch_col[now]]
    return mean, var, squares, dof


def _some(rows: Rows, keep: np.ndarray) -> Rows:
    def cut(array: np.ndarray, axis: int) -> np.ndarray:
        return (
            array if array.shape[axis] == 1 else array.compress(keep[:: len(keep) // array.shape[axis]], axis)
        )

    terms = [Term(cut(coef, 1), cut(cols, 0)) for coef, cols in rows.terms]
    group = None if rows.group is None else cut(rows.group, 0)
    return replace(
        rows, count=int(keep.sum()), terms=terms, rhs=cut(rows.rhs, 1), var=cut(rows.var, 1), group=group
    )
