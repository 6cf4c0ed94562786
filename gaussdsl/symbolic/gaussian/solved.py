# FORWARD
from gaussdsl.symbolic.gaussian.answers import SymbolicPosterior as Solved  # noqa: F401
from gaussdsl.symbolic.gaussian.plate_posterior import PlatePosterior as Plates  # noqa: F401
from gaussdsl.symbolic.gaussian.rows import log_base  # noqa: F401
