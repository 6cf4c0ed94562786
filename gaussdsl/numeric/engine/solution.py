"""The posterior and the evidence. Each question is put to one attempt after another until it is answered well."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from gaussdsl import limits
from gaussdsl.arrays import Array, Floats, Ints
from gaussdsl.numeric.engine import accuracy
from gaussdsl.numeric.engine.accuracy import AIM, BUDGET, DOUBT, ENOUGH, gap, precision
from gaussdsl.numeric.engine.arithmetic import EPS
from gaussdsl.numeric.engine.factor import Posterior
from gaussdsl.numeric.engine.routes import Routes
from gaussdsl.numeric.engine.rows import Term, joined, pick

Answer = tuple[Array, ...]
BATCH = 1 << 22  # coefficients of the quantities that are worked out together


class Solution:
    """A world with a fault has the log evidence -inf, and zeros for its moments."""

    def __init__(self, routes: Routes) -> None:
        self._routes, self._size = routes, routes.memory.size
        self._alive = np.ones(routes.worlds, bool)
        (self.log_det, self.squares, self.dof), sources = self._settle(lambda posterior, _: posterior.totals)
        undetermined, clash = np.zeros(self._size, bool), None
        for posterior, _, worlds, places in sources:
            for place, found in posterior.clashes.items():
                self._alive[worlds[places == place]] = False
                clash = found if place in places else clash
            if posterior.undetermined.any():
                undetermined |= posterior.undetermined[places[self._alive[worlds]], : self._size].any(0)
        if not self._alive.all():
            if not self._alive.any():
                raise clash or routes.fault()
            self.log_det[~self._alive], self.squares[~self._alive] = np.inf, 0
            self.dof[~self._alive] = self.dof[self._alive][0]
        self.improper = np.flatnonzero(undetermined)
        self.log_evidence = -(self.dof * np.log(2 * np.pi) + self.log_det + self.squares).sum(1) / 2

    @property
    def mean(self) -> Floats:
        return self._marginals[0][0]

    @property
    def var(self) -> Floats:
        return self._marginals[0][1]

    def moments(self, terms: Sequence[Term], count: int) -> tuple[Floats, Floats]:
        """The means and variances (W, count) of affine quantities."""
        width = sum(cols.shape[1] for _, cols in terms)
        worlds = max([len(self._alive), *(len(coef) for coef, _ in terms)])
        mean, var = np.zeros((2, worlds, count))
        for at in range(0, count if width else 0, batch := max(1, BATCH // max(1, width * worlds))):
            span = slice(at, at + batch)
            term = joined([Term(pick(coef, span, 1), pick(cols, span)) for coef, cols in terms])
            mean[:, span], var[:, span] = self._moments(term, min(batch, count - at))
        return mean, var

    def cov(self, terms: Sequence[Term], count: int) -> Floats:
        """The covariance (W, count, count) of affine quantities."""
        limits.require(count, limits.DENSE, "quantities in one covariance")
        if not count or not terms:
            return np.zeros((len(self._alive), count, count))
        term = joined(terms)

        def compare(a: Answer, b: Answer, worlds: Ints) -> Floats:
            sd, floor = np.sqrt(a[0].diagonal(0, 1, 2)), self._rounding(term, worlds)[1]
            return gap(
                a[0],
                b[0],
                sd[..., None] * sd[:, None],
                2 * floor[..., None] * (floor + sd)[:, None] + 2 * sd[..., None] * floor[:, None],
            )

        return self._settle(
            lambda posterior, worlds: (posterior.cov(self._in(term, worlds), count),), compare
        )[0][0]

    def noise(self, rng: np.random.Generator, worlds: Ints) -> Floats:
        """A joint draw of x - mean in each of these worlds."""
        draws = np.zeros((len(worlds), self._size))
        for posterior, digits, own, places in self._marginals[1]:
            place = np.full(len(self._alive), -1)
            place[own] = places
            if (mine := place[worlds] >= 0).any():
                with precision(digits):
                    draws[mine] = posterior.noise(rng, place[worlds[mine]])[:, : self._size]
        return draws

    @cached_property
    def _marginals(self) -> tuple[Answer, list[tuple[Posterior, int, Ints, Ints]]]:
        def ask(posterior: Posterior, _: Ints) -> Answer:
            mean, var = (moment[:, : self._size] for moment in posterior.marginals())
            mean[:, self.improper] = var[:, self.improper] = 0
            return mean, var

        (mean, var), sources = self._settle(ask, lambda a, b, _: accuracy.moments_gap(a, b))
        mean[:, self.improper], var[:, self.improper] = np.nan, np.inf
        return (mean, var), sources

    def _moments(self, term: Term, count: int) -> Answer:
        def compare(a: Answer, b: Answer, worlds: Ints) -> Floats:
            mean, sd = self._rounding(term, worlds)
            return accuracy.moments_gap(a, b, (mean, sd * (sd + 2 * np.sqrt(a[1]))))

        return self._settle(
            lambda posterior, worlds: posterior.moments(self._in(term, worlds), count), compare
        )[0]

    def _in(self, term: Term, worlds: Ints) -> Term:
        return term if len(worlds) == len(self._alive) else Term(pick(term.coef, worlds), term.cols)

    def _rounding(self, term: Term, worlds: Ints) -> tuple[Floats, Floats]:
        """The errors in the means and standard deviations of quantities that adding up their terms would make."""
        weight = 256 * EPS * abs(self._in(term, worlds).coef) * (term.cols >= 0)
        mean, var = (np.pad(moment[worlds], [(0, 0), (0, 1)])[:, term.cols] for moment in self._marginals[0])
        return (weight * abs(mean)).sum(2), (weight * np.sqrt(var)).sum(2)

    def _settle(
        self,
        ask: Callable[[Posterior, Ints], Answer],
        compare: Callable[[Answer, Answer, Ints], Floats] | None = None,
    ) -> tuple[Answer, list[tuple[Posterior, int, Ints, Ints]]]:
        """Each world's best answer; and each posterior used, its digits, its worlds and their places in it."""
        count = len(self._alive)
        error, source = np.where(self._alive, np.inf, 0), np.full(count, -1)
        best: Answer = ()
        tried: list[tuple[Posterior, int, Ints]] = []
        attempts = self._routes.attempts()
        while error.max() > AIM:
            with precision(0):
                attempt = next(attempts, None)
            self._alive &= self._routes.sound
            error[~self._alive] = 0
            if attempt is None or not len(worlds := accuracy.pending(error, attempt.seconds)):
                break
            if attempt.seconds * len(worlds) > BUDGET:
                break
            with precision(attempt.digits):
                posterior = attempt.first(worlds)
                worlds = worlds if len(worlds) == len(posterior.loss) else np.arange(count)
                answer = ask(posterior, worlds)
                found = np.where(_finite(answer, posterior), posterior.loss * EPS / 2, np.inf)
                found[np.isnan(found)] = np.inf
                if attempt.twin and len(unsure := np.flatnonzero(found > AIM)):
                    twin = attempt.twin(worlds[unsure])
                    gaps = _disagreement(posterior, unsure, twin, attempt.digits > 0)
                    if compare:
                        ours = answer if count == 1 else tuple(array[unsure] for array in answer)
                        gaps = np.maximum(
                            gaps, _worst(compare(ours, ask(twin, worlds[unsure]), worlds[unsure]), count)
                        )
                    found[unsure] = np.minimum(found[unsure], gaps)
            better = found < error[worlds]
            if better.all() and len(worlds) == count:
                best = answer if compare else tuple(array.copy() for array in answer)
            elif better.any():
                best = tuple(map(np.copy, best)) or tuple(np.zeros((count, *a.shape[1:])) for a in answer)
                for kept, array in zip(best, answer, strict=True):
                    kept[worlds[better]] = array[better]
            error[worlds[better]], source[worlds[better]] = found[better], len(tried)
            tried.append((posterior, attempt.digits, worlds))
        if error.max() > ENOUGH:
            raise accuracy.refusal()
        if not best:
            raise self._routes.fault()
        places = [np.flatnonzero(source[worlds] == k) for k, (_, _, worlds) in enumerate(tried)]
        return best, [
            (p, digits, worlds[at], at) for (p, digits, worlds), at in zip(tried, places, strict=True)
        ]


def _worst(values: Array, count: int) -> Array:
    """One world may answer for quantities that have many."""
    return values.max(keepdims=True) if count == 1 else values


def _finite(answer: Answer, posterior: Posterior) -> Array:
    sums = [array.reshape(len(array), -1).sum(1) for array in (*answer, *posterior.totals[:2])]
    return ~_worst(~np.isfinite(sum(sums)), len(posterior.loss))


def _disagreement(posterior: Posterior, places: Ints, twin: Posterior, precise: bool) -> Floats:
    """The gap in the evidence. A contradiction or an improper posterior stays in doubt until decimals confirm it."""
    (log_det, squares, dof), other = (total[places] for total in posterior.totals), twin.totals
    gaps = np.maximum(
        gap(log_det, other.log_det, 1 + np.sqrt(abs(dof))), accuracy.squares_gap(squares, other.squares)
    )
    undetermined = posterior.undetermined[places].any(1)
    gaps[undetermined] = 0 if precise else np.maximum(gaps[undetermined], DOUBT)
    gaps[(dof != other.dof).any(1) | (undetermined != twin.undetermined.any(1))] = np.inf
    if posterior.clashes or twin.clashes:
        for k, place in enumerate(places.tolist()):
            a, b = posterior.clashes.get(place), twin.clashes.get(k)
            if a or b:
                same = a and b and abs(a.residual - b.residual) <= 1e-3 * abs(a.residual)
                gaps[k] = (0 if precise else DOUBT) if same else np.inf
    return gaps
