"""One independent part of a model, solved exactly at given values of its hyperparameters."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from gaussdsl.arrays import Floats, Ints
from gaussdsl.binding.bound import Bound
from gaussdsl.binding.evaluation.evaluator import Evaluator
from gaussdsl.compiler import Part
from gaussdsl.errors import ImpossibleError, NotComputable, UnsolvableError
from gaussdsl.numeric.blocks import SOLVERS
from gaussdsl.numeric.blocks.solved import BlockPosterior, Drawn
from gaussdsl.numeric.engine import Inaccurate
from gaussdsl.numeric.marginals.segments import Segment
from gaussdsl.program.residuals import has_indices

if TYPE_CHECKING:
    from gaussdsl.numeric.solving.scalars import Scalars

BATCH = 2_000_000  # numbers in flight, over a whole batch
POOLED = 50  # rows that cost as much as one, if the engine can pool them once for the whole batch


class ConditionalPosterior:
    """A part's blocks, which are independent given the hyperparameters in the `evaluator`."""

    def __init__(self, evaluator: Evaluator, solved: list[BlockPosterior]) -> None:
        self.evaluator, self.solved = evaluator, solved
        total = sum((block.log_evidence for block in solved), np.zeros(1))
        self.log_evidence: Floats = np.where(np.isnan(total), -np.inf, total)

    def segments(self) -> list[Segment]:
        return [segment for block in self.solved for segment in block.segments()]

    def draw(self, rng: np.random.Generator, members: Ints) -> Iterator[Drawn]:
        for block in self.solved:
            yield from block.draw(rng, members)


class PartSolver:
    """A solver for each of a part's blocks. What no hyperparameter changes is worked out once."""

    def __init__(self, bound: Bound, part: Part) -> None:
        self.bound, self.part = bound, part
        self.hypers = set(part.hyperparameters)
        self.blocks = [solver(bound, block, self.hypers) for block, solver in part.solvers(SOLVERS)]
        # What a search has met so far, to explain its failure:
        self._was_feasible = False
        self._inaccurate: Inaccurate | None = None
        self._impossible: ImpossibleError | None = None

    def solve(self, evaluator: Evaluator) -> ConditionalPosterior:
        return ConditionalPosterior(evaluator, [block.solve(evaluator) for block in self.blocks])

    # The integrated scalars

    @cached_property
    def scalars(self) -> Scalars:
        from gaussdsl.numeric.solving.scalars import Scalars

        return Scalars(self.bound, self.part)

    def named(self, points: Floats) -> dict[str, Floats]:
        """The integrated variables' values at some points of a lattice."""
        return self.scalars.named(points) if self.part.integrated else {}

    # The evidence, for a search

    def evidence(self, evaluator: Evaluator, values: Mapping[str, Floats]) -> Floats:
        """(3, batch): the log evidence, and the dof and the sum of squares of the Gaussian block if any.

        The log evidence is -inf where the data is impossible, and NaN where it cannot be computed accurately.
        """
        size = len(next(iter(values.values())))
        found = np.zeros((3, size))
        for members in self.batches(size):
            batch = {name: value[members] for name, value in values.items()}
            try:
                with np.errstate(all="ignore"):
                    conditional = self.solve(evaluator.given(batch, varied=True))
            except ImpossibleError as error:
                self._impossible, found[0, members] = error, -np.inf
            except Inaccurate as error:
                self._inaccurate = error
                found[:, members] = self._evidence_despite(error, evaluator, batch)
            else:
                self._was_feasible |= bool((conditional.log_evidence > -np.inf).any())
                found[0, members] = conditional.log_evidence
                for block, solved in zip(self.blocks, conditional.solved, strict=True):
                    if block.is_gaussian and (normal := solved.normal):
                        found[1, members], found[2, members] = normal.dof[:, 0], normal.squares[:, 0]
        return found

    def _evidence_despite(
        self, error: Inaccurate, evaluator: Evaluator, batch: Mapping[str, Floats]
    ) -> Floats:
        """NaN for the members that the engine refused. Each run of the others is solved again."""
        size = len(next(iter(batch.values())))
        found, refused = np.zeros((3, size)), np.broadcast_to(error.refused, size)
        found[0] = np.nan
        for run in np.split(np.arange(size), np.flatnonzero(np.diff(refused)) + 1):
            if not refused[run[0]]:
                found[:, run] = self.evidence(evaluator, {name: value[run] for name, value in batch.items()})
        return found

    @contextmanager
    def explained(self) -> Iterator[None]:
        """A search that fails because its points did gives their reason in place of its own."""
        try:
            yield
        except UnsolvableError as error:
            if self._inaccurate and (isinstance(error, NotComputable) or not self._was_feasible):
                raise self._inaccurate from None
            if self._impossible and not self._was_feasible:
                raise self._impossible from None
            raise

    # The size of a batch

    @cached_property
    def needed(self) -> frozenset[str]:
        """The names that bear on the evidence."""
        return self.bound.program.with_ancestors(*self.part.names)

    @cached_property
    def cost(self) -> int:
        """Roughly how many numbers one member of a batch takes."""
        program, cost = self.bound.program, 1.0 + sum(block.cost for block in self.blocks)
        recomputed = (program.descendants(*self.hypers) - program.random) & self.needed
        for name in recomputed.union(self.part.names):
            size = math.prod(self.bound.layout.shape(name))
            cost += size / POOLED if self._is_pooled(name) else size
        return int(cost)

    def _is_pooled(self, name: str) -> bool:
        """Whether a name is data whose rows the hyperparameters change alike, and not through their means."""
        program = self.bound.program
        operands = program.variables[name].statements[-1].operands
        varied = [node for node in operands if program.depends(node) & self.hypers]
        in_mean = not set(varied).isdisjoint(operands[:1])
        return name in self.bound.observed and not (in_mean or has_indices(*varied))

    def batches(self, size: int) -> Iterator[slice]:
        """Runs of members that fit in memory. A block's limit may rise once it has been solved."""
        start = 0
        while start < size:
            limit = min([BATCH // self.cost, *(block.batch_limit() for block in self.blocks)])
            stop = start + max(1, limit)
            yield slice(start, stop)
            start = stop
