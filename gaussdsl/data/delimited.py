"""Delimited text, a block of whole lines at a time."""

import codecs
import gzip
import io
import os
import re
from collections.abc import Callable, Iterator
from itertools import islice
from typing import IO

from gaussdsl.data.blocks import BlockReader
from gaussdsl.data.header import LINES, SEPARATORS, find_header
from gaussdsl.data.table import BATCH_ROWS, Batch, Dialect, Wanted
from gaussdsl.errors import DataError

HEAD_BYTES = 2**20
BLOCK_BYTES = 2**24

_LINE = re.compile(rb"[^\r\n]*(\r*\n|\r)|[^\r\n]+")


def text_file(file: IO[bytes], source: str, wanted: Wanted, dialect: Dialect) -> Iterator[Batch]:
    size = os.fstat(file.fileno()).st_size  # 0 for a pipe
    stream = gzip.GzipFile(fileobj=file) if source.lower().endswith(".gz") else file
    read = stream.read
    if codecs.lookup(dialect.encoding).name != "utf-8":
        text = io.TextIOWrapper(stream, dialect.encoding, newline="")
        read = lambda count: text.read(count).encode()  # noqa: E731
    yield from delimited(read, lambda: file.tell() / size if size else 0.0, source, wanted, dialect)


def delimited(
    read: Callable[[int], bytes],
    progress: Callable[[], float],
    source: str,
    wanted: Wanted,
    dialect: Dialect,
    separators: str = SEPARATORS,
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
            fix="name its encoding, as in --encoding utf-16-le",
        )
    reader = BlockReader(source, header, wanted, dialect)
    size = min(BLOCK_BYTES, BATCH_ROWS * sum(map(len, lines)) // len(lines))
    blank = b"\r\n \t" + header.separator.encode()
    pending = _line_feeds(head[len(top) :])
    while len(more := _line_feeds(read(size))) >= size:
        # Empty rows stay pending, since those at the very end are no data.
        if cut := more.rfind(b"\n", 0, len(more.rstrip(blank))) + 1:
            batch, pending = reader.batch([pending, memoryview(more)[:cut]], min(progress(), 0.999))
            if batch.rows:
                yield batch
        pending += more[cut:]
    pending += more
    end = len(pending.rstrip(blank))
    last_line = _LINE.match(pending, end)
    yield reader.batch([memoryview(pending)[: last_line.end() if end and last_line else end]], 1.0)[0]


def _line_feeds(text: bytes) -> bytes:
    """Polars reads LF and CRLF, but not the lone CR of an old Mac."""
    return text if b"\n" in text or len(text) < 2 else text.replace(b"\r", b"\n")
