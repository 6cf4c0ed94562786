"""The output of `describe`."""

from collections.abc import Iterator, Sequence
from itertools import combinations, islice
from typing import Any

import numpy as np

from gaussdsl import data
from gaussdsl.data import Description, Moments
from gaussdsl.data.sources import described
from gaussdsl.errors import listed, worded
from gaussdsl.present import spreads
from gaussdsl.present.output import GAP, MOST, Column, Heading, PageItem, PageTable, Sheet, ends, the_rest
from gaussdsl.present.shown import Shown, frame
from gaussdsl.present.words import beside, counted

GROUPS = 8  # that are shown in full


def describe(source: Any, by: str | None = None, ddof: int = 0) -> "Described":
    """The means, covariances and principal axes of a table's numeric columns, pooled and `by` a column.

    `source` is a path, a dict, a data frame or a `Data`. Covariances are divided by N - `ddof`.
    """
    given = described(source)
    return Described.of(data.describe(given.source, by, ddof, given.dialect, given.as_is))


class Described(Shown, Description):
    def page(self) -> Iterator[PageItem]:
        yield from self._preamble()
        columns, groups = self.all.columns, list(self.groups.items())
        shown = [
            ("all", self.all),
            *((GAP, None) if k is None else groups[k] for k in ends(len(groups), GROUPS)),
        ]
        yield from self._means(shown)
        yield from spreads.page(columns, self.all, " of all the rows" * bool(groups))
        if groups and columns[1:]:
            yield from self._correlations(shown)
        for name, group in groups if len(groups) <= GROUPS else []:
            yield from spreads.page(columns, group, f" within {name}", correlation=False)
        yield from self._paradox()
        if len(groups) > GROUPS or len(columns) > (6 if groups else spreads.WIDEST):
            yield the_rest()

    def remarks(self) -> Iterator[PageItem]:
        yield from self._preamble()
        yield from self._paradox()

    def _preamble(self) -> Iterator[str]:
        groups = f", in {counted(len(self.groups), 'group')} by {self.by}" * bool(self.groups)
        yield f"{counted(self.all.n, 'row')} of {counted(len(self.all.columns), 'numeric column')}{groups}."
        if self.dropped:
            yield f"Left out for a missing value: {counted(self.dropped, 'row')}."
        if self.ignored:
            yield f"Left out as not numeric: {listed(self.ignored)}."
        divisor = f"N - {self.ddof}" if self.ddof else f"N ({worded('--ddof 1', 'ddof=1')} divides by N - 1)"
        yield f"Variances and covariances are divided by {divisor}."

    def _means(self, shown: Sequence[tuple[str, Moments | None]]) -> Iterator[PageItem]:
        headings = [f"{name} (N={each.n:,})" if each else name for name, each in shown]
        yield Heading("Mean (sd)" if self.groups else "Mean and sd")
        rows = []
        for k in ends(len(self.all.columns)):
            cells = [
                [beside(each.mean[k], each.sd[k]), beside(each.sd[k], each.sd[k])]
                if each and k is not None
                else [GAP, GAP]
                for _, each in shown
            ]
            both = ["{} ({})".format(*pair) for pair in cells] if self.groups else cells[0]
            rows.append([GAP if k is None else self.all.columns[k], *both])
        yield PageTable.of(["", *(headings if self.groups else ["mean", "sd"])], rows)

    def _correlations(self, shown: Sequence[tuple[str, Moments | None]]) -> Iterator[PageItem]:
        columns, reversed_pairs = self.all.columns, set(self.reversals)
        rows = [
            [
                f"{columns[a]}, {columns[b]}",
                *(spreads.coefficient(each.corr[a, b]) if each else GAP for _, each in shown),
                "changes sign" * ((columns[a], columns[b]) in reversed_pairs),
            ]
            for a, b in islice(combinations(range(len(columns)), 2), MOST)
        ]
        yield Heading(f"Correlation, pooled and by {self.by}")
        yield PageTable.of(["", *(name for name, _ in shown), ""], rows, [0, -1])

    def _paradox(self) -> Iterator[str]:
        for a, b in self.reversals[:MOST]:
            pooled = self.all.corr[self.all.columns.index(a), self.all.columns.index(b)]
            within = "positive" if pooled < 0 else "negative"
            yield (
                f"Simpson's paradox: the correlation of {a} and {b} is {pooled:.2g} pooled, "
                f"but {within} within each {self.by}."
            )

    def record(self) -> dict[str, Any]:
        def summary(each: Moments) -> dict[str, Any]:
            found = {"n": each.n, "columns": each.columns, "mean": each.mean, "cov": each.cov}
            return found | spreads.record(each) | {"explained": each.explained}

        groups = {name: summary(group) for name, group in self.groups.items()}
        return {"all": summary(self.all), "groups": groups, "ddof": self.ddof, "reversals": self.reversals}

    def sheet(self) -> Sheet:
        """A column for each of the data's, and a row for each vector and each row of a matrix."""
        columns = list(self.all.columns)
        axes = [str(k + 1) for k in range(len(columns))]

        def batches(name: str, each: Moments) -> Iterator[list[Column]]:
            for statistic, rows, values in (
                ("mean", [""], each.mean[None]),
                ("sd", [""], each.sd[None]),
                ("cov", columns, each.cov),
                ("corr", columns, each.corr),
                ("eigenvector", axes, each.eigenvectors),
            ):
                variances = [each.eigenvalues, each.explained] if rows is axes else [None, None]
                yield [name, np.full(len(rows), each.n), statistic, rows, *variances, *values.T]

        everything = [("", self.all), *self.groups.items()]
        headings = ["group", "n", "statistic", "row", "eigenvalue", "explained", *columns]
        return Sheet(headings, (batch for name, each in everything for batch in batches(name, each)))

    def to_pandas(self) -> Any:
        """As in the CSV output."""
        return frame(self.sheet())

    def plot(self, kind: str | None = None) -> Any:
        """A matplotlib figure: a "matrix", the "components" or "3d"; by default, those that suit."""
        from gaussdsl.present.plots import description_figure

        return description_figure(self, kind)
