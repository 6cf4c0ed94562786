"""The constants to be fitted, and the evidence as a function of unconstrained coordinates."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import inf
from typing import Literal

import numpy as np

from gaussdsl.arrays import Floats, Mask
from gaussdsl.errors import Span, UnsolvableError, listed
from gaussdsl.numeric.hyper.newton import Mode, climb
from gaussdsl.numeric.hyper.search import SearchSpace, run, together
from gaussdsl.numeric.marginals.transforms import IntervalTransform
from gaussdsl.progress import Advance

PIN = "give it a range, as in fit {} in 0..10; or in place of the fit, a value or a prior"


@dataclass(frozen=True)
class FittedParameter:
    """A constant to fit. To multiply each that has a `power` by s^power multiplies every variance by s."""

    name: str
    kind: Literal["positive", "real", "range", "covariance"]
    low: float = -inf
    high: float = inf
    side: int = 0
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


Objective = Callable[[dict[str, Floats]], ScaledEvidence]


class Surface:
    """The log evidence over all the unknowns' coordinates, at the best common scale s if they have one."""

    def __init__(
        self, objective: Objective, unknowns: Sequence[FittedParameter], cost: float, advance: Advance
    ) -> None:
        self.objective, self.unknowns, self.advance = objective, unknowns, advance
        self.home = np.concatenate([unknown.start for unknown in unknowns])  # where each coordinate matters
        self.owner = np.repeat(np.arange(len(unknowns)), [len(unknown.start) for unknown in unknowns])
        self.powers = np.array([unknown.power or 0.0 for unknown in unknowns])[self.owner]
        self.matrix = np.array([unknown.kind == "covariance" for unknown in unknowns])[self.owner]
        closed, d = np.array([unknown.support.closed for unknown in unknowns])[self.owner], len(self.owner)
        self.each = np.eye(d, dtype=bool)
        self.space = SearchSpace(closed[:, 0] | closed[:, 1], np.ones(d), np.ones(d, bool), closed, cost)
        self.evaluations = 0
        self.peaks: list[Mode] = []  # where every climb ended
        self.blind = False  # whether the evidence was NaN, which is to say not known, anywhere
        self._seen: dict[bytes, tuple[float, float, float]] = {}  # the height, s and dof of each point
        self._top, self._scale = -inf, 1.0

    def __call__(self, points: Floats) -> Floats:
        return self.profile(points)[0]

    def profile(self, points: Floats) -> Floats:
        """Rows of heights, best scales and degrees of freedom. No point is evaluated twice."""
        keys = [point.tobytes() for point in points]
        fresh = {key: k for k, key in enumerate(keys) if key not in self._seen}
        if fresh:
            found = self._evaluate(points[list(fresh.values())], np.full(len(fresh), self._scale))
            self._seen.update(zip(fresh, found.T.tolist(), strict=True))
            best = found[0].argmax()
            if found[0, best] > self._top:
                self._top, self._scale = found[:2, best]
        return np.array([self._seen[key] for key in keys]).reshape(-1, 3).T

    def values(self, points: Floats, scale: Floats) -> dict[str, Floats]:
        values = {}
        for k, unknown in enumerate(self.unknowns):
            value = unknown.value(points[:, self.owner == k])
            values[unknown.name] = (value.T * scale**unknown.power).T if unknown.power else value
        return values

    def climb(self, *starts: Floats, iterations: int = 200) -> list[Mode]:
        peaks = run(together(climb(start, self.space, iterations=iterations) for start in starts), self)
        self.peaks += peaks
        return peaks

    def exact(self) -> UnsolvableError:
        cause = "the evidence has no maximum: the model matches the data exactly, so it grows as {} shrinks"
        return self.refuse(cause, self.powers != 0, "give the noise a known variance, or a prior")

    def refuse(
        self, cause: str, which: Mask, fix: str = PIN, kind: type[UnsolvableError] = UnsolvableError
    ) -> UnsolvableError:
        """An error about the unknowns that own the coordinates `which`, named at the {} in `cause`."""
        blamed = [self.unknowns[k] for k in sorted(set(self.owner[which]))] or self.unknowns
        cause = cause.format(listed(unknown.name for unknown in blamed))
        return kind(cause, blamed[0].span, fix.format(blamed[0].name))

    def _evaluate(self, points: Floats, scale: Floats, again: bool = True) -> Floats:
        evidence = self.objective(self.values(points, scale))
        self.evaluations += len(points)
        self.advance(len(points))
        log = np.broadcast_to(np.asarray(evidence.log, float), scale.shape)
        self.blind |= bool(np.isnan(log).any())
        if not self.powers.any() or evidence.dof is None or evidence.squares is None:
            self.powers[:] = 0
            return np.stack([np.where(log < inf, log, -inf), scale, np.full(len(points), inf)])
        dof, squares = np.broadcast_arrays(evidence.dof, evidence.squares, log)[:2]
        if (np.isfinite(log) & (dof > 0) & (squares == 0) & np.isfinite(points).all(axis=1)).any():
            raise self.exact()
        s = np.where(dof > 0, squares / dof, 1.0)
        height = log + squares / 2 - dof / 2 * (np.log(s) + 1)
        found = np.stack([np.where(height < inf, height, -inf), scale * s, dof])
        cancelled = np.isfinite(height) & (s > 1e3)  # log + squares/2 has lost its digits
        if again and cancelled.any():
            found[:, cancelled] = self._evaluate(points[cancelled], found[1, cancelled], again=False)
        return found
