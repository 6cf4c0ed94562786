# FORWARD
from gaussdsl.symbolic.translation import observed_components as observed_parts  # noqa: F401
from gaussdsl.symbolic.translation import observed_indicator as presence  # noqa: F401
