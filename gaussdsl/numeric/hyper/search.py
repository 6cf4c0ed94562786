# FORWARD
from gaussdsl.numeric.hyper.optimiser import CALL_COST as CALL  # noqa: F401
from gaussdsl.numeric.hyper.optimiser import SearchSpace, run, together  # noqa: F401
from gaussdsl.numeric.hyper.starts import multistart as scatter  # noqa: F401
