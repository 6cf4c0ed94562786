# FORWARD
from gaussdsl.data.sources import map_reduce  # noqa: F401
