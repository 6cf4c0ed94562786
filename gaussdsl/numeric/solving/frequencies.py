"""Unknowns inside a sine or cosine: the aliases of a frequency, and the grid of a periodogram.

The angles w*t[i] repeat when w grows by 2 pi / gcd(t). If an unknown phase can make up the difference, they
repeat sooner, after 2 pi / gcd(diff(t)). A period is the reciprocal of such a frequency.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from gaussdsl.arrays import Floats
from gaussdsl.numeric.solving.elemental import Residuals, affine_slopes

WORK = 20_000_000  # points of a periodogram times the cost of one
CYCLES = 4  # between neighbouring times, on average, at the highest frequency that is scanned


@dataclass(frozen=True)
class Frequency:
    """The angles are affine in x[k]^power, with the slopes `times`."""

    k: int
    power: int
    times: Floats

    def placed(self, x: Floats, frequencies: Floats) -> Floats:
        """The point `x` with each of these frequencies."""
        return np.where(np.arange(len(x)) == self.k, frequencies[:, None] ** self.power, x)


def frequencies(angles: Residuals, x: Floats) -> Iterator[Frequency]:
    for k in range(len(x)):
        for power in (1, -1):
            along = partial(_along, angles, x, Frequency(k, power, x))
            if (slopes := affine_slopes(along, np.ones(1))) is not None:
                yield from [Frequency(k, power, slopes[:, 0])] * bool(slopes.any())
                break


def _along(angles: Residuals, x: Floats, frequency: Frequency, values: Floats) -> Floats:
    return angles(frequency.placed(x, values[:, 0]))


def other_frequencies(angles: Residuals, x: Floats, cost: float) -> Floats:
    """Points (S, d): the lowest aliases of `x`, with or without a change of sign, and each periodogram."""
    found = list(frequencies(angles, x))
    points: list[Floats] = [np.empty((0, len(x)))]
    phases = [each for each in found if each.power == 1 and _is_constant(each.times)]
    outside = np.eye(len(x), dtype=bool)[~np.isin(range(len(x)), [each.k for each in found])]
    for each in found:
        aliases = np.concatenate([np.empty((0, len(x))), *_aliases(angles, x, each, phases)])
        points += [aliases, *(np.where(amplitude, -aliases, aliases) for amplitude in outside)]
        if not _is_constant(each.times):
            points.append(each.placed(x, _periodogram(each.times, cost)))
    return np.concatenate(points)


def _aliases(angles: Residuals, x: Floats, frequency: Frequency, phases: list[Frequency]) -> Iterator[Floats]:
    """The frequency or its negative, less whole or half periods. A phase keeps the angles as they were."""
    times, here = frequency.times, x[frequency.k] ** frequency.power
    for spacing in {_gcd(times), _gcd(np.diff(np.unique(times)))} - {0}:
        half = np.pi / spacing
        for sign in (1, -1):
            points = frequency.placed(x, sign * here % half + half * np.arange(-2, 2))
            yield points
            for phase in phases:
                row = np.abs(phase.times * times).argmax()
                lag = (sign * angles(x[None]) - angles(points))[:, row] / phase.times[row]
                yield points + np.outer(lag % (2 * np.pi / phase.times[row]), np.arange(len(x)) == phase.k)


def _periodogram(times: Floats, cost: float) -> Floats:
    """Up to Nyquist's frequency, at steps that turn no angle by more than 1."""
    distinct = np.unique(times)
    spacing = max(_gcd(np.diff(distinct)), np.diff(distinct).mean() / (2 * CYCLES))
    count = min(np.pi / spacing * np.abs(times).max(), max(WORK / (cost + 1000), 24))
    return np.linspace(0, np.pi / spacing, int(count) + 2)[1:]


def _is_constant(times: Floats) -> bool:
    return bool(np.ptp(times[times != 0]) <= 1e-9 * np.abs(times).max())


def _gcd(values: Floats) -> float:
    """The greatest number of which these are all whole multiples, by Euclid's algorithm; or 0 if none is."""
    rest, divisor, largest = np.abs(values), 0.0, np.abs(values).max(initial=0)
    while len(rest := rest[rest > 1e-7 * largest]):
        divisor, others = rest.min(), np.append(rest, divisor)
        rest = np.abs(others - divisor * np.round(others / divisor))
    return float(largest / np.round(largest / divisor)) if divisor > 1e-6 * largest else 0.0
