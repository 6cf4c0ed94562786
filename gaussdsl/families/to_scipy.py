"""A scipy.stats distribution for each family that scipy lacks."""

from functools import cache
from typing import Any

from scipy import stats

from gaussdsl.families.ops import Formula, Value
from gaussdsl.families.records import Distribution


@cache
def built_twin(family: Distribution, law: Formula) -> Any:
    """Its shape parameters are the family's, in order, with an underscore after each name."""

    def given(values: tuple[Value, ...]) -> Any:
        return law(family, dict(zip(family.names, values, strict=True)))

    def method(name: str) -> Formula:
        return lambda self, x, *values: getattr(given(values), name)(x).copy()

    methods = {
        "_pmf" if family.discrete else "_pdf": method("density"),
        "_cdf": method("cdf"),
        "_sf": method("sf"),
        "_ppf": method("quantile"),
        "_argcheck": lambda self, *values: given(values).proper,
        "_get_support": lambda self, *values: given(values).bounds,
        "_stats": lambda self, *values: (given(values).mean, given(values).var, None, None),
    }
    kind = type(family.name, (stats.rv_discrete if family.discrete else stats.rv_continuous,), methods)
    return kind(name=family.name, shapes=", ".join(f"{name}_" for name in family.names))
