# FORWARD
from gaussdsl.data.time_steps import instants_or_days as on_one_clock  # noqa: F401
