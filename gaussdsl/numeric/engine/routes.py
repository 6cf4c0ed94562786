"""From rows to the attempts that may solve them, the quickest first."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np

from gaussdsl.arrays import Floats, Ints, Mask
from gaussdsl.errors import ImpossibleError
from gaussdsl.numeric.engine import accuracy, decorrelate, nullspace, rotations
from gaussdsl.numeric.engine.accuracy import Attempt
from gaussdsl.numeric.engine.arithmetic import Arithmetic
from gaussdsl.numeric.engine.cholesky import Cholesky, Constrained, temporary_priors
from gaussdsl.numeric.engine.factor import Factorisation
from gaussdsl.numeric.engine.pattern import WIDE, Pattern, analyse
from gaussdsl.numeric.engine.pooling import Pooler
from gaussdsl.numeric.engine.rows import EvidenceTerms, Indefinite, Rows, SparseRows

MOST_CONSTRAINTS = 32  # exact or very long rows that the Cholesky route takes
MOST_AUGMENTED = 200  # correlated rows, up to which decimals augment even those with a definite covariance
AUGMENTED_WORK = 4  # about how many times more work an augmented system takes


@dataclass
class SolveContext:
    """What all solves on the same columns share: the arguments of `Solver`, and the analysis so far."""

    size: int
    step: Ints | None = None
    groups: int = 1
    improper: bool = False
    solves: int = 1
    poolers: dict[Hashable, Pooler] = field(default_factory=dict)
    patterns: dict[Hashable, Pattern] = field(default_factory=dict)


class Routes:
    """The ways to solve one batch of rows. Nothing is worked out until an attempt needs it, nor twice."""

    def __init__(self, context: SolveContext, rows: Sequence[Rows], pooled: bool = True) -> None:
        self.context, self.rows, self._pooled = context, rows, pooled
        self.batch_size = max([part.batch_size for part in rows], default=1)
        self.valid: Mask = np.ones(self.batch_size, bool)  # lowered as `system` finds faults in the numbers
        self.covariance_form: Factorisation | None = None  # of the whole batch, if that route applies
        self.pivots: dict[int, Floats] = {}  # of the correlations of each block, once it is decorrelated
        self._valid_by_block: dict[int, Mask] = {}
        self._pooled_totals: list[EvidenceTerms] = []
        self._solved: dict[Hashable, Factorisation] = {}
        self._is_rank_checked = False

    @cached_property
    def parts(self) -> list[Rows]:
        """The rows, decorrelated and pooled."""
        parts: list[Rows] = []
        for block, rows in enumerate(self.rows):
            if rows.count:
                independent, valid, self.pivots[block] = decorrelate.independent(rows, block)
                self._valid_by_block[block] = valid
                self.valid &= valid
                for k, part in enumerate(independent):
                    parts += self._pool(part, k) if self._pooled else [part]
        return parts

    @cached_property
    def system(self) -> SparseRows:
        system = SparseRows.of(self.parts, self.context.size, self.context.groups, self.batch_size)
        for numbers in system.coef, system.rhs, system.var:
            self.valid &= np.isfinite(numbers).all(1)
        return system

    @property
    def singular(self) -> list[int]:
        """The blocks with a singular covariance."""
        return [k for k, pivots in self.pivots.items() if not pivots.all()]

    def attempts(self) -> Iterator[Attempt[Factorisation]]:
        """The covariance form or Cholesky, rotations in each direction, and rotations in decimals."""
        if form := self.covariance_form:
            yield Attempt(0, lambda _: form, setup_of_next=self.context.size**3 * 1e-7)
        system = self.system
        if not self.valid.any():
            return
        pattern = self.pattern(system)
        work = rotations.work(pattern)
        forward = accuracy.in_floats(work, self._rotations)
        if self._cholesky_pays(pattern) and (cholesky := self._cholesky()):
            pattern.require_work(pattern.cholesky_work, self.context.solves)
            yield Attempt(0, partial(self._once, "cholesky", cholesky))
            yield forward
        else:
            pattern.require_work(work, self.context.solves)
            yield forward._replace(seconds=0)
        if pattern.follows_steps:
            yield accuracy.in_floats(work, partial(self._rotations, backward=True))
        yield from accuracy.in_decimals(
            work * (AUGMENTED_WORK if self._to_augment else 1),
            lambda arithmetic, members: self._augmented._rotations(arithmetic, members),
            lambda arithmetic, members: self._augmented_check._rotations(arithmetic, members),
        )

    def pattern(self, system: SparseRows, backward: bool = False) -> Pattern:
        shapes = tuple((part.block, part.count, part.width, part.coef_error is None) for part in system.parts)
        if (shapes, backward) not in self.context.patterns:
            self.context.patterns[shapes, backward] = analyse(system, self.context.step, backward)
        return self.context.patterns[shapes, backward]

    def require_proper(self) -> None:
        """Raise `RankDeficient` if the rows have a null vector."""
        if self._is_rank_checked or self.context.improper or not self.system.size:
            return
        self._is_rank_checked = True
        system = self.system.select(np.flatnonzero(self.valid)[:1])
        columns = nullspace.free_columns(system, self.pattern(system))
        if len(columns):
            raise nullspace.RankDeficient(columns[columns < self.context.size])

    def fault(self) -> Exception:
        """What is wrong with the numbers of the first batch member."""
        for block, valid in self._valid_by_block.items():
            var = self.rows[block].var[0]
            if not valid[0] and np.isfinite(var).all():
                return Indefinite(block, decorrelate.least_eigenvalue(var))
        return ImpossibleError("a mean, a coefficient or a variance of the model is not a finite number")

    def _pool(self, part: Rows, place: int) -> list[Rows]:
        poolers, key = self.context.poolers, (part.block, place)
        if key not in poolers:
            poolers[key] = Pooler(part, self.context.groups)
        pooled = poolers[key](part)
        if pooled is None:
            return [part]
        self._pooled_totals.append(pooled[1])
        return pooled[0]

    def _once(self, name: Hashable, solve: Callable[[Ints], Factorisation], members: Ints) -> Factorisation:
        """Solve for these members unless that is done, and account for decorrelating and pooling."""
        key = name, members.tobytes()
        if key not in self._solved:
            posterior = self._solved[key] = solve(members)
            posterior.doubtful |= any(p.min() < decorrelate.SAFE_PIVOT for p in self.pivots.values())
            for totals in self._pooled_totals:
                posterior.totals = posterior.totals.plus(totals.select(members))
        return self._solved[key]

    def _cholesky_pays(self, pattern: Pattern) -> bool:
        """It does for a wide factor, unless that is a long band whose rows were as wide to begin with."""
        if pattern.widest < WIDE:
            return False
        assembly = sum(part.count * part.width * (5 * part.width + 100) for part in self.system.parts)
        return pattern.size - pattern.tail > pattern.tail / 20 or assembly < rotations.work(pattern)

    def _cholesky(self) -> Callable[[Ints], Factorisation] | None:
        """The Cholesky route, unless too many rows are exact, or so long that `system` has split them."""
        system = self.system
        constraints = [part for part in self.parts if _is_constraint(part) or part not in system.parts]
        if constraints:
            if system.groups > 1 or sum(part.count for part in constraints) > MOST_CONSTRAINTS:
                return None
            others = [part for part in self.parts if part not in constraints]
            priors = temporary_priors(constraints, others)
            system = SparseRows.of([*others, priors], self.context.size, 1, self.batch_size)

        def solve(members: Ints) -> Factorisation:
            base = Cholesky(system.select(members), self.pattern(system))
            return Constrained(base, constraints, priors, members) if constraints else base

        return solve

    def _rotations(self, arithmetic: Arithmetic, members: Ints, backward: bool = False) -> Factorisation:
        def solve(members: Ints) -> Factorisation:
            system = self.system.select(members)
            return rotations.Rotations(system, self.pattern(system, backward), arithmetic)

        return self._once((backward, arithmetic), solve, members)

    @cached_property
    def _to_augment(self) -> list[int]:
        """The blocks whose noise decimals take as unknowns, so that they are not decorrelated in floats."""
        correlated = [k for k in self.pivots if self.rows[k].var.ndim == 4]
        small = [k for k in correlated if self.rows[k].var.shape[-1] <= decorrelate.SMALL_BLOCK]
        are_few = sum(self.rows[k].count for k in small) <= MOST_AUGMENTED
        return sorted({*self.singular, *small}) if are_few else self.singular

    @cached_property
    def _augmented(self) -> Routes:
        return self._augment([]) if self._to_augment else self

    @cached_property
    def _augmented_check(self) -> Routes:
        """The same system, with each singular covariance rounded in another way."""
        return self._augment(self.singular) if self.singular else self._augmented

    def _augment(self, in_range: list[int]) -> Routes:
        rows, size = decorrelate.augmented(self.rows, self.context.size, self._to_augment, in_range)
        return Routes(SolveContext(size, self.context.step, self.context.groups), rows)


def _is_constraint(part: Rows) -> bool:
    """Whether every batch member has exact rows here, other than x_j = 0, which Cholesky takes itself."""
    return not part.var.all(1).any() and bool(part.width != 1 or part.rhs.any())
