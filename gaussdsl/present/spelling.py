# FORWARD
from gaussdsl.present.words import is_encodable, legible, spelt  # noqa: F401
