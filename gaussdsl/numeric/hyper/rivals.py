"""Where to look for other summits once one is known: close beside it, at its reflections, and at the data."""

from collections.abc import Sequence
from itertools import combinations, islice

import numpy as np

from gaussdsl.arrays import Floats
from gaussdsl.numeric.hyper.newton import Mode
from gaussdsl.numeric.hyper.search import (
    CALL,
    SCATTERED,
    Proposals,
    Search,
    SearchSpace,
    marked,
    summits,
    together,
)
from gaussdsl.numeric.marginals.transforms import IntervalTransform

DEPTH = 40.0  # a guess this far below the best is not climbed from
ON_THE_WAY = np.array([0.5236, 0.9017, 0.9903])  # shares of a distance, in step with no period
HOPEFUL = 512  # guesses, beyond which only those that top their neighbours are kept
NEAR = 48  # points on each side of a summit


def rivals(
    peak: Mode, space: SearchSpace, supports: Sequence[IntervalTransform], propose: Proposals
) -> Search[list[Floats]]:
    """Starts that seem to be on other hills than the peak, and on different ones, the highest first."""
    if space.cost > SCATTERED:
        return []
    narrow = peak.active & (peak.widths < 0.05 * space.reach(peak.u))
    lines = [(k, peak.u[k]) for k in marked(narrow)] + [(k, 0) for k in marked(narrow & ~space.logs)]
    beside = yield from together(_beside(peak, k, centre, space) for k, centre in lines)
    scanned = [point for found in beside for point in found]
    points = np.vstack([*scanned, _reflected(peak.u, space), _proposed(peak.u, space, supports, propose)])
    if not len(points):
        return []
    heights = yield points
    hopeful = heights > max(heights.max(), peak.height) - DEPTH
    hopeful &= summits(heights) | (heights >= np.sort(heights)[-HOPEFUL:][0])
    hopeful[: len(scanned)] = True
    order = np.flatnonzero(hopeful)[np.argsort(-heights[hopeful])]
    points, heights = points[order], heights[order]
    starts: list[Floats] = []
    top, height = peak.u, peak.height
    while len(points) and len(starts) < np.clip(10 * CALL / space.cost, 4, 32):
        # A valley lies between two points if the function is lower than at both somewhere on the way.
        between = top + ON_THE_WAY[:, None, None] * (points - top)
        between = np.where(points == top, top, between).reshape(-1, len(top))
        lowest = (yield between).reshape(3, -1).min(axis=0)
        apart = (lowest < np.minimum(heights, height) - 1e-6) | (heights > height + 1e-6)
        if not apart.any():
            break
        points, heights = points[apart], heights[apart]
        top, height, points, heights = points[0], heights[0], points[1:], heights[1:]
        starts.append(top)
    return starts


def _beside(peak: Mode, k: int, centre: float, space: SearchSpace) -> Search[Floats]:
    """The summits along axis k that are too near a `centre` for a scan of the whole axis to tell apart."""
    offsets = np.geomspace(peak.widths[k], space.reach(peak.u)[k], NEAR // 3 if space.frugal else NEAR)
    points = np.where(np.arange(len(peak.u)) == k, centre + np.r_[-offsets[::-1], offsets][:, None], peak.u)
    heights = yield points
    return points[summits(heights) & (np.abs(points - peak.u)[:, k] > offsets[1])]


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
    return np.concatenate([points - shrink * scales for shrink in ((0, 2, 4) if scales.any() else (0,))])


def _reflected(u: Floats, space: SearchSpace) -> Floats:
    """The point with some signs changed, or with one or two pairs of like coordinates exchanged.

    These are a model's usual symmetries: a square, a product of loadings, and terms that can swap labels.
    """
    d, most = len(u), int(np.clip(10 * CALL / space.cost, 8, 128))
    signed = marked(space.free & (~space.logs | space.closed.all(axis=1)))
    subsets = (
        subset for size in (len(signed), *range(1, len(signed))) for subset in combinations(signed, size)
    )
    points = [np.where(np.isin(range(d), subset), -u, u) for subset in islice(subsets, most) if subset]
    pairs = [[j, k] for j, k in combinations(marked(space.free), 2) if space.logs[j] == space.logs[k]]
    doubles = ([*one, *other] for one, other in combinations(pairs, 2) if not set(one) & set(other))
    for swap in [*pairs[:most], *islice(doubles, most)]:
        point = u.copy()
        point[swap] = u[np.reshape(swap, (-1, 2))[:, ::-1].ravel()]
        points.append(point)
    return np.array([point for point in points if np.isfinite(point[np.isfinite(u)]).all()]).reshape(-1, d)
