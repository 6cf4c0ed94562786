# FORWARD
from gaussdsl.data.time_labels import Timeline, timeline  # noqa: F401
