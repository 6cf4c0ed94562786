"""A polars series as numbers or labels. Polars does the plain cells, and `cells` each distinct other one."""

import numpy as np
import polars as pl

from gaussdsl.arrays import Array, Floats
from gaussdsl.data import cells
from gaussdsl.data.factorize import factorize
from gaussdsl.data.labels import Labels, integer_labels, text_labels


def numbers(series: pl.Series, decimal_comma: bool) -> Floats:
    """The values: NaN where missing, and infinite where a cell is no finite number."""
    if series.dtype.is_numeric() or series.dtype in (pl.Boolean, pl.Null):
        return series.cast(pl.Float64).to_numpy()
    if not isinstance(series.dtype, pl.String | pl.Categorical | pl.Enum):
        return np.where(series.is_null().to_numpy(), np.nan, cells.UNREADABLE)
    text = series.cast(pl.String)
    plain = text.str.strip_chars()
    if decimal_comma:
        plain = plain.str.replace(".", "?", literal=True).str.replace(",", ".", literal=True)
    values = plain.cast(pl.Float64, strict=False)
    if values.null_count() > text.null_count():
        odd = text.filter(values.is_null()).drop_nulls().unique()
        meanings = [cells.number(cell, decimal_comma) for cell in odd.to_list()]
        values = text.replace_strict(odd, meanings, default=values, return_dtype=pl.Float64)
    return values.to_numpy()


def labels(series: pl.Series) -> Labels:
    if series.dtype.is_integer() and not (whole := series.cast(pl.Int64, strict=False)).has_nulls():
        return integer_labels(whole.to_numpy())
    if series.dtype.is_integer() or series.dtype in (pl.Categorical, pl.Enum, pl.Null):
        series = series.cast(pl.String)
    if series.has_nulls() and series.dtype != pl.String:
        filled = series.is_not_null().to_numpy()
        return labels(series.drop_nulls()).gather(np.where(filled, filled.cumsum() - 1, -1))
    series = series.fill_null("") if series.has_nulls() else series
    codes, rows = factorize(series, lambda some, seed: some.hash(seed).to_numpy())
    names = _texts(series[rows])
    if (clean := _clean(names)) is not None:
        return Labels(codes, clean)
    return text_labels(names.to_list()).gather(codes)


def array_labels(array: Array) -> Labels | None:
    """The labels of numpy's times, or of objects if all are text or None."""
    if array.dtype.kind == "M":
        return labels(pl.Series(array.astype("datetime64[us]")))
    try:
        return labels(pl.Series(array.tolist(), dtype=pl.String))
    except (TypeError, ValueError):
        return None


def _texts(series: pl.Series) -> pl.Series:
    """Each cell as `cells.label` writes it."""
    if isinstance(series.dtype, pl.Datetime):
        text = series.dt.cast_time_unit("us").cast(pl.String).str.replace(".000000", "", literal=True)
        return text.str.strip_suffix(" 00:00:00")
    if series.dtype in (pl.String, pl.Date):
        return series.cast(pl.String)
    values = series.to_numpy() if series.dtype.is_float() else series.to_list()
    return pl.Series([cells.label(cell) for cell in values], dtype=pl.String)


def _clean(names: pl.Series) -> Array | None:
    """The names as they stand, if they are many and none is missing or has spaces round it."""
    if len(names) < 1000:
        return None
    whole = names.cast(pl.Int64, strict=False)
    if not whole.has_nulls() and whole.cast(pl.String).equals(names):
        return whole.to_numpy()
    return (
        names.to_numpy()
        if names.str.strip_chars().equals(names) and not names.is_in(cells.MISSING).any()
        else None
    )
