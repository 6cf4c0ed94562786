"""The route that always applies: square-root-free Givens rotations (Gentleman 1973), a row at a time."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from gaussdsl.arrays import Array, Floats, Ints
from gaussdsl.numeric.engine.arithmetic import PERIOD, TINY, ZERO_TEST, Arithmetic, Decimals
from gaussdsl.numeric.engine.factor import Triangular, back_substitute
from gaussdsl.numeric.engine.kernel import kernel, some
from gaussdsl.numeric.engine.pattern import Pattern
from gaussdsl.numeric.engine.rows import INDEX, Contradiction, EvidenceTerms, SparseRows

RESIDUAL, REDUNDANT = 1, 2  # a row is used up with noise, or without any; one that joins the factor is 0
AGREES = 1e-13  # a redundant row agrees if its residual is this share of its terms
MEETS = 1e-8  # and if the posterior mean, without it, meets it this closely


class Rotated(NamedTuple):
    """The factor, and what became of each row.

    A row that is used up has a residual e with the variance s. One that becomes a pivot has the lead x.
    """

    u: Array
    d: Array
    c: Array
    filled: Array  # whether each column has a pivot
    precision: Array
    status: Array
    scale: Array  # s, or x^2: the row's factor in the determinant
    left: Array  # e^2 / s, or e itself for a redundant row or a probe


def rotate(
    system: SparseRows, pattern: Pattern, arithmetic: Arithmetic, queue: Ints, first_probe: int
) -> Rotated:
    """Rotate the rows in, in this order. Those from `first_probe` on are only tried, and change nothing."""
    batch_size, size, zeros = system.batch_size, pattern.size, arithmetic.zeros
    shadowed = isinstance(arithmetic, Decimals)  # which know how far the right sides can move a residual
    coef = arithmetic.inputs(system.coef, system.coef_error)
    rhs = arithmetic.inputs(system.rhs, abs(system.rhs) * (AGREES / ZERO_TEST) if shadowed else None)
    factor = zeros(batch_size, len(pattern.idx)), zeros(batch_size, size), zeros(batch_size, size)
    filled, status = np.zeros((batch_size, size), np.int8), np.zeros((batch_size, system.count), np.int8)
    out = Rotated(*factor, filled, zeros(batch_size, size + 1), status, *zeros(2, batch_size, system.count))
    layout = queue, first_probe, INDEX(size), pattern.start, pattern.cols, pattern.ptr, pattern.idx
    scratch = zeros(1, size + 1), arithmetic.perturbations(), 0 if shadowed else np.float64(AGREES)
    _rotate(*layout, coef, rhs, arithmetic.numbers(system.var), *out, *scratch, work=work(pattern))
    return out


def work(pattern: Pattern) -> float:
    """About how many operations the rotations take."""
    rows = len(pattern.queue)
    return 3 * pattern.work * max(1, rows / max(1, pattern.size)) + 4 * len(pattern.cols) + 16 * rows


@kernel("u d c filled precision status scale left")
def _rotate(
    queue: Ints, first_probe: int, size: int, start: Ints, cols: Ints, ptr: Ints, idx: Ints,
    coef: Array, rhs: Array, var: Array,
    u: Array, d: Array, c: Array, filled: Array, precision: Array, status: Array, scale: Array, left: Array,
    row: Array, perturbations: Array, agrees: float,
) -> None:  # fmt: skip
    """Scatter each row into `row`, with the right side e and the variance v, and eliminate its lead x.

    If pivot j is empty, the row becomes that pivot. Otherwise the two merge as in a Kalman update, and
    their difference goes on, with the variance s = v + x^2 d_j.
    """
    for r in queue:
        j, e, v = size, rhs[r], var[r]
        # A row may be exact in only some members of a batch, as a spike is. It has the weight 0 in those.
        magnitude, weight = abs(e), ((v > 0) / (v + (v == 0)) if some(v > 0) else v)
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
                hashed = (r * 40503 + j * 977) >> 8 & (PERIOD - 1)
                share, step = x * d[j], x * perturbations[hashed]
                s = v + x * share
                if some(s > 0) and r < first_probe:
                    keep, gain = v / s, share / s
                    for p in entries:
                        k, old = idx[p], u[p]
                        row[k], u[p] = row[k] - step * old, keep * old + gain * row[k]
                    e, c[j], d[j] = e - step * c[j], keep * c[j] + gain * e, keep * d[j]
                else:
                    for p in entries:
                        row[idx[p]] = row[idx[p]] - step * u[p]
                    e, magnitude = e - step * c[j], magnitude + abs(step * c[j])
                v = s
            j = size  # find the next lead
            for p in entries:
                k = idx[p]
                if some(row[k]):
                    j = k
                    break
                row[k] = 0
        if j < size:
            scale[r] = x * x
            for p in entries:
                if r < first_probe:
                    u[p] = row[idx[p]] / x
                row[idx[p]] = 0
            if r < first_probe:
                c[j], d[j], filled[j] = e / x, v / x / x, 1
        elif r >= first_probe:
            status[r], scale[r], left[r] = RESIDUAL, v, e
        elif some(v > 0):
            status[r], scale[r], left[r] = RESIDUAL, v, e * e / v
        else:
            status[r], scale[r], left[r] = REDUNDANT, 1, (e * (abs(e) > agrees * magnitude) if some(e) else 0)


class Rotations(Triangular):
    """The QR factorisation of the weighted rows, which takes exact rows and any rank."""

    def __init__(self, system: SparseRows, pattern: Pattern, arithmetic: Arithmetic) -> None:
        self.pattern, self.arithmetic = pattern, arithmetic
        out = rotate(system, pattern, arithmetic, pattern.queue, system.count)
        self.doubtful = has_redundant = bool(out.status.max(initial=0) == REDUNDANT)
        if has_redundant:
            out = _rotate_without_redundant(system, pattern, arithmetic)
        self.u, self.d, self.c = map(arithmetic.results, (out.u, out.d, out.c))
        squares = out.left
        if has_redundant:
            self._blame_unmet(system, out)
            squares = np.where(out.status == REDUNDANT, 0, squares)
        self.contradictions = contradictions(system, out)
        log_det, dof = _log_det(system, arithmetic, out.scale), system.by_group(out.status == RESIDUAL)
        self.totals = EvidenceTerms(log_det, system.by_group(np.asarray(squares, float)), dof)
        self.undetermined = np.zeros((system.batch_size, 1), bool)
        self.condition = np.full(system.batch_size, np.inf)
        if not out.filled.all():  # the support of a null vector in general position
            null = arithmetic.numbers((1 - out.filled) * np.sqrt(2 + np.arange(pattern.size)))
            back_substitute(pattern.ptr, pattern.idx, out.u, null, work=2 * len(pattern.idx))
            self.undetermined = null.astype(bool).take(pattern.position[:-1], 1)
        elif type(arithmetic) is Arithmetic:
            self.precision = out.precision[:, :-1]
            noisy = system.var.min(1, initial=1) > 0
            self.condition = np.where(noisy, (self.precision * self.d).max(1, initial=1), np.inf)
        if self.d.dtype == float and not (self.d.min(initial=1) > TINY and self.condition.max() < np.inf):
            # A variance that is about to underflow would pass for exact. NaN sends it on to decimals.
            log_det[((self.d != 0) & ~(self.d > TINY) | np.isinf(self.d)).any(1)] = np.nan

    def _blame_unmet(self, system: SparseRows, out: Rotated) -> None:
        """Count a dropped row as a contradiction if the mean misses it.

        Nearly dependent rows amplify rounding so much that it could explain any residual. A row's size is
        taken at the largest mean of the exact rows, since its own unknowns may have cancelled to 0.
        """
        pattern, mean = self.pattern, np.asarray(self.mean, float)
        in_exact = pattern.cols[(system.var == 0).any(0).repeat(np.diff(pattern.start))]
        largest = abs(mean[:, in_exact[in_exact < pattern.size]]).max(1, keepdims=True, initial=0)
        size = abs(system.rhs) + largest * pattern.fitted(abs(system.coef), np.ones((1, pattern.size)))
        residual = system.rhs - pattern.fitted(system.coef, mean)
        unmet = (out.status == REDUNDANT) & (abs(residual) > MEETS * size)
        unmet[unmet] = out.left[unmet].astype(float) == 0
        out.left[unmet] = residual[unmet]


def _rotate_without_redundant(system: SparseRows, pattern: Pattern, arithmetic: Arithmetic) -> Rotated:
    """Of exact rows that repeat or contradict each other, drop or blame the later, and never a definition."""
    observed = np.concatenate([np.full(part.count, not part.defines) for part in system.parts])
    order = observed.argsort(kind="stable").astype(INDEX)
    alone = rotate(system, pattern, arithmetic, order[(system.var[:, order] == 0).any(0)], system.count)
    dropped = np.asarray(alone.status.min(0) == REDUNDANT)
    out = rotate(system, pattern, arithmetic, pattern.queue[~dropped[pattern.queue]], system.count)
    out.status[:, dropped], out.scale[:, dropped], out.left[:, dropped] = REDUNDANT, 1, alone.left[:, dropped]
    return out


def contradictions(system: SparseRows, out: Rotated) -> dict[int, Contradiction]:
    """The first redundant row that disagrees, for each batch member that has one."""
    found: dict[int, Contradiction] = {}
    if out.status.max(initial=0) != REDUNDANT:
        return found
    for part, span in system.spans():
        residual = np.where(out.status[:, span] == REDUNDANT, out.left[:, span], 0).astype(float)
        for b in np.flatnonzero(residual.any(1)).tolist():
            r = np.flatnonzero(residual[b])[:1]
            found.setdefault(b, Contradiction(part.block, int(part.origin(r)[0]), float(residual[b, r[0]])))
    return found


def _log_det(system: SparseRows, arithmetic: Arithmetic, scale: Array) -> Floats:
    """The sum of the logs. A long run takes fewer by multiplying first, if the products stay in range."""
    whole = system.count // 1024 * 1024
    if whole and system.groups == 1 and scale.dtype == float:
        with np.errstate(over="raise", under="raise"), suppress(FloatingPointError):
            scale = np.concatenate([scale[:, :whole].reshape(len(scale), 8, -1).prod(1), scale[:, whole:]], 1)
    return system.by_group(arithmetic.log(scale))
