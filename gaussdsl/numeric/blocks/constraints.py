"""Constraints that read no unknown once the hyperparameters are given. Each is a factor of 1 or of 0."""

from collections.abc import Iterable, Sequence

import numpy as np

from gaussdsl.arrays import Floats, Ints, Mask, all_within
from gaussdsl.binding.evaluation import operators
from gaussdsl.binding.evaluation.evaluator import Evaluator
from gaussdsl.binding.evaluation.scope import Scope, scope_of
from gaussdsl.compiler import ConstraintBlock
from gaussdsl.errors import ImpossibleError
from gaussdsl.numeric.blocks.solved import BlockPosterior, BlockSolver, Drawn
from gaussdsl.numeric.marginals.segments import Segment
from gaussdsl.program import Expr, Observe

ROUNDING = 1e-12  # of a computed value, relative to the one that is observed


def holds(constraint: Observe, evaluator: Evaluator, scope: Scope) -> Mask:
    """With the axes (batch, the scope's indices, a value's own)."""
    if constraint.is_comparison:
        return np.asarray(evaluator.numbers(constraint.quantity, scope) == 1)
    left, right = sides(constraint.operands, evaluator, scope)
    return np.isclose(left, right, ROUNDING, ROUNDING)


def sides(nodes: Sequence[Expr], evaluator: Evaluator, scope: Scope) -> list[Floats]:
    """Their values, with a number repeated to fit an array."""
    aligned = operators.aligned([evaluator.numbers(node, scope) for node in nodes], 1 + scope.depth, nodes[0])
    return list(np.broadcast_arrays(*map(operators.plain, aligned, nodes)))


def holds_throughout(constraint: Observe, evaluator: Evaluator) -> Mask:
    """(batch,): whether it holds at all the values of its indices."""
    found = np.ones(1, bool)
    for piece in evaluator.layout.constraint_pieces(constraint):
        found = found & all_within(holds(constraint, evaluator, scope_of(piece, evaluator.layout)), 1)
    return found


class ConstraintPosterior(BlockPosterior):
    def __init__(self, log_evidence: Floats) -> None:
        self.log_evidence = log_evidence

    def segments(self) -> Iterable[Segment]:
        return ()

    def draw(self, rng: np.random.Generator, members: Ints) -> Iterable[Drawn]:
        return ()


class ConstraintSolver(BlockSolver):
    block: ConstraintBlock

    def solve(self, evaluator: Evaluator) -> ConstraintPosterior:
        log = np.zeros(1)
        for constraint in self.block.tested:
            is_met = holds_throughout(constraint, evaluator)
            is_varied = evaluator.varied & evaluator.program.depends(constraint.quantity)
            if not (is_varied or is_met.any()):
                raise ImpossibleError("the data does not satisfy this constraint", constraint.span)
            log = np.where(is_met, log, -np.inf)
        return ConstraintPosterior(log)
