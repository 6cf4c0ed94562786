"""A large block of delimited lines parsed by polars, if they are plainly written.

Polars cannot tell an empty row or a short one from missing values, and it takes no liberties with quotes.
So a block is read here only if it is sure to mean what the `csv` module would make of it.
"""

import re
from contextlib import suppress

import numpy as np
import polars as pl

from gaussdsl.data.formats.header import Header


def plain_columns(
    block: bytes, header: Header, kept: list[int], numbers: set[int], decimal_comma: bool
) -> pl.DataFrame | None:
    """The kept columns, each named by its position, of a block that starts with a line of those names."""
    if header.width > len(header.names):
        return None
    if b'"' in block and not _is_plainly_quoted(block, header.separator):
        return None
    if b"\r" in block and _has_lone_return(block):
        return None
    frame = _parse(block, header, sorted(kept) or [0], numbers, decimal_comma)
    if frame is None or not _has_whole_rows(block, header, frame):
        return None
    return frame if header.one_column or not _has_empty_row(block, header.separator, frame) else None


def _parse(
    block: bytes, header: Header, kept: list[int], numbers: set[int], decimal_comma: bool
) -> pl.DataFrame | None:
    """Numbers are parsed if every one is plain and finite, and otherwise left as text."""
    kinds: list[pl.DataType] = [pl.String()]  # to try in turn, from the quickest
    has_points = b"." in block
    # With decimal_comma, polars would also take a point for the decimal mark.
    if numbers and not (decimal_comma and (has_points or header.separator == ",")):
        kinds.insert(0, pl.Float64())
        if not (has_points or decimal_comma):
            kinds.insert(0, pl.Int64())
    for kind in kinds:
        with suppress(pl.exceptions.PolarsError):
            frame = pl.read_csv(
                block,
                separator=header.separator,
                schema={str(k): kind if k in numbers else pl.String() for k in range(header.width)},
                columns=kept,
                null_values={str(k): "NA" for k in numbers} if kind != pl.String and b"N" in block else None,
                decimal_comma=decimal_comma and kind == pl.Float64,
            )
            if kind != pl.Float64 or not any(frame[str(k)].is_infinite().any() for k in numbers):
                return frame
    return None


def _is_plainly_quoted(block: bytes, separator: str) -> bool:
    """Whether each quote opens a cell, closes one or is doubled."""
    codes = np.frombuffer(block, np.uint8)
    quotes = np.flatnonzero(codes == ord('"'))
    is_edge = np.zeros(256, bool)
    is_edge[list(f'{separator}"\r\n'.encode())] = True
    before_opening, after_closing = codes[quotes[::2] - 1], codes[quotes[1::2] + 1]
    return bool(len(quotes) % 2 == 0 and is_edge[before_opening].all() and is_edge[after_closing].all())


def _has_lone_return(block: bytes) -> bool:
    codes = np.frombuffer(block, np.uint8)
    return bool(((codes[:-1] == ord("\r")) & (codes[1:] != ord("\n"))).any())


def _has_whole_rows(block: bytes, header: Header, frame: pl.DataFrame) -> bool:
    """Polars pads a short row with nulls, and refuses a long one only if it reads every column."""
    separator, width, lines = header.separator, header.width, len(frame) + 1
    last = frame.get_column(str(width - 1), default=None)
    if b'"' not in block and last is not None and (width == 1 or not last.has_nulls()):
        if frame.width == width:
            return True
        return bool(np.count_nonzero(np.frombuffer(block, np.uint8) == ord(separator)) == lines * (width - 1))
    # With all but the separators and line ends outside quotes deleted, every line must be the same.
    marks = block.translate(None, bytes(set(range(256)) - set(f'{separator}"\n'.encode())))
    if b'"' in marks:
        if marks.count(b"\n") != lines:
            return False
        codes = np.frombuffer(marks, np.uint8)
        quotes = codes == ord('"')
        marks = codes[~(np.logical_xor.accumulate(quotes) | quotes)].tobytes()
    return marks == (separator * (width - 1) + "\n").encode() * lines


def _has_empty_row(block: bytes, separator: str, frame: pl.DataFrame) -> bool:
    """The text is searched only if every column has an empty cell, which is quickest to see in numbers."""
    for column in sorted(frame.get_columns(), key=lambda column: column.dtype == pl.String):
        if not (column.has_nulls() or (column.dtype == pl.String and (column.str.strip_chars() == "").any())):
            return False
    return bool(re.search(rf'\n(?:[^\S\n]|[{separator}"])*\n', block.decode(errors="replace")))
