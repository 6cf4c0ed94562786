"""A part's fitted names as unknowns, and its evidence as the objective."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from gaussdsl.arrays import Floats
from gaussdsl.binding.bound import Bound
from gaussdsl.compiler import Fitted
from gaussdsl.errors import ModelError, NoFeasiblePoint, UnsolvableError
from gaussdsl.limits import INTEGRATED, require
from gaussdsl.numeric.blocks.gaussian import GaussianPosterior
from gaussdsl.numeric.blocks.system import RowBuilder
from gaussdsl.numeric.hyper import FittedParameter, Maximum, ScaledEvidence, maximise
from gaussdsl.numeric.hyper.search import CALL
from gaussdsl.numeric.solving.conditional import PartSolver
from gaussdsl.numeric.solving.flats import refuse_unbounded
from gaussdsl.numeric.solving.integrals import integral
from gaussdsl.numeric.solving.probing import arbitrary, rows_at
from gaussdsl.numeric.solving.proposals import Proposer
from gaussdsl.program import Draw


def fit(blocks: PartSolver) -> Maximum:
    bound, part = blocks.bound, blocks.part
    unknowns = [_unknown(bound, fitted) for fitted in part.fitted]
    if not any(bound.counts.get(name) for name in part.names):
        raise UnsolvableError(
            f"there is no data to fit {unknowns[0].name} to", unknowns[0].span, "give data, or a value"
        )
    continuous = [
        name for name in part.integrated if not bound.program.variables[name].draws[0].distribution.discrete
    ]
    scalars = sum(np.isnan(blocks.defined[name]).sum() for name in continuous)
    require(
        scalars,
        INTEGRATED - 1,
        "scalars to integrate at every step of a fit",
        unknowns[0].span,
        "give the fitted names values",
    )
    for system in blocks.systems:
        refuse_unbounded(system, unknowns, blocks.cost)
    if blocks.gaussian:
        unknowns = _with_guesses(blocks.gaussian.system, unknowns)
    if blocks.gaussian and blocks.blocks == [blocks.gaussian] and not part.integrated:
        unknowns = _with_powers(blocks.gaussian.system, unknowns)

    cost = blocks.cost * 300 ** min(2, len(part.integrated))
    overhead = 5 * CALL if part.integrated else 0  # integrals are made one at a time
    propose = Proposer(blocks, bound.evaluator, cost + overhead, [unknown.name for unknown in unknowns])
    periodic = propose.angles and not any(unknown.side for unknown in unknowns)
    for k in propose.periods() if periodic else ():
        unknowns[k] = replace(unknowns[k], is_period=True)

    def objective(values: dict[str, Floats]) -> ScaledEvidence:
        evidence = _evidence(blocks, values)
        if not periodic:
            return evidence
        blurred = propose.blurred(np.transpose([values[unknown.name] for unknown in unknowns]))
        return replace(evidence, log=np.where(blurred, -np.inf, evidence.log))

    with blocks.explained():
        return maximise(objective, unknowns, cost, propose)


def _evidence(blocks: PartSolver, values: dict[str, Floats]) -> ScaledEvidence:
    if blocks.part.integrated:
        worlds = len(next(iter(values.values())))
        return ScaledEvidence(np.array([_integrated(blocks, values, k) for k in range(worlds)]))
    found = []
    for solved, count in blocks.attempts(blocks.bound.evaluator, values):
        parts: list[Floats | float] = [solved if isinstance(solved, float) else solved.log_evidence, 0, 0]
        if not isinstance(solved, float) and isinstance(normal := solved.solved[-1], GaussianPosterior):
            parts[1:] = normal.dof[:, 0], normal.squares[:, 0]
        found.append([np.broadcast_to(each, count) for each in parts])
    return ScaledEvidence(*np.concatenate(found, axis=1))


def _integrated(blocks: PartSolver, values: Mapping[str, Floats], world: int) -> float:
    evaluator = blocks.bound.evaluator.given(
        {name: value[world, None] for name, value in values.items()}, varied=True
    )
    try:
        return integral(blocks, evaluator).log_evidence
    except NoFeasiblePoint:
        return -np.inf
    except UnsolvableError:
        return np.nan


def _unknown(bound: Bound, fitted: Fitted) -> FittedParameter:
    program, layout = bound.program, bound.layout
    unknown = FittedParameter(fitted.name, fitted.kind, span=program.fits[fitted.name].span)
    if fitted.bounds:
        low, high = (float(bound.evaluator.numbers(end).flat[0]) for end in fitted.bounds)
        if not low < high:
            raise ModelError(f"the range of {fitted.name} is empty: {low:g}..{high:g}", unknown.span)
        return replace(unknown, low=low, high=high)
    if fitted.kind == "covariance":
        draw = next(
            s
            for s in program.statements
            if isinstance(s, Draw) and fitted.name in program.depends(*s.operands)
        )
        own = (layout.shape(target.name)[len(target.subscripts) :] for target in draw.targets)
        return replace(unknown, side=sum(map(math.prod, own)))
    return unknown


def _with_powers(system: RowBuilder, unknowns: list[FittedParameter]) -> list[FittedParameter]:
    """Find powers p such that multiplying each unknown by s^p multiplies every variance by s, and
    nothing else.
    """
    in_means = system.program.depends(
        *(node for p in system.pieces for node in p.statement.operands[: 1 if p.statement.targets else 2])
    )
    free = np.array([u.kind in ("positive", "covariance") and u.name not in in_means for u in unknowns])
    if not free.any():
        return unknowns
    nudges = 1 + 1e-6 * np.eye(len(unknowns) + 1, len(unknowns), -1)
    logs = np.log(_some_variances(system, unknowns, nudges))
    slopes = (logs[1:] - logs[0]).T / 1e-6
    if not slopes.size or not np.isfinite(slopes).all():
        return unknowns
    powers = np.round(np.linalg.lstsq(slopes * free, np.ones(len(slopes)), rcond=1e-4)[0] * 2) / 2
    for rows in rows_at(system, arbitrary(unknowns, 4.0 ** np.outer([0, 1], powers))):
        if not np.allclose(rows.var[-1], 4 * rows.var[0], rtol=1e-12, atol=0):
            return unknowns
    return [replace(u, power=float(p)) if p else u for u, p in zip(unknowns, powers, strict=True)]


def _with_guesses(system: RowBuilder, unknowns: list[FittedParameter]) -> list[FittedParameter]:
    """An unknown that sets a variance starts where that variance is the data's, whatever the units."""
    bound = system.bound
    data = [bound.evaluator.data(name) for name in system.block.members if bound.counts.get(name)]
    scale = next((float(spread) for spread in map(np.nanvar, data) if 0 < spread < np.inf), 1.0)
    nudges = (
        np.ones((2, len(unknowns), len(unknowns)))
        + np.eye(len(unknowns)) * np.array([1e9, 1e10])[:, None, None]
    )
    large, larger = np.split(
        np.log(_some_variances(system, unknowns, nudges.reshape(-1, len(unknowns)), diagonal=True)), 2
    )
    slopes = np.round((larger - large) / np.log(10), 2)
    powers = (max(row, key=abs, default=0) for row in slopes)
    return [
        replace(u, guess=scale ** (1 / power))
        if u.kind in ("positive", "covariance") and abs(power) in (1, 2)
        else u
        for u, power in zip(unknowns, powers, strict=True)
    ]


def _some_variances(
    system: RowBuilder, unknowns: Sequence[FittedParameter], factors: Floats, diagonal: bool = False
) -> Floats:
    samples = [np.zeros((len(factors), 0))]
    for rows in rows_at(system, arbitrary(unknowns, factors)):
        cells = (np.linalg.diagonal(rows.var) if diagonal and rows.var.ndim == 4 else rows.var).reshape(
            len(rows.var), -1
        )
        cells = np.abs(cells[:, :: max(1, cells.shape[1] // 97)])
        cells = cells[:, (cells > 1e-100).all(axis=0)]
        samples.append(np.broadcast_to(cells, (len(factors), cells.shape[1])))
    return np.concatenate(samples, axis=1)
