"""`gaussdsl.describe`: the sample moments of a data set, which needs no model."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gaussdsl.data.datasets.sources import as_data
from gaussdsl.data.formats import describing
from gaussdsl.present.moments import DescribeOutput

if TYPE_CHECKING:
    from pandas import DataFrame

    from gaussdsl.present.plots import Picture


class DataDescription(DescribeOutput):
    """`all` has the moments of all the rows, and `groups` those of each group."""

    def to_pandas(self) -> DataFrame:
        """As in the CSV output."""
        return self.sheet().to_pandas()

    def plot(self, kind: str | None = None) -> Picture:
        """A "matrix", the "components" or "3d"; by default, those that suit the number of columns."""
        from gaussdsl.present.plots import description_figure

        return description_figure(self, kind)


def describe(source: object, by: str | None = None, ddof: int = 0) -> DataDescription:
    """The means, covariances and principal axes of a table's numeric columns, pooled and `by` a column.

    `source` is a path, a dict, a data frame or a `Data`. Covariances are divided by N - `ddof`.
    """
    given = as_data(source)
    found = describing.describe(given.source, by, ddof, given.dialect, given.as_is)
    return DataDescription(
        found.all, found.groups, found.by, found.ddof, found.dropped, found.ignored, found.values, found.codes
    )
