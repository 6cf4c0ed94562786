"""The posterior mean of a conditional probability, to a small relative error.

A lattice is made for moments. A probability may change faster than its step, and a rare event lies beyond
its edge. So the integral is taken again by other rules, which reach as far as the event needs, until two in
a row agree. The first are shifted trapezoid rules. The later ones integrate adaptively along lines that cross
the event's boundary, which leaves the trapezoid rule a continuous function of the other axes.
"""

from collections.abc import Callable
from itertools import count

import numpy as np

from gaussdsl.arrays import Floats, Ints
from gaussdsl.numeric.hyper.quadrature_grid import SparseHistogram, distinct
from gaussdsl.numeric.hyper.quadrature_lattice import Lattice
from gaussdsl.numeric.hyper.starts import kronecker

AGREEMENT = 3e-4  # between two rules, as a share of the probability or of its complement
RAREST, SUREST = 1e-30, 1e-9  # the least probability, and the least complement, that keep their digits
JUMP = 0.5  # a change of probability that two neighbouring points do not resolve
SHRINK = 0.7  # the ratio of each rule's step to the last one's
WORK = 5e7  # points times their cost, past which no further rule is begun
PANELS = 1024  # into which a small lattice is cut to begin with, so that a narrow event is met
BOOLE, SIMPSON = np.array([7, 32, 12, 32, 7]) / 90, np.array([1, 0, 4, 0, 1]) / 6

# From points (P, d) to (P, 2, n): for n events, the probability and a one-sided probability. For an interval
# the second is that of one limit alone, which jumps even where the interval lies unseen between two points.
Probabilities = Callable[[Floats], Floats]


def mean_probabilities(
    lattice: Lattice, given: Probabilities, known: Floats, cost: float
) -> tuple[Floats, Floats]:
    """Each event's probability, and its error if that is more than `AGREEMENT` allows, or else 0.

    `known` is what `given` gives at the lattice's points, and `cost` is its work at one point.
    """
    if not lattice.continuous:
        return lattice.weights @ known[:, 0], np.zeros(known.shape[-1])
    integrals = _EventIntegrals(lattice, given, known[:, 0], cost)
    error, directions = integrals.check()
    for direction in np.unique(directions[error > 0], axis=0):
        events = np.flatnonzero((error > 0) & (directions == direction).all(axis=1))
        error[events] = integrals.refine(events, direction, error[events])
    return np.abs(integrals.likely - np.where(integrals.mean < RAREST, 0, integrals.mean)), error


class _EventIntegrals:
    """`mean` is the latest estimate of each event's probability, or of its complement if it is `likely`.

    `events` are indices into it. A direction, of -1, 0 or 1 on each axis, crosses an event's boundary.
    """

    def __init__(self, lattice: Lattice, given: Probabilities, known: Floats, cost: float) -> None:
        self.lattice, self.given, self.cost, self.work = lattice, given, cost, 0.0
        self.likely = lattice.weights @ known > 0.5
        self.mean = lattice.weights @ np.abs(self.likely - known)
        self.floor = np.where(self.likely, SUREST, RAREST)

    def check(self) -> tuple[Floats, Ints]:
        """Each event's error by a shifted lattice, infinite if its probability jumps; and its direction."""
        events, d = np.arange(len(self.mean)), len(self.lattice.is_continuous)
        cells = self._shifted_lattice(events, 0, np.ones(d))
        weights, probability, one_sided = self._evaluate(cells.place(cells.index), events)
        slopes, jump_mass = np.zeros((d, *one_sided.shape)), np.zeros(len(events))
        for k in self.lattice.continuous:
            beside = np.array([cells.beside(k, -1), cells.beside(k, 1)])
            behind, ahead = np.where(beside < 0, np.arange(len(weights)), beside)
            slopes[k] = one_sided[ahead] - one_sided[behind]
            jump_mass += np.maximum(weights, weights[ahead]) @ (np.abs(one_sided[ahead] - one_sided) > JUMP)
        shifted = weights @ probability
        error = self._beyond_tolerance(events, np.abs(shifted - self.mean))
        is_indicator = np.isin([probability, one_sided], (0, 1)).all()
        unseen = (self.mean == 0) & is_indicator  # it may lie between the points
        error[unseen | (self._beyond_tolerance(events, jump_mass) > 0)] = np.inf
        self.mean = np.where(error > 0, shifted, self.mean)
        return error, self._directions(weights, slopes)

    def _directions(self, weights: Floats, slopes: Floats) -> Ints:
        """(n, d) from slopes (d, P, n): each axis that matters, signed to agree with the steepest."""
        changes = weights @ np.abs(slopes)
        changes[self.lattice.is_continuous] += 1e-300  # so that a level probability has a direction too
        steepest = slopes[changes.argmax(axis=0), :, np.arange(slopes.shape[2])].T
        signs = np.where(weights @ (slopes * steepest) < 0, -1, 1)
        return np.where(changes > 1e-4 * changes.max(axis=0), signs, 0).T

    def refine(self, events: Ints, direction: Ints, error: Floats) -> Floats:
        """The errors that are left when ever finer rules agree, or the work runs out."""
        smooth, previous = np.isfinite(error).all(), error
        for turn in count(1):
            if not error.any() or (self.work > WORK and np.isfinite(error).all()):
                break
            steps = np.where(self.lattice.is_continuous, SHRINK ** (turn if smooth else turn - 1), 1)
            rows = np.flatnonzero(error)
            unsettled = events[rows]
            if smooth and turn < 3:
                cells = self._shifted_lattice(unsettled, turn, steps)
                weights, probability, _ = self._evaluate(cells.place(cells.index), unsettled)
                found = steps.prod() * weights @ probability
            else:
                found = self._along_lines(unsettled, turn, steps, direction)
            previous, error = error, error.copy()
            if smooth or turn > 1:  # across a jump, the first estimate is too poor to compare with
                error[rows] = self._beyond_tolerance(unsettled, np.abs(found - self.mean[unsettled]))
            self.mean[unsettled] = found
        return np.where((error > 0) & (previous < np.inf), np.maximum(error, previous / 2), error)

    def _beyond_tolerance(self, events: Ints, error: Floats) -> Floats:
        return np.where(error > AGREEMENT * np.maximum(self.mean, self.floor)[events], error, 0)

    def _evaluate(self, place: Floats, events: Ints) -> tuple[Floats, Floats, Floats]:
        """The weights (P,) at these places, and the probabilities and the one-sided ones (P, events)."""
        self.work += len(place) * self.cost
        points, weights = self.lattice.at(place)
        values, counted = np.zeros((len(place), 2, len(events))), weights > 1e-6 * RAREST
        if counted.any():
            values[counted] = np.abs(self.likely[events] - self.given(points[counted])[..., events])
        return weights, values[:, 0], values[:, 1]

    def _shifted_lattice(self, events: Ints, turn: int, steps: Floats) -> SparseHistogram:
        """A lattice with these steps, spread until its weights are negligible beside each event."""
        lattice, d = self.lattice, len(steps)
        moves = np.concatenate([np.eye(d, dtype=int), -np.eye(d, dtype=int)])
        origin = steps * kronecker(turn + 2, d)[-1] * lattice.is_continuous
        negligible = 1e-3 * np.maximum(self.mean, self.floor)[events].min() / len(lattice.weights)
        new = np.rint((lattice.index - origin) / steps).astype(int)
        cells = SparseHistogram(np.empty((0, d), int), np.empty(0), origin, steps)
        while len(new):
            new = distinct(new)[0]
            cells = cells.with_cells(new, np.zeros(len(new)))
            _, weights = lattice.at(cells.place(new))
            around = (new[weights > negligible, None] + moves).reshape(-1, d)
            new = around[cells.find(around) < 0]
        return cells

    def _along_lines(self, events: Ints, turn: int, steps: Floats, direction: Ints) -> Floats:
        """Make each cell of a shifted lattice a segment in this direction, and integrate along them."""
        k, *others = np.flatnonzero(direction)
        steps = steps.copy()
        if not others:  # the adaptive rule alone resolves this axis
            steps[k] *= 2
        cells, span = self._shifted_lattice(events, turn, steps), direction * steps
        lines = len(distinct(cells.index - cells.index[:, k, None] * direction * direction[k])[0])
        parts = max(1, int(min(PANELS, WORK / 100 / self.cost)) // len(cells.index))
        offsets = (np.arange(parts) / parts - 0.5)[:, None, None] * span
        starts = (cells.place(cells.index) + offsets).reshape(-1, len(steps))
        tolerance = AGREEMENT / 5 / np.sqrt(lines)  # the lines' errors add as if independent
        return self._adaptive_boole(events, starts, span, 1 / parts, steps.prod(), tolerance)

    def _adaptive_boole(
        self, events: Ints, starts: Floats, span: Floats, length: float, volume: float, tolerance: float
    ) -> Floats:
        """Boole's rule on panels from `starts` to `starts + length * span`. A `span` stands for `volume`.

        A panel is halved until Simpson's rule agrees with it, and no jump inside it can matter.
        """

        def sample(starts: Floats, shares: Floats) -> Floats:
            """(shares, 3, panels, events): the integrand, the one-sided probability and the density."""
            places = (starts + shares[:, None, None] * span).reshape(-1, len(span))
            weights, probability, one_sided = self._evaluate(places, events)
            found = np.broadcast_arrays(weights[:, None] * probability, one_sided, weights[:, None])
            return np.stack([each.reshape(len(shares), len(starts), -1) for each in found], axis=1)

        total, nodes = np.zeros(len(events)), sample(starts, length * np.linspace(0, 1, 5))
        while True:
            integrand, one_sided, density = nodes.swapaxes(0, 1)
            areas = volume * length * np.tensordot(BOOLE, integrand, 1)
            error = np.abs(areas - volume * length * np.tensordot(SIMPSON, integrand, 1))
            jumps = (np.abs(np.diff(one_sided, axis=0)) > JUMP).any(axis=0)
            error += jumps * volume * length * density.max(axis=0) / 8
            size = np.maximum(total + areas.sum(axis=0), self.floor[events])
            rough = (error > tolerance * size).any(axis=1) & (length > 1e-12)
            total += areas[~rough].sum(axis=0)
            if not rough.any():
                return total
            starts = starts[rough]
            nine = np.repeat(nodes[:, :, rough], 2, axis=0)[:-1]  # the five nodes, with four new ones between
            nine[1::2] = sample(starts, length * np.arange(1, 8, 2) / 8)
            length /= 2
            starts = np.concatenate([starts, starts + length * span])
            nodes = np.concatenate([nine[:5], nine[4:]], axis=2)
