"""The methods of inference in numbers, each solved for a whole batch of hyperparameter values at once.

To add one, give the compiler a rule for its kind of block, subclass the two classes of `solved.py`, and
list its solver here.
"""

from collections.abc import Callable, Set
from typing import Any

from gaussdsl.binding.bound import Bound
from gaussdsl.compiler import (
    ConjugateBlock,
    ConstraintBlock,
    FiniteBlock,
    GaussianBlock,
    GroupedBlock,
    KnownBlock,
)
from gaussdsl.numeric.blocks.conjugate import ConjugateSolver
from gaussdsl.numeric.blocks.constraints import ConstraintSolver
from gaussdsl.numeric.blocks.known import KnownSolver
from gaussdsl.numeric.blocks.linear import GaussianSolver
from gaussdsl.numeric.blocks.solved import BlockSolver


def finite_solver(bound: Bound, block: FiniteBlock, hypers: Set[str]) -> BlockSolver:
    """Only a model that needs them imports these solvers."""
    from gaussdsl.numeric.blocks.finite import FiniteSolver
    from gaussdsl.numeric.blocks.grouped import GroupedSolver

    if isinstance(block, GroupedBlock):
        return GroupedSolver(bound, block, hypers)
    return FiniteSolver(bound, block, hypers)


# Blocks are solved and drawn in this order, so a change to it changes seeded draws.
SOLVERS: dict[type, Callable[[Bound, Any, Set[str]], BlockSolver]] = {
    ConjugateBlock: ConjugateSolver,
    KnownBlock: KnownSolver,
    GaussianBlock: GaussianSolver,
    FiniteBlock: finite_solver,
    GroupedBlock: finite_solver,
    ConstraintBlock: ConstraintSolver,
}
