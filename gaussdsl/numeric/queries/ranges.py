# FORWARD
from gaussdsl.numeric.queries.interval_arithmetic import TailedInterval  # noqa: F401
