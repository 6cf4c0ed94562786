"""The lie of a posterior before it is integrated: its modes and its hidden walls."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import product

import numpy as np

from gaussdsl.arrays import Floats
from gaussdsl.errors import NoFeasiblePoint
from gaussdsl.numeric.hyper.axes import Density, IntegratedScalar
from gaussdsl.numeric.hyper.newton import Mode, climb
from gaussdsl.numeric.hyper.rivals import rivals
from gaussdsl.numeric.hyper.search import SearchSpace, kronecker, locate, marked, run, scatter, together

ROUGH = 0.2  # standard deviations: how well a mode must be known
CLIMBED = 64  # settings of the discrete axes that get a climb of their own
ROUNDED = 1e14  # a log density whose last digit is a hundredth
OFFSETS = 2.0 ** np.r_[-40:-8:2, -8:8, 8:150:3]  # in units of reach, of a probe outwards from a mode


def settings(density: Density, u: Floats) -> Floats:
    """`u` with every combination of values of the discrete axes."""
    ranges = [
        np.arange(axis.low, axis.high + 1) if axis.discrete else u[k : k + 1]
        for k, axis in enumerate(density.axes)
    ]
    return np.stack(np.meshgrid(*ranges, indexing="ij"), axis=-1).reshape(-1, len(u))


def find_modes(density: Density) -> tuple[list[Mode], SearchSpace]:
    """Every mode that a spread of starts leads to, the highest first."""
    d, free = len(density.axes), ~density.discrete
    space = SearchSpace(density.logs, np.ones(d), free, np.zeros((d, 2), bool), density.cost)
    u = np.array(
        [(a.low + a.high) // 2 if a.discrete else a.support.start(a.guess) for a in density.axes], float
    )
    u = run(locate(u, free, space), density)
    starts = [u]
    if not free.all():
        every = settings(density, u)
        order = np.argsort(-density(every))
        spread = np.linspace(0, len(every) - 1, CLIMBED // 2).astype(int)
        starts = list(every[np.unique([*order[: CLIMBED // 2], *spread]) if len(every) > CLIMBED else order])
        u = run(locate(every[order[0]], free, space), density)
        starts.append(u)
    others = run(scatter(u, space, every=free.sum() == 1), density)
    peaks = climbed(density, starts + others, space)
    if not peaks:
        raise impossible(density)
    for _ in range(3):  # a higher mode has rivals of its own
        best = peaks[0]
        peaks += climbed(density, run(rivals(best, space, density.supports, density.propose), density), space)
        peaks.sort(key=lambda peak: -peak.height)
        if peaks[0].height < best.height + 1:
            break
    if abs(peaks[0].height) > ROUNDED:
        cause = "the log density of {} is so large that rounding hides its shape"
        raise density.refuse(cause, free, "look for a constant or a datum that is far out of scale")
    return peaks, space


def climbed(density: Density, starts: Iterable[Floats], space: SearchSpace) -> list[Mode]:
    """The modes that these starts lead to, the highest first."""
    peaks = run(together(climb(start, space, ROUGH, iterations=60) for start in starts), density)
    return sorted((peak for peak in peaks if peak.height > -np.inf), key=lambda peak: -peak.height)


def impossible(density: Density) -> Exception:
    cause = "found no value of {} at which the model is valid and the data are possible"
    return density.refuse(
        cause,
        density.discrete | True,
        "check that the priors allow the values that the data need",
        NoFeasiblePoint,
    )


def log_mass(peak: Mode) -> float:
    """Laplace's approximation, up to a constant."""
    return peak.height + float(np.linalg.slogdet(peak.root[peak.active])[1])


def probe(density: Density, u: Floats, space: SearchSpace) -> tuple[Floats, Floats]:
    """Coordinates (d, 2, n) outwards from `u` along each axis, and the log density's drop at each."""
    steps = np.where(space.free, space.reach(u), 0)[:, None, None] * np.stack([-OFFSETS, OFFSETS])
    steps[space.logs] = steps[space.logs].clip(-64, 64)
    points = u + steps[..., None] * np.eye(len(u))[:, None, None]
    places, which = np.unique(np.vstack([u, points.reshape(-1, len(u))]), axis=0, return_inverse=True)
    heights = density(places)[which]
    return u[:, None, None] + steps, heights[0] - heights[1:].reshape(steps.shape)


def curved(peak: Mode, space: SearchSpace) -> bool:
    """Whether a peak's curvature can be trusted, as it cannot against a wall or on a flat top."""
    return peak.converged and not (peak.widths > 0.99 * space.reach(peak.u))[~space.logs].any()


def measured(density: Density, peak: Mode, space: SearchSpace) -> Mode:
    """The peak, with widths from where the density falls if it has no curvature to go by."""
    if curved(peak, space):
        return peak
    widths = _widths(*probe(density, peak.u, space), peak.u, space)
    return replace(peak, basis=np.diag(widths)[:, space.free], curvature=np.ones(space.free.sum()))


def _widths(coordinates: Floats, drops: Floats, u: Floats, space: SearchSpace) -> Floats:
    within = np.cumprod(drops < 1, axis=2) > 0
    widths = np.where(within, np.abs(coordinates - u[:, None, None]), 0).max(axis=(1, 2))
    return np.clip(widths, OFFSETS[0] * space.reach(u), np.where(space.logs, 3, np.inf))


def narrowed(density: Density, u: Floats, space: SearchSpace) -> list[IntegratedScalar] | None:
    """The axes cut back to any wall that does not move with the others, as max(y) is for Uniform(0, m)."""
    coordinates, drops = probe(density, u, space)
    axes, d, sizes = (
        list(density.axes),
        len(u),
        np.maximum(space.reach(u), _widths(coordinates, drops, u, space)),
    )
    others = settings(density, u)
    others = others[np.linspace(0, len(others) - 1, 32).astype(int)]
    others += (kronecker(32, d) - 0.5) * np.where(space.free, sizes, 0) * np.logspace(-2, 0.5, 32)[:, None]
    for k, side in product(marked(space.free), (0, 1)):
        first = np.isinf(drops[k, side]).argmax()
        if drops[k, side, first] < np.inf or (first and drops[k, side, first - 1] > 100):
            continue
        own = np.arange(d) == k
        inside, outside = coordinates[k, side, first - 1] if first else u[k], coordinates[k, side, first]
        for _ in range(12):
            line = np.linspace(inside, outside, 17)
            last = np.append(density(np.where(own, line[1:-1, None], u)) > -np.inf, False).argmin()
            inside, outside = line[last : last + 2]
        if (density(np.where(own, outside, others)) == -np.inf).all():
            bound = float(density.supports[k].value(inside))
            axes[k] = replace(axes[k], high=bound) if side else replace(axes[k], low=bound)
    return None if axes == list(density.axes) else axes
