"""The posterior density of the integrated scalars in unconstrained coordinates, and the decay of its tails.

The tails decide whether it is proper and which of its moments exist. One coordinate is held ever further
out, and the others are integrated by Laplace's method. Let t be the log of its distance. In a power-law tail
the log density of t is a line of slope -alpha. The log of a quantity that grows as a power is a line too,
and that quantity has a mean if the sum of the two still falls.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from math import inf

import numpy as np

from gaussdsl.arrays import Array, Floats, Mask
from gaussdsl.errors import Improper, NoFeasiblePoint, NotComputable, Span, UnsolvableError, listed
from gaussdsl.limits import POINTS, WORK, require
from gaussdsl.numeric.hyper.objective import INFEASIBLE, Objective
from gaussdsl.numeric.hyper.optimiser import (
    Function,
    Mode,
    Search,
    SearchSpace,
    distinct_modes,
    highest_first,
    indices,
    newton,
    one_hot,
    optimise,
    run,
    together,
)
from gaussdsl.numeric.hyper.starts import MixtureSearch, Proposals
from gaussdsl.numeric.marginals.transforms import IntervalTransform
from gaussdsl.progress import Advance, progress

MODE_TOLERANCE = 0.2  # in standard deviations
TWIN = 10  # a mode whose log density is within this of the highest is about as high
BASELINE = 3.0  # over which a tail's slope is measured, on the log scale
NEAREST_LIMIT = 35.0  # on the log scale: how far from the mode the density is computed, at the least
DISTANCES = np.array([2.0, 4, 8, 14, 20, 26, 32])  # the values of t at which a tail is visited
SIGNS = np.array([[-1.0], [1.0]])  # of an axis's sides 0 and 1
ZERO_EXPONENT = 1e-5  # an exponent below this is not told from 0
NEGLIGIBLE = 1e6  # a drop in the log density after which a tail is not followed


@dataclass(frozen=True)
class IntegratedScalar:
    """A scalar between `low` and `high`; if discrete, one of the integers from `low` to `high`."""

    name: str
    low: float
    high: float
    discrete: bool = False
    span: Span | None = None
    tail_index: float = -inf  # of its prior, if that is known
    sinh: tuple[float, float] | None = None  # as in `IntervalTransform`
    onsets: tuple[float, float] = (-inf, inf)  # coordinates past which the density is a known power law

    @property
    def support(self) -> IntervalTransform:
        return IntervalTransform() if self.discrete else IntervalTransform(self.low, self.high, self.sinh)


class Density(Objective):
    """The log posterior of the coordinates u: `log_density` of their values, plus the log Jacobian.

    Past `limits`, as where floats no longer tell a value from its bound, it is extrapolated as a power law.
    Arrays of the shape (2, d) have a row for the lower side of each axis and a row for the upper.
    """

    mode: Mode  # the highest, from which the tails are followed; `set_limits` gives it
    twins: list[Mode]  # in a mixture, the others that are about as high, and have tails of their own

    def __init__(
        self,
        log_density: Function,
        axes: Sequence[IntegratedScalar],
        cost: float,
        advance: Advance,
        propose: Proposals | None,
        mixture: MixtureSearch | None = None,
    ) -> None:
        super().__init__([(axis.name, axis.span) for axis in axes], cost, advance)
        self.log_density, self.propose, self.mixture = log_density, propose, mixture
        self.discrete = np.array([axis.discrete for axis in axes])
        self.set_axes(axes)

    def set_axes(self, axes: Sequence[IntegratedScalar]) -> None:
        self.axes, self.supports = axes, [axis.support for axis in axes]
        self.logs = np.array([support.logarithmic for support in self.supports])
        self.ends = np.transpose([(axis.low, axis.high) for axis in axes])
        self.closed = np.transpose([support.closed for support in self.supports])
        unit = np.ones(len(axes))
        self.space = SearchSpace(self.logs, unit, ~self.discrete, np.zeros_like(self.closed.T), self.cost)
        onsets = np.transpose([axis.onsets for axis in axes])
        self._has_onset = np.isfinite(onsets)  # where no slope off the mode's axes is flatter than `decay`
        self.limits = np.clip(onsets, *np.transpose([_resolved(support) for support in self.supports]))
        self.extrapolated = np.ones(self.limits.shape, bool)  # where false, the lattice ends at the limit
        self.decay = np.full(self.limits.shape, inf)  # the exponent alpha at each limit

    def __call__(self, u: Floats) -> Floats:
        clipped = self.clip(u)
        rows, columns = np.nonzero((u != clipped) & self.logs & ~self.cut_off(u))
        if not len(rows):
            values = self._evaluate(clipped)
            return np.where(values < inf, values, -inf)
        excess = (u - clipped)[rows, columns]
        inner = clipped[rows]
        inner[np.arange(len(rows)), columns] -= BASELINE * np.sign(excess)
        places, which = np.unique(np.concatenate([clipped, inner]), axis=0, return_inverse=True)
        values, inner_values = np.split(self._evaluate(places)[which.ravel()], [len(u)])
        slopes = (values[rows] - inner_values) / BASELINE
        at = (excess > 0).astype(int), columns
        known = self._has_onset[at] & (self.decay[at] < inf)
        slopes = np.where(known, np.minimum(slopes, -self.decay[at]), slopes)
        np.add.at(values, rows, slopes * np.abs(excess))
        return np.where(values < inf, values, -inf)

    def _evaluate(self, u: Floats) -> Floats:
        self.require_budget(len(u))
        x, values = self.values(u), np.empty(len(u))
        for rows in self.batches(len(u)):
            values[rows] = self.log_density(x[rows])
        self.met_nan |= bool(np.isnan(values).any())
        for k in indices(self.logs):  # the Jacobian is at the rounded value, which is the one that was used
            support = self.supports[k]
            values += support.log_slope(np.where(x[:, k] == 0, u[:, k], support.coordinate(x[:, k])))
        return values

    def values(self, u: Floats) -> Floats:
        return np.stack([support.value(u[:, k]) for k, support in enumerate(self.supports)], axis=1)

    def climb(self, starts: Iterable[Floats]) -> list[Mode]:
        modes = optimise(self, starts, self.space, MODE_TOLERANCE, iterations=60)
        return highest_first(mode for mode in modes if mode.log_density > -inf)

    def clip(self, u: Floats) -> Floats:
        return np.clip(u, *self.limits)

    def cut_off(self, u: Floats) -> Mask:
        """Which coordinates are past a limit at which the density is not extrapolated."""
        return (u < self.limits[0]) & ~self.extrapolated[0] | (u > self.limits[1]) & ~self.extrapolated[1]

    def out_of_range(self, u: Array) -> Mask:
        """Which points have a discrete coordinate outside its range."""
        return (self.discrete & ((u < self.ends[0]) | (u > self.ends[1]))).any(axis=1)

    def enumerated(self, u: Floats) -> Floats:
        """`u` with every combination of values of the discrete axes."""
        ranges = [np.arange(a.low, a.high + 1) if a.discrete else u[[k]] for k, a in enumerate(self.axes)]
        return np.stack(np.meshgrid(*ranges, indexing="ij"), axis=-1).reshape(-1, len(u))

    @cached_property
    def tails(self) -> list["Tail"]:
        with self.own_budget("following the tails"):
            sides = list(product(indices(self.space.free), (0, 1)))
            return [tail for mode in [self.mode, *self.twins] for tail in _follow_tails(self, mode, sides)]

    @contextmanager
    def own_budget(self, task: str) -> Iterator[None]:
        """Count the evaluations of a later task from 0, under a progress bar of its own."""
        spent, advance = self.evaluations, self.advance
        try:
            with progress(task) as own:
                self.evaluations, self.advance = 0, own
                yield
        finally:
            self.evaluations, self.advance = spent, advance

    def require_budget(self, points: float) -> None:
        """Refuse if this many further points would pass the budget."""
        what = f"points to integrate {listed(axis.name for axis in self.axes)} in a model of this size"
        fix = "`fit` some of them instead of giving them priors"
        require(self.evaluations + points, int(min(POINTS, WORK / self.cost)), what, self.axes[0].span, fix)

    def require_computed(self) -> None:
        """What looks like a bound of the support may be where the density could not be computed."""
        if self.met_nan:
            cause = "the posterior of {} cannot be computed everywhere"
            raise self.refuse(cause, ~self.discrete, "narrow the priors", NotComputable)

    def impossible(self) -> UnsolvableError:
        fix = "check that the priors allow the values that the data need"
        return self.refuse(INFEASIBLE, np.ones_like(self.discrete), fix, NoFeasiblePoint)

    def improper(self, which: Mask, where: str = "in its tails") -> UnsolvableError:
        cause = "the posterior of {} seems improper: as far as it was followed, its density falls too slowly "
        fix = "use a proper prior, such as HalfCauchy or HalfNormal on an sd"
        return self.refuse(cause + where, which, fix, Improper)

    def towards(self, k: int, side: int) -> str:
        return f"towards {self.ends[side, k]:g}".replace("inf", "infinity")


def _resolved(support: IntervalTransform) -> tuple[float, float]:
    """The coordinates between which a value differs from its bounds by more than rounding, and is finite."""
    if not any(support.closed):
        return (-300, 300) if support.sinh else (-inf, inf)
    ends = np.array([support.low, support.high])
    inside = ends * (1 + 1e-13 * np.sign(ends) * [1, -1])
    low, high = np.nan_to_num(support.coordinate(inside), nan=0, neginf=-600, posinf=600)
    return low if support.closed[0] else -600, high if support.closed[1] else 600


def set_limits(density: Density, modes: list[Mode]) -> None:
    """Limit the axes to the range past which the density is a power law, and note its exponents there."""
    mode = density.mode = modes[0]
    others = distinct_modes(modes)[1:] if density.mixture else []
    density.twins = [each for each in others if each.log_density > mode.log_density - TWIN]
    space, widest = density.space, density.limits
    space.unit = np.maximum(space.unit, mode.widths * ~space.logs)
    far = np.clip(12 * mode.errors, NEAREST_LIMIT, 80)
    middle = np.where(density.closed.all(axis=0), 0, mode.u)  # so that a range is covered to both its ends
    centres = np.array([middle, *(each.u for each in modes if each is mode or each.is_curved(space))])
    limits = np.array([centres.min(axis=0) - far, centres.max(axis=0) + far])
    for _ in range(3):
        density.limits = np.where(density.logs, np.clip(limits, *widest), widest)
        outer, inner, innermost = _at_limits(density, mode.u)
        density.extrapolated = outer > mode.log_density - 20
        bending = density.extrapolated & density.logs & (np.abs(outer - 2 * inner + innermost) > 1e-3)
        if not bending.any():
            break
        limits += bending * SIGNS * NEAREST_LIMIT
    jacobian = np.where(density.logs, 0, 1)  # of the log distance along a real axis
    density.decay = np.where(np.abs(outer) < 1e9, (inner - outer) / BASELINE - jacobian, inf)


def _at_limits(density: Density, u: Floats) -> Floats:
    """(3, 2, d): the log density at each limit of each axis through `u`, and one and two baselines in."""
    space, inwards = density.space, BASELINE * np.arange(3.0)[:, None, None]
    real = u + SIGNS * space.step_scale(u) * np.exp(25 - inwards)
    places = np.where(density.logs, density.limits - SIGNS * inwards, real)
    points = np.where(np.eye(len(u), dtype=bool), places[..., None], u)[:, :, space.free]
    values = np.full(places.shape, -inf)
    values[..., space.free] = density(points.reshape(-1, len(u))).reshape(3, 2, -1)
    return values


def require_proper(density: Density, mode: Mode) -> None:
    """Refuse a density that does not fall at a limit, or along a ridge."""
    for k, side in np.argwhere(density.decay.T < ZERO_EXPONENT):
        raise density.improper(one_hot(k, len(mode.u)), density.towards(k, side))
    # No line along an axis stays on a ridge. It may show at the mode, or under a flat prior only far out.
    several = mode.active.sum() > 1
    vague = [k for k in indices(density.logs) if -inf < density.axes[k].tail_index < ZERO_EXPONENT]
    sides = {(k, 1) for k in vague if several}
    if mode.inflation > 1.3 or (several and mode.curvature.min() < 0.1):
        sides |= {(mode.flattest(density.space)[0], side) for side in (0, 1)}
    for tail in _follow_tails(density, mode, sorted(sides)):
        if tail.outgrown_by(np.ones((3, 1)))[0]:
            moves = np.abs(tail.u[-1] - tail.u[0]) > density.space.step_scale(tail.u[0])
            raise density.improper(moves, "as they move together")


@dataclass(frozen=True)
class Tail:
    """The three furthest points `u` that were reached along one tail of an axis, at the log distances `t`."""

    axis: int
    side: int
    u: Floats
    t: Floats
    exponents: Floats  # alpha, between the first two points and between the last two
    prior_exponent: float  # which the posterior's reaches in the end
    straight: bool  # whether the other coordinates have stopped moving and spreading

    @property
    def is_power_law(self) -> bool:
        """Whether the exponent has settled. If not, something further out may yet cut the tail off."""
        return bool(np.ptp(self.exponents) < 0.01 and self.exponents[-1] > self.prior_exponent - 0.01)

    @property
    def is_exact(self) -> bool:
        """Whether the power law holds to rounding along the axis, from the first of the points."""
        return bool(self.straight and self.is_power_law and np.ptp(self.exponents) < 1e-6)

    def outgrown_by(self, sizes: Floats) -> Mask:
        """Which of some quantities, of these sizes (3, n) at the points, have no mean."""
        return self.rising(sizes) & self.is_power_law

    def rising(self, sizes: Floats) -> Mask:
        """Which of them grow as fast as the tail falls, as far as it was followed."""
        growth = np.diff(np.log(sizes), axis=0) / np.diff(self.t)[:, None]
        return (growth > self.exponents[:, None] - 10 * ZERO_EXPONENT).all(axis=0) | np.isinf(sizes[-1])


def _follow_tails(density: Density, mode: Mode, sides: Iterable[tuple[int, int]]) -> list[Tail]:
    """The tails on these sides (axis, 0 or 1) that are long enough to measure."""
    searches = (_follow(density, mode, k, side) for k, side in sides)
    return [tail for tail in run(together(searches), density) if tail]


def _follow(density: Density, mode: Mode, k: int, side: int) -> Search[Tail | None]:
    """Continuation: each conditional mode of the other coordinates predicts the next one's start."""
    space, own, sign = density.space, one_hot(k, len(mode.u)), 2 * side - 1
    others = space.free & ~own
    root, sds = mode.capped_root, mode.capped_sds
    if space.logs[k]:
        distances = DISTANCES * abs(density.limits[side, k] - mode.u[k]) / NEAREST_LIMIT
        places, jacobians = mode.u[k] + sign * distances, np.zeros(len(distances))
    else:
        distances = DISTANCES
        places, jacobians = mode.u[k] + sign * sds[k] * np.sinh(distances), np.log(np.cosh(distances))
    u, last_t, unit = mode.u, 0.0, sds
    direction = root @ root[k] / sds[k] ** 2  # the regression of the other coordinates on this one
    reached = []
    for t, place, jacobian in zip(distances, places, jacobians, strict=True):
        linear = np.where(others, u + direction * (place - u[k]), u)
        offset, factor = u - mode.u, t / max(last_t, 1)
        further = np.where(space.logs, factor * offset, sds * np.sinh(factor * np.arcsinh(offset / sds)))
        starts = np.where(own, place, [u, linear, np.where(space.free, mode.u + further, u)])
        start = starts[(yield starts).argmax()]
        across = replace(space, free=others, unit=np.maximum(unit * np.exp(t - last_t), sds))
        found = yield from newton(start, across, 1e-3, iterations=30)
        if not found.log_density > mode.log_density - NEGLIGIBLE or found.lost_in_rounding:
            break
        if found.converged:
            reached.append((t, found.log_density + jacobian, found))
        direction = (found.u - u) / (place - u[k])
        u, last_t, unit = found.u, t, found.capped_sds
    return _measured_tail(density, k, side, reached[-3:], unit) if len(reached) >= 3 else None


def _measured_tail(
    density: Density, k: int, side: int, reached: Sequence[tuple[float, float, Mode]], sds: Floats
) -> Tail:
    """From three conditional modes, each after its t and the log density of t, and the last `sds`."""
    t, values, modes = zip(*reached, strict=True)
    u, others = np.array([mode.u for mode in modes]), modes[-1].active
    # Widths come from finite differences, so their exponent is rounded if it is near a multiple of 1/2.
    widening = np.diff([mode.log_volume for mode in modes]) / np.diff(t)
    rounded = np.round(2 * widening) / 2
    widening = np.where(np.abs(widening - rounded) < 0.02, rounded, widening)
    exponents = -np.diff(values) / np.diff(t) - widening
    # The improper prior of another scalar that grows along the tail adds its own exponent.
    priors = np.array([axis.tail_index for axis in density.axes])
    adding = others & density.logs & (u[-1] > u[0] + 1) & np.isfinite(priors) & (priors < 0)
    prior = -inf if density.closed[side, k] else priors[k] + priors[adding].sum()
    straight = not widening.any() and (np.abs(u[-1] - u[0]) < 0.01 * sds)[others].all()
    return Tail(k, side, u, np.array(t), exponents, prior, bool(straight))
