"""The functions of the language. The parser, the compiler and both back ends read this one table."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class Function:
    """A function of one argument, and what numpy and sympy call it.

    An `elementwise` one maps each number, a `reduction` makes one number of an array or a `for`,
    and a `matrix` function changes an array's shape or reads it whole.
    """

    kind: Literal["elementwise", "reduction", "matrix"]
    numpy: str = ""
    sympy: str = ""
    linear: bool = False
    ranks: Mapping[int, int] = field(default_factory=dict)  # of its result, for each rank that it accepts

    def rank(self, argument: int) -> int | None:
        """The rank of its result, or None if it takes no argument of this rank."""
        if self.ranks:
            return self.ranks.get(argument)
        return argument if self.kind == "elementwise" else 0


FUNCTIONS = {
    "exp": Function("elementwise", "exp", "exp"),
    "log": Function("elementwise", "log", "log"),
    "sqrt": Function("elementwise", "sqrt", "sqrt"),
    "abs": Function("elementwise", "abs", "Abs"),
    "sin": Function("elementwise", "sin", "sin"),
    "cos": Function("elementwise", "cos", "cos"),
    "sum": Function("reduction", "sum", "Add", linear=True),
    "mean": Function("reduction", "mean", linear=True),
    "max": Function("reduction", "max", "Max"),
    "min": Function("reduction", "min", "Min"),
    "len": Function("matrix"),
    "inv": Function("matrix", ranks={0: 0, 1: 1, 2: 2}),
    "diag": Function("matrix", ranks={1: 2, 2: 1}),
    "eye": Function("matrix", ranks={0: 2}),
}

# Functions that the language lacks. The nearest spelling, as of log to log10, would compute something else.
IDENTITIES = {
    "ln": "log(x)",
    "log2": "log(x)/log(2)",
    "log10": "log(x)/log(10)",
    "log1p": "log(1 + x)",
    "logit": "log(x/(1 - x))",
    "expit": "1/(1 + exp(-x))",
    "expm1": "exp(x) - 1",
    "sinh": "(exp(x) - exp(-x))/2",
    "cosh": "(exp(x) + exp(-x))/2",
}
