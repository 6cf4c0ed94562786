"""Integrating out a part's hyperparameters: its scalars are the axes, and its evidence is the integrand."""

import math
from collections.abc import Iterator

import numpy as np

from gaussdsl.arrays import Floats
from gaussdsl.binding.bound import Bound
from gaussdsl.binding.evaluation.evaluator import Evaluator
from gaussdsl.binding.layout.axes import element
from gaussdsl.errors import DataError, GaussError, Improper, UnsolvableError, listed
from gaussdsl.numeric.blocks.cases import Cases
from gaussdsl.numeric.blocks.known import improper_priors
from gaussdsl.numeric.hyper.quadrature import integrate
from gaussdsl.numeric.hyper.quadrature_density import IntegratedScalar
from gaussdsl.numeric.hyper.quadrature_lattice import Lattice
from gaussdsl.numeric.solving.ancestral import PriorDraws
from gaussdsl.numeric.solving.conditional import PartSolver
from gaussdsl.numeric.solving.proposals import Proposer
from gaussdsl.program import Draw

RANGE_CHECK = 20_000_000  # numbers in the draws from a prior that show if it keeps a parameter in range

Bounds = tuple[Floats | float, Floats | float, Floats | float]  # of a support, and the least tail index


def integral(solver: PartSolver, evaluator: Evaluator) -> Lattice:
    """The posterior of the integrated scalars. The `evaluator` holds any fitted values."""
    found = dict(_axes(solver, evaluator))
    axes = [found[scalar] for scalar in solver.scalars]

    def log_density(points: Floats) -> Floats:
        return np.asarray(solver.evidence(evaluator, solver.named(points))[0])

    try:
        with solver.explained():
            return integrate(log_density, axes, solver.cost, Proposer(solver, evaluator, solver.cost))
    except Improper as error:
        if improper_priors(solver.bound, solver.part.names):
            raise
        cause = f"the posterior of {listed(solver.part.integrated)} has tails too long to integrate"
        fix = "use less vague priors, such as Exponential(1) or HalfCauchy(1)"
        raise UnsolvableError(cause, error.span, fix) from None
    finally:
        _refuse_out_of_range(solver, evaluator)


def _axes(solver: PartSolver, evaluator: Evaluator) -> Iterator[tuple[tuple[str, int], IntegratedScalar]]:
    """Each scalar's name and flat offset, with its axis."""
    bound = solver.bound
    for name in solver.part.integrated:
        shape, pieces = bound.layout.shape(name), bound.layout.pieces(name)
        for cases in (Cases(piece, evaluator) for piece in pieces if isinstance(piece.statement, Draw)):
            discrete, span = cases.family.discrete, cases.draw.span
            offsets = np.arange(math.prod(shape)) if cases.draw.targets[1:] else cases.elements.ravel()
            ends = np.broadcast_arrays(offsets, *_support(cases, bound))
            is_unknown = np.isnan(solver.baselines[name].ravel()[offsets])
            for k, low, high, tail_index in zip(*(each[is_unknown] for each in ends), strict=True):
                called = element(name, bound.layout.axes(name), np.unravel_index(k, shape))
                if discrete:
                    low, high = max(low, bound.supports[name][0]), min(high, bound.supports[name][-1])
                axis = IntegratedScalar(called, float(low), float(high), discrete, span, float(tail_index))
                yield (name, int(k)), axis


def _support(cases: Cases, bound: Bound) -> Bounds:
    """A prior's support and the least that its tail index can be, as far as its known parameters fix them."""
    family, nodes = cases.family, cases.draw.params
    if family.categorical:
        return 1, len(cases.layout.categories(cases.name)), np.inf
    known = [p for p in family.parameters if bound.program.depends(nodes[p.name]).isdisjoint(bound.unknown)]
    all_known = len(known) == len(nodes)
    if family.normal:
        return -np.inf, np.inf, np.inf if all_known else -np.inf
    params = cases.params if all_known else {p.name: cases.parameter(p) for p in known}
    params = {key: value[0] for key, value in params.items()}
    return *family.bounds(**params), family.tail_index(**params) if all_known else -np.inf


def _refuse_out_of_range(solver: PartSolver, evaluator: Evaluator) -> None:
    """A prior that often puts a parameter out of its range is a mistake, and is not quietly truncated.

    The search has noted each parameter that left its range. Draws from the prior show if that is common.
    """
    bound, program, names = solver.bound, solver.bound.program, solver.part.integrated
    noted = sorted(evaluator.out_of_range, key=lambda each: each[0].statement.span.start)
    evaluator.out_of_range.clear()
    if not noted or solver.part.fitted:
        return
    data = {name: bound.evaluator.data(name) for name in bound.observed if name not in program.random}
    count = int(np.clip(RANGE_CHECK // solver.cost, 10, 1000))
    latent = program.random.difference(bound.observed)
    prior = PriorDraws(bound.layout, data, latent, np.random.default_rng(0), count)
    try:
        drawn = evaluator.given({name: prior.array(name) for name in names})
    except GaussError:
        return  # an improper prior is flat on whatever range is allowed
    for piece, parameter in noted:
        cases = Cases(piece, drawn)
        read = program.depends(cases.draw.params[parameter.name]) & bound.unknown
        try:
            if read.issubset(names):
                cases.parameter(parameter)
        except DataError as error:
            cause = f"{error.cause}: the prior of {listed(sorted(read))} allows that"
            fix = "use a prior that keeps it in range, such as Uniform(low, high) or HalfNormal(sd=1)"
            raise UnsolvableError(cause, error.span, fix) from None
