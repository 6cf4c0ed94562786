"""A summit of the evidence as the unknowns' values and standard errors."""

from dataclasses import dataclass

import numpy as np

from gaussdsl.arrays import Floats
from gaussdsl.numeric.hyper.newton import Peak
from gaussdsl.numeric.hyper.search import noise
from gaussdsl.numeric.hyper.unknowns import Surface

ROUNDING = 1e-28  # a variance this far below the data's own is the square of a rounding error


@dataclass(frozen=True)
class Maximum:
    values: dict[str, Floats]
    errors: dict[str, Floats]  # standard errors; NaN on a boundary
    boundary: tuple[str, ...]  # at 0, at the end of a range, or singular
    log_evidence: float
    evaluations: int


def report(surface: Surface, peak: Peak) -> Maximum:
    """Errors are by the delta method. A profiled log s is independent of the rest, with variance 2/dof."""
    u, singular = _lowest_ranks(surface, peak)
    (height,), scale, (dof,) = surface.profile(u[None])
    values = {name: value[0] for name, value in surface.values(u[None], scale).items()}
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
    errors, boundary = {}, []
    for k, unknown in enumerate(surface.unknowns):
        name = unknown.name
        var = (np.tensordot(mixing.T, ahead[name] - behind[name], 1) ** 2).sum(axis=0)
        errors[name] = np.sqrt(var + 2 / dof * ((unknown.power or 0) * values[name]) ** 2)
        if name in singular or np.isinf(u[surface.owner == k]).any():
            boundary.append(name)
            errors[name] = errors[name] * np.nan
    return Maximum(values, errors, tuple(boundary), float(height), surface.evaluations)


def _lowest_ranks(surface: Surface, peak: Peak) -> tuple[Floats, list[str]]:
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
