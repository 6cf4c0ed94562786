"""A program and a signature to a plan, or the reason that there is none."""

from gaussdsl.compiler.branches import Branch
from gaussdsl.compiler.planner import plan
from gaussdsl.compiler.plans import (
    Block,
    Child,
    ConjugateBlock,
    ConstraintBlock,
    FiniteBlock,
    Fitted,
    GaussianBlock,
    GroupedBlock,
    KnownBlock,
    Part,
    Plan,
)
from gaussdsl.compiler.signature import Signature, default_signature

__all__ = [
    "Block", "Branch", "Child", "ConjugateBlock", "ConstraintBlock", "FiniteBlock", "Fitted", "GaussianBlock",
    "GroupedBlock", "KnownBlock", "Part", "Plan", "Signature", "default_signature", "plan",
]  # fmt: skip
