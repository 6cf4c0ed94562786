# FORWARD
from gaussdsl.symbolic.gaussian.rows import NoPosterior  # noqa: F401
