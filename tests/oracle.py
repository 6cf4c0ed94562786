"""A dense solver for rows, in 700 digits, that shares no method with the engine.

It works in covariance form. Every unknown starts as N(0, VAGUE), the noise of each block is a further
unknown, and each row is conditioned on in turn. VAGUE is so large that the limit shows in every digit.
"""

import decimal
import math
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal

import numpy as np

from gaussdsl.arrays import Entries
from gaussdsl.numeric.engine import Rows

DIGITS = 700
VAGUE = Decimal("1e200")
INFINITE = Decimal("1e100")  # a variance above this is a multiple of VAGUE
TRACE = Decimal("1e-100")  # a number below this is a multiple of 1 / VAGUE, or rounding
ROUNDING = 1e-15  # exact rows agree if moving their right sides by this share would make them

exact = np.frompyfunc(Decimal, 1, 1)


class Contradictory(Exception):
    """Exact rows disagree."""


@dataclass(frozen=True)
class Exact:
    """The posterior, with `centre` and `spread` as arrays of decimals. The totals are over all groups."""

    centre: np.ndarray
    spread: np.ndarray
    log_det: float
    squares: float
    dof: int

    @property
    def improper(self) -> list[int]:
        return [k for k, var in enumerate(self.spread.diagonal()) if var > INFINITE]

    @property
    def log_evidence(self) -> float:
        return -(self.dof * math.log(2 * math.pi) + self.log_det + self.squares) / 2

    @property
    def mean(self) -> np.ndarray:
        return np.where(np.isinf(self.var), np.nan, _floats(self.centre))

    @property
    def var(self) -> np.ndarray:
        return _floats(self.spread.diagonal())

    def moments(self, terms: Sequence[Entries], count: int, member: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """The means and the covariance of affine quantities."""
        a = matrix(terms, count, len(self.centre), member)
        with decimal.localcontext(prec=DIGITS):
            return _floats(a @ self.centre), _floats(a @ self.spread @ a.T)


def matrix(terms: Sequence[Entries], count: int, size: int, member: int = 0) -> np.ndarray:
    a = exact(np.zeros((count, size + 1)))
    with decimal.localcontext(prec=DIGITS):
        for coef, cols in terms:
            np.add.at(a, (np.arange(count)[:, None], cols), exact(coef[member % len(coef)] * 1.0))
    return a[:, :size]


def solve(size: int, rows: Sequence[Rows], member: int = 0) -> Exact:
    """Where exact rows are redundant, the evidence depends on which are dropped: here, the later ones."""
    with decimal.localcontext(prec=DIGITS):
        return _condition(size, rows, member)


def _condition(size: int, rows: Sequence[Rows], member: int) -> Exact:
    centre, spread = exact(np.zeros(size)), exact(np.eye(size)) * VAGUE
    log_det, squares, dof = 0.0, Decimal(0), 0
    parts = np.zeros((size, 0))  # what each row's right side has added to the centre
    for part in rows:
        a = matrix(part.terms, part.count, size, member)
        rhs = exact(np.broadcast_to(part.rhs[member % len(part.rhs)], part.count))
        var = part.var[member % len(part.var)]
        var = var[:, None, None] if var.ndim == 1 else var
        side = var.shape[-1]
        for k, noise in enumerate(np.broadcast_to(var, (part.count // side, side, side))):
            corner = exact(np.zeros((size, side)))
            centre = np.concatenate([centre, exact(np.zeros(side))])
            parts = np.pad(parts[:size], [(0, side), (0, 0)])
            spread = np.block([[spread, corner], [corner.T, exact(noise * 1.0)]])
            for i in range(side):
                row = np.concatenate([a[k * side + i], exact(np.eye(side)[i])])
                cross, residual = spread @ row, rhs[k * side + i] - row @ centre
                shares = np.append(-row.astype(float) @ parts, float(rhs[k * side + i]))  # of the residual
                if (s := row @ cross) < TRACE:
                    if abs(residual) > max(TRACE, ROUNDING * abs(shares).sum()):
                        raise Contradictory
                    continue
                gain = cross / s
                centre, spread = centre + gain * residual, spread - np.outer(cross, gain)
                parts = np.pad(parts, [(0, 0), (0, 1)]) + np.outer(gain.astype(float), shares)
                squares, dof = squares + residual**2 / s, dof + (s < INFINITE)
                log_det += math.log(s if s < INFINITE else s / VAGUE)
            centre, spread = centre[:size], spread[:size, :size]
    return Exact(centre, spread, log_det, _float(squares), dof)


def _float(x: Decimal) -> float:
    return 0.0 if abs(x) < TRACE else math.inf if abs(x) > INFINITE else float(x)


def _floats(array: np.ndarray) -> np.ndarray:
    return np.frompyfunc(_float, 1, 1)(array).astype(float)
