"""The joint spread of two numbers, as ellipses with their principal axes."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from gaussdsl.arrays import Floats
from gaussdsl.data.spread import Spread
from gaussdsl.errors import GaussError
from gaussdsl.numeric.result import Covariance, Result
from gaussdsl.present.plots.canvas import POSTERIOR, PRIOR, heading, shortened

VAGUE = 12  # a prior this many times as wide as the posterior is left to run off the panel


def ellipse(mean: Floats, spread: Spread, radius: float) -> Floats:
    """The x and the y of the points at a Mahalanobis distance: mean + radius V' sqrt(eigenvalues) (cos, sin)."""
    angle = np.linspace(0, 2 * np.pi, 181)
    return mean[:, None] + radius * half_axes(spread).T @ np.array([np.cos(angle), np.sin(angle)])


def half_axes(spread: Spread) -> Floats:
    """One row for each principal axis, as long as the standard deviation along it."""
    return np.sqrt(spread.eigenvalues)[:, None] * spread.eigenvectors


def joint(result: Result, names: Sequence[str]) -> Covariance | None:
    """None where the covariance does not exist."""
    with suppress(GaussError):
        found = result.cov(names)
        if np.isfinite(found.spread.cov).all() and found.spread.cov.diagonal().all():
            return found
    return None


def pair(ax: Axes, result: Result, names: Sequence[str], posterior: Covariance) -> None:
    observed, prior = bool(result.problem.observed), None
    if observed and set(names).isdisjoint(result.problem.observed):
        with suppress(GaussError):
            prior = joint(result.prior, names)
    covered = [posterior]
    if prior:
        _rings(ax, prior, color=PRIOR, linestyle="--", label="prior")
        covered += [prior] * bool((prior.spread.sd < VAGUE * posterior.spread.sd).all())
    _rings(ax, posterior, color=POSTERIOR, label="posterior" if observed else "prior")
    low = np.min([each.mean - 2.3 * each.spread.sd for each in covered], axis=0)
    high = np.max([each.mean + 2.3 * each.spread.sd for each in covered], axis=0)
    x, y = map(shortened, posterior.index)
    ax.set(xlabel=x, ylabel=y)
    ax.ignore_existing_data_limits = True
    ax.update_datalim([low, high])
    ax.margins(0)
    if 1 / 3 < np.divide(*(high - low)) < 3:  # only on equal scales do the principal axes look perpendicular
        ax.set_aspect("equal", "datalim")
    heading(ax, f"1 and 2 sd; correlation {posterior.spread.corr[0, 1]:z.2f}".replace("-", "−"))


def _rings(ax: Axes, found: Covariance, label: str, **line: Any) -> None:
    for radius in (1, 2):
        outline = ellipse(found.mean, found.spread, radius)
        ax.fill(*outline, color=line["color"], alpha=0.1, linewidth=0)
        ax.plot(*outline, linewidth=2 if radius == 2 else 1, label=label if radius == 2 else None, **line)
    for half in half_axes(found.spread):
        ax.plot(*(found.mean + np.outer([-2, 2], half)).T, linewidth=1, **line)
    ax.plot(*found.mean, "o", color=line["color"], markersize=5)
