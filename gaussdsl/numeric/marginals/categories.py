# FORWARD
from gaussdsl.numeric.marginals.marginal import Relabelled, label_values  # noqa: F401
