"""The posterior and the evidence, each part worked out when it is first asked for."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from gaussdsl import limits
from gaussdsl.arrays import Entries, Floats, Ints
from gaussdsl.numeric.engine import accuracy
from gaussdsl.numeric.engine.arithmetic import EPS
from gaussdsl.numeric.engine.escalation import AcceptedAttempt, Answer, Query, settle
from gaussdsl.numeric.engine.factor import Factorisation
from gaussdsl.numeric.engine.nullspace import RankDeficient
from gaussdsl.numeric.engine.routes import Routes
from gaussdsl.numeric.engine.rows import joined, pick

BATCH = 1 << 22  # coefficients of the quantities that are worked out together


class Solution:
    """At the scale s, a group's log evidence is -(dof log(2 pi s) + log_det + squares / s) / 2.

    A world with a fault has the log evidence -inf, and zeros for its moments.
    """

    def __init__(self, routes: Routes, quick: float) -> None:
        self._routes, self._size = routes, routes.memory.size
        self._alive = alive = np.ones(routes.worlds, bool)
        self._quick = accuracy.QUICK if routes.worlds == 1 else quick
        try:
            totals, sources = settle(routes, Query(lambda posterior, _: posterior.totals, quick=quick), alive)
        except RankDeficient as found:
            self.improper, nothing = found.columns, np.zeros((routes.worlds, routes.memory.groups))
            totals, sources = (nothing - np.inf, nothing, nothing), []
        self.log_det, self.squares, self.dof = map(np.copy, totals)
        self._proper, clash = True, None
        for posterior, _, worlds, places in sources:
            for place, own in posterior.clashes.items():
                if place in places:
                    alive[worlds[places == place]], clash = False, clash or own
            self._proper &= not posterior.undetermined[places].any()
        if clash and not alive.any():
            raise clash
        if not alive.all():
            self.log_det[~alive], self.squares[~alive], self.dof[~alive] = np.inf, 0, self.dof[alive][0]
        self.log_evidence = -(self.dof * np.log(2 * np.pi) + self.log_det + self.squares).sum(1) / 2

    @cached_property
    def improper(self) -> Ints:
        """The columns that the rows leave undetermined, in any world."""
        if self._proper:
            return np.zeros(0, int)

        def ask(posterior: Factorisation, worlds: Ints) -> Answer:
            return (np.broadcast_to(posterior.undetermined[:, : self._size], (len(worlds), self._size)),)

        question = Query(ask, doubt=accuracy.DOUBT)
        return np.flatnonzero(settle(self._routes, question, self._alive)[0][0].any(0))

    @property
    def mean(self) -> Floats:
        return self._marginals[0][0]

    @property
    def var(self) -> Floats:
        return self._marginals[0][1]

    def moments(self, terms: Sequence[Entries], count: int) -> tuple[Floats, Floats]:
        """The means and variances (W, count) of affine quantities."""
        width = sum(cols.shape[1] for _, cols in terms)
        worlds = max([len(self._alive), *(len(coef) for coef, _ in terms)])
        mean, var = np.zeros((2, worlds, count))
        batch = max(1, BATCH // max(1, width * worlds))
        for at in range(0, count if width else 0, batch):
            span = slice(at, at + batch)
            term = joined([Entries(pick(coef, span, 1), pick(cols, span)) for coef, cols in terms])
            mean[:, span], var[:, span] = self._moments(term, min(batch, count - at))
        return mean, var

    def cov(self, terms: Sequence[Entries], count: int) -> Floats:
        """The covariance (W, count, count) of affine quantities."""
        limits.require(count, limits.DENSE, "quantities in one covariance")
        if not count or not terms:
            return np.zeros((len(self._alive), count, count))
        term = joined(terms)

        def ask(posterior: Factorisation, worlds: Ints) -> Answer:
            return (posterior.cov(self._within(term, worlds), count),)

        def gap(a: Answer, b: Answer, worlds: Ints) -> Floats:
            sd = np.sqrt(a[0].diagonal(0, 1, 2))[..., None]
            error = self._rounding(term, worlds)[1][..., None]
            return accuracy.gap(a[0], b[0], sd * sd.mT, error * (error + sd).mT + sd * error.mT)

        return settle(self._routes, Query(ask, gap, self._quick), self._alive)[0][0]

    def noise(self, rng: np.random.Generator, worlds: Ints) -> Floats:
        """A joint draw of x - mean in each of these worlds."""
        draws = np.zeros((len(worlds), self._size))
        for source in self._marginals[1]:
            place = np.full(len(self._alive), -1)
            place[source.worlds] = source.places
            if (mine := place[worlds] >= 0).any():
                with accuracy.precision(source.digits):
                    draws[mine] = source.posterior.noise(rng, place[worlds[mine]])[:, : self._size]
        return draws

    @cached_property
    def _marginals(self) -> tuple[Answer, list[AcceptedAttempt]]:
        improper = self.improper

        def ask(posterior: Factorisation, _: Ints) -> Answer:
            mean, var = (moment[:, : self._size] for moment in posterior.marginals())
            mean[:, improper] = var[:, improper] = 0
            return mean, var

        question = Query(ask, lambda a, b, _: accuracy.moments_gap(a, b), self._quick)
        (mean, var), sources = settle(self._routes, question, self._alive)
        mean[:, improper], var[:, improper] = np.nan, np.inf
        return (mean, var), sources

    def _moments(self, term: Entries, count: int) -> Answer:
        def ask(posterior: Factorisation, worlds: Ints) -> Answer:
            return posterior.moments(self._within(term, worlds), count)

        def gap(a: Answer, b: Answer, worlds: Ints) -> Floats:
            mean, sd = self._rounding(term, worlds)
            return accuracy.moments_gap(a, b, (mean, sd * (sd + 2 * np.sqrt(a[1]))))

        return settle(self._routes, Query(ask, gap, self._quick), self._alive)[0]

    def _within(self, term: Entries, worlds: Ints) -> Entries:
        return term if len(worlds) == len(self._alive) else Entries(pick(term.coef, worlds), term.cols)

    def _rounding(self, term: Entries, worlds: Ints) -> tuple[Floats, Floats]:
        """The errors that adding up their terms would leave in the quantities' means and sds."""
        weight = 256 * EPS * abs(self._within(term, worlds).coef)
        mean, var = (np.pad(moment[worlds], [(0, 0), (0, 1)])[:, term.cols] for moment in self._marginals[0])
        return (weight * abs(mean)).sum(2), (weight * np.sqrt(var)).sum(2)
