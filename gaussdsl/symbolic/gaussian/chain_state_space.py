"""A recursion's statements as a state-space model, in companion form.

    x[t] = A x[t-1] + c + noise(Q)        y[t] = H x[t] + noise(R)

The state x holds each recursive variable, as many of its lags as are read, and the constants that they share.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import sympy as sp

from gaussdsl.errors import ModelError
from gaussdsl.program import Statement
from gaussdsl.program.partitions import single_step
from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.document import Equation, Line, say
from gaussdsl.symbolic.gaussian.pooling import GroupedRow, pool
from gaussdsl.symbolic.gaussian.rows import SymbolicRows, is_flat
from gaussdsl.symbolic.gaussian.vectors import bounds
from gaussdsl.symbolic.linear import Linear, SymbolicRow, Unknown, name_of
from gaussdsl.symbolic.names import Kind
from gaussdsl.symbolic.terms import ONE, ZERO, NoFormula, Range, Term, Transposed, bracketed
from gaussdsl.symbolic.translation import observed_indicator

LARGEST_STATE = 40  # components, since A and Q are written out entry by entry


@dataclass
class Observation:
    """y = H state + noise(R) from the step `first` on, wherever `present` is 1."""

    error: Linear  # y - H state, in the model's own variables
    R: Term
    first: Term
    present: Term = ONE
    is_pooled: bool = False  # whether y is the mean of a step's rows
    H: Term = None

    @property
    def y(self) -> Term:
        return self.error.constant

    def restrict(self, condition: Term) -> None:
        """Take it as missing at the steps where the condition fails."""
        holds = tm.Holds(condition)
        self.error = replace(self.error, constant=tm.Masked(self.y, holds))
        self.present = holds if self.present == 1 else tm.Masked(self.present, holds)


class _Piece(NamedTuple):
    """One statement of a variable: N(mean, var) at the steps low..high. A flat prior has var = oo."""

    low: Term
    high: Term
    mean: Linear
    var: Term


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
        self.lines: list[Line] = []
        self.diffuse_variance: Term = None  # the kappa of a flat prior N(0, kappa), as kappa grows
        self.members = self._members()
        lead = system.unknowns[next(name for name in self.members if name in self.program.recursive)]
        if not lead.plate:
            raise NoFormula(f"{lead.name} is defined element by element")
        self.outer, self.t, self.last = lead.plate[:-1], lead.plate[-1].symbol, lead.plate[-1].high
        self.scale = self._scale()
        self.pieces = {name: list(map(self._piece, system.statements_of(name))) for name in self.members}
        self.predictions = {n: self._only_row(n) for n in system.unknowns if n not in self.members}
        self.first = self._align_steps()
        self.plate = (*self.outer, Range(self.t, self.first, self.last))

        observed = (s for s in system.statements if s.targets[0].name in system.known)
        self.observations = list(map(self._observation, observed))
        self.components = self._components()
        self.state = self._state()
        self.size = tm.shape(self.state)[0]
        self.starts_unobserved = {each.first - self.first for each in self.observations} == {1}
        for each in self.observations:
            H = self.loading(each.error.times(-ONE), self.t)
            each.H = self._named("H", H, "what is observed of the state", self.starts_unobserved)
            if each.first != self.first and not self.starts_unobserved:
                each.restrict(self.t >= each.first)

        self.starts_from_data = self._starts_from_data()
        self.start = self._start()
        A, c, Q = self._transition(is_first=False)
        self.A, self.c = self._named("A", A, "the transition"), self._named("c", c, "the drift")
        self.Q = self._named("Q", Q, "the variance of a step")
        if self.diffuse_variance is not None:
            if self.scale is not None:
                raise NoFormula("the chain has both a flat start and an unknown variance")
            words = "A flat prior is the limit of a normal one as its variance {} grows without bound."
            self.lines.append(say(words, self.diffuse_variance))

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
        if len(statement.targets) > 1:
            raise NoFormula("a chain's vector is split into named parts")
        if is_flat(statement):
            return _Piece(low, high, Linear(), sp.oo)
        (row,) = (row.substitute(renaming) for row in self.system.rows_of(statement))
        target = tm.substitute(self.model.term(statement.targets[0]), renaming)
        if row.error.coefficients.get(target) != 1:
            cause = f"there is a cycle: {statement.targets[0].span.text} depends on itself"
            raise ModelError(cause, statement.span, "a recursion reads an earlier element, as in x[t-1]")
        _, mean = row.about(target)
        if low == high:  # x[2] ~ N(x[1], q) reads x[t-1]
            mean = Linear(mean.constant, {_later(e, self.t - low): c for e, c in mean.coefficients.items()})
        return _Piece(low, high, mean, row.var)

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
            return self._pooled(self.system.evidence.kernel(row, present))
        low, high, renaming = self._steps(statement)
        if not ((low - self.first).is_nonnegative and (high - self.last).is_nonpositive):
            raise _out_of_step(name)
        row, present = row.substitute(renaming), tm.substitute(present, renaming)
        found = Observation(row.error, row.var, low, present)
        if high != self.last:
            found.restrict(self.t <= high)
        return found

    def _pooled(self, row: SymbolicRow) -> Observation:
        """Rows that look their step up, as in y[i] ~ N(x[g[i]], r), observed through each step's mean."""
        element, *others = row.error.coefficients
        unknown = Unknown(name_of(element), self._element(name_of(element), 0), self.plate)
        is_scalar = not others and row.size == 1
        pair = pool(GroupedRow.of(row, element, self.plate), unknown, self.names) if is_scalar else None
        if pair is None:
            raise NoFormula("the observations look up their steps, and read more than one number there")
        row, residual = pair
        self.system.evidence.add_residual(residual)
        return Observation(row.error, 1 / row.weight, self.first, is_pooled=True)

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
        name = self.names.fresh(self.names.free("s", "z", "xi"), depth=len(self.plate))
        state = tm.at(tm.Array(name, (sp.Integer(len(elements)), ONE)), *tm.indices(self.plate))
        self.lines += [
            say("Gather all that one step needs from the last into a state."),
            Equation(state, tm.written_matrix([element] for element in elements)),
        ]
        return state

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
        plate = (*self.outer, Range(self.t, self.first + 1 if skips_first else self.first, self.last))
        return self.names.define(stem, value, words, plate, kind=kind, symmetric=stem == "Q")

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
            self.system.evidence.add_constant(self.outer, ZERO, ONE, sp.log(seen.H**2))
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
        pieces = sorted(self.pieces[name], key=lambda p: (p.low != p.high, p.high == self.last))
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
        if low == high:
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
