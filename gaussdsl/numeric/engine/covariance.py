"""The route for Gaussian processes, which never inverts their covariance K.

The process is f = M z + e with e ~ N(0, K), where z is the other unknowns and the constant 1. The rows
H f + G z = noise(V) then say (G + H M) z = noise(S), with S = H K H' + V = L L': a smaller system, on z
alone. Given z, the mean of e is -K H' S^-1 (G + H M) z, and its covariance K - K H' S^-1 H K.

A row with an unknown of its own, such as a prediction, is left out. In z, that unknown stands for the
row's noise.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property, reduce

import numpy as np

from gaussdsl import limits
from gaussdsl.arrays import Entries, Floats, Ints, Mask
from gaussdsl.errors import ImpossibleError, UnsolvableError
from gaussdsl.numeric.engine import decorrelate as blocks
from gaussdsl.numeric.engine.accuracy import AIM
from gaussdsl.numeric.engine.arithmetic import EPS
from gaussdsl.numeric.engine.factor import Factorisation
from gaussdsl.numeric.engine.lapack import cholesky, invert_lower
from gaussdsl.numeric.engine.processes import ProcessSplit, lay_out
from gaussdsl.numeric.engine.rows import (
    ONE,
    Contradiction,
    EvidenceTerms,
    Indefinite,
    IndependentRows,
    Rows,
    dense,
    pick,
    product,
)
from gaussdsl.numeric.engine.solution import Solution

CANCELS = 1e6  # a variance that is this much smaller than the prior's is redone as a sum of two
HOPELESS = 1e11  # a loss that is too much even where no route could do better

Solve = Callable[[int, Sequence[Rows]], Solution]


def route(rows: Sequence[Rows], size: int, step: Ints | None, solve: Solve) -> Factorisation | None:
    """This route, if the rows have a process and it succeeds in some world."""
    with np.errstate(all="ignore"):
        layout = lay_out(rows, size, step)
        try:
            posterior = layout and CovarianceForm(layout, solve)
        except (Contradiction, Indefinite, ImpossibleError, UnsolvableError):
            return None
    return posterior if posterior and not len(posterior.inner.improper) else None


class CovarianceForm:
    doubtful = False

    def __init__(self, layout: ProcessSplit, solve: Solve) -> None:
        self.layout, worlds, seen = layout, layout.worlds, layout.observed
        self.undetermined = np.zeros((worlds, 1), bool)
        self.clashes: dict[int, Contradiction] = {}
        self.h, count = layout.on_process(seen.terms[0]), seen.count
        limits.require(count, limits.DENSE, "observations of a Gaussian process")
        self.hk = product(self.h, count, layout.cov)
        s = product(self.h, count, self.hk.mT).mT
        s = s if len(s) >= len(seen.var) else s.repeat(worlds, 0)
        s[:, np.arange(count), np.arange(count)] += seen.var
        diagonal = s.diagonal(0, 1, 2).copy()
        lower = cholesky(np.ascontiguousarray(s))
        log_det = 2 * np.log(lower.diagonal(0, 1, 2)).sum(1, keepdims=True) + layout.log_det
        self.inverse = invert_lower(lower)
        self.precision = np.einsum("wij,wij->wj", self.inverse, self.inverse)
        loss = np.broadcast_to((diagonal * self.precision).max(1, initial=1), worlds)
        direct = layout.on_linked(seen.terms[0], count)
        g = direct + product(self.h, count, layout.mean)
        white = self.inverse @ g
        self.mean = layout.mean - self.hk.mT @ (self.inverse.mT @ white)
        h, sees = _single(self.h) if self.h.cols.size else (seen.var * 0, np.zeros(count, int))
        self._single = h, sees, (self.h.coef.any(0).sum(1) == 1) & h.all(0)
        if (exact := self._single[2] & ~seen.var.any(0)).any():  # such a row gives its f_i outright
            self.mean[:, sees[exact]] = -direct[:, exact] / h[:, exact, None]
        self._bulk = abs(self.inverse) @ abs(g[..., :-1]) if g.shape[2] > 1 else white[..., :0]
        slack = EPS * np.fmin.reduce(self._bulk) if g.shape[2] > 2 else None
        terms = [Entries(white[..., :-1], layout.inner[None, layout.linked[:-1]])]
        rows = IndependentRows(count, terms, -white[..., -1], np.ones((worlds, 1)), slack=slack)
        self.inner = solve(layout.size - len(layout.process), [rows, *layout.rest])
        self.totals = EvidenceTerms(self.inner.log_det + log_det, self.inner.squares, self.inner.dof)
        self.loss = np.where(layout.sound & _definite(layout.blocks), 1.0, np.inf)
        self._lose(loss, HOPELESS)
        self._condition = np.sqrt(loss)[:, None]

    def marginals(self) -> tuple[Floats, Floats]:
        return self.moments(Entries(ONE, np.arange(self.layout.size)[:, None]), self.layout.size)

    def moments(self, term: Entries, count: int) -> tuple[Floats, Floats]:
        q, terms, constant = self._split(term, count)
        mean, var = self.inner.moments(terms, count)
        own, rest = self._of_observed(q, count)
        batch = max(1, 10**7 // (len(own) * max(self.hk.shape[1:])))
        for rows in np.split(rest, range(batch, len(rest), batch)) if len(rest) else ():
            own[:, rows] = self._variance(Entries(q.coef[:, rows], q.cols[rows]), var[:, rows])
        self._check(q, var + own)
        return mean + constant, var + own

    def cov(self, term: Entries, count: int) -> Floats:
        q, terms, _ = self._split(term, count)
        other = self.inner.cov(terms, count)
        left, right = self._joseph(q, other.diagonal(0, 1, 2))
        own = left @ right.mT
        own = (own + own.mT) / 2
        own[:, np.arange(count), np.arange(count)] = np.maximum(own.diagonal(0, 1, 2), 0)
        self._check(q, (other + own).diagonal(0, 1, 2))
        return other + own

    def noise(self, rng: np.random.Generator, worlds: Ints) -> Floats:
        """Draw e and the rows' noise from the prior, and correct e as if they had been observed."""
        layout, seen = self.layout, self.layout.observed
        x = np.zeros((len(worlds), layout.size + 2))
        x[:, layout.inner >= 0] = self.inner.noise(rng, worlds)
        for w in np.unique(worlds):
            mine, one = np.flatnonzero(worlds == w), slice(w, w + 1)
            e = np.concatenate([_draws(pick(cov, one), rng, len(mine)) for cov in layout.blocks])
            fit = product(Entries(pick(self.h.coef, one), self.h.cols), seen.count, e[None])[0]
            fit += np.sqrt(pick(seen.var, one).T) * rng.standard_normal(fit.shape)
            hk, inverse, mean = (pick(array, one)[0] for array in (self.hk, self.inverse, self.mean))
            f = e - hk.T @ (inverse.T @ (inverse @ fit)) + mean @ x[np.ix_(mine, layout.linked)].T
            x[np.ix_(mine, layout.process)] = f.T
        coef, cols = layout.definitions
        x[:, layout.private] = (pick(coef, worlds) * x[:, cols]).sum(2)
        return x[:, : layout.size]

    def _lose(self, loss: Floats, most: float = np.inf) -> None:
        """Count a loss. Up to `most`, not if K is blurred, since any other route would then lose more."""
        if (loss * EPS > AIM).any():
            loss = np.where(self._blurred & (loss <= most), 1, loss)
        self.loss = np.maximum(self.loss, loss.max() if len(self.loss) == 1 else loss)

    @cached_property
    def _blurred(self) -> Mask:
        return reduce(np.logical_or, (blocks.blurred(blocks.decompose(k)[2]) for k in self.layout.blocks))

    @cached_property
    def _sd(self) -> Floats:
        return np.sqrt(self.layout.cov.diagonal(0, 1, 2))

    def _check(self, q: Entries, var: Floats) -> None:
        """Count the rounding of L^-1 (G + H M) z, which reaches q.e in proportion to its prior sd."""
        if len(linked := self.layout.inner[self.layout.linked[:-1]]):
            spread = self._bulk @ np.sqrt(self.inner.var[:, linked, None])
            prior = (abs(q.coef) * self._sd[:, q.cols]).sum(2)
            shrunk = (prior / np.sqrt(var)).max(1, initial=1, where=(prior > 0) & (var > 0))
            self._lose((1 + np.linalg.norm(spread, axis=(1, 2))) * shrunk, HOPELESS)

    def _split(self, term: Entries, count: int) -> tuple[Entries, list[Entries], Floats]:
        """Quantities as q.e, plus terms in the smaller system, plus a constant."""
        layout = self.layout
        term = layout.expanded(term, count)
        q = layout.on_process(term)
        through = product(q, count, self.mean)
        terms = [
            Entries(term.coef, layout.inner[term.cols]),
            Entries(through[..., :-1], layout.inner[None, layout.linked[:-1]]),
        ]
        return q, terms, through[..., -1] + (term.coef * (term.cols == layout.size)).sum(2)

    def _of_observed(self, q: Entries, count: int) -> tuple[Floats, Ints]:
        """Where a row sees h e_i alone, its variance is that of the row's noise, v - v^2 (S^-1)_rr.

        Returns the variances of the multiples of such an e_i, and which quantities are left.
        """
        var = np.zeros((max(self.layout.worlds, len(q.coef)), count))
        used = q.coef.any(0).sum(1)
        if not self.layout.observed.count or not q.cols.size or not self.h.cols.size:
            return var, np.flatnonzero(used)
        v = self.layout.observed.var
        left = v * (1 - v * self.precision)
        (h, sees, alone), (weight, wanted) = self._single, _single(q)
        good = np.flatnonzero(alone & (left * 1e3 >= v).all(0))
        row = np.full(len(self.layout.process), -1)
        row[sees[good]] = good
        done = (used == 1) & (row[wanted] >= 0)
        rows = row[wanted[done]]
        var[:, done] = left[:, rows] * (weight[:, done] / h[:, rows]) ** 2
        return var, np.flatnonzero((used > 0) & ~done)

    def _variance(self, q: Entries, other: Floats) -> Floats:
        """The variances of q.e given z, to which `other` is going to be added."""
        count, cov = len(q.cols), self.layout.cov
        prior = (np.take_along_axis(product(q, count, cov), q.cols[None], 2) * q.coef).sum(2)
        bulk = (abs(q.coef) * self._sd[:, q.cols]).sum(2) ** 2
        var = prior - ((product(q, count, self.hk.mT) @ self.inverse.mT) ** 2).sum(2)
        if (again := (var * CANCELS < bulk * self._condition).any(0)).any():
            factors = self._joseph(Entries(q.coef[:, again], q.cols[again]), other[:, again])
            var[:, again] = np.maximum(np.einsum("wij,wij->wi", *factors), 0)
        return var

    def _joseph(self, q: Entries, other: Floats) -> tuple[Floats, Floats]:
        """Two factors of the covariance (q - a H) K (q - a H)' + a V a', where a = q K H' S^-1."""
        count, size, seen = len(q.cols), len(self.layout.process), self.layout.observed
        gain, miss = np.zeros((1, count, seen.count)), product(q, count, self.hk.mT)
        wanted, h = dense(q, count, size), dense(self.h, seen.count, size)
        for _ in range(1 + (self._condition.max() > 1e3)):  # a second pass refines the gain
            gain = gain + miss @ self.inverse.mT @ self.inverse
            left = wanted - gain @ h
            factors = [left, gain], [left @ self.layout.cov, gain * seen.var[:, None]]
            miss = product(self.h, seen.count, factors[1][0].mT).mT - factors[1][1]
        first, second = (np.concatenate(factor, 2) for factor in factors)
        var, bulk = np.einsum("wij,wij->wi", first, second) + other, (abs(left) @ self._sd[..., None])[..., 0]
        self._lose(np.where(bulk > 0, bulk**2 / np.maximum(var, 0), 1).max(1))
        self.doubtful |= bool(
            ((var < EPS * (abs(q.coef) * self._sd[:, q.cols]).sum(2) ** 2) & (bulk > 0)).any()
        )
        return first, second


def _single(term: Entries) -> tuple[Floats, Ints]:
    """The coefficient and column of each row that has only one."""
    return term.coef.sum(2), (term.cols * term.coef.any(0)).max(1)


def _definite(covariances: Sequence[Floats]) -> Mask:
    """The worlds in which every correlation matrix is semidefinite."""
    sound = np.ones(1, bool)
    for cov in covariances:
        corr, _, symmetric = blocks.correlations(cov)
        side = np.arange(cov.shape[-1])
        corr[:, 0, side, side] += blocks.DEFICIT
        sound = sound & symmetric & np.isfinite(cholesky(corr[:, 0])[:, -1, -1])
    return sound


def _draws(cov: Floats, rng: np.random.Generator, count: int) -> Floats:
    order, lower, diagonal, scale = (array[0, 0] for array in blocks.decompose(cov)[:4])
    draws = scale[:, None] * (lower * np.sqrt(diagonal)) @ rng.standard_normal((len(order), count))
    return draws[order.argsort()]
