# FORWARD
from gaussdsl.symbolic.translation import Translator  # noqa: F401
