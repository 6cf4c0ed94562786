# FORWARD
from gaussdsl.limits import ELEMENTS  # noqa: F401
