"""The distributions by name, and the names that a model may write."""

from dataclasses import dataclass

from gaussdsl.families import continuous, discrete, multivariate, predictives
from gaussdsl.families.records import Distribution


@dataclass(frozen=True)
class Spelling:
    name: str
    distribution: Distribution
    keyword_required: bool = False  # the spread must be given as var=, sd= or prec=
    multivariate: bool = False


def _defined_in(*modules: object) -> dict[str, Distribution]:
    values = (value for module in modules for value in vars(module).values())
    return {value.name: value for value in values if isinstance(value, Distribution)}


DISTRIBUTIONS = _defined_in(continuous, discrete, multivariate, predictives)
_WRITTEN = (
    *_defined_in(continuous, discrete).values(),
    multivariate.DIRICHLET,
    multivariate.MULTINOMIAL,
    multivariate.WISHART,
    multivariate.INV_WISHART,
)
SPELLINGS: dict[str, Spelling] = {
    each.name: each
    for each in (
        *(Spelling(d.name, d, d in (continuous.LOG_NORMAL, continuous.HALF_NORMAL)) for d in _WRITTEN),
        Spelling("Normal", continuous.NORMAL, keyword_required=True),
        Spelling("MVN", continuous.NORMAL, multivariate=True),
    )
}
_FOLDED = {name.lower(): each for name, each in SPELLINGS.items()}


def spelling(name: str) -> Spelling | None:
    """The distribution that a model means by this name, in any letter case."""
    return _FOLDED.get(name.lower())
