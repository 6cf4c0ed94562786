"""The log evidence as a function of the fitted parameters, and the estimates and errors at its maximum."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cmp_to_key, partial
from math import inf
from typing import Literal

import numpy as np

from gaussdsl.arrays import Floats
from gaussdsl.errors import Span, UnsolvableError
from gaussdsl.numeric.hyper.objective import Objective
from gaussdsl.numeric.hyper.optimiser import Mode, SearchSpace, newton, noise, run, together
from gaussdsl.numeric.hyper.starts import kronecker
from gaussdsl.numeric.marginals.transforms import IntervalTransform
from gaussdsl.progress import Advance

ROUNDING = 1e-28  # a variance this far below the data's own is the square of a rounding error
TIED = 1e-5  # a difference in log evidence within which two maxima are equally high
GIVE_RANGE = "give it a range, as in fit {} in 0..10; or in place of the fit, a value or a prior"


@dataclass(frozen=True)
class FittedParameter:
    """A constant to fit. To multiply each that has a `power` by s^power multiplies every variance by s."""

    name: str
    kind: Literal["positive", "real", "range", "covariance"]
    low: float = -inf
    high: float = inf
    side: int = 0  # of a covariance matrix
    power: float | None = None
    guess: float | None = None
    span: Span | None = None
    is_period: bool = False  # whose aliases crowd towards 0, so that the longest is the one to show

    @property
    def support(self) -> IntervalTransform:
        """Of each coordinate. Those of a covariance are its Cholesky factor's entries, of either sign."""
        if self.kind == "range":
            return IntervalTransform(self.low, self.high)
        return IntervalTransform(0.0) if self.kind == "positive" else IntervalTransform()

    @property
    def start(self) -> Floats:
        if self.kind == "covariance":
            return np.sqrt(self.guess or 1.0) * np.eye(self.side)[np.tril_indices(self.side)]
        return np.array([self.support.start(self.guess)])

    def value(self, u: Floats) -> Floats:
        if self.kind != "covariance":
            return self.support.value(u[:, 0])
        factor = np.zeros((len(u), self.side, self.side))
        factor[:, *np.tril_indices(self.side)] = u
        return factor @ factor.transpose(0, 2, 1)


@dataclass(frozen=True)
class ScaledEvidence:
    """With every variance times s, the log evidence is log + squares/2 - dof/2 log s - squares/(2s)."""

    log: Floats
    dof: Floats | None = None
    squares: Floats | None = None


EvidenceFunction = Callable[[dict[str, Floats]], ScaledEvidence]  # of a batch of values of each unknown


class Surface(Objective):
    """The log evidence over all the unknowns' coordinates, profiled over their common scale s if any."""

    def __init__(
        self, evidence: EvidenceFunction, unknowns: Sequence[FittedParameter], cost: float, advance: Advance
    ) -> None:
        self.evidence, self.unknowns = evidence, unknowns
        self.start = np.concatenate([unknown.start for unknown in unknowns])
        self.owner = np.repeat(np.arange(len(unknowns)), [len(unknown.start) for unknown in unknowns])
        owners = [unknowns[k] for k in self.owner.tolist()]  # the unknown of each coordinate
        super().__init__([(each.name, each.span) for each in owners], cost, advance)
        self.powers = np.array([each.power or 0.0 for each in owners])
        self.in_matrix = np.array([each.kind == "covariance" for each in owners])
        closed, d = np.array([each.support.closed for each in owners]), len(owners)
        self.axes = np.eye(d, dtype=bool)
        self.space = SearchSpace(closed[:, 0] | closed[:, 1], np.ones(d), np.ones(d, bool), closed, self.cost)
        self.modes: list[Mode] = []  # all that `optimise` has found
        self._seen: dict[bytes, list[float]] = {}  # the profile at each point
        self._best, self._best_scale = -inf, 1.0

    def __call__(self, points: Floats) -> Floats:
        return self.profile(points)[0]

    def profile(self, points: Floats) -> Floats:
        """(3, n): the log evidence, the best s and the degrees of freedom. No point is evaluated twice."""
        keys = [point.tobytes() for point in points]
        fresh = {key: k for k, key in enumerate(keys) if key not in self._seen}
        if fresh:
            new = points[list(fresh.values())]
            found = self._evaluate(new, np.full(len(new), self._best_scale))
            # Far from the best s, log + squares/2 loses its digits by cancellation.
            cancelled = np.isfinite(found[0]) & (found[1] > 1e3 * self._best_scale)
            if cancelled.any():
                found[:, cancelled] = self._evaluate(new[cancelled], found[1, cancelled])
            self._seen.update(zip(fresh, found.T.tolist(), strict=True))
            best = found[0].argmax()
            if found[0, best] > self._best:
                self._best, self._best_scale = found[:2, best]
        return np.array([self._seen[key] for key in keys]).reshape(-1, 3).T

    def values(self, points: Floats, scale: Floats | float = 1.0) -> dict[str, Floats]:
        values = {}
        for k, unknown in enumerate(self.unknowns):
            value = unknown.value(points[:, self.owner == k])
            values[unknown.name] = (value.T * scale**unknown.power).T if unknown.power else value
        return values

    def best_values(self, u: Floats) -> dict[str, Floats]:
        """The unknowns at one point, with its best s."""
        return {name: value[0] for name, value in self.values(u[None], self.profile(u[None])[1]).items()}

    def optimise(self, *starts: Floats, iterations: int = 200) -> list[Mode]:
        modes = run(together(newton(start, self.space, iterations=iterations) for start in starts), self)
        self.modes += modes
        return modes

    def perfect_fit(self) -> UnsolvableError:
        cause = "the evidence has no maximum: the model matches the data exactly, so it grows as {} shrinks"
        return self.refuse(cause, self.powers != 0, "give the noise a known variance, or a prior")

    def _evaluate(self, points: Floats, scale: Floats) -> Floats:
        return np.hstack([self._profiled(points[rows], scale[rows]) for rows in self.batches(len(points))])

    def _profiled(self, points: Floats, scale: Floats) -> Floats:
        """Evaluate at `scale`, and go on to the best one, which is squares/dof times that."""
        evidence = self.evidence(self.values(points, scale))
        log = np.broadcast_to(np.asarray(evidence.log, float), scale.shape)
        self.met_nan |= bool(np.isnan(log).any())
        if not self.powers.any() or evidence.dof is None or evidence.squares is None:
            self.powers[:] = 0
            return np.stack([np.where(log < inf, log, -inf), scale, np.full(len(points), inf)])
        dof, squares = np.broadcast_arrays(evidence.dof, evidence.squares, log)[:2]
        if (np.isfinite(log) & (dof > 0) & (squares == 0) & np.isfinite(points).all(axis=1)).any():
            raise self.perfect_fit()
        s = np.where(dof > 0, squares / dof, 1.0)
        log = log + squares / 2 - dof / 2 * (np.log(s) + 1)
        return np.stack([np.where(log < inf, log, -inf), scale * s, dof])


@dataclass(frozen=True)
class Maximum:
    """The maximum marginal likelihood estimates, by name."""

    values: dict[str, Floats]
    errors: dict[str, Floats]  # standard errors; NaN on a boundary
    boundary: tuple[str, ...]  # at 0, at the end of a range, or singular
    log_evidence: float
    evaluations: int
    root: dict[str, Floats]  # along a new first axis, the columns of a root of the values' joint covariance
    ties: list[dict[str, Floats]]  # the values at other maxima that are as high

    @property
    def rank(self) -> int:
        return len(next(iter(self.root.values())))


def estimates(surface: Surface, mode: Mode) -> Maximum:
    """The values at a mode, with standard errors by the delta method on the differences of its stencil.

    A profiled log s is independent of the rest, with the variance 2/dof.
    """
    ties = [surface.best_values(other.u) for other in tied_modes(surface, mode) if other is not mode]
    u, singular = _lowest_ranks(surface, mode)
    (log_evidence,), _, (dof,) = surface.profile(u[None])
    values = surface.best_values(u)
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
    return Maximum(values, errors, tuple(boundary), float(log_evidence), surface.evaluations, root, ties)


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


def tied_modes(surface: Surface, mode: Mode) -> list[Mode]:
    """The mode and each other that was found as high with a valley between, the one nearest to 0 first."""
    found, floor = [mode], mode.log_density - TIED - 1e3 * noise(mode.log_density)
    for other in surface.modes:
        is_tied = other.converged and other.log_density > floor
        if is_tied and all(_differ(surface, other, each) for each in found):
            nearest = min(found, key=lambda each: np.nansum(np.abs(each.u - other.u)))
            if surface(_between(other.u, nearest.u)).min() < floor:
                found.append(other)
    return sorted(found, key=cmp_to_key(partial(_compare_sizes, surface)))


def _differ(surface: Surface, mode: Mode, other: Mode) -> bool:
    """A covariance is left out, since many Cholesky factors give the same one."""
    apart = np.abs(mode.u - other.u) > 0.1 * np.maximum(mode.widths, other.widths)
    return bool((apart & ~surface.in_matrix & (surface.powers == 0)).any())


def _between(u: Floats, v: Floats) -> Floats:
    """Points on a segment, in step with no period. A closed end counts as 30 on its log scale."""
    first, last = np.nan_to_num([u, v], neginf=-30, posinf=30)
    return np.where(u == v, u, first + kronecker(12, 1) * (last - first))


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
