"""The distributions and conjugate pairs, as records that both back ends read."""

from gaussdsl.families.law import ClosedForm, Law
from gaussdsl.families.ops import NUMPY, Ops
from gaussdsl.families.pairs import CONJUGACIES, PAIRS
from gaussdsl.families.records import Conjugacy, Distribution, Pair, Parameter
from gaussdsl.families.spellings import DISTRIBUTIONS, SPELLINGS, spelling

__all__ = [
    "CONJUGACIES",
    "DISTRIBUTIONS",
    "NUMPY",
    "PAIRS",
    "SPELLINGS",
    "ClosedForm",
    "Conjugacy",
    "Distribution",
    "Law",
    "Ops",
    "Pair",
    "Parameter",
    "spelling",
]
