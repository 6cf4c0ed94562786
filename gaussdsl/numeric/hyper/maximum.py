"""A summit of the evidence as the unknowns' values and standard errors."""

from dataclasses import dataclass
from functools import cmp_to_key, partial

import numpy as np

from gaussdsl.arrays import Floats
from gaussdsl.numeric.hyper.newton import Mode
from gaussdsl.numeric.hyper.search import kronecker, noise
from gaussdsl.numeric.hyper.unknowns import Surface

ROUNDING = 1e-28  # a variance this far below the data's own is the square of a rounding error
TIED = 1e-5  # a difference in log evidence within which two summits are equally high


@dataclass(frozen=True)
class Maximum:
    values: dict[str, Floats]
    errors: dict[str, Floats]  # standard errors; NaN on a boundary
    boundary: tuple[str, ...]  # at 0, at the end of a range, or singular
    log_evidence: float
    evaluations: int
    root: dict[str, Floats]  # along a new first axis, the columns of a root of the values' joint covariance
    ties: list[dict[str, Floats]]  # the values at other summits that are as high

    @property
    def rank(self) -> int:
        return len(next(iter(self.root.values())))


def report(surface: Surface, peak: Mode) -> Maximum:
    """Errors are by the delta method. A profiled log s is independent of the rest, with variance 2/dof."""
    others = [other for other in tied(surface, peak) if other is not peak]
    u, singular = _lowest_ranks(surface, peak)
    (height,), _, (dof,) = surface.profile(u[None])
    values = _values(surface, u)
    if dof <= 0:
        raise surface.refuse("there are too few data to determine {}", surface.powers != 0)
    scaled = [(each.name, each.guess, each.power) for each in surface.unknowns if each.power]
    if scaled and all(
        guess and np.max(values[name] / guess) ** (1 / p) < ROUNDING for name, guess, p in scaled
    ):
        raise surface.exact()
    ahead, behind = (surface.values(points, surface.profile(points)[1]) for points in peak.stencil)
    offsets = (peak.stencil[0] - peak.stencil[1])[:, peak.active]
    mixing = np.linalg.solve(offsets.T, peak.root[peak.active])
    if singular:  # its Cholesky factor can turn without changing anything
        mixing = mixing[:, peak.curvature > 1e-6]
    root, errors, boundary = {}, {}, []
    for k, unknown in enumerate(surface.unknowns):
        name = unknown.name
        of_scale = np.sqrt(2 / dof) * (unknown.power or 0) * values[name]
        root[name] = np.concatenate([np.tensordot(mixing.T, ahead[name] - behind[name], 1), of_scale[None]])
        errors[name] = np.sqrt((root[name] ** 2).sum(axis=0))
        if name in singular or np.isinf(u[surface.owner == k]).any():
            boundary.append(name)
            errors[name] = errors[name] * np.nan
    ties = [_values(surface, other.u) for other in others]
    return Maximum(values, errors, tuple(boundary), float(height), surface.evaluations, root, ties)


def tied(surface: Surface, peak: Mode) -> list[Mode]:
    """The peak and each other that was found as high with a valley between, the one nearest to 0 first."""
    found, floor = [peak], peak.height - TIED - 1e3 * noise(peak.height)
    for rival in surface.peaks:
        if rival.converged and rival.height > floor and all(_differ(surface, rival, each) for each in found):
            nearest = min(found, key=lambda each: np.nansum(np.abs(each.u - rival.u)))
            if surface(_between(rival, nearest)).min() < floor:
                found.append(rival)
    return sorted(found, key=cmp_to_key(partial(_compare_sizes, surface)))


def _compare_sizes(surface: Surface, peak: Mode, rival: Mode) -> int:
    """By the distance from 0 of the values that differ, where positive ones such as variances count last.

    At equal distances, it goes by the first value that is smaller in size, and then the first positive one.
    """
    scalars = [each for each in surface.unknowns if each.kind != "covariance"]
    points = (peak.u, rival.u, peak.u + 0.02 * peak.widths)
    values = np.array([[_values(surface, u)[each.name] for each in scalars] for u in points])
    ours, theirs, beside = np.where([each.is_period for each in scalars], 1 / values, values)
    slack = np.abs(beside - ours)
    differ, positive = np.abs(ours - theirs) > slack, np.array([each.kind == "positive" for each in scalars])
    for group in (differ & ~positive, differ & positive, *np.diag(differ)):
        gap = np.linalg.norm(ours[group]) - np.linalg.norm(theirs[group])
        if abs(gap) > np.linalg.norm(slack[group]):
            return int(np.sign(gap))
    return int(np.sign(theirs - ours)[differ][:1].sum())


def _differ(surface: Surface, peak: Mode, rival: Mode) -> bool:
    """A covariance is left out, since many Cholesky factors give the same one."""
    apart = np.abs(peak.u - rival.u) > 0.1 * np.maximum(peak.widths, rival.widths)
    return bool((apart & ~surface.matrix & (surface.powers == 0)).any())


def _values(surface: Surface, u: Floats) -> dict[str, Floats]:
    return {name: value[0] for name, value in surface.values(u[None], surface.profile(u[None])[1]).items()}


def _between(peak: Mode, rival: Mode) -> Floats:
    """Points on the way, in step with no period. A closed end counts as 30 on its log scale."""
    first, last = np.nan_to_num([peak.u, rival.u], neginf=-30, posinf=30)
    return np.where(peak.u == rival.u, peak.u, first + kronecker(12, 1) * (last - first))


def _lowest_ranks(surface: Surface, peak: Mode) -> tuple[Floats, list[str]]:
    """Give each covariance the lowest rank that loses no evidence, and name those that lost rank."""
    names: list[str] = []
    u, floor = peak.u, surface(peak.u[None])[0] - 100 * noise(peak.height)
    for k, unknown in enumerate(surface.unknowns):
        if unknown.kind != "covariance":
            continue
        own, lower = surface.owner == k, np.tril_indices(unknown.side)
        factor, errors = np.zeros((2, unknown.side, unknown.side))
        factor[lower], errors[lower] = u[own], np.where(surface.space.free, peak.widths, u)[own]
        units = np.abs(errors).max(axis=1, keepdims=True)
        vectors, sizes, _ = np.linalg.svd(factor / units)
        for rank in range(int((sizes > 0.3).sum()), unknown.side):
            kept, trial = units * vectors * np.where(np.arange(unknown.side) < rank, sizes, 0), u.copy()
            trial[own] = np.linalg.qr(kept.T)[1].T[lower]
            if surface(trial[None])[0] >= floor:
                u, names = trial, [*names, unknown.name]
                break
    return u, names
