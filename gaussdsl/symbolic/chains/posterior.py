"""The posterior of a Gaussian chain: what the smoother and forecasts say of each variable."""

import sympy as sp

from gaussdsl.compiler import GaussianBlock
from gaussdsl.symbolic import matrices as mx
from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.chains.kalman import Kalman, Recursion
from gaussdsl.symbolic.chains.state_space import StateSpace
from gaussdsl.symbolic.chains.steady_state import SteadyState, settles
from gaussdsl.symbolic.chains.working import ChainWorking, state_space_form
from gaussdsl.symbolic.document import Section
from gaussdsl.symbolic.gaussian.answers import NormalMoments, SymbolicPosterior
from gaussdsl.symbolic.gaussian.rows import SymbolicRows
from gaussdsl.symbolic.linear import Linear, name_of
from gaussdsl.symbolic.terms import ZERO, NoFormula, Plate, Range, Term, Transposed
from gaussdsl.symbolic.translation import Translator


class ChainPosterior(SymbolicPosterior):
    """A block with a recursion among its unknowns."""

    def __init__(self, block: GaussianBlock, known: frozenset[str], model: Translator) -> None:
        super().__init__(SymbolicRows(block, known, model))
        self.space = space = StateSpace(self.system)
        self.normalised = space.diffuse_variance is None
        self.kalman = kalman = Kalman(space)
        self.steady_state = SteadyState(kalman) if settles(space) else None
        self.sections = [*state_space_form(space), kalman.filter_section()]
        if self.steady_state:
            self.sections.append(self.steady_state.section())
        if space.observations:
            self.sections.append(kalman.smoother_section())
        self._forecasts: dict[Range, Recursion] = {}

    def sampler(self) -> list[Section]:
        """How to draw the whole chain: forward filtering and backward sampling."""
        return [*state_space_form(self.space), self.kalman.filter_section(), self.kalman.sampling_section()]

    def working(self) -> list[Section]:
        """There is none for one step, nor where a "prediction" reads the data that it is to predict."""
        if self.space.is_one_step or self.space.reads_ahead:
            return []
        working = ChainWorking(self.kalman)
        sections = [*state_space_form(self.space), working.filter()]
        if self.steady_state:
            sections.append(self.steady_state.working())
        if self.space.observations:
            sections.append(working.smoother())
        if self.space.observations and self.normalised:
            sections.append(working.evidence())
        return sections

    def variable(self, name: str) -> NormalMoments:
        unknown = self.system.unknowns[name]
        if row := self.space.predictions.get(name):
            _, mean = row.about(unknown.symbol)
            return self.affine(name, mean.term, unknown.plate, row.var)
        return self.affine(name, unknown.symbol, unknown.plate)

    def affine(self, name: str, term: Term, plate: Plate, noise: Term = ZERO) -> NormalMoments:
        """H x + constant + noise, for the state x at one step."""
        linear = self.system.linear(term)
        (H,), m, P = self._at_one_step([linear], plate)
        mean = mx.scalarised(H * m) + linear.constant
        var = tm.Ordered(mx.scalarised(H * P * Transposed(H)), noise)
        return self.shortened(name, mean, var, plate, self.space.scale)

    def covariance(self, first: Term, second: Term, plate: Plate) -> tuple[Term, Term]:
        space, linears = self.space, [self.system.linear(first), self.system.linear(second)]
        if len({tm.subscripts(element) for each in linears for element in each.coefficients} - {()}) < 2:
            (G, H), _, P = self._at_one_step(linears, plate)
            return mx.scalarised(G * P * Transposed(H)), space.scale
        (*series, s), (*other_series, t) = places = [self._place([each]) for each in linears]
        if not (self._is_within(s, plate) and self._is_within(t, plate)):
            raise NoFormula("it reads the chain at several steps, and may go beyond the data")
        G, H = (space.loading(each, place[-1]) for each, place in zip(linears, places, strict=True))
        C = tm.base(self.kalman.between_steps.symbol)
        later_first = mx.scalarised(G * tm.at(C, *series, s, t) * Transposed(H))
        earlier_first = Transposed(mx.scalarised(H * tm.at(C, *series, t, s) * Transposed(G)))
        cov = tm.Ordered(later_first, tm.Holds(s < t) * earlier_first)
        return sp.Mul(*map(tm.Delta, series, other_series)) * cov, space.scale

    def _place(self, linears: list[Linear]) -> tuple[Term, ...]:
        """The subscripts of the one state that they read. Constants alone read the last."""
        space, elements = self.space, [element for linear in linears for element in linear.coefficients]
        places = set(map(tm.subscripts, elements)) - {()}
        if len(places) > 1 or any(name_of(element) not in space.members for element in elements):
            raise NoFormula("it reads the chain at several steps")
        return places.pop() if places else (*tm.indices(space.outer), space.last)

    def _at_one_step(self, linears: list[Linear], plate: Plate) -> tuple[list[Term], Term, Term]:
        """The H of each, and the moments of the state that they read."""
        space, (*series, step) = self.space, self._place(linears)
        m, P = (tm.placed(each, space.outer, series) for each in self._state_moments(step, plate))
        return [space.loading(linear, step) for linear in linears], m, P

    def _state_moments(self, step: Term, plate: Plate) -> tuple[Term, Term]:
        """The forecast for steps from the last one on, or the smoother for those that lie within."""
        last, (earliest, latest) = self.space.last, _ends(step, plate)
        if (earliest - last).is_nonnegative and (latest - last).is_positive and not self.space.outer:
            return self._forecast(step - last, latest - last)
        if self._is_within(step, plate):
            return self.kalman.smoothed.at(step)
        raise NoFormula("it may read the chain beyond the data")

    def _is_within(self, step: Term, plate: Plate) -> bool:
        """Whether a step is no later than the last. Data of any length is taken to reach a numbered one."""
        last, ends = self.space.last, _ends(step, plate)
        return all((end - last).is_nonpositive or (end.is_Integer and not last.is_Integer) for end in ends)

    def _forecast(self, horizon: Term, furthest: Term) -> tuple[Term, Term]:
        """The state's moments that many steps past the data, where only the prediction step is left."""
        space, start = self.space, self.kalman.filtered.at(self.space.last)
        if space.A == 1 and not space.varies(space.c, space.Q):  # a random walk's steps add up
            return tm.Ordered(start[0], horizon * space.c), tm.Ordered(start[1], horizon * space.Q)
        h = horizon if horizon.is_Symbol else self.system.model.unused_index("h")
        over = Range(h, ZERO, furthest)
        if over not in self._forecasts:
            stems = self.names.free_along(over, "f", "g", "phi"), self.names.free_along(over, "F", "G", "Phi")
            forecast = self.kalman.declare(stems, "the forecast of the state", (over,))
            forecast.mean.start, forecast.var.start = start
            forecast.mean.value, forecast.var.value = space.advanced(*forecast.at(h - 1), space.last + h)
            self._forecasts[over] = forecast
        return self._forecasts[over].at(horizon)


def _ends(step: Term, plate: Plate) -> tuple[Term, Term]:
    """A step at the plate's first element, and at its last."""
    lows, highs = (each.low for each in plate), (each.high for each in plate)
    return tm.placed(step, plate, lows), tm.placed(step, plate, highs)
