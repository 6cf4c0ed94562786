"""`gaussdsl.describe`: the sample moments of a data set, which needs no model."""

from gaussdsl.data.datasets.sources import as_data
from gaussdsl.data.formats import describing
from gaussdsl.present.moments import DataDescription


def describe(source: object, by: str | None = None, ddof: int = 0) -> DataDescription:
    """The means, covariances and principal axes of a table's numeric columns, pooled and `by` a column.

    `source` is a path, a dict, a data frame or a `Data`. Covariances are divided by N - `ddof`.
    """
    given = as_data(source)
    return DataDescription(**vars(describing.describe(given.source, by, ddof, given.dialect, given.as_is)))
