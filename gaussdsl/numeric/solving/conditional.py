"""One independent part of a model, solved exactly at given values of its hyperparameters."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property

import numpy as np

from gaussdsl.arrays import Floats, Ints
from gaussdsl.binding.bound import Bound
from gaussdsl.binding.evaluation.evaluator import Evaluator
from gaussdsl.binding.evaluation.scope import in_place, scope_of
from gaussdsl.binding.layout.axes import slices
from gaussdsl.compiler import ConjugateBlock, GaussianBlock, KnownBlock, Part
from gaussdsl.errors import ImpossibleError, NotComputable, UnsolvableError
from gaussdsl.families.law import rounded
from gaussdsl.numeric.blocks.conjugate import ConjugateSolver
from gaussdsl.numeric.blocks.gaussian import GaussianSolver
from gaussdsl.numeric.blocks.known import KnownSolver
from gaussdsl.numeric.blocks.solved import BlockSolver, Drawn
from gaussdsl.numeric.blocks.system import RowBuilder
from gaussdsl.numeric.engine import Inaccurate
from gaussdsl.numeric.marginals.segments import Segment
from gaussdsl.program import Define
from gaussdsl.program import expressions as ex

BATCH = 2_000_000  # numbers in flight, over all the worlds that are solved at once
SOLVERS: dict[type, Callable[..., BlockSolver]] = {
    ConjugateBlock: ConjugateSolver,
    KnownBlock: KnownSolver,
    GaussianBlock: GaussianSolver,
}


class PartSolver:
    """A part's blocks. What does not depend on the hyperparameters is worked out once."""

    def __init__(self, bound: Bound, part: Part) -> None:
        self.bound, self.part = bound, part
        self.hypers = set(part.hyperparameters)
        self.blocks = [solver(bound, block, self.hypers) for block, solver in part.solvers(SOLVERS)]
        self.gaussian = next((block for block in self.blocks if isinstance(block, GaussianSolver)), None)
        scaled = (block.scaled for block in self.blocks if isinstance(block, ConjugateSolver))
        self.graphs = [block for block in [self.gaussian, *scaled] if block]
        self.systems = [block.system for block in self.graphs]
        self.possible = False
        self.refusal: Inaccurate | None = None
        self.fault: ImpossibleError | None = None

    @property
    def undetermined(self) -> list[RowBuilder | ConjugateSolver]:
        """Those that have been solved with stand-ins for what the data leaves improper."""
        conjugate = (block for block in self.blocks if isinstance(block, ConjugateSolver))
        empty = [block for block in conjugate if block.empty is not None and block.empty.any()]
        return [*(system for system in self.systems if system.aliasing), *empty]

    def solve(self, evaluator: Evaluator) -> "ConditionalPosterior":
        return ConditionalPosterior(self, evaluator)

    def named(self, points: Floats) -> dict[str, Floats]:
        """The integrated variables' values, from a column for each of their scalars."""
        values, start = {}, 0
        for name, defined in self.defined.items():
            array, free = (
                np.full((len(points), *defined.shape[1:]), np.nan, points.dtype),
                np.isnan(defined[0]),
            )
            rounded(array)[:] = defined  # the points may be records, with their logarithms
            array[:, free] = points[:, start : (start := start + free.sum())]
            values[name] = array
        return values

    @cached_property
    def defined(self) -> dict[str, Floats]:
        """Each integrated variable, with its baselines in place and NaN for the scalars to integrate."""
        layout, evaluator = self.bound.layout, self.bound.evaluator
        found = {name: np.full((1, *layout.shape(name)), np.nan) for name in self.part.integrated}
        for name, array in found.items():
            for piece in layout.pieces(name):
                if isinstance(piece.statement, Define):
                    value = evaluator.numbers(piece.statement.value, scope_of(piece, layout))
                    placed = in_place(value, piece, array.shape[1 + len(piece.box) :])
                    array[:, *slices(piece.box, layout.axes(name))] = placed
        return found

    def log_evidence(self, evaluator: Evaluator, values: Mapping[str, Floats]) -> Floats:
        """In each world of the hyperparameters' values: -inf if it is impossible, and NaN if refused."""
        return np.concatenate([
            np.broadcast_to(found.log_evidence if isinstance(found, ConditionalPosterior) else found, count)
            for found, count in self.attempts(evaluator, values)
        ])  # fmt: skip

    def attempts(
        self, evaluator: Evaluator, values: Mapping[str, Floats]
    ) -> Iterator[tuple["ConditionalPosterior | float", int]]:
        """Each batch of worlds solved, or else their one log evidence, with its number of worlds."""
        for rows in self.batches(len(next(iter(values.values())))):
            batch = {name: value[rows] for name, value in values.items()}
            count = len(next(iter(batch.values())))
            try:
                with np.errstate(all="ignore"):
                    conditional = self.solve(evaluator.given(batch, varied=True))
            except ImpossibleError as fault:
                self.fault = fault
                yield -np.inf, count
            except Inaccurate as refusal:
                self.refusal, refused = refusal, np.broadcast_to(refusal.refused, count)
                for run in np.split(np.arange(count), np.flatnonzero(np.diff(refused)) + 1):
                    some = {name: value[run] for name, value in batch.items()}
                    yield from [(np.nan, len(run))] if refused[run[0]] else self.attempts(evaluator, some)
            else:
                self.possible |= bool((conditional.log_evidence > -np.inf).any())
                yield conditional, count

    @contextmanager
    def explained(self) -> Iterator[None]:
        """A search that met refusals, or no possible world, fails for the reason that the worlds did."""
        try:
            yield
        except UnsolvableError as error:
            if self.refusal and (isinstance(error, NotComputable) or not self.possible):
                raise self.refusal from None
            if self.fault and not self.possible:
                raise self.fault from None
            raise

    @cached_property
    def cost(self) -> int:
        """Roughly how many numbers one world takes. Rows that no hyperparameter tells apart compress."""
        program, layout, cost = self.bound.program, self.bound.layout, 1.0
        moved = {name for hyper in self.hypers for name in program.descendants(hyper)} - program.random
        for name in filter(self.is_needed, moved.union(self.part.names)):
            size, statement = math.prod(layout.shape(name)), program.variables[name].statements[-1]
            varied = [node for node in statement.operands if program.depends(node) & self.hypers]
            alike = name in self.bound.observed and not ex.indices_in(*varied)
            cost += size / 50 if alike and not set(statement.operands[:1]) & set(varied) else size
        return int(cost)

    def is_needed(self, name: str) -> bool:
        return name in self.part.names or not self.bound.program.descendants(name).isdisjoint(self.part.names)

    def batches(self, worlds: int) -> Iterator[slice]:
        start = 0
        while start < worlds:
            step = min([BATCH // self.cost, *(block.solver.batch for block in self.graphs)])
            yield slice(start, start := start + max(1, step))


class ConditionalPosterior:
    def __init__(self, blocks: PartSolver, evaluator: Evaluator) -> None:
        self.evaluator = evaluator
        self.solved = [block.solve(evaluator) for block in blocks.blocks]
        total = sum((solved.log_evidence for solved in self.solved), np.zeros(1))
        self.log_evidence: Floats = np.where(np.isnan(total), -np.inf, total)

    def segments(self) -> list[Segment]:
        return [segment for solved in self.solved for segment in solved.segments()]

    def draw(self, rng: np.random.Generator, worlds: Ints) -> Iterator[Drawn]:
        for solved in self.solved:
            yield from solved.draw(rng, worlds)
