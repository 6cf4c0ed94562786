"""The Kalman filter and the Rauch-Tung-Striebel smoother, each written once for a generic step t."""

from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

import sympy as sp

from gaussdsl.symbolic import matrices as mx
from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.chains.state_space import Observation, StateSpace
from gaussdsl.symbolic.document import Equation, Line, Section, Sentence, say
from gaussdsl.symbolic.gaussian.rows import square
from gaussdsl.symbolic.linear import Linear, SymbolicRow
from gaussdsl.symbolic.names import Definition, Kind
from gaussdsl.symbolic.terms import ONE, ZERO, NoFormula, Plate, Range, Term, Transposed, bracketed

FROM_FIRST, FROM_LAST = 1, -1  # the direction in which a recursion runs


class Recursion(NamedTuple):
    """The state's mean and variance at each step."""

    mean: Definition
    var: Definition

    @property
    def symbols(self) -> tuple[Term, Term]:
        return self.mean.symbol, self.var.symbol

    def at(self, step: Term) -> tuple[Term, Term]:
        place = {self.mean.plate[-1].symbol: step}
        return tm.substitute(self.mean.symbol, place), tm.substitute(self.var.symbol, place)


class Update(NamedTuple):
    """What one observation does: its innovation e, the variance S of that, and the gain K."""

    observation: Observation
    before: Recursion
    e: Term
    S: Term
    K: Term
    after: Recursion


class Kalman:
    """The state's moments: `predicted`, `filtered` by the `updates`, and `smoothed` with the gain `J`."""

    def __init__(self, space: StateSpace) -> None:
        self.space, self.names, self.t = space, space.names, space.t
        self.evidence = space.system.evidence
        self.starts_filtered = space.starts_unobserved or space.starts_from_data
        self.plate = space.transitions if self.starts_filtered else space.plate  # the steps with an update
        self.its_variance = say("its variance")
        if space.scale is not None:
            self.its_variance = say("its variance, in units of {}", space.unit)
        self.updates: list[Update] = []
        self.predicted, self.filtered = self._filter()
        self.J: Term = self._smoothers_gain() if space.observations else None
        self.smoothed = self._smooth() if space.observations else self.filtered

    # The recursions

    def declare(
        self, stems: tuple[str, str], words: str, plate: Plate, direction: int = FROM_FIRST, mark: str = ""
    ) -> Recursion:
        """Names for a mean and its variance, whose values are given later. Only the mean takes a hat."""
        size, declare = self.space.size, self.names.declare
        mean = declare(stems[0], words, plate, (size, ONE), direction=direction, mark=mark)
        style = {"mark": "" if mark == "hat" else mark, "kind": Kind.VARIANCE, "symmetric": True}
        var = declare(stems[1], self.its_variance, plate, (size, size), direction=direction, **style)
        return Recursion(mean, var)

    def _named(self, stem: str, value: Term, words: str | Sentence, plate: Plate, **how: Term) -> Term:
        """A name for an intermediate within one step."""
        value, declare = mx.scalarised(value), self.names.declare
        return declare(stem, words, plate, mx.shape(value), value, direction=FROM_FIRST, **how).symbol

    def _filter(self) -> tuple[Recursion, Recursion]:
        """Predict N(A m + c, A P A' + Q) from the step before, and then update with each observation."""
        space, (mean, var) = self.space, self.space.start
        is_start_kept = self.starts_filtered or not space.observations
        stems = (
            space.letter("m", "mu", "u", start=mean if is_start_kept else None),
            space.letter("P", "C", "U", start=var if is_start_kept else None),
        )
        if space.observations:
            predicted = self.declare(stems, "the predicted mean", self.plate, mark="ahead")
            filtered = self._updated(predicted, stems)
        else:
            predicted = filtered = self.declare(stems, "the mean", space.plate)
        started = filtered if is_start_kept else predicted
        started.mean.start, started.var.start = mean, var
        predicted.mean.value, predicted.var.value = space.advanced(*filtered.at(self.t - 1), self.t)
        return predicted, filtered

    def _updated(self, before: Recursion, stems: tuple[str, str]) -> Recursion:
        """N(m + K e, (1 - K H) P) for each observation in turn, where e = y - H m and K = P H' / S."""
        space, primed = self.space, stems
        letters = space.letter("e", "v", "epsilon"), space.letter("S", "F", "D"), space.letter("K", "G", "L")
        for seen in space.observations:
            e, S, K = self._gain(seen, before, letters)
            if seen is space.observations[-1]:
                after = self.declare(stems, "the filtered mean", space.plate)
            else:
                after = self.declare(primed, "the mean so far", self.plate, mark="prime")
                primed = tm.base(after.mean.symbol).name, tm.base(after.var.symbol).name
            m, P = before.symbols
            after.mean.value = tm.Ordered(m, tm.Factors(K, bracketed(e)))
            after.var.value = tm.Factors(tm.Bracketed(1 - mx.scalarised(K * seen.H)), P)
            self.updates.append(Update(seen, before, e, S, K, after))
            self._add_to_evidence(self.updates[-1])
            before = after
        return before

    def _gain(self, seen: Observation, before: Recursion, letters: tuple[str, str, str]) -> tuple[Term, ...]:
        """e, S and K. The first two need no names where the only observation is the state plus noise."""
        (m, P), H, is_alone = before.symbols, seen.H, len(self.space.observations) == 1
        named = partial(self._named, plate=self.plate, tags=["" if is_alone else seen.name])
        e, S = seen.y - H * m, seen.variance(P)
        if not (is_alone and H == 1 and e.is_commutative and seen.y == seen.symbol):
            e = named(letters[0], e, "the innovation")
            S = named(letters[1], S, self.its_variance, kind=Kind.WEIGHT, symmetric=True)
        K = gain(seen.present * P * Transposed(H), S)
        return e, S, named(letters[2], K, "the Kalman gain", kind=Kind.WEIGHT)

    def _add_to_evidence(self, update: Update) -> None:
        """The evidence is the product of the densities N(e | 0, S). An unknown scale needs their parts."""
        seen, e, S, scale = update.observation, update.e, update.S, self.space.scale
        plate, size, count = self.predictive_plate(seen), mx.shape(e)[0], seen.indicator
        if seen.is_pooled:  # its rows' normalising constants are counted already, and a step may have no rows
            explained = mx.scalarised(seen.H * update.before.var.symbol * Transposed(seen.H))
            log_det, count = sp.log(1 + explained / seen.R), ZERO
        elif scale is None:
            log_det = sp.log(2 * sp.pi * S) if S.is_commutative else tm.LogDet(2 * sp.pi * S)
        else:
            log_det = mx.log_det(S, size)
        if scale is None:
            terms = tm.Masked(tm.Ordered(log_det, square(e, 1 / S)), seen.indicator)
            self.evidence.written_out -= tm.total(terms, plate) / 2
        else:
            self.evidence.add_constant(plate, count, size, seen.indicator * log_det, scale)
            row = SymbolicRow(Linear(e), plate, weight=seen.indicator / S, size=size, scale=scale)
            self.evidence.add_residual(row)

    def predictive_plate(self, seen: Observation) -> Plate:
        """The elements of an observation that are predicted, which are all but one that gives the start."""
        return (*self.space.outer, seen.steps._replace(low=max(seen.steps.low, self.plate[-1].low)))

    def _smoothers_gain(self) -> Term:
        """J = P A' / P_pred, with the next step's A and P_pred."""
        space, t = self.space, self.t
        A, (_, P_predicted) = tm.substitute(space.A, {t: t + 1}), self.predicted.at(t + 1)
        value = self.filtered.var.symbol * Transposed(A) / P_predicted
        plate = (*space.outer, Range(t, space.first, space.last - 1))
        J = self._named(space.letter("J", "G", "L"), value, "the smoother's gain", plate, kind=Kind.WEIGHT)
        self.definition(J).average = True  # it is 0/0 where the next state is certain
        return J

    def _smooth(self) -> Recursion:
        """Correct each filtered state by the gain J times the next state's correction."""
        space, t, J = self.space, self.t, self.J
        stems = tm.base(space.state).name, space.letter("V", "W", "U")
        smoothed = self.declare(stems, "the smoothed mean", space.plate, FROM_LAST, mark="hat")
        smoothed.mean.start, smoothed.var.start = self.filtered.at(space.last)
        m, P = self.filtered.symbols
        m_predicted, P_predicted = self.predicted.at(t + 1)
        m_next, P_next = smoothed.at(t + 1)
        smoothed.mean.value = tm.Ordered(m, J * bracketed(m_next - m_predicted))
        smoothed.var.value = tm.Ordered(P, J * bracketed(P_next - P_predicted) * Transposed(J))
        return smoothed

    @property
    def given_next(self) -> tuple[Term, Term]:
        """The state's mean and variance, given the next state and all the data."""
        (m, P), (m_predicted, P_predicted) = self.filtered.symbols, self.predicted.at(self.t + 1)
        mean = tm.Ordered(m, self.J * bracketed(self.space.state_at(self.t + 1) - m_predicted))
        return mean, tm.Ordered(P, -self.J * P_predicted * Transposed(self.J))

    @cached_property
    def between_steps(self) -> Definition:
        """C[s, t] = cov(x[s], x[t] | y) = V[s] J[s-1]' ... J[t]' where s >= t, and 0 elsewhere."""
        space, t = self.space, self.t
        if self.J is None:
            raise NoFormula("it reads the chain at several steps")
        s, (_, V) = space.model.unused_index("u"), self.smoothed.symbols
        words = say("the covariance of {} and {}, or 0 if {}", space.state_at(s), space.state, s < t)
        plate = (*space.outer, space.plate[-1]._replace(symbol=s), space.plate[-1])
        stem, shape = space.letter("C", "Gamma", "D"), (space.size, space.size)
        C = self.names.declare(stem, words, plate, shape, direction=FROM_LAST, kind=Kind.VARIANCE)
        C.start = tm.substitute(tm.Delta(s, t) * V, {t: space.last})
        C.value = tm.Ordered(tm.substitute(C.symbol, {t: t + 1}) * Transposed(self.J), tm.Delta(s, t) * V)
        return C

    # Their sections of the page

    def definition(self, symbol: Term) -> Definition:
        return self.names.definitions[tm.base(symbol).name]

    def stated(self, plate: Plate, *symbols: Term) -> list[Equation]:
        """The rule for each of these that is a name. The sentence above them gives their range."""
        named = filter(None, map(self.names.definition, symbols))
        return [
            Equation(each.symbol, each.value, each.words, plate=plate, ranged=False, defining=True)
            for each in named
        ]

    def _started(self, recursion: Recursion, step: Term) -> list[Equation]:
        """The start of a mean and of a variance. One that looks like its own value needs no line."""
        pairs = zip(recursion.at(step), (each.start for each in recursion), strict=True)
        return [
            Equation(symbol, start, plate=self.space.outer, ranged=False, defining=True)
            for symbol, start in pairs
            if not self.names.look_alike(symbol, start)
        ]

    def filter_section(self) -> Section:
        space, lines = self.space, self._opening()
        predict = self.stated(space.transitions, *self.predicted.symbols)
        if not space.is_one_step:
            steps = self._for_each(space.first + 1, "to", space.last)
            lines += [say("{}, predict from the step before.", steps), *predict]
        if not (space.is_one_step and self.starts_filtered):
            for update in self.updates:
                lines += self._update_lines(update)
        title = "The Kalman filter for {}" if self.updates else "The recursion for {}"
        return Section(say(title, space.state), lines)

    def _for_each(self, first: Term, towards: str, last: Term) -> Sentence:
        if first == last:
            return say("For {}", sp.Eq(self.t, first))
        return say("For each {} from {} {} {}", self.t, first, towards, last)

    def _opening(self) -> list[Line]:
        """What the filter finds, and where it starts."""
        space, first = self.space, self.space.first
        law = replace(space.law(space.state, space.given(self.t), *self.filtered.symbols), plate=space.plate)
        lines: list[Line] = [replace(law, note="given the data so far")] if self.updates else []
        started = self.filtered if self.filtered.mean.start is not None else self.predicted
        if space.starts_from_data:
            lines.append(say("The prior is flat, so the first observation alone gives the start."))
        elif started is self.filtered:
            pairs = zip(started.at(first), space.start, strict=True)
            own = tuple(start for element, start in pairs if self.names.look_alike(element, start))
            lines.append(say("Start from the prior's {}.", own) if own else say("Start from the prior."))
        else:
            lines.append(say("At the first step, the prediction is the prior."))
        return lines + self._started(started, first)

    def _update_lines(self, update: Update) -> list[Line]:
        seen = update.observation
        if update is self.updates[0] and not self.starts_filtered:
            words = say("At every step, update with {}.", seen.symbol)
        else:
            words = say("Then update with {}.", seen.symbol)
        if seen.present != 1 or seen.is_pooled:
            words = say("{} At a step without one, the gain is 0.", words)
        return [words, *self.stated(self.plate, update.e, update.S, update.K, *update.after.symbols)]

    def smoother_section(self) -> Section:
        space, plate = self.space, self.definition(self.J).plate
        lines: list[Line] = [say("At the last step, the filter has seen all the data.")]
        lines += self._started(self.smoothed, space.last)
        if not space.is_one_step:
            steps = self._for_each(space.last - 1, "back to", space.first)
            lines.append(say("{}, correct the filter by what the next step has learnt.", steps))
            lines += self.stated(plate, self.J, *self.smoothed.symbols)
        return Section(say("The smoother for {}", space.state), lines)

    def sampling_section(self) -> Section:
        """Backward sampling, which draws the whole chain at once."""
        space, plate = self.space, self.definition(self.J).plate
        data, last = (*space.conditions, *space.observed), space.state_at(space.last)
        lines: list[Line] = [say("Draw the last state from the filter.")]
        lines.append(space.law(last, data, *self.filtered.at(space.last)))
        if not space.is_one_step:
            steps = self._for_each(space.last - 1, "back to", space.first)
            law = space.law(space.state, (space.state_at(self.t + 1), *data), *self.given_next)
            lines += [say("{}, draw the state given the next one.", steps), *self.stated(plate, self.J)]
            lines.append(replace(law, plate=plate, ranged=False))
        return Section(say("Backward sampling for {}", space.state), lines)


def gain(covariance: Term, variance: Term) -> Term:
    """covariance / variance. The inverse stands last, whether it is a matrix or a scalar."""
    covariance = mx.scalarised(covariance)
    return covariance / variance if covariance.is_commutative else tm.Factors(covariance, 1 / variance)
