"""A graph and a signature to a plan, or the reason that there is none."""

from gaussdsl.compiler.planner import plan
from gaussdsl.compiler.plans import Child, Conjugate, Fitted, Gaussian, Part, Plan
from gaussdsl.compiler.signature import Signature, default_signature, is_gaussian, is_log_normal, normal_mean

__all__ = [
    "Child", "Conjugate", "Fitted", "Gaussian", "Part", "Plan", "Signature", "default_signature",
    "is_gaussian", "is_log_normal", "normal_mean", "plan",
]  # fmt: skip
