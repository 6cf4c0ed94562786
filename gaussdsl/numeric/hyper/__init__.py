"""The few parameters that are not conjugate: fit them by maximum evidence, or integrate them out."""

from gaussdsl.numeric.hyper.axes import Axis
from gaussdsl.numeric.hyper.fitting import maximise
from gaussdsl.numeric.hyper.lattice import Lattice
from gaussdsl.numeric.hyper.maximum import Maximum
from gaussdsl.numeric.hyper.mixture import Mixture
from gaussdsl.numeric.hyper.quadrature import integrate
from gaussdsl.numeric.hyper.unknowns import Evidence, Unknown

__all__ = ["Axis", "Evidence", "Lattice", "Maximum", "Mixture", "Unknown", "integrate", "maximise"]
