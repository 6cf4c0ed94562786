"""Files and frames to named columns, and the moments of a data set."""

from gaussdsl.data.formats.describing import describe
from gaussdsl.data.formats.reading import batches, read
from gaussdsl.data.labels import Labels
from gaussdsl.data.moments import Description, Moments, Spread
from gaussdsl.data.table import PLAIN, Dialect, Table, Wanted, stack
from gaussdsl.data.time_index import RowIndex

__all__ = [
    "PLAIN",
    "Description",
    "Dialect",
    "Labels",
    "Moments",
    "RowIndex",
    "Spread",
    "Table",
    "Wanted",
    "batches",
    "describe",
    "read",
    "stack",
]
