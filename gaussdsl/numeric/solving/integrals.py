"""Integrating out a part's hyperparameters: its scalars are the axes, and its evidence is the integrand."""

import numpy as np

from gaussdsl.arrays import Floats
from gaussdsl.binding.evaluation.evaluator import Evaluator
from gaussdsl.errors import DataError, GaussError, Improper, LimitError, UnsolvableError, listed
from gaussdsl.numeric.blocks.cases import Cases
from gaussdsl.numeric.blocks.known import improper_priors
from gaussdsl.numeric.hyper.quadrature import around_mode, integrate
from gaussdsl.numeric.hyper.quadrature_lattice import Lattice
from gaussdsl.numeric.hyper.starts import WarmStarts
from gaussdsl.numeric.solving.ancestral import PriorDraws
from gaussdsl.numeric.solving.conditional import PartSolver
from gaussdsl.numeric.solving.enumeration import Enumeration
from gaussdsl.numeric.solving.label_switching import LabelSearch
from gaussdsl.numeric.solving.proposals import Proposer

RANGE_CHECK = 20_000_000  # numbers in the draws from a prior that show if it keeps a parameter in range


def integral(solver: PartSolver, evaluator: Evaluator, warm: WarmStarts | None = None) -> Lattice:
    """The posterior of the integrated scalars. The `evaluator` holds any fitted values."""
    scalars, cost = solver.scalars, solver.cost
    axes, proposer = scalars.axes(evaluator), Proposer(solver, evaluator, cost)
    discrete = np.array([axis.discrete for axis in axes])
    enumeration = Enumeration(solver, evaluator, axes) if discrete.any() else None
    # A search is in full along one axis, and is not needed along discrete ones alone.
    mixture = LabelSearch(solver, evaluator) if axes[1:] and not discrete.all() else None

    def log_density(points: Floats) -> Floats:
        if enumeration:
            log = enumeration.log_evidence(points)
        else:
            log = solver.evidence(evaluator, solver.named(points))[0]
        return np.asarray(log + scalars.log_jacobian(points))

    try:
        with solver.explained():
            if scalars.coordinates and scalars.ordered:
                around = around_mode(log_density, axes, cost, mixture, warm)
                scalars.coordinates.adapt(scalars.ordered, around, is_mixture=bool(mixture))
                axes = scalars.axes(evaluator)
            lattice = integrate(log_density, axes, cost, proposer, mixture=mixture, warm=warm)
            if enumeration and enumeration.keep_point_masses():
                lattice = integrate(log_density, axes, cost, proposer, mixture=mixture)
            if scalars.ordered:
                lattice.require_within_limits()
    except LimitError as error:
        if scalars.ordered or not (mixture and (exchanged := mixture.exchanged())):
            raise
        cause = f"the labels of {listed(mixture.classes)} can be swapped, in too many ways to average"
        fix = f"order the classes, with observe {' < '.join(axes[k].name for k in exchanged)}"
        raise LimitError(cause, error.span, fix) from None
    except Improper as error:
        if improper_priors(solver.bound, solver.part.names):
            raise
        cause = f"the posterior of {listed(solver.part.integrated)} has tails too long to integrate"
        fix = "use less vague priors, such as Exponential(1) or HalfCauchy(1)"
        raise UnsolvableError(cause, error.span, fix) from None
    finally:
        _refuse_out_of_range(solver, evaluator)
    if enumeration and not evaluator.varied:
        enumeration.require_none_lost(lattice)
    return lattice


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
            if read.issubset(names) and not read <= program.finite:  # those have a check of their own
                cases.parameter(parameter)
        except DataError as error:
            cause = f"{error.cause}: the prior of {listed(sorted(read))} allows that"
            fix = "use a prior that keeps it in range, such as Uniform(low, high) or HalfNormal(sd=1)"
            raise UnsolvableError(cause, error.span, fix) from None
