# FORWARD
from gaussdsl.data.repeat_guard import admit_sources as admitted  # noqa: F401
from gaussdsl.data.repeat_guard import dates_are_within as are_within  # noqa: F401
from gaussdsl.data.repeat_guard import lost_sources as lacking  # noqa: F401
