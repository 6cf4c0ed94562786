"""The joint spread of two numbers, as ellipses with their principal axes, and a slice through them."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from gaussdsl.arrays import Floats
from gaussdsl.data.moments import Spread
from gaussdsl.errors import GaussError
from gaussdsl.families.continuous import NORMAL
from gaussdsl.numeric.marginals.marginal import Marginal
from gaussdsl.numeric.queries.joint import Covariance
from gaussdsl.numeric.queries.result import Result
from gaussdsl.present.plots.canvas import (
    INK,
    POSTERIOR,
    PRIOR,
    heading,
    inset,
    shortened,
    signed,
    square_if_alike,
)
from gaussdsl.present.plots.estimates import quantiles

VAGUE = 12  # a prior this many times as wide as the posterior goes in an inset
RINGS = 5  # the most contours about a slice
PEAK = 1.3  # the height of a conditional density, in sds of the number that is observed


def ellipse(mean: Floats, spread: Spread, radius: float) -> Floats:
    """The x and the y of the points at this Mahalanobis distance from the mean."""
    angle = np.linspace(0, 2 * np.pi, 181)
    return mean[:, None] + radius * _half_axes(spread).T @ np.array([np.cos(angle), np.sin(angle)])


def _half_axes(spread: Spread) -> Floats:
    """One row for each principal axis, as long as the standard deviation along it."""
    return np.sqrt(spread.eigenvalues)[:, None] * spread.eigenvectors


def draw_principal_axes(ax: Axes, mean: Floats, spread: Spread, **line: Any) -> None:
    """Each out to 2 standard deviations on either side of the mean, in two dimensions or three."""
    for half in _half_axes(spread):
        ax.plot(*(mean + np.outer([-2, 2], half)).T, **line)


def joint(result: Result, names: Sequence[str]) -> Covariance | None:
    """None where the covariance does not exist."""
    with suppress(GaussError):
        found = result.cov(names)
        if np.isfinite(found.spread.cov).all() and found.spread.cov.diagonal().all():
            return found
    return None


def pair(ax: Axes, result: Result, names: Sequence[str], posterior: Covariance) -> None:
    """Contours of the prior and of the posterior of two numbers, at 1 and 2 standard deviations."""
    observed, prior = bool(result.bound.observed), None
    if observed and set(names).isdisjoint(result.bound.observed):
        with suppress(GaussError):
            prior = joint(result.prior, names)
    if prior and (prior.spread.sd > VAGUE * posterior.spread.sd).any():
        whole = inset(ax, right=posterior.spread.corr[0, 1] < 0)
        whole.plot(*ellipse(prior.mean, prior.spread, 2), "--", color=PRIOR, linewidth=1.2)
        whole.fill(*ellipse(posterior.mean, posterior.spread, 2), color=POSTERIOR, linewidth=1.5)
        ax.plot([], [], "--", color=PRIOR, linewidth=2, label="prior")
        ax.margins(0.3)
    elif prior:
        _contours(ax, prior, color=PRIOR, linestyle="--", label="prior")
    _contours(ax, posterior, color=POSTERIOR, label="posterior" if observed else "prior")
    x, y = map(shortened, posterior.index)
    ax.set(xlabel=x, ylabel=y)
    square_if_alike(ax, ax.dataLim.size)
    heading(ax, f"1 and 2 sd; correlation {signed(posterior.spread.corr[0, 1], '.2f')}")


@dataclass(frozen=True)
class Slice:
    """A normal pair with its second number observed, and the conditional of the first."""

    prior: Covariance
    value: float
    conditional: Marginal

    def draw(self, ax: Axes, level: float) -> None:
        """The conditional density stands on the line at the observed value, with its interval shaded."""
        distance = abs(self.value - self.prior.mean[1]) / self.prior.spread.sd[1]
        rings = int(np.clip(distance + 1.25, 2, RINGS))  # enough for the line to cut well into one
        _contours(ax, self.prior, rings=rings, color=PRIOR, linestyle="--", label="prior")
        ax.axhline(self.value, color=INK, linewidth=1, label="observed value")
        mean = quantiles(self.conditional, 0.5)[0]
        sd = np.sqrt(self.conditional.flat(lambda law: law.var)[0])

        def bell(z: Floats) -> tuple[Floats, Floats]:
            return mean + sd * z, self.value + PEAK * self.prior.spread.sd[1] * np.exp(-(z**2) / 2)

        edge = NormalDist().inv_cdf((1 + level) / 2)
        shaded = bell(np.linspace(-edge, edge, 101))
        ax.fill_between(*shaded, self.value, color=POSTERIOR, alpha=0.18, linewidth=0)
        ax.plot(*bell(np.linspace(-3.5, 3.5, 201)), color=POSTERIOR, linewidth=2, label="posterior")
        ax.plot(mean, self.value, "o", color=POSTERIOR, markersize=5)
        x, y = map(shortened, self.prior.index)
        ax.set(xlabel=x, ylabel=y)
        square_if_alike(ax, ax.dataLim.size)
        heading(ax, f"the slice at {y} = {signed(self.value, '.6g')}")


def sliced(result: Result, names: Sequence[str]) -> Slice | None:
    """None unless these variables are two jointly normal numbers, of which one is all the data."""
    bound = result.bound
    observed = [name for name in names if name in bound.observed]
    if sum(math.prod(bound.layout.shape(name)) for name in names) != 2 or bound.plan.integrated:
        return None
    if len(observed) != 1 or sum(bound.counts.values()) != 1:
        return None
    with suppress(GaussError):
        is_normal = all(result.prior.marginal(name).distribution is NORMAL for name in names)
        if is_normal and (prior := joint(result.prior, names)) and len(prior.index) == 2:
            data = (bound.evaluator.data(name) if name in observed else np.nan for name in names)
            values = np.concatenate(list(map(np.ravel, data)))
            order = np.argsort(np.isfinite(values))  # the unknown first
            spread = Spread(prior.spread.cov[np.ix_(order, order)])
            prior = Covariance([prior.index[k] for k in order], prior.mean[order], spread, prior.method)
            (conditional,) = (each for each in map(result.marginal, names) if len(each.elements))
            return Slice(prior, float(values[order[1]]), conditional)
    return None


def _contours(ax: Axes, found: Covariance, label: str, rings: int = 2, **line: Any) -> None:
    for radius in range(1, rings + 1):
        outline = ellipse(found.mean, found.spread, radius)
        ax.fill(*outline, color=line["color"], alpha=0.1, linewidth=0)
        ax.plot(*outline, linewidth=2 if radius == 2 else 1, label=label if radius == 2 else None, **line)
    draw_principal_axes(ax, found.mean, found.spread, linewidth=1, **line)
    ax.plot(*found.mean, "o", color=line["color"], markersize=5)
