# FORWARD
from gaussdsl.numeric.hyper.quadrature_probability import mean_probabilities as averaged  # noqa: F401
