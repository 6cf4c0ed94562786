"""The Gaussian engine: rows  a.x = b + noise  to the posterior of x and the evidence."""

from gaussdsl.numeric.engine.accuracy import Inaccurate
from gaussdsl.numeric.engine.aliasing import Aliasing, aliasing
from gaussdsl.numeric.engine.filtering import filtered
from gaussdsl.numeric.engine.pattern import Intractable
from gaussdsl.numeric.engine.rows import Contradiction, Indefinite, Rows
from gaussdsl.numeric.engine.solution import Solution
from gaussdsl.numeric.engine.solver import Solver

__all__ = [
    "Aliasing", "Contradiction", "Inaccurate", "Indefinite", "Intractable", "Rows", "Solution", "Solver",
    "aliasing", "filtered",
]  # fmt: skip
