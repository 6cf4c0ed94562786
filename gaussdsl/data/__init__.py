"""Files and frames to named columns, and the moments of a data set."""

from gaussdsl.data.description import Description, Moments, describe
from gaussdsl.data.index import RowIndex
from gaussdsl.data.labels import Labels
from gaussdsl.data.reading import PLAIN, batches, read
from gaussdsl.data.spread import Spread
from gaussdsl.data.table import Dialect, Table, Wanted, stack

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
