"""The modes of a mixture or a hidden chain, which lie too far apart for a scan to be sure of them.

With its classes given, a mixture has one mode. So the complete-data density of any labelling of the rows is
easy to maximise, as in the M step of EM, and its maximum is a start for the search. The first labellings are
partitions of the data. Then the classes are drawn at each mode that matters, and their labels are permuted.
That finds every mode that label switching gives, however the components' parameters are written.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np

from gaussdsl.arrays import Floats
from gaussdsl.binding.evaluation.evaluator import Evaluator
from gaussdsl.compiler.conditionals import complete_data
from gaussdsl.numeric.hyper.optimiser import (
    Function,
    Mode,
    SearchSpace,
    distinct_modes,
    highest_first,
    indices,
    optimise,
    run,
)
from gaussdsl.numeric.hyper.starts import Landscape, locate
from gaussdsl.numeric.solving.clustering import data_by_element, partitions, relabellings
from gaussdsl.numeric.solving.conditional import PartSolver

MOST_CLASSES = 12  # a finite variable with more values is a count
CLIMBED = 6  # of the starts that partitions give, the highest
CLOSE = 15  # in log density: a mode that is this near the highest matters
HOPELESS = 60  # a permuted start that is this far below its mode is dropped
MOST_PERMUTED = 6  # modes that are not relabellings of one another

Values = dict[str, Floats]


class LabelSearch:
    """Over a part's integrated scalars, at any fitted values in the `evaluator`; or else over those."""

    def __init__(self, solver: PartSolver, evaluator: Evaluator) -> None:
        self.solver, self.evaluator, self.bound = solver, evaluator, solver.bound
        program, layout, supports = self.bound.program, self.bound.layout, self.bound.supports
        informed = program.ancestors(*self.bound.observed).union(self.bound.observed)
        self.hidden = [name for name in solver.part.names if name in supports and name in informed]
        arrays = (name for name in self.hidden if math.prod(layout.shape(name)) > 1)
        self.classes = [name for name in arrays if 1 < len(supports[name]) <= MOST_CLASSES]
        part = complete_data(self.bound.plan, solver.part, self.hidden) if self.classes else None
        self._complete = PartSolver(self.bound, part) if part else None  # with the classes given
        self._rng = np.random.default_rng(0)
        self._close: list[Mode] = []  # the modes that matter, once they have been found

    def __bool__(self) -> bool:
        """Whether the part has hidden classes."""
        return self._complete is not None

    def start(self, landscape: Landscape, u: Floats) -> Floats:
        """The maximum for a random labelling. If the data rules that out, the landscape itself is scanned."""
        if labelling := next(self._partitioned(landscape, u), None):
            log_density = self._complete_density(landscape, [labelling], None)
            space, start = _with_held_coordinate(landscape.space), np.append(u, 0)
            start = run(locate(start, space.free, space), log_density)
            if log_density(start[None])[0] > -np.inf:
                landscape.space.unit = space.unit[:-1]
                maxima, _ = self._starts(landscape, start[:-1], [labelling])
                return maxima[0] if len(maxima) else start[:-1]
        return run(locate(u, landscape.space.free, landscape.space), landscape)

    def modes(self, landscape: Landscape, start: Floats, found: Sequence[Mode]) -> list[Mode]:
        """Climb from the partitions, and then from the relabellings of each mode that matters."""
        starts, _ = self._starts(landscape, start, list(self._partitioned(landscape, start)))
        found = highest_first([*found, *landscape.climb(starts[:CLIMBED])])
        done: list[Mode] = []  # those that have been relabelled, and their images
        for _ in range(MOST_PERMUTED):
            waiting = (each for each in _near_highest(found) if not any(map(each.is_near, done)))
            if (mode := next(waiting, None)) is None:
                break
            starts, heights = self._starts(landscape, start, list(self._permuted(landscape, mode.u)))
            hopeful = np.count_nonzero(heights > mode.log_density - HOPELESS)
            images = landscape.climb(starts[: max(2, hopeful)])
            found = highest_first(found + images)
            done += [mode, *(each for each in images if each.log_density < mode.log_density + 1)]
        self._close = distinct_modes(_near_highest(found))
        return found

    def exchanged(self) -> list[int]:
        """The best separated set of coordinates that take one another's values at the modes that matter."""
        if len(self._close) < 2:
            return []
        taken = np.sort([mode.u for mode in self._close], axis=0).T
        ranges = np.ptp(taken, axis=1) * self._close[0].active
        are_alike = np.abs(taken[:, None] - taken).max(axis=2) < 0.2 * ranges[:, None]
        has_partner, sds = are_alike.sum(axis=1) > 1, self._close[0].capped_sds
        separations = np.divide(ranges, sds, out=np.zeros(len(sds)), where=has_partner)
        return indices(are_alike[separations.argmax()]) if separations.any() else []

    # Labellings, each of which has a value for every hidden variable

    def _partitioned(self, landscape: Landscape, u: Floats) -> Iterator[Values]:
        for drawn in self._drawn(landscape, u):
            for name in self.classes:
                values = self.bound.supports[name]
                for labels in partitions(data_by_element(self.bound, name), len(values), self._rng):
                    yield drawn | {name: labels.reshape(drawn[name].shape) + float(values.start)}

    def _permuted(self, landscape: Landscape, u: Floats) -> Iterator[Values]:
        """Each variable's labels, and together those of all that have as many classes."""
        supports = self.bound.supports
        kinds = dict.fromkeys(supports[name] for name in self.classes)
        alike = ([name for name in self.classes if supports[name] == kind] for kind in kinds)
        groups = [[name] for name in self.classes] + [names for names in alike if len(names) > 1]
        for drawn, names in product(self._drawn(landscape, u), groups):
            values = supports[names[0]]
            for order in relabellings(len(values)):
                states = {name: drawn[name].astype(int) - values.start for name in names}
                yield drawn | {name: order[own] + float(values.start) for name, own in states.items()}

    def _drawn(self, landscape: Landscape, u: Floats) -> list[Values]:
        """One from the posterior at `u`, or none if the data is impossible there."""
        values = self._named(landscape, u[None])[0]
        if not np.isfinite(self.solver.evidence(self.evaluator, values)[0, 0]):
            return []
        drawn = {name: np.zeros((1, *self.bound.layout.shape(name))) for name in self.hidden}
        conditional = self.solver.solve(self.evaluator.given(values, varied=True))
        for name, elements, numbers in conditional.draw(self._rng, np.zeros(1, int)):
            if name in self.hidden:
                drawn[name].flat[slice(None) if elements is None else elements.ravel()] = numbers
        return [{name: values.get(name, own) for name, own in drawn.items()}]

    # The M step

    def _complete_density(
        self, landscape: Landscape, labellings: Sequence[Values], centre: Floats | None
    ) -> Function:
        """Its last coordinate is a labelling's number, so that all the searches share each evaluation.

        A weak pull to the `centre` keeps the parameters of an empty class from the ends of their ranges.
        """
        labels = {name: self._with_data(name, [each[name] for each in labellings]) for name in self.hidden}

        def log_density(points: Floats) -> Floats:
            assert self._complete
            u, numbers = points[:, :-1], points[:, -1].astype(int)
            values, log_jacobian = self._named(landscape, u)
            values |= {name: each[numbers] for name, each in labels.items()}
            log = self._complete.evidence(self.evaluator, values)[0] + log_jacobian
            if centre is not None:
                moves = (u - centre)[:, landscape.space.logs]
                log -= np.logaddexp(moves, -moves).sum(axis=1) / 2
            return np.where(log < np.inf, log, -np.inf)

        return log_density

    def _starts(self, landscape: Landscape, u: Floats, labellings: Sequence[Values]) -> tuple[Floats, Floats]:
        """Each labelling's complete-data maximum, and the true density there, the highest first."""
        if not labellings:
            return np.empty((0, len(u))), np.empty(0)
        space, u = landscape.space, np.nan_to_num(u, neginf=-10, posinf=10)
        log_density = self._complete_density(landscape, labellings, u)
        starts = (np.append(u, number) for number in range(len(labellings)))
        maxima = optimise(log_density, starts, _with_held_coordinate(space), tolerance=0.1, iterations=40)
        kept = [number for number, each in enumerate(maxima) if each.converged]
        points = np.array([maxima[number].u[:-1] for number in kept]).reshape(-1, len(u))
        for k in np.flatnonzero(~space.free).tolist():  # the discrete axes of a lattice
            name, offset = self.solver.scalars.places[k]
            if name in self.hidden:
                points[:, k] = [labellings[number][name].flat[offset] for number in kept]
        points = _distinct(points, [maxima[number].capped_sds[:-1] for number in kept])
        heights = landscape(points) if kept else np.empty(0)
        return points[np.argsort(-heights)], -np.sort(-heights)

    def _with_data(self, name: str, labels: Sequence[Floats]) -> Floats:
        """As a batch, in which the elements that are observed keep their values."""
        data = self.bound.evaluator.data(name) if name in self.bound.observed else np.nan
        return np.where(np.isnan(data), np.concatenate(labels), data)

    def _named(self, landscape: Landscape, points: Floats) -> tuple[Values, Floats | float]:
        """The hyperparameters at some points, and the log Jacobian of any inequalities' coordinates."""
        values = landscape.values(points)
        if not isinstance(values, dict):
            return self.solver.named(values), self.solver.scalars.log_jacobian(values)
        if self.solver.part.integrated:  # in a fit, these are held in the middle of their ranges
            axes = self.solver.scalars.axes(self.evaluator.given({n: each[:1] for n, each in values.items()}))
            middle = [axis.low if axis.discrete else axis.support.value(np.zeros(())) for axis in axes]
            values |= self.solver.named(np.tile(np.array(middle), (len(points), 1)))
        return values, 0.0


def _near_highest(modes: Sequence[Mode]) -> list[Mode]:
    return [mode for mode in modes if mode.log_density > modes[0].log_density - CLOSE]


def _distinct(points: Floats, sds: Sequence[Floats]) -> Floats:
    """Less each that is within its standard errors of an earlier one."""
    repeats = ((np.abs(points[:k] - points[k]) <= sd).all(axis=1).any() for k, sd in enumerate(sds))
    return points[~np.fromiter(repeats, bool)]


def _with_held_coordinate(space: SearchSpace) -> SearchSpace:
    """No coordinate of it may reach a closed end."""
    logs, unit, free = np.append(space.logs, False), np.append(space.unit, 1), np.append(space.free, False)
    return SearchSpace(logs, unit, free, np.zeros((len(free), 2), bool), space.cost)
