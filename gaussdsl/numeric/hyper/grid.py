"""Where a lattice's points lie: close at each mode, ever wider apart in the tails, sheared along a ridge."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gaussdsl.arrays import Array, Floats, Mask
from gaussdsl.numeric.hyper.newton import Mode, conditional_sds
from gaussdsl.numeric.hyper.search import marked


@dataclass(frozen=True)
class Warp:
    """z = sum of (w/s) asinh((x - m)/w) over the modes m: a unit of z is s wide, out to about w from m.

    Where x is not already a logarithm, a second asinh (at `knee`) crosses a power-law tail in few steps.
    """

    centres: Floats
    scales: Floats
    widths: Floats
    knee: float

    def z(self, x: Floats) -> Floats:
        t = np.arcsinh((x[:, None] - self.centres) / self.widths)
        return self.knee * np.arcsinh(t / self.knee) @ (self.widths / self.scales)

    def slope(self, x: Floats) -> Floats:
        """dz/dx."""
        y = (x[:, None] - self.centres) / self.widths
        return (1 / np.hypot(1, y) / np.hypot(1, np.arcsinh(y) / self.knee)) @ (1 / self.scales)

    def x(self, z: Floats) -> Floats:
        if len(self.centres) == 1:
            t = self.knee * np.sinh(z * self.scales / self.widths / self.knee)
            return self.centres + self.widths * np.sinh(np.clip(t, -60, 60))
        knots, x, slope = self._table  # by Hermite's cubic through the two knots beside each z
        k = np.clip(np.searchsorted(knots, z) - 1, 0, len(knots) - 2)
        width, rise = knots[k + 1] - knots[k], x[k + 1] - x[k]
        t = np.clip((z - knots[k]) / width, 0, 1)
        bend = (1 - t) * (width / slope[k] - rise) - t * (width / slope[k + 1] - rise)
        return x[k] + t * (rise + (1 - t) * bend)

    @cached_property
    def _table(self) -> tuple[Floats, Floats, Floats]:
        t = np.linspace(-1, 1, 401 + 4000 // len(self.centres)) ** 3 * 60
        x = (self.centres + self.widths * np.sinh(t)[:, None]).ravel()
        knots, first = np.unique(self.z(x), return_index=True)
        return knots, x[first], self.slope(x[first])

    def covering(self, centre: float, scale: float, width: float) -> "Warp":
        """This warp, with another mode if it is too coarse there."""
        if self.slope(np.array([centre]))[0] * scale > 0.6:
            return self
        centres, scales = np.append(self.centres, centre), np.append(self.scales, scale)
        return Warp(centres, scales, np.append(self.widths, width), self.knee)


@dataclass(frozen=True)
class LatticeGeometry:
    """Index i stands for u = shear @ x, where warp(x) = step * i. A discrete axis is its own index."""

    warps: dict[int, Warp]
    shear: Floats
    step: Floats

    @property
    def modes(self) -> int:
        return sum(len(warp.centres) for warp in self.warps.values())

    def refined(self, shrink: Floats, widened: Mask) -> "LatticeGeometry":
        """With shorter steps, which along the `widened` axes also stay short further from the modes."""
        warps = {
            k: replace(w, widths=np.maximum(w.widths, np.minimum(2 * w.widths, 3 * widened[k])))
            for k, w in self.warps.items()
        }
        return LatticeGeometry(
            warps, self.shear, np.where(np.isin(range(len(shrink)), list(warps)), self.step * shrink, 1)
        )

    def x(self, index: Array) -> Floats:
        x = index.astype(float)
        for k, warp in self.warps.items():
            x[:, k] = warp.x(x[:, k] * self.step[k])
        return x

    def u(self, index: Array) -> Floats:
        return self.x(index) @ self.shear.T

    def index(self, u: Floats) -> Floats:
        x = np.linalg.solve(self.shear, u.T).T
        for k, warp in self.warps.items():
            x[:, k] = warp.z(x[:, k]) / self.step[k]
        return x

    def log_volume(self, x: Floats) -> Floats:
        return sum(
            (np.log(self.step[k] / warp.slope(x[:, k])) for k, warp in self.warps.items()), np.zeros(len(x))
        )

    def remote(self, x: Floats) -> Mask:
        """(P, d): whether a point is as far out along an axis as any lattice goes."""
        remote = np.zeros(x.shape, bool)
        for k, warp in self.warps.items():
            remote[:, k] = (np.abs(x[:, k, None] - warp.centres) > 1e14 * warp.widths).all(axis=1)
        return remote


def spread(peak: Mode) -> Floats:
    """A root of the covariance that a peak's curvature suggests, within a few times each reach."""
    return peak.basis / np.sqrt(np.maximum(peak.curvature, 0.02))


def grid_for(
    peaks: list[Mode], free: Mask, logs: Mask, step: float, neck: Mode | None = None
) -> LatticeGeometry:
    """A grid that resolves every peak.

    If that saves points, it is sheared by the correlations in a funnel's `neck`, or else at the first peak.
    """
    shear, block = np.eye(len(free)), np.ix_(free, free)
    if free.sum() > 1:
        root = spread(neck or peaks[0])[free]
        factor = np.linalg.qr(root.T)[1].T
        if np.prod(np.linalg.norm(root, axis=1) / np.abs(np.diag(factor))) > 1.6:
            shear[block] = factor / np.diag(factor)
    longest = 1 / np.abs(shear * logs[:, None]).max(axis=0)  # no step moves a log scale by more than 1
    warps: dict[int, Warp] = {}
    for peak in peaks:
        centre, root = np.linalg.solve(shear, peak.u), np.linalg.solve(shear, spread(peak))[free]
        marginal, conditional = np.linalg.norm(root, axis=1), conditional_sds(root)
        for k, sd, given in zip(marked(free), marginal, conditional, strict=True):
            scale = min(given, longest[k])
            width = 3 * scale * max(1, sd / given)
            first = Warp(centre[k : k + 1], np.array([scale]), np.array([width]), 1e9 if logs[k] else 4.0)
            warps[k] = warps[k].covering(centre[k], scale, width) if k in warps else first
    return LatticeGeometry(warps, shear, np.where(free, step, 1.0))
