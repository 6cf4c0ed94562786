"""What is kept of rows that have been compressed."""

from dataclasses import dataclass

import numpy as np

from gaussdsl.arrays import Floats, Ints


@dataclass(frozen=True)
class Totals:
    """One observed variable's rows, for each key: a combination of labels that occurs.

    For a normal, `sums` holds one triangular factor R of the weighted [features, y], so that R'R is their
    Gram matrix. For a conjugate child it holds the totals of the pair's statistics.
    """

    sums: tuple[Floats, ...]
    log_base: float  # the part of the log likelihood that no unknown bears on


@dataclass(frozen=True)
class Summary:
    """It goes with a short table: one row to stand for each key, and then the rows that did not compress."""

    columns: frozenset[str]
    counts: Ints  # of each key's rows
    totals: dict[str, Totals]
    kept: Ints  # where the rows that did not compress were, from 0
    fresh: bool = False  # it holds rows that came with this run, and not only from a saved posterior

    @property
    def keys(self) -> int:
        return len(self.counts)

    @property
    def rows(self) -> int:
        return int(self.counts.sum()) + len(self.kept)

    def places(self, length: int) -> Ints:
        """Where each row of the short table is among all the rows, once it has grown to this length."""
        later = self.rows + np.arange(length - self.keys - len(self.kept))
        return np.concatenate([np.full(self.keys, -1), self.kept, later])
