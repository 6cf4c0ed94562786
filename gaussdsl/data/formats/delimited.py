"""Delimited text, a block of whole lines at a time: what is skipped, and what is refused."""

from __future__ import annotations

import codecs
import csv
import gzip
import io
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import IO, TYPE_CHECKING

import numpy as np

from gaussdsl.arrays import Array
from gaussdsl.data.cells import MISSING, SHEET_ERROR, are_numerals, is_numeral, quoted
from gaussdsl.data.formats.columns import RawBatch, kept_columns
from gaussdsl.data.formats.header import HEADER_LINES, Header, Row, find_header
from gaussdsl.data.formats.totals import FOOTER_ROWS, TOTAL
from gaussdsl.data.table import BATCH_ROWS, Dialect, Wanted
from gaussdsl.errors import DataError, option

if TYPE_CHECKING:
    from polars import DataFrame, Series

SEPARATORS = "\t;,"  # in order of preference
HEAD_BYTES = 2**20  # within which the header is looked for
BLOCK_BYTES = 2**24  # the most that are read at a time
SMALL_BYTES = 2**18  # a smaller block is read in less time than polars takes to import
TAIL_BYTES = 4096  # enough for the last few rows of a block
ALMOST_DONE = 0.999  # only the last batch may report a progress of 1

_LINE = re.compile(rb"[^\r\n]*(\r*\n|\r)|[^\r\n]+")
_QUOTED_CELL = r' *"(?:[^"]|"")*+"?'
_YEAR = re.compile(r"(18|19|20)\d\d")
_DECIMAL = re.compile(r"^ *[+−-]?([0-9.]*[.,][0-9]+(?:[eE][+-]?[0-9]+)?) *$", re.MULTILINE)
_AMBIGUOUS = re.compile(r"[1-9][0-9]{0,2}[.,][0-9]{3}")  # 1.200 has thousands, or else three decimals


def read_delimited(
    file: IO[bytes], source: str, wanted: Wanted, dialect: Dialect, separators: str = SEPARATORS
) -> Iterator[RawBatch]:
    """Find the header, and cut the rest into blocks of whole lines in UTF-8."""
    file_size = 0  # a pipe does not say
    if file.seekable():
        file_size = file.seek(0, os.SEEK_END)
        file.seek(0)
    stream = gzip.GzipFile(fileobj=file) if source.lower().endswith(".gz") else file
    is_utf8 = codecs.lookup(dialect.encoding).name == "utf-8"
    text = None if is_utf8 else io.TextIOWrapper(stream, dialect.encoding, newline="")

    def read(count: int) -> bytes:
        return text.read(count).encode() if text else stream.read(count)

    head = read(HEAD_BYTES).removeprefix(codecs.BOM_UTF8)
    lines = [match[0] for match in islice(_LINE.finditer(head), HEADER_LINES)]
    header = _header(lines, source, wanted, dialect.encoding, separators)
    parser = BlockParser(source, header, wanted, dialect.decimal_comma)
    size = min(BLOCK_BYTES, BATCH_ROWS * sum(map(len, lines)) // len(lines))
    blank = b"\r\n \t" + header.separator.encode()
    pending = _with_line_feeds(head[sum(map(len, lines[: header.lines])) :])
    while len(more := read(size)) >= size:
        more = _with_line_feeds(more)
        # The last row and the empty ones after it stay pending, since empty rows at the very end are no data.
        if cut := more.rfind(b"\n", 0, _stripped_length(more, blank)) + 1:
            done = min(file.tell() / file_size, ALMOST_DONE) if file_size else 0.0
            batch, pending = parser.parse([pending, memoryview(more)[:cut]], done)
            yield batch
        pending += more[cut:]
    pending += _with_line_feeds(more)
    end = _stripped_length(pending, blank)
    rest_of_line = pending[end:].partition(b"\n")[0].partition(b"\r")[0] + b"\n"
    yield parser.parse([memoryview(pending)[:end], rest_of_line] if end else [], 1.0)[0]


def _header(lines: list[bytes], source: str, wanted: Wanted, encoding: str, separators: str) -> Header:
    header = find_header([line.decode(errors="replace") for line in lines], wanted, separators)
    if header is None:
        raise DataError(f"{source} is empty", fix="give it a header row of names, and rows of values")
    if "\0" in b"".join(lines[: header.lines]).decode():
        fix = f"name its encoding, as in {option('encoding', 'utf-16-le')}"
        raise DataError(f"{source} is not {encoding} text: it holds zero bytes", fix=fix)
    if wanted.everything and _looks_like_values(header.names):
        fault = f"{source} has no header: its first row is {quoted(header.separator.join(header.names))}"
        raise DataError(fault, fix="put a row of names above the values")
    return header


def _looks_like_values(names: Row) -> bool:
    """Whether most names are numbers, other than 0, 1, 2... or rising years."""
    numerals = [name for name in names if is_numeral(name)]
    are_years = all(map(_YEAR.fullmatch, numerals)) and numerals == sorted(set(numerals))
    are_positions = numerals == [str(k) for k in range(len(numerals))]
    return 2 * len(numerals) >= len(names) and not are_years and not are_positions


def _stripped_length(text: bytes, blank: bytes) -> int:
    """`len(text.rstrip(blank))`, mostly without a copy."""
    start = max(0, len(text) - TAIL_BYTES)
    tail = text[start:].rstrip(blank)
    return start + len(tail) if tail else len(text.rstrip(blank))


def _with_line_feeds(text: bytes) -> bytes:
    """Polars reads LF and CRLF, but not the lone CR of an old Mac."""
    return text if b"\n" in text or len(text) < 2 else text.replace(b"\r", b"\n")


class BlockParser:
    """Parses the blocks of one file in order: a large and plain one by polars, and any other by `csv`."""

    def __init__(self, source: str, header: Header, wanted: Wanted, decimal_comma: bool) -> None:
        self.source, self.header, self.wanted, self.decimal_comma = source, header, wanted, decimal_comma
        self.names = wanted.header(header.names, source)
        self.rows = 0  # that have been read
        self.marks: dict[str, str] = {}  # each column's decimal mark, once it is known

    def parse(self, parts: Sequence[bytes | memoryview], done: float) -> tuple[RawBatch, bytes]:
        """The rows of some whole lines, and any last lines that are left inside a quoted cell."""
        positions = (self.header.separator.join(map(str, range(self.header.width))) + "\n").encode()
        block = self._without_comments(b"".join([positions, *parts]))  # polars takes the first line for names
        seen = self.rows + block.count(b"\n") - 1 if self.wanted.spare else 0
        length = max(seen, seen / done / 2 if done else 0)  # a low estimate of the file's rows
        kept = kept_columns(self.names, self.wanted, length, self.header.column)
        columns: dict[str, Array | Series]
        if len(block) > SMALL_BYTES and (frame := self._by_polars(block, kept)) is not None:
            columns, rows, rest = {name: frame[str(k)] for name, k in kept.items()}, len(frame), b""
        else:
            cells, rest = self._by_csv(block[len(positions) :].decode(), list(kept.values()), done == 1)
            columns, rows = dict(zip(kept, cells.T, strict=True)), len(cells)
        self.rows += rows
        footer = self._footer(block) if done == 1 else []
        self._refuse_named_total(block, footer)
        if not self.decimal_comma and self.header.separator != ",":
            self._learn_decimal_marks(columns)
        commas = [name for name, mark in self.marks.items() if mark == ","]
        batch = RawBatch(self.source, self.names, columns, rows, done)
        return batch._replace(decimal_commas=commas, is_summary=partial(self._lacks_a_label, footer)), rest

    def _without_comments(self, block: bytes) -> bytes:
        if b"#" not in block or b"\n#" not in block:  # the search for one byte is much the quicker
            return block

        def kept(match: re.Match[bytes]) -> bytes:
            line = match["line"]
            is_comment = line and self._is_comment(line.decode(errors="replace").rstrip("\r\n"))
            return b"" if is_comment else match[0]

        # Quoted cells are matched only to be passed over, since a # in one starts no comment.
        pattern = rf"(?<=[{self.header.separator}\n]){_QUOTED_CELL}|(?<=\n)(?P<line>#[^\n]*\n)"
        return re.sub(pattern.encode(), kept, block)

    def _is_comment(self, line: str) -> bool:
        """A line that starts with # is a comment, unless it could be a row whose first label starts so."""
        header = self.header
        cells = [cell.strip() for cell in next(csv.reader([line], delimiter=header.separator))]
        first_column = header.names[0] or self.source
        is_label = self.wanted.is_as_is(first_column) or any(cell[:1] == "#" for cell in header.column(0))
        if len(cells) != header.width:
            return not is_label or not line[1:2].strip()  # or else it is a row that has been cut short
        if is_label or SHEET_ERROR.fullmatch(cells[0]):
            return False
        words = (k for k, cell in enumerate(cells) if cell not in MISSING and not is_numeral(cell))
        if not header.sample or any(are_numerals(header.column(k)) for k in words):
            return True
        fix = f"delete it; or if it is a row, pass {option('as_is', [first_column])}"
        raise DataError(f"a line of {self.source} could be a comment or a row: {quoted(line)}", fix=fix)

    def _by_polars(self, block: bytes, kept: dict[str, int]) -> DataFrame | None:
        from gaussdsl.data.formats.fast_csv import plain_columns

        names = kept.keys() & (self.wanted.numbers - self.wanted.labels)
        if self.header.separator == ";" and not self.decimal_comma:  # the others' marks are yet to be seen
            names = {name for name in names if self.marks.get(name) == "."}
        numbers = {kept[name] for name in names}
        return plain_columns(block, self.header, list(kept.values()), numbers, self.decimal_comma)

    def _by_csv(self, text: str, positions: list[int], is_last: bool) -> tuple[Array, bytes]:
        """The cells at those positions, as text of shape (rows, positions); and the lines left unfinished."""
        separator, width, named = self.header.separator, self.header.width, len(self.names)
        if '" ' in text:  # `csv` skips the spaces before a quoted cell, but not those after it
            text = re.sub(rf"(?<![^{separator}\r\n])({_QUOTED_CELL}) *", r"\1", text)
        lines = io.StringIO(text.replace("\r\r\n", "\n"), newline=None).readlines()
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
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
        except csv.Error:
            # A row that fails on the block's last line may go on in the next, where it is parsed again.
            if is_last or reader.line_num < len(lines):
                cause = f"has a quote that is not closed where its cell ends: {quoted(lines[line].rstrip())}"
                fix = 'close it; inside a quoted cell, write a quote twice: "5"" pipe"'
                raise self._fault(self.rows + rows + 1, cause, fix) from None
        return np.array(cells, object).reshape(rows, len(positions)), "".join(lines[line:]).encode()

    def _empty_row(self, fields: Row, row: int) -> Row:
        """What stands for an empty row: a missing value in a file of one column, and otherwise nothing."""
        if self.header.one_column:
            return [""] * self.header.width
        if self.wanted.series and fields[1:] and self.wanted.numbers.issuperset(filter(None, self.names)):
            cause = "is empty, and could be a step with no values or no step at all"
            raise self._fault(row, cause, "write NA in its cells, or delete it")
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
        found = f"{fields} {'field' if fields == 1 else 'fields'} where the table has {expected}"
        return self._fault(row, f"has {found}: {quoted(line.rstrip())}", fix)

    def _fault(self, row: int, cause: str, fix: str) -> DataError:
        return DataError(f"row {row} of {self.source} {cause}", fix=fix)

    def _footer(self, block: bytes) -> list[Row]:
        """The cells of the last rows."""
        lines = block[-TAIL_BYTES:].decode(errors="replace").splitlines()[1:]
        rows = ([cell.strip(' "') for cell in line.split(self.header.separator)] for line in lines)
        return [row for row in rows if any(row)][-FOOTER_ROWS:]

    def _refuse_named_total(self, block: bytes, footer: list[Row]) -> None:
        """A last row whose label is Total, which no other row has, would pass for one more observation."""
        for up, row in enumerate(reversed(footer)):
            word = next(filter(None, row))
            if self.header.width > 1 and TOTAL.fullmatch(word) and block.count(word.encode()) == 1:
                cause = f"looks like a row of totals: {quoted(', '.join(row))}"
                fix = f"delete it, or if it is data, give it another label than {word}"
                raise self._fault(self.rows - up, cause, fix)

    def _lacks_a_label(self, footer: list[Row], up: int) -> bool:
        """Whether a row of the footer leaves empty its first cell, or one where the rows above have words."""
        row = footer[-1 - up] if up < len(footer) else []
        for k, cell in enumerate(row[: self.header.width]):
            above = self.header.column(k)[: self.rows - 1 - up]
            if not cell and all(above) and (k == 0 or not are_numerals(above)):
                return True
        return False

    def _learn_decimal_marks(self, columns: Mapping[str, Array | Series]) -> None:
        """A column's mark is shown by one of its own cells, or failing that by the other columns."""
        ambiguous = {}
        for name, cells in columns.items():
            if name not in self.marks and (self.wanted.everything or name in self.wanted.numbers):
                cell = _clearest_decimal(cells)
                if _AMBIGUOUS.fullmatch(cell):
                    ambiguous[name] = cell
                elif cell:
                    self.marks[name] = _decimal_mark(cell)
        shown = set(self.marks.values())
        points_may_group = self.header.separator == ";" or "," in shown
        for name, cell in ambiguous.items():
            if shown == {_decimal_mark(cell)}:
                self.marks[name] = _decimal_mark(cell)
            elif "." in cell and points_may_group and not self.wanted.is_as_is(name):
                raise DataError(
                    f"{name} in {self.source} holds {cell}, whose point could be a decimal mark "
                    "or, in a file like this, a thousands separator",
                    fix="save the file without thousands separators; "
                    f"or if it is a decimal mark, pass {option('as_is', [name])}",
                )


def _decimal_mark(cell: str) -> str:
    return "," if "," in cell else "."


def _clearest_decimal(cells: Array | Series) -> str:
    """The first number whose mark cannot group thousands; or else the first with any mark, or else ""."""
    if isinstance(cells, np.ndarray):
        lines = "\n".join(cells.tolist())
    else:  # polars has parsed them only if they are plain
        lines = "" if cells.dtype.is_numeric() else cells.str.join("\n").item()
    if "," not in lines and "." not in lines:
        return ""
    first = ""
    for match in _DECIMAL.finditer(lines):
        if not _AMBIGUOUS.fullmatch(match[1]):
            return match[1]
        first = first or match[1]
    return first
