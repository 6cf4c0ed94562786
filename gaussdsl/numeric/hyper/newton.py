# FORWARD
from gaussdsl.numeric.hyper.optimiser import newton as climb  # noqa: F401
