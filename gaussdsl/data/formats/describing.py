"""`describe`: read a table with no model to say which columns are numbers, and take their moments."""

from collections.abc import Iterable

import numpy as np

from gaussdsl.arrays import Floats, Ints, Mask
from gaussdsl.data.cells import is_numeral
from gaussdsl.data.formats.columns import Column, RawBatch
from gaussdsl.data.formats.reading import raw_batches
from gaussdsl.data.formats.totals import TotalsCheck
from gaussdsl.data.labels import Labels, joined
from gaussdsl.data.moments import Description, Moments
from gaussdsl.data.table import PLAIN, Dialect, Wanted
from gaussdsl.errors import DataError, did_you_mean, listed, worded
from gaussdsl.limits import DENSE, ELEMENTS, require

SAMPLED_CELLS = 50  # of those in a batch that cannot be read, to judge how many are meant as numbers


def describe(
    source: object, by: str | None = None, ddof: int = 0, dialect: Dialect = PLAIN, as_is: Iterable[str] = ()
) -> Description:
    """The means, covariances and principal axes of a table's numeric columns, pooled and `by` a column."""
    if not isinstance(ddof, int | np.integer) or ddof < 0:
        raise DataError(f"ddof is {ddof!r}", fix="pass 0 to divide by N, or 1 to divide by N - 1")
    wanted = Wanted(labels=frozenset([] if by is None else [by]), everything=True, as_is=frozenset(as_is))
    last, parts = _columns(source, wanted, dialect)
    labels = {name: joined([part.labels() for part in parts.pop(name)]) for name in wanted.labels}
    numbers = {name: values for name, some in parts.items() if (values := _numbers(some)) is not None}
    if not numbers:
        raise DataError(f"{last.source} has no column of numbers to describe")
    require(len(numbers), DENSE, "columns to describe")
    if last.rows is not None:
        TotalsCheck(wanted).add(numbers, last)

    missing = {name: np.isnan(values) for name, values in numbers.items()}
    missing |= {name: column.codes < 0 for name, column in labels.items()}
    is_complete = _complete_rows(missing, last.source, ddof)
    rows = np.flatnonzero(is_complete)
    columns, values = tuple(numbers), np.array([column[rows] for column in numbers.values()]).T
    groups, codes = ([], np.zeros(len(rows), int)) if by is None else _groups(labels[by].take(rows))
    require(len(groups) * len(columns) ** 2, ELEMENTS, "covariances within groups")
    members = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    return Description(
        all=Moments.of(values, columns, ddof),
        groups={group: Moments.of(values[members[k]], columns, ddof) for k, group in enumerate(groups)},
        by=by,
        ddof=ddof,
        dropped=len(is_complete) - len(rows),
        ignored=tuple(name for name in parts if name not in numbers),
        values=values,
        codes=codes,
    )


def _columns(source: object, wanted: Wanted, dialect: Dialect) -> tuple[RawBatch, dict[str, list[Column]]]:
    """The last batch, and each column's part in each batch. A matrix in a mapping is split into columns."""
    parts: dict[str, list[Column]] = {}
    for batch in raw_batches(source, wanted, dialect, whole=True):
        for column in batch.columns(wanted, dialect):
            for flat in column.flattened():
                parts.setdefault(flat.name, []).append(flat)
        for by in wanted.labels - parts.keys():
            fix = did_you_mean(by, parts) or f"group by one of {listed(parts, last='or')}"
            raise DataError(f"{batch.source} has no column named {by}", fix=fix)
    return batch, parts


def _numbers(parts: list[Column]) -> Floats | None:
    """A column's values if at least half its filled cells are meant as numbers, and then all must be."""
    values = [part.unchecked_numbers() for part in parts]
    readable = sum(int(np.isfinite(some).sum()) for some in values)
    unreadable = sum(int(np.isinf(some).sum()) for some in values)
    firsts = (np.flatnonzero(np.isinf(some))[:SAMPLED_CELLS].tolist() for some in values)
    if sample := [(part, (row,)) for part, rows in zip(parts, firsts, strict=True) for row in rows]:
        numerals = unreadable * np.mean([is_numeral(str(part.cell(at))) for part, at in sample])  # as 1,5
        if readable + numerals < unreadable - numerals:
            return None
        part, at = sample[0]
        raise part.not_a_number(at)
    return np.concatenate(values) if readable else None


def _complete_rows(missing: dict[str, Mask], source: str, ddof: int) -> Mask:
    """The rows with no missing cell, of which there must be more than `ddof`."""
    lengths = {len(mask): name for name, mask in missing.items()}
    if len(lengths) > 1:
        sizes = listed(f"{name} has {length}" for length, name in lengths.items())
        fix = "fill the short ones with NA"
        raise DataError(f"the columns of {source} differ in length: {sizes}", fix=fix)
    is_complete = ~np.any(list(missing.values()), axis=0)
    count = np.count_nonzero(is_complete)
    if count <= ddof:
        fix = worded("pass --ddof 0", "pass ddof=0")
        if incomplete := listed(name for name, mask in missing.items() if mask.any()):
            fix = f"fill in or delete the columns that miss values: {incomplete}"
        rows = "row" if count == 1 else "rows"
        raise DataError(f"{source} has {count} complete {rows}, and a covariance needs {ddof + 1}", fix=fix)
    return is_complete


def _groups(labels: Labels) -> tuple[list[str], Ints]:
    """The groups' names, as rising integers or else in order of first appearance; and each row's group."""
    keys = np.unique(labels.codes, return_index=True)[1] if labels.names.dtype == object else labels.names
    order = np.argsort(keys)
    return [str(name) for name in labels.names[order]], np.argsort(order)[labels.codes]
