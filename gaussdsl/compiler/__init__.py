"""A graph and a signature to a plan, or the reason that there is none."""

from gaussdsl.compiler.planner import plan
from gaussdsl.compiler.plans import Child, ConjugateBlock, Fitted, GaussianBlock, Part, Plan
from gaussdsl.compiler.signature import Signature, default_signature, is_gaussian, is_log_normal, normal_mean

__all__ = [
    "Child", "ConjugateBlock", "Fitted", "GaussianBlock", "Part", "Plan", "Signature", "default_signature",
    "is_gaussian", "is_log_normal", "normal_mean", "plan",
]  # fmt: skip
