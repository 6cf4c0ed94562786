"""Searches that need no starting value, written as coroutines so that several share each call.

A search yields points (W, d), is sent their heights (W,), and returns what it found.
"""

from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from gaussdsl.arrays import Floats, Mask

T = TypeVar("T")
Search = Generator[Floats, Floats, T]
Proposals = Callable[
    [Floats], Floats
]  # from the values (d,) at a summit to others (S, d) that may be near one

CALL = 20_000  # the overhead of a call, in the units of cost: about one row or one unknown each
FRUGAL = 2_000  # the cost of a point above which a search spends as few as it can
SCATTERED = 1_000_000  # and above which no second start is looked for
RUNG = 1.5  # a ladder's resolution, on the log scale
FARTHEST = 100.0  # and its greatest length each way


@dataclass
class SearchSpace:
    """What a search knows of its d coordinates."""

    logs: Mask  # on a log or logit scale, where 1 is a large move in any units
    unit: Floats  # a large move of each coordinate
    free: Mask
    closed: Mask  # (d, 2): whether -inf and inf are values that it may take
    cost: float

    @property
    def frugal(self) -> bool:
        return self.cost > FRUGAL

    def reach(self, u: Floats) -> Floats:
        """How far each coordinate can move before the function is a different one."""
        return np.where(self.logs, 1.0, np.maximum(np.abs(u), self.unit))


@dataclass(frozen=True)
class LineScan:
    """The function along one line: points in order, their heights, and the one to climb from."""

    points: Floats
    heights: Floats
    chosen: int


def no_proposals(x: Floats) -> Floats:
    return np.empty((0, len(x)))


def marked(mask: Mask) -> list[int]:
    return [k for k, chosen in enumerate(mask) if chosen]


def run(search: Search[T], height: Callable[[Floats], Floats]) -> T:
    try:
        points = next(search)
        while True:
            points = search.send(height(points))
    except StopIteration as stop:
        found: T = stop.value
        return found


def together(searches: Iterable[Search[T]]) -> Search[list[T]]:
    """Run searches in step, joining their points into one batch."""
    running = dict(enumerate(searches))
    found: dict[int, T] = {}
    replies: dict[int, Floats] = {}
    while True:
        asked = {}
        for k, search in list(running.items()):
            try:
                asked[k] = search.send(replies[k]) if replies else next(search)
            except StopIteration as stop:
                found[k] = stop.value
                del running[k]
        if not asked:
            return [found[k] for k in sorted(found)]
        heights = yield np.concatenate(list(asked.values()))
        cuts = np.cumsum([len(points) for points in asked.values()])
        replies = dict(zip(asked, np.split(heights, cuts[:-1]), strict=True))


def noise(height: float) -> float:
    """A difference in height too small to mean anything."""
    return 1e-9 + 1e-12 * abs(height)


def ladder(u: Floats, moved: Mask, space: SearchSpace) -> Search[LineScan]:
    """Scale the `moved` coordinates by every order of magnitude that matters.

    The choice is the highest rung; or, where the top is a plateau (a variance too small to matter),
    its knee, from which a climb can feel both ways.
    """

    def line(t: Floats) -> Floats:
        return np.where(moved, np.where(space.logs, u + t[:, None], u * np.exp(t[:, None])), u)

    count = 1 if space.frugal else 8
    t, heights = np.empty(0), np.empty(0)
    new = RUNG * np.arange(-count, count + 1)
    while len(new):
        t, heights = np.append(t, new), np.append(heights, (yield line(new)))
        order = np.argsort(t)
        t, heights = t[order], heights[order]
        top = heights.max()
        near = np.flatnonzero(heights >= top - 0.5 - 1e3 * noise(top))
        level, chosen, wanted = len(near) == len(t), int(heights.argmax()), [np.empty(0)]
        for end, inner, knee in ((0, 1, near[-1]), (len(t) - 1, -2, near[0])):
            if end not in near:
                continue
            if level or heights[end] - heights[inner] > 0.1 + 1e3 * noise(top):
                if abs(t[end]) < FARTHEST:
                    wanted.append(
                        np.linspace(t[end], np.clip(3 * t[end], -FARTHEST, FARTHEST), count + 1)[1:]
                    )
            elif len(t) - 1 - end not in near:
                chosen = int(knee)
        if level:
            chosen = int(np.abs(t).argmin())
        elif len(wanted) == 1:
            for gap in t[max(chosen - 1, 0) : chosen + 2] - t[chosen]:
                parts = min(int(np.ceil(abs(gap) / RUNG - 1e-6)), count + 1)
                wanted.append(t[chosen] + gap * np.arange(1, parts) / max(parts, 1))
        new = np.concatenate(wanted)
    return LineScan(line(t), heights, chosen)


def locate(u: Floats, which: Mask, space: SearchSpace) -> Search[Floats]:
    """Bring each coordinate in `which` to the magnitude at which it matters, and note it in `space.unit`.

    The moves that gain most go first, or a length scale would be dragged off to make up for a wrong variance.
    """
    u = np.where(which & ~space.logs & (u == 0), space.unit, u)
    lines = list(np.eye(len(u), dtype=bool)[which])
    scales = which & space.logs & ~space.closed.all(axis=1)
    for _ in range(8):
        before = u
        if scales.sum() > 1:
            joint, *sections = yield from together(_rescale(u, line, space) for line in [scales, *lines])
            single = max(section.heights.max() for section in sections)
            here = joint.heights[(joint.points == u).all(axis=1)][0]
            if joint.heights.max() > single + (0.2 * (single - here) + 1 if here > -np.inf else 0):
                u = joint.points[joint.chosen]
                continue
        else:
            sections = yield from together(_rescale(u, line, space) for line in lines)
        for k in np.argsort([-section.heights.max() for section in sections]):
            section = sections[k]
            if not np.array_equal(section.points[section.chosen], before):
                section = section if u is before else (yield from _rescale(u, lines[k], space))
                u = section.points[section.chosen]
        distances = np.where(space.logs, u - before, np.log(np.abs(u / before)))
        if len(lines) == 1 or not (np.abs(distances[which]) > 1.1 * RUNG).any():
            break
    space.unit = np.where(which & ~space.logs, np.abs(u), space.unit)
    return u


def _rescale(u: Floats, line: Mask, space: SearchSpace) -> Search[LineScan]:
    """A ladder; for a real coordinate, the better of those of either sign."""
    starts = [u] if space.logs[line].all() else [u, np.where(line, -u, u)]
    sections = yield from together(ladder(start, line, space) for start in starts)
    kept, flipped = sections[0].heights.max(), sections[-1].heights.max()
    return sections[-1 if flipped > kept + noise(flipped) else 0]


def kronecker(count: int, d: int) -> Floats:
    """Evenly spread points of the unit cube: multiples of the powers of 1/phi, where phi^(d+1) = phi + 1."""
    phi = 2.0
    for _ in range(40):
        phi = (1 + phi) ** (1 / (d + 1))
    return np.modf(0.5 + np.arange(count)[:, None] * phi ** -np.arange(1.0, d + 1))[0]


def scatter(u: Floats, space: SearchSpace, every: bool = False) -> Search[list[Floats]]:
    """Starts in other basins: points on each axis, or in a cloud about `u`, that top their neighbours.

    They are the highest few, unless `every` one is wanted.
    """
    d = int(space.free.sum())
    if space.cost > SCATTERED or not d:
        return []
    count, axes = int(np.clip(10 * CALL / space.cost / d, 16, 96)), marked(space.free)
    searches = [_scan(u, k, count, space) for k in axes] + [_cloud(u, min(count * d, 320), space)] * (d > 1)
    found = [summit for summits in (yield from together(searches)) for summit in summits]
    found.sort(key=lambda summit: -summit[0])
    most = None if every else int(np.clip(CALL / space.cost, 2, 8 if d <= 6 else 2))
    return [point for _, point in found[:most]]


def _scan(u: Floats, k: int, count: int, space: SearchSpace) -> Search[list[tuple[float, Floats]]]:
    """The summits along axis k, but for the one at `u`. A rugged line (a frequency's) is scanned finely."""
    for size in (count, int(np.clip(1_000 * CALL / space.cost, count, 8_192))):
        t = np.linspace(-1, 1, size)
        offsets = 25 * np.sinh(3 * t) / np.sinh(3) if space.logs[k] else 0.5 * np.sinh(7 * t)
        points = u + np.outer(offsets, space.reach(u) * (np.arange(len(u)) == k))
        heights = yield points
        tops = summits(heights) & (np.abs(t) > 2.5 / size)
        if tops.sum() < 4:
            break
    return list(zip(heights[tops], points[tops], strict=True))


def _cloud(u: Floats, count: int, space: SearchSpace) -> Search[list[tuple[float, Floats]]]:
    d = int(space.free.sum())
    cloud = 2 * kronecker(count, d) - 1
    points = u + 1.5 * np.sinh(2 * cloud) @ np.diag(space.reach(u))[space.free]
    heights = yield points
    distances = (cloud**2).sum(axis=1) - 2 * cloud @ cloud.T
    np.fill_diagonal(distances, np.inf)
    tops = _above(heights, heights[np.argpartition(distances, 2 * d + 2)[:, : 2 * d + 2]].max(axis=1))
    return list(zip(heights[tops], points[tops], strict=True))


def summits(heights: Floats) -> Mask:
    """Which points of a line top both their neighbours."""
    padded = np.pad(heights, 1, mode="edge")
    return _above(heights, np.maximum(padded[:-2], padded[2:]))


def _above(heights: Floats, around: Floats) -> Mask:
    return heights > around + 1e-6 + 1e-9 * np.abs(heights)
