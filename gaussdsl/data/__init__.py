"""Tables of named columns, with their labels and times. `formats` reads them, and `datasets` stacks them."""

from gaussdsl.data.labels import Labels
from gaussdsl.data.moments import Description, Moments, Spread
from gaussdsl.data.table import Dialect, Table, Wanted, stack

__all__ = ["Description", "Dialect", "Labels", "Moments", "Spread", "Table", "Wanted", "stack"]
