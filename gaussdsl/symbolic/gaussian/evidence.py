"""What elimination leaves behind: log p(data) = -(count log 2 pi + log determinants + squares) / 2."""

from dataclasses import dataclass, field, replace

import sympy as sp

from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.linear import SymbolicRow
from gaussdsl.symbolic.terms import ONE, ZERO, NoFormula, Plate, Term, Transposed


@dataclass(frozen=True)
class Constant:
    """For each element of the plate, `count` normalisers of `size` dimensions, with this log determinant."""

    plate: Plate
    count: Term
    size: Term
    log_det: Term
    scale: Term = None


@dataclass
class Evidence:
    constants: list[Constant] = field(default_factory=list)
    squares: list[SymbolicRow] = field(default_factory=list)  # rows with no unknown left
    marginals: list[SymbolicRow] = field(default_factory=list)  # those of them that are densities

    def weighted(self, row: SymbolicRow, present: Term = ONE) -> SymbolicRow:
        """The row's bare exponential. Its normaliser is kept here."""
        if row.var is None:
            return row
        if row.exact:
            raise NoFormula("several values with no noise bear on one unknown")
        log_det = present * tm.log_det(row.var, row.size)
        self.constants.append(Constant(row.plate, present, row.size, log_det, row.scale))
        return replace(row, var=None, weight=present / row.var, owner=None)

    def close(self, row: SymbolicRow) -> None:
        if row.exact and row.error.constant != 0:
            raise NoFormula("exact observations repeat or contradict one another")
        if row.var is not None and not row.exact:
            self.marginals.append(row)
        if not row.exact:
            self.squares.append(self.weighted(row))

    def subtract(self, other: "Evidence") -> None:
        self.constants += [replace(c, count=-c.count, log_det=-c.log_det) for c in other.constants]
        self.squares += [replace(row, weight=-row.weight) for row in other.squares]

    @property
    def count(self) -> Term:
        return sp.Add(*(tm.total(c.count * c.size, c.plate) for c in self.constants))

    @property
    def log_det(self) -> Term:
        return sp.Add(*(tm.total(c.log_det, c.plate) for c in self.constants))


def square(error: Term, weight: Term) -> Term:
    """error' weight error."""
    if error == 0:
        return ZERO
    if error.is_commutative:
        return tm.narrowed(weight) * error**2
    return tm.narrowed(Transposed(tm.grouped(error)) * weight * tm.grouped(error))
