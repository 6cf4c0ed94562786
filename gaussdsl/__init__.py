"""Write a Bayesian model as on a whiteboard; get its exact posterior, as formulas and as numbers."""

import sys
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gaussdsl.archive import resume
    from gaussdsl.errors import DataError, GaussError, LimitError, ModelError, UnsolvableError
    from gaussdsl.model import Model, compare, load, model
    from gaussdsl.notebook import load_ipython_extension as load_ipython_extension
    from gaussdsl.numeric.binding.sources import Data
    from gaussdsl.posterior import Posterior
    from gaussdsl.present.moments import describe

__version__ = "0.1.0"
__all__ = [
    "Data", "DataError", "GaussError", "LimitError", "Model", "ModelError", "Posterior", "UnsolvableError",
    "compare", "describe", "load", "model", "resume",
]  # fmt: skip

_EXPORTS = {
    "archive": ("resume",),
    "errors": ("DataError", "GaussError", "LimitError", "ModelError", "UnsolvableError"),
    "model": ("Model", "compare", "load", "model"),
    "notebook": ("load_ipython_extension",),
    "numeric.binding.sources": ("Data",),
    "posterior": ("Posterior",),
    "present.moments": ("describe",),
}
_HOMES = {name: f"gaussdsl.{module}" for module, names in _EXPORTS.items() for name in names}


class _Package(ModuleType):
    """Imports each name when it is first used, so that the command line starts quickly."""

    def __getattr__(self, name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'gaussdsl' has no attribute {name!r}")
        return getattr(import_module(_HOMES[name]), name)

    def __setattr__(self, name: str, value: Any) -> None:
        """Importing the module gaussdsl.model must not hide the function of that name."""
        if not (name in _HOMES and isinstance(value, ModuleType)):
            super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *_HOMES})


sys.modules[__name__].__class__ = _Package
