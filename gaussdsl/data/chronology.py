# FORWARD
from gaussdsl.data.time_order import require_order  # noqa: F401
