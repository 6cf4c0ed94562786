# FORWARD
from gaussdsl.symbolic.page import AnswerKey as Key  # noqa: F401
from gaussdsl.symbolic.values.numbers import SINGULAR, squeezed  # noqa: F401
