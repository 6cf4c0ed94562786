"""The distributions and conjugate pairs, as records that both back ends read."""

from gaussdsl.families.law import Law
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
    "Conjugacy",
    "Distribution",
    "Law",
    "Ops",
    "Pair",
    "Parameter",
    "Spelling",
    "spelling",
]
