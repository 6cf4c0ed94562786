"""The prior, the likelihood and the posterior of one number, each as a curve."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from gaussdsl.arrays import Floats
from gaussdsl.errors import GaussError
from gaussdsl.families import NUMPY, ClosedForm
from gaussdsl.numeric.blocks.cases import Cases
from gaussdsl.numeric.marginals.marginal import Marginal
from gaussdsl.numeric.marginals.segments import Segment, law_of, picked
from gaussdsl.numeric.queries.result import Result
from gaussdsl.present.plots.estimates import sole_draw

LEVELS = np.array([0, 2e-5, 0.001, 0.25, 0.5, 0.75, 0.999, 1 - 2e-5, 1])
DROP = 8.0  # a likelihood has ended where its logarithm is this far below the top
FAR = 1e4  # widths of the posterior, within which it must end


@dataclass(frozen=True)
class Curve:
    """`span` holds the bulk of it, and is NaN for a curve that has no bulk, such as an improper prior."""

    log: Callable[[Floats], Floats]
    span: tuple[float, float]
    core: tuple[float, float]  # the span, less the ends at which a density may rise without bound
    known: tuple[float, float]  # its support; or without a closed form, short of the far tails
    discrete: bool

    @property
    def width(self) -> float:
        return self.span[1] - self.span[0]

    @property
    def peak(self) -> float:
        x = np.linspace(*self.core, 101)
        y = self(x.round() if self.discrete else x)
        return float(y[np.isfinite(y)].max(initial=np.finfo(float).tiny))

    def __call__(self, x: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return np.exp(self.log(x))


def curve_of(marginal: Marginal, row: int = 0) -> Curve:
    """The density of one of a marginal's elements."""
    if marginal.categories is not None:  # every category is shown, by its position
        ends = np.where(LEVELS < 0.5, 1.0, len(marginal.categories))
        return _curve(lambda x: np.log(marginal.density(x, row)), ends, discrete=True)
    segment, at = _place(marginal, row)
    law = segment.law
    if isinstance(law, ClosedForm) and not law.family.rank:
        own = picked(law, *np.unravel_index(at, law.shape)) if law.params else law  # Flat has no cases
        q = own.quantile(LEVELS) + np.zeros(len(LEVELS))
        q[[0, 1]], q[[-2, -1]] = own.bounds
        return _curve(lambda x: own.family.log_density(NUMPY, x, **own.params) + 0 * x, q, own.discrete)
    with np.errstate(all="ignore"):
        q = np.array([np.ravel(law.quantile(level))[at] for level in LEVELS])
    return _curve(lambda x: np.log(marginal.density(x, row)), q, law.discrete)


def _place(marginal: Marginal, row: int) -> tuple[Segment, int]:
    element = marginal.elements[row]
    return next(
        (segment, int(element if segment.elements is None else (segment.elements == element).argmax()))
        for segment in marginal.segments
        if segment.elements is None or (segment.elements == element).any()
    )


def _curve(log: Callable[[Floats], Floats], quantiles: Floats, discrete: bool) -> Curve:
    """A heavy tail is cut a few interquartile ranges out, and a span that nears a bound goes on to it."""
    least, first, low, lower, median, upper, high, last, most = quantiles
    with np.errstate(all="ignore"):
        reach = 3 * (upper - lower) or np.inf
        low, high = max(low, lower - reach), min(high, upper + reach)
        near = 0.15 * (high - low)
        span = (least if low - least < near else low, most if most - high < near else high)
    span = span if np.isfinite(span).all() else (np.nan, np.nan)
    margin = 0.02 * (span[1] - span[0])
    return Curve(
        log, span, (min(span[0] + margin, median), max(span[1] - margin, median)), (first, last), discrete
    )


def prior_of(result: Result, name: str) -> Marginal | None:
    """A variable's marginal before the data. With no random parent it is as written, even if improper."""
    bound, program = result.bound, result.bound.program
    if not bound.observed or (bound.summary and name in bound.observed):
        return None
    piece = sole_draw(bound, name)
    constraints = (s.quantity for s in program.observations if s.subject is None)
    tied = program.depends(*constraints)
    constrained = name in tied or any(name in program.ancestors(each) for each in tied)
    with suppress(GaussError):
        if piece and not constrained and not program.parents(name) & program.random:
            evaluator = bound.evaluator.given({key: value[None] for key, value in result.fitted.items()})
            cases = Cases(piece, evaluator)
            if not cases.own:
                law = picked(law_of(cases.family, cases.params, cases.count), 0)
                return Marginal(name, bound.layout.axes(name), [Segment(name, cases.elements, law)])
        return result.prior.marginal(name)
    return None


def likelihood(prior: Curve, posterior: Curve) -> Curve | None:
    """Posterior over prior, with an area of 1; or, if it never dies away, as high as the posterior."""
    if not posterior.width > 0:
        return None
    low, high = max(prior.known[0], posterior.known[0]), min(prior.known[1], posterior.known[1])

    def ratio(x: Floats) -> Floats:
        with np.errstate(all="ignore"):
            log = posterior.log(x) - prior.log(x)
        return np.where((low <= x) & (x <= high) & (log < np.inf), log, np.nan)

    reach = posterior.width * np.geomspace(1e-3, FAR, 150)
    x = np.concatenate([np.mean(posterior.span) + np.append(-reach, reach), [low, high]]).clip(low, high)
    for _ in range(3):  # close in on the top, which may be far from the posterior if the prior is strong
        x = np.unique((x.round() if posterior.discrete else x)[np.isfinite(x)])
        log = np.nan_to_num(ratio(x), nan=-np.inf, neginf=-np.inf)
        kept = np.flatnonzero(log > log.max() - DROP)
        if not len(kept):
            return None
        points, heights = (a[max(kept[0] - 1, 0) : kept[-1] + 2] for a in (x, np.exp(log - log.max())))
        x = np.append(points, np.linspace(points[0], points[-1], 150))
    if np.ptp(points) > FAR / 2 * posterior.width:
        x = np.linspace(*posterior.core, 101)
        shift = np.nanmax(ratio(x.round() if posterior.discrete else x)) - np.log(posterior.peak)
        return _curve(lambda x: ratio(x) - shift, np.full(len(LEVELS), np.nan), posterior.discrete)
    cuts = np.concatenate([points[:1], (points[1:] + points[:-1]) / 2, points[-1:]])
    cuts[[0, -1]] += posterior.discrete * np.array([-0.5, 0.5])
    area = np.append(0, (heights * np.diff(cuts)).cumsum())
    quantiles, shift = np.interp(LEVELS * area[-1], area, cuts), log.max() + np.log(area[-1])
    quantiles[[0, -1]] = low, high
    quantiles = quantiles.round().clip(low, high) if posterior.discrete else quantiles
    return _curve(lambda x: ratio(x) - shift, quantiles, posterior.discrete)
