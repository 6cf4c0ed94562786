"""A function of finite variables, as one more table of their network, whose belief gives its law."""

from collections import defaultdict

import numpy as np

from gaussdsl.errors import TooWide
from gaussdsl.numeric.blocks import finite_solver
from gaussdsl.numeric.blocks.solved import BlockSolver
from gaussdsl.numeric.marginals.averaging import Average
from gaussdsl.numeric.marginals.mixture import Mixture
from gaussdsl.numeric.marginals.segments import NoClosedForm, Segment
from gaussdsl.numeric.queries.probabilities import Indicator
from gaussdsl.numeric.queries.query import DerivedQuery
from gaussdsl.numeric.solving.parts import SolvedPart
from gaussdsl.program.identities import is_comparison

MOST_JOINT_VALUES = 2**20  # that one element of the function may read
MOST_WORK = 50_000_000  # those, over all the points of a lattice


def function_of_finite(query: DerivedQuery) -> list[Segment]:
    solver, part = _solver(query), query.lattice_part if query.lattice else query.parts[0]
    assert isinstance(part, SolvedPart)
    averages = defaultdict[int, Average](Average)
    for evaluator, weights in zip(part.evaluators(), part.batch_weights, strict=True):
        solved = solver.solve(evaluator.given(query.fitted))
        own = [segment for segment in solved.segments() if segment.name == query.name]
        for k, segment in enumerate(own):
            assert isinstance(segment.law, Mixture)
            averages[k].add(segment.law, weights)
    laws = [average.law(part.method) for average in averages.values()]
    if all(is_comparison(each.operands[0]) for each in query.program.variables[query.name].statements):
        laws = [Indicator(law.sf(0), law.method) for law in laws]
    return [Segment(query.name, each.elements, law) for each, law in zip(own, laws, strict=True)]


def _solver(query: DerivedQuery) -> BlockSolver:
    """Of the networks that the function reads, joined by it."""
    bound, program = query.bound, query.program
    finite, continuous = query.latent & program.random, query.integrated - bound.supports.keys()
    block = bound.plan.network_with(query.name, finite) if finite <= bound.supports.keys() else None
    if block is None or program.parents(query.name) & continuous:
        raise NoClosedForm
    try:
        solver = finite_solver(bound, block, query.integrated | query.fitted.keys())
    except TooWide:
        raise NoClosedForm from None
    own = (piece for piece in bound.network(block).pieces if piece.name == query.name)
    most = min(MOST_JOINT_VALUES, MOST_WORK / len(query.lattice.weights) if query.lattice else np.inf)
    if any(np.prod(piece.shape) > most for piece in own):
        raise NoClosedForm
    return solver
