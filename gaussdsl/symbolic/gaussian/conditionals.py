# FORWARD
from gaussdsl.symbolic.gaussian.full_conditionals import full_conditionals  # noqa: F401
