"""Maximum marginal likelihood: find a mode of the evidence, and replace it until no check finds a better.

When the variances have a common scale, that is profiled out. One coordinate, the reference, is then held,
and the other variances are measured against it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cmp_to_key, partial
from itertools import product
from math import inf

import numpy as np

from gaussdsl.arrays import Floats, Mask
from gaussdsl.errors import NoFeasiblePoint, NotComputable
from gaussdsl.limits import FITTED, require
from gaussdsl.numeric.hyper.fit_surface import RUNAWAY, Condition, EvidenceFunction, FittedParameter, Surface
from gaussdsl.numeric.hyper.objective import INFEASIBLE, support_bound
from gaussdsl.numeric.hyper.optimiser import (
    Mode,
    highest_first,
    indices,
    noise,
    run,
    together,
)
from gaussdsl.numeric.hyper.starts import (
    LineScan,
    MixtureSearch,
    Proposals,
    kronecker,
    locate,
    log_scan,
    multistart,
    starts_from_mode,
)
from gaussdsl.progress import progress

ROUNDING = 1e-28  # a variance this far below the data's own is the square of a rounding error
TIED = 1e-5  # a difference in log evidence within which two maxima are equally high
ROUNDS = 20  # the most times that a mode is replaced
GIVE_RANGE = "give it a range, as in fit {} in 0..10; or in place of the fit, a value or a prior"
NOT_CONVERGED = "the fit of {} did not converge"
UNBOUNDED = "found no maximum of the evidence: it keeps rising as {} nears infinity or an invalid value"
RIDGE = "found no single maximum of the evidence: it stays level, or keeps rising, as {} move together"


@dataclass(frozen=True)
class Maximum:
    """The maximum marginal likelihood estimates, by name."""

    values: dict[str, Floats]
    errors: dict[str, Floats]  # standard errors; NaN on a boundary
    boundary: tuple[str, ...]  # at 0, at the end of a range, or singular
    evaluations: int
    root: dict[str, Floats]  # along a new first axis, the columns of a root of the values' joint covariance
    ties: list[dict[str, Floats]]  # the values at other maxima that are as high


def maximise(
    evidence: EvidenceFunction,
    unknowns: Sequence[FittedParameter],
    cost: float,
    propose: Proposals | None = None,
    mixture: MixtureSearch | None = None,
    is_allowed: Condition = lambda values: True,
) -> Maximum:
    """The values of `unknowns` with the greatest evidence. `cost` is the work of one evaluation.

    Among tied maxima, those that are not allowed are passed over unless all are.
    """
    count = sum(each.side * (each.side + 1) // 2 if each.kind == "covariance" else 1 for each in unknowns)
    require(count, FITTED, "numbers to fit", unknowns[0].span, "give some of them values, or a prior")
    with progress("fitting") as advance, np.errstate(all="ignore"):
        surface = Surface(evidence, unknowns, cost, advance, mixture, is_allowed)
        _locate_start(surface)
        mode = _first_mode(surface)
        if narrower := _cut_to_support(surface, mode):
            return maximise(evidence, narrower, cost, propose, mixture, is_allowed)
        for _ in range(ROUNDS):
            surface.require_spread(mode)
            better = (
                _change_reference(surface, mode)
                or _try_closed_ends(surface, mode)
                or _try_other_basins(surface, mode, propose)
                or _verify_optimum(surface, mode)
                or _tied_modes(surface, mode)[0]
            )
            if better is mode:
                return _estimates(surface, mode)
            mode = better
        raise surface.refuse(NOT_CONVERGED, surface.space.free, GIVE_RANGE)


def _locate_start(surface: Surface) -> None:
    """Choose the reference, and move the start to where every other unknown affects the evidence."""
    space, u = surface.space, surface.start
    which = ~surface.in_matrix | (u != 0)
    if surface(u[None])[0] > -inf and space.expensive:  # a ratio of variances is near enough to 1
        which &= ~space.logs | (surface.powers == 0)
    if surface.powers.any():
        scaled = np.flatnonzero((surface.powers != 0) & (space.logs | (u != 0)))
        space.free[max(scaled, key=lambda k: (space.logs[k], k))] = False
    if surface.mixture and not surface.in_matrix.any():
        u = surface.start = surface.mixture.start(surface, u)
    else:
        u = surface.start = run(locate(u, which & space.free, space), surface)
    for k, unknown in enumerate(surface.unknowns):
        if unknown.kind == "covariance":  # each row of its Cholesky factor has the unit of its diagonal
            own, (rows, columns) = surface.owner == k, np.tril_indices(unknown.side)
            space.unit[own] = np.abs(u[own][rows == columns])[rows]


def _first_mode(surface: Surface) -> Mode:
    """The best of the modes that are reached from the start, and from other basins around it."""
    if surface.powers.all():  # variances alone: one start, with an early look at the choice of reference
        (mode,) = surface.optimise(surface.start, iterations=5)
        if not mode.converged:
            mode = _change_reference(surface, mode, share=0.8) or surface.optimise(mode.u)[0]
        modes = [mode]
    elif surface.mixture:
        modes = surface.mixture.modes(surface, surface.start, surface.climb([surface.start])) or surface.modes
    else:
        modes = surface.optimise(surface.start, *run(multistart(surface.start, surface.space), surface))
    best = max(mode.log_density for mode in modes)
    if best == -inf:
        fix = "give a range that is valid, as in `fit x in 0..10`"
        raise surface.refuse(INFEASIBLE, surface.space.free, fix, NoFeasiblePoint)
    highest = [mode for mode in modes if mode.log_density >= best - 1e3 * noise(best)]
    return _tied_modes(surface, max(highest, key=lambda mode: mode.converged))[0]


def _cut_to_support(surface: Surface, mode: Mode) -> list[FittedParameter] | None:
    """The unknowns, with one given a range if a bound stopped the search, as max(y) does in Uniform(0, m)."""
    if mode.converged or surface.met_nan or surface.powers.any() or surface.in_matrix.any():
        return None
    for k, side in product(indices(mode.active), (-1, 1)):
        if cut := _bounded(surface, mode.u, k, side):
            return [*surface.unknowns[:k], cut, *surface.unknowns[k + 1 :]]
    return None


def _bounded(surface: Surface, u: Floats, k: int, side: int) -> FittedParameter | None:
    """Unknown k, cut at a bound on this side of `u` that is fixed, and at which the evidence is finite."""
    unknown, scale = surface.unknowns[k], surface.space.step_scale(u)

    def log_evidence(x: Floats | float, others: Floats = u[None]) -> Floats:
        return surface.evidence(surface.values(others) | {unknown.name: np.full(len(others), x)}).log

    move = side * scale * surface.axes[k]
    probes = u + np.outer(np.logspace(-12, 0, 13), move)
    beyond = probes[np.isinf(surface(probes))]
    if not len(beyond):
        return None
    here, there, guess = unknown.support.value(np.array([u, beyond[0], u - move / 9])[:, k])
    bound, outside = support_bound(lambda x: log_evidence(x) > -inf, here, there, parts=2)
    shifts = np.kron(np.outer([-1, 1], np.logspace(-12, 40, 105)).reshape(-1, 1), np.diag(scale))
    is_fixed = np.all(log_evidence(outside, u + shifts) == -inf)
    at_bound, inside = log_evidence(bound), log_evidence(bound - side * 1e-9 * abs(bound))
    if not (is_fixed and bound and abs(at_bound - inside) < 1e-6 * (1 + abs(at_bound))):
        return None
    low, high = (unknown.support.low, float(bound)) if side > 0 else (float(bound), unknown.support.high)
    return replace(unknown, kind="range", low=low, high=high, guess=float(guess))


def _change_reference(surface: Surface, mode: Mode, share: float = 0.99) -> Mode | None:
    """Optimise with another reference, if the free coordinates account for this `share` of the squares.

    The reference may then be 0. A coordinate's share is how fast log s falls as it alone is scaled up.
    """
    space, active = surface.space, mode.active
    if space.free.all() or not active.any() or mode.stencil.shape[1] != active.sum():
        return None
    ahead, behind = (np.log(surface.profile(points)[1]) for points in mode.stencil)
    if not np.isfinite(ahead - behind).all():
        return None
    scale = space.step_scale(mode.u)
    growth = surface.powers * np.where(space.logs, 1, mode.u / 2)  # du / d log s
    offsets = (mode.stencil[0] - mode.stencil[1]) / scale
    shares = np.zeros(len(scale))
    shares[active] = np.linalg.lstsq(offsets[:, active], behind - ahead)[0] * (growth / scale)[active]
    if shares.sum() < share:
        return None
    space.free = ~surface.axes[shares.argmax()]
    return surface.optimise(mode.u)[0]


def _try_closed_ends(surface: Surface, mode: Mode) -> Mode | None:
    """Optimise from a closed end of an uncertain coordinate, if that end is as high as the mode."""
    uncertain = np.argwhere(surface.space.closed & (mode.errors > 3)[:, None])
    ends = [np.where(surface.axes[k], inf if upper else -inf, mode.u) for k, upper in uncertain]
    values = surface(np.array(ends))
    if not ends or values.max() < mode.log_density - 10 * noise(mode.log_density):
        return None
    return surface.optimise(ends[values.argmax()])[0]


def _try_other_basins(surface: Surface, mode: Mode, propose: Proposals | None) -> Mode | None:
    """The best mode in another basin, if it is higher."""
    space = surface.space
    if surface.in_matrix.any() or (surface.powers.all() and space.expensive):
        return None
    if surface.powers.all():  # variances have no mirror images or clusters, and have not been scanned yet
        starts = multistart(np.where(np.isinf(mode.u), surface.start, mode.u), space)
    else:
        starts = starts_from_mode(mode, space, [unknown.support for unknown in surface.unknowns], propose)
    found = surface.climb(run(starts, surface))
    tied = mode.log_density + TIED + 1e3 * noise(mode.log_density)
    if not found or found[0].log_density <= tied:
        return None
    return surface.mixture.modes(surface, surface.start, found)[0] if surface.mixture else found[0]


def _verify_optimum(surface: Surface, mode: Mode) -> Mode | None:
    """A higher mode, if there is one along an axis or a ridge. An error if the maximum is not one point."""
    space, u = surface.space, mode.u
    if surface.met_nan and not mode.converged:
        cause = "the evidence for {} cannot be computed where it is highest"
        raise surface.refuse(cause, mode.active, GIVE_RANGE, NotComputable)
    diverged = np.isfinite(u) & space.logs & (np.abs(u) > RUNAWAY)
    if diverged.any() and not mode.converged:
        raise surface.refuse(UNBOUNDED, diverged, GIVE_RANGE)

    uncertain = np.isinf(u) | (mode.errors > 2 * space.step_scale(u))
    which = space.free & ~surface.in_matrix & (uncertain if space.expensive else uncertain | space.logs)
    lines = surface.axes[which]
    searches = (log_scan(np.where(line & np.isinf(u), surface.start, u), line, space) for line in lines)
    scans = dict(zip(indices(which), run(together(searches), surface), strict=True))
    if starts := _higher_points(surface, mode, scans):
        return highest_first(surface.optimise(*starts))[0]

    scans = {k: scan for k, scan in scans.items() if uncertain[k]}
    _require_descent(surface, mode, scans)
    higher = _follow_ridges(surface, mode, scans)
    if not (higher or mode.converged):
        raise surface.refuse(NOT_CONVERGED, mode.active, GIVE_RANGE)
    return higher


def _higher_points(surface: Surface, mode: Mode, scans: dict[int, LineScan]) -> list[Floats]:
    """The highest point of each scan, if it is above the mode."""
    found = []
    for k, scan in scans.items():
        points = scan.points
        if np.isinf(mode.u[k]):  # one may lie between the scan's last point and the closed end
            last = points[0 if mode.u[k] < 0 else -1]
            points = np.vstack([points, last + np.sign(mode.u[k]) * np.outer([2.5, 5, 7.5], surface.axes[k])])
        values = surface(points)
        if values.max() > mode.log_density + 100 * noise(mode.log_density):
            found.append(points[values.argmax()])
    return found


def _require_descent(surface: Surface, mode: Mode, scans: dict[int, LineScan]) -> None:
    """The evidence must fall each way from the mode, unless a closed end comes first."""
    space, floor = surface.space, mode.log_density - 100 * noise(mode.log_density)
    flat, unbounded = np.zeros((2, len(mode.u)), bool)
    for k, scan in scans.items():
        level = scan.values[scan.values > -inf] >= floor
        flat[k] = len(level) > 1 and level.all()
        if space.logs[k]:
            unbounded[k] = np.isfinite(mode.u[k]) and (level[-1] or level[0])
        else:  # a log scan keeps to one side of 0
            steps = np.outer(np.logspace(-1, 12, 14), space.step_scale(mode.u) * surface.axes[k])
            unbounded[k] = level[-1] or any(surface(mode.u + side * steps).min() >= floor for side in (-1, 1))
    if flat.any():
        against_reference = surface.powers[flat].any() and space.free.sum() == 1
        cause = "the data do not determine {}: the evidence stays level wherever it was tried"
        fix = "in place of its fit, give {} a value or a prior"
        raise surface.refuse(cause, flat | against_reference, fix)
    if unbounded.any():
        raise surface.refuse(UNBOUNDED, unbounded, GIVE_RANGE)


def _follow_ridges(surface: Surface, mode: Mode, scans: dict[int, LineScan]) -> Mode | None:
    """Check the profile likelihood with each doubtful coordinate held away from the mode.

    If it is higher there, give that mode. If it is level, the parameters are not identified.
    """
    space, held = surface.space, []
    for k, scan in scans.items():  # hold it where the evidence has dropped by about 1/2
        drops = mode.log_density - scan.values
        lower = np.flatnonzero((drops > 1e-3) & (drops < inf))
        if len(lower):
            held.append((scan.points[lower[np.abs(np.log(drops[lower] / 0.5)).argmin()]], surface.axes[k]))
    well_conditioned = mode.converged and mode.curvature.min(initial=1) > 0.1 and mode.inflation < 10
    if mode.active.any() and not (space.expensive and well_conditioned):
        k, direction = mode.flattest(space)
        held += [(mode.u + side * direction, surface.axes[k]) for side in (-0.5, 0.5)]

    slack = 3e3 * noise(mode.log_density)
    for other in highest_first(surface.optimise_holding(*held)):
        if other.log_density > mode.log_density + slack:
            return surface.optimise(other.u)[0]
        moved = _moved_unknowns(surface, mode, other)
        if other.log_density > mode.log_density - slack and moved.sum() > 1:
            if not _profile_dips(surface, mode, other, 10 * slack):
                fix = "the data cannot tell them apart; give one a value or a prior"
                raise surface.refuse(RIDGE, moved, fix)
            surface.optimise(other.u)  # to be listed as a tie
    return None


def _profile_dips(surface: Surface, mode: Mode, other: Mode, depth: float) -> bool:
    """Whether a valley of this depth parts a mode from another that was found with a coordinate held."""
    if not (mode.converged and np.isfinite(mode.u - other.u).all()):
        return False
    (between,) = surface.optimise_holding((mode.u + 0.38 * (other.u - mode.u), ~other.active))
    return between.converged and between.log_density < mode.log_density - depth


def _moved_unknowns(surface: Surface, mode: Mode, other: Mode) -> Mask:
    """The coordinates of the unknowns whose values differ between two modes."""
    moved = np.zeros(len(mode.u), bool)
    points = np.stack([mode.u, other.u, mode.u + np.maximum(mode.widths, other.widths)])
    values = surface.values(points, surface.profile(points[:2])[1][[0, 1, 0]])
    for k, unknown in enumerate(surface.unknowns):
        ours, theirs, nearby = values[unknown.name]
        unit = np.abs(nearby - ours) + (1e-4 * np.abs(ours) if unknown.power else 0)
        if unknown.kind == "covariance":
            sds = np.sqrt(np.diag(ours + nearby))
            unit = np.outer(sds, sds)
        moved[surface.owner == k] = (np.abs(ours - theirs) > 0.02 * unit).any()
    return moved


# The estimates at the maximum, and its ties


def _estimates(surface: Surface, mode: Mode) -> Maximum:
    """The values at a mode, with standard errors by the delta method on the differences of its stencil.

    A profiled log s is independent of the rest, with the variance 2/dof.
    """
    ties = [surface.best_values(other.u) for other in _tied_modes(surface, mode) if other is not mode]
    u, singular = _lowest_ranks(surface, mode)
    values, dof = surface.best_values(u), surface.profile(u[None])[2, 0]
    if dof <= 0:
        raise surface.refuse("there are too few data to determine {}", surface.powers != 0, GIVE_RANGE)
    vanishing = [
        each.guess and np.max(values[each.name] / each.guess) ** (1 / each.power) < ROUNDING
        for each in surface.unknowns
        if each.power
    ]
    if vanishing and all(vanishing):
        raise surface.perfect_fit()

    ahead, behind = (surface.values(points, surface.profile(points)[1]) for points in mode.stencil)
    offsets = (mode.stencil[0] - mode.stencil[1])[:, mode.active]
    mixing = np.linalg.solve(offsets.T, mode.root[mode.active])
    if singular:  # its Cholesky factor can turn without changing anything
        mixing = mixing[:, mode.curvature > 1e-6]
    root, errors, boundary = {}, {}, []
    for k, unknown in enumerate(surface.unknowns):
        name = unknown.name
        of_scale = np.sqrt(2 / dof) * (unknown.power or 0) * values[name]
        root[name] = np.concatenate([np.tensordot(mixing.T, ahead[name] - behind[name], 1), of_scale[None]])
        errors[name] = np.sqrt((root[name] ** 2).sum(axis=0))
        if name in singular or np.isinf(u[surface.owner == k]).any():
            boundary.append(name)
            errors[name] = errors[name] * np.nan
    return Maximum(values, errors, tuple(boundary), surface.evaluations, root, ties)


def _lowest_ranks(surface: Surface, mode: Mode) -> tuple[Floats, list[str]]:
    """Truncate each covariance's SVD to the lowest rank that loses no evidence, and name those truncated."""
    names: list[str] = []
    u, floor = mode.u, surface(mode.u[None])[0] - 100 * noise(mode.log_density)
    for k, unknown in enumerate(surface.unknowns):
        if unknown.kind != "covariance":
            continue
        own, lower = surface.owner == k, np.tril_indices(unknown.side)
        factor, errors = np.zeros((2, unknown.side, unknown.side))
        factor[lower], errors[lower] = u[own], np.where(surface.space.free, mode.widths, u)[own]
        units = np.abs(errors).max(axis=1, keepdims=True)
        vectors, sizes, _ = np.linalg.svd(factor / units)  # in standard errors
        for rank in range(int((sizes > 0.3).sum()), unknown.side):
            kept, trial = units * vectors * np.where(np.arange(unknown.side) < rank, sizes, 0), u.copy()
            trial[own] = np.linalg.qr(kept.T)[1].T[lower]
            if surface(trial[None])[0] >= floor:
                u, names = trial, [*names, unknown.name]
                break
    return u, names


def _tied_modes(surface: Surface, mode: Mode) -> list[Mode]:
    """The mode and each other that was found as high with a valley between, the one nearest to 0 first."""
    found, floor = [mode], mode.log_density - TIED - 1e3 * noise(mode.log_density)
    for other in surface.modes:
        is_tied = other.converged and other.log_density > floor
        if is_tied and all(_differ(surface, other, each) for each in found):
            nearest = min(found, key=lambda each: np.nansum(np.abs(each.u - other.u)))
            first, last = np.nan_to_num([other.u, nearest.u], neginf=-30, posinf=30)  # at a closed end
            between = first + kronecker(12, 1) * (last - first)  # in step with no period
            if surface(np.where(other.u == nearest.u, other.u, between)).min() < floor:
                found.append(other)
    allowed = [each for each in found if surface.is_allowed(surface.best_values(each.u))]
    return sorted(allowed or found, key=cmp_to_key(partial(_compare_sizes, surface)))


def _differ(surface: Surface, mode: Mode, other: Mode) -> bool:
    """A covariance is left out, since many Cholesky factors give the same one."""
    apart = np.abs(mode.u - other.u) > 0.1 * np.maximum(mode.widths, other.widths)
    return bool((apart & ~surface.in_matrix & (surface.powers == 0)).any())


def _compare_sizes(surface: Surface, mode: Mode, other: Mode) -> int:
    """By the distance from 0 of the values that differ, where positive ones such as variances count last.

    At equal distances, it goes by the first value that is smaller in size, and then the first positive one.
    """
    scalars = [each for each in surface.unknowns if each.kind != "covariance"]
    named = map(surface.best_values, (mode.u, other.u, mode.u + 0.02 * mode.widths))
    values = np.array([[at[each.name] for each in scalars] for at in named])
    ours, theirs, beside = np.where([each.is_period for each in scalars], 1 / values, values)
    slack = np.abs(beside - ours)
    differ, positive = np.abs(ours - theirs) > slack, np.array([each.kind == "positive" for each in scalars])
    for group in (differ & ~positive, differ & positive, *np.diag(differ)):
        gap = np.linalg.norm(ours[group]) - np.linalg.norm(theirs[group])
        if abs(gap) > np.linalg.norm(slack[group]):
            return int(np.sign(gap))
    return int(np.sign(theirs - ours)[differ.argmax()]) if differ.any() else 0
