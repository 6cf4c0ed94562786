"""A recursion's statements as a state space: x[t] = A x[t-1] + c + noise(Q), y[t] = H x[t] + noise(R).

The state holds each recursive variable, as many of its lags as are read, and the constants that they share.
"""

from dataclasses import replace
from typing import NamedTuple

import sympy as sp

from gaussdsl.errors import ModelError
from gaussdsl.program import Draw, Index, Statement
from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.document import Equation, Line, say
from gaussdsl.symbolic.gaussian.pooling import pool
from gaussdsl.symbolic.gaussian.rows import SymbolicRows
from gaussdsl.symbolic.linear import Grouping, Linear, SymbolicRow, Unknown, name_of
from gaussdsl.symbolic.names import Kind
from gaussdsl.symbolic.reading.missing import presence
from gaussdsl.symbolic.terms import ONE, ZERO, NoFormula, Range, Term, Transposed

LONGEST = 40  # state


class Observation(NamedTuple):
    """y = H state + noise(R), where `present` is 1. A `pooled` one is the mean of a step's rows."""

    H: Term
    y: Term
    R: Term
    present: Term
    pooled: bool


Piece = tuple[Term, Term, Linear, Term]  # from step, to step, mean and variance


def _only(row: SymbolicRow, where: Term) -> SymbolicRow:
    """An observed row, which is present at some steps only."""
    error = Linear(tm.Masked(row.error.constant, where), row.error.coefficients)
    return replace(row, error=error, weight=where if row.weight == 1 else tm.Masked(row.weight, where))


class StateSpace:
    def __init__(self, system: SymbolicRows) -> None:
        self.system, self.model, self.names, program = system, system.model, system.names, system.program
        if system.block.constraints or system.parts or system.logged:
            raise NoFormula(
                "the chain has a constraint or is on the log scale, which no simple recursion covers"
            )
        unknowns = system.unknowns
        read = {ref.name for name in system.block.members for ref in self._reads(name)}
        self.members = [name for name in unknowns if name in program.recursive or name in read]
        self.members.sort(key=lambda name: program.statements.index(program.variables[name].statements[0]))
        lead = unknowns[next(name for name in self.members if name in program.recursive)]
        if not lead.plate:
            raise NoFormula(f"{lead.name} is defined element by element")
        self.outer, self.time = lead.plate[:-1], lead.plate[-1]
        self.t, self.vague = self.time.symbol, None
        scales = {self.model.term(ref) for ref in system.block.scales.values()}
        self.scale = next(iter(scales), None)
        if any(isinstance(scale, tm.At) or not scale.is_commutative for scale in scales):
            raise NoFormula("the chain's unknown variance is not one number")
        self.pieces = {
            name: [self._piece(s) for s in program.variables[name].statements] for name in self.members
        }
        self.predictions = {name: self._only_row(name) for name in unknowns if name not in self.members}
        for name in program.recursive.keys() & self.members:
            if (
                any(ref.name == name for s in program.variables[name].statements for ref in s.references)
                and not self.pieces[name][1:]
            ):
                statement = program.variables[name].statements[0]
                raise ModelError(
                    f"the recursion for {name} has no start",
                    statement.span,
                    f"add one, as in {name}[1] ~ N(0, 100)",
                )
        starts = [low for name in self.members if unknowns[name].plate for low, *_ in self.pieces[name]]
        if not all(low.is_Integer for low in starts):
            raise NoFormula("the chain starts at a step that is not a number")
        self.first = min(starts)
        self.plate = (*self.outer, Range(self.t, self.first, self.time.high))
        for name in filter(lambda name: unknowns[name].plate, self.members):
            *outer, time = unknowns[name].plate
            low = min(piece[0] for piece in self.pieces[name])
            unknowns[name] = replace(
                unknowns[name], plate=(*outer, time._replace(low=low, high=self.time.high))
            )
        seen = [self._seen(s) for s in system.statements if s.targets[0].name in system.known]
        self.slots = self._slots([row.error for row, _ in seen])
        self.lines: list[Line] = []
        self._state()
        self.late = {low - self.first for _, low in seen} == {1}
        self.observations = [self._observation(row, low) for row, low in seen]
        self._dynamics()

    def _reads(self, name: str) -> list[Term]:
        program = self.system.program
        refs = [ref for s in program.variables[name].statements for ref in s.references]
        return [
            *refs,
            *(program.variables[p].statements[0].targets[0] for p in program.depends(*refs) & program.random),
        ]

    def _only_row(self, name: str) -> SymbolicRow:
        rows = [row for s in self.system.program.variables[name].statements for row in self.system.of(s)]
        if len(rows) != 1:
            raise NoFormula(f"{name} is not part of the chain, and has no one proper prior")
        return rows[0]

    def _steps(self, statement: Statement) -> tuple[Term, Term, dict[Term, Term]]:
        """The first and last step that a statement covers, and our names for its indices."""
        places, plate = statement.targets[0].subscripts, self.model.plate(statement)
        fixed = bool(places) and not isinstance(places[-1], Index)
        outer = plate if fixed else plate[:-1]
        if (places or self.outer) and (
            len(places) != len(self.outer) + 1 or [r[1:] for r in outer] != [r[1:] for r in self.outer]
        ):
            raise NoFormula(f"{statement.targets[0].name} does not keep step with the chain")
        renaming = dict(zip(tm.indices(plate), (*tm.indices(self.outer), self.t), strict=False))
        if not places:
            return -sp.oo, sp.oo, {}
        return (*(2 * [self.model.term(places[-1])] if fixed else plate[-1][1:]), renaming)  # type: ignore[return-value]

    def _piece(self, statement: Statement) -> Piece:
        low, high, renaming = self._steps(statement)
        if statement.targets[1:]:
            raise NoFormula("a chain's vector is split into named parts")
        if isinstance(statement, Draw) and not statement.params:
            return low, high, Linear(), sp.oo
        (row,) = (row.put(renaming) for row in self.system.of(statement))
        own = self.model.term(statement.targets[0]) if isinstance(statement, Draw) else None
        own = own or tm.at(
            tm.base(self.system.unknowns[row.owner or ""].symbol),
            *map(self.model.term, statement.targets[0].subscripts),
        )
        mean = row.about(tm.put(own, renaming))[1]
        if low == high:  # x[2] ~ N(x[1], q) reads one step back
            moved = {
                e: tm.at(tm.base(e), *tm.subscripts(e)[:-1], tm.subscripts(e)[-1] - low + self.t)
                for e in mean.coefficients
                if isinstance(e, tm.At)
            }
            mean = Linear(mean.constant, {moved.get(e, e): c for e, c in mean.coefficients.items()})
        return low, high, mean, row.var

    def _seen(self, statement: Statement) -> tuple[SymbolicRow, Term]:
        """An observed statement as a row for each step, and its first step."""
        model, name = self.model, statement.targets[0].name
        if self.system.program.variables[name].statements[1:] or not statement.operands:
            raise NoFormula(f"{name} does not keep step with the chain")
        row, *others = self.system.of(statement, masked=False)
        if others:
            raise NoFormula(f"{name} is a block of a vector")
        present = presence(model, name, row.plate)
        if any(
            isinstance(place, tm.At) for element in row.error.coefficients for place in tm.subscripts(element)
        ):
            return self._pooled(self.system.evidence.weighted(row, present)), self.first
        low, high, renaming = self._steps(statement)
        if not (low - self.first).is_nonnegative or not (high - self.time.high).is_nonpositive:
            raise NoFormula(f"{name} does not keep step with the chain")
        row = replace(row, weight=present).put(renaming)
        return (row if high == self.time.high else _only(row, tm.Holds(self.t <= high))), low

    def _pooled(self, row: SymbolicRow) -> SymbolicRow:
        """Rows that look their step up, as each step's mean."""
        element, *others = row.error.coefficients
        unknown = Unknown(name_of(element), self._element(name_of(element), 0), self.plate)
        grouping = Grouping(row.plate, element, self.plate)
        row = row.put(grouping.renaming)
        both = (
            not others
            and row.size == 1
            and pool(row, tm.put(element, grouping.renaming), grouping, unknown, self.names)
        )
        if not both:
            raise NoFormula("the observations look up their steps, and read more than one number there")
        self.system.evidence.close(both[1])
        return both[0]

    def _observation(self, row: SymbolicRow, low: Term) -> Observation:
        H = self._matrix(
            "H", self.loading(row.error.times(-ONE), self.t), "what is observed of the state", self.late
        )
        if row.var is None:
            return Observation(H, row.error.constant, 1 / row.weight, ONE, True)
        row = row if low == self.first or self.late else _only(row, tm.Holds(self.t >= low))
        return Observation(H, row.error.constant, row.var, row.weight, False)

    def _lag(self, element: Term, now: Term) -> int:
        if name_of(element) not in self.members:
            raise NoFormula("a step reads a whole series")
        *outer, place = tm.subscripts(element) or (now,)
        if (
            not (now - place).is_Integer
            or now - place < 0
            or (now == self.t and tuple(outer) != tm.indices(self.outer))
        ):
            raise NoFormula(f"{name_of(element)} is read at a step that is not a fixed lag")
        return int(now - place)

    def _slots(self, observed: list[Linear]) -> list[tuple[str, int]]:
        depth = dict.fromkeys(self.members, 1)
        means = [(mean, 0) for pieces in self.pieces.values() for _, _, mean, _ in pieces]
        for mean, extra in [*means, *((mean, 1) for mean in observed)]:
            for element in mean.coefficients:
                lag = self._lag(element, self.t) + extra
                depth[name_of(element)] = max(depth[name_of(element)], lag)
        if sum(depth.values()) > LONGEST:
            raise NoFormula(f"the chain's state has more than {LONGEST} parts")
        return [(name, lag) for name in self.members for lag in range(depth[name])]

    def _element(self, name: str, lag: int) -> Term:
        unknown = self.system.unknowns[name]
        return (
            tm.at(tm.base(unknown.symbol), *tm.indices(self.outer), self.t - lag)
            if unknown.plate
            else unknown.symbol
        )

    def _state(self) -> None:
        elements = [self._element(*slot) for slot in self.slots]
        self.state, self.size = elements[0], tm.shape(elements[0])[0]
        if elements[1:]:
            if not all(element.is_commutative for element in elements):
                raise NoFormula("the chain has a vector beside other unknowns; write them as one vector")
            self.size = sp.Integer(len(elements))
            self.state = tm.at(
                tm.Array(
                    self.names.fresh(self.names.free("s", "z", "xi"), depth=len(self.plate)), (self.size, ONE)
                ),
                *tm.indices(self.plate),
            )
            self.lines += [
                say("Gather all that one step needs from the last into a state."),
                Equation(self.state, tm.block([e] for e in elements)),
            ]

    def loading(self, linear: Linear, now: Term) -> Term:
        """The coefficients of the state at that step."""
        found = {(name_of(e), self._lag(e, now)): c for e, c in linear.coefficients.items()}
        if found.keys() - set(self.slots):
            raise NoFormula("it reads the chain at several steps")
        return tm.block([[found.get(slot, ZERO) for slot in self.slots]])

    def _matrix(self, stem: str, value: Term, words: str, later: bool = True) -> Term:
        """A `later` one has no part in the first step."""
        if not isinstance(value, tm.WrittenMatrix):
            return value
        kind = Kind.VALUE if stem == "c" else Kind.WEIGHT
        plate = (*self.outer, Range(self.t, self.first + int(later), self.time.high))
        return self.names.define(stem, value, words, plate, kind=kind, symmetric=stem == "Q")

    def _dynamics(self) -> None:
        ((h, y, r, present, pooled), *others) = self.observations or [
            Observation(ZERO, ZERO, ZERO, ZERO, False)
        ]
        flat = self.size == 1 and any(
            p[3] is sp.oo and p[0] == p[1] == self.first for p in self.pieces[self.members[0]]
        )
        self.solved_start = (
            flat
            and not (others or self.late or pooled)
            and present == 1
            and h.is_Number
            and h != 0
            and y.is_commutative
        )
        if self.solved_start:
            self.start = tm.put(y / h, {self.t: self.first}), tm.put(r / h**2, {self.t: self.first})
        else:
            _, c, Q = self._transition(first=True)
            self.start = tm.put(c, {self.t: self.first}), tm.put(Q, {self.t: self.first})
        A, c, Q = self._transition(first=False)
        self.A, self.c = self._matrix("A", A, "the transition"), self._matrix("c", c, "the drift")
        self.Q = self._matrix("Q", Q, "the variance of a step")
        if self.vague is not None:
            if self.scale is not None:
                raise NoFormula("the chain has both a flat start and an unknown variance")
            self.lines.append(
                say(
                    "A flat prior is the limit of a normal one as its variance {} grows without bound.",
                    self.vague,
                )
            )

    def _rule(self, name: str, first: bool) -> tuple[Linear, Term]:
        """A variable's mean and variance at the first step or a later one. The more specific piece wins."""
        mean, var, free = Linear(), ZERO, ONE
        pieces = sorted(self.pieces[name], key=lambda p: (p[0] != p[1], p[1] == self.time.high))
        for k, (low, high, own, noise) in enumerate(pieces):
            if first:
                holds = sp.Integer(bool(low <= self.first))
            elif high == self.first or low == high:
                holds = ZERO if high == self.first else tm.Delta(self.t, low)
            elif k == len(pieces) - 1 and (high == self.time.high or high is sp.oo):
                holds = ONE if k or low <= self.first + 1 else tm.Holds(self.t >= low)
            else:
                holds = tm.Holds(sp.And(self.t <= high, self.t >= low if low > self.first else True))
            if noise is sp.oo and free * holds != 0:
                self.vague = noise = self.vague or sp.Symbol(self.names.fresh("kappa", kind=Kind.WEIGHT))
                self.names.vague.add(noise.name)
            unless = tm.Holds(~holds.args[0]) if isinstance(holds, tm.Holds) else tm.grouped(1 - holds)
            if free * holds != 0:
                share = free * holds
                share = (
                    self.names.define(
                        "chi", share, "1 at the steps where this rule holds", self.plate, kind=Kind.COUNT
                    )
                    if own.coefficients
                    else share
                )
                mean, var, free = mean + own.times(share), var + share * noise, free * unless
        return mean, var

    def _transition(self, first: bool) -> tuple[Term, Term, Term]:
        """A, c and Q, by writing each variable in turn in the last state and this step's noises."""
        program, now, noises = self.system.program, {}, {}
        for name in sorted(
            self.members,
            key=lambda n: (
                bool(self.system.unknowns[n].plate),
                max(program.recursions.step_order[s] for s in program.variables[n].statements),
            ),
        ):
            if not first and not self.system.unknowns[name].plate:
                now[name] = Linear(ZERO, {self._element(name, 0): ONE})
                continue
            mean, var = self._rule(name, first)
            noises[noise := sp.Dummy(name)] = var
            now[name] = Linear(mean.constant, {noise: ONE})
            for element, coefficient in mean.coefficients.items():
                if self._lag(element, self.t):
                    now[name] += Linear(ZERO, {element: coefficient})
                elif name_of(element) in now:
                    now[name] += now[name_of(element)].times(coefficient)
                else:
                    raise NoFormula("the order within a step changes along the chain")
        rows = [
            Linear(ZERO, {self._element(name, lag): ONE}) if lag else now[name] for name, lag in self.slots
        ]
        A = tm.block(
            [row.coefficients.get(self._element(name, lag + 1), ZERO) for name, lag in self.slots]
            for row in rows
        )

        def shared(a: Linear, b: Linear) -> Term:
            return sp.Add(
                *(
                    a.coefficients.get(e, ZERO) * v * Transposed(b.coefficients.get(e, ZERO))
                    for e, v in noises.items()
                )
            )

        return (
            A,
            tm.block([row.constant] for row in rows),
            tm.block([shared(a, b) for b in rows] for a in rows),
        )
