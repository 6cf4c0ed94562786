"""Starting points for a search, where the form of a model suggests modes that a scan could step over.

There are two kinds: elemental fits of the model's residuals, and other frequencies for its angles.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from itertools import combinations, product
from typing import NamedTuple

import numpy as np

from gaussdsl.arrays import Floats, Ints, Mask
from gaussdsl.binding.evaluation.affine import offset_of
from gaussdsl.binding.evaluation.evaluator import Evaluator
from gaussdsl.binding.evaluation.scope import scope_of
from gaussdsl.compiler import ConjugateBlock, KnownBlock
from gaussdsl.errors import GaussError
from gaussdsl.numeric.blocks.cases import pieces_of
from gaussdsl.numeric.solving.ancestral import PriorMeans
from gaussdsl.numeric.solving.conditional import PartSolver
from gaussdsl.program.residuals import Located, ResidualFinder

HUGE_ANGLE = 1e10  # past which rounding decides a sine
ELEMENTAL_WORK = 500_000  # fits times the cost of one evaluation; ten times this where one row makes a fit
PERIODOGRAM_WORK = 20_000_000  # frequencies times the cost of one evaluation
FEWEST, MOST = 24, 512  # points that are proposed whatever the cost, and elemental fits from a sample of rows
ITERATIONS = 24  # of Newton's method
CYCLES = 4  # between neighbouring times, on average, at the highest frequency that is scanned

RowFunction = Callable[[Floats], Floats]  # from points (batch, d) to a value for each row (batch, n)


class Proposer:
    """From a mode (d,) to other points (n, d). `cost` is the work of trying one.

    The coordinates are the `fitted` names, or if there are none the integrated scalars. A fit's integrated
    scalars take part in its elemental fits as further coordinates.
    """

    def __init__(
        self, solver: PartSolver, evaluator: Evaluator, cost: float, fitted: Sequence[str] = ()
    ) -> None:
        self.solver, self.evaluator, self.cost, self.fitted = solver, evaluator, cost, fitted
        self.bound, program = solver.bound, solver.bound.program
        self.size = len(fitted) + len(solver.scalars.places)
        self.searched = {*fitted, *solver.part.integrated}
        self.latent = self.bound.unknown.difference(self.bound.observed, program.fits)
        self.finder = ResidualFinder(program, self.searched, self.latent, solver.needed, evaluator.integer)
        self.angles = self.finder.angles()

    def __call__(self, x: Floats) -> Floats:
        start = self._padded(x[None])[0]
        found = [other_frequencies(self._angles, start, self.cost) if self.angles else start[None]]
        for residual, tied in product(self._residuals, self._ways_to_tie()):
            with suppress(GaussError):  # as when an index belongs to a sum
                points = elemental_fits(partial(self._evaluate, [residual], tied), start, self.cost)
                found.append(self._completed(points, tied))
        points = np.unique(np.concatenate(found)[:, : len(x)], axis=0)
        return points[(points != x).any(axis=1)]

    def has_huge_angle(self, points: Floats) -> Mask:
        return np.asarray((np.abs(self._angles(self._padded(points))) > HUGE_ANGLE).any(axis=1))

    def periods(self) -> list[int]:
        """The fitted coordinates that divide an angle."""
        with np.errstate(all="ignore"):
            found = _frequencies(self._angles, np.ones(self.size))
        return [each.k for each in found if each.power < 0 and each.k < len(self.fitted)]

    @cached_property
    def _residuals(self) -> list[Located]:
        """A normal counts as heavy-tailed if a conjugate variance makes it a Student t."""
        part, variables = self.solver.part, self.bound.program.variables
        graphs = [block.scaled for block in part.blocks_of(ConjugateBlock) if block.scaled]
        heavy_tailed = [draw for block in part.blocks_of(KnownBlock) for draw in block.draws]
        heavy_tailed += [draw for graph in graphs for draw in graph.scales]
        draws = [draw for name in part.names for draw in variables[name].draws]
        found = [*self.finder.about_locations(draws, heavy_tailed), *self.finder.about_centres()]
        return list(dict.fromkeys(found))

    def _ways_to_tie(self) -> list[frozenset[str]]:
        """Sets of integrated variables that follow their parents' means, and are not solved for.

        They are none, those with a parent that is searched for, and in a fit all of them.
        """
        integrated = frozenset(self.solver.part.integrated)
        ways = [frozenset[str](), integrated & self.finder.downstream]
        return list(dict.fromkeys([*ways, integrated] if self.fitted else ways))

    def _padded(self, points: Floats) -> Floats:
        return np.hstack([points, np.ones((len(points), self.size - points.shape[1]))])

    def _given(self, points: Floats, tied: frozenset[str]) -> Evaluator:
        values = dict(zip(self.fitted, points.T, strict=False))
        values |= self.solver.named(points[:, len(self.fitted) :])
        return self.evaluator.given({name: values[name] for name in values.keys() - tied}, varied=True)

    def _evaluate(self, expressions: Sequence[Located], tied: frozenset[str], points: Floats) -> Floats:
        """(batch, n): some expressions in every row, with each unknown that has no value at its mean."""
        bound, given = self.bound, self._given(points, tied)
        unset = self.latent - (self.searched - tied)
        if unset & bound.program.depends(*(node for _, node in expressions)):
            given = PriorMeans(given, self.latent)
        columns = [np.empty((len(points), 0))]
        for statement, node in expressions:
            for piece in pieces_of(bound, statement):
                if not bound.totals(piece):
                    values = given.numbers(node, scope_of(piece, bound.layout), lenient=True)
                    flat = values.reshape(len(values), -1)
                    columns.append(np.broadcast_to(flat, (len(points), flat.shape[1])))
        return np.hstack(columns)

    def _completed(self, points: Floats, tied: frozenset[str]) -> Floats:
        """The points with the `tied` scalars where their parents put them."""
        if self.fitted or not (tied and len(points)):
            return points
        given, completed = PriorMeans(self._given(points, tied), self.latent), points.copy()
        for name, offset in self.solver.scalars.places:
            if (k := self.solver.scalars.axis_of(name, offset)) is None:
                continue
            values = offset_of(given.array(name))
            values = np.broadcast_to(values, (len(points), *self.bound.layout.shape(name)))
            completed[:, k] = values.reshape(len(points), -1)[:, offset]
        return completed

    def _angles(self, points: Floats) -> Floats:
        with suppress(GaussError):
            return self._evaluate(self.angles, frozenset(), points)
        return np.empty((len(points), 0))


# Elemental fits
#
# An elemental fit chooses p unknowns so that p residuals are exactly 0, as in robust regression. A
# heavy-tailed likelihood has a mode at every tight cluster of the data, however far from the rest, and a fit
# to members of the cluster lands on it. The same goes for the centre m of a narrow bump such as
# exp(-abs(x[i] - m)), whose residuals are x[i] - m.


def elemental_fits(residuals: RowFunction, x: Floats, cost: float) -> Floats:
    """For each of some sets of rows, a point at which their residuals are 0, starting from `x`."""
    at_x = residuals(x[None])[0]
    usable = np.flatnonzero(np.isfinite(at_x))
    jacobian = _affine_jacobian(residuals, x)
    is_affine = jacobian is not None
    if jacobian is None:
        jacobian = _jacobians(residuals, x[None], np.arange(len(at_x))[None], x)[0]
    scales = np.abs(jacobian[usable]).max(axis=0, initial=0)
    if not scales.any():
        return np.empty((0, len(x)))
    rank = np.linalg.matrix_rank(jacobian[usable] / np.where(scales, scales, 1), rtol=1e-8)
    count = int(np.clip(ELEMENTAL_WORK / cost, FEWEST, MOST))
    if rank > 1:
        rows = usable[_subsets(len(usable), int(rank), count)]
    else:
        count = max(count, int(10 * ELEMENTAL_WORK / cost)) if is_affine else count
        steps = at_x / jacobian[:, scales.argmax()]
        rows = usable[_order_statistics(steps[usable], count), None]
    if is_affine:
        points: Floats = x - _newton_steps(jacobian[rows], at_x[rows])
    else:
        points = _roots(residuals, x, rows, scales > 0)
    return points[np.isfinite(points).all(axis=1)]


def _subsets(n: int, p: int, count: int) -> Ints:
    """Every set of p of n rows; or if they are more than `count`, that many, the same each time."""
    if math.comb(n, p) <= count:
        return np.array(list(combinations(range(n), p)))
    return np.random.default_rng(0).integers(n, size=(count, p))


def _order_statistics(values: Floats, count: int) -> Ints:
    """Where `count` values of evenly spaced ranks are. They miss no cluster larger than their spacing."""
    _, ranked = np.unique(values, return_index=True)
    return ranked[np.linspace(0, len(ranked) - 1, min(count, len(ranked))).astype(int)]


def _affine_jacobian(function: RowFunction, x: Floats) -> Floats | None:
    """(n, d), with 0 in rows that are missing; or None if one further point shows that it is not affine."""
    steps = 1 + np.abs(x)
    check = steps * np.linspace(-1.7, -2.3, len(x))
    at_x, at_check, *ahead = function(np.vstack([x, x + check, x + np.diag(steps)]))
    present = np.isfinite(at_x)
    jacobian = np.where(present, (np.array(ahead) - at_x) / steps[:, None], 0).T
    rounding = 1e-9 * (np.abs(jacobian) @ np.abs(check)) + 1e-13 * np.abs(at_x)
    agrees = np.abs(at_check - at_x - jacobian @ check) <= rounding
    return jacobian if agrees[present].all() else None


def _jacobians(residuals: RowFunction, points: Floats, rows: Ints, x: Floats) -> Floats:
    """(batch, p, d): of each point's own p `rows`, by forward differences on the scale of `x`."""
    steps = 1e-6 * (np.abs(points) + 1e-3 * np.abs(x) + (x == 0))
    shifted = [points, *(points + steps * direction for direction in np.eye(len(x)))]
    here, *ahead = (np.take_along_axis(residuals(each), rows, axis=1) for each in shifted)
    slopes = (np.stack(ahead, axis=2) - here[..., None]) / steps[:, None]
    return np.where(np.isfinite(slopes), slopes, 0)


def _newton_steps(jacobians: Floats, errors: Floats) -> Floats:
    """The shortest solutions of  jacobian @ step = errors,  when each column is scaled to a size of 1."""
    scales = np.abs(jacobians).max(axis=1, keepdims=True)
    scales = np.where(scales, scales, np.inf)
    return (np.linalg.pinv(jacobians / scales, 1e-8) @ errors[..., None])[..., 0] / scales[:, 0]


def _roots(residuals: RowFunction, x: Floats, rows: Ints, moving: Mask) -> Floats:
    """Damped Newton's method for each set of `rows`, from the rescaling of `x` that suits it best.

    A rescaling multiplies one of the `moving` coordinates by a factor from 1e-12 to 1e12, of either sign.
    """
    factors = np.exp(np.sinh(np.linspace(-4, 4, 2 * np.clip(len(rows), 16, 32) + 1)))
    scaled = np.outer([*factors, *-factors], x + (x == 0))
    starts = np.vstack([x, *(_with_coordinate(x, k, scaled[:, k]) for k in np.flatnonzero(moving).tolist())])
    errors = np.nan_to_num(residuals(starts)[:, rows], nan=np.inf)
    best = np.abs(errors).sum(axis=2).argmin(axis=0)
    points, errors = starts[best], errors[best, np.arange(len(rows))]
    damping, active = np.ones(len(rows)), np.arange(len(rows))
    for _ in range(ITERATIONS):
        jacobians = _jacobians(residuals, points[active], rows[active], x)
        steps = damping[active, None] * _newton_steps(jacobians, errors[active])
        trials = points[active] - steps
        found = np.take_along_axis(residuals(trials), rows[active], axis=1)
        closer = np.abs(found).sum(axis=1) < np.abs(errors[active]).sum(axis=1)
        points[active[closer]], errors[active[closer]] = trials[closer], found[closer]
        damping[active] = np.minimum(damping[active] * np.where(closer, 2, 0.25), 1)
        still_moves = (np.abs(steps) > 1e-9 * np.abs(trials)).any(axis=1)
        active = active[still_moves & (damping[active] > 1e-4)]
        if not len(active):
            break
    return points


# Frequencies
#
# The angles w*t[i] repeat when w grows by 2 pi / gcd(t), which gives the aliases of w. If an unknown phase
# can make up the difference, they repeat sooner, after 2 pi / gcd(diff(t)). A period is the reciprocal of w.


class _Frequency(NamedTuple):
    """The angles are affine in x[k]^power, with the slopes `times`."""

    k: int
    power: int
    times: Floats

    @property
    def is_phase(self) -> bool:
        """Whether it turns alike every angle that it turns."""
        return bool(np.ptp(self.times[self.times != 0]) <= 1e-9 * np.abs(self.times).max())


def other_frequencies(angles: RowFunction, x: Floats, cost: float) -> Floats:
    """Points (n, d): a periodogram's grid, and the lowest aliases of `x`.

    Each alias is also tried with the sign of one other coordinate changed, since that may be an amplitude.
    """
    frequencies = _frequencies(angles, x)
    phases = [each for each in frequencies if each.power == 1 and each.is_phase]
    amplitudes = np.delete(np.eye(len(x), dtype=bool), [each.k for each in frequencies], axis=0)
    points: list[Floats] = [np.empty((0, len(x)))]
    for each in frequencies:
        for aliases in _aliases(angles, x, each, phases):
            points += [aliases, *(np.where(amplitude, -aliases, aliases) for amplitude in amplitudes)]
        if not each.is_phase:
            points.append(_with_coordinate(x, each.k, _periodogram_grid(each.times, cost) ** each.power))
    return np.concatenate(points)


def _with_coordinate(x: Floats, k: int, values: Floats) -> Floats:
    return np.where(np.arange(len(x)) == k, values[:, None], x)


def _frequencies(angles: RowFunction, x: Floats) -> list[_Frequency]:
    """The coordinates in which, or in whose reciprocals, the angles are affine and not constant."""

    def along(k: int, power: int, frequencies: Floats) -> Floats:
        return angles(_with_coordinate(x, k, frequencies[:, 0] ** power))

    found = []
    for k in range(len(x)):
        for power in (1, -1):
            if (slopes := _affine_jacobian(partial(along, k, power), np.ones(1))) is not None:
                found.append(_Frequency(k, power, slopes[:, 0]))
                break
    return [each for each in found if each.times.any()]


def _aliases(
    angles: RowFunction, x: Floats, frequency: _Frequency, phases: Sequence[_Frequency]
) -> Iterator[Floats]:
    """The frequency or its negative, less whole or half periods; also with a phase to restore the angles."""
    k, power, times = frequency
    for spacing, sign in product({_gcd(times), _gcd(np.diff(np.unique(times)))} - {0}, (1, -1)):
        half_period = np.pi / spacing
        lowest = (sign * x[k] ** power) % half_period + half_period * np.arange(-2, 2)
        points = _with_coordinate(x, k, lowest**power)
        yield points
        for phase in phases:
            row = np.abs(phase.times * times).argmax()
            lag = (sign * angles(x[None]) - angles(points))[:, row] / phase.times[row]
            yield points + np.outer(lag % (2 * np.pi / phase.times[row]), np.arange(len(x)) == phase.k)


def _periodogram_grid(times: Floats, cost: float) -> Floats:
    """Frequencies up to Nyquist's, at steps that turn no angle by more than 1 if the cost allows."""
    spacings = np.diff(np.unique(times))
    nyquist = np.pi / max(_gcd(spacings), spacings.mean() / (2 * CYCLES))
    affordable = max(PERIODOGRAM_WORK / (cost + 1000), FEWEST)
    return np.linspace(0, nyquist, int(min(nyquist * np.abs(times).max(), affordable)) + 2)[1:]


def _gcd(values: Floats) -> float:
    """The greatest number of which these are all whole multiples, by Euclid's algorithm; or 0 if none is."""
    rest, divisor = np.abs(values), 0.0
    largest = rest.max(initial=0)
    while len(rest := rest[rest > 1e-7 * largest]):
        divisor, others = rest.min(), np.append(rest, divisor)
        rest = np.abs(others - divisor * np.round(others / divisor))
    return float(largest / np.round(largest / divisor)) if divisor > 1e-6 * largest else 0.0
