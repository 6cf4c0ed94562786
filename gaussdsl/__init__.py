"""Write a Bayesian model as on a whiteboard; get its exact posterior, as formulas and as numbers."""

from gaussdsl.errors import DataError, GaussError, LimitError, ModelError, UnsolvableError
from gaussdsl.model import Model, load, model
from gaussdsl.numeric.loading import Data
from gaussdsl.posterior import Posterior

__all__ = [
    "Data", "DataError", "GaussError", "LimitError", "Model", "ModelError", "Posterior", "UnsolvableError",
    "load", "model",
]  # fmt: skip
