# FORWARD
from gaussdsl.numeric.queries.result import raw_estimates  # noqa: F401
