"""Model text to a syntax tree to a graph of statements."""

from gaussdsl.language.expressions import Expr, Index, Loop, Ref
from gaussdsl.language.functions import FUNCTIONS
from gaussdsl.language.graph import Graph, Variable
from gaussdsl.language.parser import parse
from gaussdsl.language.settings import build
from gaussdsl.language.statements import Define, Draw, Fit, Infer, Observe, Statement

__all__ = [
    "FUNCTIONS", "Define", "Draw", "Expr", "Fit", "Graph", "Index", "Infer", "Loop", "Observe", "Ref",
    "Statement", "Variable", "build", "parse",
]  # fmt: skip
