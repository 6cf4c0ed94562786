"""The distributions and conjugate pairs, as records that both back ends read."""

from gaussdsl.families.law import ClosedForm
from gaussdsl.families.ops import NUMPY, Ops
from gaussdsl.families.pairs import CONJUGACIES, PAIRS
from gaussdsl.families.records import Conjugacy, Distribution, Pair, Parameter
from gaussdsl.families.spellings import DISTRIBUTIONS, SPELLINGS, Spelling, spelling

__all__ = [
    "CONJUGACIES",
    "DISTRIBUTIONS",
    "NUMPY",
    "PAIRS",
    "SPELLINGS",
    "ClosedForm",
    "Conjugacy",
    "Distribution",
    "Ops",
    "Pair",
    "Parameter",
    "Spelling",
    "spelling",
]
