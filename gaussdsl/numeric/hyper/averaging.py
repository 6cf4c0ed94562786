"""The posterior mean of a conditional probability, to a share of its own size.

A lattice is made for moments. A probability may change faster than its step, and a rare event lies beyond
its rim. So the integral is taken again by other rules, which reach as far as the event needs, until two in
a row agree. The first are shifted trapezoid rules. The later ones integrate adaptively along lines that cross
the event's boundary, which leaves the trapezoid rule a continuous function of the other axes.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import count

import numpy as np

from gaussdsl.arrays import Floats, Ints, Mask
from gaussdsl.numeric.hyper.cells import SparseHistogram, distinct
from gaussdsl.numeric.hyper.lattice import Lattice
from gaussdsl.numeric.hyper.search import kronecker

AGREEMENT = 3e-4  # between two rules, as a share of the probability or of its complement
RAREST, SUREST = 1e-30, 1e-9  # the least probability, and the least complement, that keep their digits
LEAP = 0.5  # a change of probability that two neighbouring points do not resolve
WORK = 5e7  # points times their cost, past which no further rule is begun
PANELS = 1024  # into which a small lattice is cut to begin with, so that a narrow event is met
BOOLE, SIMPSON = np.array([7, 32, 12, 32, 7]) / 90, np.array([1, 0, 4, 0, 1]) / 6

# From points (P, d) to (P, 2, n): for n events, the probability and a guide. An interval's guide is the
# probability of one of its limits, which leaps even where the interval lies unseen between two points.
Chances = Callable[[Floats], Floats]


def averaged(lattice: Lattice, chances: Chances, known: Floats, cost: float) -> tuple[Floats, Floats]:
    """Each event's probability, and its error if that is more than `AGREEMENT` allows, or else 0.

    `known` are the chances at the lattice's points, and `cost` is the work of finding them at one point.
    """
    mean = lattice.weights @ known[:, 0]
    if not lattice.continuous:
        return mean, np.zeros(len(mean))
    likely = mean > 0.5  # for these the complement is integrated
    tails = _Tails(lattice, chances, likely, lattice.weights @ np.abs(likely - known[:, 0]), cost)
    error, directions = tails.checked()
    for direction in np.unique(directions[error > 0], axis=0):
        events = np.flatnonzero((error > 0) & (directions == direction).all(axis=1))
        error[events] = tails.refined(events, direction, error[events])
    return np.abs(likely - np.where(tails.mean < RAREST, 0, tails.mean)), error


@dataclass
class _Tails:
    """`mean` is the latest estimate of each event's probability, or of its complement if it is `likely`."""

    lattice: Lattice
    chances: Chances
    likely: Mask
    mean: Floats
    cost: float
    work: float = 0

    def checked(self) -> tuple[Floats, Ints]:
        """The errors by a shifted lattice, infinite if a probability leaps; and the way that each changes.

        A direction is a step of -1, 0 or 1 along each axis, which crosses the boundary of the event.
        """
        lattice, events = self.lattice, np.arange(len(self.mean))
        cells = self._cells(events, 0, np.ones(lattice.points.shape[1]))
        weights, values = self._at(cells.place(cells.index), events)
        own, slopes, leaps = np.arange(len(weights)), np.zeros((cells.index.shape[1], *values[:, 1].shape)), 0
        for k in lattice.continuous:
            behind, ahead = (np.where((rows := cells.beside(k, side)) < 0, own, rows) for side in (-1, 1))
            slopes[k] = values[ahead, 1] - values[behind, 1]
            leaps += np.maximum(weights, weights[ahead]) @ (np.abs(values[ahead, 1] - values[:, 1]) > LEAP)
        changes = weights @ np.abs(slopes)
        changes[list(lattice.continuous)] += 1e-300
        together = weights @ (slopes * slopes[changes.argmax(axis=0), :, events].T)
        directions = np.where(together < 0, -1, 1) * (changes > 1e-4 * changes.max(axis=0))

        shifted = weights @ values[:, 0]
        error = self._excess(events, np.abs(shifted - self.mean))
        unseen = (self.mean == 0) & np.isin(values, (0, 1)).all()  # it may lie between the points
        error[unseen | (self._excess(events, leaps) > 0)] = np.inf
        self.mean = np.where(error > 0, shifted, self.mean)
        return error, directions.T

    def refined(self, events: Ints, direction: Ints, error: Floats) -> Floats:
        """The errors that are left when ever finer rules agree, or the work runs out."""
        smooth, before = np.isfinite(error).all(), error
        for turn in count(1):
            if not error.any() or (self.work > WORK and np.isfinite(error).all()):
                break
            steps = np.ones(len(direction))
            steps[list(self.lattice.continuous)] = 0.7 ** (turn if smooth else turn - 1)
            rows = np.flatnonzero(error)
            if smooth and turn < 3:
                cells = self._cells(events[rows], turn, steps)
                weights, values = self._at(cells.place(cells.index), events[rows])
                found = steps.prod() * weights @ values[:, 0]
            else:
                found = self._along_lines(events[rows], turn, steps, direction)
            before, error = error, error.copy()
            if smooth or turn > 1:
                error[rows] = self._excess(events[rows], np.abs(found - self.mean[events[rows]]))
            self.mean[events[rows]] = found
        return np.where((error > 0) & (before < np.inf), np.maximum(error, before / 2), error)

    def _size(self, events: Ints) -> Floats:
        return np.maximum(self.mean[events], np.where(self.likely[events], SUREST, RAREST))

    def _excess(self, events: Ints, error: Floats | float) -> Floats:
        return np.where(error > AGREEMENT * self._size(events), error, 0)

    def _at(self, place: Floats, events: Ints) -> tuple[Floats, Floats]:
        """The weights (P,) and the chances (P, 2, events) at these places on the lattice."""
        self.work += len(place) * self.cost
        points, weights = self.lattice.weighed(place)
        values, counted = np.zeros((len(place), 2, len(events))), weights > 1e-6 * RAREST
        if counted.any():
            values[counted] = np.abs(self.likely[events] - self.chances(points[counted])[..., events])
        return weights, values

    def _cells(self, events: Ints, turn: int, steps: Floats) -> SparseHistogram:
        """A shifted lattice with these steps, spread until its weights are negligible beside each event."""
        lattice, d = self.lattice, len(steps)
        axes = np.eye(d, dtype=int)
        origin = steps * kronecker(turn + 2, d)[-1] * axes[list(lattice.continuous)].sum(axis=0)
        least = 1e-3 * self._size(events).min() / len(lattice.weights)
        new = distinct(np.rint((lattice.index - origin) / steps).astype(int))[0]
        cells = SparseHistogram(new[:0], np.zeros(0), origin, steps)
        while len(new):
            weights = lattice.weighed(cells.place(new))[1]
            cells = SparseHistogram(
                np.concatenate([cells.index, new]), np.zeros(len(cells.log) + len(new)), origin, steps
            )
            new = (new[weights > least, None] + np.concatenate([axes, -axes])).reshape(-1, d)
            new = distinct(new[unknown])[0] if (unknown := cells.find(new) < 0).any() else new[:0]
        return cells

    def _along_lines(self, events: Ints, turn: int, steps: Floats, direction: Ints) -> Floats:
        """Boole's rule on panels that are halved until Simpson's agrees with it, and no chance leaps."""
        k = int(np.flatnonzero(direction)[0])
        steps = np.where(np.arange(len(steps)) == k, steps * (1 if direction[k + 1 :].any() else 2), steps)
        cells, span = self._cells(events, turn, steps), direction * steps
        lines = len(distinct(cells.index - cells.index[:, k, None] * direction * direction[k])[0])
        parts = max(1, int(min(PANELS, WORK / 100 / self.cost)) // len(cells.index))
        offsets = (np.arange(parts) / parts - 0.5)[:, None, None] * span
        starts, width = (cells.place(cells.index) + offsets).reshape(-1, len(steps)), 1 / parts

        def terms(shares: Floats) -> Floats:
            """(shares, panels, 3, events): the integrand, the guide and the density."""
            places = starts + shares[:, None, None] * width * span
            weights, values = self._at(places.reshape(-1, len(steps)), events)
            masses = np.broadcast_to(steps.prod() * weights[:, None], values[:, 0].shape)
            found = np.stack([masses * values[:, 0], values[:, 1], masses], axis=1)
            return found.reshape(len(shares), len(starts), 3, -1)

        total, known = np.zeros(len(events)), terms(np.linspace(0, 1, 5))
        while True:
            integrand, guide, masses = np.moveaxis(known, 2, 0)
            areas = width * np.tensordot(BOOLE, integrand, 1)
            doubt = np.abs(areas - width * np.tensordot(SIMPSON, integrand, 1))
            leaps = (np.abs(np.diff(guide, axis=0)) > LEAP).any(axis=0)
            doubt += leaps * width * masses.max(axis=0) / 8
            size = np.maximum(total + areas.sum(axis=0), np.where(self.likely[events], SUREST, RAREST))
            rough = (doubt > AGREEMENT / 5 / np.sqrt(lines) * size).any(axis=1) & (width > 1e-12)
            total += areas[~rough].sum(axis=0)
            if not rough.any():
                return total
            starts, whole = starts[rough], np.repeat(known[:, rough], 2, axis=0)[:-1]
            whole[1::2] = terms(np.arange(1, 8, 2) / 8)
            width /= 2
            starts = np.concatenate([starts, starts + width * span])
            known = np.concatenate([whole[:5], whole[4:]], axis=1)
