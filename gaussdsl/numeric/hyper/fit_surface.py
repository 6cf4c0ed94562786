"""The evidence as a function of the fitted names' unconstrained coordinates, with a common scale profiled."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from math import inf
from typing import Literal

import numpy as np

from gaussdsl.arrays import Floats, Mask
from gaussdsl.errors import Span, UnsolvableError
from gaussdsl.numeric.hyper.objective import Objective
from gaussdsl.numeric.hyper.optimiser import (
    Mode,
    SearchSpace,
    highest_first,
    newton,
    optimise,
    run,
    together,
)
from gaussdsl.numeric.hyper.starts import MixtureSearch
from gaussdsl.numeric.marginals.transforms import IntervalTransform
from gaussdsl.progress import Advance

RUNAWAY = 200  # on the log scale: a search that ends unconverged past here was heading for infinity
SHRUNK = 8  # on the log scale: a fall from its start after which a class's scale may have collapsed
COLLAPSED = "found no maximum of the evidence: it has no bound as {} shrinks a class onto one value"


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
    dof: Floats | float = 0.0  # these two are read only if some unknown has a power
    squares: Floats | float = 0.0


EvidenceFunction = Callable[[dict[str, Floats]], ScaledEvidence]  # of a batch of values of each unknown
Condition = Callable[[dict[str, Floats]], bool]  # on one value of each


def space_of(owners: Sequence[FittedParameter], cost: float) -> SearchSpace:
    """With a free coordinate for each of these."""
    closed, d = np.array([each.support.closed for each in owners]), len(owners)
    return SearchSpace(closed[:, 0] | closed[:, 1], np.ones(d), np.ones(d, bool), closed, cost)


class Surface(Objective):
    """The log evidence over all the unknowns' coordinates, profiled over their common scale s if any."""

    def __init__(
        self,
        evidence: EvidenceFunction,
        unknowns: Sequence[FittedParameter],
        cost: float,
        advance: Advance,
        mixture: MixtureSearch | None = None,
        is_allowed: Condition = lambda values: True,
    ) -> None:
        self.evidence, self.unknowns, self.mixture = evidence, unknowns, mixture
        self.start = np.concatenate([unknown.start for unknown in unknowns])
        self.owner = np.repeat(np.arange(len(unknowns)), [len(unknown.start) for unknown in unknowns])
        owners = [unknowns[k] for k in self.owner.tolist()]  # the unknown of each coordinate
        super().__init__([(each.name, each.span) for each in owners], cost, advance)
        self.powers = np.array([each.power or 0.0 for each in owners])
        self.in_matrix = np.array([each.kind == "covariance" for each in owners])
        self.axes, self.space = np.eye(len(owners), dtype=bool), space_of(owners, self.cost)
        self.is_allowed = is_allowed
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
        modes = optimise(self, starts, self.space, tolerance=1e-4, iterations=iterations)
        self.modes += modes
        return modes

    def climb(self, starts: Iterable[Floats]) -> list[Mode]:
        return highest_first(mode for mode in self.optimise(*starts) if not self.collapsed(mode).any())

    def collapsed(self, mode: Mode) -> Mask:
        """The scales that have shrunk a mixture's class onto one value, where the evidence has no bound.

        Such a point is no estimate, and the highest of the other maxima is wanted.
        """
        supports = (self.unknowns[k].support for k in self.owner.tolist())
        is_scale = np.array([bool(self.mixture) and each.low == 0 and each.high > 1 for each in supports])
        shrunk = is_scale & (mode.u < self.start - SHRUNK)
        if shrunk.any() and mode.converged and not mode.lost_in_rounding:  # as a rate may, at 0
            nearly = np.where(shrunk, np.maximum(mode.u, -RUNAWAY), mode.u)
            return shrunk & (self(nearly[None])[0] > mode.log_density + 1)
        return shrunk

    def require_spread(self, mode: Mode) -> None:
        if (collapsed := self.collapsed(mode)).any():
            fix = "keep it from 0, as in fit {} in 0.1..10, or give the classes one variance"
            raise self.refuse(COLLAPSED, collapsed, fix)

    def optimise_holding(self, *starts: tuple[Floats, Mask]) -> list[Mode]:
        """Points of the profile likelihood, each from a start with some of its coordinates held."""
        searches = (newton(u, self.space.holding(held), tolerance=5e-4, iterations=25) for u, held in starts)
        return run(together(searches), self)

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
        if not self.powers.any():
            return np.stack([np.where(log < inf, log, -inf), scale, np.full(len(points), inf)])
        dof, squares = np.broadcast_arrays(evidence.dof, evidence.squares, log)[:2]
        if (np.isfinite(log) & (dof > 0) & (squares == 0) & np.isfinite(points).all(axis=1)).any():
            raise self.perfect_fit()
        s = np.where(dof > 0, squares / dof, 1.0)
        log = log + squares / 2 - dof / 2 * (np.log(s) + 1)
        return np.stack([np.where(log < inf, log, -inf), scale * s, dof])
