# FORWARD
from gaussdsl.symbolic.gaussian.answers import GaussianAnswers as Normals  # noqa: F401
from gaussdsl.symbolic.gaussian.answers import at_new_draw as renewed  # noqa: F401
