"""A Gaussian chain: the Kalman filter and smoother, by merging one generic step."""

from dataclasses import replace

import sympy as sp

from gaussdsl.compiler import GaussianBlock
from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.document import DistributionTerm, Equation, Line, Of, Section, say
from gaussdsl.symbolic.gaussian.evidence import Constant
from gaussdsl.symbolic.gaussian.rows import SymbolicRows
from gaussdsl.symbolic.gaussian.solved import Normal, Solved
from gaussdsl.symbolic.gaussian.state import StateSpace
from gaussdsl.symbolic.linear import Linear, SymbolicRow, name_of
from gaussdsl.symbolic.names import Definition, Kind
from gaussdsl.symbolic.reading.translation import Translator
from gaussdsl.symbolic.terms import ONE, ZERO, NoFormula, Plate, Range, Term, Transposed, grouped


class Chain(Solved):
    def __init__(self, block: GaussianBlock, known: frozenset[str], model: Translator) -> None:
        super().__init__(SymbolicRows(block, known, model, frozenset()))
        self.space = space = StateSpace(self.system)
        self.plate, self.t, self.size = space.plate, space.plate[-1].symbol, space.size
        self.normalised = space.vague is None
        self._lines: list[Line] = list(space.lines)
        self._filter()
        self.mean, self.var = self.m, self.P
        if space.observations:
            self._smooth()
        title = "The filter and the smoother for {}" if space.observations else "The recursion for {}"
        self.sections = [Section(say(title, space.state), self._lines)]

    def _declare(
        self, stem: str, words: str, square: bool, direction: int = 1, plate: Plate = (), **how: Term
    ) -> Definition:
        shape, kind = (self.size, self.size if square else ONE), Kind.VARIANCE if square else Kind.VALUE
        return self.names.declare(
            stem, words, plate or self.plate, shape, direction, symmetric=square, kind=kind, **how
        )

    def _step(self, stem: str, value: Term, words: str, plate: Plate, **how: Term) -> Term:
        """One line of the recursion."""
        value = tm.narrowed(value)
        definition = self.names.declare(stem, words, plate, tm.shape(value), 1, **how)
        definition.value = value
        return definition.symbol

    def _moved(self, term: Term, steps: int) -> Term:
        return tm.put(term, {self.t: self.t + steps})

    def _filter(self) -> None:
        space, (*outer, time) = self.space, self.plate
        late = space.late or space.solved_start
        plate = (*outer, time._replace(low=time.low + late))
        self.m, self.P = (
            self._declare("m", "the filtered mean", False),
            self._declare("P", "its variance", True),
        )
        self.ahead = self._declare("m", "the predicted mean", False, plate=plate, mark="ahead")
        self.spread = self._declare("P", "its variance", True, plate=plate, mark="ahead")
        self.ahead.value = tm.Ordered(space.A * self._moved(self.m.symbol, -1), space.c)
        self.spread.value = tm.Ordered(
            space.A * self._moved(self.P.symbol, -1) * Transposed(space.A), space.Q
        )
        first, second = (self.m, self.P) if late else (self.ahead, self.spread)
        first.start, second.start = space.start
        if space.solved_start:
            ((h, *_),) = space.observations
            self.evidence.constants.append(
                Constant(tuple(outer), ZERO, ONE, sp.log(tm.put(h, {self.t: time.low}) ** 2))
            )
        mean, var = self.ahead.symbol, self.spread.symbol
        self._lines += [say("Predict one step ahead."), *self._shown(mean, var)]
        for k, (H, y, R, present, pooled) in enumerate(space.observations):
            if k:
                mean = self._step("m", mean, "the mean so far", plate)
                var = self._step("P", var, "its variance", plate, kind=Kind.WEIGHT, symmetric=True)
            error = self._step("e", y - H * mean, "the innovation", plate)
            S = self._step(
                "S",
                tm.Ordered(tm.narrowed(H * var * Transposed(H)), R),
                "its variance",
                plate,
                kind=Kind.WEIGHT,
                symmetric=True,
            )
            K = self._step("K", present * var * Transposed(H) / S, "the Kalman gain", plate, kind=Kind.WEIGHT)
            row = SymbolicRow(Linear(error), plate, S, size=tm.shape(error)[0], scale=space.scale)
            if pooled:  # its rows' normalisers are counted already, and a step may have no rows
                self.evidence.constants.append(
                    Constant(plate, ZERO, ONE, sp.log(1 + tm.narrowed(H * var * Transposed(H)) / R))
                )
            self.evidence.close(
                replace(row, var=None, weight=1 / S) if pooled else self.evidence.weighted(row, present)
            )
            mean, var = mean + K * error, tm.Factors(tm.Bracketed(1 - K * H), var)
        self.m.value, self.P.value = mean, var
        words = "Update with the observation at that step."
        self._lines += [
            say(words if space.observations else "Nothing is observed, so the prediction stands."),
            *self._shown(self.m.symbol, self.P.symbol),
        ]

    def _shown(self, *symbols: Term) -> list[Line]:
        return [Equation(symbol, symbol) for symbol in symbols]

    def _smooth(self) -> None:
        space, (*outer, time), m, P = self.space, self.plate, self.m.symbol, self.P.symbol
        stem = tm.base(space.state).name
        self.mean = self._declare(stem, "the smoothed mean", False, -1, mark="hat")
        self.var = self._declare("V", "its variance", True, -1)
        self.mean.start, self.var.start = (tm.put(each, {self.t: time.high}) for each in (m, P))
        ahead, spread = self._moved(self.ahead.symbol, 1), self._moved(self.spread.symbol, 1)
        plate = (*outer, time._replace(high=time.high - 1))
        J = self._step(
            "J",
            P * Transposed(self._moved(space.A, 1)) / spread,
            "the smoother's gain",
            plate,
            kind=Kind.WEIGHT,
        )
        self.names.definitions[tm.base(J).name].average = True
        self.mean.value = m + J * grouped(self._moved(self.mean.symbol, 1) - ahead)
        self.var.value = P + J * grouped(self._moved(self.var.symbol, 1) - spread) * Transposed(J)
        self._lines += [
            say("Smooth, from the last step back to the first."),
            *self._shown(self.mean.symbol, self.var.symbol),
        ]

    def working(self) -> list[Section]:
        section = Section(say("Working for {}", self.space.state), self._working())
        return [section] if self.space.observations else []

    def _working(self) -> list[Line]:
        x, t, data = self.space.state, self.t, sp.Symbol(self.names.fresh("D", depth=1))

        def law(subject: Term, until: Term, mean: Term, var: Term) -> Equation:
            given = (*filter(None, [self.space.scale]), tm.At(data, until))
            var *= self.names.unit(self.space.scale)
            return Equation(
                Of("", (subject,), given), DistributionTerm("N", {"mean": mean, "var": var}), relation="~"
            )

        return [
            *self.space.lines,
            say(
                "Write {} for the data up to step {}, and suppose that the step before is normal.",
                tm.At(data, t),
                t,
            ),
            replace(
                law(
                    self._moved(x, -1), t - 1, self._moved(self.m.symbol, -1), self._moved(self.P.symbol, -1)
                ),
                supposed=True,
            ),
            say("The next state is linear in that one, plus noise. So its prior is normal too."),
            law(x, t - 1, self.ahead.symbol, self.spread.symbol),
            say(
                "Multiply by the new observation's likelihood and complete the square: "
                "the mean moves by the gain times the surprise."
            ),
            law(x, t, self.m.symbol, self.P.symbol),
            say(
                "That has the form that we supposed, which closes the recursion. "
                "Later data bears on a state only through the next one, "
                "so one pass back gives the posterior."
            ),
            law(x, self.plate[-1].high, self.mean.symbol, self.var.symbol),
        ]

    def normal(self, name: str) -> Normal:
        unknown = self.system.unknowns[name]
        if name not in self.space.predictions:
            return self.affine(name, unknown.symbol, unknown.plate)
        row = self.space.predictions[name]
        return self.affine(name, row.about(unknown.symbol)[1].term, unknown.plate, row.var)

    def affine(self, name: str, term: Term, plate: Plate, noise: Term = ZERO) -> Normal:
        linear, time = self.system.linear(term), self.plate[-1]
        places = {tm.subscripts(element) for element in linear.coefficients} - {()}
        if len(places) > 1 or any(name_of(e) not in self.space.members for e in linear.coefficients):
            raise NoFormula("it reads the chain at several steps")
        place = places.pop() if places else (time.high,)
        H = self.space.loading(linear, place[-1])
        mean, var = self.mean.symbol, self.var.symbol
        if not places and not linear.coefficients:
            H = ZERO
        elif place[-1].has(time.high) and (beyond := place[-1] - time.high) != 0 and not beyond.is_negative:
            mean, var = self._forecast(beyond, plate)
        elif not (
            place[-1].is_Integer
            or place[-1] == time.high
            or any(each[::2] == (place[-1], time.high) for each in plate)
        ):
            raise NoFormula("it may read the chain beyond the data")
        mean, var = (
            tm.put(each, dict(zip(tm.indices(self.plate), place, strict=True))) for each in (mean, var)
        )
        mean, var = tm.narrowed(H * mean) + linear.constant, tm.narrowed(H * var * Transposed(H)) + noise
        return self.named(name, mean, var, plate, self.space.scale)

    def _forecast(self, beyond: Term, plate: Plate) -> tuple[Term, Term]:
        """Past the data, only the prediction step is left."""
        steps = [each for each in plate if each.symbol == beyond and each.low.is_positive]
        if not (beyond.is_Integer or steps) or self.plate[1:]:
            raise NoFormula("it reads the chain beyond the data")
        h, end = steps[0].symbol if steps else sp.Symbol("h"), self.plate[-1].high
        over = (Range(h, ZERO, steps[0].high if steps else beyond),)
        stem = self.names.free("f", "g", "phi")
        f = self._declare(stem, "the forecast of the state", False, plate=over)
        F = self._declare(stem.title(), "its variance", True, plate=over)
        A, c, Q = (tm.put(each, {self.t: end + h}) for each in (self.space.A, self.space.c, self.space.Q))
        f.start, F.start = (tm.put(each.symbol, {self.t: end}) for each in (self.m, self.P))
        f.value = A * tm.put(f.symbol, {h: h - 1}) + c
        F.value = tm.Ordered(A * tm.put(F.symbol, {h: h - 1}) * Transposed(A), Q)
        return tm.put(f.symbol, {h: beyond}), tm.put(F.symbol, {h: beyond})
