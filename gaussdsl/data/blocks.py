"""A block of delimited lines as columns.

Polars reads a well-formed block directly. It cannot tell an empty row or a short one from missing values, and it
takes no liberties with quotes, so any other block is first mended or refused, row by row, with `csv`.
"""

import csv
import io
import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import polars as pl

from gaussdsl.data.cells import quoted
from gaussdsl.data.header import Header
from gaussdsl.data.series import categorical, categories
from gaussdsl.data.table import Batch, Dialect, Wanted
from gaussdsl.errors import DataError

_TOTAL = re.compile(r"((grand |sub)?totals?|sum):?", re.IGNORECASE)


class BlockReader:
    """Reads the blocks of one file in order."""

    def __init__(self, source: str, header: Header, wanted: Wanted, dialect: Dialect) -> None:
        self.source, self.wanted, self.decimal_comma = source, wanted, dialect.decimal_comma
        self.names = wanted.header(header.names, source)
        self.separator, self.width = header.separator, header.width
        self.one_column = len(header.names) == 1 or (len(header.named) == 1 and bool(header.names[0]))
        # Each block gets a header of our own: polars takes the width from the first line.
        self.top = (self.separator.join(map(str, range(self.width))) + "\n").encode()
        self.rows = 0

    def batch(self, parts: Sequence[bytes | memoryview], done: float) -> tuple[Batch, bytes]:
        """The block's rows, and any last lines that are left inside a quoted cell."""
        block, rest = b"".join([self.top, *parts]), b""
        if done == 1 and not block.endswith(b"\n"):
            block += b"\n"
        kept = self.wanted.kept(self.names, self._length(block, done) if self.wanted.spare else 0)
        frame = self._parse(block, kept)
        if frame is None or not self._is_well_formed(block, frame):
            block, rest = self._mend(block, last=done == 1)
            frame = self._parse(block, kept)
        if frame is None:
            raise DataError(f"{self.source} cannot be read as a table after row {self.rows}")
        self.rows += len(frame)
        if done == 1:
            self._refuse_totals(block)
        columns = {name: frame[str(k)] for name, k in kept.items()}
        return Batch(self.source, self.names, columns, len(frame), done), rest

    def _length(self, block: bytes, done: float) -> float:
        """A low estimate of the file's rows."""
        seen = self.rows + block.count(b"\n") - 1
        return max(seen, seen / done / 2 if done else 0)

    def _parse(self, block: bytes, kept: dict[str, int]) -> pl.DataFrame | None:
        """The kept columns: numbers parsed if every one is plain, and otherwise left as text."""
        labels = {k for name, k in kept.items() if name in self.wanted.labels}
        numbers = {k for name, k in kept.items() if name in self.wanted.numbers} - labels
        # With decimal_comma, polars would also take a point for the decimal mark.
        typed = numbers and not (self.decimal_comma and (self.separator == "," or b"." in block))
        for floats in [numbers, set()] if typed else [set()]:
            schema = {
                str(k): pl.Float64() if k in floats else categorical() if k in labels else pl.String()
                for k in range(self.width)
            }
            with suppress(pl.exceptions.PolarsError):
                frame = pl.read_csv(
                    block,
                    separator=self.separator,
                    schema=schema,
                    columns=sorted(kept.values()) or [0],
                    null_values="NA" if floats and b"N" in block else None,
                    decimal_comma=self.decimal_comma and bool(floats),
                )
                if not any(frame[str(k)].is_infinite().any() for k in floats):
                    return frame
        return None

    def _is_well_formed(self, block: bytes, frame: pl.DataFrame) -> bool:
        """Whether every row is whole, and none is empty."""
        if b'"' in block and b' "' in block:
            return False
        if self.width == 1 and b"\r" in block and block.count(b"\r") != block.count(b"\r\n"):
            return False
        # Polars refuses a long row only if it reads every column, and it pads a short one with nulls.
        unsure = frame.width < self.width or (self.width > 1 and frame[:, -1].has_nulls())
        if unsure and not _is_rectangle(block, self.separator, len(frame) + 1, self.width):
            return False
        if self.width > len(self.names):
            return False
        if self.one_column or not all(map(_has_blanks, frame.get_columns())):
            return True
        return not re.search(rb'\n[%b \t\r"\xc2\xa0]*\n' % self.separator.encode(), block)

    def _mend(self, block: bytes, last: bool) -> tuple[bytes, bytes]:
        """The block written out plainly without its empty rows, and the lines of an unfinished last row."""
        text = re.sub(rf'" +(?=[{self.separator}\r\n])', '"', block.decode().replace("\r\r\n", "\n"))
        lines, mended = io.StringIO(text, newline=None).readlines(), io.StringIO()
        reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True, strict=True)
        write = csv.writer(mended, delimiter=self.separator, lineterminator="\n").writerow
        write(next(reader))
        row, line, named = self.rows + 1, 1, len(self.names)
        try:
            for fields in reader:
                if not "".join(fields).strip():
                    fields = self._empty_row(fields, row)
                elif len(fields) != self.width or "".join(fields[named:]).strip():
                    raise self._ragged(len(fields), row, lines[line])
                if fields:
                    write(fields)
                    row += 1
                line = reader.line_num
        except csv.Error as error:
            if last or "end of data" not in str(error):
                raise DataError(
                    f"row {row} of {self.source} has a quote that is not closed where its cell ends: "
                    + quoted(lines[line].rstrip("\n")),
                    fix='close it; inside a quoted cell, write a quote twice: "5"" pipe"',
                ) from None
        return mended.getvalue().encode(), "".join(lines[line:]).encode()

    def _empty_row(self, fields: list[str], row: int) -> list[str]:
        """What stands for an empty row: a missing value in a file of one column, and otherwise nothing."""
        if self.one_column:
            return [""] * self.width
        if (
            self.wanted.series
            and len(fields) > 1
            and self.wanted.numbers.issuperset(filter(None, self.names))
        ):
            raise DataError(
                f"row {row} of {self.source} is empty, and could be a step with no values or no step at all",
                fix="write NA in its cells, or delete it",
            )
        return []

    def _ragged(self, fields: int, row: int, line: str) -> DataError:
        if fields < self.width:
            fix = "delete the row if it is a note or was cut short; write NA for a missing value"
        elif self.separator == ",":
            fix = (
                "put quotes round a cell that holds a comma, and write numbers without thousands separators; "
                "for decimal commas, save with semicolons and pass --decimal-comma"
            )
        else:
            fix = "give each column a name, and put quotes round a cell that holds the separator"
        expected = self.width if fields != self.width else len(self.names)
        found = f"{fields} field{'s' * (fields != 1)} where the table has {expected}"
        return DataError(f"row {row} of {self.source} has {found}: {quoted(line.rstrip(chr(10)))}", fix=fix)

    def _refuse_totals(self, block: bytes) -> None:
        """A row of totals at the foot would pass for one more observation."""
        foot = block[-4096:].decode(errors="replace").split("\n")[1:-1][-3:]
        for up, line in enumerate(reversed(foot)):
            word = next(filter(None, (cell.strip(' \r"') for cell in line.split(self.separator))), "")
            if self.width > 1 and _TOTAL.fullmatch(word) and block.count(word.encode()) == 1:
                raise DataError(
                    f"row {self.rows - up} of {self.source} looks like a row of totals: {quoted(line.strip())}",
                    fix=f"delete it, or if it is data, give it another label than {word}",
                )


def _is_rectangle(block: bytes, separator: str, rows: int, width: int) -> bool:
    """Whether the block is `rows` lines, each with `width - 1` separators outside quotes."""
    marks = block.translate(None, bytes(set(range(256)) - set(f'{separator}"\n'.encode())))
    if b'"' in marks:
        codes = np.frombuffer(marks, np.uint8)
        quotes = codes == ord('"')
        outside = ~(np.logical_xor.accumulate(quotes) | quotes)
        if marks.count(b"\n") != rows:
            return False
        marks = codes[outside].tobytes()
    return marks == (separator * (width - 1) + "\n").encode() * rows


def _has_blanks(column: pl.Series) -> bool:
    if column.has_nulls() or column.dtype == pl.Float64:
        return column.has_nulls()
    text = column if column.dtype == pl.String else categories(column)
    return bool((text.str.strip_chars() == "").any())
