"""What one cell means, as a number and as a label. Every vectorised reader must agree with these."""

import math
import re
from collections.abc import Collection, Iterable
from datetime import date, datetime
from decimal import Decimal
from numbers import Real

import numpy as np

from gaussdsl.errors import option

MISSING = ("", "NA", "NaN", "nan")  # the spellings of a missing value, in any column
UNREADABLE = math.inf  # stands for a cell that is no finite number, until it is reported
UNCALCULATED = "#UNCALCULATED!"  # stands before a formula that a sheet holds no value for
CALCULATE = "this formula was never calculated: recalculate the workbook in a spreadsheet, and save it"
SHEET_ERROR = re.compile(rf"#(N/A|NAME\?|(REF|DIV/0|VALUE|NUM|NULL|SPILL|CALC)!)|{UNCALCULATED}.*", re.DOTALL)

_NUMBER_WORDS = {"": math.nan, "na": math.nan, "true": 1.0, "false": 0.0}
_WORD = re.compile(r"[^\d\s]{1,20}")  # such as n/a or ?, which may be a code for a missing value
_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")
_GROUPED = re.compile(r"[+-]?[1-9][0-9]{0,2}([,.'’\s][0-9]{2})*([,.'’\s][0-9]{3})+([.,][0-9]*)?")  # 1,234.5
_BOTH_MARKS = re.compile(r"[+-]?[1-9][0-9]{0,2}(\.[0-9]{3})+,[0-9]+")  # 1.234,5
_SWAP_MARKS = str.maketrans(",.", ".,")


def _is_null(cell: object) -> bool:
    """Whether a cell is None, or numpy's or pandas' own missing value."""
    return cell is None or type(cell).__name__ in ("NAType", "NaTType", "MaskedConstant")


def number(cell: object, decimal_comma: bool = False, na: Collection[str] = ()) -> float:
    """A cell's value: NaN if it is missing, and infinite if it is no finite number."""
    if isinstance(cell, str):
        if (text := cell.strip()) in na:
            return math.nan
        text = text.replace("−", "-")
        if decimal_comma:
            text = (text.replace(".", "") if _BOTH_MARKS.fullmatch(text) else text).translate(_SWAP_MARKS)
        try:
            return float(text) if text.isascii() and "_" not in text else UNREADABLE
        except ValueError:
            return _NUMBER_WORDS.get(text.lower(), UNREADABLE)
    if isinstance(cell, float | int | Real | Decimal | np.bool_) and not isinstance(cell, np.timedelta64):
        try:
            return float(cell)
        except OverflowError:
            return UNREADABLE
    return math.nan if _is_null(cell) else UNREADABLE


def is_numeral(text: str) -> bool:
    """Whether text is meant as a number, by any country's convention."""
    text = text.strip().replace("−", "-")
    return bool(_NUMBER.fullmatch(text.replace(",", ".")) or _GROUPED.fullmatch(text))


def are_numerals(cells: Iterable[str]) -> bool:
    """Whether a column has numbers, and nothing else but missing values."""
    filled = [cell for cell in cells if cell not in MISSING]
    return bool(filled) and all(map(is_numeral, filled))


def advice(cell: object, decimal_comma: bool) -> str:
    """The likely fix for a cell that is no finite number."""
    text = cell.strip().replace("−", "-") if isinstance(cell, str) else ""
    if text.startswith(UNCALCULATED):
        return CALCULATE
    regroup = "save the file without thousands separators" if _GROUPED.fullmatch(text) else ""
    if math.isfinite(number(text, not decimal_comma)):
        if decimal_comma:
            fix = f"if the point is the decimal mark, use it in every row, and no {option('decimal_comma')}"
        else:
            fix = f"if the comma is the decimal mark, pass {option('decimal_comma')}"
        return f"{fix}; otherwise, {regroup}" if regroup else fix
    if text.casefold() in ("yes", "no", "y", "n"):
        return f'compare the column with its label in the model, as in (x[i] == "{text}")'
    fix = "write a plain, finite number there"
    if _WORD.fullmatch(text) and text.isprintable():
        return f"{fix}; or if it means a missing value, pass {option('na', [text])}"
    return regroup or f"{fix}, or NA if the value is missing"


def label(cell: object) -> str | None:
    """A cell as a label's text, or None if it is not a single value."""
    if isinstance(cell, str):
        return str(cell)
    if _is_null(cell):
        return ""
    if isinstance(cell, bool | np.bool_):
        return str(cell).lower()
    if isinstance(cell, Decimal):
        return f"{cell.normalize():f}"
    if isinstance(cell, float | np.floating):
        return str(int(cell)) if math.isfinite(cell) and cell == int(cell) else str(cell)
    if isinstance(cell, np.datetime64):
        return label(cell.astype("datetime64[us]").item())
    if isinstance(cell, datetime | date):
        return str(cell).removesuffix(" 00:00:00")
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    return None if isinstance(cell, list | tuple | dict | set | np.ndarray) else str(cell)


def quoted(cell: object, most: int = 60) -> str:
    """A cell or a line for a message: cut short, and with unseen characters spelt out."""
    if isinstance(cell, int) and cell.bit_length() > 1024:  # Python may refuse to write it out
        return "an integer of over 300 digits"
    text = str(cell)
    return repr(text if len(text) <= most else text[: most - 3] + "...")
