"""Typed tables: Parquet files, and the frames of polars, pandas, Dask and Arrow."""

import math
import os
from collections.abc import Iterator
from typing import IO, Any

from gaussdsl.data.columns import library
from gaussdsl.data.table import Batch, Dialect, Wanted, batch_rows
from gaussdsl.errors import DataError

FRAME = "the data frame"


def parquet(file: IO[bytes], source: str, wanted: Wanted, dialect: Dialect) -> Iterator[Batch]:
    """Each batch is a query of its own, so that polars neither reads ahead nor keeps the file mapped."""
    import polars as pl

    try:
        scan = pl.scan_parquet(os.path.abspath(source), glob=False, hive_partitioning=False)
        rows, names = scan.select(pl.len()).collect().item(), scan.collect_schema().names()
        header = wanted.header(names, source)
        kept = wanted.kept(header, rows)
        scan = scan.select(pl.nth(list(kept.values())))
        for part, done in _parts(rows, batch_rows(len(kept))):
            frame = scan.slice(part.start, len(part)).collect()
            yield Batch(source, header, {name: frame[names[k]] for name, k in kept.items()}, len(part), done)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        cause = str(error).partition("\n")[0]
        raise DataError(
            f"{source} cannot be read as Parquet: {cause}", fix="write or copy it again"
        ) from None


def frame(data: Any, wanted: Wanted, whole: bool) -> Iterator[Batch]:
    """The batches of any library's frame; just one if it is in memory and is wanted `whole`."""
    if hasattr(data, "partitions") and library(data) == "dask":
        for k in range(data.npartitions):
            (batch,) = frame(data.partitions[k].compute(), wanted, whole=True)
            yield batch._replace(done=(k + 1) / data.npartitions)
    elif hasattr(data, "collect_batches") and library(data) == "polars":
        yield from _lazy(data, wanted)
    else:
        names, columns = _columns(data)
        header, rows = wanted.header(names, FRAME), len(data)
        kept = wanted.kept(header, rows)
        for part, done in _parts(rows, max(rows, 1) if whole else batch_rows(len(kept))):
            some = {name: columns[k][part.start : part.stop] for name, k in kept.items()}
            yield Batch(FRAME, header, some, len(part), done)


def is_frame(data: object) -> bool:
    return library(data) in ("pandas", "polars", "dask", "pyarrow") and (
        hasattr(type(data), "columns") or hasattr(type(data), "collect_batches")
    )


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


def _lazy(query: Any, wanted: Wanted) -> Iterator[Batch]:
    """A query's length is not known until it ends, so its progress stays at 0 until then."""
    import polars as pl

    try:
        names = query.collect_schema().names()
        header = wanted.header(names, FRAME)
        kept = wanted.kept(header, 0)
        query = query.select(pl.nth(list(kept.values()) or [0][: len(names)]))
        parts = iter(query.collect_batches(chunk_size=batch_rows(len(kept))))
        part = next(parts, query.clear().collect())
        while part is not None:
            following = next(parts, None)
            columns = {name: part[names[k]] for name, k in kept.items()}
            yield Batch(FRAME, header, columns, len(part), float(following is None))
            part = following
    except pl.exceptions.PolarsError as error:
        raise DataError(f"the lazy frame cannot be computed: {str(error).splitlines()[0]}") from error


def _parts(rows: int, size: int) -> Iterator[tuple[range, float]]:
    """Runs of about `size` rows at most, each with the fraction that it completes."""
    count = max(1, math.ceil(rows / size))
    for k in range(count):
        yield range(rows)[k * size : (k + 1) * size], (k + 1) / count
