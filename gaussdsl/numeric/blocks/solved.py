"""The interface of a block: all that the rest of the code asks of a method of inference.

Only the abstract methods are needed for a posterior, its evidence and draws. Each of the others has a default
that says "this block has none", and its caller then takes a slower route or leaves something out.
"""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Set
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gaussdsl.arrays import Floats, Ints
from gaussdsl.binding.bound import Bound
from gaussdsl.binding.evaluation.evaluator import Evaluator
from gaussdsl.binding.layout.axes import Piece
from gaussdsl.compiler import Block
from gaussdsl.errors import UnsolvableError
from gaussdsl.numeric.blocks.gaussian import GaussianPosterior
from gaussdsl.numeric.blocks.system import RowBuilder
from gaussdsl.numeric.marginals.segments import Segment

# A name, the flat offsets of some of its elements (None for all), and draws of them, which may be logged.
Drawn = tuple[str, Ints | None, Floats]


class BlockSolver(ABC):
    """Solves one block again and again. The `hypers` are the names whose values change between solves."""

    system: RowBuilder | None = None  # its linear Gaussian rows, which a fit inspects before it starts
    is_gaussian = False  # those rows are the whole block, and their variances are known
    cost = 0  # the numbers that one member of a batch takes, beyond an array for each variable

    def __init__(self, bound: Bound, block: Block, hypers: Set[str]) -> None:
        self.bound, self.block, self.hypers = bound, block, hypers

    @abstractmethod
    def solve(self, evaluator: Evaluator) -> BlockPosterior:
        """The posterior for each member of the evaluator's batch of hyperparameter values."""

    def batch_limit(self) -> int:
        """The largest batch that fits in memory, if that needs more than an array for each variable."""
        return sys.maxsize

    def undetermined(self) -> Iterable[Undetermined]:
        """What the solves so far have found improper, and have replaced by a stand-in."""
        return ()


class BlockPosterior(ABC):
    """A solved block. Every array has a leading batch axis, which broadcasts if its length is 1."""

    log_evidence: Floats  # (batch,), and -inf where the hyperparameters are not valid

    @abstractmethod
    def segments(self) -> Iterable[Segment]:
        """The marginals of all its unknown elements, in the same order at every solve."""

    @abstractmethod
    def draw(self, rng: np.random.Generator, members: Ints) -> Iterable[Drawn]:
        """One joint draw of all its unknowns for each of these members of the batch."""

    @property
    def normal(self) -> GaussianPosterior | None:
        """The joint normal or Student t posterior of some of its unknowns, which makes their sums exact."""
        return None

    def running(self, schedule: Schedule) -> Iterable[Segment]:
        """The tracked elements' marginals after each row, with no batch axis.

        A name that is left out is found by solving the model again for each row.
        """
        return ()

    def most_probable(self) -> FiniteMaximum | None:
        """The joint mode of the finite variables that it sums over."""
        return None

    def raw_estimate(self, name: str) -> Floats | None:
        """For each element of a variable, flat, the estimate from its own data that the prior shrinks."""
        return None


@dataclass(frozen=True)
class Undetermined:
    """A direction in which the posterior is flat, and so improper."""

    steps: Mapping[str, Floats]  # the direction, as a step of each variable
    refusal: Callable[[str], UnsolvableError]  # for the name of a quantity that changes along it


class FiniteMaximum(NamedTuple):
    log_probability: Floats  # (batch,)
    values: Callable[[int], dict[str, Floats]]  # flat, at one member of the batch


class Tracked(NamedTuple):
    """The marginals of one variable that are wanted as rows arrive: offsets[k] after steps[k] rows."""

    steps: Ints
    offsets: Ints  # in the flattened variable
    size: int  # of that variable

    @property
    def elements(self) -> Ints:
        """Their offsets in a flattened array of (step, the variable's axes)."""
        return self.steps * self.size + self.offsets


@dataclass(frozen=True)
class Schedule:
    """The steps of sequential updating. Step 0 is the prior, and each later step takes one more row."""

    rows: int
    absorbed: int  # the earlier rows, which stand for a saved summary and belong to step 0
    tracked: Mapping[str, Tracked]

    def arrival(self, piece: Piece, count: int) -> Ints:
        """The step at which each of a piece's `count` values is observed."""
        rows = piece.box[0] if piece.box else range(1, 2)
        steps = np.arange(rows.start, rows.stop).clip(1) - self.absorbed
        return steps.clip(0).repeat(count // len(rows))
