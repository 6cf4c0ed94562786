# FORWARD
from gaussdsl.data.formats.describing import describe  # noqa: F401
from gaussdsl.data.moments import Description, Moments  # noqa: F401
