"""The forward-backward algorithm, for many Markov chains of one length at once.

With the emission e and the transition A, the forward pass is

    filtered[t](i)  ∝ predicted[t](i) e[t](i),      predicted[t+1](j) = sum_i filtered[t](i) A[t](i, j)

and the backward pass is the same with time reversed. Their product with e is the smoothed distribution.

The passes run on probabilities that are rescaled as they go (Rabiner 1989). That loses a state whose
filtered probability underflows, which cannot matter if every state is then predicted from others with a
probability above `FLOOR`. Where one is not, as past an absorbing state, the passes run on logarithms instead.

A chain of order L has as its state the last L values, each one of N. So it has S = N^L states, numbered with
the oldest value first, and a transition (oldest, next state) for each of N S histories.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from gaussdsl.arrays import Floats, Ints
from gaussdsl.numeric.engine.kernel import kernel, replaced, some, unsigned
from gaussdsl.numeric.finite.blockwise import in_blocks
from gaussdsl.numeric.finite.logs import cumulative, normalised, scaled

FLOOR = 1e-100  # a predicted probability beside which anything that has underflowed is under 1e-100
DRIFT = 1e20  # how far from 1 the sum of the probabilities may drift before they are rescaled
LOG_ZERO = -1e200  # stands for -inf in a kernel, so that differences stay numbers
NEGLIGIBLE = -40  # the log of a share of a sum that rounding loses
LONG = 50_000  # steps
UNROLLED = 8  # states of a long chain, up to which a kernel is compiled for their number
IN_REGISTERS = 4  # and up to which it keeps their probabilities in tuples
AT_ONCE = 2_000_000  # histories whose probabilities are held at a time, to draw paths


class MarkovChains:
    """Of log tables whose axes are (chains, states or histories, steps after the `start`).

    The `transition` may have length 1 along its first and last axes. To `maximise` puts a maximum in place of
    each sum, which is the Viterbi algorithm.
    """

    def __init__(self, start: Floats, emission: Floats, transition: Floats, maximise: bool) -> None:
        self.start, self.emission, self.transition = start, emission, transition
        self.maximise = maximise
        self.chains, self.states, self.steps = len(start), start.shape[1], 1 + emission.shape[2]
        self.values = transition.shape[1] // self.states
        # A step waits on the one before, so a long chain's backward pass runs beside the forward one.
        self._first_passes = 2 if self.steps > LONG and not maximise else 1
        self._is_scaled = not maximise and self._run_scaled()
        if not self._is_scaled:
            self._found, log_total = self._passes(self._first_passes, is_log=True)
            self.log_total = np.where(log_total < LOG_ZERO / 2, -np.inf, log_total)

    def _run_scaled(self) -> bool:
        """The forward pass on probabilities, and whether every prediction was above the floor."""
        self._emission = np.empty((self.chains, self.states, self.steps))
        self._transition, tops = scaled(self.transition, 1)
        log_scale = tops.sum(axis=(1, 2)) * (self.steps - 1 if tops.shape[2] == 1 else 1)
        log_scale = log_scale + scaled(self.start, 1, out=self._emission[..., 0])[1][:, 0]

        def scale(steps: slice) -> Floats:
            _, tops = scaled(self.emission[..., steps], 1, out=self._emission[..., 1:][..., steps])
            return tops.sum(axis=(1, 2))

        log_scale += sum(in_blocks(scale, self.steps - 1, self.chains * self.states))
        self._found, log_total = self._passes(self._first_passes, is_log=False)
        self.log_total = log_scale + log_total
        return not np.isnan(log_total).any()

    def _passes(self, count: int, is_log: bool) -> tuple[Floats, Floats]:
        """The filtered law from one pass or the smoothed from two, and the log of the sum over all paths.

        The law is off by a factor at each step. The sum is NaN if a prediction fell below the floor.
        """
        if is_log:
            emission = np.maximum(np.concatenate([self.start[..., None], self.emission], axis=2), LOG_ZERO)
            weights = self._weights(np.maximum(self.transition, LOG_ZERO), count)
        else:
            emission, weights = self._emission, self._weights(self._transition, count)
        found, tally = np.empty(emission.shape), np.zeros((self.chains, 2))
        arrays = [each.reshape(len(each), -1) for each in (emission, weights, found, tally)]
        is_long, is_small = self.steps > LONG, self.steps > LONG and self.states <= IN_REGISTERS
        scratch = [(0.0,) * n if is_small else np.zeros((1, n)) for n in (count * self.states, self.states)]
        sizes = [_sized(size, is_long) for size in (self.states, self.values, count)]
        work = 4.0 * count * self.steps * self.states * (self.values + 3)
        with np.errstate(all="ignore"):
            if is_log:
                _log_passes(*arrays, *scratch, *sizes, int(self.maximise), work=10 * work)
            else:
                _scaled_passes(*arrays, *scratch, *sizes, work=work)
        return found, np.where(tally[:, 1] > 0, np.nan, tally[:, 0])

    def _weights(self, transition: Floats, passes: int) -> Floats:
        """(chains, steps, passes, states, values): of the histories into each state, and then out of it."""
        by_step = transition.mT
        into = by_step.reshape(*by_step.shape[:2], self.values, self.states).mT
        out_of = by_step.reshape(*by_step.shape[:2], self.states, self.values)
        return np.stack([into, out_of][:passes], axis=2)

    # The distributions of the states, as (chains, states, steps)

    @cached_property
    def log_filtered(self) -> Floats:
        """Each is off by a constant."""
        filtered = self._found if self._first_passes == 1 else self._passes(1, not self._is_scaled)[0]
        with np.errstate(divide="ignore"):
            return np.log(filtered) if self._is_scaled else filtered

    @cached_property
    def smoothed(self) -> Floats:
        found, log_total, is_log = self._found, self.log_total, not self._is_scaled
        if self._first_passes == 1:
            found, log_total = self._passes(2, is_log)
        if not is_log and np.isnan(log_total).any():
            found, is_log = self._passes(2, is_log=True)[0], True
        if is_log:
            return normalised(found, 1)

        def normalise(steps: slice) -> None:
            found[..., steps] *= 1 / (found[..., steps].sum(axis=1, keepdims=True) + 1e-300)

        in_blocks(normalise, self.steps, self.chains * self.states)
        return found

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
            sizes, work = (cdf.shape[1], self.states, self.values), len(stretch) * (4.0 + self.values)
            _trace_back(cdf.ravel(), chains, uniforms, stretch, *sizes, work=work)
            paths[:, steps] = stretch.reshape(len(chains), -1)[:, :-1]
        return paths

    def _stretches_from_the_end(self, paths: int) -> Iterator[slice]:
        length = max(1, AT_ONCE // max(paths, self.chains * self.states * self.values))
        return (slice(max(0, stop - length), stop) for stop in range(self.steps - 1, 0, -length))


def _sized(count: int, is_large: bool) -> Any:
    """Something of this length. That of a tuple is a constant to numba, which then unrolls its loops."""
    return (0,) * count if is_large and count <= UNROLLED else np.zeros(count, int)


# In these kernels pass 0 runs forward and pass 1 `back`. The first to reach a step leaves its prediction
# times the emission in `found`, and the second multiplies that by its own prediction. The `tally` is the log
# of the forward sum, and a count of the predictions below the floor.
#
# A state is reached from n others, which share the `middle` values of a history. Their `joint` probabilities
# are kept side by side, as are their `weights`. Only the lengths of `states`, `values` and `passes` are read.


@kernel(writes="found tally", reorders=True)
def _scaled_passes(
    emission: Any,
    weights: Any,
    found: Any,
    tally: Any,
    predicted: Any,
    joint: Any,
    states: Any,
    values: Any,
    passes: Any,
) -> None:
    size, n, middle = len(states), len(values), len(states) // len(values)
    steps, tables = len(emission) // size, len(weights) // (len(passes) * size * n)
    log_scale, too_small = 0.0, 0
    for row in range(len(passes) * size):
        predicted = replaced(predicted, row, 1.0)
    for k in range(steps):
        for back in range(len(passes)):
            t, own, total = steps - 1 - k if back else k, back * size, 0.0
            is_second = len(passes) > 1 and 2 * k + back >= steps
            for i in range(size):
                at, chance = unsigned(i * steps + t), predicted[unsigned(own + i)]
                product = chance * emission[at]
                found[at] = found[at] * chance if is_second else product
                joint = replaced(joint, i if back or middle == 1 else i % middle * n + i // middle, product)
                total, too_small = total + product, too_small + (chance < FLOOR)
            if k == steps - 1 or some(total < 1 / DRIFT) or some(total > DRIFT):
                log_scale = log_scale + (0.0 if back else np.log(total))
                for i in range(size):
                    joint = replaced(joint, i, joint[i] / (total + 1e-300))
            table = (max(min(t - back, tables - 1), 0) * len(passes) + back) * size
            for j in range(size):
                first, row = (0 if middle == 1 else j % middle if back else j // n) * n, (table + j) * n
                chance = 0.0
                for value in range(n):
                    chance = chance + joint[unsigned(first + value)] * weights[unsigned(row + value)]
                predicted = replaced(predicted, own + j, chance)
    tally[0], tally[1] = log_scale, too_small


@kernel(writes="found tally")
def _log_passes(
    emission: Any,
    weights: Any,
    found: Any,
    tally: Any,
    predicted: Any,
    joint: Any,
    states: Any,
    values: Any,
    passes: Any,
    maximise: int,
) -> None:
    size, n, middle = len(states), len(values), len(states) // len(values)
    steps, tables = len(emission) // size, len(weights) // (len(passes) * size * n)
    for k in range(steps):
        for back in range(len(passes)):
            t, own, top = steps - 1 - k if back else k, back * size, LOG_ZERO
            is_second = len(passes) > 1 and 2 * k + back >= steps
            for i in range(size):
                at, chance = i * steps + t, predicted[own + i] if k else 0.0
                product = chance + emission[at]
                found[at] = found[at] + chance if is_second else product
                joint = replaced(joint, i if back else i % middle * n + i // middle, product)
                top = np.maximum(top, product)
            tally[0] = tally[0] + (0.0 if back else top)
            if k == steps - 1 and not (back or maximise):
                total = 1e-300
                for i in range(size):
                    total = total + np.exp(joint[i] - top)
                tally[0] = tally[0] + np.log(total)
            table = (max(min(t - back, tables - 1), 0) * len(passes) + back) * size
            for j in range(size):
                first, row = (j % middle if back else j // n) * n, (table + j) * n
                best, total = LOG_ZERO, 1e-300
                for value in range(n):
                    best = np.maximum(best, joint[first + value] + weights[row + value])
                if not maximise:
                    for value in range(n):
                        gap = joint[first + value] + weights[row + value] - best
                        total = total + (np.exp(gap) if some(gap > NEGLIGIBLE) else 0.0)
                    best = best + np.log(total)
                predicted = replaced(predicted, own + j, best - top)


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
