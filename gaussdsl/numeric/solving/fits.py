"""Fitting a part's constants by maximum marginal likelihood.

Before the search, the Gaussian rows are probed at arbitrary values of the constants. That shows where each
should start, whether some share a scale that can be profiled out, and whether there is a maximum at all.
"""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from gaussdsl import limits
from gaussdsl.arrays import Floats, Ints
from gaussdsl.binding.bound import Bound
from gaussdsl.compiler import Fitted
from gaussdsl.compiler.fitting import first_reader
from gaussdsl.errors import GaussError, ModelError, NoFeasiblePoint, UnsolvableError, listed
from gaussdsl.numeric.blocks.constraints import holds_throughout
from gaussdsl.numeric.blocks.system import RowBuilder
from gaussdsl.numeric.engine import Contradiction, Rows, Solver
from gaussdsl.numeric.hyper.fit import Maximum, maximise
from gaussdsl.numeric.hyper.fit_surface import FittedParameter, ScaledEvidence, space_of
from gaussdsl.numeric.hyper.optimiser import CALL_COST, optimise, run
from gaussdsl.numeric.hyper.starts import WarmStarts, multistart
from gaussdsl.numeric.solving.conditional import PartSolver
from gaussdsl.numeric.solving.integrals import integral
from gaussdsl.numeric.solving.label_switching import LabelSearch
from gaussdsl.numeric.solving.proposals import Proposer
from gaussdsl.program import Observe

POINTS_PER_AXIS = 300  # of a typical integral
UNDETERMINED = 1e18  # the variance of a flat variable of which the rows say nothing
SAMPLED = 97  # variances of one statement that a probe reads; a prime, to be in step with no pattern
NUDGE = 1e-6  # the relative step of a finite difference
SPREADS = ("positive", "covariance")  # the kinds of constant that may set a variance


def fit(solver: PartSolver) -> Maximum:
    bound, part = solver.bound, solver.part
    unknowns = [_parameter(bound, fitted) for fitted in part.fitted]
    span = unknowns[0].span
    if not any(bound.counts.get(name) for name in part.names):
        raise UnsolvableError(f"there is no data to fit {unknowns[0].name} to", span, "give data, or a value")
    continuous = sum(not bound.program.variables[name].family.discrete for name, _ in solver.scalars.places)
    what = "scalars to integrate at every step of a fit"
    limits.require(continuous, limits.INTEGRATED - 1, what, span, "give the fitted names values")

    for block in solver.blocks:
        if block.system:
            _refuse_unbounded(block.system, unknowns, solver.cost)
        if block.system and block.is_gaussian:
            unknowns = _with_guesses(block.system, unknowns)
            if len(solver.blocks) == 1 and not part.integrated:
                unknowns = _with_powers(block.system, unknowns)

    cost = solver.cost * POINTS_PER_AXIS ** min(2, len(part.integrated))
    overhead = 5 * CALL_COST if part.integrated else 0  # integrals are made one at a time
    proposer = Proposer(solver, bound.evaluator, cost + overhead, [unknown.name for unknown in unknowns])
    has_angles = proposer.angles and not any(unknown.side for unknown in unknowns)
    if has_angles:
        for k in proposer.periods():
            unknowns[k] = replace(unknowns[k], is_period=True)

    warm = WarmStarts()

    def objective(values: dict[str, Floats]) -> ScaledEvidence:
        if part.integrated:
            evidence = ScaledEvidence(_integrated_evidence(solver, values, warm))
        else:
            evidence = ScaledEvidence(*solver.evidence(bound.evaluator, values))
        if not has_angles:
            return evidence
        points = np.transpose([values[unknown.name] for unknown in unknowns])
        return replace(evidence, log=np.where(proposer.has_huge_angle(points), -np.inf, evidence.log))

    def unmet(values: dict[str, Floats]) -> list[Observe]:
        """The inequalities of these fitted names that do not hold."""
        given = bound.evaluator.given({name: value[None] for name, value in values.items()}, varied=True)
        own = (s for s in bound.program.constraints if bound.program.depends(s.quantity) <= values.keys())
        return [each for each in own if not holds_throughout(each, given).all()]

    mixture = LabelSearch(solver, bound.evaluator)
    with solver.explained():
        maximum = maximise(objective, unknowns, cost, proposer, mixture, lambda values: not unmet(values))
    for inequality in unmet(maximum.values):
        cause = "the evidence is highest where this does not hold, and only a range can hold a fit back"
        fix = "write a bound as in fit b in 0..10, and an order as in fit a, gap in 0..10; b = a + gap"
        raise UnsolvableError(cause, inequality.span, fix)
    return maximum


def _parameter(bound: Bound, fitted: Fitted) -> FittedParameter:
    program = bound.program
    unknown = FittedParameter(fitted.name, fitted.kind, span=program.fits[fitted.name].span)
    if fitted.bounds:
        low, high = (float(bound.evaluator.numbers(end).flat[0]) for end in fitted.bounds)
        if not low < high:
            raise ModelError(f"the range of {fitted.name} is empty: {low:g}..{high:g}", unknown.span)
        return replace(unknown, low=low, high=high, guess=fitted.guess)
    if fitted.kind == "covariance":
        reader = first_reader(program, fitted.name)
        shapes = (bound.layout.shape(target.name)[len(target.subscripts) :] for target in reader.targets)
        return replace(unknown, side=sum(map(math.prod, shapes)))
    return unknown


def _integrated_evidence(solver: PartSolver, values: Mapping[str, Floats], warm: WarmStarts) -> Floats:
    log = np.empty(len(next(iter(values.values()))))
    for k in range(len(log)):
        member = {name: value[k, None] for name, value in values.items()}
        try:
            log[k] = integral(solver, solver.bound.evaluator.given(member, varied=True), warm).log_evidence
        except UnsolvableError as error:
            log[k] = -np.inf if isinstance(error, NoFeasiblePoint) else np.nan
    return log


# Probes of the variances


def _arbitrary(unknowns: Sequence[FittedParameter], factors: Floats) -> dict[str, Floats]:
    """A batch of values with nothing special about them, with unknown k multiplied by factors[member, k]."""
    values = {}
    for k, unknown in enumerate(unknowns):
        value = factors[:, k] * (0.31 + 0.3 * math.sin(k + 1) ** 2)
        if unknown.kind == "range":
            value = unknown.support.value(np.log(value))
        values[unknown.name] = value[:, None, None] * np.eye(unknown.side) if unknown.side else value
    return values


def _rows_at(system: RowBuilder, values: Mapping[str, Floats]) -> list[Rows]:
    """With 1 for every other hyperparameter, and for a conjugate scale."""
    others = (system.hypers - values.keys()) | {ref.name for ref in system.block.scales.values()}
    ones = {name: np.ones((1, *system.layout.shape(name))) for name in others}
    with np.errstate(all="ignore"):
        return system.equations(system.bound.evaluator.given({**values, **ones}, varied=True)).rows


def _log_variances(
    system: RowBuilder, unknowns: Sequence[FittedParameter], factors: Floats, diagonal: bool = False
) -> Floats:
    """(batch, n): log |v| for a sample of the variances and covariances v that are not 0."""
    samples = [np.zeros((len(factors), 0))]
    for rows in _rows_at(system, _arbitrary(unknowns, factors)):
        var = np.linalg.diagonal(rows.var) if diagonal and rows.var.ndim == 4 else rows.var
        var = var.reshape(len(var), -1)
        var = np.abs(var[:, :: max(1, var.shape[1] // SAMPLED)])
        var = var[:, (var > 1e-100).all(axis=0)]
        samples.append(np.broadcast_to(var, (len(factors), var.shape[1])))
    return np.log(np.concatenate(samples, axis=1))


def _with_guesses(system: RowBuilder, unknowns: list[FittedParameter]) -> list[FittedParameter]:
    """An unknown that sets a variance starts where that variance is the data's, whatever the units.

    If a variance grows as u^p for a large u, with p one of 1, 2, -1 and -2, then u starts at var(y)^(1/p).
    """
    bound, count = system.bound, len(unknowns)
    data = [bound.evaluator.data(name) for name in system.block.members if bound.counts.get(name)]
    data_var = next((float(var) for var in map(np.nanvar, data) if 0 < var < np.inf), 1.0)
    factors = 1 + np.vstack([1e9 * np.eye(count), 1e10 * np.eye(count)])
    large, larger = np.split(_log_variances(system, unknowns, factors, diagonal=True), 2)
    found = []
    for unknown, slopes in zip(unknowns, np.round((larger - large) / np.log(10), 2), strict=True):
        power = max(slopes, key=abs, default=0)
        is_spread = unknown.kind in SPREADS and abs(power) in (1, 2)
        found.append(replace(unknown, guess=data_var ** (1 / power)) if is_spread else unknown)
    return found


def _with_powers(system: RowBuilder, unknowns: list[FittedParameter]) -> list[FittedParameter]:
    """Find powers p such that to multiply each unknown by s^p only multiplies every variance by s.

    They solve  sum over k of p[k] d log v / d log u[k] = 1  for each variance v, and are checked at s = 4.
    """
    eligible = np.array([each.kind in SPREADS and each.name not in system.read_by_means for each in unknowns])
    if not eligible.any():
        return unknowns
    logs = _log_variances(system, unknowns, 1 + NUDGE * np.eye(len(unknowns) + 1, len(unknowns), -1))
    slopes = (logs[1:] - logs[0]).T / NUDGE
    if not slopes.size or not np.isfinite(slopes).all():
        return unknowns
    powers = np.linalg.lstsq(slopes * eligible, np.ones(len(slopes)), rcond=1e-4)[0]
    powers = np.round(2 * powers) / 2
    for rows in _rows_at(system, _arbitrary(unknowns, 4.0 ** np.outer([0, 1], powers))):
        if not np.allclose(rows.var[-1], 4 * rows.var[0], rtol=1e-12, atol=0):
            return unknowns
    return [replace(each, power=float(p)) if p else each for each, p in zip(unknowns, powers, strict=True)]


# Unbounded evidence
#
# Under a flat prior the evidence is proportional to the variable's posterior sd. So it has no maximum if the
# fitted names can take away all that the data say of that variable, as k can in b*exp(-k*t). Whether they can
# depends on the coefficients alone, and is found by maximising that sd with every row's variance set to 1.


def _refuse_unbounded(system: RowBuilder, unknowns: Sequence[FittedParameter], cost: float) -> None:
    flat = system.flat_columns
    moving = [each for each in unknowns if len(flat) and _changes_coefficients(system, unknowns, each, flat)]
    if not moving:
        return
    fixed, solver = _arbitrary(unknowns, np.ones((1, len(unknowns)))), Solver(system.size, system.step)

    def variances(points: Floats) -> Floats:
        """(points, flat), with NaN where the model is not valid. A batch that fails is bisected."""
        values = {each.name: each.value(points[:, k, None]) for k, each in enumerate(moving)}
        with suppress(GaussError, Contradiction):
            found = _unit_variances(solver, _rows_at(system, fixed | values))[:, flat]
            if len(points) == 1 or not np.isinf(found).any():  # the engine does not say in which member
                return np.broadcast_to(found, (len(points), len(flat)))
        if len(points) == 1:
            return np.full((1, len(flat)), np.nan)
        return np.concatenate([variances(half) for half in np.array_split(points, 2)])

    def objective(points: Floats) -> Floats:
        found = variances(points)
        if (lost := (found > UNDETERMINED).any(axis=0)).any():
            names = listed(name for name, cols in system.flat.items() if np.isin(cols, flat[lost]).any())
            cause = f"{listed(each.name for each in moving)} cannot be fitted: towards some value the data "
            cause += f"say nothing of {names}, so under a flat prior the evidence grows without bound"
            fix = "replace Flat() with a proper prior, such as N(0, 100)"
            raise UnsolvableError(cause, moving[0].span, fix)
        return np.nan_to_num(np.log(found).sum(axis=1), nan=-np.inf, neginf=-np.inf)

    space = space_of(moving, cost)
    start = np.array([each.support.coordinate(fixed[each.name])[0] for each in moving])
    with np.errstate(all="ignore"):
        flat = flat[~np.isin(variances(start[None])[0], (0, np.inf))]  # these are so at any value
        starts = [start, *run(multistart(start, space), objective)]
        optimise(objective, starts, space, tolerance=0.02, iterations=60)


def _changes_coefficients(
    system: RowBuilder, unknowns: Sequence[FittedParameter], unknown: FittedParameter, columns: Ints
) -> bool:
    """Whether to double one unknown changes a coefficient of these columns."""
    if unknown.side or unknown.name not in system.read_by_means:
        return False
    doubled = _arbitrary(unknowns, 1 + np.outer([0, 1], [each is unknown for each in unknowns]))
    terms = (term for rows in _rows_at(system, doubled) for term in rows.terms)
    return any(((np.ptp(term.coef, axis=0) > 0) & np.isin(term.cols, columns)).any() for term in terms)


def _unit_variances(solver: Solver, rows: Sequence[Rows]) -> Floats:
    """The posterior variances if every row that is not exact had the variance 1."""
    valid, unit = np.ones(1, bool), []
    for each in rows:
        valid = valid & np.isfinite(each.var).reshape(len(each.var), -1).all(axis=1)
        var = (each.var != 0).any(axis=0, keepdims=True) if each.var.ndim == 2 else np.ones((1, 1))
        unit.append(replace(each, rhs=np.zeros((1, 1)), var=var.astype(float), group=None))
    return np.where(valid[:, None], solver.solve(unit).var, np.nan)
