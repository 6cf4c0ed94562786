"""A spreadsheet: its sheet is written out as text, and then read as any other table."""

import csv
import io
import re
import warnings
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from typing import IO, Any
from zipfile import ZipFile

import openpyxl
from openpyxl.worksheet.formula import ArrayFormula, DataTableFormula

from gaussdsl.data.cells import UNCALCULATED, label
from gaussdsl.data.formats.columns import RawBatch
from gaussdsl.data.formats.delimited import read_delimited
from gaussdsl.data.formats.header import HEADER_LINES, find_header
from gaussdsl.data.table import Dialect, Wanted
from gaussdsl.errors import DataError, listed, option

Cells = list[tuple[Any, ...]]


def read_workbook(file: IO[bytes], source: str, wanted: Wanted, dialect: Dialect) -> Iterator[RawBatch]:
    try:
        with warnings.catch_warnings(action="ignore"):  # of styles and extensions that openpyxl passes over
            cells = _cells(file, source, wanted, dialect)
    except (DataError, MemoryError):
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML readers raise
        cause = str(error).partition("\n")[0]
        raise DataError(f"{source} cannot be read as a workbook: {cause}", fix="save it as .xlsx") from None
    text = io.BytesIO(_text(cells, dialect.decimal_comma).encode())
    yield from read_delimited(text, source, wanted, replace(dialect, encoding="utf-8"), separators="\t")


def _cells(file: IO[bytes], source: str, wanted: Wanted, dialect: Dialect) -> Cells:
    """The chosen sheet's values. A formula that was saved without its value is marked as such."""
    with closing(openpyxl.load_workbook(file, read_only=True)) as book:
        name = _choose_sheet(book.worksheets, source, wanted, dialect.sheet)
        written = _rows(book[name])
    if not any(_is_formula(cell) for row in written for cell in row):
        return written
    placeholders = (None, 0) if _awaits_calculation(file) else (None,)

    def value(cell: Any, formula: object) -> object:
        if _is_formula(formula) and cell.data_type == "n" and cell.value in placeholders:
            return f"{UNCALCULATED} {getattr(formula, 'text', formula)}"
        return cell.value

    with closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book:
        book[name].reset_dimensions()
        rows = zip(book[name].iter_rows(), written, strict=True)
        return [tuple(map(value, row, formulas)) for row, formulas in rows]


def _awaits_calculation(file: IO[bytes]) -> bool:
    """A program that cannot calculate saves 0 for each formula, and asks for all to be worked out on opening.

    openpyxl's own record of that request is true by default, so it cannot tell.
    """
    with ZipFile(file) as archive:
        books = (archive.read(name) for name in archive.namelist() if name.endswith("workbook.xml"))
        return any(re.search(rb'fullCalcOnLoad="(1|true)"', book) for book in books)


def _is_formula(cell: object) -> bool:
    return isinstance(cell, ArrayFormula | DataTableFormula) or (isinstance(cell, str) and cell[:1] == "=")


def _rows(sheet: Any, most: int | None = None) -> Cells:
    sheet.reset_dimensions()  # the size that a file states for a sheet is often wrong
    return list(sheet.iter_rows(max_row=most, values_only=True))


def _choose_sheet(sheets: list[Any], source: str, wanted: Wanted, asked: str | None) -> str:
    """The sheet asked for, or the one visible sheet that holds the most wanted names."""
    names = [str(sheet.title) for sheet in sheets]
    if asked is not None:
        if asked not in names:
            raise DataError(f"{source} has no sheet named {asked}", fix=f"pass {listed(names, last='or')}")
        return asked
    matches = {}
    for name, sheet in zip(names, sheets, strict=True):
        lines = io.StringIO(_text(_rows(sheet, HEADER_LINES), False)).readlines()
        if sheet.sheet_state == "visible" and (header := find_header(lines, wanted, "\t")):
            matches[name] = header.matches
    best = [name for name, count in matches.items() if count == max(matches.values())] or names[:1]
    if len(best) > 1 and (matches[best[0]] or wanted.everything):
        fault = f"the data in {source} could be on sheet {listed(best, last='or')}"
        raise DataError(fault, fix=f"name one, as in {option('sheet', best[0])}")
    return best[0]


def _text(cells: Cells, decimal_comma: bool) -> str:
    """The columns that hold anything, as tab-separated text."""

    def written(cell: object) -> str | None:
        text = label(cell)
        return text.replace(".", ",") if decimal_comma and text and isinstance(cell, float) else text

    used = sorted({k for row in cells for k, cell in enumerate(row) if cell is not None})
    text = io.StringIO()
    writer = csv.writer(text, delimiter="\t", lineterminator="\n")
    for row in cells:
        fields = [written(row[k]) if k < len(row) else "" for k in used]
        writer.writerow(fields if len(fields) > 1 or any(fields) else [])  # csv would quote a lone ""
    return text.getvalue()
