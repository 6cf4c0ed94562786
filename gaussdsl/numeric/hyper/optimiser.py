"""Newton's method on finite differences, written as a coroutine so that several searches share each call.

A search yields points (n, d), is sent their log densities (n,), and returns what it found.
"""

from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar, cast

import numpy as np

from gaussdsl.arrays import Floats, Mask

T = TypeVar("T")
Search = Generator[Floats, Floats, T]
Function = Callable[[Floats], Floats]  # from points (n, d) to values (n, ...)

CALL_COST = 20_000  # the overhead of one call, in the units of an objective's cost
EXPENSIVE = 2_000  # the cost of a point above which a search spends as few as it can
DIVERGED_LOG, DIVERGED_REAL = 250.0, 1e120  # a coordinate of this size is running away to infinity
STEP_LENGTHS = np.array([1, 0.5, 0.2, 0.05, 1e-2, 1e-3, 1e-4, 2, 4])  # in the order that they are tried


def run(search: Search[T], log_density: Function) -> T:
    try:
        points = next(search)
        while True:
            points = search.send(log_density(points))
    except StopIteration as stop:
        return cast(T, stop.value)


def together(searches: Iterable[Search[T]]) -> Search[list[T]]:
    """Run searches in step, joining their points into one batch."""
    running = list(searches)
    found: dict[int, T] = {}
    replies: dict[int, Any] = dict.fromkeys(range(len(running)))
    while True:
        asked = {}
        for k, reply in replies.items():
            try:
                asked[k] = running[k].send(reply)
            except StopIteration as stop:
                found[k] = stop.value
        if not asked:
            return [found[k] for k in sorted(found)]
        values = yield np.concatenate(list(asked.values()))
        cuts = np.cumsum([len(points) for points in asked.values()])
        replies = dict(zip(asked, np.split(values, cuts[:-1]), strict=True))


def indices(mask: Mask) -> list[int]:
    return [k for k, chosen in enumerate(mask) if chosen]


def one_hot(k: int, d: int) -> Mask:
    return np.arange(d) == k


def noise(log_density: float) -> float:
    """The rounding error that a log density of this size may have."""
    return 1e-9 + 1e-12 * abs(log_density)


@dataclass
class SearchSpace:
    """What a search knows of its d coordinates."""

    logs: Mask  # on a log or logit scale, where 1 is a large move in any units
    unit: Floats  # a large move of each other coordinate
    free: Mask
    closed: Mask  # (d, 2): whether -inf and inf are values that it may take, as a variance may be 0
    cost: float

    @property
    def expensive(self) -> bool:
        return self.cost > EXPENSIVE

    def step_scale(self, u: Floats) -> Floats:
        """A large move of each coordinate from `u`, beyond which no quadratic model is trusted."""
        return np.where(self.logs, 1.0, np.maximum(np.abs(u), self.unit))

    def holding(self, held: Mask) -> "SearchSpace":
        return replace(self, free=self.free & ~held)


@dataclass(frozen=True)
class Mode:
    """Where Newton's method ended. Along column j of `basis`, the second derivative is -curvature[j].

    A curvature is near 1 where the column is one standard error long, and near 0 where the function is so
    flat that the column was cut to the step scale.
    """

    u: Floats
    log_density: float
    basis: Floats  # (d, m), for the m active coordinates
    curvature: Floats
    stencil: Floats  # (2, m, d): the points ahead and behind of the last central differences
    converged: bool

    @property
    def active(self) -> Mask:
        """The coordinates that are free and not at a closed end."""
        return np.count_nonzero(self.basis, axis=1) > 0

    @property
    def root(self) -> Floats:
        """R such that R R' is the inverse of the negative Hessian."""
        return self.basis / np.sqrt(np.maximum(self.curvature, 1e-10))

    @property
    def errors(self) -> Floats:
        return np.linalg.norm(self.root, axis=1)

    @property
    def capped_root(self) -> Floats:
        """The `root`, but no longer than a few step scales in a flat direction."""
        return self.basis / np.sqrt(np.maximum(self.curvature, 0.02))

    @property
    def capped_sds(self) -> Floats:
        return np.linalg.norm(self.capped_root, axis=1)

    @property
    def around(self) -> Floats:
        """Pairs of points, a standard deviation to either side along each principal axis."""
        return self.u + np.kron(self.capped_root.T, [[-1], [1]])

    @property
    def log_volume(self) -> float:
        """log |det capped_root|, which with the log density makes Laplace's approximation to the log mass."""
        return float(np.linalg.slogdet(self.capped_root[self.active])[1])

    @cached_property
    def widths(self) -> Floats:
        """Each coordinate's standard error given the others, or its step scale if that is less."""
        widths = np.zeros(len(self.u))
        widths[self.active] = conditional_sds(self.basis[self.active])
        return widths

    @property
    def inflation(self) -> float:
        """The root of the largest variance inflation factor."""
        return float((np.linalg.norm(self.basis, axis=1) / self.widths)[self.active].max(initial=1))

    @property
    def lost_in_rounding(self) -> bool:
        """Whether it is too narrow for its coordinates' digits to show its shape."""
        return bool((self.widths < 1e-10 * np.abs(self.u))[self.active].any())

    def is_near(self, other: "Mode") -> bool:
        """Whether they are within a standard error or so of each other along every axis."""
        return bool(((self.u == other.u) | (np.abs(self.u - other.u) < self.capped_sds)).all())

    def is_curved(self, space: SearchSpace) -> bool:
        """Whether the curvature can be trusted, as it cannot at a bound of the support or on a flat top."""
        return self.converged and not (self.widths > 0.99 * space.step_scale(self.u))[~space.logs].any()

    def flattest(self, space: SearchSpace) -> tuple[int, Floats]:
        """The coordinate that moves most in the flattest direction, and that direction, a step scale long."""
        direction = self.basis[:, self.curvature.argmin()]
        relative = np.abs(direction / space.step_scale(self.u))
        return int(relative.argmax()), direction / relative.max()


def highest_first(modes: Iterable[Mode]) -> list[Mode]:
    return sorted(modes, key=lambda mode: -mode.log_density)


def distinct_modes(modes: Sequence[Mode]) -> list[Mode]:
    return [mode for k, mode in enumerate(modes) if not any(map(mode.is_near, modes[:k]))]


def conditional_sds(root: Floats) -> Floats:
    """Of each variable given the others, when their covariance is root @ root.T."""
    sds = np.linalg.norm(root, axis=1)
    return sds / np.linalg.norm(np.linalg.pinv(root / sds[:, None]), axis=0)


def optimise(
    function: Function, starts: Iterable[Floats], space: SearchSpace, tolerance: float, iterations: int
) -> list[Mode]:
    """Newton's method from each start."""
    return run(together(newton(start, space, tolerance, iterations) for start in starts), function)


def newton(u: Floats, space: SearchSpace, tolerance: float, iterations: int) -> Search[Mode]:
    """Maximise from `u` until a step is within `tolerance` standard errors. It may reach a closed end.

    The differences are taken in a basis that whitens the last Hessian, so the coordinates' units drop out.
    """
    value = float((yield u[None])[0]) if space.expensive else -np.inf
    active = space.free & np.isfinite(u)
    basis: Floats = np.diag(space.step_scale(u))[:, active]
    curvature: Floats = np.zeros(active.sum())
    last_move: Floats = np.zeros(len(u))
    converged, stalls = False, 0
    stop_early = space.expensive and tolerance < 0.01
    for _ in range(iterations):
        value, slope, hessian, stencil = yield from _differences(u, value, basis, space.expensive)
        if not active.any() or value == -np.inf:
            converged = value > -np.inf
            break
        if not np.isfinite(hessian).all():  # the stencil left the support, so shrink it
            outside = ~np.isfinite(np.diag(hessian))
            basis = basis * (np.where(outside, 0.03, 1) if outside.any() else 0.3)
            continue

        scale = space.step_scale(u)
        change, curvature, whitened = _whiten(hessian, basis[active] / scale[active, None], damped=stalls > 3)
        basis = basis @ change
        step, decrement = _newton_step(slope @ change, curvature, basis, scale)
        length = np.abs(step / scale).max()
        if stop_early:  # the error left after a step goes as the square of that step
            close = length < 0.005 and decrement < (0.1 if space.logs[active].all() else 1e-3)
        else:
            close = decrement < tolerance**2 and length < 100 * tolerance
        if whitened and close:
            u, converged = u + step, True
            value = float((yield u[None])[0]) if stop_early else value + decrement / 2
            break

        towards_end = (np.abs(step) > 0.3) & (step * last_move > 0.1) & space.logs
        ahead, higher = yield from _line_search(u, value, step, towards_end, space)
        stalls = 0 if higher > value + noise(value) / 100 else stalls + 1
        last_move, u, value = np.where(active, ahead - u, 0), ahead, higher
        if np.where(space.logs, np.isfinite(u) & (np.abs(u) > DIVERGED_LOG), np.abs(u) > DIVERGED_REAL).any():
            break
        if np.isinf(last_move).any():  # a coordinate has reached its closed end, and stays there
            active, last_move, stalls = active & np.isfinite(u), np.zeros(len(u)), 0
            basis = np.diag(np.linalg.norm(basis, axis=1))[:, active]
            curvature = np.zeros(active.sum())
        elif stalls > (1 if whitened else 12):  # rounding hides whatever rise is left
            converged = whitened and decrement < 1e-3
            break
    return Mode(u, value, basis, curvature, stencil, converged)


def _differences(
    u: Floats, value: float, basis: Floats, expensive: bool
) -> Search[tuple[float, Floats, Floats, Floats]]:
    """The value, gradient and Hessian along `basis` by central differences, and the gradient's stencil.

    An `expensive` function reuses the `value` at `u`, has one-sided mixed differences, and does without
    Richardson's extrapolation.
    """
    h, m = 0.02 if expensive else 0.04, basis.shape[1]
    i, j = np.triu_indices(m, 1)
    axes = h * basis.T
    pairs = axes[i] + axes[j]
    groups = [axes, -axes, pairs]
    if not expensive:
        groups += [-pairs, 2 * axes, -2 * axes, np.zeros((1, len(u)))]
    values = (yield u + np.concatenate(groups)) if m or not expensive else np.empty(0)
    value = value if expensive else float(values[-1])
    ahead, behind, both, *rest = np.split(values - value, np.cumsum([len(group) for group in groups[:-1]]))
    slope, second = (ahead - behind) / 2, ahead + behind
    if expensive:
        mixed = both - ahead[i] - ahead[j]
    else:
        neither, far_ahead, far_behind, _ = rest
        mixed = (both + neither - second[i] - second[j]) / 2
        far = far_ahead + far_behind
        smooth = np.abs(far - 4 * second) < 3 * np.abs(second) + 1e-3  # enough to extrapolate
        slope = np.where(smooth, (4 * slope - (far_ahead - far_behind) / 4) / 3, slope)
        second = np.where(smooth, (4 * second - far / 4) / 3, second)
    hessian = np.diag(second)
    hessian[i, j] = hessian[j, i] = mixed
    return value, slope / h, hessian / h**2, np.stack([u + axes, u - axes])


def _whiten(hessian: Floats, relative: Floats, damped: bool) -> tuple[Floats, Floats, bool]:
    """T with T'(|H| + R'R)T = I and T'HT diagonal; minus that diagonal; and whether T is near a rotation.

    R is the basis `relative` to the step scales, which keeps flat directions short. A `damped` T goes half
    way: on a quartic top H grows with the stencil, and the whole way overshoots.
    """
    values, vectors = np.linalg.eigh(hessian)
    sizes, axes = np.linalg.eigh((vectors * np.abs(values)) @ vectors.T + relative.T @ relative)
    change = axes / np.maximum(sizes, max(1e-4, 1e-12 * sizes[-1])) ** (0.25 if damped else 0.5)
    curvature, rotation = np.linalg.eigh(-change.T @ hessian @ change)
    return change @ rotation, curvature, bool(sizes[0] > 0.02 and sizes[-1] < 50)


def _newton_step(slope: Floats, curvature: Floats, basis: Floats, scale: Floats) -> tuple[Floats, float]:
    """The step |H|^-1 g in the coordinates, and the squared Newton decrement g' |H|^-1 g.

    A convex direction gets at least half a unit, to leave a saddle. One of L > 1 step scales gets 1 + log L.
    """
    step = slope / np.maximum(np.abs(curvature), 1e-10)
    step = np.where(curvature < -1e-3, np.copysign(np.maximum(np.abs(step), 0.5), slope), step)
    lengths = np.abs(step * np.abs(basis / scale[:, None]).max(axis=0))
    shortened = np.where(lengths > 1, step * (1 + np.log(lengths)) / lengths, step)
    return basis @ shortened, float(np.abs(curvature) @ step**2)


def _line_search(
    u: Floats, value: float, step: Floats, towards_end: Mask, space: SearchSpace
) -> Search[tuple[Floats, float]]:
    """The best point along a step, or at the closed end towards which a coordinate keeps moving."""
    ends = np.flatnonzero(towards_end & space.closed[np.arange(len(u)), (step > 0).astype(int)])
    jumps = np.tile(u + step, (len(ends), 1))
    jumps[np.arange(len(ends)), ends] = np.copysign(np.inf, step[ends])
    trials = u + STEP_LENGTHS[:, None] * step
    batches = list(trials[STEP_LENGTHS <= 1, None]) if space.expensive else [trials]
    batches[0] = np.concatenate([jumps, batches[0]])
    for points in batches:
        values = yield points
        if values.max() > value:
            return points[values.argmax()], float(values.max())
    return u, value
