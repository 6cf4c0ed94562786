"""From rows to the attempts that may solve them, the quickest first."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np

from gaussdsl.arrays import Floats, Ints, Mask
from gaussdsl.errors import ImpossibleError
from gaussdsl.numeric.engine import accuracy, constrained, nullspace, rotations
from gaussdsl.numeric.engine import decorrelate as blocks
from gaussdsl.numeric.engine.accuracy import Attempt
from gaussdsl.numeric.engine.arithmetic import Arithmetic
from gaussdsl.numeric.engine.cholesky import Cholesky
from gaussdsl.numeric.engine.factor import Factorisation
from gaussdsl.numeric.engine.pattern import WIDE, Pattern, analyse
from gaussdsl.numeric.engine.pooling import Pooler
from gaussdsl.numeric.engine.rows import EvidenceTerms, Indefinite, IndependentRows, Rows
from gaussdsl.numeric.engine.system import SparseRows

UNMIXED = 200  # correlated rows, up to which decimals unmix even those whose covariance is definite
UNMIXING = 4  # about how many times more work that makes


@dataclass
class Memory:
    """What one solve leaves for the next, on the same columns."""

    size: int
    step: Ints | None
    groups: int
    improper: bool = False  # whether the evidence is wanted even of an improper system
    solves: int = 1  # that the job is expected to take
    poolers: dict[Hashable, Pooler] = field(default_factory=dict)
    patterns: dict[Hashable, Pattern] = field(default_factory=dict)


class Routes:
    """Nothing is worked out until an attempt needs it, and nothing twice."""

    def __init__(self, memory: Memory, rows: Sequence[Rows], pooled: bool = True) -> None:
        self.memory, self.rows, self.pooled = memory, rows, pooled
        self.worlds = max([part.worlds for part in rows], default=1)
        self.sound: Mask = np.ones(self.worlds, bool)  # lowered as `system` finds faults in the numbers
        self.shortcut: Factorisation | None = None  # for all the worlds, by a route of its own
        self.pivots: dict[
            int, Floats
        ] = {}  # of the correlations in each block that has been made independent
        self._solved: dict[Hashable, Factorisation] = {}
        self._probed = False
        self._faults: list[tuple[int, Mask]] = []
        self._pools: list[EvidenceTerms] = []

    @cached_property
    def parts(self) -> list[IndependentRows]:
        parts: list[IndependentRows] = []
        for block, rows in enumerate(self.rows):
            if rows.count:
                independent, sound, self.pivots[block] = blocks.independent(rows, block)
                self._faults.append((block, sound))
                self.sound = self.sound & sound
                parts += [made for k, part in enumerate(independent) for made in self._pool(part, k)]
        return parts

    @cached_property
    def system(self) -> SparseRows:
        system = SparseRows.of(self.parts, self.memory.size, self.memory.groups, self.worlds)
        for numbers in system.coef, system.rhs, system.var:
            self.sound &= np.isfinite(numbers).all(1)
        return system

    def attempts(self) -> Iterator[Attempt[Factorisation]]:
        if shortcut := self.shortcut:
            yield Attempt(0, lambda _: shortcut, beyond=self.memory.size**3 * 1e-7)
        if not (self.system and self.sound.any()):
            return
        pattern = self.pattern(self.system)
        work, forward = rotations.work(pattern), partial(self._rotations, False)
        if self._squaring_pays(pattern) and (squared := self._squared()):
            pattern.require_work(pattern.cholesky_work, self.memory.solves)
            yield Attempt(0, partial(self._once, "squared", squared))
            yield accuracy.floats(work, forward)
        else:
            pattern.require_work(work, self.memory.solves)
            yield accuracy.floats(work, forward)._replace(seconds=0)
        if pattern.hinted:
            yield accuracy.floats(work, partial(self._rotations, True))
        yield from accuracy.decimals(
            work * (UNMIXING if self.unmixed else 1),
            lambda *how: self._literal[0]._rotations(False, *how),
            lambda *how: self._literal[1]._rotations(False, *how),
        )

    @property
    def singular(self) -> list[int]:
        """The blocks with a singular covariance."""
        return [k for k, pivots in self.pivots.items() if not pivots.all()]

    @cached_property
    def unmixed(self) -> list[int]:
        """The blocks whose noise decimals take as unknowns, so that their rows are not mixed in floats."""
        small = [
            k
            for k in self.pivots
            if self.rows[k].var.ndim == 4 and self.rows[k].var.shape[-1] <= blocks.APART
        ]
        are_few = sum(self.rows[k].count for k in small) <= UNMIXED
        return sorted({*self.singular, *(small if are_few else ())})

    @cached_property
    def _literal(self) -> tuple[Routes, Routes]:
        """The system for decimals, and its check, in which a singular covariance is rounded otherwise."""

        def routes(spanned: list[int]) -> Routes:
            rows, size = blocks.unmixed(self.rows, self.memory.size, self.unmixed, spanned)
            return Routes(Memory(size, self.memory.step, self.memory.groups), rows)

        literal = routes([]) if self.unmixed else self
        return literal, routes(self.singular) if self.singular else literal

    def pattern(self, system: SparseRows, backward: bool = False) -> Pattern:
        shapes = tuple((part.block, part.count, part.width, part.slack is None) for part in system.parts)
        if (shapes, backward) not in self.memory.patterns:
            self.memory.patterns[shapes, backward] = analyse(system, self.memory.step, backward)
        return self.memory.patterns[shapes, backward]

    def require_proper(self) -> None:
        """Raise `Improper` if there is a direction that no row sees."""
        if not (self._probed or self.memory.improper) and self.system.size:
            self._probed, system = True, self.system.within(self.sound.nonzero()[0][:1])
            with np.errstate(all="ignore"):
                columns = nullspace.free_columns(system, self.pattern(system))
            if len(columns):
                raise nullspace.RankDeficient(columns[columns < self.memory.size])

    def fault(self) -> Exception:
        """What is wrong with the numbers of the first world."""
        for block, sound in self._faults:
            var = self.rows[block].var[0]
            if not sound[0] and np.isfinite(var).all():
                return Indefinite(block, float(var.min())) if var.ndim == 1 else blocks.fault(block, var)
        return ImpossibleError("a mean, a coefficient or a variance of the model is not a finite number")

    def _pool(self, part: IndependentRows, place: int) -> list[IndependentRows]:
        if not self.pooled:
            return [part]
        if (part.block, place) not in self.memory.poolers:
            self.memory.poolers[part.block, place] = Pooler(part, self.memory.groups)
        pool = self.memory.poolers[part.block, place](part)
        self._pools += [pool[1]] if pool else []
        return pool[0] if pool else [part]

    def _once(self, name: Hashable, solve: Callable[[Ints], Factorisation], worlds: Ints) -> Factorisation:
        if (key := (name, worlds.tobytes())) not in self._solved:
            self._solved[key] = solve(worlds)
        return self._solved[key]

    def _squaring_pays(self, pattern: Pattern) -> bool:
        """It does for a wide factor, unless that is a long band whose rows were as wide to begin with."""
        if pattern.widest < WIDE:
            return False
        squaring = sum(part.count * part.width * (5 * part.width + 100) for part in self.system.parts)
        return pattern.size - pattern.tail > pattern.tail / 20 or squaring < rotations.work(pattern)

    def _squared(self) -> Callable[[Ints], Factorisation] | None:
        """The Cholesky route, unless too many rows are exact."""
        system = self.system
        exact = [
            part for part in self.parts if not part.var.all(1).any() and (part.width != 1 or part.rhs.any())
        ]
        tight = [part for part in self.parts if part in exact or part not in system.parts]
        if tight:
            if system.groups > 1 or sum(part.count for part in tight) > constrained.FEW:
                return None
            loose = [part for part in self.parts if part not in tight]
            props = constrained.props(tight, loose)
            system = SparseRows.of([*loose, props], self.memory.size, 1, self.worlds)

        def solve(worlds: Ints) -> Factorisation:
            base = Cholesky(system.within(worlds), self.pattern(system))
            return self._unpooled(
                constrained.Constrained(base, tight, props, worlds) if tight else base, worlds
            )

        return solve

    def _rotations(self, backward: bool, arithmetic: Arithmetic, worlds: Ints) -> Factorisation:
        def solve(worlds: Ints) -> Factorisation:
            system = self.system.within(worlds)
            return self._unpooled(
                rotations.Rotations(system, self.pattern(system, backward), arithmetic), worlds
            )

        return self._once((backward, arithmetic), solve, worlds)

    def _unpooled(self, posterior: Any, worlds: Ints) -> Factorisation:
        posterior.doubtful |= any(pivots.min() < blocks.CLEAR for pivots in self.pivots.values())
        for totals in self._pools:
            posterior.totals = posterior.totals.plus(totals.within(worlds))
        return posterior
