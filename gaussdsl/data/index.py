# FORWARD
from gaussdsl.data.time_index import RowIndex  # noqa: F401
