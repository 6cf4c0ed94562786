"""Typed tables: Parquet files, and the frames of polars, pandas, Dask and Arrow."""

import math
import os
import re
from collections.abc import Callable, Iterator
from functools import cache, partial
from io import BytesIO
from pathlib import Path
from typing import IO, Any

from gaussdsl.data.columns import library
from gaussdsl.data.table import BATCH_CELLS, Batch, Dialect, Wanted, batch_rows
from gaussdsl.data.time_columns import SAMPLE
from gaussdsl.data.totals import is_summary
from gaussdsl.errors import DataError

FRAME = "the data frame"


def parquet(file: IO[bytes], source: str, wanted: Wanted, dialect: Dialect) -> Iterator[Batch]:
    return _parquet(file if isinstance(file, BytesIO) else os.path.abspath(source), [], source, wanted)


def parquet_files(folder: str) -> list[Path]:
    """The parts of a Parquet data set, with the numbers in their paths rising."""

    def order(path: Path) -> list[Any]:
        return [int(piece) if k % 2 else piece for k, piece in enumerate(re.split(r"(\d+)", str(path)))]

    top = Path(folder).absolute()
    files = (path for path in top.rglob("*") if path.suffix.lower() in (".parquet", ".pq") and path.is_file())
    return sorted((f for f in files if not any(p[0] in "._" for p in f.relative_to(top).parts)), key=order)


def parquet_folder(source: str, wanted: Wanted) -> Iterator[Batch]:
    """Folders named like `site=Bern` give their files that column."""
    top = (path.name for path in Path(source).iterdir())
    is_data_set = any("=" in name or name.lower().endswith((".parquet", ".pq")) for name in top)
    if not (is_data_set and (files := parquet_files(source))):
        raise DataError(f"{source} is a directory", fix="name the data files in it")
    keys = [part.partition("=")[0] for part in files[0].parent.parts if "=" in part]
    return _parquet(files, keys, source, wanted)


def _parquet(files: Any, keys: list[str], source: str, wanted: Wanted) -> Iterator[Batch]:
    """Each batch is a query of its own, so that polars neither reads ahead nor keeps the file mapped."""
    import polars as pl

    try:
        as_text = dict.fromkeys(keys, pl.String) or None  # so that site=007 is not 7
        scan = pl.scan_parquet(files, glob=False, hive_partitioning=bool(keys), hive_schema=as_text)
        rows, names = scan.select(pl.len()).collect().item(), scan.collect_schema().names()
        header = wanted.header(names, source)
        kept = wanted.kept(header, rows, _top(scan))
        foot, scan = partial(_ends_in_summary, scan), scan.select(pl.nth(list(kept.values())))
        for part, done in _parts(rows, batch_rows(len(kept))):
            frame = scan.slice(part.start, len(part)).collect()
            columns = {name: frame[names[k]] for name, k in kept.items()}
            yield Batch(source, header, columns, len(part), done, foot=foot)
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
        kept = wanted.kept(header, rows, lambda k: columns[k][:SAMPLE])
        for part, done in _parts(rows, max(rows, 1) if whole else batch_rows(len(kept))):
            some = {name: columns[k][part.start : part.stop] for name, k in kept.items()}
            index = data.index[part.start : part.stop] if library(data) == "pandas" else None
            yield Batch(FRAME, header, some, len(part), done, index, (), partial(_is_summary, columns, index))


def _is_summary(columns: list[Any], index: Any, up: int) -> bool:
    return is_summary(
        (cells[0], cells[-1 - up]) for cells in (columns if index is None else [*columns, index])
    )


def _ends_in_summary(query: Any, up: int) -> bool:
    return is_summary(zip(query.head(1).collect().row(0), query.tail(up + 1).collect().row(0), strict=True))


def is_frame(data: object) -> bool:
    return library(data) in ("pandas", "polars", "dask", "pyarrow") and (
        hasattr(type(data), "columns") or hasattr(type(data), "collect_batches")
    )


def snapshot(data: Any) -> Any:
    """A frame as it is now. A short pandas one is copied, as it may lie in an array that is filled again."""
    return data.copy() if library(data) == "pandas" and data.size <= BATCH_CELLS else data[:]


def text(data: Any) -> str:
    """All of a short frame, with its index."""
    if library(data) == "pandas":
        return str(data.to_csv())
    import polars as pl

    return repr(pl.DataFrame(data).to_dict(as_series=False))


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
        kept = wanted.kept(header, 0, _top(query))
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


def _top(query: Any) -> Callable[[int], Any]:
    """The first cells of each column of a query, fetched only if they are asked for."""
    head = cache(lambda: query.head(SAMPLE).collect())
    return lambda k: head().to_series(k)


def _parts(rows: int, size: int) -> Iterator[tuple[range, float]]:
    """Runs of about `size` rows at most, each with the fraction that it completes."""
    count = max(1, math.ceil(rows / size))
    for k in range(count):
        yield range(rows)[k * size : (k + 1) * size], (k + 1) / count
