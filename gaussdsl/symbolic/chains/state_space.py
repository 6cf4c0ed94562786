"""A recursion's statements as a state-space model, in companion form.

    x[t] = A x[t-1] + c + noise(Q)        y[t] = H x[t] + noise(R)

The state x holds each recursive variable, as many of its lags as are read, and the constants that they share.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import sympy as sp

from gaussdsl.errors import ModelError
from gaussdsl.program import Statement
from gaussdsl.program.partitions import single_step
from gaussdsl.symbolic import matrices as mx
from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.document import Equation, Steps
from gaussdsl.symbolic.gaussian.answers import normal_law
from gaussdsl.symbolic.gaussian.pooling import GroupedRow, pool
from gaussdsl.symbolic.gaussian.rows import SymbolicRows, is_flat, square
from gaussdsl.symbolic.gaussian.vectors import bounds
from gaussdsl.symbolic.linear import Linear, SymbolicRow, Unknown, name_of
from gaussdsl.symbolic.names import Kind
from gaussdsl.symbolic.terms import ONE, ZERO, NoFormula, Range, Term, Transposed, bracketed
from gaussdsl.symbolic.translation import observed_indicator

LARGEST_STATE = 40  # components, since A and Q are written out entry by entry
LETTERS = {"A": ("A", "F", "Phi"), "c": ("c", "d", "u"), "Q": ("Q", "W", "Omega"), "H": ("H", "Z", "M")}


@dataclass
class Observation:
    """symbol = H state + offset + noise(R) at these `steps`, wherever the `indicator` is 1."""

    symbol: Term  # what is observed at a step: an element, several as a vector, or an average
    error: Linear  # symbol - offset - H state, in the model's own variables
    R: Term
    steps: Range
    indicator: Term = ONE
    is_pooled: bool = False  # whether y is the mean of a step's rows
    H: Term = None

    def __post_init__(self) -> None:
        self.y = self.error.constant  # symbol - offset, or 0 outside the steps
        self.present = self.indicator  # and 0 outside the steps
        self.offset = mx.scalarised(self.symbol - self.y)
        self.elements = self.symbol.args[1:] if isinstance(self.symbol, tm.WrittenMatrix) else (self.symbol,)
        self.name = name_of(self.elements[0])

    def variance(self, P: Term) -> Term:
        """Its own, where the state's is P: H P H' + R."""
        return tm.Ordered(mx.scalarised(self.H * P * Transposed(self.H)), self.R)

    def restrict(self, condition: Term) -> None:
        """Take it as missing at the steps where the condition fails."""
        holds = tm.Holds(condition)
        self.y = tm.Masked(self.y, holds)
        self.present = holds if self.present == 1 else tm.Masked(self.present, holds)


class _Piece(NamedTuple):
    """One statement of a variable: N(mean, var) at the steps low..high. A flat prior has var = oo."""

    low: Term
    high: Term
    mean: Linear
    var: Term
    is_single: bool  # whether it is written for one element, as x[2] is. A short range is not.


class StateSpace:
    """The `state` over its `plate`, its `start` (a mean and a variance), A, c, Q and the `observations`.

    Time is the last index of the plate, and any `outer` ones run over independent chains.
    An unknown outside the state is one of the `predictions`.
    """

    def __init__(self, system: SymbolicRows) -> None:
        self.system, self.model, self.names, self.program = system, system.model, system.names, system.program
        if system.block.constraints or system.partly_observed or system.log_normal:
            reason = "the chain has a constraint or is on the log scale, which no simple recursion covers"
            raise NoFormula(reason)
        self.diffuse_variance: Term = None  # the kappa of a flat prior N(0, kappa), as kappa grows
        self.members = self._members()
        lead = system.unknowns[next(name for name in self.members if name in self.program.recursive)]
        if not lead.plate:
            raise NoFormula(f"{lead.name} is defined element by element")
        self.outer, self.steps, self.t = lead.plate[:-1], lead.plate[-1], lead.plate[-1].symbol
        self.scale = self._scale()
        self.pieces = {name: list(map(self._piece, system.statements_of(name))) for name in self.members}
        self.predictions = {n: self._only_row(n) for n in system.unknowns if n not in self.members}
        self.last = self._last_step()
        self.first = self._align_steps()
        self.plate = (*self.outer, Range(self.t, self.first, self.last))
        self.transitions = (*self.outer, Range(self.t, self.first + 1, self.last))
        self.is_one_step = self.first == self.last

        observed = (s for s in system.statements if s.targets[0].name in system.known)
        self.observations = list(map(self._observation, observed))
        self.components = self._components()
        self.state = self._state()
        self.size = mx.shape(self.state)[0]
        self.starts_unobserved = {each.steps.low - self.first for each in self.observations} == {1}
        for each in self.observations:
            H = self.loading(each.error.times(-ONE), self.t)
            each.H = self._named("H", H, "what is observed of the state", self.starts_unobserved)
            if each.steps.low != self.first and not self.starts_unobserved:
                each.restrict(self.t >= each.steps.low)

        self.starts_from_data = self._starts_from_data()
        self.start = self._start()
        A, c, Q = self._transition(is_first=False)
        self.A, self.c = self._named("A", A, "the transition"), self._named("c", c, "the drift")
        self.Q = self._named("Q", Q, "the variance of a step")
        if self.diffuse_variance is not None and self.scale is not None:
            raise NoFormula("the chain has both a flat start and an unknown variance")

    @property
    def unit(self) -> Term:
        """What the variances are multiples of."""
        return self.names.unit(self.scale)

    def letter(self, *stems: str, start: Term = None) -> str:
        """The first of these that is free for a name with an element at each step."""
        return self.names.free_along(self.plate[-1], *stems, start=start)

    def varies(self, *terms: Term) -> bool:
        return any(self.t in term.free_symbols for term in terms)

    def state_at(self, step: Term) -> Term:
        return tm.substitute(self.state, {self.t: step})

    def law(self, subject: Term, given: tuple[Term, ...], mean: Term, var: Term) -> Equation:
        """subject | given ~ N(mean, var), where `var` is in units of any unknown scale."""
        return normal_law(subject, given, mean, var * self.unit)

    def advanced(self, mean: Term, var: Term, step: Term) -> tuple[Term, Term]:
        """The state's moments at a step, from those at the step before: A m + c and A P A' + Q."""
        A, c, Q = (tm.substitute(each, {self.t: step}) for each in (self.A, self.c, self.Q))
        return tm.Ordered(A * mean, c), tm.Ordered(A * var * Transposed(A), Q)

    # What is conditioned on

    @cached_property
    def conditions(self) -> tuple[Term, ...]:
        """The variables outside the chain that it takes as known, such as its scale."""
        members = self.system.block.members
        known = self.system.known.intersection(self.program.ancestors(*members)).difference(members)
        scale = () if self.scale is None else (self.scale,)
        return (*scale, *(sp.Symbol(name) for name in self.program.variables if name in known))

    @cached_property
    def observed(self) -> tuple[Term, ...]:
        """The chain's data, by name."""
        names = self.system.known.intersection(self.system.block.members)
        return tuple(sp.Symbol(name) for name in self.program.variables if name in names)

    def data(self, step: Term, count: int | None = None) -> tuple[Term, ...]:
        """y[1:step] for each observation. With a `count`, only that many have been seen at this step."""
        found = []
        for k, seen in enumerate(self.observations):
            steps = Steps(seen.steps.low, step if count is None or k < count else step - 1)
            found += [tm.substitute(element, {self.t: steps}) for element in seen.elements]
        return tuple(found)

    def given(self, step: Term, count: int | None = None) -> tuple[Term, ...]:
        return (*self.conditions, *self.data(step, count))

    @property
    def reads_data(self) -> bool:
        """Whether a statement of the chain reads one of its observations."""
        return any(self.program.readers(each.name) for each in self.observed)

    @property
    def reads_ahead(self) -> bool:
        """Whether the transition to a step reads that step's own observation."""
        means = [piece.mean.term for pieces in self.pieces.values() for piece in pieces]
        return sp.Tuple(*means).has(*(element for seen in self.observations for element in seen.elements))

    # Reading the statements

    def _members(self) -> list[str]:
        """The unknowns in the state, in the order written: those that recur, and those that are read."""
        program, system = self.program, self.system
        read = {other for n in system.block.members for other in program.read_by(n) | program.parents(n)}
        members = [name for name in system.unknowns if name in program.recursive or name in read]
        return sorted(members, key=lambda name: program.statements.index(system.statements_of(name)[0]))

    def _scale(self) -> Term:
        scales = {self.model.term(ref) for ref in self.system.block.scales.values()}
        if any(isinstance(scale, tm.At) or not scale.is_commutative for scale in scales):
            raise NoFormula("the chain's unknown variance is not one number")
        return next(iter(scales), None)

    def _only_row(self, name: str) -> SymbolicRow:
        rows = [row for s in self.system.statements_of(name) for row in self.system.rows_of(s)]
        if len(rows) != 1:
            raise NoFormula(f"{name} is not part of the chain, and has no one proper prior")
        return rows[0]

    def _steps(self, statement: Statement) -> tuple[Term, Term, dict[Term, Term]]:
        """The first and last step that a statement covers, and the renaming of its indices to the chain's."""
        target, plate, step = statement.targets[0], self.model.plate(statement), single_step(statement)
        if not (target.subscripts or self.outer):
            return -sp.oo, sp.oo, {}
        outer = plate if step else plate[:-1]
        if len(target.subscripts) != len(self.outer) + 1 or bounds(outer) != bounds(self.outer):
            raise _out_of_step(target.name)
        renaming = dict(zip(tm.indices(plate), (*tm.indices(self.outer), self.t), strict=False))
        if step:
            return self.model.term(step), self.model.term(step), renaming
        return plate[-1].low, plate[-1].high, renaming

    def _piece(self, statement: Statement) -> _Piece:
        low, high, renaming = self._steps(statement)
        is_single = single_step(statement) is not None
        if statement.indices and not (is_single or statement.loop(statement.indices[-1])):
            high = sp.oo  # the rule holds on past the data, however short that is
        if len(statement.targets) > 1:
            raise NoFormula("a chain's vector is split into named parts")
        if is_flat(statement):
            return _Piece(low, high, Linear(), sp.oo, is_single)
        (row,) = (row.substitute(renaming) for row in self.system.rows_of(statement))
        target = tm.substitute(self.model.term(statement.targets[0]), renaming)
        if row.error.coefficients.get(target) != 1:
            cause = f"there is a cycle: {statement.targets[0].span.text} depends on itself"
            raise ModelError(cause, statement.span, "a recursion reads an earlier element, as in x[t-1]")
        _, mean = row.about(target)
        if is_single:  # x[2] ~ N(x[1], q) reads x[t-1]
            mean = Linear(mean.constant, {_later(e, self.t - low): c for e, c in mean.coefficients.items()})
        return _Piece(low, high, mean, row.var, is_single)

    def _last_step(self) -> Term:
        """That of the recursion, unless the data stops short of its starting values."""
        ends = [piece.high for pieces in self.pieces.values() for piece in pieces if piece.high.is_Integer]
        end = self.model.size_in_data(self.steps.high) or self.steps.high
        return max(ends) if ends and (end - max(ends)).is_negative else self.steps.high

    def _align_steps(self) -> Term:
        """Run each series from its own start to the chain's last step, and return the earliest start."""
        unknowns = self.system.unknowns
        for name in self.members:
            if name in self.program.read_by(name) and len(self.pieces[name]) == 1:
                span, fix = self.system.statements_of(name)[0].span, f"add one, as in {name}[1] ~ N(0, 100)"
                raise ModelError(f"the recursion for {name} has no start", span, fix)
        series = [name for name in self.members if unknowns[name].plate]
        if not all(piece.low.is_Integer for name in series for piece in self.pieces[name]):
            raise NoFormula("the chain starts at a step that is not a number")
        for name in series:
            *outer, time = unknowns[name].plate
            steps = Range(time.symbol, min(piece.low for piece in self.pieces[name]), self.last)
            unknowns[name] = replace(unknowns[name], plate=(*outer, steps))
        return min(unknowns[name].plate[-1].low for name in series)

    def _observation(self, statement: Statement) -> Observation:
        name = statement.targets[0].name
        if len(self.system.statements_of(name)) > 1 or is_flat(statement):
            raise _out_of_step(name)
        row, *others = self.system.rows_of(statement, masked=False)
        if others:
            raise NoFormula(f"{name} is a block of a vector")
        present = observed_indicator(self.model, name, row.plate)
        places = (place for element in row.error.coefficients for place in tm.subscripts(element))
        if any(isinstance(place, tm.At) for place in places):
            return self._pooled(self.system.evidence.kernel(row, present), name)
        low, high, renaming = self._steps(statement)
        ends_in_time = high == self.steps.high or (high - self.last).is_nonpositive
        if not ((low - self.first).is_nonnegative and ends_in_time):
            raise _out_of_step(name)
        row, present = row.substitute(renaming), tm.substitute(present, renaming)
        symbol = tm.written_matrix([self.model.term(target)] for target in statement.targets)
        symbol = tm.substitute(symbol, renaming)
        found = Observation(symbol, row.error, row.var, Range(self.t, low, high), present)
        if high != self.last:
            found.restrict(self.t <= high)
        return found

    def _pooled(self, row: SymbolicRow, name: str) -> Observation:
        """Rows that look their step up, as in y[i] ~ N(x[g[i]], r), observed through each step's mean."""
        element, *others = row.error.coefficients
        unknown = Unknown(name_of(element), self._element(name_of(element), 0), self.plate)
        is_scalar = not others and row.size == 1
        pair = pool(GroupedRow.of(row, element, self.plate), unknown, self.names) if is_scalar else None
        if pair is None:
            raise NoFormula("the observations look up their steps, and read more than one number there")
        row, residual = pair
        if self.scale is None:
            squares = tm.total(square(residual.error.constant, residual.weight), residual.plate)
            self.system.evidence.written_out -= squares / 2
        else:
            self.system.evidence.add_residual(residual)
        parts = sp.Add.make_args(row.error.constant)
        sign, average = next(p for p in parts if name in self.names.dependencies(p)).as_coeff_Mul()
        return Observation(average, row.error.times(1 / sign), 1 / row.weight, self.plate[-1], is_pooled=True)

    # The state

    def _lag(self, element: Term, now: Term) -> int:
        """How many steps before `now` an element lies. A constant's lag is 0."""
        if name_of(element) not in self.members:
            raise NoFormula("a step reads a whole series")
        *outer, place = tm.subscripts(element) or (now,)
        lag, is_another_chain = now - place, now == self.t and tuple(outer) != tm.indices(self.outer)
        if not lag.is_Integer or lag < 0 or is_another_chain:
            raise NoFormula(f"{name_of(element)} is read at a step that is not a fixed lag")
        return int(lag)

    def _components(self) -> list[tuple[str, int]]:
        """Each (name, lag) in the state. A transition reads the state before, and so needs one lag fewer."""
        transitions = [(piece.mean, 0) for pieces in self.pieces.values() for piece in pieces]
        observed = [(each.error, 1) for each in self.observations]
        depth = dict.fromkeys(self.members, 1)
        for mean, extra in transitions + observed:
            for element in mean.coefficients:
                needed = self._lag(element, self.t) + extra
                depth[name_of(element)] = max(depth[name_of(element)], needed)
        if sum(depth.values()) > LARGEST_STATE:
            raise NoFormula(f"the chain's state has more than {LARGEST_STATE} parts")
        return [(name, lag) for name in self.members for lag in range(depth[name])]

    def _element(self, name: str, lag: int) -> Term:
        unknown = self.system.unknowns[name]
        if not unknown.plate:
            return unknown.symbol
        return tm.at(tm.base(unknown.symbol), *tm.indices(self.outer), self.t - lag)

    def _state(self) -> Term:
        """The model's own variable if that is all the state holds, and else a new vector."""
        elements = [self._element(name, lag) for name, lag in self.components]
        if len(elements) == 1:
            return elements[0]
        if not all(element.is_commutative for element in elements):
            raise NoFormula("the chain has a vector beside other unknowns; write them as one vector")
        vector = tm.written_matrix([element] for element in elements)
        stem = self.letter("s", "z", "xi")
        return self.names.declare(stem, "the state", self.plate, mx.shape(vector), vector).symbol

    @property
    def is_padded(self) -> bool:
        """Whether the first state holds an element from before its series starts."""
        plates = ((self.system.unknowns[name].plate, lag) for name, lag in self.components)
        return any(plate and self.first - lag < plate[-1].low for plate, lag in plates)

    def loading(self, linear: Linear, now: Term) -> Term:
        """The H for which `linear` is H state[now] plus a constant."""
        found = {(name_of(e), self._lag(e, now)): c for e, c in linear.coefficients.items()}
        if found.keys() - set(self.components):
            raise NoFormula("it reads the chain at several steps")
        return tm.written_matrix([[found.get(component, ZERO) for component in self.components]])

    def _named(self, stem: str, value: Term, words: str, skips_first: bool = True) -> Term:
        """A name for H, A, c or Q, if it is written out entry by entry."""
        if not isinstance(value, tm.WrittenMatrix):
            return value
        kind = Kind.VALUE if stem == "c" else Kind.WEIGHT
        plate, letter = self.transitions if skips_first else self.plate, self.letter(*LETTERS[stem])
        return self.names.define(letter, value, words, plate, kind=kind, symmetric=stem == "Q")

    # The dynamics

    def _starts_from_data(self) -> bool:
        """Whether a scalar state with a flat start is observed at once: an exact diffuse start."""
        if self.size != 1 or len(self.observations) != 1 or self.starts_unobserved:
            return False
        (seen,) = self.observations
        pieces = self.pieces[self.members[0]]
        starts_flat = any(piece.var is sp.oo and piece.low == piece.high == self.first for piece in pieces)
        is_single = seen.present == 1 and not seen.is_pooled and seen.y.is_commutative
        return starts_flat and is_single and seen.H.is_Number and seen.H != 0

    def _start(self) -> tuple[Term, Term]:
        """The state's mean and variance at the first step, which from the data are y / H and R / H^2."""
        at_first = {self.t: self.first}
        if self.starts_from_data:
            (seen,) = self.observations
            mean, var = seen.y / seen.H, seen.R / seen.H**2
            self.system.evidence.add_constant(self.outer, ZERO, ONE, 2 * sp.log(abs(seen.H)))
        else:
            _, mean, var = self._transition(is_first=True)
        return tm.substitute(mean, at_first), tm.substitute(var, at_first)

    def _transition(self, is_first: bool) -> tuple[Term, Term, Term]:
        """A, c and Q, from each variable's reduced form. A lag is a copy from the state before."""
        now, noises = self._reduced_form(is_first)
        rows = [Linear(ZERO, {self._element(n, lag): ONE}) if lag else now[n] for n, lag in self.components]
        before = [self._element(name, lag + 1) for name, lag in self.components]

        def covariance(a: Mapping[Term, Term], b: Mapping[Term, Term]) -> Term:
            return sp.Add(*(a.get(e, ZERO) * var * Transposed(b.get(e, ZERO)) for e, var in noises.items()))

        A = tm.written_matrix([row.coefficients.get(element, ZERO) for element in before] for row in rows)
        c = tm.written_matrix([row.constant] for row in rows)
        Q = tm.written_matrix([covariance(a.coefficients, b.coefficients) for b in rows] for a in rows)
        return A, c, Q

    def _reduced_form(self, is_first: bool) -> tuple[dict[str, Linear], dict[Term, Term]]:
        """Each variable in terms of the state before and this step's noises, and the noises' variances."""
        unknowns, step_order = self.system.unknowns, self.program.recursions.step_order

        def place_in_step(name: str) -> tuple[bool, int]:
            return bool(unknowns[name].plate), max(step_order[s] for s in self.system.statements_of(name))

        now, noises = {}, {}
        for name in sorted(self.members, key=place_in_step):
            if not is_first and not unknowns[name].plate:  # a constant is carried forward
                now[name] = Linear(ZERO, {unknowns[name].symbol: ONE})
                continue
            noise = sp.Dummy(name)
            mean, noises[noise] = self._combined_pieces(name, is_first)
            now[name] = Linear(mean.constant, {noise: ONE})
            for element, coefficient in mean.coefficients.items():
                if self._lag(element, self.t):
                    now[name] += Linear(ZERO, {element: coefficient})
                elif name_of(element) in now:
                    now[name] += now[name_of(element)].times(coefficient)
                else:
                    raise NoFormula("the order within a step changes along the chain")
        return now, noises

    def _combined_pieces(self, name: str, is_first: bool) -> tuple[Linear, Term]:
        """A variable's mean and variance, as the sum of each piece times the indicator that it applies.

        Where pieces overlap, the more specific one applies.
        """
        mean, var, uncovered = Linear(), ZERO, ONE

        def generality(piece: _Piece) -> tuple[object, ...]:
            return not piece.is_single, piece.high is sp.oo, piece.high == self.last, piece.low

        pieces = sorted(self.pieces[name], key=generality)
        for piece in pieces:
            covers = sp.Integer(bool(piece.low <= self.first)) if is_first else self._covers(piece, pieces)
            applies = uncovered * covers
            if applies == 0:
                continue
            noise = self._diffuse() if piece.var is sp.oo else piece.var
            if piece.mean.coefficients:
                words = "1 at the steps where this rule holds"
                applies = self.names.define("chi", applies, words, self.plate, kind=Kind.COUNT)
            mean, var = mean + piece.mean.times(applies), var + applies * noise
            uncovered *= tm.Holds(~covers.args[0]) if isinstance(covers, tm.Holds) else bracketed(1 - covers)
        return mean, var

    def _covers(self, piece: _Piece, pieces: list[_Piece]) -> Term:
        """The indicator that a piece covers a step t after the first. The last piece covers the rest."""
        low, high = piece.low, piece.high
        if high == self.first:
            return ZERO
        if piece.is_single:
            return tm.Delta(self.t, low)
        if piece is pieces[-1] and high in (self.last, sp.oo):
            return ONE if len(pieces) > 1 or low <= self.first + 1 else tm.Holds(self.t >= low)
        return tm.Holds(sp.And(self.t <= high, self.t >= low if low > self.first else True))

    def _diffuse(self) -> Term:
        if self.diffuse_variance is None:
            self.diffuse_variance = sp.Symbol(self.names.fresh("kappa", kind=Kind.WEIGHT))
            self.names.vague.add(self.diffuse_variance.name)
        return self.diffuse_variance


def _later(element: Term, steps: Term) -> Term:
    """The element of a series that many steps on. A constant stays as it is."""
    if not isinstance(element, tm.At):
        return element
    *outer, time = tm.subscripts(element)
    return tm.at(tm.base(element), *outer, time + steps)


def _out_of_step(name: str) -> NoFormula:
    return NoFormula(f"{name} does not keep step with the chain")
