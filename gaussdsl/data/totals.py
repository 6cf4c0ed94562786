"""A last row that is the sum of those above it, and would pass for one more observation."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from gaussdsl.arrays import Floats
from gaussdsl.data.cells import MISSING, is_numeral, label
from gaussdsl.errors import DataError, listed, option

TOTAL = re.compile(r"((grand |sub)?totals?|sum):?", re.IGNORECASE)
FOOT = 3  # rows at the end, which may be a total and notes
ROUNDED = 1e-3  # relative error of a total of values that were rounded when they were saved
DIGITS = 3  # in a number that is a sum of others by no coincidence
TERMS = 3  # likewise

Foot = Callable[[int], bool]  # whether the row so far above the last has no label, or is called Total


class ColumnSums:
    """The sums of a table's columns of numbers, as its batches go by."""

    def __init__(self) -> None:
        self.sums: dict[str, float] = {}
        self.rows = 0

    def add(self, batch: Mapping[str, Floats], source: str, is_last: bool, foot: Foot | None) -> None:
        columns = {name: cells for name, cells in batch.items() if cells.ndim == 1 and len(cells)}
        self.rows += max(map(len, columns.values()), default=0)
        for name, cells in columns.items():
            self.sums[name] = self.sums.get(name, 0) + _sum(cells)
        if is_last:
            self._refuse_total(columns, source, foot)

    def _refuse_total(self, columns: dict[str, Floats], source: str, is_unlabelled: Foot | None) -> None:
        """The last row with numbers is a total if it is unlabelled and has one sum, or has only sums."""
        for up in range(FOOT):
            cut = {name: cells[: len(cells) - up] for name, cells in columns.items() if len(cells) > up}
            if filled := {name: cells for name, cells in cut.items() if not np.isnan(cells[-1])}:
                break
        lasts = {name: float(cells[-1]) for name, cells in filled.items() if cells[-1]}
        errors = {name: abs(self.sums[name] / last - 2) for name, last in lasts.items()}
        summed = [name for name, error in errors.items() if error <= ROUNDED]
        if not summed or self.rows - up < 3:
            return
        is_exact = len(summed) == len(filled) and max(errors.values()) < 1e-9
        if (is_exact and any(map(_is_telling, filled.values()))) or (is_unlabelled and is_unlabelled(up)):
            raise DataError(
                f"row {self.rows - up} of {source} looks like a row of totals: "
                f"its {listed(summed)} {'are the sums' if summed[1:] else 'is the sum'} of the rows above",
                fix=f"delete it; or if it is data, pass {option('as_is', summed)}",
            )


def _sum(cells: Floats) -> float:
    with np.errstate(over="ignore", invalid="ignore"):
        total = cells.sum()
        return float(np.nansum(cells) if np.isnan(total) else total)


def is_summary(ends: Iterable[Sequence[object]]) -> bool:
    """From each column's first and last cells: whether the last row is called Total, or lacks a label."""
    for k, cells in enumerate(ends):
        first, last = (label(cell) or "" for cell in cells)
        if TOTAL.fullmatch(last) or (
            last in MISSING and first not in MISSING and not (k and is_numeral(first))
        ):
            return True
    return False


def _is_telling(cells: Floats) -> bool:
    """Enough terms and digits; and not a value repeated, or a series that doubles, as 1, 1, 2, 4, 8 does."""
    digits = f"{abs(cells[-1]):.11e}".partition("e")[0].replace(".", "").rstrip("0")
    is_long = len(digits) >= DIGITS or (abs(cells[-1]) >= 10 ** (DIGITS - 1) and len(cells) > 10)
    if not is_long or np.count_nonzero(cells[:-1]) < TERMS:
        return False
    return not (np.isclose(cells[:-1], cells[-1], rtol=ROUNDED, atol=0).any() or cells[-1] / 2 == cells[-2])
