"""A function of finite variables, as one more table of their network, whose belief gives its law."""

import numpy as np

from gaussdsl.errors import TooWide
from gaussdsl.numeric.blocks.finite import FiniteSolver
from gaussdsl.numeric.marginals.averaging import averaged, weighted
from gaussdsl.numeric.marginals.mixture import Mixture
from gaussdsl.numeric.marginals.segments import NoClosedForm, Segment
from gaussdsl.numeric.queries.probabilities import Indicator
from gaussdsl.numeric.queries.query import DerivedQuery
from gaussdsl.program.identities import is_comparison

MOST_JOINT_VALUES = 2**20  # that one element of the function may read


def function_of_finite(query: DerivedQuery) -> list[Segment]:
    solver, fitted = _solver(query), query.bound.evaluator.given(query.fitted)
    part, batches = query.lattice_part if query.lattice else None, []
    for evaluator, weights in (
        zip(part.evaluators(), part.batch_weights, strict=True) if part else [(fitted, np.ones(1))]
    ):
        own = [
            each for each in solver.solve(evaluator.given(query.fitted)).segments() if each.name == query.name
        ]
        batches.append([weighted(each.law, weights) for each in own if isinstance(each.law, Mixture)])
    laws = [averaged(each, part.method if part else "exact") for each in zip(*batches, strict=True)]
    if all(is_comparison(each.operands[0]) for each in query.program.variables[query.name].statements):
        laws = [Indicator(law.sf(0), law.method) for law in laws]
    return [Segment(query.name, each.elements, law) for each, law in zip(own, laws, strict=True)]


def _solver(query: DerivedQuery) -> FiniteSolver:
    """Of the networks that the function reads, joined by it."""
    bound, program = query.bound, query.program
    finite, continuous = query.latent & program.random, query.integrated - bound.supports.keys()
    block = bound.plan.network_with(query.name, finite) if finite <= bound.supports.keys() else None
    if block is None or program.parents(query.name) & continuous:
        raise NoClosedForm
    try:
        solver = FiniteSolver(bound, block, query.integrated | query.fitted.keys())
    except TooWide:
        raise NoClosedForm from None
    if any(
        np.prod(piece.shape) > MOST_JOINT_VALUES
        for piece in solver.network.pieces
        if piece.name == query.name
    ):
        raise NoClosedForm
    return solver
