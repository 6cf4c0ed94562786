"""A polars series as numbers or labels. Polars does the plain cells, and `cells` each distinct other one."""

import numpy as np
import polars as pl

from gaussdsl.arrays import Floats
from gaussdsl.data import cells
from gaussdsl.data.labels import Labels, integer_labels, text_labels


def categorical() -> pl.Categorical:
    """A type for one column of labels, whose codes count up from 0."""
    return pl.Categorical(pl.Categories.random())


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
    if series.dtype.is_integer() and not series.has_nulls():
        whole = series.cast(pl.Int64, strict=False)
        if not whole.has_nulls():
            return integer_labels(whole.to_numpy())
    if series.dtype == pl.Date or (isinstance(series.dtype, pl.Datetime) and not series.dtype.time_zone):
        series = series.cast(pl.String).str.replace(r"( 00:00:00)?\.0+$", "")
    if series.dtype == pl.String:
        series = series.cast(categorical())
    if isinstance(series.dtype, pl.Categorical | pl.Enum):
        return _names(categories(series)).gather(series.to_physical().cast(pl.Int64).fill_null(-1).to_numpy())
    if series.dtype in (pl.Binary, pl.Null):
        return text_labels(cells.label(cell) or "" for cell in series.to_list())
    distinct = series.drop_nulls().unique().sort()
    found = text_labels(cells.label(cell) or "" for cell in distinct.to_list())
    return found.gather((series.rank("dense").cast(pl.Int64).fill_null(0) - 1).to_numpy())


def categories(series: pl.Series) -> pl.Series:
    """The text that each code of a categorical series stands for."""
    dtype = series.dtype
    assert isinstance(dtype, pl.Categorical | pl.Enum)
    return dtype.categories if isinstance(dtype, pl.Enum) else dtype.categories.to_series()


def _names(distinct: pl.Series) -> Labels:
    """As `text_labels`, but with no Python loop where the cells are many and need no mending."""
    if len(distinct) > 1000 and not distinct.has_nulls():
        whole = distinct.cast(pl.Int64, strict=False)
        if whole.cast(pl.String).equals(distinct):
            return Labels(np.arange(len(whole)), whole.to_numpy())
        if distinct.str.strip_chars().equals(distinct) and not distinct.is_in(cells.MISSING).any():
            return Labels(np.arange(len(distinct)), distinct.to_numpy())
    return text_labels(cell or "" for cell in distinct.to_list())
