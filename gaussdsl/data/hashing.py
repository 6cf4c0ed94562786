# FORWARD
from gaussdsl.data.repeat_fingerprint import row_hashes  # noqa: F401
