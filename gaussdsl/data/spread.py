# FORWARD
from gaussdsl.data.moments import Spread  # noqa: F401
