"""The variables to be integrated, and their posterior density in unconstrained coordinates."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from gaussdsl.arrays import Floats, Mask
from gaussdsl.errors import Improper, NotComputable, Span, UnsolvableError, listed
from gaussdsl.limits import POINTS, WORK, require
from gaussdsl.numeric.hyper.search import Proposals, marked
from gaussdsl.numeric.marginals.transforms import IntervalTransform
from gaussdsl.progress import Advance, progress

BASELINE = 3.0  # over which a tail's slope is measured, on the log scale


@dataclass(frozen=True)
class IntegratedScalar:
    """A scalar between `low` and `high`; if discrete, one of the integers from `low` to `high`."""

    name: str
    low: float
    high: float
    discrete: bool = False
    guess: float | None = None
    span: Span | None = None
    tail_index: float = -np.inf  # of its prior, if that is known
    sinh: tuple[float, float] | None = None  # as in `IntervalTransform`
    horizon: tuple[float, float] = (
        -np.inf,
        np.inf,
    )  # coordinates past which the density is a known power law

    @property
    def support(self) -> IntervalTransform:
        return IntervalTransform() if self.discrete else IntervalTransform(self.low, self.high, self.sinh)


class Density:
    """The log posterior of the coordinates u, Jacobian included.

    Past `limits`, where floats no longer tell a value from its bound, a power law carries the density on.
    """

    def __init__(
        self,
        log_density: Callable[[Floats], Floats],
        axes: Sequence[IntegratedScalar],
        cost: float,
        advance: Advance,
        propose: Proposals,
    ) -> None:
        self.propose = propose
        self.log_density, self.cost, self.advance, self.evaluations = log_density, cost, advance, 0
        self.discrete = np.array([axis.discrete for axis in axes])
        self.blind = False  # whether the density was NaN, which is to say not known, anywhere
        self.adopt(axes)

    def adopt(self, axes: Sequence[IntegratedScalar]) -> None:
        self.axes, self.supports = axes, [axis.support for axis in axes]
        self.logs = np.array([support.logarithmic for support in self.supports])
        self.limits = np.array([_resolved(support) for support in self.supports]).T
        horizons = np.transpose([axis.horizon for axis in axes])
        self.limits = np.clip(horizons, *self.limits)
        self._known = np.isfinite(horizons)  # where no slope beside the mode can be flatter than `decay`
        self.carried = np.ones(self.limits.shape, bool)  # at which limits the density is carried on
        self.decay = np.full(self.limits.shape, np.inf)  # the power at which the mass beyond each one falls

    def __call__(self, u: Floats) -> Floats:
        held = self.held(u)
        rows, columns = np.nonzero((u != held) & self.logs & ~self.lost(u))
        inner = held[rows]
        inner[np.arange(len(rows)), columns] -= BASELINE * np.sign(u - held)[rows, columns]
        if len(rows):  # many points are held at the same place
            places, which = np.unique(np.concatenate([held, inner]), axis=0, return_inverse=True)
            both = self._evaluate(places)[which]
        else:
            both = self._evaluate(held)
        heights, slopes = both[: len(u)], (both[rows] - both[len(u) :]) / BASELINE
        sides = (u > held)[rows, columns].astype(int)
        known = self._known[sides, columns] & (self.decay[sides, columns] < np.inf)
        slopes = np.where(known, np.minimum(slopes, -self.decay[sides, columns]), slopes)
        np.add.at(heights, rows, slopes * np.abs(u - held)[rows, columns])
        return np.where(heights < np.inf, heights, -np.inf)

    def held(self, u: Floats) -> Floats:
        return np.clip(u, *self.limits)

    def lost(self, u: Floats) -> Mask:
        """Which coordinates are past a limit at which the density is not carried on."""
        return (u < self.limits[0]) & ~self.carried[0] | (u > self.limits[1]) & ~self.carried[1]

    def values(self, u: Floats) -> Floats:
        return np.stack([support.value(u[:, k]) for k, support in enumerate(self.supports)], axis=1)

    def afford(self, points: float) -> None:
        """Refuse if this many further points would pass the budget."""
        what = f"points to integrate {listed(axis.name for axis in self.axes)} in a model of this size"
        fix = "`fit` some of them instead of giving them priors"
        require(self.evaluations + points, int(min(POINTS, WORK / self.cost)), what, self.axes[0].span, fix)

    @contextmanager
    def own_budget(self, task: str) -> Iterator[None]:
        spent, advance, self.evaluations = self.evaluations, self.advance, 0
        try:
            with progress(task) as self.advance:
                yield
        finally:
            self.evaluations, self.advance = spent, advance

    def require_known(self) -> None:
        """What looks like a wall may be where the density could not be computed."""
        if self.blind:
            raise self.refuse(
                "the posterior of {} cannot be computed everywhere",
                ~self.discrete,
                "narrow the priors",
                NotComputable,
            )

    def refuse(
        self, cause: str, which: Mask, fix: str, kind: type[UnsolvableError] = UnsolvableError
    ) -> UnsolvableError:
        """An error about the axes `which`, named at the {} in `cause`."""
        blamed = [self.axes[k] for k in marked(which)] or self.axes
        return kind(cause.format(listed(axis.name for axis in blamed)), blamed[0].span, fix)

    def improper(self, which: Mask, towards: str = "in its tails") -> UnsolvableError:
        cause = "the posterior of {} seems improper: as far as it was followed, its density falls too slowly "
        cause += towards
        return self.refuse(
            cause, which, "use a proper prior, such as HalfCauchy or HalfNormal on an sd", Improper
        )

    def _evaluate(self, u: Floats) -> Floats:
        self.afford(len(u))
        x, heights = self.values(u), np.empty(len(u))
        size = max(1, int(2e7 / (self.cost + 100)))  # a batch short enough to keep the bar moving
        for start in range(0, len(u), size):
            batch = x[start : start + size]
            heights[start : start + size] = self.log_density(batch)
            self.advance(len(batch))
        self.evaluations += len(u)
        self.blind |= bool(np.isnan(heights).any())
        for k in marked(self.logs):  # at the coordinate of the rounded value, which is the one used
            support = self.supports[k]
            heights += support.log_slope(np.where(x[:, k] == 0, u[:, k], support.coordinate(x[:, k])))
        return heights


def _resolved(support: IntervalTransform) -> tuple[float, float]:
    """The coordinates between which a value differs from its bounds by more than rounding."""
    if not any(support.closed):
        return (-300, 300) if support.sinh else (-np.inf, np.inf)
    ends = np.array(
        [support.low * (1 + 1e-13 * np.sign(support.low)), support.high * (1 - 1e-13 * np.sign(support.high))]
    )
    low, high = np.nan_to_num(support.coordinate(ends), nan=0, neginf=-600, posinf=600)
    return (low, high) if all(support.closed) else (low, 600) if support.closed[0] else (-600, high)
