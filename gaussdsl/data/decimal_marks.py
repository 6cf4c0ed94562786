"""Which columns of a text table have decimal commas, where commas do not separate its cells."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from gaussdsl.data.table import Wanted
from gaussdsl.errors import DataError, option

_MARKED = re.compile(r"^ *[+−-]?([0-9.]*[.,][0-9]+(?:[eE][+-]?[0-9]+)?) *$", re.MULTILINE)
_THOUSANDS = re.compile(r"[1-9][0-9]{0,2}[.,][0-9]{3}")  # or else three decimals


class DecimalMarks:
    """Each column's mark, once one of its cells has shown it, or failing that the other columns have."""

    def __init__(self, source: str, separator: str, wanted: Wanted) -> None:
        self.source, self.separator, self.wanted = source, separator, wanted
        self.marks: dict[str, str] = {}

    def commas(self, columns: Mapping[str, Any]) -> list[str]:
        """The columns that have decimal commas, now that these further cells have been seen."""
        doubtful = {}
        for name, cells in columns.items():
            if name not in self.marks and (self.wanted.everything or name in self.wanted.numbers):
                cell, is_telling = _telling_cell(cells)
                if is_telling:
                    self.marks[name] = _mark(cell)
                elif cell:
                    doubtful[name] = cell
        shown = set(self.marks.values())
        for name, cell in doubtful.items():
            if shown == {_mark(cell)}:
                self.marks[name] = _mark(cell)
            elif "." in cell and (self.separator == ";" or "," in shown):
                self._refuse(name, cell)
        return [name for name, mark in self.marks.items() if mark == ","]

    def _refuse(self, name: str, cell: str) -> None:
        if not self.wanted.is_as_is(name):
            raise DataError(
                f"{name} in {self.source} holds {cell}, whose point could be a decimal mark "
                "or, in a file like this, a thousands separator",
                fix="save the file without thousands separators; "
                f"or if it is a decimal mark, pass {option('as_is', [name])}",
            )


def _mark(cell: str) -> str:
    return "," if "," in cell else "."


def _telling_cell(cells: Any) -> tuple[str, bool]:
    """The first number whose mark cannot group thousands; or else any that has a mark, such as 1.200."""
    if isinstance(cells, np.ndarray):
        lines = "\n".join(cells.tolist())
    else:  # polars has parsed them only if they are plain
        lines = "" if cells.dtype.is_numeric() else cells.str.join("\n").item()
    doubtful = ""
    for match in _MARKED.finditer(lines) if "," in lines or "." in lines else ():
        if not _THOUSANDS.fullmatch(match[1]):
            return match[1], True
        doubtful = doubtful or match[1]
    return doubtful, False
