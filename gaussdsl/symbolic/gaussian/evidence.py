# FORWARD
from gaussdsl.symbolic.gaussian.rows import square  # noqa: F401
