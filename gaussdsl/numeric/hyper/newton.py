"""Newton's method on finite differences, along the axes of the last curvature so that units drop out."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gaussdsl.arrays import Floats, Mask
from gaussdsl.numeric.hyper.search import Search, SearchSpace, noise

ENDLESS = 250.0  # on the log scale: a coordinate that gets here is running away
LENGTHS = np.array([1, 0.5, 0.2, 0.05, 1e-2, 1e-3, 1e-4, 2, 4])  # of a step, in the order they are tried


@dataclass(frozen=True)
class Mode:
    """Where a climb ended. Along column j of `basis`, the second derivative is -curvature[j].

    A curvature is near 1 where the column is one standard error long, and near 0 where the function is so
    flat that the column was cut to the coordinates' reach.
    """

    u: Floats
    height: float
    basis: Floats  # (d, m), for the m coordinates that are free and not at an end
    curvature: Floats
    stencil: Floats  # (2, m, d): the last points ahead and behind
    converged: bool

    @property
    def root(self) -> Floats:
        """R such that R R' is the inverse of the negative Hessian."""
        return self.basis / np.sqrt(np.maximum(self.curvature, 1e-10))

    @property
    def active(self) -> Mask:
        return np.count_nonzero(self.basis, axis=1) > 0

    @property
    def errors(self) -> Floats:
        return np.linalg.norm(self.root, axis=1)

    @cached_property
    def widths(self) -> Floats:
        """Each coordinate's standard error given the others, or its reach if that is less."""
        widths = np.zeros(len(self.u))
        if self.active.any():
            widths[self.active] = conditional_sds(self.basis[self.active])
        return widths

    @property
    def inflation(self) -> float:
        """The most by which correlation with the others widens any coordinate."""
        return float((np.linalg.norm(self.basis, axis=1) / self.widths)[self.active].max(initial=1))

    def longest(self, space: SearchSpace) -> tuple[int, Floats]:
        """The coordinate that moves most along the flattest direction, and the move that is its reach."""
        direction = self.basis[:, self.curvature.argmin()]
        relative = np.abs(direction / space.reach(self.u))
        return int(relative.argmax()), direction / relative.max()


def conditional_sds(root: Floats) -> Floats:
    """Of each variable given the others, when their covariance is root @ root.T."""
    sds = np.linalg.norm(root, axis=1)
    return sds / np.linalg.norm(np.linalg.pinv(root / sds[:, None]), axis=0)


def climb(u: Floats, space: SearchSpace, tolerance: float = 1e-4, iterations: int = 100) -> Search[Mode]:
    """Go up until a step is within `tolerance` standard errors. Coordinates may reach a closed end."""
    height = float((yield u[None])[0]) if space.frugal else -np.inf
    active = space.free & np.isfinite(u)
    basis: Floats = np.diag(space.reach(u))[:, active]
    curvature: Floats = np.zeros(active.sum())
    move: Floats = np.zeros(len(u))
    converged, stalls = False, 0
    for _ in range(iterations):
        height, slope, hessian, stencil = yield from _differences(u, height, basis, space.frugal)
        if not active.any() or height == -np.inf:
            converged = height > -np.inf
            break
        if not np.isfinite(hessian).all():  # the stencil left the region where the model is valid
            bad = ~np.isfinite(np.diag(hessian))
            basis = basis * (np.where(bad, 0.03, 1) if bad.any() else 0.3)
            continue
        reach = space.reach(u)
        turn, curvature, settled = _whiten(hessian, basis[active] / reach[active, None], stalls > 3)
        basis, slope = basis @ turn, slope @ turn
        step = slope / np.maximum(np.abs(curvature), 1e-10)
        step = np.where(curvature < -1e-3, np.copysign(np.maximum(np.abs(step), 0.5), slope), step)
        gain = float(np.abs(curvature) @ step**2)
        newton = basis @ _shorten(step, np.abs(basis / reach[:, None]).max(axis=0))
        stride = np.abs(newton / reach).max()
        if space.frugal and tolerance < 0.01:  # the error left after a step goes as the square of that step
            close = stride < 0.005 and gain < (0.1 if space.logs[active].all() else 1e-3)
        else:
            close = gain < tolerance**2 and stride < 100 * tolerance
        if settled and close:
            u, height, converged = u + newton, height + gain / 2, True
            if space.frugal and tolerance < 0.01:
                height = float((yield u[None])[0])
            break
        heading = (np.abs(newton) > 0.3) & (newton * move > 0.1) & space.logs
        ahead, top = yield from _advance(u, height, newton, heading, space)
        stalls = 0 if top > height + noise(height) / 100 else stalls + 1
        move, u, height = np.where(active, ahead - u, 0), ahead, top
        if (np.abs(u[space.logs & np.isfinite(u)]) > ENDLESS).any() or (np.abs(u[~space.logs]) > 1e120).any():
            break
        if np.isinf(move).any():
            active, move, stalls = active & np.isfinite(u), np.zeros(len(u)), 0
            basis = np.diag(np.linalg.norm(basis, axis=1))[:, active]
            curvature = np.zeros(active.sum())
        elif stalls > (1 if settled else 12):  # rounding hides whatever rise is left
            converged = settled and gain < 1e-3
            break
    return Mode(u, height, basis, curvature, stencil, converged)


def _differences(
    u: Floats, height: float, basis: Floats, frugal: bool
) -> Search[tuple[float, Floats, Floats, Floats]]:
    """The height, gradient and Hessian along `basis`, and the points that the gradient came from."""
    h, m = 0.02 if frugal else 0.04, basis.shape[1]
    i, j = np.triu_indices(m, 1)
    axes = h * basis.T
    pairs = axes[i] + axes[j]
    groups = [axes, -axes, pairs] + ([] if frugal else [-pairs, 2 * axes, -2 * axes, np.zeros((1, len(u)))])
    heights = (yield u + np.concatenate(groups)) if m or not frugal else np.empty(0)
    height = height if frugal else float(heights[-1])
    ahead, behind, both, *rest = np.split(heights - height, np.cumsum([len(group) for group in groups[:-1]]))
    slope, second = (ahead - behind) / 2, ahead + behind
    if frugal:
        mixed = both - ahead[i] - ahead[j]
    else:
        neither, far_ahead, far_behind, _ = rest
        mixed = (both + neither - second[i] - second[j]) / 2
        far = far_ahead + far_behind
        gentle = np.abs(far - 4 * second) < 3 * np.abs(second) + 1e-3  # so Richardson's correction holds
        slope = np.where(gentle, (4 * slope - (far_ahead - far_behind) / 4) / 3, slope)
        second = np.where(gentle, (4 * second - far / 4) / 3, second)
    hessian = np.diag(second)
    hessian[i, j] = hessian[j, i] = mixed
    return height, slope / h, hessian / h**2, np.stack([u + axes, u - axes])


def _whiten(hessian: Floats, relative: Floats, damped: bool) -> tuple[Floats, Floats, bool]:
    """T with T'(|H| + R'R)T = I and T'HT diagonal; minus that diagonal; and whether T is near a rotation.

    A `damped` T goes half way. On a quartic top, H grows with the stencil, and a whole way overshoots.
    """
    values, vectors = np.linalg.eigh(hessian)
    sizes, axes = np.linalg.eigh((vectors * np.abs(values)) @ vectors.T + relative.T @ relative)
    turn = axes / np.maximum(sizes, max(1e-4, 1e-12 * sizes[-1])) ** (0.25 if damped else 0.5)
    curvature, rotation = np.linalg.eigh(-turn.T @ hessian @ turn)
    return turn @ rotation, curvature, bool(sizes[0] > 0.02 and sizes[-1] < 50)


def _shorten(step: Floats, lengths: Floats) -> Floats:
    """Take the logarithm of any part of a step that is long beside the coordinates' reach."""
    size = np.abs(step * lengths)
    return np.where(size > 1, step * (1 + np.log(size)) / size, step)


def _advance(
    u: Floats, height: float, step: Floats, heading: Mask, space: SearchSpace
) -> Search[tuple[Floats, float]]:
    """The best point along a step, or at the closed end for which a coordinate is heading."""
    ends = np.flatnonzero(heading & space.closed[np.arange(len(u)), (step > 0).astype(int)])
    jumps = np.tile(u + step, (len(ends), 1))
    jumps[np.arange(len(ends)), ends] = np.copysign(np.inf, step[ends])
    trials = u + LENGTHS[:, None] * step
    batches = [trials[:1], *trials[1:-2, None]] if space.frugal else [trials]
    batches[0] = np.concatenate([jumps, batches[0]])
    for points in batches:
        heights = yield points
        if heights.max() > height:
            return points[heights.argmax()], float(heights.max())
    return u, height
