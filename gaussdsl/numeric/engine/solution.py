"""The posterior and the evidence, each part worked out when it is first asked for.

Each query is put to one attempt after another, until every batch member has an answer that can be trusted.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gaussdsl import limits
from gaussdsl.arrays import Array, Entries, Floats, Ints, Mask
from gaussdsl.numeric.engine import accuracy
from gaussdsl.numeric.engine.accuracy import DOUBT, TOLERANCE, Attempt
from gaussdsl.numeric.engine.arithmetic import EPS
from gaussdsl.numeric.engine.factor import Factorisation
from gaussdsl.numeric.engine.nullspace import RankDeficient
from gaussdsl.numeric.engine.routes import Routes
from gaussdsl.numeric.engine.rows import joined, padded, pick

CHUNK = 1 << 22  # coefficients of the quantities that are worked out together
SAME_RESIDUAL = 1e-3  # the relative difference up to which two runs have found the same contradiction

_Answer = tuple[Array, ...]


class _Query(NamedTuple):
    ask: Callable[[Factorisation, Ints], _Answer]  # given the posterior of these batch members
    compare: Callable[[_Answer, _Answer, Ints], Floats] | None = None  # beyond comparing the evidence
    quick: float = accuracy.QUICK  # seconds that a better answer is worth
    doubt: float = 0.0  # the least error of an answer in floats


class _Trial(NamedTuple):
    """What one attempt gave for some batch members, and for which of them it is the best so far."""

    posterior: Factorisation
    digits: int
    members: Ints
    answer: _Answer
    is_best: Mask


class Solution:
    """The posterior of the unknowns, and the evidence.

    `log_det`, `squares` and `dof` are (B, groups). With all variances multiplied by s, a group's log evidence
    is -(dof log(2 pi s) + log_det + squares / s) / 2. A batch member whose numbers are invalid or contradict
    each other has the log evidence -inf, and zeros for its moments.
    """

    def __init__(self, routes: Routes, quick: float) -> None:
        self._routes, self._size, self._batch_size = routes, routes.context.size, routes.batch_size
        self._valid = valid = np.ones(routes.batch_size, bool)
        self._quick = accuracy.QUICK if routes.batch_size == 1 else quick
        try:
            totals, trials = self._answer(_Query(lambda posterior, _: posterior.totals, quick=quick))
        except RankDeficient as found:
            self.improper = found.columns
            zeros = np.zeros((routes.batch_size, routes.context.groups))
            totals, trials = (zeros - np.inf, zeros, zeros), []
        self.log_det, self.squares, self.dof = map(np.copy, totals)
        self._is_proper, contradictions = True, []
        for posterior, _, members, _, is_best in trials:
            self._is_proper &= not posterior.undetermined[is_best].any()
            for place, contradiction in posterior.contradictions.items():
                if is_best[place]:
                    valid[members[place]] = False
                    contradictions.append(contradiction)
        if contradictions and not valid.any():
            raise contradictions[0]
        if not valid.all():
            self.log_det[~valid], self.squares[~valid], self.dof[~valid] = np.inf, 0, self.dof[valid][0]
        self.log_evidence = -(self.dof * np.log(2 * np.pi) + self.log_det + self.squares).sum(1) / 2

    @cached_property
    def improper(self) -> Ints:
        """The columns that the rows leave undetermined, for any batch member."""
        if self._is_proper:
            return np.zeros(0, int)

        def ask(posterior: Factorisation, members: Ints) -> _Answer:
            return (np.broadcast_to(posterior.undetermined[:, : self._size], (len(members), self._size)),)

        (undetermined,), _ = self._answer(_Query(ask, doubt=DOUBT))
        return np.flatnonzero(undetermined.any(0))

    @property
    def mean(self) -> Floats:
        return self._marginals[0][0]

    @property
    def var(self) -> Floats:
        return self._marginals[0][1]

    def moments(self, terms: Sequence[Entries], count: int) -> tuple[Floats, Floats]:
        """The means and variances (B, count) of linear combinations of the unknowns."""
        width = sum(cols.shape[1] for _, cols in terms)
        batch_size = max([self._batch_size, *(len(coef) for coef, _ in terms)])
        mean, var = np.zeros((2, batch_size, count))
        step = max(1, CHUNK // max(1, width * batch_size))
        for at in range(0, count if width else 0, step):
            span = slice(at, at + step)
            term = joined([Entries(pick(coef, span, 1), pick(cols, span)) for coef, cols in terms])
            mean[:, span], var[:, span] = self._moments(term, min(step, count - at))
        return mean, var

    def cov(self, terms: Sequence[Entries], count: int) -> Floats:
        """The covariance (B, count, count) of linear combinations of the unknowns."""
        limits.require(count, limits.DENSE, "quantities in one covariance")
        if not count or not terms:
            return np.zeros((self._batch_size, count, count))
        term = joined(terms)

        def ask(posterior: Factorisation, members: Ints) -> _Answer:
            return (posterior.cov(self._select(term, members), count),)

        def compare(a: _Answer, b: _Answer, members: Ints) -> Floats:
            sd = np.sqrt(a[0].diagonal(0, 1, 2))[..., None]
            error = self._rounding(term, members)[1][..., None]
            return accuracy.discrepancy(a[0], b[0], sd * sd.mT, error * (error + sd).mT + sd * error.mT)

        (cov,), _ = self._answer(_Query(ask, compare, self._quick))
        return cov

    def noise(self, rng: np.random.Generator, members: Ints) -> Floats:
        """A joint draw of x - mean for each of these batch members, which may repeat."""
        draws = np.zeros((len(members), self._size))
        for trial in self._marginals[1]:
            place = np.full(self._batch_size, -1)
            place[trial.members[trial.is_best]] = np.flatnonzero(trial.is_best)
            if (mine := place[members] >= 0).any():
                with accuracy.precision(trial.digits):
                    draws[mine] = trial.posterior.noise(rng, place[members[mine]])[:, : self._size]
        return draws

    @cached_property
    def _marginals(self) -> tuple[_Answer, list[_Trial]]:
        improper = self.improper

        def ask(posterior: Factorisation, _: Ints) -> _Answer:
            mean, var = (moment[:, : self._size] for moment in posterior.marginals())
            mean[:, improper] = var[:, improper] = 0
            return mean, var

        query = _Query(ask, lambda a, b, _: accuracy.moments_discrepancy(a, b), self._quick)
        (mean, var), trials = self._answer(query)
        mean[:, improper], var[:, improper] = np.nan, np.inf
        return (mean, var), trials

    def _moments(self, term: Entries, count: int) -> _Answer:
        def ask(posterior: Factorisation, members: Ints) -> _Answer:
            return posterior.moments(self._select(term, members), count)

        def compare(a: _Answer, b: _Answer, members: Ints) -> Floats:
            mean, sd = self._rounding(term, members)
            return accuracy.moments_discrepancy(a, b, (mean, sd * (sd + 2 * np.sqrt(a[1]))))

        return self._answer(_Query(ask, compare, self._quick))[0]

    def _select(self, term: Entries, members: Ints) -> Entries:
        return term if len(members) == self._batch_size else Entries(pick(term.coef, members), term.cols)

    def _rounding(self, term: Entries, members: Ints) -> tuple[Floats, Floats]:
        """The errors that adding up their terms would leave in the quantities' means and sds."""
        weight = 256 * EPS * abs(self._select(term, members).coef)
        mean, var = (padded(moment[members])[:, term.cols] for moment in self._marginals[0])
        return (weight * abs(mean)).sum(2), (weight * np.sqrt(var)).sum(2)

    def _answer(self, query: _Query) -> tuple[_Answer, list[_Trial]]:
        """The best answer for each batch member, and the trials that were made."""
        routes, error = self._routes, np.where(self._valid, np.inf, 0)
        trials: list[_Trial] = []
        with np.errstate(all="ignore"):
            for attempt, members in accuracy.escalate(self._attempts(query, error), error, query.quick):
                with accuracy.precision(attempt.digits):
                    posterior = attempt.run(members)
                    if posterior is routes.covariance_form:
                        members = np.arange(self._batch_size)
                    answer = query.ask(posterior, members)
                    found = _error(attempt, query, posterior, answer, members)
                better = found < error[members]
                error[members[better]] = found[better]
                for earlier in trials:
                    earlier.is_best[np.isin(earlier.members, members[better])] = False
                trials.append(_Trial(posterior, attempt.digits, members, answer, better))
        if not (self._valid & routes.valid).any():
            raise routes.fault()
        if error.max() > TOLERANCE:
            tried_decimals = any(trial.digits for trial in trials)
            raise accuracy.Inaccurate(error > TOLERANCE, singular=tried_decimals and bool(routes.singular))
        return _best_answer(trials, self._batch_size), trials

    def _attempts(self, query: _Query, error: Floats) -> Iterator[Attempt[Factorisation]]:
        """Drop the members that prove invalid, and rule out an improper system before any slow attempt."""
        for attempt in self._routes.attempts():
            self._valid &= self._routes.valid
            error[~self._valid] = 0
            is_slow = attempt.seconds * np.count_nonzero(self._valid) > 4 * accuracy.QUICK
            if is_slow and not query.compare and error[self._valid].min() > TOLERANCE:
                self._routes.require_proper()
            yield attempt


def _best_answer(trials: Sequence[_Trial], batch_size: int) -> _Answer:
    """Each member's answer from its best trial, or zeros if it has none."""
    for trial in trials:
        if np.count_nonzero(trial.is_best) == batch_size:
            return trial.answer
    whole = tuple(np.zeros((batch_size, *array.shape[1:])) for array in trials[0].answer)
    for trial in trials:
        for kept, array in zip(whole, trial.answer, strict=True):
            kept[trial.members[trial.is_best]] = array[trial.is_best]
    return whole


def _error(
    attempt: Attempt[Factorisation], query: _Query, posterior: Factorisation, answer: _Answer, members: Ints
) -> Floats:
    """The estimated error of each member's answer and evidence."""

    def compare(copy: Factorisation, places: Ints) -> Floats:
        of_evidence = _evidence_discrepancy(posterior, places, copy)
        if not query.compare:
            return of_evidence
        theirs = query.ask(copy, members[places])
        if len(members) == 1:  # the answer may then have a batch axis of its own
            return np.maximum(of_evidence, query.compare(answer, theirs, members).max())
        ours = tuple(array[places] for array in answer)
        return np.maximum(of_evidence, query.compare(ours, theirs, members[places]))

    log_det, squares = posterior.totals.log_det.sum(1), posterior.totals.squares.sum(1)
    checksum = sum(array.reshape(len(members), -1).sum(1) for array in answer) + log_det + squares
    bound = np.where(np.isfinite(checksum + posterior.condition), posterior.condition * (EPS / 2), np.inf)
    error = accuracy.estimate_error(attempt, members, bound, squares, compare)
    return error if attempt.digits else np.maximum(error, DOUBT if posterior.doubtful else query.doubt)


def _evidence_discrepancy(posterior: Factorisation, places: Ints, copy: Factorisation) -> Floats:
    """The discrepancy in the evidence, or in the contradiction that takes its place."""
    (log_det, squares, dof), other = posterior.totals.select(places), copy.totals
    found = accuracy.discrepancy(log_det, other.log_det, 1 + np.sqrt(abs(dof)))
    found = np.maximum(found, accuracy.squares_discrepancy(squares, other.squares))
    undetermined = posterior.undetermined[places].any(1)
    found[(dof != other.dof).any(1) | (undetermined != copy.undetermined.any(1))] = np.inf
    if posterior.contradictions or copy.contradictions:
        for k, place in enumerate(places.tolist()):
            a, b = posterior.contradictions.get(place), copy.contradictions.get(k)
            if a or b:
                same = a and b and abs(a.residual - b.residual) <= SAME_RESIDUAL * abs(a.residual)
                found[k] = 0 if same else np.inf
    return found
