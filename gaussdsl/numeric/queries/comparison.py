# FORWARD
from gaussdsl.numeric.queries.bayes_factors import ModelComparison as Comparison  # noqa: F401
from gaussdsl.numeric.queries.bayes_factors import compare_models as comparison  # noqa: F401
