"""The forward-backward algorithm, for many Markov chains of one length at once.

With the emission e and the transition A, the forward pass is

    filtered[t](i)  ∝ predicted[t](i) e[t](i),      predicted[t+1](j) = sum_i filtered[t](i) A[t](i, j)

and the backward pass is the same with time reversed. Their product with e is the smoothed distribution.

The passes run on probabilities that are rescaled as they go (Rabiner 1989). That loses a state whose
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
from gaussdsl.numeric.engine.kernel import kernel, some
from gaussdsl.numeric.finite.blockwise import in_blocks, side_by_side
from gaussdsl.numeric.finite.logs import cumulative, normalised, scaled

FAIR = 1e-100  # a predicted probability beside which anything that has underflowed is under 1e-100
DRIFT = 1e20  # how far from 1 the sum of the probabilities may drift before they are rescaled
LOG_ZERO = -1e200  # stands for -inf in a kernel, so that differences stay numbers
LONG = 50_000  # steps
UNROLLED = 8  # states of a long chain, up to which a kernel is compiled for their number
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
        self._is_scaled = not maximise and self._run_scaled()
        if not self._is_scaled:
            self._predicted, log_totals = self._pass(self._log_emission, transition, is_log=True)
            self.log_total = np.where(log_totals.min(axis=1) < LOG_ZERO / 2, -np.inf, log_totals.sum(axis=1))

    def _run_scaled(self) -> bool:
        """The forward pass on probabilities, and whether it is sure. A long chain runs both at once."""
        self._emission = np.empty((self.chains, self.states, self.steps))
        self._transition, transition_top = scaled(self.transition, 1)

        def scale(steps: slice) -> Floats:
            return scaled(self.emission[..., steps], 1, out=self._emission[..., 1:][..., steps])[1].sum(
                axis=(1, 2)
            )

        log_scale = scaled(self.start, 1, out=self._emission[..., 0])[1][:, 0]
        log_scale += sum(in_blocks(scale, self.steps - 1, self.chains * self.states))
        log_scale += transition_top.sum(axis=(1, 2)) * (self.steps - 1 if transition_top.shape[2] == 1 else 1)
        forward, *self._backward = side_by_side(self._scaled, [False, True] if self.steps > LONG else [False])
        if forward:
            self._predicted, self.log_total = forward[0], log_scale + forward[1]
        return forward is not None

    def _scaled(self, backward: bool) -> tuple[Floats, Floats] | None:
        """The predicted distributions and the log of the total, unless some state's chance is not fair."""
        predicted, totals = self._pass(self._emission, self._transition, backward=backward)
        with np.errstate(divide="ignore"):
            return (predicted, np.log(totals, out=totals).sum(axis=1)) if predicted.min() > FAIR else None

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
        sizes = (_sized(count, self.steps > LONG) for count in (self.states, self.values))
        arguments = *tables, totals, np.empty((1, self.states)), *sizes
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
        if self._is_scaled and not self._backward:
            self._backward = [self._scaled(True)]
        if not self._is_scaled or (backward := self._backward.pop()) is None:
            later, _ = self._pass(self._log_emission, self.transition, is_log=True, backward=True)
            return normalised(self.log_filtered + later, 1)
        smoothed, _ = backward

        def multiply(steps: slice) -> None:
            block = smoothed[..., steps]
            block *= self._predicted[..., steps]
            block *= self._emission[..., steps]
            block /= block.sum(axis=1, keepdims=True) + 1e-300

        in_blocks(multiply, self.steps, self.chains * self.states)
        return smoothed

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


def _sized(count: int, is_large: bool) -> Any:
    """Something of this length. That of a tuple is a constant to numba, which then unrolls its loops."""
    return (0,) * count if is_large and count <= UNROLLED else np.zeros(count, int)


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
        totals[t] = 1.0
        if not left or some(total < 1 / DRIFT) or some(total > DRIFT):
            totals[t] = total
            for i in range(size):
                joint[i] = joint[i] / (total + 1e-300)
        if left:
            table, t = min(t - backward, tables - 1), t + 1 - 2 * backward
            for j in range(size):
                chance = joint[j // n] * transition[j * tables + table]
                for oldest in range(1, n):
                    history = oldest * size + j
                    chance = chance + joint[history // n] * transition[history * tables + table]
                predicted[j * steps + t] = chance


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
