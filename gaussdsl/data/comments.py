"""Lines that start with #: comments, unless they could be rows whose first label starts so."""

import csv
import re

from gaussdsl.data.cells import MISSING, SHEET_ERROR, are_numerals, is_numeral, quoted
from gaussdsl.data.header import Header
from gaussdsl.data.table import Wanted
from gaussdsl.errors import DataError, option


def without_comments(block: bytes, header: Header, source: str, wanted: Wanted) -> bytes:
    """Some whole lines, of which the first is no comment."""
    if b"#" not in block or b"\n#" not in block:
        return block

    def kept(match: re.Match[bytes]) -> bytes:
        is_comment = match[1] and _is_comment(
            match[1].decode(errors="replace").rstrip("\r\n"), header, source, wanted
        )
        return b"" if is_comment else match[0]

    quoted_cell = rf'(?<=[{header.separator}\n]) *"(?:[^"]|"")*+"?'  # in which # starts no comment
    return re.sub(rf"{quoted_cell}|(?<=\n)(#[^\n]*\n)".encode(), kept, block)


def _is_comment(line: str, header: Header, source: str, wanted: Wanted) -> bool:
    cells = [cell.strip() for cell in next(csv.reader([line], delimiter=header.separator))]
    first_column = header.names[0] or source
    are_labels = wanted.is_as_is(first_column) or any(cell.startswith("#") for cell in header.column(0))
    if len(cells) != header.width:
        return not are_labels or not line[1:2].strip()  # or else it is a row that has been cut short
    if are_labels or SHEET_ERROR.fullmatch(cells[0]):
        return False
    words = (k for k, cell in enumerate(cells) if cell not in MISSING and not is_numeral(cell))
    if not header.top or any(are_numerals(header.column(k)) for k in words):
        return True
    raise DataError(
        f"a line of {source} could be a comment or a row: {quoted(line)}",
        fix=f"delete it; or if it is a row, pass {option('as_is', [first_column])}",
    )
