"""The posterior as the observations arrive, by rotations in that order. On a chain this is the Kalman filter.

Each prior row is deferred until something needs it, so that the factor ends at the present step. A watched
column is then a probe: a row x_j = 0 that is only tried against the factor. Its residual and the variance of
that residual are the answer.
"""

from collections.abc import Sequence
from functools import cache, partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from gaussdsl.arrays import Entries, Floats, Ints
from gaussdsl.numeric.engine import accuracy, decorrelate, rotations
from gaussdsl.numeric.engine.arithmetic import Arithmetic
from gaussdsl.numeric.engine.kernel import kernel
from gaussdsl.numeric.engine.routes import AUGMENTED_WORK, Routes, SolveContext
from gaussdsl.numeric.engine.rows import INDEX, ONE, ZERO, Contradiction, Rows


class _Filtered(NamedTuple):
    mean: Floats
    var: Floats
    squares: Floats
    dof: Floats
    contradiction: Contradiction | None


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
    """The mean and variance of each watched column at its step, and the squares and dof up to each step.

    `arrival` gives the step, from 1, at which each row is observed, or None for rows of the prior.
    The batch has one member. The squares and dof are (steps + 1, groups).
    """
    staggered = [k for k, times in enumerate(arrival) if _is_staggered(rows[k], times)]
    probes = Rows(len(watch_col), [Entries(ONE, watch_col[:, None])], ZERO, ZERO)

    @cache
    def prepared(augment: tuple[int, ...], in_range: tuple[int, ...]) -> _Filter:
        chosen = sorted({*staggered, *augment})
        longer, columns = decorrelate.augmented(rows, size, chosen, in_range)
        times = [*arrival, *(None for _ in chosen), watch_step]
        return _Filter(SolveContext(columns, step, groups), [*longer, probes], times, steps)

    # As in a solve, decimals are checked against a run in which a singular covariance is rounded otherwise.
    plain, owners = prepared((), ()), [*range(len(rows)), *staggered]
    singular = tuple(owners[k] for k in plain.routes.singular)
    decimals = accuracy.in_decimals(
        rotations.work(plain.pattern) * (AUGMENTED_WORK if singular else 1),
        lambda arithmetic, members: prepared(singular, ()).run(arithmetic, members),
        lambda arithmetic, members: prepared(singular, singular).run(arithmetic, members),
    )
    error, unbounded = np.full(1, np.inf), np.full(1, np.inf)
    for attempt, members in accuracy.escalate(chain([accuracy.in_floats(0, plain.run)], decimals), error):
        with accuracy.precision(attempt.digits):
            result = attempt.run(members)
            squares, compare = result.squares[-1:].sum(1), partial(_discrepancy, result)
            found = accuracy.estimate_error(attempt, members, unbounded, squares, compare)[0]
        if result.contradiction and not attempt.digits:
            found = max(found, accuracy.DOUBT)
        if found < error[0]:
            error[0], best = found, result
    if error[0] > accuracy.TOLERANCE:
        raise accuracy.Inaccurate(error > accuracy.TOLERANCE, singular=bool(singular))
    if best.contradiction:
        raise best.contradiction
    return best.mean, best.var, best.squares, best.dof


class _Filter:
    """One pass over the rows in order of arrival, to be run in any arithmetic. The last rows are probes."""

    def __init__(
        self, context: SolveContext, rows: Sequence[Rows], arrival: Sequence[Ints | None], steps: int
    ) -> None:
        self.routes, self.steps = Routes(context, rows, pooled=False), steps
        with np.errstate(all="ignore"):
            self.system = system = self.routes.system
        if not self.routes.valid[0]:
            raise self.routes.fault()
        self.pattern = self.routes.pattern(system)
        self.first_probe = system.count - rows[-1].count
        self.time = np.zeros(system.count, int)
        for part, span in system.spans():
            if (times := arrival[part.block]) is not None:
                self.time[span] = times[part.origin(np.arange(part.count))]
        self._defer_priors()
        turn = 2 * self.time + (np.arange(system.count) >= self.first_probe)  # a step ends with its probes
        self.queue = self.pattern.queue[turn[self.pattern.queue].argsort(kind="stable")]

    def _defer_priors(self) -> None:
        """Give each prior row the first step at which it matters: until then, it has a column to itself."""
        pattern, time = self.pattern, self.time
        cols = np.where(self.system.coef[0] != 0, pattern.cols, pattern.size).astype(INDEX)
        latest = np.flatnonzero(time)[time[time > 0].argsort(kind="stable")[::-1]]
        scratch = np.zeros((3, pattern.size + 1), int)
        _peel(pattern.start, cols, latest, self.first_probe, self.steps, time, *scratch, work=8 * len(cols))

    def run(self, arithmetic: Arithmetic, _: Ints) -> _Filtered:
        out = rotations.rotate(self.system, self.pattern, arithmetic, self.queue, self.first_probe)
        is_residual, groups = out.status[0] == rotations.RESIDUAL, self.system.groups
        counted = np.flatnonzero(is_residual[: self.first_probe])
        cell = self.time[counted] * groups + self.system.group[counted]

        def running_total(weights: Floats) -> Floats:
            totals = np.bincount(cell, weights, (self.steps + 2) * groups)
            return totals.reshape(-1, groups)[:-1].cumsum(0, float)

        probes = slice(self.first_probe, None)
        mean = np.where(is_residual[probes], 0 - out.left[0, probes].astype(float), np.nan)  # never -0.0
        var = np.where(is_residual[probes], out.scale[0, probes].astype(float), np.inf)
        squares, dof = running_total(out.left[0, counted].astype(float)), running_total(np.ones(len(cell)))
        return _Filtered(mean, var, squares, dof, rotations.contradictions(self.system, out).get(0))


def _discrepancy(a: _Filtered, b: _Filtered, _: Ints) -> Floats:
    proper = ~(np.isnan(a.mean) & np.isinf(a.var))
    same_rank = (proper == np.isfinite(b.var)).all() and (a.dof == b.dof).all()
    if not same_rank or bool(a.contradiction) != bool(b.contradiction):
        return np.full(1, np.inf)
    ours, theirs = ((each.mean[None, proper], each.var[None, proper]) for each in (a, b))
    of_squares = accuracy.squares_discrepancy(a.squares[None], b.squares[None])
    return np.maximum(accuracy.moments_discrepancy(ours, theirs), of_squares)


def _is_staggered(rows: Rows, times: Ints | None) -> bool:
    """Whether correlated rows arrive at different steps, so that their noise must be made an unknown."""
    if times is None or rows.var.ndim != 4:
        return False
    return bool(np.ptp(times.reshape(-1, rows.var.shape[-1]), 1).any())


@kernel("time")
def _peel(
    start: Ints, cols: Ints, latest: Ints, first_probe: int, steps: int, time: Ints,
    uses: Ints, users: Ints, stack: Ints,
) -> None:  # fmt: skip
    """Remove the rows from the last step back, and with each the prior rows that then have a column alone.

    uses[k] counts the remaining rows on column k. users[k] sums their numbers, and so names the last one.
    """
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
            if uses[stack[top]] != 1 or r >= first_probe or time[r]:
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
