"""The moments of a data set's numeric columns, pooled and by group."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gaussdsl.arrays import Floats, Ints
from gaussdsl.data import cells
from gaussdsl.data.columns import Column
from gaussdsl.data.labels import Labels, joined
from gaussdsl.data.reading import PLAIN, columns_of, scan
from gaussdsl.data.spread import Spread
from gaussdsl.data.table import Batch, Dialect, Wanted
from gaussdsl.data.totals import ColumnSums
from gaussdsl.errors import DataError, did_you_mean, listed, worded
from gaussdsl.limits import DENSE, ELEMENTS, require

ROUNDING = 1e-12  # a correlation this small has no sign


@dataclass(frozen=True, eq=False)
class Moments(Spread):
    """The mean and the spread of `n` rows."""

    n: int
    columns: tuple[str, ...]
    mean: Floats


@dataclass(frozen=True, eq=False)
class Description:
    """A data set's complete rows: those with a value in every numeric column, and a group."""

    all: Moments
    groups: dict[str, Moments]  # integers in rising order, and text in order of first appearance
    by: str | None
    ddof: int  # covariances are divided by n - ddof
    dropped: int  # rows left out because they miss a value
    ignored: tuple[str, ...]  # columns left out because they hold text, or nothing
    values: Floats = field(repr=False)  # (n, p)
    codes: Ints = field(repr=False)  # (n,): each row's position in `groups`, or 0 without `by`

    @property
    def reversals(self) -> list[tuple[str, str]]:
        """Simpson's paradox: the pairs whose pooled correlation has one sign, and every group's the other.

        A group that has no correlation for a pair, such as one of a single row, has no say.
        """
        pooled = np.sign(self.all.corr) * (np.abs(self.all.corr) > ROUNDING)
        defined, opposed = np.zeros((2, *pooled.shape), int)
        for group in self.groups.values():
            defined += ~np.isnan(group.corr)
            opposed += pooled * group.corr < -ROUNDING
        pairs = np.argwhere(np.triu((opposed == defined) & (defined > 1), 1))
        return [(self.all.columns[a], self.all.columns[b]) for a, b in pairs]


def describe(
    source: Any, by: str | None = None, ddof: int = 0, dialect: Dialect = PLAIN, as_is: Collection[str] = ()
) -> Description:
    """The means, covariances and principal axes of a table's numeric columns, pooled and `by` a column."""
    if not isinstance(ddof, int | np.integer) or ddof < 0:
        raise DataError(f"ddof is {ddof!r}", fix="pass 0 to divide by N, or 1 to divide by N - 1")
    wanted = Wanted(labels=frozenset([] if by is None else [by]), everything=True, as_is=frozenset(as_is))
    last, parts = _columns(source, wanted, dialect)
    name = last.source
    labels = None if by is None else joined([part.labels() for part in parts.pop(by)])
    found = {column: _numbers(some) for column, some in parts.items()}
    numbers = {column: values for column, values in found.items() if values is not None}
    if not numbers:
        raise DataError(f"{name} has no column of numbers to describe")
    require(len(numbers), DENSE, "columns to describe")
    if last.rows is not None and not wanted.is_as_is(name):
        checked = {column: values for column, values in numbers.items() if not wanted.is_as_is(column)}
        ColumnSums().add(checked, name, True, last.foot)
    missing = {column: np.isnan(values) for column, values in numbers.items()}
    if by is not None and labels is not None:
        missing[by] = labels.codes < 0
    if len(lengths := {len(mask): column for column, mask in missing.items()}) > 1:
        sizes = listed(f"{column} has {length}" for length, column in lengths.items())
        raise DataError(f"the columns of {name} differ in length: {sizes}", fix="fill the short ones with NA")
    rows = np.flatnonzero(~np.any(list(missing.values()), axis=0))
    if len(rows) <= ddof:
        gaps = listed(column for column, mask in missing.items() if mask.any())
        raise DataError(
            f"{name} has {len(rows)} complete row{'s' * (len(rows) != 1)}, and a covariance needs {ddof + 1}",
            fix=f"fill in or delete the columns that miss values: {gaps}"
            if gaps
            else worded("pass --ddof 0", "pass ddof=0"),
        )
    columns, values = tuple(numbers), np.array([column[rows] for column in numbers.values()]).T
    names, codes = ([], np.zeros(len(rows), int)) if labels is None else _groups(labels.take(rows))
    require(len(names) * len(columns) ** 2, ELEMENTS, "covariances within groups")
    members = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    return Description(
        all=_moments(values, columns, ddof),
        groups={group: _moments(values[members[k]], columns, ddof) for k, group in enumerate(names)},
        by=by,
        ddof=ddof,
        dropped=max(lengths) - len(rows),
        ignored=tuple(column for column in found if column not in numbers),
        values=values,
        codes=codes,
    )


def _moments(values: Floats, columns: tuple[str, ...], ddof: int) -> Moments:
    """cov = Σ (x - mean)(x - mean)' / (n - ddof). Taken from the first row, a constant is exactly 0."""
    n = len(values)
    with np.errstate(all="ignore"):
        centred = values - values[0]
        shift = centred.mean(axis=0)
        centred -= shift
        scatter = centred.T @ centred
    lost = ~np.isfinite(scatter.diagonal()) | (
        (scatter.diagonal() < np.finfo(float).tiny) & centred.any(axis=0)
    )
    if lost.any():
        fault = f"the variance of {columns[lost.argmax()]} is beyond the range of floating point"
        raise DataError(fault, fix="give that column in other units")
    return Moments(scatter / (n - ddof if n > ddof else np.nan), n, columns, values[0] + shift)


def _columns(source: Any, wanted: Wanted, dialect: Dialect) -> tuple[Batch, dict[str, list[Column]]]:
    """The last batch, and each column's parts. A matrix in a mapping is a column for each of its own."""
    parts: dict[str, list[Column]] = {}
    for batch, first in scan(source, wanted, dialect, whole=True):
        for column in columns_of(batch, first, wanted, dialect):
            for flat in column.flattened():
                parts.setdefault(flat.name, []).append(flat)
        for by in wanted.labels - parts.keys():
            fix = did_you_mean(by, parts) or f"group by one of {listed(parts, last='or')}"
            raise DataError(f"{batch.source} has no column named {by}", fix=fix)
    return batch, parts


def _numbers(parts: list[Column]) -> Floats | None:
    """A column's values if at least half its filled cells are meant as numbers, and then all must be."""
    values = [part.lenient_numbers() for part in parts]
    numerals = sum(int(np.isfinite(some).sum()) for some in values)
    unread = sum(int(np.isinf(some).sum()) for some in values)
    odd = [
        (part, row)
        for part, some in zip(parts, values, strict=True)
        for row in np.flatnonzero(np.isinf(some))[:50]
    ]
    if odd:  # numerals such as 1,5 count too, going by the first few
        meant = unread * np.mean([cells.is_numeral(str(part.cell((int(row),)))) for part, row in odd])
        if numerals + meant < unread - meant:
            return None
        odd[0][0].numbers()
    return np.concatenate(values) if numerals else None


def _groups(labels: Labels) -> tuple[list[str], Ints]:
    """The groups' names in order, and each row's position among them."""
    keys = np.unique(labels.codes, return_index=True)[1] if labels.names.dtype == object else labels.names
    order = np.argsort(keys)
    return [str(name) for name in labels.names[order]], np.argsort(order)[labels.codes]
