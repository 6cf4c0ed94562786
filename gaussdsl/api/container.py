# FORWARD
from gaussdsl.api.saved_format import existing, locked, read, write  # noqa: F401
