"""The posterior of a Gaussian chain: what the smoother and forecasts say of each variable."""

from gaussdsl.compiler import GaussianBlock
from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.document import Section
from gaussdsl.symbolic.gaussian.answers import NormalMoments, SymbolicPosterior
from gaussdsl.symbolic.gaussian.chain_kalman import Kalman, Recursion
from gaussdsl.symbolic.gaussian.chain_state_space import StateSpace
from gaussdsl.symbolic.gaussian.chain_steady_state import SteadyState, settles
from gaussdsl.symbolic.gaussian.chain_working import ChainWorking, state_space_form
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
        mean = tm.scalarised(H * m) + linear.constant
        var = tm.Ordered(tm.scalarised(H * P * Transposed(H)), noise)
        return self.shortened(name, mean, var, plate, self.space.scale)

    def covariance(self, first: Term, second: Term, plate: Plate) -> tuple[Term, Term]:
        (G, H), _, P = self._at_one_step([self.system.linear(first), self.system.linear(second)], plate)
        return tm.scalarised(G * P * Transposed(H)), self.space.scale

    def _at_one_step(self, linears: list[Linear], plate: Plate) -> tuple[list[Term], Term, Term]:
        """The H of each, and the moments of the state that they read. Constants alone read the last state."""
        space, elements = self.space, [element for linear in linears for element in linear.coefficients]
        places = set(map(tm.subscripts, elements)) - {()}
        if len(places) > 1 or any(name_of(element) not in space.members for element in elements):
            raise NoFormula("it reads the chain at several steps")
        place = places.pop() if places else (*tm.indices(space.outer), space.last)
        m, P = (tm.placed(each, space.outer, place) for each in self._state_moments(place[-1], plate))
        return [space.loading(linear, place[-1]) for linear in linears], m, P

    def _state_moments(self, step: Term, plate: Plate) -> tuple[Term, Term]:
        """The forecast for steps from the last one on, or the smoother for those that lie within."""
        last = self.space.last
        earliest = tm.placed(step, plate, (each.low for each in plate))
        latest = tm.placed(step, plate, (each.high for each in plate))
        if (earliest - last).is_nonnegative and (latest - last).is_positive and not self.space.outer:
            return self._forecast(step - last, latest - last)
        if self._is_within(earliest) and self._is_within(latest):
            return self.kalman.smoothed.at(step)
        raise NoFormula("it may read the chain beyond the data")

    def _is_within(self, step: Term) -> bool:
        """Whether a step is no later than the last. Data of any length is taken to reach a numbered one."""
        last = self.space.last
        return bool((step - last).is_nonpositive or (step.is_Integer and not last.is_Integer))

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
