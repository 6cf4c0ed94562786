"""The limits of the filter's variance and gain, where the model is the same at every step.

The predicted variance follows the Riccati recursion P <- A (P - P H' (H P H' + R)^-1 H P) A' + Q, which reads
no data. Its fixed point solves the algebraic Riccati equation, which for a scalar is a quadratic.
"""

from dataclasses import replace

import sympy as sp

from gaussdsl.symbolic import matrices as mx
from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.chains.kalman import Kalman, gain
from gaussdsl.symbolic.chains.state_space import StateSpace
from gaussdsl.symbolic.document import (
    Equation,
    LimitTerm,
    Line,
    Section,
    Sentence,
    definitions_of,
    say,
)
from gaussdsl.symbolic.names import Definition, Kind
from gaussdsl.symbolic.terms import ONE, ZERO, Term, Transposed, bracketed

CONDITIONS = (
    "Suppose that each part of the state that does not die away is seen in the data (detectable) and is "
    "reached by the noise (stabilisable). Then the Riccati equation has one positive semidefinite solution."
)


def settles(space: StateSpace) -> bool:
    """Whether each step has the same transition and the same one noisy observation, never missing.

    Noise must also reach each variable of the state. The variance of a constant only dwindles.
    """
    if len(space.observations) != 1 or space.is_one_step:
        return False
    (seen,) = space.observations
    pieces = ((name, piece) for name in space.members for piece in space.pieces[name])
    later = ((name, piece) for name, piece in pieces if piece.high != space.first)
    noisy = {name for name, piece in later if piece.var != 0 and space.system.unknowns[name].plate}
    has_noise = seen.R != 0 and all(noisy & {name, *space.program.ancestors(name)} for name in space.members)
    return has_noise and seen.present == 1 and not space.varies(space.A, space.Q, seen.H, seen.R)


class SteadyState:
    """The limits `P` of the predicted variance and `K` of the gain."""

    def __init__(self, kalman: Kalman) -> None:
        self.kalman, self.space, self.names = kalman, kalman.space, kalman.names
        (self.update,) = kalman.updates
        self.seen = seen = self.update.observation
        self.matrices = self.space.A, seen.H, self.space.Q, seen.R
        is_scalar = self.space.state.is_commutative and seen.symbol.is_commutative
        self.quadratic = self._quadratic() if is_scalar else ()
        self.P = self._limit_of(kalman.predicted.var.symbol, "the limit of the predicted variance")
        self.K = self._limit_of(self.update.K, "the steady-state gain")
        P = self.P.symbol
        self.K.value = gain(P * Transposed(seen.H), seen.variance(P))
        if self.quadratic:
            a, b, c = self.quadratic
            numerator = tm.Ordered(b, sp.sqrt(tm.Ordered(b**2, 4 * a * c)))
            self.P.value = numerator / (2 * a)
        else:
            self.P.value, self.P.words = self._riccati_step(P), "the algebraic Riccati equation"
            size, observed = self.space.size, mx.shape(seen.symbol)[0]
            shapes = (size, size), (observed, size), (size, size), (observed, observed)
            self.P.riccati = tuple(map(mx.broadcast, self.matrices, shapes))

    def _riccati_step(self, P: Term) -> Term:
        """The next predicted variance: an update, and then a prediction."""
        (A, H, Q, R), S = self.matrices, self.seen.variance(P)
        if self.quadratic:
            updated = R * P / S
        else:
            updated = tm.Ordered(P, -mx.scalarised(P * Transposed(H) * S**-1 * H * P))
        return tm.Ordered(A * updated * Transposed(A), Q)

    def _quadratic(self) -> tuple[Term, ...]:
        """The a, b and c for which a scalar's fixed point has a P^2 - b P - c = 0."""
        A, H, Q, R = self.matrices
        a, R = (ONE, R / H**2) if H.is_Number else (H**2, R)
        b = a * Q + bracketed(A**2 - 1) * R
        if b.is_Add:
            stem = self.space.letter("b", "beta", "d")
            b = self.names.define(stem, b, "for short", self.space.outer, kind=Kind.WEIGHT)
        return a, b, Q * R

    def _limit_of(self, element: Term, words: str) -> Definition:
        """A name that looks like the recursion's, with the subscript ∞."""
        name, outer = tm.base(element).name, self.space.outer
        plate = outer if tm.varies(sp.Tuple(*self.matrices), outer) else ()
        kind, look = self.names.kind[name], self.names.look(name)
        style = {"kind": kind, "symmetric": kind == Kind.VARIANCE}
        limit = self.names.declare(f"{name}_inf", words, plate, mx.shape(element), ZERO, **style)
        self.names.looks[tm.base(limit.symbol).name] = replace(look, below=(*look.below, "∞"))
        return limit

    def section(self) -> Section:
        t, recursions = self.space.t, (self.kalman.predicted.var.symbol, self.update.K)
        words = "{} do not depend on the data. From any start, they tend to these limits as {} grows."
        ends = zip(recursions, (self.P.symbol, self.K.symbol), strict=True)
        limits = (Equation(LimitTerm(each, t, sp.oo), limit) for each, limit in ends)
        lines: list[Line] = [] if self.quadratic else [say(CONDITIONS)]
        lines += [say(words, recursions, t).claiming(*limits), definitions_of(self.K.symbol)]
        if self.quadratic and (self.space.A, self.seen.H, self.space.c, self.seen.offset) == (1, 1, 0, 0):
            lines.append(self._exponential_smoothing())
        return Section(say("The steady state of the filter"), lines)

    def _exponential_smoothing(self) -> Sentence:
        (m, _), (m_before, _) = self.kalman.filtered.symbols, self.kalman.filtered.at(self.space.t - 1)
        K = self.update.K
        blend = tm.Ordered(tm.Factors(tm.Bracketed(1 - K), m_before), K * self.seen.symbol)
        in_the_limit = tm.substitute(blend, {K: self.K.symbol})
        words = say("With that gain, the filter is exponential smoothing: {} is {}.", m, in_the_limit)
        return words.claiming(Equation(m, blend))

    def working(self) -> Section:
        """One step of the predicted variance, and its fixed point."""
        kalman, t, limit = self.kalman, self.space.t, self.P.symbol
        (_, P), (_, P_next) = kalman.predicted.symbols, kalman.predicted.at(t + 1)
        lines: list[Line] = [
            say("Put the update of the variance into the next prediction."),
            Equation(P_next, tm.substitute(kalman.predicted.var.value, {t: t + 1})),
            Equation(None, self._riccati_step(P), "the Riccati recursion"),
        ]
        if self.quadratic:
            a, b, c = self.quadratic
            lines += [
                say("The right side is increasing and bounded, so the steps move one way and have a limit."),
                Equation(limit, self._riccati_step(limit), "the step leaves it unchanged", defining=True),
                Equation(ZERO, tm.Ordered(a * limit**2, -b * limit, -c), "clearing the fraction"),
                say("The product of the two roots is negative, so just one is positive. That is the limit."),
            ]
        else:
            words = "This step must leave a limit unchanged, which is the algebraic Riccati equation."
            lines.append(say(words))
        return Section(say("Working for the steady state"), lines)
