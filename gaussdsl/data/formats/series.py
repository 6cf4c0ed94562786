"""A polars series as numbers or labels. Polars does the plain cells, and `cells` each distinct other one."""

from collections.abc import Collection

import numpy as np
import polars as pl

from gaussdsl.arrays import Array, Floats
from gaussdsl.data import cells
from gaussdsl.data.labels import Labels, factorize, integer_labels, text_labels
from gaussdsl.data.time_steps import instants_or_days

MANY_NAMES = 1000  # from so many distinct labels on, it pays to check their spelling in polars

_ISO_BY_LENGTH = {10: "%Y-%m-%d", 16: "%Y-%m-%d %H:%M", 19: "%Y-%m-%d %H:%M:%S"}


def numbers(series: pl.Series, decimal_comma: bool, na: Collection[str]) -> Floats:
    """The values: NaN where missing, and infinite where a cell is no finite number."""
    if series.dtype.is_numeric() or series.dtype in (pl.Boolean, pl.Null):
        return series.cast(pl.Float64).to_numpy()
    if not isinstance(series.dtype, pl.String | pl.Categorical | pl.Enum):
        return np.where(series.is_null().to_numpy(), np.nan, cells.UNREADABLE)
    text = series.cast(pl.String)
    plain = text.str.strip_chars()
    if decimal_comma:  # a cell with a point is spoilt, which leaves it to `cells.number`
        plain = plain.str.replace(".", "?", literal=True).str.replace(",", ".", literal=True)
    values = plain.cast(pl.Float64, strict=False)
    if values.null_count() > text.null_count():
        unparsed = text.filter(values.is_null()).drop_nulls().unique()
        meanings = [cells.number(cell, decimal_comma, na) for cell in unparsed.to_list()]
        values = text.replace_strict(unparsed, meanings, default=values, return_dtype=pl.Float64)
    return values.to_numpy()


def labels(series: pl.Series, as_typed: bool) -> Labels:
    if series.dtype.is_integer() and not (whole := series.cast(pl.Int64, strict=False)).has_nulls():
        return integer_labels(whole.to_numpy())
    if series.dtype.is_integer() or series.dtype in (pl.Categorical, pl.Enum, pl.Null):
        series = series.cast(pl.String)
    if series.has_nulls() and series.dtype != pl.String:
        filled = series.is_not_null().to_numpy()
        return labels(series.drop_nulls(), as_typed).gather(np.where(filled, filled.cumsum() - 1, -1))
    series = series.fill_null("") if series.has_nulls() else series
    codes, rows = factorize(series, lambda some, seed: some.hash(seed).to_numpy())
    names = _texts(series[rows])
    if len(names) >= MANY_NAMES and (canonical := _if_canonical(names)) is not None:
        return Labels(codes, canonical)
    return text_labels(names.to_list(), as_typed).gather(codes)


def array_labels(array: Array, as_typed: bool) -> Labels | None:
    """The labels of numpy's times, or of objects if all are text or None."""
    if array.dtype.kind == "M":
        return labels(pl.Series(array.astype("datetime64[us]")), as_typed)
    try:
        return labels(pl.Series(array.tolist(), dtype=pl.String), as_typed)
    except (TypeError, ValueError):
        return None


def keys(series: pl.Series) -> Array | None:
    """Dates, times and text in ISO 8601 as datetime64, and other words as they stand. None for numbers."""
    if series.dtype == pl.String and series[0] and not cells.is_numeral(series[0]):
        first = series[0]
        if (pattern := _ISO_BY_LENGTH.get(len(first))) and first[4] == "-":
            text = series.str.replace("T", " ", literal=True) if "T" in first else series
            times = text.str.to_datetime(pattern, time_unit="us", strict=False, cache=False)
            if not times.has_nulls():
                return times.to_numpy()
        words = series.str.strip_chars().fill_null("")
        return words.set(words.is_in(cells.MISSING), "").to_numpy()
    if not isinstance(series.dtype, pl.Date | pl.Datetime):
        return None
    instants = series.cast(pl.Datetime("us")) if series.dtype == pl.Date else series.dt.cast_time_unit("us")
    if not getattr(series.dtype, "time_zone", None):
        return instants.to_numpy()
    return instants_or_days(instants.dt.replace_time_zone(None).to_numpy(), instants.to_numpy())


def _texts(series: pl.Series) -> pl.Series:
    """Each cell as `cells.label` writes it."""
    if isinstance(series.dtype, pl.Datetime):
        text = series.dt.cast_time_unit("us").cast(pl.String).str.replace(".000000", "", literal=True)
        return text.str.strip_suffix(" 00:00:00")
    if series.dtype in (pl.String, pl.Date):
        return series.cast(pl.String)
    values = series.to_numpy() if series.dtype.is_float() else series.to_list()
    return pl.Series([cells.label(cell) for cell in values], dtype=pl.String)


def _if_canonical(names: pl.Series) -> Array | None:
    """The names as they stand, if each is plainly in its canonical spelling and none is missing."""
    whole = names.cast(pl.Int64, strict=False)
    if not whole.has_nulls() and whole.cast(pl.String).equals(names):
        return whole.to_numpy()
    untidy = names.str.contains(r"[^ -~]|^ | $|  |^-?[0-9]+\.0+$").any() or names.is_in(cells.MISSING).any()
    return None if untidy else names.to_numpy()
