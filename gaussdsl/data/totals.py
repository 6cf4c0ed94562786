"""A last row that is the sum of those above it, and would pass for one more observation."""

from collections.abc import Mapping

import numpy as np

from gaussdsl.arrays import Floats
from gaussdsl.errors import DataError, listed, option

ROUNDED = 1e-3  # relative error of a total of values that were rounded when they were saved
DIGITS = 3  # in a number that is a sum of others by no coincidence
TERMS = 3  # likewise


class ColumnSums:
    """The sums of a table's columns of numbers, as its batches go by."""

    def __init__(self) -> None:
        self.sums: dict[str, float] = {}
        self.rows = 0
        self.latest: dict[str, Floats] = {}

    def add(self, columns: Mapping[str, Floats]) -> None:
        self.latest = {name: cells for name, cells in columns.items() if cells.ndim == 1 and len(cells)}
        self.rows += max(map(len, self.latest.values()), default=0)
        for name, cells in self.latest.items():
            with np.errstate(over="ignore", invalid="ignore"):
                total = cells.sum()
                self.sums[name] = self.sums.get(name, 0) + float(
                    np.nansum(cells) if np.isnan(total) else total
                )

    def refuse_total(self, source: str, unlabelled: bool) -> None:
        """In an `unlabelled` row one sum shows a total. In any other, all must be, beyond coincidence."""
        filled = {name: cells for name, cells in self.latest.items() if not np.isnan(cells[-1])}
        summed = [name for name in filled if self._is_sum(name, ROUNDED if unlabelled else 1e-9)]
        if unlabelled:
            is_total = bool(summed) and self.rows > 2
        else:
            is_total = len(summed) == len(filled) and any(_is_telling(filled[name]) for name in summed)
        if is_total:
            raise DataError(
                f"row {self.rows} of {source} looks like a row of totals: "
                f"its {listed(summed)} {'are the sums' if summed[1:] else 'is the sum'} of the rows above",
                fix=f"delete it; or if it is data, pass {option('as_is', summed)}",
            )

    def _is_sum(self, name: str, tolerance: float) -> bool:
        last = float(self.latest[name][-1])
        return last != 0 and abs(self.sums[name] - 2 * last) <= tolerance * abs(last)


def _is_telling(cells: Floats) -> bool:
    """Enough terms and digits, and not a series such as 1, 1, 2, 4, 8 in which the last two are both sums."""
    digits = f"{abs(cells[-1]):.11e}".partition("e")[0].replace(".", "").rstrip("0")
    is_long = len(digits) >= DIGITS or abs(cells[-1]) >= 10 ** (DIGITS - 1)
    return bool(is_long and np.count_nonzero(cells[:-1]) >= TERMS and cells[-1] != 2 * cells[-2])
