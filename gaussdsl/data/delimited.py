"""Delimited text, a block of whole lines at a time."""

import codecs
import gzip
import io
import os
import re
from collections.abc import Callable, Iterator
from itertools import islice
from typing import IO

from gaussdsl.data.cells import is_numeral, quoted
from gaussdsl.data.header import LINES, SEPARATORS, find_header
from gaussdsl.data.rows import RowReader
from gaussdsl.data.table import BATCH_ROWS, Batch, Dialect, Wanted
from gaussdsl.errors import DataError, option

HEAD_BYTES = 2**20
BLOCK_BYTES = 2**24

_LINE = re.compile(rb"[^\r\n]*(\r*\n|\r)|[^\r\n]+")


def text_file(file: IO[bytes], source: str, wanted: Wanted, dialect: Dialect) -> Iterator[Batch]:
    size = 0  # a pipe does not say
    if file.seekable():
        size, _ = file.seek(0, os.SEEK_END), file.seek(0)
    stream = gzip.GzipFile(fileobj=file) if source.lower().endswith(".gz") else file
    text = None
    if codecs.lookup(dialect.encoding).name != "utf-8":
        text = io.TextIOWrapper(stream, dialect.encoding, newline="")

    def read(count: int) -> bytes:
        return text.read(count).encode() if text else stream.read(count)

    yield from delimited(
        read, lambda: file.tell() / size if size else 0.0, source, wanted, SEPARATORS, dialect
    )


def delimited(
    read: Callable[[int], bytes],
    progress: Callable[[], float],
    source: str,
    wanted: Wanted,
    separators: str,
    dialect: Dialect,
) -> Iterator[Batch]:
    """The batches of the UTF-8 text that `read` gives."""
    head = read(HEAD_BYTES).removeprefix(codecs.BOM_UTF8)
    lines = [match[0] for match in islice(_LINE.finditer(head), LINES)]
    header = find_header([line.decode(errors="replace") for line in lines], wanted, separators)
    if header is None:
        raise DataError(f"{source} is empty", fix="give it a header row of names, and rows of values")
    top = b"".join(lines[: header.lines])
    if "\0" in top.decode():
        raise DataError(
            f"{source} is not {dialect.encoding} text: it holds zero bytes",
            fix=f"name its encoding, as in {option('encoding', 'utf-16-le')}",
        )
    if wanted.everything and _is_data(header.names):
        raise DataError(
            f"{source} has no header: its first row is {quoted(header.separator.join(header.names))}",
            fix="put a row of names above the values",
        )
    reader = RowReader(source, header, wanted, dialect.decimal_comma)
    size = min(BLOCK_BYTES, BATCH_ROWS * sum(map(len, lines)) // len(lines))
    blank = b"\r\n \t" + header.separator.encode()
    pending = _line_feeds(head[len(top) :])
    while len(more := read(size)) >= size:
        more = _line_feeds(more)
        # The last row and the empty ones after it stay pending, since empty rows at the very end are no data.
        if cut := more.rfind(b"\n", 0, _end(more, blank)) + 1:
            batch, pending = reader.batch([pending, memoryview(more)[:cut]], min(progress(), 0.999))
            yield batch
        pending += more[cut:]
    pending += _line_feeds(more)
    end = _end(pending, blank)
    rest_of_line = pending[end:].partition(b"\n")[0].partition(b"\r")[0] + b"\n"
    yield reader.batch([memoryview(pending)[:end], rest_of_line] if end else [], 1.0)[0]


def _is_data(names: list[str]) -> bool:
    """Whether most names are numbers, other than 0, 1, 2... or rising years."""
    numerals = [name for name in names if is_numeral(name)]
    years = all(re.fullmatch(r"(18|19|20)\d\d", name) for name in numerals) and numerals == sorted(
        set(numerals)
    )
    return 2 * len(numerals) >= len(names) and not years and numerals != list(map(str, range(len(numerals))))


def _end(text: bytes, blank: bytes) -> int:
    """`len(text.rstrip(blank))`, mostly without a copy."""
    start = max(0, len(text) - 4096)
    tail = text[start:].rstrip(blank)
    return start + len(tail) if tail else len(text.rstrip(blank))


def _line_feeds(text: bytes) -> bytes:
    """Polars reads LF and CRLF, but not the lone CR of an old Mac."""
    return text if b"\n" in text or len(text) < 2 else text.replace(b"\r", b"\n")
