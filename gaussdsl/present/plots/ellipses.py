"""The joint spread of two numbers, as ellipses with their principal axes."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from gaussdsl.arrays import Floats
from gaussdsl.data.moments import Spread
from gaussdsl.errors import GaussError
from gaussdsl.numeric.queries.joint import Covariance
from gaussdsl.numeric.queries.result import Result
from gaussdsl.present.plots.canvas import POSTERIOR, PRIOR, heading, inset, shortened, signed, square_if_alike

VAGUE = 12  # a prior this many times as wide as the posterior goes in an inset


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


def _contours(ax: Axes, found: Covariance, label: str, **line: Any) -> None:
    for radius in (1, 2):
        outline = ellipse(found.mean, found.spread, radius)
        ax.fill(*outline, color=line["color"], alpha=0.1, linewidth=0)
        ax.plot(*outline, linewidth=2 if radius == 2 else 1, label=label if radius == 2 else None, **line)
    draw_principal_axes(ax, found.mean, found.spread, linewidth=1, **line)
    ax.plot(*found.mean, "o", color=line["color"], markersize=5)
