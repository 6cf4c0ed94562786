# FORWARD
from gaussdsl.present.formats import NO_MATHS  # noqa: F401
from gaussdsl.present.results import result_html  # noqa: F401
