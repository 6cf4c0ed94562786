# FORWARD
from gaussdsl.data.dataset import Summary, Totals  # noqa: F401
