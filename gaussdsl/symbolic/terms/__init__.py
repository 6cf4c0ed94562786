"""The terms that derivations are made of, and what can be done to them."""

import sympy.sets.setexpr
import sympy.tensor.tensor  # noqa: F401  (sympy would import these two in the middle of its first sum)

from gaussdsl.symbolic.terms.matrices import *  # noqa: F403
from gaussdsl.symbolic.terms.nodes import *  # noqa: F403
from gaussdsl.symbolic.terms.sums import *  # noqa: F403
from gaussdsl.symbolic.terms.tidying import *  # noqa: F403
