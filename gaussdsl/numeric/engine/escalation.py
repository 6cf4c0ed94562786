"""A question is put to one attempt after another, until each world has an answer that can be trusted."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gaussdsl.arrays import Array, Floats, Ints, Mask
from gaussdsl.numeric.engine import accuracy
from gaussdsl.numeric.engine.accuracy import AIM, BUDGET, DOUBT, ENOUGH, Attempt
from gaussdsl.numeric.engine.arithmetic import EPS
from gaussdsl.numeric.engine.factor import Factorisation
from gaussdsl.numeric.engine.routes import Routes

Answer = tuple[Array, ...]


class Query(NamedTuple):
    ask: Callable[[Factorisation, Ints], Answer]  # given the posterior in these worlds
    gap: Callable[[Answer, Answer, Ints], Floats] | None = None  # between two answers, beyond the evidence's
    quick: float = accuracy.QUICK  # seconds that a better answer is worth
    doubt: float = 0.0  # the least error of an answer in floats


class AcceptedAttempt(NamedTuple):
    """A posterior, the worlds that took their answer from it, and their places in it."""

    posterior: Factorisation
    digits: int
    worlds: Ints
    places: Ints


def settle(routes: Routes, question: Query, alive: Mask) -> tuple[Answer, list[AcceptedAttempt]]:
    """The best answer in each world. Worlds whose numbers prove invalid are struck from `alive`."""
    count, attempts = len(alive), routes.attempts()
    error, taken = np.where(alive, np.inf, 0), np.full(count, -1)
    tried: list[tuple[Factorisation, int, Ints, Answer]] = []
    while error.max() > AIM:
        with np.errstate(all="ignore"):
            attempt = next(attempts, None)
        alive &= routes.sound
        error[~alive] = 0
        if attempt is None:
            break
        worlds = accuracy.pending(error, attempt.seconds, question.quick)
        if (
            attempt.seconds * len(worlds) > 4 * accuracy.QUICK
            and error[alive].min() > ENOUGH
            and not question.gap
        ):
            routes.require_proper()
        if not len(worlds) or attempt.seconds * len(worlds) > BUDGET:
            break
        with accuracy.precision(attempt.digits):
            posterior = attempt.first(worlds)
            worlds = np.arange(count) if posterior is routes.shortcut else worlds
            answer = question.ask(posterior, worlds)
            found = _error(attempt, question, posterior, answer, worlds)
        better = found < error[worlds]
        error[worlds[better]], taken[worlds[better]] = found[better], len(tried)
        tried.append((posterior, attempt.digits, worlds, answer))
        if attempt.beyond and not len(accuracy.pending(error, attempt.beyond, question.quick)):
            break
    if error.max() > ENOUGH:
        is_checked = attempt is None or any(digits for _, digits, _, _ in tried)
        raise accuracy.Inaccurate(error > ENOUGH, singular=is_checked and bool(routes.singular))
    if not alive.any():
        raise routes.fault()
    if taken.min() == taken.max():
        posterior, digits, worlds, answer = tried[taken[0]]
        return answer, [AcceptedAttempt(posterior, digits, worlds, worlds)]
    best, sources = tuple(np.zeros((count, *array.shape[1:])) for array in tried[0][3]), []
    for k, (posterior, digits, worlds, answer) in enumerate(tried):
        places = np.flatnonzero(taken[worlds] == k)
        sources.append(AcceptedAttempt(posterior, digits, worlds[places], places))
        for kept, array in zip(best, answer, strict=True):
            kept[worlds[places]] = array[places]
    return best, sources


def _error(
    attempt: Attempt[Factorisation], question: Query, posterior: Factorisation, answer: Answer, worlds: Ints
) -> Floats:
    """The route's own bound or, where that is too high, the widest gap to a twin."""
    single = len(worlds) == 1  # in which case the answer may have worlds of its own
    sums = sum(array.reshape(len(worlds), -1).sum(1) for array in (*answer, *posterior.totals[:2]))
    error = np.where(np.isfinite(sums + posterior.loss), posterior.loss * (EPS / 2), np.inf)
    if attempt.twins and error.max() > AIM:
        unsure, widest = np.flatnonzero(error > AIM), np.zeros(len(worlds))
        bounded, squares = error <= AIM, posterior.totals.squares.sum(1)
        for run in attempt.twins:
            twin = run(worlds[unsure])
            gaps = _disagreement(posterior, unsure, twin)
            if question.gap:
                ours = answer if single else tuple(array[unsure] for array in answer)
                more = question.gap(ours, question.ask(twin, worlds[unsure]), worlds[unsure])
                gaps = np.maximum(gaps, more.max() if single else more)
            widest[unsure] = np.maximum(widest[unsure], gaps)
            unsure = np.flatnonzero(accuracy.may_be_luck(widest, squares) & (error > ENOUGH))
            if not len(unsure):
                break
        error = np.where(bounded, error, np.minimum(error, widest))
    return error if attempt.digits else np.maximum(error, max(question.doubt, DOUBT * posterior.doubtful))


def _disagreement(posterior: Factorisation, places: Ints, twin: Factorisation) -> Floats:
    """The gap in the evidence, or in the contradiction that takes its place."""
    (log_det, squares, dof), other = posterior.totals.within(places), twin.totals
    gaps = accuracy.gap(log_det, other.log_det, 1 + np.sqrt(abs(dof)))
    gaps = np.maximum(gaps, accuracy.squares_gap(squares, other.squares))
    undetermined = posterior.undetermined[places].any(1)
    gaps[(dof != other.dof).any(1) | (undetermined != twin.undetermined.any(1))] = np.inf
    for k, place in enumerate(places.tolist() if posterior.clashes or twin.clashes else ()):
        a, b = posterior.clashes.get(place), twin.clashes.get(k)
        if a or b:
            same = a and b and abs(a.residual - b.residual) <= 1e-3 * abs(a.residual)
            gaps[k] = 0 if same else np.inf
    return gaps
