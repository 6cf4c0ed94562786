"""The posterior as the observations arrive. On a chain this is the Kalman filter.

Each prior row is put off until something needs it, so that the factor ends at the present step. A watched
column is then a row x_j = 0 that is tried against the factor: its residual and variance are the answer.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from itertools import chain
from typing import Any

import numpy as np

from gaussdsl.arrays import Entries, Floats, Ints
from gaussdsl.numeric.engine import accuracy, rotations
from gaussdsl.numeric.engine import decorrelate as blocks
from gaussdsl.numeric.engine.arithmetic import Arithmetic
from gaussdsl.numeric.engine.kernel import kernel
from gaussdsl.numeric.engine.pattern import Pattern
from gaussdsl.numeric.engine.routes import UNMIXING, Memory, Routes
from gaussdsl.numeric.engine.rows import ONE, ZERO, Contradiction, Rows
from gaussdsl.numeric.engine.system import INDEX, SparseRows

Filtered = tuple[Floats, Floats, Floats, Floats]
Run = Callable[[Arithmetic, Ints], tuple[Filtered, Contradiction | None]]


def filtered(
    size: int,
    step: Ints | None,
    groups: int,
    rows: Sequence[Rows],
    arrival: Sequence[Ints | None],
    steps: int,
    watch_step: Ints,
    watch_col: Ints,
) -> Filtered:
    """The mean and variance of each watched column at its step, and the squares and dof up to each step.

    `arrival` gives the step, from 1, at which each row is observed, or None for rows of the prior.
    """
    staggered = [k for k, times in enumerate(arrival) if _is_staggered(rows[k], times)]

    @cache
    def prepared(unmixed: tuple[int, ...], spanned: tuple[int, ...]) -> tuple[Run, Routes]:
        chosen = sorted({*staggered, *unmixed})
        longer, columns = blocks.unmixed(rows, size, chosen, spanned)
        times = [*arrival, *[None] * len(chosen)]
        return _prepared(Memory(columns, step, groups), longer, times, steps, watch_step, watch_col)

    # As in a solve, decimals are checked against a run in which a singular covariance is rounded otherwise.
    run, routes = prepared((), ())
    owners = [*range(len(rows)), *staggered]
    singular = tuple(owners[k] for k in routes.singular)
    decimals = accuracy.decimals(
        rotations.work(routes.pattern(routes.system)) * (UNMIXING if singular else 1),
        lambda *how: prepared(singular, ())[0](*how),
        lambda *how: prepared(singular, singular)[0](*how),
    )
    error, one = np.full(1, np.inf), np.zeros(1, int)
    for attempt in chain([accuracy.floats(0, run)], decimals):
        if not len(accuracy.pending(error, attempt.seconds)) or attempt.seconds > accuracy.BUDGET:
            break
        with accuracy.precision(attempt.digits):
            (result, clash), found = attempt.first(one), 0.0
            for twin in attempt.twins:
                other, other_clash = twin(one)
                found = max(
                    found, _gap(result, other) if (clash is None) == (other_clash is None) else np.inf
                )
                if not accuracy.may_be_luck(np.array(found), result[2][-1].sum()):
                    break
        if (found := max(found, accuracy.DOUBT) if clash and not attempt.digits else found) < error[0]:
            error[0], best, fault = found, result, clash
    if error[0] > accuracy.ENOUGH:
        raise accuracy.Inaccurate(error > accuracy.ENOUGH, singular=bool(singular))
    if fault:
        raise fault
    return best


def _prepared(
    memory: Memory,
    rows: Sequence[Rows],
    arrival: Sequence[Ints | None],
    steps: int,
    watch_step: Ints,
    watch_col: Ints,
) -> tuple[Run, Routes]:
    """One pass over the rows in order of arrival, ready to be run in any arithmetic."""
    groups = memory.groups
    watches = Rows(len(watch_col), [Entries(ONE, watch_col[:, None])], ZERO, ZERO)
    routes = Routes(memory, [*rows, watches], pooled=False)
    with accuracy.precision(0):
        system = routes.system
    if not routes.sound[0]:
        raise routes.fault()
    pattern, real = routes.pattern(system), system.count - watches.count
    time = np.zeros(system.count, int)
    for part, span in system.spans():
        if (times := [*arrival, watch_step][part.block]) is not None:
            time[span] = times[part.origin(np.arange(part.count))]
    _put_off(system, pattern, time, real, steps)
    queue = pattern.queue[
        (2 * time + (np.arange(system.count) >= real))[pattern.queue].argsort(kind="stable")
    ]

    def run(arithmetic: Arithmetic, _: Ints) -> tuple[Filtered, Contradiction | None]:
        out = rotations.fold(system, pattern, arithmetic, queue, real)
        counted = np.flatnonzero(out.fate[0, :real] == rotations.MEASURED)
        cell = time[counted] * groups + system.group[counted]
        squares = out.left[0, counted].astype(float)
        totals = [
            np.bincount(cell, weights, (steps + 2) * groups) for weights in (squares, np.ones(len(cell)))
        ]
        squares, dof = np.reshape(totals, (2, steps + 2, groups))[:, : steps + 1].cumsum(1)
        proper = out.fate[0, real:] == rotations.MEASURED
        mean, var = 0 - out.left[0, real:].astype(float), out.scale[0, real:].astype(float)
        result = np.where(proper, mean, np.nan), np.where(proper, var, np.inf), squares, dof
        return result, rotations.clashes(system, out).get(0)

    return run, routes


def _gap(a: Filtered, b: Filtered) -> float:
    proper = ~(np.isnan(a[0]) & np.isinf(a[1]))
    if (proper != np.isfinite(b[1])).any() or (a[3] != b[3]).any():
        return np.inf
    moments = [(mean[None, proper], var[None, proper]) for mean, var, _, _ in (a, b)]
    return max(accuracy.moments_gap(*moments)[0], accuracy.squares_gap(a[2][None], b[2][None])[0])


def _is_staggered(rows: Rows, times: Ints | None) -> bool:
    """Whether correlated rows arrive at different steps, so that their noise must be made an unknown."""
    if times is None or rows.var.ndim != 4:
        return False
    return bool(np.ptp(times.reshape(-1, rows.var.shape[-1]), 1).any())


def _put_off(system: SparseRows, pattern: Pattern, time: Ints, real: int, steps: int) -> None:
    """Give each prior row the first step at which it matters: until then, it has a column to itself."""
    cols = np.where(system.coef[0] != 0, pattern.cols, pattern.size).astype(INDEX)
    uses, users = np.zeros((2, pattern.size + 1), int)
    latest = np.flatnonzero(time)[time[time > 0].argsort(kind="stable")[::-1]]
    stack = np.empty(pattern.size + 1, int)
    _peel(pattern.start, cols, latest, real, steps, time, uses, users, stack, work=8 * len(cols))


@kernel("time")
def _peel(
    start: Any, cols: Any, latest: Any, real: int, steps: int, time: Any, uses: Any, users: Any, stack: Any
) -> None:
    """Take away the rows from the last step back, and with each the prior rows that then hang loose."""
    size, top, now, taken = len(uses) - 1, 0, steps + 1, 0
    for r in range(len(time)):
        for p in range(start[r], start[r + 1]):
            uses[cols[p]] += 1
            users[cols[p]] += r
    for k in range(size):
        if uses[k] == 1:
            stack[top], top = k, top + 1
    while top or taken < len(latest):
        if top:
            top -= 1
            r = users[stack[top]]
            if uses[stack[top]] != 1 or r >= real or time[r]:
                continue
            time[r] = now
        else:
            r, taken = latest[taken], taken + 1
            now = time[r]
        for p in range(start[r], start[r + 1]):
            k = cols[p]
            uses[k] -= 1
            users[k] -= r
            if uses[k] == 1 and k < size:
                stack[top], top = k, top + 1
