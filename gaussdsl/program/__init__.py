"""A graph and the ranks of its data to the typed program, and what can be told from that alone.

The layers below take their statements and expressions from here, with the shapes filled in.
"""

from gaussdsl.language import (
    FUNCTIONS,
    Define,
    Dim,
    Draw,
    Expr,
    Graph,
    Index,
    Loop,
    Observe,
    Ref,
    Shape,
    Statement,
    build,
    expressions,
)
from gaussdsl.language.graph import ModelSource
from gaussdsl.language.names import is_square, nearest, passing, written
from gaussdsl.language.settings import named_sizes
from gaussdsl.program.dims import IndexSet, Use, rank_words
from gaussdsl.program.identity_matrix import has_identity
from gaussdsl.program.program import Program, typed, typed_without_data
from gaussdsl.program.roles import roles

__all__ = [
    "FUNCTIONS", "Define", "Dim", "Draw", "Expr", "Graph", "Index", "IndexSet", "Loop", "ModelSource",
    "Observe", "Program", "Ref", "Shape", "Statement", "Use", "build", "expressions", "has_identity",
    "is_square", "named_sizes", "nearest", "passing", "rank_words", "roles", "typed", "typed_without_data",
    "written",
]  # fmt: skip
