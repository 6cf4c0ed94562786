"""Typed tables: Parquet files, and the frames of polars, pandas, Dask and Arrow."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from functools import cache, partial
from io import BytesIO
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from gaussdsl.data.formats.columns import RawBatch, kept_columns, library
from gaussdsl.data.formats.totals import is_summary_row
from gaussdsl.data.table import BATCH_CELLS, Dialect, Wanted, batch_rows
from gaussdsl.data.time_columns import SAMPLE
from gaussdsl.errors import DataError

if TYPE_CHECKING:
    from polars import LazyFrame, Series

FRAME = "the data frame"
PARQUET = (".parquet", ".pq")


def read_parquet(file: IO[bytes], source: str, wanted: Wanted, dialect: Dialect) -> Iterator[RawBatch]:
    return _scan_parquet(file if isinstance(file, BytesIO) else os.path.abspath(source), [], source, wanted)


def read_parquet_folder(source: str, wanted: Wanted) -> Iterator[RawBatch]:
    """Folders named like `site=Bern` give their files that column, which is Hive partitioning."""
    names = (path.name for path in Path(source).iterdir())
    is_data_set = any("=" in name or name.lower().endswith(PARQUET) for name in names)
    if not (is_data_set and (files := parquet_files(source))):
        raise DataError(f"{source} is a directory", fix="name the data files in it")
    partition_keys = [part.partition("=")[0] for part in files[0].parent.parts if "=" in part]
    return _scan_parquet(files, partition_keys, source, wanted)


def parquet_files(folder: str) -> list[Path]:
    """The parts of a Parquet data set that are not hidden, with the numbers in their paths rising."""
    top = Path(folder).absolute()

    def natural_order(path: Path) -> list[int | str]:
        return [int(piece) if k % 2 else piece for k, piece in enumerate(re.split(r"(\d+)", str(path)))]

    files = (path for path in top.rglob("*") if path.suffix.lower() in PARQUET and path.is_file())
    visible = (file for file in files if all(part[0] not in "._" for part in file.relative_to(top).parts))
    return sorted(visible, key=natural_order)


def _scan_parquet(
    files: BytesIO | str | list[Path], partition_keys: list[str], source: str, wanted: Wanted
) -> Iterator[RawBatch]:
    """Each batch is a query of its own, so that polars neither reads ahead nor keeps the file mapped."""
    import polars as pl

    try:
        as_text = dict.fromkeys(partition_keys, pl.String) or None  # so that site=007 is not 7
        query = pl.scan_parquet(files, glob=False, hive_partitioning=bool(as_text), hive_schema=as_text)
        rows, names = query.select(pl.len()).collect().item(), query.collect_schema().names()
        header = wanted.header(names, source)
        kept = kept_columns(header, wanted, rows, _head(query))
        selected = query.select(pl.nth(list(kept.values())))
        for part, done in _row_ranges(rows, batch_rows(len(kept))):
            frame = selected.slice(part.start, len(part)).collect()
            columns = {name: frame[names[k]] for name, k in kept.items()}
            yield RawBatch(source, header, columns, len(part), done, is_summary=partial(_is_summary, query))
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        cause, fix = str(error).partition("\n")[0], "write or copy it again"
        raise DataError(f"{source} cannot be read as Parquet: {cause}", fix=fix) from None


def is_frame(data: object) -> bool:
    is_table = hasattr(type(data), "columns") or hasattr(type(data), "collect_batches")
    return is_table and library(data) in ("pandas", "polars", "dask", "pyarrow")


def read_frame(data: Any, wanted: Wanted, whole: bool) -> Iterator[RawBatch]:
    """The batches of any library's frame; just one if it is in memory and is wanted `whole`."""
    if hasattr(data, "partitions") and library(data) == "dask":
        for k in range(data.npartitions):
            (batch,) = _read_in_memory(data.partitions[k].compute(), wanted, whole=True)
            yield batch._replace(done=(k + 1) / data.npartitions)
    elif hasattr(data, "collect_batches") and library(data) == "polars":
        yield from _read_lazy(data, wanted)
    else:
        yield from _read_in_memory(data, wanted, whole)


def _read_in_memory(data: Any, wanted: Wanted, whole: bool) -> Iterator[RawBatch]:
    names, columns = _columns(data)
    header, rows = wanted.header(names, FRAME), len(data)
    kept = kept_columns(header, wanted, rows, lambda k: columns[k][:SAMPLE])
    has_index = library(data) == "pandas"
    with_index = [*columns, data.index] if has_index else columns

    def is_summary(up: int) -> bool:
        return is_summary_row((cells[0], cells[-1 - up]) for cells in with_index)

    for part, done in _row_ranges(rows, max(rows, 1) if whole else batch_rows(len(kept))):
        some = {name: columns[k][part.start : part.stop] for name, k in kept.items()}
        index = data.index[part.start : part.stop] if has_index else None
        yield RawBatch(FRAME, header, some, len(part), done, row_index=index, is_summary=is_summary)


def _columns(data: Any) -> tuple[list[str], list[Any]]:
    """The names, and columns that slice by position. A named pandas index counts as a column."""
    if library(data) == "pandas":
        levels = [name for name in data.index.names if name is not None and name not in data.columns]
        series = [data.index.get_level_values(name).to_series() for name in levels]
        series += [column for _, column in data.items()]
        return [str(name) for name in [*levels, *data.columns]], [column.iloc for column in series]
    import polars as pl

    data = pl.DataFrame(data)
    return data.columns, data.get_columns()


def _read_lazy(query: LazyFrame, wanted: Wanted) -> Iterator[RawBatch]:
    """A query's length is not known until it ends, so its progress stays at 0 until then."""
    import polars as pl

    try:
        names = query.collect_schema().names()
        header = wanted.header(names, FRAME)
        kept = kept_columns(header, wanted, 0, _head(query))
        positions = list(kept.values())
        if names and not positions:
            positions = [0]  # some column is needed to count the rows
        query = query.select(pl.nth(positions))
        parts = iter(query.collect_batches(chunk_size=batch_rows(len(kept))))
        part: pl.DataFrame | None = next(parts, query.clear().collect())
        while part is not None:
            following = next(parts, None)
            columns = {name: part[names[k]] for name, k in kept.items()}
            yield RawBatch(FRAME, header, columns, len(part), done=float(following is None))
            part = following
    except pl.exceptions.PolarsError as error:
        raise DataError(f"the lazy frame cannot be computed: {str(error).splitlines()[0]}") from error


def _head(query: LazyFrame) -> Callable[[int], Series]:
    """The first cells of each column of a query, fetched only if they are asked for."""
    head = cache(lambda: query.head(SAMPLE).collect())
    return lambda k: head().to_series(k)


def _is_summary(query: LazyFrame, up: int) -> bool:
    first, last = query.head(1).collect().row(0), query.tail(up + 1).collect().row(0)
    return is_summary_row(zip(first, last, strict=True))


def _row_ranges(rows: int, size: int) -> Iterator[tuple[range, float]]:
    """Runs of `size` rows at most, each with the fraction that it completes."""
    starts = range(0, max(rows, 1), size)
    for k, start in enumerate(starts, 1):
        yield range(start, min(start + size, rows)), k / len(starts)


def snapshot(data: Any) -> Any:
    """A frame as it is now. A short pandas one is copied, as it may lie in an array that is filled again."""
    return data.copy() if library(data) == "pandas" and data.size <= BATCH_CELLS else data[:]


def text(data: Any) -> str:
    """All of a short frame, with its index."""
    if library(data) == "pandas":
        return str(data.to_csv())
    import polars as pl

    return repr(pl.DataFrame(data).to_dict(as_series=False))
