"""Maximum evidence: locate, climb, and climb again for as long as scrutiny finds higher ground."""

from collections.abc import Sequence

import numpy as np

from gaussdsl.errors import NoFeasiblePoint
from gaussdsl.limits import FITTED, require
from gaussdsl.numeric.hyper.maximum import TIED, Maximum, report, tied
from gaussdsl.numeric.hyper.newton import Mode
from gaussdsl.numeric.hyper.rivals import rivals
from gaussdsl.numeric.hyper.scrutiny import challenged, walled
from gaussdsl.numeric.hyper.search import Proposals, locate, no_proposals, noise, run, scatter
from gaussdsl.numeric.hyper.unknowns import FittedParameter, Objective, Surface
from gaussdsl.progress import progress

ROUNDS = 20  # of scrutiny


def maximise(
    objective: Objective, unknowns: Sequence[FittedParameter], cost: float, propose: Proposals = no_proposals
) -> Maximum:
    """The values of `unknowns` with the greatest evidence. `cost` is the work of one evaluation."""
    count = sum(each.side * (each.side + 1) // 2 if each.kind == "covariance" else 1 for each in unknowns)
    require(count, FITTED, "numbers to fit", unknowns[0].span, "give some of them values, or a prior")
    with progress("fitting") as advance, np.errstate(all="ignore"):
        surface = Surface(objective, unknowns, max(cost, 1), advance)
        peak = _first(surface)
        if narrower := walled(surface, peak):
            return maximise(objective, narrower, cost, propose)
        for _ in range(ROUNDS):
            better = _rebased(surface, peak) or _snapped(surface, peak)
            better = better or _outdone(surface, peak, propose) or challenged(surface, peak)
            better = better or tied(surface, peak)[0]
            if better is peak:
                return report(surface, peak)
            peak = better
        raise surface.refuse("the fit of {} did not converge", surface.space.free)


def _first(surface: Surface) -> Mode:
    """The best of the climbs from the point where every unknown matters, and from other basins."""
    space, u = surface.space, surface.home
    which = ~surface.matrix | (u != 0)
    if surface(u[None])[0] > -np.inf and space.frugal:  # a ratio of variances is near enough to 1
        which &= ~space.logs | (surface.powers == 0)
    if surface.powers.any():  # the common scale is known in closed form, so one coordinate can rest
        scaled = np.flatnonzero((surface.powers != 0) & (space.logs | (u != 0)))
        space.free[max(scaled, key=lambda k: (space.logs[k], k))] = False
    u = surface.home = run(locate(u, which & space.free, space), surface)
    for k, unknown in enumerate(surface.unknowns):
        if unknown.kind == "covariance":
            own, (rows, columns) = surface.owner == k, np.tril_indices(unknown.side)
            space.unit[own] = np.abs(u[own][rows == columns])[rows]
    if surface.powers.all():  # variances alone: one climb, with an early look at which should rest
        peak = surface.climb(u, iterations=5)[0]
        peaks = [peak if peak.converged else _rebased(surface, peak, 0.8) or surface.climb(peak.u)[0]]
    else:
        peaks = surface.climb(u, *run(scatter(u, space), surface))
    best = max(peak.height for peak in peaks)
    if best == -np.inf:
        cause = "found no value of {} at which the model is valid and the data are possible"
        raise surface.refuse(
            cause, space.free, "give a range that is valid, as in `fit x in 0..10`", NoFeasiblePoint
        )
    highest = [peak for peak in peaks if peak.height >= best - 1e3 * noise(best)]
    peak = max(highest, key=lambda peak: peak.converged)
    return tied(surface, peak)[0]


def _outdone(surface: Surface, peak: Mode, propose: Proposals) -> Mode | None:
    """The best of the peak's rivals, if it is higher."""
    if surface.matrix.any() or (surface.powers.all() and surface.space.frugal):
        return None
    if surface.powers.all():  # variances have no reflections or clusters, and have not been scanned yet
        starts = scatter(np.where(np.isinf(peak.u), surface.home, peak.u), surface.space)
    else:
        starts = rivals(peak, surface.space, [unknown.support for unknown in surface.unknowns], propose)
    found = surface.climb(*run(starts, surface))
    higher = [rival for rival in found if rival.height > peak.height + TIED + 1e3 * noise(peak.height)]
    return max(higher, key=lambda rival: rival.height, default=None)


def _rebased(surface: Surface, peak: Mode, most: float = 0.99) -> Mode | None:
    """Climb again with another coordinate at rest, if the moving ones account for `most` of the squares.

    A coordinate's share is how fast the best scale s falls as that coordinate alone is scaled up.
    """
    space, active = surface.space, peak.active
    if space.free.all() or not active.any() or peak.stencil.shape[1] != active.sum():
        return None
    ahead, behind = (np.log(surface.profile(points)[1]) for points in peak.stencil)
    if not np.isfinite(ahead - behind).all():
        return None
    reach = space.reach(peak.u)
    growth = surface.powers * np.where(space.logs, 1, peak.u / 2)  # du / d log s
    offsets = (peak.stencil[0] - peak.stencil[1]) / reach
    shares = np.zeros(len(reach))
    shares[active] = np.linalg.lstsq(offsets[:, active], behind - ahead)[0] * (growth / reach)[active]
    if shares.sum() < most:
        return None
    space.free = ~surface.each[shares.argmax()]
    return surface.climb(peak.u)[0]


def _snapped(surface: Surface, peak: Mode) -> Mode | None:
    """Climb again from a closed end that is as high as the peak."""
    loose = surface.space.closed & (peak.errors > 3)[:, None]
    ends = [np.where(surface.each[k], np.inf if end else -np.inf, peak.u) for k, end in np.argwhere(loose)]
    heights = surface(np.array(ends))
    if not ends or heights.max() < peak.height - 10 * noise(peak.height):
        return None
    return surface.climb(ends[heights.argmax()])[0]
