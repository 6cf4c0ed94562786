"""Maximum evidence: locate, climb, and then try to prove the summit wrong."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gaussdsl.arrays import Floats, Mask
from gaussdsl.limits import require
from gaussdsl.numeric.hyper.newton import Peak, climb
from gaussdsl.numeric.hyper.search import Section, Space, ladder, locate, noise, run, scatter, together
from gaussdsl.numeric.hyper.unknowns import Objective, Surface, Unknown
from gaussdsl.numeric.progress import progress

FITTED = 60  # numbers fitted together
ROUNDS = 12
PIN = "give it a value, a range (`fit x in 0..10`) or a prior"


@dataclass(frozen=True)
class Maximum:
    values: dict[str, Floats]
    errors: dict[str, Floats]  # standard errors; NaN on a boundary
    boundary: tuple[str, ...]  # at 0, at the end of a range, or singular
    log_evidence: float
    evaluations: int


def maximise(objective: Objective, unknowns: Sequence[Unknown], cost: float) -> Maximum:
    """The values of `unknowns` with the greatest evidence. `cost` is the work of one evaluation."""
    count = sum(u.side * (u.side + 1) // 2 if u.kind == "covariance" else 1 for u in unknowns)
    require(count, FITTED, "numbers to fit", unknowns[0].span, "give them a prior, or fit fewer")
    with progress("fitting") as advance, np.errstate(all="ignore"):
        fit = _Fit(Surface(objective, unknowns, advance), max(cost, 1))
        peak = fit.first()
        for _ in range(ROUNDS):
            better = fit.rebased(peak) or fit.snapped(peak) or fit.challenged(peak)
            if better is None:
                return fit.report(peak)
            peak = better
        raise fit.surface.refuse("the fit of {} did not converge", fit.space.free, PIN)


class _Fit:
    def __init__(self, surface: Surface, cost: float) -> None:
        self.surface = surface
        self.home = np.concatenate([unknown.start for unknown in surface.unknowns])
        self.each = np.eye(len(self.home), dtype=bool)
        owners = [surface.unknowns[k] for k in surface.owner]
        self.matrix = np.array([unknown.kind == "covariance" for unknown in owners])
        closed = np.array([unknown.support.closed for unknown in owners])
        self.space = Space(closed.any(axis=1), np.ones(len(owners)), np.ones(len(owners), bool), closed, cost)

    def climb(self, *starts: Floats, iterations: int = 200) -> list[Peak]:
        searches = (climb(start, self.space, iterations=iterations) for start in starts)
        return run(together(searches), self.surface)

    def first(self) -> Peak:
        """The best of the climbs from the point where every unknown matters, and from other basins."""
        surface, space, u = self.surface, self.space, self.home
        valid = surface(u[None])[0] > -np.inf
        which = ~self.matrix | (u != 0)
        if space.frugal and valid:
            which &= ~space.logs | (surface.powers == 0)
        if surface.powers.any():  # the common scale is known in closed form, so one coordinate can rest
            scaled = np.flatnonzero((surface.powers != 0) & (space.logs | (u != 0)))
            space.free[max(scaled, key=lambda k: (space.logs[k], k))] = False
        u = self.home = run(locate(u, which & space.free, space), surface)
        for k, unknown in enumerate(surface.unknowns):
            if unknown.kind == "covariance":
                rows, columns = np.tril_indices(unknown.side)
                space.unit[surface.owner == k] = np.abs(u[surface.owner == k][rows == columns])[rows]
        if (
            space.frugal and surface.powers.all()
        ):  # variances alone: one climb, with an early look at which should rest
            peak = self.climb(u, iterations=5)[0]
            peaks = [peak if peak.converged else self.rebased(peak, 0.8) or self.climb(peak.u)[0]]
        else:
            peaks = self.climb(u, *run(scatter(u, space), surface))
        best = max(peak.height for peak in peaks)
        if best == -np.inf:
            cause = "found no value of {} at which the model is valid and the data are possible"
            raise surface.refuse(cause, space.free, "give a range that is valid, as in `fit x in 0..10`")
        return max(
            (peak for peak in peaks if peak.height >= best - 1e3 * noise(best)), key=lambda p: p.converged
        )

    def rebased(self, peak: Peak, most: float = 0.99) -> Peak | None:
        """Climb again with another coordinate at rest, if the resting one accounts for none of the squares."""
        space, active = self.space, peak.basis.any(axis=1)
        if space.free.all() or not active.any() or peak.stencil.shape[1] != active.sum():
            return None
        ahead, behind = (np.log(self.surface.profile(points)[1]) for points in peak.stencil)
        growth = np.where(space.logs, self.surface.powers, self.surface.powers * peak.u / 2)  # du / d log s
        offsets = (peak.stencil[0] - peak.stencil[1])[:, active] / space.reach(peak.u)[active]
        if not np.isfinite(ahead - behind).all():
            return None
        shares = np.zeros(len(active))
        shares[active] = np.linalg.lstsq(offsets, behind - ahead)[0] * (growth / space.reach(peak.u))[active]
        if shares.sum() < most:
            return None
        space.free = ~self.each[shares.argmax()]
        return self.climb(peak.u)[0]

    def snapped(self, peak: Peak) -> Peak | None:
        """Climb again from a closed end that is as high as the peak."""
        loose = self.space.closed & (np.linalg.norm(peak.root, axis=1) > 3)[:, None]
        ends = [np.where(self.each[k], np.inf if end else -np.inf, peak.u) for k, end in np.argwhere(loose)]
        heights = self.surface(np.array(ends))
        if not ends or heights.max() < peak.height - 10 * noise(peak.height):
            return None
        return self.climb(ends[heights.argmax()])[0]

    def challenged(self, peak: Peak) -> Peak | None:
        """A higher peak, along an axis or from a start nearby; an error if the top is not one point."""
        space, surface, u = self.space, self.surface, peak.u
        slack = 100 * noise(peak.height)
        loose = np.isinf(u) | (np.linalg.norm(peak.root, axis=1) > 2 * space.reach(u))
        which = np.flatnonzero(space.free & ~self.matrix & (loose | (space.logs & (not space.frugal))))
        centres = [np.where(self.each[k] & np.isinf(u), self.home, u) for k in which]
        ladders = (ladder(centre, self.each[k], space) for k, centre in zip(which, centres, strict=True))
        sections = dict(zip(which, run(together(ladders), surface), strict=True))
        if not peak.converged and (np.abs(u[np.isfinite(u) & space.logs]) > 200).any():
            raise self.runaway(np.isfinite(u) & space.logs & (np.abs(u) > 100))
        higher = [
            s.points[s.heights.argmax()] for s in sections.values() if s.heights.max() > peak.height + slack
        ]
        for k in which[np.isinf(u[which])]:  # a maximum may hide between the last rung and the end
            last = sections[k].points[0 if u[k] < 0 else -1]
            closer = last + np.sign(u[k]) * np.outer([2.5, 5, 7.5], self.each[k])
            higher += list(closer[surface(closer) > peak.height + slack][:1])
        if higher:
            return max(self.climb(*higher), key=lambda rival: rival.height)
        self.require_descent(peak, {k: section for k, section in sections.items() if loose[k]})
        for rival in sorted(self.profiles(peak, sections, loose), key=lambda rival: -rival.height):
            if rival.height > peak.height + 30 * slack:
                return self.climb(rival.u)[0]
            moved = self.apart(peak, rival)
            if (
                rival.height > peak.height - 30 * slack
                and len(set(surface.owner[moved])) + self.matrix[moved].any() > 1
            ):
                cause = (
                    "the evidence has no single maximum: it stays level, or keeps rising, as {} move together"
                )
                raise surface.refuse(
                    cause, moved, "the data cannot tell them apart; give one a value or a prior"
                )
        if not peak.converged:
            raise surface.refuse("the fit of {} did not converge", space.free & np.isfinite(u), PIN)
        return None

    def profiles(self, peak: Peak, sections: dict[int, Section], loose: Mask) -> list[Peak]:
        """The best that the other coordinates can do when a doubtful one is held away from the peak."""
        space, u = self.space, peak.u
        held = []
        for k, section in sections.items():
            drops = peak.height - section.heights
            if loose[k] and (felt := np.flatnonzero((drops > 1e-3) & (drops < np.inf))).size:
                held.append((k, section.points[felt[np.abs(np.log(drops[felt] / 0.5)).argmin()]]))
        if peak.basis.size and (not space.frugal or _doubtful(peak)):
            weakest = peak.basis[:, peak.curvature.argmin()]
            k = int(np.abs(weakest / space.reach(u)).argmax())
            held += [(k, u + side * weakest * space.reach(u)[k] / weakest[k]) for side in (-0.5, 0.5)]
        searches = (
            climb(start, replace(space, free=space.free & ~self.each[k]), 5e-4, 25) for k, start in held
        )
        return run(together(searches), self.surface)

    def require_descent(self, peak: Peak, sections: dict[int, Section]) -> None:
        """The evidence must fall each way from the peak, unless a closed end comes first."""
        floor = peak.height - 100 * noise(peak.height)
        flat, endless = np.zeros((2, len(peak.u)), bool)
        for k, section in sections.items():
            valid = section.heights > -np.inf
            level = section.heights[valid] >= floor
            flat[k] = valid.sum() > 1 and level.all()
            endless[k] = np.isfinite(peak.u[k]) and level[[0, -1] if self.space.logs[k] else [-1]].any()
        if flat.any():
            tied = flat | (~self.space.free if self.surface.powers[flat].any() else False)
            raise self.surface.refuse("the data do not determine {}: the evidence stays level", tied, PIN)
        if endless.any():
            raise self.runaway(endless)

    def runaway(self, which: Mask) -> Exception:
        cause = "the evidence has no maximum: it keeps rising as {} runs to infinity or to the edge of what is valid"
        return self.surface.refuse(cause, which, PIN)

    def apart(self, peak: Peak, rival: Peak) -> Mask:
        """The coordinates of the unknowns whose values differ between two peaks."""
        surface, moved = self.surface, np.zeros(len(peak.u), bool)
        points = np.stack([peak.u, rival.u, peak.u + np.maximum(peak.widths, rival.widths)])
        scales = surface.profile(points[:2])[1]
        values = surface.values(points, scales[[0, 1, 0]])
        for k, unknown in enumerate(surface.unknowns):
            ours, theirs, nearby = values[unknown.name]
            unit = np.abs(nearby - ours) + 1e-4 * np.abs(ours) * bool(unknown.power)
            if unknown.kind == "covariance":
                unit = np.sqrt(np.outer(*2 * [np.diag(ours + nearby)]))
            moved[surface.owner == k] = (np.abs(ours - theirs) > 0.02 * unit).any()
        return moved

    def singular(self, peak: Peak) -> tuple[Peak, list[str]]:
        """Give each covariance the lowest rank that loses no evidence, and name those that lost rank."""
        names = []
        for k, unknown in enumerate(self.surface.unknowns):
            own, lower = self.surface.owner == k, np.tril_indices(unknown.side)
            if unknown.kind != "covariance":
                continue
            factor, errors = np.zeros((2, unknown.side, unknown.side))
            factor[lower], errors[lower] = peak.u[own], np.where(self.space.free, peak.widths, peak.u)[own]
            units = np.abs(errors).max(axis=1, keepdims=True)
            vectors, sizes, _ = np.linalg.svd(factor / units)
            floor = self.surface(peak.u[None])[0] - 100 * noise(peak.height)
            for rank in range(int((sizes > 0.3).sum()), unknown.side):
                u = peak.u.copy()
                kept = units * vectors * np.where(np.arange(unknown.side) < rank, sizes, 0)
                u[own] = np.linalg.qr(kept.T, mode="r").T[lower]
                if self.surface(u[None])[0] >= floor:
                    peak = replace(peak, u=u)
                    names.append(unknown.name)
                    break
        return peak, names

    def report(self, peak: Peak) -> Maximum:
        """The values, with standard errors by the delta method: log s is independent, of variance 2/dof."""
        surface, active = self.surface, peak.basis.any(axis=1)
        peak, singular = self.singular(peak)
        (height,), scale, (dof,) = surface.profile(peak.u[None])
        if dof <= 0:
            raise surface.refuse("there are too few data to determine {}", surface.powers != 0, PIN)
        values = {name: value[0] for name, value in surface.values(peak.u[None], scale).items()}
        ahead, behind = (surface.values(points, surface.profile(points)[1]) for points in peak.stencil)
        offsets = (peak.stencil[0] - peak.stencil[1])[:, active]
        mixing = np.linalg.solve(offsets.T, peak.root[active])
        mixing[:, peak.curvature < 1e-6 * bool(singular)] = 0
        errors, boundary = {}, []
        for k, unknown in enumerate(surface.unknowns):
            name = unknown.name
            spread = np.tensordot(mixing.T, ahead[name] - behind[name], 1)
            errors[name] = np.sqrt(
                (spread**2).sum(axis=0) + 2 / dof * ((unknown.power or 0) * values[name]) ** 2
            )
            if name in singular or np.isinf(peak.u[surface.owner == k]).any():
                boundary.append(name)
                errors[name] = errors[name] * np.nan
        return Maximum(values, errors, tuple(boundary), float(height), surface.evaluations)


def _doubtful(peak: Peak) -> bool:
    """Whether the peak might be a ridge: it is nearly flat, or its coordinates are nearly collinear."""
    inflation = np.linalg.norm(peak.basis, axis=1) / peak.widths
    return bool(not peak.converged or peak.curvature.min() < 0.1 or np.nanmax(inflation) > 10)
