"""The route that always applies: square-root-free Givens rotations (Gentleman 1973), a row at a time."""

from __future__ import annotations

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from gaussdsl.arrays import Array, Floats, Ints
from gaussdsl.numeric.engine import substitution
from gaussdsl.numeric.engine.arithmetic import PERIOD, Arithmetic, Decimals
from gaussdsl.numeric.engine.factor import Triangular
from gaussdsl.numeric.engine.kernel import kernel, some
from gaussdsl.numeric.engine.pattern import Pattern
from gaussdsl.numeric.engine.rows import Contradiction, EvidenceTerms
from gaussdsl.numeric.engine.system import INDEX, SparseRows

PIVOT, MEASURED, EXACT = 0, 1, 2  # the fates of a row
TINY = 1e-290  # a variance that is about to underflow, and would then pass for exact
AGREES = 1e-13  # an exact row agrees if its residual is this share of its terms
MEETS = 1e-8  # and if the posterior mean, without it, meets it this closely


class Folded(NamedTuple):
    u: Array
    d: Array
    c: Array
    filled: Array
    precision: Array
    fate: Array
    scale: Array
    left: Array


def fold(system: SparseRows, pattern: Pattern, arithmetic: Arithmetic, queue: Ints, real: int) -> Folded:
    """Fold the rows in, in this order. Those from `real` on are only tried, and change nothing."""
    worlds, size, zeros = system.worlds, pattern.size, arithmetic.zeros
    shadowed = isinstance(arithmetic, Decimals)  # which know how far the right sides can move a residual
    rows = (
        arithmetic.inputs(system.coef, system.slack),
        arithmetic.inputs(system.rhs, abs(system.rhs) * (AGREES / 32) if shadowed else None),
        arithmetic.numbers(system.var),
    )
    factor = zeros(worlds, len(pattern.idx)), zeros(worlds, size), zeros(worlds, size)
    filled, fate = np.zeros((worlds, size), np.int8), np.zeros((worlds, system.count), np.int8)
    out = Folded(*factor, filled, zeros(worlds, size + 1), fate, *zeros(2, worlds, system.count))
    layout = queue, real, INDEX(size), pattern.start, pattern.cols, pattern.ptr, pattern.idx
    scratch = zeros(1, size + 1), arithmetic.fuzz(), 0 if shadowed else np.float64(AGREES)
    _fold(*layout, *rows, *out, *scratch, work=work(pattern))
    return out


def work(pattern: Pattern) -> float:
    """About how many operations the rotations take."""
    rows = len(pattern.queue)
    return 3 * pattern.work * max(1, rows / max(1, pattern.size)) + 4 * len(pattern.cols) + 16 * rows


@kernel("u d c filled precision fate scale left")
def _fold(
    queue: Any,
    real: int,
    size: Any,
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
    agrees: Any,
) -> None:
    """A row with the lead x, which finds pivot j empty, becomes that pivot: `scale` is x^2.

    Otherwise the two merge as in a Kalman update, and their difference goes on, with the variance
    s = v + x^2 d_j. A row that is used up has a residual e, whose variance is `scale`. `left` is
    e^2 / s, or e itself for an exact row or one that is only tried.
    """
    for r in queue:
        j, e, v = size, rhs[r], var[r]
        bulk, weight = abs(e), (1 / v if some(v > 0) else v)
        for p in range(start[r], start[r + 1]):
            k, a = cols[p], coef[p]
            row[k], precision[k] = row[k] + a, precision[k] + a * a * weight
            if k < j:
                j = k
        while j < size:
            x, row[j], entries = row[j], 0, range(ptr[j], ptr[j + 1])
            if some(x):
                if not filled[j]:
                    break
                share, step = x * d[j], x * fuzz[(r * 40503 + j * 977) >> 8 & (PERIOD - 1)]
                s = v + x * share
                if some(s > 0) and r < real:
                    keep, gain = v / s, share / s
                    for p in entries:
                        k, old = idx[p], u[p]
                        row[k], u[p] = row[k] - step * old, keep * old + gain * row[k]
                    e, c[j], d[j] = e - step * c[j], keep * c[j] + gain * e, keep * d[j]
                else:
                    for p in entries:
                        row[idx[p]] = row[idx[p]] - step * u[p]
                    e, bulk = e - step * c[j], bulk + abs(step * c[j])
                v = s
            j = size
            for p in entries:
                k = idx[p]
                if some(row[k]):
                    j = k
                    break
                row[k] = 0
        if j < size:
            scale[r] = x * x
            for p in entries:
                if r < real:
                    u[p] = row[idx[p]] / x
                row[idx[p]] = 0
            if r < real:
                c[j], d[j], filled[j] = e / x, v / x / x, 1
        elif r >= real:
            fate[r], scale[r], left[r] = MEASURED, v, e
        elif some(v > 0):
            fate[r], scale[r], left[r] = MEASURED, v, e * e / v
        else:
            fate[r], scale[r], left[r] = EXACT, 1, (e * (abs(e) > agrees * bulk) if some(e) else 0)


class Rotations(Triangular):
    def __init__(self, system: SparseRows, pattern: Pattern, arithmetic: Arithmetic) -> None:
        self.pattern, self.arithmetic = pattern, arithmetic
        out = fold(system, pattern, arithmetic, pattern.queue, system.count)
        if exact := out.fate.max(initial=0) == EXACT:
            out = _as_written(system, pattern, arithmetic)
        self.u, self.d, self.c = map(arithmetic.results, out[:3])
        self.doubtful = bool(exact)
        if exact:
            self._blame_unmet(system, out)
        self.clashes = clashes(system, out)
        squares = np.asarray(np.where(out.fate == EXACT, 0, out.left) if exact else out.left, float)
        log_det = _log_det(system, arithmetic, out.scale)
        self.totals = EvidenceTerms(log_det, system.by_group(squares), system.by_group(out.fate == MEASURED))
        self.undetermined = np.zeros((system.worlds, 1), bool)
        self.loss = np.full(system.worlds, np.inf)
        if not out.filled.all():
            free = arithmetic.numbers((1 - out.filled) * np.sqrt(2 + np.arange(pattern.size)))
            substitution.backward(pattern.ptr, pattern.idx, out.u, free, work=2 * len(pattern.idx))
            self.undetermined = free.astype(bool).take(pattern.position[:-1], 1)
        elif type(arithmetic) is Arithmetic:
            self.precision = out.precision[:, :-1]
            noisy = system.var.min(1, initial=1) > 0
            self.loss = np.where(noisy, (self.precision * self.d).max(1, initial=1), np.inf)
        if self.d.dtype == float and not (self.d.min(initial=1) > TINY and self.loss.max() < np.inf):
            log_det[((self.d != 0) & ~(self.d > TINY) | np.isinf(self.d)).any(1)] = np.nan

    def _blame_unmet(self, system: SparseRows, out: Folded) -> None:
        """Count a dropped row as a contradiction if the mean misses it.

        Nearly dependent rows magnify rounding so much that it could explain any residual. A row's size is
        taken at the largest mean of the exact rows, since its own unknowns may have cancelled to 0.
        """
        pattern, mean = self.pattern, np.asarray(self.mean, float)
        in_exact = pattern.cols[(system.var == 0).any(0).repeat(np.diff(pattern.start))]
        largest = abs(mean[:, in_exact[in_exact < pattern.size]]).max(1, keepdims=True, initial=0)
        size = abs(system.rhs) + largest * pattern.fitted(abs(system.coef), np.ones((1, pattern.size)))
        residual = system.rhs - pattern.fitted(system.coef, mean)
        unmet = (out.fate == EXACT) & (abs(residual) > MEETS * size)
        unmet[unmet] = out.left[unmet].astype(float) == 0
        out.left[unmet] = residual[unmet]


def _as_written(system: SparseRows, pattern: Pattern, arithmetic: Arithmetic) -> Folded:
    """Of exact rows that repeat or contradict each other, drop or blame the later, and never a definition."""
    observed = np.concatenate([np.full(part.count, not part.defines) for part in system.parts])
    order = observed.argsort(kind="stable").astype(INDEX)
    alone = fold(system, pattern, arithmetic, order[(system.var[:, order] == 0).any(0)], system.count)
    spare = np.asarray(alone.fate.min(0) == EXACT)
    out = fold(system, pattern, arithmetic, pattern.queue[~spare[pattern.queue]], system.count)
    out.fate[:, spare], out.scale[:, spare], out.left[:, spare] = EXACT, 1, alone.left[:, spare]
    return out


def clashes(system: SparseRows, out: Folded) -> dict[int, Contradiction]:
    """The first exact row that disagrees, in each world that has one."""
    found: dict[int, Contradiction] = {}
    for part, span in system.spans() if out.fate.max(initial=0) == EXACT else ():
        residual = np.where(out.fate[:, span] == EXACT, out.left[:, span], 0).astype(float)
        for w in np.flatnonzero(residual.any(1)).tolist():
            r = np.flatnonzero(residual[w])[:1]
            found.setdefault(w, Contradiction(part.block, int(part.origin(r)[0]), float(residual[w, r[0]])))
    return found


def _log_det(system: SparseRows, arithmetic: Arithmetic, scale: Array) -> Floats:
    """The sum of the logs. A long run takes fewer by multiplying first, if the products stay in range."""
    if system.groups == 1 and scale.dtype == float and (whole := system.count // 1024 * 1024):
        with np.errstate(over="raise", under="raise"), suppress(FloatingPointError):
            scale = np.concatenate([scale[:, :whole].reshape(len(scale), 8, -1).prod(1), scale[:, whole:]], 1)
    return system.by_group(arithmetic.log(scale))
