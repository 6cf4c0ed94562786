"""How fast a posterior's tails fall, which decides whether it is proper and which of its moments exist.

One coordinate is held ever further out, and the others are integrated by Laplace's method. Let t be the log
of its distance. In a tail that follows a power law, the log density of t is a line of slope -alpha, and so is
the log of any quantity that grows as a power. The mean of such a quantity exists if their sum still falls.
"""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from gaussdsl.arrays import Floats, Mask
from gaussdsl.numeric.hyper.axes import BASELINE, Density
from gaussdsl.numeric.hyper.grid import spread
from gaussdsl.numeric.hyper.modes import curved
from gaussdsl.numeric.hyper.newton import Mode, climb
from gaussdsl.numeric.hyper.search import Search, SearchSpace, marked, run, together

NEAREST_LIMIT = 35.0  # on the log scale: how far from the mode the density is computed, at the least
DISTANCES = np.array([2.0, 4, 8, 14, 20, 26, 32])  # the values of t at which a tail is visited
SIGNS = np.array([[-1.0], [1.0]])  # of an axis's two sides
LEVEL = 1e-5  # an exponent below this is not told from 0
FAINT = 1e6  # a drop in the log density after which a tail is not followed


@dataclass(frozen=True)
class Tail:
    """The three furthest points `u` that were reached along one tail of an axis, at the log distances `t`."""

    axis: int
    side: int
    u: Floats
    t: Floats
    exponents: Floats  # alpha, between the first two points and between the last two
    expected: float  # the prior's own alpha, which the posterior's reaches in the end
    straight: bool  # whether the other coordinates have stopped moving and spreading

    @property
    def is_power_law(self) -> bool:
        """Whether the exponent has settled. If not, something further out may yet cut the tail off."""
        return bool(np.ptp(self.exponents) < 0.01 and self.exponents[-1] > self.expected - 0.01)

    @property
    def horizon(self) -> float | None:
        """The coordinate from which the power law holds to rounding along the axis, if it does at all."""
        settled = self.straight and self.is_power_law and np.ptp(self.exponents) < 1e-6
        return float(self.u[0, self.axis]) if settled else None

    def outgrown_by(self, sizes: Floats) -> Mask:
        """Which of some quantities, of these sizes (3, n) at the points, have no mean."""
        growth = np.diff(np.log(sizes), axis=0) / np.diff(self.t)[:, None]
        outgrown = (growth > self.exponents[:, None] - 10 * LEVEL).all(axis=0) | np.isinf(sizes[-1])
        return outgrown & self.is_power_law


def follow_tails(density: Density, peak: Mode, space: SearchSpace) -> list[Tail]:
    """Those tails of the continuous axes that are long enough to measure."""
    searches = (_follow(density, peak, space, k, side) for k, side in product(marked(space.free), (0, 1)))
    return [tail for tail in run(together(searches), density) if tail]


def _follow(density: Density, peak: Mode, space: SearchSpace, k: int, side: int) -> Search[Tail | None]:
    own, sign = np.arange(len(peak.u)) == k, 2 * side - 1
    others = space.free & ~own
    root = spread(peak)
    sds = np.linalg.norm(root, axis=1)
    if space.logs[k]:
        distances = DISTANCES * abs(density.limits[side, k] - peak.u[k]) / NEAREST_LIMIT
        places, log_slopes = peak.u[k] + sign * distances, np.zeros(len(distances))
    else:
        distances = DISTANCES
        places, log_slopes = peak.u[k] + sign * sds[k] * np.sinh(distances), np.log(np.cosh(distances))
    u, before, unit = peak.u, 0.0, sds
    heading = root @ root[k] / sds[k] ** 2  # the regression of the other coordinates on this one
    reached = []
    for t, place, log_slope in zip(distances, places, log_slopes, strict=True):
        along = np.where(others, u + heading * (place - u[k]), u)
        starts = np.where(own, place, [u, along, _carried_on(u, peak.u, sds, t / max(before, 1), space)])
        start = starts[(yield starts).argmax()]
        across = replace(space, free=others, unit=np.maximum(unit * np.exp(t - before), sds))
        crest = yield from climb(start, across, 1e-3, iterations=30)
        if not crest.height > peak.height - FAINT:
            break
        if (crest.widths < 1e-10 * np.abs(crest.u))[crest.active].any():  # rounding hides the ridge's shape
            break
        if crest.converged:
            log_volume = np.linalg.slogdet(spread(crest)[others])[1]
            reached.append((t, crest.height + log_slope, log_volume, crest.u))
        heading = (crest.u - u) / (place - u[k])
        u, before, unit = crest.u, t, np.linalg.norm(spread(crest), axis=1)
    if len(reached) < 3:
        return None
    ts, heights, log_volumes, points = map(np.array, zip(*reached[-3:], strict=True))
    # Widths come from finite differences, so their exponent is rounded if it is near a multiple of 1/2.
    widening = np.diff(log_volumes) / np.diff(ts)
    rounded = np.round(2 * widening) / 2
    widening = np.where(np.abs(widening - rounded) < 0.02, rounded, widening)
    axis = density.axes[k]
    expected = -np.inf if np.isfinite((axis.low, axis.high)[side]) else axis.tail_index
    growing = marked(others & space.logs & (points[-1] > points[0] + 1))  # whose improper priors add to it
    expected += sum(index for j in growing if -np.inf < (index := density.axes[j].tail_index) < 0)
    straight = not widening.any() and (np.abs(points[-1] - points[0]) < 0.01 * unit)[others].all()
    return Tail(k, side, points, ts, -np.diff(heights) / np.diff(ts) - widening, expected, bool(straight))


def _carried_on(u: Floats, mode: Floats, sds: Floats, factor: float, space: SearchSpace) -> Floats:
    """The point whose coordinates' log distances from the mode are `factor` times those of `u`."""
    offset = u - mode
    further = np.where(space.logs, factor * offset, sds * np.sinh(factor * np.arcsinh(offset / sds)))
    return np.where(space.free, mode + further, u)


def set_limits(density: Density, peaks: list[Mode], space: SearchSpace) -> None:
    """Limit the axes to the range past which the density is a power law, and note its exponents there."""
    peak, widest = peaks[0], density.limits
    space.unit = np.maximum(space.unit, peak.widths * ~space.logs)
    far = np.clip(12 * np.linalg.norm(peak.root, axis=1), NEAREST_LIMIT, 80)
    bounded = np.array([all(support.closed) for support in density.supports])
    middle = np.where(bounded, 0, peak.u)  # so that a range is covered to both its ends
    modes = np.array([middle, *(each.u for each in peaks if each is peak or curved(each, space))])
    limits = np.array([modes.min(axis=0) - far, modes.max(axis=0) + far])
    for _ in range(3):
        density.limits = np.where(density.logs, np.clip(limits, *widest), widest)
        outer, inner, innermost = _at_limits(density, peak, space)
        density.carried = outer > peak.height - 20
        bending = density.carried & density.logs & (np.abs(outer - 2 * inner + innermost) > 1e-3)
        if not bending.any():
            break
        limits += bending * SIGNS * NEAREST_LIMIT
    density.decay = np.where(np.abs(outer) < 1e9, (inner - outer) / BASELINE - ~density.logs, np.inf)


def _at_limits(density: Density, peak: Mode, space: SearchSpace) -> Floats:
    """(3, 2, d): the log density at each limit of each axis, and at two steps in from it."""
    u, inwards = peak.u, BASELINE * np.arange(3.0)[:, None, None]
    real = u + SIGNS * space.reach(u) * np.exp(25 - inwards)
    places = np.where(density.logs, density.limits - SIGNS * inwards, real)
    points = np.where(np.eye(len(u), dtype=bool), places[..., None], u)[:, :, space.free]
    heights = np.full(places.shape, -np.inf)
    heights[..., space.free] = density(points.reshape(-1, len(u))).reshape(3, 2, -1)
    return heights


def require_proper(density: Density, peak: Mode, space: SearchSpace) -> None:
    """Refuse a density that does not fall at a limit, or along a ridge."""
    for k, side in np.argwhere(density.decay.T < LEVEL):
        end = (density.axes[k].low, density.axes[k].high)[side]
        raise density.improper(np.arange(len(peak.u)) == k, f"towards {end:g}".replace("inf", "infinity"))
    # No line along an axis stays on a ridge. It may show at the mode, or under a flat prior only far out.
    vague = [k for k in marked(space.logs) if -np.inf < density.axes[k].tail_index < LEVEL]
    sides = {(k, 1) for k in vague if peak.active.sum() > 1}
    if peak.inflation > 1.3 or (peak.active.sum() > 1 and peak.curvature.min() < 0.1):
        sides |= {(peak.longest(space)[0], side) for side in (0, 1)}
    for tail in run(together(_follow(density, peak, space, *each) for each in sorted(sides)), density):
        if tail and tail.outgrown_by(np.ones((3, 1)))[0]:
            moves = np.abs(tail.u[-1] - tail.u[0]) > space.reach(tail.u[0])
            raise density.improper(moves, "as they move together")
