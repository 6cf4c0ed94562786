"""The trapezoid rule, on a lattice that spreads from the modes and is refined until it settles."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product, starmap
from math import prod

import numpy as np

from gaussdsl.arrays import Floats, Mask
from gaussdsl.limits import INTEGRATED, POINTS, require
from gaussdsl.numeric.hyper.objective import support_bound
from gaussdsl.numeric.hyper.optimiser import (
    Function,
    Mode,
    Search,
    distinct_modes,
    highest_first,
    indices,
    newton,
    one_hot,
    optimise,
    run,
    together,
)
from gaussdsl.numeric.hyper.quadrature_density import Density, IntegratedScalar, require_proper, set_limits
from gaussdsl.numeric.hyper.quadrature_grid import (
    LatticeGeometry,
    SparseHistogram,
    bounded_axis,
    cut_cells,
    expand_grid,
    grid_for,
)
from gaussdsl.numeric.hyper.quadrature_lattice import Lattice
from gaussdsl.numeric.hyper.starts import (
    MixtureSearch,
    Proposals,
    WarmStarts,
    kronecker,
    locate,
    multistart,
    starts_from_mode,
)
from gaussdsl.progress import progress

AGREEMENT = 3e-4  # between two lattices: of the log evidence, and of each mean and sd in posterior sds
LEVELS = np.array([0.025, 0.1, 0.25, 0.5, 0.75, 0.9, 0.975])  # whose quantiles must agree too
STARTS = 64  # the most that are taken from the values of the discrete axes, or from a lattice
LOW = 60  # a mode whose log density is this far below the highest is dropped
LONG_TAIL = 0.5  # an exponent below which a real axis is put on a sinh scale
TOO_LARGE = 1e14  # a log density whose last digit is a hundredth
SAVING = 1.6  # the factor by which a shear must cut the points that a mode needs
PLATEAU_SAVING = 50  # the same where an empty class leaves a plateau along an axis, which a shear would cross
PLATEAU_DISTANCES = 3.0 ** np.arange(2, 10)  # from a mode, in standard deviations
PLATEAU_DEPTH = 40  # a drop in the log density past which no plateau is wide enough to matter
OFFSETS = 2.0 ** np.r_[-40:-8:2, -8:8, 8:150:3]  # in step scales, of a probe outwards from a mode
SECTIONS = np.arange(-50.0, 51, 2)  # the coordinates of a scale at which a funnel is cut across


@dataclass(frozen=True)
class Effort:
    """How finely to start."""

    step: float  # in standard deviations at the mode
    depth: float  # as in `expand_grid`
    moments: tuple[int, int]  # the highest that it covers: towards a bound, and towards infinity
    imbalance: float  # the most that is allowed between odd and even points
    points: int  # the fewest that it takes


EFFORTS = {  # by the number of continuous axes
    1: Effort(0.5, 22, (4, 4), 0.001, 40),
    2: Effort(0.8, 16, (2, 4), 0.01, 400),
    3: Effort(1.0, 14, (1, 2), 0.03, 3_000),
    4: Effort(1.1, 12, (0, 2), 0.04, 20_000),
}


def integrate(
    log_density: Function,
    axes: Sequence[IntegratedScalar],
    cost: float,
    propose: Proposals | None = None,
    moments: bool = True,
    mixture: MixtureSearch | None = None,
    warm: WarmStarts | None = None,
) -> Lattice:
    """The posterior whose unnormalised log density is given. `cost` is the work of one evaluation.

    Without `moments` the lattice is made for the evidence alone.
    """
    continuous = sum(not axis.discrete for axis in axes)
    require(continuous, INTEGRATED, "scalars to integrate", axes[0].span, "`fit` some of them instead")
    with progress("integrating") as advance, np.errstate(all="ignore"):
        density = Density(log_density, axes, cost, advance, propose, mixture)
        density.require_budget(prod(axis.high - axis.low + 1 for axis in axes if axis.discrete))
        if density.discrete.all():
            return _summed(density)
        effort = EFFORTS[continuous]
        density.require_budget(effort.points)
        if density.space.expensive:
            effort = replace(effort, step=max(effort.step, 1), depth=min(effort.depth, 14), imbalance=0.04)
        if not moments:
            effort = replace(effort, moments=(0, 0))
        lattice, cuts_left = None, 2 * len(axes)
        while lattice is None:
            lattice = _Integration(density, effort, warm, may_cut=cuts_left > 0).attempt()
            cuts_left -= 1
        return lattice


def around_mode(
    log_density: Function,
    axes: Sequence[IntegratedScalar],
    cost: float,
    mixture: MixtureSearch | None,
    warm: WarmStarts | None,
) -> Floats:
    """The values at the points `around` the highest mode."""
    with progress("searching") as advance, np.errstate(all="ignore"):
        density = Density(log_density, axes, cost, advance, None, mixture)
        return density.values(_find_modes(density, warm)[0].around)


def _summed(density: Density) -> Lattice:
    """The exact sum over discrete axes."""
    d = len(density.axes)
    points = density.enumerated(np.zeros(d))
    log = density(points)
    if log.max() == -np.inf:
        raise density.impossible()
    kept = log > log.max() - 700  # the rest underflow
    cells = SparseHistogram(points[kept].astype(int), log[kept])
    return Lattice(density, LatticeGeometry({}, np.eye(d), np.ones(d)), cells, np.ones(kept.sum(), bool))


@dataclass
class _Integration:
    """One attempt with the axes as they stand. Afterwards it serves its lattice as an `Extension`."""

    density: Density
    effort: Effort
    warm: WarmStarts | None
    may_cut: bool

    def attempt(self) -> Lattice | None:
        """The lattice; or None, having cut or stretched an axis so that the work must start again."""
        density, space, effort = self.density, self.density.space, self.effort
        found = _find_modes(density, self.warm)
        modes = _open_funnels(density, found, effort.depth - 6)
        highest = modes[0]
        if self.may_cut and not highest.is_curved(space) and _cut_to_support(density, highest.u):
            return None
        modes = [_with_widths(density, m) for m in modes if m.log_density > highest.log_density - LOW]
        set_limits(density, modes)
        if density.twins:  # each has its share of at least two lattices
            density.require_budget(2 * effort.points * (1 + len(density.twins)))
        require_proper(density, highest)
        if _stretch_long_tails(density, modes[0]):
            return None
        masses = np.array([mode.log_density + mode.log_volume for mode in modes])
        modes = [modes[k] for k in np.argsort(-masses) if masses[k] > masses.max() - effort.depth]
        return self._refine(modes, in_funnel=highest is not found[0])

    def _refine(self, modes: list[Mode], in_funnel: bool) -> Lattice | None:
        """The first lattice that agrees with the one before. The modes come in order of falling mass."""
        density, space, effort = self.density, self.density.space, self.effort
        sheared_at = modes[-1] if in_funnel else modes[0]
        plateaus = _on_plateaus(density, modes) if density.mixture else []
        has_plateau = any(each.log_density > modes[0].log_density - effort.depth for each in plateaus)
        saving = PLATEAU_SAVING if has_plateau else SAVING
        grid = grid_for(modes, sheared_at, space, effort.step, saving)
        if in_funnel:  # which fills the whole product of the warps, on each of several lattices
            density.require_budget(12 * effort.points * prod(len(w.centres) for w in grid.warps.values()))
        seeds = np.concatenate([[mode.u for mode in modes + plateaus], density.enumerated(modes[0].u)])
        coarser = None
        while True:
            cells, kept = expand_grid(density, grid, seeds, modes[0], effort.depth, effort.moments)
            seeds = grid.u(cells.index[kept])
            bounded = bounded_axis(grid, cells)
            if bounded is not None:
                density.require_computed()
                if self.may_cut and coarser is None and _cut_to_support(density, modes[0].u):
                    return None
                cells = cut_cells(density, grid, cells, bounded)
            elif len(grid.warps) == 1 or grid.step.min() < 0.4 * effort.step:
                missed = _missed_modes(density, grid, cells, modes)
                wider = grid_for(modes + missed, sheared_at, space, effort.step, saving) if missed else grid
                if wider.centres > grid.centres:
                    seeds = np.concatenate([seeds, [mode.u for mode in missed]])
                    modes, grid, coarser = modes + missed, wider, None
                    continue

            lattice = Lattice(density, grid, cells, kept, self)
            imbalance = np.array([cells.imbalance(k) if free else 0 for k, free in enumerate(space.free)])
            excess = imbalance.max() / (effort.imbalance if bounded is None else 0.05)
            if coarser is not None and excess < 1:
                slack = 2 if len(grid.warps) > 2 and grid.step.min() < 0.5 * effort.step else 1
                excess = _disagreement(coarser, lattice, any(effort.moments), slack * AGREEMENT)
                if excess <= 1:
                    return lattice
            widened = space.logs & (imbalance > effort.imbalance) & (len(grid.warps) > 1 and bounded is None)
            grid, coarser = grid.refined(self._shrinkage(grid, kept, imbalance, excess), widened), lattice

    def _shrinkage(self, grid: LatticeGeometry, kept: Mask, imbalance: Floats, excess: float) -> Floats:
        """The factor for each step, least where the imbalance is; refused if the budget will not last."""
        if grid.step.min() < 0.35 * self.effort.step or len(kept) > POINTS / 10:
            # By now the error falls only as a power of the step, the fourth at best.
            self.density.require_budget(2 * len(kept) * min(excess, 30) ** (len(grid.warps) / 4))
        shrink = np.where(imbalance >= 0.2 * imbalance.max(), 0.7, 0.9)
        if len(grid.warps) > 2 and imbalance.max() < 3 * self.effort.imbalance:
            shrink = np.maximum(shrink, 0.8)
        self.density.require_budget(kept.sum() / shrink[self.density.space.free].prod())
        return shrink

    def deeper(self, grid: LatticeGeometry, seeds: Floats) -> Lattice:
        density, effort = self.density, self.effort
        with density.own_budget("integrating the tails"):
            cells, kept = expand_grid(density, grid, seeds, density.mode, effort.depth + 5, effort.moments)
            if (bounded := bounded_axis(grid, cells)) is not None:
                cells = cut_cells(density, grid, cells, bounded)
            return Lattice(density, grid, cells, kept)

    def tilted(self, tilt: Function) -> Lattice:
        density = self.density

        def log_density(points: Floats) -> Floats:
            log = np.array(density.log_density(points), float)
            if (possible := np.isfinite(log)).any():
                log[possible] += np.log(tilt(points[possible]))
            return np.where(log == np.inf, np.nan, log)  # an overflow of the tilt is no bound of the support

        def propose(x: Floats) -> Floats:
            """The tilt may raise a mode far out along a tail, beyond a valley."""
            ends = [density.values(density.clip(tail.u[-1:])) for tail in density.tails]
            return np.vstack([density.propose(x) if density.propose else x, *ends])

        onsets = np.tile([-np.inf, np.inf], (len(density.axes), 1))
        for tail in density.tails:
            if density.logs[tail.axis] and tail.is_exact:
                onsets[tail.axis, tail.side] = tail.u[0, tail.axis]
        pairs = zip(density.axes, onsets, strict=True)
        axes = [replace(axis, tail_index=-np.inf, onsets=tuple(own)) for axis, own in pairs]
        return integrate(log_density, axes, 3 * density.cost, propose, False, density.mixture)


def _disagreement(coarse: Lattice, fine: Lattice, moments: bool, allowed: float) -> float:
    """The first gap between two lattices that is too wide, as a multiple of what is allowed; or at most 1.

    They are compared on the evidence and, with `moments`, on means, sds and quantiles.
    """

    def gaps(ours: tuple[Floats, Floats], theirs: tuple[Floats, Floats]) -> Floats:
        """For each axis, the wider of the gaps between two means and between two sds."""
        return np.nan_to_num(np.abs(np.subtract(ours, theirs)) / theirs[1]).max(axis=0) / allowed

    excess = abs(coarse.log_evidence - fine.log_evidence) / allowed
    if excess > 1 or not moments:
        return excess
    if (excess := gaps(coarse.robust_summary(fine), fine.robust_summary(fine)).max()) > 1:
        return excess
    own = gaps(coarse.summary, fine.summary)
    if own.max() > 1 and (excess := np.where(fine.lacks_variance, 0, own).max()) > 1:
        return excess
    for rough, law in zip(coarse.tables, fine.tables, strict=True):
        quantiles = law.quantile(LEVELS)
        width = np.maximum(np.abs(quantiles - np.median(quantiles)), np.ptp(quantiles[1:-1])) / 3
        shifts = np.abs(rough.quantile(LEVELS) - quantiles) / np.fmax(np.sqrt(law.var), width) / 10
        # In an empty valley between modes a quantile is anywhere, so agreement of the cdfs is enough.
        excess = np.fmin(shifts, 10 * np.abs(rough.cdf(quantiles) - LEVELS)).max() / allowed
        if excess > 1 and not law.discrete:
            return excess
    return 0.0


# Modes


def _find_modes(density: Density, warm: WarmStarts | None) -> list[Mode]:
    """Every mode that a spread of starts leads to, the highest first."""
    if warm and (modes := warm.modes(density)):
        return modes
    space = density.space
    u = np.array([(a.low + a.high) // 2 if a.discrete else 0 for a in density.axes], float)
    u = density.mixture.start(density, u) if density.mixture else run(locate(u, space.free, space), density)
    starts = [u]
    if density.discrete.any():  # start from each of their values, or from the best and an even spread
        every = density.enumerated(u)
        order = np.argsort(-density(every))
        spread = np.linspace(0, len(every) - 1, STARTS // 2).astype(int)
        chosen = np.union1d(order[: STARTS // 2], spread) if len(every) > STARTS else order
        u = run(locate(every[order[0]], space.free, space), density)
        starts = [*every[chosen], u]
    starts += run(multistart(u, space, every=space.free.sum() == 1), density)
    modes = density.climb(starts)
    if density.mixture:
        modes = density.mixture.modes(density, u, modes)
    if not modes:
        raise density.impossible()
    for _ in range(3):  # a higher mode suggests starts of its own
        best = modes[0]
        starts = run(starts_from_mode(best, space, density.supports, density.propose), density)
        modes = highest_first(modes + density.climb(starts))
        if modes[0].log_density < best.log_density + 1:
            break
    if abs(modes[0].log_density) > TOO_LARGE:
        cause = "the log density of {} is so large that rounding hides its shape"
        raise density.refuse(cause, space.free, "look for a constant or a datum that is far out of scale")
    if warm and modes[0].is_curved(space):
        warm.add(density, distinct_modes([m for m in modes if m.log_density > modes[0].log_density - LOW]))
    return modes


def _on_plateaus(density: Density, modes: list[Mode]) -> list[Mode]:
    """Points ever further out along each axis, with the others at their best, while the density stays high.

    Where a class of a mixture is empty, its parameters follow their prior. That plateau may be too low for a
    lattice to spread to, and yet so wide that it holds much of a variance.
    """

    def outwards(mode: Mode, k: int, side: int) -> Search[list[Mode]]:
        own, reached = one_hot(k, len(mode.u)), [mode]
        for distance in PLATEAU_DISTANCES * mode.capped_sds[k]:
            start = np.where(own, density.clip(mode.u + side * distance), reached[-1].u)
            found = yield from newton(start, density.space.holding(own), tolerance=0.5, iterations=15)
            if not found.log_density > modes[0].log_density - PLATEAU_DEPTH:
                break
            reached.append(found)
        return reached[1:]

    searches = starmap(outwards, product(distinct_modes(modes), indices(density.space.free), (-1, 1)))
    return [each for reached in run(together(searches), density) for each in reached]


def _missed_modes(
    density: Density, grid: LatticeGeometry, cells: SparseHistogram, modes: list[Mode]
) -> list[Mode]:
    """The modes of some mass that are reached from a lattice's local maxima, away from the known `modes`."""

    def log_mass(mode: Mode) -> float:
        return mode.log_density + float(np.linalg.slogdet(mode.root[mode.active])[1])

    values = np.append(cells.log - grid.log_volume(grid.x(cells.index)), np.inf)  # inf for no neighbour
    around = np.max([values[cells.beside(k, side)] for k in grid.warps for side in (-1, 1)], axis=0)
    maxima = np.flatnonzero(values[:-1] > around + 1e-6)
    space, known = density.space, grid.index(np.array([mode.u for mode in modes]))
    steps_away = np.abs(cells.index[maxima, None] - known)[..., space.free].max(axis=2).min(axis=1)
    maxima = maxima[steps_away > 2]
    found = density.climb(grid.u(cells.index[maxima[np.argsort(-values[maxima])[:STARTS]]]))
    return [mode for mode in found if mode.is_curved(space) and log_mass(mode) > log_mass(modes[0]) - 20]


# Densities that curvature does not describe: flat tops, bounds of the support and very long tails


def _probe(density: Density, u: Floats) -> tuple[Floats, Floats, Floats]:
    """Coordinates (d, 2, n) outwards from `u` along each axis, and the log density's drop at each.

    Last come the widths (d,) within which it drops by less than 1.
    """
    space, scale = density.space, density.space.step_scale(u)
    steps = np.where(space.free, scale, 0)[:, None, None] * np.stack([-OFFSETS, OFFSETS])
    steps[space.logs] = steps[space.logs].clip(-64, 64)
    points = u + steps[..., None] * np.eye(len(u))[:, None, None]
    places, which = np.unique(np.vstack([u, points.reshape(-1, len(u))]), axis=0, return_inverse=True)
    values = density(places)[which.ravel()]
    coordinates, drops = u[:, None, None] + steps, values[0] - values[1:].reshape(steps.shape)
    within = np.logical_and.accumulate(drops < 1, axis=2)
    widths = np.where(within, np.abs(coordinates - u[:, None, None]), 0).max(axis=(1, 2))
    return coordinates, drops, np.clip(widths, OFFSETS[0] * scale, np.where(space.logs, 3, np.inf))


def _with_widths(density: Density, mode: Mode) -> Mode:
    """The mode, with widths from where the density falls if it has no curvature to go by."""
    if mode.is_curved(density.space):
        return mode
    basis = np.diag(_probe(density, mode.u)[-1])[:, density.space.free]
    return replace(mode, basis=basis, curvature=np.ones(basis.shape[1]))


def _cut_to_support(density: Density, u: Floats) -> bool:
    """Cut each axis at a bound that the others do not move, as max(y) is in Uniform(0, m). True if any is."""
    coordinates, drops, widths = _probe(density, u)
    space, axes, d, count = density.space, list(density.axes), len(u), 32
    others = density.enumerated(u)  # at which the bound must hold too
    others = others[np.linspace(0, len(others) - 1, count).astype(int)]
    sizes = np.where(space.free, np.maximum(space.step_scale(u), widths), 0)
    others += (kronecker(count, d) - 0.5) * sizes * np.logspace(-2, 0.5, count)[:, None]

    def possible(own: Mask, places: Floats, rest: Floats = u) -> Mask:
        return density(np.where(own, places[:, None], rest)) > -np.inf

    for k, side in product(indices(space.free), (0, 1)):
        line, drop = np.append(u[k], coordinates[k, side]), np.append(0, drops[k, side])
        last = np.isinf(drop[1:]).argmax()
        if drop[last + 1] < np.inf or drop[last] > 100:  # there is no bound, or no mass beside it
            continue
        along = partial(possible, one_hot(k, d))
        inside, outside = support_bound(along, line[last], line[last + 1], parts=16, rounds=12)
        if not along(np.array([outside]), others).any():
            bound = float(density.supports[k].value(np.asarray(inside)))
            axes[k] = replace(axes[k], high=bound) if side else replace(axes[k], low=bound)
            if axes[k].low >= axes[k].high:  # as where a parameter must be a whole number
                raise density.impossible()
    if axes == list(density.axes):
        return False
    density.require_computed()
    density.set_axes(axes)
    return True


def _stretch_long_tails(density: Density, mode: Mode) -> bool:
    """Put on a sinh scale each real axis whose mass would otherwise leave any lattice. True if any is."""
    long, axes = indices(~density.logs & (density.decay.min(axis=0) < LONG_TAIL)), list(density.axes)
    for k in long:
        axes[k] = replace(axes[k], sinh=(mode.u[k], mode.capped_sds[k]))
    if long:
        density.set_axes(axes)
    return bool(long)


# Funnels


def _open_funnels(density: Density, modes: list[Mode], depth: float) -> list[Mode]:
    """The modes, with the highest replaced by sections across its neck for as long as it lies in a funnel.

    In a funnel the density stays high as a scale goes to 0, while the other scalars grow ever narrower. Tied
    data do this to a Cauchy location. The mode is then deep in the neck and says nothing of where the mass
    is. So the scale is held at a row of values, and the others are integrated at each by Laplace's method.
    """
    if not modes or density.space.free.sum() == 1:
        return modes
    for k in indices(density.logs):
        if sections := _funnel_sections(density, modes[0], k, depth):
            mouth, neck = sections[:2]
            widths = np.where(one_hot(k, len(neck.u)), np.inf, 0.1 * mouth.errors)
            elsewhere = [other for other in modes[1:] if (np.abs(other.u - neck.u) > widths).any()]
            return sections + _open_funnels(density, elsewhere, depth)
    return modes


def _funnel_sections(density: Density, mode: Mode, k: int, depth: float) -> list[Mode]:
    """Across a neck along axis k, if there is one: at its mouth, and then from its deepest part outwards.

    They go as deep as the log of their mass is within `depth` of the mouth's.
    """
    if mode.converged:  # most modes are cleared by their width, or by three sections
        places = mode.u[k] + np.array([-6, 0, 6])
        if mode.errors[k] < 0.7 or not _towards_neck(density, mode.u, k, places):
            return []
    sections = _towards_neck(density, mode.u, k, SECTIONS)
    if len(sections) < 3:
        return []
    own = one_hot(k, len(mode.u))
    masses = np.array([each.log_density + each.log_volume for each in sections])
    if masses[-1] > masses[-3] - 0.05:
        cause = "the posterior of {} is improper: the model matches some of the data exactly, so its density "
        cause += "grows too fast " + density.towards(k, int(sections[-1].u[k] > sections[0].u[k]))
        raise density.refuse(cause, own, "use a prior that keeps away from there, such as LogNormal(0, sd=1)")
    first = int(masses.argmax())
    neck = [sections[j] for j in reversed(range(first, len(sections))) if masses[j] > masses[first] - depth]
    mouth = sections[first]  # moved aside, so that no axis through it runs down the neck
    mouth = replace(mouth, u=mouth.u + 0.3 * mouth.capped_root.sum(axis=1))
    return [
        replace(each, basis=np.c_[each.basis, 0.7 * own], curvature=np.append(each.curvature, 1))
        for each in [mouth, *neck]
    ]


def _towards_neck(density: Density, u: Floats, k: int, places: Floats) -> list[Mode]:
    """The others' conditional modes with coordinate k at each place, ending in a neck; or none.

    An end is a neck if it is about the highest, and much narrower than the mode before it.
    """
    own = one_hot(k, len(u))
    across = replace(density.space.holding(own), unit=np.ones(len(u)))
    found = optimise(density, np.where(own, places[:, None], u), across, tolerance=1e-3, iterations=40)
    found = [m for m in found if m.converged and m.curvature.min() > 0.5 and not m.lost_in_rounding]
    if len(found) < 2:
        return []
    highest = max(mode.log_density for mode in found)
    for modes in (found, found[::-1]):
        if modes[-1].log_volume < modes[-2].log_volume - 0.8 and modes[-1].log_density > highest - 3:
            return modes
    return []
