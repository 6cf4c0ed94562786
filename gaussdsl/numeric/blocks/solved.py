"""What each kind of block gives once it is solved."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Protocol

import numpy as np

from gaussdsl.arrays import Floats, Ints
from gaussdsl.binding.evaluation.evaluator import Evaluator
from gaussdsl.numeric.marginals.segments import Segment

if TYPE_CHECKING:
    from gaussdsl.numeric.blocks.gaussian import GaussianPosterior


Drawn = tuple[
    str, Ints | None, Floats
]  # a name, some of its elements, and draws of them, which may be logged


class BlockPosterior(Protocol):
    log_evidence: Floats  # for each world

    @property
    def normal(self) -> GaussianPosterior | None: ...
    def segments(self) -> Iterator[Segment]: ...
    def draw(self, rng: np.random.Generator, worlds: Ints) -> Iterator[Drawn]: ...


class BlockSolver(Protocol):
    def solve(self, evaluator: Evaluator) -> BlockPosterior: ...
