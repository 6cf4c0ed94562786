"""Tables of named columns, with their labels and times. `formats` reads them, and `datasets` stacks them."""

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
    "stack",
]
