"""Write a Bayesian model as on a whiteboard; get its exact posterior, as formulas and as numbers."""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"
__all__ = [
    "Data", "DataError", "GaussError", "LimitError", "Model", "ModelError", "Posterior", "Prediction",
    "UnsolvableError", "compare", "describe", "load", "model", "resume",
]  # fmt: skip

# Each name is imported when it is first used, so that the command line starts quickly.
_EXPORTS = {
    "api.description": ("describe",),
    "api.model": ("Model", "compare", "load", "model", "resume"),
    "api.notebook": ("load_ipython_extension",),
    "api.posterior": ("Posterior", "Prediction"),
    "data.datasets.sources": ("Data",),
    "errors": ("DataError", "GaussError", "LimitError", "ModelError", "UnsolvableError"),
}
_HOMES = {name: f"gaussdsl.{module}" for module, names in _EXPORTS.items() for name in names}

if TYPE_CHECKING:
    from gaussdsl.api.description import describe
    from gaussdsl.api.model import Model, compare, load, model, resume
    from gaussdsl.api.notebook import load_ipython_extension as load_ipython_extension
    from gaussdsl.api.posterior import Posterior, Prediction
    from gaussdsl.data.datasets.sources import Data
    from gaussdsl.errors import DataError, GaussError, LimitError, ModelError, UnsolvableError
else:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'gaussdsl' has no attribute {name!r}")
        return getattr(import_module(_HOMES[name]), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *_HOMES})
