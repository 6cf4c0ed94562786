"""A Gaussian chain: the Kalman filter, the Rauch-Tung-Striebel smoother and forecasts, as recursions."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import sympy as sp

from gaussdsl.compiler import GaussianBlock
from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.document import Equation, Line, Section, say
from gaussdsl.symbolic.gaussian.answers import NormalMoments, SymbolicPosterior, normal_law
from gaussdsl.symbolic.gaussian.chain_state_space import Observation, StateSpace
from gaussdsl.symbolic.gaussian.rows import SymbolicRows
from gaussdsl.symbolic.linear import Linear, SymbolicRow, name_of
from gaussdsl.symbolic.names import Definition, Kind
from gaussdsl.symbolic.terms import ONE, ZERO, NoFormula, Plate, Range, Term, Transposed, bracketed
from gaussdsl.symbolic.translation import Translator

FROM_FIRST, FROM_LAST = 1, -1  # the direction in which a recursion runs


class _Recursion(NamedTuple):
    """The state's mean and variance at each step."""

    mean: Definition
    var: Definition

    @property
    def symbols(self) -> tuple[Term, Term]:
        return self.mean.symbol, self.var.symbol

    def at(self, step: Term) -> tuple[Term, Term]:
        place = {self.mean.plate[-1].symbol: step}
        return tm.substitute(self.mean.symbol, place), tm.substitute(self.var.symbol, place)

    def shown(self, words: str) -> list[Line]:
        """The page writes a name's definition in the place of `name = name`."""
        return [say(words), *(Equation(symbol, symbol) for symbol in self.symbols)]


class ChainPosterior(SymbolicPosterior):
    """A block with a recursion among its unknowns. Each formula is written once, for a generic step t."""

    def __init__(self, block: GaussianBlock, known: frozenset[str], model: Translator) -> None:
        super().__init__(SymbolicRows(block, known, model))
        self.space = space = StateSpace(self.system)
        self.t, self.normalised = space.t, space.diffuse_variance is None
        self.predicted, self.filtered = self._filter()
        lines = [*space.lines, *self.predicted.shown("Predict one step ahead.")]
        if space.observations:
            self.smoothed, title = self._smooth(), "The filter and the smoother for {}"
            lines += self.filtered.shown("Update with the observation at that step.")
            lines += self.smoothed.shown("Smooth, from the last step back to the first.")
        else:
            self.smoothed, title = self.filtered, "The recursion for {}"
            lines += self.filtered.shown("Nothing is observed, so the prediction stands.")
        self.sections = [Section(say(title, space.state), lines)]

    def _declare(
        self, stems: tuple[str, str], words: str, plate: Plate, direction: int = FROM_FIRST, mark: str = ""
    ) -> _Recursion:
        """Names for a mean and its variance, whose values are given later. Only the mean takes a hat."""
        size, declare = self.space.size, partial(self.names.declare, direction=direction)
        mean = declare(stems[0], words, plate, (size, ONE), mark=mark)
        style = {"mark": "" if mark == "hat" else mark, "kind": Kind.VARIANCE, "symmetric": True}
        return _Recursion(mean, declare(stems[1], "its variance", plate, (size, size), **style))

    def _line(self, stem: str, value: Term, words: str, plate: Plate, **how: Term) -> Term:
        """A name for an intermediate within one step."""
        value, declare = tm.scalarised(value), self.names.declare
        return declare(stem, words, plate, tm.shape(value), value, direction=FROM_FIRST, **how).symbol

    def _filter(self) -> tuple[_Recursion, _Recursion]:
        """Predict N(A m + c, A P A' + Q) from the step before, and then update with each observation."""
        space = self.space
        skips_first = space.starts_unobserved or space.starts_from_data
        plate = (*space.outer, Range(self.t, space.first + 1 if skips_first else space.first, space.last))
        filtered = self._declare(("m", "P"), "the filtered mean", space.plate)
        predicted = self._declare(("m", "P"), "the predicted mean", plate, mark="ahead")
        started = filtered if skips_first else predicted
        started.mean.start, started.var.start = space.start
        m, P = filtered.at(self.t - 1)
        predicted.mean.value = tm.Ordered(space.A * m, space.c)
        predicted.var.value = tm.Ordered(space.A * P * Transposed(space.A), space.Q)
        m, P = predicted.symbols
        for k, observation in enumerate(space.observations):
            if k:
                m = self._line("m", m, "the mean so far", plate)
                P = self._line("P", P, "its variance", plate, kind=Kind.WEIGHT, symmetric=True)
            m, P = self._update(m, P, observation, plate)
        filtered.mean.value, filtered.var.value = m, P
        return predicted, filtered

    def _update(self, m: Term, P: Term, seen: Observation, plate: Plate) -> tuple[Term, Term]:
        """N(m + K e, (1 - K H) P), with the innovation e = y - H m, its variance S and the gain K = P H' / S.

        The evidence is the product of the densities N(e | 0, S).
        """
        H, explained = seen.H, tm.scalarised(seen.H * P * Transposed(seen.H))
        e = self._line("e", seen.y - H * m, "the innovation", plate)
        S = tm.Ordered(explained, seen.R)
        S = self._line("S", S, "its variance", plate, kind=Kind.WEIGHT, symmetric=True)
        K = self._line("K", seen.present * P * Transposed(H) / S, "the Kalman gain", plate, kind=Kind.WEIGHT)
        row = SymbolicRow(Linear(e), plate, S, size=tm.shape(e)[0], scale=self.space.scale)
        if seen.is_pooled:  # its rows' normalising constants are counted already, and a step may have no rows
            self.evidence.add_constant(plate, ZERO, ONE, sp.log(1 + explained / seen.R))
            row = replace(row, var=None, weight=1 / S)
        self.evidence.add_residual(self.evidence.kernel(row, seen.present))
        return m + K * e, tm.Factors(tm.Bracketed(1 - K * H), P)

    def _smooth(self) -> _Recursion:
        """Correct each filtered state by the gain J = P A' / P_pred times the next state's correction."""
        space, t = self.space, self.t
        stems = tm.base(space.state).name, "V"
        smoothed = self._declare(stems, "the smoothed mean", space.plate, FROM_LAST, mark="hat")
        smoothed.mean.start, smoothed.var.start = self.filtered.at(space.last)
        m, P = self.filtered.symbols
        m_predicted, P_predicted = self.predicted.at(t + 1)
        m_next, P_next = smoothed.at(t + 1)
        A, plate = tm.substitute(space.A, {t: t + 1}), (*space.outer, Range(t, space.first, space.last - 1))
        J = self._line("J", P * Transposed(A) / P_predicted, "the smoother's gain", plate, kind=Kind.WEIGHT)
        self.names.definitions[tm.base(J).name].average = True  # it is 0/0 where the next state is certain
        smoothed.mean.value = m + J * bracketed(m_next - m_predicted)
        smoothed.var.value = P + J * bracketed(P_next - P_predicted) * Transposed(J)
        return smoothed

    def _forecast(self, horizon: Term, plate: Plate) -> tuple[Term, Term]:
        """The state's moments that many steps past the data, where only the prediction step is left."""
        space = self.space
        steps = [each for each in plate if each.symbol == horizon and each.low.is_positive]
        if not (horizon.is_Integer or steps) or space.outer:
            raise NoFormula("it reads the chain beyond the data")
        h, furthest = (horizon, steps[0].high) if steps else (self.system.model.unused_index("h"), horizon)
        stem, over = self.names.free("f", "g", "phi"), Range(h, ZERO, furthest)
        forecast = self._declare((stem, stem.title()), "the forecast of the state", (over,))
        forecast.mean.start, forecast.var.start = self.filtered.at(space.last)
        A, c, Q = (tm.substitute(each, {self.t: space.last + h}) for each in (space.A, space.c, space.Q))
        m, P = forecast.at(h - 1)
        forecast.mean.value, forecast.var.value = A * m + c, tm.Ordered(A * P * Transposed(A), Q)
        return forecast.at(horizon)

    def variable(self, name: str) -> NormalMoments:
        unknown = self.system.unknowns[name]
        if row := self.space.predictions.get(name):
            _, mean = row.about(unknown.symbol)
            return self.affine(name, mean.term, unknown.plate, row.var)
        return self.affine(name, unknown.symbol, unknown.plate)

    def affine(self, name: str, term: Term, plate: Plate, noise: Term = ZERO) -> NormalMoments:
        """H x + constant + noise, for the state x at one step. A constant is read from the last state."""
        space, linear = self.space, self.system.linear(term)
        places = {tm.subscripts(element) for element in linear.coefficients} - {()}
        if len(places) > 1 or any(name_of(element) not in space.members for element in linear.coefficients):
            raise NoFormula("it reads the chain at several steps")
        place = places.pop() if places else (*tm.indices(space.outer), space.last)
        H = space.loading(linear, place[-1])
        m, P = (tm.placed(each, space.plate, place) for each in self._state_moments(place[-1], plate))
        mean, var = tm.scalarised(H * m) + linear.constant, tm.scalarised(H * P * Transposed(H)) + noise
        return self.shortened(name, mean, var, plate, space.scale)

    def covariance(self, first: Term, second: Term, plate: Plate) -> tuple[Term, Term]:
        raise NoFormula("it reads the chain at several steps")

    def _state_moments(self, step: Term, plate: Plate) -> tuple[Term, Term]:
        """The forecast for a step after the data, or else the smoother's generic step."""
        last = self.space.last
        if step.has(last) and step != last and not (step - last).is_negative:
            return self._forecast(step - last, plate)
        if step.is_Integer or step == last or any((each.symbol, each.high) == (step, last) for each in plate):
            return self.smoothed.symbols
        raise NoFormula("it may read the chain beyond the data")

    def working(self) -> list[Section]:
        """The filter by induction on the step."""
        space, t = self.space, self.t
        data = sp.Symbol(self.names.fresh("D", depth=1))

        def law(state: Term, until: Term, mean: Term, var: Term) -> Equation:
            given = (*filter(None, [space.scale]), tm.At(data, until))
            return normal_law(state, given, mean, var * self.names.unit(space.scale))

        before = law(tm.substitute(space.state, {t: t - 1}), t - 1, *self.filtered.at(t - 1))
        supposition = "Write {} for the data up to step {}, and suppose that the step before is normal."
        lines = [
            *space.lines,
            say(supposition, tm.At(data, t), t),
            replace(before, supposed=True),
            say("The next state is linear in that one, plus noise. So its prior is normal too."),
            law(space.state, t - 1, *self.predicted.symbols),
            say(
                "Multiply by the new observation's likelihood and complete the square: "
                "the mean moves by the gain times the surprise."
            ),
            law(space.state, t, *self.filtered.symbols),
            say(
                "That has the form that we supposed, which closes the recursion. Later data bears on a state "
                "only through the next one, so one pass back gives the posterior."
            ),
            law(space.state, space.last, *self.smoothed.symbols),
        ]
        return [Section(say("Working for {}", space.state), lines)] if space.observations else []
