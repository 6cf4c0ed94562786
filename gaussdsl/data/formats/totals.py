"""The check for a last row that is the sum of those above it, and would pass for one more observation."""

import re
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from gaussdsl.arrays import Floats
from gaussdsl.data.cells import MISSING, is_numeral, label
from gaussdsl.data.formats.columns import RawBatch
from gaussdsl.data.table import Wanted
from gaussdsl.errors import DataError, listed, option

TOTAL = re.compile(r"((grand |sub)?totals?|sum):?", re.IGNORECASE)
FOOTER_ROWS = 3  # rows at the end, which may be a total and notes
FEWEST_ROWS = 3  # two terms and their sum
ROUNDED = 1e-3  # relative error of a total of values that were rounded when they were saved
EXACT = 1e-9  # and of values that were not
DIGITS = 3  # significant digits in a number that is a sum of others by no coincidence
TERMS = 3  # terms other than 0, likewise
LONG_COLUMN = 10  # rows, beyond which a number's trailing zeros count as digits


class TotalsCheck:
    """Sums a table's columns as its batches go by. A column that ends in its total sums to twice that."""

    def __init__(self, wanted: Wanted) -> None:
        self.wanted = wanted
        self.sums: dict[str, float] = {}
        self.rows = 0

    def add(self, numbers: Mapping[str, Floats], batch: RawBatch) -> None:
        if self.wanted.is_as_is(batch.source):
            return
        checked = {name: cells for name, cells in numbers.items() if not self.wanted.is_as_is(name)}
        columns = {name: cells for name, cells in checked.items() if cells.ndim == 1 and len(cells)}
        self.rows += max(map(len, columns.values()), default=0)
        for name, cells in columns.items():
            self.sums[name] = self.sums.get(name, 0) + _sum(cells)
        if batch.done < 1:
            return
        for up in range(FOOTER_ROWS):  # to the last row that has numbers
            above = {name: cells[: len(cells) - up] for name, cells in columns.items() if len(cells) > up}
            if filled := {name: cells for name, cells in above.items() if not np.isnan(cells[-1])}:
                self._refuse_total(filled, batch, up)
                break

    def _refuse_total(self, columns: dict[str, Floats], batch: RawBatch, up: int) -> None:
        """The columns' last row is a total if it has only exact sums, or one sum and no label of its own."""
        lasts = {name: float(cells[-1]) for name, cells in columns.items() if cells[-1]}
        errors = {name: abs(self.sums[name] / last - 2) for name, last in lasts.items()}
        summed = [name for name, error in errors.items() if error <= ROUNDED]
        if not summed or self.rows - up < FEWEST_ROWS:
            return
        is_exact = len(summed) == len(columns) and max(errors.values()) < EXACT
        if (is_exact and any(map(_is_no_coincidence, columns.values()))) or batch.is_summary(up):
            cause = f"row {self.rows - up} of {batch.source} looks like a row of totals"
            sums = f"its {listed(summed)} {'are the sums' if summed[1:] else 'is the sum'} of the rows above"
            fix = f"delete it; or if it is data, pass {option('as_is', summed)}"
            raise DataError(f"{cause}: {sums}", fix=fix)


def _sum(cells: Floats) -> float:
    with np.errstate(over="ignore", invalid="ignore"):
        total = cells.sum()
        return float(np.nansum(cells) if np.isnan(total) else total)


def _is_no_coincidence(cells: Floats) -> bool:
    """Enough terms and digits; and not a value repeated, or a series that doubles, as 1, 1, 2, 4, 8 does."""
    terms, total = cells[:-1], cells[-1]
    digits = f"{abs(total):.11e}".partition("e")[0].replace(".", "").rstrip("0")
    has_digits = len(digits) >= DIGITS or (abs(total) >= 10 ** (DIGITS - 1) and len(cells) > LONG_COLUMN)
    if not has_digits or np.count_nonzero(terms) < TERMS:
        return False
    return not (np.isclose(terms, total, rtol=ROUNDED, atol=0).any() or total / 2 == terms[-1])


def is_summary_row(ends: Iterable[Sequence[object]]) -> bool:
    """From each column's first and last cells: whether the last row is called Total, or lacks a label."""
    for k, cells in enumerate(ends):
        first, last = (label(cell) or "" for cell in cells)
        holds_labels = first not in MISSING and (k == 0 or not is_numeral(first))
        if TOTAL.fullmatch(last) or (holds_labels and last in MISSING):
            return True
    return False
