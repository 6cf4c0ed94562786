"""A covariance matrix with its correlations and principal axes, and the output of `describe`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import combinations, islice
from typing import TYPE_CHECKING

import numpy as np

from gaussdsl.arrays import Array
from gaussdsl.data import Description, Moments, Spread
from gaussdsl.data.moments import written_fractions
from gaussdsl.errors import listed, worded
from gaussdsl.present.formats import (
    ELLIPSIS,
    SERIES_ROWS,
    Displayable,
    Heading,
    PageItem,
    PageTable,
    head_and_tail,
    page_table,
)
from gaussdsl.present.output import Column, Record, Sheet
from gaussdsl.present.words import ABSENT, counted, left_out_hint, number, rounded, three_decimals

if TYPE_CHECKING:
    from pandas import DataFrame

    from gaussdsl.numeric.queries.result import Result
    from gaussdsl.present.plots import Picture

MATRIX_COLUMNS = 12  # a matrix is shown in full up to this width
GROUPS = 8  # groups are shown in full up to this many
PAIRED_COLUMNS = 6  # the most columns whose pairs all fit in the table of correlations by group
EXACT_COLUMNS = 6  # the widest matrix whose principal axes may be exact
EXACT_CELLS = 1_000  # and the most values of data
Groups = Sequence[tuple[str, Moments | None]]  # None stands for those that are left out


def covariance_record(spread: Spread) -> Record:
    return {"corr": spread.corr, "eigenvalues": spread.eigenvalues, "eigenvectors": spread.eigenvectors}


def covariance_page(
    names: Sequence[str],
    spread: Spread,
    exact: Callable[[], Array | None],
    suffix: str = "",
    correlation: bool = True,
    uncut: float = 0,
) -> Iterator[PageItem]:
    """The tables of covariance, correlation and principal axes, each with `suffix` in its heading.

    `exact` gives the same covariance in fractions, if it can. It is asked only for a small matrix.
    """
    shown = head_and_tail(len(names), MATRIX_COLUMNS, uncut)
    headings = [ELLIPSIS if k is None else names[k] for k in shown]

    def cells(cell: Callable[[int, int], str], i: int | None) -> list[str]:
        return [ELLIPSIS if i is None or j is None else cell(i, j) for j in shown]

    def square(cell: Callable[[int, int], str]) -> PageTable:
        rows = [[name, *cells(cell, i)] for i, name in zip(shown, headings, strict=True)]
        return page_table(["", *headings], rows)

    yield Heading(f"Covariance{suffix}")
    yield square(lambda i, j: rounded(spread.cov[i, j], spread.sd[i] * spread.sd[j] / 10))
    if len(names) < 2:
        return
    if correlation:
        yield Heading(f"Correlation{suffix}")
        yield square(lambda i, j: three_decimals(spread.corr[i, j]))
    yield Heading(f"Principal axes{suffix} (unit eigenvectors, each with its eigenvalue as the variance)")
    rows = [
        _axis_cells(spread, k) + cells(lambda i, j: three_decimals(spread.eigenvectors[i, j]), k)
        for k in shown
    ]
    for row, (variance, *vector) in zip(rows, _exact_rows(spread, exact), strict=False):
        row[1], row[3:] = variance, vector
    yield page_table(["axis", "variance", "explained", *headings], rows)


def _exact_rows(spread: Spread, exact: Callable[[], Array | None]) -> list[list[str]]:
    if len(spread.cov) > EXACT_COLUMNS or not np.isfinite(spread.cov).all() or (matrix := exact()) is None:
        return []
    from gaussdsl.present.exact_axes import exact_axes

    return exact_axes(matrix, spread) or []


def exact_posterior_cov(result: Result) -> Array | None:
    """Of the reported variables, in fractions."""
    from gaussdsl.binding.rational import exact_covariance

    elements = [(name, k) for name in result.names for k in result.marginal(name).elements.tolist()]
    return exact_covariance(result.bound, elements)


def _axis_cells(spread: Spread, k: int | None) -> list[str]:
    if k is None:
        return [ELLIPSIS] * 3
    share = spread.explained[k]
    return [str(k + 1), number(spread.eigenvalues[k]), f"{share:.1%}" if share >= 0 else ABSENT]


class DataDescription(Displayable, Description):
    """A data set's sample moments: `all` has those of all the rows, and `groups` those of each group."""

    def to_pandas(self) -> DataFrame:
        """As in the CSV output."""
        return self.sheet().to_pandas()

    def plot(self, kind: str | None = None) -> Picture:
        """A "matrix", the "components" or "3d"; by default, those that suit the number of columns."""
        from gaussdsl.present.plots import description_figure

        return description_figure(self, kind)

    def page(self) -> Iterator[PageItem]:
        columns, groups = self.all.columns, list(self.groups.items())
        some = [(ELLIPSIS, None) if k is None else groups[k] for k in head_and_tail(len(groups), GROUPS)]
        shown = [("all", self.all), *some]
        yield from self._preamble()
        yield from self._means(shown)
        yield from covariance_page(columns, self.all, self._exact_cov, " of all the rows" if groups else "")
        if groups and len(columns) > 1:
            yield from self._correlations(shown)
        if len(groups) <= GROUPS:
            for code, (name, group) in enumerate(groups):
                exact = partial(self._exact_cov, code)
                yield from covariance_page(columns, group, exact, f" within {name}", correlation=False)
        yield from self._paradox()
        if len(groups) > GROUPS or len(columns) > (PAIRED_COLUMNS if groups else MATRIX_COLUMNS):
            yield left_out_hint()

    def remarks(self) -> Iterator[PageItem]:
        yield from self._preamble()
        yield from self._paradox()

    def _exact_cov(self, code: int | None = None) -> Array | None:
        """Of all the rows or of one group's, in fractions."""
        if self.values.size > EXACT_CELLS:
            return None
        values = written_fractions(self.values if code is None else self.values[self.codes == code])
        if values is None:
            return None
        centred = values - values.sum(axis=0) / len(values)
        return centred.T @ centred / (len(values) - self.ddof)

    def _preamble(self) -> Iterator[str]:
        groups = f", in {counted(len(self.groups), 'group')} by {self.by}" if self.groups else ""
        yield f"{counted(self.all.n, 'row')} of {counted(len(self.all.columns), 'numeric column')}{groups}."
        if self.dropped:
            yield f"Left out for a missing value: {counted(self.dropped, 'row')}."
        if self.ignored:
            yield f"Left out as not numeric: {listed(self.ignored)}."
        divisor = f"N - {self.ddof}" if self.ddof else f"N ({worded('--ddof 1', 'ddof=1')} divides by N - 1)"
        yield f"Variances and covariances are divided by {divisor}."

    def _means(self, shown: Groups) -> Iterator[PageItem]:
        rows = []
        for k in head_and_tail(len(self.all.columns)):
            pairs = [_mean_and_sd(each, k) for _, each in shown]
            cells = [f"{mean} ({sd})" for mean, sd in pairs] if self.groups else pairs[0]
            rows.append([ELLIPSIS if k is None else self.all.columns[k], *cells])
        headings = [f"{name} (N={each.n:,})" if each else name for name, each in shown]
        yield Heading("Mean (sd)" if self.groups else "Mean and sd")
        yield page_table(["", *headings] if self.groups else ["", "mean", "sd"], rows)

    def _correlations(self, shown: Groups) -> Iterator[PageItem]:
        columns, reversals, rows = self.all.columns, set(self.reversals), []
        for a, b in islice(combinations(range(len(columns)), 2), SERIES_ROWS):
            cells = (three_decimals(each.corr[a, b]) if each else ELLIPSIS for _, each in shown)
            note = "changes sign" if (columns[a], columns[b]) in reversals else ""
            rows.append([f"{columns[a]}, {columns[b]}", *cells, note])
        yield Heading(f"Correlation, pooled and by {self.by}")
        yield page_table(["", *(name for name, _ in shown), ""], rows, [0, -1])

    def _paradox(self) -> Iterator[str]:
        for a, b in self.reversals[:SERIES_ROWS]:
            pooled = self.all.corr[self.all.columns.index(a), self.all.columns.index(b)]
            yield (
                f"Simpson's paradox: the correlation of {a} and {b} is {pooled:.2g} pooled, "
                f"but {'positive' if pooled < 0 else 'negative'} within each {self.by}."
            )

    def record(self) -> Record:
        groups = {name: _moments_record(group) for name, group in self.groups.items()}
        pooled = _moments_record(self.all)
        return {"all": pooled, "groups": groups, "ddof": self.ddof, "reversals": self.reversals}

    def sheet(self) -> Sheet:
        """A column for each of the data's, and a row for each vector and each row of a matrix."""
        groups = [("", self.all), *self.groups.items()]
        headings = ["group", "n", "statistic", "row", "eigenvalue", "explained", *self.all.columns]
        return Sheet(headings, (batch for name, each in groups for batch in _moments_batches(name, each)))


def _mean_and_sd(moments: Moments | None, k: int | None) -> list[str]:
    if moments is None or k is None:
        return [ELLIPSIS, ELLIPSIS]
    return [rounded(value, moments.sd[k]) for value in (moments.mean[k], moments.sd[k])]


def _moments_record(each: Moments) -> Record:
    found = {"n": each.n, "columns": each.columns, "mean": each.mean, "cov": each.cov}
    return found | covariance_record(each) | {"explained": each.explained}


def _moments_batches(group: str, each: Moments) -> Iterator[list[Column]]:
    axes = [str(k + 1) for k in range(len(each.columns))]
    for statistic, rows, values in (
        ("mean", [""], each.mean[None]),
        ("sd", [""], each.sd[None]),
        ("cov", list(each.columns), each.cov),
        ("corr", list(each.columns), each.corr),
        ("eigenvector", axes, each.eigenvectors),
    ):
        variances = [each.eigenvalues, each.explained] if rows is axes else [None, None]
        yield [group, np.full(len(rows), each.n), statistic, rows, *variances, *values.T]
