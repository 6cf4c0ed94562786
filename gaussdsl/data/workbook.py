"""A spreadsheet: its sheet is written out as text, and then read as any other table."""

import io
from collections.abc import Iterator
from typing import IO

import fastexcel
import polars as pl

from gaussdsl.data.delimited import delimited
from gaussdsl.data.header import LINES, find_header
from gaussdsl.data.table import Batch, Dialect, Wanted
from gaussdsl.errors import DataError, listed

_ERRORS = {
    "Div0": "#DIV/0!",
    "NA": "#N/A",
    "Name": "#NAME?",
    "Null": "#NULL!",
    "Num": "#NUM!",
    "Ref": "#REF!",
}


def workbook(file: IO[bytes], source: str, wanted: Wanted, dialect: Dialect) -> Iterator[Batch]:
    try:
        book = fastexcel.read_excel(file.read())
        sheets = _sheets(book, source, dialect)
    except fastexcel.FastExcelError as error:
        cause = str(error).partition("\n")[0]
        raise DataError(f"{source} cannot be read as a workbook: {cause}", fix="save it again") from None
    text = sheets[_choice(sheets, source, wanted)] if sheets else b""
    stream = io.BytesIO(text)
    yield from delimited(stream.read, lambda: stream.tell() / len(text), source, wanted, dialect, "\t")


def _sheets(book: fastexcel.ExcelReader, source: str, dialect: Dialect) -> dict[str, bytes]:
    """The text of the sheet asked for, or of each visible one that holds anything."""
    if dialect.sheet is not None and dialect.sheet not in book.sheet_names:
        raise DataError(
            f"{source} has no sheet named {dialect.sheet}", fix=f"pass {listed(book.sheet_names, last='or')}"
        )
    texts = {}
    for name in book.sheet_names if dialect.sheet is None else [dialect.sheet]:
        sheet = book.load_sheet(name, header_row=None, dtypes="string")
        if sheet.height and (dialect.sheet or sheet.visible == "visible"):
            texts[name] = _text(book, sheet, dialect.decimal_comma)
    return texts


def _choice(sheets: dict[str, bytes], source: str, wanted: Wanted) -> str:
    """The one sheet that holds the most wanted names."""
    matches = {}
    for name, text in sheets.items():
        header = find_header([line.decode() for line in text.split(b"\n", LINES)[:LINES]], wanted, "\t")
        matches[name] = header.matches if header else -1
    best = [name for name, count in matches.items() if count == max(matches.values())]
    if len(best) > 1 and (matches[best[0]] > 0 or wanted.everything):
        raise DataError(
            f"the data in {source} could be on sheet {listed(best, last='or')}", fix="name one with --sheet"
        )
    return best[0]


def _text(book: fastexcel.ExcelReader, sheet: fastexcel.ExcelSheet, decimal_comma: bool) -> bytes:
    """A sheet as tab-separated text.

    fastexcel gives a column one type. As text it rounds numbers to nine decimals and leaves errors out; as
    floats it also parses text such as 007; and as truth values it is null for all but numbers and truth values.
    """
    arrow, faults = sheet.to_arrow_with_errors()
    floats = book.load_sheet(sheet.name, header_row=None, dtypes="float").to_polars()
    truths = book.load_sheet(sheet.name, header_row=None, dtypes="boolean").to_polars()
    columns = []
    for text, value, truth in zip(pl.DataFrame(arrow), floats, truths, strict=True):
        digits = (
            value.cast(pl.String).str.strip_suffix(".0").str.replace(r"\.", "," if decimal_comma else ".")
        )
        is_number = truth.is_not_null() & ~text.is_in(["true", "false"])
        columns.append(digits.zip_with(is_number, text.str.strip_suffix(" 00:00:00")))
    for fault in faults.errors if faults else []:
        row, column = fault.offset_position
        columns[column][row] = _ERRORS.get(fault.detail.rpartition("(")[2].rstrip(")'"), "#VALUE!")
    used = [column for column in columns if column.null_count() < len(column)]
    return pl.DataFrame(used).write_csv(separator="\t", include_header=False).encode() if used else b""
