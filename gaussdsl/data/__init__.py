"""Files and frames to named columns, and the moments of a data set."""

from gaussdsl.data.labels import Labels
from gaussdsl.data.reading import batches, fingerprint, read
from gaussdsl.data.table import Dialect, Table, Wanted, stack

__all__ = ["Dialect", "Labels", "Table", "Wanted", "batches", "fingerprint", "read", "stack"]
