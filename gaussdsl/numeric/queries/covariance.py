# FORWARD
from gaussdsl.numeric.queries.joint import Covariance  # noqa: F401
