"""What the engine is given, and the faults that it can find there.

Every array of numbers has a leading axis of W worlds: alternative values on one pattern of columns.
An axis of length 1 broadcasts.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gaussdsl.arrays import Floats, Ints


class Term(NamedTuple):
    """Row r has the entries coef[w, r, :] at the columns cols[r, :]. Repeated columns add."""

    coef: Floats  # (W|1, n|1, k|1)
    cols: Ints  # (n|1, k), where -1 is no entry


@dataclass(frozen=True, eq=False)
class Rows:
    """`count` rows  sum(terms . x) = rhs + noise."""

    count: int
    terms: Sequence[Term]
    rhs: Floats  # (W|1, n|1)
    var: Floats  # (W|1, n|1), or (W|1, (n/d)|1, d, d) for consecutive blocks of d correlated rows
    group: Ints | None = None  # (n|1,); rows of different groups share no unknowns
    defines: bool = False  # exact rows that define the unknown in their first term

    @property
    def worlds(self) -> int:
        return max(len(self.rhs), len(self.var), *(len(term.coef) for term in self.terms))


class Contradiction(Exception):
    """Exact rows disagree: this row of rows[block] is off by `residual`."""

    def __init__(self, block: int, row: int, residual: float) -> None:
        super().__init__(block, row, residual)
        self.block, self.row, self.residual = block, row, residual


class Indefinite(Exception):
    """A covariance of rows[block] has this negative eigenvalue, which is NaN if it is not symmetric."""

    def __init__(self, block: int, eigenvalue: float) -> None:
        super().__init__(block, eigenvalue)
        self.block, self.eigenvalue = block, eigenvalue
