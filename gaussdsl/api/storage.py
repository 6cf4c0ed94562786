# FORWARD
from gaussdsl.api.saved_format import SAVED  # noqa: F401
