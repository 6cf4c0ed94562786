"""The distributions and conjugate pairs, as records that both back ends read."""

from gaussdsl.families.continuous import BETA, GAMMA, INV_GAMMA, LOG_NORMAL, NORMAL, STUDENT_T
from gaussdsl.families.discrete import BERNOULLI, CATEGORICAL
from gaussdsl.families.law import ClosedForm, Law
from gaussdsl.families.multivariate import DIRICHLET
from gaussdsl.families.ops import NUMPY, Ops
from gaussdsl.families.pairs import CONJUGACIES, PAIRS
from gaussdsl.families.predictives import COMPOUND_GAMMA, LOG_STUDENT_T
from gaussdsl.families.records import Conjugacy, Distribution, Pair, Parameter
from gaussdsl.families.spellings import DISTRIBUTIONS, SPELLINGS, Spelling, spelling

__all__ = [
    "BERNOULLI",
    "BETA",
    "CATEGORICAL",
    "COMPOUND_GAMMA",
    "CONJUGACIES",
    "DIRICHLET",
    "DISTRIBUTIONS",
    "GAMMA",
    "INV_GAMMA",
    "LOG_NORMAL",
    "LOG_STUDENT_T",
    "NORMAL",
    "NUMPY",
    "PAIRS",
    "SPELLINGS",
    "STUDENT_T",
    "ClosedForm",
    "Conjugacy",
    "Distribution",
    "Law",
    "Ops",
    "Pair",
    "Parameter",
    "Spelling",
    "spelling",
]
