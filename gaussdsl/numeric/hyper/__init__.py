"""The few parameters that are not conjugate: fit them by maximum evidence, or integrate them out."""

from gaussdsl.numeric.hyper.axes import IntegratedScalar
from gaussdsl.numeric.hyper.fitting import maximise
from gaussdsl.numeric.hyper.lattice import Lattice
from gaussdsl.numeric.hyper.maximum import Maximum
from gaussdsl.numeric.hyper.mixture import Mixture
from gaussdsl.numeric.hyper.quadrature import integrate
from gaussdsl.numeric.hyper.unknowns import FittedParameter, ScaledEvidence

__all__ = [
    "FittedParameter",
    "IntegratedScalar",
    "Lattice",
    "Maximum",
    "Mixture",
    "ScaledEvidence",
    "integrate",
    "maximise",
]
