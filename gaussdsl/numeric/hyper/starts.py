"""Starting points for Newton's method, found without a guess from the user.

`locate` finds each coordinate's order of magnitude, `multistart` looks for other basins around that point,
and `starts_from_mode` looks where a known mode suggests that there are more.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations, islice
from typing import NamedTuple, Protocol

import numpy as np

from gaussdsl.arrays import Floats, Mask
from gaussdsl.numeric.hyper.optimiser import (
    CALL_COST,
    Mode,
    Search,
    SearchSpace,
    indices,
    noise,
    one_hot,
    run,
    together,
)
from gaussdsl.numeric.marginals.transforms import IntervalTransform

Proposals = Callable[[Floats], Floats]  # from the values (d,) at a mode to others (n, d) that may be near one

SCAN_STEP, SCAN_LIMIT = 1.5, 100.0  # a log scan's resolution, and its greatest length each way
SINGLE_START = 1_000_000  # the cost of a point above which no second start is looked for
HOPELESS = 40.0  # a candidate this far below the best log density is dropped
CANDIDATES = 512  # beyond this many, only those that are higher than their neighbours are kept
REMEMBERED = 20  # searches whose modes may serve again
MUCH_THE_SAME = 1.0  # a change in the log density that leaves its modes where they were
SEGMENT = np.array([0.5236, 0.9017, 0.9903])  # shares of a distance, in step with no period


class Landscape(Protocol):
    """The evidence of a fit or the density of a quadrature, as a search for its modes meets it."""

    space: SearchSpace

    def __call__(self, points: Floats, /) -> Floats: ...

    def values(self, points: Floats, /) -> Floats | dict[str, Floats]:
        """What some coordinates stand for."""

    def climb(self, starts: Iterable[Floats]) -> list[Mode]:
        """The modes that Newton's method reaches, the highest first."""


class MixtureSearch(Protocol):
    """What the hidden classes of a mixture or a chain add to a search."""

    def start(self, landscape: Landscape, u: Floats) -> Floats:
        """In place of `locate`: a point at which every class describes all the data."""

    def modes(self, landscape: Landscape, start: Floats, found: Sequence[Mode]) -> list[Mode]:
        """Those that have been `found`, and all that labellings of the rows lead to, the highest first."""


@dataclass(frozen=True)
class LineScan:
    """The function along one line: points in order, their log densities, and the one to start from."""

    points: Floats
    values: Floats
    start: Floats


class _PastSearch(NamedTuple):
    modes: list[Mode]
    unit: Floats  # as in `SearchSpace`
    probes: Floats  # points around the modes
    heights: Floats  # the log density there


class WarmStarts:
    """The modes of earlier searches. They serve again for a density that is much the same around them all.

    A fit integrates at many values that are close together, and so needs few searches in full.
    """

    def __init__(self) -> None:
        self._searches: list[_PastSearch] = []

    def add(self, landscape: Landscape, modes: list[Mode]) -> None:
        probes = np.vstack([each.around for each in modes])
        self._searches.append(_PastSearch(modes, landscape.space.unit, probes, landscape(probes)))

    def modes(self, landscape: Landscape) -> list[Mode]:
        """Those that are reached from the latest search that suits; or none."""
        searches = self._searches[::-1][:REMEMBERED]
        found = run(together(_values_at(search.probes) for search in searches), landscape)
        for search, heights in zip(searches, found, strict=True):
            if np.allclose(heights, search.heights, rtol=0, atol=MUCH_THE_SAME):
                landscape.space.unit = search.unit
                return landscape.climb(mode.u for mode in search.modes)
        return []


def _values_at(points: Floats) -> Search[Floats]:
    return (yield points)


def kronecker(count: int, d: int) -> Floats:
    """Quasi-random points of the unit cube: multiples of the powers of 1/phi, where phi^(d+1) = phi + 1."""
    phi = 2.0
    for _ in range(40):
        phi = (1 + phi) ** (1 / (d + 1))
    return np.modf(0.5 + np.arange(count)[:, None] * phi ** -np.arange(1.0, d + 1))[0]


def local_maxima(values: Floats) -> Mask:
    """Which values along a line are above both their neighbours."""
    padded = np.pad(values, 1, mode="edge")
    return _exceeds(values, np.maximum(padded[:-2], padded[2:]))


def _exceeds(values: Floats, others: Floats) -> Mask:
    return values > others + 1e-6 + 1e-9 * np.abs(values)


def log_scan(u: Floats, moved: Mask, space: SearchSpace) -> Search[LineScan]:
    """Multiply the `moved` values by exp(t), for t through every order of magnitude that matters."""

    def line(t: Floats) -> Floats:
        return np.where(moved, np.where(space.logs, u + t[:, None], u * np.exp(t[:, None])), u)

    count = 1 if space.expensive else 8
    t, values = np.empty(0), np.empty(0)
    new = SCAN_STEP * np.arange(-count, count + 1)
    while len(new):
        t, values = np.append(t, new), np.append(values, (yield line(new)))
        order = np.argsort(t)
        t, values = t[order], values[order]
        chosen, new = _continue_scan(t, values, count)
    points = line(t)
    return LineScan(points, values, points[chosen])


def _continue_scan(t: Floats, values: Floats, count: int) -> tuple[int, Floats]:
    """The best start so far, and the next t: further out while an end rises, then finer around that start.

    The start is the highest point. If the top is a plateau, as for a variance too small to matter, it is the
    plateau's edge, where there is a slope to follow.
    """
    slack = 1e3 * noise(values.max())
    top = np.flatnonzero(values >= values.max() - 0.5 - slack)
    level, chosen, last = len(top) == len(t), int(values.argmax()), len(t) - 1
    new = []
    for end, inner, edge in ((0, 1, top[-1]), (last, last - 1, top[0])):
        if end not in top:
            continue
        if level or values[end] - values[inner] > 0.1 + slack:
            if abs(t[end]) < SCAN_LIMIT:
                further = np.clip(3 * t[end], -SCAN_LIMIT, SCAN_LIMIT)
                new += list(np.linspace(t[end], further, count + 1)[1:])
        elif last - end not in top:
            chosen = int(edge)
    if level:
        chosen = int(np.abs(t).argmin())
    elif not new:
        for gap in t[max(chosen - 1, 0) : chosen + 2] - t[chosen]:
            parts = min(int(np.ceil(abs(gap) / SCAN_STEP - 1e-6)), count + 1)
            new += [t[chosen] + gap * j / parts for j in range(1, parts)]
    return chosen, np.array(new)


def locate(u: Floats, which: Mask, space: SearchSpace) -> Search[Floats]:
    """Bring the coordinates `which` to their magnitudes by rounds of log scans, and set `space.unit`.

    The moves that gain most go first, or a length scale would be dragged off to make up for a wrong variance.
    """
    u = np.where(which & ~space.logs & (u == 0), space.unit, u)
    lines = list(np.eye(len(u), dtype=bool)[which])
    scales = which & space.logs & ~space.closed.all(axis=1)
    for _ in range(8):
        before = u
        if scales.sum() > 1:  # they may all be off by one factor
            joint, *scans = yield from together(_signed_scan(u, line, space) for line in [scales, *lines])
            single = max(scan.values.max() for scan in scans)
            here = joint.values[(joint.points == u).all(axis=1)][0]
            margin = 0.2 * (single - here) + 1 if here > -np.inf else 0
            if joint.values.max() > single + margin:
                u = joint.start
                continue
        else:
            scans = yield from together(_signed_scan(u, line, space) for line in lines)
        for k in np.argsort([-scan.values.max() for scan in scans]):
            if not np.array_equal(scans[k].start, before):
                scan = scans[k] if u is before else (yield from _signed_scan(u, lines[k], space))
                u = scan.start
        distances = np.where(space.logs, u - before, np.log(np.abs(u / before)))
        if len(lines) == 1 or not (np.abs(distances[which]) > 1.1 * SCAN_STEP).any():
            break
    space.unit = np.where(which & ~space.logs, np.abs(u), space.unit)
    return u


def _signed_scan(u: Floats, line: Mask, space: SearchSpace) -> Search[LineScan]:
    """A log scan; for a real coordinate, the better of those of either sign."""
    starts = [u] if space.logs[line].all() else [u, np.where(line, -u, u)]
    scans = yield from together(log_scan(start, line, space) for start in starts)
    kept, flipped = scans[0].values.max(), scans[-1].values.max()
    return scans[-1 if flipped > kept + noise(flipped) else 0]


def multistart(u: Floats, space: SearchSpace, every: bool = False) -> Search[list[Floats]]:
    """The highest few local maxima, or `every` one, on each axis through `u` and in a cloud about it."""
    d = int(space.free.sum())
    if space.cost > SINGLE_START or not d:
        return []
    count = int(np.clip(10 * CALL_COST / space.cost / d, 16, 96))
    searches = [_axis_maxima(u, k, count, space) for k in indices(space.free)]
    if d > 1:
        searches.append(_cloud_maxima(u, min(count * d, 320), space))
    found = yield from together(searches)
    values, points = map(np.concatenate, zip(*found, strict=True))
    most = None if every else int(np.clip(CALL_COST / space.cost, 2, 8 if d <= 6 else 2))
    return list(points[np.argsort(-values, kind="stable")[:most]])


def _axis_maxima(u: Floats, k: int, count: int, space: SearchSpace) -> Search[tuple[Floats, Floats]]:
    """Values and points, but for the one at `u`. A line with many, as a frequency's, is scanned finely."""
    for size in (count, int(np.clip(1_000 * CALL_COST / space.cost, count, 8_192))):
        t = np.linspace(-1, 1, size)
        offsets = 25 * np.sinh(3 * t) / np.sinh(3) if space.logs[k] else 0.5 * np.sinh(7 * t)
        points = u + np.outer(offsets, space.step_scale(u) * one_hot(k, len(u)))
        values = yield points
        maxima = local_maxima(values) & (np.abs(t) > 2.5 / size)
        if maxima.sum() < 4:
            break
    return values[maxima], points[maxima]


def _cloud_maxima(u: Floats, count: int, space: SearchSpace) -> Search[tuple[Floats, Floats]]:
    """The values and points, of a quasi-random cloud, that are above their 2d + 2 nearest neighbours."""
    d = int(space.free.sum())
    cloud = 2 * kronecker(count, d) - 1
    points = u + 1.5 * np.sinh(2 * cloud) @ np.diag(space.step_scale(u))[space.free]
    values = yield points
    distances = (cloud**2).sum(axis=1) - 2 * cloud @ cloud.T  # squared, less a constant in each row
    np.fill_diagonal(distances, np.inf)
    nearest = np.argpartition(distances, 2 * d + 2)[:, : 2 * d + 2]
    maxima = _exceeds(values, values[nearest].max(axis=1))
    return values[maxima], points[maxima]


def starts_from_mode(
    mode: Mode, space: SearchSpace, supports: Sequence[IntervalTransform], propose: Proposals | None
) -> Search[list[Floats]]:
    """Starts in other basins: beside a narrow mode and beside 0, at its mirror images, and as proposed."""
    if space.cost > SINGLE_START:
        return []
    narrow = mode.active & (mode.widths < 0.05 * space.step_scale(mode.u))
    lines = [(k, mode.u[k]) for k in indices(narrow)] + [(k, 0) for k in indices(narrow & ~space.logs)]
    nearby = yield from together(_maxima_near(centre, k, mode, space) for k, centre in lines)
    proposed = [_proposed(mode.u, space, supports, propose)] if propose else []
    points = np.vstack([*nearby, _mirror_images(mode.u, space), *proposed])
    if not len(points):
        return []
    values = yield points
    kept = values > max(values.max(), mode.log_density) - HOPELESS
    kept &= local_maxima(values) | (values >= np.sort(values)[-CANDIDATES:][0])
    kept[: sum(map(len, nearby))] = True
    order = np.flatnonzero(kept)[np.argsort(-values[kept])]
    return (yield from _one_per_basin(points[order], values[order], mode, space))


def _one_per_basin(points: Floats, values: Floats, mode: Mode, space: SearchSpace) -> Search[list[Floats]]:
    """The hill-valley test: two points are in different basins if the function is lower between them."""
    starts: list[Floats] = []
    last, last_value = mode.u, mode.log_density
    while len(points) and len(starts) < np.clip(10 * CALL_COST / space.cost, 4, 32):
        between = np.where(points == last, last, last + SEGMENT[:, None, None] * (points - last))
        lowest = (yield between.reshape(-1, len(last))).reshape(len(SEGMENT), -1).min(axis=0)
        apart = (lowest < np.minimum(values, last_value) - 1e-6) | (values > last_value + 1e-6)
        if not apart.any():
            break
        last, last_value = points[apart][0], values[apart][0]
        points, values = points[apart][1:], values[apart][1:]
        starts.append(last)
    return starts


def _maxima_near(centre: float, k: int, mode: Mode, space: SearchSpace) -> Search[Floats]:
    """Those along axis k that are too near a `centre` for a scan of the whole axis to tell apart."""
    offsets = np.geomspace(mode.widths[k], space.step_scale(mode.u)[k], 16 if space.expensive else 48)
    points = np.where(one_hot(k, len(mode.u)), centre + np.r_[-offsets[::-1], offsets][:, None], mode.u)
    values = yield points
    return points[local_maxima(values) & (np.abs(points - mode.u)[:, k] > offsets[1])]


def _proposed(
    u: Floats, space: SearchSpace, supports: Sequence[IntervalTransform], propose: Proposals
) -> Floats:
    """The proposals that are in range, each also with smaller scales, as a tighter cluster would have."""
    x = np.array([support.value(at) for support, at in zip(supports, u, strict=True)])
    values = propose(x)
    moved = (values != x) & space.free
    points = np.where(moved, np.transpose(list(map(IntervalTransform.coordinate, supports, values.T))), u)
    points = points[(np.isfinite(points) | ~moved).all(axis=1)]
    scales = space.free & space.logs & ~moved.any(axis=0)
    return np.concatenate([points, points - 2 * scales, points - 4 * scales]) if scales.any() else points


def _mirror_images(u: Floats, space: SearchSpace) -> Floats:
    """The point with some signs changed, or with one or two pairs of like coordinates exchanged.

    These are a model's usual symmetries: a square, a product of loadings, and label switching.
    """
    d, most = len(u), int(np.clip(10 * CALL_COST / space.cost, 8, 128))
    signed = indices(space.free & (~space.logs | space.closed.all(axis=1)))
    sizes = (len(signed), *range(1, len(signed)))
    subsets = (subset for size in sizes for subset in combinations(signed, size))
    points = [np.where(np.isin(range(d), subset), -u, u) for subset in islice(subsets, most) if subset]
    pairs = [[j, k] for j, k in combinations(indices(space.free), 2) if space.logs[j] == space.logs[k]]
    doubles = ([*one, *other] for one, other in combinations(pairs, 2) if not set(one) & set(other))
    for swap in [*pairs[:most], *islice(doubles, most)]:
        point = u.copy()
        point[swap[::2]], point[swap[1::2]] = u[swap[1::2]], u[swap[::2]]
        points.append(point)
    return np.array([point for point in points if np.isfinite(point[np.isfinite(u)]).all()]).reshape(-1, d)
