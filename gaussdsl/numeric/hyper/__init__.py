"""The few parameters that are not conjugate. docs/numerics.md describes the methods and their limits.

`fit*` chooses them by maximum marginal likelihood, and `quadrature*` integrates them out on a lattice.
Both evaluate an `objective`, and find its modes with the `optimiser` from the points that `starts` proposes.
"""

from gaussdsl.numeric.hyper.fit import Maximum
from gaussdsl.numeric.hyper.quadrature_mixture import LatticeMixture

__all__ = ["LatticeMixture", "Maximum"]
