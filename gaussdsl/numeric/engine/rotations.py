"""The route that always applies: square-root-free Givens rotations (Gentleman 1973), a row at a time."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from gaussdsl.arrays import Array, Floats, Ints
from gaussdsl.numeric.engine.arithmetic import PERIOD, Arithmetic
from gaussdsl.numeric.engine.factor import Factor
from gaussdsl.numeric.engine.kernel import kernel, some
from gaussdsl.numeric.engine.pattern import Pattern
from gaussdsl.numeric.engine.rows import Contradiction, Totals
from gaussdsl.numeric.engine.system import INDEX, System

PIVOT, MEASURED, EXACT = 0, 1, 2  # the fates of a row
TINY = 1e-290  # a variance that is about to underflow, and would then pass for exact
SMALL = 10**6  # rows times entries of the factor, up to which the rows may come in any order
AGREES = 10**13  # an exact row agrees if its residual is this much smaller than its terms


class Folded(NamedTuple):
    u: Array
    d: Array
    c: Array
    filled: Array
    precision: Array
    fate: Array
    scale: Array
    left: Array


def fold(system: System, pattern: Pattern, arithmetic: Arithmetic, queue: Ints, real: int) -> Folded:
    """Fold the rows in, in this order. Those from `real` on are only tried, and change nothing."""
    worlds, size, zeros = system.worlds, pattern.size, arithmetic.zeros
    rows = (
        arithmetic.inputs(system.coef, system.slack),
        arithmetic.inputs(system.rhs),
        arithmetic.numbers(system.var),
    )
    factor = zeros(worlds, len(pattern.idx)), zeros(worlds, size), zeros(worlds, size)
    filled, fate = np.zeros((worlds, size), np.int8), np.zeros((worlds, system.count), np.int8)
    out = Folded(*factor, filled, zeros(worlds, size + 1), fate, *zeros(2, worlds, system.count))
    layout = queue, real, pattern.start, pattern.cols, pattern.ptr, pattern.idx
    _fold(*layout, *rows, *out, zeros(1, size + 1), arithmetic.fuzz(), work=work(pattern))
    return out


def work(pattern: Pattern) -> float:
    """About how many operations the rotations take."""
    rows = len(pattern.queue)
    return 3 * pattern.work * max(1, rows / max(1, pattern.size)) + 4 * len(pattern.cols) + 16 * rows


@kernel("u d c filled precision fate scale left")
def _fold(
    queue: Any,
    real: int,
    start: Any,
    cols: Any,
    ptr: Any,
    idx: Any,
    coef: Any,
    rhs: Any,
    var: Any,
    u: Any,
    d: Any,
    c: Any,
    filled: Any,
    precision: Any,
    fate: Any,
    scale: Any,
    left: Any,
    row: Any,
    fuzz: Any,
) -> None:
    """A row with the lead x, which finds pivot j empty, becomes that pivot: `scale` is x^2.

    Otherwise the two merge as in a Kalman update, and their difference goes on, with the variance
    s = v + x^2 d_j. A row that is used up leaves a residual, `left`, whose variance is `scale`.
    """
    size = len(d)
    for r in queue:
        j, e, v = size, rhs[r], var[r]
        bulk, weight = abs(e), (1 / v if some(v > 0) else v)
        for p in range(start[r], start[r + 1]):
            k, a = cols[p], coef[p]
            row[k], precision[k], j = row[k] + a, precision[k] + a * a * weight, min(j, k)
        while j < size:
            x, row[j], low, high = row[j], 0, ptr[j], ptr[j + 1]
            if some(x):
                if not filled[j]:
                    break
                s, step = v + x * x * d[j], x * fuzz[(r + 7 * j) % PERIOD]
                if some(s > 0) and r < real:
                    keep, gain = v / s, step * d[j] / s
                    for p in range(low, high):
                        a, old = row[idx[p]], u[p]
                        row[idx[p]], u[p] = a - step * old, keep * old + gain * a
                    e, c[j], d[j] = e - step * c[j], keep * c[j] + gain * e, keep * d[j]
                else:
                    for p in range(low, high):
                        row[idx[p]] = row[idx[p]] - step * u[p]
                    e, bulk = e - step * c[j], bulk + abs(step * c[j])
                v = s
            j = size
            for p in range(low, high):
                if some(row[idx[p]]):
                    j = idx[p]
                    break
                row[idx[p]] = 0
        if j < size:
            scale[r] = x * x
            if r < real:
                for p in range(low, high):
                    u[p] = row[idx[p]] / x
                c[j], d[j], filled[j] = e / x, v / x / x, 1
            for p in range(low, high):
                row[idx[p]] = 0
        elif some(v > 0) or r >= real:
            fate[r], scale[r], left[r] = MEASURED, v, e
        else:
            fate[r], scale[r], left[r] = EXACT, 1, (e * (abs(e) * AGREES > bulk) if some(e) else 0)


class Rotations(Factor):
    def __init__(self, system: System, pattern: Pattern, arithmetic: Arithmetic) -> None:
        self.pattern, self.arithmetic = pattern, arithmetic
        out = fold(system, pattern, arithmetic, pattern.queue, system.count)
        if (exact := out.fate.max(initial=0) == EXACT) and system.count * len(pattern.idx) <= SMALL:
            # Blame, or drop as redundant, the later of the rows as they are written, and never a definition.
            observed = np.concatenate([np.full(part.count, not part.defines) for part in system.parts])
            out = fold(
                system, pattern, arithmetic, observed.argsort(kind="stable").astype(INDEX), system.count
            )
        self.u, self.d, self.c = map(arithmetic.results, out[:3])
        self.clashes = clashes(system, out) if exact else {}
        squares = np.asarray(out.left * out.left / out.scale, float)
        if exact:
            squares[out.fate == EXACT] = 0
        log_det = _log_det(system, arithmetic, out.scale)
        self.totals = Totals(log_det, system.by_group(squares), system.by_group(out.fate == MEASURED))
        self.undetermined = np.zeros((system.worlds, 1), bool)
        self.loss = np.full(system.worlds, np.inf)
        if not out.filled.all():
            free = arithmetic.numbers((1 - out.filled) * np.sqrt(2 + np.arange(pattern.size)))
            self.u, u = out.u, self.u
            self.undetermined = self.backward(free).astype(bool).take(pattern.position[:-1], 1)
            self.u = u
        elif type(arithmetic) is Arithmetic:
            self.precision = out.precision[:, :-1]
            noisy = system.var.min(1, initial=1) > 0
            self.loss = np.where(noisy, (self.precision * self.d).max(1, initial=1), np.inf)
        if self.d.dtype == float and (self.d.min(initial=1) < TINY or not np.isfinite(self.loss.max())):
            log_det[((self.d != 0) & ~(self.d > TINY) | np.isinf(self.d)).any(1)] = np.nan


def clashes(system: System, out: Folded) -> dict[int, Contradiction]:
    """The first exact row that disagrees, in each world that has one."""
    found: dict[int, Contradiction] = {}
    for part, span in system.spans():
        residual = np.where(out.fate[:, span] == EXACT, out.left[:, span], 0).astype(float)
        for w in np.flatnonzero(residual.any(1)).tolist():
            r = np.flatnonzero(residual[w])[:1]
            found.setdefault(w, Contradiction(part.block, int(part.origin(r)[0]), float(residual[w, r[0]])))
    return found


def _log_det(system: System, arithmetic: Arithmetic, scale: Array) -> Floats:
    """The sum of the logs, of which a long run takes a quarter as many by multiplying first."""
    if (
        system.groups == 1
        and scale.dtype == float
        and system.count > 1000
        and 1e-75 < scale.min() <= scale.max() < 1e75
    ):
        whole = system.count - system.count % 4
        scale = np.concatenate([scale[:, :whole].reshape(len(scale), 4, -1).prod(1), scale[:, whole:]], 1)
    return system.by_group(arithmetic.log(scale))
