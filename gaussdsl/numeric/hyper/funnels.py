"""Funnels: the density stays high as a scale goes to 0, in a neck where the other scalars are ever narrower.

Tied data do this to a Cauchy location. The mode is then deep in the neck and says nothing of where the mass
is. So the scale is held at a row of values, and the others are integrated at each by Laplace's method.
"""

from dataclasses import replace

import numpy as np

from gaussdsl.arrays import Floats
from gaussdsl.numeric.hyper.axes import Density
from gaussdsl.numeric.hyper.grid import spread
from gaussdsl.numeric.hyper.newton import Mode, climb
from gaussdsl.numeric.hyper.search import SearchSpace, marked, run, together

PLACES = np.arange(-50.0, 51, 2)  # of the scale's coordinate


def opened(density: Density, peaks: list[Mode], space: SearchSpace, depth: float) -> list[Mode]:
    """The peaks, highest first, with those in a neck replaced by sections across it, the heaviest first.

    The sections go on until the log of their mass has fallen by `depth`.
    """
    found: list[Mode] = []
    while peaks:
        peak, *peaks = peaks
        for k in marked(space.free & space.logs & (space.free.sum() > 1)):
            if _may_narrow(density, peak, space, k) and (
                sections := _sections(density, peak, space, k, depth)
            ):
                found += sections
                neck, own = sections[1], np.arange(len(peak.u)) == k
                widths = np.where(own, np.inf, 0.1 * sections[0].errors)
                peaks = [other for other in peaks if (np.abs(other.u - neck.u) > widths).any()]
                break
        else:
            return [*found, peak, *peaks]
    return found


def _may_narrow(density: Density, peak: Mode, space: SearchSpace, k: int) -> bool:
    if not peak.converged or peak.errors[k] < 0.7:
        return not peak.converged
    modes = _profile(density, peak, space, k, peak.u[k] + np.array([-6, 0, 6]))
    return len(modes) > 1 and (_is_neck(modes) or _is_neck(modes[::-1]))


def _profile(density: Density, peak: Mode, space: SearchSpace, k: int, places: Floats) -> list[Mode]:
    """The others' conditional mode with coordinate k at each place, where rounding does not hide it."""
    own = np.arange(len(peak.u)) == k
    across = replace(space, free=space.free & ~own, unit=np.ones(len(own)))
    found = run(together(climb(np.where(own, t, peak.u), across, 1e-3, 40) for t in places), density)
    sharp = (mode for mode in found if (mode.widths >= 1e-10 * np.abs(mode.u))[mode.active].all())
    return [mode for mode in sharp if mode.converged and mode.curvature.min() > 0.5]


def _log_volume(mode: Mode) -> float:
    return float(np.linalg.slogdet(spread(mode)[mode.active])[1])


def _is_neck(modes: list[Mode]) -> bool:
    """Whether the last is about the highest, and much narrower than the one before."""
    narrows = _log_volume(modes[-1]) < _log_volume(modes[-2]) - 0.8
    return narrows and modes[-1].height > max(mode.height for mode in modes) - 3


def _sections(density: Density, peak: Mode, space: SearchSpace, k: int, depth: float) -> list[Mode]:
    """Across a neck along axis k, if there is one: at its mouth, and then from its deepest part outwards."""
    modes = _profile(density, peak, space, k, PLACES)
    if len(modes) < 3 or not (_is_neck(modes) or _is_neck(modes := modes[::-1])):
        return []
    own, masses = np.arange(len(peak.u)) == k, np.array([each.height + _log_volume(each) for each in modes])
    if masses[-1] > masses[-3] - 0.05:
        end = density.axes[k].low if modes[-1].u[k] < modes[0].u[k] else density.axes[k].high
        cause = "the posterior of {} is improper: the model matches some of the data exactly, so its density "
        cause += f"grows too fast towards {end:g}".replace("inf", "infinity")
        fix = "use a prior that keeps away from there, such as LogNormal(0, sd=1)"
        raise density.refuse(cause, own, fix)
    mouth = int(masses.argmax())
    kept = [modes[j] for j in range(len(modes) - 1, mouth - 1, -1) if masses[j] > masses[mouth] - depth]
    beside = modes[mouth].u + 0.3 * spread(modes[mouth]).sum(axis=1)  # so that no axis runs down the neck
    return [
        replace(each, basis=np.c_[each.basis, 0.7 * own], curvature=np.append(each.curvature, 1))
        for each in [replace(modes[mouth], u=beside), *kept]
    ]
