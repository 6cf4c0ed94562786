"""Poles of a function inside a posterior's support, as a ratio has where its divisor is 0.

Beside a pole of order g the function grows as distance^-g, and its m-th moment exists only if m g < 1,
however small the density is there.
"""

from collections.abc import Callable

import numpy as np

from gaussdsl.arrays import Floats
from gaussdsl.numeric.hyper.axes import Density
from gaussdsl.numeric.hyper.search import marked, summits

SCAN = np.sinh(np.linspace(-20, 20, 801))  # along an axis, in standard deviations
FOLLOWED = 4  # the highest local maxima on each axis
ZOOMS = 9  # each of which narrows a bracket to a sixteenth


def pole_order(density: Density, function: Callable[[Floats], Floats], centre: Floats, sds: Floats) -> float:
    """The highest on the lines through the coordinates `centre` along each axis, or 0 if there is none."""

    def sizes(u: Floats) -> Floats:
        values = function(density.values(density.held(u.reshape(-1, len(centre)))))
        return np.nan_to_num(np.abs(values)).reshape(u.shape[:-1])

    lines = (np.arange(len(centre)) == k for k in marked(~density.discrete))
    brackets = [np.empty((0, 2, len(centre)))]
    for points in (centre + np.outer(SCAN, sds * line) for line in lines):
        logs = np.log(sizes(points))
        tops = np.flatnonzero(summits(logs))
        brackets.append(points[tops[np.argsort(-logs[tops])[:FOLLOWED], None] + [-1, 1]])
    low, high = np.concatenate(brackets).swapaxes(0, 1)
    if not len(low):
        return 0.0
    each, width = np.arange(len(low)), high - low
    for _ in range(ZOOMS):
        points = np.linspace(low, high, 33)
        top = sizes(points)[1:-1].argmax(axis=0)
        low, high = points[top, each], points[top + 2, each]
    near, far = low + 1e-7 * width, low + 1e-5 * width
    orders = np.log(sizes(near) / sizes(far)) / np.log(100)
    possible = density.log_density(density.values(density.held(near))) > -np.inf
    return float(np.nan_to_num(orders)[possible].max(initial=0))
