"""The forward-backward algorithm, for many Markov chains of one length at once.

With the emission e and the transition A, the forward pass is

    filtered[t](i)  ∝ predicted[t](i) e[t](i),      predicted[t+1](j) = sum_i filtered[t](i) A[t](i, j)

and the backward pass is the same with time reversed. Their product with e is the smoothed distribution.

The passes run on probabilities that are rescaled at each step (Rabiner 1989). That loses a state whose
filtered probability underflows, which cannot matter if every state is then predicted from others with a fair
probability. Where one is not, as past an absorbing state, the passes run on logarithms instead.

A chain of order L has as its state the last L values, each one of N. So it has S = N^L states, numbered with
the oldest value first, and a transition (oldest, next state) for each of N S histories.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from gaussdsl.arrays import Floats, Ints
from gaussdsl.numeric.engine.kernel import kernel
from gaussdsl.numeric.finite.logs import cumulative, normalised, scaled

FAIR = 1e-100  # a predicted probability beside which anything that has underflowed is under 1e-100
LOG_ZERO = -1e200  # stands for -inf in a kernel, so that differences stay numbers
UNROLLED = 8  # states, up to which a kernel is compiled for their number
AT_ONCE = 2_000_000  # histories whose probabilities are held at a time, to draw paths


class MarkovChains:
    """Of log tables whose axes are (chains, states or histories, steps after the `start`).

    The `transition` may have length 1 along its first and last axes. To `maximise` puts a maximum in place of
    each sum, which is the Viterbi algorithm.
    """

    def __init__(
        self, start: Floats, emission: Floats, transition: Floats, order: int, maximise: bool
    ) -> None:
        self.start, self.emission, self.transition = start, emission, transition
        self.order, self.maximise = order, maximise
        self.chains, self.states, self.steps = len(start), start.shape[1], 1 + emission.shape[2]
        self.values = transition.shape[1] // self.states
        self._is_scaled = not maximise
        if self._is_scaled:
            self._predicted, self.log_total = self._scaled_forward()
            self._is_scaled = _is_fair(self._predicted)
        if not self._is_scaled:
            self._predicted, log_totals = self._pass(self._log_emission, transition, is_log=True)
            self.log_total = np.where(log_totals.min(axis=1) < LOG_ZERO / 2, -np.inf, log_totals.sum(axis=1))

    def _scaled_forward(self) -> tuple[Floats, Floats]:
        self._emission = np.empty((self.chains, self.states, self.steps))
        _, start_top = scaled(self.start, 1, out=self._emission[..., 0])
        _, emission_top = scaled(self.emission, 1, out=self._emission[..., 1:])
        self._transition, transition_top = scaled(self.transition, 1)
        predicted, totals = self._pass(self._emission, self._transition)
        repeats = self.steps - 1 if transition_top.shape[2] == 1 else 1
        log_scale = (
            start_top[:, 0] + emission_top.sum(axis=(1, 2)) + repeats * transition_top.sum(axis=(1, 2))
        )
        with np.errstate(divide="ignore"):
            return predicted, log_scale + np.log(totals, out=totals).sum(axis=1)

    @cached_property
    def _log_emission(self) -> Floats:
        return np.concatenate([self.start[..., None], self.emission], axis=2)

    def _pass(
        self, emission: Floats, transition: Floats, is_log: bool = False, backward: bool = False
    ) -> tuple[Floats, Floats]:
        """The predicted distributions, and what normalises each step. Both are logs if the tables are."""
        if backward:
            emission, transition = (
                self._reversed(emission, self.order),
                self._reversed(transition, self.order + 1),
            )
        if is_log:
            emission, transition = np.maximum(emission, LOG_ZERO), np.maximum(transition, LOG_ZERO)
        predicted, totals = np.empty(emission.shape), np.empty((self.chains, self.steps))
        tables = (array.reshape(len(array), -1) for array in (emission, transition, predicted))
        arguments = *tables, totals, np.empty((1, self.states)), _sized(self.states), _sized(self.values)
        work = 4.0 * self.steps * self.states * (self.values + 2)
        with np.errstate(all="ignore"):
            if is_log:
                _log_pass(*arguments, int(backward), int(self.maximise), work=10 * work)
            else:
                _scaled_pass(*arguments, int(backward), work=work)
        return self._reversed(predicted, self.order) if backward else predicted, totals

    def _reversed(self, table: Floats, times: int) -> Floats:
        """With its states, or histories, numbered from the newest value."""
        by_time = table.reshape(len(table), *[self.values] * times, table.shape[2])
        return by_time.transpose(0, *range(times, 0, -1), times + 1).reshape(table.shape)

    # The distributions of the states, as (chains, states, steps)

    @cached_property
    def log_filtered(self) -> Floats:
        """Each is off by a constant."""
        with np.errstate(divide="ignore"):
            return self._log_emission + (np.log(self._predicted) if self._is_scaled else self._predicted)

    @cached_property
    def smoothed(self) -> Floats:
        if self._is_scaled:
            smoothed, _ = self._pass(self._emission, self._transition, backward=True)
            if _is_fair(smoothed):
                smoothed *= self._predicted
                smoothed *= self._emission
                smoothed /= smoothed.sum(axis=1, keepdims=True)
                return smoothed
        later, _ = self._pass(self._log_emission, self.transition, is_log=True, backward=True)
        return normalised(self.log_filtered + later, 1)

    def _log_histories(self, steps: slice) -> Floats:
        """(chains, oldest value, next state, steps): filtered[t] times the transition from t."""
        filtered = self.log_filtered[..., :-1][..., steps]
        transition = self.transition if self.transition.shape[2] == 1 else self.transition[..., steps]
        by_history = np.repeat(filtered, self.values, axis=1) + transition
        return by_history.reshape(self.chains, self.values, self.states, -1)

    @cached_property
    def histories(self) -> Floats:
        """(chains, histories, steps after the start): the smoothed law of two neighbouring states."""
        joint = normalised(self._log_histories(slice(None)), 1) * self.smoothed[:, None, :, 1:]
        return joint.reshape(self.chains, -1, self.steps - 1)

    # Paths

    def paths(self, chains: Ints, rng: np.random.Generator) -> Ints:
        """(paths, steps): a joint draw of the states of each of these chains, or else the most probable.

        The last state is drawn from its filtered distribution, and each earlier one given the next.
        """
        paths = np.empty((len(chains), self.steps), np.intp)
        last = cumulative(self.log_filtered[..., -1], 1, self.maximise)
        paths[:, -1] = (last[chains, :-1] <= rng.random((len(chains), 1))).sum(axis=1)
        for steps in self._stretches_from_the_end(len(chains)):
            cdf = cumulative(self._log_histories(steps), 1, self.maximise).transpose(0, 3, 2, 1)
            stretch = np.ascontiguousarray(paths[:, steps.start : steps.stop + 1]).ravel()
            uniforms = rng.random(len(stretch))
            sizes = cdf.shape[1], self.states, self.values
            _trace_back(
                cdf.ravel(), chains, uniforms, stretch, *sizes, work=len(stretch) * (4.0 + self.values)
            )
            paths[:, steps] = stretch.reshape(len(chains), -1)[:, :-1]
        return paths

    def _stretches_from_the_end(self, paths: int) -> Iterator[slice]:
        length = max(1, AT_ONCE // max(paths, self.chains * self.states * self.values))
        return (slice(max(0, stop - length), stop) for stop in range(self.steps - 1, 0, -length))


def _is_fair(predicted: Floats) -> bool:
    return bool(predicted.min() > FAIR)  # NaN is not


def _sized(count: int) -> Any:
    """Something of this length. That of a tuple is a constant to numba, which then unrolls its loops."""
    return (0,) * count if count <= UNROLLED else np.zeros(count, int)


@kernel(writes="predicted totals")
def _scaled_pass(
    emission: Any,
    transition: Any,
    predicted: Any,
    totals: Any,
    joint: Any,
    states: Any,
    values: Any,
    backward: int,
) -> None:
    size, n, steps = len(states), len(values), len(totals)
    tables = len(transition) // (size * n)
    t = (steps - 1) * backward
    for j in range(size):
        predicted[j * steps + t] = 1.0
    for left in range(steps - 1, -1, -1):
        total = 0.0
        for i in range(size):
            joint[i] = predicted[i * steps + t] * emission[i * steps + t]
            total = total + joint[i]
        totals[t] = total
        if left:
            table, t = min(t - backward, tables - 1), t + 1 - 2 * backward
            scale = 1 / (total + 1e-300)
            for j in range(size):
                chance = 0.0
                for oldest in range(n):
                    history = oldest * size + j
                    chance = chance + joint[history // n] * transition[history * tables + table]
                predicted[j * steps + t] = chance * scale


@kernel(writes="predicted totals")
def _log_pass(
    emission: Any,
    transition: Any,
    predicted: Any,
    totals: Any,
    joint: Any,
    states: Any,
    values: Any,
    backward: int,
    maximise: int,
) -> None:
    size, n, steps = len(states), len(values), len(totals)
    tables = len(transition) // (size * n)
    t = (steps - 1) * backward
    for j in range(size):
        predicted[j * steps + t] = 0.0
    for left in range(steps - 1, -1, -1):
        top = LOG_ZERO
        for i in range(size):
            joint[i] = predicted[i * steps + t] + emission[i * steps + t]
            top = np.maximum(top, joint[i])
        totals[t] = top
        if left:
            table, t = min(t - backward, tables - 1), t + 1 - 2 * backward
            for j in range(size):
                best, total = LOG_ZERO, 1e-300
                for history in range(j, n * size, size):
                    best = np.maximum(best, joint[history // n] + transition[history * tables + table])
                for history in range(j, 0 if maximise else n * size, size):
                    total = total + np.exp(joint[history // n] + transition[history * tables + table] - best)
                predicted[j * steps + t] = best - top + (0.0 if maximise else np.log(total))
        elif not maximise:
            total = 1e-300
            for i in range(size):
                total = total + np.exp(joint[i] - top)
            totals[t] = top + np.log(total)


@kernel(writes="paths")
def _trace_back(cdf: Any, chains: Any, uniforms: Any, paths: Any, steps: int, size: int, n: int) -> None:
    """Fill each path from its last state. The `cdf` of the oldest value is (chains, steps, next state, n)."""
    for k in range(len(chains)):
        for t in range(steps - 1, -1, -1):
            at = k * (steps + 1) + t
            row, oldest = ((chains[k] * steps + t) * size + paths[at + 1]) * n, 0
            while oldest < n - 1 and cdf[row + oldest] <= uniforms[at]:
                oldest = oldest + 1
            paths[at] = (oldest * size + paths[at + 1]) // n
