"""Model text to a syntax tree to a graph of statements."""

from gaussdsl.language.expressions import Dim, Expr, Index, Loop, Ref, Shape
from gaussdsl.language.functions import FUNCTIONS
from gaussdsl.language.graph import Graph, ModelSource, Variable
from gaussdsl.language.parser import parse
from gaussdsl.language.settings import build
from gaussdsl.language.statements import Define, Draw, Fit, Infer, Observe, Statement

__all__ = [
    "FUNCTIONS", "Define", "Dim", "Draw", "Expr", "Fit", "Graph", "Index", "Infer", "Loop", "ModelSource",
    "Observe", "Ref", "Shape", "Statement", "Variable", "build", "parse",
]  # fmt: skip
