# FORWARD
from gaussdsl.numeric.hyper.quadrature_lattice import denoised  # noqa: F401
