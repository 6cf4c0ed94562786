# FORWARD
from gaussdsl.symbolic.gaussian.chain_kalman import ChainPosterior as Chain  # noqa: F401
