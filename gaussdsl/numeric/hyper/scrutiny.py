"""Attempts to prove a summit wrong: there is higher ground, or the top is a ridge, or it is at infinity."""

from dataclasses import replace
from itertools import product

import numpy as np

from gaussdsl.arrays import Floats, Mask
from gaussdsl.errors import NotComputable
from gaussdsl.numeric.hyper.newton import Mode, climb
from gaussdsl.numeric.hyper.search import LineScan, ladder, marked, noise, run, together
from gaussdsl.numeric.hyper.unknowns import FittedParameter, Surface

ENDLESS = "found no maximum of the evidence: it keeps rising as {} nears infinity or an invalid value"
RIDGE = "found no single maximum of the evidence: it stays level, or keeps rising, as {} move together"


def challenged(surface: Surface, peak: Mode) -> Mode | None:
    """A higher peak, if there is one along an axis or a ridge. An error if the top is not one point."""
    space, u = surface.space, peak.u
    if surface.blind and not peak.converged:
        raise surface.refuse(
            "the evidence for {} cannot be computed where it is highest", peak.active, kind=NotComputable
        )
    far = np.isfinite(u) & space.logs & (np.abs(u) > 200)
    if far.any() and not peak.converged:
        raise surface.refuse(ENDLESS, far)
    loose = np.isinf(u) | (peak.errors > 2 * space.reach(u))
    which = marked(space.free & ~surface.matrix & (loose | (space.logs & (not space.frugal))))
    lines = surface.each[which]
    ladders = (ladder(np.where(line & np.isinf(u), surface.home, u), line, space) for line in lines)
    sections = dict(zip(which, run(together(ladders), surface), strict=True))
    if higher := _higher(surface, peak, sections):
        return max(surface.climb(*higher), key=lambda rival: rival.height)
    sections = {k: section for k, section in sections.items() if loose[k]}
    _require_descent(surface, peak, sections)
    slack = 3e3 * noise(peak.height)
    for rival in sorted(_profiles(surface, peak, sections), key=lambda rival: -rival.height):
        if rival.height > peak.height + slack:
            return surface.climb(rival.u)[0]
        moved = _apart(surface, peak, rival)
        if rival.height > peak.height - slack and moved.sum() > 1:
            if _across_a_valley(surface, peak, rival, slack):
                surface.climb(rival.u)  # to be listed as a tie
                continue
            fix = "the data cannot tell them apart; give one a value or a prior"
            raise surface.refuse(RIDGE, moved, fix)
    if not peak.converged:
        raise surface.refuse("the fit of {} did not converge", peak.active)
    return None


def walled(surface: Surface, peak: Mode) -> list[FittedParameter] | None:
    """The unknowns, one cut back to a fixed wall that stopped the climb, as max(y) is for Uniform(0, m)."""
    if peak.converged or surface.blind or surface.powers.any() or surface.matrix.any():
        return None
    reach, one = surface.space.reach(peak.u), np.ones(1)
    for k, side in product(marked(peak.active), (-1, 1)):
        unknown, moves = surface.unknowns[k], side * reach * surface.each[k]
        probes = peak.u + np.outer(np.logspace(-12, 0, 13), moves)
        if not (beyond := np.isinf(surface(probes))).any():
            continue
        here = surface.values(peak.u[None], one)
        inside, outside = here[unknown.name], surface.values(probes[beyond][:1], one)[unknown.name]
        while (middle := inside / 2 + outside / 2) not in (inside, outside):
            possible = surface.objective(here | {unknown.name: middle}).log > -np.inf
            inside, outside = (middle, outside) if possible else (inside, middle)
        shifts = np.kron(np.outer([-1, 1], np.logspace(-12, 40, 105)).reshape(-1, 1), np.diag(reach))
        others = surface.values(peak.u + shifts, one) | {unknown.name: outside.repeat(len(shifts))}
        fixed = np.all(surface.objective(others).log == -np.inf)
        near = inside - side * 1e-9 * abs(inside)
        edge, close = (surface.objective(here | {unknown.name: x}).log for x in (inside, near))
        if fixed and inside and abs(edge - close) < 1e-6 * (1 + abs(edge)):
            ends = [unknown.support.low, unknown.support.high]
            ends[side > 0] = float(inside[0])
            cut = replace(
                unknown,
                kind="range",
                low=ends[0],
                high=ends[1],
                guess=float(surface.values(peak.u[None] - moves / 9, one)[unknown.name][0]),
            )
            return [cut if each is unknown else each for each in surface.unknowns]
    return None


def _higher(surface: Surface, peak: Mode, sections: dict[int, LineScan]) -> list[Floats]:
    """On each line, the highest point if it tops the peak. One may hide between the last rung and an end."""
    found = []
    for k, section in sections.items():
        points = section.points
        if np.isinf(peak.u[k]):
            last = points[0 if peak.u[k] < 0 else -1]
            points = np.vstack([points, last + np.sign(peak.u[k]) * np.outer([2.5, 5, 7.5], surface.each[k])])
        heights = surface(points)
        if heights.max() > peak.height + 100 * noise(peak.height):
            found.append(points[heights.argmax()])
    return found


def _require_descent(surface: Surface, peak: Mode, sections: dict[int, LineScan]) -> None:
    """The evidence must fall each way from the peak, unless a closed end comes first."""
    floor = peak.height - 100 * noise(peak.height)
    flat, endless = np.zeros((2, len(peak.u)), bool)
    for k, section in sections.items():
        level = section.heights[section.heights > -np.inf] >= floor
        flat[k] = len(level) > 1 and level.all()
        if surface.space.logs[k]:
            endless[k] = np.isfinite(peak.u[k]) and (level[-1] or level[0])
        else:  # a ladder keeps to one side of 0
            steps = np.outer(np.logspace(-1, 12, 14), surface.space.reach(peak.u) * surface.each[k])
            endless[k] = level[-1] or any(surface(peak.u + side * steps).min() >= floor for side in (-1, 1))
    if flat.any():
        traded = surface.powers[flat].any() and surface.space.free.sum() == 1  # against the resting one
        cause = "the data do not determine {}: the evidence stays level wherever it was tried"
        raise surface.refuse(cause, flat | traded, "in place of its fit, give {} a value or a prior")
    if endless.any():
        raise surface.refuse(ENDLESS, endless)


def _profiles(surface: Surface, peak: Mode, sections: dict[int, LineScan]) -> list[Mode]:
    """The best that the other coordinates can do while a doubtful one is held away from the peak."""
    space, held = surface.space, []
    for k, section in sections.items():
        drops = peak.height - section.heights
        if len(felt := np.flatnonzero((drops > 1e-3) & (drops < np.inf))):
            held.append((k, section.points[felt[np.abs(np.log(drops[felt] / 0.5)).argmin()]]))
    sound = peak.converged and peak.curvature.min(initial=1) > 0.1 and peak.inflation < 10
    if peak.active.any() and not (space.frugal and sound):
        k, direction = peak.longest(space)
        held += [(k, peak.u + side * direction) for side in (-0.5, 0.5)]
    spaces = (replace(space, free=space.free & ~surface.each[k]) for k, _ in held)
    climbs = (climb(start, rest, 5e-4, 25) for (_, start), rest in zip(held, spaces, strict=True))
    return run(together(climbs), surface)


def _across_a_valley(surface: Surface, peak: Mode, rival: Mode, slack: float) -> bool:
    """Whether the profile dips between a peak and a rival that was found with one coordinate held."""
    held = surface.space.free & ~rival.active
    if not (peak.converged and np.isfinite(peak.u - rival.u).all()):
        return False
    rest = replace(surface.space, free=surface.space.free & ~held)
    between = run(climb(peak.u + 0.38 * (rival.u - peak.u), rest, 5e-4, 25), surface)
    return between.converged and between.height < peak.height - 10 * slack


def _apart(surface: Surface, peak: Mode, rival: Mode) -> Mask:
    """The coordinates of the unknowns whose values differ between two peaks."""
    moved = np.zeros(len(peak.u), bool)
    points = np.stack([peak.u, rival.u, peak.u + np.maximum(peak.widths, rival.widths)])
    values = surface.values(points, surface.profile(points[:2])[1][[0, 1, 0]])
    for k, unknown in enumerate(surface.unknowns):
        ours, theirs, nearby = values[unknown.name]
        unit = np.abs(nearby - ours) + 1e-4 * np.abs(ours) * bool(unknown.power)
        if unknown.kind == "covariance":
            sds = np.sqrt(np.diag(ours + nearby))
            unit = np.outer(sds, sds)
        moved[surface.owner == k] = (np.abs(ours - theirs) > 0.02 * unit).any()
    return moved
