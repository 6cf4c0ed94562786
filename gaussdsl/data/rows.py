"""The rows below a header, a block of lines at a time: what is skipped, and what is refused."""

import csv
import io
import re
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from gaussdsl.data.cells import are_numerals, quoted
from gaussdsl.data.comments import without_comments
from gaussdsl.data.decimal_marks import DecimalMarks
from gaussdsl.data.header import Header
from gaussdsl.data.table import Batch, Wanted
from gaussdsl.data.totals import FOOT, TOTAL
from gaussdsl.errors import DataError

SMALL_BYTES = 2**18  # a smaller block is read in less time than polars takes to import


class RowReader:
    """Reads the blocks of one file in order."""

    def __init__(self, source: str, header: Header, wanted: Wanted, decimal_comma: bool) -> None:
        self.source, self.header, self.wanted, self.decimal_comma = source, header, wanted, decimal_comma
        self.names = wanted.header(header.names, source)
        self.rows = 0
        self.decimals = DecimalMarks(source, header.separator, wanted)

    def batch(self, parts: Sequence[bytes | memoryview], done: float) -> tuple[Batch, bytes]:
        """The rows of some whole lines, and any last lines that are left inside a quoted cell."""
        top = (self.header.separator.join(map(str, range(self.header.width))) + "\n").encode()
        block, rest = without_comments(b"".join([top, *parts]), self.header, self.source, self.wanted), b""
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
        commas = [] if self.decimal_comma or self.header.separator == "," else self.decimals.commas(columns)
        batch = Batch(self.source, self.names, columns, rows, done)
        return batch._replace(decimal_commas=commas, foot=partial(self._lacks_a_label, foot)), rest

    def _length(self, block: bytes, done: float) -> float:
        """A low estimate of the file's rows."""
        seen = self.rows + block.count(b"\n") - 1
        return max(seen, seen / done / 2 if done else 0)

    def _plain(self, block: bytes, kept: dict[str, int]) -> Any:
        from gaussdsl.data.fast_csv import plain_columns

        names = kept.keys() & self.wanted.numbers - self.wanted.labels
        if self.header.separator == ";" and not self.decimal_comma:  # the others' marks are yet to be seen
            names = {name for name in names if self.decimals.marks.get(name) == "."}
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
        return any(all(cells) and (k == 0 or not are_numerals(cells)) for k, cells in empty.items())
