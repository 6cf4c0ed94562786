"""The rows below a header, a block of lines at a time: what is skipped, and what is refused."""

import csv
import io
import re
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from gaussdsl.data.cells import MISSING, SHEET_ERROR, decimal_mark, is_numeral, quoted
from gaussdsl.data.header import Header
from gaussdsl.data.table import Batch, Wanted
from gaussdsl.data.totals import FOOT, TOTAL
from gaussdsl.errors import DataError, option

SMALL_BYTES = 2**18  # a smaller block is read in less time than polars takes to import


class RowReader:
    """Reads the blocks of one file in order."""

    def __init__(self, source: str, header: Header, wanted: Wanted, decimal_comma: bool) -> None:
        self.source, self.header, self.wanted, self.decimal_comma = source, header, wanted, decimal_comma
        self.names = wanted.header(header.names, source)
        self.rows = 0
        self.marks: dict[str, str] = {}  # the decimal mark of each column, once a cell has shown it

    def batch(self, parts: Sequence[bytes | memoryview], done: float) -> tuple[Batch, bytes]:
        """The rows of some whole lines, and any last lines that are left inside a quoted cell."""
        top = (self.header.separator.join(map(str, range(self.header.width))) + "\n").encode()
        block, rest = self._without_comments(b"".join([top, *parts])), b""
        length = self._length(block, done) if self.wanted.spare else 0
        kept = self.wanted.kept(self.names, length, self.header.column)
        columns: dict[str, Any]
        if len(block) > SMALL_BYTES and (frame := self._plain(block, kept)) is not None:
            columns, rows = {name: frame[str(k)] for name, k in kept.items()}, len(frame)
        else:
            columns, rows, rest = self._row_by_row(block[len(top) :].decode(), kept, last=done == 1)
        self.rows += rows
        foot = self._foot(block) if done == 1 else []
        self._refuse_totals(block, foot)
        commas, is_unlabelled = self._decimal_commas(columns), partial(self._lacks_a_label, foot)
        return Batch(self.source, self.names, columns, rows, done, None, commas, is_unlabelled), rest

    def _without_comments(self, block: bytes) -> bytes:
        if b"#" not in block or b"\n#" not in block:
            return block
        quoted_cell = rf'(?<=[{self.header.separator}\n]) *"(?:[^"]|"")*+"?'  # in which # starts no comment
        return re.sub(
            rf"{quoted_cell}|(?<=\n)(#[^\n]*\n)".encode(),
            lambda match: b"" if match[1] and self._is_comment(match[1]) else match[0],
            block,
        )

    def _is_comment(self, line: bytes) -> bool:
        """A line that starts with # is a comment, unless it could be a row whose first label does."""
        header, text = self.header, line.decode(errors="replace").rstrip("\r\n")
        fields = [cell.strip() for cell in next(csv.reader([text], delimiter=header.separator))]
        if len(fields) != header.width:
            return True
        if SHEET_ERROR.fullmatch(fields[0]) or self.wanted.is_as_is(self.names[0] or self.source):
            return False
        if any(
            _is_numeric(header.column(k)) and not _is_numeric([cell, "0"]) for k, cell in enumerate(fields)
        ):
            return True
        if header.top:
            raise DataError(
                f"a line of {self.source} could be a comment or a row: {quoted(text)}",
                fix=f"delete it; or if it is a row, pass {option('as_is', [self.names[0] or self.source])}",
            )
        return False

    def _decimal_commas(self, columns: dict[str, Any]) -> list[str]:
        """The columns of numbers whose cells, or failing them the other columns, show a decimal comma."""
        separator, doubts = self.header.separator, {}
        if self.decimal_comma or separator == ",":
            return []
        for name, cells in columns.items():
            if name not in self.marks and (self.wanted.everything or name in self.wanted.numbers):
                mark, doubts[name] = decimal_mark(_lines(cells))
                self.marks |= {name: mark} if mark else {}
        shown = set(self.marks.values())
        for name, cell in doubts.items():
            if cell and shown == {"," if "," in cell else "."}:
                self.marks[name] = shown.copy().pop()
            elif (
                cell and "." in cell and (separator == ";" or "," in shown) and not self.wanted.is_as_is(name)
            ):
                raise DataError(
                    f"{name} in {self.source} holds {cell}, whose point could be a decimal mark "
                    "or, in a file like this, a thousands separator",
                    fix="save the file without thousands separators; "
                    f"or if it is a decimal mark, pass {option('as_is', [name])}",
                )
        return [name for name, mark in self.marks.items() if mark == ","]

    def _length(self, block: bytes, done: float) -> float:
        """A low estimate of the file's rows."""
        seen = self.rows + block.count(b"\n") - 1
        return max(seen, seen / done / 2 if done else 0)

    def _plain(self, block: bytes, kept: dict[str, int]) -> Any:
        from gaussdsl.data.blocks import plain_columns

        names = kept.keys() & self.wanted.numbers - self.wanted.labels
        if self.header.separator == ";" and not self.decimal_comma:  # the others' marks are yet to be seen
            names = {name for name in names if self.marks.get(name) == "."}
        numbers = {kept[name] for name in names}
        return plain_columns(block, self.header, list(kept.values()), numbers, self.decimal_comma)

    def _row_by_row(self, text: str, kept: dict[str, int], last: bool) -> tuple[dict[str, Any], int, bytes]:
        separator = self.header.separator
        if '" ' in text:  # `csv` skips the spaces before a quoted cell, but not those after it
            text = re.sub(rf'(?<![^{separator}\r\n])( *"(?:[^"]|"")*+"?) *', r"\1", text)
        lines = io.StringIO(text.replace("\r\r\n", "\n"), newline=None).readlines()
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
        width, named, positions = self.header.width, len(self.names), list(kept.values())
        cells: list[str] = []
        rows = line = 0
        try:
            for fields in reader:
                if not "".join(fields).strip():
                    fields = self._empty_row(fields, self.rows + rows + 1)
                elif len(fields) != width or (width > named and "".join(fields[named:]).strip()):
                    raise self._ragged(len(fields), self.rows + rows + 1, lines[line])
                if fields:
                    cells += map(fields.__getitem__, positions)
                    rows += 1
                line = reader.line_num
        except csv.Error as error:
            if last or "end of data" not in str(error):
                raise DataError(
                    f"row {self.rows + rows + 1} of {self.source} has a quote that is not closed "
                    f"where its cell ends: {quoted(lines[line].rstrip())}",
                    fix='close it; inside a quoted cell, write a quote twice: "5"" pipe"',
                ) from None
        table = np.array(cells, object).reshape(rows, len(kept))
        return dict(zip(kept, table.T, strict=True)), rows, "".join(lines[line:]).encode()

    def _empty_row(self, fields: list[str], row: int) -> list[str]:
        """What stands for an empty row: a missing value in a file of one column, and otherwise nothing."""
        if self.header.one_column:
            return [""] * self.header.width
        if self.wanted.series and fields[1:] and self.wanted.numbers.issuperset(filter(None, self.names)):
            raise DataError(
                f"row {row} of {self.source} is empty, and could be a step with no values or no step at all",
                fix="write NA in its cells, or delete it",
            )
        return []

    def _ragged(self, fields: int, row: int, line: str) -> DataError:
        if fields < self.header.width:
            fix = "delete the row if it is a note or was cut short; write NA for a missing value"
        elif self.header.separator == ",":
            fix = (
                "put quotes round a cell that holds a comma, and write numbers without thousands separators; "
                "for decimal commas, save with semicolons"
            )
        else:
            fix = "give each column a name, and put quotes round a cell that holds the separator"
        expected = self.header.width if fields != self.header.width else len(self.names)
        found = f"{fields} field{'s' * (fields != 1)} where the table has {expected}"
        return DataError(f"row {row} of {self.source} has {found}: {quoted(line.rstrip())}", fix=fix)

    def _foot(self, block: bytes) -> list[list[str]]:
        """The cells of the last rows."""
        lines = block[-4096:].decode(errors="replace").splitlines()[1:]
        rows = ([cell.strip(' "') for cell in line.split(self.header.separator)] for line in lines)
        return [row for row in rows if any(row)][-FOOT:]

    def _refuse_totals(self, block: bytes, foot: list[list[str]]) -> None:
        """A row of totals at the foot would pass for one more observation."""
        for up, row in enumerate(reversed(foot)):
            word = next(filter(None, row))
            if self.header.width > 1 and TOTAL.fullmatch(word) and block.count(word.encode()) == 1:
                cells = quoted(", ".join(row))
                raise DataError(
                    f"row {self.rows - up} of {self.source} looks like a row of totals: {cells}",
                    fix=f"delete it, or if it is data, give it another label than {word}",
                )

    def _lacks_a_label(self, foot: list[list[str]], up: int) -> bool:
        """Whether a row at the foot leaves empty its first cell, or one where the rows above have words."""
        row, above = foot[-1 - up] if up < len(foot) else [], self.header.top[: self.rows - 1 - up]
        empty = {
            k: [other[k] for other in above] for k, cell in enumerate(row[: self.header.width]) if not cell
        }
        return any(all(cells) and (k == 0 or not _is_numeric(cells)) for k, cells in empty.items())


def _is_numeric(cells: list[str]) -> bool:
    filled = [cell for cell in cells if cell not in MISSING]
    return bool(filled) and all(map(is_numeral, filled))


def _lines(cells: Any) -> str:
    """A column's cells, one to a line; nothing if polars has parsed them as numbers."""
    if isinstance(cells, np.ndarray):
        return "\n".join(cells.tolist())
    return "" if cells.dtype.is_numeric() else str(cells.str.join("\n").item())
